"""The records of `tfprep.batches`, each with what it takes to show it, and no image at its full size."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfprep.batcher.assemble.annotations import bad_annotations
from tfprep.batcher.assemble.assembler import IMAGE, Batch, BatchAssembler, FeatureMismatchError
from tfprep.batcher.assemble.images import ImageReader
from tfprep.batcher.assemble.plan import plan_batches, plan_image
from tfprep.batcher.options import ContentOptions
from tfprep.batcher.order.chunk import CheckStop, RecordChunk
from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.errors import DataError
from tfprep.images.picture import Pixels
from tfprep.images.recipe import Size
from tfprep.parser.role_names import is_image_name
from tfprep.parser.spec import FeatureSpec
from tfprep.reports.drawing.tile import MARKED_THUMBNAIL_SIDE, as_pixels, shrunk
from tfprep.reports.preview.sample import SampleView, Thumbnail
from tfprep.reports.preview.view import ColumnType
from tfprep.schema.annotations.masks import ObjectMasks, SemanticMask

_SMALLEST_SIDE = 8  # A narrower array of numbers is more likely a table, such as of boxes.


class BatchPart(NamedTuple):
    """A part of a batch: one record if it has an image to decode, or else the whole batch."""

    epoch: int
    types: Mapping[str, ColumnType]
    """The types of the arrays that `batches` gives for these records."""
    batch: Batch
    """The arrays themselves. It is empty where a thumbnail is shown instead."""
    samples: Sequence[SampleView]


class PreviewAssembler:
    """Assembles records as the options ask, adds their classes and annotations, and shrinks their images."""

    holds_gil = False

    def __init__(self, profile: Profile, options: ContentOptions) -> None:
        assembler = plan_batches(profile, options)
        self._profile = profile
        self._has_named_features = options.features is not None
        self._keys = assembler.keys
        self._assembler = _without_masks(assembler)
        self._picture_keys = _picture_keys(assembler, named=self._has_named_features)
        image_key = profile.roles.image if self._has_named_features else IMAGE
        self._image_key: str | None = None
        """The batch's key for the records' main image, if the batch has it and it is to be shown."""
        self._image_alone: BatchAssembler | None = None
        """Reads the main image, if it is to be shown and the batch lacks it."""
        if not self._has_named_features or profile.annotation_keys or not self._picture_keys:
            if image_key in assembler.images:
                self._image_key = image_key
            elif profile.has_image:
                self._image_alone = plan_image(profile, options)
        self.has_pixel_work = bool(self._picture_keys or self._image_alone)
        """Whether there are images to decode. If so, give `assemble` a batch size of 1."""

    def assemble(self, chunk: RecordChunk, batch_size: int, check_stop: CheckStop) -> list[BatchPart]:
        if self.has_pixel_work:
            return [self._preview_record(chunk.one(row), check_stop) for row in range(chunk.records)]
        batches = self._batches(chunk, batch_size, check_stop)
        views = [self._captioned(Sample(payload, self._profile)) for payload in chunk.payloads.copies()]
        parts = []
        for number, batch in enumerate(batches):
            start = number * batch_size
            end = min(start + batch_size, chunk.records)
            parts.append(BatchPart(chunk.position.epoch, _types_of(batch), batch, views[start:end]))
        return parts

    def _batches(self, chunk: RecordChunk, batch_size: int, check_stop: CheckStop) -> list[Batch]:
        try:
            return self._assembler.assemble(chunk, batch_size, check_stop)
        except FeatureMismatchError:
            if self._has_named_features:
                raise
            return _with_any_lengths(self._assembler).assemble(chunk, batch_size, check_stop)

    def _captioned(self, sample: Sample) -> SampleView:
        view = SampleView()
        view.add_caption(sample, self._profile)
        return view

    def _preview_record(self, record: RecordChunk, check_stop: CheckStop) -> BatchPart:
        """Preview a chunk of one record."""
        [batch] = self._batches(record, 1, check_stop)
        sample = Sample(record.payloads.copies()[0], self._profile)
        view = self._captioned(sample)
        types = _types_of(batch)
        pixels, reader = self._picture(batch, record, check_stop)
        if pixels is None:
            return BatchPart(record.position.epoch, types, batch, [view])
        view.thumbnail = Thumbnail(np.asarray(shrunk(pixels, MARKED_THUMBNAIL_SIDE)), pixels.shape[:2])
        if reader and self._profile.annotation_keys:
            self._add_marks(view, sample, reader, record)
        if not self._has_named_features:
            types = self._mask_types(view, view.thumbnail.size) | types
        return BatchPart(record.position.epoch, {key: types[key] for key in self._keys}, {}, [view])

    def _mask_types(self, view: SampleView, size: Size) -> dict[str, ColumnType]:
        """Return the types that the masks would have in a batch of this record alone."""
        count = view.object_masks if self._assembler.pad else None
        return {
            SemanticMask.key: ColumnType(view.mask_dtype, (1, *size)),
            ObjectMasks.key: ColumnType("uint8", (1, count, *size)),
        }

    def _picture(
        self, batch: Batch, record: RecordChunk, check_stop: CheckStop
    ) -> tuple[Pixels | None, ImageReader | None]:
        """Return the pixels to show, with their reader if they are the image that annotations belong to."""
        if self._image_key:
            return batch[self._image_key][0], self._assembler.images[self._image_key]
        if self._image_alone:
            with suppress(DataError):  # Users name features to get round those that cannot be read.
                [alone] = self._image_alone.assemble(record, 1, check_stop)
                return alone[IMAGE][0], self._image_alone.images[IMAGE]
        for key in self._picture_keys:
            pixels = as_pixels(batch[key][0])
            if pixels is not None:
                return pixels, None
        return None, None

    def _add_marks(self, view: SampleView, sample: Sample, reader: ImageReader, record: RecordChunk) -> None:
        try:
            geometry = reader.geometry(sample.size(), record.sample_seeds().texts[0])
            view.add_mask(sample, self._profile, geometry)
            view.add_objects(sample, self._profile, geometry)
        except DataError as error:
            if not self._has_named_features:
                raise DataError(f"{record.place(0)} {bad_annotations(error)}") from error


def _types_of(batch: Batch) -> dict[str, ColumnType]:
    return {key: ColumnType.of(column) for key, column in batch.items()}


def _without_masks(plan: BatchAssembler) -> BatchAssembler:
    """Return the plan without masks. The preview reads them itself, and shrinks one at a time."""
    objects = plan.annotations.objects
    if objects:
        objects = replace(objects, kinds=tuple(kind for kind in objects.kinds if kind.key != ObjectMasks.key))
    return replace(plan, annotations=replace(plan.annotations, mask=None, objects=objects))


def _picture_keys(plan: BatchAssembler, *, named: bool) -> list[str]:
    """Return the keys whose arrays may be shown as pictures, the likeliest first."""

    def may_be_pixels(spec: FeatureSpec) -> bool:
        if spec.sequence or spec.dtype == object:
            return False
        has_axes = len(spec.shape) in (2, 3) and not spec.is_variable
        if is_image_name(spec.name):
            return has_axes or spec.stored == "tensor"
        if not (named and has_axes):
            return False
        return spec.type == "uint8" or sorted(spec.fixed_shape)[-2] >= _SMALLEST_SIDE

    return [*plan.images, *(key for key, spec in plan.plain.items() if may_be_pixels(spec))]


def _with_any_lengths(plan: BatchAssembler) -> BatchAssembler:
    """Allow any length for each plain feature, for records that are unlike the sample."""
    names = {spec.name for spec in plan.plain.values()} - {plan.filename}
    specs = {}
    for spec in plan.specs:
        specs[spec.name] = replace(spec, shape=(None,)) if spec.name in names else spec
    plain = {key: specs[spec.name] for key, spec in plan.plain.items()}
    return replace(plan, specs=list(specs.values()), plain=plain)
