"""`--rename-class`, `--only-class` and `--drop-class`: which classes stay, and which samples with them."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.options import ClassEdits, ConvertOptions
from tfprep.converter.plan.class_map import ClassMap
from tfprep.errors import UsageError, some_of
from tfprep.schema.labels import Classes, Label
from tfprep.sources.model import Source
from tfprep.sources.opening.text import composed
from tfprep.text import printable


def new_class_names(edits: ClassEdits, names: Collection[str]) -> dict[str, str]:
    """Return the new name of each class that stays. Raises `UsageError` if a flag names no class.

    Renames happen all at once, so two names can be swapped. The other flags take a new name or an old one.
    """
    new_names = {name: name for name in names}
    if not edits:
        return new_names
    unchanged = dict(new_names)
    spellings = {_as_typed(name): name for name in sorted(names)}
    for old, new in edits.renames.items():
        for name in _find_classes("--rename-class", old, unchanged):
            new_names[name] = spellings.get(_as_typed(new), printable(new))
    only = {name for given in edits.only for name in _find_classes("--only-class", given, new_names)}
    dropped = {name for given in edits.dropped for name in _find_classes("--drop-class", given, new_names)}
    kept = (only or set(names)) - dropped
    if not kept:
        raise UsageError(f"--drop-class leaves none of the classes: {some_of(sorted(dropped))}. Keep one.")
    return {old: new for old, new in new_names.items() if old in kept}


def _find_classes(flag: str, given: str, new_names: Mapping[str, str]) -> list[str]:
    """Return the old names of the classes that a flag's value means. Raises `UsageError` if none."""
    wanted = _as_typed(given)
    matches = [old for old, new in new_names.items() if _as_typed(new) == wanted]
    if not matches:
        matches = [old for old in new_names if _as_typed(old) == wanted]
    if not matches:  # A message shows an invisible character as an escape, and people copy that.
        matches = [old for old in new_names if repr(old)[1:-1] == given]
    if matches:
        return matches
    if not new_names:
        raise UsageError(f"{flag} {given!r}: the source has no classes. Leave the flag out.")
    names = {name.casefold(): name for name in sorted(new_names)}
    close = difflib.get_close_matches(wanted.casefold(), names, 1)
    advice = f"Did you mean {names[close[0]]!r}?" if close else f"It has {some_of(names.values(), 10)}."
    raise UsageError(f"{flag} {given!r}: the source has no such class. {advice}")


def _as_typed(name: str) -> str:
    """Return a name as a person would type it."""
    return composed(printable(name))


def apply_class_edits(classes: ClassMap, options: ConvertOptions, *, sort_by_name: bool = False) -> ClassMap:
    """Rename, merge and drop classes. The rest get consecutive ids, unless `--keep-ids` is given."""
    if not options.class_edits:
        return classes
    listed = classes.listed
    new_names = new_class_names(options.class_edits, set(listed.names) - classes.vacant)
    old_names = dict(zip(listed.ids, listed.names, strict=True))
    kept = {number: name for number, name in old_names.items() if name in new_names}
    merged = _merged_ids(kept, new_names)
    names = {merged[number]: new_names[name] for number, name in kept.items()}
    gaps = {}
    if options.keep_ids:
        skipped = [number for number in range(listed.first, max(names)) if number not in names]
        gaps = gap_names(skipped, set(names.values()))
        names |= gaps
    order = sorted(names, key=names.__getitem__) if sort_by_name else sorted(names)
    labels = {old_id: Label(new_id, names[old_id]) for new_id, old_id in enumerate(order, listed.first)}
    by_label = {label: labels[merged[old.id]] for label, old in classes.by_label.items() if old.id in merged}
    listed = Classes(tuple(names[old_id] for old_id in order), listed.first)
    return ClassMap(listed, by_label, frozenset(gaps.values()))


def _merged_ids(old_names: Mapping[int, str], new_names: Mapping[str, str]) -> dict[int, int]:
    """Map each id to that of the class that it is merged into, or else to itself.

    Merged classes take the id of the one that already had the name, or else of the first.
    """
    rename_targets = {new for old, new in new_names.items() if new != old}
    unrenamed_first = sorted(old_names, key=lambda number: new_names[old_names[number]] != old_names[number])
    target_ids: dict[str, int] = {}
    merged = {}
    for number in unrenamed_first:
        name = new_names[old_names[number]]
        merged[number] = target_ids.setdefault(name, number) if name in rename_targets else number
    return merged


def gap_names(ids: Iterable[int], taken: Collection[str]) -> dict[int, str]:
    """Return a name for each unused id: its digits, unless a class has that name."""
    return {number: f"unused {number}" if str(number) in taken else str(number) for number in ids}


def without_dropped_classes(
    source: Source, by_label: Mapping[str, Label], *, has_mask: bool
) -> tuple[Source, NDArray[np.bool_]]:
    """Remove the labels that `by_label` lacks, and their boxes. Also return which samples stay.

    A sample goes if it had only such labels. With masks all stay, since a dropped class becomes "ignore".
    """
    parts = []
    stays = []
    for part in source.parts:
        dropped = part.labels.names().difference(by_label)
        sets = []
        set_stays = []
        for labels in part.labels.sets:
            kept = tuple(label for label in labels if label not in dropped)
            sets.append(kept)
            set_stays.append(has_mask or bool(kept) or not labels)
        stays.append(np.array(set_stays, np.bool_)[part.labels.codes])
        objects = part.objects
        if objects and dropped and not has_mask:
            objects = objects.without(dropped)
        parts.append(replace(part, labels=replace(part.labels, sets=sets), objects=objects))
    return replace(source, parts=parts), np.concatenate(stays)


def differing_source_ids(source: Source, classes: Classes, edits: ClassEdits) -> dict[str, int]:
    """Return the source's number for each class, unless those are the ids. A merged class has none."""
    renames = {_as_typed(old): printable(new) for old, new in edits.renames.items()}
    numbers: dict[str, list[int]] = {}
    for name, number in source.source_ids.items():
        new_name = renames.get(_as_typed(name), printable(name))
        numbers.setdefault(new_name, []).append(number)
    labels = [label for label in classes.by_name().values() if len(numbers.get(label.name, ())) == 1]
    source_ids = {label.name: numbers[label.name][0] for label in labels}
    if all(source_ids[label.name] == label.id for label in labels):
        return {}
    return source_ids
