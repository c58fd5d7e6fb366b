"""LabelMe and CVAT."""

import base64
import io
import json
import pickle
from html import escape

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from tests.support.diagnostics import codes, said
from tests.support.drawn import (
    corners_of,
    cvat_box,
    cvat_image,
    cvat_xml,
    fields_of,
    keypoints_of,
    labelme_json,
    objects_of,
    outlines_of,
    shape,
)
from tests.support.sources import (
    BOXES_ALONE,
    labels,
    photo,
    photos,
    read,
    read_files,
    reasons,
    samples,
    splits,
    zipped,
)
from tfprep.errors import DataError

SIZE = 20, 30
SQUARE = shape("cat", "rectangle", 0, 0, 10, 10)


def labelme(tmp_path, *shapes, **options):
    return read_files(tmp_path, photos("a.jpg") | {"a.json": labelme_json("a.jpg", *shapes)}, **options)


def cvat(tmp_path, *shapes, labels="", **options):
    text = cvat_xml(cvat_image("a.jpg", *shapes), labels=labels)
    return read_files(tmp_path, photos("images/a.jpg") | {"annotations.xml": text}, **options)


def png(pixels):
    Image.fromarray(np.uint8(pixels)).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


@pytest.mark.parametrize(
    ("drawn", "corners", "area"),
    [
        (shape("x", "rectangle", 12, 9, 2, 4), (2, 4, 12, 9), 50),
        (shape("x", "rectangle", 2, 4, 12, 4, 12, 9, 2, 9), (2, 4, 12, 9), 50),
        (shape("x", None, 2, 4, 12, 4, 2, 14), (2, 4, 12, 14), 50),
        (shape("x", "oriented_rectangle", 10, 0, 20, 10, 10, 20, 0, 10), (0, 0, 20, 20), 200),
        (shape("x", "circle", 10, 10, 13, 14), (5, 5, 15, 15), 78),
        (shape("x", "line", 2, 10, 12, 10), (2, 5, 12, 15), 100),
        (shape("x", "linestrip", 0, 5, 20, 5, 20, 20), (0, 5, 20, 20), 325),
        (shape("x", "mask", 3, 4, 5, 5, mask=png([[0, 1, 1], [0, 255, 0]])), (4, 4, 6, 6), 3),
    ],
)
def test_each_labelme_shape(tmp_path, drawn, corners, area):
    source = labelme(tmp_path, drawn, keep_masks=True)
    assert (source.format, corners_of(source)) == ("labelme", [("x", *corners)])
    assert int(outlines_of(source)[0].mask(SIZE).sum()) == pytest.approx(area, rel=0.11)
    assert source.parts[0].drawn_sizes.tolist() == [list(SIZE)]


@pytest.mark.parametrize(
    ("drawn", "corners", "area"),
    [
        (cvat_box("x", 2, 4, 12, 9), (2, 4, 12, 9), 50),
        (cvat_box("x", 5, 8, 15, 12, 'rotation="90"'), (8, 5, 12, 15), 40),
        ('<ellipse label="x" cx="10" cy="10" rx="8" ry="4" rotation="90"/>', (6, 2, 14, 18), 100),
        ('<polygon label="x" points="2,4;12,4;2.0,14"/>', (2, 4, 12, 14), 50),
        ('<polyline label="x" points="2,10;12,10"/>', (2, 5, 12, 15), 100),
        ('<mask label="x" rle="1, 2, 1, 1, 1" left="3" top="4" width="3" height="2"/>', (4, 4, 6, 6), 3),
    ],
)
def test_each_cvat_shape(tmp_path, drawn, corners, area):
    source = cvat(tmp_path, drawn, keep_masks=True)
    assert (source.format, corners_of(source)) == ("cvat", [("x", *corners)])
    assert int(outlines_of(source)[0].mask(SIZE).sum()) == pytest.approx(area, rel=0.11)


