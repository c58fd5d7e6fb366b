"""The task that writes one shard and its receipt, on any machine."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from typing import BinaryIO

import google_crc32c
import numpy as np
import PIL
import simplejpeg
from xxhash import xxh3_128_hexdigest

from tfprep import deflate
from tfprep.converter.encode.chunk import SampleChunk
from tfprep.converter.encode.records import encode_chunk
from tfprep.converter.encode.settings import EncodeSettings
from tfprep.converter.history.receipts import EncodeStats, Receipt, crash_rejection
from tfprep.converter.selection import slices_by_weight
from tfprep.dataset.report import Note
from tfprep.errors import DataError
from tfprep.records.compression import compressing
from tfprep.runners.pool import Crashed, ProcessPool
from tfprep.runners.task import TaskContext
from tfprep.storage.location import Location
from tfprep.version import VERSION

# A chunk takes tens of milliseconds: sending it to a process costs little, and all processes finish together.
_CHUNK_BYTES = 3 << 20
_CODEC_CALL_BYTES = 3_000
"""The fixed cost of decoding an image, however small, expressed in bytes."""


def toolchain() -> str:
    """Describe the installed code that decides a shard's bytes."""
    codecs = ", ".join(f"{module.__name__} {module.__version__}" for module in (np, PIL, simplejpeg))
    optional = [name for name in ("pillow_heif", "cykooz_resizer") if find_spec(name)]
    return f"tfprep {VERSION}, {codecs}, {deflate.LIBRARY}, {optional}"


def codec_key(settings: EncodeSettings) -> str:
    """Return a digest of all that decides a stored image, apart from the source's bytes."""
    key = toolchain(), settings.recipe, settings.raw, settings.max_pixels
    return xxh3_128_hexdigest(ascii(key).encode())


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
        total = EncodeStats.total(all_stats)
        receipt = Receipt(self.key, summed.size, f"{summed.crc:08x}", total, self.codec_key)
        receipt.write(self.receipt)
        return receipt.without_cache_entries()

    def _encoded(self, pool: ProcessPool) -> Generator[tuple[bytes, EncodeStats], None, None]:
        settings = self.work.settings
        samples = self.work.samples
        needs_codecs = settings.needs_codecs(samples)
        weights = np.maximum(samples.sizes(), settings.estimated_sizes(samples))
        overhead = _CODEC_CALL_BYTES if needs_codecs else 0
        chunks = (self.work[rows] for rows in slices_by_weight(weights + overhead, _CHUNK_BYTES))
        if not needs_codecs:  # Quicker than starting a process, and there is no decoder to crash.
            yield from map(encode_chunk, chunks)
            return
        with closing(pool.map_chunks(encode_chunk, chunks, _singles)) as results:
            for chunk, result in results:
                if isinstance(result, Crashed):
                    [name] = chunk.samples.names()
                    why = crash_rejection(name, result)
                    note = Note(name, "rejected", why.reason, why.detail)
                    yield b"", EncodeStats.of_rejection(note)
                else:
                    yield result


def refuse_rejections(notes: Iterable[Note]) -> None:
    """Raise `DataError` for the first rejected sample, as `--on-bad fail` asks."""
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
