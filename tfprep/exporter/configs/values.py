"""The values that several kinds of description write alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfprep.images.normalize import Normalization
from tfprep.images.recipe import Size, parse_size
from tfprep.schema.labels import Classes

_MOST_CLASSES = 1_000_000


def classes_by_id(names: Mapping[Any, Any] | Sequence[Any]) -> Classes:
    """Return the classes of ids from 0, which may be written as text. One without a name gets its digits."""
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    by_id = {int(number): str(name) for number, name in pairs}
    if not all(0 <= number < _MOST_CLASSES for number in by_id):
        raise ValueError(f"a class id is not from 0 to {_MOST_CLASSES:,}")
    return Classes(tuple(by_id.get(number, str(number)) for number in range(max(by_id, default=-1) + 1)))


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
