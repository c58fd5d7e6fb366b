"""A dataset that is converted again and again keeps its splits."""

import itertools
import json
import os
import shutil
from contextlib import suppress

import numpy as np
import pytest

import tfprep
from tests.support.converted import arrays, dataset, examples, raw
from tests.support.diagnostics import codes
from tests.support.faults import Disk, Killed
from tests.support.sources import write
from tests.support.weeks import SPLIT, photos, picture, splits_by_content, splits_by_name
from tfprep.converter.plan import survey

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def source(tmp_path):
    return photos(tmp_path / "photos", cat=20, dog=15)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_first_run_divides_as_the_first_release_did(tmp_path, out):
    labels = np.repeat(np.arange(5), [12, 7, 3, 1, 1])
    rows = np.arange(len(labels), dtype=np.uint8).repeat(16).reshape(-1, 4, 4)
    rows[9] = rows[2]
    raw(arrays(tmp_path / "a.npz", labels, x_train=rows), out, split="train=0.6,val=0.25,test=0.15", seed=3)
    found = {name: sorted(it["image_raw"][0][0] for it in examples(out, name)) for name in ("val", "test")}
    assert found == {"val": [1, 5, 7, 13, 15, 20], "test": [4, 10, 17, 19]}


def test_new_samples_fill_each_class_towards_its_shares(cli, source, out):
    first = tfprep.convert(source, out, split=SPLIT)
    assert (first.kept, first.added) == ({"train": 0, "val": 0}, {"train": 28, "val": 7})
    before = splits_by_name(out)
    (source / next(name for name, split in before.items() if split == "val" and "cat" in name)).unlink()
    photos(source, start=100, cat=1, dog=5)
    done = cli("convert", source, out, "--split", SPLIT, "--json")
    assert "kept the splits of 34 samples, and added 4 to train, 2 to val" in done.stderr
    result = json.loads(done.stdout)
    assert (result["kept"], result["added"]) == ({"train": 28, "val": 6}, {"train": 4, "val": 2})
    assert result["splits"]["val"]["class_counts"] == {"cat": 4, "dog": 4}
    assert len(splits_by_name(out).items() & before.items()) == 34
    again = tfprep.convert(source, out, split=SPLIT)
    assert (again.up_to_date, again.added) == (True, {"train": 0, "val": 0})


def test_files_that_swap_names_keep_the_splits_of_their_content(source, out):
    tfprep.convert(source, out, split=SPLIT)
    before, names = splits_by_content(out), sorted(source.glob("*/*"))
    for name, data in zip(names, reversed([name.read_bytes() for name in names]), strict=True):
        name.write_bytes(data)
    tfprep.convert(source, out, split=SPLIT)
    assert splits_by_content(out) == before


def test_rows_of_an_array_are_known_by_content_when_they_shift(tmp_path, out):
    rows = np.random.default_rng(0).integers(0, 256, (60, 4, 4), np.uint8)
    raw(arrays(tmp_path / "a.npz", [0] * 40, x_train=rows[20:]), out, split=SPLIT)
    before = splits_by_content(out)
    result = raw(arrays(tmp_path / "a.npz", [0] * 60, x_train=rows), out, split=SPLIT)
    assert before.items() < splits_by_content(out).items()
    assert result.added == {"train": 16, "val": 4}


def test_only_new_and_changed_files_are_read_to_be_recognised(source, out, monkeypatch):
    tfprep.convert(source, out, split=SPLIT)
    photos(source, start=100, cat=1)
    (source / "dog/20.png").write_bytes(picture(200))
    read = []
    monkeypatch.setattr(survey, "digest", lambda data: read.append(data) or 1)
    tfprep.convert(source, out, split=SPLIT, dry_run=True)
    assert sorted(read) == sorted([picture(100), picture(200)])


def test_resplit_gives_what_a_first_run_gives(source, out, tmp_path):
    tfprep.convert(source, out, split=SPLIT)
    photos(source, start=100, cat=3)
    tfprep.convert(source, tmp_path / "fresh", split=SPLIT)
    tfprep.convert(source, out, split="val=0.2,train=0.8")
    assert splits_by_name(out) != splits_by_name(tmp_path / "fresh")
    assert tfprep.convert(source, out, split=SPLIT, resplit=True).warnings == ()
    assert dataset(out) == dataset(tmp_path / "fresh")


@pytest.mark.parametrize("change", [{"seed": 1}, {"split": "train=0.5,val=0.5"}], ids=str)
@pytest.mark.parametrize("memory_is_lost", [False, True])
def test_other_shares_or_another_seed_need_resplit(source, out, tmp_path, change, memory_is_lost):
    tfprep.convert(source, out, split=SPLIT)
    before, options = dataset(out), {"split": SPLIT, **change}
    if memory_is_lost:
        shutil.rmtree(out / ".tfprep")
    with pytest.raises(tfprep.UsageError, match=r"train=0.8,val=0.2 --seed 0.*--resplit"):
        tfprep.convert(source, out, **options, overwrite=True)
    assert dataset(out) == before
    assert tfprep.convert(source, out, **options, resplit=True).warnings == ()
    tfprep.convert(source, tmp_path / "fresh", **options)
    assert dataset(out) == dataset(tmp_path / "fresh")


def test_dividing_what_was_all_train_gets_a_warning(source, out):
    tfprep.convert(source, out)
    assert codes(tfprep.convert(source, out, split=SPLIT).warnings) == ["UNDIVIDED_BEFORE"]
    assert not tfprep.convert(source, out, split=SPLIT).warnings


