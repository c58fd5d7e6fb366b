"""What a thread does with a chunk: parse it, cut it into batches, and build the arrays of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np

from tfprep.batcher.assemble.annotations import AnnotationReader, formatted_boxes, stacked
from tfprep.batcher.assemble.image_layout import model_input, padded_images, require_one_shape
from tfprep.batcher.assemble.images import ImageReader
from tfprep.batcher.assemble.small_files import SmallFiles
from tfprep.batcher.assemble.transform import SampleTransform, TransformError
from tfprep.batcher.buffers import BufferPool
from tfprep.batcher.options import Transform
from tfprep.batcher.order.chunk import CheckStop, RecordChunk, SampleSeeds
from tfprep.box_formats import BoxFormat, BoxUnits
from tfprep.errors import DataError, UsageError
from tfprep.images.normalize import Normalization
from tfprep.parser.columns import Column
from tfprep.parser.keys import NO_LABEL
from tfprep.parser.mismatch import MismatchError, RowError
from tfprep.parser.padding import padded
from tfprep.parser.parse import Parser
from tfprep.parser.spec import FeatureSpec
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.masks import SemanticMask

Batch: TypeAlias = dict[str, Column]

IMAGE = "image"
LABEL = "label"
MULTI_HOT = "multi_hot"
BOX_LABELS = "box_labels"
FILENAME = "filename"
TARGET = "target"

_INFERRED = "The types and shapes were inferred from the first records. Name the features with --feature."


class FeatureMismatchError(DataError):
    """A record's features are not what their specs say."""


