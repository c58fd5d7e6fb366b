"""Boxes in tables: a row for each box, with or without a header, or all of an image's boxes in its row.

file,class,xmin,ymin,xmax,ymax      {"file": ..., "objects": {"bbox": [[...]], "category": [...]}}
file,class,x,y,w,h                  {"file": ..., "bboxes": [[...]], "labels": [...]}
"""

import json
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from typing import Any, cast, get_args

from tfprep.box_formats import BoxFormat
from tfprep.errors import DataError
from tfprep.images.recipe import Size
from tfprep.schema.objects import SCORE
from tfprep.sources.annotation_values import (
    NO_SIZE,
    AnnotationError,
    coordinate,
    optional_number,
    stated_size,
)
from tfprep.sources.entries import BoxForm
from tfprep.sources.objects import ANGLE, UNNAMED_CLASS, Corners, ObjectsBuilder
from tfprep.sources.opening.text import tidied
from tfprep.sources.tables.cells import list_items, number_of, refuse_grouped, truth
from tfprep.sources.tables.sheet import Row, Table, is_number, plain

SCORE_NAMES = re.compile("scores?|conf(?:idences?)?|prob(?:ability|abilities)?")
CORNER_NAMES = [re.compile(name) for name in ("xmin|minx|x1", "ymin|miny|y1", "xmax|maxx|x2", "ymax|maxy|y2")]

_OPEN_FORM = BoxForm("xywh", rivals=("xyxy", "cxcywh", "yxyx"), is_open=True)
_CORNERS = "xmin", "ymin", "xmax", "ymax"
# Each is filled in with `x` and `left`, or with `y` and `top`.
_POINT_NAMES: dict[BoxFormat, str] = {
    "xywh": "{0}|{0}min|min{0}|{0}1|{1}",
    "cxcywh": "{0}c|c{0}|{0}cent(?:er|re)|cent(?:er|re){0}",
}
# The likeliest first, since beside `w` a `width` is the image's.
_EXTENT_NAMES = ("b?boxw(?:idth)?", "b?boxh(?:eight)?"), ("w", "h"), ("width", "height")
_BOX_CELL = re.compile(r"\[\s*\[|\[[^,]+(?:,[^,]+){3}\]$")
_SIZE_NAMES = [re.compile(f"(?:image|img)?{side}") for side in ("height", "width")]
_FLAG_NAMES = {
    "is_crowd": re.compile("iscrowd|isgroupof"),
    "difficult": re.compile("(?:is)?difficult"),
    "truncated": re.compile("(?:is)?truncated"),
}
_NUMBER_NAMES = {
    "area": re.compile("areas?"),
    SCORE: SCORE_NAMES,
    ANGLE: re.compile("(?:box)?(?:angles?|rotations?|theta)"),
}
BOX_KEY = re.compile("b?box(?:es)?|xyxy|xywh|cxcywh|yxyx")
PLACE_KEY = re.compile(f"{BOX_KEY.pattern}|xmin|minx")
"""The field of a whole box, or of the first of its corners."""
_SHAPE_KEY = re.compile("segmentations?|masks?|polygons?|keypoints|landmarks")
_CLASS_KEYS = [
    re.compile(f"(?:categor(?:y|ies)|labels?|class(?:es)?){end}") for end in ("names?", "", "ids?")
]


@dataclass(frozen=True)
class BoxColumns:
    """The columns that give a table's boxes: `numbers` or `nested`."""

    numbers: tuple[int, ...] = ()
    """The four columns of a row's one box."""
    nested: int | None = None
    """The column with all of an image's boxes."""
    form: BoxForm = BoxForm()  # noqa: RUF009
    fields: Mapping[str, int] = field(default_factory=dict)
    """The columns with a field of each box, by their `plain` names. A list's classes are under `label`."""
    size: tuple[int, ...] = ()
    """The image's height and width."""
    unread_shapes: tuple[str, ...] = ()
    """The fields of nested objects that hold outlines or keypoints."""
    has_classes: bool = True
    may_be_aside: bool = False
    """Whether a table of class labels could have these columns as well."""

    @property
    def used(self) -> set[int | None]:
        return {*self.numbers, *self.fields.values(), self.nested, *self.size}

    def read(self, table: Table, row: Row, labels: Sequence[str]) -> ObjectsBuilder:
        """Return a row's boxes. A row may only say that its image has none."""
        objects = ObjectsBuilder()
        cells = list(map(row.cell, self.numbers))
        try:
            if self.nested is not None:
                for fields in self.objects(row):
                    corners = _corners(_nested_numbers(fields), self.form.assumed)
                    objects.add(_nested_label(fields), corners, **_fields(fields))
            if not any(cells):
                return objects
            names = [table.names[column] for column in self.numbers] if table.names else _CORNERS
            corners = _corners(list(map(coordinate, cells, names)), self.form.assumed)
        except AnnotationError as error:
            raise DataError(f"{table.at(row)}: {error}. Correct the row, or remove it.") from error
        for column in self.numbers:
            refuse_grouped(table, row, column)
        if not labels and any(corners):
            if self.has_classes:
                raise DataError(f"{table.at(row)}: this box has no class. Fill it in, or remove the row.")
            labels = [UNNAMED_CLASS]
        flags = _fields({name: row.cell(at) for name, at in self.fields.items()})
        for label in labels:
            objects.add(label, corners, **flags)
        return objects

    def objects(self, row: Row) -> list[dict[str, Any]]:
        """Return the fields of each nested box. Raise `AnnotationError` if the cells are malformed."""
        value = _loaded(row.cell(self.nested))
        if self.fields and isinstance(value, list):  # Each field has a column of its own.
            name = next(name for name, at in self.fields.items() if at == self.nested)
            is_one = BOX_KEY.fullmatch(name) and value and not isinstance(value[0], list)
            boxes, cells = [value] if is_one else value, {it: row.cell(at) for it, at in self.fields.items()}
            value = {it: _for_each_box(cell, len(boxes)) for it, cell in cells.items()} | {name: boxes}
        return [each if self.has_classes else each | {"label": UNNAMED_CLASS} for each in _objects(value)]

    def drawn_size(self, row: Row) -> Size:
        """Return the height and width that a row gives its image, or zeros."""
        return stated_size(*map(row.cell, self.size)) if self.size else NO_SIZE


