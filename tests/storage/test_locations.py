"""The contract that every kind of location keeps."""

import io
import os
import pickle
import random
import uuid

import pytest

from tests.support.buckets import gcs_server, s3_server
from tfprep.storage.locate import locate
from tfprep.storage.objects.upload import PART_BYTES

TREE = ["a.txt", "a/b.jpg", "a/c/d.jpg", "a/c/.e.jpg", "a/.git/f.jpg", "ab/g.jpg"]


@pytest.fixture(scope="module", params=["local", "s3", "gs"])
def store(request, tmp_path_factory):
    if request.param == "local":
        yield locate(tmp_path_factory.mktemp("store"))
    elif request.param == "s3":
        with s3_server() as s3:
            yield s3.new_bucket()
    else:
        with gcs_server() as bucket:
            yield bucket


@pytest.fixture
def root(store):
    return store / uuid.uuid4().hex


@pytest.fixture(scope="module")
def tree(store):
    for path in TREE:
        (store / "tree" / path).write_bytes(path.encode())
    return store / "tree"


def noise(size):
    return random.Random(size).randbytes(size)


def test_a_location_is_a_value(root):
    file = root / "a/b.txt"
    assert (file.name, file.parent, str(file)) == ("b.txt", root / "a", f"{root}/a/b.txt")
    assert {file, locate(str(file)), pickle.loads(pickle.dumps(file)), root / "./a/b.txt/"} == {file}
    assert (root / "x/../a/b.txt").absolute() == file.absolute()


def test_stat_tells_files_directories_and_nothing(tree):
    assert (tree / "a/b.jpg").stat()[:2] == ("b.jpg", 7)
    assert [(tree / path).is_file() for path in ("a.txt", "a", "a.t")] == [True, False, False]
    assert [(tree / path).is_dir() for path in ("a.txt", "a", "a/c", "a.t")] == [False, True, True, False]
    assert (tree / "a.txt/below").stat() is None


def test_nothing_is_answered_from_a_cache(root):
    file = root / "file"
    assert (file.stat(), root.children()) == (None, [])
    file.write_bytes(b"one")
    first = file.stat()
    assert root.children() == list(root.walk()) == [first]
    file.write_bytes(b"two")
    assert file.read_bytes() == b"two"
    assert file.stat().stamp != first.stamp
    assert -(2**63) <= first.stamp < 2**63
    file.remove()
    assert (file.stat(), root.children()) == (None, [])


def test_children_are_direct_and_sorted(tree):
    found = [(entry.path, entry.is_dir) for entry in tree.children()]
    assert found == [("a", True), ("a.txt", False), ("ab", True)]
    assert (tree / "a.txt").children() == []


def test_walk_gives_files_and_directories_once(tree):
    entries = list(tree.walk())
    assert sorted((e.path, e.size) for e in entries if not e.is_dir) == sorted((p, len(p)) for p in TREE)
    assert sorted(e.path for e in entries if e.is_dir) == ["a", "a/.git", "a/c", "ab"]


def test_walk_skips_what_is_named_and_all_below_it(tree):
    found = sorted(entry.path for entry in tree.walk(skip=lambda path: path in ("a", "ab/g.jpg")))
    assert found == ["a.txt", "ab"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a*", ["a", "a.txt", "ab"]),
        ("*/*.jpg", ["a/b.jpg", "ab/g.jpg"]),
        ("a/c/*", ["a/c/d.jpg"]),
        ("a/c/.*", ["a/c/.e.jpg"]),
        ("a?/[f-h].jpg", ["ab/g.jpg"]),
        ("**/*.jpg", ["a/b.jpg", "a/c/d.jpg", "ab/g.jpg"]),
        ("a/**", ["a", "a/b.jpg", "a/c", "a/c/d.jpg"]),
        ("*/c", ["a/c"]),
        ("a.txt", ["a.txt"]),
        ("z", []),
        ("z/**/*", []),
    ],
)
def test_glob(tree, pattern, expected):
    assert (tree / pattern).glob() == [tree / path for path in expected]


@pytest.mark.parametrize("name", ["a b+c.jpg", "100%20.jpg", "é猫#1.jpg", "what?x=[1]&y.jpg", "{0}.jpg"])
def test_any_name_is_kept(root, name):
    (root / "first").write_bytes(b"data")
    (root / "first").move_to(root / name)
    assert [entry.path for entry in root.walk()] == [name]
    assert list(root.read_files([name])) == [b"data"]


