"""Masks: one of class ids for a whole image, [H, W], and one of 0 and 1 for each object, uint8 [n, H, W]."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError
from tfprep.images.colour import without_alpha
from tfprep.images.id_maps import encode_ids, read_ids
from tfprep.images.recipe import Size
from tfprep.parser import keys
from tfprep.parser.encode import FeatureValue
from tfprep.parser.roles import Roles
from tfprep.parser.spec import FeatureSpec, object_column
from tfprep.schema.annotations.kind import Annotation, AnnotationKind, Mark, Tint
from tfprep.schema.labels import Classes, Label, Skeleton, is_background
from tfprep.schema.objects import ObjectColumn, Objects

IGNORE = 255
"""The id of pixels that belong to no class, such as padding. It is never a class, however many there are."""

_COUNTED_AT_ONCE = 1 << 20  # Counting takes 8 bytes a pixel.
_VOID_NAME = re.compile(
    r"ignored?(?:label|index)?|void|unlabell?ed|unknown|undefined|none|nodata|border|boundary"
)


@dataclass(frozen=True)
class SemanticMask:
    """The class of each pixel. It belongs to the image, and to no object."""

    feature: str = keys.MASK
    wide: bool = False
    """Whether the ids are uint16, because some class has one above 255. Otherwise they are uint8."""

    key = "mask"
    """Its name in a batch."""

    @staticmethod
    def is_wide(classes: Classes) -> bool:
        return classes.ids.stop > IGNORE + 1

    @property
    def spec(self) -> FeatureSpec:
        return FeatureSpec(self.feature, "bytes", (None,))

    def decode(self, files: Sequence[bytes], size: Size) -> Annotation:
        """Return the mask in a record's feature, whose image has this size. Raises `DataError`."""
        if len(files) != 1:
            raise DataError(f"it has {len(files)} masks in {self.feature!r}, and needs one")
        ids = _stored_ids(files[0], self.feature, size)
        return ids.astype(np.uint16 if self.wide or ids.max() > IGNORE else np.uint8, copy=False)

    def encode(self, annotation: Annotation) -> dict[str, FeatureValue]:
        ids: Annotation = annotation.astype(np.uint16 if self.wide else np.uint8, copy=False)
        return {self.feature: encode_ids(ids), keys.MASK_FORMAT: "png"}

    @staticmethod
    def marks(annotation: Annotation, classes: Classes) -> Iterator[Mark]:
        for label in classes.labels(list(pixel_counts(annotation))):
            if label.id == IGNORE:
                yield Tint(annotation == IGNORE, Label(keys.NO_LABEL, "ignore"))
                continue
            is_background_class = label.id == 0 and (label.name == "0" or is_background(label.name))
            if not is_background_class:
                yield Tint(annotation == label.id, label)


@dataclass(frozen=True)
class ObjectMasks(AnnotationKind):
    feature: str = keys.OBJECT_MASK

    key = "masks"

    @classmethod
    def of(cls, roles: Roles, skeleton: Skeleton | None) -> Self | None:
        return cls(roles.object_masks) if roles.object_masks else None

    @property
    def specs(self) -> tuple[FeatureSpec, ...]:
        return (FeatureSpec(self.feature, "bytes", (None,)),)

    def decode(self, stored: Mapping[str, NDArray[Any]], size: Size) -> ObjectColumn:
        """Return a `LazyMask` for each file. A bad file raises `DataError` only when it is called."""
        return object_column(partial(self._decode_one, file, size) for file in stored[self.feature])

    def encode(self, column: ObjectColumn) -> dict[str, FeatureValue]:
        return {self.feature: object_column(encode_ids(mask()) for mask in column)}

    def as_array(self, objects: Objects, size: Size) -> Annotation:
        masks = () if objects.masks is None else objects.masks
        stack = np.empty((len(masks), *size), np.uint8)
        for row, mask in enumerate(masks):
            stack[row] = mask()
        return stack

    def marks(self, objects: Objects) -> Iterator[Mark]:
        if objects.masks is not None:
            for mask, label in zip(objects.masks, objects.labels, strict=True):
                yield Tint(mask() > 0, label)

    def _decode_one(self, file: bytes, size: Size) -> NDArray[np.uint8]:
        if not file:  # Other tools store an empty value for an object with no mask.
            return np.zeros(size, np.uint8)
        return (_stored_ids(file, self.feature, size) > 0).view(np.uint8)


def is_void(name: str) -> bool:
    """Tell whether a name may stand for the pixels that have no class."""
    return bool(_VOID_NAME.fullmatch(re.sub(r"[-_ ]", "", name.lower())))


def is_ignore_placeholder(names: Mapping[int, str]) -> bool:
    """Tell whether the name of id 255 is only a placeholder: a void name, or `255` in a run of ids."""
    name = names.get(IGNORE, "")
    return is_void(name) or (name == str(IGNORE) and IGNORE - 1 in names)


def ignore_as_none(ids: Mapping[int, int]) -> dict[int, int | None]:
    """Return the mapping from values to ids, with None in place of `IGNORE`."""
    return {value: None if number == IGNORE else number for value, number in ids.items()}


def pixel_counts(mask: Annotation) -> dict[int, int]:
    """Count the pixels of each id that occurs in a semantic mask, in id order."""
    flat = mask.ravel()
    length = int(mask.max(initial=0)) + 1
    pieces = np.array_split(flat, flat.size // _COUNTED_AT_ONCE + 1)
    counts = np.sum([np.bincount(piece, minlength=length) for piece in pieces], axis=0)
    return {number: int(counts[number]) for number in np.flatnonzero(counts).tolist()}


def _stored_ids(file: bytes, feature: str, size: Size) -> NDArray[Any]:
    try:
        ids = read_ids(file)
    except DataError as error:
        raise DataError(f"it has a bad mask in {feature!r}: {error}") from error
    if ids.ndim == 3:
        colours = without_alpha(ids)
        if (colours != colours[..., :1]).any():
            raise DataError(f"it has a mask of colours in {feature!r}, where ids are needed")
        ids = ids[..., 0]
    if ids.shape != size:
        raise DataError("it has a {}x{} mask in {!r} for a {}x{} image".format(*ids.shape, feature, *size))
    return ids
