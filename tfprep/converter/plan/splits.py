"""`--split`: samples that were seen before keep their splits, and the new ones are assigned to theirs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfprep.converter.history.decisions import Assignments, Decisions, History, SampleKeys
from tfprep.converter.history.digests import UNKNOWN, Keys, find, no_keys
from tfprep.converter.history.fingerprint_cache import FingerprintCache
from tfprep.converter.history.recognition import recognise
from tfprep.converter.options import ConvertOptions, format_fractions
from tfprep.converter.plan.groups import NamedGroups, equal_pairs, require_earlier_grouping
from tfprep.converter.plan.near_copies import NearCopies, find_near_copies
from tfprep.converter.plan.stratify import divide, fill_by_vote, whole_classes
from tfprep.converter.plan.survey import SampleSurvey, name_keys
from tfprep.converter.selection import Selection
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import ChangeWarning, DivisionRemark, DivisionWarning
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.images.similar import Pairs, connected
from tfprep.sources.model import Indices


@dataclass(frozen=True)
class _EarlierSplits:
    """The splits that a lock file or OUT gives the current samples, for each way of recognising them."""

    by_bytes: Indices
    by_group: Indices
    by_look: Indices
    by_name: Indices
    absent: Assignments


class Splitter:
    """Divides some samples. The lock file's splits override those in OUT."""

    def __init__(
        self,
        samples: Selection,
        strata: Indices,
        groups: NamedGroups | None,
        fingerprints: FingerprintCache | None,
        options: ConvertOptions,
        history: History,
        survey: SampleSurvey,
    ) -> None:
        self.samples = samples
        self.shares = options.fractions
        self._strata = strata
        self._groups = groups
        self._options = options
        self._survey = survey
        self._fingerprints = fingerprints
        self._from_lock = self._recall(history.lock)
        self._from_out = self._recall(history.out)
        self._refuse_other_shares(history)
        if history.lock and self._from_lock:
            require_earlier_grouping(history.lock, options)
        elif self._from_out:
            require_earlier_grouping(history.out, options)
        self._known = [known for known in (self._from_lock, self._from_out) if known]
        self._splits = self._choose_splits(is_inferred=history.out.is_inferred and not self._from_lock)
        self._is_kept = self._splits == self._earlier_splits()
        self._refuse_empty_splits()
        if groups:
            cure = "Samples keep their splits: add --resplit to divide afresh, or --keep-leaks to go on."
            groups.require_one_side(self.splits, cure, keep_leaks=options.keep_leaks)
        self._warn_of_copies()
        self._warn_of_small_splits()
        self._warn_of_changes(history)

    @property
    def splits(self) -> dict[str, Selection]:
        """The samples of each split, in the source's order."""
        return {name: self.samples[self._splits == number] for number, name in enumerate(self.shares)}

    def count_kept(self, samples: Selection) -> int:
        """Count those of the samples that have their split from an earlier run."""
        return int(np.count_nonzero(self._is_kept[np.searchsorted(self.samples.order, samples.order)]))

    def present(self) -> Assignments:
        """Return a row for each of `samples`, with the digests that are known by now."""
        options = self._options
        digests = self._survey.known_digests(self.samples)
        return Assignments(
            self.shares, options.seed, self._names, digests, self._group_keys, self._splits, options.grouping
        )

    def absent(self, *, for_lock: bool) -> Assignments:
        """Return the rows of samples that are gone, and may come back."""
        preferred = self._from_lock if for_lock else self._from_out
        earlier = preferred or self._from_lock or self._from_out
        return earlier.absent if earlier else self.present()[np.empty(0, np.int64)]

    @cached_property
    def _names(self) -> Keys:
        return name_keys(self.samples)

    @cached_property
    def _group_keys(self) -> Keys:
        keys = self._groups.keys[self.samples.order] if self._groups else no_keys(len(self.samples))
        return np.where(keys, keys, self._copies.originals) if self._copies else keys

    @cached_property
    def _named_pairs(self) -> Pairs:
        if self._groups is None:
            return np.empty((0, 2), np.int64)
        # Add 1, since the key 0 means none.
        return equal_pairs(self._groups.leaders[self.samples.order].astype(np.uint64) + 1)

    @cached_property
    def _certain_pairs(self) -> Pairs:
        """Identical images, and the members of a named group. Only files of equal size can be identical."""
        _, size_of, counts = np.unique(self.samples.sizes(), return_inverse=True, return_counts=True)
        suspects = np.flatnonzero(counts[size_of] > 1)
        identical = suspects[equal_pairs(self._survey.digests(self.samples[suspects]))]
        return np.concatenate([identical, self._named_pairs])

    @cached_property
    def _copies(self) -> NearCopies | None:
        if self._fingerprints is None:
            return None
        fingerprints = self._fingerprints.lookup(self._survey.digests(self.samples))
        largest_share = max(self.shares.values())
        return find_near_copies(self.samples, fingerprints, self._strata, self._certain_pairs, largest_share)

    @cached_property
    def _certain_leaders(self) -> Indices:
        return connected(len(self.samples), self._certain_pairs)

    @property
    def _has_near_copies(self) -> bool:
        return self._copies is not None and not np.array_equal(self._copies.leaders, self._certain_leaders)

    def _recall(self, decisions: Decisions | None) -> _EarlierSplits | None:
        options = self._options
        if options.resplit or decisions is None or decisions.assignments is None:
            return None
        rows = decisions.assignments.for_shares(options.fractions, options.seed)
        if rows is None:
            return None
        current = SampleKeys(self._names, self._survey.digests(self.samples))
        matches = recognise(SampleKeys(rows.names, rows.digests), current, self._fingerprints)
        return _EarlierSplits(
            by_bytes=rows.splits_of(matches.by_bytes),
            by_group=rows.splits_of(find(self._group_keys, rows.groups)),
            by_look=rows.splits_of(matches.by_look),
            by_name=rows.splits_of(matches.by_name),
            absent=rows.absent_from(current),
        )

    def _first(self, answers: Iterable[Indices]) -> Indices:
        """Return each sample's first answer that is not `UNKNOWN`."""
        splits = np.full(len(self.samples), UNKNOWN)
        for answer in answers:
            splits = np.where(splits == UNKNOWN, answer, splits)
        return splits

    def _earlier_splits(self) -> Indices:
        """Return the split that each sample had, or `UNKNOWN`. A name that is a row number proves nothing."""
        answers = [earlier.by_bytes for earlier in self._known]
        answers += [earlier.by_look for earlier in self._known]
        for earlier in self._known:
            has_name = self._survey.file_name_keys[self.samples.order] != 0
            answers.append(np.where(has_name, earlier.by_name, UNKNOWN))
        return self._first(answers)

    def _choose_splits(self, *, is_inferred: bool) -> Indices:
        if is_inferred and self._known:
            # Records omit the rejected files. If the source is unchanged, dividing it afresh gives the same
            # splits with those files in their old places, and so the old order.
            fresh = self._assign([])
            earlier = self._earlier_splits()
            if (fresh == earlier)[earlier != UNKNOWN].all():
                return fresh
        return self._assign(self._known)

    def _assign(self, known: list[_EarlierSplits]) -> Indices:
        """Return each sample's split, keeping those that are `known`."""
        shares = list(self.shares.values())
        leaders = self._copies.leaders if self._copies else self._certain_leaders
        fixed = self._fixed_splits(known, leaders)
        if self._has_near_copies and not self._groups:
            fixed[whole_classes(leaders, self._strata) & (fixed == UNKNOWN)] = np.argmax(shares)
        grouped = self._has_near_copies or self._groups is not None
        return divide(self._strata, leaders, fixed, shares, self._options.seed, grouped=grouped)

    def _fixed_splits(self, known: list[_EarlierSplits], leaders: Indices) -> Indices:
        """Return the splits that follow from earlier runs. Each step decides only what is still open."""
        fixed = self._first(earlier.by_bytes for earlier in known)
        if not known:
            return fixed
        named = connected(len(self.samples), self._named_pairs)
        fixed = fill_by_vote(fixed, named, fixed)
        fixed = fill_by_vote(fixed, named, self._first(earlier.by_group for earlier in known))
        fixed = fill_by_vote(fixed, named, self._first(earlier.by_look for earlier in known))
        fixed = fill_by_vote(fixed, leaders, fixed)
        return fill_by_vote(fixed, leaders, self._first(earlier.by_name for earlier in known))

    @property
    def _counts(self) -> Mapping[str, int]:
        counts = np.bincount(self._splits, minlength=len(self.shares)).tolist()
        return dict(zip(self.shares, counts, strict=True))

    def _refuse_other_shares(self, history: History) -> None:
        if self._options.resplit or self._from_lock:
            return
        for decisions, known in (history.lock, self._from_lock), (history.out, self._from_out):
            rows = decisions.assignments if decisions else None
            if decisions and rows and len(rows.shares) > 1 and not known:
                raise UsageError(
                    f"{decisions.where} holds the splits of --split {format_fractions(rows.shares)} "
                    f"--seed {rows.seed}. Use those, or add --resplit to divide afresh."
                )

    def _refuse_empty_splits(self) -> None:
        empty = [name for name, count in self._counts.items() if not count]
        if not empty:
            return
        if self._is_kept.any():
            cause = "the samples that it had are gone, and the rest keep their splits. Add --resplit."
        elif self._copies and self._has_near_copies:
            count = counted(len(np.unique(self._copies.leaders)), "group")
            cause = f"near-copies stay together, and make only {count}. Add pictures, or --no-group-similar."
        elif self._groups:
            count = counted(len(np.unique(self._groups.leaders[self.samples.order])), "group")
            cause = (
                f"it has only {count} to divide. Check the flags that group, or give it a larger fraction."
            )
        else:
            cause = (
                f"it has only {counted(len(self.samples), 'sample')} to divide, and identical images stay "
                "together. Give it a larger fraction."
            )
        raise DataError(f"--split leaves {some_of(empty)} empty: {cause}")

    def _warn_of_copies(self) -> None:
        if self._copies is None:
            return
        leaders = self._copies.leaders
        in_crowd = self._copies.in_crowd
        if in_crowd.any():
            warn(DivisionRemark.LOOK_ALIKES, count=counted(int(in_crowd.sum()), "image"))
        apart = np.flatnonzero((self._splits != self._splits[leaders]) & ~in_crowd)
        if not len(apart) or self._options.keep_leaks:
            return
        count = counted(len(np.unique(leaders[apart])), "picture")
        one, other = self.samples[np.array([leaders[apart[0]], apart[0]])].names()
        warn(DivisionWarning.COPIES_ACROSS_KEPT_SPLITS, count=count, one=one, other=other)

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
        out = history.out.where
        old = history.out.assignments
        if self._from_lock and self._from_out and history.lock:
            before = self._first([self._from_out.by_bytes, self._from_out.by_look])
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
