"""`tfprep.export`: builds a version that a server can load, from a trained model and a dataset's recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from tfprep.arguments import checked_arguments
from tfprep.box_formats import BoxFormat, BoxUnits
from tfprep.diagnostics import collecting, divided, repeat
from tfprep.errors import DataError, UsageError, require_at_least
from tfprep.exporter.configs.find import read_configs
from tfprep.exporter.gate import Gate, check_gate_options
from tfprep.exporter.open_model import config_folders, open_model
from tfprep.exporter.plan.config import configured_inputs, configured_outputs, require_agreement
from tfprep.exporter.plan.export_plan import plan_export, plan_inputs
from tfprep.exporter.plan.option_values import as_names, class_names, specs_with_defaults
from tfprep.exporter.plan.options import (
    Activation,
    BoxOptions,
    HeadName,
    InputOptions,
    OutputOptions,
    RecipeOptions,
)
from tfprep.exporter.publish import prune, publish
from tfprep.exporter.targets import Endpoints, OpenModel, ServingOptions
from tfprep.exporter.versions import check_base, locate_extras
from tfprep.images.normalize import ChannelOrder, Normalization, Normalize, NumbersArg
from tfprep.images.recipe import Filter, Fit, SizeArg, parse_size
from tfprep.models.card import Card, ModelTask
from tfprep.models.signature import Signature
from tfprep.parser.spec import SpecsArg
from tfprep.progress import Progress
from tfprep.runners.devices import DeviceName
from tfprep.scoring.metrics import ScoringOptions, gates_of
from tfprep.storage.locate import locate
from tfprep.storage.location import PathArg

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile
    from tfprep.dataset.resolve import Data, DataArg
    from tfprep.scoring.evaluation import Evaluation


@dataclass(frozen=True)
class ExportResult:
    path: str
    """The new version's directory. The result itself may be used as this path."""
    version: int
    signatures: Mapping[str, Signature]
    card: Card
    origins: Mapping[str, str]
    """The flags, file or dataset behind each of `recipe`, `normalization`, `task` and `classes`."""
    cleared_devices: Mapping[str, int]
    """How many nodes had their pin to each device removed."""
    kept_devices: Mapping[str, int]
    """How many nodes are still pinned to each device."""
    warmup: str | None
    """Where the warm-up requests come from: `records`, `synthetic` or `given`. None if there are none."""
    pruned: tuple[str, ...]
    serve_command: str
    curl_command: str
    warnings: tuple[str, ...]
    remarks: tuple[str, ...]
    evaluation: "Evaluation | None"
    """What the gate measured, if there was one."""

    def __fspath__(self) -> str:
        return self.path

    def to_json(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "version": self.version,
            "signatures": {name: signature.to_json() for name, signature in self.signatures.items()},
            **self.card.to_json(),
            "origins": dict(self.origins),
            "cleared_devices": dict(self.cleared_devices),
            "kept_devices": dict(self.kept_devices),
            "warmup": self.warmup,
            "pruned": list(self.pruned),
            "serve_command": self.serve_command,
            "curl_command": self.curl_command,
            "warnings": list(map(str, self.warnings)),
            "remarks": list(map(str, self.remarks)),
            "evaluation": self.evaluation.to_json() if self.evaluation else None,
        }


