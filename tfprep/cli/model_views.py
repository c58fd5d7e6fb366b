"""What export made, and what inspect and verify found in a model, as plain lines.

They need no Rich, whose import would take as long as an export.
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from tfprep.cli import output
from tfprep.cli.recipe_view import recipe_text
from tfprep.errors import counted, some_of
from tfprep.models.card import Card
from tfprep.models.signature import DEFAULT, PREDICT_EXAMPLES, Signature, listed
from tfprep.scoring.metrics import ACCURACY
from tfprep.text import byte_size, printable

if TYPE_CHECKING:
    from tfprep.exporter.api import ExportResult
    from tfprep.reports.inspect.model import ModelInspection
    from tfprep.reports.verify.model import ModelVerification
    from tfprep.scoring.evaluation import Evaluation


_MOST_CLASSES = 10
_WARMUP = {
    "records": "from the dataset's records",
    "synthetic": "synthetic",
    "given": "as given",
    None: "none",
}


def export_summary(result: "ExportResult") -> str:
    facts = list(_card_facts(result.card, result.origins))
    if PREDICT_EXAMPLES in result.signatures:  # Only a SavedModel has one, and can warm up.
        facts.append(("warm-up", _WARMUP[result.warmup]))
    for title, devices in ("devices cleared", result.cleared_devices), ("devices kept", result.kept_devices):
        if devices:
            facts.append((title, _device_list(devices)))
    if result.pruned:
        facts.append(("removed", some_of(result.pruned)))
    lines = [
        f"Exported {result.card.model or 'the preprocessing'} as version {result.version}",
        *_aligned(facts),
        *result.remarks,
        "Signatures",
        *_aligned(list(_signature_facts(result.signatures))),
    ]
    if result.evaluation:
        lines += ["Passed its gate", *_aligned(_evaluation_facts(result.evaluation))]
    if result.serve_command:
        lines += ["Serve it, and send it a request:", f"  {result.serve_command}", f"  {result.curl_command}"]
    else:
        lines.append(f"Try it: tfprep predict {shlex.quote(result.path)} image.jpg")
    return "\n".join(map(printable, lines))


def show_inspection(found: "ModelInspection") -> None:
    weights = byte_size(found.variable_bytes) if found.variable_bytes else "none"
    extras = ("assets.extra", some_of(found.extra_assets, 20))
    if found.opset is not None:
        facts = [
            ("format", f"ONNX, opset {found.opset}"),
            ("saved by", found.producer),
            ("weights", weights),
            extras,
        ]
    else:
        saved_by = f"TensorFlow {found.tensorflow_version}" if found.tensorflow_version else ""
        facts = [
            ("format", found.format),
            ("tags", ", ".join(found.tags)),
            ("saved by", saved_by),
            ("variables", weights),
            ("assets", some_of(found.assets, 20) or "none"),
            extras,
            ("devices", _device_list(found.devices) or "none pinned"),
        ]
    if found.card:
        facts += [("exported from", found.card.model or "no model"), *_card_facts(found.card, {})]
    signatures = _aligned(list(_signature_facts(found.signatures))) or ["  none"]
    heading = "Likely inputs and outputs" if found.frozen else "Signatures"
    known = [(title, text) for title, text in facts if text]
    _show([found.path, *_aligned(known), "", heading, *signatures])


def show_verification(found: "ModelVerification") -> None:
    if found.ok:
        verdict = f"ok: {found.path}, with {counted(len(found.signatures), 'signature')}"
        if found.warmup_requests:
            verdict += f" and {counted(found.warmup_requests, 'warm-up request')}"
    else:
        verdict = f"failed: {counted(len(found.faults), 'fault')} in {found.path}"
    facts = _evaluation_facts(found.evaluation) if found.evaluation else []
    _show([verdict, *_aligned(facts), *found.remarks])


def _evaluation_facts(run: "Evaluation") -> list[tuple[str, str]]:
    facts = [("ran", f"{counted(run.records, 'record')} of {run.split}")]
    for metric, value in run.figures.items():
        right = f" ({run.correct:,} of {run.labelled:,})" if metric == ACCURACY else ""
        facts.append((metric.title, f"{value:.4f}{right}"))
    by_class = [f"{name}: {_figures_text(figures)}" for name, figures in run.shown_classes().items()]
    facts += _under_one_title("each, worst first", by_class[:_MOST_CLASSES])
    verdict = f"{some_of(run.disagreeing)} DISAGREE" if run.disagreeing else "agree"
    worst = max(run.differences.values(), default=0)
    facts.append(("signatures", f"{verdict} on {counted(run.compared, 'record')}, at most {worst:.2g} apart"))
    confusions = [f"{label} taken for {predicted}: {count:,}" for label, predicted, count in run.confusions]
    return facts + _under_one_title("most confused", confusions)


def _figures_text(figures: Mapping[str, str]) -> str:
    return ", ".join(f"{title} {value}" for title, value in figures.items())


def _under_one_title(title: str, lines: Iterable[str]) -> list[tuple[str, str]]:
    return [("" if number else title, line) for number, line in enumerate(lines)]


def _show(lines: Iterable[str]) -> None:
    output.result("\n".join(map(printable, lines)))


def _card_facts(card: Card, origins: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    def origin(key: str) -> str:
        return f" (from {origins[key]})" if key in origins else ""

    if card.recipe:
        yield "recipe", recipe_text(card.recipe) + origin("recipe")
    if card.features:
        yield "features", some_of(card.features, 12)
    if card.normalize:
        yield "model gets", card.normalize + origin("normalization")
    if card.task:
        yield "task", card.task + (", several labels" if card.multi_label else "") + origin("task")
    if card.targets:
        yield "targets", some_of(card.targets, 12)
    if card.classes:
        names = some_of(card.classes) + origin("classes")
        yield "classes", f"{len(card.classes):,} from id {card.first_label}: {names}"
    if card.activation:
        yield "activation added", card.activation


def _signature_facts(signatures: Mapping[str, Signature]) -> Iterator[tuple[str, str]]:
    """Yield each signature's inputs and outputs. Those that an earlier one has too are given by its name."""
    shown: dict[str, Signature] = {}
    first_with_outputs: dict[str, str] = {}
    for name in sorted(signatures, key=lambda name: name == DEFAULT):
        signature = signatures[name]
        twins = [earlier for earlier in shown if shown[earlier] == signature]
        if twins:
            yield name, f"repeats {twins[0]}"
            continue
        shown[name] = signature
        yield name, listed(signature.inputs)
        outputs = listed(signature.outputs)
        first = first_with_outputs.setdefault(outputs, name)
        yield "", f"-> {outputs}" if first == name else f"-> as {first}"


def _device_list(devices: Mapping[str, int]) -> str:
    return some_of((f"{device} ({counted(count, 'node')})" for device, count in devices.items()), 20)


def _aligned(rows: list[tuple[str, str]]) -> list[str]:
    width = max((len(title) for title, _ in rows), default=0)
    return [f"  {title:{width}}  {text}" for title, text in rows]
