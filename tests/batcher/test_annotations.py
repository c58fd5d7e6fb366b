"""Masks, keypoints and targets in batches, and how they follow the image."""

from dataclasses import replace

import numpy as np
import pytest

import tfprep
from tests.support.batching import write_dataset
from tests.support.diagnostics import python_warning
from tests.support.pictures import saved
from tfprep.parser import keys
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.keypoints import Keypoints
from tfprep.schema.annotations.masks import IGNORE, ObjectMasks, SemanticMask
from tfprep.schema.labels import Skeleton

HANDS = Skeleton.of_names(["left_hand", "right_hand"])
SIZES = [(40, 60), (60, 40), (48, 48)]
RECIPES = [
    {"size": 48, "augment": "crop=0.3,flip,shift=3"},
    {"size": (40, 56), "fit": "pad", "augment": "flip,vflip"},
    {"size": 36, "short_side": 48},
    {"pad": True, "augment": "flip"},
    {"pad": True, "augment": "shift=12", "transform": lambda sample, _: sample},
]


def spotted(size):
    """A red square at the top left and a green one at the bottom right: the image, its masks, their boxes."""
    height, width = size
    boxes = np.array([[4, 2, 16, 14], [height - 16, width - 14, height - 4, width - 2]])
    masks = np.zeros((2, *size), np.uint8)
    for mask, (top, left, bottom, right) in zip(masks, boxes, strict=True):
        mask[top:bottom, left:right] = 1
    image = np.stack([*masks * 255, masks[0] * 0], axis=2)
    return {keys.ENCODED: saved(image, "PNG")}, masks, (boxes / (*size, *size)).astype(np.float32)


def detection(root, skeleton=HANDS):
    kinds, records = (Boxes(), ObjectMasks(), Keypoints(skeleton)), []
    for size in SIZES:
        record, masks, boxes = spotted(size)
        points = np.zeros((2, 2, 3), np.float32)  # Only the left hand is labelled, in the square's centre.
        points[:, 0] = np.c_[(boxes[:, :2] + boxes[:, 2:]) / 2, [2, 2]]
        for kind, annotation in zip(kinds, (boxes, [mask.copy for mask in masks], points), strict=True):
            record |= kind.encode(annotation)
        records.append(record | {keys.BOX_LABEL: [1, 2]})
    extra = kinds[1].features | kinds[2].features
    return write_dataset(root, records, schema="detection", extra_features=extra, keypoints=skeleton)


def nearly_equal(mask, shown):
    """They may differ along an edge, where the image is blended."""
    return (mask != shown).sum() <= 0.25 * shown.sum() + max(mask.shape)


@pytest.mark.parametrize("options", RECIPES, ids=lambda options: options.get("augment", "centre"))
def test_each_object_keeps_its_box_mask_and_points(tmp_path, options):
    hands = set()
    for batch in tfprep.batches(detection(tmp_path), epochs=6, **options):
        assert batch.keys() == {"image", "boxes", "box_labels", "masks", "keypoints"}
        for image, *objects in zip(
            *map(batch.get, ("image", "box_labels", "boxes", "masks", "keypoints")), strict=True
        ):
            size = image.shape[:2]
            assert {1 + it for it in (0, 1) if image[..., it].max() == 255} <= set(objects[0].tolist())
            for label, box, mask, points in zip(*objects, strict=True):
                if label == keys.NO_LABEL:
                    assert not any(map(np.any, (box, mask, points)))
                    continue
                shown = image[..., label - 1] > 127
                assert nearly_equal(mask, shown)
                if shown.any():
                    spots = np.argwhere(shown)
                    assert np.abs(box * (*size, *size) - [*spots.min(0), *spots.max(0) + 1]).max() <= 1.5
                for hand in np.flatnonzero(points[:, 2]):
                    assert shown[tuple(np.minimum(points[hand, :2] * size, np.subtract(size, 1)).astype(int))]
                    hands.add(hand)
    assert hands == ({0, 1} if "flip" in options.get("augment", "") else {0})


@pytest.mark.parametrize("options", RECIPES, ids=lambda options: options.get("augment", "centre"))
def test_a_semantic_mask_follows_and_its_padding_is_ignored(tmp_path, options):
    records = [it | SemanticMask().encode(masks[0] + 2 * masks[1]) for it, masks, _ in map(spotted, SIZES)]
    data = write_dataset(tmp_path, records, schema="segmentation", classes=("none", "red", "green"))
    found = set()
    for batch in tfprep.batches(data, epochs=4, **options):
        assert batch.keys() == {"image", "mask"}
        assert (batch["mask"].dtype, batch["mask"].shape) == (np.uint8, batch["image"].shape[:3])
        for image, mask in zip(batch["image"], batch["mask"], strict=True):
            assert all(nearly_equal(mask == it + 1, image[..., it] > 127) for it in (0, 1))
            assert not image[mask == IGNORE].any()
        found |= set(np.unique(batch["mask"]).tolist())
    assert found == {0, 1, 2, IGNORE} - ({IGNORE} if "short_side" in options else set())


def test_pad_gives_dense_arrays_with_their_lengths(tmp_path):
    [batch] = tfprep.batches(detection(tmp_path), pad=True, lengths=True)
    assert (batch["masks"].shape, batch["keypoints"].shape) == ((3, 2, 60, 60), (3, 2, 2, 3))
    assert batch["masks/length"].tolist() == batch["keypoints/length"].tolist() == [2, 2, 2]


def test_a_flip_of_keypoints_without_pairs_is_a_warning(tmp_path):
    assert tfprep.batches(detection(tmp_path / "paired"), augment="flip").warnings == ()
    unpaired = detection(tmp_path / "unpaired", replace(HANDS, pairs=()))
    assert tfprep.batches(unpaired, augment="shift").warnings == ()
    with python_warning("FLIP_WITHOUT_PAIRS"):
        tfprep.batches(unpaired, augment="flip")


def test_a_transform_may_return_lists_but_not_part_boxes_from_their_labels(tmp_path):
    data = detection(tmp_path)
    [batch] = tfprep.batches(data, pad=True, transform=lambda it, _: it | {"boxes": [], "box_labels": []})
    assert (batch["boxes"].shape, batch["boxes"].dtype) == ((3, 0, 4), np.float32)
    with pytest.raises(tfprep.UsageError, match="1 boxes and 2 box_labels"):
        list(tfprep.batches(data, pad=True, transform=lambda it, _: it | {"boxes": it["boxes"][:1]}))


def test_targets_are_the_columns_of_one_array(tmp_path):
    image = spotted((20, 20))[0]
    records = [image | {"target": 1.5, "age": 30.0, "site": "a"}, image | {"age": 40.0, "site": "b"}]
    extra = {"age": "float32", "site": "bytes", "target": "float32"}
    data = write_dataset(tmp_path, records, schema="image", extra_features=extra, targets=("target", "age"))
    [batch] = tfprep.batches(data, shuffle=False)
    assert batch.keys() == {"image", "target", "site"}
    np.testing.assert_array_equal(batch["target"], np.float32([[1.5, 30], [np.nan, 40]]), strict=True)
