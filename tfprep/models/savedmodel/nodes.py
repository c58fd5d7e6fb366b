"""Walks over a graph and its functions: what an output needs, how it ends, and how an input is rescaled."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.models.savedmodel.tensors import read_floats
from tfprep.models.signature import Rescaling
from tfprep.protos.graph import FunctionDef, GraphDef, NodeDef

PREFIX = "tfprep"
"""Begins the name of every node and function that export adds to a model."""

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_VALUE_PRESERVING = (
    *("Identity", "IdentityN", "StopGradient", "Snapshot", "CheckNumerics", "EnsureShape"),
    *("Cast", "Reshape", "Squeeze", "ExpandDims"),
)
_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_LONGEST_TRACE = 1000  # A damaged graph may hold a cycle.

_Numbers: TypeAlias = NDArray[np.float64]
_Port: TypeAlias = tuple[str, int]
"""A node or a function's argument, and which of its outputs."""

_KEEPS_RANGE = (
    *("Transpose", "ReverseV2", "StridedSlice", "Slice", "Pad", "PadV2", "MirrorPad"),
    *("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea", "ScaleAndTranslate"),
    *("ClipByValue", "Minimum", "Maximum"),
)
_KEEPS_AXES = ("Identity", "Cast", "EnsureShape", "Pad", "Mul", "RealDiv", "Sub", "Add", "AddV2")
_READS_NO_VALUES = ("Shape", "Rank", "Size")
_ADDS = ("Add", "AddV2", "BiasAdd")
# Keras's `Normalization` computes its divisor in the graph, as `maximum(sqrt(variance), epsilon)`.
_FOLDED: dict[str, Callable[..., Any]] = {"Sqrt": np.sqrt, "Maximum": np.maximum, "RealDiv": np.divide}
_DEEPEST_CONSTANT = 32


def node_name(reference: str) -> str:
    """The node in `node`, `node:1`, `node:output:1` or `^node`."""
    return reference.lstrip("^").partition(":")[0]


def canonical(reference: str) -> str:
    """The one spelling of a tensor of the main graph: `node:0`, not `node`."""
    return reference if ":" in reference or reference.startswith("^") else f"{reference}:0"


def output_index(reference: str) -> int:
    last = reference.rpartition(":")[2]
    return int(last) if ":" in reference and last.isdecimal() else 0


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    """The nodes of the main graph, then those of every function."""
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def placements(graph: GraphDef) -> dict[str, int]:
    """How many nodes are pinned to each device."""
    return dict(sorted(Counter(node.device for node in all_nodes(graph) if node.device).items()))


class GraphIndex:
    """A graph's nodes and functions by name. References to what is absent are passed over."""

    def __init__(self, graph: GraphDef) -> None:
        self.nodes = {node.name: node for node in graph.node}
        self._functions = {function.signature.name: function for function in graph.library.function}

    def needed_by(self, targets: Iterable[str], fed: Collection[str] = ()) -> dict[str, NodeDef]:
        """The nodes of the main graph that run to give `targets` when the tensors in `fed` are supplied."""
        supplied = {*map(canonical, fed), *(f"^{node_name(tensor)}" for tensor in fed)}
        needed: dict[str, NodeDef] = {}
        pending = list(targets)
        while pending:
            reference = pending.pop()
            name = node_name(reference)
            if name not in needed and name in self.nodes and canonical(reference) not in supplied:
                needed[name] = self.nodes[name]
                pending += needed[name].input
        return needed

    def ops_run_by(self, nodes: Iterable[NodeDef]) -> set[str]:
        """The kinds of op among these nodes and in the functions that they call."""
        ops: set[str] = set()
        callers: set[str] = set()
        entered: set[str] = set()
        pending = list(nodes)
        while pending:
            node = pending.pop()
            # Reading attributes is the slow part, and one node shows whether its kind of op calls functions.
            if node.op in ops and node.op not in callers:
                continue
            ops.add(node.op)
            for name in self._functions.keys() & _functions_named(node):
                callers.add(node.op)
                if name not in entered:
                    entered.add(name)
                    pending += self._functions[name].node_def
        return ops

    def callee(self, node: NodeDef) -> FunctionDef | None:
        """Return the function that a node calls, if it is a plain call."""
        return self._functions.get(node.attr["f"].func.name if node.op in _CALLS else node.op)

    def last_op(self, tensor: str) -> str:
        """The kind of op that computes a tensor's values, looking through calls, casts and reshapes.

        The sum that ends a dense layer counts as `BiasAdd`, however it is written.
        """
        nodes = self.nodes
        for _ in range(_LONGEST_TRACE):
            if (node := nodes.get(node_name(tensor))) is None:
                break
            callee = self.callee(node)
            index = output_index(tensor)
            if callee is not None and index < len(callee.signature.output_arg):
                nodes = {inner.name: inner for inner in callee.node_def}
                tensor = callee.ret.get(callee.signature.output_arg[index].name, "")
            elif node.op in _VALUE_PRESERVING and index < len(node.input):
                tensor = node.input[index]
            else:
                terms = [nodes[name].op for name in map(node_name, node.input) if name in nodes]
                is_dense = node.op in ("Add", "AddV2") and not {"MatMul", "Conv2D"}.isdisjoint(terms)
                return "BiasAdd" if is_dense else node.op
        return "Identity"


