"""Which head and recipe an export gets, what its card says, and what is refused."""

import json
from pathlib import Path

import numpy as np
import pytest

import tfprep
from tests.support.diagnostics import codes, said
from tests.support.models import IMAGE, image_dataset, outline
from tests.support.pictures import saved, scene
from tests.support.records import write_records
from tfprep import DataError, UsageError
from tfprep.diagnostics import collecting
from tfprep.exporter.tensorflow.commands import ShellCommands
from tfprep.images.normalize import Normalization
from tfprep.images.recipe import Recipe
from tfprep.models.card import Card
from tfprep.models.savedmodel.tensors import tensor_proto
from tfprep.storage.locate import locate

BOXES, ROWS = ("Mul", (None, 5, 4)), ("Mul", (None, 5))
DETECTOR = {"detection_boxes": BOXES, "detection_scores": ROWS, "detection_classes": ROWS}
OTHER_DETECTOR = {"b": BOXES, "s": ROWS, "c": ROWS}
NAMED = {"boxes": "b", "scores": "s", "class_ids": "c"}
WRITTEN = {**NAMED, "box_format": "xyxy", "box_units": "pixels"}
MAP = {"y": ("BiasAdd", (None, 8, 8, 3))}


def numbers(*widths, op="BiasAdd"):
    return {f"y{at}": (op, (None, width)) for at, width in enumerate(widths)}


@pytest.fixture
def export(tmp_path_factory):
    """Export a model with these outputs. `data` describes a dataset, as `image_dataset` takes it."""

    def run(outputs, inputs=None, data=None, **options):
        folder = tmp_path_factory.mktemp("export")
        data = image_dataset(folder / "data", **data) if isinstance(data, dict) else data
        model = outline(folder / "model", inputs, outputs)
        return tfprep.export(folder / "base", model=model, data=data, **{"normalize": "unit", **options})

    return run


MASKS, BOXED = {"schema": "segmentation"}, {"schema": "detection", "first_label": 1}
AGES, BOTH = {"classes": (), "targets": ("age", "mass")}, {"targets": ("age", "mass")}


@pytest.mark.parametrize(
    ("outputs", "options", "task"),
    [
        (numbers(3), {"data": {}}, "classify"),
        (numbers(3), {"task": "classify"}, "classify"),
        ({"y": ("BiasAdd", (None, 3, 1, 1))}, {"data": {}}, "classify"),
        (numbers(3), {"short_side": 9}, None),
        (DETECTOR, {"data": BOXED}, "detect"),
        (DETECTOR, {"fit": "pad"}, "detect"),
        (DETECTOR, {"data": BOXED, "own_outputs": True}, None),
        (DETECTOR, {"data": BOXED, "task": "detect"}, "detect"),
        (MAP, {"data": MASKS}, "segment"),
        (MAP, {"data": MASKS, "own_outputs": True}, None),
        (numbers(2), {"data": AGES}, "regress"),
        (numbers(2), {"data": BOTH}, "regress"),
        (numbers(3), {"data": BOTH}, "classify"),
    ],
)
def test_the_task_and_the_card(export, outputs, options, task):
    result = export(outputs, **options)
    stored = json.loads(Path(result, "assets.extra/tfprep.json").read_text())
    assert (result.card.task, stored["format_version"], result.warnings) == (task, 3, ())
    assert Card.read(locate(result)) == result.card
    assert tfprep.verify(result).ok


def test_a_mask_in_other_peoples_records_changes_nothing(export, tmp_path):
    png = saved(scene(8, 8), "PNG")
    write_records(
        tmp_path / "a.tfrecord", [{"image/encoded": png, "mask": saved(scene(8, 8)[..., 0], "PNG")}]
    )
    assert list(export(MAP, data=tmp_path / "a.tfrecord").signatures["predict_raw"].outputs) == ["y"]


def test_the_card_rebuilds_the_normalization(export):
    card = export(numbers(3), mean="0.1234567,0.2,0.3", std=0.5).card
    assert Card.parse(card.to_bytes(), "card").normalization == Normalization(
        255, (0.1234567, 0.2, 0.3), (0.5,)
    )


def test_a_card_of_the_first_release_has_a_task_and_a_normalization(export):
    card = export(numbers(3), data={}, normalize="caffe").card
    later = ("task", "targets", "normalization", "record_recipe")
    stored = {key: value for key, value in json.loads(card.to_bytes()).items() if key not in later}
    assert Card.parse(json.dumps(stored).encode(), "card") == card


