"""Whatever is stored decodes in TensorFlow to the picture that a person sees."""

import io
import json
import random
import re
import struct
import zlib
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support import pictures
from tests.support.pictures import distance, noise, opened, over_white, plain_png, png_with, saved, scene
from tfprep.images.decode import decode
from tfprep.images.prepare import Rejected, prepare_file
from tfprep.images.recipe import Recipe
from tfprep.images.resize import resize

JPEG = saved(scene(), "JPEG", quality=95)
PNG = saved(scene(), "PNG")
REWRITTEN = "nonstandard encoding rewritten"


@pytest.fixture(scope="module")
def seen(tf):
    """The pixels that training gets, once every decoder and `decode` have agreed on a stored image."""

    def run(prepared):
        data, channels = prepared.data, prepared.channels
        assert data.startswith({"jpeg": b"\xff\xd8\xff", "png": b"\x89PNG"}[prepared.format])
        shape = (prepared.height, prepared.width, channels)
        assert tf.io.decode_image(data, channels).shape == tf.io.decode_png(data, channels).shape == shape
        pixels = tf.io.decode_jpeg(data, channels, dct_method="INTEGER_ACCURATE").numpy()
        assert np.array_equal(decode(data, channels), pixels)
        return pixels

    return run


@pytest.fixture(scope="module")
def check(seen):
    """Hold a file to its RGB picture, in colour and in grey, stored and raw. Gives the colour one."""

    def run(data, expected, tolerance=0):
        grey = np.atleast_3d(Image.fromarray(expected).convert("L"))
        for channels, picture in ((1, grey), (3, expected)):
            raw = prepare_file(data, Recipe(channels=channels), raw=True)
            pixels = np.frombuffer(raw.data, np.uint8).reshape(raw.height, raw.width, channels)
            assert distance(pixels, picture).mean() <= tolerance
            prepared = prepare_file(data, Recipe(channels=channels))
            lost = prepared.format == "jpeg" and prepared.data != data
            assert distance(seen(prepared), pixels).mean() <= (4 if lost else 0)
            assert prepared.repairs == raw.repairs
        assert (prepared.data == data) == (not prepared.repairs)
        return prepared

    return run


def with_stream(change, data=PNG):
    pairs = pictures.png_chunks(data)
    return pictures.png_of([(name, change(body) if name == b"IDAT" else body) for name, body in pairs])


