"""predict and verify --data, on ONNX models whose answers are known."""

import base64
import csv
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import tfprep
from tests.support.diagnostics import codes, printed, python_warning, said
from tests.support.known_models import red_rectangle
from tests.support.onnx_models import colour_classifier, known_model, onnx_model
from tests.support.pictures import saved
from tests.support.records import image_file, write_records
from tests.support.remote_runs import write_files
from tfprep.dataset.profiling import profile_of
from tfprep.dataset.resolve import open_data
from tfprep.dataset.sample import Sample
from tfprep.diagnostics.reports import PredictWarning
from tfprep.images.id_maps import read_ids
from tfprep.models.card import Card
from tfprep.models.exports import Answer
from tfprep.parser import keys
from tfprep.scoring.boxes import BoxScorer
from tfprep.scoring.matching import ClassMatch
from tfprep.scoring.scorer import Truth

COLOURS = {"a-red": (200, 9, 9), "b-green": (9, 200, 9), "c-blue": (9, 9, 200)}


def converted(root, files, **options):
    write_files(root / "source", files)
    return tfprep.convert(root / "source", root / "data", workers=1, **options)


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """A dataset in which one green image is labelled red, and the export that knows colours."""
    root = tmp_path_factory.mktemp("colours")
    files = {
        f"{split}/{name}/{n}.png": image_file(8, 9 + n, colour)
        for split in ("train", "val")
        for name, colour in COLOURS.items()
        for n in range(3)
    }
    data = converted(root, files | {"val/a-red/<odd>.png": image_file(colour=(0, 99, 0))}, keep_leaks=True)
    model = colour_classifier(root / "model.onnx")
    return data, tfprep.export(root / "base", model=model, data=data, normalize="unit", activation="softmax")


def test_predict_takes_what_convert_takes_and_a_bad_image_costs_one_row(cli, colours, tmp_path):
    files = {
        "=a.gif": image_file(colour=COLOURS["c-blue"], kind="GIF"),
        "cut.jpg": image_file(40, 40, kind="JPEG")[:300],
        "deep/no-ending": image_file(colour=COLOURS["b-green"]),
        "notes.txt": b"no image",
    }
    write_files(tmp_path / "new", files)
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.writestr("x.bmp", image_file(kind="BMP"))
        archive.writestr("y.tif", image_file(kind="TIFF"))
    done = cli("predict", colours[1].path, "new", "more.zip", "--out", "a.html", cwd=tmp_path)
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert {row["file"]: row["class"] or row["error"].split(":")[0] for row in rows} == {
        "new/=a.gif": "c-blue",
        "new/cut.jpg": "truncated",
        "new/deep/no-ending": "b-green",
        "more.zip/x.bmp": "a-red",
        "more.zip/y.tif": "a-red",
    }
    assert "cut.jpg" in printed(done.stderr, PredictWarning.IMAGES_UNANSWERED)
    assert (tmp_path / "a.html").read_text().count("<img") == 4
    assert (
        cli("predict", colours[1].path, "=a.gif", cwd=tmp_path / "new").stdout.splitlines()[1][:8]
        == "'=a.gif,"
    )
    assert (
        "No image could be used" in cli("predict", colours[1].path, tmp_path / "new/cut.jpg", code=1).stderr
    )


def test_predict_has_a_budget_for_bad_images(cli, colours, tmp_path):
    write_files(tmp_path / "new", {"a.png": image_file(), **{f"{at}.jpg": b"" for at in range(6)}})
    refused = cli("predict", colours[1].path, tmp_path / "new", code=1)
    assert "6 of 7 images" in refused.stderr
    with python_warning("IMAGES_UNANSWERED", "6 images"):
        assert len(tfprep.predict(colours[1].path, tmp_path / "new", on_bad="skip")) == 7
    with pytest.raises(tfprep.DataError, match=r"0\.jpg: empty file"):
        tfprep.predict(colours[1].path, tmp_path / "new", on_bad="fail")


def test_predict_counts_the_records_that_a_dataset_has_lost(colours, tmp_path):
    data = shutil.copytree(colours[0].out, tmp_path / "data")
    [shard] = data.glob("val-*.tfrecord")
    shard.write_bytes(shard.read_bytes()[:500])
    assert len(tfprep.predict(colours[1].path, data, split="train")) == 9
    with pytest.raises(tfprep.DataError, match="of 10 images got no answer"):
        tfprep.predict(colours[1].path, data, split="val")


