"""Formats that are recognised and not read: each is named, and none loses labels in silence."""

import json
import struct

import pytest

import tfprep
from tests.support.sources import labels, parquet, photos, read_files, write, zipped
from tfprep.errors import DataError

MATLAB = b"MATLAB 5.0 MAT-file, Platform: GLNXA64".ljust(124) + b"\0\1IM"
TASK = {"id": 1, "annotations": [{"completed_by": 1, "result": [{"from_name": "choice"}]}], "data": {}}
FILES = {
    "export.json": (json.dumps([TASK]), "a Label Studio export"),
    "min.json": (json.dumps([{"choice": "a", "annotator": 1, "annotation_id": 1}]), "a Label Studio export"),
    "a.tflite": (b"\x1c\0\0\0TFL3" + bytes(20), "a TFLite model"),
    "a.he5": (b"\x89HDF\r\n\x1a\n" + bytes(20), "an HDF5 file"),
    "data.mdb": (bytes(16) + struct.pack("<II", 0xBEEFC0DE, 1), "an LMDB database"),
    "a.mat": (MATLAB, "a MATLAB file"),
    "a.pt": (zipped({"a/version": "3", "a/data/0": "", "a/data.pkl": b"\x80\2."}), "a PyTorch weights file"),
    "old.ckpt": (b"\x80\2\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "a PyTorch weights file"),
    "a.safetensors": (struct.pack("<Q", 8) + b'{"a":{}}', "a PyTorch weights file"),
}
each_file = pytest.mark.parametrize("name", FILES)
CLASSES = photos("cat/a.jpg", "dog/a.jpg")


@each_file
def test_every_command_names_it(tmp_path, name):
    content, kind = FILES[name]
    file = write(tmp_path / "data", {name: content}) / name
    for source in file, file.parent:
        with pytest.raises(DataError, match=f"{name}: this is {kind}"):
            tfprep.convert(source, tmp_path / "out")
    with pytest.raises(DataError, match=kind):
        tfprep.inspect(file)
    with pytest.raises(DataError, match="PyTorch weights" if "PyTorch" in kind else kind):
        tfprep.export(tmp_path / "export", model=file, normalize="unit")


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith(".json")])
def test_a_stray_file_stops_no_dataset(tmp_path, name):
    source = read_files(tmp_path, {**CLASSES, f"stray-{name}": FILES[name][0]})
    assert list(labels(source).values()) == ["cat", "dog"]
    assert source.warnings == []


@pytest.mark.parametrize(
    "files",
    [
        {**photos("jpg/image_1.jpg", "jpg/image_2.jpg"), "imagelabels.mat": MATLAB, "setid.mat": MATLAB},
        {**photos("cars_train/1.jpg", "cars_test/1.jpg"), "devkit/cars_train_annos.mat": MATLAB},
        {**photos("1.jpg", "2.jpg"), "project-1.json": FILES["export.json"][0]},
    ],
    ids=["flowers", "cars", "label-studio"],
)
def test_labels_that_are_only_there_stop_the_run(tmp_path, files):
    with pytest.raises(DataError, match=r"would not be read.* give --ignore"):
        read_files(tmp_path, files)
    assert len(labels(read_files(tmp_path, files, format="folder", ignore=("setid.mat",)))) == 2


@pytest.mark.parametrize(
    "files", [{**CLASSES, "test_list.mat": MATLAB}, {**photos("a.jpg"), "a.mat": MATLAB}]
)
def test_a_file_that_may_hold_labels_or_splits_stops_the_run(tmp_path, files):
    with pytest.raises(DataError, match=r"\.mat .*loadmat"):
        read_files(tmp_path, files)


def test_the_routes_through_a_table_work(tmp_path):
    files = {**photos("jpg/1.jpg", "jpg/2.jpg"), "imagelabels.mat": MATLAB}
    table = "filename,label,split\n1.jpg,rose,train\n2.jpg,iris,test\n"
    assert list(labels(read_files(tmp_path, {**files, "a.csv": table}, "a.csv")).values()) == ["rose", "iris"]
    export = "annotator,choice,id,image\n1,rose,2,/data/upload/1/1.jpg\n1,iris,1,/data/upload/1/2.jpg"
    source = read_files(
        tmp_path, {"b.csv": export}, "b.csv", label_column="choice", images=tmp_path / "data/jpg"
    )
    assert labels(source) == {"1.jpg": "rose", "2.jpg": "iris"}


@pytest.mark.parametrize("content", ["", "<annotation"])
@pytest.mark.parametrize("name", ["annotations/instances_train.json", "Annotations/a.xml", "images/a.json"])
@pytest.mark.parametrize("folders", [["images"], ["train", "val"]])
def test_an_unreadable_annotation_is_never_passed_over(tmp_path, folders, name, content):
    try:
        found = read_files(tmp_path, {**photos(*(f"{it}/a.jpg" for it in folders)), name: content}).warnings
    except DataError as error:
        found = [str(error)]
    assert any(name in it for it in found)


def test_inspect_sends_parquet_to_convert(tmp_path):
    write(tmp_path / "data", {"train-00000-of-00001.parquet": parquet(label=[0])})
    for place in tmp_path / "data", tmp_path / "data/train-00000-of-00001.parquet":
        with pytest.raises(DataError, match=r"a Parquet table\. Run `tfprep convert`"):
            tfprep.inspect(place)
