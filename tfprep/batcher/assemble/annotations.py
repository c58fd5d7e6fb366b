"""The masks and objects of a batch: decoded, moved as their images were, and stacked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfprep.batcher.assemble.images import BatchImages
from tfprep.box_formats import BoxFormat, from_corners
from tfprep.errors import DataError
from tfprep.images.geometry import Geometry
from tfprep.images.id_maps import move_ids
from tfprep.images.recipe import Size
from tfprep.parser.columns import Column
from tfprep.parser.mismatch import RowError
from tfprep.parser.spec import FeatureSpec, object_column
from tfprep.schema.annotations.features import ObjectFeatures
from tfprep.schema.annotations.kind import Annotation
from tfprep.schema.annotations.masks import IGNORE, ObjectMasks, SemanticMask
from tfprep.schema.annotations.moving import move_mask, move_objects, objects_in_view
from tfprep.schema.objects import Objects

_FILLERS = {SemanticMask.key: IGNORE, ObjectMasks.key: 0}
"""The padding value of each kind of mask."""


@dataclass(frozen=True)
class AnnotationReader:
    """Builds a batch's arrays of masks, boxes and keypoints. The default reader has none."""

    mask: SemanticMask | None = None
    objects: ObjectFeatures | None = None
    lists: Mapping[str, str] = field(default_factory=dict)
    """The plain features that may have a value for each object, by their keys in the batch."""

    @property
    def object_keys(self) -> list[str]:
        return [kind.key for kind in self.objects.kinds] if self.objects else []

    @property
    def keys(self) -> list[str]:
        return [SemanticMask.key, *self.object_keys] if self.mask else self.object_keys

    @property
    def specs(self) -> list[FeatureSpec]:
        specs = [self.mask.spec] if self.mask else []
        if self.objects:
            specs += self.objects.specs
        return specs

    def read(self, columns: Mapping[str, Column], images: BatchImages) -> dict[str, Column]:
        """Return ragged arrays. Records are decoded in turn, since masks are large until they are resized."""
        samples = []
        for row, pixels in enumerate(images.pixels):
            geometry = images.geometry_of(row)
            size = geometry.source if geometry else pixels.shape[:2]
            try:
                sample = self._read_mask(columns, row, size, geometry)
                sample |= self._read_objects(columns, row, size, geometry)
            except DataError as error:
                raise RowError(row, bad_annotations(error)) from error
            samples.append(sample)
        return {key: object_column(sample[key] for sample in samples) for key in samples[0]}

    def follow_padding(self, batch: dict[str, Column], geometries: Sequence[Geometry]) -> None:
        """Move the batch's annotations onto the padded images. A transform may have dropped any of them."""
        keys = [key for key in self.keys if key in batch]
        samples = []
        for row, geometry in enumerate(geometries):
            samples.append(_moved({key: batch[key][row] for key in keys}, geometry))
        for key in keys:
            batch[key] = object_column(sample[key] for sample in samples)

    def _read_mask(
        self, columns: Mapping[str, Column], row: int, size: Size, geometry: Geometry | None
    ) -> dict[str, Annotation]:
        if self.mask is None:
            return {}
        mask = self.mask.decode(columns[self.mask.feature][row], size)
        return {SemanticMask.key: move_mask(mask, geometry) if geometry else mask}

    def _read_objects(
        self, columns: Mapping[str, Column], row: int, size: Size, geometry: Geometry | None
    ) -> dict[str, Annotation]:
        if self.objects is None:
            return {}
        stored = {spec.name: columns[spec.name][row] for spec in self.objects.specs}
        objects = self.objects.decode(stored, size)
        lists = {key: columns[feature][row] for key, feature in self.lists.items()}
        if geometry:
            fields = {key: values for key, values in lists.items() if len(values) == len(objects)}
            objects = objects_in_view(replace(objects, fields=fields), geometry)
            lists.update(objects.fields)
            size = geometry.canvas
        return lists | {kind.key: kind.as_array(objects, size) for kind in self.objects.kinds}


def bad_annotations(error: DataError) -> str:
    """Return the words that continue "record 7 ..." for annotations that do not decode."""
    return f"has bad annotations: {error}. Read them with --feature."


def stacked(key: str, annotations: Sequence[Annotation]) -> Annotation:
    """Stack the annotations of a batch, padding each axis at its end."""
    shape = np.max([annotation.shape for annotation in annotations], axis=0).tolist()
    dtype = np.result_type(*{annotation.dtype for annotation in annotations})
    stack = np.full((len(annotations), *shape), _FILLERS.get(key, 0), dtype)
    for row, annotation in zip(stack, annotations, strict=True):
        row[tuple(map(slice, annotation.shape))] = annotation
    return stack


def formatted_boxes(boxes: Column, box_format: BoxFormat, sizes: Sequence[Size] | None) -> Column:
    """Return a batch's boxes in `box_format`, in pixels if `sizes` is given. Padding rows stay all 0."""
    samples = list(boxes)
    if sizes:
        scales = np.tile(np.array(sizes, np.float32), 2)
        samples = [corners * scale for corners, scale in zip(samples, scales, strict=True)]
    samples = [from_corners(corners, box_format) for corners in samples]
    return object_column(samples) if boxes.dtype == object else np.stack(samples)


def _moved(sample: Mapping[str, Annotation], geometry: Geometry) -> dict[str, Annotation]:
    """Apply `geometry` to one sample's decoded annotations, keeping every object."""
    moved: dict[str, Annotation] = {}
    coordinates: dict[str, Any] = {}
    for key, array in sample.items():
        if key in _FILLERS:
            moved[key] = move_ids(array, geometry, _FILLERS[key])
        else:
            coordinates[key] = array.astype(np.float64)
    if coordinates:
        objects = move_objects(replace(Objects.empty(), **coordinates), geometry)
        moved |= {key: getattr(objects, key).astype(np.float32) for key in coordinates}
    return moved
