"""Hugging Face datasets: Parquet or Arrow files whose rows hold images, or name them.

repo/data/train-00000-of-00001.parquet    saved/train/data-00000-of-00001.arrow    pets/metadata.parquet
repo/README.md                            saved/dataset_dict.json                  pets/1.jpg
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from tfprep.dataset.splits import split_of_folder, split_of_name
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, MissingExtraError, counted, some_of
from tfprep.sources.annotation_values import AnnotationError
from tfprep.sources.class_names import find_mask_names, parse_mask_names
from tfprep.sources.entries import Contents, Entries, Evidence, Rank
from tfprep.sources.formats.parquet_files import ArrowSheet, ImagePacker
from tfprep.sources.formats.shared.containers import (
    ContainerReader,
    count_loose_images,
    outweigh_images,
    with_class_names,
)
from tfprep.sources.formats.shared.documents import parse_json
from tfprep.sources.formats.table import read as tables
from tfprep.sources.formats.table.choosing import table_splits
from tfprep.sources.model import NO_MASK, MaskNames
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of, is_image_name, name_of
from tfprep.sources.splits.card import DEFAULT_CONFIGURATION, DatasetCard, several_configurations
from tfprep.sources.splits.files import partial_split, splits_of_containers
from tfprep.sources.tables.columns import Columns
from tfprep.sources.tables.finding import joining_columns
from tfprep.sources.tables.sheet import IMAGE_NAMES, SAMPLE_ROWS, Table, plain
from tfprep.sources.unread import refuse_unread
from tfprep.storage.files import File
from tfprep.storage.strings import Strings

_ENDING = r"\.(?:parquet|pq|arrow|feather)"
_CACHE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")  # What `Dataset.map` leaves beside the data.
_METADATA = "metadata.parquet"
_MASK_COLUMN = re.compile(r"\w*(?:masks?|annotations?|labels?(?:map)?|seg(?:map|mentation\w*)?)|gt\w*|trimap")
_FILLED_LIST = re.compile(r"\[(?:-?\d|\{)")
_MOST_OPENED = 8


def recognise(listing: Listing) -> Evidence | None:
    path = _telling_file(listing)
    return Evidence(path) if path else None


def read(listing: Listing) -> Contents:
    if not (files := _files(listing)):
        raise listing.lacks("no Parquet or Arrow files are here", "Leave out --format, or give their folder.")
    return _ParquetReader(listing).read(files)


def _telling_file(listing: Listing) -> str | None:
    files = _files(listing)
    if listing.alone:
        is_named = re.search(_ENDING + "$", files[0].name, re.IGNORECASE)
        is_parquet = is_named or (files[0].size and files[0].head(4) == b"PAR1")
        return files[0].path if is_parquet else None
    metadata = [file for file in files if file.name == _METADATA]
    if metadata and listing.is_image.any():
        return None if _has_table(listing) else metadata[0].path
    if files and len(files) + len(listing.ending(r"\.md")) == len(listing.tree):
        return files[0].path
    for file in sorted(files, key=lambda file: -file.size)[:_MOST_OPENED]:
        try:
            if _is_dataset(listing, ArrowSheet(listing, file), files):
                return file.path
        except (DataError, MissingExtraError):
            # Reading will say what is wrong, unless this is a stray file beside another dataset.
            is_most = 2 * sum(file.size for file in files) >= listing.tree.files.sizes.sum()
            if (is_most or split_of_name(file.path) or "-of-" in file.name) and outweigh_images(
                listing, files
            ):
                return file.path
    return None


def _has_table(listing: Listing) -> bool:
    evidence = tables.recognise(listing)
    return evidence is not None and evidence.rank > Rank.FLAGS


def _files(listing: Listing) -> list[File]:
    """Return the files that may hold samples. img2dataset lists the samples of each tar in one beside it."""
    if listing.alone:
        return list(listing.tree.files)

    def is_index(file: File) -> bool:
        stem = file.path.rpartition(".")[0]
        return bool(listing.tree.find(stem + ".tar")) or (
            stem in listing.tree.folders and file.name[0].isdecimal()
        )

    files = [file for file in listing.ending(_ENDING) if not (_CACHE.fullmatch(file.name) or is_index(file))]
    return _without_stale(listing, files)


def _without_stale(listing: Listing, files: Sequence[File]) -> list[File]:
    """Leave out what an earlier `save_to_disk` left in a folder, and its `state.json` no longer lists."""
    current: dict[str, set[str]] = {}
    for state in listing.ending(r"(?:^|(?<=[/\0]))state\.json"):
        with suppress(AnnotationError, KeyError, TypeError):  # Then it is another program's.
            names = {it["filename"] for it in parse_json(listing.read_document(state))["_data_files"]}
            current[state.folder] = names
    return [file for file in files if file.name in current.get(file.folder, {file.name})]


def _is_dataset(listing: Listing, sheet: ArrowSheet, files: Sequence[File]) -> bool:
    """Return whether a file holds the source's images, or is all that labels them."""
    if images := sheet.image_columns:
        has_paths_only = isinstance(next(filter(None, sheet.images(images[0])), None), str)
        return has_paths_only or outweigh_images(listing, files)
    if not listing.images.is_image.any() or (listing.class_folders and not listing.options.flags()):
        return False
    is_alone = not (_has_table(listing) or len(listing.ending(r"\.(?:json|xml|ya?ml)")))
    return is_alone and bool(joining_columns(_table(sheet), listing.images.catalogue))


