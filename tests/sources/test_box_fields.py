"""Scores and angles are found by one rule in all formats, and YOLO's rows may have scores or pixels."""

import json

import pytest

import tfprep
from tests.sources.test_meanings import boxes, coco, images, table
from tests.support.sources import read_files, write
from tfprep.errors import DataError

BOX = [0.2, 0.1, 0.4, 0.3]


def in_coco(name, values):
    return coco([{"bbox": [10, 20, 20, 20], name: value} for value in values])


def in_coco_attributes(name, values):
    return coco([{"bbox": [10, 20, 20, 20], "attributes": {name: value}} for value in values])


def in_columns(name, values):
    return table(f"file,label,xmin,ymin,xmax,ymax,{name}", [f"cat,10,20,30,40,{value}" for value in values])


def in_json_lines(name, values):
    objects = [{"xyxy": [[10, 20, 30, 40]], "label": ["cat"], name: [value]} for value in values]
    rows = [json.dumps({"file_name": f"{at}.jpg", "objects": it}) for at, it in enumerate(objects)]
    return {"metadata.jsonl": "\n".join(rows)}


def voc_with(texts):
    box = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
    return {
        f"{at}.xml": f"<annotation><object><name>cat</name>{text}{box}</object></annotation>"
        for at, text in enumerate(texts)
    }


def in_voc(name, values):
    return voc_with(f"<{name}>{value}</{name}>" for value in values)


def in_voc_attributes(name, values):
    template = "<attributes><attribute><name>{}</name><value>{}</value></attribute></attributes>"
    return voc_with(template.format(name, value) for value in values)


def in_labelme(name, values):
    shape = {"label": "cat", "shape_type": "rectangle", "points": [[10, 20], [30, 40]]}
    return {
        f"{at}.json": json.dumps({"version": "5", "shapes": [shape | {name: it}], "imagePath": f"{at}.jpg"})
        for at, it in enumerate(values)
    }


def in_cvat(name, values):
    template = (
        '<image name="{}.jpg" width="100" height="100"><box label="cat" xtl="10" ytl="20" xbr="30" ybr="40">'
        '<attribute name="{}">{}</attribute></box></image>'
    )
    elements = "".join(template.format(at, name, value) for at, value in enumerate(values))
    return {"annotations.xml": f"<annotations>{elements}</annotations>"}


every_layout = pytest.mark.parametrize(
    "layout",
    [in_coco, in_coco_attributes, in_columns, in_json_lines, in_voc, in_voc_attributes, in_labelme, in_cvat],
)


@every_layout
def test_scores_may_be_percentages_or_all_minus_1(tmp_path, layout):
    files = images(2) | layout("confidence", [90, 20])
    with pytest.raises(DataError, match="--min-score 50"):
        read_files(tmp_path / "a", files)
    assert boxes(tmp_path / "a", files, min_score=50) == [[BOX], []]
    assert boxes(tmp_path / "b", images(2) | layout("score", [-1, -1])) == [[BOX], [BOX]]


@every_layout
@pytest.mark.parametrize(("scores", "wrong", "right"), [([90, 20], 0.5, 50), ([0.9, 0.2], 50, 0.5)])
def test_a_least_score_on_another_scale_stops(tmp_path, layout, scores, wrong, right):
    files = images(2) | layout("confidence", scores)
    with pytest.raises(DataError, match=rf"another scale.*--min-score {right}\.$"):
        read_files(tmp_path, files, min_score=wrong)
    assert boxes(tmp_path, files, min_score=right) == [[BOX], []]
    assert boxes(tmp_path, files, min_score=0) == [[BOX], [BOX]]


@every_layout
def test_scores_and_angles_may_have_their_signs(tmp_path, layout):
    files = images(2) | layout("confidence", ["90%", "20%"])
    with pytest.raises(DataError, match="--min-score 50"):
        read_files(tmp_path / "a", files)
    assert boxes(tmp_path / "a", files, min_score=50) == [[BOX], []]
    for angle in "30°", "30deg":
        with pytest.raises(DataError, match=r"angle.*--box-format"):
            read_files(tmp_path / angle, images(2) | layout("angle", ["0", angle]))


@every_layout
def test_logits_take_a_least_score_below_1(tmp_path, layout):
    assert boxes(tmp_path, images(2) | layout("score", [3.2, 0.1]), min_score=0.5) == [[BOX], []]


@every_layout
def test_a_score_of_0_drops_its_box_unless_no_box_has_another(tmp_path, layout):
    assert boxes(tmp_path / "a", images(2) | layout("score", [0.9, 0]), min_score=0.5) == [[BOX], []]
    assert boxes(tmp_path / "b", images(2) | layout("score", [0, 0])) == [[BOX], [BOX]]
    assert boxes(tmp_path / "c", images(2) | layout("score", [0, 0]), min_score=0.5) == [[BOX], [BOX]]
    assert boxes(tmp_path / "d", images(2) | layout("score", [0.2, -1]), min_score=0.5) == [[], [BOX]]


