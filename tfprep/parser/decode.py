"""Serialized Examples and SequenceExamples to their features, with no schema."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfprep.errors import DataError, UsageError
from tfprep.parser.spec import Kind, Values
from tfprep.protos.example import Feature, SequenceExample

NOT_AN_EXAMPLE = "is not an Example or a SequenceExample"

_DTYPES: dict[Kind | None, type] = {"bytes": object, "int64": np.int64, "float32": np.float32, None: object}


def decode_example(payload: bytes) -> dict[str, Values]:
    """Return each feature of an Example, or of a SequenceExample's context, as a flat array.

    They are in order of name. A feature of no kind counts as missing, as it does in TensorFlow. Raises
    `DataError` for other bytes.
    """
    return _arrays(read_message(payload).context.feature)


def decode_sequence_example(payload: bytes) -> tuple[dict[str, Values], dict[str, list[Values]]]:
    """Return the context, and an array for each step of each feature list. An Example has no lists."""
    message = read_message(payload)
    lists = message.feature_lists.feature_list
    steps = {}
    for name in sorted(lists):
        steps[name] = [as_array(*stored_list(step)) for step in lists[name].feature]
    return _arrays(message.context.feature), steps


def read_message(payload: bytes) -> SequenceExample:
    """Parse either message: on the wire, an Example is a SequenceExample without feature lists."""
    try:
        return SequenceExample.FromString(payload)
    except (DecodeError, UnicodeDecodeError) as error:
        raise DataError(f"The payload {NOT_AN_EXAMPLE}.") from error
    except TypeError:
        raise UsageError(f"A payload is {repr(payload)[:80]}. Give a record's bytes.") from None


def stored_list(feature: Feature | None) -> tuple[Kind | None, Sequence[Any]]:
    """Return a feature's kind and values. The kind is None for a feature that is absent or has none."""
    if feature is not None:
        which = feature.WhichOneof("kind")
        if which == "bytes_list":
            return "bytes", feature.bytes_list.value
        if which == "int64_list":
            return "int64", feature.int64_list.value
        if which == "float_list":
            return "float32", feature.float_list.value
    return None, ()


def as_array(kind: Kind | None, values: Sequence[Any]) -> Values:
    return np.array(values[:], _DTYPES[kind])


def _arrays(features: Mapping[str, Feature]) -> dict[str, Values]:
    stored = {name: stored_list(features[name]) for name in sorted(features)}
    return {name: as_array(kind, values) for name, (kind, values) in stored.items() if kind}
