"""What export learns by running an ONNX model: its axes, a batch that is built in, and a changed opset."""

import os
from pathlib import Path

import numpy as np
import pytest

import tfprep
from tests.support.onnx_models import colour_classifier, onnx_model, stock_runtime
from tests.support.pictures import noise
from tfprep.errors import DataError, UsageError

PIXELS = noise(3, 8, 8, 3)
MEANS = PIXELS.mean(axis=(1, 2)) / 255
MIX = np.eye(3).reshape(3, 3, 1, 1)
POOLED = "pooled = GlobalAveragePool(mixed) y = Flatten(pooled)"


def export(folder, text, weights=None, **options):
    model = onnx_model(folder / "m.onnx", text, **weights or {})
    return tfprep.export(folder / "base", model=model, **{"normalize": "unit", **options})


def answers(result, images=PIXELS):
    return stock_runtime(Path(result, "model.onnx"))(images=images)


@pytest.mark.parametrize("shape", ["batch_size, num_channels, height, width", "a, b, d, e", "N, any, 8, 8"])
@pytest.mark.parametrize(
    "start",
    [
        "mixed = Conv(x, mix)",
        "mixed = Identity(x)",
    ],
)
def test_free_axes_with_the_channels_first(tmp_path, shape, start):
    text = f"(float[{shape}] x) => (float[N, 3] y) {{ {start} {POOLED} }}"
    np.testing.assert_allclose(answers(export(tmp_path, text, {"mix": MIX}, size=8))["y"], MEANS, atol=1e-5)


@pytest.mark.parametrize(
    "nodes",
    [
        f"planes = Transpose <perm = [0, 3, 1, 2]> (x) mixed = Conv(planes, mix) {POOLED}",
        "y = ReduceMean <keepdims = 0> (x, axes)",
    ],
)
def test_free_axes_with_the_channels_last(tmp_path, nodes):
    text = f"(float[a, b, d, e] x) => (float[a, 3] y) {{ {nodes} }}"
    result = export(tmp_path, text, {"mix": MIX, "axes": [1, 2]}, size=8)
    np.testing.assert_allclose(answers(result)["y"], MEANS, atol=1e-5)


def test_free_axes_of_a_model_for_grey_images(tmp_path):
    text = f"(float[a, b, d, e] x) => (float[a, 2] y) {{ mixed = Conv(x, mix) {POOLED} }}"
    assert export(tmp_path, text, {"mix": np.ones((2, 1, 3, 3))}, size=8).card.recipe.channels == 1


def test_a_size_that_is_built_in_is_asked_for(tmp_path):
    text = "(float[N, 3, H, W] x) => (float[N, 2] y) { flat = Flatten(x) y = MatMul(flat, weights) }"
    weights = {"weights": np.ones((192, 2))}
    with pytest.raises(DataError, match=r"on an image of 224x256.*Give --size"):
        export(tmp_path, text, weights)
    assert not (tmp_path / "base").exists()
    assert answers(export(tmp_path, text, weights, size=8))["y"].shape == (3, 2)


@pytest.mark.parametrize("rows", [[1, -1], [1, 3], [2, 3], [4, -1]])
@pytest.mark.parametrize("end", ["y = MatMul(flat, same)", "y = Identity(flat)"])
def test_a_batch_that_is_built_in_but_not_declared_is_looped_over(tmp_path, rows, end):
    nodes = f"pooled = GlobalAveragePool(x) flat = Reshape(pooled, rows) {end}"
    text = f"(float[N, 3, 8, 8] x) => (float[N, 3] y) {{ {nodes} }}"
    result = export(tmp_path, text, {"rows": rows, "same": np.eye(3)})
    np.testing.assert_allclose(answers(result)["y"], MEANS, atol=1e-5)


def test_no_image_changes_the_answer_to_another(tmp_path):
    text = f"""(float[N, 3, 8, 8] x) => (float[N, 3] y) {{
        total = ReduceSum(x, batch) mixed = Mul(x, total) {POOLED}
    }}"""
    wanted = ((PIXELS / 255) ** 2).mean(axis=(1, 2))
    np.testing.assert_allclose(answers(export(tmp_path, text, {"batch": [0]}))["y"], wanted, atol=1e-5)


def test_a_batch_of_one_may_hold_any_number_of_boxes(tmp_path):
    """It finds one box for each channel that is lit."""
    text = """(float[1, 3, 8, 8] x) => (float[1, K, 4] detection_boxes, float[1, K] detection_scores) {
        means = ReduceMean <keepdims = 0> (x, plane)
        row = Squeeze(means)
        is_lit = Cast <to = 9> (row)
        detection_boxes = Compress <axis = 1> (corners, is_lit)
        detection_scores = Compress <axis = 1> (means, is_lit)
    }"""
    result = export(tmp_path, text, {"plane": [2, 3], "corners": np.tile([0, 0, 0.5, 0.5], (1, 3, 1))})
    colours = np.uint8([[255, 0, 0], [0, 0, 0], [255, 255, 0]])
    assert answers(result, np.tile(colours[:, None, None], (1, 8, 8, 1)))["count"].tolist() == [1, 0, 2]


def test_pixels_under_the_name_of_fractions_are_refused(tmp_path):
    text = """(float[1, 3, 8, 8] x) => (float[1, 1, 4] detection_boxes, float[1, 1] detection_scores) {
        top = ReduceMax <keepdims = 0> (x)
        detection_boxes = Mul(corners, top)
        detection_scores = Mul(sure, top)
    }"""
    weights = {"corners": [[[0.0, 0, 4, 8]]], "sure": [[0.9]]}
    with pytest.raises(UsageError, match=r"reach 7\.8\d*, .* --box-units pixels"):
        export(tmp_path, text, weights)
    assert export(tmp_path, text, weights, box_units="pixels").card.task == "detect"


def test_an_export_that_fails_its_first_request_is_not_published(tmp_path):
    text = "(float[N, 3, H, W] x) => (float[N, any] y) { y = Flatten(x) }"
    with pytest.raises(DataError, match="as an export, the model fails"):
        export(tmp_path, text, size=8, targets=["a", "b"])
    assert not (tmp_path / "base").exists()


@pytest.mark.parametrize(("scale", "is_kept"), [(2.0, True), (0.7, False)])
def test_a_conversion_of_opset_that_changes_the_answers_is_refused(tmp_path, scale, is_kept):
    text = '(float[N, 3, 8, 8] x) => (float[N, 3, h, w] y) { y = Resize <mode = "nearest"> (x, scales) }'
    weights = {"opset": 10, "scales": [1, 1, scale, scale]}
    if is_kept:
        wanted = stock_runtime(onnx_model(tmp_path / "own.onnx", text, **weights))
        planes = PIXELS.transpose(0, 3, 1, 2) / np.float32(255)
        np.testing.assert_array_equal(answers(export(tmp_path, text, weights))["y"], wanted(x=planes)["y"])
    else:
        with pytest.raises(DataError, match="converting its opset 10 to 18 changes its output y"):
            export(tmp_path, text, weights)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_weights_may_be_links_as_in_a_hubs_cache(tmp_path, link):
    colour_classifier(tmp_path / "blobs/m.onnx", external=True)
    (tmp_path / "snapshot").mkdir()
    for name in "m.onnx", "m.onnx.data":
        link(tmp_path / "blobs" / name, tmp_path / "snapshot" / name)
    assert tfprep.verify(
        tfprep.export(tmp_path / "base", model=tmp_path / "snapshot/m.onnx", normalize="unit")
    )
