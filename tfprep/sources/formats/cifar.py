"""CIFAR-10 and CIFAR-100, in their binary and Python versions.

cifar-10-batches-bin/data_batch_1.bin    cifar-10-batches-py/data_batch_1    cifar-100-python/train
cifar-10-batches-bin/test_batch.bin      cifar-10-batches-py/test_batch      cifar-100-python/test
cifar-10-batches-bin/batches.meta.txt    cifar-10-batches-py/batches.meta    cifar-100-python/meta
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, some_of
from tfprep.sources.class_names import parse_class_names
from tfprep.sources.entries import Contents, Entries, Evidence
from tfprep.sources.formats.cifar_pickles import array_parts, as_text, pickled_labels, unpickle
from tfprep.sources.formats.shared.arrays import Array, numbered_labels
from tfprep.sources.items import ArrayRows
from tfprep.sources.opening.listing import Listing
from tfprep.storage.files import File, Span
from tfprep.storage.tree import child_path

_BATCH = r"(?:data_batch_\d+|test_batch|train|test)(?:\.bin)?"
_CLASS_COUNTS = {"label": 10, "coarse_label": 20, "fine_label": 100}
_SHAPE = 32, 32, 3
_PIXELS = 32 * 32 * 3


def recognise(listing: Listing) -> Evidence | None:
    for file in _batches(listing):
        # `train.bin` is a common name for other things, so its content must fit too.
        if _is_cifar10(file) or _may_be_cifar100(file):
            return Evidence(file.path)
    return None


def read(listing: Listing) -> Contents:
    files = sorted(_batches(listing), key=_batch_order)
    if not files:
        raise listing.lacks("no CIFAR batches are here", "Check the path and --format.")
    versions = {(file.folder, _is_cifar10(file), file.name.endswith(".bin")): file.path for file in files}
    if len(versions) > 1:
        raise DataError(
            f"{listing}: it holds several versions of CIFAR ({some_of(versions.values())}). "
            "Give the folder of one."
        )
    kind = _label_kind(listing, files[0])
    names_file = listing.find(_names_path(files[0], kind))
    classes = _class_names(listing, names_file, kind) if names_file else ()
    class_count = len(classes) or _CLASS_COUNTS[kind]
    entries = [_read_batch(listing, file, kind, class_count) for file in files]
    if names_file is None:
        warn(SourceRemark.CIFAR_WITHOUT_NAMES, where=listing)
    used = [*files, names_file] if names_file else files
    return Contents(entries, used=used, classes=classes, numbered=True)


def _batches(listing: Listing) -> list[File]:
    return [file for file in listing.shallow(_BATCH, 1) if re.fullmatch(_BATCH, file.name)]


def _batch_order(file: File) -> tuple[bool, int, str]:
    """Sort test batches last, and `data_batch_2` before `data_batch_10`."""
    return file.name.startswith("test"), len(file.name), file.name


def _is_cifar10(file: File) -> bool:
    return "batch" in file.name


def _may_be_cifar100(file: File) -> bool:
    """Return whether a file is a whole number of binary records, or starts as a pickled dictionary does."""
    if not file.size:
        return False
    if file.name.endswith(".bin"):
        return file.size % (_PIXELS + 2) == 0
    return file.head(1) in b"\x80(}"


def _label_kind(listing: Listing, file: File) -> str:
    """Return which labels to read. CIFAR-100 has fine and coarse ones."""
    kinds = ["label"] if _is_cifar10(file) else ["fine_label", "coarse_label"]
    chosen = listing.options.label_column
    if chosen is None:
        return kinds[0]
    for kind in kinds:
        if chosen in (kind, kind + "s", kind.removesuffix("_label")):
            return kind
    raise DataError(f"{listing}: --label-column is {chosen!r}. Use one of: {', '.join(kinds)}.")


def _names_path(batch: File, kind: str) -> str:
    if batch.name.endswith(".bin"):
        name = "batches.meta.txt" if _is_cifar10(batch) else f"{kind}_names.txt"
    else:
        name = "batches.meta" if _is_cifar10(batch) else "meta"
    return child_path(batch.folder, name)


def _class_names(listing: Listing, file: File, kind: str) -> tuple[str, ...]:
    where = listing.where(file.path)
    if file.name.endswith(".txt"):
        return parse_class_names(listing.read_text(file), where)
    try:
        names = unpickle(listing, file)[f"{kind}_names"]
        return parse_class_names("\n".join(map(as_text, names)), where)
    except (LookupError, TypeError) as error:
        raise DataError(f"{where}: it has no list of {kind}_names. Fetch the dataset again.") from error


def _read_batch(listing: Listing, file: File, kind: str, class_count: int) -> Entries:
    read_file = _read_binary if file.name.endswith(".bin") else _read_pickled
    data, gap, labels = read_file(listing, file, kind)
    where = listing.where(file.path)
    is_wrong = (labels < 0) | (labels >= class_count)
    if is_wrong.any():
        row = is_wrong.argmax()
        raise DataError(
            f"{where}: row {row} has the label {labels[row]}, and there are {class_count} "
            "classes. The file is damaged or is not CIFAR: fetch it again."
        )
    rows = ArrayRows(file.path, file.stamp, data, np.arange(len(labels)), gap, shape=_SHAPE, planar=True)
    split = "test" if file.name.startswith("test") else "train"
    return Entries(images=rows, labels=numbered_labels(labels, where), split=split)


def _read_binary(listing: Listing, file: File, kind: str) -> tuple[Span, int, NDArray[Any]]:
    """Return where the pixels start, the number of bytes between images, and the labels."""
    span = listing.span(file)
    where = listing.where(file.path)
    gap = 1 if _is_cifar10(file) else 2
    count, rest = divmod(span.size, _PIXELS + gap)
    if rest or not count:
        raise DataError(
            f"{where}: its {span.size:,} bytes are not a whole number of {_PIXELS + gap:,}-byte records. "
            "The file is cut short or is not CIFAR: fetch it again."
        )
    records = Array(file.path, where, file.stamp, span, np.dtype(np.uint8), (count, _PIXELS + gap))
    label_byte = 1 if kind == "fine_label" else 0
    labels = [block[:, label_byte].copy() for block in records.blocks()]
    return span.after(gap), gap, np.concatenate(labels)


def _read_pickled(listing: Listing, file: File, kind: str) -> tuple[Span, int, NDArray[Any]]:
    """Like `_read_binary`. The pixels are copied to a scratch file."""
    where = listing.where(file.path)
    batch = unpickle(listing, file)
    try:
        shape, dtype, pixels = array_parts(batch["data"])
        labels = pickled_labels(batch[kind + "s"])
        if dtype != np.uint8 or shape != (len(labels), _PIXELS) or len(pixels) != len(labels) * _PIXELS:
            raise ValueError("other pixels")
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise DataError(
            f"{where}: not a CIFAR batch, which has `data` of uint8 [N, {_PIXELS}] and N `{kind}s`. "
            "Fetch it again."
        ) from error
    return listing.inputs.unpacker.write([pixels], where), 0, labels
