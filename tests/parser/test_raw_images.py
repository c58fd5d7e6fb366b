import random
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

import tfprep
from tests.support.pictures import noise
from tests.support.records import image_file, write_records
from tfprep.dataset.profiling import profile_of
from tfprep.dataset.resolve import open_data
from tfprep.dataset.sample import Sample
from tfprep.images.id_maps import encode_ids
from tfprep.parser import (
    decode_example,
    encode_example,
    encode_sequence_example,
    infer_schema,
    parse_batch,
    parse_example,
)
from tfprep.parser.tensors import read_tensor
from tfprep.protos.graph import TensorProto


def photo(height, width, channels=3):
    """Smooth, as a photo is."""
    coarse = np.random.default_rng(0).integers(0, 256, (height // 6, width // 6, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))[
        ..., :channels
    ]


def serialized(array):
    shape = {"dim": [{"size": side} for side in array.shape]}
    number = {"float32": 1, "uint8": 4, "int64": 9}[array.dtype.name]
    return TensorProto(dtype=number, tensor_shape=shape, tensor_content=array.tobytes()).SerializeToString()


def profiled(tmp_path, *records):
    write_records(tmp_path / "a.tfrecord", records)
    return profile_of(open_data(tmp_path))


@pytest.mark.parametrize("sized", [False, True])
@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("shape", [(32, 32, 3), (48, 64, 1), (60, 36, 3), (36, 36, 1)])
def test_the_layout_of_bytes_follows_from_their_values(tmp_path, shape, first, sized):
    pixels = photo(*shape)
    sides = {"height": shape[0], "width": shape[1]} if sized else {}
    profile = profiled(
        tmp_path, {"image_raw": (pixels.transpose(2, 0, 1) if first else pixels).tobytes(), **sides}
    )
    assert np.array_equal(Sample(profile.payloads[0], profile).pixels(), pixels)
    assert not profile.warnings


def rgba(height, width):
    return np.dstack([photo(height, width), np.full((height, width), 255, np.uint8)])


def grey_as_colour(height, width):
    return np.repeat(photo(height, width, 1), 3, axis=2)


@pytest.mark.parametrize("sized", [False, True])
@pytest.mark.parametrize(
    "pixels",
    [
        photo(96, 48, 1),
        photo(144, 24, 1),
        photo(24, 144),
        rgba(48, 36),
        grey_as_colour(36, 36),
        noise(20, 20, 3),
    ],
    ids=lambda pixels: str(pixels.shape),
)
def test_layouts_that_have_a_smooth_rival_or_no_evidence(tmp_path, pixels, sized):
    sides = {"height": len(pixels), "width": pixels.shape[1]} if sized else {}
    profile = profiled(tmp_path, {"image_raw": pixels.tobytes(), **sides})
    assert np.array_equal(Sample(profile.payloads[0], profile).pixels(), pixels)


DOUBTFUL = {
    "four bands": noise(24, 36, 4),
    "16 bits": photo(24, 36, 1).astype("<u2") * 257,
    "16 bits, shifted": photo(24, 36, 1).astype("<u2") * 256,
    "large floats": photo(24, 36, 1).astype("<f4") * 1234.567,
}


@pytest.mark.parametrize("sides", [{}, {"height": 24, "width": 36}])
@pytest.mark.parametrize("name", DOUBTFUL)
def test_pixels_in_doubt_stay_bytes_and_stop_what_needs_an_image(tmp_path, name, sides):
    stored = DOUBTFUL[name].tobytes()
    file = tmp_path / "a.tfrecord"
    write_records(file, [{"image_raw": stored, **sides}])
    with pytest.warns(UserWarning, match="stays bytes"):
        [batch] = tfprep.batches(file)
    assert "image" not in batch
    assert batch["image_raw"].tolist() == [stored]
    with pytest.raises(tfprep.UsageError, match="--feature image_raw="):
        tfprep.convert(file, tmp_path / "out", size=16)
    with pytest.raises(tfprep.UsageError, match="--feature image_raw="):
        tfprep.batches(file, size=16)


def test_the_spec_that_the_refusal_gives_works(tmp_path):
    pixels = noise(20, 20, 4)
    file = tmp_path / "a.tfrecord"
    write_records(file, [{"image_raw": pixels.tobytes(), "height": 20, "width": 20, "label": 0}])
    spec = "image_raw=uint8:20x20x4"
    with pytest.raises(tfprep.UsageError, match=spec):
        tfprep.convert(file, tmp_path / "out", size=20)
    with pytest.raises(tfprep.DataError, match=r"4 bands.*--bands"):
        tfprep.convert(file, tmp_path / "out", feature=spec)
    tfprep.convert(file, tmp_path / "out", feature=spec, bands="3,0,1")
    [batch] = tfprep.batches(tmp_path / "out")
    assert np.array_equal(batch["image"][0], pixels[..., [3, 0, 1]])
    with pytest.raises(tfprep.DataError, match="channels=3"):
        tfprep.batches(file, features=spec, size=10)
    [batch] = tfprep.batches(file, features=spec, size=10, channels=3)
    assert batch["image_raw"].shape == (1, 10, 10, 3)


@pytest.mark.parametrize(("pixels", "is_alpha"), [(rgba(24, 24), True), (noise(24, 24, 4), False)])
def test_only_alpha_is_dropped_unasked(tmp_path, pixels, is_alpha):
    file = tmp_path / "a.tfrecord"
    write_records(file, [{"image_raw": pixels.tobytes(), "height": 24, "width": 24, "depth": 4}])
    assert np.array_equal(next(tfprep.batches(file))["image"][0], pixels)
    for call in (
        lambda: tfprep.batches(file, size=12),
        lambda: tfprep.extract(file, tmp_path / "files"),
        lambda: tfprep.convert(file, tmp_path / "out", size=12),
    ):
        with nullcontext() if is_alpha else pytest.raises(tfprep.DataError, match="--bands"):
            call()


def with_mask(tmp_path, name, mask):
    record = {"image_raw": photo(48, 60).tobytes(), "height": 48, "width": 60, name: mask}
    write_records(tmp_path / "a.tfrecord", [record])
    return tmp_path / "a.tfrecord"


MASK = (photo(48, 60, 1)[..., 0] > 128).astype(np.uint8)


def test_a_mask_file_beside_raw_pixels_is_not_the_image(tmp_path):
    file = with_mask(tmp_path, "mask", encode_ids(MASK))
    tfprep.convert(file, tmp_path / "out", encoding="png")
    for data in file, tmp_path / "out":
        [batch] = tfprep.batches(data)
        assert np.array_equal(batch["image"][0], photo(48, 60))
        assert np.array_equal(batch["mask"][0], MASK)


def test_a_raw_mask_is_never_left_at_the_old_size(tmp_path):
    file = with_mask(tmp_path, "mask_raw", MASK.tobytes())
    with pytest.raises(tfprep.DataError, match=r"mask_raw .* --schema raw"):
        tfprep.convert(file, tmp_path / "out", size=32)
    tfprep.convert(file, tmp_path / "out", size=32, schema="raw")
    assert "mask_raw" not in next(tfprep.batches(tmp_path / "out"))
    tfprep.convert(file, tmp_path / "same", size="48x60")
    assert next(tfprep.batches(tmp_path / "same"))["mask_raw"].tolist() == [MASK.tobytes()]


def test_extract_puts_no_binary_data_in_a_table(tmp_path):
    extraction = tfprep.extract(with_mask(tmp_path, "mask_raw", MASK.tobytes()), tmp_path / "files")
    assert "mask_raw" in extraction.warnings[0]
    assert "mask_raw" not in extraction.convert_command


def test_wider_pixels_are_named_as_the_reason_for_no_image(tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"image_raw": (photo(24, 24) / 255).astype("<f4").tobytes()}])
    with pytest.raises(tfprep.UsageError, match="holds float32 pixels"):
        tfprep.batches(tmp_path / "a.tfrecord", size=8)


