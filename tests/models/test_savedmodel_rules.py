"""What verify finds without TensorFlow."""

import json
import random
import shutil
from pathlib import Path

import pytest

import tfprep
from tests.support.diagnostics import codes
from tests.support.models import SAMPLE_MODEL, outline, rewrite

WARMUP = "assets.extra/tf_serving_warmup_requests"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return Path(tfprep.export(tmp_path_factory.mktemp("base"), model=SAMPLE_MODEL, normalize="unit"))


@pytest.fixture
def version(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "1")


def test_an_export_passes(sound):
    found = tfprep.verify(sound)
    assert (found.faults, found.warnings, found.warmup_requests) == ((), (), 5)
    assert json.loads(json.dumps(found.to_json()))["accuracy"] is None


def test_inspect_describes_any_model(sound):
    original, exported = tfprep.inspect(SAMPLE_MODEL).to_json(), tfprep.inspect(sound).to_json()
    assert (original["recipe"], exported["recipe"]["size"]) == (None, [28, 28])
    assert ("/device:CPU:0" in original["devices"], exported["devices"]) == (True, {})
    assert original["variable_bytes"] == exported["variable_bytes"] > 0


def pin_a_function(meta):
    meta.graph_def.library.function[0].node_def[0].device = "/job:ps/task:0"


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (pin_a_function, "pinned to /job:ps/task:0"),
        (lambda meta: meta.meta_info_def.tags.append("gpu"), "a server looks for ['serve']"),
        (lambda meta: meta.signature_def.pop("classify"), "calls the signature classify"),
        (lambda meta: meta.signature_def["classify"].inputs.get_or_create("x"), "needs one input"),
        (
            lambda meta: setattr(meta.signature_def["classify"].outputs["classes"], "dtype", 9),
            "classes string",
        ),
        (lambda meta: meta.signature_def["classify"].outputs["scores"].tensor_shape.dim.pop(), "[batch, k]"),
        (
            lambda meta: meta.signature_def["predict_raw"].outputs["scores"].ClearField("tensor_shape"),
            "not the batch",
        ),
        (
            lambda meta: setattr(meta.signature_def["predict_raw"].outputs["scores"], "name", "gone:0"),
            "lacks gone:0",
        ),
        (lambda meta: meta.saver_def.Clear(), "loading never restores"),
        (lambda meta: meta.asset_file_def.add(filename="words.txt"), "assets/words.txt is missing"),
    ],
)
def test_a_broken_graph_is_a_fault(version, change, fault):
    rewrite(version, change)
    assert fault in " ".join(tfprep.verify(version).faults)


@pytest.mark.parametrize(
    ("name", "change", "fault"),
    [
        (
            "variables/variables.data-00000-of-00001",
            lambda data: bytes(1000) + data[1000:],
            "fails its checksum",
        ),
        ("variables/variables.index", lambda data: data[:20] + b"?" + data[21:], "index is damaged"),
        ("saved_model.pb", lambda data: data[:-100], "damaged"),
        (WARMUP, lambda data: data[:-1], "record 4"),
        (WARMUP, lambda data: b"\x1f\x8b" + data, "not an uncompressed TFRecord"),
        (WARMUP, lambda data: data * 201, "over the limit of 1,000"),
        ("assets.extra/tfprep.json", lambda data: b"[]", "damaged"),
        ("assets.extra/tfprep.json", lambda data: b'{"format_version": 99}', "Upgrade tfprep"),
    ],
)
def test_a_damaged_file_is_a_fault(version, name, change, fault):
    (version / name).write_bytes(change((version / name).read_bytes()))
    [found] = tfprep.verify(version).faults
    assert fault in found


def test_a_compressed_index_is_sound_and_still_needs_its_data(shared, tmp_path):
    model = shared / "models/half-plus-two"
    assert tfprep.verify(model).ok
    shutil.copytree(model, tmp_path / "copy", ignore=shutil.ignore_patterns("*.data-*"))
    assert "data-00000-of-00001 is missing" in tfprep.verify(tmp_path / "copy").faults[0]


def test_an_incomplete_newest_version_is_a_fault(version):
    (version.parent / "2").mkdir()
    [fault] = tfprep.verify(version.parent).faults
    assert "Version 2 has no saved_model.pb" in fault


def test_a_model_outside_a_base_gets_a_warning(tmp_path):
    found = tfprep.verify(outline(tmp_path / "model", signatures=["only"]))
    assert (found.ok, codes(found.warnings)) == (True, ["NOT_A_VERSION", "NO_DEFAULT_SIGNATURE"])


def test_an_hdf5_file_may_be_a_dataset_or_a_keras_model(tmp_path):
    (file := tmp_path / "photos.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    with pytest.raises(tfprep.DataError, match=r"an HDF5 file.*tfprep convert.*tfprep export --model"):
        tfprep.inspect(file)


def test_a_keras_file_is_sent_to_export(tmp_path):
    (file := tmp_path / "model.keras").write_bytes(b"PK\x03\x04")
    with pytest.raises(tfprep.DataError, match="a Keras file"):
        tfprep.inspect(file)
    assert "a Keras file" in tfprep.verify(file).faults[0]


def test_a_gate_needs_data(sound):
    with pytest.raises(tfprep.UsageError, match="Add --data"):
        tfprep.verify(sound, min_accuracy=0.9)


def test_any_damage_gives_a_result_or_a_clear_error(tmp_path):
    model = shutil.copytree(SAMPLE_MODEL, tmp_path / "model")
    original = (model / "saved_model.pb").read_bytes()
    seeded, refused = random.Random(0), 0
    for _ in range(60):
        damaged = bytearray(original)
        for _ in range(3):
            damaged[seeded.randrange(len(damaged))] = seeded.randrange(128)
        (model / "saved_model.pb").write_bytes(damaged)
        is_sound = tfprep.verify(model).ok
        try:
            tfprep.inspect(model).to_json()
            tfprep.export(tmp_path / "base", model=model, normalize="unit", warmup=False)
        except tfprep.TfprepError:
            refused += not is_sound
    assert 0 < refused < 60
