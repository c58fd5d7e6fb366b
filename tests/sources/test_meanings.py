"""What boxes and labels mean is decided from evidence or convention, or else asked."""

import json

import numpy as np
import pytest

import tfprep
from tests.support.pictures import noise, saved
from tests.support.sources import labels, parquet, read_files, samples, voc_xml, write, zipped
from tfprep.box_formats import from_corners
from tfprep.errors import DataError


def image(height=100, width=100):
    return saved(noise(height, width, 3), "JPEG")


def images(count, content=None):
    return dict.fromkeys((f"{at}.jpg" for at in range(count)), content or image())


def table(header, rows):
    return {"t.csv": "\n".join([header, *(f"{at}.jpg,{row}" for at, row in enumerate(rows))])}


def coco(annotations, size=100):
    count = len(annotations)
    document = {
        "images": [
            {"id": at, "file_name": f"{at}.jpg", "width": size, "height": size} for at in range(count)
        ],
        "annotations": [{"image_id": at, "category_id": 1, **it} for at, it in enumerate(annotations)],
        "categories": [{"id": 1, "name": "cat"}],
    }
    return images(count) | {"a.json": json.dumps(document)}


def converted(tmp_path, files, **options):
    """The records, in the order of their names."""
    out = tfprep.convert(write(tmp_path / "s", files), tmp_path / "out", workers=1, shuffle=False, **options)
    return list(tfprep.samples(out))


def boxes(tmp_path, files, **options):
    return [
        record["boxes"].astype(float).round(3).tolist() for record in converted(tmp_path, files, **options)
    ]


def random_boxes(seed, count, size):
    points = np.random.default_rng(seed).uniform(0, 1, (count, 2, 2)) * size
    return np.sort(points, axis=1).reshape(-1, 4).round(1) + np.array([0, 0, 0.5, 0.5])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("form", ["xywh", "xyxy", "cxcywh", "yxyx"])
def test_twenty_boxes_show_their_form(tmp_path, form, seed):
    corners = random_boxes(seed, 20, (60, 120))
    rows = [f'cat,"{numbers}"' for numbers in from_corners(corners, form).tolist()]
    source = read_files(tmp_path, images(20, image(60, 120)) | table("file,label,bbox", rows))
    assert source.parts[0].objects.all.boxes == pytest.approx(corners)


def test_a_few_boxes_past_the_edge_leave_the_convention(tmp_path):
    found = boxes(tmp_path, coco([{"bbox": [60, 60, 70, 70]}, *[{"bbox": [10, 10, 30, 30]}] * 3]))
    assert found[:2] == [[[0.6, 0.6, 1, 1]], [[0.1, 0.1, 0.4, 0.4]]]


@pytest.mark.parametrize("evidence", [{"segmentation": [[10, 20, 30, 20, 30, 40]]}, {"area": 400}])
def test_an_outline_or_an_area_shows_corners(tmp_path, evidence):
    assert boxes(tmp_path, coco([{"bbox": [10, 20, 30, 40], **evidence}])) == [[[0.2, 0.1, 0.4, 0.3]]]


def test_columns_that_belie_their_names_need_the_flag(tmp_path):
    files = images(4) | table("file,label,xmin,ymin,xmax,ymax", ["cat,50,40,20,20"] * 4)
    with pytest.raises(DataError, match="--box-format xywh"):
        boxes(tmp_path, files)
    assert boxes(tmp_path, files, box_format="xywh")[0] == [[0.4, 0.5, 0.6, 0.7]]


def test_fractions_of_no_named_form_need_the_flag(tmp_path):
    files = images(3) | table("file,label,bbox", ['cat,"[0.5, 0.6, 0.8, 0.9]"'] * 3)
    with pytest.raises(DataError, match="could be xyxy or yxyx"):
        boxes(tmp_path, files)
    assert boxes(tmp_path, files, box_format="yxyx")[0] == [[0.5, 0.6, 0.8, 0.9]]


def test_percentages_are_not_taken_for_pixels(tmp_path):
    rows = [f"cat,{x},{y},{right},{bottom}" for y, x, bottom, right in random_boxes(0, 20, 99).tolist()]
    files = images(20, image(300, 400)) | table("file,label,xmin,ymin,xmax,ymax", rows)
    with pytest.raises(DataError, match="percentages"):
        read_files(tmp_path, files)
    assert len(samples(read_files(tmp_path, files, box_units="pixels"))) == 20


