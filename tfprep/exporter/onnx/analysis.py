"""What the nodes of an ONNX graph show: how an output ends, how an input is rescaled, and randomness."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.models.onnx.model import nodes_of, onnx
from tfprep.models.signature import Ending, Rescaling

_LINEAR_OPS = ("Gemm", "MatMul", "Conv", "ConvTranspose", "Einsum", "LogSoftmax")
_MOVING_OPS = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Dropout")
_APPROXIMATING_OPS = ("Resize", "Upsample", "QuantizeLinear", "DequantizeLinear")
_RANGE_KEEPING_OPS = ("Resize", "Upsample", "Pad", "Slice", "Gather", "Clip", "Min", "Max")
_SELECTING_OPS = ("NonMaxSuppression", "NonZero", "Compress")
_LARGEST_BUILT_IN_BATCH = 256


def ending_of(name: str, producers: Mapping[str, Any]) -> Ending:
    """Find the last op that computes values, behind those that only move or approximate them."""
    node = producers.get(name)
    if node is None:
        return Ending("its input", "unknown")
    if node.op_type in (*_MOVING_OPS, *_APPROXIMATING_OPS):
        return ending_of(node.input[0], producers)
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


def leading_rescaling(graph: Any, name: str) -> Rescaling | None:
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
        elif node.op_type not in (*_MOVING_OPS, *_RANGE_KEEPING_OPS) or node.input[0] != name:
            break
        name = node.output[0]
    return None if (scale, offset) == (1, 0) else Rescaling(scale, offset)


def is_random(graph: Any) -> bool:
    off = {name for name, value in _constants(graph).items() if value.dtype == bool and not value.any()}
    for node in nodes_of(graph):
        drops = node.op_type == "Dropout" and len(node.input) == 3 and node.input[2] not in {"", *off}
        if drops or node.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
            return True
    return False


def selects_rows(graph: Any) -> bool:
    """Whether the number of rows in an output may depend on the image, as that of a detector's boxes does."""
    return any(node.op_type in _SELECTING_OPS for node in nodes_of(graph))


def built_in_batch_sizes(graph: Any) -> list[int]:
    """Return the first sizes of the graph's fixed reshapes. Tracing leaves the example's batch size there."""
    constants = _constants(graph)
    shapes = [constants.get(node.input[1]) for node in graph.node if node.op_type == "Reshape"]
    firsts = {int(shape.flat[0]) for shape in shapes if shape is not None and shape.size}
    return sorted(size for size in firsts if 1 < size <= _LARGEST_BUILT_IN_BATCH)[:3]
