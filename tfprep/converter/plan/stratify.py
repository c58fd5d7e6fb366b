"""The arithmetic of `--split` and `--limit`: seeded, stratified, and keeping groups together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.history.digests import UNKNOWN, Keys
from tfprep.converter.selection import Selection, permutation
from tfprep.schema.labels import Label
from tfprep.sources.model import Indices

_Doubles: TypeAlias = NDArray[np.float64]


def strata_of(samples: Selection, by_label: Mapping[str, Label]) -> Indices:
    """Return each sample's class, as a number. A sample with several labels counts for the rarest."""
    # The labels of a merged class all take the spelling of the first.
    first_spellings: dict[Label, str] = {}
    spelling = {label: first_spellings.setdefault(by_label[label], label) for label in sorted(by_label)}
    source_sets, codes = samples.labels()
    sets = [{spelling[label] for label in labels} for labels in source_sets]
    frequency: Counter[str] = Counter()
    for labels, count in zip(sets, np.bincount(codes, minlength=len(sets)).tolist(), strict=True):
        frequency.update(dict.fromkeys(labels, count))
    rarest_first = sorted(frequency, key=lambda label: (frequency[label], label))
    rank = {label: place for place, label in enumerate(rarest_first)}
    set_strata = [min(map(rank.__getitem__, labels), default=len(rank)) for labels in sets]
    return np.array(set_strata)[codes]


def divide(
    strata: Indices, leaders: Indices, fixed: Indices, shares: Sequence[float], seed: int, *, grouped: bool
) -> Indices:
    """Return each sample's split, as an index into `shares`.

    Samples with the same leader stay together, and those with a split in `fixed` keep it. The others bring
    each class closer to its shares. With `grouped`, groups may be large and may mix classes.
    """
    wanted = np.array(shares)
    splits = fill_by_vote(fixed, leaders, fixed)
    if grouped:
        splits = splits.copy()
        _assign_groups(splits, strata, leaders, wanted, seed)
    # A class that train has none of is worse than a split that is one short, unless most classes have one
    # sample: the other splits would then get nothing.
    class_sizes = np.bincount(strata)
    if (fixed == UNKNOWN).all() or np.median(class_sizes[class_sizes > 0]) > 1:
        assigned = _assign_by_class(splits, strata, leaders, wanted, seed, favour_largest=True)
        if np.bincount(assigned, minlength=len(wanted)).all():
            return assigned
    return _assign_by_class(splits, strata, leaders, wanted, seed, favour_largest=False)


def fill_by_vote(splits: Indices, leaders: Indices, votes: Indices) -> Indices:
    """Return `splits`, with each `UNKNOWN` replaced by the commonest of the `votes` in the sample's group."""
    has_vote = votes != UNKNOWN
    if not has_vote.any():
        return splits
    counts = np.zeros((len(leaders), votes.max() + 1), np.int32)
    np.add.at(counts, (leaders[has_vote], votes[has_vote]), 1)
    winners = np.where(counts.any(axis=1), counts.argmax(axis=1), UNKNOWN)
    return np.where(splits == UNKNOWN, winners[leaders], splits)


def whole_classes(leaders: Indices, strata: Indices) -> NDArray[np.bool_]:
    """Return, for each sample, whether it is in a group of several that holds all of some class."""
    some_leader = np.zeros(strata.max() + 1, np.int64)
    some_leader[strata] = leaders
    is_divided = np.isin(strata, strata[leaders != some_leader[strata]])
    return np.asarray(np.isin(leaders, leaders[~is_divided]) & (np.bincount(leaders)[leaders] > 1))


def _count_by_class(splits: Indices, strata: Indices, split_count: int) -> Indices:
    """Return the number of samples that each class (row) has in each split (column)."""
    counts = np.zeros((strata.max() + 1, split_count), np.int64)
    np.add.at(counts, (strata[splits != UNKNOWN], splits[splits != UNKNOWN]), 1)
    return counts


