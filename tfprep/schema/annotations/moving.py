"""How objects and masks follow their image under a `Geometry`, in convert and in the batcher alike."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tfprep.images.geometry import Geometry
from tfprep.images.id_maps import Ids, move_ids
from tfprep.parser.spec import object_column
from tfprep.schema.annotations.masks import IGNORE
from tfprep.schema.objects import LazyMask, ObjectColumn, Objects

_TOLERANCE = 0.01  # In pixels: float32 can put a point on the edge a little beyond it.


def move_mask(mask: Ids, geometry: Geometry) -> Ids:
    """Return a semantic mask on the canvas. Pixels outside the image become `IGNORE`."""
    return move_ids(mask, geometry, IGNORE)


def objects_in_view(objects: Objects, geometry: Geometry) -> Objects:
    """Drop the objects that are cropped away whole, and move the others."""
    if geometry.crops:
        corners = _on_canvas(objects.pixel_boxes(geometry.source), geometry)
        start, end = geometry.visible.corners
        is_shown = (corners[:, 0] < end) & (corners[:, 1] > start)
        objects = objects.take(is_shown[:, 0] & is_shown[:, 1])
    return move_objects(objects, geometry)


def move_objects(objects: Objects, geometry: Geometry, corners: NDArray[np.float64] | None = None) -> Objects:
    """Return every object on the canvas, in fractions. Coordinates keep their type, and masks stay lazy.

    `corners` take the place of the objects' own `pixel_boxes`.
    """
    if corners is None:
        corners = objects.pixel_boxes(geometry.source)
    boxes = _moved_boxes(corners, geometry).astype(objects.boxes.dtype, copy=False)
    masks = objects.masks
    if masks is not None:
        masks = object_column(partial(_moved_mask, mask, geometry) for mask in masks)
    keypoints = _moved_keypoints(objects, geometry)
    return replace(objects, boxes=boxes, masks=masks, keypoints=keypoints, in_pixels=False)


def _moved_boxes(corners: NDArray[np.float64], geometry: Geometry) -> ObjectColumn:
    corners = _on_canvas(corners, geometry)
    if geometry.crops:
        corners = corners.clip(*geometry.visible.corners)
    corners /= geometry.canvas
    for axis in geometry.flipped_axes:
        corners[:, :, axis] = 1 - corners[:, ::-1, axis]
    return corners.reshape(-1, 4)


def _moved_keypoints(objects: Objects, geometry: Geometry) -> ObjectColumn | None:
    """Return the keypoints on the canvas. A point that leaves the view becomes unlabelled."""
    stated = objects.keypoints
    if stated is None:
        return None
    unit = (1, 1) if objects.in_pixels else geometry.source
    points = _on_canvas(stated[..., :2].astype(np.float64) * unit, geometry)
    start, end = np.array(geometry.visible.corners)
    is_shown = (points >= start - _TOLERANCE) & (points <= end + _TOLERANCE)
    points = points.clip(start, end) / geometry.canvas
    for axis in geometry.flipped_axes:
        points[..., axis] = 1 - points[..., axis]
    moved = stated.copy()
    moved[..., :2] = points
    moved[~is_shown.all(axis=2) | (stated[..., 2] == 0)] = 0
    # One flip makes a mirror image, which swaps left and right. Two flips are only a rotation.
    if objects.skeleton and len(geometry.flipped_axes) == 1:
        return moved[:, objects.skeleton.mirrored]
    return moved


def _moved_mask(mask: LazyMask, geometry: Geometry) -> Ids:
    return move_ids(mask(), geometry, 0)


def _on_canvas(points: NDArray[np.float64], geometry: Geometry) -> NDArray[np.float64]:
    """Turn (y, x) in pixels of the source into pixels of the unflipped canvas. They may land outside it."""
    crop, paste = geometry.crop, geometry.paste
    scale = paste.height / crop.height, paste.width / crop.width
    moved: NDArray[np.float64] = (points - crop[:2]) * scale + paste[:2]
    return moved
