"""Finds masks by the usual names of their folders and files, and the folders in which their images lie."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tfprep.dataset.splits import split_of_folder, split_of_name, split_of_path
from tfprep.sources.entries import Home, Sidecars
from tfprep.sources.model import Indices
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import IMAGE_WORD, MASK_WORD, name_of
from tfprep.sources.opening.text import composed

_SAYS_MASK = re.compile(MASK_WORD)
_SAYS_NOTHING_ELSE = re.compile(
    rf"{MASK_WORD}|{IMAGE_WORD}|dir|data|raw|png|jpe?g|class|semantic|ground|fine|left|img8bit|1st|2nd"
)
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=[a-z])(?=annot$)")
_MASK_SUFFIX = r"[-_. ](?:mask|seg|segmentation|label|gt)\.\w+"
# Cityscapes draws each mask in several more ways, which hold no class ids.
_OTHER_DRAWING = r"_gt(?:fine|coarse)_(?!label(?:train)?ids)\w+\.\w+"

_Place: TypeAlias = tuple[str, ...]
"""The words of a folder's path, less those that say whether it holds images or masks."""


class MaskLayout(NamedTuple):
    masks: Sidecars
    others: Indices
    """The source's files that are masks too, or drawings of them, and so are none of its images."""
    unrelated: Indices
    """The images that ought to have a mask. Those in a split without any masks are not among them."""


def layout_by_names(listing: Listing) -> MaskLayout:
    """Find masks in the folders that mirror those of the images, or else beside the images."""
    folders = listing.image_folders
    masked = [folder for folder in folders if _content(folder) == "masks"]
    plain = [folder for folder in folders if _content(folder) != "masks"]
    of_images, of_masks = _mirrored_places(listing, plain, masked) if masked else ({}, {})
    if not of_masks:
        return _layout_by_suffix(listing)
    homes: dict[str, list[Home]] = {}
    unrelated = sorted(set(plain).difference(*of_images.values()))
    for place, own in of_images.items():
        homes |= {folder: [tuple(own)] for folder in of_masks.get(place, [])}
        if place not in of_masks and not split_of_path(own[0]):
            unrelated += own
    return MaskLayout(masks_in(listing, homes), images_in(listing, masked), images_in(listing, unrelated))


def layout_given(listing: Listing, holder: Listing, known_masks: Indices) -> MaskLayout:
    """Find the images of the masks in `--masks`: folder by folder where they mirror, and else anywhere."""
    given = f"{holder.location.absolute()}/"
    outside = [
        folder
        for folder in listing.image_folders
        if not f"{(listing.location / folder).absolute()}/".startswith(given)
    ]
    with_photos = [it for it in outside if len(np.setdiff1d(images_in(listing, [it]), known_masks))]
    plain = [folder for folder in with_photos if _content(folder) != "masks"] or outside
    of_images, of_masks = _by_place(plain), _by_place(holder.image_folders)
    unplaced = [folder for place, own in of_images.items() if place not in of_masks for folder in own]
    homes: dict[str, list[Home]] = {}
    for place, mirrors in of_masks.items():
        homes |= {folder: [tuple(of_images.get(place, unplaced))] for folder in mirrors}
    others = images_in(listing, sorted(set(listing.image_folders) - set(plain)))
    return MaskLayout(masks_in(holder, homes), others, images_in(listing, []))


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
    candidates = listing.image_folders if masked else []
    telling = [folder for folder in candidates if folder in masked or not split_of_path(folder)]
    return MaskLayout(masks, suffixed, np.setdiff1d(images_in(listing, telling), suffixed))


def masks_in(holder: Listing, homes: Mapping[str, Sequence[Home]]) -> Sidecars:
    files = holder.tree.files.take(np.sort(images_in(holder, homes)))
    kept = np.setdiff1d(np.arange(len(files)), files.paths.ending(_OTHER_DRAWING))
    return Sidecars(files.take(kept), homes, has_affixes=True)


def images_in(listing: Listing, folders: Iterable[str]) -> Indices:
    files = listing.tree.files_in(folders)
    return np.asarray(files[listing.is_image[files]])


def words_of(folder: str) -> list[str]:
    return [word.lower() for word in _WORD_BREAK.split(composed(folder)) if word]


def _content(folder: str) -> Literal["images", "masks"] | None:
    """Return what a folder is named for. The innermost name decides, so `segmentation/images` has images."""
    for words in map(words_of, reversed(folder.split("/"))):
        if any(map(_SAYS_MASK.fullmatch, words)):
            return "masks"
        if any(re.fullmatch(f"{IMAGE_WORD}|img8bit", word) for word in words):
            return "images"
    return None


def _by_place(folders: Iterable[str], kept: Callable[[str], str] = str) -> dict[_Place, list[str]]:
    """Group folders by the words in the part of their paths that is `kept`."""
    places = defaultdict(list)
    for folder in folders:
        places[tuple(it for it in words_of(kept(folder)) if not _SAYS_NOTHING_ELSE.fullmatch(it))].append(
            folder
        )
    return dict(places)


def _without_splits(folder: str) -> str:
    return "/".join(name for name in folder.split("/") if not split_of_folder(name))


def _only_splits(folder: str) -> str:
    """Return the split of a folder of images, which may also say what they are, as `train_frames` does."""
    return split_of_path(folder) or split_of_name(name_of(folder)) or ""
