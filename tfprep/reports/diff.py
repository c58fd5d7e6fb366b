"""`tfprep.diff`: what changed between two datasets."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xxhash import xxh3_64_intdigest

from tfprep.arguments import checked_arguments
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.profile import Profile
from tfprep.dataset.resolve import Data, DataArg, open_data
from tfprep.dataset.sample import Sample
from tfprep.diagnostics import collecting, warn
from tfprep.diagnostics.reports import DiffWarning
from tfprep.errors import some_of
from tfprep.progress import Progress
from tfprep.reports.scan import scan_samples
from tfprep.schema.annotations.kind import Dot, Line, Mark, Rectangle, Tint
from tfprep.schema.annotations.masks import SemanticMask
from tfprep.schema.labels import Label
from tfprep.sources.splits.stored import in_stated_splits

_Change: TypeAlias = dict[str, Any]
_Detail: TypeAlias = tuple[int, bytes]
"""A digest of what must be equal, and float32 coordinates, which need only be close."""
_IdsByName: TypeAlias = dict[str, int | None]

_ABSENT: _Detail = (0, b"")
# Coordinates are fractions of the image, and a label file rounds them to about six places.
_MOST_ROUNDING = 1e-5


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


class _Digested(NamedTuple):
    """All that is compared of one record."""

    split: str
    file: str
    filename: str
    """The stored file name. If it is empty, `file` is the record's place in a shard."""
    image: int
    """A digest of the stored image, or of the values of a record that has none."""
    labels: tuple[str, ...]
    details: tuple[tuple[str, _Detail], ...]
    """By the name of a feature, or of a kind of annotation."""

    def change(self, **values: object) -> _Change:
        return {"file": self.file, "split": self.split, **values}

    def order(self) -> tuple[str, str, int]:
        """Return a key that sorts by split and name, and puts record 2 before record 10."""
        if self.filename:
            return self.split, self.file, 0
        shard, _, number = self.file.rpartition("#")
        return self.split, shard, int(number)


_Pair: TypeAlias = tuple[_Digested, _Digested]
"""An old record, and the new record of the same sample."""
_PairingKey: TypeAlias = Callable[[_Digested], Hashable]

# Samples are paired by each key in turn. Content comes first, because a name changes with a class or a row.
_CONTENT_KEYS: tuple[_PairingKey, ...] = (
    attrgetter("image", "filename", "split", "labels", "details"),
    attrgetter("image", "filename", "split"),
    lambda record: (record.image, posixpath.basename(record.filename)),
    attrgetter("image", "split", "labels"),
    attrgetter("image"),
)
_NAME_KEYS: tuple[_PairingKey, ...] = (attrgetter("filename", "split"), attrgetter("filename"))


@checked_arguments
def diff(old: DataArg, new: DataArg, *, progress: Progress | None = None) -> DatasetDiff:
    """Compare two datasets, or any TFRecords, sample by sample. Order, shards and class ids do not count.

    Samples are the same if their stored images are, or else their file names. Classes are compared by name.
    """
    with collecting() as warnings:
        changes = _compare(in_stated_splits(open_data(old)), in_stated_splits(open_data(new)), progress)
    return replace(changes, warnings=tuple(warnings))


def _compare(old_data: Data, new_data: Data, progress: Progress | None) -> DatasetDiff:
    before, old_ids = _read(old_data, "old", progress)
    after, new_ids = _read(new_data, "new", progress)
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

    pairs, removed, added = _pair_records(before, after)
    return replace(
        _compare_pairs(pairs, old_features & new_features),
        added=_with_labels(added),
        removed=_with_labels(removed),
        classes=_class_changes(old_ids, new_ids),
    )


def _compare_pairs(pairs: Sequence[_Pair], shared_features: set[str]) -> DatasetDiff:
    """Return the changes to the samples that both sides have."""
    changed, relabelled, moved, renamed = [], [], [], []
    unchanged = 0
    for old, new in sorted(pairs, key=lambda pair: pair[1].order()):
        features = _differing_details(old, new, shared_features)
        is_changed = old.image != new.image
        is_relabelled = old.labels != new.labels or features
        is_moved = old.split != new.split
        is_renamed = old.filename and new.filename and old.filename != new.filename
        if is_changed:
            changed.append(new.change())
        if is_relabelled:
            relabelled.append(new.change(old=list(old.labels), new=list(new.labels), features=features))
        if is_moved:
            moved.append(new.change(old=old.split, new=new.split))
        if is_renamed:
            renamed.append(new.change(old=old.file, new=new.file))
        if not (is_changed or is_relabelled or is_moved or is_renamed):
            unchanged += 1
    return DatasetDiff(
        changed=changed, relabelled=relabelled, moved=moved, renamed=renamed, unchanged=unchanged
    )


def _with_labels(records: Iterable[_Digested]) -> list[_Change]:
    return [record.change(labels=list(record.labels)) for record in sorted(records, key=_Digested.order)]


def _class_changes(old_ids: _IdsByName, new_ids: _IdsByName) -> list[_Change]:
    return [
        {"name": name, "old": old_ids.get(name), "new": new_ids.get(name)}
        for name in old_ids | new_ids
        if old_ids.get(name) != new_ids.get(name)
    ]


def _feature_names(records: Iterable[_Digested]) -> set[str]:
    return {name for record in records for name, _ in record.details}


