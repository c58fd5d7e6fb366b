"""Reads one COCO annotation: its box, its outline and its keypoints."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.diagnostics.sources import ShapeRemark
from tfprep.schema.annotations.outlines import Outline, run_lengths
from tfprep.sources.annotation_values import (
    AnnotationError,
    SkipCounter,
    coordinate,
    is_set,
    optional_angle,
    stated_size,
)
from tfprep.sources.boxes.fields import is_score_name, score_and_angle
from tfprep.sources.figures import as_points, extent, outline_extent, rectangle, require_mask_size
from tfprep.sources.objects import Corners, ObjectsBuilder

FILLED_IN = "filled_in"
"""COCO's tools require `area` and `iscrowd`. Where extract makes them up, this key has the sample's own."""

_FLAGS = "difficult", "truncated"
_READ_ATTRIBUTES = {*_FLAGS, "rotation"}
_OUTLINES_COMPARED = 50


class CocoAnnotation(NamedTuple):
    """What is left of an annotation once its numbers are in an `ObjectsBuilder`."""

    image: object
    category: object
    row: int | None = None
    """Its index among the file's objects. None if it is malformed."""
    points: int = 0
    """The number of its keypoints that are kept. They are still in its category's order."""
    fault: str = ""


def pack_annotation(
    item: dict[str, Any],
    objects: ObjectsBuilder,
    skipped: SkipCounter,
    outlined: list[tuple[Corners, Corners]],
) -> object:
    """A JSON object hook that moves an annotation into `objects`, and returns its `CocoAnnotation`.

    Packing while parsing saves memory, since the annotations' numbers are nine tenths of a file.
    """
    if "image_id" not in item or "file_name" in item:
        return item
    if isinstance(item.get(FILLED_IN), dict):
        _restore_filled_in(item)
    annotation = CocoAnnotation(item["image_id"], item.get("category_id"))
    try:
        _note_outline(item, outlined)
        points = _add_object(item, objects, skipped)
    except AnnotationError as error:
        return annotation._replace(fault=str(error))
    return annotation._replace(row=len(objects) - 1, points=points)


def _restore_filled_in(item: dict[str, Any]) -> None:
    """Take back the values that extract made up. A crowd that someone has marked since then stays."""
    original = item[FILLED_IN]
    if "area" in original:
        item["area"] = original["area"]
    if "iscrowd" in original and item.get("iscrowd") == 0:
        item["iscrowd"] = original["iscrowd"]


def _note_outline(item: Mapping[str, Any], outlined: list[tuple[Corners, Corners]]) -> None:
    """Record the first few `bbox`es with the boxes around their outlines, which show the form of `bbox`."""
    shape = item.get("segmentation")
    if len(outlined) >= _OUTLINES_COMPARED or not shape:
        return
    if not _stated_corners(item) or _rotation(item):
        return
    with suppress(AnnotationError):  # A malformed outline is an error only if it is kept.
        outline = _outline(shape)
        corners = outline_extent(outline) if outline else None
        if corners:
            x, y, width, height = (coordinate(value, "a bbox value") for value in item["bbox"])
            outlined.append(((x, y, width, height), corners))


def _is_crowd(item: Mapping[str, Any]) -> int | None:
    """Return `iscrowd`. CVAT sets that for every painted mask, so its own attribute is read instead."""
    attributes = item.get("attributes")
    has_run_lengths = isinstance(item.get("segmentation"), dict)
    if has_run_lengths and isinstance(attributes, dict) and "occluded" in attributes:
        return int(is_set(attributes.get("is_crowd")))
    return None if item.get("iscrowd") is None else int(is_set(item["iscrowd"]))


