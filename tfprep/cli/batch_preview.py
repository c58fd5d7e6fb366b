"""`tfprep batch-preview`."""

from contextlib import closing
from typing import TYPE_CHECKING, cast

from tfprep.cli import output
from tfprep.cli.manual import JSON, OUTPUT_PANEL, QUIET, SHOW_VERSION, argument, option, switch
from tfprep.diagnostics import collecting
from tfprep.errors import counted, require_at_least

if TYPE_CHECKING:
    from tfprep.images.recipe import Filter, Fit
    from tfprep.reports.preview.describe import Preview
    from tfprep.reports.preview.view import PreviewFile

EXAMPLE = "tfprep batch-preview build/data --out build/batch.png"

_ORDER = "Which records"
_CONTENT = "What a batch holds"
_WORKERS = "Workers"


def command(
    data: list[str] = argument("DATA...", "A dataset, or TFRecord files, directories or quoted globs."),
    split: list[str] | None = option(
        _ORDER, "NAME", "The split to show. Several, such as f0,f2, are one. Default: train, or the only one."
    ),
    only_class: list[str] | None = option(_ORDER, "NAME", "Show only records with this class. Repeats."),
    balance: float | None = option(
        _ORDER, "F", "Draw rare classes more often: from 0 (as stored) to 1 (all alike)."
    ),
    batch_size: int = option(_ORDER, "N", "Records in a batch.", 32),
    batches: int = option(_ORDER, "N", "The most batches to show.", 3),
    seed: int = option(_ORDER, "N", "Chooses the shuffled order.", 0),
    shuffle: bool = option(_ORDER, None, "Shuffle (the default), or keep the stored order.", True),
    epochs: int = option(_ORDER, "N", "Passes over the split.", 1),
    drop_remainder: bool = switch(
        _ORDER, "--drop-remainder", "Leave out an epoch's last batch if it is smaller."
    ),
    feature: list[str] | None = option(
        _CONTENT, "SPEC", "NAME=TYPE or NAME=TYPE:SHAPE, such as image_raw=uint8:28x28. Repeats."
    ),
    size: str | None = option(_CONTENT, "N|HxW", "Resize the images."),
    fit: str | None = option(_CONTENT, "NAME", "stretch, crop or pad. Default: the dataset's."),
    pad_value: int | None = option(_CONTENT, "N", "The grey of --fit pad. Default: the dataset's, or 0."),
    filter: str | None = option(_CONTENT, "NAME", "bilinear, bicubic or lanczos. Default: the dataset's."),
    short_side: int | None = option(
        _CONTENT, "N", "Resize the shorter side to this; --size cuts out the centre."
    ),
    max_side: int | None = option(
        _CONTENT, "N", "The most pixels of the longer side, also with --short-side."
    ),
    crop_fraction: float | None = option(_CONTENT, "F", "Keep this share of each side, such as 0.875."),
    augment: list[str] | None = option(
        _CONTENT, "STEPS", "Any of crop, crop=0.5, flip, vflip and shift=4, joined by commas."
    ),
    pad: bool = switch(_CONTENT, "--pad", "Pad what varies in length to the longest."),
    threads: int | None = option(_WORKERS, "N", "Threads that read and decode."),
    capacity: int | None = option(
        _WORKERS, "N", "The most records in memory, and the shuffle buffer's size."
    ),
    cluster: str | None = option(_WORKERS, "FILE", "A cluster spec in JSON. Default: $TF_CONFIG."),
    device: str | None = option(_WORKERS, "NAME", "The task whose share to show, such as /job:work/task:1."),
    out: str | None = option(
        OUTPUT_PANEL, "FILE", "Write a .png contact sheet or an .html page, and print its path."
    ),
    as_json: bool = JSON,
    quiet: bool = QUIET,
    version: bool = SHOW_VERSION,
) -> None:
    from tfprep.batcher.options import WHOLE, ContentOptions, ReadOptions
    from tfprep.images.augment import Augmentation
    from tfprep.images.recipe import parse_size
    from tfprep.parser.spec import parse_specs
    from tfprep.reports.preview.describe import Preview
    from tfprep.reports.preview.view import PreviewFile
    from tfprep.runners.spec import worker_share
    from tfprep.storage.locate import locate

    require_at_least("--batches", batches, 1)
    file = None if out is None else PreviewFile(locate(out))
    read = ReadOptions(
        batch_size=batch_size,
        shuffle=shuffle,
        seed=seed,
        epochs=epochs,
        drop_remainder=drop_remainder,
        part=worker_share(cluster, device) or WHOLE,
        threads=threads,
        capacity=capacity,
        balance=balance,
        only_classes=tuple(only_class or ()),
    )
    content = ContentOptions(
        features=parse_specs(feature) if feature else None,
        pad=pad,
        size=parse_size(size),
        fit=cast("Fit | None", fit),  # The options check them.
        filter=cast("Filter | None", filter),
        short_side=short_side,
        max_side=max_side,
        pad_value=pad_value,
        crop_fraction=crop_fraction,
        augment=Augmentation.parse(augment),
    )
    preview = Preview(data, ",".join(split) if split else None, read, content)
    first_warnings = preview.heading.warnings
    output.warn(first_warnings)
    if file:
        _publish(preview, batches, file, as_json=as_json, quiet=quiet)
    elif as_json:
        with closing(preview.views(batches, lambda: 0)) as views:
            for view in views:
                output.json_result(view.to_json())
    else:
        _print(preview, batches, quiet=quiet)
    output.warn(preview.heading.warnings[len(first_warnings) :])


def _print(preview: "Preview", batches: int, *, quiet: bool) -> None:
    from tqdm import tqdm

    from tfprep.cli.preview_views import BatchPrinter

    printer = BatchPrinter()
    printer.heading(preview.heading)
    with (
        output.progress("records", quiet=quiet) as progress,
        closing(preview.views(batches, printer.room, progress)) as views,
    ):
        for view in views:
            with tqdm.external_write_mode():  # Lifts the bar off the terminal meanwhile.
                printer.batch(view)


def _publish(preview: "Preview", batches: int, file: "PreviewFile", *, as_json: bool, quiet: bool) -> None:
    """Stdout comes last, so that it speaks only of a file that is there, and a closed pipe cannot lose it."""
    described = []
    with (
        output.progress("records", quiet=quiet) as progress,
        closing(preview.views(batches, file.room, progress)) as views,
    ):
        for view in views:
            file.add(view)
            described.append(view.to_json())
    heading = preview.heading
    with collecting() as warnings:
        file.publish(heading)
    output.warn(warnings)
    if not quiet:
        output.note(f"{counted(len(described), 'batch', 'batches')} of {heading.title}: {heading.details}")
    if as_json:
        for line in described:
            output.json_result(line)
    else:
        output.result(str(file.location))
