"""Renaming, dropping and numbering classes, and `--limit`."""

import json
import re
import shlex
import unicodedata

import numpy as np
import pytest

import tfprep
from tests.support.converted import arrays, dataset, examples, labels_by_name, manifest, pngs, raw, report
from tests.support.diagnostics import said
from tests.support.pictures import opened, saved
from tests.support.sources import coco_json, voc_xml, write
from tests.support.weeks import SPLIT, photos, splits_by_name

pytestmark = pytest.mark.usefixtures("in_process")

BOX = [1, 1, 3, 3]
CATEGORIES = {1: "person", 3: "car", 4: "bus", 7: "kite"}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def pets(tmp_path):
    return write(tmp_path / "pets", pngs("cat/1.png", "dog/2.png", "puppy/3.png"))


@pytest.fixture
def coco(tmp_path):
    images = {1: "1.png", 2: "2.png", 3: "3.png"}
    stored = json.loads(coco_json(images, [(1, 1, BOX), (1, 3, BOX), (2, 4, BOX), (2, 7, BOX)]))
    stored["categories"] = [{"id": number, "name": name} for number, name in CATEGORIES.items()]
    return write(tmp_path / "coco", pngs(*images.values()) | {"instances.json": json.dumps(stored)})


def boxes(out):
    label, text = "image/object/class/label", "image/object/class/text"
    return {
        it["image/filename"][0].decode(): list(zip(it[label], map(bytes.decode, it[text]), strict=True))
        for it in examples(out)
    }


@pytest.mark.parametrize(
    ("options", "classes", "ids"),
    [
        ({"rename_classes": ["puppy=dog"]}, "cat dog", [0, 1, 1]),
        ({"rename_classes": {"cat": "tiger"}}, "dog puppy tiger", [2, 0, 1]),
        ({"rename_classes": ["cat=dog", "dog=cat"]}, "cat dog puppy", [1, 0, 2]),
        ({"drop_classes": "cat"}, "dog puppy", [None, 0, 1]),
        ({"only_classes": ["cat", "puppy"]}, "cat puppy", [0, None, 1]),
        ({"rename_classes": ["puppy=dog"], "only_classes": ["dog"]}, "dog", [None, 0, 0]),
        ({"rename_classes": ["puppy=young"], "drop_classes": ["puppy"]}, "cat dog", [0, 1, None]),
        ({"rename_classes": ["puppy=dog"], "classes": ["dog", "cat"]}, "dog cat", [1, 0, 0]),
        ({"rename_classes": ["cat=lion"], "classes": ["puppy", "dog", "cat"]}, "puppy dog lion", [2, 1, 0]),
        ({"drop_classes": ["puppy"], "classes": ["dog", "cat"]}, "dog cat", [1, 0, None]),
        ({"drop_classes": ["dog"], "classes": ["dog", "cat", "puppy"]}, "dog cat puppy", [1, None, 2]),
    ],
    ids=str,
)
def test_folders(pets, out, options, classes, ids):
    result = tfprep.convert(pets, out, **options)
    assert (result.manifest.classes, result.warnings, report(out)) == (tuple(classes.split()), (), [])
    found = {int(name[-5]): label for name, [label] in labels_by_name(out).items()}
    assert [found.get(number) for number in (1, 2, 3)] == ids
    assert result.to_json()["left_out"]["class"] == ids.count(None)
    for example in examples(out):
        assert example["image/class/text"] == [classes.split()[example["image/class/label"][0]].encode()]


@pytest.mark.parametrize(
    ("options", "classes", "ids"),
    [
        ({"only_classes": [1, 3]}, "1 3", [0, 1]),
        ({"only_classes": [1, 3], "keep_ids": True}, "0 1 2 3", [1, 3]),
        ({"rename_classes": {0: "z", 2: 1}}, "z 1 3", [0, 1, 1, 2]),
        ({"classes": list("dcba"), "drop_classes": ["c"]}, "d b a", [0, 1, 2]),
    ],
    ids=str,
)
def test_numbered_arrays(tmp_path, out, options, classes, ids):
    result = raw(arrays(tmp_path / "a.npz", [0, 1, 2, 3]), out, shuffle=False, **options)
    assert (result.manifest.classes, result.warnings) == (tuple(classes.split()), ())
    assert [example["label"][0] for example in examples(out)] == ids


def test_a_sample_with_several_labels_goes_only_with_the_last_of_them(tmp_path, out):
    table = "file,tags\n1.png,a|b|c\n2.png,c\n3.png,\n"
    source = write(tmp_path / "source", pngs("1.png", "2.png", "3.png") | {"labels.csv": table})
    options = {
        "label_column": "tags",
        "label_separator": "|",
        "rename_classes": ["b=a"],
        "drop_classes": ["c"],
    }
    for dry_run in True, False:
        result = tfprep.convert(source, out, dry_run=dry_run, **options)
        assert result.manifest.splits["train"].class_counts == {"a": 1}
    assert labels_by_name(out) == {"1.png": [0], "3.png": []}


