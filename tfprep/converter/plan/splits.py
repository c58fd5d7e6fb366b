"""`--split`: samples that were seen before keep their splits, and the new ones are dealt out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.history.assignments import Assignments, Decisions, History
from tfprep.converter.history.digests import UNKNOWN, Keys, find, no_keys
from tfprep.converter.options import ConvertOptions, format_fractions
from tfprep.converter.plan.groups import Groups, equal_pairs
from tfprep.converter.plan.stratify import divide
from tfprep.converter.plan.survey import SampleSurvey, name_keys
from tfprep.converter.selection import Selection
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import ChangeWarning, DivisionWarning
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.images.similar import connected
from tfprep.sources.items import ListedImages
from tfprep.sources.model import Indices


@dataclass(frozen=True)
class _Known:
    """What a lock file or OUT says of today's samples."""

    splits: Indices
    sides: Indices
    """The split that each sample's group was in."""
    absent: Assignments


class Splitter:
    """Divides some samples. A lock file has the first word on each, and OUT the second."""

    def __init__(
        self,
        samples: Selection,
        strata: Indices,
        groups: Groups | None,
        options: ConvertOptions,
        history: History,
        survey: SampleSurvey,
    ) -> None:
        self.samples, self.shares = samples, options.fractions
        self._groups, self._options, self._survey = groups, options, survey
        self._from_lock = self._recall(history.lock)
        self._from_out = self._recall(history.out)
        self._refuse_other_shares(history.lock)
        recalled = [each for each in (self._from_lock, self._from_out) if each]
        known = _first_settled(len(samples), [each.splits for each in recalled])
        self._is_kept = known != UNKNOWN
        self._splits = self._divided(strata, known, [each.sides for each in recalled], history.out)
        self._refuse_empty_splits()
        if history.lock and options.limit:  # The lock lists samples that encoding will not read.
            survey.digests(samples)
        self._warn_of_small_splits()
        self._warn_of_changes(history)

    @property
    def splits(self) -> dict[str, Selection]:
        """The samples of each split, in the source's order."""
        return {name: self.samples[self._splits == n] for n, name in enumerate(self.shares)}

    def count_kept(self, samples: Selection) -> int:
        """Count those of the samples that have their split from an earlier run."""
        return int(np.count_nonzero(self._is_kept[np.searchsorted(self.samples.order, samples.order)]))

    def present(self) -> Assignments:
        """Return a row for each of `samples`, with the digests that are known by now."""
        digests = self._survey.known_digests(self.samples)
        return Assignments(
            self.shares, self._options.seed, self._names, digests, self._group_keys, self._splits
        )

    def absent(self, *, for_lock: bool) -> Assignments:
        """Return the rows of samples that are gone, and may come back."""
        own, other = (self._from_lock, self._from_out) if for_lock else (self._from_out, self._from_lock)
        recalled = own or other
        return recalled.absent if recalled else self.present()[np.empty(0, np.int64)]

    @cached_property
    def _names(self) -> Keys:
        return name_keys(self.samples)

    @property
    def _group_keys(self) -> Keys:
        return self._groups.keys[self.samples.order] if self._groups else no_keys(len(self.samples))

    def _recall(self, decisions: Decisions | None) -> _Known | None:
        options, samples = self._options, self.samples
        if options.resplit or decisions is None or decisions.assignments is None:
            return None
        if (rows := decisions.assignments.for_shares(options.fractions, options.seed)) is None:
            return None
        digests = self._survey.digests(samples)
        if (old := decisions.stored_by) and old.recipe and old.record_schema:
            altered = find(digests, rows.digests) == UNKNOWN
            digests[altered] = self._survey.stored_digests(
                samples[altered], old.recipe, raw=old.record_schema.roles.raw, max_pixels=options.max_pixels
            )
        are_files = [np.full(len(part), isinstance(part.items, ListedImages)) for part in samples.parts]
        return _Known(
            rows.recognise(self._names, digests, samples.gather(are_files)),
            rows.sides_of(self._group_keys),
            rows.absent_from(self._names, digests),
        )

    def _divided(self, strata: Indices, known: Indices, sides: Sequence[Indices], out: Decisions) -> Indices:
        leaders, options = self._leaders(), self._options

        def divided(settled: Indices) -> Indices:
            shares = list(options.fractions.values())
            return divide(strata, leaders, settled, shares, options.seed, grouped=self._groups is not None)

        if out.is_inferred and self._from_out and not self._from_lock:
            # If the source is unchanged, this also finds where its rejected files were, and so the old order.
            fresh = divided(np.full(len(known), UNKNOWN))
            if (fresh == known)[self._is_kept].all():
                return fresh
        if not sides:
            return divided(known)
        # A group that has only new members goes where its former members were.
        is_anchored = np.isin(leaders, leaders[self._is_kept])
        return divided(np.where(is_anchored, known, _first_settled(len(known), sides)))

    def _leaders(self) -> Indices:
        """Return each sample's first twin or fellow in a group. Only files of equal size can be twins."""
        _, size_of, counts = np.unique(self.samples.sizes(), return_inverse=True, return_counts=True)
        suspects = np.flatnonzero(counts[size_of] > 1)
        del size_of
        firsts = find(digests := self._survey.digests(self.samples[suspects]), digests)
        leaders = np.arange(len(self.samples), dtype=np.int64)
        leaders[suspects] = np.where(firsts == UNKNOWN, suspects, suspects[firsts])
        if self._groups is None:
            return leaders
        fellows = self._groups.leaders[self.samples.order]
        pairs = [equal_pairs(own.astype(np.uint64) + 1) for own in (leaders, fellows)]
        return connected(len(leaders), np.concatenate(pairs))

    @property
    def _counts(self) -> Mapping[str, int]:
        return dict(
            zip(self.shares, np.bincount(self._splits, minlength=len(self.shares)).tolist(), strict=True)
        )

    def _refuse_other_shares(self, lock: Decisions | None) -> None:
        if lock and (rows := lock.assignments) and not (self._from_lock or self._options.resplit):
            raise UsageError(
                f"{lock.where} holds the splits of --split {format_fractions(rows.shares)} "
                f"--seed {rows.seed}. Use those, or add --resplit to divide afresh."
            )

    def _refuse_empty_splits(self) -> None:
        if not (empty := [name for name, count in self._counts.items() if not count]):
            return
        if self._is_kept.any():
            cause = "the samples that it had are gone, and the rest keep their splits. Add --resplit."
        elif self._groups:
            found = counted(len(np.unique(self._groups.leaders[self.samples.order])), "group")
            cause = (
                f"it has only {found} to divide. Check the flags that group, or give it a larger fraction."
            )
        else:
            cause = (
                f"it has only {counted(len(self.samples), 'sample')} to divide, and identical images stay "
                "together. Give it a larger fraction."
            )
        raise DataError(f"--split leaves {some_of(empty)} empty: {cause}")

    def _warn_of_small_splits(self) -> None:
        if self._is_kept.any():
            code = DivisionWarning.SPLIT_SMALL_AS_KEPT
        elif self._groups:
            code = DivisionWarning.SPLIT_SMALL_FOR_GROUPS
        else:
            code = DivisionWarning.SPLIT_SMALL_FOR_COPIES
        total = len(self.samples)
        for name, count in self._counts.items():
            share = self.shares[name]
            if count < 0.7 * share * total - 1:
                warn(code, split=name, actual=count / total, asked=share)

    def _warn_of_changes(self, history: History) -> None:
        out, old = history.out.where, history.out.assignments
        if self._from_lock and self._from_out and history.lock:
            before = self._from_out.splits
            moved = int(np.count_nonzero((before != UNKNOWN) & (before != self._splits)))
            if moved:
                count = counted(moved, "sample")
                warn(ChangeWarning.LOCK_MOVES_SAMPLES, lock=history.lock.where, count=count, out=out)
        if old is None or self._from_out or self._options.resplit:
            return
        if len(old.shares) == 1:
            warn(ChangeWarning.UNDIVIDED_BEFORE, out=out, split=some_of(old.shares))
        else:
            shares = format_fractions(old.shares, 2)
            warn(ChangeWarning.DIVIDED_OTHERWISE_BEFORE, out=out, shares=shares, seed=old.seed)


def _first_settled(count: int, answers: Sequence[Indices]) -> Indices:
    splits: NDArray[np.int64] = np.full(count, UNKNOWN)
    for answer in answers:
        splits = np.where(splits == UNKNOWN, answer, splits)
    return splits
