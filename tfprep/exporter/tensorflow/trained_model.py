"""Reading what `--model` names, and choosing the signature, inputs and outputs to serve from it."""

import io
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfprep.errors import DataError, UsageError, import_extra
from tfprep.exporter.targets import Endpoints, already_exported, require_used_input
from tfprep.models.find import KERAS_SUFFIXES, local_folder
from tfprep.models.savedmodel.first_nodes import leading_rescaling, reads_channels_first
from tfprep.models.savedmodel.model import Model, describe_tensor, read_model
from tfprep.models.savedmodel.nodes import PREFIX, canonical, node_name
from tfprep.models.savedmodel.rules import RANDOMNESS, SignatureGraph, file_faults
from tfprep.models.signature import (
    DEFAULT,
    Ending,
    ModelDescription,
    Signature,
    TensorSpec,
    listed,
)
from tfprep.storage.locate import locate
from tfprep.storage.location import Location
from tfprep.text import storable

_LINEAR_OPS = ("BiasAdd", "MatMul", "BatchMatMulV2", "Conv2D", "Einsum", "LogSoftmax")


@contextmanager
def read_any_model(location: Location) -> Iterator[Model]:
    """Read a model, whose files last until the block ends. Only a Keras file needs TensorFlow."""
    if not (location.name.lower().endswith(KERAS_SUFFIXES) and location.is_file()):
        yield read_model(location)
        return
    with tempfile.TemporaryDirectory(prefix="tfprep-") as scratch:
        saved = Path(scratch, f"{location.name}.saved")
        _save_keras_model(location, saved)
        yield read_model(locate(saved))


def _save_keras_model(file: Location, saved: Path) -> None:
    import_extra("tensorflow", "tensorflow", f"Reading {file.name}")
    keras = import_extra("keras", "tensorflow", f"Reading {file.name}")
    with local_folder(file.parent, [file.name]) as folder:
        try:
            with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
                _load_for_inference(keras, folder / file.name).export(str(saved))
        except Exception as error:  # Keras raises whatever its layers and file readers do.
            reason = str(error).strip().partition("\n")[0][:300]
            is_hdf5 = not file.name.lower().endswith(".keras")
            dataset = " If it is a dataset, `tfprep convert` on it says how to read it." if is_hdf5 else ""
            raise DataError(
                f"{file}: Keras cannot load and export it ({reason}). Load it in your training code, "
                f"call model.export(path), and give that path as --model.{dataset}"
            ) from error


def _load_for_inference(keras: Any, path: Path) -> Any:
    # Safe mode refuses Lambda layers, which would run code from the file.
    model = keras.saving.load_model(path, compile=False, safe_mode=True)
    # Unless told that this is not training, augmentation layers would flip and turn every request.
    inputs = model.inputs[0] if len(model.inputs) == 1 else model.input
    return keras.Model(inputs, model(inputs, training=False))


def describe_model(model: Model, name: str, endpoints: Endpoints) -> ModelDescription:
    """Describe the part of a model that is to be served. Raises `DataError` if it could not answer."""
    signature, chosen_input = _choose_endpoints(model, endpoints)
    graph = SignatureGraph(model, signature)
    faults = [*graph.faults(), *file_faults(model)]
    if faults:
        raise DataError(f"{model.location}: {faults[0]}")
    last_ops = {key: model.index.last_op(spec.tensor) for key, spec in signature.outputs.items()}
    endings = {key: Ending.of(op, is_linear=op in _LINEAR_OPS) for key, op in last_ops.items()}
    randomness = RANDOMNESS if graph.is_random else None
    inputs = {}
    rescalings = {}
    for key, spec in signature.inputs.items():
        channels_first = reads_channels_first(model.index, graph.nodes, spec.tensor)
        inputs[key] = replace(spec, channels_first=channels_first)
        rescaling = leading_rescaling(model.index, graph.nodes, spec.tensor)
        if rescaling:
            rescalings[key] = rescaling
    signature = replace(signature, inputs=inputs)
    return ModelDescription(storable(name), signature, endings, chosen_input, randomness, rescalings)


