"""The values in each mask, from which one legend is chosen for them all."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tfprep.images.mask_files import FIRST_COLOUR, MaskLegend, MaskReading, distinct, read_mask
from tfprep.images.prepare import Rejected
from tfprep.sources.model import Items, MaskNames

LOSSY = "mask is a JPEG, or lossy like one"
BLURRED = "mask is blurred"

_MOST_COLOURS = 1024  # In one file. No legend is that long, so a file with more is a picture.
_FILES_FOR_A_STRAY = 100
_MOST_LINES_SHOWN = 256


class ExactMask(NamedTuple):
    """The values of a mask that can be trusted."""

    stored: tuple[int, ...]
    shown: tuple[int, ...]
    """What each of `stored` looks like: itself, unless the file has a palette."""
    palette_size: int
    """0 for a file with no palette."""

    @property
    def has_colours(self) -> bool:
        """Whether it stores colours, and not numbers."""
        return max(self.stored) >= FIRST_COLOUR

    @property
    def is_blank(self) -> bool:
        """Whether it is all black, which fits any kind of legend."""
        return self.shown == (0,)

    def values(self, reading: MaskReading) -> tuple[int, ...]:
        return self.stored if reading is MaskReading.STORED else self.shown


class InexactMask(NamedTuple):
    """A mask whose values were changed by compression or blending."""

    reason: str
    two_tone: bool
    """Whether it is still clearly black and white."""


MaskSummary: TypeAlias = ExactMask | InexactMask | Rejected


def summarize_mask(max_pixels: int, items: Items, data: bytes) -> MaskSummary:
    mask = read_mask(data, max_pixels)
    if isinstance(mask, Rejected):
        return mask
    stored = distinct(mask.stored)
    if mask.lossy or np.count_nonzero(stored >= FIRST_COLOUR) > _MOST_COLOURS or mask.is_blurred():
        return InexactMask(LOSSY if mask.lossy else BLURRED, mask.is_two_tone())
    values = tuple(stored.tolist())
    if mask.palette is None:
        return ExactMask(values, values, 0)
    return ExactMask(values, tuple(mask.palette[stored].tolist()), len(mask.palette))


class LegendChoice(NamedTuple):
    legend: MaskLegend
    """A mask is rejected if it has a value that the legend lacks."""
    names: Sequence[str]
    """The classes in id order, as far as they have names."""


def are_strays(odd: int, usual: int) -> bool:
    """Return whether the odd files are few enough to be mistakes: one, or one for a hundred usual ones."""
    return usual >= 2 and odd <= max(1, usual // _FILES_FOR_A_STRAY)


def where_to_give(names: MaskNames) -> str:
    """Say where a corrected list goes, as part of a sentence."""
    return f"put it in {names.origin}" if names.has_rivals else "give it as --classes"


def form_to_fill(lines: Sequence[str]) -> str:
    """Return the lines of a file for the user to complete, as the end of a message."""
    shown = list(lines[:_MOST_LINES_SHOWN])
    if len(lines) > len(shown):
        shown.append(f"and {len(lines) - len(shown):,} more such lines")
    return "\n".join(shown)