@checked_arguments
def export(
    export_base: PathArg,
    *,
    model: "PathArg | None" = None,
    data: "DataArg | None" = None,
    classes: "PathArg | Sequence[str] | None" = None,
    first_label: int | None = None,
    size: SizeArg | None = None,
    fit: Fit | None = None,
    filter: Filter | None = None,
    crop_fraction: float | None = None,
    channels: int | None = None,
    normalize: Normalize | None = None,
    mean: NumbersArg | None = None,
    std: NumbersArg | None = None,
    activation: Activation = "auto",
    top_k: int | None = None,
    own_outputs: bool = False,
    from_signature: str | None = None,
    input: str | None = None,
    output: str | Sequence[str] | None = None,
    features: SpecsArg | None = None,
    feature_defaults: Mapping[str, object] | None = None,
    constants: Mapping[str, object] | None = None,
    batch_size: int | None = None,
    default: str | None = None,
    keep_devices: str | Sequence[str] | None = None,
    keep: int | None = None,
    version: int | None = None,
    warmup: bool = True,
    asset_extra: Mapping[str, PathArg] | None = None,
    short_side: int | None = None,
    max_side: int | None = None,
    pad_value: int | None = None,
    channel_order: ChannelOrder | None = None,
    task: ModelTask | None = None,
    boxes: str | None = None,
    scores: str | None = None,
    class_ids: str | None = None,
    count: str | None = None,
    box_format: BoxFormat | None = None,
    box_units: BoxUnits | None = None,
    targets: str | Sequence[str] | None = None,
    text_encoding: str | None = None,
    triton: bool = False,
    head: HeadName | None = None,
    min_score: float | None = None,
    iou: float | None = None,
    allow_random: bool = False,
    split: str | None = None,
    min_accuracy: float | None = None,
    min_f1: float | None = None,
    min_map: float | None = None,
    min_miou: float | None = None,
    max_mae: float | None = None,
    match_ids: bool = False,
    progress: Progress | None = None,
) -> ExportResult:
    """Write `export_base/<version>/`: the model, with preprocessing and class names inside its graph.

    The options are those of `tfprep export`. It needs `model`, `data` or both; without a model it exports
    the preprocessing alone. The version appears whole or not at all, and only once it has passed its gates.
    Raises `UsageError` for options that are wrong or leave a choice open, and `DataError` for a model or
    dataset that cannot be served, or a gate that is missed.
    """
    recipe = RecipeOptions(
        parse_size(size), fit, filter, crop_fraction, channels, short_side, max_side, pad_value
    )
    specs = specs_with_defaults(features, feature_defaults)
    normalization = Normalization.from_options(normalize, mean, std, channel_order)
    inputs = InputOptions(
        features=specs,
        constants=constants or {},
        recipe=recipe,
        normalization=normalization,
        batch_size=batch_size,
        channel_order=channel_order,
        allow_random=allow_random,
        trusts_normalization=normalize == "none",
    )
    gates = gates_of(min_accuracy, min_f1, min_map, min_miou, max_mae)
    scoring = ScoringOptions(split, gates, match_ids)
    check_gate_options(scoring, has_data=data is not None)
    with collecting() as diagnostics:
        outputs = OutputOptions(
            classes=class_names(classes, text_encoding),
            first_label=first_label,
            activation=activation,
            top_k=top_k,
            own_outputs=own_outputs,
            task=task,
            boxes=BoxOptions(boxes, scores, class_ids, count, box_format, box_units, head, min_score, iou),
            targets=tuple(as_names(targets)),
            outputs_in_order=bool(output),
        )
        if model is None and data is None:
            raise UsageError("There is nothing to export. Give --model, --data or both.")
        needs_model = any(
            (from_signature, input, output, constants, top_k, outputs.asked_task, activation != "auto")
        )
        if model is None and needs_model:
            raise UsageError("Options for a model's inputs or outputs were given, with no --model. Add it.")
        devices = [DeviceName.parse(pattern) for pattern in as_names(keep_devices)]
        serving = ServingOptions(
            locate(export_base), default, devices, warmup, locate_extras(asset_extra), triton
        )
        require_at_least("--keep", keep, 1)
        check_base(serving.base, version)

        dataset, profile = (None, None) if data is None else _open_dataset(data)
        endpoints = Endpoints(from_signature, input, as_names(output))
        model_location = None if model is None else locate(model)
        with open_model(model_location, endpoints) as opened:
            if model_location and opened.description:
                configs = read_configs(opened.description, config_folders(model_location, opened))
                inputs = configured_inputs(inputs, configs, opened.description)
                outputs = configured_outputs(outputs, configs)
                if profile and outputs.described_classes and outputs.classes is None:
                    require_agreement(configs, profile, match_ids=match_ids)
            tried = _tried_out(opened, profile, inputs)
            plan = plan_export(tried.description, profile, inputs, outputs)
            gate = None
            if dataset and scoring.gates:
                gate = Gate(plan.card, dataset, scoring, progress)
            built = tried.build(plan, serving, profile)
            folder = publish(built, plan.card, serving, version, gate, progress)
            pruned = prune(folder, built, serving, keep, spare=tried.location)
    warnings, remarks = divided(diagnostics)
    return ExportResult(
        path=str(folder),
        version=int(folder.name),
        signatures=built.signatures,
        card=plan.card,
        origins=plan.origins,
        cleared_devices=built.cleared_devices,
        kept_devices=built.kept_devices,
        warmup=built.warmup,
        pruned=pruned,
        serve_command=built.serve_command,
        curl_command=built.curl_command(folder),
        warnings=warnings,
        remarks=remarks,
        evaluation=gate.evaluation if gate else None,
    )


def _tried_out(opened: OpenModel, profile: "Profile | None", inputs: InputOptions) -> OpenModel:
    """Return the model as a trial run shows it to be, if its target makes one."""
    if opened.try_out is None:
        return opened
    with collecting():  # Drop these warnings: the final plan repeats them.
        return opened.try_out(lambda model: plan_inputs(model, profile, inputs))


def _open_dataset(data: "DataArg") -> "tuple[Data, Profile]":
    """Profile the splits as one, since one recipe and one list of classes must serve them all."""
    from tfprep.dataset.profiling import profile_of
    from tfprep.dataset.resolve import open_data

    dataset = open_data(data)
    dataset.require_same_classes()
    shards = tuple(chain.from_iterable(dataset.splits.values()))
    profile = profile_of(replace(dataset, splits={"all": shards}))
    if not profile.schema.records:
        raise DataError(
            f"{dataset.name}: it holds no intact Examples. Give --data records that are Examples."
        )
    repeat(profile.warnings)
    return dataset, profile
