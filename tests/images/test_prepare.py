"""What is rejected and why, how the encoding is chosen, and what a host program is spared."""

import io
import random
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from tests.support import pictures
from tests.support.pictures import jpeg_claiming, noise, opened, png_header, png_of, saved, scene
from tfprep.errors import DataError, MissingExtraError
from tfprep.images import other_formats, prepare
from tfprep.images.prepare import FilePreparer, Prepared, Rejected, prepare_file, prepare_pixels
from tfprep.images.recipe import DEFAULT_MAX_PIXELS, Recipe

JPEG = saved(noise(64, 64, 3), "JPEG")
PNG = saved(noise(32, 32, 3), "PNG")
WAYS = [(Recipe(), False), (Recipe(), True), (Recipe(size=(8, 8), channels=1), False)]


def png_claiming(height, width):
    return png_of([png_header(height, width), (b"IDAT", zlib.compress(bytes(9))), (b"IEND", b"")])


BAD = {
    "no bytes": (b"", "empty file"),
    "zeros": (bytes(4096), "zero-filled"),
    "text": (b"BMW owners' club\n" * 9, "not an image"),
    "web page": (b"\n<!DOCTYPE HTML><html><svg></svg>", "not an image"),
    "SVG": (b'<?xml version="1.0"?>\n<svg/>', "unsupported image format"),
    "PostScript": (saved(scene(), "EPS"), "unsupported image format"),
    "12-bit JPEG": (jpeg_claiming(JPEG, bits=12, frame_type=0xC1), "unsupported image format"),
    "hierarchical JPEG": (jpeg_claiming(JPEG, frame_type=0xC5), "unsupported image format"),
    "JPEG of no height": (jpeg_claiming(JPEG, size=(0, 64)), "corrupt"),
    "JPEG cut in its header": (JPEG[:100], "truncated"),
    "half a JPEG": (JPEG[:1500], "truncated"),
    "JPEG without its end": (JPEG[:-2], "truncated"),
    "half a JPEG with an end": (JPEG[:1500] + JPEG[-2:], "corrupt"),
    "the same behind a harmless warning": (JPEG[:20] + b"junk" + JPEG[20:1500] + JPEG[-2:], "corrupt"),
    "JPEG with a repeated stretch": (JPEG[:2000] + JPEG[1000:], "corrupt"),
    "JPEG that ends in zeros": (JPEG[:1500].ljust(len(JPEG), b"\0"), "zero-filled"),
    "JPEG with a hole": (JPEG[:1000] + bytes(1000) + JPEG[2000:], "zero-filled"),
    "JPEG with zeros up to its end": (JPEG[:1500] + bytes(9000) + JPEG[-2:], "zero-filled"),
    "half an oddly sampled JPEG": (pictures.ODDLY_SAMPLED_JPEG[:-9], "truncated"),
    "half a lossless JPEG": (pictures.lossless_jpeg(noise(9, 9))[:-30], "truncated"),
    "PNG cut in its header": (PNG[:20], "truncated"),
    "half a PNG": (PNG[:1500], "truncated"),
    "PNG that ends in zeros": (PNG[:1500].ljust(len(PNG), b"\0"), "zero-filled"),
    "PNG with a flipped bit": (PNG[:900] + bytes([PNG[900] ^ 1]) + PNG[901:], "corrupt"),
    "PNG with too few rows": (png_claiming(9, 9), "corrupt"),
    "PNG sent as text": (PNG.replace(b"\r\n", b"\n"), "corrupt"),
    "half a BMP": (saved(scene(), "BMP")[:4000], "truncated"),
    "half a GIF": (saved(scene(), "GIF")[:2000], "truncated"),
    "half a TIFF": (saved(scene(), "TIFF")[:4000], "truncated"),
    "half a WebP": (saved(noise(64, 64, 3), "WEBP")[:900], "truncated"),
    "huge JPEG": (jpeg_claiming(JPEG, size=(60_000, 60_000)), "over the pixel limit"),
    "huge PNG": (png_claiming(2**31 - 1, 2**31 - 1), "over the pixel limit"),
    "huge Netpbm": (b"P5 99999 99999 255\n...", "over the pixel limit"),
}


