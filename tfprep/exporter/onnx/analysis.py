"""What the nodes of an ONNX graph show: how an output ends, how an input is rescaled, and randomness."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.models.onnx.model import nodes_of, onnx
from tfprep.models.signature import NO_RESCALING, Ending, Rescaling

_LINEAR_OPS = ("Gemm", "MatMul", "Conv", "ConvTranspose", "Einsum", "LogSoftmax")
_MOVING_OPS = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Dropout")
_APPROXIMATING_OPS = ("Resize", "Upsample", "QuantizeLinear", "DequantizeLinear")
_PART_TAKING_OPS = ("Slice", "Gather", "Split")
_RANGE_KEEPING_OPS = (*_PART_TAKING_OPS, "Resize", "Upsample", "Pad", "Clip", "Min", "Max")
_SELECTING_OPS = ("NonMaxSuppression", "NonZero", "Compress")
_LARGEST_BUILT_IN_BATCH = 256


def ending_of(name: str, producers: Mapping[str, Any]) -> Ending:
    """Find the last op that computes values, behind those that only move or approximate them."""
    node = producers.get(name)
    if node is None:
        return Ending("its input", "unknown")
    if node.op_type in (*_MOVING_OPS, *_APPROXIMATING_OPS):
        return ending_of(node.input[0], producers)
    reads_linear_op = any(
        producers[source].op_type in _LINEAR_OPS for source in node.input if source in producers
    )
    adds_bias = node.op_type == "Add" and reads_linear_op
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
    constants = _constants(graph)
    rescaling = NO_RESCALING
    while node := _next_node(graph, name):
        if node.op_type in ("Mul", "Div", "Add", "Sub"):
            number = _constant_operand(node, name, constants)
            if number is None:
                break
            rescaling = _followed_by(rescaling, node.op_type, number)
        elif not _keeps_range(node, name):
            break
        name = node.output[0]
    return None if rescaling == NO_RESCALING else rescaling


def _next_node(graph: Any, name: str) -> Any:
    """Return the one node that reads a tensor's values, or one of several that each take a channel."""
    readers = [node for node in graph.node if name in node.input and node.op_type != "Shape"]
    if len(readers) > 1 and any(node.op_type not in _PART_TAKING_OPS for node in readers):
        return None
    return readers[0] if readers else None


def _keeps_range(node: Any, name: str) -> bool:
    if node.op_type == "Concat":
        return True
    return node.op_type in (*_MOVING_OPS, *_RANGE_KEEPING_OPS) and node.input[0] == name


def _constant_operand(node: Any, name: str, constants: Mapping[str, NDArray[Any]]) -> float | None:
    """Return the mean of c, if the node computes `name <op> c` for a scalar or per-channel constant c."""
    if node.input[0] == name:
        operand = constants.get(node.input[1])
    elif node.op_type in ("Mul", "Add"):
        operand = constants.get(node.input[0])
    else:
        return None
    if operand is None or operand.size not in (1, 3):
        return None
    return float(operand.mean())


def _followed_by(rescaling: Rescaling, op: str, number: float) -> Rescaling:
    scale, offset = rescaling
    if op == "Add":
        return Rescaling(scale, offset + number)
    if op == "Sub":
        return Rescaling(scale, offset - number)
    if number == 0:
        return rescaling
    factor = number if op == "Mul" else 1 / number
    return Rescaling(scale * factor, offset * factor)


def is_random(graph: Any) -> bool:
    """Whether the graph draws random numbers, or has a Dropout whose `training_mode` may be on."""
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
    """Return candidates for a built-in batch size. Tracing leaves it as the first size of fixed reshapes."""
    constants = _constants(graph)
    shapes = [constants.get(node.input[1]) for node in graph.node if node.op_type == "Reshape"]
    first_sizes = {int(shape.flat[0]) for shape in shapes if shape is not None and shape.size}
    return sorted(size for size in first_sizes if 1 < size <= _LARGEST_BUILT_IN_BATCH)[:3]
