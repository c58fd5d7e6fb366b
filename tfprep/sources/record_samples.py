"""Makes a source of images and labels out of anyone's records, so that they can be converted anew."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from tfprep.box_formats import are_pixels
from tfprep.dataset.profile import Profile, profile_of
from tfprep.dataset.report import Note, why_rejected
from tfprep.dataset.resolve import Data
from tfprep.dataset.sample import Sample, mask_classes
from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.dataset.tfds_info import grey_features
from tfprep.diagnostics import repeat, warn
from tfprep.diagnostics.sources import RecordWarning, ShapeRemark, SourceRemark
from tfprep.errors import DataError, UsageError, some_of
from tfprep.images.mask_files import MaskLegend, Reading
from tfprep.images.recipe import Size
from tfprep.parser import keys
from tfprep.parser.roles import is_per_object
from tfprep.parser.spec import Kind
from tfprep.schema.annotations.masks import IGNORE
from tfprep.schema.labels import NO_CLASS, Classes, Label
from tfprep.schema.objects import Objects
from tfprep.schema.table import RecordSchema
from tfprep.sources.boxes.merging import (
    agreed_skeleton,
    distinct_ids,
    id_shifts,
    image_id,
    shifted,
)
from tfprep.sources.merge import require_one_kind
from tfprep.sources.model import ExtraType, Items, Labels, Origin, Part, Recorded, Source
from tfprep.sources.objects import UNNAMED_CLASS, ObjectLists
from tfprep.sources.record_items import RecordFiles, RecordPixels, StoredRecords, with_outlines
from tfprep.sources.relabel import APART, union_of_classes
from tfprep.storage.strings import Strings

_LONGEST_CELL = 4096  # A plan holds every kept value in memory.

BAD_RECORD = "record cannot be used"

_MOST_UNNAMED_IDS = 25_000
_NO_OBJECTS = Objects.empty()


class _RecordRow(NamedTuple):
    """One record as a sample. Where it has objects, `labels` has one for each."""

    filename: str
    shape: tuple[int, int, int] | None
    """Of raw pixels. None for a file."""
    is_grey: bool
    drawn_size: Size
    image_bytes: int
    mask_bytes: int
    labels: tuple[Label, ...]
    objects: Objects
    image_id: int | None
    cells: Mapping[str, Any]


@dataclass(frozen=True)
class _RowReader:
    """Reads records whose features have the roles of `profile`."""

    profile: Profile

    @classmethod
    def for_schema(cls, profile: Profile, schema: RecordSchema) -> Self:
        """Return a reader of only the labels and annotations that this schema has a place for."""
        roles = profile.roles
        uses_mask = bool(schema.roles.mask and roles.mask)
        uses_label = bool(schema.roles.label and (roles.label or roles.label_text))
        uses_boxes = bool(roles.boxes) and not (uses_mask or uses_label)
        if not uses_mask:
            roles = replace(roles, mask=None)
        if not uses_label:
            roles = replace(roles, label=None, label_text=None)
        if not uses_boxes:
            roles = replace(roles, boxes=(), box_labels=None, box_texts=None)
        if not uses_boxes or schema.roles.label:
            roles = replace(roles, object_masks=None)
        if not (uses_boxes and schema.has_boxes):
            roles = replace(roles, keypoints=())
        # TensorFlow Datasets names the ids of one feature, which may not be the one that is read.
        named = {shard.label for shard in profile.shards} & {None, roles.label, roles.box_labels}
        data = profile.data if profile.manifest or named else replace(profile.data, classes=Classes())
        if not (roles.label or roles.box_labels or roles.mask):
            data = replace(data, classes=Classes())
        return cls(replace(profile, data=data, schema=replace(profile.schema, roles=roles)))

    @cached_property
    def unread(self) -> list[str]:
        """The features that the new schema has no place for, except as kept columns or as the image's id."""
        profile = self.profile
        names = {*profile.other_features, *profile.targets, keys.SOURCE_ID}
        return [name for name in profile.schema.features if name in names]

    @cached_property
    def columns(self) -> dict[str, Kind]:
        """The unread features that can be kept as columns, with their types."""
        features = (self.profile.schema.features[name] for name in self.unread)
        return {
            feature.name: feature.kind
            for feature in features
            if feature.is_single
            and not (feature.is_image or (is_per_object(feature.name) and not self.profile.manifest))
        }

    @cached_property
    def declares_grey(self) -> bool:
        """Whether the files beside the records say that every image has one channel."""
        profile = self.profile
        if profile.manifest and profile.manifest.recipe:
            return profile.manifest.recipe.channels == 1
        folders = {shard.location.parent for shard in profile.shards}
        return all(profile.roles.image in grey_features(folder) for folder in folders)

    def read(self, payload: bytes, columns: Collection[str]) -> _RecordRow:
        """Return the record with those of `columns` that it has. Raises `DataError` for a bad record."""
        profile = self.profile
        sample = Sample(payload, profile)
        image = sample.image
        if not image:
            raise DataError(f"it has no image in {profile.roles.image!r}")
        shape = sample.pixels().shape if profile.roles.raw else None
        size = sample.size() if profile.annotation_keys else (0, 0)
        is_turned = sample.stated_size == (size[1], size[0])
        objects = _source_objects(sample)
        sample.targets()
        cells = sample.features(name for name in columns if name in self.columns)
        return _RecordRow(
            filename=sample.filename.replace("\0", ""),
            shape=shape and (shape[0], shape[1], shape[2]),
            is_grey=self.declares_grey or (shape[2] if shape else sample.stated_channels) == 1,
            drawn_size=(size[1], size[0]) if is_turned else size,
            image_bytes=len(image),
            mask_bytes=sum(map(len, sample.values(profile.mask.feature, "bytes"))) if profile.mask else 0,
            labels=self._labels(sample, objects),
            objects=objects,
            image_id=image_id([sample.source_id]),
            cells={name: values[0] for name, values in cells.items() if _is_cell(values)},
        )

    def _labels(self, sample: Sample, objects: Objects) -> tuple[Label, ...]:
        classes, mask = self.profile.classes, sample.mask()
        if mask is not None:
            labels = list(mask_classes(mask, classes))
        elif self.profile.objects:
            labels = [Label(None, UNNAMED_CLASS) if label == NO_CLASS else label for label in objects.labels]
        else:
            labels = sample.labels()
        if classes and (odd := [label.id for label in labels if label.id not in classes.ids]):
            raise DataError(f"its class id {odd[0]} is not among its dataset's classes")
        return tuple(labels)


