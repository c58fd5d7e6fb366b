"""A mask file gives its values or a rejection, and sharp masks are never taken for blurred."""

import random

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.support.masks import bands, paletted, png
from tests.support.pictures import damaged, plain_png, saved, tiff
from tfprep.images.mask_files import MaskFile, read_mask
from tfprep.images.prepare import Rejected

MAX_PIXELS = 10**6


def shapes(seed):
    """A mask of overlapping discs and thin lines, with ids up to 150."""
    choose = random.Random(seed).randrange
    mask = Image.new("L", (96, 96))
    for _ in range(choose(3, 12)):
        left, top = choose(70), choose(70)
        ImageDraw.Draw(mask).ellipse((left, top, left + choose(8, 40), top + choose(8, 40)), choose(9, 151))
    ImageDraw.Draw(mask).line([choose(96) for _ in range(6)], choose(151))
    return mask


@pytest.mark.parametrize("filter", ["NEAREST", "BILINEAR", "BICUBIC", "LANCZOS"])
def test_only_a_smooth_resize_counts_as_blurring(filter):
    resized = (
        shapes(seed).resize((side, side), Image.Resampling[filter])
        for seed in range(10)
        for side in (70, 130)
    )
    assert {read_mask(png(mask), MAX_PIXELS).is_blurred() for mask in resized} == {filter != "NEAREST"}


@pytest.mark.parametrize(
    ("data", "detail"),
    [
        (saved(bands(0, 0.5, dtype=np.float32), "TIFF"), "whole numbers"),
        (saved(bands(0, -1, -2, dtype=np.int32), "TIFF"), "whole numbers"),
        (saved(bands(0), "TIFF", save_all=True, append_images=[Image.new("L", (32, 24))]), "several frames"),
        (plain_png(np.ones((2, 2, 3), np.uint16), 16, 2), "16 bits"),
        (png(np.zeros((1001, 1000), np.uint8)), "--max-pixels"),
    ],
    ids=["fractions", "negative", "pages", "deep colour", "huge"],
)
def test_values_that_cannot_be_ids_are_refused(data, detail):
    assert detail in read_mask(data, MAX_PIXELS).detail


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow remarks on damaged TIFF tags.
def test_a_damaged_mask_never_raises():
    ids, chance = bands(0, 1, 2), random.Random(0)
    files = [saved(ids, format) for format in ("PNG", "TIFF", "BMP", "JPEG", "PPM")]
    files += [paletted(ids, [(9, 0, 0), (0, 9, 0)], format) for format in ("PNG", "GIF", "TIFF", "BMP")]
    outcomes = {type(read_mask(damaged(file, chance), MAX_PIXELS)) for file in files for _ in range(40)}
    assert outcomes == {MaskFile, Rejected}


@pytest.mark.parametrize(("mark", "dtype"), [(-1, np.int16), (-9999, np.int32), (np.nan, np.float32)])
def test_a_mark_for_no_data_is_ignore(mark, dtype):
    assert read_mask(tiff(np.array([[0, 1, mark, mark]], dtype)), 99).stored.tolist() == [[0, 1, 255, 255]]
    for unclear in [0, 300, mark], [0, -5, mark]:
        assert "whole numbers" in read_mask(tiff(np.array([unclear], dtype)), 99).detail
