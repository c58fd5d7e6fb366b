"""Checks whether consecutive records mix the classes well enough to serve as a worker's share."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from tfprep.batcher.order.splits import SPLIT_SEPARATOR
from tfprep.dataset.profile import Profile
from tfprep.dataset.resolve import ShardFile
from tfprep.dataset.sample import Sample
from tfprep.dataset.sampling import SAMPLE, sample_records
from tfprep.errors import DataError
from tfprep.records.reader import Record

_LEAST_CLASS_FRACTION = 2 / 3
"""A piece is badly mixed if it has under this fraction of the classes expected in a random one as long."""


def may_be_in_class_order(profile: Profile) -> bool:
    """Return whether the records may be sorted by class. A single split that convert shuffled is not."""
    is_shuffled = profile.manifest and profile.manifest.shuffled and SPLIT_SEPARATOR not in profile.split
    return profile.has_labels and not is_shuffled


def shards_seem_mixed(profile: Profile, workers: int) -> bool:
    """Tell whether the sampled shards all start with the same mix of classes. All workers agree.

    Every `workers`-th record must show that mix too, since some shares are made of those.
    """
    starts: dict[ShardFile, list[list[str]]] = {}
    for shard, record in sample_records(profile.shards, SAMPLE):
        if isinstance(record, Record):
            with suppress(DataError):  # A bad record is reported later, when it is batched.
                labels = Sample(record.payload, profile).labels()
                starts.setdefault(shard, []).append([label.name for label in labels])
    counts: Counter[str] = Counter()
    for start in starts.values():
        counts.update(chain.from_iterable(start))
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
    return len(set(names)) < _LEAST_CLASS_FRACTION * expected
