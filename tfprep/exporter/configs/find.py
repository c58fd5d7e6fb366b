"""Finding the files that describe a model, and handing each to its reader."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tfprep.errors import DataError
from tfprep.exporter.configs import hugging_face, timm, ultralytics
from tfprep.exporter.plan.config import ModelConfig
from tfprep.models.card import RECIPE_NAME, Card
from tfprep.models.signature import ModelDescription
from tfprep.storage.location import Location

_CONFIG = "config.json"
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_MARKS = (b'"model_type"', b'"id2label"', b'"pretrained_cfg"')
"""Other programs have a config.json too. One without these keys is none of ours."""


def read_configs(model: ModelDescription, folders: list[Location]) -> list[ModelConfig]:
    """Return all that describes a model, from the strongest. Of `folders`, the first with any file counts."""
    configs: list[ModelConfig] = []
    for folder in folders:
        configs = configs or [*_saved_by_training(folder), *_published(folder, model)]
    with _reading(model.name):
        in_file = ultralytics.read_metadata(model)
    if in_file:
        place = sum(config.is_from_training for config in configs)
        configs.insert(place, in_file)
    return configs


def _saved_by_training(folder: Location) -> Iterator[ModelConfig]:
    file = folder / RECIPE_NAME
    if file.is_file():
        card = Card.parse(file.read_bytes(), str(file))
        yield ModelConfig(
            RECIPE_NAME,
            recipe=card.recipe,
            normalization=card.normalization,
            task=card.task,
            classes=card.class_list,
            multi_label=card.multi_label,
            targets=card.targets,
            is_from_training=True,
        )


def _published(folder: Location, model: ModelDescription) -> Iterator[ModelConfig]:
    config: Mapping[str, Any] = {}
    file = folder / _CONFIG
    data = file.read_bytes() if file.is_file() else b""
    if any(mark in data for mark in _MARKS):
        with _reading(file):
            config = json.loads(data)
            if "pretrained_cfg" in config:
                yield timm.read_config(_CONFIG, config, model)
            if "model_type" in config or "id2label" in config:
                yield hugging_face.read_config(_CONFIG, config, model)
    for name in _PROCESSOR_FILES:
        if (folder / name).is_file():
            with _reading(folder / name):
                settings = json.loads((folder / name).read_bytes())
                # A processor of several parts keeps the image's settings under a key of their own.
                settings = settings if name == _PROCESSOR_FILES[0] else settings.get("image_processor")
                if settings is not None:
                    yield hugging_face.read_processor(name, settings, config)


@contextmanager
def _reading(file: Location | str) -> Iterator[None]:
    """The readers index other people's JSON freely, and any value may be of any type."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, SyntaxError) as error:
        raise DataError(
            f"{file}: its description of the model is damaged ({error!r}). Save or download it again."
        ) from error
