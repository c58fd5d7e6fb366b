"""`tf.data` code that parses and decodes a given dataset."""

import pprint
import re
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tfprep.box_formats import MOST_FRACTION
from tfprep.dataset.profile import Profile, profile_of
from tfprep.dataset.resolve import Data, ShardFile
from tfprep.dataset.sample import Sample
from tfprep.errors import DataError
from tfprep.magic import PNG_SIGNATURE
from tfprep.parser import keys
from tfprep.parser.infer import FeatureSummary
from tfprep.parser.parse import parse_example
from tfprep.parser.spec import FeatureSpec
from tfprep.records.compression import sniff
from tfprep.records.reader import read_blocks
from tfprep.reports.inspect.totals import ImageSummary, Totals
from tfprep.schema.annotations.keypoints import IN_SIGHT
from tfprep.text import printable

_DTYPES = {"bytes": "tf.string", "int64": "tf.int64", "float32": "tf.float32"}
_COMPRESSION_TYPES = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}
_NUMBERED = re.compile(r"(.*-)00000(-of-\d{5,}[^/\\]*)", re.DOTALL)
_MOST_CLASSES = 100

_PROGRAM = """\
# This gives the records as they are stored. To resize, augment and normalize them as an export does, use
# tfprep.batches(DATA, size=224, augment="crop,flip", normalize="unit").to_tf_dataset(), or .to_keras().
import tensorflow as tf

{constants}


def parse(record):
{parse}


def load(split={split!r}, batch_size=32, shuffle=True):
    files = tf.data.Dataset.from_tensor_slices(FILES[split])
    if shuffle:
        files = files.shuffle(len(FILES[split]))
    records = tf.data.TFRecordDataset(files{compression}, num_parallel_reads=4 if shuffle else None)
    if shuffle:
        records = records.shuffle({buffer})
    examples = records.map(parse, num_parallel_calls=tf.data.AUTOTUNE)
    return examples.{batch}(batch_size).prefetch(tf.data.AUTOTUNE)


dataset = load()

if __name__ == "__main__":
    print(dataset.element_spec)"""

_MOST_DECODED = 16
_PNG_DEPTH, _PNG_COLOUR_TYPE, _PALETTE = 24, 25, 3


@dataclass(frozen=True)
class _Parsing:
    """The body of `parse`: the lines that turn `example` into what a model takes."""

    features: Sequence[FeatureSummary]
    lines: Sequence[str]
    padded: bool
    """Whether a batch needs padding."""
    ragged: bool = False
    """Whether the images differ in size. Padding would move them away from their annotations."""

    @property
    def batching(self) -> str:
        if self.ragged:
            return "ragged_batch"
        return "padded_batch" if self.padded else "batch"


def tf_data_snippet(data: Data, split: str | None = None) -> str:
    """Return a program that defines `load(split, batch_size, shuffle)`, and `dataset` for the default split.

    Images come in pairs with a label, mask or target, or with boxes as a dict.
    Other records come as a dict.
    """
    if split is None and "train" not in data.splits:
        split = next(iter(data.splits), None)
    profile = profile_of(data, split)
    split, shards = profile.split, profile.shards
    profile.require_one_layout()
    totals = Totals(data)
    totals.skim(profile)  # The profile's own few records may all have one length or size.
    features, images = totals.survey.schema().features, totals.images() or ImageSummary({}, {})
    if not features:
        for shard in shards:  # If the files cannot be read, that is the better message.
            next(read_blocks(shard.location), None)
        raise DataError(f"{data.name}: split {split} has no Examples with features. Try `tfprep inspect`.")
    parsing = (
        _image_parsing(profile, features, images) if profile.has_image else _plain_parsing(profile, features)
    )
    compression = _compression(profile)
    splits = {
        name: others
        for name, others in data.splits.items()
        if name == split or _parses_alike(profile_of(data, name), parsing, compression)
    }
    return _PROGRAM.format(
        constants="\n".join(
            [*_assumptions(profile), *_files(splits), *_classes(data), *_feature_tables(parsing.features)]
        ),
        parse="\n".join(f"    {line}".rstrip() for line in [*_parse_call(parsing.features), *parsing.lines]),
        split=split,
        compression=f", {_COMPRESSION_TYPES[compression]!r}" if compression != "none" else "",
        buffer=10_000 if profile.record_bytes < 30_000 else 1000 if profile.record_bytes < 1_000_000 else 100,
        batch=parsing.batching,
    )


def _assumptions(profile: Profile) -> list[str]:
    return [f"# {line}" for warning in profile.warnings for line in textwrap.wrap(printable(warning), 100)]


