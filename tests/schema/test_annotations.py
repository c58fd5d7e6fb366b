"""The suite that all kinds of annotation share."""

import io
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.pictures import distance, noise
from tfprep.batcher.assemble.annotations import stacked
from tfprep.errors import DataError
from tfprep.images.geometry import plan_geometry
from tfprep.images.id_maps import read_ids
from tfprep.images.recipe import Recipe
from tfprep.images.transform import apply_geometry, apply_recipe
from tfprep.parser import decode_example, encode_example
from tfprep.parser.spec import object_column
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.features import KINDS, ObjectFeatures
from tfprep.schema.annotations.keypoints import Keypoints
from tfprep.schema.annotations.masks import IGNORE, ObjectMasks, SemanticMask
from tfprep.schema.annotations.moving import move_mask, move_objects, objects_in_view
from tfprep.schema.annotations.outlines import Outline
from tfprep.schema.labels import Skeleton
from tfprep.schema.objects import Objects

SKELETON = Skeleton.of_names(["nose", "left_eye", "right_eye"], [(0, 1)])
ALL = (ObjectMasks(), Boxes(), Keypoints(SKELETON))
SPOT = 12

sides = st.integers(30, 70)
recipes = st.one_of(
    st.builds(Recipe, st.tuples(sides, sides), st.sampled_from(["stretch", "crop", "pad"])),
    st.builds(Recipe, max_side=sides, crop_fraction=st.sampled_from([1.0, 0.7])),
    st.builds(Recipe, st.sampled_from([None, (30, 30)]), short_side=sides),
)


def marked(size, top, left):
    """An image, its semantic mask and its objects, all of one bright square."""
    spot = np.zeros(size, np.uint8)
    spot[top : top + SPOT, left : left + SPOT] = 1
    centre = [(top + SPOT / 2) / size[0], (left + SPOT / 2) / size[1], 2]
    objects = Objects(
        boxes=(np.array([[top, left, top + SPOT, left + SPOT]]) / (size * 2)).astype(np.float32),
        labels=np.array([7]),
        fields={"difficult": np.array([1.0])},
        masks=object_column([lambda: spot]),
        keypoints=np.array([[centre, [0, 0, 0], [0, 0, 0]]], np.float32),
        skeleton=SKELETON,
    )
    return spot[..., None].repeat(3, 2) * 255, spot * 7, objects


def stored_features(objects):
    features = {}
    for kind in ALL:
        features |= kind.encode(getattr(objects, kind.key))
    return decode_example(encode_example(features))


def extent(shown):
    rows, columns = np.nonzero(shown)
    return np.array([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1])


def test_the_suite_has_every_kind():
    assert tuple(map(type, ALL)) == KINDS


@given(recipes, st.tuples(sides, sides), st.data(), st.sampled_from([(), (0,), (1,), (0, 1)]))
def test_a_spot_stays_together_in_the_image_and_in_every_kind(recipe, size, data, flips):
    image, mask, objects = marked(size, *(data.draw(st.integers(0, side - SPOT)) for side in size))
    geometry = plan_geometry(recipe, size)._replace(flipped_axes=flips)
    bright = apply_geometry(image, recipe, geometry)[..., 0] > 127
    objects = objects_in_view(objects, geometry)
    sample = {kind.key: kind.as_array(objects, geometry.canvas) for kind in ALL}
    assert {*map(len, sample.values()), len(objects.labels), len(objects.fields["difficult"])} == {
        len(objects)
    }
    sample["mask"] = move_mask(mask, geometry)
    assert sample["mask"].shape == bright.shape
    if bright.sum() < 9:
        assert (sample["mask"] == 7).sum() <= 2 * max(geometry.canvas)
        return
    box = sample["boxes"][0] * (geometry.canvas * 2)
    for shown in bright, sample["mask"] == 7, sample["masks"][0]:
        assert np.abs(extent(shown) - box).max() <= 1
    *point, visibility = sample["keypoints"][0, 0] * (*geometry.canvas, 1)
    if geometry.crops:
        assert visibility == 0 or (np.all(box[:2] - 0.01 <= point) and np.all(point <= box[2:] + 0.01))
    else:
        assert (visibility, point) == (2, pytest.approx((box[:2] + box[2:]) / 2, abs=0.01))


@pytest.mark.parametrize("kind", ALL, ids=lambda kind: kind.key)
def test_each_kind_reads_what_it_writes(kind):
    *_, objects = marked((30, 40), 3, 5)
    assert kind.encode(getattr(objects, kind.key)).keys() == kind.features.keys()
    decoded = ObjectFeatures(ALL).decode(stored_features(objects), (30, 40))
    assert np.array_equal(kind.as_array(decoded, (30, 40)), kind.as_array(objects, (30, 40)))


