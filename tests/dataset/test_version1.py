"""What format version 1 stored must open in every later release. Never regenerate `version1/`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfprep
from tfprep.dataset.manifest import FORMAT_VERSION, Manifest

STORED = Path(__file__).parent / "version1"
SAMPLES = Path(__file__).parents[2] / "sample_data"


@pytest.mark.parametrize(
    ("name", "fact"),
    [("image", '"dog"'), ("raw", '"dog"'), ("detection", '"cat"'), ("export", '"size": [2, 3]')],
)
def test_it_verifies_and_inspects(name, fact):
    assert tfprep.verify(STORED / name).ok
    assert fact in json.dumps(tfprep.inspect(STORED / name).to_json())


@pytest.mark.parametrize("name", ["image", "raw"])
def test_pixels_and_labels(name):
    with tfprep.batches(STORED / name, shuffle=False) as batches:
        [batch] = batches
        assert batches.classes == ("cat", "dog")
    assert batch["image"].tolist() == [[[[value] * 3] * 3] * 2 for value in (10, 20, 30)]
    assert batch["label"].tolist() == [0, 0, 1]


def test_boxes():
    [batch] = tfprep.batches(STORED / "detection", pad=True)
    assert (batch["boxes"].tolist(), batch["box_labels"].tolist()) == ([[[0, 0, 0.5, 1]]], [[1]])


@pytest.mark.parametrize("name", ["image", "raw", "detection"])
def test_it_reshards(tmp_path, name):
    old = Manifest.from_bytes((STORED / name / "manifest.json").read_bytes(), name)
    new = tfprep.convert(STORED / name, tmp_path / "out", shards=1).manifest
    assert (new.schema, new.classes, new.recipe) == (old.schema, old.classes, old.recipe)
    assert new.splits["train"].class_counts == old.splits["train"].class_counts


def test_a_newer_version_says_to_upgrade(cli, tmp_path):
    shutil.copytree(STORED / "image", data := tmp_path / "data")
    (data / "manifest.json").write_text('{"format_version": 99, "anything": "else"}')
    for command in ["batch-preview"], ["inspect"], ["verify"], ["export", tmp_path / "serving", "--data"]:
        assert "Upgrade tfprep" in cli(*command, data, code=1).stderr


def places(value):
    """Each (container, key) within a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@given(st.data(), st.sampled_from([None, -1, 1e400, "x", "../x", [], [[]], {}, {"a": 1}, True]))
def test_a_damaged_manifest_is_read_or_refused_clearly(data, replacement):
    stored = json.loads((STORED / "image/manifest.json").read_bytes())
    container, key = data.draw(st.sampled_from(list(places(stored))))
    container[key] = replacement
    try:
        manifest = Manifest.from_bytes(json.dumps(stored).encode(), "manifest.json")
    except tfprep.DataError:
        return
    assert Manifest.from_bytes(manifest.to_bytes(), "manifest.json") == manifest
    assert not any("/" in shard.file for split in manifest.splits.values() for shard in split.shards)


def cut_to(value, released):
    """Later releases may add keys."""
    if isinstance(value, dict) and isinstance(released, dict):
        return {key: cut_to(value[key], released[key]) for key in released if key in value}
    if isinstance(value, list) and isinstance(released, list) and len(value) == len(released):
        return list(map(cut_to, value, released))
    return value


def test_a_program_of_the_first_release_gets_the_same_shards_batches_and_export(tmp_path):
    # The one upgrade step that it needs: the seed is no longer 0 unless it is given.
    upgraded = (STORED / "program.py").read_text().replace("16, **options", "16, **{'seed': 0} | options")
    printed = subprocess.check_output([sys.executable, "-c", upgraded, SAMPLES], cwd=tmp_path)
    released = json.loads((STORED / "program.json").read_bytes())
    for name in "convert image", "convert raw":
        released[name]["format_version"] = FORMAT_VERSION
    assert cut_to(json.loads(printed), released) == released


def test_a_classifier_of_the_first_release_runs_and_scores(tf, tmp_path):
    data = tfprep.convert(SAMPLES / "images", tmp_path / "data", channels=1)
    assert tfprep.verify(STORED / "classifier", data=data, split="test", min_accuracy=0.8).ok
