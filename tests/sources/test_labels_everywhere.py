"""Labels and splits mean the same in every format that has rows."""

import csv
import io
import json

import numpy as np
import pytest

from tests.support.diagnostics import codes
from tests.support.sources import (
    labels,
    npz,
    parquet,
    photo,
    photos,
    pixels,
    read,
    read_files,
    samples,
    splits,
    tarred,
    voc_xml,
    write,
)
from tfprep.errors import DataError


def names_for(rows):
    return [f"{number:03}.jpg" for number in range(len(rows))]


def as_csv(rows, folder=""):
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["file", *rows[0]])
    for name, row in zip(names_for(rows), rows, strict=True):
        writer.writerow([name, *(json.dumps(it) if isinstance(it, dict) else it for it in row.values())])
    return photos(*(folder + name for name in names_for(rows))) | {f"{folder}labels.csv": text.getvalue()}


def as_json_lines(rows, folder=""):
    lines = [json.dumps({"file": name, **row}) for name, row in zip(names_for(rows), rows, strict=True)]
    return photos(*(folder + name for name in names_for(rows))) | {f"{folder}labels.jsonl": "\n".join(lines)}


def as_parquet(rows, folder=""):
    images = [{"bytes": photo(name), "path": name} for name in names_for(rows)]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return {f"{folder}0.parquet": parquet(image=images, **columns)}


def as_tar(rows, folder=""):
    members = photos(*names_for(rows))
    members |= {f"{name[:3]}.json": json.dumps(row) for name, row in zip(names_for(rows), rows, strict=True)}
    return {f"{folder}0000.tar": tarred(members)}


every_format = pytest.mark.parametrize("files_of", [as_csv, as_json_lines, as_parquet, as_tar])


def class_names(source):
    """The names of each sample's classes, by split and in order of name."""
    found = {}
    for sample in sorted(samples(source), key=lambda sample: sample.name):
        names = [source.classes[int(label)] for label in sample.labels]
        found.setdefault(sample.split, []).append("+".join(names))
    return found


@every_format
@pytest.mark.parametrize(("listed", "expected"), [("dog\ncat", ["dog", "cat"]), ("cat\ndog", ["cat", "dog"])])
def test_class_lists_in_several_folders_are_joined_by_name(tmp_path, files_of, listed, expected):
    rows = [{"label": 0}, {"label": 1}]
    lists = {"train/classes.txt": "cat\ndog\nfox", "test/classes.txt": f"{listed}\nfox"}
    source = read_files(tmp_path, files_of(rows, "train/") | files_of(rows, "test/") | lists)
    assert list(source.classes) == ["cat", "dog", "fox"]
    assert class_names(source) == {"train": ["cat", "dog"], "test": expected}


@every_format
def test_the_class_lists_of_several_sources_are_joined_by_name(tmp_path, files_of):
    rows = [{"label": 0}, {"label": 1}]
    train = write(tmp_path / "a", files_of(rows) | {"classes.txt": "cat\ndog"})
    test = write(tmp_path / "b", files_of(rows) | {"classes.txt": "fox\ncat"})
    source = read(tmp_path, ("train", train), ("test", test))
    assert list(source.classes) == ["cat", "dog", "fox"]
    assert class_names(source) == {"train": ["cat", "dog"], "test": ["fox", "cat"]}


def test_lists_that_differ_and_lack_an_id_stop_the_run(tmp_path):
    rows = [{"label": 1}, {"label": 2}]
    files = as_csv(rows, "train/") | as_csv(rows, "test/")
    files |= {"train/classes.txt": "cat\ndog", "test/classes.txt": "dog\ncat"}
    with pytest.raises(DataError, match=r"test.classes\.txt: no label is 0.*`1: dog`"):
        read_files(tmp_path, files)
    assert not read_files(tmp_path, files, ignore=("classes.txt",)).classes


def test_a_list_names_no_ids_that_may_count_from_1(tmp_path):
    files = as_csv([{"label": 1}, {"label": 2}]) | {"classes.txt": "cat\ndog\nfox"}
    assert not read_files(tmp_path, files).classes


def as_npz(rows):
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return {"data.npz": npz(images=pixels(len(rows), 8, 8), **columns)}


