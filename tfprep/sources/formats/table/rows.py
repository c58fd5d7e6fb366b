"""Reads each row's labels, boxes, split and other cells, and collects them into parts."""

import re
import sys
from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.report import Note
from tfprep.dataset.splits import checked_split
from tfprep.errors import DataError, counted, some_of
from tfprep.sources.formats.table.cells import (
    coded_split,
    labels_of,
    number_of,
    target_of,
    truth,
    whole_number,
)
from tfprep.sources.formats.table.columns import Columns
from tfprep.sources.formats.table.sheet import Row, Table
from tfprep.sources.model import Indices, Items, Labels, Part, Source
from tfprep.sources.opening.text import trimmed
from tfprep.sources.options import SourceOptions
from tfprep.sources.stated_box import Box

NO_TARGET = "row without a target"

_DECIMAL_COMMA = re.compile(r"-?\d+(?:,\d+)?|")


class RowValues(NamedTuple):
    split: str | None
    labels: tuple[str, ...]
    boxes: tuple[Box, ...]
    targets: Mapping[str, float]
    lacking: str | None
    """A target that the row has no number for. Such a row is not to be collected."""
    is_denial: bool
    """Whether the row says that its label does not apply."""

    def rejection(self, sample: str, table: Table, row: Row) -> Note:
        return Note(
            sample, "rejected", NO_TARGET, f"{table.sheet.file.path}: row {row.number} has no {self.lacking}"
        )


def read_row(table: Table, columns: Columns, row: Row, separator: str | None, split: str | None) -> RowValues:
    """Return what a row says. `split` is the table's own, which a split column overrides."""
    is_denial = columns.confidence is not None and number_of(row.cell(columns.confidence)) == 0
    labels: tuple[str, ...] = ()
    boxes: tuple[Box, ...] = ()
    if not is_denial:
        labels = (
            _hot_labels(table, columns, row)
            if columns.one_hot
            else labels_of(row.cell(columns.label), separator)
        )
    if columns.boxes and not is_denial:
        boxes = columns.boxes.read(table, row, labels)
        labels = tuple(sorted({box.label for box in boxes}))
    if columns.split is not None:
        split = row_split(table, row, columns.split, columns.split_codes)
    targets, lacking = {}, None
    for name, column in columns.targets.items():
        if (number := target_of(table, row, name, column)) is None:
            lacking = name
        else:
            targets[name] = number
    return RowValues(split, labels, boxes, targets, lacking, is_denial)


def row_split(table: Table, row: Row, column: int, codes: dict[str, str] | None) -> str:
    if not (cell := row.cell(column)):
        raise DataError(f"{table.at(row)}: its split is blank. Fill it in, or remove the row.")
    if codes is None:
        return checked_split(cell, table.at(row))
    if (split := coded_split(cell, codes)) is None:
        raise DataError(f"{table.at(row)}: {cell!r} stands for no split. Write one of {', '.join(codes)}.")
    return split


def _hot_labels(table: Table, columns: Columns, row: Row) -> tuple[str, ...]:
    labels = []
    for column, name in columns.one_hot.items():
        if (is_set := truth(row.cell(column))) is None:
            raise DataError(
                f"{table.at(row)}: the one-hot column {name!r} holds {row.cell(column)!r}. "
                "Write 0 or 1, or choose the labels with --label-column."
            )
        if is_set:
            labels.append(name)
    return tuple(sorted(labels))


