"""Parquet and Arrow sources, most of them written by Hugging Face's own `datasets`."""

import json
import sys

import numpy as np
import pytest

import tfprep
from tests.support.converted import examples, manifest, report
from tests.support.diagnostics import codes, said
from tests.support.pictures import noise, opened, saved
from tests.support.sources import (
    embedded,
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
    write,
)
from tfprep.errors import DataError, MissingExtraError
from tfprep.sources.formats.parquet_files import ArrowSheet

PNGS = [saved(noise(10, 20, 3, seed=seed), "PNG") for seed in range(4)]
NAMES = ["zebra", "ant", "no"]
CARD = """---
dataset_info:
  features:
  - name: image
    dtype: image
  - name: species
    dtype:
      class_label:
        names:
          '0': zebra
          '1': ant
          '2': no
---
# Animals
"""


@pytest.fixture(scope="module")
def hf(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hf")))
        for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
            patch.setenv(name, "1")
        import datasets

        yield datasets


def made(hf, count=None, **columns):
    """A dataset of the first few PNGS. Each column is (feature, values)."""
    count = count or len(next(iter(columns.values()))[1])
    columns = {"image": (hf.Image(), [{"bytes": png, "path": None} for png in PNGS[:count]]), **columns}
    features = hf.Features({name: feature for name, (feature, _) in columns.items()})
    return hf.Dataset.from_dict({name: values for name, (_, values) in columns.items()}, features)


def classified(hf, ids, names=NAMES):
    return made(hf, label=(hf.ClassLabel(names=names), ids))


def shard(*names, **columns):
    return parquet(image=embedded(*names), **(columns or {"label": list(names)}))


def test_a_download_keeps_its_ids_names_and_splits(hf, tmp_path):
    for name, ids in {"train": [2, 0, 1, 0], "validation": [1], "test": [-1, -1], "extra": [2]}.items():
        classified(hf, ids).to_parquet(tmp_path / f"repo/data/{name}-00000-of-00001.parquet", batch_size=3)
    tfprep.convert(tmp_path / "repo", out := tmp_path / "out", keep_leaks=True)
    assert (out / "labels.txt").read_text().split() == NAMES
    counts = {name: split["records"] for name, split in manifest(out)["splits"].items()}
    assert counts == {"train": 4, "validation": 1, "test": 2, "extra": 1}
    stored = {it["image/encoded"][0]: it["image/class/label"] for it in examples(out)}
    assert stored == dict(zip(PNGS, [[2], [0], [1], [0]], strict=True))
    assert [it["image/class/label"] for it in examples(out, "test")] == [[-1], [-1]]


def test_images_are_read_once_and_not_at_all_by_a_rerun(tmp_path, monkeypatch):
    images = [{"bytes": PNGS[number % 4] + bytes(number)} for number in range(100)]
    write(tmp_path / "repo", {"train.parquet": parquet(image=images, label=[0, 1] * 50)})
    seen, original = [], ArrowSheet.images
    monkeypatch.setattr(
        ArrowSheet, "images", lambda *given: (seen.append(it) or it for it in original(*given))
    )
    tfprep.convert(tmp_path / "repo", tmp_path / "out")
    assert seen.count(images[-1]["bytes"]) == 1
    seen.clear()
    tfprep.convert(tmp_path / "repo", tmp_path / "out")
    assert not seen


def test_what_save_to_disk_writes(hf, tmp_path):
    whole = hf.DatasetDict(
        train=classified(hf, [0, 1, 2]), test=classified(hf, [1]), hard=classified(hf, [2])
    )
    whole.save_to_disk(saved := tmp_path / "saved", num_shards={"train": 2, "test": 1, "hard": 1})
    hf.load_from_disk(saved).map(lambda row: {"more": 1})  # It leaves cache files with the same rows.
    source = read(tmp_path, saved)
    assert [(it.split, *it.labels) for it in samples(source)] == [
        *(("train", "0"), ("train", "1"), ("train", "2"), ("hard", "2"), ("test", "1"))
    ]
    assert (list(source.classes), source.numbered, source.warnings) == (NAMES, True, [])
    assert set(splits(read(tmp_path, saved / "test")).values()) == {"test"}


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("data/test-00000-of-00001-0a1b2c3d4e5f6a7b.parquet", "test"),
        ("default/partial-test/0000.parquet", "test"),
        ("split=test/part-0.parquet", "test"),
        ("mnist-val3.parquet", "val"),
        ("latest.parquet", None),
    ],
)
def test_a_file_is_in_the_split_that_it_is_named_for(tmp_path, path, split):
    for source in "", path:
        assert set(splits(read_files(tmp_path, {path: shard("a")}, source)).values()) == {split}


