"""Decides which files of a source are masks, from their names and their content together."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tfprep.errors import DataError, some_of
from tfprep.sources.entries import Home, Sidecars
from tfprep.sources.masks.by_content import MaskFolder, MaskKind, PairedFiles, paired_files
from tfprep.sources.masks.by_name import MaskLayout, images_in, layout_by_names, masks_in, words_of
from tfprep.sources.matching import SidecarFinder, bare_stem, match_sidecars, plain_stem
from tfprep.sources.model import Indices
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of, name_of
from tfprep.storage.tree import Tree, child_path

# Beside VOC's SegmentationClass lie masks of objects, and drawings of both.
_VOC_OTHERS = re.compile(r"Segmentation(?:Object\w*|\w*Visualization)")
_CITYSCAPES_KINDS = "_labelIds.png", "_labelTrainIds.png"


class FoundMasks(NamedTuple):
    masks: Sidecars | None
    """None if the source has none."""
    files: Indices
    """Every file that is a mask of any set, or a drawing of one."""
    choices: Sequence[str] = ()
    """Where there are several sets, the value of `--masks` for each."""
    twins: Sequence[tuple[str, str]] = ()
    """Folders whose files pair up, and are no masks."""


_found: WeakKeyDictionary[Tree, FoundMasks] = WeakKeyDictionary()


def find_masks(listing: Listing) -> FoundMasks:
    """Return the masks among a source's images. Several stages ask, and it is worked out once."""
    if listing.tree not in _found:
        _found[listing.tree] = _find(listing)
    return _found[listing.tree]


def without_annotated(listing: Listing, masks: Indices) -> Indices:
    """Leave out the files that have an annotation file each. Those are images, however they look."""
    if not len(masks):
        return masks
    paths = listing.tree.files.paths
    images = Counter(map(plain_stem, paths.take(np.flatnonzero(listing.is_image))))
    annotations: Counter[str] = Counter()
    for ending in r"\.txt", r"\.xml", r"\.json":
        annotations |= Counter(map(plain_stem, listing.ending(ending).paths))
    stems = map(plain_stem, paths.take(masks))
    return masks[np.array([annotations[stem] < images[stem] for stem in stems], np.bool_)]


def masks_matching(listing: Listing, matches: Indices) -> Sidecars:
    """Return these files as the masks, each with the folders in which its image may lie."""
    found = find_masks(listing)
    known = {} if found.masks is None else found.masks.homes
    is_photo = listing.is_image.copy()
    is_photo[found.files] = is_photo[matches] = False
    photos = list(dict.fromkeys(map(folder_of, listing.tree.files.paths.take(np.flatnonzero(is_photo)))))
    files = listing.tree.files.take(matches)
    folders = dict.fromkeys(map(folder_of, files.paths))
    homes = {folder: known.get(folder) or [_nearest(folder, photos)] for folder in folders}
    return Sidecars(
        files, homes, has_affixes=True, suffixes=() if found.masks is None else found.masks.suffixes
    )


def refuse_rivals(listing: Listing, holder: Listing, masks: Sidecars) -> None:
    """Refuse masks of which several fit one image, or that each fit images in several folders."""
    choices = list(_rival_folders(holder, masks))
    if choices:
        raise several_sets(listing, choices)
    for home in {home for homes in masks.homes.values() for home in homes}:
        shared = _shared_names(listing, home)
        if shared and not shared.isdisjoint(map(bare_stem, masks.files.paths)):
            raise DataError(
                f"{listing}: {some_of(home)} all hold images of the same names, so a mask could be that of "
                f"any. Pass over all but one, as in --ignore {shlex.quote(home[-1])}."
            )


def several_sets(listing: Listing, choices: Sequence[str]) -> DataError:
    return DataError(
        f"{listing}: its images pair with several sets of masks ({some_of(choices)}). "
        f"Choose one, as in --masks {shlex.quote(choices[0])}."
    )


def _find(listing: Listing) -> FoundMasks:
    if listing.alone or not listing.is_image.any():
        return FoundMasks(None, np.zeros(0, np.int64))
    paired = paired_files(listing)
    layout = layout_by_names(listing)
    twinned = {folder for twins in paired.twins for folder in twins}
    # A folder such as `targets` may hold other versions of the pictures.
    are_pictures = not (twinned.isdisjoint(layout.masks.homes) or listing.options.wants_masks)
    with_masks = _images_with_masks(listing, layout)
    is_named = not are_pictures and len(with_masks) > 0
    if is_named:
        paired = _without_images(listing, paired, with_masks)
    seen = _seen_masks(listing, paired)
    files = np.union1d(listing.tree.indices(seen.files), layout.others if is_named else []).astype(np.int64)
    masks = _with_other_sets(listing, layout, seen) if is_named else seen
    if not len(masks.files):
        return FoundMasks(None, files, twins=[*paired.twins, *paired.alike_in_size])
    kinds = [f"*{kind.suffix}.{kind.ending}" for kind in paired.mask_kinds]
    cityscapes = [f"*{kind}" for kind in _CITYSCAPES_KINDS if len(masks.files.paths.ending(re.escape(kind)))]
    choices = next((it for it in (kinds, cityscapes) if len(it) > 1), list(_rival_folders(listing, masks)))
    return FoundMasks(masks, files, choices)


