"""From the batcher's records to views of their batches."""

import copy
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from typing import Any

from tfprep.batcher.loop import Loop
from tfprep.batcher.options import ContentOptions, ReadOptions
from tfprep.batcher.order.epochs import RecordOrder
from tfprep.batcher.order.splits import SplitArg, open_split
from tfprep.batcher.state import Cursor
from tfprep.dataset.resolve import DataArg
from tfprep.diagnostics import collecting, repeat
from tfprep.errors import counted, some_of
from tfprep.progress import Progress
from tfprep.reports.drawing.document import Heading
from tfprep.reports.drawing.tile import Tile
from tfprep.reports.preview.assembler import BatchPart, PreviewAssembler
from tfprep.reports.preview.sample import SampleView, Thumbnail
from tfprep.reports.preview.split_classes import SplitClasses
from tfprep.reports.preview.view import BatchView, ColumnType
from tfprep.reports.values import as_line, brief
from tfprep.schema.labels import Label
from tfprep.text import printable

# Each thread holds an image at its full size. With a shuffle buffer there is memory for only one.
_THREADS = 2


@dataclass
class _GatheredBatch:
    """What the records of one batch have shown so far."""

    records: int = 0
    types: list[dict[str, ColumnType]] = field(default_factory=list)
    ids: list[Any] = field(default_factory=list)
    names: list[list[str]] = field(default_factory=list)
    filenames: list[str] = field(default_factory=list)
    targets: list[list[Any]] = field(default_factory=list)
    classes: Counter[Label] = field(default_factory=Counter)
    tiles: list[Tile] = field(default_factory=list)
    rows: list[tuple[str, ...]] = field(default_factory=list)


