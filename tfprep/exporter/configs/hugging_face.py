"""The config.json and preprocessor_config.json of Hugging Face's transformers."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tfprep.exporter.configs.values import channels_of, classes_by_id, normalization_of, size_of
from tfprep.exporter.plan.config import ModelConfig
from tfprep.exporter.plan.options import BoxOptions, HeadName
from tfprep.images.normalize import Normalization
from tfprep.images.recipe import Filter, Recipe, Size
from tfprep.models.card import ModelTask
from tfprep.models.signature import ModelDescription, row_outputs, row_width
from tfprep.schema.labels import Classes


class _Processor(NamedTuple):
    """A class of image processor. A key that its file lacks takes the class's default."""

    model_types: str
    """The model types that use this class when the file names none, separated by spaces."""
    defaults: Mapping[str, Any]


_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_OPENAI = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_CROPPED = {"resample": 3, "do_center_crop": True, "crop_size": 224}
_COMMON = {
    "do_resize": True,
    "resample": 2,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "default_to_square": False,
}
_PROCESSORS = {
    "ViT": _Processor("vit vit_mae vit_msn swin swinv2", {**_HALVES, "size": 224, "default_to_square": True}),
    "DeiT": _Processor("deit", {**_HALVES, **_CROPPED, "size": 256, "default_to_square": True}),
    "ConvNext": _Processor(
        "convnext convnextv2 resnet regnet cvt",
        {**_HALVES, "size": 384, "resample": 3, "crop_pct": 224 / 256},
    ),
    "CLIP": _Processor("clip clip_vision_model", {**_OPENAI, **_CROPPED, "size": 224}),
    "Bit": _Processor("bit dinov2 dinov2_with_registers", {**_OPENAI, **_CROPPED, "size": 224}),
    "Segformer": _Processor("segformer upernet", {**_IMAGENET, "size": 512, "default_to_square": True}),
    "Detr": _Processor("detr table-transformer", {**_IMAGENET, "size": 800, "max_size": 1333}),
    "RTDetr": _Processor(
        "rt_detr rt_detr_v2 d_fine",
        {**_IMAGENET, "size": {"height": 640, "width": 640}, "do_normalize": False},
    ),
}
_CLASS_SUFFIX = re.compile(r"(ImageProcessor(Fast|Pil)?|FeatureExtractor)$")
_FILTERS: Mapping[int, Filter] = {1: "lanczos", 2: "bilinear", 3: "bicubic"}
_CONVNEXT_STRETCHES_FROM = 384

_TASKS: Mapping[str, ModelTask] = {
    "ImageClassification": "classify",
    "ImageClassificationWithTeacher": "classify",
    "SemanticSegmentation": "segment",
    "ObjectDetection": "detect",
}
_HEADS: Mapping[str, HeadName] = {"Detr": "detr", "RTDetr": "rt-detr"}


def read_config(source: str, config: Mapping[str, Any], model: ModelDescription) -> ModelConfig:
    """Read the task and the classes."""
    classes = classes_by_id(config.get("id2label") or {})
    outputs = model.signature.outputs
    if "last_hidden_state" in outputs and "logits" not in outputs:
        return ModelConfig(source, lacks_head=True)
    has_one_unit = len(classes) == 1
    if all(name == f"LABEL_{number}" for number, name in enumerate(classes.names)):
        classes = Classes()
    described = ModelConfig(source, classes=classes, ending="logits")
    architecture = _architecture(config, model)
    purpose = architecture.partition("For")[2]
    head = _HEADS.get(_usual_processor(config))
    if not architecture:
        return described
    if purpose.endswith("Segmentation") and purpose not in _TASKS:
        return replace(described, unsupported_task=architecture)
    task = _TASKS.get(purpose)
    if task is None:
        return ModelConfig(source)
    if task == "detect":
        if head is None:
            return replace(described, unsupported_task=architecture)
        is_softmax = config.get("use_focal_loss") is False
        return replace(described, task=task, boxes=BoxOptions(head="detr" if is_softmax else head))
    problem = config.get("problem_type")
    is_regression = problem == "regression" or (has_one_unit and problem is None)
    if task == "classify" and is_regression:
        return ModelConfig(source, task="regress", targets=classes.names)
    return replace(described, task=task, multi_label=problem == "multi_label_classification")


