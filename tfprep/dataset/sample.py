"""One record, decoded through a profile: its image, labels, objects, mask, targets and other features."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tfprep.dataset.profile import Profile
from tfprep.errors import DataError, counted
from tfprep.images.bands import is_constant, looks_like_alpha
from tfprep.images.colour import without_alpha
from tfprep.images.decode import ImageInfo, decode, probe, raw_pixels
from tfprep.images.encode import encode
from tfprep.images.picture import Numbers, Pixels
from tfprep.images.recipe import Size
from tfprep.parser import keys
from tfprep.parser.decode import as_array, read_message, stored_list
from tfprep.parser.roles import Roles
from tfprep.parser.spec import Kind, object_column
from tfprep.parser.tensors import read_tensor
from tfprep.schema.annotations.features import unpaired_error
from tfprep.schema.annotations.kind import Annotation
from tfprep.schema.annotations.masks import IGNORE, pixel_counts
from tfprep.schema.labels import NO_CLASS, Classes, Label
from tfprep.schema.objects import Objects

_T = TypeVar("_T")


def raw_image(data: bytes, roles: Roles, size: Size | None = None, channels: int | None = None) -> Numbers:
    """Return a raw image as [H, W, C], however its roles say that it is stored. Raises `DataError`.

    `size` and `channels` are what the record states. They are used only if nothing else gives the shape.
    """
    if roles.serialized:
        tensor = read_tensor(data)
        if tensor is None or tensor.dtype != roles.raw_type or tensor.ndim not in (2, 3):
            raise DataError(f"its pixels are not a serialized {roles.raw_type} tensor of two or three axes")
        pixels = np.moveaxis(tensor, 0, -1) if roles.channels_first else tensor
        bands = np.atleast_3d(pixels).shape[2]
        return raw_pixels(pixels.tobytes(), pixels.shape[:2], bands, roles.raw_type)
    if roles.raw_shape:
        size, channels = roles.raw_shape[:2], roles.raw_shape[2]
    pixels = raw_pixels(data, size or (0, 0), channels or roles.raw_bands, roles.raw_type)
    if roles.channels_first:
        return np.ascontiguousarray(pixels.reshape(-1, *pixels.shape[:2]).transpose(1, 2, 0))
    return pixels


def mask_classes(mask: Annotation, classes: Classes) -> dict[Label, int]:
    """Count the pixels of each class in a semantic mask. Ignored pixels are in none."""
    counts = {number: count for number, count in pixel_counts(mask).items() if number != IGNORE}
    return dict(zip(classes.labels(list(counts)), counts.values(), strict=True))


class Sample:
    """Decodes one record. A feature that is absent, or of the wrong kind for its role, counts as empty."""

    def __init__(self, payload: bytes, profile: Profile) -> None:
        """Raises `DataError` if the payload is no Example."""
        self.message = read_message(payload)
        self._features = self.message.context.feature
        self._profile = profile
        self._roles = profile.roles

    @property
    def image(self) -> bytes | None:
        """The stored file, or the raw pixels."""
        return next(iter(self.values(self._roles.image, "bytes")), None)

    @property
    def filename(self) -> str:
        names = self.values(self._roles.filename, "bytes")
        return str(names[0].decode(errors="backslashreplace")) if names else ""

    @property
    def source_id(self) -> bytes:
        """The image's id in its source, such as COCO's. Empty if the record has none."""
        return next(iter(self.values(keys.SOURCE_ID, "bytes")), b"")

    def image_info(self) -> ImageInfo | None:
        """Read the image's header, or for raw pixels the record's sizes."""
        image = self.image
        if image is None:
            return None
        if self._roles.serialized:
            with suppress(DataError):
                return ImageInfo("tensor", *raw_image(image, self._roles).shape[:2])
            return None
        return ImageInfo("raw", *self._raw_size()) if self._roles.raw else probe(image)

    def size(self) -> Size:
        """Return the image's height and width, without decoding it. Raises `DataError` if it has none."""
        info = self.image_info()
        if info is None:
            raise DataError("it has no readable image")
        return info.height, info.width

    @property
    def stated_size(self) -> tuple[int, ...]:
        """The height and the width that the record's own features give, as far as it has them."""
        return *self._first_integer(self._roles.height), *self._first_integer(self._roles.width)

    @property
    def stated_channels(self) -> int | None:
        return next(iter(self._first_integer(self._roles.channels)), None)

    def stored_image(self) -> bytes:
        """Return `image`. Raises `DataError` if there is none."""
        image = self.image
        if image is None:
            raise DataError(f"it has no image in {self._roles.image!r}")
        return image

    def image_file(self) -> bytes:
        """Return the stored file, or a PNG of raw pixels. Raises `DataError`."""
        return encode(without_alpha(self.pixels()), "png") if self._roles.raw else self.stored_image()

    def pixels(self) -> Pixels:
        """Decode the image. Raises `DataError` if it is missing, damaged, or not of the size stated."""
        image = self.stored_image()
        if self._roles.raw:
            return raw_image(image, self._roles, self._raw_size(), self.stated_channels)
        pixels = decode(image)
        stated = self.stated_size
        if len(stated) == 2 and stated != pixels.shape[:2]:
            raise DataError("its image is {}x{}, but it states {}x{}".format(*pixels.shape[:2], *stated))
        return pixels

    def stored_labels(self, *, of_boxes: bool) -> tuple[Sequence[int], Sequence[bytes]]:
        """Return the class ids and names as they are stored, of the boxes or of the whole record."""
        roles = self._roles
        if of_boxes:
            return self.values(roles.box_labels, "int64"), self.values(roles.box_texts, "bytes")
        return self.values(roles.label, "int64"), self.values(roles.label_text, "bytes")

    def record_labels(self, fallback: Classes | None = None) -> list[Label]:
        """Return the classes of the whole record. `fallback` names the ids if nothing else does."""
        ids, texts = self.stored_labels(of_boxes=False)
        classes = self._profile.classes
        if fallback is not None and not (classes or texts):
            classes = fallback
        return classes.record_labels(ids, texts, hot=self._roles.label_is_hot)

    def labels(self) -> list[Label]:
        """Return the class of each box, or where boxes have none the classes of the record."""
        if self._profile.counts_boxes:
            return self._profile.classes.labels(*self.stored_labels(of_boxes=True))
        return self.record_labels()

    def class_counts(self) -> Mapping[Label, int]:
        """Count the record's classes, as a manifest does. Raises `DataError` for a mask that is bad."""
        mask = self.mask() if self._profile.counts_pixels else None
        return Counter(self.labels()) if mask is None else mask_classes(mask, self._profile.classes)

    def mask(self) -> Annotation | None:
        """Decode the semantic mask, if the records have one. Raises `DataError` for a bad one."""
        stored = self._profile.mask
        return stored.decode(self.values(stored.feature, "bytes"), self.size()) if stored else None

    def objects(self, fields: Collection[str] | None = None) -> Objects:
        """Return the objects, with these of their fields or all. Raises `DataError` for bad ones.

        Where boxes have no classes of their own, they take the record's. Without any they are `NO_CLASS`.
        """
        features = self._profile.objects
        if features is None:
            return Objects.empty()
        if fields is not None:
            features = features.with_fields(fields)
        stored = {
            spec.name: as_array(spec.kind, self.values(spec.name, spec.kind)) for spec in features.specs
        }
        objects = features.decode(stored, self.size())
        labels = self.labels()
        if len(labels) == 1 and not self._profile.counts_boxes:
            labels *= len(objects)
        if len(labels) != len(objects):
            labels = [NO_CLASS] * len(objects)
        return replace(objects, labels=object_column(labels))

    def require_labels(self, objects: Objects) -> None:
        """Raise `DataError` if `objects` lack classes although the record should give them some."""
        if NO_CLASS in objects.labels.tolist():
            count = len(self.labels())
            if self._profile.counts_boxes or count:
                raise unpaired_error(len(objects), counted(count, "label"))

    def targets(self) -> dict[str, float]:
        """Return the numbers to predict, by name. Raises `DataError` unless each is one finite number."""
        stored = {name: self.values(name, "float32") for name in self._profile.targets}
        for name, values in stored.items():
            if len(values) != 1:
                raise DataError(f"it has {counted(len(values), 'number')} for the target {name!r}")
            if not math.isfinite(values[0]):
                raise DataError(f"it has {values[0]} for the target {name!r}")
        return {name: values[0] for name, values in stored.items()}

    def number(self, name: str) -> float:
        """Return the one float or integer in a feature, or NaN if it holds anything else."""
        values = self.values(name, "float32") or self.values(name, "int64")
        return float(values[0]) if len(values) == 1 else math.nan

    def features(self, names: Iterable[str]) -> dict[str, Sequence[Any]]:
        """Return the values of features such as `Profile.other_features`, each of its usual type."""
        known = self._profile.schema.features
        return {name: self.values(name, known[name].kind) for name in names if name in known}

    def values(self, name: str | None, kind: Kind) -> Sequence[Any]:
        """Return a feature's values. Empty if it is absent or of another kind."""
        if name is None:
            return ()
        stored_kind, values = stored_list(self._features.get(name))
        return values[:] if stored_kind == kind else ()

    def _raw_size(self) -> Size:
        if self._roles.raw_shape:
            return self._roles.raw_shape[:2]
        # Each list has one number or none, so a missing size becomes 0.
        return sum(self._first_integer(self._roles.height)), sum(self._first_integer(self._roles.width))

    def _first_integer(self, name: str | None) -> Sequence[int]:
        return self.values(name, "int64")[:1]