class Preview:
    """Describes the batches that `tfprep.batches` gives for the same options."""

    def __init__(
        self, data: DataArg, split: SplitArg | None, read: ReadOptions, content: ContentOptions
    ) -> None:
        with collecting() as warnings:
            order = RecordOrder(*open_split(data, split), read)
            assembler = PreviewAssembler(order.profile, content)
            self._classes = SplitClasses(order.profile, is_permuted=read.shuffle and not order.uses_buffer)
        self._order = order
        self._profile = order.profile
        self.warnings = warnings
        """If `views` finds no batch, it adds the reason."""
        self._pad = content.pad
        # The order does not depend on the batch size, so images are read singly and put in batches here.
        part_size = 1 if assembler.has_pixel_work else read.batch_size
        self._parts_per_batch = min(read.batch_size // part_size, sys.maxsize)
        default_threads = 1 if order.uses_buffer else _THREADS
        part_order = copy.copy(order)
        part_order.options = replace(
            read,
            batch_size=part_size,
            drop_remainder=False,
            equal_parts=read.parts_are_equal,
            threads=read.threads or default_threads,
        )
        self._loop = Loop(part_order, assembler, Cursor.at_start(read.first_epoch))
        self._details = self._describe_options(read, content)

    def _describe_options(self, read: ReadOptions, content: ContentOptions) -> str:
        """Return the line below the title, which says what is read and how."""
        profile = self._profile
        details = [f"split {profile.split}"]
        others = [name for name in profile.data.splits if name != profile.split]
        if others:
            details[0] += f" (not {some_of(others, 3)})"
        part, parts = read.part
        if parts > 1:
            details.append(f"part {part} of {parts}")
        records = self._order.share.records
        if records is not None:
            details.append(counted(records, "record"))
        details.append(f"shuffled with seed {read.seed}" if read.shuffle else "in stored order")
        if read.only_classes:
            details.append(f"only of {some_of(read.only_classes, 3)}")
        if read.balance:
            details.append(f"balanced by {read.balance:g}")
        if content.augment:
            details.append("augmented")
        sampled = self._classes.estimated_from
        if sampled:
            details.append(f"the split's class mix is that of {counted(sampled, 'record')}")
        return ", ".join(details)

    @property
    def heading(self) -> Heading:
        warnings = tuple(map(printable, self.warnings))
        return Heading(printable(self._profile.data.name), printable(self._details), warnings)

    def views(
        self, count: int, most_shown: Callable[[], int], progress: Progress | None = None
    ) -> Generator[BatchView, None, None]:
        """Yield up to `count` batches. `most_shown` says how many records of the next one to show.

        `progress` counts records, since one batch of large photos can take a minute.
        """
        with closing(self._loop.items()) as parts:
            reported = self._with_progress(parts, count, progress) if progress else parts
            for number, batch in zip(range(count), self._gather_batches(reported, most_shown), strict=False):
                yield self._view(number, batch)

    def _with_progress(
        self, parts: Iterable[BatchPart], count: int, progress: Progress
    ) -> Iterator[BatchPart]:
        read = self._order.options
        records = self._order.share.records
        total = count * read.batch_size
        if records is not None and read.epochs:
            total = min(total, records * read.epochs)
        done = 0
        for part in parts:
            done += len(part.samples)
            progress("reading", min(done, total), total if total <= sys.maxsize else None)
            yield part

    def _gather_batches(
        self, parts: Iterable[BatchPart], most_shown: Callable[[], int]
    ) -> Iterator[_GatheredBatch]:
        read = self._order.options
        has_batch = False
        for _, epoch in groupby(parts, lambda part: part.epoch):
            while (batch := self._gather(islice(epoch, self._parts_per_batch), most_shown())).records:
                if batch.records == read.batch_size or not read.drop_remainder:
                    has_batch = True
                    yield batch
            if not has_batch:  # No later epoch has more records.
                break
        if not has_batch:
            with collecting() as warnings:
                repeat(self.warnings)
                self._order.warn_of_no_batch()
            self.warnings = warnings

    def _gather(self, parts: Iterable[BatchPart], most_shown: int) -> _GatheredBatch:
        batch = _GatheredBatch()
        for part in parts:
            batch.types.append(dict(part.types))
            for row in range(len(part.samples)):
                self._add_record(batch, part, row, shown=batch.records < most_shown)
                batch.records += 1
        return batch

    def _add_record(self, batch: _GatheredBatch, part: BatchPart, row: int, *, shown: bool) -> None:
        sample = part.samples[row]
        batch.classes.update(sample.classes)
        if sample.ids is not None:
            batch.ids.append(sample.ids)
        elif sample.names is not None:
            batch.names.append(sample.names)
        if sample.filename is not None:
            batch.filenames.append(sample.filename)
        if sample.targets:
            batch.targets.append([brief(value) for value in sample.targets.values()])
        if shown and sample.thumbnail:
            batch.tiles.append(self._tile(sample, sample.thumbnail))
        elif shown:
            batch.rows.append(tuple(as_line(brief(column[row])) for column in part.batch.values()))

    def _tile(self, sample: SampleView, thumbnail: Thumbnail) -> Tile:
        return Tile.of(
            thumbnail.pixels,
            self._classes.palette,
            labels=sample.labels,
            marks=sample.marks,
            notes=[f"{name} {as_line(brief(value))}" for name, value in sample.targets.items()],
            filename=sample.filename or "",
            size=thumbnail.size,
        )

    def _view(self, number: int, batch: _GatheredBatch) -> BatchView:
        names: list[Any] = batch.names
        if not self._profile.counts_boxes and set(map(len, names)) == {1}:
            names = [row[0] for row in names]

        def if_complete(values: list[Any]) -> list[Any] | None:
            return values if len(values) == batch.records else None

        features = {}
        for key in batch.types[0]:
            features[key] = ColumnType.joined([types[key] for types in batch.types], padded=self._pad)
        return BatchView(
            number=number,
            size=batch.records,
            features=features,
            labels=if_complete(batch.ids or names),
            filenames=if_complete(batch.filenames),
            targets=if_complete(batch.targets),
            mix=self._classes.mix(batch.classes),
            tiles=tuple(batch.tiles),
            rows=() if batch.tiles else tuple(batch.rows),
        )
