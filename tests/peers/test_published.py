"""Exports made with no flags, against the answers of timm, transformers and Ultralytics themselves."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import tfprep
from tests.support.onnx_models import constant_model, onnx_model, session_loader
from tfprep.images.id_maps import read_ids

pytestmark = pytest.mark.timeout(900)  # The first run downloads each model.

SCRIPT = Path(__file__).with_name("published.py")
OFFLINE = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "USE_HUB_KERNELS": "0",
}


@pytest.fixture(scope="module")
def library(peer, tmp_path_factory):
    """Run a function of published.py in a directory, and return its answers."""
    environment = OFFLINE | {"YOLO_CONFIG_DIR": str(tmp_path_factory.mktemp("settings"))}

    def run(folder, *arguments):
        folder.mkdir(exist_ok=True)
        return json.loads(peer("torch").run(SCRIPT, *arguments, cwd=folder, env=environment).splitlines()[-1])

    return run


@pytest.fixture(scope="module")
def photos(shared):
    found = sorted((shared / "ants-bees").glob("*/*/*"))
    assert len(found) == 398
    return found


def export(folder, **options):
    result = tfprep.export(folder.parent / f"{folder.name}-base", model=folder, **options)
    assert result.warnings == ()
    return result


def test_timm_resnet18_as_the_printed_line_writes_it(library, photos, tmp_path):
    (weights := tmp_path / "model.safetensors").touch()
    with pytest.raises(tfprep.DataError) as refusal:
        tfprep.export(tmp_path / "base", model=weights)
    line = str(refusal.value).splitlines()[1].strip()
    ids = library(model := tmp_path / "model", "timm_classifier", "timm/resnet18.a1_in1k", line, *photos)
    [image] = onnx.load(model / "model.onnx", load_external_data=False).graph.input
    assert image.type.tensor_type.shape.dim[0].dim_value == 1
    assert (model / "model.onnx.data").is_file()
    agreeing = np.equal([row["class_ids"][0] for row in tfprep.predict(export(model), photos)], ids).sum()
    assert agreeing >= 0.99 * len(photos)


def test_microsoft_resnet50(library, photos, tmp_path):
    names = library(model := tmp_path / "model", "transformers_classifier", "microsoft/resnet-50", *photos)
    rows = tfprep.predict(export(model), photos)
    agreeing = sum(row["classes"][0] == name for row, name in zip(rows, names, strict=True))
    assert agreeing >= 0.99 * len(photos)


PROCESSORS = {
    "vit": {},
    "vit-number": {"feature_extractor_type": "ViTFeatureExtractor", "size": 96, "resample": 3},
    "vit-oblong": {"size": {"height": 64, "width": 96}, "do_rescale": False, "do_normalize": False},
    "deit": {},
    "deit-odd": {"size": 103, "crop_size": 96},
    "convnext": {},
    "resnet": {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "crop_pct": 0.875},
    "clip": {},
    "clip-numbers": {"image_processor_type": "CLIPImageProcessorFast", "size": 99, "crop_size": 96},
    "dinov2": {"size": {"shortest_edge": 256}, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.2] * 3},
    "segformer": {},
    "segformer-number": {"feature_extractor_type": "SegformerFeatureExtractor", "size": 128},
    "detr": {},
    "detr-numbers": {"feature_extractor_type": "DetrFeatureExtractor", "size": 200, "max_size": 250},
    "rt_detr": {},
}
TIMM = {
    "center": {"input_size": [3, 96, 96], "crop_pct": 0.93, "interpolation": "bilinear"},
    "squash": {"input_size": [3, 96, 96], "crop_pct": 0.93, "crop_mode": "squash", "mean": [0.5] * 3},
    "whole": {"input_size": [3, 64, 96], "crop_pct": 1.0, "crop_mode": "squash"},
    "defaults": {"input_size": [3, 224, 224]},
}


@pytest.fixture(scope="module")
def described(library, photos, tmp_path_factory):
    """A folder for each description, with the pixels that its library makes of some photos."""
    root, some = tmp_path_factory.mktemp("described"), photos[::40]
    for name, settings in (PROCESSORS | TIMM).items():
        onnx_model(
            root / name / "model.onnx", "(float[N, 3, H, W] x) => (float[N, 3, H, W] y) { y = Identity(x) }"
        )
        config = {"pretrained_cfg": settings} if name in TIMM else {"model_type": name.split("-")[0]}
        (root / name / "config.json").write_text(json.dumps(config))
        if name in PROCESSORS:
            (root / name / "preprocessor_config.json").write_text(json.dumps(settings))
    library(root, "pixels", *some)
    return root, some


@pytest.mark.parametrize("name", PROCESSORS | TIMM)
def test_each_description_gives_its_librarys_pixels(described, tmp_path, name):
    root, photos = described
    result = tfprep.export(tmp_path, model=root / name, own_outputs=True)
    normalization = result.card.normalization
    level = normalization.divisor * np.reshape(normalization.std, (-1, 1, 1))
    run = session_loader(result)
    found = [run("predict_bytes", image_bytes=[photo.read_bytes()])["y"][0] for photo in photos]
    for backend in ["timm"] if name in TIMM else ["pil", "torchvision"]:
        wanted = np.load(root / name / f"{backend}.npz").values()
        for photo, ours, theirs in zip(photos, found, wanted, strict=True):
            gaps = np.abs(ours - theirs) * level
            assert gaps.mean() < 0.2, (backend, photo)
            # At a few pixels of a bicubic stretch, the Pillow backend is 9 levels from the default one.
            assert gaps.max() < 2.01 or backend == "pil", (backend, photo)


def test_detr_scores_what_its_own_post_processing_does(library, shared, tmp_path):
    source = shared / "detection/coco-tiny"
    [file] = source.rglob("instances_val*.json")
    coco = COCO(file)
    photos = [next(source.rglob(image["file_name"])) for image in coco.imgs.values()]
    answers = library(model := tmp_path / "model", "detr", "facebook/detr-resnet-50", 320, *photos)
    ids = {category["name"]: number for number, category in coco.cats.items()}
    results = [
        {"image_id": image, "category_id": ids[name], "score": score, "bbox": [x, y, right - x, bottom - y]}
        for image, found in zip(coco.imgs, answers, strict=True)
        for name, score, (x, y, right, bottom) in zip(*found.values(), strict=True)
        if name in ids
    ]
    coco.dataset.setdefault("info", {})
    judge = COCOeval(coco, coco.loadRes(results), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()

    data = tfprep.convert(source, tmp_path / "data")
    result = export(model, short_side=320, data=data, min_map=0.3)
    assert result.evaluation.score.value == pytest.approx(judge.stats[0], abs=0.005)


@pytest.fixture(scope="module")
def crops(photos, tmp_path_factory):
    """A square, and two images that a square of that size pads without resizing them."""
    folder, files = tmp_path_factory.mktemp("crops"), []
    for at, size in enumerate([(160, 160), (160, 101), (120, 160)]):
        files.append(folder / f"{at}.png")
        Image.open(photos[at]).convert("RGB").resize(size).save(files[-1])
    return files


def assert_same_boxes(row, wanted, size):
    """Equal scores may come in any order, so each box is matched to its nearest."""
    width, height = size

    def table(found, boxes):
        return np.column_stack([boxes, np.multiply(found["scores"], 100), found["class_ids"]])

    ours = table(row, np.array(row["boxes"])[:, [1, 0, 3, 2]] * [width, height, width, height])
    theirs = table(wanted, np.clip(wanted["boxes"], 0, [width, height, width, height]))
    assert len(ours) == len(theirs) > 5
    gaps = np.abs(ours[:, None] - theirs).max(axis=2)
    assert max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < 0.05


DETECTORS = {
    "raw": ("yolo11n", {}),
    "raw-dynamic": ("yolo11n", {"dynamic": True}),
    "suppressed": ("yolo11n", {"nms": True, "conf": 0.001}),
    "suppressed-dynamic": ("yolo11n", {"nms": True, "conf": 0.001, "dynamic": True}),
    "end-to-end": ("yolo26n", {"nms": False}),
    "rt-detr": ("rtdetr-l", {}),
}
OTHER_TASKS = {task: (f"yolo11n-{task}", {}) for task in ("cls", "seg", "pose")}


@pytest.fixture(scope="module")
def ultralytics(library, crops, tmp_path_factory):
    """A folder for each model, and Ultralytics' answers to the crops."""
    root = tmp_path_factory.mktemp("ultralytics")
    return root, library(root, "ultralytics", json.dumps(DETECTORS | OTHER_TASKS), *crops)


