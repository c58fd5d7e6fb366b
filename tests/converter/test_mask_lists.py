"""Masks in several folders each follow their own class list, and the lists are joined by name."""

import io
import random
import shutil

import numpy as np
import pytest

import tfprep
from tests.support.masks import SIZE, bands, ids_in_order, photo, png, stored_masks
from tests.support.pictures import noise
from tests.support.sources import write
from tfprep.errors import DataError

BLACK, RED, BLUE = (0, 0, 0), (200, 0, 0), (0, 0, 200)
CATS_FIRST = "background\ncat\ndog"
DOGS_FIRST = "background\ndog\ncat"


@pytest.fixture
def convert(tmp_path):
    """Convert some files. Gives the classes, and the names along the top of each stored mask."""

    def run(files, **options):
        out = tmp_path / "out"
        manifest = tfprep.convert(write(tmp_path / "source", files), out, workers=1, **options).manifest
        masks = {stem: mask for split in manifest.splits for stem, mask in stored_masks(out, split).items()}
        names = {stem: [manifest.classes[n] for n in ids_in_order(mask)] for stem, mask in masks.items()}
        return list(manifest.classes), names

    return run


def folder(name, text, *values, file="classes.txt", images="{}/images", masks="{}/masks", home="{}"):
    """Two samples whose masks have these values, and the list of their classes."""
    files = {f"{home.format(name)}/{file}": text} if text else {}
    for number in range(2):
        seed = random.Random(f"{name}{number}").getrandbits(30)
        files[f"{images.format(name)}/{name}{number}.jpg"] = photo(seed)
        files[f"{masks.format(name)}/{name}{number}.png"] = png(bands(*values))
    return files


@pytest.mark.parametrize(
    ("train", "val", "values"),
    [
        (CATS_FIRST, CATS_FIRST, (0, 1, 2)),
        ("background\ncat", CATS_FIRST, (0, 1, 2)),
        ("0: background\n2: dog", "0: background\n1: cat", (0, 1, 2)),
        ("0: background\n100: cat", "0: background\n200: dog", (0, 100, 200)),
        ("background:0,0,0\ncat:200,0,0", "background:0,0,0\ndog:0,0,200", (BLACK, RED, BLUE)),
    ],
)
def test_lists_that_agree_complete_each_other(convert, train, val, values):
    _, names = convert(folder("train", train, *values) | folder("val", val, *values))
    assert names["train0"] == names["val0"] == ["background", "cat", "dog"]


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"images": "images/{}", "masks": "masks/{}", "home": "masks/{}"},
        {"images": "{}", "masks": "{}_labels"},
    ],
    ids=["above-both", "among-the-masks", "among-the-images"],
)
def test_each_folder_follows_its_own_list(convert, layout):
    files = folder("train", CATS_FIRST, 0, 1, 2, **layout) | folder("test", DOGS_FIRST, 0, 1, 2, **layout)
    classes, names = convert(files)
    assert classes == names["train0"] == ["background", "cat", "dog"]
    assert names["test0"] == ["background", "dog", "cat"]


@pytest.mark.parametrize(
    ("train", "train_values", "val", "val_values"),
    [
        ("cat\ndog", (0, 1, 2), "dog\ncat", (0, 1)),
        ("cat\ndog", (0, 1, 2), "dog", (0, 1)),
        (CATS_FIRST, (0, 128, 255), DOGS_FIRST, (0, 128)),
        (CATS_FIRST, (0, 1, 2), "background\ndog", (0, 255)),
        (CATS_FIRST, (0, 1, 2), "_background_\nDog\nCat", (0, 1)),
        ("background\ncat\ndog", (0, 128, 255), "background\ndog", (0, 255)),
        (CATS_FIRST, (0, 1, 2), "dog:200,0,0", (BLACK, RED)),
        ("cat:200,0,0\ndog:0,0,200", (BLACK, RED, BLUE), "dog:200,0,0\ncat:0,0,200", (BLACK, RED)),
        ("0: background\n100: cat\n200: dog", (0, 100, 200), "0: background\n100: dog", (0, 100)),
        (
            "background:0,0,0\ncat:200,0,0\ndog:0,0,200",
            (0, 1, 2),
            "background:0,0,0\ndog:0,0,200\ncat:200,0,0",
            (0, 1),
        ),
    ],
)
def test_lists_of_any_kind_are_joined_by_name(convert, train, train_values, val, val_values):
    classes, names = convert(folder("train", train, *train_values) | folder("val", val, *val_values))
    assert classes == names["train0"] == ["background", "cat", "dog"]
    assert names["val0"] == ["background", "dog"]


@pytest.mark.parametrize("longer", [(0, 1, 2), (0, 128, 255)])
@pytest.mark.parametrize("shorter", [(0, 255), (0, 85), (0, 1)])
def test_a_list_that_starts_another_still_explains_its_own_masks(convert, longer, shorter):
    _, names = convert(folder("train", CATS_FIRST, *longer) | folder("val", "background\ncat", *shorter))
    assert (names["train0"], names["val0"]) == (["background", "cat", "dog"], ["background", "cat"])


@pytest.mark.parametrize(("values", "meant"), [((0, 1, 2), "dog cat"), ((BLACK, RED, BLUE), "cat dog")])
def test_a_list_below_a_label_map_gives_the_ids_and_the_map_the_colours(convert, values, meant):
    label_map = {"labelmap.txt": "background:0,0,0\ncat:200,0,0\ndog:0,0,200"}
    _, names = convert(label_map | folder("train", "", *values) | folder("val", DOGS_FIRST, *values))
    assert (names["train0"][1:], names["val0"][1:]) == (["cat", "dog"], meant.split())


