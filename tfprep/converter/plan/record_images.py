"""Shows records that are copied as the images in them, since a sample is known by its image."""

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
    """A copy takes any record, so one without an image stands for itself."""

    def read(self) -> Iterator[bytes | OSError]:
        for payload in self.records.read():
            images: list[bytes] = []
            with suppress(DataError):
                kind, values = stored_list(read_message(payload).context.feature.get(self.feature))
                images = list(values[:1]) if kind == "bytes" else []
            yield images[0] if images and images[0] else payload


def as_images(source: Source) -> tuple[list[Part], Keys] | None:
    """Return the parts with the records' images and file names as their items, and each image's digest.

    None if the records hold no images.
    """
    try:
        profiles = profiles_of(source)
    except UsageError:
        return None
    parts, digests = zip(*map(_read_part, source.parts, profiles), strict=True)
    return list(parts), np.concatenate(digests)


def _read_part(part: Part, profile: Profile) -> tuple[Part, Keys]:
    assert isinstance(part.items, StoredRecords)
    records, roles = replace(part.items, rewrite=None), profile.roles
    names, lengths, digests = [], [], []
    for place, payload in zip(records.names(), records.read(), strict=True):
        image, name = None, ""
        with suppress(DataError):
            sample = Sample(payload, profile)
            image, name = sample.image, sample.filename.replace("\0", "")
        names.append(name or place)
        lengths.append(len(image or payload))
        digests.append(digest(image or payload))
    feature, shape = str(roles.image), roles.raw_shape
    items: RecordFiles | RecordPixels
    if shape and shape[2] in (1, 3) and not roles.serialized and set(lengths) == {math.prod(shape)}:
        items = RecordPixels(records, feature, Strings.of(names), roles, shape)
    else:
        items = _ImagesInRecords(records, feature, Strings.of(names), np.array(lengths, np.int64))
    return replace(part, items=items), np.array(digests, np.uint64)
