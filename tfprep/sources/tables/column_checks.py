"""Checks the columns that were chosen for a table, and reports how they were read."""

import re
import shlex

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import ColumnWarning, ShapeRemark, SourceRemark
from tfprep.errors import DataError, some_of
from tfprep.sources.boxes.fields import SCORE_NAMES
from tfprep.sources.options import SourceOptions
from tfprep.sources.tables.cells import boolean_of, scores_in
from tfprep.sources.tables.columns import MASK_NAMES, Columns
from tfprep.sources.tables.geometry import coordinate_columns, holds_boxes, holds_shapes
from tfprep.sources.tables.sheet import Table

_SHAPE_NAMES = re.compile(r"b?box(?:es)?|polygons?|keypoints|landmarks|wkt|\w*wktpix|regionshapeattributes")
_COORDINATE_NAMES = re.compile(r"(?:b?box)?(?:[xy](?:min|max|center|centre|c|tl|br|\d+)?|c[xy]|left|top)")
_MASK_VALUE = re.compile(r"\d|\.\w")  # Run lengths or a file name.
_SPLIT_HINT = re.compile(r"partition|\w*split\w*|\w*traintest\w*")


def check_columns(table: Table, columns: Columns, options: SourceOptions, *, needs_labels: bool) -> None:
    """Raise `DataError` if shapes, splits or scores would go unread, and warn of what was assumed."""
    where = table.sheet.where
    if not options.has_schema:
        _refuse_unread_geometry(table, columns)
    if columns.boxes and not columns.boxes.has_classes:
        warn(ShapeRemark.BOXES_WITHOUT_CLASSES, where=where)
    if columns.split:
        columns.split.warn_of_codes(f"{where}, in {table.listed([columns.split.place])}")
    if columns.targets and not options.targets:
        warn(SourceRemark.FRACTIONS_AS_TARGET, where=where, name=some_of(columns.targets))
    if columns.captions is not None and columns.captions not in columns.kept.values():
        warn(SourceRemark.CAPTIONS_UNREAD, where=where, column=table.listed([columns.captions]))
    elif needs_labels and not (columns.has_labels or columns.targets or columns.kept):
        warn(ColumnWarning.NO_LABEL_COLUMN, where=where)
    if columns.split is None and table.sheet.split is None and not options.states_task:
        _refuse_unread_splits(table, columns)
    if options.min_score:
        _refuse_unread_scores(table, columns)


def _refuse_unread_scores(table: Table, columns: Columns) -> None:
    """Refuse a table in which `--min-score` finds no scores, if an unread column of fractions may be them."""
    may_nest_scores = columns.boxes is not None and columns.boxes.nested is not None
    if may_nest_scores or not columns.used.isdisjoint(table.matching(SCORE_NAMES)):
        return
    for column in sorted(set(range(table.width)) - columns.used):
        if any(0 < score < 1 for score in scores_in(table, column)):
            raise DataError(
                f"{table.sheet.where}: no column is named for scores, and {table.listed([column])} may hold "
                "them. If so, name it `score`. If not, leave out --min-score."
            )


def _refuse_unread_splits(table: Table, columns: Columns) -> None:
    for column in _unread(table, columns, _SPLIT_HINT):
        values = sorted(set(table.values(column)))
        if len(values) > 1:
            raise DataError(
                f"{table.sheet.where}: the column {table.names[column]} may assign splits, as "
                f"{some_of(values, 3)}. If so, fill it with train, val and test. If not, store it with "
                f"--keep-column {shlex.quote(table.names[column])}."
            )


def _refuse_unread_geometry(table: Table, columns: Columns) -> None:
    shapes = _unread_shapes(table, columns)
    named_as_masks = _unread_with_data(table, columns, MASK_NAMES)
    masks = [column for column in named_as_masks if any(map(_MASK_VALUE.search, table.values(column)))]
    if columns.boxes and columns.boxes.unread_shapes:
        names = some_of(columns.boxes.unread_shapes)
        advice = "To keep them, save the annotations as COCO"
    elif masks:
        names = table.listed(masks)
        advice = "For segmentation, give a folder of mask images with --masks"
    elif len(shapes) == 1 and not columns.boxes and holds_boxes(table, shapes[0]):
        names = table.listed(shapes)
        advice = "If they are boxes, say how they are written, as in --box-format xyxy"
        if not columns.has_labels:
            advice += f". If they are labels, give --label-column {shlex.quote(names)}"
    elif shapes:
        names = table.listed(shapes)
        advice = "For boxes, name the columns xmin, ymin, xmax and ymax, and save other shapes as COCO"
    else:
        return
    schema = "detection" if columns.boxes else "image"
    raise DataError(
        f"{table.sheet.where}: the shapes in {names} would not be read. {advice}. "
        f"To convert without them, give --schema {schema}."
    )


def _unread_shapes(table: Table, columns: Columns) -> list[int]:
    """Return the unread columns that hold geometry, by their names or by their content."""
    used = columns.used
    unread = [column for column in range(table.width) if column not in used]
    named = _unread_with_data(table, columns, _SHAPE_NAMES)
    shapes = [column for column in unread if holds_shapes(table, column)]
    if columns.boxes:  # Other boxes and coordinates mostly repeat these in another form.
        outlines = [column for column in shapes if not holds_boxes(table, column)]
        return sorted({*named, *outlines})
    coordinates = _unread_with_data(table, columns, _COORDINATE_NAMES)
    if len(coordinates) > 1:
        named += coordinates
    return sorted({*named, *shapes, *coordinate_columns(table, unread)})


def _unread(table: Table, columns: Columns, names: re.Pattern[str]) -> list[int]:
    return [column for column in table.matching(names) if column not in columns.used]


def _unread_with_data(table: Table, columns: Columns, names: re.Pattern[str]) -> list[int]:
    """Return the unread columns of these names that hold more than a yes or a no."""
    unread = _unread(table, columns, names)
    return [column for column in unread if None in map(boolean_of, table.values(column))]