def beside_labels(usual, chosen):
    return [{"label": one, "is_blurry": other} for one, other in zip(usual, chosen, strict=True)]


@pytest.mark.parametrize("files_of", [as_csv, as_json_lines, as_parquet, as_tar, as_npz])
@pytest.mark.parametrize(
    ("usual", "chosen", "listed", "applies"),
    [
        ([0, 1, 0, 1], [0, 0, 1, 1], "cat dog", False),
        ([1, 2, 1, 2], [0, 0, 1, 1], "cat dog", False),
        (["cat", "dog", "cat", "dog"], [0, 0, 1, 1], "cat dog", False),
        ([0, 1, 2, 3], [0, 0, 1, 1], "cat dog fox owl yak", False),
        (["dog", "cat", "dog", "cat"], [1, 0, 1, 0], "cat dog", True),
        (["cat", "dog", "cat", "dog"], [0, 0, 1, 1], "sharp blurry", True),
        ([0, 1, 2, 3], [0, 0, 1, 1], "sharp blurry", True),
        ([0, 0, 1, 1], [0, 1, 2, 3], "tabby manx pug boxer", True),
    ],
)
def test_a_class_list_goes_with_the_column_that_it_suits(tmp_path, files_of, usual, chosen, listed, applies):
    files = files_of(beside_labels(usual, chosen)) | {"classes.txt": "\n".join(listed.split())}
    source = read_files(tmp_path, files, label_column="is_blurry")
    assert list(source.classes) == (listed.split() if applies else [])
    assert ("LIST_OF_OTHER_LABELS" in codes(source.remarks)) != applies
    assert sorted(labels(source).values()) == sorted(map(str, chosen))


def test_lists_that_differ_and_suit_two_columns_stop_the_run(tmp_path):
    rows = beside_labels([0, 1, 0, 1], [0, 0, 1, 1])
    train = write(tmp_path / "train", as_csv(rows) | {"classes.txt": "sharp\nblurry"})
    test = write(tmp_path / "test", as_csv(rows) | {"classes.txt": "blurry\nsharp"})
    sources = ("train", train), ("test", test)
    with pytest.raises(DataError, match=r"give --ignore classes\.txt"):
        read(tmp_path, *sources, label_column="is_blurry")
    assert not read(tmp_path, *sources, label_column="is_blurry", ignore=("classes.txt",)).classes


def test_a_row_of_totals_does_not_move_a_class_list(tmp_path):
    files = as_csv(beside_labels([0, 1, 1, 1], [0, 1, 1, 0])) | {"classes.txt": "cat\ndog"}
    files["labels.csv"] += "Total,3,2\n"
    assert not read_files(tmp_path, files, label_column="is_blurry").classes


def test_a_webdatasets_list_stays_with_its_cls(tmp_path):
    members = photos("0.jpg", "1.jpg", "2.jpg")
    for number, (label, is_blurry) in enumerate([(0, 0), (1, 0), (1, 1)]):
        members |= {f"{number}.cls": str(label), f"{number}.json": json.dumps({"is_blurry": is_blurry})}
    files = {"0000.tar": tarred(members), "classes.txt": "cat\ndog"}
    assert list(read_files(tmp_path, files).classes) == ["cat", "dog"]
    assert not read_files(tmp_path, files, label_column="is_blurry").classes


def test_a_map_that_is_named_for_the_chosen_column_names_it(tmp_path):
    files = as_csv(beside_labels([0, 1, 0, 1], [0, 0, 1, 1]))
    files |= {"classes.txt": "cat\ndog", "is_blurry.json": '{"0": "sharp", "1": "blurry"}'}
    source = read_files(tmp_path, files, label_column="is_blurry")
    assert list(source.classes) == ["sharp", "blurry"]
    assert not source.remarks


@every_format
@pytest.mark.parametrize(("field", "values"), [("split", ["train", "test"]), ("is_train", [True, False])])
def test_a_nested_field_gives_the_splits(tmp_path, files_of, field, values):
    rows = [{"label": "cat", "meta": {"camera": "a", field: value}} for value in values]
    assert sorted(splits(read_files(tmp_path, files_of(rows))).values()) == ["test", "train"]


