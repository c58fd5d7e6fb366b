"""Box formats. tfprep uses `yxyx`. NumPy is imported late, since the command line imports this module."""

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray

BoxFormat: TypeAlias = Literal["yxyx", "xyxy", "xywh", "cxcywh"]
"""Two corners with y or x first, the top left corner and the size, or the centre and the size."""
BoxUnits: TypeAlias = Literal["fractions", "pixels"]

MOST_FRACTION = 1.5
"""The largest coordinate that is taken for a fraction. Boxes may pass the image's edge a little."""

CORNER_WEIGHTS: dict[BoxFormat, tuple[tuple[float, ...], ...]] = {
    "yxyx": ((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)),
    "xyxy": ((0, 1, 0, 0), (1, 0, 0, 0), (0, 0, 0, 1), (0, 0, 1, 0)),
    "xywh": ((0, 1, 0, 0), (1, 0, 0, 0), (0, 1, 0, 1), (1, 0, 1, 0)),
    "cxcywh": ((0, 1, 0, -0.5), (1, 0, -0.5, 0), (0, 1, 0, 0.5), (1, 0, 0.5, 0)),
}
"""For each format, the matrix that turns its four numbers into ymin, xmin, ymax and xmax."""


def are_pixels(coordinates: "NDArray[Any]") -> bool:
    """Return whether most rows of boxes or points are too large for fractions. Padding does not count."""
    largest = coordinates.max(axis=1)
    return bool(2 * (largest > MOST_FRACTION).sum() > (largest > 0).sum())


def to_corners(numbers: "NDArray[Any]", box_format: BoxFormat) -> "NDArray[Any]":
    """Return floats [..., 4] in some format as ymin, xmin, ymax and xmax."""
    import numpy as np

    weights = np.array(CORNER_WEIGHTS[box_format], numbers.dtype)
    return np.asarray(numbers @ weights.T)


def from_corners(corners: "NDArray[Any]", box_format: BoxFormat) -> "NDArray[Any]":
    """Undo `to_corners`."""
    import numpy as np

    weights = np.linalg.inv(CORNER_WEIGHTS[box_format]).astype(corners.dtype)
    return np.asarray(corners @ weights.T)
