"""The short cuts for masks give what the general code gives."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.pictures import noise
from tfprep.errors import DataError
from tfprep.images import id_maps
from tfprep.images.augment import Augmentation
from tfprep.images.id_maps import encode_ids, move_ids, read_ids
from tfprep.images.recipe import Recipe

sizes = st.tuples(st.integers(1, 20), st.integers(1, 20))


def by_pillow(ids):
    Image.fromarray(ids).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def outcome(file):
    try:
        return read_ids(file).tolist()
    except DataError as error:
        return str(error)


@pytest.mark.parametrize("encode", [encode_ids, by_pillow])
@given(size=sizes)
def test_grey_pngs_need_no_image_opened(encode, size):
    ids = noise(*size, 1).reshape(size)
    file = encode(ids)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Image, "open")
        assert np.array_equal(read_ids(file), ids)


@pytest.mark.parametrize("encode", [encode_ids, by_pillow])
def test_a_damaged_mask_fares_as_with_pillow_alone(encode, monkeypatch):
    file = encode(noise(4, 5, 1).reshape(4, 5))
    damaged = [file[:end] for end in range(len(file))]
    damaged += [file[:at] + bytes([file[at] ^ 1]) + file[at + 1 :] for at in range(len(file))]
    quick = list(map(outcome, damaged))
    monkeypatch.setattr(id_maps, "_grey_png_ids", lambda data: None)
    assert quick == list(map(outcome, damaged))


@given(
    source=sizes,
    size=sizes,
    fit=st.sampled_from(["stretch", "crop", "pad"]),
    crop=st.sampled_from([None, 0.1]),
    spots=st.lists(st.integers(0, 400), max_size=3),
    seed=st.binary(max_size=2),
)
def test_moving_only_what_is_set_equals_moving_all(source, size, fit, crop, spots, seed):
    ids = np.zeros(source, np.uint8)
    ids.put(spots, 7, mode="wrap")
    geometry = Augmentation(crop, flip=True, vflip=True, shift=3).plan(Recipe(size, fit), source, seed)
    assert np.array_equal(move_ids(ids, geometry, 0), move_ids(ids[None], geometry, 0)[0])
