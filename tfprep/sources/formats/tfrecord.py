"""Reads existing TFRecords, whoever wrote them, and finds their intact records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset import layout
from tfprep.dataset.report import Note
from tfprep.dataset.resolve import Data, ShardFile, open_data, relative_name, top_directory
from tfprep.dataset.splits import checked_split
from tfprep.diagnostics import collecting, repeat, warn
from tfprep.diagnostics.records import DatasetWarning
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.parser import keys
from tfprep.parser.decode import read_message, stored_list
from tfprep.records.compression import sniff
from tfprep.records.framing import frame, frame_block
from tfprep.records.reader import Block, Damage, holds_records, scan_blocks
from tfprep.sources.boxes.merging import image_id
from tfprep.sources.entries import Contents, Entries, Evidence
from tfprep.sources.model import Labels, Origin
from tfprep.sources.opening.inputs import Inputs
from tfprep.sources.opening.listed_path import ListedPath
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import name_of
from tfprep.sources.record_items import StoredRecords
from tfprep.sources.splits.files import partial_split
from tfprep.sources.splits.list_files import may_be_lists
from tfprep.sources.splits.record_entries import RecordStatements
from tfprep.sources.splits.record_features import Clues
from tfprep.storage.files import File, Span
from tfprep.storage.location import Location

_NOT_RECORDS = re.compile(
    r".*\.(?:idx|index|json|txt|csv|py|md|crc|pbtxt|parquet|arrow|tar|tar\.gz|tgz)|events\.out\..*"
)


def recognise(listing: Listing) -> Evidence | None:
    name = listing.location.name
    if listing.is_pattern:
        return Evidence(name)
    if listing.is_single_file:
        is_records = name == layout.MANIFEST or _is_named_as_shard(name) or holds_records(listing.location)
        return Evidence(name) if is_records else None
    if listing.is_image.sum() > 2 and not listing.tree.find(layout.MANIFEST):
        return None  # Records that lie with images were made from them.
    for path in listing.tree.files.paths:
        if _is_named_as_shard(name_of(path)):
            return Evidence(path)
    return None


def read(listing: Listing) -> Contents:
    inputs = listing.inputs
    location = listing.location
    if listing.is_pattern:
        inputs.fingerprint(location)
        inputs.use_location(top_directory(location))
    elif not listing.is_single_file and _differs_from_its_folder(listing):
        location = ListedPath(listing)
    with collecting() as warnings:
        data = open_data(location)
    root = top_directory(location)
    _refuse_missing_shards(listing, data, root)
    entries, notes = _read_data(data, root, listing)
    names = [relative_name(shard.location, root) for shard in chain.from_iterable(data.splits.values())]
    used = list(filter(None, map(listing.tree.find, names)))
    # Merging resolves a conflict of classes, and a split that was not downloaded is ordinary.
    harmless = DatasetWarning.DATASET_CLASSES_DIFFER.name, DatasetWarning.SPLIT_WITHOUT_SHARDS.name
    repeat(warning for warning in warnings if warning.code not in harmless)
    # A manifest accounts for its whole directory.
    return Contents(entries, used=used, ignored=[listing.tree.files] if data.datasets else [], notes=notes)


def _differs_from_its_folder(listing: Listing) -> bool:
    """Return whether a listing is an archive's, or leaves out ignored files or an OUT inside the source."""
    leaves_out = bool(listing.options.ignore) or listing.inputs.excludes_below(listing.location)
    return listing.tree.is_archive or leaves_out


def _refuse_missing_shards(listing: Listing, data: Data, root: Location) -> None:
    """Refuse a folder that has only part of a split. Files that the user picked are taken as they are."""
    if listing.is_single_file or listing.is_pattern:
        return
    for split, shards in data.splits.items():
        names = [relative_name(shard.location, root) for shard in shards]
        present = list(filter(listing.tree.find, names))
        gaps = [relative_name(file, root) for file, gap_split in data.missing.items() if gap_split == split]
        missing = [name for name in (*names, *gaps) if name not in present and not listing.ignores(name)]
        if present and missing:
            finding = f"{split} lacks {counted(len(missing), 'shard')} ({some_of(missing, 3)})"
            raise partial_split(listing, finding, present[0])
        if not present:
            warn(SourceRemark.SPLIT_NOT_DOWNLOADED, where=listing, split=split)


def _is_named_as_shard(name: str) -> bool:
    return not _NOT_RECORDS.fullmatch(name) and (layout.looks_like_shard(name) or "tfrecord" in name)


def _read_data(data: Data, root: Location, listing: Listing) -> tuple[list[Entries], list[Note]]:
    inputs = listing.inputs
    batches: list[Entries] = []
    notes: list[Note] = []
    folders = (shard.location.parent for shard in chain.from_iterable(data.splits.values()))
    for folder in dict.fromkeys(folders):
        _input_file(folder / layout.MANIFEST, inputs)
    is_undivided = data.is_undivided
    for split, shards in data.splits.items():
        for shard in shards:
            name = relative_name(shard.location, root)
            file = _input_file(shard.location, inputs)
            if file is None:
                continue
            scan = _ShardScan(shard, name)
            entries = scan.entries(file, inputs)
            notes += (note._replace(split="" if is_undivided else split) for note in scan.notes)
            if len(entries):
                stated_split = None if is_undivided else checked_split(split, data.name)
                batches.append(replace(entries, split=stated_split))
    if not batches:
        cause = f" ({notes[0].file}: {notes[0].full_reason})" if notes else ""
        raise DataError(f"{data.name}: no intact record is here{cause}. Check that these are TFRecord files.")
    if is_undivided:
        batches = _with_statements(batches, data, listing)
    return batches, notes


