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
from tfprep.exporter.tensorflow.commands import ShellCommands
from tfprep.exporter.tensorflow.graph import Tensor
from tfprep.exporter.tensorflow.receivers import ReceiverChain, build_chain, fit_for_rest
from tfprep.exporter.tensorflow.signatures import (
    ClassifyOutput,
    Output,
    PredictOutput,
    RegressOutput,
    build_signature_def,
)
from tfprep.exporter.tensorflow.splice import Splice, assemble, splice
from tfprep.exporter.tensorflow.trained_model import describe_model, read_any_model
from tfprep.exporter.tensorflow.warmup import build_warmup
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
    remote = on_other_machines(kept)
    if remote:
        warn(ServingWarning.REMOTE_DEVICES_KEPT, devices=some_of(remote))

    commands = ShellCommands(options.base, signatures)
    commands.warn_of_copy()
    files = files.adding(commands.files)
    warmup_path = f"{EXTRA_DIR}/{WARMUP_NAME}"
    warmup_origin = None
    if warmup_path in options.asset_extra:
        warmup_origin = "given"
    elif options.warmup:
        warmup = build_warmup(plan, model, signatures, profile)
        if warmup:
            warmup_origin, content = warmup
            files = files.adding({warmup_path: content})
    return BuiltVersion(
        files, signatures, commands.serve_command(), commands.curl_command, warmup_origin, cleared, kept
    )


def _build_graph(plan: ExportPlan, model: Model | None) -> tuple[Splice, dict[str, SignatureDef]]:
    """Return the graph, and every signature but `serving_default`."""
    chain = build_chain(plan.input_plan, with_geometry=isinstance(plan.head, Detector | Segmenter))
    fills = model is not None and _can_fill_empty_batch(plan)
    features = _fill_if_empty(chain.features) if fills else chain.features
    joined = splice(model, plan.signature, model_inputs(plan.input_plan, features))
    model_outputs = joined.outputs
    if plan.head:
        model_outputs = {name: model_outputs[name] for name in plan.head.used_outputs}
    if fills:
        model_outputs = _drop_filler(model_outputs, chain.features)
    answers = _build_head(plan.head, model_outputs, chain) if model else _SignatureOutputs.of(model_outputs)
    definitions = {}
    if chain.files:
        definitions[PREDICT_BYTES] = build_signature_def(PREDICT_BYTES, chain.files, answers.predict)
    definitions[PREDICT_EXAMPLES] = build_signature_def(PREDICT_EXAMPLES, chain.examples, answers.predict)
    definitions[PREDICT_RAW] = build_signature_def(PREDICT_RAW, chain.raw, answers.predict_raw)
    for output in answers.others:
        definitions[output.method] = build_signature_def(output.method, chain.examples, output)
    return joined, definitions


def _can_fill_empty_batch(plan: ExportPlan) -> bool:
    """Whether `_fill_if_empty` is safe.

    A model may fail on a blank string, and the filler can be dropped only from outputs with a batch axis.
    """
    input_plan = plan.input_plan
    takes_text = any(spec.type == "bytes" for spec in input_plan.features.values())
    if input_plan.image is None or input_plan.batch_size or takes_text:
        return False
    outputs = plan.signature.outputs
    shapes = [spec.shape for spec in outputs.values()]
    if plan.head:  # A head takes an output of unknown shape for a batch.
        shapes = [outputs[name].shape for name in plan.head.used_outputs if outputs[name].shape is not None]
    return all(shape and shape[0] is None for shape in shapes)


