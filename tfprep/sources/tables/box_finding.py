"""Finds the columns of a table that hold boxes, and the form in which they are written."""

import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import cast, get_args

from tfprep.box_formats import BoxFormat
from tfprep.sources.annotation_values import AnnotationError
from tfprep.sources.entries import BoxForm
from tfprep.sources.tables.boxes import (
    BOX_KEY,
    CLASS_KEYS,
    CORNER_FIELDS,
    FLAG_NAMES,
    NUMBER_NAMES,
    PLACE_KEY,
    BoxColumns,
    load_json,
    matching_key,
    nested_objects,
)
from tfprep.sources.tables.cells import boolean_of, number_of
from tfprep.sources.tables.geometry import are_coordinates, holds_boxes, holds_shapes
from tfprep.sources.tables.sheet import CORNER_NAMES, Table, is_number, plain

_OPEN_FORM = BoxForm("xywh", rivals=("xyxy", "cxcywh", "yxyx"), is_unstated=True)
_BOX_PREFIX = "(?:b?box|boundingbox|bndbox)?"
_OTHER_CORNER_NAMES = (
    [f"{_BOX_PREFIX}(?:{name.pattern})" for name in CORNER_NAMES],
    [_BOX_PREFIX + name for name in ("left", "top", "right", "bottom")],
    [_BOX_PREFIX + name for name in ("x0", "y0", "x1", "y1")],
    [
        f"{_BOX_PREFIX}(?:{axis}(?:{corner})|(?:{corner})(?:corner)?{axis})"
        for corner in ("tl|topleft|upperleft", "br|bottomright|lowerright")
        for axis in "xy"
    ],
)
_THIRD_CORNER = re.compile(f"{_BOX_PREFIX}[xy]3")
# Templates, which are filled in with `x` and `left`, or with `y` and `top`.
_POINT_NAMES: dict[BoxFormat, str] = {
    "xywh": "{0}|{0}min|min{0}|{0}1|{1}",
    "cxcywh": "{0}c|c{0}|{0}cent(?:er|re)|cent(?:er|re){0}",
}
# The likeliest first, since beside `w` a `width` is the image's.
_EXTENT_NAMES = ("b?boxw(?:idth)?", "b?boxh(?:eight)?"), ("w", "h"), ("width", "height")
_JSON_BOXES = re.compile(r"\[\s*\[[^,\]]+,|\[[^,(]+(?:,[^,]+){3}\]$")
_BOX_CELL_NAME = re.compile(
    f"(?:{BOX_KEY.pattern}|boundingbox(?:es)?|bounds|rect(?:angle)?s?)(?:string|str)?"
)
_SIZE_NAMES = [re.compile(f"(?:image|img)?{side}") for side in ("height", "width")]
_SHAPE_KEY = re.compile("segmentations?|masks?|polygons?|keypoints|landmarks")


