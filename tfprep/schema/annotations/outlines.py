"""An object's shape as its source states it, and the mask that pycocotools makes of it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfprep.errors import DataError, import_extra
from tfprep.images.recipe import Size

_FARTHEST = 4  # In image sizes. pycocotools walks along every edge, so a wild corner would fill memory.
_MOST_GROUPS = 7  # Of five bits, in a run length.


class Outline(NamedTuple):
    """Polygons or run lengths. Numbers are packed as bytes, since a dataset may have a million outlines."""

    polygons: tuple[bytes, ...] = ()
    """Each is x, y, x, y and so on, as float64. The object is their union."""
    relative: bool = False
    """Whether the corners are fractions of the image's size rather than pixels."""
    runs: bytes = b""
    """COCO's run lengths, column by column and from a run of zeros, as uint32."""
    size: Size | None = None
    """Of the image that `runs` covers."""

    @classmethod
    def of_polygons(cls, polygons: Iterable[ArrayLike], *, relative: bool = False) -> Self:
        """Skip polygons of under three corners. Raises `ValueError` or `TypeError` unless all are numbers."""
        arrays = [np.asarray(polygon, np.float64).reshape(-1, 2) for polygon in polygons]
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError("a corner is not a number")
        return cls(tuple(array.tobytes() for array in arrays if len(array) >= 3), relative)

    @classmethod
    def of_runs(cls, counts: Sequence[int] | NDArray[np.integer], size: Size) -> Self:
        """Raises `ValueError` unless the runs cover an image of this size exactly."""
        runs = np.asarray(counts, np.int64)
        if runs.ndim != 1 or runs.min(initial=0) < 0 or runs.sum() != size[0] * size[1]:
            raise ValueError("its run lengths do not cover {}x{} pixels".format(*size))
        return cls(runs=runs.astype(np.uint32).tobytes(), size=size)

    def corners(self) -> list[NDArray[np.float64]]:
        """Return each polygon as [n, 2]: x and y."""
        return [np.frombuffer(polygon, np.float64).reshape(-1, 2) for polygon in self.polygons]

    def in_fractions(self, size: Size) -> Self:
        """Return polygons as fractions of an image of this size. Run lengths stay as they are."""
        if self.relative or not self.polygons:
            return self
        return self.of_polygons([corners / size[::-1] for corners in self.corners()], relative=True)

    def mask(self, size: Size) -> NDArray[np.uint8]:
        """Return 0 and 1 for an image of this size. Raises `DataError` if the runs are of another size."""
        coco = import_extra(
            "pycocotools.mask", "coco", "Storing outlines as masks, which --schema detection leaves out,"
        )
        height, width = size
        if self.runs:
            if self.size != size:
                raise DataError("its mask is {}x{}, and the image is {}x{}".format(*self.size or (), *size))
            return _mask_of_runs(np.frombuffer(self.runs, np.uint32).astype(np.int64), size)
        if not self.polygons:
            return np.zeros(size, np.uint8)
        unit = (width, height) if self.relative else 1
        limit = _FARTHEST * max(size)
        polygons = [(corners * unit).clip(-limit, limit).ravel().tolist() for corners in self.corners()]
        encoded = coco.merge(coco.frPyObjects(polygons, height, width))
        return _mask_of_runs(run_lengths(encoded["counts"].decode()), size)


def _mask_of_runs(runs: NDArray[np.int64], size: Size) -> NDArray[np.uint8]:
    """Return the mask, unpacking only the few columns that the object covers. pycocotools writes all."""
    mask = np.zeros(size, np.uint8)
    if len(runs) < 2:
        return mask
    height = size[0]
    left, top = divmod(int(runs[0]), height)
    runs = np.concatenate([[top], runs[1 : len(runs) // 2 * 2], [0]])
    runs[-1] = -runs.sum() % height
    columns = (np.arange(len(runs)) % 2).astype(np.uint8).repeat(runs).reshape(-1, height)
    mask[:, left : left + len(columns)] = columns.T
    return mask


def run_lengths(text: str) -> NDArray[np.int64]:
    """Unpack compressed `counts`. pycocotools gives only whole masks, which are far slower to make.

    Each character is 48 plus five bits of a signed number, lowest first, plus 32 if more bits follow.
    From the fourth on, a number is the difference from the run two before it.
    """
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    if not len(codes) or codes.min() < 0 or codes.max() >= 64 or codes[-1] >= 32:
        raise ValueError("its `counts` are not compressed run lengths")
    ends = np.flatnonzero(codes < 32)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max() > _MOST_GROUPS:
        raise ValueError("a run is too long")
    starts = ends - lengths + 1
    shifts = 5 * (np.arange(len(codes)) - starts.repeat(lengths))
    runs = np.add.reduceat((codes & 31) << shifts, starts)
    is_negative = codes[ends] >= 16
    runs -= is_negative * (1 << 5 * lengths)
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return np.asarray(runs)
