"""Turns existing records into a source of images and labels, so that they can be converted again."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from tfprep.dataset.profile import Profile
from tfprep.dataset.profiling import profile_of
from tfprep.dataset.report import Note, why_rejected
from tfprep.dataset.resolve import Data
from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.diagnostics import repeat, warn
from tfprep.diagnostics.sources import RecordWarning, ShapeRemark, SourceRemark
from tfprep.errors import DataError, UsageError, some_of
from tfprep.parser import keys
from tfprep.parser.roles import Converting
from tfprep.schema.labels import Skeleton
from tfprep.schema.objects import Objects
from tfprep.schema.table import RecordSchema
from tfprep.sources.boxes.merging import agreed_skeleton, distinct_ids, id_shifts, shifted
from tfprep.sources.items import ArrayNumbers
from tfprep.sources.merge import require_one_kind
from tfprep.sources.model import Items, Labels, Origin, Part, RecordFacts, Source
from tfprep.sources.objects import ObjectLists
from tfprep.sources.options import ExtraType
from tfprep.sources.record_classes import MergedClasses, merged_classes
from tfprep.sources.record_items import RecordFiles, RecordPixels, StoredRecords, origin_of, records_of
from tfprep.sources.record_rows import RecordRow, RecordRowReader
from tfprep.sources.relabel import APART
from tfprep.storage.strings import Strings

BAD_RECORD = "record cannot be used"


def profiles_of(source: Source, converting: Converting | None = None) -> list[Profile]:
    """Return a profile for each part of a source of records. Raises `UsageError` if one has no images."""
    origins_by_split: dict[tuple[str, str | None], list[Origin]] = defaultdict(list)
    for part in source.parts:
        origin = origin_of(part)
        origins_by_split[origin.name, part.split].append(origin)
    profiles = {}
    for (name, split), origins in origins_by_split.items():
        shards = {split or DEFAULT_SPLIT: tuple(origin.shard for origin in origins)}
        data = Data(name, shards, origins[0].manifest, origins[0].classes)
        profile = profile_of(data, converting=converting)
        if profile.unknown_pixels:
            raise UsageError(f"{origins[0].shard.location}: {profile.unknown_pixels}")
        if not profile.has_image:
            raise UsageError(
                f"{name}: no image was found in these records, so the schema, image, class and group options "
                "cannot apply. Name raw pixels with --feature, as in scan=float32:48x64. Or leave those "
                "options out, and the records are copied."
            )
        profiles[name, split] = profile
    return [profiles[origin_of(part).name, part.split] for part in source.parts]


def as_samples(
    source: Source, profiles: Sequence[Profile], schema: RecordSchema, reserved: Collection[str]
) -> Source:
    """Read every record as a sample for `schema`, which uses the `reserved` feature names itself.

    An unusable record gets a note in the report. A feature that cannot be kept gets a warning.
    """
    readers = [RecordRowReader.for_schema(profile, schema) for profile in profiles]
    _refuse_mixtures(readers)
    columns = _shared_columns(readers, reserved)
    notes = list(source.notes)
    runs: list[_Run] = []
    for part, reader in zip(source.parts, readers, strict=True):
        runs += _runs(part, reader, columns, notes)
    _refuse_empty_splits(source, runs, notes)

    rows = [row for run in runs for row in run.rows]
    columns = {name: kind for name, kind in columns.items() if all(name in row.cells for row in rows)}
    if schema.roles.raw and all(map(_is_raw_with_filenames, profiles)):
        columns[keys.FILENAME] = "bytes"
    has_ids = schema.has_boxes and all(row.image_id is not None for row in rows)
    record_classes = merged_classes(readers, {label for row in rows for label in row.labels})
    parts = [run.as_part(record_classes, columns, has_ids=has_ids) for run in runs]
    shifts = id_shifts(parts, lambda part: origin_of(part).name)

    repeat(warning for profile in profiles for warning in profile.warnings)
    if any(shifts):
        warn(SourceRemark.IMAGE_IDS_MOVED)
    if any(row.objects.in_pixels for row in rows):
        warn(ShapeRemark.BOXES_AS_PIXELS)
    kept = {*columns, keys.SOURCE_ID} if has_ids else set(columns)
    _warn_of_lost_features(readers, schema, kept)

    manifests = [profile.manifest for profile in profiles if profile.manifest]
    source_ids = [pair for manifest in manifests for pair in manifest.source_ids.items()]
    recorded = RecordFacts(
        first_id=record_classes.classes.first,
        multi_label=any(manifest.multi_label for manifest in manifests),
        is_grey=all(row.is_grey for row in rows),
    )
    return replace(
        source,
        parts=list(map(shifted, parts, shifts)),
        classes=record_classes.classes.names,
        numbered=record_classes.numbered,
        extra_types=columns,
        targets=[name for name in profiles[0].targets if name in columns],
        skeleton=_skeleton(readers),
        source_ids=distinct_ids(source_ids),
        recorded=recorded,
        notes=notes,
    )


def _shared_columns(readers: Sequence[RecordRowReader], reserved: Collection[str]) -> dict[str, ExtraType]:
    """Return the columns that every reader has, with the same type."""
    shared = {}
    for name, kind in readers[0].columns.items():
        if name not in reserved and all(reader.columns.get(name) == kind for reader in readers):
            shared[name] = kind
    return shared


def _is_raw_with_filenames(profile: Profile) -> bool:
    return bool(profile.manifest and profile.roles.raw and profile.roles.filename)


def _skeleton(readers: Sequence[RecordRowReader]) -> Skeleton | None:
    profiles = [reader.profile for reader in readers if reader.profile.roles.keypoints]
    return agreed_skeleton({profile.data.name: profile.skeleton for profile in profiles})


@dataclass(frozen=True)
class _Run:
    """Usable records of one file. If they are raw, they have one shape."""

    part: Part
    reader: RecordRowReader
    records: StoredRecords
    rows: Sequence[RecordRow]

    def as_part(
        self, record_classes: MergedClasses, columns: Mapping[str, ExtraType], *, has_ids: bool
    ) -> Part:
        profile = self.reader.profile
        rows = self.rows
        places = self.records.names()
        names = Strings.of(row.filename or place for row, place in zip(rows, places, strict=True))
        row_labels = [[record_classes.labels[label] for label in row.labels] for row in rows]
        label_sets = (tuple(dict.fromkeys(labels)) for labels in row_labels)
        extras = {name: [row.cells.get(name, row.filename) for row in rows] for name in columns}
        part = replace(
            self.part,
            items=self._images(names),
            labels=Labels.collect(zip(label_sets, places, strict=True)),
            ids=np.array([row.image_id for row in rows], np.int64) if has_ids else None,
            extras=extras,
        )
        if profile.roles.mask:
            sizes = np.array([row.mask_bytes for row in rows])
            masks = RecordFiles(self.records, profile.roles.mask, names, sizes)
            legend = record_classes.legend({label for row in rows for label in row.labels})
            return replace(part, masks=masks, mask_legend=legend)
        if not profile.objects:
            return part
        objects = Objects.concatenate([row.objects.in_fractions(row.drawn_size) for row in rows])
        object_labels = np.array([label for labels in row_labels for label in labels], object)
        counts = np.array([len(row.objects) for row in rows], np.int64)
        return replace(
            part,
            objects=ObjectLists.of_counts(replace(objects, labels=object_labels), counts),
            drawn_sizes=np.array([row.drawn_size for row in rows], np.int32),
        )

    def _images(self, names: Strings) -> Items:
        roles = self.reader.profile.roles
        shape = self.rows[0].shape
        if shape:
            numbers = None
            if roles.raw_type != "uint8":
                numbers = ArrayNumbers(self.records.name, roles.raw_type, shape[2])
            return RecordPixels(self.records, str(roles.image), names, roles, shape=shape, numbers=numbers)
        sizes = np.array([row.image_bytes for row in self.rows])
        return RecordFiles(self.records, str(roles.image), names, sizes)


def _runs(part: Part, reader: RecordRowReader, columns: Collection[str], notes: list[Note]) -> Iterator[_Run]:
    """Yield a part's usable records, and add a note for each of the others."""
    records = records_of(part)
    usable = []
    for index, (name, payload) in enumerate(zip(records.names(), records.read(), strict=True)):
        try:
            usable.append((index, reader.read(payload, columns)))
        except DataError as error:
            notes.append(Note(name, "rejected", BAD_RECORD, str(error)))
    for _, same_shape in groupby(usable, key=lambda pair: pair[1].shape):
        indices, rows = zip(*same_shape, strict=True)
        yield _Run(part, reader, records.take(np.array(indices, np.int64)), rows)


