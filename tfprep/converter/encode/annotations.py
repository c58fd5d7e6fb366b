"""Moves one sample's boxes, outlines, keypoints and mask as its image was moved, and encodes them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tfprep.converter.encode.boxes import OUTLINE_OUTSIDE_BOX, boxes_fit_only, place_objects, stray_outline
from tfprep.converter.encode.settings import EncodeSettings, MaskSettings
from tfprep.converter.history.image_cache import EncodedMasks
from tfprep.converter.history.receipts import unreadable
from tfprep.dataset.report import Note
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import EncodeWarning, LegendRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.images.id_maps import Ids
from tfprep.images.mask_files import read_mask
from tfprep.images.orientation import UPRIGHT, turn_points, turn_upright, upright_size
from tfprep.images.prepare import Prepared, Rejected
from tfprep.images.recipe import Size
from tfprep.parser.encode import FeatureValues
from tfprep.parser.spec import object_column
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.keypoints import Keypoints
from tfprep.schema.annotations.masks import IGNORE, ObjectMasks, SemanticMask, pixel_counts
from tfprep.schema.annotations.moving import move_mask
from tfprep.schema.annotations.outlines import Outline
from tfprep.schema.labels import Label
from tfprep.schema.objects import OBJECT_FIELDS, Objects
from tfprep.sources.model import Part
from tfprep.sources.objects import BACKGROUND_LABEL, in_fractions_of

TURNED = "annotation turned with the image"
DRAWN_ON_OTHER_SIZE = "annotation states another image size"
SCALED = "annotation scaled to the image"
ASSUMED_UPRIGHT = "mask taken as drawn on the upright image"
MASK_OF_OTHER_SIZE = "mask of another size"
NO_OUTLINE = "object without an outline"

_WARNINGS = {
    MASK_OF_OTHER_SIZE: EncodeWarning.MASKS_OF_OTHER_SIZE,
    ASSUMED_UPRIGHT: LegendRemark.MASKS_TAKEN_AS_UPRIGHT,
}

_BOXES = Boxes()
_OUTLINE = "outline"
"""A temporary field with each mask's outline, which tells whether an earlier run's masks can be reused."""

_MaskFeatures: TypeAlias = tuple[FeatureValues, list[tuple[int, int]]]
"""The features of a sample's masks, and the number of pixels of each class id."""