def _compression(profile: Profile) -> str:
    found = {shard.manifest.compression for shard in profile.shards if shard.manifest}
    for shard in profile.shards:
        if not shard.manifest:
            with shard.location.open() as stream:
                found.add(sniff(stream))
    if len(found) > 1:
        raise DataError(
            f"{profile.data.name}: the files differ in compression ({', '.join(sorted(found))}), and one "
            "TFRecordDataset reads one kind. Rewrite them with `tfprep convert --format tfrecord`."
        )
    return found.pop()


def _parses_alike(profile: Profile, parsing: _Parsing, compression: str) -> bool:
    """Tell whether the same code reads another split. An unlabelled test split may lack a feature."""
    found = profile.schema.features
    needed = {feature.name for feature in parsing.features if not feature.spec.is_variable}
    return bool(found) and needed <= found.keys() and _compression(profile) == compression


def _files(splits: Mapping[str, Sequence[ShardFile]]) -> list[str]:
    lines = ["FILES = {"]
    for name, shards in splits.items():
        paths = [str(shard.location) for shard in shards]
        series = _NUMBERED.fullmatch(paths[0]) if len(paths) > 1 else None
        if series and paths == [f"{series[1]}{number:05d}{series[2]}" for number in range(len(paths))]:
            start, end = (part.replace("%", "%%") for part in series.groups())
            lines.append(f"    {name!r}: [{f'{start}%05d{end}'!r} % n for n in range({len(paths)})],")
        elif len(paths) == 1:
            lines.append(f"    {name!r}: {paths!r},")
        else:
            lines += [f"    {name!r}: [", *(f"        {path!r}," for path in paths), "    ],"]
    return [*lines, "}"]


def _classes(data: Data) -> list[str]:
    if not 0 < len(data.classes.names) <= _MOST_CLASSES:
        return []
    names = pprint.pformat(list(data.classes.names), width=90, compact=True).replace("\n", "\n" + " " * 10)
    remark = f"  # The first has label {data.classes.first}." if data.classes.first else ""
    return [f"CLASSES = {names}{remark}"]


def _feature_tables(features: Sequence[FeatureSummary]) -> list[str]:
    lines = ["FEATURES = {", *(_declaration(feature) for feature in features if not feature.steps), "}"]
    if lists := [_declaration(feature) for feature in features if feature.steps]:
        lines += ["FEATURE_LISTS = {", *lists, "}"]
    return lines


def _declaration(feature: FeatureSummary) -> str:
    dtype, shape = _DTYPES[feature.kind], list(feature.spec.shape)
    if feature.spec.is_variable:
        declared = f"VarLenFeature({dtype})"
    elif feature.steps:
        declared = f"FixedLenSequenceFeature({shape}, {dtype}, allow_missing=True)"
    else:
        declared = f"FixedLenFeature({shape}, {dtype})"
    return f"    {feature.name!r}: tf.io.{declared},"


def _parse_call(features: Sequence[FeatureSummary]) -> list[str]:
    lines = ["example = tf.io.parse_single_example(record, FEATURES)"]
    if any(feature.steps for feature in features):
        lines = [
            "context, lists = tf.io.parse_single_sequence_example(record, FEATURES, FEATURE_LISTS)",
            "example = {**context, **lists}",
        ]
    if any(feature.spec.is_variable for feature in features):
        lines += [
            "for name, value in example.items():",
            "    if isinstance(value, tf.SparseTensor):",
            "        example[name] = tf.sparse.to_dense(value)",
        ]
    return lines


def _plain_parsing(profile: Profile, found: Mapping[str, FeatureSummary]) -> _Parsing:
    """Return every feature under its name."""
    features = [feature for feature in found.values() if len(feature.kinds) == 1]
    single = {feature.name for feature in features if not (feature.spec.shape or feature.steps)}
    arrays = [
        feature.array
        for feature in profile.schema.features.values()
        if feature.array and feature.name in single
    ]
    lines = [line for spec in arrays for line in _array_lines(spec, profile.payloads[0])]
    padded = any(feature.steps or feature.spec.is_variable for feature in features) or any(
        array.is_variable for array in arrays
    )
    return _Parsing(features, [*lines, "return example"], padded)


def _array_lines(spec: FeatureSpec, payload: bytes) -> list[str]:
    place, shape = f"example[{spec.name!r}]", list(spec.shape)
    decoder = "parse_tensor" if spec.stored == "tensor" else "decode_raw"
    lines = [f"{place} = tf.io.{decoder}({place}, tf.{spec.type})"]
    if spec.stored != "tensor":
        return [*lines, f"{place} = tf.reshape({place}, {[side or -1 for side in shape]})"]
    if spec.is_variable:
        shape = [None] * parse_example(payload, spec)[spec.name].ndim
    return [*lines, f"{place} = tf.ensure_shape({place}, {shape})"]


