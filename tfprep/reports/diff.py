"""`tfprep.diff`: what changed between two datasets."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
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
from tfprep.schema.annotations.kind import Mark, Tint
from tfprep.schema.annotations.masks import SemanticMask
from tfprep.schema.labels import Label

_Change: TypeAlias = dict[str, Any]
_Detail: TypeAlias = tuple[int, bytes]
"""A digest of what must be equal, and float32 coordinates, which need only be close."""

_NOTHING: _Detail = (0, b"")
# Coordinates are fractions of the image, and a label file rounds them to about six places.
_MOST_ROUNDING = 1e-5


@dataclass(frozen=True)
class DatasetDiff:
    """Lists of samples, each with its `file` and `split`. A sample can be in several lists."""

    added: list[_Change] = field(default_factory=list)
    removed: list[_Change] = field(default_factory=list)
    changed: list[_Change] = field(default_factory=list)
    """Another image stands under the same name."""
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
    named: bool
    """Whether `file` is the record's own, rather than its place in a shard."""
    image: int
    labels: tuple[str, ...]
    details: tuple[tuple[str, _Detail], ...]
    """By the name of a feature, or of a kind of annotation."""

    def change(self, **sides: object) -> _Change:
        return {"file": self.file, "split": self.split, **sides}

    def order(self) -> tuple[str, str, int]:
        """Return a key that sorts by split and name, and puts record 2 before record 10."""
        shard, _, number = self.file.rpartition("#")
        return (self.split, self.file, 0) if self.named else (self.split, shard, int(number))


# Samples are paired by each of these in turn. Content comes before names, which move with a class or a row.
_MATCHES: tuple[Callable[[_Digested], Hashable], ...] = (
    lambda it: (it.image, it.named and it.file, it.split, it.labels, it.details),
    lambda it: (it.image, it.named and it.file, it.split),
    lambda it: (it.image, it.named and posixpath.basename(it.file)),
    lambda it: (it.image, it.split, it.labels),
    lambda it: it.image,
    lambda it: (it.file, it.split) if it.named else object(),
    lambda it: it.file if it.named else object(),
)


@checked_arguments
def diff(old: DataArg, new: DataArg, *, progress: Progress | None = None) -> DatasetDiff:
    """Compare two datasets, or any TFRecords, sample by sample. Order, shards and class ids do not count.

    Samples are the same if their stored images are, or else their file names. Classes are compared by name.
    """
    with collecting() as warnings:
        found = _compare(open_data(old), open_data(new), progress)
    return replace(found, warnings=tuple(warnings))


def _compare(old_data: Data, new_data: Data, progress: Progress | None) -> DatasetDiff:
    (before, old_ids), (after, new_ids) = _read(old_data, "old", progress), _read(new_data, "new", progress)
    if not old_data.classes:
        before, old_ids = _named_as(before, old_ids, new_ids)
    if not new_data.classes:
        after, new_ids = _named_as(after, new_ids, old_ids)
    old_features = {name for record in before for name, _ in record.details}
    new_features = {name for record in after for name, _ in record.details}
    _warn_of_manifests(old_data.manifest, new_data.manifest)
    for data, own in (old_data, old_features - new_features), (new_data, new_features - old_features):
        if own and before and after:
            warn(DiffWarning.FEATURES_NOT_COMPARED, data=data.name, names=some_of(sorted(own)))
    shared = old_features & new_features
    pairs: list[tuple[_Digested, _Digested]] = []
    for key in _MATCHES:
        before, after = _pair_off(before, after, key, pairs)
    pairs.sort(key=lambda pair: pair[1].order())
    changed = [(a, b) for a, b in pairs if a.image != b.image]
    relabelled = [(a, b) for a, b in pairs if a.labels != b.labels or _differing(a, b, shared)]
    moved = [(a, b) for a, b in pairs if a.split != b.split]
    renamed = [(a, b) for a, b in pairs if a.named and b.named and a.file != b.file]
    return DatasetDiff(
        added=[it.change(labels=list(it.labels)) for it in sorted(after, key=_Digested.order)],
        removed=[it.change(labels=list(it.labels)) for it in sorted(before, key=_Digested.order)],
        changed=[b.change() for _, b in changed],
        relabelled=[
            b.change(old=list(a.labels), new=list(b.labels), features=_differing(a, b, shared))
            for a, b in relabelled
        ],
        moved=[b.change(old=a.split, new=b.split) for a, b in moved],
        renamed=[b.change(old=a.file, new=b.file) for a, b in renamed],
        classes=[
            {"name": name, "old": old_ids.get(name), "new": new_ids.get(name)}
            for name in old_ids | new_ids
            if old_ids.get(name) != new_ids.get(name)
        ],
        unchanged=len(pairs) - len({id(b) for _, b in (*changed, *relabelled, *moved, *renamed)}),
    )


