"""Decides which class each value stands for, once for all the masks that follow one class list."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from tfprep.converter.plan.mask_colours import VOC_VOID, colour_legend, label_map_legend
from tfprep.converter.plan.mask_numbers import number_legend
from tfprep.converter.plan.mask_summary import ExactMask, InexactMask, LegendChoice, MaskSummary, are_strays
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import LegendRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.images.mask_files import WHITE, MaskLegend, MaskReading, colour_value
from tfprep.schema.annotations.masks import IGNORE, ignore_as_none, is_void
from tfprep.schema.labels import BACKGROUND, is_background
from tfprep.sources.model import MaskNames

_MASKS_THAT_FIT_A_LIST = 8
"""If this many masks fit a list of names unchanged, the list is taken to include the background."""


def choose_legend(summaries: Mapping[str, MaskSummary], names: MaskNames) -> LegendChoice:
    """Choose the legend for these masks, given by file name. Raises `DataError` where they are ambiguous."""
    masks = {file: mask for file, mask in summaries.items() if isinstance(mask, ExactMask)}
    inexact = [mask for mask in summaries.values() if isinstance(mask, InexactMask)]
    choice = _two_tone_choice(masks, inexact, names) or _exact_choice(masks, names)
    if names.names and choice.legend.highest_id >= len(choice.names):
        return _fitted_to_names(choice, masks, names)
    return choice


def _two_tone_choice(
    masks: Mapping[str, ExactMask], inexact: Collection[InexactMask], names: MaskNames
) -> LegendChoice | None:
    """Return the legend if the masks are black and white, and some are JPEGs or blurred. Otherwise None."""
    soft = sum(mask.two_tone for mask in inexact)
    sharp = {file: mask for file, mask in masks.items() if _is_black_and_white(mask)}
    odd = len(masks) - len(sharp)
    if not soft or (not masks and 2 * soft <= len(inexact)):
        return None
    if odd and (len(names.names) > 2 or not are_strays(odd, soft + len(sharp))):
        return None
    choice = _by_shown(sharp | {"": ExactMask((0, WHITE), (0, WHITE), 0)}, names)
    return choice._replace(legend=replace(choice.legend, reading=MaskReading.TWO_TONE))


def _exact_choice(masks: Mapping[str, ExactMask], names: MaskNames) -> LegendChoice:
    masks = _without_coloured_strays(masks, names)
    all_masks = list(masks.values())
    shown = {value for mask in all_masks for value in mask.shown}
    paletted = [mask for mask in all_masks if mask.palette_size]
    has_colours = any(mask.has_colours for mask in all_masks)
    mapped = {colour_value(*colour) for colour in names.colours}

    have_one_palette = len(paletted) == len(all_masks) and _agree(paletted)
    if all(map(_is_black_and_white, all_masks)) and not have_one_palette:
        return _by_shown(masks, names)
    if mapped and (has_colours or shown <= {*mapped, VOC_VOID}):
        return label_map_legend(shown, names)
    if has_colours or _were_renumbered(paletted):
        indexes = _usual_indexes(all_masks)
        if indexes:
            return LegendChoice(MaskLegend(MaskReading.SHOWN, ignore_as_none(indexes)), names.names)
        if not has_colours:
            warn(LegendRemark.PALETTES_DISAGREE)
        return _by_shown(masks, names)
    return number_legend(masks, names)


def _by_shown(masks: Mapping[str, ExactMask], names: MaskNames) -> LegendChoice:
    """Choose by the colours that the masks show, and ignore their palettes' indexes."""
    plain = {file: ExactMask(mask.shown, mask.shown, 0) for file, mask in masks.items()}
    shown = {value for mask in plain.values() for value in mask.shown}
    if names.colours and shown - {0} <= {colour_value(*colour) for colour in names.colours}:
        return label_map_legend(shown, names)
    if any(mask.has_colours for mask in plain.values()):
        return colour_legend(shown, names)
    choice = number_legend(plain, names)
    return choice._replace(legend=replace(choice.legend, reading=MaskReading.SHOWN))


