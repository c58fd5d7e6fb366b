"""What export makes of a model, a dataset and the options, and what it refuses."""

import shutil

import pytest

import tfprep
from tests.support.diagnostics import codes, said
from tests.support.models import IMAGE, LOGITS, SAMPLE_MODEL, SAMPLES, image_dataset, outline, rewrite
from tests.support.records import write_records
from tfprep import DataError, UsageError
from tfprep.images.recipe import Recipe

PREDICT = ["predict_bytes", "predict_examples", "predict_raw"]


@pytest.fixture
def export(tmp_path):
    """Export a model with these inputs and outputs. A refusal must have written nothing."""

    def run(inputs=None, outputs=None, **options):
        if "model" not in options:
            shutil.rmtree(tmp_path / "model", ignore_errors=True)
            options["model"] = outline(tmp_path / "model", inputs, outputs)
        shutil.rmtree(tmp_path / "base", ignore_errors=True)
        try:
            return tfprep.export(tmp_path / "base", **{"normalize": "unit", **options})
        except tfprep.TfprepError:
            assert not (tmp_path / "base").exists()
            raise

    return run


@pytest.fixture
def data(tmp_path):
    return image_dataset(tmp_path / "data")


def test_a_classifier_gets_five_signatures(export, data):
    result = export(data=data)
    assert list(result.signatures) == [*PREDICT, "classify", "serving_default"]
    assert result.signatures["serving_default"] == result.signatures["predict_bytes"]
    assert str(result.signatures["predict_raw"]) == (
        "images uint8 [?, 8, 8, 3] -> class_ids int64 [?, 3], classes string [?, 3], "
        "probabilities float32 [?, 3], scores float32 [?, 3]"
    )
    assert (result.card.classes, result.warmup, result.warnings) == (("ant", "bee", "fly"), "records", ())


def test_default_names_the_signature_to_repeat(export, data):
    assert export(data=data, default="classify").signatures["serving_default"].method == "classify"
    with pytest.raises(UsageError, match="this export has: predict_bytes, predict_examples"):
        export(default="regress")


@pytest.mark.parametrize(
    ("shape", "options", "raw"),
    [
        ((None, 6, 9, 3), {}, (6, 9, 3)),
        ((None, 3, 6, 9), {}, (6, 9, 3)),
        ((None, 6, 9), {}, (6, 9, 1)),
        ((None, 784), {}, (28, 28, 1)),
        ((None, 3072), {}, (32, 32, 3)),
        ((None, 54), {"size": "6x9"}, (6, 9, 1)),
        ((None, None, None, 1), {"size": 5}, (5, 5, 1)),
        ((None, None, None, None), {"size": 5, "channels": 1}, (5, 5, 1)),
        (None, {}, (None, None, 3)),
    ],
)
def test_size_and_channels_come_from_the_input(export, shape, options, raw):
    result = export({"x": ("float32", shape)}, **options)
    assert result.signatures["predict_raw"].inputs["images"].shape == (None, *raw)
    assert codes(result.warnings) == (["NO_IMAGE_SIZE"] if None in raw else [])


def test_options_come_before_the_model_and_the_model_before_the_dataset(export, tmp_path):
    data = image_dataset(tmp_path / "data", recipe=Recipe((10, 10), "pad", "lanczos"))
    result = export(data=data, fit="crop")
    assert result.card.recipe == Recipe((8, 8), "crop", "lanczos")
    assert (result.warnings, codes(result.remarks)) == ((), ["RESIZED_FOR_MODEL"])
    assert export({"x": ("float32", (None, None, None, 3))}, data=data).card.recipe.size == (10, 10)


