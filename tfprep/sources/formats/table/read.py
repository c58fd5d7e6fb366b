"""Tables of labels or boxes: CSV, TSV, JSON Lines, spreadsheets, and lists separated by spaces.

pets/labels.csv       pets/train/_classes.csv       pets/train.txt
pets/images/1.jpg     pets/train/1.jpg              pets/train/1.jpg
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfprep.dataset.splits import is_held_out, same_split, split_of_path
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
from tfprep.sources.opening.names import TABLE_OR_LIST_ENDING, name_of
from tfprep.sources.tables.column_checks import check_columns
from tfprep.sources.tables.columns import Columns, find_columns
from tfprep.sources.tables.finding import image_column
from tfprep.sources.tables.predict_output import refuse_predict_output
from tfprep.sources.tables.rows import RowReader
from tfprep.sources.tables.sheet import Table

_LABEL_FILE_NAME = re.compile("label|class|annot|truth", re.IGNORECASE)


class TablePlan(NamedTuple):
    """A table, and how it is to be read."""

    table: Table
    image: int
    """The column that names the images."""
    columns: Columns
    split: str | None
    """The split that its name or folder gives."""


def recognise(listing: Listing) -> Evidence | None:
    evidence = _evidence_of_name(listing) if listing.is_single_file else _evidence_of_tables(listing)
    if evidence:
        return evidence
    # With a flag for tables, the table's own error says more than a complaint about the flag would.
    if listing.is_only_source and listing.options.flags():
        return Evidence("", Rank.FLAGS)
    return None


def read(listing: Listing) -> Contents:
    images = listing.images
    tables = open_alone(listing, images) if listing.is_single_file else choose_tables(listing, images)
    splits = [None] if listing.is_single_file and len(tables) == 1 else table_splits(tables)
    if all(pixel_columns(table, listing.options, images.catalogue) for table in tables):
        return read_pixels(listing, tables, splits)
    if listing.is_single_file:
        images = images_elsewhere(listing, tables[0], images) or images
    return read_named(listing, plan_tables(listing, tables, splits, images), images)


def plan_tables(
    listing: Listing, tables: Sequence[Table], splits: Sequence[str | None], images: Listing
) -> list[TablePlan]:
    """Return a plan for each table, those with boxes first.

    Test tables are planned last, since they have labels only in a column that the other tables use.
    """
    has_other_tables = len(tables) > 1 or not listing.is_only_source
    are_tests = [same_split(listing.split or table.sheet.split, "test") for table in tables]
    planned: dict[int, TablePlan] = {}
    label_names: list[str] = []
    for index in sorted(range(len(tables)), key=are_tests.__getitem__):
        labelled_as = label_names if has_other_tables and are_tests[index] else None
        planned[index] = _plan_table(listing, tables[index], splits[index], images, labelled_as)
        label_names += planned[index].columns.label_names(tables[index])
    plans = [planned[index] for index in range(len(tables))]
    has_boxes = any(plan.columns.boxes for plan in plans)
    for plan in plans:
        if has_boxes and plan.columns.has_labels and not plan.columns.boxes:
            raise DataError(
                f"{plan.table.sheet.where} has no boxes, unlike the tables beside it. "
                "Give the right ones as sources."
            )
    if (
        not listing.is_single_file
        and listing.options.format is None
        and not any(map(_has_clear_labels, plans))
    ):
        for plan in plans:
            _refuse_rival_folders(listing, plan, images)
    return sorted(plans, key=lambda plan: not plan.columns.boxes)


def read_named(listing: Listing, plans: Sequence[TablePlan], images: Listing) -> Contents:
    """Read tables whose rows name image files."""
    by_paths = _is_labelled_by_paths(listing, plans, images)
    for plan in plans:
        needs_labels = not (by_paths or _is_unlabelled_part(listing, plan, plans))
        check_columns(plan.table, plan.columns, listing.options, needs_labels=needs_labels)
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


def _evidence_of_name(listing: Listing) -> Evidence | None:
    name = listing.location.name
    return Evidence(name) if re.search(TABLE_OR_LIST_ENDING + r"$|\.tab$", name, re.IGNORECASE) else None


def _evidence_of_tables(listing: Listing) -> Evidence | None:
    tables, unopened = label_tables(listing, listing.images)
    files = [*(table.sheet.file for table in tables), *unopened]
    if not files:
        return None
    first = files[0]
    if not unopened and all(map(has_splits_and_no_labels, tables)):
        return Evidence(first.path, Rank.SPLITS)
    is_text = first.name.lower().endswith(".txt")
    return Evidence(first.path, Rank.LIST if is_text else Rank.CONTENT)


def _plan_table(
    listing: Listing, table: Table, split: str | None, images: Listing, labelled_as: Collection[str] | None
) -> TablePlan:
    if not table.sample:
        raise DataError(f"{table.sheet.where}: this table has no rows. Add a row for each image.")
    refuse_predict_output(table, listing.options)
    image = image_column(table, listing.options.image_column, images.catalogue, images)
    # Totals and rows of units say nothing about what a column holds.
    sample = [row for row in table.sample if images.catalogue.holds(row.cell(image))] or table.sample
    columns = find_columns(replace(table, sample=sample), listing.options, [image], labelled_as)
    return TablePlan(table, image, columns, split)


def _entries(listing: Listing, plan: TablePlan) -> Entries:
    reader = RowReader(plan.table, plan.columns, listing.options)
    names = reader.add_all(plan.image)
    sheet = plan.table.sheet
    images = ImageNames(names, listing.near(sheet.file), listing.split or sheet.split)
    return reader.entries(images, plan.split)


def _is_unlabelled_part(listing: Listing, plan: TablePlan, plans: Sequence[TablePlan]) -> bool:
    """Return whether a held-out table beside labelled ones has no column in which labels could hide."""
    table = plan.table
    labelled = [other.table for other in plans if other.columns.has_labels]
    if not is_held_out(listing.split or table.sheet.split):
        return False
    if table.width == 1:
        return bool(labelled) or not listing.is_only_source
    return bool(table.names) and any(set(table.names) < set(other.names) for other in labelled)


def _has_clear_labels(plan: TablePlan) -> bool:
    """Return whether a table has targets, or labels that are more than a guess."""
    columns = plan.columns
    sheet = plan.table.sheet
    is_headerless_list = sheet.delimiter == " " and not plan.table.names
    is_label_list = is_headerless_list and bool(sheet.split or _LABEL_FILE_NAME.search(sheet.file.name))
    has_sure_labels = columns.has_labels and (is_label_list or not columns.label_is_guess)
    return has_sure_labels or bool(columns.targets)


def _refuse_rival_folders(listing: Listing, plan: TablePlan, images: Listing) -> None:
    """Raise `DataError` if a guessed column, such as one of sizes, would override the class folders."""
    table = plan.table
    columns = plan.columns
    folders = set(map(name_of, images.class_folders))
    if folders and columns.label is not None and not folders.issuperset(table.values(columns.label)):
        raise DataError(
            f"{listing}: the labels could be its folders, or in {table.sheet.file.path} "
            f"({table.listed(range(table.width))}). Choose with --format folder or --format table."
        )


def _is_labelled_by_paths(listing: Listing, plans: Sequence[TablePlan], images: Listing) -> bool:
    """Return whether `--label-pattern` or class folders label the rows, for lack of a label column."""
    options = listing.options
    labelled = [plan.table.sheet.where for plan in plans if plan.columns.has_labels]
    if labelled and options.label_pattern:
        raise DataError(
            f"{labelled[0]} has labels of its own. Leave out --label-pattern, or give --format folder."
        )
    if labelled or options.label_pattern:
        return not labelled
    # --format table with --keep-column asks for the table's cells, such as captions, and not for classes.
    has_targets = any(plan.columns.targets for plan in plans)
    if has_targets or (options.format == "table" and options.keep_columns) or not images.class_folders:
        return False
    warn(SourceRemark.LABELS_FROM_FOLDERS, where=listing)
    return True


def _unannotated_rule(
    listing: Listing, plan: TablePlan, batches: Sequence[Entries], images: Listing
) -> KeepsUnannotated:
    """Return the rule for which images without a row are samples.

    A test split may lack rows, and is then unlabelled. Beside a table of boxes, others show no objects.
    """
    columns = plan.columns
    if columns.kept or columns.targets or columns.group is not None:  # They would have no such cells.
        return never
    stated_splits = {plan.table.sheet.split, *(entries.split for entries in batches)}
    for entries in batches:
        if entries.splits is not None:
            stated_splits.update(entries.splits)
    stated_splits.discard(None)
    root_split = split_of_path(images.location.name)

    def shows_no_objects(folder: str, annotated: Collection[str]) -> bool:
        split = split_of_path(folder) or root_split
        may_have_other_table = stated_splits or not (listing.is_only_source or images is listing)
        if may_have_other_table:  # The folder may belong to another split's table.
            return any(same_split(split, other) for other in {listing.split, *stated_splits})
        return split in {None, root_split, *map(split_of_path, annotated)}

    def is_unlabelled_test(folder: str, annotated: Collection[str]) -> bool:
        taken = {*stated_splits, *map(split_of_path, annotated)}
        has_test_rows = any(same_split(split, "test") for split in taken)
        return same_split(split_of_path(folder), "test") and not has_test_rows

    rules: list[KeepsUnannotated] = [shows_no_objects] if columns.boxes else []
    if listing.is_only_source and not (listing.split or listing.is_single_file):
        rules.append(is_unlabelled_test)
    return lambda folder, annotated: any(rule(folder, annotated) for rule in rules)
