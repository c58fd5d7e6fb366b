"""Reads images and labels from the arrays in IDX, NumPy and CIFAR files, without loading them whole."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError, counted
from tfprep.sources.entries import Contents, Entries
from tfprep.sources.items import ArrayNumbers, ArrayRows
from tfprep.sources.model import Indices, Items, Labels
from tfprep.sources.opening.unpack import Unpacker
from tfprep.storage.files import Span

MAX_ROW_BYTES = 10**9
"""The limit on the size of one image in an array."""

_BLOCK_BYTES = 1 << 22


class EmptyArrayError(DataError):
    """An array holds no samples."""


@dataclass(frozen=True)
class Array:
    """An array in a file, with a sample in each row. Raises `DataError` if it is empty or cut short."""

    name: str
    """The name of its samples, before `#row`."""
    where: str
    stamp: int
    data: Span
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran: bool = False

    def __post_init__(self) -> None:
        if not self.shape or min(self.shape) <= 0 or not self.dtype.itemsize:
            raise EmptyArrayError(
                f"{self.where}: this array of shape {self.shape} holds no samples. Check the file."
            )
        needed = len(self) * self.row_bytes
        if self.data.size < needed:
            raise DataError(
                f"{self.where}: its shape {self.shape} needs {needed:,} bytes, and only {self.data.size:,} "
                "are there. The file is cut short: fetch it again."
            )
        if self.row_bytes > MAX_ROW_BYTES:
            raise DataError(
                f"{self.where}: each row of shape {self.shape[1:]} takes {self.row_bytes:,} bytes, past the "
                f"limit of {MAX_ROW_BYTES:,}. The first axis must count the samples."
            )

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Yield the rows in order, a few megabytes at a time."""
        # Fortran order needs a separate read for each value of a row, so its blocks are larger.
        step = max(1, _BLOCK_BYTES * (8 if self.fortran else 1) // self.row_bytes)
        item_bytes = self.dtype.itemsize
        for start in range(0, len(self), step):
            count = min(step, len(self) - start)
            if self.fortran:
                firsts = range(start, len(self) * self.row_bytes // item_bytes, len(self))
                ranges = [(self.data.offset + first * item_bytes, count * item_bytes) for first in firsts]
            else:
                ranges = [(self.data.offset + start * self.row_bytes, count * self.row_bytes)]
            values = np.frombuffer(b"".join(self.data.location.read_ranges(ranges)), self.dtype)
            yield values.reshape((count, *self.shape[1:]), order="F" if self.fortran else "C")

    def values(self) -> NDArray[Any]:
        """Return all the values in one row, with bytes as text. Only for small arrays."""
        values = np.concatenate([block.ravel() for block in self.blocks()])
        return np.char.decode(values, "utf-8", "surrogateescape") if self.dtype.kind == "S" else values


@dataclass(frozen=True, eq=False)
class ArrayMasks(Items):
    """The masks in an array, each read as an image file so that it is judged as any other mask is."""

    rows: ArrayRows

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.rows.sizes

    def take(self, indices: Indices) -> Self:
        return replace(self, rows=self.rows.take(indices))

    def names(self) -> list[str]:
        return self.rows.names()

    def identity(self) -> bytes:
        return self.rows.identity()

    def read(self) -> Iterator[bytes | OSError]:
        from PIL import Image

        for row in range(len(self)):
            [mask] = self.rows.take(np.array([row])).read_numbers()
            if mask.shape[2] == 1:
                mask = mask[..., 0]
            file = io.BytesIO()
            if mask.dtype in (np.uint8, np.bool_):
                Image.fromarray(mask.astype(np.uint8)).save(file, "PNG", compress_level=1)
            else:
                Image.fromarray(mask.astype(np.float32)).save(file, "TIFF")
            yield file.getvalue()


class ArrayPair(NamedTuple):
    """The images of one split, and their labels."""

    split: str | None
    images: Array
    labels: Array | None


def array_contents(pairs: Sequence[ArrayPair], unpacker: Unpacker) -> Contents:
    """Return the entries of each pair. Raises `DataError` if a pair's lengths differ."""
    for _, images, labels in pairs:
        if labels is not None and len(labels) != len(images):
            raise DataError(
                f"{images.where} has {counted(len(images), 'image')}, but {labels.where} has "
                f"{counted(len(labels), 'label')}. Check that the two belong together."
            )
    entries = []
    for pair in pairs:
        rows = image_rows(pair.images, unpacker)
        row_labels = Labels.absent(len(rows)) if pair.labels is None else array_labels(pair.labels)
        entries.append(Entries(images=rows, labels=row_labels, split=pair.split))
    label_arrays = [pair.labels for pair in pairs if pair.labels is not None]
    has_labels = any(batch.labels.names() for batch in entries)
    has_text = any(labels.dtype.kind in "US" for labels in label_arrays)
    numbered = None if has_text else has_labels  # Text is interpreted as a table's cells are.
    width = max((labels.row_bytes // labels.dtype.itemsize for labels in label_arrays), default=1)
    classes = [str(number) for number in range(width)] if width > 1 else []
    return Contents(entries, classes=classes, numbered=numbered)


def image_rows(array: Array, unpacker: Unpacker) -> ArrayRows:
    """Return the images in an array. `sources/array_pixels.py` decides their bands and value range."""
    shape, planar = _layout(array)
    data = array.data
    if array.fortran:
        data = unpacker.write((block.tobytes() for block in array.blocks()), array.where)
    rows = ArrayRows(array.name, array.stamp, data, np.arange(len(array)), shape=shape, planar=planar)
    if array.dtype == np.uint8 and shape[2] in (1, 3):
        return rows
    return replace(rows, numbers=ArrayNumbers(array.where, array.dtype.str, shape[2]))


def mask_rows(array: Array, images: Array, unpacker: Unpacker) -> ArrayMasks:
    """Return the masks in an array. Raises `DataError` unless it has ids or colours for each image."""
    if len(array) != len(images):
        raise DataError(
            f"{images.where} has {counted(len(images), 'image')}, but {array.where} has "
            f"{counted(len(array), 'mask')}. Check that the two belong together."
        )
    rows = image_rows(array, unpacker)
    bands = rows.stored_shape[2]
    has_colours = bands == 3 and array.dtype == np.uint8 and any(block.max() > 1 for block in array.blocks())
    if bands > 1 and not has_colours:
        raise DataError(
            f"{array.where}: these masks of shape {array.shape} have {bands} values for each pixel. "
            "Save one class id for each, as `argmax` gives for one-hot masks."
        )
    return ArrayMasks(rows)


def has_size_of(array: Array, images: Array) -> bool:
    """Return whether an array has numbers for each pixel of the images."""
    if array.dtype.kind not in "biuf" or len(array.shape) not in (3, 4):
        return False
    (height, width, _), _ = _layout(images)
    return (height, width) in (array.shape[1:3], array.shape[-2:])


def target_columns(name: str, array: Array, images: Array) -> dict[str, list[float]]:
    """Return an array's numbers to predict as `name`, or as `name_0` and so on. NaN is a blank."""
    if has_size_of(array, images):
        raise DataError(
            f"{array.where} has a value for each pixel, as masks do, and --target takes a few numbers for "
            f"each image. To store masks, give --label-column {name} in its place."
        )
    if array.dtype.kind not in "biuf" or len(array) != len(images):
        raise DataError(
            f"{array.where}: {array.dtype} values of shape {array.shape} are not numbers for each of the "
            f"{len(images):,} images of {images.name}. Give --target another array."
        )
    with np.errstate(over="ignore"):
        rows = [block.reshape(len(block), -1) for block in array.blocks()]
        values = np.concatenate(rows).astype(np.float32)
    is_infinite = np.isinf(values).any(axis=1)
    if is_infinite.any():
        raise DataError(
            f"{array.where}: row {np.argmax(is_infinite)} is not a finite float32. Correct it, or remove it."
        )
    names = [name] if values.shape[1] == 1 else [f"{name}_{index}" for index in range(values.shape[1])]
    return dict(zip(names, values.T.tolist(), strict=True))


def numbered_labels(values: NDArray[Any], name: str) -> Labels:
    """Return one label for each value. An empty string gives none."""
    distinct, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    sets = [(str(value),) if value != "" else () for value in distinct.tolist()]
    return Labels(sets, [f"{name}: row {first}" for first in firsts.tolist()], codes.astype(np.int32))


def array_labels(array: Array) -> Labels:
    """Return the labels in each row. Raises `DataError` if the array holds something else."""
    kind = array.dtype.kind
    if kind not in "biufUS" or sum(length > 1 for length in array.shape[1:]) > 1:
        raise _not_labels(array)
    if array.row_bytes > array.dtype.itemsize:
        return Labels.collect(_hot_rows(array))
    values = array.values()
    if kind == "f":
        return _float_labels(values, array.where)
    return numbered_labels(values.astype(np.int64) if kind == "b" else values, array.where)


def _float_labels(values: NDArray[Any], where: str) -> Labels:
    """Return the id in each value. NaN is a blank."""
    is_blank = np.isnan(values)
    ids = np.where(is_blank, 0, values)
    _require_whole_numbers(ids, where)
    whole = ids.astype(np.int64)
    return numbered_labels(np.where(is_blank, "", whole.astype(str)) if is_blank.any() else whole, where)


def _require_whole_numbers(values: NDArray[Any], where: str) -> None:
    is_whole = (values == np.rint(values)) & (np.abs(values) < 2.0**53)
    if not is_whole.all():
        row = int(np.argmin(is_whole))
        raise DataError(
            f"{where}: row {row} has the label {values[row]}. "
            "Labels must be whole numbers or text. "
            "To predict numbers, give --target the name of their NumPy array, as in --target y for y_train."
        )


def _hot_rows(array: Array) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the labels and the origin of each one-hot or multi-hot row. A row of NaN is a blank."""
    row = 0
    for stored in array.blocks():
        block = stored.reshape(len(stored), -1)
        if array.dtype.kind == "f":
            block = np.where(np.isnan(block).all(axis=1, keepdims=True), 0, block)
        if array.dtype.kind in "US" or not ((block == 0) | (block == 1)).all():
            raise _not_labels(array)
        for values in block:
            yield tuple(map(str, values.nonzero()[0].tolist())), f"{array.where}: row {row}"
            row += 1


def _not_labels(array: Array) -> DataError:
    return DataError(
        f"{array.where}: {array.dtype} values of shape {array.shape} are not labels. "
        "Give one number or name for each image, one row of 0s and 1s, or a mask of its size."
    )


def _layout(array: Array) -> tuple[tuple[int, int, int], bool]:
    """Return the height, width and channels of each image, and whether the channels come first."""
    row_shape = array.shape[1:] if array.dtype.kind in "biuf" else ()
    match row_shape:
        case (height, width):
            return (height, width, 1), False
        case (height, width, 1 | 3 | 4 as channels):
            return (height, width, channels), False
        case (1 | 3 | 4 as channels, height, width):
            return (height, width, channels), True
        case (first, second, last) if last <= first:
            return (first, second, last), False
        case (bands, height, width):
            return (height, width, bands), True
        case (pixels,) if pixels > 1 and math.isqrt(pixels) ** 2 == pixels:
            return (math.isqrt(pixels), math.isqrt(pixels), 1), False
    raise DataError(
        f"{array.where}: {array.dtype} values of shape {array.shape} are not images. "
        "Save them as numbers of shape [N, height, width] or [N, height, width, bands]."
    )
