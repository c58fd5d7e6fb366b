"""Shares that are dealt anew, and the warnings about fixed ones."""

import shutil
import warnings

import pytest

import tfprep
from tests.support.batching import labels, numbered, write_dataset
from tests.support.converted import arrays, raw
from tests.support.diagnostics import codes, python_warning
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
    assert labels(tfprep.batches(data, shuffle_parts=True)) == labels(tfprep.batches(data))


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_fixed_share_of_few_classes_is_a_warning_that_shuffle_parts_ends(tmp_path, way, shuffle):
    source = arrays(tmp_path / "a.npz", sorted([*range(8)] * 20))
    data = stored_as(
        way, tmp_path / "out", lambda root, **it: raw(source, root, shuffle=False, shards=4, **it)
    )
    with python_warning("SHARE_HAS_FEW_CLASSES", "2 of the 8") as caught:
        batches = tfprep.batches(data, part=(1, 4), shuffle=shuffle)
    assert [(it.filename, str(it.message)) for it in caught] == [(__file__, *batches.warnings)]
    assert len(set(labels(batches))) == 2
    dealt = tfprep.batches(data, part=(1, 4), shuffle=shuffle, shuffle_parts=True, epochs=20)
    assert (dealt.warnings, len(set(labels(dealt)))) == ((), 8)


def test_a_sample_that_skips_classes_still_tells_a_share_in_class_order(tmp_path):
    raw(arrays(tmp_path / "a.npz", sorted([*range(2400)] * 2)), tmp_path / "out", shuffle=False)
    with python_warning("SHARE_HAS_FEW_CLASSES", "1,200 of the 2,400"):
        tfprep.batches(tmp_path / "out", part=(0, 2))


@pytest.mark.parametrize("classes", [4, 60])
def test_a_share_of_mixed_records_is_no_warning_though_it_is_small(tmp_path, way, classes):
    source = arrays(tmp_path / "a.npz", [*range(classes)] * (120 // classes))
    data = stored_as(
        way, tmp_path / "out", lambda root, **it: raw(source, root, shuffle=False, shards=6, **it)
    )
    with warnings.catch_warnings(action="error"):
        assert tfprep.batches(data, part=(1, 6)).warnings == ()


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
