"""IDX files, plain or gzipped, as MNIST and its relatives come.

mnist/train-images-idx3-ubyte.gz    mnist/t10k-images-idx3-ubyte.gz
mnist/train-labels-idx1-ubyte.gz    mnist/t10k-labels-idx1-ubyte.gz
"""

import re
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tfprep.dataset.splits import splits_of_files
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import FormatWarning, SourceRemark
from tfprep.errors import DataError, some_of
from tfprep.records.identify import identify
from tfprep.sources.entries import Contents, Evidence
from tfprep.sources.formats.shared.arrays import Array, ArrayPair, array_contents
from tfprep.sources.items import ArrayRows
from tfprep.sources.opening.listing import Listing
from tfprep.storage.files import File
from tfprep.storage.tree import child_path

_ENDING = r"(?:[-._]ubyte|[-._]idx\d?(?:-\w+)?)(?:\.gz)?"
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_ROLE_WORDS = re.compile(r"images?|labels?|idx\d?(-\w+)?|ubyte|\.gz$|[-._]", re.IGNORECASE)


def recognise(listing: Listing) -> Evidence | None:
    file = next(_idx_files(listing), None)
    return Evidence(file.path) if file else None


def read(listing: Listing) -> Contents:
    images: dict[str, File] = {}
    labels: dict[str, File] = {}
    files = _with_partner(listing) if listing.is_single_file else list(_idx_files(listing))
    # Where a file is there both plain and gzipped, as torchvision leaves them, the plain one sorts first.
    for file in files:
        by_key = labels if _dimensions(listing, file) == 1 else images
        by_key.setdefault(_pair_key(file), file)
    unpaired = [file for key, file in labels.items() if key not in images]
    if unpaired:
        raise DataError(
            f"{listing.where(unpaired[0].path)}: these labels have no file of images beside them. "
            "Put the two together, named as train-images-idx3-ubyte and train-labels-idx1-ubyte are."
        )
    if not images:
        raise listing.lacks("no IDX files are here", "Check the path and --format.")
    splits = splits_of_files([file.path for file in images.values()])
    _refuse_several_sets(listing, splits)
    pairs = []
    for key, file in images.items():
        if key not in labels:
            warn(FormatWarning.IDX_WITHOUT_LABELS, where=listing.where(file.path))
        label_array = _array(listing, labels[key]) if key in labels else None
        pairs.append(ArrayPair(splits[file.path], _array(listing, file), label_array))
    contents = array_contents(pairs, listing.inputs.unpacker)
    if all(file.name.lower().startswith("emnist-") for file in images.values()):
        contents = _upright(contents, listing)
    used = [*images.values(), *labels.values()]
    return replace(contents, used=used, ignored=[file for file in files if file not in used])


def _upright(contents: Contents, listing: Listing) -> Contents:
    """Transpose EMNIST's characters. It stores them column by column, so they would lie on their side."""
    turned = []
    for entries in contents.entries:
        images = entries.images
        if not isinstance(images, ArrayRows) or images.shape != (28, 28, 1):
            return contents
        turned.append(replace(entries, images=replace(images, transposed=True)))
    warn(SourceRemark.EMNIST_TURNED, where=listing)
    return replace(contents, entries=turned)


def _idx_files(listing: Listing) -> Iterator[File]:
    files = listing.tree.files if listing.is_single_file else listing.ending(_ENDING)
    return (file for file in files if _is_idx(file))


def _pair_key(file: File) -> str:
    """Return the key that a file of images shares with its file of labels."""
    above, _, folder = file.folder.rpartition("/")
    name = _ROLE_WORDS.sub("", file.name)
    # Some tools unpack each file into a folder of its own name.
    return child_path(above if "ubyte" in folder else file.folder, name)


def _is_idx(file: File) -> bool:
    """Return whether a file is IDX. A clear name decides, so that a failed download gets reported."""
    if "ubyte" in file.name.lower():
        return True
    head = file.head(4) if file.size else b""
    if head.startswith(b"\x1f\x8b") and "idx" in file.name.lower():
        return True
    return len(head) == 4 and head[:2] == b"\0\0" and head[2] in _TYPES and 1 <= head[3] <= 4


def _with_partner(listing: Listing) -> list[File]:
    """Return the file that was given, and the labels or images that go with it."""
    file = listing.tree.files[0]
    swaps = {"images": "labels", "idx3": "idx1", "labels": "images", "idx1": "idx3"}
    other = re.sub("|".join(swaps), lambda match: swaps[match[0]], file.name)
    if other == file.name:
        return [file]
    recompressed = other.removesuffix(".gz") if other.endswith(".gz") else other + ".gz"
    partner = listing.find(other) or listing.find(recompressed)
    return [file, partner] if partner else [file]


def _refuse_several_sets(listing: Listing, splits: Mapping[str, str | None]) -> None:
    counts = Counter(splits.values())
    rivals = [path for path, split in splits.items() if counts[split] > 1]
    if rivals:
        raise DataError(
            f"{listing}: it holds several sets of images ({some_of(rivals)}). "
            f"Give the files of one set as the sources, such as {listing.where(rivals[0])}."
        )


def _dimensions(listing: Listing, file: File) -> int:
    """Return the number of a file's axes. Raises `DataError` if it has no IDX header."""
    head = listing.head(file, 1024)
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _TYPES or len(head) < 4 + 4 * head[3]:
        kind, _ = identify(head) or ("damaged" if head else "empty", "")
        raise DataError(
            f"{listing.where(file.path)}: not an IDX file. It seems to be {kind}. Fetch it again."
        )
    return head[3]


def _array(listing: Listing, file: File) -> Array:
    span = listing.span(file)
    where = listing.where(file.path)
    head = span.read(0, 1024)
    shape = struct.unpack_from(f">{head[3]}I", head, 4)
    data = span.after(4 + 4 * len(shape))
    array = Array(file.path, where, file.stamp, data, np.dtype(_TYPES[head[2]]), shape)
    extra = array.data.size - len(array) * array.row_bytes
    if extra:
        raise DataError(
            f"{where}: {extra:,} bytes follow the values of shape {shape} that its header declares, "
            "so the header is wrong. Fetch or write the file again."
        )
    return array