def test_an_image_in_other_units_than_the_rest_is_rejected(tmp_path):
    source = read_files(tmp_path, coco([{"bbox": [10, 10, 30, 30]}] * 2 + [{"bbox": [0.1, 0.1, 0.3, 0.3]}]))
    assert [(note.file, note.lost) for note in source.notes] == [("2.jpg", 1)]


def test_all_boxes_follow_a_stated_size_that_some_need(tmp_path):
    triangle = {"bbox": [100, 100, 80, 80], "segmentation": [[100, 100, 180, 100, 180, 180]]}
    files = coco([triangle, {"bbox": [20, 20, 40, 40]}], size=200)
    assert boxes(tmp_path, files) == [[[0.5, 0.5, 0.9, 0.9]], [[0.1, 0.1, 0.3, 0.3]]]
    assert converted(tmp_path, files, keep_masks=True)[0]["masks"].sum() == pytest.approx(800, rel=0.05)


def test_boxes_that_no_form_fits_stop_the_run(tmp_path):
    files = images(6) | {f"{at}.xml": voc_xml(f"{at}.jpg", ("cat", 50, 50, 300, 300)) for at in range(6)}
    with pytest.raises(DataError, match="far outside"):
        read_files(tmp_path, files)


def test_a_mask_that_misses_its_box_rejects_its_image(tmp_path):
    sound = {"bbox": [10, 10, 20, 20], "segmentation": [[10, 10, 30, 10, 30, 30]]}
    files = coco([sound, sound, {**sound, "bbox": [60, 60, 20, 20]}])
    assert len(converted(tmp_path, files, keep_masks=True)) == 2


def test_cvats_rotation_turns_a_voc_box(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes></object>"
    xml = voc_xml("0.jpg", ("ship", 10, 45, 90, 55)).replace("</object>", turn)
    assert boxes(tmp_path, images(1) | {"0.xml": xml}) == [[[0.1, 0.45, 0.9, 0.55]]]


@pytest.mark.parametrize(
    ("files", "form"),
    [
        ({"0.txt": "0 .5 .5 .8 .1 90"}, "cxcywh"),
        (table("file,label,cx,cy,w,h,angle", ["ship,50,50,80,10,1.57"]), "cxcywh"),
        (coco([{"bbox": [10, 45, 80, 10], "angle": 30}]), "xywh"),
    ],
    ids=["yolo", "table", "coco"],
)
def test_an_angle_is_never_dropped_unasked(tmp_path, files, form):
    with pytest.raises(DataError, match=f"angle.*--box-format {form}"):
        boxes(tmp_path, images(1) | files)
    assert boxes(tmp_path, images(1) | files, box_format=form) == [[[0.45, 0.1, 0.55, 0.9]]]


@pytest.mark.parametrize(
    "files",
    [
        coco([{"bbox": [10, 10, 20, 20], "score": score} for score in (0.9, 0.2)]),
        {"0.txt": "0 .5 .5 .2 .2 0.9", "1.txt": "0 .5 .5 .2 .2 0.2"},
        table("file,label,xmin,ymin,xmax,ymax,conf", ["cat,1,1,9,9,0.9", "cat,1,1,9,9,0.2"]),
        {
            f"{at}.xml": voc_xml(f"{at}.jpg", ("cat", 1, 1, 9, 9)).replace(
                "</name>", f"</name><score>{it}</score>"
            )
            for at, it in enumerate([0.9, 0.2])
        },
    ],
    ids=["coco", "yolo", "table", "voc"],
)
def test_scores_mark_predictions(tmp_path, files):
    with pytest.raises(DataError, match="--min-score"):
        boxes(tmp_path, images(2) | files)
    assert list(map(len, boxes(tmp_path, images(2) | files, min_score=0.5))) == [1, 0]


def test_predicted_classes_need_a_least_score_too(tmp_path):
    files = images(2) | table("file,class,class_id,score,error", ["cat,0,0.9,", "dog,1,0.4,"])
    with pytest.raises(DataError, match="--min-score"):
        read_files(tmp_path, files)
    assert labels(read_files(tmp_path, files, min_score=0.5)) == {"0.jpg": "cat"}


@pytest.mark.parametrize(("attributes", "is_crowd"), [({"occluded": False}, 0), (None, 1)])
def test_cvats_painted_masks_are_no_crowds(tmp_path, attributes, is_crowd):
    runs = {"size": [100, 100], "counts": [0, 1000, 9000]}
    files = coco([{"bbox": [0, 0, 10, 100], "iscrowd": 1, "attributes": attributes, "segmentation": runs}])
    assert read_files(tmp_path, files).parts[0].objects.all.fields["is_crowd"].tolist() == [is_crowd]


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("labels", ['"[0, 1, 1]"', '"[1, 0, 0]"', '"[0, 0, 0]"'], ["1+2", "0", ""]),
        ("label", ["[0. 1.]", "[1. 0.]", "[0. 1.]"], ["1", "0", "1"]),
        ("labels", ['"[False, True]"', '"[True, True]"', '"[True, False]"'], ["1", "0+1", "0"]),
        ("labels", ['"[0, 1]"', "[1]", "[0]"], ["0+1", "1", "0"]),
        ("label", ["1", "NA", "0"], ["1", "", "0"]),
        ("label", ["NA", "EU", "US"], ["NA", "EU", "US"]),
        ("label", ["cat|dog", "cat", "eel"], ["cat+dog", "cat", "eel"]),
        ("label", ["3 17", "3", "5"], ["17+3", "3", "5"]),
        ("label", ["hot dog", "dog", "sea lion"], ["hot dog", "dog", "sea lion"]),
        ("class", ["1.1", "1.2", "2.1"], ["1.1", "1.2", "2.1"]),
        ("caption", ["a cat", "a dog", "an eel"], ["", "", ""]),
    ],
)
def test_what_cells_of_labels_mean(tmp_path, header, cells, expected):
    source = read_files(tmp_path, images(3) | table(f"file,{header}", cells))
    assert (list(labels(source).values()), source.warnings) == (expected, [])


