"""`save_recipe`: its recipe makes of an original photo what the batches made of the stored one."""

import numpy as np
import pytest
from PIL import Image

import tfprep
from tests.support.batching import write_dataset, write_shard
from tests.support.pictures import noise, saved
from tfprep.images.normalize import Normalization
from tfprep.images.transform import apply_recipe
from tfprep.models.card import RECIPE_NAME, Card
from tfprep.parser import keys

PHOTO = np.asarray(Image.fromarray(noise(4, 6, 3)).resize((300, 200), Image.BICUBIC))


def card_of(batches, folder):
    batches.save_recipe(folder)
    return Card.parse((folder / RECIPE_NAME).read_bytes(), "the recipe")


def converted(root, **options):
    for name in "ant", "bee":
        (root / "photos" / name).mkdir(parents=True)
        (root / "photos" / name / "a.png").write_bytes(saved(PHOTO + np.uint8(name == "bee"), "PNG"))
    tfprep.convert(root / "photos", root / "data", encoding="png", shuffle=False, workers=1, **options)
    return root / "data"


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        ({}, {}),
        ({}, {"size": 64, "fit": "pad", "channels": 1}),
        ({}, {"size": 64, "short_side": 80, "filter": "bicubic"}),
        ({"max_side": 150}, {"size": 64, "fit": "crop", "crop_fraction": 0.8}),
        ({"short_side": 100}, {"size": 80}),
        ({"short_side": 100}, {"crop_fraction": 0.8}),
        ({"short_side": 100, "size": 80}, {"size": 40}),
        ({"short_side": 100, "size": 80}, {"size": (40, 60), "short_side": 100}),
        ({"size": 100}, {"size": 50, "fit": "pad"}),
        ({"size": 100}, {"size": (40, 80)}),
        ({"size": 100}, {"size": 80, "short_side": 100}),
        ({"size": 100, "fit": "crop", "crop_fraction": 0.8}, {"size": 50, "crop_fraction": 0.4}),
        ({"size": 120, "fit": "pad"}, {"size": 60}),
    ],
    ids=str,
)
def test_the_recipe_gives_the_batchs_pixels_from_the_original(tmp_path, stored, read):
    batches = tfprep.batches(converted(tmp_path, **stored), shuffle=False, **read)
    served = apply_recipe(PHOTO, card_of(batches, tmp_path / "model").recipe)
    [batch] = batches
    assert served.shape == batch["image"][0].shape
    assert np.abs(served.astype(int) - batch["image"][0]).mean() < 3  # A centre may move by half a pixel.


def test_augmentation_is_left_out_and_the_rest_is_named(tmp_path):
    data = converted(tmp_path, short_side=100, first_label=1)
    card = card_of(tfprep.batches(data, size=80, augment="crop,flip", normalize="imagenet"), tmp_path)
    assert (card.recipe.size, card.recipe.short_side) == ((80, 80), 100)
    assert (card.classes, card.first_label, card.task) == (("ant", "bee"), 1, "classify")
    assert card.normalization == Normalization.from_options("imagenet", None, None)


def test_two_fits_that_no_one_recipe_gives_are_refused(tmp_path):
    batches = tfprep.batches(converted(tmp_path, size=100, fit="crop"), size=(40, 80))
    with pytest.raises(tfprep.UsageError, match=r"stored at 100x100.*again to 40x80"):
        batches.save_recipe(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_other_peoples_grey_records_have_one_channel_and_no_task(tmp_path):
    write_shard(tmp_path / "a.tfrecord", [{"image": saved(noise(8, 8), "PNG"), "label": 1}])
    card = card_of(tfprep.batches(tmp_path / "a.tfrecord"), tmp_path / "model")
    assert (card.recipe.channels, card.task, card.normalization) == (1, None, None)


def test_a_regressors_targets_are_named(tmp_path):
    record = {keys.ENCODED: saved(PHOTO, "PNG"), "age": 3.0}
    data = write_dataset(tmp_path / "data", [record], shards=1, schema="image", targets=("age",))
    card = card_of(tfprep.batches(data), tmp_path)
    assert (card.task, card.targets) == ("regress", ("age",))


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "model.onnx").touch()
    with pytest.raises(tfprep.UsageError, match="the folder that holds the model"):
        tfprep.batches(converted(tmp_path)).save_recipe(tmp_path / "model.onnx")