def _read(data: Data, side: str, progress: Progress | None) -> tuple[list[_Digested], _IdsByName]:
    """Return the records, and the id of each class."""
    records = []
    seen = set(data.classes.by_name().values())
    scanned = scan_samples(data, _digest_sample, f"reading {side}", progress)
    for place, (filename, image, labels, details) in scanned:
        seen.update(labels)
        names = tuple(sorted(label.name for label in labels))
        records.append(_Digested(place.split, filename or str(place), filename, image, names, details))
    return records, {label.name: label.id for label in sorted(seen, key=Label.order)}


def _borrow_class_names(
    records: list[_Digested], ids: _IdsByName, other_ids: _IdsByName
) -> tuple[list[_Digested], _IdsByName]:
    """Give records whose classes are bare ids the names that the other side has for those ids."""
    are_bare_ids = all(name == str(number) for name, number in ids.items())
    if not are_bare_ids or ids.keys() & other_ids.keys():
        return records, ids
    names = {str(number): name for name, number in other_ids.items()}
    named_records = []
    for record in records:
        labels = sorted(names.get(name, name) for name in record.labels)
        named_records.append(record._replace(labels=tuple(labels)))
    return named_records, {names.get(name, name): number for name, number in ids.items()}


def _digest_sample(
    sample: Sample, profile: Profile
) -> tuple[str, int, list[Label], tuple[tuple[str, _Detail], ...]]:
    """Return the file name, the image's digest, the labels and the details."""
    plain = sorted({*profile.other_features, *profile.targets, *profile.field_features})
    details = {
        name: (_digest(values), b"") if values else _ABSENT for name, values in sample.features(plain).items()
    }
    image = sample.image
    if image is None:  # A row of a table is identified by its values.
        present = [(name, detail) for name, detail in details.items() if detail != _ABSENT]
        return sample.filename, _digest(present), sample.labels(), ()
    if profile.annotation_keys and sample.image_info():
        details |= _annotation_details(sample, profile)
    return sample.filename, xxh3_64_intdigest(image), sample.labels(), tuple(details.items())


def _annotation_details(sample: Sample, profile: Profile) -> dict[str, _Detail]:
    """Digest each kind of annotation. Classes count by name, so renumbering them changes nothing."""
    details = {}
    mask = sample.mask()
    if mask is not None:
        details[SemanticMask.key] = _detail_of(SemanticMask.marks(mask, profile.classes))
    if profile.objects:
        objects = sample.objects(fields=())
        for kind in profile.objects.kinds:
            details[kind.key] = _detail_of(kind.marks(objects))
    return details


def _digest(value: object) -> int:
    return xxh3_64_intdigest(ascii(value).encode())


def _detail_of(marks: Iterable[Mark]) -> _Detail:
    """Digest marks, whatever their order. Only one mask at a time is in memory."""
    tints, shapes = [], []
    for mark in marks:
        if isinstance(mark, Tint):
            tints.append((mark.label.name, xxh3_64_intdigest(mark.pixels.tobytes())))
        else:
            shapes.append(mark)
    tints.sort()
    shapes.sort(key=_shape_order)
    coordinates = np.array([value for shape in shapes for value in shape[:-1]], np.float32)
    classes_and_lengths = [(shape.label.name, len(shape)) for shape in shapes]
    return _digest((tints, classes_and_lengths)), coordinates.tobytes()


def _shape_order(shape: Rectangle | Line | Dot) -> tuple[str, list[float]]:
    """Return a sort key that rounding errors seldom change. A shape's last field is its label."""
    return shape.label.name, [round(value, 4) for value in shape[:-1]]


def _differing_details(old: _Digested, new: _Digested, shared_features: set[str]) -> list[str]:
    """Name the details that differ. They describe the image, so none is named if that has changed."""
    if old.image != new.image or old.details == new.details:
        return []
    before, after = dict(old.details), dict(new.details)
    return [
        name
        for name in sorted(shared_features)
        if not _alike(before.get(name, _ABSENT), after.get(name, _ABSENT))
    ]


def _alike(old: _Detail, new: _Detail) -> bool:
    old_digest, old_coordinates = old
    new_digest, new_coordinates = new
    return old_digest == new_digest and np.allclose(
        np.frombuffer(old_coordinates, np.float32),
        np.frombuffer(new_coordinates, np.float32),
        rtol=0,
        atol=_MOST_ROUNDING,
        equal_nan=True,
    )


def _pair_records(
    before: list[_Digested], after: list[_Digested]
) -> tuple[list[_Pair], list[_Digested], list[_Digested]]:
    """Return the pairs, and the records of each side that have no partner."""
    pairs: list[_Pair] = []
    for key in _CONTENT_KEYS:
        before, after = _pair_by(key, before, after, pairs)
    # A new record without a name must not be paired with an old one that has none either.
    unnamed = [record for record in after if not record.filename]
    after = [record for record in after if record.filename]
    for key in _NAME_KEYS:
        before, after = _pair_by(key, before, after, pairs)
    return pairs, before, after + unnamed


def _pair_by(
    key: _PairingKey, before: Sequence[_Digested], after: Sequence[_Digested], pairs: list[_Pair]
) -> tuple[list[_Digested], list[_Digested]]:
    """Add to `pairs` the records that have the same key, and return the rest of each side."""
    waiting: defaultdict[Hashable, list[_Digested]] = defaultdict(list)
    for record in before:
        waiting[key(record)].append(record)
    unpaired = []
    for record in after:
        partners = waiting.get(key(record))
        if partners:
            pairs.append((partners.pop(), record))
        else:
            unpaired.append(record)
    return list(chain.from_iterable(waiting.values())), unpaired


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
