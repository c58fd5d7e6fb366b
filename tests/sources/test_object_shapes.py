"""What COCO, VOC and YOLO state besides plain boxes: outlines, keypoints, sizes, ids and confidences."""

import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask

from tests.support.diagnostics import codes, said
from tests.support.drawn import corners_of, fields_of, keypoints_of, objects_of, outlines_of
from tests.support.sources import (
    BOXES_ALONE,
    coco_json,
    photos,
    read,
    read_files,
    reasons,
    splits,
    voc_xml,
    write,
)
from tfprep.errors import DataError

BOX = [1, 2, 3, 4]
TRIANGLE = [10, 10, 60, 10, 60, 40]
LINE = "0 0.5 0.5 0.2 0.4"
POSED = {"id": 1, "name": "cat", "keypoints": ["left_ear", "right_ear"], "skeleton": [[1, 2]]}


def coco_text(*annotations, categories=None, name="a.jpg"):
    stored = json.loads(coco_json({1: name}, [], categories))
    stored["images"][0] |= {"height": 50, "width": 100}
    stored["annotations"] = [{"image_id": 1, "category_id": 1, **item} for item in annotations]
    return json.dumps(stored)


def coco(tmp_path, *annotations, categories=None, **options):
    files = photos("a.jpg") | {"x.json": coco_text(*annotations, categories=categories)}
    return read_files(tmp_path, files, **options)


def yolo(tmp_path, rows, config="", **options):
    files = photos("a.jpg") | {"a.txt": rows, "data.yaml": f"names: [cat]\n{config}"}
    return read_files(tmp_path, files, **options)


def voc(tmp_path, inside, **options):
    text = f"<annotation><size><width>30</width><height>20</height></size>{inside}</annotation>"
    return read_files(tmp_path, photos("a.jpg") | {"a.xml": text}, **options)


def bndbox(*corners):
    return voc_xml("", ("", *corners)).partition("</name>")[2].partition("</object>")[0]


@settings(max_examples=40)
@given(mask=arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)), scale=st.integers(1, 40))
def test_run_lengths_give_the_mask_and_box_that_pycocotools_does(tmp_path_factory, mask, scale):
    mask = np.asfortranarray(mask.repeat(scale, 0).repeat(scale, 1), np.uint8)
    encoded = coco_mask.encode(mask)
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0))
    forms = encoded["counts"].decode(), np.diff(changes, prepend=0, append=mask.size).tolist()
    items = ({"bbox": [0, 0, 0, 0], "segmentation": {"size": mask.shape, "counts": it}} for it in forms)
    x, y, width, height = coco_mask.toBbox(encoded)
    source = coco(tmp_path_factory.mktemp("rle"), *items, keep_masks=True)
    for outline, corners in zip(outlines_of(source), corners_of(source), strict=True):
        assert np.array_equal(outline.mask(mask.shape), mask)
        assert corners[1:] == (x, y, x + width, y + height)


@pytest.mark.parametrize("shape", [[TRIANGLE], TRIANGLE, np.reshape(TRIANGLE, (3, 2)).tolist()])
def test_a_coco_outline_gives_its_box_and_is_held_only_on_request(tmp_path, shape):
    plain, kept = (coco(tmp_path, {"segmentation": shape}, keep_masks=keep) for keep in (False, True))
    assert corners_of(plain) == corners_of(kept) == [("cat", 10, 10, 60, 40)]
    assert (outlines_of(plain), codes(plain.remarks), kept.remarks) == ([None], ["OUTLINES_SKIPPED"], [])
    assert outlines_of(kept)[0].corners()[0].ravel().tolist() == TRIANGLE
    assert kept.parts[0].drawn_sizes.tolist() == [[50, 100]]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({}, "no bbox"),
        ({"bbox": BOX, "segmentation": [[1, 2, 3]]}, "`segmentation` is malformed"),
        ({"bbox": BOX, "segmentation": {"size": [2, 2], "counts": [1, 2]}}, "do not cover"),
        ({"bbox": BOX, "segmentation": {"size": [2, 2], "counts": "~"}}, "not compressed"),
        ({"bbox": BOX, "segmentation": {"size": [10**6] * 2, "counts": [10**12]}}, "up to"),
        ({"bbox": BOX, "keypoints": [1, 2, 7]}, "visibility"),
        ({"bbox": BOX, "keypoints": [1, 2, 2]}, "1 keypoints, and its category has 2"),
    ],
)
def test_a_coco_file_with_no_sound_annotation_says_why(tmp_path, item, cause):
    with pytest.raises(DataError, match=cause):
        coco(tmp_path, item, categories=[POSED], keep_masks=True, keep_keypoints=True)