@pytest.mark.parametrize(("data", "reason"), BAD.values(), ids=BAD)
def test_a_bad_file_has_one_reason_whatever_the_recipe(data, reason):
    for recipe, raw in WAYS:
        assert prepare_file(data, recipe, raw=raw).reason == reason


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "GIF", "WEBP"])
def test_the_pixel_limit_is_exact_and_names_its_flag(format):
    data = saved(scene(10, 20), format)
    assert isinstance(prepare_file(data, Recipe(), max_pixels=200), Prepared)
    detail = "10 x 20 is more than 199 pixels; raise --max-pixels to take it"
    assert prepare_file(data, Recipe(), max_pixels=199) == Rejected("over the pixel limit", detail)


@pytest.mark.parametrize("data", [jpeg_claiming(JPEG, size=(12_000, 16_000)), png_claiming(1, 1_000_001)])
def test_a_size_that_tensorflow_refuses_is_rejected_from_the_header(data):
    rejected = prepare_file(data, Recipe())
    assert rejected.reason == "too large for TensorFlow"
    assert "--max-side" in rejected.detail


@pytest.mark.parametrize(
    ("samples", "depth", "colour", "extra", "interlaced", "has_pattern"),
    [
        (1, 8, 0, [], False, True),
        (3, 8, 2, [(b"gAMA", (45455).to_bytes(4))], True, True),
        (1, 4, 3, [(b"PLTE", bytes(range(48)))], False, True),
        (1, 8, 0, [(b"tRNS", b"\0\7")], False, False),
        (2, 8, 4, [], False, False),
    ],
    ids=["grey", "interlaced", "palette", "colour key", "alpha"],
)
def test_pngs_like_the_first_get_the_verdict_that_they_get_alone(
    monkeypatch, samples, depth, colour, extra, interlaced, has_pattern
):
    def file(pixels):
        return pictures.plain_png(pixels, depth, colour, *extra, interlaced=interlaced)

    sound = [file(np.full((20, 20, samples), 255)), *(file(noise(20, 20, samples, seed=n)) for n in range(3))]
    rng = random.Random(0)
    harmed = [harm(sound[1], rng) for _ in range(300) for harm in (pictures.damaged, pictures.malformed_png)]
    expected = [prepare_file(data, Recipe()) for data in [*sound, *harmed]]
    opened, open_image = [], prepare.open_image
    monkeypatch.setattr(prepare, "open_image", lambda data, _: opened.append(data) or open_image(data))
    preparer = FilePreparer(Recipe(), raw=False, max_pixels=DEFAULT_MAX_PIXELS)
    assert list(map(preparer, sound)) == expected[: len(sound)]
    assert expected[0].data == sound[0]
    assert opened == (sound[:1] if has_pattern else sound)
    assert list(map(preparer, harmed)) == expected[len(sound) :]


def test_an_array_too_long_for_its_format_is_an_error():
    with pytest.raises(DataError, match="1 x 70,000 pixels as jpeg"):
        prepare_pixels(np.zeros((1, 70_000, 1), np.uint8), Recipe(encoding="jpeg"))


@pytest.mark.parametrize(
    ("format", "options", "stored"),
    [
        ("JPEG", {}, "jpeg"),
        ("WEBP", {}, "jpeg"),
        ("AVIF", {}, "jpeg"),
        ("TIFF", {"compression": "jpeg"}, "jpeg"),
        ("PNG", {}, "png"),
        ("WEBP", {"lossless": True, "exif": pictures.exif(1)}, "png"),
        ("WEBP", {"lossless": True, "save_all": True, "append_images": [Image.new("RGB", (64, 48))]}, "png"),
        ("TIFF", {"compression": "tiff_lzw"}, "png"),
        ("GIF", {}, "png"),
        ("BMP", {}, "png"),
    ],
)
def test_auto_keeps_lossless_sources_lossless(format, options, stored):
    prepared = prepare_file(saved(scene(), format, **options), Recipe(max_side=32))
    assert (prepared.format, prepared.height, prepared.width) == (stored, 24, 32)
    assert prepared.data.startswith(b"\x89PNG" if stored == "png" else b"\xff\xd8")


