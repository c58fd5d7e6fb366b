"""What a caller can ask of `batches`."""

import operator
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

import numpy as np

from tfprep.box_formats import BoxFormat, BoxUnits
from tfprep.errors import UsageError, require_at_least, require_choice, require_within
from tfprep.images.augment import Augmentation
from tfprep.images.normalize import Normalization
from tfprep.images.recipe import Filter, Fit, Recipe, Size, require_padding
from tfprep.parser.spec import FeatureSpec

Transform: TypeAlias = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]
"""Takes one sample and its own random numbers, and returns the sample."""

DEFAULT_CAPACITY_BYTES = 128_000_000
"""The size of the shuffle buffer, and of the cache of decoded PNGs, when no capacity is given."""

WHOLE = (0, 1)
"""The part that is all of a split."""

_MOST_THREADS = 1024


@dataclass(frozen=True)
class ReadOptions:
    """Which records come, in what order, and how many at a time."""

    batch_size: int = 32
    shuffle: bool = True
    seed: int = 0
    epochs: int | None = 1
    first_epoch: int = 0
    drop_remainder: bool = False
    part: tuple[int, int] = WHOLE
    equal_parts: bool | None = None
    threads: int | None = None
    capacity: int | None = None
    shuffle_parts: bool = False
    balance: float | None = None
    only_classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._require_whole("batch_size", "--batch-size", least=1)
        self._require_whole("seed", "--seed", least=None)
        self._require_whole("first_epoch", "first_epoch", least=0)
        for name in ("epochs", "threads", "capacity"):
            if getattr(self, name) is not None:
                self._require_whole(name, f"--{name}", least=1)
        require_within("--threads", self.threads, 1, _MOST_THREADS)
        try:
            index, count = map(operator.index, self.part)
        except (TypeError, ValueError):
            index = count = 0
        if not 0 <= index < count:
            raise UsageError(
                f"part is {self.part!r}. Give (index, count), the index counting from 0, such as (0, 4)."
            )
        object.__setattr__(self, "part", (index, count))
        if self.balance is not None and not 0 <= self.balance <= 1:
            raise UsageError(
                f"--balance is {self.balance}. Give a number from 0 (as stored) to 1 (all classes alike)."
            )
        if self.balance and not self.shuffle:
            raise UsageError("--balance draws records at random, so it needs shuffling. Leave one out.")
        object.__setattr__(self, "balance", float(self.balance) if self.balance else None)

    @property
    def parts_are_equal(self) -> bool:
        """Defaults to `drop_remainder`, which is meant to give all workers the same number of steps."""
        return self.drop_remainder if self.equal_parts is None else self.equal_parts

    @property
    def reshuffles_parts(self) -> bool:
        """Whether the share changes from epoch to epoch."""
        return self.shuffle_parts and self.part != WHOLE

    @property
    def class_flag(self) -> str | None:
        """The option that chooses records by their classes, if any does."""
        if self.only_classes:
            return "--only-class"
        return "--balance" if self.balance else None

    def _require_whole(self, name: str, flag: str, least: int | None) -> None:
        object.__setattr__(self, name, whole_number(flag, getattr(self, name), least))


@dataclass(frozen=True)
class ContentOptions:
    """What a batch holds. None leaves a choice to the data."""

    features: tuple[FeatureSpec, ...] | None = None
    pad: bool = False
    lengths: bool = False
    size: Size | None = None
    fit: Fit | None = None
    filter: Filter | None = None
    channels: int | None = None
    short_side: int | None = None
    max_side: int | None = None
    pad_value: int | None = None
    crop_fraction: float | None = None
    augment: Augmentation | None = None
    transform: Transform | None = None
    normalization: Normalization | None = None
    channels_first: bool = False
    box_format: BoxFormat | None = None
    box_units: BoxUnits | None = None

    def __post_init__(self) -> None:
        names = ("size", "fit", "filter", "channels", "short_side", "max_side", "pad_value", "crop_fraction")
        given = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        Recipe(**given)  # Raises for values that are out of range or in conflict.
        crops_at_random = self.augment and self.augment.crop
        resizes = self.size or self.short_side or self.max_side or crops_at_random
        is_fit_unused = self.fit and not self.size
        is_filter_unused = self.filter and not resizes
        if is_fit_unused or is_filter_unused:
            raise UsageError("--fit and --filter say how to resize. Give --size as well.")
        if not self.size:
            require_padding(self.pad_value, None)
        require_choice("box_format", self.box_format or "yxyx", get_args(BoxFormat))
        require_choice("box_units", self.box_units or "fractions", get_args(BoxUnits))
        if self.lengths and not self.pad:
            raise UsageError("lengths=True tells what was padded. Give pad=True as well.")
        if self.features == ():
            raise UsageError("features is empty. Name at least one, or leave it out to get the usual keys.")

    @property
    def image_flags(self) -> list[str]:
        """The names of the given options that apply only to images."""
        given = {
            "--size": self.size,
            "--channels": self.channels,
            "--short-side": self.short_side,
            "--max-side": self.max_side,
            "--crop-fraction": self.crop_fraction,
            "--augment": self.augment,
            "normalize": self.normalization,
            "channels_first": self.channels_first,
        }
        return [flag for flag, value in given.items() if value]


def default_seed(*, shuffle_parts: bool = False) -> int:
    """Return a random seed, or 0 with `shuffle_parts`, which needs the same seed in all workers."""
    return 0 if shuffle_parts else secrets.randbits(63)


def whole_number(flag: str, value: Any, least: int | None = None) -> int:
    """Return any kind of integer as an `int`. Raises `UsageError` for anything else, or one below `least`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise UsageError(f"{flag} is {value!r}. Give a whole number.") from None
    if least is not None:
        require_at_least(flag, number, least)
    return number
