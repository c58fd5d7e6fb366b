"""The errors for a record that does not fit, which say what it holds and which spec would fit it."""

from collections.abc import Sequence
from typing import Any

from tfprep.errors import DataError, counted
from tfprep.parser.spec import FeatureSpec, Kind


class RowError(DataError):
    """One of several records does not fit. `reason` continues a sentence about the record at `row`."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(row, reason)
        self.row = row
        self.reason = reason

    def __str__(self) -> str:
        return f"Record {self.row} {self.reason}"


class MismatchError(RowError):
    """A feature is not what its spec says. `advice` is for the person who wrote the spec."""

    def __init__(self, row: int, finding: str, advice: str) -> None:
        super().__init__(row, f"{finding} {advice}")
        self.args = row, finding, advice
        self.finding = finding
        self.advice = advice


def mismatch_error(spec: FeatureSpec, row: int, kind: Kind | None, values: Sequence[Any]) -> MismatchError:
    """Return the error for a feature that holds `values` of `kind`. A `kind` of None means it is missing."""
    if kind is None:
        actual = "that it is missing"
        advice = f"Check the name, or allow for that with {FeatureSpec(spec.name, spec.kind, (None,))}."
    elif kind == "bytes" and len(values) == 1:
        size = len(values[0])
        actual = f"one bytes value of {counted(size, 'byte')}"
        advice = f"Try {spec.name}=bytes, or {spec.name}=uint8:{size or 'var'} for its bytes as numbers."
    else:
        actual = counted(len(values), f"{kind} value")
        shape = () if len(values) == 1 else (None,)
        advice = f"Try {FeatureSpec(spec.name, kind, shape)}"
        if kind == "int64" and kind != spec.kind and spec.dtype != object:
            advice += f", or {FeatureSpec(spec.name, spec.type, shape, stored=kind)} to cast"
        advice += "."
    finding = f"does not fit {spec}: expected {_expected(spec)} in feature {spec.name!r}, found {actual}."
    return MismatchError(row, finding, advice)


def _expected(spec: FeatureSpec) -> str:
    """Describe what a record must hold to fit the spec."""
    if spec.stored == "tensor":
        return "one serialized tensor"
    if spec.is_raw:
        size = counted(spec.size * spec.dtype.itemsize, "byte")
        if spec.is_variable:
            size = f"a multiple of {size}"
        return f"one bytes value of {size}"
    if not spec.is_variable:
        return counted(spec.size, f"{spec.kind} value")
    return f"{spec.kind} values in groups of {spec.size:,}" if spec.size > 1 else f"{spec.kind} values"
