"""Planning an export from the model's description, the dataset's profile and the options."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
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
from tfprep.models.card import Card, ModelTask
from tfprep.models.signature import (
    ModelDescription,
    Signature,
    TensorSpec,
    listed,
    row_outputs,
    row_width,
    unbatched_outputs,
)

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile

Head: TypeAlias = Classifier | Detector | Segmenter | Regressor
"""Turns the model's outputs into answers. Each head has `used_outputs` and `fill_card`.

To add a head, add it to this alias and to `_plan_head`, and build its graph in `steps.py`.
"""


@dataclass(frozen=True)
class ExportPlan:
    signature: Signature
    """The part of the model that the export uses. Without a model, the outputs are the inputs."""
    input_plan: InputPlan
    """Includes the recipe and the normalization."""
    head: Head | None
    """None serves the outputs as they are."""
    card: Card
    origins: Mapping[str, str]
    """Where the recipe, the normalization, the task and the classes came from."""


def plan_export(
    model: ModelDescription | None, profile: "Profile | None", inputs: InputOptions, outputs: OutputOptions
) -> ExportPlan:
    """Plan an export. Without a model, the export serves the preprocessed inputs."""
    head = None
    if model:
        signature = model.signature
        input_plan = plan_inputs(model, profile, inputs)
        head = _plan_head(model, input_plan.image, outputs, profile)
        card = Card(model=model.name, random=bool(model.randomness and inputs.allow_random))
    else:
        if profile and not inputs.features and not profile.roles.image:
            raise DataError(
                f"{profile.data.name}: its records hold no image. Name their features with --feature."
            )
        signature = pass_through(inputs)
        input_plan = plan_model_inputs(signature, None, inputs, profile)
        classes = outputs.image_classes(profile)
        card = Card(classes=classes.names, first_label=classes.first)
    _check_batch_axis(signature, input_plan.batch_size, head)
    card = _with_preprocessing(card, input_plan)
    if head:
        card = head.fill_card(card)
    return ExportPlan(signature, input_plan, head, card, find_origins(card, profile, inputs, outputs))


def _with_preprocessing(card: Card, input_plan: InputPlan) -> Card:
    card = replace(card, features=tuple(map(str, input_plan.features.values())))
    normalization = next(iter(input_plan.normalized.values()), None)
    if normalization:
        card = replace(card, normalize=str(normalization), normalization=normalization)
    image = input_plan.image
    if image:
        remaining = image.records.recipe
        card = replace(
            card, recipe=image.recipe, cropped_records=remaining is not None, record_recipe=remaining
        )
    return card


def plan_inputs(model: ModelDescription, profile: "Profile | None", inputs: InputOptions) -> InputPlan:
    """Plan the model's inputs. Refuses a random model, and pixels that would be rescaled twice."""
    input_plan = plan_model_inputs(model.signature, model.chosen_input, inputs, profile)
    if not inputs.allow_random:
        refuse_randomness(model, input_plan)
    if not inputs.trusts_normalization:
        refuse_rescaling_twice(model, input_plan)
    return input_plan


def _check_batch_axis(signature: Signature, batch_size: int | None, head: Head | None) -> None:
    """Check that the outputs have a row for each sample."""
    used = signature.outputs
    if head:
        used = {name: spec for name, spec in used.items() if name in head.used_outputs}
    built_in = _common_batch_size(used.values())
    if built_in and batch_size is None:
        raise UsageError(
            f"The model claims to take any batch, and gives {listed(used)}, so a batch of {built_in} is "
            f"built in. Give --batch-size {built_in}, or save it with no fixed size in its reshapes."
        )
    unbatched = [name for name in unbatched_outputs(signature) if name in used]
    if batch_size is not None:
        unbatched = [name for name in unbatched if used[name].batch_size != batch_size]
    if unbatched and head:
        raise DataError(
            f"The model gives {listed(signature.outputs)}, and {some_of(unbatched)} has no row for each "
            "image. Choose another --output, or add --own-outputs."
        )
    if unbatched:
        warn(OutputWarning.UNBATCHED_OUTPUTS, outputs=some_of(unbatched))


def _common_batch_size(outputs: Iterable[TensorSpec]) -> int | None:
    """Return the first size, if all outputs have several axes and fix the first one to the same size."""
    sizes = set()
    for spec in outputs:
        if spec.shape is None or len(spec.shape) < 2:
            return None
        sizes.add(spec.batch_size)
    return sizes.pop() if len(sizes) == 1 else None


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
        names = options.targets
        if not names and profile:
            names = profile.roles.targets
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
) -> ModelTask | None:
    """Return `segment` or `regress` if the dataset has masks or targets, and the model could give them.

    Only a manifest counts. The roles in other people's records are guesses, and must not change an export.
    """
    if profile is None or profile.manifest is None or options.top_k:
        return None
    if profile.roles.mask and map_outputs(model.signature):
        return "segment"
    targets = profile.roles.targets
    rows = row_outputs(model.signature)
    if not targets or options.asks_for_classifier or not rows:
        return None
    if rows.keys() <= set(targets):
        return "regress"
    if any(model.endings[name].kind == "softmax" for name in rows):
        return None
    classes = options.image_classes(profile)
    if not classes:
        return "regress"
    width = sum(row_width(spec) or 0 for spec in rows.values())
    if width != len(targets):
        return None
    is_binary = width == 1 and len(classes) == 2
    if is_binary or width in (len(classes), classes.ids.stop):
        raise UsageError(
            f"The model gives {listed(rows)}, which fits both the classes of {profile.data.name} and its "
            f"targets ({some_of(targets)}). Give --task classify or --task regress."
        )
    return "regress"
