"""The shards in OUT as a cache of encoded images, looked up by the digest of the source's bytes.

A shard's receipt has a one-line cache entry for each sample: a checksum in hex, and then JSON that describes
the stored image or its rejection. The checksum covers the JSON, the digest and the record, so an entry is
valid only for the record that it was written with.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from tfprep.converter.history.receipts import Receipt
from tfprep.images.geometry import plan_geometry
from tfprep.images.prepare import Prepared, Rejected
from tfprep.images.recipe import Recipe
from tfprep.parser.encode import FeatureValues
from tfprep.records.framing import unframe
from tfprep.schema.table import RecordSchema
from tfprep.sources.model import Indices
from tfprep.storage.location import Location
from tfprep.storage.strings import Strings

_MISS = -1
_CHECK_DIGITS = 16
_IMAGE_FACTS = 5
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class EncodedMasks(NamedTuple):
    """A sample's semantic mask, or the masks of its objects, as a record holds them."""

    key: int
    """A digest of all that decides them, apart from the image."""
    features: FeatureValues
    pixels: Sequence[tuple[int, int]]
    """Each class id in a semantic mask, with its number of pixels."""
    repairs: Sequence[tuple[str, str]]


class CachedImage(NamedTuple):
    """An earlier run's result for the same source bytes."""

    digest: int
    image: Prepared | Rejected
    masks: EncodedMasks | None = None


def cache_json(image: Prepared | Rejected, masks: EncodedMasks | None = None) -> str:
    """Return the JSON of a cache entry."""
    if isinstance(image, Rejected):
        return _to_json([image.reason, image.detail])
    facts: list[Any] = [image.format, *image.geometry.source, image.orientation, image.repairs]
    if masks:
        facts += [masks.key, list(masks.features), masks.pixels, masks.repairs]
    return _to_json(facts)


def cache_entry(digest: int, text: str, record: bytes) -> str:
    """Return the entry of a sample whose bytes have this digest. A rejected one has an empty `record`."""
    return xxh3_64_hexdigest(record, xxh3_64_intdigest(text.encode(), digest)) + text


def checked_json(entry: str, digest: int, record: bytes) -> list[Any] | None:
    """Return an entry's parsed JSON, or None if the entry or its record has changed."""
    text = entry[_CHECK_DIGITS:]
    return list(json.loads(text)) if entry == cache_entry(digest, text, record) else None


def prepared_from(facts: Sequence[Any], data: bytes, recipe: Recipe) -> Prepared:
    """Return the image that an entry's JSON describes, and that has these bytes."""
    format, height, width, orientation, repairs = facts[:_IMAGE_FACTS]
    geometry = plan_geometry(recipe, (height, width))
    return Prepared(data, format, *geometry.canvas, recipe.channels, geometry, tuple(repairs), orientation)


def _read_entry(
    entry: str, digest: int, record: bytes, schema: RecordSchema, recipe: Recipe
) -> CachedImage | None:
    from tfprep.parser.decode import as_array, read_message, stored_list  # A first run needs no protobuf.

    facts = checked_json(entry, digest, record)
    if facts is None:
        return None
    if not record:
        return CachedImage(digest, Rejected(*facts))
    stored = read_message(unframe(record)).context.feature
    _, image_values = stored_list(stored[str(schema.roles.image)])
    image = prepared_from(facts, image_values[0], recipe)
    mask_facts = facts[_IMAGE_FACTS:]
    if not mask_facts:
        return CachedImage(digest, image)
    key, names, pixels, mask_repairs = mask_facts
    features: FeatureValues = {name: as_array(*stored_list(stored[name])) for name in names}
    return CachedImage(digest, image, EncodedMasks(key, features, pixels, mask_repairs))


