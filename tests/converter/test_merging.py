"""Converting datasets and shards that already exist, several at once."""

import json
import shutil

import numpy as np
import pytest

import tfprep
from tests.support.converted import arrays, dataset, examples, manifest, pngs, raw
from tests.support.pictures import saved
from tests.support.sources import write, zipped

WEEKS = {"week1": ["ants", "bees"], "week2": ["ants", "aphids", "bees"]}


def named(root, name, classes, **options):
    """A raw dataset with two records of each class."""
    root.mkdir(exist_ok=True)
    source = arrays(root.parent / f"{name}.npz", [*range(len(classes))] * 2, seed=sum(name.encode()))
    raw(source, root / name, classes=classes, **options)
    return root / name


def meanings(out, image="image_raw", label="label", split="train"):
    """The class names of each image, by way of its ids."""
    names = dict(enumerate(manifest(out)["classes"], manifest(out)["first_label"]))
    return {e[image][0]: [names[number] for number in e[label]] for e in examples(out, split)}


@pytest.mark.parametrize("way", ["each", "pattern", "parent", "zip", "inside", "tfds"])
def test_labels_are_matched_by_name(tmp_path, way):
    root = tmp_path / "all"
    weeks = [named(root, name, classes) for name, classes in WEEKS.items()]
    expected, recipe = meanings(weeks[0]) | meanings(weeks[1]), manifest(weeks[0])["recipe"]
    out, source = tmp_path / "merged", {"pattern": root / "week*", "each": weeks}.get(way, root)
    if way == "zip":
        source = shutil.make_archive(tmp_path / "weeks", "zip", root)
    elif way == "inside":
        out = root / "merged"
    elif way == "tfds":
        for week in weeks:
            (week / "manifest.json").unlink()
            shutil.rmtree(week / ".tfprep")
    [warning] = tfprep.convert(source, out).warnings
    assert (warning.code, "week1" in warning) == ("CLASS_IDS_MOVED", True)
    assert meanings(out) == expected
    assert manifest(out)["splits"]["train"]["class_counts"] == {"ants": 4, "aphids": 2, "bees": 4}
    if way != "tfds":
        assert (manifest(out)["schema"], manifest(out)["recipe"]) == ("raw", recipe)
        assert dataset(out).keys() >= {"features.json", "labels.txt"}
    assert tfprep.verify(out).ok
    assert tfprep.convert(source, out).up_to_date
    tfprep.convert(out, tmp_path / "again", shards=2)
    assert manifest(tmp_path / "again")["splits"]["train"]["class_counts"]["bees"] == 4


def test_another_partner_rewrites_the_same_shards_anew(tmp_path):
    first, out = named(tmp_path / "all", "a", ["cat", "dog"]), tmp_path / "out"
    for name in "ant", "zebra":
        partner = named(tmp_path / "all", name, [name, "yak"])
        tfprep.convert({"train": first, "val": partner}, out, overwrite=True)
        assert meanings(out) == meanings(first)


def test_boxes_are_matched_by_name_and_gain_the_features_they_lack(tmp_path):
    coco = {
        "images": [{"id": 1, "file_name": "b.png", "width": 8, "height": 6}],
        "categories": [{"id": 1, "name": "ant"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 2, 2], "area": 3}],
    }
    yolo = {"data.yaml": "train: images\nnames: [bee, cow]\n", "labels/a.txt": "1 .5 .5 .5 .5\n0 .5 .5 1 1\n"}
    for name, files in (
        ("a", yolo | pngs("images/a.png")),
        ("b", {"c.json": json.dumps(coco)} | pngs("b.png")),
    ):
        tfprep.convert(write(tmp_path / "sources" / name, files), tmp_path / name, workers=1)
    tfprep.convert([tmp_path / "a", tmp_path / "b"], tmp_path / "out", shuffle=False)
    keys = "image/object/class/label", "image/object/class/text", "image/object/area"
    assert [[e[key] for key in keys] for e in examples(tmp_path / "out")] == [
        [[3, 2], [b"cow", b"bee"], [12, 48]],
        [[1], [b"ant"], [3]],
    ]
    assert "label_map.pbtxt" in dataset(tmp_path / "out")


def test_an_unlabelled_dataset_needs_a_split_of_its_own(tmp_path):
    labelled, out = named(tmp_path / "all", "a", ["cat", "dog"]), tmp_path / "out"
    plain = raw(write(tmp_path / "photos", pngs("a.png")), tmp_path / "plain", channels=1, workers=1)
    with pytest.raises(tfprep.DataError, match="and none in"):
        tfprep.convert([labelled, plain], out)
    tfprep.convert({"train": labelled, "unlabelled": plain}, out)
    assert [e["label"] for e in examples(out, "unlabelled")] == [[-1]]


