"""Removes from the training splits the images that are also in a held-out split."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfprep.converter.history.digests import UNKNOWN, Keys, find, no_keys
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.selection import Selection
from tfprep.dataset.report import Note
from tfprep.dataset.splits import is_named_holdout, is_training
from tfprep.errors import DataError, some_of
from tfprep.images.decode import probe
from tfprep.sources.model import Items, PixelRows

HELD_OUT_TOO = "left out of train, since the same image is held out"


class SourceSplits(NamedTuple):
    splits: dict[str, Selection]
    notes: list[Note]
    repeating: frozenset[str]
    """The splits that are not really held out, such as an `all` that repeats the others."""


def without_leaks(splits: Mapping[str, Selection], survey: SampleSurvey) -> SourceSplits:
    """Return the splits without leaks. Raises `DataError` if a training split would be empty."""
    training = [name for name in splits if is_training(name)]
    if len(training) in (0, len(splits)):
        return SourceSplits(dict(splits), [], frozenset())
    digests = _digests_of_suspects(splits, survey)
    trained = np.concatenate([digests[name] for name in training])
    others = [name for name in splits if name not in training]
    repeating = frozenset(name for name in others if _is_copy(name, digests[name], trained))
    held_out = [name for name in others if name not in repeating]
    kept = dict(splits)
    notes = []
    for name in training:
        is_kept = np.ones(len(splits[name]), np.bool_)
        for other in held_out:
            matches = find(digests[name], digests[other])
            rows = np.flatnonzero(is_kept & (matches != UNKNOWN))
            # Identical bad files, such as failed downloads, are no leak. They count as losses instead.
            are_images = survey.measure(splits[name][rows], "finding duplicates", _is_image)
            rows = rows[np.array([answer is True for answer in are_images], np.bool_)]
            is_kept[rows] = False
            files = splits[name][rows].names()
            duplicates = splits[other][matches[rows]].names()
            for file, duplicate in zip(files, duplicates, strict=True):
                detail = f"{duplicate} in {other}"
                notes.append(Note(file, "duplicate", HELD_OUT_TOO, detail, lost=0, split=name))
        if not is_kept.any():
            raise DataError(
                f"Every image of {name} is also in {some_of(others)}, so {name} would be empty. Give only "
                f"{name} as the source and divide it with --split, or add --keep-leaks to store all as it is."
            )
        kept[name] = splits[name][is_kept]
    return SourceSplits(kept, notes, repeating)


def _digests_of_suspects(splits: Mapping[str, Selection], survey: SampleSurvey) -> dict[str, Keys]:
    """Read only the samples whose size occurs on both sides. The others get no digest."""
    sizes = {name: samples.sizes() for name, samples in splits.items()}
    trained = np.concatenate([sizes[name] for name in splits if is_training(name)])
    held_out = np.concatenate([sizes[name] for name in splits if not is_training(name)])
    shared = np.intersect1d(trained, held_out)
    digests = {}
    for name, samples in splits.items():
        is_suspect = np.isin(sizes[name], shared)
        digests[name] = no_keys(len(samples))
        digests[name][is_suspect] = survey.digests(samples[is_suspect])
    return digests


def _is_copy(name: str, digests: Keys, trained: Keys) -> bool:
    """Return whether a split is mostly in train, or holds most of it. One named as held out never counts."""
    if is_named_holdout(name):
        return False
    in_train = np.mean(find(digests, trained) != UNKNOWN)
    of_train = np.mean(find(trained, digests) != UNKNOWN)
    return bool(max(in_train, of_train) > 0.5)


def _is_image(items: Items, data: bytes) -> bool:
    return isinstance(items, PixelRows) or probe(data) is not None
