"""Refuses trees whose folders may not be the classes, and names the flags that would decide."""

import shlex
from collections.abc import Collection, Sequence

from tfprep.dataset.splits import split_of_folder
from tfprep.errors import DataError, some_of
from tfprep.sources.formats.folder_counts import FolderCounts, folder_name


def refuse_nested_copy(counts: FolderCounts, folders: Sequence[str]) -> None:
    """Refuse a folder among the classes that holds those classes again."""
    names = set(map(folder_name, folders))
    for folder in folders:
        inner = set(counts.filled_names(folder))
        if len(inner) > 1 and inner == names - {folder_name(folder)}:
            classes = some_of(sorted(inner), 3)
            raise DataError(
                f"{counts.listing.where(folder)}: it holds the classes again ({classes}), so it is no "
                f"class. If it is a copy, give --ignore {shlex.quote(folder + '/*')}."
            )


def refuse_groups_of_classes(counts: FolderCounts, parent: str, folders: Sequence[str]) -> None:
    """Refuse folders that may only group the classes: `day/cat` beside `night/cat`, or `a/abbey`."""
    inner = [set(counts.filled_names(folder)) for folder in folders]
    shared = sorted(name for name in set.intersection(*inner) if not name.isdecimal())
    if all(map(_is_initial_of, map(folder_name, folders), inner)):
        shared = sorted(set.union(*inner))
    if len(folders) > 1 and len(shared) > 1:
        outer = some_of(map(folder_name, folders), 3)
        raise DataError(
            f"{counts.listing.where(parent)}: the classes could be {outer}, or "
            f"the folders in each ({some_of(shared, 3)}). Give --format folder for the outer ones, or "
            "--label-pattern '([^/]+)/[^/]+$' for the innermost."
        )


def refuse_nested_datasets(counts: FolderCounts, folders: Sequence[str]) -> None:
    """Refuse to take a folder as a class if it has splits of its own."""
    if counts.listing.options.format is not None:
        return
    divided = [folder for folder in folders if _holds_splits(counts, folder)]
    if not divided:
        return
    first = divided[0]
    splits = counts.filled(first)
    finding = f"{counts.listing}: {folder_name(first)} holds splits ({some_of(map(folder_name, splits))})"
    if len(divided) > 1 and all(map(counts.is_flat, splits)):
        raise DataError(
            f"{finding}, and so does {folder_name(divided[1])}. If such folders are the classes, give "
            "--format folder. If they are datasets, convert each alone."
        )
    raise DataError(
        f"{finding}, so this looks one level too high. Try {counts.listing.where(first)} as the source, "
        "or --format folder if it is a class."
    )


def refuse_outnumbered_classes(counts: FolderCounts, folder: str) -> None:
    """Refuse folders that may be classes, in a folder whose images are mostly loose."""
    filled = counts.filled(folder)
    if len(filled) > 1 and not counts.listing.options.states_task:
        raise DataError(
            f"{counts.listing.where(folder)}: most images lie outside its folders "
            f"({some_of(map(folder_name, filled), 3)}). If those are classes, move the loose images out. "
            "To take all of them as unlabelled, give --schema image."
        )


def _holds_splits(counts: FolderCounts, folder: str) -> bool:
    inner = counts.filled(folder)
    return len(inner) > 1 and all(map(split_of_folder, inner))


def _is_initial_of(letter: str, names: Collection[str]) -> bool:
    """Return whether every name is a word that starts with `letter`, as in `a/abbey`."""
    return letter.isalpha() and all(name[0] == letter and name[1:2].isalpha() for name in names)
