"""Finds the roles of other people's features, by the usual names and by content."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from tfprep.box_formats import MOST_FRACTION
from tfprep.diagnostics import warn
from tfprep.diagnostics.records import RoleWarning
from tfprep.errors import UsageError, some_of
from tfprep.parser import keys
from tfprep.parser.raw_images import StatedSize, example_spec, sized_layout, stated_layout, unsized_layout
from tfprep.parser.roles import Roles, is_per_object
from tfprep.parser.spec import FeatureSpec, Kind, Values
from tfprep.parser.tensors import read_tensor

_Specs: TypeAlias = Mapping[str, FeatureSpec]
_Examples: TypeAlias = Sequence[Mapping[str, Values]]

# Patterns for whole names, in lower case, the likeliest first.
_OF_IMAGE = r"((image|img)[/_])?"
_IMAGE_NAMES = (
    keys.ENCODED,
    r"(\w+/)?(image|img)([/_]?(raw|data|bytes|encoded))?",
    r".*(image|img|pixels)(?!.*(id|key|name|path|url|hash|sha)).*",
)
_HEIGHT_NAMES = (_OF_IMAGE + "height", _OF_IMAGE + "(rows|h)")
_WIDTH_NAMES = (_OF_IMAGE + "width", _OF_IMAGE + "(cols|columns|w)")
_CHANNEL_NAMES = (_OF_IMAGE + "((n|num)_?)?channels?", _OF_IMAGE + "(depth|c)")
_LABEL_NAMES = (
    keys.CLASS_LABEL,
    "labels?",
    r".*/labels?",
    r"(label|class|category)_?(id|idx|index)?",
    "target",
)
_LABEL_TEXT_NAMES = (keys.CLASS_TEXT, r"(label|class|category)[/_](text|name)", "label|class|category")
_FILENAME_NAMES = (keys.FILENAME, _OF_IMAGE + "(file_?name|(file_?)?path)", "(image|img)_name")
_BOX_NAMES = ("objects/bbox", r"(.*/)?(bbox(es)?|boxes)")
_BOX_LABEL_NAMES = (keys.BOX_LABEL, r"(.*/)?(objects?|bbox)/(.*/)?(label|category)")
_BOX_TEXT_NAMES = (keys.BOX_TEXT, r"(.*/)?(objects?|bbox)/(.*/)?(text|name)")
_MASK_NAMES = (
    keys.MASK,
    _OF_IMAGE + "((segmentation|semantic|seg)[/_])?mask([/_]encoded)?",
    "segmentation(_label|_map)?",
    "label|annotation",
)
_CORNER_ENDINGS = (("ymin", "xmin", "ymax", "xmax"), ("y_min", "x_min", "y_max", "x_max"))
_POINTS = (keys.KEYPOINT_Y, keys.KEYPOINT_X)

_LONGEST_TEXT = 255  # A longer value under an image's name is no path or id.


class InferredRoles(NamedTuple):
    """What the names and the values of some features tell."""

    roles: Roles
    arrays: _Specs
    """How to read the bytes that are arrays of numbers, and are not the uint8 image."""


def is_filename(name: str) -> bool:
    return _best_match([name], _FILENAME_NAMES) is not None


def is_image_name(name: str) -> bool:
    return _best_match([name], _IMAGE_NAMES) is not None


def is_mask_name(name: str) -> bool:
    """Return whether the name is a mask's, whatever it adds about the storage, as `mask_raw` does."""
    stem = re.sub(r"s?([/_]?(raw|data|bytes))?$", "", name.lower(), count=1)
    return _best_match([stem], _MASK_NAMES) is not None


def find_roles(
    specs: _Specs, image_files: Sequence[str], examples: _Examples, pixels: FeatureSpec | None = None
) -> InferredRoles:
    """Find the roles among `specs`, of which `image_files` hold image files. `examples` are a few records.

    `pixels` is the raw image, where the user states it. Raises `UsageError` if it does not fit the records.
    """
    single_bytes = _single_valued(specs, "bytes")
    files = [name for name in single_bytes if name in image_files]
    other_bytes = {name: _single_bytes(examples, name) for name in single_bytes if name not in files}
    tensors = {}
    for name, values in other_bytes.items():
        spec = _tensor_spec(name, values)
        if spec:
            tensors[name] = spec

    if pixels:
        roles, pixel_arrays = _stated_image(specs, pixels, list(other_bytes))
    else:
        roles, pixel_arrays = _find_image(specs, files, other_bytes, tensors, examples)
    if roles.image is not None:
        other_files = [name for name in files if name != roles.image]
        roles = replace(roles, mask=_best_match(other_files, _MASK_NAMES))
        roles = _with_objects(roles, specs, image_files, examples)

    label = _best_match(_of_kind(specs, "int64", per_object=False), _LABEL_NAMES)
    not_texts = {*tensors, *image_files}
    texts = [name for name in _of_kind(specs, "bytes", per_object=False) if name not in not_texts]
    roles = replace(
        roles,
        label=label,
        label_is_hot=label is not None and _is_hot(specs[label], examples),
        label_text=_best_match(texts, _LABEL_TEXT_NAMES),
        filename=_best_match(single_bytes, _FILENAME_NAMES),
    )
    arrays = {name: spec for name, spec in tensors.items() if name != roles.image}
    return InferredRoles(roles, {**arrays, **pixel_arrays})


