"""Finds the lists of the classes in a source's masks, and the masks that each one applies to."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from tfprep.dataset.splits import parts_of
from tfprep.errors import DataError
from tfprep.sources.entries import Contents
from tfprep.sources.mask_names import parse_mask_names
from tfprep.sources.model import MaskNames, Part
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import CLASS_LIST_FILES, is_named_as_class_list, nearest_above
from tfprep.sources.opening.text import text_lines
from tfprep.storage.files import File

_LABEL_MAP_FILE = re.compile("labelmap|colors|class_dict", re.IGNORECASE)


def with_found_lists(listing: Listing, contents: Contents, mask_folders: Collection[str] = ()) -> Contents:
    """Return the contents with the listing's class lists or label maps, if it has any."""
    files = _lists_above(listing, mask_folders) or _lists_near_the_top(listing)
    lists = {file.folder: _read_list(listing, file) for file in files}
    return replace(contents, mask_lists=lists, used=[*contents.used, *files])


def with_mask_lists(parts: Sequence[Part], by_folder: Mapping[str, MaskNames]) -> list[Part]:
    """Give each part the list of its masks. A part whose masks follow different lists is divided."""
    lists: list[MaskNames] = []
    positions = {}
    for folder, names in by_folder.items():
        if names not in lists:
            lists.append(names)
        positions[folder] = lists.index(names)
    if len(lists) == 1:
        return [replace(part, mask_lists=lists) for part in parts]
    divided = []
    for part in parts:
        for position, rows in _rows_by_list(part, positions).items():
            candidates = lists if position is None else [lists[position]]
            divided.append(replace(part.take(np.array(rows, np.int64)), mask_lists=candidates))
    return divided


def _rows_by_list(part: Part, positions: Mapping[str, int]) -> dict[int | None, list[int]]:
    """Group the samples by the list above their mask, or else by the one above their image."""
    assert part.masks is not None
    rows = defaultdict(list)
    for row, (mask, image) in enumerate(zip(part.masks.names(), part.items.names(), strict=True)):
        position = nearest_above(mask, positions)
        if position is None:
            position = nearest_above(image, positions)
        rows[position].append(row)
    return rows


def _read_list(listing: Listing, file: File) -> MaskNames:
    where = listing.where(file.path)
    names = parse_mask_names(text_lines(listing.read_text(file)), where)
    if not names.names:
        raise DataError(f"{where}: this file names no classes. Write one a line, or remove the file.")
    return names


def _lists_above(listing: Listing, mask_folders: Collection[str]) -> list[File]:
    """Return the list that applies to each folder of masks. Empty if only the top folder has one."""
    lists = [file for file in listing.ending(r"\.(?:txt|csv)") if is_named_as_class_list(file.name)]
    chosen = {}
    for folder in sorted(mask_folders):
        above = {"", *parts_of(folder)}
        candidates = [file for file in lists if file.folder in above]
        if candidates:
            nearest = min(candidates, key=_precedence)
            chosen[nearest.path] = nearest
    files = list(chosen.values())
    return files if any(file.folder for file in files) else []


def _precedence(file: File) -> tuple[bool, bool, int, int]:
    """Prefer a label map, and then the innermost list. A labels.txt comes last, since it may be anything."""
    is_label_map = bool(_LABEL_MAP_FILE.search(file.name))
    return not is_label_map, file.name.lower() == "labels.txt", -_depth(file), _rank(file)


def _lists_near_the_top(listing: Listing) -> list[File]:
    """Return the likeliest list, and those of its name in other folders of the same depth."""
    lists = [file for file in listing.shallow(r"\.(?:txt|csv)", 1) if is_named_as_class_list(file.name)]
    if not lists:
        return []
    best = min(lists, key=lambda file: (_rank(file), _depth(file)))
    return [file for file in lists if file.name == best.name and _depth(file) == _depth(best)]


def _rank(file: File) -> int:
    return [fnmatchcase(file.name.lower(), pattern) for pattern in CLASS_LIST_FILES].index(True)


def _depth(file: File) -> int:
    return file.path.count("/")
