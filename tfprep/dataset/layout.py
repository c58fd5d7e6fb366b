"""The names of a dataset's files."""

import re
from collections.abc import Collection

MANIFEST = "manifest.json"
LABELS = "labels.txt"
LABEL_MAP = "label_map.pbtxt"
REPORT = "report.jsonl"
CHECKSUM = "dataset.checksum"
"""A digest of the manifest, and so of every shard. Its modification time changes only with the dataset."""
TFDS_INFO = "dataset_info.json"
TFDS_FEATURES = "features.json"
INDEX_DIR = "index"
STATE_DIR = ".tfprep"
DAMAGED = f"{STATE_DIR}/damaged"
"""Shard names, one a line, that verify found damaged and the next convert rebuilds."""

_SUFFIXES = {"none": "", "gzip": ".gz", "zlib": ".zz"}
_NUMBERED = re.compile(r"(.*-)(\d{5})-of-(\d{5})(\D.*|)")
_ANY_SHARD = re.compile(r"\.(tfrecords?|tfrec|records?)\b|-\d{5,}-of-\d{5,}")


def shard_name(prefix: str | None, split: str, number: int, count: int, compression: str) -> str:
    stem = f"{prefix}-{split}" if prefix else split
    return f"{stem}-{number:05d}-of-{count:05d}.tfrecord{_SUFFIXES[compression]}"


def index_name(shard: str) -> str:
    return f"{INDEX_DIR}/{shard}.idx"


def looks_like_shard(name: str) -> bool:
    """Return whether a file is named as tfprep or another tool names its TFRecord files."""
    return not name.startswith(".") and not name.endswith(".idx") and bool(_ANY_SHARD.search(name))


def is_plain_name(name: str) -> bool:
    """Return whether a name cannot lead out of the directory that it is joined to, on any system."""
    return name not in ("", ".", "..") and not re.search(r"[/\\:\x00]", name)


def gaps(names: Collection[str]) -> list[str]:
    """Return the names that are missing from numbered series such as `train-00002-of-00008`."""
    series: dict[tuple[str, str, str], set[int]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        stem, number_text, total, suffix = match.groups()
        series.setdefault((stem, total, suffix), set()).add(int(number_text))
    absent = []
    for (stem, total, suffix), numbers in series.items():
        first = 1 if int(total) in numbers else 0  # Some scripts count from 1.
        expected = range(first, first + int(total))
        absent += [f"{stem}{number:05d}-of-{total}{suffix}" for number in expected if number not in numbers]
    return absent
