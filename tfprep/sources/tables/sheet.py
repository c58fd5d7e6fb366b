"""Defines a sheet of cells from any kind of file, and finds the table in it: titles, header and data."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

from tfprep.dataset.splits import split_of_file, split_of_name
from tfprep.errors import DataError, some_of
from tfprep.sources.opening.text import tidied
from tfprep.storage.files import File

SAMPLE_ROWS = 200
"""The number of rows from which a table's layout and columns are judged."""
LEAST_PIXELS = 16
"""A row with fewer numbers than this is not an image."""

_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_EXCEL_TEXT = re.compile(r'="([^"]*)"')


class ColumnNames(NamedTuple):
    """Patterns for the `plain` names of one kind of column."""

    strong: re.Pattern[str]
    """Names that leave no doubt."""
    weak: re.Pattern[str]
    """Names that count only if no column has a strong one."""


IMAGE_NAMES = ColumnNames(
    re.compile(r"(image|img|file|photo|picture)s?(file)?(name|path|uri|url|id)?|fname|path|relativepath"),
    re.compile(r"id|name|uri|url|idcode"),
)
LABEL_NAMES = ColumnNames(
    re.compile(r"labels?|class(es)?"),
    re.compile(r"(label|class|category)(name|id|text|index|idx)s?|category|categories|targets?|tags?"),
)
CORNER_NAMES = [re.compile(name) for name in ("xmin|minx|x1", "ymin|miny|y1", "xmax|maxx|x2", "ymax|maxy|y2")]


class Row(NamedTuple):
    number: int
    """The line that it starts on, from 1."""
    cells: list[str]
    """Trimmed, and without the blank ones at the end."""

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class Sheet(ABC):
    """The cells of one table, as text. Each pass reads them afresh."""

    keys: list[str] | None = None
    """The names of the columns, where the file keeps them apart from the rows."""
    delimiter = ""
    """What separates the cells, in a text file."""

    def __init__(self, file: File, where: str, title: str = "") -> None:
        self.file = file
        self.where = where
        self.title = title

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """Return the rows that are not blank, with any titles and the header."""

    @property
    def split(self) -> str | None:
        """The split that the sheet, its file or its folder is named for."""
        return split_of_name(self.title) or split_of_file(self.file.path)


def cleaned(cells: Sequence[str]) -> list[str]:
    """Return the cells trimmed and normalised, without the blank ones at the end."""
    joined = "".join(cells)
    # Rows of pixels are long and all digits, and need no cleaning cell by cell.
    kept = list(cells) if joined.isascii() and joined.isalnum() else list(map(_cleaned_cell, cells))
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _cleaned_cell(cell: str) -> str:
    """Tidy a cell, and unwrap `="007"`, which keeps Excel from reading text as a number."""
    formula = cell.startswith("=") and _EXCEL_TEXT.fullmatch(cell)
    return tidied(formula[1] if formula else cell)


