"""Tells by their content which columns of a table hold places on the image.

(10, 8, 30, 24)      10 8 30 24;1 2 9 9      [(10, 8), (30, 8), (30, 24)]      POLYGON ((10 8, 30 8, 30 24))
[{'x': 10, 'y': 8, 'width': 20, 'height': 16}]      columns such as nose_x, nose_y, chin_x and chin_y
"""

import re
from collections.abc import Iterable, Sequence
from itertools import chain

from tfprep.box_formats import MOST_FRACTION
from tfprep.sources.tables.cells import boolean_of, is_missing, number_of
from tfprep.sources.tables.sheet import Table, is_number, plain
from tfprep.text import words_in

_SHAPE_NAME = re.compile("box|bound|rect|geometr|polygon|outline|contour|point|vertices|corner|coord|quad")
_OTHER_QUANTITY = re.compile(
    "lat|lon|lng|latitude|longitude|geo|gps|utm|colou?rs?|rgba|cmyk|emb|embeddings?|features?|vectors?|votes"
    "|counts?|hist|histogram|ids|size|resolution|spacing|dpi|scale|date|time"
    # A region of interest only crops the subject of a classified image, as GTSRB's does.
    "|roi"
)
_NO_SHAPE = re.compile(r"no[ _]?box(?:es)?|[\[\]()\s]*", re.IGNORECASE)
_WKT_TYPE = re.compile(r"(?:MULTI)?(?:POLYGON|LINESTRING|POINT)\b")
_BETWEEN_GROUPS = re.compile(r"[][();|]")
_SEPARATOR = re.compile(r"\s*,\s*|\s+")
_X_KEY = re.compile(r"""["'](?:x|x_?min|x1|left)["']\s*:\s*\[?\d""")
_Y_KEY = re.compile(r"""["'](?:y|y_?min|y1|top)["']\s*:\s*\[?\d""")
_Z_KEY = re.compile(r"""["']z["']\s*:""")
_VERTICAL = {"x": "y", "xmin": "ymin", "xmax": "ymax", "left": "top", "right": "bottom"}
_EXTENTS = ("w", "h"), ("width", "height")

_JUDGED_CELLS = 50
_LEAST_PIXEL = -100
"""A shape may pass its image's edge, but not by more than this."""
_MOST_PIXEL = 100_000
"""Larger numbers are metres on a map."""
_MOST_DIGIT = 16
"""Numbers that never pass this are more likely digits or ratings than pixels."""


def number_groups(cell: str) -> list[list[float]] | None:
    """Return the groups of numbers in a cell, such as its boxes or its points. None if it has other text."""
    if is_missing(cell) or _NO_SHAPE.fullmatch(cell):
        return []
    groups = []
    for piece in _BETWEEN_GROUPS.split(_WKT_TYPE.sub("", cell)):
        for group in _split_groups(piece.strip(", ")):
            items = _SEPARATOR.split(group.strip())
            if not all(map(is_number, items)):
                return None
            groups.append(list(map(float, items)))
    return groups


def _split_groups(text: str) -> list[str]:
    """Split `1,2 3,4` or `1 2, 3 4` in two. The first separator is the one inside a group."""
    separators = [separator.strip() for separator in _SEPARATOR.findall(text)]
    if len(set(separators)) < 2:
        return [text] if text else []
    return text.split() if separators[0] else text.split(",")


def holds_boxes(table: Table, column: int) -> bool:
    """Return whether a column's cells hold groups of four numbers, which could be boxes on an image."""
    return _are_boxes(_sample_groups(table, column))


def holds_shapes(table: Table, column: int) -> bool:
    """Return whether each of a column's cells holds whole shapes: boxes, outlines or lists of points."""
    first_cell = next(filter(None, (row.cell(column) for row in table.sample)), "")
    if is_number(first_cell) or _is_other_quantity(table, column):  # A table of pixels has many such columns.
        return False
    cells = table.values(column)[:_JUDGED_CELLS]
    if any(map(_has_coordinate_keys, cells)):
        return True
    groups = _sample_groups(table, column)
    if not groups:
        return False
    lengths = set(map(len, groups))
    if lengths == {2}:  # One pair in a cell may be a size, a range or a place on Earth.
        outlines = [points for points in map(number_groups, cells) if points and len(points) > 1]
        return bool(outlines) and _are_on_image([list(chain.from_iterable(points)) for points in outlines])
    if _SHAPE_NAME.search(plain(table.name(column))):
        return min(lengths) >= 4 and _are_on_image(groups)
    varies = len(set(cells)) > 1
    return varies and _are_boxes(groups) and max(map(max, groups)) > _MOST_DIGIT


