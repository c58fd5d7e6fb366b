"""Tells a class that was renamed from one that is gone, by its samples and by its number in the source."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfprep.converter.history.decisions import History, KnownClasses, SampleKeys
from tfprep.converter.history.digests import UNKNOWN, Aliases, Keys, find, no_keys
from tfprep.converter.history.recognition import recognise
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.class_map import ClassMap
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.selection import Selection
from tfprep.schema.labels import Classes
from tfprep.sources.model import Source
from tfprep.text import printable

if TYPE_CHECKING:
    from tfprep.converter.history.fingerprint_cache import FingerprintCache

_FEW_RECOGNISED = 0.1
"""If no more than this share of the samples is recognised, the others may just have been saved again."""


class _RenameCandidate(NamedTuple):
    """A new name that a class may have been given. The likeliest sorts first."""

    lacks_samples: bool
    has_other_number: bool
    other_samples: int
    """How many samples have the new name, and did not have the old one."""
    old: str
    new: str


def find_renames(
    earlier: Classes,
    classes: ClassMap,
    source: Source,
    options: ConvertOptions,
    history: History,
    survey: SampleSurvey,
    fingerprints: "FingerprintCache | None",
) -> dict[str, str]:
    """Return the new name of each of the `earlier` classes that has one. No two get the same."""
    gone = set(earlier.names) - set(classes.listed.names)
    new = set(classes.listed.names) - set(earlier.names)
    renames = {}
    for old, name in options.class_edits.renames.items():
        if old in gone and name in new:
            renames[old] = name
            new.remove(name)
    gone -= set(renames)
    if options.class_edits.selects_classes:  # A class that the source still has was dropped, not renamed.
        labels = {label for part in source.parts for label in part.labels.names()}
        gone -= set(map(printable, {*source.classes, *labels}))
    if not (gone and new):
        return renames
    digests = survey.digests(survey.samples, "finding changes")
    remembered = [decisions.classes for decisions in (history.out, history.lock) if decisions]
    known = [_with_current_digests(old, digests, fingerprints) for old in remembered]
    current = known_classes(survey.samples, digests, classes, source_numbers(source, classes))
    numbers = _earlier_numbers(earlier, known, current, source)
    survivors = _survivors(gone - _removed(gone, known, digests), known, digests)
    for candidate in sorted(_candidates(survivors, new, numbers, current)):
        if candidate.old not in renames and candidate.new in new:
            renames[candidate.old] = candidate.new
            new.remove(candidate.new)
    return renames


def source_numbers(source: Source, classes: ClassMap) -> dict[str, int]:
    """Return the number that the source gives each class, by the class's name in the dataset."""
    declared = source.manifest.classes if source.manifest else source.classes
    if source.numbered or source.manifest:
        numbers = {printable(name): number for number, name in enumerate(declared)}
    else:
        numbers = {printable(name): number for name, number in source.source_ids.items()}
    if source.numbered:
        numbers = _numbers_from_ids(classes) | numbers
    for spelling, label in classes.by_label.items():
        if source.numbered:
            numbers[label.name] = int(spelling)
        elif printable(spelling) in numbers:
            numbers[label.name] = numbers[printable(spelling)]
    return {name: numbers[name] for name in classes.listed.names if name in numbers}


def _numbers_from_ids(classes: ClassMap) -> dict[str, int]:
    """If the ids are the integer labels plus a constant, return a number for every class, used or not."""
    shifts = {(label.id or 0) - int(spelling) for spelling, label in classes.by_label.items()}
    if len(shifts) != 1:
        return {}
    [shift] = shifts
    listed = zip(classes.listed.names, classes.listed.ids, strict=True)
    return {name: number - shift for name, number in listed}


def known_classes(
    samples: Selection, digests: Keys, classes: ClassMap, numbers: Mapping[str, int]
) -> KnownClasses:
    """Pair each sample that has a digest with each of its classes."""
    sets, codes = samples.labels()
    id_of = {spelling: label.id or 0 for spelling, label in classes.by_label.items()}
    id_sets = [sorted({id_of[label] for label in labels}) for labels in sets]
    lengths = np.array([len(ids) for ids in id_sets], np.int64)
    places = np.array([number for ids in id_sets for number in ids], np.int64) - classes.listed.first
    counts = np.where(digests == 0, 0, lengths[codes])
    # A sample's rows are consecutive, and so are the places of its set.
    offsets = (np.cumsum(lengths) - lengths)[codes] - (np.cumsum(counts) - counts)
    rows = np.repeat(offsets, counts) + np.arange(counts.sum())
    return KnownClasses(classes.listed, numbers, np.repeat(digests, counts), places[rows])


