"""Which records come, and in what order, by each of the ways that shards are read."""

import itertools
import json
import os
import shutil

import numpy as np
import pytest

import tfprep
from tests.support.batching import labels, numbered, write_dataset, write_shard
from tests.support.diagnostics import codes
from tfprep.batcher import read_records
from tfprep.batcher.options import ReadOptions
from tfprep.batcher.order.chunk import Position
from tfprep.batcher.order.epochs import RecordOrder
from tfprep.dataset.resolve import open_data
from tfprep.parser.parse import Parser
from tfprep.parser.spec import parse_specs

COUNT = 301
EVERY = list(range(COUNT))


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("order")
    write_dataset(root / "indexed", numbered(COUNT), classes=("a", "b"), image_shape=(2, 2, 1))
    write_dataset(root / "gzip", numbered(COUNT), compression="gzip")
    shutil.copytree(root / "indexed", root / "foreign", ignore=shutil.ignore_patterns("index", "*.json"))
    return root


@pytest.fixture(params=["indexed", "gzip", "foreign"])
def data(request, datasets):
    return datasets / request.param


def records_from(data, start, chunk_records, **options):
    """The position, identity and label of each record from `start` on."""
    order = RecordOrder(open_data(data), None, ReadOptions(**options))
    parser = Parser(parse_specs(["label=int64"]))
    found = []
    for fetch in order.fetches(start, chunk_records, lambda: None, start.epoch + order.options.epochs):
        chunk = fetch()
        epoch, first = chunk.position
        rows = zip(chunk.identities().tolist(), parser.parse(chunk.payloads)["label"].tolist(), strict=True)
        found += [(Position(epoch, record), *row) for record, row in enumerate(rows, first)]
    return found


ORDERS = [{}, {"shuffle": False}, {"capacity": 20}, {"part": (1, 2)}, {"part": (3, 4), "equal_parts": True}]


@pytest.mark.parametrize("options", ORDERS, ids=str)
def test_an_epoch_can_start_at_any_position(data, options):
    whole = records_from(data, Position(2), 32, epochs=2, **options)
    assert [label for *_, label in whole] == labels(
        tfprep.batches(data, seed=0, first_epoch=2, epochs=2, **options)
    )
    length = len(whole) // 2
    assert [position for position, *_ in whole] == list(itertools.product((2, 3), range(length)))
    for record in (1, 33, length - 1, length):
        assert records_from(data, Position(2, record), 7, epochs=2, **options) == whole[record:]


@pytest.mark.parametrize("options", ORDERS, ids=str)
def test_a_record_is_identified_by_its_shard_and_its_number_there(data, options):
    found = records_from(data, Position(1), 9, seed=5, **options)
    assert [100 * shard + number for _, (shard, number), _ in found] == [label for *_, label in found] != []


def test_what_is_skipped_is_not_parsed(tmp_path):
    for compression in ("none", "gzip"):
        examples = numbered(30)
        sound = write_dataset(tmp_path / "sound" / compression, examples, compression=compression)
        order = labels(tfprep.batches(sound, seed=0))
        examples[order[0]] = b"\xff" * 9
        spoilt = write_dataset(tmp_path / "spoilt" / compression, examples, compression=compression)
        assert [label for *_, label in records_from(spoilt, Position(0, 1), 8)] == order[1:]
        with pytest.raises(tfprep.DataError):
            records_from(spoilt, Position(0), 8)


def test_unshuffled_is_the_order_stored(data):
    batches = list(tfprep.batches(data, batch_size=100, shuffle=False, epochs=2))
    assert [len(batch["label"]) for batch in batches] == [100, 100, 100, 1] * 2
    assert labels(batches) == EVERY * 2


@pytest.mark.parametrize("capacity", [None, 1, 50, 10**12])
def test_each_record_comes_once_an_epoch_with_its_own_image(data, capacity):
    batches = list(tfprep.batches(data, epochs=2, capacity=capacity, seed=3))
    order = labels(batches)
    assert sorted(order[:COUNT]) == sorted(order[COUNT:]) == EVERY
    images = np.concatenate([batch["image"] for batch in batches])
    assert images.shape == (2 * COUNT, 2, 2, 1)
    assert images.reshape(-1, 4).view("<u4")[:, 0].tolist() == order


