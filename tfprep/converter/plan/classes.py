"""Gives each of the source's labels a class id, which is the same in all splits."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.class_edits import apply_class_edits, gap_names, new_class_names
from tfprep.converter.plan.class_map import ClassMap
from tfprep.converter.plan.class_warnings import are_numbers, warn_of_text_order
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import ClassRemark, ClassWarning
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.schema.labels import Classes, Label, are_sparse, is_background, plain_name
from tfprep.sources.joined_classes import JoinedClasses
from tfprep.sources.model import Source
from tfprep.text import printable

MAX_CLASS_ID = 10_000_000
"""Every id below the largest needs a name in the manifest. Face datasets reach two million."""


def map_classes(source: Source, options: ConvertOptions, first: int) -> ClassMap:
    """Give an id to each of the source's labels that the options keep. Ids start at `first`."""
    origins = _label_origins(source)
    label_names = {label: printable(_name(source, label)) for label in origins}
    if source.manifest and not source.numbered:
        return _by_name(label_names, origins, source.manifest.class_list)
    if options.keep_ids:
        return apply_class_edits(_by_source_id(source, origins, options, first), options)
    if options.classes is not None:
        from_file = _by_class_file(source, label_names, origins, options, first)
        if from_file:
            return from_file
    if source.numbered:
        _refuse_background_boxes(source, origins, options)
        numbered = _by_number(origins, source, options.classes, first)
        classes = apply_class_edits(numbered, options)
        _remark_on_shift(source, numbered, classes)
        return classes
    names = tuple(map(printable, sorted({*source.classes, *origins})))
    classes = _by_name(label_names, origins, Classes(names, first))
    classes = apply_class_edits(classes, options, sort_by_name=True)
    _refuse_look_alikes(source, classes, origins)
    warn_of_text_order(classes.listed.names)
    return classes


def _refuse_background_boxes(source: Source, labels: Collection[str], options: ConvertOptions) -> None:
    """Refuse `--classes` that starts with the background, where the ids of boxes start at 1."""
    counts_from_1 = options.first_label is None and not source.classes and "0" not in labels
    first_name = options.classes[0] if options.classes else ""
    stores_boxes = options.schema in (None, "detection") and source.all_objects()
    if stores_boxes and counts_from_1 and is_background(first_name):
        raise UsageError(
            f"--classes starts with {first_name!r}, which would name the boxes of id 1. If it is id 0, give "
            "--first-label 0, or leave that line out. If it is id 1, give --first-label 1."
        )


def _label_origins(source: Source) -> dict[str, str]:
    """Return where each of the source's labels first occurs, for messages."""
    origins: dict[str, str] = {}
    for part in source.parts:
        for labels, origin in zip(part.labels.sets, part.labels.origins, strict=True):
            for label in labels:
                origins.setdefault(label, origin)
    return origins


def _refuse_look_alikes(source: Source, classes: ClassMap, origins: Mapping[str, str]) -> None:
    """Refuse likely typos, such as `Cat` beside `cat.`.

    Classes that a file declares are exempt, and so are very short names, such as the letters `A` and `a`.
    """
    has_class_folders = "folder" in source.format.split("+")
    declared = set() if has_class_folders else set(source.classes)
    seen: dict[str, str] = {}
    for label, (_, name) in classes.by_label.items():
        other = seen.setdefault(plain_name(name), name)
        if other != name and len(other) > 2 and label not in declared:
            rename = shlex.quote(f"{repr(name)[1:-1]}={other}")
            raise DataError(
                f"{origins[label]}: the classes {name!r} and {other!r} look alike. If they are one, give "
                f"--rename-class {rename}. If not, list both in --classes."
            )


def _name(source: Source, label: str) -> str:
    """Return the declared name of an integer label, or else the label itself."""
    if source.numbered and int(label) < len(source.classes):
        return source.classes[int(label)]
    return label


def _by_name(label_names: Mapping[str, str], origins: Mapping[str, str], listed: Classes) -> ClassMap:
    """Find each label's name in a list. Reading a file of names may have trimmed them."""
    lines = defaultdict(list)
    for number, name in zip(listed.ids, listed.names, strict=True):
        lines[name].append(Label(number, name))
    by_label = {}
    shared = {}
    for label, name in label_names.items():
        matches = lines.get(name) or lines.get(name.strip())
        if not matches:
            raise DataError(
                f"{origins[label]}: the label {name!r} is not in --classes ({some_of(listed.names)}). "
                "Add it to that file, correct the label, or leave it out with --drop-class."
            )
        by_label[label] = matches[0]
        if len(matches) > 1:
            ids = " and ".join(str(match.id) for match in matches)
            shared[name] = f"{name!r} ({ids})"
    if shared:
        warn(ClassWarning.IDS_SHARE_A_NAME, names=some_of(shared.values()))
    return ClassMap(listed, by_label)


