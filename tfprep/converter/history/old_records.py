"""Recovers earlier decisions from the records in OUT, when the memory file is lost or from release 0.1."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tfprep.converter.history.decisions import Assignments, Decisions, KnownClasses, SampleKeys
from tfprep.converter.history.destination import Destination
from tfprep.converter.history.digests import UNKNOWN, Aliases, Keys, digest, no_keys, text_key
from tfprep.converter.history.receipts import Receipt
from tfprep.converter.options import ConvertOptions
from tfprep.dataset.manifest import Manifest, Shard
from tfprep.dataset.profiling import profile_of
from tfprep.dataset.resolve import Data, ShardFile
from tfprep.dataset.sample import Sample
from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.errors import DataError
from tfprep.records.reader import Record, scan_records
from tfprep.sources.model import Part

# A manifest does not state the shares, so they are inferred from its counts. Rejected files and copies skew
# those a little, and groups skew them much more.
_SLACK = 0.04
_SLACK_WITH_GROUPS = 0.2
_LEAST_SLACK = 2


def fill_from_records(
    decisions: Decisions, destination: Destination, options: ConvertOptions, parts: Sequence[Part]
) -> Decisions:
    """Return OUT's decisions, with what they lack taken from its records. `parts` are the current source."""
    manifest = destination.old_manifest
    assert manifest, "there are records"
    records = _OldRecords(destination, manifest)
    if decisions.stored is None:
        decisions = records.with_samples(decisions)
    if not decisions.is_enough_for(options):
        decisions = records.with_splits(decisions, options, parts)
    return decisions


@dataclass(frozen=True)
class _RecordColumns:
    """A row for each record of the dataset, with 0 for what is lost."""

    names: Keys
    payloads: Keys
    images: Keys
    """The digest of the stored image, or of the whole record if it has none."""
    members: list[tuple[int, int]]
    """The row and the id of each class that a record has."""


@dataclass(frozen=True)
class _OldRecords:
    destination: Destination
    manifest: Manifest

    def with_samples(self, decisions: Decisions) -> Decisions:
        """Add the stored samples and their classes, by their digests in the source if receipts have those."""
        columns = self._columns
        listed = self.manifest.class_list
        by_shard = [self._source_digests(shard) for shard in self.manifest.shards]
        known = [digests for digests in by_shard if digests is not None]
        knows_sources = len(known) == len(by_shard)
        digests = np.concatenate([no_keys(), *known]) if knows_sources else columns.images
        rows, ids = np.array(columns.members, np.int64).reshape(-1, 2).T
        aliases = Aliases(columns.payloads, columns.images)
        return replace(
            decisions,
            classes=KnownClasses(listed, self.manifest.source_ids, digests[rows], ids - listed.first),
            stored=SampleKeys(columns.names, digests),
            split_sizes={name: split.records for name, split in self.manifest.splits.items()},
            stored_by=None if knows_sources else self.manifest,
            aliases=aliases,
        ).translated(aliases)

    def with_splits(self, decisions: Decisions, options: ConvertOptions, parts: Sequence[Part]) -> Decisions:
        """Add assignments, assuming that an earlier `--split` made the splits that the source lacks."""
        manifest = self.manifest
        stored = decisions.stored
        assert stored, "the samples come first"
        given = {part.split for part in parts} - {DEFAULT_SPLIT}
        counts = {name: split.records for name, split in manifest.splits.items() if name not in given}
        total = sum(counts.values())
        if not total:
            return decisions
        slack = _SLACK_WITH_GROUPS if options.names_groups(parts) else _SLACK
        if _fit_shares(counts, options.fractions, slack):
            shares = dict(options.fractions)
        else:
            shares = {name: round(count / total, 4) for name, count in counts.items()}
        places = [list(shares).index(name) if name in shares else UNKNOWN for name in manifest.splits]
        splits = np.repeat(places, [split.records for split in manifest.splits.values()])
        rows = Assignments(shares, manifest.seed, stored.names, stored.digests, no_keys(len(splits)), splits)
        return replace(decisions, assignments=rows[splits != UNKNOWN], is_inferred=True)

    def _source_digests(self, shard: Shard) -> Keys | None:
        """Return the digest that each record's image had in the source, if the shard's receipt is there."""
        key = self.destination.state.keys.get(shard.file)
        receipt = Receipt.read(self.destination.receipt_file(key)) if key else None
        if receipt is None or receipt.crc32c != shard.crc32c:
            return None
        return receipt.stats.digests[receipt.stats.sizes > 0]

    @cached_property
    def _columns(self) -> _RecordColumns:
        count = self.manifest.records
        columns = _RecordColumns(no_keys(count), no_keys(count), no_keys(count), [])
        start = 0
        for shard in self.manifest.shards:
            with suppress(FileNotFoundError, DataError):
                self._read_shard(shard, columns, range(start, start + shard.records))
            start += shard.records
        return columns

    def _read_shard(self, shard: Shard, columns: _RecordColumns, rows: range) -> None:
        file = ShardFile(self.destination.root / shard.file, manifest=self.manifest)
        listed = self.manifest.class_list
        profile = profile_of(Data(shard.file, {DEFAULT_SPLIT: (file,)}, self.manifest, listed))
        for row, record in zip(rows, scan_records(file.location), strict=False):
            if not isinstance(record, Record):
                return
            columns.payloads[row] = columns.images[row] = digest(record.payload)
            if not profile.has_image:
                continue
            sample = Sample(record.payload, profile)
            columns.images[row] = digest(sample.image or record.payload)
            columns.names[row] = text_key(sample.filename)
            ids = {label.id for label in sample.class_counts()}
            for number in ids:
                if number is not None and number in listed.ids:
                    columns.members.append((row, number))


def _fit_shares(counts: Mapping[str, int], shares: Mapping[str, float], slack: float) -> bool:
    """Return whether the splits have these shares, give or take `slack` times the number of records."""
    if set(counts) != set(shares):
        return False
    total = sum(counts.values())
    tolerance = max(_LEAST_SLACK, total * slack)
    return all(abs(counts[name] - share * total) <= tolerance for name, share in shares.items())
