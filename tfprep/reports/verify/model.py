"""Checking a model against its server's rules, and with data, by running it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tfprep.dataset.resolve import Data, DataArg, open_data
from tfprep.diagnostics import Diagnostic, collecting, divided, warn
from tfprep.diagnostics.models import ModelWarning
from tfprep.errors import DataError, UsageError, some_of
from tfprep.models.find import GRAPH_FILE, ONNX_FILE, find_onnx, versions
from tfprep.models.savedmodel import rules
from tfprep.models.savedmodel.model import SERVE_TAG, Model, read_model
from tfprep.models.savedmodel.nodes import placements
from tfprep.models.savedmodel.warmup import MOST_REQUESTS, WARMUP_NAME, WarmupRequest, read_requests
from tfprep.models.signature import DEFAULT, RunError, unbatched_outputs
from tfprep.progress import Progress
from tfprep.reports.faults import Verification
from tfprep.scoring.metrics import ScoringOptions
from tfprep.storage.location import Location

if TYPE_CHECKING:
    from tfprep.scoring.evaluation import Evaluation


@dataclass(frozen=True)
class ModelVerification(Verification):
    path: str
    faults: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    signatures: tuple[str, ...] = ()
    warmup_requests: int = 0
    evaluation: "Evaluation | None" = None
    """Present if the model was run on data."""
    remarks: tuple[str, ...] = ()

    @property
    def accuracy(self) -> float | None:
        return self.evaluation.accuracy if self.evaluation else None

    @property
    def score(self) -> float | None:
        """The figure of the export's task: its accuracy, mAP, mean IoU or mean absolute error."""
        if self.evaluation and self.evaluation.score:
            return self.evaluation.score.value
        return None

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
            "remarks": list(map(str, self.remarks)),
        }


def verify_model(
    location: Location,
    *,
    data: "DataArg | None",
    scoring: ScoringOptions,
    out: Location | None,
    rows: Location | None,
    progress: Progress | None,
) -> ModelVerification:
    """Check a model, and return its faults. TensorFlow is needed only to run a SavedModel on `data`."""
    flags = scoring.given_flags()
    flags += [flag for flag, file in (("--out", out), ("--rows", rows)) if file]
    if data is None and flags:
        raise UsageError(f"{flags[0]} needs records to run the model on. Add --data.")
    if rows and rows.is_dir():
        raise UsageError(f"--rows is {rows}, which is a directory. Give a file's name.")
    with collecting() as diagnostics:
        dataset = None if data is None else open_data(data)
        result = _check_files(location, progress, will_run=dataset is not None)
        if dataset is not None and result.ok:
            result = _run_on_data(result, location, dataset, scoring, out, rows, diagnostics, progress)
    warnings, remarks = divided(diagnostics)
    return replace(result, warnings=warnings, remarks=remarks)


def _run_on_data(
    checked: ModelVerification,
    location: Location,
    data: Data,
    scoring: ScoringOptions,
    out: Location | None,
    rows: Location | None,
    diagnostics: Sequence[Diagnostic],
    progress: Progress | None,
) -> ModelVerification:
    from tfprep.models.exports import open_export
    from tfprep.reports.drawing.file import DrawingFile
    from tfprep.reports.verify.mistakes import draw_evaluation
    from tfprep.reports.verify.rows import write_rows
    from tfprep.scoring.run import ScoringRun

    drawing = DrawingFile(out) if out else None
    export = open_export(location)
    run = ScoringRun(export.card, data, scoring, keeps_verdicts=rows is not None)
    try:
        evaluation = run.evaluate(export, progress)
    except RunError as error:
        return replace(checked, faults=(str(error),))
    faults = tuple(evaluation.faults())
    if drawing:
        warnings, _ = divided(diagnostics)
        draw_evaluation(drawing, checked.path, evaluation, [*faults, *warnings])
    if rows:
        write_rows(rows, evaluation)
    return replace(checked, evaluation=evaluation, faults=faults)


def _check_files(location: Location, progress: Progress | None, *, will_run: bool) -> ModelVerification:
    try:
        onnx_file = find_onnx(location)
        if onnx_file:
            return _check_onnx(onnx_file, location, will_run=will_run)
        return _check_saved_model(location, progress or (lambda *_: None))
    except DataError as error:
        return ModelVerification(str(location), (str(error),))


def _check_onnx(file: Location, given: Location, *, will_run: bool) -> ModelVerification:
    """Check that the files are whole. Unless the model will be run on records, check that it answers too."""
    from tfprep.exporter.onnx.triton import BACKEND_FILE, is_served_by_triton
    from tfprep.models.onnx.model import read_onnx
    from tfprep.models.onnx.trial import try_model

    model = read_onnx(file)
    version = model.location
    faults = list(_unfinished_version(given, version, ONNX_FILE))
    if version.is_dir() and is_served_by_triton(version.parent) and not (version / BACKEND_FILE).is_file():
        faults.append(
            f"There is no {BACKEND_FILE}, which the base's configuration needs. Export it with --triton."
        )
    try:
        model.weight_files()
        if not will_run:
            try_model(model)
    except DataError as error:
        faults.append(str(error))
    return ModelVerification(str(version), tuple(faults), signatures=(DEFAULT,))


