"""Batches that are saved, pickled or forked go on with the very next batch."""

import json
import multiprocessing
import pickle
import shutil
from itertools import islice

import pytest

import tfprep
from tests.support.batching import contents, pictures, running_threads, write_dataset

OPTIONS = {"batch_size": 4, "size": 6, "augment": "crop,flip", "capacity": 9}
ORDERS = [
    {},
    {"shuffle": False},
    {"drop_remainder": True},
    {"part": (1, 2)},
    {"part": (0, 2), "shuffle_parts": True, "drop_remainder": True},
]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("state")
    write_dataset(root / "indexed", pictures(19))
    write_dataset(root / "gzip", pictures(19), compression="gzip")
    shutil.copytree(root / "indexed", root / "foreign", ignore=shutil.ignore_patterns("index", "*.json"))
    return root


@pytest.fixture(params=["indexed", "gzip", "foreign"])
def data(request, datasets):
    return datasets / request.param


def resumed(data, state, **options):
    batches = tfprep.batches(data, **OPTIONS | options)
    batches.load_state_dict(json.loads(json.dumps(state)))
    return batches


@pytest.mark.parametrize("order", ORDERS, ids=str)
def test_a_state_from_any_point_gives_the_rest_of_its_loop_and_then_the_next(data, order):
    batches = tfprep.batches(data, epochs=2, **OPTIONS, **order)
    list(batches)
    states, whole = [batches.state_dict()], []
    for batch in batches:
        whole += contents([batch])
        states.append(batches.state_dict())
    following = contents(batches)
    for taken, state in enumerate(states):
        again = resumed(data, state, epochs=2, threads=1 + taken % 3, **order)
        assert again.state_dict() == state
        assert contents(again) == whole[taken:]
    assert contents(again) == following


def test_endless_batches_resume_after_a_break_and_after_a_resume(data):
    whole = contents(islice(tfprep.batches(data, seed=0, epochs=None, **OPTIONS), 15))
    batches, found = tfprep.batches(data, seed=0, epochs=None, **OPTIONS), []
    for _ in range(5):
        found += contents(islice(batches, 3))
        batches = resumed(data, batches.state_dict(), epochs=None)
    assert found == whole


def test_what_is_skipped_is_not_decoded(data):
    seen = []
    options = {"transform": lambda sample, _: seen.append(sample["label"]) or sample}
    with tfprep.batches(data, **OPTIONS, **options) as batches:
        list(islice(batches, 3))
    seen.clear()
    list(resumed(data, batches.state_dict(), **options))
    assert len(seen) == 19 - 12


def test_loading_rewinds_the_same_batches_and_ends_their_loop(datasets):
    batches = tfprep.batches(datasets / "indexed", **OPTIONS)
    loop = iter(batches)
    next(loop)
    state, second = batches.state_dict(), contents([next(loop)])
    batches.load_state_dict(state)
    assert running_threads() == []
    with pytest.raises(tfprep.UsageError, match="Load it before the loop"):
        next(loop)
    assert contents(batches)[:1] == second


@pytest.mark.parametrize(
    "other",
    [
        {"seed": 1},
        {"balance": 1},
        {"batch_size": 5},
        {"shuffle": False},
        {"epochs": 2},
        {"part": (0, 2)},
        {"drop_remainder": True},
        {"augment": "crop"},
        {"size": 7},
        {"normalize": "unit"},
        {"transform": lambda sample, _: sample},
        {"capacity": 10},
    ],
    ids=lambda other: next(iter(other)),
)
def test_other_options_are_refused_by_name(datasets, other):
    state = tfprep.batches(datasets / "gzip", **OPTIONS).state_dict()
    with pytest.raises(tfprep.UsageError, match=f"other options.*{next(iter(other))[:8]}"):
        resumed(datasets / "gzip", state, **other)


def test_data_may_move_but_not_change(data, tmp_path):
    state = tfprep.batches(data, **OPTIONS).state_dict()
    assert len(json.dumps(state)) < 1000
    assert len(contents(resumed(shutil.copytree(data, tmp_path / "moved"), state))) == 5
    other = write_dataset(tmp_path / "other", pictures(19)[::-1])
    for path in other, other / "train-*":
        if path != other:
            (other / "manifest.json").unlink()
        with pytest.raises(tfprep.DataError, match="other data"):
            resumed(path, state)


def test_a_lost_index_does_not_change_the_order(datasets, tmp_path):
    batches = tfprep.batches(datasets / "indexed", **OPTIONS)
    shutil.copytree(datasets / "indexed", tmp_path / "bare", ignore=shutil.ignore_patterns("index"))
    assert contents(resumed(tmp_path / "bare", batches.state_dict())) == contents(batches)


def test_each_call_draws_a_seed_and_a_state_carries_it(data):
    first, second = (tfprep.batches(data, **OPTIONS) for _ in range(2))
    state = first.state_dict()
    expected = contents(first)
    assert contents(second) != expected
    assert contents(tfprep.batches(data, seed=first.seed, **OPTIONS)) == expected
    second.load_state_dict(state)
    assert (second.seed, contents(second)) == (first.seed, expected)


@pytest.mark.parametrize(
    "damage",
    [{"record": -1}, {"record": 99}, {"epoch": "0"}, {"epoch": 5}, {"options": None}, {"version": 3}, None],
)
def test_a_damaged_state_is_refused(datasets, damage):
    batches = tfprep.batches(datasets / "indexed")
    with pytest.raises(tfprep.UsageError, match="no state of"):
        batches.load_state_dict(damage and batches.state_dict() | damage)


def test_a_pickled_copy_goes_on_as_the_original_does(data):
    batches = tfprep.batches(data, **OPTIONS)
    assert contents(pickle.loads(pickle.dumps(batches))) == contents(batches)
    assert contents(pickle.loads(pickle.dumps(batches))) == contents(batches)
    next(batches)
    assert contents(pickle.loads(pickle.dumps(batches))) == contents(batches)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("taken", [0, 1, 6])
def test_a_forked_child_and_its_parent_both_go_on(data, taken):
    whole = contents(tfprep.batches(data, seed=0, epochs=8, **OPTIONS))
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with tfprep.batches(data, seed=0, epochs=8, threads=3, **OPTIONS) as batches:
        for _ in range(taken):
            next(batches)
        child = context.Process(target=lambda: sender.send(contents(batches)), daemon=True)
        child.start()
        assert receiver.poll(60)
        assert receiver.recv() == contents(batches) == whole[taken:]
    child.join()
