"""What a model is fed: the recipe's crops, augmentation, a transform, and normalization."""

import numpy as np
import pytest
from PIL import Image

import tfprep
from tests.support.batching import images_by_label, pictures, write_dataset, write_shard
from tests.support.pictures import distance, noise, saved, scene
from tfprep.images.normalize import Normalization
from tfprep.images.recipe import Recipe
from tfprep.images.transform import apply_recipe
from tfprep.parser import keys

ALL = "crop,flip,vflip,shift=2"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("training"), pictures(40), image_shape=(12, 16, 3))


def stored_by(root, recipe, source):
    record = {keys.ENCODED: saved(apply_recipe(source, recipe), "PNG"), keys.CLASS_LABEL: 0}
    return write_dataset(root, [record], shards=1, schema="image", recipe=recipe)


def first_image(data, **options):
    [batch] = tfprep.batches(data, **options)
    return batch["image"][0]


def same_images(first, second):
    assert first.keys() == second.keys()
    return sum(np.array_equal(first[label], second[label]) for label in first)


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        (Recipe(), {"size": 28, "short_side": 32, "filter": "bicubic"}),
        (Recipe(short_side=32, filter="bicubic"), {"size": 28}),
        (Recipe(short_side=32, filter="bicubic"), {"size": 28, "short_side": 32}),
        (Recipe((28, 28), short_side=32, filter="bicubic"), {"size": 28}),
        (Recipe((28, 28), short_side=32, filter="bicubic"), {"size": 28, "short_side": 32}),
        (Recipe((30, 30), short_side=32, filter="bicubic"), {"size": 28, "short_side": 32}),
    ],
)
def test_the_usual_centre_crop_is_made_once(tmp_path, stored, asked):
    source = scene(48, 72)
    expected = Image.fromarray(source).resize((48, 32), Image.Resampling.BICUBIC).crop((10, 2, 38, 30))
    found = first_image(stored_by(tmp_path, stored, source), **asked)
    assert distance(found, np.asarray(expected)).max() <= 1


@pytest.mark.parametrize(
    ("stored", "asked", "done"),
    [
        (Recipe(), {"size": 30, "fit": "pad", "pad_value": 114}, Recipe((30, 30), "pad", pad_value=114)),
        (Recipe((30, 30), "pad", pad_value=9), {"size": (30, 40)}, Recipe((30, 40), "pad", pad_value=9)),
        (Recipe(), {"short_side": 32, "max_side": 36}, Recipe(short_side=32, max_side=36)),
        (Recipe(short_side=48, max_side=60), {"short_side": 48}, Recipe()),
    ],
)
def test_the_grey_and_the_limit_come_from_the_call_and_then_the_dataset(tmp_path, stored, asked, done):
    source = scene(48, 72)
    found = first_image(stored_by(tmp_path, stored, source), **asked)
    assert np.array_equal(found, apply_recipe(apply_recipe(source, stored), done))


def test_another_grey_than_the_stored_padding_is_refused(tmp_path):
    data = stored_by(tmp_path, Recipe((20, 20), "pad"), scene(48, 72))
    with pytest.raises(tfprep.DataError, match="--pad-value 114"):
        tfprep.batches(data, size=20, pad_value=114)


def test_a_fit_overrides_the_stored_short_side(tmp_path):
    data = stored_by(tmp_path, Recipe(short_side=32), scene(48, 72))
    expected = apply_recipe(first_image(data), Recipe((28, 28)))
    assert np.array_equal(first_image(data, size=28, fit="stretch"), expected)


def test_a_short_side_that_needs_what_convert_cut_off_is_refused(tmp_path):
    data = stored_by(tmp_path, Recipe((20, 20), short_side=32), scene(48, 72))
    with pytest.raises(tfprep.DataError, match="only the central 20x20"):
        tfprep.batches(data, size=28, short_side=32)


@pytest.mark.parametrize(("stored", "asked"), [(1, 0.5), (0.5, None), (0.5, 0.5), (0.8, 0.5)])
def test_a_crop_fraction_is_of_the_original_and_never_applied_twice(tmp_path, stored, asked):
    source = noise(40, 60, 3)
    data = stored_by(tmp_path, Recipe(crop_fraction=stored), source)
    assert np.array_equal(first_image(data, crop_fraction=asked), source[10:30, 15:45])
    assert np.array_equal(first_image(data, crop_fraction=asked, size=(20, 30)), source[10:30, 15:45])


