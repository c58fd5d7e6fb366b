"""Encodes a chunk of samples as framed records. Worker processes run this."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.encode.chunk import SampleChunk
from tfprep.converter.encode.settings import EncodeSettings
from tfprep.converter.history.digests import digest
from tfprep.converter.history.image_cache import CachedImage, cache_entry, cache_json
from tfprep.converter.history.receipts import EncodeStats, ImageShape, unreadable
from tfprep.dataset.report import Note
from tfprep.errors import TfprepError
from tfprep.images.prepare import FilePreparer, Prepared, Rejected, prepare_pixels, was_scaled
from tfprep.images.recipe import Recipe, Size
from tfprep.parser import keys
from tfprep.parser.encode import FeatureValues, SharedFeatures, encode_block
from tfprep.records.framing import MAX_RECORD_BYTES, frame, frame_block
from tfprep.schema.labels import Label
from tfprep.schema.table import RecordSchema
from tfprep.sources.model import Items, Part, Payloads, PixelRows
from tfprep.text import storable

UNLABELLED = Label(keys.NO_LABEL, "")
"""The class of a sample in an unlabelled split beside labelled ones, as in TensorFlow Datasets."""

_LARGEST_IMAGE = MAX_RECORD_BYTES - 2**24  # Leaves 16 MiB for the record's other features.


class NoValueRangeError(TfprepError):
    """An image has more than 8 bits, and the plan has no range for it yet."""


def encode_chunk(chunk: SampleChunk) -> tuple[bytes, EncodeStats]:
    """Return the chunk's records, one after another, and the outcome for each sample."""
    drafts = chunk.drafts.read(chunk.settings.recipe) if chunk.drafts else {}
    encoder = _Encoder(chunk.settings, chunk.classes, drafts)
    cached: Iterator[CachedImage | None] = repeat(None)
    if chunk.cached is not None:
        schema = chunk.settings.schema
        assert schema, "copied records are not cached"
        in_part_order = chunk.cached[np.argsort(chunk.samples.order)]
        cached = iter(in_part_order.read(schema, chunk.settings.recipe))
    for part in chunk.samples.parts:
        encoder.add(part, list(islice(cached, len(part))))
    records = chunk.samples.arrange(encoder.records)
    cache_entries = chunk.samples.arrange(encoder.cache_entries)
    return b"".join(records), EncodeStats(
        sizes=np.fromiter(map(len, records), np.int64, len(records)),
        digests=np.array(encoder.digests, np.uint64)[chunk.samples.order],
        class_counts=encoder.class_counts,
        shapes=frozenset(encoder.shapes),
        notes=tuple(encoder.notes),
        formats=encoder.formats,
        cache_entries=("\n".join([*cache_entries, ""]),),
        reused=encoder.reused,
    )


def preparer(
    items: Items, recipe: Recipe, *, raw: bool, max_pixels: int
) -> Callable[[bytes], Prepared | Rejected]:
    """Return a function that prepares the bytes that `items` reads, whether they are a file or pixels."""
    if isinstance(items, PixelRows):
        return lambda data: prepare_pixels(
            np.frombuffer(data, np.uint8).reshape(items.shape), recipe, raw=raw
        )
    return FilePreparer(recipe, raw=raw, max_pixels=max_pixels)


def _has_source_size(old: CachedImage | None, size: Size) -> bool:
    return old is not None and isinstance(old.image, Prepared) and old.image.geometry.source == size


