"""What raw bytes of pixels are: their type, their shape and the order of their axes, judged by evidence.

Neighbouring pixels are alike, so the right layout is the smooth one. Where the values show nothing, as in
noise, the convention holds: uint8, channels last, and square. Where they leave a doubt, there is no layout.
"""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.parser.spec import FeatureSpec

_Levels: TypeAlias = NDArray[np.float32]
_Difference: TypeAlias = Callable[[int], float]
"""Tells how much the values differ from those a number of places on."""

# For each type, the least and the greatest magnitude of a nonzero pixel. The strictest test comes first.
_RANGES = {
    "int64": (1, 65535),
    "int32": (1, 65535),
    "float32": (2.0**-30, 65535),
    "float64": (2.0**-30, 65535),
    "uint16": (1, 4095),
    "int16": (1, 4095),
    "float16": (2.0**-10, 255),
}

_MOST_CHANNELS = 4
_MOST_LEADING_BANDS = 16
_SMALLEST_SIDE = 8
_NEAR_LAGS = range(1, 7)
_JUDGED_VALUES = 400_000
_AS_SMOOTH = 1.2  # Photos are about twice as rough in a wrong layout as in the right one.
_CLEARLY_ROUGHER = 1.5
_FAR_ROUGHER = 2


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

    @property
    def is_picture(self) -> bool:
        """Whether the values are an image as they are: bytes, in no more than four channels."""
        return self.type == "uint8" and self.shape[2] <= _MOST_CHANNELS

    def spec(self, name: str) -> FeatureSpec:
        """Return the spec that reads an image as it is stored."""
        height, width, channels = self.shape
        shape = (channels, height, width) if self.channels_first else self.shape
        return FeatureSpec(name, self.type, shape, stored="bytes")


def stated_layout(spec: FeatureSpec) -> RawLayout | None:
    """Return the layout of the bare pixels that a spec describes, or None if it describes something else."""
    if not spec.is_raw or spec.is_variable:
        return None
    return layout_of_shapes(spec.type, [spec.fixed_shape])


def layout_of_shapes(kind: str, shapes: Collection[tuple[int, ...]]) -> RawLayout | None:
    """Return the layout of the first of some arrays, if they are images."""
    if np.dtype(kind).kind not in "uif" or any(len(shape) not in (2, 3) or 0 in shape for shape in shapes):
        return None
    axes = [(*shape, 1)[:3] for shape in shapes]
    first, second, third = axes[0]
    if all(_has_channels_first(*sizes) for sizes in axes):
        return RawLayout(kind, (second, third, first), channels_first=True)
    return RawLayout(kind, (first, second, third))


def _has_channels_first(first: int, second: int, third: int) -> bool:
    """Channels come last, unless the first axis is too short for a side, or the others make a square."""
    if third <= _MOST_CHANNELS or first == second:
        return first <= _MOST_CHANNELS < third
    return second == third or first <= min(_MOST_LEADING_BANDS, second - 1, third - 1)


def example_spec(name: str, image: bytes, sizes: Sequence[StatedSize]) -> FeatureSpec | str:
    """Return the likeliest spec, to show in a message. It fits the records if they state a size."""
    if not (sizes and _fits(image, sizes[0])):
        return f"{name}=uint8:HEIGHTxWIDTHxCHANNELS"
    height, width, channels = sizes[0]
    pixel_bytes = len(image) // (height * width)
    fitting = [
        (kind, count)
        for count in ([channels] if channels else [3, 4, 1])
        for kind in ("uint8", "uint16", "float32", "float64")
        if count * np.dtype(kind).itemsize == pixel_bytes
    ]
    kind, channels = fitting[0] if fitting else ("uint8", pixel_bytes)
    shape = (height, width, channels) if len(set(sizes)) == 1 else (None,)
    return FeatureSpec(name, kind, shape, stored="bytes")


def sized_layout(
    images: Sequence[bytes], sizes: Sequence[StatedSize], stated_type: str | None = None
) -> RawLayout | None:
    """Return the layout of images whose records state a size. None if it is in doubt, or fits no type."""
    fitting = [(image, size) for image, size in zip(images, sizes, strict=True) if _fits(image, size)]
    if 2 * len(fitting) <= len(images):
        return None
    first, size = fitting[0]
    pixel_bytes = len(first) // (size.height * size.width)
    kind = stated_type or _type_of_pixels([image for image, _ in fitting], pixel_bytes, size.channels)
    if kind is None:
        return None
    channels, remainder = divmod(pixel_bytes, np.dtype(kind).itemsize)
    if remainder or size.channels not in (None, channels):
        return None
    layout = RawLayout(kind, (size.height, size.width, channels))
    if channels == 1 or size.height == 1:
        return layout
    alike = [image for image, stated in fitting if stated == size and len(image) == len(first)]
    difference = _differences(alike, kind)
    if_last = max(difference(channels), difference(channels * size.width))
    if_first = max(difference(1), difference(size.width))
    return layout._replace(channels_first=if_last > _AS_SMOOTH * if_first)


def _fits(image: bytes, size: StatedSize) -> bool:
    """Return whether the image has a whole number of bytes for each pixel."""
    if not image or min(size.height, size.width) <= 0:
        return False
    return len(image) % (size.height * size.width) == 0


def _type_of_pixels(images: Sequence[bytes], pixel_bytes: int, channels: int | None) -> str | None:
    """Return the type of the values, or None if it is in doubt. Four bytes may be RGBA or one number."""
    if pixel_bytes == channels or (channels is None and pixel_bytes in (1, 3)):
        return "uint8"
    evident = _evident_type(images)
    if evident is None and channels is None and pixel_bytes == 4 and _are_rgba(images):
        return "uint8"
    return evident


