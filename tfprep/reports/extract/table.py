"""The layout with a row for each image in `labels.csv`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tfprep.reports.extract.columns import ColumnCells, as_csv
from tfprep.reports.extract.files import FileTree, safe_name
from tfprep.reports.extract.layout import FileLayout
from tfprep.reports.extract.samples import ClassIds, ExtractedSample, SampleDescription
from tfprep.schema.labels import Classes, Label
from tfprep.sources.opening.text import tidied
from tfprep.sources.tables.cells import is_missing, whole_number

_TABLE = "labels.csv"
_SEPARATOR = "|"
_LIKE_SEVERAL_LABELS = re.compile(r"\[.*|.*[|;].*|\d+(?:\W+\d+)+", re.DOTALL)


class _SampleRow(NamedTuple):
    file: str
    split: str
    labels: Sequence[Label]
    number: int


class TableLayout(FileLayout):
    format = "table"

    def __init__(self, files: FileTree, description: SampleDescription) -> None:
        super().__init__(files, description)
        self._rows: list[_SampleRow] = []
        self._columns = ColumnCells(description)
        self._writes_ids = False
        # Unlabelled samples get a blank column, or convert would seek labels in other columns or in folders.
        only_targets = description.targets and not (description.has_labels or description.columns)
        self._has_label_column = not only_targets

    def kept_extras(self) -> Sequence[str]:
        return self._columns.names

    def add(self, split: str, sample: ExtractedSample) -> None:
        folder = safe_name(split)
        name = self.files.write_image(folder, sample)
        self._rows.append(_SampleRow(f"{folder}/{name}", split, sample.labels, len(self._rows)))
        self._columns.add(sample)

    def finish(self, classes: Classes) -> None:
        fixed_columns = ["file", "split", "label"] if self._has_label_column else ["file", "split"]
        lines = [[*map(self._columns.heading, fixed_columns), *self.kept_extras()]]
        self._writes_ids = any(row.labels for row in self._rows) and not _are_readable_names(classes.names)
        ids = ClassIds(classes)
        for row in sorted(self._rows, key=lambda row: row.file):
            texts = [str(ids.of(label)) if self._writes_ids else label.name for label in row.labels]
            label_cells = [_SEPARATOR.join(texts)] if self._has_label_column else []
            lines.append([row.file, row.split, *label_cells, *self._columns.of_sample(row.number)])
        self.files.write(_TABLE, as_csv(lines))

    def sources(self, out: Path, splits: Sequence[str]) -> Sequence[str]:
        return [str(out / _TABLE)]

    def flags(self) -> Sequence[str]:
        flags = ["--format", "table", "--schema", self.image_schema()]
        flags += ["--image-column", self._columns.heading("file")]
        if self._has_label_column:
            flags += ["--label-column", self._columns.heading("label")]
        if self.description.multi_label or any(len(row.labels) > 1 for row in self._rows):
            flags += ["--label-separator", _SEPARATOR]
        if self._writes_ids:
            flags.append("--keep-ids")
        return [*flags, *self._columns.flags()]


def _are_readable_names(names: Sequence[str]) -> bool:
    """Return whether convert would read each name in a cell as that class and no other."""
    are_distinct = len({name.casefold() for name in names}) == len(names)
    return are_distinct and all(map(_is_read_as_written, names))


def _is_read_as_written(name: str) -> bool:
    """Return False for names such as `3.0` (read as `3`), `NA` (a blank) and `3 17` (two labels)."""
    is_respelled = tidied(name) != name or whole_number(name) not in (None, name) or is_missing(name)
    return not (is_respelled or _LIKE_SEVERAL_LABELS.fullmatch(name))