@dataclass
class _Encoder:
    settings: EncodeSettings
    classes: Mapping[str, Label]
    drafts: Mapping[int, Prepared]
    records: list[Any] = field(default_factory=list)
    """A buffer for each sample, empty for one that was rejected."""
    digests: list[int] = field(default_factory=list)
    cache_entries: list[str] = field(default_factory=list)
    reused: int = 0
    class_counts: Counter[str] = field(default_factory=Counter)
    formats: Counter[str] = field(default_factory=Counter)
    shapes: set[ImageShape] = field(default_factory=set)
    notes: list[Note] = field(default_factory=list)

    def add(self, part: Part, cached: Sequence[CachedImage | None]) -> None:
        """Encode a part's samples. Those that are `cached` are neither read nor decoded."""
        items = part.items
        settings = self.settings
        first = len(self.records)
        if isinstance(items, Payloads):
            self._add_copies(items)
        elif isinstance(items, PixelRows) and settings.moves_in_blocks(part):
            self._add_block(part, items)
        else:
            self._add_images(part, cached)
        if not settings.is_annotated:
            is_stored = np.fromiter(map(len, self.records[first:]), np.bool_)
            self._count_classes(part, is_stored)

    def _count_classes(self, part: Part, is_stored: NDArray[np.bool_]) -> None:
        counts = np.bincount(part.labels.codes[is_stored]).tolist()
        is_copied = self.settings.schema is None  # A copied record has a label for each of its boxes.
        for code in np.flatnonzero(counts).tolist():
            classes = [self.classes[label] for label in part.labels.sets[code]]
            for label in classes if is_copied else set(classes):
                self.class_counts[label.name] += counts[code]

    def _add_copies(self, items: Payloads) -> None:
        for name, data in zip(items.names(), items.read(), strict=True):
            if isinstance(data, OSError):
                self._reject(name, 0, unreadable(data))
            else:
                self._append(frame(data), digest(data))

    def _add_images(self, part: Part, cached: Sequence[CachedImage | None]) -> None:
        items = part.items
        settings = self.settings
        schema = settings.schema
        assert schema, "only copied records have no schema"
        if isinstance(items, PixelRows) and any(cached):
            # The same bytes are another image in an array of another shape.
            size = items.shape[:2]
            cached = [old if _has_source_size(old, size) else None for old in cached]
        uncached = np.flatnonzero([old is None for old in cached])
        fresh = self._prepare(items.take(uncached)) if len(uncached) else deque()
        mask_files = zip(part.masks.names(), part.masks.read(), strict=True) if part.masks else repeat(None)
        # Samples with the same labels and the same kind of image share most of a record and a cache entry.
        shared_parts: dict[object, tuple[SharedFeatures, str]] = {}
        rows = zip(items.names(), part.labels.codes.tolist(), cached, mask_files, strict=False)
        for row, (name, code, old, mask_file) in enumerate(rows):
            key, image, old_masks = old or fresh.popleft()
            if settings.recipe.value_range is None and was_scaled(image):
                raise NoValueRangeError(f"{name} has more than 8 bits. Give --value-range.")
            if isinstance(image, Rejected):
                entry = cache_entry(key, cache_json(image), b"") if key else ""  # An unread file has no key.
                self._reject(name, key, image, entry)
                continue
            features = _sample_features(schema, part, row, name, image.data)
            masks = None
            if settings.is_annotated:
                from tfprep.converter.encode.annotations import SampleAnnotations

                annotations = SampleAnnotations(settings, self.classes, image, old_masks)
                rejected = annotations.add(part, row, mask_file)
                if rejected:
                    self._reject(name, key, rejected)
                    continue
                features = annotations.features | features
                masks = annotations.masks
                self.class_counts.update(annotations.class_counts)
                self.notes += (Note(name, "repaired", *repair) for repair in annotations.repairs)
            if image.repairs:
                self.notes += (Note(name, "repaired", repair) for repair in image.repairs)
            kind = image[1:], code, *features  # `image[1:]` is all but the image's bytes.
            shared = shared_parts.get(kind)
            if shared is None:
                shared_features = self._shared_features(schema, image, part.labels.sets[code])
                shared = SharedFeatures(shared_features, features), cache_json(image)
                shared_parts[kind] = shared
                self.shapes.add((image.height, image.width, image.channels))
            common, entry_json = shared
            record = frame(common.encode_with(features))
            if masks:
                entry_json = cache_json(image, masks)
            self._append(record, key, cache_entry(key, entry_json, record))
            self.formats[image.format] += 1
            self.reused += old is not None

    def _prepare(self, items: Items) -> deque[tuple[int, Prepared | Rejected, None]]:
        """Return each item's digest and image, as the fields of a `CachedImage` without masks.

        All are read, then all are decoded, and only then are records built. Interleaving these steps is much
        slower, since each evicts the others from the CPU's caches.
        """
        settings = self.settings
        prepare = preparer(items, settings.recipe, raw=settings.raw, max_pixels=settings.max_pixels)
        images: deque[tuple[int, Prepared | Rejected, None]] = deque()
        for data in list(items.read()):
            if isinstance(data, OSError):
                images.append((0, unreadable(data), None))
                continue
            key = digest(data)
            draft = self.drafts.get(key)
            image = draft._replace(data=draft.data or data) if draft else prepare(data)
            if isinstance(image, Prepared) and len(image.data) > _LARGEST_IMAGE:
                detail = f"{len(image.data):,} bytes, and 2 GiB is the limit"
                image = Rejected("too large for a record", detail)
            images.append((key, image, None))
        return images

    def _append(self, record: bytes, key: int, entry: str = "") -> None:
        self.records.append(record)
        self.digests.append(key)
        self.cache_entries.append(entry)

    def _reject(self, name: str, key: int, why: Rejected, entry: str = "") -> None:
        self.notes.append(Note(name, "rejected", why.reason, why.detail))
        self._append(b"", key, entry)

    def _add_block(self, part: Part, items: PixelRows) -> None:
        """Encode rows of pixels that are stored as they are, all at once."""
        pixels = items.read_block().reshape(len(items), -1)
        columns = {keys.RAW_IMAGE: pixels, **_raw_shape_features(*items.shape)}
        if self.settings.labelled:
            ids = [self._classes(labels)[0].id if labels else UNLABELLED.id for labels in part.labels.sets]
            columns[keys.RAW_LABEL] = np.array(ids)[part.labels.codes]
        records: list[Any] = [None] * len(items)
        for rows, payloads in encode_block(columns):
            for row, record in zip(rows.tolist(), frame_block(payloads), strict=True):
                records[row] = record
        self.records += records
        self.digests += map(digest, pixels)
        self.cache_entries += [""] * len(items)
        self.shapes.add(items.shape)

    def _shared_features(self, schema: RecordSchema, image: Prepared, labels: Sequence[str]) -> FeatureValues:
        """Return the features that all samples with these labels and this kind of image have."""
        if schema.roles.raw:
            features = _raw_shape_features(image.height, image.width, image.channels)
        else:
            features = {keys.FORMAT: image.format, keys.HEIGHT: image.height, keys.WIDTH: image.width}
            if keys.CHANNELS in schema.features:
                features[keys.CHANNELS] = image.channels
        if self.settings.labelled and not self.settings.is_annotated:
            classes = self._classes(labels) if labels or self.settings.multi_label else [UNLABELLED]
            features |= schema.label_features(classes)
        return features

    def _classes(self, labels: Sequence[str]) -> list[Label]:
        return sorted({self.classes[label] for label in labels})


def _sample_features(schema: RecordSchema, part: Part, row: int, name: str, data: bytes) -> FeatureValues:
    """Return the stored image, what identifies it, and the kept columns."""
    features: FeatureValues = {keys.RAW_IMAGE if schema.roles.raw else keys.ENCODED: data}
    if not schema.roles.raw:
        features[keys.FILENAME] = storable(name)
    if keys.SHA256 in schema.features:
        from hashlib import sha256  # It loads OpenSSL, which only this feature needs.

        features[keys.SHA256] = sha256(data).hexdigest()
    if keys.SOURCE_ID in schema.features:
        assert part.ids is not None, "the plan numbers every image of a detection set"
        features[keys.SOURCE_ID] = str(part.ids[row])
    for column, values in part.extras.items():
        features[column] = values[row]
    return features


def _raw_shape_features(height: int, width: int, channels: int) -> FeatureValues:
    return {
        keys.RAW_PIXELS: height * width,
        keys.RAW_HEIGHT: height,
        keys.RAW_WIDTH: width,
        keys.RAW_CHANNELS: channels,
    }