def find_boxes(table: Table, free: Sequence[int], named: Sequence[int] | None = None) -> BoxColumns | None:
    """Return the columns among `free` that hold boxes. `named` are those of `--label-column`."""
    if not table.names:
        return _headless(table, free) if named is None else None
    every = range(table.width)
    known = [at for names in (*_FLAG_NAMES.values(), *_NUMBER_NAMES.values()) for at in table.matching(names)]
    flags = {plain(table.names[at]): at for at in known if at in free}
    size = _one_each(table, _SIZE_NAMES, every)
    if corners := _one_each(table, CORNER_NAMES, every):
        if _has_lists(table, corners[0]):
            fields = dict(zip(_CORNERS, corners, strict=True)) | flags
            return _in_columns(table, BoxColumns(nested=corners[0], fields=fields, size=size), named)
        return BoxColumns(corners, fields=flags, size=() if _is_box_size(table, corners, size) else size)
    if boxes := _with_extents(table, free):
        size = _one_each(table, _SIZE_NAMES, set(every) - boxes.used)
        return replace(boxes, fields=flags, size=size, may_be_aside=True)
    for column in free:
        cells, name = table.values(column), plain(table.names[column])
        if not named and any(map(_holds_objects, cells)):
            return _with_form(table, BoxColumns(nested=column, size=size))
        if BOX_KEY.fullmatch(name) and any(map(_BOX_CELL.match, cells)):
            boxes = BoxColumns(nested=column, fields={name: column} | flags, size=size, may_be_aside=True)
            return _in_columns(table, boxes, named)
    return None


def _has_lists(table: Table, column: int) -> bool:
    return any(cell.startswith("[") for cell in table.values(column))


def _in_columns(table: Table, boxes: BoxColumns, named: Sequence[int] | None) -> BoxColumns:
    """Add the column of the classes to those of a row's list of boxes."""
    known = [column for names in _CLASS_KEYS for column in table.matching(names)]
    classes = named or known
    lists = [column for column in classes if _has_lists(table, column)]
    fields = {"label": (lists or classes)[0]} if classes else {}
    return _with_form(table, replace(boxes, fields={**boxes.fields, **fields}))


def _one_each(
    table: Table, patterns: Iterable[str | re.Pattern[str]], among: Container[int]
) -> tuple[int, ...]:
    found = [[at for at in table.matching(re.compile(names)) if at in among] for names in patterns]
    if any(len(columns) != 1 for columns in found):
        return ()
    return tuple(columns[0] for columns in found)


def _with_extents(table: Table, free: Sequence[int]) -> BoxColumns | None:
    """Find the columns of a corner or a centre, and of a width and a height."""
    for (form, point), extents in product(_POINT_NAMES.items(), _EXTENT_NAMES):
        x, y = (f"(?:b?box)?(?:{point.format(*axis)})" for axis in (("x", "left"), ("y", "top")))
        numbers = _one_each(table, (x, y, *extents), free)
        # One-hot columns may be named by letters.
        if any(truth(cell) is None for column in numbers for cell in table.values(column)):
            is_sure = not re.fullmatch("(?:b?box)?x", plain(table.names[numbers[0]]))
            return BoxColumns(
                numbers, form=BoxForm(form) if is_sure else BoxForm(form, ("cxcywh",), is_open=True)
            )
    return None


def _numbers(table: Table, columns: Sequence[int]) -> list[list[float]]:
    """Return the sample's rows that fill these columns, as numbers."""
    cells = ([row.cell(column) for column in columns] for row in table.sample)
    return [list(map(number_of, cell)) for cell in cells if all(cell)]


def _is_box_size(table: Table, corners: Sequence[int], size: Sequence[int]) -> bool:
    rows = _numbers(table, [corners[0], corners[2], *size[1:]]) if size else []
    return all(abs(xmax - xmin - width) <= 1 for xmin, xmax, width in rows)


