"""Stops masks that pair with no image, and maps such as depth, from being stored as a class of photos.

Such files are named for what they are, or after another image. Their content must bear that out.
"""

import re
from collections.abc import Sequence

import numpy as np

from tfprep.errors import DataError
from tfprep.images.glance import Glance
from tfprep.sources.masks.by_content import glance_at
from tfprep.sources.masks.by_name import words_of
from tfprep.sources.matching import plain_stem
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import MASK_WORD

_MAP_WORD = re.compile(rf"(?:{MASK_WORD}|depths?|disparity|mattes?|alphas?)\d*")
_LAST_WORD = re.compile(r"[-_. ][^\W\d_]+$")
_PLACES = 32
_NEIGHBOURS = 8  # Files in a row, since a sample's files often lie together.
_MOST_DECODED = 6


def refuse_unpaired_masks(listing: Listing) -> None:
    """Raise `DataError` if masks or maps lie among the photos. Only a few names are read."""
    paths = {image: listing.tree.files.paths[image] for image in _some_images(listing)}
    suspects = _named_as_maps(paths) or _named_after_others(paths)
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


def _glances(listing: Listing, images: Sequence[int]) -> dict[int, Glance]:
    """Return a glance at the first and the last few of these images."""
    half = _MOST_DECODED // 2
    looks = {image: glance_at(listing, image) for image in dict.fromkeys([*images[:half], *images[-half:]])}
    return {image: look for image, look in looks.items() if look}
