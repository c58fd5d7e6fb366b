"""Stops the run if an unread file refers to the images.

Such a file is an image's mask, shares an image's name, lists some images, or is unreadable and named like a
file of labels or splits. Documentation, code and other files are ignored silently.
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
    TABLE_ENDING,
    TABLE_OR_LIST_ENDING,
    TEXT_ENDING,
    folder_of,
    is_image_name,
)
from tfprep.sources.opening.text import ascii_head
from tfprep.sources.splits.claims import SampleIndex
from tfprep.sources.tables.finding import is_bare_list, list_split, names_images, open_tables
from tfprep.sources.tables.sheet import Table
from tfprep.sources.unread import ignoring
from tfprep.storage.files import File, Files

_MOST_OPENED = 200
_HEAD_BYTES = 1 << 16
_FEW_STRAYS = 10
_NAMED_FOR_LABELS = re.compile(r"label|anno|truth|(?<![a-z])gt|struct|target|mask|b?box|segm", re.IGNORECASE)
_NAMED_FOR_CLASSES = re.compile(r"map|names|2label|label2|to_?label|label_?to|colou?r", re.IGNORECASE)
_NEVER_LABELS = re.compile(r"submission|checksum|md5|sha\d+|^~\$", re.IGNORECASE)
_QUOTED = re.compile(rb"""["'>]\s*([^"'<>\r\n]{1,250}?)\s*(?=["'<])|([\w./-]+\.\w{3,4})\b""")
_LOOKS_LIKE_ID = re.compile(r"\d\D|\D\d|^0\d")
_SAVE_AS = "Save labels as a table, and other annotations as COCO, VOC or YOLO."
_LIST_SPLITS = "List each split's images in a train.txt, val.txt or test.txt at the top of the source."
_GIVE_TABLE = "If it is a table of labels, give it as the source."


class _Finding(NamedTuple):
    files: Files
    what: str
    """What the files do, as the end of a sentence that starts with one of them."""
    advice: str
    """How to have them read."""
    applies_to_any_task: bool = False
    """Whether to stop even if flags state the task, as for files that may assign splits."""


def refuse_leftovers(
    listing: Listing, contents: Contents, entries: Sequence[Entries], ledger: Ledger
) -> None:
    """Raise `DataError` if an unread file refers to the images, and the options do not state the task."""
    findings = list(_Leftovers(listing, contents, entries, ledger.leftovers()).findings())
    if listing.options.states_task:
        findings = [finding for finding in findings if finding.applies_to_any_task]
    if not findings:
        return
    first = findings[0]
    first_path, *others = (path for finding in findings for path in finding.files.paths)
    more = f" The same goes for {some_of(others, 3)}." if others else ""
    patterns = (pattern for finding in findings for pattern in _patterns(listing, finding.files, ledger))
    raise DataError(
        f"{listing.where(first_path)} {first.what}, and would not be read.{more} {first.advice} "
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
                advice = "To read the masks, give --schema segmentation."
                yield _Finding(listing.tree.files.take(masks), "is a mask of an image", advice)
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
        """Return the rows of the files that share a sample's stem, grouped by extension."""
        stems = list(map(plain_stem, files.paths))
        if not stems:
            return {}
        wanted = set(stems)
        shared: set[str] = set()
        for entries in self._entries:
            if entries.indices is not None:
                shared |= wanted.intersection(map(plain_stem, entries.items.names()))
        rows = defaultdict(list)
        for row, (path, stem) in enumerate(zip(files.paths, stems, strict=True)):
            if stem in shared:
                rows[_ending(path)].append(row)
        return rows

    def _judge_namesakes(self, ending: str, files: Files) -> Iterator[_Finding]:
        contents = self._contents
        sidecars = [batch.images.files for batch in contents.entries if isinstance(batch.images, Sidecars)]
        if any(len(sidecar) and _ending(sidecar.paths[0]) == ending for sidecar in sidecars):
            unannotated = {plain_stem(name) for name in self._unannotated_names()}
            rows = np.flatnonzero([plain_stem(path) in unannotated for path in files.paths])
            if len(rows):
                what = f"has the name of an image that has no {contents.noun}"
                yield _Finding(files.take(rows), what, contents.advice, applies_to_any_task=True)
                return
        foreign = foreign_format_of(self._listing, files[0])
        is_model = foreign and foreign.holds == "model"
        if is_model or len(files) < min(_FEW_STRAYS, len(self._samples) / 20):
            return
        if foreign:
            advice = foreign.route
        elif ending == ".txt" and files[0].folder in self._listing.image_folders:
            advice = f"{_SAVE_AS} To store captions, give --keep-column txt."
        else:
            advice = _SAVE_AS
        yield _Finding(files, "has the name of an image", advice)

    def _unannotated_names(self) -> Iterator[str]:
        for entries in self._entries:
            if entries.is_unannotated is not None:
                yield from entries.items.take(np.flatnonzero(entries.is_unannotated)).names()

    def _judge(self, single: Files) -> Iterator[_Finding]:
        """Yield a finding if a file that is not named after an image may hold labels or splits."""
        file = single[0]
        foreign = foreign_format_of(self._listing, file)
        if foreign and foreign.holds == "model":
            return
        is_archive = _has_ending(file, ARCHIVE_ENDING)
        gives_splits = self._lacks_splits and file.size and _may_hold_out(file)
        if gives_splits and not is_archive:
            advice = foreign.route if foreign else _LIST_SPLITS
            yield _Finding(single, "may assign splits", advice, applies_to_any_task=True)
        elif foreign and (foreign.holds == "labels" or self._may_hold_labels(file)):
            yield _Finding(single, f"is {foreign.kind}", foreign.route)
        elif self._lists_images(file):
            advice = _GIVE_TABLE if _has_ending(file, TABLE_OR_LIST_ENDING) else _SAVE_AS
            yield _Finding(single, "names some of the images", advice)
        elif self._may_hold_labels(file):
            advice = "Unpack it there." if is_archive else _SAVE_AS
            yield _Finding(single, "may hold labels", advice)

    @cached_property
    def _lacks_splits(self) -> bool:
        is_whole = self._listing.is_only_source and not self._listing.split
        return is_whole and not any(is_held_out(entries.split) for entries in self._entries)

    @cached_property
    def _has_labels(self) -> bool:
        """Whether the labels come from annotations, or from folders that give several classes."""
        labels = {label for entries in self._entries for label in entries.labels.names()}
        return not self._contents.lacks_annotations or len(labels) > 1

    def _may_hold_labels(self, file: File) -> bool:
        """Return whether this file may hold labels that the source lacks."""
        if not (_has_ending(file, TABLE_ENDING) or _NAMED_FOR_LABELS.search(file.path)):
            return False
        if _NAMED_FOR_CLASSES.search(file.name):
            return False
        if _has_ending(file, ARCHIVE_ENDING):
            unpacked = re.sub(ARCHIVE_ENDING + "$", "", file.path, flags=re.IGNORECASE)
            return not self._has_labels and unpacked not in self._listing.tree.folders
        is_opaque = _has_ending(file, CONTAINER_ENDING) and self._contents.lacks_annotations
        return is_opaque or not self._has_labels

    def _lists_images(self, file: File) -> bool:
        if self._contents.images is None or not self._samples.have_paths:
            return False
        if _has_ending(file, TABLE_OR_LIST_ENDING):
            with suppress(DataError, MissingExtraError):  # Its text may still show what it is about.
                return any(map(self._has_unread_data, self._tables(file)))
        if not _has_ending(file, TEXT_ENDING):
            return False
        texts = {max(match, key=len) for match in _QUOTED.findall(ascii_head(file, _HEAD_BYTES))}
        names = [text.decode(errors="replace") for text in texts]
        # A bare number or word is as likely a class's id or name as an image's.
        names = [name for name in names if is_image_name(name) or _LOOKS_LIKE_ID.search(name)]
        return sum(map(self._samples.catalogue.holds, names)) >= min(2, len(self._samples))

    def _has_unread_data(self, table: Table) -> bool:
        """Return whether a table has data about the samples that has not been read."""
        listing = self._listing
        catalogue = self._samples.catalogue
        if not names_images(table, catalogue, has_classes=bool(listing.class_folders)):
            return False
        if table.sheet.split == "trainval" or (table.names and self._columns_read.issuperset(table.names)):
            return False
        if not is_bare_list(table, listing):
            return True
        # A bare list adds nothing if it is as long as the samples, and most of its names are theirs.
        names = [row.cells[-1] if catalogue.holds(row.cells[-1]) else row.cell(0) for row in table.rows()]
        return len(names) < len(self._samples) or 2 * sum(map(catalogue.holds, names)) <= len(names)

    @cached_property
    def _columns_read(self) -> set[str]:
        names: set[str] = set()
        for entries in self._entries:
            file = self._listing.tree.find(entries.file)
            if file and _has_ending(file, TABLE_OR_LIST_ENDING):
                for table in self._tables(file):
                    names.update(table.names)
        return names

    def _tables(self, file: File) -> list[Table]:
        return open_tables(self._listing, file, self._samples.catalogue)

    @cached_property
    def _samples(self) -> SampleIndex:
        return SampleIndex(self._entries, self._contents.images or self._listing)


def _may_hold_out(file: File) -> bool:
    """Return whether a file's name says that it keeps some images from training."""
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
    for patterns in by_top, [suffix], by_folder:
        if not patterns:
            continue
        matches = listing.matching(patterns)
        matches_all = matches[listing.tree.indices(files)].all()
        if matches_all and not (matches & ledger.accounted(listing)).any():
            return patterns
    return exact