class _UnusableMaskError(Exception):
    """A sample's mask cannot be laid on its image. The arguments are those of `Rejected`."""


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
                self._add_mask_file(*mask_file, part.labels.sets[part.labels.codes[row]])
            else:
                height, width = (0, 0) if part.drawn_sizes is None else part.drawn_sizes[row].tolist()
                self._add_objects(part.objects[row] if part.objects else Objects.empty(), (height, width))
        except _UnusableMaskError as error:
            return Rejected(*error.args)
        return None

    def _add_objects(self, objects: Objects, stated_size: Size) -> None:
        """Add boxes with their masks and keypoints, or draw their outlines as a semantic mask.

        `stated_size` is the size of the image that they were drawn on, or zeros if that is unknown.
        """
        stray_label = stray_outline(objects)
        if stray_label:
            raise _UnusableMaskError(OUTLINE_OUTSIDE_BOX, f"that of {stray_label}")
        turn = UPRIGHT
        if self._is_as_stored(stated_size):
            turn = self.image.orientation
            objects = _turned(objects, stated_size, turn)
            self.repairs.append((TURNED, ""))
        elif objects.in_pixels and all(stated_size) and stated_size != self.image.geometry.source:
            objects = self._drawn_on_other_size(objects, stated_size)
        if self.settings.mask:
            self._add_drawn_mask(self.settings.mask, objects, turn)
        else:
            self._add_boxes(objects, turn)

    def _add_drawn_mask(self, settings: MaskSettings, objects: Objects, turn: int) -> None:
        classes = [self.classes.get(label) for label in objects.labels]
        inputs = settings, turn, objects.boxes.tolist(), _shapes(objects), classes
        self._add_masks(inputs, lambda: self._encode_semantic(settings, self._draw(settings, objects, turn)))

    def _add_boxes(self, objects: Objects, turn: int) -> None:
        placed, faults = place_objects(self._with_stored_columns(objects, turn), self.image.geometry)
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
            shapes = _shapes(objects)
            masks = object_column(partial(self._object_mask, *shape, turn) for shape in shapes)
            fields[_OUTLINE] = object_column(outline for _, outline in shapes)
        if settings.skeleton:
            unlabelled = np.zeros((count, len(settings.skeleton.names), 3))
            keypoints = unlabelled if objects.keypoints is None else objects.keypoints
        return replace(objects, fields=fields, masks=masks, keypoints=keypoints, skeleton=settings.skeleton)

    def _add_mask_file(self, name: str, data: bytes | OSError, labels: Collection[str]) -> None:
        """Add the semantic mask in a file. `labels` are the classes in that mask."""
        settings = self.settings.mask
        assert settings
        assert settings.legend
        if isinstance(data, OSError):
            raise _unusable(name, unreadable(data))
        # Only the classes in this mask count, so that a new class elsewhere does not invalidate it.
        ids = {int(label): self.classes[label].id for label in labels}
        legend_ids = settings.legend.ids.items()
        meanings = sorted((value, ids[number]) for value, number in legend_ids if number in ids)
        inputs = (
            xxh3_64_intdigest(data),
            settings.legend.reading,
            meanings,
            settings.wide,
            self.settings.drawn_as_stored or settings.legend.drawn_as_stored,
        )
        self._add_masks(inputs, lambda: self._encode_semantic(settings, self._read_ids(settings, name, data)))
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

    def _read_ids(self, settings: MaskSettings, name: str, data: bytes) -> Ids:
        """Return a mask file's class ids, turned to fit the upright image."""
        assert settings.legend
        upright = self.image.geometry.source
        file = read_mask(data, self.settings.max_pixels)
        if isinstance(file, Rejected):
            raise _unusable(name, file)
        ids = {int(number): label.id for number, label in self.classes.items()}
        try:
            mask = settings.legend.apply(file, ids, IGNORE)
        except KeyError:
            raise DataError(f"{name} changed while it was being converted. Run convert again.") from None
        size = mask.shape[0], mask.shape[1]
        is_in_doubt = size == upright and self._fits_either_way() and not file.turned
        del file  # It is as large as the mask.
        if self._is_as_stored(size) or (is_in_doubt and settings.legend.drawn_as_stored):
            mask = turn_upright(mask, self.image.orientation)
            self.repairs.append((TURNED, name))
        elif size != upright:
            raise _UnusableMaskError(MASK_OF_OTHER_SIZE, f"{name} is {_describe_sizes(size, upright)}")
        elif is_in_doubt:
            self.repairs.append((ASSUMED_UPRIGHT, name))
        return mask

    def _encode_semantic(self, settings: MaskSettings, ids: Ids) -> _MaskFeatures:
        mask = move_mask(ids, self.image.geometry)
        features = SemanticMask(wide=settings.wide).encode(mask)
        pixels = [(number, count) for number, count in pixel_counts(mask).items() if number != IGNORE]
        return features, pixels

    def _is_as_stored(self, size: Size) -> bool:
        """Return whether this size fits the image as its file stores it, before the EXIF rotation."""
        upright = self.image.geometry.source
        orientation = self.image.orientation
        differs = size != upright or (self.settings.drawn_as_stored and orientation != UPRIGHT)
        return differs and upright_size(size, orientation) == upright

    def _fits_either_way(self) -> bool:
        """Return whether the image was turned or mirrored, and kept its size."""
        size = self.image.geometry.source
        orientation = self.image.orientation
        return orientation != UPRIGHT and upright_size(size, orientation) == size

    def _drawn_on_other_size(self, objects: Objects, stated: Size) -> Objects:
        """Rescale from the stated size if the boxes fit only that one. Otherwise ignore it as stale."""
        real = self.image.geometry.source
        detail = f"it says {_describe_sizes(stated, real)}"
        if not boxes_fit_only(objects, stated, real):
            self.repairs.append((DRAWN_ON_OTHER_SIZE, detail))
            return objects
        self.repairs.append((SCALED, detail))
        return in_fractions_of(objects, np.tile(stated, (len(objects), 1)))

    def _object_mask(self, label: str, outline: Outline | None, turn: int) -> NDArray[np.uint8]:
        if outline:
            return self._outline_mask(label, outline, turn)
        self.repairs.append((NO_OUTLINE, f"the mask of {label} is empty"))
        return np.zeros(self.image.geometry.source, np.uint8)

    def _outline_mask(self, label: str, outline: Outline, turn: int) -> NDArray[np.uint8]:
        upright = self.image.geometry.source
        size = upright_size(upright, turn)
        if outline.size is not None and outline.size != size:
            detail = f"that of {label} is {_describe_sizes(outline.size, size)}"
            raise _UnusableMaskError(MASK_OF_OTHER_SIZE, detail)
        return turn_upright(outline.mask(size), turn)

    def _draw(self, settings: MaskSettings, objects: Objects, turn: int) -> Ids:
        """Draw each outline over those before it. An object with no class or no outline becomes "ignore"."""
        size = self.image.geometry.source
        ids: Ids = np.zeros(size, np.uint16 if settings.wide else np.uint8)
        shapes = _shapes(objects)
        for (name, outline), corners in zip(shapes, objects.pixel_boxes(size), strict=True):
            if outline is None:
                self.repairs.append((NO_OUTLINE, f'the box of {name} is marked "ignore"'))
                (top, left), (bottom, right) = corners.tolist()
                box = Outline.of_polygons([[(left, top), (right, top), (right, bottom), (left, bottom)]])
                ids[box.mask(size) > 0] = IGNORE
        for name, outline in shapes:
            if outline is not None:
                unlisted = settings.background if name == BACKGROUND_LABEL else None
                label = self.classes.get(name, unlisted)
                number = IGNORE if label is None or label.id is None else label.id
                ids[self._outline_mask(name, outline, turn) > 0] = number
        return ids


