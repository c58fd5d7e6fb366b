"""Other people's records, converted anew: wide pixels, boxes in any form, and features with a place."""

import re

import numpy as np
import pytest

import tfprep
from tests.parser.test_raw_images import photo, serialized
from tests.support.pictures import exif, saved
from tests.support.records import image_file, write_records
from tfprep.box_formats import from_corners


@pytest.fixture
def convert(tmp_path):
    """Write the records, convert them in order, and return the samples."""

    def run(records, **options):
        write_records(tmp_path / "old.tfrecord", records)
        tfprep.convert(tmp_path / "old.tfrecord", tmp_path / "out", shuffle=False, overwrite=True, **options)
        return list(tfprep.samples(tmp_path / "out"))

    return run


def sized(image):
    return {"height": image.shape[0], "width": image.shape[1]}


STORAGES = {
    "bare": lambda image: {"image_raw": image.tobytes()},
    "sized": lambda image: {"image_raw": image.tobytes(), **sized(image)},
    "planes": lambda image: {"image_raw": image.transpose(2, 0, 1).tobytes(), **sized(image)},
}


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("dtype", "white"), [("<u2", 4095), ("<f4", 1), ("<f8", 255), ("<i8", 255)])
def test_wide_pixels_come_back_as_the_photo(convert, dtype, white, storage):
    original = photo(36, 36)
    stored = (original * (white / 255)).astype(dtype)
    [sample] = convert([STORAGES[storage](stored)], schema="raw")
    assert np.abs(sample["image"].astype(int) - original).max() <= 1


def test_float_tensors_of_any_size_are_images(convert):
    originals = [photo(24, 30), photo(36, 18)]
    records = [{"image": serialized((image / 255).astype("f4")), "label": 1} for image in originals]
    for sample, original in zip(convert(records, schema="image", encoding="png"), originals, strict=True):
        assert np.array_equal(sample["image"], original)


def test_one_range_serves_all_the_records(convert, tmp_path):
    ramp = np.tile(np.linspace(0, 1, 32), (32, 1))
    records = [{"scan": (ramp * peak).astype("<u2").tobytes()} for peak in (1000, 500)]
    samples = convert(records, feature="scan=uint16:32x32", value_range="0:1000")
    assert [sample["image"].max() for sample in samples] == [255, 128]
    assert tfprep.inspect(tmp_path / "out").manifest.recipe.value_range == (0, 1000)


def test_many_bands_need_a_choice(convert):
    bands = np.concatenate([photo(24, 24), photo(24, 24)[::-1]], axis=2)
    records = [{"image": serialized(bands)}]
    with pytest.raises(tfprep.DataError, match=r"6 bands.*--bands"):
        convert(records, schema="raw")
    [sample] = convert(records, bands="5,1,0")
    assert np.array_equal(sample["image"], bands[..., [5, 1, 0]])


@pytest.mark.parametrize("sizes", [[(20, 24)] * 2, [(20, 24), (30, 18)]])
def test_the_advice_for_two_bytes_a_pixel_works(convert, tmp_path, sizes):
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 65536, size, np.uint16) for size in sizes]
    records = [{"image_raw": image.tobytes(), **sized(image)} for image in images]
    with pytest.raises(tfprep.UsageError) as raised:
        convert(records, schema="image")
    [spec] = re.findall(r"--feature (\S+)\.", str(raised.value))
    samples = convert(records, schema="image", encoding="png", feature=spec)
    for sample, image in zip(samples, images, strict=True):
        assert np.abs(sample["image"][..., 0] - image / 257).max() <= 1
    [batch] = tfprep.batches(tmp_path / "old.tfrecord", features=[spec], shuffle=False)
    assert np.array_equal(np.ravel(batch["image_raw"][1]), images[1].ravel())


