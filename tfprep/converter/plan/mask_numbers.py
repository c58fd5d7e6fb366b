"""The legend of masks that hold numbers: class ids, or grey levels that were chosen to be visible."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from statistics import median_low

from tfprep.converter.plan.mask_colours import VOC_VOID
from tfprep.converter.plan.mask_summary import (
    ExactMask,
    LegendChoice,
    are_strays,
    form_to_fill,
    where_to_give,
)
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import LegendRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.images.mask_files import LARGEST_ID, LEVEL_GAP, WHITE, MaskLegend, MaskReading, are_grey_levels
from tfprep.schema.annotations.masks import IGNORE, is_ignore_placeholder
from tfprep.schema.labels import is_background
from tfprep.sources.model import MaskNames

_DARKEST_BESIDE_WHITE = 50
"""If all the values but white are below this, they could equally be ids, with 255 for "ignore"."""
_FAR_BEYOND = 100
"""A value this far past a row of consecutive ids is not one more of them."""


def number_legend(masks: Mapping[str, ExactMask], names: MaskNames) -> LegendChoice:
    """Return the legend of masks of numbers. Raises `DataError` if they could mean several things."""
    values = sorted({value for mask in masks.values() for value in mask.stored})
    stated = names.values or _values_as_names(names, values)
    if stated:
        unlisted = _ids_of_unlisted(values, stated, len(names.names))
        return _choice({IGNORE: None, **unlisted, **stated}, names.names)
    if _are_palette_indexes(masks.values()):
        return _as_ids(values, names)
    usual = _without_strays(masks.values(), values, names)
    if _are_black_and_white(usual):
        if any(usual) and len(names.names) > 2:
            finding = f"{names.origin} names {len(names.names)} classes, and the masks are black and white"
            raise _unclear(finding, usual, names)
        _refuse_light_background(usual, names)
        return _choice({value: min(value, 1) for value in usual}, names.names)
    if len(names.names) <= 2:
        _refuse_two_kinds(masks, usual, names)
    if _fit_names_as_ids(usual, names):
        return _as_ids(usual, names)
    if _may_be_either(usual, names):
        raise _unclear('The masks may hold grey levels, or ids with 255 for "ignore"', usual, names)
    if IGNORE in usual[:-1] or not are_grey_levels(usual):  # No scale of greys goes on beyond its white.
        return _as_ids(usual, names)
    return _as_levels(usual, names)


def _choice(ids: Mapping[int, int | None], names: Sequence[str]) -> LegendChoice:
    return LegendChoice(MaskLegend(MaskReading.STORED, ids), names)


def _values_as_names(names: MaskNames, values: Collection[int]) -> dict[int, int | None]:
    """Return the ids, if the names are the masks' own values in the order wanted, such as 0, 128 and 255."""
    listed: dict[int, int | None] = {}
    for place, name in enumerate(names.names):
        if name.isdecimal() and len(name) <= len(str(LARGEST_ID)):
            listed[int(name)] = place
    moves_any = any(value != place for value, place in listed.items())
    return listed if moves_any and set(values) - {IGNORE} <= listed.keys() else {}


def _ids_of_unlisted(values: Collection[int], stated: Mapping[int, int | None], count: int) -> dict[int, int]:
    """Give each value that a list of `count` names omits an id past its end, so that it is reported later."""
    return {value: max(value, count + 1) for value in values if value != IGNORE and value not in stated}


def _are_palette_indexes(masks: Collection[ExactMask]) -> bool:
    """Return whether the numbers are palette indexes, which are ids and never grey levels."""
    non_blank = [mask for mask in masks if not mask.is_blank]
    indexed = [mask for mask in non_blank if mask.stored != mask.shown]
    if {value for mask in indexed for value in mask.stored} <= {0, WHITE}:
        return any(VOC_VOID in mask.shown for mask in indexed)
    return 2 * len(indexed) > len(non_blank)


def _fit_names_as_ids(values: Sequence[int], names: MaskNames) -> bool:
    """Return whether each id has a name, if need be after one is added for the background."""
    highest = max(set(values) - {IGNORE, LARGEST_ID}, default=0)
    return bool(names.names) and highest <= len(names.names)


def _are_black_and_white(values: Collection[int]) -> bool:
    return set(values) <= {0, WHITE} or set(values) <= {0, LARGEST_ID}


def _without_strays(masks: Collection[ExactMask], values: list[int], names: MaskNames) -> list[int]:
    """Return the values, except those that only stray files have and that break the pattern of the rest."""
    non_blank = [mask for mask in masks if not mask.is_blank]
    uses = Counter(value for mask in non_blank for value in mask.stored)

    def is_rare(value: int) -> bool:
        return are_strays(uses[value], len(non_blank) - uses[value])

    common = [value for value in values if value == 0 or not is_rare(value)]
    is_named = len(names.names) > 2 and (len(names.names) == len(values) or _fit_names_as_ids(values, names))
    if is_named or not any(common):
        return values
    kept = list(common)
    rare = set(values) - set(common)
    is_only_on_black = all(set(mask.stored) == {0, WHITE} for mask in non_blank if WHITE in mask.stored)
    if is_only_on_black and not are_grey_levels(values):
        rare.discard(WHITE)  # There it marks an object, rather than "ignore".
    for value in sorted(rare):
        if _fits_pattern(value, sorted(kept)):
            kept.append(value)
    odd = sum(not set(mask.stored) <= set(kept) for mask in non_blank)
    return sorted(kept) if are_strays(odd, len(non_blank) - odd) else values