def _without_coloured_strays(masks: Mapping[str, ExactMask], names: MaskNames) -> Mapping[str, ExactMask]:
    """Leave out the coloured files among grey ones, unless there are enough to be a dataset of colours."""
    grey = [mask for mask in masks.values() if not (mask.has_colours or mask.palette_size or mask.is_blank)]
    coloured = sum(mask.has_colours for mask in masks.values())
    with_ids = sum(not set(mask.stored) <= {0, WHITE} for mask in grey)
    if not names.colours and (coloured < with_ids or are_strays(coloured, len(grey))):
        return {file: mask for file, mask in masks.items() if not mask.has_colours}
    return masks


def _is_black_and_white(mask: ExactMask) -> bool:
    """Return whether a mask shows only black and white, with one palette index for each."""
    return set(mask.shown) <= {0, WHITE} and len(set(mask.shown)) == len(mask.stored)


def _entries(paletted: Collection[ExactMask]) -> Counter[tuple[int, int]]:
    """Count the files that use each pair of an index and a colour."""
    return Counter(entry for mask in paletted for entry in zip(mask.stored, mask.shown, strict=True))


def _agree(paletted: Collection[ExactMask]) -> bool:
    """Return whether each index has the same colour in every file."""
    entries = _entries(paletted)
    return len({index for index, _ in entries}) == len(entries)


def _were_renumbered(paletted: Collection[ExactMask]) -> bool:
    """Return whether each file has a palette of just its own colours, as a PNG optimizer leaves it."""
    entries = _entries(paletted)
    colour_moves = len({colour for _, colour in entries}) < len(entries)
    are_minimal = all(len(mask.stored) == mask.palette_size for mask in paletted)
    return not _agree(paletted) and (colour_moves or are_minimal)


def _usual_indexes(masks: Collection[ExactMask]) -> dict[int, int]:
    """Return each colour's index, if one palette explains all the masks but strays. Otherwise return {}."""
    paletted = [mask for mask in masks if mask.palette_size]
    indexes: dict[int, int] = {}
    for (index, colour), _ in _entries(paletted).most_common():
        if colour not in indexes and index not in indexes.values():
            indexes[colour] = index

    def fits(mask: ExactMask) -> bool:
        mask_indexes = tuple(map(indexes.get, mask.shown))
        return mask_indexes == mask.stored if mask.palette_size else None not in mask_indexes

    non_blank = [mask for mask in masks if not mask.is_blank]
    odd = sum(not fits(mask) for mask in non_blank)
    return indexes if not odd or are_strays(odd, len(non_blank) - odd) else {}


def _fitted_to_names(choice: LegendChoice, masks: Mapping[str, ExactMask], listed: MaskNames) -> LegendChoice:
    """Handle ids that have no name. A list that is one short gains a background, and stray ids are dropped.

    Raises `DataError` if neither explains them.
    """
    legend, names = choice
    may_lack_background = not (names[0] == "0" or is_void(names[0]) or any(map(is_background, names)))
    last = len(names) if may_lack_background else len(names) - 1
    highest = {file: _highest_id(mask, legend) for file, mask in masks.items()}
    beyond = [file for file, number in highest.items() if number > last]
    at_last = [file for file, number in highest.items() if number == len(names)]
    if beyond and not are_strays(len(beyond), len(masks) - len(beyond)):
        raise _unnamed_ids(listed, len(names), legend.highest_id, beyond)
    ids = {value: number for value, number in legend.ids.items() if number is None or number <= last}
    legend = replace(legend, ids=ids)
    if legend.highest_id < len(names):
        return LegendChoice(legend, names)
    fitting = sum(0 < number < len(names) for number in highest.values())
    if len(at_last) == 1 and fitting >= _MASKS_THAT_FIT_A_LIST:
        raise _unnamed_ids(listed, len(names), len(names), at_last)
    warn(LegendRemark.BACKGROUND_ADDED, origin=listed.origin, name=names[0])
    return LegendChoice(legend, [BACKGROUND, *names])


def _highest_id(mask: ExactMask, legend: MaskLegend) -> int:
    return max(legend.ids.get(value) or 0 for value in mask.values(legend.reading))


def _unnamed_ids(listed: MaskNames, count: int, highest: int, files: Collection[str]) -> DataError:
    home = listed.origin if listed.has_rivals else "--classes"
    return DataError(
        f"{listed.origin} names {counted(count, 'class', 'classes')}, and the masks of {some_of(files, 3)} "
        f"have ids up to {highest}. Give {home} a name for each id from 0, which is usually the background, "
        f"or correct those masks. {IGNORE} needs no name."
    )