@pytest.mark.parametrize(
    ("outputs", "options", "targets"),
    [
        ({"mass": ("Mul", (None,)), "age": ("Mul", (None, 1))}, {"data": AGES}, ("age", "mass")),
        ({"mass": ("Mul", (None,))}, {"data": AGES}, ("mass",)),
        (numbers(1, 1), {"data": AGES, "output": ["y1", "y0"]}, ("age", "mass")),
        (numbers(1), {"data": AGES, "targets": ["mass"]}, ("mass",)),
        (numbers(1, 2), {"task": "regress"}, ("y0", "y1_0", "y1_1")),
    ],
)
def test_targets_name_the_outputs(export, outputs, options, targets):
    result = export(outputs, **options)
    assert result.card.targets == tuple(result.signatures["predict_bytes"].outputs) == targets


@pytest.mark.parametrize(
    ("outputs", "options", "code", "fact"),
    [
        ({"y": ("Softmax", (None, 3))}, {"activation": "sigmoid"}, "ALREADY_ACTIVATED", "sigmoid"),
        ({"total": ("Sum", ())}, {}, "UNBATCHED_OUTPUTS", "total"),
        (MAP, {"data": {}}, "NO_CLASS_SCORES", "float32"),
    ],
)
def test_what_needs_the_users_attention_is_said(export, outputs, options, code, fact):
    [warning] = export(outputs, **options).warnings
    assert warning.code == code
    assert fact in warning


@pytest.mark.parametrize(
    ("outputs", "options", "error", "message"),
    [
        (OTHER_DETECTOR, {}, UsageError, "Choose one with --boxes.*--own-outputs"),
        (OTHER_DETECTOR, NAMED, UsageError, "Give --box-format .* and --box-units"),
        (OTHER_DETECTOR, {**NAMED, "box_format": "xyxy"}, UsageError, "Give --box-units"),
        ({"boxes": BOXES, "scores": ROWS, "labels": ROWS}, {}, UsageError, "the boxes in boxes"),
        (OTHER_DETECTOR, {**WRITTEN, "classes": ["ant", "bee"]}, UsageError, "--first-label 0 or"),
        (OTHER_DETECTOR, {**WRITTEN, "classes": ["N/A", "ant"], "data": BOXED}, UsageError, "--first-label"),
        (DETECTOR, {"classes": ["__background__", "ant"]}, UsageError, "--first-label 0 or"),
        ({"y": ("Mul", (None, 3))}, {"task": "classify"}, UsageError, "--activation softmax"),
        ({"y": ("Mul", (None, 8, 8, 1))}, {"task": "segment"}, UsageError, "--activation sigmoid"),
        ({"y": ("BiasAdd", (3,))}, {"classes": ["a", "b"]}, DataError, "no row for each"),
        (numbers(3), {"min_accuracy": 0.5}, UsageError, "Add --data"),
        (numbers(3), {"data": {}, "split": "train"}, UsageError, "Add a gate"),
        (numbers(3), {"data": {}, "min_map": 0.5}, UsageError, "needs a detector .* its task is classify"),
        (numbers(3), {"data": {}, "min_f1": 50}, UsageError, "a share from 0 to 1"),
        (OTHER_DETECTOR, {"task": "detect"}, UsageError, "Choose one with --boxes, from: b float32"),
        (OTHER_DETECTOR, {"boxes": "b", "scores": "s"}, UsageError, "--class-ids"),
        (OTHER_DETECTOR, {"boxes": "s"}, DataError, r"needs numbers of \[N, K, 4\]"),
        (DETECTOR, {"task": "detect", "top_k": 2}, UsageError, "--top-k is of no use"),
        (DETECTOR, {"task": "detect", "own_outputs": True}, UsageError, "--own-outputs"),
        (DETECTOR, {"box_format": "whxy"}, UsageError, "--box-format"),
        (MAP, {"task": "segment", "classes": ["a", "b"]}, DataError, "3 channels, and --classes has 2"),
        ({"y": ("Mul", (None, 64, 3))}, {"task": "segment"}, DataError, "another shape than the image"),
        ({"y": ("Mul", (None, 8, 8, 300))}, {"task": "segment"}, DataError, "no id above 255"),
        ({"y": ("Sigmoid", (None, 8, 8, 1))}, {"data": MASKS}, DataError, "tells two classes apart"),
        ({**MAP, "aux": MAP["y"]}, {"data": MASKS}, UsageError, "Choose the mask with --output"),
        (numbers(3), {"task": "segment"}, DataError, r"no \[N, H, W\]"),
        (numbers(3), {"data": AGES}, DataError, "3 numbers for 2 targets"),
        (numbers(1, 1), {"data": AGES}, UsageError, "in the order of the targets"),
        (numbers(2), {"data": {**BOTH, "classes": "ab"}}, UsageError, "--task classify or --task regress"),
        (numbers(3), {"triton": True}, UsageError, "--triton serves ONNX"),
        (numbers(3), {"short_side": 7}, UsageError, "--short-side 8 or more"),
        (numbers(3), {"top_k": "2"}, UsageError, "Give a whole number"),
        *(
            (numbers(3), {name: 2**63}, UsageError, "(?i)" + name.replace("_", "-"))
            for name in ("batch_size", "first_label", "short_side", "size", "version", "crop_fraction")
        ),
    ],
)
def test_refusals(export, outputs, options, error, message):
    with pytest.raises(error, match=message):
        export(outputs, **options)


