"""Finds and reads the columns and fields that hold split names, or codes for them."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.splits import checked_split, is_split_word
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError
from tfprep.sources.tables.cells import boolean_of, whole_number
from tfprep.sources.tables.sheet import LABEL_NAMES, Row, Table, plain

_SPLIT = re.compile("split")
_USUAL_NAME = re.compile(r"(data)?set|subset|partition|usage|phase|stage|mluse|fold|\w*split\w*")
# For the names of yes-or-no columns, the split that each value stands for.
_FLAG_CODES = {
    "istrain(?:ing)?(?:im(?:age|g))?|traintestsplit": {"1": "train", "0": "test"},
    "istest": {"1": "test", "0": "train"},
    "isval(?:id(?:ation)?)?": {"1": "val", "0": "train"},
}
_PARTITION = re.compile("partition(?!id)")
_PARTITIONS = {"0": "train", "1": "val", "2": "test"}
_MOST_SPLITS = 16
"""A field with more different values than this holds something else."""


@dataclass(frozen=True)
class SplitColumn:
    """A column that gives each row its split."""

    place: int
    codes: Mapping[str, str] | None = None
    """The split that each value stands for, where the values are not names."""
    field: str | None = None
    """Where the cells are JSON objects, the field that has the split."""

    def read(self, table: Table, row: Row) -> str:
        """Return a row's split. Raises `DataError` if it has none."""
        cell = row.cell(self.place)
        if self.field is not None:
            cell = _fields_in(cell).get(self.field, "")
        if not cell:
            raise DataError(f"{table.at(row)}: its split is blank. Fill it in, or remove the row.")
        if self.codes is None:
            return checked_split(cell, table.at(row))
        code = _code_of(cell, self.codes)
        if code is None or code not in self.codes:
            codes = ", ".join(self.codes)
            raise DataError(f"{table.at(row)}: {cell!r} stands for no split. Write one of {codes}.")
        return self.codes[code]

    def warn_of_codes(self, where: str) -> None:
        if self.codes:
            _remark_on_codes(self.codes, where)


def find_split_column(
    table: Table, taken: Collection[int | None], kept: Collection[int] = ()
) -> SplitColumn | None:
    """Return the column of splits, if there is one among those that are not `taken`.

    Of several, those that are `kept` as features give way.
    """
    free = [column for column in range(table.width) if column not in taken]
    candidates = table.matching(_SPLIT) or [column for column in free if _holds_splits(table, column)]
    candidates = [column for column in candidates if column not in kept] or candidates
    if len(candidates) > 1:
        raise DataError(
            f"{table.sheet.where}: the columns {table.listed(candidates)} all name splits. "
            "Call only one of them `split`."
        )
    if candidates:
        [column] = candidates
        return SplitColumn(column, _codes(table.name(column), table.values(column)))
    if not table.names:
        return None
    for column in free:
        codes = _codes(table.names[column], table.values(column))
        if codes:
            return SplitColumn(column, codes)
    return _nested_split(table, free)


def _nested_split(table: Table, columns: Collection[int]) -> SplitColumn | None:
    """Return a field of splits inside a column of objects, such as `{"split": "test"}` under `meta`."""
    for column in columns:
        by_field: dict[str, dict[str, list[int]]] = defaultdict(dict)
        for row, cell in enumerate(table.values(column)):
            for field, value in _fields_in(cell).items():
                by_field[field].setdefault(value, []).append(row)
        for field, values in by_field.items():
            if _states_splits(field, values):
                return SplitColumn(column, _codes(field, values), field)
    return None


def _fields_in(cell: str) -> dict[str, str]:
    """Return the fields of a cell that is a JSON object, as text."""
    if not cell.startswith("{"):
        return {}
    try:
        fields = json.loads(cell)
    except (ValueError, RecursionError):
        return {}
    return {name: str(value).strip() for name, value in fields.items() if isinstance(value, str | int)}


def split_column_of_list(table: Table) -> SplitColumn | None:
    """Return the column of splits in a file that may do nothing but assign them.

    Without a header, the file's name may say what its codes mean.
    """
    if not table.sample or table.width < 2:
        return None
    if table.names or table.width > 2:
        return find_split_column(table, ())
    stem = table.sheet.file.stem
    values = set(table.values(1))
    codes = _codes(stem, values)
    if codes:
        return SplitColumn(1, codes)
    return SplitColumn(1) if are_splits(stem, values) or _holds_splits(table, 1) else None


def suggested_split(name: str, value: str) -> str | None:
    """Return the split that one value of a field may stand for. None if neither suggests a split."""
    if is_label(name):
        return None
    codes = _codes(name, [value])
    if codes:
        return codes.get(_code_of(value, codes) or "")
    is_named_for_splits = _SPLIT.search(plain(name)) or _PARTITION.search(plain(name))
    return value.strip().lower() if is_named_for_splits or is_split_name(value) else None


