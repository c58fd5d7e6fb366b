"""Bounding boxes: float32 [n, 4], each ymin, xmin, ymax and xmax as fractions of the image's size."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.box_formats import BoxFormat, are_pixels, to_corners
from tfprep.errors import DataError
from tfprep.images.recipe import Size
from tfprep.parser import keys
from tfprep.parser.encode import FeatureValue
from tfprep.parser.roles import Roles
from tfprep.parser.spec import FeatureSpec, Kind
from tfprep.schema.annotations.kind import Annotation, AnnotationKind, Mark, Rectangle
from tfprep.schema.labels import Skeleton
from tfprep.schema.objects import ObjectColumn, Objects


@dataclass(frozen=True)
class Boxes(AnnotationKind):
    corners: tuple[str, ...] = keys.BOX_CORNERS
    """A list for each corner, or one list that has all four for each box in turn."""
    kind: Kind = "float32"
    may_be_in_pixels: bool = False
    box_format: BoxFormat = "yxyx"

    key = "boxes"

    @classmethod
    def of(cls, roles: Roles, skeleton: Skeleton | None) -> Self | None:
        if not roles.boxes:
            return None
        kind: Kind = "int64" if roles.integer_boxes else "float32"
        return cls(roles.boxes, kind, roles.may_be_in_pixels, roles.box_format)

    @property
    def specs(self) -> tuple[FeatureSpec, ...]:
        return tuple(FeatureSpec(name, self.kind, (None,)) for name in self.corners)

    def decode(self, stored: Mapping[str, NDArray[Any]], size: Size) -> ObjectColumn:
        lists = [stored[name] for name in self.corners]
        if len(set(map(len, lists))) > 1 or sum(map(len, lists)) % 4:
            counts = ", ".join(f"{len(stored[name])} in {name!r}" for name in self.corners)
            raise DataError(f"it has coordinates that make no whole boxes: {counts}")
        boxes = np.stack(lists, axis=1).reshape(-1, 4)
        if self.box_format != "yxyx":
            boxes = to_corners(boxes.astype(np.float32), self.box_format)
        if self.kind == "int64" or (self.may_be_in_pixels and are_pixels(boxes)):
            boxes = (boxes / (*size, *size)).astype(np.float32)
            if are_pixels(boxes):
                raise DataError("it has boxes that lie far outside its {}x{} image".format(*size))
        return boxes

    def encode(self, column: ObjectColumn) -> dict[str, FeatureValue]:
        return dict(zip(self.corners, column.astype(np.float32).T, strict=True))

    def as_array(self, objects: Objects, size: Size) -> Annotation:
        return objects.boxes.astype(np.float32, copy=False)

    def marks(self, objects: Objects) -> Iterator[Mark]:
        edges = np.nan_to_num(objects.boxes).clip(0, 1).tolist()
        for (top, left, bottom, right), label in zip(edges, objects.labels, strict=True):
            yield Rectangle(min(top, bottom), min(left, right), max(top, bottom), max(left, right), label)
