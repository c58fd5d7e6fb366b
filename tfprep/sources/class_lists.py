"""Names the class ids of tables and containers by the lists beside them, such as `train/classes.txt`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfprep.dataset.splits import is_held_out, parts_of
from tfprep.errors import DataError, some_of
from tfprep.sources.entries import Contents, Entries
from tfprep.sources.labels import joined_ids
from tfprep.sources.mask_names import parse_mask_names
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of
from tfprep.sources.opening.text import text_lines
from tfprep.sources.tables.cells import is_missing, whole_number
from tfprep.storage.files import File


def with_listed_classes(listing: Listing, contents: Contents, files: Sequence[File]) -> Contents:
    """Return the contents with the classes that these lists name. Lists that differ are joined by name.

    Contents whose labels are not ids from 0 stay as they are. Raises `DataError` if lists differ and the ids
    cannot be matched to them.
    """
    by_folder = {file.folder: file for file in files}
    labelled = [entries for entries in contents.entries if any(entries.labels.sets)]
    labelled.sort(key=lambda entries: is_held_out(entries.split))  # Train's order gives the ids.
    nearest = {entries.file: _nearest(entries.file, by_folder) for entries in labelled}
    ids = {entries.file: _ids_in(entries) for entries in labelled}
    if not all(nearest) or None in ids.values():
        return contents
    lists = {file: _names_in(listing, file) for file in nearest.values() if file}
    names_of = {path: lists[file] if file else () for path, file in nearest.items()}
    misfits = [path for path, numbers in ids.items() if max(numbers or [-1]) >= len(names_of[path])]
    counts_from_0 = any(0 in (numbers or ()) for numbers in ids.values())
    are_alike = len(set(lists.values())) < 2
    if not are_alike and misfits:
        raise DataError(
            f"{listing}: {some_of(file.path for file in lists)} list different classes, and none of them "
            f"names all the ids in {misfits[0]}, from 0. Correct the lists, or pass over them with --ignore."
        )
    classes = list(dict.fromkeys(name for names in lists.values() for name in names))
    if are_alike and (misfits or not counts_from_0 or all(map(str.isdecimal, classes))):
        return contents
    contents = replace(contents, used=[*contents.used, *lists])
    if are_alike:
        return replace(contents, classes=list(next(iter(lists.values()))))
    joined = [_renumbered(entries, names_of.get(entries.file, ()), classes) for entries in contents.entries]
    return replace(contents, entries=joined, classes=classes)


def _nearest(path: str, by_folder: Mapping[str, File]) -> File | None:
    """Return the list in a file's folder, or else in the nearest one above it."""
    folders = ["", *parts_of(folder_of(path))]
    return next(filter(None, map(by_folder.get, reversed(folders))), None)


def _names_in(listing: Listing, file: File) -> tuple[str, ...]:
    return parse_mask_names(text_lines(listing.read_text(file)), listing.where(file.path)).names


def _ids_in(entries: Entries) -> list[int] | None:
    """Return the class ids of some entries, or None if they have other labels."""
    ids = []
    for label in entries.labels.names():
        number = whole_number(label)
        if number:
            ids.append(int(number))
        elif not is_missing(label):
            return None
    return ids


def _renumbered(entries: Entries, names: Sequence[str], classes: Sequence[str]) -> Entries:
    """Replace each id in `names` by the id that its name has in `classes`."""
    by_id = joined_ids(names, classes)
    new = {label: by_id.get(whole_number(label) or "", label) for label in entries.labels.names()}
    sets = [tuple(sorted(map(new.__getitem__, labels))) for labels in entries.labels.sets]
    objects = entries.objects.renamed(new) if entries.objects else None
    return replace(entries, labels=replace(entries.labels, sets=sets), objects=objects)