def _source_objects(sample: Sample) -> Objects:
    """Return a record's objects as a source states them, but for their labels."""
    objects = sample.objects()
    if not len(objects):
        return _NO_OBJECTS
    sample.require_labels(objects)
    boxes = objects.boxes.astype(np.float64)
    keypoints = None if objects.keypoints is None else objects.keypoints.astype(np.float64)
    return replace(with_outlines(objects), boxes=boxes, keypoints=keypoints, in_pixels=are_pixels(boxes))


def _is_cell(values: Sequence[Any]) -> bool:
    return len(values) == 1 and not (isinstance(values[0], bytes) and len(values[0]) > _LONGEST_CELL)


def profiles_of(source: Source) -> list[Profile]:
    """Return a profile for each part of a source of records. Raises `UsageError` if one has no images."""
    origins: dict[tuple[str, str | None], list[Origin]] = {}
    for part in source.parts:
        origins.setdefault((_origin(part).name, part.split), []).append(_origin(part))
    profiles = {}
    for (name, split), own in origins.items():
        shards = {split or DEFAULT_SPLIT: tuple(origin.shard for origin in own)}
        profile = profiles[name, split] = profile_of(Data(name, shards, own[0].manifest, own[0].classes))
        if not profile.has_image:
            raise UsageError(
                f"{name}: no image was found in these records, so the schema, image, class and group options "
                "cannot apply. Leave those out, and the records are copied."
            )
    return [profiles[_origin(part).name, part.split] for part in source.parts]


