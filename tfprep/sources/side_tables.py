"""Takes `--keep-column`, `--target` and `--group` from a table, for formats that have no columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfprep.errors import DataError, some_of
from tfprep.sources.entries import Entries, ImageNames
from tfprep.sources.ledger import Ledger
from tfprep.sources.matching import match_names
from tfprep.sources.opening.listing import Listing
from tfprep.sources.tables.columns import Columns
from tfprep.sources.tables.finding import candidates, image_column, open_tables
from tfprep.sources.tables.rows import RowReader
from tfprep.sources.tables.sheet import Table
from tfprep.sources.tables.sheet_files import is_list


class _Place(NamedTuple):
    """Where an image's cells are."""

    rows: Entries
    row: int

    def cells(self) -> tuple[object, ...]:
        group = self.rows.groups[self.row] if self.rows.groups else None
        return group, *(column[self.row] for column in self.rows.extras.values())


def with_side_columns(images: Listing, batches: Sequence[Entries], ledger: Ledger) -> list[Entries]:
    """Add the columns that the options name. Raises `DataError` unless each image has its row in a table."""
    places: dict[int, _Place] = {}
    for table in _tables_with_columns(images):
        ledger.store(table.sheet.file)
        for image, place in _places_in(images, table):
            if places.setdefault(image, place).cells() != place.cells():
                name = images.tree.files.paths[image]
                raise DataError(f"{table.sheet.where}: {name} has two rows that differ. Keep one.")
    return [_with_cells(images, entries, places) for entries in batches if len(entries)]


def _tables_with_columns(images: Listing) -> list[Table]:
    options = images.options
    names = [*options.keep_columns, *options.targets, *filter(None, [options.group])]
    tables = []
    for file in candidates(images):
        if not is_list(file):
            tables += open_tables(images, file, images.catalogue)
    fitting = [table for table in tables if all(table.lookup(name) is not None for name in names)]
    if not fitting:
        raise DataError(
            f"{images}: no table here has the columns {some_of(names)}. Add one, such as a CSV file with a "
            "row for each image, or leave out --keep-column, --target and --group."
        )
    return fitting


def _places_in(images: Listing, table: Table) -> Iterator[tuple[int, _Place]]:
    """Yield the index of each image that a table names, with its row."""
    options = images.options
    columns = Columns.of_options(table, options)
    reader = RowReader(table, columns, options)
    named_in = image_column(table, options.image_column, images.catalogue, images)
    names = reader.add_all(named_in)
    wanted = ImageNames(names, images.near(table.sheet.file))
    rows = reader.entries(wanted, None)
    matches = match_names(rows, wanted, images, table.sheet.where)
    for row, image in zip(matches.entries.tolist(), matches.images.tolist(), strict=True):
        yield image, _Place(rows, row)


def _with_cells(images: Listing, entries: Entries, places: dict[int, _Place]) -> Entries:
    assert entries.indices is not None, "these formats name image files"
    found = []
    for image in entries.indices.tolist():
        if image not in places:
            raise DataError(
                f"{images}: the table for --keep-column, --target or --group has no row for "
                f"{images.tree.files.paths[image]}. Add one, or pass over the image with --ignore."
            )
        found.append(places[image])
    first = found[0].rows
    extras = {name: [rows.extras[name][row] for rows, row in found] for name in first.extras}
    groups = [rows.groups[row] for rows, row in found if rows.groups]
    faults = {index: rows.faults[row] for index, (rows, row) in enumerate(found) if row in rows.faults}
    return replace(
        entries,
        extras=extras,
        targets=first.targets,
        groups=groups or None,
        faults={**faults, **entries.faults},
    )
