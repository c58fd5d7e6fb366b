"""Moves one sample's boxes, outlines, keypoints and mask as its image was moved, and encodes them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from xxhash import xxh3_64_intdigest

from tfprep.converter.encode.boxes import OUTLINE_OUTSIDE_BOX, boxes_fit_only, place_objects, stray_outline
from tfprep.converter.encode.masks import (
    ASSUMED_UPRIGHT,
    MASK_OF_OTHER_SIZE,
    MaskMaker,
    UnusableMaskError,
    describe_sizes,
    labelled_outlines,
    unusable_file,
)
from tfprep.converter.encode.settings import EncodeSettings, MaskSettings
from tfprep.converter.encode.turning import TURNED, is_drawn_as_stored, turned_upright
from tfprep.converter.history.image_cache import EncodedMasks
from tfprep.converter.history.receipts import unreadable
from tfprep.dataset.report import Note
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import EncodeWarning, LegendRemark
from tfprep.errors import counted, some_of
from tfprep.images.id_maps import Ids
from tfprep.images.mask_files import MaskLegend
from tfprep.images.orientation import UPRIGHT
from tfprep.images.prepare import Prepared, Rejected
from tfprep.images.recipe import Size
from tfprep.parser.encode import FeatureValues
from tfprep.parser.spec import object_column
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.keypoints import Keypoints
from tfprep.schema.annotations.masks import IGNORE, ObjectMasks, SemanticMask, pixel_counts
from tfprep.schema.annotations.moving import move_mask
from tfprep.schema.labels import Label
from tfprep.schema.objects import OBJECT_FIELDS, Objects
from tfprep.sources.model import Part
from tfprep.sources.objects import in_fractions_of

DRAWN_ON_OTHER_SIZE = "annotation states another image size"
SCALED = "annotation scaled to the image"

_WARNINGS = {
    MASK_OF_OTHER_SIZE: EncodeWarning.MASKS_OF_OTHER_SIZE,
    ASSUMED_UPRIGHT: LegendRemark.MASKS_TAKEN_AS_UPRIGHT,
}

_BOXES = Boxes()
_OUTLINE = "outline"
"""A temporary field with each mask's outline, which tells whether an earlier run's masks can be reused."""

_MaskFeatures: TypeAlias = tuple[FeatureValues, list[tuple[int, int]]]
"""The features of a sample's masks, and the number of pixels of each class id."""


