"""The arithmetic between uint8 pixels and a model's float input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import UsageError, counted, require_choice

Normalize: TypeAlias = Literal["none", "unit", "symmetric", "imagenet", "caffe"]
ChannelOrder: TypeAlias = Literal["rgb", "bgr"]
NumbersArg: TypeAlias = str | float | Sequence[float]

_CACHED_VALUES = 150_000  # This many stay in the CPU's cache from the first step to the last.

CHOICES = (
    "none (0 to 255, for a model that rescales by itself), unit (0 to 1), symmetric (-1 to 1), "
    "imagenet (torchvision's mean and std) or caffe (BGR less the ImageNet mean)"
)


@dataclass(frozen=True)
class Normalization:
    """`(pixels / divisor - mean) / std`, with one mean and std for all channels or one for each."""

    divisor: float = 1
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    bgr: bool = False
    """Whether the channels are reversed first. `mean` and `std` are then in that order too."""

    @classmethod
    def from_options(
        cls,
        name: Normalize | None,
        mean: NumbersArg | None,
        std: NumbersArg | None,
        order: ChannelOrder | None = None,
    ) -> Self | None:
        """Return what the flags ask for, or None if none was given. `mean` and `std` are in this `order`."""
        if name is not None:
            require_choice("--normalize", name, get_args(Normalize))
        if mean is None and std is None:
            return None if name is None else cls(*_PRESETS[name]).in_order(order)
        means = _numbers("--mean", mean, 0)
        stds = _numbers("--std", std, 1)
        if min(stds) <= 0:
            raise UsageError(f"--std is {std}. Each value must be above 0.")
        if name is None and (set(means), set(stds)) != ({0}, {1}):
            name = "unit" if max(*map(abs, means), *stds) <= 1 else "none"
        if name not in ("unit", "none"):
            raise UsageError(
                "--mean and --std need a scale: --normalize unit for 0 to 1, or none for 0 to 255."
            )
        return cls(_PRESETS[name][0], means, stds, order == "bgr")

    def in_order(self, order: ChannelOrder | None) -> Self:
        """Return the same arithmetic for a model that takes this order. Each colour keeps its numbers."""
        if order is None or self.bgr == (order == "bgr"):
            return self
        return replace(self, mean=self.mean[::-1], std=self.std[::-1], bgr=not self.bgr)

    def check_channels(self, channels: int | None) -> None:
        if any(len(values) not in (1, channels) for values in (self.mean, self.std)):
            input_channels = counted(channels, "channel") if channels else "no axis of channels"
            raise UsageError(
                f"The normalization is {self}, and the input has {input_channels}. Give --mean and --std "
                "one value for each channel, or use --normalize unit, symmetric or none."
            )
        if self.bgr and channels != 3:
            raise UsageError("--channel-order bgr is for an input of three channels. Leave it out.")

    def apply(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Normalize [N, H, W, C] pixels in the float32 steps that an export takes."""
        values = np.empty(pixels.shape, np.float32)
        self.apply_into(pixels, values, channels_first=False)
        return values

    def apply_into(
        self, pixels: NDArray[np.uint8], values: NDArray[np.float32], channels_first: bool
    ) -> None:
        """Like `apply`, but into `values`: [N, H, W, C], or [N, C, H, W] if `channels_first`."""
        _, height, width, channels = pixels.shape
        # NumPy is several times as fast along a whole row as along three channels.
        along_row = (channels, 1, 1) if channels_first else (width, channels)
        arithmetic = (np.divide, (self.divisor,), 1), (np.subtract, self.mean, 0), (np.divide, self.std, 1)
        steps = []
        for operation, numbers, neutral in arithmetic:
            if set(numbers) != {neutral}:
                steps.append((operation, np.resize(np.array(numbers, np.float32), along_row)))
        count = max(1, _CACHED_VALUES // max(1, height * width * channels))
        for first in range(0, len(pixels), count):
            source, block = pixels[first : first + count], values[first : first + count]
            if self.bgr or channels_first:
                planes = block if channels_first else np.moveaxis(block, 3, 1)
                for channel in range(channels):
                    planes[:, channel] = source[..., -1 - channel if self.bgr else channel]
            else:
                block[:] = source
            for operation, operand in steps:
                operation(block, operand, out=block)

    def __str__(self) -> str:
        text = "BGR pixels" if self.bgr else "pixels"
        if self.divisor != 1:
            text += f" / {self.divisor:g}"
        if any(self.mean):
            text += f" - {_shown(self.mean)}"
        if set(self.std) != {1}:
            text = f"({text}) / {_shown(self.std)}"
        return text


_PRESETS: dict[str, tuple[float, tuple[float, ...], tuple[float, ...], bool]] = {
    "none": (1, (0,), (1,), False),
    "unit": (255, (0,), (1,), False),
    "symmetric": (127.5, (1,), (1,), False),
    "imagenet": (255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), False),
    "caffe": (1, (103.939, 116.779, 123.68), (1,), True),
}


def _numbers(flag: str, given: NumbersArg | None, default: float) -> tuple[float, ...]:
    if given is None:
        return (default,)
    try:
        numbers = tuple(map(float, given.split(",") if isinstance(given, str) else np.ravel(given)))
    except (TypeError, ValueError):
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise UsageError(f"{flag} is {given!r}. Give one number, or one for each channel: 0.485,0.456,0.406.")
    return numbers


def _shown(values: Sequence[float]) -> str:
    text = ", ".join(f"{value:g}" for value in values)
    return text if len(values) == 1 else f"[{text}]"
