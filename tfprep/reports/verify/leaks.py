"""`verify --leaks`: the same picture in two splits, and copies whose labels differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.profile import Profile
from tfprep.dataset.resolve import Data, open_data
from tfprep.dataset.sample import Sample
from tfprep.diagnostics import collecting, repeat, warn
from tfprep.diagnostics.reports import VerifyWarning
from tfprep.errors import DataError, counted, some_of
from tfprep.images.fingerprints import FINGERPRINT_BYTES, Fingerprints, PictureThumbnail, fingerprints
from tfprep.images.similar import connected, similar_pairs
from tfprep.progress import Progress
from tfprep.records.reader import read_records
from tfprep.reports.drawing.document import MOST_TILES, Heading, Section, TileGrid
from tfprep.reports.drawing.file import DrawingFile
from tfprep.reports.drawing.tile import Palette, Tile
from tfprep.reports.faults import Fault
from tfprep.reports.scan import profiles_by_dataset, scan_samples
from tfprep.reports.verify.copies import CopyPair, PictureCopy
from tfprep.reports.verify.records import RecordVerification
from tfprep.schema.labels import Label
from tfprep.storage.location import Location

_MOST_PAIRS_DRAWN = MOST_TILES // 4
_ADVICE = (
    "Remove one of each pair from the source, or divide it anew with `convert --split ... --group-similar`."
)


def verify_leaks(
    places: Sequence[Location],
    checked: RecordVerification,
    out: DrawingFile | None,
    progress: Progress | None,
) -> RecordVerification:
    """Add the leaks to a verification that found the data sound, and draw them to `out`."""
    with collecting() as warnings:
        repeat(checked.warnings)
        data = open_data(places)
        splits = sorted(data.splits, key=lambda split: not split.startswith("train"))
        copies, rows = [], []
        for place, (name, labels, edges) in scan_samples(data, _look, "comparing", progress, splits):
            copies.append(PictureCopy(place, name, labels))
            rows.append(edges)
        prints = np.frombuffer(b"".join(rows), np.uint8).reshape(-1, FINGERPRINT_BYTES)
        pairs = [CopyPair(copies[a], copies[b]) for a, b in _pairs(prints, copies)]
        leaks = tuple(pair for pair in pairs if pair.a.place.split != pair.b.place.split)
        conflicts = tuple(pair for pair in pairs if _labels_differ(pair))
        _warn_of_findings(data, conflicts)
        if out:
            among = f"among {counted(len(copies), 'image')} in {some_of(splits)}"
            details = f"{counted(len(leaks), 'leak')} {among}"
            out.write(Heading(data.name, details, tuple(warnings)), _sections(data, leaks, conflicts))
    found = replace(checked, leaks=leaks, conflicts=conflicts, warnings=tuple(warnings))
    message = f"{data.name}: {counted(len(leaks), 'pair')} of records show the same picture in two splits."
    return replace(found, faults=(Fault(data.name, message),), advice=_ADVICE) if leaks else found


def _look(sample: Sample, profile: Profile) -> tuple[str, tuple[Label, ...], bytes]:
    if not profile.has_image:
        raise DataError("--leaks compares pictures, and these records hold none")
    labels = () if profile.counts_boxes else tuple(sample.labels())
    return sample.filename, labels, fingerprints([PictureThumbnail.of(sample.pixels())]).tobytes()


def _pairs(prints: Fingerprints, copies: Sequence[PictureCopy]) -> list[list[int]]:
    """Return the similar pairs. Each of many copies that has no partner in another split gets its first."""
    pairs = similar_pairs(prints)
    _, splits = np.unique([copy.place.split for copy in copies], return_inverse=True)
    firsts = connected(len(copies), pairs)
    unpaired: NDArray[np.bool_] = splits != splits[firsts]
    unpaired[pairs[splits[pairs[:, 0]] != splits[pairs[:, 1]]]] = False
    return sorted([*pairs.tolist(), *np.stack([firsts[unpaired], np.flatnonzero(unpaired)], axis=1).tolist()])


def _labels_differ(pair: CopyPair) -> bool:
    one, other = ({label.name for label in copy.labels} for copy in pair)
    return bool(one and other and one != other)


def _warn_of_findings(data: Data, conflicts: Sequence[CopyPair]) -> None:
    if len(data.splits) < 2:
        warn(VerifyWarning.NO_SPLITS_TO_COMPARE, data=data.name, split=some_of(data.splits))
    if conflicts:
        examples = (
            " and ".join(f"{copy.file} ({some_of(label.name for label in copy.labels)})" for copy in pair)
            for pair in conflicts
        )
        count = counted(len(conflicts), "pair")
        warn(VerifyWarning.COPIES_LABELLED_DIFFERENTLY, count=count, examples=some_of(examples, 2))


def _sections(data: Data, leaks: Sequence[CopyPair], conflicts: Sequence[CopyPair]) -> list[Section]:
    titled = {"The same picture in two splits": leaks, "Copies with different labels": conflicts}
    shown = {copy for pairs in titled.values() for pair in pairs[:_MOST_PAIRS_DRAWN] for copy in pair}
    tiles = dict(_tiles(data, shown))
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
    wanted = defaultdict[object, dict[int, PictureCopy]](dict)
    for copy in copies:
        wanted[copy.place.shard][copy.place.number] = copy
    palette = Palette(data.classes.names)
    for profile in (profile for split in data.splits for profile in profiles_by_dataset(data, split)):
        for shard in filter(wanted.__contains__, profile.shards):
            for record in islice(read_records(shard.location), max(wanted[shard]) + 1):
                if found := wanted[shard].get(record.number):
                    pixels, notes = Sample(record.payload, profile).pixels(), [profile.split]
                    yield (
                        found,
                        Tile.of(pixels, palette, labels=found.labels, notes=notes, filename=found.file),
                    )