def test_boxes_go_with_their_class_and_the_manifest_keeps_the_sources_numbers(coco, out):
    tfprep.convert(coco, out, only_classes=["human"], rename_classes=["person=human"])
    assert boxes(out) == {"1.png": [(1, "human")], "3.png": []}
    tfprep.convert(coco, out, rename_classes=["car=vehicle", "bus=vehicle", "kite=toy"])
    assert boxes(out)["2.png"] == [(3, "vehicle"), (2, "toy")]
    assert manifest(out)["source_ids"] == {"person": 1, "toy": 7}


def test_the_pixels_of_a_dropped_class_are_ignored(tmp_path, out):
    mask = np.repeat(np.arange(4, dtype=np.uint8), 12).reshape(6, 8)
    source = write(tmp_path / "source", pngs("images/a.png") | {"masks/a.png": saved(mask, "PNG")})
    options = {
        "classes": ["sky", "road", "car", "bus"],
        "rename_classes": ["bus=car"],
        "drop_classes": ["road"],
    }
    result = tfprep.convert(source, out, **options)
    [example] = examples(out)
    stored = opened(example["image/segmentation/class/encoded"][0], "L")[..., 0]
    names = [result.manifest.class_list.name(number) for number in stored.ravel()[::12].tolist()]
    assert names == ["sky", None, "car", "car"]
    assert (stored[mask == 1] == 255).all()


def test_kept_ids_have_gaps_that_nothing_warns_of(coco, out, tmp_path):
    result = tfprep.convert(coco, out, keep_ids=True)
    assert boxes(out) == {
        "1.png": [(1, "person"), (3, "car")],
        "2.png": [(4, "bus"), (7, "kite")],
        "3.png": [],
    }
    assert (out / "labels.txt").read_text().split() == ["person", "2", "car", "bus", "5", "6", "kite"]
    assert 'id: 7\n  name: "kite"' in (out / "label_map.pbtxt").read_text()
    assert (result.warnings, result.manifest.source_ids) == ((), {})
    assert tfprep.verify(out).ok
    tfprep.convert(coco, tmp_path / "again", classes=out / "labels.txt")
    assert boxes(tmp_path / "again") == boxes(out)
    result = tfprep.convert(coco, out, keep_ids=True, rename_classes=["car=bus"], drop_classes=["kite"])
    assert boxes(out) == {"1.png": [(1, "person"), (4, "bus")], "2.png": [(4, "bus")], "3.png": []}
    assert result.manifest.classes == ("person", "2", "3", "bus")


def test_kept_ids_may_start_at_0_or_be_folder_names(tmp_path, out):
    yolo = pngs("images/1.png") | {
        "labels/1.txt": "0 .5 .5 .2 .2\n2 .5 .5 .4 .4\n",
        "classes.txt": "c\nb\na\n",
    }
    tfprep.convert(write(tmp_path / "yolo", yolo), out, keep_ids=True)
    assert list(boxes(out).values()) == [[(0, "c"), (2, "a")]]
    tfprep.convert(write(tmp_path / "folders", pngs("2/a.png", "10/b.png")), out, keep_ids=True)
    assert labels_by_name(out) == {"2/a.png": [2], "10/b.png": [10]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop_classes": ["Dog"]}, "--drop-class 'Dog': the source has no such class. Did you mean 'dog'"),
        ({"only_classes": ["cat", "emu"]}, "--only-class 'emu'.*It has cat, dog, puppy"),
        ({"rename_classes": ["emu=bird"]}, "--rename-class 'emu'"),
        ({"rename_classes": ["cat"]}, "Give OLD=NEW"),
        ({"rename_classes": ["cat=a", "cat=b"]}, "two names"),
        ({"only_classes": ["cat"], "drop_classes": ["cat"]}, "leaves none"),
        ({"keep_ids": True}, "does not number its classes"),
        ({"limit": 0}, "at least 1"),
        ({"resplit": True}, "needs --split"),
    ],
    ids=str,
)
def test_a_flag_that_cannot_act_is_an_error(pets, out, options, message):
    with pytest.raises(tfprep.UsageError, match=message):
        tfprep.convert(pets, out, **options)


def test_a_typed_name_finds_a_folder_from_macos(tmp_path, out):
    source = write(tmp_path / "source", pngs(unicodedata.normalize("NFD", "café/1.png"), "thé/2.png"))
    assert tfprep.convert(source, out, drop_classes=["café"]).manifest.classes == ("thé",)


