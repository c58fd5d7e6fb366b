"""No band or page of a TIFF is dropped, or taken for alpha, without evidence."""

import io
import random
import sys

import numpy as np
import pytest
import tifffile

from tests.support.pictures import as_shot, damaged, noise, over_white, saved, tiff
from tfprep.errors import MissingExtraError
from tfprep.images.glance import glance
from tfprep.images.mask_files import read_mask
from tfprep.images.prepare import Prepared, Rejected, prepare_file
from tfprep.images.recipe import Recipe, ValueRange
from tfprep.images.thumbnails import fingerprint_files

BANDS = noise(7, 9, 5)
DEEP = BANDS.astype(np.uint16) * 16
PLANES = np.moveaxis(DEEP, 2, 0)
GREY = {"photometric": "minisblack"}
FIVE_BANDS = {
    "interleaved": tiff(DEEP, planarconfig="contig", **GREY),
    "planar": tiff(PLANES, planarconfig="separate", **GREY),
    "planar bytes": tiff(np.moveaxis(BANDS, 2, 0), planarconfig="separate", **GREY),
    "tiled with LZW": tiff(DEEP, planarconfig="contig", compression="lzw", tile=(16, 16), **GREY),
    "floats": tiff(PLANES.astype(">f8"), planarconfig="separate", compression="zlib", bigtiff=True, **GREY),
    "pages": tiff(PLANES, **GREY),
    "pages with LZW": tiff(PLANES, compression="lzw", **GREY),
    "ImageJ with one header": tiff(PLANES, imagej=True, truncate=True),
    "volume": tiff(PLANES, volumetric=True, tile=(1, 16, 16), **GREY),
}


def stored(file, bands=None):
    image = prepare_file(file, Recipe(value_range=ValueRange(0, 255 * 16), bands=bands), raw=True)
    if isinstance(image, Rejected):
        return image
    return np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, 3)


@pytest.mark.parametrize("file", FIVE_BANDS.values(), ids=FIVE_BANDS)
def test_bands_are_chosen_or_asked_for(file):
    assert "0 to 4, as in --bands" in stored(file).detail
    assert "0 to 4, as in --bands" in stored(file, (5,)).detail
    assert np.array_equal(stored(file, (4, 0, 2)), BANDS[..., [4, 0, 2]])
    assert np.array_equal(stored(file, (3,)), BANDS[..., [3, 3, 3]])


@pytest.mark.parametrize("numbers", [BANDS, DEEP], ids=["8", "16"])
def test_planar_colour_needs_no_bands(numbers):
    file = tiff(np.moveaxis(numbers[..., :3], 2, 0), photometric="rgb", planarconfig="separate")
    assert np.array_equal(stored(file), BANDS[..., :3])


def test_in_a_stack_of_colour_pictures_a_number_is_a_page():
    pages = noise(3, 7, 9, 3)
    file = tiff(pages, photometric="rgb")
    assert "3 pages" in stored(file).detail == stored(file, (0, 1, 2)).detail
    assert np.array_equal(stored(file, (2,)), pages[2])


def test_a_thumbnail_is_no_page():
    with tifffile.TiffWriter(stream := io.BytesIO()) as writer:
        writer.write(BANDS[..., :3])
        writer.write(BANDS[::2, ::2, :3], subfiletype=1)
    assert np.array_equal(stored(stream.getvalue()), BANDS[..., :3])


@pytest.mark.parametrize("numbers", [BANDS, DEEP], ids=["8", "16"])
def test_a_library_for_arrays_does_not_make_a_fourth_band_alpha(numbers):
    file = tiff(numbers[..., :4])
    assert stored(file).reason == "several bands or pages"
    assert np.array_equal(stored(file, (3, 0, 1)), BANDS[..., [3, 0, 1]])


def test_a_declared_alpha_that_is_nowhere_half_opaque_is_a_band():
    assert stored(saved(BANDS[..., :4] // 2, "TIFF")).reason == "several bands or pages"


@pytest.mark.parametrize("kind", ["unassalpha", "assocalpha", "unspecified"])
def test_a_fourth_band_that_cuts_out_is_alpha(kind):
    shows = BANDS[..., 3:4] > 99
    file = tiff(np.dstack([DEEP[..., :3], shows * np.uint16(65535)]), photometric="rgb", extrasamples=[kind])
    assert np.array_equal(stored(file), over_white(np.dstack([BANDS[..., :3], shows * np.uint8(255)])))


def test_a_constant_fourth_band_holds_nothing():
    file = tiff(
        np.dstack([BANDS[..., :3], BANDS[..., 0] * 0]), photometric="rgb", extrasamples=["unspecified"]
    )
    assert np.array_equal(stored(file), BANDS[..., :3])


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("dtype", ["<u2", ">u2", "<i2", ">i2", "<u4", "<i4", "<f2", "<f4", ">f4", "<f8"])
def test_both_decoders_turn_and_read_every_type(dtype, compression):
    shot = as_shot(BANDS[..., 0], 6).astype(np.uint16) * 16
    tags = [(274, "H", 1, 6)]
    file = tiff(shot.astype(dtype), compression=compression, extratags=tags)
    assert np.array_equal(stored(file)[..., 0], BANDS[..., 0])


def test_only_compressed_bands_need_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    assert np.array_equal(stored(saved(DEEP[..., 0], "TIFF", compression="tiff_lzw"))[..., 0], BANDS[..., 0])
    with pytest.raises(MissingExtraError, match="`tiff` extra"):
        stored(FIVE_BANDS["tiled with LZW"], (0,))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["planar", "tiled with LZW", "pages", "ImageJ with one header"])
def test_damage_never_raises(kind):
    seeded, results = random.Random(kind), set()
    for _ in range(150):
        file = damaged(FIVE_BANDS[kind], seeded)
        results.add(type(prepare_file(file, Recipe(bands=(3, 2, 1)), max_pixels=10_000)))
        fingerprint_files([file], Recipe(), raw=False, max_pixels=10_000)
        read_mask(file, 10_000)
    assert results == {Prepared, Rejected}


def test_a_dim_photo_of_many_bands_is_not_taken_for_a_mask():
    assert not glance(tiff(noise(40, 40, 5).astype(np.uint16), planarconfig="contig", **GREY)).is_mask
