"""Any mix of `next`, `for` and `break` goes on through the epochs, and never gives one twice."""

import pickle
from itertools import islice

import pytest

import tfprep
from tests.support.batching import labels, numbered, running_threads, write_dataset

OPTIONS = {"seed": 0, "batch_size": 4}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("loops"), numbered(12))


@pytest.fixture(scope="module")
def epochs(data):
    return [labels(tfprep.batches(data, first_epoch=epoch, **OPTIONS)) for epoch in range(6)]


@pytest.fixture
def batches(data):
    with tfprep.batches(data, **OPTIONS) as batches:
        yield batches


def resumed(data, state, **options):
    batches = tfprep.batches(data, **OPTIONS, **options)
    batches.load_state_dict(state)
    return batches


def test_after_next_one_loop_gives_the_rest_and_later_ones_are_whole(data, batches, epochs):
    next(batches)
    copies = [pickle.loads(pickle.dumps(batches)), resumed(data, batches.state_dict())]
    for each in batches, *copies:
        assert [labels(each) for _ in range(3)] == [epochs[0][4:], epochs[1], epochs[2]]


def test_a_break_ends_a_loop_that_next_began(batches, epochs):
    next(batches)
    for _ in batches:
        break
    assert running_threads() == []
    assert labels(batches) == epochs[1]


def test_next_stops_once_at_the_end_of_each_epoch(batches, epochs):
    for epoch in epochs[:2]:
        assert labels(iter(lambda: next(batches, None), None)) == epoch
    assert labels(batches) == epochs[2]


def test_next_inside_a_loop_shortens_no_loop_and_leaves_its_state(data, batches, epochs):
    for epoch in 0, 2:
        found = []
        for batch in batches:
            found += labels([batch])
            assert labels(resumed(data, batches.state_dict())) == epochs[epoch][len(found) :]
            next(batches)
        assert found == epochs[epoch]
    assert labels(resumed(data, batches.state_dict())) == epochs[4]


def test_a_loop_after_a_failed_next_is_whole(data, epochs):
    faults = [ValueError()]

    def fails_once(sample, _):
        if faults:
            raise faults.pop()
        return sample

    batches = tfprep.batches(data, transform=fails_once, threads=1, **OPTIONS)
    with pytest.raises(ValueError, match="transform was given"):
        next(batches)
    assert labels(batches) == epochs[1]


def test_closed_batches_refuse_a_loop_after_next_too(batches):
    next(batches)
    batches.close()
    with pytest.raises(tfprep.UsageError, match="are closed"):
        iter(batches)


def test_an_endless_loop_starts_after_the_epochs_that_the_last_one_reached(data, epochs):
    batches = tfprep.batches(data, epochs=None, **OPTIONS)
    assert labels(islice(batches, 6)) == epochs[0] + epochs[1]
    again = resumed(data, batches.state_dict(), epochs=None)
    for each in batches, again:
        assert labels(islice(each, 4)) == epochs[2] + epochs[3][:4]
        assert labels(islice(each, 3)) == epochs[4]
