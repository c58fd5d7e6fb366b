"""Merges the sources of several arguments into one `Source`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, cast

import numpy as np

from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.errors import DataError, some_of
from tfprep.schema.labels import Classes
from tfprep.sources.boxes.merging import agreed_skeleton, distinct_ids
from tfprep.sources.items import ListedImages
from tfprep.sources.kept_columns import with_typed_extras
from tfprep.sources.model import Indices, Items, Part, PixelRows, Source
from tfprep.sources.options import ExtraType
from tfprep.storage.location import Location

_NAMES_AT_ONCE = 65536


def merge(located: Sequence[tuple[Location, Source]], stated_types: Mapping[str, ExtraType]) -> Source:
    """Return one source, whose kept columns have their types.

    A source that is given twice counts once. If sample names clash, all get their source's name as a prefix.
    """
    merged = located[0][1] if len(located) == 1 else _combined(located)
    return _with_default_split(with_typed_extras(merged, stated_types))


def _combined(located: Sequence[tuple[Location, Source]]) -> Source:
    _refuse_mixtures(located)
    _refuse_missing_targets(located)
    located = _with_joined_classes(_without_repeats(located))
    places = [place for place, _ in located]
    sources = _with_distinct_names([source for _, source in located], places)
    labelled = [source for source in sources if _is_labelled(source)]
    numbered = bool(labelled) and all(source.numbered for source in labelled)
    formats = dict.fromkeys(source.format for source in sources)
    parts = [part for source in sources for part in source.parts]
    notes = [note for source in sources for note in source.notes]
    source_ids = [pair for source in sources for pair in source.source_ids.items()]
    merged = Source(
        format="+".join(formats),
        parts=parts,
        classes=_classes(located, numbered),
        numbered=numbered,
        targets=sources[0].targets,
        skeleton=agreed_skeleton({str(place): source.skeleton for place, source in located}),
        source_ids=distinct_ids(source_ids),
        notes=notes,
    )
    if not labelled:
        _refuse_class_folders(places, merged)
    return merged


def _with_distinct_names(sources: list[Source], places: Sequence[Location]) -> list[Source]:
    """Prefix the sample names if they clash between sources that do not share their images."""
    groups = _sharing_images(sources)
    for group in groups:
        if len(group) > 1:
            _pool_notes(sources, group)
    if _names_collide([sources[position] for position in group] for group in groups):
        return list(map(_prefixed, sources, _prefixes(places)))
    return sources


def _refuse_class_folders(places: Sequence[Location], unlabelled: Source) -> None:
    """Refuse sibling folders of unlabelled images, as `photos/*` expands to. They are probably classes."""
    if unlabelled.targets or _is_records(unlabelled) or unlabelled.all_objects():
        return
    if any(part.split or part.masks is not None for part in unlabelled.parts):
        return
    parents = {place.absolute().parent for place in places}
    if len(places) > 1 and len(parents) == 1 and all(place.is_dir() for place in places):
        raise DataError(
            f"{places[0]} and {places[1]} hold unlabelled images. If they are classes, give the folder above "
            f"them as the source. If not, give each as in train={places[0]}."
        )


def _with_default_split(source: Source) -> Source:
    """Put samples without a split in train, if others have a split."""
    if not any(part.split for part in source.parts):
        return source
    return replace(source, parts=[replace(part, split=part.split or DEFAULT_SPLIT) for part in source.parts])


def _is_records(source: Source) -> bool:
    return any(part.origin for part in source.parts)


def _is_labelled(source: Source) -> bool:
    return any(any(part.labels.sets) for part in source.parts)


def _refuse_mixtures(sources: Sequence[tuple[Location, Source]]) -> None:
    kinds: dict[str, Location] = {}
    for place, source in sources:
        if _is_records(source):
            kinds.setdefault("TFRecords", place)
        elif source.all_objects():
            kinds.setdefault("boxes", place)
        elif _is_labelled(source):
            kinds.setdefault("class labels", place)
        elif any(_is_records(other) for _, other in sources):
            kinds.setdefault("images", place)
    require_one_kind(kinds, "One dataset cannot hold both: convert them apart.")


def _refuse_missing_targets(sources: Sequence[tuple[Location, Source]]) -> None:
    """Raise `DataError` if one source has a column of numbers to predict that another lacks."""
    owners = {name: place for place, source in sources for name in source.targets}
    for name, owner in owners.items():
        for place, source in sources:
            if any(name not in part.extras for part in source.parts):
                raise DataError(
                    f"{owner} has numbers to predict in {name!r}, and {place} has none. "
                    "Give every source that column, or convert them apart."
                )


def require_one_kind(kinds: Mapping[str, object], advice: str) -> None:
    """Raise `DataError` if there are several kinds of content. `kinds` maps each kind to a source of it."""
    if len(kinds) > 1:
        finding = ", and ".join(f"{place} has {kind}" for kind, place in kinds.items())
        raise DataError(f"{finding}. {advice}")


def _without_repeats(sources: Sequence[tuple[Location, Source]]) -> list[tuple[Location, Source]]:
    """Drop repeated sources. A shell pattern such as `mnist/*` names each pair of files twice."""
    distinct: dict[object, tuple[Location, Source]] = {}
    for place, source in sources:
        is_array = isinstance(source.parts[0].items, PixelRows) and place.is_file()
        folder = (place.parent if is_array else place).absolute()
        parts = tuple((part.split, part.items.identity()) for part in source.parts)
        distinct.setdefault((folder, parts), (place, source))
    return list(distinct.values())


def _with_joined_classes(located: list[tuple[Location, Source]]) -> list[tuple[Location, Source]]:
    """Give sources that each name their own ids one list of classes. The first source keeps its ids."""
    labelled = [source for _, source in located if _is_labelled(source)]
    if not all(source.names_its_ids and not _is_records(source) for source in labelled):
        return located
    if Classes.agreed(Classes(tuple(source.classes)) for source in labelled) is not None:
        return located
    from tfprep.sources.joined_classes import JoinedClasses
    from tfprep.sources.labels import renumbered

    classes = JoinedClasses(source.classes for source in labelled)
    joined = []
    for place, source in located:
        joined.append((place, renumbered(source, classes) if _is_labelled(source) else source))
    return joined


def _classes(sources: Sequence[tuple[Location, Source]], numbered: bool) -> list[str]:
    if not numbered:
        named = [place for place, source in sources if source.names_its_ids]
        if named:
            raise DataError(
                f"{named[0]} numbers its classes, and another source names them. Convert them apart."
            )
        return list(dict.fromkeys(name for _, source in sources for name in source.classes))
    longest = max((list(source.classes) for _, source in sources), key=len)
    differing = [place for place, source in sources if list(source.classes) != longest[: len(source.classes)]]
    if differing:
        raise DataError(
            f"{some_of(differing)}: its ids stand for other classes than the other sources'. "
            "Convert them apart."
        )
    return longest


def _sharing_images(sources: Sequence[Source]) -> list[list[int]]:
    """Return the sources' positions, in groups that share their images, as two tables may."""
    groups: dict[object, list[int]] = {}
    for position, source in enumerate(sources):
        items = source.parts[0].items
        shared = items.files.store if isinstance(items, ListedImages) else position
        groups.setdefault(shared, []).append(position)
    return list(groups.values())


