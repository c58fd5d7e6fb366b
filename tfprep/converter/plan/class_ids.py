"""Keeps class ids stable: those of the lock file, or else of OUT. A new class gets the next free id."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tfprep.converter.history.decisions import History
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.class_map import ClassMap
from tfprep.converter.plan.class_renames import find_renames
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import ClassRemark
from tfprep.errors import DataError, some_of
from tfprep.schema.labels import Classes, Label, is_background, occurrences
from tfprep.sources.model import Source

if TYPE_CHECKING:
    from tfprep.converter.history.fingerprint_cache import FingerprintCache

_FORGET = "or delete its `class` lines to let the ids change"


def with_earlier_ids(
    classes: ClassMap,
    source: Source,
    options: ConvertOptions,
    history: History,
    survey: SampleSurvey,
    fingerprints: "FingerprintCache | None",
) -> ClassMap:
    """Return the classes with the ids that earlier runs gave them.

    Options that choose the ids override those in OUT. Raises `DataError` if they contradict the lock file.
    """
    listed = classes.listed
    earlier = _earlier_classes(listed, history)
    if not (listed and earlier) or listed == earlier:
        return classes
    lock = history.lock if history.lock and history.lock.classes.listed else None
    if options.keep_ids or options.classes is not None:
        if lock:
            flag = "--keep-ids" if options.keep_ids else "--classes"
            _require_agreement(classes, lock.classes.listed, f"{lock.where}: {flag}")
        return classes
    if listed.first != earlier.first:
        if lock:
            raise DataError(
                f"{lock.where} has class ids from {earlier.first}, and this run from {listed.first}. "
                f"Give --first-label {earlier.first}, {_FORGET}."
            )
        return classes
    renames = find_renames(earlier, classes, source, options, history, survey, fingerprints)
    kept = _numbered_as(classes, [renames.get(name, name) for name in earlier.names])
    if Classes.agreed([listed, kept.listed]) is None:
        warn(ClassRemark.EARLIER_IDS_KEPT, where=(lock or history.out).where)
    if options.class_edits:
        kept = replace(kept, vacant=kept.vacant | (set(kept.listed.names) - set(listed.names)))
    return kept


def _earlier_classes(listed: Classes, history: History) -> Classes:
    in_out = history.out.classes.listed
    # The manifest of masks that were drawn from outlines starts with a background that the source lacks.
    if in_out and in_out.first < listed.first and is_background(in_out.names[0]):
        in_out = Classes(in_out.names[listed.first - in_out.first :], listed.first)
    locked = history.lock.classes.listed if history.lock else Classes()
    return Classes.agreed([locked, in_out]) or locked


def _numbered_as(classes: ClassMap, names: Sequence[str]) -> ClassMap:
    """Number the classes in the order of `names`. Those that are not in it follow."""
    listed = classes.listed
    ids = {key: number for number, key in enumerate(occurrences(names), listed.first)}
    moved: dict[int | None, Label] = {}
    for number, key in zip(listed.ids, occurrences(listed.names), strict=True):
        name, _ = key
        new_id = ids.setdefault(key, listed.first + len(ids))
        moved[number] = Label(new_id, name)
    return replace(
        classes,
        listed=Classes(tuple(name for name, _ in ids), listed.first),
        by_label={label: moved[old.id] for label, old in classes.by_label.items()},
    )


def _require_agreement(classes: ClassMap, locked: Classes, cause: str) -> None:
    locked_ids = dict(zip(occurrences(locked.names), locked.ids, strict=True))
    moved = []
    for key, number in zip(occurrences(classes.listed.names), classes.listed.ids, strict=True):
        name, _ = key
        locked_id = locked_ids.get(key, number)
        if locked_id != number and name not in classes.vacant:
            moved.append(f"{name} from {locked_id} to {number}")
    if moved:
        raise DataError(f"{cause} would change its class ids: {some_of(moved)}. Make them agree, {_FORGET}.")
