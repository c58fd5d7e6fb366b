"""`ObjectFeatures`: the features that hold a record's objects, and how their lists become `Objects`."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError, counted
from tfprep.images.recipe import Size
from tfprep.parser.keys import NO_LABEL
from tfprep.parser.roles import Roles
from tfprep.parser.spec import FeatureSpec
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.keypoints import Keypoints
from tfprep.schema.annotations.kind import AnnotationKind, Mark
from tfprep.schema.annotations.masks import ObjectMasks
from tfprep.schema.labels import Skeleton
from tfprep.schema.objects import Objects

KINDS: tuple[type[AnnotationKind], ...] = (ObjectMasks, Boxes, Keypoints)
"""In the order that they are drawn."""


@dataclass(frozen=True)
class ObjectFeatures:
    kinds: tuple[AnnotationKind, ...]
    """The boxes are always among them."""
    labels: FeatureSpec | None = None
    """The class ids, or where there are none the class names."""
    fields: Mapping[str, FeatureSpec] = field(default_factory=dict)
    """By their names in `OBJECT_FIELDS`."""
    skeleton: Skeleton | None = None

    @classmethod
    def of(cls, roles: Roles, skeleton: Skeleton | None, fields: Mapping[str, FeatureSpec]) -> Self:
        """Return the features of records whose roles include boxes."""
        kinds = [kind.of(roles, skeleton) for kind in KINDS]
        labels = None
        if roles.box_labels:
            labels = FeatureSpec(roles.box_labels, "int64", (None,))
        elif roles.box_texts:
            labels = FeatureSpec(roles.box_texts, "bytes", (None,))
        return cls(tuple(kind for kind in kinds if kind), labels, fields, skeleton)

    @cached_property
    def specs(self) -> tuple[FeatureSpec, ...]:
        """The features to parse for `decode`."""
        specs = [spec for kind in self.kinds for spec in kind.specs]
        if self.labels:
            specs.append(self.labels)
        return *specs, *self.fields.values()

    def with_fields(self, names: Collection[str]) -> Self:
        """Return a copy that decodes only the named fields."""
        return replace(self, fields={name: spec for name, spec in self.fields.items() if name in names})

    def decode(self, stored: Mapping[str, NDArray[Any]], size: Size) -> Objects:
        """Return the objects in one record's `specs`, whose image has this size. Labels stay as stored.

        An empty list counts as an absent column, since other writers store one for missing values. Any other
        list whose length differs from the number of boxes raises `DataError`.
        """
        decoded = {kind.key: kind.decode(stored, size) for kind in self.kinds}
        boxes = len(decoded[Boxes.key])
        columns: dict[str, Any] = {}
        for kind in self.kinds:
            count = len(decoded[kind.key])
            if count == boxes:
                columns[kind.key] = decoded[kind.key]
            elif count:
                raise unpaired_error(boxes, kind.describe(count))
        fields = {}
        for name, spec in self.fields.items():
            if _is_stated(stored, spec, boxes):
                fields[name] = stored[spec.name].astype(np.float64)
        if self.labels and _is_stated(stored, self.labels, boxes):
            labels = stored[self.labels.name]
        else:
            labels = np.full(boxes, NO_LABEL)
        return Objects(labels=labels, fields=fields, skeleton=self.skeleton, **columns)

    def marks(self, objects: Objects) -> Iterator[Mark]:
        """Yield what draws the objects. Their masks are decoded one at a time."""
        for kind in self.kinds:
            yield from kind.marks(objects)


def unpaired_error(boxes: int, found: str) -> DataError:
    """Return the error for a record whose boxes do not pair up with what was `found`."""
    return DataError(f"it has {counted(boxes, 'box', 'boxes')}, but {found}")


def _is_stated(stored: Mapping[str, NDArray[Any]], spec: FeatureSpec, boxes: int) -> bool:
    count = len(stored[spec.name])
    if count not in (0, boxes):
        raise unpaired_error(boxes, f"{counted(count, 'value')} in {spec.name!r}")
    return count > 0
