"""Finds files that pair with other images by name, and looks at a few to tell what they are.

Only the first files of a folder are compared, so a million photos cost no more than a hundred.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple, TypeAlias

import numpy as np

from tfprep.dataset.splits import splits_of_siblings
from tfprep.images.glance import Glance, glance
from tfprep.sources.matching import bare_stem, plain_stem, shared_ending
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import name_of

_MOST_SIDES = 8
"""More folders side by side than this are classes."""
_MOST_PHOTO_SIDES = 3
"""A folder that pairs with more folders of photos than this is a class of drawings, not masks."""
_MOST_FAMILIES = 16
_NAMES_COMPARED = 24
_PAIRS_SEEN = 4
_LARGEST_SEEN = 64 * 10**6
_OTHER_COLOUR = 0.4
_SUFFIX = re.compile(r"[-_. ][^\W\d][^/]*|")

_Pairs: TypeAlias = Sequence[tuple[int, int]]
"""Some images, each with the file that pairs with it. Both are indices in the tree."""


class MaskFolder(NamedTuple):
    """A folder whose files, at any depth, are the masks of the images in some others."""

    path: str
    photos: tuple[str, ...]
    suffix: str
    """What the masks' names add to those of their images."""


class MaskKind(NamedTuple):
    """Masks that lie beside their images."""

    suffix: str
    ending: str


@dataclass
class PairedFiles:
    mask_folders: list[MaskFolder] = field(default_factory=list)
    mask_kinds: list[MaskKind] = field(default_factory=list)
    twins: list[tuple[str, str]] = field(default_factory=list)
    """Folders whose files show the same pictures, such as `HR` and `LR`."""
    alike_in_size: list[tuple[str, str]] = field(default_factory=list)
    """Folders whose files pair by their sizes too, as photos and their depth maps do."""


class _Verdict(NamedTuple):
    """What some folders side by side are, by their positions."""

    masks: dict[int, tuple[list[int], str]]
    twins: list[tuple[int, int]]
    alike_in_size: list[tuple[int, int]]


def paired_files(listing: Listing) -> PairedFiles:
    return _PairFinder(listing).run()


