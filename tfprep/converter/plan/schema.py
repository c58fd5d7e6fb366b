"""Chooses what the records hold, from the source and the options, and says so in the manifest."""

from dataclasses import replace

from tfprep.converter.encode.settings import EncodeSettings, MaskSettings
from tfprep.converter.options import ConvertOptions, SchemaName
from tfprep.converter.plan.class_map import ClassMap
from tfprep.dataset.manifest import Manifest
from tfprep.errors import DataError, UsageError
from tfprep.schema.labels import is_background
from tfprep.schema.objects import OBJECT_FIELDS
from tfprep.schema.table import COPIED, SCHEMAS, RecordSchema
from tfprep.sources.model import Payloads, PixelRows, Source


def choose_settings(source: Source, options: ConvertOptions) -> EncodeSettings:
    if any(isinstance(part.items, Payloads) for part in source.parts):
        return EncodeSettings(
            schema=None,
            recipe=options.recipe,
            max_pixels=0,
            labelled=False,
            multi_label=False,
            extra_features={},
            compression=options.compression,
        )
    has_boxes = bool(source.all_objects())
    has_outlines = any(objects.has_masks for objects in source.all_objects())
    schema = SCHEMAS[options.schema or _usual_schema(source)]
    _require_fitting(schema, source, has_boxes, has_outlines)
    extras = _extra_features(schema, source, has_outlines)
    is_grey = all(isinstance(part.items, PixelRows) and part.items.shape[2] == 1 for part in source.parts)
    channels = options.channels or (1 if is_grey else 3)
    most_labels = max((len(labels) for part in source.parts for labels in part.labels.sets), default=0)
    had_lists = bool(source.recorded and source.recorded.multi_label)
    asks_for_lists = options.multi_label and most_labels > 0
    needs_lists = most_labels > 1 or has_boxes or had_lists or asks_for_lists
    multi_label = bool(schema.roles.label) and needs_lists
    return EncodeSettings(
        schema=schema,
        recipe=replace(options.recipe, channels=channels),
        max_pixels=options.max_pixels,
        labelled=most_labels > 0,
        multi_label=multi_label,
        extra_features=extras,
        compression=options.compression,
        mask=MaskSettings() if schema.roles.mask else None,
        object_masks=schema.has_boxes and has_outlines,
        skeleton=source.skeleton,
        drawn_as_stored=source.recorded is not None,
    )


def _usual_schema(source: Source) -> SchemaName:
    if source.has_masks:
        return "segmentation"
    return "detection" if source.all_objects() else "image"


def _extra_features(schema: RecordSchema, source: Source, has_outlines: bool) -> dict[str, str]:
    """Return the type of each feature that the records hold beyond those of the schema."""
    extras: dict[str, str] = dict(source.extra_types)
    taken = sorted(schema.reserved_names & set(extras))
    if taken:
        flag = "--target" if taken[0] in source.targets else "--keep-column"
        raise UsageError(f"{flag} {taken[0]}: the {schema.name} schema uses that name. Rename the column.")
    if not schema.has_boxes:
        return extras
    from tfprep.schema.annotations.keypoints import Keypoints
    from tfprep.schema.annotations.masks import ObjectMasks

    stated = {key for objects in source.all_objects() for key in objects.stated_features()}
    extras |= {field.feature: field.kind for field in OBJECT_FIELDS if field.feature in stated}
    if has_outlines:
        extras |= ObjectMasks().features
    if source.skeleton:
        extras |= Keypoints(source.skeleton).features
    return extras


def _require_fitting(schema: RecordSchema, source: Source, has_boxes: bool, has_outlines: bool) -> None:
    """Refuse a schema that needs what the source lacks, or has no place for what was asked for."""
    if schema.has_boxes and not has_boxes:
        raise UsageError(f"--schema {schema.name} needs boxes, and this {source.format} source has none.")
    if schema.roles.mask and not (source.has_masks or has_outlines):
        raise UsageError(
            f"--schema {schema.name} needs masks or outlines, and this {source.format} source has none. "
            "Give the folder of the masks as --masks."
        )
    if schema.roles.mask and not source.has_masks and any(part.objects is None for part in source.parts):
        raise DataError("Some sources have outlines and some have none. Convert them apart.")
    if source.has_masks and not schema.roles.mask:
        raise _no_place(schema, "masks")
    if has_outlines and not (schema.has_boxes or schema.roles.mask):
        raise _no_place(schema, "--keep-masks")
    if source.skeleton and not schema.has_boxes:
        raise _no_place(schema, "--keep-keypoints")


def _no_place(schema: RecordSchema, what: str) -> UsageError:
    return UsageError(f"--schema {schema.name} has no place for {what}. Leave out --schema.")


def first_label(source: Source, settings: EncodeSettings, options: ConvertOptions) -> int:
    """Return the id of the source's first class."""
    if options.first_label is not None:
        return options.first_label
    if settings.mask and not source.has_masks:  # Outlines are drawn on a background, which is 0.
        declared = source.classes if source.numbered else ()
        names = options.classes or declared
        return 0 if names and is_background(names[0]) else 1
    if source.recorded and (source.classes or not source.numbered):
        return source.recorded.first_label
    return settings.schema.first_label if settings.schema else 0


def describe_dataset(
    source: Source, settings: EncodeSettings, classes: ClassMap, options: ConvertOptions
) -> Manifest:
    """Return the manifest, without its splits."""
    described = source.manifest or _new_manifest(source, settings, classes)
    return replace(
        described, splits={}, compression=options.compression, shuffled=options.shuffle, seed=options.seed
    )


def _new_manifest(source: Source, settings: EncodeSettings, classes: ClassMap) -> Manifest:
    recipe = settings.recipe
    if source.recorded and source.recorded.recipe:
        recipe = source.recorded.recipe
    return Manifest(
        schema=settings.schema.name if settings.schema else COPIED,
        classes=classes.listed.names,
        first_label=classes.listed.first,
        recipe=recipe if settings.schema else None,
        splits={},
        multi_label=settings.multi_label,
        extra_features=settings.extra_features,
        targets=tuple(source.targets),
        keypoints=settings.skeleton,
    )
