"""Turns the source's splits into the dataset's: removes leaks, checks groups, and applies `--split`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.encode.settings import EncodeSettings
from tfprep.converter.history.decisions import Decisions, History
from tfprep.converter.history.digests import UNKNOWN, Keys, find, no_keys
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.class_map import ClassMap
from tfprep.converter.plan.leaks import SourceSplits, without_leaks
from tfprep.converter.plan.stratify import strata_of
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.selection import Selection
from tfprep.dataset.splits import DEFAULT_SPLIT, is_held_out, is_training
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import ChangeWarning
from tfprep.errors import DataError, UsageError, counted, some_of

if TYPE_CHECKING:  # What only some options need is imported where they are handled.
    from tfprep.converter.history.fingerprint_cache import FingerprintCache
    from tfprep.converter.plan.groups import NamedGroups
    from tfprep.converter.plan.splits import Splitter


class Division:
    """Checks the source's splits on construction. `divide` then changes `splits` to those of the dataset."""

    def __init__(
        self,
        splits: Mapping[str, Selection],
        options: ConvertOptions,
        survey: SampleSurvey,
        *,
        has_images: bool,
    ) -> None:
        self._options = options
        self._survey = survey
        self._has_images = has_images
        if options.fractions:
            _check_names(splits, options)
        checked = SourceSplits(dict(splits), [], frozenset())
        if has_images and not options.keep_leaks:
            checked = without_leaks(splits, survey)
        self.splits = checked.splits
        self.notes = checked.notes
        self.offered = {name: len(samples) for name, samples in self.splits.items()}
        self._groups = self._checked_groups(checked) if options.names_groups(survey.samples.parts) else None

    def fingerprints(self, settings: EncodeSettings, history: History) -> "FingerprintCache | None":
        """Return the fingerprints of the samples to divide and of earlier ones, if near-copies matter."""
        options = self._options
        if not (options.fractions and options.group_similar and self._has_images):
            return None
        from tfprep.converter.plan.comparing import fingerprint_samples

        samples = self.splits[DEFAULT_SPLIT]
        return fingerprint_samples(samples, self._survey, settings, options.max_pixels, history.drafts)

    def divide(
        self, classes: ClassMap, fingerprints: "FingerprintCache | None", history: History
    ) -> "Splitter | None":
        """Divide the train split as `--split` asks. Return None without that flag."""
        if not self._options.fractions:
            return None
        from tfprep.converter.plan.splits import Splitter

        samples = self.splits.pop(DEFAULT_SPLIT)
        strata = strata_of(samples, classes.by_label)
        splitter = Splitter(samples, strata, self._groups, fingerprints, self._options, history, self._survey)
        self.splits |= splitter.splits
        return splitter

    def warn_of_newly_held_out(self, out: Decisions) -> None:
        """Warn of OUT's training samples that the source has moved to a held-out split of its own."""
        held_out = [name for name in self.splits if is_held_out(name) and name not in self._options.fractions]
        if not held_out:
            return
        moved = out.training_digests()
        if len(moved):
            moved = moved[self._has_digests(moved, held_out)]
        if len(moved):  # A split such as `all` repeats train, and holds nothing out.
            moved = moved[~self._has_digests(moved, filter(is_training, self.splits))]
        if len(moved):
            warn(
                ChangeWarning.SOURCE_MOVES_SAMPLES,
                count=counted(len(moved), "training sample"),
                out=out.where,
            )

    def _has_digests(self, digests: Keys, splits: Iterable[str]) -> NDArray[np.bool_]:
        """Return which of the digests these splits have. Matching the history has read all the samples."""
        columns = [self._survey.known_digests(self.splits[name]) for name in splits]
        return np.asarray(find(digests, np.concatenate([no_keys(), *columns])) != UNKNOWN)

    def _checked_groups(self, checked: SourceSplits) -> "NamedGroups":
        from tfprep.converter.plan.groups import find_groups

        options = self._options
        everything = self._survey.samples
        if not options.fractions and len(checked.splits) == 1:
            raise UsageError(
                "Groups are kept within a split, and there is only one. Add --split, or group nothing."
            )
        must_match = checked.splits[DEFAULT_SPLIT] if options.fractions else everything
        groups = find_groups(everything, must_match, options)
        cure = "Move them to one side in the source, or add --keep-leaks to store its splits as they are."
        groups.require_one_side(_sides(checked), cure, keep_leaks=options.keep_leaks)
        groups.require_matches(len(must_match), keep_leaks=options.keep_leaks and not options.fractions)
        return groups


def _sides(checked: SourceSplits) -> dict[str, Selection]:
    """Return the splits that must share no group. All the training splits count as one."""
    sides: dict[str, Selection] = {}
    for name, samples in checked.splits.items():
        side = DEFAULT_SPLIT if is_training(name) else name
        if side in sides:
            sides[side] = Selection(samples.parts, np.concatenate([sides[side].order, samples.order]))
        elif name not in checked.repeating:
            sides[side] = samples
    return sides


def _check_names(splits: Mapping[str, Selection], options: ConvertOptions) -> None:
    if DEFAULT_SPLIT not in splits:
        raise DataError(
            f"--split divides the train split, and the source has only {some_of(splits)}. "
            "Name the part to divide as train=SOURCE."
        )
    taken = [name for name in options.fractions if name in splits and name != DEFAULT_SPLIT]
    if taken:
        raise DataError(
            f"--split would make a {taken[0]} split, and the source already has one. Choose another name. "
            "If the shares come from --lock, give this source a lock file of its own."
        )
