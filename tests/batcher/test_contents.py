"""What a batch holds."""

import numpy as np
import pytest
from PIL import Image

import tfprep
from tests.support.batching import write_dataset, write_shard
from tests.support.pictures import noise, saved, scene
from tfprep.images.decode import decode
from tfprep.images.recipe import Recipe
from tfprep.images.transform import apply_recipe
from tfprep.parser import encode_sequence_example, keys

CORNERS = (keys.BOX_YMIN, keys.BOX_XMIN, keys.BOX_YMAX, keys.BOX_XMAX)
SIZES = [(8, 16), (12, 6), (8, 16)]


def photo(pixels, label=0, **more):
    return {
        keys.ENCODED: saved(pixels, "PNG"),
        keys.CLASS_LABEL: label,
        keys.FILENAME: f"é{label}.png",
        keys.FORMAT: "png",
        **more,
    }


def with_boxes(pixels, boxes):
    corners = np.array(boxes, np.float32).reshape(-1, 4).T
    ids = np.arange(1, len(boxes) + 1)
    return {
        keys.ENCODED: saved(pixels, "PNG"),
        keys.BOX_LABEL: ids,
        keys.BOX_AREA: ids * np.float32(10),
        **dict(zip(CORNERS, corners, strict=True)),
    }


def one_batch(data, **options):
    [batch] = tfprep.batches(data, shuffle=False, **options)
    return batch


def foreign(tmp_path, records):
    write_shard(tmp_path / "data.tfrecord", records)
    return tmp_path / "data.tfrecord"


@pytest.fixture
def mixed(tmp_path):
    records = [photo(noise(*size, 3, seed=label), label) for label, size in enumerate(SIZES)]
    return write_dataset(tmp_path, records, schema="image", recipe=Recipe(fit="pad", filter="bicubic"))


def test_the_usual_keys_and_kept_columns(tmp_path):
    pixels = noise(2, 5, 7, 3)
    records = [photo(pixels[row], row, height=1.8) | {"label": "kept"} for row in range(2)]
    batch = one_batch(
        write_dataset(
            tmp_path, records, schema="image", extra_features={"height": "float32", "label": "bytes"}
        )
    )
    assert {key: (str(column.dtype), column.tolist()) for key, column in batch.items()} == {
        "image": ("uint8", pixels.tolist()),
        "label": ("int64", [0, 1]),
        "filename": ("object", ["é0.png", "é1.png"]),
        "height": ("float32", [np.float32(1.8)] * 2),
        "label_": ("object", [b"kept"] * 2),
    }
    assert batch["image"].flags.writeable


def test_an_unlabelled_split_has_no_label(tmp_path):
    write_dataset(tmp_path, [{keys.ENCODED: saved(noise(2, 2), "PNG")}], schema="image", classes=("a",))
    assert {key: column.shape for key, column in one_batch(tmp_path).items()} == {"image": (1, 2, 2, 3)}


def test_several_labels(tmp_path):
    records = [photo(noise(2, 2), ids) for ids in (np.array([1, 3]), np.array([], np.int64))]
    write_dataset(tmp_path, records, schema="image", classes=("a", "b", "c"), first_label=1, multi_label=True)
    assert [ids.tolist() for ids in one_batch(tmp_path)["label"]] == [[1, 3], []]
    batch = one_batch(tmp_path, pad=True)
    assert (batch["label"].tolist(), batch["multi_hot"].tolist()) == (
        [[1, 3], [-1, -1]],
        [[1, 0, 1], [0, 0, 0]],
    )


def test_an_unlabelled_record_among_several_labels(tmp_path):
    write_dataset(tmp_path, [photo(noise(2, 2), -1)], schema="image", classes=("a", "b"), multi_label=True)
    assert one_batch(tmp_path)["multi_hot"].tolist() == [[0, 0]]


def test_mixed_sizes_are_an_error_that_says_what_to_do(mixed):
    with pytest.raises(tfprep.DataError, match=r"00001-of-00003.* a 12x6x3 image.* 8x16x3 one\. Give size="):
        one_batch(mixed)


