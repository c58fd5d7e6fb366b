"""A value range is found from the values, and turns more than 8 bits into bytes."""

import sys

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.pictures import plain_png, ramp, saved, tiff
from tfprep import UsageError
from tfprep.errors import MissingExtraError
from tfprep.images.prepare import measure_file, prepare_file
from tfprep.images.recipe import Recipe, ValueRange, parse_bands, parse_value_range
from tfprep.images.values import Extent, scaled


@pytest.mark.parametrize("dtype", [np.uint16, np.int32])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_whole_depth_gives_the_high_byte(bits, dtype):
    values = np.arange(2**bits)
    assert np.array_equal(scaled(values.astype(dtype), ValueRange(0, 2**bits - 1)), values >> (bits - 8))


@pytest.mark.filterwarnings("error")
def test_values_outside_the_range_are_clipped_and_nan_is_black():
    values = np.array([-np.inf, -1e308, -1, 0, 1, 1e308, np.inf, np.nan])
    assert scaled(values, ValueRange(-1, 1)).tolist() == [0, 0, 0, 128, 255, 255, 255, 0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (ramp(0, 30000), "0:65535"),
        (ramp(90, 4000), "0:4095"),
        (ramp(100, 240), "0:255"),
        (ramp(0, 20), "0:20"),
        (ramp(29000, 31000), "29000:31000"),
        (ramp(-1024, 3071, np.int16), "-1024:3071"),
        (ramp(0, 0.9, np.float32), "0:1"),
        (ramp(0, 1.1, np.float32), "0:1.1"),
        (ramp(0, 200, np.float64), "0:255"),
        (np.uint16([0, 65535]), "0:65535"),
        (np.uint16([0, 0]), "0:255"),
        (np.int16([-5, -5]), "-5:0"),
        (np.append(ramp(100, 240), np.uint16(65535)), "0:255"),
        (np.append([ramp(100, 4000)] * 9, np.uint16([50000, 61000, 65535])), "0:4095"),
        (np.append(ramp(0, 50), np.uint16([2000, 4000] * 9)), "0:4095"),
        (np.uint16([0, 1000, 1001, 4000]), "0:4095"),
        (np.append(ramp(0, 0.9, np.float32), np.float32([-3e38, np.nan, np.inf])), "0:1"),
    ],
    ids=lambda it: it if isinstance(it, str) else it.dtype.name,
)
def test_the_range_that_values_give(values, expected):
    assert str(Extent.of(values).value_range()) == expected


@given(st.lists(st.lists(st.integers(-40, 40), min_size=20), min_size=1))
def test_the_extent_does_not_depend_on_how_the_values_are_divided(pieces):
    whole = np.array([value for piece in pieces for value in piece], np.int64)
    assert Extent.joined(Extent.of(np.array(piece, np.int64)) for piece in pieces) == Extent.of(whole)


VALUES = ramp(0, 4095)


@pytest.mark.parametrize(
    "file",
    [
        saved(VALUES, "PNG"),
        plain_png(np.dstack([VALUES] * 3), 16, 2),
        saved(VALUES, "TIFF", compression="tiff_lzw"),
        tiff(np.dstack([VALUES] * 3), byteorder=">"),
        saved(VALUES, "JPEG2000"),
        saved(VALUES, "PPM"),
        b"P5 20 20 4095\n" + VALUES.astype(">u2").tobytes(),
    ],
    ids=["PNG", "colour PNG", "TIFF", "colour TIFF", "JPEG 2000", "Netpbm", "Netpbm of 12 bits"],
)
def test_the_range_speaks_of_the_values_in_the_file(file):
    assert measure_file(file, None, 400).span == (0, 4095)
    stored = prepare_file(file, Recipe(channels=1, value_range=ValueRange(0, 4095)), raw=True)
    assert stored.data == (VALUES >> 4).astype(np.uint8).tobytes()


