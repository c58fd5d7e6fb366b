"""Hugging Face datasets: Parquet or Arrow files whose rows hold images, or name them.

repo/data/train-00000-of-00001.parquet    saved/train/data-00000-of-00001.arrow    pets/metadata.parquet
repo/README.md                            saved/dataset_dict.json                  pets/1.jpg
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfprep.dataset.splits import split_of_folder, split_of_name
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.sources.entries import Contents, Entries, Evidence
from tfprep.sources.formats.parquet_files import ArrowSheet, ImagePacker
from tfprep.sources.formats.parquet_finding import METADATA_FILE, PARQUET_ENDING, data_files, evidence_path
from tfprep.sources.formats.shared.containers import ContainerReader, warn_of_loose_images, with_class_names
from tfprep.sources.formats.table import read as tables
from tfprep.sources.formats.table.choosing import table_splits
from tfprep.sources.model import NO_MASK
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of, name_of
from tfprep.sources.splits.card import DEFAULT_CONFIGURATION, DatasetCard, several_configurations
from tfprep.sources.splits.files import partial_split, splits_of_containers
from tfprep.sources.tables.columns import Columns
from tfprep.sources.tables.finding import joining_columns
from tfprep.sources.tables.sheet import IMAGE_NAMES, Table, plain
from tfprep.sources.unread import refuse_unread
from tfprep.storage.files import File
from tfprep.storage.strings import Strings

_MASK_COLUMN = re.compile(r"\w*(?:masks?|annotations?|labels?(?:map)?|seg(?:map|mentation\w*)?)|gt\w*|trimap")


def recognise(listing: Listing) -> Evidence | None:
    path = evidence_path(listing)
    return Evidence(path) if path else None


def read(listing: Listing) -> Contents:
    files = data_files(listing)
    if not files:
        raise listing.lacks("no Parquet or Arrow files are here", "Leave out --format, or give their folder.")
    return _ParquetReader(listing).read(files)


def _configuration_of(path: str, split: str | None) -> str:
    """Return a file's configuration: the folders on its path above its split's folder."""
    folders = []
    for folder in path.split("/")[:-1]:
        if folder.lower() == split or split_of_folder(folder) or split_of_name(folder):
            break
        folders.append(folder)
    return "/".join(folders) or "."


def _original_paths(sheet: ArrowSheet, table: Table, image: str) -> Strings | None:
    """Return the images' original paths, from their own column or from a column of file names."""
    named = table.matching(*IMAGE_NAMES)
    for column in sheet.keys.index(image), *named:
        if table.values(column):
            return Strings.of(row.cell(column).replace("\\", "/").replace("\0", "") for row in sheet.rows())
    return None


def _likely_images(columns: list[str], label: str | None) -> list[str]:
    """Narrow the image columns by their names. A step that would leave none is skipped."""
    columns = [name for name in columns if name != label] or columns
    columns = [name for name in columns if not _is_mask_name(name)] or columns
    return [name for name in columns if IMAGE_NAMES.strong.fullmatch(plain(name))] or columns


def _is_mask_name(column: str) -> bool:
    return bool(_MASK_COLUMN.fullmatch(plain(column)))


