"""A builder of TensorFlow graphs whose values read like arithmetic.

    pixels = graph.placeholder("images", "uint8", (None, 28, 28, 1))
    scaled = pixels.cast("float32") / 127.5 - 1

Attributes at their defaults are left out, so that a server older than this code accepts the graph.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import EllipsisType
from typing import TypeAlias

from tfprep.errors import UsageError
from tfprep.exporter.graph_value import Constant, GraphValue
from tfprep.models.savedmodel.nodes import PREFIX
from tfprep.models.savedmodel.tensors import DTYPE_NUMBERS, shape_proto, tensor_proto
from tfprep.models.signature import Shape, is_float
from tfprep.protos.graph import AttrValue, FunctionDef, ListValue, NameAttrList, NodeDef
from tfprep.schema.labels import Classes

# TensorFlow Lite cannot write a number as text, so the digits of ids without a name come from a table.
_SPELLED_IDS = Classes(tuple(map(str, range(2048))))

Operand: TypeAlias = "Tensor | Constant"
"""A tensor, or a constant that takes the type of the tensor that it meets."""
Attr: TypeAlias = AttrValue | bool | int | str
_Index: TypeAlias = int | slice | EllipsisType | None


def type_attr(dtype: str) -> AttrValue:
    return AttrValue(type=DTYPE_NUMBERS[dtype])


def types_attr(dtypes: Sequence[str]) -> AttrValue:
    return AttrValue(list=ListValue(type=[DTYPE_NUMBERS[dtype] for dtype in dtypes]))


def shape_attr(shape: Shape) -> AttrValue:
    return AttrValue(shape=shape_proto(shape))


def function_attr(function: FunctionDef) -> AttrValue:
    return AttrValue(func=NameAttrList(name=function.signature.name))


@dataclass(eq=False)
class Scope:
    """The main graph, or the body of a function."""

    parent: "Scope | None" = None
    captures: "dict[Tensor, str]" = field(default_factory=dict)
    """Tensors from outside that the body uses, each with the argument that brings it in."""
    nodes: list[NodeDef] = field(default_factory=list)

    def reference(self, tensor: "Tensor") -> str:
        if tensor.scope is self:
            return tensor.name
        if self.parent is None:
            raise UsageError(
                "These tensors belong to different receivers. Build an export from one receiver."
            )
        return self.captures.setdefault(tensor, f"captured_{len(self.captures)}")


class Graph:
    """Nodes and functions, to be added to a model."""

    def __init__(self) -> None:
        self.main = self.scope = Scope()
        self.functions: list[FunctionDef] = []
        self._names: Counter[str] = Counter()

    def _unique_name(self, hint: str) -> str:
        """Return a valid, unused name for a node. `hint` may be any text, such as a feature's name."""
        stem = f"{PREFIX}/{re.sub('[^A-Za-z0-9_]', '_', hint)}"
        key = stem.lower()  # Python's loader ignores case.
        self._names[key] += 1
        count = self._names[key]
        return f"{stem}.{count}" if count > 1 else stem

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        """Within the block, add new nodes to `scope`."""
        outer = self.scope
        self.scope = scope
        try:
            yield
        finally:
            self.scope = outer

    def node(self, op: str, inputs: "Sequence[Tensor]", name: str | None = None, /, **attrs: Attr) -> NodeDef:
        node = NodeDef(name=self._unique_name(name or op), op=op)
        node.input.extend(self.scope.reference(tensor) for tensor in inputs)
        for key, value in attrs.items():
            node.attr[key].CopyFrom(_attr_value(value))
        self.scope.nodes.append(node)
        return node

    def output(self, node: NodeDef, dtype: str, shape: Shape = None, *, arg: str, index: int = 0) -> "Tensor":
        """Return one of a node's results. `arg` is its name in the op's definition, which functions need."""
        name = f"{node.name}:{index}" if self.scope is self.main else f"{node.name}:{arg}:{index}"
        return Tensor(self, self.scope, name, dtype, shape)

    def op(
        self, op: str, inputs: "Sequence[Tensor]", dtype: str, arg: str = "output", /, **attrs: Attr
    ) -> "Tensor":
        """Add a node, and return its one result."""
        return self.output(self.node(op, inputs, **attrs), dtype, arg=arg)

    def constant(self, value: object, dtype: str) -> "Tensor":
        if isinstance(value, float) and not is_float(dtype):
            raise UsageError(f"A tensor of {dtype} meets the number {value}. Use .cast('float32') first.")
        tensor = tensor_proto(value, dtype)
        constant = self.op("Const", [], dtype, dtype=type_attr(dtype), value=AttrValue(tensor=tensor))
        return constant.assume_shape(tuple(dim.size for dim in tensor.tensor_shape.dim))

    def operand(self, value: Operand, dtype: str) -> "Tensor":
        return value if isinstance(value, Tensor) else self.constant(value, dtype)

    def vector(self, sizes: "Sequence[Tensor | int]") -> "Tensor":
        """Return sizes as one int32 tensor."""
        if not any(isinstance(size, Tensor) for size in sizes):
            return self.constant(sizes, "int32")
        first, *others = (self.operand(size, "int32") for size in sizes)
        return first.apply("Pack", *others, N=len(sizes))

    def placeholder(self, name: str, dtype: str, shape: Shape) -> "Tensor":
        node = self.node("Placeholder", [], name, dtype=type_attr(dtype), shape=shape_attr(shape))
        return self.output(node, dtype, shape, arg="output")


