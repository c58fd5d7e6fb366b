"""Finds the tables and lists among a source's images, and the columns in them that name images."""

import re
from collections.abc import Sequence
from itertools import chain, permutations

from tfprep.dataset import layout
from tfprep.dataset.splits import (
    SPLIT_CLUE,
    is_split_word,
    joins_train_and_val,
    same_split,
    split_of_folder,
    split_of_name,
)
from tfprep.errors import DataError
from tfprep.sources.opening.catalogue import Catalogue
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import LIST_ENDING, TABLE_ENDING, is_image_name, is_named_as_class_list
from tfprep.sources.tables.sheet import CORNER_NAMES, IMAGE_NAMES, LABEL_NAMES, Table
from tfprep.sources.tables.sheet_files import is_list, open_sheets
from tfprep.storage.files import File

_MOST_TABLES = 100
_MOST_COLUMNS = 100
_FEW_LISTS = 20
_NOT_LABELS = re.compile(rf".*submission.*|~\$.*|{re.escape(layout.REPORT)}", re.IGNORECASE)
_LIST_NAME = "label|list|annot|truth|gt|attr|ident|images|split|partition"
_CLASS_LIST_NAME = re.compile(r"(?:class\w*|labels?|\w*names|\w*map\w*|words|synsets?)\.\w+", re.IGNORECASE)
# VOC's lists for each class, such as `cat_train.txt`, look like tables of labels.
_VOC_CLASS_LIST = re.compile(r"(?:^|/)ImageSets/Main/[^/]+_(?:train|val|trainval|test)\.txt$")


def candidates(listing: Listing) -> list[File]:
    """Return the files near the top of a folder that may be tables or lists, the shallowest first."""
    # Among many text files, such as YOLO's labels, only those named like lists are worth opening.
    are_few = len(listing.shallow_files(LIST_ENDING, 2)) <= _FEW_LISTS
    lists = LIST_ENDING if are_few else rf"(?:{SPLIT_CLUE}|{_LIST_NAME})[^\0/]*{LIST_ENDING}"
    files = listing.shallow(f"{TABLE_ENDING}|{lists}", 2)

    def may_be_table(file: File) -> bool:
        if not file.size or _NOT_LABELS.fullmatch(file.name):
            return False
        is_misplaced = file.folder in listing.class_folders or _VOC_CLASS_LIST.search(file.path)
        return not (is_list(file) and is_misplaced)

    kept = filter(may_be_table, files)
    return sorted(kept, key=lambda file: file.path.count("/"))[:_MOST_TABLES]


def list_split(file: File) -> str | None:
    """Return the split in a list's own name, such as `TrainImages.txt` or `testlist01.txt`."""
    if joins_train_and_val(file.name):
        return "trainval"
    return split_of_name(file.name) or split_of_folder(re.sub(r"list0?|\.\w+$", "", file.name))


def open_tables(listing: Listing, file: File, catalogue: Catalogue, where: str | None = None) -> list[Table]:
    """Return the table in a text file, or those in a workbook."""

    def is_image(cell: str) -> bool:
        return is_image_name(cell) or catalogue.holds(cell)

    options = listing.options
    sheets = open_sheets(file, where or listing.where(file.path), options.text_encoding, catalogue.holds)
    return [Table.find(sheet, options.image_column, is_image) for sheet in sheets]


