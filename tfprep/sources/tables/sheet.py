"""Rows of cells, whatever file they come from, and the table in them: its titles, header and data."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

from tfprep.dataset.splits import split_of_file, split_of_name
from tfprep.errors import DataError, some_of
from tfprep.sources.opening.text import tidied
from tfprep.storage.files import File

SAMPLE_ROWS = 200

_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_EXCEL_TEXT = re.compile(r'="([^"]*)"')
# Each pair is the names that leave no doubt, and those that count only where the first are absent.
IMAGE_NAMES = (
    re.compile(r"(image|img|file|photo|picture)s?(file)?(name|path|uri|url|id)?|fname|path|relativepath"),
    re.compile(r"id|name|uri|url|idcode"),
)
LABEL_NAMES = (
    re.compile(r"labels?|class(es)?"),
    re.compile(r"(label|class|category)(name|id|text|index|idx)s?|category|categories|targets?|tags?"),
)

LEAST_PIXELS = 16
"""A row with fewer numbers than this is no image."""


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
    """Return the cells as a `Row` has them."""
    whole = "".join(cells)
    kept = list(cells) if whole.isascii() and whole.isalnum() else list(map(_cleaned_cell, cells))
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _cleaned_cell(cell: str) -> str:
    formula = cell.startswith("=") and _EXCEL_TEXT.fullmatch(cell)
    return tidied(formula[1] if formula else cell)


def plain(name: str) -> str:
    """Return a column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_heading(cell: str) -> bool:
    return any(names.fullmatch(plain(cell)) for names in (*IMAGE_NAMES, *LABEL_NAMES))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


@dataclass(frozen=True, eq=False)
class Table:
    sheet: Sheet
    names: list[str]
    """Empty where there is no header."""
    header_row: int
    """The rows up to this one are not data."""
    sample: list[Row]
    """The first rows of data."""

    @classmethod
    def find(cls, sheet: Sheet, image_column: str | None, is_image: Callable[[str], bool]) -> Self:
        """Tell titles, header and data apart."""
        rows = list(islice(sheet.rows(), SAMPLE_ROWS))
        if sheet.keys is not None:
            return cls(sheet, sheet.keys, 0, rows)
        start = _first_data_row(rows, image_column, is_image)
        least = min(2, max((_filled(row) for row in rows[start:]), default=2))
        names = rows[start - 1].cells if start and _filled(rows[start - 1]) >= least else []
        if names and _lacks_first_name(names, rows[start:], is_image):
            names = ["", *names]
        return cls(sheet, names, rows[start - 1].number if start else 0, rows[start:])

    @property
    def width(self) -> int:
        return len(self.names) or max((len(row.cells) for row in self.sample), default=0)

    def rows(self) -> Iterator[Row]:
        """Yield the rows of data. A header that is repeated, as in files joined with `cat`, is none."""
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
        return f"{self.sheet.where}: row {row.number}"

    def values(self, column: int) -> list[str]:
        """Return the sample's cells in a column that are not blank."""
        cells = (row.cell(column) for row in self.sample if row.cells != self.names)
        return list(filter(None, cells))

    def matching(self, names: re.Pattern[str]) -> list[int]:
        return [column for column, name in enumerate(self.names) if names.fullmatch(plain(name))]

    def lookup(self, name: str) -> int | None:
        """Return the column of this name: exactly, or else loosely.

        Without a header, columns go by number.
        """
        if not self.names:
            return {str(column + 1): column for column in range(self.width)}.get(name)
        for spelling in (str, str.casefold, plain):
            found = [column for column, own in enumerate(self.names) if spelling(own) == spelling(name)]
            if len(found) > 1:
                raise DataError(
                    f"{self.sheet.where}: several columns are named {name!r}. Rename all but one."
                )
            if found and spelling(name):
                return found[0]
        return None

    def require(self, name: str, flag: str) -> int:
        if (column := self.lookup(name)) is None:
            held = f"Its columns are {self.listed(range(self.width))}."
            raise DataError(f"{self.sheet.where}: {flag} is {name!r}, and no column has that name. {held}")
        return column

    def listed(self, columns: Iterable[int]) -> str:
        return some_of((self.names[column] if self.names else column + 1 for column in columns), 12)


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _lacks_first_name(names: list[str], rows: list[Row], is_image: Callable[[str], bool]) -> bool:
    """Return whether the header leaves out the column of images, as CelebA's and R's do."""
    if {len(row.cells) for row in rows} != {len(names) + 1} or not is_image(rows[0].cells[0]):
        return False
    return not any(known.fullmatch(plain(name)) for known in IMAGE_NAMES for name in names)


def _is_pixels(cells: list[str]) -> bool:
    """Return whether a row is many numbers, and not the column numbers that pandas writes as a header."""
    return (
        len(cells) >= LEAST_PIXELS and all(map(is_number, cells)) and cells != [*map(str, range(len(cells)))]
    )


def _first_data_row(rows: list[Row], image_column: str | None, is_image: Callable[[str], bool]) -> int:
    least = min(2, max(map(_filled, rows), default=0))
    wide = [(place, row.cells) for place, row in enumerate(rows) if _filled(row) >= least]
    if wide and _is_pixels(wide[0][1]):
        return wide[0][0]
    named = (
        re.compile(re.escape(plain(image_column)))
        if image_column and not image_column.isdecimal()
        else IMAGE_NAMES[0]
    )
    seen: list[str] = []
    for place, cells in wide:
        seen += cells
        # A title such as `File: labels.csv` has the word too, but a colon with it.
        if any(named.fullmatch(plain(cell)) and not cell.endswith(":") for cell in cells):
            if not any(is_image(cell) for cell in seen if "." in cell):
                return place + 1
            break
    data = next((place for place, cells in wide if any(map(is_image, cells))), None)
    above = [(place, cells) for place, cells in wide if data is None or place < data]
    headings = [place for place, cells in above if any(map(is_heading, cells))]
    if data is None and wide and not headings and len(wide[0][1]) == 2 and is_number(wide[0][1][0]):
        return wide[0][0]
    if data is None:
        return (headings or [place for place, _ in wide] or [-1])[0] + 1
    return headings[-1] + 1 if headings else data
