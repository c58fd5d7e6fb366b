"""Long loops over raw images hand their chunks to processes, which changes nothing but the speed."""

import os
import signal
import sys
import time
from itertools import islice

import numpy as np
import psutil
import pytest

import tfprep
from tests.support.batching import contents, pictures, write_dataset
from tfprep.batcher import processes
from tfprep.batcher.shared_memory import SharedMemory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux gets processes")

CROPS = {"size": 70, "augment": "crop,flip", "seed": 3, "batch_size": 8, "epochs": None}


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path, pictures(20, (80, 90)) + pictures(17, (75, 66)))


@pytest.fixture
def parcels(monkeypatch):
    """What the processes have delivered."""
    found, unpack = [], SharedMemory.unpack
    monkeypatch.setattr(SharedMemory, "unpack", lambda *given: found.append(given[1]) or unpack(*given))
    return found


def children():
    living = [it for it in psutil.Process().children() if it.status() != psutil.STATUS_ZOMBIE]
    return [it for it in living if "process_worker" in " ".join(it.cmdline())]


def until_processes_work(loop, parcels):
    """Take batches until some have come from processes."""
    taken, deadline = [], time.monotonic() + 120
    while len(parcels) < 12:
        assert time.monotonic() < deadline
        taken.append(next(loop))
        time.sleep(0 if parcels else 0.02)
    return taken


def on_one_thread(data, count, **options):
    return contents(islice(tfprep.batches(data, threads=1, **CROPS | options), count))


@pytest.mark.parametrize("options", [{}, {"normalize": "imagenet", "channels_first": True, "balance": 1}])
def test_kept_batches_are_those_of_one_thread_and_no_process_outlives_the_loop(data, parcels, options):
    with tfprep.batches(data, threads=2, **CROPS | options) as batches:
        kept = until_processes_work(batches, parcels)
        state = batches.state_dict()
        started = children()
        following = contents(islice(batches, 5))
    assert [process.is_running() for process in started] == [False, False]
    assert all(parcel.spans for parcel in parcels)
    assert all(batch["image"].flags.carray for batch in kept)
    assert contents(kept) == on_one_thread(data, len(kept), **options)
    with tfprep.batches(data, threads=1, **CROPS | options) as resumed:
        resumed.load_state_dict(state)
        assert contents(islice(resumed, 5)) == following


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_fork_leaves_the_processes_alone_and_a_killed_one_loses_nothing(data, parcels):
    with tfprep.batches(data, threads=2, **CROPS) as batches:
        kept = until_processes_work(batches, parcels)
        if (fork := os.fork()) == 0:
            batches.close()
            os._exit(0)
        os.waitpid(fork, 0)
        first, _ = children()
        first.send_signal(signal.SIGKILL)
        kept += islice(batches, 40)
    assert contents(kept) == on_one_thread(data, len(kept))


def test_data_that_is_replaced_under_a_process_is_the_usual_error(data, parcels):
    with tfprep.batches(data, threads=2, **CROPS) as batches:
        until_processes_work(batches, parcels)
        os.truncate(min(data.glob("train-*")), 10)
        with pytest.raises(tfprep.DataError, match="replaced or changed"):
            list(islice(batches, 100))


def test_threads_do_it_all_where_no_process_starts(data, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    assert contents(islice(tfprep.batches(data, threads=2, **CROPS), 40)) == on_one_thread(data, 40)


@pytest.mark.parametrize(
    "options", [{"threads": 1}, {"epochs": 20}, {"transform": lambda sample, _: sample}, {"shuffle": False}]
)
def test_loops_that_would_not_gain_start_none(data, monkeypatch, options):
    started = []
    monkeypatch.setattr(processes, "WorkerProcess", started.append)
    with tfprep.batches(data, **CROPS | {"threads": 2} | options) as batches:
        assert np.shape([batch["image"][0] for batch in islice(batches, 60)]) == (60, 70, 70, 3)
    assert not started
