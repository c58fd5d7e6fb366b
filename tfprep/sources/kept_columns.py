"""Gives each kept column one type across all splits: whole numbers, floats or text."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import ColumnWarning
from tfprep.errors import DataError
from tfprep.sources.model import Part, Source
from tfprep.sources.options import ExtraType
from tfprep.text import storable

# No leading zeros or plus signs: `007` and `+4420` are codes, and would not survive as numbers.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NUMBER = re.compile(r"-?(?:(?:0|[1-9][0-9]*)?\.[0-9]+|0|[1-9][0-9]{0,6})(?:[eE][-+][0-9]{1,2})?|")
_GROUPED = re.compile(r"-?\d[\d.,\s]*")
_CASTS: dict[ExtraType, Callable[[str], str | int | float]] = {
    "int64": int,
    "float32": lambda text: float(text) if text else math.nan,
    "bytes": storable,
}


def with_typed_extras(source: Source, stated: Mapping[str, ExtraType]) -> Source:
    """Return the source with each kept column in its `stated` type, or else in its evident one."""
    names = dict.fromkeys(name for part in source.parts for name in part.extras if name not in source.targets)
    if not (names or source.targets):
        return source
    types: dict[str, ExtraType] = {}
    for name in names:
        values: set[str] = set()
        for part in source.parts:
            values.update(map(str, part.extras[name]))
        if name in stated:
            _require_type(name, values, stated[name])
        else:
            _warn_of_text(name, values)
        types[name] = stated.get(name) or evident_type(values)
    parts = [_typed_part(part, source, types) for part in source.parts]
    return replace(source, parts=parts, extra_types=types | dict.fromkeys(source.targets, "float32"))


def _typed_part(part: Part, source: Source, types: Mapping[str, ExtraType]) -> Part:
    extras = {name: part.extras[name] for name in source.targets}
    for name, kind in types.items():
        cast = _CASTS[kind]
        extras[name] = [cast(str(value)) for value in part.extras[name]]
    return replace(part, extras=extras)


def _warn_of_text(name: str, values: set[str]) -> None:
    """Warn if a column of text was probably meant as numbers."""
    texts = sorted(value for value in values if not (_NUMBER.fullmatch(value) or value.isdecimal()))
    if texts and (len(texts) < len(values) / 2 or all(map(_GROUPED.fullmatch, texts))):
        warn(ColumnWarning.KEPT_AS_TEXT, name=name, example=texts[0])


def _require_type(name: str, values: set[str], kind: ExtraType) -> None:
    for value in sorted(values):
        try:
            with np.errstate(over="raise"):
                np.array(_CASTS[kind](value), object if kind == "bytes" else kind)
        except (ValueError, ArithmeticError):
            raise DataError(
                f"--column-type makes {name} {kind}, and it holds {value!r}. Correct that cell, or the type."
            ) from None


def evident_type(values: Collection[str]) -> ExtraType:
    """Return the type that a column with these cells gets, if none is stated."""
    if all(map(_WHOLE.fullmatch, values)):
        return "int64"
    return "float32" if any(values) and all(map(_NUMBER.fullmatch, values)) else "bytes"