def _image_parsing(profile: Profile, found: Mapping[str, FeatureSummary], images: ImageSummary) -> _Parsing:
    """Return the image, in a pair with the one thing to predict, or in a dict with boxes or several."""
    body = _ParserLines(profile, found, images)
    body.add_image()
    roles = profile.roles
    if profile.objects:
        body.add_objects()
    elif label := roles.label or roles.label_text:
        body.add_label(label)
    if profile.mask:
        body.add_mask(profile.mask.feature)
    if profile.targets:
        body.outputs["target"] = f"tf.stack([{', '.join(map(body.read, profile.targets))}])"
    if profile.objects or len(body.outputs) > 2:
        result = "{" + ", ".join(f"{key!r}: {value}" for key, value in body.outputs.items()) + "}"
    else:
        result = ", ".join(body.outputs.values())
    lines = [*body.lines, f"return {result}"]
    return _Parsing(list(body.features.values()), lines, body.padded, ragged=body.size is None)


def _in_fractions(name: str, coordinates: str, divisors: str) -> list[str]:
    """Return lines that divide a record's coordinates where `box_formats.are_pixels` would."""
    return [
        "height, width = tf.unstack(tf.cast(tf.shape(image)[:2], tf.float32))",
        f"largest = tf.reduce_max({coordinates}, -1)",
        f"in_pixels = 2 * tf.math.count_nonzero(largest > {MOST_FRACTION}) > tf.math.count_nonzero(largest)",
        f"{name} /= tf.where(in_pixels, tf.stack({divisors}), 1.0)",
    ]


