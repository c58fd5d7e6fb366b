"""The files of a SavedModel or an ONNX model, and the numbered versions in a base directory."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from tfprep.errors import DataError, some_of
from tfprep.records.compression import HEAD_BYTES
from tfprep.records.identify import foreign_format
from tfprep.storage.location import Location

GRAPH_FILE = "saved_model.pb"
VARIABLES_DIR = "variables"
INDEX_FILE = f"{VARIABLES_DIR}/variables.index"
ASSETS_DIR = "assets"
ONNX_FILE = "model.onnx"
KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")

_UNREAD_GRAPH_FILES = {"saved_model.pbtxt": "as text", "saved_model.cpb": "in chunks"}
_SAVED_MODEL_FILES = (GRAPH_FILE, INDEX_FILE, *_UNREAD_GRAPH_FILES)
_MODEL_SUFFIXES = (".pb", *KERAS_SUFFIXES)
_VERSIONS_TO_PROBE = 3
_VERSION = re.compile(r"\+?[0-9]{1,19}")


def is_model(location: Location) -> bool:
    """Whether this is a SavedModel (even a partial one), a base of them, a frozen graph or a Keras file."""
    entry = location.stat()
    if entry is None:
        return False
    if not entry.is_dir:
        return location.name.endswith(_MODEL_SUFFIXES)
    for folder in (location, *_newest_first(location)[:_VERSIONS_TO_PROBE]):
        if any((folder / name).is_file() for name in _SAVED_MODEL_FILES):
            return True
    return False


def _newest_first(base: Location) -> list[Location]:
    return [base / name for _, name in reversed(versions(base))]


def versions(base: Location) -> list[tuple[int, str]]:
    """Return the number and name of each child that TensorFlow Serving takes for a version, oldest first."""
    names = (child.path for child in base.children())
    return sorted((int(name), name) for name in names if _VERSION.fullmatch(name))


def is_complete(version: Location) -> bool:
    return (version / GRAPH_FILE).is_file()


def find_model(location: Location) -> Location:
    """Return the SavedModel directory for a path: itself, its parent, or its newest complete version."""
    if not location.exists():
        raise DataError(f"{location}: no such file or directory. Check the path of the model.")
    if location.name == GRAPH_FILE and location.is_file():
        return location.parent
    for folder in (location, *_newest_first(location)):
        if is_complete(folder):
            return folder
    raise DataError(f"{location}: {_instead_of_a_model(location)}")


def _instead_of_a_model(location: Location) -> str:
    """Say what a path holds that is not a SavedModel, and what to give instead."""
    wanted = "Give a SavedModel directory, as model.export(path) writes one, or a .pb, .keras or .h5 file."
    if location.is_file():
        with location.open() as stream:
            known = foreign_format(stream.read(HEAD_BYTES))
        if known:  # A .h5 file may be Keras's, or a dataset.
            return f"this is {known.kind}, and not a SavedModel. {known.route}"
        if location.name.endswith(KERAS_SUFFIXES):
            return "a Keras file, which a server cannot load. Give it to tfprep export as --model first."
        return f"this file is not a model. {wanted}"
    names = [child.path for child in location.children()]
    for name in names:
        if name in _UNREAD_GRAPH_FILES:
            stored = _UNREAD_GRAPH_FILES[name]
            return f"{name} holds the graph {stored}. Save the model again with a binary {GRAPH_FILE}."
    inside = [name for name in names[:100] if name.endswith(_MODEL_SUFFIXES) or is_complete(location / name)]
    if inside:
        return f"not a SavedModel, but it holds {some_of(inside)}. Did you mean {location / inside[0]}?"
    if "checkpoint" in names or any(name.endswith(".index") for name in names):
        return f"a checkpoint, which has weights but no graph to serve. {wanted}"
    contents = f"it holds {some_of(names)}" if names else "it is empty"
    return f"no {GRAPH_FILE} is here ({contents}). {wanted}"


def find_onnx(location: Location) -> Location | None:
    """Return the ONNX file for a path: itself, a version's file, or that of a base's newest complete version.

    None means that the path holds no ONNX model, or that its newest version is a SavedModel.
    """
    entry = location.stat()
    if entry is None:
        return None
    if not entry.is_dir:
        return location if location.name.lower().endswith(".onnx") else None
    for folder in (location, *_newest_first(location)[:_VERSIONS_TO_PROBE]):
        if is_complete(folder):
            return None
        if (folder / ONNX_FILE).is_file():
            return folder / ONNX_FILE
    return None


def local_folder(folder: Location, paths: Iterable[str]) -> AbstractContextManager[Path]:
    """Return a context for the folder itself if it is on a disk, or else for a copy of its `paths`."""
    return nullcontext(folder.local_path) if folder.local_path else temporary_copy(folder, paths)


@contextmanager
def temporary_copy(folder: Location, paths: Iterable[str]) -> Iterator[Path]:
    """Yield a temporary folder with copies of the files at `paths`."""
    with tempfile.TemporaryDirectory(prefix="tfprep-") as scratch:
        for path in paths:
            if ".." not in path.split("/"):
                copy = Path(scratch, path)
                copy.parent.mkdir(parents=True, exist_ok=True)
                with (folder / path).open() as source, open(copy, "wb") as target:
                    shutil.copyfileobj(source, target)
        yield Path(scratch)
