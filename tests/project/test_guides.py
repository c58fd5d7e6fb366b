"""The guides' commands run as written, and do what they say. tests/peers has those that need PyTorch."""

import csv
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import tfprep
from tests.support.guides import Guide
from tests.support.pictures import noise, scene

TAGS = "beach", "forest", "sunset"


def add_tagged_photos(folder, numbers):
    """Each tag lights up one colour channel."""
    with (folder / "labels.csv").open("a") as table:
        for number in numbers:
            is_tagged = np.array([(number % 7 + 1) >> bit & 1 for bit in range(3)], np.uint8)
            Image.fromarray(noise(120, 160, 3, seed=number) // 4 + 170 * is_tagged).save(
                folder / f"{number}.jpg"
            )
            print(f"{number}.jpg,{'|'.join(np.compress(is_tagged, TAGS))}", file=table)


def splits_by_name(data):
    return {
        sample["filename"]: split
        for split in ("train", "val")
        for sample in tfprep.samples(data, split=split)
    }


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_keras(tf, tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    (photos / "labels.csv").write_text("filename,labels\n")
    add_tagged_photos(photos, range(140))
    guide = Guide("keras", tmp_path)

    first_week = guide.next_step()

    assert not guide.steps
    assert "tensorflow_model_server" in first_week.stderr
    with (tmp_path / "answers.csv").open() as file:
        answers = {row["file"]: json.loads(row["labels"]) for row in csv.DictReader(file)}
    assert sorted(answers["photos/4.jpg"]) == ["beach", "sunset"]

    before = splits_by_name(tmp_path / "build/data")
    add_tagged_photos(photos, range(140, 154))
    assert "encoded 14" in guide.run("make").stderr
    assert splits_by_name(tmp_path / "build/data").items() > before.items()
    assert len(os.listdir(tmp_path / "build/serving")) == 2


def cell(seed):
    """A 12-bit image with a bright disc, and its mask."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:150, :200]
    is_cell = np.hypot(y - random.integers(40, 110), x - random.integers(40, 160)) < random.integers(25, 40)
    return (random.integers(100, 900, is_cell.shape) + 2500 * is_cell).astype(np.uint16), is_cell.astype(
        np.uint8
    )


@pytest.mark.slow
def test_masks(tf, tmp_path):
    for folder in "cells/images", "cells/masks", "new-cells":
        (tmp_path / folder).mkdir(parents=True)
    for seed in range(30):
        image, mask = cell(seed)
        Image.fromarray(image).save(tmp_path / f"cells/images/{seed}.tif")
        Image.fromarray(mask).save(tmp_path / f"cells/masks/{seed}.png")
    (tmp_path / "cells/class_names.txt").write_text("background\ncell\n")
    image, mask = cell(99)
    Image.fromarray(image).save(tmp_path / "new-cells/new.tif")
    guide = Guide("masks", tmp_path)

    assert "0:4095" in guide.next_step().stderr
    guide.next_step()

    assert not guide.steps
    [answer] = (tmp_path / "answers").rglob("masks/new*.png")
    assert (np.asarray(Image.open(answer)) == mask).mean() > 0.97


def add_photos(folder, seeds):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        Image.fromarray(scene(96, 128, seed) // 2 + noise(96, 128, 3, seed=seed) // 2).save(
            folder / f"{seed}.jpg"
        )


def test_changing_dataset(tmp_path):
    photos = tmp_path / "photos"
    add_photos(photos / "ants", range(15))
    add_photos(photos / "bees", range(15, 30))
    guide = Guide("changing-dataset", tmp_path)
    guide.next_step()
    before = splits_by_name(tmp_path / "build/data")

    add_photos(photos / "ants", range(30, 35))
    add_photos(photos / "beetles", range(35, 45))
    (photos / "bees/20.jpg").rename(photos / "ants/20.jpg")
    guide.next_step()
    guide.next_step()

    assert not guide.steps
    before["ants/20.jpg"] = before.pop("bees/20.jpg")
    assert splits_by_name(tmp_path / "elsewhere").items() > before.items()
    assert (tmp_path / "elsewhere/labels.txt").read_text().split() == ["ants", "bees", "beetles"]