def test_predict_takes_records_and_arrays(colours, tmp_path):
    data, export = colours
    rows = tfprep.predict(export, data, split="train")
    assert len(rows) == 9
    assert all(row["file"].split("/")[:2] == ["train", row["classes"][0]] for row in rows)
    np.save(tmp_path / "images.npy", np.full((2, 5, 5, 3), COLOURS["c-blue"], np.uint8))
    assert [row["class_ids"][0] for row in tfprep.predict(export, tmp_path / "images.npy")] == [2, 2]


def test_predict_takes_a_pattern_and_never_draws_over_an_input(colours, tmp_path):
    write_files(tmp_path, {f"{name}.png": image_file(colour=colour) for name, colour in COLOURS.items()})
    rows = tfprep.predict(colours[1], tmp_path / "[ab]*.png")
    assert [(row["file"], row["classes"][0]) for row in rows] == [
        (str(tmp_path / f"{name}.png"), name) for name in ("a-red", "b-green")
    ]
    with pytest.raises(tfprep.UsageError, match="one of the images"):
        tfprep.predict(colours[1], tmp_path / "a-red.png", out=tmp_path / "a-red.png")


def test_predict_names_what_it_passes_over_and_draws_after_its_pipe_has_closed(colours, tmp_path):
    write_files(tmp_path, {"preview.png": image_file(), "notes.txt": b"text"})
    write_records(tmp_path / "train.tfrecord", [{"number": 1}])
    reader, writer = os.pipe()
    os.close(reader)
    command = [
        sys.executable,
        "-m",
        "tfprep",
        "predict",
        colours[1].path,
        tmp_path,
        "--out",
        tmp_path / "a.html",
    ]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=True)
    os.close(writer)
    assert "(train.tfrecord)" in printed(done.stderr, PredictWarning.FILES_NOT_PREDICTED)
    assert (tmp_path / "a.html").read_text().count("<img") == 1
    with python_warning("IMAGES_UNANSWERED"):
        rows = tfprep.predict(colours[1], [tmp_path / "preview.png", tmp_path / "train.tfrecord"])
    assert [row.get("error") for row in rows] == [None, "the record holds no image"]


def test_a_target_named_error_is_no_error(tmp_path):
    data = converted(
        tmp_path,
        {"a.png": image_file(colour=(255, 0, 0)), "t.csv": b"file,error\na.png,1\n"},
        targets=["error"],
    )
    model = known_model(tmp_path / "m.onnx", "mean_red")
    export = tfprep.export(tmp_path / "base", model=model, data=data, size=8, normalize="unit")
    assert tfprep.predict(export, data) == [{"file": "a.png", "error_": 1}]


def test_an_output_that_does_not_follow_the_batch_is_given_whole(colours, tmp_path):
    text = "(float[N, 8, 8, 3] x) => (float[3] y) { y = ReduceMax<keepdims = 0>(x, axes) }"
    model = onnx_model(tmp_path / "m.onnx", text, axes=[0, 1, 2])
    export = tfprep.export(tmp_path / "base", model=model, normalize="unit")
    (tmp_path / "red.png").write_bytes(image_file(8, 8, (255, 0, 0)))
    [row] = tfprep.predict(export, tmp_path / "red.png")
    assert row["y"] == [1, 0, 0]


def test_a_classifier_that_answers_nan_passes_no_gate_and_names_no_class(colours, tmp_path):
    text = "(float[N, 8, 8, 3] x) => (float[N, 3] y) { flat = Reshape(x, rows) y = MatMul(flat, weights) }"
    model = onnx_model(tmp_path / "m.onnx", text, rows=[-1, 192], weights=np.full((192, 3), np.nan))
    data = colours[0]
    export = tfprep.export(tmp_path / "base", model=model, data=data, normalize="unit", activation="softmax")
    [fault] = tfprep.verify(export, data=data, split="val", min_accuracy=0.1).faults
    assert "not finite" in fault
    with pytest.raises(tfprep.DataError, match="No image could be used"):
        tfprep.predict(export, data)


