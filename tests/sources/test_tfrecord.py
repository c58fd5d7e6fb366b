import gzip

import pytest

from tests.support.sources import labels, new_inputs, read, read_files, samples, write, zipped
from tfprep.dataset.manifest import Manifest, Shard, Split
from tfprep.errors import DataError
from tfprep.parser.encode import encode_example
from tfprep.records.framing import frame
from tfprep.sources.relabel import as_one_dataset
from tfprep.storage.locate import locate

RECORDS = b"".join(frame(payload) for payload in (b"zero", b"one!", b"two!"))
SHARD = "train-00000-of-00001.tfrecord"
LABELLED = [frame(encode_example({"label": label})) for label in (2, 1, 2)]
MANIFEST = Manifest("raw", ("cat", "dog"), 1, None, {"train": Split((Shard(SHARD, 3, 0, "0"),), {})})
DATASET = {SHARD: b"".join(LABELLED), "manifest.json": MANIFEST.to_bytes()}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_records_after_damage_are_salvaged(tmp_path, pack):
    source = read_files(tmp_path, {"a.tfrecord": pack(RECORDS.replace(b"one!", b"one?"))})
    assert [(s.name, s.data) for s in samples(source)] == [
        ("a.tfrecord#0", b"zero"),
        ("a.tfrecord#2", b"two!"),
    ]
    [note] = source.notes
    assert note[:3] == ("a.tfrecord", "rejected", "damaged record")
    assert "bytes 20 to 40 are lost" in note.detail


def test_a_cut_gzip_stream_keeps_what_precedes_the_cut(tmp_path):
    source = read_files(tmp_path, {"a.gz": gzip.compress(RECORDS, 0)[:-20]}, "a.gz")
    assert [sample.data for sample in samples(source)] == [b"zero", b"one!"]
    assert len(source.notes) == 1


@pytest.mark.parametrize("files", [DATASET, {"a.zip": zipped(DATASET)}])
def test_a_dataset_keeps_its_manifest_and_labels(tmp_path, files):
    source = read_files(tmp_path, files)
    assert (as_one_dataset(source).manifest, list(labels(source).values())) == (
        MANIFEST,
        ["dog", "cat", "dog"],
    )


def test_a_cut_between_records_and_a_missing_shard_are_reported(tmp_path):
    [note] = read_files(tmp_path, DATASET | {SHARD: LABELLED[0]}).notes
    assert note.full_reason == "shard is cut short: 2 records lost from the end, of 3"
    assert note.lost == 2
    with pytest.raises(DataError, match=r"lacks 1 shard \(a-00001-of-00002\)"):
        read(tmp_path, write(tmp_path / "other", {"a-00000-of-00002": RECORDS}))


def test_a_pattern_is_fingerprinted_by_its_matches(tmp_path):
    pattern = write(tmp_path / "data", {"x/part-1": RECORDS, "x/other": RECORDS}) / "*/part-*"
    source = read(tmp_path, pattern, inputs=(inputs := new_inputs(tmp_path)))
    assert list(labels(source)) == ["x/part-1#0", "x/part-1#1", "x/part-1#2"]
    write(tmp_path / "data", {"y/part-2": RECORDS})
    assert any(
        new_inputs(tmp_path).fingerprint(locate(place)) != old for place, old in inputs.fingerprints().items()
    )


def test_an_output_inside_the_source_is_not_read(tmp_path):
    root = write(tmp_path / "data", {"a.tfrecord": RECORDS, f"out/{SHARD}": RECORDS, "out/.tfprep/lock": ""})
    assert len(samples(read(tmp_path, root, inputs=new_inputs(tmp_path, [root / "out"])))) == 3


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ({"a.tfrecord": RECORDS}, "b*", "matches no file"),
        ({"a.tfrecord": b""}, "", "no intact record"),
        ({"a.zip": zipped({"a.record": "version https://git-lfs"})}, "a.zip", r"a\.zip: a\.record: .*LFS"),
    ],
)
def test_errors(tmp_path, files, given, message):
    with pytest.raises(DataError, match=message):
        read_files(tmp_path, files, given)


def test_records_do_not_mix_with_images(tmp_path):
    write(tmp_path, {"a.tfrecord": RECORDS, "photos/1.jpg": "x"})
    with pytest.raises(DataError, match="convert them apart"):
        read(tmp_path, tmp_path / "a.tfrecord", tmp_path / "photos")
