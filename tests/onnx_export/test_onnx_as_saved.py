"""ONNX files as converters and caches really leave them, and models with one score for one class."""

import numpy as np
import onnx
import pytest

import tfprep
from tests.support.onnx_models import colour_classifier, onnx_model
from tests.support.pictures import opened, saved
from tests.support.sources import write
from tfprep import DataError, UsageError

COLOURS = {"blue": (0, 0, 200), "green": (0, 200, 0), "red": (200, 0, 0)}
NAMES = ["red", "green", "blue"]


@pytest.fixture
def photos(tmp_path):
    files = {
        f"{name}/{shade}.png": saved(np.full((8, 8, 3), colour, np.uint8) + shade, "PNG")
        for name, colour in COLOURS.items()
        for shade in range(6)
    }
    return write(tmp_path / "photos", files)


def answer(model, image, **options):
    export = tfprep.export(image.parents[2] / "base", model=model, **{"normalize": "unit", **options})
    [row] = tfprep.predict(export, image)
    return row


def test_nodes_may_come_in_any_order(tmp_path, photos):
    file = colour_classifier(tmp_path / "m.onnx")
    model = onnx.load(file)
    model.graph.node.reverse()
    onnx.save(model, file)
    assert answer(file, photos / "green/0.png", classes=NAMES)["classes"][0] == "green"


def test_a_cycle_is_damage(tmp_path):
    file = onnx_model(tmp_path / "m.onnx", "(float[N, 3] x) => (float[N, 3] y) { y = Add(x, z) z = Relu(y) }")
    with pytest.raises(DataError, match="damaged"):
        tfprep.export(tmp_path / "base", model=file)


def test_the_model_and_its_weights_may_be_links_into_one_store(tmp_path, photos):
    colour_classifier(tmp_path / "blobs/model.onnx", external=True)
    (tmp_path / "snapshot").mkdir()
    for number, name in enumerate(["model.onnx", "model.onnx.data"]):
        blob = (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / str(number))
        (tmp_path / "snapshot" / name).symlink_to(blob)
    assert answer(tmp_path / "snapshot", photos / "blue/0.png", classes=NAMES)["classes"][0] == "blue"


def test_rescaling_is_seen_behind_a_swap_of_channels(tmp_path):
    text = """(float[N, 8, 8, 3] x) => (float[N, 8, 8, 3] y) {
        red = Gather <axis = 3> (x, first) rest = Gather <axis = 3> (x, others)
        swapped = Concat <axis = 3> (rest, red) y = Sub(swapped, mean)
    }"""
    file = onnx_model(tmp_path / "m.onnx", text, first=[0], others=[2, 1], mean=[104.0, 117.0, 124.0])
    with pytest.raises(UsageError, match="rescaled twice"):
        tfprep.export(tmp_path / "base", model=file, normalize="caffe", own_outputs=True)


def test_the_advice_of_a_gate_undoes_a_wrong_channel_order(tmp_path, photos):
    tfprep.convert(photos, tmp_path / "data", workers=1)
    options = {"model": colour_classifier(tmp_path / "m.onnx"), "data": tmp_path / "data", "classes": NAMES}
    with pytest.raises(DataError, match="With --normalize none --channel-order rgb, the accuracy"):
        tfprep.export(tmp_path / "base", normalize="unit", channel_order="bgr", min_accuracy=1, **options)
    assert tfprep.export(tmp_path / "base", normalize="none", channel_order="rgb", min_accuracy=1, **options)


REDNESS = {"weights": np.reshape([10.0, 0, 0], (1, 3, 1, 1)), "bias": [-5.0]}


def test_one_unit_with_one_name_is_a_label_that_an_image_may_lack(tmp_path, photos):
    text = """(float[N, 3, 8, 8] x) => (float[N, 1] y) {
        red = Conv(x, weights, bias) mean = GlobalAveragePool(red) flat = Flatten(mean) y = Sigmoid(flat)
    }"""
    file = onnx_model(tmp_path / "m.onnx", text, **REDNESS)
    assert answer(file, photos / "red/0.png", classes=["red"])["labels"] == ["red"]
    assert answer(file, photos / "blue/0.png", classes=["red"])["labels"] == []


def test_one_channel_with_one_name_gives_it_to_the_foreground(tmp_path, photos):
    text = "(float[N, 3, 8, 8] x) => (float[N, 1, 8, 8] y) { y = Conv(x, weights, bias) }"
    file = onnx_model(tmp_path / "m.onnx", text, **REDNESS)
    export = tfprep.export(tmp_path / "base", model=file, normalize="unit", task="segment", classes=["red"])
    rows = tfprep.predict(export, [photos / "red/0.png", photos / "blue/0.png"])
    assert [np.unique(opened(row["mask_bytes"])).tolist() for row in rows] == [[1], [0]]
    assert export.card.classes == ("background", "red")
