"""A box as a format states it."""

from typing import NamedTuple

from tfprep.schema.annotations.outlines import Outline


class Box(NamedTuple):
    """A box as its source states it, on the upright image. It may pass the edges, or be empty."""

    label: str
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    relative: bool = False
    """Whether the corners are fractions of the image's size rather than pixels."""
    is_crowd: int | None = None
    difficult: int | None = None
    truncated: int | None = None
    area: float | None = None
    """The object's area, in pixels of the source image."""
    outline: Outline | None = None
    keypoints: bytes | None = None
    """For each point of the skeleton its y, x and visibility, as float64, in the units of the corners."""
