"""TensorFlow, TensorFlow Datasets and the `tfrecord` package read what convert writes."""

import hashlib
import io
import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import tfprep
from tests.support.converted import arrays, labels_by_name, pngs, raw, report
from tests.support.pictures import noise, opened, saved, scene
from tests.support.sources import coco_json, idx, write

MNIST_LABELS = [
    [7, 2, 1, 0, 4, 1, 4, 9, 5, 9],
    [0, 6, 9, 0, 1, 5, 9, 7, 3, 4],
    [9, 6, 6, 5, 4, 0, 7, 4, 0, 1],
]


def parsed(tf, out, split="train", compression=None):
    files = sorted(map(str, out.glob(f"{split}-*")))
    for record in tf.data.TFRecordDataset(files, compression).as_numpy_iterator():
        features = tf.train.Example.FromString(record).features.feature
        yield {name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in features.items()}


def decoded(tf, example):
    """The pixels, having checked what the record says of them."""
    [data], [kind] = example["image/encoded"], example["image/format"]
    assert Image.open(io.BytesIO(data)).format.replace("MPO", "JPEG").lower() == kind.decode()
    pixels = tf.io.decode_jpeg(data, channels=3, dct_method="INTEGER_ACCURATE").numpy()
    assert pixels.shape == (*example["image/height"], *example["image/width"], 3)
    return pixels


