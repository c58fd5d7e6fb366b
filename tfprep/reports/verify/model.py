"""Checking a model against its server's rules, and with data, by running it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tfprep.dataset.resolve import DataArg, open_data
from tfprep.diagnostics import collecting, warn
from tfprep.diagnostics.models import ModelWarning
from tfprep.errors import DataError, UsageError, some_of
from tfprep.models.find import GRAPH_FILE, ONNX_FILE, find_onnx, versions
from tfprep.models.savedmodel import rules
from tfprep.models.savedmodel.model import SERVE_TAG, Model, read_model
from tfprep.models.savedmodel.nodes import placements
from tfprep.models.savedmodel.warmup import MOST_REQUESTS, WARMUP_NAME, WarmupRequest, read_requests
from tfprep.models.signature import DEFAULT, IMAGES, RunError, unbatched_outputs
from tfprep.progress import Progress
from tfprep.reports.faults import Verification
from tfprep.storage.location import Location

if TYPE_CHECKING:
    from tfprep.reports.verify.evaluation import Evaluation

_BLANK_SIZE = (224, 224)
_BLANK_IMAGES = 2
"""More than one, which shows a model that claims to take any batch and has its size built in."""


@dataclass(frozen=True)
class ModelVerification(Verification):
    path: str
    faults: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    signatures: tuple[str, ...] = ()
    warmup_requests: int = 0
    evaluation: "Evaluation | None" = None
    """Present if the model was run on data."""

    @property
    def accuracy(self) -> float | None:
        return self.evaluation.accuracy if self.evaluation else None

    @property
    def score(self) -> float | None:
        """The figure of the export's task: its accuracy, mAP, mean IoU or mean absolute error."""
        return self.evaluation.score.value if self.evaluation and self.evaluation.score else None

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": "model",
            "ok": self.ok,
            "path": self.path,
            "signatures": list(self.signatures),
            "warmup_requests": self.warmup_requests,
            "accuracy": self.accuracy,
            **(self.evaluation.to_json() if self.evaluation else {}),
            "faults": [{"file": self.path, "message": fault} for fault in self.faults],
            "warnings": list(map(str, self.warnings)),
        }


def verify_model(
    location: Location,
    *,
    data: "DataArg | None",
    split: str | None,
    gates: Mapping[str, float],
    out: Location | None,
    progress: Progress | None,
) -> ModelVerification:
    """Faults are returned, not raised. `gates` go by their flags. Only `data` makes it need TensorFlow."""
    flags = [*["--split"] * (split is not None), *gates, *["--out"] * bool(out)]
    if data is None and flags:
        raise UsageError(f"{flags[0]} needs records to run the model on. Add --data.")
    if gates:
        from tfprep.reports.verify.scores import METRICS

        for flag, gate in gates.items():
            METRICS[flag].check_gate(gate)
    with collecting() as warnings:
        dataset = None if data is None else open_data(data)
        found = _check_files(location, progress)
        if dataset is not None and found.ok:
            from tfprep.models.exports import open_export
            from tfprep.reports.drawing.file import DrawingFile
            from tfprep.reports.verify.evaluation import evaluate
            from tfprep.reports.verify.mistakes import draw_evaluation

            drawing, before_the_run = out and DrawingFile(out), tuple(warnings)
            try:
                evaluation = evaluate(open_export(location), dataset, split, gates, progress)
            except RunError as error:
                return replace(found, faults=(str(error),), warnings=before_the_run)
            if drawing:
                draw_evaluation(drawing, found.path, evaluation, warnings)
            found = replace(found, evaluation=evaluation, faults=tuple(evaluation.faults(gates)))
    return replace(found, warnings=tuple(warnings))


def _check_files(location: Location, progress: Progress | None) -> ModelVerification:
    try:
        if file := find_onnx(location):
            return _check_onnx(file, location)
        return _check_saved_model(location, progress or (lambda *_: None))
    except DataError as error:
        return ModelVerification(str(location), (str(error),))


def _check_onnx(file: Location, given: Location) -> ModelVerification:
    """Check that the files are whole, that onnxruntime loads them, and that an export answers."""
    from tfprep.exporter.onnx.triton import BACKEND_FILE, is_served_by_triton
    from tfprep.models.onnx.model import read_onnx
    from tfprep.models.onnx.runtime import Runtime

    model = read_onnx(file)
    version = model.location
    faults = list(_unfinished_version(given, version, ONNX_FILE))
    if version.is_dir() and is_served_by_triton(version.parent) and not (version / BACKEND_FILE).is_file():
        faults.append(
            f"There is no {BACKEND_FILE}, which the base's configuration needs. Export it with --triton."
        )
    try:
        card, signature = model.read_card(), model.signature
        with model.local_weights() as folder:
            runtime = Runtime(model.proto, folder)
            if card and card.recipe and list(signature.inputs) == [IMAGES]:
                shape = signature.batch_size or _BLANK_IMAGES, *(card.recipe.size or _BLANK_SIZE)
                runtime.run({IMAGES: np.zeros((*shape, card.recipe.channels), np.uint8)})
    except DataError as error:
        faults.append(str(error))
    return ModelVerification(str(version), tuple(faults), signatures=(DEFAULT,))


