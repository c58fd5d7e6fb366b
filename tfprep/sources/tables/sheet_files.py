"""Opens files as sheets: cells between delimiters or spaces, JSON Lines, and spreadsheets."""

import csv
import datetime
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from tfprep.dataset.splits import is_split_word
from tfprep.errors import DataError, import_extra
from tfprep.sources.opening.names import IMAGE_ENDING, WORKBOOK_ENDING, is_image_name
from tfprep.sources.opening.text import MAX_LINE_CHARACTERS, not_text, stream_lines, trimmed
from tfprep.sources.tables.far_cells import refuse_far_cells
from tfprep.sources.tables.sheet import SAMPLE_ROWS, Row, Sheet, cleaned, is_heading, is_number
from tfprep.storage.files import File
from tfprep.text import byte_size, from_spreadsheet_cell

LIST_ENDING = r"\.(?:txt|lst|list)"

_JSON_ENDINGS = ".jsonl", ".ndjson", ".json"
_DELIMITERS = ",\t;|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?,*\n')
_PATH = re.compile(rf'[^"\t]*?{IMAGE_ENDING}(?=\s|$)', re.IGNORECASE)
_PATH_THEN_SPACE = re.compile(rf"[^,;|\t]*?{IMAGE_ENDING} +[^,;|\s]", re.IGNORECASE)
_WORD = re.compile(r'"([^"]*)"|(\S+)')
_NUMBERED_PATH = re.compile(r"(\d+)\s+([^/]*/.*|\S+)")

MAX_WORKBOOK_BYTES = 500 * 10**6
"""Unpacked. A workbook is held in memory."""


def is_list(file: File) -> bool:
    return bool(re.search(LIST_ENDING + "$", file.name, re.IGNORECASE))


def open_sheets(file: File, where: str, encoding: str | None, holds: Callable[[str], bool]) -> list[Sheet]:
    """Return the sheet in a text file, or those in a workbook. `holds` knows the images' names."""
    if re.search(WORKBOOK_ENDING + "$", file.name, re.IGNORECASE):
        return _open_workbook(file, where)
    return [_open_text(file, where, encoding, holds)]


def _open_text(file: File, where: str, encoding: str | None, holds: Callable[[str], bool]) -> Sheet:
    """Open a text file as the kind of table that its first lines show."""
    text = _Text(file, where, encoding)
    lines = list(islice(filter(trimmed, text.lines()), SAMPLE_ROWS))
    if any("\0" in trimmed(line) for line in lines):
        raise not_text(where)
    if file.name.lower().endswith(_JSON_ENDINGS) or trimmed("".join(lines[:1]))[:1] == "{":
        return _JsonSheet(text)
    bare = [line for line in map(trimmed, lines) if not _is_comment(line)]
    if is_list(file) and _most(bare, lambda line: _is_one_name(line, holds)):
        return _SpacedSheet(text, lambda line: [line])
    delimiter, count = _find_delimiter(lines)
    is_delimited = 2 * count > len(bare) if is_list(file) else count > 0
    if _most(bare, _PATH_THEN_SPACE.match) or (not is_delimited and _are_spaced(bare, holds)):
        return _SpacedSheet(text, _name_and_rest if _labels_have_spaces(bare) else _words)
    return _DelimitedSheet(text, delimiter)


class _Text(NamedTuple):
    file: File
    where: str
    encoding: str | None

    def lines(self) -> Iterator[str]:
        return stream_lines(self.file, self.where, self.encoding)


class _DelimitedSheet(Sheet):
    def __init__(self, text: _Text, delimiter: str) -> None:
        super().__init__(text.file, text.where)
        self._text, self.delimiter = text, delimiter

    def rows(self) -> Iterator[Row]:
        reader, start = _reader(self._text.lines(), self.delimiter), 1
        try:
            for typed in reader:
                cells = cleaned([from_spreadsheet_cell(cell) if cell[:1] == "'" else cell for cell in typed])
                if cells:
                    yield Row(start, cells)
                start = reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{self.where}: row {start} cannot be read ({error}). "
                "Look there for a quote that is not closed, or one inside a cell that is not doubled."
            ) from error


class _SpacedSheet(Sheet):
    delimiter = " "

    def __init__(self, text: _Text, cut: Callable[[str], list[str]]) -> None:
        super().__init__(text.file, text.where)
        self._text, self._cut = text, cut

    def rows(self) -> Iterator[Row]:
        for number, line in enumerate(map(trimmed, self._text.lines()), 1):
            if not _is_comment(line) and (cells := cleaned(self._cut(line))):
                yield Row(number, cells)


