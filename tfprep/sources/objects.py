"""The objects of many samples, and the builder with which formats collect them one at a time."""

import math
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError, counted
from tfprep.parser.spec import object_column
from tfprep.schema.objects import Objects

if TYPE_CHECKING:
    from tfprep.schema.annotations.outlines import Outline

IGNORE_LABEL = "__ignore__"
BACKGROUND_LABEL = "_background_"
REGION_LABELS = IGNORE_LABEL, BACKGROUND_LABEL
"""These mark regions of a semantic mask. Neither is a class of objects."""
UNNAMED_CLASS = "object"
"""The class of objects that have none in their source."""

ANGLE = "angle"
"""The field for a box's fifth number, which may be a rotation in a unit that the format does not define."""
DERIVED = "derived"
"""The field that marks a box computed from a shape. The form of such a box is never in doubt."""
MAX_KEYPOINTS = 1000
MAX_KEYPOINTS_IN_AN_IMAGE = 250_000
_MOST_UNLABELLED_KEYPOINTS = 2 * 10**6

Corners: TypeAlias = tuple[float, float, float, float]
"""xmin, ymin, xmax and ymax: the order in which sources write them."""


def too_many_keypoints(objects: int, points: int) -> DataError:
    return DataError(
        f"{counted(objects, 'object')} would each have a place for {points:,} keypoints: too many. "
        "Give points of one kind one label, or leave them out with --schema detection."
    )


def in_fractions_of(objects: Objects, sizes: NDArray[np.integer]) -> Objects:
    """Convert objects from pixels to fractions of the sizes [n, 2] that they were drawn on."""
    keypoints = objects.keypoints
    if keypoints is not None:
        keypoints = keypoints / np.column_stack([sizes, np.ones(len(sizes))])[:, np.newaxis]
    outlines = objects.masks
    if outlines is not None:
        pairs = zip(outlines, sizes.tolist(), strict=True)
        outlines = object_column(outline.in_fractions(size) if outline else None for outline, size in pairs)
    fields = dict(objects.fields)
    if "area" in fields:
        fields["area"] = np.full(len(objects), np.nan)
    boxes = objects.boxes / np.tile(sizes, 2)
    return replace(objects, boxes=boxes, fields=fields, masks=outlines, keypoints=keypoints, in_pixels=False)


@dataclass(frozen=True, eq=False)
class ObjectLists:
    """Each sample's objects, stored end to end. Separate arrays for a million samples would fill memory."""

    all: Objects
    bounds: NDArray[np.int64]
    """Sample i has the objects from `bounds[i]` up to `bounds[i + 1]`."""

    @classmethod
    def of_counts(cls, objects: Objects, counts: NDArray[np.int64]) -> Self:
        return cls(objects, np.append(0, np.cumsum(counts)))

    @classmethod
    def of_owners(cls, objects: Objects, owners: NDArray[np.int64], samples: int) -> Self:
        """Give each object to the sample that `owners` has for it."""
        order = np.argsort(owners, kind="stable")
        return cls.of_counts(objects.take(order), np.bincount(owners, minlength=samples))

    @classmethod
    def empty(cls, samples: int) -> Self:
        return cls(Objects.empty(), np.zeros(samples + 1, np.int64))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, sample: int) -> Objects:
        return self.all.take(slice(self.bounds[sample], self.bounds[sample + 1]))

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.diff(self.bounds)

    @property
    def owners(self) -> NDArray[np.int64]:
        """The sample of each object."""
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, samples: NDArray[np.int64]) -> Self:
        starts = self.bounds[samples]
        counts = self.bounds[samples + 1] - starts
        shifts = starts - (np.cumsum(counts) - counts)
        rows = np.arange(counts.sum()) + np.repeat(shifts, counts)
        return self.of_counts(self.all.take(rows), counts)

    def contents(self) -> Iterator[bytes]:
        """Yield bytes that differ whenever the objects do, for a digest."""
        objects = self.all
        yield ascii((objects.labels.tolist(), list(objects.fields), objects.in_pixels)).encode()
        for column in self.bounds, objects.boxes, objects.keypoints, *objects.fields.values():
            yield b"" if column is None else column.tobytes()
        if objects.masks is not None:
            for outline in objects.masks:
                yield ascii(outline).encode()

    def where(self, kept: NDArray[np.bool_]) -> Self:
        """Keep only some of the objects, and every sample."""
        return self.of_owners(self.all.take(kept), self.owners[kept], len(self))

    def without(self, labels: set[str]) -> Self:
        return self.where(np.array([label not in labels for label in self.all.labels], np.bool_))

    def without_outlines(self) -> Self:
        return replace(self, all=replace(self.all, masks=None))

    def renamed(self, names: Mapping[str, str]) -> Self:
        labels = np.array([names.get(label, label) for label in self.all.labels], object)
        return replace(self, all=replace(self.all, labels=labels))


