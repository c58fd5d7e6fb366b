"""The bands of TIFFs and arrays: which of them make the picture, and whether the last one is alpha."""

from collections.abc import Iterable

import numpy as np

from tfprep.images.picture import Numbers, Pixels
from tfprep.images.recipe import ValueRange
from tfprep.images.values import scaled

_LEAST_OPAQUE_SHARE = 0.8


def is_constant(pieces: Iterable[Numbers]) -> bool:
    """Return whether a band has one value throughout, so that dropping it loses nothing."""
    values = set()
    for piece in pieces:
        values |= {piece.min(), piece.max()}
        if len(values) > 1:
            return False
    return True


def looks_like_alpha(pieces: Iterable[Numbers]) -> bool:
    """Return whether most nonzero values are fully opaque, which is true of alpha and not of measurements."""
    nonzero = opaque = 0
    for piece in pieces:
        nonzero += int(np.count_nonzero(piece))
        opaque += int(np.count_nonzero(piece == _opaque_value(piece)))
    return opaque > _LEAST_OPAQUE_SHARE * nonzero


def alpha_bytes(alpha: Numbers) -> Pixels:
    """Return alpha of any type in 8 bits. No value range applies to it."""
    return alpha if alpha.dtype == np.uint8 else scaled(alpha, ValueRange(0, _opaque_value(alpha)))


def _opaque_value(alpha: Numbers) -> int:
    if alpha.dtype.kind == "u":
        return int(np.iinfo(alpha.dtype).max)
    return 255 if alpha.dtype.kind == "i" else 1


def bands_advice(count: int) -> str:
    example = "--bands 0,1,2" if count > 2 else "--bands 0"
    return f"choose one or three of 0 to {count - 1}, as in {example}"
