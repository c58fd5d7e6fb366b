"""What verify scores, what its figures mean, and what it does not call ok."""

import csv
import json

import numpy as np
import pytest

import tfprep
from tests.support.known_models import red_rectangle
from tests.support.onnx_models import colour_classifier, known_model, onnx_model
from tests.support.records import image_file, write_records
from tests.support.remote_runs import write_files
from tfprep.parser import keys
from tfprep.scoring.matching import mostly_differ

NAMES = ["a-red", "b-green", "c-blue"]
RED, GREEN, BLUE, YELLOW, BLACK = (250, 0, 0), (0, 250, 0), (0, 0, 250), (250, 250, 0), (0, 0, 0)


def converted(root, files, **options):
    write_files(root / "source", files)
    return tfprep.convert(root / "source", root / "data", workers=1, **options)


def records(file, pairs):
    write_records(file, [{keys.ENCODED: image_file(colour=it), keys.CLASS_LABEL: id} for it, id in pairs])
    return file


def rows_in(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    root = tmp_path_factory.mktemp("colours")
    return tfprep.export(
        root / "base", model=colour_classifier(root / "m.onnx"), classes=NAMES, normalize="unit"
    )


@pytest.mark.parametrize(
    ("splits", "scored"),
    [(["train", "test", "valid"], "valid"), (["train", "test"], "test"), (["train"], "train")],
)
def test_held_out_records_are_scored(export, tmp_path, splits, scored):
    for split in splits:
        records(tmp_path / f"{split}.tfrecord", [(RED, 0), (GREEN, 1)])
    assert tfprep.verify(export, data=tmp_path).evaluation.split == scored


def test_splits_of_other_names_need_a_choice(export, tmp_path):
    for split in "train", "night":
        records(tmp_path / f"{split}.tfrecord", [(RED, 0), (GREEN, 1)])
    with pytest.raises(tfprep.DataError, match="Choose one with --split"):
        tfprep.verify(export, data=tmp_path)


@pytest.mark.parametrize(
    ("pairs", "is_ok"),
    [
        ([(RED, 0), (RED, 1)] * 10, False),
        ([(RED, 1), (GREEN, 0)] * 10, False),
        ([(RED, 0)] * 19 + [(RED, 1)], False),
        ([(RED, 0)] * 3, True),
        ([(RED, 0)] * 199 + [(GREEN, 1)], True),
        # It is right less often than "always red", but it finds every rare one.
        ([(RED, 0)] * 90 + [(GREEN, 0)] * 6 + [(GREEN, 1)] * 4, True),
    ],
)
def test_without_a_gate_a_model_has_to_beat_one_fixed_answer(export, tmp_path, pairs, is_ok):
    found = tfprep.verify(export, data=records(tmp_path / "val.tfrecord", pairs))
    assert (found.ok, found.warnings) == (is_ok, ())


@pytest.mark.parametrize(
    ("names", "others", "differ"),
    [
        ("cat dog", "dark light", True),
        ("background cat", "background dog", True),
        ("cat dog fox", "cat Dog Fox", True),
        ("cat dog", "cat dog ant bee fly", False),
        ("0 1 2", "cat dog fox", False),
    ],
)
def test_names_that_mostly_differ(names, others, differ):
    assert mostly_differ(names.split(), others.split()) == differ


def test_other_names_are_matched_by_id_only_if_asked(export, tmp_path):
    files = {f"{name}/1.png": image_file(colour=it) for name, it in {"a": RED, "b": GREEN, "c": BLUE}.items()}
    data = converted(tmp_path, files)
    with pytest.raises(tfprep.DataError, match="--match-ids"):
        tfprep.verify(export, data=data)
    found = tfprep.verify(export, data=data, match_ids=True)
    assert (found.ok, found.accuracy, found.warnings) == (True, 1, ())


def test_rows_come_worst_first_with_their_cross_entropy(export, tmp_path):
    pairs = [(RED, 0), ((30, 0, 0), 1), (BLUE, -1), (RED, 2), (GREEN, 1)]
    tfprep.verify(export, data=records(tmp_path / "val.tfrecord", pairs), rows=tmp_path / "rows")
    rows = rows_in(tmp_path / "rows")
    assert [row["record"] for row in rows] == [3, 1, 0, 4, 2]
    loss = pytest.approx(np.log(np.exp(250 / 25.5) + 2), abs=1e-3)
    assert rows[0] == {"file": "val#3", "record": 3, "label": "c-blue", "answer": "a-red", "loss": loss}
    assert (rows[-1]["label"], rows[-1]["answer"], rows[-1]["loss"]) == (None, "c-blue", None)


class TestSeveralLabels:
    @pytest.fixture(scope="class")
    @classmethod
    def data(cls, tmp_path_factory):
        """The last row lacks its blue."""
        colours = [RED, YELLOW, BLACK, BLUE, (250, 0, 250)]
        files = {f"{at}.png": image_file(colour=colour) for at, colour in enumerate(colours)}
        table = f"file,{','.join(NAMES)}\n0.png,1,0,0\n1.png,1,1,0\n2.png,0,0,0\n3.png,0,0,1\n4.png,1,0,0\n"
        return converted(tmp_path_factory.mktemp("several"), files | {"labels.csv": table.encode()})

    def exported(self, folder, data, bias):
        text = (
            """(float[N, 3, 8, 8] x) => (float[N, 3] y) { flat = Flatten(x) y = Gemm(flat, means, bias) }"""
        )
        model = onnx_model(folder / "m.onnx", text, means=np.eye(3).repeat(64, 0) * 10 / 64, bias=[bias] * 3)
        return tfprep.export(folder / "base", model=model, data=data, normalize="unit")

    def test_an_answer_needs_all_of_them_right(self, data, tmp_path):
        found = tfprep.verify(self.exported(tmp_path, data, -5.0), data=data, rows=tmp_path / "rows")
        assert (found.ok, found.accuracy) == (True, 0.8)
        assert found.to_json()["f1"] == pytest.approx((1 + 1 + 2 / 3) / 3)
        worst = rows_in(tmp_path / "rows")[0]
        assert (worst["file"], worst["label"], worst["answer"]) == ("4.png", ["a-red"], ["a-red", "c-blue"])

    def test_saying_yes_to_everything_passes_no_gate(self, data, tmp_path):
        export = self.exported(tmp_path, data, 5.0)
        assert tfprep.verify(export, data=data).accuracy == 0
        assert not tfprep.verify(export, data=data)
        assert "The F1 on train is 0.4722" in tfprep.verify(export, data=data, min_f1=0.5).faults[0]

    def test_predict_lists_them(self, cli, data, tmp_path):
        export = self.exported(tmp_path, data, -5.0)
        rows = csv.DictReader(cli("predict", export.path, data.out).stdout.splitlines())
        listed = {row["file"]: json.loads(row["labels"]) for row in rows}
        assert [listed[f"{at}.png"] for at in range(3)] == [["a-red"], ["a-red", "b-green"], []]


@pytest.mark.parametrize("field", [keys.BOX_IS_CROWD, keys.BOX_DIFFICULT])
def test_crowds_and_difficult_boxes_are_neither_missed_nor_counted(tmp_path, field):
    def record(drawn, boxes, flags):
        corners = dict(zip(("ymin", "xmin", "ymax", "xmax"), (np.array(boxes) / 40).T.tolist(), strict=True))
        features = {f"image/object/bbox/{name}": values for name, values in corners.items()}
        labels = {"image/object/class/label": [2] * len(boxes), field: flags}
        return {keys.ENCODED: red_rectangle((40, 40), drawn), **features, **labels}

    one, other = (0, 0, 20, 20), (25, 25, 40, 40)
    write_records(tmp_path / "val.tfrecord", [record(other, [other], [1]), record(one, [one, other], [0, 1])])
    model = known_model(tmp_path / "m.onnx", "detector")
    export = tfprep.export(tmp_path / "base", model=model, size=40, normalize="unit")
    found = tfprep.verify(export, data=tmp_path / "val.tfrecord", rows=tmp_path / "rows").to_json()
    assert found["per_class"] == {"2": pytest.approx({"ap": 1, "ap50": 1, "boxes": 1})}
    assert (found["ap50"], found["most_confused"]) == (pytest.approx(1), [])
    assert [(row["label"], row["loss"]) for row in rows_in(tmp_path / "rows")] == [([], 0), (["2"], 0)]


def test_a_detector_that_finds_nothing_is_not_ok(tmp_path):
    table = b"file,label,ymin,xmin,ymax,xmax\na.png,fern,25,25,40,40\n"
    data = converted(tmp_path, {"a.png": red_rectangle((40, 40), (0, 0, 20, 20)), "t.csv": table})
    model = known_model(tmp_path / "m.onnx", "detector")
    export = tfprep.export(tmp_path / "base", model=model, classes=["cat", "fern"], normalize="unit")
    [fault] = tfprep.verify(export, data=data).faults
    assert "its mAP on 1 record of train is 0.0000" in fault


def test_a_gate_does_not_pass_over_a_target(tmp_path):
    write_records(tmp_path / "val.tfrecord", [{keys.ENCODED: image_file(colour=BLACK), "r": 0.0}])
    model = known_model(tmp_path / "m.onnx", "means")
    export = tfprep.export(tmp_path / "base", model=model, targets=["r", "g", "b"], normalize="unit")
    assert "have no g, b" in tfprep.verify(export, data=tmp_path / "val.tfrecord", max_mae=1).faults[0]
