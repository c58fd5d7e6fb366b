"""Tags are told from names of several words, and ids get the names that the source gives them."""

import json
from itertools import product

import numpy as np
import pytest

from tests.support.sources import labels, photos, read_files
from tfprep.errors import DataError

CARD = """---
dataset_info:
  features:
  - name: label
    dtype:
      class_label:
        names:
          '0': zebra
          '1': ant
---
"""


def labelled(cells, header="label"):
    rows = [f'a{at}.jpg,"{cell}"' for at, cell in enumerate(cells)]
    images = photos(*(f"a{at}.jpg" for at in range(len(cells))))
    return images | {"metadata.csv": "\n".join([f"file_name,{header}", *rows])}


def random_tags(seed, count):
    """Each has the weather, and what is on the ground. No tag of the ground comes alone."""
    random = np.random.default_rng(seed)
    chances = {"primary": 0.95, "agriculture": 0.3, "road": 0.2, "water": 0.2, "cultivation": 0.1}
    for weather in random.choice(["clear", "partly_cloudy", "haze"], count, p=[0.7, 0.2, 0.1]):
        yield sorted([weather, *(tag for tag, chance in chances.items() if random.random() < chance)])


@pytest.mark.parametrize("separator", [" ", ","])
@pytest.mark.parametrize(("seed", "count"), [(0, 30), (1, 30), (2, 200)])
def test_tags_do_not_become_a_class_for_each_combination(tmp_path, seed, count, separator):
    tags = list(random_tags(seed, count))
    files = labelled(list(map(separator.join, tags)))
    with pytest.raises(DataError, match=f"--label-separator {separator!r}"):
        read_files(tmp_path, files)
    assert list(labels(read_files(tmp_path, files, label_separator=separator)).values()) == list(
        map("+".join, tags)
    )


@pytest.mark.parametrize(
    "names",
    [
        "golden retriever/labrador retriever/flat coated retriever/fox terrier/wire fox terrier/red fox",
        "Tomato leaf/Tomato early blight leaf/Tomato leaf late blight/Potato leaf early blight/Apple leaf"
        "/Potato leaf late blight/Apple rust leaf/Corn rust leaf/Corn leaf blight/Bell pepper leaf spot",
        "Audi A4/Audi A4 Avant/Audi A6/Audi A6 Avant/Ford Focus/Ford Focus ST/Land Rover Range Rover Sport",
        "speed limit 30/speed limit 80/end of speed limit 80/no passing/end of no passing/turn left ahead",
        "/".join(map(" ".join, product(["red", "dark red", "light blue"], ["shirt", "polo shirt", "dress"]))),
        "/".join(map(" of ".join, product(["ace", "two", "king"], ["clubs", "hearts", "spades"]))),
    ],
    ids=lambda names: names[:12],
)
def test_names_of_several_words_stay_classes(tmp_path, names):
    cells = names.split("/") * 2
    assert list(labels(read_files(tmp_path, labelled(cells))).values()) == cells


@pytest.mark.parametrize(
    ("name", "text", "classes"),
    [
        ("README.md", CARD, ["zebra", "ant"]),
        ("label_num_to_disease_map.json", '{"1": "ant", "0": "zebra"}', ["zebra", "ant"]),
        ("class_indices.json", '{"ant": 1, "zebra": 0, "bee": 2}', ["zebra", "ant", "bee"]),
        ("site_map.json", '{"0": "Oslo", "1": "Rome"}', []),
        ("class_weights.json", '{"0": 1, "1": 0}', []),
        ("class_counts.json", '{"zebra": 12, "ant": 1}', []),
    ],
    ids=lambda value: str(value)[:16],
)
def test_ids_get_the_names_that_the_source_gives(tmp_path, name, text, classes):
    source = read_files(tmp_path, labelled([1, 0, 1]) | {name: text})
    assert (source.classes, source.numbered, list(labels(source).values())) == (
        classes,
        True,
        ["1", "0", "1"],
    )


def test_the_names_of_labels_are_not_given_to_another_column(tmp_path):
    files = labelled([1, 0], "site") | {"README.md": CARD, "label_map.json": '{"0": "zebra", "1": "ant"}'}
    assert not read_files(tmp_path, files, label_column="site").classes


def test_a_map_that_lacks_an_id_stops_the_run(tmp_path):
    files = labelled([1, 0, 2]) | {"id2label.json": json.dumps({0: "zebra", 1: "ant"})}
    with pytest.raises(DataError, match=r"a label is 2.*--ignore id2label.json"):
        read_files(tmp_path, files)
    assert not read_files(tmp_path, files, ignore=("id2label.json",)).classes


def test_long_lists_of_ids_are_no_captions(tmp_path):
    cells = [" ".join(map(str, range(at, at + 5))) for at in range(24)]
    assert labels(read_files(tmp_path / "named", labelled(cells, "labels")))["a0.jpg"] == "0+1+2+3+4"
    with pytest.raises(DataError, match="--label-column attribute_ids"):
        read_files(tmp_path / "guessed", labelled(cells, "attribute_ids"))