@pytest.mark.parametrize("capacity", [None, 40])
def test_the_order_ignores_threads_and_batch_size(data, capacity):
    orders = [
        labels(tfprep.batches(data, seed=0, threads=threads, batch_size=size, capacity=capacity, epochs=2))
        for threads, size in ((1, 32), (7, 32), (3, 5))
    ]
    assert orders[0] == orders[1] == orders[2]


def test_every_seed_and_epoch_has_its_own_order(data):
    runs = [labels(tfprep.batches(data, seed=seed, epochs=2)) for seed in (0, 1, -1)]
    assert len({tuple(order) for run in runs for order in (EVERY, run[:COUNT], run[COUNT:])}) == 7


def test_the_order_of_a_seed_never_changes(datasets):
    assert labels(tfprep.batches(datasets / "indexed", seed=0))[:6] == [93, 236, 72, 103, 267, 14]
    assert labels(tfprep.batches(datasets / "gzip", seed=0, capacity=20))[:6] == [
        218,
        210,
        213,
        208,
        204,
        214,
    ]


def test_with_an_index_the_shuffle_reaches_beyond_the_capacity(datasets):
    order = labels(tfprep.batches(datasets / "indexed", seed=0, capacity=8, batch_size=4))
    assert order == labels(tfprep.batches(datasets / "indexed", seed=0))
    assert {label // 101 for label in order[:20]} == {0, 1, 2}


def test_without_its_index_a_dataset_has_the_same_order(datasets, tmp_path):
    shutil.copytree(datasets / "indexed", tmp_path / "data", ignore=shutil.ignore_patterns("*00001*.idx"))
    assert labels(tfprep.batches(tmp_path / "data", seed=0, capacity=20)) == labels(
        tfprep.batches(datasets / "indexed", seed=0)
    )


def test_later_loops_and_first_epoch_go_on_to_later_epochs(data):
    both = labels(tfprep.batches(data, seed=0, epochs=2))
    batches = tfprep.batches(data, seed=0)
    assert labels(batches) + labels(batches) == both
    assert labels(tfprep.batches(data, seed=0, first_epoch=1)) == both[COUNT:]


def test_a_loop_goes_on_from_next(data):
    with tfprep.batches(data, shuffle=False) as batches:
        assert labels([next(batches), next(batches), *batches]) == EVERY


def test_endless_epochs_drop_each_remainder(data):
    with tfprep.batches(data, batch_size=100, epochs=None, drop_remainder=True, shuffle=False) as batches:
        assert labels(itertools.islice(batches, 10)) == (EVERY[:300] * 4)[:1000]


def test_endless_epochs_without_a_batch_do_not_spin(data):
    with pytest.raises(tfprep.DataError, match="makes no batch"):
        list(tfprep.batches(data, batch_size=999, epochs=None, drop_remainder=True))


def test_length_and_classes(datasets):
    batches = tfprep.batches(datasets / "indexed", batch_size=100, epochs=2)
    assert (len(batches), batches.records, batches.split, batches.classes) == (8, COUNT, "train", ("a", "b"))
    assert len(tfprep.batches(datasets / "gzip", batch_size=100, drop_remainder=True)) == 3
    assert len(tfprep.batches(datasets / "foreign", batch_size=100)) == 4
    with pytest.raises(TypeError, match="no length"):
        len(tfprep.batches(datasets / "foreign", shuffle=False))


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("count", [2, 3, 7])
def test_shares_are_disjoint_and_cover_everything_whatever_their_seeds(data, count, shuffle):
    shares = [
        labels(tfprep.batches(data, part=(index, count), seed=index, shuffle=shuffle))
        for index in range(count)
    ]
    assert sorted(itertools.chain(*shares)) == EVERY
    assert max(map(len, shares)) - min(map(len, shares)) <= 3


def test_shares_stride_across_the_blocks_of_a_long_shard(tmp_path):
    write_shard(tmp_path / "long.tfrecord", ({"row": row, "bulk": bytes(40_000)} for row in range(100)))
    [batch] = tfprep.batches(tmp_path, part=(2, 7), shuffle=False)
    assert batch["row"].tolist() == list(range(2, 100, 7))


@pytest.mark.parametrize("options", [{"equal_parts": True}, {"drop_remainder": True, "batch_size": 1}])
def test_equal_shares(data, options):
    shares = [labels(tfprep.batches(data, part=(index, 4), **options)) for index in range(4)]
    assert list(map(len, shares)) == [75] * 4
    assert len(set(itertools.chain(*shares))) == 300


def test_more_workers_than_records(tmp_path):
    write_dataset(tmp_path, numbered(2))
    shares = [tfprep.batches(tmp_path, part=(index, 3)) for index in range(3)]
    assert list(map(labels, shares)) == [[], [0], [1]]
    assert codes(shares[0].warnings) == ["SHARE_IS_EMPTY"]


def test_a_cluster_gives_shares_to_workers_alone(datasets, monkeypatch):
    data = datasets / "indexed"
    cluster = {"ps": ["a:1"], "work": ["b:1", "c:1"], "evaluator": ["d:1"]}
    second = labels(tfprep.batches(data, seed=0, part=(1, 2)))
    assert labels(tfprep.batches(data, seed=0, cluster=cluster, device="/job:work/task:1")) == second
    with pytest.raises(tfprep.UsageError, match="takes no share"):
        tfprep.batches(data, seed=0, cluster=cluster, device="/job:ps/task:0")
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "work", "index": 1}}))
    assert labels(tfprep.batches(data, seed=0, cluster=json.loads(os.environ["TF_CONFIG"]))) == second
    assert labels(tfprep.batches(data, seed=0, device="/job:work/task:1")) == second