def queue_runner_batches(tf, pattern):
    """Three batches from the input pipeline of TensorFlow 1."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        names = tf.convert_to_tensor(v1.train.match_filenames_once(pattern))
        files = v1.train.string_input_producer(names, shuffle=False)
        spec = {"image_raw": tf.string, "pixels": tf.int64, "label": tf.int64}
        features = v1.parse_single_example(
            v1.TFRecordReader().read(files)[1],
            {key: v1.FixedLenFeature([], kind) for key, kind in spec.items()},
        )
        image = tf.reshape(v1.decode_raw(features["image_raw"], tf.uint8), [784])
        batch = v1.train.batch([image, features["pixels"], features["label"]], batch_size=10)
        session.run(v1.local_variables_initializer())
        coordinator = v1.train.Coordinator()
        threads = v1.train.start_queue_runners(session, coordinator)
        try:
            return [session.run(batch) for _ in range(3)]
        finally:
            coordinator.request_stop()
            coordinator.join(threads)


@pytest.mark.parametrize("real", [True, False], ids=["mnist", "generated"])
def test_the_classic_queue_pipeline(tf, cli, tmp_path, request, real):
    if real:
        source = request.getfixturevalue("shared") / "mnist"
    else:
        files = {
            "t10k-images-idx3-ubyte": idx(noise(30, 28, 28)),
            "t10k-labels-idx1-ubyte": idx(np.ravel(MNIST_LABELS)),
        }
        source = write(tmp_path / "idx", files)
    out = tmp_path / "out"
    cli(
        "convert", source, out, "--schema", "raw", "--no-shuffle", "--shards", 2, "--prefix", "data_tfrecords"
    )
    images, pixels, labels = zip(*queue_runner_batches(tf, f"{out}/data_tfrecords-*"), strict=True)
    assert np.array(labels).tolist() == MNIST_LABELS
    assert np.all(np.array(pixels) == 784)
    assert real or np.array_equal(np.reshape(images, (30, 28, 28)), noise(30, 28, 28))
    preview = cli("batch-preview", out, "--no-shuffle", "--batch-size", 10, "--json")
    assert [json.loads(line)["labels"] for line in preview.stdout.splitlines()] == MNIST_LABELS


@pytest.mark.parametrize("size", [None, 224])
@pytest.mark.parametrize("real", [True, False], ids=["ants-bees", "generated"])
def test_batches_has_tensorflows_pixels(tf, tmp_path, request, real, size):
    if real:
        source, counts = request.getfixturevalue("shared") / "ants-bees", {"ants": 124, "bees": 121}
    else:
        kinds = "JPEG", "PNG", "GIF", "JPEG"
        files = {f"{n % 2}/{n}.jpg": saved(scene(30 + n, 50, n), kind) for n, kind in enumerate(kinds)}
        source, counts = write(tmp_path / "photos", files), {"0": 2, "1": 2}
    tfprep.convert(source, out := tmp_path / "out", size=size)
    repaired = {line["file"] for line in report(out)}
    assert len(repaired) == 1
    seen = Counter()
    for example, batch in zip(parsed(tf, out), tfprep.batches(out, batch_size=1, shuffle=False), strict=True):
        assert np.array_equal(batch["image"][0], decoded(tf, example))
        name = example["image/filename"][0].decode()
        assert size or name in repaired or example["image/encoded"] == [(source / name).read_bytes()]
        assert example["image/class/text"] == [name.split("/")[-2].encode()]
        seen[sorted(counts)[batch["label"][0]]] += 1
    assert seen == counts


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_compressed_shards(tf, tmp_path, compression):
    raw(arrays(tmp_path / "a.npz", range(50)), tmp_path / "out", compression=compression, shards=2)
    assert sorted(e["label"][0] for e in parsed(tf, tmp_path / "out", "train", compression.upper())) == list(
        range(50)
    )


@pytest.mark.parametrize(
    ("name", "expected", "classes"),
    [
        ("coco-tiny", {"train": (50, 470), "val": (50, 382)}, 80),
        ("yolo-cones", {"train": (107, 254), "val": (124, 300), "test": (63, 135)}, 2),
        ("voc-bccd", {"train": (205, 2804), "val": (87, 1137), "test": (72, 945)}, 3),
    ],
)
def test_public_detection_sets(tf, shared, tmp_path, name, expected, classes):
    result = tfprep.convert(shared / "detection" / name, out := tmp_path / "out")
    assert (len(result.manifest.classes), set(result.manifest.splits)) == (classes, set(expected))
    for split, counts in expected.items():
        records = list(parsed(tf, out, split))
        assert (len(records), sum(len(e["image/object/class/label"]) for e in records)) == counts
        assert len({int(e["image/source_id"][0]) for e in records}) == len(records)
        for e in records:
            decoded(tf, e)
            assert e["image/key/sha256"] == [hashlib.sha256(e["image/encoded"][0]).hexdigest().encode()]
            assert len({len(values) for key, values in e.items() if key.startswith("image/object/")}) == 1
            names = [result.manifest.classes[label - 1].encode() for label in e["image/object/class/label"]]
            assert names == e["image/object/class/text"]
            for axis in "xy":
                spans = zip(e[f"image/object/bbox/{axis}min"], e[f"image/object/bbox/{axis}max"], strict=True)
                assert all(0 <= low < high <= 1 for low, high in spans)
    if name == "voc-bccd":
        dropped = result.findings.reasons["repaired"]["empty box dropped"]
        assert (dropped, dropped + sum(boxes for _, boxes in expected.values())) == (2, 4888)


def test_public_tables(tf, shared, tmp_path):
    tfprep.convert(shared / "tables/banana", tmp_path / "banana")
    counts = [len(e["image/class/label"]) for e in parsed(tf, tmp_path / "banana") if decoded(tf, e).size]
    assert (len(counts), sum(count > 1 for count in counts)) == (126, 24)
    tfprep.convert(shared / "tables/cats-goats", tmp_path / "pets")
    for split in "train", "validation", "test":
        found = {name.split("/")[-2]: ids for name, ids in labels_by_name(tmp_path / "pets", split).items()}
        assert found == {"cat": [0], "goat": [1]}


@pytest.mark.parametrize(("folder", "kept"), [("pngsuite", 161), ("exif", 9), ("formats", 26)])
def test_every_public_image_is_a_record_or_named(tf, shared, tmp_path, folder, kept):
    source = shared / "images" / folder
    files = {path.name: path.read_bytes() for path in source.rglob("*") if path.is_file()}
    tfprep.convert(write(tmp_path / "flat", files), out := tmp_path / "out", on_bad="skip")
    names = [e["image/filename"][0].decode() for e in parsed(tf, out) if decoded(tf, e).size]
    rejected = [line["file"] for line in report(out) if line["action"] == "rejected"]
    assert len(names) == kept
    assert folder != "formats" or rejected == ["multipage.tiff"]  # Its pages need --bands.
    assert sorted(names + rejected) == sorted(files.keys() - {"LICENSE"})


@pytest.fixture(scope="module")
def open_in_tfds(tf):
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True
    return tfds.builder_from_directory


@pytest.mark.parametrize(
    ("options", "label"),
    [({"prefix": "p-1", "shards": 2}, "image/class/label"), ({"schema": "raw", "first_label": 1}, "label")],
)
def test_tfds_opens_a_dataset_with_its_class_names(open_in_tfds, tmp_path, options, label):
    files = pngs("train/cat/1.png", "train/dog/2.png", "train/猫/3.png", "test/4.png")
    tfprep.convert(write(tmp_path / "source", files), tmp_path / "out", **options)
    builder = open_in_tfds(tmp_path / "out")
    pairs = builder.as_dataset(split="train", as_supervised=True).as_numpy_iterator()
    found = {builder.info.features[label].int2str(number): image.tobytes() for image, number in pairs}
    assert found == {path.split("/")[1]: opened(files[path]).tobytes() for path in files if "train" in path}
    assert [example[label] for example in builder.as_dataset(split="test").as_numpy_iterator()] == [-1]


def test_tfds_opens_boxes_and_lists_of_labels(open_in_tfds, tmp_path):
    annotations = coco_json({7: "1.png", 8: "2.png"}, [(7, 1, [0, 0, 4, 3]), (7, 90, [2, 3, 2, 3])])
    source = write(tmp_path / "coco", pngs("1.png", "2.png") | {"_annotations.coco.json": annotations})
    for schema, label in ("detection", "image/object/class/label"), ("image", "image/class/label"):
        tfprep.convert(source, tmp_path / schema, schema=schema, shuffle=False)
        builder = open_in_tfds(tmp_path / schema)
        records = builder.as_dataset(split="train").as_numpy_iterator()
        assert [list(map(builder.info.features[label].int2str, e[label])) for e in records] == [
            ["cat", "dog"],
            [],
        ]


def test_a_label_map_keeps_names_as_text(tf, tmp_path):
    from google.protobuf import descriptor_pb2, text_format

    names = ['a" } item { name: "b', "back\\slash", "猫"]
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    files = pngs("1.png") | {
        "_annotations.coco.json": coco_json({1: "1.png"}, [(1, 1, [0, 0, 4, 3])], categories)
    }
    tfprep.convert(write(tmp_path / "coco", files), tmp_path / "out")
    # An enum's values have the same form as a label map's items.
    text = (tmp_path / "out/label_map.pbtxt").read_text().replace("item {\n  id:", "value {\n  number:")
    items = text_format.Parse(text, descriptor_pb2.EnumDescriptorProto()).value
    assert [(item.number, item.name) for item in items] == list(enumerate(names, 1))


def test_the_tfrecord_package_seeks_with_the_index(tmp_path):
    raw(arrays(tmp_path / "a.npz", range(0, 300, 10)), tmp_path / "out", shuffle=False)
    shard = "train-00000-of-00001.tfrecord"
    # In a process of its own, because that package cannot be imported beside TensorFlow.
    script = (
        "from tfrecord.reader import tfrecord_loader as load; "
        f"second_third = load('{shard}', 'index/{shard}.idx', {{'label': 'int'}}, (1, 3)); "
        "print([int(e['label'][0]) for e in second_third])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "out")
    assert json.loads(printed) == list(range(100, 200, 10))
