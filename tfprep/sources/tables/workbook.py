"""Opens Excel and OpenDocument workbooks as sheets."""

import datetime
import io
import zipfile
from collections.abc import Iterator
from typing import Any

from tfprep.errors import DataError, import_extra
from tfprep.sources.tables.far_cells import refuse_far_cells
from tfprep.sources.tables.sheet import Row, Sheet, cleaned
from tfprep.storage.files import File
from tfprep.text import byte_size

MAX_WORKBOOK_BYTES = 500 * 10**6
"""The limit on the unpacked size, since a workbook is held in memory."""


def open_workbook(file: File, where: str) -> list[Sheet]:
    """Return the worksheets that are neither hidden nor empty."""
    calamine = import_extra("python_calamine", "xlsx", f"Reading {where}")
    stream = io.BytesIO(file.head(min(file.size, MAX_WORKBOOK_BYTES)))
    try:
        size = max(file.size, _unpacked_size(stream))
        if size > MAX_WORKBOOK_BYTES:
            raise DataError(
                f"{where}: this workbook unpacks to {byte_size(size)}, and the limit is "
                f"{byte_size(MAX_WORKBOOK_BYTES)}. Save it as CSV."
            )
        refuse_far_cells(stream, where)
        stream.seek(0)
        book = calamine.load_workbook(stream)
        shown = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
        titles = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown]
        filled = [sheet for sheet in map(book.get_sheet_by_name, titles) if sheet.start is not None]
    except (calamine.CalamineError, zipfile.BadZipFile, NotImplementedError, OSError, ValueError) as error:
        raise DataError(
            f"{where}: this workbook cannot be read ({error}). Save it again with no password, or as CSV."
        ) from error
    if not filled:
        raise DataError(
            f"{where}: this workbook is empty, but for any hidden sheets. Add a row for each image."
        )
    if len(filled) == 1:
        return [_Worksheet(file, where, filled[0])]
    return [_Worksheet(file, f"{where} [{sheet.name}]", sheet) for sheet in filled]


def _unpacked_size(stream: io.BytesIO) -> int:
    if not stream.getvalue().startswith(b"PK"):
        return 0
    with zipfile.ZipFile(stream) as archive:
        return sum(member.file_size for member in archive.infolist())


class _Worksheet(Sheet):
    def __init__(self, file: File, where: str, cells: Any) -> None:
        super().__init__(file, where, cells.name)
        self._cells = cells

    def rows(self) -> Iterator[Row]:
        rows = self._cells.to_python(skip_empty_area=False)
        # A cell that is merged down over several rows is meant for each of them.
        for (top, left), (bottom, _) in self._cells.merged_cell_ranges or ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        for number, row in enumerate(rows, 1):
            cells = cleaned(list(map(_displayed_text, row[self._cells.start[1] :])))
            if cells:
                yield Row(number, cells)


def _displayed_text(value: object) -> str:
    """Return a value as the spreadsheet shows it. Every number is stored as a float."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    return value.isoformat() if isinstance(value, datetime.date) else str(value)
