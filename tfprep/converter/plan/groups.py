"""`--group`, `--group-pattern` and `--group-similar`: the samples that belong on one side."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfprep.converter.history.digests import UNKNOWN, Keys, find, no_keys, text_key
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.selection import Selection
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import DivisionWarning
from tfprep.errors import UsageError, counted, some_of
from tfprep.images.similar import connected, similar_pairs
from tfprep.sources.model import Indices


class Groups(NamedTuple):
    """The groups of all the source's samples."""

    samples: Selection
    pattern: str | None
    leaders: Indices
    """For each sample, the position of the first in its group."""
    keys: Keys
    """For each sample, the key of its group's name, by which a later run knows the group."""

    def warn_of_leaks(self, splits: Mapping[str, Selection], divided: Collection[str]) -> None:
        """Warn of groups that have samples in several splits. `divided` are those that `--split` made."""
        leaders = {name: np.unique(self.leaders[samples.order]) for name, samples in splits.items()}
        found, counts = np.unique(np.concatenate(list(leaders.values())), return_counts=True)
        if not len(found := found[counts > 1]):
            return
        sides = {name: np.isin(found, own) for name, own in leaders.items()}
        kept: list[str] = []
        given: list[str] = []
        for place, name in enumerate(self._names(self.samples[found])):
            own = [split for split, has in sides.items() if has[place]]
            (kept if set(own) <= set(divided) else given).append(f"{name} ({' and '.join(own)})")
        for names, code in (
            (kept, DivisionWarning.GROUPS_ACROSS_KEPT_SPLITS),
            (given, DivisionWarning.GROUPS_ACROSS_SOURCE_SPLITS),
        ):
            if names:
                warn(code, count=counted(len(names), "group lies", "groups lie"), groups=some_of(names, 10))

    def _names(self, leaders: Selection) -> Iterator[str]:
        own = leaders.detached()
        cells = own.arrange([cell for part in own.parts for cell in part.groups or [""] * len(part)])
        for cell, name in zip(cells, own.names(), strict=True):
            value = cell or (self.pattern and _matched(re.compile(self.pattern), name))
            yield repr(value) if value else f"the copies of {name}"


def find_groups(samples: Selection, options: ConvertOptions, survey: SampleSurvey) -> Groups:
    """Return the groups that the options ask for. Where several flags do, their groups are joined."""
    named = []
    if any(part.groups is not None for part in samples.parts):
        cells = (cell for part in samples.parts for cell in part.groups or [""] * len(part))
        named.append(np.fromiter(map(text_key, cells), np.uint64))
    if options.group_pattern:
        pattern = re.compile(options.group_pattern)
        keys = np.fromiter((text_key(_matched(pattern, name)) for name in samples.each_name()), np.uint64)
        if len(alone := samples[keys == 0]):
            example = alone[:1].names()[0]
            if len(alone) == len(samples):
                raise UsageError(f"--group-pattern matches no path, such as {example}. Correct the pattern.")
            warn(DivisionWarning.PATHS_WITHOUT_GROUP, count=counted(len(alone), "path"), example=example)
        named.append(keys)
    pairs = list(map(equal_pairs, named))
    if options.group_similar:
        prints = survey.fingerprints(samples, options.max_pixels)
        images = np.flatnonzero([each is not None for each in prints])
        rows = np.frombuffer(b"".join(filter(None, prints)), np.uint8).reshape(len(images), -1)
        pairs.append(images[similar_pairs(rows)])
    keys = named[0] if named else no_keys(len(samples))
    leaders = connected(len(samples), np.concatenate(pairs))
    return Groups(samples, options.group_pattern, leaders, keys)


def equal_pairs(keys: Keys) -> Indices:
    """Return [M, 2] places that pair each repeat of a key with its first occurrence."""
    firsts = find(keys, keys)
    repeats = np.flatnonzero((firsts != UNKNOWN) & (firsts != np.arange(len(keys))))
    return np.stack([firsts[repeats], repeats], axis=1)


def _matched(pattern: re.Pattern[str], name: str) -> str:
    """Return the first group that takes part in a search, or the whole match if the pattern has none."""
    match = pattern.search(name)
    return "" if match is None else next(filter(None, match.groups() or [match[0]]), "")
