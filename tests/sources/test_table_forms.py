"""Tables beyond a CSV of names and labels: workbooks, lists, boxes, pixels, and splits beside the images."""

import io
import json

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfprep
from tests.support.diagnostics import codes, said
from tests.support.pictures import noise, saved
from tests.support.sources import (
    BOXES_ALONE,
    CLASSES_ALONE,
    labels,
    npz,
    photos,
    pixels,
    read_files,
    reasons,
    samples,
    splits,
    voc_xml,
    write,
)
from tfprep.errors import DataError, UsageError

ABC = photos("a.jpg", "b.jpg", "c d.jpg")
CLASSES = photos("cat/1.jpg", "cat/2.jpg", "hot dog/3.jpg", "hot dog/4.jpg")


def workbook(merged=None, **sheets):
    book = openpyxl.Workbook(write_only=False)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if merged:
        sheet.merge_cells(merged)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize("given", ["", "t.xlsx"])
def test_a_workbook(tmp_path, given):
    rows = [
        ["My labels"],
        [],
        [None, "File", "Label"],
        [None, "a.jpg", 3],
        [None, "b", None],
        [None, "c d", 0.0],
    ]
    files = ABC | {"t.xlsx": workbook("C4:C5", notes=[["Made in", 2024]], data=rows), "~$t.xlsx": "lock"}
    source = read_files(tmp_path, files, given)
    assert (list(labels(source).values()), source.numbered) == (["3", "3", "0"], True)


@pytest.mark.parametrize("titles", ["", "Study 4\nMay\n"])
def test_titles_do_not_hide_the_header_that_image_column_names(tmp_path, titles):
    table = titles + "scan,diagnosis\n(file),(text)\na.jpg,x\nb.jpg,y\nc d.jpg,x\n"
    source = read_files(tmp_path, ABC | {"t.csv": table}, "t.csv", image_column="scan")
    assert list(labels(source).values()) == ["x", "y", "x"]


def test_a_workbooks_sheets_are_splits_or_an_error(tmp_path):
    one, two = [["file", "label"], ["a", "x"]], [["file", "label"], ["b", "y"]]
    source = read_files(tmp_path, ABC | {"t.xlsx": workbook(Train=one, Test=two)}, "t.xlsx")
    assert splits(source) == {"a.jpg": "train", "b.jpg": "test"}
    with pytest.raises(DataError, match="several sheets name images"):
        read_files(tmp_path, {"t.xlsx": workbook(one=one, two=two)}, "t.xlsx")
    with pytest.raises(DataError, match="workbook cannot be read"):
        read_files(tmp_path, {"t.xlsx": workbook(one=one)[:-40]}, "t.xlsx")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.jpg 0\nb.jpg  1\nc d.jpg\t2\n", ["0", "1", "2"]),
        ("# made by hand\npath label\n./a.jpg x\nb.jpg y\nc d.jpg x\n", ["x", "y", "x"]),
        ("a.jpg big dog\nb.jpg tench, Tinca\nc d.jpg cat\n", ["big dog", "tench, Tinca", "cat"]),
        ('a x\nb y\n"c d" x\n', ["x", "y", "x"]),
        ("x y\na.jpg -1 1\nb.jpg 1 1\nc d.jpg 1 -1\n", ["y", "x+y", "x"]),
    ],
)
@pytest.mark.parametrize("given", ["", "labels.txt"])
def test_a_list_separated_by_spaces(tmp_path, text, expected, given):
    assert labels(read_files(tmp_path, ABC | {"labels.txt": text}, given)) == dict(
        zip(ABC, expected, strict=True)
    )


@pytest.mark.parametrize(
    ("row", "label"),
    [
        ("a.jpg,10,20,40,60,cat", "cat"),
        ("a.jpg cat 10 20 40 60", "cat"),
        ("a.jpg,99,99,cat,10,20,40,60", "cat"),
        ("a.jpg;10;20;40;60;3", "3"),
        ("a.jpg,3,10,20,40,60", "3"),
    ],
)
def test_boxes_without_a_header(tmp_path, row, label):
    source = read_files(tmp_path, photos("a.jpg") | {"t.csv": row})
    assert samples(source)[0].boxes == ((label, 10, 20, 40, 60),)
    assert "xyxy" in said(source.remarks, "BOX_FORM")