def _functions_named(node: NodeDef) -> Iterator[str]:
    yield node.op
    for value in node.attr.values():
        if (kind := value.WhichOneof("value")) == "func":
            yield value.func.name
        elif kind == "list":
            yield from (function.name for function in value.list.func)


def variable_name(node: NodeDef) -> str:
    """Return the name of a node's variable. Handles with one shared name are one variable."""
    shared = node.attr["shared_name"].s.decode(errors="replace") if "shared_name" in node.attr else ""
    return shared or node.name


def variable_names(nodes: Iterable[NodeDef]) -> set[str]:
    return {variable_name(node) for node in nodes if node.op in _VARIABLES}


@dataclass(frozen=True)
class _Frame:
    """The main graph, or one call of a function."""

    nodes: dict[str, NodeDef]
    function: FunctionDef | None = None
    call: NodeDef | None = None
    caller: "_Frame | None" = None

    def readers(self, port: _Port) -> Iterator[tuple[NodeDef, int]]:
        """Yield each node that reads a tensor's values, with the tensor's place among its inputs."""
        for node in self.nodes.values():
            for place, reference in enumerate(node.input):
                if _port(reference) == port and reference[0] != "^" and node.op not in _READS_NO_VALUES:
                    yield node, place

    def returned_as(self, port: _Port) -> "tuple[_Frame, _Port] | None":
        if self.function is not None and self.call is not None and self.caller:
            for place, result in enumerate(self.function.signature.output_arg):
                if _port(self.function.ret.get(result.name, "")) == port:
                    return self.caller, (self.call.name, place)
        return None

    def constant(self, reference: str, depth: int = 0) -> _Numbers | None:
        """Return a tensor's numbers if constants alone give them. A variable may be a trained weight."""
        if depth > _DEEPEST_CONSTANT:
            return None
        if (node := self.nodes.get(node_name(reference))) is None:
            if self.function is None or self.call is None or self.caller is None:
                return None
            names = (argument.name for argument in self.function.signature.input_arg)
            passed = dict(zip(names, self.call.input, strict=False)).get(reference)
            return self.caller.constant(passed, depth + 1) if passed else None
        if node.op == "Const":
            return read_floats(node.attr["value"].tensor)
        if node.op in _VALUE_PRESERVING and output_index(reference) < len(node.input):
            return self.constant(node.input[output_index(reference)], depth + 1)
        if node.op in _FOLDED:
            operands = [self.constant(name, depth + 1) for name in node.input if name[0] != "^"]
            if all(operand is not None for operand in operands):
                return np.asarray(_FOLDED[node.op](*operands))
        return None


def _leading_nodes(
    index: GraphIndex, needed: dict[str, NodeDef], tensor: str
) -> Iterator[tuple[_Frame, NodeDef, int]]:
    """Follow a tensor, inside calls too, while one node reads it. Each comes with the place where it does."""
    frame, port = _Frame(needed), _port(tensor)
    for _ in range(_LONGEST_TRACE):
        readers = list(frame.readers(port))
        if not readers and (outside := frame.returned_as(port)):
            frame, port = outside
            continue
        if len(readers) != 1:
            return
        [(node, place)] = readers
        if (callee := index.callee(node)) is not None and place < len(callee.signature.input_arg):
            frame = _Frame({inner.name: inner for inner in callee.node_def}, callee, node, frame)
            port = callee.signature.input_arg[place].name, 0
        elif node.op == "IdentityN":
            port = node.name, place
        else:
            yield frame, node, place
            port = node.name, 0


def leading_rescaling(index: GraphIndex, needed: dict[str, NodeDef], tensor: str) -> Rescaling | None:
    """Return what the `needed` nodes first do to a tensor, as Keras's `Rescaling` does."""
    line: tuple[Any, Any] = 1.0, 0.0
    for frame, node, place in _leading_nodes(index, needed, tensor):
        if place == 0 and node.op in (*_VALUE_PRESERVING, *_KEEPS_RANGE):
            continue
        after = _after(frame, node, place, *line)
        if after is None:
            break
        line = after
    found = Rescaling(float(np.mean(line[0])), float(np.mean(line[1])))
    return None if found == (1, 0) else found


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


def _after(frame: _Frame, node: NodeDef, place: int, scale: Any, offset: Any) -> tuple[Any, Any] | None:
    """Return the scale and the offset after a node, or None unless it is arithmetic with a constant."""
    if node.op not in ("Mul", "RealDiv", "Sub", *_ADDS) or len(node.input) < 2 or place > 1:
        return None
    try:
        with np.errstate(all="raise"):
            if (number := frame.constant(node.input[1 - place])) is None:
                return None
            if node.op in _ADDS or node.op == "Mul":
                return (scale * number, offset * number) if node.op == "Mul" else (scale, offset + number)
            if place == 0:
                return (scale, offset - number) if node.op == "Sub" else (scale / number, offset / number)
    except (FloatingPointError, ValueError, TypeError):  # The constants have unlike shapes, or divide by 0.
        pass
    return None


def _port(reference: str) -> _Port:
    return node_name(reference), output_index(reference)
