"""Decides which column of a table holds what."""

import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from tfprep.errors import DataError
from tfprep.sources.boxes.fields import SCORE_NAMES
from tfprep.sources.options import SourceOptions
from tfprep.sources.scores import are_percentages, is_named_as_confidence
from tfprep.sources.tables.box_finding import find_boxes
from tfprep.sources.tables.boxes import BoxColumns
from tfprep.sources.tables.cells import boolean_of, is_unscored, scores_in
from tfprep.sources.tables.geometry import holds_shapes
from tfprep.sources.tables.label_column import Meaning, flag_list_length, meaning_of
from tfprep.sources.tables.sheet import IMAGE_NAMES, LABEL_NAMES, Table, is_number, plain
from tfprep.sources.tables.split_column import SplitColumn, find_split_column

MASK_NAMES = re.compile(r"encodedpixels|rle\w*|\w*rle|segmentation|masks?")
_WEBDATASET_LABEL = re.compile("cls")
_ROW_NUMBER = re.compile(r"|index|unnamed\d+")
# As ImageNet's solutions and keras-yolo3's lists have them.
_CLASS_AND_BOX = re.compile(r"(?:[^\W\d]\S*(?: [\d.]+){4}|[\d.]+(?:,[\d.]+){4})(?: .*)?")


@dataclass(frozen=True)
class Columns:
    """The index of each column that is read."""

    label: int | None = None
    label_is_guess: bool = False
    """Whether the label column was taken only because no other was left."""
    passed_label: int | None = None
    """A column with a label's name, if `--label-column` chose another."""
    one_hot: Mapping[int, str] = field(default_factory=dict)
    """The class of each one-hot column."""
    flag_count: int = 0
    """The length of the lists in the label column, if they are lists of 0s and 1s."""
    captions: int | None = None
    """A column that would be the labels if it did not hold captions."""
    boxes: BoxColumns | None = None
    confidence: int | None = None
    """A model's score for the row's label. A score of 0 means that the label does not apply."""
    split: SplitColumn | None = None
    kept: Mapping[str, int] = field(default_factory=dict)
    targets: Mapping[str, int] = field(default_factory=dict)
    group: int | None = None

    @classmethod
    def of_options(cls, table: Table, options: SourceOptions) -> Self:
        """Return the columns that `--keep-column`, `--target` and `--group` name."""
        return cls(
            kept={name: table.require(name, "--keep-column") for name in options.keep_columns},
            targets={name: table.require(name, "--target") for name in options.targets},
            group=None if options.group is None else table.require(options.group, "--group"),
        )

    @property
    def has_labels(self) -> bool:
        return self.label is not None or bool(self.one_hot or self.boxes)

    @property
    def used(self) -> set[int | None]:
        used = {self.label, self.confidence, self.group}
        used.update(self.one_hot, self.kept.values(), self.targets.values())
        if self.split:
            used.add(self.split.place)
        if self.boxes:
            used.update(self.boxes.used)
        return used

    @property
    def classes(self) -> list[str]:
        """The classes that the columns declare."""
        return [*self.one_hot.values(), *map(str, range(self.flag_count))]

    def label_names(self, table: Table) -> list[str]:
        """Return the names of the columns that hold labels or targets."""
        columns = {self.label, *self.one_hot, *self.targets.values()}
        return [name for column, name in enumerate(table.names) if column in columns]