def _unfinished_version(given: Location, found: Location, graph_name: str) -> Iterator[str]:
    """Yield a fault if the user gave a base, and the model that was found is not its newest version."""
    if given.is_dir() and given != found and (newest := versions(given)[-1][1]) != found.name:
        yield f"Version {newest} has no {graph_name}, and a server would try it before this one. Remove it."


def _check_saved_model(given: Location, progress: Progress) -> ModelVerification:
    """Check a SavedModel. Raises `DataError` if it or its card cannot be read."""
    model = read_model(given)
    if model.frozen:
        return ModelVerification(
            str(given), ("A server cannot load a frozen graph. Run tfprep export on it.",)
        )
    model.read_card()
    graphs = {name: rules.SignatureGraph(model, signature) for name, signature in model.signatures.items()}
    faults = [
        *_loading_faults(model, given),
        *rules.file_faults(model, read_weights=lambda done, total: progress("weights", done, total)),
        *_signature_faults(graphs),
    ]
    try:
        requests = list(read_requests(model.location))
    except DataError as error:
        requests = []
        faults.append(str(error))
    faults += dict.fromkeys(_warmup_faults(model, requests))
    _warn_of_serving(model, graphs)
    return ModelVerification(
        str(model.location), tuple(faults), signatures=tuple(model.signatures), warmup_requests=len(requests)
    )


def _loading_faults(model: Model, given: Location) -> Iterator[str]:
    yield from _unfinished_version(given, model.location, GRAPH_FILE)
    if (tags := list(model.meta.meta_info_def.tags)) != [SERVE_TAG]:
        yield f"The graph's tags are {tags}, and a server looks for ['{SERVE_TAG}']. Export it with tfprep."
    if not model.signatures:
        yield "There is no signature to call. Save the model with model.export(path), or with signatures."
    if remote := rules.on_other_machines(placements(model.meta.graph_def)):
        yield f"Nodes are pinned to {some_of(remote)}, which a server lacks. tfprep export clears placements."


def _signature_faults(graphs: Mapping[str, rules.SignatureGraph]) -> Iterator[str]:
    """Signatures share most of the graph, and so most faults. Each is told once."""
    names_by_fault: dict[str, list[str]] = {}
    for name, graph in graphs.items():
        found = [*graph.faults(), *rules.method_faults(graph.signature)]
        if unbatched := unbatched_outputs(graph.signature):
            found.append(
                f"the first dimension of {some_of(unbatched)} is not the batch. Leave it out with --output."
            )
        for fault in found:
            names_by_fault.setdefault(fault, []).append(name)
    for fault, names in names_by_fault.items():
        yield f"{some_of(names)}: {fault}"


def _warmup_faults(model: Model, requests: list[WarmupRequest | None]) -> Iterator[str]:
    cure = "A server would refuse the model. Export it again."
    if len(requests) > MOST_REQUESTS:
        yield f"{WARMUP_NAME} holds {len(requests):,} requests, over the limit of {MOST_REQUESTS:,}. {cure}"
    for request in filter(None, requests):
        name = request.signature or DEFAULT
        if (signature := model.signatures.get(name)) is None:
            yield f"{WARMUP_NAME} calls the signature {name}, which is not there. {cure}"
        elif request.inputs.keys() != signature.inputs.keys() or request.method not in (
            "predict",
            signature.method,
        ):
            yield f"{WARMUP_NAME} has a {request.method} request that does not fit {name}. {cure}"


def _warn_of_serving(model: Model, graphs: Mapping[str, rules.SignatureGraph]) -> None:
    if not model.location.name.isdecimal():
        warn(ModelWarning.NOT_A_VERSION, model=model.location)
    if model.signatures and DEFAULT not in model.signatures:
        warn(ModelWarning.NO_DEFAULT_SIGNATURE)
    for name, signature in model.signatures.items():
        if graphs[name].is_random:
            warn(ModelWarning.RANDOM_SAVED_MODEL)
        takes_strings = all(spec.dtype == "string" for spec in signature.inputs.values())
        if signature.method in ("classify", "regress") and not takes_strings:
            warn(ModelWarning.PREDICT_API_ONLY, signature=name)
    if pinned := [device for device in placements(model.meta.graph_def) if "gpu" in device.lower()]:
        warn(ModelWarning.PINNED_TO_GPU, devices=some_of(pinned))
