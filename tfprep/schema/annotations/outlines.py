"""An object's shape as its source states it, and the mask that pycocotools makes of it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfprep.errors import DataError, import_extra
from tfprep.images.recipe import Size

_FARTHEST = 4  # In image sizes. pycocotools walks along every edge, so a wild corner would fill memory.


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
        """Raises `ValueError` or `TypeError` for anything but finite pairs. Fewer than three are no shape."""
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
            encoded = coco.frPyObjects({"counts": np.frombuffer(self.runs, np.uint32), "size": size}, *size)
        elif self.polygons:
            unit, limit = (width, height) if self.relative else 1, _FARTHEST * max(size)
            polygons = [(it * unit).clip(-limit, limit).ravel().tolist() for it in self.corners()]
            encoded = coco.merge(coco.frPyObjects(polygons, height, width))
        else:
            return np.zeros(size, np.uint8)
        return np.ascontiguousarray(coco.decode(encoded))
