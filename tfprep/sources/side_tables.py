"""Takes `--keep-column`, `--target` and `--group` from a table, for formats that have no columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import NamedTuple

from tfprep.errors import DataError, some_of
from tfprep.sources.entries import Contents, Entries, ImageNames
from tfprep.sources.ledger import Ledger
from tfprep.sources.matching import match_names
from tfprep.sources.opening.listing import Listing
from tfprep.sources.splits.resolve import divide
from tfprep.sources.tables.columns import Columns
from tfprep.sources.tables.finding import candidates, image_column, open_tables
from tfprep.sources.tables.rows import RowReader
from tfprep.sources.tables.sheet import Table
from tfprep.sources.tables.sheet_files import is_list


class _SideTable(NamedTuple):
    table: Table
    columns: Columns
    near: str
    """The folder in which to look first for its images."""

    @property
    def has_other_columns(self) -> bool:
        """Whether it has more than the images' names and the columns that were asked for."""
        return self.table.width > 1 + len(self.columns.used - {None})


class _Place(NamedTuple):
    """Where an image's cells are."""

    rows: Entries
    row: int

    def cells(self) -> tuple[object, ...]:
        group = self.rows.groups[self.row] if self.rows.groups else None
        return group, *(column[self.row] for column in self.rows.extras.values())


def divide_with_side_columns(
    listing: Listing, contents: Contents, batches: list[Entries], ledger: Ledger
) -> list[Entries]:
    """Give the entries their splits, and then the columns that the options name."""
    images = contents.images or listing
    tables = _find_tables(listing, images)
    # A table may give splits too, unless they are stated and it has only the columns that were asked for.
    for side in tables:
        if (listing.split or contents.declared_splits) and not side.has_other_columns:
            ledger.store(side.table.sheet.file)
    divided = divide(listing, contents, batches, ledger)
    for side in tables:
        ledger.store(side.table.sheet.file)
    return _with_columns(images, divided, tables)


def _find_tables(listing: Listing, images: Listing) -> list[_SideTable]:
    """Return the tables that have all the columns that the options name. Raises `DataError` if none has."""
    options = listing.options
    names = [*options.keep_columns, *options.targets, *filter(None, [options.group])]
    homes = [images] if listing.is_single_file or listing.tree is images.tree else [listing, images]
    found = []
    for home in homes:
        for file in filterfalse(is_list, candidates(home)):
            for table in open_tables(home, file, images.catalogue):
                if all(table.lookup(name) is not None for name in names):
                    near = file.folder if home is images else ""
                    found.append(_SideTable(table, Columns.of_options(table, options), near))
    if not found:
        raise DataError(
            f"{listing}: no table here has the columns {some_of(names)}. Add one, such as a CSV file with a "
            "row for each image, or leave out --keep-column, --target and --group."
        )
    return found


def _with_columns(images: Listing, batches: Sequence[Entries], tables: Sequence[_SideTable]) -> list[Entries]:
    """Add the tables' columns. Raises `DataError` unless each image has one row."""
    places: dict[int, _Place] = {}
    for side in tables:
        for image, place in _places_in(images, side):
            if places.setdefault(image, place).cells() != place.cells():
                name = images.tree.files.paths[image]
                raise DataError(f"{side.table.sheet.where}: {name} has two rows that differ. Keep one.")
    return [_with_cells(images, entries, places) for entries in batches if len(entries)]


def _places_in(images: Listing, side: _SideTable) -> Iterator[tuple[int, _Place]]:
    """Yield the index of each image that a table names, with its row."""
    table = side.table
    reader = RowReader(table, side.columns, images.options)
    named_in = image_column(table, images.options.image_column, images.catalogue, images)
    wanted = ImageNames(reader.add_all(named_in), side.near, table.sheet.split)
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
