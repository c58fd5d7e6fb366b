"""Decides which class list explains each part's masks, and completes a list from those that agree with it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from tfprep.errors import DataError
from tfprep.schema.annotations.masks import IGNORE
from tfprep.sources.model import MaskNames, Part

NO_LIST = MaskNames((), {}, "")


def list_of_each(parts: Sequence[Part]) -> list[MaskNames]:
    """Return each part's list. Raises `DataError` if a part has none of its own, and the others disagree."""
    all_lists: list[MaskNames] = []
    for part in parts:
        all_lists += [names for names in part.mask_lists if names not in all_lists]
    chosen = []
    for part in parts:
        candidates = part.mask_lists or all_lists or [NO_LIST]
        _require_agreement(part, candidates)
        chosen.append(completed(candidates[0], candidates))
    return chosen


def _require_agreement(part: Part, lists: Sequence[MaskNames]) -> None:
    assert part.masks is not None
    for one, other in combinations(lists, 2):
        finding = _disagreement(one, other)
        if finding:
            raise DataError(
                f"{one.origin} and {other.origin} disagree: {finding}. Nothing says which one "
                f"{part.masks.names()[0]} follows. Copy that list to its folder, or remove the other."
            )


def completed(own: MaskNames, lists: Sequence[MaskNames]) -> MaskNames:
    """Add the classes of the lists that agree with this one, unless they disagree among themselves."""
    joined = own
    for other in lists:
        if _disagreement(own, other):
            continue
        if _disagreement(joined, other):
            return own
        joined = _joined_by_id(joined, other) if own.is_plain else _joined_by_name(joined, other)
    if own.colours and all(names.names != joined.names for names in lists):
        # Masks of ids go by a label map's order, and no map has the added classes in these places.
        values: dict[int, int | None] = {number: number for number in range(len(own.names))}
        return replace(joined, values=values | {IGNORE: None})
    return joined


def _meanings(names: MaskNames) -> dict[object, str | None]:
    """Return the class of each colour or pixel value that a list names, or None for "ignore"."""
    by_id: dict[int | None, str] = dict(enumerate(names.names))
    if names.is_plain:
        return {number: name for number, name in by_id.items() if name != str(number)}
    return {pixel: by_id.get(number) for pixel, number in (names.colours or names.values).items()}


def _disagreement(one: MaskNames, other: MaskNames) -> str | None:
    """Say why one legend cannot serve the masks of both lists, if it cannot."""
    if bool(one.colours) != bool(other.colours) or bool(one.values) != bool(other.values):
        return "they are different kinds of list"
    first = _meanings(one)
    second = _meanings(other)
    for pixel, name in first.items():
        other_name = second.get(pixel, name)
        if other_name != name:
            return (
                f"{pixel} is {name or 'ignore'!r} in the first, and {other_name or 'ignore'!r} in the second"
            )
        has_moved = pixel not in second and name in second.values()
        if has_moved and one.is_plain:
            return f"they give {name!r} different ids"
    return None


def _joined_by_id(one: MaskNames, other: MaskNames) -> MaskNames:
    """Join plain lists. An id that one of them skips takes its name from the other."""
    longest = max(one, other, key=lambda names: len(names.names))
    named = _meanings(one) | _meanings(other)
    names = tuple(named.get(number) or name for number, name in enumerate(longest.names))
    return replace(longest, names=names)


def _joined_by_name(one: MaskNames, other: MaskNames) -> MaskNames:
    """Join lists that state the colour or the value of each class. The first keeps its ids."""
    names = (*one.names, *(name for name in other.names if name not in one.names))
    ids: dict[str | None, int] = {name: number for number, name in enumerate(names)}
    meanings = _meanings(other)
    colours = {colour: ids.get(meanings[colour], IGNORE) for colour in other.colours}
    values = {value: ids.get(meanings[value]) for value in other.values}
    return MaskNames(names, {**colours, **one.colours}, one.origin, {**values, **one.values})
