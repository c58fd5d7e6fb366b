"""What raw bytes of pixels are: their type, their shape and the order of their axes, judged by evidence."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.parser.spec import FeatureSpec

# For each type, the least and the greatest magnitude of a nonzero pixel. The strictest test comes first.
_RANGES = {
    "int64": (1, 65535),
    "int32": (1, 65535),
    "float32": (2.0**-30, 65535),
    "float64": (2.0**-30, 65535),
    "uint16": (1, 4095),
    "float16": (2.0**-10, 255),
}
_TYPE_OF_WIDTH = {1: "uint8", 2: "uint16", 4: "float32", 8: "float64"}

_SMALLEST_GUESSED_SIDE = 8
_MOST_ASPECT = 4
_JUDGED_VALUES = 400_000
_AS_SMOOTH = 1.25  # Photos are about twice as rough in a wrong layout as in the right one.
_FAR_SMOOTHER = 0.6


class StatedSize(NamedTuple):
    """What a record says of its image."""

    height: int
    width: int
    channels: int | None = None


class RawLayout(NamedTuple):
    type: str
    shape: tuple[int, int, int]
    """The height, width and channels of the first image."""
    channels_first: bool = False
    guessed: tuple[str, ...] = ()
    """What neither the records nor their values decide, such as `shape`."""

    def spec(self, name: str) -> FeatureSpec:
        """Return the spec that reads an image as it is stored."""
        height, width, channels = self.shape
        shape = (channels, height, width) if self.channels_first else self.shape
        return FeatureSpec(name, self.type, shape, stored="bytes")


def sized_layout(images: Sequence[bytes], sizes: Sequence[StatedSize]) -> RawLayout | None:
    """Return the layout of images whose records state a size. None if most lengths do not fit it."""
    fitting = [(image, size) for image, size in zip(images, sizes, strict=True) if _fits(image, size)]
    if 2 * len(fitting) <= len(images):
        return None
    first, size = fitting[0]
    pixel_bytes = len(first) // (size.height * size.width)
    evident = _evident_type([image for image, _ in fitting])
    itemsize = _itemsize(pixel_bytes, size.channels, evident)
    if itemsize not in _TYPE_OF_WIDTH:
        return None
    channels = pixel_bytes // itemsize
    if channels > 4 * itemsize:
        return None
    if evident and np.dtype(evident).itemsize == itemsize:
        kind = evident
        is_certain = True
    else:
        kind = _TYPE_OF_WIDTH[itemsize]
        # Four bytes a pixel may be RGBA or one number.
        is_certain = itemsize == 1 and (size.channels is not None or pixel_bytes < 4)
    layout = RawLayout(kind, (size.height, size.width, channels), guessed=() if is_certain else ("type",))
    if channels == 1 or size.height * size.width == 1:
        return layout
    alike = [image for image, stated in fitting if stated == size and len(image) == len(first)]
    return _with_channel_order(layout, alike)


def _fits(image: bytes, size: StatedSize) -> bool:
    """Return whether the image has a whole number of bytes for each pixel."""
    if not image or min(size.height, size.width) <= 0:
        return False
    return len(image) % (size.height * size.width) == 0


def _itemsize(pixel_bytes: int, channels: int | None, evident_type: str | None) -> int:
    """Return the bytes of one value, or 0 if the stated channels do not divide a pixel's bytes."""
    if channels is not None:
        return pixel_bytes // channels if channels > 0 and pixel_bytes % channels == 0 else 0
    if pixel_bytes in (1, 3):
        return 1
    if evident_type:
        itemsize = np.dtype(evident_type).itemsize
        return itemsize if pixel_bytes % itemsize == 0 else 1
    if pixel_bytes == 4:
        return 1
    return pixel_bytes // 3 if pixel_bytes % 3 == 0 else pixel_bytes


def _with_channel_order(layout: RawLayout, images: Sequence[bytes]) -> RawLayout:
    """Put the channels first or last, whichever is clearly smoother. If neither is, guess last."""
    planar = layout._replace(channels_first=True)
    roughness = _roughness(images, layout.type)
    if_last = roughness(layout)
    if_first = roughness(planar)
    if if_last > _AS_SMOOTH * if_first:
        return planar
    if if_first > _AS_SMOOTH * if_last or not if_first:
        return layout
    return layout._replace(guessed=(*layout.guessed, "order of the axes"))