def find_boxes(
    table: Table, free: Sequence[int], named: Sequence[int] | None = None, *, are_expected: bool = False
) -> BoxColumns | None:
    """Return the columns among `free` that hold boxes, if any. `named` are those of `--label-column`.

    If boxes `are_expected`, a column of any name may hold them.
    """
    if not table.names:
        return _headerless_corners(table, free) if named is None else None
    all_columns = range(table.width)
    field_columns = table.matching(*FLAG_NAMES.values(), *NUMBER_NAMES.values())
    fields = {plain(table.names[column]): column for column in field_columns if column in free}
    size = _one_column_each(table, _SIZE_NAMES, all_columns)

    corners = _corner_columns(table, CORNER_NAMES, all_columns)
    if corners and _has_lists(table, corners[0]):
        fields = dict(zip(CORNER_FIELDS, corners, strict=True)) | fields
        return _with_class_column(table, BoxColumns(nested=corners[0], fields=fields, size=size), named)
    if corners:
        image_size = () if _is_box_size(table, corners, size) else size
        return BoxColumns(corners, fields=fields, size=image_size)

    boxes = _point_and_size_columns(table, free)
    if boxes:
        size = _one_column_each(table, _SIZE_NAMES, set(all_columns) - boxes.used)
        return replace(boxes, fields=fields, size=size, may_be_incidental=True)

    for column in free:
        cells = table.values(column)
        name = plain(table.names[column])
        if not named and any(map(_holds_objects, cells)):
            return _with_nested_form(table, BoxColumns(nested=column, size=size))
        if BOX_KEY.fullmatch(name) and any(map(_JSON_BOXES.match, cells)):
            boxes = BoxColumns(
                nested=column, fields={name: column} | fields, size=size, may_be_incidental=True
            )
            return _with_class_column(table, boxes, named)

    corners = _other_corners(table, free)
    if corners:
        image_size = () if _is_box_size(table, corners, size) else size
        return BoxColumns(corners, fields=fields, size=image_size, may_be_incidental=True)

    unlabelled = [column for column in free if column not in (named or ())]
    text_column = _column_of_box_text(table, unlabelled, are_expected=are_expected)
    if text_column is None:
        return None
    name = plain(table.names[text_column])
    fields = {name if BOX_KEY.fullmatch(name) else "bbox": text_column} | fields
    boxes = BoxColumns(nested=text_column, are_json=False, fields=fields, size=size, may_be_incidental=True)
    return _with_class_column(table, boxes, named)


def _corner_columns(
    table: Table, patterns: Iterable[str | re.Pattern[str]], among: Container[int]
) -> tuple[int, ...]:
    """Return the columns of a box's corners, unless they are only the first two of a quadrilateral's."""
    corners = _one_column_each(table, patterns, among)
    are_numbered = corners and table.names[corners[0]][-1].isdecimal()
    return () if are_numbered and table.matching(_THIRD_CORNER) else corners


def _other_corners(table: Table, free: Sequence[int]) -> tuple[int, ...]:
    """Return the columns of corners under rarer names, which their numbers must bear out."""
    for patterns in _OTHER_CORNER_NAMES:
        corners = _corner_columns(table, patterns, free)
        if corners and are_coordinates(table, corners):
            return corners
    return ()


def _column_of_box_text(table: Table, free: Sequence[int], *, are_expected: bool) -> int | None:
    """Return the only column whose cells hold boxes as groups of four numbers."""
    columns = [column for column in table.matching(_BOX_CELL_NAME) if column in free]
    if are_expected and not columns:
        columns = [column for column in free if holds_shapes(table, column)]
    columns = [column for column in columns if holds_boxes(table, column)]
    return columns[0] if len(columns) == 1 else None


def _has_lists(table: Table, column: int) -> bool:
    return any(cell.startswith("[") for cell in table.values(column))


def _with_class_column(table: Table, boxes: BoxColumns, named: Sequence[int] | None) -> BoxColumns:
    """Add the column of classes to boxes that have a column for each field, preferring one of lists."""
    classes = named or table.matching(*CLASS_KEYS)
    if classes:
        with_lists = [column for column in classes if _has_lists(table, column)]
        label = with_lists[0] if with_lists else classes[0]
        boxes = replace(boxes, fields={**boxes.fields, "label": label})
    return _with_nested_form(table, boxes)


def _one_column_each(
    table: Table, patterns: Iterable[str | re.Pattern[str]], among: Container[int]
) -> tuple[int, ...]:
    """Return the column that matches each pattern, or nothing unless each matches exactly one."""
    columns = []
    for pattern in patterns:
        matches = [column for column in table.matching(re.compile(pattern)) if column in among]
        if len(matches) != 1:
            return ()
        columns += matches
    return tuple(columns)


