"""Detectors, segmenters and regressors whose answers are known, in every runtime that an export has."""

import numpy as np
import pytest

import tfprep
from tests.support.known_models import RED_ID, red_rectangle, save_for_tensorflow
from tests.support.loaders import LOADERS
from tests.support.models import image_dataset
from tests.support.onnx_models import known_model, session_loader
from tests.support.pictures import opened
from tfprep.images.geometry import plan_geometry
from tfprep.images.id_maps import read_ids
from tfprep.images.recipe import Recipe
from tfprep.parser.encode import encode_example

SIZE = (48, 64)
RECIPES = {
    "stretch": {},
    "crop": {"fit": "crop"},
    "pad": {"fit": "pad"},
    "crop_fraction": {"fit": "pad", "crop_fraction": 0.8},
    "short_side": {"short_side": 66},
}
# Each has its own size and orientation, and a box that no recipe cuts.
SIZES = [(50, 70), (70, 50), (61, 61), (40, 90), (85, 60), (48, 64), (30, 37), (99, 101)]
BOXES = [(h * 7 // 20, w * 4 // 10, h * 11 // 20, w * 13 // 20) for h, w in SIZES]
FILES = [red_rectangle(size, box, turn) for turn, (size, box) in enumerate(zip(SIZES, BOXES, strict=True), 1)]
BLANK = red_rectangle(SIZE, (0, 0, 0, 0))
NAMES = ["cat", "dog", "fern"]

every_recipe = pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
every_runtime = pytest.mark.parametrize("runtime", [*LOADERS, "onnx"])
every_target = pytest.mark.parametrize("runtime", ["serving", "onnx"])


@pytest.fixture(scope="module")
def saved_models(tf, tmp_path_factory):
    return save_for_tensorflow(tf, tmp_path_factory.mktemp("known") / "model")


@pytest.fixture
def serve(request, runtime, tmp_path):
    """Export one of `KNOWN_MODELS`, and return `run(signature, **inputs)`."""

    def export_and_load(name, **options):
        options = {"size": SIZE, "normalize": "unit", **options}
        if runtime == "onnx":
            model = known_model(tmp_path / "known.onnx", name)
            return session_loader(tfprep.export(tmp_path / "base", model=model, **options))
        model, tf = request.getfixturevalue("saved_models"), request.getfixturevalue("tf")
        return LOADERS[runtime](tf, tfprep.export(tmp_path, model=model, from_signature=name, **options))

    return export_and_load


def through_files_and_examples(run, files):
    """Return the answers to these files, once both signatures that take files have given the same."""
    answers = run("predict_bytes", image_bytes=files)
    again = run("predict_examples", examples=[encode_example({"image/encoded": file}) for file in files])
    for name, values in answers.items():
        np.testing.assert_array_equal(again[name], values, strict=True)
    return answers


def slack(recipe, size):
    """How many of the source's pixels one of the model's pixels covers, and at least one."""
    _, crop, paste, *_ = plan_geometry(Recipe(SIZE, **recipe), size)
    return max(1, crop.height / paste.height, crop.width / paste.width)


def assert_boxes_found(answers, recipe):
    for found, size, box in zip(answers["boxes"][:, 0], SIZES, BOXES, strict=True):
        np.testing.assert_allclose(found * np.tile(size, 2), box, atol=0.75 * slack(recipe, size))


def assert_masks_found(answers, recipe, red=RED_ID, coarseness=1):
    for file, size, box in zip(answers["mask_bytes"], SIZES, BOXES, strict=True):
        mask, wanted = read_ids(file), np.zeros(size, np.uint8)
        assert (mask.shape, mask.dtype) == (size, np.uint8)
        wanted[box[0] : box[2], box[1] : box[3]] = red
        wanted[~seen_pixels(recipe, size)] = 255
        doubt = int(np.ceil(slack(recipe, size) * coarseness))
        is_sure = np.ones(size, bool)
        is_sure[box[0] - doubt : box[2] + doubt, box[1] - doubt : box[3] + doubt] = False
        is_sure[box[0] + doubt : box[2] - doubt, box[1] + doubt : box[3] - doubt] = True
        assert np.array_equal(mask[is_sure], wanted[is_sure])
        assert set(mask[~is_sure]) == {0, red}


def seen_pixels(recipe, size):
    """Whether the centre of each pixel lands on what the model gets."""
    _, crop, paste, canvas, _ = plan_geometry(Recipe(SIZE, **recipe), size)
    seen = []
    for axis in (0, 1):
        centres = np.arange(size[axis]) + 0.5 - crop[axis]
        landing = paste[axis] + centres * paste[axis + 2] / crop[axis + 2]
        seen.append((centres > 0) & (centres < crop[axis + 2]) & (landing >= 0) & (landing < canvas[axis]))
    return np.outer(*seen)


@every_runtime
@every_recipe
@pytest.mark.slow
def test_boxes_lie_on_each_requests_own_upright_image(serve, recipe):
    run = serve("detector", task="detect", classes=NAMES, **recipe)
    answers = through_files_and_examples(run, FILES)
    assert_boxes_found(answers, recipe)
    assert answers["classes"].tolist() == [[b"dog", b"", b""]] * len(FILES)

    pixels = np.stack([opened(red_rectangle(SIZE, (12, 16, 24, 48))), opened(BLANK)])
    raw = run("predict_raw", images=pixels)
    np.testing.assert_allclose(
        raw["boxes"], [[[0.25, 0.25, 0.5, 0.75], *[[0] * 4] * 2], [[0] * 4] * 3], atol=1e-6
    )
    np.testing.assert_allclose(raw["scores"], [[0.9, 0, 0], [0, 0, 0]], atol=1e-6)
    assert (raw["class_ids"].tolist(), raw["count"].tolist()) == ([[RED_ID, -1, -1], [-1, -1, -1]], [1, 0])


@every_target
def test_a_box_that_reaches_into_the_padding_ends_at_the_image(serve):
    run = serve(
        "detector_cxcywh", boxes="b", scores="s", box_format="cxcywh", box_units="fractions", fit="pad"
    )
    # With nothing red, this model's box is its whole input.
    answers = run("predict_bytes", image_bytes=[red_rectangle((20, 90), (0, 0, 20, 90)), BLANK])
    np.testing.assert_allclose(answers["boxes"], [[[0, 0, 1, 1]], [[0, 0, 0, 0]]], atol=1e-6)
    assert (answers["classes"].tolist(), answers["count"].tolist()) == ([[b"0"], [b""]], [1, 0])


@every_target
@pytest.mark.parametrize(
    ("name", "options", "label"),
    [
        ("detector", {"task": "detect"}, (RED_ID, b"2")),
        ("detector", {"task": "detect", "classes": ["cat"]}, (RED_ID, b"2")),
        ("detector", {"task": "detect", "classes": NAMES, "first_label": 0}, (RED_ID, b"fern")),
        (
            "detector_xyxy",
            {
                "class_ids": "c",
                "box_format": "xyxy",
                "box_units": "pixels",
                "classes": NAMES,
                "first_label": 0,
            },
            (RED_ID, b"fern"),
        ),
        ("detector_cxcywh", {"box_format": "cxcywh", "classes": ["cat"], "first_label": 1}, (1, b"cat")),
        (
            "detector_cxcywh",
            {"box_format": "cxcywh", "classes": ["cat"], "first_label": 5000},
            (5000, b"cat"),
        ),
        (
            "detector",
            {"task": "detect", "classes": [f"class {n}" for n in range(1, 3000)]},
            (RED_ID, b"class 2"),
        ),
    ],
)
def test_every_way_of_writing_boxes_and_ids(serve, name, options, label):
    named = {} if name == "detector" else {"boxes": "b", "scores": "s", "box_units": "fractions"}
    answers = serve(name, **named | options, **RECIPES["crop_fraction"])("predict_bytes", image_bytes=FILES)
    assert_boxes_found(answers, RECIPES["crop_fraction"])
    assert set(zip(answers["class_ids"][:, 0], answers["classes"][:, 0], strict=True)) == {label}
    assert set(answers["count"]) == {1}


@every_runtime
@every_recipe
@pytest.mark.slow
def test_masks_have_each_requests_own_size(serve, recipe):
    run = serve("scores", task="segment", classes=NAMES, **recipe)
    assert_masks_found(through_files_and_examples(run, FILES), recipe)
    pixels = opened(red_rectangle(SIZE, (12, 16, 24, 48)))
    [mask] = run("predict_raw", images=pixels[None])["mask_bytes"]
    assert np.array_equal(read_ids(mask), (pixels[..., 0] == 255) * RED_ID)


@every_target
@pytest.mark.parametrize(
    ("name", "options", "red"),
    [
        ("scores", {}, RED_ID),
        ("scores", {"classes": NAMES[1:], "first_label": 1}, RED_ID),
        ("scores_nchw", {"classes": NAMES}, RED_ID),
        ("scores_small", {}, RED_ID),
        ("ids", {}, RED_ID),
        ("ids_small", {"classes": NAMES}, RED_ID),
        ("probability", {}, 1),
        ("logit", {"activation": "sigmoid"}, 1),
        ("logit", {"classes": NAMES[:2], "activation": "sigmoid"}, 1),
    ],
)
def test_every_kind_of_map(serve, name, options, red):
    run = serve(name, task="segment", **options, **RECIPES["short_side"])
    answers = run("predict_bytes", image_bytes=FILES)
    assert_masks_found(answers, RECIPES["short_side"], red, coarseness=2 if "small" in name else 1)


@every_target
def test_without_a_size_the_model_gets_each_image_whole(serve):
    [mask] = serve("ids", task="segment", size=None)("predict_bytes", image_bytes=FILES[5:6])["mask_bytes"]
    assert np.array_equal(read_ids(mask) > 0, opened(red_rectangle(SIZES[5], BOXES[5]))[..., 0] == 255)


@every_runtime
def test_targets_are_outputs_by_their_names(serve, tmp_path_factory):
    data = image_dataset(tmp_path_factory.mktemp("data"), classes=(), targets=("red", "green %", "blue"))
    answers = through_files_and_examples(
        serve("means", data=data), [BLANK, red_rectangle(SIZE, (0, 0, *SIZE))]
    )
    assert answers.keys() == {"red", "green %", "blue"}
    for name, wanted in ("red", 1), ("green %", 0), ("blue", 0):
        np.testing.assert_allclose(answers[name], np.float32([90 / 255, wanted]), atol=1e-4, strict=True)


@pytest.mark.parametrize("runtime", ["serving"])
def test_one_target_also_answers_the_regress_api(serve):
    answers = serve("mean_red", targets="age")("regress", inputs=[encode_example({"image/encoded": BLANK})])
    np.testing.assert_allclose(answers["outputs"], [90 / 255], atol=1e-4)


@every_target
@pytest.mark.parametrize(
    ("name", "task"), [("detector", "detect"), ("scores", "segment"), ("means", "regress")]
)
def test_an_empty_request_gets_an_empty_answer(serve, name, task):
    run = serve(name, task=task, fit="pad")
    for answers in through_files_and_examples(run, []), run("predict_raw", images=np.zeros((0, *SIZE, 3))):
        assert {len(values) for values in answers.values()} == {0}
