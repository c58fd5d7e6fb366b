"""What Keras models do to their pixels, and exports in TensorFlow Lite and tf2onnx."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import tfprep
from tests.support.known_models import red_rectangle, save_for_tensorflow
from tests.support.loaders import serving_loader
from tests.support.pictures import opened

pytestmark = pytest.mark.slow

PIXELS = np.stack([opened(red_rectangle((8, 8), box)) for box in [(1, 2, 5, 7), (0, 0, 0, 0)]])


@pytest.fixture(scope="module")
def keras_models(tf, tmp_path_factory):
    """Classifiers that start with these layers, inside a model of their own."""
    layers, folder = tf.keras.layers, tmp_path_factory.mktemp("keras")
    starts = {
        "rescaling": [layers.Resizing(8, 8), layers.Rescaling(1 / 127.5, -1)],
        "half": [layers.Rescaling(1 / 256, dtype="mixed_float16")],
        "normalization": [layers.Normalization(mean=[120, 128, 136], variance=[64**2] * 3)],
        "of_unit": [layers.Normalization(mean=[0.5] * 3, variance=[0.0625] * 3)],
        "resnet": [layers.Lambda(tf.keras.applications.resnet50.preprocess_input)],
        "batch_norm": [layers.BatchNormalization()],
    }
    for name, start in starts.items():
        rest = [layers.Conv2D(2, 3), layers.Flatten(), layers.Dense(3)]
        model = tf.keras.Sequential([tf.keras.Input((8, 8, 3)), tf.keras.Sequential(start), *rest])
        model.export(folder / name, verbose=False)
    return folder


@pytest.mark.parametrize(
    ("name", "normalize", "found", "cure"),
    [
        ("rescaling", "unit", "x * 0.007843 - 1", "none"),
        ("half", "imagenet", "x * 0.003906", "none"),
        ("normalization", "symmetric", "x * 0.01562 - 2", "none"),
        ("of_unit", "imagenet", "x * 4 - 2", "unit"),
        ("resnet", "caffe", "x * 1 - 114.8", "none"),
        ("batch_norm", "unit", None, "unit"),
    ],
)
def test_rescaling_twice_is_refused(keras_models, tmp_path, name, normalize, found, cure):
    if found:
        with pytest.raises(tfprep.UsageError, match=rf"\({re.escape(found)}\).*Give --normalize {cure}"):
            tfprep.export(tmp_path, model=keras_models / name, normalize=normalize)
    assert tfprep.export(tmp_path, model=keras_models / name, normalize=cure).warnings == ()


@pytest.fixture(scope="module")
def classifier(keras_models, tmp_path_factory):
    base = tmp_path_factory.mktemp("classifier")
    return tfprep.export(base, model=keras_models / "batch_norm", normalize="caffe", classes=list("abc"))


@pytest.fixture(scope="module")
def detector(tf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    options = {"task": "detect", "classes": list("ab"), "size": 8, "fit": "pad", "normalize": "unit"}
    model = save_for_tensorflow(tf, folder / "model")
    return tfprep.export(folder / "base", model=model, from_signature="detector", **options)


def assert_same_answers(tf, export, found):
    wanted = serving_loader(tf, export)("predict_raw", images=PIXELS)
    assert found.keys() == wanted.keys()
    for name, values in wanted.items():
        if values.dtype == object:
            assert np.array_equal(found[name].astype(bytes), values.astype(bytes))
        else:
            np.testing.assert_allclose(found[name], values, atol=1e-4, strict=True)


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")
@pytest.mark.parametrize("task", ["classifier", "detector"])
def test_predict_raw_converts_to_tensorflow_lite(tf, request, task):
    export = request.getfixturevalue(task)
    converted = tf.lite.TFLiteConverter.from_saved_model(
        export.path, signature_keys=["predict_raw"]
    ).convert()
    run = tf.lite.Interpreter(model_content=converted).get_signature_runner("predict_raw")
    assert_same_answers(tf, export, run(images=PIXELS))


@pytest.mark.parametrize("task", ["classifier", "detector"])
def test_predict_raw_converts_with_tf2onnx(tf, request, task, tmp_path):
    import onnxruntime

    export = request.getfixturevalue(task)
    file = tmp_path / "model.onnx"
    options = ["--saved-model", export.path, "--signature_def", "predict_raw", "--output", file]
    done = subprocess.run([sys.executable, "-m", "tf2onnx.convert", *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    session = onnxruntime.InferenceSession(os.fspath(file))
    names = [output.name for output in session.get_outputs()]
    assert_same_answers(tf, export, dict(zip(names, session.run(names, {"images": PIXELS}), strict=True)))
