"""Running the trained model on noise, to learn what its file leaves open or states wrongly.

The trial finds the order of the image's axes, and any batch size that is declared open but is fixed inside.
It also checks that converting the opset did not change the model's answers.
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


class _AxesGuess(NamedTuple):
    """The model with one guess at its image's axes, and the inputs that follow from that guess."""

    model: TrainedOnnx
    input_plan: InputPlan


class _Attempt(NamedTuple):
    """A run of one candidate that succeeded."""

    model: TrainedOnnx
    input_plan: InputPlan
    samples: int
    outputs: Tensors

    @property
    def has_stated_shapes(self) -> bool:
        for name, values in self.outputs.items():
            stated = self.model.signature.outputs[name].shape
            if stated is not None and not compatible(values.shape[1:], stated[1:]):
                return False
        return True


def try_out(model: TrainedOnnx, plan_model_inputs: InputPlanner) -> TrainedOnnx:
    """Return the model, corrected by what a run shows. Raises `DataError` if every request fails."""
    candidates = _candidates(model, plan_model_inputs)
    if not _can_feed(candidates[0].input_plan):
        return candidates[0].model
    with model.weights.local_weights() as folder:
        runtime = _load(model, model.skeleton, folder)
        attempt = _best_attempt(runtime, candidates)
        is_deterministic = model.description.randomness is None
        if model.unconverted and is_deterministic:
            _require_same_answers(attempt, model.unconverted, folder)
        model = attempt.model
        if model.batch_size is None and not _takes_any_batch(runtime, attempt, is_deterministic):
            model = model.with_fixed_batch(attempt.samples, attempt.outputs)
    seen = {
        name: SeenOutput(values.shape, float(values.max(initial=0)))
        for name, values in attempt.outputs.items()
        if values.dtype.kind in "fiu"
    }
    return replace(model, seen=seen)


def _candidates(model: TrainedOnnx, plan_model_inputs: InputPlanner) -> list[_AxesGuess]:
    """Return each guess at the model's axes that fits the options, likeliest first."""
    candidates = []
    errors = []
    for name, shape in _image_shapes(model):
        guess = model.with_input_shape(name, shape)
        try:
            input_plan = plan_model_inputs(guess.description)
        except TfprepError as error:
            errors.append(error)
            continue
        if input_plan.image and input_plan.image.name == name:
            candidates.append(_AxesGuess(guess, input_plan))
    try:
        candidates.append(_AxesGuess(model, plan_model_inputs(model.description)))
    except TfprepError as error:
        errors.append(error)
    if not candidates:
        raise errors[0]
    return candidates


def _image_shapes(model: TrainedOnnx) -> Iterator[tuple[str, Shape]]:
    """Yield the shapes that an image input could have, if it does not state where its channels are."""
    for value in model.skeleton.proto.graph.input:
        spec = model.signature.inputs.get(value.name)
        if spec is None or (spec.shape is not None and len(spec.shape) != 4):
            continue
        batch, second, third, last = spec.shape or (None,) * 4
        if {second, last} & {1, 3}:
            continue
        names = [dim.dim_param for dim in value.type.tensor_type.shape.dim]
        is_named_last = bool(names and _CHANNEL_AXIS.fullmatch(names[-1]))
        for channels in (3, 1):
            shapes: list[Shape] = []
            if second is None:
                shapes.append((batch, channels, third, last))
            if last is None:
                shapes.append((batch, second, third, channels))
            if is_named_last:
                shapes.reverse()
            for shape in shapes:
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
    weights = model.weights.proto.graph.initializer
    proto.graph.initializer.extend(tensor for tensor in weights if tensor.name in inputs)
    return Runtime(proto, weights_folder, optimize=False)


def _best_attempt(runtime: Runtime, candidates: list[_AxesGuess]) -> _Attempt:
    """Return the first run whose outputs have the stated shapes, or else the first that succeeds."""
    model, planned = candidates[0]
    counts = (
        [model.batch_size] if model.batch_size else [1, *built_in_batch_sizes(model.skeleton.proto.graph)]
    )
    attempts = []
    errors = []
    for count in counts:
        for guess, input_plan in candidates:
            try:
                outputs = runtime.run(_request(input_plan, count))
            except RunError as error:
                errors.append(error)
                continue
            attempt = _Attempt(guess, input_plan, count, outputs)
            if attempt.has_stated_shapes:
                return attempt
            attempts.append(attempt)
    if attempts:
        return attempts[0]
    if planned.image is None:
        raise DataError(f"{model.weights.file}: on a sample of zeros, {errors[0]} Check each --feature.")
    height, width = _canvas(planned.image)
    raise DataError(
        f"{model.weights.file}: on an image of {height}x{width}, {errors[0]} "
        "Give --size the size that the model was made for."
    )


def _takes_any_batch(runtime: Runtime, attempt: _Attempt, is_deterministic: bool) -> bool:
    """Whether one sample runs, two get a row each, and the second gets the answer that it got alone."""
    if attempt.samples != 1:
        return False
    if attempt.model.selects_rows:
        return False  # A detector finds nothing in noise, so it could pass with the second image unread.
    try:
        outputs = runtime.run(_request(attempt.input_plan, TRIAL_SAMPLES))
    except RunError:
        return False
    for name, alone in attempt.outputs.items():
        if attempt.model.signature.outputs[name].batch_size not in (None, 1):
            continue  # This output does not claim to follow the batch.
        if alone.shape[:1] != (1,) or outputs[name].shape != (TRIAL_SAMPLES, *alone.shape[1:]):
            return False
        if is_deterministic and not _is_close(outputs[name][-1:], alone, _BATCH_TOLERANCE):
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


def _is_close(actual: NDArray[Any], expected: NDArray[Any], tolerance: float) -> bool:
    """`tolerance` is a share of the largest finite value."""
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=tolerance * float(largest), equal_nan=True)


def _request(input_plan: InputPlan, count: int) -> Mapping[str, NDArray[Any]]:
    """Make up a batch of the model's inputs. Its last sample is the same whatever `count` is."""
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