@every_layout
@pytest.mark.parametrize("name", ["score", "confidence_score", "detectionScore", "pred_conf", "Probability"])
def test_a_score_is_found_by_any_of_its_names(tmp_path, layout, name):
    files = images(2) | layout(name, [0.9, 0.2])
    with pytest.raises(DataError, match="--min-score"):
        read_files(tmp_path, files)
    assert boxes(tmp_path, files, min_score=0.5) == [[BOX], []]


@every_layout
@pytest.mark.parametrize("name", ["angle", "angle_deg", "rotation_angle", "bboxRotation", "theta_rad"])
def test_an_angle_is_found_by_any_of_its_names(tmp_path, layout, name):
    files = images(2) | layout(name, [0, 30])
    with pytest.raises(DataError, match=r"angle.*--box-format") as refusal:
        read_files(tmp_path, files)
    form = str(refusal.value).split()[-1].rstrip(".")
    assert boxes(tmp_path, files, box_format=form) == [[BOX], [BOX]]


@every_layout
@pytest.mark.parametrize("name", ["quality_score", "iou_score", "camera_angle", "orientation", "rectangle"])
def test_numbers_of_other_meanings_are_left_alone(tmp_path, layout, name):
    assert boxes(tmp_path, images(2) | layout(name, [0.9, 0.2])) == [[BOX], [BOX]]


def test_a_flag_is_no_score(tmp_path):
    assert boxes(tmp_path, in_coco_attributes("conf", [False])) == [[BOX]]


def test_the_plainest_name_gives_the_score(tmp_path):
    files = images(2) | in_columns("score,class_prob", ["0.9,0.1", "0.2,0.9"])
    assert boxes(tmp_path, files, min_score=0.5) == [[BOX], []]


@pytest.mark.parametrize(("name", "is_remarked"), [("quality", True), ("score", False)])
def test_a_least_score_without_scores_is_remarked(tmp_path, name, is_remarked):
    source = write(tmp_path / "s", in_coco(name, [0.9]))
    result = tfprep.convert(source, tmp_path / "out", min_score=0.5, workers=1)
    assert ("NO_SCORES" in [remark.code for remark in result.remarks]) == is_remarked


def yolo(*rows):
    return images(len(rows)) | {f"{at}.txt": f"0 {row}" for at, row in enumerate(rows)}


@pytest.mark.parametrize("row", ["20 30 20 20", "10 20 30 20 30 40", "20 30 20 20 15 25 2"])
def test_yolo_in_pixels_needs_the_flag(tmp_path, row):
    with pytest.raises(DataError, match="--box-units pixels"):
        read_files(tmp_path, yolo(row))
    assert boxes(tmp_path, yolo(row), box_units="pixels") == [[BOX]]


def test_yolo_outlines_and_keypoints_follow_the_units(tmp_path):
    def first(name, row, **options):
        source = write(tmp_path / name, yolo(row))
        return tfprep.samples(tfprep.convert(source, tmp_path / f"{name}-out", workers=1, **options))[0]

    outlined = first("a", "10 20 30 20 30 40 10 40", box_units="pixels")
    assert outlined["masks"][0, 20:40, 10:30].all()
    assert outlined["masks"].astype(bool).sum() == 400
    posed = first("b", "20 30 20 20 15 25 2", box_units="pixels")
    assert posed["keypoints"].ravel()[:2] == pytest.approx([0.25, 0.15])


def test_yolo_fractions_are_not_taken_for_pixels(tmp_path):
    assert boxes(tmp_path, yolo("20 30 20 20", ".2 .3 .2 .2"), box_units="pixels") == [[BOX]]


@pytest.mark.parametrize("outline", [".1 .2 .3 .2 .3 .4", ".1 .2 .3 .2 .3 .4 .1 .4"])
def test_a_yolo_outline_may_end_in_a_score(tmp_path, outline):
    files = yolo(f"{outline} .9", f"{outline} .2")
    with pytest.raises(DataError, match="--min-score"):
        read_files(tmp_path, files)
    assert boxes(tmp_path, files, min_score=0.5) == [[BOX], []]


def test_one_odd_row_among_outlines_is_damaged(tmp_path):
    outline = ".1 .2 .3 .2 .3 .4 .1 .4"
    assert boxes(tmp_path, yolo(outline, outline, f"{outline} .9"), min_score=0.5) == [[BOX], [BOX]]


def test_predicted_keypoints_are_no_outline_with_a_score(tmp_path):
    with pytest.raises(DataError, match="no box or outline"):
        read_files(tmp_path, yolo(".5 .5 .4 .4 .4 .4 .9 .5 .6 .8 .6 .4 .7"), min_score=0.5)


def test_a_labelme_shape_type_may_be_typed_loosely(tmp_path):
    assert boxes(tmp_path, images(2) | in_labelme("shape_type", ["Rectangle", " rectangle "])) == [
        [BOX],
        [BOX],
    ]
