"""Tables that hold their images: a column for each pixel, or all of them in one cell.

label,pixel0,pixel1,...,pixel783        emotion,pixels,Usage
7,0,0,...,0                             0,70 80 82 ...,Training
"""

import math
import re
from collections.abc import Iterator, Sequence
from statistics import mode
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.splits import same_split
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError
from tfprep.sources.entries import Contents
from tfprep.sources.formats.shared.arrays import Array, image_rows
from tfprep.sources.opening.catalogue import Catalogue
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import is_image_name
from tfprep.sources.options import SourceOptions
from tfprep.sources.tables.column_checks import check_columns
from tfprep.sources.tables.columns import MASK_NAMES, Columns, find_columns
from tfprep.sources.tables.rows import RowReader
from tfprep.sources.tables.sheet import LEAST_PIXELS, Row, Table, is_number, plain

_PIXEL_NAME = re.compile(r"(?:pixels?|pix|px)\d+|\d+x\d+")
_NUMBERED_NAME = re.compile(r"[a-z]?\d+")
_ROW_AND_COLUMN = re.compile(r"(\d+)x(\d+)")
_PUNCTUATION = str.maketrans('[],"', "    ")
_LOOKED_AT = 8


def pixel_columns(table: Table, options: SourceOptions, catalogue: Catalogue) -> list[int]:
    """Return the columns that hold a table's images, or none if it only names them."""
    if not (rows := table.sample[:_LOOKED_AT]) or any(map(is_image_name, rows[0].cells)):
        return []
    if len(named := table.matching(_PIXEL_NAME)) >= LEAST_PIXELS:
        return named
    if table.width > LEAST_PIXELS or (table.width == LEAST_PIXELS and not table.names):
        # Class columns may be numbered too, but then another names the images.
        numbered = table.matching(_NUMBERED_NAME) if table.names else _beside_label(table, options)
        others = [row.cell(column) for row in rows for column in set(range(table.width)).difference(numbered)]
        is_one_hot = {row.cell(column) for row in rows for column in numbered} <= {"0", "1", "-1"}
        if _shape(len(numbered)) and not (is_one_hot and any(map(catalogue.holds, others))):
            return numbered if all(is_number(rows[0].cell(column)) for column in numbered) else []
    for column in range(table.width):
        words = [row.cell(column).translate(_PUNCTUATION).split() for row in rows]
        is_mask = table.names and MASK_NAMES.fullmatch(plain(table.names[column]))
        is_square = 2 * sum(_shape(len(word)) is not None for word in words) > len(rows)
        if is_square and not is_mask and all(map(is_number, words[0])):
            is_named = table.names and "pixel" in plain(table.names[column])
            names_image = catalogue.holds(rows[0].cell(0 if column else 1))
            return [column] if is_named or not names_image else []
    return []


def _beside_label(table: Table, options: SourceOptions) -> list[int]:
    """Without a header, return all columns but the label's: the first or the last, by its values."""
    every = list(range(table.width))
    if _shape(table.width):
        return every

    def unlikeness(column: int) -> tuple[bool, int, int]:
        values = set(table.values(column))
        return all(map(is_number, values)) and len(values) < 2, max(map(len, values), default=0), column

    named = table.lookup(options.label_column or next(iter(options.targets), ""))
    label = min(every[0], every[-1], key=unlikeness) if named is None else named
    return [column for column in every if column != label]


