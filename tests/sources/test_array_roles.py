"""Splits, blanks and masks in NumPy arrays."""

import numpy as np
import pytest

import tfprep
from tests.support.converted import examples
from tests.support.diagnostics import codes
from tests.support.masks import MASK, SIZE, bands, ids_in_order, ids_of
from tests.support.sources import labels, npy, npz, pixels, read_files, reasons, samples, write
from tfprep.errors import DataError

ROWS = np.arange(6)
PAIR = {"x": pixels(6, 4, 4), "y": ROWS % 2}
HELD_OUT = {"train": [0, 1, 2, 3], "test": [4, 5]}
PHOTOS = pixels(3, *SIZE, 3)
MASKS = np.stack([bands(0, 1), bands(2, 0), bands(1, 2)])


def rows_by_split(source):
    rows = {}
    for sample in samples(source):
        rows.setdefault(sample.split, []).append(int(sample.name.rpartition("#")[2]))
    return rows


def read_npz(tmp_path, arrays, **options):
    return read_files(tmp_path, {"d.npz": npz(**arrays)}, **options)


@pytest.mark.parametrize(
    "arrays",
    [
        {"train_idx": ROWS[:4], "test_idx": ROWS[4:]},
        {"train": ROWS[:4], "test": ROWS[4:]},
        {"idx_tr": ROWS[:4], "idx_te": ROWS[4:]},
        {"trainInds": ROWS[None, :4] + 1.0, "testInds": ROWS[None, 4:] + 1.0},
        {"test_indices": [5, 4], "val_indices": []},
        {"test_image_idx": [5, 4]},
        {"testidx": [5, 4]},
        {"test_mask": ROWS > 3},
        {"train_mask": ROWS <= 3, "test_mask": (ROWS > 3).astype(np.uint8)},
        {"is_train": ROWS <= 3},
        {"names": list("abcdef"), "test_names": ["f", "e"]},
        {"test_idx": [4, 5], "train_mean": [1.0], "train_counts": [2, 2]},
    ],
)
def test_arrays_hold_images_out(tmp_path, arrays):
    source = read_npz(tmp_path, PAIR | arrays)
    assert rows_by_split(source) == HELD_OUT
    assert not source.warnings


@pytest.mark.parametrize("given", ["", "images.npy"])
def test_indices_in_files_of_their_own(tmp_path, given):
    files = {"images.npy": npy(PAIR["x"]), "labels.npy": npy(ROWS), "test_idx.npy": npy(ROWS[4:])}
    source = read_files(tmp_path, files, given)
    assert rows_by_split(source) == HELD_OUT
    assert labels(source)["images.npy#5"] == "5"


def test_an_image_in_two_splits_stays_out_of_train(tmp_path):
    arrays = PAIR | {"train_idx": ROWS[:5], "test_idx": ROWS[4:]}
    source = read_npz(tmp_path, arrays)
    assert rows_by_split(source) == HELD_OUT
    assert codes(source.warnings) == ["LISTED_TWICE"]
    kept = read_npz(tmp_path, arrays, keep_leaks=True)
    assert rows_by_split(kept) == {"train": [0, 1, 2, 3, 4], "test": [4, 5]}


def test_an_image_in_no_split_is_left_out(tmp_path):
    source = read_npz(tmp_path, PAIR | {"train_idx": [0, 2, 3], "test_idx": [4, 5]})
    assert rows_by_split(source) == {"train": [0, 2, 3], "test": [4, 5]}
    assert reasons(source) == {"d.npz/x#1": "in no split's list"}


def test_indices_divide_train_or_only_record_an_origin(tmp_path):
    keras = {"x_train": PAIR["x"], "y_train": ROWS, "x_test": pixels(2, 4, 4), "y_test": [0, 1]}
    divided = read_npz(tmp_path, keras | {"val_idx": [2]})
    assert rows_by_split(divided) == {"train": [0, 1, 3, 4, 5], "val": [2], "test": [0, 1]}
    recorded = read_npz(tmp_path, keras | {"train_idx": ROWS + 2, "test_idx": [0, 1]})
    assert rows_by_split(recorded) == {"train": ROWS.tolist(), "test": [0, 1]}
    with pytest.raises(DataError, match="test has an array of images already"):
        read_npz(tmp_path, keras | {"test_idx": [0]})


