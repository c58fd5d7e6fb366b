"""The names that other people give to the features of each role."""

import re
from collections.abc import Sequence
from functools import lru_cache

from tfprep.parser import keys

# Patterns for whole names, in lower case, the likeliest first.
_OF_IMAGE = r"((image|img)[/_])?"
IMAGE_NAMES = (
    keys.ENCODED,
    r"(\w+/)?(image|img)([/_]?(raw|data|bytes|encoded))?",
    r".*(image|img|pixels)(?!.*(id|key|name|path|url|hash|sha|embed|feature)).*",
)
HEIGHT_NAMES = (_OF_IMAGE + "height", _OF_IMAGE + "(rows|h)")
WIDTH_NAMES = (_OF_IMAGE + "width", _OF_IMAGE + "(cols|columns|w)")
CHANNEL_NAMES = (_OF_IMAGE + "((n|num)_?)?channels?", _OF_IMAGE + "(depth|c)")
LABEL_NAMES = (
    keys.CLASS_LABEL,
    "labels?",
    r".*/labels?",
    r"(label|class|category)_?(id|idx|index)?",
    "target",
)
LABEL_TEXT_NAMES = (keys.CLASS_TEXT, r"(label|class|category)[/_](text|name)", "label|class|category")
FILENAME_NAMES = (keys.FILENAME, _OF_IMAGE + "(file_?name|(file_?)?path)", "(image|img)_name")
BOX_NAMES = ("objects/bbox", r"(.*/)?(bbox(es)?|boxes)")
BOX_LABEL_NAMES = (keys.BOX_LABEL, r"(.*/)?(objects?|bbox)/(.*/)?(label|category)")
BOX_TEXT_NAMES = (keys.BOX_TEXT, r"(.*/)?(objects?|bbox)/(.*/)?(text|name)")
CLASS_LIST_NAMES = (r"(.*[/_])?(labels?|class(es)?|categor(y|ies))(_?(id|idx|index|name|text)s?)?",)
"""Any name for classes. It is the boxes' if it has a value for each of them."""
MASK_NAMES = (
    keys.MASK,
    _OF_IMAGE + "((segmentation|semantic|seg)[/_])?mask([/_]encoded)?",
    "segmentation(_label|_map)?",
    "label|annotation",
)


def best_match(names: Sequence[str], patterns: Sequence[str]) -> str | None:
    """Return the name that matches the earliest pattern, ignoring case."""
    for pattern in patterns:
        for name in names:
            if re.fullmatch(pattern, name.lower()):
                return name
    return None


@lru_cache(maxsize=1024)  # It may be asked of every text in every record.
def is_filename(name: str) -> bool:
    return best_match([name], FILENAME_NAMES) is not None


def is_image_name(name: str) -> bool:
    return best_match([name], IMAGE_NAMES) is not None


def is_mask_name(name: str) -> bool:
    """Return whether the name is a mask's, whatever it adds about the storage, as `mask_raw` does."""
    stem = re.sub(r"s?([/_]?(raw|data|bytes))?$", "", name.lower(), count=1)
    return best_match([stem], MASK_NAMES) is not None