class RowCollector:
    """Holds the rows of some tables as columns, whatever their images are.

    `add` each row, `settle` the labels, and then make a `part` of the rows of each split.
    """

    def __init__(self) -> None:
        self._splits: dict[str | None, int] = {}
        self._split_codes = array("i")
        self._codes: dict[tuple[str, ...], int] = {}
        self._origins: list[str] = []
        self._label_codes = array("i")
        self._classes: dict[str, None] = {}
        self._ids: dict[str, str] = {}
        self._boxes: dict[int, tuple[Box, ...]] = {}
        self._sizes: dict[int, tuple[int, int]] = {}
        self._kept: dict[str, list[str]] = {}
        self._targets: dict[str, array[float]] = {}
        self._groups: list[str] = []
        self.has_denials = False

    def __len__(self) -> int:
        return len(self._split_codes)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for labels in self._codes for label in labels))

    def add(self, table: Table, columns: Columns, row: Row, values: RowValues) -> None:
        if columns.boxes:
            self._boxes[len(self)] = values.boxes
            if columns.boxes.size:
                self._sizes[len(self)] = columns.boxes.drawn_size(row)
        if (code := self._codes.setdefault(values.labels, len(self._codes))) == len(self._origins):
            self._origins.append(table.at(row))
            self._classes |= dict.fromkeys(columns.one_hot.values())
        self._label_codes.append(code)
        self._split_codes.append(self._splits.setdefault(values.split, len(self._splits)))
        self.has_denials |= values.is_denial
        for name, column in columns.kept.items():
            self._kept.setdefault(name, []).append(sys.intern(row.cell(column)))
        for name, number in values.targets.items():
            self._targets.setdefault(name, array("f")).append(number)
        if columns.group is not None:
            self._groups.append(sys.intern(whole_number(cell := row.cell(columns.group)) or cell))

    def end_table(self, table: Table, start: int) -> None:
        """Finish the table whose rows were added from `start` on."""
        if table.sheet.delimiter == ";":  # Spreadsheets use semicolons where the comma is the decimal mark.
            for values in self._kept.values():
                if all(map(_DECIMAL_COMMA.fullmatch, values[start:])):
                    values[start:] = [value.replace(",", ".") for value in values[start:]]

    def set_splits(self, splits: dict[str | None, int], codes: NDArray[np.intc]) -> None:
        self._splits, self._split_codes = splits, array("i", codes.tobytes())

    def set_labels(self, labelled: Iterable[tuple[tuple[str, ...], str]]) -> None:
        """Replace the rows' labels by each of these (labels, origin)."""
        labels = Labels.collect(labelled)
        self._codes = {names: code for code, names in enumerate(labels.sets)}
        self._origins, self._label_codes = list(labels.origins), array("i", labels.codes.tobytes())

    def settle(self, where: str, options: SourceOptions, *, as_names: bool = False) -> Source:
        """Decide whether the labels are ids, and return the source, as yet without parts."""
        labels, warnings = self.labels, list[str]()
        if not (self._classes or as_names):
            ids = {label: number for label in labels if (number := whole_number(label))}
            self._ids = ids if len(ids) == len(labels) else {}
            warnings += _label_warnings(where, dict.fromkeys(labels), options.label_separator)
        if blank := self._groups.count(""):
            warnings.append(
                f"{where}: --group is blank for {counted(blank, 'image')}, so each is a group alone."
            )
        classes, targets = list(self._classes), tuple(options.targets)
        return Source("table", [], classes, bool(self._ids), targets=targets, warnings=warnings)

    def by_split(self, chosen: NDArray[np.bool_] | bool = True) -> Iterator[tuple[str | None, Indices]]:
        """Yield each split with those of its rows that are `chosen`."""
        codes = np.frombuffer(self._split_codes, np.intc)
        for split, code in self._splits.items():
            if len(rows := np.flatnonzero(chosen & (codes == code))):
                yield split, rows

    def part(self, split: str | None, items: Items, rows: Indices) -> Part:
        """Return a part with one sample for each of these rows."""
        if self._boxes:
            return self.merged_part(split, items, [[row] for row in rows.tolist()])
        labels = Labels(self._sets(), self._origins, np.array(self._label_codes, np.int32))
        return self._with_cells(Part(split, items, labels.take(rows)), rows)

    def merged_part(self, split: str | None, items: Items, samples: Sequence[Sequence[int]]) -> Part:
        """Return a part whose samples have several rows' labels and boxes, and the first one's cells."""
        sets = self._sets()

        def labelled(rows: Sequence[int]) -> tuple[tuple[str, ...], str]:
            codes = [self._label_codes[row] for row in rows]
            return tuple(sorted({label for code in codes for label in sets[code]})), self._origins[max(codes)]

        part = Part(split, items, Labels.collect(map(labelled, samples)))
        if self._boxes:
            boxes = [
                tuple(self._spelled(box) for row in rows for box in self._boxes.get(row, ()))
                for rows in samples
            ]
            sizes = [self._sizes.get(rows[0], (0, 0)) for rows in samples]
            part = replace(part, boxes=boxes, drawn_sizes=np.array(sizes, np.int32) if self._sizes else None)
        return self._with_cells(part, [rows[0] for rows in samples])

    def _sets(self) -> list[tuple[str, ...]]:
        return [tuple(sorted({self._ids.get(label, label) for label in labels})) for labels in self._codes]

    def _spelled(self, box: Box) -> Box:
        return box._replace(label=self._ids[box.label]) if self._ids else box

    def _with_cells(self, part: Part, rows: Sequence[int] | Indices) -> Part:
        columns: dict[str, Sequence[str | float]] = {**self._kept, **self._targets}
        extras = {name: [values[row] for row in rows] for name, values in columns.items()}
        return replace(
            part, extras=extras, groups=[self._groups[row] for row in rows] if self._groups else None
        )


def _label_warnings(where: str, labels: Collection[str], separator: str | None) -> Iterator[str]:
    words = [repr(label) for label in labels if not whole_number(label)]
    if 0 < len(words) < len(labels) / 2:
        yield (
            f"{where}: most labels are whole numbers, but not {some_of(words, 3)}, "
            "so all are taken as names, not ids."
        )
    if separator is None and (found := _joined_label(labels)):
        yield (
            f"{where}: {found[0]!r} is taken as one class. "
            f"If it is several, give --label-separator {found[1]!r}."
        )


def _joined_label(labels: Collection[str]) -> tuple[str, str] | None:
    """Return a label that looks like several others in one cell, and what separates them."""
    for separator in "|;, ":
        cut = {
            label: [trimmed(piece) for piece in label.split(separator)]
            for label in labels
            if separator in label
        }
        for label, pieces in cut.items():
            if all(piece in labels or (separator == " " and piece.isdecimal()) for piece in pieces) or (
                separator in "|;" and any(piece in labels for piece in pieces)
            ):
                return label, separator
    return None
