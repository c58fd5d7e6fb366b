"""Stops where a table's geometry would not be read, and warns where its columns may be misread."""

import re

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import ColumnWarning
from tfprep.errors import DataError, some_of
from tfprep.sources.options import SourceOptions
from tfprep.sources.tables.boxes import BoxColumns
from tfprep.sources.tables.cells import truth, whole_number
from tfprep.sources.tables.columns import MASK_NAMES, Columns
from tfprep.sources.tables.sheet import Table, is_number, plain

_SHAPE_NAMES = re.compile(r"b?box(?:es)?|polygons?|keypoints|landmarks|wkt|\w*wktpix|regionshapeattributes")
_COORDINATE_NAMES = re.compile(r"(?:b?box)?(?:[xy](?:min|max|center|centre|c|tl|br|\d+)?|c[xy]|left|top)")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_MEASURE = re.compile(
    r"(?:bone|real|apparent|steering)?(?:age|price|cost|weight|height|length|angle|count|score|mass|bmi|year"
    r"|temperature|distance|depth|area|speed|yield)s?(?:in)?(?:years|months|usd|eur|kg|g|cm|mm|m)?"
)
_SPLIT_HINT = re.compile(r"(?:data|sub)?set|partition|usage|\w*split\w*")
_MOST_NUMBERED_CLASSES = 15
"""A column of no known name with more different numbers than this, not counting from 0 or 1, is a measure."""


def check_columns(table: Table, columns: Columns, options: SourceOptions, *, needs_labels: bool) -> None:
    where = table.sheet.where
    if not options.has_schema:
        _refuse_unread_geometry(table, columns)
    if columns.boxes:
        _warn_of_boxes(table, columns.boxes)
    if columns.split:
        columns.split.warn_of_codes(f"{where}, in {table.listed([columns.split.place])}")
    if needs_labels and not (columns.has_labels or columns.targets):
        warn(ColumnWarning.NO_LABEL_COLUMN, where=where)
    if columns.label is not None and not columns.boxes:
        _warn_of_classes(table, columns.label, is_guess=columns.label_is_guess)
    if (
        columns.split is None
        and table.sheet.split is None
        and (hints := _unread(table, columns, _SPLIT_HINT))
    ):
        warn(ColumnWarning.SPLIT_COLUMN_UNREAD, where=where, columns=table.listed(hints))


def _warn_of_boxes(table: Table, boxes: BoxColumns) -> None:
    where = table.sheet.where
    if not boxes.has_classes:
        warn(ColumnWarning.BOXES_WITHOUT_CLASSES, where=where)
    if boxes.assumption:
        warn(boxes.assumption, where=where, columns=table.listed(boxes.numbers or [boxes.nested or 0]))


def _warn_of_classes(table: Table, column: int, *, is_guess: bool) -> None:
    values = table.values(column)
    if not values:
        return
    name = table.listed([column])
    ids = {int(number) for value in values if (number := whole_number(value))}
    are_numbers = 2 * sum(map(is_number, values)) > len(values)
    are_fractions = 2 * sum(bool(_FRACTION.fullmatch(value)) for value in values) >= len(values)
    are_many = is_guess and bool(table.names) and len(ids) > _MOST_NUMBERED_CLASSES and min(ids) > 1
    is_measure = are_numbers and (are_fractions or are_many or _MEASURE.fullmatch(plain(name)))
    is_unique = is_guess and len(set(values)) == len(values) > 3
    if is_measure or (is_unique and len(ids) == len(values) and min(ids) > 1):
        warn(ColumnWarning.NUMBERS_AS_CLASSES, where=table.sheet.where, name=name, example=values[0])
    elif is_unique and not ids:
        warn(ColumnWarning.CAPTIONS_AS_CLASSES, where=table.sheet.where, name=name, example=values[0])


def _refuse_unread_geometry(table: Table, columns: Columns) -> None:
    def filled(names: re.Pattern[str]) -> list[int]:
        """Return the unread columns of these names that hold more than a yes or a no."""
        unread = _unread(table, columns, names)
        return [at for at in unread if any(truth(cell) is None for cell in table.values(at))]

    coordinates = [] if columns.boxes else filled(_COORDINATE_NAMES)
    shapes = filled(_SHAPE_NAMES) + (coordinates if len(coordinates) > 1 else [])
    masks = [at for at in filled(MASK_NAMES) if any(re.search(r"\d|\.\w", it) for it in table.values(at))]
    if columns.boxes and columns.boxes.unread_shapes:
        names, route = some_of(columns.boxes.unread_shapes), "To keep them, save the annotations as COCO"
    elif masks:
        names, route = table.listed(masks), "For segmentation, give a folder of mask images with --masks"
    elif shapes:
        names, route = table.listed(shapes), "For boxes, name the columns xmin, ymin, xmax and ymax"
    else:
        return
    raise DataError(
        f"{table.sheet.where}: the shapes in {names} would not be read. {route}. "
        f"To convert without them, give --schema {'detection' if columns.boxes else 'image'}."
    )


def _unread(table: Table, columns: Columns, names: re.Pattern[str]) -> list[int]:
    return [column for column in table.matching(names) if column not in columns.used]
