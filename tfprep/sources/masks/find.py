"""Decides which files of a source are masks, from their names and their content together."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tfprep.errors import DataError, some_of
from tfprep.sources.entries import ImageFolders, Sidecars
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
    """Folders whose files pair up, but are not masks."""


_cache: WeakKeyDictionary[Tree, FoundMasks] = WeakKeyDictionary()


def find_masks(listing: Listing) -> FoundMasks:
    """Return the masks among a source's images. The result is cached, since several stages need it."""
    if listing.tree not in _cache:
        _cache[listing.tree] = _find(listing)
    return _cache[listing.tree]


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
    photo_paths = listing.tree.files.paths.take(np.flatnonzero(is_photo))
    photo_folders = list(dict.fromkeys(map(folder_of, photo_paths)))
    files = listing.tree.files.take(matches)
    folders = dict.fromkeys(map(folder_of, files.paths))
    homes = {folder: known.get(folder) or [_nearest(folder, photo_folders)] for folder in folders}
    suffixes = () if found.masks is None else found.masks.suffixes
    return Sidecars(files, homes, has_affixes=True, suffixes=suffixes)


def refuse_rivals(listing: Listing, holder: Listing, masks: Sidecars) -> None:
    """Raise `DataError` if several masks fit one image, or a mask fits images in several folders."""
    choices = _rival_folders(holder, masks)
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
    if listing.is_single_file or not listing.is_image.any():
        return FoundMasks(None, np.zeros(0, np.int64))
    paired = paired_files(listing)
    layout = layout_by_names(listing)
    twinned = {folder for twins in paired.twins for folder in twins}
    # A folder such as `targets` may hold other versions of the pictures.
    are_pictures = not (twinned.isdisjoint(layout.masks.homes) or listing.options.wants_masks)
    with_masks = _images_with_masks(listing, layout)
    has_named_masks = not are_pictures and len(with_masks) > 0
    if has_named_masks:
        paired = _without_images(listing, paired, with_masks)
    masks = _masks_by_content(listing, paired)
    files = np.unique(listing.tree.indices(masks.files)).astype(np.int64)
    if has_named_masks:
        files = np.union1d(files, layout.others).astype(np.int64)
        masks = _with_other_sets(listing, layout, masks)
    if not len(masks.files):
        return FoundMasks(None, files, twins=[*paired.twins, *paired.alike_in_size])
    return FoundMasks(masks, files, _choices(listing, masks, paired.mask_kinds))


def _choices(listing: Listing, masks: Sidecars, kinds: Sequence[MaskKind]) -> list[str]:
    """Return a value of `--masks` for each set of masks, if there are several."""
    if len(kinds) > 1:
        return [_pattern_of(listing, kind) for kind in kinds]
    cityscapes = [f"*{kind}" for kind in _CITYSCAPES_KINDS if len(masks.files.paths.ending(re.escape(kind)))]
    if len(cityscapes) > 1:
        return cityscapes
    return _rival_folders(listing, masks)


def _pattern_of(listing: Listing, kind: MaskKind) -> str:
    """Return a glob for a kind of masks, in the letter case that the files have."""
    paths = listing.tree.files.paths
    ending = f"{kind.suffix}.{kind.ending}"
    for path in paths.take(paths.ending(_ending_of(kind))[:1]):
        ending = path[-len(ending) :]
    return f"*{ending}"


def _images_with_masks(listing: Listing, layout: MaskLayout) -> Indices:
    """Return the images that have a mask by name. Return none if so few do that the names are of classes."""
    none = np.zeros(0, np.int64)
    if not len(layout.masks.files):
        return none
    matches = match_sidecars(layout.masks, SidecarFinder(layout.masks, listing, listing))
    paired = np.unique(matches.images)
    lone_masks = len(layout.masks.files) - len(np.unique(matches.entries))
    is_most = 2 * len(paired) >= lone_masks and len(paired) > len(np.setdiff1d(layout.unrelated, paired))
    return paired if is_most or listing.options.wants_masks else none


def _without_images(listing: Listing, paired: PairedFiles, images: Indices) -> PairedFiles:
    """Drop the candidates that have masks of their own. They are images, even if they look like masks."""
    paths = listing.tree.files.take(images).paths
    folders = set(map(folder_of, paths))
    return replace(
        paired,
        mask_kinds=[kind for kind in paired.mask_kinds if not len(paths.ending(_ending_of(kind)))],
        mask_folders=[folder for folder in paired.mask_folders if folder.path not in folders],
    )


def _ending_of(kind: MaskKind) -> str:
    return rf"{re.escape(kind.suffix)}\.{kind.ending}"