@pytest.mark.parametrize(
    ("objects", "is_unstated"),
    [
        ({"bbox": [[1, 2, 3, 4]], "categories": [7]}, True),
        ([{"bbox": [1, 2, 3, 4], "label": 7, "area": 12}], True),
        ({"bbox": [[1, 2, 4, 6]], "category": [7], "area": [12]}, True),
        ({"xyxy": [[1, 2, 4, 6]], "category": [7]}, False),
    ],
)
def test_nested_boxes(tmp_path, objects, is_unstated):
    rows = [{"file_name": "b.jpg", "objects": {"bbox": []}}, {"file_name": "a.jpg", "objects": objects}]
    files = photos("a.jpg", "b.jpg") | {"metadata.jsonl": "\n".join(map(json.dumps, rows))}
    source = read_files(tmp_path, files)
    assert [sample.boxes for sample in samples(source)] == [(), (("7", 1, 2, 4, 6),)]
    assert ("BOX_FORM" in codes(source.remarks)) == is_unstated


@pytest.mark.parametrize(
    ("text", "label", "remarks"),
    [
        ("file,label,x,y,w,h\na,cat,10,20,30,40", "cat", ["BOX_FORM"]),
        ("file,label,xmin,ymin,width,height\na,cat,10,20,30,40", "cat", []),
        ("file,width,height,label,left,top,w,h\na,99,99,cat,10,20,30,40", "cat", []),
        ("file,label,x_center,y_center,bbox_width,bbox_height\na,cat,25,40,30,40", "cat", []),
        ("file,xmin,ymin,xmax,ymax\na,10,20,40,60", "object", ["BOXES_WITHOUT_CLASSES"]),
        ('file,label,bbox\na,cat,"[10, 20, 30, 40]"', "cat", ["BOX_FORM"]),
        ('file,xyxy,source\na,"[10, 20, 40, 60]",lab', "object", ["BOXES_WITHOUT_CLASSES"]),
        ("file,boxes,labels,area\na,\"[[10, 20, 40, 60]]\",['cat'],[1200]", "cat", ["BOX_FORM"]),
        ("file,label,xmin,ymin,xmax,ymax\na,['cat'],[10],[20],[40],[60]", "cat", []),
        ('{"file": "a", "o": [{"xmin": 10, "ymin": 20, "xmax": 40, "ymax": 60, "class": "cat"}]}', "cat", []),
        ('{"file": "a", "faces": {"xywh": [[10, 20, 30, 40]]}}', "object", ["BOXES_WITHOUT_CLASSES"]),
        (
            '{"file": "a", "o": [{"xywh": [10, 20, 30, 40], "label": "cat", "mask": 1}]}',
            "cat",
            [],
        ),
    ],
)
def test_the_forms_of_a_box(tmp_path, text, label, remarks):
    source = read_files(tmp_path, photos("a.jpg") | {"t.csv": text}, **BOXES_ALONE)
    assert samples(source)[0].boxes == ((label, 10, 20, 40, 60),)
    assert (source.warnings, codes(source.remarks)) == ([], remarks)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("file,label,x,y,w,h\na,w,10,20,30,40", {"keep_columns": ("x",)}),
        ("file,label,xmin,ymin,xmax,ymax\na,w,10,20,30,40", {"targets": ("xmin", "ymin", "xmax", "ymax")}),
        ("file,h,w,x,y\na,0,1,0,0", {}),
        ('{"file": "a", "label": "w", "bbox": [10, 20, 30, 40]}', CLASSES_ALONE),
    ],
)
def test_columns_that_serve_otherwise_give_no_boxes(tmp_path, text, options):
    [sample] = samples(read_files(tmp_path, photos("a.jpg") | {"t.csv": text}, **options))
    assert (sample.labels, sample.boxes) == (("w",), None)


def test_a_test_folder_without_rows_is_an_unlabelled_split(tmp_path):
    files = photos("train/a.jpg", "train/b.jpg", "test/c.jpg") | {
        "t.csv": "file,class,x1,y1,x2,y2\na,x,1,2,3,4"
    }
    source = read_files(tmp_path, files)
    assert splits(source) == {"train/a.jpg": "train", "train/b.jpg": "train", "test/c.jpg": "test"}
    assert (labels(source)["test/c.jpg"], source.notes) == ("", [])


@pytest.mark.parametrize(
    "text", ["file,label,x,y,w,h\na,cat,1,2,3,4", 'file,label,bbox\na,cat,"[1, 2, 3, 4]"']
)
def test_boxes_beside_labels_are_read_unless_classes_are_asked_for(tmp_path, text):
    source = write(tmp_path / "data", {"a.jpg": saved(noise(9, 9, 3), "JPEG"), "t.csv": text})
    tfprep.convert(source, tmp_path / "classes", schema="image")
    assert next(tfprep.batches(tmp_path / "classes"))["label"].tolist() == [0]
    tfprep.convert(source, tmp_path / "boxes")
    assert next(tfprep.batches(tmp_path / "boxes"))["box_labels"][0].tolist() == [1]


