"""COCO, Pascal VOC and YOLO."""

import json

import pytest

from tests.support.sources import (
    FIXTURES,
    coco_json,
    labels,
    photos,
    read,
    read_files,
    reasons,
    samples,
    splits,
    voc_xml,
)
from tfprep.errors import DataError

BOX = [1, 2, 3, 4]
LINE = "0 0.5 0.5 0.2 0.4\n"
YOLO = photos("images/train/a.jpg", "images/val/b.jpg") | {
    "labels/train/a.txt": LINE,
    "labels/val/b.txt": LINE,
}
YOLO_SPLITS = {"images/train/a.jpg": "train", "images/val/b.jpg": "val"}


def test_roboflow_coco_drops_the_project_category(tmp_path):
    categories = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": "pets"},
        {"id": 2, "name": "unused", "supercategory": "pets"},
    ]
    text = coco_json({0: "a.jpg"}, [(0, 1, BOX)], categories)
    files = {f"{split}/_annotations.coco.json": text for split in ("train", "valid")}
    source = read_files(tmp_path, files | photos("train/a.jpg", "valid/a.jpg"))
    assert splits(source) == {"train/a.jpg": "train", "valid/a.jpg": "valid"}
    assert source.classes == ["cat", "unused"]


def test_a_coco_file_finds_the_images_beside_its_folder(tmp_path):
    source = read_files(tmp_path, FIXTURES["coco"].files, "annotations/instances_val2017.json")
    assert (splits(source), source.parts[0].ids.tolist(), source.notes) == ({"val2017/a.jpg": "val"}, [5], [])


