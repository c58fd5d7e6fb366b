"""Loads CIFAR's pickles without running any code that they name."""

import pickle
import pickletools
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError
from tfprep.sources.opening.listing import Listing
from tfprep.storage.files import File

MAX_PICKLE_STEPS = 5_000_000
"""The limit on a pickle's opcodes. CIFAR-100's training set has 250,000."""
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


class _NumpyCall:
    """Records a pickle's call to NumPy without making it. A crafted state could corrupt NumPy's memory."""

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
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes in protocol 2.
            return lambda text, _: text.encode("latin-1")
        raise _refusal(self.where, f"a call to {module}.{name}")


def unpickle(listing: Listing, file: File) -> dict[str, Any]:
    """Return the dictionary in a pickle, with text keys. Raises `DataError` if it is damaged or unsafe."""
    span = listing.span(file)
    where = listing.where(file.path)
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
            return {as_text(key): value for key, value in unpickler.load().items()}
        except DataError:
            raise
        except _PICKLE_FAULTS as error:
            raise DataError(f"{where}: this pickle is cut short or damaged. Fetch it again.") from error


def _refusal(where: str, what: str) -> DataError:
    return DataError(
        f"{where}: this pickle has {what}, which no CIFAR file needs. None of it was run. "
        "Fetch the dataset from its authors."
    )


def as_text(value: object) -> str:
    """Return a string of Python 2 or 3 as text. Raise `TypeError` for anything else."""
    if not isinstance(value, str | bytes):
        raise TypeError("not a string")
    return value if isinstance(value, str) else value.decode(errors="surrogateescape")


def array_parts(array: _NumpyCall) -> tuple[object, np.dtype[Any], bytes]:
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
    byte_order = as_text(dtype.state[1])
    name = byte_order + as_text(dtype.arguments[0])
    if not re.fullmatch("[<>|=][iu][1248]", name):
        raise ValueError("not whole numbers")
    return np.dtype(name)


def pickled_labels(labels: Any) -> NDArray[Any]:
    """Return the labels in a pickled array, or in a list of Python's or NumPy's numbers."""
    if isinstance(labels, _NumpyCall):
        _, dtype, data = array_parts(labels)
        return np.frombuffer(data, dtype)
    return np.fromiter(map(_number, labels), np.int64)


def _number(label: Any) -> int:
    if not isinstance(label, _NumpyCall):
        return int(label)
    dtype, data = label.arguments
    return int(np.frombuffer(data, _dtype(dtype))[0])