@pytest.mark.parametrize(
    ("first", "warning"),
    [(None, "NOTHING_SCORED"), (1, "IDS_BEYOND_THE_EXPORT")],
)
def test_records_without_labels_or_with_other_ids_get_a_warning(colours, tmp_path, first, warning):
    records = [
        {keys.ENCODED: image_file(colour=colour)} | ({keys.CLASS_LABEL: first + n} if first else {})
        for n, colour in enumerate(COLOURS.values())
    ]
    write_records(tmp_path / "val.tfrecord", records)
    assert codes(tfprep.verify(colours[1], data=tmp_path / "val.tfrecord").warnings)[0] == warning


def test_an_unlabelled_test_split_does_not_pass_for_a_score(colours, tmp_path):
    files = {f"train/{name}/1.png": image_file(colour=colour) for name, colour in COLOURS.items()}
    data = converted(tmp_path, files | {"test/1.png": image_file(colour=(1, 2, 3))})
    with pytest.raises(tfprep.DataError, match=r"nothing to score in test.*--split: train"):
        tfprep.verify(colours[1], data=data)
    assert tfprep.verify(colours[1], data=data, split="train").accuracy == 1
    assert codes(tfprep.verify(colours[1], data=data, split="test").warnings) == ["NOTHING_SCORED"]


def test_only_the_records_that_a_feature_holds_out_are_scored(colours, tmp_path):
    records = []
    for number, colour in enumerate(COLOURS.values()):
        image = image_file(colour=colour)
        records.append({keys.ENCODED: image, keys.CLASS_LABEL: number, "split": "val"})
        records.append({keys.ENCODED: image, keys.CLASS_LABEL: (number + 1) % 3, "split": "train"})
    write_records(tmp_path / "all.tfrecord", records)
    assert tfprep.verify(colours[1], data=tmp_path).accuracy == 1
    assert tfprep.verify(colours[1], data=tmp_path, split="train").accuracy == 0


def test_records_that_were_fitted_another_way_get_a_warning(colours, tmp_path):
    data = converted(
        tmp_path, {f"{k}/1.png": image_file(colour=v) for k, v in COLOURS.items()}, size=8, fit="pad"
    )
    [warning] = tfprep.verify(colours[1], data=data).warnings
    assert (warning.code, "--fit pad" in warning, "stretch" in warning) == (
        "STORED_WITH_OTHER_FIT",
        True,
        True,
    )


def test_an_export_without_a_task_says_why_labelled_records_get_no_score(colours, tmp_path):
    export = tfprep.export(tmp_path / "base", model=colour_classifier(tmp_path / "m.onnx"), normalize="unit")
    found = tfprep.verify(export, data=colours[0], split="val")
    assert (found.score, "--task classify" in said(found.warnings, "EXPORT_HAS_NO_TASK")) == (None, True)


def test_inspect_describes_a_model_with_a_fault_and_warns_of_it(tmp_path):
    model = colour_classifier(tmp_path / "m.onnx", external=True)
    (tmp_path / "m.onnx.data").unlink()
    assert "m.onnx.data" in said(tfprep.inspect(model).warnings, "MODEL_FAILS_VERIFY")


def test_a_classifier_gets_precision_recall_and_a_page(colours, tmp_path):
    data, export = colours
    found = tfprep.verify(export, data=data, split="val", min_accuracy=0.9, out=tmp_path / "a.html")
    assert (found.ok, found.accuracy, found.warnings) == (True, 0.9, ())
    assert found.to_json()["per_class"] == {
        "a-red": {"precision": 1, "recall": 0.75, "f1": 6 / 7, "records": 4},
        "b-green": {"precision": 0.75, "recall": 1, "f1": 6 / 7, "records": 3},
        "c-blue": {"precision": 1, "recall": 1, "f1": 1, "records": 3},
    }
    page = (tmp_path / "a.html").read_text()
    assert (page.count("<img"), "Confusion matrix" in page, "&lt;odd&gt;" in page) == (1, True, True)
    assert "nothing to judge" in tfprep.verify(export, data=data, min_map=0).faults[0]