def _refuse_empty_splits(source: Source, runs: Sequence[_Run], notes: Sequence[Note]) -> None:
    empty = {part.split for part in source.parts} - {run.part.split for run in runs}
    if empty:
        split = min(name or DEFAULT_SPLIT for name in empty)
        raise DataError(
            f"The {split} split would be empty. {why_rejected(notes)} Check it with tfprep verify."
        )


def _refuse_mixtures(readers: Sequence[RecordRowReader]) -> None:
    profiles = [reader.profile for reader in readers]
    kinds = {}
    for profile in profiles:
        kind = _annotation_kind(profile)
        if kind:
            kinds[kind] = profile.data.name
    without_masks = [profile for profile in profiles if not profile.mask]
    if "masks" in kinds and without_masks:
        kinds[f"none in its {without_masks[0].split} split"] = without_masks[0].data.name
    require_one_kind(kinds, f"One dataset cannot hold both. {APART}")


def _annotation_kind(profile: Profile) -> str | None:
    if not (profile.mask or profile.objects or profile.has_labels):
        return None
    if profile.roles.object_masks:
        return "boxes with masks"
    if profile.mask:
        return "masks"
    return "boxes" if profile.objects else "class labels"


def _warn_of_lost_features(readers: Sequence[RecordRowReader], schema: RecordSchema, kept: set[str]) -> None:
    lost: set[str] = set()
    for reader in readers:
        roles = reader.profile.roles
        lost.update(reader.unread)
        if schema.roles.raw and roles.filename:
            lost.add(roles.filename)
        if not schema.has_boxes:
            lost.update(roles.boxes)
    if schema.has_boxes:  # Every image gets a numeric id, which replaces any other.
        lost.discard(keys.SOURCE_ID)
    lost -= kept
    if lost:
        warn(RecordWarning.FEATURES_LEFT_OUT, schema=schema.name, names=some_of(sorted(lost), 20))
