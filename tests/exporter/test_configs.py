"""What export reads from a model's own description. The libraries themselves judge it in tests/peers."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfprep
from tests.support.models import image_dataset, outline
from tests.support.onnx_models import colour_classifier, constant_model, onnx_model
from tests.support.records import image_file
from tfprep import DataError, UsageError
from tfprep.errors import TfprepError
from tfprep.images.normalize import Normalization
from tfprep.images.recipe import Recipe

FREE = {"x": ("float32", (None, 3, None, None))}
NAMES = {"0": "ant, emmet", "1": "bee", "2": "fly"}
VIT = {"model_type": "vit", "id2label": NAMES, "architectures": ["ViTForImageClassification"]}
TIMM = {"input_size": [3, 8, 8], "crop_pct": 0.8, "mean": [0.5] * 3, "std": [0.25] * 3}
YOLO = {"task": "detect", "imgsz": "[32, 32]", "names": "{0: 'ant', 1: \"hornet's nest\"}"}
ANCHORS = np.zeros((1, 6, 21))


def describe(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def export(model, **options):
    return tfprep.export(model.parent / "base", model=model, **options)


@pytest.fixture
def model(tmp_path):
    """A SavedModel with three outputs for images of any size. Its last op does not show what they are."""
    return outline(tmp_path / "model", FREE, {"logits": ("Mul", (None, 3))})


@pytest.mark.parametrize(
    ("processor", "recipe"),
    [
        ({}, Recipe((224, 224))),
        ({"size": {"height": 8, "width": 12}, "resample": 3}, Recipe((8, 12), filter="bicubic")),
        (
            {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224},
            Recipe((224, 224), filter="bicubic", short_side=256, cut_rounds_down=True),
        ),
        ({"image_processor_type": "ConvNextImageProcessorFast"}, Recipe((384, 384), filter="bicubic")),
        (
            {"image_processor_type": "DeiTImageProcessor"},
            Recipe((224, 224), filter="bicubic", short_side=256, squash=True, cut_rounds_down=True),
        ),
        ({"image_processor_type": "DetrImageProcessor"}, Recipe(short_side=800, max_side=1333)),
    ],
)
def test_the_meaning_of_a_size_depends_on_the_processor(model, processor, recipe):
    result = export(describe(model, config=VIT, preprocessor_config=processor))
    card = result.card
    assert (card.recipe, card.classes, card.activation) == (recipe, tuple(NAMES.values()), "softmax")
    assert result.origins == {
        "recipe": "preprocessor_config.json",
        "normalization": "preprocessor_config.json",
        "task": "config.json",
        "classes": "config.json",
    }


def test_timm_floors_the_short_side(model):
    config = {"pretrained_cfg": {**TIMM, "crop_pct": 0.75}, "label_names": ["a", "b", "c"]}
    card = export(describe(model, config=config)).card
    assert card.recipe == Recipe((8, 8), filter="bicubic", short_side=10)
    assert (card.normalization, card.classes) == (Normalization(255, (0.5,) * 3, (0.25,) * 3), tuple("abc"))


def test_flags_come_before_the_description_and_that_before_the_dataset(model, tmp_path):
    data = image_dataset(tmp_path / "data", recipe=Recipe((16, 16), "pad"))
    describe(model, config={"pretrained_cfg": TIMM})
    result = export(model, data=data, filter="lanczos", normalize="unit")
    assert result.card.recipe == Recipe((8, 8), filter="lanczos", short_side=10)
    assert (result.card.normalization, result.card.classes) == (Normalization(255), ("ant", "bee", "fly"))
    assert (result.origins["recipe"], result.origins["normalization"]) == ("--filter, config.json", "flags")


def test_what_training_saved_comes_before_what_the_publisher_advises(model, tmp_path):
    data = image_dataset(tmp_path / "data")
    describe(model, config={"pretrained_cfg": TIMM})
    tfprep.batches(data, size=4, normalize="symmetric").save_recipe(model)
    card = export(model).card
    assert (card.recipe.size, card.recipe.short_side, card.classes) == ((4, 4), None, ("ant", "bee", "fly"))
    assert card.normalization == Normalization.from_options("symmetric", None, None)


@pytest.mark.parametrize(
    ("changes", "task", "activation"),
    [
        ({"problem_type": "multi_label_classification"}, "classify", "sigmoid"),
        ({"problem_type": "regression"}, "regress", None),
    ],
)
@pytest.mark.parametrize("architectures", [VIT["architectures"], ["ViTModel"], None])
def test_the_kind_of_problem(model, changes, task, activation, architectures):
    config = VIT | changes | {"architectures": architectures}
    card = export(describe(model, config=config, preprocessor_config={})).card
    assert (card.task, card.activation, card.multi_label) == (task, activation, activation == "sigmoid")


@pytest.mark.parametrize("stored", [("fly", "bee", "ant, emmet"), ("cat", "dog", "bee")])
def test_classes_that_contradict_the_dataset_are_refused(model, tmp_path, stored):
    describe(model, config=VIT, preprocessor_config={})
    data = image_dataset(tmp_path / "data", stored)
    with pytest.raises(DataError, match=r"config\.json has the classes .* --classes"):
        export(model, data=data)
    assert export(model, data=data, classes=stored).card.classes == stored


@pytest.mark.parametrize(("names", "classes"), [(NAMES, NAMES.values()), ({"0": "a", "1": "b"}, "xyz")])
def test_a_backbones_names_count_only_if_they_fit_the_model(model, tmp_path, names, classes):
    config = VIT | {"architectures": ["ViTModel"], "id2label": names}
    describe(model, config=config, preprocessor_config={})
    data = image_dataset(tmp_path / "data", classes=classes)
    result = export(model, data=data, activation="softmax")
    assert result.card.classes == tuple(classes)
    assert (result.origins["classes"] == "config.json") == (names is NAMES)


def test_ultralytics_order_need_not_be_the_datasets(tmp_path):
    model = constant_model(tmp_path / "m.onnx", metadata=YOLO, output0=ANCHORS)
    data = image_dataset(tmp_path / "data", classes=("hornet's nest", "ant"))
    assert export(model, data=data).card.classes == ("ant", "hornet's nest")


def test_packed_ids_of_a_model_that_learned_them_from_one_need_the_first_label(tmp_path):
    model = constant_model(tmp_path / "m/model.onnx", output0=[[[0, 0, 9, 9, 0.9, 1]]])
    data = image_dataset(tmp_path / "data", first_label=1)
    tfprep.batches(data, size=32, normalize="unit").save_recipe(model.parent)
    with pytest.raises(UsageError, match="--first-label 1"):
        export(model, head="packed", task="detect")
    (tmp_path / "a.png").write_bytes(image_file())
    for first, name in (1, "ant"), (0, "bee"):
        [row] = tfprep.predict(
            export(model, head="packed", task="detect", first_label=first), tmp_path / "a.png"
        )
        assert row["classes"] == [name]


def test_names_that_say_nothing_give_way_to_the_datasets(model, tmp_path):
    config = VIT | {"id2label": {str(number): f"LABEL_{number}" for number in range(3)}}
    describe(model, config=config, preprocessor_config={})
    assert export(model, data=image_dataset(tmp_path / "data")).card.classes == ("ant", "bee", "fly")


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"preprocessor_config": {"image_processor_type": "DonutImageProcessor"}}, "DonutImageProcessor"),
        ({"config": {"model_type": "levit"}, "preprocessor_config": {}}, "levit"),
        ({"config": VIT, "preprocessor_config": {"resample": 0}}, "resample 0"),
        ({"config": {"pretrained_cfg": {**TIMM, "crop_mode": "border"}}}, "crop_mode border"),
    ],
)
def test_other_preprocessing_is_refused_by_name_until_flags_replace_it(model, files, name):
    with pytest.raises(UsageError, match=f"{name}.*--normalize"):
        export(describe(model, **files), normalize="unit")
    assert export(model, normalize="unit", size=8, fit="pad").card.recipe == Recipe((8, 8), "pad")


def test_another_programs_config_is_passed_over(model):
    (model / "config.json").write_text("// not even JSON")
    assert export(model, normalize="unit", size=8).origins["normalization"] == "flags"


@pytest.mark.parametrize(
    ("file", "given"), [("a.onnx", "."), ("a.onnx", "a.onnx"), ("onnx/model.onnx", "."), ("onnx/a.onnx",) * 2]
)
def test_the_description_is_found_from_the_file_or_its_folder(tmp_path, file, given):
    folder = tmp_path / "model"
    colour_classifier(folder / file)
    describe(folder, config=VIT, preprocessor_config={"size": 8})
    (photo := tmp_path / "green.png").write_bytes(image_file(colour=(0, 255, 0)))
    [row] = tfprep.predict(tfprep.export(tmp_path / "base", model=folder / given), photo)
    assert row["classes"][0] == "bee"


def test_ultralytics_detectors_pad_with_grey(tmp_path):
    card = export(constant_model(tmp_path / "m.onnx", metadata=YOLO, output0=ANCHORS)).card
    assert (card.recipe, card.normalization) == (Recipe((32, 32), "pad", pad_value=114), Normalization(255))
    assert (card.task, card.classes, card.first_label) == ("detect", ("ant", "hornet's nest"), 0)


def test_an_older_ultralytics_shows_packed_rows_by_their_shape(tmp_path):
    rows = [[[8, 8, 24, 24, 0.9, 1], *[[0] * 6] * 299]]
    result = export(constant_model(tmp_path / "m.onnx", metadata=YOLO, output0=rows))
    (photo := tmp_path / "a.png").write_bytes(image_file(8, 8))
    [row] = tfprep.predict(result, photo)
    assert (row["classes"], row["boxes"]) == (["hornet's nest"], [[0.25, 0.25, 0.75, 0.75]])
    # An older RT-DETR of two classes has that shape too, and a score for each class.
    metadata = YOLO | {"description": "Ultralytics rt-detr-l model", "version": "8.2.0"}
    with pytest.raises(UsageError, match=r"RT-DETR as Ultralytics 8\.2\.0"):
        export(constant_model(tmp_path / "m.onnx", metadata=metadata, output0=rows))


@pytest.mark.parametrize(
    ("config", "outputs", "task"),
    [
        ({"pretrained_cfg": TIMM, "num_classes": 1000}, {"y": ("Mean", (None, 512))}, None),
        ({"model_type": "vit"}, {"last_hidden_state": ("Mul", (None, 5, 4))}, None),
        ({"model_type": "segformer", "id2label": NAMES}, {"logits": ("Mul", (None, 3, 128, 128))}, "segment"),
    ],
)
def test_the_outputs_show_which_head_the_model_has(tmp_path, config, outputs, task):
    result = export(
        describe(outline(tmp_path / "model", FREE, outputs), config=config, preprocessor_config={})
    )
    assert (result.card.task, result.warnings) == (task, ())


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_a_task_without_a_head_needs_own_outputs(tmp_path, task):
    file = constant_model(tmp_path / "m.onnx", metadata=YOLO | {"task": task}, output0=ANCHORS)
    with pytest.raises(UsageError, match=f"{task}.*--own-outputs"):
        export(file)
    assert export(file, own_outputs=True).card.recipe.pad_value == 114


def test_names_are_never_run_as_code(tmp_path):
    names = f"open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(DataError, match="damaged"):
        export(constant_model(tmp_path / "m.onnx", metadata=YOLO | {"names": names}, output0=ANCHORS))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("mask", ["N, 64, 64", "N, H, W"])
def test_detrs_pixel_mask_is_held_at_one(tmp_path, mask):
    text = f"""(float[N, 3, H, W] pixel_values, int64[{mask}] pixel_mask)
        => (float[N, 1, 3] logits, float[N, 1, 4] pred_boxes) {{
        least = ReduceMin(pixel_mask, plane)
        is_seen = Cast <to = 1> (least)
        means = ReduceMean <keepdims = 0> (pixel_values, planes)
        rows = Unsqueeze(means, axis)
        zeros = Sub(rows, rows)
        bee = Mul(is_seen, sure)
        logits = Add(zeros, bee)
        pred_boxes = Mul(is_seen, box)
    }}"""
    weights = {"plane": [1, 2], "planes": [2, 3], "axis": [1], "sure": [0.0, 9, 0], "box": [0.5] * 4}
    onnx_model(tmp_path / "model/model.onnx", text, **weights)
    config = {"model_type": "detr", "id2label": {"0": "N/A", "1": "bee"}}
    result = export(describe(tmp_path / "model", config=config, preprocessor_config={"size": 16}))
    (photo := tmp_path / "a.png").write_bytes(image_file())
    [row] = tfprep.predict(result, photo)
    assert (row["classes"], row["boxes"]) == (["bee"], [[0.25, 0.25, 0.75, 0.75]])


ANY_VALUE = st.recursive(
    st.sampled_from([None, True, 0, -1, 3, 10**30, 0.5, float("nan"), float("inf"), "", "x"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["height", "width", "shortest_edge", "longest_edge", "0"]), inner)
    ),
    max_leaves=4,
)
PROCESSOR_KEYS = "size crop_size resample do_resize rescale_factor image_mean image_std image_processor_type"
KEYS = [
    *(("config", key) for key in [*VIT, "num_channels", "problem_type"]),
    *(("processor", key) for key in PROCESSOR_KEYS.split()),
    *(("timm", key) for key in [*TIMM, "crop_mode", "interpolation", "label_names"]),
]


@settings(max_examples=80)
@given(st.sampled_from(KEYS), ANY_VALUE, st.sampled_from(["vit", "resnet", "clip", "deit"]))
def test_any_value_gives_a_sound_export_or_an_error_of_our_own(tmp_path_factory, place, value, model_type):
    model = outline(tmp_path_factory.mktemp("any") / "model", FREE)
    parts = {"config": VIT | {"model_type": model_type}, "processor": {}, "timm": dict(TIMM)}
    part, key = place
    parts[part][key] = value
    if part == "timm":
        describe(model, config={"pretrained_cfg": parts["timm"]})
    else:
        describe(model, config=parts["config"], preprocessor_config=parts["processor"])
    result = None
    with suppress(TfprepError):
        result = export(model)
    assert result is None or tfprep.verify(result).ok
