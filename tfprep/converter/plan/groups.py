"""`--group` and `--group-pattern`: the samples that the user wants in the same split."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfprep.converter.history.decisions import Decisions
from tfprep.converter.history.digests import UNKNOWN, Keys, find, text_key
from tfprep.converter.options import ConvertOptions
from tfprep.converter.selection import Selection
from tfprep.dataset.losses import is_over_budget
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import DivisionRemark, DivisionWarning
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.images.similar import Pairs, connected
from tfprep.sources.model import Indices, Part


class NamedGroups(NamedTuple):
    """The groups of all the source's samples."""

    samples: Selection
    pattern: str | None
    leaders: Indices
    """For each sample, the position of the first in its group."""
    keys: Keys
    """For each sample, the key of its group's name, by which a later run knows the group."""
    missed: Sequence[str]
    """The paths that the pattern had to match, and did not. An empty match is no miss."""

    def require_one_side(self, splits: Mapping[str, Selection], cure: str, *, keep_leaks: bool) -> None:
        """Raise `DataError` for groups that lie in several of these splits. With `keep_leaks`, only warn."""
        leaders = {name: np.unique(self.leaders[samples.order]) for name, samples in splits.items()}
        all_leaders, counts = np.unique(np.concatenate(list(leaders.values())), return_counts=True)
        divided = all_leaders[counts > 1]
        if not len(divided):
            return
        is_in_split = {name: np.isin(divided, leaders[name]) for name in splits}
        listed = []
        for place, name in enumerate(self._names(self.samples[divided])):
            group_splits = [split for split in splits if is_in_split[split][place]]
            listed.append(f"{name!r} ({' and '.join(group_splits)})")
        count = counted(len(listed), "group lies", "groups lie")
        groups = some_of(listed, 10)
        if not keep_leaks:
            raise DataError(f"{count} in more than one split: {groups}. {cure}")
        warn(DivisionRemark.GROUPS_ACROSS_SPLITS, count=count, groups=groups)

    def require_matches(self, total: int, *, keep_leaks: bool) -> None:
        """Raise `UsageError` if the pattern missed one of `total` paths, which may then leak unseen.

        With `keep_leaks`, the splits stay as they are whatever it finds, so a few misses get a warning.
        """
        missed = self.missed
        if not missed:
            return
        any_case = re.compile(self.pattern or "", re.IGNORECASE)
        in_other_case = next(filter(any_case.search, missed), None)
        are_many = 2 * len(missed) > total or is_over_budget(len(missed), total)
        if in_other_case or are_many or not keep_leaks:
            cure = "Start it with (?i), so that it ignores case" if in_other_case else "Correct it"
            raise UsageError(
                f"--group-pattern misses {len(missed):,} of {counted(total, 'path')}, such as "
                f"{in_other_case or missed[0]}. {cure}. If they belong to no group, end it with |$"
            )
        warn(DivisionWarning.PATHS_WITHOUT_GROUP, count=counted(len(missed), "path"), example=missed[0])

    def _names(self, leaders: Selection) -> Iterator[str]:
        detached = leaders.detached()
        cells = detached.arrange(list(_group_cells(detached.parts)))
        for cell, name in zip(cells, detached.names(), strict=True):
            yield cell or _matched(re.compile(self.pattern or ""), name)


def find_groups(samples: Selection, must_match: Selection, options: ConvertOptions) -> NamedGroups:
    """Return the groups that the options name. With both flags, overlapping groups are joined."""
    named = []
    missed = []
    if any(part.groups is not None for part in samples.parts):
        named.append(np.fromiter(map(text_key, _group_cells(samples.parts)), np.uint64))
    if options.group_pattern:
        pattern = re.compile(options.group_pattern)
        keys = np.fromiter((text_key(_matched(pattern, name)) for name in samples.each_name()), np.uint64)
        ungrouped = must_match[keys[must_match.order] == 0]
        missed = [name for name in ungrouped.each_name() if not pattern.search(name)]
        named.append(keys)
    leaders = connected(len(samples), np.concatenate([equal_pairs(keys) for keys in named]))
    group_keys = np.where(named[0], named[0], named[-1])  # The column's value, or else the pattern's match.
    return NamedGroups(samples, options.group_pattern, leaders, group_keys, missed)


def require_earlier_grouping(earlier: Decisions, options: ConvertOptions) -> None:
    """Raise `UsageError` if the options leave out a flag that grouped the earlier splits.

    New samples would then not follow their groups. The flag may get another value, or give way to the other.
    """
    grouping = earlier.assignments.grouping if earlier.assignments else {}
    if len(options.grouping) >= len(grouping):
        return
    missing = []
    for flag, value in grouping.items():
        if flag not in options.grouping:
            missing.append(f"{flag} {shlex.quote(value)}" if value else flag)
    raise UsageError(
        f"{earlier.where} holds splits that were made with {' '.join(missing)}. Give that again, so that new "
        "samples join their groups, or add --split and --resplit to divide afresh without it."
    )


def _group_cells(parts: Iterable[Part]) -> Iterator[str]:
    """Yield each sample's value in the `--group` column, or "" if its part has no such column."""
    for part in parts:
        yield from part.groups or [""] * len(part)


def equal_pairs(keys: Keys) -> Pairs:
    """Pair each repeat of a key with its first occurrence."""
    firsts = find(keys, keys)
    repeats = np.flatnonzero((firsts != UNKNOWN) & (firsts != np.arange(len(keys))))
    return np.stack([firsts[repeats], repeats], axis=1)


def _matched(pattern: re.Pattern[str], name: str) -> str:
    """Return the first non-empty group of a search, or the whole match if the pattern has no groups."""
    match = pattern.search(name)
    if match is None:
        return ""
    if not pattern.groups:
        return match[0]
    for text in match.groups():
        if text:
            return text
    return ""