def test_a_cvat_box_turns_clockwise(tmp_path):
    [outline] = outlines_of(cvat(tmp_path, cvat_box("x", 0, 9, 20, 11, 'rotation="45"'), keep_masks=True))
    mask = outline.mask(SIZE)
    assert (mask[14, 14], mask[5, 14]) == (1, 0)


@settings(max_examples=25)
@given(pixels=arrays(bool, (4, 5)), left=st.integers(-6, 32), top=st.integers(-6, 22))
def test_a_painted_mask_lands_where_it_was_painted(tmp_path_factory, pixels, left, top):
    changes = np.flatnonzero(np.diff(pixels.ravel(), prepend=False))
    rle = ", ".join(map(str, np.diff(changes, prepend=0, append=pixels.size)))
    drawn = f'<mask label="x" rle="{rle}" left="{left}" top="{top}" width="5" height="4"/>'
    [outline] = outlines_of(cvat(tmp_path_factory.mktemp("mask"), drawn, keep_masks=True))
    expected = np.zeros((40, 50), bool)
    expected[top + 10 : top + 14, left + 10 : left + 15] = pixels
    assert np.array_equal(outline.mask(SIZE), expected[10:30, 10:40])


def test_shapes_of_one_label_and_group_are_one_object(tmp_path):
    shapes = [
        {**SQUARE, "group_id": 0},
        shape("dog", "rectangle", 1, 1, 2, 2, group_id=0),
        shape("cat", "mask", 20, 12, 20, 12, group_id=0, mask=png([[1]])),
        shape("__ignore__", "polygon", 0, 0, 9, 0, 9, 9),
        SQUARE,
    ]
    source = labelme(tmp_path, *shapes, keep_masks=True)
    assert corners_of(source) == [("cat", 0, 0, 21, 13), ("dog", 1, 1, 2, 2), ("cat", 0, 0, 10, 10)]
    assert outlines_of(source)[0].mask(SIZE).sum() == 101
    assert "REGIONS_SKIPPED" in codes(source.remarks)
    semantic = labelme(tmp_path, *shapes, wants_masks=True)
    assert list(objects_of(semantic).labels) == [it["label"] for it in shapes]
    assert labels(semantic) == {"a.jpg": "cat+dog"}


def test_cvat_draws_in_the_order_of_its_layers(tmp_path):
    source = cvat(tmp_path, cvat_box("top", more='z_order="1"'), cvat_box("low"), wants_masks=True)
    assert list(objects_of(source).labels) == ["low", "top"]


def test_points_join_their_group_or_the_shape_around_them(tmp_path):
    shapes = [
        shape("left_eye", "point", 1, 2),
        SQUARE,
        shape("dog", "rectangle", 15, 0, 20, 5, group_id=3),
        shape("right_eye", "point", 25, 7, group_id=3),
    ]
    source = labelme(tmp_path, *shapes, keep_keypoints=True)
    assert (source.skeleton.names, source.skeleton.pairs) == (("left_eye", "right_eye"), ((0, 1),))
    assert keypoints_of(source) == [[[2, 1, 2], [0, 0, 0]], [[0, 0, 0], [7, 25, 2]]]
    plain = labelme(tmp_path, *shapes, **BOXES_ALONE)
    assert (corners_of(plain), keypoints_of(plain)) == (corners_of(source), [None, None])
    assert "POINTS_SKIPPED" in codes(plain.remarks)


def test_points_alone_get_a_box_around_them(tmp_path):
    face = shape("nose", "point", 5, 6), shape("chin", "point", 7, 12)
    with pytest.raises(DataError, match="Leave out --schema"):
        labelme(tmp_path, *face, **BOXES_ALONE)
    assert corners_of(labelme(tmp_path, *face)) == [("object", 5, 6, 7, 12)]
    heads = labelme(tmp_path, *[shape("head", "point", 5, 6)] * 2, keep_keypoints=True)
    assert corners_of(heads) == [("head", 4.5, 5.5, 5.5, 6.5)] * 2


