"""Exports against TensorFlow's and Serving's own definitions, and verify with data."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfprep
from tests.support.loaders import read_meta_graph, serving_loader
from tests.support.models import SAMPLE_MODEL, SAMPLES, rewrite
from tests.support.pictures import opened
from tests.support.records import write_records
from tfprep.models.savedmodel.tensors import DTYPE_NUMBERS
from tfprep.protos import example, graph, saved_model, serving


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    out = tmp_path_factory.mktemp("dataset") / "data"
    tfprep.convert(SAMPLES / "images", out, channels=1, workers=1)
    return out


def export(base, **options):
    return tfprep.export(base, **{"model": SAMPLE_MODEL, "normalize": "unit", **options})


@pytest.fixture(scope="module")
def exported(data, tmp_path_factory):
    return export(tmp_path_factory.mktemp("base"), data=data)


@pytest.mark.parametrize("source", ["records", "synthetic"])
def test_warmup_requests_parse_and_replay(tf, data, tmp_path, source):
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    result = export(tmp_path, **({"data": data} if source == "records" else {"batch_size": 3}))
    run, called = serving_loader(tf, result), []
    for record in tf.data.TFRecordDataset(str(Path(result, "assets.extra/tf_serving_warmup_requests"))):
        log = PredictionLog.FromString(record.numpy())
        kind = log.WhichOneof("log_type")
        request = getattr(log, kind).request
        if kind == "predict_log":
            inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        else:
            inputs = {"inputs": [found.SerializeToString() for found in request.input.example_list.examples]}
        called.append(name := request.model_spec.signature_name)
        assert kind == f"{result.signatures[name].method}_log"
        assert run(name, **inputs)["scores"].shape == (1 if source == "records" else 3, 5)
    assert (result.warmup, called) == (source, list(result.signatures))


WITH_DEFAULT_SETTINGS = """
import sys
import tensorflow as tf
from tests.support.loaders import serving_loader
from tests.support.pictures import saved, scene

for path in sys.argv[1:]:
    run = serving_loader(tf, path)
    for count in (0, 2):
        print(run("predict_bytes", image_bytes=[saved(scene(), "JPEG")] * count)["probabilities"].shape)
