"""TensorFlow's parser and messages judge ours, in both directions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfprep
from tests.support import examples
from tests.support.examples import plain
from tests.support.pictures import saved, scene
from tfprep.batcher import read_records
from tfprep.parser import FeatureSpec, decode_example, encode_example, encode_sequence_example, parse_batch
from tfprep.parser.parse import SMALLEST_BLOCK
from tfprep.parser.spec import object_column


def their_feature(tf, values):
    kind = {"O": "bytes_list", "i": "int64_list", "f": "float_list"}[values.dtype.kind]
    return tf.train.Feature(**{kind: {"value": values.tolist()}})


def their_features(tf, features):
    return tf.train.Features(feature={name: their_feature(tf, values) for name, values in features.items()})


def their_spec(tf, spec):
    dtype = tf.string if spec.kind == "bytes" else tf.as_dtype(spec.kind)
    return (
        tf.io.RaggedFeature(dtype)
        if spec.is_variable
        else tf.io.FixedLenFeature(spec.shape, dtype, spec.default)
    )


@given(examples.features)
def test_examples_in_both_directions(tf, features):
    theirs = tf.train.Example(features=their_features(tf, features))
    assert tf.train.Example.FromString(encode_example(features)) == theirs
    assert plain(decode_example(theirs.SerializeToString())) == plain(features)


@settings(max_examples=200)
@given(examples.cases(), st.sampled_from([1, SMALLEST_BLOCK]))
def test_the_same_values_and_the_same_refusals(tf, case, copies):
    specs, payloads = case[0], case[1] * copies
    try:
        parsed = tf.io.parse_example(payloads, {spec.name: their_spec(tf, spec) for spec in specs})
    except tf.errors.InvalidArgumentError:
        with pytest.raises(tfprep.DataError):
            parse_batch(payloads, specs)
        return
    theirs = {
        spec.name: object_column(parsed[spec.name].numpy()) if spec.is_variable else parsed[spec.name].numpy()
        for spec in specs
    }
    assert plain(parse_batch(payloads, specs)) == plain(theirs)


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.lists(examples.arrays("float32", 2, 2), max_size=3),
            st.lists(examples.arrays("int64"), max_size=3),
        ),
        min_size=1,
        max_size=3,
    )
)
def test_sequence_examples_in_both_directions(tf, records):
    payloads = []
    for pairs, tags in records:
        lists = {"pairs": pairs, "tags": tags}
        theirs = tf.train.SequenceExample(
            context=their_features(tf, {"id": np.array([1])}),
            feature_lists={
                "feature_list": {
                    name: {"feature": [their_feature(tf, step) for step in steps]}
                    for name, steps in lists.items()
                }
            },
        )
        assert tf.train.SequenceExample.FromString(encode_sequence_example({"id": 1}, lists)) == theirs
        payloads.append(theirs.SerializeToString())

    wanted = {"pairs": tf.io.FixedLenSequenceFeature([2], tf.float32), "tags": tf.io.VarLenFeature(tf.int64)}
    _, parsed, _ = tf.io.parse_sequence_example(payloads, sequence_features=wanted)
    ours = parse_batch(payloads, ["pairs=float32:2", "tags=int64:var"], pad=True)
    assert plain(ours) == plain(
        {"pairs": parsed["pairs"].numpy(), "tags": tf.sparse.to_dense(parsed["tags"]).numpy()}
    )


@pytest.mark.parametrize(
    "type", ["uint8", "int8", "int16", "uint16", "int32", "int64", "float16", "float32", "float64"]
)
def test_raw_decoding(tf, type):
    data = np.random.default_rng(0).bytes(64)
    ours = parse_batch([encode_example({"x": data})], FeatureSpec("x", type, (None,), stored="bytes"))["x"][0]
    assert plain(ours) == plain(tf.io.decode_raw(data, type).numpy())


@pytest.mark.parametrize("format", ["jpeg", "png"])
def test_batches_have_tensorflows_pixels(tf, tmp_path, format):
    files = [saved(scene(seed=seed)[..., 0] if seed == 1 else scene(seed=seed), format) for seed in range(3)]
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord"), "GZIP") as writer:
        for file in files:
            features = their_features(tf, {"image": np.array([file], object)})
            writer.write(tf.train.Example(features=features).SerializeToString())
    [batch] = tfprep.batches(tmp_path, shuffle=False)
    expected = [tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE") for file in files]
    np.testing.assert_array_equal(batch["image"], expected)


def test_real_detection_records(tf, shared):
    data = shared / "records" / "tfod-raccoon"
    [batch] = tfprep.batches(data, batch_size=64, shuffle=False, pad=True, lengths=True)
    wanted = {"image/encoded": tf.io.FixedLenFeature([], tf.string)}
    files = tf.io.parse_example(list(read_records(data)), wanted)["image/encoded"]
    assert (len(files), batch["boxes/length"].sum()) == (40, 44)
    for file, image, (height, width) in zip(files, batch["image"], batch["image/length"], strict=True):
        assert np.array_equal(
            image[:height, :width], tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE")
        )
