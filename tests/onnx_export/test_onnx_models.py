"""The ONNX files that people have, and what export, inspect and verify make of them."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import tfprep
from tests.support.buckets import s3_server
from tests.support.onnx_models import colour_classifier, onnx_model, stock_runtime
from tests.support.pictures import noise
from tests.support.records import write_records
from tfprep.errors import DataError, TfprepError, UsageError

COLOURS = ["red", "grün", 'bl"ue']
IMAGE = "float[N, 3, 8, 8] x"


def export(folder, model, **options):
    return tfprep.export(folder / "base", model=model, **{"normalize": "unit", **options})


def served(folder, model, **options):
    return stock_runtime(Path(export(folder, model, **options), "model.onnx"))


def plain(*channels, size=(13, 21)):
    """An image of each primary colour."""
    return (np.eye(3, dtype=np.uint8)[list(channels), None, None] * 255).repeat(size[0], 1).repeat(size[1], 2)


@pytest.mark.parametrize("batch", ["N", 1, 4])
@pytest.mark.parametrize("external", [False, True])
def test_any_number_of_images_gets_named_answers(tmp_path, batch, external):
    model = colour_classifier(tmp_path / "trained/net.onnx", batch, external=external)
    result = export(tmp_path, model, classes=COLOURS, top_k=2)
    shutil.rmtree(tmp_path / "trained")
    run = stock_runtime(Path(result, "model.onnx"))
    assert (result.warnings, result.card.activation) == ((), "softmax")
    for channels in [2], [0, 2, 1, 1, 0], []:
        answers = run(images=plain(*channels))
        assert answers["classes"][:, 0].tolist() == [COLOURS[it] for it in channels]
        assert answers["class_ids"].shape == answers["scores"].shape == (len(channels), 2)
        logits = np.eye(3)[channels] * 10
        np.testing.assert_allclose(answers["probabilities"], np.exp(logits) / (np.exp(10) + 2), rtol=1e-4)


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 13, 17, 21])
def test_every_opset_keeps_its_answers(tmp_path, opset):
    """Resizing and Softmax both changed their meaning between opsets."""
    resize = {
        7: 'Upsample <mode = "linear", scales = [1.0, 1.0, 2.0, 2.0]> (x)',
        9: 'Upsample <mode = "linear"> (x, scales)',
        10: 'Resize <mode = "linear"> (x, scales)',
    }.get(opset, 'Resize <mode = "linear"> (x, roi, scales)')
    text = f"({IMAGE}) => (float[N, 3, 16, 16] y) {{ big = {resize} y = Softmax <axis = 1> (big) }}"
    model = onnx_model(tmp_path / "m.onnx", text, opset=opset, scales=[1.0, 1, 2, 2], roi=np.zeros(0))
    pixels = noise(2, 8, 8, 3)
    wanted = stock_runtime(model)(x=pixels.transpose(0, 3, 1, 2) / np.float32(255))["y"]
    np.testing.assert_allclose(
        served(tmp_path, model, own_outputs=True)(images=pixels)["y"], wanted, atol=1e-6
    )


def test_half_precision_and_a_final_softmax(tmp_path):
    text = """(float16[1, 3, 8, 8] x) => (float16[1, 3, 1, 1] y) {
        means = GlobalAveragePool(x)
        y = Softmax <axis = 1> (means)
    }"""
    result = export(tmp_path, onnx_model(tmp_path / "m.onnx", text), classes=COLOURS)
    scores = stock_runtime(Path(result, "model.onnx"))(images=plain(1, 2))["scores"]
    assert (result.card.activation, scores.dtype) == ("none", np.float32)
    np.testing.assert_allclose(scores[:, 0], np.e / (np.e + 2), atol=1e-3)


def test_other_inputs_are_held_or_fed_and_inner_tensors_can_be_served(tmp_path):
    text = """(float[1, 3, 8, 8] x, float[1, 1] age, float gain, float[1] unused) => (float[1, 3] y) {
        pooled = GlobalAveragePool(x)
        means = Flatten(pooled)
        shifted = Add(means, age)
        inner = Mul(shifted, gain)
        y = Add(inner, unused)
    }"""
    model = onnx_model(tmp_path / "m.onnx", text)
    run = served(tmp_path, model, input="x", output="inner", constants={"gain": "2"})
    answers = run(images=plain(0, 2), age=np.array([[1], [5]], np.float32))
    assert answers["inner"].tolist() == [[4, 2, 2], [10, 10, 12]]


@pytest.mark.parametrize("batch", ["N", 1, 2])
def test_a_constant_of_one_row_serves_every_image(tmp_path, batch):
    text = f"""(float[{batch}, 3, 8, 8] x, float[{batch}, 1] age) => (float[{batch}, 4] y) {{
        pooled = GlobalAveragePool(x)
        means = Flatten(pooled)
        y = Concat <axis = 1> (means, age)
    }}"""
    run = served(tmp_path, onnx_model(tmp_path / "m.onnx", text), constants={"age": "7"})
    assert run(images=plain(0, 1, 2))["y"].tolist() == [[1, 0, 0, 7], [0, 1, 0, 7], [0, 0, 1, 7]]


def test_a_detector_of_one_image_may_find_any_number_of_boxes(tmp_path):
    """Like torchvision's, it has no batch in its outputs. It finds one box for each channel that is lit."""
    text = """(float[1, 3, 8, 8] x) => (float[K, 4] boxes, int64[K] labels, float[K] scores) {
        means = ReduceMean <keepdims = 0> (x, all_but_channels)
        is_lit = Cast <to = 9> (means)
        boxes = Compress <axis = 0> (corners, is_lit)
        labels = Compress <axis = 0> (ids, is_lit)
        scores = Compress <axis = 0> (means, is_lit)
    }"""
    corners = np.array([[0.0, 0, 4, 8], [4, 0, 8, 8], [0, 2, 8, 4]])
    model = onnx_model(tmp_path / "m.onnx", text, all_but_channels=[0, 2, 3], corners=corners, ids=[1, 2, 3])
    outputs = {"boxes": "boxes", "scores": "scores", "class_ids": "labels"}
    run = served(
        tmp_path, model, **outputs, box_format="xyxy", box_units="pixels", classes=COLOURS, first_label=1
    )
    answers = run(images=np.concatenate([plain(1), plain(0) * 0, plain(0) + plain(2)]))
    assert answers["count"].tolist() == [1, 0, 2]
    assert answers["classes"].tolist() == [[COLOURS[1], ""], ["", ""], [COLOURS[0], COLOURS[2]]]
    assert answers["boxes"][2].tolist() == [[0, 0, 1, 0.5], [0.25, 0, 0.5, 1]]
    assert run(images=plain(0) * 0)["boxes"].shape == (1, 0, 4)


