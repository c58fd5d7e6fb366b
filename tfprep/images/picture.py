"""What a reader makes of a file: the picture that a person sees, or the reason that there is none."""

from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.images.recipe import Size

Pixels: TypeAlias = NDArray[np.uint8]
"""Height x width x channels."""

# Why a file is rejected. Summaries count by these phrases, so they hold no numbers.
EMPTY = "empty file"
ZERO_FILLED = "zero-filled"
NOT_AN_IMAGE = "not an image"
UNSUPPORTED = "unsupported image format"
TRUNCATED = "truncated"
CORRUPT = "corrupt"
TOO_MANY_PIXELS = "over the pixel limit"
TOO_LARGE_TO_STORE = "too large for TensorFlow"

# What was repaired, beside "converted from <format>".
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
    pixels: Pixels
    """Upright and opaque, with one channel or three."""
    lossless: bool
    """Whether the file's format keeps every pixel, so that what is stored should too."""
    repairs: tuple[str, ...]


class ImageFile(Protocol):
    """A file whose header has been read. Its methods raise `BadImageError`."""

    format: str
    size: Size
    """Of the upright picture."""
    orientation: int
    """The EXIF tag by which the stored pixels are turned."""

    def can_keep(self, channels: int) -> bool:
        """Whether TensorFlow decodes these very bytes to the picture. True only after reading them all."""

    def picture(self) -> Picture: ...
