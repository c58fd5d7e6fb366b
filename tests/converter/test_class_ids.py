"""A class keeps its id from run to run, whether OUT or a lock file remembers it."""

import shutil

import pytest

import tfprep
from tests.support.converted import arrays, labels_by_name
from tests.support.diagnostics import codes, said
from tests.support.masks import bands, coco, ids_in_order, pairs, photo, png, rectangle, stored_masks
from tests.support.sources import write
from tests.support.weeks import SPLIT, photos

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def source(tmp_path):
    return photos(tmp_path / "photos", cat=4, dog=4, emu=1)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(params=["memory", "records", "lock"])
def convert(request, out, tmp_path):
    """Convert with only one thing left of the earlier runs, and return the classes."""

    def run(source, **options):
        if request.param == "lock":
            shutil.rmtree(out, ignore_errors=True)
            options["lock"] = tmp_path / "ids.lock"
        if request.param == "records":
            shutil.rmtree(out / ".tfprep", ignore_errors=True)
        result = tfprep.convert(source, out, **options)
        assert result.warnings == ()
        return list(result.manifest.classes)

    return run


def test_a_new_class_gets_the_next_id(convert, source, out):
    convert(source)
    assert convert(photos(source, start=100, ant=1)) == ["cat", "dog", "emu", "ant"]
    assert labels_by_name(out)["ant/100.png"] == [3]


def test_no_id_passes_to_another_class_and_one_that_returns_has_its_own(convert, source):
    convert(source)
    shutil.rmtree(source / "emu")
    assert convert(photos(source, start=100, fox=1)) == ["cat", "dog", "emu", "fox"]
    assert convert(photos(source, start=200, emu=1)) == ["cat", "dog", "emu", "fox"]


def test_a_class_whose_samples_all_carry_one_new_name_was_renamed(convert, source):
    convert(source)
    (source / "cat").rename(source / "tabby")
    (source / "dog").rename(source / "beagle")
    assert convert(photos(source, start=100, tabby=2)) == ["tabby", "beagle", "emu"]


def test_a_class_that_is_divided_passes_its_id_to_neither_half(convert, source):
    convert(source)
    (source / "cat").rename(source / "lion")
    (source / "tiger").mkdir()
    (source / "lion/0.png").rename(source / "tiger/0.png")
    assert convert(source) == ["cat", "dog", "emu", "lion", "tiger"]


def test_a_class_that_joins_another_leaves_its_id_vacant(convert, source, out):
    convert(source)
    for file in (source / "cat").iterdir():
        file.rename(source / "dog" / file.name)
    (source / "cat").rmdir()
    assert convert(source) == ["cat", "dog", "emu"]
    assert labels_by_name(out)["dog/0.png"] == [1]


def test_a_class_whose_number_stayed_was_renamed_even_without_samples(convert, tmp_path):
    def source(*names):
        return write(tmp_path / "boxes", coco({"a.jpg": photo()}, [rectangle(2, 2, 9, 9)], names))

    convert(source("cat", "dgo"))
    assert convert(source("cat", "dog", "ant")) == ["cat", "dog", "ant"]


def numbered_masks(folder, third, *, start, padding=b""):
    """Ten masks of cat, and two of a third class, whose pictures are numbered from `start`."""
    files = {"class_names.txt": f"background\ncat\n{third}\n"}
    for place, seed in enumerate([*range(10), start, start + 1]):
        files[f"images/{place}.jpg"] = photo(seed) + (padding if seed >= start else b"")
        files[f"masks/{place}.png"] = png(bands(0, 1 if seed < start else 2))
    return write(folder, files)


def test_a_class_that_left_with_its_samples_was_not_renamed_to_the_one_with_its_number(convert, tmp_path):
    convert(numbered_masks(tmp_path / "masks", "gnu", start=100))
    assert convert(numbered_masks(tmp_path / "masks", "hen", start=200)) == [
        "background",
        "cat",
        "gnu",
        "hen",
    ]


def test_a_renamed_class_whose_samples_were_saved_again_keeps_its_id(out, tmp_path):
    tfprep.convert(numbered_masks(tmp_path / "masks", "gnu", start=100), out, split=SPLIT)
    source = numbered_masks(tmp_path / "masks", "hen", start=100, padding=b"\0")
    assert tfprep.convert(source, out, split=SPLIT).manifest.classes == ("background", "cat", "hen")


def test_the_number_decides_where_no_sample_is_recognised(convert, tmp_path):
    def source(name, padding):
        images = {f"{number}.jpg": photo(number) + padding for number in (1, 2)}
        boxes = [rectangle(2, 2, 9, 9, category=number, image=number) for number in (1, 2)]
        return write(tmp_path / "boxes", coco(images, boxes, ["cat", name]))

    convert(source("dgo", b""))
    assert convert(source("dog", b"\0")) == ["cat", "dog"]


def test_naming_the_ids_of_masks_moves_none(convert, out, tmp_path):
    source = write(tmp_path / "masks", pairs(a=bands(0, 1, 2), b=bands(2, 0)))
    convert(source)
    assert convert(write(source, {"class_names.txt": "wall\nnucleus\ncell\n"})) == ["wall", "nucleus", "cell"]
    assert ids_in_order(stored_masks(out)["a"]) == [0, 1, 2]


def test_naming_the_ids_of_masks_names_those_that_no_mask_has(convert, tmp_path):
    source = write(tmp_path / "masks", pairs(a=bands(0, 1, 4), b=bands(4, 0)))
    convert(source)
    names = ["wall", "nucleus", "dust", "bubble", "cell", "hair"]
    assert convert(write(source, {"class_names.txt": "\n".join(names)})) == names


def test_naming_integer_labels_and_dropping_the_names_moves_none(convert, tmp_path):
    source = arrays(tmp_path / "a.npz", [0, 1, 3] * 2)
    convert(source)
    assert convert(source, classes=["z", "y", "x", "w"]) == ["z", "y", "x", "w"]
    assert convert(source) == ["0", "1", "2", "3"]


def test_copied_records_are_rewritten_to_the_earlier_ids(convert, source, out, tmp_path):
    convert(tfprep.convert(source, tmp_path / "first").out)
    later = tfprep.convert(photos(source, start=100, ant=1), tmp_path / "later")
    assert later.manifest.classes[0] == "ant"
    assert convert(later.out) == ["cat", "dog", "emu", "ant"]
    assert [labels_by_name(out)[name] for name in ("cat/0.png", "ant/100.png")] == [[0], [3]]


def test_a_rename_is_said_once(source, out):
    tfprep.convert(source, out)
    (source / "dog").rename(source / "wolf")
    assert "1 from dog to wolf" in said(tfprep.convert(source, out).remarks, "CLASSES_RENAMED")
    assert "CLASSES_RENAMED" not in codes(tfprep.convert(source, out).remarks)


def test_a_list_of_classes_overrides_out_with_one_warning(source, out):
    tfprep.convert(source, out)
    for dry_run in True, False:
        result = tfprep.convert(source, out, classes=["cat", "emu", "dog"], dry_run=dry_run)
        assert "dog from 1 to 2" in said(result.warnings, "CLASS_IDS_CHANGED")
    assert tfprep.convert(source, out, classes=["cat", "emu", "dog"]).warnings == ()
