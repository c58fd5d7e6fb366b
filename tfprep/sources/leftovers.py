"""Stops the run where a file that nothing has read speaks of the images.

Such a file is a mask of one, is named as one, lists some, or is unreadable and named for labels or splits.
Paperwork, code and whatever else lies in a source pass without a word.
"""

import glob
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfprep.dataset.splits import is_held_out
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SplitWarning
from tfprep.errors import DataError, MissingExtraError, some_of
from tfprep.sources.entries import Contents, Entries, Sidecars
from tfprep.sources.foreign import foreign_format_of
from tfprep.sources.ledger import Ledger
from tfprep.sources.matching import plain_stem, shared_ending
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import (
    ARCHIVE_ENDING,
    CONTAINER_ENDING,
    DATA_ENDING,
    IMAGE_ENDING,
    OF_SPLITS,
    PAPERWORK_ENDING,
    TEXT_ENDING,
    folder_of,
    is_image_name,
)
from tfprep.sources.opening.text import ascii_head
from tfprep.sources.splits.claims import SampleIndex
from tfprep.sources.tables.finding import (
    ENDING,
    TABLE_ENDING,
    is_bare_list,
    list_split,
    names_images,
    open_tables,
)
from tfprep.sources.tables.sheet import Table
from tfprep.sources.unread import ignoring
from tfprep.storage.files import File, Files

_MOST_OPENED = 200
_HEAD_BYTES = 1 << 16
_FEW_STRAYS = 10
_OF_LABELS = re.compile(r"label|anno|truth|(?<![a-z])gt|struct|target|mask|b?box|segm", re.IGNORECASE)
_OF_CLASS_NAMES = re.compile(r"map|names|2label|label2|to_?label|label_?to|colou?r", re.IGNORECASE)
_NEVER_LABELS = re.compile(r"submission|checksum|md5|sha\d+|^~\$", re.IGNORECASE)
_QUOTED = re.compile(rb"""["'>]\s*([^"'<>\r\n]{1,250}?)\s*(?=["'<])|([\w./-]+\.\w{3,4})\b""")
_MADE_UP_NAME = re.compile(r"\d\D|\D\d|^0\d")
_SAVE_AS = "Save labels as a table, and other annotations as COCO, VOC or YOLO."


class _Finding(NamedTuple):
    files: Files
    what: str
    """What the files do, as the end of a sentence that starts with one of them."""
    route: str
    """How to have them read."""
    gives_splits: bool = False
    is_misplaced: bool = False
    """Whether the files are of the very kind that was read, so that no choice of task explains them."""


def refuse_leftovers(
    listing: Listing, contents: Contents, entries: Sequence[Entries], ledger: Ledger
) -> None:
    """Raise `DataError` if a leftover speaks of the images, and the options do not say what is wanted."""
    findings = list(_Leftovers(listing, contents, entries, ledger.leftovers()).findings())
    if listing.options.states_task:
        for finding in findings:
            if finding.gives_splits:
                warn(SplitWarning.SPLIT_FILE_UNREAD, where=listing, paths=some_of(finding.files.paths, 3))
        findings = [finding for finding in findings if finding.is_misplaced]
    if not findings:
        return
    first = findings[0]
    others = [path for finding in findings for path in finding.files.paths][1:]
    more = f" The same goes for {some_of(others, 3)}." if others else ""
    patterns = (pattern for finding in findings for pattern in _patterns(listing, finding.files, ledger))
    raise DataError(
        f"{listing.where(first.files.paths[0])} {first.what}, and would not be read.{more} {first.route} "
        f"To convert without {'them' if others else 'it'}, give {ignoring(patterns)}."
    )