def test_a_split_that_loses_all_its_samples_names_resplit(source, out):
    tfprep.convert(source, out, split=SPLIT)
    for name, split in splits_by_name(out).items():
        if split == "val":
            (source / name).unlink()
    with pytest.raises(tfprep.DataError, match=r"leaves val empty.*--resplit"):
        tfprep.convert(source, out, split=SPLIT)
    assert tfprep.convert(source, out, split=SPLIT, resplit=True).added["val"] > 0


@pytest.mark.parametrize(
    "options", [{}, {"size": 5}, {"size": 5, "schema": "raw", "compression": "gzip"}], ids=str
)
@pytest.mark.parametrize("lost", [".tfprep/memory", ".tfprep"])
def test_a_dataset_without_a_memory_is_understood_from_its_records(source, out, options, lost):
    tfprep.convert(source, out, split=SPLIT, **options)
    before = splits_by_content(out)
    (shutil.rmtree if (out / lost).is_dir() else os.remove)(out / lost)
    for number, path in enumerate(sorted(source.glob("*/*"))[::3]):
        path.rename(source / f"dog/renamed-{number}.png")
    photos(source, start=100, cat=5)
    result = tfprep.convert(source, out, split=SPLIT, **options)
    assert before.items() < splits_by_content(out).items()
    assert sum(result.added.values()) == 5


def test_a_damaged_memory_and_a_lost_shard_change_nothing_of_an_unchanged_source(source, out):
    (source / "cat/broken.png").write_bytes(b"no image")
    tfprep.convert(source, out, split=SPLIT, shards=2)
    whole = dataset(out)
    shutil.rmtree(out / ".tfprep/receipts")
    os.truncate(out / ".tfprep/memory", 300)
    (out / "train-00001-of-00002.tfrecord").unlink()
    tfprep.convert(source, out, split=SPLIT, shards=2)
    assert dataset(out) == whole


def test_a_new_picture_under_an_old_name_is_new_while_the_old_bytes_are_there(source, out):
    tfprep.convert(source, out, split=SPLIT)
    held_out = [name for name, split in splits_by_name(out).items() if split == "val"]
    for number, name in enumerate(held_out):
        (source / name).rename((source / name).with_stem(f"moved-{number}"))
        (source / name).write_bytes(picture(100 + number))
    result = tfprep.convert(source, out, split=SPLIT)
    assert (result.kept, result.added) == ({"train": 28, "val": 7}, {"train": 6, "val": 1})


def test_losing_a_quarter_needs_overwrite_and_the_rest_keep_their_splits(source, out):
    tfprep.convert(source, out, split=SPLIT)
    before, files = splits_by_name(out), sorted(source.glob("*/*"))[::3]
    for file in files[:8]:
        file.unlink()
    assert tfprep.convert(source, out, split=SPLIT, dry_run=True).manifest.records == 27
    files[8].unlink()
    with pytest.raises(tfprep.DataError, match=r"35 samples, and 9 of them.*--overwrite"):
        tfprep.convert(source, out, split=SPLIT)
    assert splits_by_name(out) == before
    assert tfprep.convert(source, out, split=SPLIT, overwrite=True).manifest.records == 26
    assert splits_by_name(out).items() < before.items()


@pytest.mark.parametrize("options", [{"limit": 4}, {"drop_classes": ["cat"]}], ids=str)
def test_what_the_options_leave_out_is_not_lost(source, out, options):
    tfprep.convert(source, out, split=SPLIT)
    before = splits_by_name(out)
    tfprep.convert(source, out, split=SPLIT, **options)
    assert splits_by_name(out).items() < before.items()
    tfprep.convert(source, out, split=SPLIT)
    assert splits_by_name(out) == before


@pytest.mark.parametrize("classes", [("ant", "dog"), ("cat", "dog")], ids=["other names", "the same names"])
def test_another_source_needs_overwrite_and_then_starts_afresh(source, out, tmp_path, classes):
    tfprep.convert(source, out, split=SPLIT)
    files = {f"{classes[number >= 20]}/{number}.png": picture(500 + number) for number in range(40)}
    other = write(tmp_path / "other", files)
    with pytest.raises(tfprep.DataError, match="--overwrite to start afresh"):
        tfprep.convert(other, out, split=SPLIT)
    tfprep.convert(other, out, split=SPLIT, overwrite=True)
    tfprep.convert(other, tmp_path / "fresh", split=SPLIT)
    assert dataset(out) == dataset(tmp_path / "fresh")


def test_a_source_that_moved_is_the_same_source(source, out, tmp_path):
    tfprep.convert(source, out, split=SPLIT)
    assert tfprep.convert(source.rename(tmp_path / "moved"), out, split=SPLIT).kept == {"train": 28, "val": 7}


@pytest.mark.parametrize("start", ["with its memory", "without one", "and a --resplit that dies"])
@pytest.mark.slow
def test_the_splits_survive_a_kill_at_every_step(tmp_path, out, monkeypatch, start):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    rows = np.random.default_rng(0).integers(0, 256, (24, 4, 4), np.uint8)
    source = tmp_path / "a.npz"
    raw(arrays(source, [0] * 20, x_train=rows[4:]), tmp_path / "old", split=SPLIT)
    if start == "without one":
        shutil.rmtree(tmp_path / "old/.tfprep")
    before = splits_by_content(tmp_path / "old")
    arrays(source, [0] * 24, x_train=rows)
    for fail_at in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "old", out)
        with pytest.MonkeyPatch.context() as patches:
            disk = Disk(patches, fail_at, "kill")
            with suppress(Killed):
                raw(source, out, split=SPLIT, workers=1, resplit="--resplit" in start)
        if not disk.has_failed or ("--resplit" in start and not (out / "manifest.json").exists()):
            break
        raw(source, out, split=SPLIT)
        assert before.items() < splits_by_content(out).items(), disk.steps[fail_at]
    assert fail_at > 20