@pytest.mark.parametrize("kind", [kind for kind in ALL if kind.key != "boxes"], ids=lambda kind: kind.key)
def test_each_kind_may_be_left_empty_but_not_differ_from_the_boxes(kind):
    *_, objects = marked((30, 40), 3, 5)
    stored = stored_features(objects)
    empty = ObjectFeatures(ALL).decode(stored | {name: stored[name][:0] for name in kind.features}, (30, 40))
    assert (len(empty), len(kind.as_array(empty, (30, 40))), list(kind.marks(empty))) == (1, 0, [])
    with pytest.raises(DataError, match="1 box, but 2"):
        ObjectFeatures(ALL).decode(
            stored | {name: np.tile(stored[name], 2) for name in kind.features}, (30, 40)
        )


def test_a_semantic_mask_reads_what_it_writes():
    _, mask, _ = marked((30, 40), 3, 5)
    stored = decode_example(encode_example(SemanticMask().encode(mask)))
    assert np.array_equal(SemanticMask().decode(stored[SemanticMask().feature], (30, 40)), mask)


@given(recipes, st.tuples(sides, sides))
def test_objects_in_pixels_move_as_those_in_fractions_do(recipe, size):
    *_, fractions = marked(size, 9, 11)
    boxes, keypoints = fractions.boxes * (size * 2), fractions.keypoints * (*size, 1)
    pixels = replace(fractions, boxes=boxes, keypoints=keypoints, in_pixels=True)
    one, other = (move_objects(it, plan_geometry(recipe, size)) for it in (fractions, pixels))
    assert one.boxes == pytest.approx(other.boxes, abs=1e-6)
    assert one.keypoints == pytest.approx(other.keypoints, abs=1e-6)


def test_padding_is_ignored_and_a_point_cropped_away_is_invisible():
    _, mask, objects = marked((30, 60), 0, 10)
    padded = move_mask(mask, plan_geometry(Recipe((60, 60), "pad"), (30, 60)))
    assert set(padded[:15].flat) == set(padded[45:].flat) == {IGNORE}
    objects = objects_in_view(objects, plan_geometry(Recipe((30, 20), "crop"), (30, 60)))
    assert (len(objects), objects.keypoints.any()) == (1, False)


def test_a_batch_of_narrow_and_wide_masks_keeps_every_id():
    masks = np.full((1, 1), 3, np.uint8), np.full((1, 2), 300, np.uint16)
    assert stacked(SemanticMask.key, masks).tolist() == [[[3, IGNORE]], [[300, 300]]]


def test_a_mirror_image_swaps_left_and_right():
    points = np.array([[[0.5, 0.5, 2], [0.25, 0.75, 1], [0, 0, 0]]], np.float32)
    objects = replace(marked((30, 30), 0, 0)[2], keypoints=points)
    geometry = plan_geometry(Recipe(), (8, 8))._replace(flipped_axes=(1,))
    assert move_objects(objects, geometry).keypoints.tolist() == [[[0.5, 0.5, 2], [0, 0, 0], [0.25, 0.25, 1]]]


def test_pairs_follow_from_the_usual_names():
    names = ["tail", "L_hip", "R_hip", "rightEar", "leftEar", "wrist l", "wrist r", "left_only"]
    assert Skeleton.of_names(names).pairs == ((1, 2), (4, 3), (5, 6))


@pytest.mark.parametrize(("mode", "most"), [("1", 1), ("L", 254), ("P", 3), ("I;16", 40000)])
def test_ids_are_read_exactly(mode, most):
    image = Image.new(mode, (3, 1))
    if mode == "P":
        image.putpalette(range(12))
    image.putpixel((1, 0), most)
    image.save(file := io.BytesIO(), "PNG")
    assert read_ids(file.getvalue()).tolist() == [[0, most, 0]]


def test_a_mask_of_another_size_is_named():
    stored = decode_example(encode_example(SemanticMask().encode(np.zeros((4, 5), np.uint8))))
    with pytest.raises(DataError, match=r"4x5 mask .* 5x4 image"):
        SemanticMask().decode(stored[SemanticMask().feature], (5, 4))


def test_outlines_become_masks():
    square = [[0, 0, 0, 0], [0, 1, 1, 0], [0, 1, 1, 0]]
    assert Outline.of_polygons([[1, 1, 3, 1, 3, 3, 1, 3]]).mask((3, 4)).tolist() == square
    assert Outline.of_runs([4, 2, 1, 2, 3], (3, 4)).mask((3, 4)).tolist() == square
    with pytest.raises(ValueError, match="do not cover"):
        Outline.of_runs([4, 200], (3, 4))


@given(st.tuples(st.integers(20, 150), st.integers(20, 150)))
def test_short_side_gives_the_usual_resize_and_centre_crop(size):
    pixels = noise(*size, 3)
    height, width = (int(32 * side / min(size)) for side in size)
    top, left = round((height - 28) / 2), round((width - 28) / 2)
    # In two calls: given both sides, Pillow 13 starts with the height of an image over twice as tall as wide.
    narrowed = Image.fromarray(pixels).resize((width, size[0]), Image.Resampling.BICUBIC)
    resized = np.asarray(narrowed.resize((width, height), Image.Resampling.BICUBIC))
    found = apply_recipe(pixels, Recipe((28, 28), filter="bicubic", short_side=32))
    assert distance(found, resized[top : top + 28, left : left + 28]).max() <= 1
