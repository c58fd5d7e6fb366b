"""Reads the files that assign images to splits.

meta/train.txt         splits.json                 list_eval_partition.txt    ImageSets/Main/train.txt
apple_pie/1005649      {"train": ["a.jpg"], ...}   000001.jpg 0               000012
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tfprep.dataset.splits import SPLIT_NAME, is_split_word, split_of_name
from tfprep.errors import DataError, MissingExtraError
from tfprep.sources.opening.catalogue import AmbiguousImageError, Catalogue, NameContext
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import is_image_name
from tfprep.sources.opening.text import ascii_head, decoded_document, trimmed, whole_file
from tfprep.sources.splits.list_files import Candidate, is_named_for_splits
from tfprep.sources.tables.finding import (
    image_column,
    joining_columns,
    list_split,
    names_images,
    open_tables,
    without_unions,
)
from tfprep.sources.tables.sheet import Row, Sheet, Table, cleaned, is_number
from tfprep.sources.tables.sheet_files import is_list
from tfprep.sources.tables.split_column import SplitColumn, split_column_of_list
from tfprep.storage.files import File

_NUMBERED_NAMES = "images.txt"
# The first list in the file holds text, and lies at most one object deep. That rules out annotations.
_JSON_NAMES = re.compile(rb'[^\[{]*(?:\{(?:[^\[{]|\[\s*\])*)?\[\s*"')


@dataclass(frozen=True, eq=False)
class SplitList:
    """A list of one split's images, or a table that gives each image its split."""

    table: Table
    columns: Sequence[int]
    """The columns that name the images."""
    split: str | SplitColumn
    key: Table | None = None
    """Where the list has only numbers, the table that gives each its name, as CUB's `images.txt` does."""
    is_extra: bool = False
    """Whether it counts as a split only because it lies beside lists such as `train.txt`."""

    @property
    def files(self) -> list[File]:
        return [table.sheet.file for table in (self.table, self.key) if table]

    def names(self) -> Iterator[tuple[Row, str]]:
        """Yield each row with the name of its image, once for each column."""
        numbered = {row.cell(0): row.cell(1) for row in self.key.rows()} if self.key else None
        for row in self.table.rows():
            for column in self.columns:
                name = row.cell(column)
                yield row, name if numbered is None else numbered.get(name, "")

    def split_of(self, row: Row) -> str:
        return self.split if isinstance(self.split, str) else self.split.read(self.table, row)

    def warn_of_codes(self) -> None:
        if isinstance(self.split, SplitColumn):
            self.split.warn_of_codes(self.table.sheet.where)


def _is_json_list(file: File) -> bool:
    """Return whether a JSON file is named for splits, and starts as a list of names does."""
    return is_named_for_splits(file) and bool(_JSON_NAMES.match(ascii_head(file)))


class ListFinder:
    """Opens lists. `catalogue` gives the images that they may name, and is called only if needed."""

    def __init__(self, listing: Listing, catalogue: Callable[[], Catalogue]) -> None:
        self._listing = listing
        self._catalogue = catalogue

    def open(self, files: Sequence[Candidate]) -> list[SplitList]:
        """Return those of the files that do assign splits."""
        tables = []
        for candidate in files:
            if self._may_assign(candidate):
                tables += self._tables(candidate)
        lists = []
        for table in without_unions(tables):
            split_list = self._as_list(table, files)
            if split_list:
                lists.append(split_list)
        lists = _without_json_copies(lists)
        return [*lists, *self._extra_lists(lists, files)]

    def open_declared(self, file: File, split: str) -> SplitList:
        """Open a file that is known to list one split's images."""
        [table, *_] = open_tables(self._listing, file, self._catalogue())
        columns = joining_columns(table, self._catalogue())
        return SplitList(table, columns[:1] or [0], split)

    def _may_assign(self, candidate: Candidate) -> bool:
        file = candidate.file
        is_table = not (is_list(file) or candidate.is_outside or file.name.lower().endswith(".json"))
        if not file.size or not (is_table or is_named_for_splits(file)):
            return False
        # A text file that is named as an image is that image's caption or annotation.
        is_sidecar = not is_split_word(file.stem) and self._catalogue().holds(file.stem)
        return not is_sidecar

    def _tables(self, candidate: Candidate) -> list[Table]:
        file = candidate.file
        try:
            if file.name.lower().endswith(".json"):
                return _json_tables(self._listing, file, candidate.where)
            return open_tables(self._listing, file, self._catalogue(), candidate.where)
        except (DataError, MissingExtraError):
            # Without such a list, test images would be trained on.
            if is_list(file) and is_named_for_splits(file) and not candidate.is_outside:
                raise
            return []

    def _as_list(self, table: Table, files: Sequence[Candidate]) -> SplitList | None:
        catalogue = self._catalogue()
        column = split_column_of_list(table)
        key = self._key_of(table, files) if column else None
        if column and key:
            return SplitList(table, [0], column, key)
        if not names_images(table, catalogue, has_classes=bool(self._listing.class_folders)):
            return None
        if column:
            others = [place for place in joining_columns(table, catalogue) if place != column.place]
            named = others[0] if len(others) == 1 else image_column(table, None, catalogue, self._listing)
            return SplitList(table, [named if others else 0], column)
        split = list_split(table.sheet.file)
        if split is None or _has_rows_of_numbers(table, catalogue):
            return None
        return SplitList(table, self._image_columns(table), split)

    def _image_columns(self, table: Table) -> list[int]:
        """Return the columns that name a split's images. Lines may have several files, such as a mask too."""
        if table.width == 1:
            return [0]
        catalogue = self._catalogue()
        joining = joining_columns(table, catalogue)
        of_files = [column for column in joining if all(map(is_image_name, table.values(column)))]
        if table.names or len(of_files) < 2:
            return [image_column(table, None, catalogue, self._listing)]
        # A mask has its image's name, and only its folder shows that it is no sample.
        return [column for column in of_files if _finds_any(catalogue, table.values(column))] or of_files[:1]

    def _key_of(self, table: Table, files: Sequence[Candidate]) -> Table | None:
        """Return the table that names the images of a list that has only their numbers."""
        for candidate in files:
            if candidate.file.name != _NUMBERED_NAMES:
                continue
            for key in self._tables(candidate):
                if key.width == 2 and all(map(str.isdecimal, key.values(0) + table.values(0))):
                    return key
        return None

    def _extra_lists(self, lists: Sequence[SplitList], files: Sequence[Candidate]) -> Iterator[SplitList]:
        """Yield the bare lists of images that lie beside those of splits, such as `unseen.txt`."""
        named = [split_list.table.sheet.file for split_list in lists if isinstance(split_list.split, str)]
        folders = {(file.store, file.folder) for file in named}
        for candidate in files:
            file = candidate.file
            is_beside = (file.store, file.folder) in folders and is_list(file) and file.size
            if not is_beside or is_named_for_splits(file) or not SPLIT_NAME.fullmatch(file.stem):
                continue
            for table in self._tables(candidate):
                names = table.values(0) if table.width == 1 else []
                if names and all(map(self._catalogue().holds, names)):
                    yield SplitList(table, [0], file.stem.lower(), is_extra=True)


