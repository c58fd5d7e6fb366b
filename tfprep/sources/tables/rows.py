"""Makes entries of a table's rows, whatever their images are."""

import re
import sys
from array import array
from dataclasses import replace

import numpy as np

from tfprep.errors import DataError
from tfprep.sources.entries import Entries, EntriesBuilder, EntryFault, ImageNames
from tfprep.sources.model import Items
from tfprep.sources.tables.cells import labels_of, number_of, target_of, truth, whole_number
from tfprep.sources.tables.columns import Columns
from tfprep.sources.tables.sheet import Row, Table

NO_TARGET = "row without a target"

_DECIMAL_COMMA = re.compile(r"-?\d+(?:,\d+)?|")


class RowReader:
    """`add` each row of a table, and then take its `entries`."""

    def __init__(self, table: Table, columns: Columns, separator: str | None) -> None:
        self._table = table
        self._columns = columns
        self._separator = separator
        self._builder = EntriesBuilder(has_objects=bool(columns.boxes))
        self._numbers = array("q")
        self._kept: dict[str, list[str]] = {name: [] for name in columns.kept}
        self._targets = {name: array("f") for name in columns.targets}
        self._groups: list[str] = []

    def add(self, row: Row, fault: EntryFault | None = None) -> None:
        """Add a row. One that cannot be read stops the run only if it has an image: it may be a footnote."""
        table, columns = self._table, self._columns
        targets: dict[str, float | None] = dict.fromkeys(columns.targets)
        try:
            targets = {name: target_of(table, row, name, column) for name, column in columns.targets.items()}
            lacking = [name for name, number in targets.items() if number is None]
            if lacking and not fault:
                fault = EntryFault(
                    NO_TARGET, f"{table.sheet.file.path}: row {row.number} has no {lacking[-1]}"
                )
            self._add_entry(row, fault)
        except DataError as error:
            self._builder.add(table.at(row), fault=EntryFault.of(error, table.sheet.file.path))
        self._numbers.append(row.number)
        for name, number in targets.items():
            self._targets[name].append(number or 0)
        for name, column in columns.kept.items():
            self._kept[name].append(sys.intern(row.cell(column)))
        if columns.group is not None:
            cell = row.cell(columns.group)
            self._groups.append(sys.intern(whole_number(cell) or cell))

    def entries(self, images: Items | ImageNames, split: str | None) -> Entries:
        """Return the rows' entries, for these images. `split` is the table's own."""
        return replace(
            self._builder.build(images),
            file=self._table.sheet.file.path,
            rows=np.array(self._numbers, np.int64),
            split=split,
            extras={
                **{name: self._with_points(cells) for name, cells in self._kept.items()},
                **{name: numbers.tolist() for name, numbers in self._targets.items()},
            },
            groups=None if self._columns.group is None else self._groups,
        )

    def _add_entry(self, row: Row, fault: EntryFault | None) -> None:
        table, columns = self._table, self._columns
        is_denied = columns.confidence is not None and number_of(row.cell(columns.confidence)) == 0
        labels = () if is_denied else self._labels(row)
        split = sys.intern(columns.split.read(table, row)) if columns.split else None
        if columns.boxes is None:
            self._builder.add(table.at(row), labels, split=split, fault=fault)
            return
        objects = None if is_denied else columns.boxes.read(table, row, labels)
        size = columns.boxes.drawn_size(row)
        self._builder.add(table.at(row), objects=objects, size=size, split=split, fault=fault)

    def _labels(self, row: Row) -> tuple[str, ...]:
        if not self._columns.one_hot:
            return labels_of(row.cell(self._columns.label), self._separator)
        labels = []
        for column, name in self._columns.one_hot.items():
            is_set = truth(row.cell(column))
            if is_set is None:
                raise DataError(
                    f"{self._table.at(row)}: the one-hot column {name!r} holds {row.cell(column)!r}. "
                    "Write 0 or 1, or choose the labels with --label-column."
                )
            if is_set:
                labels.append(name)
        return tuple(sorted(labels))

    def _with_points(self, cells: list[str]) -> list[str]:
        """Spell numbers with a point. Spreadsheets use semicolons where the comma is the decimal mark."""
        if self._table.sheet.delimiter == ";" and all(map(_DECIMAL_COMMA.fullmatch, cells)):
            return [cell.replace(",", ".") for cell in cells]
        return cells
