"""Finds the image among other people's features: a file, bare pixels, or a serialized tensor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from tfprep.diagnostics import warn
from tfprep.diagnostics.records import RoleWarning
from tfprep.errors import UsageError, some_of
from tfprep.parser import role_names
from tfprep.parser.raw_images import (
    RawLayout,
    StatedSize,
    example_spec,
    layout_of_shapes,
    sized_layout,
    stated_layout,
    unsized_layout,
)
from tfprep.parser.role_names import best_match
from tfprep.parser.roles import Converting, Roles, is_per_object
from tfprep.parser.spec import FeatureSpec, Kind, Values
from tfprep.parser.tensors import read_tensor

Specs: TypeAlias = Mapping[str, FeatureSpec]
Examples: TypeAlias = Sequence[Mapping[str, Values]]

_LONGEST_TEXT = 255  # A longer value under an image's name is no path or id.


class InferredRoles(NamedTuple):
    """What the names and the values of some features tell."""

    roles: Roles
    arrays: Specs
    """How to read the bytes that are arrays of numbers, and are not the image."""


def single_valued(specs: Specs, kind: Kind) -> list[str]:
    return [name for name, spec in specs.items() if spec.kind == kind and not spec.shape]


def raw_image_roles(pixels: FeatureSpec) -> Roles | None:
    """Return the roles that a spec such as `scan=uint8:48x64` states, or None if it describes no picture."""
    layout = stated_layout(pixels)
    if layout is None or not layout.is_picture:
        return None
    return _with_layout(Roles(pixels.name), layout)


class ImageFinder:
    """Judges `specs`, of which `image_files` hold image files. `examples` are a few records."""

    def __init__(
        self, specs: Specs, image_files: Sequence[str], examples: Examples, converting: Converting | None
    ) -> None:
        self._examples = examples
        self._converting = converting
        self._sizes = _size_roles(specs)
        single_bytes = single_valued(specs, "bytes")
        self.files = [name for name in single_bytes if name in image_files]
        """The features that hold one image file."""
        self._other_bytes = {
            name: _single_bytes(examples, name) for name in single_bytes if name not in self.files
        }
        self.tensors: dict[str, FeatureSpec] = {}
        """The features that hold one serialized tensor."""
        for name, values in self._other_bytes.items():
            spec = _tensor_spec(name, values)
            if spec:
                self.tensors[name] = spec

    def find(self) -> InferredRoles:
        """Find the image and its size features. A file is preferred to bare pixels, unless it is a mask.

        Raises `UsageError` if the pixels that the user stated do not fit the records.
        """
        if self._converting and self._converting.pixels:
            return InferredRoles(self._stated_image(self._converting.pixels), {})
        file = self._image_file()
        if file is not None:
            return InferredRoles(replace(self._sizes, image=file), {})
        name = best_match(list(self._other_bytes), role_names.IMAGE_NAMES)
        if name is None:
            return InferredRoles(Roles(), {})
        if name in self.tensors:
            return InferredRoles(self._tensor_image(name), {})
        return self._raw_image(name)

    def _image_file(self) -> str | None:
        candidates = [name for name in self.files if not best_match([name], role_names.MASK_NAMES)]
        long_bytes = [name for name, values in self._other_bytes.items() if _has_long_value(values)]
        if not candidates and best_match(long_bytes, role_names.IMAGE_NAMES) is None:
            candidates = self.files
        return best_match(candidates, (*role_names.IMAGE_NAMES, ".*"))

    def _stated_image(self, pixels: FeatureSpec) -> Roles:
        """Follow the user's spec. It needs no shape where each record states its own size."""
        name = pixels.name
        if name not in self._other_bytes:
            cure = f"Choose one of {some_of(self._other_bytes)}." if self._other_bytes else "Leave it out."
            raise UsageError(f"--feature {name}: the records have no raw bytes of that name. {cure}")
        roles = None
        if pixels.dtype.kind in "uif":
            roles = self._with_stated_shape(pixels) if pixels.fixed_shape else self._with_stated_type(pixels)
        if roles is None or roles.image is None:
            raise UsageError(
                f"--feature is {str(pixels)!r}, which describes no image of these records. Give a type of "
                f"numbers, a height, a width and any channels, as in {name}=uint8:48x64x3 or "
                f"{name}=uint16:48x64."
            )
        return roles

    def _with_stated_shape(self, pixels: FeatureSpec) -> Roles | None:
        layout = stated_layout(replace(pixels, stored="bytes"))
        if layout is None:
            return None
        if pixels.name in self.tensors:  # Each states its own shape.
            return self._with_stated_type(pixels)
        # The advised spec has its channels last. If the records state the same size, the values can tell.
        evident = self._sized_layout(pixels.name, pixels.type)
        if evident and evident.shape == layout.shape and evident.channels_first:
            layout = evident
        return _with_layout(replace(self._sizes, image=pixels.name), layout)

    def _with_stated_type(self, pixels: FeatureSpec) -> Roles | None:
        name = pixels.name
        if name in self.tensors:
            return self._tensor_image(name) if self.tensors[name].type == pixels.type else None
        layout = self._sized_layout(name, pixels.type)
        return self._of_any_size(name, layout) if layout else None

    def _sized_layout(self, name: str, kind: str) -> RawLayout | None:
        images, sizes = self._images_with_sizes(name)
        return sized_layout(images, sizes, kind) if sizes else None

    def _of_any_size(self, name: str, layout: RawLayout) -> Roles:
        """Return the roles of images whose records each give their own size."""
        roles = _with_layout(replace(self._sizes, image=name), layout)
        return replace(roles, raw_shape=None, raw_bands=None if layout.is_picture else layout.shape[2])

    def _tensor_image(self, name: str) -> Roles:
        tensors = [tensor for tensor in map(read_tensor, self._other_bytes[name]) if tensor is not None]
        shapes = {tensor.shape for tensor in tensors}
        layout = layout_of_shapes(self.tensors[name].type, shapes)
        if layout is None or not (layout.is_picture or self._converting):
            return Roles()
        roles = _with_layout(replace(self._sizes, image=name, serialized=True), layout)
        return roles if len(shapes) == 1 else replace(roles, raw_shape=None)

    def _raw_image(self, name: str) -> InferredRoles:
        """Accept bare pixels as the image. Only convert makes a picture of any but 8-bit ones."""
        images, sizes = self._images_with_sizes(name)
        is_sized = bool(self._sizes.height and self._sizes.width)
        layout = sized_layout(images, sizes) if is_sized else unsized_layout(images)
        if layout and (layout.is_picture or self._converting):
            if is_sized:
                return InferredRoles(self._of_any_size(name, layout), {})
            return InferredRoles(_with_layout(replace(self._sizes, image=name), layout), {})
        if layout is None or layout.type == "uint8":
            if _has_long_value(images):
                example = example_spec(name, images[0], sizes)
                warn(RoleWarning.PIXELS_UNKNOWN, name=name, size=len(images[0]), spec=example)
            return InferredRoles(Roles(), {})
        spec = layout.spec(name)
        if len(set(sizes)) > 1:
            spec = replace(spec, shape=(None,))
            warn(RoleWarning.PIXELS_READ_FLAT, type=layout.type, name=name, spec=spec)
        return InferredRoles(Roles(), {name: spec})

    def _images_with_sizes(self, name: str) -> tuple[list[bytes], list[StatedSize]]:
        """Return a feature's values, and each one's size if the records state sizes."""
        roles = self._sizes
        size_features = []
        if roles.height and roles.width:
            size_features = list(filter(None, (roles.height, roles.width, roles.channels)))
        images = []
        sizes = []
        for example in self._examples:
            has_integer_size = all(example[feature].dtype == np.int64 for feature in size_features)
            if has_integer_size and example[name].dtype == object:
                images.append(example[name][0])
                if size_features:
                    sizes.append(StatedSize(*(int(example[feature][0]) for feature in size_features)))
        return images, sizes