def test_what_a_box_table_states_is_read(tmp_path):
    text = "file,width,height,class,xmin,ymin,xmax,ymax,IsGroupOf,Confidence\n"
    text += "a,30,20,x,1,2,3,4,1,1\na,30,20,y,1,2,3,4,0,0"
    [part] = read_files(tmp_path, photos("a.jpg") | {"t.csv": text}).parts
    assert (list(part.objects[0].labels), list(part.objects[0].fields["is_crowd"])) == (["x"], [1])
    assert part.drawn_sizes.tolist() == [[20, 30]]


def test_a_confidence_of_0_gives_no_label(tmp_path):
    text = "ImageID,LabelName,Confidence\na,moth,1\na,bee,0\na,wasp,1.0\nb,moth,0"
    assert labels(read_files(tmp_path, ABC | {"t.csv": text})) == {"a.jpg": "moth+wasp", "b.jpg": ""}


def test_a_long_mask_in_a_cell_is_named_and_is_no_label(tmp_path):
    files = ABC | {"t.csv": "ImageId,EncodedPixels\nb.jpg,\na.jpg," + "1234 5 " * 40_000}
    with pytest.raises(DataError, match="EncodedPixels"):
        read_files(tmp_path, files)
    assert set(labels(read_files(tmp_path, files, **CLASSES_ALONE)).values()) == {""}


def test_a_json_key_may_first_come_late(tmp_path):
    text = '{"file": "a"}\n' * 300 + '{"file": "b", "label": "x"}'
    assert labels(read_files(tmp_path, ABC | {"t.jsonl": text}))["b.jpg"] == "x"


def test_an_array_of_measurements_is_a_target(tmp_path):
    files = {"a.npz": npz(x_train=pixels(2, 4, 4), y_train=[0.5, 2], x_test=pixels(1, 4, 4), y_test=[7.0])}
    source = read_files(tmp_path, files)
    assert {part.split: part.extras for part in source.parts} == {
        "train": {"y": [0.5, 2]},
        "test": {"y": [7]},
    }


@settings(max_examples=15)
@given(side=st.integers(4, 9), header=st.booleans(), delimiter=st.sampled_from(",;\t"))
def test_a_column_for_each_pixel(tmp_path_factory, side, header, delimiter):
    images = pixels(3, side * side)
    rows = [["label", *(f"pixel{at}" for at in range(side * side))]] * header
    rows += [[label, *image] for label, image in zip([7, 0, 2], images.tolist(), strict=True)]
    text = "\n".join(delimiter.join(map(str, row)) for row in rows)
    source = read_files(tmp_path_factory.mktemp("pixels"), {"t.csv": text}, "t.csv")
    assert [(it.labels[0], it.data) for it in samples(source)] == list(
        zip("702", map(bytes, images), strict=True)
    )


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_the_order_of_colours_follows_from_the_pixels(tmp_path, axes):
    image = np.uint8(np.arange(16).reshape(4, 4, 1) + np.array([0, 200, 90]))
    text = "label,pixels\nx," + " ".join(map(str, image.transpose(axes).ravel()))
    assert samples(read_files(tmp_path, {"t.csv": text}))[0].data == image.tobytes()


def test_a_short_row_of_pixels_is_named(tmp_path):
    with pytest.raises(DataError, match="row 4: its pixels are not 16 numbers"):
        read_files(tmp_path, {"t.csv": "label,pixels\n" + f"1,{'9 ' * 16}\n" * 2 + "1,9 9"})


@pytest.mark.parametrize(
    "lists",
    [
        {"train.txt": "cat/1.jpg\nhot dog/3.jpg", "test.txt": "cat/2\nhot dog/4"},
        {"splits/TrainImages.txt": "1\n3", "splits/TestImages.txt": "2.JPG\r\n4.jpg"},
        {"testing_list.txt": "2\n4", "train.txt": "1\n2\n3", "trainval.txt": "1\n3"},
        {"trainlist01.txt": "1\n3", "testlist01.txt": "2\n4"},
        {"test.txt": "cat\\2.jpg\n/old/hot dog/4.jpg"},
        {"split.csv": "file,split\n1,train\n2,test\n3,train\n4,test"},
        {"split.txt": "1.jpg train\n2.jpg test\n3.jpg train\n4.jpg test"},
        {"train.csv": "file\n1\n3", "test.csv": "file\n2\n4"},
    ],
)
@pytest.mark.parametrize("table", [{}, {"labels.csv": "file,label\n1,cat\n2,cat\n3,hot dog\n4,hot dog"}])
def test_lists_assign_splits(tmp_path, lists, table):
    source = read_files(tmp_path, CLASSES | lists | table)
    assert {name: split[:4] for name, split in splits(source).items()} == dict(
        zip(CLASSES, ["trai", "test"] * 2, strict=True)
    )
    assert labels(source) == {name: name.partition("/")[0] for name in CLASSES}