def _read(data: Data, side: str, progress: Progress | None) -> tuple[list[_Digested], dict[str, int | None]]:
    """Return the records, and the id of each class."""
    records, seen = [], set(data.classes.by_name().values())
    for place, (name, image, labels, details) in scan_samples(data, _digests, f"reading {side}", progress):
        seen.update(labels)
        names = tuple(sorted(label.name for label in labels))
        records.append(_Digested(place.split, name or str(place), bool(name), image, names, details))
    return records, {label.name: label.id for label in sorted(seen, key=Label.order)}


def _named_as(
    records: list[_Digested], ids: dict[str, int | None], other_ids: dict[str, int | None]
) -> tuple[list[_Digested], dict[str, int | None]]:
    """Give records whose classes are bare ids the names that the other side has for those ids."""
    if any(name != str(number) for name, number in ids.items()) or ids.keys() & other_ids.keys():
        return records, ids
    names = {str(number): name for name, number in other_ids.items()}
    return (
        [
            record._replace(labels=tuple(sorted(names.get(name, name) for name in record.labels)))
            for record in records
        ],
        {names.get(name, name): number for name, number in ids.items()},
    )


def _digests(
    sample: Sample, profile: Profile
) -> tuple[str, int, list[Label], tuple[tuple[str, _Detail], ...]]:
    plain = sorted({*profile.other_features, *profile.targets, *profile.field_features})
    details = {
        name: (_digest(values), b"") if values else _NOTHING
        for name, values in sample.features(plain).items()
    }
    image = sample.image
    if image is None:  # A record of a table is told by its values.
        stated = [item for item in details.items() if item[1] != _NOTHING]
        return sample.filename, _digest(stated), sample.labels(), ()
    if profile.annotation_keys and sample.image_info():
        details |= _annotation_details(sample, profile)
    return sample.filename, xxh3_64_intdigest(image), sample.labels(), tuple(details.items())


def _annotation_details(sample: Sample, profile: Profile) -> dict[str, _Detail]:
    """Sum up what is drawn. Marks have their classes by name, so a new numbering changes nothing."""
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
    """Sum up marks, whatever their order. Only one mask at a time is in memory."""
    tints, shapes = [], []
    for mark in marks:
        if isinstance(mark, Tint):
            tints.append((mark.label.name, xxh3_64_intdigest(mark.pixels.tobytes())))
        else:
            shapes.append(mark)
    tints.sort()
    shapes.sort(key=lambda it: (it.label.name, [round(value, 4) for value in it[:-1]]))
    coordinates = np.array([value for shape in shapes for value in shape[:-1]], np.float32)
    return _digest((tints, [(shape.label.name, len(shape)) for shape in shapes])), coordinates.tobytes()


def _differing(a: _Digested, b: _Digested, shared: set[str]) -> list[str]:
    """Name the details that differ. They follow the image, so none counts once that has changed."""
    if a.image != b.image or a.details == b.details:
        return []
    old, new = dict(a.details), dict(b.details)
    return [name for name in sorted(shared) if not _alike(old.get(name, _NOTHING), new.get(name, _NOTHING))]


def _alike(one: _Detail, other: _Detail) -> bool:
    coordinates = np.frombuffer(one[1], np.float32), np.frombuffer(other[1], np.float32)
    return one[0] == other[0] and np.allclose(*coordinates, rtol=0, atol=_MOST_ROUNDING, equal_nan=True)


def _pair_off(
    before: Sequence[_Digested],
    after: Sequence[_Digested],
    key: Callable[[_Digested], Hashable],
    pairs: list[tuple[_Digested, _Digested]],
) -> tuple[list[_Digested], list[_Digested]]:
    """Add to `pairs` those that have the same key, and return the rest of each side."""
    waiting: defaultdict[Hashable, list[_Digested]] = defaultdict(list)
    for record in before:
        waiting[key(record)].append(record)
    unpaired = []
    for record in after:
        if partners := waiting.get(key(record)):
            pairs.append((partners.pop(), record))
        else:
            unpaired.append(record)
    return [record for records in waiting.values() for record in records], unpaired


def _warn_of_manifests(old: Manifest | None, new: Manifest | None) -> None:
    if old is None or new is None:
        return
    if (old.schema, old.recipe) != (new.schema, new.recipe):
        warn(DiffWarning.STORED_DIFFERENTLY)
    if old.targets != new.targets and set(old.targets) == set(new.targets):
        warn(DiffWarning.TARGETS_REORDERED, old=some_of(old.targets), new=some_of(new.targets))