class _Leftovers:
    def __init__(
        self, listing: Listing, contents: Contents, entries: Sequence[Entries], files: Files
    ) -> None:
        self._listing = listing
        self._contents = contents
        self._entries = entries
        self._files = files

    def findings(self) -> Iterator[_Finding]:
        listing = self._listing
        if listing.masks is not None:
            masks = np.intersect1d(listing.masks, listing.tree.indices(self._files))
            if len(masks):
                route = "To read the masks, give --schema segmentation."
                yield _Finding(listing.tree.files.take(masks), "is a mask of an image", route)
        others = _without(self._files, f"{IMAGE_ENDING}|{PAPERWORK_ENDING}")
        is_single = np.ones(len(others), np.bool_)
        for ending, rows in self._namesakes(others).items():
            is_single[rows] = False
            yield from self._judge_namesakes(ending, others.take(np.array(rows, np.int64)))
        singles = others.take(np.flatnonzero(is_single))
        singles = singles.take(singles.paths.ending(f"{DATA_ENDING}|{ARCHIVE_ENDING}"))
        depths = [path.count("/") for path in singles.paths]
        for row in np.argsort(depths, kind="stable")[:_MOST_OPENED].tolist():
            if not _NEVER_LABELS.search(singles[row].name):
                yield from self._judge(singles.take(slice(row, row + 1)))

    def _namesakes(self, files: Files) -> dict[str, list[int]]:
        """Return the rows of the files that are named as some sample is, by their ending."""
        rows = defaultdict(list)
        stems = list(map(plain_stem, files.paths))
        wanted = set(stems)
        named = [it.items.names() for it in self._entries if it.indices is not None] if wanted else []
        found = {stem for names in named for stem in map(plain_stem, names) if stem in wanted}
        for row, (path, stem) in enumerate(zip(files.paths, stems, strict=True)):
            if stem in found:
                rows[_ending(path)].append(row)
        return rows

    def _judge_namesakes(self, ending: str, files: Files) -> Iterator[_Finding]:
        contents = self._contents
        sidecars = [it.images.files for it in contents.entries if isinstance(it.images, Sidecars)]
        if any(len(sidecar) and _ending(sidecar.paths[0]) == ending for sidecar in sidecars):
            bare = {plain_stem(name) for name in self._unannotated_names()}
            rows = np.flatnonzero([plain_stem(path) in bare for path in files.paths])
            if len(rows):
                what = f"has the name of an image that has no {contents.noun}"
                yield _Finding(files.take(rows), what, contents.advice, is_misplaced=True)
                return
        known = foreign_format_of(self._listing, files[0])
        is_model = known and known.holds == "model"
        if not is_model and len(files) >= min(_FEW_STRAYS, len(self._samples) / 20):
            may_be_captions = ending == ".txt" and files[0].folder in self._listing.image_folders
            captions = " To store captions, give --keep-column txt." if may_be_captions else ""
            yield _Finding(files, "has the name of an image", known.route if known else _SAVE_AS + captions)

    def _unannotated_names(self) -> Iterator[str]:
        for entries in self._entries:
            if entries.is_unannotated is not None:
                yield from entries.items.take(np.flatnonzero(entries.is_unannotated)).names()

    def _judge(self, one: Files) -> Iterator[_Finding]:
        """Yield a finding if a file that is not named after an image may hold labels or splits."""
        listing, file = self._listing, one[0]
        known = foreign_format_of(listing, file)
        if known and known.holds == "model":
            return
        gives_splits = self._lacks_splits and file.size and _is_named_for_splits(file)
        if gives_splits and not _has_ending(file, ARCHIVE_ENDING):
            route = "List each split's images in a train.txt, val.txt or test.txt at the top of the source."
            yield _Finding(one, "may assign splits", known.route if known else route, gives_splits=True)
        elif known and (known.holds == "labels" or self._may_hold_labels(file)):
            yield _Finding(one, f"is {known.kind}", known.route)
        elif self._lists_images(file):
            route = "If it is a table of labels, give it as the source." if _has_ending(file, ENDING) else ""
            yield _Finding(one, "names some of the images", route or _SAVE_AS)
        elif self._may_hold_labels(file):
            route = "Unpack it there." if _has_ending(file, ARCHIVE_ENDING) else _SAVE_AS
            yield _Finding(one, "may hold labels", route)

    @cached_property
    def _lacks_splits(self) -> bool:
        is_whole = self._listing.only and not self._listing.split
        return is_whole and not any(is_held_out(entries.split) for entries in self._entries)

    @cached_property
    def _has_labels(self) -> bool:
        """Return whether anything but folders labels the samples, or those give several classes."""
        labels = {label for entries in self._entries for label in entries.labels.names()}
        return not self._contents.goes_by_paths or len(labels) > 1

    def _may_hold_labels(self, file: File) -> bool:
        """Return whether a table, or a file that is named for labels, may hold some that are needed."""
        is_table = _has_ending(file, TABLE_ENDING)
        if not (is_table or _OF_LABELS.search(file.path)) or _OF_CLASS_NAMES.search(file.name):
            return False
        if _has_ending(file, ARCHIVE_ENDING):
            unpacked = re.sub(ARCHIVE_ENDING + "$", "", file.path, flags=re.IGNORECASE)
            return not self._has_labels and unpacked not in self._listing.tree.folders
        is_opaque = _has_ending(file, CONTAINER_ENDING) and self._contents.goes_by_paths
        return is_opaque or not self._has_labels

    def _lists_images(self, file: File) -> bool:
        if self._contents.images is None or not self._samples.have_paths:
            return False
        if _has_ending(file, ENDING):
            with suppress(DataError, MissingExtraError):  # Its text may still show what it is about.
                return any(map(self._says_more, self._tables(file)))
        if not _has_ending(file, TEXT_ENDING):
            return False
        found = {max(match, key=len) for match in _QUOTED.findall(ascii_head(file, _HEAD_BYTES))}
        names = [text.decode(errors="replace") for text in found]
        # A bare number or word is as likely a class's id or name as an image's.
        names = [name for name in names if is_image_name(name) or _MADE_UP_NAME.search(name)]
        return sum(map(self._samples.catalogue.holds, names)) >= min(2, len(self._samples))

    def _says_more(self, table: Table) -> bool:
        """Return whether a table says something of the samples that has not been read."""
        listing, catalogue = self._listing, self._samples.catalogue
        if not names_images(table, catalogue, has_classes=bool(listing.class_folders)):
            return False
        if table.sheet.split == "trainval" or (table.names and self._columns_read.issuperset(table.names)):
            return False
        if not is_bare_list(table, listing):
            return True
        names = [row.cells[-1] if catalogue.holds(row.cells[-1]) else row.cell(0) for row in table.rows()]
        return len(names) < len(self._samples) or 2 * sum(map(catalogue.holds, names)) <= len(names)

    @cached_property
    def _columns_read(self) -> set[str]:
        files = filter(None, (self._listing.tree.find(entries.file) for entries in self._entries))
        tables = [table for file in files if _has_ending(file, ENDING) for table in self._tables(file)]
        return {name for table in tables for name in table.names}

    def _tables(self, file: File) -> list[Table]:
        return open_tables(self._listing, file, self._samples.catalogue)

    @cached_property
    def _samples(self) -> SampleIndex:
        return SampleIndex(self._entries, self._contents.images or self._listing)


