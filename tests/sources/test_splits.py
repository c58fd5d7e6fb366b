"""Whatever holds images out is followed, in every format."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.diagnostics import codes
from tests.support.drawn import cvat_box, cvat_image, cvat_xml, labelme_json, shape
from tests.support.sources import (
    coco_json,
    npz,
    parquet,
    photo,
    photos,
    pixels,
    read,
    read_files,
    reasons,
    tarred,
    voc_xml,
    write,
)
from tfprep.errors import DataError
from tfprep.parser import encode_example
from tfprep.records.framing import frame

BOX = shape("cat", "rectangle", (1, 1), (4, 4))


def labelled(stems):
    return {stem: ("cat", "dog")[place % 2] for place, stem in enumerate(stems)}


def jpegs(stems):
    return photos(*(f"{stem}.jpg" for stem in stems))


def beside(stems, ending, content):
    return jpegs(stems) | {f"{stem}{ending}": content(stem) for stem in stems}


def coco(stems, name="all.json"):
    boxes = [(place, 1, [1, 1, 2, 2]) for place in range(len(stems))]
    return jpegs(stems) | {name: coco_json(dict(enumerate(jpegs(stems))), boxes)}


def table(stems, name="all.csv"):
    rows = "".join(f"{stem}.jpg,{label}\n" for stem, label in labelled(stems).items())
    return jpegs(stems) | {name: f"file,label\n{rows}"}


def cvat(stems, name="all.xml"):
    return jpegs(stems) | {name: cvat_xml(*(cvat_image(path, cvat_box("cat")) for path in jpegs(stems)))}


def tar(stems, name="all.tar"):
    return {name: tarred(beside(stems, ".cls", lambda stem: "1"))}


def rows_of_images(stems, name="all.parquet", **columns):
    images = [{"bytes": data, "path": path} for path, data in jpegs(stems).items()]
    return {name: parquet(image=images, label=list(labelled(stems).values()), **columns)}


def records(stems, name="all.tfrecord", **features):
    examples = [
        {"image/encoded": data, "image/filename": path, **{key: own[row] for key, own in features.items()}}
        for row, (path, data) in enumerate(jpegs(stems).items())
    ]
    return {name: b"".join(frame(encode_example(example)) for example in examples)}


def class_folders(stems):
    paths = {stem: re.sub(r"([^/]+)$", rf"{label}/\1.jpg", stem) for stem, label in labelled(stems).items()}
    return {path: photo(f"{stem}.jpg") for stem, path in paths.items()}


FILES_OF_MANY = {
    ".json": coco,
    ".csv": table,
    ".xml": cvat,
    ".tar": tar,
    ".parquet": rows_of_images,
    ".tfrecord": records,
}
FORMATS = {
    "folder": class_folders,
    "voc": lambda stems: beside(stems, ".xml", lambda stem: voc_xml("", ("cat", 1, 2, 4, 6))),
    "yolo": lambda stems: beside(stems, ".txt", lambda stem: "0 0.5 0.5 0.2 0.2"),
    "labelme": lambda stems: beside(stems, ".json", lambda stem: labelme_json("", BOX)),
    "labelme with its images": lambda stems: {
        f"{stem}.json": labelme_json("x.jpg", BOX, image=photo(f"{stem}.jpg")) for stem in stems
    },
    "masks": lambda stems: beside(stems, "_mask.png", photo),
    **FILES_OF_MANY,
}
every_format = pytest.mark.parametrize("files_of", FORMATS.values(), ids=FORMATS)


def sides(source):
    """The letters of each split's images. Every image's bytes end in its letter and `.jpg`."""
    found = {}
    for part in source.parts:
        for data in part.items.read():
            found.setdefault(part.split or "train", []).append(re.search(rb"(\w)\.jpg", data)[1].decode())
    return {split: "".join(sorted(letters)) for split, letters in found.items()}


@every_format
@pytest.mark.parametrize(
    "lists",
    [
        {"train.txt": "a\nb\n", "test.txt": "c.jpg\nd.jpg\n"},
        {"test.txt": "c\nd"},
        {"meta/train.txt": "a\nb\nc", "meta/test.txt": "c\nd", "meta/trainval.txt": "a\nb\nc"},
        {"train.txt": "a\nb", "test.txt": "c\nd", "nih_train_val.txt": "a\nb\nc"},
        {"ImageSets/Main/train.txt": "a\nb\nd", "ImageSets/Main/test.txt": "c\nd"},
        {"train.txt": "a.json\nb.json", "test.txt": "labels/c.txt\nd.xml"},
        {"splits.json": '{"seed": 1, "train": ["a.jpg", "b"], "trainval": ["c"], "test_ids": ["c", "d"]}'},
        {"meta/train.json": '["a", "b"]', "meta/test.json": '{"train": ["c"], "bus": ["d"]}'},
        {"train.txt": "a\nb", "test.txt": "c\nd", "train.json": '["a", "b"]', "test.json": '["c", "d"]'},
        {"splits.csv": "image,split,notes\na,train,x\nb,Train,y\nc,test,z\nd,test,z"},
        {"folds.csv": "image,use\na,train\nb,train\nc,test\nd,test"},
        {"train.txt": "a\nb", "test.txt": "c\nd", "all.txt": "a\nb\nc\nd", "hard.txt": "a\nc"},
    ],
    ids=lambda lists: " ".join(lists),
)
def test_lists_are_followed_and_an_image_in_two_is_held_out(tmp_path, files_of, lists):
    assert sides(read_files(tmp_path, files_of("abcd") | lists)) == {"train": "ab", "test": "cd"}


@every_format
def test_a_list_of_train_and_val_together_is_trainval(tmp_path, files_of):
    lists = {"train_val_list.txt": "a\nb\nnot_downloaded", "test_list.txt": "c\nd"}
    assert sides(read_files(tmp_path, files_of("abcd") | lists)) == {"trainval": "ab", "test": "cd"}


@pytest.mark.parametrize("ending", FILES_OF_MANY)
def test_a_file_of_train_and_val_together_is_trainval(tmp_path, ending):
    files_of = FILES_OF_MANY[ending]
    files = files_of("ab", f"train_val{ending}") | files_of("cd", f"test{ending}")
    assert sides(read_files(tmp_path, files)) == {"trainval": "ab", "test": "cd"}


@pytest.mark.parametrize(
    "lists",
    [
        {"train_val.json": '{"train": ["a", "b"], "val": ["c"]}'},
        {"train_val.csv": "image,split\na,train\nb,train\nc,val"},
        {"train_val_split.txt": "a.jpg train\nb.jpg train\nc.jpg val"},
    ],
    ids=" ".join,
)
def test_a_file_named_for_train_and_val_may_divide_them(tmp_path, lists):
    assert sides(read_files(tmp_path, class_folders("abc") | lists)) == {"train": "ab", "val": "c"}


@every_format
def test_a_list_with_another_name_is_a_split_and_an_unlisted_image_is_left_out(tmp_path, files_of):
    lists = {"train.txt": "a\nb", "val.txt": "c", "unseen.txt": "d"}
    source = read_files(tmp_path, files_of("abcde") | lists)
    assert sides(source) == {"train": "ab", "val": "c", "unseen": "d"}
    assert list(reasons(source).values()) == ["in no split's list"]


@every_format
@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        ("train val", "train val"),
        ("cars_train cars_test", "train test"),
        ("DUTS-TR DUTS-TE", "train test"),
        ("photosTr photosTs", "train test"),
        ("DIS-TR DIS-VD DIS-TE1", "train val test1"),
        ("train_val test", "trainval test"),
        ("trainset testset", "train test"),
        ("train test unseen", "train test unseen"),
        ("train unseen", "train unseen"),
        ("train test_public test_private", "train test_public test_private"),
    ],
)
def test_folders_are_followed(tmp_path, files_of, folders, splits):
    pairs = "ab", "cd", "ef"
    stems = [f"{folder}/{letter}" for folder, own in zip(folders.split(), pairs) for letter in own]  # noqa: B905
    assert sides(read_files(tmp_path, files_of(stems))) == dict(zip(splits.split(), pairs, strict=False))


@every_format
def test_the_images_own_names_are_followed(tmp_path, files_of):
    stems = ["train_a", "train_b", "test_c", "train_d"]
    assert sides(read_files(tmp_path, files_of(stems))) == {"train": "abd", "test": "c"}


@pytest.mark.parametrize("ending", FILES_OF_MANY)
@pytest.mark.parametrize("as_arguments", [False, True])
def test_a_file_with_another_name_is_a_split(tmp_path, ending, as_arguments):
    expected = {"train": "ab", "test": "cd", "unseen": "ef"}
    for split, stems in expected.items():
        write(tmp_path / "data", FILES_OF_MANY[ending](stems, split + ending))
    sources = (
        [tmp_path / "data" / f"{split}{ending}" for split in expected]
        if as_arguments
        else [tmp_path / "data"]
    )
    assert sides(read(tmp_path, *sources)) == expected


@pytest.mark.parametrize("ending", [".json", ".csv", ".xml"])
def test_an_image_in_the_files_of_two_splits_is_held_out(tmp_path, ending):
    files_of = FILES_OF_MANY[ending]
    files = (
        files_of("abc", f"train{ending}") | files_of("cd", f"val{ending}") | files_of("abcd", f"all{ending}")
    )
    source = read_files(tmp_path, files)
    assert (sides(source), codes(source.warnings)) == ({"train": "ab", "val": "cd"}, ["LISTED_TWICE"])


def with_field(text, values):
    stored = json.loads(text)
    for image, value in zip(stored["images"], values, strict=True):
        image["use"] = value
    return json.dumps(stored)


USES = ["train", "Train", "test", "unseen"]
USED = dict(zip("abcd", USES, strict=True))
FIELDS = {
    "coco": jpegs("abcd") | {"all.json": with_field(coco("abcd")["all.json"], USES)},
    "table": jpegs("abcd") | {"t.csv": "file,label,use\n" + "".join(f"{it},x,{USED[it]}\n" for it in USED)},
    "parquet": rows_of_images("abcd", use=USES),
    "records": records("abcd", use=USES),
    "webdataset": {
        "a.tar": tarred(beside(USED, ".json", lambda it: json.dumps({"label": 1, "use": USED[it]})))
    },
    "labelme": beside(USED, ".json", lambda it: labelme_json("", BOX)[:-1] + f', "use": "{USED[it]}"}}'),
    "voc": beside(
        USED, ".xml", lambda it: voc_xml("").replace("<filename>", f"<use>{USED[it]}</use><filename>")
    ),
}


@pytest.mark.parametrize("files", FIELDS.values(), ids=FIELDS)
def test_any_column_or_field_of_split_names_is_followed(tmp_path, files):
    assert sides(read_files(tmp_path, files)) == {"train": "ab", "test": "c", "unseen": "d"}


def test_an_array_of_split_names_is_followed(tmp_path):
    source = read_files(tmp_path, {"d.npz": npz(x=pixels(4, 5, 5), y=[0, 1, 0, 1], use=np.array(USES))})
    assert {part.split: len(part) for part in source.parts} == {"train": 2, "test": 1, "unseen": 1}


def test_a_column_of_splits_is_found_in_a_sorted_table(tmp_path):
    rows = [f"a,x,{use}" for use in ["train"] * 300] + ["b,x,test"]
    files = jpegs("ab") | {"t.csv": "\n".join(["file,label,use", *rows])}
    assert sides(read_files(tmp_path, files)) == {"train": "a", "test": "b"}


def card(*configurations):
    """Each configuration is its name, whether it is the default, and a pattern for train and for test."""
    lines = ["---", "configs:"]
    for name, is_default, *patterns in configurations:
        lines += [f"- config_name: {name}", f"  default: {is_default}", "  data_files:"]
        for split, pattern in zip(("train", "test"), patterns, strict=True):
            lines += [f"  - split: {split}", f"    path: '{pattern}'"]
    return {"README.md": "\n".join([*lines, "---", ""])}


def in_folders(files_of, **folders):
    """A dataset of its own in each folder, whose name has `/` for `_`."""
    return {
        f"{folder.replace('_', '/')}/{path}": data
        for folder, stems in folders.items()
        for path, data in files_of(stems).items()
    }


@pytest.mark.parametrize("name", ["folder", "voc", "yolo", ".tar", ".parquet"])
def test_a_card_gives_the_splits_and_the_configuration(tmp_path, name):
    files = in_folders(FORMATS[name], small_one="ab", small_two="cd", large_one="ef", large_two="gh")
    small, large = ("small/one/**", "small/two/**"), ("large/one/**", "large/two/**")
    source = read_files(tmp_path / "1", files | card(("large", False, *large), ("small", True, *small)))
    assert (sides(source), source.notes) == ({"train": "ab", "test": "cd"}, [])
    with pytest.raises(DataError, match=r"several configurations \(large, small\)"):
        read_files(tmp_path / "2", files | card(("large", False, *large), ("small", False, *small)))


def test_a_card_above_the_data_folder_gives_the_splits(tmp_path):
    files = tar("ab", "data/x-0.tar") | tar("c", "data/y-0.tar") | card(("x", True, "data/x-*", "data/y-*"))
    assert sides(read_files(tmp_path, files, "data")) == {"train": "ab", "test": "c"}


def test_the_folders_of_annotations_count_where_those_of_images_do_not(tmp_path):
    documents = dict.fromkeys(["xml/train/a.xml", "xml/test/b.xml"], voc_xml("", ("cat", 1, 2, 4, 6)))
    assert sides(read_files(tmp_path, jpegs(["images/a", "images/b"]) | documents)) == {
        "train": "a",
        "test": "b",
    }


def test_a_folder_with_a_generic_name_is_train_where_nothing_else_is(tmp_path):
    assert sides(read_files(tmp_path, table(["images/a", "test/b"]))) == {"train": "a", "test": "b"}


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("tr", "te")])
def test_folders_may_be_named_for_a_class_and_a_split(tmp_path, train, test):
    stems = [f"cats_{train}/a", f"dogs_{train}/b", f"cats_{test}/c", f"dogs_{test}/d"]
    source = read_files(tmp_path, jpegs(stems))
    assert (sides(source), source.classes) == ({"train": "ab", "test": "cd"}, ["cats", "dogs"])


@pytest.mark.parametrize(
    "classes",
    [
        "bullet_train cat",
        "bus car train",
        "beaker flask test_tube",
        "train_station test_tube zoo",
        "tr te",
        "flag_tr flag_va",
        "script_en script_te script_tr",
    ],
)
@pytest.mark.parametrize(
    "label_of", [None, str, lambda name: sum(name.encode())], ids=["folders", "names", "ids"]
)
def test_a_class_with_a_split_in_its_name_stays_a_class(tmp_path, classes, label_of):
    paths = {f"{name}/{name}_{letter}": name for name in classes.split() for letter in "ab"}
    files = jpegs(paths)
    if label_of:
        files["t.csv"] = "file,label\n" + "".join(
            f"{path},{label_of(name)}\n" for path, name in paths.items()
        )
    [part] = read_files(tmp_path, files).parts
    assert (part.split, len(part.labels.names())) == (None, len(classes.split()))


def test_lists_beside_a_file_are_followed_and_those_beside_a_folder_stop_the_run(tmp_path):
    lists = {"train.txt": "a\nb", "test.txt": "c\nd"}
    folder = {f"images/{path}": data for path, data in class_folders("abcd").items()}
    root = write(tmp_path / "data", tar("abcd") | folder | lists)
    assert sides(read(tmp_path, root / "all.tar")) == {"train": "ab", "test": "cd"}
    with pytest.raises(DataError, match=r"test.txt.* lie outside it.*train="):
        read(tmp_path, root / "images")
    assert sides(read(tmp_path, ("train", root / "images"))) == {"train": "abcd"}


@every_format
def test_a_file_of_splits_that_is_not_understood_is_named(tmp_path, files_of):
    folds = {"splits.json": '[{"train": ["a.jpg"], "test": ["b.jpg"]}]'}  # As nnU-Net writes them.
    with pytest.raises(DataError, match=r"splits\.json may assign splits"):
        read_files(tmp_path, files_of("ab") | folds)
    assert sum(map(len, read_files(tmp_path, files_of("ab") | folds, ignore=("splits.json",)).parts)) == 2


@settings(max_examples=40)
@given(
    st.sampled_from(sorted(FORMATS)),
    st.sets(st.sampled_from("bcde")),
    st.sets(st.sampled_from("bcde"), min_size=1),
)
def test_no_image_that_a_list_holds_out_is_in_train(tmp_path_factory, name, train, test):
    lists = {"train.txt": "\n".join(["a", *sorted(train)]), "test.txt": "\n".join(sorted(test))}
    source = read_files(tmp_path_factory.mktemp("lists"), FORMATS[name]("abcde") | lists)
    assert sides(source) == {"train": "".join(sorted({"a", *train} - test)), "test": "".join(sorted(test))}


@pytest.mark.parametrize(
    ("image", "mask", "line"),
    [
        ("{split}/{name}.png", "{split}annot/{name}.png", "/SegNet/CamVid/{image} /SegNet/CamVid/{mask}"),
        ("images/{name}.png", "labels/{name}.png", "{image}\t{mask}"),
        ("images/{name}.png", "labels/{name}.png", "{mask} {image}"),
        ("JPEGImages/{name}.jpg", "SegmentationClass/{name}.png", "/{image} /{mask}"),
    ],
)
def test_a_list_may_have_each_images_mask_beside_it(tmp_path, image, mask, line):
    files = {"train.txt": "", "val.txt": ""}
    for name, split in {"a": "train", "b": "train", "c": "val"}.items():
        paths = {"image": image.format(split=split, name=name), "mask": mask.format(split=split, name=name)}
        files |= dict.fromkeys(paths.values(), photo(f"{name}.jpg"))
        files[f"{split}.txt"] += line.format(**paths) + "\n"
    source = read_files(tmp_path, files)
    assert (source.format, sides(source), source.notes) == ("masks", {"train": "ab", "val": "c"}, [])


def test_a_list_of_pairs_holds_out_both_images(tmp_path):
    files = FORMATS["masks"]("abcd") | {"test.txt": "c.jpg d.jpg"}
    assert sides(read_files(tmp_path, files)) == {"train": "ab", "test": "cd"}


def test_an_unlabelled_part_beside_class_folders_gives_no_warning(tmp_path):
    files = class_folders(["seg_train/a", "seg_train/b", "seg_test/c", "seg_test/d"]) | jpegs(["seg_pred/e"])
    source = read_files(tmp_path, files)
    assert (sides(source), source.warnings) == ({"train": "ab", "test": "cd", "seg_pred": "e"}, [])


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("train: train\nval: val", {"train": "a", "val": "b", "test": "c"}),
        ("val: val", {"train": "a", "val": "b", "test": "c"}),
        ("train: [train, val]\nval: test", {"train": "ab", "val": "c"}),
    ],
)
def test_a_split_folder_that_the_dataset_file_omits_is_kept(tmp_path, declared, expected):
    files = FORMATS["yolo"](["train/a", "val/b", "test/c"]) | {"data.yaml": f"names: [cat]\n{declared}"}
    source = read_files(tmp_path, files)
    assert (sides(source), source.notes) == (expected, [])


ANNOTATED = {name: FORMATS[name] for name in ("voc", "labelme", "masks", ".json", ".xml")}
every_annotated = pytest.mark.parametrize("files_of", ANNOTATED.values(), ids=ANNOTATED)


@every_annotated
@pytest.mark.parametrize(("kept", "lost"), [("train", "val"), ("test", "train")])
def test_a_split_without_annotations_stops_the_run(tmp_path, files_of, kept, lost):
    files = files_of([f"{kept}/a", f"{kept}/b"]) | jpegs([f"{lost}/c"])
    with pytest.raises(DataError, match=f"every image of the {lost} split.*--ignore {lost}"):
        read_files(tmp_path, files)
    assert sides(read_files(tmp_path, files, ignore=(lost,))) == {kept: "ab"}


@every_annotated
def test_a_test_split_without_annotations_is_left_out_with_a_remark(tmp_path, files_of):
    source = read_files(tmp_path, files_of(["train/a"]) | jpegs(["test/b", "test/c"]))
    assert (sides(source), source.notes, source.warnings) == ({"train": "a"}, [], [])
    assert "SPLIT_NOT_ANNOTATED" in codes(source.remarks)


@pytest.mark.parametrize(
    "others",
    ["images/c images/d images/e", "unlabeled/c unlabeled/d unlabeled/e", "small/a small/b tiny/a tiny/b"],
)
def test_most_images_may_be_left_out_if_that_is_plainly_meant(tmp_path, others):
    source = read_files(tmp_path, coco(["images/a", "images/b"]) | jpegs(others.split()))
    assert (sides(source), len(source.notes)) == ({"train": "ab"}, len(others.split()))


@pytest.mark.parametrize("typed", ["train.", "\uff54\uff52\uff41\uff49\uff4e"])
def test_a_split_is_the_same_however_it_is_typed(tmp_path, typed):
    rows = f"file,label,split\na.jpg,x,{typed}\nb.jpg,x,train\nc.jpg,x,test\n"
    assert sides(read_files(tmp_path, jpegs("abc") | {"all.csv": rows})) == {"train": "ab", "test": "c"}


def test_lists_beside_several_tars_are_not_ignored(tmp_path):
    lists = {"train.txt": "a.jpg\nb.jpg\nc.jpg\n", "test.txt": "d.jpg\n"}
    root = write(tmp_path / "data", tar("ab", "x-0.tar") | tar("cd", "x-1.tar") | lists)
    with pytest.raises(DataError, match="lie outside it"):
        read(tmp_path, root / "*.tar")
    assert sides(read(tmp_path, root)) == {"train": "abc", "test": "d"}