@pytest.mark.parametrize(
    "top",
    [
        {"data.yaml": "names: [background, cat, dog]"},
        {"id2label.json": '{"0": "bg", "1": "cat", "2": "dog"}'},
    ],
)
def test_masks_without_a_list_of_their_own_follow_the_one_at_the_top(convert, top):
    files = top | folder("train", "", 0, 1, 2) | folder("val", DOGS_FIRST, 0, 1, 2)
    _, names = convert(files, schema="segmentation")
    assert (names["train0"][1:], names["val0"][1:]) == (["cat", "dog"], ["dog", "cat"])


@pytest.mark.parametrize("as_files", [False, True])
def test_tars_follow_the_list_in_their_folder(tmp_path, as_files):
    tars = {}
    for seed, (split, text) in enumerate({"train": CATS_FIRST, "val": DOGS_FIRST}.items()):
        members = write(tmp_path / split, {"0.jpg": photo(seed), "0.mask.png": png(bands(0, 1, 2))})
        home = write(tmp_path / "source" / split, {"classnames.txt": text})
        tars[split] = shutil.make_archive(home / "shard-0", "tar", members)
    source, format = (tars, "webdataset") if as_files else (tmp_path / "source", None)
    result = tfprep.convert(source, tmp_path / "out", format=format)
    [sample] = tfprep.samples(result, split="val")
    assert ids_in_order(sample["mask"]) == [0, 2, 1]


@pytest.mark.parametrize("seed", range(8))
def test_any_lists_in_folders_of_one_split_keep_their_meaning(convert, seed):
    rng = random.Random(seed)
    files = {}
    meant = {}
    for name in "north", "south", "west":
        listed = ["background", *rng.sample(["cat", "dog", "cow", "hen"], rng.randint(1, 4))]
        values = [0, *rng.sample(range(1, len(listed)), rng.randint(1, len(listed) - 1))]
        files |= folder(name, "\n".join(listed), *values)
        meant |= {f"{name}{number}": [listed[value] for value in values] for number in range(2)}
    assert convert(files)[1] == meant


def test_arrays_follow_the_list_in_their_folder(tmp_path):
    files = {"train/classes.txt": CATS_FIRST, "val/classes.txt": DOGS_FIRST}
    for seed, split in enumerate(["train", "val"]):
        for name, array in ("images", noise(*SIZE, 3, seed=seed)), ("masks", bands(0, 1, 2)):
            file = io.BytesIO()
            np.save(file, array[None])
            files[f"{split}/{name}.npy"] = file.getvalue()
    result = tfprep.convert(write(tmp_path / "source", files), tmp_path / "out", workers=1)
    [sample] = tfprep.samples(result, split="val")
    assert ids_in_order(sample["mask"]) == [0, 2, 1]


@pytest.mark.parametrize(
    "given", [["dog", "cat"], ["_background_", "dog", "cat"], ["Background", "Dog", "Cat"]]
)
def test_the_flag_orders_the_joined_classes(convert, given):
    files = folder("train", "cat\ndog", 0, 1, 2) | folder("val", "dog\ncat", 0, 1, 2)
    classes, names = convert(files, classes=given)
    assert classes[1:] == names["val0"][1:] == given[-2:]
    assert names["train0"][1:] == [given[-1], given[-2]]


def test_a_flag_that_moves_one_class_and_lacks_another_renames_neither(convert):
    with pytest.raises(DataError, match="'cat' is not in --classes"):
        convert(folder("train", CATS_FIRST, 0, 1, 2), classes=["background", "dog", "hen"])


@pytest.mark.parametrize("train", ["cat\ndog", CATS_FIRST])
def test_a_list_that_may_lack_the_background_stops_until_it_says(convert, train):
    files = folder("train", train, 0, 1, 2)
    with pytest.raises(DataError, match=r"val.classes\.txt may lack.*`background`.*`0: dog`"):
        convert(files | folder("val", "dog\nhen", 0, 1))
    assert convert(folder("val", "background\ndog\nhen", 0, 1))[1]["val0"] == ["background", "dog"]
    assert convert(folder("val", "0: dog\n1: hen", 0, 1))[1]["val0"] == ["dog", "hen"]


def test_masks_without_a_list_stop_beside_lists_that_disagree(convert):
    files = folder("train", CATS_FIRST, 0, 1) | folder("val", DOGS_FIRST, 0, 1) | folder("test", "", 0, 1)
    with pytest.raises(DataError, match=r"disagree: 1 is 'cat'.*test0\.png follows"):
        convert(files)
    _, names = convert(files | {"test/masks/classes.txt": DOGS_FIRST})
    assert names["test0"] == ["background", "dog"]


def test_a_list_that_does_not_fit_its_masks_is_the_one_to_correct(convert):
    files = folder("train", CATS_FIRST, 0, 1, 2) | folder("val", "background\ndog", 0, 1, 2)
    with pytest.raises(DataError, match=r"Give \S*val.classes\.txt a name for each id"):
        convert(files)


def test_a_list_that_was_only_tried_gives_no_remark(tmp_path):
    """Completed by train's list, val's would make its levels cat and dog."""
    files = folder("train", "cat\ndog", 0, 1, 2) | folder("val", "cat", 0, 100)
    result = tfprep.convert(write(tmp_path / "source", files), tmp_path / "out", workers=1)
    [levels] = [remark for remark in result.remarks if remark.code == "GREY_LEVELS"]
    assert levels.endswith(": 100 is cat.")


def test_a_second_run_follows_an_edited_list(convert):
    files = folder("train", CATS_FIRST, 0, 1, 2) | folder("val", CATS_FIRST, 0, 1, 2)
    convert(files)
    _, names = convert({"val/classes.txt": DOGS_FIRST})
    assert names["val0"] == ["background", "dog", "cat"]
