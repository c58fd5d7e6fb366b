"""timm's config.json."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from tfprep.exporter.configs.values import classes_by_id, normalization_of, size_of
from tfprep.exporter.plan.config import ModelConfig
from tfprep.images.recipe import Filter, Recipe
from tfprep.models.signature import ModelDescription, row_outputs, row_width

_DEFAULTS = {
    "input_size": (3, 224, 224),
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
}


def read_config(source: str, config: Mapping[str, Any], model: ModelDescription) -> ModelConfig:
    """Read the classes, and the preprocessing that `resolve_data_config` gives at the training size."""
    stated = {key: value for key, value in config["pretrained_cfg"].items() if value is not None}
    settings = {**_DEFAULTS, **stated}
    names = config.get("label_names") or settings.get("label_names") or ()
    count = config.get("num_classes", settings.get("num_classes"))
    described = ModelConfig(source, classes=classes_by_id(names))
    if _scores_classes(model, count):
        described = replace(described, task="classify", ending="logits")
    recipe = _recipe(settings)
    if recipe is None:
        steps = ", ".join(f"{key} {settings[key]}" for key in ("input_size", "crop_mode", "interpolation"))
        return replace(described, unknown_preprocessing=f"timm's {steps}")
    return replace(
        described, recipe=recipe, normalization=normalization_of(255, settings["mean"], settings["std"])
    )


def _scores_classes(model: ModelDescription, count: int | None) -> bool:
    """Whether an output may score `count` classes. Another width means features, or a replaced head."""
    if count == 0:
        return False
    widths = [row_width(spec) for spec in row_outputs(model.signature).values()]
    return any(count is None or width in (None, count) for width in widths)


def _recipe(settings: Mapping[str, Any]) -> Recipe | None:
    channels, *sides = settings["input_size"]
    height, width = size_of(sides)
    mode = settings["crop_mode"]
    share = settings["crop_pct"]
    if settings["interpolation"] not in get_args(Filter) or channels not in (1, 3):
        return None
    stretched = Recipe((height, width), filter=settings["interpolation"], channels=channels)
    if mode == "squash" and share == 1:
        return stretched
    if mode not in ("center", "squash") or height != width or share > 1:
        return None
    return replace(stretched, short_side=math.floor(height / share), squash=mode == "squash")