def test_coco_fields_beside_the_box(tmp_path):
    source = coco(
        tmp_path,
        {"bbox": BOX, "area": "7.5", "ignore": 1, "iscrowd": True, "score": 0.4},
        {"bbox": BOX, "score": 0},
        {"bbox": [0, 4, 10, 2], "attributes": {"rotation": 90}, "ignore": 0, "area": "n/a"},
        min_score=0,
    )
    first, turned = fields_of(source, "area", "difficult", "is_crowd")
    assert (first, turned[1]) == ((7.5, 1, 1), None)
    assert corners_of(source)[1] == ("cat", 4, 0, 6, 10)
    expected = {"IGNORE_AS_DIFFICULT", "AREAS_SKIPPED"}
    assert expected <= set(codes(source.warnings + source.remarks))
    assert source.source_ids == {"cat": 1, "dog": 90}


def test_coco_in_fractions(tmp_path):
    item = {"bbox": [0.2, 0.2, 0.5, 0.5], "area": 0.25, "segmentation": [[0.2, 0.2, 0.7, 0.2, 0.7, 0.7]]}
    item["keypoints"] = [50, 25, 2, 0, 0, 0]
    source = coco(tmp_path, item, categories=[POSED], keep_masks=True, keep_keypoints=True)
    [outline] = outlines_of(source)
    assert (objects_of(source).in_pixels, outline.relative, fields_of(source, "area")) == (
        False,
        True,
        [(None,)],
    )
    assert keypoints_of(source) == [[[0.5, 0.5, 2], [0, 0, 0]]]
    assert "BOXES_AS_FRACTIONS" in codes(source.remarks)


@pytest.mark.parametrize("links", [[[1, 2]], [[0, 1]]])
def test_coco_categories_share_one_list_of_keypoints(tmp_path, links):
    categories = [POSED | {"skeleton": links}, {"id": 2, "name": "dog", "keypoints": ["tail", "left_ear"]}]
    items = ({"category_id": key, "keypoints": [1, 2, 2, 3, 4, 1]} for key in (1, 2))
    source = coco(tmp_path, *items, categories=categories, keep_keypoints=True)
    assert source.skeleton.to_json() == {
        "names": ["left_ear", "right_ear", "tail"],
        "skeleton": [[0, 1]],
        "flip_pairs": [[0, 1]],
    }
    assert keypoints_of(source) == [[[2, 1, 2], [4, 3, 1], [0, 0, 0]], [[4, 3, 1], [0, 0, 0], [2, 1, 2]]]
    assert corners_of(source)[0] == ("cat", 1, 2, 3, 4)


def test_several_sources_must_agree_on_keypoints_and_keep_the_ids_that_agree(tmp_path):
    def source(name, *categories):
        text = coco_text({"bbox": BOX, "keypoints": [1, 2, 2] * 2}, categories=categories, name=f"{name}.jpg")
        return write(tmp_path / name, photos(f"{name}.jpg") | {"x.json": text})

    one, two = (source(name, POSED, {"id": key, "name": "dog"}) for name, key in (("a", 2), ("b", 3)))
    merged = read(tmp_path, one, two, keep_keypoints=True)
    assert (merged.skeleton.names, merged.source_ids) == (("left_ear", "right_ear"), {"cat": 1})
    with pytest.raises(DataError, match="different keypoints"):
        read(tmp_path, one, source("c", POSED | {"keypoints": ["x", "y"]}), keep_keypoints=True)


@pytest.mark.parametrize("flag", ["keep_masks", "keep_keypoints", "wants_masks"])
def test_a_flag_with_nothing_to_keep_is_an_error(tmp_path, flag):
    with pytest.raises(DataError, match="no object here has"):
        coco(tmp_path / "coco", {"bbox": BOX, "segmentation": []}, **{flag: True})
    with pytest.raises(DataError, match="no object here has"):
        yolo(tmp_path / "yolo", LINE, **{flag: True})


def test_coco_results_are_named(tmp_path):
    results = json.dumps([{"image_id": 1, "category_id": 1, "bbox": BOX, "score": 0.5}])
    files = photos("a.jpg") | {"x.json": coco_text({"bbox": BOX}), "found.json": results}
    assert "found.json" in said(read_files(tmp_path, files).remarks, "COCO_FILES_UNREAD")
    with pytest.raises(DataError, match="COCO results"):
        read_files(tmp_path, files, "found.json")


def test_advice_for_several_coco_files_keeps_each_in_its_split(tmp_path):
    files = dict.fromkeys(["a_test.json", "b_test.json", "train.json"], coco_text())
    with pytest.raises(DataError, match=r"test=\S+a_test.json train=\S+train.json"):
        read_files(tmp_path, photos("a.jpg") | files)


