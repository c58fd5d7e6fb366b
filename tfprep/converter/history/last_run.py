"""What the last run decided and read: from `.tfprep/memory`, or else as far as the records in OUT show it.

The file is a line of JSON and then columns of 64-bit numbers, so a million samples take 48 MB at most.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from tfprep.converter.history.assignments import Assignments, Decisions
from tfprep.converter.history.destination import Destination
from tfprep.converter.history.digests import DigestCache, Keys, digest, no_keys, text_key
from tfprep.converter.history.receipts import Receipt
from tfprep.converter.options import ConvertOptions
from tfprep.dataset.manifest import Manifest, Shard
from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.errors import DataError
from tfprep.schema.labels import Classes
from tfprep.sources.model import Part
from tfprep.storage.location import Location

_CHECKSUM_BYTES = 8

# A manifest does not state the shares, so its counts must. Rejected files and twins put those a little off,
# and groups by much more.
_SLACK, _SLACK_WITH_GROUPS = 0.04, 0.2
_LEAST_SLACK = 2


class LastRun(NamedTuple):
    dataset: str
    """The `dataset_key` of the dataset that the run published."""
    classes: Classes
    broken_links: Sequence[str]
    """The links in the source that led nowhere."""
    cache: DigestCache
    assignments: Assignments | None
    """None without `--split`."""
    folders: Sequence[int] = ()
    """The `text_key` of each folder of the source that had files in or below it."""

    def write(self, file: Location) -> None:
        rows = self.assignments
        header = {
            "dataset": self.dataset,
            "classes": self.classes.names,
            "first_label": self.classes.first,
            "broken_links": list(self.broken_links),
            "folders": list(self.folders),
            "samples": len(self.cache.versions),
            "division": {"shares": dict(rows.shares), "seed": rows.seed} if rows else None,
        }
        checksum = xxh3_64(line := json.dumps(header).encode() + b"\n")
        with file.publish() as stream:
            stream.write(line)
            for column in self.cache.versions, self.cache.digests, *(rows.columns if rows else ()):
                checksum.update(data := column.astype("<u8", copy=False).tobytes())
                stream.write(data)
            stream.write(checksum.digest())
        file.parent.sync()

    @classmethod
    def of(cls, destination: Destination) -> Self | None:
        """Return the run that made the dataset in OUT, or without a manifest the last to start a commit."""
        manifest = destination.old_manifest
        for file in destination.next_memory_file, destination.memory_file:
            run = cls._read(file)
            if run and (manifest is None or run.dataset == dataset_key(manifest)):
                return run
        return None

    @classmethod
    def _read(cls, file: Location) -> Self | None:
        """Return None if the file is absent or damaged. The records then say what they can."""
        try:
            data = file.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        body = memoryview(data)[:-_CHECKSUM_BYTES]
        if xxh3_64(body).digest() != data[-_CHECKSUM_BYTES:]:
            return None
        start = data.index(b"\n") + 1
        header = json.loads(data[:start])
        numbers = np.frombuffer(body[start:], "<u8")
        versions, digests, rest = np.split(numbers, [header["samples"], 2 * header["samples"]])
        assignments = None
        if split := header["division"]:
            names, contents, groups, splits = rest.reshape(4, -1)
            assignments = Assignments(
                split["shares"], split["seed"], names, contents, groups, splits.view("<i8")
            )
        classes = Classes(tuple(header["classes"]), header["first_label"])
        return cls(
            header["dataset"],
            classes,
            header["broken_links"],
            DigestCache(versions, digests),
            assignments,
            header.get("folders", ()),
        )


def dataset_key(manifest: Manifest) -> str:
    """Return a digest of a dataset's shards, which tells whether a `LastRun` is of this dataset."""
    shards = sorted((shard.file, shard.crc32c) for shard in manifest.shards)
    return xxh3_64_hexdigest(ascii(shards).encode())


def decisions_in_out(
    destination: Destination, last: LastRun | None, options: ConvertOptions, parts: Sequence[Part]
) -> Decisions:
    """Return the class ids and splits of the dataset in OUT. `parts` are those of today's source."""
    manifest = destination.old_manifest
    classes = manifest.class_list if manifest else last.classes if last else Classes()
    decisions = Decisions(str(destination.root), classes, last.assignments if last else None)
    if decisions.assignments or not manifest or not options.fractions or options.resplit:
        return decisions
    given = {part.split for part in parts} - {DEFAULT_SPLIT}  # The source brings these splits.
    counts = {name: split.records for name, split in manifest.splits.items() if name not in given}
    if not (total := sum(counts.values())):
        return decisions
    slack = max(_LEAST_SLACK, total * (_SLACK_WITH_GROUPS if options.asks_for_groups(parts) else _SLACK))
    if (
        manifest.seed == options.seed
        and set(counts) == set(options.fractions)
        and all(abs(counts[name] - share * total) <= slack for name, share in options.fractions.items())
    ):
        return _inferred(decisions, destination, manifest, options.fractions)
    shares = {name: count / total for name, count in counts.items()}
    rows = Assignments(shares, manifest.seed, no_keys(), no_keys(), no_keys(), np.empty(0, np.int64))
    return decisions._replace(assignments=rows)


def _inferred(
    decisions: Decisions, destination: Destination, manifest: Manifest, shares: Mapping[str, float]
) -> Decisions:
    shards = [(place, shard) for place, name in enumerate(shares) for shard in manifest.splits[name].shards]
    read = [_read_shard(destination.root, shard, manifest) for _, shard in shards]
    receipted = [found for _, shard in shards if (found := _source_digests(destination, shard)) is not None]
    knows_sources = len(receipted) == len(shards)
    names = np.concatenate([names for names, _ in read])
    digests = np.concatenate(receipted if knows_sources else [stored for _, stored in read])
    splits = np.concatenate([np.full(shard.records, place) for place, shard in shards])
    rows = Assignments(shares, manifest.seed, names, digests, no_keys(len(names)), splits)
    return decisions._replace(
        assignments=rows, is_inferred=True, stored_by=None if knows_sources else manifest
    )


def _source_digests(destination: Destination, shard: Shard) -> Keys | None:
    """Return the digest that each record's image had in the source, if the shard's receipt is still there."""
    key = destination.state.keys.get(shard.file)
    receipt = Receipt.read(destination.receipt_file(key)) if key else None
    if receipt is None or receipt.crc32c != shard.crc32c:
        return None
    return receipt.stats.digests[receipt.stats.sizes > 0]


def _read_shard(root: Location, shard: Shard, manifest: Manifest) -> tuple[Keys, Keys]:
    """Return the key of each record's name and the digest of its stored image, with 0 for what is lost."""
    from tfprep.parser.decode import decode_example  # Most runs need no protobuf.
    from tfprep.records.reader import Record, scan_records

    names, digests = no_keys(shard.records), no_keys(shard.records)
    schema = manifest.record_schema if manifest.recipe else None
    with suppress(FileNotFoundError, DataError):
        for row, record in zip(range(shard.records), scan_records(root / shard.file), strict=False):
            if not isinstance(record, Record):
                break
            if schema is None:
                digests[row] = digest(record.payload)
                continue
            features = decode_example(record.payload)
            digests[row] = digest(features[str(schema.roles.image)][0])
            if (name := schema.roles.filename) and name in schema.features:
                names[row] = text_key(features[name][0].decode(errors="backslashreplace"))
    return names, digests
