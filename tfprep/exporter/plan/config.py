"""Settings from a model's config files. They override the dataset's, and flags override them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tfprep.errors import DataError, UsageError, some_of
from tfprep.exporter.plan.options import BoxOptions, InputOptions, OutputOptions
from tfprep.images.normalize import Normalization
from tfprep.images.recipe import Recipe
from tfprep.models.card import ModelTask
from tfprep.models.signature import EndingKind, ModelDescription, is_float
from tfprep.schema.labels import Classes
from tfprep.scoring.matching import mostly_differ, real_names

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile


@dataclass(frozen=True)
class ModelConfig:
    """The settings in one file that describes a model. Any of them may be absent."""

    source: str
    """The file's name."""
    recipe: Recipe | None = None
    normalization: Normalization | None = None
    unknown_preprocessing: str | None = None
    """The name of a preprocessing that no recipe reproduces."""
    constants: Mapping[str, object] = field(default_factory=dict)
    """Values for the model's other inputs, such as a pixel mask."""
    task: ModelTask | None = None
    unsupported_task: str | None = None
    """The name of a task for which tfprep has no head."""
    classes: Classes = field(default_factory=Classes)
    multi_label: bool = False
    ending: EndingKind = "unknown"
    lacks_head: bool = False
    """Whether the model gives only features, as a backbone does."""
    boxes: BoxOptions = field(default_factory=BoxOptions)
    targets: tuple[str, ...] = ()
    is_inside_model: bool = False
    """Whether the model's own file holds it, so that it cannot be left over from another model."""
    is_from_training: bool = False
    """Whether the file records what training did, rather than what a publisher advises."""


def configured_inputs(
    inputs: InputOptions, configs: Sequence[ModelConfig], model: ModelDescription
) -> InputOptions:
    """Fill in the input options that the flags leave open. `configs` are in order of priority."""
    config = _first(configs, lambda config: config.recipe or config.unknown_preprocessing)
    if config is None or not inputs.wants_image:
        return inputs
    if config.unknown_preprocessing:
        _require_recipe_flags(inputs, config)
    constants = {name: value for name, value in config.constants.items() if name in model.signature.inputs}
    inputs = replace(
        inputs,
        constants={**constants, **inputs.constants},
        described_recipe=config.recipe,
        described_by=config.source if config.recipe else None,
    )
    takes_floats = any(is_float(spec.dtype) for spec in model.signature.inputs.values())
    if inputs.normalization or not takes_floats:
        return inputs
    normalization = config.normalization
    rescales_itself = any(rescaling.expects_bytes for rescaling in model.rescalings.values())
    if normalization is None and rescales_itself:
        normalization = Normalization()  # Training gave it plain pixels, which it rescales itself.
    return replace(
        inputs,
        normalization=normalization,
        normalized_by=config.source,
        trusts_normalization=config.is_from_training,
    )


def _require_recipe_flags(inputs: InputOptions, config: ModelConfig) -> None:
    has_geometry = inputs.recipe.fit or inputs.recipe.short_side
    if inputs.normalization is None or not has_geometry:
        raise UsageError(
            f"{config.source} asks for {config.unknown_preprocessing}, which tfprep does not reproduce. "
            "Give the preprocessing yourself: --normalize or --mean and --std, with --fit or --short-side."
        )


def configured_outputs(options: OutputOptions, configs: Sequence[ModelConfig]) -> OutputOptions:
    """Fill in the output options that the flags leave open. `configs` are in order of priority."""
    if options.own_outputs:
        return options
    asks_for_head = options.asks_for_classifier or options.asked_task
    lacks_head = any(config.lacks_head for config in configs)
    if lacks_head and not asks_for_head:
        return replace(options, own_outputs=True)
    options = replace(options, multi_label=any(config.multi_label for config in configs))
    with_classes = _first(configs, lambda config: config.classes)
    if with_classes:
        options = replace(options, described_classes=with_classes.classes, described_by=with_classes.source)
    with_ending = _first(configs, lambda config: config.ending != "unknown")
    if with_ending:
        options = replace(options, described_ending=with_ending.ending)
    with_task = _first(configs, lambda config: config.task or config.unsupported_task)
    if with_task:
        options = _with_configured_task(options, with_task)
    with_targets = _first(configs, lambda config: config.targets)
    if with_targets and options.asked_task == "regress" and not options.targets:
        options = replace(options, targets=with_targets.targets)
    with_head = _first(configs, lambda config: config.boxes.head)
    if with_head and options.asked_task == "detect":
        options = replace(options, boxes=options.boxes.with_described_head(with_head.boxes))
    return options


def _with_configured_task(options: OutputOptions, config: ModelConfig) -> OutputOptions:
    flags_choose_head = options.task or options.boxes.chooses_outputs
    if config.unsupported_task and not flags_choose_head:
        raise UsageError(
            f"{config.source}: the model's task is {config.unsupported_task}, whose answers tfprep cannot "
            "finish. Add --own-outputs to serve its outputs as they are, behind its preprocessing."
        )
    if config.task and not options.asked_task:
        return replace(options, task=config.task, task_by=config.source)
    return options


def _first(configs: Sequence[ModelConfig], matches: Callable[[ModelConfig], object]) -> ModelConfig | None:
    for config in configs:
        if matches(config):
            return config
    return None


def require_agreement(configs: Sequence[ModelConfig], profile: "Profile", *, match_ids: bool) -> None:
    """Raise `DataError` if the model's config and the dataset disagree on the classes or their order.

    Either may have a few classes that the other lacks. An order that the model itself states is trusted.
    """
    config = _first(configs, lambda config: config.classes)
    stored = profile.classes.names
    if config is None or not stored:
        return
    described = config.classes.names
    finding = (
        f"{config.source} has the classes {some_of(described, 3)}, and {profile.data.name} has "
        f"{some_of(stored, 3)}"
    )
    cure = "Give --classes the names in the order of the model's outputs"
    if mostly_differ(described, stored) and not match_ids:
        raise DataError(f"{finding}. {cure}, or add --match-ids if each id means the same class in both.")
    names = real_names(described)
    described_order = [name for name in dict.fromkeys(described) if name in names]
    stored_order = [name for name in dict.fromkeys(stored) if name in names]
    if names == real_names(stored) and described_order != stored_order and not config.is_inside_model:
        raise DataError(f"{finding}: the same classes in another order. {cure}.")