@pytest.mark.parametrize(
    ("tail", "config", "points"),
    [
        ("0.45 0.55 0 0", "kpt_shape: [2, 2]", [[0.55, 0.45, 2], [0, 0, 0]]),
        ("0.45 0.55 1 0.1 0.2 0", "kpt_shape: [2, 3]", [[0.55, 0.45, 1], [0, 0, 0]]),
        ("0.45 0.55 2 0.1 0.2 1", "", [[0.55, 0.45, 2], [0.2, 0.1, 1]]),
    ],
)
def test_yolo_pose(tmp_path, tail, config, points):
    plain, kept = (yolo(tmp_path, f"{LINE} {tail}", config, **options) for options in (BOXES_ALONE, {}))
    assert corners_of(plain) == corners_of(kept) == [("cat", 0.4, 0.3, 0.6, 0.7)]
    assert (keypoints_of(plain), keypoints_of(kept)) == ([None], [points])
    assert "KEYPOINTS_SKIPPED" in codes(plain.remarks)
    assert "YOLO_WITHOUT_FLIPS" in codes(kept.remarks)


def test_yolo_names_and_pairs_its_keypoints(tmp_path):
    config = "kpt_shape: [3, 2]\nflip_idx: [2, 1, 0]\nkpt_names:\n  0: [port, bow, starboard]"
    skeleton = yolo(tmp_path, LINE + " 0.5" * 6, config, keep_keypoints=True).skeleton
    assert (skeleton.names, skeleton.pairs) == (("port", "bow", "starboard"), ((0, 2),))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", r"kpt_shape: \[17, 2\]"),
        ("kpt_shape: [2, 4]", "then 2 or 3"),
        ("kpt_shape: [3, 2]", "a box with its keypoints has 10"),
        ("kpt_shape: [2, 2]\nflip_idx: [1, 1]", "does not pair"),
        ("kpt_shape: [2, 2]\nkpt_names: {0: [a]}", "does not name"),
    ],
)
def test_bad_yolo_pose(tmp_path, config, message):
    with pytest.raises(DataError, match=message):
        yolo(tmp_path, LINE + " 0.5" * 4, config, keep_keypoints=True)


def test_yolo_says_when_an_outline_is_a_guess(tmp_path):
    turned = "0 0.5 0.1 0.9 0.5 0.5 0.9 0.1 0.5\n"
    source = yolo(tmp_path, turned, keep_masks=True)
    assert corners_of(source) == [("cat", 0.1, 0.1, 0.9, 0.9)]
    assert "YOLO_ROWS_AS_OUTLINES" in codes(source.remarks)
    assert int(outlines_of(source)[0].mask((100, 200)).sum()) == pytest.approx(6400, rel=0.02)
    assert "YOLO_ROWS_AS_OUTLINES" not in codes(yolo(tmp_path, turned + "0 0.1 0.1 0.2 0.1 0.2 0.2").remarks)


@pytest.mark.parametrize("config", [{"data.yaml": "train: train.txt\nval: val.txt\nnc: 3"}, {}])
def test_yolo_list_files_give_the_splits_without_names(tmp_path, config):
    files = photos("images/a.jpg", "images/b.jpg", "images/c.jpg") | config
    files |= {"labels/a.txt": LINE, "labels/b.txt": LINE, "train.txt": "./images/a.jpg", "val.txt": "x/b.jpg"}
    source = read_files(tmp_path, files)
    assert splits(source) == {"images/a.jpg": "train", "images/b.jpg": "val"}
    assert (source.classes, source.numbered) == ([*"012"] if config else ["0"], True)
    assert reasons(source) == {"images/c.jpg": "in no split's list"}


def test_a_yolo_id_past_nc_is_an_error(tmp_path):
    with pytest.raises(DataError, match="`nc`"):
        read_files(tmp_path, photos("a.jpg") | {"a.txt": "1" + LINE[1:], "d.yaml": "train: .\nnc: 1"})


@pytest.mark.parametrize(
    ("inside", "expected"),
    [
        (f"<name>a</name>{bndbox(1, 2, 3, 4)}{bndbox(5, 6, 7, 8)}", [("a", 1, 2, 3, 4), ("a", 5, 6, 7, 8)]),
        (f"<name>a</name>{bndbox(*BOX)}<name>b</name>{bndbox(*BOX)}", [("a", *BOX), ("b", *BOX)]),
        (f"<name>a</name>{bndbox(*BOX)}<deleted>1</deleted>", []),
        (
            "<name>a</name><polygon><pt><x>1</x><y>2</y></pt><pt><x>3</x><y>4</y></pt></polygon>",
            [("a", *BOX)],
        ),
        (
            "<name>a</name><robndbox><cx>5</cx><cy>5</cy><w>8</w><h>2</h><angle>1.5707963</angle></robndbox>",
            [("a", 4, 1, 6, 9)],
        ),
    ],
)
def test_every_box_of_a_voc_object_is_read(tmp_path, inside, expected):
    source = voc(tmp_path, f"<objects><object>{inside}</object></objects>")
    assert (corners_of(source), source.parts[0].drawn_sizes.tolist()) == (expected, [[20, 30]])