def _table(sheet: ArrowSheet) -> Table:
    """Return a file as a table. If its first images show no objects, some that do join the sample."""
    table = Table.find(sheet, None, is_image_name)
    for column in sheet.box_columns():
        if not any(map(_FILLED_LIST.search, table.values(column))):
            filled = (row for row in sheet.rows() if _FILLED_LIST.search(row.cell(column)))
            return replace(table, sample=[*table.sample, *islice(filled, SAMPLE_ROWS)])
    return table


def _mask_names(listing: Listing) -> tuple[MaskNames, File] | None:
    """Return the masks' classes: from the `id2label.json` that the Hub's datasets have, or from a list."""
    if listing.alone:
        return None
    for file in listing.shallow(r"id2label\.json", 1):
        where = listing.where(file.path)
        try:
            lines = [f"{number}: {name}" for number, name in parse_json(listing.read_document(file)).items()]
        except (AnnotationError, AttributeError) as error:
            raise DataError(f'{where}: it is not JSON such as {{"0": "road"}}. Correct the file.') from error
        return parse_mask_names(lines, where), file
    return find_mask_names(listing)


def _above_split(path: str, split: str | None) -> str:
    """Return the folders on a path that come before its split's. They name its configuration."""
    folders = []
    for folder in path.split("/")[:-1]:
        if folder.lower() == split or split_of_folder(folder) or split_of_name(folder):
            break
        folders.append(folder)
    return "/".join(folders) or "."


def _paths(sheet: ArrowSheet, table: Table, image: str) -> Strings | None:
    """Return the paths that the rows' images once had: from their own column, or from one of file names."""
    named = [column for names in IMAGE_NAMES for column in table.matching(names)]
    for column in sheet.keys.index(image), *named:
        if table.values(column):
            return Strings.of(row.cell(column).replace("\\", "/").replace("\0", "") for row in sheet.rows())
    return None


