"""However a run stops, OUT holds the old dataset, the new one, or no manifest, and the next run finishes."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

import tfprep
from tests.support.clusters import is_running, wait_until
from tests.support.converted import arrays, dataset, labels_by_name, pngs, raw, report
from tests.support.faults import Disk, Killed
from tests.support.remote_runs import photo_files
from tests.support.sources import write

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def assert_whole_or_unpublished(out, *wholes):
    found = {name: data for name, data in dataset(out).items() if ".tfprep-" not in name}
    if "manifest.json" in found:
        assert found in wholes
    shards = {name: data for name, data in found.items() if name.endswith(".tfrecord")}
    assert any(shards.items() <= whole.items() for whole in wholes)


@pytest.mark.parametrize("fault", ["kill", "disk full", "interrupt"])
@pytest.mark.parametrize("old_shards", [None, 2, 3], ids=["fresh", "same names", "other names"])
@pytest.mark.slow
def test_a_fault_at_every_step(tmp_path, monkeypatch, fault, old_shards):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # Still a step. The next test checks the syncs.
    source, out = arrays(tmp_path / "a.npz", [0, 1, 2] * 3, seed=1), tmp_path / "out"
    raw(source, tmp_path / "new", shards=2)
    (tmp_path / "old").mkdir()
    if old_shards:
        raw(arrays(tmp_path / "b.npz", [1, 0] * 3, seed=2), tmp_path / "old", shards=old_shards)
    old, new = dataset(tmp_path / "old"), dataset(tmp_path / "new")
    for fail_at in itertools.count():
        shutil.rmtree(out, ignore_errors=True)
        if old_shards:
            shutil.copytree(tmp_path / "old", out)
        with pytest.MonkeyPatch.context() as patches:
            disk = Disk(patches, fail_at, fault)
            try:
                raw(source, out, shards=2, workers=1, overwrite=True)
            except (Killed, KeyboardInterrupt, OSError):
                assert disk.has_failed
            else:
                assert dataset(out) == new
        if not disk.has_failed:
            break
        assert_whole_or_unpublished(out, old, new)
        receipts = len(
            {path.name for path in out.glob(".tfprep/receipts/[!.]*")} & receipts_of(tmp_path / "new")
        )
        assert len(raw(source, out, shards=2, overwrite=True).placement) == 2 - receipts
        assert dataset(out) == new
        assert not list(out.glob(".tfprep/staging/*"))
    assert fail_at > 50


def receipts_of(out):
    return {path.name for path in out.glob(".tfprep/receipts/*")}


def test_everything_is_synced_before_the_manifest_appears(tmp_path, monkeypatch):
    source, out = arrays(tmp_path / "a.npz", [0, 1] * 3), tmp_path / "out"
    disk = Disk(monkeypatch)
    raw(source, out, shards=2, workers=1)
    renames = [at for at, step in enumerate(disk.steps) if step[0] == "replace"]
    assert disk.steps[renames[-1]][2] == out / "manifest.json"
    for name in dataset(out):
        appears = next(at for at in renames if disk.steps[at][2] == out / name)
        assert ("fsync", (out / name).stat().st_ino) in disk.steps[:appears]
        after = disk.steps[appears:] if name == "manifest.json" else disk.steps[appears : renames[-1]]
        assert ("fsync", (out / name).parent.stat().st_ino) in after


def test_shards_staged_for_another_source_are_not_resumed(tmp_path):
    def interrupt_midway(step, done, total):
        if step == "converting" and done > 4:
            raise KeyboardInterrupt

    source = arrays(tmp_path / "a.npz", [0, 1] * 4, seed=1)
    with pytest.raises(KeyboardInterrupt):
        raw(source, tmp_path / "out", shards=4, workers=1, progress=interrupt_midway)
    assert len(receipts_of(tmp_path / "out")) == 2
    arrays(source, [0, 1] * 4, seed=2)
    assert len(raw(source, tmp_path / "out", shards=4).placement) == 4


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A source, an old dataset, and the new one that the command must arrive at."""
    folder = tmp_path_factory.mktemp("job")
    source = write(folder / "source", photo_files(900))
    tfprep.convert(source, folder / "old", shards=5)
    tfprep.convert(source, folder / "new", shards=30, size=64)
    return source, folder / "old", dataset(folder / "new")


def started(source, out):
    """The command, once it has finished a shard, with its worker processes."""
    command = [sys.executable, "-m", "tfprep", "convert", source, out, "--shards", "30", "--size", "64"]
    before = receipts_of(out)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while process.poll() is None and receipts_of(out) <= before:
        time.sleep(0.005)
    return process, psutil.Process(process.pid).children() if process.returncode is None else []


@posix
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_kills_at_random_moments(job, tmp_path, seed):
    (source, old, new), chance = job, random.Random(seed)
    shutil.copytree(old, out := tmp_path / "out")
    for _ in range(4):
        process, workers = started(source, out)
        time.sleep(chance.uniform(0, 0.25))
        process.kill()
        process.communicate()
        wait_until(lambda workers=workers: not any(is_running(worker.pid) for worker in workers))
        assert_whole_or_unpublished(out, dataset(old), new)
    assert len(tfprep.convert(source, out, shards=30, size=64).placement) < 30
    assert dataset(out) == new


@posix
def test_ctrl_c_exits_130_and_ends_the_workers(job, tmp_path):
    process, workers = started(job[0], tmp_path / "out")
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1] == "error: interrupted\n"
    assert process.returncode == 130
    assert workers
    assert not any(is_running(worker.pid) for worker in workers)


@posix
def test_workers_killed_from_outside_lose_no_image(job, tmp_path):
    process, workers = started(job[0], tmp_path / "out")
    assert workers
    for worker in workers:
        worker.kill()
    process.communicate()
    assert dataset(tmp_path / "out") == job[2]


def test_an_image_that_crashes_its_decoder_is_named_and_the_rest_are_kept(tmp_path, monkeypatch):
    faulty_decoder = """
import os, tfprep.images.prepare as module
prepare = module.prepare_file
module.prepare_file = lambda data, recipe, **k: os._exit(9) if data == b"!" else prepare(data, recipe, **k)
"""
    site = write(tmp_path / "site", {"sitecustomize.py": faulty_decoder})
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    good = pngs("a/1.png", "a/2.png", "b/4.png")
    tfprep.convert(write(tmp_path / "source", good | {"b/3.png": b"!"}), tmp_path / "out")
    assert report(tmp_path / "out") == [
        {"file": "b/3.png", "action": "rejected", "reason": "crashes the decoder: exit code 9"}
    ]
    assert set(labels_by_name(tmp_path / "out")) == set(good)
