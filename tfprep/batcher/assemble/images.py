"""The images of a batch: decoded or reshaped, resized, and stacked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from tfprep.batcher.assemble.small_files import SmallFiles
from tfprep.batcher.buffers import BufferPool
from tfprep.batcher.order.chunk import CheckStop, SampleSeeds
from tfprep.dataset.sample import raw_image
from tfprep.errors import DataError
from tfprep.images.augment import Augmentation
from tfprep.images.block_moves import move_block
from tfprep.images.colour import with_channels
from tfprep.images.decode import decode, decode_into
from tfprep.images.geometry import Geometry, plan_geometry
from tfprep.images.jpeg_parts import JpegFrame
from tfprep.images.picture import Pixels
from tfprep.images.recipe import Recipe, Size
from tfprep.images.resize import Resizer, Step, lent_resizer, run
from tfprep.images.transform import decode_buffer, paint_steps
from tfprep.iterables import batched
from tfprep.parser.columns import Column
from tfprep.parser.mismatch import RowError
from tfprep.parser.roles import Roles
from tfprep.parser.spec import object_column

_Stored: TypeAlias = bytes | memoryview | Pixels

THUMBNAIL_SIDE = 64
"""Up to this size, calling a library for an image costs more than the work on its pixels."""

# A codec evicts the CPU's caches, and Python code that runs after it holds the GIL several times as long. So
# images are planned in groups, which are small enough that other threads do not wait for the GIL.
_PLANNED_AT_ONCE = 16


class BatchImages(NamedTuple):
    pixels: Column
    """uint8 [N, H, W, C], or a ragged array where the shapes differ."""
    geometry_of: Callable[[int], Geometry | None] = lambda row: None
    """Returns the geometry that was applied to a row's image, or None if there was none."""


