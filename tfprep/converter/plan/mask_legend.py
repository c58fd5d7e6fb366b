"""Finds the values in each mask, and decides once for the whole dataset which class each stands for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import LegendRemark, LegendWarning
from tfprep.errors import DataError, counted, some_of
from tfprep.images.mask_files import (
    FIRST_COLOUR,
    WHITE,
    MaskLegend,
    Reading,
    colour_of,
    colour_value,
    distinct,
    read_mask,
)
from tfprep.images.prepare import Rejected
from tfprep.schema.annotations.masks import IGNORE
from tfprep.sources.model import Items, MaskNames

LOSSY = "mask is a JPEG, or lossy like one"
BLURRED = "mask is blurred"

_MOST_COLOURS = 1024  # In one file. No legend is that long, so a file with more is a picture.

_LEVEL_GAP = 20  # Values this far apart were chosen to be told apart by eye, and are hardly ids.


class ExactMask(NamedTuple):
    """The values of a mask that can be trusted."""

    stored: tuple[int, ...]
    shown: tuple[int, ...]
    """What each of `stored` looks like: itself, unless the file has a palette."""
    palette_size: int
    """0 for a file with no palette."""


class InexactMask(NamedTuple):
    """A mask whose values were changed by compression or blending."""

    reason: str
    two_tone: bool
    """Whether it is plainly black and white all the same."""


MaskSummary: TypeAlias = ExactMask | InexactMask | Rejected


def summarize_mask(max_pixels: int, items: Items, data: bytes) -> MaskSummary:
    if isinstance(mask := read_mask(data, max_pixels), Rejected):
        return mask
    stored = distinct(mask.stored)
    if mask.lossy or np.count_nonzero(stored >= FIRST_COLOUR) > _MOST_COLOURS or mask.is_blurred():
        return InexactMask(LOSSY if mask.lossy else BLURRED, mask.is_two_tone())
    if mask.palette is None:
        return ExactMask(values := tuple(stored.tolist()), values, 0)
    shown = mask.palette[stored]
    return ExactMask(tuple(stored.tolist()), tuple(shown.tolist()), len(mask.palette))


def _voc_colour(number: int) -> int:
    """Return an id's colour in Pascal VOC's palette, which deals the id's bits out to the channels."""
    channels = (
        sum((number >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3)) for channel in range(3)
    )
    return colour_value(*channels)


_VOC_IDS = {_voc_colour(number): number for number in range(256)}
_VOC_VOID = _voc_colour(IGNORE)


class LegendChoice(NamedTuple):
    legend: MaskLegend
    names: Sequence[str]
    """The classes in id order, as far as they have names."""


def choose_legend(masks: Mapping[str, ExactMask], names: MaskNames, *, some_two_tone: bool) -> LegendChoice:
    """Choose the legend for these masks, given by file name. It may leave out values that fit no class.

    `some_two_tone` says that there are also inexact masks of black and white.
    """
    choice = _choice(masks, names, some_two_tone)
    count, highest = len(names.names), choice.legend.highest_id
    if 0 < count <= highest:
        warn(LegendWarning.MASK_IDS_BEYOND_NAMES, origin=names.origin, last=count - 1, highest=highest)
    elif count > 2 and not names.colours and choice.legend.ids.get(WHITE) == highest == 1:
        warn(LegendWarning.WHITE_AS_SECOND_CLASS, name=names.names[1])
    return choice


def _choice(masks: Mapping[str, ExactMask], names: MaskNames, some_two_tone: bool) -> LegendChoice:
    kinds = set(masks.values())
    shown = {value for mask in kinds for value in mask.shown}
    mapped = {colour_value(*colour): number for colour, number in names.colours.items()}
    paletted = {mask for mask in kinds if mask.palette_size}
    is_binary = shown <= {0, WHITE} and all(len(set(it.shown)) == len(it.stored) for it in paletted)
    if is_binary and (some_two_tone or not paletted or kinds - paletted or not _agree(paletted)):
        ids = mapped if {0, WHITE} <= mapped.keys() else {0: 0, WHITE: 1}
        return LegendChoice(MaskLegend(Reading.TWO_TONE, ids), names.names)
    has_colours = _mostly_colours(masks.values())
    if mapped and (has_colours or shown <= {*mapped, _VOC_VOID}):
        return LegendChoice(
            MaskLegend(Reading.SHOWN, _void_ignored({_VOC_VOID: IGNORE, **mapped})), names.names
        )
    if _were_renumbered(paletted):
        plain = {file: ExactMask(mask.shown, mask.shown, 0) for file, mask in masks.items()}
        warn(LegendRemark.PALETTES_DISAGREE)
        choice = _choice(plain, names, some_two_tone=False)
        return LegendChoice(replace(choice.legend, reading=Reading.SHOWN), choice.names)
    if has_colours:
        return _by_colour(shown, paletted, names)
    return _by_id(masks, names)


def _has_colours(mask: ExactMask) -> bool:
    return max(mask.stored) >= FIRST_COLOUR


def _mostly_colours(masks: Collection[ExactMask]) -> bool:
    """A few coloured files among grey masks of ids are strays, which must not renumber the rest."""
    coloured = sum(map(_has_colours, masks))
    grey = sum(
        not (mask.palette_size or _has_colours(mask) or set(mask.stored) <= {0, WHITE}) for mask in masks
    )
    return coloured > 0 and coloured >= grey