def test_another_stated_layout_gives_other_shards(tmp_path):
    stored = noise(12 * 18 * 3)
    file = tmp_path / "a.tfrecord"
    write_records(file, [{"scan": stored.tobytes(), "label": 0}])
    layouts = {
        "12x18x3": stored.reshape(12, 18, 3),
        "3x12x18": stored.reshape(3, 12, 18).transpose(1, 2, 0),
        "18x12x3": stored.reshape(18, 12, 3),
    }
    for shape, expected in layouts.items():
        tfprep.convert(file, tmp_path / "out", feature=f"scan=uint8:{shape}", overwrite=True)
        [batch] = tfprep.batches(tmp_path / "out")
        assert np.array_equal(batch["image"][0], expected)


def test_a_stated_type_takes_each_records_own_size(tmp_path):
    images = [noise(20, 24, 4), noise(24, 30, 4)]
    records = [{"image_raw": it.tobytes(), "height": len(it), "width": it.shape[1]} for it in images]
    file = tmp_path / "a.tfrecord"
    write_records(file, records)
    with pytest.raises(tfprep.UsageError, match=r"--feature image_raw=uint8:var\."):
        tfprep.convert(file, tmp_path / "out", schema="image")
    options = {"schema": "image", "bands": "0,1,2", "shuffle": False}
    tfprep.convert(file, tmp_path / "out", feature="image_raw=uint8", **options)
    for sample, image in zip(tfprep.samples(tmp_path / "out"), images, strict=True):
        assert np.array_equal(sample["image"], image[..., :3])


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ("scan=uint8:8x8", "Choose one of image_raw"),
        ("image_raw=bytes:8x8", "describes no image"),
        ("image_raw=uint8:64", "describes no image"),
    ],
)
def test_a_stated_layout_that_cannot_apply(tmp_path, spec, named):
    write_records(tmp_path / "a.tfrecord", [{"image_raw": noise(8, 8).tobytes()}])
    with pytest.raises(tfprep.UsageError, match=named):
        tfprep.convert(tmp_path / "a.tfrecord", tmp_path / "out", feature=spec)