@pytest.mark.parametrize(
    ("last_op", "width", "options", "added"),
    [
        ("BiasAdd", 3, {}, "softmax"),
        ("LogSoftmax", 3, {}, "softmax"),
        ("BiasAdd", 3, {"activation": "none"}, "none"),
        ("BiasAdd", 3, {"activation": "sigmoid"}, "sigmoid"),
        ("Softmax", 3, {}, "none"),
        ("Softmax", 3, {"activation": "softmax"}, "none"),
        ("Sigmoid", 3, {}, "none"),
        ("RealDiv", 3, {"activation": "none"}, "none"),
        ("BiasAdd", 1, {"classes": ["no", "yes"]}, "sigmoid"),
    ],
)
def test_an_activation_is_added_once(export, data, last_op, width, options, added):
    assert export(outputs={"y": (last_op, (None, width))}, data=data, **options).card.activation == added


def test_several_labels_get_a_sigmoid(export, tmp_path):
    assert export(data=image_dataset(tmp_path / "data", multi_label=True)).card.activation == "sigmoid"
    assert export(classes=list("abc"), activation="sigmoid").card.multi_label
    assert not export(data=image_dataset(tmp_path / "single"), activation="sigmoid").card.multi_label


def test_first_label_lines_names_up_with_outputs(export):
    names = ["ant", "bee"]
    with_unused_column = export(classes=names, first_label=1).card
    assert (with_unused_column.classes, with_unused_column.first_label) == (("background", *names), 0)
    without = export(classes=[*names, "fly"], first_label=1).card
    assert (without.classes, without.first_label) == ((*names, "fly"), 1)


def test_first_label_without_names_numbers_the_classes(export):
    card = export(outputs={"y": ("Softmax", (None, 3))}, first_label=1).card
    assert (card.classes, card.first_label) == (("1", "2", "3"), 1)


def test_a_datasets_first_id_holds_only_for_its_own_names(export, tmp_path):
    data = image_dataset(tmp_path / "data", first_label=1)
    assert export(data=data, classes=["ant", "bee", "fly"]).card.first_label == 1
    assert export(data=data, classes=["none", "ant", "bee"]).card.first_label == 0


def test_a_batch_that_is_built_in_needs_its_size(export):
    outputs = {"y": ("Softmax", (1, 3))}
    with pytest.raises(UsageError, match="Give --batch-size 1"):
        export(outputs=outputs)
    assert tfprep.verify(export(outputs=outputs, batch_size=1)).ok


@pytest.mark.parametrize(
    ("name", "dtype", "value", "is_off"),
    [
        ("keep_prob", "float32", 1, True),
        ("dropout_keep_prob", "float32", 0.5, False),
        ("rate", "float32", 0, True),
        ("mode", "bool", False, True),
        ("mode", "bool", True, False),
        ("gain", "float32", 1, False),
    ],
)
def test_only_a_switch_that_is_off_excuses_random_numbers(export, name, dtype, value, is_off):
    inputs, outputs = {"x": IMAGE, name: (dtype, ())}, {"y": ("RandomUniform", (None, 3))}
    if not is_off:
        with pytest.raises(DataError, match="--allow-random"):
            export(inputs, outputs, constants={name: value})
    result = export(inputs, outputs, constants={name: value}, allow_random=not is_off)
    assert (result.warnings, tfprep.verify(result).faults) == ((), ())


@pytest.mark.parametrize(("batch", "warns"), [(None, True), (1, False)])
def test_an_open_size_matters_only_where_images_share_a_batch(export, batch, warns):
    result = export({"x": ("float32", (batch, None, None, 3))})
    assert ("NO_IMAGE_SIZE" in codes(result.warnings)) == warns


def test_preprocessing_alone_records_the_classes(export, tmp_path):
    data = image_dataset(tmp_path / "data", first_label=1)
    card = tfprep.inspect(export(model=None, data=data)).card
    assert (card.classes, card.first_label, card.activation) == (("ant", "bee", "fly"), 1, None)
    assert export(model=None, data=data, classes=["a", "b"]).card.classes == ("a", "b")


def test_classes_in_a_file_may_repeat(export, tmp_path):
    (tmp_path / "names").write_bytes("\ufeffcrane\r\n\r\n bée \r\ncrane\r\n".encode())
    assert export(classes=tmp_path / "names").card.classes == ("crane", "bée", "crane")


