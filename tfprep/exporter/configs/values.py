"""Parsers for the values that several kinds of config share."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfprep.images.normalize import Normalization
from tfprep.images.recipe import Size, parse_size
from tfprep.schema.labels import Classes

_MOST_CLASSES = 1_000_000


def classes_by_id(names: Mapping[Any, Any] | Sequence[Any]) -> Classes:
    """Return classes from a list, or from a mapping of ids that may be text. Gaps are named by their ids."""
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    by_id = {int(number): str(name) for number, name in pairs}
    if not all(0 <= number < _MOST_CLASSES for number in by_id):
        raise ValueError(f"a class id is not from 0 to {_MOST_CLASSES:,}")
    count = max(by_id, default=-1) + 1
    return Classes(tuple(by_id.get(number, str(number)) for number in range(count)))


def channels_of(value: Any) -> int:
    """Return 1 or 3. A model that takes another number is refused later, for the shape of its input."""
    return 1 if value in (1, "1") else 3


def size_of(value: Any) -> Size:
    """Return (height, width) from a number or a pair."""
    size = parse_size(value)
    if size is None:
        raise ValueError("a size is null")
    return size


def normalization_of(divisor: float, mean: Any, std: Any) -> Normalization:
    """`mean` and `std` are a number, or one for each channel."""
    checked = Normalization.from_options("unit", mean, std) or Normalization()
    return Normalization(divisor, checked.mean, checked.std)
