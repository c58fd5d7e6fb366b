"""Joining new nodes to a model's graph, and what must change for every loader to accept the result."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tfprep.errors import DataError, UsageError
from tfprep.exporter.tensorflow.graph import Graph, Tensor
from tfprep.exporter.versions import VersionFiles
from tfprep.models.card import CARD_NAME, EXTRA_DIR
from tfprep.models.find import ASSETS_DIR, GRAPH_FILE, VARIABLES_DIR
from tfprep.models.savedmodel.model import MAIN_OP_COLLECTION, SERVE_TAG, Model
from tfprep.models.savedmodel.nodes import PREFIX, all_nodes, canonical, node_name, placements, variable_name
from tfprep.models.savedmodel.warmup import WARMUP_NAME
from tfprep.models.signature import Signature
from tfprep.protos.graph import GraphDef, NodeDef
from tfprep.protos.saved_model import MetaGraphDef, SavedModel, SignatureDef, VariableDef
from tfprep.runners.devices import DeviceName
from tfprep.storage.location import Location

_PRODUCER = 134  # TensorFlow 1.15, whose ops are the newest that export uses.
_FIRST_WITH_FUNCTIONS = 12
_LARGEST_MESSAGE = 2**31 - 1


@dataclass(frozen=True)
class Splice:
    """A graph with a model in it."""

    graph: Graph
    model: Model | None
    feeds: Mapping[str, Tensor]
    """The new tensors that feed the model, by the names of the model's tensors that they replace."""
    outputs: Mapping[str, Tensor]


def splice(model: Model | None, signature: Signature, inputs: Mapping[str, Tensor]) -> Splice:
    """Feed a signature of the model from `inputs`. An output that is an input passes straight through."""
    graph = next(iter(inputs.values())).graph
    feeds = {canonical(signature.inputs[name].tensor): tensor for name, tensor in inputs.items()}
    outputs = {}
    for name, spec in signature.outputs.items():
        tensor = canonical(spec.tensor)
        if tensor in feeds:
            outputs[name] = feeds[tensor]
        else:
            outputs[name] = Tensor(graph, graph.main, tensor, spec.dtype, spec.shape)
    return Splice(graph, model, feeds, outputs)


def assemble(
    joined: Splice, signatures: Mapping[str, SignatureDef], keep_devices: Sequence[DeviceName]
) -> tuple[VersionFiles, dict[str, int], dict[str, int]]:
    """Return the new SavedModel's files, and the number of nodes on each cleared and each kept device.

    The object graph is left out, since `tf.saved_model.load` would take the old signatures from it. So are
    the nodes and collections that only training needs.
    """
    saved = SavedModel(saved_model_schema_version=1)
    meta = saved.meta_graphs.add(signature_def=signatures)
    meta.graph_def.versions.producer = _PRODUCER
    if joined.model:
        used: list[str] = []
        for node in joined.graph.main.nodes:
            used += node.input
        for signature in signatures.values():
            used += [info.name for info in signature.outputs.values()]
        _copy_model(joined.model, meta, used, joined.feeds)
    meta.meta_info_def.tags[:] = [SERVE_TAG]
    graph = meta.graph_def
    graph.node.extend(joined.graph.main.nodes)
    graph.library.function.extend(joined.graph.functions)
    graph.versions.min_consumer = max(graph.versions.min_consumer, _FIRST_WITH_FUNCTIONS)
    cleared, kept = _clear_devices(graph, keep_devices)
    if saved.ByteSize() > _LARGEST_MESSAGE:
        raise DataError("The graph would be over protobuf's limit of 2 GiB. Keep its weights in variables.")
    files = VersionFiles(GRAPH_FILE, saved.SerializeToString(deterministic=True), _model_files(joined.model))
    return files, cleared, kept