def test_a_crop_fraction_beyond_the_stored_one_is_refused(tmp_path):
    with pytest.raises(tfprep.DataError, match=r"only the central 0\.5"):
        tfprep.batches(stored_by(tmp_path, Recipe(crop_fraction=0.5), scene()), crop_fraction=0.9)


def test_augmentation_depends_on_the_seed_the_epoch_and_the_record_alone(data, tmp_path):
    def augmented(data=data, **options):
        return images_by_label(tfprep.batches(data, size=8, augment=ALL, **{"seed": 0} | options))

    usual = augmented()
    packed = write_dataset(tmp_path, pictures(40), compression="gzip")
    for other in augmented(batch_size=3, threads=4), augmented(shuffle=False), augmented(packed, capacity=5):
        assert same_images(usual, other) == 40
    for anew in False, True:
        shares = [augmented(part=(index, 2), shuffle_parts=anew) for index in (0, 1)]
        assert same_images(usual, shares[0] | shares[1]) == 40
    assert same_images(usual, augmented(seed=1)) == same_images(usual, augmented(first_epoch=1)) == 0
    assert same_images(augmented(seed=1), augmented(first_epoch=1)) == 0


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("step", "axis"), [("flip", 1), ("vflip", 0)])
def test_a_flip_is_exact_and_comes_about_half_the_time(data, step, axis, channels):
    plain = images_by_label(tfprep.batches(data, channels=channels))
    found = images_by_label(tfprep.batches(data, channels=channels, augment=step))
    flipped = same_images(found, {label: np.flip(image, axis) for label, image in plain.items()})
    assert 10 < flipped == 40 - same_images(found, plain) < 30


def test_a_shift_is_a_crop_of_the_padded_image(data):
    plain = images_by_label(tfprep.batches(data))
    for label, image in images_by_label(tfprep.batches(data, augment=["shift=2"])).items():
        padded = np.pad(plain[label], [(2, 2), (2, 2), (0, 0)])
        assert any(np.array_equal(image, padded[y : y + 12, x : x + 16]) for y in range(5) for x in range(5))


def test_a_crop_needs_a_size_unless_the_dataset_has_one(data, tmp_path):
    assert next(tfprep.batches(data, augment="crop"))["image"].shape == (32, 12, 16, 3)
    with pytest.raises(tfprep.UsageError, match="Give --size"):
        tfprep.batches(write_dataset(tmp_path, pictures(3)), augment="crop")


def test_images_that_are_named_move_together_and_coordinates_that_cannot_are_refused(tmp_path):
    files = [saved(noise(9, 9, 3, seed=seed), "PNG") for seed in range(4)]
    write_shard(tmp_path / "a.tfrecord", [{"left": it, "right": it, "box/xmin": 3.0} for it in files])
    named = ["left=image", "right=image", "box/xmin=float32"]
    with pytest.raises(tfprep.UsageError, match="box/xmin would come as stored"):
        tfprep.batches(tmp_path, features=named, size=6, augment=ALL)
    [batch] = tfprep.batches(tmp_path, features=named[:2], size=6, augment=ALL)
    assert np.array_equal(batch["left"], batch["right"])


def with_noise(sample, rng):
    sample["image"][0, 0] = rng.integers(256, size=3)
    return {**sample, "image": sample["image"][:4], "weight": 0.5, "note": "seen"}


def test_a_transform_follows_augment_with_randomness_of_its_own(data):
    plain = images_by_label(tfprep.batches(data, seed=0, augment=ALL))
    [batch] = tfprep.batches(data, seed=0, augment=ALL, transform=with_noise, batch_size=40)
    assert (batch["weight"].tolist(), batch["note"].tolist()) == ([0.5] * 40, ["seen"] * 40)
    assert batch["label"].dtype == np.int64
    found = images_by_label([batch])
    assert all(np.array_equal(found[label][1:], plain[label][1:4]) for label in plain)
    assert len({image[0, 0].tobytes() for image in found.values()}) == 40
    again = tfprep.batches(
        data, seed=0, augment=ALL, transform=with_noise, batch_size=3, threads=3, shuffle=False
    )
    assert same_images(found, images_by_label(again)) == 40


