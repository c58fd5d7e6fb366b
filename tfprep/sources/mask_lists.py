"""Finds the lists of the classes in a source's masks, and the masks that each one applies to."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from tfprep.dataset.splits import parts_of
from tfprep.schema.annotations.masks import IGNORE
from tfprep.schema.labels import is_background
from tfprep.sources.class_list_files import (
    ListFile,
    list_beside,
    list_inside,
    read_json_map,
    read_text_list,
)
from tfprep.sources.joined_classes import JoinedClasses
from tfprep.sources.ledger import Ledger
from tfprep.sources.mask_names import parse_mask_names
from tfprep.sources.model import MaskNames, Part, Source
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import CLASS_LIST_FILES, is_named_as_class_list, nearest_above
from tfprep.storage.files import File

_LIST_ENDING = r"(?:\.txt|\.csv|label\.json)"
_LABEL_MAP_FILE = re.compile("labelmap|colors|class_dict", re.IGNORECASE)


def find_mask_lists(
    listing: Listing, mask_folders: Collection[str]
) -> tuple[dict[str, MaskNames], list[File]]:
    """Return the listing's class lists and label maps by their folders, and the files that were read."""
    if listing.is_single_file:
        return {}, []
    files = _lists_above(listing, mask_folders) or _lists_near_the_top(listing)
    lists = {file.folder: _read_list(listing, list_inside(listing, file)) for file in files}
    maps_by_folder = {file.folder: file for file in _list_files(listing) if _LABEL_MAP_FILE.search(file.name)}
    label_maps = []
    for file in files:
        label_map = nearest_above(file.folder, maps_by_folder) if lists[file.folder].is_plain else None
        if label_map:
            colours = _read_list(listing, list_inside(listing, label_map))
            lists[file.folder] = _with_colours(lists[file.folder], colours)
            label_maps.append(label_map)
    return lists, [*files, *label_maps]


def with_mask_lists(
    listing: Listing, source: Source, known: Mapping[str, MaskNames], ledger: Ledger
) -> Source:
    """Give each part the list of its masks. `known` are those that the format found, by their folders."""
    by_folder = known if source.format == "masks" else _lists_of_containers(listing, source, ledger)
    return replace(source, parts=_divided_by_list(source.parts, by_folder)) if by_folder else source


def _lists_of_containers(listing: Listing, source: Source, ledger: Ledger) -> Mapping[str, MaskNames]:
    by_folder, files = find_mask_lists(listing, {part.folder for part in source.parts})
    for file in files:
        ledger.store(file)
    if by_folder:
        return by_folder
    beside = list_beside(listing, also_for_archives=source.format == "webdataset")
    return {"": _read_list(listing, beside)} if beside else {}


def _divided_by_list(parts: Sequence[Part], by_folder: Mapping[str, MaskNames]) -> list[Part]:
    """Give each part its list. A part whose masks follow different lists is divided."""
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


def _read_list(listing: Listing, found: ListFile) -> MaskNames:
    if not found.is_json:
        return read_text_list(listing, found)
    lines = [f"{number}: {name}" for number, name in read_json_map(listing, found).items()]
    return parse_mask_names(lines, found.where)


def _with_colours(names: MaskNames, label_map: MaskNames) -> MaskNames:
    """Give the classes of a list the colours that a label map has for them. The list keeps its order."""
    if not label_map.colours:
        return names
    own = names.names
    if is_background(label_map.names[0]) and not any(map(is_background, own)):
        own = (label_map.names[0], *own)
    joined = JoinedClasses([own, label_map.names])
    new_ids = dict(enumerate(joined.ids(label_map.names))) | {IGNORE: IGNORE}
    colours = {colour: new_ids[number] for colour, number in label_map.colours.items()}
    return MaskNames(tuple(joined.names), colours, names.origin)


def _list_files(listing: Listing) -> list[File]:
    return [file for file in listing.ending(_LIST_ENDING) if is_named_as_class_list(file.name)]


def _lists_above(listing: Listing, mask_folders: Collection[str]) -> list[File]:
    """Return the list that applies to each folder of masks. Empty if only the top folder has one."""
    lists = _list_files(listing)
    chosen = {}
    for folder in sorted(mask_folders):
        above = {"", *parts_of(folder)}
        candidates = [file for file in lists if file.folder in above]
        if candidates:
            nearest = min(candidates, key=_precedence)
            chosen[nearest.path] = nearest
    files = list(chosen.values())
    return files if any(file.folder for file in files) else []


def _precedence(file: File) -> tuple[bool, int, int]:
    """Prefer the innermost list. A labels.txt comes last, since it may be anything."""
    return file.name.lower() == "labels.txt", -_depth(file), _rank(file)


def _lists_near_the_top(listing: Listing) -> list[File]:
    """Return the likeliest list, and those of its name in other folders of the same depth."""
    lists = [file for file in listing.shallow(_LIST_ENDING, 1) if is_named_as_class_list(file.name)]
    if not lists:
        return []
    best = min(lists, key=lambda file: (_rank(file), _depth(file)))
    return [file for file in lists if file.name == best.name and _depth(file) == _depth(best)]


def _rank(file: File) -> int:
    return [fnmatchcase(file.name.lower(), pattern) for pattern in CLASS_LIST_FILES].index(True)


def _depth(file: File) -> int:
    return file.path.count("/")
