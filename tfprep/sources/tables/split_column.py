"""Columns and fields that hold split names, or codes for them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.splits import checked_split, is_split_word
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError
from tfprep.sources.tables.cells import truth, whole_number
from tfprep.sources.tables.sheet import LABEL_NAMES, Row, Table, plain

_SPLIT = re.compile("split")
_USUAL_NAME = re.compile(r"(data)?set|subset|partition|usage|phase|stage|mluse|fold|\w*split\w*")
_FLAGS = {
    "istrain(?:ing)?(?:im(?:age|g))?|traintestsplit": {"1": "train", "0": "test"},
    "istest": {"1": "test", "0": "train"},
    "isval(?:id(?:ation)?)?": {"1": "val", "0": "train"},
}
_PARTITIONS = {"0": "train", "1": "val", "2": "test"}
_MOST_SPLITS = 16
"""A field with more different values than this holds something else."""


@dataclass(frozen=True)
class SplitColumn:
    place: int
    codes: Mapping[str, str] | None = None
    """The split that each value stands for, where the values are not names."""

    def read(self, table: Table, row: Row) -> str:
        """Return a row's split. Raises `DataError` if it has none."""
        cell = row.cell(self.place)
        if not cell:
            raise DataError(f"{table.at(row)}: its split is blank. Fill it in, or remove the row.")
        if self.codes is None:
            return checked_split(cell, table.at(row))
        is_set = None if self.codes is _PARTITIONS else truth(cell)
        code = whole_number(cell) if is_set is None else str(int(is_set))
        if code is None or code not in self.codes:
            codes = ", ".join(self.codes)
            raise DataError(f"{table.at(row)}: {cell!r} stands for no split. Write one of {codes}.")
        return self.codes[code]

    def warn_of_codes(self, where: str) -> None:
        if self.codes:
            meanings = ", ".join(f"{code} as {split}" for code, split in self.codes.items())
            warn(SourceRemark.SPLIT_CODES, where=where, meanings=meanings)


def find_split_column(table: Table, taken: Collection[int | None]) -> SplitColumn | None:
    """Return the column of splits, if there is one among those that are not `taken`."""
    free = [column for column in range(table.width) if column not in taken]
    found = table.matching(_SPLIT) or [column for column in free if _holds_splits(table, column)]
    if len(found) > 1:
        raise DataError(
            f"{table.sheet.where}: the columns {table.listed(found)} all name splits. "
            "Call only one of them `split`."
        )
    if found:
        codes = _codes(table.names[found[0]], table.values(found[0])) if table.names else None
        return SplitColumn(found[0], codes)
    for column in free if table.names else ():
        if codes := _codes(table.names[column], table.values(column)):
            return SplitColumn(column, codes)
    return None


def split_column_of_list(table: Table) -> SplitColumn | None:
    """Return the column of splits in a file that may only assign them. Its name may say what codes mean."""
    if not table.sample or table.width < 2:
        return None
    if table.names or table.width > 2:
        return find_split_column(table, ())
    stem = table.sheet.file.name.rpartition(".")[0]
    values = set(table.values(1))
    if codes := _codes(stem, values):
        return SplitColumn(1, codes)
    return SplitColumn(1) if are_splits(stem, values) or _holds_splits(table, 1) else None


def may_hold_splits(name: str, value: str) -> bool:
    """Return whether a field's name, or one of its values, is cause to look at all its values."""
    return not _is_label(name) and bool(_USUAL_NAME.fullmatch(plain(name)) or _is_split_name(value))


def are_splits(name: str, values: Collection[str]) -> bool:
    """Return whether the distinct values of a field are split names. Some may be names of its own."""
    known = {value.lower() for value in values if _is_split_name(value)}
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
        for name, value in fields.items():
            if not isinstance(value, str) or name in self._ruled_out or not value.strip():
                continue
            values = self._rows.setdefault(name, {})
            values.setdefault(value.strip(), []).append(self._count)
            if len(values) > _MOST_SPLITS:
                self._ruled_out.add(name)
                del self._rows[name]
        self._count += 1

    def splits(self, where: str) -> NDArray[np.object_] | None:
        """Return each entry's split, or None if no field has them. Raises `DataError` if several have."""
        found = [
            name for name, values in self._rows.items() if not _is_label(name) and are_splits(name, values)
        ]
        found = [name for name in found if _SPLIT.fullmatch(plain(name))] or found
        if not found:
            return None
        if len(found) > 1:
            raise DataError(
                f"{where}: the fields {', '.join(found)} all name splits. Call one of them `split`."
            )
        splits = np.full(self._count, None, object)
        for value, rows in self._rows[found[0]].items():
            splits[rows] = checked_split(value, f"{where}: `{found[0]}`")
        return splits


def _holds_splits(table: Table, column: int) -> bool:
    """Judge a column by all its rows, if the first ones or its name give cause: a table may be sorted."""
    name = table.names[column] if table.names else ""
    first = set(table.values(column))
    if not table.names and table.width > 2 and first and all(map(_is_split_name, first)):
        return True
    if not any(may_hold_splits(name, value) for value in first or [""]):
        return False
    values: set[str] = set()
    for row in table.sheet.rows():
        if row.number > table.header_row and row.cells != table.names:
            values.add(row.cell(column))
        if len(values) > _MOST_SPLITS:
            return False
    return are_splits(name, values - {""})


def _is_label(name: str) -> bool:
    """Return whether a column or feature is named for labels, as `label` and `image/class/text` are."""
    return any(names.fullmatch(plain(part)) for names in LABEL_NAMES for part in name.split("/"))


def _is_split_name(value: str) -> bool:
    """Return whether a value is a split's name, or a competition's `PublicTest` or `PrivateTest`."""
    return is_split_word(re.sub("^(?:public|private)", "", value.lower()))


def _codes(name: str, cells: Collection[str]) -> Mapping[str, str] | None:
    """Return what the values stand for, where a column or file of this name has codes for splits."""
    values = set(cells)
    if not values or any(map(is_split_word, values)):
        return None
    if "partition" in plain(name) and "0" in values and values <= _PARTITIONS.keys():
        return _PARTITIONS
    for names, codes in _FLAGS.items():
        if re.fullmatch(names, plain(name)) and all(truth(value) is not None for value in values):
            return codes
    return None
