"""TensorFlow runs the snippet for masks, keypoints, targets and raw pixels, and gets what batches give."""

import numpy as np
import pytest

import tfprep
from tests.interop.test_record_files import first_batch
from tests.parser.test_raw_images import photo
from tests.support.annotated import IDS, png, posed, segmented
from tests.support.pictures import saved
from tests.support.records import image_file, write_records
from tfprep.parser import keys

pytestmark = pytest.mark.usefixtures("tf")


def ours(data, **options):
    with tfprep.batches(data, shuffle=False, **options) as batches:
        return next(batches)


def test_masks_of_mixed_sizes(tmp_path):
    turned = {keys.ENCODED: image_file(*IDS.T.shape), keys.MASK: png(IDS.T)}
    write_records(tmp_path / "a.tfrecord", [segmented(), turned])
    _, masks = first_batch(tmp_path)
    assert masks.to_list() == [IDS.tolist(), IDS.T.tolist()]


def test_object_masks_and_keypoints(tmp_path):
    empty = {name: np.array([], np.asarray(value).dtype) for name, value in posed().items()}
    write_records(tmp_path / "a.tfrecord", [posed(), empty | {keys.ENCODED: posed()[keys.ENCODED]}])
    theirs, batch = first_batch(tmp_path), ours(tmp_path, pad=True)
    for key in ("boxes", "masks", "keypoints"):
        assert np.array_equal(theirs[key], batch[key])


@pytest.mark.parametrize("kind", [int, float])
def test_coordinates_in_pixels_of_images_of_mixed_sizes(tmp_path, kind):
    corners = {name: [kind(value)] for name, value in zip(keys.BOX_CORNERS, (1, 2, 6, 8), strict=True)}
    points = {keys.KEYPOINT_Y: [4.0], keys.KEYPOINT_X: [6.0]}
    masked = [(image_file(8, side), png(np.ones((8, side), np.uint8))) for side in (8, 16)]
    records = [{keys.ENCODED: image, keys.OBJECT_MASK: [mask], **corners, **points} for image, mask in masked]
    write_records(tmp_path / "a.tfrecord", records)
    theirs = first_batch(tmp_path)
    for key in ("boxes", "masks", "keypoints"):
        assert theirs[key].to_list() == [sample[key].tolist() for sample in tfprep.samples(tmp_path)]


@pytest.mark.parametrize(
    ("right_edges", "divisor"), [([1.4], 1), ([1.8], 8), ([0.5, 0.6, 1.8], 1), ([1.0, 6.0, 7.0], 8)]
)
def test_every_reader_tells_pixels_from_fractions_alike(tmp_path, right_edges, divisor):
    def record(rights):
        zeros, ones = [0.0] * len(rights), [1.0] * len(rights)
        corners = dict(zip(keys.BOX_CORNERS, (zeros, zeros, ones, rights), strict=True))
        return {keys.ENCODED: image_file(8, 8), **corners}

    write_records(tmp_path / "a.tfrecord", [record(right_edges), record([6.0])])
    expected = pytest.approx(np.divide(right_edges, divisor))
    assert tfprep.samples(tmp_path)[0]["boxes"][:, 3] == expected
    assert first_batch(tmp_path)["boxes"][0, : len(right_edges), 3] == expected


def test_a_short_side_and_a_target(tmp_path):
    for name, size in {"a": (32, 51), "b": (49, 32)}.items():
        (tmp_path / f"{name}.png").write_bytes(saved(photo(*size), "PNG"))
    (tmp_path / "ages.csv").write_text("file,age\na.png,1.5\nb.png,4.5\n")
    tfprep.convert(tmp_path / "ages.csv", tmp_path / "out", targets=["age"], short_side=32, workers=1)
    (images, targets), samples = first_batch(tmp_path / "out"), tfprep.samples(tmp_path / "out")
    assert images.to_list() == [sample["image"].tolist() for sample in samples]
    assert np.array_equal(targets, [sample["target"] for sample in samples])


@pytest.mark.filterwarnings("ignore:Feature")
@pytest.mark.parametrize("stored", ["tensor", "grey tensor", "planes", "floats", "float tensor"])
def test_raw_pixels(tf, tmp_path, stored):
    pixels = photo(24, 24, 1 if "grey" in stored else 3)
    expected = pixels / np.float32(255) if "float" in stored else pixels
    data = (expected.transpose(2, 0, 1) if stored == "planes" else expected).tobytes()
    if "tensor" in stored:
        data = tf.io.serialize_tensor(expected.squeeze()).numpy()
    write_records(tmp_path / "a.tfrecord", [{"image": data}])
    theirs = first_batch(tmp_path)
    for image in (theirs["image"] if "float" in stored else theirs, ours(tmp_path)["image"]):
        assert image.dtype == expected.dtype
        assert np.array_equal(image, [expected])