def _pool_notes(sources: list[Source], group: Sequence[int]) -> None:
    """Report an image once if every table leaves it out, and not at all if one has it."""
    unused = {note.file for position in group for note in sources[position].notes if not note.detail}
    for position in group:
        unused.difference_update(_names(sources[position]))
    for position in group:
        notes = [note for note in sources[position].notes if note.detail or note.file in unused]
        unused.difference_update(note.file for note in notes if not note.detail)
        sources[position] = replace(sources[position], notes=notes)


def _names_collide(groups: Iterable[list[Source]]) -> bool:
    def hashes(group: list[Source]) -> Indices:
        names = [chain(_names(source), (note.file for note in source.notes)) for source in group]
        return np.unique(np.fromiter(map(hash, chain(*names)), np.int64))

    all_hashes = np.concatenate(list(map(hashes, groups)))
    return len(np.unique(all_hashes)) < len(all_hashes)


def _names(source: Source) -> Iterator[str]:
    for part in source.parts:
        for start in range(0, len(part), _NAMES_AT_ONCE):
            end = min(start + _NAMES_AT_ONCE, len(part))
            yield from part.items.take(np.arange(start, end)).names()


def _prefixes(places: Sequence[Location]) -> list[str]:
    """Return a distinct prefix for each source: its name, with its folder's if needed, or its position."""
    names = [f"{place.name}/" for place in places]
    with_folders = [f"{place.parent.name}/{place.name}/" for place in places]
    for prefixes in names, with_folders:
        if len(set(prefixes)) == len(prefixes):
            return prefixes
    return [f"{number}/{name}" for number, name in enumerate(names, 1)]


def _prefixed(source: Source, prefix: str) -> Source:
    def renamed(part: Part) -> Part:
        # Every kind of items is a dataclass with this field.
        return replace(part, items=cast(Items, replace(cast(Any, part.items), prefix=prefix)))

    notes = [note._replace(file=prefix + note.file) for note in source.notes]
    return replace(source, parts=list(map(renamed, source.parts)), notes=notes)
