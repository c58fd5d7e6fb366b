"""A reader whose dataset is replaced never gives a record of the new one."""

import os
import shutil

import pytest

import tfprep
from tests.support.batching import labels, numbered, write_dataset
from tests.support.converted import arrays, raw
from tfprep.batcher import read_records
from tfprep.batcher.order import splits
from tfprep.parser import decode_example

OLD, NEW = [0, 1] * 60, [2, 3] * 60


def stepping(**options):
    def read(data):
        batches = tfprep.batches(data, batch_size=2, seed=0, threads=1, **options)
        return (label for _ in range(2) for batch in batches for label in batch["label"].tolist())

    return read


def sampling(data):
    samples = tfprep.samples(data)
    return (samples[index % 120]["label"] for index in range(240))


READERS = {
    "held": stepping(),
    "indexed": stepping(capacity=4),
    "stored": stepping(shuffle=False, capacity=4),
    "dealt": stepping(capacity=4, part=(0, 2), shuffle_parts=True, epochs=2),
    "samples": sampling,
    "records": lambda data: (decode_example(payload)["label"][0] for payload in read_records(data)),
}


def convert(tmp_path, ids, **options):
    classes = ["0", "1", "2", "3"]
    raw(arrays(tmp_path / "a.npz", ids), tmp_path / "out", shards=4, classes=classes, **options)
    return tmp_path / "out"


def sizes(data):
    return {file.name: file.stat().st_size for file in data.glob("train-*")}


@pytest.mark.parametrize("taken", [0, 7, 120], ids=["before", "within", "between epochs"])
@pytest.mark.parametrize("reader", READERS)
def test_convert_replaces_the_dataset_with_one_of_the_same_names_and_sizes(tmp_path, reader, taken):
    data = convert(tmp_path, OLD)
    stream, before = READERS[reader](data), sizes(data)
    found = [next(stream) for _ in range(min(taken, 60) if reader == "records" else taken)]
    assert sizes(convert(tmp_path, NEW)) == before
    with pytest.raises(tfprep.DataError, match="the dataset was replaced"):
        found.extend(stream)
    assert set(found) <= set(OLD)


@pytest.mark.parametrize("change", [{"compression": "gzip"}, {"prefix": "other"}])
def test_shards_that_are_gone_are_a_replacement_too(tmp_path, change):
    batches = tfprep.batches(convert(tmp_path, OLD))
    convert(tmp_path, OLD, **change)
    with pytest.raises(tfprep.DataError, match="the dataset was replaced"):
        list(batches)


@pytest.mark.parametrize("new", [NEW, NEW * 2])
def test_a_replacement_while_the_dataset_is_being_opened(tmp_path, monkeypatch, new):
    def opened_then_replaced(data):
        opened = open_data(data)
        convert(tmp_path, new)
        return opened

    open_data = splits.open_data
    monkeypatch.setattr(splits, "open_data", opened_then_replaced)
    with pytest.raises(tfprep.DataError, match="the dataset was replaced"):
        tfprep.batches(convert(tmp_path, OLD))


@pytest.mark.parametrize("reader", READERS)
def test_the_same_bytes_written_again_are_no_replacement(tmp_path, reader):
    data = convert(tmp_path, OLD)
    stream, expected = READERS[reader](data), list(READERS[reader](data))
    shutil.rmtree(data)
    convert(tmp_path, OLD)
    assert list(stream) == expected


def test_foreign_files_may_change_their_permissions_but_not_their_records(tmp_path):
    [shard] = write_dataset(tmp_path / "old", numbered(9), shards=1).glob("train-*")
    [other] = write_dataset(tmp_path / "new", numbered(9)[::-1], shards=1).glob("train-*")
    (tmp_path / "old" / "manifest.json").unlink()
    os.utime(shard, (0, 0))
    batches = tfprep.batches(shard, shuffle=False)
    shard.chmod(0o600)
    assert labels(batches) == list(range(9))
    shard.write_bytes(other.read_bytes())
    with pytest.raises(tfprep.DataError, match="replaced or changed"):
        list(batches)