def _images_with_masks(listing: Listing, layout: MaskLayout) -> Indices:
    """Return the images that names give a mask, or none if those are classes that have such names."""
    none = np.zeros(0, np.int64)
    if not len(layout.masks.files):
        return none
    matches = match_sidecars(layout.masks, SidecarFinder(layout.masks, listing, listing))
    paired = np.unique(matches.images)
    lone_masks = len(layout.masks.files) - len(np.unique(matches.entries))
    is_most = 2 * len(paired) >= lone_masks and len(paired) > len(np.setdiff1d(layout.unrelated, paired))
    return paired if is_most or listing.options.wants_masks else none


def _without_images(listing: Listing, paired: PairedFiles, images: Indices) -> PairedFiles:
    """Files with masks of their own are images, however much they look like the masks of others."""
    paths = listing.tree.files.take(images).paths
    folders = set(map(folder_of, paths))
    return replace(
        paired,
        mask_kinds=[kind for kind in paired.mask_kinds if not len(paths.ending(_ending_of(kind)))],
        mask_folders=[found for found in paired.mask_folders if found.path not in folders],
    )


def _ending_of(kind: MaskKind) -> str:
    return rf"{re.escape(kind.suffix)}\.{kind.ending}"


def _seen_masks(listing: Listing, paired: PairedFiles) -> Sidecars:
    """Return the files whose content shows them to be masks."""
    tree = listing.tree
    homes: dict[str, list[Home]] = {}
    mask_folders = {found.path: _leaves(listing, found.path, found.photos) for found in paired.mask_folders}
    every = {leaf for leaves in mask_folders.values() for leaf in leaves}
    for found in paired.mask_folders:
        homes |= {leaf: [_home(listing, found, leaf, every)] for leaf in mask_folders[found.path]}
    indices = [tree.indices(masks_in(listing, homes).files)]
    for kind in paired.mask_kinds:
        indices.append(tree.files.paths.ending(_ending_of(kind)))
        homes |= {folder: [(folder,)] for folder in set(map(folder_of, tree.files.paths.take(indices[-1])))}
    suffixes = {folder.suffix for folder in paired.mask_folders} | {kind.suffix for kind in paired.mask_kinds}
    files = tree.files.take(np.unique(np.concatenate(indices)))
    return Sidecars(files, homes, has_affixes=True, suffixes=tuple(sorted(suffixes)))


def _with_other_sets(listing: Listing, layout: MaskLayout, seen: Sidecars) -> Sidecars:
    """Add the sets of masks that only their content shows, as rivals of those found by name."""
    named = layout.masks
    folders = [
        home for home in seen.homes if home not in named.homes and not _VOC_OTHERS.fullmatch(name_of(home))
    ]
    homes = {**{folder: seen.homes[folder] for folder in folders}, **named.homes}
    is_added = np.array([folder_of(path) in folders for path in seen.files.paths], np.bool_)
    indices = np.union1d(listing.tree.indices(named.files), listing.tree.indices(seen.files)[is_added])
    return replace(seen, files=listing.tree.files.take(indices), homes=homes)


def _leaves(listing: Listing, top: str, beside: Sequence[str]) -> list[str]:
    """Return the image folders at or below `top`, or only `top` if the folders `beside` lie in it."""
    if any(not top or other.startswith(top + "/") for other in beside):
        return [top]
    below, leaves = [top], []
    for folder in below:
        below += listing.tree.children(folder)
        if len(images_in(listing, [folder])):
            leaves.append(folder)
    return leaves


def _home(listing: Listing, found: MaskFolder, leaf: str, masks: set[str]) -> Home:
    """Return the folders of images that a folder of masks mirrors, or else is most like."""
    tops = _nearest(found.path, found.photos)
    mirrors = [child_path(top, leaf.removeprefix(found.path).lstrip("/")).rstrip("/") for top in tops]
    mirrors = [
        mirror for mirror in mirrors if mirror in listing.tree.folders and len(images_in(listing, [mirror]))
    ]
    if mirrors:
        return tuple(mirrors)
    photos = [folder for top in tops for folder in _leaves(listing, top, [found.path]) if folder not in masks]
    return _nearest(leaf, photos)


def _nearest(folder: str, others: Sequence[str]) -> Home:
    """Return those of the other folders that share the most words with a folder."""
    if folder in others:
        return (folder,)
    shared = [len(set(words_of(folder)).intersection(words_of(other))) for other in others]
    return tuple(other for other, count in zip(others, shared, strict=True) if count == max(shared))


def _rival_folders(holder: Listing, masks: Sidecars) -> Iterator[str]:
    """Yield a value of `--masks` for each of the first folders that hold masks of the same images."""
    by_home: dict[Home, list[str]] = defaultdict(list)
    for folder, homes in masks.homes.items():
        by_home[homes[0]].append(folder)
    groups = [folders for folders in by_home.values() if _shared_names(holder, folders)]
    for folder in sorted(groups[0]) if groups else ():
        telling = [name for name in folder.split("/") if any(name not in it.split("/") for it in groups[0])]
        is_whole = len(groups) == 1 and not holder.tree.is_archive
        yield holder.where(folder) if is_whole else f"*{(telling or [folder])[0]}/*"


def _shared_names(listing: Listing, folders: Sequence[str]) -> set[str]:
    """Return the names that occur in more than one of these folders."""
    seen: set[str] = set()
    shared: set[str] = set()
    for folder in folders if len(folders) > 1 else ():
        names = set(map(bare_stem, listing.tree.files.paths.take(images_in(listing, [folder]))))
        shared |= seen & names
        seen |= names
    return shared