@dataclass(frozen=True)
class ImageReader:
    """Turns a feature into pixels. The feature holds image files, uint8 [N, H, W, C], or raw bytes."""

    feature: str
    raw: Roles | None = None
    """How raw bytes are laid out, where the parser cannot shape them."""
    sides: tuple[str, ...] = ()
    """The features that give the height and the width of raw bytes, where each record has its own."""
    channels: int | None = None
    """None keeps the channels that each image has."""
    recipe: Recipe | None = None
    augment: Augmentation | None = None
    """Requires a `recipe`, which it varies at random."""
    for_framework: bool = False
    """Whether batches go to an adapter, whose framework would copy any that is not aligned."""
    small_files: SmallFiles = field(default_factory=SmallFiles, repr=False, compare=False)
    _buffers: BufferPool = field(default_factory=BufferPool, init=False, repr=False)

    def read(self, columns: Mapping[str, Column], seeds: SampleSeeds, check_stop: CheckStop) -> BatchImages:
        """Return the images of one batch. Only augmentation needs `seeds`."""
        stored = columns[self.feature]
        if self.raw:
            stored = _raw_images(stored, self.raw, [columns[side] for side in self.sides])
        elif stored.dtype == object:
            block = self._decoded_block(stored.tolist())
            if block is not None:
                stored = block
        if stored.ndim == 4 and self.recipe is None and self.channels in (None, stored.shape[3]):
            return BatchImages(stored)
        if stored.ndim == 4 and self.moves_as_block(stored.shape[1:]):
            return self._moved_block(stored, seeds)

        # The JPEG decoder takes 4% longer to write straight into aligned memory.
        stack = _ImageStack(len(stored), self._buffers, aligned=bool(self.recipe) or self.for_framework)
        if self.recipe:
            with lent_resizer(self.recipe.filter) as resizer:
                geometries = _BatchPainter(self, stored, seeds, stack, resizer).paint(check_stop)
            return BatchImages(stack.result(), geometries.__getitem__)
        for row, image in enumerate(stored):
            check_stop()
            if self.channels and not isinstance(image, np.ndarray) and stack.put_jpeg(row, image):
                continue
            pixels = self.pixels(row, image)
            stack.put(row, with_channels(pixels, self.channels or pixels.shape[2]))
        return BatchImages(stack.result())

    def geometry(self, source: Size, seed: bytes | None) -> Geometry | None:
        """Return the geometry for this size, or None without a recipe. Only augmentation needs `seed`."""
        if self.recipe is None:
            return None
        if self.augment and seed:
            return self.augment.plan(self.recipe, source, seed)
        return plan_geometry(self.recipe, source)

    def moves_as_block(self, shape: tuple[int, ...]) -> bool:
        """Tell whether images of this [H, W, C] are thumbnails that are only shifted and flipped."""
        height, width, channels = shape
        if self.recipe is None or self.augment is None or self.augment.crop:
            return False
        is_small = max(height, width, 2 * self.augment.shift) <= THUMBNAIL_SIDE
        keeps_channels = channels in (1, 3) and self.channels in (None, channels)
        return is_small and keeps_channels and plan_geometry(self.recipe, (height, width)).is_identity

    def _moved_block(self, block: Pixels, seeds: SampleSeeds) -> BatchImages:
        assert self.recipe and self.augment  # noqa: PT018
        size = block.shape[1], block.shape[2]
        moved = self._buffers.take(block.shape)
        moves = self.augment.plan_moves(seeds.texts)
        move_block(block, *moves, self.recipe.pad_value, moved)
        return BatchImages(moved, lambda row: self.geometry(size, seeds.texts[row]))

    def _decoded_block(self, files: Sequence[_Stored]) -> Pixels | None:
        """Return [N, H, W, C], or None unless the files can be decoded as one block."""
        small = [file for file in files if type(file) is bytes]  # The parser gives large files as views.
        if len(small) < len(files) or len(files) < 2:
            return None
        block = self.small_files.decode(small)
        if block is None:
            return None
        count, height, width, channels = block.shape
        tall_image = block.reshape(count * height, width, channels)
        tall_image = with_channels(tall_image, self.channels or channels)
        return tall_image.reshape(count, height, width, -1)

    def pixels(self, row: int, image: _Stored) -> Pixels:
        """Return the whole image as grey or RGB. Raises `RowError`."""
        if isinstance(image, np.ndarray):
            return image[..., : 3 if image.shape[2] >= 3 else 1]  # Alpha is dropped, as from a file.
        try:
            return decode(bytes(image), self.channels)
        except DataError as error:
            advice = "`tfprep verify --images` lists all such records."
            raise RowError(row, f"has a bad feature {self.feature!r}: {error}. {advice}") from error


@dataclass(frozen=True)
class _BatchPainter:
    """Decodes, resizes and augments the images of one batch, straight into its stack."""

    reader: ImageReader
    stored: Column
    seeds: SampleSeeds
    stack: "_ImageStack"
    resizer: Resizer
    _geometries: dict[int, Geometry] = field(default_factory=dict)

    def paint(self, check_stop: CheckStop) -> list[Geometry]:
        """Fill the stack, and return the geometry of each image."""
        rows = range(len(self.stored))
        for group in batched(rows, _PLANNED_AT_ONCE):
            plans = list(map(self._plan_row, group))
            for row, (decode_part, steps) in zip(group, plans, strict=True):
                check_stop()
                if steps is None or (decode_part and not decode_part()):
                    steps = self._steps(row, self.reader.pixels(row, self.stored[row]))
                run(steps)
        return [self._geometries[row] for row in rows]

    def _plan_row(self, row: int) -> tuple[Callable[[], bool] | None, list[Step] | None]:
        """Return a fast JPEG decode, which returns False if it fails, and the steps to run after it.

        Raw pixels need no decode. Any other file gets neither, since its size is unknown until it is decoded.
        """
        image = self.stored[row]
        if isinstance(image, np.ndarray):
            return None, self._steps(row, self.reader.pixels(row, image))
        frame = JpegFrame.of(image)
        if frame is None:
            return None, None
        # A reduced decode changes the pixels a little. Only a random crop allows that: serving never has one.
        augment = self.reader.augment
        may_reduce = bool(augment and augment.crop)
        geometry = self._plan_geometry(row, frame.size)
        part = frame.part(image, geometry, self.reader.channels, may_reduce=may_reduce)
        pixels = decode_buffer(self.resizer, part.geometry, part.shape)
        return partial(part.decode_into, pixels), self._steps(row, pixels, part.geometry)

    def _steps(self, row: int, pixels: Pixels, geometry: Geometry | None = None) -> list[Step]:
        """Return the steps that paint `pixels` into the stack. `geometry` is planned if not given."""
        height, width, channels = pixels.shape
        geometry = geometry or self._plan_geometry(row, (height, width))
        canvas_channels = self.reader.channels or min(channels, 3)
        canvas = self.stack.blank(row, (*geometry.canvas, canvas_channels))
        pad_value = self.reader.recipe.pad_value if self.reader.recipe else 0
        return paint_steps(pixels, self.resizer, geometry, canvas, pad_value)

    def _plan_geometry(self, row: int, source: Size) -> Geometry:
        seed = self.seeds.texts[row] if self.reader.augment else None
        geometry = self.reader.geometry(source, seed)
        assert geometry, "a painter's reader has a recipe"
        self._geometries[row] = geometry
        return geometry


