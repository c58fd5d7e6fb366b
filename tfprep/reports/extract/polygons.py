"""Traces a mask as the one polygon that YOLO has for an object."""

import numpy as np
from numpy.typing import NDArray

from tfprep.schema.annotations.outlines import Outline
from tfprep.sources.figures import Points
from tfprep.sources.objects import Corners

_MOST_NUDGE = 0.49  # In pixels. An edge can move this far and pass no pixel's centre.


def polygon_of(outline: Outline, box: Corners) -> Points:
    """Return a polygon that covers exactly the pixels of a run-length mask, and whose extent is `box`.

    It follows the pixels' edges. Detours that go out and back, and so have no area, join its parts and its
    holes, and reach the sides of a box that is larger than the mask. Coordinates are in pixels.
    """
    low, high = np.reshape(box, (2, 2))
    rings = _rings(_corners(outline))
    if not rings:
        return np.array([low, high, low])
    polygon = rings[0]
    for ring in rings[1:]:
        nearest = int(np.abs(polygon - ring[0]).sum(axis=1).argmin())
        polygon = _with_detour(polygon, nearest, np.vstack([ring, ring[:1]]))
    clipped = polygon.clip(low, high)
    polygon = np.where(np.abs(clipped - polygon) <= _MOST_NUDGE, clipped, polygon)
    for axis in (0, 1):
        polygon = _extended_to(polygon, axis, low[axis], -1)
        polygon = _extended_to(polygon, axis, high[axis], 1)
    return polygon


def _corners(outline: Outline) -> NDArray[np.int64]:
    """Return the x and y of each point where the mask's edge turns, sorted by x and then by y."""
    assert outline.size
    height, width = outline.size
    changes = np.frombuffer(outline.runs, np.uint32).cumsum(dtype=np.int64)
    changes = changes[: len(changes) // 2 * 2]  # The end of a last run of background is no edge.
    # A run that goes on in the next column ends at the bottom of this one, and starts again at the top.
    column_starts = np.arange(1, width + 1) * height
    crossed = column_starts[np.searchsorted(changes, column_starts) % 2 == 1] // height
    rows = height + 1
    edges = np.concatenate([changes // height * rows + changes % height, crossed * rows - 1, crossed * rows])
    # Each horizontal edge has two ends, and where two edges meet in a line there is no corner.
    ends, counts = np.unique(np.concatenate([edges, edges + rows]), return_counts=True)
    return np.column_stack(np.divmod(ends[counts % 2 == 1], rows))


def _rings(corners: NDArray[np.int64]) -> list[Points]:
    """Join corners into closed rings. Along any line they pair up, the first with the second and so on."""
    by_row = np.lexsort(corners.T)
    beside = np.empty(len(corners), np.int64)
    beside[by_row] = by_row.reshape(-1, 2)[:, ::-1].ravel()
    horizontal_partner = beside.tolist()
    is_used = [False] * len(corners)
    rings = []
    for start in range(len(corners)):
        ring = []
        corner = start
        while not is_used[corner]:
            vertical_partner = corner ^ 1  # The corners are sorted by column.
            is_used[corner] = is_used[vertical_partner] = True
            ring += [corner, vertical_partner]
            corner = horizontal_partner[vertical_partner]
        if ring:
            rings.append(corners[ring].astype(np.float64))
    return rings


def _extended_to(polygon: Points, axis: int, side: float, direction: int) -> Points:
    """Add a line from the outermost corner to a side of the box, if the polygon stops short of that."""
    outermost = int((direction * polygon[:, axis]).argmax())
    if direction * (side - polygon[outermost, axis]) <= 0:
        return polygon
    tip = polygon[[outermost]]
    tip[0, axis] = side
    return _with_detour(polygon, outermost, tip)


def _with_detour(polygon: Points, corner: int, detour: Points) -> Points:
    """Insert a detour that leaves the polygon at a corner, and returns to that corner."""
    return np.vstack([polygon[: corner + 1], detour, polygon[corner:]])