def test_classes_in_a_legacy_encoding_need_it_named(export, tmp_path):
    (tmp_path / "names").write_bytes("ant\nbée\nfly\n".encode("cp1252"))
    with pytest.raises(DataError, match="--text-encoding cp1252"):
        export(classes=tmp_path / "names")
    assert export(classes=tmp_path / "names", text_encoding="cp1252").card.classes == ("ant", "bée", "fly")


def test_other_models_keep_their_outputs(export, data, tmp_path):
    mask = {"mask": ("Conv2D", (None, 8, 8, 3))}
    boxes = image_dataset(tmp_path / "boxes", schema="detection")
    for result, name in [
        (export(), "y"),
        (export(data=data, own_outputs=True), "y"),
        (export(data=boxes), "y"),
        (export(outputs=mask, data=data), "mask"),
    ]:
        assert list(result.signatures) == [*PREDICT, "serving_default"]
        assert list(result.signatures["predict_bytes"].outputs) == [name]


def test_a_fixed_batch_is_kept_with_a_warning(export):
    result = export({"x": ("float32", (2, 8, 8, 3))}, {"y": ("Softmax", (2, 3))})
    assert {signature.batch_size for signature in result.signatures.values()} == {2}
    assert "2" in said(result.warnings, "FIXED_BATCH_SIZE")


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({"normalize": "symmetric"}, "pixels / 127.5 - 1"),
        ({"normalize": "unit", "mean": "0.5", "std": 0.25}, "(pixels / 255 - 0.5) / 0.25"),
        ({"normalize": None, "mean": 0.5, "std": 0.25}, "(pixels / 255 - 0.5) / 0.25"),
        ({"normalize": None, "mean": "123,117,104"}, "pixels - [123, 117, 104]"),
    ],
)
def test_the_normalization_is_written_out(export, options, formula):
    assert export(**options).card.normalize == formula


def test_records_without_images_feed_inputs_by_name(export, tmp_path):
    write_records(tmp_path / "table.tfrecord", [{"x": [1.0, 2.0], "name": b"a"}])
    inputs = {"x": ("float32", (None, 2)), "name": ("string", (None,))}
    result = export(inputs, {"y": ("Add", (None,))}, data=tmp_path / "table.tfrecord", normalize=None)
    assert result.card.features == ("name=bytes", "x=float32:2")
    assert list(result.signatures) == ["predict_examples", "predict_raw", "regress", "serving_default"]
    assert result.warmup == "records"


def test_records_that_do_not_fit_give_no_warmup(export, data):
    result = export({"x": ("float32", (None, 2))}, features="x=float32:2", data=data, normalize=None)
    assert result.warmup == "synthetic"
    assert codes(result.warnings) == ["RECORDS_GIVE_NO_WARMUP"]


def test_a_model_that_parses_strings_gets_no_made_up_ones(export):
    result = export(
        {"x": ("string", (None,))}, {"y": ("StringToNumber", (None,))}, features="x=bytes", normalize=None
    )
    assert result.warmup is None
    assert codes(result.warnings) == ["NO_SYNTHETIC_WARMUP"]


TWO = {"a": IMAGE, "b": IMAGE}
NUMBERS = {"x": ("float32", (None, 2))}


