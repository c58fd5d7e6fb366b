"""A second run on the same OUT: what it keeps, rebuilds and refuses."""

import json
import os
import shutil

import numpy as np
import pytest

import tfprep
from tests.support.converted import arrays, dataset, pngs, raw
from tests.support.diagnostics import codes
from tests.support.pictures import noise, saved
from tests.support.remote_runs import photo_files, read_files
from tests.support.sources import tarred, write
from tfprep.converter import run
from tfprep.storage import local
from tfprep.storage.locate import locate
from tfprep.storage.lock import hold_lock

SHARD = "train-00001-of-00003.tfrecord"


@pytest.fixture
def source(tmp_path):
    return arrays(tmp_path / "a.npz", [0, 1, 2] * 4)


@pytest.fixture
def out(tmp_path, source):
    raw(source, tmp_path / "out", shards=3)
    return tmp_path / "out"


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[40] ^= 1
    path.write_bytes(data)


def test_an_unchanged_rerun_opens_no_source_and_only_freshens_the_manifest(tmp_path, monkeypatch):
    (archive := tmp_path / "photos.tar.gz").write_bytes(tarred(photo_files(6), "gz"))
    first = tfprep.convert(archive, out := tmp_path / "out")
    os.utime(out / "manifest.json", (1, 1))
    times = {path: path.stat().st_mtime_ns for path in out.glob("train-*")}
    monkeypatch.delattr(run, "read_source")
    second = tfprep.convert(archive, out)
    assert second.up_to_date
    assert (second.manifest, second.findings) == (first.manifest, first.findings)
    assert times == {path: path.stat().st_mtime_ns for path in times}
    assert (out / "manifest.json").stat().st_mtime_ns >= max(times.values())


@pytest.mark.parametrize(
    "harm", [os.remove, lambda path: os.truncate(path, 20), flip_a_byte], ids=["missing", "cut", "changed"]
)
def test_only_a_harmed_shard_is_rebuilt(source, out, harm):
    whole = dataset(out)
    harm(out / SHARD)
    assert list(raw(source, out, shards=3).placement) == [SHARD]
    assert dataset(out) == whole


def test_a_shard_that_rotted_in_silence_is_rebuilt_once_verify_has_seen_it(source, out):
    whole = dataset(out)
    flip_a_byte(out / SHARD)
    state = json.loads((out / ".tfprep/state.json").read_text())
    state["stamps"][SHARD] = locate(out / SHARD).stat().stamp  # As if the disk had done it.
    (out / ".tfprep/state.json").write_text(json.dumps(state))
    assert raw(source, out, shards=3).up_to_date
    assert not tfprep.verify(out).ok
    assert list(raw(source, out, shards=3).placement) == [SHARD]
    assert dataset(out) == whole


@pytest.mark.parametrize("name", ["labels.txt", f"index/{SHARD}.idx", "manifest.json"])
def test_a_lost_sidecar_comes_back_without_redoing_a_shard(source, out, name):
    whole = dataset(out)
    (out / name).unlink()
    assert raw(source, out, shards=3).placement == {}
    assert dataset(out) == whole