def test_a_held_out_folder_outweighs_a_name(tmp_path):
    files = {"test/train-00000-of-00001.parquet": shard("a")}
    assert set(splits(read_files(tmp_path, files)).values()) == {"test"}
    assert codes(read_files(tmp_path, files, "test").remarks) == ["FOLDER_OVERRULED"]
    with pytest.raises(DataError, match="as in test="):
        read(tmp_path, write(tmp_path / "train", {"train.parquet": shard("b")}), tmp_path / "data/test")


def test_a_split_column_divides_only_training_files(tmp_path):
    files = {
        "train.parquet": shard("a", "b", label=[0, 1], split=["train", "val"]),
        "test.parquet": shard("c", label=[0], split=["train"]),
    }
    assert list(splits(read_files(tmp_path, files)).values()) == ["train", "val", "test"]


def test_a_split_that_is_partly_there_is_refused(tmp_path):
    with pytest.raises(DataError, match="lacks 2 files"):
        read_files(tmp_path / "1", {"train-00001-of-00003.parquet": shard("a"), "more.parquet": shard("b")})
    card = "---\ndataset_info:\n  splits: [{name: train, num_examples: 9}, {name: b, num_examples: 9}]\n---"
    with pytest.raises(DataError, match="train has 1 row, and its card gives it 9"):
        read_files(tmp_path / "2", {"README.md": card, "train.parquet": shard("a")})
    whole = read_files(tmp_path / "3", {"README.md": card.replace("9", "1"), "train.parquet": shard("a")})
    assert list(splits(whole).values()) == ["train"]


def test_files_that_the_saved_state_does_not_list_are_stale(tmp_path):
    files = {"data-00000-of-00001.parquet": shard("a"), "data-00000-of-00002.parquet": shard("b")}
    state = json.dumps({"_data_files": [{"filename": "data-00000-of-00001.parquet"}]})
    assert list(labels(read_files(tmp_path, files | {"state.json": state}))) == [
        "data-00000-of-00001.parquet#0"
    ]


