import math

import pytest

from tests.support.diagnostics import codes
from tests.support.sources import (
    labels,
    new_inputs,
    photos,
    read,
    read_files,
    reasons,
    samples,
    splits,
    write,
    zipped,
)
from tfprep.errors import DataError

IMAGES = photos("img/007.jpg", "img/NA.png", "img/é.jpg")
CLEAN = "id,label\né,café\n007,NA\nNA,big dog\n"
EXPECTED = {"img/é.jpg": "café", "img/007.jpg": "NA", "img/NA.png": "big dog"}
ABC = photos("a.jpg", "b.jpg", "c.jpg")
BOXES = "filename,class,xmin,ymin,xmax,ymax\n"

SAVED = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32")},
    **{f"delimiter {name!r}": CLEAN.replace(",", name) for name in (";", "\t", "|", " , ")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "titles": "My labels\nExported:,2024\n,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,\n"),
    "header case": CLEAN.replace("id,label", " ID ,Label"),
    "no header": CLEAN.partition("\n")[2],
    "header twice": CLEAN.replace("007", "id,label\n007"),
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";").replace("007", '="007"'),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "quoted": '"id" , "label"\n"é" , "café" \n"007","NA"\n"NA","big dog"',
    "pandas index": ",id,breed\n0,é,café\n1,007,NA\n2,NA,big dog",
    "decomposed": CLEAN.replace("\né", "\ne\u0301"),
    "decomposed label": CLEAN.replace("café", "cafe\u0301"),
    "stale paths": "path,label\nC:\\old\\É.JPG,café\n/home/x/pics/007.jpg,NA\ngs://b/img/NA,big dog\n",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("given", ["", "labels.csv"])
def test_a_table_saved_another_way_gives_the_same(tmp_path, text, given):
    source = read_files(tmp_path, {**IMAGES, "labels.csv": text}, given)
    assert list(labels(source).items()) == list(EXPECTED.items())
    assert not source.notes