def test_auto_tells_lossless_heif_from_lossy():
    heif = pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(scene()))
    lossy, lossless = io.BytesIO(), io.BytesIO()
    heif.save(lossy)
    heif.save(lossless, quality=-1, chroma=444, matrix_coefficients=0)
    assert prepare_file(lossy.getvalue(), Recipe()).format == "jpeg"
    assert np.array_equal(opened(prepare_file(lossless.getvalue(), Recipe()).data), scene())


def test_an_encoding_that_is_asked_for_is_given_and_is_no_repair():
    as_png = prepare_file(JPEG, Recipe(encoding="png"))
    assert (as_png.format, as_png.repairs) == ("png", ())
    assert np.array_equal(opened(as_png.data), opened(JPEG))
    assert prepare_file(PNG, Recipe(encoding="png")).data == PNG
    sizes = [len(prepare_file(JPEG, Recipe(encoding="jpeg", quality=q)).data) for q in (20, 95, 100)]
    assert sizes[0] < len(JPEG) < sizes[1] < sizes[2]


@pytest.mark.parametrize("recipe", [Recipe(size=(64, 64), fit="crop"), Recipe(max_side=64, quality=10)])
def test_a_recipe_that_changes_nothing_keeps_the_bytes(recipe):
    assert prepare_file(JPEG, recipe).data == JPEG


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_an_array_is_stored_as_its_png_would_be(channels):
    pixels, recipe = noise(9, 14, channels), Recipe(size=(6, 6), fit="pad")
    for raw in (False, True):
        from_file = prepare_file(saved(pixels.squeeze(), "PNG"), recipe, raw=raw)
        assert prepare_pixels(pixels, recipe, raw=raw) == from_file
    assert (from_file.format, len(from_file.data)) == ("raw", 6 * 6 * 3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["AVIF", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "WEBP"])
def test_damage_to_other_formats_never_raises(format):
    data, seeded = saved(scene(12, 16), format), random.Random(0)
    results = [prepare_file(pictures.damaged(data, seeded), Recipe(), max_pixels=10_000) for _ in range(150)]
    assert {type(result) for result in results} == {Prepared, Rejected}


def test_a_bug_is_not_a_bad_image(monkeypatch):
    monkeypatch.setattr(other_formats, "on_white", lambda pixels: int("a bug"))
    with pytest.raises(ValueError, match="a bug"):
        prepare_file(saved(scene(), "BMP"), Recipe())


def test_heif_without_its_extra_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(MissingExtraError, match="pip install"):
        prepare_file(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", Recipe())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP", "GIF"])
def test_the_hosts_pillow_settings_are_neither_felt_nor_changed(format, monkeypatch):
    data = saved(scene(), format, exif=pictures.exif(6))
    expected = prepare_file(data, Recipe(), raw=True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert prepare_file(data, Recipe(), raw=True) == expected
    assert prepare_file(data[: len(data) // 2], Recipe(), raw=True).reason == "truncated"
    assert (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES) == (10, True)


def test_everyday_files_and_postscript_never_load_pillow():
    script = f"""
import sys
from tfprep.images.prepare import prepare_file
from tfprep.images.recipe import DEFAULT_MAX_PIXELS, Recipe
assert prepare_file({JPEG!r}, Recipe()).format == "jpeg"
assert prepare_file({PNG!r}, Recipe()).format == "png"
assert prepare_file(b"%!PS-Adobe-3.0 EPSF-3.0", Recipe()).detail.startswith("PostScript")
assert "PIL" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_damaged_tiff_prints_nothing(capfd):
    data = bytearray(saved(scene(), "TIFF", compression="tiff_adobe_deflate"))
    data[8:40] = bytes(32)
    assert prepare_file(bytes(data), Recipe()).reason == "corrupt"
    assert capfd.readouterr().err == ""
