"""Finds the files, in a source and around it, that may assign images to splits."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tfprep.dataset.splits import is_split_word
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import ARRAY_ENDING, LABEL_FOLDER, NAMED_FOR_SPLITS, OF_SPLITS
from tfprep.sources.tables.finding import candidates, list_split
from tfprep.sources.tables.sheet_files import is_list
from tfprep.storage.files import Directory, File, Files

_MOST_JSON_FILES = 100
_IMAGE_SETS = re.compile("(?:^|/)ImageSets/", re.IGNORECASE)
_BOX_SETS = "Main/", ""
_MASK_SETS = "Segmentation/", *_BOX_SETS


class Candidate(NamedTuple):
    """A file that may be a list."""

    file: File
    where: str
    is_outside: bool = False


def files_within(listing: Listing, *, for_masks: bool = False) -> list[Candidate]:
    """Return the files in a source that may be lists. Of VOC's ImageSets, only one task's count."""
    if listing.is_single_file:
        return []
    files = candidates(listing) + listing.shallow(rf"{NAMED_FOR_SPLITS}\.json", 2)[:_MOST_JSON_FILES]
    files = [file for file in files if not _IMAGE_SETS.search(file.path)]
    for folder in _MASK_SETS if for_masks else _BOX_SETS:
        texts = listing.ending(rf"ImageSets/{folder}[^\0/]+\.txt")
        image_sets = [file for file in texts if is_split_word(file.stem)]
        if image_sets:
            files += image_sets
            files += [file for file in texts if not is_named_for_splits(file)]
            break
    return [Candidate(file, listing.where(file.path)) for file in files]


def files_around(listing: Listing) -> list[Candidate]:
    """Return the likely lists beside a source, or in a folder such as `meta` there."""
    top = listing.location.absolute().parent
    if listing.is_single_file and LABEL_FOLDER.fullmatch(top.name):
        top = top.parent
    inputs = listing.inputs
    folders = [top, *(top / entry.path for entry in inputs.nearby_lists(top) if entry.is_dir)]
    nearby = []
    for folder in folders:
        for entry in inputs.nearby_lists(folder):
            is_array = re.search(f"{ARRAY_ENDING}$", entry.path, re.IGNORECASE)
            if not (entry.is_dir or is_array) and entry.path != listing.location.name:
                file = File(Directory(folder), entry.path, entry.size, entry.stamp)
                nearby.append(Candidate(file, str(folder / entry.path), is_outside=True))
    return nearby


def may_be_lists(listing: Listing) -> bool:
    """Return whether a source holds a table, or a file in or beside it is named for splits."""
    within = [candidate.file for candidate in files_within(listing)]
    around = [candidate.file for candidate in files_around(listing)]
    return not all(map(is_list, within)) or any(map(is_named_for_splits, within + around))


def other_lists(listing: Listing, lists: Iterable[File]) -> Files:
    """Return the files that repeat these lists: in another form, as their union, or for VOC's other tasks."""
    stems = "|".join(re.escape(file.stem) for file in lists)
    return listing.ending(rf"ImageSets/[^\0]*|(?:{stems})\.(?:txt|json)|train_?val[^\0/]*")


def is_named_for_splits(file: File) -> bool:
    return bool(list_split(file) or OF_SPLITS.search(file.name))
