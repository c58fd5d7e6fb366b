"""Images of more than 8 bits: finding one value range for a dataset, and scaling by it to bytes."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.images.colour import on_white
from tfprep.images.picture import Numbers, Picture, Pixels
from tfprep.images.recipe import ValueRange

_USUAL_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16, 32))
_LEAST_SHARE = 1 / 8  # Of a usual range, so that the data keeps 32 levels.
_ENDS = 16  # The most distinct values that can be outliers at either end.
_OUTLIER_GAP = 8  # In spans of the other values. A wider gap would leave those under 32 levels.
_MOST_OUTLIER_SHARE = 0.001
_VALUES_AT_ONCE = 1 << 16


class Extent(NamedTuple):
    """The lowest and the highest of the distinct, finite values in some images."""

    ends: tuple[float, ...]
    """Sorted: the `_ENDS` lowest and the `_ENDS` highest, or all if there are fewer."""
    counts: tuple[int, ...]
    """How often each occurs."""
    total: int
    has_floats: bool

    @classmethod
    def of(cls, numbers: Numbers) -> Self:
        has_floats = numbers.dtype.kind == "f"
        finite = numbers[np.isfinite(numbers)] if has_floats else numbers
        # A stable sort of 16 bits goes by radix, which is several times as fast.
        values = np.sort(finite, axis=None, kind="stable" if numbers.itemsize <= 2 else None)
        is_first = np.ones(len(values), np.bool_)
        np.not_equal(values[1:], values[:-1], out=is_first[1:])
        starts = _both_ends(np.flatnonzero(is_first))
        counts = np.searchsorted(values, values[starts], "right") - starts
        # By way of text, a float32 of 1.1 does not become 1.100000023.
        ends = tuple(float(str(end)) if has_floats else float(end) for end in values[starts])
        return cls(ends, tuple(counts.tolist()), len(values), has_floats)

    @classmethod
    def joined(cls, extents: Iterable[Self]) -> Self:
        counts: Counter[float] = Counter()
        total = 0
        has_floats = False
        for extent in extents:
            counts.update(dict(zip(extent.ends, extent.counts, strict=True)))
            total += extent.total
            has_floats |= extent.has_floats
        ends = tuple(_both_ends(np.array(sorted(counts))).tolist())
        return cls(ends, tuple(counts[end] for end in ends), total, has_floats)

    @property
    def span(self) -> tuple[float, float]:
        """The lowest and the highest value, without outliers such as a mark for "no data", or hot pixels."""
        ends = self.ends
        if len(ends) < 2 * _ENDS:
            return (ends[0], ends[-1]) if ends else (0, 0)
        low, high = _ENDS - 1, _ENDS
        while True:  # Widen from the middle, one value at a time.
            most_gap = _OUTLIER_GAP * (ends[high] - ends[low])
            if self._are_inliers(range(low - 1, -1, -1), ends[low], most_gap):
                low -= 1
            elif self._are_inliers(range(high + 1, len(ends)), ends[high], most_gap):
                high += 1
            else:
                return ends[low], ends[high]

    def _are_inliers(self, outer: range, edge: float, most_gap: float) -> bool:
        """Return whether the `outer` ends, listed from `edge` outwards, are too near or common to drop."""
        if not outer:
            return False
        is_near = abs(self.ends[outer[0]] - edge) <= most_gap
        are_common = sum(self.counts[place] for place in outer) > _MOST_OUTLIER_SHARE * self.total
        return is_near or (len(outer) > 1 and are_common)

    def value_range(self) -> ValueRange:
        """Return the range of a usual bit depth if the values make fair use of it, and else their own."""
        low, high = self.span
        whites = (1, *_USUAL_WHITES) if self.has_floats else _USUAL_WHITES
        white = next((white for white in whites if high <= white), None)
        if low >= 0 and white and (low == high or high - low >= _LEAST_SHARE * white):
            return ValueRange(0, white)
        if low == high:
            return ValueRange.between(min(low, 0), max(high, 0))
        return ValueRange.between(low, high)


def _both_ends(values: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([values[:_ENDS], values[_ENDS:][-_ENDS:]])


def scaled(numbers: Numbers, value_range: ValueRange) -> Pixels:
    """Scale to 8 bits. Integers fall into 256 equal steps (the high byte, for a full depth). NaN is 0."""
    if numbers.dtype == np.uint16:
        return _table_of_16_bits(value_range).take(numbers)
    values = numbers.ravel()
    levels = np.empty(len(values), np.uint8)
    for start in range(0, len(values), _VALUES_AT_ONCE):
        piece = slice(start, start + _VALUES_AT_ONCE)
        levels[piece] = _levels(values[piece], value_range)
    return levels.reshape(numbers.shape)


def _levels(values: NDArray[Any], value_range: ValueRange) -> NDArray[np.float64]:
    with np.errstate(over="ignore", invalid="ignore"):
        levels: NDArray[np.float64] = (values.astype(np.float64) - value_range.low) * value_range.scale
    if values.dtype.kind == "f":  # Rounded, so that bytes that were divided by 255 come back as they were.
        levels = levels * (255 / 256) + 0.5
        levels[np.isnan(levels)] = 0
    return levels.clip(0, 255, out=levels)


@lru_cache(maxsize=4)
def _table_of_16_bits(value_range: ValueRange) -> Pixels:
    return _levels(np.arange(1 << 16), value_range).astype(np.uint8)


def unscaled(pixels: Pixels, value_range: ValueRange) -> NDArray[np.float32]:
    """Return values that the formula for integers scales to these pixels: the middle of each step."""
    middles = value_range.low + (np.arange(256) + 0.5) / value_range.scale
    return middles.astype(np.float32).take(pixels)


def in_bytes(picture: Picture, value_range: ValueRange | None = None) -> Pixels:
    """Return opaque pixels of 8 bits. Without a range, the file's depth gives one, or else its values do."""
    pixels = picture.pixels
    if picture.is_deep:
        pixels = scaled(pixels, value_range or _default_range(picture))
    if picture.is_negative:
        pixels = ~pixels
    if picture.alpha is not None:
        pixels = on_white(np.dstack([pixels, picture.alpha]))
    return pixels


def stretched(picture: Picture) -> Pixels:
    """Return pixels of 8 bits that show the picture, however little of its depth it uses."""
    return in_bytes(picture, Extent.of(picture.pixels).value_range() if picture.is_deep else None)


def _default_range(picture: Picture) -> ValueRange:
    return ValueRange(0, picture.white) if picture.white else Extent.of(picture.pixels).value_range()


def is_blank(numbers: Numbers, pixels: Pixels) -> bool:
    """Return whether scaling reduced an image of several colours to a single level."""
    return bool(pixels.min() == pixels.max() and (numbers != numbers[:1, :1]).any())


def why_blank(numbers: Numbers, value_range: ValueRange | None) -> str:
    ends = Extent.of(numbers).ends
    if not ends:
        return "none of its values is a number"
    scaled_by = f"the range {value_range}" if value_range else "its full depth"
    return (
        f"its values from {ends[0]:g} to {ends[-1]:g} become one level in {scaled_by}; "
        "convert with another --value-range"
    )