@pytest.mark.parametrize(
    ("header", "cells", "advice"),
    [
        ("age", ["31", "45", "8"], "--target age"),
        ("tags", ["cat dog", "cat", "dog"], "--label-separator ' '"),
        ("labels", ['"[0.2, 0.8]"', '"[0.6, 0.4]"', '"[0.2, 0.8]"'], "fractions"),
        ("y", ["10.5", "about 3", "8.25"], "'about 3' is not a plain one"),
        ("y", ["$10.5", "$3", "$8.25"], "not a plain one"),
        ("label", ["10.5", "inf", "8.25"], "'inf' is not a plain one"),
        ("price", ['"1,200"', "300", "850"], "'1,200' is not a plain one"),
        ("label", ['"1 234,5"', '"1 234,75"', '"1 235,0"'], "not a plain one"),
        ("weight", ["12 kg", "3 kg", "8 kg"], "not a plain one"),
    ],
)
def test_cells_that_could_mean_either_stop_the_run(tmp_path, header, cells, advice):
    files = images(3) | table(f"file,{header}", cells)
    with pytest.raises(DataError, match=advice):
        read_files(tmp_path, files)
    assert len(labels(read_files(tmp_path, files, label_column=header))) == 3


@pytest.mark.parametrize("spoilt", ["[NaN, 1, 1]", "[null, 1, 1]", "[inf, 1, 1]", "[n/a, 1, 1]"])
def test_a_spoilt_list_of_flags_does_not_turn_the_others_into_ids(tmp_path, spoilt):
    files = images(3) | table("file,labels", ['"[0, 0, 1]"', f'"{spoilt}"', '"[1, 0, 1]"'])
    with pytest.raises(DataError, match="row 3: its labels are"):
        read_files(tmp_path, files)


@pytest.mark.parametrize("cell", ["#REF!", "#DIV/0!", "\"['cat', nan]\"", '"[cat, dog]"'])
def test_a_failed_formula_or_a_broken_list_is_no_class(tmp_path, cell):
    with pytest.raises(DataError, match="row 3: its label"):
        read_files(tmp_path, images(3) | table("file,label", ["cat", cell, "dog"]))


def test_folders_among_many_loose_images_may_be_classes(tmp_path):
    files = images(5) | {"cat/a.jpg": image(), "dog/a.jpg": image()}
    with pytest.raises(DataError, match="--schema image"):
        converted(tmp_path, files)
    assert len(converted(tmp_path, files, schema="image")) == 7


def test_a_containers_column_that_repeats_as_classes_do_is_not_dropped(tmp_path):
    files = {"a.parquet": parquet(image=[{"bytes": image(), "path": None}] * 4, breed=["toy", "hound"] * 2)}
    with pytest.raises(DataError, match="breed would not be read"):
        read_files(tmp_path, files)
    assert read_files(tmp_path, files, label_column="breed").parts[0].labels.names() == {"toy", "hound"}
    assert not read_files(tmp_path, files, ignore=("breed",)).parts[0].labels.names()


