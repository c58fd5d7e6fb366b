"""`predict --save`: what a model answered comes back through convert as labels."""

import json
import shlex

import numpy as np
import pytest
from pycocotools.coco import COCO

import tfprep
from tests.support.known_models import RED_ID, red_rectangle
from tests.support.onnx_models import colour_classifier, known_model
from tests.support.records import image_file
from tests.support.remote_runs import write_files
from tfprep import DataError
from tfprep.dataset.profiling import profile_of
from tfprep.dataset.resolve import open_data
from tfprep.dataset.sample import Sample

NAMES = ["N/A", "tench, Tinca", "N/A"]
DISTINCT = ("N/A", "tench, Tinca", "N/A (2)")
COLOURS = {
    "red.png": image_file(colour=(250, 0, 0)),
    "deep/green.gif": image_file(colour=(0, 250, 0), kind="GIF"),
    "yellow.png": image_file(colour=(250, 240, 0)),
}
RECTANGLES = {
    "turned.png": red_rectangle((40, 80), (10, 20, 20, 60), orientation=6),
    "blank.png": red_rectangle((40, 80), (0, 0, 0, 0)),
}


def exported(root, name, **options):
    file = root / "m.onnx"
    model = known_model(file, name) if name else colour_classifier(file)
    return tfprep.export(root / "base", model=model, **{"normalize": "unit", **options})


def samples_in(data):
    profile = profile_of(open_data(data))
    samples = [Sample(payload, profile) for payload in profile.payloads]
    return {sample.filename.rpartition("/")[2].partition(".")[0]: sample for sample in samples}


def names_in(data):
    return {file: [it.name for it in sample.labels()] for file, sample in samples_in(data).items()}


def round_trip(cli, root, files, *flags):
    """Save the answers, and convert them with the command that predict prints."""
    write_files(root / "new", files)
    done = cli("predict", "base", "new", "--save", "saved", *flags, cwd=root)
    [_, *command] = shlex.split(done.stderr.partition("and then: ")[2].splitlines()[0])
    cli(*command, cwd=root)
    return root / "OUT"


def test_classes_that_are_sure_enough(cli, tmp_path):
    exported(tmp_path, None, classes=NAMES)
    out = round_trip(cli, tmp_path, COLOURS, "--min-score", 0.9)
    assert names_in(out) == {"red": ["N/A"], "green": ["tench, Tinca"]}
    assert profile_of(open_data(out)).classes.names == DISTINCT


def test_saving_no_image_is_an_error_and_leaves_nothing(tmp_path):
    export = exported(tmp_path, None, classes=NAMES)
    write_files(tmp_path / "new", {"yellow.png": COLOURS["yellow.png"]})
    with pytest.raises(tfprep.DataError, match="Lower --min-score"):
        tfprep.predict(export, tmp_path / "new", save=tmp_path / "saved", min_score=0.9)
    assert not (tmp_path / "saved").exists()


def test_several_labels(cli, tmp_path):
    exported(tmp_path, None, classes=["r", "g", "b"], activation="sigmoid")
    out = round_trip(cli, tmp_path, COLOURS, "--min-score", 0.6)
    assert names_in(out) == {"red": ["r"], "green": ["g"], "yellow": ["r", "g"]}


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_boxes_lie_on_the_upright_image(cli, tmp_path, format):
    exported(tmp_path, "detector", classes=NAMES, first_label=0)
    samples = samples_in(round_trip(cli, tmp_path, RECTANGLES, "--format", format))
    assert [label.name for label in samples["turned"].labels()] == [DISTINCT[RED_ID]]
    np.testing.assert_allclose(samples["turned"].objects().boxes, [[0.25, 0.25, 0.5, 0.75]], atol=1e-4)
    assert len(samples["blank"].objects()) == 0
    if format == "coco":
        [box] = COCO(next((tmp_path / "saved").rglob("*.json"))).anns.values()
        assert (box["bbox"], box["score"]) == (pytest.approx([20, 10, 40, 10]), 0.9)


def test_a_box_that_a_person_adds_needs_no_score(tmp_path):
    write_files(tmp_path / "new", RECTANGLES)
    tfprep.predict(exported(tmp_path, "detector"), tmp_path / "new", save=tmp_path / "saved")
    file = next((tmp_path / "saved").rglob("*.json"))
    document = json.loads(file.read_text())
    [box] = document["annotations"]
    added = {"id": 9, "image_id": box["image_id"], "category_id": box["category_id"], "bbox": [0, 0, 9, 9]}
    file.write_text(json.dumps(document | {"annotations": [box, added]}))
    data = tfprep.convert(tmp_path / "saved", tmp_path / "data", min_score=0.5, workers=1)
    assert len(samples_in(data)["turned"].objects()) == 2


def test_masks(cli, tmp_path):
    exported(tmp_path, "scores", task="segment", classes=["ground", "sky", "red"])
    mask = samples_in(round_trip(cli, tmp_path, RECTANGLES))["turned"].mask()
    wanted = np.zeros((40, 80))
    wanted[10:20, 20:60] = RED_ID
    np.testing.assert_array_equal(mask, wanted)


def test_targets(cli, tmp_path):
    exported(tmp_path, "means", targets=["red", "green", "blue"])
    assert samples_in(round_trip(cli, tmp_path, COLOURS))["yellow"].targets() == pytest.approx(
        {"red": 250 / 255, "green": 240 / 255, "blue": 0}
    )


def test_a_failure_leaves_nothing_and_no_folder_is_overwritten(tmp_path):
    export = exported(tmp_path, None, classes=NAMES)
    write_files(tmp_path / "new", COLOURS | {"z.png": b"\x89PNG\r\n\x1a\n"})
    with pytest.raises(DataError, match=r"z\.png"):
        tfprep.predict(export, tmp_path / "new", save=tmp_path / "saved", on_bad="fail")
    assert not (tmp_path / "saved").exists()
    with pytest.raises(DataError, match="nothing is replaced"):
        tfprep.predict(export, tmp_path / "new", save=tmp_path / "new")


@pytest.mark.parametrize(
    ("name", "options", "files"),
    [
        (None, {"classes": ["r", "g", "b"]}, COLOURS),
        (None, {"classes": ["r", "g", "b"], "activation": "sigmoid"}, COLOURS),
        ("detector", {"classes": ["r", "g", "b"]}, RECTANGLES),
        ("scores", {"task": "segment"}, RECTANGLES),
        ("mean_red", {"targets": "label"}, COLOURS),
    ],
)
def test_what_predict_prints_is_not_taken_for_annotations(cli, tmp_path, name, options, files):
    export = exported(tmp_path, name, **options)
    write_files(folder := tmp_path / "new", {f"kept/{name}": data for name, data in files.items()})
    printed = {"answers.csv": cli("predict", export.path, "kept", cwd=folder).stdout}
    if name == "detector":
        printed["answers.jsonl"] = cli("predict", export.path, "kept", "--json", cwd=folder).stdout
    for file, text in printed.items():
        (folder / file).write_text(text)
        with pytest.raises(DataError, match=f"{file}.*predict --save"):
            tfprep.convert(folder, tmp_path / "data", workers=1)
        passed_over = tfprep.convert(folder, tmp_path / "data", ignore=[file], workers=1)
        assert passed_over.findings.format == "folder"
        (folder / file).unlink()
