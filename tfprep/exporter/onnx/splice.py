"""Putting a trained model into the export's graph, and the whole into a version's files."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from google.protobuf.message import EncodeError

from tfprep.errors import DataError
from tfprep.exporter.onnx.graph import OnnxGraph, Value
from tfprep.exporter.onnx.skeleton import cut
from tfprep.exporter.onnx.trained_model import COUNT, TrainedOnnx, is_ragged
from tfprep.exporter.versions import VersionFiles
from tfprep.models.find import ONNX_FILE
from tfprep.models.onnx.model import LARGEST_FILE, is_external, onnx, subgraphs_of
from tfprep.models.onnx.names import PREFIX
from tfprep.version import VERSION

_SCOPE = f"{PREFIX}model/"
"""The prefix for the model's names, which could otherwise clash with the export's `images` or `scores`."""


def call_model(
    model: TrainedOnnx, feeds: Mapping[str, Value], unbatched: Collection[str]
) -> dict[str, Value]:
    """Add the model to the graph of its feeds, and return its outputs. `unbatched` feeds have no batch."""
    graph = next(iter(feeds.values())).graph
    _add_scope(model.skeleton.proto.graph)
    graph.proto.initializer.extend(model.skeleton.proto.graph.initializer)
    graph.proto.sparse_initializer.extend(model.skeleton.proto.graph.sparse_initializer)
    batch_size = model.batch_size
    if batch_size is None:
        return _call(model, graph, feeds)
    batched = {name: value for name, value in feeds.items() if name not in unbatched}
    count = next(iter(batched.values())).length()
    rounds = (count + (batch_size - 1)) // batch_size
    filled = {name: value.with_blanks(rounds * batch_size - count) for name, value in batched.items()}
    outputs = _loop(model, {**feeds, **filled}, unbatched, rounds)
    return {name: value.window([0], count, [0]) for name, value in outputs.items()}


def assemble(model: TrainedOnnx, graph: OnnxGraph, metadata: Mapping[str, str]) -> VersionFiles:
    """Join the graph and the weights. This modifies `model`. Weights in other files are only copied."""
    proto = model.weights.proto
    skeleton = model.skeleton.proto
    used = cut(graph.proto, list(graph.proto.input), list(graph.proto.output))
    copies: dict[str, str] = {}
    for at, tensor in reversed(list(enumerate(proto.graph.initializer))):
        tensor.name = _SCOPE + tensor.name
        if tensor.name not in used:
            del proto.graph.initializer[at]
        elif is_external(tensor):
            [entry] = (entry for entry in tensor.external_data if entry.key == "location")
            entry.value = copies.setdefault(entry.value, f"{ONNX_FILE}.data{len(copies) or ''}")
    proto.graph.MergeFrom(graph.proto)
    proto.opset_import.extend(skeleton.opset_import)
    proto.ir_version = skeleton.ir_version
    proto.producer_name = "tfprep"
    proto.producer_version = VERSION
    onnx.helper.set_model_props(proto, {**model.weights.metadata, **metadata})
    try:
        content = proto.SerializeToString()
    except EncodeError:
        content = b""
    if not 0 < len(content) <= LARGEST_FILE:
        raise DataError(
            f"{model.weights.file}: with its preprocessing it passes the 2 GiB of one ONNX file. "
            "Save the model with its weights as external data."
        )
    return VersionFiles(ONNX_FILE, content, {new: model.weight_files[old] for old, new in copies.items()})


def _call(model: TrainedOnnx, graph: OnnxGraph, feeds: Mapping[str, Value]) -> dict[str, Value]:
    for name, value in feeds.items():
        graph.named(value, _SCOPE + name)
    graph.proto.node.extend(model.skeleton.proto.graph.node)
    return {name: Value(graph, _SCOPE + name, spec.dtype) for name, spec in model.signature.outputs.items()}


def _loop(
    model: TrainedOnnx, feeds: Mapping[str, Value], unbatched: Collection[str], rounds: Value
) -> dict[str, Value]:
    """Run a model with a fixed batch on one such batch after another, and join the outputs."""
    graph = rounds.graph
    batch_size = model.batch_size or 1
    body = graph.subgraph()
    first = body.input("int64", ()).unsqueeze(0) * batch_size
    body.output(body.input("bool", ()), ())
    batch = dict(feeds)
    for name, value in feeds.items():
        if name not in unbatched:
            batch[name] = body.capture(value).window(first, first + batch_size, [0])
    outputs = _call(model, body, batch)
    specs = model.signature.outputs
    ragged = [name for name in specs if name in model.unbatched and is_ragged(specs[name])]
    if ragged and COUNT not in specs:
        outputs[COUNT] = outputs[ragged[0]].length()
    # A loop stacks outputs of one shape by itself. The others are carried from round to round.
    carried = {}
    for name in ragged:
        carried[name] = outputs[name].unsqueeze(0), specs[name].shape or ()
    for name, spec in specs.items():
        if name not in model.unbatched and model.selects_rows and spec.shape and None in spec.shape[1:]:
            carried[name] = outputs[name], spec.shape[1:]
    starts = [_carry(rows, row_shape, graph) for rows, row_shape in carried.values()]
    stacked = [name for name in outputs if name not in carried]
    for name in stacked:
        body.output(outputs[name])
    names = [*carried, *stacked]
    inputs = [rounds.scalar(), graph.constant(True, "bool"), *starts]
    results = graph.node("Loop", inputs, [outputs[name].dtype for name in names], body=body.proto)
    joined = dict(zip(names, results, strict=True))
    for name in stacked:
        if name not in model.unbatched:
            joined[name] = joined[name].reshape(rounds * batch_size, joined[name].sizes(2))
    return {name: joined[name] for name in outputs}


def _carry(latest: Value, row_shape: Sequence[int | None], outer: OnnxGraph) -> Value:
    """Add a loop variable that gathers each round's rows, zero-padded to the longest. Return its start."""
    rank = 1 + len(row_shape)
    earlier = latest.graph.input(latest.dtype, [None] * rank)
    longest = earlier.sizes(1).at_least(latest.sizes(1))
    padded = [rows.pad([0] * rank, [0, longest - rows.sizes(1)]) for rows in (earlier, latest)]
    latest.graph.output(Value.concat(*padded), [None] * rank)
    row_sizes = [size or 0 for size in row_shape]
    return outer.constant([], latest.dtype).reshape(0, *row_sizes)


def _add_scope(graph: Any) -> None:
    graph.ClearField("value_info")
    sparse = [tensor.values for tensor in graph.sparse_initializer]
    for named in (*graph.input, *graph.output, *graph.initializer, *sparse, *graph.node):
        named.name = _scoped(named.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [_scoped(name) for name in names]
        for subgraph in subgraphs_of(node):
            _add_scope(subgraph)


def _scoped(name: str) -> str:
    """Add the prefix. An empty name stands for an omitted input or output, and stays empty."""
    return _SCOPE + name if name else ""
