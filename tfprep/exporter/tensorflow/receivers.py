"""Receivers: the tensors of a request, and the graph that turns them into a model's features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfprep.arguments import checked_arguments
from tfprep.errors import UsageError
from tfprep.exporter.plan.input_plan import InputPlan
from tfprep.exporter.plan.option_values import feature_dtype
from tfprep.exporter.plan.options import check_batch_size
from tfprep.exporter.steps import GraphGeometry
from tfprep.exporter.tensorflow import ops
from tfprep.exporter.tensorflow.graph import Graph, Tensor, types_attr
from tfprep.exporter.tensorflow.images import prepare_images, stored_images
from tfprep.images.recipe import Filter, Fit, Recipe, SizeArg, parse_size
from tfprep.models.record_format import RecordFormat
from tfprep.models.savedmodel.tensors import shape_proto
from tfprep.models.signature import EXAMPLES, IMAGE_BYTES, IMAGES
from tfprep.parser.spec import FeatureSpec, SpecsArg, parse_specs
from tfprep.protos.graph import AttrValue, ListValue

_WIDER_FOR_REST = {"float16": "float32", "bfloat16": "float32", "uint16": "int32"}


@dataclass(frozen=True, init=False)
class ServingInputReceiver:
    """The features that a model gets, and the tensors of a request that they are computed from.

    Each is a tensor or a mapping of names to tensors. A lone tensor is named `feature` or `input`.
    """

    features: Mapping[str, Tensor]
    receiver_tensors: Mapping[str, Tensor]

    def __init__(
        self, features: Tensor | Mapping[str, Tensor], receiver_tensors: Tensor | Mapping[str, Tensor]
    ) -> None:
        object.__setattr__(self, "features", named_tensors(features, "features", "feature"))
        object.__setattr__(
            self, "receiver_tensors", named_tensors(receiver_tensors, "receiver_tensors", "input")
        )
        graph_of([*self.features.values(), *self.receiver_tensors.values()])


def named_tensors(given: object, what: str, lone_name: str) -> dict[str, Tensor]:
    """Return a tensor or a mapping of them as a dict. Raises `UsageError` for anything else."""
    if isinstance(given, Tensor):
        return {lone_name: given}
    if not isinstance(given, Mapping) or not given:
        raise UsageError(f"{what} is {given!r}. Give a tensor, or a mapping of names to tensors.")
    for name, tensor in given.items():
        if not isinstance(name, str) or not name:
            raise UsageError(f"{what} has the key {name!r}. Name each tensor with a string.")
        if not isinstance(tensor, Tensor):
            raise UsageError(f"{what}[{name!r}] is {type(tensor).__name__}. Give a tensor from a receiver.")
    return dict(given)


def graph_of(tensors: Sequence[Tensor]) -> Graph:
    if len({tensor.graph for tensor in tensors}) > 1:
        raise UsageError("These tensors belong to different receivers. Build an export from one receiver.")
    return tensors[0].graph


@checked_arguments
def parsing_receiver(features: SpecsArg, *, batch_size: int | None = None) -> ServingInputReceiver:
    """Build a receiver that takes `examples`, serialized Examples, and gives a batch of each feature."""
    examples = _request_tensor(Graph(), EXAMPLES, "string", (), batch_size)
    parsed = _parse_examples(ops.ensure_shape(examples, examples.shape), _plain_specs(features))
    batched = {}
    for name, tensor in parsed.items():
        example_shape = (tensor.shape or ())[1:]
        batched[name] = tensor.assume_shape((batch_size, *example_shape))
    return ServingInputReceiver(batched, {EXAMPLES: examples})


@checked_arguments
def raw_receiver(features: SpecsArg, *, batch_size: int | None = None) -> ServingInputReceiver:
    """Build a receiver that passes on one tensor for each feature, with the batch as a new first axis."""
    graph = Graph()
    inputs = {
        spec.name: _request_tensor(graph, spec.name, feature_dtype(spec), spec.shape, batch_size)
        for spec in _plain_specs(features)
    }
    return ServingInputReceiver(_shape_checked(inputs), inputs)


@checked_arguments
def image_receiver(
    size: SizeArg | None = None,
    *,
    fit: Fit = "stretch",
    filter: Filter = "bilinear",
    crop_fraction: float = 1.0,
    short_side: int | None = None,
    channels: int = 3,
    batch_size: int | None = None,
) -> ServingInputReceiver:
    """Build a receiver that takes JPEG or PNG files as `image_bytes`, and gives uint8 `images`."""
    recipe = Recipe(
        parse_size(size), fit, filter, crop_fraction=crop_fraction, channels=channels, short_side=short_side
    )
    graph = Graph()
    files = _request_tensor(graph, IMAGE_BYTES, "string", (), batch_size)
    no_sizes = graph.constant([], "int32").reshape(0, 2)
    images, _ = prepare_images(ops.ensure_shape(files, files.shape), no_sizes, recipe, RecordFormat())
    return ServingInputReceiver(
        {IMAGES: images.assume_shape(_images_shape(recipe, batch_size))}, {IMAGE_BYTES: files}
    )


@dataclass(frozen=True)
class ReceiverChain:
    """One path from Examples through files and raw tensors to features. A request may feed any stage."""

    features: Mapping[str, Tensor]
    examples: Mapping[str, Tensor]
    files: Mapping[str, Tensor] | None
    raw: Mapping[str, Tensor]
    geometry: GraphGeometry[Tensor] | None
    """The geometry of images that came as files or Examples. None unless it was asked for."""


def build_chain(input_plan: InputPlan, *, with_geometry: bool) -> ReceiverChain:
    """Build the receivers of all signatures in one graph, so that the model is in it once."""
    specs = input_plan.features.values()
    image = input_plan.image
    batch_size = input_plan.batch_size
    graph = Graph()
    # A request that feeds files still evaluates `raw_sizes`, so the Examples need a default: an empty batch.
    examples = ops.feedable(graph.constant([], "string"), EXAMPLES, (batch_size,))
    image_specs = image.records.specs(image.recipe) if image else []
    wanted = {spec.name: spec for spec in (*image_specs, *specs)}
    parsed = _parse_examples(ops.ensure_shape(examples, (None,)), list(wanted.values()))
    raw = {
        spec.name: ops.feedable(fit_for_rest(parsed[spec.name]), spec.name, (batch_size, *spec.shape))
        for spec in specs
    }
    files = geometry = None
    if image:
        recipe, records = image.recipe, image.records
        stored, raw_sizes = stored_images(records, parsed)
        image_bytes = ops.feedable(stored, IMAGE_BYTES, (batch_size,))
        files = {IMAGE_BYTES: image_bytes, **raw}
        checked = ops.ensure_shape(image_bytes, (batch_size,))
        images, geometry = prepare_images(checked, raw_sizes, recipe, records, with_geometry=with_geometry)
        raw = {IMAGES: ops.feedable(images, IMAGES, _images_shape(recipe, batch_size)), **raw}
    return ReceiverChain(_shape_checked(raw), {EXAMPLES: examples}, files, raw, geometry)


def fit_for_rest(tensor: Tensor) -> Tensor:
    """Widen a type that TensorFlow Serving cannot read from JSON or write to it. No value changes."""
    return tensor.cast(_WIDER_FOR_REST.get(tensor.dtype, tensor.dtype))


def _request_tensor(
    graph: Graph, name: str, dtype: str, shape: Sequence[int | None], batch_size: int | None
) -> Tensor:
    check_batch_size(batch_size)
    return graph.placeholder(name, dtype, (batch_size, *shape))


def _plain_specs(features: SpecsArg) -> tuple[FeatureSpec, ...]:
    specs = parse_specs(features)
    if not specs:
        raise UsageError("No feature was given. Give at least one SPEC, such as x=float32:1.")
    images = [spec.name for spec in specs if spec.type == "image"]
    if images:
        raise UsageError(f"The feature {images[0]} is an image. Use image_receiver, or read it as bytes.")
    return specs


def _shape_checked(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: ops.ensure_shape(tensor, tensor.shape) for name, tensor in tensors.items()}


def _images_shape(recipe: Recipe, batch_size: int | None) -> tuple[int | None, ...]:
    return batch_size, *(recipe.size or (None, None)), recipe.channels


def _parse_examples(examples: Tensor, specs: Sequence[FeatureSpec]) -> dict[str, Tensor]:
    """Return a batch of each feature. A variable length is padded to the longest, with the default or 0."""
    graph = examples.graph
    for spec in specs:
        if spec.stored == "tensor":
            raise UsageError(
                f"--feature {spec.name}: a signature cannot parse a serialized tensor. "
                "Store its values in the Examples as plain numbers or raw bytes."
            )
        if spec.sequence or (spec.is_raw and spec.is_variable):
            what = "a SequenceExample's feature list" if spec.sequence else "raw bytes of variable length"
            raise UsageError(
                f"--feature {spec.name}: a signature cannot parse {what}. Give it a fixed shape."
            )
    stored_shapes = [() if spec.is_raw else spec.shape for spec in specs]
    stored_types = ["string" if spec.kind == "bytes" else spec.kind for spec in specs]
    no_example_names = graph.constant([], "string")
    feature_names = [graph.constant(spec.name, "string") for spec in specs]
    defaults = [_default(graph, spec, dtype) for spec, dtype in zip(specs, stored_types, strict=True)]
    node = graph.node(
        "ParseExample",
        [examples, no_example_names, *feature_names, *defaults],
        Nsparse=0,
        Ndense=len(specs),
        sparse_types=types_attr([]),
        Tdense=types_attr(stored_types),
        dense_shapes=AttrValue(list=ListValue(shape=map(shape_proto, stored_shapes))),
    )
    return {
        spec.name: _as_declared(graph.output(node, stored_types[at], arg="dense_values", index=at), spec)
        for at, spec in enumerate(specs)
    }


def _default(graph: Graph, spec: FeatureSpec, dtype: str) -> Tensor:
    """Return a feature's default. An empty one makes the feature required."""
    if spec.is_variable:
        return graph.constant(spec.filler().flat[0], dtype)
    if spec.default is None:
        return graph.constant([], dtype)
    if spec.is_raw:
        return graph.constant(spec.filler().astype(spec.dtype.newbyteorder("<")).tobytes(), dtype)
    return graph.constant(spec.filler(), dtype)


def _as_declared(stored: Tensor, spec: FeatureSpec) -> Tensor:
    if spec.is_raw:
        # DecodeRaw lacks some types. A cast from the signed type of the same width keeps the bits.
        numbers = ops.decode_raw(stored, "int32" if spec.type == "uint32" else spec.type)
        stored = numbers.reshape(stored.length(), *spec.fixed_shape)
    return stored.cast(feature_dtype(spec)).assume_shape((None, *spec.shape))
