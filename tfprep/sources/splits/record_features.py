"""The splits that a feature of other people's records states, where their files state none."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from tfprep.dataset.resolve import Data, ShardFile
from tfprep.dataset.sampling import GLANCE, SAMPLE, all_payloads, sample_payloads
from tfprep.dataset.splits import DEFAULT_SPLIT, split_of_file
from tfprep.errors import DataError
from tfprep.parser.decode import read_message, stored_list
from tfprep.sources.tables.split_column import (
    SplitFields,
    is_named_for_splits,
    is_split_name,
    may_hold_splits,
    split_of_flag,
)
from tfprep.storage.location import for_each

_LONGEST_TEXT = 1024
_MOST_SHARDS_TRIED = 64


def text_features(payload: bytes | OSError) -> dict[str, str]:
    """Return a record's features that hold one short text, and the split of a flag such as `is_train`."""
    texts = {}
    with suppress(DataError):
        features = read_message(payload).context.feature if isinstance(payload, bytes) else {}
        for name in sorted(features):
            kind, values = stored_list(features[name])
            if kind == "bytes" and len(values) == 1 and len(values[0]) <= _LONGEST_TEXT:
                texts[name] = values[0].decode(errors="replace").replace("\0", "")
            elif kind == "int64" and len(values) == 1 and (split := split_of_flag(name, values[0])):
                texts[name] = split
    return texts


def with_stated_splits(data: Data) -> Data:
    """Return the data in the splits that a feature states, as convert would divide it.

    That takes a pass over all the records, which is made only if the first ones suggest such a feature.
    """
    if set(data.splits) != {DEFAULT_SPLIT} or data.missing:
        return data
    shards = data.splits[DEFAULT_SPLIT]
    if data.manifest or any(shard.manifest for shard in shards) or not _suggest_splits(shards):
        return data
    fields = SplitFields()
    for payload in all_payloads(shards):
        fields.add(text_features(payload))
    splits = fields.splits(data.name)
    if splits is None:
        return data
    names = np.array([split or DEFAULT_SPLIT for split in splits])
    members = {name: names == name for name in dict.fromkeys(names.tolist())}
    return replace(data, splits=dict.fromkeys(members, shards), members=members)


def _suggest_splits(shards: Sequence[ShardFile]) -> bool:
    """Judge by the first record of some shards, and then by the values in a larger sample."""
    step = math.ceil(len(shards) / _MOST_SHARDS_TRIED)
    firsts = for_each(shards[0].location, [*shards[::step], shards[-1]], _first_texts)
    names = {name for texts in firsts for name, value in texts.items() if may_hold_splits(name, value)}
    if not names:
        return False
    values = defaultdict(set)
    for texts in chain(firsts, map(text_features, sample_payloads(shards, SAMPLE))):
        for name in texts.keys() & names:
            values[name].add(texts[name].strip().lower())
    # Files that are named for train may repeat that in every record.
    if all(split_of_file(shard.location.name) for shard in shards):
        names = {name for name in names if values[name] != {DEFAULT_SPLIT}}
    return any(is_named_for_splits(name) or any(map(is_split_name, values[name])) for name in names)


def _first_texts(shard: ShardFile) -> dict[str, str]:
    return text_features(next(sample_payloads([shard], GLANCE), b""))
