"""Reduces each record to what `diff` compares, and tells which details of two records differ."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from xxhash import xxh3_64_intdigest

from tfprep.dataset.profile import Profile
from tfprep.dataset.resolve import Data
from tfprep.dataset.sample import Sample
from tfprep.progress import Progress
from tfprep.reports.scan import scan_samples
from tfprep.schema.annotations.kind import Dot, Line, Mark, Rectangle, Tint
from tfprep.schema.annotations.masks import SemanticMask
from tfprep.schema.labels import Label

_Detail: TypeAlias = tuple[int, bytes]
"""A digest of what must be equal, and float32 coordinates, which need only be close."""
IdsByName: TypeAlias = dict[str, int | None]

_ABSENT: _Detail = (0, b"")
# Coordinates are fractions of the image, and a label file rounds them to about six places.
_MOST_ROUNDING = 1e-5


class DigestedRecord(NamedTuple):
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

    def order(self) -> tuple[str, str, int]:
        """Return a key that sorts by split and name, and puts record 2 before record 10."""
        if self.filename:
            return self.split, self.file, 0
        shard, _, number = self.file.rpartition("#")
        return self.split, shard, int(number)


def digest_records(
    data: Data, side: str, progress: Progress | None
) -> tuple[list[DigestedRecord], IdsByName]:
    """Return the records, and the id of each class."""
    records = []
    seen = set(data.classes.by_name().values())
    scanned = scan_samples(data, _digest_sample, f"reading {side}", progress)
    for place, (filename, image, labels, details) in scanned:
        seen.update(labels)
        names = tuple(sorted(label.name for label in labels))
        records.append(DigestedRecord(place.split, filename or str(place), filename, image, names, details))
    ids = {label.name: label.id for label in sorted(seen, key=Label.order)}
    return records, ids


def differing_details(old: DigestedRecord, new: DigestedRecord, shared_features: set[str]) -> list[str]:
    """Name the details that differ. They describe the image, so none is named if that has changed."""
    if old.image != new.image or old.details == new.details:
        return []
    before, after = dict(old.details), dict(new.details)
    return [
        name
        for name in sorted(shared_features)
        if not _are_alike(before.get(name, _ABSENT), after.get(name, _ABSENT))
    ]


def _are_alike(old: _Detail, new: _Detail) -> bool:
    old_digest, old_coordinates = old
    new_digest, new_coordinates = new
    return old_digest == new_digest and np.allclose(
        np.frombuffer(old_coordinates, np.float32),
        np.frombuffer(new_coordinates, np.float32),
        rtol=0,
        atol=_MOST_ROUNDING,
        equal_nan=True,
    )


def _digest_sample(
    sample: Sample, profile: Profile
) -> tuple[str, int, list[Label], tuple[tuple[str, _Detail], ...]]:
    """Return the file name, the image's digest, the labels and the details."""
    plain = sorted({*profile.other_features, *profile.targets, *profile.field_features})
    details = {}
    for name, values in sample.features(plain).items():
        details[name] = (_digest(values), b"") if values else _ABSENT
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
