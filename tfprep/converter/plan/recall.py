"""Matches the history to the current source, and refuses a run that would lose much of the dataset."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.history.decisions import Decisions, History, SampleKeys
from tfprep.converter.history.digests import UNKNOWN, Aliases, find
from tfprep.converter.history.recognition import recognise
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.selection import Selection
from tfprep.errors import DataError, counted
from tfprep.sources.model import Payloads

if TYPE_CHECKING:
    from tfprep.converter.history.fingerprint_cache import FingerprintCache

_MOST_LOST = 0.25
_LEAST_OVERLAP = 0.1
"""A source that shares less than this with the old samples, of the smaller set, is another dataset."""


def with_locked_shares(options: ConvertOptions, lock: Decisions | None) -> ConvertOptions:
    """Without `--split`, divide as the lock file does."""
    if options.fractions or lock is None or lock.assignments is None:
        return options
    return replace(options, fractions=lock.assignments.shares, seed=options.seed or lock.assignments.seed)


def match_history(
    history: History,
    source: Selection,
    options: ConvertOptions,
    survey: SampleSurvey,
    fingerprints: "FingerprintCache | None",
) -> History:
    """Return the history as it applies to the samples of `source`. OUT's is dropped for a different source.

    Raises `DataError` if many of the earlier samples are missing, unless the run may overwrite.
    """
    out = history.out
    lock = history.lock
    is_locked = lock is not None and lock.assignments is not None and not options.resplit
    if out.stored is None and not is_locked:
        return history
    current = SampleKeys(survey.file_name_keys, survey.digests(survey.samples, "finding changes"))
    if out.stored is not None:
        out = _by_source_digests(out, current, options, survey)
        out = _checked_out(out, current, history, fingerprints)
    if lock and is_locked:
        lock = _by_image_digests(lock, history.out, current, source, survey)
        if not history.overwrite:
            _check_lock(lock, current, fingerprints, is_alone=out.stored is None)
    return history._replace(out=out, lock=lock)


def _checked_out(
    out: Decisions, current: SampleKeys, history: History, fingerprints: "FingerprintCache | None"
) -> Decisions:
    """Return OUT's decisions if they still apply. Raises `DataError` if too many of its samples are gone."""
    assert out.stored
    by_picture, by_name = _still_there(out.stored, current, fingerprints)
    is_there = by_picture | by_name
    if out.source not in ("", history.source) and _barely_overlap(by_picture, current):
        is_there = by_picture  # Many sources call their files 0.jpg and 1.jpg.
    is_there = is_there[out.stored.digests != 0]  # Nothing is known of those in a lost shard.
    lost = np.count_nonzero(~is_there)
    if not lost or lost < _MOST_LOST * len(is_there):
        return out
    is_other = _barely_overlap(is_there, current)
    if history.overwrite:
        return Decisions(out.where) if is_other else out
    outcome = "start afresh, with new splits and class ids" if is_other else "go on without them"
    raise DataError(
        f"{out.where} holds {counted(len(is_there), 'sample')}, and {lost:,} of them are not in the source. "
        f"The dataset is unchanged. Check that this is its source and all of it, "
        f"or add --overwrite to {outcome}."
    )


def _check_lock(
    lock: Decisions, current: SampleKeys, fingerprints: "FingerprintCache | None", *, is_alone: bool
) -> None:
    """Raise `DataError` if the lock file seems to belong to a different source.

    A lock also lists samples that left long ago, so only those that new samples replaced count as lost. That
    is checked only if OUT has no dataset (`is_alone`): without its fingerprints, the new samples may be the
    same pictures, saved again under other names.
    """
    assert lock.assignments
    listed = SampleKeys(lock.assignments.names, lock.assignments.digests)
    is_there = np.logical_or(*_still_there(listed, current, fingerprints))
    present = np.count_nonzero(is_there)
    missing = np.count_nonzero(~is_there & (listed.names != 0))
    replaced = min(missing, len(current.digests) - present)
    if _barely_overlap(is_there, current) or (is_alone and replaced >= _MOST_LOST * len(current.digests)):
        raise DataError(
            f"{lock.where} lists {counted(len(is_there), 'sample')}, and the source has {present:,} of them. "
            "Check that this is its source, or add --overwrite to divide the others as new samples."
        )


def _still_there(
    old: SampleKeys, current: SampleKeys, fingerprints: "FingerprintCache | None"
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which old samples are recognised by their pictures, and which by their names alone."""
    matches = recognise(old, current, fingerprints)
    rows = np.arange(len(old.digests))
    by_bytes = (find(old.digests, current.digests) != UNKNOWN) | np.isin(rows, matches.by_bytes)
    is_readable = current.digests != 0
    return by_bytes | np.isin(rows, matches.by_look), np.isin(rows, matches.by_name[is_readable])


def _barely_overlap(is_there: NDArray[np.bool_], current: SampleKeys) -> bool:
    return bool(np.count_nonzero(is_there) < _LEAST_OVERLAP * min(len(is_there), len(current.digests)))


def _by_source_digests(
    out: Decisions, current: SampleKeys, options: ConvertOptions, survey: SampleSurvey
) -> Decisions:
    """Replace the digests of stored images by those of their sources, found by preparing those again."""
    old = out.stored_by
    if not (old and old.recipe and old.record_schema and out.stored):
        return out
    is_unmatched = find(current.digests, out.stored.digests) == UNKNOWN
    if out.assignments is None:  # No split depends on it, so a name is proof enough.
        is_unmatched &= find(current.names, out.stored.names) == UNKNOWN
    stored = survey.stored_digests(
        survey.samples[is_unmatched],
        old.recipe,
        raw=old.record_schema.roles.raw,
        max_pixels=options.max_pixels,
    )
    return out.translated(Aliases(stored, current.digests[is_unmatched]))


def _by_image_digests(
    lock: Decisions, out: Decisions, current: SampleKeys, source: Selection, survey: SampleSurvey
) -> Decisions:
    """Replace the digests of whole records, which release 0.1 wrote, by those of their images."""
    assert lock.assignments
    if (find(lock.assignments.digests, current.digests) != UNKNOWN).any():
        return lock
    if out.aliases:
        lock = lock.translated(out.aliases)
    if all(isinstance(part.items, Payloads) for part in source.parts):
        lock = lock.translated(Aliases(survey.read_digests(source, "matching old records"), current.digests))
    return lock
