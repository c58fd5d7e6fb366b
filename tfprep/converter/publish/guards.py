"""Refuses a run that would harm the user's files or fail in its commit, before it changes anything."""

import os
from collections.abc import Collection, Sequence
from itertools import islice

from tfprep.dataset import layout
from tfprep.errors import DataError, UsageError, some_of
from tfprep.sources.opening.names import is_image_name
from tfprep.storage.location import Location
from tfprep.storage.tree import is_clutter

_ENTRIES_LOOKED_AT = 2000
_LONGEST_NAME = 255
_LONGEST_OBJECT_KEY = 1024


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
    """Refuse file names that OUT cannot take. The commit would meet them with the old dataset gone."""
    advice = "Shorten --prefix, the split's name or OUT."
    longest = max(names, key=lambda name: len(os.fsencode(name)))
    if (folder := out.absolute().local_path) is None:
        if len(os.fsencode(str(out / longest).split("/", 3)[-1])) > _LONGEST_OBJECT_KEY:
            raise UsageError(f"{out / longest}: a key may have {_LONGEST_OBJECT_KEY:,} bytes. {advice}")
        return
    existing = next(above for above in (folder, *folder.parents) if above.exists())
    has_limits = hasattr(os, "pathconf")
    for text, limit in (
        (longest.rpartition("/")[2], os.pathconf(existing, "PC_NAME_MAX") if has_limits else _LONGEST_NAME),
        (str(folder / longest), os.pathconf(existing, "PC_PATH_MAX") - 1 if has_limits else 0),
    ):
        if 0 < limit < (size := len(os.fsencode(text))):
            raise UsageError(
                f"{out}: the name {text[:30]}...{text[-30:]} is too long. It has {size:,} bytes, and this "
                f"file system takes {limit:,}. {advice}"
            )
    in_the_way = [name for name in names if (folder / name).is_dir()]
    index = folder / layout.INDEX_DIR
    if index.is_file() and any("/" in name for name in names):
        in_the_way.append(index.name)
    if in_the_way:
        raise DataError(
            f"{out} holds {some_of(in_the_way)}, which the dataset cannot replace. "
            "Move it, or choose another OUT."
        )


def _lies_in(place: Location, folder: Location) -> bool:
    inner, outer = place.absolute().local_path, folder.absolute().local_path
    return inner is not None and outer is not None and inner.is_relative_to(outer)
