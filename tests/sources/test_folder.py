import os

import pytest

from tests.support.diagnostics import said
from tests.support.sources import (
    labels,
    new_inputs,
    photo,
    photos,
    read,
    read_files,
    reasons,
    splits,
    write,
    zipped,
)
from tfprep.errors import DataError, UsageError
from tfprep.sources.class_names import read_class_names
from tfprep.sources.options import SourceOptions
from tfprep.storage.locate import locate


@pytest.mark.parametrize(
    ("paths", "expected_splits", "expected_labels"),
    [
        ("1.jpg 2.png", [None, None], ["", ""]),
        ("bus/1.jpg train/2.jpg", [None, None], ["bus", "train"]),
        ("a/x/1.jpg b/2.jpg", [None, None], ["a", "b"]),
        ("Test/1.jpg Train/a/2.jpg", ["test", "train"], ["", "a"]),
        ("test/1.jpg train/2.jpg", ["test", "train"], ["", ""]),
        ("train2017/a/1.jpg valid/train/2.jpg", ["train", "valid"], ["a", "train"]),
        ("seg_test/seg_test/a/1.jpg seg_train/seg_train/b/1.jpg", ["test", "train"], ["a", "b"]),
        ("1.jpg 2.jpg more/3.jpg", [None] * 3, [""] * 3),
        ("test/unknown/1.jpg train/a/1.jpg train/b/1.jpg", ["test", "train", "train"], ["", "a", "b"]),
        ("test/img/1.jpg train/a/1.jpg train/img/1.jpg", ["test", "train", "train"], ["img", "a", "img"]),
        ("a/1 b/2", [None, None], ["a", "b"]),
    ],
)
def test_layouts(tmp_path, paths, expected_splits, expected_labels):
    source = read_files(tmp_path, photos(*paths.split()))
    assert splits(source) == dict(zip(paths.split(), expected_splits, strict=True))
    assert list(labels(source).values()) == expected_labels


def test_what_is_in_no_class_is_named(tmp_path):
    files = photos("train/a/1.jpg", "train/a/2.jpg", "train/loose.jpg", "val/a/1.jpg", "docs/1.jpg")
    source = read_files(tmp_path, files | {"README": "x", "train/a/3.dat": "x", "train/other/a.bin": "x"})
    assert "train/a/3.dat" in labels(source)
    assert source.classes == ["a"]
    assert reasons(source) == {
        "docs/1.jpg": "outside the split folders",
        "train/loose.jpg": "outside the class folders",
    }


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("cat.0.jpg cat.1.jpg dog.0.jpg dog.1.jpg", "(cat, dog)"),
    ],
)
def test_labels_that_are_not_read_get_a_warning(tmp_path, paths, message):
    [warning] = read_files(tmp_path, photos(*paths.split())).warnings
    assert (warning.code, message in warning) == ("CLASSES_IN_NAMES", True)


def test_both_spellings_of_an_accent_are_one_class(tmp_path):
    assert read_files(tmp_path, photos("train/e\u0301/1.jpg", "val/é/1.jpg")).classes == ["é"]


