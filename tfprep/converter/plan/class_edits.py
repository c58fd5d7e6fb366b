"""`--rename-class`, `--only-class` and `--drop-class`: which classes stay, and which samples with them."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.options import ClassEdits
from tfprep.errors import UsageError, some_of
from tfprep.schema.labels import Classes, Label
from tfprep.sources.model import Source
from tfprep.sources.opening.text import composed
from tfprep.text import printable


def new_class_names(edits: ClassEdits, names: Collection[str]) -> dict[str, str]:
    """Return the new name of each class that stays. A flag that names no class is an error.

    Renames happen all at once, so two names can be swapped. The other flags take a new name or an old one.
    """
    new_names = {name: name for name in names}
    if not edits:
        return new_names
    spellings = {_typed(name): name for name in sorted(names)}
    for old, new in edits.renames.items():
        for name in _named("--rename-class", old, {name: name for name in names}):
            new_names[name] = spellings.get(_typed(new), printable(new))
    only = {name for given in edits.only for name in _named("--only-class", given, new_names)}
    dropped = {name for given in edits.dropped for name in _named("--drop-class", given, new_names)}
    if not (kept := (only or set(names)) - dropped):
        raise UsageError(f"--drop-class leaves none of the classes: {some_of(sorted(dropped))}. Keep one.")
    return {old: new for old, new in new_names.items() if old in kept}


def _named(flag: str, given: str, new_names: Mapping[str, str]) -> list[str]:
    wanted = _typed(given)
    found = [old for old, new in new_names.items() if _typed(new) == wanted]
    found = found or [old for old in new_names if _typed(old) == wanted]
    # A message shows an invisible character as an escape, and people copy that.
    found = found or [old for old in new_names if repr(old)[1:-1] == given]
    if found:
        return found
    if not new_names:
        raise UsageError(f"{flag} {given!r}: the source has no classes. Leave the flag out.")
    names = {name.casefold(): name for name in sorted(new_names)}
    close = difflib.get_close_matches(wanted.casefold(), names, 1)
    advice = f"Did you mean {names[close[0]]!r}?" if close else f"It has {some_of(names.values(), 10)}."
    raise UsageError(f"{flag} {given!r}: the source has no such class. {advice}")


def _typed(name: str) -> str:
    """Return a name as a person would type it."""
    return composed(printable(name))


def without_dropped_classes(
    source: Source, by_label: Mapping[str, Label], *, has_mask: bool
) -> tuple[Source, NDArray[np.bool_]]:
    """Remove the labels that `by_label` lacks, and their boxes. Also return which samples stay.

    Those go that had only such labels. A mask shows a dropped class as "ignore", so there all stay.
    """
    parts, stays = [], []
    for part in source.parts:
        dropped = part.labels.names().difference(by_label)
        sets = [tuple(label for label in labels if label not in dropped) for labels in part.labels.sets]
        set_stays = [
            has_mask or bool(new) or not old for old, new in zip(part.labels.sets, sets, strict=True)
        ]
        stays.append(np.array(set_stays, np.bool_)[part.labels.codes])
        objects = part.objects.without(dropped) if part.objects and dropped and not has_mask else part.objects
        parts.append(replace(part, labels=replace(part.labels, sets=sets), objects=objects))
    return replace(source, parts=parts), np.concatenate(stays)


def differing_source_ids(source: Source, classes: Classes, edits: ClassEdits) -> dict[str, int]:
    """Return the source's number for each class, unless those are the ids. A merged class has none."""
    renames = {_typed(old): printable(new) for old, new in edits.renames.items()}
    numbers: dict[str, list[int]] = {}
    for name, number in source.source_ids.items():
        numbers.setdefault(renames.get(_typed(name), printable(name)), []).append(number)
    labels = [label for label in classes.by_name().values() if len(numbers.get(label.name, ())) == 1]
    found = {label.name: numbers[label.name][0] for label in labels}
    return found if any(found[label.name] != label.id for label in labels) else {}