def coordinate_columns(table: Table, columns: Iterable[int]) -> list[int]:
    """Return the columns that give two or more points on the image, or a point and an extent."""
    by_words = {words_in(table.name(column)): column for column in columns}
    found: set[int] = set()
    for words, column in by_words.items():
        for place, word in enumerate(words):
            if word not in _VERTICAL:
                continue
            alike = _differing_at(by_words, words, place)
            pair = [column, alike[_VERTICAL[word]]] if _VERTICAL[word] in alike else []
            if not pair or "z" in alike or not are_coordinates(table, pair):
                continue
            found.update(pair)
            for width, height in _EXTENTS:
                if width in alike and height in alike:
                    found.update((alike[width], alike[height]))
    return sorted(found) if len(found) >= 4 else []


def are_coordinates(table: Table, columns: Sequence[int]) -> bool:
    """Return whether these columns, each of an x or a y in turn, hold numbers that could lie on an image."""
    rows = [list(map(row.cell, columns)) for row in table.sample]
    rows = [cells for cells in rows if all(map(is_number, cells))]
    are_flags = None not in map(boolean_of, chain.from_iterable(rows))
    if are_flags or any(_is_other_quantity(table, column) for column in columns):
        return False
    return _are_on_image([list(map(number_of, cells)) for cells in rows])


def _sample_groups(table: Table, column: int) -> list[list[float]]:
    """Return the groups of numbers in a column's first cells, or none if over a tenth hold other text."""
    cells = [cell for cell in table.values(column) if not _NO_SHAPE.fullmatch(cell)][:_JUDGED_CELLS]
    parsed = list(map(number_groups, cells))
    if 10 * parsed.count(None) > len(parsed):
        return []
    return [group for groups in parsed if groups for group in groups]


def _are_boxes(groups: Sequence[Sequence[float]]) -> bool:
    boxes = [group for group in groups if len(group) == 4]
    return 10 * len(boxes) > 9 * len(groups) and _are_on_image(boxes)


def _are_on_image(shapes: Sequence[Sequence[float]]) -> bool:
    """Return whether shapes, each of x and y in turn, are in pixels or fractions, and not on a map."""
    numbers = list(chain.from_iterable(shapes))
    negatives = sum(number < 0 for number in numbers)
    if min(numbers) < _LEAST_PIXEL or max(numbers) > _MOST_PIXEL or 5 * negatives > len(numbers):
        return False
    return max(numbers) < MOST_FRACTION or not all(map(_is_within_a_degree, shapes))


def _is_within_a_degree(shape: Sequence[float]) -> bool:
    spans = [max(axis) - min(axis) for axis in (shape[::2], shape[1::2])]
    return 0 < max(spans) < 1


def _has_coordinate_keys(cell: str) -> bool:
    """Return whether a cell is a list of objects with an x and a y, as JSON or as Python prints it."""
    return cell.startswith("[{") and bool(
        _X_KEY.search(cell) and _Y_KEY.search(cell) and not _Z_KEY.search(cell)
    )


def _differing_at(by_words: dict[tuple[str, ...], int], words: tuple[str, ...], place: int) -> dict[str, int]:
    """Return the columns whose names differ from `words` only at one place, by their word there."""
    others = *_VERTICAL.values(), *chain.from_iterable(_EXTENTS), "z"
    names = {word: (*words[:place], word, *words[place + 1 :]) for word in others}
    return {word: by_words[name] for word, name in names.items() if name in by_words}


def _is_other_quantity(table: Table, column: int) -> bool:
    return any(map(_OTHER_QUANTITY.fullmatch, words_in(table.name(column))))
