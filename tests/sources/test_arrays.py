"""IDX, NumPy and CIFAR."""

import gzip
import os
import pickle
import struct

import numpy as np
import pytest

from tests.support.diagnostics import codes
from tests.support.sources import cifar_planes, idx, labels, npy, npz, pixels, read, read_files, splits, write
from tfprep.errors import DataError
from tfprep.images.recipe import ValueRange
from tfprep.sources.array_pixels import with_array_pixels

GREY, COLOUR, CIFAR = pixels(3, 6, 6), pixels(3, 6, 5, 3), pixels(3, 32, 32, 3)
SHOWS = COLOUR[..., :1] > 99
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
PAIR = {IMAGES: idx(GREY), LABELS: idx([4, 0, 4])}


def block(source, bands=None, value_range=None):
    scaled = with_array_pixels(source, bands, value_range, is_stated=bool(value_range))
    return scaled.source.parts[0].items.read_block()


@pytest.mark.parametrize("names", [[IMAGES], [LABELS], [IMAGES, LABELS]])
def test_an_idx_file_finds_its_partner(tmp_path, names):
    root = write(tmp_path / "data", PAIR)
    source = read(tmp_path, *(root / name for name in names))
    assert list(labels(source).values()) == ["4", "0", "4"]
    assert source.numbered


def test_idx_both_plain_and_gzipped_counts_once(tmp_path):
    source = read_files(tmp_path, PAIR | {name + ".gz": gzip.compress(data) for name, data in PAIR.items()})
    assert [len(part) for part in source.parts] == [3]


def test_idx_files_in_folders_of_their_own_name(tmp_path):
    source = read_files(tmp_path, PAIR | {f"{name}.d/{name}": data for name, data in PAIR.items()})
    assert list(labels(source).values()) == ["4", "0", "4"]


