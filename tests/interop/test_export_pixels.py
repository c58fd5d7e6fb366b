"""No skew: an export's pixels against those that convert stores."""

import itertools
import random
import struct

import numpy as np
import pytest
from PIL import Image

import tfprep
from tests.support.loaders import RequestError, serving_loader, session_loader
from tests.support.models import image_dataset
from tests.support.pictures import as_shot, deep_pngs, distance, exif, noise, plain_png, saved, scene
from tests.support.records import write_records
from tfprep.images.geometry import plan_geometry
from tfprep.images.prepare import prepare_file
from tfprep.images.recipe import Recipe, ValueRange
from tfprep.parser.encode import encode_example
from tfprep.records.reader import read_records
from tfprep.storage.locate import locate


def preprocessing(tf, folder, recipe, load=serving_loader):
    """The export of a dataset with this recipe, and no model."""
    data = image_dataset(folder / "data", recipe=recipe)
    return load(tf, tfprep.export(folder / "base", data=data, warmup=False))


def stored(file, recipe):
    prepared = prepare_file(file, recipe, raw=True)
    return np.frombuffer(prepared.data, np.uint8).reshape(prepared.height, prepared.width, -1)


def assert_no_skew(run, files, recipe):
    for file in files:
        [served] = run("predict_bytes", image_bytes=[file])["images"]
        crop, paste = prepare_file(file, recipe, raw=True).geometry[1:3]
        gaps = distance(served, stored(file, recipe))
        assert gaps.max() <= (2 if paste.height > crop.height or paste.width > crop.width else 1)
        assert gaps.mean() < 0.2


@pytest.fixture(scope="module")
def unresized(tf, tmp_path_factory):
    return preprocessing(tf, tmp_path_factory.mktemp("unresized"), Recipe())


@pytest.fixture(scope="module")
def files():
    colour = Image.fromarray(scene(90, 131))
    see_through = np.dstack([scene(77, 50), scene(77, 50, seed=1)[..., 0]])
    return [
        saved(colour, "JPEG"),
        saved(colour.convert("L"), "JPEG"),
        saved(colour.convert("CMYK"), "JPEG"),
        saved(colour, "JPEG", exif=exif(6)),
        saved(see_through, "PNG"),
        saved(scene(9, 7), "PNG"),
    ]


@pytest.fixture(scope="module")
def photos(request):
    """Real photos too, where the public data is at hand."""
    try:
        shared = request.getfixturevalue("shared")
    except pytest.skip.Exception:
        return []
    names = [
        *sorted((shared / "ants-bees/val").glob("*/*.jpg"))[::40],
        shared / "images/formats/pil_sample_cmyk.jpg",
    ]
    return [name.read_bytes() for name in names]


@pytest.mark.parametrize(
    ("fit", "filter", "channels"),
    [*itertools.product(("stretch", "crop", "pad"), ("bilinear", "bicubic", "lanczos"), (1, 3))],
)
def test_every_fit_filter_and_channel_count(tf, tmp_path, files, photos, fit, filter, channels):
    recipe = Recipe((40, 56), fit, filter, channels=channels)
    assert_no_skew(preprocessing(tf, tmp_path, recipe), files + photos, recipe)


@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "lanczos"])
def test_a_short_side_with_every_filter(tf, tmp_path, files, photos, filter):
    recipe = Recipe((40, 43), filter=filter, short_side=48, crop_fraction=0.9)
    assert_no_skew(preprocessing(tf, tmp_path, recipe), files + photos, recipe)


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe((11, 6), "crop", crop_fraction=0.875),
        Recipe((6, 11), "pad", crop_fraction=0.5, pad_value=114),
        Recipe(short_side=12, max_side=15),
        Recipe(max_side=13),
        Recipe((7, 10), short_side=12),
        Recipe(short_side=5, crop_fraction=0.7),
    ],
)
def test_geometry_is_the_same_at_any_size(tf, tmp_path, recipe):
    seeded = random.Random(0)
    sizes = [
        (1, 1),
        (1, 300),
        (300, 1),
        (13, 13),
        (8, 11),  # DETR's rounding leaves this one short of the limit.
        *((seeded.randint(1, 40), seeded.randint(1, 40)) for _ in range(60)),
    ]
    run = preprocessing(tf, tmp_path, recipe, session_loader)
    for size in sizes:
        file = saved(noise(*size, 3), "PNG")
        [served] = run("predict_bytes", image_bytes=[file])["images"]
        assert served.shape[:2] == plan_geometry(recipe, size).canvas
        assert distance(served, stored(file, recipe)).max() <= 2