def _by_class_file(
    source: Source,
    label_names: Mapping[str, str],
    origins: Mapping[str, str],
    options: ConvertOptions,
    first: int,
) -> ClassMap | None:
    """Look the labels' names up in `--classes`.

    Return None if the labels are integers and the file gives their names instead, a line for each id.
    """
    pinned = tuple(map(printable, options.classes or ()))
    lines = Counter(pinned)
    editable = {*map(printable, source.classes), *label_names.values()}
    if not source.numbered:
        editable.update(pinned)
    try:
        new_names = new_class_names(options.class_edits, editable)
    except UsageError:
        if source.numbered:
            return None
        raise
    # The file may have a class under its old name or its new one.
    pinned = tuple(name if new_names.get(name, name) in lines else new_names[name] for name in pinned)
    new_names = _spelled_as_in(pinned, new_names)
    kept = {label: new_names[name] for label, name in label_names.items() if name in new_names}
    if source.numbered and not _reorders(source, pinned, new_names):
        names = set(kept.values())
        # Only the order of the lines can tell apart two classes of the same name.
        repeats_a_name = len(source.classes) == len(pinned) and any(lines[name] > 1 for name in names)
        if repeats_a_name or not names <= set(pinned):
            return None
    vacant = frozenset(pinned) - set(new_names.values()) if options.class_edits else frozenset()
    return replace(_by_name(kept, origins, Classes(pinned, first)), vacant=vacant)


def _spelled_as_in(pinned: Sequence[str], new_names: dict[str, str]) -> dict[str, str]:
    """Respell the classes that `--classes` has in another case or spacing."""
    if set(pinned).issuperset(new_names.values()):
        return new_names
    names = list(dict.fromkeys(new_names.values()))
    joined = JoinedClasses([pinned, names])
    spellings = {name: joined.names[number] for name, number in zip(names, joined.ids(names), strict=True)}
    return {old: spellings[new] for old, new in new_names.items()}


def _reorders(source: Source, pinned: Sequence[str], new_names: Mapping[str, str]) -> bool:
    """Return whether `--classes` moves a name of the source. It then orders classes, and names no ids."""
    lines = set(pinned)
    for place, old_name in enumerate(source.classes):
        name = new_names.get(old_name, old_name)
        is_in_place = place < len(pinned) and pinned[place] == name
        if name in lines and not name.isdecimal() and not is_in_place:
            return True
    return False


def _by_number(
    origins: Mapping[str, str], source: Source, pinned: Sequence[str] | None, first: int
) -> ClassMap:
    """Make the integer labels the ids. Their names are `pinned`, or declared, or else their digits."""
    declared = source.classes
    numbers = {label: int(label) for label in origins}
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
        top = max(numbers.values(), default=-1)
        if numbers:
            top_label = max(numbers, key=numbers.__getitem__)
            _refuse_sparse_ids(origins[top_label], top - lowest, top, {*numbers, *declared})
        unnamed = range(lowest + len(declared), top + 1)
        pinned = [*declared, *map(str, unnamed)]
    names = tuple(map(printable, pinned))
    by_label = {label: Label(number + shift, names[number - lowest]) for label, number in numbers.items()}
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
    if are_sparse(below, len(used)):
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
    highest = max(names)
    if are_sparse(highest, len(names)):
        raise DataError(
            f"--keep-ids would make {highest:,} classes, since that is the id of {names[highest]!r}, and the "
            f"source has {counted(len(names), 'class', 'classes')}. Leave it out: the manifest's source_ids "
            "then has the source's numbers."
        )
    ids = range(_first_kept_id(min(first, *names), options), highest + 1)
    gaps = gap_names([number for number in ids if number not in names], set(names.values()))
    all_names = names | gaps
    listed = Classes(tuple(all_names[number] for number in ids), ids.start)
    by_label = {label: Label(numbers[label], names[numbers[label]]) for label in origins}
    return ClassMap(listed, by_label, vacant=frozenset(gaps.values()))


def _source_ids(source: Source, names: Sequence[str]) -> Mapping[str, int]:
    numbers = source.source_ids
    if not numbers and are_numbers(names):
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
