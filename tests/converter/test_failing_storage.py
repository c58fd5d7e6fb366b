"""A drive that drops out, wrong permissions and refused names never cost the old dataset."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext, suppress

import numpy as np
import pytest

import tfprep
from tests.support.converted import arrays, dataset, pngs, raw, report
from tests.support.remote_runs import read_files
from tests.support.sources import tarred, write, zipped
from tests.support.weeks import SPLIT, photos

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def source(tmp_path):
    return photos(tmp_path / "photos", cat=4, dog=4)


@pytest.fixture
def out(tmp_path, source):
    tfprep.convert(source, tmp_path / "out")
    return tmp_path / "out"


def convert_as_a_user(*arguments):
    """Run the command so that permissions count, which for root takes giving up two capabilities."""
    command = [sys.executable, "-m", "tfprep", "convert", *arguments]
    if os.geteuid() == 0:
        setpriv = ["setpriv", "--bounding-set", "-dac_override,-dac_read_search"]
        if not shutil.which("setpriv") or subprocess.run([*setpriv, "true"]).returncode:
            pytest.skip("root reads every file")
        command = [*setpriv, *command]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize(("name", "mode"), [("dog/5.png", 0), ("dog", 0), ("dog", 0o444)])
def test_wrong_permissions_fail_one_run_and_leave_no_trace(source, out, name, mode):
    whole = dataset(out)
    (source / name).chmod(mode)
    done = convert_as_a_user(source, out)
    (source / name).chmod(0o755)
    assert (done.returncode, "permissions" in done.stderr, "dog" in done.stderr) == (1, True, True), (
        done.stderr
    )
    assert dataset(out) == whole
    tfprep.convert(source, out)
    assert dataset(out) == whole


@pytest.mark.parametrize("lost", ["", "dog", "dog/5.png"])
@pytest.mark.parametrize("step", ["comparing pictures", "converting"])
def test_a_source_that_vanishes_during_the_run_fails_it(source, out, tmp_path, lost, step):
    def unplug(now, done, total):
        if now == step and (source / lost).exists():
            (source / lost).rename(tmp_path / "away")

    whole = dataset(out)
    for path in source.glob("*/*"):
        path.touch()
    with pytest.raises(tfprep.DataError, match="was listed, but cannot be read"):
        tfprep.convert(source, out, size=4, split=SPLIT, progress=unplug)  # A new size, so nothing is reused.
    assert dataset(out) == whole
    (tmp_path / "away").rename(source / lost)
    assert tfprep.convert(source, out, split=SPLIT).to_json()["records"] == 8


@pytest.mark.parametrize("lost", ["", "cat", "cat/*"])
def test_a_source_that_vanishes_during_the_listing_fails_the_run(source, out, monkeypatch, lost):
    def scandir(path):
        entries = list(real(path))
        if str(path).endswith("cat/"):
            monkeypatch.undo()
            for gone in source.glob(lost) if lost else [source]:
                shutil.rmtree(gone) if gone.is_dir() else gone.unlink()
        return nullcontext(entries)

    whole, real = dataset(out), os.scandir
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises((tfprep.DataError, OSError), match="cat"):
        tfprep.convert(source, out)
    assert dataset(out) == whole


@pytest.mark.parametrize("name", ["photos/cat/1.png", "photos.tar", "photos.zip"])
def test_a_file_that_is_cut_short_during_the_run_fails_it(source, out, tmp_path, name):
    def cut(step, done, total):
        if step == "converting":
            os.truncate(tmp_path / name, 60)

    whole, files = dataset(out), read_files(source)
    write(tmp_path, {"photos.tar": tarred(files), "photos.zip": zipped(files)})
    with pytest.raises(tfprep.DataError, match=r"(changed while|become shorter).*[Rr]un convert again"):
        tfprep.convert(tmp_path / name.partition("/")[0], out, size=4, progress=cut)
    assert dataset(out) == whole


def test_links_to_a_drive_that_is_gone_fail_a_later_run(source, out, tmp_path):
    (source / "emu").symlink_to(drive := photos(tmp_path / "drive", start=100, emu=4) / "emu")
    tfprep.convert(source, out)
    whole = dataset(out)
    drive.rename(tmp_path / "away")
    with pytest.raises(tfprep.DataError, match=r"12 samples, and 4 of them are not in the source"):
        tfprep.convert(source, out)
    assert dataset(out) == whole
    assert tfprep.convert(source, out, overwrite=True).manifest.records == 8


def test_links_to_files_that_are_gone_count_as_lost(source, out, tmp_path):
    for file in (photos(tmp_path / "drive", start=100, cat=4) / "cat").iterdir():
        (source / "cat" / file.name).symlink_to(file)
    tfprep.convert(source, out)
    shutil.rmtree(tmp_path / "drive")
    with pytest.raises(tfprep.DataError, match=r"12 samples, and 4 of them are not in the source"):
        tfprep.convert(source, out)


def test_a_link_that_was_always_broken_is_reported_and_tried_again(source, tmp_path):
    (source / "cat/link.png").symlink_to(tmp_path / "later.png")
    for _ in range(2):
        assert not tfprep.convert(source, tmp_path / "out").up_to_date
        assert [line["file"] for line in report(tmp_path / "out")] == ["cat/link.png"]
    write(tmp_path, pngs("later.png"))
    assert tfprep.convert(source, tmp_path / "out").to_json()["records"] == 9


@pytest.mark.parametrize(
    "prefix", ["p" * 240, "p" * 222, "猫" * 80]
)  # The second is too long only as an index.
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_name_that_is_too_long_is_found_first(source, out, prefix, dry_run):
    whole = dataset(out)
    with pytest.raises(tfprep.UsageError, match=r"too long.*--prefix"):
        tfprep.convert(source, out, prefix=prefix, dry_run=dry_run)
    assert dataset(out) == whole


def test_a_folder_in_the_place_of_a_shard_is_found_first(source, out):
    whole = dataset(out)
    (out / "train-00001-of-00002.tfrecord").mkdir()
    with pytest.raises(tfprep.DataError, match="cannot replace"):
        tfprep.convert(source, out, shards=2)
    assert dataset(out) == whole


def test_an_empty_split_says_why(tmp_path):
    files = pngs("train/a/1.png") | {"val/a/2.png": b"", "val/a/3.png": b"", "val/a/4.png": b"<html>"}
    with pytest.raises(
        tfprep.DataError, match=r"val split would be empty.*2 files, such as val/a/2.png \(empty"
    ):
        tfprep.convert(write(tmp_path / "source", files), tmp_path / "out")


@pytest.mark.parametrize(("name", "count"), [("all", 1), ("v1.0", 1), ("a+b", 1), ("all-2", 0)])
def test_a_split_name_that_tfds_cannot_load_gets_a_remark(tmp_path, name, count):
    remarks = raw({name: arrays(tmp_path / "a.npz", [0, 1])}, tmp_path / "out").remarks
    assert [(it.code, repr(name) in it) for it in remarks] == [("SPLIT_NAME_NOT_FOR_TFDS", True)] * count


def test_numpy_scalars_and_shuffle_0_give_the_same_dataset(tmp_path):
    source = arrays(tmp_path / "a.npz", [0, 1] * 5)
    raw(source, tmp_path / "plain", shuffle=False, seed=3, limit=3, split={"a": 0.5, "b": 0.5})
    half = np.float32(0.5)
    raw(
        source,
        tmp_path / "numpy",
        shuffle=0,
        seed=np.int64(3),
        limit=np.uint8(3),
        split={"a": half, "b": half},
    )
    assert dataset(tmp_path / "numpy") == dataset(tmp_path / "plain")


@pytest.mark.parametrize("option", ["first_label", "shards", "shard_size", "seed", "limit", "max_pixels"])
@pytest.mark.parametrize("number", [2**31, 2**64 - 1, 10**400], ids=["2**31", "2**64-1", "10**400"])
def test_a_huge_number_works_or_is_a_usage_error(tmp_path, option, number):
    value = str(number) if option == "shard_size" else number
    with suppress(tfprep.UsageError):
        raw(
            arrays(tmp_path / "a.npz", [0, 1] * 5),
            tmp_path / "out",
            **{"split": SPLIT, "limit": 4, option: value},
        )
        assert tfprep.verify(tmp_path / "out").ok


def test_samples_that_the_options_leave_out_hide_no_loss(tmp_path):
    source, out = photos(tmp_path / "photos", cat=4, dog=4, fox=12), tmp_path / "out"
    tfprep.convert(source, out)
    assert not tfprep.convert(source, out, drop_classes="fox").warnings
    whole = dataset(out)
    for file in (source / "dog").iterdir():
        file.unlink()
    with pytest.raises(tfprep.DataError, match=r"8 samples, and 4 of them are not in the source"):
        tfprep.convert(source, out, drop_classes="fox")
    assert dataset(out) == whole


@pytest.mark.parametrize("name", ["train-00000-of-00001.tfrecord", "report.jsonl", "manifest.json"])
def test_a_file_that_windows_holds_open_stops_the_run_before_any_change(source, out, monkeypatch, name):
    def refusing(function):
        def call(*paths, **options):
            if str(out / name) in map(str, paths):
                raise PermissionError(errno.EACCES, "Sharing violation")
            return function(*paths, **options)

        return call

    before = dataset(out)
    with monkeypatch.context() as windows:
        for function in "rename", "replace", "unlink":
            windows.setattr(os, function, refusing(getattr(os, function)))
        with pytest.raises(tfprep.TfprepError, match=f"{name} cannot be replaced.*Close the program"):
            tfprep.convert(source, out, size=4)
    assert dataset(out) == before
    assert tfprep.convert(source, out, size=4).manifest.recipe.size == (4, 4)


def test_a_mount_without_inode_numbers_is_read_whole_and_once(source, out, tmp_path, monkeypatch):
    (source / "cat" / "loop").symlink_to(source)
    real_stat = os.stat

    def without_inode(*arguments, **options):
        kind, (numbers, times) = real_stat(*arguments, **options).__reduce__()
        return kind((numbers[0], 0, 0, *numbers[3:]), times)

    monkeypatch.setattr(os, "stat", without_inode)
    tfprep.convert(source, tmp_path / "again")
    assert dataset(tmp_path / "again") == dataset(out)
