"""Running the trained model on noise, to learn what its file leaves open or states wrongly.

That is the order of the image's axes, a batch that is declared free but fixed inside, and whether the model
kept its answers when its opset was converted.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError, TfprepError
from tfprep.exporter.onnx.analysis import built_in_batch_sizes
from tfprep.exporter.onnx.graph import OPSET
from tfprep.exporter.onnx.trained_model import TrainedOnnx
from tfprep.exporter.plan.image_input import ImageInput
from tfprep.exporter.plan.input_plan import InputPlan, needed_reshape
from tfprep.exporter.targets import InputPlanner
from tfprep.images.geometry import plan_geometry
from tfprep.models.onnx.model import OnnxModel, onnx
from tfprep.models.onnx.runtime import Runtime
from tfprep.models.onnx.trial import TRIAL_SAMPLES, TRIAL_SIZE, can_make_up, noise
from tfprep.models.signature import RunError, SeenOutput, Shape, Tensors, compatible

_CHANNEL_AXIS = re.compile(r"c|ch|.*chan.*|depth", re.IGNORECASE)
_BATCH_TOLERANCE = 1e-2
"""A runtime may sum in another order for another batch, and half precision magnifies that."""
_OPSET_TOLERANCE = 1e-4


class _Attempt(NamedTuple):
    """One reading of the model that answered."""

    model: TrainedOnnx
    input_plan: InputPlan
    samples: int
    outputs: Tensors

    @property
    def has_stated_shapes(self) -> bool:
        stated = self.model.own.outputs
        return all(
            stated[name].shape is None or compatible(values.shape[1:], (stated[name].shape or ())[1:])
            for name, values in self.outputs.items()
        )


def try_out(model: TrainedOnnx, plan_model_inputs: InputPlanner) -> TrainedOnnx:
    """Return the model as it turns out to be. Raises `DataError` if it answers no request."""
    readings = _planned_readings(model, plan_model_inputs)
    first, input_plan = readings[0]
    if not _can_feed(input_plan):
        return first
    with model.weights.local_weights() as folder:
        runtime = _load(model, model.skeleton, folder)
        found = _best_attempt(runtime, readings)
        is_steady = model.description.randomness is None
        if model.unconverted and is_steady:
            _require_same_answers(found, model.unconverted, folder)
        model = found.model
        if model.batch_size is None and not (
            found.samples == 1 and _takes_any_batch(runtime, found, is_steady)
        ):
            model = model.with_fixed_batch(found.samples, found.outputs)
    seen = {
        name: SeenOutput(values.shape, float(values.max(initial=0)))
        for name, values in found.outputs.items()
        if values.dtype.kind in "fiu"
    }
    return replace(model, seen=seen)


def _planned_readings(
    model: TrainedOnnx, plan_model_inputs: InputPlanner
) -> list[tuple[TrainedOnnx, InputPlan]]:
    """Return each way to read the model's axes that fits the options, from the likeliest."""
    planned, errors = [], []
    for name, shape in _image_shapes(model):
        reading = model.with_input_shape(name, shape)
        try:
            input_plan = plan_model_inputs(reading.description)
        except TfprepError as error:
            errors.append(error)
            continue
        if input_plan.image and input_plan.image.name == name:
            planned.append((reading, input_plan))
    try:
        planned.append((model, plan_model_inputs(model.description)))
    except TfprepError as error:
        if not planned:
            raise (errors[0] if errors else error) from None
    return planned


def _image_shapes(model: TrainedOnnx) -> Iterator[tuple[str, Shape]]:
    """Yield the shapes that an image input could have, if it does not state where its channels are."""
    for value in model.skeleton.proto.graph.input:
        spec = model.own.inputs.get(value.name)
        if spec is None or (spec.shape is not None and len(spec.shape) != 4):
            continue
        batch, second, third, last = spec.shape or (None,) * 4
        if {second, last} & {1, 3}:
            continue
        names = [dim.dim_param for dim in value.type.tensor_type.shape.dim]
        is_named_last = bool(names and _CHANNEL_AXIS.fullmatch(names[-1]))
        for channels in (3, 1):
            first_and_last: list[Shape] = []
            if second is None:
                first_and_last.append((batch, channels, third, last))
            if last is None:
                first_and_last.append((batch, second, third, channels))
            for shape in reversed(first_and_last) if is_named_last else first_and_last:
                yield value.name, shape


def _can_feed(input_plan: InputPlan) -> bool:
    if any(spec.dtype == "bfloat16" for spec in input_plan.inputs.values()):
        return False
    return all(
        can_make_up(input_plan.inputs[name].dtype, spec.shape) for name, spec in input_plan.features.items()
    )