def test_a_cvat_skeleton_has_its_names_and_links(tmp_path):
    svg = '<line data-node-from="1" data-node-to="2"></line>' + "".join(
        f'<circle data-node-id="{node}" data-label-name="{name}"></circle>' for node, name in ("1a", "2c")
    )
    declared = f"<label><name>bug</name><type>skeleton</type><svg>{escape(svg)}</svg></label>" + "".join(
        f"<label><name>{name}</name><type>points</type><parent>bug</parent></label>" for name in "abc"
    )
    points = (
        '<points label="c" occluded="1" points="9,8"/><points label="a" points="1,2"/>'
        '<points label="b" outside="1" points="20,20"/>'
    )
    alone, grouped = (f'<skeleton label="bug" group_id="{group}">{points}</skeleton>' for group in (0, 4))
    box = cvat_box("moth", 0, 0, 12, 12, 'group_id="4"')
    source = cvat(tmp_path, alone, grouped, box, labels=declared, keep_keypoints=True)
    assert (source.classes, source.skeleton.names, source.skeleton.edges) == (["bug"], (*"abc",), ((0, 2),))
    assert corners_of(source) == [("bug", 1, 2, 9, 8), ("moth", 0, 0, 12, 12)]
    assert keypoints_of(source) == [[[2, 1, 2], [0, 0, 0], [8, 9, 1]]] * 2


def test_attributes_are_stored_or_named(tmp_path):
    source = labelme(tmp_path, {**SQUARE, "flags": {"difficult": True, "male": True, "old": False}})
    assert fields_of(source, "difficult")[0] == (1,)
    assert said(source.remarks, "ATTRIBUTES_SKIPPED").endswith(": male.")


def test_labelme_flags_alone_are_class_labels(tmp_path):
    files = {
        f"{name}.json": labelme_json(
            f"{name}.jpg", flags={it: it == on for it in ("__ignore__", "cat", "dog")}
        )
        for name, on in (("a", "cat"), ("b", "__ignore__"))
    }
    source = read_files(tmp_path, files | photos("a.jpg", "b.jpg", "c.jpg"))
    assert (labels(source), source.classes, source.parts[0].objects) == (
        {"a.jpg": "cat"},
        ["cat", "dog"],
        None,
    )
    assert set(reasons(source)) == {"b.jpg", "c.jpg"}


def test_cvat_tags_are_labels_if_alone_or_asked_for(tmp_path):
    declared = "".join(f"<label><name>{name}</name></label>" for name in ("day", "cat"))
    tag = '<tag label="day"/>'
    assert labels(cvat(tmp_path, tag)) == {"images/a.jpg": "day"}
    both = cvat(tmp_path, tag, cvat_box("cat"), labels=declared)
    assert (labels(both), both.classes) == ({"images/a.jpg": "cat"}, ["cat"])
    assert "TAGS_SKIPPED" in codes(both.remarks)
    asked = cvat(tmp_path, tag, cvat_box("cat"), labels=declared, label_column="tags")
    assert (labels(asked), asked.classes) == ({"images/a.jpg": "day"}, ["day"])


@pytest.mark.parametrize("packed", [False, True])
def test_embedded_images_are_read_where_the_file_is_absent(tmp_path, packed):
    files = photos("train/a.jpg", "val/b.jpg") | {
        "train/a.json": labelme_json("a.jpg", SQUARE, image=b"stale"),
        "train/b.json": labelme_json("C:\\x\\b.jpg", SQUARE, image=photo("one")),
        "val/d.json": labelme_json("d.png", SQUARE, image=photo("three")),
        "test/c.json": labelme_json("c.png", SQUARE, image=photo("two")).encode("utf-16"),
    }
    source = read_files(tmp_path, {"set.zip": zipped(files)} if packed else files)
    assert {(it.split, it.name, it.data) for it in samples(source)} == {
        ("train", "train/a.jpg", photo("train/a.jpg")),
        ("train", "train/b.jpg", photo("one")),
        ("val", "val/d.png", photo("three")),
        ("test", "test/c.png", photo("two")),
    }
    items = pickle.loads(pickle.dumps(source.parts[-1].items.take(np.array([0]))))
    assert items.sizes.tolist() == [len(data) for data in items.read()]


