"""The kinds of items that formats are read into: image files, rows of arrays, and payloads of records."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from tfprep.errors import DataError
from tfprep.images.picture import Numbers
from tfprep.images.recipe import Bands, ValueRange
from tfprep.sources.model import ImageFiles, Indices, Items, PixelRows
from tfprep.storage.files import Files, Span
from tfprep.storage.strings import pack

_MAPPED_BYTES = 200_000_000
"""Mapping an array saves a system call for each row, but a larger map would count against memory limits."""


def identity_of(*parts: object) -> bytes:
    """Return a digest of arrays, and of other values whose `repr` is the same in every run."""
    state = xxhash.xxh3_128()
    for part in parts:
        state.update(part.tobytes() if isinstance(part, np.ndarray) else pack(repr(part)))
    return state.digest()


@dataclass(frozen=True, eq=False)
class ListedImages(ImageFiles):
    files: Files
    prefix: str = ""
    """Put before each name, where several sources would give the same one."""

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.files.sizes

    def take(self, indices: Indices) -> Self:
        return replace(self, files=self.files.take(indices))

    def names(self) -> list[str]:
        return [self.prefix + path for path in self.files.paths]

    def identity(self) -> bytes:
        state = xxhash.xxh3_128(identity_of(self.prefix, self.files.numbers[:, :2]))
        for paths in self.files.paths.packed():
            state.update(paths)
        return state.digest()

    def read(self) -> Iterator[bytes | OSError]:
        return self.files.read()


class ArrayNumbers(NamedTuple):
    """Describes an array that is not grey or RGB bytes, and how to convert it to them."""

    where: str
    dtype: str
    band_count: int
    bands: Bands | None = None
    """None for all of them."""
    value_range: ValueRange | None = None
    """None if the values are already 0 to 255."""
    has_alpha: bool = False

    def colours(self, block: Numbers) -> Numbers:
        return block if self.bands is None else block[..., list(self.bands)]

    def in_bytes(self, block: Numbers) -> NDArray[np.uint8]:
        from tfprep.images.bands import alpha_bytes
        from tfprep.images.colour import on_white
        from tfprep.images.values import scaled

        colours = self.colours(block)
        pixels = scaled(colours, self.value_range) if self.value_range else colours.astype(np.uint8)
        if not self.has_alpha:
            return pixels
        rgba = np.concatenate([pixels, alpha_bytes(block[..., -1:])], axis=3)
        return on_white(rgba.reshape(-1, *rgba.shape[2:])).reshape(pixels.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberRows(PixelRows):
    """Images that are stored as bare numbers, in any bands."""

    shape: tuple[int, int, int]
    numbers: ArrayNumbers | None = None

    @property
    @abstractmethod
    def where(self) -> str:
        """Their file, for messages."""

    @property
    def stored_shape(self) -> tuple[int, int, int]:
        height, width, channels = self.shape
        return height, width, self.numbers.band_count if self.numbers else channels

    @property
    def needs_converting(self) -> bool:
        """Whether they are anything but grey or RGB bytes."""
        return self.numbers is not None or self.shape[2] not in (1, 3)

    @property
    def conversion(self) -> object:
        """What decides how the numbers become bytes. It leaves out `where`, which may change."""
        return self.numbers[1:] if self.numbers else None

    @abstractmethod
    def read_numbers(self) -> Numbers:
        """Return the images as [N, height, width, bands], with the stored bands and type."""

    def read_block(self) -> NDArray[np.uint8]:
        block = self.read_numbers()
        return np.ascontiguousarray(self.numbers.in_bytes(block) if self.numbers else block)


@dataclass(frozen=True, eq=False)
class ArrayRows(NumberRows):
    """Images of one size that lie at equal distances in a file."""

    name: str
    stamp: int
    data: Span
    """From the first pixel of row 0."""
    rows: Indices
    gap: int = 0
    """Bytes between the end of one image and the start of the next."""
    planar: bool = False
    """Whether each channel is stored whole, one after another."""
    transposed: bool = False
    """Whether the images, which are then square, are stored column by column."""
    prefix: str = ""

    @property
    def where(self) -> str:
        return self.name

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.broadcast_to(np.int64(np.prod(self.shape)), len(self.rows))

    def take(self, indices: Indices) -> Self:
        return replace(self, rows=self.rows[indices])

    def names(self) -> list[str]:
        return [f"{self.prefix}{self.name}#{row}" for row in self.rows.tolist()]

    def identity(self) -> bytes:
        layout = self.shape, self.planar, self.transposed, self.conversion
        return identity_of(self.prefix, self.name, self.stamp, self.data.size, layout, self.rows)

    def read_numbers(self) -> Numbers:
        height, width, bands = self.stored_shape
        dtype = np.dtype(self.numbers.dtype if self.numbers else np.uint8)
        values = self._read_rows(height * width * bands * dtype.itemsize).view(dtype)
        values = values.astype(dtype.newbyteorder("="), copy=False)
        if self.planar:
            values = values.reshape(-1, bands, height, width).transpose(0, 2, 3, 1)
        images = values.reshape(-1, height, width, bands)
        return images.swapaxes(1, 2) if self.transposed else images

    def _read_rows(self, size: int) -> NDArray[np.uint8]:
        stride = size + self.gap
        path = self.data.location.local_path
        if path and self.data.size <= _MAPPED_BYTES:
            shape = int(self.rows.max(initial=0)) + 1, size
            try:
                mapped = np.memmap(path, np.uint8, "r", self.data.offset, shape[0] * stride - self.gap)
            except (OSError, ValueError):
                pass  # Not every file system maps, and the reads below say what else is wrong.
            else:
                return np.ndarray(shape, np.uint8, mapped, strides=(stride, 1))[self.rows]
        # One read for each run of consecutive rows.
        firsts = np.flatnonzero(np.diff(self.rows, prepend=-2) != 1)
        offsets = self.data.offset + self.rows[firsts] * stride
        lengths = np.diff(firsts, append=len(self.rows)) * stride - self.gap
        pieces = self.data.location.read_ranges(list(zip(offsets.tolist(), lengths.tolist(), strict=True)))
        data = bytearray(self.gap).join([*pieces, b""])
        if len(data) != len(self.rows) * stride:
            raise DataError(f"{self.name} became shorter while it was being read. Run convert again.")
        return np.ascontiguousarray(np.frombuffer(data, np.uint8).reshape(-1, stride)[:, :size])


@dataclass(frozen=True, eq=False)
class SlicedItems(Items):
    """Numbered items that each lie in one piece in a file."""

    name: str
    stamp: int
    data: Span
    places: NDArray[np.int64]
    """A row for each item: its number in the source file, its offset in `data`, and its size there."""
    prefix: str = ""

    def __len__(self) -> int:
        return len(self.places)

    def take(self, indices: Indices) -> Self:
        return replace(self, places=self.places[indices])

    def names(self) -> list[str]:
        return [f"{self.prefix}{self.name}#{number}" for number in self.places[:, 0].tolist()]

    def identity(self) -> bytes:
        return identity_of(self.prefix, self.name, self.stamp, self.places)

    def read_stored(self) -> Iterator[bytes]:
        ranges = [(self.data.offset + offset, size) for _, offset, size in self.places.tolist()]
        return self.data.location.read_ranges(ranges)