def test_branches_and_functions_keep_their_names_apart(tmp_path):
    text = """(float[1, 3, 8, 8] images) => (float[1, 3] classes) {
        means = local.Pool(images)
        top = ReduceMax <keepdims = 0> (means)
        is_lit = Cast <to = 9> (top)
        classes = If(is_lit) <
            then_branch = lit () => (float[1, 3] scores) { scores = MatMul(means, mix) },
            else_branch = dark () => (float[1, 3] count) { count = Exp(means) }>
    }
    <domain: "local", opset_import: ["": 18]>
    Pool (a) => (b) { pooled = GlobalAveragePool(a) b = Flatten(pooled) }"""
    model = onnx.load(onnx_model(tmp_path / "m.onnx", text, mix=np.eye(3) * 7))
    model.opset_import.add(domain="local", version=1)
    onnx.save(model, tmp_path / "m.onnx")
    run = served(tmp_path, tmp_path / "m.onnx", own_outputs=True)
    assert run(images=np.concatenate([plain(1), plain(1) * 0]))["classes"].tolist() == [[0, 7, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    ("start", "normalize", "advice"),
    [
        ("Div(x, full)", "unit", "--normalize none"),
        ("Div(x, full)", "none", None),
        ("Min(x, full) last = Div(scaled, full)", "unit", "--normalize none"),
        ("Sub(x, half)", "imagenet", "--normalize unit"),
        ("Sub(x, half)", "unit", None),
        ("Sub(x, mean)", "caffe", "--normalize none"),
        ("Mul(x, half)", "imagenet", None),
        ("Relu(x)", "unit", None),
    ],
)
def test_a_graph_that_rescales_by_itself_is_not_given_rescaled_pixels(tmp_path, start, normalize, advice):
    last = "last" if "last" in start else "scaled"
    text = f"({IMAGE}) => (float[N, 3, 1, 1] y) {{ scaled = {start} y = GlobalAveragePool({last}) }}"
    model = onnx_model(tmp_path / "m.onnx", text, full=255.0, mean=120.0, half=np.full((3, 1, 1), 0.5))
    if advice:
        with pytest.raises(UsageError, match=advice):
            export(tmp_path, model, normalize=normalize, own_outputs=True)
    else:
        assert export(tmp_path, model, normalize=normalize, own_outputs=True).warnings == ()
    assert export(tmp_path, model, normalize="none", std=255, own_outputs=True).warnings == ()


def test_dropout_left_on_is_refused(tmp_path):
    text = f"({IMAGE}) => (float[N, 3, 8, 8] y) {{ y = Dropout(x, rate, training) }}"
    assert not export(tmp_path, onnx_model(tmp_path / "off.onnx", text, rate=0.5, training=False)).card.random
    model = onnx_model(tmp_path / "on.onnx", text, rate=0.5, training=True)
    with pytest.raises(DataError, match="--allow-random"):
        export(tmp_path, model)
    assert export(tmp_path, model, allow_random=True).card.random


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"from_signature": "serve"}, "--from-signature is for SavedModels"),
        ({"default": "predict_raw"}, "--default is for SavedModels"),
        ({"keep_devices": "/device:cpu:*"}, "--keep-devices is for SavedModels"),
        ({"warmup": False}, "--no-warmup is for SavedModels"),
        ({"triton": True, "batch_size": 2}, "--batch-size cannot apply"),
        ({"output": "logits"}, "has no --output 'logits'. Choose from: scores"),
        ({"input": "means"}, "has no --input 'means'. Choose from: images"),
        ({"normalize": None}, "say how training scaled"),
    ],
)
def test_a_flag_that_cannot_apply_is_an_error(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        export(tmp_path, colour_classifier(tmp_path / "m.onnx"), **options)
    assert not (tmp_path / "base").exists()


def _weights_elsewhere(model):
    proto = onnx.load(model, load_external_data=False)
    proto.graph.initializer[-1].external_data[0].value = "../m.onnx.data"
    model.write_bytes(proto.SerializeToString())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: model.unlink(), "no such file"),
        (lambda model: model.write_bytes(b""), "not an ONNX model"),
        (lambda model: model.write_bytes(model.read_bytes()[:100]), "cut short"),
        (lambda model: model.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda model: Path(f"{model}.data").unlink(), "m.onnx.data, which is not beside it"),
        (lambda model: Path(f"{model}.data").write_bytes(bytes(99)), "has 99 of the 2,320 bytes"),
        (_weights_elsewhere, "outside its own directory"),
        (lambda model: onnx_model(model, f"({IMAGE}) => (float[N] y) {{ y = Mine(x) }}"), "Mine"),
        (
            lambda model: onnx_model(model, "(float[3, 8, 8] x) => (float[3, 8, 8] y) { y = Abs(x) }"),
            "no batch",
        ),
    ],
)
def test_a_file_that_cannot_be_served_is_refused(tmp_path, damage, message):
    damage(model := colour_classifier(tmp_path / "m.onnx", external=True))
    with pytest.raises(DataError, match=message):
        export(tmp_path, model)
    assert not (tmp_path / "base").exists()


