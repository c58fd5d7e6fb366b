"""The snippet's `parse` function for records of images, with their labels and annotations."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tfprep.box_formats import MOST_FRACTION
from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample, read_sampled
from tfprep.errors import DataError
from tfprep.magic import PNG_SIGNATURE
from tfprep.parser import keys
from tfprep.parser.infer import FeatureSummary
from tfprep.parser.spec import Kind
from tfprep.reports.inspect.parse_function import ParseFunction
from tfprep.reports.inspect.totals import ImageSummary
from tfprep.schema.annotations.keypoints import IN_SIGHT

_MOST_DECODED = 16
_PNG_DEPTH_OFFSET = 24
_PNG_COLOUR_TYPE_OFFSET = 25
_PNG_PALETTE = 3


def image_parser(
    profile: Profile, surveyed: Mapping[str, FeatureSummary], images: ImageSummary
) -> ParseFunction:
    """Return a function that gives the image with its label, objects, mask and targets."""
    builder = _ImageParserBuilder(profile, surveyed, images)
    builder.add_image()
    label = profile.roles.label or profile.roles.label_text
    if profile.objects:
        builder.add_objects()
    elif label:
        builder.add_label(label)
    if profile.mask:
        builder.add_mask(profile.mask.feature)
    if profile.targets:
        builder.add_targets(profile.targets)
    return builder.finish()


class _ImageParserBuilder:
    """Gathers the function's lines, the features that they read, and the expressions that it returns."""

    def __init__(
        self, profile: Profile, surveyed: Mapping[str, FeatureSummary], images: ImageSummary
    ) -> None:
        self._profile = profile
        self._roles = profile.roles
        self._surveyed = surveyed
        self._images = images
        self._features: dict[str, FeatureSummary] = {}
        self._lines: list[str] = []
        self._outputs: dict[str, str] = {}
        self._padded = False
        manifest = profile.manifest
        self._recipe = manifest.recipe if manifest else None
        may_vary = manifest is not None and manifest.image_shape is None
        has_one_size = len(images.sizes) == 1 and not may_vary
        self._size = next(iter(images.sizes)) if has_one_size else None
        self._sides = list(self._size or (None, None))

    def finish(self) -> ParseFunction:
        if self._profile.objects or len(self._outputs) > 2:
            items = ", ".join(f"{key!r}: {value}" for key, value in self._outputs.items())
            result = f"{{{items}}}"
        else:
            result = ", ".join(self._outputs.values())
        lines = [*self._lines, f"return {result}"]
        return ParseFunction(list(self._features.values()), lines, self._padded, ragged=self._size is None)

    def _read(self, name: str | None) -> str:
        """Return the expression for a feature, and add the feature to those that are parsed."""
        assert name is not None
        self._features[name] = self._surveyed[name]
        return f"example[{name!r}]"

    def add_image(self) -> None:
        self._outputs["image"] = "image"
        self._lines += self._raw_image_lines() if self._roles.raw else self._image_file_lines()
        if self._size is None:
            self._lines += ["# The images differ in size, so a batch is a tf.RaggedTensor."]

    def add_label(self, name: str) -> None:
        classes = self._profile.classes
        label = self._read(name)
        if self._profile.multi_label and classes:
            ids = f"tf.reshape({label}, [-1])"
            if classes.first:
                ids += f" - {classes.first}"
            label = f"tf.reduce_sum(tf.one_hot({ids}, {len(classes)}), axis=0)"
        else:
            self._padded |= self._surveyed[name].spec.is_variable
        self._outputs["label"] = label

    def add_targets(self, names: Sequence[str]) -> None:
        targets = ", ".join(map(self._read, names))
        self._outputs["target"] = f"tf.stack([{targets}])"

    def add_mask(self, name: str) -> None:
        dtype = ", tf.uint16" if _mask_bits(self._profile, name) == 16 else ""
        self._outputs["mask"] = "mask"
        self._lines += [
            "# A class id for each pixel. 255 marks those that a loss should ignore.",
            f"mask = tf.io.decode_png({self._read(name)}, 1{dtype})",
            f"mask = tf.ensure_shape(mask[..., 0], {self._sides})",
        ]

    def add_objects(self) -> None:
        roles = self._roles
        corners = ", ".join(map(self._read, roles.boxes))
        boxes = f"tf.stack([{corners}], 1)" if len(roles.boxes) > 1 else f"tf.reshape({corners}, [-1, 4])"
        if roles.integer_boxes:
            boxes = f"tf.cast({boxes}, tf.float32)"
        padding = " A batch is padded with empty boxes." if self._size else ""
        self._lines += [
            f"# Fractions of the size: ymin, xmin, ymax, xmax.{padding}",
            f"boxes = {boxes}",
        ]
        if roles.integer_boxes or _has_pixel_coordinates(self._profile, roles.boxes):
            self._lines += _to_fractions_lines("boxes", "boxes", "[height, width, height, width]")
        self._outputs["boxes"] = "boxes"
        self._padded = True
        label = roles.box_labels or roles.box_texts
        if label:
            self._outputs["labels"] = self._read(label)
        if roles.object_masks and roles.object_masks in self._surveyed:
            self._add_object_masks(roles.object_masks)
        if roles.keypoints and self._profile.skeleton:
            self._add_keypoints(len(self._profile.skeleton.names))

    def _add_object_masks(self, name: str) -> None:
        self._outputs["masks"] = "masks"
        self._lines += [
            "",
            "def object_mask(png):",
            "    blank = tf.zeros_like(image[..., :1])",
            "    mask = tf.cond(tf.equal(png, ''), lambda: blank, lambda: tf.io.decode_png(png, 1))",
            f"    return tf.ensure_shape(tf.cast(mask[..., 0] > 0, tf.uint8), {self._sides})",
            "",
            f"one_mask = tf.TensorSpec({self._sides}, tf.uint8)",
            f"masks = tf.map_fn(object_mask, {self._read(name)}, fn_output_signature=one_mask)",
        ]

    def _add_keypoints(self, count: int) -> None:
        y, x = map(self._read, self._roles.keypoints)
        visibility = f"{IN_SIGHT} * tf.ones_like({y})"
        if keys.KEYPOINT_VISIBILITY in self._surveyed:
            visibility = f"tf.cast({self._read(keys.KEYPOINT_VISIBILITY)}, tf.float32)"
        self._outputs["keypoints"] = "keypoints"
        self._lines += [
            "# For each box and point: y and x as fractions, and 0 (no label), 1 (hidden) or 2 (in sight).",
            f"visibility = {visibility}",
            f"keypoints = tf.stack([{y}, {x}, visibility], 1)",
            "labelled = tf.math.is_finite(tf.reduce_sum(keypoints, 1)) & (visibility > 0)",
            f"keypoints = tf.reshape(tf.where(labelled[:, None], keypoints, 0.0), [-1, {count}, 3])",
        ]
        if _has_pixel_coordinates(self._profile, self._roles.keypoints):
            self._lines += _to_fractions_lines("keypoints", "keypoints[..., :2]", "[height, width, 1.0]")

    def _raw_image_lines(self) -> list[str]:
        roles = self._roles
        channels = max(_channel_counts(self._profile), default=3)
        stored = self._read(roles.image)
        sides: Sequence[object] = (None, None)
        if self._size:
            sides = self._size
        elif not roles.serialized:
            sides = self._read(roles.height), self._read(roles.width)
        axes = (channels, *sides) if roles.channels_first else (*sides, channels)
        shape = ", ".join(map(str, axes))
        if roles.serialized:
            lines = [f"image = tf.io.parse_tensor({stored}, tf.uint8)"]
            if channels == 1 and not roles.channels_first:  # It may have no axis for its one channel.
                lines += ["image = tf.reshape(image, [tf.shape(image)[0], -1, 1])"]
            lines += [f"image = tf.ensure_shape(image, [{shape}])"]
        else:
            lines = [f"image = tf.io.decode_raw({stored}, tf.uint8)", f"image = tf.reshape(image, [{shape}])"]
        if roles.channels_first:
            lines += ["image = tf.transpose(image, [1, 2, 0])"]
        return lines

    def _image_file_lines(self) -> list[str]:
        formats = self._images.formats.keys()
        stored = self._read(self._roles.image)
        channels = self._channels()
        if formats <= {"jpeg", "png"}:
            lines = [f"image = tf.io.decode_jpeg({stored}, {channels}, dct_method='INTEGER_ACCURATE')"]
            if "png" in formats:
                lines.insert(0, "# This decoder takes PNG too, and gives the same pixels as tfprep.")
        else:
            lines = [f"image = tf.io.decode_image({stored}, {channels}, expand_animations=False)"]
        return [*lines, f"image = tf.ensure_shape(image, {[*self._sides, channels]})"]

    def _channels(self) -> int:
        if self._recipe:
            return self._recipe.channels
        return 1 if _channel_counts(self._profile) == {1} else 3