@pytest.mark.parametrize(
    ("inputs", "outputs", "options", "error", "message"),
    [
        (None, None, {"normalize": None}, UsageError, "say how training scaled the pixels"),
        ({"x": ("uint8", (None, 8, 8, 3))}, None, {}, UsageError, "no float pixels"),
        ({"x": ("float32", (None, 8, 8, 1))}, None, {"normalize": "imagenet"}, UsageError, "has 1 channel"),
        (None, None, {"normalize": "caffe", "mean": 1}, UsageError, "need a scale"),
        (None, None, {"std": "0"}, UsageError, "above 0"),
        (None, None, {"mean": "1,nan"}, UsageError, "Give one number"),
        (None, None, {"size": 9}, DataError, "--size is 9x9"),
        (None, None, {"channels": 1}, DataError, "with 3 channels"),
        (None, None, {"fit": "squash"}, UsageError, "stretch, crop, pad"),
        ({"x": ("float32", (None, 8, 8, 4))}, None, {}, DataError, "1 or 3 channels"),
        ({"x": ("float32", (8, 8, 3))}, None, {}, UsageError, "no batch of images"),
        ({"x": ("string", (None,))}, None, {}, UsageError, "--feature x=bytes"),
        (NUMBERS, None, {}, UsageError, "no grey or RGB square"),
        (TWO, None, {}, UsageError, r"a float32 .*, b float32 .* --input"),
        (TWO, None, {"input": "c"}, UsageError, "Choose from: a float32"),
        ({"x": IMAGE, "keep": ("float32", ())}, None, {}, UsageError, "--constant keep=VALUE"),
        (
            {"x": IMAGE, "keep": ("int32", ())},
            None,
            {"constants": {"keep": "0.5"}},
            UsageError,
            "value that fits",
        ),
        (None, {"p": LOGITS, "q": LOGITS}, {"top_k": 1}, UsageError, r"p float32 .*, q float32 .* --output"),
        (None, None, {"output": "z"}, UsageError, "Choose from: y float32"),
        (None, None, {"from_signature": "other"}, UsageError, "serving_default: x float32"),
        (None, None, {"classes": ["a", "b"]}, DataError, "has 2 classes. Add --first-label 1"),
        (None, None, {"classes": list("abcde")}, DataError, "has 5 classes. .* --own-outputs"),
        (None, {"y": ("Relu", (None, 1))}, {"classes": ["a", "b"]}, UsageError, "--activation sigmoid"),
        (None, {"y": ("Softmax", (None, 1))}, {"classes": ["a", "b"]}, UsageError, "always 1"),
        (None, {"y": ("EagerPyFunc", (None, 3))}, {}, DataError, "calls Python"),
        ({"x": ("float32", (2, 8, 8, 3))}, None, {"batch_size": 3}, DataError, "--batch-size 3"),
        (NUMBERS, None, {"features": "x=float32:3", "normalize": None}, DataError, "fitting shape"),
        (NUMBERS, None, {"features": "x=bytes", "normalize": None}, DataError, "--feature x=float32:2"),
        (NUMBERS, None, {"features": "x=uint8:2", "normalize": None}, UsageError, "scaled the pixels"),
        (NUMBERS, None, {"features": "x=float32:2", "size": 3}, UsageError, "--size is for images"),
        (TWO, None, {"features": "c=float32"}, UsageError, "--feature names c"),
        (None, None, {"keep": 0}, UsageError, "--keep is 0"),
        (None, None, {"keep_devices": "ps"}, UsageError, "not a device name"),
        (None, None, {"asset_extra": {"../up": __file__}}, UsageError, "relative path"),
        (None, None, {"asset_extra": {"notes": "absent"}}, DataError, "no such file"),
        (None, None, {"model": None}, UsageError, "--model, --data or both"),
    ],
)
def test_a_refusal_gives_the_cure(export, inputs, outputs, options, error, message):
    with pytest.raises(error, match=message):
        export(inputs, outputs, **options)


def test_channels_of_the_dataset_must_fit(export, data):
    with pytest.raises(DataError, match="convert the images with --channels 1"):
        export({"x": ("float32", (None, 8, 8, 1))}, data=data)


def test_several_signatures_are_listed(export, tmp_path):
    model = outline(tmp_path / "two", signatures=("left", "right"))
    with pytest.raises(UsageError, match=r"--from-signature:\n  left: x float32 .*\n  right: "):
        export(model=model)
    assert export(model=model, from_signature="right").signatures
    rewrite(model, lambda meta: meta.signature_def.clear())
    with pytest.raises(DataError, match="no signature"):
        export(model=model)