def _with_statements(shards: list[Entries], data: Data, listing: Listing) -> list[Entries]:
    """Give undivided records the splits that a feature states, and the paths that their images had."""
    files = [entries.origin.shard for entries in shards if entries.origin]
    lasts = (entries.items.take(np.array([len(entries) - 1])).read() for entries in shards)
    clues = Clues(files, chain.from_iterable(lasts))
    if not (clues.splits or clues.have_file_names or (clues.have_paths and may_be_lists(listing))):
        return shards
    statements = RecordStatements()
    for file, entries in zip(files, shards, strict=True):
        statements.add_shard(file.location.name, entries.items.read())
    return statements.applied_to(shards, data.name)


def _input_file(location: Location, inputs: Inputs) -> File | None:
    """Return the file if it exists, and make the run depend on it."""
    return location.listing.find(location.path) if isinstance(location, ListedPath) else inputs.file(location)


@dataclass
class _ShardScan:
    """One pass over a file, which finds its intact records, their labels, and what is lost."""

    shard: ShardFile
    name: str
    notes: list[Note] = field(default_factory=list)
    labels: list[tuple[tuple[str, ...], str]] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    """The `image/source_id`s that are numbers."""
    _places: list[NDArray[np.int64]] = field(default_factory=list)
    """For each block, rows of a record's number, offset and size."""
    _labels_by_ids: dict[tuple[int, ...], tuple[tuple[str, ...], str]] = field(default_factory=dict)
    """The class names and first origin of each tuple of ids that was seen."""

    def entries(self, file: File, inputs: Inputs) -> Entries:
        shard = self.shard
        items = self._records(file, inputs)
        return Entries(
            images=items,
            labels=Labels.collect(self.labels) if self.labels else Labels.absent(len(items)),
            ids=np.array(self.ids, np.int64) if len(self.ids) == len(items) else None,
            origin=Origin(str(shard.location.parent), shard.manifest, shard.classes, shard.label, shard),
        )

    def _records(self, file: File, inputs: Inputs) -> StoredRecords:
        location = self.shard.location
        stored = location.unpacked() if isinstance(location, ListedPath) else location.absolute()
        with stored.open() as stream:
            is_plain = sniff(stream) == "none"
        if is_plain and stored.local_path:
            span = Span(stored, 0, file.size)
            for block in self._blocks():
                self._add_places(block, block.offset)
        else:
            inputs.unpacker.admit(file)
            span = inputs.unpacker.write(self._reframed(self._blocks()), str(location))
        places = np.concatenate([np.empty((0, 3), np.int64), *self._places])
        self._count_lost(len(places))
        return StoredRecords(self.name, file.stamp, span, places)

    def _count_lost(self, intact: int) -> None:
        """Put the records that the manifest counts, but the scan did not find, into the notes."""
        expected = self.shard.records
        if not expected:
            return
        lost = expected - intact
        if self.notes:  # Each note of damage already counts one record.
            uncounted = max(0, lost - len(self.notes))
            self.notes[-1] = self.notes[-1]._replace(lost=1 + uncounted)
        elif lost > 0:
            detail = f"{counted(lost, 'record')} lost from the end, of {expected:,}"
            self.notes.append(Note(self.name, "rejected", "shard is cut short", detail, lost))

    def _blocks(self) -> Iterator[Block]:
        """Yield the intact blocks, and record their labels and any damage between them."""
        for piece in scan_blocks(self.shard.location):
            if isinstance(piece, Damage):
                end = piece.offset + piece.size
                lost = f"bytes {piece.offset} to {end} are lost" if piece.size else "the rest is lost"
                self.notes.append(Note(self.name, "rejected", "damaged record", f"{piece}; {lost}"))
            else:
                self._read_labels(piece)
                yield piece

    def _reframed(self, blocks: Iterator[Block]) -> Iterator[bytes]:
        """Yield the blocks as uncompressed records, for a scratch file."""
        offset = 0
        for block in blocks:
            self._add_places(block, offset)
            payloads = block.payloads
            if isinstance(payloads, list):
                data = b"".join(map(frame, payloads))
            else:
                data = frame_block(payloads).tobytes()
            offset += len(data)
            yield data

    def _add_places(self, block: Block, offset: int) -> None:
        sizes = block.sizes()
        numbers = block.number + np.arange(len(block))
        offsets = offset + np.cumsum(sizes) - sizes
        self._places.append(np.stack([numbers, offsets, sizes], 1))

    def _read_labels(self, block: Block) -> None:
        classes = self.shard.classes
        key = self.shard.label
        if not (classes and key):
            return
        for number, payload in enumerate(block.payloads, block.number):
            features = read_message(bytes(payload)).context.feature
            ids = tuple(stored_list(features.get(key))[1])
            if key == keys.BOX_LABEL:
                kind, values = stored_list(features.get(keys.SOURCE_ID))
                source_id = image_id(values) if kind == "bytes" else None
                if source_id is not None:
                    self.ids.append(source_id)
            if ids not in self._labels_by_ids:
                # A class is named once for each box, as the manifest counts them.
                names = tuple(name for name in map(classes.name, ids) if name is not None)
                self._labels_by_ids[ids] = names, f"{self.name}: record {number}"
            self.labels.append(self._labels_by_ids[ids])