class _ImageStack:
    """Copies each image into the batch as it comes, while it is still in the processor's cache."""

    def __init__(self, count: int, buffers: BufferPool, *, aligned: bool) -> None:
        self._count = count
        self._aligned = aligned
        self._buffers = buffers
        self._dense: Pixels | None = None
        self._images: dict[int, Pixels] = {}
        self._mixed = False

    def put(self, row: int, pixels: Pixels) -> None:
        if self._stays_dense_with(pixels.shape):
            self.blank(row, pixels.shape)[:] = pixels
        else:
            self._images[row] = pixels

    def blank(self, row: int, shape: tuple[int, ...]) -> Pixels:
        """Return this row's image, for the caller to fill."""
        if self._stays_dense_with(shape) and self._dense is not None:
            self._images[row] = self._dense[row]
        else:
            self._images[row] = np.empty(shape, np.uint8)
        return self._images[row]

    def put_jpeg(self, row: int, data: bytes | memoryview) -> bool:
        """Decode straight into the batch, if the file is a JPEG of the first image's size."""
        if self._dense is None:
            return False
        pixels = self._dense[row]
        if not decode_into(data, pixels):
            return False
        self._images[row] = pixels
        return True

    def result(self) -> Column:
        if self._mixed or self._dense is None:
            return object_column(self._images[row] for row in range(self._count))
        return self._dense

    def _stays_dense_with(self, shape: tuple[int, ...]) -> bool:
        """Note an image's shape, and return whether all so far share it. The first allocates the batch."""
        if self._dense is None:
            self._dense = self._buffers.take((self._count, *shape), aligned=self._aligned)
        self._mixed |= shape != self._dense.shape[1:]
        return not self._mixed


def _raw_images(stored: Column, roles: Roles, sides: Sequence[Column]) -> Column:
    """Shape raw bytes as uint8 [N, H, W, C], or as a ragged array. Their length gives the channels."""
    sizes = list(zip(*(side.tolist() for side in sides), strict=True))

    def image(row: int) -> Pixels:
        try:
            return raw_image(stored[row], roles, sizes[row] if sides else None)
        except DataError as error:
            advice = "Name the features and their types with --feature."
            raise RowError(row, f"has a bad image: {error}. {advice}") from error

    lengths = np.fromiter(map(len, stored), np.int64, len(stored))
    is_plain = not (roles.serialized or roles.channels_first)
    if is_plain and all((values == values[0]).all() for values in (lengths, *sides)):
        shape = image(0).shape
        return np.frombuffer(bytearray().join(stored), np.uint8).reshape(-1, *shape)
    return object_column(map(image, range(len(stored))))
