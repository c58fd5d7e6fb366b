"""Warns where the reading of a table's columns may be wrong."""

import re

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import ColumnWarning
from tfprep.errors import some_of
from tfprep.sources.tables.boxes import BoxColumns
from tfprep.sources.tables.cells import whole_number
from tfprep.sources.tables.columns import MASK_NAMES, Columns
from tfprep.sources.tables.sheet import Table, is_number, plain

_BOX_NAMES = re.compile(r"b?box(es)?\w*|[xy](min|max|center|centre|c|tl|br|[012])?|c[xy]|left|top")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_MEASURE = re.compile(
    r"(?:bone|real|apparent|steering)?(?:age|price|cost|weight|height|length|angle|count|score|mass|bmi|year"
    r"|temperature|distance|depth|area|speed|yield)s?(?:in)?(?:years|months|usd|eur|kg|g|cm|mm|m)?"
)
_SPLIT_HINT = re.compile(r"(?:data|sub)?set|partition|usage|\w*split\w*")
_MOST_NUMBERED_CLASSES = 15
"""A column of no known name with more different numbers than this, not counting from 0 or 1, is a measure."""


def warn_of_columns(table: Table, columns: Columns, *, needs_labels: bool = True) -> None:
    where = table.sheet.where
    if columns.boxes:
        _warn_of_boxes(table, columns.boxes)
    if columns.split:
        columns.split.warn_of_codes(f"{where}, in {table.listed([columns.split.place])}")
    if needs_labels and not (columns.has_labels or columns.targets):
        warn(ColumnWarning.NO_LABEL_COLUMN, where=where)
    if columns.label is not None and not columns.boxes:
        _warn_of_classes(table, columns.label, is_guess=columns.label_is_guess)
    _warn_of_unused(table, columns)


def _warn_of_boxes(table: Table, boxes: BoxColumns) -> None:
    where = table.sheet.where
    if not boxes.has_classes:
        warn(ColumnWarning.BOXES_WITHOUT_CLASSES, where=where)
    if boxes.unread_shapes:
        warn(ColumnWarning.NESTED_SHAPES_UNREAD, where=where, names=some_of(boxes.unread_shapes))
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


def _warn_of_unused(table: Table, columns: Columns) -> None:
    def unused(names: re.Pattern[str]) -> str:
        return table.listed(column for column in table.matching(names) if column not in columns.used)

    where = table.sheet.where
    if aside := columns.boxes_aside:
        found = [at for at in (*aside.numbers, aside.nested) if at is not None]
        warn(ColumnWarning.BOXES_NOT_ASKED_FOR, where=where, columns=table.listed(found))
    elif not columns.boxes and unused(_BOX_NAMES):
        warn(ColumnWarning.BOX_COLUMNS_UNREAD, where=where, columns=unused(_BOX_NAMES))
    if unused(MASK_NAMES):
        warn(ColumnWarning.MASK_COLUMNS_UNREAD, where=where, columns=unused(MASK_NAMES))
    if columns.split is None and table.sheet.split is None and unused(_SPLIT_HINT):
        warn(ColumnWarning.SPLIT_COLUMN_UNREAD, where=where, columns=unused(_SPLIT_HINT))
