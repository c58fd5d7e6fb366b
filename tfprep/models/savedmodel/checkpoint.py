"""A SavedModel's `variables/`: an index in LevelDB's table format, and data files that it points into."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import google_crc32c
from google.protobuf.message import DecodeError

from tfprep.models.find import INDEX_FILE, VARIABLES_DIR
from tfprep.models.savedmodel.tensors import dtype_name
from tfprep.protos.saved_model import BundleEntryProto, BundleHeaderProto
from tfprep.records.framing import checksum, masked
from tfprep.storage.location import Location

_FOOTER_SIZE = 48
_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_DATA_FILE = re.compile(r"variables\.data-[0-9]{5}-of-([0-9]{5})")
_CHUNK = 4 << 20


class _CompressedError(Exception):
    """The index is sound, but in Snappy, as some builds of TensorFlow write it."""


@dataclass(frozen=True)
class _DataFile:
    name: str
    tensors: dict[str, BundleEntryProto]


def checkpoint_faults(
    model: Location, *, read_weights: Callable[[int, int], None] | None = None
) -> Iterator[str]:
    """Yield what is missing, cut short or damaged in the variables of a SavedModel directory.

    With `read_weights`, a callback of (bytes done, total), each tensor is also compared with its checksum.
    """
    if not (model / INDEX_FILE).is_file():
        yield f"{INDEX_FILE} is missing"
        return
    try:
        files = _read_index((model / INDEX_FILE).read_bytes())
    except _CompressedError:
        files = _files_by_name(model)
    except (ValueError, IndexError, KeyError, DecodeError):
        yield f"{INDEX_FILE} is damaged"
        return
    for file in files:
        needed = max((entry.offset + entry.size for entry in file.tensors.values()), default=0)
        stat = (model / file.name).stat()
        if stat is None:
            yield f"{file.name} is missing"
        elif stat.size < needed:
            yield f"{file.name} is cut short, at {stat.size:,} of {needed:,} bytes"
        elif read_weights:
            damaged = next(_damaged_tensors(model, file, needed, read_weights), None)
            if damaged:
                yield f"{file.name} is damaged: the variable {damaged} fails its checksum"


def _damaged_tensors(
    model: Location, file: _DataFile, total: int, progress: Callable[[int, int], None]
) -> Iterator[str]:
    with (model / file.name).open() as stream:
        for name, entry in sorted(file.tensors.items(), key=lambda item: item[1].offset):
            # The checksums of strings and variants are not of the bytes as stored. Sliced tensors have none.
            if not entry.size or dtype_name(entry.dtype) in ("string", "variant"):
                continue
            stream.seek(entry.offset)
            crc = 0
            for done in range(0, entry.size, _CHUNK):
                crc = google_crc32c.extend(crc, stream.read(min(_CHUNK, entry.size - done)))
                progress(stream.tell(), total)
            if masked(crc) != entry.crc32c:
                yield name


def _read_index(table: bytes) -> list[_DataFile]:
    rows = dict(_table_rows(table))
    count = BundleHeaderProto.FromString(rows.pop(b"")).num_shards
    files = _data_files(count)
    for key, value in rows.items():
        entry = BundleEntryProto.FromString(value)
        files[entry.shard_id].tensors[key.decode(errors="replace")] = entry
    return files


def _files_by_name(model: Location) -> list[_DataFile]:
    """Without the index, the names of the data files still say how many there should be."""
    matches = (_DATA_FILE.fullmatch(child.path) for child in (model / VARIABLES_DIR).children())
    return _data_files(min((int(match[1]) for match in matches if match), default=1))


def _data_files(count: int) -> list[_DataFile]:
    return [_DataFile(f"{VARIABLES_DIR}/variables.data-{n:05d}-of-{count:05d}", {}) for n in range(count)]


def _table_rows(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    if not table.endswith(_TABLE_MAGIC):
        raise ValueError("not a table")
    (_, _, offset, size), _ = _varints(table[-_FOOTER_SIZE:], 0, 4)
    for _, handle in _block_rows(table, offset, size):
        (offset, size), _ = _varints(handle, 0, 2)
        yield from _block_rows(table, offset, size)


def _block_rows(table: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    """A block is rows whose keys share a prefix with the row before, then a list of restart points."""
    end = offset + size
    if checksum(table[offset : end + 1]) != int.from_bytes(table[end + 1 : end + 5], "little"):
        raise ValueError("bad block")
    if table[end]:
        raise _CompressedError
    end -= 4 + 4 * int.from_bytes(table[end - 4 : end], "little")
    key = b""
    while offset < end:
        (shared_size, suffix_size, value_size), suffix_start = _varints(table, offset, 3)
        value_start = suffix_start + suffix_size
        key = key[:shared_size] + table[suffix_start:value_start]
        offset = value_start + value_size
        yield key, table[value_start:offset]


def _varints(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    """Return `count` numbers from `position`, and the position after them."""
    numbers: list[int] = []
    number = shift = 0
    while len(numbers) < count:
        number |= (data[position] & 0x7F) << shift
        shift += 7
        if data[position] < 0x80:
            numbers.append(number)
            number = shift = 0
        position += 1
    return numbers, position
