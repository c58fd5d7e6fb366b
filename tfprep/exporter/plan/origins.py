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
    dataset = profile.data.name if profile and profile.manifest else None
    origins = {}
    if card.recipe:
        flags = ["--" + name.replace("_", "-") for name in inputs.recipe.given()]
        described = inputs.described_by or dataset
        origins["recipe"] = ", ".join([*flags, described] if described else flags) or _MODEL
    if card.normalization:
        origins["normalization"] = inputs.normalized_by or "flags"
    if card.task:
        inferred = dataset if dataset and card.task in ("segment", "regress") else _MODEL
        origins["task"] = outputs.task_by or ("flags" if outputs.asked_task else inferred)
    if card.classes:
        are_named = card.classes[-1] in outputs.known_classes(profile).names
        origins["classes"] = outputs.origin_of_classes(profile) if are_named else _MODEL
    return origins
