"""What `verify --images` checks inside each record: images, annotations and the manifest's claims."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Self

import numpy as np

from tfprep.dataset.manifest import Manifest
from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample, mask_classes
from tfprep.errors import DataError, counted, some_of
from tfprep.images.decode import decode
from tfprep.images.geometry import is_at_short_side
from tfprep.images.picture import Pixels
from tfprep.iterables import batched
from tfprep.parser import keys
from tfprep.parser.decode import stored_list
from tfprep.parser.roles import is_per_object
from tfprep.protos.example import Feature, SequenceExample
from tfprep.records.reader import Block, Record
from tfprep.schema.annotations.features import ObjectFeatures, unpaired_error
from tfprep.schema.annotations.keypoints import IN_SIGHT
from tfprep.schema.annotations.kind import Annotation
from tfprep.schema.table import COPIED

_TASKS_PER_BLOCK = 8
_VISIBILITIES = frozenset(range(IN_SIGHT + 1))


@dataclass
class RecordFindings:
    images: int = 0
    """How many images were checked."""
    classes: Mapping[str, int] = field(default_factory=dict)
    """Counted as a manifest counts them."""
    faults: list[str] = field(default_factory=list)
    """Each is a phrase to follow a place, such as `record 7 at byte 512: `."""


@dataclass(frozen=True)
class ExampleCheck:
    """Checks the records of one dataset."""

    profile: Profile
    manifest: Manifest | None
    """The dataset's manifest. Copied records have one here, and none in their profile."""
    other_images: Sequence[str]
    """The features that hold masks or frames, beside the image that every record must have."""
    decoders: Executor

    @classmethod
    def of(cls, profile: Profile, decoders: Executor) -> Self | None:
        """Return the check, or None if the profile's records hold no images."""
        schema = profile.schema
        # The main image is found even where some records lack it, or all of the sampled ones are damaged.
        likely = [
            name for name, feature in schema.features.items() if feature.is_image or name == keys.ENCODED
        ]
        single = (name for name in likely if schema.features[name].is_single)
        main = schema.roles.image or next(single, None)
        others = [name for name in likely if name != main]
        if main is None and not others:
            return None
        roles = replace(schema.roles, image=main)
        if profile.manifest:  # The manifest's shape is to be checked, so decode by each record's sizes.
            roles = replace(roles, raw_shape=None)
        profile = replace(profile, schema=replace(schema, roles=roles))
        return cls(profile, profile.shards[0].manifest, others, decoders)

    def run(self, block: Block) -> Iterator[tuple[list[Record], RecordFindings]]:
        """Yield groups of the block's records, with what was found in each record of the group."""
        records = list(block.records())
        alike = self.profile.rows_alike([record.payload for record in records])
        groups = [[records[row] for row in rows] for rows in alike]
        tasks = batched(groups, math.ceil(len(groups) / _TASKS_PER_BLOCK))
        return chain.from_iterable(self.decoders.map(self._check_groups, tasks))

    def _check_groups(self, groups: list[list[Record]]) -> list[tuple[list[Record], RecordFindings]]:
        """Check the first record of each group. The others differ from it only in raw pixels."""
        return [(group, self._check(group[0].payload)) for group in groups]

    def _check(self, payload: bytes) -> RecordFindings:
        try:
            sample = Sample(payload, self.profile)
            findings = self._check_sample(sample, sample.message.context.feature)
        except DataError as error:
            return RecordFindings(images=1, faults=[str(error).removesuffix(".")])
        already_decoded = self.profile.roles.mask, self.profile.roles.object_masks
        for name in self.other_images:
            for image in _images_in(sample.message, name):
                findings.images += 1
                try:
                    if name not in already_decoded:
                        decode(image)
                except DataError as error:
                    findings.faults.append(f"in {name!r}, {error}")
        return findings

    def _check_sample(self, sample: Sample, features: Mapping[str, Feature]) -> RecordFindings:
        """Raise `DataError` at the first fault, since the later ones tend to follow from it."""
        if not self.profile.has_image:
            return RecordFindings()
        if self.manifest:
            _require_features(features, self.manifest)
        pixels = sample.pixels()
        mask = sample.mask()
        if self.profile.objects:
            self._require_sound_objects(sample, self.profile.objects)
        sample.targets()  # It raises for a bad target.
        classes: Mapping[str, int] = {}
        if mask is not None and self.profile.counts_pixels:
            classes = self._pixel_counts(mask)
        if not self.manifest:
            return RecordFindings(images=1)
        self._require_shape(sample, pixels, self.manifest)
        return RecordFindings(images=1, classes=classes or Counter(self._class_names(sample, self.manifest)))

    def _pixel_counts(self, mask: Annotation) -> dict[str, int]:
        """Count the pixels of each class. Raises `DataError` for an id that the data has no class for."""
        classes = self.profile.classes
        counts = mask_classes(mask, classes)
        unknown = [str(label.id) for label in counts if label.id not in classes.ids]
        if classes and unknown:
            raise DataError(
                f"its mask has the id {some_of(unknown, 3)}, "
                f"but the classes have ids {classes.ids[0]} to {classes.ids[-1]}"
            )
        return {label.name: count for label, count in counts.items()} if classes else {}

    def _require_sound_objects(self, sample: Sample, features: ObjectFeatures) -> None:
        objects = sample.objects()
        if objects.masks is not None:
            for decode_mask in objects.masks:
                decode_mask()
        self._require_one_for_each_box(sample.message.context.feature, len(objects))
        for kind in features.kinds:  # Convert leaves no list empty.
            if self.profile.manifest and getattr(objects, kind.key) is None:
                raise unpaired_error(len(objects), kind.describe(0))
        if objects.keypoints is not None:
            self._require_keypoints(sample, objects.keypoints)

    def _require_keypoints(self, sample: Sample, points: Annotation) -> None:
        unknown = set(sample.values(keys.KEYPOINT_VISIBILITY, "int64")) - _VISIBILITIES
        if unknown:
            raise DataError(f"it has a keypoint of visibility {min(unknown)}, where 0, 1 or 2 is needed")
        if not self.profile.manifest:
            return
        if points[..., :2].min(initial=0) < 0 or points[..., :2].max(initial=0) > 1:
            raise DataError("it has a keypoint outside its image")
        labelled = np.count_nonzero(points[..., 2], axis=1).tolist()
        stated = list(sample.values(keys.KEYPOINT_NUM, "int64"))
        if stated != labelled:
            raise DataError(
                f"its boxes have {labelled} labelled keypoints, but {keys.KEYPOINT_NUM!r} is {stated}"
            )

    def _require_one_for_each_box(self, features: Mapping[str, Feature], boxes: int) -> None:
        """Check the lengths of the per-box lists that decoding skips, or allows to be empty."""
        roles = self.profile.roles
        group = roles.boxes[0].rpartition("bbox")[0]  # Such as `image/object/` or `objects/`.
        exact = {roles.box_labels, roles.box_texts, roles.object_masks, *self.profile.field_features}
        lists = [name for name in features if name.startswith(group) and name not in roles.boxes]
        for name in sorted(lists):
            length = len(stored_list(features[name])[1])
            if name in exact:  # Other writers leave a list empty where they have nothing to say.
                fits = length == boxes or (length == 0 and not self.profile.manifest)
            elif is_per_object(group) and "/" not in name.removeprefix(group):
                # An unknown list may have several values for each box.
                fits = length % boxes == 0 if boxes else length == 0
            else:  # A nested list may have any length.
                fits = True
            if not fits:
                raise unpaired_error(boxes, f"{counted(length, 'value')} in {name!r}")

    def _require_shape(self, sample: Sample, pixels: Pixels, manifest: Manifest) -> None:
        height, width, depth = pixels.shape
        stated = sample.stated_channels

        def has_channels(channels: int) -> bool:  # A grey file may be stored as it is in a colour dataset.
            return depth <= channels if stated is None else stated == channels

        def contradiction(claim: str) -> DataError:
            shape = f"{height}x{width}x{depth if stated is None else stated}"
            return DataError(f"its image is {shape}, but the manifest's {claim}")

        shape = manifest.image_shape
        if shape and not (shape[:2] == (height, width) and has_channels(shape[2])):
            raise contradiction("image_shape is {}x{}x{}".format(*shape))
        recipe = manifest.recipe
        if recipe:
            if recipe.size and recipe.size != (height, width):
                raise contradiction("recipe has size {}x{}".format(*recipe.size))
            if recipe.short_side and not recipe.size and not is_at_short_side(recipe, (height, width)):
                raise contradiction(f"recipe has short_side {recipe.short_side}")
            if recipe.max_side and not recipe.short_side and recipe.max_side < max(height, width):
                raise contradiction(f"recipe has max_side {recipe.max_side}")
            if not has_channels(recipe.channels):
                raise contradiction(f"recipe has {counted(recipe.channels, 'channel')}")

    def _class_names(self, sample: Sample, manifest: Manifest) -> list[str]:
        """Return the record's classes. Raises `DataError` if the manifest gives its ids another meaning."""
        classes = self.profile.classes
        schema = manifest.record_schema
        roles = schema.roles if schema else self.profile.roles
        if not schema and (not classes or roles.label_is_hot):
            return []
        ids = sample.values(roles.box_labels or roles.label, "int64")
        texts = sample.values(roles.box_texts if roles.box_labels else roles.label_text, "bytes")
        if schema and self.profile.roles.label and not manifest.multi_label and len(ids) != 1:
            raise DataError(f"it has {counted(len(ids), 'label')}, but the manifest's multi_label is false")
        names = []
        for place, number in enumerate(ids):
            if number == keys.NO_LABEL and not roles.box_labels:
                continue
            name = classes.name(number)
            if name is None:
                known = f"ids {classes.ids[0]} to {classes.ids[-1]}" if classes else "no classes"
                raise DataError(f"it has the class id {number}, but the manifest has {known}")
            text = texts[place].decode(errors="backslashreplace") if len(texts) == len(ids) else name
            if text != name:
                raise DataError(f"it calls class {number} {text!r}, but the manifest calls it {name!r}")
            names.append(name)
        return names


def _require_features(features: Mapping[str, Feature], manifest: Manifest) -> None:
    schema = manifest.record_schema
    if not schema and manifest.schema != COPIED:
        raise DataError(f"its manifest has the unknown schema {manifest.schema!r}")
    claims = {
        f"schema {manifest.schema}": schema.features if schema else {},
        "extra_features": manifest.extra_features,
    }
    for claim, kinds in claims.items():
        for name, kind in kinds.items():
            stored, _ = stored_list(features.get(name))
            if stored != kind:
                finding = f"its {name!r} is {stored}" if stored else f"it has no {name!r}"
                raise DataError(f"{finding}, but by the manifest's {claim} it should have one of {kind}")


def _images_in(message: SequenceExample, name: str) -> Iterator[bytes]:
    steps = message.feature_lists.feature_list.get(name)
    for feature in (message.context.feature.get(name), *(steps.feature if steps else ())):
        kind, values = stored_list(feature)
        if kind == "bytes":
            yield from filter(None, values)  # An empty value stands for no mask.
