"""`--group` and `--group-pattern`: the samples that the user says belong on one side."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfprep.converter.history.digests import UNKNOWN, Keys, find, text_key
from tfprep.converter.options import ConvertOptions
from tfprep.converter.selection import Selection
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import DivisionRemark, DivisionWarning
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.images.similar import Pairs, connected
from tfprep.sources.model import Indices


class NamedGroups(NamedTuple):
    """The groups of all the source's samples."""

    samples: Selection
    pattern: str | None
    leaders: Indices
    """For each sample, the position of the first in its group."""
    keys: Keys
    """For each sample, the key of its group's name, by which a later run knows the group."""

    def require_one_side(self, splits: Mapping[str, Selection], cure: str, *, keep_leaks: bool) -> None:
        """Raise `DataError` for groups that have samples in several of these splits."""
        leaders = {name: np.unique(self.leaders[samples.order]) for name, samples in splits.items()}
        found, counts = np.unique(np.concatenate(list(leaders.values())), return_counts=True)
        divided = found[counts > 1]
        if not len(divided):
            return
        sides = {name: np.isin(divided, own) for name, own in leaders.items()}
        listed = []
        for place, name in enumerate(self._names(self.samples[divided])):
            own = [split for split, has in sides.items() if has[place]]
            listed.append(f"{name!r} ({' and '.join(own)})")
        count, groups = counted(len(listed), "group lies", "groups lie"), some_of(listed, 10)
        if not keep_leaks:
            raise DataError(f"{count} in more than one split: {groups}. {cure}")
        warn(DivisionRemark.GROUPS_ACROSS_SPLITS, count=count, groups=groups)

    def _names(self, leaders: Selection) -> Iterator[str]:
        own = leaders.detached()
        cells = own.arrange([cell for part in own.parts for cell in part.groups or [""] * len(part)])
        for cell, name in zip(cells, own.names(), strict=True):
            yield cell or _matched(re.compile(self.pattern or ""), name)


def find_groups(samples: Selection, judged: Selection, options: ConvertOptions) -> NamedGroups:
    """Return the groups that the options name. Where both flags do, their groups are joined.

    The pattern must match most of the `judged` samples.
    """
    named = []
    if any(part.groups is not None for part in samples.parts):
        cells = (cell for part in samples.parts for cell in part.groups or [""] * len(part))
        named.append(np.fromiter(map(text_key, cells), np.uint64))
    if options.group_pattern:
        pattern = re.compile(options.group_pattern)
        keys = np.fromiter((text_key(_matched(pattern, name)) for name in samples.each_name()), np.uint64)
        _check_matches(judged[keys[judged.order] == 0], len(judged))
        named.append(keys)
    leaders = connected(len(samples), np.concatenate([equal_pairs(keys) for keys in named]))
    return NamedGroups(samples, options.group_pattern, leaders, np.where(named[0], named[0], named[-1]))


def equal_pairs(keys: Keys) -> Pairs:
    """Pair each repeat of a key with its first occurrence."""
    firsts = find(keys, keys)
    repeats = np.flatnonzero((firsts != UNKNOWN) & (firsts != np.arange(len(keys))))
    return np.stack([firsts[repeats], repeats], axis=1)


def _check_matches(unmatched: Selection, total: int) -> None:
    if not len(unmatched):
        return
    [example] = unmatched[:1].names()
    if 2 * len(unmatched) > total:
        raise UsageError(
            f"--group-pattern misses {len(unmatched):,} of {counted(total, 'path')}, such as {example}. "
            "Correct the pattern."
        )
    warn(DivisionWarning.PATHS_WITHOUT_GROUP, count=counted(len(unmatched), "path"), example=example)


def _matched(pattern: re.Pattern[str], name: str) -> str:
    """Return the first group that takes part in a search, or the whole match if the pattern has none."""
    match = pattern.search(name)
    return "" if match is None else next(filter(None, match.groups() or [match[0]]), "")
