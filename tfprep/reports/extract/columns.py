"""The samples' targets and kept columns, as cells of a CSV file and as the flags that read them back."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tfprep.reports.extract.files import FileTree
from tfprep.reports.extract.samples import ExtractedSample, SampleDescription
from tfprep.sources.kept_columns import evident_type
from tfprep.text import spreadsheet_cell

_SIDE_TABLE = "columns.csv"
_TYPES = {int: "int64", float: "float32", bytes: "bytes"}


class ColumnCells:
    """Collects the cells of each sample, in the order in which the samples are added."""

    def __init__(self, description: SampleDescription) -> None:
        self._targets = description.targets
        self._cells: dict[str, list[str]] = {
            name: [] for name in [*description.targets, *description.columns]
        }
        self._types: dict[str, str] = {}
        """The type in which each column is stored."""

    @property
    def names(self) -> list[str]:
        return list(self._cells)

    def add(self, sample: ExtractedSample) -> None:
        for name in self.names:
            values = sample.columns.get(name, ())
            if len(values) > 1:  # A cell holds one value, so the column is left out.
                del self._cells[name]
                continue
            if values:
                self._types[name] = _TYPES[type(values[0])]
            self._cells[name].append(_cell(values))

    def of_sample(self, number: int) -> list[str]:
        return [cells[number] for cells in self._cells.values()]

    def heading(self, name: str) -> str:
        """Return the heading for one of a table's fixed columns. It differs from all of these."""
        taken = {column.casefold() for column in self._cells}
        while name in taken:
            name = f"_{name}"
        return name

    def flags(self) -> list[str]:
        return [word for name in self._cells for word in self._flags_of(name)]

    def _flags_of(self, name: str) -> list[str]:
        if name in self._targets:
            return ["--target", name]
        cells = set(self._cells[name])
        stored = self._types.get(name)
        # Records that lack a whole number leave blanks, which only a float can hold.
        if stored in (None, evident_type(cells)) or (stored == "int64" and "" in cells):
            return ["--keep-column", name]
        return ["--keep-column", name, "--column-type", f"{name}={stored}"]


class SideTables:
    """A `columns.csv` in each split's folder, for the layouts whose annotations have no place for columns."""

    def __init__(self, description: SampleDescription) -> None:
        self.columns = ColumnCells(description)
        self._images: list[tuple[str, str]] = []

    def add(self, folder: str, image: str, sample: ExtractedSample) -> None:
        """Add a sample, whose image has the path `image` inside `folder`."""
        self._images.append((folder, image))
        self.columns.add(sample)

    def write(self, files: FileTree) -> None:
        if not self.columns.names:
            return
        rows = defaultdict(list)
        for number, (folder, image) in enumerate(self._images):
            rows[folder].append([image, *self.columns.of_sample(number)])
        header = [self.columns.heading("file"), *self.columns.names]
        for folder, folder_rows in rows.items():
            files.write(f"{folder}/{_SIDE_TABLE}", as_csv([header, *folder_rows]))

    def flags(self) -> list[str]:
        if not self.columns.names:
            return []
        return ["--image-column", self.columns.heading("file"), *self.columns.flags()]


def as_csv(lines: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(spreadsheet_cell, line) for line in lines)
    return text.getvalue().encode("utf-8-sig")  # Excel needs the byte order mark.


def _cell(values: Sequence[Any]) -> str:
    if not values:
        return ""
    value = values[0]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float):
        return "" if math.isnan(value) else str(np.float32(value))
    return str(value)
