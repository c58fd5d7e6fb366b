"""The SavedModel target. It builds a plan's receivers, the model's inputs, the model and the head."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tfprep.diagnostics import warn
from tfprep.diagnostics.export import InputWarning, ServingWarning
from tfprep.errors import UsageError, some_of
from tfprep.exporter.detections import choose_boxes, detections
from tfprep.exporter.plan.box_heads import MOST_BOXES
from tfprep.exporter.plan.classifier import Classifier
from tfprep.exporter.plan.detector import BoxOutputs, Detector
from tfprep.exporter.plan.export_plan import ExportPlan, Head
from tfprep.exporter.plan.regressor import Regressor
from tfprep.exporter.plan.segmenter import Segmenter
from tfprep.exporter.steps import (
    GraphGeometry,
    id_maps,
    model_inputs,
    ranked_classes,
    source_masks,
    target_values,
)
from tfprep.exporter.targets import BuiltVersion, Endpoints, OpenModel, ServingOptions
from tfprep.exporter.tensorflow import ops
from tfprep.exporter.tensorflow.first_requests import ShellCommands, build_warmup
from tfprep.exporter.tensorflow.graph import Tensor
from tfprep.exporter.tensorflow.receivers import Chain, build_chain, fit_for_rest
from tfprep.exporter.tensorflow.signatures import (
    ClassifyOutput,
    Output,
    PredictOutput,
    RegressOutput,
    build_signature_def,
)
from tfprep.exporter.tensorflow.splice import Splice, assemble, splice
from tfprep.exporter.tensorflow.trained_model import describe_model, read_any_model
from tfprep.models.card import EXTRA_DIR
from tfprep.models.savedmodel.model import Model
from tfprep.models.savedmodel.rules import on_other_machines
from tfprep.models.savedmodel.tensors import read_signature
from tfprep.models.savedmodel.warmup import WARMUP_NAME
from tfprep.models.signature import (
    DEFAULT,
    IMAGES,
    MASK_BYTES,
    PREDICT_BYTES,
    PREDICT_EXAMPLES,
    PREDICT_RAW,
    is_float,
)
from tfprep.protos.saved_model import SignatureDef
from tfprep.storage.location import Location

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile


@contextmanager
def open_tensorflow(location: Location | None, endpoints: Endpoints) -> Iterator[OpenModel]:
    if location is None:
        yield OpenModel(None, None, partial(_build, None))
        return
    with read_any_model(location) as model:
        yield OpenModel(
            model.location, describe_model(model, location.name, endpoints), partial(_build, model)
        )


def _build(
    model: Model | None, plan: ExportPlan, options: ServingOptions, profile: "Profile | None"
) -> BuiltVersion:
    if options.triton:
        raise UsageError("--triton serves ONNX models. Give --model a .onnx file, or drop --triton.")
    image = plan.input_plan.image
    if image and image.recipe.size is None and plan.input_plan.inputs[image.name].batch_size != 1:
        warn(InputWarning.NO_IMAGE_SIZE)
    joined, definitions = _build_graph(plan, model)
    default = options.default or next(iter(definitions))
    if default not in definitions:
        raise UsageError(f"--default is {default!r}, and this export has: {', '.join(definitions)}.")
    definitions[DEFAULT] = definitions[default]
    signatures = {name: read_signature(definition) for name, definition in definitions.items()}
    files, cleared, kept = assemble(joined, definitions, options.keep_devices)
    if options.keep_devices and not kept:
        warn(ServingWarning.NO_DEVICE_KEPT)
    if remote := on_other_machines(kept):
        warn(ServingWarning.REMOTE_DEVICES_KEPT, devices=some_of(remote))

    commands = ShellCommands(options.base, signatures)
    commands.warn_of_copy()
    generated, warmup_path, warmup = commands.files, f"{EXTRA_DIR}/{WARMUP_NAME}", None
    if warmup_path in options.asset_extra:
        warmup = "given"
    elif options.warmup and (made := build_warmup(plan, model, signatures, profile)):
        warmup, generated[warmup_path] = made
    serve, curl = commands.serve_command(), commands.curl_command
    return BuiltVersion(files.adding(generated), signatures, serve, curl, warmup, cleared, kept)


def _build_graph(plan: ExportPlan, model: Model | None) -> tuple[Splice, dict[str, SignatureDef]]:
    """Return the graph, and every signature but `serving_default`."""
    chain = build_chain(plan.input_plan, with_geometry=isinstance(plan.head, Detector | Segmenter))
    fills = model is not None and _can_fill_empty_batch(plan)
    features = _fill_if_empty(chain.features) if fills else chain.features
    joined = splice(model, plan.signature, model_inputs(plan.input_plan, features))
    own = {name: joined.outputs[name] for name in (plan.head.reads if plan.head else joined.outputs)}
    own = _drop_filler(own, chain.features) if fills else own
    answers = _build_head(plan.head, own, chain) if model else _SignatureOutputs.alike(own)
    parts = {
        PREDICT_BYTES: (chain.files, answers.predict),
        PREDICT_EXAMPLES: (chain.examples, answers.predict),
        PREDICT_RAW: (chain.raw, answers.predict_raw),
        **{output.method: (chain.examples, output) for output in answers.others},
    }
    return joined, {
        name: build_signature_def(name, inputs, output) for name, (inputs, output) in parts.items() if inputs
    }


def _can_fill_empty_batch(plan: ExportPlan) -> bool:
    """Whether `_fill_if_empty` is safe: a blank string may fail, and only a batch can be emptied."""
    input_plan, head, outputs = plan.input_plan, plan.head, plan.signature.outputs
    takes_text = any(spec.type == "bytes" for spec in input_plan.features.values())
    if input_plan.image is None or input_plan.batch_size or takes_text:
        return False
    shapes = [outputs[name].shape for name in (head.reads if head else outputs)]
    return all(head is not None if shape is None else shape[:1] == (None,) for shape in shapes)


def _fill_if_empty(features: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Give an empty batch one example of zeros. The ranks of the features must be known.

    With oneDNN, which TensorFlow turns on by default, a convolution gives an empty batch the wrong shape,
    and the next layer fails.
    """
    missing = 1 - _one_if_any(features)

    def filled(tensor: Tensor) -> Tensor:
        # Padding would do the same, but would hide every size from converters such as TensorFlow Lite's.
        sizes = ops.shape_of(tensor)
        row = [size or sizes[axis] for axis, size in enumerate(tensor.shape or ()) if axis]
        zeros = ops.broadcast(tensor.graph.constant(0, tensor.dtype), [missing, *row])
        return tensor.concat(zeros).known_as(tensor.shape)

    return {name: filled(tensor) for name, tensor in features.items()}