class ObjectsBuilder:
    """Collects objects in plain lists. An array is made only once, for all the objects of a source."""

    def __init__(self, *, in_pixels: bool = True) -> None:
        self.labels: list[str] = []
        self._in_pixels = in_pixels
        self._corners = array("d")
        self._fields: dict[str, array[float]] = {}
        self._outlines: dict[int, Outline] = {}
        self._keypoints: dict[int, NDArray[np.float64]] = {}

    def __len__(self) -> int:
        return len(self.labels)

    def add(
        self,
        label: str,
        corners: Corners,
        *,
        outline: "Outline | None" = None,
        keypoints: NDArray[np.float64] | None = None,
        **fields: float | None,
    ) -> None:
        """Add an object. `keypoints` has rows of y, x and visibility, and may lack those at the end."""
        if outline is not None:
            self._outlines[len(self)] = outline
        if keypoints is not None:
            self._keypoints[len(self)] = keypoints
        for name, value in fields.items():
            if value is not None:
                self._field(name).append(value)
        self._corners.extend(corners)
        self.labels.append(label)

    def class_names(self) -> tuple[str, ...]:
        """Return the distinct labels, sorted, without those of outlined regions (`REGION_LABELS`)."""
        regions = {row for row in self._outlines if self.labels[row] in REGION_LABELS}
        return tuple(sorted({label for row, label in enumerate(self.labels) if row not in regions}))

    def extend(self, other: "ObjectsBuilder") -> None:
        """Add another builder's objects, and adopt its units."""
        if not len(other):
            return
        start = len(self)
        self._in_pixels = other._in_pixels
        for row, outline in other._outlines.items():
            self._outlines[start + row] = outline
        for row, points in other._keypoints.items():
            self._keypoints[start + row] = points
        for name, values in other._fields.items():
            self._field(name).extend(values)
        self._corners.extend(other._corners)
        self.labels += other.labels

    def build(self, points: int = 0) -> Objects:
        """Return the objects. If any has keypoints, each gets room for at least `points` of them."""
        corners = np.array(self._corners, np.float64).reshape(-1, 4)
        return Objects(
            boxes=corners[:, [1, 0, 3, 2]],
            labels=np.array(self.labels, object),
            fields={name: np.array(self._field(name), np.float64) for name in self._fields},
            masks=self._built_outlines(),
            keypoints=self._built_keypoints(points),
            in_pixels=self._in_pixels,
        )

    def _field(self, name: str) -> "array[float]":
        """Return a field's values, with NaN for the objects so far that lack it."""
        if name not in self._fields:
            self._fields[name] = array("d")
        values = self._fields[name]
        if len(values) < len(self):
            values.extend([math.nan] * (len(self) - len(values)))
        return values

    def _built_outlines(self) -> NDArray[np.object_] | None:
        if not self._outlines:
            return None
        outlines = np.full(len(self), None, object)
        for row, outline in self._outlines.items():
            outlines[row] = outline
        return outlines

    def _built_keypoints(self, least: int) -> NDArray[np.float64] | None:
        if not self._keypoints:
            return None
        points_each = max(least, *map(len, self._keypoints.values()))
        filled = sum(map(np.count_nonzero, self._keypoints.values()))
        if len(self) * points_each > _MOST_UNLABELLED_KEYPOINTS + 20 * filled:
            raise too_many_keypoints(len(self), points_each)
        keypoints = np.zeros((len(self), points_each, 3))
        for row, points in self._keypoints.items():
            keypoints[row, : len(points)] = points
        return keypoints
