"""Bounding boxes: float32 [n, 4], each ymin, xmin, ymax and xmax as fractions of the image's size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError
from tfprep.images.geometry import Geometry
from tfprep.images.recipe import Size
from tfprep.parser import keys
from tfprep.parser.encode import FeatureValue
from tfprep.parser.roles import Roles
from tfprep.parser.spec import FeatureSpec
from tfprep.schema.annotations.kind import Annotation, AnnotationKind, Mark, Rectangle, to_canvas
from tfprep.schema.labels import Classes, Label, Skeleton
from tfprep.schema.objects import Objects

CLIPPED = "box clipped to the image"
EMPTY = "empty box dropped"
CROPPED_AWAY = "box outside the crop dropped"

# In pixels. Fractions written with six decimals pass the edge by less, which is no fault worth reporting.
_TOLERANCE = 0.05
_LEAST_SIDE = 1e-6  # A smaller fraction would be nothing in float32.


@dataclass(frozen=True)
class Boxes(AnnotationKind):
    corners: tuple[str, ...] = keys.BOX_CORNERS
    """A list for each corner, or one list that has all four for each box in turn."""

    key = "boxes"
    per_object = True

    @classmethod
    def of(cls, roles: Roles, classes: Classes, skeleton: Skeleton | None) -> Self | None:
        return cls(roles.boxes) if roles.boxes else None

    @property
    def specs(self) -> tuple[FeatureSpec, ...]:
        return tuple(FeatureSpec(name, "float32", (None,)) for name in self.corners)

    def decode(self, stored: Mapping[str, NDArray[Any]], size: Size) -> Annotation:
        lists = [stored[name] for name in self.corners]
        if len(set(map(len, lists))) > 1 or sum(map(len, lists)) % 4:
            found = ", ".join(f"{len(stored[name])} in {name!r}" for name in self.corners)
            raise DataError(f"has coordinates that make no whole boxes: {found}")
        return np.stack(lists, axis=1).reshape(-1, 4)

    def encode(self, annotation: Annotation) -> dict[str, FeatureValue]:
        return dict(zip(self.corners, annotation.T, strict=True))

    def follow(self, annotation: Annotation, geometry: Geometry) -> Annotation:
        corners = _moved(_in_pixels(annotation, geometry.source), geometry)
        return corners.astype(np.float32)

    def marks(self, annotation: Annotation, objects: Sequence[Label], classes: Classes) -> Iterator[Mark]:
        edges = np.nan_to_num(annotation).clip(0, 1).tolist()
        for (top, left, bottom, right), label in zip(edges, objects, strict=True):
            yield Rectangle(min(top, bottom), min(left, right), max(top, bottom), max(left, right), label)

    @staticmethod
    def in_view(annotation: Annotation, geometry: Geometry) -> NDArray[np.bool_]:
        """Tell for each box whether any of it is left after cropping."""
        corners = to_canvas(_in_pixels(annotation, geometry.source), geometry)
        start, end = geometry.visible.corners
        return np.asarray(((corners[:, 0] < end) & (corners[:, 1] > start)).all(axis=1))


def place_objects(objects: Objects, geometry: Geometry) -> tuple[Objects, list[tuple[str, str]]]:
    """Clip a source's boxes to their image, move them with it, and drop those of which nothing is left.

    Also returns a reason and a detail for each box that was clipped or dropped. Areas are then in stored
    pixels. Outlines and keypoints are not moved.
    """
    stated = objects.pixel_boxes(geometry.source)
    inside = np.nan_to_num(stated).clip(0, geometry.source)
    moved = _moved(inside, geometry)
    sides = inside[:, 1] - inside[:, 0]
    new_sides = moved[:, 2:] - moved[:, :2]
    is_empty = ~(np.isfinite(stated).all(axis=(1, 2)) & (sides > 0).all(axis=1))
    is_cropped_away = new_sides.min(axis=1) < _LEAST_SIDE
    is_clipped = np.linalg.norm(stated - inside, axis=(1, 2)) > _TOLERANCE

    faults = []
    for row in np.flatnonzero(is_empty | is_cropped_away | is_clipped).tolist():
        reason = EMPTY if is_empty[row] else CROPPED_AWAY if is_cropped_away[row] else CLIPPED
        faults.append((reason, _described(objects.labels[row], stated[row], geometry.source)))

    kept = ~(is_empty | is_cropped_away)
    placed = replace(objects, boxes=moved.astype(np.float32)).take(kept)
    areas = new_sides[kept].prod(axis=1) * geometry.canvas[0] * geometry.canvas[1]
    if "area" in placed.fields:
        scaled = placed.fields["area"] * areas / sides[kept].prod(axis=1)
        areas = np.where(np.isnan(scaled), areas, scaled)
    return replace(placed, fields={**placed.fields, "area": areas}), faults


def _described(label: str, corners: NDArray[np.float64], size: Size) -> str:
    where = ", ".join(f"{value:g}" for value in corners[:, ::-1].ravel())
    return f"{label} at ({where}) in an image {size[1]} wide and {size[0]} high"


def _in_pixels(annotation: Annotation, size: Size) -> NDArray[np.float64]:
    return np.asarray(annotation.reshape(-1, 2, 2).astype(np.float64) * size)


def _moved(corners: NDArray[np.float64], geometry: Geometry) -> NDArray[np.float64]:
    """Turn [n, 2, 2] pixels of the source into [n, 4] fractions of the canvas."""
    corners = to_canvas(corners, geometry)
    if geometry.crops:
        corners = corners.clip(*geometry.visible.corners)
    corners /= geometry.canvas
    for axis in geometry.flipped_axes:
        corners[:, :, axis] = 1 - corners[:, ::-1, axis]
    return corners.reshape(-1, 4)
