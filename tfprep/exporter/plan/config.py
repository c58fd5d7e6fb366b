"""What a model says of itself, and where that ranks: below the flags, and above the dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tfprep.errors import DataError, UsageError, some_of
from tfprep.exporter.plan.options import BoxOptions, InputOptions, OutputOptions
from tfprep.images.normalize import Normalization
from tfprep.images.recipe import Recipe
from tfprep.models.card import Task
from tfprep.models.signature import EndingKind, ModelDescription, is_float
from tfprep.schema.labels import Classes
from tfprep.scoring.matching import mostly_differ, real_names

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile


@dataclass(frozen=True)
class ModelConfig:
    """What one file says of a model. Each value may be absent."""

    source: str
    """The file's name."""
    recipe: Recipe | None = None
    normalization: Normalization | None = None
    unknown_preprocessing: str | None = None
    """The name of a preprocessing that no recipe reproduces."""
    constants: Mapping[str, object] = field(default_factory=dict)
    """The values of inputs beside the image, for a model that has them."""
    task: Task | None = None
    unfinished_task: str | None = None
    """The name of a task for which there is no head."""
    classes: Classes = field(default_factory=Classes)
    multi_label: bool = False
    ending: EndingKind = "unknown"
    lacks_head: bool = False
    """Whether it gives features, and no answers."""
    boxes: BoxOptions = field(default_factory=BoxOptions)
    targets: tuple[str, ...] = ()
    is_from_training: bool = False
    """Whether it records what training did, rather than what a publisher advises."""


def configured_inputs(
    inputs: InputOptions, configs: Sequence[ModelConfig], model: ModelDescription
) -> InputOptions:
    """Fill in what the flags leave open. `configs` come from the strongest."""
    config = next((config for config in configs if config.recipe or config.unknown_preprocessing), None)
    if config is None or not inputs.wants_image:
        return inputs
    if config.unknown_preprocessing:
        _require_recipe_flags(inputs, config)
    held = {name: value for name, value in config.constants.items() if name in model.signature.inputs}
    inputs = replace(
        inputs,
        constants={**held, **inputs.constants},
        described_recipe=config.recipe,
        described_by=config.source if config.recipe else None,
    )
    takes_floats = any(is_float(spec.dtype) for spec in model.signature.inputs.values())
    if inputs.normalization or not takes_floats:
        return inputs
    normalization = config.normalization
    if normalization is None and any(rescaling.expects_bytes for rescaling in model.rescalings.values()):
        normalization = Normalization()  # Training gave it plain pixels, which it rescales itself.
    return replace(
        inputs,
        normalization=normalization,
        normalized_by=config.source,
        trusts_normalization=config.is_from_training,
    )


def _require_recipe_flags(inputs: InputOptions, config: ModelConfig) -> None:
    if inputs.normalization is None or not (inputs.recipe.fit or inputs.recipe.short_side):
        raise UsageError(
            f"{config.source} asks for {config.unknown_preprocessing}, which tfprep does not reproduce. "
            "Give the preprocessing yourself: --normalize or --mean and --std, with --fit or --short-side."
        )


def configured_outputs(options: OutputOptions, configs: Sequence[ModelConfig]) -> OutputOptions:
    """Fill in what the flags leave open. `configs` come from the strongest."""
    if options.own_outputs:
        return options
    asks_for_head = options.asks_for_classifier or options.asked_task
    if not asks_for_head and any(config.lacks_head for config in configs):
        return replace(options, own_outputs=True)
    named = next((config for config in configs if config.classes), None)
    if named:
        options = replace(options, described_classes=named.classes, described_by=named.source)
    options = replace(
        options,
        multi_label=any(config.multi_label for config in configs),
        described_ending=next((config.ending for config in configs if config.ending != "unknown"), "unknown"),
    )
    config = next((config for config in configs if config.task or config.unfinished_task), None)
    if config and config.unfinished_task and not (options.task or options.boxes.chooses_outputs):
        raise UsageError(
            f"{config.source}: the model's task is {config.unfinished_task}, whose answers tfprep cannot "
            "finish. Add --own-outputs to serve its outputs as they are, behind its preprocessing."
        )
    if config and config.task and not options.asked_task:
        options = replace(options, task=config.task, task_by=config.source)
    if options.asked_task == "regress" and not options.targets:
        options = replace(options, targets=next((config.targets for config in configs if config.targets), ()))
    described = next((config.boxes for config in configs if config.boxes.head), None)
    if described and options.asked_task == "detect":
        options = replace(options, boxes=options.boxes.over(described))
    return options


def require_agreement(options: OutputOptions, profile: "Profile", *, match_ids: bool) -> None:
    """Refuse a description whose classes are not the dataset's. Either may have some that the other lacks."""
    described, stored = options.described_classes.names, profile.classes.names
    if options.classes is not None or not described or not stored:
        return
    found = (
        f"{options.described_by} has the classes {some_of(described, 3)}, and {profile.data.name} has "
        f"{some_of(stored, 3)}"
    )
    cure = "Give --classes the names in the order of the model's outputs"
    if mostly_differ(described, stored) and not match_ids:
        raise DataError(f"{found}. {cure}, or add --match-ids if each id means the same class in both.")
    shared = real_names(described)
    orders = [[name for name in dict.fromkeys(names) if name in shared] for names in (described, stored)]
    if shared == real_names(stored) and orders[0] != orders[1]:
        raise DataError(f"{found}: the same classes in another order. {cure}.")
