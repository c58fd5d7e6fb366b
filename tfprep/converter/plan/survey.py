"""What planning must read from the images: which are identical, and which were seen before."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeAlias, TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from tfprep.converter.encode.records import preparer
from tfprep.converter.history.digests import DigestCache, Keys, digest, find, no_keys, text_key
from tfprep.converter.history.receipts import crashing, unreadable
from tfprep.converter.selection import Selection, slices_weighing
from tfprep.images.prepare import Rejected
from tfprep.images.recipe import Recipe
from tfprep.progress import Progress
from tfprep.runners.pool import Crashed
from tfprep.runners.runner import Runner, progress_counter
from tfprep.runners.task import Task, TaskContext
from tfprep.sources.items import ArrayRows, ListedImages, SlicedItems
from tfprep.sources.model import Items, Part

_ODD_MIXER = np.uint64(0x9E3779B97F4A7C15)
_TASK_BYTES = 64 << 20
CHUNK_BYTES = 3 << 20
OPEN_FILE_BYTES = 4096
"""What opening a file costs, counted as bytes read."""

_T = TypeVar("_T")
_Measure: TypeAlias = Callable[[Items, bytes], _T | Rejected]
"""Turns a sample's bytes into a small value. It pickles."""


class SampleSurvey:
    """Reads samples wherever the runner does its work, and digests none of them twice.

    Every selection that it is given is one of `samples`.
    """

    def __init__(
        self, samples: Selection, cache: DigestCache | None, runner: Runner, progress: Progress | None
    ) -> None:
        self.samples = samples
        self._cache = cache
        self._runner = runner
        self._progress = progress

    def digests(self, samples: Selection, step: str = "finding duplicates") -> Keys:
        """Return the digest of each sample's bytes. Only what the last run did not see is read."""
        unread = samples[self._digests[samples.order] == 0]
        self._digests[unread.order] = self.read_digests(unread, step)
        return self._digests[samples.order]

    def read_digests(self, samples: Selection, step: str) -> Keys:
        """Read any samples, and remember nothing of them."""
        digests = no_keys(len(samples))
        for rows, found in self.run(samples, step, partial(_ReadTask, _digest, OPEN_FILE_BYTES, False)):
            digests[rows] = _as_keys(found)
        return digests

    def note_digests(self, samples: Selection, digests: Keys) -> None:
        """Take in what was found elsewhere, for the samples that have no digest yet."""
        is_new = self._digests[samples.order] == 0
        self._digests[samples.order[is_new]] = digests[is_new]

    def known_digests(self, samples: Selection) -> Keys:
        """Return what is known without reading, and 0 for the rest."""
        return self._digests[samples.order]

    def cache(self) -> DigestCache:
        return DigestCache(self._versions, self._digests)

    def stored_digests(self, samples: Selection, recipe: Recipe, *, raw: bool, max_pixels: int) -> Keys:
        """Return the digest of each image as a recipe stores it."""
        measure = partial(_stored_digest, recipe, raw, max_pixels)
        return _as_keys(self.decoded(samples, "matching old records", measure))

    def decoded(
        self, samples: Selection, step: str, measure: _Measure[_T], overhead: int = OPEN_FILE_BYTES
    ) -> list[_T | Rejected]:
        """Measure each sample, in processes that a decoder may crash. Each costs its size and `overhead`."""
        values: list[Any] = [None] * len(samples)
        for rows, found in self.run(samples, step, partial(_ReadTask, measure, overhead, True), overhead):
            values[rows] = found
        return values

    @cached_property
    def _digests(self) -> Keys:
        if self._cache is None:
            return no_keys(len(self.samples))
        places = find(self._versions, self._cache.versions)
        digests, self._cache = np.append(self._cache.digests, no_keys(1)), None
        return digests[places]  # A miss is -1, which picks the 0 at the end.

    @cached_property
    def _versions(self) -> Keys:
        return np.concatenate([_versions(part.items) for part in self.samples.parts])

    @cached_property
    def own_names(self) -> Keys:
        """The key of each sample's name, or 0 where that is only its place in a file."""
        return np.concatenate([_own_names(part) for part in self.samples.parts])

    def run(
        self,
        samples: Selection,
        step: str,
        new_task: Callable[[slice, Selection], Task[_T]],
        overhead: int = OPEN_FILE_BYTES,
    ) -> Iterator[_T]:
        """Make a task of each run of the samples, and yield the results as they come."""
        if not len(samples):
            return
        runs = slices_weighing(samples.sizes() + overhead, _TASK_BYTES)
        tasks = (new_task(rows, samples[rows].detached()) for rows in runs)
        with closing(
            self._runner.run(tasks, progress_counter(step, len(samples), self._progress))
        ) as results:
            yield from (done.result for done in results)


