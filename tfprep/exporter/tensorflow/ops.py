"""The ops that only the SavedModel target needs. Each has been in TensorFlow since 1.15 or before.

The bodies of branches and loops are Python functions, which may use any tensor from outside.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tfprep.exporter.tensorflow.graph import (
    Graph,
    Operand,
    Scope,
    Tensor,
    function_attr,
    shape_attr,
    type_attr,
    types_attr,
)
from tfprep.models.savedmodel.nodes import PREFIX
from tfprep.models.savedmodel.tensors import DTYPE_NUMBERS, shape_proto
from tfprep.models.signature import Shape
from tfprep.protos.graph import ArgDef, AttrValue, FunctionDef, ListValue


def feedable(default: Tensor, name: str, shape: Shape) -> Tensor:
    """Return a tensor that a request may feed, and that is otherwise `default`."""
    # The node allows any batch size: the default may be an empty batch.
    any_batch = (None, *shape[1:]) if shape else shape
    attrs = {"dtype": type_attr(default.dtype), "shape": shape_attr(any_batch)}
    node = default.graph.node("PlaceholderWithDefault", [default], name, **attrs)
    return default.graph.output(node, default.dtype, shape, arg="output")


def named(tensor: Tensor, name: str) -> Tensor:
    node = tensor.graph.node("Identity", [tensor], name, T=type_attr(tensor.dtype))
    return tensor.graph.output(node, tensor.dtype, tensor.shape, arg="output")


def ensure_shape(tensor: Tensor, shape: Shape) -> Tensor:
    """Fail the request unless the shape holds. A server's session checks nothing that it is fed."""
    return (
        tensor if shape is None else tensor.apply("EnsureShape", shape=shape_attr(shape)).assume_shape(shape)
    )


def narrowed(tensor: Tensor, shape: tuple[int | None, ...]) -> Tensor:
    """Like `ensure_shape`, but add no node if the model states the shape. TensorFlow Lite lacks that op."""
    stated = tensor.shape or (None,) * len(shape)
    merged = tuple(size or stated_size for size, stated_size in zip(shape, stated, strict=True))
    return tensor if merged == tensor.shape else ensure_shape(tensor, merged)


def checked(tensor: Tensor, holds: Tensor, message: str) -> Tensor:
    """Return `tensor`, but fail the request if any element of `holds` is false. The error lists which."""
    graph = tensor.graph
    details = [graph.constant(message, "string"), positions(~holds)]
    check = graph.node(
        "Assert", [all_of(holds, 0), *details], T=types_attr(["string", "int64"]), summarize=10
    )
    node = graph.node("Identity", [tensor], T=type_attr(tensor.dtype))
    node.input.append(f"^{check.name}")
    return graph.output(node, tensor.dtype, tensor.shape, arg="output")


def shape_of(tensor: Tensor) -> Tensor:
    return tensor.apply("Shape", dtype="int32")


def stack(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].apply("Pack", *tensors[1:], N=len(tensors))


def broadcast(tensor: Tensor, sizes: Sequence[Tensor | int]) -> Tensor:
    return tensor.apply("BroadcastTo", tensor.graph.vector(sizes))


def positions(flags: Tensor) -> Tensor:
    """Return the int64 indices at which a vector is true."""
    return flags.graph.op("Where", [flags], "int64", "index")[:, 0]


def all_of(flags: Tensor, axis: int | Sequence[int]) -> Tensor:
    return flags.graph.op("All", [flags, flags.constant(axis, "int32")], "bool")


def byte_length(strings: Tensor) -> Tensor:
    return strings.graph.op("StringLength", [strings], "int32")


def substring(strings: Tensor, start: Operand, size: Operand) -> Tensor:
    """`start` and `size` are both scalars, or both have the shape of `strings`."""
    graph = strings.graph
    inputs = [strings, graph.operand(start, "int32"), graph.operand(size, "int32")]
    return graph.op("Substr", inputs, "string", T=type_attr("int32"))


def decode_raw(strings: Tensor, dtype: str) -> Tensor:
    """Read strings of one length as little-endian numbers, along a new last axis."""
    return strings.graph.op("DecodeRaw", [strings], dtype, out_type=type_attr(dtype))


