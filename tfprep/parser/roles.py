"""Which features are the image, the label, the boxes and the file name, by the usual names and by content."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from tfprep.box_formats import MOST_FRACTION
from tfprep.diagnostics import warn
from tfprep.diagnostics.records import RoleWarning
from tfprep.errors import some_of
from tfprep.parser import keys
from tfprep.parser.raw_images import RawLayout, StatedSize, sized_layout, unsized_layout
from tfprep.parser.spec import FeatureSpec, Kind, Values
from tfprep.parser.tensors import read_tensor

_Specs: TypeAlias = Mapping[str, FeatureSpec]
_Examples: TypeAlias = Sequence[Mapping[str, Values]]

_PER_OBJECT = re.compile(r"(^|/)(objects?|faces|bbox(es)?|boxes)(/|$)")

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


@dataclass(frozen=True)
class Roles:
    """Feature names. A role that no feature plays is None or empty."""

    image: str | None = None
    raw: bool = False
    """Whether the image is uint8 pixels rather than a file."""
    raw_shape: tuple[int, int, int] | None = None
    """Height, width and channels of raw images. None where each record gives its own."""
    height: str | None = None
    width: str | None = None
    channels: str | None = None
    label: str | None = None
    """Integers: one a record, unless its spec says otherwise."""
    label_is_hot: bool = False
    """Whether the label has a 0 or a 1 for each class, rather than ids."""
    label_text: str | None = None
    filename: str | None = None
    boxes: tuple[str, ...] = ()
    """The lists of ymin, xmin, ymax and xmax, or one list that has these four for each box in turn."""
    integer_boxes: bool = False
    may_be_in_pixels: bool = False
    """Whether each record's coordinates must tell their own units, as in other people's records."""
    box_labels: str | None = None
    box_texts: str | None = None
    object_masks: str | None = None
    keypoints: tuple[str, ...] = ()
    """The lists of y and x."""
    mask: str | None = None
    """An image file of class ids."""
    targets: tuple[str, ...] = ()
    """Numbers to predict, a float each. Only a manifest can tell them."""
    serialized: bool = False
    """Whether each raw image is a tensor from `tf.io.serialize_tensor`, which states its own shape."""
    channels_first: bool = False
    """Whether raw images are stored plane by plane, rather than pixel by pixel."""

    def by_feature(self) -> dict[str, str]:
        """Return the role of each feature that plays one, such as `image` or `boxes`."""
        found: dict[str, str] = {}
        for role, value in vars(self).items():
            for name in value if isinstance(value, tuple) else [value]:
                if isinstance(name, str):
                    found.setdefault(name, role)
        return found


class Inferred(NamedTuple):
    """What the names and the values of some features tell."""

    roles: Roles
    arrays: _Specs
    """How to read the bytes that are arrays of numbers, and are not the uint8 image."""


def is_per_object(name: str) -> bool:
    """Whether the name says that there is a value for each object, however many a few records have."""
    return _PER_OBJECT.search(name) is not None


def is_filename(name: str) -> bool:
    return _best([name], _FILENAME_NAMES) is not None


def is_image_name(name: str) -> bool:
    return _best([name], _IMAGE_NAMES) is not None


def find_roles(specs: _Specs, image_files: Sequence[str], examples: _Examples) -> Inferred:
    """Find the roles among `specs`, of which `image_files` hold image files. `examples` are a few records."""

    def single(kind: Kind) -> list[str]:
        return [name for name, spec in specs.items() if spec.kind == kind and not spec.shape]

    def lists(kind: Kind, *, per_object: bool) -> list[str]:
        return [
            name for name, spec in specs.items() if spec.kind == kind and is_per_object(name) == per_object
        ]

    def of_boxes(kind: Kind) -> list[str]:
        return [name for name in lists(kind, per_object=True) if _may_belong_to(boxes, name, examples)]

    height, width, channels = (
        _best(single("int64"), names) for names in (_HEIGHT_NAMES, _WIDTH_NAMES, _CHANNEL_NAMES)
    )
    files = [name for name in single("bytes") if name in image_files]
    image = _best([name for name in files if not _best([name], _MASK_NAMES)] or files, (*_IMAGE_NAMES, ".*"))
    stored = {name: _single_bytes(examples, name) for name in single("bytes") if name not in files}
    arrays = {name: spec for name, values in stored.items() if (spec := _tensor_spec(name, values))}
    found = Inferred(Roles(image=image, height=height, width=width, channels=channels), {})
    if image is None and (name := _best(list(stored), _IMAGE_NAMES)):
        roles = replace(found.roles, image=name)
        found = _tensor_image(roles, stored[name]) if name in arrays else _raw_image(roles, name, examples)
    image = found.roles.image
    boxes = _boxes(specs, examples)
    box_kinds = {specs[name].kind for name in boxes}
    may_be_in_pixels = len(box_kinds) == 1 and _name_corners_of_objects(boxes)
    if image and boxes and not may_be_in_pixels and not _are_fractions(examples, boxes):
        warn(RoleWarning.STORED_BOXES_UNKNOWN, names=some_of(map(repr, boxes), 4))
        boxes = ()
    boxes = boxes if image else ()
    points = _POINTS if set(_POINTS) <= set(lists("float32", per_object=True)) else ()
    label = _best(lists("int64", per_object=False), _LABEL_NAMES)
    texts = [it for it in lists("bytes", per_object=False) if it not in arrays and it not in image_files]
    roles = replace(
        found.roles,
        height=height if image else None,
        width=width if image else None,
        channels=channels if image else None,
        label=label,
        label_is_hot=label is not None and _is_hot(specs[label], examples),
        label_text=_best(texts, _LABEL_TEXT_NAMES),
        filename=_best(single("bytes"), _FILENAME_NAMES),
        boxes=boxes,
        integer_boxes=bool(boxes) and box_kinds == {"int64"},
        may_be_in_pixels=bool(boxes),
        box_labels=_best(of_boxes("int64"), _BOX_LABEL_NAMES),
        box_texts=_best(of_boxes("bytes"), _BOX_TEXT_NAMES),
        object_masks=keys.OBJECT_MASK if boxes and keys.OBJECT_MASK in image_files else None,
        keypoints=points if boxes else (),
        mask=_best([name for name in files if name != image], _MASK_NAMES) if image else None,
    )
    arrays = {name: spec for name, spec in arrays.items() if name != image} | dict(found.arrays)
    return Inferred(roles, arrays)


def _best(names: Sequence[str], patterns: Sequence[str]) -> str | None:
    return next((name for pattern in patterns for name in names if re.fullmatch(pattern, name.lower())), None)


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


def _tensor_image(roles: Roles, values: Sequence[bytes]) -> Inferred:
    """Take tensors for the image if they are uint8, with channels in their first or last axis or none."""
    tensors = [tensor for tensor in map(read_tensor, values) if tensor is not None]
    if tensors[0].dtype == np.uint8 and all(tensor.ndim in (2, 3) for tensor in tensors):
        for first in (False, True):
            shapes = {
                (*tensor.shape[1:], len(tensor)) if first else np.atleast_3d(tensor).shape
                for tensor in tensors
            }
            if all(len(shape) == 3 and 1 <= shape[2] <= 4 for shape in shapes):
                (height, width, channels), *others = shapes
                shape = None if others else (height, width, channels)
                return Inferred(
                    replace(roles, raw=True, raw_shape=shape, serialized=True, channels_first=first), {}
                )
    return Inferred(Roles(), {})


def _raw_image(roles: Roles, name: str, examples: _Examples) -> Inferred:
    """Take bare uint8 pixels for the image. Other pixels become an array, so that no value is lost."""
    sized = bool(roles.height and roles.width)
    numbers = list(filter(None, (roles.height, roles.width, roles.channels))) if sized else []
    examples = [
        example for example in examples if all(example[number].dtype == np.int64 for number in numbers)
    ]
    examples = [example for example in examples if example[name].dtype == object]
    images = _single_bytes(examples, name)
    sizes = [StatedSize(*(int(example[number][0]) for number in numbers)) for example in examples if sized]
    layout = sized_layout(images, sizes) if sized else unsized_layout(images)
    if layout is None or (layout.type == "uint8" and layout.shape[2] > 4):
        if max(map(len, images), default=0) > _LONGEST_TEXT:
            warn(RoleWarning.PIXELS_UNKNOWN, name=name)
        return Inferred(Roles(), {})
    spec = layout.spec(name)
    if layout.type != "uint8" and len(set(sizes)) > 1:
        spec = replace(spec, shape=(None,))
        warn(RoleWarning.PIXELS_READ_FLAT, type=layout.type, name=name, spec=spec)
    else:
        _warn_of_assumptions(name, layout)
    if layout.type != "uint8":
        return Inferred(Roles(), {name: spec})
    shape = None if sized else layout.shape
    return Inferred(replace(roles, raw=True, raw_shape=shape, channels_first=layout.channels_first), {})


def _warn_of_assumptions(name: str, layout: RawLayout) -> None:
    if layout.guessed and layout.channels_first:
        code = RoleWarning.PIXELS_GUESSED_CHANNELS_FIRST
    elif layout.guessed:
        code = RoleWarning.PIXELS_GUESSED
    elif layout.channels_first:
        code = RoleWarning.PIXELS_CHANNELS_FIRST
    else:
        return
    shape, unstated = "x".join(map(str, layout.shape)), " or the ".join(layout.guessed)
    warn(code, name=name, shape=shape, type=layout.type, unstated=unstated, spec=layout.spec(name))


def _boxes(specs: _Specs, examples: _Examples) -> tuple[str, ...]:
    """Return the features that are named as boxes, whatever their units."""
    numbers = [name for name, spec in specs.items() if spec.kind != "bytes"]
    for endings in _CORNER_ENDINGS:
        for name in (name for name in (keys.BOX_YMIN, *numbers) if name.endswith(endings[0])):
            corners = tuple(name.removesuffix(endings[0]) + ending for ending in endings)
            if set(corners) <= set(numbers):
                return corners
    whole = [name for name in numbers if all(len(example.get(name, ())) % 4 == 0 for example in examples)]
    best = _best(whole, _BOX_NAMES)
    return (best,) if best else ()


def _name_corners_of_objects(boxes: Sequence[str]) -> bool:
    """One list of pixels may have its four numbers in any order, and `geo/xmin` is not on the image."""
    if len(boxes) != 4:
        return False
    return boxes[0] in ("ymin", "y_min") or "box" in boxes[0].lower() or is_per_object(boxes[0])


def _may_belong_to(boxes: Sequence[str], name: str, examples: _Examples) -> bool:
    """Tell whether a list may describe these boxes. In Open Images, `objects/label` describes the image."""
    if not boxes:
        return False
    if name.split("/")[0] == boxes[0].split("/")[0]:
        return True
    for example in examples:
        count = sum(len(example.get(corner, ())) for corner in boxes) // 4
        if len(example.get(name, ())) not in (0, count):
            return False
    return True


def _are_fractions(examples: _Examples, names: Sequence[str]) -> bool:
    lists = [example[name] for example in examples for name in names if name in example]
    floats = [values for values in lists if values.dtype == np.float32]
    return 2 * len(floats) >= len(lists) and not any((values > MOST_FRACTION).any() for values in floats)
