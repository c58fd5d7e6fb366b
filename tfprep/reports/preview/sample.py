"""What the preview shows of one record: its classes, its caption and its marks, as its batch has them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample, mask_classes
from tfprep.images.geometry import Geometry
from tfprep.images.picture import Pixels
from tfprep.images.recipe import Size
from tfprep.reports.drawing.tile import resampled
from tfprep.schema.annotations.kind import Annotation, Mark, Tint
from tfprep.schema.annotations.masks import SemanticMask
from tfprep.schema.annotations.moving import move_mask, objects_in_view
from tfprep.schema.labels import NO_CLASS, Classes, Label


class Thumbnail(NamedTuple):
    pixels: Pixels
    size: Size
    """The size of the image in the batch."""

    def fit(self, ids: Annotation) -> Annotation:
        """Shrink a mask to the thumbnail's pixels."""
        return resampled(ids, (self.pixels.shape[0], self.pixels.shape[1]))


@dataclass
class SampleView:
    """One record, with no image or mask at its full size. What the record lacks is None or empty."""

    thumbnail: Thumbnail | None = None
    labels: Sequence[Label] = ()
    """The classes of the whole record."""
    classes: Counter[Label] = field(default_factory=Counter)
    """Counted as a manifest counts them."""
    ids: int | list[int] | None = None
    """The class ids, as the batch has them."""
    names: list[str] | None = None
    """The class names, of records that store no ids."""
    filename: str | None = None
    targets: dict[str, np.float32] = field(default_factory=dict)
    marks: list[Mark] = field(default_factory=list)
    mask_dtype: str = "uint8"
    object_masks: int = 0
    """How many object masks the record has."""

    def add_caption(self, sample: Sample, profile: Profile) -> None:
        self.labels = sample.record_labels()
        self.filename = sample.filename if profile.roles.filename else None
        self.targets = {name: np.float32(sample.number(name)) for name in profile.targets}
        if not profile.counts_boxes:
            self.classes.update(self.labels)
        if profile.roles.label:
            ids, _ = sample.stored_labels(of_boxes=False)
            self.ids = ids[0] if len(ids) == 1 and not profile.label_shape else list(ids)
        elif profile.has_labels:
            self.names = [label.name for label in self.labels]

    def add_mask(self, sample: Sample, profile: Profile, geometry: Geometry | None) -> None:
        """Add the mask, moved by the image's `geometry` in the batch. Raises `DataError` for a bad one."""
        mask = sample.mask()
        if mask is None or self.thumbnail is None:
            return
        if geometry:
            mask = move_mask(mask, geometry)
        self.mask_dtype = mask.dtype.name
        small = self.thumbnail.fit(mask)
        self.marks += SemanticMask.marks(small, profile.classes if profile.counts_pixels else Classes())
        if profile.counts_pixels:
            for label, pixels in mask_classes(small, profile.classes).items():
                self.classes[label] += pixels * mask.size // small.size

    def add_objects(self, sample: Sample, profile: Profile, geometry: Geometry | None) -> None:
        """Add the objects, moved by the image's `geometry` in the batch. Raises `DataError` for bad ones."""
        if profile.objects is None or self.thumbnail is None:
            return
        objects = sample.objects(fields=())
        if geometry:
            objects = objects_in_view(objects, geometry)
        for mark in profile.objects.marks(objects):
            if isinstance(mark, Tint):
                self.marks.append(Tint(self.thumbnail.fit(mark.pixels), mark.label))
            else:
                self.marks.append(mark)
        self.object_masks = 0 if objects.masks is None else len(objects.masks)
        if profile.counts_boxes:
            labels = [label for label in objects.labels if label != NO_CLASS]
            self.classes.update(labels)
            self.names = [label.name for label in labels]
            if profile.roles.box_labels:
                self.ids = [label.id for label in labels if label.id is not None]