KEPT = {
    "baseline": JPEG,
    "progressive": saved(scene(), "JPEG", progressive=True),
    "grey": saved(scene()[..., 0], "JPEG"),
    "4:2:2 with restarts": saved(scene(), "JPEG", subsampling=1, restart_marker_rows=1),
    "RGB inside": saved(scene(), "JPEG", keep_rgb=True),
    "two pictures": saved(scene(), "MPO", save_all=True, append_images=[Image.new("RGB", (9, 9))]),
    "upright tag": saved(scene(), "JPEG", exif=pictures.exif(1)),
    "unknown tag": saved(scene(), "JPEG", exif=pictures.exif(9)),
    "broken EXIF": saved(scene(), "JPEG", exif=pictures.exif(6)[:17]),
    "bytes after the end": JPEG + b"\0trailer",
    "padding before the end": JPEG[:-2] + bytes(500) + JPEG[-2:],
    "stray bytes in the header": JPEG[:20] + b"stray" + JPEG[20:],
    "unknown JFIF version": JPEG.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "zeros in the scan header": JPEG.replace(b"\x11\x00\x3f\x00", b"\x11\x00\x00\x00"),
    "PNG": PNG,
    "PNG with bytes after the end": PNG + b"trailer",
    "PNG with some text": png_with(PNG, (b"zTXt", b"Note\0\0" + zlib.compress(b"a" * 9000))),
    "small zlib window": with_stream(
        lambda body: zlib.compress(zlib.decompress(body), wbits=9), saved(noise(70, 70, 3) // 16, "PNG")
    ),
    "opaque alpha": saved(Image.fromarray(scene()).convert("RGBA"), "PNG"),
    "unused transparent colour": saved(scene(), "PNG", transparency=(1, 2, 3)),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("data", KEPT.values(), ids=KEPT)
def test_what_tensorflow_reads_rightly_keeps_its_bytes(check, data):
    assert check(data, opened(data)).data == data


def tiff_with(data, tag, old, new):
    before, after = (struct.pack("<HHII", tag, 3, 1, value) for value in (old, new))
    assert before in data
    return data.replace(before, after)


def repairable():
    rgb, rgba, grey = scene(), noise(9, 7, 4), scene()[..., 0]
    as_rgb, deep = np.dstack([grey] * 3), grey.astype(np.uint16) * 257
    frames = {"save_all": True, "append_images": [Image.new("RGB", (64, 48), "red")]}
    cmyk, text = Image.fromarray(rgb).convert("CMYK"), b"a" * (2 << 20)
    restarts = saved(rgb, "JPEG", quality=95, restart_marker_rows=1)
    huge, numbers = "huge text or metadata chunk dropped", "float or integer samples scaled to 8-bit"
    holed = np.where(grey[..., None] == grey[0, 0], np.uint8(255), as_rgb)
    tiled = np.tile(noise(1, 200, 3), (4, 1, 1))
    far = [
        (n, b"\x08\x1d" + b[2:] if n == b"IDAT" else b)
        for n, b in pictures.png_chunks(plain_png(tiled, 8, 2))
    ]
    return {
        "CMYK JPEG": (saved(cmyk, "JPEG", quality=95), rgb, 2, "CMYK converted to RGB"),
        "arithmetic JPEG": (pictures.ARITHMETIC_JPEG, pictures.gradient(), 4, REWRITTEN),
        "3:1 JPEG": (pictures.ODDLY_SAMPLED_JPEG, pictures.gradient(), 6, REWRITTEN),
        "lossless JPEG": (pictures.lossless_jpeg(grey), as_rgb, 0, REWRITTEN),
        "padded restarts": (restarts.replace(b"\xff\xd1", bytes(3) + b"\xff\xd1"), rgb, 2, REWRITTEN),
        "no IEND": (PNG[:-12], rgb, 0, "missing PNG end chunk (IEND) added"),
        "half an IEND": (PNG[:-3], rgb, 0, "missing PNG end chunk (IEND) added"),
        "huge tEXt": (png_with(PNG, (b"tEXt", b"Note\0" + text)), rgb, 0, huge),
        "huge zTXt": (png_with(PNG, (b"zTXt", b"Note\0\0" + zlib.compress(text))), rgb, 0, huge),
        "huge iTXt": (png_with(PNG, (b"iTXt", b"Note\0\1\0en\0\0" + zlib.compress(text))), rgb, 0, huge),
        "many texts": (
            png_with(PNG, *[(b"zTXt", b"N\0\0" + zlib.compress(bytes(99_999)))] * 20),
            rgb,
            0,
            huge,
        ),
        "damaged text": (png_with(PNG, (b"tEXt", b"a\0text")).replace(b"text", b"taxt"), rgb, 0, REWRITTEN),
        "unknown vital chunk": (png_with(PNG, (b"ABCD", b"")), rgb, 0, REWRITTEN),
        "no zlib checksum": (with_stream(lambda body: body[:-4]), rgb, 0, REWRITTEN),
        "zlib window too small": (pictures.png_of(far), tiled, 0, REWRITTEN),
        "APNG": (saved(rgb, "PNG", **frames), rgb, 0, "first frame taken"),
        "alpha PNG": (saved(rgba, "PNG"), over_white(rgba), 0, "transparency put on white"),
        "alpha TIFF": (saved(rgba, "TIFF"), over_white(rgba), 0, "transparency put on white"),
        "alpha WebP": (saved(rgba, "WEBP", lossless=True), over_white(rgba), 0, "transparency put on white"),
        "transparent GIF": (
            saved(grey, "GIF", transparency=int(grey[0, 0])),
            holed,
            0,
            "transparency put on white",
        ),
        "animated GIF": (saved(grey, "GIF", **frames), as_rgb, 0, "first frame taken"),
        "animated WebP": (saved(rgb, "WEBP", lossless=True, **frames), rgb, 0, "first frame taken"),
        "1-bit BMP": (saved(grey > 99, "BMP"), (as_rgb > 99) * np.uint8(255), 0, "converted from BMP"),
        "AVIF": (saved(rgb, "AVIF"), rgb, 3, "converted from AVIF"),
        "JPEG 2000": (saved(rgb, "JPEG2000"), rgb, 0, "converted from JPEG 2000"),
        "CMYK TIFF": (saved(cmyk, "TIFF"), rgb, 0, "CMYK converted to RGB"),
        "Lab TIFF": (saved(Image.fromarray(rgb).convert("LAB"), "TIFF"), rgb, 2, "converted from TIFF"),
        "16-bit TIFF": (saved(deep, "TIFF"), as_rgb, 0, "16-bit scaled to 8-bit"),
        "16-bit big-endian TIFF": (saved(deep.astype(">u2"), "TIFF"), as_rgb, 0, "16-bit scaled to 8-bit"),
        "16-bit Netpbm": (saved(deep, "PPM"), as_rgb, 0, "16-bit scaled to 8-bit"),
        "16-bit negative TIFF": (
            tiff_with(saved(~deep, "TIFF"), 262, 1, 0),
            as_rgb,
            0,
            "16-bit scaled to 8-bit",
        ),
        "unsigned 32-bit TIFF": (
            tiff_with(saved(np.int32([[0, 0x33333333, -1]]), "TIFF"), 339, 2, 1),
            np.dstack([np.uint8([[0, 51, 255]])] * 3),
            0,
            numbers,
        ),
        "floats to 1": (saved(grey / np.float32(255), "TIFF"), as_rgb, 0, numbers),
        "floats to 255": (saved(grey.astype(np.float32), "TIFF"), as_rgb, 0, numbers),
        "32-bit TIFF": (saved(deep.astype(np.int32), "TIFF"), as_rgb, 0, numbers),
        "floats of any range": (
            saved(np.float32([[-10, 0, 40, np.nan, np.inf]]), "TIFF"),
            np.dstack([np.uint8([[0, 51, 255, 0, 255]])] * 3),
            0,
            numbers,
        ),
    }


REPAIRED = repairable()


@pytest.mark.parametrize(("data", "expected", "tolerance", "repair"), REPAIRED.values(), ids=REPAIRED)
def test_the_rest_is_repaired_and_reported(check, data, expected, tolerance, repair):
    prepared = check(data, expected, tolerance)
    assert repair in prepared.repairs
    assert prepared.format == ("jpeg" if tolerance and "TIFF" not in repair else "png")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_every_orientation_ends_upright(check, format, orientation):
    shot, tags = pictures.as_shot(scene(), orientation), pictures.exif(orientation)
    if format == "HEIF":
        stream = io.BytesIO()
        pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(shot)).save(
            stream, exif=tags, quality=90
        )
        data = stream.getvalue()
    else:
        data = saved(shot, format, exif=tags, **({} if format == "TIFF" else {"quality": 95}))
    prepared = check(data, scene(), tolerance=3)
    assert prepared.geometry.source == (48, 64)
    assert "EXIF rotation applied" in prepared.repairs or format == "HEIF"


PNG_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize(("colour", "depth"), [(c, depth) for c in PNG_DEPTHS for depth in PNG_DEPTHS[c]])
def test_every_kind_of_png(check, colour, depth, keyed, interlaced):
    count = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour]
    samples = np.random.default_rng(0).integers(0, 1 << depth, (11, 3, count))
    samples[1, 0] = samples[0, 0] ^ 1  # Only all the bits together tell this from the transparent colour.
    values = samples >> 8 if depth == 16 else samples * (255 // ((1 << depth) - 1))
    rgba, extra = np.full((11, 3, 4), 255), []
    if colour == 3:
        palette = noise(1 << depth, 4)
        extra = [(b"PLTE", palette[:, :3].tobytes()), (b"tRNS", palette[:, 3].tobytes())][: 1 + keyed]
        rgba[..., : 3 + keyed] = palette[samples[..., 0], : 3 + keyed]
    elif count in (2, 4):
        rgba[..., :3], rgba[..., 3] = values[..., :-1], values[..., -1]
    else:
        rgba[..., :3] = values
        if keyed:
            extra = [(b"tRNS", samples[0, 0].astype(">u2").tobytes())]
            rgba[(samples == samples[0, 0]).all(axis=2), 3] = 0
    prepared = check(plain_png(samples, depth, colour, *extra, interlaced=interlaced), over_white(rgba))
    assert bool(prepared.repairs) == (depth == 16 or keyed or count in (2, 4))


def test_the_longest_png_that_is_kept_is_tensorflows_longest(tf, seen):
    longest, longer = (saved(np.zeros((1, width), np.uint8), "PNG") for width in (1_000_000, 1_000_001))
    assert seen(prepare_file(longest, Recipe(channels=1))).shape == (1, 1_000_000, 1)
    assert isinstance(prepare_file(longer, Recipe(channels=1)), Rejected)
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.io.decode_png(longer)


def test_a_progressive_jpeg_is_kept_only_while_decoders_agree_on_it(seen):
    whole = KEPT["progressive"]
    scans = [found.start() for found in re.finditer(b"\xff\xda", whole)]
    for end in scans[1:]:
        prepared = prepare_file(whole[:end] + b"\xff\xd9", Recipe())
        assert prepared.repairs == (REWRITTEN,)
        seen(prepared)
    assert len(scans) > 5


def judge_all(tf, files):
    """Count what became of damaged files, having TensorFlow decode all that were not rejected."""
    outcomes = Counter()
    for data in files:
        prepared = prepare_file(data, Recipe(), max_pixels=100_000)
        raw = prepare_file(data, Recipe(), raw=True, max_pixels=100_000)
        if isinstance(prepared, Rejected):
            assert isinstance(raw, Rejected)
            outcomes["rejected"] += 1
            continue
        assert raw.repairs == prepared.repairs  # The quick check finds all that a full decode does.
        pixels = tf.io.decode_jpeg(prepared.data, 3, dct_method="INTEGER_ACCURATE").numpy()
        assert pixels.shape == (raw.height, raw.width, 3)
        assert np.array_equal(decode(prepared.data, 3), pixels)
        assert prepared.format == "jpeg" or pixels.tobytes() == raw.data
        outcomes["kept" if prepared.data == data else "repaired"] += 1
    return outcomes


@pytest.mark.parametrize("kind", ["baseline", "progressive", "grey", "4:2:2 with restarts"])
def test_no_damaged_jpeg_gets_past_that_tensorflow_refuses(tf, kind):
    seeded = random.Random(kind)
    outcomes = judge_all(tf, (pictures.damaged(KEPT[kind], seeded) for _ in range(600)))
    assert outcomes["rejected"] > 300
    assert outcomes["kept"] > 20


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_no_damaged_png_gets_past_that_tensorflow_refuses(tf, mode):
    data, seeded = (
        saved(Image.fromarray(scene(9, 13)).convert(mode), "PNG", dpi=(72, 72)),
        random.Random(mode),
    )
    harms = (pictures.damaged, pictures.malformed_png, pictures.malformed_png)
    outcomes = judge_all(tf, (harm(data, seeded) for harm in harms * 200))
    assert min(outcomes["rejected"], outcomes["repaired"], outcomes["kept"]) > 20


def test_every_cut_is_rejected_unless_only_the_end_chunk_is_lost():
    for data, spare in ((JPEG, 0), (KEPT["progressive"], 0), (saved(scene(9, 9), "PNG"), 12)):
        cuts = [prepare_file(data[:length], Recipe()) for length in range(8, len(data) - spare)]
        assert {cut.reason for cut in cuts} == {"truncated"}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("size", "most"), [((64, 64), 1), ((131, 9), 1), ((150, 200), 1), ((224, 333), 2)])
