"""The splits that a feature of other people's records states, where their files state none."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tfprep.dataset.resolve import Data, ShardFile
from tfprep.dataset.sampling import GLANCE, SAMPLE, all_payloads, sample_payloads
from tfprep.dataset.splits import DEFAULT_SPLIT, split_of_file
from tfprep.errors import DataError
from tfprep.parser.decode import read_message, stored_list
from tfprep.sources.tables.split_column import SplitFields, is_split_name, may_hold_splits

_LONGEST_TEXT = 1024


def text_features(payload: bytes | OSError) -> dict[str, str]:
    """Return a record's features that hold one short text. A payload that is no Example has none."""
    texts = {}
    with suppress(DataError):
        features = read_message(payload).context.feature if isinstance(payload, bytes) else {}
        for name in sorted(features):
            kind, values = stored_list(features[name])
            if kind == "bytes" and len(values) == 1 and len(values[0]) <= _LONGEST_TEXT:
                texts[name] = values[0].decode(errors="replace").replace("\0", "")
    return texts


def with_stated_splits(data: Data) -> Data:
    """Return the data in the splits that a feature states, as convert would divide it.

    That takes a pass over all the records, which is made only if the first ones suggest such a feature.
    """
    if set(data.splits) != {DEFAULT_SPLIT} or data.missing:
        return data
    shards = data.splits[DEFAULT_SPLIT]
    if any(shard.manifest for shard in shards) or not _suggest_splits(shards):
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
    first = text_features(next(sample_payloads(shards, GLANCE), b""))
    names = [name for name, value in first.items() if may_hold_splits(name, value)]
    if not names:
        return False
    values = defaultdict(set)
    for texts in map(text_features, sample_payloads(shards, SAMPLE)):
        for name in texts.keys() & names:
            values[name].add(texts[name].strip().lower())
    # Files that are named for train may repeat that in every record.
    are_named = all(split_of_file(shard.location.name) for shard in shards)
    varying = [found for found in values.values() if not (are_named and found == {DEFAULT_SPLIT})]
    return any(is_split_name(value) for found in varying for value in found)