def unsized_layout(images: Sequence[bytes]) -> RawLayout | None:
    """Return the layout of images whose records state no size. None if it is in doubt."""
    if len(set(map(len, images))) != 1:
        return None
    kind = _evident_type(images) or "uint8"
    itemsize = np.dtype(kind).itemsize
    count = len(images[0]) // itemsize
    lengths = range(_SMALLEST_SIDE, count // _SMALLEST_SIDE + 1)
    row_lengths = [length for length in lengths if count % length == 0]
    if not row_lengths:
        return None
    difference = _differences(images, kind)
    found = [difference(lag) for lag in (*_NEAR_LAGS, *row_lengths)]
    if max(found) <= _AS_SMOOTH * min(found):
        return _square_layout(kind, count)

    channels = min(_NEAR_LAGS, key=difference)
    is_rgba = channels == 4 and kind == "uint8" and _are_rgba(images)
    if channels not in (1, 3) and not is_rgba:
        return None
    row_length = _row_length(difference, row_lengths, channels, count)
    if row_length is None:
        return None
    if channels > 1:
        return RawLayout(kind, (count // row_length, row_length // channels, channels))
    judged = images[: max(1, _JUDGED_VALUES // count)]
    rows = _numbers(b"".join(judged), kind).reshape(len(judged), -1, row_length)
    return _layout_of_smooth_rows(rows, kind)


def _square_layout(kind: str, count: int) -> RawLayout | None:
    for channels in (1, 3):
        side = math.isqrt(count // channels)
        if side >= _SMALLEST_SIDE and side * side * channels == count:
            return RawLayout(kind, (side, side, channels))
    return None


def _row_length(difference: _Difference, lengths: Sequence[int], channels: int, count: int) -> int | None:
    """Return how many of an image's `count` values make a row, if its pixels have this many channels."""
    whole = [length for length in lengths if length % channels == 0 and length >= _SMALLEST_SIDE * channels]
    # A pixel is more like the one below it than like that one's neighbours.
    likely = [length for length in whole if difference(length) < difference(length - 2 * channels)]
    if not likely:
        return None
    best, *others = sorted(likely, key=difference)
    has_rival = any(difference(other) < _AS_SMOOTH * difference(best) for other in others)
    is_square = best * best == count * channels
    return best if is_square or not has_rival else None


def _layout_of_smooth_rows(rows: _Levels, kind: str) -> RawLayout | None:
    """Return the layout of images in which each value is most like the next: grey, pale, or planes."""
    _, height, length = rows.shape
    steps = np.abs(np.diff(rows, axis=2)).mean(axis=(0, 1))
    within_pixels = max(steps[0::3].mean(), steps[1::3].mean())
    if length % 3 == 0 and steps[2::3].mean() > _FAR_ROUGHER * within_pixels:
        return RawLayout(kind, (height, length // 3, 3))
    # Any other rhythm shows pixels of several bytes too. It takes more to overrule a square.
    most_uneven = 2 * _FAR_ROUGHER if height == length else _CLEARLY_ROUGHER
    for period in (2, 3, 4):
        phases = [steps[start::period].mean() for start in range(period)]
        if max(phases) > most_uneven * min(phases):
            return None
    if height != length and height % 3 == 0 and height >= 3 * _SMALLEST_SIDE:
        return _grey_or_planes(rows, kind)
    return RawLayout(kind, (height, length, 1))


def _grey_or_planes(rows: _Levels, kind: str) -> RawLayout | None:
    """Tell one tall grey picture from three planes of colour, which share edges and meet in seams."""
    _, height, width = rows.shape
    third = height // 3
    edges = np.diff(rows, axis=1)
    steps = np.abs(edges).mean(axis=(0, 2))
    seams = np.array([third - 1, 2 * third - 1])
    beside_seams = steps[[*(seams - 1), *(seams + 1)]].mean()
    share_edges = _distance(edges[:, third:], edges[:, :-third]) < steps.mean()
    if share_edges or steps[seams].mean() > _FAR_ROUGHER * beside_seams:
        return RawLayout(kind, (third, width, 3), channels_first=True)
    if _FAR_ROUGHER * beside_seams < steps.mean():  # Blank margins would hide a seam.
        return None
    return RawLayout(kind, (height, width, 1))


def _are_rgba(images: Sequence[bytes]) -> bool:
    """Return whether every fourth byte is mostly opaque or clear, and often opaque.

    This asks whether bytes are RGBA at all. The high byte of a wider number is often 0, but seldom 255.
    """
    alpha = np.frombuffer(_middles(images, 4), np.uint8)[3::4]
    opaque = np.mean(alpha == 255)
    clear = np.mean(alpha == 0)
    return bool(opaque > 0.05 and opaque + clear > 0.5)


def _numbers(data: bytes, kind: str) -> _Levels:
    with np.errstate(invalid="ignore", over="ignore"):  # Where the type is wrong, there may be any value.
        numbers = np.frombuffer(data, np.dtype(kind).newbyteorder("<")).astype(np.float32)
    return np.nan_to_num(numbers).clip(-65535, 65535)


def _distance(one: _Levels, other: _Levels) -> float:
    return float(np.abs(one - other).mean())


def _differences(images: Sequence[bytes], kind: str) -> _Difference:
    numbers = _numbers(_middles(images, np.dtype(kind).itemsize), kind)

    @functools.cache
    def difference(lag: int) -> float:
        return _distance(numbers[lag:], numbers[:-lag]) if lag < len(numbers) else math.inf

    return difference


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
