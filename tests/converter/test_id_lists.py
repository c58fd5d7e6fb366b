"""Class ids follow the list nearest to them in every format, and lists that differ are joined by name."""

import io
import json

import numpy as np
import pytest

import tfprep
from tests.support.masks import photo
from tests.support.pictures import noise
from tests.support.sources import write
from tfprep.errors import DataError

TRAIN = ["cat", "dog", "fox"]
VAL = ["Fox", "cat", "dog"]


def table(split, cells):
    rows = [f'{split}{at}.jpg,"{cell}"' for at, cell in enumerate(cells)]
    images = {f"{split}{at}.jpg": photo(10 * len(split) + at) for at in range(len(cells))}
    return images | {"labels.csv": "\n".join(["file,label", *rows])}


def plain_ids(split, ids):
    return table(split, ids)


def one_hot(split, ids):
    return table(split, [str([int(at == number) for at in range(3)]) for number in ids])


def arrays(split, ids):
    file = io.BytesIO()
    np.savez(file, x=[noise(8, 8, 3, seed=10 * len(split) + at) for at in range(len(ids))], y=ids)
    return {"data.npz": file.getvalue()}


def as_text(names):
    return {"classes.txt": "\n".join(names)}


def as_json(names):
    return {"id2label.json": json.dumps(dict(enumerate(names)) | {"note": "from the paper"})}


def names_in(result, split):
    classes = result.manifest.classes
    return [classes[sample["label"]] for sample in tfprep.samples(result, split=split)]


@pytest.mark.parametrize("given", ["one folder", "a folder each", "a file each"])
@pytest.mark.parametrize("listed", [as_text, as_json])
@pytest.mark.parametrize("labelled", [plain_ids, one_hot, arrays])
def test_each_split_follows_its_own_list(tmp_path, labelled, listed, given):
    sources = {}
    for split, names, ids in ("train", TRAIN, [0, 1, 2]), ("val", VAL, [2, 1]):
        files = labelled(split, ids)
        home = write(tmp_path / "source" / split, files | listed(names))
        sources[split] = home / list(files)[-1] if given == "a file each" else home
    source = tmp_path / "source" if given == "one folder" else sources
    result = tfprep.convert(source, tmp_path / "out", shuffle=False, workers=1)
    assert list(result.manifest.classes) == names_in(result, "train") == TRAIN
    assert names_in(result, "val") == ["dog", "cat"]


def test_maps_that_count_from_1_name_only_labels_that_do(tmp_path):
    for split, names in ("train", TRAIN), ("val", VAL):
        from_1 = {"id2label.json": json.dumps(dict(enumerate(names, 1)))}
        write(tmp_path / "source" / split, table(split, [1, 2]) | from_1)
    result = tfprep.convert(tmp_path / "source", tmp_path / "out", shuffle=False, workers=1)
    assert (names_in(result, "train"), names_in(result, "val")) == (["cat", "dog"], ["fox", "cat"])
    from_0 = write(tmp_path / "source/train", table("train", [0, 1]))
    assert tfprep.convert(from_0, tmp_path / "bare", workers=1).manifest.classes == ("0", "1")


@pytest.mark.parametrize(
    "broken", [{"classes.txt": ""}, {"id2label.json": ""}, {"id2label.json": '{"0": null}'}]
)
def test_a_broken_list_is_not_replaced_by_that_of_another_split(tmp_path, broken):
    write(tmp_path / "source/train", table("train", [0, 1]) | as_text(TRAIN))
    write(tmp_path / "source/val", table("val", [0, 1]) | broken)
    with pytest.raises(DataError, match=rf"val.{min(broken)}"):
        tfprep.convert(tmp_path / "source", tmp_path / "out")


def test_several_ids_in_a_cell_follow_the_list(tmp_path):
    write(tmp_path / "source/train", table("train", ["0", "1 2"]) | as_text(TRAIN))
    write(tmp_path / "source/val", table("val", ["0 1"]) | as_text(VAL))
    result = tfprep.convert(tmp_path / "source", tmp_path / "out", workers=1)
    assert result.manifest.splits["val"].class_counts == {"cat": 1, "fox": 1}


def test_ids_without_a_list_stop_beside_lists_that_differ(tmp_path):
    for split, more in ("train", as_text(TRAIN)), ("val", as_text(VAL)), ("test", {}):
        write(tmp_path / "source" / split, table(split, [0, 1]) | more)
    with pytest.raises(DataError, match=r"which one \S*test.labels\.csv"):
        tfprep.convert(tmp_path / "source", tmp_path / "out")