def _fits_pattern(value: int, usual: Sequence[int]) -> bool:
    """Return whether a value that one file has may be a rare class among the usual values."""
    if _are_black_and_white(usual):
        return False
    if are_grey_levels(usual) and max(usual) >= _DARKEST_BESIDE_WHITE:
        return are_grey_levels(sorted([*usual, value]))
    ids = [number for number in usual if number != IGNORE]
    are_consecutive = ids[-1] - ids[0] < len(ids)
    return value in (IGNORE, LARGEST_ID) or not are_consecutive or value < ids[-1] + _FAR_BEYOND


def _refuse_two_kinds(masks: Mapping[str, ExactMask], values: Sequence[int], names: MaskNames) -> None:
    """Refuse masks in which white looks like the object, beside masks in which it would be "ignore"."""
    if values[-1] != WHITE or are_grey_levels(values):
        return
    black_and_white = [file for file, mask in masks.items() if set(mask.stored) == {0, WHITE}]
    others = [file for file, mask in masks.items() if not set(mask.stored) <= {0, WHITE}]
    has_white_beside_ids = any(WHITE in masks[file].stored for file in others)
    if has_white_beside_ids and len(black_and_white) <= len(others):
        return
    if black_and_white and not are_strays(len(black_and_white), len(others)):
        raise _unclear(
            f"The masks of {some_of(black_and_white, 2)} are black and white, "
            f"and those of {some_of(others, 2)} hold ids",
            values,
            names,
        )


def _may_be_either(values: Sequence[int], names: MaskNames) -> bool:
    """Return whether the values could be either grey levels or ids. That matters only if one is white."""
    if values[-1] != WHITE:
        return False
    if are_grey_levels(values):
        return values[-2] < _DARKEST_BESIDE_WHITE and not names.names
    gaps = [high - low for low, high in pairwise(values)]
    return min(gaps) > 1 and median_low(gaps) >= LEVEL_GAP


def _as_levels(values: Sequence[int], names: MaskNames) -> LegendChoice:
    """Number the levels from dark to light. Without names, each class is called by its level."""
    _refuse_light_background(values, names)
    ids = {value: number for number, value in enumerate(values)}
    listed = list(names.names) or list(map(str, values))
    is_one_short = len(listed) == len(values) - 1
    lacks_background = is_one_short and values[0] == 0 and not any(map(is_background, listed))
    if len(listed) != len(values) and not lacks_background:
        count = counted(len(listed), "class", "classes")
        finding = f"{names.origin} names {count}, and the masks have {len(values)} grey levels"
        raise _unclear(finding, values, names)
    meanings = listed if names.names else range(len(values))
    named = zip(values[-len(listed) :], meanings, strict=True)
    warn(LegendRemark.GREY_LEVELS, order=some_of((f"{value} is {name}" for value, name in named), 12))
    return _choice(ids, listed)


def _refuse_light_background(values: Sequence[int], names: MaskNames) -> None:
    """Refuse a list whose background is not first, since black would then be an object."""
    later = [name for name in names.names[1:] if is_background(name)]
    if later and values[:1] == [0] and len(values) > 1:
        finding = f"{names.origin} has {later[0]!r} after other names, and the masks have black"
        raise _unclear(finding, values, names)


def _as_ids(values: Sequence[int], names: MaskNames) -> LegendChoice:
    ids: dict[int, int | None] = {value: value for value in values}
    if LARGEST_ID in ids and LARGEST_ID - 1 not in ids:
        ids[LARGEST_ID] = None
    if IGNORE in ids and not _is_255_a_class(values, names):
        ids[IGNORE] = None
        if any(number is not None and number > IGNORE for number in ids.values()):
            warn(LegendRemark.ID_255_AS_IGNORE)
    return _choice(ids, names.names)


def _is_255_a_class(values: Collection[int], names: MaskNames) -> bool:
    """Return whether 255 has a name, or lies in a row of ids, or another value stands for "ignore"."""
    if len(names.names) > IGNORE:
        return not is_ignore_placeholder(dict(enumerate(names.names)))
    return {IGNORE - 1, IGNORE + 1} <= set(values) or LARGEST_ID in values


def _unclear(finding: str, values: Sequence[int], names: MaskNames) -> DataError:
    form = form_to_fill([f"{value}: NAME" for value in values])
    return DataError(
        f"{finding}, so it is unknown what each value means. Fill in this list, and {where_to_give(names)}. "
        f"If {IGNORE} is no class, call it ignore:\n{form}"
    )
