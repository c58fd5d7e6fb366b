"""The recipe: what is done to an image between the file and the model.

It is one value with two interpreters, pixels (`tfprep.images`) and graph (`tfprep.exporter`). Both turn the
image upright, put transparency on white, convert the channels, then crop, resize and pad as `geometry` says.
"""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Self, SupportsIndex, TypeAlias, get_args

from tfprep.errors import UsageError, require_at_least, require_choice

Fit: TypeAlias = Literal["stretch", "crop", "pad"]
Filter: TypeAlias = Literal["bilinear", "bicubic", "lanczos"]
Encoding: TypeAlias = Literal["auto", "jpeg", "keep-jpeg", "png"]
Size: TypeAlias = tuple[int, int]
"""Height, then width."""
SizeArg: TypeAlias = int | str | Sequence[int]

FILTER_RADII: dict[Filter, int] = {"bilinear": 1, "bicubic": 2, "lanczos": 3}
"""How far each kernel reaches, in pixels of the smaller image."""

DEFAULT_QUALITY = 95
DEFAULT_MAX_PIXELS = 300_000_000
"""Half as much again as the 200-megapixel phone cameras. Decoded to RGB it is 900 MB."""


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
    """Whether the centre's offset is rounded down, as in transformers. Only a description sets it, too."""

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
        if not 1 <= self.quality <= 100:
            raise UsageError(f"--quality is {self.quality}. It must be from 1 to 100.")
        if not 0 <= self.pad_value <= 255:
            raise UsageError(f"--pad-value is {self.pad_value}. It must be from 0 to 255.")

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

        Whole images at 256 give the usual central 224. Images that were cut to a size are only resized.
        """
        applies = self.short_side and self.size in (None, size) and max(size) <= self.short_side
        return self.short_side if applies else None

    def to_json(self) -> dict[str, Any]:
        unset = [name for name in ("squash", "cut_rounds_down") if not getattr(self, name)]
        stored = {name: value for name, value in asdict(self).items() if name not in unset}
        return {**stored, "size": list(self.size) if self.size else None}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        known = {field.name: stored[field.name] for field in fields(cls) if field.name in stored}
        return cls(**{**known, "size": parse_size(stored.get("size"))})


def require_padding(pad_value: int | None, fit: Fit | None) -> None:
    """Refuse a `--pad-value` that would have no effect."""
    if pad_value and fit != "pad":
        raise UsageError("--pad-value is the grey of --fit pad. Give that as well, with --size.")


def parse_size(size: SizeArg | None) -> Size | None:
    """(height, width) from `224`, `"224"`, `"480x640"` or a pair."""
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
