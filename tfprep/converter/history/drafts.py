"""Drafts are images that were prepared during comparison, and are kept in a folder until they are stored.

Each task leaves a file of drafts, an index of them, and their fingerprints. A draft is the image's cache
entry on one line, and then its bytes, unless those are the source's own.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.history.digests import Keys
from tfprep.converter.history.image_cache import cache_entry, cache_json, checked_json, prepared_from
from tfprep.images.prepare import Prepared, Rejected
from tfprep.images.recipe import Recipe
from tfprep.sources.model import Indices
from tfprep.storage.location import Location

_FINGERPRINTS = ".fingerprints"
_INDEX = np.dtype([("digest", "<u8"), ("offset", "<i8"), ("size", "<i8")])


def draft_of(digest: int, source: bytes, image: Prepared | Rejected | None) -> bytes:
    """Return the draft of an image whose file has this digest, or no bytes if it was not prepared."""
    if not isinstance(image, Prepared):
        return b""
    data = b"" if image.data is source else image.data
    return cache_entry(digest, cache_json(image), data).encode() + b"\n" + data


@dataclass(frozen=True)
class Drafts:
    """Where the drafts of some images are."""

    files: Sequence[Location]
    numbers: Indices
    """For each image, the index of its file in `files`."""
    index: NDArray[np.void]

    def __getitem__(self, rows: slice | Indices) -> Self:
        used, numbers = np.unique(self.numbers[rows], return_inverse=True)
        return type(self)([self.files[number] for number in used], numbers, self.index[rows])

    def lookup(self, digests: Keys) -> Self:
        """Return a row for each digest. The drafts must be sorted by digest. A miss has the size 0."""
        rows = np.searchsorted(self.index["digest"], digests).clip(max=len(self.index) - 1)
        drafts = self[rows]
        drafts.index["size"][drafts.index["digest"] != digests] = 0
        return drafts

    def read(self, recipe: Recipe) -> dict[int, Prepared]:
        """Return the sound drafts by digest. An image that keeps its source's bytes has no `data`."""
        images = {}
        for number, file in enumerate(self.files):
            rows = self.index[(self.numbers == number) & (self.index["size"] > 0)]
            ranges = list(zip(rows["offset"].tolist(), rows["size"].tolist(), strict=True))
            for digest, draft in zip(rows["digest"].tolist(), file.read_ranges(ranges), strict=True):
                entry, _, data = draft.partition(b"\n")
                facts = checked_json(entry.decode(errors="replace"), digest, data)
                if facts is not None:
                    images[digest] = prepared_from(facts, data, recipe)
        return images


@dataclass(frozen=True)
class DraftFolder:
    folder: Location
    remembered: Location
    """The file with the fingerprints that finished runs took."""
    is_writable: bool

    @property
    def value_range(self) -> Location:
        """The file with the value range that a run measured on images of more than 8 bits."""
        return self.folder / "value-range"

    def fingerprint_file(self, name: str) -> Location:
        return self.folder / (name + _FINGERPRINTS)

    def fingerprint_files(self) -> list[Location]:
        names = [entry.path for entry in self.folder.children() if entry.path.endswith(_FINGERPRINTS)]
        return [self.remembered, *(self.folder / name for name in names)]

    @contextmanager
    def writing(self, name: str, codec_key: str) -> Iterator[Callable[[Keys, Sequence[bytes]], None]]:
        """Yield a function that appends drafts to a new file, given their digests. It skips empty ones."""
        index: list[tuple[int, int, int]] = []

        def write(digests: Keys, drafts: Sequence[bytes]) -> None:
            for digest, draft in zip(digests.tolist(), drafts, strict=True):
                if draft:
                    _, offset, size = index[-1] if index else (0, 0, 0)
                    index.append((digest, offset + size, len(draft)))
                    stream.write(draft)

        with (self.folder / name).publish(durable=False) as stream:
            yield write
        (self.folder / f"{name}.{codec_key}").write_bytes(np.array(index, _INDEX).tobytes())

    def drafts(self, codec_key: str) -> Drafts | None:
        """Return the drafts that were prepared with these codecs and this recipe, if there are any."""
        present = {entry.path for entry in self.folder.children()}
        names = [name for name in sorted(present) if f"{name}.{codec_key}" in present]
        indexes = [
            np.frombuffer((self.folder / f"{name}.{codec_key}").read_bytes(), _INDEX) for name in names
        ]
        if not any(map(len, indexes)):
            return None
        numbers = np.repeat(np.arange(len(names)), [len(index) for index in indexes])
        index = np.concatenate(indexes)
        return Drafts([self.folder / name for name in names], numbers, index)[np.argsort(index["digest"])]
