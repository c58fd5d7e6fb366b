"""The recipe: what is done to an image between the file and the model.

It is one value with two interpreters, pixels (`tfprep.images`) and graph (`tfprep.exporter`). Both turn the
image upright, put transparency on white, convert the channels, then crop, resize and pad as `geometry` says.
"""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, NamedTuple, Self, SupportsIndex, TypeAlias, get_args

from tfprep.errors import UsageError, require_at_least, require_choice, require_within

Fit: TypeAlias = Literal["stretch", "crop", "pad"]
Filter: TypeAlias = Literal["bilinear", "bicubic", "lanczos"]
Encoding: TypeAlias = Literal["auto", "jpeg", "keep-jpeg", "png"]
Size: TypeAlias = tuple[int, int]
"""Height, then width."""
SizeArg: TypeAlias = int | str | Sequence[int]
Bands: TypeAlias = tuple[int, ...]

FILTER_RADII: dict[Filter, int] = {"bilinear": 1, "bicubic": 2, "lanczos": 3}
"""How far each kernel reaches, in pixels of the smaller image."""

DEFAULT_QUALITY = 95
DEFAULT_MAX_PIXELS = 300_000_000
"""Half as much again as the 200-megapixel phone cameras. Decoded to RGB it is 900 MB."""

_STORED_ONLY_IF_SET = ("value_range", "bands", "squash", "cut_rounds_down")


class ValueRange(NamedTuple):
    """The values that become 0 and 255, in an image of more than 8 bits."""

    low: float
    high: float

    @classmethod
    def between(cls, low: float, high: float) -> Self:
        """Keep whole numbers as integers, so that one range is always written in one way."""
        return cls(_int_if_whole(low), _int_if_whole(high))

    @property
    def scale(self) -> float:
        return 256 / (self.high - self.low)

    def __str__(self) -> str:
        return f"{self.low}:{self.high}"


def _int_if_whole(number: float) -> float:
    return int(number) if number == int(number) and abs(number) < 2**53 else number


@dataclass(frozen=True)
class Recipe:
    size: Size | None = None
    fit: Fit = "stretch"
    filter: Filter = "bilinear"
    max_side: int | None = None
    """Alone, it shrinks larger images. With `short_side`, it limits the longer side."""
    crop_fraction: float = 1.0
    """The share of each side that is kept, around the centre, before resizing."""
    channels: int = 3
    encoding: Encoding = "auto"
    quality: int = DEFAULT_QUALITY
    short_side: int | None = None
    """The image is resized so that its shorter side has this length. `size` is then cut from its centre."""
    pad_value: int = 0
    """The grey of the canvas, where the image does not cover it."""
    squash: bool = False
    """Whether both sides get the length `short_side`. Only a published model's description sets it."""
    cut_rounds_down: bool = False
    """Whether the centre's offset is rounded down, as in transformers. Set only as `squash` is."""
    value_range: ValueRange | None = None
    """None if convert saw no image of more than 8 bits. Any later one is scaled by its bit depth."""
    bands: Bands | None = None
    """The one or three bands that are taken from a TIFF or an array."""

    def __post_init__(self) -> None:
        require_choice("--fit", self.fit, get_args(Fit))
        require_choice("--filter", self.filter, get_args(Filter))
        require_choice("--encoding", self.encoding, get_args(Encoding))
        require_choice("--channels", self.channels, (1, 3))
        require_at_least("--max-side", self.max_side, 1)
        if self.size is not None and self.max_side is not None:
            raise UsageError("--size and --max-side both set the size. Use one of them.")
        if self.short_side is not None:
            self._check_short_side(self.short_side)
        if not 0 < self.crop_fraction <= 1:
            raise UsageError(f"--crop-fraction is {self.crop_fraction}. It must be above 0 and at most 1.")
        require_within("--quality", self.quality, 1, 100)
        require_within("--pad-value", self.pad_value, 0, 255)

    def _check_short_side(self, side: int) -> None:
        require_at_least("--short-side", side, 1)
        if side * side > DEFAULT_MAX_PIXELS:
            raise UsageError(
                f"--short-side is {side}, over {DEFAULT_MAX_PIXELS:,} pixels. Give a smaller one."
            )
        if self.max_side is not None and self.max_side < side:
            raise UsageError(
                f"--max-side {self.max_side} limits the longer side to less than a --short-side of {side}. "
                f"Give --max-side {side} or more."
            )
        if self.fit == "pad":
            raise UsageError("--short-side cuts out the centre, so --fit pad cannot apply. Leave one out.")
        if self.size and max(self.size) > side:
            raise UsageError(
                f"--size {'x'.join(map(str, self.size))} does not fit in a --short-side of {side}. "
                f"Give --short-side {max(self.size)} or more."
            )

    @property
    def stretches(self) -> bool:
        """Whether an image may lose its proportions."""
        return bool(self.size) and self.fit == "stretch" and (self.squash or not self.short_side)

    def short_side_for(self, size: Size) -> int | None:
        """Return the short side that applies when images stored by this recipe are read at `size`.

        Uncut images stored at 256 and read at 224 get the usual centre crop. Cut images are only resized.
        """
        applies = self.short_side and self.size in (None, size) and max(size) <= self.short_side
        return self.short_side if applies else None

    def to_json(self) -> dict[str, Any]:
        stored = {}
        for name, value in asdict(self).items():
            if value or name not in _STORED_ONLY_IF_SET:
                stored[name] = list(value) if isinstance(value, tuple) else value
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        known = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
        known["size"] = parse_size(stored.get("size"))
        known["value_range"] = parse_value_range(stored.get("value_range"))
        known["bands"] = parse_bands(stored.get("bands"))
        return cls(**known)

    @property
    def decoding(self) -> "Recipe":
        """The part that leads from a file to RGB pixels of 8 bits."""
        return Recipe(value_range=self.value_range, bands=self.bands)

    def decoding_steps(self) -> list[str]:
        """Describe the steps of `decoding`, for a summary."""
        steps = [f"bands {','.join(map(str, self.bands))}"] if self.bands else []
        if self.value_range:
            steps.append(f"values {self.value_range} to 8 bits")
        return steps


