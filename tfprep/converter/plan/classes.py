"""One map from the source's labels to class ids for all splits."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.class_edits import new_class_names
from tfprep.converter.plan.class_warnings import plain_name, warn_of_text_order
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import ClassRemark, ClassWarning
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.schema.labels import Classes, Label
from tfprep.sources.model import Part, Source
from tfprep.text import printable

MAX_CLASS_ID = 10_000_000
"""Every id below the largest needs a name in the manifest. Face datasets reach two million."""

_UNUSED_IDS = 25_000
"""How many ids may be unused, beyond ten for each used one. Any part of ImageNet-21k stays within it."""


@dataclass(frozen=True)
class ClassMap:
    listed: Classes
    """Each name is one line of valid UTF-8."""
    by_label: Mapping[str, Label]
    """Keyed as the source spells its labels. A label that the options drop is absent."""
    vacant: frozenset[str] = frozenset()
    """The names that only hold an id's place, so that no sample of them is expected."""


def without_negative_ids(source: Source, pinned: Sequence[str] | None) -> Source:
    """Treat the integer label -1 as no label, unless --classes lists it or the only other label is 1."""
    labels = set().union(*map(_labels_of, source.parts))
    negative = sorted(label for label in labels if label.startswith("-"))
    if not (source.numbered and negative):
        return source
    if negative != ["-1"] or labels == {"-1", "1"} or "-1" in (pinned or ()):
        if not pinned:
            warn(ClassRemark.NEGATIVE_LABELS_AS_NAMES, label=negative[0])
        return replace(source, numbered=False)
    if labels == {"-1", "0", "1"} and not (pinned or source.classes):
        _refuse_signs(source)

    def unlabelled(part: Part) -> Part:
        sets = [tuple(label for label in labels if label != "-1") for labels in part.labels.sets]
        objects = part.objects and part.objects.without({"-1"})
        return replace(part, labels=replace(part.labels, sets=sets), objects=objects)

    warn(ClassRemark.MINUS_ONE_AS_NO_LABEL)
    return replace(source, parts=list(map(unlabelled, source.parts)))


def _labels_of(part: Part) -> set[str]:
    return set().union(*part.labels.sets)


def _refuse_signs(source: Source) -> None:
    """Refuse -1 beside 0 and 1, which may be three classes. A part with only -1 is an unlabelled one."""
    for part in source.parts:
        if _labels_of(part) > {"-1"}:
            raise DataError(
                f"{part.labels.origins[0]}: the labels are -1, 0 and 1, so -1 may be a class or mean no "
                "label. Give --classes a file that lists the classes, with or without -1, one a line."
            )


def map_classes(source: Source, options: ConvertOptions, first: int) -> ClassMap:
    """Give an id to each of the source's labels that the options keep. Ids start at `first`."""
    origins: dict[str, str] = {}
    for part in source.parts:
        for labels, origin in zip(part.labels.sets, part.labels.origins, strict=True):
            for label in labels:
                origins.setdefault(label, origin)
    spelled = {label: printable(_name(source, label)) for label in origins}
    if source.manifest and not source.numbered:
        return _by_name(spelled, origins, source.manifest.class_list)
    if options.keep_ids:
        return _edited(_by_source_id(source, origins, options, first), options)
    if options.classes is not None and (classes := _by_class_file(source, spelled, origins, options, first)):
        return classes
    if source.numbered:
        numbered = _by_number(origins, source, options.classes, first)
        classes = _edited(numbered, options)
        _remark_on_shift(source, numbered, classes)
        return classes
    names = tuple(map(printable, sorted({*source.classes, *origins})))
    classes = _edited(_by_name(spelled, origins, Classes(names, first)), options, by_name=True)
    _refuse_look_alikes(source, classes, origins)
    warn_of_text_order(classes.listed.names)
    return classes


def _refuse_look_alikes(source: Source, classes: ClassMap, origins: Mapping[str, str]) -> None:
    """Refuse typed labels such as `Cat` and `cat.`. A letter's two cases, and declared classes, are meant."""
    declared = set(source.classes)
    seen: dict[str, str] = {}
    for label, own in classes.by_label.items():
        other = seen.setdefault(plain_name(own.name), own.name)
        if other != own.name and len(other) > 2 and label not in declared:
            rename = shlex.quote(f"{repr(own.name)[1:-1]}={other}")
            raise DataError(
                f"{origins[label]}: the classes {own.name!r} and {other!r} look alike. If they are one, give "
                f"--rename-class {rename}. If not, list both in --classes."
            )


def _name(source: Source, label: str) -> str:
    return source.classes[int(label)] if source.numbered and int(label) < len(source.classes) else label