def _to_fractions_lines(name: str, coordinates: str, divisors: str) -> list[str]:
    """Return lines that turn coordinates into fractions, if `box_formats.are_pixels` would say pixels."""
    return [
        "height, width = tf.unstack(tf.cast(tf.shape(image)[:2], tf.float32))",
        f"largest = tf.reduce_max({coordinates}, -1)",
        f"in_pixels = 2 * tf.math.count_nonzero(largest > {MOST_FRACTION}) > tf.math.count_nonzero(largest)",
        f"{name} /= tf.where(in_pixels, tf.stack({divisors}), 1.0)",
    ]


def _sampled_values(profile: Profile, names: Sequence[str], kind: Kind) -> Iterator[Any]:
    """Yield the values of these features in the sampled records. Bad records are skipped."""
    for sample in read_sampled(profile, lambda sample: sample):
        for name in names:
            yield from sample.values(name, kind)


def _has_pixel_coordinates(profile: Profile, names: Sequence[str]) -> bool:
    """Return whether any sampled record has coordinates in pixels in these features."""
    if not profile.roles.may_be_in_pixels:
        return False
    return any(value > MOST_FRACTION for value in _sampled_values(profile, names, "float32"))


def _channel_counts(profile: Profile) -> set[int]:
    """Return the numbers of channels that the first images have."""
    counts = set()
    for rows in profile.rows_alike(profile.payloads)[:_MOST_DECODED]:
        with suppress(DataError):
            sample = Sample(profile.payloads[rows[0]], profile)
            counts.add(sample.pixels().shape[2])
    return counts


def _mask_bits(profile: Profile, name: str) -> int:
    """Return the bits of a mask's pixel. Raises `DataError` if TensorFlow would change its ids."""
    depths: set[int] = set()
    for file in _sampled_values(profile, [name], "bytes"):
        if file.startswith(PNG_SIGNATURE) and len(file) > _PNG_COLOUR_TYPE_OFFSET:
            has_palette = file[_PNG_COLOUR_TYPE_OFFSET] == _PNG_PALETTE
            depths.add(0 if has_palette else file[_PNG_DEPTH_OFFSET])
    if depths not in ({8}, {16}):
        raise DataError(
            f"{profile.data.name}: the masks in {name!r} are not all grey PNGs of 8 bits, or all "
            "of 16, so TensorFlow would decode them to other ids. Read them with tfprep.batches."
        )
    return depths.pop()
