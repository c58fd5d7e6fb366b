"""Antialiased resizing, as steps that are planned first and then run without the GIL.

The width changes first and then the height, with rounding and clipping in between, as in the serving graph.
Asked for both at once, either library may start with the height, which moves a sharp edge by tens of levels.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.images.geometry import Window
from tfprep.images.picture import Pixels
from tfprep.images.recipe import Filter, Size

if TYPE_CHECKING:
    from PIL.Image import Image

RGBX = 4
"""The channel count of RGB with an unused fourth byte. Such pixels are resized without repacking."""

INTAKE = "intake"
"""Names the scratch memory that a resize reads. Grey or RGBX rows put there are not copied again."""

_INTAKE_ROWS = 128  # Heights are rounded up to this, so that few stages need to be made for the library.
_KEPT_BYTES = 4_000_000  # For each purpose. Pages that no image has touched use no memory.
_MOST_KEPT_STAGES = 4096
_BYTE = np.dtype(np.uint8)
_WORD = np.dtype(np.uint32)

Step: TypeAlias = Callable[[], object]

_idle_resizers = threading.local()


def run(steps: Iterable[Step]) -> None:
    for step in steps:
        step()


def resize(pixels: Pixels, size: Size, filter: Filter) -> Pixels:
    """Return grey or RGB pixels at this size. May return the array that it was given."""
    height, width, channels = pixels.shape
    if (height, width) == size:
        return pixels
    resized = np.empty((*size, channels), np.uint8)
    with lent_resizer(filter) as resizer:
        run(resizer.steps(pixels, Window(0, 0, height, width), resized))
    return resized


@contextmanager
def lent_resizer(filter: Filter) -> Iterator["Resizer"]:
    """Lend this thread's resizer, whose memory is in the cache already."""
    resizer = vars(_idle_resizers).pop(filter, None) or Resizer(filter)
    yield resizer
    resizer.shrink()
    vars(_idle_resizers)[filter] = resizer


class _Stage(NamedTuple):
    """Grey or RGBX pixels in a resizer's own memory."""

    values: NDArray[Any]
    """[H, W], with a byte or a word for each pixel."""
    image: Any
    """The same memory, as the library takes it. Making one holds the GIL for long, so stages are kept."""


