"""Opens a file as sheets, and reads text tables: delimited, separated by spaces, or JSON Lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from tfprep.dataset.splits import is_split_word
from tfprep.errors import DataError
from tfprep.sources.opening.names import IMAGE_ENDING, LIST_ENDING, WORKBOOK_ENDING, is_image_name
from tfprep.sources.opening.text import MAX_LINE_CHARACTERS, not_text, stream_lines, trimmed
from tfprep.sources.tables.sheet import SAMPLE_ROWS, Row, Sheet, cleaned, is_heading, is_number
from tfprep.storage.files import File
from tfprep.text import from_spreadsheet_cell

_JSON_ENDINGS = ".jsonl", ".ndjson", ".json"
_DELIMITERS = ",\t;|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?,*\n')
_PATH = re.compile(rf'[^"\t]*?{IMAGE_ENDING}(?=\s|$)', re.IGNORECASE)
_PATH_THEN_SPACE = re.compile(rf"[^,;|\t]*?{IMAGE_ENDING} +[^,;|\s]", re.IGNORECASE)
_WORD = re.compile(r'"([^"]*)"|(\S+)')
_NUMBERED_PATH = re.compile(r"(\d+)\s+([^/]*/.*|\S+)")


def is_list(file: File) -> bool:
    """Return whether a file is named as a plain text list, such as `train.txt`."""
    return bool(re.search(LIST_ENDING + "$", file.name, re.IGNORECASE))


def open_sheets(
    file: File, where: str, encoding: str | None, image_exists: Callable[[str], bool]
) -> list[Sheet]:
    """Return the sheet in a text file, or those in a workbook.

    `image_exists` says whether a name is that of one of the source's images.
    """
    if re.search(WORKBOOK_ENDING + "$", file.name, re.IGNORECASE):
        from tfprep.sources.tables.workbook import open_workbook

        return open_workbook(file, where)
    return [_open_text(file, where, encoding, image_exists)]


def _open_text(file: File, where: str, encoding: str | None, image_exists: Callable[[str], bool]) -> Sheet:
    """Open a text file as the kind of table that its first lines show."""
    text = _TextFile(file, where, encoding)
    lines = list(islice(filter(trimmed, text.lines()), SAMPLE_ROWS))
    if any("\0" in trimmed(line) for line in lines):
        raise not_text(where)
    starts_with_object = bool(lines) and trimmed(lines[0]).startswith("{")
    if starts_with_object or file.name.lower().endswith(_JSON_ENDINGS):
        return _JsonSheet(text)
    data_lines = [line for line in map(trimmed, lines) if not _is_comment(line)]
    if is_list(file) and _most(data_lines, lambda line: _is_one_name(line, image_exists)):
        return _SpacedSheet(text, lambda line: [line])
    delimiter, delimited_lines = _find_delimiter(lines)
    is_delimited = 2 * delimited_lines > len(data_lines) if is_list(file) else delimited_lines > 0
    is_spaced = _most(data_lines, _PATH_THEN_SPACE.match)
    if is_spaced or (not is_delimited and _are_spaced(data_lines, image_exists)):
        return _SpacedSheet(text, _name_and_rest if _labels_have_spaces(data_lines) else _words)
    return _DelimitedSheet(text, delimiter)


class _TextFile(NamedTuple):
    file: File
    where: str
    encoding: str | None

    def lines(self) -> Iterator[str]:
        return stream_lines(self.file, self.where, self.encoding)


class _DelimitedSheet(Sheet):
    def __init__(self, text: _TextFile, delimiter: str) -> None:
        super().__init__(text.file, text.where)
        self._text = text
        self.delimiter = delimiter

    def rows(self) -> Iterator[Row]:
        reader = _csv_reader(self._text.lines(), self.delimiter)
        start = 1
        try:
            for written in reader:
                unescaped = [from_spreadsheet_cell(cell) if cell[:1] == "'" else cell for cell in written]
                cells = cleaned(unescaped)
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

    def __init__(self, text: _TextFile, split_line: Callable[[str], list[str]]) -> None:
        super().__init__(text.file, text.where)
        self._text = text
        self._split_line = split_line

    def rows(self) -> Iterator[Row]:
        for number, line in enumerate(map(trimmed, self._text.lines()), 1):
            if _is_comment(line):
                continue
            cells = cleaned(self._split_line(line))
            if cells:
                yield Row(number, cells)


class _JsonSheet(Sheet):
    def __init__(self, text: _TextFile) -> None:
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
                row = decode(line)
                if not isinstance(row, dict):
                    raise ValueError("it is another kind of value")
            except (ValueError, RecursionError) as error:
                cause = error.msg if isinstance(error, json.JSONDecodeError) else error
                raise DataError(
                    f"{self.where}: row {number} is not a JSON object ({cause}). "
                    "Write one whole object on each line."
                ) from error
            yield number, row


def _csv_reader(lines: Iterable[str], delimiter: str) -> Any:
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
    """Return the likeliest delimiter, and the number of lines that it cuts into equally many cells."""
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    if hint and hint[1] in _DELIMITERS:
        return hint[1], len(lines)
    fits = {delimiter: _delimiter_fit(lines, delimiter) for delimiter in _DELIMITERS}
    best = max(fits, key=fits.__getitem__)
    return best, fits[best].lines


class _DelimiterFit(NamedTuple):
    """How well a delimiter cuts some lines. The fields are compared in order."""

    has_heading: bool
    """Whether it gives a known column name, which is better evidence than any count."""
    lines: int
    """The number of lines that have the commonest width."""
    width: int


def _delimiter_fit(lines: list[str], delimiter: str) -> _DelimiterFit:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(cells for cells in _csv_reader(lines, delimiter) if len(cells) > 1)
    if not rows:
        return _DelimiterFit(has_heading=False, lines=0, width=0)
    [(width, count)] = Counter(map(len, rows)).most_common(1)
    has_heading = any(any(map(is_heading, cells)) for cells in rows)
    return _DelimiterFit(has_heading, count, width)


def _most(lines: list[str], test: Callable[[str], object]) -> bool:
    """Return whether more than half of the lines pass a test."""
    return 2 * sum(bool(test(line)) for line in lines) > len(lines)


def _is_comment(line: str) -> bool:
    return line[:1] == "#" and not _PATH.match(line)


def _is_one_name(line: str, image_exists: Callable[[str], bool]) -> bool:
    """Return whether a whole line is an image's name, which may have spaces in it."""
    has_delimiter = any(mark in line for mark in _DELIMITERS)
    if "/" in line and (has_delimiter or _NUMBERED_PATH.fullmatch(line)):
        return False
    return not _PATH_THEN_SPACE.match(line) and image_exists(line)


def _are_spaced(lines: list[str], image_exists: Callable[[str], bool]) -> bool:
    """Return whether most lines are several cells with spaces between them."""
    return _most(lines, lambda line: len(line.split()) > 1 and not _is_one_name(line, image_exists))


def _words(line: str) -> list[str]:
    """Split a line at its spaces, except those in quotes or in a leading path."""
    ends_with_image = is_image_name(line)
    numbered = _NUMBERED_PATH.fullmatch(line) if ends_with_image else None
    if numbered:
        return list(numbered.groups())
    path = None if ends_with_image and len(line.split()) == 2 else _PATH.match(line)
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
    image_rows = [cells for cells in rows if is_image_name(cells[0])]
    images_start_later = bool(image_rows) and rows[0] is not image_rows[0]
    if rows and (is_heading(rows[0][0]) or images_start_later):
        header, *rows = rows
        omits_image_column = set(map(len, image_rows)) == {len(header) + 1}
        if len(header) > 2 and (any(map(is_heading, header)) or omits_image_column):
            return False
    rows = image_rows or rows
    if len(set(map(len, rows))) > 1:
        return True
    columns = list(zip(*rows, strict=True))[1:]
    return not any(all(map(is_number, column)) or all(map(is_split_word, column)) for column in columns)