class _PairFinder:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._paths = listing.tree.files.paths
        self._glances: dict[int, Glance | None] = {}
        self._families_seen = 0

    def run(self) -> PairedFiles:
        found = PairedFiles(mask_kinds=self._mask_kinds())
        verdicts: dict[tuple[str, ...], _Verdict] = {}
        for sides, heads in self._families():
            names = tuple(map(name_of, sides))
            if names not in verdicts:
                verdicts[names] = self._judge(names, heads)
            for side, (photos, suffix) in verdicts[names].masks.items():
                found.mask_folders.append(MaskFolder(sides[side], tuple(sides[at] for at in photos), suffix))
            found.twins += [(sides[one], sides[other]) for one, other in verdicts[names].twins]
            found.alike_in_size += [
                (sides[one], sides[other]) for one, other in verdicts[names].alike_in_size
            ]
        return found

    def _families(self) -> Iterator[tuple[list[str], list[list[int]]]]:
        """Yield folders side by side, each with its first images. A parent's own images are a side too."""
        tree = self._listing.tree
        for parent, own in tree.folders.items():
            children = tree.children(parent)
            if not 0 < len(children) <= 4 * _MOST_SIDES:
                continue
            heads = {child: self._head(tree.below(child)) for child in children} | {parent: self._head(own)}
            sides = [folder for folder, head in heads.items() if head]
            if 1 < len(sides) <= _MOST_SIDES:
                yield sides, [heads[side] for side in sides]

    def _head(self, rows: range) -> list[int]:
        images = np.flatnonzero(self._listing.is_image[rows.start : rows.stop])
        return list((images[:_NAMES_COMPARED] + rows.start).tolist())

    def _judge(self, names: Sequence[str], heads: Sequence[list[int]]) -> _Verdict:
        verdict = _Verdict({}, [], [])
        are_splits = len(set(splits_of_siblings(names).values())) == len(names)
        if are_splits or self._families_seen == _MOST_FAMILIES:
            return verdict
        seen_before = len(self._glances)
        for photos, others in permutations(range(len(names)), 2):
            pairs, suffix = self._pairs(heads[photos], heads[others])
            if self._are_masks(pairs):
                verdict.masks.setdefault(others, ([], suffix))[0].append(photos)
            elif photos < others and self._are_twins(pairs):
                verdict.twins.append((photos, others))
            elif photos < others and self._are_alike_in_size(pairs):
                verdict.alike_in_size.append((photos, others))
        self._families_seen += len(self._glances) > seen_before
        masks = {side: found for side, found in verdict.masks.items() if len(found[0]) <= _MOST_PHOTO_SIDES}
        return verdict._replace(masks=masks)

    def _pairs(self, photos: Sequence[int], others: Sequence[int]) -> tuple[_Pairs, str]:
        """Pair files by name. Also return any suffix that all of the others add."""
        stems = [plain_stem(self._paths[other]) for other in others]
        suffix = shared_ending(stems) if len(stems) > 1 else ""
        by_stem = {bare_stem(self._paths[photo]): photo for photo in photos}
        for ending in dict.fromkeys(["", suffix]):
            keys = [bare_stem(stem.removesuffix(ending) + ".") for stem in stems]
            pairs = [(by_stem[key], other) for key, other in zip(keys, others, strict=True) if key in by_stem]
            if pairs:
                return pairs[:_PAIRS_SEEN], ending
        return [], ""

    def _mask_kinds(self) -> list[MaskKind]:
        """Return the kinds of masks that lie beside their images, in the first and last folder."""
        folders = self._listing.image_folders
        pairs: dict[MaskKind, list[tuple[int, int]]] = defaultdict(list)
        for folder in dict.fromkeys(folders[:1] + folders[-1:]):
            head = self._head(self._listing.tree.folders[folder])
            stems = {image: plain_stem(self._paths[image]) for image in head}
            for photo, other in permutations(head, 2):
                stem = (
                    stems[photo] if stems[other].startswith(stems[photo]) else bare_stem(stems[photo] + ".")
                )
                suffix = stems[other].removeprefix(stem)
                if stems[other].startswith(stem) and _SUFFIX.fullmatch(suffix):
                    pairs[MaskKind(suffix, self._paths[other].rpartition(".")[2].lower())].append(
                        (photo, other)
                    )
        kinds = sorted(pairs, key=lambda kind: -len(pairs[kind]))[:_MOST_SIDES]
        return [kind for kind in kinds if self._are_masks(self._with_photos(pairs[kind]))]

    def _with_photos(self, pairs: _Pairs) -> _Pairs:
        """Return the first pairs whose image is no mask itself."""
        looks = ((pair, self._glance(pair[0])) for pair in pairs[: 3 * _PAIRS_SEEN])
        return [pair for pair, look in looks if look and not look.is_mask][:_PAIRS_SEEN]

    def _are_masks(self, pairs: _Pairs) -> bool:
        first = self._glance(pairs[0][1]) if pairs else None
        if not (first and first.is_mask):
            return False
        looks = self._looks(pairs)
        fitting = [mask for photo, mask in looks if mask.is_mask and photo.may_have_mask(mask)]
        shows_something = any(mask.values > 1 for mask in fitting) or self._shows_something(pairs)
        return 2 * len(fitting) > len(pairs) and shows_something

    def _shows_something(self, pairs: _Pairs) -> bool:
        """Return whether a file near these blank ones has two values, as a rare class's masks do."""
        last = pairs[-1][1]
        folders = self._listing.tree.folder_indices(np.array([last]))
        rows = list(self._listing.tree.folders.values())[folders[0]]
        sizes = self._listing.tree.files.sizes[rows.start : rows.stop]
        largest = self._glance(rows.start + int(sizes.argmax()))
        return largest is not None and largest.is_mask and largest.values > 1

    def _are_twins(self, pairs: _Pairs) -> bool:
        """Return whether each pair shows one picture, which the others do not."""
        looks = self._looks(pairs)
        if len(looks) < 2 or not all(one.has_shape_of(other) for one, other in looks):
            return False
        if any(abs(one.tint - other.tint).sum() > _OTHER_COLOUR for one, other in looks):
            return False  # One shape in several colours, which are then its classes.
        ones, others = (np.array([pair[side].thumbnail for pair in looks]) for side in (0, 1))
        distances = 1 - ones @ others.T
        to_twin = distances.diagonal()
        to_others = distances[~np.eye(len(looks), dtype=np.bool_)]
        return bool(to_twin.max() < 0.2 and to_twin.max() < to_others.mean() / 4)

    def _are_alike_in_size(self, pairs: _Pairs) -> bool:
        """Return whether photos of several sizes each pair with a grey image of just that size."""
        looks = self._looks(pairs)
        are_alike = all(one[:2] == other[:2] and one.is_grey != other.is_grey for one, other in looks)
        return are_alike and len({one[:2] for one, _ in looks}) > 2

    def _looks(self, pairs: _Pairs) -> list[tuple[Glance, Glance]]:
        looks = [(self._glance(one), self._glance(other)) for one, other in pairs]
        return [(one, other) for one, other in looks if one and other]

    def _glance(self, index: int) -> Glance | None:
        if index not in self._glances:
            file = self._listing.tree.files[index]
            self._glances[index] = glance(file.head(file.size)) if 0 < file.size <= _LARGEST_SEEN else None
        return self._glances[index]
