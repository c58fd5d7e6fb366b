"""Takes the fingerprints of the images that `--split` has not seen, wherever the runner does its work.

Decoding is most of the cost of a run, so it is not done twice. What it yields beyond the fingerprint is left
in a folder of drafts, for the shards of this run or of the one that resumes it.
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
from tfprep.converter.history.receipts import crashing
from tfprep.converter.plan.survey import CHUNK_BYTES, OPEN_FILE_BYTES, SampleSurvey, singles
from tfprep.converter.selection import Selection, slices_weighing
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
    """Return the fingerprints that earlier runs took, and those of the other samples."""
    maker = f"{toolchain()}, {max_pixels}"
    known = FingerprintCache.joined(
        maker, [FingerprintCache.read(file, maker) for file in folder.fingerprint_files()]
    )
    if len(known.digests):
        samples = samples[find(survey.digests(samples, "finding changes"), known.digests) == UNKNOWN]
    wants_drafts = folder.is_writable and settings.schema is not None
    decoding = _Decoding(settings.recipe if wants_drafts else None, settings.raw, max_pixels)
    task = partial(_CompareTask, decoding, maker, folder, codec_key(settings))
    new = FingerprintCache(maker, no_keys(len(samples)), no_fingerprints(len(samples)))
    for rows, found in survey.run(samples, "comparing pictures", task):
        new.digests[rows], new.fingerprints[rows] = found.digests, found.fingerprints
    survey.note_digests(samples, new.digests)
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
        name, pieces = os.urandom(16).hex(), []
        has_files = not all(isinstance(part.items, PixelRows) for part in self.samples.parts)
        keeps_drafts = has_files and self.decoding.recipe is not None
        with ExitStack() as stack:
            write = stack.enter_context(self.folder.writing(name, self.codec_key)) if keeps_drafts else None
            for found in stack.enter_context(closing(self._compared(context.pool if has_files else None))):
                if write:
                    write(found.digests, found.drafts)
                pieces.append(FingerprintCache(self.maker, found.digests, found.fingerprints))
                context.advance(len(found.digests))
        cache = FingerprintCache.joined(self.maker, pieces)
        if keeps_drafts:
            cache.write(self.folder.fingerprint_file(name))
        return self.rows, cache

    def _compared(self, pool: ProcessPool | None) -> Generator[_Compared, None, None]:
        """Rows of arrays need no decoder, and take less time than starting a process."""
        runs = slices_weighing(self.samples.sizes() + OPEN_FILE_BYTES, CHUNK_BYTES)
        chunks = (self.samples[rows].detached() for rows in runs)
        work = partial(_compare_chunk, self.decoding)
        if pool is None:
            yield from map(work, chunks)
            return
        with closing(pool.map_chunks(work, chunks, singles)) as results:
            for chunk, found in results:
                if isinstance(found, Crashed):
                    crashing(chunk.names()[0], found)  # Unless it raises, encoding will reject the file.
                    yield _Compared(no_keys(1), no_fingerprints(1), [b""])
                else:
                    yield found


def _compare_chunk(decoding: _Decoding, samples: Selection) -> _Compared:
    found = [_compare_items(decoding, part.items) for part in samples.parts]
    return _Compared(
        samples.gather([it.digests for it in found]),
        samples.gather([it.fingerprints for it in found]),
        samples.arrange([draft for it in found for draft in it.drafts]),
    )


def _compare_items(decoding: _Decoding, items: Items) -> _Compared:
    if isinstance(items, PixelRows):
        block = items.read_block()
        digests = np.fromiter(map(digest, block.reshape(len(block), -1)), np.uint64)
        return _Compared(digests, fingerprints_of_block(block), [b""] * len(block))
    read = list(items.read())
    keys = [0 if isinstance(data, OSError) else digest(data) for data in read]
    files = [b"" if isinstance(data, OSError) else data for data in read]
    found = fingerprint_files(files, decoding.recipe, raw=decoding.raw, max_pixels=decoding.max_pixels)
    drafts = list(map(draft_of, keys, files, found.prepared))
    return _Compared(np.array(keys, np.uint64), found.fingerprints, drafts)