def test_coco_names_what_it_leaves_out(tmp_path):
    text = coco_json({1: "a.jpg", 2: "gone.jpg", 3: "c.jpg"}, [("1", 1.0, BOX), (3, 1, [1, 2]), (8, 1, BOX)])
    source = read_files(tmp_path, photos("a.jpg", "b.jpg", "c.jpg") | {"x.json": text})
    assert labels(source) == {"a.jpg": "cat"}
    assert reasons(source) == {
        "gone.jpg": "annotation without an image",
        "x.json": "annotation without an image",
        "b.jpg": "image without an annotation",
        "c.jpg": "annotation cannot be read",
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x.json": coco_json({1: "a.jpg"}, [(1, 7, BOX)])}, "category 7"),
        ({"x.json": coco_json({1: "z.jpg"}, [])}, "--images"),
        ({"x.json": coco_json({1: "a.jpg"}, [])[:-9]}, "not valid JSON"),
        ({"x.json": '{"images": [{"file_name": ' + "[" * 100_000}, "not valid JSON"),
        (dict.fromkeys(["x.json", "y.json"], coco_json({1: "a.jpg"}, [])), "several annotation files"),
        ({"x.json": coco_json({1: "a.jpg"}, []), "a.xml": voc_xml("a.jpg")}, "coco .* or voc .*--format"),
    ],
)
def test_bad_coco(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        read_files(tmp_path, photos("a.jpg") | files)


def test_voc_beside_its_images(tmp_path):
    head = "<difficult>1</difficult><part><name>head</name><bndbox><xmin>9</xmin></bndbox></part><bndbox>"
    files = {
        "train/a.xml": voc_xml("a.jpg", ("café", "1,5", 2, 3, 4)).replace("<bndbox>", head).encode("utf-16"),
        "test/other.xml": b'<?xml version="1.0" encoding="gbk"?>'
        + voc_xml("a.jpg", ("猫", *BOX)).encode("gbk"),
    }
    source = read_files(
        tmp_path, files | photos("train/a.jpg", "train/empty.jpg", "test/a.jpg"), keep_unannotated=True
    )
    assert [(sample.split, sample.name, sample.boxes) for sample in samples(source)] == [
        ("test", "test/a.jpg", (("猫", *BOX),)),
        ("train", "train/a.jpg", (("café", 1.5, 2, 3, 4),)),
        ("train", "train/empty.jpg", ()),
    ]
    assert source.parts[1].objects[0].fields["difficult"][0] == 1


@pytest.mark.parametrize(
    ("xml", "detail"),
    [
        ('<!DOCTYPE annotation [<!ENTITY e "cat">]>' + voc_xml("b.jpg", ("&e;", *BOX)), "entities"),
        (voc_xml("b.jpg", ("cat", *BOX))[:-4], "not valid XML"),
        (voc_xml("b.jpg", ("cat", 1, 2, "nan", 4)), "xmax is 'nan'"),
        (voc_xml("b.jpg", ("cat", 1, 2, "1e308", 4)), "xmax is '1e308'"),
    ],
)
def test_an_image_with_a_bad_voc_file_is_not_taken_as_background(tmp_path, xml, detail):
    source = read_files(tmp_path, photos("a.jpg", "b.jpg") | {"a.xml": voc_xml("a.jpg"), "b.xml": xml})
    [note] = source.notes
    assert (list(labels(source)), note.file) == (["a.jpg"], "b.jpg")
    assert detail in note.detail


def test_voc_image_sets_account_for_every_image(tmp_path):
    source = read_files(tmp_path, FIXTURES["voc"].files | {"ImageSets/Main/train.txt": "a.jpg\r\ngone\r\n"})
    assert reasons(source) == {
        "gone": "listed image is missing",
        "JPEGImages/b.jpg": "in no split's list",
    }


@pytest.mark.parametrize(
    ("more", "given"),
    [
        ({"d.yaml": "path: ../datasets/x\ntrain: images/train\nval: images/val\ntest:\nnames:\n  0: no"}, ""),
        (
            {"d.yaml": "train: C:\\x\\images\\train\nval: [./images/val/]\ntest: test/images\nnames: [no]"},
            "d.yaml",
        ),
        (
            {
                "d.yml": "train: t.txt\nval: v.txt\nnames: [no]",
                "t.txt": "./images/train/a.jpg",
                "v.txt": "/x/b.jpg",
            },
            "",
        ),
        ({"d.yaml": "names: [no]"}, ""),
        ({"classes.txt": "no\n"}, ""),
    ],
)
def test_yolo_layouts(tmp_path, more, given):
    source = read_files(tmp_path, YOLO | more, given)
    assert (splits(source), source.classes, source.notes) == (YOLO_SPLITS, ["no"], [])


@pytest.mark.parametrize(
    "paths",
    [
        "path: ../set\ntrain: images/train\nval: images/val",
        "train: ../set/images/train\nval: ../set/images/val",
    ],
)
def test_a_yolo_file_leads_to_a_dataset_elsewhere(tmp_path, paths):
    files = {f"set/{path}": data for path, data in YOLO.items()} | {
        "configs/d.yaml": paths + "\nnames: [cat]"
    }
    assert splits(read_files(tmp_path, files, "configs/d.yaml")) == YOLO_SPLITS


def test_yolo_beside_its_images_without_names(tmp_path):
    files = photos("a.jpg", "b.jpg", "c.jpg") | {"a.txt": LINE, "b.txt": "0 320 240 50 50", "gone.txt": LINE}
    source = read_files(tmp_path, files)
    assert labels(source) == {"a.jpg": "0", "c.jpg": ""}
    assert reasons(source) == {
        "b.jpg": "annotation cannot be read",
        "gone.txt": "label file without an image",
    }


def test_captions_beside_photos_are_not_yolo(tmp_path):
    with pytest.raises(DataError, match=r"a/1\.txt.*--keep-column txt"):
        read_files(tmp_path, photos("a/1.jpg", "b/1.jpg") | {"a/1.txt": "2 cats"})


@pytest.mark.parametrize("tail", ["0.9", "0.1 0.1 2", "0.1 0.1 2 0.9 0.9 1"])
def test_yolo_confidence_and_key_points_are_no_outline(tmp_path, tail):
    [sample] = samples(
        read_files(tmp_path, photos("a.jpg") | {"a.txt": f"{LINE.strip()} {tail}"}, min_score=0.5)
    )
    assert sample.boxes == (("0", 0.4, 0.3, 0.6, 0.7),)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("names: {1: cat}", r"a\.txt: line 1 has the class id 0"),
        ("nc: 2\nnames: [cat]", "`nc` is 2"),
        ("names: !!python/object/apply:list [[cat]]", "tags are not expanded"),
        ("names: " + "[" * 100, "nests deeper"),
        ("a: &a [x, x]\nb: &b [*a, *a]\nnames: [*b, *b]", "entry 0 of `names`"),
        ("names: [cat", "not valid YAML"),
        ("train: nowhere\nnames: [cat]", "no images are at nowhere"),
    ],
)
def test_bad_yolo(tmp_path, config, message):
    with pytest.raises(DataError, match=message):
        read_files(tmp_path, YOLO | {"data.yaml": config})