def test_an_empty_class_keeps_its_id(tmp_path):
    (tmp_path / "data/b").mkdir(parents=True)
    source = read_files(tmp_path, photos("a/1.jpg", "c/1.jpg"))
    assert source.classes == ["a", "b", "c"]
    assert "data/b:" in said(source.warnings, "EMPTY_CLASS")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({".hidden.jpg": "x"}, "is empty"),
        (photos("train/a/1.jpg") | {"val/a/.keep": ""}, "the val split would be empty"),
        ({"notes.txt": "x"}, r"no images are here \(it holds notes.txt\)"),
        ({"a.zip": "x", "b.zip": "x"}, "Give each archive as a source"),
        (photos("set/a/1.jpg", "set/b/1.jpg") | {"README": "x"}, "one level too high. Try .*data/set "),
        (photos("set/train/a/1.jpg", "set/val/a/1.jpg", "other/1.jpg"), "one level too high"),
        (photos("train/a/1.jpg", "more/1.jpg"), "could be a split.*--format folder"),
    ],
)
def test_errors(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        read_files(tmp_path, files)


def test_a_missing_source_names_its_neighbour(tmp_path):
    with pytest.raises(DataError, match=r"no such file or directory\. Beside it is photos"):
        read_files(tmp_path, photos("photos/1.jpg"), "photo")


def test_links_are_followed_and_loops_survived(tmp_path):
    root = write(tmp_path / "data", photos("a/1.jpg", os.fsdecode(b"caf\xe9/\xff.jpg")))
    (root / "b").symlink_to(write(tmp_path / "elsewhere", photos("2.jpg")))
    (root / "a/loop").symlink_to(root)
    assert labels(read(tmp_path, root)) == {
        "a/1.jpg": "a",
        "b/2.jpg": "b",
        "caf\udce9/\udcff.jpg": "caf\udce9",
    }


def test_an_output_inside_the_source_changes_nothing(tmp_path):
    root = write(tmp_path / "data", photos("a/1.jpg", "b/1.jpg"))
    exclude = [root / "build/out", root / "build/out.d"]
    before = new_inputs(tmp_path, exclude).fingerprint(locate(root))
    write(root, {"build/out/x.jpg": "x", "build/out.d": "x"})
    (root / "latest").symlink_to(root / "build/out")
    assert (inputs := new_inputs(tmp_path, exclude)).fingerprint(locate(root)) == before
    assert read(tmp_path, root, inputs=inputs).classes == ["a", "b"]


def test_several_sources(tmp_path):
    write(tmp_path, photos("a/cat/1.jpg", "b/dog/2.jpg", "val/cat/1.jpg"))
    source = read(tmp_path, ("Train", tmp_path / "a"), ("test", tmp_path / "b"))
    assert splits(source) == {"cat/1.jpg": "train", "dog/2.jpg": "test"}
    assert (source.classes, source.warnings) == (["cat", "dog"], [])
    assert splits(read(tmp_path, tmp_path / "a", tmp_path / "val")) == {
        "a/cat/1.jpg": "train",
        "val/cat/1.jpg": "val",
    }
    assert splits(read(tmp_path, tmp_path / "a", tmp_path / "a")) == {"cat/1.jpg": None}


def test_a_named_split_must_be_one_split_and_a_file_name(tmp_path):
    root = write(tmp_path / "data", photos("train/a/1.jpg", "val/a/1.jpg"))
    with pytest.raises(DataError, match="has splits of its own"):
        read(tmp_path, ("train", root))
    with pytest.raises(UsageError, match="cannot name a split"):
        read(tmp_path, ("../x", root / "train"))


def test_an_archive_is_entered_past_its_readme(tmp_path):
    source = read_files(
        tmp_path, {"a.zip": zipped({"README": "x", "set/a/1.jpg": photo("1"), "set/b/1.jpg": photo("2")})}
    )
    assert (source.classes, reasons(source)) == (["a", "b"], {})


def test_flags_of_other_formats_are_refused(tmp_path):
    with pytest.raises(
        UsageError, match="read as `folder`, and --label-separator is for these formats: table"
    ):
        read_files(tmp_path, photos("a/1.jpg"), label_separator=";")


@pytest.mark.parametrize("options", [{"format": "jpeg"}, {"label_separator": ""}, {"keep_columns": "age"}])
def test_options_check_themselves(options):
    with pytest.raises(UsageError):
        SourceOptions(**options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_class_names(tmp_path, encoding):
    write(tmp_path, {"classes.txt": "zebra \r\n\r\ncafé noir\r007".encode(encoding)})
    assert read_class_names(locate(tmp_path / "classes.txt")) == ("zebra", "café noir", "007")


@pytest.mark.parametrize(
    ("files", "message"), [({}, "no such file"), ({"c": "\n"}, "no classes"), ({"c": "a\nb\na"}, "line 3")]
)
def test_bad_class_names(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        read_class_names(locate(write(tmp_path, files) / "c"))


def test_annotations_in_an_unknown_format_are_named(tmp_path):
    with pytest.raises(DataError, match=r"train/labelTxt/a\.txt"):
        read_files(tmp_path, photos("train/images/a.jpg") | {"train/labelTxt/a.txt": "gsd:0.1"})
    with pytest.raises(DataError, match="not start as COCO, LabelMe, VOC or CVAT"):
        read_files(tmp_path, {"labels.json": '{"a.jpg": "cat"}'}, "labels.json")