@pytest.mark.parametrize("recipe", [Recipe((224, 224), short_side=256), Recipe((200, 900), filter="bicubic")])
def test_long_thin_images(tf, tmp_path, recipe):
    """Resized whole, or with the width first, each would take many gigabytes."""
    run = preprocessing(tf, tmp_path, recipe)
    for size in (1, 300_000), (300_000, 2):
        file = saved(noise(*size, 3), "PNG")
        assert (
            distance(run("predict_bytes", image_bytes=[file])["images"][0], stored(file, recipe)).max() <= 2
        )


def test_lanczos_keeps_hard_edges_within_one_level(tf, tmp_path):
    """Halving them gives exact ties, which the graph and convert may round opposite ways."""
    recipe = Recipe((64, 64), filter="lanczos")
    run = preprocessing(tf, tmp_path, recipe)
    for block in range(1, 9):
        squares = (noise(256, 256, 3) // 128 * 255).repeat(block, 0).repeat(block, 1)[:256, :256]
        file = saved(squares, "PNG")
        [served] = run("predict_bytes", image_bytes=[file])["images"]
        assert distance(served, stored(file, recipe)).max() <= 1, block


def test_every_kind_of_png_decodes_exactly(unresized):
    palette = (b"PLTE", noise(256, 3).tobytes())
    kinds = [
        (0, 1, (1, 2, 4, 8, 16)),
        (2, 3, (8, 16)),
        (3, 1, (1, 2, 4, 8)),
        (4, 2, (8, 16)),
        (6, 4, (8, 16)),
    ]
    for colour, count, depths in kinds:
        for depth in depths:
            samples = np.random.default_rng(depth).integers(0, 2**depth, (6, 5, count))
            chunks = [(b"PLTE", palette[1][: 3 * 2**depth])] if colour == 3 else []
            clear = b"\x00\x80" if colour == 3 else samples[0, 0].astype(">u2").tobytes()
            for extra in [chunks, [*chunks, (b"tRNS", clear)]][: 2 if colour < 4 else 1]:
                file = plain_png(samples, depth, colour, *extra)
                [served] = unresized("predict_bytes", image_bytes=[file])["images"]
                assert np.array_equal(served, stored(file, Recipe())), (colour, depth, len(extra))


def test_real_pngs_and_rotated_photos_decode_exactly(unresized, shared):
    names = [*(shared / "images/pngsuite").glob("[!x]*.png"), *(shared / "images/exif").glob("*[068].jpg")]
    assert len(names) == 164
    for name in names:
        [served] = unresized("predict_bytes", image_bytes=[name.read_bytes()])["images"]
        assert np.array_equal(served, stored(name.read_bytes(), Recipe())), name


def tiff(order, kind, orientation, directory=8):
    """EXIF data whose orientation follows another entry."""
    value = struct.pack(order + ("H2x" if kind == 3 else "I"), orientation)
    entries = struct.pack(order + "HHI4sHHI", 0x010F, 2, 4, b"abc\0", 0x0112, kind, 1) + value
    start = (b"II" if order == "<" else b"MM") + struct.pack(order + "HIH", 42, directory, 2)
    return b"Exif\0\0" + start + entries + bytes(4)


def test_each_image_of_a_batch_is_turned_upright(unresized):
    upright = scene(12, 20)
    batch = [saved(upright, "PNG")]
    for orientation in range(2, 9):
        shot = as_shot(upright, orientation)
        batch.append(saved(shot, "PNG", exif=exif(orientation)))
        for order, kind in ("<", 3), (">", 3), ("<", 4), (">", 4):
            jpeg = saved(shot, "JPEG", exif=tiff(order, kind, orientation), quality=100, subsampling=0)
            decoy = b"\xff\xff\xfe" + struct.pack(">H", 2 + len(tiff("<", 3, 3))) + tiff("<", 3, 3)
            batch += jpeg, jpeg[:2] + decoy + jpeg[2:]
    for served in unresized("predict_bytes", image_bytes=batch)["images"]:
        assert distance(served, upright).max() <= 4


def test_damaged_exif_means_upright(unresized):
    tags = [
        tiff("<", 3, 9),
        tiff("<", 2, 6),
        tiff(">", 3, 6, directory=2**32 - 1),
        b"Exif\0\0",
        b"Exif\0\0XX" + bytes(9),
    ]
    batch = [saved(scene(12, 20), "JPEG", exif=tag) for tag in tags]
    for served in unresized("predict_bytes", image_bytes=batch)["images"]:
        assert np.array_equal(served, stored(saved(scene(12, 20), "JPEG"), Recipe()))


def test_only_jpeg_and_png_reach_a_decoder(unresized):
    good = saved(scene(), "PNG")
    for bad in (b"", b"hello", *(saved(scene(), format) for format in ("GIF", "BMP", "WEBP"))):
        with pytest.raises(RequestError, match=r"must be a JPEG or PNG file.*\[1\]"):
            unresized("predict_bytes", image_bytes=[good, bad])
    for example in ({"other": 1}, {"image_raw": bytes(10), "height": 3, "width": 3}):
        with pytest.raises(RequestError, match="must be a JPEG or PNG"):
            unresized("predict_examples", examples=[encode_example(example)])
    with pytest.raises(RequestError, match="Shape of tensor"):
        unresized("predict_raw", images=np.zeros((1, 4, 4, 2)))
    assert len(unresized("predict_bytes", image_bytes=[])["images"]) == 0


def test_one_batch_may_mix_the_schemas(unresized):
    pixels, grey = noise(4, 6, 3), noise(4, 6, 1)
    pixels[0, 0] = 0xFF, 0xD8, 0xFF  # As a JPEG starts.
    size = {"height": 4, "width": 6}
    examples = [
        {"image/encoded": saved(pixels, "PNG")},
        {"image_raw": pixels.tobytes(), **size},
        {"image_raw": saved(pixels, "PNG"), **size},
        {"image_raw": grey.tobytes(), **size},
    ]
    served = unresized("predict_examples", examples=list(map(encode_example, examples)))["images"]
    assert np.array_equal(served, [pixels, pixels, pixels, grey.repeat(3, 2)])


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe((16, 16), "crop", crop_fraction=0.5),
        Recipe((16, 16), short_side=20),
        Recipe((12, 16), short_side=20, crop_fraction=0.8),
    ],
)
def test_records_are_not_cropped_twice(tf, tmp_path, recipe):
    run = preprocessing(tf, tmp_path, recipe)
    photo = saved(scene(40, 60), "PNG")
    record = stored(photo, recipe)
    examples = [encode_example({"image/encoded": file}) for file in (saved(record, "PNG"), photo)]
    from_record, from_photo = run("predict_examples", examples=examples)["images"]
    assert np.array_equal(from_record, record)
    assert distance(from_photo, record).max() <= 1
    assert_no_skew(run, [saved(record, "PNG")], recipe)


