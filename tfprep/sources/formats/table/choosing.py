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
from tfprep.sources.tables.finding import (
    candidates,
    is_bare_list,
    names_images,
    open_tables,
    repeats_folders,
    without_unions,
)
from tfprep.sources.tables.sheet import CORNER_NAMES, IMAGE_NAMES, LABEL_NAMES, Table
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
    relevant = [
        table
        for table in tables
        if _names_images(table, images) or pixel_columns(table, listing.options, images.catalogue)
    ]
    if len(relevant) > 1 and not _one_for_each_split(relevant):
        raise DataError(
            f"{listing}: several sheets name images ({some_of(table.sheet.title for table in relevant)}). "
            "Name each for its split, such as train and test, or hide all but one."
        )
    return relevant or tables[:1]


def choose_tables(listing: Listing, images: Listing) -> list[Table]:
    """Return a folder's one table, or its table for each split."""
    tables, unopened = label_tables(listing, images)
    for error in unopened.values():
        raise error
    if not tables:
        files = candidates(listing)
        if len(files) == 1:
            tables = open_tables(listing, files[0], images.catalogue)[:1]  # Reading it will report the fault.
    if not tables:
        raise listing.lacks(
            "no table or list here names its images",
            "Give the table as the source, and its images with --images.",
        )
    chosen = _preferred_tables(listing, without_unions(tables))
    if len(chosen) > 1 and not _one_for_each_split(chosen):
        raise _several_tables_error(listing, chosen, images)
    return chosen


def label_tables(listing: Listing, images: Listing) -> tuple[list[Table], _Unopened]:
    """Return the tables about the folder's images, and the error of each likely one that cannot be opened."""
    tables, unopened = _relevant_tables(listing, images)
    is_asked = listing.options.format == "table"
    files = [*unopened, *(table.sheet.file for table in tables)]
    if not is_asked and _only_supplement_folders(listing, images, files):
        return [], {}
    # A list of bare names only assigns a split, unless it is the table of a split that has no labels.
    bare = [table for table in tables if is_bare_list(table, images) or _only_assigns_splits(table)]
    labelled_splits = [table.sheet.split for table in tables if table not in bare]

    def is_unlabelled_table(table: Table) -> bool:
        split = table.sheet.split
        is_table = not is_list(table.sheet.file)
        if labelled_splits:
            is_another_split = all((*labelled_splits, split)) and split not in labelled_splits
            return is_another_split and (is_table or same_split(split, "test"))
        is_wanted = is_asked or (is_table and not images.class_folders)
        return is_wanted and bool(table.width > 1 or split)

    return [table for table in tables if table not in bare or is_unlabelled_table(table)], unopened


def table_splits(tables: Sequence[Table]) -> list[str | None]:
    """Return the split of each table. If some are named for splits, the others give their own names."""
    paths = [f"{table.sheet.file.path}/{table.sheet.title}".rstrip("/") for table in tables]
    named = {path: table.sheet.split for path, table in zip(paths, tables, strict=True)}
    splits = with_other_names(named, lambda part: name_of(part).partition(".")[0])
    return [splits[path] for path in paths]


def has_splits_and_no_labels(table: Table) -> bool:
    """Return whether a table has a column of splits, and no column named for labels or boxes."""
    if split_column_of_list(table) is None:
        return False
    return table.width == 2 or not table.matching(*LABEL_NAMES, *CORNER_NAMES)


def _only_assigns_splits(table: Table) -> bool:
    may_be_split_list = table.width == 2 or OF_SPLITS.search(table.sheet.file.name)
    return bool(may_be_split_list) and has_splits_and_no_labels(table)


def _names_images(table: Table, images: Listing) -> bool:
    return names_images(table, images.catalogue, has_classes=bool(images.class_folders))


def _relevant_tables(listing: Listing, images: Listing) -> tuple[list[Table], _Unopened]:
    options = listing.options
    is_asked = options.format == "table"
    may_name_images = is_asked or listing.images.is_image.any()
    # Beside class folders, which label the images already, a table needs stronger evidence.
    is_lenient = is_asked or not images.class_folders
    may_hold_pixels = is_asked or (is_lenient and not len(listing.ending(_CONTAINERS)))

    def is_relevant(table: Table) -> bool:
        if may_hold_pixels and pixel_columns(table, options, images.catalogue):
            return True
        if not may_name_images:
            return False
        is_asked_for = is_lenient or options.flags()
        if not is_asked_for and repeats_folders(table):
            return False
        is_headed = is_lenient and not is_list(table.sheet.file) and _is_headed_as_labels(table)
        return is_headed or _names_images(table, images)

    tables: list[Table] = []
    unopened: _Unopened = {}
    if not (may_name_images or may_hold_pixels):
        return tables, unopened
    for file in candidates(listing):
        try:
            opened = open_tables(listing, file, images.catalogue)
        except (DataError, MissingExtraError) as error:
            is_expected = is_lenient or split_of_file(file.path)
            if may_name_images and is_expected and not is_list(file):
                unopened[file] = error
        else:
            tables += filter(is_relevant, opened)
    return tables, unopened


