"""Tells whether annotations were drawn before their image's EXIF rotation, and turns them upright."""

from dataclasses import replace

import numpy as np

from tfprep.converter.encode.settings import EncodeSettings
from tfprep.images.orientation import UPRIGHT, turn_points, turned_size
from tfprep.images.prepare import Prepared
from tfprep.images.recipe import Size
from tfprep.schema.objects import Objects

TURNED = "annotation turned with the image"


def is_drawn_as_stored(size: Size, image: Prepared, settings: EncodeSettings) -> bool:
    """Return whether annotations of this size belong on the image as its file stores it, unrotated."""
    upright = image.geometry.source
    orientation = image.orientation
    may_need_turning = size != upright or (settings.drawn_as_stored and orientation != UPRIGHT)
    return may_need_turning and turned_size(size, orientation) == upright


def fits_either_way(image: Prepared) -> bool:
    """Return whether the image was turned or mirrored, and kept its size."""
    size = image.geometry.source
    return image.orientation != UPRIGHT and turned_size(size, image.orientation) == size


def turned_upright(objects: Objects, stored: Size, orientation: int) -> Objects:
    """Return the boxes and keypoints on the upright image. An outline is turned once it is drawn."""
    extent = stored if objects.in_pixels else (1, 1)
    stated = objects.boxes.reshape(-1, 2, 2)
    corners = turn_points(stated, extent, orientation)
    is_empty = ~(stated[:, 0] < stated[:, 1]).all(axis=1)
    corners[is_empty, 1] = corners[is_empty, 0]  # Sorting its corners would give a reversed box an area.
    turned = replace(objects, boxes=np.sort(corners, axis=1).reshape(-1, 4))
    if objects.keypoints is None:
        return turned
    keypoints = objects.keypoints.copy()
    keypoints[..., :2] = turn_points(keypoints[..., :2], extent, orientation)
    return replace(turned, keypoints=keypoints)
