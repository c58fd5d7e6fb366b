"""The metadata that Ultralytics writes into an ONNX file. Its values are Python literals."""

import ast
import re
from dataclasses import replace

from tfprep.exporter.configs.values import channels_of, classes_by_id, size_of
from tfprep.exporter.plan.config import ModelConfig
from tfprep.exporter.plan.options import BoxOptions, HeadName
from tfprep.images.normalize import Normalization
from tfprep.images.recipe import Recipe
from tfprep.models.signature import ModelDescription

_GREY = 114
_RT_DETR = re.compile("rt-?detr", re.IGNORECASE)
_PACKS_RT_DETR = (8, 4, 190)
"""A release that is known to pack RT-DETR's rows. Older ones give a score for each class."""
_PACKED_COLUMNS = 6


def read_metadata(model: ModelDescription) -> ModelConfig | None:
    metadata = model.metadata
    if not {"task", "imgsz", "names"} <= metadata.keys():
        return None
    task = metadata["task"]
    is_rt_detr = bool(_RT_DETR.search(metadata.get("head") or metadata.get("description", "")))
    height, width = size_of(ast.literal_eval(metadata["imgsz"]))
    recipe = Recipe((height, width), channels=channels_of(metadata.get("channels")))
    if task == "classify":
        recipe = replace(recipe, short_side=height if height == width else None)
    elif not is_rt_detr:
        recipe = replace(recipe, fit="pad", pad_value=_GREY)
    config = ModelConfig(
        f"the metadata of {model.name}",
        recipe=recipe,
        normalization=Normalization(255),
        classes=classes_by_id(ast.literal_eval(metadata["names"])),
        is_inside_model=True,
    )
    if task == "classify":
        return replace(config, task="classify", ending="softmax")
    if task != "detect":
        return replace(config, unsupported_task=f"Ultralytics' {task}")
    if is_rt_detr:
        return _rt_detr(config, model)
    head: HeadName = "packed" if _is_packed(model, len(config.classes)) else "yolo"
    return replace(config, task="detect", boxes=BoxOptions(head=head))


def _is_packed(model: ModelDescription, classes: int) -> bool:
    """Whether the output holds final boxes. Releases without the key `end2end` show it only by the shape."""
    metadata = model.metadata
    if ast.literal_eval(metadata.get("args", "{}")).get("nms") or metadata.get("end2end") == "True":
        return True
    rows, columns = _rows_and_columns(model)
    return columns == _PACKED_COLUMNS and rows != 4 + classes


def _rt_detr(config: ModelConfig, model: ModelDescription) -> ModelConfig:
    config = replace(config, boxes=BoxOptions(head="packed", format="cxcywh", units="fractions"))
    version = model.metadata.get("version", "")
    is_packed = _rows_and_columns(model)[1] in (None, _PACKED_COLUMNS)
    # The scores of two classes have the same shape as a score and an id.
    if len(config.classes) == 2:
        is_packed = tuple(map(int, re.findall(r"\d+", version))) >= _PACKS_RT_DETR
    if not is_packed:
        return replace(config, unsupported_task=f"RT-DETR as Ultralytics {version or 'once'} wrote it")
    return replace(config, task="detect")


def _rows_and_columns(model: ModelDescription) -> tuple[int | None, ...]:
    shape = next(iter(model.signature.outputs.values())).shape
    return shape[1:] if shape and len(shape) == 3 else (None, None)