def _fill_if_empty(features: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Give an empty batch one example of zeros. The ranks of the features must be known.

    With oneDNN, which TensorFlow turns on by default, a convolution gives an empty batch the wrong shape,
    and the next layer fails.
    """
    missing = 1 - _one_if_any(features)

    def filled(tensor: Tensor) -> Tensor:
        # Padding would do the same, but would hide every size from converters such as TensorFlow Lite's.
        sizes = ops.shape_of(tensor)
        known_sizes = (tensor.shape or ())[1:]
        row = [size or sizes[axis] for axis, size in enumerate(known_sizes, 1)]
        zeros = ops.broadcast(tensor.graph.constant(0, tensor.dtype), [missing, *row])
        return tensor.concat(zeros).assume_shape(tensor.shape)

    return {name: filled(tensor) for name, tensor in features.items()}


def _drop_filler(outputs: Mapping[str, Tensor], features: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Empty the outputs again if `features`, as the request fed them, are an empty batch."""
    kept = _one_if_any(features)
    return {
        name: tensor.take((tensor.length() * kept).arange()).assume_shape(tensor.shape)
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
    def of(cls, tensors: Mapping[str, Tensor], *others: Output) -> "_SignatureOutputs":
        """Give every predict signature the same outputs."""
        predict = _predict(tensors)
        return cls(predict, predict, list(others))


def _build_head(
    head: Head | None, model_outputs: Mapping[str, Tensor], chain: ReceiverChain
) -> _SignatureOutputs:
    """Turn the model's outputs into the export's."""
    if head is None or isinstance(head, Regressor):
        values = target_values(head, model_outputs) if head else model_outputs
        regress = _regress(*values.values()) if len(values) == 1 else []
        return _SignatureOutputs.of(values, *regress)
    if isinstance(head, Classifier):
        predict = _predict(ranked_classes(head, model_outputs[head.output]))
        ranked = predict.tensors()
        others: list[Output] = [ClassifyOutput(ranked["scores"], ranked["classes"])]
        if head.width == 1:
            others += _regress(ranked["probabilities"][:, -1:].assume_shape((None, 1)))
        return _SignatureOutputs(predict, predict, others)
    # Files and Examples are answered on their source image, and `predict_raw` on the pixels that it was fed.
    images = chain.features[IMAGES]
    assert chain.geometry is not None
    unchanged = _unchanged(images)
    if isinstance(head, Detector):
        chosen = choose_boxes(head, _checked_boxes(head, model_outputs), _suppress)
        on_source = detections(head, chosen, chain.geometry)
        on_pixels = detections(head, chosen, unchanged)
    else:
        output = _channels_last(head, model_outputs[head.output])
        maps = id_maps(head, output, ops.shape_of(images)[1:3], channel_axis=3)
        on_source = {MASK_BYTES: _mask_files(maps, chain.geometry).assume_shape((images.batch_size,))}
        on_pixels = {MASK_BYTES: _mask_files(maps, unchanged).assume_shape((images.batch_size,))}
    return _SignatureOutputs(_predict(on_source), _predict(on_pixels), [])


def _checked_boxes(head: Detector, model_outputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    source = head.source
    if not isinstance(source, BoxOutputs):
        return model_outputs
    boxes = ops.narrowed(model_outputs[source.boxes], (None, None, 4))
    scores = ops.narrowed(model_outputs[source.scores], (None, None))
    return {**model_outputs, source.boxes: boxes, source.scores: scores}


def _suppress(corners: Tensor, scores: Tensor, iou: float, least_score: float) -> tuple[Tensor, Tensor]:
    def of_image(index: Tensor) -> list[Tensor]:
        return ops.suppress_overlaps(corners.take(index), scores.take(index), MOST_BOXES, iou, least_score)

    results = [("float32", (MOST_BOXES,)), ("int32", (MOST_BOXES,))]
    kept, indices = ops.stack_each(scores.length(), of_image, results)
    return kept, indices


def _predict(tensors: Mapping[str, Tensor]) -> PredictOutput:
    outputs = {name: ops.named(fit_for_rest(tensor), f"output_{name}") for name, tensor in tensors.items()}
    return PredictOutput(outputs)


def _regress(value: Tensor) -> list[Output]:
    """Offer Serving's Regress API, if the value is one number for each example."""
    shape = value.shape or ()
    fits = is_float(value.dtype) and len(shape) > 0 and shape[1:] in ((), (1,))
    return [RegressOutput(value.cast("float32"))] if fits else []


def _unchanged(images: Tensor) -> GraphGeometry[Tensor]:
    """Return the geometry of [N, H, W, C] images that reach the model as they are."""
    shape = ops.shape_of(images)
    zeros = ops.broadcast(images.constant(0, "int32"), [shape[0], 2])
    start = zeros.cast("int64")
    size = (zeros + shape[1:3]).cast("int64")
    return GraphGeometry(size, start, size, start, size, size)


def _channels_last(head: Segmenter, output: Tensor) -> Tensor:
    if head.layout == "NHW":
        output = output.unsqueeze(3)
    elif head.layout == "NCHW":
        output = output.transpose(0, 2, 3, 1)
    channels = None if head.content == "scores" else 1
    return ops.ensure_shape(output, (None, None, None, channels))


def _mask_files(maps: Tensor, geometry: GraphGeometry[Tensor]) -> Tensor:
    """Return a grey PNG for each map, moved back to its own source image."""

    def encode(index: Tensor) -> list[Tensor]:
        masks = source_masks(maps.take(index[None]), geometry.take(index))
        return [ops.encode_png(masks[0, ..., None])]

    [files] = ops.stack_each(maps.length(), encode, [("string", ())])
    return files
