"""What Parquet and WebDataset share: each file is a table with an image in each row."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tfprep.dataset.report import Note
from tfprep.dataset.splits import is_held_out
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.sources.entries import Contents, Entries, EntryFault
from tfprep.sources.model import Items
from tfprep.sources.opening.listing import Listing
from tfprep.sources.tables.boxes import find_boxes
from tfprep.sources.tables.cells import whole_number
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


class ContainerReader:
    """Ask for the `columns` of each file and `add` it, training files first. Then take the `contents`."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._columns: dict[tuple[tuple[str, ...], bool], Columns] = {}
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
        """Decide what a file's columns hold. Files with the same columns are read alike.

        `label` names the label's column. Otherwise it is one with a label's name, or else one of `classes`.
        Unlike a table's, a container's other columns are mostly captions and ids, so none is guessed.
        """
        listing, names = self._listing, tuple(table.names)
        # A file whose images show no objects says nothing of how the others write their boxes.
        key = names, (names, True) in self._columns or bool(find_boxes(table, range(table.width)))
        held_out = is_held_out(listing.split or split)
        if key not in self._columns:
            if label and table.lookup(label) is None and not (held_out and self._has_company()):
                for name in label.split(","):
                    table.require(name.strip(), "--label-column")
            options = replace(listing.options, label_column=label)
            found = find_columns(table, options, images, labelled_as=classes or ["label"])
            # Among a container's many columns, a `score` is mostly the picture's own.
            is_confidence = found.confidence is not None and "conf" in names[found.confidence].lower()
            confidence = found.confidence if is_confidence else None
            self._columns[key] = replace(found, label_is_guess=False, confidence=confidence)
            # The image columns are read, whatever their names.
            others = ["" if at in images else name for at, name in enumerate(names)]
            check_columns(replace(table, names=others), found, options, needs_labels=False)
        return replace(self._columns[key], split=None) if held_out else self._columns[key]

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
        """Add a file's rows. Each has an image and a path, and `faults` says why some are left out."""
        reader = RowReader(table, columns, self._listing.options)
        for at, row in enumerate(table.sheet.rows()):
            reader.add(row, EntryFault(faults[at]) if at in faults else None)
        self._entries.append(replace(reader.entries(images, split), masks=masks, paths=paths))

    def wants_masks(self, columns: Columns, *, is_named: bool) -> bool:
        """Return whether to read a file's masks: if they are asked for, or are all that it has to predict."""
        asked = self._listing.options.wants_masks
        return is_named or (not columns.has_labels if asked is None else asked)

    def check_unlabelled(self, table: Table, columns: Columns, images: Collection[int] = ()) -> None:
        """Where a file gives nothing to predict, stop if a column looks like classes. Otherwise say so."""
        if columns.has_labels or columns.targets or columns.kept:
            return
        listing = self._listing
        unread = {name: at for at, name in enumerate(table.names) if at not in {*columns.used, *images}}
        captions = [name for name in unread if CAPTION_NAMES.fullmatch(name.lower())]
        if captions:
            warn(SourceRemark.CAPTIONS_UNREAD, where=listing, column=captions[0])
            return
        others = [name for name in unread if not _BOOKKEEPING.fullmatch(name)]
        likely = [name for name in others if _repeat_as_classes_do(table.values(unread[name]))]
        route = "If that holds the labels, name it with --label-column."
        refuse_unread(listing, str(listing), likely, route)
        warn(SourceRemark.NO_LABELS_FOUND, where=listing, columns=some_of(others, 12) or "a column")

    def contents(self, used: Sequence[File | Files]) -> Contents:
        """Return all that was added."""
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
        )

    def _has_company(self) -> bool:
        return bool(self._columns) or not self._listing.only


def cell_text(value: object) -> str:
    """Spell a typed value as a table's cell."""
    if value is None or value != value:  # NaN marks a missing number.
        return ""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def with_class_names(contents: Contents, names: Sequence[str], origin: str) -> Contents:
    """Return the contents with `names` for their labels, which are ids from 0."""
    for entries in contents.entries:
        for labels, where in zip(entries.labels.sets, entries.labels.origins, strict=True):
            odd = [label for label in labels if not -1 <= int(whole_number(label) or len(names)) < len(names)]
            if odd:
                raise DataError(
                    f"{where}: the label {odd[0]} is not among the ids 0 to {len(names) - 1} that {origin} "
                    "names. Correct the label, or the list of names."
                )
    return replace(contents, classes=list(names), numbered=None)


def outweigh_images(listing: Listing, files: Sequence[File]) -> bool:
    """Return whether these files are the dataset, and any loose images only illustrate it."""
    loose = listing.tree.files.sizes[listing.is_image]
    is_larger = sum(file.size for file in files) > 2 * int(loose.sum())
    return not listing.class_folders and (len(loose) <= _FEW_FIGURES or is_larger)


def count_loose_images(listing: Listing, files_read: int = 0) -> None:
    loose = int(listing.is_image.sum()) - files_read
    if loose > _FEW_FIGURES:
        warn(SourceRemark.LOOSE_IMAGES_UNREAD, where=listing, count=counted(loose, "loose image"))


def _repeat_as_classes_do(cells: Sequence[str]) -> bool:
    return 2 <= len(set(cells)) <= len(cells) / 2
