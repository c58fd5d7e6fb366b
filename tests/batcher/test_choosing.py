"""Choosing records: several splits as one, `balance`, and the preview's `--only-class`."""

import json
from collections import Counter

import numpy as np
import pytest

import tfprep
from tests.support.batching import contents, labels, pictures, write_dataset, write_shard
from tests.support.converted import arrays, raw

COUNTS = {0: 144, 1: 36, 2: 4}
CROPS = {"size": 8, "augment": "crop,flip"}


@pytest.fixture(scope="module", params=["none", "gzip"])
def data(request, tmp_path_factory):
    ids = list(Counter(COUNTS).elements())
    records = [{**it, "label": label} for it, label in zip(pictures(184), ids, strict=True)]
    root = tmp_path_factory.mktemp("uneven")
    return write_dataset(root, records, compression=request.param, classes=("ant", "bee", "wasp"))


def images(batches):
    return [image.tobytes() for batch in batches for image in batch["image"]]


def test_several_splits_are_one(tmp_path, cli):
    source = arrays(tmp_path / "a.npz", [0, 1] * 15)
    raw(source, data := tmp_path / "out", split="f0=0.2,f1=0.3,f2=0.5")
    apart = images(tfprep.batches(data, split="f0")) + images(tfprep.batches(data, split="f2"))
    joined = tfprep.batches(data, split=["f0", "f2"], seed=0)
    assert (joined.split, joined.records) == ("f0+f2", len(apart))
    [batch] = joined
    assert sorted(images([batch])) == sorted(apart)
    assert sorted(it["image"].tobytes() for it in tfprep.samples(data, split=("f0", "f2"))) == sorted(apart)
    for flags in ["--split", "f0,f2"], ["--split", "f0", "--split", "f2"]:
        assert json.loads(cli("batch-preview", data, "--json", *flags).stdout)["labels"] == labels([batch])
    with pytest.raises(tfprep.DataError, match="no split 'f3'"):
        tfprep.batches(data, split=["f0", "f3"])


@pytest.mark.parametrize("balance", [0, 0.5, 1])
def test_a_class_is_drawn_by_a_power_of_its_count(data, balance):
    powers = np.array(list(COUNTS.values())) ** (1 - balance)
    batches = tfprep.batches(data, balance=balance)
    for _ in range(3):
        found = np.bincount(labels(batches))
        assert found.sum() == batches.records == 184
        assert np.abs(found - 184 * powers / powers.sum()).max() <= 1


def test_a_record_that_is_drawn_again_is_augmented_anew_and_none_is_left_out_for_good(data):
    def noted(sample, rng):
        return sample | {"draw": rng.integers(2**62)}

    batches = list(tfprep.batches(data, balance=1, seed=0, transform=noted, **CROPS))
    assert len(set(images(batches))) > 175
    assert len({draw for batch in batches for draw in batch["draw"]}) == 184
    assert len(set(images(tfprep.batches(data, balance=1, seed=0, epochs=20)))) == 184


@pytest.mark.parametrize("share", [{}, {"part": (1, 2)}, {"part": (1, 2), "shuffle_parts": True}], ids=str)
def test_balanced_batches_resume_exactly_and_ignore_threads_and_batch_size(data, share):
    options = {"balance": 1, "epochs": 2, "capacity": 50, **share, **CROPS}
    batches, resumed = (tfprep.batches(data, **options) for _ in range(2))
    first = [next(batches), next(batches)]
    resumed.load_state_dict(batches.state_dict())
    rest = list(batches)
    assert contents(resumed) == contents(rest)
    other = tfprep.batches(data, seed=batches.seed, batch_size=5, threads=3, **options)
    assert images(other) == images(first + rest)


@pytest.mark.parametrize("shuffle_parts", [False, True])
def test_balanced_shares_are_equal_and_balanced_together(data, shuffle_parts):
    options = {"balance": 1, "equal_parts": True, "shuffle_parts": shuffle_parts}
    shares = [list(tfprep.batches(data, part=(index, 3), **options)) for index in range(3)]
    assert [len(labels(share)) for share in shares] == [61] * 3
    assert np.abs(np.bincount(labels(batch for share in shares for batch in share)) - 61).max() <= 6
    if not shuffle_parts:
        pools = [set(images(share)) for share in shares]
        assert len(set.union(*pools)) == sum(map(len, pools))


def test_a_record_counts_as_its_rarest_class_and_one_without_any_comes_once(tmp_path):
    lists = [[0]] * 90 + [[0, 1]] * 10 + [[]] * 5
    write_shard(tmp_path / "a.tfrecord", [{"label": np.array(ids, np.int64)} for ids in lists])
    [batch] = tfprep.batches(tmp_path, balance=1, batch_size=200)
    found = Counter(map(len, batch["label"]))
    assert (found[0], found[2]) in [(5, 52), (5, 53)]


def test_balance_needs_classes(tmp_path):
    write_shard(tmp_path / "a.tfrecord", [{"x": 1.0}])
    with pytest.raises(tfprep.UsageError, match="have none"):
        tfprep.batches(tmp_path, balance=1)


@pytest.mark.parametrize("data", ["none"], indirect=True)
def test_balanced_samples_are_the_batches_rows_or_fresh_draws(data):
    pinned = tfprep.samples(data, balance=1, seed=4, epoch=2, **CROPS)
    expected = images(tfprep.batches(data, balance=1, seed=4, first_epoch=2, **CROPS))
    assert [sample["image"].tobytes() for sample in pinned] == expected
    fresh = tfprep.samples(data, balance=1)
    assert min(np.bincount([fresh[0]["label"] for _ in range(300)], minlength=3)) > 50


def test_the_preview_balances_as_training_does_and_shows_one_class(data, cli):
    def shown(*flags):
        lines = cli("batch-preview", data, "--json", "--batches", 9, *flags).stdout.splitlines()
        return [label for line in lines for label in json.loads(line)["labels"]]

    assert shown("--balance", 0.5) == labels(tfprep.batches(data, balance=0.5, seed=0))
    assert shown("--only-class", "wasp", "--only-class", "bee", "--no-shuffle") == [1] * 36 + [2] * 4
    assert "Choose among ant, bee, wasp" in cli("batch-preview", data, "--only-class", "fly", code=2).stderr
