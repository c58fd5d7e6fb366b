"""CIFAR-10 and CIFAR-100, in their binary and Python versions.

cifar-10-batches-bin/data_batch_1.bin    cifar-10-batches-py/data_batch_1    cifar-100-python/train
cifar-10-batches-bin/test_batch.bin      cifar-10-batches-py/test_batch      cifar-100-python/test
cifar-10-batches-bin/batches.meta.txt    cifar-10-batches-py/batches.meta    cifar-100-python/meta
"""

import pickle
import pickletools
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, some_of
from tfprep.sources.class_names import parse_class_names
from tfprep.sources.entries import Contents, Entries, Evidence
from tfprep.sources.formats.shared.arrays import Array, numbered_labels
from tfprep.sources.items import ArrayRows
from tfprep.sources.opening.listing import Listing
from tfprep.storage.files import File, Span
from tfprep.storage.tree import child_path

MAX_PICKLE_STEPS = 5_000_000
"""CIFAR-100's training set has 250,000."""

_NUMPY_CALLS = {"_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar"}
_PICKLE_FAULTS = (
    pickle.UnpicklingError,
    EOFError,
    MemoryError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
)
_BATCH = r"(?:data_batch_\d+|test_batch|train|test)(?:\.bin)?"
_SHAPE = 32, 32, 3
_PIXELS = 32 * 32 * 3


def recognise(listing: Listing) -> Evidence | None:
    for file in _batches(listing):
        # `train.bin` is a common name for other things.
        is_whole = (
            file.size % (_PIXELS + 2) == 0
            if file.name.endswith(".bin")
            else file.size and file.head(1) in b"\x80(}"
        )
        if "batch" in file.name or (file.size and is_whole):
            return Evidence(file.path)
    return None


def read(listing: Listing) -> Contents:
    files = sorted(
        _batches(listing), key=lambda file: (file.name.startswith("test"), len(file.name), file.name)
    )
    if not files:
        raise listing.lacks("no CIFAR batches are here", "Check the path and --format.")
    versions = {(file.folder, _is_ten(file), file.name.endswith(".bin")): file.path for file in files}
    if len(versions) > 1:
        raise DataError(
            f"{listing}: it holds several versions of CIFAR ({some_of(versions.values())}). "
            "Give the folder of one."
        )
    kind = _label_kind(listing, files[0])
    names_file = listing.find(_names_path(files[0], kind))
    classes = _class_names(listing, names_file, kind) if names_file else ()
    entries = []
    for file in files:
        data, gap, labels = (_read_binary if file.name.endswith(".bin") else _read_pickled)(
            listing, file, kind
        )
        where = listing.where(file.path)
        most = len(classes) or {"label": 10, "coarse_label": 20, "fine_label": 100}[kind]
        if (wrong := (labels < 0) | (labels >= most)).any():
            raise DataError(
                f"{where}: row {wrong.argmax()} has the label {labels[wrong.argmax()]}, and there are {most} "
                "classes. The file is damaged or is not CIFAR: fetch it again."
            )
        rows = ArrayRows(file.path, file.stamp, data, _SHAPE, np.arange(len(labels)), gap, planar=True)
        split = "test" if file.name.startswith("test") else "train"
        entries.append(Entries(images=rows, labels=numbered_labels(labels, where), split=split))
    if names_file is None:
        warn(SourceRemark.CIFAR_WITHOUT_NAMES, where=listing)
    return Contents(entries, used=[*files, *filter(None, [names_file])], classes=classes, numbered=True)


def _batches(listing: Listing) -> list[File]:
    return [file for file in listing.shallow(_BATCH, 1) if re.fullmatch(_BATCH, file.name)]


def _is_ten(file: File) -> bool:
    return "batch" in file.name


def _label_kind(listing: Listing, file: File) -> str:
    kinds = ["label"] if _is_ten(file) else ["fine_label", "coarse_label"]
    if (chosen := listing.options.label_column) is None:
        return kinds[0]
    if found := [kind for kind in kinds if chosen in (kind, kind + "s", kind.removesuffix("_label"))]:
        return found[0]
    raise DataError(f"{listing}: --label-column is {chosen!r}. Use one of: {', '.join(kinds)}.")


def _names_path(batch: File, kind: str) -> str:
    if batch.name.endswith(".bin"):
        name = "batches.meta.txt" if _is_ten(batch) else f"{kind}_names.txt"
    else:
        name = "batches.meta" if _is_ten(batch) else "meta"
    return child_path(batch.folder, name)


def _class_names(listing: Listing, file: File, kind: str) -> tuple[str, ...]:
    where = listing.where(file.path)
    if file.name.endswith(".txt"):
        return parse_class_names(listing.read_text(file), where)
    try:
        return parse_class_names("\n".join(map(_as_text, _unpickle(listing, file)[f"{kind}_names"])), where)
    except (LookupError, TypeError) as error:
        raise DataError(f"{where}: it has no list of {kind}_names. Fetch the dataset again.") from error


