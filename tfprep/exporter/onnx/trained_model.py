"""Reading the ONNX file that `--model` names, and describing it to the plan.

The onnx package copies a whole model at each step, and cannot copy one of 2 GB at all. So the large weights
stay where they are, and a skeleton of the graph takes them as inputs until the export is put together.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import Any, Self

from tfprep.errors import DataError, UsageError
from tfprep.exporter.onnx.analysis import ending_of, is_random, leading_rescaling, selects_rows
from tfprep.exporter.onnx.graph import OPSET
from tfprep.exporter.targets import Endpoints, already_exported, require_used_input
from tfprep.models.onnx.model import (
    OnnxModel,
    byte_count,
    describe_value,
    is_external,
    nodes_of,
    onnx,
    read_onnx,
    subgraphs_of,
    tensors_of,
)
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
"""The output that says how many rows of each image's ragged outputs are its own."""

_RANDOMNESS = (
    "The model draws random numbers, so its answers vary. In PyTorch, call model.eval() before "
    "torch.onnx.export. If the answers are meant to vary, add --allow-random."
)
_LARGEST_KEPT = 1024
"""In bytes. Smaller tensors may be shapes or axes, whose values the conversion and the inference read."""
_NEWEST_IR = 10
"""What onnxruntime 1.18 reads. The onnx package stamps its own newest on files that do not need it."""
_ONNX_ERRORS = (
    RuntimeError,
    ValueError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.version_converter.ConvertError,
)


@dataclass(frozen=True)
class TrainedOnnx:
    weights: OnnxModel
    """The file as it was read, with nothing left in its graph but the large weights."""
    weight_files: Mapping[str, Location]
    skeleton: OnnxModel
    unconverted: OnnxModel | None
    """The skeleton in the file's own opset, if that is another."""
    own: Signature
    """The inputs and outputs as the graph has them. The description's take a batch of any size."""
    batch_size: int | None
    """How many samples the graph takes at a time, if that is fixed."""
    unbatched: frozenset[str]
    """The outputs that lack the dimension of a batch of 1."""
    chosen_input: str | None
    seen: Mapping[str, SeenOutput] = field(default_factory=dict)

    @property
    def selects_rows(self) -> bool:
        return selects_rows(self.skeleton.proto.graph)

    @cached_property
    def description(self) -> ModelDescription:
        graph = (self.unconverted or self.skeleton).proto.graph
        signature = _for_any_batch(self.own, self.batch_size, self.unbatched) if self.batch_size else self.own
        producers = {name: node for node in graph.node for name in node.output}
        rescalings = {name: leading_rescaling(graph, name) for name in self.own.inputs}
        return ModelDescription(
            name=storable(self.weights.file.name),
            signature=signature,
            endings={name: ending_of(name, producers) for name in signature.outputs},
            chosen_input=self.chosen_input,
            randomness=_RANDOMNESS if is_random(self.skeleton.proto.graph) else None,
            rescalings={name: rescaling for name, rescaling in rescalings.items() if rescaling},
            seen=self.seen,
            metadata=self.weights.metadata,
        )

    def with_input_shape(self, name: str, shape: Shape) -> Self:
        inputs = {**self.own.inputs, name: replace(self.own.inputs[name], shape=shape)}
        return replace(self, own=replace(self.own, inputs=inputs))

    def with_fixed_batch(self, size: int, answer: Tensors) -> Self:
        """Return the model with the batch size that is built into it. `answer` is its answer to one batch."""
        outputs, unbatched = {}, set()
        # One box looks like one image, but a batch of boxes has three axes.
        may_count_boxes = self.selects_rows and all(values.ndim < 3 for values in answer.values())
        for name, values in answer.items():
            spec = self.own.outputs[name]
            outputs[name] = replace(spec, shape=(None,) * values.ndim) if spec.shape is None else spec
            if size == 1 and (may_count_boxes or values.shape[:1] != (1,)):
                unbatched.add(name)
        own = replace(self.own, outputs=outputs)
        return replace(self, own=own, batch_size=size, unbatched=frozenset(unbatched))


