"""WebDataset sources, written by the `webdataset` package or laid out as img2dataset does."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support.diagnostics import said
from tests.support.sources import (
    labels,
    npy,
    parquet,
    photo,
    photos,
    pixels,
    read,
    read_files,
    reasons,
    samples,
    splits,
    tarred,
    write,
)
from tfprep.errors import DataError


def written(pattern, rows, **options):
    import webdataset

    pattern.parent.mkdir(parents=True, exist_ok=True)
    with webdataset.ShardWriter(str(pattern), verbose=0, **options) as writer:
        for number, row in enumerate(rows):
            writer.write({"__key__": f"{number:03d}", "jpg": photo(str(number)), **row})
    return pattern.parent


def test_tars_follow_the_class_list_in_their_own_folder(tmp_path):
    for split in "train", "val":
        written(tmp_path / f"set/{split}/%04d.tar", [{"cls": 1}])
    lists = {"classes.txt": "cat\ndog", "val/classes.txt": "dog\ncat"}
    source = read(tmp_path, write(tmp_path / "set", lists))
    named = [(it.split, source.classes[int(it.labels[0])]) for it in samples(source)]
    assert named == [("train", "dog"), ("val", "cat")]


def test_a_class_list_names_ids_from_0_and_must_name_them_all(tmp_path):
    root = written(tmp_path / "set/%04d.tar", [{"cls": 2}, {"cls": b"NA"}])
    assert list(read(tmp_path, write(root, {"classnames.txt": "10\n3\n4"})).classes) == ["10", "3", "4"]
    with pytest.raises(DataError, match="names the ids 0 to 1, but a label is 2"):
        read(tmp_path, write(root, {"classnames.txt": "cat\ndog"}))


@pytest.mark.parametrize("packed", [False, True])
def test_a_class_list_among_the_members_names_them(tmp_path, packed):
    root = write(tmp_path / "set", {"0.jpg": photo("0"), "0.cls": "1", "classnames.txt": "cat\ndog"})
    if packed:
        root = Path(shutil.make_archive(tmp_path / "one", "tar", root))
    assert list(read(tmp_path, root).classes) == ["cat", "dog"]


def test_many_tars_with_splits_and_class_names(tmp_path):
    root = written(tmp_path / "set/pets-train-%04d.tar", [{"cls": n % 2} for n in range(3)], maxcount=2)
    written(root / "pets-validation-%04d.tar.gz", [{"cls": 1}])
    written(root / "test/%d.tar", [{}])
    source = read(tmp_path, write(root, {"classnames.txt": "dog\ncat\n"}))
    assert [(it.split, it.name, it.data, *it.labels) for it in samples(source)] == [
        ("train", "pets-train-0000.tar/000.jpg", photo("0"), "0"),
        ("train", "pets-train-0000.tar/001.jpg", photo("1"), "1"),
        ("train", "pets-train-0001.tar/002.jpg", photo("2"), "0"),
        ("validation", "pets-validation-0000.tar.gz/000.jpg", photo("0"), "1"),
        ("test", "test/0.tar/000.jpg", photo("0")),
    ]
    assert list(source.classes) == ["dog", "cat"]
    assert list(splits(read(tmp_path, root / "pets-*.tar")).values()) == ["train"] * 3
    assert list(splits(read(tmp_path, root / "pets-validation-0000.tar.gz")).values()) == ["validation"]


def test_labels_and_kept_fields_come_from_json_and_text(tmp_path):
    rows = [
        {"json": {"label": name, "meta": {"site": name * 2}, "score": 0.5}, "txt": f"a {name}"}
        for name in "xy"
    ]
    root = written(tmp_path / "set/%06d.tar", rows)
    assert list(labels(read(tmp_path, root)).values()) == ["x", "y"]
    source = read(tmp_path, root, label_column="json.meta.site", keep_columns=["txt"], targets=("score",))
    assert list(labels(source).values()) == ["xx", "yy"]
    assert source.parts[0].extras == {"txt": ["a x", "a y"], "score": [0.5, 0.5]}
    with pytest.raises(DataError, match=r"--label-column is 'kind'.* label, meta, score, txt"):
        read(tmp_path, root, label_column="kind")


def test_img2dataset_output(tmp_path):
    def row(caption):
        return {"txt": caption, "json": {"caption": caption, "status": "success", "width": 9, "height": 9}}

    root = written(tmp_path / "set/%05d.tar", map(row, ["a cat", "a dog"]), start_shard=1)
    files = {"00000.tar": tarred({})}
    for number, successes in enumerate([0, 2]):
        files[f"0000{number}.parquet"] = parquet(key=["000", "001", "002"], status=["failed_to_download"] * 3)
        files[f"0000{number}_stats.json"] = json.dumps({"count": 3, "successes": successes})
    source = read(tmp_path, write(root, files))
    assert labels(source) == {"00001.tar/000.jpg": "", "00001.tar/001.jpg": ""}
    assert "4 images" in said(source.remarks, "DOWNLOADS_FAILED")
    assert "--keep-column caption" in said(source.remarks, "CAPTIONS_UNREAD")
    assert read(tmp_path, root, keep_columns=["caption"]).parts[0].extras == {"caption": ["a cat", "a dog"]}


def test_img2datasets_folders_are_no_classes(tmp_path):
    files = {}
    for shard in "00000", "00001":
        files |= {**photos(f"{shard}/1.jpg"), f"{shard}/1.txt": "a cat", f"{shard}_stats.json": "{}"}
        files[f"{shard}.parquet"] = parquet(key=["1"], caption=["a cat"])
    assert labels(read_files(tmp_path, files)) == {"00000/1.jpg": "", "00001/1.jpg": ""}
    source = read_files(tmp_path, files, keep_columns=["txt"])
    assert (source.parts[0].extras, source.warnings, source.notes) == ({"txt": ["a cat"] * 2}, [], [])


def test_members_with_names_of_their_own_keep_their_labels(tmp_path):
    members = photos("0.input.jpg", "1.input.jpg") | {"0.output.cls": "1", "1.output.cls": "0"}
    assert list(labels(read_files(tmp_path, {"a.tar": tarred(members)})).values()) == ["1", "0"]


def test_bad_samples_are_named(tmp_path):
    members = {**photos("a.jpg", "b.jpg", "c.jpg"), "a.json": '{"label": 1}', "b.json": "{", "c.json": "{}"}
    files = {"a.tar": tarred({**members, "d.json": "{}", "a.depth.npy": "x"})}
    with pytest.raises(DataError, match=r"--ignore '\*\.depth\.npy'"):
        read_files(tmp_path, files)
    source = read_files(tmp_path, files, ignore=("*.depth.npy",))
    assert labels(source) == {"a.jpg": "1", "c.jpg": ""}
    assert list(reasons(source)) == ["d.json", "b.jpg"]


def test_keys_may_have_dots_and_folders(tmp_path):
    members = {**photos("train/cat.1.jpg", "train/cat.2.JPEG", "test/a.jpg"), "test/a.cls": "2"}
    members |= {"train/cat.1.cls": "0", "train/cat.2.cls": "1"}
    for place in write(tmp_path / "unpacked", members), write(tmp_path, {"a.tar": tarred(members)}) / "a.tar":
        assert [(it.split, *it.labels) for it in samples(read(tmp_path, place))] == [
            *(("test", "2"), ("train", "0"), ("train", "1"))
        ]


def test_several_images_in_a_sample(tmp_path):
    root = written(tmp_path / "masked/%06d.tar", [{"mask.png": photo("mask")}] * 2, maxcount=1)
    assert list(read(tmp_path, root).parts[0].masks.read()) == [photo("mask")]
    root = written(tmp_path / "stereo/%06d.tar", [{"right.jpg": photo("right"), "cls": 0}])
    with pytest.raises(DataError, match=r"images as jpg, right\.jpg"):
        read(tmp_path, root)
    assert samples(read(tmp_path, root, image_column="right.jpg"))[0].data == photo("right")


LABELME = json.dumps({"imagePath": "a.jpg", "shapes": [{"label": "x", "points": [[0, 0], [2, 0], [2, 2]]}]})


@pytest.mark.parametrize(
    ("format", "members"),
    [
        ("folder", photos("a.jpg", "b.jpg")),
        ("folder", {**photos("cat/a.jpg", "dog/a.jpg"), "cat/a.txt": "a cat", "dog/a.txt": "a dog"}),
        ("yolo", {**photos("a.jpg"), "a.txt": "0 0.5 0.5 0.2 0.2"}),
        ("labelme", {**photos("a.jpg"), "a.json": LABELME}),
        ("table", {**photos("a.jpg"), "a.txt": "a cat", "labels.csv": "file,label\na.jpg,cat\n"}),
    ],
)
def test_an_ordinary_tar_is_none(tmp_path, format, members):
    schema = {"wants_masks": False}  # It waives the captions.
    assert read_files(tmp_path, {"a.tar": tarred(members)}, **schema).format == format
    with pytest.raises(DataError, match="Give each archive as a source"):
        read_files(tmp_path, {"n01440764.tar": tarred(members)})


@pytest.mark.parametrize("files", [photos("a.jpg"), {"x.npy": npy(pixels(2, 4, 4)), "y.npy": npy([0, 1])}])
def test_a_stray_tar_changes_nothing(tmp_path, files):
    before = samples(read_files(tmp_path, files))
    assert (
        samples(read_files(tmp_path, {"download.tar.gz": tarred(files, "gz")[:50]}))[: len(before)] == before
    )


def test_a_cut_tar_stops_the_run(tmp_path):
    whole = tarred({**photos("a.jpg"), "a.cls": "0"})
    with pytest.raises(DataError, match=r"1\.tar: this tar file is cut short"):
        read_files(tmp_path, {"0.tar": whole, "1.tar": whole[:1024]})


def test_the_public_set(shared, tmp_path):
    counts = Counter(labels(read(tmp_path, shared / "containers" / "webdataset")).values())
    assert [counts[str(number)] for number in range(10)] == [7, 12, 7, 11, 12, 6, 10, 14, 2, 9]
