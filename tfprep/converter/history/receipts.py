"""A receipt stores the outcome for each of a shard's samples, so that no later run writes the shard again."""

import base64
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.report import Note
from tfprep.errors import TfprepError
from tfprep.images.prepare import Rejected
from tfprep.storage.location import Location

if TYPE_CHECKING:  # Every worker process imports this module, and none needs a pool.
    from tfprep.runners.pool import Crashed

ImageShape: TypeAlias = tuple[int, int, int]

CRASHES_DECODER = "crashes the decoder"
UNREADABLE = "cannot be read"


def unreadable(error: OSError) -> Rejected:
    """Return the rejection of a file that could not be read. The next run tries the file again."""
    return Rejected(UNREADABLE, error.strerror or "")


def crash_rejection(name: str, crash: "Crashed") -> Rejected:
    """Return the rejection of a file that crashed its process. Raise if the process was killed instead."""
    if crash.was_killed:
        raise TfprepError(
            f"A worker process was killed while it read {name}, probably because memory ran out. "
            "Use fewer --workers, or reject such large images with a lower --max-pixels."
        )
    return Rejected(CRASHES_DECODER, crash.cause)


@dataclass(frozen=True)
class EncodeStats:
    sizes: NDArray[np.int64]
    """For each sample, the size of its framed record, or 0 if it was rejected."""
    digests: NDArray[np.uint64]
    """For each sample, the digest of its bytes in the source."""
    class_counts: Mapping[str, int]
    shapes: frozenset[ImageShape]
    """Up to two of the stored images' shapes, which is enough to tell whether all are the same."""
    notes: tuple[Note, ...]
    formats: Mapping[str, int] = field(default_factory=dict)
    """How many of the stored images have each format."""
    cache_entries: tuple[str, ...] = ()
    """A line for each sample: its entry, or nothing. The pieces are not joined, since they take megabytes."""
    reused: int = 0
    """How many of the stored images this run took from old records."""

    @classmethod
    def of_rejection(cls, note: Note) -> Self:
        return cls(
            np.zeros(1, np.int64), np.zeros(1, np.uint64), {}, frozenset(), (note,), cache_entries=("\n",)
        )

    @classmethod
    def total(cls, all_stats: Sequence["EncodeStats"]) -> Self:
        class_counts: Counter[str] = Counter()
        formats: Counter[str] = Counter()
        shapes: set[ImageShape] = set()
        notes: list[Note] = []
        cache_entries: list[str] = []
        reused = 0
        for stats in all_stats:
            class_counts.update(stats.class_counts)
            formats.update(stats.formats)
            shapes |= stats.shapes
            notes += stats.notes
            cache_entries += stats.cache_entries
            reused += stats.reused
        return cls(
            sizes=np.concatenate([stats.sizes for stats in all_stats]),
            digests=np.concatenate([stats.digests for stats in all_stats]),
            class_counts=dict(class_counts),
            shapes=frozenset(sorted(shapes)[:2]),
            notes=tuple(notes),
            formats=dict(formats),
            cache_entries=tuple(cache_entries),
            reused=reused,
        )

    @property
    def record_sizes(self) -> NDArray[np.int64]:
        return self.sizes[self.sizes > 0]


@dataclass(frozen=True)
class Receipt:
    key: str
    """A digest of all that decides the shard's bytes."""
    size: int
    crc32c: str
    stats: EncodeStats
    codec_key: str = ""
    """A digest of all that decides a stored image, apart from the source's bytes."""

    @property
    def is_final(self) -> bool:
        """Whether every file could be read. Otherwise the next run tries again."""
        return all(note.reason != UNREADABLE for note in self.stats.notes)

    def without_cache_entries(self) -> Self:
        """Return the receipt without its largest part, which a run need not keep in memory."""
        return replace(self, stats=replace(self.stats, cache_entries=()))

    def write(self, file: Location) -> None:
        stored = {
            "key": self.key,
            "maker": self.codec_key,
            "memos": self.stats.cache_entries,
            "size": self.size,
            "crc32c": self.crc32c,
            "class_counts": self.stats.class_counts,
            "shapes": sorted(self.stats.shapes),
            "notes": [(note.file, note.action, note.reason, note.detail) for note in self.stats.notes],
            "formats": self.stats.formats,
            "sizes": base64.b64encode(self.stats.sizes.astype("<i8", copy=False).tobytes()).decode(),
            "digests": base64.b64encode(self.stats.digests.astype("<u8", copy=False).tobytes()).decode(),
        }
        with file.publish() as stream:
            stream.writelines(map(str.encode, json.JSONEncoder().iterencode(stored)))

    @classmethod
    def read(cls, file: Location) -> Self | None:
        """Return None if it is absent or unusable. The shard is then made again."""
        try:
            stored = json.loads(file.read_bytes())
            stats = EncodeStats(
                sizes=np.frombuffer(base64.b64decode(stored["sizes"]), "<i8"),
                digests=np.frombuffer(base64.b64decode(stored["digests"]), "<u8"),
                class_counts=dict(stored["class_counts"]),
                shapes=frozenset((height, width, channels) for height, width, channels in stored["shapes"]),
                notes=tuple(Note(*note) for note in stored["notes"]),
                formats=dict(stored["formats"]),
                cache_entries=tuple(map(str, stored["memos"])),
            )
            return cls(stored["key"], stored["size"], stored["crc32c"], stats, stored["maker"])
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None
