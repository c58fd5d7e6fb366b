"""A SavedModel or a frozen graph, read without its weights."""

from dataclasses import dataclass
from functools import cached_property

from google.protobuf.message import DecodeError

from tfprep.errors import DataError
from tfprep.models.card import Card
from tfprep.models.find import GRAPH_FILE, find_model
from tfprep.models.savedmodel.nodes import GraphIndex, canonical, node_name, output_index
from tfprep.models.savedmodel.tensors import dtype_name, read_shape, read_signature
from tfprep.models.signature import DEFAULT, Shape, Signature, TensorSpec
from tfprep.protos.graph import GraphDef, NodeDef
from tfprep.protos.saved_model import AssetFileDef, MetaGraphDef, SavedModel
from tfprep.storage.location import Location

SERVE_TAG = "serve"
MAIN_OP_COLLECTION = "saved_model_main_op"

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = (MAIN_OP_COLLECTION, "legacy_init_op")
_ASSETS_COLLECTION = "saved_model_assets"
_FROZEN_INIT_OP = "init_all_tables"
_LARGEST_MESSAGE = 2**31

_NO_RESULT = (
    *("Const", "NoOp", "Placeholder", "PlaceholderWithDefault", "Assert"),
    *("InitializeTableV2", "InitializeTableFromTextFileV2", "LookupTableImportV2"),
)
_SAME_WIDTH = ("Identity", "Softmax", "LogSoftmax", "Sigmoid", "Relu", "Tanh", "Cast")
_RESULT_TYPE_ATTRS = ("DstT", "output_type", "out_type", "Tout", "dtype", "Tparams", "T")
_RESULT_TYPES = {
    **dict.fromkeys(("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual"), "bool"),
    **dict.fromkeys(("ArgMax", "ArgMin"), "int64"),
    "AsString": "string",
}
_LONGEST_TRACE = 50


@dataclass(frozen=True)
class Model:
    location: Location
    """A SavedModel's directory, or the file of a frozen graph."""
    meta: MetaGraphDef
    """The graph for serving, or else the first."""
    frozen: bool = False

    @cached_property
    def index(self) -> GraphIndex:
        return GraphIndex(self.meta.graph_def)

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        if self.frozen:
            return {DEFAULT: _guess_signature(self.index)}
        definitions = sorted(self.meta.signature_def.items())
        return {
            name: read_signature(definition)
            for name, definition in definitions
            if not name.startswith("__saved_model")
        }

    def read_card(self) -> Card | None:
        """Return None if tfprep did not export the model. Raises `DataError` for a damaged card."""
        return None if self.frozen else Card.read(self.location)

    @property
    def init_op(self) -> str | None:
        """The op that a loader runs after restoring the variables, which fills the tables."""
        if _INIT_SIGNATURE in self.meta.signature_def:
            return self.meta.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name
        for name in _INIT_COLLECTIONS:
            if name in self.meta.collection_def:
                ops = self.meta.collection_def[name].node_list.value
                if ops:
                    return ops[0]
        if self.frozen and _FROZEN_INIT_OP in self.index.nodes:
            return _FROZEN_INIT_OP
        return None

    @property
    def loading_ops(self) -> list[str]:
        """The ops that a loader runs."""
        return [op for op in (self.meta.saver_def.restore_op_name, self.init_op) if op]

    @cached_property
    def loading_nodes(self) -> dict[str, NodeDef]:
        return self.index.needed_by(self.loading_ops)

    @property
    def assets(self) -> list[AssetFileDef]:
        if self.meta.asset_file_def or _ASSETS_COLLECTION not in self.meta.collection_def:
            return list(self.meta.asset_file_def)
        packed = self.meta.collection_def[_ASSETS_COLLECTION].any_list.value
        try:
            return [AssetFileDef.FromString(message.value) for message in packed]
        except DecodeError as error:
            raise DataError(
                f"{self.location}: its list of assets is damaged. Copy the model again."
            ) from error


def read_model(location: Location) -> Model:
    """Read a SavedModel directory, the newest version in a base directory, or a frozen `.pb`."""
    if location.name.endswith(".pb") and location.name != GRAPH_FILE and location.is_file():
        return _read_frozen(location)
    directory = find_model(location)
    try:
        graphs = SavedModel.FromString(_read_message(directory / GRAPH_FILE)).meta_graphs
    except DecodeError:
        graphs = SavedModel().meta_graphs
    if not any(meta.graph_def.node for meta in graphs):
        raise DataError(
            f"{directory / GRAPH_FILE}: damaged, or not a SavedModel's graph. Copy or save the model again. "
            "If it is a frozen graph, give it another name that ends in .pb."
        )
    return Model(directory, min(graphs, key=_serving_rank))