def _entries(paletted: Collection[ExactMask]) -> set[tuple[int, int]]:
    return {entry for mask in paletted for entry in zip(mask.stored, mask.shown, strict=True)}


def _agree(paletted: Collection[ExactMask]) -> bool:
    """Tell whether each index has the same colour in every file."""
    entries = _entries(paletted)
    return len(dict(entries)) == len(entries)


def _were_renumbered(paletted: Collection[ExactMask]) -> bool:
    """Tell whether each file has a palette of its own colours, as a PNG optimizer leaves it."""
    entries = _entries(paletted)
    colour_moves = len({colour for _, colour in entries}) < len(entries)
    return not _agree(paletted) and (
        colour_moves or all(len(it.stored) == it.palette_size for it in paletted)
    )


def _by_id(masks: Mapping[str, ExactMask], names: MaskNames) -> LegendChoice:
    values = sorted({value for mask in masks.values() if not _has_colours(mask) for value in mask.stored})
    ids: dict[int, int | None] = {value: None if value == IGNORE else value for value in values}
    are_levels = len(values) > 2 and all(high - low >= _LEVEL_GAP for low, high in pairwise(values))
    if _lists_values(names, values):
        ids = {IGNORE: None, **_listed_ids(names)}
    elif set(values) <= {0, WHITE} or set(values) <= {0, 65_535}:
        ids = {value: min(value, 1) for value in values}
    elif are_levels and len(names.names) == len(values):
        ids = {value: number for number, value in enumerate(values)}
        order = some_of((f"{value} is {name}" for value, name in zip(values, names.names, strict=True)), 12)
        warn(LegendRemark.GREY_LEVELS_NAMED, origin=names.origin, order=order)
    else:
        _warn_of_ids(masks, values, names, are_levels)
    return LegendChoice(MaskLegend(Reading.STORED, ids), names.names)


def _warn_of_ids(
    masks: Mapping[str, ExactMask], values: Sequence[int], names: MaskNames, are_levels: bool
) -> None:
    others = [file for file, mask in masks.items() if not set(mask.stored) <= {0, WHITE}]
    black_and_white = sum(set(mask.stored) in ({WHITE}, {0, WHITE}) for mask in masks.values())
    if black_and_white >= len(others):
        warn(LegendWarning.WHITE_AS_IGNORE, files=some_of(others, 3))
    elif are_levels and not names.names:
        warn(LegendWarning.GREY_LEVELS_AS_IDS, values=some_of(values, 12))
    if values[-1] > IGNORE and IGNORE in values:
        warn(LegendWarning.ID_255_AS_IGNORE)


def _lists_values(names: MaskNames, values: Collection[int]) -> bool:
    """Tell whether the names are the masks' own values, such as 0, 128 and 255, in the order wanted."""
    listed = _listed_ids(names)
    return {*values} - {IGNORE} <= listed.keys() and any(value != place for value, place in listed.items())


def _listed_ids(names: MaskNames) -> dict[int, int]:
    return {int(name): place for place, name in enumerate(names.names) if name.isdecimal() and len(name) < 6}


def _by_colour(shown: Collection[int], paletted: Collection[ExactMask], names: MaskNames) -> LegendChoice:
    """Number colours that no label map explains."""
    colours = sorted(shown, key=colour_of)
    codes = ["#{:02x}{:02x}{:02x}".format(*colour_of(colour)) for colour in colours]
    indexes = {colour: index for index, colour in _entries(paletted)}
    is_voc = all(colour in _VOC_IDS for colour in colours)
    if set(codes) <= set(names.names):
        ids = {colour: names.names.index(code) for colour, code in zip(colours, codes, strict=True)}
        return LegendChoice(MaskLegend(Reading.SHOWN, ids), names.names)
    if indexes.keys() == set(colours):
        return LegendChoice(MaskLegend(Reading.SHOWN, _void_ignored(indexes)), names.names)
    if is_voc and (_VOC_VOID in colours or max(map(_VOC_IDS.__getitem__, colours)) < len(names.names)):
        legend = MaskLegend(Reading.SHOWN, _void_ignored({colour: _VOC_IDS[colour] for colour in colours}))
        warn(LegendRemark.VOC_COLOURS)
        return LegendChoice(legend, names.names)
    if names.names and len(names.names) != len(colours):
        raise DataError(
            f"{names.origin} names {counted(len(names.names), 'class', 'classes')}, and the masks have "
            f"{counted(len(colours), 'colour')} ({some_of(codes)}), so it is unknown which is which. "
            "To choose, put a labelmap.txt in the source, with lines such as road:128,64,128."
        )
    order = (f"{code} is {name}" for code, name in zip(codes, names.names or range(len(codes)), strict=True))
    warn(LegendWarning.COLOURS_NUMBERED, order=some_of(order, 12))
    legend = MaskLegend(Reading.SHOWN, {colour: number for number, colour in enumerate(colours)})
    return LegendChoice(legend, names.names or codes)


def _void_ignored(ids: Mapping[int, int]) -> dict[int, int | None]:
    return {value: None if number == IGNORE else number for value, number in ids.items()}