def _headless(table: Table, free: Sequence[int]) -> BoxColumns | None:
    """Find the only four columns in a row whose numbers could be corners."""
    numeric = {column for column in free if all(map(is_number, table.values(column)))}

    def are_corners(columns: range) -> bool:
        rows = _numbers(table, columns) if numeric.issuperset(columns) else []
        return sum(xmin < xmax and ymin < ymax for xmin, ymin, xmax, ymax in rows) > 0.8 * len(rows)

    windows = [columns for start in free if are_corners(columns := range(start, start + 4))]
    if len(windows) > 1 and len(free) == 5:
        # A class number beside the corners can pass for one of them, but is far smaller.
        def class_is_small(columns: range) -> bool:
            [label] = set(free).difference(columns)
            others = (max(map(max, _numbers(table, [column]))) for column in columns)
            return 2 * max(map(max, _numbers(table, [label]))) < min(others)

        windows = list(filter(class_is_small, windows))
    if len(windows) != 1 or len(free) < 5:
        return None
    return BoxColumns(tuple(windows[0]), form=BoxForm("xyxy", ("xywh", "yxyx"), is_open=True))


def _holds_objects(cell: str) -> bool:
    try:
        return cell.startswith(("{", "[{")) and any(_key(it, PLACE_KEY) for it in _objects(_loaded(cell)))
    except AnnotationError:
        return False


def _with_form(table: Table, columns: BoxColumns) -> BoxColumns:
    """Find the fields of nested boxes. Their key may name their form, which is otherwise open."""
    keys: dict[str, None] = {}
    for row in table.sample:
        with suppress(AnnotationError):  # Reading the row will name it.
            for each in columns.objects(row):
                keys |= {name: None for name, value in each.items() if value not in (None, [])}
    key = _key(keys, BOX_KEY) or "xyxy"
    is_named = key in get_args(BoxFormat)
    return replace(
        columns,
        form=BoxForm(cast(BoxFormat, key)) if is_named else _OPEN_FORM,
        has_classes=any(_key(keys | dict(columns.fields), names) for names in _CLASS_KEYS),
        unread_shapes=tuple(filter(_SHAPE_KEY.fullmatch, keys)),
    )


def _for_each_box(cell: str, count: int) -> list[str]:
    return [cell] * count if (items := list_items(cell)) is None else items


def _loaded(cell: str) -> object:
    try:
        return json.loads(cell or "[]")
    except (ValueError, RecursionError) as error:
        raise AnnotationError("its objects are not JSON") from error


def _objects(value: object) -> list[dict[str, Any]]:
    """Return the objects in a list of them, or in a list for each of their fields."""
    if isinstance(value, dict):
        lists = {plain(key): items for key, items in value.items() if isinstance(items, list)}
        count = len(lists.get(_key(lists, PLACE_KEY), ()))
        if any(len(lists[key]) != count for names in _CLASS_KEYS if (key := _key(lists, names))):
            raise AnnotationError("its boxes and their classes differ in number")
        return [
            {key: items[at] for key, items in lists.items() if len(items) == count} for at in range(count)
        ]
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise AnnotationError("its cell holds no list of objects")
    return [{plain(key): item for key, item in each.items()} for each in value]


def _key(fields: Mapping[str, Any], names: re.Pattern[str]) -> str:
    return next(filter(names.fullmatch, fields), "")


def _nested_numbers(fields: Mapping[str, Any]) -> list[float]:
    key = _key(fields, BOX_KEY)
    numbers = fields[key] if key else [fields.get(_key(fields, names)) for names in CORNER_NAMES]
    if not isinstance(numbers, list) or len(numbers) != 4:
        raise AnnotationError("a box is not four numbers")
    return [coordinate(number, key or "a corner") for number in numbers]


def _nested_label(fields: Mapping[str, Any]) -> str:
    label = next((fields[found] for names in _CLASS_KEYS if (found := _key(fields, names))), None)
    if not isinstance(label, str | int) or not tidied(str(label)):
        raise AnnotationError("a box has no `category` or `label`")
    return tidied(str(label))


def _corners(numbers: Sequence[float], form: BoxFormat) -> Corners:
    x, y, third, fourth = numbers
    if form == "cxcywh":
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
    if form == "yxyx":
        return y, x, fourth, third
    return (x, y, third, fourth) if form == "xyxy" else (x, y, x + third, y + fourth)


def _fields(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags and numbers of a box, under the names that objects have for them."""
    fields: dict[str, Any] = {}
    for key, cell in cells.items():
        name = _field_name(key)
        if name in _FLAG_NAMES:
            fields[name] = int(bool(truth(str(cell))))
        elif name:
            fields[name] = optional_number(cell)
    return fields


@lru_cache(maxsize=256)
def _field_name(key: str) -> str | None:
    return next((name for name, keys in (_FLAG_NAMES | _NUMBER_NAMES).items() if keys.fullmatch(key)), None)
