"""The layout with a row for each image in `labels.csv`."""

import csv
import io
import math
import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfprep.reports.extract.files import FileTree, safe_name
from tfprep.reports.extract.layout import FileLayout
from tfprep.reports.extract.samples import ClassIds, ExtractedSample, SampleDescription
from tfprep.schema.labels import Classes, Label
from tfprep.sources.kept_columns import evident_type
from tfprep.sources.opening.text import tidied
from tfprep.sources.tables.cells import is_missing, whole_number
from tfprep.text import spreadsheet_cell

_TABLE = "labels.csv"
_SEPARATOR = "|"
_TYPES = {int: "int64", float: "float32", bytes: "bytes"}
_LIKE_SEVERAL_LABELS = re.compile(r"\[.*|.*[|;].*|\d+(?:\W+\d+)+", re.DOTALL)


class _SampleRow(NamedTuple):
    file: str
    split: str
    labels: Sequence[Label]
    cells: list[str]


class TableLayout(FileLayout):
    format = "table"

    def __init__(self, files: FileTree, description: SampleDescription) -> None:
        super().__init__(files, description)
        self._rows: list[_SampleRow] = []
        self._columns = [*description.targets, *description.columns]
        self._list_columns: set[str] = set()
        """The columns in which a sample had several values. A cell holds one, so they are left out."""
        self._types: dict[str, str] = {}
        """The type in which each column is stored."""
        self._writes_ids = False
        # Unlabelled samples get a blank column, or convert would seek labels in other columns or in folders.
        only_targets = description.targets and not (description.has_labels or description.columns)
        self._has_label_column = not only_targets

    def kept_extras(self) -> Sequence[str]:
        return [name for name in self._columns if name not in self._list_columns]

    def add(self, split: str, sample: ExtractedSample) -> None:
        folder = safe_name(split)
        name = self.files.write_image(folder, sample)
        cells = []
        for column in self._columns:
            values = sample.columns.get(column, ())
            if len(values) > 1:
                self._list_columns.add(column)
            if values:
                self._types[column] = _TYPES[type(values[0])]
            cells.append(_cell(values))
        self._rows.append(_SampleRow(f"{folder}/{name}", split, sample.labels, cells))

    def finish(self, classes: Classes) -> None:
        fixed_columns = ["file", "split", "label"] if self._has_label_column else ["file", "split"]
        lines = [[*map(self._heading, fixed_columns), *self.kept_extras()]]
        self._writes_ids = any(row.labels for row in self._rows) and not _are_readable_names(classes.names)
        ids = ClassIds(classes)
        is_kept = [name not in self._list_columns for name in self._columns]
        for row in sorted(self._rows, key=lambda row: row.file):
            texts = [str(ids.of(label)) if self._writes_ids else label.name for label in row.labels]
            label_cells = [_SEPARATOR.join(texts)] if self._has_label_column else []
            lines.append([row.file, row.split, *label_cells, *compress(row.cells, is_kept)])
        text = io.StringIO()
        csv.writer(text).writerows(map(spreadsheet_cell, line) for line in lines)
        self.files.write(_TABLE, text.getvalue().encode("utf-8-sig"))  # Excel needs the byte order mark.

    def sources(self, out: Path, splits: Sequence[str]) -> Sequence[str]:
        return [str(out / _TABLE)]

    def flags(self) -> Sequence[str]:
        flags = ["--format", "table", "--schema", self.image_schema()]
        flags += ["--image-column", self._heading("file")]
        if self._has_label_column:
            flags += ["--label-column", self._heading("label")]
        if self.description.multi_label or any(len(row.labels) > 1 for row in self._rows):
            flags += ["--label-separator", _SEPARATOR]
        if self._writes_ids:
            flags.append("--keep-ids")
        for name in self.kept_extras():
            flags += self._column_flags(name)
        return flags

    def _column_flags(self, name: str) -> list[str]:
        if name in self.description.targets:
            return ["--target", name]
        place = self._columns.index(name)
        cells = {row.cells[place] for row in self._rows}
        evident, stored = evident_type(cells), self._types.get(name)
        # Records that lack a whole number leave blanks, which only a float can hold.
        if stored in (None, evident) or (stored == "int64" and "" in cells):
            return ["--keep-column", name]
        return ["--keep-column", name, "--column-type", f"{name}={stored}"]

    def _heading(self, name: str) -> str:
        """Return the heading for one of the fixed columns. It differs from every column of the samples."""
        taken = {column.casefold() for column in self.kept_extras()}
        while name in taken:
            name = f"_{name}"
        return name


def _are_readable_names(names: Sequence[str]) -> bool:
    """Return whether convert would read each name in a cell as that class and no other."""
    are_distinct = len({name.casefold() for name in names}) == len(names)
    return are_distinct and all(map(_is_read_as_written, names))


def _is_read_as_written(name: str) -> bool:
    """Return False for names such as `3.0` (read as `3`), `NA` (a blank) and `3 17` (two labels)."""
    is_respelled = tidied(name) != name or whole_number(name) not in (None, name) or is_missing(name)
    return not (is_respelled or _LIKE_SEVERAL_LABELS.fullmatch(name))


def _cell(values: Sequence[Any]) -> str:
    if not values:
        return ""
    value = values[0]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        return "" if math.isnan(value) else str(np.float32(value))
    return str(value)
