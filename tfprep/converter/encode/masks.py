"""Makes a sample's masks on its upright image, from a mask file or from its objects' outlines."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.encode.settings import EncodeSettings, MaskSettings
from tfprep.converter.encode.turning import TURNED, fits_either_way, is_drawn_as_stored
from tfprep.errors import DataError
from tfprep.images.id_maps import Ids
from tfprep.images.mask_files import MaskLegend, read_mask
from tfprep.images.orientation import turn_upright, turned_size
from tfprep.images.prepare import Prepared, Rejected
from tfprep.images.recipe import Size
from tfprep.schema.annotations.masks import IGNORE
from tfprep.schema.annotations.outlines import Outline
from tfprep.schema.labels import Label
from tfprep.schema.objects import Objects
from tfprep.sources.objects import BACKGROUND_LABEL

ASSUMED_UPRIGHT = "mask taken as drawn on the upright image"
MASK_OF_OTHER_SIZE = "mask of another size"
NO_OUTLINE = "object without an outline"


class UnusableMaskError(Exception):
    """A sample's mask cannot be laid on its image. The arguments are those of `Rejected`."""


@dataclass
class MaskMaker:
    """Makes masks of the source image's size. `turn` is the EXIF orientation that an outline still needs."""

    settings: EncodeSettings
    classes: Mapping[str, Label]
    image: Prepared
    repairs: list[tuple[str, str]]
    """The sample's lines for the report, which this adds to."""

    def read_ids(self, legend: MaskLegend, name: str, data: bytes) -> Ids:
        """Return a mask file's class ids, turned to fit the upright image."""
        upright = self.image.geometry.source
        file = read_mask(data, self.settings.max_pixels)
        if isinstance(file, Rejected):
            raise unusable_file(name, file)
        ids = {int(number): label.id for number, label in self.classes.items()}
        try:
            mask = legend.apply(file, ids, IGNORE)
        except KeyError:
            raise DataError(f"{name} changed while it was being converted. Run convert again.") from None
        size = mask.shape[0], mask.shape[1]
        is_in_doubt = size == upright and fits_either_way(self.image) and not file.turned
        del file  # It is as large as the mask.
        is_as_stored = is_drawn_as_stored(size, self.image, self.settings)
        if is_as_stored or (is_in_doubt and legend.drawn_as_stored):
            mask = turn_upright(mask, self.image.orientation)
            self.repairs.append((TURNED, name))
        elif size != upright:
            raise UnusableMaskError(MASK_OF_OTHER_SIZE, f"{name} is {describe_sizes(size, upright)}")
        elif is_in_doubt:
            self.repairs.append((ASSUMED_UPRIGHT, name))
        return mask

    def draw_ids(self, settings: MaskSettings, objects: Objects, turn: int) -> Ids:
        """Draw each outline over those before it. An object with no class or no outline becomes "ignore"."""
        size = self.image.geometry.source
        ids: Ids = np.zeros(size, np.uint16 if settings.wide else np.uint8)
        shapes = labelled_outlines(objects)
        for (name, outline), corners in zip(shapes, objects.pixel_boxes(size), strict=True):
            if outline is None:
                self.repairs.append((NO_OUTLINE, f'the box of {name} is marked "ignore"'))
                ids[_box_outline(corners).mask(size) > 0] = IGNORE
        for name, outline in shapes:
            if outline is not None:
                unlisted = settings.background if name == BACKGROUND_LABEL else None
                label = self.classes.get(name, unlisted)
                number = IGNORE if label is None or label.id is None else label.id
                ids[self._outline_mask(name, outline, turn) > 0] = number
        return ids

    def object_mask(self, label: str, outline: Outline | None, turn: int) -> NDArray[np.uint8]:
        if outline:
            return self._outline_mask(label, outline, turn)
        self.repairs.append((NO_OUTLINE, f"the mask of {label} is empty"))
        return np.zeros(self.image.geometry.source, np.uint8)

    def _outline_mask(self, label: str, outline: Outline, turn: int) -> NDArray[np.uint8]:
        upright = self.image.geometry.source
        size = turned_size(upright, turn)
        if outline.size is not None and outline.size != size:
            detail = f"that of {label} is {describe_sizes(outline.size, size)}"
            raise UnusableMaskError(MASK_OF_OTHER_SIZE, detail)
        return turn_upright(outline.mask(size), turn)


def unusable_file(name: str, why: Rejected) -> UnusableMaskError:
    return UnusableMaskError(why.reason, f"{name}: {why.detail}")


def describe_sizes(size: Size, image_size: Size) -> str:
    return f"{size[1]} wide and {size[0]} high, and the image is {image_size[1]} by {image_size[0]}"


def labelled_outlines(objects: Objects) -> list[tuple[str, Outline | None]]:
    """Return each object's label and outline."""
    outlines = [None] * len(objects) if objects.masks is None else objects.masks
    return list(zip(objects.labels, outlines, strict=True))


def _box_outline(corners: NDArray[np.float64]) -> Outline:
    (top, left), (bottom, right) = corners.tolist()
    return Outline.of_polygons([[(left, top), (right, top), (right, bottom), (left, bottom)]])