def find_columns(
    table: Table,
    options: SourceOptions,
    images: Collection[int],
    labelled_as: Collection[str] | None = None,
    usual_label: str | None = None,
) -> Columns:
    """Return what each column holds. `images` are the columns that name or hold the images.

    A test split's table may lack labels. For such a table, `labelled_as` gives the names of the other
    tables' label columns. `usual_label` is the format's own label column, whose values are still judged.
    Raises `DataError` if the columns are ambiguous.
    """
    label = options.label_column or usual_label
    chosen_label = table.lookup(label) if label else None
    columns = Columns.of_options(table, options)
    split = find_split_column(table, {*images, chosen_label}, columns.kept.values())
    columns = replace(columns, split=split)
    taken = {*images, split.place if split else None, *columns.targets.values()}
    others = [column for column in range(table.width) if column not in taken]
    named_labels = None
    if label is not None:
        named_labels = _named_labels(table, label, may_lack=labelled_as is not None)
    free = [column for column in others if column not in columns.used]
    boxes = find_boxes(table, free, named_labels, are_expected=bool(options.box_format))
    wants_no_boxes = options.has_schema and not options.wants_boxes
    if boxes and boxes.may_be_incidental and wants_no_boxes:
        others = [column for column in others if column not in (*boxes.numbers, boxes.nested)]
    elif boxes and taken.isdisjoint(boxes.numbers):
        columns = replace(columns, boxes=boxes)
        if boxes.nested is not None:
            _refuse_unread_classes(table, boxes, free)
            return columns
        others = [column for column in others if column not in boxes.used]
    scores = _score_columns(table, columns, others, options)
    if named_labels:
        scores = [column for column in scores if column not in named_labels]
    if scores:
        columns = replace(columns, confidence=scores[0])
    labels = _label_by_name(table, others) if named_labels is None else named_labels
    if named_labels is None and not (labels or options.targets or options.label_pattern):
        unused = [column for column in others if column not in columns.used]
        if labelled_as and table.names:
            label_names = set(map(plain, labelled_as))
            unused = [column for column in unused if plain(table.names[column]) in label_names]
        labels = _guessed_labels(table, unused, has_boxes=bool(columns.boxes))
        columns = replace(columns, label_is_guess=len(labels) == 1)
    return _with_labels(table, columns, labels, options)


def _refuse_unread_classes(table: Table, boxes: BoxColumns, free: list[int]) -> None:
    """Raise `DataError` if boxes in no well-known layout lack classes, and another column may hold them."""
    if boxes.has_classes or boxes.are_json or not table.names:
        return
    unused = [column for column in free if column not in boxes.used]
    candidates = [column for column in unused if not _is_bookkeeping(table, column)]
    if candidates:
        name = shlex.quote(table.names[candidates[0]])
        flags = " ".join(f"--keep-column {shlex.quote(table.names[column])}" for column in candidates)
        raise DataError(
            f"{table.sheet.where}: the class of each box could be in {table.listed(candidates)}. If so, "
            f"name its column, as in --label-column {name}. If the boxes have no classes, give {flags}."
        )


def _score_columns(table: Table, columns: Columns, others: list[int], options: SourceOptions) -> list[int]:
    """Return the unused columns of a model's scores, if another column is left for the labels."""
    unused = set(others) - columns.used
    named = [column for column in table.matching(SCORE_NAMES) if column in unused]
    scores = [column for column in named if _holds_scores(table, column, options)]
    return scores if len(scores) < len(others) else []


def _holds_scores(table: Table, column: int, options: SourceOptions) -> bool:
    """Return whether a column has a model's scores. Without `--min-score`, numbers may rate the picture."""
    scores = scores_in(table, column)
    if not scores:
        return all(map(is_unscored, table.values(column)))
    if options.min_score is not None or all(0 <= score <= 1 for score in scores):
        return True
    are_out_of_100 = are_percentages(max(scores)) and all(0 <= score <= 100 for score in scores)
    return are_out_of_100 and is_named_as_confidence(table.name(column))


def _with_labels(table: Table, columns: Columns, labels: list[int], options: SourceOptions) -> Columns:
    """Return `columns` with its labels set: none, one label column, or several one-hot columns."""
    if columns.boxes and not labels:
        return replace(columns, boxes=replace(columns.boxes, has_classes=False))
    if columns.boxes and len(labels) > 1:
        raise DataError(
            f"{table.sheet.where}: no one column gives the class of each box. Name it with --label-column."
        )
    if len(labels) != 1:
        return replace(columns, one_hot=_one_hot(table, labels))
    values = table.values(labels[0])
    finding = f"{table.sheet.where}: the column {table.listed(labels)} holds"
    if any(cell.startswith(('{"', "[{", "[[")) for cell in values):
        raise DataError(
            f"{finding} nested values, not labels. Choose another with --label-column, or give boxes a row "
            "each, with class, xmin, ymin, xmax and ymax."
        )
    is_chosen = options.label_column is not None or options.label_separator == ","
    if values and not is_chosen and all(map(_CLASS_AND_BOX.fullmatch, values)):
        raise DataError(
            f"{finding} classes and boxes in one cell. To go by class folders, give --format folder. "
            "For detection, give each box a row, with class, xmin, ymin, xmax and ymax."
        )
    return _with_label_column(table, columns, labels[0], options)