@pytest.mark.parametrize("members", [[4, 9], [0.5], [[0, 1], [2, 3]], [True, False], ["a"]])
def test_members_that_do_not_fit_stop_the_run(tmp_path, members):
    arrays = PAIR | {"test_idx": members}
    with pytest.raises(DataError, match=r"--ignore d\.npz/test_idx"):
        read_npz(tmp_path, arrays)
    assert rows_by_split(read_npz(tmp_path, arrays, ignore=("d.npz/test_idx",))) == {None: ROWS.tolist()}


@pytest.mark.parametrize(
    "values",
    [
        ["2", "NA", "0"],
        [b"2", b"", b"0"],
        ["2.0", "nan", "0.0"],
        [2, np.nan, 0],
        [[0, 0, 1], [np.nan] * 3, [1, 0, 0]],
    ],
)
def test_a_blank_among_ids_is_no_class(tmp_path, values):
    source = read_npz(tmp_path, {"x": PHOTOS, "y": values})
    assert list(labels(source).values()) == ["2", "", "0"]
    assert source.numbered


def test_a_blank_target_leaves_its_image_out(tmp_path):
    source = read_npz(tmp_path, {"x": PHOTOS, "y": [0.5, np.nan, 1.5]})
    assert source.parts[0].extras == {"y": [0.5, 1.5]}
    assert reasons(source) == {"d.npz/x#1": "row without a target"}


def convert_npz(tmp_path, arrays, **options):
    source = write(tmp_path / "source", {"d.npz": npz(**arrays), "classes.txt": "background\ncat\ndog"})
    return tfprep.convert(source, tmp_path / "out", workers=1, **options)


def stored_ids(tmp_path, split="train"):
    records = sorted(examples(tmp_path / "out", split), key=lambda example: example["image/filename"])
    return [ids_in_order(ids_of(example[MASK][0])) for example in records]


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"images": PHOTOS, "masks": MASKS}, {}),
        ({"images": PHOTOS, "masks": MASKS[:, None].astype(np.float32)}, {"schema": "segmentation"}),
        ({"imgs_train": PHOTOS, "imgs_mask_train": MASKS[..., None]}, {}),
        ({"x_train": PHOTOS, "y_train": MASKS.astype(np.int64), "x_test": PHOTOS[:, ::-1]}, {}),
        ({"images": PHOTOS, "labels": [0, 1, 0], "masks": MASKS}, {"label_column": "masks"}),
    ],
)
def test_masks_in_an_array_keep_their_ids(tmp_path, arrays, options):
    convert_npz(tmp_path, arrays, **options)
    assert stored_ids(tmp_path) == [[0, 1], [2, 0], [1, 2]]
    assert (tmp_path / "out/labels.txt").read_text().split() == ["background", "cat", "dog"]


def test_masks_follow_their_images_into_splits(tmp_path):
    convert_npz(tmp_path, {"images": PHOTOS, "masks": MASKS, "test_idx": [1]})
    assert stored_ids(tmp_path, "test") == [[2, 0]]


@pytest.mark.parametrize(
    ("arrays", "options", "cure"),
    [
        ({"masks": MASKS}, {"targets": ["masks"]}, "--label-column masks"),
        ({"masks": np.eye(3, dtype=np.uint8)[MASKS]}, {}, "argmax"),
        ({"y": PHOTOS[..., 0]}, {}, "--schema segmentation"),
    ],
)
def test_unclear_masks_stop_the_run(tmp_path, arrays, options, cure):
    with pytest.raises(DataError, match=cure):
        convert_npz(tmp_path, {"x": PHOTOS} | arrays, **options)