def test_an_export_is_not_exported_again(export, tmp_path):
    first = tfprep.export(tmp_path / "first", model=outline(tmp_path / "original"), normalize="unit")
    with pytest.raises(DataError, match="a tfprep export already"):
        export(model=first)


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ({}, "absent", "no such file or directory"),
        ({"m/notes.txt": b""}, "m", r"no saved_model.pb is here \(it holds notes.txt\)"),
        ({"m/inner/saved_model.pb": b""}, "m", "Did you mean .*inner"),
        ({"m/checkpoint": b""}, "m", "weights but no graph"),
        ({"m/saved_model.pbtxt": b""}, "m", "as text"),
        ({"m/saved_model.pb": b"\xff\xff"}, "m", "damaged"),
        ({"m/saved_model.pb": b""}, "m", "damaged"),
        ({"m.pb": b"<html>"}, "m.pb", "not a frozen graph"),
        ({"m.onnx": b"x"}, "m.onnx", "not an ONNX model"),
        ({"m.bin": b"x"}, "m.bin", "not a model"),
    ],
)
def test_a_path_that_is_no_model(export, tmp_path, files, given, message):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        export(model=tmp_path / given)


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
def test_missing_or_short_weights_are_refused(export, tmp_path, name):
    model = shutil.copytree(SAMPLE_MODEL, tmp_path / "copy")
    file = model / "variables" / name
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(DataError, match=f"{name} is (damaged|cut short)"):
        export(model=model)
    file.unlink()
    with pytest.raises(DataError, match=f"{name} is missing"):
        export(model=model)


def test_placements_are_cleared_unless_they_match(export, tmp_path):
    model = outline(tmp_path / "pinned", device="/job:ps/task:1")
    cleared = export(model=model, keep_devices="/device:cpu:*")
    assert (cleared.cleared_devices, tfprep.inspect(cleared).devices) == ({"/job:ps/task:1": 1}, {})
    assert codes(cleared.warnings) == ["NO_DEVICE_KEPT"]
    kept = export(model=model, keep_devices=["/job:ps"])
    assert kept.kept_devices == tfprep.inspect(kept).devices == {"/job:ps/task:1": 1}
    assert codes(kept.warnings) == ["REMOTE_DEVICES_KEPT"]


def test_several_datasets_give_the_recipe_that_they_share(export, tmp_path):
    data = [image_dataset(tmp_path / name, recipe=Recipe((8, 8), "pad")) for name in "ab"]
    assert export(data=data).card.recipe == Recipe((8, 8), "pad")


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize(
    ("other", "message", "flags"),
    [
        (Recipe((8, 8), "crop"), "a has --fit pad, and .*b has --fit crop", {"fit": "pad"}),
        (
            Recipe(None, "pad", max_side=9),
            "a has --size 8x8 .*b has no --size with --max-side 9",
            {"size": 8},
        ),
    ],
)
def test_recipes_that_differ_in_any_split_need_a_flag(export, tmp_path, split, other, message, flags):
    data = [
        image_dataset(tmp_path / "b", recipe=other, split=split),
        image_dataset(tmp_path / "a", recipe=Recipe((8, 8), "pad")),
    ]
    with pytest.raises(DataError, match=message):
        export(data=data[::-1], filter="bilinear")
    assert export(data=data, **flags).card.recipe == Recipe((8, 8), "pad")


def test_datasets_of_different_schemas_still_hold_images(export, tmp_path):
    data = [tmp_path / schema for schema in ("image", "raw")]
    for out in data:
        tfprep.convert(SAMPLES / "images/test", out, schema=out.name, size=8, fit="pad", workers=1)
    for order in data, data[::-1]:
        result = export(outputs={"y": ("BiasAdd", (None, 10))}, data=order)
        assert (result.card.recipe, result.warmup) == (Recipe((8, 8), "pad"), "records")


def test_datasets_with_different_classes_are_refused(export, data, tmp_path):
    both = [data, image_dataset(tmp_path / "other", classes=("ant", "aphid", "bee"))]
    message = "data has ant, bee, fly from id 0; .*other has ant, aphid, bee from id 0"
    with pytest.raises(DataError, match=message):
        export(data=both)
    with pytest.raises(DataError, match=message):
        tfprep.verify(export(data=data), data=both)


def test_data_without_an_intact_example_is_refused(export, data):
    next(data.glob("*.tfrecord")).write_bytes(b"")
    with pytest.raises(DataError, match="no intact Examples"):
        export(data=data)