def are_splits(name: str, values: Collection[str]) -> bool:
    """Return whether a field's distinct values are split names. They need not all be usual ones."""
    known = {value.lower() for value in values if is_split_name(value)}
    if _USUAL_NAME.fullmatch(plain(name)):
        return bool(known) and len(values) <= _MOST_SPLITS
    return len(known) > 1 and len(values) <= 2 * len(known)


class SplitFields:
    """Finds the field that holds split names, in annotations that have fields in place of columns."""

    def __init__(self) -> None:
        self._count = 0
        self._rows: dict[str, dict[str, list[int]]] = {}
        """For each field that may yet hold splits, the entries that have each value."""
        self._ruled_out: set[str] = set()

    def add(self, fields: Mapping[str, object]) -> None:
        """Add the fields of the next entry."""
        self._add_values(fields)
        self._count += 1

    def _add_values(self, fields: Mapping[str, object]) -> None:
        for name, value in fields.items():
            if isinstance(value, dict):
                self._add_values({f"{name}.{inner}": text for inner, text in value.items()})
            if not isinstance(value, str) or name in self._ruled_out or not value.strip():
                continue
            values = self._rows.setdefault(name, {})
            values.setdefault(value.strip(), []).append(self._count)
            if len(values) > _MOST_SPLITS:
                self._ruled_out.add(name)
                del self._rows[name]

    def splits(self, where: str) -> NDArray[np.object_] | None:
        """Return each entry's split, or None if no field has them. Raises `DataError` if several have."""
        names = [name for name, values in self._rows.items() if _states_splits(name, values)]
        names = [name for name in names if not _codes(name, self._rows[name])] or names
        called_split = [name for name in names if _SPLIT.fullmatch(plain(name))]
        names = called_split or names
        if not names:
            return None
        if len(names) > 1:
            raise DataError(
                f"{where}: the fields {', '.join(names)} all name splits. Call one of them `split`."
            )
        [name] = names
        splits = np.full(self._count, None, object)
        codes = _codes(name, self._rows[name])
        if codes:
            _remark_on_codes(codes, f"{where}: `{name}`")
        for value, rows in self._rows[name].items():
            split = codes[_code_of(value, codes) or ""] if codes else value
            splits[rows] = checked_split(split, f"{where}: `{name}`")
        return splits


def _states_splits(name: str, values: Mapping[str, list[int]]) -> bool:
    """Return whether a field holds names or codes of splits. One called `split` may hold any names."""
    if is_label(name):
        return False
    if plain(name) == "isvalid" and boolean_of(max(values, key=lambda value: len(values[value]))):
        return False  # If most entries have it, it says that they are sound.
    is_called_split = bool(_SPLIT.fullmatch(plain(name))) and len(values) > 1
    return is_called_split or are_splits(name, values) or _codes(name, values) is not None


def _holds_splits(table: Table, column: int) -> bool:
    """Return whether a column holds split names.

    If its name or first rows suggest so, all its rows are read, since the table may be sorted by split.
    """
    name = table.name(column)
    first_values = set(table.values(column))
    if not table.names and table.width > 2 and first_values and all(map(is_split_name, first_values)):
        return True
    has_usual_name = _USUAL_NAME.fullmatch(plain(name)) and not is_label(name)
    if not (has_usual_name or any(suggested_split(name, value) for value in first_values)):
        return False
    values: set[str] = set()
    for row in table.sheet.rows():
        if row.number > table.header_row and row.cells != table.names:
            values.add(row.cell(column))
        if len(values) > _MOST_SPLITS:
            return False
    return are_splits(name, values - {""})


@lru_cache(maxsize=1024)  # It is asked of every field of every record.
def is_label(name: str) -> bool:
    """Return whether a column or feature is named for labels, as `label` and `image/class/text` are."""
    parts = list(map(plain, name.split("/")))
    return any(any(map(pattern.fullmatch, parts)) for pattern in LABEL_NAMES)


def is_split_name(value: str) -> bool:
    """Return whether a value is a split's name, or a competition's `PublicTest` or `PrivateTest`."""
    return is_split_word(re.sub("^(?:public|private)", "", value.lower()))


def _remark_on_codes(codes: Mapping[str, str], where: str) -> None:
    meanings = ", ".join(f"{code} as {split}" for code, split in codes.items())
    warn(SourceRemark.SPLIT_CODES, where=where, meanings=meanings)


def _code_of(cell: str, codes: Mapping[str, str]) -> str | None:
    """Return a cell such as `Yes` or `1.0` as `codes` would spell it."""
    is_set = None if codes is _PARTITIONS else boolean_of(cell)
    return whole_number(cell) if is_set is None else str(int(is_set))


def _codes(name: str, cells: Collection[str]) -> Mapping[str, str] | None:
    """Return the split that each value stands for, if a column or file of this name holds codes."""
    values = set(cells)
    if not values or any(map(is_split_word, values)):
        return None
    if _PARTITION.search(plain(name)) and "0" in values and values <= _PARTITIONS.keys():
        return _PARTITIONS
    for pattern, codes in _FLAG_CODES.items():
        if re.fullmatch(pattern, plain(name)) and None not in map(boolean_of, values):
            return codes
    return None