def as_samples(
    source: Source, profiles: Sequence[Profile], schema: RecordSchema, reserved: Collection[str]
) -> Source:
    """Read every record as a sample for `schema`, which uses the `reserved` feature names itself.

    A record that cannot be used gets a note, and a feature that cannot come along a warning.
    """
    readers = [_RowReader.for_schema(profile, schema) for profile in profiles]
    _refuse_mixtures(readers)
    columns = {
        name: kind
        for name, kind in readers[0].columns.items()
        if name not in reserved and all(reader.columns.get(name) == kind for reader in readers)
    }
    notes = list(source.notes)
    runs = [run for pair in zip(source.parts, readers, strict=True) for run in _runs(*pair, columns, notes)]
    if empty := {part.split for part in source.parts} - {run.part.split for run in runs}:
        split = min(name or DEFAULT_SPLIT for name in empty)
        raise DataError(
            f"The {split} split would be empty. {why_rejected(notes)} Check it with tfprep verify."
        )
    rows = [row for run in runs for row in run.rows]
    columns = {name: kind for name, kind in columns.items() if all(name in row.cells for row in rows)}
    if schema.roles.raw and all(
        profile.manifest and profile.roles.raw and profile.roles.filename for profile in profiles
    ):
        columns[keys.FILENAME] = "bytes"
    has_ids = schema.has_boxes and all(row.image_id is not None for row in rows)
    naming = _naming(readers, {label for row in rows for label in row.labels})
    parts = [run.as_part(naming, columns, has_ids=has_ids) for run in runs]
    shifts = id_shifts(parts, lambda part: _origin(part).name)
    manifests = [profile.manifest for profile in profiles if profile.manifest]
    kept = {*columns, *([keys.SOURCE_ID] if has_ids else [])}
    repeat(warning for profile in profiles for warning in profile.warnings)
    if any(shifts):
        warn(SourceRemark.IMAGE_IDS_MOVED)
    if any(row.objects.in_pixels for row in rows):
        warn(ShapeRemark.BOXES_AS_PIXELS)
    _warn_of_lost_features(readers, schema, kept)
    return replace(
        source,
        parts=list(map(shifted, parts, shifts)),
        classes=naming.classes.names,
        numbered=naming.numbered,
        extra_types=columns,
        targets=[name for name in profiles[0].targets if name in columns],
        skeleton=agreed_skeleton(
            {
                reader.profile.data.name: reader.profile.skeleton
                for reader in readers
                if reader.profile.roles.keypoints
            }
        ),
        source_ids=distinct_ids(pair for manifest in manifests for pair in manifest.source_ids.items()),
        mask_legend=naming.legend() if readers[0].profile.mask else None,
        recorded=Recorded(
            first_id=naming.classes.first,
            multi_label=any(manifest.multi_label for manifest in manifests),
            is_grey=all(row.is_grey for row in rows),
        ),
        notes=notes,
    )


class _Naming(NamedTuple):
    """The classes of all the records, as a source states them."""

    classes: Classes
    numbered: bool
    labels: Mapping[Label, str]
    """Maps each label in the records to its label in the source."""

    def legend(self) -> MaskLegend:
        ids = {label.id or 0: int(number) for label, number in self.labels.items()}
        return MaskLegend(Reading.STORED, {**dict(sorted(ids.items())), IGNORE: None})


def _naming(readers: Sequence[_RowReader], used: Collection[Label]) -> _Naming:
    """Keep the records' ids where each means one class throughout, and else match the classes by name."""
    lists = {reader.profile.data.name: reader.profile.classes for reader in readers}
    listed = {Label(*pair) for own in lists.values() for pair in zip(own.ids, own.names, strict=True)}
    every, has_masks = {*listed, *used}, bool(readers[0].profile.mask)
    names = {label.id: label.name for label in every if label.id is not None}
    is_named = bool(listed) or any(label.name != str(label.id) for label in used)
    if not (is_named or has_masks):
        return _Naming(Classes(), bool(used), {label: label.name for label in used})
    first = min((own.first for own in lists.values() if own), default=0 if has_masks or 0 in names else 1)
    ids = range(first, max(names, default=0) + 1)
    is_dense = has_masks or max(names, default=0) <= len(names) + _MOST_UNNAMED_IDS + first
    if len(names) == len(every) and min(names, default=first) >= first and is_dense:
        classes = Classes(tuple(names.get(number, str(number)) for number in ids), first)
        return _Naming(classes, True, {label: str((label.id or 0) - first) for label in used})
    if has_masks:
        raise DataError(f"{some_of(lists)}: the ids in their masks stand for different classes. {APART}")
    if names:
        warn(RecordWarning.CLASS_IDS_MOVED, names=some_of(lists))
    if all(lists.values()):
        classes = union_of_classes(lists)
        places = {name: str(place) for place, name in enumerate(classes.names)}
        return _Naming(classes, True, {label: places[label.name] for label in used})
    classes = Classes(tuple(sorted({label.name for label in every})))
    return _Naming(classes, False, {label: label.name for label in used})


