"""TensorFlow reads what the record layer writes, and the other way round, and runs what --snippet prints."""

import numpy as np
import pytest

import tfprep
from tests.support.records import image_file, write_dataset, write_records
from tfprep.dataset.resolve import open_data
from tfprep.records.compression import compressing
from tfprep.records.framing import frame, frame_block
from tfprep.records.reader import read_records
from tfprep.reports.inspect.snippet import tf_data_snippet
from tfprep.storage.locate import locate

PAYLOADS = [b"", b"one", bytes(35_615), *(bytes([number]) * 9 for number in range(50))]


@pytest.mark.parametrize(("compression", "option"), [("none", ""), ("gzip", "GZIP"), ("zlib", "ZLIB")])
def test_both_directions(tf, tmp_path, compression, option):
    with open(tmp_path / "ours", "wb") as stream, compressing(stream, compression) as writer:
        writer.write(b"".join(map(frame, PAYLOADS[:3])))
        writer.write(frame_block(np.frombuffer(b"".join(PAYLOADS[3:]), np.uint8).reshape(50, 9)))
    assert list(tf.data.TFRecordDataset(str(tmp_path / "ours"), option).as_numpy_iterator()) == PAYLOADS
    with tf.io.TFRecordWriter(str(tmp_path / "theirs"), option) as writer:
        for payload in PAYLOADS:
            writer.write(payload)
    assert [record.payload for record in read_records(locate(tmp_path / "theirs"))] == PAYLOADS


def run(code):
    program = {"__name__": "snippet"}
    exec(code, program)
    return program


def first_batch(data, **options):
    import tensorflow as tf

    load = run(tf_data_snippet(open_data(data)))["load"]
    batch = next(iter(load(shuffle=False, **options)))
    return tf.nest.map_structure(lambda it: it if isinstance(it, tf.RaggedTensor) else it.numpy(), batch)


def test_the_printed_snippet_reads_every_record(tf, tmp_path, cli):
    dataset = write_dataset(tmp_path / "100% 'odd' {name}\n")
    program = run(cli("inspect", dataset, "--snippet").stdout)
    assert sorted(next(iter(program["dataset"]))["id"].numpy()) == [0, 1, 2, 10, 11, 12]
    assert len(next(iter(program["load"]("val")))["id"]) == 3
    assert program["CLASSES"] == ["cat", "dog"]


@pytest.mark.parametrize(
    "options",
    [{"size": 12}, {"size": "6x9", "schema": "raw", "compression": "gzip"}, {"size": 5, "channels": 1}],
    ids=str,
)
def test_a_converted_dataset_gives_what_batches_gives(tf, tmp_path, options):
    for number in range(6):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        kind = ("JPEG", "PNG")[number // 3]
        (folder / f"{number}.{kind}").write_bytes(image_file(9 + number, 20, (40 * number, 9, 99), kind))
    tfprep.convert(tmp_path / "photos", tmp_path / "data", shards=2, workers=1, **options)
    images, labels = first_batch(tmp_path / "data")
    [ours] = tfprep.batches(tmp_path / "data", shuffle=False)
    assert np.array_equal(images, ours["image"])
    assert np.array_equal(labels, ours["label"])


def test_raw_images_of_mixed_sizes_are_ragged(tf, tmp_path):
    examples = [{"image_raw": b"\x07" * 6 * side, "height": 2, "width": side} for side in (3, 4)]
    write_records(tmp_path / "a.tfrecord", examples)
    images = first_batch(tmp_path)
    assert images.to_list() == [np.full((2, side, 3), 7).tolist() for side in (3, 4)]


def test_boxes_are_padded_and_an_unlabelled_split_is_left_out(tf, tmp_path):
    def example(count):
        corners = {"ymin": 0.125, "xmin": 0.25, "ymax": 0.5, "xmax": 0.75}
        lists = {f"image/object/bbox/{name}": [value] * count for name, value in corners.items()}
        return {"image/encoded": image_file(), "image/object/class/label": [3] * count, **lists}

    write_records(tmp_path / "boxes" / "a.record", [example(1), example(2)])
    batch = first_batch(tmp_path / "boxes")
    assert batch["boxes"][0].tolist() == [[0.125, 0.25, 0.5, 0.75], [0, 0, 0, 0]]
    assert batch["labels"].tolist() == [[3, 0], [3, 3]]
    write_records(tmp_path / "split" / "train.record", [{"image": image_file(), "label": 1}])
    write_records(tmp_path / "split" / "test.record", [{"image": image_file()}])
    assert list(run(tf_data_snippet(open_data(tmp_path / "split")))["FILES"]) == ["train"]


def test_sequences(tf, tmp_path):
    def example(steps):
        message = tf.train.SequenceExample()
        message.context.feature["id"].int64_list.value.append(steps)
        for step in range(steps):
            message.feature_lists.feature_list["x"].feature.add().float_list.value.extend([step, 1])
        return message.SerializeToString()

    write_records(tmp_path / "a.tfrecord", [example(1), example(2)])
    batch = first_batch(tmp_path)
    assert batch["id"].tolist() == [1, 2]
    assert batch["x"].tolist() == [[[0, 1], [0, 0]], [[0, 1], [1, 1]]]


@pytest.mark.parametrize("name", ["tfds-mnist", "tfod-raccoon", "tfx-penguin-gz", "tfx-sequence-gz"])
def test_public_records(tf, shared, name):
    columns = tf.nest.flatten(first_batch(shared / "records" / name))
    assert {column.shape[0] for column in columns} == {32}
