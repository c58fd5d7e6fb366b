"""Finds the list that names the class ids of each table, array or container: the nearest one above it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tfprep.errors import DataError, some_of
from tfprep.parser.keys import NO_LABEL
from tfprep.schema.labels import are_sparse
from tfprep.sources.class_list_files import (
    TEXT_LISTS,
    ListFile,
    list_beside,
    list_inside,
    read_json_map,
    read_text_list,
)
from tfprep.sources.entries import Entries
from tfprep.sources.ledger import Ledger
from tfprep.sources.model import IdList, MaskNames, Source
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of
from tfprep.sources.passed_labels import is_list_of_passed
from tfprep.sources.splits.card import DEFAULT_CONFIGURATION, DatasetCard
from tfprep.sources.tables.sheet import LABEL_NAMES, plain
from tfprep.sources.unread import ignoring
from tfprep.text import is_natural_number

_MAP_NAME = re.compile(r"label|class|categor|(?:cat|id|idx|index)(?:to|2)name")
_LARGEST_MAP = 1 << 22


def with_id_lists(listing: Listing, source: Source, batches: Sequence[Entries], ledger: Ledger) -> Source:
    """Give each labelled part its list. Raises `DataError` if two maps in one folder disagree."""
    finder = _IdListFinder(listing, source, batches, ledger)
    parts = []
    for part in source.parts:
        is_labelled = bool(part.labels.names() - {str(NO_LABEL)})
        parts.append(replace(part, id_list=finder.nearest(part.folder)) if is_labelled else part)
    return replace(source, parts=parts)


class _IdListFinder:
    def __init__(self, listing: Listing, source: Source, batches: Sequence[Entries], ledger: Ledger) -> None:
        self._listing = listing
        self._source = source
        self._batches = batches
        self._ledger = ledger
        self._is_webdataset = source.format == "webdataset"
        """Its ids count from 0 by convention, and its JSON files are samples."""
        self._column = plain(listing.options.label_column or "label")
        self._is_usual_column = any(pattern.fullmatch(self._column) for pattern in LABEL_NAMES)
        self._by_folder: dict[str, IdList | None] = {}

    @cached_property
    def _card(self) -> DatasetCard:
        return DatasetCard.find(self._listing)

    def nearest(self, folder: str) -> IdList | None:
        if folder not in self._by_folder:
            found = self._in_folder(folder)
            if found is None:
                found = self.nearest(folder_of(folder)) if folder else self._beside()
            self._by_folder[folder] = found
        return self._by_folder[folder]

    def _in_folder(self, folder: str) -> IdList | None:
        """Prefer a dataset card. A text list then precedes any JSON map but one named for the column."""
        if self._is_usual_column:
            return self._in_card(folder) or self._in_text(folder) or self._in_maps(folder)
        return self._in_card(folder) or self._in_maps(folder) or self._in_text(folder)

    def _in_text(self, folder: str) -> IdList | None:
        for found in self._files_in(folder, r"class\w+\.txt"):
            if found.file.name.lower() in TEXT_LISTS:
                return self._read(found)
        return None

    def _beside(self) -> IdList | None:
        found = list_beside(self._listing, also_for_archives=self._is_webdataset)
        return self._read(found, is_beside=True) if found else None

    def _files_in(self, folder: str, ending: str) -> list[ListFile]:
        listing = self._listing
        if listing.is_single_file:
            return []
        files = listing.ending(ending)
        rows = [row for row, path in enumerate(files.paths) if folder_of(path) == folder]
        return [list_inside(listing, file) for file in files.take(np.array(rows, np.int64))]

    def _in_card(self, folder: str) -> IdList | None:
        """Return the names in the dataset card, if it describes this folder. Parquet has its own."""
        if self._source.format != "table":
            return None
        card = self._card
        if folder != (card.file.folder if card.file else ""):
            return None
        column = self._listing.options.label_column
        usual_columns = ("objects",) if self._source.all_objects() else ("label", "labels")
        for name in (column,) if column else usual_columns:
            names = card.class_names(name, DEFAULT_CONFIGURATION)
            if names:
                return IdList(names, card.where, is_from_0=True)
        return None

    def _in_maps(self, folder: str) -> IdList | None:
        """Return the names in the JSON files that are named for the column of labels."""
        if self._is_webdataset:
            return None
        pattern = _MAP_NAME if self._is_usual_column else re.compile(re.escape(self._column))
        maps = {}
        for found in self._files_in(folder, r"\.json"):
            if found.file.size <= _LARGEST_MAP and pattern.search(plain(found.file.name)):
                id_list = self._read(found)
                if id_list:
                    maps[found.file.path] = id_list
        if len({id_list.names for id_list in maps.values()}) > 1:
            raise DataError(
                f"{self._listing}: {some_of(maps)} name the class ids differently. Remove all but one. "
                f"To convert without names, give {ignoring(maps)}."
            )
        return next(iter(maps.values()), None)

    def _read(self, found: ListFile, *, is_beside: bool = False) -> IdList | None:
        if found.is_json:
            listed = MaskNames(self._names_in_map(found), {}, found.where, states_ids=True)
        else:
            listed = read_text_list(self._listing, found)
        if not listed.names:
            return None
        self._ledger.store(found.file)
        suits_others = self._is_for_other_labels(found, listed.names)
        is_from_0 = listed.states_ids or self._is_webdataset
        may_be_unrelated = is_beside or not any(part.file for part in self._source.parts)
        return IdList(listed.names, found.where, is_from_0, found.file.path, may_be_unrelated, suits_others)

    def _is_for_other_labels(self, found: ListFile, names: Sequence[str]) -> bool:
        """Return whether a list is meant for the labels that `--label-column` passed over."""
        is_named_for_column = found.is_json and self._column in plain(found.file.name)
        return not is_named_for_column and is_list_of_passed(names, self._batches)

    def _names_in_map(self, found: ListFile) -> tuple[str, ...]:
        """Return the names in a JSON map. One that skips ids, such as 0, counts only if no label has them."""
        by_id = read_json_map(self._listing, found)
        if not all(map(is_natural_number, by_id)) or all(map(str.isdecimal, by_id.values())):
            return ()
        highest = max(map(int, by_id))
        if are_sparse(highest, len(by_id)):
            return ()
        ids = list(map(str, range(highest + 1)))
        skipped = set(ids).difference(by_id)
        if any(skipped & part.labels.names() for part in self._source.parts):
            return ()
        return tuple(by_id.get(number, number) for number in ids)
