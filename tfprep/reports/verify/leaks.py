"""`verify --leaks`: the same picture in two splits, and copies whose labels differ."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.profile import Profile
from tfprep.dataset.resolve import Data, ShardFile, open_data
from tfprep.dataset.sample import Sample
from tfprep.diagnostics import collecting, repeat, warn
from tfprep.diagnostics.reports import VerifyWarning
from tfprep.errors import DataError, counted, some_of
from tfprep.images.fingerprints import FINGERPRINT_BYTES, Fingerprints, PictureThumbnail, fingerprints
from tfprep.images.similar import connected, similar_pairs
from tfprep.parser import keys
from tfprep.progress import Progress
from tfprep.records.reader import read_records
from tfprep.reports.drawing.document import MOST_TILES, Heading, Section, TileGrid
from tfprep.reports.drawing.file import DrawingFile
from tfprep.reports.drawing.tile import Palette, Tile
from tfprep.reports.faults import Fault
from tfprep.reports.scan import profiles_by_dataset, scan_samples
from tfprep.reports.verify.copies import CopyPair, PictureCopy
from tfprep.reports.verify.leak_advice import leak_advice
from tfprep.reports.verify.records import RecordVerification
from tfprep.schema.labels import Label
from tfprep.sources.splits.stored import in_stated_splits
from tfprep.storage.location import Location

_MOST_PAIRS_DRAWN = MOST_TILES // 4


def verify_leaks(
    places: Sequence[Location],
    checked: RecordVerification,
    out: DrawingFile | None,
    progress: Progress | None,
) -> RecordVerification:
    """Add the leaks to a verification that found the data sound, and draw them to `out`."""
    with collecting() as warnings:
        repeat(checked.warnings)
        data = in_stated_splits(open_data(places))
        splits = sorted(data.splits, key=lambda split: not split.startswith("train"))
        copies, rows = [], []
        labelled = set()
        scanned = scan_samples(data, _fingerprint_sample, "comparing", progress, splits)
        for place, (name, labels, is_labelled, fingerprint) in scanned:
            copies.append(PictureCopy(place, name, labels))
            rows.append(fingerprint)
            if is_labelled:
                labelled.add(place.split)
        prints = np.frombuffer(b"".join(rows), np.uint8).reshape(-1, FINGERPRINT_BYTES)
        pairs = [CopyPair(copies[a], copies[b]) for a, b in _copy_pairs(prints, copies)]
        leaks = tuple(pair for pair in pairs if pair.a.place.split != pair.b.place.split)
        conflicts = tuple(pair for pair in pairs if _labels_differ(pair))
        _warn_of_findings(data, conflicts)
        if out:
            among = f"among {counted(len(copies), 'image')} in {some_of(splits)}"
            details = f"{counted(len(leaks), 'leak')} {among}"
            out.write(Heading(data.name, details, tuple(warnings)), _sections(data, leaks, conflicts))
    result = replace(checked, leaks=leaks, conflicts=conflicts, warnings=tuple(warnings))
    if not leaks:
        return result
    message = f"{data.name}: {counted(len(leaks), 'pair')} of records show the same picture in two splits."
    sizes = Counter(copy.place.split for copy in copies)
    advice = leak_advice(data, leaks, sizes, labelled)
    return replace(result, faults=(Fault(data.name, message),), advice=advice)


def _fingerprint_sample(sample: Sample, profile: Profile) -> tuple[str, tuple[Label, ...], bool, bytes]:
    """Return the file's name, the whole picture's classes, whether it has any labels, and the fingerprint."""
    if not profile.has_image:
        raise DataError("--leaks compares pictures, and these records hold none")
    labels = tuple(sample.labels())
    is_labelled = any(label.id != keys.NO_LABEL for label in labels)
    fingerprint = fingerprints([PictureThumbnail.of(sample.pixels())]).tobytes()
    return sample.filename, () if profile.counts_boxes else labels, is_labelled, fingerprint


def _copy_pairs(prints: Fingerprints, copies: Sequence[PictureCopy]) -> list[list[int]]:
    """Return the rows of the similar pairs, sorted.

    Among many copies, not every pair is listed. So a copy that has no partner in another split is also paired
    with the first of its group, if that is in another split.
    """
    pairs = similar_pairs(prints)
    _, splits = np.unique([copy.place.split for copy in copies], return_inverse=True)
    firsts = connected(len(copies), pairs)
    crosses_splits = splits[pairs[:, 0]] != splits[pairs[:, 1]]
    unpaired: NDArray[np.bool_] = splits != splits[firsts]
    unpaired[pairs[crosses_splits]] = False
    with_first = np.stack([firsts[unpaired], np.flatnonzero(unpaired)], axis=1)
    return sorted([*pairs.tolist(), *with_first.tolist()])


def _labels_differ(pair: CopyPair) -> bool:
    one = {label.name for label in pair.a.labels}
    other = {label.name for label in pair.b.labels}
    return bool(one and other and one != other)


def _warn_of_findings(data: Data, conflicts: Sequence[CopyPair]) -> None:
    if len(data.splits) < 2:
        warn(VerifyWarning.NO_SPLITS_TO_COMPARE, data=data.name, split=some_of(data.splits))
    if conflicts:
        examples = (f"{_with_labels(pair.a)} and {_with_labels(pair.b)}" for pair in conflicts)
        count = counted(len(conflicts), "pair")
        warn(VerifyWarning.COPIES_LABELLED_DIFFERENTLY, count=count, examples=some_of(examples, 2))


def _with_labels(copy: PictureCopy) -> str:
    return f"{copy.file} ({some_of(label.name for label in copy.labels)})"


def _sections(data: Data, leaks: Sequence[CopyPair], conflicts: Sequence[CopyPair]) -> list[Section]:
    titled = {"The same picture in two splits": leaks, "Copies with different labels": conflicts}
    shown = [*leaks[:_MOST_PAIRS_DRAWN], *conflicts[:_MOST_PAIRS_DRAWN]]
    tiles = dict(_tiles(data, {copy for pair in shown for copy in pair}))
    sections = []
    for title, pairs in titled.items():
        drawn = [tiles[copy] for pair in pairs[:_MOST_PAIRS_DRAWN] for copy in pair]
        facts = [counted(len(pairs), "pair")]
        if len(pairs) > _MOST_PAIRS_DRAWN:
            facts.append(f"the first {_MOST_PAIRS_DRAWN}")
        sections.append(Section(title, [TileGrid(drawn, group=2)] if drawn else [], facts))
    return sections


def _tiles(data: Data, copies: set[PictureCopy]) -> Iterator[tuple[PictureCopy, Tile]]:
    """Read the records again, which costs less than keeping a thumbnail of every one."""
    by_shard: defaultdict[ShardFile, dict[int, PictureCopy]] = defaultdict(dict)
    for copy in copies:
        by_shard[copy.place.shard][copy.place.number] = copy
    palette = Palette(data.classes.names)
    for split in data.splits:
        for profile in profiles_by_dataset(data, split):
            for shard in profile.shards:
                for copy, payload in _read_copies(shard, by_shard[shard]):
                    pixels = Sample(payload, profile).pixels()
                    tile = Tile.of(pixels, palette, labels=copy.labels, notes=[split], filename=copy.file)
                    yield copy, tile


def _read_copies(
    shard: ShardFile, by_number: Mapping[int, PictureCopy]
) -> Iterator[tuple[PictureCopy, bytes]]:
    """Yield each copy with its payload. The shard is read no further than the last of them."""
    if not by_number:
        return
    for record in islice(read_records(shard.location), max(by_number) + 1):
        if record.number in by_number:
            yield by_number[record.number], record.payload
