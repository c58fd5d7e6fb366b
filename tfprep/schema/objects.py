"""`Objects`: the boxes of an image and all that belongs to them, as columns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.images.recipe import Size
from tfprep.parser import keys
from tfprep.parser.spec import Kind
from tfprep.schema.labels import Skeleton

ObjectColumn: TypeAlias = NDArray[Any]
"""An array whose first axis has an item for each object."""

LazyMask: TypeAlias = Callable[[], NDArray[np.uint8]]
"""Draws or decodes one object's mask, as 0 and 1. A photo's masks all at once could fill memory."""

SCORE = "score"
"""The field that a model's answers have."""


class ObjectField(NamedTuple):
    """A number that an object may have. A dataset stores it only if its source states it."""

    name: str
    feature: str
    kind: Kind


OBJECT_FIELDS = (
    ObjectField("area", keys.BOX_AREA, "float32"),
    ObjectField("difficult", keys.BOX_DIFFICULT, "int64"),
    ObjectField("is_crowd", keys.BOX_IS_CROWD, "int64"),
    ObjectField("truncated", keys.BOX_TRUNCATED, "int64"),
)


@dataclass(frozen=True, eq=False)
class Objects:
    """Row i of every column describes object i."""

    boxes: ObjectColumn
    """[n, 4]: ymin, xmin, ymax and xmax. As a source states them, they may pass the edges or be empty."""
    labels: ObjectColumn
    """Each object's class: its text in a source, and its `Label` in a `Sample` or a model's answer."""
    fields: Mapping[str, ObjectColumn] = field(default_factory=dict)
    """Further values by name, such as those of `OBJECT_FIELDS`. NaN is a value that was not stated."""
    masks: ObjectColumn | None = None
    """In a source each object's `Outline`, or None for one that has none. From then on its `LazyMask`."""
    keypoints: ObjectColumn | None = None
    """[n, K, 3]: y, x and visibility, in the units of the boxes. A point that is not labelled is all 0."""
    in_pixels: bool = False
    """Whether the boxes are in pixels, rather than fractions of the image's size. Areas are always pixels."""
    skeleton: Skeleton | None = None
    """What the keypoints mean. A source has one for all its objects, and leaves this None."""

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros((0, 4)), np.zeros(0, object))

    def __len__(self) -> int:
        return len(self.boxes)

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> Self:
        masks = None if self.masks is None else self.masks[rows]
        keypoints = None if self.keypoints is None else self.keypoints[rows]
        return replace(
            self,
            boxes=self.boxes[rows],
            labels=self.labels[rows],
            fields={name: column[rows] for name, column in self.fields.items()},
            masks=masks,
            keypoints=keypoints,
        )

    def only_boxes(self) -> Self:
        """Return the boxes with their labels and fields, without masks or keypoints."""
        return type(self)(self.boxes, self.labels, self.fields, in_pixels=self.in_pixels)

    def stated_fields(self, row: int) -> dict[str, float]:
        """Return the values that one object has."""
        values = {name: float(column[row]) for name, column in self.fields.items()}
        return {name: value for name, value in values.items() if not math.isnan(value)}

    def pixel_boxes(self, size: Size) -> NDArray[np.float64]:
        """Return [n, 2, 2]: the (y, x) of each box's two corners, in pixels of an image of this size."""
        corners = self.boxes.reshape(-1, 2, 2).astype(np.float64)
        return corners if self.in_pixels else corners * size

    def in_fractions(self, size: Size) -> Self:
        """Return the boxes and keypoints as fractions of an image of this size."""
        if not self.in_pixels:
            return self
        keypoints = None if self.keypoints is None else self.keypoints / (*size, 1)
        return replace(self, boxes=self.boxes / (*size, *size), keypoints=keypoints, in_pixels=False)

    def stated_features(self) -> dict[str, Kind]:
        """Return the features of those `OBJECT_FIELDS` that any object has a value for, with their types."""
        features = {}
        for name, feature, kind in OBJECT_FIELDS:
            if name in self.fields and not np.isnan(self.fields[name]).all():
                features[feature] = kind
        return features

    @property
    def has_masks(self) -> bool:
        return self.masks is not None and any(mask is not None for mask in self.masks)

    @classmethod
    def concatenate(cls, several: Sequence[Self]) -> Self:
        """Join objects that share one unit. A column that only some have gets NaN, None or 0 in the rest."""
        filled = [objects for objects in several if len(objects)]
        if not filled:
            return cls.empty()
        [in_pixels] = {objects.in_pixels for objects in filled}
        lengths = [len(objects) for objects in filled]
        names = dict.fromkeys(name for objects in filled for name in objects.fields)
        fields = {}
        for name in names:
            column = _joined([objects.fields.get(name) for objects in filled], lengths, np.nan)
            if column is not None:
                fields[name] = column
        boxes = np.concatenate([objects.boxes for objects in filled])
        labels = np.concatenate([objects.labels for objects in filled])
        masks = _joined([objects.masks for objects in filled], lengths, None)
        keypoints = _joined([objects.keypoints for objects in filled], lengths, 0)
        return cls(boxes, labels, fields, masks, keypoints, in_pixels)


def _joined(
    columns: Sequence[ObjectColumn | None], lengths: Sequence[int], filler: object
) -> ObjectColumn | None:
    """Concatenate columns, with `filler` in place of those that are absent. None if all are."""
    present = [column for column in columns if column is not None]
    if not present:
        return None
    shape, dtype = present[0].shape[1:], present[0].dtype
    pieces = [
        np.full((length, *shape), filler, dtype) if column is None else column
        for column, length in zip(columns, lengths, strict=True)
    ]
    return np.concatenate(pieces)