@dataclass(frozen=True, eq=False)
class Tensor(GraphValue):
    """A value in a graph. It takes arithmetic, comparison and NumPy's basic indexing."""

    graph: Graph = field(repr=False)
    scope: Scope = field(repr=False)
    name: str
    dtype: str
    shape: Shape = None

    def apply(
        self, op: str, *others: "Tensor", dtype: str | None = None, arg: str = "output", **attrs: Attr
    ) -> "Tensor":
        """Run an op with this tensor as its first input, and this tensor's type as its attribute `T`."""
        return self.graph.op(op, [self, *others], dtype or self.dtype, arg, T=type_attr(self.dtype), **attrs)

    def assume_shape(self, shape: Shape) -> "Tensor":
        return Tensor(self.graph, self.scope, self.name, self.dtype, shape)

    def constant(self, value: object, dtype: str) -> "Tensor":
        return self.graph.constant(value, dtype)

    def cast(self, dtype: str) -> "Tensor":
        if dtype == self.dtype:
            return self
        if dtype not in DTYPE_NUMBERS or "string" in (dtype, self.dtype):
            raise UsageError(f"A tensor of {self.dtype} cannot be cast to {dtype}. Give it a fitting type.")
        node = self.graph.node("Cast", [self], SrcT=type_attr(self.dtype), DstT=type_attr(dtype))
        return self.graph.output(node, dtype, self.shape, arg="y")

    def combine(self, op: str, other: Operand, dtype: str | None = None) -> "Tensor":
        other = self.graph.operand(other, self.dtype)
        if other.dtype != self.dtype:
            raise UsageError(f"{op} of {self.dtype} and {other.dtype}: give both one type with .cast().")
        is_logical = self.dtype == "bool" and op.startswith("Logical")
        attrs = {} if is_logical else {"T": type_attr(self.dtype)}
        node = self.graph.node(op, [self, other], **attrs)
        shape = None  # It is tracked only if one side is a scalar.
        if self.shape == ():
            shape = other.shape
        elif other.shape == ():
            shape = self.shape
        return self.graph.output(node, dtype or self.dtype, shape, arg="z")

    def unary(self, op: str) -> "Tensor":
        return self.apply(op, arg="softmax" if op == "Softmax" else "y")

    def where(self, condition: "Tensor", otherwise: Operand) -> "Tensor":
        inputs = [condition, self, self.graph.operand(otherwise, self.dtype)]
        return self.graph.op("SelectV2", inputs, self.dtype, T=type_attr(self.dtype))

    def reduce(self, op: str, *axes: int) -> "Tensor":
        return self.apply(op, self.graph.vector(axes))

    def argmax(self, axis: int) -> "Tensor":
        return self.apply("ArgMax", self.constant(axis, "int32"), dtype="int64")

    def top_k(self, k: "Tensor | int") -> tuple["Tensor", "Tensor"]:
        """Use it only in the main graph, and not in the body of a branch or a loop."""
        node = self.graph.node("TopKV2", [self, self.graph.operand(k, "int32")], T=type_attr(self.dtype))
        columns = self.graph.output(node, "int32", arg="indices", index=1)
        return self.graph.output(node, self.dtype, arg="values"), columns

    def length(self, axis: int = 0) -> "Tensor":
        return self.apply("Shape", dtype="int32")[axis]

    def arange(self) -> "Tensor":
        inputs = [self.constant(0, "int32"), self.cast("int32"), self.constant(1, "int32")]
        return self.graph.op("Range", inputs, "int32").cast(self.dtype)

    def take(self, indices: Operand, axis: int = 0) -> "Tensor":
        # Slicing out a lone channel is free, and gathering is not.
        if isinstance(indices, int) and axis >= 0:
            return self[(*[slice(None)] * axis, indices)]
        indices = self.graph.operand(indices, "int32")
        inputs = [self, indices, self.constant(axis, "int32")]
        types = {
            "Tparams": type_attr(self.dtype),
            "Tindices": type_attr(indices.dtype),
            "Taxis": type_attr("int32"),
        }
        return self.graph.op("GatherV2", inputs, self.dtype, **types)

    def reshape(self, *sizes: "Tensor | int") -> "Tensor":
        return self.apply("Reshape", self.graph.vector(sizes))

    def transpose(self, *axes: int) -> "Tensor":
        return self.apply("Transpose", self.graph.vector(axes), arg="y")

    def unsqueeze(self, axis: int) -> "Tensor":
        return self.apply("ExpandDims", self.constant(axis, "int32"))

    def concat(self, *others: "Tensor", axis: int = 0) -> "Tensor":
        return self.apply("ConcatV2", *others, self.constant(axis, "int32"), N=1 + len(others))

    def pad(self, before: Sequence[int], after: Sequence[int], filler: int = 0) -> "Tensor":
        margins = self.constant(list(zip(before, after, strict=True)), "int32")
        return self.apply("PadV2", margins, self.constant(filler, self.dtype))

    def resize_bilinear(self, size: "Tensor") -> "Tensor":
        return self.apply("ResizeBilinear", size, arg="resized_images", half_pixel_centers=True)

    def class_names(self, classes: Classes) -> "Tensor":
        """Look each id up among the classes, then among `_SPELLED_IDS`. Any other gets an empty name."""
        table = [""]
        indices = self.constant(0, "int64")
        for known in (_SPELLED_IDS, classes):  # The later one overrides the earlier.
            if not known:
                continue
            is_known = (self >= known.ids.start) & (self < known.ids.stop)
            indices = (self + (len(table) - known.first)).where(is_known, indices)
            table += known.names
        return self.constant(table, "string").take(indices.cast("int32"))

    def __truediv__(self, other: Operand) -> "Tensor":
        if not is_float(self.dtype):
            raise UsageError(
                f"/ divides floats, and this tensor is {self.dtype}. Use .cast('float32') or //."
            )
        return self.combine("RealDiv", other)

    def __or__(self, other: Operand) -> "Tensor":
        return self.combine("LogicalOr", other)

    def __invert__(self) -> "Tensor":
        return self.graph.op("LogicalNot", [self], "bool", "y").assume_shape(self.shape)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value until the graph runs")

    __iter__ = None  # Python would otherwise iterate by indexing, for ever.

    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> "Tensor":
        begin, end, strides = [], [], []
        masks: Counter[str] = Counter()
        for axis, item in enumerate(key if isinstance(key, tuple) else (key,)):
            if isinstance(item, int):
                span = slice(item, item + 1)
                flags = {"shrink_axis": True}
            elif isinstance(item, slice):
                span = item
                flags = {"begin": item.start is None, "end": item.stop is None}
            else:
                span = slice(0)
                flags = {"new_axis": item is None, "ellipsis": item is ...}
            begin.append(span.start or 0)
            end.append(span.stop or 0)
            strides.append(span.step or 1)
            masks.update({f"{flag}_mask": 1 << axis for flag, is_set in flags.items() if is_set})
        bounds = [self.graph.constant(values, "int32") for values in (begin, end, strides)]
        return self.apply(
            "StridedSlice", *bounds, dtype=None, arg="output", Index=type_attr("int32"), **masks
        )


def _attr_value(value: Attr) -> AttrValue:
    if isinstance(value, AttrValue):
        return value
    if isinstance(value, bool):
        return AttrValue(b=value)
    return AttrValue(i=value) if isinstance(value, int) else AttrValue(s=value.encode())
