"""`--lock`: classes keep the ids that the lock file has for them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tfprep.converter.history.assignments import Decisions
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.classes import ClassMap
from tfprep.errors import DataError, some_of
from tfprep.schema.labels import Classes, Label

_FORGET = "or delete its `class` lines to let the ids change"


def with_locked_ids(
    classes: ClassMap, lock: Decisions, in_out: Classes, options: ConvertOptions, *, copied: bool
) -> ClassMap:
    """Give each class the id that the lock has for it, and new classes the ids that follow.

    Where the options or copied records decide the ids, they must agree with the lock. A new lock may start
    from the classes `in_out`.
    """
    is_decided = copied or options.keep_ids or options.classes is not None
    listed, locked = classes.listed, lock.classes
    if lock.is_new and not is_decided and _continues(listed, in_out, options):
        locked = in_out
    if not (listed and locked) or listed == locked:
        return classes
    if is_decided:
        decider = "the records" if copied else "--keep-ids" if options.keep_ids else "--classes"
        _require_agreement(classes, lock, decider)
        return classes
    if listed.first != locked.first:
        raise DataError(
            f"{lock.where} has class ids from {locked.first}, and this run from {listed.first}. "
            f"Give --first-label {locked.first}, {_FORGET}."
        )
    names, current = list(locked.names), set(listed.names)
    for old, new in options.class_edits.renames.items():  # A renamed class keeps its id.
        if old in names and old not in current and new in current and new not in names:
            names[names.index(old)] = new
    ids = {key: number for number, key in enumerate(_distinct(names), locked.first)}
    moved: dict[int | None, Label] = {}
    for number, key in zip(listed.ids, _distinct(listed.names), strict=True):
        moved[number] = Label(ids.setdefault(key, locked.first + len(ids)), key[0])
    return replace(
        classes,
        listed=Classes(tuple(name for name, _ in ids), locked.first),
        by_label={label: moved[old.id] for label, old in classes.by_label.items()},
        vacant=classes.vacant | (frozenset(names) - current if options.class_edits else frozenset()),
    )


def _continues(classes: Classes, earlier: Classes, options: ConvertOptions) -> bool:
    """Return whether a new lock should start from the ids that OUT has."""
    shared = set(classes.names) & set(earlier.names)
    is_same_task = shared == set(earlier.names) if options.class_edits else 2 * len(shared) >= len(earlier)
    return is_same_task and classes.first == earlier.first


def _require_agreement(classes: ClassMap, lock: Decisions, decider: str) -> None:
    locked = dict(zip(_distinct(lock.classes.names), lock.classes.ids, strict=True))
    moved = [
        f"{key[0]} from {locked[key]} to {number}"
        for key, number in zip(_distinct(classes.listed.names), classes.listed.ids, strict=True)
        if locked.get(key, number) != number and key[0] not in classes.vacant
    ]
    if moved:
        raise DataError(
            f"{lock.where}: {decider} would change its class ids: {some_of(moved)}. "
            f"Make them agree, {_FORGET}."
        )


def _distinct(names: Sequence[str]) -> list[tuple[str, int]]:
    """Number the occurrences of each name, since two classes may share one."""
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys
