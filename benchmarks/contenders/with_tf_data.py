"""Converting and reading with TensorFlow: parallel maps, batched parsing and prefetching throughout.

Parallelism is set by hand, and the autotuner is off. With it, an iterator often idles after its last batch,
until 1.28, 2.56 or 5.12 s from its start. Shards are read in turn, which is faster than in parallel.

JPEGs are decoded and resized with TensorFlow's defaults, as people write it. The `antialiased` style asks for
the accurate decoder and antialiasing, which gives the pixels that tfprep gives.
"""

import math
import os
import random
from functools import partial

import tensorflow as tf

from benchmarks.contenders import (
    ASPECTS,
    BATCH_SIZE,
    CORES,
    CROP_ATTEMPTS,
    LEAST_AREA,
    QUALITY,
    SHIFT,
    SHUFFLE_BUFFER,
    SIDE,
    TINY_SIDE,
    labelled_files,
    run_named,
    shards_in,
    timed_batches,
)
from benchmarks.contenders.idx import CONSTANTS, shuffled_samples

_PREFETCHED_BATCHES = 4
_ENCODED_SHUFFLE_BUFFER = 1_000
_LARGE_RECORDS_PARSED_AT_ONCE = 32
_READ_BUFFER_BYTES = 8 << 20


def write_raw(source: str, out: str, compression: str = "") -> None:
    with tf.io.TFRecordWriter(f"{out}/train.tfrecord", compression) as writer:
        for image, label in shuffled_samples(source):
            writer.write(_example({"image_raw": image, "label": label, **CONSTANTS}))


def write_images(source: str, out: str, format: str, style: str = "") -> None:
    """Decode every file, which proves it, and store it as it is, or resized in this style."""
    files = labelled_files(source)
    random.Random(0).shuffle(files)
    paths, labels = [str(file) for file, _ in files], [label for _, label in files]

    def load(path):
        data = tf.io.read_file(path)
        if not style:
            return data, tf.shape(tf.io.decode_image(data, 3, expand_animations=False))
        return tf.io.encode_jpeg(_photo(style, data), quality=QUALITY), tf.constant([SIDE, SIDE, 3])

    dataset = tf.data.Dataset.from_tensor_slices(paths).map(load, CORES).batch(64)
    images = (
        image for batch in _prefetched(dataset).as_numpy_iterator() for image in zip(*batch, strict=True)
    )
    with tf.io.TFRecordWriter(f"{out}/train.tfrecord") as writer:
        for path, label, (data, shape) in zip(paths, labels, images, strict=True):
            name = os.path.relpath(path, source)
            features = {
                "image/encoded": data,
                "image/format": format.encode(),
                "image/filename": os.fsencode(name),
                "image/class/label": label,
                "image/class/text": os.fsencode(os.path.dirname(name)),
                **dict(zip(("image/height", "image/width", "image/channels"), shape.tolist(), strict=True)),
            }
            writer.write(_example(features))


def batches(data: str, epochs: str, kind: str, style: str = "usual") -> dict[str, float]:
    """The `cached` style keeps the decoded images after the first epoch."""
    records = _records(data)
    if kind == "raw":
        dataset = _raw_batches(records, epochs, (28, 28, 1))
        return timed_batches(_prefetched(dataset).as_numpy_iterator)
    if kind == "shifted":
        images = _raw_batches(records, epochs, (TINY_SIDE, TINY_SIDE, 3)).unbatch().map(_shifted, CORES)
        return timed_batches(_prefetched(images.batch(BATCH_SIZE)).as_numpy_iterator)

    parse = {"crops": _parse_for_crops, "raw-crops": _parse_for_raw_crops}.get(kind, _parse_encoded)
    load = partial(
        {"pngs": _png, "small": _small, "photos": _photo, "crops": _crop, "raw-crops": _raw_crop}[kind], style
    )

    def loaded(records):
        parsed = records.batch(BATCH_SIZE if kind == "pngs" else _LARGE_RECORDS_PARSED_AT_ONCE).map(
            parse, CORES
        )
        return parsed.unbatch().map(lambda *features: (load(*features[:-1]), features[-1]), CORES)

    def start():
        if style == "cached":
            images = loaded(records).cache().repeat(int(epochs)).shuffle(SHUFFLE_BUFFER)
        else:
            images = loaded(records.repeat(int(epochs)).shuffle(_ENCODED_SHUFFLE_BUFFER))
        return _prefetched(images.batch(BATCH_SIZE))

    # Both are traced before the clock starts, and the timed one has a cache of its own.
    pipelines = [start(), start()]
    return timed_batches(lambda: pipelines.pop().as_numpy_iterator())


def read_all(data: str) -> dict[str, int]:
    """Count the records, which checks their checksums."""
    records = _prefetched(_records(data).batch(64))
    return {"records": int(records.reduce(0, lambda count, batch: count + tf.size(batch)))}


def _records(data: str) -> tf.data.Dataset:
    return tf.data.TFRecordDataset(shards_in(data), buffer_size=_READ_BUFFER_BYTES)


def _prefetched(dataset: tf.data.Dataset) -> tf.data.Dataset:
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.prefetch(_PREFETCHED_BATCHES).with_options(options)


def _raw_batches(records: tf.data.Dataset, epochs: str, shape: tuple[int, ...]) -> tf.data.Dataset:
    def parse(batch):
        data, labels = _parse(batch, "image_raw", "label")
        return tf.reshape(tf.io.decode_raw(data, tf.uint8), [-1, *shape]), labels

    return records.repeat(int(epochs)).shuffle(SHUFFLE_BUFFER).batch(BATCH_SIZE).map(parse, CORES)


def _parse_encoded(records):
    return _parse(records, "image/encoded", "image/class/label")


def _parse_for_crops(records):
    features = "image/encoded", "image/height", "image/width", "image/class/label"
    data, heights, widths, labels = _parse(records, *features)
    return data, _random_windows(heights, widths), labels


def _parse_for_raw_crops(records):
    data, heights, widths, labels = _parse(records, "image_raw", "height", "width", "label")
    return data, heights, widths, _random_windows(heights, widths), labels


def _parse(records, image: str, *integers: str):
    kinds = {image: tf.string} | dict.fromkeys(integers, tf.int64)
    parsed = tf.io.parse_example(records, {name: tf.io.FixedLenFeature([], kinds[name]) for name in kinds})
    return tuple(parsed[name] for name in kinds)


def _png(style: str, data):
    return tf.ensure_shape(tf.io.decode_png(data, 1), [28, 28, 1])


def _small(style: str, data):
    return tf.ensure_shape(tf.io.decode_jpeg(data, 3, **_decoder(style)), [SIDE, SIDE, 3])


def _photo(style: str, data):
    return _resized(style, tf.io.decode_jpeg(data, 3, **_decoder(style)))


def _shifted(image, label):
    padded = tf.pad(image, [[SHIFT, SHIFT], [SHIFT, SHIFT], [0, 0]])
    return tf.image.random_flip_left_right(tf.image.random_crop(padded, image.shape)), label


def _crop(style: str, data, window):
    image = tf.io.decode_and_crop_jpeg(data, window, 3, **_decoder(style))
    return _resized(style, tf.image.random_flip_left_right(image))


def _raw_crop(style: str, data, height, width, window):
    image = tf.reshape(tf.io.decode_raw(data, tf.uint8), [height, width, 3])
    image = tf.slice(image, [window[0], window[1], 0], [window[2], window[3], 3])
    return _resized(style, tf.image.random_flip_left_right(image))


def _random_windows(heights, widths):
    """Return each image's top, left, height and width, with the distribution of `RandomResizedCrop`.

    `sample_distorted_bounding_box` would give smaller crops than the others take. Drawing for many images at
    once keeps the cost as low as its own.
    """
    sides = tf.cast(tf.stack([heights, widths], 1), tf.float32)
    attempts = [tf.shape(sides)[0], CROP_ATTEMPTS]
    area = tf.reduce_prod(sides, 1, keepdims=True) * tf.random.uniform(attempts, LEAST_AREA, 1)
    aspect = tf.exp(tf.random.uniform(attempts, *map(math.log, ASPECTS)))
    tried = tf.round(tf.sqrt(tf.stack([area / aspect, area * aspect], 2)))
    tried = tf.concat([tried, sides[:, None]], 1)  # The whole image always fits.
    fits = tf.reduce_all(tried <= sides[:, None], 2)
    size = tf.gather(tried, tf.argmax(fits, 1), batch_dims=1)
    start = tf.floor(tf.random.uniform(tf.shape(size)) * (sides - size + 1))
    return tf.cast(tf.concat([tf.minimum(start, sides - size), size], 1), tf.int32)


def _decoder(style: str) -> dict[str, str]:
    return {"dct_method": "INTEGER_ACCURATE"} if style == "antialiased" else {}


def _resized(style: str, image):
    if style == "antialiased":
        return tf.saturate_cast(tf.image.resize(image, [SIDE, SIDE], antialias=True) + 0.5, tf.uint8)
    return tf.cast(tf.image.resize(image, [SIDE, SIDE]), tf.uint8)


def _example(features: dict[str, bytes | int]) -> bytes:
    example = tf.train.Example()
    for name, value in features.items():
        feature = example.features.feature[name]
        (feature.bytes_list if isinstance(value, bytes) else feature.int64_list).value.append(value)
    return example.SerializeToString()


if __name__ == "__main__":
    run_named(globals())