def _choose_endpoints(model: Model, endpoints: Endpoints) -> tuple[Signature, str | None]:
    """Return the outputs to serve with the inputs that they need, and which of those `--input` names.

    The user may name inputs and outputs as the signature does, or as tensors of the graph.
    """
    input, outputs = endpoints.input, endpoints.outputs
    if any(name.startswith(f"{PREFIX}/") for name in model.index.nodes):
        raise already_exported(model.location)
    chosen = _choose_signature(model, endpoints.signature, [name for name in (input, *outputs) if name])
    inputs = dict(chosen.inputs)
    if input is not None:
        input, spec = _find_tensor(model, "--input", input, inputs)
        inputs[input] = spec
    served = chosen.outputs
    if outputs:
        served = dict(_find_tensor(model, "--output", name, chosen.outputs) for name in outputs)
    chosen = replace(chosen, inputs=inputs, outputs=served)
    for name, spec in (*inputs.items(), *served.items()):
        if not spec.tensor:
            raise DataError(
                f"{model.location}: {name} is a sparse or ragged tensor, and export serves dense ones. "
                "Choose others with --from-signature or --output, or save the model with dense tensors."
            )
    chosen = _without_unused_inputs(model, chosen)
    require_used_input(model.location, chosen, input)
    return chosen, input


def _choose_signature(model: Model, name: str | None, tensors: Sequence[str]) -> Signature:
    signatures = model.signatures
    if not signatures:
        raise DataError(
            f"{model.location}: this SavedModel has no signature to serve. Save it with model.export(path), "
            "or with tf.saved_model.save(model, path, signatures=...)."
        )
    if name is not None:
        if name not in signatures:
            raise UsageError(f"{model.location} has no signature {name!r}. {_signature_choices(signatures)}")
        return signatures[name]
    # Classify and regress signatures parse Examples by themselves, and export needs the tensors behind that.
    candidates = _preferring(signatures, lambda signature: signature.method not in ("classify", "regress"))
    named = set(tensors)
    candidates = _preferring(candidates, lambda signature: named <= {*signature.inputs, *signature.outputs})
    if DEFAULT in candidates:
        return candidates[DEFAULT]
    first, *others = candidates.values()
    if any(other != first for other in others):
        raise UsageError(f"{model.location} has several signatures. {_signature_choices(candidates)}")
    return first


def _preferring(
    signatures: dict[str, Signature], matches: Callable[[Signature], bool]
) -> dict[str, Signature]:
    """Return the signatures that match, or all of them if none does."""
    matching = {name: signature for name, signature in signatures.items() if matches(signature)}
    return matching or signatures


def _signature_choices(signatures: Mapping[str, Signature]) -> str:
    lines = (f"\n  {name}: {signature}" for name, signature in signatures.items())
    return "Choose one with --from-signature:" + "".join(lines)


def _find_tensor(
    model: Model, flag: str, name: str, known: Mapping[str, TensorSpec]
) -> tuple[str, TensorSpec]:
    """Return the name and spec of the tensor that a flag names, in the signature or else in the graph."""
    if name in known:
        return name, known[name]
    for key, spec in known.items():
        if canonical(name) == canonical(spec.tensor):
            return key, spec
    if node_name(name) not in model.index.nodes or name.startswith("^"):
        raise UsageError(f"{model.location} has no {flag} {name!r}. Choose from: {listed(known)}.")
    return name.removesuffix(":0"), describe_tensor(model.index, name)


def _without_unused_inputs(model: Model, signature: Signature) -> Signature:
    used = {canonical(spec.tensor) for spec in signature.outputs.values()}
    for node in SignatureGraph(model, signature).nodes.values():
        used.update(map(canonical, node.input))
    inputs = {name: spec for name, spec in signature.inputs.items() if canonical(spec.tensor) in used}
    return replace(signature, inputs=inputs)