def leading_bytes(strings: Tensor, count: int) -> Tensor:
    """Return each string's first `count` bytes along a new last axis, with zeros past its end."""
    inputs = [strings, strings.constant(count, "int32")]
    return strings.graph.op("DecodePaddedRaw", inputs, "uint8", out_type=type_attr("uint8"))


def decode_jpeg(file: Tensor) -> Tensor:
    """Decode to RGB. TensorFlow's default method is faster, and up to 18 levels from other decoders."""
    return file.graph.op("DecodeJpeg", [file], "uint8", "image", channels=3, dct_method="INTEGER_ACCURATE")


def decode_png(file: Tensor, channels: int, dtype: str = "uint8") -> Tensor:
    """Ask for four channels only if the file has transparency: below 8 bits, an added alpha is not 255."""
    typed = {} if dtype == "uint8" else {"dtype": type_attr(dtype)}
    return file.graph.op("DecodePng", [file], dtype, "image", channels=channels, **typed)


def encode_png(pixels: Tensor) -> Tensor:
    return pixels.graph.op("EncodePng", [pixels], "string", "contents")


def resample_rows(images: Tensor, count: Tensor, scale: Tensor, shift: Tensor, kernel: str) -> Tensor:
    """Scale and then shift [N, H, 1, C] images along H, with antialiasing. Return `count` rows of float32."""
    attrs = {} if kernel == "lanczos3" else {"kernel_type": kernel}
    size = stack([count, count.constant(1, count.dtype)])
    scales = stack([scale, scale.constant(1, scale.dtype)])
    shifts = stack([shift, shift.constant(0, shift.dtype)])
    return images.apply(
        "ScaleAndTranslate", size, scales, shifts, dtype="float32", arg="resized_images", **attrs
    )


def suppress_overlaps(corners: Tensor, scores: Tensor, most: int, iou: float, least: float) -> list[Tensor]:
    """Return one image's remaining scores, best first, and their indices. Both are zero-padded to `most`.

    Use it only in the body of a branch or a loop.
    """
    graph = scores.graph
    limits = [
        graph.constant(most, "int32"),
        graph.constant(iou, "float32"),
        graph.constant(least, "float32"),
        graph.constant(0, "float32"),  # A sigma of 0 turns soft suppression off.
    ]
    node = graph.node("NonMaxSuppressionV5", [corners, scores, *limits], pad_to_max_output_size=True)
    kept = graph.output(node, "float32", arg="selected_scores")
    return [kept, graph.output(node, "int32", arg="selected_indices")]


@dataclass(frozen=True)
class _TracedFunction:
    scope: Scope
    parameters: Sequence[Tensor]
    results: Sequence[Tensor]
    returned: Sequence[str]


def branch(condition: Tensor, if_true: Callable[[], Tensor], if_false: Callable[[], Tensor]) -> Tensor:
    """Return the result of one of two functions. Only the chosen one runs."""
    graph = condition.graph
    captures: dict[Tensor, str] = {}
    then = _trace(graph, lambda: [if_true()], [], captures)
    otherwise = _trace(graph, lambda: [if_false()], [], captures)
    dtype = then.results[0].dtype
    # tf2onnx gives every branch these last two attributes. Unless they are there already, that changes the
    # function around the branch, which TensorFlow then refuses as a duplicate.
    node = graph.node(
        "StatelessIf",
        [condition, *captures],
        Tcond=type_attr("bool"),
        Tin=types_attr([tensor.dtype for tensor in captures]),
        Tout=types_attr([dtype]),
        then_branch=function_attr(_define(graph, then)),
        else_branch=function_attr(_define(graph, otherwise)),
        output_shapes=AttrValue(list=ListValue(shape=[shape_proto(None)])),
        _lower_using_switch_merge=False,
    )
    return graph.output(node, dtype, arg="output")


