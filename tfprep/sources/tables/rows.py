"""Turns a table's rows into entries, whether they name their images or hold them."""

import math
import re
import sys
from array import array
from dataclasses import replace

import numpy as np

from tfprep.errors import DataError
from tfprep.sources.boxes.fields import SCORE_NAMES
from tfprep.sources.entries import BoxForm, Entries, EntriesBuilder, EntryFault, ImageNames
from tfprep.sources.model import NO_TARGET, Items, Labels
from tfprep.sources.options import SourceOptions
from tfprep.sources.scores import predictions_error, refuse_other_scale
from tfprep.sources.tables.cells import (
    boolean_of,
    flag_items,
    label_cell,
    labels_of,
    score_of,
    scores_in,
    target_of,
    whole_number,
)
from tfprep.sources.tables.columns import Columns
from tfprep.sources.tables.sheet import Row, Table
from tfprep.storage.strings import Strings

LOW_SCORE = "score below --min-score"

_DECIMAL_COMMA = re.compile(r"-?\d+(?:,\d+)?|")


class RowReader:
    """Collects the entries of a table. Call `add` for each row, and then `entries`."""

    def __init__(self, table: Table, columns: Columns, options: SourceOptions) -> None:
        self._table = table
        self._columns = columns
        self._separator = options.label_separator
        self._min_score = options.min_score
        sampled_scores = [] if columns.confidence is None else scores_in(table, columns.confidence)
        self._highest_score = max([0.0, *sampled_scores])
        self._box_scores = _box_score_columns(table, columns)
        self._builder = EntriesBuilder(has_objects=bool(columns.boxes))
        self._row_numbers = array("q")
        self._kept: dict[str, list[str]] = {name: [] for name in columns.kept}
        self._targets = {name: array("f") for name in columns.targets}
        self._groups: list[str] = []
        self._passed_cells: list[str] = []

    def add(self, row: Row, fault: EntryFault | None = None) -> None:
        """Add a row. A malformed one stops the run only if its image exists, since it may be a footnote."""
        table = self._table
        columns = self._columns
        targets: dict[str, float | None] = dict.fromkeys(columns.targets)
        try:
            targets = {name: target_of(table, row, name, column) for name, column in columns.targets.items()}
            lacking = [name for name, number in targets.items() if number is None]
            if lacking and not fault:
                detail = f"{table.sheet.file.path}: row {row.number} has no {lacking[-1]}"
                fault = EntryFault(NO_TARGET, detail)
            self._add_entry(row, fault)
        except DataError as error:
            self._builder.add(table.at(row), fault=EntryFault.of(error, table.sheet.file.path))
        self._row_numbers.append(row.number)
        for name, number in targets.items():
            self._targets[name].append(number or 0)
        for name, column in columns.kept.items():
            self._kept[name].append(sys.intern(row.cell(column)))
        if columns.passed_label is not None:
            self._passed_cells.append(sys.intern(row.cell(columns.passed_label)))
        if columns.group is not None:
            cell = row.cell(columns.group)
            self._groups.append(sys.intern(whole_number(cell) or cell))

    def add_all(self, image_column: int) -> Strings:
        """Add every row of the table, and return the name that each gives its image."""

        def add(row: Row) -> str:
            self.add(row)
            return row.cell(image_column)

        return Strings.of(map(add, self._table.rows()))

    def entries(self, images: Items | ImageNames, split: str | None) -> Entries:
        """Return the rows' entries, for these images. `split` is the table's own."""
        refuse_other_scale(self._table.sheet.where, self._min_score, self._highest_score)
        kept = {name: self._with_decimal_points(cells) for name, cells in self._kept.items()}
        targets = {name: numbers.tolist() for name, numbers in self._targets.items()}
        boxes = self._columns.boxes
        return replace(
            self._builder.build(images),
            file=self._table.sheet.file.path,
            rows=np.array(self._row_numbers, np.int64),
            split=split,
            passed_labels=self._passed_labels(),
            has_scored_labels=self._columns.confidence is not None,
            box_form=boxes.form if boxes else BoxForm(),
            extras={**kept, **targets},
            targets=tuple(targets),
            groups=None if self._columns.group is None else self._groups,
        )

    def _add_entry(self, row: Row, fault: EntryFault | None) -> None:
        table = self._table
        columns = self._columns
        score = 1 if columns.confidence is None else self._score(row, columns.confidence)
        if columns.confidence is not None and score < (self._min_score or 0):
            fault = fault or EntryFault(LOW_SCORE, is_loss=False)
        labels = self._labels(row) if score else ()
        split = sys.intern(columns.split.read(table, row)) if columns.split else None
        if columns.boxes is None:
            self._builder.add(table.at(row), labels, split=split, fault=fault)
            return
        for column in self._box_scores:
            score_of(table, row, column)  # Raises for text, which would pass as a box without a score.
        objects = columns.boxes.read(table, row, labels)
        size = columns.boxes.drawn_size(row)
        self._builder.add(table.at(row), objects=objects, size=size, split=split, fault=fault)

    def _passed_labels(self) -> Labels | None:
        if self._columns.passed_label is None:
            return None
        cells = self._passed_cells
        labels = {cell: labels_of(whole_number(cell) or cell, self._separator) for cell in set(cells)}
        return Labels.collect((labels[cell], self._table.sheet.where) for cell in cells)

    def _score(self, row: Row, column: int) -> float:
        """Return a row's score, or infinity for none. Any but 0 and 1 needs `--min-score`."""
        score = score_of(self._table, row, column)
        if score is None:
            return math.inf
        self._highest_score = max(self._highest_score, score)
        if self._min_score is None and score > 0 and score != 1:
            raise predictions_error(self._table.at(row), self._highest_score)
        return score

    def _labels(self, row: Row) -> tuple[str, ...]:
        if self._columns.flag_count:
            return self._flag_labels(row)
        if not self._columns.one_hot:
            return labels_of(label_cell(self._table, row, self._columns.label), self._separator)
        labels = []
        for column, name in self._columns.one_hot.items():
            is_set = boolean_of(row.cell(column))
            if is_set is None:
                raise DataError(
                    f"{self._table.at(row)}: the one-hot column {name!r} holds {row.cell(column)!r}. "
                    "Write 0 or 1, or choose the labels with --label-column."
                )
            if is_set:
                labels.append(name)
        return tuple(sorted(labels))

    def _flag_labels(self, row: Row) -> tuple[str, ...]:
        """Return the positions of the 1s in a row's list of flags, as labels."""
        cell = row.cell(self._columns.label)
        count = self._columns.flag_count
        flags = list(map(boolean_of, flag_items(cell) or ()))
        if cell and (len(flags) != count or None in flags):
            raise DataError(
                f"{self._table.at(row)}: its labels are {cell[:40]}, and those above are {count} 0s and 1s. "
                "Write every row in one way."
            )
        return tuple(sorted(str(place) for place, is_set in enumerate(flags) if is_set))

    def _with_decimal_points(self, cells: list[str]) -> list[str]:
        """Replace decimal commas in a numeric column. Files that have them use semicolons between cells."""
        if self._table.sheet.delimiter == ";" and all(map(_DECIMAL_COMMA.fullmatch, cells)):
            return [cell.replace(",", ".") for cell in cells]
        return cells


def _box_score_columns(table: Table, columns: Columns) -> list[int]:
    """Return the columns that give the box in each row a score."""
    if columns.boxes is None:
        return []
    named = [column for column in table.matching(SCORE_NAMES) if column in columns.boxes.used]
    return [column for column in named if scores_in(table, column)]