@pytest.mark.parametrize("stored_size", [None, (18, 18)])
def test_records_at_a_short_side_only_lose_their_edges(tf, tmp_path, stored_size):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/a.png").write_bytes(photo := saved(scene(40, 60), "PNG"))
    tfprep.convert(tmp_path / "photos", tmp_path / "data", short_side=20, size=stored_size, workers=1)
    asked = {"short_side": 20} if stored_size else {}
    run = serving_loader(tf, tfprep.export(tmp_path / "base", data=tmp_path / "data", size=16, **asked))
    [shard] = (tmp_path / "data").glob("*.tfrecord")
    [record] = read_records(locate(shard))
    wanted = stored(photo, Recipe((16, 16), short_side=20))
    assert np.array_equal(run("predict_examples", examples=[record.payload])["images"], [wanted])
    assert distance(run("predict_bytes", image_bytes=[photo])["images"][0], wanted).max() <= 1


def test_a_model_of_integers_may_take_bgr(tf, tmp_path):
    data = image_dataset(tmp_path / "data", recipe=Recipe())
    run = serving_loader(tf, tfprep.export(tmp_path / "base", data=data, channel_order="bgr"))
    pixels = noise(5, 7, 3)
    [served] = run("predict_bytes", image_bytes=[saved(pixels, "PNG")])["images"]
    assert np.array_equal(served, pixels[..., ::-1])


def test_other_peoples_pixels_may_come_plane_by_plane(tf, tmp_path):
    pixels = scene(24, 32)
    example = {"img": pixels.transpose(2, 0, 1).tobytes(), "rows": 24, "cols": 32}
    write_records(tmp_path / "a.tfrecord", [example])
    run = serving_loader(tf, tfprep.export(tmp_path / "base", data=tmp_path / "a.tfrecord"))
    assert np.array_equal(run("predict_examples", examples=[encode_example(example)])["images"], [pixels])


def test_other_peoples_feature_names_come_from_the_data(tf, tmp_path):
    pixels = noise(5, 7, 3)
    example = {"img": pixels.tobytes(), "rows": 5, "cols": 7}
    write_records(tmp_path / "a.tfrecord", [example])
    result = tfprep.export(tmp_path / "base", data=tmp_path / "a.tfrecord", normalize="caffe")
    served = serving_loader(tf, result)("predict_examples", examples=[encode_example(example)])["images"]
    np.testing.assert_allclose(served[0], pixels[..., ::-1] - np.float32([103.939, 116.779, 123.68]))
    assert result.warmup == "records"


@pytest.mark.parametrize("value_range", [ValueRange(0, 4095), ValueRange(-7.5, 3000)], ids=str)
def test_16_bits_are_scaled_by_the_datasets_range(tf, tmp_path, files, value_range):
    recipe = Recipe(value_range=value_range)
    run = preprocessing(tf, tmp_path, recipe)
    for file in *deep_pngs().values(), *files[-2:]:
        [served] = run("predict_bytes", image_bytes=[file])["images"]
        assert np.array_equal(served, stored(file, recipe))