def _find_image(
    specs: _Specs,
    files: Sequence[str],
    other_bytes: Mapping[str, Sequence[bytes]],
    tensors: _Specs,
    examples: _Examples,
) -> InferredRoles:
    """Find the image and its size features. A file is preferred to bare pixels, unless it is a mask."""
    roles = _size_roles(specs)
    not_masks = [name for name in files if not _best_match([name], _MASK_NAMES)]
    long_bytes = [
        name for name, values in other_bytes.items() if any(len(it) > _LONGEST_TEXT for it in values)
    ]
    has_raw_image = _best_match(long_bytes, _IMAGE_NAMES) is not None
    image = _best_match(not_masks or ([] if has_raw_image else files), (*_IMAGE_NAMES, ".*"))
    if image is not None:
        return InferredRoles(replace(roles, image=image), {})
    image = _best_match(list(other_bytes), _IMAGE_NAMES)
    if image is None:
        return InferredRoles(Roles(), {})
    roles = replace(roles, image=image)
    if image in tensors:
        return _tensor_image(roles, other_bytes[image])
    return _raw_image(roles, image, examples)


def _size_roles(specs: _Specs) -> Roles:
    integers = _single_valued(specs, "int64")
    return Roles(
        height=_best_match(integers, _HEIGHT_NAMES),
        width=_best_match(integers, _WIDTH_NAMES),
        channels=_best_match(integers, _CHANNEL_NAMES),
    )


def raw_image_roles(pixels: FeatureSpec) -> Roles | None:
    """Return the roles that a spec such as `scan=uint8:48x64` states, or None if it describes no image."""
    layout = stated_layout(pixels)
    if layout is None:
        return None
    return Roles(pixels.name, raw=True, raw_shape=layout.shape, channels_first=layout.channels_first)


def _stated_image(specs: _Specs, pixels: FeatureSpec, candidates: Sequence[str]) -> InferredRoles:
    """Follow the user's spec. It needs no shape where each record states its own size."""
    if pixels.name not in candidates:
        found = f"Choose one of {some_of(candidates)}." if candidates else "Leave it out."
        raise UsageError(f"--feature {pixels.name}: the records have no raw bytes of that name. {found}")
    sizes = _size_roles(specs)
    if sizes.height and sizes.width and pixels == FeatureSpec(pixels.name, "uint8"):
        return InferredRoles(replace(sizes, image=pixels.name, raw=True), {})
    roles = raw_image_roles(pixels)
    if roles is None:
        raise UsageError(
            f"--feature is {str(pixels)!r}, which is no image of 8 bits. Give uint8 with a height, a width "
            f"and up to four channels, as in {pixels.name}=uint8:48x64x3. Save wider values as NumPy arrays."
        )
    return InferredRoles(replace(roles, height=sizes.height, width=sizes.width, channels=sizes.channels), {})


def _with_objects(roles: Roles, specs: _Specs, image_files: Sequence[str], examples: _Examples) -> Roles:
    """Add the boxes with their labels, masks and keypoints, if there are boxes of a known meaning."""
    boxes = _boxes(specs, examples)
    if not boxes:
        return roles
    box_kinds = {specs[name].kind for name in boxes}
    may_be_in_pixels = len(box_kinds) == 1 and _are_object_corners(boxes)
    if not may_be_in_pixels and not _are_fractions(examples, boxes):
        warn(RoleWarning.STORED_BOXES_UNKNOWN, names=some_of(map(repr, boxes), 4))
        return roles

    def of_boxes(kind: Kind) -> list[str]:
        names = _of_kind(specs, kind, per_object=True)
        return [name for name in names if _may_belong_to(boxes, name, examples)]

    has_keypoints = set(_POINTS) <= set(_of_kind(specs, "float32", per_object=True))
    return replace(
        roles,
        boxes=boxes,
        integer_boxes=box_kinds == {"int64"},
        may_be_in_pixels=True,
        box_labels=_best_match(of_boxes("int64"), _BOX_LABEL_NAMES),
        box_texts=_best_match(of_boxes("bytes"), _BOX_TEXT_NAMES),
        object_masks=keys.OBJECT_MASK if keys.OBJECT_MASK in image_files else None,
        keypoints=_POINTS if has_keypoints else (),
    )


def _single_valued(specs: _Specs, kind: Kind) -> list[str]:
    return [name for name, spec in specs.items() if spec.kind == kind and not spec.shape]


def _of_kind(specs: _Specs, kind: Kind, *, per_object: bool) -> list[str]:
    return [name for name, spec in specs.items() if spec.kind == kind and is_per_object(name) == per_object]