class _JsonSheet(Sheet):
    def __init__(self, text: _Text) -> None:
        super().__init__(text.file, text.where)
        self._text = text
        # Any row may be the first to have a key.
        self.keys = list({key: None for _, row in self._objects() for key in row})

    def rows(self) -> Iterator[Row]:
        for number, row in self._objects():
            cells = cleaned([_json_text(row.get(key)) for key in self.keys or ()])
            if cells:
                yield Row(number, cells)

    def _objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        # Numbers keep their spelling, as they do in a CSV file.
        decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
        for number, line in enumerate(map(trimmed, self._text.lines()), 1):
            if not line:
                continue
            try:
                if not isinstance(row := decode(line), dict):
                    raise ValueError("it is another kind of value")
            except (ValueError, RecursionError) as error:
                cause = error.msg if isinstance(error, json.JSONDecodeError) else error
                raise DataError(
                    f"{self.where}: row {number} is not a JSON object ({cause}). "
                    "Write one whole object on each line."
                ) from error
            yield number, row


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    # The default limit is less than a mask or an image in one cell.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    padding = re.compile(f'(?<=") +(?={re.escape(delimiter)}|$)')
    unpadded = (padding.sub("", line) if '" ' in line else line for line in lines)
    return csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True)


def _json_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _find_delimiter(lines: list[str]) -> tuple[str, int]:
    """Return the likeliest delimiter, and the number of lines that it cuts alike."""
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])) and hint[1] in _DELIMITERS:
        return hint[1], len(lines)

    # Known column names show what separates the cells better than counting does.
    def merit(delimiter: str) -> tuple[bool, int, int]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(cells for cells in _reader(lines, delimiter) if len(cells) > 1)
        width, count = max(Counter(map(len, rows)).items(), key=lambda item: item[1], default=(0, 0))
        return any(is_heading(cell) for cells in rows for cell in cells), count, width

    merits = {delimiter: merit(delimiter) for delimiter in _DELIMITERS}
    best = max(merits, key=merits.__getitem__)
    return best, merits[best][1]


def _most(lines: list[str], test: Callable[[str], object]) -> bool:
    return 2 * sum(bool(test(line)) for line in lines) > len(lines)


def _is_comment(line: str) -> bool:
    return line[:1] == "#" and not _PATH.match(line)


def _is_one_name(line: str, holds: Callable[[str], bool]) -> bool:
    """Return whether a whole line is an image's name, which may have spaces in it."""
    has_delimiter = any(mark in line for mark in _DELIMITERS)
    has_more = "/" in line and (has_delimiter or _NUMBERED_PATH.fullmatch(line))
    return not has_more and not _PATH_THEN_SPACE.match(line) and holds(line)


def _are_spaced(lines: list[str], holds: Callable[[str], bool]) -> bool:
    return _most(lines, lambda line: len(line.split()) > 1 and not _is_one_name(line, holds))


def _words(line: str) -> list[str]:
    """Cut a line at its spaces, but for those in quotes or in a path at its start."""
    if is_image_name(line) and (numbered := _NUMBERED_PATH.fullmatch(line)):
        return list(numbered.groups())
    path = None if is_image_name(line) and len(line.split()) == 2 else _PATH.match(line)
    rest = line[path.end() :] if path else line
    words = rest.split()
    if '"' in rest:
        words = [quoted or bare for quoted, bare in _WORD.findall(rest)]
    return [path[0], *words] if path else words


def _name_and_rest(line: str) -> list[str]:
    words = _words(line)
    return [*words[:1], " ".join(words[1:])]


def _labels_have_spaces(lines: list[str]) -> bool:
    """Return whether all that follows each name is one label, rather than several columns."""
    rows = [cells for cells in map(_words, lines) if len(cells) > 1]
    named = [cells for cells in rows if is_image_name(cells[0])]
    names_start_later = named and rows[0] is not named[0]
    if rows and (is_heading(rows[0][0]) or names_start_later):
        header, rows = rows[0], rows[1:]
        if len(header) > 2 and (any(map(is_heading, header)) or {len(header) + 1} == set(map(len, named))):
            return False
    rows = named or rows
    if len(set(map(len, rows))) > 1:
        return True
    columns = list(zip(*rows, strict=True))[1:]
    return not any(all(map(is_number, column)) or all(map(is_split_word, column)) for column in columns)


def _open_workbook(file: File, where: str) -> list[Sheet]:
    """Return the worksheets that are neither hidden nor empty."""
    calamine = import_extra("python_calamine", "xlsx", f"Reading {where}")
    stream = io.BytesIO(file.head(min(file.size, MAX_WORKBOOK_BYTES)))
    try:
        if (size := max(file.size, _unpacked_size(stream))) > MAX_WORKBOOK_BYTES:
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
    return [_Worksheet(file, f"{where} [{it.name}]" if len(filled) > 1 else where, it) for it in filled]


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
            if cells := cleaned(list(map(_shown, row[self._cells.start[1] :]))):
                yield Row(number, cells)


def _shown(value: object) -> str:
    """Spell a value as the spreadsheet shows it. It stores every number as a float."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    return value.isoformat() if isinstance(value, datetime.date) else str(value)
