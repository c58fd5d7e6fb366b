"""Reading the ONNX file that `--model` names, and describing it to the plan."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from tfprep.errors import DataError, UsageError
from tfprep.exporter.onnx.analysis import ending_of, is_random, leading_rescaling, selects_rows
from tfprep.exporter.onnx.skeleton import cut, take_skeleton, upgraded
from tfprep.exporter.targets import Endpoints, already_exported, require_used_input
from tfprep.models.onnx.model import OnnxModel, describe_value, read_onnx
from tfprep.models.onnx.names import CARD_KEY
from tfprep.models.onnx.runtime import Runtime
from tfprep.models.signature import (
    ModelDescription,
    RunError,
    SeenOutput,
    Shape,
    Signature,
    Tensors,
    TensorSpec,
    listed,
)
from tfprep.storage.location import Location
from tfprep.text import storable

COUNT = "num_detections"
"""The output that says how many rows of each image's ragged outputs are real, and not padding."""

_RANDOMNESS = (
    "The model draws random numbers, so its answers vary. In PyTorch, call model.eval() before "
    "torch.onnx.export. If the answers are meant to vary, add --allow-random."
)


@dataclass(frozen=True)
class TrainedOnnx:
    weights: OnnxModel
    """The file as it was read, with nothing left in its graph but the large weights."""
    weight_files: Mapping[str, Location]
    skeleton: OnnxModel
    unconverted: OnnxModel | None
    """The skeleton in the file's opset, if that had to be converted."""
    signature: Signature
    """The inputs and outputs as the graph has them. In `description`, they take a batch of any size."""
    batch_size: int | None
    """How many samples the graph takes at a time, if that is fixed."""
    unbatched: frozenset[str]
    """The outputs that have no batch axis. Only a model with a fixed batch of 1 has any."""
    chosen_input: str | None
    seen: Mapping[str, SeenOutput] = field(default_factory=dict)

    @property
    def selects_rows(self) -> bool:
        return selects_rows(self.skeleton.proto.graph)

    @cached_property
    def description(self) -> ModelDescription:
        graph = (self.unconverted or self.skeleton).proto.graph
        signature = self.signature
        if self.batch_size:
            signature = _for_any_batch(signature, self.batch_size, self.unbatched)
        producers = {}
        for node in graph.node:
            producers.update(dict.fromkeys(node.output, node))
        endings = {name: ending_of(name, producers) for name in signature.outputs}
        rescalings = {}
        for name in signature.inputs:
            rescaling = leading_rescaling(graph, name)
            if rescaling:
                rescalings[name] = rescaling
        return ModelDescription(
            name=storable(self.weights.file.name),
            signature=signature,
            endings=endings,
            chosen_input=self.chosen_input,
            randomness=_RANDOMNESS if is_random(self.skeleton.proto.graph) else None,
            rescalings=rescalings,
            seen=self.seen,
            metadata=self.weights.metadata,
        )

    def with_input_shape(self, name: str, shape: Shape) -> Self:
        inputs = dict(self.signature.inputs)
        inputs[name] = replace(inputs[name], shape=shape)
        return replace(self, signature=replace(self.signature, inputs=inputs))

    def with_fixed_batch(self, size: int, answer: Tensors) -> Self:
        """Return the model with the batch size that is built into it. `answer` is its answer to one batch."""
        outputs = {}
        unbatched = set()
        # An output of one box looks like a batch of one image. But a real batch of boxes has three axes.
        may_count_boxes = self.selects_rows and all(values.ndim < 3 for values in answer.values())
        for name, values in answer.items():
            spec = self.signature.outputs[name]
            outputs[name] = replace(spec, shape=(None,) * values.ndim) if spec.shape is None else spec
            if size == 1 and (may_count_boxes or values.shape[:1] != (1,)):
                unbatched.add(name)
        signature = replace(self.signature, outputs=outputs)
        return replace(self, signature=signature, batch_size=size, unbatched=frozenset(unbatched))


