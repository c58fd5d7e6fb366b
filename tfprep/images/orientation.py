"""The EXIF orientation tag: reading it, and turning pixels as it says."""

import struct
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tfprep.images.recipe import Size

UPRIGHT = 1
EXIF_PREFIX = b"Exif\0\0"

_Value = TypeVar("_Value", bound=np.generic)

_TAG = 0x0112
_ENTRY_BYTES = 12
_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_NUMBER_TYPES = {3: "H", 4: "I"}  # The standard says SHORT; some writers use LONG.


def read_orientation(exif: bytes) -> int:
    """Return the tag's value, 1 to 8. As in viewers, a missing, damaged or unknown one means upright."""
    exif = exif.removeprefix(EXIF_PREFIX)
    order = _BYTE_ORDERS.get(exif[:2])
    if order is None:
        return UPRIGHT
    try:
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (entries,) = struct.unpack_from(order + "H", exif, directory)
        for entry in range(directory + 2, directory + 2 + entries * _ENTRY_BYTES, _ENTRY_BYTES):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == _TAG and kind in _NUMBER_TYPES:
                (value,) = struct.unpack_from(order + _NUMBER_TYPES[kind], exif, entry + 8)
                return value if 1 <= value <= 8 else UPRIGHT
    except struct.error:
        pass
    return UPRIGHT


def turned_size(size: Size, orientation: int) -> Size:
    """Return the upright size for the stored one, or the stored size for the upright one."""
    return (size[1], size[0]) if orientation >= 5 else size


def turn_upright(pixels: NDArray[_Value], orientation: int) -> NDArray[_Value]:
    """Return a view of the pixels as they are meant to be seen."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels


def turn_points(points: NDArray[np.float64], stored: Size, orientation: int) -> NDArray[np.float64]:
    """Return where `turn_upright` takes these (y, x) of an image whose stored size is given."""
    flipped = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    points = points[..., ::-1] if orientation >= 5 else points
    return np.where(flipped, np.subtract(turned_size(stored, orientation), points), points)
