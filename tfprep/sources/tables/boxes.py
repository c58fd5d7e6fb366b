"""Reads boxes from tables, which have a row for each box or all of an image's boxes in one row.

file,class,xmin,ymin,xmax,ymax      {"file": ..., "objects": {"bbox": [[...]], "category": [...]}}
file,class,x,y,w,h                  {"file": ..., "bboxes": [[...]], "labels": [...]}
file,class,bounds                   with cells such as (10, 8, 30, 24) or 10 8 30 24;1 2 9 9
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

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
from tfprep.sources.boxes.fields import ANGLE_NAMES, SCORE_NAMES, score_and_angle
from tfprep.sources.entries import BoxForm
from tfprep.sources.objects import ANGLE, UNNAMED_CLASS, Corners, ObjectsBuilder
from tfprep.sources.opening.text import tidied
from tfprep.sources.tables.cells import boolean_of, list_items, refuse_grouped
from tfprep.sources.tables.geometry import number_groups
from tfprep.sources.tables.sheet import CORNER_NAMES, Row, Table, plain

CORNER_FIELDS = "xmin", "ymin", "xmax", "ymax"
FLAG_NAMES = {
    "is_crowd": re.compile("iscrowd|isgroupof"),
    "difficult": re.compile("(?:is)?difficult"),
    "truncated": re.compile("(?:is)?truncated"),
}
NUMBER_NAMES = {"area": re.compile("areas?"), SCORE: SCORE_NAMES, ANGLE: ANGLE_NAMES}
BOX_KEY = re.compile("b?box(?:es)?|xyxy|xywh|cxcywh|yxyx")
PLACE_KEY = re.compile(f"{BOX_KEY.pattern}|xmin|minx")
"""The field of a whole box, or of the first of its corners."""
CLASS_KEYS = [re.compile(f"(?:categor(?:y|ies)|labels?|class(?:es)?){end}") for end in ("names?", "", "ids?")]


@dataclass(frozen=True)
class BoxColumns:
    """The columns that give a table's boxes. Either `numbers` or `nested` is set."""

    numbers: tuple[int, ...] = ()
    """The four columns of a row's one box."""
    nested: int | None = None
    """The column with all of an image's boxes."""
    are_json: bool = True
    """Whether the nested boxes are JSON, rather than groups of four numbers in other punctuation."""
    form: BoxForm = BoxForm()  # noqa: RUF009
    fields: Mapping[str, int] = field(default_factory=dict)
    """The columns of the boxes' other fields, by `plain` name. The classes of nested boxes are `label`."""
    size: tuple[int, ...] = ()
    """The columns of the image's height and width."""
    unread_shapes: tuple[str, ...] = ()
    """The fields of nested objects that hold outlines or keypoints."""
    has_classes: bool = True
    may_be_incidental: bool = False
    """Whether a table of class labels could have these columns too. `--schema` may then skip them."""

    @property
    def used(self) -> set[int | None]:
        return {*self.numbers, *self.fields.values(), self.nested, *self.size}

    def read(self, table: Table, row: Row, labels: Sequence[str]) -> ObjectsBuilder:
        """Return a row's boxes, which may be none. Raises `DataError` for a malformed one."""
        objects = ObjectsBuilder()
        cells = list(map(row.cell, self.numbers))
        try:
            if self.nested is not None:
                for fields in self.objects(row):
                    corners = _to_xyxy(_nested_numbers(fields), self.form.assumed)
                    objects.add(_nested_label(fields), corners, **_object_fields(fields))
            if not any(cells):
                return objects
            names = [table.names[column] for column in self.numbers] if table.names else CORNER_FIELDS
            corners = _to_xyxy(list(map(coordinate, cells, names)), self.form.assumed)
        except AnnotationError as error:
            raise DataError(f"{table.at(row)}: {error}. Correct the row, or remove it.") from error
        for column in self.numbers:
            refuse_grouped(table, row, column)
        if not labels and any(corners):
            if self.has_classes:
                raise DataError(f"{table.at(row)}: this box has no class. Fill it in, or remove the row.")
            labels = [UNNAMED_CLASS]
        flags = _object_fields({name: row.cell(column) for name, column in self.fields.items()})
        for label in labels:
            objects.add(label, corners, **flags)
        return objects

    def objects(self, row: Row) -> list[dict[str, Any]]:
        """Return the fields of each nested box. Raise `AnnotationError` if the cells are malformed."""
        cell = row.cell(self.nested)
        value = load_json(cell) if self.are_json else number_groups(cell)
        if self.fields and isinstance(value, list):
            value = self._lists_by_field(row, value)
        objects = nested_objects(value)
        if self.has_classes:
            return objects
        return [fields | {"label": UNNAMED_CLASS} for fields in objects]

    def drawn_size(self, row: Row) -> Size:
        """Return the height and width that a row gives its image, or zeros."""
        return stated_size(*map(row.cell, self.size)) if self.size else NO_SIZE

    def _lists_by_field(self, row: Row, boxes: list[Any]) -> dict[str, list[Any]]:
        """Return a list for each field of a row's boxes, where each field has a column of its own."""
        box_field = next(name for name, column in self.fields.items() if column == self.nested)
        is_one_box = BOX_KEY.fullmatch(box_field) and boxes and not isinstance(boxes[0], list)
        if is_one_box:
            boxes = [boxes]
        lists = {name: _for_each_box(row.cell(column), len(boxes)) for name, column in self.fields.items()}
        return lists | {box_field: boxes}