def _by_name(spelled: Mapping[str, str], origins: Mapping[str, str], listed: Classes) -> ClassMap:
    """Find each label's name in a list. Reading a file of names may have trimmed them."""
    lines = defaultdict(list)
    for number, name in zip(listed.ids, listed.names, strict=True):
        lines[name].append(Label(number, name))
    by_label, shared = {}, {}
    for label, name in spelled.items():
        if not (found := lines.get(name) or lines.get(name.strip())):
            raise DataError(
                f"{origins[label]}: the label {name!r} is not in --classes ({some_of(listed.names)}). "
                "Add it to that file, correct the label, or leave it out with --drop-class."
            )
        by_label[label] = found[0]
        if len(found) > 1:
            ids = " and ".join(str(line.id) for line in found)
            shared[name] = f"{name!r} ({ids})"
    if shared:
        warn(ClassWarning.IDS_SHARE_A_NAME, names=some_of(shared.values()))
    return ClassMap(listed, by_label)


def _by_class_file(
    source: Source,
    spelled: Mapping[str, str],
    origins: Mapping[str, str],
    options: ConvertOptions,
    first: int,
) -> ClassMap | None:
    """Look the labels up in --classes. Return None if they are numbers whose ids it names, line by line."""
    pinned = tuple(map(printable, options.classes or ()))
    lines = Counter(pinned)
    own = {*map(printable, source.classes), *spelled.values()}
    try:
        new_names = new_class_names(options.class_edits, own if source.numbered else {*own, *pinned})
    except UsageError:
        if source.numbered:
            return None
        raise
    # The file may have a class under its old name or its new one.
    pinned = tuple(name if new_names.get(name, name) in lines else new_names[name] for name in pinned)
    kept = {label: new_names[name] for label, name in spelled.items() if name in new_names}
    if source.numbered:
        names = set(kept.values())
        tells_apart = len(source.classes) == len(pinned) and any(lines[name] > 1 for name in names)
        # A list that moves one of the records' names is meant to reorder them, and not to name the ids.
        reorders = source.recorded and any(
            name in lines and not name.isdecimal() and pinned[place : place + 1] != (name,)
            for place, name in enumerate(source.classes)
        )
        if not reorders and (tells_apart or not names <= set(pinned)):
            return None
    vacant = frozenset(pinned) - set(new_names.values()) if options.class_edits else frozenset()
    return replace(_by_name(kept, origins, Classes(pinned, first)), vacant=vacant)


def _by_number(
    origins: Mapping[str, str], source: Source, pinned: Sequence[str] | None, first: int
) -> ClassMap:
    declared, numbers = source.classes, {label: int(label) for label in origins}
    # Labels from 1 are the ids under --first-label 1. Labels from 0 cannot be, so they all move up.
    shift = first if declared or 0 in numbers.values() else 0
    lowest = first - shift
    highest = lowest + len(pinned) - 1 if pinned is not None else MAX_CLASS_ID
    for label, number in numbers.items():
        if not lowest <= number <= highest:
            raise DataError(
                f"{origins[label]}: the label {number} is outside the class ids {lowest} to {highest}. "
                "Integer labels are the ids: check --first-label, or give --classes a line for each id, "
                "or for each label."
            )
    if pinned is None:
        if top := max(numbers, key=numbers.__getitem__, default=None):
            _refuse_sparse_ids(origins[top], numbers[top] - lowest, numbers[top], {*numbers, *declared})
        pinned = [*declared, *map(str, range(lowest + len(declared), max(numbers.values(), default=-1) + 1))]
    names = tuple(map(printable, pinned))
    by_label = {label: Label(n + shift, names[n - lowest]) for label, n in numbers.items()}
    return ClassMap(Classes(names, first), by_label)


def _remark_on_shift(source: Source, numbered: ClassMap, edited: ClassMap) -> None:
    """Say how far the ids are from the source's integer labels, unless class edits moved them again."""
    if not edited.by_label:
        return
    if any(label.id != numbered.by_label[key].id for key, label in edited.by_label.items()):
        return
    start = _first_id(source)
    key, label = next(iter(edited.by_label.items()))
    assert label.id is not None
    shift = label.id - (start + int(key))
    if shift:
        change = f"+ {shift}" if shift > 0 else f"- {-shift}"
        warn(ClassRemark.IDS_SHIFTED, start=start, first=edited.listed.first, change=change)


def _first_id(source: Source) -> int:
    """Return the source's own id for the first class that it declares."""
    return source.recorded.first_id if source.recorded else 0


