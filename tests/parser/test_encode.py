import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import examples
from tests.support.examples import plain
from tfprep import DataError, UsageError
from tfprep.parser import decode_example, decode_sequence_example, encode_example, encode_sequence_example
from tfprep.parser.encode import SharedFeatures, encode_block


def test_golden_bytes():
    assert encode_example({"n": 300, "b": b"hi"}).hex(" ") == (
        "0a 1a 0a 0b 0a 01 62 12 06 0a 04 0a 02 68 69 0a 0b 0a 01 6e 12 06 1a 04 0a 02 ac 02"
    )


@given(examples.features)
def test_decoding_gives_back_what_was_encoded(features):
    assert plain(decode_example(encode_example(features))) == plain(features)


@given(examples.features, st.booleans())
def test_decoding_takes_any_key_order_and_unpacked_lists(features, packed):
    assert plain(decode_example(examples.foreign_example(features, packed=packed))) == plain(features)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("é", np.array(["é".encode()], object)),
        (bytearray(b"a\0"), np.array([b"a\0"], object)),
        (["a", b"b"], np.array([b"a", b"b"], object)),
        (np.array(["a", "bc"]), np.array([b"a", b"bc"], object)),
        (True, np.array([1])),
        (np.uint8(200), np.array([200])),
        (range(2), np.array([0, 1])),
        (np.arange(4, dtype=np.int8).reshape(2, 2), np.arange(4)),
        ([1, 0.5], np.array([1, 0.5], np.float32)),
        (1e300, np.array([np.inf], np.float32)),
    ],
)
def test_python_values_find_their_kind(value, expected):
    assert plain(decode_example(encode_example({"x": value}))["x"]) == plain(expected)


@pytest.mark.parametrize(
    "value", [[], None, [1, "a"], [[1]], 2**63, [-(2**63) - 1], "\udc80", np.array([1j])]
)
def test_what_an_example_cannot_hold_is_refused_by_name(value):
    with pytest.raises(UsageError, match="Feature 'x' cannot be stored"):
        encode_example({"x": value})


@given(
    st.lists(st.tuples(examples.VALUES["int64"], examples.VALUES["int64"]), max_size=20), st.integers(0, 140)
)
def test_a_block_has_the_bytes_of_single_examples(pairs, length):
    numbers = np.array(pairs, np.int64).reshape(-1, 2)
    pixels = np.random.default_rng(0).integers(0, 256, (len(pairs), length), np.uint8)
    constants = {"c": 784, "t": "text", "f": [0.5, 2.0]}
    groups = encode_block({"z": numbers[:, 0], "p": pixels, "a": numbers[:, 1], **constants})
    found = sorted(
        (row, bytes(payload)) for rows, block in groups for row, payload in zip(rows, block, strict=True)
    )
    assert found == [
        (row, encode_example({"z": z, "p": pixels[row].tobytes(), "a": a, **constants}))
        for row, (z, a) in enumerate(pairs)
    ]


@given(examples.features, st.randoms())
def test_shared_features_give_the_bytes_of_a_single_example(features, random):
    own = {name: value for name, value in features.items() if random.random() < 0.5}
    shared = {name: value for name, value in features.items() if name not in own}
    assert SharedFeatures(shared, own).encode_with(own) == encode_example(features)


def test_sequence_examples_keep_their_steps():
    context, lists = decode_sequence_example(
        encode_sequence_example({"id": 3}, {"x": [[1, 2], 3], "none": []})
    )
    assert plain(context) == plain({"id": np.array([3])})
    assert plain(lists) == plain({"x": [np.array([1, 2]), np.array([3])], "none": []})


def test_other_bytes_are_a_data_error():
    with pytest.raises(DataError, match="not an Example"):
        decode_example(b"plain text")


def test_encoding_does_not_import_protobuf():
    code = "import sys, tfprep.parser.encode; sys.exit('google.protobuf' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
