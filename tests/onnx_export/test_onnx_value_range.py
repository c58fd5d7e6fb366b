"""An ONNX file scales an image's own values as convert did. onnxruntime is the judge."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tfprep
from tests.support.onnx_models import pass_through
from tests.support.pictures import ramp, tiff
from tests.support.sources import write
from tfprep.images.recipe import parse_value_range
from tfprep.images.values import scaled


def exported(tmp_path, value_range, **options):
    """Export a model that gives its pixels back, for a dataset of this range."""
    low, high = parse_value_range(value_range)
    files = {"a/x.tif": tiff(ramp(low, high, np.float32)), "b/x.tif": tiff(ramp(high, low, np.float32))}
    tfprep.convert(
        write(tmp_path / "s", files), tmp_path / "data", value_range=value_range, channels=1, workers=1
    )
    model = pass_through(tmp_path / "same.onnx", channels=1)
    return tfprep.export(tmp_path / "base", model=model, data=tmp_path / "data", own_outputs=True, **options)


def served(export, images):
    [pixels] = onnxruntime.InferenceSession(Path(export) / "model.onnx").run(None, {"images": images})
    return pixels


@pytest.mark.parametrize("value_range", ["0:4095", "100:240", "29000:31000", "-1024:3071", "3:65534"])
def test_every_integer_of_16_bits_gets_the_level_that_convert_gives_it(tmp_path, value_range):
    values = np.arange(-2048, 1 << 16).reshape(1, -1, 256, 1)
    export = exported(tmp_path, value_range)
    expected = scaled(values, parse_value_range(value_range))
    assert np.array_equal(served(export, values.astype(np.float32)), expected)
    assert len(served(export, values.astype(np.float32)[:0])) == 0


def test_floats_are_within_a_level_and_nan_is_black(tmp_path):
    values = np.linspace(-1, 2, 4096, dtype=np.float32).reshape(1, 64, 64, 1)
    values[0, 0, :3, 0] = np.nan, np.inf, -np.inf
    pixels = served(exported(tmp_path, "0:1.1"), values)
    assert pixels[0, 0, :3, 0].tolist() == [0, 255, 0]
    assert np.abs(pixels.astype(int) - scaled(values, parse_value_range("0:1.1"))).max() <= 1


@pytest.mark.parametrize(
    ("value_range", "triton"), [("0:1", False), ("0:255", False), ("0:65535", False), ("0:4095", True)]
)
def test_the_file_takes_bytes_where_its_client_has_the_right_ones(tmp_path, value_range, triton):
    pixels = ramp(0, 255, np.uint8)[None, ..., None]
    assert np.array_equal(served(exported(tmp_path, value_range, triton=triton), pixels), pixels)


@pytest.mark.parametrize("value_range", ["0:1.1", "0:4095", "29000:31000"])
def test_predict_gives_the_model_the_stored_pixels(tmp_path, value_range):
    export = exported(tmp_path, value_range)
    [row] = tfprep.predict(export, tmp_path / "s/a/x.tif")
    [stored] = [sample["image"] for sample in tfprep.samples(tmp_path / "data") if sample["label"] == 0]
    assert np.array_equal(row["y"], stored)
    assert tfprep.verify(export, data=tmp_path / "data").ok