def _architecture(config: Mapping[str, Any], model: ModelDescription) -> str:
    """Return the architecture. A config that was saved apart from its model names none, or the backbone."""
    stated: str = (config.get("architectures") or [""])[0]
    if "For" in stated:
        return stated
    processor = _usual_processor(config)
    outputs = model.signature.outputs
    logits = row_outputs(model.signature).get("logits")
    label_count = len(config.get("id2label") or ())
    if logits and (config.get("problem_type") or row_width(logits) == label_count):
        return "ForImageClassification"
    if stated:
        return stated
    if processor in _HEADS:
        return processor + ("ForSegmentation" if "pred_masks" in outputs else "ForObjectDetection")
    if processor == "Segformer" and not row_outputs(model.signature):
        return "SegformerForSemanticSegmentation"
    return ""


def read_processor(source: str, stated: Mapping[str, Any], config: Mapping[str, Any]) -> ModelConfig:
    """Read the preprocessing. `config` holds the model's config.json, and may be empty."""
    full_name = stated.get("image_processor_type") or stated.get("feature_extractor_type")
    name = _CLASS_SUFFIX.sub("", full_name) if full_name else _usual_processor(config)
    if name not in _PROCESSORS:
        unknown = full_name or f"the processor of {config.get('model_type', 'an unnamed model')}"
        return ModelConfig(source, unknown_preprocessing=unknown)
    settings = {**_COMMON, **_PROCESSORS[name].defaults}
    settings |= {key: value for key, value in stated.items() if value is not None}
    recipe = _recipe(name, settings)
    if recipe is None:
        keys = ("size", "crop_size", "resample", "pad_size", "use_square_size")
        steps = ", ".join(f"{key} {stated[key]}" for key in keys if stated.get(key) is not None)
        return ModelConfig(source, unknown_preprocessing=f"{name}ImageProcessor with {steps}")
    return ModelConfig(
        source,
        recipe=replace(recipe, channels=channels_of(config.get("num_channels"))),
        normalization=_normalization(settings),
        constants={"pixel_mask": 1},  # The images of a request share a size, so none is padded.
    )


def _usual_processor(config: Mapping[str, Any]) -> str:
    model_type = config.get("model_type")
    for name, processor in _PROCESSORS.items():
        if model_type in processor.model_types.split():
            return name
    return ""


def _recipe(name: str, settings: Mapping[str, Any]) -> Recipe | None:
    """Return the processor's steps as a recipe, or None if no recipe reproduces them."""
    crop = _sides(settings["crop_size"]) if settings.get("do_center_crop") else None
    pads = settings.get("do_pad") and settings.get("pad_size")
    if settings["resample"] not in _FILTERS or pads or settings.get("use_square_size"):
        return None
    if not settings["do_resize"]:
        return None if crop else Recipe()
    recipe = Recipe(filter=_FILTERS[settings["resample"]])
    size = _size_dict(settings)
    if size.keys() == {"height", "width"}:
        height, width = _sides(size)
        if crop in (None, (height, width)):
            return replace(recipe, size=(height, width))
        return _resize_and_crop(replace(recipe, squash=True), height, crop) if height == width else None
    if size.keys() == {"shortest_edge", "longest_edge"} and not crop:
        return replace(recipe, short_side=size["shortest_edge"], max_side=size["longest_edge"])
    if size.keys() != {"shortest_edge"}:
        return None
    side = size["shortest_edge"]
    if name != "ConvNext":
        return _resize_and_crop(recipe, side, crop)
    if crop not in (None, (side, side)):
        return None
    if side >= _CONVNEXT_STRETCHES_FROM:
        return replace(recipe, size=(side, side))
    return _resize_and_crop(recipe, int(side / settings["crop_pct"]), (side, side))


def _resize_and_crop(recipe: Recipe, short_side: int, crop: Size | None) -> Recipe | None:
    if crop and max(crop) > short_side:
        return None
    return replace(recipe, short_side=short_side, size=crop, cut_rounds_down=crop is not None)


def _size_dict(settings: Mapping[str, Any]) -> dict[str, int]:
    """Return `size` as a dict. A bare number is a square for some processors, and a short side for others."""
    size = settings["size"]
    if isinstance(size, dict):
        return {key: value for key, value in size.items() if value is not None}
    height, width = size_of(size)
    if isinstance(size, list) or settings["default_to_square"]:
        return {"height": height, "width": width}
    if "max_size" in settings:
        return {"shortest_edge": height, "longest_edge": settings["max_size"]}
    return {"shortest_edge": height}


def _sides(size: Any) -> Size:
    return size_of((size["height"], size["width"]) if isinstance(size, dict) else size)


def _normalization(settings: Mapping[str, Any]) -> Normalization:
    divisor = round(1 / settings["rescale_factor"], 6) if settings["do_rescale"] else 1
    if not settings["do_normalize"]:
        return Normalization(divisor)
    return normalization_of(divisor, settings["image_mean"], settings["image_std"])
