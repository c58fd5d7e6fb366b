"""Class ids, splits and duplicates."""

import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfprep
from tests.support.converted import arrays, examples, labels_by_name, manifest, pngs, raw, report
from tests.support.diagnostics import codes, said
from tests.support.sources import write


def converted(tmp_path, files, **options):
    return tfprep.convert(write(tmp_path / "source", files), tmp_path / "out", **options)


def test_one_sorted_class_map_serves_all_splits(tmp_path):
    result = converted(
        tmp_path, pngs("train/b/1.png", "train/B/2.png", "train/é/3.png", "val/b/4.png", "val/a/5.png")
    )
    assert (tmp_path / "out/labels.txt").read_text() == "B\na\nb\né\n"
    assert labels_by_name(tmp_path / "out", "val") == {"val/b/4.png": [2], "val/a/5.png": [1]}
    assert "'B' and 'b'" in said(result.warnings, "CLASSES_DIFFER_BY_CASE")
    assert ": a." in said(result.warnings, "TRAIN_LACKS_CLASSES")
    assert ": B, é." in said(result.remarks, "SPLIT_LACKS_CLASSES")


def test_a_class_that_another_split_spaces_otherwise_is_one_class(tmp_path):
    files = pngs("train/red_fox/1.png", "train/cat/2.png", "val/Red fox/3.png", "val/cat/4.png")
    assert converted(tmp_path, files).manifest.classes == ("cat", "red_fox")
    assert labels_by_name(tmp_path / "out", "val") == {"val/Red fox/3.png": [1], "val/cat/4.png": [0]}


def test_a_class_file_pins_the_order_and_a_label_outside_it_names_its_row(tmp_path):
    files = pngs("1.png", "2.png") | {"labels.csv": "file,label\n1.png,cat\n2.png,dog\n"}
    (classes := tmp_path / "classes.txt").write_text("dog\nemu\ncat\n")
    converted(tmp_path, files, classes=classes, first_label=1)
    assert labels_by_name(tmp_path / "out") == {"1.png": [3], "2.png": [1]}
    classes.write_text("cat\n")
    with pytest.raises(tfprep.DataError, match=r"labels\.csv: (row|line) 3.*'dog' is not in --classes"):
        converted(tmp_path, files, classes=classes)


@pytest.mark.parametrize(
    ("labels", "options", "ids", "classes"),
    [
        ([3, 1], {}, [3, 1], "0123"),
        ([2, 0], {"classes": list("abc")}, [2, 0], "abc"),
        ([2, 1], {"classes": list("ab"), "first_label": 1}, [2, 1], "ab"),
        ([1, 0], {"first_label": 1}, [2, 1], "01"),
        ([7, 3], {"classes": list("73")}, [0, 1], "73"),
    ],
)
def test_integer_labels_are_the_ids(tmp_path, labels, options, ids, classes):
    result = raw(arrays(tmp_path / "a.npz", labels), tmp_path / "out", shuffle=False, **options)
    assert [example["label"][0] for example in examples(tmp_path / "out")] == ids
    assert result.manifest.classes == tuple(classes)


@pytest.mark.parametrize(("labels", "options"), [([0, 2], {"classes": list("ab")}), ([0, 10**12], {})])
def test_an_integer_label_with_no_class_is_an_error(tmp_path, labels, options):
    with pytest.raises(tfprep.DataError, match=f"label {labels[1]} is outside"):
        raw(arrays(tmp_path / "a.npz", labels), tmp_path / "out", **options)


def test_numbered_folders_sort_as_text_with_a_warning(tmp_path):
    result = converted(tmp_path, pngs("2/a.png", "10/b.png"))
    assert result.manifest.classes == ("10", "2")
    assert codes(result.warnings) == ["NUMBERS_SORTED_AS_TEXT"]


def test_unlabelled_samples_never_become_class_0(tmp_path):
    converted(tmp_path / "flat", pngs("1.png"))
    assert "image/class/label" not in examples(tmp_path / "flat/out")[0]
    converted(tmp_path / "mixed", pngs("train/a/1.png", "train/b/2.png", "test/3.png"))
    assert labels_by_name(tmp_path / "mixed/out", "test") == {"test/3.png": [-1]}
    converted(tmp_path, pngs("1.png", "2.png") | {"labels.csv": "file,label\n1.png,cat\n2.png,\n"})
    assert labels_by_name(tmp_path / "out") == {"1.png": [0]}
    assert [(line["file"], line["action"]) for line in report(tmp_path / "out")] == [("2.png", "rejected")]