class _ParserLines:
    """Gathers the lines, the features that they read, and what they give."""

    def __init__(self, profile: Profile, found: Mapping[str, FeatureSummary], images: ImageSummary) -> None:
        self.features: dict[str, FeatureSummary] = {}
        self.lines: list[str] = []
        self.outputs: dict[str, str] = {}
        self.padded = False
        self._profile, self._roles, self._found, self._images = profile, profile.roles, found, images
        manifest = profile.manifest
        self._recipe = manifest.recipe if manifest else None
        has_one_size = len(images.sizes) == 1 and not (manifest and manifest.image_shape is None)
        self.size = next(iter(images.sizes)) if has_one_size else None
        self._sides = list(self.size or (None, None))

    def read(self, name: str | None) -> str:
        """Return the expression for a feature, which is then among those to parse."""
        assert name is not None
        self.features[name] = self._found[name]
        return f"example[{name!r}]"

    def add_image(self) -> None:
        self.outputs["image"] = "image"
        self.lines += self._raw_image() if self._roles.raw else self._image_file()
        if self.size is None:
            self.lines += ["# The images differ in size, so a batch is a tf.RaggedTensor."]

    def add_label(self, name: str) -> None:
        classes, label = self._profile.classes, self.read(name)
        if self._profile.multi_label and classes:
            ids = f"tf.reshape({label}, [-1])" + (f" - {classes.first}" if classes.first else "")
            label = f"tf.reduce_sum(tf.one_hot({ids}, {len(classes)}), axis=0)"
        else:
            self.padded |= self._found[name].spec.is_variable
        self.outputs["label"] = label

    def add_mask(self, name: str) -> None:
        dtype = ", tf.uint16" if self._mask_depth(name) == 16 else ""
        self.outputs["mask"] = "mask"
        self.lines += [
            "# A class id for each pixel. 255 marks those that a loss should ignore.",
            f"mask = tf.io.decode_png({self.read(name)}, 1{dtype})",
            f"mask = tf.ensure_shape(mask[..., 0], {self._sides})",
        ]

    def add_objects(self) -> None:
        roles = self._roles
        corners = ", ".join(map(self.read, roles.boxes))
        boxes = f"tf.stack([{corners}], 1)" if len(roles.boxes) > 1 else f"tf.reshape({corners}, [-1, 4])"
        padding = " A batch is padded with empty boxes." if self.size else ""
        self.lines += [
            f"# Fractions of the size: ymin, xmin, ymax, xmax.{padding}",
            f"boxes = tf.cast({boxes}, tf.float32)" if roles.integer_boxes else f"boxes = {boxes}",
        ]
        if roles.integer_boxes or self._has_pixels(roles.boxes):
            self.lines += _in_fractions("boxes", "boxes", "[height, width, height, width]")
        self.outputs["boxes"], self.padded = "boxes", True
        if label := roles.box_labels or roles.box_texts:
            self.outputs["labels"] = self.read(label)
        if roles.object_masks and roles.object_masks in self._found:
            self._add_object_masks(roles.object_masks)
        if roles.keypoints and (skeleton := self._profile.skeleton):
            self._add_keypoints(len(skeleton.names))

    def _add_object_masks(self, name: str) -> None:
        self.outputs["masks"] = "masks"
        self.lines += [
            "",
            "def object_mask(png):",
            "    blank = tf.zeros_like(image[..., :1])",
            "    mask = tf.cond(tf.equal(png, ''), lambda: blank, lambda: tf.io.decode_png(png, 1))",
            f"    return tf.ensure_shape(tf.cast(mask[..., 0] > 0, tf.uint8), {self._sides})",
            "",
            f"one_mask = tf.TensorSpec({self._sides}, tf.uint8)",
            f"masks = tf.map_fn(object_mask, {self.read(name)}, fn_output_signature=one_mask)",
        ]

    def _add_keypoints(self, count: int) -> None:
        y, x = map(self.read, self._roles.keypoints)
        visibility = f"{IN_SIGHT} * tf.ones_like({y})"
        if keys.KEYPOINT_VISIBILITY in self._found:
            visibility = f"tf.cast({self.read(keys.KEYPOINT_VISIBILITY)}, tf.float32)"
        self.outputs["keypoints"] = "keypoints"
        self.lines += [
            "# For each box and point: y and x as fractions, and 0 (no label), 1 (hidden) or 2 (in sight).",
            f"visibility = {visibility}",
            f"keypoints = tf.stack([{y}, {x}, visibility], 1)",
            "labelled = tf.math.is_finite(tf.reduce_sum(keypoints, 1)) & (visibility > 0)",
            f"keypoints = tf.reshape(tf.where(labelled[:, None], keypoints, 0.0), [-1, {count}, 3])",
        ]
        if self._has_pixels(self._roles.keypoints):
            self.lines += _in_fractions("keypoints", "keypoints[..., :2]", "[height, width, 1.0]")

    def _has_pixels(self, names: Sequence[str]) -> bool:
        """Whether any sampled record has coordinates in pixels in these features."""
        for payload in self._profile.payloads if self._roles.may_be_in_pixels else ():
            with suppress(DataError):
                sample = Sample(payload, self._profile)
                if any(value > MOST_FRACTION for name in names for value in sample.values(name, "float32")):
                    return True
        return False

    def _raw_image(self) -> list[str]:
        roles, depth = self._roles, max(self._depths(), default=3)
        stored = self.read(roles.image)
        sides: Sequence[object] = (None, None)
        if self.size:
            sides = self.size
        elif not roles.serialized:
            sides = self.read(roles.height), self.read(roles.width)
        shape = ", ".join(map(str, (depth, *sides) if roles.channels_first else (*sides, depth)))
        if roles.serialized:
            lines = [f"image = tf.io.parse_tensor({stored}, tf.uint8)"]
            if depth == 1 and not roles.channels_first:  # It may have no axis for its one channel.
                lines += ["image = tf.reshape(image, [tf.shape(image)[0], -1, 1])"]
            lines += [f"image = tf.ensure_shape(image, [{shape}])"]
        else:
            lines = [f"image = tf.io.decode_raw({stored}, tf.uint8)", f"image = tf.reshape(image, [{shape}])"]
        return lines + ["image = tf.transpose(image, [1, 2, 0])"] * roles.channels_first

    def _image_file(self) -> list[str]:
        images, stored = self._images, self.read(self._roles.image)
        channels = self._recipe.channels if self._recipe else 1 if self._depths() == {1} else 3
        if images.formats.keys() <= {"jpeg", "png"}:
            lines = [f"image = tf.io.decode_jpeg({stored}, {channels}, dct_method='INTEGER_ACCURATE')"]
            if "png" in images.formats:
                lines.insert(0, "# This decoder takes PNG too, and gives the same pixels as tfprep.")
        else:
            lines = [f"image = tf.io.decode_image({stored}, {channels}, expand_animations=False)"]
        return [*lines, f"image = tf.ensure_shape(image, {[*self._sides, channels]})"]

    def _depths(self) -> set[int]:
        """Return the numbers of channels that the first images have."""
        depths, profile = set(), self._profile
        for rows in profile.rows_alike(profile.payloads)[:_MOST_DECODED]:
            with suppress(DataError):
                depths.add(Sample(profile.payloads[rows[0]], profile).pixels().shape[2])
        return depths

    def _mask_depth(self, name: str) -> int:
        """Return the bits of a mask's pixel. Raises `DataError` if TensorFlow would change its ids."""
        depths: set[int] = set()
        for payload in self._profile.payloads:
            with suppress(DataError):
                files = Sample(payload, self._profile).values(name, "bytes")
                for png in (
                    file for file in files if file.startswith(PNG_SIGNATURE) and file[_PNG_COLOUR_TYPE:]
                ):
                    depths.add(0 if png[_PNG_COLOUR_TYPE] == _PALETTE else png[_PNG_DEPTH])
        if depths not in ({8}, {16}):
            raise DataError(
                f"{self._profile.data.name}: the masks in {name!r} are not all grey PNGs of 8 bits, or all "
                "of 16, so TensorFlow would decode them to other ids. Read them with tfprep.batches."
            )
        return depths.pop()
