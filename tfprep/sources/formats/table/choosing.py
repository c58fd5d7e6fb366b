"""Chooses the tables that label a source's images, and leaves those that only assign splits."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from tfprep.dataset.splits import same_split, split_of_file, split_of_path, with_other_names
from tfprep.errors import DataError, MissingExtraError, some_of
from tfprep.sources.formats.table.pixels import pixel_columns
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import OF_SPLITS, is_image_name, name_of
from tfprep.sources.tables.boxes import CORNER_NAMES
from tfprep.sources.tables.finding import (
    candidates,
    is_bare_list,
    names_images,
    open_tables,
    repeats_folders,
    without_unions,
)
from tfprep.sources.tables.sheet import IMAGE_NAMES, LABEL_NAMES, Table
from tfprep.sources.tables.sheet_files import is_list
from tfprep.sources.tables.split_column import split_column_of_list
from tfprep.storage.files import File
from tfprep.storage.locate import locate

# Files that hold the images themselves, of which a table of pixels would only be a copy.
_CONTAINERS = r"(?:ubyte(?:\.gz)?|\.np[yz]|\.tfrec\w*|\.parquet|\.arrow)"

_Unopened: TypeAlias = dict[File, DataError | MissingExtraError]


def open_alone(listing: Listing, images: Listing) -> list[Table]:
    """Open the file that was given. Of a workbook, return the sheets that are about the images."""
    file = listing.tree.files[0]
    tables = open_tables(listing, file, images.catalogue)
    meant = [
        table
        for table in tables
        if _names_images(table, images) or pixel_columns(table, listing.options, images.catalogue)
    ]
    if len(meant) > 1 and not _one_for_each_split(meant):
        raise DataError(
            f"{listing}: several sheets name images ({some_of(table.sheet.title for table in meant)}). "
            "Name each for its split, such as train and test, or hide all but one."
        )
    return meant or tables[:1]


def choose_tables(listing: Listing, images: Listing) -> list[Table]:
    """Return a folder's one table, or its table for each split."""
    tables, unopened = label_tables(listing, images)
    for error in unopened.values():
        raise error
    if not tables and len(files := candidates(listing)) == 1:
        tables = open_tables(listing, files[0], images.catalogue)[:1]  # Reading it will say what is amiss.
    if not tables:
        raise listing.lacks(
            "no table or list here names its images",
            "Give the table as the source, and its images with --images.",
        )
    chosen = _narrowed(listing, without_unions(tables))
    if len(chosen) > 1 and not _one_for_each_split(chosen):
        raise _which_table(listing, chosen, images)
    return chosen


def label_tables(listing: Listing, images: Listing) -> tuple[list[Table], _Unopened]:
    """Return the tables that are about the folder's images, and why others that may be cannot be opened."""
    tables, unopened = _meant_tables(listing, images)
    is_asked = listing.options.format == "table"
    if not is_asked and _only_complete_folders(
        listing, images, [*unopened, *(table.sheet.file for table in tables)]
    ):
        return [], {}
    # A list of names alone only assigns a split, unless it stands for a test table that has no labels.
    bare = [table for table in tables if is_bare_list(table, images) or _only_assigns_splits(table)]
    labelled = [table.sheet.split for table in tables if table not in bare]

    def is_unlabelled_table(table: Table) -> bool:
        split, is_table = table.sheet.split, not is_list(table.sheet.file)
        if labelled:
            return (
                all((*labelled, split)) and split not in labelled and (is_table or same_split(split, "test"))
            )
        is_wanted = is_asked or (is_table and not images.class_folders)
        return is_wanted and bool(table.width > 1 or split)

    return [table for table in tables if table not in bare or is_unlabelled_table(table)], unopened


def table_splits(tables: Sequence[Table]) -> list[str | None]:
    """Return the split that each table is named for. Beside such tables, any other name is a split's too."""
    paths = [f"{table.sheet.file.path}/{table.sheet.title}".rstrip("/") for table in tables]
    named = {path: table.sheet.split for path, table in zip(paths, tables, strict=True)}
    splits = with_other_names(named, lambda part: name_of(part).partition(".")[0])
    return [splits[path] for path in paths]


def has_splits_and_no_labels(table: Table) -> bool:
    """Return whether a table has a column of splits, and none that is named as labels or boxes are."""
    is_labelled = any(map(table.matching, (*LABEL_NAMES, *CORNER_NAMES)))
    return split_column_of_list(table) is not None and (table.width == 2 or not is_labelled)


def _only_assigns_splits(table: Table) -> bool:
    is_plain = table.width == 2 or OF_SPLITS.search(table.sheet.file.name)
    return bool(is_plain) and has_splits_and_no_labels(table)


def _names_images(table: Table, images: Listing) -> bool:
    return names_images(table, images.catalogue, has_classes=bool(images.class_folders))


