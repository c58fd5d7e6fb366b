"""Reading the ONNX file that `--model` names, and describing it to the plan.

The onnx package copies a whole model at each step, and cannot copy one of 2 GB at all. So the large weights
stay where they are, and a skeleton of the graph takes them as inputs until the export is put together.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.diagnostics.models import ModelWarning
from tfprep.errors import DataError, UsageError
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
    Ending,
    ModelDescription,
    Rescaling,
    RunError,
    Signature,
    TensorSpec,
    listed,
)
from tfprep.storage.location import Location
from tfprep.text import storable

COUNT = "num_detections"
"""The output that says how many rows of each image's ragged outputs are its own."""

_LINEAR_OPS = ("Gemm", "MatMul", "Conv", "ConvTranspose", "Einsum", "LogSoftmax")
_MOVING_OPS = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Dropout")
_APPROXIMATING_OPS = ("Resize", "Upsample", "QuantizeLinear", "DequantizeLinear")
_SELECTING_OPS = ("NonMaxSuppression", "NonZero", "Compress")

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
    own: Signature
    """The inputs and outputs as the graph has them. The description's take a batch of any size."""
    batch_size: int | None
    """How many samples the graph takes at a time, if that is fixed."""
    unbatched: frozenset[str]
    """The outputs that lack the dimension of a batch of 1."""
    description: ModelDescription


def read_trained(file: Location, endpoints: Endpoints) -> TrainedOnnx:
    """Read the part of a model that is to be served. Raises `DataError` if a runtime could not load it."""
    model = read_onnx(file)
    if CARD_KEY in model.metadata:
        raise already_exported(file)
    weight_files = model.weight_files()
    skeleton = _take_skeleton(model)
    own = _choose_endpoints(skeleton, {tensor.name for tensor in model.proto.graph.initializer}, endpoints)
    producers = {name: node for node in skeleton.proto.graph.node for name in node.output}
    endings = {name: _ending(name, producers) for name in own.outputs}
    ops = {node.op_type for node in nodes_of(skeleton.proto.graph)}
    skeleton = _upgraded(skeleton)
    try:
        Runtime(skeleton.proto, optimize=False)
    except RunError as error:
        raise DataError(f"{file}: {error} Export it again with standard ops and opset 18.") from error
    randomness = ModelWarning.RANDOM_ONNX_MODEL if _is_random(skeleton.proto.graph) else None
    rescalings = {name: found for name in own.inputs if (found := _rescaling(skeleton.proto.graph, name))}
    batch_size = _batch_size(file, own)
    selects = not ops.isdisjoint(_SELECTING_OPS)
    unbatched = frozenset(
        name for name, spec in own.outputs.items() if batch_size == 1 and _lacks_batch(spec, selects)
    )
    signature = _for_any_batch(own, batch_size, unbatched) if batch_size else own
    endings = {name: endings.get(name, Ending("Shape", "unknown")) for name in signature.outputs}
    description = ModelDescription(
        storable(file.name), signature, endings, endpoints.input, randomness, rescalings
    )
    return TrainedOnnx(model, weight_files, skeleton, own, batch_size, unbatched, description)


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


def _ending(name: str, producers: Mapping[str, Any]) -> Ending:
    """Find the last op that computes values, behind those that only move or approximate them."""
    node = producers.get(name)
    if node is None:
        return Ending("its input", "unknown")
    if node.op_type in (*_MOVING_OPS, *_APPROXIMATING_OPS):
        return _ending(node.input[0], producers)
    sources = [producers[it].op_type for it in node.input if it in producers]
    adds_bias = node.op_type == "Add" and any(op in _LINEAR_OPS for op in sources)
    return Ending.of(node.op_type, is_linear=adds_bias or node.op_type in _LINEAR_OPS)


def _constants(graph: Any) -> dict[str, NDArray[Any]]:
    """Return the skeleton's small tensors, also under the names that casts and reshapes give them."""
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name.startswith(("value_float", "value_int")):
            values[node.output[0]] = np.array(onnx.helper.get_attribute_value(node.attribute[0]))
        elif node.op_type == "Constant" and node.attribute[0].name == "value":
            values[node.output[0]] = onnx.numpy_helper.to_array(node.attribute[0].t)
        elif node.op_type in _MOVING_OPS and node.input[0] in values:
            values[node.output[0]] = values[node.input[0]]
    return values


def _rescaling(graph: Any, name: str) -> Rescaling | None:
    """Follow an input for as long as it is only moved, or changed by one constant for each channel."""
    constants, scale, offset = _constants(graph), 1.0, 0.0
    while len(users := [it for it in graph.node if name in it.input and it.op_type != "Shape"]) == 1:
        [node] = users
        if node.op_type in ("Mul", "Div", "Add", "Sub"):
            is_first = node.input[0] == name
            other = constants.get(node.input[is_first])
            if other is None or other.size not in (1, 3) or not (is_first or node.op_type in ("Mul", "Add")):
                break
            number = float(other.mean())
            if node.op_type in ("Add", "Sub"):
                offset += number if node.op_type == "Add" else -number
            elif number:
                factor = number if node.op_type == "Mul" else 1 / number
                scale, offset = scale * factor, offset * factor
        elif node.op_type not in _MOVING_OPS:
            break
        name = node.output[0]
    return None if (scale, offset) == (1, 0) else Rescaling(scale, offset)


def _is_random(graph: Any) -> bool:
    off = {name for name, value in _constants(graph).items() if value.dtype == bool and not value.any()}
    for node in nodes_of(graph):
        drops = node.op_type == "Dropout" and len(node.input) == 3 and node.input[2] not in {"", *off}
        if drops or node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
            return True
    return False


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
    resize.attribute.extend([*attributes, *(onnx.helper.make_attribute(*it) for it in settings.items())])
