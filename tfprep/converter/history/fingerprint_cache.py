"""The fingerprints of the images that `--split` has seen, by the digests of their bytes.

A file holds the digests, then the fingerprints, and then a checksum that also covers how they were made.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from xxhash import xxh3_64

from tfprep.converter.history.digests import UNKNOWN, Keys, find, no_keys
from tfprep.images.fingerprints import FINGERPRINT_BYTES, Fingerprints, no_fingerprints
from tfprep.images.similar import distances, similar_pairs
from tfprep.sources.model import Indices
from tfprep.storage.location import Location

_KEY_BYTES = 8


@dataclass(frozen=True)
class FingerprintCache:
    maker: str
    """Describes the code and options that the fingerprints depend on."""
    digests: Keys
    fingerprints: Fingerprints

    @classmethod
    def joined(cls, maker: str, caches: Sequence[Self]) -> Self:
        filled = [cache for cache in caches if len(cache.digests)]
        if len(filled) == 1:
            return filled[0]
        digests = np.concatenate([no_keys(), *(cache.digests for cache in filled)])
        fingerprints = np.concatenate([no_fingerprints(0), *(cache.fingerprints for cache in filled)])
        return cls(maker, digests, fingerprints)

    @classmethod
    def read(cls, file: Location, maker: str) -> Self:
        """Return an empty cache if the file is absent or damaged, or was made with other code or options."""
        try:
            data = memoryview(file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return cls.joined(maker, [])
        body = data[:-_KEY_BYTES]
        checksum = xxh3_64(maker.encode())
        checksum.update(body)
        if checksum.digest() != data[-_KEY_BYTES:]:
            return cls.joined(maker, [])
        count = len(body) // (_KEY_BYTES + FINGERPRINT_BYTES)
        fingerprints = np.frombuffer(body[count * _KEY_BYTES :], np.uint8).reshape(count, FINGERPRINT_BYTES)
        return cls(maker, np.frombuffer(body, "<u8", count), fingerprints)

    def write(self, file: Location) -> None:
        checksum = xxh3_64(self.maker.encode())
        with file.publish(durable=False) as stream:
            for column in self.digests.astype("<u8"), self.fingerprints.ravel():
                checksum.update(column.data)
                stream.write(column.data)
            stream.write(checksum.digest())

    def lookup(self, digests: Keys) -> Fingerprints:
        """Return a row for each digest, with zeros where there is none."""
        if np.array_equal(digests, self.digests):  # As in a first run. A million of them take 243 MB.
            return self.fingerprints
        if not len(self.digests):
            return no_fingerprints(len(digests))
        rows = find(digests, self.digests)
        fingerprints = self.fingerprints[rows]
        fingerprints[rows == UNKNOWN] = 0
        return fingerprints

    def only(self, digests: Keys) -> Self:
        """Return the cache without the other images."""
        is_wanted = find(self.digests, digests) != UNKNOWN
        if is_wanted.all():
            return self
        return type(self)(self.maker, self.digests[is_wanted], self.fingerprints[is_wanted])

    def match_pictures(self, old: Keys, new: Keys, same_name: Indices) -> Iterator[tuple[int, int]]:
        """Yield the indexes of an old and a new image that show the same picture. Each is paired only once.

        `same_name` has, for each new image, the index of the old one with its name, or `UNKNOWN`. Those pairs
        have priority, and then the closest ones.
        """
        fingerprints = self.lookup(np.concatenate([old, new]))
        named = np.flatnonzero(same_name != UNKNOWN)
        by_name = np.stack([same_name[named], len(old) + named], axis=1)
        by_name = by_name[distances(fingerprints, by_name) <= 1]
        similar = similar_pairs(fingerprints)
        similar = similar[(similar[:, 0] < len(old)) & (similar[:, 1] >= len(old))]
        similar = similar[np.argsort(distances(fingerprints, similar), kind="stable")]
        taken: set[int] = set()
        for old_row, new_row in np.concatenate([by_name, similar]).tolist():
            if old_row not in taken and new_row not in taken:
                taken.update((old_row, new_row))
                yield old_row, new_row - len(old)
