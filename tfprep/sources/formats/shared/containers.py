"""What Parquet and WebDataset share: each file is a table with an image in each row."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse

from tfprep.dataset.report import Note
from tfprep.dataset.splits import is_held_out
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.sources.entries import Contents, Entries, EntryFault, Repeats
from tfprep.sources.model import Items
from tfprep.sources.opening.listing import Listing
from tfprep.sources.scores import is_named_as_confidence
from tfprep.sources.tables.box_finding import find_boxes
from tfprep.sources.tables.cells import is_missing, whole_number
from tfprep.sources.tables.column_checks import check_columns
from tfprep.sources.tables.columns import Columns, find_columns
from tfprep.sources.tables.label_column import CAPTION_NAMES
from tfprep.sources.tables.rows import RowReader
from tfprep.sources.tables.sheet import Table
from tfprep.sources.unread import refuse_unread
from tfprep.storage.files import File, Files
from tfprep.storage.strings import Strings

_BOOKKEEPING = re.compile(
    r"__\w+__|key|url|status|error_message|(?:original_)?(?:width|height)|exif|sha256|md5"
)

_FEW_FIGURES = 5
"""Up to this many loose images beside containers are taken for illustrations."""


class ContainerReader:
    """Collects the entries of a source's containers.

    For each file, training files first, call `columns` and then `add`. Call `contents` at the end.
    """

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._columns: dict[tuple[tuple[str, ...], bool], Columns] = {}
        """The columns that were chosen, by the files' column names and whether they show boxes."""
        self._entries: list[Entries] = []
        self.notes: list[Note] = []

    def columns(
        self,
        table: Table,
        split: str | None,
        label: str | None,
        *,
        images: Collection[int] = (),
        classes: Collection[str] = (),
    ) -> Columns:
        """Return what a file's columns hold. Files with the same columns are read alike.

        The label column is `label`, or else one with a label's name, or else one of `classes`. No other is
        guessed, since a container's other columns are mostly captions and ids.
        """
        names = tuple(table.names)
        # A file whose images show no objects says nothing of how the others write their boxes.
        has_boxes = (names, True) in self._columns or bool(find_boxes(table, range(table.width)))
        key = names, has_boxes
        held_out = is_held_out(self._listing.split or split)
        if key not in self._columns:
            may_lack_label = held_out and self._has_other_files()
            if label and not may_lack_label and table.lookup(label) is None:
                for name in label.split(","):
                    table.require(name.strip(), "--label-column")
            self._columns[key] = self._find_columns(table, label, images, classes)
        columns = self._columns[key]
        return replace(columns, split=None) if held_out else columns

    def add(
        self,
        table: Table,
        columns: Columns,
        split: str | None,
        images: Items,
        *,
        masks: Items | None,
        faults: Mapping[int, str],
        paths: Strings | None,
    ) -> None:
        """Add a file's rows, with their images. `faults` gives the reason for each row that is rejected."""
        reader = RowReader(table, columns, self._listing.options)
        for index, row in enumerate(table.sheet.rows()):
            reader.add(row, EntryFault(faults[index]) if index in faults else None)
        self._entries.append(replace(reader.entries(images, split), masks=masks, paths=paths))

    def wants_masks(self, columns: Columns, *, is_named: bool) -> bool:
        """Return whether to read a file's masks: if they are asked for, or if it has no other labels."""
        if is_named:
            return True
        asked = self._listing.options.wants_masks
        return not columns.has_labels if asked is None else asked

    def check_unlabelled(self, table: Table, columns: Columns, images: Collection[int] = ()) -> None:
        """Warn of a file without labels, or raise `DataError` if an unread column looks like classes."""
        if columns.has_labels or columns.targets or columns.kept:
            return
        listing = self._listing
        used = {*columns.used, *images}
        unread = {name: column for column, name in enumerate(table.names) if column not in used}
        captions = [name for name in unread if CAPTION_NAMES.fullmatch(name.lower())]
        if captions:
            warn(SourceRemark.CAPTIONS_UNREAD, where=listing, column=captions[0])
            return
        others = [name for name in unread if not _BOOKKEEPING.fullmatch(name)]
        likely = [name for name in others if _look_like_classes(table.values(unread[name]))]
        advice = "If that holds the labels, name it with --label-column."
        refuse_unread(listing, str(listing), likely, advice)
        warn(SourceRemark.NO_LABELS_FOUND, where=listing, columns=some_of(others, 12) or "a column")

    def contents(self, used: Sequence[File | Files]) -> Contents:
        """Return the contents of the files that were added. Raises `DataError` if there were none."""
        if not self._entries:
            raise DataError(f"{self._listing}: its files hold no images. Check the download.")
        classes = list(dict.fromkeys(name for columns in self._columns.values() for name in columns.classes))
        are_names = any(columns.one_hot for columns in self._columns.values())
        return Contents(
            self._entries,
            used=used,
            notes=self.notes,
            noun="row",
            advice="Give --images the folder of the images that the rows name.",
            classes=classes,
            numbered=False if are_names else None,
            repeats=Repeats.MERGED,
        )

    def _find_columns(
        self, table: Table, label: str | None, images: Collection[int], classes: Collection[str]
    ) -> Columns:
        options = self._listing.options
        if label != options.label_column:
            options = replace(options, label_column=None)
        columns = find_columns(table, options, images, labelled_as=classes or ["label"], usual_label=label)
        options = replace(options, label_column=label)
        # Image columns are read whatever their names, so the check must not take them for unread masks.
        names = ["" if column in images else name for column, name in enumerate(table.names)]
        check_columns(replace(table, names=names), columns, options, needs_labels=False)
        # In a container, a `score` usually rates the picture and not its label.
        score_name = "" if columns.confidence is None else table.names[columns.confidence]
        if options.min_score is None and not is_named_as_confidence(score_name):
            columns = replace(columns, confidence=None)
        return replace(columns, label_is_guess=False)

    def _has_other_files(self) -> bool:
        return bool(self._columns) or not self._listing.is_only_source


