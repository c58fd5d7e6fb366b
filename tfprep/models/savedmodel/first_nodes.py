"""What the first nodes of a graph do to an input: how they rescale it, and where they expect its channels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.models.savedmodel.nodes import (
    LONGEST_TRACE,
    VALUE_PRESERVING,
    GraphIndex,
    node_name,
    output_index,
)
from tfprep.models.savedmodel.tensors import read_floats
from tfprep.models.signature import NO_RESCALING, Rescaling
from tfprep.protos.graph import FunctionDef, NodeDef

_Port: TypeAlias = tuple[str, int]
"""A node or a function's argument, and the index of one of its outputs."""

_TAKES_A_PART = ("StridedSlice", "Slice", "GatherV2", "Unpack")
_JOINS = ("Pack", "ConcatV2")
_KEEPS_RANGE = (
    *_TAKES_A_PART,
    *("Transpose", "ReverseV2", "Pad", "PadV2", "MirrorPad"),
    *("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea", "ScaleAndTranslate"),
    *("ClipByValue", "Minimum", "Maximum"),
)
_KEEPS_AXES = ("Identity", "Cast", "EnsureShape", "Pad", "Mul", "RealDiv", "Sub", "Add", "AddV2")
_READS_NO_VALUES = ("Shape", "Rank", "Size")
_ADDS = ("Add", "AddV2", "BiasAdd")
# Keras's `Normalization` computes its divisor in the graph, as `maximum(sqrt(variance), epsilon)`.
_FOLDED: dict[str, Callable[..., Any]] = {"Sqrt": np.sqrt, "Maximum": np.maximum, "RealDiv": np.divide}
_DEEPEST_CONSTANT = 32


@dataclass(frozen=True)
class _Frame:
    """The main graph, or one call of a function."""

    nodes: dict[str, NodeDef]
    function: FunctionDef | None = None
    call: NodeDef | None = None
    caller: "_Frame | None" = None

    def readers(self, port: _Port) -> Iterator[tuple[NodeDef, int]]:
        """Yield each node that reads a tensor's values, with the tensor's index among its inputs."""
        for node in self.nodes.values():
            for position, reference in enumerate(node.input):
                if _port(reference) == port and reference[0] != "^" and node.op not in _READS_NO_VALUES:
                    yield node, position

    def returned_as(self, port: _Port) -> "tuple[_Frame, _Port] | None":
        """Return the caller's frame and its port for a tensor, if the function returns that tensor."""
        if self.function is not None and self.call is not None and self.caller:
            for position, result in enumerate(self.function.signature.output_arg):
                if _port(self.function.ret.get(result.name, "")) == port:
                    return self.caller, (self.call.name, position)
        return None

    def constant(self, reference: str, depth: int = 0) -> NDArray[np.float64] | None:
        """Return a tensor's numbers if constants alone give them. A variable is none: it may be trained."""
        if depth > _DEEPEST_CONSTANT:
            return None
        node = self.nodes.get(node_name(reference))
        if node is None:
            if self.function is None or self.call is None or self.caller is None:
                return None
            names = (argument.name for argument in self.function.signature.input_arg)
            passed = dict(zip(names, self.call.input, strict=False)).get(reference)
            return self.caller.constant(passed, depth + 1) if passed else None
        if node.op == "Const":
            return read_floats(node.attr["value"].tensor)
        if node.op in VALUE_PRESERVING and output_index(reference) < len(node.input):
            return self.constant(node.input[output_index(reference)], depth + 1)
        if node.op in _FOLDED:
            operands = [self.constant(name, depth + 1) for name in node.input if name[0] != "^"]
            if all(operand is not None for operand in operands):
                return np.asarray(_FOLDED[node.op](*operands))
        return None


def _leading_nodes(
    index: GraphIndex, needed: dict[str, NodeDef], tensor: str
) -> Iterator[tuple[_Frame, NodeDef, int]]:
    """Follow a tensor, into calls too, for as long as one node reads it. Of several slices, follow one.

    Yields each such node with its frame, and the tensor's index among its inputs.
    """
    frame = _Frame(needed)
    port = _port(tensor)
    for _ in range(LONGEST_TRACE):
        readers = list(frame.readers(port))
        if not readers:
            in_caller = frame.returned_as(port)
            if in_caller is None:
                return
            frame, port = in_caller
            continue
        if len(readers) > 1 and any(reader.op not in _TAKES_A_PART for reader, _ in readers):
            return
        node, position = readers[0]
        callee = index.callee(node)
        if callee is not None and position < len(callee.signature.input_arg):
            frame = _Frame({inner.name: inner for inner in callee.node_def}, callee, node, frame)
            port = callee.signature.input_arg[position].name, 0
        elif node.op == "IdentityN":
            port = node.name, position
        else:
            yield frame, node, position
            port = node.name, 0


def leading_rescaling(index: GraphIndex, needed: dict[str, NodeDef], tensor: str) -> Rescaling | None:
    """Return the rescaling that the `needed` nodes first apply to a tensor, as Keras's `Rescaling` does."""
    scale, offset = NO_RESCALING
    for frame, node, position in _leading_nodes(index, needed, tensor):
        if node.op in _JOINS or (position == 0 and node.op in (*VALUE_PRESERVING, *_KEEPS_RANGE)):
            continue
        after = _after(frame, node, position, scale, offset)
        if after is None:
            break
        scale, offset = after
    rescaling = Rescaling(float(np.mean(scale)), float(np.mean(offset)))
    return None if rescaling == NO_RESCALING else rescaling


def reads_channels_first(index: GraphIndex, needed: dict[str, NodeDef], tensor: str) -> bool:
    """Whether the first node that gives an image's axes a meaning takes them for [N, C, H, W]."""
    for frame, node, _ in _leading_nodes(index, needed, tensor):
        if node.op == "Transpose" and len(node.input) > 1:
            order = frame.constant(node.input[1])
            return order is not None and order.tolist() == [0, 2, 3, 1]
        if "data_format" in node.attr:
            return node.attr["data_format"].s == b"NCHW"
        if node.op not in _KEEPS_AXES:
            break
    return False


def _after(frame: _Frame, node: NodeDef, position: int, scale: Any, offset: Any) -> tuple[Any, Any] | None:
    """Return the scale and the offset after a node, or None unless it is arithmetic with a constant."""
    if node.op not in ("Mul", "RealDiv", "Sub", *_ADDS) or len(node.input) < 2 or position > 1:
        return None
    try:
        with np.errstate(all="raise"):
            number = frame.constant(node.input[1 - position])
            if number is None:
                return None
            if node.op == "Mul":
                return scale * number, offset * number
            if node.op in _ADDS:
                return scale, offset + number
            if node.op == "Sub" and position == 0:
                return scale, offset - number
            if node.op == "RealDiv" and position == 0:
                return scale / number, offset / number
    except (FloatingPointError, ValueError, TypeError):  # The constants have unlike shapes, or divide by 0.
        pass
    return None


def _port(reference: str) -> _Port:
    return node_name(reference), output_index(reference)