@pytest.mark.parametrize("storage", ["sized", "planes"])
@pytest.mark.parametrize("channels", [{}, {"channels": 3}])
def test_the_advice_for_full_range_colour_gives_the_photo(convert, storage, channels):
    original = photo(24, 30)
    records = [STORAGES[storage](original.astype("<u2") * 257) | channels]
    with pytest.raises(tfprep.UsageError) as raised:
        convert(records, schema="raw")
    [advised] = re.findall(r"--feature (\S+)\.", str(raised.value))
    for spec in advised, "image_raw=uint16":
        [sample] = convert(records, feature=spec)
        assert np.array_equal(sample["image"], original)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((24, 32, 102), (0, 1, 2)),
        ((9, 9, 200), (0, 1, 2)),
        ((24, 32, 13), (2, 0, 1)),
        ((32, 32, 40), (2, 0, 1)),
    ],
)
def test_the_bands_of_a_tensor_are_found(convert, shape, axes):
    bands = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    [sample] = convert([{"image": serialized(bands.transpose(axes))}], bands="0,1,2")
    assert np.array_equal(sample["image"], bands[..., :3])


def test_a_manifest_leaves_no_pixels_to_state(convert, tmp_path):
    convert([STORAGES["sized"](photo(24, 24))], schema="raw")
    with pytest.raises(tfprep.UsageError, match="already says how"):
        tfprep.convert(tmp_path / "out", tmp_path / "again", feature="image_raw=uint8:12x48x3")


def corners(count, seed=0):
    """Boxes as yxyx in fractions, two for each of `count` images."""
    ends = np.sort(np.random.default_rng(seed).uniform(0, 1, (count, 2, 2, 2)), axis=2)
    ends[:, :, 0] *= 0.8
    ends[:, :, 1] = 0.2 + 0.8 * ends[:, :, 1]
    return ends.reshape(count, 2, 4)


def with_boxes(boxes, form, size, scale):
    return [
        {
            "image": image_file(*size, colour=(number, 0, 0)),
            "bbox": from_corners(pair * np.tile(scale, 2), form).ravel().tolist(),
            "labels": [3, 7],
        }
        for number, pair in enumerate(boxes)
    ]


def assert_boxes(samples, boxes):
    assert np.allclose([sample["boxes"] for sample in samples], boxes, atol=1e-4)
    assert {tuple(sample["box_labels"]) for sample in samples} == {(3, 7)}


@pytest.mark.parametrize("form", ["yxyx", "xyxy", "xywh"])
def test_the_images_sizes_settle_a_list_of_pixels(convert, form):
    boxes = corners(20)
    records = with_boxes(boxes, form, size=(40, 120), scale=(40, 120))
    assert_boxes(convert(records, size="20x60", keep_ids=True), boxes)


@pytest.mark.parametrize("form", ["yxyx", "xyxy"])
def test_corners_on_square_images_need_the_flag(convert, form):
    boxes = corners(20)
    records = with_boxes(boxes, form, size=(64, 64), scale=(64, 64))
    with pytest.raises(tfprep.DataError, match="--box-format"):
        convert(records, size=32)
    assert_boxes(convert(records, box_format=form, keep_ids=True), boxes)


def test_fractions_with_a_size_in_them_are_not_read_as_corners(convert, tmp_path):
    boxes = corners(20)
    records = with_boxes(boxes, "xywh", size=(64, 64), scale=(1, 1))
    assert_boxes(convert(records, size=32, keep_ids=True), boxes)
    with pytest.warns(UserWarning, match="plain numbers"):
        assert "boxes" not in next(tfprep.batches(tmp_path / "old.tfrecord"))


@pytest.mark.parametrize("name", ["labels", "classes", "category_ids", "objects/class"])
@pytest.mark.parametrize("classes", [[1, 0], [1, 1], ["dog", "cat"]])
def test_each_box_keeps_its_class(convert, tmp_path, name, classes):
    record = {"image": image_file(32, 32), "bbox": [1, 2, 9, 9, 4, 5, 20, 20], name: classes}
    [sample] = convert([record], box_format="xyxy")
    names = tfprep.samples(tmp_path / "out").classes
    assert [names[label - 1] for label in sample["box_labels"]] == list(map(str, classes))