def test_a_limit_is_stratified_seeded_and_within_the_full_splits(tmp_path, out):
    source = photos(tmp_path / "photos", ant=60, bee=30, cow=10, doe=2)
    tfprep.convert(source, tmp_path / "full", split=SPLIT)
    result = tfprep.convert(source, out, split=SPLIT, limit=11)
    assert result.manifest.splits["train"].class_counts == {"ant": 6, "bee": 3, "cow": 1, "doe": 1}
    assert result.to_json()["left_out"]["limit"] == 102 - 22
    chosen, whole = splits_by_name(out), dataset(out)
    assert chosen.items() < splits_by_name(tmp_path / "full").items()
    (source / "ant/0.png").touch()
    tfprep.convert(source, out, split=SPLIT, limit=11)
    assert dataset(out) == whole
    tfprep.convert(source, out, split=SPLIT, limit=15)
    assert chosen.items() < splits_by_name(out).items()
    picks = [tfprep.convert(source, tmp_path / str(seed), limit=11, seed=seed) for seed in (0, 1)]
    assert len({frozenset(splits_by_name(tmp_path / it.out)) for it in picks}) == 2


@pytest.mark.parametrize("other", ["dog.", "Dog", "ｄｏｇ", "do\u200bg", "'dog'"])
def test_look_alike_classes_are_named_in_any_source_and_the_advice_works(tmp_path, out, other):
    xml = voc_xml("a.png", ("dog", 1, 1, 4, 4), (other, 1, 1, 4, 4), ("c++", 1, 1, 4, 4), ("c", 1, 1, 4, 4))
    source = write(tmp_path / "voc", pngs("a.png") | {"a.xml": xml})
    with pytest.raises(tfprep.DataError, match="look alike") as refusal:
        tfprep.convert(source, out)
    [rename] = shlex.split(re.search(r"--rename-class (.*)\. If not", str(refusal.value))[1])
    merged = tfprep.convert(source, tmp_path / "merged", rename_classes=[rename])
    assert (len(merged.manifest.classes), merged.warnings) == (3, ())


@pytest.mark.parametrize("other", ["Red_fox", "red fox", "red_fox "])
def test_look_alike_class_folders_stop_the_run_and_both_cures_work(tmp_path, out, other):
    source = write(tmp_path / "source", pngs("red_fox/1.png", f"{other}/2.png", "owl/3.png"))
    with pytest.raises(tfprep.DataError, match="look alike") as refusal:
        tfprep.convert(source, out)
    [rename] = shlex.split(re.search(r"--rename-class (.*)\. If not", str(refusal.value))[1])
    merged = tfprep.convert(source, tmp_path / "merged", rename_classes=[rename])
    assert (len(merged.manifest.classes), merged.warnings) == (2, ())
    both = ("red_fox", other, "owl")
    assert tfprep.convert(source, tmp_path / "both", classes=both).manifest.classes == both


def test_sparse_integer_labels_are_refused_and_the_advice_works(tmp_path, out):
    source = arrays(tmp_path / "a.npz", [5_000_000, 1200])
    with pytest.raises(tfprep.DataError, match=r"5,000,001 classes.*--classes"):
        raw(source, out)
    assert raw(source, out, classes=["1200", "5000000"]).manifest.classes == ("1200", "5000000")


def test_classes_of_one_sample_each_are_divided_in_the_shares_week_after_week(tmp_path, out):
    for count in 10, 20:
        source = write(tmp_path / "source", pngs(*(f"kind{n:02}/1.png" for n in range(count))))
        assert tfprep.convert(source, out, split=SPLIT).added == {"train": 8, "val": 2}


def test_a_class_list_may_name_two_ids_alike(tmp_path, out):
    (names := tmp_path / "imagenet.txt").write_text("crane\nemu\ncrane\n")
    raw(arrays(tmp_path / "a.npz", [2, 1, 0]), out, classes=names, shuffle=False)
    assert [example["label"][0] for example in examples(out)] == [2, 1, 0]
    assert tfprep.verify(out).ok
    birds = write(tmp_path / "birds", pngs("crane/1.png", "emu/2.png"))
    result = tfprep.convert(birds, out, classes=names, overwrite=True)
    assert "'crane' (0 and 2)" in said(result.warnings, "IDS_SHARE_A_NAME")


def test_a_datasets_own_labels_work_as_classes(tmp_path, out):
    source = write(tmp_path / "source", pngs("cat/1.png", "cat /2.png", " /3.png", "a\nb/4.png", "#x/5.png"))
    tfprep.convert(source, out, classes=[" ", "#x", "a\nb", "cat", "cat "])
    tfprep.convert(source, tmp_path / "again", classes=out / "labels.txt")
    assert dataset(tmp_path / "again") == dataset(out)