def _assign_groups(splits: Indices, strata: Indices, leaders: Indices, shares: _Doubles, seed: int) -> None:
    """Assign the groups of several samples in place: large ones first, where their classes are emptiest."""
    free = np.flatnonzero(splits == UNKNOWN)
    free = free[np.argsort(leaders[free], kind="stable")]
    _, starts, sizes = np.unique(leaders[free], return_index=True, return_counts=True)
    order = permutation(len(sizes), seed, "groups")
    # Sizes within a factor of two count as equal, which leaves the seed something to decide.
    order = order[np.argsort(-np.log2(sizes[order]).astype(int), kind="stable")]
    held = _count_by_class(splits, strata, len(shares))
    totals = held.sum(axis=0)
    class_sizes = np.bincount(strata)
    mean_class = len(strata) / np.count_nonzero(class_sizes)
    for done, group in enumerate(order[sizes[order] > 1].tolist()):
        members = free[starts[group] : starts[group] + sizes[group]]
        classes, counts = np.unique(strata[members], return_counts=True)
        filled = (counts / class_sizes[classes]) @ (held[classes] + counts[:, None] / 2)
        filled += len(members) * (totals + len(members) / 2) / mean_class
        if len(order) - done <= np.count_nonzero(totals == 0):  # The last groups go to the empty splits.
            filled[totals > 0] = np.inf
        split = np.argmin(filled / shares)
        splits[members] = split
        held[classes, split] += counts
        totals[split] += len(members)


def _assign_by_class(
    splits: Indices, strata: Indices, leaders: Indices, shares: _Doubles, seed: int, *, favour_largest: bool
) -> Indices:
    """Return `splits` with the rest assigned, a class at a time. A group counts for its leader's class."""
    free = splits == UNKNOWN
    if not free.any():
        return splits
    held = _count_by_class(splits, strata, len(shares))
    firsts, group_of, sizes = np.unique(leaders[free], return_inverse=True, return_counts=True)
    classes = strata[firsts]
    order = permutation(len(firsts), seed, "split")
    order = order[np.argsort(classes[order], kind="stable")]

    owed = shares * held.sum() - held.sum(axis=0)  # What rounding has kept from each split so far.
    group_splits = np.empty(len(firsts), np.int64)
    for groups in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
        weights = sizes[groups]
        class_held = held[classes[groups[0]]]
        due = fair = shares * weights.sum()
        if class_held.any():
            short = np.maximum(shares * (class_held.sum() + weights.sum()) - class_held, 0)
            due = short * weights.sum() / short.sum()
        counts = _rounded(due, owed, favour_largest=favour_largest and not class_held.any())
        group_splits[groups] = np.searchsorted(np.cumsum(counts), np.cumsum(weights) - weights / 2)
        owed += fair - np.bincount(group_splits[groups], weights, len(shares))
    assigned = splits.copy()
    assigned[free] = group_splits[group_of]
    return assigned


def _rounded(due: _Doubles, owed: _Doubles, *, favour_largest: bool) -> Indices:
    """Round each share up or down, keeping the sum. The splits that are owed most round up."""
    whole = np.floor(due + 1e-9).astype(np.int64)
    remainders = due - whole
    claims = np.where(remainders > 1e-9, remainders + owed, -np.inf)
    if favour_largest:
        claims[(whole == 0) & (due == due.max())] = np.inf
    spare = round(due.sum()) - whole.sum()
    whole[np.argsort(-claims, kind="stable")[:spare]] += 1
    return whole


def stratified_choice(strata: Indices, random_keys: Keys, count: int) -> Indices:
    """Return the sorted indexes of `count` samples: one of each class first, and the rest in proportion.

    The lowest keys of a class win, so a larger count, or a few more samples, change little of the choice.
    """
    order = np.lexsort((random_keys, strata))
    ranks = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    sizes = np.bincount(strata)[strata[order]]
    turns = np.where(ranks == 0, -sizes, (ranks + 0.5) / sizes)
    chosen = np.lexsort((random_keys[order], turns))[:count]
    return np.sort(order[chosen])
