"""Several datasets in one call are read as one, or refused with the reason."""

import pytest

import tfprep
from tests.support.batching import labels, write_dataset
from tests.support.diagnostics import codes
from tests.support.pictures import noise, saved
from tfprep.images.recipe import Recipe
from tfprep.parser import keys

WIDE = saved(noise(4, 8, 3) | 128, "PNG")


def dataset(root, image=WIDE, classes=("ant", "bee"), **recipe):
    record = {keys.ENCODED: image, **({keys.CLASS_LABEL: 1} if classes else {})}
    return write_dataset(root, [record] * 3, schema="image", classes=classes, recipe=Recipe(**recipe))


def is_padded(data, **options):
    [batch] = tfprep.batches(data, size=8, **options)
    return not batch["image"][:, 0].any()


def test_size_follows_the_common_fit(tmp_path):
    data = [dataset(tmp_path / "a", fit="pad"), dataset(tmp_path / "b", fit="pad", max_side=99)]
    assert is_padded(data)
    assert not is_padded(data, fit="stretch")


def test_recipes_that_differ_matter_only_for_a_fit_that_is_left_to_them(tmp_path):
    data = [dataset(tmp_path / "a", fit="pad"), dataset(tmp_path / "b", fit="crop")]
    with pytest.raises(tfprep.DataError, match=r"a has --fit pad, and .*b has --fit crop.* give `fit`"):
        tfprep.batches(data, size=8)
    assert is_padded(data, fit="pad")
    assert labels(tfprep.batches(data)) == [1] * 6


def test_labels_that_mean_different_classes_are_refused_under_the_usual_keys(tmp_path):
    data = [dataset(tmp_path / "a"), dataset(tmp_path / "b", classes=("ant", "aphid", "bee"))]
    with pytest.raises(tfprep.DataError, match="different classes"):
        tfprep.batches(data)
    with pytest.raises(tfprep.DataError, match="different classes"):
        tfprep.batches(data, features=[f"{keys.CLASS_LABEL}=int64"])
    named = tfprep.batches(data, features=[f"{keys.ENCODED}=image"])
    assert codes(named.warnings) == ["DATASET_CLASSES_DIFFER"]
    assert [len(batch[keys.ENCODED]) for batch in named] == [6]


def test_a_grey_dataset_before_a_coloured_one_becomes_rgb(tmp_path):
    data = [dataset(tmp_path / "a", saved(noise(4, 8), "PNG"), channels=1), dataset(tmp_path / "b")]
    assert {batch["image"].shape for batch in tfprep.batches(data, batch_size=1)} == {(1, 4, 8, 3)}


def test_an_unlabelled_dataset_does_not_hide_the_labels_of_the_next(tmp_path):
    data = [dataset(tmp_path / "a", classes=()), dataset(tmp_path / "b")]
    [batch] = tfprep.batches(data, shuffle=False, pad=True)
    assert batch["label"].ravel().tolist() == [-1, -1, -1, 1, 1, 1]


@pytest.mark.parametrize("again", ["a", "b/../a", "a/manifest.json", "?"])
def test_a_dataset_that_is_named_twice_is_refused(tmp_path, again):
    data = [dataset(tmp_path / "a"), dataset(tmp_path / "b"), tmp_path / again]
    for read in tfprep.batches, tfprep.samples:
        with pytest.raises(tfprep.UsageError, match="twice"):
            read(data)