def _add_object(item: Mapping[str, Any], objects: ObjectsBuilder, skipped: SkipCounter) -> int:
    """Add an annotation's object, with no label yet. Return the number of its keypoints that are kept."""
    corners = _stated_corners(item)
    shape = item.get("segmentation")
    points = item.get("keypoints")
    has_outline = bool(shape) and shape != [[]]
    keeps_outline = has_outline and skipped.wants_outline()
    has_points = isinstance(points, list) and any(points)
    keeps_points = has_points and skipped.wants_keypoints()
    # An object without a box gets one from its outline or its keypoints.
    needs_outline = keeps_outline or (has_outline and not corners)
    needs_points = keeps_points or (has_points and not corners)
    outline = _outline(shape) if needs_outline else None
    keypoints = _keypoints(points) if needs_points else None
    degrees = _rotation(item) if corners else 0
    is_derived = not corners or degrees
    if not corners:
        corners = _corners_around(item, outline, keypoints)
    elif degrees:
        turned = rectangle(corners, degrees)
        corners = extent([turned])
        if not has_outline and skipped.wants_outline():
            outline = Outline.of_polygons([turned])
            keeps_outline = True
    score, angle = score_and_angle(item)
    difficult = truncated = None
    attributes = item.get("attributes")
    if isinstance(attributes, dict):
        difficult, truncated, inner_score, inner_angle = _attribute_fields(attributes, skipped)
        score = inner_score if score is None else score
        angle = angle or inner_angle
    if is_set(item.get("ignore")):
        difficult = 1
        skipped.add(ShapeRemark.IGNORE_AS_DIFFICULT, "object")
    keypoints = keypoints if keeps_points else None
    objects.add(
        "",
        corners,
        is_crowd=_is_crowd(item),
        score=score,
        angle=angle,
        difficult=difficult,
        truncated=truncated,
        derived=1 if is_derived else None,
        area=_area(item.get("area"), skipped),
        outline=outline if keeps_outline else None,
        keypoints=keypoints,
    )
    return 0 if keypoints is None else len(keypoints)


def _stated_corners(item: Mapping[str, Any]) -> Corners | None:
    """Return the `bbox`, unless it is absent or a placeholder."""
    bbox = item.get("bbox")
    if bbox in (None, [], [0, 0, 0, 0]):
        return None
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise AnnotationError("a bbox is not four numbers")
    x, y, width, height = (coordinate(value, "a bbox value") for value in bbox)
    return x, y, x + width, y + height


def _corners_around(
    item: Mapping[str, Any], outline: Outline | None, keypoints: NDArray[np.float64] | None
) -> Corners:
    """Return the box for an annotation without one: around its outline, or else its keypoints."""
    corners = outline_extent(outline) if outline else None
    if corners:
        return corners
    if keypoints is not None and keypoints[:, 2].any():
        labelled = keypoints[keypoints[:, 2] > 0]
        return extent([labelled[:, 1::-1]])  # As x and y.
    if item.get("bbox"):
        return 0, 0, 0, 0
    raise AnnotationError("an annotation has no bbox, and no outline or keypoints to put a box around")


def _area(value: object, skipped: SkipCounter) -> float | None:
    try:
        return None if value in (None, "", []) else coordinate(value, "an area")
    except AnnotationError:
        skipped.add(ShapeRemark.AREAS_SKIPPED, "object")
        return None


def _attribute_fields(attributes: dict[str, Any], skipped: SkipCounter) -> list[float | None]:
    """Return `difficult`, `truncated`, the score and any angle but CVAT's. Note the attributes left out."""
    flags = [int(is_set(attributes[name])) if name in attributes else None for name in _FLAGS]
    others = {name: value for name, value in attributes.items() if name not in _READ_ATTRIBUTES}
    score, angle = score_and_angle(others)
    for name, value in others.items():
        if score is None or not is_score_name(name):
            skipped.add_attribute(name, value)
    return [*flags, score, angle]


def _rotation(item: Mapping[str, Any]) -> float:
    """Return the degrees by which CVAT says that a box is turned."""
    attributes = item.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    if isinstance(degrees, str):
        return optional_angle(degrees) or 0
    return coordinate(degrees, "a rotation") if isinstance(degrees, int | float) else 0


def _keypoints(values: object) -> NDArray[np.float64]:
    """Return rows of y, x and visibility."""
    points = as_points(values, "`keypoints`", 3)[:, [1, 0, 2]]
    if not set(points[:, 2].tolist()) <= {0, 1, 2}:
        raise AnnotationError("a keypoint's visibility is not 0, 1 or 2")
    points[points[:, 2] == 0] = 0
    return points


def _outline(shape: object) -> Outline | None:
    try:
        if isinstance(shape, dict):
            size = stated_size(*shape.get("size", ()))
            require_mask_size(size)
            counts = shape.get("counts", ())
            return Outline.of_runs(run_lengths(counts) if isinstance(counts, str) else counts, size)
        if not isinstance(shape, list):
            raise TypeError("it is neither polygons nor run lengths")
        # Some tools write one polygon without the list around it: flat, or as pairs.
        is_flat = not isinstance(shape[0], list)
        is_one = is_flat or all(map(_is_pair, shape))
        outline = Outline.of_polygons([shape] if is_one else shape)
    except (TypeError, ValueError, OverflowError) as error:
        raise AnnotationError(f"a `segmentation` is malformed ({str(error)[:100]})") from error
    return outline if outline.polygons else None


def _is_pair(value: Any) -> bool:
    return len(value) == 2 and np.ndim(value) == 1
