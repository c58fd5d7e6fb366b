"""Keypoints: float32 [n, K, 3], each y and x as fractions of the image's size, and a visibility.

As in COCO, a visibility is 0 (not labelled, and then at 0, 0), 1 (labelled but hidden) or 2 (in sight).
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.box_formats import are_pixels
from tfprep.errors import DataError, counted
from tfprep.images.recipe import Size
from tfprep.parser import keys
from tfprep.parser.encode import FeatureValue
from tfprep.parser.roles import Roles
from tfprep.parser.spec import FeatureSpec, Kind
from tfprep.schema.annotations.kind import Annotation, AnnotationKind, Dot, Line, Mark
from tfprep.schema.labels import Skeleton
from tfprep.schema.objects import ObjectColumn, Objects

IN_SIGHT = 2


@dataclass(frozen=True)
class Keypoints(AnnotationKind):
    skeleton: Skeleton
    may_be_in_pixels: bool = False

    key = "keypoints"

    @classmethod
    def of(cls, roles: Roles, skeleton: Skeleton | None) -> Self | None:
        return cls(skeleton, roles.may_be_in_pixels) if roles.keypoints and skeleton else None

    @property
    def specs(self) -> tuple[FeatureSpec, ...]:
        return (
            FeatureSpec(keys.KEYPOINT_Y, "float32", (None,)),
            FeatureSpec(keys.KEYPOINT_X, "float32", (None,)),
            FeatureSpec(keys.KEYPOINT_VISIBILITY, "int64", (None,)),
        )

    @property
    def features(self) -> dict[str, Kind]:
        return {**super().features, keys.KEYPOINT_TEXT: "bytes", keys.KEYPOINT_NUM: "int64"}

    def decode(self, stored: Mapping[str, NDArray[Any]], size: Size) -> ObjectColumn:
        y, x, visibility = (stored[spec.name] for spec in self.specs)
        if not len(visibility):  # Other tools may leave it out, and mark a missing point with NaN.
            visibility = np.full(len(y), IN_SIGHT)
        if not len(y) == len(x) == len(visibility) or len(y) % len(self.skeleton.names):
            counts = ", ".join(f"{len(stored[spec.name])} in {spec.name!r}" for spec in self.specs)
            raise DataError(
                f"it has keypoints that make no whole sets of {len(self.skeleton.names)}: {counts}"
            )
        points = np.stack([y, x, visibility], axis=1).astype(np.float32)
        points[~np.isfinite(points).all(axis=1) | (points[:, 2] <= 0)] = 0
        if self.may_be_in_pixels and are_pixels(points[:, :2]):
            points[:, :2] /= size
        return points.reshape(-1, len(self.skeleton.names), 3)

    def encode(self, column: ObjectColumn) -> dict[str, FeatureValue]:
        return {
            keys.KEYPOINT_Y: column[..., 0].astype(np.float32),
            keys.KEYPOINT_X: column[..., 1].astype(np.float32),
            keys.KEYPOINT_VISIBILITY: column[..., 2].astype(np.int64),
            keys.KEYPOINT_TEXT: np.array(self.skeleton.names * len(column), object),
            keys.KEYPOINT_NUM: np.count_nonzero(column[..., 2], axis=1).astype(np.int64),
        }

    def as_array(self, objects: Objects, size: Size) -> Annotation:
        if objects.keypoints is None:
            return np.zeros((0, len(self.skeleton.names), 3), np.float32)
        return objects.keypoints.astype(np.float32, copy=False)

    def marks(self, objects: Objects) -> Iterator[Mark]:
        if objects.keypoints is None:
            return
        sets = objects.keypoints.clip(0, (1, 1, IN_SIGHT)).tolist()
        for points, label in zip(sets, objects.labels, strict=True):
            for one, other in self.skeleton.edges:
                start, end = points[one], points[other]
                if start[2] and end[2]:
                    yield Line(start[0], start[1], end[0], end[1], label)
            for y, x, visibility in points:
                if visibility:
                    yield Dot(y, x, visibility < IN_SIGHT, label)

    def describe(self, count: int) -> str:
        return f"{counted(count, 'set')} of {counted(len(self.skeleton.names), 'keypoint')}"
