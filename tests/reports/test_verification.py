import gzip
import json
import os
import shutil
import subprocess
import sys

import pytest

import tfprep
from tests.support.diagnostics import said
from tests.support.records import image_file, write_dataset, write_records
from tfprep.dataset import layout
from tfprep.parser import encode_sequence_example

SHARD = "train-00001-of-00002.tfrecord"


@pytest.fixture
def dataset(tmp_path):
    return write_dataset(tmp_path / "data")


def only_fault(path, **options):
    [fault] = tfprep.verify(path, **options).faults
    return fault


def test_a_sound_dataset(dataset):
    steps = []
    found = tfprep.verify(dataset, progress=lambda *step: steps.append(step))
    assert (found.ok, found.records, found.shards, found.warnings) == (True, 9, 3, ())
    assert steps[-1] == ("verifying", found.bytes, found.bytes)
    assert tfprep.verify(dataset, split="val").records == 3
    assert not (dataset / layout.DAMAGED).exists()


def test_a_byte_flipped_or_cut_anywhere_names_its_record(tmp_path):
    dataset = write_dataset(tmp_path / "data", splits=[("train", 1)])
    [shard] = dataset.glob("train-*")
    whole = shard.read_bytes()
    size = len(whole) // 3
    for position in range(len(whole)):
        flipped = whole[:position] + bytes([whole[position] ^ 0x20]) + whole[position + 1 :]
        for damaged in (flipped, whole[:position]):
            shard.write_bytes(damaged)
            fault = only_fault(dataset)
            record = position // size
            assert (fault.file, fault.record, fault.offset) == (str(shard), record, record * size)
            assert f"{shard.name}: record {record} at byte {record * size} " in str(fault)


def test_sound_records_that_are_not_the_manifests(dataset):
    shutil.copy(dataset / "train-00000-of-00002.tfrecord", dataset / SHARD)
    assert "CRC32C" in str(only_fault(dataset))
    (dataset / SHARD).write_bytes((dataset / SHARD).read_bytes() * 2)
    assert "it has 6 records, and should have 3" in str(only_fault(dataset))


def test_missing_and_extra_shards(dataset):
    (dataset / SHARD).rename(dataset / "train-00007-of-00009.tfrecord")
    missing, extra = tfprep.verify(dataset).faults
    assert str(missing).endswith(f"{SHARD}: the file is missing.")
    assert "train-00007-of-00009.tfrecord: the manifest does not list it" in str(extra)


def test_indexes_are_checked(dataset):
    index = dataset / layout.index_name(SHARD)
    size = int(index.read_text().split()[1])
    index.write_text(f"0 {size}\n{size} {size + 1}\n{2 * size + 1} {size - 1}\n")
    fault = only_fault(dataset)
    assert (fault.file, fault.record, fault.offset) == (str(index), 1, size)
    index.write_text("junk")
    assert "the index is damaged" in str(only_fault(dataset))
    index.unlink()
    assert "missing" in str(only_fault(dataset))


def test_damage_is_noted_for_convert_until_it_is_gone(dataset):
    whole = (dataset / SHARD).read_bytes()
    (dataset / SHARD).write_bytes(whole[:-1])
    assert "convert" in tfprep.verify(dataset).advice
    assert tfprep.verify(dataset, split="val").ok
    assert (dataset / layout.DAMAGED).read_text() == f"{SHARD}\n"
    (dataset / SHARD).write_bytes(whole)
    assert tfprep.verify(dataset).ok
    assert (dataset / layout.DAMAGED).read_text() == ""


def test_a_dataset_that_cannot_take_the_note(dataset):
    (dataset / layout.STATE_DIR).rmdir()
    (dataset / layout.STATE_DIR).touch()
    (dataset / SHARD).write_bytes(b"")
    assert only_fault(dataset).record == 0