def require_padding(pad_value: int | None, fit: Fit | None) -> None:
    """Refuse a `--pad-value` that would have no effect."""
    if pad_value and fit != "pad":
        raise UsageError("--pad-value is the grey of --fit pad. Give that as well, with --size.")


def parse_value_range(given: str | Sequence[float] | None) -> ValueRange | None:
    """Read `"0:4095"` or a pair."""
    if given is None:
        return None
    advice = "Give LO:HI with LO below HI, such as 0:4095."
    try:
        low, high = map(float, given.split(":") if isinstance(given, str) else given)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"--value-range is {given!r}. {advice}") from None
    if not (low < high and math.isfinite(high - low)):
        raise UsageError(f"--value-range is {given!r}. {advice}")
    return ValueRange.between(low, high)


def parse_bands(given: int | str | Sequence[int] | None) -> Bands | None:
    """Read `"3,2,1"`, one number or three."""
    if given is None:
        return None
    try:
        if isinstance(given, str):
            bands = tuple(map(int, given.split(",")))
        else:
            bands = tuple(map(operator.index, [given] if isinstance(given, int) else given))
    except (TypeError, ValueError):
        bands = ()
    if len(bands) not in (1, 3) or min(bands) < 0:
        raise UsageError(f"--bands is {given!r}. Give one band or three, counted from 0, such as 3,2,1.")
    return bands


def parse_size(size: SizeArg | None) -> Size | None:
    """Return (height, width) from `224`, `"224"`, `"480x640"` or a pair."""
    if size is None:
        return None
    try:
        if isinstance(size, str):
            sides = [int(side) for side in re.split("[xX]", size)]
        elif isinstance(size, SupportsIndex):
            sides = [operator.index(size)]
        else:
            sides = [operator.index(side) for side in size]
    except (TypeError, ValueError):
        sides = []
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise UsageError(f"--size is {size!r}. Give N or HEIGHTxWIDTH in pixels, such as 224 or 480x640.")
    if sides[0] * sides[-1] > DEFAULT_MAX_PIXELS:
        raise UsageError(f"--size is {size!r}, over {DEFAULT_MAX_PIXELS:,} pixels. Give a smaller size.")
    return sides[0], sides[-1]
