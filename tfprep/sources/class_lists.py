"""Names the sources' class ids by the lists that their parts have. Lists that differ are joined by name."""

from collections.abc import Sequence
from dataclasses import replace

from tfprep.dataset.splits import is_held_out
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, some_of
from tfprep.parser.keys import NO_LABEL
from tfprep.sources.joined_classes import JoinedClasses
from tfprep.sources.labels import renumbered_part
from tfprep.sources.model import IdList, Part, Source
from tfprep.sources.unread import ignoring


def with_listed_classes(sources: Sequence[Source]) -> list[Source]:
    """Return the sources with the classes that their lists name.

    Where all lists are the same, ids that may not be theirs stay bare numbers. Where they differ, that would
    mix classes up, so any doubt raises `DataError`.
    """
    listed = [part for source in sources for part in source.parts if part.id_list]
    all_names = {part.id_list.names for part in listed if part.id_list}
    all_names.update(tuple(source.classes) for source in sources if source.names_its_ids)
    uses_0 = any("0" in part.labels.names() for part in listed)
    return [_named(source, must_join=len(all_names) > 1, uses_0=uses_0) for source in sources]


def _named(source: Source, *, must_join: bool, uses_0: bool) -> Source:
    train_first = sorted(source.parts, key=lambda part: is_held_out(part.split))
    lists = list(dict.fromkeys(part.id_list for part in train_first if part.id_list))
    if not lists:
        return source
    doubtful = [id_list for id_list in lists if id_list.suits_other_labels]
    if doubtful and must_join:
        raise _may_be_for_other_labels(doubtful[0], lists)
    if doubtful:
        warn(SourceRemark.LIST_OF_OTHER_LABELS, where=doubtful[0].origin)
        return source
    are_one_hot = bool(source.classes)
    counts_from_0 = uses_0 or are_one_hot
    if not (must_join or _names_the_ids(lists[0], source, counts_from_0=counts_from_0)):
        return source
    joined = JoinedClasses(id_list.names for id_list in lists)
    new_labels = {names: joined.new_labels(names) for names in {id_list.names for id_list in lists}}
    parts = []
    for part in source.parts:
        id_list = _list_of(part, lists)
        if not (counts_from_0 or id_list.is_from_0):
            raise _may_count_from_1(id_list)
        highest = _highest_id(part)
        if highest >= len(id_list.names):
            raise _unnamed_id(id_list, highest, lists)
        parts.append(renumbered_part(part, new_labels[id_list.names]))
    return replace(source, parts=parts, classes=joined.names)


def _names_the_ids(id_list: IdList, source: Source, *, counts_from_0: bool) -> bool:
    """Return whether a source's only list is meant for its ids."""
    highest = max(map(_highest_id, source.parts))
    if id_list.may_be_unrelated and highest != len(id_list.names) - 1:
        return False
    if id_list.is_from_0:
        return True
    return counts_from_0 and highest < len(id_list.names) and not all(map(str.isdecimal, id_list.names))


def _highest_id(part: Part) -> int:
    return max(map(int, part.labels.names()), default=NO_LABEL)


def _list_of(part: Part, lists: Sequence[IdList]) -> IdList:
    """Return a part's own list, or else the one that all the others have."""
    if part.id_list:
        return part.id_list
    if _highest_id(part) >= 0 and len({id_list.names for id_list in lists}) > 1:
        origins = some_of((id_list.origin for id_list in lists), 2)
        raise DataError(
            f"{origins} list different classes, and nothing says which one {part.labels.origins[0]} follows. "
            "Copy that list to its folder."
        )
    return lists[0]


def _may_be_for_other_labels(id_list: IdList, lists: Sequence[IdList]) -> DataError:
    flags = ignoring(other.path for other in lists if other.path)
    return DataError(
        f"{id_list.origin}: the lists of classes differ, and this one may name the usual labels or those of "
        f"--label-column. For the usual ones, give {flags}. Otherwise, rename or remove their column."
    )


def _may_count_from_1(id_list: IdList) -> DataError:
    return DataError(
        f"{id_list.origin}: no label is 0, so its first name may be that of id 0 or of id 1. Start each line "
        f"of each list with its id, as in `1: {id_list.names[0]}`."
    )


def _unnamed_id(id_list: IdList, label: int, lists: Sequence[IdList]) -> DataError:
    flags = ignoring(other.path for other in lists if other.path)
    without = f" To convert without names, give {flags}." if flags else ""
    return DataError(
        f"{id_list.origin}: it names the ids 0 to {len(id_list.names) - 1}, but a label is {label}. "
        f"Correct the label, or the list of names.{without}"
    )
