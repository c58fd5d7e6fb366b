"""Reads a source's mask files, and detects those whose values were blurred by resizing or compression."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError
from tfprep.images.formats import open_image
from tfprep.images.id_maps import Ids, read_ids
from tfprep.images.orientation import UPRIGHT, turn_upright
from tfprep.images.picture import BadImageError, ImageFile
from tfprep.images.png_chunks import GREY, read_header
from tfprep.images.prepare import Rejected

MaskValues: TypeAlias = NDArray[np.unsignedinteger[Any]]
"""Each is a number up to 65,535, or a colour as `colour_value` packs it."""

BAD_MASK = "mask cannot be read"
WHITE = 255
FIRST_COLOUR = 1 << 24
LARGEST_ID = 65_535
LEVEL_GAP = 20
"""Values this far apart are probably grey levels chosen to look different, and not class ids."""

_JUDGED_PIXELS = 1 << 20
_FRINGE = 16  # How far from black or white the noise of a JPEG reaches, away from edges.


class MaskReading(Enum):
    """Which values of a mask file stand for its classes."""

    STORED = "grey levels, colours or palette indexes, as the file stores them"
    SHOWN = "grey levels or colours, with a palette looked up"
    TWO_TONE = "black or white, whichever is nearer"


def colour_value(red: int, green: int, blue: int) -> int:
    """Return a colour as one number. A grey is its level, so that it is the same in any kind of file."""
    return red if red == green == blue else FIRST_COLOUR | red << 16 | green << 8 | blue


def colour_of(value: int) -> tuple[int, int, int]:
    """Return the red, green and blue that `colour_value` packed."""
    if value < FIRST_COLOUR:
        return value, value, value
    return value >> 16 & 255, value >> 8 & 255, value & 255


def are_grey_levels(values: Sequence[int]) -> bool:
    """Tell whether some sorted values are far apart, or are many multiples of a step such as 10 or 17."""
    if len(values) > 3 and math.gcd(*values) >= LEVEL_GAP // 2:
        return True
    return len(values) > 1 and all(high - low >= LEVEL_GAP for low, high in pairwise(values))


@dataclass(frozen=True)
class MaskFile:
    stored: MaskValues
    """[H, W], turned as the file's own EXIF tag says."""
    palette: MaskValues | None
    """The colour of each stored value, in a palette or 1-bit file. Indexes past the palette are black."""
    lossy: bool
    turned: bool
    """Whether the file has an EXIF rotation of its own."""

    def values(self, reading: MaskReading) -> MaskValues:
        if reading is MaskReading.STORED:
            return self.stored
        shown = self.stored if self.palette is None else self.palette[self.stored]
        if reading is MaskReading.SHOWN:
            return shown
        tones: MaskValues = shown.astype(np.uint8)  # Of a colour near grey, this keeps the blue.
        tones >>= 7
        tones *= WHITE
        return tones

    def is_blurred(self) -> bool:
        """Tell whether the edges were blended, as a smooth resize, a soft brush or an earlier JPEG does.

        Such a mask is flat over much of its area, and yet most of its values occur only along the edges.
        """
        if self.palette is not None and self.palette.max() >= FIRST_COLOUR:
            return False
        values = self.values(MaskReading.SHOWN)
        middle, above, below, left, right = _neighbours(values)
        present = distinct(middle)
        if len(present) < 3:
            return False
        flat = (middle == above) & (middle == below) & (middle == left) & (middle == right)
        if flat.mean() < 1 / 4:
            return False
        solid = len(distinct(middle[flat]))
        if solid > 1 and len(present) - solid >= max(12, 3 * solid):
            return True
        slope = _between(above, middle, below) | _between(left, middle, right)
        levels, on_slopes = np.unique(middle[slope], return_counts=True)
        at_those_levels = middle[np.isin(middle, levels)]
        totals = np.bincount(np.searchsorted(levels, at_those_levels), minlength=len(levels))
        blends = on_slopes[on_slopes >= 0.8 * totals]
        is_black_and_white = present[0] == 0 and present[-1] == WHITE and len(blends) == len(present) - 2
        return bool((is_black_and_white or 2 * len(blends) >= len(present)) and blends.sum() >= 16)

    def is_two_tone(self) -> bool:
        """Tell whether the mask is black and white, but for what blurring or JPEG did to its edges."""
        values = self.values(MaskReading.SHOWN)
        present = distinct(values).tolist()
        if min(values.shape) < 3 or any(map(_is_beyond_grey, present)):
            return False
        if max(value & WHITE for value in present) < WHITE - _FRINGE:
            return not any(present)
        middle, *around = ((neighbour & WHITE).astype(np.int16) for neighbour in _neighbours(values))
        grey = (middle >= _FRINGE) & (middle <= WHITE - _FRINGE)
        for neighbour in around:
            grey &= abs(neighbour - middle) <= 1
        return bool(grey.mean() < 0.001)


