"""The metadata that Ultralytics writes into an ONNX file. Its values are Python literals."""

import ast
import re
from dataclasses import replace

from tfprep.exporter.configs.values import classes_by_id, size_of
from tfprep.exporter.plan.config import ModelConfig
from tfprep.exporter.plan.options import BoxOptions
from tfprep.images.normalize import Normalization
from tfprep.images.recipe import Recipe
from tfprep.models.signature import ModelDescription

_GREY = 114
_RT_DETR = "RTDETRDecoder"
_PACKS_RT_DETR = (8, 4, 190)
"""A release that is known to pack RT-DETR's rows. Older ones give a score for each class."""


def read_metadata(model: ModelDescription) -> ModelConfig | None:
    metadata = model.metadata
    if not {"task", "imgsz", "names"} <= metadata.keys():
        return None
    task = metadata["task"]
    height, width = size = size_of(ast.literal_eval(metadata["imgsz"]))
    recipe = Recipe(size, channels=int(metadata.get("channels", 3)))
    if task == "classify":
        recipe = replace(recipe, short_side=height if height == width else None)
    elif metadata.get("head") != _RT_DETR:
        recipe = replace(recipe, fit="pad", pad_value=_GREY)
    config = ModelConfig(
        f"the metadata of {model.name}",
        recipe=recipe,
        normalization=Normalization(255),
        classes=classes_by_id(ast.literal_eval(metadata["names"])),
    )
    if task == "classify":
        return replace(config, task="classify")
    if task != "detect":
        return replace(config, unfinished_task=f"Ultralytics' {task}")
    if metadata.get("head") == _RT_DETR:
        return _rt_detr(config, metadata.get("version", ""))
    has_suppression = ast.literal_eval(metadata.get("args", "{}")).get("nms")
    is_packed = has_suppression or metadata.get("end2end") == "True"
    return replace(config, task="detect", boxes=BoxOptions(head="packed" if is_packed else "yolo"))


def _rt_detr(config: ModelConfig, version: str) -> ModelConfig:
    config = replace(config, boxes=BoxOptions(head="packed", format="cxcywh", units="fractions"))
    # The scores of two classes have the same shape as a score and an id.
    if len(config.classes) == 2 and tuple(map(int, re.findall(r"\d+", version))) < _PACKS_RT_DETR:
        return replace(config, unfinished_task=f"RT-DETR as Ultralytics {version} writes it")
    return replace(config, task="detect")
