"""Examples: writing them, parsing them, and finding out what they hold."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfprep.parser.decode import decode_example, decode_sequence_example
    from tfprep.parser.encode import encode_example, encode_sequence_example
    from tfprep.parser.infer import infer_schema
    from tfprep.parser.parse import parse_batch, parse_example
    from tfprep.parser.spec import FeatureSpec

__all__ = [
    "FeatureSpec",
    "decode_example",
    "decode_sequence_example",
    "encode_example",
    "encode_sequence_example",
    "infer_schema",
    "parse_batch",
    "parse_example",
]

# Loaded on first use: convert's workers only encode, and need not wait for protobuf.
_MODULES = {
    "FeatureSpec": "spec",
    "decode_example": "decode",
    "decode_sequence_example": "decode",
    "encode_example": "encode",
    "encode_sequence_example": "encode",
    "infer_schema": "infer",
    "parse_batch": "parse",
    "parse_example": "parse",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Hidden from type checkers, which would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
