"""The samples of one source as the resolver sees them, and the split that has claimed each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.splits import SPLIT_WORD_START, is_training, same_split
from tfprep.sources.entries import Entries
from tfprep.sources.model import Indices
from tfprep.sources.opening.catalogue import Catalogue, Match, NameContext
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import LABEL_FOLDER, folder_of
from tfprep.storage.strings import Strings

UNCLAIMED = -1
TRAIN_PRIORITY = 0

_SIDECAR_ENDING = re.compile(r"\.(?:json|xml|txt|cls)$", re.IGNORECASE)


class _SampleCatalogue(Catalogue):
    """Also finds an image by the name of the file that annotates it."""

    def holds(self, name: str) -> bool:
        return super().holds(_SIDECAR_ENDING.sub("", name))

    def find(self, name: str, context: NameContext) -> Match | None:
        if not _SIDECAR_ENDING.search(name):
            return super().find(name, context)
        # The annotation's own folder, such as `labels`, is not the image's.
        *folders, file = name.replace("\\", "/").split("/")
        folders = [folder for folder in folders if not LABEL_FOLDER.fullmatch(folder)]
        stem = _SIDECAR_ENDING.sub("", file)
        return super().find("/".join([*folders, stem]), context)


class SampleIndex:
    """Numbers the entries of all batches consecutively, and finds the image of each."""

    def __init__(self, batches: Sequence[Entries], images: Listing) -> None:
        self.batches = batches
        self._images = images
        self._starts = list(accumulate(map(len, batches), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def each_batch(self) -> Iterator[tuple[Entries, Indices]]:
        """Yield each batch with the numbers of its entries."""
        for entries, start in zip(self.batches, self._starts, strict=False):
            yield entries, np.arange(start, start + len(entries))

    @property
    def have_paths(self) -> bool:
        """Whether any image has a path. Rows of arrays have none."""
        return any(entries.indices is not None or entries.paths is not None for entries in self.batches)

    @cached_property
    def files(self) -> Indices:
        """Each sample's index in the tree of the images, or -1 if it is not a file there."""
        files = np.full(len(self), -1, np.int64)
        for entries, start in zip(self.batches, self._starts, strict=False):
            if entries.indices is not None:
                files[start : start + len(entries)] = entries.indices
        return files

    def paths(self, step: int = 1) -> Iterator[str]:
        """Yield each sample's path, or a blank. With a `step`, only some of them."""
        for entries in self.batches:
            if entries.indices is not None:
                yield from self._images.tree.files.paths.take(entries.indices[::step])
            elif entries.paths is not None:
                yield from entries.paths.take(slice(None, None, step))
            else:
                yield from [""] * len(range(0, len(entries), step))

    def folders(self) -> tuple[list[str], Indices]:
        """Return the folders of the images, and each sample's position in that list."""
        if (self.files >= 0).all():
            return list(self._images.tree.folders), self._images.tree.folder_indices(self.files)
        return _numbered(map(folder_of, self.paths()))

    def annotation_folders(self) -> tuple[list[str], Indices]:
        """Like `folders`, for the samples' sidecars."""
        by_batch = (batch.annotation_paths or [""] * len(batch) for batch in self.batches)
        return _numbered(folder_of(path) for paths in by_batch for path in paths)

    @cached_property
    def catalogue(self) -> Catalogue:
        """The samples' images by name. It omits masks and other files, so that no list can match them."""
        tree = self._images.tree
        firsts, _ = self._distinct_images
        if (self.files >= 0).all():
            return _SampleCatalogue(tree.files.paths.take(self.files[firsts]), tree.folders)
        paths = Strings.of(self.paths()).take(firsts)
        return _SampleCatalogue(paths, {*tree.folders, *map(folder_of, paths)})

    def with_images(self, images: Sequence[int]) -> Indices:
        """Return the samples whose images have these indices in `catalogue`."""
        _, image_of_sample = self._distinct_images
        return np.flatnonzero(np.isin(image_of_sample, images))

    @cached_property
    def _distinct_images(self) -> tuple[Indices, Indices]:
        """The first sample of each image, and the image of each sample."""
        keys = np.where(self.files >= 0, self.files, -1 - np.arange(len(self)))
        _, firsts, images = np.unique(keys, return_index=True, return_inverse=True)
        return firsts, images