@dataclass(frozen=True)
class BatchAssembler:
    """Parses records and builds their batches. Its mappings are indexed by the keys of the batch."""

    specs: Sequence[FeatureSpec]
    inferred: bool = False
    """Whether the specs are a guess from a sample, rather than given by the caller or a manifest."""
    images: Mapping[str, ImageReader] = field(default_factory=dict)
    plain: Mapping[str, FeatureSpec] = field(default_factory=dict)
    """The features that are delivered as parsed."""
    filename: str | None = None
    annotations: AnnotationReader = field(default_factory=AnnotationReader)
    """The annotations of `IMAGE`. A batch with annotations has no other image."""
    class_ids: range | None = None
    """The columns of `MULTI_HOT`, where there is one."""
    targets: tuple[str, ...] = ()
    """The features that are the columns of `TARGET`."""
    transform: Transform | None = None
    pad: bool = False
    lengths: bool = False
    mixed_shapes: bool = False
    """Whether images that differ in shape may stay a ragged array."""
    normalization: Normalization | None = None
    channels_first: bool = False
    box_format: BoxFormat | None = None
    box_units: BoxUnits | None = None
    works_in_blocks: bool = False
    """Whether the images are small enough to be decoded, shifted and flipped a chunk at a time."""
    holds_gil: bool = False
    """Whether the work holds the GIL nearly all the time, so that a second thread would slow it down."""
    _floats: BufferPool = field(default_factory=BufferPool, init=False, repr=False, compare=False)
    _parser: Parser = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_parser", Parser(self.specs, self._viewed_features))

    @property
    def _viewed_features(self) -> set[str]:
        """The image features that the parser may return as views, without a copy."""
        features = set()
        for reader in self.images.values():
            if not (reader.raw and reader.raw.serialized):
                features.add(reader.feature)
        return features - {spec.name for spec in self.plain.values()}

    @property
    def keys(self) -> list[str]:
        """The keys of a batch in their order, before any transform, and without the lengths."""
        optional = {MULTI_HOT: self.class_ids is not None, TARGET: self.targets, FILENAME: self.filename}
        present = [key for key, is_present in optional.items() if is_present]
        return [*self.images, *self.plain, *self.annotations.keys, *present]

    def with_pixel_cache(self, records: int, capacity: int | None) -> Self:
        """Return an assembler that decodes small files only once, if `records` of them fit `capacity`."""
        images = {}
        for key, reader in self.images.items():
            images[key] = replace(reader, small_files=SmallFiles(records, capacity))
        return replace(self, images=images)

    @property
    def has_pixel_work(self) -> bool:
        resizes = any(reader.recipe for reader in self.images.values())
        changes = resizes or self.transform or self.normalization
        decodes = any(spec.type == "image" for spec in self.specs)
        return bool(changes or decodes) and not self.works_in_blocks

    def assemble(self, chunk: RecordChunk, batch_size: int, check_stop: CheckStop) -> list[Batch]:
        """Return the chunk's batches. Raises a `DataError` that names the record."""
        batches = []
        start = 0
        is_random = self.transform or any(reader.augment for reader in self.images.values())
        seeds = chunk.sample_seeds() if is_random else SampleSeeds()
        try:
            columns = self._parser.parse(chunk.payloads)
            step = max(batch_size, chunk.records) if self._is_one_block(columns) else batch_size
            for start in range(0, chunk.records, step):
                rows = slice(start, min(start + step, chunk.records))
                block = self._batch(_rows_of(columns, rows), seeds[rows], check_stop)
                batches += _cut(block, rows.stop - start, batch_size)
        except MismatchError as error:
            advice = f"{_INFERRED} {error.advice}" if self.inferred else error.advice
            raise FeatureMismatchError(f"{chunk.place(error.row)} {error.finding} {advice}") from None
        except RowError as error:
            raise DataError(f"{chunk.place(start + error.row)} {error.reason}") from error.__cause__
        except TransformError as error:
            failure = error.__cause__ or error  # The caller gets the exception that their own code raised.
            failure.add_note(f"transform was given {chunk.place(start + error.row)}.")
            raise failure from failure.__cause__
        return batches

    def _is_one_block(self, columns: Mapping[str, Column]) -> bool:
        """Whether a chunk can be built whole and then cut, which is far quicker for small batches."""
        are_dense = all(columns[reader.feature].ndim == 4 for reader in self.images.values())
        return self.works_in_blocks and are_dense and not (self.pad or self.annotations.keys)

    def _batch(self, columns: Mapping[str, Column], seeds: SampleSeeds, check_stop: CheckStop) -> Batch:
        batch = self._unpadded(columns, seeds, check_stop)
        if self.transform:
            has_box_labels = self.annotations.objects and BOX_LABELS in self.plain
            paired = (Boxes.key, BOX_LABELS) if has_box_labels else ()
            transform = SampleTransform(self.transform, self.images, self.variable_keys, paired)
            batch = transform.apply(batch, seeds, check_stop)
        # From here on any key may be absent, since a transform can drop it.
        images = [key for key in self.images if key in batch]
        if self.pad:
            self._pad(batch, images)
        for key in self.annotations.keys:
            if key not in batch or batch[key].dtype != object:
                continue
            # A semantic mask has its image's size, so it can be stacked whenever the images are.
            is_dense = key == SemanticMask.key and IMAGE in batch and batch[IMAGE].dtype != object
            if self.pad or is_dense:
                batch[key] = stacked(key, list(batch[key]))
        if (self.box_format or self.box_units) and Boxes.key in batch:
            batch[Boxes.key] = self._formatted_boxes(batch)
        for key in images:
            if not self.mixed_shapes:
                require_one_shape(batch[key])
            if self.normalization or self.channels_first:
                batch[key] = model_input(batch[key], self.normalization, self.channels_first, self._floats)
        return batch

    def _formatted_boxes(self, batch: Batch) -> Column:
        sizes = None
        if self.box_units == "pixels":
            if IMAGE not in batch:
                raise UsageError('box_units="pixels" needs the image, which transform dropped. Keep it.')
            sizes = [image.shape[:2] for image in batch[IMAGE]]
        return formatted_boxes(batch[Boxes.key], self.box_format or "yxyx", sizes)

    def _unpadded(self, columns: Mapping[str, Column], seeds: SampleSeeds, check_stop: CheckStop) -> Batch:
        """Return every key, with the images resized and augmented, and their annotations moved along."""
        images = {key: reader.read(columns, seeds, check_stop) for key, reader in self.images.items()}
        batch = {key: decoded.pixels for key, decoded in images.items()}
        batch |= {key: columns[spec.name] for key, spec in self.plain.items()}
        if self.annotations.keys:
            batch |= self.annotations.read(columns, images[IMAGE])
        if self.class_ids is not None:
            batch[MULTI_HOT] = _multi_hot(batch[LABEL], self.class_ids)
        if self.targets:
            batch[TARGET] = np.stack([columns[name] for name in self.targets], axis=1)
        if self.filename:
            names = [name.decode(errors="backslashreplace") for name in columns[self.filename]]
            batch[FILENAME] = np.array(names, object)
        return batch

    @property
    def variable_keys(self) -> list[str]:
        lists = [key for key, spec in self.plain.items() if spec.is_variable or spec.sequence]
        return [*lists, *self.annotations.object_keys]

    def _pad(self, batch: Batch, images: Sequence[str]) -> None:
        """Pad the images and the plain features, and add the lengths if they are wanted."""
        for key in images:
            if self.lengths:
                batch[f"{key}/length"] = np.array([image.shape[:2] for image in batch[key]], np.int64)
            batch[key], geometries = padded_images(batch[key])
            if geometries:
                self.annotations.follow_padding(batch, geometries)
        for key in self.variable_keys:
            if key not in batch:
                continue
            if self.lengths:
                batch[f"{key}/length"] = np.fromiter(map(len, batch[key]), np.int64)
            if key in self.plain:
                batch[key] = padded(self.plain[key], batch[key])


def _rows_of(columns: Mapping[str, Column], rows: slice) -> Batch:
    return {key: column[rows] for key, column in columns.items()}


def _cut(block: Batch, records: int, batch_size: int) -> list[Batch]:
    if records <= batch_size:
        return [block]
    return [_rows_of(block, slice(start, start + batch_size)) for start in range(0, records, batch_size)]


def _multi_hot(labels: Column, class_ids: range) -> Column:
    rows = np.repeat(np.arange(len(labels)), list(map(len, labels)))
    ids = np.concatenate(list(labels))
    is_labelled = ids != NO_LABEL
    rows, ids = rows[is_labelled], ids[is_labelled]
    unknown = (ids < class_ids.start) | (ids >= class_ids.stop)
    if unknown.any():
        first = unknown.argmax()
        raise RowError(
            int(rows[first]), f"has label {ids[first]}, which the manifest lacks. Run convert again."
        )
    hot = np.zeros((len(labels), len(class_ids)), np.float32)
    hot[rows, ids - class_ids.start] = 1
    return hot
