"""Refuses a workbook with a cell far from its table, since the reader would allocate every cell between."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, NamedTuple

from tfprep.errors import DataError
from tfprep.storage.files import CHUNK_BYTES

MOST_BLANK_CELLS = 10**6
"""The number of cells that a sheet may span, plus ten for each filled cell."""

_EXCEL_CELL = re.compile(rb"""<(?:\w+:)?c [^>]*?\br=["']([A-Z]{1,3})(\d{1,9})["'][^>/]*>""")
_OPEN_DOCUMENT_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(?=[\s/>])([^>]*)>")
_REPEATS = re.compile(rb"""-repeated=["'](\d{1,12})""")


class _SheetExtent(NamedTuple):
    rows: int
    columns: int
    filled: int


def refuse_far_cells(stream: io.BytesIO, where: str) -> None:
    """Raise `DataError` if a sheet is huge and nearly empty. Only zipped workbooks are checked."""
    if not stream.getvalue().startswith(b"PK"):
        return
    with zipfile.ZipFile(stream) as archive:
        for name in archive.namelist():
            if name != "content.xml" and not name.startswith("xl/worksheets/"):
                continue
            with archive.open(name) as member:
                measure = _open_document_extent if name == "content.xml" else _excel_extent
                rows, columns, filled = measure(_whole_tags(member))
            if rows * columns > MOST_BLANK_CELLS + 10 * filled:
                raise DataError(
                    f"{where}: a sheet spans {rows:,} rows and {columns:,} columns, and is nearly empty. "
                    "Delete the stray cells far from the table, or save it as CSV."
                )


def _whole_tags(member: IO[bytes]) -> Iterator[bytes]:
    """Yield XML in pieces that each end with a tag."""
    rest = b""
    for chunk in iter(partial(member.read, CHUNK_BYTES), b""):
        whole, _, rest = (rest[-CHUNK_BYTES:] + chunk).rpartition(b">")
        yield whole + b">"


def _excel_extent(pieces: Iterable[bytes]) -> _SheetExtent:
    rows = columns = filled = 0
    for cells in filter(None, map(_EXCEL_CELL.findall, pieces)):
        rows = max(rows, int(cells[-1][1]))
        columns = max(columns, *map(_column_number, {letters for letters, _ in cells}))
        filled += len(cells)
    return _SheetExtent(rows, columns, filled)


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _open_document_extent(pieces: Iterable[bytes]) -> _SheetExtent:
    """Measure the sheets by counting. Cells have no addresses, and a row or cell may be repeated."""
    rows = columns = filled = row = column = 0
    for piece in pieces:
        for kind, attributes in _OPEN_DOCUMENT_TAG.findall(piece):
            repeats = _REPEATS.search(attributes)
            count = int(repeats[1]) if repeats else 1
            if kind == b"table":
                row = 0
            elif kind == b"table-row":
                row += count
                column = 0
            else:
                column += count
                if b"value-type" in attributes:
                    rows = max(rows, row)
                    columns = max(columns, column)
                    filled += 1
    return _SheetExtent(rows, columns, filled)