def test_a_new_class_does_not_shift_the_others(colours, tmp_path):
    files = {
        f"{name}/1.png": image_file(colour=colour) for name, colour in {"a": (0, 0, 0), **COLOURS}.items()
    }
    found = tfprep.verify(colours[1], data=converted(tmp_path, files))
    assert (found.accuracy, codes(found.warnings)[0]) == (0.75, "EXPORT_LACKS_CLASSES")


def test_a_wrong_normalization_is_named(tmp_path):
    text = """(float[N, 8, 8, 3] x) => (float[N, 2] y) {
        flat = Reshape(x, rows)
        product = MatMul(flat, weights)
        y = Add(product, bias)
    }"""
    weights = np.full((192, 2), [0, 1 / 192])
    model = onnx_model(tmp_path / "m.onnx", text, rows=[-1, 192], weights=weights, bias=[0.0, -128.0])
    levels = {"dark": 40, "light": 200}
    data = converted(
        tmp_path,
        {f"{k}/{n}.png": image_file(colour=(v + n,) * 3) for k, v in levels.items() for n in range(5)},
    )
    export = tfprep.export(
        tmp_path / "base", model=model, data=data, normalize="imagenet", activation="softmax"
    )
    [fault] = tfprep.verify(export, data=data).faults
    assert all(words in fault for words in ("no better", "--normalize none", " 10 ", "1.0000", "0.5000"))
    assert codes(tfprep.verify(export, data=data, min_accuracy=0.5).warnings) == ["GATE_PASSES_CHANCE"]


def test_a_segmenter_gets_its_mean_iou_and_its_masks(cli, tmp_path):
    mask = np.zeros((20, 40), np.uint8)
    mask[5:15, :20], mask[0] = 1, 255
    data = converted(
        tmp_path,
        {"images/a.png": red_rectangle((20, 40), (5, 0, 15, 10)), "masks/a.png": saved(mask, "PNG")},
        classes=["rest", "red"],
    )
    model = known_model(tmp_path / "m.onnx", "probability")
    export = tfprep.export(tmp_path / "base", model=model, data=data, size=(20, 40), normalize="unit")
    found = tfprep.verify(export, data=data, min_miou=0.7, out=tmp_path / "a.png")
    assert found.to_json()["miou"] == pytest.approx((100 / 200 + 560 / 660) / 2)
    assert found.faults[0].startswith("The mean IoU on train is 0.6742, below 0.7")
    row = json.loads(cli("predict", export.path, tmp_path / "source/images", "--json").stdout)
    assert read_ids(base64.b64decode(row["mask_bytes"])).sum() == 100


def test_a_regressor_gets_its_mean_absolute_error(tmp_path):
    files = {f"{red}.png": image_file(colour=(red, 0, 0)) for red in (0, 255)}
    data = converted(tmp_path, files | {"t.csv": b"file,red\n0.png,0.25\n255.png,1\n"}, targets=["red"])
    export = tfprep.export(
        tmp_path / "base",
        model=known_model(tmp_path / "m.onnx", "mean_red"),
        data=data,
        size=8,
        normalize="unit",
    )
    assert tfprep.verify(export, data=data, max_mae=0.13, out=tmp_path / "a.html").to_json()["mae"] == 0.125
    assert "above 0.1" in tfprep.verify(export, data=data, max_mae=0.1).faults[0]


def test_a_detector_is_scored_on_the_records_own_images(tmp_path):
    boxes = {"a.png": (10, 20, 30, 60), "b.png": (5, 5, 35, 25)}
    table = "file,label,ymin,xmin,ymax,xmax\na.png,fern,10,20,30,60\nb.png,fern,5,50,35,70\n"
    data = converted(
        tmp_path,
        {name: red_rectangle((40, 80), box) for name, box in boxes.items()} | {"t.csv": table.encode()},
    )
    options = {"task": "detect", "classes": ["cat", "fern"], "size": 80, "fit": "pad", "normalize": "unit"}
    export = tfprep.export(tmp_path / "base", model=known_model(tmp_path / "m.onnx", "detector"), **options)
    found = tfprep.verify(export, data=data, min_map=0.5, out=tmp_path / "a.html")
    assert (found.ok, found.score) == (True, pytest.approx(51 / 101))
    assert sorted(found.evaluation.confusions) == [("(no box)", "fern", 1), ("fern", "(no box)", 1)]
    [row] = tfprep.predict(export, tmp_path / "source/a.png", out=tmp_path / "b.png")
    assert (row["classes"], row["boxes"]) == (["fern"], [pytest.approx([0.25, 0.25, 0.75, 0.75])])