def test_mixtures_that_cannot_be_made_right(tmp_path):
    root = tmp_path / "all"
    crop = named(root, "crop", ["cat", "dog"], size=4, fit="crop")
    bare = tmp_path / "bare.tfrecord"
    shutil.copy(next(crop.glob("*.tfrecord")), bare)
    for other, words in [
        (
            named(root, "pad", ["cat", "dog"], size=4, fit="pad"),
            "crop has --fit crop, and .*pad has --fit pad",
        ),
        (named(root, "digits", ["0", "1"], size=4, fit="crop"), "digits numbers its classes"),
        (bare, "no manifest or class names"),
    ]:
        with pytest.raises(tfprep.DataError, match=words):
            tfprep.convert([crop, other], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_gap_in_an_archived_series_fails_as_in_a_folder(tmp_path):
    shards = sorted(named(tmp_path / "all", "a", ["cat", "dog"], shards=3).glob("*.tfrecord"))
    files = {shard.name: shard.read_bytes() for shard in shards[::2]}
    for source in write(tmp_path / "folder", files), write(tmp_path, {"a.zip": zipped(files)}) / "a.zip":
        with pytest.raises(tfprep.DataError, match=r"lacks 1 shard \(train-00001-of-00003\.tfrecord\)"):
            tfprep.convert(source, tmp_path / "out", on_bad="skip")
    picked = tfprep.convert(tmp_path / "folder/*.tfrecord", tmp_path / "out")
    assert picked.manifest.records == 3


def figures(root, name, *, points=None, edges=(), keep_masks=False):
    """A dataset of one box, which keeps its mask or these two keypoints."""
    shapes = {"keypoints": [1, 1, 2, 3, 2, 2], "segmentation": [[0, 0, 4, 0, 4, 4]]}
    coco = {
        "images": [{"id": 1, "file_name": "a.png", "width": 8, "height": 6}],
        "categories": [{"id": 1, "name": "ant", "keypoints": points or [], "skeleton": edges}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 4, 4], **shapes}],
    }
    source = write(root / "sources" / name, {"c.json": json.dumps(coco)} | pngs("a.png"))
    return tfprep.convert(source, root / name, keep_keypoints=bool(points), keep_masks=keep_masks)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"points": ["eye", "nose"]}, {"points": ["nose", "eye"]}),
        ({}, {"points": ["eye", "nose"]}),
        ({"keep_masks": True}, {}),
    ],
    ids=str,
)
def test_boxes_whose_keypoints_or_masks_differ_are_neither_copied_nor_batched_together(tmp_path, one, other):
    both = [figures(tmp_path, "a", **one), figures(tmp_path, "b", **other)]
    with pytest.raises(tfprep.DataError, match="differ in their keypoints or masks"):
        tfprep.convert(both, tmp_path / "out")
    with pytest.raises(tfprep.DataError, match="differ in their keypoints or masks"):
        tfprep.batches(both)


@pytest.mark.usefixtures("in_process")
def test_converting_anew_makes_up_no_masks(tmp_path):
    both = [figures(tmp_path, "a", keep_masks=True), figures(tmp_path, "b")]
    with pytest.raises(tfprep.DataError, match=r"a has boxes with masks, and .*b has boxes\."):
        tfprep.convert(both, tmp_path / "out", size=4)


@pytest.mark.usefixtures("in_process")
def test_keypoints_that_are_only_joined_otherwise_are_kept(tmp_path):
    points = ["eye", "nose"]
    both = [figures(tmp_path, "a", points=points), figures(tmp_path, "b", points=points, edges=[[1, 2]])]
    for data in both, tfprep.convert(both, tmp_path / "out"):
        [batch] = tfprep.batches(data, pad=True)
        assert (batch["keypoints"][:, 0, :, :2] * [6, 8]).round().tolist() == [[[1, 1], [2, 3]]] * 2


@pytest.mark.usefixtures("in_process")
def test_masks_of_two_depths_are_merged_in_the_greater(tmp_path):
    for count in 2, 300:
        mask = np.zeros((6, 8), np.uint16)
        mask[3:] = count - 1
        files = pngs("images/a.png") | {"masks/a.png": saved(mask, "PNG")}
        names = [f"class {number}" for number in range(count)]
        tfprep.convert(write(tmp_path / f"source{count}", files), tmp_path / str(count), classes=names)
    both = [tmp_path / "2", tmp_path / "300"]
    merged = tfprep.convert(both, tmp_path / "out")
    assert tfprep.verify(merged, images=True).ok
    lowest_rows = [sample["mask"][-1, 0] for sample in tfprep.samples(merged)]
    assert sorted(merged.manifest.classes[number] for number in lowest_rows) == ["class 1", "class 299"]


def test_class_folders_as_the_sources_are_refused_and_both_cures_work(tmp_path):
    source = write(tmp_path / "photos", pngs("cat/1.png", "dog/2.png"))
    cat, dog = source / "cat", source / "dog"
    with pytest.raises(tfprep.DataError, match=r"the folder above.*train="):
        tfprep.convert([cat, dog], tmp_path / "out", dry_run=True)
    assert tfprep.convert(source, tmp_path / "out", dry_run=True).manifest.classes == ("cat", "dog")
    result = tfprep.convert([f"train={cat}", f"train={dog}"], tmp_path / "out", dry_run=True)
    assert (result.manifest.records, result.manifest.classes, result.warnings) == (2, (), ())
