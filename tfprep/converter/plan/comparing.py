"""Takes the fingerprints of the images that `--split` has not seen, on the runner's workers.

Decoding is most of the cost of a run, so it is not done twice: each decoded image is also prepared, and left
in a folder of drafts for the shards of this run, or of the run that resumes it.
"""

import os
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tfprep.converter.encode.settings import EncodeSettings
from tfprep.converter.encode.shards import codec_key, toolchain
from tfprep.converter.history.digests import UNKNOWN, Keys, digest, find, no_keys
from tfprep.converter.history.drafts import DraftFolder, draft_of
from tfprep.converter.history.fingerprint_cache import FingerprintCache
from tfprep.converter.history.receipts import crash_rejection
from tfprep.converter.plan.survey import SampleSurvey, chunks_of, singles
from tfprep.converter.selection import Selection
from tfprep.images.fingerprints import Fingerprints, fingerprints_of_block, no_fingerprints
from tfprep.images.recipe import Recipe
from tfprep.images.thumbnails import fingerprint_files
from tfprep.runners.pool import Crashed, ProcessPool
from tfprep.runners.task import TaskContext
from tfprep.sources.model import Items, PixelRows


class _Decoding(NamedTuple):
    recipe: Recipe | None
    """None if no drafts are wanted."""
    raw: bool
    max_pixels: int


class _Compared(NamedTuple):
    """A row for each sample of a chunk."""

    digests: Keys
    fingerprints: Fingerprints
    drafts: list[bytes]


def fingerprint_samples(
    samples: Selection, survey: SampleSurvey, settings: EncodeSettings, max_pixels: int, folder: DraftFolder
) -> FingerprintCache:
    """Return the fingerprints that earlier runs took, together with new ones for the other samples."""
    maker = f"{toolchain()}, {max_pixels}"
    caches = [FingerprintCache.read(file, maker) for file in folder.fingerprint_files()]
    known = FingerprintCache.joined(maker, caches)
    if len(known.digests):
        digests = survey.digests(samples, "finding changes")
        samples = samples[find(digests, known.digests) == UNKNOWN]
    wants_drafts = folder.is_writable and settings.schema is not None
    decoding = _Decoding(settings.recipe if wants_drafts else None, settings.raw, max_pixels)
    task = partial(_CompareTask, decoding, maker, folder, codec_key(settings))
    new = FingerprintCache(maker, no_keys(len(samples)), no_fingerprints(len(samples)))
    for rows, result in survey.run(samples, "comparing pictures", task):
        new.digests[rows] = result.digests
        new.fingerprints[rows] = result.fingerprints
    survey.add_digests(samples, new.digests)
    return FingerprintCache.joined(maker, [known, new])


@dataclass(frozen=True)
class _CompareTask:
    decoding: _Decoding
    maker: str
    folder: DraftFolder
    codec_key: str
    rows: slice
    samples: Selection

    def __call__(self, context: TaskContext) -> tuple[slice, FingerprintCache]:
        name = os.urandom(16).hex()
        pieces = []
        has_files = not all(isinstance(part.items, PixelRows) for part in self.samples.parts)
        keeps_drafts = has_files and self.decoding.recipe is not None
        with ExitStack() as stack:
            write = stack.enter_context(self.folder.writing(name, self.codec_key)) if keeps_drafts else None
            results = stack.enter_context(closing(self._compared(context.pool if has_files else None)))
            for compared in results:
                if write:
                    write(compared.digests, compared.drafts)
                pieces.append(FingerprintCache(self.maker, compared.digests, compared.fingerprints))
                context.advance(len(compared.digests))
        cache = FingerprintCache.joined(self.maker, pieces)
        if keeps_drafts:
            cache.write(self.folder.fingerprint_file(name))
        return self.rows, cache

    def _compared(self, pool: ProcessPool | None) -> Generator[_Compared, None, None]:
        """Yield each chunk's result. Arrays get no pool: they take less time than starting a process."""
        chunks = chunks_of(self.samples)
        work = partial(_compare_chunk, self.decoding)
        if pool is None:
            yield from map(work, chunks)
            return
        with closing(pool.map_chunks(work, chunks, singles)) as results:
            for chunk, result in results:
                if isinstance(result, Crashed):
                    # Unless it raises, encoding will reject the file.
                    crash_rejection(chunk.names()[0], result)
                    yield _Compared(no_keys(1), no_fingerprints(1), [b""])
                else:
                    yield result


def _compare_chunk(decoding: _Decoding, samples: Selection) -> _Compared:
    by_part = [_compare_items(decoding, part.items) for part in samples.parts]
    digests = samples.gather([compared.digests for compared in by_part])
    fingerprints = samples.gather([compared.fingerprints for compared in by_part])
    drafts = samples.arrange([draft for compared in by_part for draft in compared.drafts])
    return _Compared(digests, fingerprints, drafts)


def _compare_items(decoding: _Decoding, items: Items) -> _Compared:
    if isinstance(items, PixelRows):
        block = items.read_block()
        digests = np.fromiter(map(digest, block.reshape(len(block), -1)), np.uint64)
        return _Compared(digests, fingerprints_of_block(block), [b""] * len(block))
    read = list(items.read())
    keys = [0 if isinstance(data, OSError) else digest(data) for data in read]
    files = [b"" if isinstance(data, OSError) else data for data in read]
    decoded = fingerprint_files(files, decoding.recipe, raw=decoding.raw, max_pixels=decoding.max_pixels)
    drafts = list(map(draft_of, keys, files, decoded.prepared))
    return _Compared(np.array(keys, np.uint64), decoded.fingerprints, drafts)
