"""Writes a plan's shards into the staging folder, one task each, and reuses what earlier runs finished."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.util import find_spec
from typing import BinaryIO

import google_crc32c
import numpy as np
import PIL
import simplejpeg
from xxhash import xxh3_128_hexdigest

from tfprep.converter.encode.records import SampleChunk, encode_chunk
from tfprep.converter.encode.settings import EncodeSettings
from tfprep.converter.history.image_cache import ImageCache, uncompressed
from tfprep.converter.history.receipts import CRASHES_DECODER, EncodeStats, Receipt
from tfprep.converter.plan.planner import ConvertPlan, PlannedShard
from tfprep.converter.plan.selection import Selection, slices_weighing
from tfprep.converter.publish.destination import Destination
from tfprep.dataset.report import Note
from tfprep.errors import DataError
from tfprep.progress import Progress
from tfprep.records.compression import compressing
from tfprep.runners.memory import release_free_memory
from tfprep.runners.pool import Crashed, ProcessPool
from tfprep.runners.runner import Runner, progress_counter
from tfprep.runners.task import TaskContext
from tfprep.storage.location import Location, for_each
from tfprep.version import VERSION

# A chunk takes tens of milliseconds: its trip to a process costs little, and all processes end together.
_CHUNK_BYTES = 3 << 20
_CODEC_CALL_BYTES = 3_000
"""What decoding any image costs, however small, counted as bytes."""


@dataclass
class StagedShards:
    """The finished shards of a plan. Both mappings are keyed by the shard's final name."""

    receipts: dict[str, Receipt] = field(default_factory=dict)
    workers: dict[str, str] = field(default_factory=dict)
    """Who wrote each shard that this run made."""

    @property
    def reused(self) -> int:
        """The number of records whose images an earlier run encoded."""
        return sum(
            receipt.stats.reused if file in self.workers else len(receipt.stats.record_sizes)
            for file, receipt in self.receipts.items()
        )


def stage_shards(
    plan: ConvertPlan,
    destination: Destination,
    runner: Runner,
    *,
    stop_at_rejection: bool,
    progress: Progress | None,
) -> StagedShards:
    def work(shard: PlannedShard) -> SampleChunk:
        return SampleChunk.of(plan.settings, shard.samples.detached(), plan.classes.by_label)

    def finished(key: str) -> Receipt | None:
        receipt = destination.finished(shards[key].file, key, codec_key)
        return receipt.without_cache_entries() if receipt and receipt.is_final else None

    codec_key = _codec_key(plan.settings)
    shards = {_key(shard.file, work(shard)): shard for shard in plan.shards}
    destination.forget_all_but({*shards, *destination.state.keys.values()})
    staged = StagedShards()
    for shard, receipt in zip(shards.values(), for_each(destination.root, shards, finished), strict=True):
        if receipt:
            if stop_at_rejection:
                refuse_rejections(receipt.stats.notes)
            staged.receipts[shard.file] = receipt

    unfinished = {key: shard for key, shard in shards.items() if shard.file not in staged.receipts}
    cached = _image_cache(plan, unfinished.values(), destination, codec_key)
    advance = progress_counter("converting", sum(len(shard.samples) for shard in plan.shards), progress)
    if staged.receipts:
        advance(sum(len(receipt.stats.sizes) for receipt in staged.receipts.values()))

    def tasks() -> Iterator[ShardTask]:
        for key, shard in unfinished.items():
            chunk = replace(work(shard), cached=cached(shard.samples) if cached else None)
            target, receipt = destination.staged_file(key), destination.receipt_file(key)
            release_free_memory()  # Of planning, and of the shard before.
            yield ShardTask(key, codec_key, chunk, target.absolute(), receipt.absolute(), stop_at_rejection)

    with closing(runner.run(tasks(), advance, len(unfinished))) as results:
        for done in results:
            file = shards[done.result.key].file
            staged.receipts[file], staged.workers[file] = done.result, done.worker
    return staged


