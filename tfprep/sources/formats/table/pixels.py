"""Tables that hold their images: a column for each pixel, or all of them in one cell.

label,pixel0,pixel1,...,pixel783        emotion,pixels,Usage
7,0,0,...,0                             0,70 80 82 ...,Training
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import mode
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.splits import same_split
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError
from tfprep.sources.entries import Contents, Entries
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
_ROWS_SAMPLED = 8


def pixel_columns(table: Table, options: SourceOptions, catalogue: Catalogue) -> list[int]:
    """Return the columns that hold a table's images, or none if it only names them."""
    rows = table.sample[:_ROWS_SAMPLED]
    if not rows or any(map(is_image_name, rows[0].cells)):
        return []
    named = table.matching(_PIXEL_NAME)
    if len(named) >= LEAST_PIXELS:
        return named
    if table.width > LEAST_PIXELS or (table.width == LEAST_PIXELS and not table.names):
        numbered = table.matching(_NUMBERED_NAME) if table.names else _all_but_label(table, options)
        if _square_shape(len(numbered)) and not _are_class_columns(table, rows, numbered, catalogue):
            are_numbers = all(is_number(rows[0].cell(column)) for column in numbered)
            return numbered if are_numbers else []
    for column in range(table.width):
        if _holds_whole_images(table, rows, column):
            is_named = "pixel" in plain(table.name(column))
            other_cell = rows[0].cell(0 if column else 1)
            return [column] if is_named or not catalogue.holds(other_cell) else []
    return []


def _are_class_columns(table: Table, rows: list[Row], columns: list[int], catalogue: Catalogue) -> bool:
    """Return whether numbered columns are one-hot classes, beside another column that names the images."""
    values = {row.cell(column) for row, column in product(rows, columns)}
    if not values <= {"0", "1", "-1"}:
        return False
    others = set(range(table.width)).difference(columns)
    return any(catalogue.holds(row.cell(column)) for row, column in product(rows, others))


def _holds_whole_images(table: Table, rows: list[Row], column: int) -> bool:
    """Return whether most cells of a column each hold the numbers of a square image."""
    if MASK_NAMES.fullmatch(plain(table.name(column))):
        return False
    images = [_pixel_texts(row, [column]) for row in rows]
    squares = sum(_square_shape(len(texts)) is not None for texts in images)
    return 2 * squares > len(rows) and all(map(is_number, images[0]))


def _all_but_label(table: Table, options: SourceOptions) -> list[int]:
    """Return all columns but the label's, for a table without a header. By default it is first or last."""
    columns = list(range(table.width))
    if _square_shape(table.width):
        return columns

    def label_rank(column: int) -> tuple[bool, int, int]:
        """A column of labels varies and has short values. The lower rank is the likelier."""
        values = set(table.values(column))
        is_constant = len(values) < 2 and all(map(is_number, values))
        return is_constant, max(map(len, values), default=0), column

    first_target = options.targets[0] if options.targets else ""
    label = table.lookup(options.label_column or first_target)
    if label is None:
        label = min(columns[0], columns[-1], key=label_rank)
    return [column for column in columns if column != label]


def _square_shape(count: int) -> tuple[int, int, int] | None:
    """Return the shape of the square image, grey or in colour, that has this many values, if any."""
    if count < LEAST_PIXELS:
        return None
    for channels in 1, 3:
        side = math.isqrt(count // channels)
        if side * side * channels == count:
            return side, side, channels
    return None


def read_pixels(listing: Listing, tables: Sequence[Table], splits: Sequence[str | None]) -> Contents:
    """Copy the tables' pixels to arrays in scratch, and read their other columns as any table's."""
    reader = _PixelReader(listing)
    tests_last = sorted(zip(tables, splits, strict=True), key=lambda pair: same_split(pair[1], "test"))
    entries = [reader.read(table, split) for table, split in tests_last]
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

    def read(self, table: Table, split: str | None) -> Entries:
        listing = self._listing
        sheet = table.sheet
        pixels = pixel_columns(table, listing.options, listing.images.catalogue)
        columns = self._columns(table, pixels, split)
        layout = self._layout(table, pixels)
        rows = RowReader(table, columns, listing.options)
        listing.inputs.unpacker.admit(sheet.file)
        data = listing.inputs.unpacker.write(_images(table, pixels, layout, rows), sheet.where)
        name = f"{sheet.file.path}/{sheet.title}" if sheet.title else sheet.file.path
        shape = data.size // (4 * math.prod(layout.shape)), *layout.shape
        array = Array(name, sheet.where, sheet.file.stamp + pixels[0], data, np.dtype(np.float32), shape)
        return rows.entries(image_rows(array, listing.inputs.unpacker), split)

    def _columns(self, table: Table, pixels: list[int], split: str | None) -> Columns:
        listing = self._listing
        sheet = table.sheet
        has_other_tables = self._has_read or not listing.is_only_source
        is_test = has_other_tables and same_split(split or listing.split or sheet.split, "test")
        columns = find_columns(table, listing.options, set(pixels), self._label_names if is_test else None)
        self._has_read = True
        self._label_names += columns.label_names(table)
        self.classes |= dict.fromkeys(columns.classes)
        check_columns(table, columns, listing.options, needs_labels=True)
        if not table.names and columns.label_is_guess and columns.label is not None:
            warn(SourceRemark.HEADLESS_PIXELS, where=sheet.where, column=columns.label + 1)
        return columns

    def _layout(self, table: Table, pixels: list[int]) -> _Layout:
        """Return the layout of a row's values. For colour, it is the order that gives smoother images."""
        count = len(pixels)
        if count == 1:
            count = mode(len(_pixel_texts(row, pixels)) for row in table.sample)
        last_pixel = _ROW_AND_COLUMN.fullmatch(table.names[pixels[-1]]) if table.names else None
        if last_pixel and int(last_pixel[1]) * int(last_pixel[2]) == count:
            return _Layout((int(last_pixel[1]), int(last_pixel[2]), 1))
        shape = _square_shape(count)
        if shape is None:
            raise DataError(
                f"{table.sheet.where}: {count:,} values make no square image, grey or in colour. "
                "Save the images as a NumPy array of shape [N, height, width], and convert that."
            )
        if shape[2] == 1:
            return _Layout(shape)
        values = np.stack([_pixel_values(table, row, pixels, count) for row in table.sample[:_ROWS_SAMPLED]])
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
        image = _pixel_values(table, row, pixels, math.prod(layout.shape))
        yield (image.reshape(3, -1).T if layout.is_planar else image).tobytes()
        rows.add(row)


def _pixel_texts(row: Row, pixels: list[int]) -> list[str]:
    if len(pixels) == 1:
        return row.cell(pixels[0]).translate(_PUNCTUATION).split()
    is_run = pixels[-1] - pixels[0] + 1 == len(pixels)
    return row.cells[pixels[0] : pixels[-1] + 1] if is_run else list(map(row.cell, pixels))


def _pixel_values(table: Table, row: Row, pixels: list[int], count: int) -> NDArray[np.float32]:
    texts = _pixel_texts(row, pixels)
    if table.sheet.delimiter == ";":
        texts = [text.replace(",", ".") for text in texts]
    try:
        if len(texts) != count:
            raise ValueError(f"it has {len(texts):,} of them")
        with np.errstate(over="ignore"):
            return np.array(texts, np.float32)
    except ValueError as error:
        raise DataError(
            f"{table.at(row)}: its pixels are not {count:,} numbers ({error}). Correct the row, or remove it."
        ) from error