def test_several_labels_and_kept_columns(tmp_path):
    table = "file,tags,age,note\n1.png,dog|cat,3,x\n2.png,dog,4,y\n3.png,,5,z\n"
    files = pngs("1.png", "2.png", "3.png") | {"labels.csv": table}
    converted(tmp_path, files, label_column="tags", label_separator="|", keep_columns=["age", "note"])
    found = {(*e["age"], *e["note"]): e["image/class/text"] for e in examples(tmp_path / "out")}
    assert found == {(3, b"x"): [b"cat", b"dog"], (4, b"y"): [b"dog"], (5, b"z"): []}
    assert manifest(tmp_path / "out")["splits"]["train"]["class_counts"] == {"cat": 1, "dog": 2}


def test_a_kept_column_cannot_replace_a_feature(tmp_path):
    files = pngs("1.png") | {"labels.csv": "file,label,width\n1.png,cat,3\n"}
    with pytest.raises(tfprep.UsageError, match="--keep-column width"):
        converted(tmp_path, files, schema="raw", keep_columns=["width"])


def test_names_of_any_bytes_are_stored_as_one_line_of_text(cli, tmp_path):
    latin = os.fsdecode(b"caf\xe9")
    files = pngs(f"{latin}/{latin}.png", "猫/一.png", "a\nb\x1b[2J/1.png") | {f"猫/{latin}.jpg": b""}
    done = cli("convert", write(tmp_path / "source", files), out := tmp_path / "out")
    assert (out / "labels.txt").read_text().splitlines() == [r"a\nb\x1b[2J", r"caf\xe9", "猫"]
    assert labels_by_name(out)[r"caf\xe9/caf\xe9.png"] == [1]
    assert report(out)[0]["file"] == r"猫/caf\xe9.jpg"
    assert "\x1b" not in done.stderr


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.integers(0, 9))
def test_a_split_is_stratified_and_loses_nothing(tmp_path_factory, counts, seed):
    folder, counts = tmp_path_factory.mktemp("split"), [20, *counts]
    source = arrays(folder / "a.npz", np.repeat(np.arange(len(counts)), counts))
    shares = {"train": 0.7, "val": 0.2, "test": 0.1}
    splits = raw(source, folder / "out", split=shares, seed=seed, dry_run=True).manifest.splits
    for label, count in enumerate(counts):
        got = {name: split.class_counts.get(str(label), 0) for name, split in splits.items()}
        assert sum(got.values()) == count
        assert got["train"] > 0
        assert all(abs(got[name] - share * count) < 1 for name, share in shares.items())


def test_rounding_evens_out_over_small_classes(tmp_path):
    source = arrays(tmp_path / "a.npz", np.repeat(np.arange(100), 2))
    splits = raw(source, tmp_path / "out", split="train=0.8,val=0.2").manifest.splits
    assert (splits["train"].records, splits["val"].records) == (160, 40)


@pytest.mark.parametrize("seed", range(3))
def test_identical_images_stay_in_one_split(tmp_path, seed):
    originals = pngs(*(f"{n % 2}/{n}.png" for n in range(16)))
    copies = {f"{n % 3 % 2}/copy{n}.png": data for n, data in enumerate(originals.values())}
    converted(tmp_path, originals | copies, split="train=0.5,val=0.5", seed=seed)
    for split in "train", "val":
        assert set(Counter(e["image/encoded"][0] for e in examples(tmp_path / "out", split)).values()) == {2}


def test_split_divides_only_train_and_replaces_no_split(tmp_path):
    test = {"x_test": np.zeros((3, 4, 4), np.uint8), "y_test": np.zeros(3, int)}
    source = arrays(tmp_path / "a.npz", [0] * 10, **test)
    splits = raw(source, tmp_path / "out", split="train=0.8,val=0.2").manifest.splits
    assert {name: split.records for name, split in splits.items()} == {"train": 8, "val": 2, "test": 3}
    with pytest.raises(tfprep.DataError, match="already has one"):
        raw(source, tmp_path / "out", split="train=0.8,test=0.2")
    with pytest.raises(tfprep.DataError, match="leaves val empty"):
        raw(source, tmp_path / "out", split="train=0.99,val=0.01", resplit=True)