def _point_and_size_columns(table: Table, free: Sequence[int]) -> BoxColumns | None:
    """Return the columns of boxes that are a corner or a centre, with a width and a height."""
    for (form, template), extents in product(_POINT_NAMES.items(), _EXTENT_NAMES):
        x = f"(?:b?box)?(?:{template.format('x', 'left')})"
        y = f"(?:b?box)?(?:{template.format('y', 'top')})"
        numbers = _one_column_each(table, (x, y, *extents), free)
        # One-hot columns may be named by letters.
        if not any(None in map(boolean_of, table.values(column)) for column in numbers):
            continue
        may_be_centre = re.fullmatch("(?:b?box)?x", plain(table.names[numbers[0]]))
        if may_be_centre:
            return BoxColumns(numbers, form=BoxForm(form, ("cxcywh",), is_unstated=True))
        return BoxColumns(numbers, form=BoxForm(form))
    return None


def _sample_numbers(table: Table, columns: Sequence[int]) -> list[list[float]]:
    """Return the sample's rows that fill these columns, as numbers."""
    rows = (list(map(row.cell, columns)) for row in table.sample)
    return [list(map(number_of, cells)) for cells in rows if all(cells)]


def _is_box_size(table: Table, corners: Sequence[int], size: Sequence[int]) -> bool:
    """Return whether the columns of `size` give each box's own size, and not its image's."""
    rows = _sample_numbers(table, [corners[0], corners[2], *size[1:]]) if size else []
    return all(abs(xmax - xmin - width) <= 1 for xmin, xmax, width in rows)


def _headerless_corners(table: Table, free: Sequence[int]) -> BoxColumns | None:
    """Return the only four adjacent columns whose numbers could be corners, in a table without a header."""
    if len(free) < 5:
        return None
    numeric = {column for column in free if all(map(is_number, table.values(column)))}
    runs = [range(start, start + 4) for start in free]
    runs = [run for run in runs if numeric.issuperset(run) and _are_corners(table, run)]
    if len(runs) > 1 and len(free) == 5:
        runs = [run for run in runs if _leaves_class_ids(table, run, free)]
    if len(runs) != 1:
        return None
    return BoxColumns(tuple(runs[0]), form=BoxForm("xyxy", ("xywh", "yxyx"), is_unstated=True))


def _are_corners(table: Table, columns: range) -> bool:
    rows = _sample_numbers(table, columns)
    ordered = sum(xmin < xmax and ymin < ymax for xmin, ymin, xmax, ymax in rows)
    return ordered > 0.8 * len(rows)


def _leaves_class_ids(table: Table, corners: range, free: Sequence[int]) -> bool:
    """Return whether the fifth column holds class ids. They can pass for a corner, but are far smaller."""
    [label] = set(free).difference(corners)
    return all(2 * _largest(table, label) < _largest(table, column) for column in corners)


def _largest(table: Table, column: int) -> float:
    return max(number for [number] in _sample_numbers(table, [column]))


def _holds_objects(cell: str) -> bool:
    if not cell.startswith(("{", "[{")):
        return False
    try:
        objects = nested_objects(load_json(cell))
    except AnnotationError:
        return False
    return any(matching_key(fields, PLACE_KEY) for fields in objects)


def _with_nested_form(table: Table, columns: BoxColumns) -> BoxColumns:
    """Return `columns` with the form, the classes and the unread shapes that the nested boxes show.

    A key such as `xyxy` names the form. `bbox` leaves it open, and in JSON it usually is COCO's.
    """
    keys: dict[str, None] = {}
    for row in table.sample:
        with suppress(AnnotationError):  # The error is reported when the row is read.
            for fields in columns.objects(row):
                keys |= {name: None for name, value in fields.items() if value not in (None, [])}
    key = matching_key(keys, BOX_KEY) or "xyxy"
    is_named = key in get_args(BoxFormat)
    open_form = _OPEN_FORM._replace(has_convention=columns.are_json)
    return replace(
        columns,
        form=BoxForm(cast(BoxFormat, key)) if is_named else open_form,
        has_classes=any(matching_key(keys | dict(columns.fields), names) for names in CLASS_KEYS),
        unread_shapes=tuple(filter(_SHAPE_KEY.fullmatch, keys)),
    )
