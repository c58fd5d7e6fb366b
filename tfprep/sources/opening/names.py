"""The endings and folder names by which images, archives and labels are known."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import TypeVar

from tfprep.dataset.splits import SPLIT_CLUE

_T = TypeVar("_T")

ARCHIVE_ENDING = r"\.(?:zip|tar|tgz|tbz2?|txz|tar\.(?:gz|bz2|xz))"
ARRAY_ENDING = r"\.np[yz]"
WORKBOOK_ENDING = r"\.(?:xls[xm]?|ods)"
LIST_ENDING = r"\.(?:txt|lst|list)"
TABLE_ENDING = rf"\.(?:csv|tsv|jsonl|ndjson)|{WORKBOOK_ENDING}"
TABLE_OR_LIST_ENDING = f"(?:{TABLE_ENDING}|{LIST_ENDING})"
LABEL_FOLDER = re.compile(r"anno(?:tations?)?|labels?|lists?|meta(?:data)?|splits?", re.IGNORECASE)
"""Names of folders that hold labels. Their images are in a sibling folder."""

IMAGE_ENDING = (
    r"\.(?:jpe?g|jpe|jfif|mpo|a?png|gif|bmp|dib|tiff?|webp|avif|hei[cf]|hif|p[bgpn]m|jp2|j2k|tga|ico|pcx)"
)

PAPERWORK_ENDING = (
    r"(?:\.(?:md|rst|pdf|docx?|html?|bib|cff|log|url|py|ipynb|m|r|sh|bat|ps1|js|toml|cfg|ini|md5|sha\d*"
    r"|xmp|aae|aux\.xml|ovr|prj|tfw|[jp]gw|wld|cache)"
    r"|(?:^|(?<=[/\0]))(?:readme|licen[cs]e|copying|notice|citation|makefile|dockerfile)[^\0/]*)"
)
"""Files about a dataset, code, and what cameras and viewers put beside images. None holds labels."""
TEXT_ENDING = r"\.(?:txt|lst|list|[ct]sv|jsonl?|ndjson|geojson|odgt|xml|ya?ml|names|cls|pts)"
CONTAINER_ENDING = r"\.(?:mat|np[yz]|pkl|pickle|h5|hdf5|parquet|arrow|feather|sqlite3?|db|rds)"
DATA_ENDING = f"(?:{WORKBOOK_ENDING}|{TEXT_ENDING}|{CONTAINER_ENDING})"
"""Files that may hold labels or splits."""
NOT_IMAGE_ENDING = f"{PAPERWORK_ENDING}|{DATA_ENDING}"
_IMAGE_NAME = re.compile(IMAGE_ENDING + r"\Z", re.IGNORECASE)
OF_SPLITS = re.compile("split|partition|train.?test|setid", re.IGNORECASE)
NAMED_FOR_SPLITS = rf"(?:{SPLIT_CLUE}|{OF_SPLITS.pattern})[^\0/]*"
"""Matches the end of a stem that suggests splits. Filtering by it avoids opening every label file."""
MASK_WORD = (
    r"masks?|label(?:s|(?:train)?ids)?|ann(?:s|ots?|otations?)?|gt(?:s|fine|coarse)?|(?:ground)?truths?|"
    r"seg(?:s|maps?|mentations?)?|segmentationclass|trimaps?|targets?|manual"
)
"""Words in the name of a file or folder that say that it holds masks."""
IMAGE_WORD = r"images?|imgs?|jpegimages|leftimg8bit|photos?|frames?|inputs?|originals?|rgb|sat"
"""Words in the name of a file or folder that say that it holds images."""
NOT_A_CLASS_FOLDER = re.compile(r"images?|imgs?|unknown|unlabell?ed|test(?:[-_ ]?images)?", re.IGNORECASE)
"""Folders that are there only because a loader wants images one level down."""
CLASS_LIST_FILES = (
    "labelmap.txt",
    "label_colors.txt",
    "*class_dict.csv",
    "id2label.json",
    "class_names.txt",
    "classnames.txt",
    "classes.txt",
    "_classes.csv",
    "objectinfo150.txt",
    "codes.txt",
    "labels.txt",
)
"""Files that may name the classes of masks. The first of these that a source has is read."""


def is_named_as_class_list(name: str) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in CLASS_LIST_FILES)


def is_image_name(name: str) -> bool:
    return bool(_IMAGE_NAME.search(name))


def without_image_ending(name: str) -> str:
    return _IMAGE_NAME.sub("", name)


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def nearest_above(path: str, by_folder: Mapping[str, _T]) -> _T | None:
    """Return the value for a file's folder, or else for the nearest folder above it that has one."""
    while path:
        path = folder_of(path)
        if path in by_folder:
            return by_folder[path]
    return None


def name_of(path: str) -> str:
    return path.rpartition("/")[2]
