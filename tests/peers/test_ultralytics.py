"""Ultralytics' own loader reads what `extract --format yolo` writes."""

import json
from pathlib import Path

import numpy as np
import pytest

import tfprep
from tests.support.masks import coco, photo, rectangle
from tests.support.sources import write

SCRIPT = Path(__file__).with_name("ultralytics_reader.py")
OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
SIDE = 128


def source(folder, split, seed):
    """A dog with a triangle for its outline, beside a crowd of cats, and an image of nothing."""
    dog = rectangle(16, 32, 80, 112, 2, keypoints=[24, 40, 2, 0, 0, 0])
    dog["segmentation"] = [[16, 32, 80, 32, 16, 112]]
    crowd = rectangle(90, 8, 120, 60, 1, iscrowd=1)
    size = SIDE, SIDE
    images = {f"{split}.jpg": photo(seed, size), "empty.jpg": photo(seed + 1, size)}
    return write(folder / split, coco(images, [dog, crowd], keypoints=["head", "tail"], size=size))


@pytest.mark.parametrize(
    ("task", "options", "splits"),
    [
        ("detect", {}, ("train", "valid")),
        ("segment", {"keep_masks": True}, ("train", "calib")),
        ("pose", {"keep_keypoints": True}, ("trainval", "test")),
    ],
)
def test_its_loader_finds_each_split_and_no_crowd(peer, tmp_path, task, options, splits):
    sources = {split: source(tmp_path, split, 2 * at) for at, split in enumerate(splits)}
    data = tfprep.convert(sources, tmp_path / "data", workers=1, **options)
    tfprep.extract(data, tmp_path / "files", format="yolo")

    (tmp_path / "settings").mkdir()
    environment = OFFLINE | {"YOLO_CONFIG_DIR": str(tmp_path / "settings")}
    printed = peer("torch").run(SCRIPT, tmp_path / "files/data.yaml", task, SIDE, env=environment)
    found = json.loads(printed.splitlines()[-1])

    for key, split in zip(("train", "val"), splits, strict=True):
        assert found[key].keys() == {f"{split}.jpg", "empty.jpg"}
        assert found[key]["empty.jpg"]["classes"] == []
        objects = found[key][f"{split}.jpg"]
        assert objects["classes"] == ["dog"]
        np.testing.assert_allclose(np.multiply(objects["bboxes"], SIDE), [[48, 72, 64, 80]], atol=0.01)
        if task == "segment":
            mask = np.array(objects["masks"][0], bool)
            rows, columns = np.indices(mask.shape) + 0.5
            triangle = (rows > 32) & (columns > 16) & ((columns - 16) / 64 + (rows - 32) / 80 < 1)
            assert (mask & triangle).sum() / (mask | triangle).sum() > 0.9
        if task == "pose":
            points = np.multiply(objects["keypoints"][0], [SIDE, SIDE, 1])
            np.testing.assert_allclose(points, [[24, 40, 2], [0, 0, 0]], atol=0.01)
