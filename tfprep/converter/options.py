"""The options that decide a dataset's bytes. The command line imports this module, so it stays light."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from tfprep.dataset.losses import OnBad
from tfprep.dataset.splits import SPLIT_NAME
from tfprep.errors import UsageError, require_at_least, require_choice, require_pattern, require_within
from tfprep.images.recipe import Recipe

if TYPE_CHECKING:
    from tfprep.sources.model import Part

SchemaName: TypeAlias = Literal["image", "raw", "detection", "segmentation"]

DEFAULT_SHARD_SIZE = "128MB"
"""Large enough that opening a shard costs nothing, small enough to shuffle and share out by shard."""

MAX_FIRST_LABEL = 1_000_000
"""The files for TensorFlow Datasets need a name for every id below the first."""

_PREFIX = re.compile(r"\w[\w.-]*")
_BYTE_SIZE = re.compile(r"(\d{1,30}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


@dataclass(frozen=True)
class ClassEdits:
    """The renames and filters to apply to the source's classes. False if there are none."""

    renames: Mapping[str, str] = field(default_factory=dict)
    only: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.renames or self.only or self.dropped)

    @property
    def selects_classes(self) -> bool:
        """Whether `--only-class` or `--drop-class` was given."""
        return bool(self.only or self.dropped)


@dataclass(frozen=True)
class ConvertOptions:
    """Where an option is None, the source decides."""

    schema: SchemaName | None
    recipe: Recipe
    channels: int | None
    max_pixels: int
    fractions: Mapping[str, float]
    classes: tuple[str, ...] | None
    first_label: int | None
    shards: int | None
    shard_bytes: int
    prefix: str | None
    seed: int
    shuffle: bool
    compression: str
    on_bad: OnBad
    multi_label: bool = False
    """Whether a sample may have several labels, even if none has."""
    keep_ids: bool = False
    class_edits: ClassEdits = field(default_factory=ClassEdits)
    limit: int | None = None
    group_column: str | None = None
    group_pattern: str | None = None
    group_similar: bool = True
    keep_leaks: bool = False
    resplit: bool = False

    def __post_init__(self) -> None:
        if self.schema is not None:
            require_choice("--schema", self.schema, get_args(SchemaName))
        require_choice("--on-bad", self.on_bad, get_args(OnBad))
        require_choice("--compression", self.compression, ("none", "gzip", "zlib"))
        require_at_least("--max-pixels", self.max_pixels, 1)
        require_at_least("--shards", self.shards, 1)
        require_at_least("--shard-size", self.shard_bytes, 1)
        require_at_least("--seed", self.seed, 0)
        require_at_least("--limit", self.limit, 1)
        require_within("--first-label", self.first_label, 0, MAX_FIRST_LABEL)
        if self.resplit and not self.fractions:
            raise UsageError("--resplit divides afresh, so it needs --split, as in train=0.8,val=0.2.")
        if self.group_pattern == "":
            raise UsageError("--group-pattern is empty. Is a shell or Make variable unset?")
        if self.group_pattern is not None:
            require_pattern("--group-pattern", self.group_pattern, "Try one like 'patient([0-9]+)'.")
        if self.prefix is not None and not _PREFIX.fullmatch(self.prefix):
            raise UsageError(
                f"--prefix is {self.prefix!r}. It starts file names, so use letters, digits, _ . and -."
            )

    @property
    def grouping(self) -> dict[str, str]:
        """The flags that name groups, each with its value."""
        flags = {"--group": self.group_column, "--group-pattern": self.group_pattern}
        return {flag: value for flag, value in flags.items() if value}

    def names_groups(self, parts: "Iterable[Part]") -> bool:
        """Return whether a flag groups the samples of these parts."""
        return bool(self.group_pattern or any(part.groups is not None for part in parts))

    @property
    def needs_samples(self) -> bool:
        """Whether any option changes images, their names or their classes, so records cannot be copied."""
        optional = self.schema, self.channels, self.classes, self.first_label, self.group_pattern
        if any(value is not None for value in optional):
            return True
        return self.recipe != Recipe() or self.keep_ids or bool(self.class_edits)


def parse_renames(renames: Mapping[str, str] | Iterable[str]) -> dict[str, str]:
    """Return each class's new name, from a mapping or from `OLD=NEW` texts. Only OLD may hold an `=`."""
    if isinstance(renames, Mapping):
        pairs = [(str(old), str(new)) for old, new in renames.items()]
    else:
        pairs = [str(text).rpartition("=")[::2] for text in renames]
    parsed: dict[str, str] = {}
    for old, new in pairs:
        if not (old and new.strip()):
            given = f"{old}={new}" if old else new
            raise UsageError(f"--rename-class is {given!r}. Give OLD=NEW, as in puppy=dog.")
        if parsed.setdefault(old, new) != new:
            raise UsageError(
                f"--rename-class gives {old!r} two names, {parsed[old]!r} and {new!r}. Keep one."
            )
    return parsed


def parse_byte_size(size: int | str) -> int:
    """Return the number of bytes in `128MB`, `1.5GiB` or a plain number."""
    match = _BYTE_SIZE.fullmatch(str(size).strip())
    if not match:
        raise UsageError(f"--shard-size is {size!r}. Give a size such as 128MB or 1GiB.")
    number, unit, binary = match.groups()
    power = " kmgt".index(unit.lower()) if unit else 0
    return round(float(number) * float((1024 if binary else 1000) ** power))


def parse_fractions(split: str | Mapping[str, float] | None) -> dict[str, float]:
    """Return each split's share, from `train=0.8,val=0.2` or a mapping."""
    if split is None:
        return {}
    advice = "Give names with fractions that add up to 1, such as train=0.8,val=0.2."
    try:
        pairs = [piece.split("=") for piece in split.split(",")] if isinstance(split, str) else split.items()
        fractions = {str(name).strip().lower(): float(share) for name, share in pairs}
    except (ValueError, TypeError, OverflowError):
        raise UsageError(f"--split is {split!r}. {advice}") from None
    if len(fractions) != len(pairs):
        raise UsageError(f"--split names a split twice. {advice}")
    for name, share in fractions.items():
        if not SPLIT_NAME.fullmatch(name) or not share > 0:
            raise UsageError(f"--split has {name}={share:g}. {advice}")
    total = sum(fractions.values())
    if not math.isclose(total, 1, abs_tol=0.011):  # Thirds written as 0.33 are meant to add up.
        raise UsageError(f"--split adds up to {total:g}. {advice}")
    return {name: share / total for name, share in fractions.items()}


def format_fractions(fractions: Mapping[str, float], digits: int = 7) -> str:
    """Return the shares in the syntax of `--split`."""
    return ",".join(f"{name}={share:.{digits}g}" for name, share in fractions.items())