class Resizer:
    """Plans the resizing of any number of images, for one thread to run one image after another.

    Planning reads no pixels, so an array may be filled after its steps are planned.
    """

    def __init__(self, filter: Filter) -> None:
        self.filter = filter
        # The sharper filters amplify the SIMD resizer's coarser rounding to two levels off the graph.
        self._library = _Simd() if filter == "bilinear" and _has_simd_resizer() else _Pillow(filter)
        self._kept: defaultdict[str, Pixels] = defaultdict(lambda: np.empty(_KEPT_BYTES, np.uint8))
        self._large: dict[str, Pixels] = {}
        self._stages: dict[tuple[str, int, int, int], _Stage] = {}

    def shrink(self) -> None:
        """Free the memory of large images, and the cached stages if there are too many."""
        self._large.clear()
        if len(self._stages) > _MOST_KEPT_STAGES:
            self._stages.clear()

    def scratch(self, purpose: str, *shape: int) -> Pixels:
        """Return an array whose memory the next image uses again for the same purpose."""
        size = math.prod(shape)
        if size <= _KEPT_BYTES:
            return np.ndarray(shape, _BYTE, self._kept[purpose])
        if len(self._large.get(purpose, ())) < size:
            self._large[purpose] = np.empty(size + size // 2, np.uint8)
        return np.ndarray(shape, _BYTE, self._large[purpose])

    def steps(self, pixels: Pixels, crop: Window, target: Pixels, *, mirror: bool = False) -> list[Step]:
        """Plan to fill a contiguous target with the crop: grey from grey, or RGB from RGB or RGBX."""
        height, width, channels = target.shape
        depth = 1 if channels == 1 else RGBX
        values, steps = self._values(pixels, crop, mirror)
        rows, columns = values.shape
        rounded = rows + -rows % _INTAKE_ROWS
        is_kept = rounded * columns * depth <= _KEPT_BYTES
        intake = self._stage(INTAKE, rounded if is_kept else rows, columns, depth)
        halfway = self._stage("halfway", rows, width, depth)
        result = self._stage("resized", height, width, depth)
        steps += (
            partial(np.copyto, intake.values[:rows], values),
            self._library.step(intake, rows, halfway),
            self._library.step(halfway, rows, result),
        )
        if channels == 1:
            return [*steps, partial(np.copyto, target[..., 0], result.values)]
        return [*steps, *_rgbx_to_rgb_steps(result.values, target)]

    def _values(self, pixels: Pixels, crop: Window, mirror: bool) -> tuple[NDArray[Any], list[Step]]:
        """Return the crop with a byte or a word for each pixel, and any step that must fill it first."""
        top, left, height, width = crop
        all_rows, all_columns, channels = pixels.shape
        steps: list[Step] = []
        # An RGB pixel is read as a word, with the first byte of the next as its X. The last has no next.
        lacks_a_byte = channels == 3 and top + height == all_rows and left + width == all_columns
        # Stored RGB is not in the CPU's cache, and reading it backwards takes longer than copying it first.
        if lacks_a_byte or (mirror and channels == 3) or not pixels.flags.c_contiguous:
            cropped = pixels[crop.slices]
            pixels = self.scratch("crop", height + 1, width, channels)
            steps.append(partial(np.copyto, pixels[:-1], cropped))
            top = left = 0
            all_columns = width
        start = (top * all_columns + left) * channels
        strides = (all_columns * channels, channels)
        values = np.ndarray((height, width), _value_type(channels), pixels, start, strides)
        return values[:, ::-1] if mirror else values, steps

    def _stage(self, *key: *tuple[str, int, int, int]) -> _Stage:
        """Return the stage of this purpose, height, width and depth."""
        stage = self._stages.get(key)
        if stage is None:
            values = self.scratch(*key).view(_value_type(key[3]))[..., 0]
            stage = _Stage(values, self._library.wrap(_pillow_view(values)))
            if values.nbytes <= _KEPT_BYTES:
                self._stages[key] = stage
        return stage


def _value_type(channels: int) -> np.dtype[Any]:
    return _BYTE if channels == 1 else _WORD


def _rgbx_to_rgb_steps(words: NDArray[np.uint32], rgb: Pixels) -> tuple[Step, Step]:
    """Plan to write each word over the X of the one before. Copying bytes would take three times as long."""
    last = words.size - 1
    return (
        partial(np.copyto, np.ndarray(last, _WORD, rgb, 0, 3), np.ndarray(last, _WORD, words)),
        partial(np.copyto, rgb[-1, -1], np.ndarray(3, _BYTE, words, RGBX * last)),
    )


def _pillow_view(values: NDArray[Any]) -> "Image":
    """Return a Pillow image that shares the memory of a contiguous array."""
    from PIL import Image

    mode = "L" if values.dtype == _BYTE else "CMYK"  # To both libraries, that is four channels with no alpha.
    image = Image.frombuffer(mode, values.shape[::-1], values, "raw", mode, 0, 1)
    image.readonly = 0  # Or the SIMD resizer would work on a copy.
    return image


@cache
def _has_simd_resizer() -> bool:
    """Return whether cykooz_resizer is installed and works with this Pillow, whose C structs it reads."""
    if find_spec("cykooz_resizer") is None:  # It has no wheel for Linux or Windows on arm64.
        return False
    try:
        return all(_agrees_with_pillow(depth) for depth in (1, RGBX))
    except Exception:  # Beside a Pillow that it does not know, it may raise anything.
        return False


def _agrees_with_pillow(depth: int) -> bool:
    source = (np.arange(6 * 8 * depth) * 37).astype(np.uint8).view(_value_type(depth)).reshape(6, 8)
    results = []
    for library in _Simd(), _Pillow("bilinear"):
        target = np.zeros((6, 3), source.dtype)
        stages = [_Stage(values, library.wrap(_pillow_view(values))) for values in (source, target)]
        library.step(stages[0], len(source), stages[1])()
        results.append(target.view(np.uint8).astype(int))
    return bool(np.abs(results[0] - results[1]).max() <= 1)


class _Simd:
    """Resizes bilinearly, in integers that come out the same on every CPU.

    It uses the library's interface for Pillow images, since the one for bytes copies them with the GIL held.
    """

    def __init__(self) -> None:
        from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions, rust_lib

        self.wrap = rust_lib.PilImageWrapper
        self._resize = rust_lib.RustResizer().resize_pil
        options = ResizeOptions(ResizeAlg.convolution(FilterType.bilinear), use_alpha=False)
        self._options_for_box = options.rust_options.set_crop_box

    def step(self, source: _Stage, rows: int, target: _Stage) -> Step:
        """Plan to resize the first rows of the source."""
        options = self._options_for_box(0, 0, source.values.shape[1], rows)
        return partial(self._resize, source.image, target.image, options)


class _Pillow:
    def __init__(self, filter: Filter) -> None:
        from PIL import Image

        self._kernel = Image.Resampling[filter.upper()]

    def wrap(self, image: "Image") -> "Image":
        return image

    def step(self, source: _Stage, rows: int, target: _Stage) -> Step:
        image = source.image if rows == len(source.values) else _pillow_view(source.values[:rows])
        return lambda: target.image.paste(image.resize(target.image.size, self._kernel))
