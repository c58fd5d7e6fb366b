"""`tfprep.diff`: what changed between two datasets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeAlias

from tfprep.arguments import checked_arguments
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.resolve import Data, DataArg, open_data
from tfprep.diagnostics import collecting, warn
from tfprep.diagnostics.reports import DiffWarning
from tfprep.errors import some_of
from tfprep.progress import Progress
from tfprep.reports.diff.digests import DigestedRecord, IdsByName, differing_details, digest_records
from tfprep.reports.diff.pairing import RecordPair, pair_records
from tfprep.sources.splits.stored import in_stated_splits

_Change: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class DatasetDiff:
    """Lists of samples, each with its `file` and `split`. A sample can be in several lists."""

    added: list[_Change] = field(default_factory=list)
    removed: list[_Change] = field(default_factory=list)
    changed: list[_Change] = field(default_factory=list)
    """The file name is the same, and the image differs."""
    relabelled: list[_Change] = field(default_factory=list)
    """Its classes, annotations, targets or kept columns differ.

    `old` and `new` are its class names, and `features` names whatever else differs.
    """
    moved: list[_Change] = field(default_factory=list)
    """`old` and `new` are its splits."""
    renamed: list[_Change] = field(default_factory=list)
    """`old` and `new` are its file names."""
    classes: list[_Change] = field(default_factory=list)
    """Each class whose id differs: its `name`, and its `old` and `new` ids, None where it is absent."""
    unchanged: int = 0
    warnings: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return values | {"warnings": list(map(str, self.warnings))}


@checked_arguments
def diff(old: DataArg, new: DataArg, *, progress: Progress | None = None) -> DatasetDiff:
    """Compare two datasets, or any TFRecords, sample by sample. Order, shards and class ids do not count.

    Samples are the same if their stored images are, or else their file names. Classes are compared by name.
    """
    with collecting() as warnings:
        old_data = in_stated_splits(open_data(old))
        new_data = in_stated_splits(open_data(new))
        changes = _compare(old_data, new_data, progress)
    return replace(changes, warnings=tuple(warnings))


def _compare(old_data: Data, new_data: Data, progress: Progress | None) -> DatasetDiff:
    before, old_ids = digest_records(old_data, "old", progress)
    after, new_ids = digest_records(new_data, "new", progress)
    if not old_data.classes:
        before, old_ids = _borrow_class_names(before, old_ids, new_ids)
    if not new_data.classes:
        after, new_ids = _borrow_class_names(after, new_ids, old_ids)

    _warn_of_manifests(old_data.manifest, new_data.manifest)
    old_features = _feature_names(before)
    new_features = _feature_names(after)
    if before and after:
        _warn_of_uncompared(old_data, old_features - new_features)
        _warn_of_uncompared(new_data, new_features - old_features)

    pairs, removed, added = pair_records(before, after)
    return replace(
        _compare_pairs(pairs, old_features & new_features),
        added=_with_labels(added),
        removed=_with_labels(removed),
        classes=_class_changes(old_ids, new_ids),
    )


def _compare_pairs(pairs: Sequence[RecordPair], shared_features: set[str]) -> DatasetDiff:
    """Return the changes to the samples that both sides have."""
    changed, relabelled, moved, renamed = [], [], [], []
    unchanged = 0
    for old, new in sorted(pairs, key=lambda pair: pair[1].order()):
        features = differing_details(old, new, shared_features)
        is_changed = old.image != new.image
        is_relabelled = old.labels != new.labels or features
        is_moved = old.split != new.split
        is_renamed = old.filename and new.filename and old.filename != new.filename
        if is_changed:
            changed.append(_change(new))
        if is_relabelled:
            relabelled.append(_change(new, old=list(old.labels), new=list(new.labels), features=features))
        if is_moved:
            moved.append(_change(new, old=old.split, new=new.split))
        if is_renamed:
            renamed.append(_change(new, old=old.file, new=new.file))
        if not (is_changed or is_relabelled or is_moved or is_renamed):
            unchanged += 1
    return DatasetDiff(
        changed=changed, relabelled=relabelled, moved=moved, renamed=renamed, unchanged=unchanged
    )


def _change(record: DigestedRecord, **values: object) -> _Change:
    return {"file": record.file, "split": record.split, **values}


def _with_labels(records: Iterable[DigestedRecord]) -> list[_Change]:
    return [
        _change(record, labels=list(record.labels)) for record in sorted(records, key=DigestedRecord.order)
    ]


def _class_changes(old_ids: IdsByName, new_ids: IdsByName) -> list[_Change]:
    return [
        {"name": name, "old": old_ids.get(name), "new": new_ids.get(name)}
        for name in old_ids | new_ids
        if old_ids.get(name) != new_ids.get(name)
    ]


def _feature_names(records: Iterable[DigestedRecord]) -> set[str]:
    return {name for record in records for name, _ in record.details}


def _borrow_class_names(
    records: list[DigestedRecord], ids: IdsByName, other_ids: IdsByName
) -> tuple[list[DigestedRecord], IdsByName]:
    """Give records whose classes are bare ids the names that the other side has for those ids."""
    are_bare_ids = all(name == str(number) for name, number in ids.items())
    if not are_bare_ids or ids.keys() & other_ids.keys():
        return records, ids
    names = {str(number): name for name, number in other_ids.items()}
    named_records = []
    for record in records:
        labels = sorted(names.get(name, name) for name in record.labels)
        named_records.append(record._replace(labels=tuple(labels)))
    named_ids = {names.get(name, name): number for name, number in ids.items()}
    return named_records, named_ids


def _warn_of_uncompared(data: Data, features: set[str]) -> None:
    if features:
        warn(DiffWarning.FEATURES_NOT_COMPARED, data=data.name, names=some_of(sorted(features)))


def _warn_of_manifests(old: Manifest | None, new: Manifest | None) -> None:
    if old is None or new is None:
        return
    if (old.schema, old.recipe) != (new.schema, new.recipe):
        warn(DiffWarning.STORED_DIFFERENTLY)
    if old.targets != new.targets and set(old.targets) == set(new.targets):
        warn(DiffWarning.TARGETS_REORDERED, old=some_of(old.targets), new=some_of(new.targets))
