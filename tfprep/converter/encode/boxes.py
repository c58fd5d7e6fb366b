"""Puts a source's objects on the stored image, and says which boxes had to be clipped or dropped."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tfprep.images.geometry import Geometry
from tfprep.images.recipe import Size
from tfprep.schema.annotations.moving import move_objects
from tfprep.schema.objects import ObjectColumn, Objects
from tfprep.sources.figures import fit_inside, outline_extent

CLIPPED = "box clipped to the image"
EMPTY = "empty box dropped"
OUTLINE_OUTSIDE_BOX = "mask lies outside its box"
CROPPED_AWAY = "box outside the crop dropped"

# In pixels. Fractions written with six decimals pass the edge by less, which is no fault worth reporting.
_TOLERANCE = 0.05
_LEAST_SIDE = 1e-6  # A smaller fraction would be nothing in float32.


def place_objects(objects: Objects, geometry: Geometry) -> tuple[Objects, list[tuple[str, str]]]:
    """Clip the boxes to their image, move the objects with it, and drop those of which nothing is left.

    Also return a reason and a detail for each box that was clipped or dropped. The `area` field is scaled to
    stored pixels. Where the source states none, it is the area of the box.
    """
    stated = objects.pixel_boxes(geometry.source)
    inside = np.fmin(np.fmax(stated, 0), geometry.source)  # These turn NaN into 0.
    placed = move_objects(objects, geometry, inside)
    new_sides = placed.boxes[:, 2:] - placed.boxes[:, :2]

    # Most images have no fault, and on a few boxes each further NumPy call costs more than its arithmetic.
    faults: list[tuple[str, str]] = []
    if (stated != inside).any() or new_sides.min(initial=1) < _LEAST_SIDE:
        reasons = _reasons(stated, inside, new_sides)
        for row in np.flatnonzero(reasons).tolist():
            faults.append((reasons[row], _described(objects.labels[row], stated[row], geometry.source)))
        kept = (reasons != EMPTY) & (reasons != CROPPED_AWAY)
        placed = placed.take(kept)
        inside = inside[kept]
    if "area" in placed.fields:
        placed = replace(placed, fields={**placed.fields, "area": _areas(placed, inside, geometry.canvas)})
    return placed, faults


def boxes_fit_only(objects: Objects, size: Size, other: Size) -> bool:
    """Return whether boxes in pixels all fit an image of `size`, and do not all fit one of `other`."""
    return _all_fit(objects, size) and not _all_fit(objects, other)


def _all_fit(objects: Objects, size: Size) -> bool:
    return bool(fit_inside(objects.boxes, np.array([size], np.float64)).all())


def stray_outline(objects: Objects) -> str | None:
    """Return the label of an object whose outline lies wholly outside its box, if there is one."""
    if objects.masks is None:
        return None
    for row, outline in enumerate(objects.masks):
        if not outline or outline.relative == objects.in_pixels:  # Their units differ.
            continue
        extent = outline_extent(outline)
        if not extent:
            continue
        left, top, right, bottom = extent
        ymin, xmin, ymax, xmax = objects.boxes[row].tolist()
        is_apart = left > xmax or top > ymax or right < xmin or bottom < ymin
        if is_apart and xmin < xmax and ymin < ymax:
            return str(objects.labels[row])
    return None


def _reasons(
    stated: NDArray[np.float64], inside: NDArray[np.float64], new_sides: ObjectColumn
) -> ObjectColumn:
    """Return the reason that each box was clipped or dropped, or "" for a sound one."""
    reasons = np.full(len(stated), "", object)
    reasons[np.linalg.norm(stated - inside, axis=(1, 2)) > _TOLERANCE] = CLIPPED
    reasons[new_sides.min(axis=1) < _LEAST_SIDE] = CROPPED_AWAY
    has_area = (inside[:, 0] < inside[:, 1]).all(axis=1)
    reasons[~(has_area & np.isfinite(stated).all(axis=(1, 2)))] = EMPTY
    return reasons


def _areas(placed: Objects, old_corners: NDArray[np.float64], canvas: Size) -> ObjectColumn:
    """Scale each stated area as its box was scaled."""
    heights, widths = (placed.boxes[:, 2:] - placed.boxes[:, :2]).T
    old_heights, old_widths = (old_corners[:, 1] - old_corners[:, 0]).T
    box_areas: ObjectColumn = heights * widths * canvas[0] * canvas[1]
    scaled: ObjectColumn = placed.fields["area"] * box_areas / (old_heights * old_widths)
    return np.where(np.isnan(scaled), box_areas, scaled)


def _described(label: str, corners: NDArray[np.float64], size: Size) -> str:
    where = ", ".join(f"{value:g}" for value in corners[:, ::-1].ravel())
    return f"{label} at ({where}) in an image {size[1]} wide and {size[0]} high"
