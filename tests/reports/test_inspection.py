import json

import numpy as np
import pytest

import tfprep
from tests.support.diagnostics import said
from tests.support.records import image_file, write_dataset, write_records


def test_foreign_images(tmp_path):
    examples = [
        {"img": image_file(5, 9, kind="JPEG"), "label": 7, "weight": float("nan")},
        {"img": image_file(6, 4), "label": 2, "tags": [b"a", b"b"]},
        {"img": image_file(6, 4), "label": 7, "tags": np.array([], object)},
    ]
    write_records(tmp_path / "a.tfrecord", examples)
    found = json.loads(json.dumps(tfprep.inspect(tmp_path).to_json(), allow_nan=False))
    assert (found["records"], found["message"], found["compression"]) == (3, "Example", ["none"])
    assert list(found["class_counts"].items()) == [("2", 1), ("7", 2)]
    assert found["images"]["formats"] == {"png": 2, "jpeg": 1}
    assert found["images"]["sizes"] == {"6x4": 2, "5x9": 1}
    assert found["features"]["img"]["role"] == "image"
    assert found["features"]["tags"] == {
        "dtype": "bytes",
        "shape": [None],
        "lengths": [0, 2],
        "steps": None,
        "records": 2,
        "role": None,
    }
    assert found["samples"][0]["features"]["img"].startswith("<jpeg 5x9")


def test_counts_are_exact_beyond_the_survey(tmp_path):
    examples = [{"label": 0}] * 2500 + [{"label": 1, "rare": 1}]
    write_records(tmp_path / "a.tfrecord", examples)
    found = tfprep.inspect(tmp_path)
    assert (found.records, found.class_counts) == (2501, {"0": 2500, "1": 1})
    assert found.schema.records < 2501
    assert tfprep.inspect(tmp_path, full=True).features["rare"].records == 1


def test_a_datasets_classes_name_the_labels(tmp_path):
    found = tfprep.inspect(write_dataset(tmp_path / "data"), split="train", samples=0)
    assert (found.class_counts, list(found.splits), found.samples) == ({"cat": 4, "dog": 2}, ["train"], ())


def test_a_manifest_gives_the_counts_that_reading_would(tmp_path):
    for number in range(5):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(image_file(colour=(number, 0, 0)))
    tfprep.convert(tmp_path / "photos", tmp_path / "data", size=4, shards=2, workers=1)
    found = tfprep.inspect(tmp_path / "data").to_json()
    assert found == tfprep.inspect(tmp_path / "data", full=True).to_json()
    assert (found["class_counts"], found["recipe"]["size"]) == ({"a": 3, "b": 2}, [4, 4])
    (tmp_path / "data" / "train-00001-of-00002.tfrecord").unlink()
    damaged = tfprep.inspect(tmp_path / "data")
    assert damaged.records < 5
    assert "missing" in str(damaged.faults[0])


def test_odd_records_are_warned_of(tmp_path):
    write_records(tmp_path / "a.tfrecord", [b"\xff\x00\xfe", {"x": 1}, {"x": 1.5}])
    found = tfprep.inspect(tmp_path)
    assert found.samples[0].features == {"<payload>": "<3 B of binary data>"}
    assert "1 payload" in said(found.warnings, "NOT_EXAMPLES")
    assert "1 as int64, 1 as float32" in said(found.warnings, "FEATURE_OF_SEVERAL_TYPES")


def test_damage_is_reported_beside_what_is_intact(tmp_path, cli):
    records = write_records(tmp_path / "a.tfrecord", [{"x": 1}] * 3)
    (tmp_path / "a.tfrecord").write_bytes(b"".join(records)[1:])
    done = cli("inspect", tmp_path, "--json", code=1)
    assert json.loads(done.stdout)["records"] == 2
    assert "a.tfrecord: record 0 at byte 0" in done.stderr


@pytest.mark.parametrize(("content", "words"), [(b"a,b\n1,2\n", "a text file"), (b"\xf0" * 99, "record 0")])
def test_a_file_without_records_is_refused(tmp_path, content, words):
    (tmp_path / "a.tfrecord").write_bytes(content)
    with pytest.raises(tfprep.DataError, match=words):
        tfprep.inspect(tmp_path)


def test_the_table_keeps_users_text_as_text(tmp_path, cli):
    write_records(tmp_path / "a.tfrecord", [{"[bold]\x1b[2J": 1.5, "class": "[red]猫\x07"}])
    shown = cli("inspect", tmp_path).stdout
    assert "[bold]\\x1b[2J  float32" in shown
    assert "[red]猫\\x07" in shown
    assert not {"\x1b", "\x07"} & set(shown)


@pytest.mark.parametrize(
    ("name", "splits", "boxes", "message"),
    [
        ("tfds-mnist", {"test": 10_000}, None, "Example"),
        ("tfod-raccoon", {"test": 40}, 44, "Example"),
        ("tfx-penguin-gz", {"train": 234, "eval": 100}, None, "Example"),
        ("tfx-sequence-gz", {"train": 10_500, "eval": 4500}, None, "SequenceExample"),
    ],
)
def test_public_records_have_their_stated_counts(shared, name, splits, boxes, message):
    found = tfprep.inspect(shared / "records" / name).to_json()
    assert {split: it["records"] for split, it in found["splits"].items()} == splits
    assert (found["boxes"], found["message"]) == (boxes, message)
    verified = tfprep.verify(shared / "records" / name, images=name == "tfod-raccoon")
    assert (verified.ok, verified.records) == (True, sum(splits.values()))


def test_one_hot_labels_count_by_their_place(tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"label": row} for row in np.eye(4, dtype=int)[[3, 2, 3]]])
    assert tfprep.inspect(tmp_path).class_counts == {"2": 1, "3": 2}


def test_minus_one_is_a_class_where_none_are_named(tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"label": -1}, {"label": 1}])
    assert tfprep.inspect(tmp_path).class_counts == {"-1": 1, "1": 1}


def test_serialized_tensors_are_neither_text_nor_examples(tmp_path):
    tensor = b"\x08\x04\x22\x20" + b"\x01" * 32
    write_records(tmp_path / "inside.tfrecord", [{"x": tensor}])
    write_records(tmp_path / "bare.tfrecord", [tensor])
    assert tfprep.inspect(tmp_path / "inside.tfrecord").samples[0].features == {"x": "<36 B of binary data>"}
    assert tfprep.inspect(tmp_path / "bare.tfrecord").message is None