def test_fractions_are_a_target_in_tables_and_containers(tmp_path):
    files = images(3) | {"train.csv": "file,price\n0.jpg,1.5\n1.jpg,2", "test.csv": "file\n2.jpg"}
    source = read_files(tmp_path / "1", files)
    assert (source.targets, [part.extras for part in source.parts]) == (("price",), [{"price": [1.5, 2]}])
    rows = parquet(image=[{"bytes": image(), "path": None}] * 2, label=[0.25, 3.0])
    assert read_files(tmp_path / "2", {"a.parquet": rows}).parts[0].extras == {"label": [0.25, 3]}


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["train/Cat", "train/Dog", "val/cat", "val/DOG"], ["Cat", "Dog"]),
        (["train/A", "train/a", "val/a", "val/A"], ["A", "a"]),
    ],
)
def test_case_tells_classes_apart_only_within_a_split(tmp_path, folders, classes):
    files = {"s.zip": zipped({f"{folder}/1.jpg": image() for folder in folders})}
    source = read_files(tmp_path, files)
    assert sorted(source.classes) == sorted(set(labels(source).values())) == classes


def test_each_folder_may_have_a_class_list_of_its_own(tmp_path):
    files = {}
    for folder, names in ("a", "ant\nbee"), ("deep/er/b", "bee\nfly"):
        files |= {f"{folder}/images/1.jpg": image(), f"{folder}/labels/1.txt": "0 .5 .5 .2 .2"}
        files[f"{folder}/labels/classes.txt"] = names
    source = read_files(tmp_path, files)
    assert (list(labels(source).values()), source.classes) == (["ant", "bee"], ["ant", "bee", "fly"])


def test_an_id_without_its_zeros_finds_its_file(tmp_path):
    files = dict.fromkeys(["0001.jpg", "0012.jpg", "1234.jpg"], image())
    source = read_files(tmp_path, files | {"t.csv": "id,label\n12,1\n1,12\n1234,1"})
    assert labels(source) == {"0012.jpg": "1", "0001.jpg": "12", "1234.jpg": "1"}


@pytest.mark.parametrize("name", ["train/{}_mask", "unseen/{}"])
@pytest.mark.parametrize("options", [{}, {"format": "yolo"}])
def test_an_image_with_a_label_file_of_its_own_is_no_mask(tmp_path, name, options):
    drawing = np.zeros((100, 100), np.uint8)
    drawing[20:60, 30:80] = 255
    files = {}
    for at in range(4):
        files[f"images/train/{at}.jpg"] = image()
        files[f"images/{name.format(at)}.png"] = saved(drawing, "PNG")
        for stem in f"train/{at}", name.format(at):
            files[f"labels/{stem}.txt"] = "0 .5 .5 .2 .2"
    assert sum(map(len, read_files(tmp_path, files, **options).parts)) == 8


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("class_dict.csv", "name,r,g,b\nsky,0,0,0\nroad,128,64,128\n"),
        ("labels_class_dict.csv", "class_names,r,g,b\nsky,0,0,0\nroad,128,64,128\n"),
        ("_classes.csv", "id,name,r,g,b\n0,sky,0,0,0\n1,road,128,64,128\n"),
        ("class_dict.csv", "sep=;\nOur classes;;;\nname;r;g;b\nsky;0;0;0\nroad;128;64;128\n"),
        ("label_colors.txt", "0 0 0 sky\n128 64 128 road\n"),
        ("labelmap.txt", "sky:0,0,0::\nroad:128,64,128::\n"),
    ],
)
def test_the_colours_in_a_label_map_name_no_images(tmp_path, name, text):
    mask = np.zeros((100, 100, 3), np.uint8)
    mask[:40] = 128, 64, 128
    files = {name: text}
    for number in 0, 64:
        files |= {f"images/{number}.jpg": image(), f"masks/{number}.png": saved(mask, "PNG")}
    result = tfprep.convert(write(tmp_path / "s", files), tmp_path / "out", workers=1)
    assert result.to_json()["splits"]["train"]["class_counts"] == {"sky": 12_000, "road": 8_000}


def test_an_empty_list_of_classes_stops_the_run(tmp_path):
    mask = saved(np.eye(100, dtype=np.uint8), "PNG")
    with pytest.raises(DataError, match="names no classes"):
        read_files(tmp_path, {"images/a.jpg": image(), "masks/a.png": mask, "class_dict.csv": ""})
