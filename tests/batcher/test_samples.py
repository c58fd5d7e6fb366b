"""`tfprep.samples`: random access for other people's loaders. tests/peers has the loaders themselves."""

import multiprocessing
import operator
import os
import pickle
import shutil

import numpy as np
import pytest

import tfprep
from tests.support.batching import images_by_label, numbered, pictures, write_dataset, write_shard

AUGMENTED = {"size": 8, "augment": "crop,flip", "seed": 5}


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path / "data", pictures(10), shards=4)


@pytest.mark.parametrize("lost", [(), ("index",), ("index", "manifest.json")])
def test_a_sample_is_its_row_of_a_batch_with_or_without_an_index(data, tmp_path, lost):
    data = shutil.copytree(data, tmp_path / "copy", ignore=shutil.ignore_patterns(*lost))
    options = AUGMENTED | {"normalize": "imagenet", "channels_first": True}
    samples = tfprep.samples(data, **options)
    assert [sample["label"] for sample in samples] == list(range(len(samples))) == list(range(10))
    for epoch in 0, 3:
        samples.set_epoch(epoch)
        for label, image in images_by_label(tfprep.batches(data, first_epoch=epoch, **options)).items():
            assert np.array_equal(samples[label]["image"], image)


def test_indexes_behave_as_a_lists(data):
    samples = tfprep.samples(data)
    assert (samples[-1]["label"], samples[np.uint8(2)]["label"]) == (9, 2)
    for index in 10, -11:
        with pytest.raises(IndexError, match="10 records"):
            samples[index]
    with pytest.raises(TypeError):
        samples[1.0]


def test_values_are_writable_arrays_scalars_and_lists(tmp_path):
    write_shard(tmp_path / "a.tfrecord", [{"x": [1.0, 2.0], "tags": ["a", "b"], "name": "n", "count": 3}])
    [sample] = tfprep.samples(tmp_path)
    assert sample.pop("x").flags.writeable
    assert sample == {"tags": [b"a", b"b"], "name": b"n", "count": 3}


def test_empty_shards_are_passed_over(tmp_path):
    samples = tfprep.samples(write_dataset(tmp_path, numbered(2), shards=5))
    assert [sample["label"] for sample in samples] == [0, 1]


def test_compressed_records_are_refused_with_advice_that_works(tmp_path):
    packed = write_dataset(tmp_path / "packed", numbered(6), compression="gzip")
    with pytest.raises(tfprep.DataError, match=r"compressed with gzip.*--format tfrecord --compression none"):
        tfprep.samples(packed)
    tfprep.convert(packed, tmp_path / "plain", format="tfrecord", compression="none")
    assert sorted(sample["label"] for sample in tfprep.samples(tmp_path / "plain")) == list(range(6))


def test_damage_names_its_record(tmp_path):
    size = write_shard(file := tmp_path / "a.tfrecord", numbered(6))[0]
    stored = bytearray(file.read_bytes())
    stored[3 * size + 20] ^= 1
    file.write_bytes(stored)
    with pytest.raises(tfprep.DataError, match=f"record 3 at byte {3 * size} fails its checksum"):
        tfprep.samples(file)[3]
    write_shard(file, numbered(6))
    os.truncate(file, 6 * size - 1)
    with pytest.raises(tfprep.DataError, match=r"record 5 .* cut short"):
        tfprep.samples(file)


@pytest.mark.parametrize("epoch", [-1, 0.5, "1", 2**64])
def test_a_wrong_epoch(data, epoch):
    with pytest.raises(tfprep.UsageError, match="epoch"):
        tfprep.samples(data).set_epoch(epoch)


def test_a_pickled_copy_has_the_same_samples_and_an_epoch_of_its_own(data):
    samples = tfprep.samples(data, epoch=2, **AUGMENTED)
    expected = samples[4]["image"]
    copy = pickle.loads(pickle.dumps(samples))
    samples.set_epoch(3)
    assert np.array_equal(copy[4]["image"], expected)
    assert not np.array_equal(samples[4]["image"], expected)
    assert repr(copy) == repr(samples)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_running_child_follows_the_epoch_but_cannot_set_its_parents(data, method):
    samples = tfprep.samples(data, **AUGMENTED)
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    serve = "while call := pipe.recv(): pipe.send(call(samples))"
    child = context.Process(target=exec, args=(serve, {"pipe": theirs, "samples": samples}), daemon=True)
    child.start()
    for epoch in 0, 1:
        samples.set_epoch(epoch)
        ours.send(operator.itemgetter(4))
        assert np.array_equal(ours.recv()["image"], samples[4]["image"])
    ours.send(operator.methodcaller("set_epoch", 7))
    ours.recv()
    ours.send(None)
    child.join()
    assert samples.epoch == 1


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="open files are counted in /proc")
def test_no_shard_stays_open(tmp_path):
    samples = tfprep.samples(write_dataset(tmp_path, numbered(30), shards=30))
    before = len(os.listdir("/proc/self/fd"))
    assert len(list(samples)) == 30
    assert len(os.listdir("/proc/self/fd")) <= before


def test_each_visit_draws_anew_until_a_seed_or_an_epoch_is_given(data):
    def variants(samples):
        return {samples[0]["image"].tobytes() for _ in range(8)}

    options = {"size": 8, "augment": "crop,flip"}
    samples = tfprep.samples(data, **options)
    assert len(variants(samples)) > 4
    samples.set_epoch(0)
    [pinned] = variants(samples)
    for given in {"seed": 0}, {"epoch": 0}:
        assert variants(tfprep.samples(data, **options, **given)) == {pinned}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"augment": "shift=2,flip"},
        {"augment": "flip", "normalize": "unit", "channels_first": True},
        {"size": 8, "augment": "crop", "balance": 1},
        {"transform": lambda sample, rng: sample | {f"extra {sample['label'] % 2}": rng.random(2)}},
    ],
)
@pytest.mark.parametrize("other_size", [(12, 16), (9, 7)])
def test_several_samples_at_once_are_those_that_come_singly(tmp_path, options, other_size):
    records = [it | {"tags": ["a"] * (1 + it["label"] % 3)} for it in pictures(20) + pictures(4, other_size)]
    write_shard(tmp_path / "a.tfrecord", records)
    samples = tfprep.samples(tmp_path, seed=2, **options)
    indexes = [23, 3, 3, -1, *range(20)]
    together = samples.__getitems__(indexes)
    np.testing.assert_equal(together, [samples[index] for index in indexes])
    assert all(sample["image"].flags.carray for sample in together)
    assert not np.shares_memory(together[1]["image"], together[2]["image"])
    assert samples.__getitems__([]) == []
