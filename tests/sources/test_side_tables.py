"""Formats without columns take those that flags name from a table beside their images."""

import pytest

import tfprep
from tests.support.masks import bands, coco, photo, png, rectangle
from tests.support.sources import write
from tfprep.errors import DataError

IMAGES = {f"images/{number}.jpg": photo(number) for number in range(8)}
TABLE = "file,patient,age\n" + "".join(f"{number}.jpg,p{number // 2},{number}.5\n" for number in range(8))
BOX = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
SOURCES = {
    "coco": coco(IMAGES, [rectangle(1, 2, 9, 9, image=number + 1) for number in range(8)]),
    "voc": {f"{n}.xml": f"<annotation><object><name>a</name>{BOX}</object></annotation>" for n in range(8)},
    "yolo": {f"labels/{number}.txt": "0 .5 .5 .5 .5" for number in range(8)},
    "masks": {f"masks/{number}.png": png(bands(0, 1)) for number in range(8)},
}


@pytest.fixture(params=SOURCES)
def convert(request, tmp_path):
    def run(table, **options):
        source = write(tmp_path / "source", IMAGES | SOURCES[request.param] | {"meta.csv": table})
        return tfprep.convert(source, tmp_path / "out", format=request.param, workers=1, **options)

    return run


def test_columns_targets_and_groups_come_from_the_table(convert):
    result = convert(
        TABLE, keep_columns=["patient"], targets=["age"], group="patient", split="train=0.5,val=0.5"
    )
    patients = {}
    for split in "train", "val":
        samples = list(tfprep.samples(result, split=split))
        assert all(it["patient"] == b"p%d" % (it["target"][0] // 2) for it in samples)
        patients[split] = {it["patient"] for it in samples}
    assert [len(patients["train"]), len(patients["train"] | patients["val"])] == [2, 4]


@pytest.mark.parametrize(
    ("table", "error"),
    [
        (TABLE.replace("patient", "person"), "no table here has the columns patient"),
        (TABLE.replace("7.jpg,p3,7.5\n", ""), r"no row for images/7\.jpg"),
        (TABLE + "7.jpg,p9,1\n", r"images/7\.jpg has two rows that differ"),
    ],
    ids=["no column", "no row", "two rows"],
)
def test_a_table_that_does_not_cover_the_images_is_refused(convert, table, error):
    with pytest.raises(DataError, match=error):
        convert(table, keep_columns=["patient"])


def test_a_target_alone_chooses_the_table(tmp_path):
    source = write(tmp_path / "source", IMAGES | SOURCES["coco"] | {"meta.csv": TABLE})
    assert tfprep.convert(source, tmp_path / "out", targets=["age"], workers=1).manifest.schema == "image"


def test_the_table_gives_its_splits_too(convert):
    rows = "".join(f"{number}.jpg,p{number},{'test' if number > 5 else 'train'}\n" for number in range(8))
    result = convert("file,patient,split\n" + rows, keep_columns=["patient"])
    assert sorted(it["patient"] for it in tfprep.samples(result, split="test")) == [b"p6", b"p7"]


def test_the_table_may_be_in_the_source_while_the_images_are_elsewhere(tmp_path):
    write(tmp_path / "photos", IMAGES)
    source = write(tmp_path / "source", {"a.json": SOURCES["coco"]["annotations.json"], "meta.csv": TABLE})
    options = {"format": "coco", "images": tmp_path / "photos", "keep_columns": ["patient"], "workers": 1}
    assert (
        len({it["patient"] for it in tfprep.samples(tfprep.convert(source, tmp_path / "out", **options))})
        == 4
    )
