"""Finds the table that labels a split without class folders, such as ImageNet's `val`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tfprep.dataset.splits import same_split, split_of_file
from tfprep.errors import DataError, MissingExtraError
from tfprep.sources.entries import Entries, EntriesBuilder, ImageNames
from tfprep.sources.opening.listing import Listing
from tfprep.sources.tables.finding import candidates, image_column, is_bare_list, names_images, open_tables
from tfprep.sources.tables.sheet import LABEL_NAMES, Table
from tfprep.storage.files import File
from tfprep.storage.strings import Strings


def table_of_labels(
    listing: Listing, split: str | None, classes: Sequence[str]
) -> tuple[Entries, File] | None:
    """Return the rows of a table that is named for the split and has a column of these classes."""
    # A table writes the folder `00016` as 16.
    spellings = {name.lstrip("0") or "0": name for name in classes if name.isdecimal()}
    spellings |= {name: name for name in classes}
    for table in _tables(listing, split):
        image = image_column(table, None, listing.catalogue, listing)
        label = _class_column(table, image, spellings)
        if label is not None:
            return replace(_entries(table, image, label, spellings), split=split), table.sheet.file
    return None


def _tables(listing: Listing, split: str | None) -> Iterator[Table]:
    tables = []
    for file in candidates(listing):
        with suppress(DataError, MissingExtraError):  # It is then left over, like any file that is not read.
            if same_split(split_of_file(file.path), split):
                tables += open_tables(listing, file, listing.catalogue)
    for table in tables:
        if not is_bare_list(table, listing) and names_images(table, listing.catalogue, has_classes=True):
            yield table


def _class_column(table: Table, image: int, classes: Mapping[str, str]) -> int | None:
    """Return the first column in which most cells name one of the classes."""
    named = table.matching(*LABEL_NAMES)
    others = [column for column in range(table.width) if column != image]
    for column in named or others:
        names = [_class_of(cell, classes) for cell in table.values(column)]
        known = list(filter(None, names))
        # Any column of small numbers would pass for numbered classes.
        is_credible = named or table.width == 2 or not all(map(str.isdecimal, known))
        if is_credible and 2 * len(known) > len(names):
            return column
    return None


def _class_of(cell: str, classes: Mapping[str, str]) -> str | None:
    """Return the class that a cell names. Boxes may follow it, as in ImageNet's solutions."""
    return classes.get(cell) or classes.get(cell.partition(" ")[0])


def _entries(table: Table, image: int, label: int, classes: Mapping[str, str]) -> Entries:
    builder = EntriesBuilder()
    names = []
    numbers = []
    for row in table.rows():
        cell = row.cell(label)
        name = _class_of(cell, classes) or cell
        builder.add(table.at(row), (name,) if name else ())
        names.append(row.cell(image))
        numbers.append(row.number)
    entries = builder.build(ImageNames(Strings.of(names)))
    return replace(entries, file=table.sheet.file.path, rows=np.array(numbers, np.int64))