def _with_layout(roles: Roles, layout: RawLayout) -> Roles:
    return replace(
        roles, raw=True, raw_type=layout.type, raw_shape=layout.shape, channels_first=layout.channels_first
    )


def _has_long_value(values: Sequence[bytes]) -> bool:
    return any(len(value) > _LONGEST_TEXT for value in values)


def _size_roles(specs: Specs) -> Roles:
    integers = single_valued(specs, "int64")
    return Roles(
        height=best_match(integers, role_names.HEIGHT_NAMES),
        width=best_match(integers, role_names.WIDTH_NAMES),
        channels=best_match(integers, role_names.CHANNEL_NAMES),
    )


def _single_bytes(examples: Examples, name: str) -> list[bytes]:
    return [example[name][0] for example in examples if example[name].dtype == object]


def _tensor_spec(name: str, values: Sequence[bytes]) -> FeatureSpec | None:
    """Return the spec of a feature whose values are mostly serialized tensors of one type."""
    tensors = [tensor for tensor in map(read_tensor, values) if tensor is not None]
    if 2 * len(tensors) <= len(values) or len({tensor.dtype for tensor in tensors}) > 1:
        return None
    shape = tensors[0].shape
    fixed = all(tensor.shape == shape for tensor in tensors) and all(shape) and not is_per_object(name)
    return FeatureSpec(name, tensors[0].dtype.name, shape if fixed else (None,), stored="tensor")
