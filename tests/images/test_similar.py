import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from tests.support.pictures import noise, saved
from tfprep.images import similar
from tfprep.images.fingerprints import PictureThumbnail, fingerprints, fingerprints_of_block
from tfprep.images.prepare import prepare_file
from tfprep.images.recipe import Recipe
from tfprep.images.similar import connected
from tfprep.images.thumbnails import fingerprint_files


def saved_again(image):
    image.save(file := io.BytesIO(), "JPEG", quality=40)
    return Image.open(file)


COPIES = {
    "saved again": saved_again,
    "resized": lambda image: image.reduce(2),
    "squashed": lambda image: image.resize((150, 90), Image.Resampling.NEAREST),
    "greyed": ImageOps.grayscale,
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "mirrored": ImageOps.mirror,
}


def of(image):
    return PictureThumbnail.of(np.atleast_3d(image))


def similar_pairs(thumbnails):
    return similar.similar_pairs(fingerprints(thumbnails))


def of_files(files, recipe=None):
    return fingerprint_files(files, recipe, raw=False, max_pixels=10**6)


@pytest.fixture(scope="module")
def photos(shared):
    images = [Image.open(file) for file in sorted(shared.glob("ants-bees/val/*/*"))]
    for image in images:
        image.thumbnail((200, 200))
    return [image.convert("RGB") for image in images]


@pytest.mark.parametrize("change", COPIES)
def test_copies_of_photos_are_found_and_nothing_else(photos, change):
    pairs = similar_pairs([*map(of, photos), *map(of, map(COPIES[change], photos))])
    assert set(pairs[:, 1] - pairs[:, 0]) == {len(photos)}
    assert len(pairs) >= 0.95 * len(photos)


def test_a_shared_letterbox_makes_no_copies(photos):
    assert not len(
        similar_pairs([of(ImageOps.pad(photo.resize((200, 100)), (200, 200))) for photo in photos])
    )


def test_digits_are_not_drowned_in_look_alikes(shared):
    [file] = shared.glob("mnist/*images*")
    digits = np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=16).reshape(-1, 28, 28)[:3000]
    pairs = similar_pairs([*map(of, digits), of(digits[7])]).tolist()
    assert [7, 3000] in pairs
    assert len(pairs) <= 3


def test_blank_pictures_match_only_their_own_colour():
    blanks = [Image.new("RGB", (9, 9), colour) for colour in ("red", "blue", "red")]
    assert similar_pairs(list(map(of, blanks))).tolist() == [[0, 2]]
    assert similar_pairs([]).shape == (0, 2)


def test_many_copies_of_one_picture_are_all_connected():
    one, other = (of(np.random.default_rng(seed).integers(0, 256, (40, 40), np.uint8)) for seed in (0, 1))
    assert connected(60, similar_pairs([one, other] * 30)).tolist() == [0, 1] * 30


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11))))
def test_connected_follows_every_chain(pairs):
    groups = [{place} for place in range(12)]
    for one, other in pairs:
        for place in (joined := groups[one] | groups[other]):
            groups[place] = joined
    assert connected(12, np.array(pairs, np.int64).reshape(-1, 2)).tolist() == list(map(min, groups))


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3]))
def test_a_fingerprint_does_not_depend_on_the_pictures_beside_it(height, width, channels):
    block = np.stack([noise(height, width, 3, seed=seed)[..., :channels] for seed in range(3)])
    files = [saved(pixels.squeeze(2) if channels == 1 else pixels, "PNG") for pixels in block]
    alone = np.concatenate([fingerprints([PictureThumbnail.of(pixels)]) for pixels in block])
    assert np.array_equal(fingerprints_of_block(block), alone)
    assert np.array_equal(of_files(files).fingerprints, alone)
    assert np.array_equal(of_files([b"no image", *files]).fingerprints[1:], alone)


@pytest.mark.parametrize("recipe", [Recipe(), Recipe(size=(9, 9)), Recipe(channels=1)], ids=str)
def test_files_of_any_format_are_matched_whatever_the_recipe_and_prepared_as_ever(recipe):
    picture = Image.fromarray(noise(9, 12, 3)).resize((400, 300), Image.Resampling.BICUBIC)
    turned = Image.Exif()
    turned[0x0112] = 3
    files = [saved(np.asarray(picture), form) for form in ("JPEG", "PNG", "WEBP", "TIFF")]
    files += [saved(np.asarray(picture.rotate(180)), "JPEG", exif=turned), files[0][:999]]
    found = of_files(files, recipe)
    assert np.array_equal(found.fingerprints, of_files(files).fingerprints)
    assert connected(6, similar.similar_pairs(found.fingerprints)).tolist() == [0, 0, 0, 0, 0, 5]
    assert found.prepared[1:4] == [prepare_file(data, recipe) for data in files[1:4]]
    assert found.prepared[0] == (prepare_file(files[0], recipe) if recipe.size is None else None)