def test_pixels_that_were_taken_for_fractions_fail_without_a_gate(tmp_path):
    table = b"file,label,ymin,xmin,ymax,xmax\na.png,fern,10,20,30,60\n"
    data = converted(tmp_path, {"a.png": red_rectangle((40, 80), (10, 20, 30, 60)), "t.csv": table})
    model = known_model(tmp_path / "m.onnx", "detector_xyxy")
    options = {"model": model, "boxes": "b", "scores": "s", "class_ids": "c", "box_format": "xyxy"}
    options |= {"classes": ["fern"], "first_label": 2, "size": 80, "fit": "pad", "normalize": "unit"}
    wrong = tfprep.export(tmp_path / "wrong", box_units="fractions", **options)
    assert "--box-units pixels" in tfprep.verify(wrong, data=data).faults[0]
    with pytest.raises(tfprep.DataError, match="--box-units pixels"):
        tfprep.predict(wrong, tmp_path / "source/a.png")
    right = tfprep.verify(tfprep.export(tmp_path / "right", box_units="pixels", **options), data=data)
    assert (right.ok, right.score) == (True, pytest.approx(1))


@pytest.mark.parametrize(
    "recipe", [{}, {"size": 80}, {"size": 80, "fit": "pad"}, {"size": 32, "fit": "crop"}]
)
def test_fractions_that_were_taken_for_pixels_fail_predict(tmp_path, recipe):
    (photo := tmp_path / "a.png").write_bytes(red_rectangle((60, 80), (10, 20, 30, 60)))
    options = {"model": known_model(tmp_path / "m.onnx", "detector"), "normalize": "unit", **recipe}
    assert tfprep.predict(tfprep.export(tmp_path / "right", **options), photo)[0]["count"] == 1
    with pytest.raises(tfprep.DataError, match="--box-units fractions"):
        tfprep.predict(tfprep.export(tmp_path / "wrong", box_units="pixels", **options), photo)


def test_map_equals_that_of_pycocotools_on_the_original_file(shared, tmp_path):
    data = tfprep.convert(shared / "detection/coco-tiny", tmp_path, max_side=32, workers=1)
    [file] = (shared / "detection/coco-tiny").rglob("instances_val*.json")
    coco, profile, random = COCO(file), profile_of(open_data(data), "val"), np.random.default_rng(0)
    card = Card(task="detect", classes=profile.classes.names, first_label=1)
    scorer, results, ids = (
        BoxScorer(card, profile, ClassMatch(card.class_list, profile, by_id=False)),
        [],
        profile.classes.by_name(),
    )
    for payload in tfprep.batcher.read_records(data, split="val"):
        sample = Sample(payload, profile)
        image = coco.imgs[int(sample.values(keys.SOURCE_ID, "bytes")[0])]
        own = [
            {
                **it,
                "bbox": (it["bbox"] * random.uniform(0.9, 1.1, 4)).tolist(),
                "score": random.integers(9) / 8,
            }
            for it in coco.imgToAnns[image["id"]] * 2
        ]
        x, y, width, height = np.reshape([it["bbox"] for it in own], (-1, 4)).T
        outputs = {
            "boxes": np.stack([y, x, y + height, x + width], 1) / ([image["height"], image["width"]] * 2),
            "scores": np.array([it["score"] for it in own]),
            "class_ids": np.array([ids[coco.cats[it["category_id"]]["name"]].id for it in own]),
            "classes": np.array([coco.cats[it["category_id"]]["name"].encode() for it in own], object),
        }
        scorer.add(Truth.of(sample, profile), Answer(outputs, card))
        results += own
    coco.dataset.setdefault("info", {})
    judge = COCOeval(coco, coco.loadRes(results), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    assert 0.1 < judge.stats[0] < 0.9
    assert list(scorer.score().figures.values()) == pytest.approx(judge.stats[:2], abs=5e-5)