def _load(model: TrainedOnnx, skeleton: OnnxModel, weights_folder: Path) -> Runtime:
    proto = onnx.ModelProto()
    proto.CopyFrom(skeleton.proto)
    inputs = {value.name for value in proto.graph.input}
    proto.graph.initializer.extend(it for it in model.weights.proto.graph.initializer if it.name in inputs)
    return Runtime(proto, weights_folder, optimize=False)


def _best_attempt(runtime: Runtime, readings: list[tuple[TrainedOnnx, InputPlan]]) -> _Attempt:
    """Return the first reading whose outputs have the stated shapes, or else the first that answers."""
    model, planned = readings[0]
    counts = (
        [model.batch_size] if model.batch_size else [1, *built_in_batch_sizes(model.skeleton.proto.graph)]
    )
    attempts, errors = [], []
    for count in counts:
        for reading, input_plan in readings:
            try:
                attempts.append(
                    _Attempt(reading, input_plan, count, runtime.run(_request(input_plan, count)))
                )
            except RunError as error:
                errors.append(error)
                continue
            if attempts[-1].has_stated_shapes:
                return attempts[-1]
    if attempts:
        return attempts[0]
    if planned.image is None:
        raise DataError(f"{model.weights.file}: on a sample of zeros, {errors[0]} Check each --feature.")
    height, width = _canvas(planned.image)
    raise DataError(
        f"{model.weights.file}: on an image of {height}x{width}, {errors[0]} "
        "Give --size the size that the model was made for."
    )


def _takes_any_batch(runtime: Runtime, single: _Attempt, is_steady: bool) -> bool:
    """Whether two samples get a row each, and the second gets the answer that it got alone."""
    if single.model.selects_rows:
        return False  # A detector finds nothing in noise, so it could pass with the second image unread.
    try:
        outputs = runtime.run(_request(single.input_plan, TRIAL_SAMPLES))
    except RunError:
        return False
    for name, alone in single.outputs.items():
        if single.model.own.outputs[name].batch_size not in (None, 1):
            continue  # It does not claim to follow the batch.
        if alone.shape[:1] != (1,) or outputs[name].shape != (TRIAL_SAMPLES, *alone.shape[1:]):
            return False
        if is_steady and not _is_close(outputs[name][-1:], alone, _BATCH_TOLERANCE):
            return False
    return True


def _require_same_answers(converted: _Attempt, unconverted: OnnxModel, weights_folder: Path) -> None:
    try:
        runtime = _load(converted.model, unconverted, weights_folder)
        outputs = runtime.run(_request(converted.input_plan, converted.samples))
    except RunError:
        return  # onnxruntime has dropped the oldest opsets, so the converted model is the only one that runs.
    for name, values in outputs.items():
        if not _is_close(converted.outputs[name], values, _OPSET_TOLERANCE):
            raise DataError(
                f"{unconverted.file}: converting its opset {unconverted.opset} to {OPSET} changes its output "
                f"{name}. Export it again with opset {OPSET} or later."
            )


def _is_close(found: NDArray[Any], wanted: NDArray[Any], tolerance: float) -> bool:
    """`tolerance` is a share of the largest finite value."""
    if found.shape != wanted.shape or wanted.dtype.kind != "f":
        return np.array_equal(found, wanted)
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.allclose(found, wanted, rtol=0, atol=tolerance * float(largest), equal_nan=True)


def _request(input_plan: InputPlan, count: int) -> Mapping[str, NDArray[Any]]:
    """Make up the model's own inputs. Each request ends with the same sample."""
    request = dict(input_plan.constants)
    for name in input_plan.repeated:
        request[name] = request[name].repeat(count, axis=0)
    for name, feature in input_plan.features.items():
        zeros = np.zeros((count, *feature.fixed_shape), input_plan.inputs[name].dtype)
        sizes = needed_reshape(name, (None, *feature.shape), input_plan.inputs[name])
        request[name] = zeros.reshape(sizes) if sizes else zeros
    image = input_plan.image
    if image:
        pixels = noise((count, *_canvas(image), image.recipe.channels))[::-1]
        normalization = input_plan.normalized.get(image.name)
        values = normalization.apply(pixels) if normalization else pixels
        request[image.name] = _arranged(values, image).astype(input_plan.inputs[image.name].dtype, order="C")
    return request


def _canvas(image: ImageInput) -> tuple[int, int]:
    return plan_geometry(image.recipe, TRIAL_SIZE).canvas


def _arranged(images: NDArray[Any], image: ImageInput) -> NDArray[Any]:
    if image.layout == "NCHW":
        return images.transpose(0, 3, 1, 2)
    if image.layout == "NHW":
        return images[..., 0]
    return images.reshape(len(images), -1) if image.layout == "flat" else images
