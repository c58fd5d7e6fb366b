"""`tfprep.convert`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Literal

from tfprep.arguments import checked_arguments
from tfprep.box_formats import BoxFormat, BoxUnits
from tfprep.converter.options import (
    DEFAULT_SHARD_SIZE,
    ClassEdits,
    ConvertOptions,
    SchemaName,
    parse_byte_size,
    parse_fractions,
    parse_renames,
)
from tfprep.converter.request import ConvertRequest
from tfprep.converter.result import Conversion
from tfprep.converter.run import ConvertRun
from tfprep.dataset.losses import OnBad
from tfprep.dataset.splits import SPLIT_NAME
from tfprep.diagnostics import collecting
from tfprep.errors import UsageError
from tfprep.images.recipe import (
    DEFAULT_MAX_PIXELS,
    DEFAULT_QUALITY,
    Encoding,
    Filter,
    Fit,
    Recipe,
    SizeArg,
    parse_bands,
    parse_size,
    parse_value_range,
    require_padding,
)
from tfprep.progress import Progress
from tfprep.runners.runner import RunnerOptions
from tfprep.schema.table import SCHEMAS
from tfprep.sources.options import Format, SourceOptions
from tfprep.storage.locate import locate
from tfprep.storage.location import Location, PathArg


@checked_arguments
def convert(
    source: "PathArg | Sequence[PathArg] | Mapping[str, PathArg]",
    out: PathArg,
    *,
    format: Format | None = None,
    schema: SchemaName | None = None,
    size: SizeArg | None = None,
    fit: Fit = "stretch",
    pad_value: int = 0,
    filter: Filter = "bilinear",
    max_side: int | None = None,
    short_side: int | None = None,
    crop_fraction: float = 1.0,
    channels: int | None = None,
    value_range: str | Sequence[float] | None = None,
    bands: int | str | Sequence[int] | None = None,
    encoding: Encoding = "auto",
    quality: int = DEFAULT_QUALITY,
    max_pixels: int = DEFAULT_MAX_PIXELS,
    split: str | Mapping[str, float] | None = None,
    classes: "PathArg | Sequence[str] | None" = None,
    first_label: int | None = None,
    keep_ids: bool = False,
    rename_classes: Mapping[str, str] | Sequence[str] = (),
    only_classes: Sequence[str] = (),
    drop_classes: Sequence[str] = (),
    limit: int | None = None,
    images: "PathArg | None" = None,
    image_column: str | None = None,
    label_column: str | None = None,
    label_separator: str | None = None,
    label_pattern: str | None = None,
    keep_columns: Sequence[str] = (),
    column_types: Sequence[str] = (),
    feature: str | None = None,
    targets: Sequence[str] = (),
    masks: "PathArg | None" = None,
    keep_masks: bool = False,
    keep_keypoints: bool = False,
    keep_unannotated: bool = False,
    box_format: BoxFormat | None = None,
    box_units: BoxUnits | None = None,
    min_score: float | None = None,
    ignore: Sequence[str] = (),
    group: str | None = None,
    group_pattern: str | None = None,
    group_similar: bool = True,
    keep_leaks: bool = False,
    lock: "PathArg | None" = None,
    resplit: bool = False,
    text_encoding: str | None = None,
    shards: int | None = None,
    shard_size: int | str | None = None,
    prefix: str | None = None,
    seed: int = 0,
    shuffle: bool = True,
    compression: Literal["none", "gzip", "zlib"] = "none",
    on_bad: OnBad = "auto",
    dry_run: bool = False,
    overwrite: bool = False,
    depfile: "PathArg | None" = None,
    workers: int | None = None,
    scheduler: str | None = None,
    place: Sequence[str] = (),
    soft_placement: bool = False,
    progress: Progress | None = None,
) -> Conversion:
    """Write `source` to the directory `out` as TFRecord shards with a manifest, as `tfprep convert` does.

    `source` is a path or URL, a list of them (each may be `SPLIT=SOURCE`), or a mapping from split to source.
    `classes` is a file of names, or the names. `rename_classes` is a mapping, or `OLD=NEW` texts.
    `progress` gets (step, done, total), from any thread. The other options are the command's flags.
    The same call again resumes, or finds `out` up to date, and samples that `out` has keep their splits.
    """
    if shards is not None and shard_size is not None:
        raise UsageError("--shards and --shard-size both set the number of shards. Use one of them.")
    if lock == "":
        raise UsageError("--lock is empty. Is a shell or Make variable unset?")
    require_padding(pad_value, fit)
    class_file = locate(classes) if isinstance(classes, str | os.PathLike) else None
    roles = SCHEMAS[schema].roles if schema and schema in SCHEMAS else None
    reading = SourceOptions(
        format=format,
        images=images,
        image_column=image_column,
        label_column=label_column,
        label_separator=label_separator,
        keep_columns=_listed(keep_columns),
        column_types=_listed(column_types),
        text_encoding=text_encoding,
        masks=masks,
        wants_masks=bool(roles.mask) if roles else None,
        wants_boxes=bool(roles and roles.box_labels),
        keep_masks=keep_masks,
        keep_keypoints=keep_keypoints,
        keep_unannotated=keep_unannotated,
        box_format=box_format,
        box_units=box_units,
        min_score=min_score,
        ignore=_listed(ignore),
        feature=feature,
        targets=_listed(targets),
        label_pattern=label_pattern,
        group=group,
        keep_leaks=keep_leaks,
    )
    with collecting() as diagnostics, ExitStack() as stack:
        recipe = Recipe(
            size=parse_size(size),
            fit=fit,
            filter=filter,
            max_side=max_side,
            short_side=short_side,
            crop_fraction=crop_fraction,
            channels=3 if channels is None else channels,
            encoding=encoding,
            quality=quality,
            pad_value=pad_value,
            value_range=parse_value_range(value_range),
            bands=parse_bands(bands),
        )
        renames = rename_classes if isinstance(rename_classes, Mapping) else _listed(rename_classes)
        options = ConvertOptions(
            schema=schema,
            recipe=recipe,
            channels=channels,
            max_pixels=max_pixels,
            fractions=parse_fractions(split),
            classes=_class_names(classes, text_encoding),
            first_label=first_label,
            shards=shards,
            shard_bytes=parse_byte_size(DEFAULT_SHARD_SIZE if shard_size is None else shard_size),
            prefix=prefix,
            seed=seed,
            shuffle=shuffle,
            compression=compression,
            on_bad=on_bad,
            multi_label=label_separator is not None,
            keep_ids=keep_ids,
            class_edits=ClassEdits(parse_renames(renames), _listed(only_classes), _listed(drop_classes)),
            limit=limit,
            group_column=group,
            group_pattern=group_pattern,
            group_similar=group_similar,
            keep_leaks=keep_leaks,
            resplit=resplit,
        )
        if schema and SCHEMAS[schema].roles.raw and encoding != "auto":
            raise UsageError(f"--schema {schema} stores pixels, so --encoding has no effect. Leave one out.")
        request = ConvertRequest(
            sources=_sources(source),
            out=locate(out),
            reading=reading,
            options=options,
            running=RunnerOptions(workers, scheduler, _listed(place), soft_placement),
            overwrite=overwrite,
            depfile=_locate_optional(depfile),
            lock=_locate_optional(lock),
            other_inputs=[class_file] if class_file else [],
        )
        run = ConvertRun(request, progress, stack, diagnostics)
        return run.dry_run() if dry_run else run.execute()


def _locate_optional(path: "PathArg | None") -> Location | None:
    return None if path is None else locate(path)


def _sources(
    source: "PathArg | Sequence[PathArg] | Mapping[str, PathArg]",
) -> list[tuple[str | None, Location]]:
    if isinstance(source, Mapping):
        return [(split, locate(place)) for split, place in source.items()]
    if isinstance(source, str | os.PathLike):
        return [_source(source)]
    return [_source(argument) for argument in source]


def _source(argument: PathArg) -> tuple[str | None, Location]:
    """Return the split of a `SPLIT=SOURCE` argument, or None, and the source's location."""
    if isinstance(argument, str):
        split, equals, place = argument.partition("=")
        # `year=2024` may be a folder.
        if equals and SPLIT_NAME.fullmatch(split) and not os.path.exists(argument):
            return split, locate(place)
    return None, locate(argument)


def _class_names(classes: "PathArg | Sequence[str] | None", encoding: str | None) -> tuple[str, ...] | None:
    if classes is None:
        return None
    if isinstance(classes, str | os.PathLike):
        from tfprep.sources.class_names import read_class_names

        return read_class_names(locate(classes), may_repeat=True, encoding=encoding)
    names = tuple(map(str, classes))
    if not all(names):
        raise UsageError("`classes` has a blank name. Give a name for each class, in id order.")
    if names and 2 * len(set(names)) <= len(names):
        raise UsageError(
            "`classes` repeats most of its names. Give each class once, not each sample's label."
        )
    return names


def _listed(values: Sequence[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(map(str, values))