def _shape(count: int) -> tuple[int, int, int] | None:
    """Return the square image, grey or in colour, that has this many values."""
    for channels in 1, 3:
        if count >= LEAST_PIXELS and (side := math.isqrt(count // channels)) ** 2 * channels == count:
            return side, side, channels
    return None


def read_pixels(listing: Listing, tables: Sequence[Table], splits: Sequence[str | None]) -> Contents:
    """Copy the tables' pixels to arrays in scratch, and read their other columns as any table's."""
    reader = _PixelReader(listing)
    order = sorted(range(len(tables)), key=lambda at: same_split(splits[at], "test"))
    read = [reader.read(tables[at], splits[at]) for at in order]
    images = [image_rows(array, listing.inputs.unpacker) for array, _ in read]
    entries = [rows.entries(own, splits[at]) for at, own, (_, rows) in zip(order, images, read, strict=True)]
    return Contents(
        entries,
        used=[table.sheet.file for table in tables],
        noun="row",
        classes=list(reader.classes),
        numbered=None if all(map(str.isdecimal, reader.classes)) else False,
    )


class _Layout(NamedTuple):
    shape: tuple[int, int, int]
    is_planar: bool = False


class _PixelReader:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._label_names: list[str] = []
        self._has_read = False
        self.classes: dict[str, None] = {}
        """The names of one-hot columns."""

    def read(self, table: Table, split: str | None) -> tuple[Array, RowReader]:
        listing, sheet = self._listing, table.sheet
        pixels = pixel_columns(table, listing.options, listing.images.catalogue)
        columns = self._columns(table, pixels, split)
        layout = self._layout(table, pixels)
        rows = RowReader(table, columns, listing.options)
        listing.inputs.unpacker.admit(sheet.file)
        data = listing.inputs.unpacker.write(_images(table, pixels, layout, rows), sheet.where)
        name = f"{sheet.file.path}/{sheet.title}" if sheet.title else sheet.file.path
        shape = data.size // (4 * math.prod(layout.shape)), *layout.shape
        return Array(name, sheet.where, sheet.file.stamp + pixels[0], data, np.dtype(np.float32), shape), rows

    def _columns(self, table: Table, pixels: list[int], split: str | None) -> Columns:
        listing, sheet = self._listing, table.sheet
        has_company = self._has_read or not listing.only
        is_test = has_company and same_split(split or listing.split or sheet.split, "test")
        columns = find_columns(table, listing.options, set(pixels), self._label_names if is_test else None)
        self._has_read = True
        self._label_names += columns.label_names(table)
        self.classes |= dict.fromkeys(columns.classes)
        check_columns(table, columns, listing.options, needs_labels=True)
        if not table.names and columns.label_is_guess and columns.label is not None:
            warn(SourceRemark.HEADLESS_PIXELS, where=sheet.where, column=columns.label + 1)
        return columns

    def _layout(self, table: Table, pixels: list[int]) -> _Layout:
        """Return the shape of a row's values. In colour, the order that makes the smoother image is taken."""
        count = len(pixels) if len(pixels) > 1 else mode(len(_words(row, pixels)) for row in table.sample)
        last = _ROW_AND_COLUMN.fullmatch(table.names[pixels[-1]]) if table.names else None
        if last and int(last[1]) * int(last[2]) == count:
            return _Layout((int(last[1]), int(last[2]), 1))
        if (shape := _shape(count)) is None:
            raise DataError(
                f"{table.sheet.where}: {count:,} values make no square image, grey or in colour. "
                "Save the images as a NumPy array of shape [N, height, width], and convert that."
            )
        if shape[2] == 1:
            return _Layout(shape)
        values = np.stack([_values(table, row, pixels, count) for row in table.sample[:_LOOKED_AT]])
        planar = 3, *shape[:2]

        def roughness(images: NDArray[np.float32], row_axis: int) -> float:
            return sum(float(np.abs(np.diff(images, axis=axis)).mean()) for axis in (row_axis, row_axis + 1))

        is_planar = roughness(values.reshape(-1, *planar), 2) < roughness(values.reshape(-1, *shape), 1)
        order = "one colour after another" if is_planar else "red, green and blue pixel by pixel"
        warn(SourceRemark.PIXEL_ORDER, where=table.sheet.where, side=shape[0], order=order)
        return _Layout(shape, is_planar)


def _images(table: Table, pixels: list[int], layout: _Layout, rows: RowReader) -> Iterator[bytes]:
    """Yield each row's pixels, and add its other cells to `rows`."""
    for row in table.rows():
        image = _values(table, row, pixels, math.prod(layout.shape))
        yield (image.reshape(3, -1).T if layout.is_planar else image).tobytes()
        rows.add(row)


def _words(row: Row, pixels: list[int]) -> list[str]:
    if len(pixels) == 1:
        return row.cell(pixels[0]).translate(_PUNCTUATION).split()
    is_run = pixels[-1] - pixels[0] + 1 == len(pixels)
    return row.cells[pixels[0] : pixels[-1] + 1] if is_run else list(map(row.cell, pixels))


def _values(table: Table, row: Row, pixels: list[int], count: int) -> NDArray[np.float32]:
    words = _words(row, pixels)
    if table.sheet.delimiter == ";":
        words = [word.replace(",", ".") for word in words]
    try:
        if len(words) != count:
            raise ValueError(f"it has {len(words):,} of them")
        with np.errstate(over="ignore"):
            return np.array(words, np.float32)
    except ValueError as error:
        raise DataError(
            f"{table.at(row)}: its pixels are not {count:,} numbers ({error}). Correct the row, or remove it."
        ) from error