def test_duplicates_across_splits_or_labels_are_reported_and_kept(tmp_path):
    one, two, three = pngs(1, 2, 3).values()
    files = {"train/a/1.png": one, "val/a/1.png": one, "train/a/2.png": two, "train/b/2.png": two}
    result = converted(tmp_path, files | {"val/b/3.png": three, "val/b/4.png": three}, keep_leaks=True)
    assert [(line["file"], line["action"], line["reason"]) for line in report(tmp_path / "out")] == [
        ("train/b/2.png", "duplicate", "same image with another label: b here, a in train/a/2.png"),
        ("val/a/1.png", "duplicate", "same image in another split: train/a/1.png in train"),
    ]
    assert result.to_json()["records"] == 6


@pytest.mark.parametrize(
    ("labels", "classes", "ids"),
    [
        ([-1, 0, 2], None, [0, 2]),
        ([-1, 1, 1], None, [0, 1, 1]),
        ([-1, 0, 1], ["-1", "0", "1"], [0, 1, 2]),
        ([-1, 0, 1], ["0", "1"], [0, 1]),
        ([-2, 0, 1], None, [0, 1, 2]),
    ],
)
def test_minus_one_is_no_label_unless_it_is_a_class(tmp_path, labels, classes, ids):
    result = raw(arrays(tmp_path / "a.npz", labels), tmp_path / "out", classes=classes, shuffle=False)
    assert [example["label"][0] for example in examples(tmp_path / "out")] == ids
    assert len(report(tmp_path / "out")) == len(labels) - len(ids)
    code = "MINUS_ONE_AS_NO_LABEL" if len(ids) < len(labels) else "NEGATIVE_LABELS_AS_NAMES"
    unused = ["CLASSES_UNUSED"] if 1 not in ids else []
    assert codes(result.diagnostics) == ([] if "-1" in (classes or ()) else [code, *unused])


def test_minus_one_beside_zero_and_one_stops_unless_it_fills_a_split(tmp_path):
    with pytest.raises(tfprep.DataError, match="-1 may be a class"):
        raw(arrays(tmp_path / "a.npz", [-1, 0, 1]), tmp_path / "out")
    source = arrays(tmp_path / "b.npz", [0, 1], x_test=np.full((1, 4, 4), 99, np.uint8), y_test=[-1])
    assert not raw(source, tmp_path / "out").warnings
    assert [example["label"][0] for example in examples(tmp_path / "out", "test")] == [-1]


def test_a_test_split_of_minus_ones_shifts_no_id(tmp_path):
    table = "file,label,split\n1.png,0,train\n2.png,1,train\n3.png,-1,test\n"
    converted(tmp_path, pngs("1.png", "2.png", "3.png") | {"labels.csv": table})
    assert labels_by_name(tmp_path / "out") == {"1.png": [0], "2.png": [1]}
    assert labels_by_name(tmp_path / "out", "test") == {"3.png": [-1]}


@pytest.mark.parametrize("classes", [None, list("abcdefghijk")])
def test_yolo_numbers_without_names_keep_their_order(tmp_path, classes):
    files = pngs("img/1.png") | {"labels/1.txt": "2 .5 .5 .2 .2\n10 .5 .5 .4 .4\n"}
    converted(tmp_path, files, classes=classes)
    [example] = examples(tmp_path / "out")
    assert example["image/object/class/label"] == [3, 11]
    assert example["image/object/class/text"] == ([b"c", b"k"] if classes else [b"2", b"10"])


def test_an_argument_takes_any_name_that_a_split_may_have(tmp_path):
    result = raw(f"val.v2={arrays(tmp_path / 'a.npz', [0, 1])}", tmp_path / "out")
    assert list(result.manifest.splits) == ["val.v2"]


def test_a_readme_fails_no_run(tmp_path):
    converted(tmp_path, pngs("a/1.png", "b/2.png") | {"README.dataset.txt": "x"}, on_bad="fail")
    assert report(tmp_path / "out") == []
    with pytest.raises(tfprep.DataError, match=r"readme\.png"):
        converted(tmp_path, {"a/readme.png": "x"}, on_bad="fail")


def test_the_encoding_of_the_classes_file_must_be_given(tmp_path):
    source, classes = arrays(tmp_path / "a.npz", [0, 1]), tmp_path / "classes.txt"
    classes.write_bytes("café\nthé\n".encode("cp1252"))
    with pytest.raises(tfprep.DataError, match="--text-encoding cp1252"):
        raw(source, tmp_path / "out", classes=classes)
    classes.write_bytes("猫\n狗\n".encode("gbk"))
    result = raw(source, tmp_path / "out", classes=classes, text_encoding="gbk")
    assert (result.manifest.classes, result.warnings) == (("猫", "狗"), ())