def test_a_changed_byte_gives_an_export_or_a_clear_error(tmp_path):
    model, seeded = colour_classifier(tmp_path / "m.onnx", 1, external=True, opset=11), random.Random(0)
    whole, refused = model.read_bytes(), 0
    for at in seeded.sample(range(len(whole)), 80):
        model.write_bytes(whole[:at] + seeded.randbytes(1) + whole[at + 1 :])
        try:
            export(tmp_path, model)
        except TfprepError:
            refused += 1
    assert 40 < refused < 80


@pytest.mark.parametrize("name", ["best.pt", "best.PTH", "model.safetensors"])
def test_weights_alone_get_the_line_that_makes_an_onnx_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"PK")
    with pytest.raises(DataError, match=r"torch\.onnx\.export\(model\.eval\(\)"):
        export(tmp_path, tmp_path / name)


def test_the_model_and_the_base_may_be_in_an_object_store(tmp_path):
    pytest.importorskip("s3fs")
    colour_classifier(tmp_path / "m.onnx", external=True)
    with s3_server() as s3:
        bucket = s3.new_bucket()
        s3.put(bucket / "trained", {file.name: file.read_bytes() for file in tmp_path.iterdir()})
        base, model = str(bucket / "base"), str(bucket / "trained/m.onnx")
        result = tfprep.export(base, model=model, normalize="unit", triton=True, version=1)
        assert {"config.pbtxt", "1/model.onnx", "1/model.onnx.data"} < s3.files(bucket / "base").keys()
        assert result.serve_command.endswith("--model-control-mode=explicit --load-model=base")
        assert tfprep.verify(base).ok


