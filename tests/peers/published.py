"""Write a model into the current directory as its own library does, and print that library's answers.

The first argument names a function here, and the others are its arguments.
"""

import json
import re
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import tests.peers.torchvision_ops  # noqa: F401

torch.set_num_threads(1)
torch.set_grad_enabled(False)
torch.manual_seed(0)


def opened(photo):
    return Image.open(photo).convert("RGB")


def save_transformer(model, processor, outputs, size):
    """Leave all four axes free, and name them, as Optimum does."""

    class Outputs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, pixel_values):
            answer = self.model(pixel_values=pixel_values)
            return tuple(answer[name] for name in outputs)

    axes = {"pixel_values": dict(enumerate(["batch_size", "num_channels", "height", "width"]))}
    axes |= {name: {0: "batch_size"} for name in outputs}
    names = {"input_names": ["pixel_values"], "output_names": outputs, "dynamic_axes": axes}
    torch.onnx.export(Outputs().eval(), (torch.zeros(1, 3, *size),), "model.onnx", dynamo=False, **names)
    if processor:
        model.config.architectures = [type(model).__name__]
        model.config.save_pretrained(".")
        processor.save_pretrained(".")


def download(name, *files):
    from huggingface_hub import hf_hub_download

    for file in files:
        Path(file).write_bytes(Path(hf_hub_download(name, file)).read_bytes())


def timm_classifier(name, line, *photos):
    """`line` is the line of PyTorch that writes the ONNX file."""
    import timm

    model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    exec(line, {"torch": torch, "model": model})
    download(name, "config.json")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return [int(model(transform(opened(photo))[None]).argmax()) for photo in photos]


def transformers_classifier(name, *photos):
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained(name).eval()
    save_transformer(model, None, ["logits"], (224, 224))
    download(name, "config.json", "preprocessor_config.json")
    processor = AutoImageProcessor.from_pretrained(".")
    ids = [model(**processor(opened(photo), return_tensors="pt")).logits.argmax() for photo in photos]
    return [model.config.id2label[int(number)] for number in ids]


def pixels(*photos):
    """Save what the description in each folder makes of the photos."""
    import timm
    from transformers import AutoImageProcessor

    images = list(map(opened, photos))
    for folder in Path().iterdir():
        config = json.loads((folder / "config.json").read_text())
        if "pretrained_cfg" in config:
            settings = timm.data.resolve_data_config(pretrained_cfg=config["pretrained_cfg"])
            np.savez(folder / "timm", *map(timm.data.create_transform(**settings), images))
            continue
        for backend in "pil", "torchvision":
            processor = AutoImageProcessor.from_pretrained(folder, backend=backend)
            np.savez(folder / backend, *(processor(it, return_tensors="pt").pixel_values[0] for it in images))


def boxes_of(model, processor, photo, **options):
    image = opened(photo)
    outputs = model(**processor(image, return_tensors="pt", **options))
    [found] = processor.post_process_object_detection(outputs, 0.001, [image.size[::-1]])
    names = [model.config.id2label[number] for number in found["labels"].tolist()]
    return {"classes": names, "scores": found["scores"].tolist(), "boxes": found["boxes"].tolist()}


def detr(name, short_side, *photos):
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    model = AutoModelForObjectDetection.from_pretrained(name).eval()
    save_transformer(model, None, ["logits", "pred_boxes"], (320, 480))
    download(name, "config.json", "preprocessor_config.json")
    processor = AutoImageProcessor.from_pretrained(".")
    size = {"shortest_edge": int(short_side), "longest_edge": 1333}
    return [boxes_of(model, processor, photo, size=size) for photo in photos]


def segformer(photo):
    """A small one with random weights. It saves its mask."""
    from transformers import SegformerConfig, SegformerForSemanticSegmentation, SegformerImageProcessor

    names = dict(enumerate(["sky", "road", "tree"]))
    config = SegformerConfig(
        depths=[1] * 4, hidden_sizes=[8, 16, 40, 64], id2label=names, initializer_range=0.3
    )
    model, image = SegformerForSemanticSegmentation(config).eval(), opened(photo)
    processor = SegformerImageProcessor(size={"height": image.height, "width": image.width})
    save_transformer(model, processor, ["logits"], image.size[::-1])
    outputs = model(**processor(image, return_tensors="pt"))
    np.save("mask", processor.post_process_semantic_segmentation(outputs, [image.size[::-1]])[0])


def rt_detr_head(height, width):
    """Decode the arrays in the current directory as RT-DETR's processor does."""
    from types import SimpleNamespace

    from transformers import RTDetrImageProcessor

    outputs = SimpleNamespace(**{name: torch.from_numpy(it) for name, it in np.load("outputs.npz").items()})
    [found] = RTDetrImageProcessor().post_process_object_detection(
        outputs, 0.001, [(int(height), int(width))]
    )
    return {
        "class_ids": found["labels"].tolist(),
        **{key: found[key].tolist() for key in ("scores", "boxes")},
    }


def ultralytics(models, *photos):
    """`models` has an architecture and the options of its export for each folder."""
    from ultralytics import settings

    settings.update(sync=False)
    answers = {}
    for folder, (architecture, options) in json.loads(models).items():
        Path(folder).mkdir()
        with chdir(folder):
            answers[folder] = ultralytics_model(architecture, options, photos)
    return answers


def spread_answers(network, photos, size):
    """Untrained, a network gives every anchor one tiny score, and then any order of its boxes is right."""
    from ultralytics.data.augment import LetterBox

    for name, parameter in network.named_parameters():
        if re.search(r"cv3\.\d\.2\.bias", name):
            parameter.normal_(-5, 0.3)
        elif re.search(r"cv3\.\d\.2\.weight", name):
            parameter.mul_(5)
    for layer in network.modules():
        layer.training = isinstance(layer, torch.nn.BatchNorm2d)
        if layer.training:
            layer.momentum = 1.0
            layer.weight.fill_(0.3)  # More would magnify the last bit of a float, layer by layer.
    padded = [LetterBox(size)(image=np.array(opened(photo))) for photo in photos]
    images = torch.from_numpy(np.stack(padded)).permute(0, 3, 1, 2) / 255
    network(torch.cat([images, images.flip(2), images.flip(3), 1 - images]))
    network.eval()


def ultralytics_model(architecture, options, photos):
    """Export random weights, and predict with that file."""
    from ultralytics import RTDETR, YOLO

    kind = RTDETR if architecture.startswith("rtdetr") else YOLO
    model, size = kind(f"{architecture}.yaml"), opened(photos[0]).size[::-1]
    spread_answers(model.model, photos, size)
    file = model.export(format="onnx", imgsz=size, simplify=False, **options)
    if model.task not in ("detect", "classify"):
        return None
    runner = RTDETR(file) if kind is RTDETR else YOLO(file, task=model.task)
    answers = []
    for photo in photos:
        [result] = runner.predict(photo, conf=0.001, imgsz=size, rect=False, verbose=False)
        if result.probs is not None:
            answers.append({"probabilities": result.probs.data.tolist()})
            continue
        found = {"class_ids": result.boxes.cls.int(), "scores": result.boxes.conf, "boxes": result.boxes.xyxy}
        answers.append({key: values.tolist() for key, values in found.items()})
    return answers


if __name__ == "__main__":
    answers = globals()[sys.argv[1]](*sys.argv[2:])
    sys.stdout.write(f"\n{json.dumps(answers)}")  # The libraries print too.
