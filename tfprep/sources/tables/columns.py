"""Decides which column of a table holds what."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from tfprep.errors import DataError
from tfprep.sources.options import SourceOptions
from tfprep.sources.tables.boxes import SCORE_NAMES, BoxColumns, find_boxes
from tfprep.sources.tables.cells import number_of, truth
from tfprep.sources.tables.label_column import Meaning, flags_in, meaning_of
from tfprep.sources.tables.sheet import IMAGE_NAMES, LABEL_NAMES, Table, is_number, plain
from tfprep.sources.tables.split_column import SplitColumn, find_split_column

MASK_NAMES = re.compile(r"encodedpixels|rle\w*|\w*rle|segmentation|masks?")
_ROW_NUMBER = re.compile(r"|index|unnamed\d+")
# As ImageNet's solutions and keras-yolo3's lists have them.
_CLASS_AND_BOX = re.compile(r"(?:[^\W\d]\S*(?: [\d.]+){4}|[\d.]+(?:,[\d.]+){4})(?: .*)?")


@dataclass(frozen=True)
class Columns:
    """The place of each column that is read."""

    label: int | None = None
    label_is_guess: bool = False
    """Whether the label column was taken only because no other was left."""
    one_hot: Mapping[int, str] = field(default_factory=dict)
    """The class of each column, where there is one for each."""
    flags: int = 0
    """Where the label column holds a list of 0s and 1s, its length."""
    captions: int | None = None
    """A column that would be the labels if it did not hold captions."""
    boxes: BoxColumns | None = None
    confidence: int | None = None
    """A model's score for the row's label. Where it is 0, the label does not apply."""
    split: SplitColumn | None = None
    kept: Mapping[str, int] = field(default_factory=dict)
    targets: Mapping[str, int] = field(default_factory=dict)
    group: int | None = None

    @property
    def has_labels(self) -> bool:
        return self.label is not None or bool(self.one_hot or self.boxes)

    @property
    def used(self) -> set[int | None]:
        own = {self.label, self.confidence, self.split.place if self.split else None, self.group}
        return own.union(
            self.one_hot, self.kept.values(), self.targets.values(), self.boxes.used if self.boxes else ()
        )

    @property
    def classes(self) -> list[str]:
        """The classes that the columns declare."""
        return [*self.one_hot.values(), *map(str, range(self.flags))]

    def label_names(self, table: Table) -> list[str]:
        places = {self.label, *self.one_hot, *self.targets.values()}
        return [name for at, name in enumerate(table.names) if at in places]


def find_columns(
    table: Table, options: SourceOptions, images: Collection[int], labelled_as: Collection[str] | None = None
) -> Columns:
    """Decide what the columns hold, other than `images`, which name or hold the images.

    A test split's table may lack labels. For it, `labelled_as` names the other tables' label columns.
    """
    chosen_label = table.lookup(options.label_column) if options.label_column else None
    split = find_split_column(table, {*images, chosen_label})
    columns = Columns(
        split=split,
        kept={name: table.require(name, "--keep-column") for name in options.keep_columns},
        targets={name: table.require(name, "--target") for name in options.targets},
        group=None if options.group is None else table.require(options.group, "--group"),
    )
    taken = {*images, split.place if split else None, *columns.targets.values()}
    others = [column for column in range(table.width) if column not in taken]
    named = None
    if options.label_column is not None:
        named = _named_labels(table, options.label_column, may_lack=labelled_as is not None)
    free = [column for column in others if column not in columns.used]
    boxes = find_boxes(table, free, named)
    if boxes and boxes.may_be_aside and options.has_schema and not options.wants_boxes:
        others = [column for column in others if column not in (*boxes.numbers, boxes.nested)]
    elif boxes and taken.isdisjoint(boxes.numbers):
        columns = replace(columns, boxes=boxes)
        if boxes.nested is not None:
            return columns
        others = [column for column in others if column not in boxes.used]
    confidence = [at for at in _score_columns(table, columns, others) if at not in (named or ())]
    if confidence:
        columns = replace(columns, confidence=confidence[0])
    labels = _known_label(table, others) if named is None else named
    if named is None and not (labels or options.targets or options.label_pattern):
        left = [column for column in others if column not in columns.used]
        if labelled_as and table.names:
            left = [column for column in left if plain(table.names[column]) in map(plain, labelled_as)]
        labels = _left_over(table, left, has_boxes=bool(columns.boxes))
        columns = replace(columns, label_is_guess=len(labels) == 1)
    return _with_labels(table, columns, labels, options)


def _score_columns(table: Table, columns: Columns, others: list[int]) -> list[int]:
    """Return the unused columns of scores from 0 to 1, if another column has the labels that they are for."""
    found = [at for at in table.matching(SCORE_NAMES) if at in others and at not in columns.used]
    found = [at for at in found if all(0 <= number_of(cell) <= 1 for cell in table.values(at))]
    return found if len(found) < len(others) else []


def _with_labels(table: Table, columns: Columns, labels: list[int], options: SourceOptions) -> Columns:
    if columns.boxes and not labels:
        return replace(columns, boxes=replace(columns.boxes, has_classes=False))
    if columns.boxes and len(labels) > 1:
        raise DataError(
            f"{table.sheet.where}: no one column gives the class of each box. Name it with --label-column."
        )
    if len(labels) != 1:
        return replace(columns, one_hot=_one_hot(table, labels))
    values, start = table.values(labels[0]), f"{table.sheet.where}: the column {table.listed(labels)} holds"
    if any(cell.startswith(('{"', "[{", "[[")) for cell in values):
        raise DataError(
            f"{start} nested values, not labels. Choose another with --label-column, or give boxes a row "
            "each, with class, xmin, ymin, xmax and ymax."
        )
    is_chosen = options.label_column is not None or options.label_separator == ","
    if values and not is_chosen and all(map(_CLASS_AND_BOX.fullmatch, values)):
        raise DataError(
            f"{start} classes and boxes in one cell. To go by class folders, give --format folder. "
            "For detection, give each box a row, with class, xmin, ymin, xmax and ymax."
        )
    return _with_label_column(table, columns, labels[0], options)


def _with_label_column(table: Table, columns: Columns, column: int, options: SourceOptions) -> Columns:
    is_stated = columns.boxes or options.label_column or options.label_separator or options.targets
    meaning = Meaning.CLASSES if is_stated else meaning_of(table, column, is_guess=columns.label_is_guess)
    if meaning is Meaning.TARGET:
        name = table.names[column] if table.names else "target"
        return replace(columns, targets={name: column}, label_is_guess=False)
    if meaning is Meaning.CAPTIONS:
        return replace(columns, captions=column, label_is_guess=False)
    return replace(columns, label=column, flags=0 if columns.boxes else flags_in(table, column))


def _named_labels(table: Table, name: str, *, may_lack: bool) -> list[int]:
    if (column := table.lookup(name)) is not None:
        return [column]
    names = [each.strip() for each in name.split(",")]
    if may_lack and all(table.lookup(name) is None for name in names):
        return []
    return [table.require(name, "--label-column") for name in names]


def _known_label(table: Table, others: list[int]) -> list[int]:
    for names in LABEL_NAMES:
        found = [column for column in table.matching(names) if column in others]
        if len(found) > 1:
            raise _which_label(table, found)
        if found and not (names is LABEL_NAMES[1] and _are_one_hot(table, others) and len(others) > 2):
            return found
    return []


def _left_over(table: Table, others: list[int], *, has_boxes: bool) -> list[int]:
    def is_aside(column: int) -> bool:
        name = plain(table.names[column])
        if not any(names.fullmatch(name) for names in (_ROW_NUMBER, MASK_NAMES, *IMAGE_NAMES)):
            return False
        is_class = table.values(column) and _are_one_hot(table, [column])
        return not is_class

    left = [column for column in others if not (table.names and is_aside(column))]
    if has_boxes and not table.names:  # Numbers beside the corners may be the image's size.
        left = [column for column in left if not all(map(is_number, table.values(column)))] or left
    if len(left) > 1 and not (table.names and _are_one_hot(table, left)):
        raise _which_label(table, left)
    return left


def _are_one_hot(table: Table, columns: list[int]) -> bool:
    cells = (cell for column in columns for cell in table.values(column))
    return all(table.names[column] for column in columns) and None not in map(truth, cells)


def _one_hot(table: Table, columns: list[int]) -> dict[int, str]:
    classes = {column: table.names[column] for column in columns}
    if len(set(classes.values())) < len(classes):
        raise DataError(f"{table.sheet.where}: two of the class columns have one name. Rename one.")
    if {"0", "-1"} <= {cell.removesuffix(".0") for column in columns for cell in table.values(column)}:
        raise DataError(
            f"{table.sheet.where}: its class columns hold both 0 and -1, so -1 may mean `uncertain`. "
            "Replace each -1 by 0 or 1, or choose one column with --label-column."
        )
    return classes


def _which_label(table: Table, columns: list[int]) -> DataError:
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