def plain(name: str) -> str:
    """Return a column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_heading(cell: str) -> bool:
    """Return whether a cell is a usual name for a column of images or labels."""
    return any(names.fullmatch(plain(cell)) for names in (*IMAGE_NAMES, *LABEL_NAMES))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


@dataclass(frozen=True, eq=False)
class Table:
    """A sheet whose header has been told from its data."""

    sheet: Sheet
    names: list[str]
    """The column names. Empty if there is no header."""
    header_row: int
    """The rows up to this one are not data."""
    sample: list[Row]
    """The first rows of data."""

    @classmethod
    def find(cls, sheet: Sheet, image_column: str | None, is_image: Callable[[str], bool]) -> Self:
        """Return the table in a sheet. `image_column` is the value of `--image-column`."""
        rows = list(islice(sheet.rows(), SAMPLE_ROWS))
        if sheet.keys is not None:
            return cls(sheet, sheet.keys, 0, rows)
        start = _first_data_row(rows, image_column, is_image)
        if start == 0:
            return cls(sheet, [], 0, rows)
        header = rows[start - 1]
        data = rows[start:]
        least_filled = min(2, max(map(_filled_cells, data), default=2))
        if _filled_cells(header) < least_filled:  # It is only a title.
            return cls(sheet, [], header.number, data)
        names = header.cells
        if names and _lacks_first_name(names, data, is_image):
            names = ["", *names]
        return cls(sheet, names, header.number, data)

    @property
    def width(self) -> int:
        if self.names:
            return len(self.names)
        return max((len(row.cells) for row in self.sample), default=0)

    def rows(self) -> Iterator[Row]:
        """Yield the rows of data. Repeats of the header, as in files joined with `cat`, are skipped."""
        width = self.width
        for row in self.sheet.rows():
            if row.number <= self.header_row or row.cells == self.names:
                continue
            if len(row.cells) > width:
                delimiter = self.sheet.delimiter
                quotes = f", or put quotes around a cell that holds {delimiter!r}" if delimiter else ""
                raise DataError(
                    f"{self.at(row)} has {len(row.cells)} cells, and the table has {width} columns. "
                    f"Name every column{quotes}."
                )
            yield row

    def at(self, row: Row) -> str:
        """Return a row's location, for a message."""
        return f"{self.sheet.where}: row {row.number}"

    def values(self, column: int) -> list[str]:
        """Return the non-blank cells of a column in the sample."""
        cells = (row.cell(column) for row in self.sample if row.cells != self.names)
        return list(filter(None, cells))

    def name(self, column: int) -> str:
        """Return a column's name, or an empty string if there is no header."""
        return self.names[column] if self.names else ""

    def matching(self, *patterns: re.Pattern[str]) -> list[int]:
        """Return the columns whose `plain` names match, in the order of the patterns."""
        names = list(map(plain, self.names))
        columns = []
        for pattern in patterns:
            columns += [column for column, name in enumerate(names) if pattern.fullmatch(name)]
        return columns

    def lookup(self, name: str) -> int | None:
        """Return the column with this name, or None. An exact match wins over a loose one.

        Without a header, the name is the column's number, from 1. Raises `DataError` if several match.
        """
        if not self.names:
            return {str(column + 1): column for column in range(self.width)}.get(name)
        for spelling in (str, str.casefold, plain):
            matches = [
                column for column, heading in enumerate(self.names) if spelling(heading) == spelling(name)
            ]
            if len(matches) > 1:
                raise DataError(
                    f"{self.sheet.where}: several columns are named {name!r}. Rename all but one."
                )
            if matches and spelling(name):
                return matches[0]
        return None

    def require(self, name: str, flag: str) -> int:
        """Like `lookup`, but raise `DataError` if no column has the name that `flag` gives."""
        column = self.lookup(name)
        if column is None:
            held = f"Its columns are {self.listed(range(self.width))}."
            raise DataError(f"{self.sheet.where}: {flag} is {name!r}, and no column has that name. {held}")
        return column

    def listed(self, columns: Iterable[int]) -> str:
        """Return the columns' names or numbers, for a message."""
        return some_of((self.names[column] if self.names else column + 1 for column in columns), 12)


def _filled_cells(row: Row) -> int:
    return sum(map(bool, row.cells))


def _lacks_first_name(names: list[str], rows: list[Row], is_image: Callable[[str], bool]) -> bool:
    """Return whether the header leaves out the column of images, as CelebA's and R's do."""
    if {len(row.cells) for row in rows} != {len(names) + 1} or not is_image(rows[0].cells[0]):
        return False
    plain_names = list(map(plain, names))
    return not any(any(map(pattern.fullmatch, plain_names)) for pattern in IMAGE_NAMES)


def _is_pixels(cells: list[str]) -> bool:
    """Return whether a row is many numbers, and not the column numbers that pandas writes as a header."""
    if len(cells) < LEAST_PIXELS or not all(map(is_number, cells)):
        return False
    return cells != list(map(str, range(len(cells))))


def _first_data_row(rows: list[Row], image_column: str | None, is_image: Callable[[str], bool]) -> int:
    """Return the index in `rows` at which the data starts, below any titles and header."""
    least_filled = min(2, max(map(_filled_cells, rows), default=0))
    wide_rows = {index: row.cells for index, row in enumerate(rows) if _filled_cells(row) >= least_filled}
    if not wide_rows:
        return 0
    first = min(wide_rows)
    if _is_pixels(wide_rows[first]):
        return first
    header = _header_with_image_column(wide_rows, image_column, is_image)
    if header is not None:
        return header + 1

    headings: list[int] = []
    for index, cells in wide_rows.items():
        if any(map(is_image, cells)):
            return headings[-1] + 1 if headings else index
        if any(map(is_heading, cells)):
            headings.append(index)
    if headings:
        return headings[0] + 1
    starts_with_data = len(wide_rows[first]) == 2 and is_number(wide_rows[first][0])
    return first if starts_with_data else first + 1


def _header_with_image_column(
    rows: Mapping[int, list[str]], image_column: str | None, is_image: Callable[[str], bool]
) -> int | None:
    """Return the index of the first row with the image column's name, unless an image is named by then."""
    pattern = IMAGE_NAMES.strong
    if image_column and not image_column.isdecimal():
        pattern = re.compile(re.escape(plain(image_column)))
    cells_so_far: list[str] = []
    for index, cells in rows.items():
        cells_so_far += cells
        # A title such as `File: labels.csv` has the word too, but ends it with a colon.
        if any(pattern.fullmatch(plain(cell)) for cell in cells if not cell.endswith(":")):
            has_images = any(is_image(cell) for cell in cells_so_far if "." in cell)
            return None if has_images else index
    return None