class _ParquetReader:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._card = DatasetCard.find(listing)
        self._reader = ContainerReader(listing)
        self._packer = ImagePacker(listing)
        self._configuration = DEFAULT_CONFIGURATION
        self._has_masks = False
        self._class_lists: dict[tuple[str, ...], str] = {}
        """Each list of class names that was found, and where."""

    def read(self, files: Sequence[File]) -> Contents:
        sheets = [ArrowSheet(self._listing, file) for file in files]
        has_images = any(sheet.image_columns for sheet in sheets)
        contents = self._read_embedded(sheets) if has_images else self._read_named(sheets)
        stale = [file for file in self._listing.ending(PARQUET_ENDING) if file not in files]
        contents = replace(contents, ignored=[*contents.ignored, *stale])
        if self._has_masks:
            return contents
        if len(self._class_lists) > 1:
            origins = some_of(self._class_lists.values(), 2)
            raise DataError(
                f"{origins} have different class names, so their ids do not mean the same. "
                "Convert them apart, and then merge the results with tfprep convert."
            )
        if not self._class_lists:
            return contents
        [(class_names, where)] = self._class_lists.items()
        return with_class_names(contents, class_names, where)

    def _read_embedded(self, sheets: Sequence[ArrowSheet]) -> Contents:
        """Read files whose rows hold their images."""
        listing = self._listing
        holding = {sheet.file.path: sheet for sheet in sheets if sheet.image_columns}
        splits = splits_of_containers(listing, self._card, [sheet.file for sheet in holding.values()])
        splits = self._one_configuration(splits)
        for path, split in splits.items():
            self._add(holding[path], split)
        warn_of_loose_images(listing, len(self._packer.files))
        contents = self._reader.contents([*(holding[path].file for path in splits), *self._packer.files])
        self._require_whole_splits(contents.entries)
        ignored = [sheet.file for path, sheet in holding.items() if path not in splits]
        return replace(contents, ignored=ignored)

    def _require_whole_splits(self, batches: Sequence[Entries]) -> None:
        """Refuse a split with fewer rows than the source's own card gives it."""
        is_whole_source = self._card.file and not self._listing.options.ignore
        sizes = self._card.split_sizes(self._configuration) if is_whole_source else {}
        for split, size in sizes.items():
            in_split = [entries for entries in batches if entries.split == split]
            rows = sum(map(len, in_split))
            if in_split and rows < size:
                finding = f"{split} has {counted(rows, 'row')}, and its card gives it {size:,}"
                raise partial_split(self._listing, finding, in_split[0].file)

    def _one_configuration(self, splits: Mapping[str, str | None]) -> dict[str, str | None]:
        """Return the files of one configuration. Without a card, folders above the splits name them."""
        listing = self._listing
        rules = self._card.data_files(listing)
        if rules:
            self._configuration = rules[0].configuration
            return dict(splits)
        configurations: dict[str, dict[str, str | None]] = {}
        for path, split in sorted(splits.items()):
            configurations.setdefault(_configuration_of(path, split), {})[path] = split
        name = (
            DEFAULT_CONFIGURATION if DEFAULT_CONFIGURATION in configurations else next(iter(configurations))
        )
        if len(configurations) > 1 and name != DEFAULT_CONFIGURATION:
            raise several_configurations(listing, configurations, map(folder_of, configurations[name]))
        unread = [path for path in splits if path not in configurations[name]]
        if unread:
            warn(SourceRemark.OTHER_CONFIGURATIONS, where=listing, name=name, paths=some_of(unread, 3))
        self._configuration = name_of(name)
        return {path: split for path, split in splits.items() if path in configurations[name]}

    def _add(self, sheet: ArrowSheet, split: str | None) -> None:
        reader = self._reader
        options = self._listing.options
        table = sheet.table()
        if not table.sample:
            return
        image, mask = self._image_columns(sheet, table)
        label_is_mask = False
        if mask is not None:
            label_is_mask = table.lookup(options.label_column or "") == sheet.keys.index(mask)
        binary = [sheet.keys.index(name) for name in sheet.binary]
        label = None if label_is_mask else options.label_column
        columns = reader.columns(table, split, label, images=binary, classes=self._class_columns(sheet))
        misused = [column for column in binary if column in columns.used]
        if misused:
            raise DataError(
                f"{sheet.where}: {table.listed(misused)} holds bytes, not text or numbers. "
                "Name another column."
            )
        wants_mask = reader.wants_masks(columns, is_named=label_is_mask)
        masks = self._packer.pack(sheet, mask) if mask and wants_mask else None
        if self._has_masks and (masks is None or not masks.sizes.any()):  # Test splits often have none.
            warn(SourceRemark.FILE_WITHOUT_MASKS, where=sheet.where)
            return
        images = self._packer.pack(sheet, image)
        faults = dict.fromkeys(np.flatnonzero(images.sizes == 0).tolist(), "row without an image")
        if masks is not None:
            self._has_masks = True
            faults = dict.fromkeys(np.flatnonzero(masks.sizes == 0).tolist(), NO_MASK) | faults
            columns = replace(columns, label=None, one_hot={}, boxes=None)
        else:
            self._record_class_names(sheet, table, columns)
            reader.check_unlabelled(table, columns, binary)
        read = {image} if masks is None else {image, mask}
        unread = [name for name in sheet.image_columns if name not in read]
        if unread:
            advice = f"If it holds masks, give --label-column {shlex.quote(mask or unread[0])}."
            refuse_unread(self._listing, sheet.where, unread, advice)
        paths = _original_paths(sheet, table, image)
        reader.add(table, columns, split, images, masks=masks, faults=faults, paths=paths)

    def _image_columns(self, sheet: ArrowSheet, table: Table) -> tuple[str, str | None]:
        """Return the column of the images, and that of their masks if there is exactly one."""
        options = self._listing.options
        label_index = table.lookup(options.label_column) if options.label_column else None
        label = None if label_index is None else sheet.keys[label_index]
        if options.image_column is None:
            images = _likely_images(sheet.image_columns, label)
        else:
            images = [sheet.keys[table.require(options.image_column, "--image-column")]]
        if len(images) != 1 or images[0] not in sheet.binary:
            raise DataError(
                f"{sheet.where}: it has images in {some_of(sheet.image_columns)}. Choose with --image-column."
            )
        [image] = images
        others = [name for name in sheet.image_columns if name != image]
        if label in sheet.image_columns:
            masks = [name for name in others if name == label]
        else:
            masks = list(filter(_is_mask_name, others))
        if not masks and options.wants_masks:
            masks = others
        return image, masks[0] if len(masks) == 1 else None

    def _class_columns(self, sheet: ArrowSheet) -> list[str]:
        return [name for name in sheet.keys if self._class_names(sheet, name)[0]]

    def _class_names(self, sheet: ArrowSheet, column: str) -> tuple[tuple[str, ...], str]:
        """Return the names of a column's ids, if it has any, and where they are declared."""
        if column in sheet.class_names:
            return sheet.class_names[column], sheet.where
        return self._card.class_names(column, self._configuration), self._card.where

    def _record_class_names(self, sheet: ArrowSheet, table: Table, columns: Columns) -> None:
        """Record the declared names of a file's classes, unless its cells already hold names."""
        boxes = columns.boxes
        column = columns.label
        if boxes and boxes.nested is not None:
            column = boxes.fields.get("label", boxes.nested)
        if column is None:
            return
        names, where = self._class_names(sheet, sheet.keys[column])
        holds_names = any(cell in names and not cell.isdecimal() for cell in table.values(column))
        if names and not holds_names:
            self._class_lists.setdefault(names, where)

    def _read_named(self, sheets: Sequence[ArrowSheet]) -> Contents:
        """Read files whose rows only name images, as any other table of labels is read."""
        listing = self._listing
        images = listing.images
        sheets = [sheet for sheet in sheets if sheet.file.name == METADATA_FILE] or sheets
        joining = [
            table for table in map(ArrowSheet.table, sheets) if joining_columns(table, images.catalogue)
        ]
        if not joining:
            raise DataError(
                f"{sheets[0].where}: none of its columns ({some_of(sheets[0].keys, 12)}) holds image files, "
                f"or names one in {images}. Give --images the folder of the images. If it has "
                "their addresses, fetch them with img2dataset, and convert its tars."
            )
        splits = [None] if listing.is_single_file else table_splits(joining)
        plans = tables.plan_tables(listing, joining, splits, images)
        for plan in plans:
            assert isinstance(plan.table.sheet, ArrowSheet)
            self._record_class_names(plan.table.sheet, plan.table, plan.columns)
        return tables.read_named(listing, plans, images)