def _meant_tables(listing: Listing, images: Listing) -> tuple[list[Table], _Unopened]:
    options, is_asked = listing.options, listing.options.format == "table"
    may_name_images = is_asked or listing.images.is_image.any()
    # Beside class folders, which label the images already, a table has to prove that it is meant.
    lenient = is_asked or not images.class_folders
    may_hold_pixels = is_asked or (lenient and not len(listing.ending(_CONTAINERS)))

    def is_meant(table: Table) -> bool:
        if may_hold_pixels and pixel_columns(table, options, images.catalogue):
            return True
        if not may_name_images:
            return False
        is_asked_for = lenient or options.flags()
        if not is_asked_for and repeats_folders(table):
            return False
        is_headed = lenient and not is_list(table.sheet.file) and _is_headed_as_labels(table)
        return is_headed or _names_images(table, images)

    tables: list[Table] = []
    unopened: _Unopened = {}
    for file in candidates(listing) if may_name_images or may_hold_pixels else ():
        try:
            opened = open_tables(listing, file, images.catalogue)
        except (DataError, MissingExtraError) as error:
            if may_name_images and not is_list(file) and (lenient or split_of_file(file.path)):
                unopened[file] = error
        else:
            tables += filter(is_meant, opened)
    return tables, unopened


def _only_complete_folders(listing: Listing, images: Listing, files: Sequence[File]) -> bool:
    """Return whether class folders label the training images, and the tables are only for other splits."""
    splits = [split_of_file(file.path) for file in files]
    in_folders = {split_of_path(folder) for folder in images.class_folders}

    def has_folders(split: str) -> bool:
        return any(same_split(split, other) for other in in_folders)

    if images is not listing or not has_folders("train"):
        return False
    return all(split and not has_folders(split) for split in splits)


def _narrowed(listing: Listing, tables: list[Table]) -> list[Table]:
    """Prefer the tables that have the columns that flags name, and then a set with one for each split."""
    options = listing.options
    wanted = [*(options.label_column or "").split(","), *options.targets]
    names = {name.strip().casefold() for name in wanted if name.strip() and not name.isdecimal()}
    having = [table for table in tables if names <= set(map(str.casefold, table.names))]
    if having and not any(table.sheet.split for table in having):
        return having
    named = [table for table in tables if table.sheet.split]
    alike = [table for table in tables if table in named or _is_like_a_split(table, tables)]
    for chosen in alike, named:
        if len(chosen) > 1 and _one_for_each_split(chosen):
            return chosen
    return tables


def _are_alike(table: Table, other: Table) -> bool:
    return table.names == other.names and table.width == other.width


def _one_for_each_split(tables: Sequence[Table]) -> bool:
    are_parts = all(_is_like_a_split(table, tables) for table in tables)
    return are_parts and len(set(table_splits(tables))) == len(tables)


def _which_table(listing: Listing, tables: Sequence[Table], images: Listing) -> DataError:
    paths = [table.sheet.file.path for table in tables]
    likeliest = max(paths, key=lambda path: bool(re.search("label|attr|class", path, re.IGNORECASE)))
    example = (
        f"{split}={listing.where(likeliest)}"
        if (split := split_of_file(likeliest))
        else listing.where(likeliest)
    )
    folders = ", or --format folder to go by class folders" if images.class_folders else ""
    return DataError(
        f"{listing}: several tables name its images ({some_of(paths)}), and not one for each split. "
        f"Give the right ones as sources, as in {example}{folders}."
    )


def _is_headed_as_labels(table: Table) -> bool:
    """Return whether the header describes labelled images rather than a list of classes."""
    if not any(map(table.matching, LABEL_NAMES)):
        return False
    is_class_list = re.search("class|categor|map|name", table.sheet.file.name, re.IGNORECASE)
    return bool(table.matching(IMAGE_NAMES[0]) or (table.matching(IMAGE_NAMES[1]) and not is_class_list))


def images_elsewhere(listing: Listing, table: Table, around: Listing) -> Listing | None:
    """Return the folder outside `around` that a table's absolute or `../` paths lead to, if any."""
    if (base := listing.location.parent.local_path) is None or listing.options.images is not None:
        return None
    inside = Path(str(around.location.absolute()))

    def outside(cell: str) -> bool:
        if not (is_image_name(cell) and (os.path.isabs(cell) or cell.startswith(".."))):
            return False
        return os.path.isfile(base / cell) and not (base / cell).parent.resolve().is_relative_to(inside)

    for column in range(table.width):
        if (cells := table.values(column)) and 2 * sum(map(outside, cells)) > len(cells):
            folders = {os.path.dirname(row.cell(column)) for row in table.rows() if row.cell(column)}
            real = [(base / folder).resolve() for folder in folders if os.path.isdir(base / folder)]
            # Paths that share next to nothing would mean listing the whole machine.
            if len((common := Path(os.path.commonpath(real))).parts) > 2:
                return listing.around(locate(common))
    return None


def _is_like_a_split(table: Table, tables: Sequence[Table]) -> bool:
    return any(other.sheet.split and _are_alike(table, other) for other in tables)
