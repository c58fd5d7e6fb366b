"""`Profile`: what the records of one split mean, for every command. `profiling.py` works it out."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from tfprep.dataset.combining import agreed_recipe, annotation_conflict
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.resolve import Data, ShardFile
from tfprep.diagnostics import Diagnostic
from tfprep.diagnostics.records import RoleWarning
from tfprep.errors import DataError
from tfprep.images.recipe import Recipe
from tfprep.parser import keys
from tfprep.parser.decode import NOT_AN_EXAMPLE, decode_example
from tfprep.parser.infer import Schema
from tfprep.parser.parse import rows_alike
from tfprep.parser.roles import Roles
from tfprep.parser.spec import FeatureSpec, Values
from tfprep.records.reader import read_blocks
from tfprep.schema.annotations.features import ObjectFeatures
from tfprep.schema.annotations.masks import SemanticMask
from tfprep.schema.labels import PERSON, Classes, Skeleton
from tfprep.schema.objects import OBJECT_FIELDS

COLORSPACE = "image/colorspace"

_IMAGE_METADATA = (keys.FORMAT, keys.SHA256, keys.SOURCE_ID, keys.RAW_PIXELS, keys.MASK_FORMAT, COLORSPACE)


@dataclass(frozen=True)
class Profile:
    """One split of some data. It is the same for every seed and worker."""

    data: Data
    split: str
    manifest: Manifest | None
    """What the manifests of all the shards say together. None unless convert made the records."""
    schema: Schema
    """The features in `payloads`. Its roles are the manifest's where there is one, and else a guess."""
    payloads: Sequence[bytes]
    """A sample of the intact records."""
    conflict: str | None = None
    """Set where the datasets keep their images under different features. `schema` is then the first's."""

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        """What was passed over in other people's records. A command that uses the roles must repeat these."""
        return self.schema.warnings

    @property
    def shards(self) -> tuple[ShardFile, ...]:
        return self.data.splits[self.split]

    @property
    def roles(self) -> Roles:
        return self.schema.roles

    @property
    def classes(self) -> Classes:
        """Empty where the data names none, or its datasets disagree: see `Data.require_same_classes`."""
        return self.data.classes

    @property
    def multi_label(self) -> bool:
        return bool(self.manifest and self.manifest.multi_label and self.roles.label)

    @property
    def label_shape(self) -> tuple[int | None, ...]:
        """The shape of one record's class ids, if the records are labelled: () for a single id."""
        if self.multi_label or self.roles.label is None:
            return (None,)
        return self.schema.features[self.roles.label].spec.shape

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """Height, width and channels, where all images are known to have the same."""
        if self.manifest and self.manifest.image_shape:
            return self.manifest.image_shape
        return self.roles.raw_shape

    @property
    def has_image(self) -> bool:
        return self.roles.image is not None

    @property
    def unknown_pixels(self) -> str | None:
        """Why no image was found and what to do, if the records hold pixels that cannot be one."""
        if self.has_image:
            return None
        for name, feature in self.schema.features.items():
            if feature.array and feature.array.is_raw:
                return (
                    f"Feature {name!r} holds {feature.array.type} pixels, which come as they are stored. To "
                    "make images of them, give the records to `tfprep convert --schema image`."
                )
        reasons = (warning for warning in self.warnings if warning.code == RoleWarning.PIXELS_UNKNOWN.name)
        return next(reasons, None)

    @property
    def targets(self) -> tuple[str, ...]:
        """The features that hold numbers to predict."""
        return self.roles.targets

    @cached_property
    def mask(self) -> SemanticMask | None:
        """Where the records keep their semantic mask, if they have one."""
        feature = self.roles.mask
        return SemanticMask(feature, SemanticMask.is_wide(self.classes)) if feature else None

    @cached_property
    def objects(self) -> ObjectFeatures | None:
        """Where the records keep their boxes and all that belongs to them, if they have any."""
        if not self.roles.boxes:
            return None
        return ObjectFeatures.of(self.roles, self.skeleton, self._object_fields())

    @property
    def annotation_keys(self) -> list[str]:
        """The batch keys of the mask and of the objects' annotations."""
        names = [self.mask.key] if self.mask else []
        if self.objects:
            names += [kind.key for kind in self.objects.kinds]
        return names

    @property
    def field_features(self) -> list[str]:
        """The features that hold the objects' `OBJECT_FIELDS`."""
        return [spec.name for spec in self.objects.fields.values()] if self.objects else []

    @cached_property
    def other_features(self) -> list[str]:
        """The features that play no role, in order of name: kept columns, and whatever else others store."""
        used = set(self.roles.by_feature())
        used -= set(self.roles.keypoints)  # Added back below, if a skeleton was found for them.
        if self.objects:
            used.update(name for kind in self.objects.kinds for name in kind.features)
            used.update(self.field_features)
        stated = self.manifest.extra_features if self.manifest else {}
        if self.has_image:  # A kept column may have one of these names, such as `pixels`.
            used.update(name for name in _IMAGE_METADATA if name not in stated)
        return sorted({*self.schema.features, *stated} - used)

    @cached_property
    def skeleton(self) -> Skeleton | None:
        """The keypoints of each object, from the manifest or else from the first record that has any."""
        if self.manifest:
            return self.manifest.keypoints
        if not self.roles.keypoints:
            return None
        for payload in self.payloads:
            with suppress(DataError):
                skeleton = _stored_skeleton(decode_example(payload), self.roles)
                if skeleton:
                    return skeleton
        return None

    @property
    def counts_boxes(self) -> bool:
        """Whether a class is counted once for each box, rather than for each record."""
        return bool(self.roles.box_labels or self.roles.box_texts)

    @property
    def counts_pixels(self) -> bool:
        """Whether the classes are those of a mask. If there are labels too, the classes name those."""
        return bool(self.mask) and not self.has_labels

    @property
    def has_labels(self) -> bool:
        return bool(self.counts_boxes or self.roles.label or self.roles.label_text)

    @property
    def record_bytes(self) -> int:
        """The mean size of a payload."""
        return max(1, sum(map(len, self.payloads)) // max(1, len(self.payloads)))

    def with_roles(self, roles: Roles) -> Self:
        return replace(self, schema=replace(self.schema, roles=roles))

    def rows_alike(self, payloads: Sequence[bytes]) -> list[list[int]]:
        """Group the rows of records that differ only in their raw pixels.

        Any bytes of the right length are valid pixels, so parsing one record checks its whole group. That
        saves most of the time for small images.
        """
        if self.roles.image and self.roles.raw and not self.roles.serialized:
            return rows_alike(payloads, self.roles.image)
        return [[row] for row in range(len(payloads))]

    def recipe(self, overridden: Collection[str] = ()) -> Recipe | None:
        """Return the recipe that made the records, if convert did.

        Raises `DataError` if several datasets differ in a field that is not among the `overridden` ones.
        """
        return agreed_recipe(self.data.manifests_of(self.shards), overridden)

    def require_one_layout(self) -> None:
        """Raise a `DataError` unless the roles hold for the records of every dataset."""
        conflict = self.conflict or annotation_conflict(self.data.manifests_of(self.shards))
        if conflict:
            raise DataError(conflict)

    def require_examples(self) -> None:
        """Raise a `DataError` that says why, if the sample holds no Example."""
        if self.schema.records:
            return
        for shard in self.shards:
            if next(read_blocks(shard.location), None):  # It raises for a file that cannot be read.
                raise DataError(
                    f"{shard.location}: record 0 {NOT_AN_EXAMPLE}. "
                    "Read such records with tfprep.batcher.read_records."
                )
        raise DataError(
            f"{self.data.name}: split {self.split!r} holds no records. Check the path and --split."
        )

    def _object_fields(self) -> dict[str, FeatureSpec]:
        """Find each field under tfprep's feature name, or in other people's records under a usual one."""
        specs = {}
        for name, feature_name, _ in OBJECT_FIELDS:
            candidates = [feature_name]
            if not self.manifest:
                for group in ("image/object", "objects"):
                    candidates += [f"{group}/{name}", f"{group}/is_{name}"]
            for candidate in candidates:
                feature = self.schema.features.get(candidate)
                if feature and feature.kind != "bytes":
                    specs[name] = FeatureSpec(candidate, feature.kind, (None,))
                    break
        return specs


def _stored_skeleton(example: Mapping[str, Values], roles: Roles) -> Skeleton | None:
    boxes = sum(len(example.get(name, ())) for name in roles.boxes) // 4
    count = len(example.get(keys.KEYPOINT_Y, ())) // boxes if boxes else 0
    if not count:
        return None
    texts = [value for value in example.get(keys.KEYPOINT_TEXT, ())[:count] if isinstance(value, bytes)]
    names = [text.decode(errors="backslashreplace") for text in texts]
    if tuple(names) == PERSON.names:  # Records have no place for the edges.
        return PERSON
    if len(names) != count:
        names = [str(number) for number in range(count)]
    return Skeleton.of_names(names)