def test_classes_that_cannot_be_read_stop_the_run(convert):
    record = {"image": image_file(32, 32), "bbox": [1, 2, 9, 9], "labels": [0.5]}
    with pytest.raises(tfprep.DataError, match=r"labels may hold the classes.*--schema detection"):
        convert([record], box_format="xyxy")
    assert len(convert([record], box_format="xyxy", schema="detection")) == 1


@pytest.mark.parametrize("filler", [0, -1])
def test_padding_is_no_box(convert, filler):
    boxes = corners(20)
    records = with_boxes(boxes, "xywh", size=(40, 120), scale=(40, 120))
    for record in records:
        record["bbox"] += [float(filler)] * 12
        record["labels"] += [filler] * 3
    assert_boxes(convert(records, schema="detection", keep_ids=True), boxes)


def test_a_form_for_no_boxes_is_refused(convert):
    with pytest.raises(tfprep.UsageError, match="these records have none"):
        convert([{"image": image_file(8, 8)}], box_format="xywh")


PLACED = {
    "point": {"nose_x": 20.0, "nose_y": 11.0},
    "landmarks": {"landmarks": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]},
    "mask": {"mask_raw": bytes(32 * 32)},
}


@pytest.mark.parametrize("kind", PLACED)
def test_what_cannot_follow_a_moved_image_stops_until_a_schema_leaves_it_out(convert, kind):
    records = [{"image": image_file(32, 32), "label": 0, "age": 4, **PLACED[kind]}]
    with pytest.raises(tfprep.DataError, match=f"{min(PLACED[kind])}.*--schema image"):
        convert(records, size=16)
    [sample] = convert(records, size=16, schema="image")
    assert sample["age"] == 4
    assert not PLACED[kind].keys() & sample.keys()


def test_an_image_that_stays_keeps_its_points_and_loses_no_list(convert):
    record = {"image": image_file(32, 32), "label": 0}
    [sample] = convert([record | PLACED["point"]], size=32)
    assert (sample["nose_x"], sample["nose_y"]) == (20, 11)
    with pytest.raises(tfprep.DataError, match="landmarks"):
        convert([record | PLACED["landmarks"]], size=32)


def test_one_late_image_that_moves_strands_the_points(convert):
    fitting = [{"image": image_file(32, 32), "label": 0, **PLACED["point"]}] * 1100
    late = {"image": image_file(64, 64), "label": 0, **PLACED["point"]}
    with pytest.raises(tfprep.DataError, match="nose_x"):
        convert([*fitting, late, *fitting], size=32)


def test_an_image_that_is_turned_upright_strands_the_points(convert):
    turned = saved(photo(32, 32), "JPEG", exif=exif(3))
    with pytest.raises(tfprep.DataError, match="nose_x"):
        convert([{"image": turned, "label": 0, **PLACED["point"]}], size=32)


def test_batches_refuse_a_map_if_one_late_image_moves(tmp_path):
    fitting = [{"image": image_file(32, 32), "mask_raw": bytes(32 * 32)}] * 1100
    write_records(tmp_path / "a.tfrecord", fitting)
    assert len(next(iter(tfprep.batches(tmp_path / "a.tfrecord", size=32)))["mask_raw"]) == 32
    late = {"image": image_file(64, 64), "mask_raw": bytes(64 * 64)}
    write_records(tmp_path / "b.tfrecord", [*fitting, late, *fitting])
    with pytest.raises(tfprep.UsageError, match="mask_raw"):
        tfprep.batches(tmp_path / "b.tfrecord", size=32)


def test_batches_refuse_points_although_the_sampled_images_have_the_size(tmp_path):
    fitting = [{"image": image_file(32, 32), **PLACED["point"]}] * 1100
    write_records(tmp_path / "a.tfrecord", [*fitting, {"image": image_file(64, 64), **PLACED["point"]}])
    with pytest.raises(tfprep.UsageError, match="nose_x"):
        tfprep.batches(tmp_path / "a.tfrecord", size=32)