def _best_match(names: Sequence[str], patterns: Sequence[str]) -> str | None:
    """Return the name that matches the earliest pattern, ignoring case."""
    for pattern in patterns:
        for name in names:
            if re.fullmatch(pattern, name.lower()):
                return name
    return None


def _is_hot(label: FeatureSpec, examples: _Examples) -> bool:
    if not label.shape or label.is_variable:
        return False
    return all(set(example[label.name].tolist()) <= {0, 1} for example in examples)


def _single_bytes(examples: _Examples, name: str) -> list[bytes]:
    return [example[name][0] for example in examples if example[name].dtype == object]


def _tensor_spec(name: str, values: Sequence[bytes]) -> FeatureSpec | None:
    """Return the spec of a feature whose values are mostly serialized tensors of one type."""
    tensors = [tensor for tensor in map(read_tensor, values) if tensor is not None]
    if 2 * len(tensors) <= len(values) or len({tensor.dtype for tensor in tensors}) > 1:
        return None
    shape = tensors[0].shape
    fixed = all(tensor.shape == shape for tensor in tensors) and all(shape) and not is_per_object(name)
    return FeatureSpec(name, tensors[0].dtype.name, shape if fixed else (None,), stored="tensor")


def _tensor_image(roles: Roles, values: Sequence[bytes]) -> InferredRoles:
    """Accept tensors as the image if they are uint8, with channels in their first or last axis or none."""
    tensors = [tensor for tensor in map(read_tensor, values) if tensor is not None]
    if tensors[0].dtype != np.uint8 or any(tensor.ndim not in (2, 3) for tensor in tensors):
        return InferredRoles(Roles(), {})
    for channels_first in (False, True):
        if channels_first:
            shapes = {(*tensor.shape[1:], len(tensor)) for tensor in tensors}
        else:
            shapes = {np.atleast_3d(tensor).shape for tensor in tensors}
        if all(len(shape) == 3 and 1 <= shape[2] <= 4 for shape in shapes):
            (height, width, channels), *others = shapes
            shape = None if others else (height, width, channels)
            roles = replace(roles, raw=True, raw_shape=shape, serialized=True, channels_first=channels_first)
            return InferredRoles(roles, {})
    return InferredRoles(Roles(), {})


def _raw_image(roles: Roles, name: str, examples: _Examples) -> InferredRoles:
    """Accept bare uint8 pixels as the image. Other pixels become an array, so that no value is lost."""
    sized = bool(roles.height and roles.width)
    size_features = list(filter(None, (roles.height, roles.width, roles.channels))) if sized else []
    images = []
    sizes = []
    for example in examples:
        has_integer_size = all(example[feature].dtype == np.int64 for feature in size_features)
        if has_integer_size and example[name].dtype == object:
            images.append(example[name][0])
            if sized:
                sizes.append(StatedSize(*(int(example[feature][0]) for feature in size_features)))
    layout = sized_layout(images, sizes) if sized else unsized_layout(images)
    if layout is None or (layout.type == "uint8" and layout.shape[2] > 4):
        if max(map(len, images), default=0) > _LONGEST_TEXT:
            spec = example_spec(name, images[0], sizes)
            warn(RoleWarning.PIXELS_UNKNOWN, name=name, size=len(images[0]), spec=spec)
        return InferredRoles(Roles(), {})
    spec = layout.spec(name)
    if layout.type != "uint8" and len(set(sizes)) > 1:
        spec = replace(spec, shape=(None,))
        warn(RoleWarning.PIXELS_READ_FLAT, type=layout.type, name=name, spec=spec)
    if layout.type != "uint8":
        return InferredRoles(Roles(), {name: spec})
    shape = None if sized else layout.shape
    return InferredRoles(replace(roles, raw=True, raw_shape=shape, channels_first=layout.channels_first), {})


def _boxes(specs: _Specs, examples: _Examples) -> tuple[str, ...]:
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
    best = _best_match(in_fours, _BOX_NAMES)
    return (best,) if best else ()


def _are_object_corners(boxes: Sequence[str]) -> bool:
    """Return whether the features are named as an object's four corners, and so can be read as pixels.

    A single list of pixels may have its four numbers in any order, and `geo/xmin` is not on the image.
    """
    if len(boxes) != 4:
        return False
    return boxes[0] in ("ymin", "y_min") or "box" in boxes[0].lower() or is_per_object(boxes[0])


def _may_belong_to(boxes: Sequence[str], name: str, examples: _Examples) -> bool:
    """Return whether a list may describe these boxes. Open Images' `objects/label` describes the image."""
    if name.split("/")[0] == boxes[0].split("/")[0]:
        return True
    for example in examples:
        count = sum(len(example.get(corner, ())) for corner in boxes) // 4
        if len(example.get(name, ())) not in (0, count):
            return False
    return True


def _are_fractions(examples: _Examples, names: Sequence[str]) -> bool:
    lists: list[Values] = []
    for example in examples:
        lists += [example[name] for name in names if name in example]
    floats = [values for values in lists if values.dtype == np.float32]
    return 2 * len(floats) >= len(lists) and not any((values > MOST_FRACTION).any() for values in floats)
