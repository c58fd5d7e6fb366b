"""A model's graph without its large weights, in an opset that the export's builder can add to.

The onnx package copies a whole model at each step, and cannot copy one of 2 GB at all. So the large weights
stay where they are, and a skeleton of the graph takes them as inputs until the export is put together.
"""

from collections.abc import Collection, Iterator
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from typing import Any

from tfprep.errors import DataError
from tfprep.exporter.onnx.graph import OPSET
from tfprep.models.onnx.model import (
    STANDARD_DOMAINS,
    OnnxModel,
    byte_count,
    is_external,
    nodes_of,
    onnx,
    subgraphs_of,
    tensors_of,
)

_LARGEST_KEPT = 1024
"""In bytes. Smaller tensors may be shapes or axes, whose values the conversion and the inference read."""
_OLDEST_IR = 8
_NEWEST_IR = 10
"""What onnxruntime 1.18 reads. The onnx package stamps its own newest on files that do not need it."""
_ONNX_ERRORS = (
    RuntimeError,
    ValueError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.version_converter.ConvertError,
)


def take_skeleton(model: OnnxModel) -> OnnxModel:
    """Return the skeleton, with every shape that can be inferred. `model` is left with only its weights."""
    whole = model.proto.graph
    standard_opset = onnx.helper.make_opsetid("", model.opset or OPSET)
    custom_opsets = [opset for opset in model.proto.opset_import if opset.domain not in STANDARD_DOMAINS]
    fed = model.signature.inputs
    inputs = [value for value in whole.input if value.name in fed]
    nodes = _sorted_nodes(model)
    graph = onnx.helper.make_graph(nodes, "model", inputs, whole.output, value_info=whole.value_info)
    graph.sparse_initializer.extend(whole.sparse_initializer)
    for at, tensor in reversed(list(enumerate(whole.initializer))):
        size = byte_count(tensor)
        may_be_large = size == 0 and is_external(tensor)  # Some types have no size that `byte_count` knows.
        if size > _LARGEST_KEPT or may_be_large:
            graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        else:
            graph.initializer.append(tensor)
            del whole.initializer[at]
    opsets = [standard_opset, *custom_opsets]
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
    needed_version = onnx.helper.find_min_ir_version_for([standard_opset], ignore_unknown=True)
    proto.ir_version = max(ir_version, needed_version, _OLDEST_IR)
    return OnnxModel(model.file, proto)


def _sorted_nodes(model: OnnxModel) -> list[Any]:
    """Return each node after those that it reads. Converters to float16 put their casts at the end."""
    nodes = list(model.proto.graph.node)
    makers = {name: at for at, node in enumerate(nodes) for name in node.output}
    sources = {}
    for at, node in enumerate(nodes):
        sources[at] = [makers[name] for name in _reads(node) if name in makers]
    if all(source < at for at in sources for source in sources[at]):
        return nodes
    try:
        return [nodes[at] for at in TopologicalSorter(sources).static_order()]
    except CycleError:
        raise DataError(f"{model.file}: its graph is damaged (it has a cycle). Export it again.") from None


def upgraded(skeleton: OnnxModel) -> OnnxModel:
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
    needed = {value.name for value in outputs}
    nodes = []
    for node in reversed(graph.node):
        if any(name in needed and name not in given for name in node.output):
            nodes.append(node)
            needed.update(_reads(node))
    not_fed = needed - given
    used_inputs = [value for value in inputs if value.name in needed]
    used_weights = [tensor for tensor in graph.initializer if tensor.name in not_fed]
    kept = {"node": nodes[::-1], "input": used_inputs, "output": list(outputs), "initializer": used_weights}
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
    attributes = [attribute for attribute in resize.attribute if attribute.name not in settings]
    attributes += [onnx.helper.make_attribute(name, value) for name, value in settings.items()]
    resize.ClearField("attribute")
    resize.attribute.extend(attributes)