def test_one_labelme_file_is_one_image(tmp_path):
    files = photos("a.jpg", "b.jpg") | {"a.json": labelme_json("a.jpg", SQUARE)}
    assert labels(read_files(tmp_path, files, "a.json")) == {"a.jpg": "cat"}


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        (labelme_json("b.jpg", SQUARE)[:-9], "not valid JSON"),
        ("", "not valid JSON"),
        (labelme_json("b.jpg", shape("x", "blob", 1, 2)), "no known shape"),
        (labelme_json("b.jpg", {"label": "x", "points": [[1, "a"]]}), "`points` of 'x'"),
        (labelme_json("b.jpg", shape("x", "mask", 1, 2, 3, 4, mask="AAAA")), "not an image"),
        (labelme_json("b.jpg", SQUARE, SQUARE, shape("eye", "point", 1, 2)), "any of 2 objects"),
        (json.dumps({"imagePath": "b.jpg"}), "no list of `shapes`"),
    ],
)
def test_an_image_with_a_bad_labelme_file_is_not_taken_as_background(tmp_path, text, detail):
    good = labelme_json("a.jpg", SQUARE, shape("eye", "point", 1, 2))
    source = read_files(
        tmp_path, photos("a.jpg", "b.jpg") | {"a.json": good, "b.json": text}, keep_keypoints=True
    )
    [note] = source.notes
    assert (list(labels(source)), note.file) == (["a.jpg"], "b.jpg")
    assert detail in note.detail


def test_cvat_subsets_are_splits_and_tasks_keep_their_own_images(tmp_path):
    def task(subset):
        text = cvat_xml(cvat_image("frame_0", cvat_box("cat")))
        return text.replace("<task>", f"<task><subset>{subset}</subset>")

    files = {"one/annotations.xml": task("default"), "two/annotations.xml": task("Test")}
    source = read_files(tmp_path, files | photos("one/images/frame_0.PNG", "two/images/frame_0.PNG"))
    assert splits(source) == {"one/images/frame_0.PNG": "train", "two/images/frame_0.PNG": "test"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            cvat_xml('<track id="0" label="car"><box frame="0"/></track>'),
            "`CVAT for video`.*`CVAT for images`",
        ),
        (cvat_xml(cvat_image("a.jpg"))[:-3], "not valid XML"),
        (cvat_xml(cvat_image("z.jpg")), "--images"),
        (cvat_xml(cvat_image("a.jpg"), cvat_image("a.jpg")), "has two annotations"),
        (cvat_xml(cvat_image("a.jpg", cvat_box("x", "nan"))), "xtl is 'nan'"),
        (
            cvat_xml(cvat_image("a.jpg", '<mask label="x" rle="9" left="0" top="0" width="2" height="2"/>')),
            "cover",
        ),
    ],
)
def test_bad_cvat(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_files(tmp_path, photos("a.jpg") | {"annotations.xml": text})


@pytest.mark.parametrize(
    ("name", "images", "boxes", "classes"), [("labelme", 3, 12, 6), ("cvat", 100, 273, 20)]
)
def test_real_sets_give_their_answers(tmp_path, shared, name, images, boxes, classes):
    source = read(tmp_path, shared / "detection" / name)
    found = objects_of(source)
    assert (source.format, len(source.parts[0]), source.notes) == (name, images, [])
    assert (len(found), len(set(found.labels))) == (boxes, classes)