def _for_each_box(cell: str, count: int) -> list[str]:
    """Return the items of a list, or a single value repeated for each of `count` boxes."""
    items = list_items(cell)
    return [cell] * count if items is None else items


def load_json(cell: str) -> object:
    try:
        return json.loads(cell or "[]")
    except (ValueError, RecursionError) as error:
        raise AnnotationError("its objects are not JSON") from error


def nested_objects(value: object) -> list[dict[str, Any]]:
    """Return each object's fields by `plain` name, from a list of objects or from a list for each field."""
    if isinstance(value, dict):
        return _objects_of_lists(value)
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise AnnotationError("its cell holds no list of objects")
    return [{plain(key): item for key, item in fields.items()} for fields in value]


def _objects_of_lists(fields: Mapping[str, object]) -> list[dict[str, Any]]:
    lists = {plain(key): items for key, items in fields.items() if isinstance(items, list)}
    count = len(lists.get(matching_key(lists, PLACE_KEY), ()))
    for pattern in CLASS_KEYS:
        key = matching_key(lists, pattern)
        if key and len(lists[key]) != count:
            raise AnnotationError("its boxes and their classes differ in number")
    complete = {key: items for key, items in lists.items() if len(items) == count}
    return [{key: items[index] for key, items in complete.items()} for index in range(count)]


def matching_key(fields: Mapping[str, Any], names: re.Pattern[str]) -> str:
    """Return the first key that matches, or an empty string."""
    return next(filter(names.fullmatch, fields), "")


def _nested_numbers(fields: Mapping[str, Any]) -> list[float]:
    key = matching_key(fields, BOX_KEY)
    if not key:
        return [coordinate(fields.get(matching_key(fields, name)), "a corner") for name in CORNER_NAMES]
    numbers = fields[key]
    if not isinstance(numbers, list) or len(numbers) != 4:
        raise AnnotationError("a box is not four numbers")
    return [coordinate(number, key) for number in numbers]


def _nested_label(fields: Mapping[str, Any]) -> str:
    label = None
    for pattern in CLASS_KEYS:
        key = matching_key(fields, pattern)
        if key:
            label = fields[key]
            break
    text = tidied(str(label)) if isinstance(label, str | int) else ""
    if not text:
        raise AnnotationError("a box has no `category` or `label`")
    return text


def _to_xyxy(numbers: Sequence[float], form: BoxFormat) -> Corners:
    """Convert one box, with x first. For each row of a table, `to_corners` would be too slow."""
    x, y, third, fourth = numbers
    if form == "cxcywh":
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
    if form == "yxyx":
        return y, x, fourth, third
    if form == "xywh":
        return x, y, x + third, y + fourth
    return x, y, third, fourth


def _object_fields(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return a box's flags and numbers, under the names that `ObjectsBuilder.add` takes."""
    fields: dict[str, Any] = {}
    for key, cell in cells.items():
        name = _field_name(key)
        if name in FLAG_NAMES:
            fields[name] = int(bool(boolean_of(str(cell))))
        elif name == "area":
            fields[name] = optional_number(cell)
        elif name and name not in fields:
            fields[SCORE], fields[ANGLE] = score_and_angle(cells)
    return fields


@lru_cache(maxsize=256)
def _field_name(key: str) -> str | None:
    for name, pattern in (FLAG_NAMES | NUMBER_NAMES).items():
        if pattern.fullmatch(key):
            return name
    return None