def test_every_file_is_checked_whatever_the_others_are(tmp_path):
    (tmp_path / "a.tfrecord").write_text("version https://git-lfs.github.com/spec/v1\n")
    records = write_records(tmp_path / "b-00000-of-00002", [b"payload"] * 300)
    (tmp_path / "c.tfrecord").write_bytes(b"".join(record[:-1] + b"?" for record in records))
    (tmp_path / "d.tfrecord").touch()
    (tmp_path / "e.tfrecord").write_bytes(gzip.compress(b"".join(records))[:-9])
    found = tfprep.verify(tmp_path)
    assert "Git LFS pointer" in str(found.faults[0])
    assert str(found.faults[101]).endswith("c.tfrecord: it has 200 more faults.")
    assert "gzip stream is cut short" in str(found.faults[102])
    assert "b-00001-of-00002: the file is missing" in str(found.faults[103])
    assert "d.tfrecord" in said(found.warnings, "SHARD_IS_EMPTY")


def test_images_are_decoded_on_request(tmp_path):
    photo = image_file(20, 30, kind="JPEG")
    good = {"image/encoded": photo, "image/height": 20, "image/width": 30}
    examples = [good, good | {"image/encoded": photo[:-9]}, good, good | {"image/width": 3}, b"\xff"]
    records = write_records(tmp_path / "a.tfrecord", examples)
    assert tfprep.verify(tmp_path).ok
    found = tfprep.verify(tmp_path, images=True)
    assert [fault.record for fault in found.faults] == [1, 3, 4]
    assert found.faults[0].offset == len(records[0])
    assert "its image is 20x30, but it states 20x3" in str(found.faults[1])


def test_raw_pixels_must_fill_their_size(tmp_path):
    good = {"image_raw": bytes(12), "height": 3, "width": 4, "channels": 1}
    write_records(tmp_path / "a.tfrecord", [good, good, good | {"image_raw": bytes(11)}])
    assert "11 bytes of pixels are not a uint8 image of 3x4x1" in str(only_fault(tmp_path, images=True))


def test_a_record_without_an_image_does_not_hide_the_others(tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"image": image_file()}, {"label": 1}, {"image": image_file()}])
    assert "record 1 at byte" in str(only_fault(tmp_path, images=True))


def test_wrong_arguments_are_raised(dataset):
    with pytest.raises(tfprep.DataError, match="no such file"):
        tfprep.verify(dataset / "absent")
    with pytest.raises(tfprep.UsageError, match="--min-accuracy is for a SavedModel"):
        tfprep.verify(dataset, min_accuracy=0.5)


def test_the_command(dataset, cli):
    assert cli("verify", dataset).stdout.startswith("ok: 9 records in 3 shards")
    (dataset / SHARD).write_bytes(b"\0")
    done = cli("verify", dataset, "--json", code=1)
    [fault] = json.loads(done.stdout)["faults"]
    assert (fault["record"], fault["offset"]) == (0, 0)
    assert f"error: {fault['message']}" in done.stderr
    (dataset / layout.MANIFEST).unlink()
    found = json.loads(cli("verify", dataset, "--json", code=1).stdout)
    assert not found["ok"]
    assert "an unfinished conversion" in found["faults"][0]["message"]


def test_masks_and_frames_are_decoded_too(tmp_path):
    good = image_file()
    masks = [good, good, b"", good[:50]]
    write_records(tmp_path / "masks.tfrecord", [{"image": good, "mask": mask} for mask in masks])
    write_records(tmp_path / "lists.tfrecord", [{"frames": [good, good]}, {"frames": [good, good[:50]]}])
    write_records(tmp_path / "steps.tfrecord", [encode_sequence_example({}, {"frames": [good, good[:50]]})])
    for file, feature, images, record in [
        ("masks", "mask", 7, 3),
        ("lists", "frames", 4, 1),
        ("steps", "frames", 2, 0),
    ]:
        found = tfprep.verify(tmp_path / f"{file}.tfrecord", images=True)
        [fault] = found.faults
        assert (found.images, fault.record) == (images, record)
        assert f"in {feature!r}, the image does not decode" in str(fault)


@pytest.mark.parametrize("command", ["verify", "inspect"])
def test_a_closed_pipe_does_not_hide_a_fault(dataset, command):
    (dataset / SHARD).unlink()
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [sys.executable, "-m", "tfprep", command, dataset]
    run = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert run.returncode == 1
    assert "the file is missing" in run.stderr
    assert "Broken" not in run.stderr


def test_the_result_is_true_only_without_a_fault(dataset):
    assert tfprep.verify(dataset)
    (dataset / SHARD).unlink()
    assert not tfprep.verify(dataset)
