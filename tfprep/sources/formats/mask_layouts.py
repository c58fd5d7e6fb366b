"""Tells which files of a tree are masks, and in which folders their images lie."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tfprep.dataset.splits import split_of_folder, split_of_name, split_of_path
from tfprep.sources.entries import Home, Sidecars
from tfprep.sources.matching import bare_stem
from tfprep.sources.model import Indices
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import IMAGE_WORD, MASK_WORD, name_of
from tfprep.sources.opening.text import composed
from tfprep.storage.files import Files

_SAYS_MASK = re.compile(MASK_WORD)
_SAYS_NOTHING_ELSE = re.compile(
    rf"{MASK_WORD}|{IMAGE_WORD}|dir|data|raw|png|jpe?g|class|semantic|ground|fine|left|img8bit|1st|2nd"
)
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=[a-z])(?=annot$)")
_MASK_SUFFIX = r"[-_. ](?:mask|seg|segmentation|label|gt)\.\w+"
# Cityscapes draws each mask in several more ways.
_OTHER_DRAWING = r"_gt(?:fine|coarse)_(?!labelids)\w+\.\w+"

_Place: TypeAlias = tuple[str, ...]
"""The words of a folder's path, less those that say whether it holds images or masks."""


class MaskLayout(NamedTuple):
    masks: Sidecars
    ignored: Files
    """The source's files that are neither its images nor these masks."""
    unrelated: Indices
    """The images that speak against masks if they have none: those outside a split without masks."""
    rivals: Sequence[str] = ()
    """Folders that could each be the one of the masks, or of the images."""
    unread_folders: Sequence[str] = ()
    """Folders named for masks that mirror no images, such as VOC's SegmentationObject."""


def layout_within(listing: Listing) -> MaskLayout:
    """Find masks in the folders that mirror those of the images, or else beside the images."""
    folders = listing.image_folders
    masked = [folder for folder in folders if _content(folder) == "masks"]
    plain = [folder for folder in folders if _content(folder) != "masks"]
    of_images, of_masks = _mirrored_places(listing, plain, masked) if masked else ({}, {})
    if not of_masks:
        return _layout_by_suffix(listing)
    homes: dict[str, list[Home]] = {}
    rivals = []
    unrelated = sorted(set(plain).difference(*of_images.values()))
    for place, own in of_images.items():
        mirrors = of_masks.get(place, [])
        homes |= {folder: [tuple(own)] for folder in mirrors}
        if mirrors:
            rivals += [*_rivals(listing, own), *_rivals(listing, mirrors)]
        elif not split_of_path(own[0]):
            unrelated += own
    masks = _masks_in(listing, homes)
    ignored = listing.tree.files.take(_images_in(listing, masked))
    unread = [folder for place, own in of_masks.items() if place not in of_images for folder in own]
    return MaskLayout(masks, ignored, _images_in(listing, unrelated), rivals, unread)


def layout_given(listing: Listing, holder: Listing) -> MaskLayout:
    """Find the images of the masks in `--masks`: folder by folder where they mirror, and else anywhere."""
    given = f"{holder.location.absolute()}/"
    outside = [
        folder
        for folder in listing.image_folders
        if not f"{(listing.location / folder).absolute()}/".startswith(given)
    ]
    plain = [folder for folder in outside if _content(folder) != "masks"] or outside
    of_images, of_masks = _by_place(plain), _by_place(holder.image_folders)
    unplaced = [folder for place, own in of_images.items() if place not in of_masks for folder in own]
    homes: dict[str, list[Home]] = {}
    rivals = []
    for place, mirrors in of_masks.items():
        homes |= {folder: [tuple(of_images.get(place, unplaced))] for folder in mirrors}
        rivals += _rivals(listing, of_images.get(place, []))
    others = sorted(set(listing.image_folders) - set(plain))
    ignored = listing.tree.files.take(_images_in(listing, others))
    unread = sorted(set(outside) - set(plain))
    return MaskLayout(_masks_in(holder, homes), ignored, _images_in(listing, []), rivals, unread)