def test_what_lists_leave_out_or_repeat_is_named(tmp_path):
    source = read_files(tmp_path, CLASSES | {"train.txt": "1\n2\n9", "val.txt": "2\n3"})
    assert reasons(source) == {"9": "listed image is missing", "hot dog/4.jpg": "in no split's list"}
    assert "cat/2.jpg" in said(source.warnings, "LISTED_TWICE")


def test_folds_are_refused(tmp_path):
    with pytest.raises(DataError, match="Give one list for each split"):
        read_files(
            tmp_path, CLASSES | {"train1.txt": "1", "test1.txt": "2", "train2.txt": "2", "test2.txt": "1"}
        )


def test_a_list_that_names_no_split_stops_the_run(tmp_path):
    with pytest.raises(DataError, match=r"later\.txt names some of the images"):
        read_files(tmp_path, CLASSES | {"later.txt": "cat/1.jpg\ncat/2.jpg"})


@pytest.mark.parametrize(
    "files",
    [
        {"splits.json": '{"test": [["cat/1.jpg", 0]]}'},
        {"a/b/c/test.txt": "1"},
        {"test_list.mat": "x"},
        {"val.txt": "99"},
    ],
)
@pytest.mark.parametrize("task", [{}, {"format": "folder"}, {"wants_masks": False}])
def test_splits_that_are_not_read_stop_the_run(tmp_path, files, task):
    [name] = files
    with pytest.raises(DataError, match=f"{name} may assign splits"):
        read_files(tmp_path, CLASSES | files, **task)
    assert not read_files(tmp_path, CLASSES | files, ignore=(name,), **task).warnings


def test_numbers_in_an_unknown_list_do_not_replace_class_folders(tmp_path):
    with pytest.raises(DataError, match="--format folder or --format table"):
        read_files(tmp_path, CLASSES | {"split.txt": "1.jpg 0\n2.jpg 1\n3.jpg 0\n4.jpg 1"})


def test_a_list_holds_rows_out_of_a_training_table(tmp_path):
    source = read_files(tmp_path, ABC | {"train.csv": "file,label\na,x\nb,y", "val.txt": "b"}, "train.csv")
    assert splits(source) == {"a.jpg": "train", "b.jpg": "val"}


def test_class_lists_and_paperwork_are_no_tables(tmp_path):
    texts = {"labels.txt": "1 cat\n2 hot dog", "README.txt": "4 images"}
    source = read_files(tmp_path, CLASSES | texts)
    assert (source.format, source.warnings) == ("folder", [])


def test_a_group_table_takes_its_labels_from_the_folders(tmp_path):
    source = read_files(tmp_path, CLASSES | {"t.csv": "file,owner\n1,ann\n3,bo"}, group="owner")
    assert labels(source) == {"cat/1.jpg": "cat", "hot dog/3.jpg": "hot dog"}


@pytest.mark.parametrize(
    ("pattern", "error"), [("(", UsageError), ("cat", UsageError), ("(zebra)", DataError)]
)
def test_bad_label_patterns(tmp_path, pattern, error):
    with pytest.raises(error, match="--label-pattern"):
        read_files(tmp_path, CLASSES, label_pattern=pattern)


@pytest.mark.parametrize(
    ("ending", "boxes"), [("txt", "0 0.5 0.5 0.2 0.2"), ("xml", voc_xml("", ("cat", 1, 1, 3, 3)))]
)
def test_a_table_of_splits_serves_another_format(tmp_path, ending, boxes):
    files = {**photos("a.jpg", "b.jpg"), f"a.{ending}": boxes, f"b.{ending}": boxes}
    source = read_files(tmp_path, {**files, "split.csv": "file,split\na.jpg,train\nb.jpg,test\n"})
    assert [(it.split, len(it.boxes)) for it in samples(source)] == [("train", 1), ("test", 1)]