def names_images(table: Table, catalogue: Catalogue, *, has_classes: bool) -> bool:
    """Return whether a table is about these images. A text list could be anything, so it must name many."""
    columns = joining_columns(table, catalogue)
    file = table.sheet.file
    may_list_classes = is_named_as_class_list(file.name)
    if list_split(file) or not (is_list(file) or may_list_classes):
        return bool(columns)
    if catalogue.holds(file.stem):  # One image's caption or boxes.
        return False
    names_by_column = [list(filter(catalogue.holds, table.values(column))) for column in columns]
    # A bare number is as likely a class's id or colour as an image's name.
    if may_list_classes or has_classes or _CLASS_LIST_NAME.fullmatch(file.name):
        names_by_column = [names for names in names_by_column if not all(map(str.isdecimal, names))]
    enough = min(len(table.sample), len(catalogue.paths) // 2) / 2
    return any(len(names) > enough for names in names_by_column)


def is_bare_list(table: Table, images: Listing) -> bool:
    """Return whether a table has only names, or names with a running number, as ImageNet's lists do."""
    if table.width != 2 or table.names or not is_list(table.sheet.file):
        return table.width == 1
    running_numbers = [str(number) for number in range(1, len(table.sample) + 1)]
    if running_numbers not in (table.values(0), table.values(1)) or not images.class_folders:
        return False
    if running_numbers == table.values(0):
        return images.catalogue.holds(table.sample[0].cell(1))
    # With one image from each class folder, the numbers may be the classes.
    return len({name.rpartition("/")[0] for name in table.values(0)}) < len(running_numbers)


def repeats_folders(table: Table) -> bool:
    """Return whether the table only repeats each image's folder, as Imagenette's does."""
    if table.width < 3 or not table.sample or table.matching(*LABEL_NAMES, *CORNER_NAMES):
        return False
    if any(is_split_word(cell) for cell in table.sample[0].cells):
        return False
    for image, label in permutations(range(min(table.width, _MOST_COLUMNS)), 2):
        if all(f"/{row.cell(label)}/" in f"/{row.cell(image)}" for row in table.sample):
            return True
    return False


def without_unions(tables: Sequence[Table]) -> list[Table]:
    """Return the tables without `trainval`, if there is one for train, whose rows it repeats."""
    has_train = any(same_split(table.sheet.split, "train") for table in tables)
    return [table for table in tables if not (has_train and _is_union(table))]


def _is_union(table: Table) -> bool:
    """Return whether a table is named for train and val together."""
    return table.sheet.split == "trainval" or joins_train_and_val(table.sheet.file.name)


def joining_columns(table: Table, catalogue: Catalogue) -> list[int]:
    """Return the columns in which the first rows name images that exist."""
    exact = [column for column in range(table.width) if any(map(catalogue.holds, set(table.values(column))))]
    if exact:
        return exact
    # Any small number could be a name that has lost its leading zeros, so the header must say that it is one.
    padded = []
    for column in table.matching(*IMAGE_NAMES):
        names = map(catalogue.with_zeros, table.values(column))
        if any(map(catalogue.holds, names)):
            padded.append(column)
    return padded


def image_column(table: Table, name: str | None, catalogue: Catalogue, images: Listing) -> int:
    """Return the column that names the images: the one called `name`, or else the likeliest."""
    if name is not None:
        return table.require(name, "--image-column")
    columns = _likely_image_columns(table, catalogue)
    if not columns:
        raise DataError(
            f"{table.sheet.where}: no column ({table.listed(range(table.width))}) names an image in "
            f"{images}. Give --images the folder of the images, or name the column with "
            "--image-column."
        )
    # If columns such as `id` and `path` name the same file, the longer name is the more exact.
    fullest = max(columns, key=lambda column: sum(map(len, table.values(column))))
    if all(_is_contained(table, column, fullest) for column in columns):
        return fullest
    later_cells = chain.from_iterable(map(table.values, columns[1:]))
    if not table.names and not any("." in cell for cell in later_cells):
        return columns[0]  # The later ones are integer labels, which look like ids.
    raise DataError(
        f"{table.sheet.where}: the columns {table.listed(columns)} all name images. "
        "Choose one with --image-column."
    )


def _likely_image_columns(table: Table, catalogue: Catalogue) -> list[int]:
    """Return the columns with the best evidence, from headers and cells, that they name the images."""
    joining = joining_columns(table, catalogue)
    for pattern in IMAGE_NAMES:
        named_and_joining = [column for column in table.matching(pattern) if column in joining]
        if named_and_joining:
            return named_and_joining
    labels = table.matching(*LABEL_NAMES)
    unlike_labels = [column for column in joining if column not in labels]
    if len(joining) == 1 and unlike_labels:
        return unlike_labels
    return table.matching(IMAGE_NAMES.strong)[:1] or unlike_labels or table.matching(IMAGE_NAMES.weak)[:1]


def _is_contained(table: Table, column: int, other: int) -> bool:
    """Return whether each of a column's cells is part of the cell beside it in `other`."""
    return all(row.cell(column) in row.cell(other) for row in table.sample)