def test_size_follows_the_recipe_unless_told_otherwise(mixed):
    source = noise(12, 6, 3, seed=1)
    assert np.array_equal(
        one_batch(mixed, size="4x5")["image"][1], apply_recipe(source, Recipe((4, 5), "pad", "bicubic"))
    )
    batch = one_batch(
        mixed, size=4, fit="crop", filter="lanczos", channels=1, features=f"{keys.ENCODED}=image"
    )
    assert list(batch) == [keys.ENCODED]
    assert np.array_equal(
        batch[keys.ENCODED][1], apply_recipe(source, Recipe((4, 4), "crop", "lanczos", channels=1))
    )


def test_padded_images_sit_at_the_top_left(mixed):
    batch = one_batch(mixed, pad=True, lengths=True)
    expected = np.zeros((12, 16, 3), np.uint8)
    expected[:, :6] = noise(12, 6, 3, seed=1)
    assert np.array_equal(batch["image"][1], expected)
    assert batch["image/length"].tolist() == list(map(list, SIZES))


@pytest.mark.parametrize(
    "options", [{"pad": True}, *({"size": (30, 30), "fit": fit} for fit in ("stretch", "crop", "pad"))]
)
def test_boxes_stay_on_their_objects(tmp_path, options):
    pixels = np.zeros((20, 60, 3), np.uint8)
    pixels[4:12, 24:36] = 255
    data = foreign(tmp_path, [with_boxes(pixels, [[0.2, 0.4, 0.6, 0.6]]), with_boxes(noise(40, 80, 3), [])])
    batch = one_batch(data, **options)
    image = batch["image"][0, ..., 0]
    rows, columns = np.nonzero(image > 127)
    edges = [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
    np.testing.assert_allclose(batch["boxes"][0][0] * np.tile(image.shape, 2), edges, atol=0.01)


def test_a_crop_clips_boxes_and_drops_those_outside_with_all_their_values(tmp_path):
    record = with_boxes(noise(10, 30, 3), [[0, 0, 1, 0.3], [0, 0.5, 1, 0.9]])
    write_dataset(tmp_path, [record], schema="detection", extra_features={keys.BOX_AREA: "float32"})
    batch = one_batch(tmp_path, size=5, fit="crop", pad=True)
    assert batch["boxes"].tolist() == [[[0, 0.5, 1, 1]]]
    assert (batch["box_labels"].tolist(), batch[keys.BOX_AREA].tolist()) == ([[2]], [[20]])


def test_lists_of_corners_must_agree(tmp_path):
    record = with_boxes(noise(4, 4), [[0, 0, 1, 1]]) | {keys.BOX_XMAX: [0.5, 0.5]}
    with pytest.raises(tfprep.DataError, match=r"record 0 .* no whole boxes"):
        one_batch(foreign(tmp_path, [record]))


def test_foreign_images_are_grey_only_if_all_are(tmp_path):
    grey, colour = ({"image": saved(noise(*shape), "PNG")} for shape in ((4, 4), (4, 4, 4)))
    assert one_batch(foreign(tmp_path, [grey, grey]), size=2)["image"].shape == (2, 2, 2, 1)
    assert one_batch(foreign(tmp_path, [grey, colour]))["image"].shape == (2, 4, 4, 3)
    with pytest.raises(tfprep.DataError, match="Give channels=3"):
        list(tfprep.batches(foreign(tmp_path, [grey] * 1001 + [colour]), shuffle=False))


@pytest.mark.parametrize("channels", [1, 3])
def test_jpegs_decoded_in_place_have_the_pixels_of_those_decoded_alone(tmp_path, channels):
    picture = Image.fromarray(scene())
    files = [saved(picture.convert(mode), "JPEG") for mode in ("RGB", "L", "CMYK", "RGB")]
    files += [
        saved(picture, "JPEG", progressive=True),
        saved(picture, "JPEG", keep_rgb=True),
        saved(picture, "PNG"),
    ]
    batch = one_batch(foreign(tmp_path, [{"image": file} for file in files]), channels=channels)
    assert np.array_equal(batch["image"], [decode(file, channels) for file in files])

    for odd, message in (files[0][:-200], "does not decode"), (saved(scene(64, 48), "JPEG"), "Give size="):
        with pytest.raises(tfprep.DataError, match=f"record 1 .*{message}"):
            one_batch(foreign(tmp_path, [{"image": files[0]}, {"image": odd}]), channels=channels)


def test_memory_is_not_used_again_while_any_view_of_it_lives(tmp_path):
    pixels = noise(200, 4, 4, 3)
    data = foreign(tmp_path, map(photo, pixels))
    batches = tfprep.batches(data, batch_size=2, shuffle=False, capacity=2)
    kept = [memoryview(batch["image"][1][2:]) for number, batch in enumerate(batches) if number % 5 == 0]
    assert np.array_equal(kept, pixels[1::10, 2:])


def test_a_bad_image_names_its_record(tmp_path):
    records = [photo(noise(4, 4, 3), label) for label in range(9)]
    records[7][keys.ENCODED] = records[7][keys.ENCODED][:50]
    with pytest.raises(
        tfprep.DataError, match=r"record 7 at byte \d+ has a bad feature 'image/encoded'"
    ) as raised:
        list(tfprep.batches(foreign(tmp_path, records), batch_size=2))
    assert raised.value.__cause__ is not None


def test_classic_raw_records(tmp_path):
    pixels = noise(20, 28, 28, 1)
    data = foreign(tmp_path, [{"image_raw": image.tobytes(), "pixels": 784, "label": 7} for image in pixels])
    assert one_batch(data).keys() == {"image", "label"}
    assert np.array_equal(one_batch(data)["image"], pixels)
    assert np.array_equal(one_batch(data, channels=3)["image"], pixels.repeat(3, axis=3))
    named = one_batch(data, features=["image_raw=uint8:784", "label=int32"])
    assert [(key, column.dtype, column.shape) for key, column in named.items()] == [
        ("image_raw", "uint8", (20, 784)),
        ("label", "int32", (20,)),
    ]


def test_raw_records_of_their_own_sizes(tmp_path):
    records = [
        {"image_raw": noise(*size, 3).tobytes(), "height": size[0], "width": size[1]} for size in SIZES
    ]
    assert np.array_equal(one_batch(foreign(tmp_path, records), size=(12, 6))["image"][1], noise(12, 6, 3))
    records[2]["width"] = 0
    with pytest.raises(
        tfprep.DataError, match=r"record 2 .* 384 bytes of pixels are not a uint8 image of 8x0"
    ):
        one_batch(foreign(tmp_path, records), size=4)


def test_a_table_keeps_its_columns(tmp_path):
    batch = one_batch(
        foreign(tmp_path, [{"width": 2, "target": 1, "age": 3.0}, {"width": 4, "target": 0}]), pad=True
    )
    assert {key: column.tolist() for key, column in batch.items()} == {
        "label": [1, 0],
        "target": [1, 0],
        "width": [2, 4],
        "age": [[3], [0]],
    }


@pytest.mark.parametrize("features", [None, ["words=int64"]])
def test_sequence_examples(tmp_path, features):
    data = foreign(tmp_path, [encode_sequence_example({}, {"words": steps}) for steps in ([5, 6], [7])])
    batch = one_batch(data, features=features, pad=True, lengths=True)
    assert {key: column.tolist() for key, column in batch.items()} == {
        "words": [[5, 6], [7, 0]],
        "words/length": [2, 1],
    }


def test_a_name_that_no_record_has_is_refused(tmp_path):
    data = foreign(tmp_path, [{"tags": 1}] * 1500 + [{"late": [2, 3], "text": "tag"}])
    for read in tfprep.batches, tfprep.samples:
        with pytest.raises(tfprep.UsageError, match=r"has a feature 'tag'\. They have tags"):
            read(data, features="tag=int64:var")
    assert tfprep.samples(data, features="late=int64:var")[-1]["late"].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("name", "split", "records", "key", "shape"),
    [
        ("tfds-mnist", None, 10_000, "image", (28, 28, 1)),
        ("tfx-penguin-gz", "train", 234, "species", ()),
        ("tfx-penguin-gz", "eval", 100, "body_mass_g", ()),
        ("tfx-sequence-gz", "eval", 4500, "s", ()),
    ],
)
def test_real_foreign_records_need_no_arguments(shared, name, split, records, key, shape):
    columns = [batch[key] for batch in tfprep.batches(shared / "records" / name, split=split)]
    assert np.concatenate(columns).shape == (records, *shape)