"""


def test_exports_run_with_onednn_and_every_optimizer(tf, tmp_path):
    """As a server does by default. TensorFlow reads the setting once, so this takes a process of its own."""
    exports = [export(tmp_path, fit=fit, crop_fraction=0.9).path for fit in ("crop", "pad")]
    done = subprocess.run(
        [sys.executable, "-c", WITH_DEFAULT_SETTINGS, *exports],
        cwd=SAMPLES.parent,
        env={**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1", "TF_CPP_MIN_LOG_LEVEL": "1"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines() == ["(0, 10)", "(2, 10)"] * 2, done.stderr
    # An optimizer that fails only says so, and the model then runs without it.
    assert "meta_optimizer" not in done.stderr


def test_no_attribute_is_at_its_default(tf, tmp_path):
    """An older server would not know the attributes that were added since."""
    from tensorflow.python.framework import op_def_registry

    added = read_meta_graph(export(tmp_path, fit="pad", filter="lanczos", crop_fraction=0.9)).graph_def
    nodes = [*added.node, *(node for function in added.library.function for node in function.node_def)]
    ours = [node for node in nodes if node.name.startswith("tfprep/")]
    assert len(ours) > 100
    for node in ours:
        known = {attr.name: attr for attr in op_def_registry.get(node.op).attr}
        for name, value in node.attr.items():
            assert name.startswith("_") or value != known[name].default_value, (node.op, name)


def test_field_and_type_numbers_are_tensorflows(tf):
    from google.protobuf import descriptor_pool

    importlib.import_module("tensorflow_serving.apis.prediction_log_pb2")
    importlib.import_module("tensorflow.core.protobuf.tensor_bundle_pb2")
    elsewhere = {
        "Dimension": "TensorShapeProto.Dim",
        "ListValue": "AttrValue.ListValue",
        "ArgDef": "OpDef.ArgDef",
        "NodeList": "CollectionDef.NodeList",
        "SerializedList": "CollectionDef.BytesList",
        "AnyList": "CollectionDef.AnyList",
        "MetaInfoDef": "MetaGraphDef.MetaInfoDef",
        "ExamplesRequest": "RegressionRequest",
        "ExamplesLog": "ClassifyLog",
    }
    for module in (example, graph, saved_model, serving):
        for name, message in module._MESSAGES.items():
            package = "tensorflow.serving" if module is serving else "tensorflow"
            full_name = (
                "google.protobuf.Any" if name == "PackedMessage" else f"{package}.{elsewhere.get(name, name)}"
            )
            theirs = descriptor_pool.Default().FindMessageTypeByName(full_name).fields_by_name
            for field in message.DESCRIPTOR.fields:
                assert field.number == theirs[field.name].number, field.full_name
    assert {name: tf.as_dtype(name).as_datatype_enum for name in DTYPE_NUMBERS} == DTYPE_NUMBERS


def test_verify_reports_accuracy_agreement_and_confusions(tf, exported, data):
    names = sorted((SAMPLES / "images/test").glob("*/*.png"))
    pixels = np.stack([opened(name.read_bytes(), "L") for name in names]) / np.float32(255)
    [own] = serving_loader(tf, SAMPLE_MODEL)("serving_default", pixels=pixels).values()
    pairs = [
        (name.parent.name, exported.card.classes[best])
        for name, best in zip(names, own.argmax(1), strict=True)
    ]
    wrong = [pair for pair in pairs if pair[0] != pair[1]]

    found = tfprep.verify(exported, data=data, split="test", min_accuracy=0.99).to_json()
    assert found["accuracy"] == (50 - len(wrong)) / 50
    assert (found["agree"], set(found["differences"])) == (True, set(exported.signatures))
    worst = found["most_confused"][0]
    assert worst["count"] == wrong.count((worst["label"], worst["predicted"])) == max(map(wrong.count, wrong))
    assert [fault["message"].split(",")[0] for fault in found["faults"]] == [
        f"The accuracy on test is {found['accuracy']:.4f}"
    ]


def test_verify_gives_no_accuracy_for_preprocessing_alone(tf, data, tmp_path):
    found = tfprep.verify(tfprep.export(tmp_path, data=data), data=data, split="test")
    assert (found.ok, found.accuracy) == (True, None)


def test_verify_matches_classes_by_name_and_fills_a_fixed_batch(tf, exported, data, tmp_path):
    reversed_names = export(tmp_path, classes=exported.card.classes[::-1], batch_size=32)
    found = tfprep.verify(reversed_names, data=data, split="test")
    assert (found.ok, found.evaluation.records) == (False, 50)
    assert found.accuracy < 0.2


def test_verify_finds_signatures_that_disagree(tf, data, tmp_path):
    def swap(meta):
        meta.signature_def["predict_raw"].outputs["probabilities"].name = "tfprep/output_scores:0"

    rewrite(result := export(tmp_path, data=data), swap)
    [fault] = tfprep.verify(result, data=data, split="test").faults
    assert fault.startswith("predict_raw and predict_examples disagree")


def test_verify_says_why_records_fail(tf, exported, tmp_path):
    write_records(tmp_path / "a.tfrecord", [{"x": 1.0}])
    [fault] = tfprep.verify(exported, data=tmp_path / "a.tfrecord").faults
    assert "must be a JPEG or PNG" in fault
    assert "\n" not in fault


def test_verify_scores_one_hot_labels_as_it_scores_ids(tf, exported, tmp_path):
    files = sorted((SAMPLES / "images/test").glob("*/*.png"))
    ids = [exported.card.classes.index(file.parent.name) for file in files]

    def scored(name, labels):
        examples = [
            {"image/encoded": f.read_bytes(), "label": it} for f, it in zip(files, labels, strict=True)
        ]
        write_records(tmp_path / name, examples)
        return tfprep.verify(exported, data=tmp_path / name).evaluation

    by_id = scored("ids.tfrecord", ids)
    one_hot = scored("hot.tfrecord", np.eye(10, dtype=int)[ids].tolist())
    assert (one_hot.accuracy, one_hot.confusions) == (by_id.accuracy, by_id.confusions)
    assert by_id.accuracy > 0.7


def test_verify_names_the_normalization_that_the_model_was_trained_with(tf, data, tmp_path):
    wrong = tfprep.export(tmp_path, model=SAMPLE_MODEL, data=data, normalize="none", mean=1, std=9999)
    [fault] = tfprep.verify(wrong, data=data).faults
    assert "no better than always giving one answer" in fault
    assert "With --normalize unit, the accuracy on 50 of these records is 0.8" in fault


def test_a_saved_model_is_published_only_if_it_passes_its_gate(tf, data, tmp_path):
    good = export(tmp_path, data=data, min_accuracy=0.8, min_f1=0.7)
    assert (good.evaluation.split, good.evaluation.accuracy) == ("test", 0.84)
    with pytest.raises(tfprep.DataError, match=r"failed its gate.*--normalize unit"):
        tfprep.export(
            tmp_path, model=SAMPLE_MODEL, data=data, normalize="symmetric", min_accuracy=0.8, keep=1
        )
    assert [it.name for it in tmp_path.iterdir()] == [str(good.version)]


def test_predict_gives_the_answers_that_verify_scores(tf, exported, data):
    rows = tfprep.predict(exported, SAMPLES / "images/test")
    right = sum(row["file"].split("/")[-2] == row["classes"][0] for row in rows)
    assert right / len(rows) == tfprep.verify(exported, data=data, split="test").accuracy
