"""What a reader makes of a file: the picture that a person sees, or the reason that there is none."""

from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.images.recipe import Size

Pixels: TypeAlias = NDArray[np.uint8]
"""Height x width x channels."""
Numbers: TypeAlias = NDArray[Any]
"""The same, with the values and the type that the source has."""

# Why a file is rejected. Summaries count by these phrases, so they hold no numbers.
EMPTY = "empty file"
ZERO_FILLED = "zero-filled"
NOT_AN_IMAGE = "not an image"
UNSUPPORTED = "unsupported image format"
TRUNCATED = "truncated"
CORRUPT = "corrupt"
TOO_MANY_PIXELS = "over the pixel limit"
TOO_LARGE_TO_STORE = "too large for TensorFlow"
BLANK = "blank in 8 bits"
BANDS_NOT_CHOSEN = "several bands or pages"
NO_SUCH_BANDS = "not the bands of --bands"

# What was repaired, beside "converted from" each other format.
FROM_TIFF = "converted from TIFF"
ROTATED = "EXIF rotation applied"
FROM_CMYK = "CMYK converted to RGB"
FROM_16_BITS = "16-bit scaled to 8-bit"
FROM_NUMBERS = "float or integer samples scaled to 8-bit"
ON_WHITE = "transparency put on white"
FIRST_FRAME = "first frame taken"
NO_END_CHUNK = "missing PNG end chunk (IEND) added"
HUGE_METADATA = "huge text or metadata chunk dropped"
NONSTANDARD = "nonstandard encoding rewritten"


class BadImageError(Exception):
    """The file is at fault. Readers raise it, and it never leaves this package."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason
        self.detail = detail


class Picture(NamedTuple):
    pixels: Numbers
    """Upright, with one channel or three. `values.in_bytes` turns them into displayable pixels."""
    lossless: bool
    """Whether the file's format keeps every pixel, so that what is stored should too."""
    repairs: tuple[str, ...]
    alpha: Pixels | None = None
    white: int | None = None
    """The highest value that the file's depth allows, where that is from 9 to 16 bits."""
    is_negative: bool = False
    unread: str = ""
    """A message about the file's other bands or pages, if any would be lost."""

    @property
    def is_deep(self) -> bool:
        """Whether the pixels are not uint8, and so need a value range."""
        return bool(self.pixels.dtype != np.uint8)


def depth_repairs(numbers: Numbers) -> tuple[str, ...]:
    if numbers.dtype == np.uint8:
        return ()
    return (FROM_16_BITS if numbers.dtype == np.uint16 else FROM_NUMBERS,)


class ImageFile(Protocol):
    """A file whose header has been read. Its methods raise `BadImageError`."""

    format: str
    size: Size
    """Of the upright picture."""
    orientation: int
    """The EXIF tag by which the stored pixels are turned."""

    def can_keep(self, channels: int) -> bool:
        """Return whether TensorFlow decodes the file, unchanged, to the picture. Checks all its bytes."""

    def picture(self) -> Picture: ...
