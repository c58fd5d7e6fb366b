"""Shares that are dealt anew, and fixed ones that hold every class."""

import itertools
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tfprep
from tests.support.batching import labels, numbered, write_dataset, write_shard
from tests.support.diagnostics import codes
from tfprep.batcher.options import ReadOptions
from tfprep.batcher.order.epochs import RecordOrder
from tfprep.dataset.resolve import open_data
from tfprep.diagnostics import collecting


def stored_as(way, root, make):
    """The dataset that `make` writes: with its index, compressed, or as shards that nothing describes."""
    make(root, compression="gzip" if way == "gzip" else "none")
    if way == "foreign":
        shutil.copytree(
            root, root := root / "bare", ignore=shutil.ignore_patterns("index", ".*", "*.json*", "*txt")
        )
    return root


@pytest.fixture(params=["indexed", "gzip", "foreign"])
def way(request):
    return request.param


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("shards", [1, 5])
def test_shares_that_are_dealt_anew_cover_each_epoch_once(tmp_path, way, shards, shuffle):
    data = stored_as(
        way, tmp_path, lambda root, **it: write_dataset(root, numbered(101), shards=shards, **it)
    )
    workers = [
        tfprep.batches(data, part=(index, 3), shuffle_parts=True, shuffle=shuffle) for index in range(3)
    ]
    firsts = set()
    for _ in range(4):
        shares = list(map(labels, workers))
        assert sorted(label for share in shares for label in share) == list(range(101))
        assert list(map(len, shares)) == [worker.records for worker in workers] == [33, 34, 34]
        firsts.add(frozenset(shares[0]))
    assert len(firsts) == 4
    equal = [
        labels(tfprep.batches(data, part=(it, 3), shuffle_parts=True, equal_parts=True)) for it in range(3)
    ]
    assert (list(map(len, equal)), len(set().union(*equal))) == ([33] * 3, 99)


def test_one_worker_has_nothing_to_deal(tmp_path):
    data = write_dataset(tmp_path, numbered(50))
    assert labels(tfprep.batches(data, shuffle_parts=True)) == labels(tfprep.batches(data, seed=0))


STORED_ORDERS = {
    "by class": sorted([*range(8)] * 40),
    "in turn": [*range(4)] * 80,
    "two classes to a shard": [2 * shard + row % 2 for shard in range(4) for row in range(80)],
}


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("shards", [1, 4, 5])
@pytest.mark.parametrize("stored", STORED_ORDERS)
def test_a_fixed_share_holds_every_class(tmp_path, way, stored, shards, shuffle):
    records = [{**it, "label": label} for it, label in zip(numbered(320), STORED_ORDERS[stored], strict=True)]
    data = stored_as(
        way, tmp_path, lambda root, **it: write_dataset(root, records, shards=shards, shuffled=False, **it)
    )
    images = []
    for index in range(4):
        [batch] = tfprep.batches(data, part=(index, 4), shuffle=shuffle, batch_size=320)
        assert (len(batch["label"]), set(batch["label"])) == (80, set(STORED_ORDERS[stored]))
        images += map(bytes, batch["image"])
    assert len(set(images)) == 320


def test_compressed_shards_that_are_mixed_are_each_read_by_one_worker(tmp_path):
    random = np.random.default_rng(0)
    for shard in range(4):
        records = [{"label": int(label), "shard": shard} for label in random.integers(5, size=60)]
        write_shard(tmp_path / f"{shard}.tfrecord.gz", records, "gzip")
    [batch] = tfprep.batches(tmp_path, part=(1, 2), batch_size=240)
    assert set(batch["shard"]) == {1, 3}


@pytest.fixture
def worker(monkeypatch):
    """Makes this process seem one of a DataLoader's workers. tests/peers has real ones."""

    def become(number, count):
        info = SimpleNamespace(id=number, num_workers=count)
        monkeypatch.setitem(sys.modules, "torch.utils.data", SimpleNamespace(get_worker_info=lambda: info))

    return become


def test_a_loaders_workers_divide_a_clusters_share(tmp_path, worker):
    data, found = write_dataset(tmp_path, numbered(30)), []
    for task, number in itertools.product(range(2), range(3)):
        worker(number, 3)
        found += labels(
            tfprep.batches(data, cluster={"work": ["a:1", "b:1"]}, device=f"/job:work/task:{task}")
        )
    assert sorted(found) == list(range(30))


