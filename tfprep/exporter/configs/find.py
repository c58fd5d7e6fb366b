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
_IMAGE_PROCESSOR = "preprocessor_config.json"
_COMBINED_PROCESSOR = "processor_config.json"
"""A processor of several parts, which keeps the image's settings under a key of their own."""
_KNOWN_KEYS = (b'"model_type"', b'"id2label"', b'"pretrained_cfg"')
"""Other programs write a config.json too. One without any of these keys is ignored."""


def read_configs(model: ModelDescription, folders: list[Location]) -> list[ModelConfig]:
    """Return a model's configs in order of priority. Only the first of `folders` that has any is used."""
    configs: list[ModelConfig] = []
    for folder in folders:
        configs = [*_saved_by_training(folder), *_published(folder, model)]
        if configs:
            break
    with _reading(model.name):
        embedded = ultralytics.read_metadata(model)
    if embedded:
        after_training = sum(config.is_from_training for config in configs)
        configs.insert(after_training, embedded)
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
    if any(key in data for key in _KNOWN_KEYS):
        with _reading(file):
            config = json.loads(data)
            if "pretrained_cfg" in config:
                yield timm.read_config(_CONFIG, config, model)
            if "model_type" in config or "id2label" in config:
                yield hugging_face.read_config(_CONFIG, config, model)
    for name in (_IMAGE_PROCESSOR, _COMBINED_PROCESSOR):
        file = folder / name
        if not file.is_file():
            continue
        with _reading(file):
            settings = json.loads(file.read_bytes())
            if name == _COMBINED_PROCESSOR:
                settings = settings.get("image_processor")
            if settings is not None:
                yield hugging_face.read_processor(name, settings, config)


@contextmanager
def _reading(file: Location | str) -> Iterator[None]:
    """Turn a reader's errors into `DataError`. Readers do not check the types in other tools' JSON."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, SyntaxError) as error:
        raise DataError(
            f"{file}: its description of the model is damaged ({error!r}). Save or download it again."
        ) from error
