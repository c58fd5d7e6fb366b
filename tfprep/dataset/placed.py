"""Finds the features that have a place on the image: coordinates, and maps with a value for each pixel."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.errors import DataError
from tfprep.images.decode import probe
from tfprep.images.formats import open_image
from tfprep.images.geometry import plan_geometry
from tfprep.images.orientation import UPRIGHT
from tfprep.images.picture import BadImageError
from tfprep.images.recipe import Recipe, Size
from tfprep.magic import is_image_file
from tfprep.parser.decode import decode_example
from tfprep.parser.role_names import is_mask_name
from tfprep.parser.spec import Values
from tfprep.parser.tensors import read_tensor
from tfprep.records.reader import Record, scan_records

# These names say enough by themselves.
_COORDINATES = re.compile(
    r"(^|[/_])(b?box(es)?|[xy]_?(min|max)|keypoints?(/[xy])?|landmarks?|polygons?|segmentations?|rle)"
    r"([/_](raw|bytes))?$"
)
_COUNT_OR_FLAG = re.compile(r"(^|/)(num|n|has|is)_")
# These need a twin for the other axis, and values on the image: `x1` may be a column of a table.
_X_NAME = re.compile(
    r"(.*/|.*(b?box|point|landmark|joint|object|face|eye|nose)[a-z]*_?\d*_)?"
    r"(c|cent(er|re)_?)?(?P<axis>x|left)(_?(\d+|s|c|cent(er|re)))?"
)
_Y_WORDS = {"x": "y", "left": "top"}

_RECORDS_TRIED = 16
_SMALLEST_SIDE = 8  # A narrower array is more likely a table.
_MOST_VALUES_A_PIXEL = 256
_SMOOTH = 0.6  # In a vector that is no map, near and far values differ alike.


class _SizedExample(NamedTuple):
    features: Mapping[str, Values]
    size: Size
    """The height and the width of its image."""


class PlacedFeatures:
    """Judges features by their names, and by their values in a few records."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._features = profile.schema.features
        self._examples: list[_SizedExample] = []
        step = max(1, len(profile.payloads) // _RECORDS_TRIED)
        for payload in profile.payloads[::step]:
            with suppress(DataError):  # A bad record is reported later, when it is batched.
                size = Sample(payload, profile).size()
                self._examples.append(_SizedExample(decode_example(payload), size))

    def among(self, names: Collection[str]) -> set[str]:
        """Return those of `names` that have a place on the image, and so must move when it does."""
        return self.coordinates(names) | self.maps(names)

    def maps(self, names: Collection[str]) -> set[str]:
        """Return those of `names` that have a value for each pixel."""
        return set(filter(self._is_map, names))

    def coordinates(self, names: Collection[str]) -> set[str]:
        """Return those of `names` that hold positions on the image."""
        found = {name for name in names if _COORDINATES.search(name.lower())}
        found -= {name for name in found if _COUNT_OR_FLAG.search(name.lower())}
        spelled = {name.lower(): name for name in self._features}
        for lower, x_name in spelled.items():
            y_name = spelled.get(_y_twin(lower))
            if y_name and self._lie_on_image(y_name, axis=0) and self._lie_on_image(x_name, axis=1):
                found.update((x_name, y_name))
        return found.intersection(names)

    def moves_an_image(self, recipes: Sequence[Recipe], *, turns_upright: bool = False) -> bool:
        """Return whether any image would be moved. To find that none is, this reads every record."""
        for payload in chain(self._profile.payloads, self._all_payloads()):
            with suppress(DataError, BadImageError):  # A bad record is reported later, when it is used.
                sample = Sample(payload, self._profile)
                size = sample.size()
                if not all(plan_geometry(recipe, size).is_identity for recipe in recipes):
                    return True
                may_turn = turns_upright and not self._profile.roles.raw
                if may_turn and open_image(sample.stored_image()).orientation != UPRIGHT:
                    return True
        return False

    def _all_payloads(self) -> Iterator[bytes]:
        for shard in self._profile.shards:
            records = (item for item in scan_records(shard.location) if isinstance(item, Record))
            yield from (record.payload for record in shard.in_split(records))

    def _holding(self, name: str) -> list[_SizedExample]:
        return [example for example in self._examples if len(example.features.get(name, ()))]

    def _lie_on_image(self, name: str, axis: int) -> bool:
        """Return whether most values do. A tile's place on its slide does not."""
        inside = outside = 0
        for features, size in self._holding(name):
            values = features[name]
            if values.dtype == object:
                return False
            is_inside = (values >= 0) & (values <= size[axis])
            inside += is_inside.sum()
            outside += (~is_inside).sum()
        return inside >= outside

    def _is_map(self, name: str) -> bool:
        """Return whether a feature covers the image, as masks and depths do, however it is stored."""
        examples = self._holding(name)
        if not examples:
            return False
        is_mask = is_mask_name(name)
        if all(_is_grid_of_size(features[name], None if is_mask else size) for features, size in examples):
            return True
        grids = []
        for features, size in examples:
            grid = _as_grid(features[name], size)
            if grid is None:
                return False
            grids.append(grid)
        # An embedding of 1,024 numbers fits a 32x32 image by chance, so one length alone is no evidence.
        lengths_follow_image = len({grid.shape[0] * grid.shape[1] for grid in grids}) > 1
        lengths_follow_image &= len({grid.shape[2] for grid in grids}) == 1
        return is_mask or lengths_follow_image or _are_smooth(grids)


def _y_twin(name: str) -> str:
    """Return the name of the y that would go with this x, or "" if it is not named as an x."""
    match = _X_NAME.fullmatch(name)
    if not match:
        return ""
    return name[: match.start("axis")] + _Y_WORDS[match["axis"]] + name[match.end("axis") :]


def _is_grid_of_size(values: Values, size: Size | None) -> bool:
    """Return whether a feature is an image file or a tensor of this size. None accepts any size."""
    if values.dtype != object:
        return False
    axes = list(pairwise(_stated_shape(values[0])))
    if size:
        return size in axes
    return any(min(sides) >= _SMALLEST_SIDE for sides in axes)


def _stated_shape(value: bytes) -> tuple[int, ...]:
    if is_image_file(value):
        info = probe(value)
        return (info.height, info.width) if info else ()
    tensor = read_tensor(value)
    return () if tensor is None else tensor.shape


def _as_grid(values: Values, size: Size) -> NDArray[Any] | None:
    """Return numbers or bare bytes as [H, W, any], or None unless each pixel has equally many."""
    numbers: NDArray[Any] = values
    if values.dtype == object:
        tensor = read_tensor(values[0])
        numbers = np.frombuffer(values[0], np.uint8) if tensor is None else tensor
    if min(size) < _SMALLEST_SIDE:
        return None
    depth, left_over = divmod(numbers.size, size[0] * size[1])
    if left_over or not 1 <= depth <= _MOST_VALUES_A_PIXEL:
        return None
    return numbers.reshape(*size, depth)


def _are_smooth(grids: Sequence[NDArray[Any]]) -> bool:
    """Return whether, in most, neighbouring rows are far more alike than distant ones.

    One channel is enough, since the low bytes of wider numbers are noise.
    """
    smooth = rough = 0
    for grid in grids:
        columns = np.nan_to_num(grid[:, :: max(1, grid.shape[1] // 64)].astype(np.float64))
        near = np.abs(columns - np.roll(columns, 1, axis=0)).mean(axis=(0, 1))
        far = np.abs(columns - np.roll(columns, len(columns) // 2, axis=0)).mean(axis=(0, 1))
        if (near < _SMOOTH * far).any():
            smooth += 1
        elif near.any():  # A blank one tells nothing.
            rough += 1
    return smooth > rough
