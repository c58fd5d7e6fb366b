"""Finds the roles of other people's features, by the usual names and by content."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfprep.box_formats import MOST_FRACTION
from tfprep.diagnostics import warn
from tfprep.diagnostics.records import RoleWarning
from tfprep.errors import some_of
from tfprep.parser import keys, role_names
from tfprep.parser.image_finding import Examples, ImageFinder, InferredRoles, Specs, single_valued
from tfprep.parser.role_names import best_match
from tfprep.parser.roles import Converting, Roles, is_per_object
from tfprep.parser.spec import FeatureSpec, Kind, Values

_CORNER_ENDINGS = (("ymin", "xmin", "ymax", "xmax"), ("y_min", "x_min", "y_max", "x_max"))
_POINTS = (keys.KEYPOINT_Y, keys.KEYPOINT_X)
_MOST_REVERSED = 0.1
"""The share of boxes that may be bad, before their form is in doubt."""


def find_roles(
    specs: Specs, image_files: Sequence[str], examples: Examples, converting: Converting | None = None
) -> InferredRoles:
    """Find the roles among `specs`, of which `image_files` hold image files. `examples` are a few records."""
    finder = ImageFinder(specs, image_files, examples, converting)
    roles, pixel_arrays = finder.find()
    if roles.image is not None:
        other_files = [name for name in finder.files if name != roles.image]
        roles = replace(roles, mask=best_match(other_files, role_names.MASK_NAMES))
        boxes = _boxes(specs, examples)
        if _have_a_place(boxes, specs, examples) or (converting and len(boxes) == 1):
            roles = _with_objects(roles, boxes, specs, image_files, examples)
            if converting:
                roles = _with_any_box_labels(roles, specs, examples)
        elif boxes:
            warn(RoleWarning.STORED_BOXES_UNKNOWN, names=some_of(map(repr, boxes), 4))

    label = best_match(_of_kind(specs, "int64", per_object=False), role_names.LABEL_NAMES)
    not_texts = {*finder.tensors, *image_files}
    texts = [name for name in _of_kind(specs, "bytes", per_object=False) if name not in not_texts]
    roles = replace(
        roles,
        label=label,
        label_is_hot=label is not None and _is_hot(specs[label], examples),
        label_text=best_match(texts, role_names.LABEL_TEXT_NAMES),
        filename=best_match(single_valued(specs, "bytes"), role_names.FILENAME_NAMES),
    )
    arrays = {name: spec for name, spec in finder.tensors.items() if name != roles.image}
    return InferredRoles(roles, {**arrays, **pixel_arrays})


def _have_a_place(boxes: Sequence[str], specs: Specs, examples: Examples) -> bool:
    """Return whether names and conventions say where these boxes lie on the image."""
    if len(boxes) == 1:
        return _are_fractions(examples, boxes) and _are_corners_in_order(examples, boxes[0])
    is_one_kind = len({specs[name].kind for name in boxes}) == 1
    return bool(boxes) and ((is_one_kind and _are_object_corners(boxes)) or _are_fractions(examples, boxes))


def _with_objects(
    roles: Roles, boxes: tuple[str, ...], specs: Specs, image_files: Sequence[str], examples: Examples
) -> Roles:
    """Add the boxes with their labels, masks and keypoints."""

    def of_boxes(kind: Kind) -> list[str]:
        names = _of_kind(specs, kind, per_object=True)
        return [name for name in names if _may_belong_to(boxes, name, examples)]

    has_keypoints = set(_POINTS) <= set(_of_kind(specs, "float32", per_object=True))
    return replace(
        roles,
        boxes=boxes,
        integer_boxes=all(specs[name].kind == "int64" for name in boxes),
        may_be_in_pixels=True,
        box_labels=best_match(of_boxes("int64"), role_names.BOX_LABEL_NAMES),
        box_texts=best_match(of_boxes("bytes"), role_names.BOX_TEXT_NAMES),
        object_masks=keys.OBJECT_MASK if keys.OBJECT_MASK in image_files else None,
        keypoints=_POINTS if has_keypoints else (),
    )


def _with_any_box_labels(roles: Roles, specs: Specs, examples: Examples) -> Roles:
    """Give boxes without classes those of a list under another name, such as `labels` or `category_ids`."""
    if roles.box_labels or roles.box_texts:
        return roles
    counts = [_box_count(example, roles.boxes) for example in examples]
    paired = [name for name in specs if [len(example.get(name, ())) for example in examples] == counts]
    ids = [name for name in paired if specs[name].kind == "int64"]
    texts = [name for name in paired if specs[name].kind == "bytes"]
    return replace(
        roles,
        box_labels=best_match(ids, role_names.CLASS_LIST_NAMES),
        box_texts=best_match(texts, role_names.CLASS_LIST_NAMES),
    )


def _box_count(example: Mapping[str, Values], boxes: Sequence[str]) -> int:
    return sum(len(example.get(name, ())) for name in boxes) // 4


def _of_kind(specs: Specs, kind: Kind, *, per_object: bool) -> list[str]:
    return [name for name, spec in specs.items() if spec.kind == kind and is_per_object(name) == per_object]


def _is_hot(label: FeatureSpec, examples: Examples) -> bool:
    if not label.shape or label.is_variable:
        return False
    return all(set(example[label.name].tolist()) <= {0, 1} for example in examples)


def _boxes(specs: Specs, examples: Examples) -> tuple[str, ...]:
    """Return the features that are named as boxes, whatever their units."""
    numbers = [name for name, spec in specs.items() if spec.kind != "bytes"]
    for endings in _CORNER_ENDINGS:
        for name in (keys.BOX_YMIN, *numbers):
            if not name.endswith(endings[0]):
                continue
            corners = tuple(name.removesuffix(endings[0]) + ending for ending in endings)
            if set(corners) <= set(numbers):
                return corners
    in_fours = []
    for name in numbers:
        if all(len(example.get(name, ())) % 4 == 0 for example in examples):
            in_fours.append(name)
    best = best_match(in_fours, role_names.BOX_NAMES)
    return (best,) if best else ()


def _are_object_corners(boxes: Sequence[str]) -> bool:
    """Return whether the features are named as an object's four corners, and so can be read as pixels.

    A single list of pixels may have its four numbers in any order, and `geo/xmin` is not on the image.
    """
    if len(boxes) != 4:
        return False
    return boxes[0] in ("ymin", "y_min") or "box" in boxes[0].lower() or is_per_object(boxes[0])


def _may_belong_to(boxes: Sequence[str], name: str, examples: Examples) -> bool:
    """Return whether a list may describe these boxes. Open Images' `objects/label` describes the image."""
    if name.split("/")[0] == boxes[0].split("/")[0]:
        return True
    return all(len(example.get(name, ())) in (0, _box_count(example, boxes)) for example in examples)


def _are_fractions(examples: Examples, names: Sequence[str]) -> bool:
    lists: list[Values] = []
    for example in examples:
        lists += [example[name] for name in names if name in example]
    floats = [values for values in lists if values.dtype == np.float32]
    return 2 * len(floats) >= len(lists) and not any((values > MOST_FRACTION).any() for values in floats)


def _are_corners_in_order(examples: Examples, name: str) -> bool:
    """Return whether nearly all boxes of one list end after they start. Those with a size in them do not."""
    lists = [example[name] for example in examples if name in example and example[name].dtype == np.float32]
    boxes = np.concatenate([np.zeros(0), *lists]).reshape(-1, 4)
    is_reversed = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    return bool(is_reversed.sum() <= max(1, _MOST_REVERSED * len(boxes)))
