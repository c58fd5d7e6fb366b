"""Names the class ids of tables and containers by the lists beside them, such as `train/classes.txt`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfprep.dataset.splits import is_held_out
from tfprep.errors import DataError, some_of
from tfprep.sources.entries import Contents, Entries
from tfprep.sources.formats.shared.containers import with_class_names
from tfprep.sources.joined_classes import JoinedClasses
from tfprep.sources.mask_names import parse_mask_names
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import nearest_above
from tfprep.sources.opening.text import text_lines
from tfprep.sources.tables.cells import is_missing, whole_number
from tfprep.storage.files import File


class _NumberedFile(NamedTuple):
    """A file whose labels are ids, and the class list nearest to it."""

    path: str
    ids: Collection[int]
    class_list: File


def with_listed_classes(listing: Listing, contents: Contents, files: Sequence[File]) -> Contents:
    """Return the contents with the classes that these lists name. Lists that differ are joined by name.

    Contents whose labels are not ids from 0 stay as they are. Raises `DataError` if lists differ and the ids
    cannot be matched to them.
    """
    numbered = _numbered_files(contents, files)
    lists = {file.class_list: _names_in(listing, file.class_list) for file in numbered}
    names_of = {file.path: lists[file.class_list] for file in numbered}
    misfits = [file.path for file in numbered if max(file.ids, default=-1) >= len(names_of[file.path])]
    named = replace(contents, used=[*contents.used, *lists])
    if len(set(lists.values())) > 1:
        if misfits:
            raise _no_list_fits(listing, lists, misfits[0])
        joined = JoinedClasses(lists.values())
        entries = [_renumbered(batch, names_of.get(batch.file, ()), joined) for batch in contents.entries]
        return replace(named, entries=entries, classes=joined.names)
    names = next(iter(lists.values()), ())
    if names and contents.ids_start_at_0:
        return with_class_names(named, names, listing.where(numbered[0].class_list.path))
    counts_from_0 = any(0 in file.ids for file in numbered)
    if misfits or not counts_from_0 or all(map(str.isdecimal, names)):
        return contents
    return replace(named, classes=list(names))


def _numbered_files(contents: Contents, lists: Sequence[File]) -> list[_NumberedFile]:
    """Return the labelled files, train first. Empty if any has labels that are no ids, or no class list."""
    by_folder = {file.folder: file for file in lists}
    numbered = []
    for entries in sorted(contents.entries, key=lambda entries: is_held_out(entries.split)):
        if not any(entries.labels.sets):
            continue
        ids = _ids_in(entries)
        class_list = nearest_above(entries.file, by_folder)
        if ids is None or class_list is None:
            return []
        numbered.append(_NumberedFile(entries.file, ids, class_list))
    return numbered


def _no_list_fits(listing: Listing, lists: Collection[File], path: str) -> DataError:
    return DataError(
        f"{listing}: {some_of(file.path for file in lists)} list different classes, and none of them "
        f"names all the ids in {path}, from 0. Correct the lists, or pass over them with --ignore."
    )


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


def _renumbered(entries: Entries, names: Sequence[str], joined: JoinedClasses) -> Entries:
    """Replace each id in `names` by the id that its class has in `joined`."""
    by_id = joined.new_labels(names)
    new = {label: by_id.get(whole_number(label) or "", label) for label in entries.labels.names()}
    sets = [tuple(sorted(map(new.__getitem__, labels))) for labels in entries.labels.sets]
    objects = entries.objects.renamed(new) if entries.objects else None
    return replace(entries, labels=replace(entries.labels, sets=sets), objects=objects)