@pytest.mark.parametrize("name", DETECTORS)
def test_ultralytics_detectors_give_its_own_boxes(ultralytics, crops, name):
    root, answers = ultralytics
    # RT-DETR stretches, so only the square reaches it as the same pixels. That comes twice, to make a batch.
    places = [0, 0] if name == "rt-detr" else [0, 1, 2, 0]
    rows = tfprep.predict(export(root / name), [crops[at] for at in places])
    for row, at in zip(rows, places, strict=True):
        assert_same_boxes(row, answers[name][at], Image.open(crops[at]).size)


def test_an_ultralytics_classifier_gives_its_own_probabilities(ultralytics, crops):
    root, answers = ultralytics
    rows = tfprep.predict(export(root / "cls"), crops)
    found, wanted = (np.array([row["probabilities"] for row in it]) for it in (rows, answers["cls"]))
    assert np.abs(found - wanted).max() < np.abs(wanted[0] - wanted[1]).max() / 20


@pytest.mark.parametrize("task", ["seg", "pose"])
def test_ultralytics_masks_and_poses_need_own_outputs(ultralytics, task):
    model = ultralytics[0] / task
    with pytest.raises(tfprep.UsageError, match="--own-outputs"):
        export(model)
    assert export(model, own_outputs=True).card.recipe.pad_value == 114


def test_segformer_gives_its_own_mask(library, crops, tmp_path):
    library(model := tmp_path / "model", "segformer", crops[0])
    result, wanted = export(model), np.load(model / "mask.npy")
    [row] = tfprep.predict(result, crops[0])
    assert result.card.classes == ("sky", "road", "tree")
    assert np.bincount(wanted.ravel()).max() < 0.95 * wanted.size
    assert (read_ids(row["mask_bytes"]) == wanted).mean() > 0.999


def test_the_rt_detr_head_gives_its_processors_boxes(library, crops, tmp_path):
    random, model = np.random.default_rng(0), tmp_path / "model"
    outputs = {"logits": random.normal(-3, 2, (1, 50, 7)), "pred_boxes": random.uniform(0, 1, (1, 50, 4))}
    constant_model(model / "model.onnx", **outputs)
    np.savez(model / "outputs", **outputs)
    wanted = library(model, "rt_detr_head", 101, 160)
    [row] = tfprep.predict(export(model, head="rt-detr", normalize="unit"), crops[1])
    assert_same_boxes(row, wanted, (160, 101))
