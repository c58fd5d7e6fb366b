"""A table's geometry is read or refused, whatever its columns are called. Other numbers pass."""

import re

import pytest

from tests.support.pictures import noise, saved
from tests.support.sources import CLASSES_ALONE, labels, read_files
from tfprep.errors import DataError

IMAGES = dict.fromkeys((f"{at}.jpg" for at in range(4)), saved(noise(48, 64, 3), "JPEG"))


def read_table(tmp_path, header, cells, **options):
    """Each row has `cells`, with its own digit for `#`."""
    rows = [f"{at}.jpg,{cells.replace('#', str(at))}" for at in range(4)]
    return read_files(tmp_path, IMAGES | {"t.csv": "\n".join([f"file,{header}", *rows])}, **options)


def first_box(source):
    """The first box, as xmin, ymin, xmax and ymax."""
    return source.parts[0].objects.all.boxes[0, [1, 0, 3, 2]].tolist()


@pytest.mark.parametrize(
    "header",
    [
        "left,top,right,bottom",
        "bbox_x1,bbox_y1,bbox_x2,bbox_y2",
        "box_xmin,box_ymin,box_xmax,box_ymax",
        "x0,y0,x1,y1",
        "xtl,ytl,xbr,ybr",
        "Upper left corner X,Upper left corner Y,Lower right corner X,Lower right corner Y",
    ],
)
def test_corners_go_by_many_names(tmp_path, header):
    table = f"Annotation tag,{header}", "cat,10,8,30,2#"
    source = read_table(tmp_path, *table)
    assert (first_box(source), set(labels(source).values())) == ([10, 8, 30, 20], {"cat"})
    assert read_table(tmp_path, *table, **CLASSES_ALONE).parts[0].objects is None


@pytest.mark.parametrize("name", ["bounds", "bbox", "BoxesString"])
@pytest.mark.parametrize(
    "form", ['"({}, {}, {}, {})"', "{} {} {} {}", '"[({}, {}, {}, {})]"', "[{} {} {} {}]"]
)
def test_boxes_in_a_cell_are_read_once_their_form_is_settled(tmp_path, name, form):
    header = f"class,{name}"
    assert first_box(read_table(tmp_path, header, "cat," + form.format(40, 8, 60, "2#"))) == [40, 8, 60, 20]
    assert first_box(read_table(tmp_path, header, "cat," + form.format(40, 2, 20, "1#"))) == [40, 2, 60, 12]
    either = "cat," + form.format(10, 8, 30, "2#")
    with pytest.raises(DataError, match=r"could be xywh or xyxy.*--box-format xyxy"):
        read_table(tmp_path, header, either)
    assert first_box(read_table(tmp_path, header, either, box_format="xyxy")) == [10, 8, 30, 20]


def test_a_cell_may_hold_several_boxes_or_none(tmp_path):
    files = IMAGES | {"t.csv": "file,BoxesString,domain\n0.jpg,no_box,a\n1.jpg,10 8 30 24;1 2 9 9,b"}
    with pytest.raises(DataError, match=r"--label-column domain.*--keep-column domain"):
        read_files(tmp_path, files, box_format="xyxy")
    for options, name in ({"label_column": "domain"}, "b"), ({"keep_columns": ("domain",)}, "object"):
        objects = read_files(tmp_path, files, box_format="xyxy", **options).parts[0].objects
        assert (objects.counts[:2].tolist(), list(objects.all.labels)) == ([0, 2], [name, name])


def test_boxes_under_any_name_need_the_flag(tmp_path):
    with pytest.raises(DataError, match=r"shapes in face .*--box-format xyxy"):
        read_table(tmp_path, "face", "10 8 30 2#")
    assert first_box(read_table(tmp_path, "face", "10 8 30 2#", box_format="xyxy")) == [10, 8, 30, 20]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("geometry", '"[(10, #), (30, 8), (30, 24), (10, #)]"'),
        ("area", '"POLYGON ((10 #, 30 8, 30 24, 10 #))"'),
        ("trace", '"10,# 30,8 30,24"'),
        ("trace", '"[[0.1, 0.#], [0.3, 0.8], [0.3, 0.2]]"'),
        ("points", "10 # 30 8 30 24 10 24"),
        ("annotations", "\"[{'x': 1#, 'y': 8, 'width': 20, 'height': 16}]\""),
        ("nose_x,nose_y,chin_x,chin_y", "1#,8,12,30"),
        ("faceX,faceY,faceWidth,faceHeight", "1#,8,12,30"),
        ("x1,y1,x2,y2,x3,y3,x4,y4", "1#,8,30,12,28,24,8,20"),
    ],
)
def test_shapes_that_are_not_read_stop_the_run(tmp_path, header, cells):
    table = f"class,{header}", f"cat,{cells}"
    for options in {}, {"label_column": "class"}:
        with pytest.raises(DataError, match=re.escape(header.replace(",", ", ")) + " would not be read"):
            read_table(tmp_path, *table, **options)
    assert set(labels(read_table(tmp_path, *table, **CLASSES_ALONE)).values()) == {"cat"}


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("latitude,longitude", "50.8#,4.35"),
        ("location", '"(50.8#, 4.35)"'),
        ("geometry", "POINT (4.35 50.8#)"),
        ("geometry", '"POLYGON ((4.35 50.8#, 4.36 50.84, 4.36 50.85, 4.35 50.8#))"'),
        ("bounds", '"(4.35, 50.8#, 4.36, 50.85)"'),
        ("bounds", '"(50000#, 5630000, 501200, 5631200)"'),
        ("embedding", '"[0.#, 0.5, 0.25, 0.75]"'),
        ("clip", '"[0.#, -0.5, 0.25, 0.75, 1.5, -2]"'),
        ("mean_color", '"(12#, 30, 200, 255)"'),
        ("shape", '"(1, 3, 224, 224)"'),
        ("ratings", "1 5 3 #"),
        ("taken", "2020-01-0# 10:30"),
        ("host", "192.168.0.#"),
        ("accel_x,accel_y,accel_z,gyro_x,gyro_y,gyro_z", "1#,8,12,30,2,3"),
        ("tile_x,tile_y,width,height", "1#,8,64,48"),
        ("resolution_x,resolution_y,size_x,size_y", "7#,72,64,48"),
        ("left,top,right,bottom", "0,1,0,1"),
    ],
)
def test_other_numbers_are_no_geometry(tmp_path, header, cells):
    source = read_table(tmp_path, f"class,{header}", f"cat,{cells}")
    assert (source.parts[0].objects, set(labels(source).values())) == (None, {"cat"})