def _copy_model(model: Model, meta: MetaGraphDef, used: Iterable[str], feeds: Mapping[str, Tensor]) -> None:
    source = model.meta
    meta.meta_info_def.CopyFrom(source.meta_info_def)
    meta.meta_info_def.ClearField("stripped_op_list")
    meta.graph_def.versions.CopyFrom(source.graph_def.versions)
    meta.graph_def.library.CopyFrom(source.graph_def.library)
    meta.asset_file_def.extend(model.assets)
    if source.HasField("saver_def"):
        meta.saver_def.CopyFrom(source.saver_def)
    if model.init_op:
        # Without an object graph, this collection is the one place where every loader looks.
        meta.collection_def[MAIN_OP_COLLECTION].node_list.value.append(model.init_op)

    saver = source.saver_def
    roots = [*used, *model.loading_ops, saver.filename_tensor_name, saver.save_tensor_name]
    kept = model.index.needed_by([*roots, *(asset.tensor_info.name for asset in model.assets)], feeds)
    renamed = {name: tensor.name for name, tensor in feeds.items()}
    renamed |= {f"^{node_name(old)}": f"^{node_name(new)}" for old, new in renamed.items()}
    for original in source.graph_def.node:
        if original.name in kept:
            node = meta.graph_def.node.add()
            node.CopyFrom(original)
            node.input[:] = [renamed.get(canonical(reference), reference) for reference in original.input]
            _drop_lost_colocations(node, kept)
    _list_variables(meta)


def _list_variables(meta: MetaGraphDef) -> None:
    """Name the graph's variables in a collection, since tf2onnx freezes only those that are listed there.

    Python's loader gives each listed handle a variable of its own, so handles that share one are left out.
    """
    if not meta.saver_def.restore_op_name:
        return
    handles = [node for node in meta.graph_def.node if node.op == "VarHandleOp"]
    users = Counter(map(variable_name, handles))
    for number, handle in enumerate(handles):
        if users[variable_name(handle)] == 1:
            read = meta.graph_def.node.add(
                name=f"{PREFIX}/variables/read_{number}", op="ReadVariableOp", input=[handle.name]
            )
            read.attr["dtype"].CopyFrom(handle.attr["dtype"])
            variable = VariableDef(
                variable_name=canonical(handle.name),
                initializer_name=meta.saver_def.restore_op_name,
                snapshot_name=canonical(read.name),
                is_resource=True,
            )
            meta.collection_def["variables"].bytes_list.value.append(variable.SerializeToString())


def _drop_lost_colocations(node: NodeDef, kept: Mapping[str, NodeDef]) -> None:
    """Remove colocation constraints that name dropped nodes, which a loader would refuse."""
    if "_class" in node.attr:
        groups = node.attr["_class"].list.s
        groups[:] = [
            group for group in groups if group.removeprefix(b"loc:@").decode(errors="replace") in kept
        ]
        if not groups:
            del node.attr["_class"]


def _clear_devices(graph: GraphDef, keep: Sequence[DeviceName]) -> tuple[dict[str, int], dict[str, int]]:
    counts = placements(graph)
    cleared = {device: count for device, count in counts.items() if not _matches_any(keep, device)}
    if cleared:
        for node in all_nodes(graph):
            if node.device in cleared:
                node.ClearField("device")
    return cleared, {device: count for device, count in counts.items() if device not in cleared}


def _matches_any(patterns: Sequence[DeviceName], device: str) -> bool:
    try:
        return any(pattern.matches(DeviceName.parse(device)) for pattern in patterns)
    except UsageError:
        return False


def _model_files(model: Model | None) -> dict[str, Location]:
    """Return the files to copy. The fingerprint and the warm-up describe the old graph, and stay behind."""
    if model is None or model.frozen:
        return {}
    paths = []
    for name in (VARIABLES_DIR, ASSETS_DIR, EXTRA_DIR):
        folder = model.location / name
        if folder.is_dir():
            paths += [f"{name}/{entry.path}" for entry in folder.walk() if not entry.is_dir]
    stale = (f"{EXTRA_DIR}/{WARMUP_NAME}", f"{EXTRA_DIR}/{CARD_NAME}")
    return {path: model.location / path for path in sorted(paths) if path not in stale}
