"""Parses the lists that name classes by their ids, pixel values or colours."""

import csv
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tfprep.errors import DataError
from tfprep.images.mask_files import LARGEST_ID, are_grey_levels
from tfprep.schema.annotations.masks import IGNORE, is_ignore_placeholder, is_void
from tfprep.sources.model import MaskNames
from tfprep.sources.objects import IGNORE_LABEL

_CHANNELS = ("red", "green", "blue")
_RGB = r"(?P<red>\d{1,3})[,\s]+(?P<green>\d{1,3})[,\s]+(?P<blue>\d{1,3})"
_COLOURED_LINES = (
    re.compile(rf"(?P<name>.+?)\s*[:,]\s*{_RGB}\s*(?::.*)?"),  # road:128,64,128:: and road,128,64,128
    re.compile(rf"{_RGB}\s+(?P<name>.+)"),  # 128 64 128 road
)
_MALFORMED_COLOUR = re.compile(r":\W*\d[^,;]*[,;]\W*\d[^,;]*[,;]\W*\d")
_NUMBERED_LINE = re.compile(r"(?P<id>\d{1,5})(?:\s*(?P<mark>[,:])\s*|\s+)(?P<name>.+)")
_COMMENT = re.compile(r"#(?:\s.*|label:.*)?")
_MOST_TITLE_LINES = 5
_HEADINGS = {
    **dict.fromkeys(("name", "class", "class name", "class_name", "class_names", "label"), "name"),
    **dict.fromkeys(("id", "idx", "index", "class_id", "pixel value"), "id"),
    **{heading: channel for channel in _CHANNELS for heading in (channel, channel[0])},
}

_LineFields: TypeAlias = Mapping[str, str]
"""The fields of one line: a `name`, with an `id` or with `red`, `green` and `blue`."""
_ParsedLine: TypeAlias = tuple[str, _LineFields]


def parse_mask_names(lines: Sequence[str], where: str) -> MaskNames:
    """Read lines that each give a name with its colour, a name with its id, or only a name."""
    # labelme's lists start with the class that it stores as 255.
    lines = [
        line for line in lines if line.strip(",;") and line != IGNORE_LABEL and not _COMMENT.fullmatch(line)
    ]
    table = _table(lines)
    if table:
        _, first_fields = table[0]
        return _coloured_table(table, where) if "red" in first_fields else _id_list(table, where)
    for pattern in _COLOURED_LINES:
        if any(map(pattern.fullmatch, lines)):
            return _label_map(_matched(lines, pattern), where)
    malformed = next(filter(_MALFORMED_COLOUR.search, lines), None)
    if malformed:
        raise _no_colour_error(malformed, where)
    numbered = _matched(lines, _NUMBERED_LINE)
    ids = {int(fields["id"]) for _, fields in numbered if fields}
    are_marked = all(fields.get("mark") for _, fields in numbered)
    names = {fields.get("name") for _, fields in numbered}
    are_amounts = len(lines) > 1 and len(names) == 1  # Such as `1 euro` and `2 euro`.
    if lines and len(ids) == len(lines) and (are_marked or (min(ids) <= 1 and not are_amounts)):
        return _id_list(numbered, where)
    return MaskNames(tuple(lines), {}, where)


def _matched(lines: Sequence[str], pattern: re.Pattern[str]) -> list[_ParsedLine]:
    """Return each line with the pattern's groups, or with no fields if it does not match."""
    parsed: list[_ParsedLine] = []
    for line in lines:
        match = pattern.fullmatch(line)
        parsed.append((line, match.groupdict() if match else {}))
    return parsed


def _table(lines: Sequence[str]) -> list[_ParsedLine]:
    """Return each row with its fields, if there are headings for the name and its id or colour."""
    for number, header in enumerate(lines[: _MOST_TITLE_LINES + 1]):
        for delimiter in ",;\t":
            columns = [_HEADINGS.get(cell.lower(), "") for cell in _cells(header, delimiter)]
            if "name" in columns and ("id" in columns or "red" in columns):
                rows = lines[number + 1 :]
                return [(row, dict(zip(columns, _cells(row, delimiter), strict=False))) for row in rows]
    return []


def _cells(line: str, delimiter: str) -> list[str]:
    [row] = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in row]


def _number(fields: _LineFields, name: str, highest: int) -> int | None:
    match = re.fullmatch(r"(\d{1,5})(?:\.0*)?", fields.get(name, ""))
    return int(match[1]) if match and int(match[1]) <= highest else None


def _coloured_table(lines: Sequence[_ParsedLine], where: str) -> MaskNames:
    """Read a label map. Its ids come from its id column if it has one, and else from the row order."""
    by_row = _label_map(lines, where)
    _, first_fields = lines[0]
    if "id" not in first_fields:
        return by_row
    by_id = _id_list(lines, where)
    ids = {name: number for number, name in enumerate(by_id.names)}
    colours = {colour: ids.get(by_row.names[row], IGNORE) for colour, row in by_row.colours.items()}
    return MaskNames(by_id.names, colours, where)


def _id_list(lines: Sequence[_ParsedLine], where: str) -> MaskNames:
    """Read lines that each name a pixel value of the masks."""
    names: dict[int, str] = {}
    for line, fields in lines:
        number = _number(fields, "id", LARGEST_ID)
        if number is None or number in names or not fields.get("name"):
            raise DataError(f"{where}: {line!r} is not a class with an id of its own. Correct or remove it.")
        names[number] = fields["name"]
    ignored: dict[int, None] = {IGNORE: None} if is_ignore_placeholder(names) else {}
    if is_void(names.get(LARGEST_ID, "")):
        ignored[LARGEST_ID] = None
    classes = {number: names[number] for number in sorted(names) if number not in ignored}
    if are_grey_levels(list(classes)):
        distinct = tuple(dict.fromkeys(classes.values()))
        levels = {level: distinct.index(name) for level, name in classes.items()}
        return MaskNames(distinct, {}, where, levels | ignored)
    # Beside small ids, 255 is either a second value for one of their classes, or the next class.
    white = classes.pop(IGNORE) if max(classes, default=0) == IGNORE else None
    by_id = [names.get(number, str(number)) for number in range(max(classes, default=0) + 1)]
    if not (ignored or white):
        return MaskNames(tuple(by_id), {}, where, states_ids=True)
    values: dict[int, int | None] = {number: number for number in range(len(by_id))}
    if white:
        if white not in by_id:
            by_id.append(white)
        values[IGNORE] = by_id.index(white)
    return MaskNames(tuple(by_id), {}, where, values | ignored)


def _no_colour_error(line: str, where: str) -> DataError:
    return DataError(f"{where}: {line!r} is not a class with its colour. Write it as road:128,64,128.")


def _label_map(lines: Sequence[_ParsedLine], where: str) -> MaskNames:
    ids: dict[str, int] = {}
    colours: dict[tuple[int, int, int], int] = {}
    for line, fields in lines:
        red, green, blue = (_number(fields, channel, 255) for channel in _CHANNELS)
        if red is None or green is None or blue is None or not fields.get("name"):
            raise _no_colour_error(line, where)
        number = ids.setdefault(fields["name"], len(ids))
        if colours.setdefault((red, green, blue), number) != number:
            raise DataError(f"{where}: {line!r} repeats the colour of another class. Give each its own.")
    return MaskNames(tuple(ids), colours, where)
