"""A feature that has a place on the image, and cannot follow it, is refused. Any other comes as stored."""

import numpy as np
import pytest

import tfprep
from tests.support.batching import write_shard
from tests.support.pictures import saved
from tfprep.protos.graph import TensorProto

MASK = np.zeros((32, 48), np.uint8)
MASK[4:14, 6:20] = 1
PIXELS = np.dstack([MASK * 255] * 3)
NOISE = np.random.default_rng(0).random(MASK.size, np.float32)
DEPTH = np.linspace(1, 9, MASK.size, dtype=np.float32) + NOISE / 100
MOVES = [{"augment": "flip"}, {"size": 16}]


def tensor(array):
    message = TensorProto(dtype=4, tensor_content=array.tobytes())
    for side in array.shape:
        message.tensor_shape.dim.add().size = side
    return message.SerializeToString()


IMAGES = {
    "file": {"image": saved(PIXELS, "PNG")},
    "raw": {"image": PIXELS.tobytes(), "height": 32, "width": 48, "channels": 3},
    "tensor": {"image": tensor(PIXELS)},
}
PLACED = [
    {"mask": tensor(MASK)},
    {"mask": tensor(MASK[::2, ::2])},
    {"mask": MASK.ravel().tolist()},
    {"mask_raw": bytes(MASK.size)},
    {"label": MASK.ravel().tolist()},
    {"roads": MASK.tobytes()},
    {"roads": tensor(np.stack([MASK] * 2))},
    {"range": DEPTH.tobytes()},
    {"range": DEPTH},
    {"infrared": saved(PIXELS, "JPEG")},
    {"x1": [6.0], "x2": [20.0], "y1": [4.0], "y2": [14.0]},
    {"left": 6, "top": 4},
    {"left_eye_x": 0.2, "left_eye_y": 0.3},
    {"objects/cx": [13.0], "objects/cy": [9.0]},
]
UNPLACED = [
    {"embedding": NOISE},
    {"embedding": NOISE.tobytes()},
    {"mask": 1},
    {"num_boxes": 2},
    {"mask": "surgical"},
    {"attention_mask": [1] * 70 + [0] * 7},
    {"x1": 0.5, "x2": 0.1, "y": 1.0},
    {"x": 20480, "y": 10240},
    {"spacing_x": 0.5, "spacing_y": 0.5},
    {"thumbnail": saved(PIXELS[::2, ::2], "PNG")},
]


def written(folder, features, image="file"):
    write_shard(folder / "a.tfrecord", [IMAGES[image] | features] * 4)
    return folder


@pytest.mark.parametrize("move", MOVES, ids=str)
@pytest.mark.parametrize("features", PLACED, ids="+".join)
def test_a_feature_with_a_place_is_refused(tmp_path, features, move):
    with pytest.raises(tfprep.UsageError, match=f"moves the image, but {', '.join(features)} would come"):
        tfprep.batches(written(tmp_path, features), **move)
    assert features.keys() <= next(tfprep.batches(tmp_path)).keys()


@pytest.mark.parametrize("features", UNPLACED, ids="+".join)
def test_a_feature_without_a_place_comes_as_stored(tmp_path, features):
    [batch] = tfprep.batches(written(tmp_path, features), size=16, augment="flip")
    assert features.keys() <= batch.keys()


def test_lengths_that_follow_the_images_are_evidence_enough(tmp_path):
    records = [{"image": saved(PIXELS[:rows], "PNG"), "weights": NOISE[: rows * 48]} for rows in (16, 32)]
    write_shard(tmp_path / "a.tfrecord", records)
    with pytest.raises(tfprep.UsageError, match="weights would come as stored"):
        tfprep.samples(tmp_path, size=16)


def test_a_map_matches_an_image_that_has_the_size_already(tmp_path):
    [batch] = tfprep.batches(written(tmp_path, {"mask": tensor(MASK)}), size=MASK.shape)
    assert np.array_equal(batch["mask"], batch["image"][..., 0] // 255)


@pytest.mark.parametrize("image", IMAGES)
def test_both_cures_work_however_the_image_is_stored(tmp_path, image):
    data = written(tmp_path, {"mask": tensor(MASK), "label": 3}, image)
    with pytest.raises(tfprep.UsageError, match="--feature image=image, or leave out --augment"):
        tfprep.batches(data, augment="flip")
    [batch] = tfprep.batches(data, features=["image=image", "label=int64"], size=16, augment="flip")
    assert (list(batch), batch["image"].shape) == (["image", "label"], (4, 16, 16, 3))

    def flipped(sample, _):
        return sample | {key: sample[key][:, ::-1] for key in ("image", "mask")}

    [batch] = tfprep.batches(data, transform=flipped)
    assert np.array_equal(batch["mask"][0], MASK[:, ::-1])