def read_trained(file: Location, endpoints: Endpoints) -> TrainedOnnx:
    """Read the part of a model that is to be served. Raises `DataError` if a runtime could not load it."""
    model = read_onnx(file)
    if CARD_KEY in model.metadata:
        raise already_exported(file)
    weight_files = model.weight_files()
    as_read = _take_skeleton(model)
    own = _choose_endpoints(as_read, {tensor.name for tensor in model.proto.graph.initializer}, endpoints)
    skeleton = _upgraded(as_read)
    try:
        Runtime(skeleton.proto, optimize=False)
    except RunError as error:
        raise DataError(f"{file}: {error} Export it again with standard ops and opset 18.") from error
    batch_size = _batch_size(file, own)
    selects = selects_rows(skeleton.proto.graph)
    unbatched = frozenset(
        name for name, spec in own.outputs.items() if batch_size == 1 and _lacks_batch(spec, selects)
    )
    unconverted = None if skeleton is as_read else as_read
    return TrainedOnnx(
        model, weight_files, skeleton, unconverted, own, batch_size, unbatched, endpoints.input
    )


def is_ragged(unbatched_output: TensorSpec) -> bool:
    """Whether each image may have another number of rows, as with a torchvision detector's boxes."""
    return bool(unbatched_output.shape) and unbatched_output.batch_size is None


def _choose_endpoints(skeleton: OnnxModel, weights: set[str], endpoints: Endpoints) -> Signature:
    """Cut the skeleton to the outputs to serve. The user may name any tensor of the graph."""
    graph, whole = skeleton.proto.graph, skeleton.signature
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
    if composite := [name for name, spec in (*used.items(), *served.items()) if not spec.tensor]:
        raise DataError(
            f"{skeleton.file}: {composite[0]} is a sequence, a map or of no stated type, and export serves "
            "tensors. Choose others with --output, or export the model with tensors."
        )
    signature = Signature("predict", used, served)
    require_used_input(skeleton.file, signature, endpoints.input)
    return signature


def _batch_size(file: Location, own: Signature) -> int | None:
    """Return the first size of the input with the most dimensions, which is the image if there is one."""
    name, spec = max(own.inputs.items(), key=lambda item: len(item[1].shape or ()))
    match spec.shape:
        case (3, _, _):
            raise DataError(
                f"{file}: its input {name} is {spec}, which is one image and no batch. "
                "Export it again with a batch dimension, as in torch.zeros(1, 3, 224, 224)."
            )
    return spec.batch_size


def _lacks_batch(output: TensorSpec, selects: bool) -> bool:
    """A first size that is not known counts boxes if the graph selects any, and is otherwise the batch."""
    if output.shape is None:
        return False
    return selects if output.shape[:1] == (None,) else output.batch_size != 1


def _for_any_batch(own: Signature, batch_size: int, unbatched: frozenset[str]) -> Signature:
    """Return the signature of a loop that feeds the graph one fixed batch at a time."""

    def freed(spec: TensorSpec) -> TensorSpec:
        return replace(spec, shape=(None, *spec.shape[1:])) if spec.shape else spec

    inputs = {name: freed(it) if it.batch_size == batch_size else it for name, it in own.inputs.items()}
    outputs = {}
    for name, spec in own.outputs.items():
        if name not in unbatched and (spec.shape == () or spec.batch_size not in (None, batch_size)):
            raise DataError(
                f"The model takes a fixed batch of {batch_size}, and its output {name} is {spec}, with no "
                "row for each sample. Choose the other outputs with --output."
            )
        outputs[name] = replace(spec, shape=(None, *(spec.shape or ()))) if name in unbatched else freed(spec)
    if COUNT not in outputs and any(is_ragged(own.outputs[name]) for name in unbatched):
        outputs[COUNT] = TensorSpec(COUNT, "int64", (None,))
    return Signature("predict", inputs, outputs)