@every_format
@pytest.mark.parametrize("separator", [" ", ",", ", ", ";", "|"])
def test_flags_without_brackets_are_multi_hot(tmp_path, files_of, separator):
    rows = [{"label": separator.join(flags)} for flags in ("101", "010", "000")]
    assert sorted(labels(read_files(tmp_path, files_of(rows))).values()) == ["", "0+2", "1"]


@every_format
def test_fractions_are_a_target(tmp_path, files_of):
    source = read_files(tmp_path, files_of([{"label": 0.5}, {"label": 1.25}]))
    assert sorted(value for part in source.parts for value in part.extras["label"]) == [0.5, 1.25]
    assert list(source.targets) == ["label"]


def scored(name, scores):
    return [{"label": label, name: score} for label, score in zip(["cat", "dog"], scores, strict=True)]


@every_format
@pytest.mark.parametrize("name", ["confidence", "Probability", "conf_pct"])
@pytest.mark.parametrize(("scores", "right", "wrong"), [([3.5, 87.5], 50, 0.5), ([0.2, 0.9], 0.5, 50)])
def test_predicted_labels_need_a_least_score_on_their_scale(tmp_path, files_of, name, scores, right, wrong):
    files = files_of(scored(name, scores))
    for min_score in None, wrong:
        with pytest.raises(DataError, match=rf"as in --min-score {right}\.$"):
            read_files(tmp_path, files, min_score=min_score)
    assert list(labels(read_files(tmp_path, files, min_score=right)).values()) == ["dog"]
    assert sorted(labels(read_files(tmp_path, files, keep_columns=(name,))).values()) == ["cat", "dog"]


@every_format
@pytest.mark.parametrize(
    ("low", "high", "least"),
    [("3.5%", "87.5%", 50), ("3,5 %", "87,5 %", 50), ("0.2", "0.9", 0.5), ("３．５％", "８７．５％", 50)],
)
def test_scores_may_have_percent_signs_and_gaps(tmp_path, files_of, low, high, least):
    files = files_of([*scored("confidence", [low, high]), {"label": "owl", "confidence": "NA"}])
    with pytest.raises(DataError, match=rf"as in --min-score {least}\.$"):
        read_files(tmp_path, files)
    assert sorted(labels(read_files(tmp_path, files, min_score=least)).values()) == ["dog", "owl"]


@pytest.mark.parametrize("box", [{}, {"xmin": 1, "ymin": 1, "xmax": 5, "ymax": 5}])
@pytest.mark.parametrize("cell", ["#DIV/0!", "about 0.3", "inf"])
def test_text_among_scores_stops_the_run(tmp_path, box, cell):
    rows = [{"label": "cat", "confidence": score, **box} for score in (0.2, 0.9, cell)]
    with pytest.raises(DataError, match="row 4: its score is"):
        read_files(tmp_path, as_csv(rows), min_score=0.5)


def test_confidence_in_words_is_no_score(tmp_path):
    files = as_csv(scored("confidence", ["high", "low"]))
    assert sorted(labels(read_files(tmp_path, files)).values()) == ["cat", "dog"]


@every_format
@pytest.mark.parametrize(("name", "scores", "least"), [("score", [30, 80], 50), ("confidence", [2, 5], 3)])
def test_ratings_count_only_under_a_least_score(tmp_path, files_of, name, scores, least):
    files = files_of(scored(name, scores))
    assert sorted(labels(read_files(tmp_path, files)).values()) == ["cat", "dog"]
    assert list(labels(read_files(tmp_path, files, min_score=least)).values()) == ["dog"]


@every_format
@pytest.mark.parametrize(("name", "is_remarked"), [("quality", True), ("score", False)])
def test_a_least_score_without_scored_labels_is_remarked(tmp_path, files_of, name, is_remarked):
    values = ["poor", "good"] if is_remarked else [0.2, 0.9]
    source = read_files(tmp_path, files_of(scored(name, values)), min_score=0.5)
    assert ("NO_SCORES" in codes(source.remarks)) == is_remarked
    assert len(labels(source)) == (2 if is_remarked else 1)


@every_format
def test_a_least_score_stops_at_fractions_under_another_name(tmp_path, files_of):
    files = files_of(scored("p", [0.2, 0.9]))
    with pytest.raises(DataError, match="p may hold them"):
        read_files(tmp_path, files, min_score=0.5)
    assert sorted(labels(read_files(tmp_path, files)).values()) == ["cat", "dog"]