def _refuse_sparse_ids(where: str, below: int, highest: int, used: Collection[str]) -> None:
    if below > _UNUSED_IDS + 10 * len(used):
        raise DataError(
            f"{where}: integer labels are the ids, so the label {highest} would make {below + 1:,} classes, "
            f"and the source has {len(used):,}. To number those from the start, list them in --classes FILE, "
            "one a line. If they are amounts, use --target COLUMN; if the column is wrong, --label-column."
        )


def _by_source_id(
    source: Source, origins: Mapping[str, str], options: ConvertOptions, first: int
) -> ClassMap:
    """Make the source's own numbers the ids. An id that it skips is named by its digits."""
    if source.numbered:
        lowest = _first_id(source) if source.classes else min([first, *map(int, origins)])
        classes = _by_number(origins, source, options.classes, _first_kept_id(lowest, options))
        named = {*source.classes, *(options.classes or ()), *origins}
        return replace(classes, vacant=frozenset(classes.listed.names) - set(map(printable, named)))
    if options.classes is not None:
        raise UsageError("--keep-ids and --classes both choose the ids of these classes. Use one of them.")
    numbers = _source_ids(source, sorted({*source.classes, *origins}))
    names = {number: printable(name) for name, number in numbers.items()}
    if (highest := max(names)) > _UNUSED_IDS + 10 * len(names):
        raise DataError(
            f"--keep-ids would make {highest:,} classes, since that is the id of {names[highest]!r}, and the "
            f"source has {counted(len(names), 'class', 'classes')}. Leave it out: the manifest's source_ids "
            "then has the source's numbers."
        )
    ids = range(_first_kept_id(min(first, *names), options), highest + 1)
    gaps = _gap_names([number for number in ids if number not in names], set(names.values()))
    listed = Classes(tuple(map((names | gaps).__getitem__, ids)), ids.start)
    by_label = {label: Label(numbers[label], names[numbers[label]]) for label in origins}
    return ClassMap(listed, by_label, vacant=frozenset(gaps.values()))


def _source_ids(source: Source, names: Sequence[str]) -> Mapping[str, int]:
    numbers = source.source_ids
    if not numbers and all(name.isdecimal() and len(name) < 19 for name in names):
        numbers = {name: int(name) for name in names}
    if not numbers:
        raise UsageError(
            f"--keep-ids: this {source.format} source does not number its classes. "
            "Leave it out, or choose the ids with --classes FILE."
        )
    uses = Counter(numbers.values())
    unnumbered = [name for name in names if numbers.get(name, -1) < 0 or uses[numbers[name]] > 1]
    if unnumbered:
        raise DataError(
            f"--keep-ids: the source gives {some_of(map(repr, unnumbered))} no number of its own from 0 up. "
            "Give each class one number in all its files, or leave the flag out."
        )
    return numbers


def _first_kept_id(lowest: int, options: ConvertOptions) -> int:
    if options.first_label is not None and options.first_label > lowest:
        raise UsageError(
            f"--first-label is {options.first_label}, and --keep-ids keeps the id {lowest}. Leave one out."
        )
    return lowest


def _gap_names(ids: Sequence[int], taken: Collection[str]) -> dict[int, str]:
    return {number: f"unused {number}" if str(number) in taken else str(number) for number in ids}


def _edited(classes: ClassMap, options: ConvertOptions, *, by_name: bool = False) -> ClassMap:
    """Rename, merge and drop classes. The ids close up, unless --keep-ids holds them."""
    if not options.class_edits:
        return classes
    listed = classes.listed
    new_names = new_class_names(options.class_edits, set(listed.names) - classes.vacant)
    kept = [
        (number, name) for number, name in zip(listed.ids, listed.names, strict=True) if name in new_names
    ]
    # Merged classes take the place of the one that had the name already, or else of the first.
    renamed = {new for old, new in new_names.items() if new != old}
    hosts: dict[str, int] = {}
    places = {}
    for number, name in sorted(kept, key=lambda entry: new_names[entry[1]] != entry[1]):
        places[number] = hosts.setdefault(new_names[name], number) if new_names[name] in renamed else number
    names = {places[number]: new_names[name] for number, name in kept}
    gaps = {}
    if options.keep_ids:
        skipped = [number for number in range(listed.first, max(names)) if number not in names]
        gaps = _gap_names(skipped, set(names.values()))
        names |= gaps
    order = sorted(names, key=names.__getitem__) if by_name else sorted(names)
    labels = {place: Label(number, names[place]) for number, place in enumerate(order, listed.first)}
    by_label = {label: labels[places[old.id]] for label, old in classes.by_label.items() if old.id in places}
    listed = Classes(tuple(names[place] for place in order), listed.first)
    return ClassMap(listed, by_label, frozenset(gaps.values()))