def read_sampled(profile: Profile, read: Callable[[Sample], _T]) -> Iterator[_T]:
    """Yield what `read` gives for the sampled records. A bad one is skipped: using it will report it."""
    for payload in profile.payloads:
        try:
            result = read(Sample(payload, profile))
        except DataError:
            continue
        yield result


def require_only_alpha_dropped(profile: Profile, cure: str = "") -> None:
    """Raise `DataError` if raw images have a band beyond grey or RGB that holds measurements."""
    if profile.manifest or not profile.roles.raw:
        return
    images = read_sampled(profile, Sample.pixels)
    last_bands = [pixels[..., -1] for pixels in images if pixels.shape[2] in (2, 4)]
    if not (is_constant(last_bands) or looks_like_alpha(last_bands)):
        raise DataError(
            f"{profile.data.name}: the last band of {profile.roles.image!r} is not plainly alpha, and would "
            f"be lost. Choose the bands with `tfprep convert --bands`.{cure}"
        )


def sampled_names(*profiles: Profile) -> list[str]:
    """Return the names of the labels in the datasets' first records, each once."""
    names: dict[str, None] = {}
    for profile in profiles:
        for payload in profile.payloads:
            labels = Sample(payload, profile).labels()
            names.update(dict.fromkeys(label.name for label in labels))
    return list(names)