@pytest.mark.parametrize("job", ["work", "evaluator"])
def test_tf_config_alone_takes_no_share(datasets, monkeypatch, job):
    cluster = {"work": ["b:1", "c:1"], "evaluator": ["d:1"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": job, "index": 0}}))
    assert len(labels(tfprep.batches(datasets / "indexed"))) == COUNT


def test_read_records_gives_any_payloads(tmp_path):
    write_shard(tmp_path / "a.tfrecord", [b"", b"not an Example"], "zlib")
    assert list(read_records(tmp_path)) == [b"", b"not an Example"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "--batch-size is 0"),
        ({"batch_size": 2.5}, "whole number"),
        ({"seed": "1"}, "whole number"),
        ({"balance": 1.5}, "from 0"),
        ({"balance": float("nan")}, "from 0"),
        ({"balance": 1, "shuffle": False}, "needs shuffling"),
        ({"split": []}, "a list of names"),
        ({"split": ["train", "Train"]}, "each split once"),
        ({"box_format": "ltrb"}, "Use one of"),
        ({"box_units": "pixels"}, "these batches have none"),
        ({"epochs": 0}, "--epochs is 0"),
        ({"threads": 0}, "--threads is 0"),
        ({"threads": 10**6}, "from 1 to"),
        ({"capacity": -1}, "--capacity is -1"),
        ({"part": (2, 2)}, "counting from 0"),
        ({"part": 1}, "counting from 0"),
        ({"part": (0, 2), "device": "/job:a"}, "Use one of them"),
        ({"features": []}, "features is empty"),
        ({"fit": "crop"}, "Give --size"),
        ({"lengths": True}, "Give pad=True"),
        ({"channels": 2}, "Use one of"),
        ({"size": 8, "features": "label=int64"}, "--size is for images"),
    ],
)
def test_wrong_arguments_fail_at_the_call(datasets, options, message):
    with pytest.raises(tfprep.UsageError, match=message):
        tfprep.batches(datasets / "indexed", **options)
