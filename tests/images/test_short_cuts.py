"""Each short cut gives what the general decoder gives, or declines."""

import random
import zlib

import numpy as np
import pytest

from tests.support.pictures import distance, noise, plain_png, png_header, png_of, png_with, saved, scene
from tfprep.errors import DataError
from tfprep.images.augment import Augmentation
from tfprep.images.decode import decode
from tfprep.images.geometry import Geometry, Window
from tfprep.images.jpeg_parts import JpegFrame
from tfprep.images.png_block import decode_block
from tfprep.images.recipe import Recipe
from tfprep.images.resize import Resizer, run
from tfprep.images.transform import paint_steps


def filtered_png(rng, height, width, colour, samples):
    """Random rows with random filters, so that first rows refer to the row above as well."""
    rows = (bytes([rng.randrange(5)]) + rng.randbytes(width * samples) for _ in range(height))
    stream = zlib.compress(b"".join(rows))
    return png_of([png_header(height, width, 8, colour), (b"IDAT", stream), (b"IEND", b"")])


def damaged(rng, data):
    at = rng.randrange(len(data))
    return rng.choice(
        [data[:at], data[:at] + rng.randbytes(1) + data[at + 1 :], data[:at] + data[at + rng.randrange(40) :]]
    )


@pytest.mark.parametrize(("colour", "samples"), [(0, 1), (4, 2), (2, 3), (6, 4)])
@pytest.mark.parametrize("extra", [[], [(b"gAMA", (45455).to_bytes(4))]])
def test_a_block_of_pngs_has_each_files_pixels(colour, samples, extra):
    rng = random.Random(colour)
    for height, width in (1, 1), (5, 9), (28, 28):
        files = [png_with(filtered_png(rng, height, width, colour, samples), *extra) for _ in range(20)]
        assert np.array_equal(decode_block(files), [decode(file) for file in files])


def test_a_block_with_a_file_of_another_kind_is_declined():
    usual = saved(noise(6, 4), "PNG")
    unknown_filter = [png_header(6, 4, 8, 0), (b"IDAT", zlib.compress(b"\5" * 30)), (b"IEND", b"")]
    short = [png_header(6, 4, 8, 0), (b"IDAT", zlib.compress(bytes(25))), (b"IEND", b"")]
    for other in (
        saved(noise(4, 6), "PNG"),
        saved(noise(6, 4), "JPEG"),
        plain_png(noise(6, 4, 1), 16, 0),
        plain_png(noise(6, 4, 1), 8, 0, interlaced=True),
        plain_png(noise(6, 4, 1), 8, 3, (b"PLTE", noise(768).tobytes())),
        png_of(unknown_filter),
        png_of(short),
        b"",
    ):
        assert decode_block([usual, other]) is None
        assert decode_block([other, usual]) is None
        assert (block := decode_block([other, other])) is None or np.array_equal(block[1], decode(other))


def test_a_block_with_a_damaged_png_is_declined():
    rng = random.Random(0)
    sound = filtered_png(rng, 4, 4, 0, 1)
    for bad in {damaged(rng, sound) for _ in range(500)} - {sound}:
        assert decode_block([sound, bad]) is None


def painted(pixels, geometry):
    canvas = np.empty((*geometry.canvas, 3), np.uint8)
    run(paint_steps(pixels, Resizer("bilinear"), geometry, canvas))
    return canvas


def decoded(part):
    pixels = np.empty(part.shape, np.uint8)
    return pixels if part.decode_into(pixels) else None


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("options", "stops"),
    [
        ({"subsampling": 0}, True),
        ({"subsampling": 1}, True),
        ({"subsampling": 2}, True),
        ({"progressive": True}, False),
        ({"restart_marker_rows": 1}, False),
    ],
)
def test_the_rows_above_a_crops_end_are_exact(options, stops, channels):
    data = saved(noise(75, 37, 3), "JPEG", **options)
    whole = decode(data, channels)
    for bottom in range(1, 76):
        crop = Window(0, 0, bottom, 37)
        part = JpegFrame.of(data).part(
            data, Geometry((75, 37), crop, crop, crop[2:]), channels, may_reduce=False
        )
        pixels = decoded(part)
        assert np.array_equal(pixels[:bottom], whole[:bottom])
        assert len(pixels) == (min(bottom + 4, 75) if stops else 75)


def test_part_of_a_damaged_jpeg_is_declined_or_as_the_whole_has_it():
    rng = random.Random(0)
    sound = saved(noise(64, 24, 3), "JPEG")
    crop, taken = Window(0, 0, 20, 8), 0
    for data in (damaged(rng, sound) for _ in range(1500)):
        if (frame := JpegFrame.of(data)) is None or frame.size != (64, 24):
            continue
        part = frame.part(data, Geometry(frame.size, crop, crop, crop[2:]), 3, may_reduce=False)
        if (pixels := decoded(part)) is not None:
            assert np.array_equal(pixels[:20], decode(data, 3)[:20])
            taken += 1
    assert taken > 100
    with pytest.raises(DataError, match="truncated"):
        decode(sound[:-200], 3)


def test_a_large_random_crop_at_a_smaller_scale_shows_the_same_picture():
    data = saved(scene(1003, 1301), "JPEG", quality=95)
    whole, widths = decode(data), set()
    for seed in range(40):
        geometry = Augmentation(crop=0.01, flip=True).plan(Recipe(size=(32, 32)), (1003, 1301), bytes([seed]))
        assert JpegFrame.of(data).part(data, geometry, 3, may_reduce=False).shape[1] == 1301
        part = JpegFrame.of(data).part(data, geometry, 3, may_reduce=True)
        assert distance(painted(decoded(part), part.geometry), painted(whole, geometry)).max() <= 4
        widths.add(part.shape[1])
    assert widths == {651, 326, 163}
