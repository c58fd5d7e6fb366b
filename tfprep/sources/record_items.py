"""Existing records as items: whole payloads to copy, or the images and masks inside them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.sample import raw_image
from tfprep.errors import DataError
from tfprep.images.picture import Numbers
from tfprep.parser import keys
from tfprep.parser.decode import decode_example, read_message, stored_list
from tfprep.parser.encode import encode_example
from tfprep.parser.roles import Roles
from tfprep.parser.spec import object_column
from tfprep.records.framing import OVERHEAD, FrameError, unframe
from tfprep.schema.objects import OBJECT_FIELDS, Objects
from tfprep.schema.table import RecordSchema
from tfprep.sources.figures import outline_of_mask
from tfprep.sources.items import NumberRows, SlicedItems, identity_of
from tfprep.sources.model import ImageFiles, Indices, Items, Origin, Part, Payloads
from tfprep.storage.strings import Strings


def with_outlines(objects: Objects) -> Objects:
    """Return a sample's objects with their masks as run lengths, which take little memory."""
    if objects.masks is None:
        return objects
    return replace(objects, masks=object_column(outline_of_mask(mask()) for mask in objects.masks))


@dataclass(frozen=True)
class Rewrite:
    """Changes the records of one dataset to fit the dataset that they are merged into."""

    label: str
    ids: Mapping[int, int]
    """The new id for each old one."""
    schema: RecordSchema | None
    multi_label: bool
    absent: tuple[str, ...]
    """The optional box features that only other datasets have. They are filled with convert's defaults."""
    id_shift: int = 0
    """What is added to each `image/source_id`."""

    def apply(self, payload: bytes, where: str) -> bytes:
        features = decode_example(payload)
        if self.id_shift:
            source_id = int(features[keys.SOURCE_ID][0]) + self.id_shift
            features[keys.SOURCE_ID] = np.array([str(source_id)], object)
        old = features[self.label].tolist() if self.label in features else []
        unknown = [number for number in old if number not in self.ids and number != keys.NO_LABEL]
        if unknown:
            raise DataError(
                f"{where}: the label {unknown[0]} is not among its dataset's classes, so it cannot be "
                "matched by name. Convert that dataset's images again."
            )
        text = self.schema.label_text if self.schema else None
        names = features.get(text, ()) if text else ()
        new = (self.ids.get(number, number) for number in old)
        labels = list(zip_longest(new, names, fillvalue=b""))
        if self.multi_label:
            labels = sorted(label for label in labels if label[0] != keys.NO_LABEL)
        elif self.schema and not self.schema.has_boxes:
            labels = labels or [(keys.NO_LABEL, b"")]
        features[self.label] = np.array([number for number, _ in labels], np.int64)
        if text:
            features[text] = np.array([name for _, name in labels], object)
        for field in OBJECT_FIELDS:
            if field.feature in self.absent:
                features[field.feature] = np.zeros(len(labels), field.kind)
        if keys.BOX_AREA in self.absent:
            top, left, bottom, right = (features[key] for key in keys.BOX_CORNERS)
            pixels = features[keys.HEIGHT] * features[keys.WIDTH]
            features[keys.BOX_AREA] = ((bottom - top) * (right - left) * pixels).astype(np.float32)
        return encode_example(features)


@dataclass(frozen=True, eq=False)
class StoredRecords(SlicedItems, Payloads):
    """Intact records of one uncompressed file."""

    rewrite: Rewrite | None = None

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.places[:, 2] - OVERHEAD

    def identity(self) -> bytes:
        return identity_of(super().identity(), ascii(self.rewrite))

    def read(self) -> Iterator[bytes]:
        try:
            payloads = map(unframe, self.read_stored())
            if self.rewrite:
                payloads = map(self.rewrite.apply, payloads, self.names())
            yield from payloads
        except FrameError as error:
            raise DataError(f"{self.name} changed while it was being read. Run convert again.") from error


def records_of(part: Part) -> StoredRecords:
    assert isinstance(part.items, StoredRecords), "records never mix with images"
    return part.items


def origin_of(part: Part) -> Origin:
    assert part.origin, "records never mix with images"
    return part.origin


@dataclass(frozen=True, eq=False)
class _RecordValues(Items):
    """The first value of one feature. Each of these records has been checked to have it."""

    records: StoredRecords
    feature: str
    sample_names: Strings

    def take(self, indices: Indices) -> Self:
        return replace(self, records=self.records.take(indices), sample_names=self.sample_names.take(indices))

    def names(self) -> list[str]:
        return list(self.sample_names)

    def identity(self) -> bytes:
        return identity_of(self.records.identity(), self.feature)

    def _values(self) -> Iterator[bytes]:
        for payload in self.records.read():
            feature = read_message(payload).context.feature.get(self.feature)
            _, values = stored_list(feature)
            yield values[0]


@dataclass(frozen=True, eq=False)
class RecordFiles(_RecordValues, ImageFiles):
    """Image files or mask files."""

    lengths: NDArray[np.int64]

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.lengths

    def take(self, indices: Indices) -> Self:
        return replace(super().take(indices), lengths=self.lengths[indices])

    def read(self) -> Iterator[bytes | OSError]:
        return self._values()


@dataclass(frozen=True, eq=False)
class RecordPixels(_RecordValues, NumberRows):
    """Raw images of one shape."""

    roles: Roles

    @property
    def where(self) -> str:
        return self.records.name

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.broadcast_to(np.int64(np.prod(self.shape)), len(self.records))

    def identity(self) -> bytes:
        return identity_of(super().identity(), self.shape, self.roles.channels_first, self.conversion)

    def read_numbers(self) -> Numbers:
        height, width, bands = self.stored_shape
        images = [raw_image(data, self.roles, (height, width), bands) for data in self._values()]
        return np.array(images, self.roles.raw_type).reshape(-1, height, width, bands)
