import gzip
import json
import os

import pytest

from tests.support.diagnostics import python_warning
from tests.support.records import write_dataset, write_records
from tfprep.dataset.resolve import open_data
from tfprep.errors import DataError, UsageError


def names(data):
    return {split: [shard.location.name for shard in shards] for split, shards in data.splits.items()}


def touch_shards(root, *paths):
    for path in paths:
        write_records(root / path, [b"x"])
    return root


@pytest.mark.parametrize("way", ["", "manifest.json", "*", ".."])
def test_a_dataset_by_any_name(tmp_path, way):
    root = write_dataset(tmp_path / "data")
    data = open_data(root / way)
    assert data.classes.names == ("cat", "dog")
    assert len(data.datasets) == 1
    split, shards = data.select(None)
    assert (split, [shard.records for shard in shards]) == ("train", [3, 3])
    assert shards[0].index.is_file()


def test_some_shards_of_a_dataset_keep_its_classes(tmp_path):
    root = write_dataset(tmp_path / "data")
    data = open_data([f"{root}/val-*", root / "val-00000-of-00001.tfrecord"])
    assert names(data) == {"val": ["val-00000-of-00001.tfrecord"]}
    assert (data.select(None)[0], data.classes.names, data.datasets) == ("val", ("cat", "dog"), ())


def test_datasets_with_different_classes_get_a_warning_and_no_names(tmp_path):
    roots = write_dataset(tmp_path / "a"), write_dataset(tmp_path / "b", classes=("ant", "bee"))
    with python_warning("DATASET_CLASSES_DIFFER"):
        data = open_data(roots)
    assert (data.classes.names, data.manifest, len(data.splits["train"])) == ((), None, 4)


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("Split-Holdout/data_tfrecord-00000-of-00001", "holdout"),
        ("valid/cones.tfrecord", "valid"),
        ("coco_val2017.record", "val"),
        ("validation-00000-of-00001", "validation"),
        ("contest.tfrecord", "train"),
        ("test_run/part.tfrecord", "train"),
    ],
)
def test_splits_from_names(tmp_path, path, split):
    assert list(open_data(touch_shards(tmp_path, path)).splits) == [split]


@pytest.mark.parametrize(
    ("stems", "splits"),
    [
        ("train holdout evaluation", "train holdout evaluation"),
        ("holdout", "holdout"),
        ("test-train test-holdout test-calib", "train holdout calib"),
        ("train night-shots test test_hard", "train night-shots test test_hard"),
        ("cats dogs val", "cats dogs val"),
        ("data val", "train val"),
        ("train train_extra train-part2 val2017", "train train train val"),
        ("course_evaluation_forms", "train"),
        ("pascal_trainval pascal_test", "trainval test"),
    ],
)
def test_splits_of_numbered_shards_without_a_manifest(tmp_path, stems, splits):
    files = [f"{stem}-00000-of-00001.tfrecord" for stem in stems.split()]
    found = names(open_data(touch_shards(tmp_path, *files)))
    split_of = {file: split for split, own in found.items() for file in own}
    assert [split_of[file] for file in files] == splits.split()


def test_shards_are_told_from_their_neighbours(tmp_path):
    touch_shards(tmp_path, "a.tfrecord", "part-0", ".hidden/b.tfrecord")
    (tmp_path / "c.gz").write_bytes(gzip.compress((tmp_path / "part-0").read_bytes()))
    for name in ("a.tfrecord.idx", "a.tfrecord.md5", "LICENSE", "labels.csv"):
        (tmp_path / name).write_text("0 17\n")
    (tmp_path / "manifest.json").write_text('{"of": "another tool"}')
    for given in (tmp_path, tmp_path / "*"):
        assert names(open_data(given)) == {"train": ["a.tfrecord", "c.gz", "part-0"]}


def test_a_gap_in_a_numbered_series(tmp_path):
    touch_shards(tmp_path, "a-00000-of-00003", "a-00002-of-00003", "b-00001-of-00002", "b-00002-of-00002")
    with python_warning("SHARDS_MISSING", "a-00001-of-00003"):
        data = open_data(tmp_path)
    assert [file.name for file in data.missing] == ["a-00001-of-00003"]
    assert open_data(tmp_path / "a-00000-of-00003").missing == {}


def test_tfds_gives_splits_counts_and_class_names(tmp_path):
    touch_shards(tmp_path, "pets-extra.tfrecord-00000-of-00001")
    splits = [{"name": name, "shardLengths": ["1"]} for name in ("extra", "train")]
    (tmp_path / "dataset_info.json").write_text(json.dumps({"name": "pets", "splits": splits}))
    features = {"featuresDict": {"features": {"label": {"classLabel": {"numClasses": "2"}}}}}
    (tmp_path / "features.json").write_text(json.dumps(features))
    (tmp_path / "label.labels.txt").write_text("cat\nsea lion\n")
    with python_warning("SPLIT_WITHOUT_SHARDS", "'train'"):
        data = open_data(tmp_path)
    assert (data.classes.names, data.splits["extra"][0].records, data.missing) == (("cat", "sea lion"), 1, {})


def test_an_unknown_split_lists_the_choices(tmp_path):
    data = open_data(touch_shards(tmp_path, "val.record", "test.record"))
    assert data.select("VAL")[0] == "val"
    with pytest.raises(DataError, match=r"no split 'train'.*--split: test, val"):
        data.select(None)


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("absent", "no such file"),
        ("photos/*.tfrecord", "matches no file. Its directory holds cat.jpg"),
        ("photos", "no TFRecord files are here .it holds cat.jpg"),
        ("unfinished", "an unfinished conversion"),
        ("broken", "not a valid tfprep manifest"),
    ],
)
def test_what_leads_to_no_records(tmp_path, path, words):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "cat.jpg").touch()
    (write_dataset(tmp_path / "unfinished") / "manifest.json").unlink()
    (write_dataset(tmp_path / "broken") / "manifest.json").write_text("{")
    with pytest.raises(DataError, match=words):
        open_data(tmp_path / path)


def test_a_device_is_refused():
    with pytest.raises(DataError, match="a pipe or a device"):
        open_data(os.devnull)


def test_no_paths():
    with pytest.raises(UsageError):
        open_data([])


def test_all_that_a_shell_finds_in_a_dataset_is_the_dataset(tmp_path):
    root = write_dataset(tmp_path / "data")
    assert open_data(sorted(root.glob("[!.]*"))).splits == open_data(root).splits


def test_a_checkpoint_beside_records_is_no_shard(tmp_path):
    write_records(tmp_path / "cats.data-00000-of-00001", [b"a"])
    (tmp_path / "model.ckpt.data-00000-of-00001").write_bytes(bytes(range(64)))
    [shard] = open_data(tmp_path).splits["train"]
    assert shard.location.name == "cats.data-00000-of-00001"
