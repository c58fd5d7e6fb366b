"""A model as plain values: its inputs and outputs, what it does at both ends, and an export's own names."""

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
    """Whether the graph shows this of an image, whose shape may not."""

    def __str__(self) -> str:
        if not self.tensor:
            return "sparse or ragged"
        if self.shape is None:
            return f"{self.dtype} of unknown shape"
        return f"{self.dtype} [{', '.join('?' if size is None else str(size) for size in self.shape)}]"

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
    """`x float32 [?, 1], y int64 [?]`, for a message."""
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
    """The outputs whose first dimension cannot be the batch, which REST and batching rely on."""
    batches = {None, *(spec.batch_size for spec in signature.inputs.values())}
    if all(spec.shape == () for spec in signature.inputs.values()):
        return []
    return [name for name, s in signature.outputs.items() if s.shape == () or s.batch_size not in batches]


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
        """Both formats have the same names for the two activations."""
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
        shift = f" {'-' if self.offset < 0 else '+'} {abs(self.offset):.4g}" if self.offset else ""
        return f"x * {self.scale:.4g}{shift}"


class SeenOutput(NamedTuple):
    """What an output was for an image of noise."""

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
    """If the model draws random numbers, that finding and its cure, which depends on the format."""
    rescalings: Mapping[str, Rescaling] = field(default_factory=dict)
    """For each input that the model rescales by itself."""
    seen: Mapping[str, SeenOutput] = field(default_factory=dict)
    """For each output of numbers, where the target has run the model."""
    metadata: Mapping[str, str] = field(default_factory=dict)

    def shape_of(self, output: str) -> Shape:
        """Return an output's shape, with the sizes that it leaves open as they were seen."""
        stated = self.signature.outputs[output].shape
        seen = self.seen[output].shape if output in self.seen else None
        if stated is None or seen is None or len(seen) != len(stated):
            return stated or seen
        return tuple(size or seen_size for size, seen_size in zip(stated, seen, strict=True))


def row_outputs(signature: Signature) -> dict[str, TensorSpec]:
    """Return the outputs that could hold a row of scores or targets for each example."""
    return {name: s for name, s in signature.outputs.items() if is_float(s.dtype) and _is_one_row_each(s)}


def _is_one_row_each(spec: TensorSpec) -> bool:
    """Whether an output is [N], [N, C], or the [N, 1, 1, C] or [N, C, 1, 1] of a last convolution."""
    if spec.shape is None or len(spec.shape) in (1, 2):
        return True
    if len(spec.shape) == 4 and spec.shape[2:] == (1, 1):
        return spec.shape[1] is not None
    return set(spec.shape[1:-1]) == {1} and spec.shape[-1] is not None


def row_width(spec: TensorSpec) -> int | None:
    """Return how many values such an output has for each example, if that is known."""
    return None if not spec.shape or None in spec.shape[1:] else math.prod(filter(None, spec.shape[1:]))