def _unfinished_version(given: Location, version: Location, graph_name: str) -> Iterator[str]:
    """Yield a fault if the user gave a base directory, and `version` is not the newest in it."""
    if not given.is_dir() or given == version:
        return
    _, newest = versions(given)[-1]
    if newest != version.name:
        yield f"Version {newest} has no {graph_name}, and a server would try it before this one. Remove it."


def _check_saved_model(given: Location, progress: Progress) -> ModelVerification:
    """Check a SavedModel. Raises `DataError` if it or its card cannot be read."""
    model = read_model(given)
    if model.frozen:
        return ModelVerification(
            str(given), ("A server cannot load a frozen graph. Run tfprep export on it.",)
        )
    card = model.read_card()
    graphs = {name: rules.SignatureGraph(model, signature) for name, signature in model.signatures.items()}
    faults = [
        *_loading_faults(model, given),
        *rules.file_faults(model, read_weights=lambda done, total: progress("weights", done, total)),
        *_signature_faults(graphs),
    ]
    allows_randomness = card and card.random
    if not allows_randomness and any(graph.is_always_random for graph in graphs.values()):
        faults.append(rules.RANDOMNESS)
    try:
        requests = list(read_requests(model.location))
    except DataError as error:
        requests = []
        faults.append(str(error))
    faults += dict.fromkeys(_warmup_faults(model, requests))
    _warn_of_serving(model)
    return ModelVerification(
        str(model.location), tuple(faults), signatures=tuple(model.signatures), warmup_requests=len(requests)
    )


def _loading_faults(model: Model, given: Location) -> Iterator[str]:
    yield from _unfinished_version(given, model.location, GRAPH_FILE)
    tags = list(model.meta.meta_info_def.tags)
    if tags != [SERVE_TAG]:
        yield f"The graph's tags are {tags}, and a server looks for ['{SERVE_TAG}']. Export it with tfprep."
    if not model.signatures:
        yield "There is no signature to call. Save the model with model.export(path), or with signatures."
    remote = rules.on_other_machines(placements(model.meta.graph_def))
    if remote:
        yield f"Nodes are pinned to {some_of(remote)}, which a server lacks. tfprep export clears placements."


def _signature_faults(graphs: Mapping[str, rules.SignatureGraph]) -> Iterator[str]:
    """Yield each fault once, with its signatures. They share most of the graph, and so most faults."""
    names_by_fault: dict[str, list[str]] = {}
    for name, graph in graphs.items():
        faults = [*graph.faults(), *rules.method_faults(graph.signature)]
        unbatched = unbatched_outputs(graph.signature)
        if unbatched:
            faults.append(
                f"the first dimension of {some_of(unbatched)} is not the batch. Leave it out with --output."
            )
        for fault in faults:
            names_by_fault.setdefault(fault, []).append(name)
    for fault, names in names_by_fault.items():
        yield f"{some_of(names)}: {fault}"


def _warmup_faults(model: Model, requests: list[WarmupRequest | None]) -> Iterator[str]:
    cure = "A server would refuse the model. Export it again."
    if len(requests) > MOST_REQUESTS:
        yield f"{WARMUP_NAME} holds {len(requests):,} requests, over the limit of {MOST_REQUESTS:,}. {cure}"
    for request in filter(None, requests):
        name = request.signature or DEFAULT
        signature = model.signatures.get(name)
        if signature is None:
            yield f"{WARMUP_NAME} calls the signature {name}, which is not there. {cure}"
            continue
        has_same_inputs = request.inputs.keys() == signature.inputs.keys()
        if not has_same_inputs or request.method not in ("predict", signature.method):
            yield f"{WARMUP_NAME} has a {request.method} request that does not fit {name}. {cure}"


def _warn_of_serving(model: Model) -> None:
    if not model.location.name.isdecimal():
        warn(ModelWarning.NOT_A_VERSION, model=model.location)
    if model.signatures and DEFAULT not in model.signatures:
        warn(ModelWarning.NO_DEFAULT_SIGNATURE)
    for name, signature in model.signatures.items():
        takes_strings = all(spec.dtype == "string" for spec in signature.inputs.values())
        if signature.method in ("classify", "regress") and not takes_strings:
            warn(ModelWarning.PREDICT_API_ONLY, signature=name)
    pinned = [device for device in placements(model.meta.graph_def) if "gpu" in device.lower()]
    if pinned:
        warn(ModelWarning.PINNED_TO_GPU, devices=some_of(pinned))
