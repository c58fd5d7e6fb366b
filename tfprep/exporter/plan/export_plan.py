"""From a model's description, a dataset's profile and the options to the plan that a target builds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from tfprep.diagnostics import warn
from tfprep.diagnostics.export import OutputWarning
from tfprep.errors import DataError, UsageError, some_of
from tfprep.exporter.plan.classifier import Classifier, plan_classifier
from tfprep.exporter.plan.detector import Detector, looks_like_detector, plan_detector
from tfprep.exporter.plan.image_input import ImageInput
from tfprep.exporter.plan.input_plan import InputPlan, pass_through, plan_model_inputs
from tfprep.exporter.plan.options import InputOptions, OutputOptions
from tfprep.exporter.plan.origins import find_origins
from tfprep.exporter.plan.refusals import refuse_randomness, refuse_rescaling_twice
from tfprep.exporter.plan.regressor import Regressor, plan_regressor
from tfprep.exporter.plan.segmenter import Segmenter, map_outputs, plan_segmenter
from tfprep.models.card import Card, Task
from tfprep.models.signature import (
    ModelDescription,
    Signature,
    listed,
    row_outputs,
    row_width,
    unbatched_outputs,
)
from tfprep.schema.labels import Classes

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile

Head: TypeAlias = Classifier | Detector | Segmenter | Regressor
"""What turns the model's outputs into answers. It names the outputs that it `reads`, and is `described_on`
the card. A new head joins this alias and `_plan_head`, and gets its graph in `steps.py`."""


@dataclass(frozen=True)
class ExportPlan:
    signature: Signature
    """What the export uses of the model. Without a model, its outputs are its inputs."""
    input_plan: InputPlan
    """It holds the recipe and the normalization."""
    head: Head | None
    """None serves the outputs as they are."""
    card: Card
    origins: Mapping[str, str]
    """Where the recipe, the normalization, the task and the classes came from."""


def plan_export(
    model: ModelDescription | None, profile: "Profile | None", inputs: InputOptions, outputs: OutputOptions
) -> ExportPlan:
    """Plan an export, which without a model serves the preprocessed inputs."""
    if model is None and profile and not inputs.features and not profile.roles.image:
        raise DataError(
            f"{profile.data.name}: its records hold no image. Name their features with --feature."
        )
    signature = model.signature if model else pass_through(inputs)
    input_plan = (
        plan_inputs(model, profile, inputs) if model else plan_model_inputs(signature, None, inputs, profile)
    )
    head = _plan_head(model, input_plan.image, outputs, profile) if model else None
    _check_batch_axis(signature, input_plan.batch_size, head)
    classes = Classes() if model else outputs.classes_over(profile)
    normalization = next(iter(input_plan.normalized.values()), None)
    record_recipe = input_plan.image.records.recipe if input_plan.image else None
    card = Card(
        model=model.name if model else None,
        recipe=input_plan.image.recipe if input_plan.image else None,
        cropped_records=record_recipe is not None,
        record_recipe=record_recipe,
        normalize=str(normalization) if normalization else None,
        normalization=normalization,
        features=tuple(map(str, input_plan.features.values())),
        classes=classes.names,
        first_label=classes.first,
        random=bool(model and model.randomness and inputs.allow_random),
    )
    card = head.described_on(card) if head else card
    return ExportPlan(signature, input_plan, head, card, find_origins(card, profile, inputs, outputs))


def plan_inputs(model: ModelDescription, profile: "Profile | None", inputs: InputOptions) -> InputPlan:
    """Plan what the model gets. Raises `UsageError` if it would answer wrongly for that."""
    input_plan = plan_model_inputs(model.signature, model.chosen_input, inputs, profile)
    if not inputs.allow_random:
        refuse_randomness(model, input_plan)
    if not inputs.trusts_normalization:
        refuse_rescaling_twice(model, input_plan)
    return input_plan


def _check_batch_axis(signature: Signature, batch_size: int | None, head: Head | None) -> None:
    """Check that the outputs have a row for each sample."""
    read = {name: spec for name, spec in signature.outputs.items() if head is None or name in head.reads}
    first_sizes = {spec.batch_size if len(spec.shape or ()) > 1 else None for spec in read.values()}
    built_in = first_sizes.pop() if len(first_sizes) == 1 else None
    if built_in and batch_size is None:
        raise UsageError(
            f"The model claims to take any batch, and gives {listed(read)}, so a batch of {built_in} is "
            f"built in. Give --batch-size {built_in}, or save it with no fixed size in its reshapes."
        )
    unbatched = [name for name in unbatched_outputs(signature) if name in read]
    unbatched = [name for name in unbatched if batch_size is None or read[name].batch_size != batch_size]
    if unbatched and head:
        raise DataError(
            f"The model gives {listed(signature.outputs)}, and {some_of(unbatched)} has no row for each "
            "image. Choose another --output, or add --own-outputs."
        )
    if unbatched:
        warn(OutputWarning.UNBATCHED_OUTPUTS, outputs=some_of(unbatched))


def _plan_head(
    model: ModelDescription, image: ImageInput | None, options: OutputOptions, profile: "Profile | None"
) -> Head | None:
    """Return None for a model that keeps its own outputs."""
    if options.own_outputs:
        return None
    task = options.asked_task or _task_of_dataset(model, options, profile)
    if task is None and image and looks_like_detector(model.signature, profile):
        task = "detect"
    if task == "regress":
        names = options.targets or (profile.roles.targets if profile else ())
        return plan_regressor(model.signature, names, in_order=options.outputs_in_order)
    if task in ("detect", "segment"):
        if image is None:
            raise UsageError(f"--task {task} needs an image, and no input is one. Add --feature NAME=image.")
        if task == "detect":
            return plan_detector(model, options, profile)
        return plan_segmenter(model, image, options, profile)
    return plan_classifier(model, options, profile)


def _task_of_dataset(
    model: ModelDescription, options: OutputOptions, profile: "Profile | None"
) -> Task | None:
    """Return `segment` or `regress` if the dataset has masks or targets, and the model could give them.

    Only a manifest counts. The roles in other people's records are guesses, and must not change an export.
    """
    if profile is None or profile.manifest is None or options.top_k:
        return None
    if profile.roles.mask and map_outputs(model.signature):
        return "segment"
    targets, rows = profile.roles.targets, row_outputs(model.signature)
    if not targets or options.asks_for_classifier or not rows:
        return None
    if rows.keys() <= set(targets):
        return "regress"
    if any(model.endings[name].kind == "softmax" for name in rows):
        return None
    if not (classes := options.classes_over(profile)):
        return "regress"
    width = sum(row_width(spec) or 0 for spec in rows.values())
    if width != len(targets):
        return None
    if width in (len(classes), classes.ids.stop) or (width, len(classes)) == (1, 2):
        raise UsageError(
            f"The model gives {listed(rows)}, which fits both the classes of {profile.data.name} and its "
            f"targets ({some_of(targets)}). Give --task classify or --task regress."
        )
    return "regress"
