"""The kinds of output that a signature can have, and the SignatureDefs for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from tfprep.errors import UsageError
from tfprep.exporter.tensorflow.graph import Graph, Tensor
from tfprep.exporter.tensorflow.receivers import graph_of, named_tensors
from tfprep.models.savedmodel.rules import method_faults
from tfprep.models.savedmodel.tensors import DTYPE_NUMBERS, METHOD_PREFIX, read_signature, shape_proto
from tfprep.models.signature import DEFAULT
from tfprep.protos.saved_model import SignatureDef, TensorInfo


@dataclass(frozen=True)
class PredictOutput:
    """Any tensors, for Serving's Predict API. A lone tensor is named `output`."""

    outputs: Tensor | Mapping[str, Tensor]
    method: ClassVar[str] = "predict"

    def __post_init__(self) -> None:
        self.tensors()

    def tensors(self) -> dict[str, Tensor]:
        return named_tensors(self.outputs, "outputs", "output")


@dataclass(frozen=True)
class ClassifyOutput:
    """Float32 scores, class names or both, each [N, k], for Serving's Classify API."""

    scores: Tensor | None = None
    classes: Tensor | None = None
    method: ClassVar[str] = "classify"

    def __post_init__(self) -> None:
        _check_method(self)

    def tensors(self) -> dict[str, Tensor]:
        given = {"scores": self.scores, "classes": self.classes}
        tensors = {name: tensor for name, tensor in given.items() if tensor is not None}
        return named_tensors(tensors, "ClassifyOutput", "")


@dataclass(frozen=True)
class RegressOutput:
    """One float32 an example, [N] or [N, 1], for Serving's Regress API."""

    value: Tensor
    method: ClassVar[str] = "regress"

    def __post_init__(self) -> None:
        _check_method(self)

    def tensors(self) -> dict[str, Tensor]:
        return named_tensors({"outputs": self.value}, "RegressOutput", "")


Output: TypeAlias = PredictOutput | ClassifyOutput | RegressOutput


def build_all_signature_defs(
    receiver_tensors: Tensor | Mapping[str, Tensor], outputs: Mapping[str, Output]
) -> dict[str, SignatureDef]:
    """Build a signature for each named output. `serving_default` repeats the first, unless it is given."""
    inputs = named_tensors(receiver_tensors, "receiver_tensors", "input")
    if not isinstance(outputs, Mapping) or not outputs:
        raise UsageError(f"outputs is {outputs!r}. Give a mapping of signature names to outputs.")
    signatures = {name: build_signature_def(name, inputs, output) for name, output in outputs.items()}
    return {DEFAULT: next(iter(signatures.values())), **signatures}


def build_signature_def(name: str, inputs: Mapping[str, Tensor], output: Output) -> SignatureDef:
    if not isinstance(name, str) or not name or not isinstance(output, Output):
        raise UsageError(
            f"outputs has {name!r}: {type(output).__name__}. Give a signature's name and a PredictOutput, "
            "ClassifyOutput or RegressOutput."
        )
    graph_of([*inputs.values(), *output.tensors().values()])
    if output.method != "predict":
        if [tensor.dtype for tensor in inputs.values()] != ["string"]:
            raise UsageError(
                f"The signature {name} is for {output.method}, which takes only serialized Examples. "
                "Use parsing_receiver, or a PredictOutput."
            )
        inputs = {"inputs": next(iter(inputs.values()))}
    return _definition(inputs, output)


def _check_method(output: Output) -> None:
    examples = Graph().placeholder("inputs", "string", (None,))
    signature = read_signature(_definition({"inputs": examples}, output))
    faults = list(method_faults(signature))
    if faults:
        raise UsageError(f"{type(output).__name__}: {faults[0]}")


def _definition(inputs: Mapping[str, Tensor], output: Output) -> SignatureDef:
    return SignatureDef(
        inputs={name: _tensor_info(tensor) for name, tensor in inputs.items()},
        outputs={name: _tensor_info(tensor) for name, tensor in output.tensors().items()},
        method_name=METHOD_PREFIX + output.method,
    )


def _tensor_info(tensor: Tensor) -> TensorInfo:
    return TensorInfo(
        name=tensor.name, dtype=DTYPE_NUMBERS[tensor.dtype], tensor_shape=shape_proto(tensor.shape)
    )
