"""Reads what planning must know of the images, such as which are identical, and which were seen before."""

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
from tfprep.converter.history.receipts import crash_rejection, unreadable
from tfprep.converter.selection import Selection, slices_by_weight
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
_CHUNK_BYTES = 3 << 20
_OPEN_FILE_BYTES = 4096
"""The cost of opening a file, expressed in bytes read."""

_T = TypeVar("_T")
_Measure: TypeAlias = Callable[[Items, bytes], _T | Rejected]
"""Turns a sample's bytes into a small value. It must be picklable."""


class SampleSurvey:
    """Reads samples on the runner's workers, and digests none of them twice.

    The selections passed to its methods must be taken from `samples`, unless a method says otherwise.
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
        """Return the digests of any samples, not only those of `samples`. They are not remembered."""
        digests = no_keys(len(samples))
        for rows, values in self.run(samples, step, partial(_ReadTask, _digest, _OPEN_FILE_BYTES, False)):
            digests[rows] = _as_keys(values)
        return digests

    def add_digests(self, samples: Selection, digests: Keys) -> None:
        """Remember digests that were computed elsewhere, for the samples that have none yet."""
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
        return _as_keys(self.measure(samples, "matching old records", measure))

    def measure(
        self, samples: Selection, step: str, measure: _Measure[_T], overhead: int = _OPEN_FILE_BYTES
    ) -> list[_T | Rejected]:
        """Apply `measure` to each sample, in worker processes, since a decoder may crash.

        The work is shared out as if each sample cost its size plus `overhead`.
        """
        values: list[Any] = [None] * len(samples)
        for rows, results in self.run(samples, step, partial(_ReadTask, measure, overhead, True), overhead):
            values[rows] = results
        return values

    @cached_property
    def _digests(self) -> Keys:
        if self._cache is None:
            return no_keys(len(self.samples))
        places = find(self._versions, self._cache.versions)
        digests = np.append(self._cache.digests, no_keys(1))
        self._cache = None  # Free its memory.
        return digests[places]  # A miss is -1, which picks the 0 at the end.

    @cached_property
    def _versions(self) -> Keys:
        """The key of each sample in the digest cache, or 0 if it must be read.

        Members of two archives can have the same path, size and stamp, so a repeated key identifies nothing.
        """
        versions = np.concatenate([_versions(part.items) for part in self.samples.parts])
        if len(self.samples.parts) > 1:
            ordered = np.sort(versions)
            repeated = ordered[1:][ordered[1:] == ordered[:-1]]
            versions[np.isin(versions, repeated)] = 0
        return versions

    @cached_property
    def file_name_keys(self) -> Keys:
        """The key of each sample's name, or 0 where the name is only a row number in a file."""
        return np.concatenate([_file_name_keys(part) for part in self.samples.parts])

    def run(
        self,
        samples: Selection,
        step: str,
        new_task: Callable[[slice, Selection], Task[_T]],
        overhead: int = _OPEN_FILE_BYTES,
    ) -> Iterator[_T]:
        """Run a task for each slice of the samples, and yield the results as they come."""
        if not len(samples):
            return
        slices = slices_by_weight(samples.sizes() + overhead, _TASK_BYTES)
        tasks = (new_task(rows, samples[rows].detached()) for rows in slices)
        advance = progress_counter(step, len(samples), self._progress)
        with closing(self._runner.run(tasks, advance)) as results:
            yield from (done.result for done in results)


def name_keys(samples: Selection, seed: int = 0) -> Keys:
    """Return the key of each sample's name, even if that is only a row number."""
    keys = (text_key(name, seed) for name in samples.each_name())
    return np.fromiter(keys, np.uint64, len(samples))


def _file_name_keys(part: Part) -> Keys:
    if isinstance(part.items, ArrayRows | SlicedItems):
        return no_keys(len(part))
    return np.fromiter(_keys_unless_numbered(Selection.whole([part]).each_name()), np.uint64, len(part))


def _keys_unless_numbered(names: Iterator[str]) -> Iterator[int]:
    for name in names:
        is_row_number = "#" in name and name.rpartition("#")[2].isdecimal()
        yield 0 if is_row_number else text_key(name)


def _versions(items: Items) -> Keys:
    """Return a key for each item that changes when its content does, from the listing alone."""
    if not isinstance(items, ListedImages):  # Rows and records change with the file that holds them.
        return np.arange(len(items), dtype=np.uint64) + np.uint64(xxh3_64_intdigest(items.identity()))
    packed = chain.from_iterable(block.split(b"\0")[:-1] for block in items.files.paths.packed())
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
        chunks = chunks_of(self.samples, self.overhead)
        work = partial(_measured, self.measure)
        if self.decodes:
            results = context.pool.map_chunks(work, chunks, singles)
        else:
            results = ((chunk, work(chunk)) for chunk in chunks)
        values: list[Any] = []
        with closing(results):
            for chunk, result in results:
                if isinstance(result, Crashed):
                    values.append(crash_rejection(chunk.names()[0], result))
                else:
                    values += result
                context.advance(len(chunk))
        return self.rows, values


def chunks_of(samples: Selection, overhead: int = _OPEN_FILE_BYTES) -> Iterator[Selection]:
    """Cut the samples into detached chunks, each of a size to send to a worker process."""
    slices = slices_by_weight(samples.sizes() + overhead, _CHUNK_BYTES)
    return (samples[rows].detached() for rows in slices)


def singles(chunk: Selection) -> Iterator[Selection]:
    return (chunk[row : row + 1].detached() for row in range(len(chunk)))


def _measured(measure: _Measure[Any], samples: Selection) -> list[Any]:
    values = []
    for part in samples.parts:
        for data in part.items.read():
            values.append(unreadable(data) if isinstance(data, OSError) else measure(part.items, data))
    return samples.arrange(values)


def _as_keys(digests: list[int | Rejected]) -> Keys:
    return np.array([0 if isinstance(digest, Rejected) else digest for digest in digests], np.uint64)


def _digest(items: Items, data: bytes) -> int:
    return digest(data)


def _stored_digest(recipe: Recipe, raw: bool, max_pixels: int, items: Items, data: bytes) -> int | Rejected:
    image = preparer(items, recipe, raw=raw, max_pixels=max_pixels)(data)
    return image if isinstance(image, Rejected) else digest(image.data)