@dataclass(frozen=True)
class _Run:
    """Usable records of one file. If they are raw, they have one shape."""

    part: Part
    reader: _RowReader
    records: StoredRecords
    rows: Sequence[_RecordRow]

    def as_part(self, naming: _Naming, columns: Mapping[str, ExtraType], *, has_ids: bool) -> Part:
        roles, rows, places = self.reader.profile.roles, self.rows, self.records.names()
        names = Strings.of(row.filename or place for row, place in zip(rows, places, strict=True))
        labels = [[naming.labels[label] for label in row.labels] for row in rows]
        items: Items
        if shape := rows[0].shape:
            items = RecordPixels(self.records, str(roles.image), names, roles, shape)
        else:
            items = RecordFiles(
                self.records, str(roles.image), names, np.array([row.image_bytes for row in rows])
            )
        part = replace(
            self.part,
            items=items,
            labels=Labels.collect(
                zip((tuple(dict.fromkeys(label)) for label in labels), places, strict=True)
            ),
            ids=np.array([row.image_id for row in rows], np.int64) if has_ids else None,
            extras={name: [row.cells.get(name, row.filename) for row in rows] for name in columns},
        )
        if roles.mask:
            sizes = np.array([row.mask_bytes for row in rows])
            return replace(part, masks=RecordFiles(self.records, roles.mask, names, sizes))
        if not self.reader.profile.objects:
            return part
        objects = Objects.concatenate([row.objects.in_fractions(row.drawn_size) for row in rows])
        objects = replace(objects, labels=np.array([label for own in labels for label in own], object))
        return replace(
            part,
            objects=ObjectLists.of_counts(objects, np.array([len(row.objects) for row in rows], np.int64)),
            drawn_sizes=np.array([row.drawn_size for row in rows], np.int32),
        )


def _runs(part: Part, reader: _RowReader, columns: Collection[str], notes: list[Note]) -> Iterator[_Run]:
    records = part.items
    assert isinstance(records, StoredRecords)
    usable = []
    for place, (name, payload) in enumerate(zip(records.names(), records.read(), strict=True)):
        try:
            usable.append((place, reader.read(payload, columns)))
        except DataError as error:
            notes.append(Note(name, "rejected", BAD_RECORD, str(error)))
    for _, alike in groupby(usable, key=lambda pair: pair[1].shape):
        places, rows = zip(*alike, strict=True)
        yield _Run(part, reader, records.take(np.array(places, np.int64)), rows)


def _origin(part: Part) -> Origin:
    assert part.origin, "records never mix with images"
    return part.origin


def _refuse_mixtures(readers: Sequence[_RowReader]) -> None:
    kinds = {}
    for profile in (reader.profile for reader in readers):
        if profile.mask or profile.objects or profile.has_labels:
            kind = "masks" if profile.mask else "boxes" if profile.objects else "class labels"
            kinds["boxes with masks" if profile.roles.object_masks else kind] = profile.data.name
    if "masks" in kinds and (bare := [reader.profile for reader in readers if not reader.profile.mask]):
        kinds[f"none in its {bare[0].split} split"] = bare[0].data.name
    require_one_kind(kinds, f"One dataset cannot hold both. {APART}")


def _warn_of_lost_features(
    readers: Sequence[_RowReader], schema: RecordSchema, kept: Collection[str]
) -> None:
    lost = {name for reader in readers for name in reader.unread}
    for roles in (reader.profile.roles for reader in readers):
        lost.update(filter(None, [roles.filename] if schema.roles.raw else ()))
        lost.update(() if schema.has_boxes else roles.boxes)
    if schema.has_boxes:  # Every image gets a number, in place of any id that is none.
        lost.discard(keys.SOURCE_ID)
    if lost := lost.difference(kept):
        warn(RecordWarning.FEATURES_LEFT_OUT, schema=schema.name, names=some_of(sorted(lost), 20))
