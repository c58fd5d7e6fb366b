"""The shapes that people draw in LabelMe and CVAT, in one form for both."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.diagnostics.sources import ShapeRemark
from tfprep.sources.annotation_values import SkipCounter
from tfprep.sources.figures import Points, Spans, extent, spans_of, stroke
from tfprep.sources.objects import Corners


class Keypoint(NamedTuple):
    name: str
    x: float
    y: float
    visibility: int


@dataclass
class DrawnShape:
    """One thing that was drawn. It has an area, or keypoints, or both."""

    label: str
    corners: Corners | None = None
    polygons: Sequence[Points] = ()
    spans: Spans | None = None
    """The pixels of a painted mask."""
    is_box: bool = False
    """Whether it is an upright rectangle, whose outline says no more than its corners."""
    keypoints: Sequence[Keypoint] = ()
    group: str | None = None
    attributes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_polygon(cls, label: str, polygon: Points, *, is_box: bool = False) -> Self:
        return cls(label, extent([polygon]), [polygon], is_box=is_box)

    @classmethod
    def of_line(cls, label: str, line: Points, skipped: SkipCounter) -> Self:
        """Return a line's shape. Its box lies around the points, or around the stroke if that is flat."""
        skipped.add(ShapeRemark.LINES_WIDENED, "line")
        polygons = stroke(line)
        xmin, ymin, xmax, ymax = extent([line])
        if polygons and (xmin == xmax or ymin == ymax):
            return cls(label, extent(polygons), polygons)
        return cls(label, (xmin, ymin, xmax, ymax), polygons)

    @classmethod
    def of_patch(cls, label: str, pixels: NDArray[np.bool_], left: int, top: int) -> Self:
        """Return the shape of painted pixels, whose top left corner lies at `left` and `top`."""
        spans = spans_of(pixels, left, top)
        if not len(spans):
            return cls(label, (left, top, left, top), spans=spans)
        xmin, ymin, _ = spans.min(axis=0).tolist()
        last_column, _, ymax = spans.max(axis=0).tolist()
        return cls(label, (xmin, ymin, last_column + 1, ymax), spans=spans)


def named_points(label: str, points: Points, visibility: int) -> list[Keypoint]:
    """Name one point by its label, and several by their label and their number."""
    names = [label] if len(points) == 1 else [f"{label}_{number}" for number in range(len(points))]
    return [Keypoint(name, x, y, visibility) for name, (x, y) in zip(names, points.tolist(), strict=True)]


def box_around(points: Sequence[Keypoint]) -> Corners:
    """Return the box around the labelled points. It is at least a pixel wide and high."""
    labelled = [(point.x, point.y) for point in points if point.visibility]
    if not labelled:
        return 0, 0, 0, 0
    xmin, ymin, xmax, ymax = extent([np.array(labelled)])
    across = max(0, 1 - (xmax - xmin)) / 2
    down = max(0, 1 - (ymax - ymin)) / 2
    return xmin - across, ymin - down, xmax + across, ymax + down