@pytest.mark.parametrize("source", ["", "data", "data/train.parquet"])
def test_the_card_names_the_classes(tmp_path, source):
    files = {"README.md": CARD, "data/train.parquet": shard("a", species=[2], width=[5])}
    found = read_files(tmp_path, files, source)
    assert (list(found.classes), list(labels(found).values())) == (NAMES, ["2"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_card_saved_on_windows(tmp_path, encoding):
    files = {"README.md": CARD.replace("\n", "\r\n").encode(encoding), "a.parquet": shard("a", species=[2])}
    assert list(read_files(tmp_path, files).classes) == NAMES
    with pytest.raises(DataError, match=r"README\.md: the YAML at its top"):
        read_files(tmp_path, {"README.md": CARD.replace("features:", "features: [")})


def test_a_cards_loose_pattern_keeps_test_files_out_of_train(tmp_path):
    card = "---\nconfigs:\n- {config_name: default, data_files: [{split: train, path: '*.parquet'}]}\n---"
    files = {
        "README.md": card,
        "a.parquet": shard("a"),
        "test.parquet": shard("b"),
        "x/c.parquet": shard("c"),
    }
    assert splits(read_files(tmp_path, files)) == {"a.parquet#0": "train", "test.parquet#0": "test"}


def test_the_card_assigns_files_to_splits_and_configurations(tmp_path):
    card = """---
configs:
- config_name: big
  default: True
  data_files:
  - {split: train, path: a*}
  - {split: test, path: [b.parquet]}
- config_name: small
  data_files: [{split: train, path: c.parquet}]
---"""
    source = read_files(tmp_path, {"README.md": card, **{f"{name}.parquet": shard(name) for name in "abc"}})
    assert splits(source) == {"a.parquet#0": "train", "b.parquet#0": "test"}
    assert "c.parquet" in said(source.remarks, "OTHER_CONFIGURATIONS")


def test_several_configurations_are_not_mixed(tmp_path):
    files = {
        f"{name}/{split}-00000-of-00001.parquet": shard("a") for name in "xy" for split in ("train", "test")
    }
    with pytest.raises(DataError, match=r"several configurations \(x, y\).* such as \S*data/x,"):
        read_files(tmp_path, files)
    assert list(splits(read_files(tmp_path, files, "x")).values()) == ["train", "test"]


def test_ids_must_mean_the_same_in_every_file(hf, tmp_path):
    classified(hf, [0]).to_parquet(tmp_path / "repo/train.parquet")
    classified(hf, [0], NAMES[::-1]).to_parquet(tmp_path / "repo/test.parquet")
    with pytest.raises(DataError, match="different class names"):
        read(tmp_path, tmp_path / "repo")
    with pytest.raises(DataError, match="row 1: the label 3 is not among the ids 0 to 2"):
        read_files(tmp_path, {"README.md": CARD, "train.parquet": shard("a", species=[3])})


def test_columns_are_chosen_by_flags(hf, tmp_path):
    made(
        hf,
        fine=(hf.ClassLabel(names=NAMES), [2, 1]),
        coarse=(hf.List(hf.ClassLabel(names=["x", "y"])), [[0, 1], []]),
        text=(hf.Value("string"), ["a, b", None]),
        age=(hf.Value("float32"), [1.5, 2]),
        patient=(hf.Value("int64"), [7, 8]),
    ).to_parquet(file := tmp_path / "a.parquet")
    with pytest.raises(DataError, match="any of fine, coarse"):
        read(tmp_path, file)
    with pytest.raises(DataError, match="--label-column is 'fien'"):
        read(tmp_path, file, label_column="fien")
    with pytest.raises(DataError, match="image holds bytes"):
        read(tmp_path, file, label_column="fine", keep_columns=["image"])
    source = read(
        tmp_path, file, label_column="coarse", keep_columns=["text"], targets=("age",), group="patient"
    )
    assert (list(source.classes), list(labels(source).values())) == (["x", "y"], ["0+1", ""])
    assert source.parts[0].extras == {"age": [1.5, 2], "text": ["a, b", ""]}
    assert source.parts[0].groups == ["7", "8"]


@pytest.mark.parametrize("as_lists", [True, False])
def test_nested_boxes(hf, tmp_path, as_lists):
    fields = {"bbox": hf.List(hf.Value("float32"), length=4), "category": hf.ClassLabel(names=NAMES)}
    objects = [[{"bbox": [2, 1, 8, 4], "category": 1}, {"bbox": [0, 0, 5, 5], "category": 0}], []]
    feature = hf.List(fields)
    if as_lists:
        objects = [{key: [it[key] for it in own] for key in fields} for own in objects]
        feature = {key: hf.List(it) for key, it in fields.items()}
    made(hf, objects=(feature, objects)).to_parquet(tmp_path / "repo/train.parquet")
    made(hf, objects=(feature, objects[1:])).to_parquet(tmp_path / "repo/test.parquet")
    tfprep.convert(tmp_path / "repo", out := tmp_path / "out", keep_leaks=True)
    [first] = (it for it in examples(out) if it["image/encoded"] == PNGS[:1])
    assert (first["image/object/class/text"], first["image/object/class/label"]) == (
        [b"ant", b"zebra"],
        [2, 1],
    )
    assert first["image/object/bbox/xmax"] == [0.5, 0.25]
    assert len(examples(out, "test")) == 1


@pytest.mark.parametrize(("side", "far", "form"), [(10, 9, "xyxy"), (20, 16, "xywh")])
def test_boxes_that_fit_only_as_corners_are_read_so(tmp_path, side, far, form):
    objects = [{"bbox": [[7, 7, 9, 9]] * 3, "category": [0] * 3}]
    source = read_files(tmp_path, {"a.parquet": shard("a", objects=objects, width=[side], height=[side])})
    assert samples(source)[0].boxes[0] == ("0", 7, 7, far, far)
    assert form in said(source.remarks, "BOX_FORM")


@pytest.mark.parametrize("options", [{}, {"label_column": "labels"}])
def test_boxes_and_their_classes_in_columns_of_their_own(tmp_path, options):
    boxes, names = [[]] * 300 + [[[1, 1, 2, 2], [0, 0, 3, 3]]], [[]] * 300 + [["dog", "cat"]]
    files = {"a.parquet": parquet(image=embedded(*"a" * 301), bboxes=boxes, labels=names)}
    *empty, last = samples(read_files(tmp_path, files, **options))
    assert (empty[0].boxes, last.boxes) == ((), (("dog", 1, 1, 3, 3), ("cat", 0, 0, 3, 3)))


def test_boxes_are_found_however_late_they_start(tmp_path):
    none, one = {"bbox": [], "category": []}, {"bbox": [[1, 1, 2, 2]], "category": ["a"]}
    files = {
        "0.parquet": shard("a", objects=[none]),
        "1.parquet": shard(*"b" * 300, objects=[*[none] * 299, one]),
    }
    assert [it.boxes for it in samples(read_files(tmp_path, files))] == [*[()] * 300, (("a", 1, 1, 3, 3),)]


def test_a_column_of_masks(hf, tmp_path):
    ids = [np.arange(200, dtype=np.uint8).reshape(10, 20) % count for count in (2, 3)]
    masks = [*({"bytes": saved(it, "PNG"), "path": None} for it in ids), None]
    made(hf, annotation=(hf.Image(), masks)).to_parquet(tmp_path / "repo/train.parquet")
    write(tmp_path / "repo", {"id2label.json": json.dumps(dict(enumerate(NAMES)))})
    made(hf, annotation=(hf.Image(), [None])).to_parquet(tmp_path / "repo/test.parquet")
    result = tfprep.convert(tmp_path / "repo", out := tmp_path / "out")
    stored = {it["image/encoded"][0]: it["image/segmentation/class/encoded"][0] for it in examples(out)}
    assert [opened(stored.pop(png), "L")[..., 0].tolist() for png in PNGS[:2]] == [it.tolist() for it in ids]
    assert not stored
    assert (out / "labels.txt").read_text().split() == NAMES
    assert [it["reason"] for it in report(out)] == ["image without a mask"]
    assert "test.parquet" in said(result.remarks, "FILE_WITHOUT_MASKS")


def test_masks_beside_labels_are_read_on_request(tmp_path):
    files = {"a.parquet": shard("a", label=["cat"], mask=embedded("m"))}
    with pytest.raises(DataError, match="--label-column mask"):
        read_files(tmp_path, files)
    assert read_files(tmp_path, files, ignore=("mask",)).parts[0].masks is None
    for options in {"label_column": "mask"}, {"wants_masks": True}:
        assert list(read_files(tmp_path, files, **options).parts[0].masks.read()) == [photo("m")]


def test_two_image_columns_need_a_choice(tmp_path):
    files = {"a.parquet": parquet(before=embedded("a"), after=[photo("b")], label=[0])}
    with pytest.raises(DataError, match="images in before, after"):
        read_files(tmp_path, files)
    assert samples(read_files(tmp_path, files, image_column="after"))[0].data == photo("b")


def test_images_that_are_only_named(tmp_path):
    write(tmp_path, {"elsewhere/a.png": PNGS[0], "repo/images/b.png": PNGS[1]})
    paths = [str(tmp_path / "elsewhere/a.png"), "/gone/images/b.png", "c.png"]
    images = [*({"bytes": None, "path": path} for path in paths), {"bytes": PNGS[2], "path": "b.png"}]
    write(tmp_path / "repo", {"a.parquet": parquet(image=images, label=[0, 1, 2, 3])})
    source = read(tmp_path, tmp_path / "repo")
    assert [(it.data, *it.labels) for it in samples(source)] == list(zip(PNGS, "013", strict=False))
    assert reasons(source) == {"a.parquet#2": "row without an image"}


def test_an_image_folder_with_metadata(hf, tmp_path):
    root = write(tmp_path / "data", photos("train/a.jpg", "train/b.jpg", "test/a.jpg"))
    features = hf.Features(file_name=hf.Value("string"), label=hf.ClassLabel(names=NAMES))
    for split, names, ids in ("train", ["a.jpg", "b.jpg"], [2, 0]), ("test", ["a.jpg"], [1]):
        table = hf.Dataset.from_dict({"file_name": names, "label": ids}, features)
        table.to_parquet(root / split / "metadata.parquet")
    source = read(tmp_path, root)
    assert labels(source) == {"train/a.jpg": "2", "train/b.jpg": "0", "test/a.jpg": "1"}
    assert (splits(source)["test/a.jpg"], list(source.classes)) == ("test", NAMES)


@pytest.mark.parametrize("stray", [parquet(loss=[0.5]), shard("a"), b"PAR1 cut", b""])
@pytest.mark.parametrize(
    ("format", "files"),
    [
        ("folder", photos("cat/a.jpg", "dog/b.jpg")),
        ("table", {**photos(*(f"{n}.jpg" for n in range(9))), "a.csv": "file,label\n0.jpg,x\n" + " " * 999}),
    ],
)
def test_a_stray_file_changes_nothing(tmp_path, stray, format, files):
    padded = {path: data + bytes(999) if path.endswith("jpg") else data for path, data in files.items()}
    assert read_files(tmp_path, {**padded, "runs.parquet": stray}).format == format


def test_a_table_of_metrics_does_not_hide_arrays(tmp_path):
    files = {"x.npy": npy(pixels(2, 4, 4)), "y.npy": npy([0, 1]), "runs.parquet": parquet(loss=[0.5])}
    assert read_files(tmp_path, files).format == "numpy"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (shard("b")[:-9], "cut short or damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"", "empty"),
    ],
)
def test_a_bad_file_stops_the_run(tmp_path, content, message):
    with pytest.raises(DataError, match=f"test.parquet: .*{message}"):
        read_files(tmp_path, {"train.parquet": shard("a"), "test.parquet": content})


def test_a_cut_arrow_file_stops_the_run(hf, tmp_path):
    classified(hf, [0, 1]).save_to_disk(tmp_path / "saved")
    [file] = (tmp_path / "saved").glob("*.arrow")
    with pytest.raises(DataError, match=r"an Arrow table\. Run `tfprep convert`"):
        tfprep.inspect(file)
    whole = file.read_bytes()
    for cut in 100, len(whole) - 20:
        file.write_bytes(whole[:-cut])
        with pytest.raises(DataError, match="cut short"):
            read(tmp_path, file.parent)


def test_addresses_are_refused_with_a_route(tmp_path):
    with pytest.raises(DataError, match="img2dataset"):
        read_files(tmp_path, {"a.parquet": parquet(url=["http://127.0.0.1:9/a.jpg"], label=[0])})


def test_without_pyarrow_the_extra_is_named(tmp_path, monkeypatch):
    files = {"README.md": CARD, "data/train.parquet": shard("a")}
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(MissingExtraError, match="`parquet` extra"):
        read_files(tmp_path, files)


def test_the_public_set(shared, tmp_path):
    folder = shared / "containers" / "parquet"
    assert "--keep-column text" in said(read(tmp_path, folder).remarks, "CAPTIONS_UNREAD")
    tfprep.convert(folder, out := tmp_path / "out", keep_columns=["text"])
    found = examples(out)
    assert len(found) == 49
    assert all(it["text"][0] and it["image/height"] == it["image/width"] == [64] for it in found)
