"""Where each value of an export came from, for its summary."""

from typing import TYPE_CHECKING

from tfprep.exporter.plan.options import InputOptions, OutputOptions
from tfprep.models.card import Card

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile

_MODEL = "the model"


def find_origins(
    card: Card, profile: "Profile | None", inputs: InputOptions, outputs: OutputOptions
) -> dict[str, str]:
    """Name the flags, file or dataset behind the card's recipe, normalization, task and classes."""
    dataset = None
    if profile and profile.manifest:
        dataset = profile.data.name
    origins = {}
    if card.recipe:
        sources = ["--" + name.replace("_", "-") for name in inputs.recipe.given()]
        recipe_source = inputs.described_by or dataset
        if recipe_source:
            sources.append(recipe_source)
        origins["recipe"] = ", ".join(sources) or _MODEL
    if card.normalization:
        origins["normalization"] = inputs.normalized_by or "flags"
    if card.task:
        origins["task"] = _task_origin(card, outputs, dataset)
    if card.classes:
        are_named = card.classes[-1] in outputs.known_classes(profile).names
        origins["classes"] = outputs.origin_of_classes(profile) if are_named else _MODEL
    return origins


def _task_origin(card: Card, outputs: OutputOptions, dataset: str | None) -> str:
    if outputs.task_by:
        return outputs.task_by
    if outputs.asked_task:
        return "flags"
    if dataset and card.task in ("segment", "regress"):
        return dataset
    return _MODEL