def test_a_directory_stands_for_its_model(tmp_path):
    colour_classifier(tmp_path / "trained/model.onnx")
    assert export(tmp_path, tmp_path / "trained").card.model == "model.onnx"


def test_a_model_of_other_features_is_served_and_scored(tmp_path):
    model = onnx_model(tmp_path / "m.onnx", "(float[1, 2] x) => (float[1, 2] y) { y = Softmax(x) }")
    write_records(
        tmp_path / "data/a.tfrecord", [{"x": [n * 1.0, 1.5], "label": int(n < 2)} for n in range(4)]
    )
    result = export(tmp_path, model, normalize=None, features=["x=float32:2"])
    answers = stock_runtime(Path(result, "model.onnx"))(x=np.float32([[0, 1], [1, 0], [0, 1]]))
    assert answers["class_ids"][:, 0].tolist() == [1, 0, 1]
    assert tfprep.verify(result, data=tmp_path / "data").accuracy == 1


def test_a_fixed_batch_size_is_kept_if_asked_for(tmp_path, photos):
    tfprep.convert(photos, tmp_path / "data")
    result = export(tmp_path, colour_classifier(tmp_path / "m.onnx", 1), data=tmp_path / "data", batch_size=2)
    assert result.signatures["serving_default"].batch_size == 2
    assert tfprep.verify(result, data=tmp_path / "data").accuracy == 1


def test_versions_are_pruned_and_never_exported_twice(tmp_path):
    model = colour_classifier(tmp_path / "m.onnx", external=True)
    results = [export(tmp_path, model, version=number, keep=2) for number in (1, 2, 3)]
    assert results[-1].pruned == (results[0].path,)
    assert sorted(it.name for it in (tmp_path / "base").iterdir()) == ["2", "3"]
    with pytest.raises(DataError, match="a tfprep export already"):
        export(tmp_path, Path(results[-1], "model.onnx"))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Each is of its class in the middle, and of the next within a narrow spot at the very centre."""
    root = tmp_path_factory.mktemp("photos")
    for channel, name in enumerate("abc"):
        [pixels] = plain(channel, size=(64, 64))
        pixels[23:41, 23:41] = plain((channel + 1) % 3, size=(18, 18))[0]
        (root / name).mkdir()
        Image.fromarray(pixels).save(root / name / "one.png")
    return root


@pytest.mark.parametrize("recipe", [{}, {"crop_fraction": 0.5}, {"short_side": 16}, {"schema": "raw"}])
def test_verify_scores_records_without_cropping_them_again(tmp_path, photos, recipe):
    tfprep.convert(photos, tmp_path / "data", size=8, **recipe)
    export(tmp_path, colour_classifier(tmp_path / "m.onnx", 1, external=True), data=tmp_path / "data")
    found = tfprep.verify(tmp_path / "base", data=tmp_path / "data", min_accuracy=1)
    assert (found.faults, found.accuracy) == ((), 1)


def test_inspect_and_verify_take_a_base_a_version_or_the_file(tmp_path):
    result = export(tmp_path, colour_classifier(tmp_path / "m.onnx"), classes=COLOURS)
    alone = shutil.copy(Path(result, "model.onnx"), tmp_path / "shipped.onnx")
    for path in tmp_path / "base", result.path, Path(result, "model.onnx"), alone:
        found = tfprep.inspect(path)
        assert (found.format, found.card, found.signatures) == ("ONNX", result.card, result.signatures)
        assert tfprep.verify(path).ok
    assert tfprep.inspect(tmp_path / "m.onnx").card is None


def test_verify_finds_what_a_server_would_trip_over(tmp_path):
    version = Path(export(tmp_path, colour_classifier(tmp_path / "m.onnx", external=True), version=1))
    (version / "model.onnx.data").unlink()
    (tmp_path / "base/2").mkdir()
    unfinished, weights = tfprep.verify(tmp_path / "base").faults
    assert "Version 2 has no model.onnx" in unfinished
    assert "model.onnx.data, which is not beside it" in weights


def test_the_command_line_loads_neither_tensorflow_nor_pytorch(tmp_path):
    model = colour_classifier(tmp_path / "m.onnx")
    command = [sys.executable, "-X", "importtime", "-m", "tfprep", "export", tmp_path / "base"]
    done = subprocess.run([*command, "--model", model, "--normalize", "unit"], capture_output=True, text=True)
    assert Path(done.stdout.strip(), "model.onnx").is_file()
    assert not {"tensorflow", "torch"} & {
        line.rpartition("|")[2].strip() for line in done.stderr.splitlines()
    }