def _with_label_column(table: Table, columns: Columns, column: int, options: SourceOptions) -> Columns:
    """Return `columns` with one column added as labels, a target or captions, whichever it holds."""
    is_stated = columns.boxes or options.label_column or options.label_separator or options.targets
    meaning = Meaning.CLASSES
    if not is_stated:
        is_kept = column in columns.kept.values()
        meaning = meaning_of(table, column, is_guess=columns.label_is_guess, is_kept=is_kept)
    if meaning is Meaning.TARGET:
        name = table.names[column] if table.names else "target"
        return replace(columns, targets={name: column}, label_is_guess=False)
    if meaning is Meaning.CAPTIONS:
        return replace(columns, captions=column, label_is_guess=False)
    flag_count = 0 if columns.boxes else flag_list_length(table, column)
    passed = _passed_label(table, column) if options.label_column else None
    return replace(columns, label=column, passed_label=passed, flag_count=flag_count)


def _passed_label(table: Table, chosen: int) -> int | None:
    usual = table.matching(_WEBDATASET_LABEL, *LABEL_NAMES)
    return usual[0] if usual and usual[0] != chosen else None


def _named_labels(table: Table, name: str, *, may_lack: bool) -> list[int]:
    """Return the column that `--label-column` names, or the several that it lists with commas."""
    column = table.lookup(name)
    if column is not None:
        return [column]
    names = [part.strip() for part in name.split(",")]
    if may_lack and all(table.lookup(name) is None for name in names):
        return []
    return [table.require(name, "--label-column") for name in names]


def _label_by_name(table: Table, others: list[int]) -> list[int]:
    """Return a list of the one column among `others` with a label's name, or an empty list."""
    for pattern in LABEL_NAMES:
        matches = [column for column in table.matching(pattern) if column in others]
        if len(matches) > 1:
            raise _ambiguous_label_error(table, matches)
        if matches:
            # Among one-hot columns, a name such as `tag` or `target` is only one more class.
            is_class = pattern is LABEL_NAMES.weak and len(others) > 2 and _are_one_hot(table, others)
            return [] if is_class else matches
    return []


def _guessed_labels(table: Table, others: list[int], *, has_boxes: bool) -> list[int]:
    """Return the one unused column that could be the labels, or the several that are one-hot."""
    others = [column for column in others if not holds_shapes(table, column)]
    candidates = others
    if table.names:
        candidates = [column for column in others if not _is_bookkeeping(table, column)]
    elif has_boxes:  # Numbers beside the corners may be the image's size.
        texts = [column for column in others if not all(map(is_number, table.values(column)))]
        candidates = texts or others
    if len(candidates) > 1 and not (table.names and _are_one_hot(table, candidates)):
        raise _ambiguous_label_error(table, candidates)
    return candidates


def _is_bookkeeping(table: Table, column: int) -> bool:
    """Return whether a column is named for row numbers, masks or images, and is not a one-hot class."""
    name = plain(table.names[column])
    if not any(pattern.fullmatch(name) for pattern in (_ROW_NUMBER, MASK_NAMES, *IMAGE_NAMES)):
        return False
    is_class = table.values(column) and _are_one_hot(table, [column])
    return not is_class


def _are_one_hot(table: Table, columns: list[int]) -> bool:
    cells = (cell for column in columns for cell in table.values(column))
    return all(table.names[column] for column in columns) and None not in map(boolean_of, cells)


def _one_hot(table: Table, columns: list[int]) -> dict[int, str]:
    """Return the class of each one-hot column. Raises `DataError` if names or values are ambiguous."""
    classes = {column: table.names[column] for column in columns}
    if len(set(classes.values())) < len(classes):
        raise DataError(f"{table.sheet.where}: two of the class columns have one name. Rename one.")
    values = {cell.removesuffix(".0") for column in columns for cell in table.values(column)}
    if {"0", "-1"} <= values:
        raise DataError(
            f"{table.sheet.where}: its class columns hold both 0 and -1, so -1 may mean `uncertain`. "
            "Replace each -1 by 0 or 1, or choose one column with --label-column."
        )
    return classes


def _ambiguous_label_error(table: Table, columns: list[int]) -> DataError:
    if not table.names:
        return DataError(
            f"{table.sheet.where}: it has {table.width} columns and no header. "
            "Add a first row that names them, such as filename,label or filename,class,xmin,ymin,xmax,ymax, "
            "or give the label's place, as in --label-column 2."
        )
    return DataError(
        f"{table.sheet.where}: the label could be in any of {table.listed(columns)}. "
        "Choose one with --label-column, or several one-hot columns as --label-column A,B,C. "
        "To predict a number, give --target; to go by class folders, --format folder."
    )
