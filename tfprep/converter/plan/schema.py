"""Chooses what the records hold, from the source and the options, and says so in the manifest."""

from dataclasses import replace

from tfprep.converter.encode.settings import EncodeSettings, MaskSettings
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.classes import ClassMap
from tfprep.dataset.manifest import Manifest
from tfprep.errors import DataError, UsageError
from tfprep.schema.annotations.keypoints import Keypoints
from tfprep.schema.annotations.masks import ObjectMasks, is_background
from tfprep.schema.objects import OBJECT_FIELDS
from tfprep.schema.table import COPIED, SCHEMAS, RecordSchema
from tfprep.sources.model import Payloads, PixelRows, Source


def choose_settings(source: Source, options: ConvertOptions) -> EncodeSettings:
    extras: dict[str, str] = dict(source.extra_types)
    if any(isinstance(part.items, Payloads) for part in source.parts):
        return EncodeSettings(None, options.recipe, 0, False, False, {}, options.compression)
    has_boxes = bool(source.all_objects())
    has_outlines = any(objects.has_masks for objects in source.all_objects())
    usual = "segmentation" if source.mask_legend else "detection" if has_boxes else "image"
    schema = SCHEMAS[options.schema or usual]
    _require_fitting(schema, source, has_boxes, has_outlines)
    if taken := sorted(schema.reserved_names & set(extras)):
        flag = "--target" if taken[0] in source.targets else "--keep-column"
        raise UsageError(f"{flag} {taken[0]}: the {schema.name} schema uses that name. Rename the column.")
    if schema.has_boxes:
        stated = {key for objects in source.all_objects() for key in objects.stated_features()}
        extras |= {field.feature: field.kind for field in OBJECT_FIELDS if field.feature in stated}
        extras |= ObjectMasks().features if has_outlines else {}
        extras |= Keypoints(source.skeleton).features if source.skeleton else {}
    is_grey = all(isinstance(part.items, PixelRows) and part.items.shape[2] == 1 for part in source.parts)
    most_labels = max((len(labels) for part in source.parts for labels in part.labels.sets), default=0)
    had_lists = bool(source.recorded and source.recorded.multi_label)
    allows_several = had_lists or (options.multi_label and most_labels > 0)
    return EncodeSettings(
        schema=schema,
        recipe=replace(options.recipe, channels=options.channels or (1 if is_grey else 3)),
        max_pixels=options.max_pixels,
        labelled=most_labels > 0,
        multi_label=bool(schema.roles.label) and (most_labels > 1 or has_boxes or allows_several),
        extra_features=extras,
        compression=options.compression,
        mask=MaskSettings(source.mask_legend) if schema.roles.mask else None,
        object_masks=schema.has_boxes and has_outlines,
        skeleton=source.skeleton,
        drawn_as_stored=source.recorded is not None,
    )


def _require_fitting(schema: RecordSchema, source: Source, has_boxes: bool, has_outlines: bool) -> None:
    """Refuse a schema that needs what the source lacks, or has no place for what was asked for."""
    if schema.has_boxes and not has_boxes:
        raise UsageError(f"--schema {schema.name} needs boxes, and this {source.format} source has none.")
    if schema.roles.mask and not (source.mask_legend or has_outlines):
        raise UsageError(
            f"--schema {schema.name} needs masks or outlines, and this {source.format} source has none. "
            "Give the folder of the masks as --masks."
        )
    if schema.roles.mask and not source.mask_legend and any(part.objects is None for part in source.parts):
        raise DataError("Some sources have outlines and some have none. Convert them apart.")
    unplaced = {
        "masks": source.mask_legend and not schema.roles.mask,
        "--keep-masks": has_outlines and not (schema.has_boxes or schema.roles.mask),
        "--keep-keypoints": source.skeleton and not schema.has_boxes,
    }
    for what in filter(unplaced.get, unplaced):
        raise UsageError(f"--schema {schema.name} has no place for {what}. Leave out --schema.")


def first_label(source: Source, settings: EncodeSettings, options: ConvertOptions) -> int:
    """Return the id of the source's first class."""
    if options.first_label is not None:
        return options.first_label
    if settings.mask and not settings.mask.legend:  # Outlines are drawn on a background, which is 0.
        names = options.classes or (source.classes if source.numbered else ())
        return 0 if names and is_background(names[0]) else 1
    if source.recorded and (source.classes or not source.numbered):
        return source.recorded.first_label
    return settings.schema.first_label if settings.schema else 0


def describe_dataset(
    source: Source, settings: EncodeSettings, classes: ClassMap, options: ConvertOptions
) -> Manifest:
    recipe = (source.recorded and source.recorded.recipe) or settings.recipe
    described = source.manifest or Manifest(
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
    return replace(
        described, splits={}, compression=options.compression, shuffled=options.shuffle, seed=options.seed
    )
