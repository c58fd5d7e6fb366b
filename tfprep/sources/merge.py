"""Makes one `Source` of those of several arguments, and gives its kept columns one type in all splits."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import Any, cast

import numpy as np

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import ColumnWarning
from tfprep.errors import DataError, some_of
from tfprep.sources.boxes.merging import agreed_skeleton, distinct_ids
from tfprep.sources.class_names import agreed_mask_names
from tfprep.sources.items import ListedImages
from tfprep.sources.model import ExtraType, Indices, Items, Part, PixelRows, Source
from tfprep.storage.location import Location
from tfprep.text import storable

_NAMES_AT_ONCE = 65536

# No leading zeros or plus signs: `007` and `+4420` are codes, and would not survive as numbers.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NUMBER = re.compile(r"-?(?:(?:0|[1-9][0-9]*)?\.[0-9]+|0|[1-9][0-9]{0,6})(?:[eE][-+][0-9]{1,2})?|")
_GROUPED = re.compile(r"-?\d[\d.,\s]*")
_CASTS: dict[ExtraType, Callable[[str], str | int | float]] = {
    "int64": int,
    "float32": lambda text: float(text) if text else math.nan,
    "bytes": storable,
}


def merge(sources: Sequence[tuple[Location, Source]]) -> Source:
    """A source given twice counts once. If names clash, each gets its source's name in front."""
    if len(sources) == 1:
        return _settled(sources[0][1])
    _refuse_mixtures(sources)
    sources = _without_repeats(sources)
    places, each = [place for place, _ in sources], [source for _, source in sources]
    groups = _sharing_images(each)
    for group in groups:
        if len(group) > 1:
            _pool_notes(each, group)
    if _names_collide([each[position] for position in group] for group in groups):
        each = list(map(_prefixed, each, _prefixes(places)))
    labelled = [source for source in each if _is_labelled(source)]
    numbered = bool(labelled) and all(source.numbered for source in labelled)
    merged = Source(
        format="+".join(dict.fromkeys(source.format for source in each)),
        parts=[part for source in each for part in source.parts],
        classes=_classes(sources, numbered),
        numbered=numbered,
        targets=each[0].targets,
        mask_names=agreed_mask_names(source.mask_names for source in each),
        skeleton=agreed_skeleton({str(place): source.skeleton for place, source in sources}),
        source_ids=distinct_ids(pair for source in each for pair in source.source_ids.items()),
        notes=[note for source in each for note in source.notes],
    )
    if not labelled:
        _refuse_class_folders(places, merged)
    return _settled(merged)


def _refuse_class_folders(places: Sequence[Location], unlabelled: Source) -> None:
    """Bare images in folders side by side, as the shell makes of `photos/*`, are probably classes."""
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


def _settled(source: Source) -> Source:
    """Give the kept columns their types, and put samples without a split in `train` if others have one."""
    source = _with_typed_extras(source)
    if any(part.split for part in source.parts):
        return replace(source, parts=[replace(part, split=part.split or "train") for part in source.parts])
    return source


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


def require_one_kind(kinds: Mapping[str, object], advice: str) -> None:
    """Raise `DataError` if there are several kinds of content. `kinds` has a source of each."""
    if len(kinds) > 1:
        found = ", and ".join(f"{place} has {kind}" for kind, place in kinds.items())
        raise DataError(f"{found}. {advice}")


def _without_repeats(sources: Sequence[tuple[Location, Source]]) -> list[tuple[Location, Source]]:
    """A shell pattern such as `mnist/*` names each pair of files twice."""
    distinct: dict[object, tuple[Location, Source]] = {}
    for place, source in sources:
        is_array = isinstance(source.parts[0].items, PixelRows) and place.is_file()
        folder = (place.parent if is_array else place).absolute()
        parts = tuple((part.split, part.items.identity()) for part in source.parts)
        distinct.setdefault((folder, parts), (place, source))
    return list(distinct.values())


def _classes(sources: Sequence[tuple[Location, Source]], numbered: bool) -> list[str]:
    if not numbered:
        named = [place for place, source in sources if source.numbered and _names_its_ids(source)]
        if named:
            raise DataError(
                f"{named[0]} numbers its classes, and another source names them. Convert them apart."
            )
        return list(dict.fromkeys(name for _, source in sources for name in source.classes))
    longest = max((list(source.classes) for _, source in sources), key=len)
    if odd := [place for place, source in sources if list(source.classes) != longest[: len(source.classes)]]:
        raise DataError(
            f"{some_of(odd)}: its ids stand for other classes than the other sources'. Convert them apart."
        )
    return longest


def _names_its_ids(source: Source) -> bool:
    return any(name != str(number) for number, name in enumerate(source.classes))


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
        names = (chain(_names(source), (note.file for note in source.notes)) for source in group)
        return np.unique(np.fromiter(map(hash, chain.from_iterable(names)), np.int64))

    every = np.concatenate(list(map(hashes, groups)))
    return len(np.unique(every)) < len(every)


def _names(source: Source) -> Iterator[str]:
    for part in source.parts:
        for start in range(0, len(part), _NAMES_AT_ONCE):
            yield from part.items.take(np.arange(start, min(start + _NAMES_AT_ONCE, len(part)))).names()


def _prefixes(places: Sequence[Location]) -> list[str]:
    """Return a distinct prefix for each source: its name, with its folder's if needed, or its position."""
    names = [place.name for place in places]
    longer = [f"{place.parent.name}/{place.name}" for place in places]
    numbered = [f"{number}/{name}" for number, name in enumerate(names, 1)]
    return [
        name + "/" for name in next(each for each in (names, longer, numbered) if len(set(each)) == len(each))
    ]


def _prefixed(source: Source, prefix: str) -> Source:
    def renamed(part: Part) -> Part:
        # Every kind of items is a dataclass with this field.
        return replace(part, items=cast(Items, replace(cast(Any, part.items), prefix=prefix)))

    notes = [note._replace(file=prefix + note.file) for note in source.notes]
    return replace(source, parts=list(map(renamed, source.parts)), notes=notes)


def _with_typed_extras(source: Source) -> Source:
    """Return the source with each kept column as numbers, if all of its values are numbers."""
    names = dict.fromkeys(name for part in source.parts for name in part.extras if name not in source.targets)
    if not (names or source.targets):
        return source
    values: dict[str, set[str]] = {name: set() for name in names}
    for part, name in product(source.parts, names):
        values[name].update(map(str, part.extras[name]))
    types = {name: _type_of(values[name]) for name in names}

    def typed(part: Part) -> Part:
        kept = {name: [_CASTS[types[name]](str(value)) for value in part.extras[name]] for name in names}
        return replace(part, extras={name: part.extras[name] for name in source.targets} | kept)

    types |= dict.fromkeys(source.targets, "float32")
    for name in names:
        _warn_of_text(name, values[name])
    return replace(source, parts=list(map(typed, source.parts)), extra_types=types)


def _warn_of_text(name: str, values: set[str]) -> None:
    """Warn if a column of text was probably meant as numbers."""
    odd = sorted(value for value in values if not (_NUMBER.fullmatch(value) or value.isdecimal()))
    if odd and (len(odd) < len(values) / 2 or all(map(_GROUPED.fullmatch, odd))):
        warn(ColumnWarning.KEPT_AS_TEXT, name=name, example=odd[0])


def _type_of(values: set[str]) -> ExtraType:
    if all(map(_WHOLE.fullmatch, values)):
        return "int64"
    return "float32" if any(values) and all(map(_NUMBER.fullmatch, values)) else "bytes"