@every_format
def test_a_label_with_a_score_of_minus_1_has_none(tmp_path, files_of):
    files = files_of(scored("confidence", [-1, 0.2]))
    with pytest.raises(DataError, match="--min-score"):
        read_files(tmp_path, files)
    assert list(labels(read_files(tmp_path, files, min_score=0.5)).values()) == ["cat"]


@every_format
def test_a_least_score_applies_to_logits(tmp_path, files_of):
    source = read_files(tmp_path, files_of(scored("score", [-2.2, 3.1])), min_score=0.5)
    assert list(labels(source).values()) == ["dog"]


CAPTIONS = [f"A small dog runs along beach number {number}." for number in range(24)]


@every_format
def test_captions_are_no_classes_and_the_advice_keeps_them(tmp_path, files_of):
    files = files_of([{"label": caption} for caption in CAPTIONS])
    with pytest.raises(DataError, match="give --keep-column label"):
        read_files(tmp_path, files)
    source = read_files(tmp_path, files, keep_columns=("label",))
    assert set(labels(source).values()) == {""}
    assert sorted(source.parts[0].extras["label"]) == sorted(CAPTIONS)


def test_captions_in_an_array_are_no_classes(tmp_path):
    files = {"d.npz": npz(x=np.zeros((24, 8, 8), np.uint8), y=np.array(CAPTIONS))}
    with pytest.raises(DataError, match="look like captions"):
        read_files(tmp_path, files)
    assert len(set(labels(read_files(tmp_path, files, label_column="y")).values())) == 24


def test_rows_of_one_embedded_image_are_one_sample(tmp_path):
    stored = [("a", "0.jpg"), ("b", "0.jpg"), ("a", "0.jpg")]
    images = [{"bytes": photo(content), "path": path} for content, path in stored]
    source = read_files(tmp_path, {"0.parquet": parquet(image=images, label=["cat", "fox", "dog"])})
    assert sorted(labels(source).values()) == ["cat+dog", "fox"]


@pytest.mark.parametrize("name", ["{}.jpg", "{:05}.jpg"])
def test_an_id_that_pandas_made_a_float_finds_its_file(tmp_path, name):
    files = photos(name.format(7), name.format(12)) | {"l.csv": "id,label\n7.0,cat\n12.0,dog\n"}
    assert labels(read_files(tmp_path, files)) == {name.format(7): "cat", name.format(12): "dog"}


def test_images_with_another_name_beside_named_ones_are_never_train(tmp_path):
    names = ["train_1.jpg", "train_2.jpg", "test_3.jpg", "ood_4.jpg"]
    files = photos(*names) | {"l.csv": "file,label\n" + "".join(f"{name},cat\n" for name in names)}
    assert splits(read_files(tmp_path, files)) == {name: name.partition("_")[0] for name in names}


def test_a_voc_list_with_another_name_is_a_split(tmp_path):
    files = {}
    for stem, split in {"a": "train", "b": "test", "c": "ood"}.items():
        files |= photos(f"JPEGImages/{stem}.jpg")
        files[f"Annotations/{stem}.xml"] = voc_xml(f"{stem}.jpg", ("cat", 1, 2, 4, 6))
        files[f"ImageSets/Main/{split}.txt"] = stem
    assert sorted(splits(read_files(tmp_path, files)).values()) == ["ood", "test", "train"]


@every_format
def test_a_nested_flag_that_says_sound_holds_nothing_out(tmp_path, files_of):
    rows = [{"label": "cat", "meta": {"is_valid": True}}] * 3
    assert set(splits(read_files(tmp_path, files_of(rows))).values()) == {None}


def test_a_yolo_folder_with_another_name_is_a_split(tmp_path):
    files = {"data.yaml": "train: images/train\nval: images/val\nnames: [cat]\n"}
    for stem, split in {"a": "train", "b": "val", "c": "ood"}.items():
        files |= photos(f"images/{split}/{stem}.jpg") | {f"labels/{split}/{stem}.txt": "0 0.5 0.5 0.2 0.2"}
    assert sorted(splits(read_files(tmp_path, files)).values()) == ["ood", "train", "val"]