@dataclass(frozen=True)
class ImageCache:
    """Where an earlier run stored some images."""

    shards: Mapping[int, Location]
    """By number. Only uncompressed ones can be read."""
    places: NDArray[np.int64]
    """A row for each image: the number of its shard or `_MISS`, its record's offset, and its size."""
    digests: NDArray[np.uint64]
    cache_entries: Strings

    @classmethod
    def of(cls, shards: Sequence[tuple[Location, Receipt]]) -> Self | None:
        """Index the images of these shards in the order of their digests. None if they have no entries."""
        receipts = {number: receipt for number, (_, receipt) in enumerate(shards) if _has_entries(receipt)}
        pieces = (piece for receipt in receipts.values() for piece in receipt.stats.cache_entries)
        cache_entries = Strings.of(entry for piece in pieces for entry in piece.split("\n")[:-1])
        rows = np.flatnonzero(cache_entries.ends > cache_entries.starts)
        if not len(rows):
            return None
        digests = np.concatenate([receipt.stats.digests for receipt in receipts.values()])
        places = np.concatenate([_places(number, receipt) for number, receipt in receipts.items()])
        files = {number: shards[number][0].absolute() for number in receipts}
        by_digest = rows[np.argsort(digests[rows], kind="stable")]
        return cls(files, places, digests, cache_entries)[by_digest]

    def __getitem__(self, rows: slice | Indices) -> Self:
        places = self.places[rows]
        used = np.unique(places[:, 0]).tolist()
        shards = {number: self.shards[number] for number in used if number != _MISS}
        return type(self)(shards, places, self.digests[rows], self.cache_entries.take(rows))

    def lookup(self, digests: NDArray[np.uint64]) -> Self:
        """Return a row for each of these digests, from a cache that `of` has sorted."""
        rows = np.searchsorted(self.digests, digests).clip(max=len(self.digests) - 1)
        places = self.places[rows]
        places[self.digests[rows] != digests, 0] = _MISS
        cache = type(self)(self.shards, places, digests, self.cache_entries.take(rows))
        return cache[:]  # Slicing drops the shards that no row uses.

    def read(self, schema: RecordSchema, recipe: Recipe) -> list[CachedImage | None]:
        """Read the records. A sample gets None if it is not cached, or its record is gone or has changed."""
        images: list[CachedImage | None] = [None] * len(self.places)
        for number, shard in self.shards.items():
            rows = np.flatnonzero(self.places[:, 0] == number)
            by_offset = rows[np.argsort(self.places[rows, 1])].tolist()
            stored = [row for row in by_offset if self.places[row, 2]]
            ranges = [(offset, size) for _, offset, size in self.places[stored].tolist()]
            try:
                records = dict(zip(stored, shard.read_ranges(ranges), strict=True))
            except (FileNotFoundError, PermissionError):
                continue
            for row in rows.tolist():
                record = records.get(row, b"")
                digest = int(self.digests[row])
                images[row] = _read_entry(self.cache_entries[row], digest, record, schema, recipe)
        return images


def uncompressed(shard: Location, copy: Location) -> Location:
    """Return a file with random access to a shard's records: the shard, or else `copy`, decompressed."""
    from tfprep.records.compression import StreamError, decompressed, sniff

    # The images that a damaged or missing shard cannot supply are encoded again.
    with suppress(FileNotFoundError, PermissionError), shard.open() as stream:
        compression = sniff(stream)
        if compression != "none":
            with copy.publish(durable=False) as plain, suppress(StreamError):
                for chunk in decompressed(stream, compression):
                    plain.write(chunk)
            return copy
    return shard


def _has_entries(receipt: Receipt) -> bool:
    """Return whether a receipt has a line of cache entries for every sample."""
    lines = sum(piece.count("\n") for piece in receipt.stats.cache_entries)
    return lines == len(receipt.stats.sizes)


def _places(number: int, receipt: Receipt) -> NDArray[np.int64]:
    sizes = receipt.stats.sizes
    return np.stack([np.full(len(sizes), number), np.cumsum(sizes) - sizes, sizes], axis=1)
