"""OpenVINO gives an ONNX export's model the pixels that convert stores."""

from pathlib import Path

import numpy as np
import pytest

import tfprep
from tests.support.onnx_models import pass_through
from tests.support.pictures import distance, noise, ramp, saved, scene
from tests.support.sources import write
from tfprep.images.geometry import plan_geometry
from tfprep.images.transform import apply_recipe

SIZES = [(1, 1), (9, 7), (77, 50), (40, 200), (375, 500), (1, 8000), (8000, 1)]


def answers(peer, export, requests, folder):
    np.savez(folder / "requests.npz", *requests)
    runner = Path(__file__).with_name("openvino_runner.py")
    peer("openvino").run(runner, Path(export) / "model.onnx", folder / "requests.npz", folder / "answers.npz")
    return list(np.load(folder / "answers.npz").values())


@pytest.mark.parametrize(
    "options",
    [
        {"size": (40, 56)},
        {"size": (40, 56), "fit": "pad", "pad_value": 114, "filter": "bicubic"},
        {"size": 50, "fit": "crop", "crop_fraction": 0.875, "filter": "lanczos"},
        {"size": 224, "short_side": 256, "filter": "bicubic"},
        {"short_side": 64, "max_side": 100},
        {"max_side": 100},
    ],
)
def test_the_pixels_are_within_the_skew_bound(peer, tmp_path, options):
    model = pass_through(tmp_path / "same.onnx")
    export = tfprep.export(tmp_path / "base", model=model, own_outputs=True, **options)
    requests = [noise(2, *size, 3) for size in SIZES] + [scene(3000, 4000)[None]]

    recipe = export.card.recipe
    for images, served in zip(requests, answers(peer, export, requests, tmp_path), strict=True):
        _, crop, paste, *_ = plan_geometry(recipe, images.shape[1:3])
        is_enlarged = paste.height > crop.height or paste.width > crop.width
        gaps = distance(served, np.stack([apply_recipe(image, recipe) for image in images]))
        assert gaps.max() <= (2 if is_enlarged else 1), images.shape


def test_the_value_range_is_applied(peer, tmp_path):
    source = write(tmp_path / "s", {"a/x.png": saved(ramp(0, 4095), "PNG")})
    tfprep.convert(source, tmp_path / "data", channels=1)
    model = pass_through(tmp_path / "same.onnx", channels=1)
    export = tfprep.export(tmp_path / "base", model=model, data=tmp_path / "data", own_outputs=True)
    values = np.arange(8192).reshape(1, 64, 128, 1)
    [served] = answers(peer, export, [values.astype(np.float32)], tmp_path)
    assert np.array_equal(served, (values * 256 // 4095).clip(0, 255))