def test_a_list_beside_a_file_is_watched_and_can_be_ignored(tmp_path):
    file = write(tmp_path / "source", table("train", [0, 2])) / "labels.csv"
    assert tfprep.convert(file, tmp_path / "out", workers=1).manifest.classes == ("0", "1", "2")
    write(tmp_path / "source", as_text(TRAIN))
    assert list(tfprep.convert(file, tmp_path / "out", workers=1).manifest.classes) == TRAIN
    assert tfprep.convert(file, tmp_path / "bare", ignore=["classes.txt"]).manifest.classes == ("0", "1", "2")


@pytest.mark.parametrize("listed", [as_text, as_json])
@pytest.mark.parametrize("ids", [[0, 1], [0, 3]])
def test_a_list_of_another_length_beside_an_array_is_not_its_own(tmp_path, listed, ids):
    home = write(tmp_path / "downloads", arrays("train", ids) | listed(TRAIN))
    result = tfprep.convert(home / "data.npz", tmp_path / "out", shuffle=False, workers=1)
    assert names_in(result, "train") == list(map(str, ids))


def test_lists_that_differ_stop_until_it_is_clear_where_they_start(tmp_path):
    for split, names in ("train", TRAIN), ("val", VAL):
        write(tmp_path / "source" / split, table(split, [1, 2]) | as_text(names))
    write(tmp_path / "source/test", table("test", [-1, -1]))
    with pytest.raises(DataError, match="`1: cat`"):
        tfprep.convert(tmp_path / "source", tmp_path / "out")
    for split, names in ("train", TRAIN), ("val", VAL):
        write(tmp_path / "source" / split, as_text(f"{at}: {name}" for at, name in enumerate(names, 1)))
    result = tfprep.convert(tmp_path / "source", tmp_path / "out", shuffle=False, workers=1)
    assert (names_in(result, "train"), names_in(result, "val")) == (["cat", "dog"], ["fox", "cat"])


def test_names_may_be_amounts(tmp_path):
    coins = ["1 euro", "2 euro", "5 euro"]
    source = write(tmp_path / "source", table("train", [0, 1, 2]) | as_text(coins))
    assert list(tfprep.convert(source, tmp_path / "out", workers=1).manifest.classes) == coins


def test_a_background_line_does_not_name_the_boxes_of_id_1(tmp_path):
    rows = "file,label,xmin,ymin,xmax,ymax\na.jpg,1,1,2,9,9\na.jpg,2,3,4,9,9\na.jpg,2,5,4,9,9"
    source = write(tmp_path / "source", {"a.jpg": photo(), "boxes.csv": rows})
    classes = ["background", "dog", "cat"]
    with pytest.raises(tfprep.UsageError, match="--first-label 0"):
        tfprep.convert(source, tmp_path / "out", classes=classes)
    result = tfprep.convert(source, tmp_path / "out", classes=classes, first_label=0, workers=1)
    assert result.manifest.splits["train"].class_counts == {"dog": 1, "cat": 2}


def test_the_flag_may_spell_and_order_the_classes_otherwise(tmp_path):
    source = write(tmp_path / "source", table("train", [0, 1]) | as_text(["dog", "cat"]))
    result = tfprep.convert(source, tmp_path / "out", classes=["Cat", "Dog"], shuffle=False, workers=1)
    assert names_in(result, "train") == ["Dog", "Cat"]


@pytest.mark.parametrize(
    ("own", "is_in_doubt"), [("dog\ncat", True), ("cat", False), ("hen\ndog\ncat", False)]
)
def test_a_yolo_folder_with_the_same_classes_in_another_order_stops(tmp_path, own, is_in_doubt):
    files = {"data.yaml": "train: train/images\nnames: [cat, dog]", "train/labels/classes.txt": own}
    files |= {"train/images/a.jpg": photo(), "train/labels/a.txt": "0 .5 .5 .5 .5"}
    source = write(tmp_path / "source", files)
    ignore = []
    if is_in_doubt:
        with pytest.raises(DataError, match=r"--ignore train/labels/classes\.txt"):
            tfprep.convert(source, tmp_path / "out")
        ignore = ["train/labels/classes.txt"]
    result = tfprep.convert(source, tmp_path / "out", ignore=ignore, workers=1)
    assert result.manifest.splits["train"].class_counts == {"cat": 1}
