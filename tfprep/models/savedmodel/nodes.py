"""Walks over a graph and its functions: what an output needs, and which op computes it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from tfprep.protos.graph import FunctionDef, GraphDef, NodeDef

PREFIX = "tfprep"
"""The prefix of the name of every node and function that export adds to a model."""

VALUE_PRESERVING = (
    *("Identity", "IdentityN", "StopGradient", "Snapshot", "CheckNumerics", "EnsureShape"),
    *("Cast", "Reshape", "Squeeze", "ExpandDims"),
)
LONGEST_TRACE = 1000  # A damaged graph may hold a cycle.

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")


def node_name(reference: str) -> str:
    """Return the node's name in `node`, `node:1`, `node:output:1` or `^node`."""
    return reference.lstrip("^").partition(":")[0]


def canonical(reference: str) -> str:
    """Return the full name of a tensor of the main graph: `node:0`, not `node`."""
    return reference if ":" in reference or reference.startswith("^") else f"{reference}:0"


def output_index(reference: str) -> int:
    last = reference.rpartition(":")[2]
    return int(last) if ":" in reference and last.isdecimal() else 0


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    """Yield the nodes of the main graph, then those of every function."""
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def placements(graph: GraphDef) -> dict[str, int]:
    """Return how many nodes are pinned to each device."""
    counts = Counter(node.device for node in all_nodes(graph) if node.device)
    return dict(sorted(counts.items()))


class GraphIndex:
    """A graph's nodes and functions by name. References to missing ones are ignored."""

    def __init__(self, graph: GraphDef) -> None:
        self.nodes = {node.name: node for node in graph.node}
        self._functions = {function.signature.name: function for function in graph.library.function}

    def needed_by(self, targets: Iterable[str], fed: Collection[str] = ()) -> dict[str, NodeDef]:
        """Return the nodes of the main graph that compute `targets`, given the tensors in `fed`."""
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
        """Return the kinds of op among these nodes and in the functions that they call."""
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
        """Return the kind of op that computes a tensor's values, looking through calls, casts and reshapes.

        The sum that ends a dense layer counts as `BiasAdd`, however it is written.
        """
        nodes = self.nodes
        for _ in range(LONGEST_TRACE):
            node = nodes.get(node_name(tensor))
            if node is None:
                break
            callee = self.callee(node)
            index = output_index(tensor)
            if callee is not None and index < len(callee.signature.output_arg):
                nodes = {inner.name: inner for inner in callee.node_def}
                tensor = callee.ret.get(callee.signature.output_arg[index].name, "")
            elif node.op in VALUE_PRESERVING and index < len(node.input):
                tensor = node.input[index]
            else:
                terms = [nodes[name].op for name in map(node_name, node.input) if name in nodes]
                is_dense = node.op in ("Add", "AddV2") and not {"MatMul", "Conv2D"}.isdisjoint(terms)
                return "BiasAdd" if is_dense else node.op
        return "Identity"


def _functions_named(node: NodeDef) -> Iterator[str]:
    yield node.op
    for value in node.attr.values():
        kind = value.WhichOneof("value")
        if kind == "func":
            yield value.func.name
        elif kind == "list":
            yield from (function.name for function in value.list.func)


def variable_name(node: NodeDef) -> str:
    """Return the name of a node's variable. Handles with one shared name are one variable."""
    shared = node.attr["shared_name"].s.decode(errors="replace") if "shared_name" in node.attr else ""
    return shared or node.name


def variable_names(nodes: Iterable[NodeDef]) -> set[str]:
    return {variable_name(node) for node in nodes if node.op in _VARIABLES}
