"""Writes a plan's shards into the staging folder, one task each, and reuses what earlier runs finished."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from xxhash import xxh3_128_hexdigest

from tfprep.converter.encode.chunk import SampleChunk
from tfprep.converter.encode.shards import ShardTask, codec_key, refuse_rejections, toolchain
from tfprep.converter.history.destination import Destination
from tfprep.converter.history.image_cache import ImageCache, uncompressed
from tfprep.converter.history.receipts import Receipt
from tfprep.converter.plan.planner import ConvertPlan, PlannedShard
from tfprep.converter.selection import Selection
from tfprep.progress import Progress
from tfprep.runners.memory import release_free_memory
from tfprep.runners.runner import Runner, progress_counter
from tfprep.storage.location import for_each


@dataclass
class StagedShards:
    """The finished shards of a plan. Both mappings are keyed by the shard's final name."""

    receipts: dict[str, Receipt] = field(default_factory=dict)
    workers: dict[str, str] = field(default_factory=dict)
    """The worker that wrote each shard of this run."""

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
    """Write the shards that no earlier run finished, and return the receipts of all."""

    def work(shard: PlannedShard) -> SampleChunk:
        return SampleChunk.of(plan.settings, shard.samples.detached(), plan.classes.by_label)

    def finished(key: str) -> Receipt | None:
        receipt = destination.finished(shards[key].file, key, codecs)
        return receipt.without_cache_entries() if receipt and receipt.is_final else None

    codecs = codec_key(plan.settings)
    shards = {_key(shard.file, work(shard)): shard for shard in plan.shards}
    destination.forget_all_but({*shards, *destination.state.keys.values()})
    staged = StagedShards()
    for shard, receipt in zip(shards.values(), for_each(destination.root, shards, finished), strict=True):
        if receipt:
            if stop_at_rejection:
                refuse_rejections(receipt.stats.notes)
            staged.receipts[shard.file] = receipt

    unfinished = {key: shard for key, shard in shards.items() if shard.file not in staged.receipts}
    cached = _image_cache(plan, unfinished.values(), destination, codecs)
    drafts = plan.history.drafts.drafts(codecs) if plan.fingerprints and unfinished else None
    advance = progress_counter("converting", sum(len(shard.samples) for shard in plan.shards), progress)
    if staged.receipts:
        advance(sum(len(receipt.stats.sizes) for receipt in staged.receipts.values()))

    def tasks() -> Iterator[ShardTask]:
        for key, shard in unfinished.items():
            chunk = replace(
                work(shard),
                cached=cached(shard.samples) if cached else None,
                drafts=drafts.lookup(plan.survey.known_digests(shard.samples)) if drafts else None,
            )
            target = destination.staged_file(key).absolute()
            receipt = destination.receipt_file(key).absolute()
            release_free_memory()  # Planning and the previous shard leave some behind.
            yield ShardTask(key, codecs, chunk, target, receipt, stop_at_rejection)

    with closing(runner.run(tasks(), advance, len(unfinished))) as results:
        for done in results:
            file = shards[done.result.key].file
            staged.receipts[file] = done.result
            staged.workers[file] = done.worker
    return staged


def _image_cache(
    plan: ConvertPlan, shards: Collection[PlannedShard], destination: Destination, codecs: str
) -> Callable[[Selection], ImageCache] | None:
    """Return a function that looks these shards' samples up in the old dataset, or None if that is no use."""
    if not shards:
        return None
    first_samples = next(iter(shards)).samples
    if not plan.settings.needs_codecs(first_samples):
        return None
    images = ImageCache.of(destination.published(codecs))
    if images is None:
        return None
    order = np.sort(np.concatenate([shard.samples.order for shard in shards]))
    plan.survey.digests(Selection(first_samples.parts, order), "finding changes")
    readable = cache(uncompressed)

    def lookup(samples: Selection) -> ImageCache:
        cached = images.lookup(plan.survey.known_digests(samples))
        scratch = destination.scratch.absolute()
        files = {number: readable(file, scratch / f"old-{number}") for number, file in cached.shards.items()}
        return replace(cached, shards=files)

    return lookup


def _key(file: str, work: SampleChunk) -> str:
    """Return a digest of all that decides a shard's bytes."""
    return xxh3_128_hexdigest(ascii((toolchain(), file, work.identity())).encode())
