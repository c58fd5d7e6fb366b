"""Whether runs of a split's records are mixed well enough to be the workers' shares."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tfprep.batcher.order.splits import JOINER
from tfprep.dataset.profile import Profile
from tfprep.dataset.resolve import ShardFile
from tfprep.dataset.sample import Sample
from tfprep.dataset.sampling import SAMPLE, sample_records
from tfprep.errors import DataError
from tfprep.records.reader import Record

_FEW = 2 / 3
"""Of the classes that as many records, drawn from the whole sample, would show."""


def may_be_in_class_order(profile: Profile) -> bool:
    """Only a single split that convert shuffled is sure not to be."""
    is_shuffled = profile.manifest and profile.manifest.shuffled and JOINER not in profile.split
    return profile.has_labels and not is_shuffled


def shards_seem_mixed(profile: Profile, workers: int) -> bool:
    """Tell whether the sampled shards all start with the same mix of classes. Every worker finds the same.

    Every `workers`-th record must show that mix too, since some shares are made of those.
    """
    starts: dict[ShardFile, list[list[str]]] = {}
    for shard, found in sample_records(profile.shards, SAMPLE):
        if isinstance(found, Record):
            with suppress(DataError):  # Reported, with its place, when its turn comes.
                labels = Sample(found.payload, profile).labels()
                starts.setdefault(shard, []).append([label.name for label in labels])
    records = [names for start in starts.values() for names in start]
    counts = Counter(name for names in records for name in names)
    if len(starts) < 2 or len(counts) < 2:
        return False
    strides = []
    for first in range(workers):
        strides.append([names for start in starts.values() for names in start[first::workers]])
    return not any(_has_few_classes(piece, counts) for piece in [*starts.values(), *strides])


def _has_few_classes(records: Sequence[list[str]], counts: Counter[str]) -> bool:
    names = [name for record in records for name in record]
    chances = np.array(list(counts.values())) / counts.total()
    expected = float((1 - (1 - chances) ** len(names)).sum())
    return len(set(names)) < _FEW * expected
