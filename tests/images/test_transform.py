"""The recipe on pixels, with Pillow as the reference."""

import random
import sys
import threading
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.pictures import distance, noise, over_white
from tfprep.images import resize as resizing
from tfprep.images.geometry import Window, is_at_short_side, plan_geometry
from tfprep.images.recipe import Recipe
from tfprep.images.resize import INTAKE, RGBX, Resizer, lent_resizer, resize, run
from tfprep.images.transform import apply_recipe

sizes = st.tuples(st.integers(1, 90), st.integers(1, 90))


@given(sizes, sizes, st.sampled_from([1, 3]), st.sampled_from(["bilinear", "bicubic", "lanczos"]))
def test_resizing_is_within_one_level_of_pillows_two_passes(source, size, channels, filter):
    pixels, kernel = noise(*source, channels), Image.Resampling[filter.upper()]
    image = Image.fromarray(pixels if channels == 3 else pixels[..., 0])
    expected = image.resize((size[1], source[0]), kernel).resize(size[::-1], kernel)
    assert distance(resize(pixels, size, filter), np.atleast_3d(expected)).max() <= 1


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(7, 5), (61, 77), (224, 224)])
def test_simd_gives_the_pixels_of_plain_code(size, channels, monkeypatch):
    simd = pytest.importorskip("cykooz_resizer")

    plain = simd.rust_lib.RustResizer()
    plain.set_cpu_extensions(simd.CpuExtensions.none.value)
    made = []
    pixels = noise(150, 333, channels)
    with_simd = resize(pixels, size, "bilinear")
    monkeypatch.setattr(resizing, "_idle_resizers", threading.local())
    monkeypatch.setattr(simd.rust_lib, "RustResizer", lambda: made.append(plain) or plain)
    assert np.array_equal(resize(pixels, size, "bilinear"), with_simd)
    assert made


def resized_as_bytes(pixels, size):
    """The SIMD resizer's interface for bytes, whose pixels the released shards hold."""
    simd = pytest.importorskip("cykooz_resizer")
    height, width, channels = pixels.shape
    kind = simd.PixelType.U8 if channels == 1 else simd.PixelType.U8x3
    image = simd.ImageData(width, height, kind, pixels.tobytes())
    for step in (size[1], height), size[::-1]:
        source, image = image, simd.ImageData(*step, kind)
        simd.Resizer().resize(
            source, image, simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType.bilinear))
        )
    return np.frombuffer(image.get_buffer(), np.uint8).reshape(*size, channels)


@pytest.mark.parametrize("channels", [1, 3, RGBX])
@pytest.mark.parametrize("kept_bytes", [1000, 1_000_000])
def test_crops_planned_together_equal_copies_resized_alone(channels, kept_bytes, monkeypatch):
    monkeypatch.setattr(resizing, "_KEPT_BYTES", kept_bytes)
    rng, resizer, cases = random.Random(channels), Resizer("bilinear"), []
    for seed in range(300):
        sides = rng.randint(1, 30), rng.randint(1, 30)
        pixels = noise(*sides, channels, seed=seed)[:: rng.choice([1, 1, -1])]
        top, left = (rng.choice([0, rng.randrange(side)]) for side in sides)
        crop = Window(top, left, rng.randint(1, sides[0] - top), rng.randint(1, sides[1] - left))
        size, mirror = (rng.randint(1, 20), rng.randint(1, 20)), rng.random() < 0.5
        fenced = np.full((3, *size, min(channels, 3)), 7, np.uint8)
        expected = fenced.copy()
        expected[1] = resized_as_bytes(pixels[crop.slices][..., :3], size)[:, :: -1 if mirror else 1]
        cases.append((resizer.steps(pixels, crop, fenced[1], mirror=mirror), fenced, expected))
    for steps, fenced, expected in cases:
        run(steps)
        assert np.array_equal(fenced, expected)


@pytest.mark.parametrize("channels", [1, 3])
def test_without_the_simd_resizer_pillow_gives_its_pixels_to_within_one(channels, monkeypatch):
    pixels = noise(150, 333, channels)
    usual = resize(pixels, (61, 77), "bilinear")
    monkeypatch.setattr(resizing, "_idle_resizers", threading.local())
    monkeypatch.setitem(sys.modules, "cykooz_resizer", None)
    monkeypatch.setattr(resizing, "_has_simd_resizer", resizing._has_simd_resizer.__wrapped__)
    assert distance(resize(pixels, (61, 77), "bilinear"), usual).max() <= 1