class Claims:
    """The split of each sample. If two splits claim one, test beats validation, which beats train."""

    def __init__(self, count: int) -> None:
        self.splits: list[str] = []
        """In the order of their first claims. Spellings such as `val` and `valid` are one split."""
        self.codes = np.full(count, UNCLAIMED, np.int32)
        self._repeated: dict[int, NDArray[np.bool_]] = {}
        """For some splits, the samples that they share with the split in `codes`."""

    def claim(self, split: str, samples: Indices) -> Indices:
        """Put samples in a split, unless theirs has a higher priority. Return those that another had."""
        code = self._code(split)
        before = self.codes[samples]
        wins = self.priorities()[before] < _priority(split)
        self.codes[samples[wins]] = code
        return np.asarray(samples[(before != UNCLAIMED) & (before != code)])

    def fill(self, split: str, samples: Indices) -> None:
        """Put those of the samples in a split that have none yet."""
        unclaimed = samples[self.codes[samples] == UNCLAIMED]
        if len(unclaimed):
            self.codes[unclaimed] = self._code(split)

    def force(self, split: str, samples: Indices) -> None:
        self.codes[samples] = self._code(split)

    def repeat(self, split: str, samples: Indices) -> None:
        """Put samples in a second split, and also leave them in the one that they have."""
        code = self._code(split)
        is_repeated = self._repeated.setdefault(code, np.zeros(len(self.codes), np.bool_))
        is_repeated[samples] = True

    def priorities(self) -> NDArray[np.int64]:
        """Return each split's priority. Index it with `codes`: the last value is for `UNCLAIMED`."""
        return np.array([*map(_priority, self.splits), -2], np.int64)

    def is_training(self) -> NDArray[np.bool_]:
        return np.array([*map(is_training, self.splits), False], np.bool_)[self.codes]

    def holds_out(self) -> bool:
        return bool(((self.codes != UNCLAIMED) & ~self.is_training()).any())

    def divided(self, samples: SampleIndex, kept: NDArray[np.bool_]) -> list[Entries]:
        """Return the `kept` entries in batches of one split each. Those of no split come first."""
        batches = []
        for entries, numbers in samples.each_batch():
            codes = self.codes[numbers]
            is_kept = kept[numbers]
            used = np.flatnonzero(np.bincount(codes[is_kept] - UNCLAIMED)) + UNCLAIMED
            for code in sorted({*used.tolist(), *self._repeated}):
                in_split = codes == code
                if code in self._repeated:
                    in_split |= self._repeated[code][numbers]
                batch = entries.where(in_split & is_kept)
                if not len(batch):
                    continue
                split = None if code == UNCLAIMED else self.splits[code]
                batches.append((code, replace(batch, split=split, splits=None)))
        return [entries for _, entries in sorted(batches, key=lambda batch: batch[0])]

    def _code(self, split: str) -> int:
        for code, known in enumerate(self.splits):
            if same_split(known, split):
                return code
        self.splits.append(split)
        return len(self.splits) - 1


def _priority(split: str) -> int:
    """Rank a split's claims. One with an unusual name may be the union of the others, so it ranks last."""
    if is_training(split):
        return TRAIN_PRIORITY
    if split.startswith("test"):
        return 2
    return 1 if SPLIT_WORD_START.match(split) else -1


def _numbered(values: Iterator[str]) -> tuple[list[str], Indices]:
    numbers: dict[str, int] = {}
    codes = np.fromiter((numbers.setdefault(value, len(numbers)) for value in values), np.int64)
    return list(numbers), codes
