"""Chooses a legend for the masks of each part, and one list of classes for them all."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tfprep.converter.plan.mask_agreement import completed, list_of_each
from tfprep.converter.plan.mask_legend import choose_legend
from tfprep.converter.plan.mask_summary import ExactMask, LegendChoice, MaskSummary
from tfprep.dataset.splits import is_held_out
from tfprep.diagnostics import collecting, repeat
from tfprep.errors import DataError
from tfprep.images.mask_files import MaskLegend
from tfprep.schema.labels import is_background
from tfprep.sources.joined_classes import JoinedClasses
from tfprep.sources.model import MaskNames, Part


class PartLegends(NamedTuple):
    legends: Sequence[MaskLegend]
    """One for each part. Their ids are places in `classes`."""
    classes: Sequence[str]
    gained_background: bool
    """Whether the background was added to a list that lacked it."""


class _Reading(NamedTuple):
    """A list, and the legend that it leads to."""

    names: MaskNames
    choice: LegendChoice

    @property
    def gained_background(self) -> bool:
        return len(self.choice.names) > len(self.names.names) > 0

    @property
    def classes(self) -> list[str]:
        """The classes in id order. An id without a name is called by its digits."""
        unnamed = range(len(self.choice.names), self.choice.legend.highest_id + 1)
        return [*self.choice.names, *map(str, unnamed)]


def choose_legends(
    parts: Sequence[Part], summaries: Sequence[Sequence[MaskSummary]], given: MaskNames | None
) -> PartLegends:
    """Read each part's masks by its own class list, and join the classes by name. `given` is `--classes`."""
    part_lists = list_of_each(parts)
    lists: list[MaskNames] = []
    for position in sorted(range(len(parts)), key=lambda position: is_held_out(parts[position].split)):
        if part_lists[position] not in lists:  # Train's list comes first, and so gives the ids.
            lists.append(part_lists[position])

    def masks_for(names: MaskNames) -> dict[str, MaskSummary]:
        masks: dict[str, MaskSummary] = {}
        for part, part_list, part_summaries in zip(parts, part_lists, summaries, strict=True):
            if _share_evidence(names, part_list):
                masks.update(zip(part.items.names(), part_summaries, strict=True))
        return masks

    if len(lists) == 1:
        readings = [_read_by_list_or_flag(masks_for(lists[0]), lists[0], given)]
    else:
        readings = [_read_among_rivals(masks_for(names), names, lists) for names in lists]
        _refuse_doubtful_backgrounds(readings)
    background_first = sorted(readings, key=lambda reading: not any(map(is_background, reading.classes[:1])))
    joined = JoinedClasses(reading.classes for reading in background_first)
    legends = [reading.choice.legend.renumbered(joined.ids(reading.classes)) for reading in readings]
    return PartLegends(
        [legends[lists.index(names)] for names in part_lists],
        joined.names,
        any(reading.gained_background for reading in readings),
    )


def _share_evidence(one: MaskNames, other: MaskNames) -> bool:
    """Return whether the masks of both lists use the same values, as when only the names' order differs."""
    return one == other or (one.is_plain and other.is_plain and sorted(one.names) == sorted(other.names))


def _read(masks: Mapping[str, MaskSummary], names: MaskNames) -> _Reading:
    return _Reading(names, choose_legend(masks, names))


def _read_among_rivals(
    masks: Mapping[str, MaskSummary], own: MaskNames, lists: Sequence[MaskNames]
) -> _Reading:
    """Read masks by their own list. If that leaves values unnamed, lists that agree with it may name them."""
    longer = completed(own, lists)
    trials = []
    errors = []
    for names in [own] if longer == own else [own, longer]:
        try:
            with collecting() as remarks:
                reading = _read(masks, replace(names, origin=own.origin, has_rivals=True))
        except DataError as error:
            errors.append(error)
        else:
            trials.append((reading, remarks))
    if not trials:
        raise errors[0]
    reading, remarks = min(trials, key=lambda trial: _count_unexplained(masks, trial[0]))
    repeat(remarks)
    return reading


def _count_unexplained(masks: Mapping[str, MaskSummary], reading: _Reading) -> int:
    """Count the masks that have a value of no class, or of one without a name."""
    legend = reading.choice.legend
    classes = reading.classes
    named = set()
    for value, number in legend.ids.items():
        if number is None or classes[number] != str(number):
            named.add(value)
    exact = [mask for mask in masks.values() if isinstance(mask, ExactMask)]
    return sum(not named.issuperset(mask.values(legend.reading)) for mask in exact)


def _read_by_list_or_flag(
    masks: Mapping[str, MaskSummary], declared: MaskNames, given: MaskNames | None
) -> _Reading:
    if given is None:
        return _read(masks, declared)
    if _only_rearranges(given, declared):
        with suppress(DataError):  # The source's names do not fit the masks, and --classes may.
            return _read(masks, declared)
    return _read(masks, given)


def _only_rearranges(given: MaskNames, declared: MaskNames) -> bool:
    """Return whether `--classes` renames or reorders the source's classes, and says nothing of the masks."""
    if not given.is_plain:
        return False
    if not declared.is_plain:
        return True
    joined = JoinedClasses([given.names, declared.names])
    places = joined.ids(declared.names)
    continues = places == list(range(len(places))) and len(joined.names) == len(given.names)
    return not continues and any(place < len(given.names) for place in places)


def _refuse_doubtful_backgrounds(readings: Sequence[_Reading]) -> None:
    """Refuse a list without a background if another suggests that it lacks one, and its masks cannot tell."""
    with_background = [reading for reading in readings if any(map(is_background, reading.classes))]
    for reading in readings:
        names = reading.names
        if reading in with_background or names.states_ids or not names.is_plain:
            continue
        first = reading.classes[0]
        for other in with_background:
            if first in other.classes or (other.gained_background and other.names.is_plain):
                raise DataError(
                    f"{names.origin} may lack the background, which the masks of {other.names.origin} have: "
                    f"0 in its masks is either that or {first!r}. Start it with the line `background`, or "
                    f"start each line with its id, as in `0: {first}`."
                )
