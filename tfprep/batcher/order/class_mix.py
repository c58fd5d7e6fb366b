"""Noticing a fixed share that holds few of the classes, as shares of records stored by class do."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from tfprep.batcher.order.indexed import ShareIndex
from tfprep.batcher.order.shares import Share
from tfprep.batcher.order.streamed import portion_runs
from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.dataset.sampling import SAMPLE
from tfprep.diagnostics import warn
from tfprep.diagnostics.batches import OrderWarning
from tfprep.errors import DataError
from tfprep.schema.labels import Label

_FEW = 2 / 3
"""Of the classes that as many records, drawn from the whole split, would show."""


def warn_of_few_classes(profile: Profile, share: Share, index: ShareIndex | None) -> None:
    """Judge a share by a sample of it. Splits that convert shuffled need no look."""
    if not profile.has_labels or (profile.manifest and profile.manifest.shuffled):
        return
    wanted = max(1, min(SAMPLE.records, SAMPLE.bytes // profile.record_bytes))
    labels: list[list[Label]] = []
    with suppress(DataError):  # Damage is reported, with its place, when its turn comes.
        labels += _labels(profile, _spread(index, wanted) if index else _starts(share, wanted))
    seen = {label.name for record in labels for label in record}
    counts = _class_counts(profile)
    if not seen or counts.total() < 2 * len(counts):  # Labels that hardly repeat are not classes.
        return
    if index and len(labels) < len(index) and _in_class_order(labels):
        # A sample from end to end of records in class order passes over the classes between its own.
        held, expected = max(len(seen), _id_span(labels[0][0], labels[-1][0])), float(len(counts))
    else:
        chances = np.array(list(counts.values())) / max(1, counts.total())
        held, expected = len(seen), float((1 - (1 - chances) ** len(labels)).sum())
    if held <= _FEW * expected:
        warn(OrderWarning.SHARE_HAS_FEW_CLASSES, split=profile.split, held=held, classes=len(counts))


def _class_counts(profile: Profile) -> Counter[str]:
    if profile.manifest and profile.split in profile.manifest.splits:
        return Counter(profile.manifest.splits[profile.split].class_counts)
    return Counter(label.name for record in _labels(profile, profile.payloads) for label in record)


def _labels(profile: Profile, payloads: Iterable[bytes]) -> Iterator[list[Label]]:
    for payload in payloads:
        with suppress(DataError):
            yield Sample(payload, profile).labels()


def _spread(index: ShareIndex, wanted: int) -> Iterator[bytes]:
    """Yield evenly spaced records of the share, from its first to its last."""
    ids = np.linspace(0, len(index) - 1, min(wanted, len(index))).round().astype(np.int64)
    return iter(index.read(ids).copies())


def _starts(share: Share, wanted: int) -> Iterator[bytes]:
    """Yield the first records of evenly spaced portions of the share."""
    count = min(len(share.portions), SAMPLE.shards)
    for turn in range(count):
        portion = share.portions[turn * len(share.portions) // count]
        items = (item for run in portion_runs(share, portion, lambda: None) for item in run)
        yield from (payload for payload, *_ in islice(items, max(1, wanted // count)))


def _in_class_order(labels: list[list[Label]]) -> bool:
    firsts = [record[0] for record in labels if len(record) == 1]
    return len(firsts) == len(labels) and firsts == sorted(firsts, key=Label.order)


def _id_span(first: Label, last: Label) -> int:
    return (last.id or 0) - (first.id or 0) + 1