def _only_supplement_folders(listing: Listing, images: Listing, files: Sequence[File]) -> bool:
    """Return whether class folders label the training images, and the tables are only for other splits."""
    splits = [split_of_file(file.path) for file in files]
    in_folders = {split_of_path(folder) for folder in images.class_folders}

    def has_folders(split: str) -> bool:
        return any(same_split(split, other) for other in in_folders)

    if images is not listing or not has_folders("train"):
        return False
    return all(split and not has_folders(split) for split in splits)


def _preferred_tables(listing: Listing, tables: list[Table]) -> list[Table]:
    """Return the tables with the columns that flags name, or else one for each split, or else all."""
    options = listing.options
    label_names = (options.label_column or "").split(",")
    wanted = [name for name in (*label_names, *options.targets) if not name.isdecimal()]
    names = {name.strip().casefold() for name in wanted if name.strip()}
    with_columns = [table for table in tables if names <= set(map(str.casefold, table.names))]
    if with_columns and not any(table.sheet.split for table in with_columns):
        return with_columns
    named_for_splits = [table for table in tables if table.sheet.split]
    alike = [table for table in tables if table in named_for_splits or _is_like_a_split_table(table, tables)]
    for chosen in alike, named_for_splits:
        if len(chosen) > 1 and _one_for_each_split(chosen):
            return chosen
    return tables


def _are_alike(table: Table, other: Table) -> bool:
    return table.names == other.names and table.width == other.width


def _one_for_each_split(tables: Sequence[Table]) -> bool:
    are_parts = all(_is_like_a_split_table(table, tables) for table in tables)
    return are_parts and len(set(table_splits(tables))) == len(tables)


def _several_tables_error(listing: Listing, tables: Sequence[Table], images: Listing) -> DataError:
    paths = [table.sheet.file.path for table in tables]
    likeliest = max(paths, key=lambda path: bool(re.search("label|attr|class", path, re.IGNORECASE)))
    example = listing.where(likeliest)
    split = split_of_file(likeliest)
    if split:
        example = f"{split}={example}"
    folders = ", or --format folder to go by class folders" if images.class_folders else ""
    return DataError(
        f"{listing}: several tables name its images ({some_of(paths)}), and not one for each split. "
        f"Give the right ones as sources, as in {example}{folders}."
    )


def _is_headed_as_labels(table: Table) -> bool:
    """Return whether the header describes labelled images rather than a list of classes."""
    if not table.matching(*LABEL_NAMES):
        return False
    if table.matching(IMAGE_NAMES.strong):
        return True
    is_class_list = re.search("class|categor|map|name", table.sheet.file.name, re.IGNORECASE)
    return bool(table.matching(IMAGE_NAMES.weak)) and not is_class_list


def images_elsewhere(listing: Listing, table: Table, around: Listing) -> Listing | None:
    """Return the folder outside `around` that a table's absolute or `../` paths lead to, if any."""
    base = listing.location.parent.local_path
    if base is None or listing.options.images is not None:
        return None
    root = Path(str(around.location.absolute()))

    def is_outside(cell: str) -> bool:
        if not (is_image_name(cell) and (os.path.isabs(cell) or cell.startswith(".."))):
            return False
        return os.path.isfile(base / cell) and not (base / cell).parent.resolve().is_relative_to(root)

    for column in range(table.width):
        cells = table.values(column)
        if 2 * sum(map(is_outside, cells)) <= len(cells):
            continue
        folders = {os.path.dirname(row.cell(column)) for row in table.rows() if row.cell(column)}
        resolved = [(base / folder).resolve() for folder in folders if os.path.isdir(base / folder)]
        common = Path(os.path.commonpath(resolved))
        # Paths that share next to nothing would mean listing the whole machine.
        if len(common.parts) > 2:
            return listing.around(locate(common))
    return None


def _is_like_a_split_table(table: Table, tables: Sequence[Table]) -> bool:
    """Return whether a table has the same columns as one that is named for a split."""
    return any(other.sheet.split and _are_alike(table, other) for other in tables)