def _read_binary(listing: Listing, file: File, kind: str) -> tuple[Span, int, NDArray[Any]]:
    """Return where the pixels start, the number of bytes between images, and the labels."""
    span, where = listing.span(file), listing.where(file.path)
    gap = 1 if _is_ten(file) else 2
    count, rest = divmod(span.size, _PIXELS + gap)
    if rest or not count:
        raise DataError(
            f"{where}: its {span.size:,} bytes are not a whole number of {_PIXELS + gap:,}-byte records. "
            "The file is cut short or is not CIFAR: fetch it again."
        )
    records = Array(file.path, where, file.stamp, span, np.dtype(np.uint8), (count, _PIXELS + gap))
    labels = [block[:, int(kind == "fine_label")].copy() for block in records.blocks()]
    return span.after(gap), gap, np.concatenate(labels)


def _read_pickled(listing: Listing, file: File, kind: str) -> tuple[Span, int, NDArray[Any]]:
    where = listing.where(file.path)
    batch = _unpickle(listing, file)
    try:
        shape, dtype, pixels = _array_parts(batch["data"])
        labels = _numbers(batch[kind + "s"])
        if dtype != np.uint8 or shape != (len(labels), _PIXELS) or len(pixels) != len(labels) * _PIXELS:
            raise ValueError("other pixels")
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise DataError(
            f"{where}: not a CIFAR batch, which has `data` of uint8 [N, {_PIXELS}] and N `{kind}s`. "
            "Fetch it again."
        ) from error
    return listing.inputs.unpacker.write([pixels], where), 0, labels


class _NumpyCall:
    """Records a pickle's call to NumPy without making it: NumPy trusts a pickled state with its memory."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _CifarUnpickler(pickle.Unpickler):
    """Loads plain values and NumPy's, and refuses every other call."""

    where: str

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_CALLS:
            return lambda *arguments: _NumpyCall(*arguments)
        if (module, name) == ("_codecs", "encode"):  # Python 3 writes bytes so in protocol 2.
            return lambda text, _: text.encode("latin-1")
        raise _refusal(self.where, f"a call to {module}.{name}")


def _unpickle(listing: Listing, file: File) -> dict[str, Any]:
    """Return the dictionary in a pickle, with text for keys."""
    span, where = listing.span(file), listing.where(file.path)
    with span.location.open() as stream:
        try:
            # The unpickler allocates memory up to any memo index, so one damaged byte could take gigabytes.
            stream.seek(span.offset)
            for step, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
                if step == MAX_PICKLE_STEPS:
                    raise _refusal(where, f"more than {MAX_PICKLE_STEPS:,} steps")
                if opcode.name.endswith("PUT") and argument not in range(MAX_PICKLE_STEPS):
                    raise ValueError("a memo index is too high")
            if stream.tell() > span.offset + span.size:
                raise EOFError
            stream.seek(span.offset)
            unpickler = _CifarUnpickler(stream, encoding="bytes")
            unpickler.where = where
            return {_as_text(key): value for key, value in unpickler.load().items()}
        except DataError:
            raise
        except _PICKLE_FAULTS as error:
            raise DataError(f"{where}: this pickle is cut short or damaged. Fetch it again.") from error


def _refusal(where: str, what: str) -> DataError:
    return DataError(
        f"{where}: this pickle has {what}, which no CIFAR file needs. None of it was run. "
        "Fetch the dataset from its authors."
    )


def _as_text(value: object) -> str:
    """Return a string of Python 2 or 3 as text. Raise `TypeError` for anything else."""
    if not isinstance(value, str | bytes):
        raise TypeError("not a string")
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


def _array_parts(array: _NumpyCall) -> tuple[object, np.dtype[Any], bytes]:
    """Return the shape, type and bytes of a pickled array, which must be in row order."""
    if array.state is None:
        data, dtype, shape, order = array.arguments
        fortran = order != "C"
    else:
        _, shape, dtype, fortran, data = array.state
    if fortran or not isinstance(data, bytes | bytearray | memoryview):
        raise ValueError("not bytes in row order")
    return shape, _dtype(dtype), bytes(data)


def _dtype(dtype: _NumpyCall) -> np.dtype[Any]:
    if not re.fullmatch("[<>|=][iu][1248]", name := _as_text(dtype.state[1]) + _as_text(dtype.arguments[0])):
        raise ValueError("not whole numbers")
    return np.dtype(name)


def _numbers(labels: Any) -> NDArray[Any]:
    """Return the labels in a pickled array, or in a list of Python's or NumPy's numbers."""
    if isinstance(labels, _NumpyCall):
        _, dtype, data = _array_parts(labels)
        return np.frombuffer(data, dtype)
    return np.fromiter(map(_number, labels), np.int64)


def _number(label: Any) -> int:
    if not isinstance(label, _NumpyCall):
        return int(label)
    dtype, data = label.arguments
    return int(np.frombuffer(data, _dtype(dtype))[0])
