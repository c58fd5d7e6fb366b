"""Refuses a run that would harm the user's files or fail in its commit, before it changes anything."""

import os
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

from tfprep.dataset import layout
from tfprep.errors import DataError, UsageError, some_of
from tfprep.sources.opening.names import is_image_name
from tfprep.storage.location import Location
from tfprep.storage.tree import is_clutter

_ENTRIES_LOOKED_AT = 2000
_LONGEST_NAME = 255
_LONGEST_OBJECT_KEY = 1024
_SHORTEN = "Shorten --prefix, the split's name or OUT."


def check_out(out: Location, sources: Sequence[Location], *, overwrite: bool) -> None:
    """Refuse an OUT that is more likely a source: the last argument was forgotten, or two were swapped."""
    if any(source.absolute() == out.absolute() for source in sources):
        raise UsageError(f"{out} is both SOURCE and OUT. Choose another OUT.")
    if out.is_file():
        raise DataError(f"{out}: OUT is a file. Name a directory, after the sources.")
    if out.local_path is None or not out.is_dir() or any(_lies_in(source, out) for source in sources):
        return
    if (out / layout.MANIFEST).exists() or (out / layout.DAMAGED).exists():
        return
    entries = islice(out.walk(lambda path: is_clutter(path.rpartition("/")[2])), _ENTRIES_LOOKED_AT)
    files = [entry.path for entry in entries if not entry.is_dir]
    images = sorted(filter(is_image_name, files))
    if images and any(_lies_in(out, source) for source in sources):
        raise UsageError(
            f"{out}: OUT holds images of the source, such as {images[0]}, which would be left out. "
            "Choose another OUT."
        )
    if len(images) > 2 and 2 * len(images) >= len(files) and not overwrite:
        raise DataError(
            f"{out}: the last argument is OUT, and this folder holds images, such as {images[0]}. "
            "Name a new directory after the sources, or add --overwrite to write the dataset beside them."
        )


def check_names(out: Location, names: Collection[str]) -> None:
    """Refuse file names that OUT cannot take. The commit would otherwise fail with the old dataset gone."""
    longest = max(names, key=lambda name: len(os.fsencode(name)))
    folder = out.absolute().local_path
    if folder is None:
        _check_object_key(out / longest)
        return
    _check_path_length(out, folder, longest)
    in_the_way = [name for name in names if (folder / name).is_dir()]
    index = folder / layout.INDEX_DIR
    if index.is_file() and any("/" in name for name in names):
        in_the_way.append(index.name)
    if in_the_way:
        raise DataError(
            f"{out} holds {some_of(in_the_way)}, which the dataset cannot replace. "
            "Move it, or choose another OUT."
        )


def _check_object_key(file: Location) -> None:
    key = str(file).split("/", 3)[-1]  # What follows scheme://bucket/.
    if len(os.fsencode(key)) > _LONGEST_OBJECT_KEY:
        raise UsageError(f"{file}: a key may have {_LONGEST_OBJECT_KEY:,} bytes. {_SHORTEN}")


def _check_path_length(out: Location, folder: Path, name: str) -> None:
    path = folder / name
    if hasattr(os, "pathconf"):
        existing = next(above for above in (folder, *folder.parents) if above.exists())
        name_limit = os.pathconf(existing, "PC_NAME_MAX")
        path_limit = os.pathconf(existing, "PC_PATH_MAX") - 1
    else:
        name_limit = _LONGEST_NAME
        path_limit = 0  # Unknown.
    for text, limit in (path.name, name_limit), (str(path), path_limit):
        size = len(os.fsencode(text))
        if 0 < limit < size:
            raise UsageError(
                f"{out}: the name {text[:30]}...{text[-30:]} is too long. It has {size:,} bytes, and this "
                f"file system takes {limit:,}. {_SHORTEN}"
            )


def _lies_in(place: Location, folder: Location) -> bool:
    inner = place.absolute().local_path
    outer = folder.absolute().local_path
    return inner is not None and outer is not None and inner.is_relative_to(outer)