def _without_json_copies(lists: Sequence[SplitList]) -> list[SplitList]:
    """Drop the JSON lists of splits that also have a text list, as in Food-101."""
    in_text = [split_list.split for split_list in lists if is_list(split_list.table.sheet.file)]
    return [
        split_list
        for split_list in lists
        if not (isinstance(split_list.table.sheet, _JsonNames) and split_list.split in in_text)
    ]


def _has_rows_of_numbers(table: Table, catalogue: Catalogue) -> bool:
    """Return whether rows of numbers lie between the names, as each image's boxes do in WIDER FACE."""
    rows = [" ".join(row.cells).split() for row in table.sample if not any(map(catalogue.holds, row.cells))]
    return any(len(words) > 3 and all(map(is_number, words)) for words in rows)


def _finds_any(catalogue: Catalogue, names: Sequence[str]) -> bool:
    with suppress(AmbiguousImageError):
        return any(catalogue.find(name, NameContext()) for name in names)
    return False


class _JsonNames(Sheet):
    def __init__(self, file: File, where: str, keys: list[str], rows: list[list[str]]) -> None:
        super().__init__(file, where)
        self.keys = keys
        self._rows = rows

    def rows(self) -> Iterator[Row]:
        return (Row(number, cleaned(cells)) for number, cells in enumerate(self._rows, 1))


def _json_tables(listing: Listing, file: File, where: str) -> list[Table]:
    """Return the names in a JSON file as a table: one list, a list for each class, or one for each split."""
    if not _is_json_list(file):
        return []
    try:
        text = decoded_document(whole_file(file, where), where, listing.options.text_encoding)
        stored = json.loads(trimmed(text))
    except (ValueError, RecursionError):  # It is then left over, like any file that is not read.
        return []
    groups = stored.items() if isinstance(stored, dict) else [("", stored)]
    lists = {key: names for key, names in groups if isinstance(names, list)}
    split_count = sum(1 for key in lists if split_of_name(key))
    if list_split(file) and split_count < 2:  # One of its classes may be `train`.
        rows = [[str(name)] for names in lists.values() for name in names]
        sheet = _JsonNames(file, where, ["image"], rows)
    else:
        sheet = _JsonNames(file, where, ["image", "split"], _rows_with_splits(lists))
    return [Table.find(sheet, None, is_image_name)]


def _rows_with_splits(lists: Mapping[str, list[object]]) -> list[list[str]]:
    """Return a row of image and split for each name. Lists under other keys get only unlisted images."""
    splits = {key: split_of_name(key) for key in lists}
    has_train = "train" in splits.values()
    rows = []
    for key, split in splits.items():
        is_union = has_train and split == "trainval"
        if split and not is_union:
            rows += [[str(name), split] for name in lists[key]]
    if not any(splits.values()):
        return rows
    listed = {name for name, _ in rows}
    for key, split in splits.items():
        if not split and SPLIT_NAME.fullmatch(key):
            rows += [[name, key] for name in lists[key] if isinstance(name, str) and name not in listed]
    return rows