class _ParquetReader:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._card = DatasetCard.find(listing)
        self._reader = ContainerReader(listing)
        self._packer = ImagePacker(listing)
        self._configuration = DEFAULT_CONFIGURATION
        self._has_masks = False
        self._names: dict[tuple[str, ...], str] = {}
        """Each list of class names that was found, and where."""

    def read(self, files: Sequence[File]) -> Contents:
        sheets = [ArrowSheet(self._listing, file) for file in files]
        has_images = any(sheet.image_columns for sheet in sheets)
        contents = self._read_held(sheets) if has_images else self._read_named(sheets)
        stale = [file for file in self._listing.ending(_ENDING) if file not in files]
        contents = replace(contents, ignored=[*contents.ignored, *stale])
        if self._has_masks:
            names, file = _mask_names(self._listing) or (None, None)
            return replace(contents, mask_names=names, used=[*contents.used, *filter(None, [file])])
        if len(self._names) > 1:
            raise DataError(
                f"{some_of(self._names.values(), 2)} have different class names, so their ids do not mean "
                "the same. Convert them apart, and then merge the results with tfprep convert."
            )
        return with_class_names(contents, *self._names.popitem()) if self._names else contents

    def _read_held(self, sheets: Sequence[ArrowSheet]) -> Contents:
        """Read files whose rows hold their images."""
        listing = self._listing
        holding = {sheet.file.path: sheet for sheet in sheets if sheet.image_columns}
        splits = splits_of_containers(listing, self._card, [sheet.file for sheet in holding.values()])
        splits = self._one_configuration(splits)
        for path, split in splits.items():
            self._add(holding[path], split)
        count_loose_images(listing, len(self._packer.files))
        contents = self._reader.contents([*(holding[path].file for path in splits), *self._packer.files])
        self._require_whole_splits(contents.entries)
        return replace(contents, ignored=[it.file for path, it in holding.items() if path not in splits])

    def _require_whole_splits(self, batches: Sequence[Entries]) -> None:
        """Refuse a split with fewer rows than the source's own card gives it."""
        is_whole_source = self._card.file and not self._listing.options.ignore
        sizes = self._card.split_sizes(self._configuration) if is_whole_source else {}
        for split, size in sizes.items():
            own = [entries for entries in batches if entries.split == split]
            if own and (rows := sum(map(len, own))) < size:
                finding = f"{split} has {counted(rows, 'row')}, and its card gives it {size:,}"
                raise partial_split(self._listing, finding, own[0].file)

    def _one_configuration(self, splits: Mapping[str, str | None]) -> dict[str, str | None]:
        """Return the files of one configuration. Without a card, the folders above the splits name those."""
        listing = self._listing
        if rules := self._card.data_files(listing):
            self._configuration = rules[0].configuration
            return dict(splits)
        found: dict[str, dict[str, str | None]] = {}
        for path, split in sorted(splits.items()):
            found.setdefault(_above_split(path, split), {})[path] = split
        name = DEFAULT_CONFIGURATION if DEFAULT_CONFIGURATION in found else next(iter(found))
        if len(found) > 1 and name != DEFAULT_CONFIGURATION:
            raise several_configurations(listing, found, map(folder_of, found[name]))
        if unread := [path for path in splits if path not in found[name]]:
            warn(SourceRemark.OTHER_CONFIGURATIONS, where=listing, name=name, paths=some_of(unread, 3))
        self._configuration = name_of(name)
        return {path: split for path, split in splits.items() if path in found[name]}

    def _add(self, sheet: ArrowSheet, split: str | None) -> None:
        reader, options, table = self._reader, self._listing.options, _table(sheet)
        if not table.sample:
            return
        image, mask = self._image_columns(sheet, table)
        asks_mask = mask is not None and table.lookup(options.label_column or "") == sheet.keys.index(mask)
        binary = [sheet.keys.index(name) for name in sheet.binary]
        label = None if asks_mask else options.label_column
        columns = reader.columns(table, split, label, images=binary, classes=self._class_columns(sheet))
        if wrong := [at for at in binary if at in columns.used]:
            raise DataError(
                f"{sheet.where}: {table.listed(wrong)} holds bytes, not text or numbers. Name another column."
            )
        wants_mask = reader.wants_masks(columns, is_named=asks_mask)
        masks = self._packer.pack(sheet, mask) if mask and wants_mask else None
        if self._has_masks and (masks is None or not masks.sizes.any()):  # As in many a test split.
            warn(SourceRemark.FILE_WITHOUT_MASKS, where=sheet.where)
            return
        images = self._packer.pack(sheet, image)
        faults = dict.fromkeys(np.flatnonzero(images.sizes == 0).tolist(), "row without an image")
        if masks is not None:
            self._has_masks = True
            faults = dict.fromkeys(np.flatnonzero(masks.sizes == 0).tolist(), NO_MASK) | faults
            columns = replace(columns, label=None, one_hot={}, boxes=None)
        else:
            self._note_names(sheet, table, columns)
            reader.check_unlabelled(table, columns, binary)
        read = {image} if masks is None else {image, mask}
        others = [name for name in sheet.image_columns if name not in read]
        if others:
            route = f"If it holds masks, give --label-column {shlex.quote(mask or others[0])}."
            refuse_unread(self._listing, sheet.where, others, route)
        reader.add(
            table, columns, split, images, masks=masks, faults=faults, paths=_paths(sheet, table, image)
        )

    def _image_columns(self, sheet: ArrowSheet, table: Table) -> tuple[str, str | None]:
        """Return the column of the images, and that of their masks if there is one."""
        options, found = self._listing.options, sheet.image_columns
        label = table.lookup(options.label_column) if options.label_column else None
        masks = [name for name in found if sheet.keys.index(name) == label]
        if options.image_column is not None:
            images = [sheet.keys[table.require(options.image_column, "--image-column")]]
        else:
            images = [name for name in found if name not in masks] or found
            images = [name for name in images if not _MASK_COLUMN.fullmatch(plain(name))] or images
            images = [name for name in images if IMAGE_NAMES[0].fullmatch(plain(name))] or images
        if len(images) != 1 or images[0] not in sheet.binary:
            raise DataError(f"{sheet.where}: it has images in {some_of(found)}. Choose with --image-column.")
        others = [name for name in found if name != images[0]]
        masks = masks or [name for name in others if _MASK_COLUMN.fullmatch(plain(name))]
        masks = [name for name in masks if name in others]
        if not masks and options.wants_masks:
            masks = others
        return images[0], masks[0] if len(masks) == 1 else None

    def _class_columns(self, sheet: ArrowSheet) -> list[str]:
        return [name for name in sheet.keys if self._class_names(sheet, name)[0]]

    def _class_names(self, sheet: ArrowSheet, column: str) -> tuple[tuple[str, ...], str]:
        """Return the names of a column's ids, if it has any, and where they are declared."""
        if column in sheet.class_names:
            return sheet.class_names[column], sheet.where
        return self._card.class_names(column, self._configuration), self._card.where

    def _note_names(self, sheet: ArrowSheet, table: Table, columns: Columns) -> None:
        boxes = columns.boxes
        at = boxes.fields.get("label", boxes.nested) if boxes and boxes.nested is not None else columns.label
        if at is not None:
            names, where = self._class_names(sheet, sheet.keys[at])
            holds_names = any(cell in names and not cell.isdecimal() for cell in table.values(at))
            if names and not holds_names:
                self._names.setdefault(names, where)

    def _read_named(self, sheets: Sequence[ArrowSheet]) -> Contents:
        """Read files whose rows only name images, as any other table of labels is read."""
        listing, images = self._listing, self._listing.images
        sheets = [sheet for sheet in sheets if sheet.file.name == _METADATA] or sheets
        found = [table for table in map(_table, sheets) if joining_columns(table, images.catalogue)]
        if not found:
            raise DataError(
                f"{sheets[0].where}: none of its columns ({some_of(sheets[0].keys, 12)}) holds image files, "
                f"or names one in {images}. Give --images the folder of the images. If it has "
                "their addresses, fetch them with img2dataset, and convert its tars."
            )
        splits = [None] if listing.alone else table_splits(found)
        plans = tables.plan_tables(listing, found, splits, images)
        for plan in plans:
            assert isinstance(plan.table.sheet, ArrowSheet)
            self._note_names(plan.table.sheet, plan.table, plan.columns)
        return tables.read_named(listing, plans, images)
