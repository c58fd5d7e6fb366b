"""Decides how a source's arrays become grey or RGB bytes: their bands, and one value range for them all."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfprep.dataset.report import Note
from tfprep.errors import DataError, counted
from tfprep.images.bands import bands_advice, is_constant, looks_like_alpha
from tfprep.images.picture import BLANK, Numbers
from tfprep.images.recipe import Bands, ValueRange
from tfprep.images.values import Extent, is_blank, scaled, why_blank
from tfprep.sources.items import ArrayNumbers, NumberRows
from tfprep.sources.model import Part, Source

_BLOCK_VALUES = 1 << 19


class ScaledSource(NamedTuple):
    source: Source
    value_range: ValueRange | None
    """The range that was applied, or else the one that was passed in."""
    extent: Extent | None
    """The extent of the arrays that were scaled, and of any files that were measured with them."""


class _Measured(NamedTuple):
    where: str
    extent: Extent
    are_bytes: bool
    """Whether the values are whole numbers from 0 to 255, in a type that implies no other range."""
    row_ends: Numbers
    """[N, 2]: the lowest and the highest value of each image."""


def with_array_pixels(
    source: Source,
    bands: Bands | None,
    value_range: ValueRange | None,
    *,
    is_stated: bool,
    measure_files: Callable[[], list[Extent]] = list,
) -> ScaledSource:
    """Return a source whose arrays give bytes, without the rows that would be blank.

    If `value_range` is None, it is measured from the arrays and from `measure_files`, which returns the
    extents of the source's files of more than 8 bits. `is_stated` means that the user gave the range for this
    source, so it was not inherited from an earlier run or a model.
    """
    parts = [_with_bands(part, bands) for part in source.parts]
    measured = {}
    for index, part in enumerate(parts):
        rows = part.items
        if isinstance(rows, NumberRows) and rows.numbers and np.dtype(rows.numbers.dtype) != np.uint8:
            measured[index] = _measured(rows, rows.numbers)
    file_extents = measure_files() if measured and value_range is None else []
    # An inherited range for fractions, such as 0 to 1, does not apply to whole numbers up to 255.
    applies_to_bytes = is_stated or (value_range is not None and value_range.high >= 2)
    are_bytes = not file_extents and all(measurement.are_bytes for measurement in measured.values())
    if not measured or (are_bytes and not applies_to_bytes):
        return ScaledSource(replace(source, parts=parts), value_range, None)
    array_extents = [measurement.extent for measurement in measured.values()]
    extent = Extent.joined(array_extents + file_extents)
    if value_range is None:
        value_range = extent.value_range()
        for measurement in measured.values():
            _refuse_normalised(measurement, value_range)
    notes = list(source.notes)
    for index, measurement in measured.items():
        parts[index] = _scaled_part(parts[index], value_range, measurement.row_ends, notes)
    return ScaledSource(replace(source, parts=parts, notes=notes), value_range, extent)


def _with_bands(part: Part, bands: Bands | None) -> Part:
    rows = part.items
    if not isinstance(rows, NumberRows) or not (bands or rows.needs_converting):
        return part
    numbers = rows.numbers or ArrayNumbers(rows.where, "u1", rows.shape[2])
    count = numbers.band_count
    if bands and max(bands) < count:
        numbers = numbers._replace(bands=bands)
    elif not bands and count in (2, 4) and is_constant(_last_band(rows)):
        numbers = numbers._replace(bands=tuple(range(count - 1)))
    elif not bands and count == 4 and looks_like_alpha(_last_band(rows)):
        numbers = numbers._replace(bands=(0, 1, 2), has_alpha=True)
    elif bands or count not in (1, 3):
        raise DataError(f"{numbers.where}: its images have {counted(count, 'band')}; {bands_advice(count)}.")
    channels = len(numbers.bands) if numbers.bands else count
    return replace(part, items=replace(rows, numbers=numbers, shape=(*rows.shape[:2], channels)))


def _blocks(rows: NumberRows) -> Iterator[Numbers]:
    step = max(1, _BLOCK_VALUES // math.prod(rows.stored_shape))
    for start in range(0, len(rows), step):
        end = min(start + step, len(rows))
        yield rows.take(np.arange(start, end)).read_numbers()


def _last_band(rows: NumberRows) -> Iterator[Numbers]:
    return (block[..., -1] for block in _blocks(rows))


def _measured(rows: NumberRows, numbers: ArrayNumbers) -> _Measured:
    dtype = np.dtype(numbers.dtype)
    extents, row_ends = [], []
    are_whole = True
    for block in _blocks(rows):
        values = numbers.colours(block).reshape(len(block), -1)
        extents.append(Extent.of(values.astype(np.float32) if dtype.kind == "b" else values))
        row_ends.append(np.stack([values.min(axis=1), values.max(axis=1)], axis=1))
        if are_whole and dtype.kind == "f":
            are_whole = bool((values == np.rint(values)).all())
    extent = Extent.joined(extents)
    if not extent.ends:
        raise DataError(f"{numbers.where}: none of its values is a number. Check the file.")
    low, high = extent.ends[0], extent.ends[-1]
    is_16_bit = dtype.kind in "iu" and dtype.itemsize == 2
    are_fractions = extent.has_floats and 0 < high <= 1
    are_bytes = are_whole and low >= 0 and high <= 255 and not (is_16_bit or are_fractions)
    return _Measured(numbers.where, extent, are_bytes, np.concatenate(row_ends))


def _refuse_normalised(array: _Measured, suggested: ValueRange) -> None:
    """Refuse negative floats. They are usually normalised photos, unlike the files that a model is served."""
    low, high = array.extent.span
    if array.extent.has_floats and low < 0:
        raise DataError(
            f"{array.where}: it has values from {low:g} to {high:g}. Save the images as uint8, before any "
            "normalisation. Or give the values of black and white, as in "
            f"--value-range {suggested}."
        )


def _scaled_part(part: Part, value_range: ValueRange, row_ends: Numbers, notes: list[Note]) -> Part:
    """Apply the range, and add a note for each row that it leaves blank."""
    rows = part.items
    assert isinstance(rows, NumberRows)
    assert rows.numbers
    numbers = rows.numbers._replace(value_range=value_range)
    part = replace(part, items=replace(rows, numbers=numbers))
    levels = scaled(row_ends, value_range)
    is_suspect = (levels[:, 0] == levels[:, 1]) & (row_ends[:, 0] != row_ends[:, 1])
    blank = []
    for row in np.flatnonzero(is_suspect).tolist():
        single = rows.take(np.array([row]))
        [image] = numbers.colours(single.read_numbers())
        if is_blank(image, scaled(image, value_range)):
            [name] = single.names()
            labels = part.labels.sets[part.labels.codes[row]]
            why = why_blank(image, value_range)
            notes.append(Note(name, "rejected", BLANK, why, split=part.split or "", labels=labels))
            blank.append(row)
    return part.take(np.delete(np.arange(len(part)), blank)) if blank else part
