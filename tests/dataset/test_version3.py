"""What format version 3 stored must open in every later release. Never regenerate `version3/`."""

import json
import shutil
from pathlib import Path

import numpy as np

import tfprep
from tests.support.converted import examples, manifest
from tests.support.pictures import ramp, saved, tiff
from tests.support.sources import write

STORED = Path(__file__).parent / "version3"
RED, GREY = [200, 20, 10], [114] * 3


def test_a_dataset_keeps_its_grey():
    assert json.loads((STORED / "padded/manifest.json").read_bytes())["format_version"] == 3
    assert tfprep.verify(STORED / "padded", images=True).ok
    [batch] = tfprep.batches(STORED / "padded", size=(6, 4))
    assert batch["image"][0, :, 0].tolist() == [GREY, GREY, RED, RED, GREY, GREY]


def test_an_export_limits_the_longer_side_and_gives_bgr(tmp_path):
    (tmp_path / "a.png").write_bytes(saved(np.full((4, 12, 3), RED, np.uint8), "PNG"))
    [row] = tfprep.predict(STORED / "limited", tmp_path / "a.png")
    assert row["y"] == [[RED[::-1]] * 6] * 2


def test_a_dataset_and_an_export_keep_their_bands_and_value_range(tmp_path):
    recipe = json.loads((STORED / "banded/manifest.json").read_bytes())["recipe"]
    assert (recipe["bands"], recipe["value_range"]) == ([4, 2, 0], [0, 1023])
    [batch] = tfprep.batches(STORED / "banded")
    assert sorted(batch["image"][:, 0, 0].tolist()) == [[100, 50, 0], [200, 100, 0]]
    pages = np.uint16([0, 1, 400, 3, 800])[:, None, None].repeat(2, axis=2)
    (tmp_path / "a.tif").write_bytes(tiff(pages, photometric="minisblack"))
    [row] = tfprep.predict(STORED / "scaled", tmp_path / "a.tif")
    assert row["y"] == [[[200, 100, 0]] * 2]


def test_a_lock_file_keeps_its_ids_splits_and_value_range(tmp_path):
    names = "ant/1.png", "dog/2.png", "dog/3.png", "eel/4.png", "eel/5.png"
    files = {name: saved(ramp(low, 1023), "PNG") for low, name in enumerate(names)}
    lock = shutil.copy(STORED / "splits.lock", tmp_path)
    tfprep.convert(write(tmp_path / "s", files), tmp_path / "out", lock=lock, group_similar=False)
    assert (tmp_path / "out/labels.txt").read_text().split() == ["dog", "eel", "ant"]
    assert manifest(tmp_path / "out")["recipe"]["value_range"] == [0, 2000]
    held_out = {example["image/filename"][0] for example in examples(tmp_path / "out", "val")}
    assert held_out == {b"dog/3.png", b"eel/5.png"}