def _earlier_numbers(
    earlier: Classes, known: Sequence[KnownClasses], current: KnownClasses, source: Source
) -> dict[str, int]:
    """Return the number that the source gave each earlier class.

    If none were stored, assume that they followed the list's order, unless a remaining class contradicts it.
    """
    stored = {name: number for classes in known for name, number in classes.numbers.items()}
    first = 0 if source.numbered else earlier.first
    guessed = {name: number for number, name in enumerate(earlier.names, first)}
    is_in_order = all(current.numbers.get(name, number) == number for name, number in guessed.items())
    return guessed if is_in_order and not stored else stored


def _with_current_digests(
    classes: KnownClasses, digests: Keys, fingerprints: "FingerprintCache | None"
) -> KnownClasses:
    """Give the samples that were saved again the digests that they have now."""
    old = np.unique(classes.digests)
    old_samples = SampleKeys(no_keys(len(old)), old)
    rows = recognise(old_samples, SampleKeys(no_keys(len(digests)), digests), fingerprints).by_look
    is_saved_again = rows != UNKNOWN
    aliases = Aliases(old[rows[is_saved_again]], digests[is_saved_again])
    return replace(classes, digests=aliases.resolve(classes.digests))


def _removed(names: Collection[str], known: Sequence[KnownClasses], digests: Keys) -> set[str]:
    """Return those of these classes that had samples, and lost them all while other classes kept theirs."""
    had: Counter[str] = Counter()
    kept: Counter[str] = Counter()
    for classes in known:
        for name, members in zip(classes.listed.names, classes.members(), strict=True):
            had[name] += len(members)
        places = classes.places[find(classes.digests, digests) != UNKNOWN]
        for name, count in zip(classes.listed.names, np.bincount(places).tolist(), strict=False):
            kept[name] += count
    emptied = {name for name in names if had[name] and not kept[name]}
    of_others = had.total() - sum(had[name] for name in emptied)
    return emptied if kept.total() > _FEW_RECOGNISED * of_others else set()


def _survivors(names: Collection[str], known: Sequence[KnownClasses], digests: Keys) -> dict[str, set[int]]:
    """Return the samples that each of these classes had, and that are still there."""
    survivors: dict[str, set[int]] = {name: set() for name in names}
    for classes in known:
        is_present = find(classes.digests, digests) != UNKNOWN
        rows = zip(classes.digests[is_present].tolist(), classes.places[is_present].tolist(), strict=True)
        for digest, place in rows:
            if classes.listed.names[place] in survivors:
                survivors[classes.listed.names[place]].add(digest)
    return survivors


def _candidates(
    survivors: Mapping[str, set[int]], new: Collection[str], numbers: Mapping[str, int], current: KnownClasses
) -> Iterator[_RenameCandidate]:
    """Yield the possible renames of the classes that are gone, given their surviving samples.

    A new name qualifies if it has all those samples. It also does if it has the old class's number, along
    with some of the samples if any are left.
    """
    new_names = defaultdict(list)
    sizes: Counter[str] = Counter()
    for name, members in zip(current.listed.names, current.members(), strict=True):
        if name not in new:
            continue
        for digest in set(members.tolist()):
            new_names[digest].append(name)
            sizes[name] += 1
    by_number = {number: name for name, number in current.numbers.items() if name in new}
    for old, samples in survivors.items():
        shared_samples = Counter(name for digest in samples for name in new_names.get(digest, ()))
        same_number = by_number.get(numbers[old]) if old in numbers else None
        for name, count in shared_samples.items():
            if count == len(samples):
                yield _RenameCandidate(False, name != same_number, sizes[name] - count, old, name)
        if same_number is not None and (same_number in shared_samples or not samples):
            yield _RenameCandidate(True, False, 0, old, same_number)
