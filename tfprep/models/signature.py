"""A model as plain values: its inputs and outputs, its first and last steps, and the names exports use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from numpy.typing import NDArray

from tfprep.errors import DataError

Shape: TypeAlias = tuple[int | None, ...] | None
"""None is an unknown size, or an unknown rank."""
Tensors: TypeAlias = Mapping[str, NDArray[Any]]
"""One batch of a signature's inputs or outputs, by name."""

DEFAULT = "serving_default"
PREDICT_BYTES = "predict_bytes"
PREDICT_EXAMPLES = "predict_examples"
PREDICT_RAW = "predict_raw"
CLASSIFY = "classify"
REGRESS = "regress"

# The inputs of the predict signatures.
EXAMPLES = "examples"
IMAGE_BYTES = "image_bytes"
IMAGES = "images"

# A segmenter's output: PNG files from a SavedModel, and an array from ONNX.
MASK_BYTES = "mask_bytes"
MASK = "mask"


@dataclass(frozen=True)
class TensorSpec:
    """One input or output of a signature."""

    tensor: str
    """Its name in the graph. Empty for a sparse or ragged value, which is several tensors."""
    dtype: str
    shape: Shape
    channels_first: bool = field(default=False, compare=False)
    """Whether the graph reads this image as [N, C, H, W]. The shape alone may not show it."""

    def __str__(self) -> str:
        if not self.tensor:
            return "sparse or ragged"
        if self.shape is None:
            return f"{self.dtype} of unknown shape"
        sizes = ["?" if size is None else str(size) for size in self.shape]
        return f"{self.dtype} [{', '.join(sizes)}]"

    @property
    def batch_size(self) -> int | None:
        return self.shape[0] if self.shape else None

    def to_json(self) -> dict[str, Any]:
        shape = None if self.shape is None else list(self.shape)
        return {"dtype": self.dtype, "shape": shape, "tensor": self.tensor}


@dataclass(frozen=True)
class Signature:
    method: str
    """`predict`, `classify` or `regress`, or else the method's full name."""
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]

    def __str__(self) -> str:
        return f"{listed(self.inputs)} -> {listed(self.outputs)}"

    @property
    def batch_size(self) -> int | None:
        """The first size of the inputs, where it is fixed and the same for all but scalars."""
        sizes = {spec.batch_size for spec in self.inputs.values() if spec.shape != ()}
        return sizes.pop() if len(sizes) == 1 else None

    def to_json(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "inputs": {name: spec.to_json() for name, spec in self.inputs.items()},
            "outputs": {name: spec.to_json() for name, spec in self.outputs.items()},
        }


def listed(tensors: Mapping[str, TensorSpec]) -> str:
    """Return a list for a message: `x float32 [?, 1], y int64 [?]`."""
    return ", ".join(f"{name} {spec}" for name, spec in tensors.items()) or "nothing"


def is_float(dtype: str) -> bool:
    return "float" in dtype


def compatible(shape: Shape, other: Shape) -> bool:
    """Whether one tensor could have both shapes."""
    if shape is None or other is None:
        return True
    if len(shape) != len(other):
        return False
    return all(a is None or b is None or a == b for a, b in zip(shape, other, strict=True))


def unbatched_outputs(signature: Signature) -> list[str]:
    """Return the outputs whose first axis cannot be the batch. REST and batching need that it is."""
    if all(spec.shape == () for spec in signature.inputs.values()):
        return []
    batch_sizes = {None, *(spec.batch_size for spec in signature.inputs.values())}
    outputs = signature.outputs
    return [name for name, spec in outputs.items() if spec.shape == () or spec.batch_size not in batch_sizes]


class RunError(DataError):
    """The runtime could not load the model, or failed a request."""


EndingKind: TypeAlias = Literal["softmax", "sigmoid", "logits", "unknown"]


class Ending(NamedTuple):
    """The last step that computes an output."""

    op: str
    """Its name in the model's own format, for messages."""
    kind: EndingKind

    @classmethod
    def of(cls, op: str, *, is_linear: bool) -> "Ending":
        """Classify an op of either format. Both have the same names for the two activations."""
        if op in ("Softmax", "Sigmoid"):
            return cls(op, "softmax" if op == "Softmax" else "sigmoid")
        return cls(op, "logits" if is_linear else "unknown")


class Rescaling(NamedTuple):
    """Arithmetic that a model does to an input before anything else: `x * scale + offset`.

    Where the channels differ, each number is their mean.
    """

    scale: float
    offset: float

    @property
    def expects_bytes(self) -> bool:
        """Whether it divides by 255 or the like, or subtracts a mean from that range."""
        return 0 < abs(self.scale) < 0.03 or -self.offset > 30 * abs(self.scale)

    @property
    def subtracts_mean(self) -> bool:
        return -self.offset > 0.25 * abs(self.scale)

    def __str__(self) -> str:
        if not self.offset:
            return f"x * {self.scale:.4g}"
        sign = "-" if self.offset < 0 else "+"
        return f"x * {self.scale:.4g} {sign} {abs(self.offset):.4g}"


NO_RESCALING = Rescaling(1.0, 0.0)


class SeenOutput(NamedTuple):
    """An output's shape and largest value, in a trial run on an image of noise."""

    shape: tuple[int, ...]
    largest: float


@dataclass(frozen=True)
class ModelDescription:
    """A trained model, as a target of export describes it to the plan."""

    name: str
    signature: Signature
    """The outputs to serve, with the inputs that they need."""
    endings: Mapping[str, Ending]
    """One for each output."""
    chosen_input: str | None = None
    """The input that `--input` names."""
    randomness: str | None = None
    """If the model draws random numbers, the message that says so. Its advice depends on the format."""
    rescalings: Mapping[str, Rescaling] = field(default_factory=dict)
    """For each input that the model rescales by itself."""
    seen: Mapping[str, SeenOutput] = field(default_factory=dict)
    """For each numeric output, if the target has run the model."""
    metadata: Mapping[str, str] = field(default_factory=dict)

    def shape_of(self, output: str) -> Shape:
        """Return an output's shape, with any open sizes filled in from the trial run."""
        stated = self.signature.outputs[output].shape
        seen = self.seen[output].shape if output in self.seen else None
        if stated is None or seen is None or len(seen) != len(stated):
            return stated or seen
        return tuple(size or seen_size for size, seen_size in zip(stated, seen, strict=True))


def row_outputs(signature: Signature) -> dict[str, TensorSpec]:
    """Return the outputs that could hold a row of scores or targets for each example."""
    outputs = signature.outputs
    return {name: spec for name, spec in outputs.items() if is_float(spec.dtype) and _is_one_row_each(spec)}


def _is_one_row_each(spec: TensorSpec) -> bool:
    """Whether an output is [N], [N, C], or the [N, 1, 1, C] or [N, C, 1, 1] of a last convolution."""
    if spec.shape is None or len(spec.shape) in (1, 2):
        return True
    if len(spec.shape) == 4 and spec.shape[2:] == (1, 1):
        return spec.shape[1] is not None
    return set(spec.shape[1:-1]) == {1} and spec.shape[-1] is not None


def row_width(spec: TensorSpec) -> int | None:
    """Return how many values one of the `row_outputs` has for each example, if that is known."""
    if not spec.shape or None in spec.shape[1:]:
        return None
    return math.prod(size for size in spec.shape[1:] if size)