def test_a_changed_image_rebuilds_its_shard_even_with_its_old_size_and_time(tmp_path):
    files = pngs(*(f"a/{number}.png" for number in range(6)))
    tfprep.convert(source := write(tmp_path / "source", files), tmp_path / "out", shards=3, shuffle=False)
    before = (source / "a/2.png").stat()
    (source / "a/2.png").write_bytes(files["a/5.png"])
    os.utime(source / "a/2.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list(tfprep.convert(source, tmp_path / "out", shards=3, shuffle=False).placement) == [SHARD]


@pytest.mark.parametrize(
    "change",
    [
        {"shards": 2},
        {"seed": 1},
        {"compression": "gzip"},
        {"prefix": "p"},
        {"classes": list("cba")},
        {"size": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("state_is_lost", [False, True])
def test_a_changed_option_gives_what_a_fresh_run_gives(source, out, tmp_path, change, state_is_lost):
    if state_is_lost:
        shutil.rmtree(out / ".tfprep")
    (out / "notes.txt").write_text("mine")
    for place in out, tmp_path / "fresh":
        raw(source, place, **{"shards": 3, **change})
    assert dataset(out) == dataset(tmp_path / "fresh") | {"notes.txt": b"mine"}


@pytest.mark.parametrize(
    ("name", "survives"),
    [
        ("theirs.tfrecord", True),
        ("train-00000-of-00008", True),
        ("labels.txt", False),
        ("manifest.json", False),
    ],
)
def test_other_peoples_files_need_overwrite_and_go_only_if_in_the_way(source, tmp_path, name, survives):
    out = write(tmp_path / "out", {name: b"theirs"})
    with pytest.raises(tfprep.DataError, match=f"{name}.*--overwrite"):
        raw(source, out)
    assert read_files(out) == {name: b"theirs"}
    result = raw(source, out, overwrite=True)
    assert ((out / name).read_bytes() == b"theirs") == survives
    assert codes(result.warnings) == (["OTHER_SHARDS_REMAIN"] if survives else [])


def test_dropping_a_split_needs_overwrite(source, out):
    whole = dataset(out)
    with pytest.raises(tfprep.DataError, match="split train, which this run would drop"):
        raw({"val": source}, out)
    assert dataset(out) == whole
    raw({"val": source}, out, overwrite=True)
    assert [path.name for path in out.glob("*.tfrecord*")] == ["val-00000-of-00001.tfrecord"]


def test_a_dataset_is_not_resharded_onto_itself(out):
    whole = dataset(out)
    for source in out, f"{out}/train-*", out / SHARD, out / "manifest.json":
        with pytest.raises(tfprep.TfprepError):
            tfprep.convert(source, out, shards=2, overwrite=True)
    assert dataset(out) == whole


def test_an_out_inside_the_source_is_no_part_of_it(tmp_path):
    source = write(tmp_path / "source", pngs("a/1.png", "b/2.png"))
    assert tfprep.convert(source, source / "build/out").manifest.classes == ("a", "b")
    assert tfprep.convert(source, source / "build/out").up_to_date


def test_a_second_writer_is_refused(cli, source, out):
    with hold_lock(locate(out / ".tfprep/lock")):
        assert "another tfprep convert" in cli("convert", source, out, code=1).stderr


def test_a_newer_dataset_is_not_replaced(source, out):
    (out / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(tfprep.DataError, match="Upgrade tfprep"):
        raw(source, out)


@pytest.mark.parametrize("file", ["manifest.json", ".tfprep/state.json"])
@pytest.mark.parametrize("absolute", [False, True])
def test_a_stored_path_cannot_reach_outside_out(source, out, tmp_path, file, absolute):
    (victim := tmp_path / "victim.tfrecord").write_text("keep")
    (out / file).write_text(
        (out / file).read_text().replace(SHARD, str(victim) if absolute else "../victim.tfrecord")
    )
    raw(source, out, shards=2, overwrite=True)
    assert victim.read_text() == "keep"


def test_a_failed_replacement_leaves_the_old_dataset(out, tmp_path):
    whole = dataset(out)
    with pytest.raises(tfprep.DataError):
        raw(arrays(tmp_path / "b.npz", np.array([0, 5])), out, classes=["a"])
    assert dataset(out) == whole


@pytest.mark.parametrize(
    "name", ["source/labels.csv", "source/1.png", "source", "Makefile", "out/labels.txt"]
)
def test_a_depfile_replaces_only_a_depfile(tmp_path, name):
    write(tmp_path / "source", pngs("1.png") | {"labels.csv": "file,label\n1.png,cat\n"})
    write(tmp_path, {"Makefile": "out/manifest.json: source\n\ttfprep convert source out\n"})
    before = read_files(tmp_path)
    with pytest.raises(tfprep.UsageError, match="--depfile"):
        tfprep.convert(tmp_path / "source", tmp_path / "out", depfile=tmp_path / name, overwrite=True)
    assert read_files(tmp_path) == before


def test_a_folder_of_images_is_not_taken_for_out(tmp_path):
    write(tmp_path, pngs("train/a/1.png", "train/b/2.png", "val/a/3.png", "val/a/4.png", "val/b/5.png"))
    before = read_files(tmp_path)
    with pytest.raises(tfprep.DataError, match="the last argument is OUT"):
        tfprep.convert(tmp_path / "train", tmp_path / "val")
    with pytest.raises(tfprep.UsageError, match="would be left out"):
        tfprep.convert(tmp_path / "train", tmp_path / "train/a", overwrite=True)
    assert read_files(tmp_path) == before
    tfprep.convert(tmp_path / "train", tmp_path / "val", overwrite=True)
    assert tfprep.convert(tmp_path / "train", tmp_path / "val").up_to_date


@pytest.mark.parametrize("name", ["", "x.npy"])
def test_another_source_with_the_same_names_sizes_and_times_is_not_taken_for_the_last(
    tmp_path, monkeypatch, name
):
    entry = local._entry
    monkeypatch.setattr(local, "_entry", lambda *found: entry(*found)._replace(stamp=0))
    for seed in 0, 1:
        (folder := tmp_path / str(seed)).mkdir()
        np.save(folder / "x.npy", np.full((2, 4, 4), seed, np.uint8))
        assert not raw(folder / name, tmp_path / "out", overwrite=True).up_to_date


def test_members_of_two_archives_with_the_same_names_sizes_and_times_are_not_confused(tmp_path, monkeypatch):
    entry = local._entry
    monkeypatch.setattr(local, "_entry", lambda *found: entry(*found)._replace(stamp=0))
    sources = {"train": tmp_path / "a.tar", "val": tmp_path / "b.tar"}
    for seed, archive in enumerate(sources.values()):
        image = saved(noise(6, 8, 3, seed=seed), "BMP")
        other = saved(noise(6, 8, 3, seed=seed + 2), "BMP")
        archive.write_bytes(tarred({"cat/0.bmp": image, f"dog/{seed}.bmp": other}))
    tfprep.convert(sources, tmp_path / "out")
    tfprep.convert(sources, tmp_path / "out", seed=1)
    tfprep.convert(sources, tmp_path / "fresh", seed=1)
    assert dataset(tmp_path / "out") == dataset(tmp_path / "fresh")