def cell_text(value: object) -> str:
    """Return a typed value as the text of a cell."""
    if value is None or value != value:  # NaN marks a missing number.
        return ""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def with_class_names(contents: Contents, names: Sequence[str], origin: str) -> Contents:
    """Return the contents with `names` as their classes. Labels must be ids from 0, or -1 for none."""
    for entries in contents.entries:
        for labels, where in zip(entries.labels.sets, entries.labels.origins, strict=True):
            for label in filterfalse(is_missing, labels):
                number = whole_number(label)
                if number is None or not -1 <= int(number) < len(names):
                    raise DataError(
                        f"{where}: the label {label} is not among the ids 0 to {len(names) - 1} that "
                        f"{origin} names. Correct the label, or the list of names."
                    )
    return replace(contents, classes=list(names), numbered=None)


def outweigh_images(listing: Listing, files: Sequence[File]) -> bool:
    """Return whether these files are the dataset, and any loose images only illustrate it."""
    loose = listing.tree.files.sizes[listing.is_image]
    is_larger = sum(file.size for file in files) > 2 * int(loose.sum())
    return not listing.class_folders and (len(loose) <= _FEW_FIGURES or is_larger)


def warn_of_loose_images(listing: Listing, files_read: int = 0) -> None:
    """Warn of images beside the containers, other than the `files_read` that rows named."""
    loose = int(listing.is_image.sum()) - files_read
    if loose > _FEW_FIGURES:
        warn(SourceRemark.LOOSE_IMAGES_UNREAD, where=listing, count=counted(loose, "loose image"))


def _look_like_classes(cells: Sequence[str]) -> bool:
    return 2 <= len(set(cells)) <= len(cells) / 2
