"""Finds files that pair with other images by name, and decodes a few to tell whether they are masks.

Only the first files of a folder are compared, so a million photos cost no more than a hundred.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

import numpy as np

from tfprep.dataset.splits import splits_of_siblings
from tfprep.images.glance import Glance, glance
from tfprep.sources.masks.pairs import FilePairs, Stems, Tie, added_suffix, pair_folders
from tfprep.sources.matching import plain_stem
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of, name_of

_MOST_SIBLINGS = 8
"""More sibling folders than this are classes."""
_MOST_PHOTO_FOLDERS = 3
"""A folder that pairs with more folders of photos than this is a class of drawings, not masks."""
_MOST_GROUPS_DECODED = 16
_NAMES_COMPARED = 24
_PAIRS_DECODED = 4
_LARGEST_DECODED = 64 * 10**6
_MOST_TINT_DIFFERENCE = 0.4
_MOST_TWIN_DISTANCE = 0.2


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
    """Folders whose files pair by their sizes too, as photos do with depth maps or misnamed masks."""


class _MaskVerdict(NamedTuple):
    """As `PairedFiles`, for one group of sibling folders. A folder is given as its position in the group."""

    masks: dict[int, tuple[list[int], str]]
    """For each folder of masks, its folders of photos and the suffix of its names."""
    twins: list[tuple[int, int]]
    alike_in_size: list[tuple[int, int]]


def paired_files(listing: Listing) -> PairedFiles:
    return _PairFinder(listing).run()


class _PairFinder:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._paths = listing.tree.files.paths
        self._glances: dict[int, Glance | None] = {}
        self._groups_decoded = 0

    def run(self) -> PairedFiles:
        paired = PairedFiles(mask_kinds=self._mask_kinds())
        verdicts: dict[tuple[str, ...], _MaskVerdict] = {}
        for folders, first_images in self._sibling_groups():
            names = tuple(map(name_of, folders))
            if names not in verdicts:
                verdicts[names] = self._judge(names, first_images)
            verdict = verdicts[names]
            for position, (photos, suffix) in verdict.masks.items():
                photo_folders = tuple(folders[photo] for photo in photos)
                paired.mask_folders.append(MaskFolder(folders[position], photo_folders, suffix))
            paired.twins += [(folders[one], folders[other]) for one, other in verdict.twins]
            paired.alike_in_size += [(folders[one], folders[other]) for one, other in verdict.alike_in_size]
        return paired

    def _sibling_groups(self) -> Iterator[tuple[list[str], list[list[int]]]]:
        """Yield sibling folders, and the first images of each. A parent with images joins its children."""
        tree = self._listing.tree
        for parent, rows in tree.folders.items():
            children = tree.children(parent)
            if not 0 < len(children) <= 4 * _MOST_SIBLINGS:
                continue
            first_images = {child: self._first_images(tree.below(child)) for child in children}
            first_images[parent] = self._first_images(rows)
            folders = [folder for folder, images in first_images.items() if images]
            if 1 < len(folders) <= _MOST_SIBLINGS:
                yield folders, [first_images[folder] for folder in folders]

    def _first_images(self, rows: range) -> list[int]:
        images = np.flatnonzero(self._listing.is_image[rows.start : rows.stop])
        return list((images[:_NAMES_COMPARED] + rows.start).tolist())

    def _judge(self, names: Sequence[str], first_images: Sequence[list[int]]) -> _MaskVerdict:
        verdict = _MaskVerdict({}, [], [])
        are_splits = len(set(splits_of_siblings(names).values())) == len(names)
        if are_splits or self._groups_decoded == _MOST_GROUPS_DECODED:
            return verdict
        decoded_before = len(self._glances)
        stems = list(map(self._stems, first_images))
        for photos, others in permutations(range(len(names)), 2):
            all_pairs, tie, suffix = pair_folders(stems[photos], stems[others])
            pairs = _from_both_ends(all_pairs)
            # A few shared pictures were only filed under two classes.
            do_most_pair = 2 * len(all_pairs) > min(len(stems[photos]), len(stems[others]))
            are_masks = self._are_masks(pairs) and (tie is Tie.NAME or not self._are_sketches(pairs))
            if are_masks and tie is not Tie.MIDDLE:
                photo_folders, _ = verdict.masks.setdefault(others, ([], suffix))
                photo_folders.append(photos)
            elif are_masks and do_most_pair:
                verdict.alike_in_size.append((photos, others))
            elif photos < others and do_most_pair and self._are_twins(pairs):
                verdict.twins.append((photos, others))
            elif self._are_alike_in_size(pairs):
                verdict.alike_in_size.append((photos, others))
        if len(self._glances) > decoded_before:
            self._groups_decoded += 1
        for position, (photo_folders, _) in list(verdict.masks.items()):
            if len(photo_folders) > _MOST_PHOTO_FOLDERS:
                del verdict.masks[position]
        return verdict

    def _stems(self, images: Sequence[int]) -> Stems:
        return {image: plain_stem(self._paths[image]) for image in images}

    def _mask_kinds(self) -> list[MaskKind]:
        """Return the kinds of masks that lie beside their images, in the first and last folder."""
        folders = self._listing.image_folders
        pairs: dict[MaskKind, list[tuple[int, int]]] = defaultdict(list)
        for folder in dict.fromkeys(folders[:1] + folders[-1:]):
            images = self._first_images(self._listing.tree.folders[folder])
            stems = self._stems(images)
            for photo, other in permutations(images, 2):
                suffix = added_suffix(stems[photo], stems[other])
                if suffix is not None:
                    extension = self._paths[other].rpartition(".")[2].lower()
                    pairs[MaskKind(suffix, extension)].append((photo, other))
        commonest = sorted(pairs, key=lambda kind: -len(pairs[kind]))[:_MOST_SIBLINGS]
        return [kind for kind in commonest if self._are_masks(self._with_photos(pairs[kind]))]

    def _with_photos(self, pairs: FilePairs) -> FilePairs:
        """Return the first pairs whose image is not itself a mask."""
        kept = []
        for photo, other in pairs[: 3 * _PAIRS_DECODED]:
            look = self._glance(photo)
            if look and not look.is_mask:
                kept.append((photo, other))
        return kept[:_PAIRS_DECODED]

    def _are_masks(self, pairs: FilePairs) -> bool:
        first = self._glance(pairs[0][1]) if pairs else None
        if not (first and first.is_mask):
            return False
        looks = self._glance_pairs(pairs)
        fitting = [mask for photo, mask in looks if mask.is_mask and photo.may_have_mask(mask)]
        has_foreground = any(mask.values > 1 for mask in fitting) or self._largest_has_foreground(pairs)
        return 2 * len(fitting) > len(pairs) and has_foreground

    def _are_sketches(self, pairs: FilePairs) -> bool:
        """Return whether the files that look like masks are mostly white, as paper is."""
        return all(other.is_on_paper for _, other in self._glance_pairs(pairs))

    def _largest_has_foreground(self, pairs: FilePairs) -> bool:
        """Return whether the largest file beside some blank masks is not blank, as with a rare class."""
        tree = self._listing.tree
        _, last_mask = pairs[-1]
        rows = tree.folders[folder_of(self._paths[last_mask])]
        sizes = tree.files.sizes[rows.start : rows.stop]
        largest = self._glance(rows.start + int(sizes.argmax()))
        return largest is not None and largest.is_mask and largest.values > 1

    def _are_twins(self, pairs: FilePairs) -> bool:
        """Return whether both files of each pair show the same picture, and other pairs show other ones."""
        if not all(_look_alike(one, other) for one, other in self._glance_pairs(pairs)):
            return False
        looks = list(self._glance_pairs(pairs))
        if len(looks) < 2:
            return False
        ones = np.array([one.thumbnail for one, _ in looks])
        others = np.array([other.thumbnail for _, other in looks])
        distances = 1 - ones @ others.T
        to_twin = distances.diagonal()
        to_others = distances[~np.eye(len(looks), dtype=np.bool_)]
        return bool(to_twin.max() < to_others.mean() / 4)

    def _are_alike_in_size(self, pairs: FilePairs) -> bool:
        """Return whether each colour photo pairs with a grey image of just its size.

        Classes are often resized alike, so the sizes must vary unless the grey images are depth maps.
        """
        sizes = set()
        have_depth = []
        for photo, other in self._glance_pairs(pairs):
            size = photo.height, photo.width
            if size != (other.height, other.width) or photo.is_grey or not other.is_grey:
                return False
            sizes.add(size)
            have_depth.append(other.is_depth_map and not photo.is_smooth)
        return len(sizes) > 2 or sum(have_depth) > _PAIRS_DECODED / 2

    def _glance_pairs(self, pairs: FilePairs) -> Iterator[tuple[Glance, Glance]]:
        """Yield a glance at both files of each pair in which both can be decoded, as it is asked for."""
        looks = ((self._glance(one), self._glance(other)) for one, other in pairs)
        return ((one, other) for one, other in looks if one and other)

    def _glance(self, index: int) -> Glance | None:
        if index not in self._glances:
            self._glances[index] = glance_at(self._listing, index)
        return self._glances[index]


def _look_alike(one: Glance, other: Glance) -> bool:
    # One shape in several colours is no copy, since the colours may be its classes.
    has_same_tint = abs(one.tint - other.tint).sum() <= _MOST_TINT_DIFFERENCE
    distance = 1 - one.thumbnail @ other.thumbnail
    return bool(one.has_shape_of(other) and has_same_tint and distance < _MOST_TWIN_DISTANCE)


def _from_both_ends(pairs: FilePairs) -> FilePairs:
    """Return the pairs to decode. A folder that starts with masks may go on with their photos."""
    half = _PAIRS_DECODED // 2
    return list(dict.fromkeys([*pairs[:half], *pairs[-half:]]))


def glance_at(listing: Listing, index: int) -> Glance | None:
    """Return a glance at a file of the tree, unless it is no image or is very large."""
    file = listing.tree.files[index]
    return glance(file.head(file.size)) if 0 < file.size <= _LARGEST_DECODED else None
