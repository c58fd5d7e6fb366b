"""Finds the old record and the new record of each sample."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from operator import attrgetter
from typing import TypeAlias

from tfprep.reports.diff.digests import DigestedRecord

RecordPair: TypeAlias = tuple[DigestedRecord, DigestedRecord]
"""An old record, and the new record of the same sample."""
_PairingKey: TypeAlias = Callable[[DigestedRecord], Hashable]

# Samples are paired by each key in turn. Content comes first, because a name changes with a class or a row.
_CONTENT_KEYS: tuple[_PairingKey, ...] = (
    attrgetter("image", "filename", "split", "labels", "details"),
    attrgetter("image", "filename", "split"),
    lambda record: (record.image, posixpath.basename(record.filename)),
    attrgetter("image", "split", "labels"),
    attrgetter("image"),
)
_NAME_KEYS: tuple[_PairingKey, ...] = (attrgetter("filename", "split"), attrgetter("filename"))


def pair_records(
    before: list[DigestedRecord], after: list[DigestedRecord]
) -> tuple[list[RecordPair], list[DigestedRecord], list[DigestedRecord]]:
    """Return the pairs, and the records of each side that have no partner."""
    pairs: list[RecordPair] = []
    for key in _CONTENT_KEYS:
        before, after = _pair_by(key, before, after, pairs)
    # A new record without a name must not be paired with an old one that has none either.
    unnamed = [record for record in after if not record.filename]
    after = [record for record in after if record.filename]
    for key in _NAME_KEYS:
        before, after = _pair_by(key, before, after, pairs)
    return pairs, before, after + unnamed


def _pair_by(
    key: _PairingKey,
    before: Sequence[DigestedRecord],
    after: Sequence[DigestedRecord],
    pairs: list[RecordPair],
) -> tuple[list[DigestedRecord], list[DigestedRecord]]:
    """Add to `pairs` the records that have the same key, and return the rest of each side."""
    waiting: defaultdict[Hashable, list[DigestedRecord]] = defaultdict(list)
    for record in before:
        waiting[key(record)].append(record)
    unpaired = []
    for record in after:
        partners = waiting.get(key(record))
        if partners:
            pairs.append((partners.pop(), record))
        else:
            unpaired.append(record)
    return list(chain.from_iterable(waiting.values())), unpaired
