"""The ONNX target. It builds a plan's recipe, the model's inputs, the model and the head into one file."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING

from tfprep.errors import DataError, UsageError
from tfprep.exporter.detections import choose_boxes, detections
from tfprep.exporter.onnx.graph import Dimensions, OnnxGraph, Value
from tfprep.exporter.onnx.images import prepare_images, range_to_apply, scale_values
from tfprep.exporter.onnx.splice import assemble, call_model
from tfprep.exporter.onnx.trained_model import TrainedOnnx, read_trained
from tfprep.exporter.onnx.trial import try_out
from tfprep.exporter.onnx.triton import TritonModel
from tfprep.exporter.plan.box_heads import MOST_BOXES
from tfprep.exporter.plan.classifier import Classifier
from tfprep.exporter.plan.detector import Detector
from tfprep.exporter.plan.export_plan import ExportPlan, Head
from tfprep.exporter.plan.input_plan import InputPlan
from tfprep.exporter.plan.option_values import feature_dtype
from tfprep.exporter.plan.regressor import Regressor
from tfprep.exporter.steps import (
    GraphGeometry,
    id_maps,
    model_inputs,
    ranked_classes,
    source_masks,
    target_values,
)
from tfprep.exporter.targets import BuiltVersion, Endpoints, InputPlanner, OpenModel, ServingOptions
from tfprep.images.recipe import ValueRange
from tfprep.models.find import ONNX_FILE
from tfprep.models.onnx.model import read_onnx, signature_of
from tfprep.models.onnx.names import CARD_KEY, FLOAT_PIXELS, RECORDS_KEY
from tfprep.models.onnx.trial import try_model
from tfprep.models.signature import DEFAULT, IMAGES, MASK, RunError
from tfprep.storage.location import Location

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile

_BATCH = "batch"


def open_onnx(file: Location, endpoints: Endpoints) -> OpenModel:
    _refuse({"--from-signature": endpoints.signature is not None})
    return _opened(read_trained(file, endpoints))


def _opened(model: TrainedOnnx) -> OpenModel:
    def tried(plan_model_inputs: InputPlanner) -> OpenModel:
        return _opened(try_out(model, plan_model_inputs))

    return OpenModel(model.weights.file.parent, model.description, partial(_build, model), tried)


def _smoke_test(model: Location, version: Location) -> None:
    try:
        try_model(read_onnx(version / ONNX_FILE))
    except RunError as error:
        raise DataError(
            f"{model}: as an export, {error} Check --task and --classes, or add --own-outputs."
        ) from error


def _build(
    model: TrainedOnnx, plan: ExportPlan, options: ServingOptions, profile: "Profile | None"
) -> BuiltVersion:
    features = plan.input_plan.features.values()
    _refuse(
        {
            "--default": options.default is not None,
            "--keep-devices": bool(options.keep_devices),
            "--no-warmup": not options.warmup,
            "--feature-default": any(feature.default is not None for feature in features),
        }
    )
    image = plan.input_plan.image
    # Triton's backend decodes the files, and applies the range as it does.
    value_range = range_to_apply(image.recipe) if image and not options.triton else None
    graph = _build_graph(plan, model, value_range)
    signature = signature_of(graph.proto)
    metadata = {CARD_KEY: plan.card.to_bytes().decode()}
    if image:
        metadata[RECORDS_KEY] = json.dumps(asdict(replace(image.records, recipe=None)))
    files = assemble(model, graph, metadata)
    smoke_test = partial(_smoke_test, model.weights.file)
    if not options.triton:
        return BuiltVersion(files, {DEFAULT: signature}, "", lambda version: "", smoke_test=smoke_test)
    triton = TritonModel(options.base, signature, has_mask=plan.card.task == "segment")
    return BuiltVersion(
        files.adding(triton.version_files),
        {DEFAULT: signature},
        triton.serve_command(),
        triton.curl_command,
        base_files=triton.base_files,
        smoke_test=smoke_test,
    )


def _refuse(flags: dict[str, bool]) -> None:
    for flag, is_given in flags.items():
        if is_given:
            raise UsageError(f"{flag} is for SavedModels, and cannot apply to an ONNX model. Leave it out.")


def _build_graph(plan: ExportPlan, model: TrainedOnnx, value_range: ValueRange | None) -> OnnxGraph:
    graph = OnnxGraph()
    input_plan = plan.input_plan
    inputs = _add_inputs(graph, input_plan, "float32" if value_range else "uint8")
    if value_range:
        inputs[IMAGES] = scale_values(inputs[IMAGES], value_range)
    # An empty request is run on one blank sample: many models fail on none, and Resize can crash on it.
    one_if_any = next(iter(inputs.values())).length().at_most(1)
    features = {name: value.with_blanks(1 - one_if_any) for name, value in inputs.items()}
    geometry = None
    if input_plan.image:
        features[IMAGES], geometry = prepare_images(features[IMAGES], input_plan.image)
    feeds = model_inputs(input_plan, features, lambda floats: graph.named(floats, FLOAT_PIXELS))
    results = call_model(model, feeds, input_plan.constants.keys() - input_plan.repeated)
    outputs = {
        name: value.assume_shape(plan.signature.outputs[name].shape) for name, value in results.items()
    }
    if plan.head:
        outputs = _answers(plan.head, outputs, geometry)
    for name, value in outputs.items():
        if name in inputs:
            raise UsageError(
                f"{name} would name both an input and an output of the export. Rename the output."
            )
        shape: Dimensions = value.shape
        if plan.head and shape:
            shape = input_plan.batch_size or _BATCH, *shape[1:]
        if shape and shape[0] in (None, _BATCH):
            value = value.window([0], value.length() * one_if_any, [0])
        graph.output(value, shape, name)
    return graph


def _answers(
    head: Head, model_outputs: Mapping[str, Value], geometry: GraphGeometry[Value] | None
) -> dict[str, Value]:
    if isinstance(head, Classifier):
        return ranked_classes(head, model_outputs[head.output])
    if isinstance(head, Regressor):
        return target_values(head, model_outputs)
    assert geometry is not None
    if isinstance(head, Detector):
        return detections(head, choose_boxes(head, model_outputs, _suppress), geometry)
    output = model_outputs[head.output]
    if head.layout == "NHW":
        output = output.unsqueeze(1)
    elif head.layout == "NHWC":
        output = output.transpose(0, 3, 1, 2)
    maps = id_maps(head, output, geometry.canvas, channel_axis=1)
    return {MASK: source_masks(maps, geometry).assume_shape((None, None, None))}


def _suppress(corners: Value, scores: Value, iou: float, least_score: float) -> tuple[Value, Value]:
    limits = [scores.constant([MOST_BOXES], "int64"), scores.like([iou]), scores.like([least_score])]
    # Each row of the result names an image, the one class, and a box.
    selected = corners.apply("NonMaxSuppression", scores.unsqueeze(1), *limits, dtype="int64")
    ones = scores.like(1).apply("Expand", selected.length())
    zeros = scores.like(0).apply("Expand", scores.sizes(0))
    is_kept = zeros.apply("ScatterND", selected.take([0, 2], 1), ones)
    return scores.where(is_kept > 0, 0).top_k(scores.length(1).at_most(MOST_BOXES))


def _add_inputs(graph: OnnxGraph, input_plan: InputPlan, image_dtype: str) -> dict[str, Value]:
    batch = input_plan.batch_size or _BATCH
    inputs = {}
    image = input_plan.image
    if image:
        inputs[IMAGES] = graph.input(image_dtype, (batch, "height", "width", image.recipe.channels), IMAGES)
    for spec in input_plan.features.values():
        inputs[spec.name] = graph.input(feature_dtype(spec), (batch, *spec.shape), spec.name)
    return inputs