def warn_of_annotations(notes: Sequence[Note]) -> None:
    """Give a warning for each doubt about the annotations."""
    for reason, code in _WARNINGS.items():
        files = sorted({note.file for note in notes if note.reason == reason})
        if files:
            warn(code, count=counted(len(files), "image"), files=some_of(files, 3))


def _unusable(name: str, why: Rejected) -> _UnusableMaskError:
    return _UnusableMaskError(why.reason, f"{name}: {why.detail}")


def _describe_sizes(size: Size, image_size: Size) -> str:
    return f"{size[1]} wide and {size[0]} high, and the image is {image_size[1]} by {image_size[0]}"


def _shapes(objects: Objects) -> list[tuple[str, Outline | None]]:
    """Return each object's label and outline."""
    outlines = [None] * len(objects) if objects.masks is None else objects.masks
    return list(zip(objects.labels, outlines, strict=True))


def _turned(objects: Objects, stored: Size, orientation: int) -> Objects:
    """Return the boxes and keypoints on the upright image. An outline is turned once it is drawn."""
    extent = stored if objects.in_pixels else (1, 1)
    stated = objects.boxes.reshape(-1, 2, 2)
    corners = turn_points(stated, extent, orientation)
    is_empty = ~(stated[:, 0] < stated[:, 1]).all(axis=1)
    corners[is_empty, 1] = corners[is_empty, 0]
    turned = replace(objects, boxes=np.sort(corners, axis=1).reshape(-1, 4))
    if objects.keypoints is None:
        return turned
    keypoints = objects.keypoints.copy()
    keypoints[..., :2] = turn_points(keypoints[..., :2], extent, orientation)
    return replace(turned, keypoints=keypoints)