def test_a_yolo_list_holds_images_out_although_the_dataset_file_passes_over_it(tmp_path):
    files = photos("images/a.jpg", "images/b.jpg") | {"labels/a.txt": LINE, "labels/b.txt": LINE}
    files |= {"train.txt": "images/a.jpg", "test.txt": "images/b.jpg"}
    source = read_files(tmp_path / "1", files | {"data.yaml": "train: images\nnames: [cat]"})
    assert splits(source) == {"images/a.jpg": "train", "images/b.jpg": "test"}
    source = read_files(
        tmp_path / "2", files | {"data.yaml": "train: train.txt\ntest: test.txt\nnames: [cat]"}
    )
    assert (splits(source), source.warnings) == ({"images/a.jpg": "train", "images/b.jpg": "test"}, [])


@pytest.mark.parametrize(
    ("folder", "format", "counts", "boxes", "classes"),
    [
        ("mnist", "idx", {"test": 10000}, 0, 0),
        ("ants-bees", "folder", {"train": 245, "val": 153}, 0, 2),
        ("tables/banana", "table", {None: 126}, 0, 6),
        ("tables/cats-goats", "table", {"train": 2, "validation": 2, "test": 2}, 0, 0),
        ("detection/coco-tiny", "coco", {"train": 50, "val": 50}, 470 + 382, 80),
        ("detection/voc-bccd", "voc", {"train": 205, "val": 87, "test": 72}, 4888, 0),
        ("detection/yolo-cones", "yolo", {"train": 107, "val": 124, "test": 63}, 254 + 300 + 135, 2),
        ("records/tfds-mnist", "tfrecord", {"test": 10000}, 0, 0),
        ("records/tfod-raccoon", "tfrecord", {"test": 40}, 0, 0),
        ("records/tfx-penguin-gz", "tfrecord", {"train": 234, "eval": 100}, 0, 0),
        ("records/tfx-sequence-gz", "tfrecord", {"train": 10500, "eval": 4500}, 0, 0),
    ],
)
def test_real_sets_need_no_flags(tmp_path, shared, folder, format, counts, boxes, classes):
    source = read(tmp_path, shared / folder)
    assert (source.format, {part.split: len(part) for part in source.parts}) == (format, counts)
    assert sum(map(len, source.all_objects())) == boxes
    assert (len(source.classes), source.notes) == (classes, [])


def test_a_json_file_of_categories_alone_is_not_coco(tmp_path):
    notes = json.dumps({"categories": [{"id": 0, "name": "ant"}], "info": {"year": 2024}})
    files = {"labels/a.txt": "0 0.5 0.5 0.2 0.2", "classes.txt": "ant", "notes.json": notes}
    source = read_files(tmp_path, photos("images/a.jpg") | files)
    assert (source.format, list(source.classes), source.warnings) == ("yolo", ["ant"], [])


def test_coco_may_start_with_a_long_list_of_categories(tmp_path):
    categories = [{"id": number, "name": f"class {number}"} for number in range(3000)]
    stored = {"categories": categories, "images": [{"id": 1, "file_name": "a.jpg"}], "annotations": []}
    assert read_files(tmp_path, photos("a.jpg") | {"all.json": json.dumps(stored)}).format == "coco"