@pytest.mark.parametrize(
    ("stored", "options", "recipe"),
    [
        (Recipe(short_side=10), {}, Recipe((8, 8), short_side=10)),
        (Recipe((8, 8), short_side=10), {}, Recipe((8, 8), short_side=10)),
        (Recipe((16, 16), short_side=20), {}, Recipe((8, 8), short_side=10)),
        (Recipe(short_side=10), {"fit": "pad"}, Recipe((8, 8), "pad")),
        (Recipe((16, 16), "pad"), {"short_side": np.int64(9)}, Recipe((8, 8), short_side=9)),
    ],
)
def test_the_short_side_comes_from_the_dataset(export, stored, options, recipe):
    assert export(numbers(3), {"x": IMAGE}, {"recipe": stored}, **options).card.recipe == recipe


@pytest.mark.parametrize(
    ("stored", "options", "recipe"),
    [
        (Recipe(short_side=8, max_side=12), {}, Recipe(short_side=8, max_side=12)),
        (Recipe(short_side=8, max_side=12), {"short_side": 6}, Recipe(short_side=6, max_side=12)),
        (Recipe(max_side=12), {"short_side": 6}, Recipe(short_side=6)),
        (
            Recipe((8, 8), "pad", pad_value=9),
            {"short_side": 6, "max_side": 7},
            Recipe(short_side=6, max_side=7),
        ),
        (Recipe((8, 8), short_side=9), {"max_side": 7}, Recipe(max_side=7)),
        (Recipe((8, 8), "pad", pad_value=9), {}, Recipe((8, 8), "pad", pad_value=9)),
        (Recipe((8, 8), "pad", pad_value=9), {"pad_value": 0}, Recipe((8, 8), "pad")),
    ],
)
def test_the_limit_and_the_grey_come_from_flags_and_then_the_dataset(export, stored, options, recipe):
    free = {"x": ("float32", (None, None, None, 3))}
    assert export(numbers(3), free, {"recipe": stored}, **options).card.recipe == recipe


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"short_side": 8, "max_side": 12}, "--max-side"),
        ({"short_side": 8, "max_side": 7}, "--max-side 8 or more"),
        ({"pad_value": 114}, "--fit pad"),
        ({"fit": "pad", "pad_value": 256}, "--pad-value"),
    ],
)
def test_a_limit_or_a_grey_that_cannot_apply_is_refused(export, options, flag):
    with pytest.raises((UsageError, DataError), match=flag):
        export(numbers(3), {"x": IMAGE}, **options)


def test_class_names_in_another_encoding(export, tmp_path):
    (tmp_path / "names").write_bytes("蟻\n蜂\n蠅\n".encode("shift_jis"))
    result = export(numbers(3), classes=tmp_path / "names", text_encoding="shift_jis")
    assert (result.card.classes, result.warnings) == (("蟻", "蜂", "蠅"), ())


def test_the_server_is_never_pointed_at_s3(export):
    signatures = export(numbers(3)).signatures
    s3, gs = (ShellCommands(locate(f"{scheme}://bucket/ants"), signatures) for scheme in ("s3", "gs"))
    assert s3.serve_command().endswith('--model_base_path="$PWD/ants"')
    assert gs.serve_command().rpartition("=")[2] == "gs://bucket/ants"
    with collecting() as warnings:
        s3.warn_of_copy()
        gs.warn_of_copy()
    assert "aws s3 sync s3://bucket/ants ants" in said(warnings, "SERVED_FROM_A_COPY")


def test_examples_of_serialized_tensors_are_said_to_be_unservable(export, tmp_path):
    tensors = [tensor_proto(scene(8, 8, seed=n), "uint8").SerializeToString() for n in range(3)]
    write_records(records := tmp_path / "train.tfrecord", [{"image": tensor} for tensor in tensors])
    result = export(numbers(3), data=records)
    assert codes(result.warnings) == ["SERIALIZED_TENSORS"]
    assert result.warmup == "synthetic"

    converted = export(numbers(3), data=tfprep.convert(records, tmp_path / "data", schema="image"))
    assert (converted.warnings, converted.warmup) == ((), "records")
    with pytest.raises(UsageError, match="cannot parse a serialized tensor"):
        export(numbers(3), features="x=uint8@tensor:8x8x3")
