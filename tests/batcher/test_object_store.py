import multiprocessing

import pytest

import tfprep
from tests.support.batching import labels, numbered, write_dataset
from tests.support.buckets import s3_server


def upload(folder, root):
    for file in folder.rglob("*.*"):
        (root / file.relative_to(folder).as_posix()).write_bytes(file.read_bytes())


@pytest.fixture(scope="module")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def root(s3, tmp_path):
    upload(write_dataset(tmp_path / "plain", numbered(90)), root := s3.new_bucket() / "data")
    return root


def test_a_dataset_in_a_bucket_goes_through_the_buffer_and_is_held_to_its_manifest(root, tmp_path):
    write_dataset(tmp_path / "gzip", numbered(90), compression="gzip")
    options = {"part": (1, 2), "capacity": 10}
    order = labels(tfprep.batches(str(root), seed=0, **options))
    assert len(order) == 45
    assert order == labels(tfprep.batches(tmp_path / "gzip", seed=0, **options))

    (root / "train-00002-of-00003.tfrecord").remove()
    with pytest.raises(tfprep.DataError, match=r"00002-of-00003.* missing"):
        tfprep.batches(str(root), seed=0)


def test_batches_from_a_bucket_resume(root):
    first, second = (tfprep.batches(str(root), capacity=20, batch_size=8) for _ in range(2))
    next(first)
    second.load_state_dict(first.state_dict())
    assert labels(second) == labels(first)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_samples_and_batches_from_a_bucket_work_after_a_fork(root):
    samples, batches = tfprep.samples(str(root)), tfprep.batches(str(root), capacity=4, batch_size=2)
    next(batches)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send((samples[70]["label"], labels(batches))), daemon=True)
    child.start()
    assert receiver.poll(60)
    assert receiver.recv() == (70, labels(batches))
    child.join()


def test_a_dataset_that_is_replaced_in_its_bucket(root, tmp_path):
    samples, batches = tfprep.samples(str(root)), tfprep.batches(str(root))
    assert len(labels(batches)) == 90
    upload(write_dataset(tmp_path / "new", numbered(90)[::-1]), root)
    for read in lambda: samples[0], lambda: list(batches):
        with pytest.raises(tfprep.DataError, match="the dataset was replaced"):
            read()
