"""`tfprep export`."""

from itertools import pairwise
from typing import Any

from tfprep.cli import gates, manual, output
from tfprep.cli.manual import JSON, QUIET, argument, option, switch
from tfprep.errors import UsageError

EXAMPLE = "tfprep export build/serving --data build/data --model trained/ --normalize unit"

_SOURCES = "What to export"
_IMAGES = "Images"
_ANSWERS = "Answers"
_BOXES = "Detectors"
_FEATURES = "Other inputs"
_SERVING = "Serving"
_SAVED_MODELS = "SavedModels only"


class ExportCommand(manual.Command):
    """Here `--version N` numbers the export. Without a number it means what it does in every command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        pairs = pairwise([*args, "--"])
        manual.show_version(any(flag == "--version" and value[:2] == "--" for flag, value in pairs))
        return super().parse_args(ctx, args)


Command = ExportCommand  # The name under which `app` looks for a command's own class.


def command(
    export_base: str = argument("EXPORT_BASE", "The directory or URL that holds the numbered versions."),
    model: str | None = option(
        _SOURCES, "PATH", "A SavedModel, a base of versions, a .pb, .keras, .h5 or .onnx, or its directory."
    ),
    data: list[str] | None = option(_SOURCES, "DATA", "Gives classes, recipe and warm-up records. Repeats."),
    input: str | None = option(_SOURCES, "NAME", "The model's input for the image or the feature."),
    outputs: list[str] | None = option(
        _SOURCES, "NAME", "The model's output to serve. Repeats.", flag="--output"
    ),
    allow_random: bool = switch(_SOURCES, "--allow-random", "Export a model that draws random numbers."),
    normalize: str | None = option(
        _IMAGES,
        "NAME",
        "As in training: none, unit, symmetric, imagenet or caffe. A float image input needs it.",
    ),
    mean: str | None = option(_IMAGES, "X[,X,X]", "Subtract this, after --normalize unit or none."),
    std: str | None = option(_IMAGES, "X[,X,X]", "Then divide by this."),
    channel_order: str | None = option(_IMAGES, "NAME", "rgb or bgr. Default: rgb, but bgr for caffe."),
    size: str | None = option(
        _IMAGES, "N|HxW", "Resize to this. Default: the model's input, or else the dataset's."
    ),
    fit: str | None = option(_IMAGES, "NAME", "stretch, crop or pad. Default: the dataset's."),
    pad_value: int | None = option(_IMAGES, "N", "The grey of --fit pad. Default: the dataset's, or 0."),
    filter: str | None = option(_IMAGES, "NAME", "bilinear, bicubic or lanczos. Default: the dataset's."),
    short_side: int | None = option(
        _IMAGES, "N", "Resize the shorter side to this, then cut out the centre."
    ),
    max_side: int | None = option(
        _IMAGES, "N", "The most pixels of the longer side, also with --short-side."
    ),
    crop_fraction: float | None = option(_IMAGES, "F", "Keep this share of each side, such as 0.875."),
    channels: int | None = option(
        _IMAGES, "1|3", "Grey or colour. Default: the dataset's, or else the model's."
    ),
    task: str | None = option(
        _ANSWERS, "NAME", "classify, detect, segment or regress. Default: what the model shows."
    ),
    classes: str | None = option(_ANSWERS, "FILE", "Class names, one a line. Default: the dataset's."),
    text_encoding: str | None = option(_ANSWERS, "NAME", "The encoding of the class file, such as cp1252."),
    first_label: int | None = option(_ANSWERS, "N", "The first class's id. Default: the dataset's."),
    activation: str = option(
        _ANSWERS, "NAME", "softmax, sigmoid, none, or auto, which adds one to logits only.", "auto"
    ),
    top_k: int | None = option(_ANSWERS, "N", "How many classes to rank. Default: 5."),
    targets: list[str] | None = option(
        _ANSWERS, "NAME", "Name a regressor's next number. Default: the dataset's. Repeats.", flag="--target"
    ),
    own_outputs: bool = switch(
        _ANSWERS, "--own-outputs", "Serve the model's outputs as they are, with no classes."
    ),
    head: str | None = option(_BOXES, "NAME", "How raw outputs become boxes: yolo, packed, detr or rt-detr."),
    min_score: float | None = option(_BOXES, "F", "The least score that a head keeps. Default: 0.001."),
    iou: float | None = option(
        _BOXES, "F", "The overlap that suppresses a box in the head yolo. Default: 0.7."
    ),
    boxes: str | None = option(_BOXES, "NAME", "The output of boxes. Default: detection_boxes."),
    scores: str | None = option(_BOXES, "NAME", "The output of scores. Default: detection_scores."),
    class_ids: str | None = option(_BOXES, "NAME", "The output of class ids. Default: detection_classes."),
    count: str | None = option(_BOXES, "NAME", "The output that counts the boxes. Default: num_detections."),
    box_format: str | None = option(_BOXES, "NAME", "The model's order: yxyx, xyxy, xywh or cxcywh."),
    box_units: str | None = option(_BOXES, "NAME", "The model's units: fractions or pixels."),
    features: list[str] | None = option(
        _FEATURES, "SPEC", "An input in Examples, such as x=float32:1. Repeats.", flag="--feature"
    ),
    constants: list[str] | None = option(
        _FEATURES, "NAME=VALUE", "Hold an input, such as keep_prob=1. Repeats.", flag="--constant"
    ),
    min_accuracy: float | None = gates.MIN_ACCURACY,
    min_f1: float | None = gates.MIN_F1,
    min_map: float | None = gates.MIN_MAP,
    min_miou: float | None = gates.MIN_MIOU,
    max_mae: float | None = gates.MAX_MAE,
    match_ids: bool = gates.MATCH_IDS,
    split: str | None = option(
        gates.PANEL, "NAME", "The split to score. Default: val, else test, else the only one."
    ),
    batch_size: int | None = option(_SERVING, "N", "Fix the batch dimension."),
    keep: int | None = option(_SERVING, "N", "Remove all but the newest N versions."),
    version: int | None = option(
        _SERVING, "N", "Number the export. Default: the time. Without N, print tfprep's version."
    ),
    asset_extra: list[str] | None = option(_SERVING, "NAME=FILE", "Copy a file into assets.extra. Repeats."),
    triton: bool = switch(_SERVING, "--triton", "Make EXPORT_BASE a model that Triton serves. For ONNX."),
    from_signature: str | None = option(_SAVED_MODELS, "NAME", "The model's signature to build on."),
    default: str | None = option(_SAVED_MODELS, "NAME", "The signature that serving_default repeats."),
    feature_defaults: list[str] | None = option(
        _SAVED_MODELS, "NAME=VALUE", "For Examples that lack the feature. Repeats.", flag="--feature-default"
    ),
    keep_devices: list[str] | None = option(
        _SAVED_MODELS, "PATTERN", "Keep these placements, such as /device:cpu:*. Repeats."
    ),
    no_warmup: bool = switch(_SAVED_MODELS, "--no-warmup", "Write no warm-up requests."),
    as_json: bool = JSON,
    quiet: bool = QUIET,
) -> None:
    options = dict(locals())
    for name in "outputs", "no_warmup", "as_json", "quiet":
        del options[name]
    options |= {
        "data": data or None,
        "feature_defaults": _pairs("--feature-default", feature_defaults),
        "constants": _pairs("--constant", constants),
        "asset_extra": _pairs("--asset-extra", asset_extra),
    }

    from tfprep.cli.model_views import export_summary
    from tfprep.exporter.api import export

    with output.progress("records", quiet=quiet, in_bytes=["copying"]) as progress:
        result = export(**options, output=outputs, warmup=not no_warmup, progress=progress)
    if not quiet:
        output.note(export_summary(result))
    output.warn(result.warnings)
    if as_json:
        output.json_result(result.to_json())
    else:
        output.result(result.path)


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in given or ():
        name, separator, value = text.partition("=")
        if not name or not separator or name in pairs:
            raise UsageError(f"{flag} is {text!r}. Give a name, = and its value, and each name once.")
        pairs[name] = value
    return pairs
