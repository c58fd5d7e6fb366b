"""`verify --images` holds records to their own manifest, and `inspect` keeps datasets' classes apart."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfprep
from tests.support.diagnostics import codes
from tests.support.records import image_file, write_records
from tfprep.dataset.resolve import open_data
from tfprep.parser import keys
from tfprep.reports.inspect.snippet import tf_data_snippet

RELEASED = Path(__file__).parents[1] / "dataset" / "version1"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("claims")

    def convert(name, labels, **options):
        rows = ["file,label,weight"]
        for number, label in enumerate(labels):
            (root / f"{name}{number}.png").write_bytes(image_file(6, 4, (number, len(name), 0)))
            rows.append(f"{name}{number}.png,{label},{number}")
        (table := root / f"{name}.csv").write_text("\n".join(rows))
        tfprep.convert(table, root / name, keep_columns=["weight"], shards=2, workers=1, **options)

    convert("image", ["ants", "bees", "bees"], size="6x4")
    convert("raw", ["ants", "bees", "bees"], schema="raw")
    convert("raw3", ["ants", "aphids", "aphids", "aphids", "bees"], schema="raw", size=2, compression="gzip")
    convert("multi", ["ants"] * 40 + ["ants;bees"], label_separator=";", shuffle=False)
    shutil.copytree(RELEASED / "detection", root / "detection")
    return root


def edited(dataset, into, changes):
    manifest = json.loads((dataset / "manifest.json").read_text())
    for key, value in changes.items():
        manifest[key] = manifest[key] | value if isinstance(value, dict) else value
    shutil.copytree(dataset, into)
    (into / "manifest.json").write_text(json.dumps(manifest))
    return into


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("image", {"classes": ["ants"]}, "class id 1, but the manifest has ids 0 to 0"),
        ("image", {"classes": []}, "the manifest has no classes"),
        ("image", {"classes": ["ants", "aphids", "bees"]}, "1 'bees', but the manifest calls it 'aphids'"),
        ("image", {"schema": "records", "classes": ["ants", "aphids", "bees"]}, "calls it 'aphids'"),
        ("raw", {"classes": ["bees", "ants"]}, "'ants' 2 times, not 1"),
        ("raw", {"schema": "records", "classes": ["ants", "aphids", "bees"]}, "'bees' 0 times, not 2"),
        ("raw", {"first_label": 1}, "class id 0, but the manifest has ids 1 to 2"),
        ("detection", {"first_label": 7}, "but the manifest has ids 7 to"),
        ("image", {"image_shape": [4, 6, 3]}, "6x4x3, but the manifest's image_shape is 4x6x3"),
        ("image", {"image_shape": [6, 4, 1]}, "image_shape is 6x4x1"),
        ("raw", {"image_shape": [4, 6, 3]}, "image_shape is 4x6x3"),
        ("image", {"recipe": {"size": [8, 8]}}, "recipe has size 8x8"),
        ("raw", {"recipe": {"max_side": 5}}, "recipe has max_side 5"),
        ("raw", {"recipe": {"channels": 1}}, "recipe has 1 channel"),
        ("multi", {"multi_label": False}, "2 labels, but the manifest's multi_label is false"),
        ("image", {"schema": "raw"}, "it has no 'image_raw'"),
        ("image", {"schema": "detection"}, "schema detection"),
        ("raw", {"schema": "image"}, "it has no 'image/encoded'"),
        ("detection", {"schema": "image"}, "schema image"),
        ("image", {"schema": "imgae"}, "unknown schema 'imgae'"),
        ("image", {"extra_features": {"age": "int64"}}, "it has no 'age'"),
        ("image", {"extra_features": {"weight": "bytes"}}, "its 'weight' is int64"),
    ],
)
def test_a_manifest_that_contradicts_its_records(made, tmp_path, name, changes, words):
    dataset = edited(made / name, tmp_path / "data", changes)
    assert tfprep.verify(dataset).ok
    faults = tfprep.verify([made / "raw3", dataset], images=True).faults
    assert any(words in fault.message for fault in faults), faults
    assert {Path(fault.file).parent for fault in faults} == {dataset}


@pytest.mark.parametrize("name", ["image", "raw", "multi", "detection"])
def test_sound_datasets_verify_whole_in_part_and_resharded(made, tmp_path, name):
    shard = min((made / name).glob("train-*"))
    tfprep.convert(made / name, tmp_path / "all", shards=1, workers=1)
    tfprep.convert(shard, tmp_path / "part", workers=1)
    for data in (made / name, shard, tmp_path / "all", tmp_path / "part"):
        found = tfprep.verify(data, images=True)
        assert (found.faults, found.images) == ((), found.records)


@pytest.mark.parametrize("name", ["image", "raw", "detection"])
def test_the_first_releases_datasets_verify(name):
    assert tfprep.verify(RELEASED / name, images=True).faults == ()


@pytest.mark.parametrize("full", [False, True])
def test_datasets_that_disagree_keep_their_own_classes(made, full):
    both = [made / "raw", made / "raw3"]
    found, verified = tfprep.inspect(both, full=full), tfprep.verify(both, images=True)
    assert found.class_counts == {"ants": 2, "bees": 3, "aphids": 3}
    assert (found.manifest.schema, found.manifest.recipe, found.compression) == (
        "raw",
        None,
        ("gzip", "none"),
    )
    assert verified.ok
    for warnings in (found.warnings, verified.warnings):
        assert codes(warnings)[:2] == ["DATASET_CLASSES_DIFFER", "DATASET_RECIPES_DIFFER"]
    assert codes(tfprep.inspect([made / "raw", made / "image"]).warnings)[0] == "DATASET_SCHEMAS_DIFFER"


def test_foreign_ids_are_not_named_by_the_dataset_beside_them(made, tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"label": 1}])
    assert tfprep.inspect([made / "raw", tmp_path]).class_counts == {"ants": 1, "bees": 2, "1": 1}


def test_the_snippet_looks_past_the_first_records(made):
    assert "'image/class/label': tf.io.VarLenFeature" in tf_data_snippet(open_data(made / "multi"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({keys.BOX_LABEL: [1]}, "2 boxes, but 1 value in 'image/object/class/label'"),
        ({keys.BOX_TEXT: [b"a"] * 4}, "2 boxes, but 4 values in 'image/object/class/text'"),
        ({keys.BOX_IS_CROWD: [0]}, "1 value in 'image/object/is_crowd'"),
        ({"image/object/view": [b"a"] * 3}, "3 values in 'image/object/view'"),
        ({keys.BOX_XMAX: [0.5]}, "make no whole boxes"),
    ],
)
def test_per_object_lists_have_an_item_for_each_box(tmp_path, changes, words):
    sound = {
        keys.ENCODED: image_file(),
        **{corner: [0.25, 0.5] for corner in keys.BOX_CORNERS},
        keys.BOX_LABEL: [1, 2],
        keys.BOX_DIFFICULT: np.array([], np.int64),
        "image/object/keypoint/x": [0.5] * 5,
    }
    write_records(tmp_path / "a.tfrecord", [sound, sound | changes])
    [fault] = tfprep.verify(tmp_path, images=True).faults
    assert "record 1 at byte" in fault.message
    assert words in fault.message
