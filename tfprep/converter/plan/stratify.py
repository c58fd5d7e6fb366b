"""The arithmetic of `--split` and `--limit`: seeded, stratified, and keeping groups together."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.history.digests import UNKNOWN, Keys
from tfprep.converter.selection import Selection, permutation
from tfprep.schema.labels import Label
from tfprep.sources.model import Indices

_Floats = NDArray[np.float64]


def strata_of(samples: Selection, by_label: Mapping[str, Label]) -> Indices:
    """Return each sample's class, as a number. One with several labels goes with the rarest."""
    merged: dict[Label, str] = {}
    spelling = {label: merged.setdefault(by_label[label], label) for label in sorted(by_label)}
    spelled, codes = samples.labels()
    sets = [{spelling[label] for label in labels} for labels in spelled]
    frequency: Counter[str] = Counter()
    for labels, count in zip(sets, np.bincount(codes, minlength=len(sets)).tolist(), strict=True):
        frequency.update(dict.fromkeys(labels, count))
    rank = {label: place for place, label in enumerate(sorted(frequency, key=lambda x: (frequency[x], x)))}
    return np.array([min(map(rank.__getitem__, labels), default=len(rank)) for labels in sets])[codes]


def divide(
    strata: Indices, leaders: Indices, settled: Indices, shares: Sequence[float], seed: int, *, grouped: bool
) -> Indices:
    """Return each sample's split, as a place in `shares`.

    Samples with the same leader stay together, and a settled one stays where it is. The others fill each
    class towards its shares. With `grouped`, groups may be large and may mix classes.
    """
    wanted = np.array(shares)
    splits = joined(settled, leaders, settled)
    if grouped:
        splits = splits.copy()
        _deal_groups(splits, strata, leaders, wanted, seed)
    # A class that train has none of is worse than a split that is one short, unless most classes have one
    # sample: the other splits would then get nothing.
    class_sizes = np.bincount(strata)
    if (settled == UNKNOWN).all() or np.median(class_sizes[class_sizes > 0]) > 1:
        dealt = _dealt_by_class(splits, strata, leaders, wanted, seed, favour_largest=True)
        if np.bincount(dealt, minlength=len(wanted)).all():
            return dealt
    return _dealt_by_class(splits, strata, leaders, wanted, seed, favour_largest=False)


def joined(settled: Indices, leaders: Indices, votes: Indices) -> Indices:
    """Put each sample that is not settled in the split for which most of its group votes."""
    has_vote = votes != UNKNOWN
    if not has_vote.any():
        return settled
    counts = np.zeros((len(leaders), votes.max() + 1), np.int32)
    np.add.at(counts, (leaders[has_vote], votes[has_vote]), 1)
    sides = np.where(counts.any(axis=1), counts.argmax(axis=1), UNKNOWN)
    return np.where(settled == UNKNOWN, sides[leaders], settled)


def whole_classes(leaders: Indices, strata: Indices) -> NDArray[np.bool_]:
    """Return, for each sample, whether it is in a group of several that holds all of some class."""
    some_leader = np.zeros(strata.max() + 1, np.int64)
    some_leader[strata] = leaders
    is_divided = np.isin(strata, strata[leaders != some_leader[strata]])
    return np.asarray(np.isin(leaders, leaders[~is_divided]) & (np.bincount(leaders)[leaders] > 1))


def _held(splits: Indices, strata: Indices, count: int) -> Indices:
    """Count the samples of each class in each split."""
    held = np.zeros((strata.max() + 1, count), np.int64)
    np.add.at(held, (strata[splits != UNKNOWN], splits[splits != UNKNOWN]), 1)
    return held


def _deal_groups(splits: Indices, strata: Indices, leaders: Indices, shares: _Floats, seed: int) -> None:
    """Settle the groups of several samples, large ones first, each where its classes are least filled."""
    free = np.flatnonzero(splits == UNKNOWN)
    free = free[np.argsort(leaders[free], kind="stable")]
    _, starts, sizes = np.unique(leaders[free], return_index=True, return_counts=True)
    order = permutation(len(sizes), seed, "groups")
    # Sizes within a factor of two count as equal, which leaves the seed something to decide.
    order = order[np.argsort(-np.log2(sizes[order]).astype(int), kind="stable")]
    held, class_sizes = _held(splits, strata, len(shares)), np.bincount(strata)
    totals, mean_class = held.sum(axis=0), len(strata) / np.count_nonzero(class_sizes)
    for done, group in enumerate(order[sizes[order] > 1].tolist()):
        members = free[starts[group] : starts[group] + sizes[group]]
        classes, counts = np.unique(strata[members], return_counts=True)
        filled = (counts / class_sizes[classes]) @ (held[classes] + counts[:, None] / 2)
        filled += len(members) * (totals + len(members) / 2) / mean_class
        if len(order) - done <= np.count_nonzero(totals == 0):  # The last groups go to the empty splits.
            filled[totals > 0] = np.inf
        splits[members] = side = np.argmin(filled / shares)
        held[classes, side] += counts
        totals[side] += len(members)


def _dealt_by_class(
    splits: Indices, strata: Indices, leaders: Indices, shares: _Floats, seed: int, *, favour_largest: bool
) -> Indices:
    """Settle the remaining samples, a class at a time. A group counts for the class of its leader."""
    if not (free := splits == UNKNOWN).any():
        return splits
    held = _held(splits, strata, len(shares))
    firsts, group_of, sizes = np.unique(leaders[free], return_inverse=True, return_counts=True)
    classes = strata[firsts]
    order = permutation(len(firsts), seed, "split")
    order = order[np.argsort(classes[order], kind="stable")]

    owed = shares * held.sum() - held.sum(axis=0)  # What rounding has kept from each split so far.
    sides = np.empty(len(firsts), np.int64)
    for groups in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
        weights, own = sizes[groups], held[classes[groups[0]]]
        due = fair = shares * weights.sum()
        if own.any():
            short = np.maximum(shares * (own.sum() + weights.sum()) - own, 0)
            due = short * weights.sum() / short.sum()
        counts = _rounded(due, owed, favour_largest=favour_largest and not own.any())
        sides[groups] = np.searchsorted(np.cumsum(counts), np.cumsum(weights) - weights / 2)
        owed += fair - np.bincount(sides[groups], weights, len(shares))
    dealt = splits.copy()
    dealt[free] = sides[group_of]
    return dealt


def _rounded(due: _Floats, owed: _Floats, *, favour_largest: bool) -> Indices:
    """Round each share up or down, keeping the sum. The splits that are owed most round up."""
    whole = np.floor(due + 1e-9).astype(np.int64)
    remainders = due - whole
    claims = np.where(remainders > 1e-9, remainders + owed, -np.inf)
    if favour_largest:
        claims[(whole == 0) & (due == due.max())] = np.inf
    whole[np.argsort(-claims, kind="stable")[: round(due.sum()) - whole.sum()]] += 1
    return whole


def stratified_choice(strata: Indices, lots: Keys, count: int) -> Indices:
    """Return the sorted places of `count` samples: one of each class first, and the rest in proportion.

    The lowest lots of a class win, so a larger count, or a few more samples, change little of the choice.
    """
    order = np.lexsort((lots, strata))
    ranks = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    sizes = np.bincount(strata)[strata[order]]
    turns = np.where(ranks == 0, -sizes, (ranks + 0.5) / sizes)
    return np.sort(order[np.lexsort((lots[order], turns))[:count]])