@pytest.mark.parametrize(
    ("text", "options", "expected", "numbered"),
    [
        ("file,label\na,10\nb,2.0\nc,", {}, ["10", "2", ""], True),
        ("file,label\na,1.2E+01\nb,0.0e+00\nc,1", {}, ["12", "0", "1"], True),
        ("file,x,y\n,(0/1),(0/1)\na,1,0\nb,1,1\nc,0,1\nTotal,2,2", {}, ["x", "x+y", "y"], False),
        ("file,label\na,007\nb,2\nc,2", {}, ["007", "2", "2"], False),
        ("file,label\na,-1\nb,1\nc,1", {}, ["-1", "1", "1"], True),
        ("file, x, y\na, 1, 0\nb, 1, 1\nc, 0, 0", {}, ["x", "x+y", ""], False),
        ("file,who,x,y\na,p,1,0\nb,q,True,1\nc,r,0,1.0", {"label_column": "x,y"}, ["x", "x+y", "y"], False),
        ("file,tags\na,y x\nb,x  x\nc,y", {"label_separator": " "}, ["x+y", "x", "y"], False),
        ("file,tags\na,\"['y', 'x']\"\nb,[]\nc,[y]", {}, ["x+y", "", "[y]"], False),
        ("file;label\na;x,y\nb;x,z\nc;z,y", {}, ["x,y", "x,z", "z,y"], False),
        ("p,q,r\nb,a,x\nc,b,y\na,c,z", {"image_column": "Q", "label_column": "r"}, ["x", "y", "z"], False),
        ('{"id": "a", "label": 1}\n\n{"id": "b", "label": [0, 2]}\n{"id": "c"}', {}, ["1", "0+2", ""], True),
    ],
)
def test_labels(tmp_path, text, options, expected, numbered):
    source = read_files(tmp_path, {**ABC, "t.csv": text}, **options)
    assert (labels(source), source.numbered) == (dict(zip(ABC, expected, strict=True)), numbered)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("file,colour,shape\na,red,round", {}, "any of colour, shape. Choose one with --label-column"),
        ("file,label,class\na,x,y", {}, "--label-column"),
        ("left,right,label\na.jpg,b.jpg,x", {}, "--image-column"),
        ("file,label\na,x", {"label_column": "kind"}, "Its columns are file, label"),
        ("file,label\na,x", {"keep_columns": ("age",)}, "--keep-column is 'age'"),
        ("file,label\nz.jpg,x", {}, "such as 'z.jpg'.*--images"),
        ("file,label\n", {}, "no rows"),
        ("file,label\na,x\nb,x,y", {}, "row 3 has 3 cells"),
        ('file,label\na,"x\nb,y', {}, "row 2 cannot be read"),
        ("file,label,split\na,x,../up", {}, "row 2: '../up' cannot name a split"),
        ("file,label,split\na,x,train\nb,x,", {}, "row 3: its split is blank"),
        ("file,label,split\na,x,train\nz,x,val", {}, "val split .*row 3.* would be empty"),
        ("file,label,x,y,r\na,cat,4,2,3", {}, "shapes in x, y would not be read"),
        ("a.jpg,5,6,3,4,cat", {}, "no header"),
        ("file,x,y\na,1,0\nb,-1,1", {}, "both 0 and -1"),
        (
            '{"file": "a", "o": [{"bbox": [1, 2, 3, 4]}, {"bbox": [1, 2, 3, 4], "label": 1}]}',
            {},
            "row 1: a box has no `category`",
        ),
        ('file,objects\na,"1,2,30,40,0 5,5,20,20,1"', {}, "classes and boxes in one cell"),
        ('file,boxes\na,"1,2,30,40,0 5,5,20,20,1"', {}, "shapes in boxes would not be read"),
        ('{"file": "a", "extra": {"tags": [[1]]}}', {}, "extra holds nested values"),
        ('{"file": "a", "label": "x"}\n{"file": ', {}, "row 2 is not a JSON object"),
        ('{"file": ' + "[" * 100_000, {}, "row 1 is not a JSON object"),
        (BOXES + "a,cat,1,2,three,4", {}, "row 2: xmax is 'three'"),
        (BOXES + 'a,cat,1,2,"1,024",4', {}, "thousands separator"),
        (BOXES + "a,,1,2,3,4", {}, "row 2: this box has no class"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_the_cause(tmp_path, text, options, message):
    with pytest.raises(DataError, match=message):
        read_files(tmp_path, {**ABC, "t.csv": text}, **options)


def test_rows_and_images_without_each_other_are_named(tmp_path):
    source = read_files(tmp_path, {**ABC, "t.csv": "file,label\nb.jpg,x\n/old/gone.jpg,y\nc.png,y\na.jpg,z"})
    assert labels(source) == {"b.jpg": "x", "a.jpg": "z"}
    assert [note.full_reason for note in source.notes] == [
        "row without an image: t.csv: row 3",
        "row without an image: t.csv: row 4",
        "image without a row",
    ]
    assert list(reasons(source)) == ["gone.jpg", "c.png", "c.jpg"]
    assert source.parts[0].labels.origins[1].endswith("t.csv: row 5")


@pytest.mark.parametrize("others", [[], ["cat/2.jpg"]])
def test_a_missing_image_does_not_borrow_its_namesake(tmp_path, others):
    source = read_files(
        tmp_path, photos("dog/1.jpg", *others) | {"t.csv": "file,label\ncat/1.jpg,c\ndog/1.jpg,d"}
    )
    assert labels(source) == {"dog/1.jpg": "d"}
    assert "row without an image" in reasons(source).values()


def test_namesakes_are_told_apart_or_refused(tmp_path):
    files = photos("train/1.jpg", "test/1.jpg")
    source = read_files(tmp_path, files | {"t.csv": "id,label,set\n1,a,test\n1,b,train"})
    assert labels(source) == {"test/1.jpg": "a", "train/1.jpg": "b"}
    with pytest.raises(DataError, match=r"row 2: '1' could be any of test/1\.jpg, train/1\.jpg.*--images"):
        read_files(tmp_path, files | {"t.csv": "id,label\n1,a"})


def test_a_competition_layout(tmp_path):
    tables = {"train.csv": "id,kind\n1,0\n0,1", "test.csv": "id\n1", "sample_submission.csv": "id,kind\n1,0"}
    source = read_files(tmp_path, photos("train/0.jpg", "train/1.jpg", "test/1.jpg") | tables)
    assert [(s.split, s.name, s.labels) for s in samples(source)] == [
        ("test", "test/1.jpg", ()),
        ("train", "train/1.jpg", ("0",)),
        ("train", "train/0.jpg", ("1",)),
    ]


def test_tables_beside_class_folders(tmp_path):
    files = photos("cat/a.jpg", "dog/b.jpg")
    assert read_files(tmp_path, files | {"t.csv": "epoch,loss\n1,0.5"}).format == "folder"
    files["t.csv"] = "file,mood\na.jpg,asleep\nb.jpg,running"
    with pytest.raises(DataError, match="--format folder or --format table"):
        read_files(tmp_path, files)
    assert set(labels(read_files(tmp_path, files, format="table")).values()) == {"asleep", "running"}


def test_likely_mistakes_get_a_warning(tmp_path):
    files = {**ABC, "t.csv": "file,label,kg\na,x,1\nb,x,2.5\nc,x,?"}
    [warning] = read_files(tmp_path, files, keep_columns=("kg",)).warnings
    assert (warning.code, "'?'" in warning) == ("KEPT_AS_TEXT", True)
    with pytest.raises(DataError, match=r"t\.csv may hold labels"):
        read_files(tmp_path, {**ABC, "t.csv": "p,q\nu,v"})


def test_kept_columns_have_one_type_in_all_splits(tmp_path):
    tables = {
        "train.csv": "file;label;n;w;zip\na;x;1;2;007\nb;x;2;0,5;1",
        "val.csv": "file,label,n,w,zip\nc,x,-3,,2",
    }
    write(tmp_path / "data", ABC | tables)
    source = read(tmp_path, *(tmp_path / "data" / name for name in tables), keep_columns=("n", "w", "zip"))
    assert splits(source) == {"a.jpg": "train", "b.jpg": "train", "c.jpg": "val"}
    assert not source.notes
    assert source.extra_types == {"n": "int64", "w": "float32", "zip": "bytes"}
    assert source.parts[0].extras == {"n": [1, 2], "w": [2.0, 0.5], "zip": ["007", "1"]}
    assert math.isnan(source.parts[1].extras["w"][0])


def test_images_elsewhere(tmp_path):
    write(
        tmp_path,
        {"pics.zip": zipped(ABC), "t/bare.csv": "file,label\na,x"} | photos("far/x/a.jpg", "far/y/b.jpg"),
    )
    assert labels(read(tmp_path, tmp_path / "t/bare.csv", images=tmp_path / "pics.zip")) == {"a.jpg": "x"}
    write(tmp_path, {"t/full.csv": f"file,label\n{tmp_path}/far/x/a.jpg,x\n../far/y/b.jpg,y"})
    assert labels(read(tmp_path, tmp_path / "t/full.csv")) == {"x/a.jpg": "x", "y/b.jpg": "y"}


def test_a_table_does_not_depend_on_its_neighbours(tmp_path, monkeypatch):
    monkeypatch.chdir(
        write(tmp_path / "data", IMAGES | {"t.csv": CLEAN, "Makefile": "x", "build/batch.png": "x"})
    )
    source = read(tmp_path, "t.csv", inputs=(inputs := new_inputs(tmp_path)))
    assert set(map(str, inputs.dependencies())) == {"t.csv", "img", *IMAGES}
    assert not source.notes


def test_an_image_without_box_rows_stays_unless_it_may_be_another_tables(tmp_path):
    rows = BOXES + "a,cat,1,2,3,4\nb,cat,1,2,3,4\na,dog,1.5,2,3,4"
    source = read_files(tmp_path, {**ABC, "boxes.csv": rows})
    assert {sample.name: len(sample.boxes) for sample in samples(source)} == {
        "a.jpg": 2,
        "b.jpg": 1,
        "c.jpg": 0,
    }
    source = read_files(tmp_path, {"train_labels.csv": rows}, "train_labels.csv")
    assert reasons(source) == {"c.jpg": "image without a row"}


def test_boxes_in_fractions(tmp_path):
    source = read_files(tmp_path, {**ABC, "t.csv": BOXES + "a,cat,0,0.25,0.5,1"})
    assert not source.parts[0].objects.all.in_pixels


def test_box_tables_that_share_images_do_not_take_each_others_as_background(tmp_path):
    root = write(
        tmp_path / "data", {**ABC, "one.csv": BOXES + "a,x,1,2,3,4", "two.csv": BOXES + "b,x,1,2,3,4"}
    )
    source = read(tmp_path, ("train", root / "one.csv"), ("val", root / "two.csv"))
    assert splits(source) == {"a.jpg": "train", "b.jpg": "val"}
    assert [note.file for note in source.notes] == ["c.jpg"]


def test_test_images_without_rows_are_an_unlabelled_split(tmp_path):
    files = photos("train/1.jpg", "train/2.jpg", "test/1.jpg") | {"trainLabels.csv": "id,label\n1,a"}
    source = read_files(tmp_path, files)
    assert [(s.split, s.name, s.labels) for s in samples(source)] == [
        ("train", "train/1.jpg", ("a",)),
        ("test", "test/1.jpg", ()),
    ]
    assert reasons(source) == {"train/2.jpg": "image without a row"}
    assert labels(read_files(tmp_path, files, "trainLabels.csv")) == {"train/1.jpg": "a"}


@pytest.mark.parametrize("columns", ["sex", "sex,age"])
def test_what_a_test_table_has_instead_of_labels_is_no_label(tmp_path, columns):
    tables = {"train.csv": "file,sex,target\na,f,1\nb,m,0", "test.csv": f"file,{columns}\nc,m"}
    assert labels(read_files(tmp_path, ABC | tables)) == {"a.jpg": "1", "b.jpg": "0", "c.jpg": ""}
    both = read(tmp_path, *(tmp_path / "data" / name for name in tables), label_column="target")
    assert labels(both) == {"a.jpg": "1", "b.jpg": "0", "c.jpg": ""}


@pytest.mark.parametrize("header", ["path,label,x,y", "path,noisy_0,noisy_5,is_valid"])
def test_one_table_keeps_the_split_folders_apart(tmp_path, header):
    rows = {"train/a/1.jpg": "a,a,False", "train/b/2.jpg": "b,a,False", "val/b/3.jpg": "b,b,True"}
    table = "\n".join([header, *map(",".join, rows.items())])
    source = read_files(tmp_path, photos(*rows) | {"all.csv": table})
    assert list(splits(source).values()) == ["train", "train", "val"]
    assert list(labels(source).values()) == ["a", "b", "b"]


def test_a_split_that_is_given_for_a_table_outweighs_its_images_folders(tmp_path):
    root = write(tmp_path / "data", photos("train/1.jpg", "test/2.jpg") | {"all.csv": "file,label\n1,a\n2,b"})
    assert set(splits(read(tmp_path, ("val", root / "all.csv"))).values()) == {"val"}


def test_folders_and_a_table_without_a_header_make_one_dataset(tmp_path):
    files = photos("train/a/images/1.jpg", "train/b/images/2.jpg", "val/images/3.jpg")
    root = write(tmp_path / "data", files | {"val/val_annotations.txt": "3.jpg\tb\t0\t1\t5\t5\n"})
    source = read(
        tmp_path, ("train", root / "train"), ("val", root / "val/val_annotations.txt"), label_column="2"
    )
    assert labels(source) == {"a/images/1.jpg": "a", "b/images/2.jpg": "b", "images/3.jpg": "b"}
    assert not source.warnings


def test_the_rows_of_an_image_make_one_sample_unless_their_cells_differ(tmp_path):
    files = {**ABC, "t.csv": "file,label,by\na,dog,x\nb,cat,x\na,cat,y\nb,cat,x"}
    assert [it.labels for it in samples(read_files(tmp_path, files))] == [("cat", "dog"), ("cat",)]
    source = read_files(tmp_path, files, keep_columns=("by",))
    assert [it.labels for it in samples(source)] == [("dog",), ("cat",), ("cat",)]
    assert codes(source.warnings) == ["ROWS_DIFFER"]


@pytest.mark.parametrize(
    ("test", "expected"),
    [("file\nc", []), ("file,sex\nc,m", []), ("file,sex,answer\nc,m,1", ["NO_LABEL_COLUMN"])],
)
def test_a_test_table_without_labels_is_ordinary_unless_it_has_a_new_column(tmp_path, test, expected):
    tables = {"Training_set.csv": "file,sex,label\na,f,1\nb,m,0", "Testing_set.csv": test}
    assert codes(read_files(tmp_path, ABC | tables).warnings) == expected
