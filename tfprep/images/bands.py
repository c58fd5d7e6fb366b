"""The bands of TIFFs and arrays: which of them make the picture, and whether the last one is alpha."""

from collections.abc import Iterable

import numpy as np

from tfprep.images.picture import Numbers, Pixels
from tfprep.images.recipe import ValueRange
from tfprep.images.values import scaled

_LEAST_OPAQUE_SHARE = 0.8


def is_constant(pieces: Iterable[Numbers]) -> bool:
    """Return whether a band has one value throughout, so that nothing is lost with it."""
    found = set()
    for piece in pieces:
        found |= {piece.min(), piece.max()}
        if len(found) > 1:
            return False
    return True


def looks_like_alpha(pieces: Iterable[Numbers]) -> bool:
    """Return whether most of what a band shows is wholly opaque, as in a cut-out and in no measurement."""
    shown = opaque = 0
    for piece in pieces:
        shown += int(np.count_nonzero(piece))
        opaque += int(np.count_nonzero(piece == _opaque(piece)))
    return opaque > _LEAST_OPAQUE_SHARE * shown


def alpha_bytes(alpha: Numbers) -> Pixels:
    """Return alpha of any type in 8 bits. No value range applies to it."""
    return alpha if alpha.dtype == np.uint8 else scaled(alpha, ValueRange(0, _opaque(alpha)))


def _opaque(alpha: Numbers) -> int:
    if alpha.dtype.kind == "u":
        return int(np.iinfo(alpha.dtype).max)
    return 255 if alpha.dtype.kind == "i" else 1


def bands_advice(count: int) -> str:
    example = "--bands 0,1,2" if count > 2 else "--bands 0"
    return f"choose one or three of 0 to {count - 1}, as in {example}"