def unsized_layout(images: Sequence[bytes]) -> RawLayout | None:
    """Guess the layout of images of one length whose records state no size. None if nothing suggests one.

    Neighbouring pixels are alike, so the right layout is the smoothest. The squarest wins among equals.
    """
    if len(set(map(len, images))) != 1:
        return None
    kind = _evident_type(images) or "uint8"
    layouts = sorted(_layouts(kind, len(images[0]) // np.dtype(kind).itemsize), key=_oddness)
    if not layouts:
        return None
    scores = list(map(_roughness(images, kind), layouts))
    limit = _AS_SMOOTH * min(scores)
    best = next(layout for layout, score in zip(layouts, scores, strict=True) if score <= limit)
    height, width, channels = best.shape
    usual = height == width and channels in (1, 3)
    return best if usual or min(scores) < _FAR_SMOOTHER * max(scores) else None


def _layouts(kind: str, values: int) -> Iterator[RawLayout]:
    """Yield each plausible layout of an image with this many values."""
    for channels in (1, 3, 4):
        if values % channels:
            continue
        for height, width in _sides(values // channels):
            layout = RawLayout(kind, (height, width, channels), guessed=("shape",))
            yield layout
            if channels == 3:
                yield layout._replace(channels_first=True)


def _sides(area: int) -> Iterator[tuple[int, int]]:
    """Yield each plausible height and width with this product."""
    shortest = max(_SMALLEST_GUESSED_SIDE, math.isqrt(area // _MOST_ASPECT))
    for short in range(shortest, math.isqrt(area) + 1):
        long, remainder = divmod(area, short)
        if remainder:
            continue
        yield short, long
        if long != short:
            yield long, short


def _oddness(layout: RawLayout) -> tuple[float, bool, bool]:
    """Return a sort key that puts the usual layouts first: square, no alpha, channels last, landscape."""
    height, width, channels = layout.shape
    return max(height, width) / min(height, width) + (channels == 4), layout.channels_first, height > width


def _roughness(images: Sequence[bytes], kind: str) -> Callable[[RawLayout], float]:
    """Return a function that tells how much neighbouring pixels differ in a layout, across or down."""
    dtype = np.dtype(kind).newbyteorder("<")
    with np.errstate(invalid="ignore"):  # Where the type is a wrong guess, there may be any value.
        numbers = np.frombuffer(_middles(images, dtype.itemsize), dtype).astype(np.float64)
    numbers = np.nan_to_num(numbers).clip(-65535, 65535)

    @functools.cache
    def difference(lag: int) -> float:
        return float(np.abs(numbers[lag:] - numbers[:-lag]).mean()) if lag < len(numbers) else 0

    def roughness(layout: RawLayout) -> float:
        step = 1 if layout.channels_first else layout.shape[2]
        return max(difference(step), difference(step * layout.shape[1]))

    return roughness


def _evident_type(images: Sequence[bytes]) -> str | None:
    """Return the multi-byte type whose values all look like pixels, but not when shifted by one byte."""
    for kind, (least, most) in _RANGES.items():
        dtype = np.dtype(kind).newbyteorder("<")
        if any(len(image) % dtype.itemsize for image in images):
            continue
        data = _middles(images, dtype.itemsize)
        shifted = np.frombuffer(data[1:] + data[:1], dtype)
        values = np.frombuffer(data, dtype)
        if kind == "float32" and not values[::2].view(np.uint32).any():  # Round numbers in float64.
            continue
        if _unlikely_share(values, least, most) == 0 and _unlikely_share(shifted, least, most) > 0.2:
            return kind
    return None


def _unlikely_share(values: NDArray[Any], least: float, most: float) -> float:
    with np.errstate(invalid="ignore"):
        sizes = np.abs(values[values != 0].astype(np.float64))
        return float(np.mean(~((sizes >= least) & (sizes <= most)))) if len(sizes) else 0


def _middles(images: Sequence[bytes], itemsize: int) -> bytes:
    """Join a bounded number of whole values, from the middle of each image since borders are often blank."""
    pieces = []
    room = _JUDGED_VALUES
    for image in images:
        count = min(len(image) // itemsize, room, _JUDGED_VALUES // 4)
        start = (len(image) // itemsize - count) // 2
        pieces.append(image[start * itemsize : (start + count) * itemsize])
        room -= count
    return b"".join(pieces)