def _take_skeleton(model: OnnxModel) -> OnnxModel:
    """Return the skeleton, with every shape that can be inferred. `model` is left with only its weights."""
    whole = model.proto.graph
    opsets = [onnx.helper.make_opsetid("", model.opset or OPSET)]
    opsets += [it for it in model.proto.opset_import if it.domain not in ("", "ai.onnx")]
    fed = model.signature.inputs
    inputs = [value for value in whole.input if value.name in fed]
    graph = onnx.helper.make_graph(whole.node, "model", inputs, whole.output, value_info=whole.value_info)
    graph.sparse_initializer.extend(whole.sparse_initializer)
    for at, tensor in reversed(list(enumerate(whole.initializer))):
        if byte_count(tensor) > _LARGEST_KEPT or (is_external(tensor) and not byte_count(tensor)):
            graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        else:
            graph.initializer.append(tensor)
            del whole.initializer[at]
    proto = onnx.helper.make_model(graph, opset_imports=opsets, functions=model.proto.functions)
    ir_version = min(model.proto.ir_version, _NEWEST_IR)
    for part in ("node", "input", "output", "value_info", "sparse_initializer"):
        whole.ClearField(part)
    model.proto.ClearField("functions")
    model.proto.ClearField("opset_import")
    try:
        if proto.functions:
            proto = import_module("onnx.inliner").inline_local_functions(proto)
        _load_external(model, proto.graph)
        proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    except _ONNX_ERRORS as error:
        raise DataError(f"{model.file}: its graph is damaged ({error}). Export it again.") from error
    proto.ir_version = max(
        ir_version, onnx.helper.find_min_ir_version_for(opsets[:1], ignore_unknown=True), 8
    )
    return OnnxModel(model.file, proto)


def _upgraded(skeleton: OnnxModel) -> OnnxModel:
    """Return the skeleton in an opset that the builder can add to."""
    if skeleton.opset >= OPSET:
        return skeleton
    try:
        proto = onnx.version_converter.convert_version(skeleton.proto, OPSET)
    except _ONNX_ERRORS as error:
        reason = str(error).strip().rpartition("failed: ")[2]
        raise DataError(
            f"{skeleton.file}: its opset {skeleton.opset} does not convert to {OPSET} ({reason}). "
            f"Export it again with opset {OPSET} or later."
        ) from error
    if skeleton.opset < 11:
        for node in nodes_of(proto.graph):
            if node.op_type == "Resize":
                _keep_old_sampling(node)
    return OnnxModel(skeleton.file, proto)


def cut(graph: Any, inputs: Collection[Any], outputs: Collection[Any]) -> set[str]:
    """Keep only what computes these outputs from these inputs, and return the names that it reads."""
    given = {value.name for value in inputs}
    needed, nodes = {value.name for value in outputs}, []
    for node in reversed(graph.node):
        if any(name in needed and name not in given for name in node.output):
            nodes.append(node)
            needed.update(_reads(node))
    kept = {
        "node": nodes[::-1],
        "input": [value for value in inputs if value.name in needed],
        "output": list(outputs),
        "initializer": [it for it in graph.initializer if it.name in needed and it.name not in given],
    }
    for part, items in kept.items():
        graph.ClearField(part)
        getattr(graph, part).extend(items)
    return needed


def _reads(node: Any) -> Iterator[str]:
    yield from filter(None, node.input)
    for subgraph in subgraphs_of(node):
        yield from (value.name for value in subgraph.output)
        for inner in subgraph.node:
            yield from _reads(inner)


def _load_external(model: OnnxModel, graph: Any) -> None:
    for tensor in filter(is_external, tensors_of(graph)):
        name, offset, length = model.external_range(tensor)
        [tensor.raw_data] = model.weight_file(name).read_ranges([(offset, length)])
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def _keep_old_sampling(resize: Any) -> None:
    """Opset 11 changed where Resize samples by default, and the converter lets that move every pixel."""
    settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    attributes = [it for it in resize.attribute if it.name not in settings]
    resize.ClearField("attribute")
    resize.attribute.extend([*attributes, *(onnx.helper.make_attribute(*item) for item in settings.items())])