def _drop_filler(outputs: Mapping[str, Tensor], features: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Empty the outputs again if the request's own `features` hold no example."""
    kept = _one_if_any(features)
    return {
        name: tensor.take((tensor.length() * kept).count_up()).known_as(tensor.shape)
        for name, tensor in outputs.items()
    }


def _one_if_any(features: Mapping[str, Tensor]) -> Tensor:
    return next(iter(features.values())).length().at_most(1)


class _SignatureOutputs(NamedTuple):
    predict: PredictOutput
    predict_raw: PredictOutput
    """It needs none of the nodes that decode and resize, so that converters can take it."""
    others: list[Output]
    """For Serving's Classify and Regress APIs, where they apply."""

    @classmethod
    def alike(cls, tensors: Mapping[str, Tensor], *others: Output) -> "_SignatureOutputs":
        predict = _predict(tensors)
        return cls(predict, predict, list(others))


def _build_head(head: Head | None, own: Mapping[str, Tensor], chain: Chain) -> _SignatureOutputs:
    """Turn the model's `own` outputs into answers."""
    if head is None or isinstance(head, Regressor):
        values = target_values(head, own) if head else own
        return _SignatureOutputs.alike(values, *(_regress(*values.values()) if len(values) == 1 else ()))
    if isinstance(head, Classifier):
        predict = _predict(ranked_classes(head, own[head.output]))
        ranked = predict.tensors()
        others: list[Output] = [ClassifyOutput(ranked["scores"], ranked["classes"])]
        if head.width == 1:
            others += _regress(ranked["probabilities"][:, -1:].known_as((None, 1)))
        return _SignatureOutputs(predict, predict, others)
    images = chain.features[IMAGES]
    assert chain.geometry is not None
    geometries = chain.geometry, _unchanged(images)
    if isinstance(head, Detector):
        chosen = choose_boxes(head, _checked_boxes(head, own), _suppress)
        moved, as_given = (detections(head, chosen, geometry) for geometry in geometries)
    else:
        output, batch = _channels_last(head, own[head.output]), (images.shape or (None,))[:1]
        maps = id_maps(head, output, ops.shape_of(images)[1:3], channel_axis=3)
        moved, as_given = (
            {MASK_BYTES: _mask_files(maps, geometry).known_as(batch)} for geometry in geometries
        )
    return _SignatureOutputs(_predict(moved), _predict(as_given), [])


def _checked_boxes(head: Detector, own: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    source = head.source
    if not isinstance(source, BoxOutputs):
        return own
    boxes, scores = (
        ops.narrowed(own[source.boxes], (None, None, 4)),
        ops.narrowed(own[source.scores], (None, None)),
    )
    return {**own, source.boxes: boxes, source.scores: scores}


def _suppress(corners: Tensor, scores: Tensor, iou: float, least_score: float) -> tuple[Tensor, Tensor]:
    def of_image(index: Tensor) -> list[Tensor]:
        return ops.suppress_overlaps(corners.take(index), scores.take(index), MOST_BOXES, iou, least_score)

    results = [("float32", (MOST_BOXES,)), ("int32", (MOST_BOXES,))]
    kept, places = ops.stack_each(scores.length(), of_image, results)
    return kept, places


def _predict(tensors: Mapping[str, Tensor]) -> PredictOutput:
    return PredictOutput({name: ops.named(fit_for_rest(t), f"output_{name}") for name, t in tensors.items()})


def _regress(value: Tensor) -> list[Output]:
    """Offer Serving's Regress API, if the value is one number for each example."""
    shape = value.shape or ()
    fits = is_float(value.dtype) and len(shape) > 0 and shape[1:] in ((), (1,))
    return [RegressOutput(value.cast("float32"))] if fits else []


def _unchanged(images: Tensor) -> GraphGeometry[Tensor]:
    """Return the geometry of [N, H, W, C] images that reach the model as they are."""
    shape = ops.shape_of(images)
    zeros = ops.broadcast(images.constant(0, "int32"), [shape[0], 2])
    start, size = zeros.cast("int64"), (zeros + shape[1:3]).cast("int64")
    return GraphGeometry(size, start, size, start, size, size)


def _channels_last(head: Segmenter, output: Tensor) -> Tensor:
    if head.layout != "NHWC":
        output = output.unsqueeze(3) if head.layout == "NHW" else output.transpose(0, 2, 3, 1)
    return ops.ensure_shape(output, (None, None, None, None if head.reading == "scores" else 1))


def _mask_files(maps: Tensor, geometry: GraphGeometry[Tensor]) -> Tensor:
    """Return a grey PNG for each map, moved back to its own source image."""

    def encode(index: Tensor) -> list[Tensor]:
        masks = source_masks(maps.take(index[None]), geometry.take(index))
        return [ops.encode_png(masks[0, ..., None])]

    [files] = ops.stack_each(maps.length(), encode, [("string", ())])
    return files
