"""Presents records that are copied as the images in them, since a sample is identified by its image."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tfprep.converter.history.digests import Keys, digest
from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.errors import DataError, UsageError
from tfprep.parser.decode import read_message, stored_list
from tfprep.sources.model import Part, Source
from tfprep.sources.record_items import RecordFiles, RecordPixels, StoredRecords
from tfprep.sources.record_samples import profiles_of
from tfprep.storage.strings import Strings


class _ImagesInRecords(RecordFiles):
    """The images in records. Any record can be copied, so one without an image yields its whole payload."""

    def read(self) -> Iterator[bytes | OSError]:
        for payload in self.records.read():
            yield self._image_in(payload) or payload

    def _image_in(self, payload: bytes) -> bytes:
        with suppress(DataError):
            kind, values = stored_list(read_message(payload).context.feature.get(self.feature))
            if kind == "bytes" and len(values):
                image: bytes = values[0]
                return image
        return b""


def as_images(source: Source) -> tuple[list[Part], Keys] | None:
    """Return the parts with the records' images and file names as their items, and each image's digest.

    Return None if the records hold no images.
    """
    try:
        profiles = profiles_of(source)
    except UsageError:
        return None
    parts = []
    digests = []
    for part, profile in zip(source.parts, profiles, strict=True):
        image_part, part_digests = _read_part(part, profile)
        parts.append(image_part)
        digests.append(part_digests)
    return parts, np.concatenate(digests)


def _read_part(part: Part, profile: Profile) -> tuple[Part, Keys]:
    assert isinstance(part.items, StoredRecords)
    records = replace(part.items, rewrite=None)
    names = []
    lengths = []
    digests = []
    for place, payload in zip(records.names(), records.read(), strict=True):
        try:
            sample = Sample(payload, profile)
            image = sample.image or payload
            name = sample.filename.replace("\0", "") or place
        except DataError:
            image = payload
            name = place
        names.append(name)
        lengths.append(len(image))
        digests.append(digest(image))
    roles = profile.roles
    feature = str(roles.image)
    shape = roles.raw_shape
    items: RecordFiles | RecordPixels
    if shape and shape[2] in (1, 3) and not roles.serialized and set(lengths) == {math.prod(shape)}:
        items = RecordPixels(records, feature, Strings.of(names), roles, shape=shape)
    else:
        items = _ImagesInRecords(records, feature, Strings.of(names), np.array(lengths, np.int64))
    return replace(part, items=items), np.array(digests, np.uint64)
