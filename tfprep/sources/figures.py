"""The geometry of what annotation tools draw: turned boxes, ellipses, lines and run lengths."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.images.recipe import Size
from tfprep.schema.annotations.outlines import Outline
from tfprep.sources.annotation_values import AnnotationError
from tfprep.sources.objects import Corners

Points: TypeAlias = NDArray[np.float64]
"""[n, 2]: x and y."""
Spans: TypeAlias = NDArray[np.int64]
"""[n, 3]: vertical runs of painted pixels, each as its column, its first row and the row after its last."""

LINE_WIDTH = 10
"""In pixels, as LabelMe draws a line into a mask."""
MAX_MASK_PIXELS = 2**28
MAX_PAINTED_PIXELS = 2**26
"""The limit for the box around a painted shape, which is unpacked whole."""

_ELLIPSE_CORNERS = 128
_FARTHEST = 1e15  # Sums and squares of coordinates stay finite.


def as_points(values: object, name: str, columns: int = 2) -> Points:
    """Return numbers, flat or in rows, as rows of `columns`. Raise `AnnotationError` for anything else."""
    try:
        points = np.array(values, np.float64).reshape(-1, columns)
    except (TypeError, ValueError, OverflowError):
        points = None
    if points is None or not (abs(points) < _FARTHEST).all():
        raise AnnotationError(f"{name} is not a list of points with {columns} numbers each")
    return points


def extent(figures: Iterable[Points]) -> Corners:
    """Return the box around some points."""
    points = np.concatenate(list(figures))
    xmin, ymin = points.min(axis=0).tolist()
    xmax, ymax = points.max(axis=0).tolist()
    return xmin, ymin, xmax, ymax


def rectangle(corners: Corners, degrees: float = 0) -> Points:
    """Return the corners of a box that is turned clockwise about its centre."""
    xmin, ymin, xmax, ymax = corners
    points = as_points([xmin, ymin, xmax, ymin, xmax, ymax, xmin, ymax], "a box")
    centre = points.mean(axis=0)
    return _turned(points - centre, degrees) + centre if degrees % 360 else points


def ellipse(centre: Points, radii: Points, degrees: float = 0) -> Points:
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_CORNERS, endpoint=False)
    return _turned(np.column_stack([np.cos(angles), np.sin(angles)]) * radii, degrees) + centre


def stroke(line: Points) -> list[Points]:
    """Return a rectangle, `LINE_WIDTH` wide, for each segment of a line that is not a single point."""
    steps = np.diff(line, axis=0)
    rectangles = []
    for start, step in zip(line, steps, strict=False):
        length = math.hypot(*step)
        if length:
            side = step[::-1] * (-1, 1) * LINE_WIDTH / 2 / length
            rectangles.append(
                np.array([start + side, start + step + side, start + step - side, start - side])
            )
    return rectangles


def outline_of_mask(mask: NDArray[Any]) -> Outline:
    """Return the run lengths of a whole image's nonzero pixels."""
    height, width = mask.shape
    rows = mask.max(axis=1).nonzero()[0]
    if not len(rows):
        return Outline.of_runs([height * width], (height, width))
    # Runs go down the columns. Transposing is slow, so only the box around the set pixels is transposed.
    band = mask[rows[0] : rows[-1] + 1]
    columns = band.max(axis=0).nonzero()[0]
    patch = band[:, columns[0] : columns[-1] + 1].T
    padded = np.zeros((patch.shape[0], patch.shape[1] + 2), np.bool_)
    padded[:, 1:-1] = patch
    across, down = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), len(band) + 1)
    changes = (across + columns[0]) * height + down + rows[0]
    if len(band) == height:  # A run that ends at the bottom may go on at the top of the next column.
        places, counts = np.unique(changes, return_counts=True)
        changes = places[counts == 1]
    bounds = np.concatenate([[0], changes[changes < height * width], [height * width]])
    return Outline.of_runs(bounds[1:] - bounds[:-1], (height, width))


def spans_of(pixels: NDArray[np.bool_], left: int, top: int) -> Spans:
    """Return the painted spans of a patch whose top left corner is at (`left`, `top`)."""
    columns, rows = np.nonzero(np.diff(pixels, axis=0, prepend=False, append=False).T)
    return np.column_stack([columns[::2] + left, rows[::2] + top, rows[1::2] + top])


def outline_of_spans(spans: Spans, size: Size) -> Outline:
    """Return the run lengths of the union of some spans, clipped to an image of this size."""
    height, width = size
    spans = spans[(spans[:, 0] >= 0) & (spans[:, 0] < width)]
    runs = spans[:, :1] * height + spans[:, 1:].clip(0, height)
    runs = runs[runs[:, 0] < runs[:, 1]]
    starts, ends = np.sort(runs, axis=0).T
    has_gap = starts[1:] > ends[:-1]
    bounds = np.sort(np.concatenate([starts[:1], starts[1:][has_gap], ends[:-1][has_gap], ends[-1:]]))
    return Outline.of_runs(np.diff(bounds, prepend=0, append=height * width), size)


def outline_extent(outline: Outline) -> Corners | None:
    """Return the box around an outline, or None if it is empty."""
    if outline.polygons:
        return extent(outline.corners())
    if not (outline.runs and outline.size):
        return None
    height = outline.size[0]
    bounds = np.frombuffer(outline.runs, np.uint32).cumsum(dtype=np.int64)
    runs = bounds[: len(bounds) // 2 * 2].reshape(-1, 2)
    runs = runs[runs[:, 0] < runs[:, 1]] - (0, 1)  # The first and last pixel of each nonempty run.
    if not len(runs):
        return None
    columns, rows = np.divmod(runs, height)
    wraps = (columns[:, 0] != columns[:, 1]).any()  # Such a run touches both the bottom and the top.
    top, bottom = (0, height) if wraps else (rows.min(), rows.max() + 1)
    return float(columns.min()), float(top), float(columns.max() + 1), float(bottom)


def fit_inside(
    boxes: NDArray[np.float64], sizes: NDArray[np.float64], slack: float = 0.02
) -> NDArray[np.bool_]:
    """Return whether each box has an area, and fits in one of its sizes [n, k, 2], give or take `slack`."""
    starts, ends = boxes[:, np.newaxis, :2], boxes[:, np.newaxis, 2:]
    margins = slack * sizes + (sizes > 1)
    is_inside = (starts < ends) & (starts >= -margins) & (ends <= sizes + margins)
    return np.asarray(np.any(is_inside.all(axis=2), axis=1))


def require_mask_size(size: Size, most: int = MAX_MASK_PIXELS) -> None:
    if not (min(size) > 0 and size[0] * size[1] <= most):
        raise AnnotationError(
            f"a mask needs a height and a width, of up to {most:,} pixels in all, and has {size[0]}x{size[1]}"
        )


def _turned(points: Points, degrees: float) -> Points:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.asarray(points @ [[cos, sin], [-sin, cos]])