def test_what_is_absent_raises_file_not_found_with_its_name(root):
    file = root / "absent"
    for read in (
        file.open,
        file.read_bytes,
        lambda: list(file.read_ranges([(0, 1)])),
        lambda: list(file.walk()),
    ):
        with pytest.raises(FileNotFoundError) as caught:
            read()
        assert "absent" in str(caught.value.filename)
    with pytest.raises(FileNotFoundError):
        file.move_to(root / "other")


def test_a_stream_reads_and_seeks_as_a_file_does(root):
    data = noise(1_500_000)
    (root / "file").write_bytes(data)
    model, choose = io.BytesIO(data), random.Random(0)
    with (root / "file").open() as stream:
        assert stream.seek(-5, io.SEEK_END) == model.seek(-5, io.SEEK_END)
        for _ in range(40):
            size = choose.choice([0, 1, 12, 9_000, 300_000])
            assert (stream.read(size), stream.tell()) == (model.read(size), model.tell())
            if choose.random() < 0.4:
                stream.seek(model.seek(choose.randrange(len(data) + 100_000)))
        stream.seek(3)
        assert stream.read() == data[3:]


def test_an_empty_file(root):
    (root / "empty").write_bytes(b"")
    with (root / "empty").open() as stream:
        assert stream.read() == (root / "empty").read_bytes() == b""
    assert (root / "empty").is_file()


def test_read_files_keeps_order_and_gives_absence_as_a_value(tree):
    first, absent, *rest = tree.read_files(["ab/g.jpg", "gone.jpg", *TREE * 6])
    assert (first, rest) == (b"ab/g.jpg", [path.encode() for path in TREE * 6])
    assert isinstance(absent, FileNotFoundError)


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="files cannot be dropped from the cache")
def test_files_that_must_come_from_the_disk_are_read_alike(tmp_path):
    root, files = locate(tmp_path), {str(number): b"file %d" % number for number in range(300)}
    for name, data in files.items():
        with open(tmp_path / name, "wb", buffering=0) as stream:
            stream.write(data)
            if int(name) % 2 == 0:
                os.fsync(stream.fileno())
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    (tmp_path / "1").unlink()
    first, absent, *rest = root.read_files(list(files))
    assert [first, b"file 1", *rest] == list(files.values())
    assert isinstance(absent, FileNotFoundError)


def test_read_ranges_keeps_order_and_is_short_at_the_end(root):
    data = noise(1_000_000)
    (root / "file").write_bytes(data)
    ranges = [(900_000, 10), (0, 5), (3, 50), (4, 2), (7, 0), (0, 5), (999_990, 100), (5_000_000, 9)]
    assert list((root / "file").read_ranges(ranges)) == [data[start : start + size] for start, size in ranges]


@pytest.mark.parametrize("size", [10, PART_BYTES + 1])
def test_a_published_file_appears_only_when_whole(root, size):
    data, file = noise(size), root / "new/parents/file"
    with file.publish() as stream:
        assert stream.write(data[:7]) == 7
        stream.write(memoryview(data)[7:])
        stream.flush()
        assert stream.tell() == size
        assert not file.exists()
    assert file.read_bytes() == data


def test_a_failed_publish_leaves_what_was_there(root):
    def write_and_fail():
        with (root / "file").publish() as stream:
            stream.write(bytes(PART_BYTES + 1))
            raise KeyboardInterrupt

    (root / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_and_fail()
    assert [(entry.path, entry.size) for entry in root.walk()] == [("file", 3)]


def test_move_replaces_the_target(root):
    (root / "staged/file").write_bytes(b"new")
    (root / "file").write_bytes(b"old")
    (root / "staged/file").move_to(root / "file")
    (root / "file").move_to(root / "file")
    (root / "file").touch()
    root.sync()
    assert ((root / "file").read_bytes(), (root / "staged/file").exists()) == (b"new", False)


def test_removal_takes_only_what_is_named(root):
    for path in TREE:
        (root / path).write_bytes(b"x")
    (root / "ab").remove()
    (root / "a").remove_tree()
    (root / "absent").remove()
    (root / "absent").remove_tree()
    assert sorted(entry.path for entry in root.walk()) == ["a.txt", "ab", "ab/g.jpg"]
