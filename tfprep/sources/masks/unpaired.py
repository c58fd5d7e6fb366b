"""Stops masks that pair with no image, and maps such as depth, from being stored as a class of photos.

Such files are named for what they are, or named or numbered after other images. Their content must bear
that out.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tfprep.errors import DataError
from tfprep.images.glance import Glance
from tfprep.sources.masks.by_content import glance_at
from tfprep.sources.masks.by_name import words_of
from tfprep.sources.matching import plain_stem
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import MASK_WORD, folder_of, name_of
from tfprep.storage.tree import Tree, child_path

_MAP_WORD = re.compile(rf"(?:{MASK_WORD}|depths?|disparity|mattes?|alphas?)\d*")
_LAST_WORD = re.compile(r"[-_. ][^\W\d_]+$")
_NUMBER = re.compile(r"\d+")
_MOST_NAME_FORMS = 4
_PLACES = 32
_NEIGHBOURS = 8  # Files in a row, since a sample's files often lie together.
_MOST_DECODED = 6


def refuse_unpaired_masks(listing: Listing) -> None:
    """Raise `DataError` if masks or maps lie among the photos. Only a few names are read."""
    paths = {image: listing.tree.files.paths[image] for image in _some_images(listing)}
    _refuse_maps(listing, paths, _named_as_maps(paths) or _named_after_others(paths))
    for suspects in _numbered_as_others(listing.tree, paths):
        # Numbers are a weak tie, so sketches and grey photos do not count.
        looks = _glances(listing, suspects).values()
        if any(look.is_depth_map or (look.is_mask and not look.is_on_paper) for look in looks):
            _refuse_maps(listing, paths, suspects)


def _refuse_maps(listing: Listing, paths: dict[int, str], suspects: Sequence[int]) -> None:
    """Raise `DataError` if the suspects look like masks or maps, and the other files like photos."""
    others = [image for image in paths if image not in suspects]
    if len(suspects) < 2 or not others:
        return
    photos = _glances(listing, others)
    if not photos or any(photo.is_mask for photo in photos.values()):
        return
    are_in_colour = not any(photo.is_grey for photo in photos.values())
    looks = _glances(listing, suspects)
    maps = [image for image, look in looks.items() if look.is_mask or (look.is_grey and are_in_colour)]
    if len(maps) >= max(2, len(looks) / 3):
        raise DataError(
            f"{listing}: files such as {paths[maps[0]]} look like masks or depth maps, but are not "
            f"usable as the masks of photos such as {paths[others[0]]}. Name each mask as its photo, as in "
            "masks/a.png for images/a.jpg, or move them out. If they are a class, give --format folder."
        )


def _some_images(listing: Listing) -> list[int]:
    images = np.flatnonzero(listing.is_image)
    starts = np.arange(_PLACES) * len(images) // _PLACES
    places = np.unique(starts[:, None] + np.arange(_NEIGHBOURS))
    return list(images[places[places < len(images)]].tolist())


def _named_as_maps(paths: dict[int, str]) -> list[int]:
    """Return the files whose paths have a word such as `mask`. A word that all paths have says nothing."""
    words = {image: set(filter(_MAP_WORD.fullmatch, words_of(path))) for image, path in paths.items()}
    common = set.intersection(*words.values()) if words else set()
    return [image for image in paths if words[image] - common]


def _named_after_others(paths: dict[int, str]) -> list[int]:
    """Return the files that add a word to another's name, as `a_lesion.png` does to `a.jpg`."""
    stems = {image: plain_stem(path) for image, path in paths.items()}
    known = set(stems.values())
    shortened = {image: _LAST_WORD.sub("", stem) for image, stem in stems.items()}
    return [image for image in paths if shortened[image] != stems[image] and shortened[image] in known]


def _numbered_as_others(tree: Tree, paths: dict[int, str]) -> Iterator[list[int]]:
    """For each common pattern of names, yield the files that have a numbered twin in their folder.

    `lesion_1.png` and `scan_1.jpg` are such twins.
    """
    forms = {image: tuple(_NUMBER.split(name_of(path))) for image, path in paths.items()}
    common = [form for form, _ in Counter(forms.values()).most_common(_MOST_NAME_FORMS)]
    for form in common:
        siblings = [other for other in common if other != form and len(other) == len(form)]
        of_form = [image for image in paths if forms[image] == form]
        yield [image for image in of_form if _has_sibling(tree, paths[image], siblings)]


def _has_sibling(tree: Tree, path: str, forms: Sequence[Sequence[str]]) -> bool:
    """Return whether a file beside `path` has its numbers, between the words of one of these forms."""
    numbers = [*_NUMBER.findall(name_of(path)), ""]
    names = ("".join(map(str.__add__, words, numbers)) for words in forms)
    return any(tree.index(child_path(folder_of(path), name)) is not None for name in names)


def _glances(listing: Listing, images: Sequence[int]) -> dict[int, Glance]:
    """Return a glance at the first and the last few of these images."""
    half = _MOST_DECODED // 2
    looks = {image: glance_at(listing, image) for image in dict.fromkeys([*images[:half], *images[-half:]])}
    return {image: look for image, look in looks.items() if look}
