"""What format version 3 stored must open in every later release. Never regenerate `version3/`."""

import json
from pathlib import Path

import numpy as np

import tfprep
from tests.support.pictures import saved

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