@pytest.mark.parametrize(
    "fault", [lambda *stages: None, lambda *stages: 1 / 0], ids=["no pixels", "an error"]
)
def test_the_simd_resizer_is_trusted_only_if_it_agrees_with_pillow(fault, monkeypatch):
    pytest.importorskip("cykooz_resizer")
    assert resizing._has_simd_resizer.__wrapped__()
    monkeypatch.setattr(resizing._Simd, "step", lambda *stages: fault)
    assert not resizing._has_simd_resizer.__wrapped__()


@pytest.mark.parametrize(("side", "is_kept"), [(300, True), (2000, False)])
def test_a_thread_keeps_its_resizer_but_not_the_memory_of_a_large_image(side, is_kept):
    with lent_resizer("bilinear") as first, lent_resizer("bilinear") as nested:
        assert nested is not first
        run(first.steps(np.zeros((side, side, 3), np.uint8), Window(0, 0, side, side), noise(8, 8, 3)))
        memory = weakref.ref(first.scratch(INTAKE, side, side, RGBX).base)
    with lent_resizer("bilinear") as later:
        assert later is first
    assert (memory() is not None) == is_kept


@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "lanczos"])
def test_mirroring_before_a_resize_equals_mirroring_after_it(filter):
    resizer, mirrored = Resizer(filter), np.empty((4, 224, 3), np.uint8)
    for width in range(1, 700):
        pixels = noise(4, width, 3, seed=width)
        run(resizer.steps(pixels, Window(0, 0, 4, width), mirrored, mirror=True))
        assert np.array_equal(mirrored, resize(pixels, (4, 224), filter)[:, ::-1])


def test_crop_takes_the_centre():
    pixels = noise(4, 10, 3)
    assert np.array_equal(apply_recipe(pixels, Recipe(size=(4, 4), fit="crop")), pixels[:, 3:7])


@pytest.mark.parametrize("grey", [0, 114])
def test_pad_centres_on_its_grey(grey):
    pixels = noise(4, 10, 3)
    expected = np.pad(pixels, [(3, 3), (0, 0), (0, 0)], constant_values=grey)
    assert np.array_equal(apply_recipe(pixels, Recipe((10, 10), "pad", pad_value=grey)), expected)


@pytest.mark.parametrize(
    ("source", "resized"),
    [
        ((480, 640), (800, 1066)),
        ((1080, 1920), (750, 1333)),
        ((1242, 375), (1333, 402)),
        ((329, 854), (514, 1332)),
        ((500, 1334), (500, 1334)),
        ((8000, 1), (1333, 1)),  # DETR's processor gives a width of 0, and fails.
    ],
)
def test_a_limit_on_the_longer_side_gives_the_sizes_of_detrs_processor(source, resized):
    assert plan_geometry(Recipe(short_side=800, max_side=1333), source).canvas == resized


@given(sizes, st.integers(1, 40), st.none() | st.integers(0, 40))
def test_a_short_side_knows_its_own_results(source, side, margin):
    recipe = Recipe(short_side=side, max_side=None if margin is None else side + margin)
    assert is_at_short_side(recipe, plan_geometry(recipe, source).canvas)
    assert not is_at_short_side(recipe, (side + 1, side + 1))


def test_white_comes_before_grey_and_both_before_resizing():
    pixels = noise(300, 400, 4)
    grey = np.atleast_3d(Image.fromarray(over_white(pixels)).convert("L"))
    assert np.array_equal(apply_recipe(pixels, Recipe(channels=1)), grey)
    small = apply_recipe(pixels, Recipe(size=(9, 9), channels=1))
    assert np.array_equal(small, resize(grey, (9, 9), "bilinear"))


@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("source", [(2, 900), (900, 2), (30, 4000), (4001, 30)])
def test_the_centre_of_a_strip_is_that_of_the_whole_resized(source, filter):
    pixels, recipe = noise(*source, 3), Recipe((7, 9), filter=filter, short_side=10)
    paste = plan_geometry(recipe, source).paste
    whole = resize(pixels, paste[2:], filter)
    centre = whole[Window(-paste.top, -paste.left, 7, 9).slices]
    assert distance(apply_recipe(pixels, recipe), centre).max() <= 1


def test_a_tall_strip_that_is_stretched_has_its_height_resized_first():
    pixels = noise(900, 2, 3)
    image = Image.fromarray(pixels).resize((2, 20), Image.Resampling.BICUBIC)
    expected = image.resize((20, 20), Image.Resampling.BICUBIC)
    assert np.array_equal(apply_recipe(pixels, Recipe((20, 20), filter="bicubic")), expected)
