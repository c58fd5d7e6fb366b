"""What the features of other people's records state about their splits, as input for the resolver."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeAlias

from tfprep.dataset.resolve import ShardFile
from tfprep.dataset.sampling import GLANCE, sample_payloads
from tfprep.dataset.splits import split_of_file
from tfprep.errors import DataError
from tfprep.parser.decode import read_message, stored_list
from tfprep.parser.role_names import is_filename
from tfprep.records.reader import last_payload
from tfprep.sources.tables.split_column import suggested_split
from tfprep.storage.location import for_each

Fields: TypeAlias = dict[str, str]
"""A record's features that hold one integer or one short text, as text."""

_LONGEST_TEXT = 1024
_MOST_TRIED = 64


def fields_of(payload: bytes | OSError) -> Fields:
    """Return a record's fields. A payload that is no Example has none."""
    fields = {}
    with suppress(DataError):
        features = read_message(payload).context.feature if isinstance(payload, bytes) else {}
        for name in sorted(features):
            kind, values = stored_list(features[name])
            if len(values) != 1:
                continue
            if kind == "int64":
                fields[name] = str(values[0])
            elif kind == "bytes":
                text = values[0]
                if len(text) <= _LONGEST_TEXT:
                    fields[name] = text.decode(errors="replace").replace("\0", "")
    return fields


def path_in(fields: Fields, feature: str | None) -> str:
    return fields.get(feature or "", "").replace("\\", "/")


class Clues:
    """What a few records suggest, which decides whether all of them must be read to find their splits."""

    def __init__(self, shards: Sequence[ShardFile], more: Iterable[bytes | OSError] = ()) -> None:
        """`more` are payloads that the caller has at hand, and that are tried too."""
        tried = list(map(fields_of, chain(_tried_payloads(shards), more)))
        names = dict.fromkeys(chain.from_iterable(tried))
        self.filename = next(filter(is_filename, names), None)
        """The feature that holds the path that each image had."""
        suggested = {split_of_file(path_in(fields, self.filename)) for fields in tried}
        pairs = {pair for fields in tried for pair in fields.items()}
        suggested.update(suggested_split(name, value) for name, value in pairs)
        self.splits = suggested - {None}
        """The splits that the records' fields and paths may stand for."""


def _tried_payloads(shards: Sequence[ShardFile]) -> Iterable[bytes]:
    """Return the first records of evenly spaced shards, and the last record of all."""
    step = math.ceil(len(shards) / _MOST_TRIED)
    tried = list(dict.fromkeys([*shards[::step], shards[-1]]))
    count = math.ceil(_MOST_TRIED / len(tried))
    firsts = for_each(shards[0].location, tried, partial(_first_payloads, count=count))
    last = b""
    with suppress(FileNotFoundError, PermissionError):  # Reading the shard reports these.
        last = last_payload(shards[-1].location) or b""
    return chain(*firsts, [last])


def _first_payloads(shard: ShardFile, count: int) -> list[bytes]:
    return list(sample_payloads([shard], replace(GLANCE, records=count, bytes=1 << 20)))
