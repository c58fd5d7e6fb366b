"""Reads one record, from any writer, as the columns of a sample."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from tfprep.box_formats import are_pixels
from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample, mask_classes
from tfprep.dataset.tfds_info import grey_features
from tfprep.errors import DataError
from tfprep.images.recipe import Size
from tfprep.parser import keys
from tfprep.parser.roles import is_per_object
from tfprep.parser.spec import Kind
from tfprep.schema.labels import NO_CLASS, Classes, Label
from tfprep.schema.objects import Objects
from tfprep.schema.table import RecordSchema
from tfprep.sources.boxes.merging import image_id
from tfprep.sources.objects import UNNAMED_CLASS
from tfprep.sources.record_items import with_outlines

_LONGEST_CELL = 4096  # A plan holds every kept value in memory.
_NO_OBJECTS = Objects.empty()


class RecordRow(NamedTuple):
    """One record as a sample. Where it has objects, `labels` has one for each."""

    filename: str
    shape: tuple[int, int, int] | None
    """The shape of raw pixels. None for an encoded image."""
    is_grey: bool
    drawn_size: Size
    image_bytes: int
    mask_bytes: int
    labels: tuple[Label, ...]
    objects: Objects
    image_id: int | None
    cells: Mapping[str, Any]


@dataclass(frozen=True)
class RecordRowReader:
    """Reads records whose features have the roles of `profile`."""

    profile: Profile

    @classmethod
    def for_schema(cls, profile: Profile, schema: RecordSchema) -> Self:
        """Return a reader of only the labels and annotations that this schema has a place for."""
        roles = profile.roles
        uses_mask = bool(schema.roles.mask and roles.mask)
        uses_label = bool(schema.roles.label and (roles.label or roles.label_text))
        uses_boxes = bool(roles.boxes) and not (uses_mask or uses_label)
        if not uses_mask:
            roles = replace(roles, mask=None)
        labels_the_boxes = uses_boxes and not profile.counts_boxes
        if not (uses_label or labels_the_boxes):
            roles = replace(roles, label=None, label_text=None)
        if not uses_boxes:
            roles = replace(roles, boxes=(), box_labels=None, box_texts=None)
        if not uses_boxes or schema.roles.label:
            roles = replace(roles, object_masks=None)
        if not (uses_boxes and schema.has_boxes):
            roles = replace(roles, keypoints=())
        # TensorFlow Datasets names the ids of one feature, which may not be the one that is read.
        label_features = {shard.label for shard in profile.shards}
        names_apply = profile.manifest or label_features & {None, roles.label, roles.box_labels}
        reads_ids = roles.label or roles.box_labels or roles.mask
        data = profile.data if names_apply and reads_ids else replace(profile.data, classes=Classes())
        return cls(replace(profile, data=data).with_roles(roles))

    @cached_property
    def unread(self) -> list[str]:
        """The features that the new schema has no place for, except as kept columns or as the image's id."""
        profile = self.profile
        names = {*profile.other_features, *profile.targets, keys.SOURCE_ID}
        return [name for name in profile.schema.features if name in names]

    @cached_property
    def columns(self) -> dict[str, Kind]:
        """The unread features that can be kept as columns, with their types."""
        columns = {}
        for name in self.unread:
            feature = self.profile.schema.features[name]
            is_of_objects = is_per_object(feature.name) and not self.profile.manifest
            if feature.is_single and not (feature.is_image or is_of_objects):
                columns[feature.name] = feature.kind
        return columns

    @cached_property
    def declares_grey(self) -> bool:
        """Whether the files beside the records say that every image has one channel."""
        profile = self.profile
        if profile.manifest and profile.manifest.recipe:
            return profile.manifest.recipe.channels == 1
        folders = {shard.location.parent for shard in profile.shards}
        return all(profile.roles.image in grey_features(folder) for folder in folders)

    def read(self, payload: bytes, columns: Collection[str]) -> RecordRow:
        """Return the record with those of `columns` that it has. Raises `DataError` for a bad record."""
        profile = self.profile
        sample = Sample(payload, profile)
        image = sample.image
        if not image:
            raise DataError(f"it has no image in {profile.roles.image!r}")
        shape = None
        if profile.roles.raw:
            height, width, channels = sample.pixels().shape
            shape = height, width, channels
        size = sample.size() if profile.annotation_keys else (0, 0)
        if sample.stated_size == (size[1], size[0]):  # The record describes the image as turned.
            size = size[1], size[0]
        objects = _source_objects(sample, may_be_padded=not profile.manifest)
        sample.targets()  # Raises for a bad target.
        cells = sample.features(name for name in columns if name in self.columns)
        is_grey = self.declares_grey or (shape[2] if shape else sample.stated_channels) == 1
        mask_bytes = sum(map(len, sample.values(profile.mask.feature, "bytes"))) if profile.mask else 0
        return RecordRow(
            filename=sample.filename.replace("\0", ""),
            shape=shape,
            is_grey=is_grey,
            drawn_size=size,
            image_bytes=len(image),
            mask_bytes=mask_bytes,
            labels=self._labels(sample, objects),
            objects=objects,
            image_id=image_id([sample.source_id]),
            cells={name: values[0] for name, values in cells.items() if _is_cell(values)},
        )

    def _labels(self, sample: Sample, objects: Objects) -> tuple[Label, ...]:
        classes = self.profile.classes
        mask = sample.mask()
        if mask is not None:
            labels = list(mask_classes(mask, classes))
        elif self.profile.objects:
            labels = [Label(None, UNNAMED_CLASS) if label == NO_CLASS else label for label in objects.labels]
        else:
            labels = sample.labels()
        if classes:
            for label in labels:
                if label.id not in classes.ids:
                    raise DataError(f"its class id {label.id} is not among its dataset's classes")
        return tuple(labels)


def _source_objects(sample: Sample, *, may_be_padded: bool) -> Objects:
    """Return a record's objects as a source holds them. Their labels are left as they are.

    Other writers pad their lists to one length, with boxes of 0 or -1.
    """
    objects = sample.objects()
    sample.require_labels(objects)
    if may_be_padded:
        objects = objects.take(np.any(objects.boxes > 0, axis=1) | np.any(np.isnan(objects.boxes), axis=1))
    if not len(objects):
        return _NO_OBJECTS
    boxes = objects.boxes.astype(np.float64)
    keypoints = None if objects.keypoints is None else objects.keypoints.astype(np.float64)
    return replace(with_outlines(objects), boxes=boxes, keypoints=keypoints, in_pixels=are_pixels(boxes))


def _is_cell(values: Sequence[Any]) -> bool:
    return len(values) == 1 and not (isinstance(values[0], bytes) and len(values[0]) > _LONGEST_CELL)