def loop(
    goes_on: Callable[..., Tensor], step: Callable[..., Sequence[Tensor]], state: Sequence[Tensor]
) -> list[Tensor]:
    """Run `while goes_on(*state): state = step(*state)`, and return the last state."""
    graph = state[0].graph
    captures: dict[Tensor, str] = {}
    test = _trace(graph, lambda *now: [goes_on(*now)], state, captures)
    body = _trace(graph, step, state, captures)
    node = graph.node(
        "StatelessWhile",
        [*state, *captures],
        T=types_attr([tensor.dtype for tensor in (*state, *captures)]),
        cond=function_attr(_define(graph, test)),
        body=function_attr(_define(graph, body, returns_captures=True)),
        _lower_using_switch_merge=True,  # It lets the executor run the iterations side by side.
    )
    return [graph.output(node, start.dtype, arg="output", index=at) for at, start in enumerate(state)]


def stack_each(
    count: Tensor,
    make: Callable[[Tensor], Sequence[Tensor]],
    results: Sequence[tuple[str, Sequence[int | None]]],
) -> list[Tensor]:
    """Call `make(i)` for each i below `count`, and stack each of its results.

    `results` gives their types and shapes. A size that is None must still be the same for every i.
    """
    graph = count.graph
    int32 = type_attr("int32")
    types = [{"element_dtype": type_attr(dtype)} for dtype, _ in results]
    shapes = [graph.vector(_filled_in(shape, -1)) for _, shape in results]

    def reserve(result: int) -> Tensor:
        inputs = [shapes[result], count]
        return graph.op("TensorListReserve", inputs, "variant", "handle", shape_type=int32, **types[result])

    def step(index: Tensor, *lists: Tensor) -> list[Tensor]:
        new_items = make(index)
        state = [index + 1]
        for items, item, attrs in zip(lists, new_items, types, strict=True):
            inputs = [items, index, item]
            state.append(graph.op("TensorListSetItem", inputs, "variant", "output_handle", **attrs))
        return state

    def stacked(result: int, items: Tensor) -> Tensor:
        dtype, shape = results[result]
        sizes = shapes[result]
        # An empty list has no item to take the unknown sizes from. 224 suits any network's strides.
        if None in shape:
            sizes = sizes.where(count > 0, _filled_in(shape, 224))
        return graph.op("TensorListStack", [items, sizes], dtype, "tensor", **types[result])

    start = [graph.constant(0, "int32"), *map(reserve, range(len(results)))]
    _, *lists = loop(lambda index, *_: index < count, step, start)
    return [stacked(result, items) for result, items in enumerate(lists)]


def _filled_in(shape: Sequence[int | None], unknown: int) -> list[int]:
    return [size or unknown for size in shape]


def _trace(
    graph: Graph,
    function: Callable[..., Sequence[Tensor]],
    like: Sequence[Tensor],
    captures: dict[Tensor, str],
) -> _TracedFunction:
    """Record a function's nodes. Functions of one node share `captures`, as they get the same arguments."""
    scope = Scope(graph.scope, captures)
    parameters = [Tensor(graph, scope, f"state_{at}", tensor.dtype) for at, tensor in enumerate(like)]
    with graph.inside(scope):
        results = function(*parameters)
    return _TracedFunction(scope, parameters, results, [scope.reference(result) for result in results])


def _define(graph: Graph, body: _TracedFunction, *, returns_captures: bool = False) -> FunctionDef:
    captured = [(name, tensor.dtype) for tensor, name in body.scope.captures.items()]
    arguments = [(parameter.name, parameter.dtype) for parameter in body.parameters] + captured
    results = [(name, result.dtype) for name, result in zip(body.returned, body.results, strict=True)]
    function = FunctionDef(node_def=body.scope.nodes)
    function.signature.name = f"{PREFIX}_function_{len(graph.functions)}"
    function.signature.input_arg.extend(
        ArgDef(name=name, type=DTYPE_NUMBERS[dtype]) for name, dtype in arguments
    )
    if returns_captures:
        results += captured
    for at, (source, dtype) in enumerate(results):
        function.signature.output_arg.append(ArgDef(name=f"result_{at}", type=DTYPE_NUMBERS[dtype]))
        function.ret[f"result_{at}"] = source
    graph.functions.append(function)
    return function
