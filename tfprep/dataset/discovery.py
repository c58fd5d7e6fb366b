"""Finding the shards and manifests that a file, a directory or a pattern leads to."""

import json
import posixpath
import re
from typing import NamedTuple

from tfprep.dataset import layout
from tfprep.errors import DataError, some_of
from tfprep.records.reader import holds_records
from tfprep.storage.location import WILDCARD, Location

_SIDECAR = re.compile(r".*\.(crc|csv|dvc|idx|index|json|jsonl|md|md5|pbtxt|py|sha\d+|tfindex|tmp|txt|ya?ml)")
# Files with other endings are not opened: a directory may hold a million photos.
_WORTH_OPENING = re.compile(r"|\.(bin|dat|data|gz|gzip|rec|tf\w*|z|zlib|zz|\d+)")
_CHECKPOINT = re.compile(r".*\.data-\d{5}-of-\d{5}")  # TensorFlow numbers weights as it does shards.


class DiscoveredFile(NamedTuple):
    location: Location
    whole_directory: bool
    """Whether the file's whole directory was asked for, and not only this file."""


def discover_files(place: Location) -> list[DiscoveredFile]:
    """Return the shards and manifests at a place. Raises `DataError` if there are none."""
    entry = place.stat()
    if entry is None:
        return _pattern_files(place)
    if not entry.is_dir:
        if place.local_path and not place.local_path.is_file():
            raise DataError(
                f"{place}: a pipe or a device, which cannot be read twice. Save it to a file first."
            )
        return [DiscoveredFile(place, whole_directory=place.name == layout.MANIFEST)]
    files = _directory_files(place)
    if not files:
        held = some_of(child.path for child in place.children())
        contents = f"it holds {held}" if held else "it is empty"
        raise DataError(
            f"{place}: no TFRecord files are here ({contents}). "
            "Give a directory of TFRecords, or make one with `tfprep convert`."
        )
    return files


def _directory_files(directory: Location) -> list[DiscoveredFile]:
    if has_manifest(directory):
        return [DiscoveredFile(directory / layout.MANIFEST, whole_directory=True)]
    refuse_unfinished(directory)
    return [DiscoveredFile(file, whole_directory=True) for file in _find_shards(directory)]


def _pattern_files(pattern: Location) -> list[DiscoveredFile]:
    if not WILDCARD.search(str(pattern)):
        raise DataError(f"{pattern}: no such file or directory. Check the path.")
    matches = pattern.glob()
    if not matches:
        beside = some_of(child.path for child in pattern.parent.children())
        hint = f" Its directory holds {beside}." if beside else ""
        raise DataError(f"{pattern}: the pattern matches no file.{hint} Check the pattern.")
    files = []
    for match in matches:
        if match.is_dir():
            files += _directory_files(match)
        elif match.name == layout.MANIFEST and has_manifest(match.parent):
            files.append(DiscoveredFile(match, whole_directory=True))
        elif _is_shard(match):
            files.append(DiscoveredFile(match, whole_directory=False))
    if not files:  # Keep the matches anyway: the reader's error will say what kind of files they are.
        files = [DiscoveredFile(match, whole_directory=False) for match in matches if match.is_file()]
    if not files:
        raise DataError(
            f"{pattern}: it matches {some_of(matches)}, with no TFRecord files. Check the pattern."
        )
    return files


def has_manifest(directory: Location) -> bool:
    """Return whether tfprep's manifest is here, even a damaged one. Other tools use the same file name."""
    file = directory / layout.MANIFEST
    if not file.is_file():
        return False
    try:
        stored = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
        return True
    if isinstance(stored, dict) and "format_version" in stored:
        return True
    return (directory / layout.STATE_DIR).exists()


def refuse_unfinished(directory: Location) -> None:
    if (directory / layout.STATE_DIR).exists():
        raise DataError(
            f"{directory}: an unfinished conversion, with no {layout.MANIFEST} yet. "
            "Run the same convert command again to finish it."
        )


def _is_shard(file: Location) -> bool:
    """Return whether to read a file as records, when a directory or a pattern led to it."""
    name = file.name.lower()
    if name.startswith((".", "events.out.")) or _SIDECAR.fullmatch(name):
        return False
    if _CHECKPOINT.fullmatch(name):
        return holds_records(file)
    if layout.looks_like_shard(name) or "tfrecord" in name:
        return True
    return bool(_WORTH_OPENING.fullmatch(posixpath.splitext(name)[1])) and holds_records(file)


def _find_shards(directory: Location) -> list[Location]:
    """Return the TFRecord files at any depth below `directory`, sorted. Hidden directories are left out."""
    entries = directory.walk(skip=lambda path: posixpath.basename(path).startswith((".", "__MACOSX")))
    files = (directory / entry.path for entry in sorted(entries) if not entry.is_dir)
    return [file for file in files if _is_shard(file)]