def test_a_transform_may_bring_images_to_one_size_or_leave_them_to_pad(tmp_path):
    data = write_dataset(tmp_path, pictures(2, (4, 6)) + pictures(2, (5, 3)))
    [batch] = tfprep.batches(data, transform=lambda sample, _: {"image": sample["image"][:3, :3, 0] / 255})
    assert {key: (it.shape, it.dtype) for key, it in batch.items()} == {"image": ((4, 3, 3, 1), np.float64)}
    [batch] = tfprep.batches(data, transform=lambda sample, _: sample, pad=True, lengths=True, shuffle=False)
    assert batch["image/length"].tolist() == [[4, 6], [4, 6], [5, 3], [5, 3]]


def test_a_transforms_own_exception_reaches_the_loop_and_names_the_record(data):
    def failing(sample, rng):
        return sample | {"inverse": 1 / (int(sample["label"]) - 14)}

    with pytest.raises(ZeroDivisionError) as raised:
        list(tfprep.batches(data, transform=failing))
    assert "train-00001-of-00003.tfrecord: record 1 at byte" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda sample, _: None, "returned None"),
        (lambda sample, _: sample | {"image": sample["image"].ravel()}, "Keep it"),
        (lambda sample, _: sample | {"image": sample["image"] / 255}, "returned float64"),
        (lambda sample, _: sample | {f"odd{sample['label'] % 2}": 1}, "only some samples"),
    ],
)
def test_a_transform_that_returns_the_wrong_thing(data, transform, message):
    with pytest.raises(tfprep.UsageError, match=message):
        list(tfprep.batches(data, transform=transform, normalize="unit"))


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({}, lambda x: x),
        ({"normalize": "none"}, lambda x: x),
        ({"normalize": "symmetric"}, lambda x: x / 127.5 - 1),
        ({"normalize": "imagenet"}, lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
        ({"normalize": "caffe"}, lambda x: x[..., ::-1] - [103.939, 116.779, 123.68]),
        ({"mean": np.array([0.1, 0.2, 0.3]), "std": 0.5}, lambda x: (x / 255 - [0.1, 0.2, 0.3]) / 0.5),
    ],
)
def test_normalizing_gives_the_numbers_of_an_export(data, options, formula, channels_first):
    pixels = next(tfprep.batches(data, seed=0))["image"]
    found = next(tfprep.batches(data, seed=0, channels_first=channels_first, **options))["image"]
    assert (found.dtype, found.flags.c_contiguous) == (np.float32 if options else np.uint8, True)
    found = found.transpose(0, 2, 3, 1) if channels_first else found
    np.testing.assert_allclose(found, formula(pixels), atol=2e-5)
    if exported := Normalization.from_options(*map(options.get, ("normalize", "mean", "std"))):
        assert np.array_equal(found, exported.apply(pixels))


@pytest.mark.parametrize("shape", [(5, 150, 160, 3), (3, 300, 200, 3), (700, 12, 12, 3)])
def test_every_image_of_a_large_batch_is_normalized(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    found = Normalization.from_options("imagenet", None, None).apply(pixels)
    assert np.array_equal(found, (pixels.astype(np.float32) / np.float32(255) - mean) / std)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normalize": "imagenet", "channels": 1}, "1 channel"),
        ({"normalize": "torch"}, "Use one of"),
        ({"size": 32, "short_side": 16}, "does not fit"),
        ({"short_side": 0}, "at least 1"),
        ({"crop_fraction": 0}, "above 0"),
        ({"augment": "flip", "features": "label=int64"}, "--augment is for images"),
        ({"augment": "shift=12"}, "12x16 wholly out of view"),
        ({"augment": True}, "augment is True"),
        ({"transform": "flip"}, "Give a function"),
        ({"shuffle": "no"}, "True or False"),
        ({"split": 3}, "Give text"),
    ],
)
def test_wrong_arguments(data, options, message):
    with pytest.raises(tfprep.UsageError, match=message):
        tfprep.batches(data, **options)


def test_numpy_scalars_and_huge_numbers_are_taken(data):
    plain = {"batch_size": 7, "seed": 3, "size": 8, "short_side": 9, "crop_fraction": 0.5, "shuffle": True}
    as_numpy = {name: np.array(value)[()] for name, value in plain.items()}
    found = images_by_label(tfprep.batches(data, augment="flip", **as_numpy))
    assert same_images(found, images_by_label(tfprep.batches(data, augment="flip", **plain))) == 40
    huge = dict.fromkeys(("batch_size", "seed", "epochs", "first_epoch", "capacity"), 2**64 - 1)
    assert len(next(tfprep.batches(data, augment=ALL, transform=with_noise, **huge))["label"]) == 40