@pytest.mark.parametrize("flag", ["keep_masks", "wants_masks"])
def test_voc_polygons_are_outlines(tmp_path, flag):
    polygon = "<polygon><x1>1</x1><y1>2</y1><x2>9</x2><y2>2</y2><x3>9</x3><y3>8</y3></polygon>"
    [outline] = outlines_of(
        voc(tmp_path, f"<object><name>a</name>{bndbox(*BOX)}{polygon}</object>", **{flag: True})
    )
    assert outline.corners()[0].tolist() == [[1, 2], [9, 2], [9, 8]]


def test_voc_masks_are_named_or_kept(tmp_path):
    ids = np.uint8([[1, 255, 0, 0, 0, 2]])
    Image.fromarray(ids).save(mask := io.BytesIO(), "PNG")
    left, right = ("cat", 0, 0, 1, 1), ("dog", 5, 0, 6, 1)
    files = photos(*(f"JPEGImages/{name}.jpg" for name in "abc")) | {
        "Annotations/a.xml": voc_xml("a.jpg", left, right),
        "Annotations/b.xml": voc_xml("b.jpg", right, left),
        "Annotations/c.xml": voc_xml("c.jpg", left),
        **{
            f"Segmentation{kind}/{name}.png": mask.getvalue() for kind in ("Class", "Object") for name in "ab"
        },
    }
    plain = read_files(tmp_path, files)
    assert (plain.format, codes(plain.remarks)) == ("voc", ["VOC_OBJECT_MASKS_UNREAD"])
    assert read_files(tmp_path, files, wants_masks=True).format == "masks"
    kept = read_files(tmp_path, files, keep_masks=True)
    assert [outline.mask((1, 6)).tolist() for outline in outlines_of(kept)] == [
        (ids == n).tolist() for n in (1, 2)
    ]
    assert set(reasons(kept)) == {"JPEGImages/b.jpg", "JPEGImages/c.jpg"}


@pytest.mark.parametrize(
    ("name", "objects", "points"), [("coco-tiny", [99, 127], [573, 468]), ("yolo-pose", [7, 14], [92, 116])]
)
def test_real_keypoints(tmp_path, shared, name, objects, points):
    source = read(tmp_path, shared / "detection" / name, keep_keypoints=True)
    assert list(map(len, source.all_objects())) == objects
    assert [np.count_nonzero(own.keypoints[..., 2]) for own in source.all_objects()] == points
    assert (source.skeleton.names[15], len(source.skeleton.pairs)) == ("left_ankle", 8)
    assert len(set(map(frozenset, source.skeleton.edges))) == 19


@pytest.mark.parametrize(("name", "counts"), [("coco-tiny", [470, 382]), ("yolo-seg", [13, 17])])
def test_real_outlines(tmp_path, shared, name, counts):
    parts = read(tmp_path, shared / "detection" / name, keep_masks=True).parts
    assert [sum(map(bool, part.objects.all.masks)) for part in parts] == counts


@pytest.mark.parametrize(
    ("elements", "lost"),
    [
        ("<pose>Left</pose><occluded>1</occluded>", "occluded, pose"),
        ("<attributes><attribute><name>breed</name><value>pug</value></attribute></attributes>", "breed"),
        ("<pose>Unspecified</pose><occluded>0</occluded>", None),
    ],
)
def test_voc_names_the_attributes_that_it_leaves_out(tmp_path, elements, lost):
    xml = voc_xml("a.jpg", ("dog", 1, 2, 4, 6)).replace("</object>", elements + "</object>")
    source = read_files(tmp_path, photos("a.jpg") | {"a.xml": xml})
    assert [it.rpartition("not stored: ")[2] for it in source.remarks] == ([f"{lost}."] if lost else [])


def test_coco_keeps_cvats_flags_and_names_its_other_attributes(tmp_path):
    stored = json.loads(coco_json({1: "a.jpg"}, [(1, 1, [1, 1, 2, 2])] * 2))
    stored["annotations"][0]["attributes"] = {"difficult": True, "truncated": False, "occluded": True}
    source = read_files(tmp_path, photos("a.jpg") | {"a.json": json.dumps(stored)})
    assert fields_of(source, "difficult", "truncated") == [(1, 0), (None, None)]
    assert [it.rpartition("not stored: ")[2] for it in source.remarks] == ["occluded."]
