"""Masks, keypoints and targets in batches, and how they follow the image."""

from dataclasses import replace

import numpy as np
import pytest

import tfprep
from tests.support.batching import write_dataset, write_shard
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
    for batch in tfprep.batches(detection(tmp_path), epochs=6, seed=0, **options):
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


def test_a_flip_of_keypoints_with_sides_needs_their_pairs(tmp_path):
    assert tfprep.batches(detection(tmp_path / "paired"), augment="flip").warnings == ()
    unpaired = detection(tmp_path / "unpaired", replace(HANDS, pairs=()))
    assert tfprep.batches(unpaired, augment="shift").warnings == ()
    with pytest.raises(tfprep.UsageError, match="must swap left and right"):
        tfprep.batches(unpaired, augment="flip")
    sideless = detection(tmp_path / "sideless", Skeleton(("head", "tail")))
    assert tfprep.batches(sideless, augment="flip").warnings == ()


@pytest.mark.parametrize(
    ("names", "unpaired"),
    [
        ("nose left_eye right_eye tail", ""),
        ("nose left_eye", "left_eye"),
        ("neck LShoulder RElbow", "LShoulder RElbow"),
        ("lhip rhip root", "lhip rhip"),
        ("0 1 2", "0 1 2"),
        ("kp1 kp2", "kp1 kp2"),
        ("0", ""),
    ],
)
def test_names_tell_which_keypoints_have_sides(names, unpaired):
    assert Skeleton.of_names(names.split()).unpaired == unpaired.split()


@pytest.mark.parametrize(
    ("box_format", "expected"),
    [("yxyx", [2, 4, 10, 20]), ("xyxy", [4, 2, 20, 10]), ("xywh", [4, 2, 16, 8]), ("cxcywh", [12, 6, 16, 8])],
)
def test_the_format_and_the_units_of_boxes_apply_after_transform_and_pad(tmp_path, box_format, expected):
    def record(height, width, count):
        boxes = np.float32([[2 / height, 4 / width, 10 / height, 20 / width]] * count)
        image = saved(np.zeros((height, width, 3), np.uint8), "PNG")
        return {keys.ENCODED: image, keys.BOX_LABEL: [1] * count, **Boxes().encode(boxes)}

    def checked(sample, _):
        assert sample["boxes"][0, 2] * len(sample["image"]) == pytest.approx(10)
        return sample

    data = write_dataset(tmp_path, [record(20, 40, 1), record(80, 64, 2)], shards=1, schema="detection")
    options = {"box_format": box_format, "box_units": "pixels", "transform": checked, "channels_first": True}
    [batch] = tfprep.batches(data, shuffle=False, pad=True, **options)
    np.testing.assert_allclose(batch["boxes"], [[expected, [0] * 4], [expected] * 2], atol=1e-4)
    boxes = tfprep.samples(data, **options)[0]["boxes"]
    np.testing.assert_allclose(boxes, [expected], atol=1e-4)
    assert boxes.dtype == batch["boxes"].dtype == np.float32


def foreign_objects(corners, points, kind=float):
    """Someone else's record of a 40x80 image, with one box and one keypoint."""
    lists = {name: [kind(value)] for name, value in zip(keys.BOX_CORNERS, corners, strict=True)}
    lists |= {keys.KEYPOINT_Y: [float(points[0])], keys.KEYPOINT_X: [float(points[1])]}
    return {keys.ENCODED: saved(np.zeros((40, 80, 3), np.uint8), "PNG"), keys.BOX_LABEL: [1], **lists}


@pytest.mark.parametrize("kind", [float, int])
def test_other_peoples_boxes_and_keypoints_in_pixels_follow_the_image(tmp_path, kind):
    records = [foreign_objects((10, 20, 30, 40), (20, 60), kind)]
    if kind is float:  # Each record tells its own units.
        records.append(foreign_objects((0.25, 0.25, 0.75, 0.5), (0.5, 0.75)))
    write_shard(tmp_path / "a.tfrecord", records)
    batches = tfprep.batches(tmp_path, size=20, fit="pad", pad=True)
    [batch] = batches
    assert batches.warnings == ()
    assert batch["boxes"].tolist() == [[[0.375, 0.25, 0.625, 0.5]]] * len(records)
    assert batch["keypoints"].tolist() == [[[[0.5, 0.75, 2]]]] * len(records)


def test_numbers_that_are_no_place_on_the_image_are_not_taken_for_boxes(tmp_path):
    write_shard(tmp_path / "far.tfrecord", [foreign_objects((300, 300, 900, 900), (0, 0))])
    with pytest.raises(tfprep.DataError, match="far outside its 40x80 image"):
        list(tfprep.batches(tmp_path / "far.tfrecord"))
    image = saved(np.zeros((40, 80, 3), np.uint8), "PNG")
    write_shard(file := tmp_path / "list.tfrecord", [{"image": image, "bbox": [4.0, 2.0, 16.0, 8.0]}])
    with python_warning("STORED_BOXES_UNKNOWN"):
        assert next(tfprep.batches(file, pad=True))["bbox"].tolist() == [[4, 2, 16, 8]]
    with pytest.raises(tfprep.UsageError, match="--size moves the image, but bbox"):
        tfprep.batches(file, size=20)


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