@pytest.mark.parametrize(("part", "fits"), [((0, 1), 0), ((0, 2), 0), ((1, 3), 0), ((1, 2), 1), ((2, 4), 1)])
def test_a_part_that_is_given_in_a_worker_must_count_the_workers(tmp_path, worker, part, fits):
    data = write_dataset(tmp_path, numbered(12))
    worker(1, 2)
    if fits:
        assert tfprep.batches(data, part=part).records == 12 // part[1]
    else:
        with pytest.raises(tfprep.UsageError, match="repeat each other"):
            tfprep.batches(data, part=part)


def read_by_workers(worker, count, files_of, *, with_part=False):
    found = []
    for number in range(count):
        worker(number, count)
        found += labels(tfprep.batches(files_of(number), part=(number, count) if with_part else None))
    return sorted(found)


def eleven_shards(folder, name="train-{:05d}-of-00011.tfrecord"):
    """Each holds six records. Another split and an index lie beside them."""
    files = [folder / name.format(number) for number in range(11)]
    for number, file in enumerate(files):
        write_shard(file, numbered(66)[6 * number : 6 * number + 6])
    write_shard(folder / "test.tfrecord", numbered(1))
    (folder / f"{files[0].name}.idx").touch()
    return files


SLICES = {
    "strided": lambda files, number: files[number::3],
    "sorted as text": lambda files, number: sorted(files)[number::3],
    "as listed": lambda files, number: [it for it in files[0].parent.iterdir() if it in files][number::3],
    "held out first": lambda files, number: files[:9][number::3],
    "rounded up": lambda files, number: files[4 * number : 4 * number + 4],
    "rounded down": lambda files, number: files[3 * number : 3 * number + 3],
    "in proportion": lambda files, number: files[11 * number // 3 : 11 * (number + 1) // 3],
}


@pytest.mark.parametrize("name", ["train-{:05d}-of-00011.tfrecord", "train_{}.tfrecord"])
@pytest.mark.parametrize("way", SLICES)
def test_workers_that_slice_the_files_themselves_are_refused(tmp_path, worker, name, way):
    files = eleven_shards(tmp_path, name)
    with pytest.raises(tfprep.UsageError, match="Give every worker the same files"):
        read_by_workers(worker, 3, lambda number: SLICES[way](files, number))
    assert read_by_workers(worker, 3, lambda _: files) == list(range(66))


@pytest.mark.parametrize("kept", [range(1), range(6), range(9), range(9, 11), [0, 1, 2, 6, 7, 8]], ids=str)
def test_workers_divide_a_subset_that_all_are_given(tmp_path, worker, kept):
    files = eleven_shards(tmp_path)
    found = read_by_workers(worker, 2, lambda _: [files[number] for number in kept])
    assert found == [label for label in range(66) if label // 6 in kept]


def test_a_part_says_that_all_workers_have_what_looks_like_a_slice(tmp_path, worker):
    files = eleven_shards(tmp_path)[6:]
    with pytest.raises(tfprep.UsageError, match=r"part=\(worker.id, worker.num_workers\)"):
        read_by_workers(worker, 2, lambda _: files)
    assert read_by_workers(worker, 2, lambda _: files, with_part=True) == list(range(36, 66))


@pytest.mark.parametrize("world_size", ["1", "2"])
def test_a_whole_fold_is_no_slice_of_all_the_folds(tmp_path, worker, monkeypatch, world_size):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", world_size)
    for fold in "f0", "f1":
        write_shard(tmp_path / f"{fold}-00000-of-00001.tfrecord", numbered(4))
    assert read_by_workers(worker, 2, lambda _: tmp_path.glob("f1-*")) == [0, 1, 2, 3]


def test_a_rank_may_have_its_own_files_but_its_workers_may_not(tmp_path, worker, monkeypatch):
    files = eleven_shards(tmp_path)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(read_by_workers(worker, 2, lambda _: files[1::2])) == 30
    with pytest.raises(tfprep.UsageError, match="its own slice"):
        read_by_workers(worker, 2, lambda number: files[1::2][number::2])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"drop_remainder": True}, "NO_WHOLE_BATCH"),
        ({"part": (4, 9)}, "SHARE_IS_EMPTY"),
    ],
)
def test_the_reason_why_there_is_no_batch(tmp_path, way, options, reason):
    data = stored_as(way, tmp_path, lambda root, **it: write_dataset(root, numbered(3), shards=1, **it))
    with collecting() as warnings:
        RecordOrder(open_data(data), None, ReadOptions(**options)).warn_of_no_batch()
    assert codes(warnings) == [reason]
