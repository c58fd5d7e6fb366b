"""`tfprep convert`."""

from typing import Literal

from tfprep.box_formats import BoxFormat, BoxUnits
from tfprep.cli import output
from tfprep.cli.manual import JSON, QUIET, SHOW_VERSION, argument, option, switch
from tfprep.converter.options import DEFAULT_SHARD_SIZE, SchemaName
from tfprep.dataset.losses import OnBad
from tfprep.errors import UsageError
from tfprep.images.recipe import DEFAULT_MAX_PIXELS, DEFAULT_QUALITY, Encoding, Filter, Fit
from tfprep.sources.options import FORMATS, Format

EXAMPLE = "tfprep convert photos/ build/data --size 224 --split train=0.8,val=0.2"


_COMMON = "Common"
_SOURCE = "Source"
_TASK = "What a record holds"
_CLASSES = "Classes"
_SPLITS = "Splits"
_IMAGES = "Images"
_SHARDS = "Shards"
_RUN = "Run"
_CLUSTER = "Cluster"
_FORMAT_HELP = f"One of {', '.join(FORMATS)}. Detected when left out."


def command(
    sources: list[str] | None = argument(
        "[SPLIT=]SOURCE...",
        "Class folders, a table, arrays, boxes, masks or TFRecords; also in a zip, tar or bucket.",
        required=False,
    ),
    out: str = argument("OUT", "The dataset's directory."),
    size: str | None = option(_COMMON, "N|HxW", "Resize to this; height comes first."),
    fit: Fit = option(
        _COMMON, "NAME", "How --size meets another aspect ratio: stretch, crop or pad.", "stretch"
    ),
    max_side: int | None = option(
        _COMMON, "N", "Shrink larger images, keeping the aspect ratio. It also limits --short-side."
    ),
    split: str | None = option(
        _COMMON,
        "SHARES",
        "Divide the train split by class, as in train=0.8,val=0.2. Later runs keep the splits.",
    ),
    limit: int | None = option(_COMMON, "N", "At most this many samples a split, drawn by class."),
    dry_run: bool = switch(_COMMON, "--dry-run", "Show the plan, and write nothing."),
    format: Format | None = option(_SOURCE, "NAME", _FORMAT_HELP),
    images: str | None = option(
        _SOURCE, "DIR", "Where the images that a table or annotation file names are."
    ),
    ignore: list[str] | None = option(
        _SOURCE, "PATTERN", "Pass over the files that match, such as '*.json'. Repeats."
    ),
    text_encoding: str | None = option(
        _SOURCE, "NAME", "The encoding of tables, annotations and class files, such as gbk."
    ),
    image_column: str | None = option(_SOURCE, "NAME", "The table's column of file names."),
    label_column: str | None = option(_SOURCE, "NAME", "The table's column of labels."),
    label_separator: str | None = option(_SOURCE, "TEXT", "What divides several labels in one cell."),
    label_pattern: str | None = option(_SOURCE, "REGEX", "The label is its first group in the file's path."),
    keep_columns: list[str] | None = option(
        _SOURCE, "NAME", "Store this column as a feature too. Repeats.", flag="--keep-column"
    ),
    column_types: list[str] | None = option(
        _SOURCE,
        "NAME=TYPE",
        "Store a kept column as int64, float32 or bytes. Default: by its values. Repeats.",
        flag="--column-type",
    ),
    feature: str | None = option(
        _SOURCE,
        "SPEC",
        "The raw pixels in TFRecords, such as image_raw=uint8:48x64x3. Default: by their values.",
    ),
    schema: SchemaName | None = option(
        _TASK,
        "NAME",
        "image (JPEG or PNG files), raw (pixels), detection or segmentation. Detected when left out.",
    ),
    masks: str | None = option(
        _TASK, "DIR", "Where each image's mask of class ids is, or a pattern for their paths."
    ),
    keep_masks: bool = switch(_TASK, "--keep-masks", "Store each box's mask too."),
    keep_keypoints: bool = switch(_TASK, "--keep-keypoints", "Store each box's keypoints too."),
    keep_unannotated: bool = switch(
        _TASK,
        "--keep-unannotated",
        "LabelMe and VOC: keep images without an annotation file, as showing no objects.",
    ),
    box_format: BoxFormat | None = option(
        _TASK, "NAME", "yxyx, xyxy, xywh or cxcywh. Needed only where nothing shows it."
    ),
    box_units: BoxUnits | None = option(_TASK, "NAME", "fractions or pixels, likewise."),
    min_score: float | None = option(_TASK, "F", "Of annotations with scores, keep those that reach this."),
    targets: list[str] | None = option(
        _TASK, "COLUMN", "A column of numbers to predict. Repeats.", flag="--target"
    ),
    classes: str | None = option(_CLASSES, "FILE", "The classes in id order, one name a line."),
    rename_classes: list[str] | None = option(
        _CLASSES, "OLD=NEW", "Rename a class; two renamed alike are merged. Repeats.", flag="--rename-class"
    ),
    only_classes: list[str] | None = option(
        _CLASSES, "NAME", "Keep only this class. Repeats.", flag="--only-class"
    ),
    drop_classes: list[str] | None = option(
        _CLASSES, "NAME", "Leave this class out. Repeats.", flag="--drop-class"
    ),
    keep_ids: bool = switch(_CLASSES, "--keep-ids", "Use the source's own class numbers, such as COCO's."),
    first_label: int | None = option(_CLASSES, "N", "The first class's id. Default: 0, but 1 for detection."),
    group: str | None = option(_SPLITS, "COLUMN", "Keep rows with the same value in one split."),
    group_pattern: str | None = option(_SPLITS, "REGEX", "Keep paths with the same match in one split."),
    group_similar: bool = option(
        _SPLITS,
        None,
        "Whether --split keeps near-copies of a picture together. Default: it does.",
        True,
        flag="--group-similar/--no-group-similar",
    ),
    keep_leaks: bool = switch(
        _SPLITS, "--keep-leaks", "Store the source's own splits as they are, with their copies and groups."
    ),
    lock: str | None = option(_SPLITS, "FILE", "Keep the splits and class ids in this file, for git."),
    resplit: bool = switch(_SPLITS, "--resplit", "Forget the earlier splits, and divide afresh."),
    seed: int = option(_SPLITS, "N", "Decides the shuffle, --split and --limit.", 0),
    short_side: int | None = option(
        _IMAGES, "N", "Resize the shorter side to this. --size then cuts out the centre."
    ),
    pad_value: int = option(_IMAGES, "N", "The grey of --fit pad, from 0 to 255.", 0),
    value_range: str | None = option(
        _IMAGES, "LO:HI", "The values that become 0 and 255, in images of over 8 bits. Default: measured."
    ),
    bands: str | None = option(
        _IMAGES, "A,B,C", "The one or three bands or pages of TIFFs and arrays, from 0."
    ),
    crop_fraction: float = option(_IMAGES, "F", "Keep this share of each side, around the centre.", 1.0),
    filter: Filter = option(_IMAGES, "NAME", "bilinear, bicubic or lanczos.", "bilinear"),
    channels: int | None = option(_IMAGES, "1|3", "Grey or colour. Default: 3, but 1 for grey arrays."),
    encoding: Encoding = option(
        _IMAGES,
        "NAME",
        "auto keeps a file's bytes when it can; keep-jpeg keeps sound JPEGs and makes the rest JPEG; "
        "jpeg; png.",
        "auto",
    ),
    quality: int = option(_IMAGES, "N", "Quality of the JPEGs that are encoded, 1 to 100.", DEFAULT_QUALITY),
    max_pixels: int = option(_IMAGES, "N", "Reject larger images without decoding them.", DEFAULT_MAX_PIXELS),
    shards: int | None = option(_SHARDS, "N", "Shards for each split."),
    shard_size: str | None = option(
        _SHARDS, "SIZE", f"About how large each is, in place of --shards. Default: {DEFAULT_SHARD_SIZE}."
    ),
    prefix: str | None = option(_SHARDS, "TEXT", "Start each shard's name with this."),
    no_shuffle: bool = switch(_SHARDS, "--no-shuffle", "Keep the source's order."),
    compression: Literal["none", "gzip", "zlib"] = option(_SHARDS, "NAME", "none, gzip or zlib.", "none"),
    on_bad: OnBad = option(
        _RUN,
        "ACTION",
        "auto skips bad files unless they are a whole class or over 5% of a split; skip has no limit; fail.",
        "auto",
    ),
    overwrite: bool = switch(
        _RUN,
        "--overwrite",
        "Go on despite other shards in OUT, a split that would be dropped, or a source that lost much.",
    ),
    depfile: str | None = option(_RUN, "FILE", "Write the manifest's dependencies, for Make."),
    workers: int | None = option(_RUN, "N", "Processes on this machine. Default: one for each usable core."),
    scheduler: str | None = option(_CLUSTER, "ADDRESS", "Run on this Dask cluster, such as tcp://host:8786."),
    place: list[str] | None = option(
        _CLUSTER, "PATTERN", "Use the workers that match, such as /job:work. Repeats."
    ),
    soft_placement: bool = switch(_CLUSTER, "--soft-placement", "Use other workers when none matches."),
    log_placement: bool = switch(_CLUSTER, "--log-placement", "Say which worker wrote each shard."),
    as_json: bool = JSON,
    quiet: bool = QUIET,
    version: bool = SHOW_VERSION,
) -> None:
    options = dict(locals())
    if not sources:  # A lone argument lands in OUT, and Typer would report the wrong one as missing.
        raise UsageError(f"convert got only {out}. Give a source, and then the directory to write, OUT.")
    for name in "sources", "no_shuffle", "log_placement", "as_json", "quiet", "version":
        del options[name]
    for repeated in (
        "ignore",
        "keep_columns",
        "column_types",
        "targets",
        "rename_classes",
        "only_classes",
        "drop_classes",
        "place",
    ):
        options[repeated] = options[repeated] or ()

    from tfprep.cli.conversion_view import show_conversion
    from tfprep.converter.api import convert

    with output.progress("images", quiet=quiet, in_bytes=["unpacking"]) as progress:
        conversion = convert(sources, **options, shuffle=not no_shuffle, progress=progress)
    show_conversion(conversion, quiet=quiet, log_placement=log_placement)
    if as_json:
        output.json_result(conversion.to_json())
    elif not dry_run:
        output.result(conversion.out)
