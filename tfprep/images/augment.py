"""Augmentation as a random `Geometry`, so that it needs no resize of its own and annotations follow it."""

import hashlib
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import UsageError
from tfprep.images.geometry import Geometry, Window, plan_geometry
from tfprep.images.recipe import Recipe, Size

AugmentArg: TypeAlias = str | Sequence[str]

# The crop has the distribution of torchvision's RandomResizedCrop.
_LEAST_AREA = 0.08
_MOST_ASPECT = 4 / 3
_CROP_ATTEMPTS = 10

_USUAL_SHIFT = 4
_MOST_SHIFT = 65_535

# Random words: two each for the flips, the shift and the crop's place, and two for each attempt at its size.
_DRAWS = struct.Struct(f"<{6 + 2 * _CROP_ATTEMPTS}I")
_MOVE_BYTES = 16  # The draws for the flips and the shift.
_DRAW_UNIT = 2.0**-32  # A draw times this is a fraction from 0 to 1.


@dataclass(frozen=True)
class Augmentation:
    crop: float | None = None
    """The least share of the image's area that a crop keeps. None is no crop."""
    flip: bool = False
    vflip: bool = False
    shift: int = 0
    """The most pixels of the result by which the image moves along each axis."""

    @classmethod
    def parse(cls, given: AugmentArg | None) -> Self | None:
        """Read `"crop=0.5,flip"` or `["crop=0.5", "flip"]`. Return None if it asks for nothing."""
        if isinstance(given, Mapping):  # Its values would be lost.
            raise UsageError('--augment takes a list of steps, such as ["crop=0.5", "flip"], and no mapping.')
        steps: dict[str, Any] = {}
        for step in _split_steps(given or ()):
            name, value = _parsed_step(step)
            if steps.setdefault(name, value) != value:
                raise UsageError(f"--augment gives {name} two values. Keep one.")
        return cls(**steps) if any(steps.values()) else None

    def plan(self, recipe: Recipe, source: Size, seed: bytes) -> Geometry:
        """Return what `plan_geometry` does, varied at random. The same seed always gives the same result."""
        # A hash costs a tenth of making a NumPy generator, and no new version of a library changes it.
        vflip, flip, down, right, *for_crop = _DRAWS.unpack(hashlib.shake_128(seed).digest(_DRAWS.size))
        if self.crop and recipe.size:
            crop = _random_window(_central_region(recipe.crop_fraction, source), self.crop, for_crop)
            paste, canvas = Window(0, 0, *recipe.size), recipe.size
        else:
            _, crop, paste, canvas, _ = plan_geometry(recipe, source)
        if self.shift:
            choices = 2 * self.shift + 1
            top = int(down * _DRAW_UNIT * choices) - self.shift
            left = int(right * _DRAW_UNIT * choices) - self.shift
            paste = Window(paste.top + top, paste.left + left, paste.height, paste.width)
        flipped_axes: tuple[int, ...] = ()
        if self.vflip and vflip * _DRAW_UNIT < 0.5:
            flipped_axes += (0,)
        if self.flip and flip * _DRAW_UNIT < 0.5:
            flipped_axes += (1,)
        return Geometry(source, crop, paste, canvas, flipped_axes)

    def plan_moves(self, seeds: Iterable[bytes]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Return the shift and the flips that `plan` gives for each seed, as two arrays of [N, 2 axes]."""
        digests = b"".join([hashlib.shake_128(seed).digest(_MOVE_BYTES) for seed in seeds])
        draws = np.frombuffer(digests, "<u4").reshape(-1, 4) * _DRAW_UNIT
        shifts = (draws[:, 2:] * (2 * self.shift + 1)).astype(np.int64) - self.shift
        return shifts, (draws[:, :2] < 0.5) & (self.vflip, self.flip)

    def __str__(self) -> str:
        steps = {
            f"crop={self.crop}": self.crop,
            "flip": self.flip,
            "vflip": self.vflip,
            f"shift={self.shift}": self.shift,
        }
        return ",".join(text for text, wanted in steps.items() if wanted)


def _split_steps(given: AugmentArg) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    steps = [step.strip() for step in ",".join(map(str, texts)).split(",")]
    return [step for step in steps if step]


def _parsed_step(step: str) -> tuple[str, float]:
    match [part.strip() for part in step.lower().split("=", 1)]:
        case ["flip" | "vflip" as name]:
            return name, True
        case ["crop"]:
            return "crop", _LEAST_AREA
        case ["shift"]:
            return "shift", _USUAL_SHIFT
        case ["crop", text]:
            area = _number(text)
            if not 0 < area <= 1:
                raise UsageError(
                    f"--augment has {step!r}. Give the least share of the area, above 0 and at most 1, "
                    "such as crop=0.5. The size of the result is --size."
                )
            return "crop", area
        case ["shift", text]:
            pixels = _number(text)
            if not (0 <= pixels <= _MOST_SHIFT and pixels.is_integer()):
                raise UsageError(
                    f"--augment has {step!r}. Give whole pixels from 0 to {_MOST_SHIFT:,}, such as shift=4."
                )
            return "shift", int(pixels)
    raise UsageError(
        f"--augment has {step[:80]!r}. Use any of: crop, crop=0.5, flip, vflip, shift=4. "
        "In Python, `transform` takes a function for anything else."
    )


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


@lru_cache(maxsize=1024)
def _central_region(crop_fraction: float, source: Size) -> Window:
    return plan_geometry(Recipe(crop_fraction=crop_fraction), source).crop


def _random_window(region: Window, least_area: float, draws: Sequence[int]) -> Window:
    """Draw an area and an aspect until they fit. If none does, take the centre at the nearest aspect."""
    down, right, *attempts = draws
    for area_draw, aspect_draw in zip(attempts[::2], attempts[1::2], strict=True):
        area = region.height * region.width * (least_area + area_draw * _DRAW_UNIT * (1 - least_area))
        aspect = _MOST_ASPECT ** (2 * aspect_draw * _DRAW_UNIT - 1)
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < height <= region.height and 0 < width <= region.width:
            top = int(down * _DRAW_UNIT * (region.height - height + 1))
            left = int(right * _DRAW_UNIT * (region.width - width + 1))
            break
    else:
        height = min(region.height, round(region.width * _MOST_ASPECT))
        width = min(region.width, round(region.height * _MOST_ASPECT))
        top, left = (region.height - height) // 2, (region.width - width) // 2
    return Window(region.top + top, region.left + left, height, width)
