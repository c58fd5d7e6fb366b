"""What the last run decided and read, as `.tfprep/memory` holds it.

The file is a line of JSON and then columns of 64-bit numbers, so a million samples take about 80 MB.
Its checksum is seeded with the format's version, so an earlier release takes a later file for a damaged one.
"""

import json
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from tfprep.converter.history.decisions import Assignments, Decisions, KnownClasses, SampleKeys
from tfprep.converter.history.destination import Destination
from tfprep.converter.history.digests import DigestCache, Keys
from tfprep.dataset.manifest import Manifest
from tfprep.schema.labels import Classes
from tfprep.storage.location import Location

_VERSION = 1
"""Version 0 has neither the stored samples nor the classes' members and numbers."""
_CHECKSUM_BYTES = 8


class LastRun(NamedTuple):
    dataset: str
    """The `dataset_key` of the dataset that the run published."""
    cache: DigestCache
    decisions: Decisions

    def write(self, file: Location) -> None:
        classes = self.decisions.classes
        stored = self.decisions.stored
        rows = self.decisions.assignments
        assert stored, "a run knows what it has stored"
        header = {
            "dataset": self.dataset,
            "source": self.decisions.source,
            "classes": classes.listed.names,
            "first_label": classes.listed.first,
            "numbers": dict(classes.numbers),
            "samples": len(self.cache.versions),
            "stored": len(stored.digests),
            "split_sizes": dict(self.decisions.split_sizes),
            "members": len(classes.digests),
            "division": _division(rows) if rows else None,
        }
        columns = [*self.cache, *stored, classes.digests, classes.places]
        if rows:
            columns += rows.columns
        line = json.dumps(header).encode() + b"\n"
        checksum = xxh3_64(line, _VERSION)
        with file.publish() as stream:
            stream.write(line)
            for column in columns:
                data = column.astype("<u8", copy=False).tobytes()
                checksum.update(data)
                stream.write(data)
            stream.write(checksum.digest())
        file.parent.sync()

    @classmethod
    def of(cls, destination: Destination) -> Self | None:
        """Return the run that made the dataset in OUT. Without a manifest, the last that began to commit."""
        manifest = destination.old_manifest
        for file in destination.next_memory_file, destination.memory_file:
            run = cls._read(file, str(destination.root))
            if run and (manifest is None or run.dataset == dataset_key(manifest)):
                return run
        return None

    @classmethod
    def _read(cls, file: Location, where: str) -> Self | None:
        """Return None if the file is absent or damaged. The caller then falls back on the records."""
        try:
            data = file.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        body = memoryview(data)[:-_CHECKSUM_BYTES]
        checksum = data[-_CHECKSUM_BYTES:]
        if all(xxh3_64(body, version).digest() != checksum for version in range(_VERSION, -1, -1)):
            return None
        start = data.index(b"\n") + 1
        header = json.loads(data[:start])
        # Each count is the length of two columns. The four columns of the assignments take the rest.
        lengths = np.repeat([header.get(key, 0) for key in ("samples", "stored", "members")], 2)
        columns = np.split(np.frombuffer(body[start:], "<u8"), np.cumsum(lengths))
        versions, digests, stored_names, stored_digests, members, places, division = columns
        listed = Classes(tuple(header["classes"]), header["first_label"])
        decisions = Decisions(
            where,
            KnownClasses(listed, header.get("numbers", {}), members, places.view("<i8")),
            _assignments(header["division"], division),
            SampleKeys(stored_names, stored_digests) if "stored" in header else None,
            header.get("source", ""),
            header.get("split_sizes", {}),
        )
        return cls(header["dataset"], DigestCache(versions, digests), decisions)


def dataset_key(manifest: Manifest) -> str:
    """Return a digest of a dataset's shards, which tells whether a `LastRun` is of this dataset."""
    shards = sorted((shard.file, shard.crc32c) for shard in manifest.shards)
    return xxh3_64_hexdigest(ascii(shards).encode())


def _division(rows: Assignments) -> dict[str, Any]:
    return {"shares": dict(rows.shares), "seed": rows.seed, "grouping": dict(rows.grouping)}


def _assignments(division: dict[str, Any] | None, numbers: Keys) -> Assignments | None:
    if division is None:
        return None
    names, digests, groups, splits = numbers.reshape(4, -1)
    rows = Assignments(division["shares"], division["seed"], names, digests, groups, splits.view("<i8"))
    if "grouping" not in division:
        return rows.with_inferred_grouping()
    return replace(rows, grouping=division["grouping"])