def _image_cache(
    plan: ConvertPlan, shards: Collection[PlannedShard], destination: Destination, codec_key: str
) -> Callable[[Selection], ImageCache] | None:
    """Return a function that looks samples of these shards up in the old dataset. None if it is of no use."""
    if not shards or not plan.settings.needs_codecs(samples := next(iter(shards)).samples):
        return None
    if (images := ImageCache.of(destination.published(codec_key))) is None:
        return None
    order = np.sort(np.concatenate([shard.samples.order for shard in shards]))
    plan.survey.digests(replace(samples, order=order), "finding changes")
    readable = cache(uncompressed)

    def lookup(samples: Selection) -> ImageCache:
        found, scratch = images.lookup(plan.survey.known_digests(samples)), destination.scratch.absolute()
        return replace(
            found, shards={n: readable(it, scratch / f"old-{n}") for n, it in found.shards.items()}
        )

    return lookup


def toolchain() -> str:
    """Describe the installed code that decides a shard's bytes."""
    codecs = ", ".join(f"{module.__name__} {module.__version__}" for module in (np, PIL, simplejpeg))
    optional = [name for name in ("pillow_heif", "cykooz_resizer") if find_spec(name)]
    return f"tfprep {VERSION}, {codecs}, {optional}"


def _codec_key(settings: EncodeSettings) -> str:
    """A digest of all that decides a stored image, apart from the source's bytes."""
    return xxh3_128_hexdigest(
        ascii((toolchain(), settings.recipe, settings.raw, settings.max_pixels)).encode()
    )


def _key(file: str, work: SampleChunk) -> str:
    """A digest of all that decides a shard's bytes."""
    return xxh3_128_hexdigest(ascii((toolchain(), file, work.identity())).encode())


@dataclass(frozen=True)
class ShardTask:
    """Writes one shard, then its receipt, under names that follow from their content, on any machine."""

    key: str
    codec_key: str
    work: SampleChunk
    shard: Location
    receipt: Location
    stop_at_rejection: bool

    def __call__(self, context: TaskContext) -> Receipt:
        all_stats = []
        with self.shard.publish() as stream, closing(self._encoded(context.pool)) as chunks:
            summed = _Checksummed(stream)
            with compressing(summed, self.work.settings.compression) as shard:
                for records, stats in chunks:
                    if self.stop_at_rejection:
                        refuse_rejections(stats.notes)
                    shard.write(records)
                    all_stats.append(stats)
                    context.advance(len(stats.sizes))
        receipt = Receipt(
            self.key, summed.size, f"{summed.crc:08x}", EncodeStats.total(all_stats), self.codec_key
        )
        receipt.write(self.receipt)
        return receipt.without_cache_entries()

    def _encoded(self, pool: ProcessPool) -> Generator[tuple[bytes, EncodeStats], None, None]:
        settings, samples = self.work.settings, self.work.samples
        isolated = settings.needs_codecs(samples)
        weights = np.maximum(samples.sizes(), settings.estimated_sizes(samples))
        runs = slices_weighing(weights + (_CODEC_CALL_BYTES if isolated else 0), _CHUNK_BYTES)
        chunks = map(self.work.__getitem__, runs)
        if not isolated:  # Quicker than starting a process, and there is no decoder to crash.
            yield from map(encode_chunk, chunks)
            return
        with closing(pool.map_chunks(encode_chunk, chunks, _singles)) as results:
            for chunk, result in results:
                if isinstance(result, Crashed):
                    note = Note(chunk.samples.names()[0], "rejected", CRASHES_DECODER, result.cause)
                    yield b"", EncodeStats.of_rejection(note)
                else:
                    yield result


def refuse_rejections(notes: Iterable[Note]) -> None:
    """What `--on-bad fail` does."""
    for note in notes:
        if note.action == "rejected":
            raise DataError(
                f"{note.file}: {note.full_reason}. Mend or remove it, or leave it out with --on-bad skip."
            )


def _singles(chunk: SampleChunk) -> Iterator[SampleChunk]:
    return (chunk[row : row + 1] for row in range(len(chunk.samples)))


class _Checksummed:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.size = 0
        self.crc = 0

    def write(self, data: bytes, /) -> None:
        self._stream.write(data)
        self.size += len(data)
        self.crc = google_crc32c.extend(self.crc, data)
