"""What the features of other people's records state about their splits, as input for the resolver."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from tfprep.dataset.resolve import ShardFile
from tfprep.dataset.sampling import GLANCE, sample_payloads
from tfprep.dataset.splits import split_of_file
from tfprep.errors import DataError
from tfprep.parser import keys
from tfprep.parser.decode import read_message, stored_list
from tfprep.parser.role_names import is_filename
from tfprep.records.reader import last_payload
from tfprep.sources.tables.split_column import is_label, suggested_split
from tfprep.storage.location import for_each

_ID_NAMES = {"id", "image_id", "image/id", keys.SOURCE_ID}
_LONGEST_TEXT = 1024
_MOST_LABELS = 1024
_MOST_TRIED = 64


class RecordFields(NamedTuple):
    """What one record holds that may tell its split."""

    values: dict[str, str]
    """The features that hold one number or one short text."""
    path: str
    """The path that its image had, or a blank."""
    labels: tuple[str, ...]
    """Equal for records of the same classes."""


def fields_of(payload: bytes | OSError) -> RecordFields:
    """Return a record's fields. A payload that is no Example has none."""
    fields = {}
    labels: list[str] = []
    with suppress(DataError):
        features = read_message(payload).context.feature if isinstance(payload, bytes) else {}
        for name in sorted(features):
            _, values = stored_list(features[name])
            if is_label(name) and len(values) <= _MOST_LABELS:
                labels += _label_texts(values)
            elif len(values) == 1:
                fields[name] = _text(values[0])
    return RecordFields(fields, _path_in(fields), tuple(labels))


def _path_in(fields: Mapping[str, str]) -> str:
    """Return the image's file name, or else its id, which lists may give in its place."""
    names = list(filter(is_filename, fields)) or sorted(fields.keys() & _ID_NAMES)
    return fields[names[0]].replace("\\", "/") if names else ""


def _text(value: bytes | float) -> str:
    """Return a value as text. A long one, such as an image, is blank."""
    if not isinstance(value, bytes):
        return str(value)
    return value.decode(errors="replace").replace("\0", "") if len(value) <= _LONGEST_TEXT else ""


def _label_texts(values: Sequence[bytes | float]) -> list[str]:
    """Return each distinct label. A list of zeros and ones is one label, since their order counts."""
    distinct = set(values)
    if distinct == {0, 1}:
        return [str(list(values))]
    return sorted(map(_text, distinct))


class Clues:
    """What a few records suggest, which decides whether all of them must be read to find their splits."""

    def __init__(self, shards: Sequence[ShardFile], more: Iterable[bytes | OSError] = ()) -> None:
        """`more` are payloads that the caller has at hand, and that are tried too."""
        tried = list(map(fields_of, chain(_tried_payloads(shards), more)))
        self.have_paths = any(fields.path for fields in tried)
        self.have_file_names = any(is_filename(name) for fields in tried for name in fields.values)
        """Whether the paths are more than ids."""
        suggested = {split_of_file(fields.path) for fields in tried}
        pairs = {pair for fields in tried for pair in fields.values.items()}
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