@dataclass
class SampleAnnotations:
    """Collects the features of one sample's annotations, and their lines for the report."""

    settings: EncodeSettings
    classes: Mapping[str, Label]
    image: Prepared
    masks: EncodedMasks | None = None
    """Before `add`, the masks that an earlier run stored with this image. After it, the current ones."""
    features: FeatureValues = field(default_factory=dict)
    class_counts: Counter[str] = field(default_factory=Counter)
    repairs: list[tuple[str, str]] = field(default_factory=list)
    """A reason and a detail for each line of the report."""

    def add(self, part: Part, row: int, mask_file: tuple[str, bytes | OSError] | None) -> Rejected | None:
        """Add a sample's mask file, or else its objects. Return a rejection if the sample is unusable."""
        try:
            if mask_file:
                name, data = mask_file
                labels = part.labels.sets[part.labels.codes[row]]
                assert part.mask_legend
                self._add_mask_file(name, data, labels, part.mask_legend)
            else:
                height, width = (0, 0) if part.drawn_sizes is None else part.drawn_sizes[row].tolist()
                objects = part.objects[row] if part.objects else Objects.empty()
                self._add_objects(objects, (height, width))
        except UnusableMaskError as error:
            return Rejected(*error.args)
        return None

    def _add_objects(self, objects: Objects, stated_size: Size) -> None:
        """Add boxes with their masks and keypoints, or draw their outlines as a semantic mask.

        `stated_size` is the size of the image that they were drawn on, or zeros if that is unknown.
        """
        stray_label = stray_outline(objects)
        if stray_label:
            raise UnusableMaskError(OUTLINE_OUTSIDE_BOX, f"that of {stray_label}")
        turn = UPRIGHT
        if is_drawn_as_stored(stated_size, self.image, self.settings):
            turn = self.image.orientation
            objects = turned_upright(objects, stated_size, turn)
            self.repairs.append((TURNED, ""))
        elif objects.in_pixels and all(stated_size) and stated_size != self.image.geometry.source:
            objects = self._fitted_to_image(objects, stated_size)
        if self.settings.mask:
            self._add_drawn_mask(self.settings.mask, objects, turn)
        else:
            self._add_boxes(objects, turn)

    def _add_drawn_mask(self, settings: MaskSettings, objects: Objects, turn: int) -> None:
        classes = [self.classes.get(label) for label in objects.labels]
        inputs = settings, turn, objects.boxes.tolist(), labelled_outlines(objects), classes

        def make() -> _MaskFeatures:
            ids = self._mask_maker().draw_ids(settings, objects, turn)
            return self._encode_semantic(settings, ids)

        self._add_masks(inputs, make)

    def _add_boxes(self, objects: Objects, turn: int) -> None:
        stored = self._with_stored_columns(objects, turn)
        placed, faults = place_objects(stored, self.image.geometry)
        self.repairs += faults
        labels = [self.classes[label] for label in placed.labels]
        for label in labels:
            self.class_counts[label.name] += 1
        assert self.settings.schema
        self.features |= _BOXES.encode(placed.boxes)
        self.features |= self.settings.schema.label_features(labels)
        for name, feature, kind in OBJECT_FIELDS:
            if feature in self.settings.extra_features:
                values = placed.fields[name]
                self.features[feature] = np.where(np.isnan(values), 0, values).astype(kind)
        masks = placed.masks
        if masks is None:
            self.masks = None
        else:
            shapes = list(zip(placed.labels, placed.fields[_OUTLINE], strict=True))
            self._add_masks((turn, shapes), lambda: (ObjectMasks().encode(masks), []))
        if placed.skeleton and placed.keypoints is not None:
            self.features |= Keypoints(placed.skeleton).encode(placed.keypoints)

    def _with_stored_columns(self, objects: Objects, turn: int) -> Objects:
        """Return the objects with just the columns that the dataset stores, and with masks to be drawn."""
        settings = self.settings
        count = len(objects)
        fields = {}
        for name, feature, _ in OBJECT_FIELDS:
            if feature in settings.extra_features:
                fields[name] = objects.fields[name] if name in objects.fields else np.full(count, np.nan)
        masks = keypoints = None
        if settings.object_masks:
            shapes = labelled_outlines(objects)
            draw = self._mask_maker().object_mask
            masks = object_column(partial(draw, label, outline, turn) for label, outline in shapes)
            fields[_OUTLINE] = object_column(outline for _, outline in shapes)
        if settings.skeleton:
            unlabelled = np.zeros((count, len(settings.skeleton.names), 3))
            keypoints = unlabelled if objects.keypoints is None else objects.keypoints
        return replace(objects, fields=fields, masks=masks, keypoints=keypoints, skeleton=settings.skeleton)

    def _add_mask_file(
        self, name: str, data: bytes | OSError, labels: Collection[str], legend: MaskLegend
    ) -> None:
        """Add the semantic mask in a file. `labels` are the classes in that mask."""
        settings = self.settings.mask
        assert settings
        if isinstance(data, OSError):
            raise unusable_file(name, unreadable(data))
        # The key has only this mask's classes, so that a new class elsewhere does not prevent its reuse.
        ids = {int(label): self.classes[label].id for label in labels}
        meanings = sorted((value, ids[number]) for value, number in legend.ids.items() if number in ids)
        inputs = (
            xxh3_64_intdigest(data),
            legend.reading,
            meanings,
            settings.wide,
            self.settings.drawn_as_stored or legend.drawn_as_stored,
        )

        def make() -> _MaskFeatures:
            mask = self._mask_maker().read_ids(legend, name, data)
            return self._encode_semantic(settings, mask)

        self._add_masks(inputs, make)
        self.repairs = [(reason, name) for reason, _ in self.repairs]  # A reused mask may have been renamed.

    def _add_masks(self, inputs: object, make: Callable[[], _MaskFeatures]) -> None:
        """Reuse the earlier run's masks if they were made from the same `inputs`. Otherwise call `make`."""
        key = xxh3_64_intdigest(ascii(inputs).encode())
        if self.masks and self.masks.key == key:
            self.repairs += self.masks.repairs
        else:
            first_repair = len(self.repairs)
            features, pixels = make()
            self.masks = EncodedMasks(key, features, pixels, self.repairs[first_repair:])
        self.features |= self.masks.features
        if self.settings.mask:
            labels = *self.classes.values(), self.settings.mask.background
            names = {label.id: label.name for label in labels if label}
            for number, count in self.masks.pixels:
                self.class_counts[names[number]] += count

    def _mask_maker(self) -> MaskMaker:
        return MaskMaker(self.settings, self.classes, self.image, self.repairs)

    def _encode_semantic(self, settings: MaskSettings, ids: Ids) -> _MaskFeatures:
        mask = move_mask(ids, self.image.geometry)
        features = SemanticMask(wide=settings.wide).encode(mask)
        pixels = [(number, count) for number, count in pixel_counts(mask).items() if number != IGNORE]
        return features, pixels

    def _fitted_to_image(self, objects: Objects, stated: Size) -> Objects:
        """Rescale from the stated size if the boxes fit only that one. Otherwise ignore it as stale."""
        real = self.image.geometry.source
        detail = f"it says {describe_sizes(stated, real)}"
        if not boxes_fit_only(objects, stated, real):
            self.repairs.append((DRAWN_ON_OTHER_SIZE, detail))
            return objects
        self.repairs.append((SCALED, detail))
        return in_fractions_of(objects, np.tile(stated, (len(objects), 1)))


def warn_of_annotations(notes: Sequence[Note]) -> None:
    """Give a warning for each doubt about the annotations."""
    for reason, code in _WARNINGS.items():
        files = sorted({note.file for note in notes if note.reason == reason})
        if files:
            warn(code, count=counted(len(files), "image"), files=some_of(files, 3))