@dataclass(frozen=True)
class MaskLegend:
    """Says which class each value stands for, in all the masks that follow one class list."""

    reading: MaskReading
    ids: Mapping[int, int | None]
    """For each value, the source's number for its class, or None for "ignore"."""
    drawn_as_stored: bool = False
    """Whether a mask that fits its photo either way was drawn before the photo's EXIF rotation."""

    @property
    def highest_id(self) -> int:
        return max(filter(None, self.ids.values()), default=0)

    def renumbered(self, new_ids: Sequence[int]) -> Self:
        """Return the legend with `new_ids[n]` in place of each id n."""
        ids = {value: None if number is None else new_ids[number] for value, number in self.ids.items()}
        return replace(self, ids=ids)

    def apply(self, mask: MaskFile, stored_ids: Mapping[int, int | None], ignore: int) -> Ids:
        """Return each pixel's id in `stored_ids`, or `ignore`. Raises `KeyError` for an unknown value."""
        values = mask.values(self.reading)
        present = distinct(values)
        ids = []
        for value in present.tolist():
            number = self.ids[value]
            stored_id = None if number is None else stored_ids.get(number)
            ids.append(ignore if stored_id is None else stored_id)
        table = np.array(ids)
        table = table.astype(np.min_scalar_type(table.max()))
        if present[-1] >= FIRST_COLOUR:
            drawn = np.empty(values.shape, table.dtype)
            for row, colours in zip(drawn, values, strict=True):  # All at once takes 8 bytes a pixel.
                row[:] = table[np.searchsorted(present, colours)]
            return drawn
        by_value = np.zeros(int(present[-1]) + 1, table.dtype)
        by_value[present] = table
        return by_value[values]


def read_mask(data: bytes, max_pixels: int) -> MaskFile | Rejected:
    """Decode a mask with every value as it is stored. A bad file never raises."""
    try:
        file = open_image(data)
        if file.size[0] * file.size[1] > max_pixels:
            return Rejected(BAD_MASK, f"it has more than {max_pixels:,} pixels; raise --max-pixels")
        return _decoded(data, file)
    except (BadImageError, DataError) as error:
        return Rejected(BAD_MASK, str(error))


def distinct(values: MaskValues) -> MaskValues:
    """Return the values that occur, in order. Masks have long runs, so only the start of each is sorted."""
    flat = values.ravel()
    return np.unique(np.concatenate([flat[:1], flat[1:][flat[1:] != flat[:-1]]]))


def _decoded(data: bytes, file: ImageFile) -> MaskFile:
    from PIL import Image

    if file.format == "png":
        header = read_header(data)
        if header.depth == 16 and header.colour != GREY:
            raise DataError("it has several channels of 16 bits; save it as grey")
    lossy = file.format != "png" and not file.picture().lossless
    samples = read_ids(data)
    with Image.open(io.BytesIO(data)) as image:
        if file.format != "jpeg" and getattr(image, "is_animated", False):
            raise DataError("it has several frames; save each as a file of its own")
        palette = None
        if image.mode == "1":
            palette = _packed(np.array([[0] * 3, [WHITE] * 3], np.uint8))
        elif image.mode == "P":
            palette = _packed(np.array(image.getpalette() or [0] * 3, np.uint8).reshape(-1, 3))
    values = _as_whole_numbers(samples) if samples.ndim == 2 else _packed(_without_transparency(samples))
    if palette is not None:
        palette = np.pad(palette, (0, max(0, int(values.max()) + 1 - len(palette))))
    # Pillow has turned a TIFF already.
    upright = values if file.format == "tiff" else turn_upright(values, file.orientation)
    return MaskFile(upright, palette, lossy, file.orientation != UPRIGHT)


def _as_whole_numbers(samples: NDArray[Any]) -> MaskValues:
    if samples.dtype in (np.uint8, np.uint16):
        return samples
    samples = _with_no_data_ignored(samples)
    if not ((samples >= 0) & (samples <= LARGEST_ID) & (samples == np.rint(samples))).all():
        raise DataError(f"its values are not all whole numbers from 0 to {LARGEST_ID:,}")
    return samples.astype(np.uint16)


def _with_no_data_ignored(samples: NDArray[Any]) -> NDArray[Any]:
    """Turn a mark for "no data", such as -1 or NaN, into 255, which means "ignore" among small ids."""
    is_id = samples >= 0
    marks = np.unique(samples[~is_id])
    if len(marks) != 1 or (samples[is_id] >= WHITE).any():
        return samples
    return np.where(is_id, samples, np.int16(WHITE))


def _without_transparency(samples: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the colours, with black where they are transparent. In a black file, the alpha is the mask."""
    if samples.shape[2] % 2:
        return samples
    colours, alpha = samples[..., :-1], samples[..., -1:]
    if alpha.min() == WHITE:
        return colours
    visible: NDArray[np.uint8] = colours * (alpha > 0)
    return visible if visible.any() else alpha


def _packed(colours: NDArray[np.uint8]) -> MaskValues:
    """Apply `colour_value` to the last axis."""
    red, green, blue = np.moveaxis(np.broadcast_to(colours, (*colours.shape[:-1], 3)), -1, 0)
    grey = (red == green) & (green == blue)
    if grey.all():
        return np.ascontiguousarray(red)
    packed = FIRST_COLOUR | red.astype(np.uint32) << 16 | green.astype(np.uint32) << 8 | blue
    return np.asarray(np.where(grey, red, packed))


def _neighbours(values: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Return the inner pixels of evenly spaced rows, and those above, below, left and right of them."""
    step = values.size // _JUDGED_PIXELS + 1
    above, rows, below = values[:-2:step], values[1:-1:step], values[2::step]
    return rows[:, 1:-1], above[:, 1:-1], below[:, 1:-1], rows[:, :-2], rows[:, 2:]


def _between(one: NDArray[Any], middle: NDArray[Any], other: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(((one < middle) & (middle < other)) | ((one > middle) & (middle > other)))


def _is_beyond_grey(value: int) -> bool:
    channels = colour_of(value)
    return max(channels) > WHITE or max(channels) - min(channels) > 2 * _FRINGE