def read_trained(file: Location, endpoints: Endpoints) -> TrainedOnnx:
    """Read the part of a model that is to be served. Raises `DataError` if a runtime could not load it."""
    model = read_onnx(file)
    if CARD_KEY in model.metadata:
        raise already_exported(file)
    weight_files = model.weight_files()
    as_read = take_skeleton(model)
    weights = {tensor.name for tensor in model.proto.graph.initializer}
    signature = _choose_endpoints(as_read, weights, endpoints)
    skeleton = upgraded(as_read)
    try:
        Runtime(skeleton.proto, optimize=False)
    except RunError as error:
        raise DataError(f"{file}: {error} Export it again with standard ops and opset 18.") from error
    batch_size = _batch_size(file, signature)
    unbatched: frozenset[str] = frozenset()
    if batch_size == 1:
        selects = selects_rows(skeleton.proto.graph)
        unbatched = frozenset(name for name, spec in signature.outputs.items() if _lacks_batch(spec, selects))
    unconverted = None if skeleton is as_read else as_read
    return TrainedOnnx(
        model, weight_files, skeleton, unconverted, signature, batch_size, unbatched, endpoints.input
    )


def is_ragged(unbatched_output: TensorSpec) -> bool:
    """Whether each image may have another number of rows, as with a torchvision detector's boxes."""
    return bool(unbatched_output.shape) and unbatched_output.batch_size is None


def _choose_endpoints(skeleton: OnnxModel, weights: set[str], endpoints: Endpoints) -> Signature:
    """Cut the skeleton to the outputs to serve. The user may name any tensor of the graph."""
    graph = skeleton.proto.graph
    whole = skeleton.signature
    values = {value.name: value for value in (*graph.value_info, *graph.input, *graph.output)}
    fed = {name: spec for name, spec in whole.inputs.items() if name not in weights}

    def find(flag: str, name: str, choices: Mapping[str, TensorSpec]) -> Any:
        if name not in values or name in weights:
            raise UsageError(f"{skeleton.file} has no {flag} {name!r}. Choose from: {listed(choices)}.")
        return values[name]

    inputs = {value.name: value for value in graph.input}
    if endpoints.input is not None:
        inputs[endpoints.input] = find("--input", endpoints.input, fed)
    outputs = [find("--output", name, whole.outputs) for name in dict.fromkeys(endpoints.outputs)]
    cut(graph, inputs.values(), outputs or list(graph.output))
    used = {value.name: describe_value(value) for value in graph.input if value.name not in weights}
    served = skeleton.signature.outputs
    for name, spec in (*used.items(), *served.items()):
        if not spec.tensor:
            raise DataError(
                f"{skeleton.file}: {name} is a sequence, a map or of no stated type, and export serves "
                "tensors. Choose others with --output, or export the model with tensors."
            )
    signature = Signature("predict", used, served)
    require_used_input(skeleton.file, signature, endpoints.input)
    return signature


def _batch_size(file: Location, signature: Signature) -> int | None:
    """Return the first size of the input with the most dimensions, which is the image if there is one."""
    name, spec = max(signature.inputs.items(), key=lambda item: len(item[1].shape or ()))
    if spec.shape and len(spec.shape) == 3 and spec.shape[0] == 3:
        raise DataError(
            f"{file}: its input {name} is {spec}, which is one image and no batch. "
            "Export it again with a batch dimension, as in torch.zeros(1, 3, 224, 224)."
        )
    return spec.batch_size


def _lacks_batch(output: TensorSpec, selects: bool) -> bool:
    """Whether an output has no batch axis. An open first size counts boxes if the graph `selects` any."""
    if output.shape is None:
        return False
    return selects if output.shape[:1] == (None,) else output.batch_size != 1


def _for_any_batch(fixed: Signature, batch_size: int, unbatched: frozenset[str]) -> Signature:
    """Return the signature of a loop that feeds the graph one fixed batch at a time."""

    def with_open_batch(spec: TensorSpec) -> TensorSpec:
        return replace(spec, shape=(None, *spec.shape[1:])) if spec.shape else spec

    inputs = {}
    for name, spec in fixed.inputs.items():
        inputs[name] = with_open_batch(spec) if spec.batch_size == batch_size else spec
    outputs = {}
    for name, spec in fixed.outputs.items():
        if name in unbatched:
            outputs[name] = replace(spec, shape=(None, *(spec.shape or ())))
        elif spec.shape == () or spec.batch_size not in (None, batch_size):
            raise DataError(
                f"The model takes a fixed batch of {batch_size}, and its output {name} is {spec}, with no "
                "row for each sample. Choose the other outputs with --output."
            )
        else:
            outputs[name] = with_open_batch(spec)
    if COUNT not in outputs and any(is_ragged(fixed.outputs[name]) for name in unbatched):
        outputs[COUNT] = TensorSpec(COUNT, "int64", (None,))
    return Signature("predict", inputs, outputs)
