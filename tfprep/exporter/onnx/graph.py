"""A builder of ONNX graphs, whose values read like arithmetic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from tfprep.exporter.graph_value import Constant, GraphValue
from tfprep.models.onnx.model import dtype_name, onnx
from tfprep.models.onnx.names import PREFIX
from tfprep.models.signature import Shape
from tfprep.schema.labels import Classes

OPSET = 18
"""The opset that the builder's ops are written for. They mean the same in later ones."""

OnnxOperand: TypeAlias = "Value | Constant"
Dimensions: TypeAlias = Sequence[int | str | None] | None
"""A shape in which a string names a size that is not fixed."""

_DTYPE_NUMBERS = {dtype_name(number): number for number in onnx.helper.get_all_tensor_dtypes()}
_RENAMED_OPS = {
    "RealDiv": "Div",
    "FloorDiv": "Div",
    "Minimum": "Min",
    "Maximum": "Max",
    "LessEqual": "LessOrEqual",
    "GreaterEqual": "GreaterOrEqual",
    "LogicalAnd": "And",
}


class OnnxGraph:
    """A graph under construction. Its subgraphs may use its values."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self.proto = onnx.GraphProto(name="tfprep")
        self._numbers = numbers or count()

    def subgraph(self) -> "OnnxGraph":
        return OnnxGraph(self._numbers)

    def new_name(self, hint: str) -> str:
        return f"{PREFIX}{hint}_{next(self._numbers)}"

    def input(self, dtype: str, shape: Dimensions, name: str = "") -> "Value":
        name = name or self.new_name("input")
        self.proto.input.append(onnx.helper.make_tensor_value_info(name, _DTYPE_NUMBERS[dtype], shape))
        return Value(self, name, dtype)

    def output(self, value: "Value", shape: Dimensions = None, name: str = "") -> None:
        name = self.named(value, name or self.new_name("output")).name
        self.proto.output.append(onnx.helper.make_tensor_value_info(name, _DTYPE_NUMBERS[value.dtype], shape))

    def named(self, value: "Value", name: str) -> "Value":
        self.proto.node.append(onnx.helper.make_node("Identity", [value.name], [name], self.new_name("Name")))
        return Value(self, name, value.dtype)

    def constant(self, value: object, dtype: str = "int64") -> "Value":
        kind = onnx.helper.tensor_dtype_to_np_dtype(_DTYPE_NUMBERS[dtype])
        name = self.new_name("constant")
        self.proto.initializer.append(onnx.numpy_helper.from_array(np.array(value, kind), name))
        return Value(self, name, dtype)

    def operand(self, value: OnnxOperand, dtype: str = "int64") -> "Value":
        return value if isinstance(value, Value) else self.constant(value, dtype)

    def node(
        self, op: str, inputs: Sequence["Value | None"], dtypes: Sequence[str], **attributes: Any
    ) -> list["Value"]:
        """Add a node with an output of each type. None skips an optional input."""
        outputs = [Value(self, self.new_name(op), dtype) for dtype in dtypes]
        sources = [value.name if value else "" for value in inputs]
        names = [output.name for output in outputs]
        self.proto.node.append(onnx.helper.make_node(op, sources, names, names[0], **attributes))
        return outputs

    def capture(self, value: "Value") -> "Value":
        """Return a value of an enclosing graph as one of this graph, so that ops on it are added here."""
        return Value(self, value.name, value.dtype)


@dataclass(frozen=True, eq=False)
class Value(GraphValue):
    """A tensor in an ONNX graph. A size is an int64 vector, even that of one axis."""

    graph: OnnxGraph
    name: str
    dtype: str
    shape: Shape = None

    def apply(self, op: str, *others: "Value | None", dtype: str | None = None, **attributes: Any) -> "Value":
        """Return the output of an op whose first input is this value."""
        return self.graph.node(op, [self, *others], [dtype or self.dtype], **attributes)[0]

    def like(self, other: OnnxOperand) -> "Value":
        """Return `other` as a value. A constant takes this value's type."""
        return self.graph.operand(other, self.dtype)

    def assume_shape(self, shape: Shape) -> "Value":
        return replace(self, shape=shape)

    def constant(self, value: object, dtype: str) -> "Value":
        return self.graph.constant(value, dtype)

    def cast(self, dtype: str) -> "Value":
        return self if dtype == self.dtype else self.apply("Cast", dtype=dtype, to=_DTYPE_NUMBERS[dtype])

    def unary(self, op: str) -> "Value":
        return self.apply(op)

    def combine(self, op: str, other: OnnxOperand, dtype: str | None = None) -> "Value":
        return self.apply(_RENAMED_OPS.get(op, op), self.like(other), dtype=dtype)

    def where(self, condition: "Value", otherwise: OnnxOperand) -> "Value":
        return self.graph.node("Where", [condition, self, self.like(otherwise)], [self.dtype])[0]

    def reduce(self, op: str, *axes: int) -> "Value":
        return self.apply(f"Reduce{op}", self.graph.constant(axes), keepdims=0)

    def argmax(self, axis: int) -> "Value":
        return self.apply("ArgMax", dtype="int64", axis=axis, keepdims=0)

    def top_k(self, k: "Value | int") -> tuple["Value", "Value"]:
        best, columns = self.graph.node("TopK", [self, _vector(self.graph, [k])], [self.dtype, "int64"])
        return best, columns

    def sizes(self, start: int, stop: int | None = None) -> "Value":
        """Return `shape[start:stop]`."""
        return self.apply("Shape", dtype="int64", start=start, end=stop)

    def length(self, axis: int = 0) -> "Value":
        return self.sizes(axis, axis + 1)

    def scalar(self) -> "Value":
        """Return the one element, without any axis."""
        return self.reshape()

    def arange(self) -> "Value":
        return self.like(0).apply("Range", self.scalar(), self.like(1))

    def take(self, indices: OnnxOperand, axis: int = 0) -> "Value":
        return self.apply("Gather", self.graph.operand(indices), axis=axis)

    def window(self, starts: OnnxOperand, stops: OnnxOperand, axes: Sequence[int]) -> "Value":
        """Slice along these axes."""
        return self.apply("Slice", *map(self.graph.operand, (starts, stops, axes)))

    def reshape(self, *sizes: "Value | int") -> "Value":
        """Reshape to these numbers and vectors of sizes. A size of 0 means an empty axis."""
        return self.apply("Reshape", _vector(self.graph, sizes), allowzero=1)

    def transpose(self, *axes: int) -> "Value":
        return self.apply("Transpose", perm=axes)

    def unsqueeze(self, axis: int) -> "Value":
        return self.apply("Unsqueeze", self.graph.constant([axis]))

    def concat(self, *others: "Value", axis: int = 0) -> "Value":
        return self.apply("Concat", *others, axis=axis)

    def with_blanks(self, count: "Value") -> "Value":
        """Return this batch with `count` samples of zeros appended."""
        blank = self.constant("" if self.dtype == "string" else 0, self.dtype)
        return self.concat(blank.apply("Expand", _vector(self.graph, [count, self.sizes(1)])))

    # onnxruntime's optimizer overlooks the `axes` of Pad and Resize, so these two state every axis.

    def pad(
        self, before: Sequence["Value | int"], after: Sequence["Value | int"], filler: int = 0
    ) -> "Value":
        return self.apply("Pad", _vector(self.graph, [*before, *after]), self.like(filler))

    def resize(self, size: "Value", **attributes: Any) -> "Value":
        """Resize [N, C, H, W] to another height and width."""
        return self.apply("Resize", None, None, self.sizes(0, 2).concat(size), **attributes)

    def resize_bilinear(self, size: "Value") -> "Value":
        return self.resize(size, mode="linear")

    def class_names(self, classes: Classes) -> "Value":
        digits = self.cast("string").where(self >= 0, self.constant("", "string"))
        if not classes:
            return digits
        indices = self - classes.first
        is_known = (indices >= 0) & (indices < len(classes))
        return self.constant(classes.names, "string").take(indices.where(is_known, 0)).where(is_known, digits)


def _vector(graph: OnnxGraph, sizes: Sequence[Value | int]) -> Value:
    if all(isinstance(size, int) for size in sizes):
        return graph.constant(sizes)
    parts = []
    for size in sizes:
        parts.append(graph.capture(size) if isinstance(size, Value) else graph.constant([size]))
    return Value.concat(*parts)