def test_rows_are_read_in_any_order(tmp_path):
    items = read_files(tmp_path, {IMAGES: idx(many := pixels(50, 2, 3))}).parts[0].items
    order = np.array([7, 8, 9, 0, 49, 3, 3, 4])
    assert np.array_equal(items.take(order).read_block()[..., 0], many[order])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({LABELS: idx([1, 2])}, "has 3 images, but .* has 2 labels"),
        ({IMAGES: idx(GREY)[:-1]}, "cut short"),
        ({IMAGES: idx(GREY) + b"x"}, "header is wrong"),
        ({IMAGES: gzip.compress(idx(GREY))[:-9]}, "cut short or damaged"),
        ({IMAGES: b"\0\0\x08\3" + b"\xff" * 12}, "cut short"),
        ({IMAGES: "<html>Forbidden</html>"}, "a web page"),
        ({IMAGES: b""}, "empty"),
        ({"t10k-labels-idx1-ubyte": idx([1])}, "no file of images"),
        ({"other-" + IMAGES: idx(GREY)}, "several sets"),
    ],
)
def test_bad_idx(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        read_files(tmp_path, PAIR | change)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (GREY.reshape(3, 36), GREY[..., None]),
        (COLOUR.transpose(0, 3, 1, 2).copy(), COLOUR),
        (np.asfortranarray(COLOUR), COLOUR),
        (COLOUR / 255, COLOUR),
        ((COLOUR / 255).astype(np.float16), COLOUR),
        (COLOUR.astype(">f4"), COLOUR),
        (COLOUR.astype(np.int64), COLOUR),
        (COLOUR.astype(np.uint16) * 257, COLOUR),
        (GREY > 9, np.uint8(GREY[..., None] > 9) * 255),
        (GREY.astype(np.int64) // 16, GREY[..., None] // 16),
        (COLOUR.astype(np.uint16) * 16, COLOUR),
        (np.concatenate([COLOUR, np.zeros((3, 6, 5, 1), np.uint8)], 3), COLOUR),
        (np.concatenate([COLOUR, SHOWS * np.uint8(255)], 3), np.where(SHOWS, COLOUR, 255)),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_array_layouts_and_types(tmp_path, stored, expected):
    assert np.array_equal(block(read_files(tmp_path, {"a.npy": npy(stored)}, "a.npy")), expected)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["last", "first"])
@pytest.mark.parametrize("count", [3, 4, 13])
def test_bands_are_chosen(tmp_path, count, axes):
    images = pixels(2, 16, 20, count)
    source = read_files(tmp_path, {"a.npy": npy(images.transpose(axes).copy())}, "a.npy")
    assert np.array_equal(block(source, (count - 1, 0, 1)), images[..., [-1, 0, 1]])
    assert np.array_equal(block(source, (1,)), images[..., 1:2])
    with pytest.raises(DataError, match=f"0 to {count - 1}"):
        block(source, (count,))


def test_a_stated_range_undoes_a_normalisation(tmp_path):
    source = read_files(tmp_path, {"a.npy": npy(COLOUR / 127.5 - 1)}, "a.npy")
    assert np.array_equal(block(source, value_range=ValueRange(-1, 1)), COLOUR)


@pytest.mark.parametrize(
    ("stored", "expected", "numbered"),
    [
        ([2.0, 0.0, 10.0], ["2", "0", "10"], True),
        ([[0, 1, 0], [1, 0, 1], [0, 0, 0]], ["1", "0+2", ""], True),
        (["b", "é", "b"], ["b", "é", "b"], False),
        ([b"b", b"a", b""], ["b", "a", ""], False),
        ([-1, 1, 1], ["-1", "1", "1"], True),
    ],
)
def test_array_labels(tmp_path, stored, expected, numbered):
    source = read_files(tmp_path, {"X_train.npy": npy(GREY), "y_train.npy": npy(stored)}, "X_train.npy")
    assert (list(labels(source).values()), source.numbered) == (expected, numbered)


def test_an_uncompressed_npz_is_read_in_place(tmp_path):
    source = read_files(
        tmp_path, {"a.npz": npz(np.savez, train_images=GREY, train_labels=[[1], [2], [3]])}, "a.npz"
    )
    assert source.parts[0].items.data.location.name == "a.npz"
    assert np.array_equal(block(source)[..., 0], GREY)


def test_arrays_are_chosen_by_flag(tmp_path):
    files = {"a.npz": npz(arr_0=GREY, arr_1=[1, 2, 3])}
    with pytest.raises(DataError, match="--image-column and --label-column"):
        read_files(tmp_path, files)
    assert list(labels(read_files(tmp_path, files, image_column="arr_0", label_column="arr_1")).values()) == [
        "1",
        "2",
        "3",
    ]
    files = {"a.npz": npz(train_pix=GREY, train_age=[1, 2, 3], val_pix=GREY[:1], val_age=[4])}
    assert list(splits(read_files(tmp_path, files, image_column="pix", label_column="age")).values())[
        -2:
    ] == ["train", "val"]


def one_array_a_file(images, labels, member="arr_0", values=(1, 2, 3)):
    files = {}
    for split, count in ("train", 3), ("test", 2):
        files[images.format(split)] = npz(**{member: GREY[:count]})
        files[labels.format(split)] = npz(**{member: values[-count:]})
    return files


def splits_and_labels(source):
    return sorted(zip(splits(source).values(), labels(source).values(), strict=True))


BOTH_SPLITS = [("test", "2"), ("test", "3"), ("train", "1"), ("train", "2"), ("train", "3")]


@pytest.mark.parametrize("member", ["arr_0", "data"])
@pytest.mark.parametrize("names", [("k-{}-imgs.npz", "k-{}-labels.npz"), ("{}/X.npz", "{}/y.npz")])
def test_the_only_array_in_a_file_has_the_files_name(tmp_path, names, member):
    files = one_array_a_file(*names, member)
    assert splits_and_labels(read_files(tmp_path, files)) == BOTH_SPLITS
    assert list(labels(read_files(tmp_path, files, names[0].format("test"))).values()) == ["2", "3"]


def test_fractions_in_a_file_of_labels_are_a_target(tmp_path):
    source = read_files(tmp_path, one_array_a_file("k-{}-imgs.npz", "k-{}-labels.npz", values=(1, 2, 0.5)))
    assert [part.extras for part in source.parts] == [{"labels": [2, 0.5]}, {"labels": [1, 2, 0.5]}]


@pytest.mark.parametrize(
    ("files", "image", "label"),
    [
        (one_array_a_file("{}-pix.npz", "{}-kind.npz"), "train-pix.npz/arr_0", "train-kind.npz/arr_0"),
        (one_array_a_file("{}-pix.npz", "{}-kind.npz"), "pix", "kind"),
        (one_array_a_file("k-{}-pix.npz", "k-{}-labels.npz"), "k-test-pix.npz/arr_0", None),
        (
            {"train.npz": npz(arr_0=GREY, arr_1=[1, 2, 3]), "test.npz": npz(arr_0=GREY[:2], arr_1=[2, 3])},
            "train.npz/arr_0",
            "train.npz/arr_1",
        ),
    ],
)
def test_a_name_that_is_offered_chooses_its_array_in_each_split(tmp_path, files, image, label):
    with pytest.raises(DataError, match=image):
        read_files(tmp_path, files)
    assert (
        splits_and_labels(read_files(tmp_path, files, image_column=image, label_column=label)) == BOTH_SPLITS
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": GREY, "y": np.array([{}, 1, 2], object)}, "pickled Python objects"),
        ({"x": GREY - 128.0}, "before any normalisation"),
        ({"x": GREY * np.nan}, "none of its values is a number"),
        ({"x": pixels(3, 5, 5, 4)}, "4 bands.*--bands"),
        ({"x": pixels(3, 5, 5, 2, 7)}, "are not images"),
        ({"x": GREY, "y": GREY}, "are not labels"),
        ({"x": GREY[:0]}, "holds no samples"),
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    with pytest.raises(DataError, match=message):
        block(read_files(tmp_path, {"a.npz": npz(**arrays)}))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("kind", [list, np.array, lambda values: list(np.array(values))])
def test_cifar_pickles_of_python_3(tmp_path, protocol, kind):
    batch = pickle.dumps({"data": cifar_planes(CIFAR), b"labels": kind([9, 0, 1])}, protocol)
    source = read_files(tmp_path, {"data_batch_1": batch})
    assert np.array_equal(block(source), CIFAR)
    assert list(labels(source).values()) == ["9", "0", "1"]


def test_cifar_pickles_of_python_2(tmp_path):
    data = cifar_planes(CIFAR).tobytes()
    batch = (
        b"\x80\x02}q\x01(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x03M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xff"
        b"J\xff\xff\xff\xffK\x00tb\x89T"
        + struct.pack("<I", len(data))
        + data
        + b"tbU\x06labels](K\x06K\x09K\x09eu."
    )
    assert pickle.loads(batch, encoding="latin-1")["data"].tobytes() == data
    assert np.array_equal(block(read_files(tmp_path, {"test_batch": batch})), CIFAR)


def test_a_pickles_code_is_never_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(DataError, match=r"a call to \w+\.mkdir"):
        read_files(tmp_path, {"data_batch_1": pickle.dumps({"data": Maker()})})
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("batch", [b"\x80\x02}r\xff\xff\xff\x7f.", b"\x80\x02}(U\x04data", b"\x80\x02]."])
def test_a_damaged_pickle_is_refused(tmp_path, batch):
    with pytest.raises(DataError, match="cut short or damaged"):
        read_files(tmp_path, {"data_batch_1": batch})


def test_cifar_100_has_fine_and_coarse_labels(tmp_path):
    files = {
        "train.bin": b"\1\2" + bytes(3072),
        "fine_label_names.txt": "c\nb\na",
        "coarse_label_names.txt": "y\nx",
    }
    fine, coarse = read_files(tmp_path, files), read_files(tmp_path, files, label_column="coarse")
    assert (labels(fine), fine.classes) == ({"train.bin#0": "2"}, ("c", "b", "a"))
    assert (labels(coarse), coarse.classes) == ({"train.bin#0": "1"}, ("y", "x"))


@pytest.mark.parametrize(
    ("data", "message"),
    [(bytes(3000), "whole number"), (b"\x20" + bytes(3072), "label 32")],
    ids=["cut", "label"],
)
def test_bad_cifar(tmp_path, data, message):
    with pytest.raises(DataError, match=message):
        read_files(tmp_path, {"data_batch_1.bin": data})


def test_emnist_is_turned_upright(tmp_path):
    images = pixels(2, 28, 28)
    source = read_files(tmp_path, {"emnist-letters-train-images-idx3-ubyte": idx(images.swapaxes(1, 2))})
    assert np.array_equal(block(source)[..., 0], images)
    assert "EMNIST_TURNED" in codes(source.remarks)
