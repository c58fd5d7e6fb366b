"""Bounding boxes: float32 [n, 4], each ymin, xmin, ymax and xmax as fractions of the image's size."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError
from tfprep.images.recipe import Size
from tfprep.parser import keys
from tfprep.parser.encode import FeatureValue
from tfprep.parser.roles import Roles
from tfprep.parser.spec import FeatureSpec
from tfprep.schema.annotations.kind import Annotation, AnnotationKind, Mark, Rectangle
from tfprep.schema.labels import Skeleton
from tfprep.schema.objects import Column, Objects


@dataclass(frozen=True)
class Boxes(AnnotationKind):
    corners: tuple[str, ...] = keys.BOX_CORNERS
    """A list for each corner, or one list that has all four for each box in turn."""

    key = "boxes"

    @classmethod
    def of(cls, roles: Roles, skeleton: Skeleton | None) -> Self | None:
        return cls(roles.boxes) if roles.boxes else None

    @property
    def specs(self) -> tuple[FeatureSpec, ...]:
        return tuple(FeatureSpec(name, "float32", (None,)) for name in self.corners)

    def decode(self, stored: Mapping[str, NDArray[Any]], size: Size) -> Column:
        lists = [stored[name] for name in self.corners]
        if len(set(map(len, lists))) > 1 or sum(map(len, lists)) % 4:
            found = ", ".join(f"{len(stored[name])} in {name!r}" for name in self.corners)
            raise DataError(f"it has coordinates that make no whole boxes: {found}")
        return np.stack(lists, axis=1).reshape(-1, 4)

    def encode(self, column: Column) -> dict[str, FeatureValue]:
        return dict(zip(self.corners, column.astype(np.float32).T, strict=True))

    def as_array(self, objects: Objects, size: Size) -> Annotation:
        return objects.boxes.astype(np.float32, copy=False)

    def marks(self, objects: Objects) -> Iterator[Mark]:
        edges = np.nan_to_num(objects.boxes).clip(0, 1).tolist()
        for (top, left, bottom, right), label in zip(edges, objects.labels, strict=True):
            yield Rectangle(min(top, bottom), min(left, right), max(top, bottom), max(left, right), label)