@pytest.mark.parametrize("sides", [{}, {"height": 24, "width": 24}, {"height": 24, "width": 24, "depth": 3}])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        ("float32", 1 / 255),
        ("float32", 1),
        ("float64", 1),
        ("float16", 1 / 255),
        ("uint16", 16),
        ("int64", 1),
    ],
)
def test_pixels_of_other_types_keep_their_values(dtype, scale, sides):
    pixels = (photo(24, 24) * float(scale)).astype(dtype)
    payload = encode_example({"image_raw": pixels.tobytes(), **sides})
    schema = infer_schema([payload])
    assert schema.roles.image is None
    parsed = parse_example(payload, schema.features["image_raw"].array)["image_raw"]
    assert parsed.dtype == dtype
    assert np.array_equal(parsed, pixels)


@pytest.mark.parametrize(
    ("record", "code", "named"),
    [
        ({"image_raw": noise(1009).tobytes()}, "PIXELS_UNKNOWN", "image_raw"),
        ({"image": image_file(9, 9), "bbox": [1.0, 2.0, 5.0, 8.0]}, "STORED_BOXES_UNKNOWN", "bbox"),
        (
            {"image": image_file(9, 9), "geo/xmin": 1, "geo/ymin": 2, "geo/xmax": 5, "geo/ymax": 8},
            "STORED_BOXES_UNKNOWN",
            "xmin",
        ),
        ({"image": image_file(9, 9), "mask": image_file(9, 9)}, "MASK_IS_A_PICTURE", "'mask'"),
    ],
)
def test_what_is_passed_over_is_said(tmp_path, record, code, named):
    [warning] = profiled(tmp_path, record).warnings
    assert (warning.code, named in warning) == (code, True)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_serialized_images_of_any_size(tmp_path, axes):
    images = [noise(8, 9, 3), noise(12, 7, 3)]
    profile = profiled(tmp_path, *({"image": serialized(it.transpose(axes))} for it in images))
    for payload, image in zip(profile.payloads, images, strict=True):
        assert np.array_equal(Sample(payload, profile).pixels(), image)


def test_tensors_parse_and_pad():
    payloads = [encode_example({"x": serialized(np.ones(shape, np.float32))}) for shape in ((1, 2), (2, 1))]
    spec = infer_schema(payloads).features["x"].array
    assert parse_batch(payloads, str(spec), pad=True)["x"].tolist() == [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]
    with pytest.raises(tfprep.DataError, match=r"Record 1 .* shape \[2, 1\]. Try x=float32@tensor:var"):
        parse_batch(payloads, "x=float32@tensor:1x2")


def test_a_damaged_tensor_is_none_or_an_array():
    whole, rng = serialized(noise(3, 2, 3)), random.Random(0)
    for _ in range(2000):
        data = bytearray(whole[: rng.choice([len(whole), rng.randrange(1, len(whole))])])
        data[rng.randrange(len(data))] = rng.randrange(256)
        assert (tensor := read_tensor(bytes(data))) is None or tensor.nbytes < len(data)


def test_datasets_that_keep_their_images_differently(tmp_path):
    for name, record in {"a": {"image": image_file(8, 8)}, "b": {"image_raw": bytes(64)}}.items():
        (tmp_path / name).mkdir()
        write_records(tmp_path / name / "x.tfrecord", [record])
    profile = profile_of(open_data([tmp_path / "a", tmp_path / "b"]))
    assert profile.roles.image == "image"
    with pytest.raises(tfprep.DataError, match="under different features"):
        profile.require_one_layout()


@pytest.mark.parametrize(
    "call",
    [
        lambda: parse_batch(b"one record", "x=int64"),
        lambda: parse_batch([1], "x=int64"),
        lambda: parse_batch([], "x=int64", pad="yes"),
        lambda: parse_example("text", "x=int64"),
        lambda: parse_example(b"", 3),
        lambda: decode_example(None),
        lambda: infer_schema(3),
        lambda: encode_example(None),
        lambda: encode_example({1: 2}),
        lambda: encode_sequence_example({}, {"x": 1}),
    ],
)
def test_an_argument_of_the_wrong_type(call):
    with pytest.raises(tfprep.UsageError):
        call()