def _is_named_for_splits(file: File) -> bool:
    return is_held_out(list_split(file)) or bool(OF_SPLITS.search(file.name))


def _has_ending(file: File, pattern: str) -> bool:
    return bool(re.search(f"(?:{pattern})$", file.name, re.IGNORECASE))


def _ending(path: str) -> str:
    return posixpath.splitext(path)[1]


def _without(files: Files, ending: str) -> Files:
    return files.take(np.setdiff1d(np.arange(len(files)), files.paths.ending(ending)))


def _patterns(listing: Listing, files: Files, ledger: Ledger) -> list[str]:
    """Return the shortest values of `--ignore` that match these files, and none in the ledger."""
    paths = list(files.paths)
    exact = list(map(glob.escape, paths))
    if len(paths) == 1:
        return exact
    folders = dict.fromkeys(map(folder_of, paths))
    suffix = "*" + glob.escape(shared_ending(paths))
    tops = dict.fromkeys(folder.partition("/")[0] for folder in folders)
    by_top = [glob.escape(top) for top in tops if top]
    by_folder = [posixpath.join(glob.escape(folder), suffix) for folder in folders]
    choices = by_top, [suffix], by_folder
    for patterns in filter(None, choices):
        matches = listing.matching(patterns)
        if matches[listing.tree.indices(files)].all() and not (matches & ledger.accounted(listing)).any():
            return patterns
    return exact