@pytest.mark.parametrize(
    ("filter", "kernel"), [("bilinear", "triangle"), ("bicubic", "keyscubic"), ("lanczos", "lanczos3")]
)
def test_resizing_matches_two_passes_of_scale_and_translate(tf, filter, kernel, size, most, channels):
    pixels = np.vstack([scene(75, 211), noise(75, 211, 3) // 128 * 255])[..., :channels]
    images = pixels[None].astype(np.float32)
    for step in ((150, size[1]), size):
        scale = np.float32(step) / np.float32(images.shape[1:3])
        images = tf.raw_ops.ScaleAndTranslate(
            images=images, size=step, scale=scale, translation=[0, 0], kernel_type=kernel, antialias=True
        )
        images = np.clip(np.floor(images + 0.5), 0, 255)
    differences = distance(resize(pixels, size, filter), images[0])
    assert differences.max() <= most
    assert differences.mean() < 0.2


def test_pngsuite(shared, check):
    files = sorted((shared / "images/pngsuite").glob("*.png"))
    valid = [file for file in files if not file.name.startswith("x")]
    assert (len(valid), len(files)) == (161, 175)
    for file in valid:
        references = shared / "images/pngsuite-pixels"
        scaled = references / f"{file.stem}_to8.json"
        values = np.array(
            json.loads((scaled if scaled.exists() else references / f"{file.stem}.json").read_text())
        )
        rgba = (values >> 8 if values.max() > 255 else values).reshape(*Image.open(file).size[::-1], 4)
        # The references round some 16-bit files, where TensorFlow keeps the high byte.
        tolerance = 1 if file.stem.endswith("g16") else 0
        prepared = check(file.read_bytes(), over_white(rgba), tolerance)
        assert distance(decode(prepared.data, 3), over_white(rgba)).max() <= tolerance, file.name
    for file in set(files) - set(valid):
        assert prepare_file(file.read_bytes(), Recipe()).reason == "corrupt"


def test_real_exif_photos_end_upright(shared, seen):
    files = sorted((shared / "images/exif").glob("*.jpg"))
    assert len(files) == 9
    upright = opened(files[1].read_bytes())
    for tag, file in enumerate(files):
        prepared = prepare_file(file.read_bytes(), Recipe())
        assert prepared.repairs == (("EXIF rotation applied",) if tag > 1 else ())
        assert distance(seen(prepared)[::4, ::4], upright[::4, ::4]).mean() < 5  # Each shows its own number.


def test_real_files_of_every_format(shared, check):
    pillow_heif = pytest.importorskip("pillow_heif")
    files = sorted(file for file in (shared / "images/formats").rglob("*") if file.is_file())
    assert len(files) == 27
    for file in files:
        if file.name == "multipage.tiff":
            assert "3 pages" in prepare_file(file.read_bytes(), Recipe()).detail
            continue
        image = pillow_heif.open_heif(file).to_pillow() if file.suffix == ".heif" else Image.open(file)
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        expected = over_white(np.asarray(ImageOps.exif_transpose(image).convert("RGBA")))
        check(file.read_bytes(), expected, tolerance=1 if "cmyk" in file.name else 0)