def test_files_of_8_bits_ignore_the_range():
    file = saved(ramp(0, 255, np.uint8), "PNG")
    assert prepare_file(file, Recipe(value_range=ValueRange(1000, 2000))).data == file
    assert measure_file(file, None, 400) is None


def test_only_an_image_that_scaling_makes_blank_is_rejected():
    recipe = Recipe(value_range=ValueRange(0, 65535))
    assert "from 100 to 240" in prepare_file(saved(ramp(100, 240), "PNG"), recipe).detail
    assert prepare_file(tiff(np.full((2, 2), np.nan, np.float32)), recipe).reason == "blank in 8 bits"
    assert prepare_file(saved(ramp(100, 100), "PNG"), recipe).format == "png"


@pytest.mark.parametrize("text", ["", "5", "5:5", "9:1", "a:b", "0:inf", "nan:1", "1:2:3"])
def test_bad_ranges(text):
    with pytest.raises(UsageError, match="--value-range"):
        parse_value_range(text)


@pytest.mark.parametrize("text", ["", "0,1", "-1", "red", "0,1,2,3"])
def test_bad_bands(text):
    with pytest.raises(UsageError, match="--bands"):
        parse_bands(text)


COLOURS = np.dstack([VALUES, VALUES[::-1], VALUES // 2])


def jpeg_2000(values, **options):
    return imagecodecs.jpeg2k_encode(values, reversible=True, **options)


@pytest.mark.parametrize(
    "file",
    [
        jpeg_2000(COLOURS),
        jpeg_2000(COLOURS, codecformat="j2k", bitspersample=12),
        b"P6 20 20 65535\n" + COLOURS.astype(">u2").tobytes(),
        b"P6\n# a comment\n20 20\n4095\n" + COLOURS.astype(">u2").tobytes(),
        b"P3 20 20 4095\n" + " ".join(map(str, COLOURS.ravel())).encode(),
    ],
    ids=["JPEG 2000", "codestream of 12 bits", "Netpbm", "Netpbm of 12 bits", "Netpbm as text"],
)
def test_deep_colour_follows_the_range(file):
    recipe = Recipe(value_range=ValueRange(0, 4095))
    assert measure_file(file, None, 400).span == (0, 4095)
    assert prepare_file(file, recipe, raw=True).data == (COLOURS >> 4).astype(np.uint8).tobytes()
    assert prepare_file(file[:-200], recipe).reason in ("truncated", "corrupt")


def test_a_deep_jpeg_2000_is_put_on_white():
    alpha = np.full((20, 20), 0xFFFF, np.uint16)
    alpha[:10] = 0
    file = jpeg_2000(np.dstack([COLOURS, alpha]))
    expected = (COLOURS >> 4).astype(np.uint8)
    expected[:10] = 255
    assert prepare_file(file, Recipe(value_range=ValueRange(0, 4095)), raw=True).data == expected.tobytes()


def test_only_deep_colour_in_a_jpeg_2000_needs_the_extra(monkeypatch):
    colour = jpeg_2000(COLOURS)
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    assert measure_file(saved(VALUES, "JPEG2000"), None, 400).span == (0, 4095)
    with pytest.raises(MissingExtraError, match="tiff"):
        measure_file(colour, None, 400)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_the_infrared_of_a_jpeg_2000_is_not_taken_for_alpha(dtype):
    bands = (np.dstack([COLOURS, VALUES]) >> 4).astype(dtype)
    assert "--bands" in prepare_file(jpeg_2000(bands, codecformat="j2k"), Recipe()).detail


def test_the_alpha_that_a_jpeg_2000_declares_may_be_soft():
    grey_and_alpha = np.dstack([np.zeros((20, 20), np.uint8), ramp(0, 255, np.uint8)])
    stored = prepare_file(saved(grey_and_alpha, "JPEG2000"), Recipe(channels=1), raw=True)
    assert stored.data == (255 - grey_and_alpha[..., 1]).tobytes()
