"""Finds the names of a table's class ids: in its dataset card, or in a JSON map beside it."""

import re

from tfprep.errors import DataError, some_of
from tfprep.sources.annotation_values import AnnotationError
from tfprep.sources.formats.shared.documents import parse_json
from tfprep.sources.model import Source
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import tidied
from tfprep.sources.splits.card import DEFAULT_CONFIGURATION, DatasetCard
from tfprep.sources.tables.sheet import LABEL_NAMES, plain
from tfprep.sources.unread import ignoring
from tfprep.storage.files import File

_MAP_NAME = re.compile(r"label|class|categor|(?:cat|id|idx|index)(?:to|2)name")
_LARGEST_MAP = 1 << 22


def find_id_names(listing: Listing, source: Source, ids: set[int]) -> tuple[str, ...]:
    """Return the names of the ids from 0 up, if the source gives any.

    Raises `DataError` if they lack one of `ids`, or if two files disagree.
    """
    card = DatasetCard.find(listing)
    column = listing.options.label_column
    usual_columns = ("objects",) if source.all_objects() else ("label", "labels")
    for name in (column,) if column else usual_columns:
        names = card.class_names(name, DEFAULT_CONFIGURATION)
        if names:
            _require_all_ids(names, ids, card.where, "Correct the label, or the list of names.")
            return names

    maps = {file.path: _read_map(listing, file) for file in _map_files(listing)}
    maps = {path: names for path, names in maps.items() if names}
    if not maps:
        return ()
    advice = f"To convert without names, give {ignoring(maps)}."
    if len(set(maps.values())) > 1:
        raise DataError(
            f"{listing}: {some_of(maps)} name the class ids differently. Remove all but one. {advice}"
        )
    path, names = next(iter(maps.items()))
    _require_all_ids(names, ids, listing.where(path), advice)
    return names


def _require_all_ids(names: tuple[str, ...], ids: set[int], where: str, advice: str) -> None:
    if max(ids) >= len(names):
        raise DataError(
            f"{where}: it names the ids 0 to {len(names) - 1}, but a label is {max(ids)}. {advice}"
        )


def _map_files(listing: Listing) -> list[File]:
    """Return the JSON files at the top of the source that are named for its column of labels."""
    if listing.is_single_file:
        return []
    column = plain(listing.options.label_column or "label")
    is_usual = any(pattern.fullmatch(column) for pattern in LABEL_NAMES)
    pattern = _MAP_NAME if is_usual else re.compile(re.escape(column))
    files = listing.shallow(r"\.json", 0)
    return [file for file in files if 0 < file.size <= _LARGEST_MAP and pattern.search(plain(file.name))]


def _read_map(listing: Listing, file: File) -> tuple[str, ...]:
    """Return the names in `{"0": "cat"}` or `{"cat": 0}`, in id order. Any other file gives none."""
    try:
        document = parse_json(listing.read_document(file))
    except (AnnotationError, DataError):  # It may be anything.
        return ()
    if not isinstance(document, dict):
        return ()
    by_id = document
    if all(isinstance(value, int) for value in document.values()):
        by_id = {str(number): name for name, number in document.items()}
    names = [by_id.get(str(number)) for number in range(len(document))]
    texts = [tidied(name) for name in names if isinstance(name, str)]
    are_names = len(texts) == len(names) and all(texts) and not all(map(str.isdecimal, texts))
    return tuple(texts) if are_names else ()
