"""Finds masks by the usual names of their folders and files, and the folders in which their images lie."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tfprep.dataset.splits import split_of_folder, split_of_name, split_of_path
from tfprep.sources.entries import ImageFolders, Sidecars
from tfprep.sources.model import Indices
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import IMAGE_WORD, MASK_WORD, name_of
from tfprep.sources.opening.text import composed

_MASK_WORD = re.compile(MASK_WORD)
_GENERIC_WORD = re.compile(
    rf"{MASK_WORD}|{IMAGE_WORD}|dir|data|raw|png|jpe?g|class|semantic|ground|fine|left|img8bit|1st|2nd"
)
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=[a-z])(?=annot$)")
_MASK_SUFFIX = r"[-_. /](?:mask|seg|segmentation|label|gt)\.\w+"
# Cityscapes draws each mask in several more ways, which hold no class ids.
_OTHER_DRAWING = r"_gt(?:fine|coarse)_(?!label(?:train)?ids)\w+\.\w+"

_MirrorKey: TypeAlias = tuple[str, ...]
"""The words of a folder's path, less the generic ones. Folders with the same key mirror each other."""
_FolderGroups: TypeAlias = dict[_MirrorKey, list[str]]


class MaskLayout(NamedTuple):
    masks: Sidecars
    others: Indices
    """The source's files that are masks, or drawings of masks, and so are not among its images."""
    unrelated: Indices
    """The images that count against the layout if they have no mask. A split without masks is exempt."""


def layout_by_names(listing: Listing) -> MaskLayout:
    """Find masks in the folders that mirror those of the images, or else beside the images."""
    folders = listing.image_folders
    mask_folders = [folder for folder in folders if _named_for(folder) == "masks"]
    photo_folders = [folder for folder in folders if _named_for(folder) != "masks"]
    photo_groups, mask_groups = _mirrored_groups(listing, photo_folders, mask_folders)
    if not mask_groups:
        return _layout_by_suffix(listing)
    homes: dict[str, list[ImageFolders]] = {}
    unrelated = sorted(set(photo_folders).difference(*photo_groups.values()))
    for key, group in photo_groups.items():
        if key in mask_groups:
            homes |= {folder: [tuple(group)] for folder in mask_groups[key]}
        elif not split_of_path(group[0]):
            unrelated += group
    masks = masks_in(listing, homes)
    return MaskLayout(masks, images_in(listing, mask_folders), images_in(listing, unrelated))


def layout_given(listing: Listing, holder: Listing, known_masks: Indices) -> MaskLayout:
    """Find the images of the masks in `holder` (`--masks`): in mirrored folders, or else anywhere."""
    holder_prefix = f"{holder.location.absolute()}/"
    outside = []
    photo_folders = []
    for folder in listing.image_folders:
        if f"{(listing.location / folder).absolute()}/".startswith(holder_prefix):
            continue
        outside.append(folder)
        photos = np.setdiff1d(images_in(listing, [folder]), known_masks)
        if len(photos) and _named_for(folder) != "masks":
            photo_folders.append(folder)
    photo_folders = photo_folders or outside
    photo_groups = _grouped(photo_folders)
    mask_groups = _grouped(holder.image_folders)
    unmirrored = []
    for key, group in photo_groups.items():
        if key not in mask_groups:
            unmirrored += group
    homes: dict[str, list[ImageFolders]] = {}
    for key, group in mask_groups.items():
        home = tuple(photo_groups.get(key, unmirrored))
        homes |= {folder: [home] for folder in group}
    others = images_in(listing, sorted(set(listing.image_folders) - set(photo_folders)))
    return MaskLayout(masks_in(holder, homes), others, images_in(listing, []))


def _mirrored_groups(
    listing: Listing, photo_folders: Sequence[str], mask_folders: Sequence[str]
) -> tuple[_FolderGroups, _FolderGroups]:
    """Group the folders of photos and of masks in the first way that gives some of each the same key."""
    if not mask_folders:
        return {}, {}
    named_for_images = [folder for folder in photo_folders if _named_for(folder)]
    # Where only the split is compared, a folder of JPEGs such as `with_mask` is more likely a class.
    lossless = [folder for folder in mask_folders if not _ends_with_jpeg(listing, folder)]
    groupings = (
        (_grouped(photo_folders), _grouped(mask_folders)),
        # Only the masks lie in folders of splits.
        (_grouped(photo_folders), _grouped(mask_folders, _without_splits)),
        # The names have nothing in common, as with PNGImages and PedMasks.
        (_grouped(named_for_images, _only_splits), _grouped(lossless, _only_splits)),
    )
    for photo_groups, mask_groups in groupings:
        if photo_groups.keys() & mask_groups.keys():
            return photo_groups, mask_groups
    return {}, {}


def _ends_with_jpeg(listing: Listing, folder: str) -> bool:
    last_file = listing.tree.folders[folder][-1]
    return listing.tree.files.paths[last_file].lower().endswith((".jpg", ".jpeg"))


def _layout_by_suffix(listing: Listing) -> MaskLayout:
    tree = listing.tree
    suffixed = tree.files.paths.ending(_MASK_SUFFIX)
    suffixed = suffixed[listing.is_image[suffixed]]
    masked = listing.folders_of(suffixed)
    masks = Sidecars(tree.files.take(suffixed), {folder: [(folder,)] for folder in masked}, has_affixes=True)
    candidates = listing.image_folders if masked else []
    need_masks = [folder for folder in candidates if folder in masked or not split_of_path(folder)]
    return MaskLayout(masks, suffixed, np.setdiff1d(images_in(listing, need_masks), suffixed))


def masks_in(holder: Listing, homes: Mapping[str, Sequence[ImageFolders]]) -> Sidecars:
    files = holder.tree.files.take(np.sort(images_in(holder, homes)))
    kept = np.setdiff1d(np.arange(len(files)), files.paths.ending(_OTHER_DRAWING))
    return Sidecars(files.take(kept), homes, has_affixes=True)


def images_in(listing: Listing, folders: Iterable[str]) -> Indices:
    files = listing.tree.files_in(folders)
    return np.asarray(files[listing.is_image[files]])


def words_of(folder: str) -> list[str]:
    return [word.lower() for word in _WORD_BREAK.split(composed(folder)) if word]


def _named_for(folder: str) -> Literal["images", "masks"] | None:
    """Return what a folder is named for. The innermost name decides, so `segmentation/images` has images."""
    for words in map(words_of, reversed(folder.split("/"))):
        if any(map(_MASK_WORD.fullmatch, words)):
            return "masks"
        if any(re.fullmatch(f"{IMAGE_WORD}|img8bit", word) for word in words):
            return "images"
    return None


def _grouped(folders: Iterable[str], compared: Callable[[str], str] = str) -> _FolderGroups:
    """Group folders by the words in the part of their paths that `compared` returns."""
    groups = defaultdict(list)
    for folder in folders:
        key = tuple(word for word in words_of(compared(folder)) if not _GENERIC_WORD.fullmatch(word))
        groups[key].append(folder)
    return dict(groups)


def _without_splits(folder: str) -> str:
    return "/".join(name for name in folder.split("/") if not split_of_folder(name))


def _only_splits(folder: str) -> str:
    """Return the split that a folder is named for, even beside another word, as in `train_frames`."""
    return split_of_path(folder) or split_of_name(name_of(folder)) or ""
