"""Numbers to predict, and groups."""

import pytest

from tests.support.diagnostics import said
from tests.support.sources import labels, photos, read, read_files, reasons, write
from tfprep.errors import DataError, UsageError

ABC = photos("a.jpg", "b.jpg", "c.jpg")


@pytest.mark.parametrize(
    "text", ["file,age,note\na,31,x\nb,-0.5,y\nc,1e2,z", "file;Age\na;31\nb;-0,5\nc;+100"]
)
def test_a_target_is_a_float_and_no_class(tmp_path, text):
    source = read_files(tmp_path, ABC | {"t.csv": text}, targets=("age",))
    assert (source.targets, source.extra_types) == (("age",), {"age": "float32"})
    assert source.parts[0].extras == {"age": [31, -0.5, 100]}
    assert set(labels(source).values()) == {""}
    assert not source.warnings


@pytest.mark.parametrize("cell", ["", "NaN", "n/a"])
def test_a_row_without_its_target_is_named(tmp_path, cell):
    source = read_files(tmp_path, ABC | {"t.csv": f"file,age\na,1\nb,{cell}\nc,0"}, targets=("age",))
    assert source.parts[0].extras == {"age": [1, 0]}
    assert reasons(source) == {"b.jpg": "row without a target"}


@pytest.mark.parametrize("cell", ["12 kg", "inf", "1e39", '"1,024"', "1_0"])
def test_a_target_that_is_no_plain_number_is_an_error(tmp_path, cell):
    with pytest.raises(DataError, match="row 3"):
        read_files(tmp_path, ABC | {"t.csv": f"file,age\na,1\nb,{cell}"}, targets=("age",))


def test_a_point_between_semicolons_may_group_thousands(tmp_path):
    with pytest.raises(DataError, match=r"row 3: 1\.200 could have"):
        read_files(tmp_path, ABC | {"t.csv": "file;price\na;31,5\nb;1.200"}, targets=("price",))


def test_targets_and_groups_are_carried_over_several_sources(tmp_path):
    tables = {"train.csv": "file,label,kg,who\na,x,1,7\nb,y,2,7.0", "val.csv": "who,kg,label,file\nann,3,x,c"}
    root = write(tmp_path / "data", ABC | tables)
    source = read(tmp_path, *(root / name for name in tables), targets=("kg",), group="who")
    assert source.targets == ("kg",)
    assert [(part.extras, part.groups) for part in source.parts] == [
        ({"kg": [1, 2]}, ["7", "7"]),
        ({"kg": [3]}, ["ann"]),
    ]
    assert labels(source) == {"a.jpg": "x", "b.jpg": "y", "c.jpg": "x"}
    with pytest.raises(UsageError, match="--target is for"):
        read(tmp_path, root / "val.csv", write(tmp_path / "more", photos("d.jpg")), targets=("kg",))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "table", [{}, {"t.csv": "file,label\nd,x\ne,y"}, {"t.csv": "file,target\nd,0.5\ne,1.5"}]
)
def test_a_source_that_lacks_the_target_of_another_is_named(tmp_path, table, order):
    scored = write(tmp_path / "scored", ABC | {"t.csv": "file,score\na,0.5\nb,1.5\nc,2.5"})
    other = write(tmp_path / "other", photos("d.jpg", "e.jpg") | table)
    sources = [("train", scored), ("test", other)][::order]
    with pytest.raises(DataError, match=r"has numbers to predict in '\w+', and .* has none"):
        read(tmp_path, *sources)


def test_groups_that_are_filled_only_in_their_first_rows_are_refused(tmp_path):
    with pytest.raises(DataError, match="repeat each value"):
        read_files(tmp_path, ABC | {"t.csv": "file,label,who\na,x,1\nb,y,\nc,y,"}, group="who")


def grouped(cells):
    rows = [f"{number}.jpg,x,{cell.strip('.')}" for number, cell in enumerate(cells)]
    images = photos(*(f"{number}.jpg" for number in range(len(cells))))
    return images | {"t.csv": "\n".join(["file,label,who", *rows])}


def test_merged_cells_are_refused_although_a_group_returns(tmp_path):
    with pytest.raises(DataError, match="repeat each value"):
        read_files(tmp_path, grouped("p..q..p.."), group="who")


@pytest.mark.parametrize("cells", ["pp....qq..", "pqpq.pq."])
def test_blanks_among_repeated_groups_are_no_merged_cells(tmp_path, cells):
    source = read_files(tmp_path, grouped(cells), group="who")
    assert source.parts[0].groups == [cell.strip(".") for cell in cells]


def test_a_blank_group_gets_a_warning(tmp_path):
    source = read_files(tmp_path, ABC | {"t.csv": "file,label,who\na,x,1\nb,y,"}, group="who")
    assert source.parts[0].groups == ["1", ""]
    assert "1 image" in said(source.warnings, "BLANK_GROUPS")
