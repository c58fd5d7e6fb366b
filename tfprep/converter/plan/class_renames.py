"""Tells a class that was renamed from one that is gone, by its samples and by its number in the source."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfprep.converter.history.decisions import History, KnownClasses
from tfprep.converter.history.digests import UNKNOWN, Keys, find
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.classes import ClassMap
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.selection import Selection
from tfprep.schema.labels import Classes
from tfprep.sources.model import Source
from tfprep.text import printable


class _Candidate(NamedTuple):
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
    if options.class_edits.only or options.class_edits.dropped:  # What the source still has was dropped.
        labels = {label for part in source.parts for label in part.labels.names()}
        gone -= set(map(printable, {*source.classes, *labels}))
    if not (gone and new):
        return renames
    known = [decisions.classes for decisions in (history.out, history.lock) if decisions]
    digests = survey.digests(survey.samples, "finding changes")
    today = known_classes(survey.samples, digests, classes, source_numbers(source, classes))
    numbers = _earlier_numbers(earlier, known, today, source)
    for candidate in sorted(_candidates(_survivors(gone, known, digests), new, numbers, today)):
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
    shifts = {(label.id or 0) - int(key) for key, label in classes.by_label.items() if source.numbered}
    if len(shifts) == 1:  # This also numbers the classes that no sample has.
        listed = zip(classes.listed.names, classes.listed.ids, strict=True)
        numbers = {name: number - min(shifts) for name, number in listed} | numbers
    for key, label in classes.by_label.items():
        if source.numbered:
            numbers[label.name] = int(key)
        elif printable(key) in numbers:
            numbers[label.name] = numbers[printable(key)]
    return {name: numbers[name] for name in classes.listed.names if name in numbers}


def known_classes(
    samples: Selection, digests: Keys, classes: ClassMap, numbers: Mapping[str, int]
) -> KnownClasses:
    """Pair each sample that has a digest with each of its classes."""
    sets, codes = samples.labels()
    ids = [sorted({classes.by_label[label].id or 0 for label in labels}) for labels in sets]
    lengths = np.array([len(own) for own in ids], np.int64)
    places = np.array([number for own in ids for number in own], np.int64) - classes.listed.first
    counts = np.where(digests == 0, 0, lengths[codes])
    # A sample's rows are consecutive, and so are the places of its set.
    offsets = (np.cumsum(lengths) - lengths)[codes] - (np.cumsum(counts) - counts)
    rows = np.repeat(offsets, counts) + np.arange(counts.sum())
    return KnownClasses(classes.listed, numbers, np.repeat(digests, counts), places[rows])


def _earlier_numbers(
    earlier: Classes, known: Sequence[KnownClasses], today: KnownClasses, source: Source
) -> dict[str, int]:
    """Where no numbers were stored, they were the classes' places or ids, if the remaining ones show that."""
    stored = {name: number for classes in known for name, number in classes.numbers.items()}
    first = 0 if source.numbered else earlier.first
    guessed = {name: number for number, name in enumerate(earlier.names, first)}
    is_in_order = all(today.numbers.get(name, number) == number for name, number in guessed.items())
    return guessed if is_in_order and not stored else stored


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
    survivors: Mapping[str, set[int]], new: Collection[str], numbers: Mapping[str, int], today: KnownClasses
) -> Iterator[_Candidate]:
    new_names = defaultdict(list)
    sizes: Counter[str] = Counter()
    for name, members in zip(today.listed.names, today.members(), strict=True):
        for digest in set(members.tolist()) if name in new else ():
            new_names[digest].append(name)
            sizes[name] += 1
    by_number = {number: name for name, number in today.numbers.items() if name in new}
    for old, samples in survivors.items():
        carriers = Counter(name for digest in samples for name in new_names.get(digest, ()))
        heir = by_number.get(numbers[old]) if old in numbers else None
        for name, count in carriers.items():
            if count == len(samples):
                yield _Candidate(False, name != heir, sizes[name] - count, old, name)
        if heir is not None and (heir in carriers or not samples):
            yield _Candidate(True, False, 0, old, heir)