def _mirrored_places(
    listing: Listing, plain: Sequence[str], masked: Sequence[str]
) -> tuple[dict[_Place, list[str]], dict[_Place, list[str]]]:
    """Group the folders of images and of masks in the first way that puts some of each in one place."""
    paths, rows = listing.tree.files.paths, listing.tree.folders
    said = [folder for folder in plain if _content(folder)]
    # With so little else in common, a folder of JPEGs such as `with_mask` is a class.
    lossless = [it for it in masked if not paths[rows[it][-1]].lower().endswith((".jpg", ".jpeg"))]
    layouts = (
        (_by_place(plain), _by_place(masked)),
        (_by_place(plain), _by_place(masked, _without_splits)),  # Only the masks lie in folders of splits.
        (_by_place(said, _only_splits), _by_place(lossless, _only_splits)),  # As PNGImages and PedMasks.
    )
    for of_images, of_masks in layouts:
        if of_images.keys() & of_masks.keys():
            return of_images, of_masks
    return {}, {}


def _layout_by_suffix(listing: Listing) -> MaskLayout:
    tree = listing.tree
    suffixed = tree.files.paths.ending(_MASK_SUFFIX)
    suffixed = suffixed[listing.is_image[suffixed]]
    folders = list(tree.folders)
    masked = {folders[at] for at in np.unique(tree.folder_indices(suffixed))}
    masks = Sidecars(tree.files.take(suffixed), {folder: [(folder,)] for folder in masked}, has_affixes=True)
    telling = [it for it in listing.image_folders if it in masked or not split_of_path(it)] if masked else []
    return MaskLayout(masks, masks.files, np.setdiff1d(_images_in(listing, telling), suffixed))


def _masks_in(holder: Listing, homes: Mapping[str, Sequence[Home]]) -> Sidecars:
    files = holder.tree.files.take(np.sort(_images_in(holder, homes)))
    kept = np.setdiff1d(np.arange(len(files)), files.paths.ending(_OTHER_DRAWING))
    return Sidecars(files.take(kept), homes, has_affixes=True)


def _images_in(listing: Listing, folders: Iterable[str]) -> Indices:
    files = listing.tree.files_in(folders)
    return np.asarray(files[listing.is_image[files]])


def _words(folder: str) -> list[str]:
    return [word.lower() for word in _WORD_BREAK.split(composed(folder)) if word]


def _content(folder: str) -> Literal["images", "masks"] | None:
    """Return what a folder is named for. The innermost name decides, so `segmentation/images` has images."""
    for words in map(_words, reversed(folder.split("/"))):
        if any(map(_SAYS_MASK.fullmatch, words)):
            return "masks"
        if any(re.fullmatch(f"{IMAGE_WORD}|img8bit", word) for word in words):
            return "images"
    return None


def _by_place(folders: Iterable[str], kept: Callable[[str], str] = str) -> dict[_Place, list[str]]:
    """Group folders by the words in the part of their paths that is `kept`."""
    places = defaultdict(list)
    for folder in folders:
        places[tuple(it for it in _words(kept(folder)) if not _SAYS_NOTHING_ELSE.fullmatch(it))].append(
            folder
        )
    return dict(places)


def _without_splits(folder: str) -> str:
    return "/".join(name for name in folder.split("/") if not split_of_folder(name))


def _only_splits(folder: str) -> str:
    """Return the split of a folder of images, which may also say what they are, as `train_frames` does."""
    return split_of_path(folder) or split_of_name(name_of(folder)) or ""


def _rivals(listing: Listing, folders: Sequence[str]) -> list[str]:
    """Return the folders if a name occurs in more than one of them."""
    if len(folders) < 2:
        return []
    paths = listing.tree.files.paths
    names = [set(map(bare_stem, paths.take(_images_in(listing, [folder])))) for folder in folders]
    return list(folders) if len(set().union(*names)) < sum(map(len, names)) else []