def _masks_by_content(listing: Listing, paired: PairedFiles) -> Sidecars:
    """Return the files whose content shows them to be masks."""
    tree = listing.tree
    leaves = {folder.path: _leaves(listing, folder.path, folder.photos) for folder in paired.mask_folders}
    all_leaves = {leaf for group in leaves.values() for leaf in group}
    homes: dict[str, list[ImageFolders]] = {}
    for folder in paired.mask_folders:
        homes |= {leaf: [_home(listing, folder, leaf, all_leaves)] for leaf in leaves[folder.path]}
    indices = [tree.indices(masks_in(listing, homes).files)]
    for kind in paired.mask_kinds:
        of_kind = tree.files.paths.ending(_ending_of(kind))
        indices.append(of_kind)
        homes |= {path: [(path,)] for path in listing.folders_of(of_kind)}
    suffixes = {folder.suffix for folder in paired.mask_folders} | {kind.suffix for kind in paired.mask_kinds}
    files = tree.files.take(np.unique(np.concatenate(indices)))
    return Sidecars(files, homes, has_affixes=True, suffixes=tuple(sorted(suffixes)))


def _with_other_sets(listing: Listing, layout: MaskLayout, by_content: Sidecars) -> Sidecars:
    """Add the sets of masks that only their content shows, as rivals of those found by name."""
    tree = listing.tree
    by_name = layout.masks
    added = {
        folder: homes
        for folder, homes in by_content.homes.items()
        if folder not in by_name.homes and not _VOC_OTHERS.fullmatch(name_of(folder))
    }
    is_added = np.array([folder_of(path) in added for path in by_content.files.paths], np.bool_)
    indices = np.union1d(tree.indices(by_name.files), tree.indices(by_content.files)[is_added])
    return replace(by_content, files=tree.files.take(indices), homes={**added, **by_name.homes})


def _leaves(listing: Listing, top: str, beside: Sequence[str]) -> list[str]:
    """Return the image folders at or below `top`, or only `top` if the folders `beside` lie in it."""
    if any(not top or other.startswith(top + "/") for other in beside):
        return [top]
    below = [top]
    leaves = []
    for folder in below:
        below += listing.tree.children(folder)
        if len(images_in(listing, [folder])):
            leaves.append(folder)
    return leaves


def _home(listing: Listing, masks: MaskFolder, leaf: str, mask_leaves: set[str]) -> ImageFolders:
    """Return the image folders that `leaf`, a folder within `masks`, mirrors or else is most like."""
    tops = _nearest(masks.path, masks.photos)
    inner_path = leaf.removeprefix(masks.path).lstrip("/")
    mirrors = []
    for top in tops:
        mirror = child_path(top, inner_path).rstrip("/")
        if mirror in listing.tree.folders and len(images_in(listing, [mirror])):
            mirrors.append(mirror)
    if mirrors:
        return tuple(mirrors)
    folders = [folder for top in tops for folder in _leaves(listing, top, [masks.path])]
    return _nearest(leaf, [folder for folder in folders if folder not in mask_leaves])


def _nearest(folder: str, others: Sequence[str]) -> ImageFolders:
    """Return those of the other folders that share the most words with a folder."""
    if folder in others:
        return (folder,)
    words = set(words_of(folder))
    shared = [len(words.intersection(words_of(other))) for other in others]
    most = max(shared, default=0)
    return tuple(other for other, count in zip(others, shared, strict=True) if count == most)


def _rival_folders(holder: Listing, masks: Sidecars) -> list[str]:
    """Return a value of `--masks` for each folder in the first group that has masks of the same images."""
    by_home: dict[ImageFolders, list[str]] = defaultdict(list)
    for folder, homes in masks.homes.items():
        by_home[homes[0]].append(folder)
    groups = [folders for folders in by_home.values() if _shared_names(holder, folders)]
    if not groups:
        return []
    rivals = sorted(groups[0])
    if len(groups) == 1 and not holder.tree.is_archive:
        return list(map(holder.where, rivals))
    return [f"*{_distinctive_name(folder, rivals)}/*" for folder in rivals]


def _distinctive_name(folder: str, rivals: Sequence[str]) -> str:
    """Return the first name in a folder's path that some rival's path lacks, or else the whole path."""
    for name in folder.split("/"):
        if any(name not in rival.split("/") for rival in rivals):
            return name
    return folder


def _shared_names(listing: Listing, folders: Sequence[str]) -> set[str]:
    """Return the names that occur in more than one of these folders."""
    if len(folders) < 2:
        return set()
    seen: set[str] = set()
    shared: set[str] = set()
    for folder in folders:
        names = set(map(bare_stem, listing.tree.files.paths.take(images_in(listing, [folder]))))
        shared |= seen & names
        seen |= names
    return shared
