"""Finds, reads and joins the lists that name classes by their ids, pixel values or colours."""

import csv
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import combinations
from typing import TypeAlias

from tfprep.dataset.splits import parts_of
from tfprep.errors import DataError
from tfprep.images.mask_files import LARGEST_ID, are_grey_levels
from tfprep.schema.annotations.masks import IGNORE, is_ignore_placeholder, is_void
from tfprep.sources.model import MaskNames
from tfprep.sources.objects import IGNORE_LABEL
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import CLASS_LIST_FILES, is_named_as_class_list
from tfprep.sources.opening.text import text_lines
from tfprep.storage.files import File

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
_LABEL_MAP_FILE = re.compile("labelmap|colors|class_dict", re.IGNORECASE)
_HEADINGS = {
    **dict.fromkeys(("name", "class", "class name", "class_name", "class_names", "label"), "name"),
    **dict.fromkeys(("id", "idx", "index", "class_id", "pixel value"), "id"),
    **{heading: channel for channel in _CHANNELS for heading in (channel, channel[0])},
}

_LineFields: TypeAlias = Mapping[str, str]
"""The fields of one line: a `name`, with an `id` or with `red`, `green` and `blue`."""
_ParsedLine: TypeAlias = tuple[str, _LineFields]


def find_mask_names(listing: Listing, mask_folders: Collection[str] = ()) -> tuple[MaskNames, File] | None:
    """Return the classes in the source's class lists or label maps, with the first such file, or None.

    Raises `DataError` if the lists of two folders disagree.
    """
    files = _lists_above(listing, mask_folders) or _lists_near_the_top(listing)
    if not files:
        return None
    lists = [_read_mask_names(listing, file) for file in files]
    return joined_mask_names(lists), files[0]


def _lists_above(listing: Listing, mask_folders: Collection[str]) -> list[File]:
    """Return the list that applies to each folder of masks. Empty if only the top folder has one."""
    lists = [file for file in listing.ending(r"\.(?:txt|csv)") if is_named_as_class_list(file.name)]
    chosen = {}
    for folder in sorted(mask_folders):
        above = {"", *parts_of(folder)}
        candidates = [file for file in lists if file.folder in above]
        if candidates:
            nearest = min(candidates, key=_precedence)
            chosen[nearest.path] = nearest
    files = list(chosen.values())
    return files if any(file.folder for file in files) else []


def _precedence(file: File) -> tuple[bool, bool, int, int]:
    """Prefer a label map, and then the innermost list. A labels.txt comes last, since it may be anything."""
    is_label_map = bool(_LABEL_MAP_FILE.search(file.name))
    return not is_label_map, file.name.lower() == "labels.txt", -_depth(file), _rank(file)


def _lists_near_the_top(listing: Listing) -> list[File]:
    """Return the likeliest list, and those of its name in other folders of the same depth."""
    lists = [file for file in listing.shallow(r"\.(?:txt|csv)", 1) if is_named_as_class_list(file.name)]
    if not lists:
        return []
    best = min(lists, key=lambda file: (_rank(file), _depth(file)))
    return [file for file in lists if file.name == best.name and _depth(file) == _depth(best)]


def _rank(file: File) -> int:
    return [fnmatchcase(file.name.lower(), pattern) for pattern in CLASS_LIST_FILES].index(True)


def _depth(file: File) -> int:
    return file.path.count("/")


def joined_mask_names(lists: Sequence[MaskNames]) -> MaskNames:
    """Return one list with the classes of all. Raises `DataError` if they give a pixel different classes."""
    for one, other in combinations(lists, 2):
        finding = _disagreement(one, other)
        if finding:
            raise DataError(
                f"{one.origin} and {other.origin} disagree: {finding}. Convert each folder alone with the "
                "same --classes, which lists the classes of all, and merge the results, as in train=OUT1 "
                "val=OUT2. If one list is only out of date, remove it."
            )
    longest = max(lists, key=lambda names: len(names.names))
    if all(names == longest for names in lists):
        return longest
    if longest.colours or longest.values:
        return _joined_by_name([longest, *lists])
    by_id: dict[object, str | None] = {}
    for names in reversed(lists):
        by_id |= _meanings(names)
    return replace(longest, names=tuple(by_id.get(at) or name for at, name in enumerate(longest.names)))


def _meanings(names: MaskNames) -> dict[object, str | None]:
    """Return the class of each colour or pixel value that a list names, or None for "ignore"."""
    by_id: dict[int | None, str] = dict(enumerate(names.names))
    if names.colours or names.values:
        return {pixel: by_id.get(number) for pixel, number in (names.colours or names.values).items()}
    return {number: name for number, name in by_id.items() if name != str(number)}


def _disagreement(one: MaskNames, other: MaskNames) -> str | None:
    """Say why one legend cannot serve the masks of both lists, if it cannot."""
    if bool(one.colours) != bool(other.colours) or bool(one.values) != bool(other.values):
        return "they are different kinds of list"
    first = _meanings(one)
    second = _meanings(other)
    for pixel, name in first.items():
        other_name = second.get(pixel, name)
        if other_name != name:
            return (
                f"{pixel} is {name or 'ignore'!r} in the first, and {other_name or 'ignore'!r} in the second"
            )
        has_moved = pixel not in second and name in second.values()
        if has_moved and not (one.colours or one.values):
            return f"they give {name!r} different ids"
    return None


def _joined_by_name(lists: Sequence[MaskNames]) -> MaskNames:
    """Join lists that state the colour or the value of each class. The first list keeps its ids."""
    joined = tuple(dict.fromkeys(name for names in lists for name in names.names))
    ids: dict[str | None, int] = {name: number for number, name in enumerate(joined)}
    colours: dict[tuple[int, int, int], int] = {}
    values: dict[int, int | None] = {}
    for names in lists:
        meanings = _meanings(names)
        colours |= {colour: ids.get(meanings[colour], IGNORE) for colour in names.colours}
        values |= {value: ids.get(meanings[value]) for value in names.values}
    if colours:  # Masks of ids go by a label map's order, so only the rows that all maps share can name them.
        values[IGNORE] = None
        for number, name in enumerate(joined):
            if all(names.names[number : number + 1] in ((), (name,)) for names in lists):
                values[number] = number
    origin = " with ".join(dict.fromkeys(names.origin for names in lists))
    return MaskNames(joined, colours, origin, values)


def _read_mask_names(listing: Listing, file: File) -> MaskNames:
    where = listing.where(file.path)
    names = parse_mask_names(text_lines(listing.read_text(file)), where)
    if not names.names:
        raise DataError(f"{where}: this file names no classes. Write one a line, or remove the file.")
    return names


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
    if lines and len(ids) == len(lines) and (min(ids) <= 1 or are_marked):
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
        return MaskNames(tuple(by_id), {}, where)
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
