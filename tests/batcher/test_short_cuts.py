"""Batches are the same by every route, and never share memory with what a reader keeps."""

import threading

import numpy as np
import pytest

import tfprep
from tests.support.batching import write_dataset
from tests.support.pictures import noise, saved
from tests.support.sources import write
from tfprep.batcher import loop
from tfprep.batcher.assemble import images, small_files
from tfprep.batcher.assemble.assembler import BatchAssembler
from tfprep.errors import DataError
from tfprep.images.decode import decode
from tfprep.images.jpeg_parts import JpegFrame
from tfprep.parser import keys
from tfprep.schema.annotations.boxes import Boxes


def dataset(root, files):
    records = [{keys.ENCODED: file, keys.CLASS_LABEL: number} for number, file in enumerate(files)]
    return write_dataset(root, records, schema="image", classes=tuple(map(str, range(len(files)))))


def by_label(batches):
    return {
        int(label): image for it in batches for label, image in zip(it["label"], it["image"], strict=True)
    }


@pytest.mark.parametrize(("capacity", "decoded"), [(None, 40), (40, 40), (39, 120)])
@pytest.mark.parametrize("channels", [1, 3])
def test_small_files_that_fit_are_decoded_once_whatever_the_caller_does(
    tmp_path, monkeypatch, capacity, decoded, channels
):
    files = [saved(noise(6, 5, 3, seed=seed), "PNG") for seed in range(40)]
    blocks, decode_block = [], small_files.decode_block
    monkeypatch.setattr(
        small_files, "decode_block", lambda files: blocks.append(files) or decode_block(files)
    )
    batches = tfprep.batches(dataset(tmp_path, files), batch_size=8, capacity=capacity, channels=channels)
    for _ in range(3):
        for batch in batches:
            assert np.array_equal(batch["image"], [decode(files[it], channels) for it in batch["label"]])
            batch["image"][:] = 0
    assert sum(map(len, blocks)) == decoded


@pytest.mark.parametrize(
    ("options", "threads"),
    [({}, 2), ({"size": 8}, 1), ({"augment": "flip"}, 1), ({"size": 80}, 4), ({"threads": 3}, 3)],
)
def test_thumbnails_get_no_more_threads_than_help(tmp_path, monkeypatch, options, threads):
    monkeypatch.setattr(loop, "usable_cores", lambda: 4)
    files = {f"a/{seed}.png": saved(noise(6, 5, seed=seed), "PNG") for seed in range(6)}
    tfprep.convert(write(tmp_path / "files", files), data := tmp_path / "data", workers=1)
    before = set(threading.enumerate())
    with tfprep.batches(data, epochs=None, **options) as batches:
        next(batches)
        assert len(set(threading.enumerate()) - before) == threads


@pytest.mark.parametrize("options", [{"augment": "crop,flip,shift"}, {"fit": "crop"}, {"channels": 1}])
def test_photos_read_in_place_and_in_part_equal_those_decoded_whole(tmp_path, monkeypatch, options):
    shapes = [(200 + seed, 150, 3)[: 3 if seed % 4 else 2] for seed in range(12)]
    data = dataset(tmp_path, [saved(noise(*shape), "JPEG", quality=95) for shape in shapes])
    quick = by_label(tfprep.batches(data, seed=0, size=48, batch_size=2, **options))
    monkeypatch.setattr(JpegFrame, "of", lambda data: None)
    general = by_label(tfprep.batches(data, seed=0, size=48, shuffle=False, **options))
    assert all(np.array_equal(quick[number], general[number]) for number in range(12))


@pytest.mark.parametrize("sides", [[100] * 40, range(100, 140)])
def test_large_raw_images_outlive_the_buffer_that_they_were_read_into(tmp_path, sides):
    stored = [noise(side, 90, 3, seed=seed) for seed, side in enumerate(sides)]
    records = [
        {"image_raw": it.tobytes(), "label": number, "height": len(it), "width": 90, "channels": 3}
        for number, it in enumerate(stored)
    ]
    found = by_label(tfprep.batches(write_dataset(tmp_path, records), batch_size=16, pad=True, epochs=3))
    assert all(np.array_equal(found[number][: len(it)], it) for number, it in enumerate(stored))


@pytest.mark.parametrize(("at", "fault"), [(9, "has a length that fails"), (5000, "fails its checksum")])
def test_damage_in_a_large_record_is_named(tmp_path, at, fault):
    data = dataset(tmp_path, [saved(noise(100 + seed, 100, 3), "PNG") for seed in range(6)])
    shard = sorted(data.glob("train-*"))[1]
    stored = bytearray(shard.read_bytes())
    stored[at] ^= 1
    shard.write_bytes(stored)
    with pytest.raises(DataError, match=f"{shard.name}: record 0 at byte 0 {fault}"):
        list(tfprep.batches(data, size=8))


@pytest.mark.parametrize("augment", ["shift=3,flip,vflip", "flip", "shift=1"])
@pytest.mark.parametrize("options", [{}, {"channels": 1}, {"size": (6, 5), "fit": "pad", "pad_value": 114}])
def test_thumbnails_that_move_as_a_block_equal_those_moved_singly(tmp_path, monkeypatch, augment, options):
    records = [
        {
            keys.ENCODED: saved(noise(6, 5, 3, seed=seed), "PNG"),
            keys.BOX_LABEL: [seed],
            **Boxes().encode(np.float32([[0, 0.2, 0.5, 0.6]])),
        }
        for seed in range(41)
    ]
    data = write_dataset(tmp_path, records, schema="detection")

    def read():
        batches = tfprep.batches(data, seed=1, batch_size=13, pad=True, augment=augment, **options)
        return [{key: column.tolist() for key, column in batch.items()} for batch in batches]

    blocks, move_block = [], images.move_block
    monkeypatch.setattr(images, "move_block", lambda *given: blocks.append(given) or move_block(*given))
    quick = read()
    assert len(blocks) == 4
    monkeypatch.setattr(images.ImageReader, "moves_as_block", lambda *_: False)
    assert quick == read()


@pytest.mark.parametrize(("drop_remainder", "sizes"), [(False, [13, 13, 13, 2]), (True, [13, 13, 13])])
def test_batches_cut_from_one_block_equal_those_built_singly(tmp_path, monkeypatch, drop_remainder, sizes):
    images = np.stack([noise(6, 5, 3, seed=seed) for seed in range(41)])
    np.savez(tmp_path / "a.npz", images=images, labels=np.arange(41))
    data = tfprep.convert(tmp_path / "a.npz", tmp_path / "data", schema="raw")

    def read():
        options = {"augment": "shift=2,flip", "normalize": "imagenet", "channels_first": True}
        return list(tfprep.batches(data, seed=1, batch_size=13, drop_remainder=drop_remainder, **options))

    cut = read()
    monkeypatch.setattr(BatchAssembler, "_is_one_block", lambda *_: False)
    assert [len(batch["label"]) for batch in cut] == sizes
    np.testing.assert_equal(cut, read())