def name_keys(samples: Selection, seed: int = 0) -> Keys:
    keys = (text_key(name, seed) for name in samples.each_name())
    return np.fromiter(keys, np.uint64, len(samples))


def _own_names(part: Part) -> Keys:
    if isinstance(part.items, ArrayRows | SlicedItems):
        return no_keys(len(part))
    names = Selection.whole([part]).each_name()
    keys = (0 if "#" in name and name.rpartition("#")[2].isdecimal() else text_key(name) for name in names)
    return np.fromiter(keys, np.uint64, len(part))


def _versions(items: Items) -> Keys:
    """Return a key for each item that changes when its content does, from the listing alone."""
    if not isinstance(items, ListedImages):  # Rows and records change with the file that holds them.
        return np.arange(len(items), dtype=np.uint64) + np.uint64(xxh3_64_intdigest(items.identity()))
    packed = chain.from_iterable(it.split(b"\0")[:-1] for it in items.files.paths.packed())
    paths = np.fromiter(map(xxh3_64_intdigest, packed), np.uint64, len(items))
    sizes, stamps = items.files.numbers[:, :2].view(np.uint64).T
    return np.asarray((paths + sizes) * _ODD_MIXER ^ stamps)


@dataclass(frozen=True)
class _ReadTask:
    measure: _Measure[Any]
    overhead: int
    decodes: bool
    """A decoder can crash, so it runs in the pool's processes."""
    rows: slice
    samples: Selection

    def __call__(self, context: TaskContext) -> tuple[slice, list[Any]]:
        runs = slices_weighing(self.samples.sizes() + self.overhead, CHUNK_BYTES)
        chunks = (self.samples[rows].detached() for rows in runs)
        work = partial(_measured, self.measure)
        values: list[Any] = []
        in_pool = context.pool.map_chunks(work, chunks, singles)
        with closing(in_pool if self.decodes else ((chunk, work(chunk)) for chunk in chunks)) as results:
            for chunk, found in results:
                values += [crashing(chunk.names()[0], found)] if isinstance(found, Crashed) else found
                context.advance(len(chunk))
        return self.rows, values


def singles(chunk: Selection) -> Iterator[Selection]:
    return (chunk[row : row + 1].detached() for row in range(len(chunk)))


def _measured(measure: _Measure[Any], samples: Selection) -> list[Any]:
    reads = ((part.items, data) for part in samples.parts for data in part.items.read())
    return samples.arrange(
        [unreadable(it) if isinstance(it, OSError) else measure(items, it) for items, it in reads]
    )


def _as_keys(digests: list[int | Rejected]) -> Keys:
    return np.array([0 if isinstance(digest, Rejected) else digest for digest in digests], np.uint64)


def _digest(items: Items, data: bytes) -> int:
    return digest(data)


def _stored_digest(recipe: Recipe, raw: bool, max_pixels: int, items: Items, data: bytes) -> int | Rejected:
    image = preparer(items, recipe, raw=raw, max_pixels=max_pixels)(data)
    return image if isinstance(image, Rejected) else digest(image.data)
