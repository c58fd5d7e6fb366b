"""Tables of labels or boxes: CSV, TSV, JSON Lines, spreadsheets, and lists separated by spaces.

pets/labels.csv       pets/train/_classes.csv       pets/train.txt
pets/images/1.jpg     pets/train/1.jpg              pets/train/1.jpg
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfprep.dataset.splits import same_split, split_of_path
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError
from tfprep.sources.entries import (
    Contents,
    Entries,
    Evidence,
    ImageNames,
    KeepsUnannotated,
    Rank,
    Repeats,
    never,
)
from tfprep.sources.formats.table.choosing import (
    choose_tables,
    has_splits_and_no_labels,
    images_elsewhere,
    label_tables,
    open_alone,
    table_splits,
)
from tfprep.sources.formats.table.pixels import pixel_columns, read_pixels
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import name_of
from tfprep.sources.tables.answers import refuse_printed_answers
from tfprep.sources.tables.column_checks import check_columns
from tfprep.sources.tables.columns import Columns, find_columns
from tfprep.sources.tables.finding import ENDING, image_column
from tfprep.sources.tables.rows import RowReader
from tfprep.sources.tables.sheet import Row, Table
from tfprep.storage.strings import Strings

_OF_LABELS = re.compile("label|class|annot|truth", re.IGNORECASE)


class TablePlan(NamedTuple):
    """A table, and how it is to be read."""

    table: Table
    image: int
    """The column that names the images."""
    columns: Columns
    split: str | None
    """The split that its name or folder gives."""


def recognise(listing: Listing) -> Evidence | None:
    if listing.alone:
        name = listing.location.name
        if re.search(ENDING + r"$|\.tab$", name, re.IGNORECASE):
            return Evidence(name)
    else:
        tables, unopened = label_tables(listing, listing.images)
        files = [*(table.sheet.file for table in tables), *unopened]
        if files and not unopened and all(map(has_splits_and_no_labels, tables)):
            return Evidence(files[0].path, Rank.SPLITS)
        if files:
            return Evidence(
                files[0].path, Rank.LIST if files[0].name.lower().endswith(".txt") else Rank.CONTENT
            )
    # With a flag for tables, the table's own error says more than a complaint about the flag would.
    return Evidence("", Rank.FLAGS) if listing.only and listing.options.flags() else None


def read(listing: Listing) -> Contents:
    images = listing.images
    tables = open_alone(listing, images) if listing.alone else choose_tables(listing, images)
    splits = [None] if listing.alone and len(tables) == 1 else table_splits(tables)
    if all(pixel_columns(table, listing.options, images.catalogue) for table in tables):
        return read_pixels(listing, tables, splits)
    if listing.alone:
        images = images_elsewhere(listing, tables[0], images) or images
    return read_named(listing, plan_tables(listing, tables, splits, images), images)


def plan_tables(
    listing: Listing, tables: Sequence[Table], splits: Sequence[str | None], images: Listing
) -> list[TablePlan]:
    """Find the columns of each table. A test table has labels only in a column that the others use."""
    has_company = len(tables) > 1 or not listing.only
    are_tests = [same_split(listing.split or table.sheet.split, "test") for table in tables]
    found: dict[int, TablePlan] = {}
    label_names: list[str] = []
    for at in sorted(range(len(tables)), key=are_tests.__getitem__):
        labelled_as = label_names if has_company and are_tests[at] else None
        found[at] = _plan_table(listing, tables[at], splits[at], images, labelled_as)
        label_names += found[at].columns.label_names(tables[at])
    plans = [found[at] for at in range(len(tables))]
    has_boxes = any(plan.columns.boxes for plan in plans)
    for plan in plans:
        if has_boxes and plan.columns.has_labels and not plan.columns.boxes:
            raise DataError(
                f"{plan.table.sheet.where} has no boxes, unlike the tables beside it. "
                "Give the right ones as sources."
            )
    if not listing.alone and listing.options.format is None and not any(map(_is_sure, plans)):
        for plan in plans:
            _refuse_rival_folders(listing, plan, images)
    return sorted(plans, key=lambda plan: not plan.columns.boxes)


def read_named(listing: Listing, plans: Sequence[TablePlan], images: Listing) -> Contents:
    """Read tables whose rows name image files."""
    by_paths = _is_labelled_by_paths(listing, plans, images)
    for plan in plans:
        check_columns(plan.table, plan.columns, listing.options, needs_labels=not by_paths)
    classes = list(dict.fromkeys(name for plan in plans for name in plan.columns.classes))
    by_folders = by_paths and not listing.options.label_pattern
    are_names = by_folders or any(plan.columns.one_hot for plan in plans)
    entries = [_entries(listing, plan) for plan in plans]
    return Contents(
        entries,
        used=[plan.table.sheet.file for plan in plans],
        images=images,
        noun="row",
        advice="Give --images their folder, or name another column with --image-column.",
        keeps_unannotated=_unannotated_rule(listing, plans[0], entries, images),
        classes=classes,
        numbered=False if are_names else None,
        labelled_by_paths=by_paths,
        repeats=Repeats.MERGED,
    )


def _plan_table(
    listing: Listing, table: Table, split: str | None, images: Listing, labelled_as: Collection[str] | None
) -> TablePlan:
    if not table.sample:
        raise DataError(f"{table.sheet.where}: this table has no rows. Add a row for each image.")
    refuse_printed_answers(table, listing.options)
    image = image_column(table, listing.options.image_column, images.catalogue, images)
    # Totals and rows of units say nothing about what a column holds.
    sample = [row for row in table.sample if images.catalogue.holds(row.cell(image))] or table.sample
    columns = find_columns(replace(table, sample=sample), listing.options, [image], labelled_as)
    return TablePlan(table, image, columns, split)


def _entries(listing: Listing, plan: TablePlan) -> Entries:
    reader = RowReader(plan.table, plan.columns, listing.options)

    def add(row: Row) -> str:
        reader.add(row)
        return row.cell(plan.image)

    names = Strings.of(map(add, plan.table.rows()))
    sheet = plan.table.sheet
    return reader.entries(
        ImageNames(names, listing.near(sheet.file), listing.split or sheet.split), plan.split
    )


def _is_sure(plan: TablePlan) -> bool:
    """Return whether a table clearly has what is to be predicted."""
    columns = plan.columns
    sheet = plan.table.sheet
    is_list = (
        sheet.delimiter == " "
        and not plan.table.names
        and bool(sheet.split or _OF_LABELS.search(sheet.file.name))
    )
    has_sure_labels = columns.has_labels and (is_list or not columns.label_is_guess)
    return has_sure_labels or bool(columns.targets)


def _refuse_rival_folders(listing: Listing, plan: TablePlan, images: Listing) -> None:
    """Refuse to let a table of captions or sizes replace the labels of class folders unasked."""
    table, columns = plan.table, plan.columns
    folders = set(map(name_of, images.class_folders))
    if folders and columns.label is not None and not folders.issuperset(table.values(columns.label)):
        raise DataError(
            f"{listing}: the labels could be its folders, or in {table.sheet.file.path} "
            f"({table.listed(range(table.width))}). Choose with --format folder or --format table."
        )


def _is_labelled_by_paths(listing: Listing, plans: Sequence[TablePlan], images: Listing) -> bool:
    """Return whether --label-pattern or class folders label the rows, as no column does."""
    options = listing.options
    labelled = [plan.table.sheet.where for plan in plans if plan.columns.has_labels]
    if labelled and options.label_pattern:
        raise DataError(
            f"{labelled[0]} has labels of its own. Leave out --label-pattern, or give --format folder."
        )
    if labelled or options.label_pattern:
        return not labelled
    # Whoever chose the table over the folders, and takes its captions, wants no classes.
    has_targets = any(plan.columns.targets for plan in plans)
    if has_targets or (options.format == "table" and options.keep_columns) or not images.class_folders:
        return False
    warn(SourceRemark.LABELS_FROM_FOLDERS, where=listing)
    return True


def _unannotated_rule(
    listing: Listing, plan: TablePlan, batches: Sequence[Entries], images: Listing
) -> KeepsUnannotated:
    """Return the rule for images without a row: those of boxes show no objects, and a test may lack rows."""
    columns = plan.columns
    if columns.kept or columns.targets or columns.group is not None:  # They would have no such cells.
        return never
    stated = {plan.table.sheet.split, *(entries.split for entries in batches)}
    stated.update(split for entries in batches if entries.splits is not None for split in set(entries.splits))
    stated.discard(None)
    own_folder = split_of_path(images.location.name)

    def shows_no_objects(folder: str, annotated: Collection[str]) -> bool:
        split = split_of_path(folder) or own_folder
        if stated or not (listing.only or images is listing):  # It may belong to another split's table.
            return any(same_split(split, other) for other in {listing.split, *stated})
        return split in {None, own_folder, *map(split_of_path, annotated)}

    def is_unlabelled_test(folder: str, annotated: Collection[str]) -> bool:
        taken = {*stated, *map(split_of_path, annotated)}
        return same_split(split_of_path(folder), "test") and not any(same_split(it, "test") for it in taken)

    if columns.boxes:
        return shows_no_objects
    return is_unlabelled_test if listing.only and not (listing.split or listing.alone) else never