def _serving_rank(meta: MetaGraphDef) -> tuple[bool, int]:
    """Sort graphs with the tag `serve` first, and then those with the fewest tags."""
    tags = set(meta.meta_info_def.tags)
    return SERVE_TAG not in tags, len(tags)


def _read_frozen(file: Location) -> Model:
    meta = MetaGraphDef()
    try:
        meta.graph_def.ParseFromString(_read_message(file))
    except DecodeError:
        meta.graph_def.CopyFrom(GraphDef())
    nodes = meta.graph_def.node
    are_valid = all(node.name and node.op for node in nodes)
    if not nodes or not are_valid:
        in_saved_model = any(child.path == GRAPH_FILE for child in file.parent.children())
        cure = f"Give the directory that holds {GRAPH_FILE}." if in_saved_model else "Check the path."
        raise DataError(f"{file}: damaged, or not a frozen graph (a binary GraphDef). {cure}")
    return Model(file, meta, frozen=True)


def _read_message(file: Location) -> bytes:
    entry = file.stat()
    if entry and entry.size >= _LARGEST_MESSAGE:
        raise DataError(f"{file}: at {entry.size:,} bytes it is too large to be a graph. Check the path.")
    return file.read_bytes()


def _guess_signature(index: GraphIndex) -> Signature:
    """Work out a frozen graph's signature from its nodes.

    Placeholders are the inputs. The outputs are what no node consumes, and the scores behind a final ArgMax.
    """
    consumed: set[str] = set()
    for node in index.nodes.values():
        consumed.update(map(node_name, node.input))
    ends = [node for name, node in index.nodes.items() if name not in consumed and node.op not in _NO_RESULT]
    outputs = [node.name for node in ends]
    outputs += [node.input[0] for node in ends if node.op in ("ArgMax", "TopKV2") and node.input]
    inputs = [name for name, node in index.nodes.items() if node.op == "Placeholder"]
    return Signature(
        "predict",
        {name: describe_tensor(index, name) for name in sorted(inputs)},
        {name: describe_tensor(index, name) for name in sorted(outputs) if node_name(name) in index.nodes},
    )


def describe_tensor(index: GraphIndex, tensor: str) -> TensorSpec:
    """Return the type and shape of a tensor of the main graph, as far as its node shows them."""
    node = index.nodes[node_name(tensor)]
    position = output_index(tensor)
    return TensorSpec(canonical(tensor), _dtype(node, position), _shape(index, node, position))


def _dtype(node: NodeDef, position: int) -> str:
    if node.op == "TopKV2" and position == 1:
        return "int32"
    if node.op in _RESULT_TYPES and "output_type" not in node.attr:
        return _RESULT_TYPES[node.op]
    for attr in _RESULT_TYPE_ATTRS:
        if attr in node.attr:
            types = node.attr[attr].list.type  # Calls and IdentityN have one for each output.
            return dtype_name(types[position] if position < len(types) else node.attr[attr].type)
    return "float32"


def _shape(index: GraphIndex, node: NodeDef, position: int) -> Shape:
    if "_output_shapes" in node.attr:
        shapes = node.attr["_output_shapes"].list.shape
        if position < len(shapes):
            return read_shape(shapes[position])
    if node.op.startswith("Placeholder"):
        shape = read_shape(node.attr["shape"].shape) if "shape" in node.attr else None
        # Before TensorFlow 1.2 an unknown shape was written as that of a scalar.
        return None if shape == () else shape
    width = _dense_width(index, node)
    return None if width is None else (None, width)


def _dense_width(index: GraphIndex, node: NodeDef) -> int | None:
    """Return the number of units in the dense layer that ends at this node, if one does."""
    for _ in range(_LONGEST_TRACE):
        sources = [index.nodes[name] for name in map(node_name, node.input) if name in index.nodes]
        if node.op == "MatMul" and len(sources) == 2:
            transposed = "transpose_b" in node.attr and node.attr["transpose_b"].b
            weights = _constant_shape(index, sources[1])
            if not weights or len(weights) != 2:
                return None
            return weights[0] if transposed else weights[1]
        if not sources or node.op not in (*_SAME_WIDTH, "BiasAdd", "Add", "AddV2"):
            break
        node = sources[0]
    return None


def _constant_shape(index: GraphIndex, node: NodeDef) -> Shape:
    if node.op == "Identity" and node.input:
        node = index.nodes.get(node_name(node.input[0]), node)
    return read_shape(node.attr["value"].tensor.tensor_shape) if node.op == "Const" else None
