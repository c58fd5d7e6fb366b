"""Exports of real and generated models, in each of TensorFlow's loaders."""

import gzip

import numpy as np
import pytest

import tfprep
from tests.support.loaders import LOADERS, RequestError, serving_loader
from tests.support.models import SAMPLE_MODEL, SAMPLES
from tests.support.pictures import noise, opened, saved, scene
from tfprep import DataError, exporter
from tfprep.parser import FeatureSpec
from tfprep.parser.encode import encode_example
from tfprep.records.reader import read_records
from tfprep.storage.locate import locate

pytestmark = pytest.mark.slow

every_loader = pytest.mark.parametrize("load", LOADERS.values(), ids=LOADERS)


def assert_signatures_agree(run, pixels, examples=None):
    """Each signature answers as `predict_raw` does, for no image, one and many."""
    files = [saved(image.squeeze(), "PNG") for image in pixels]
    if examples is None:
        examples = [
            encode_example({"image_raw": image.tobytes()} if at % 2 else {"image/encoded": files[at]})
            for at, image in enumerate(pixels)
        ]
    wanted = run("predict_raw", images=pixels)
    for count in (0, 1, len(pixels)):
        for answers in (
            run("predict_raw", images=pixels[:count]),
            run("predict_bytes", image_bytes=files[:count]),
            run("predict_examples", examples=examples[:count]),
            *([run("classify", inputs=examples[:count])] if "classes" in wanted else []),
        ):
            for name, values in answers.items():
                if values.dtype.kind == "f":
                    np.testing.assert_allclose(values, wanted[name][:count], atol=1e-5, strict=True)
                else:
                    np.testing.assert_array_equal(values, wanted[name][:count], strict=True)
    return wanted


@pytest.fixture(scope="module")
def mnist(shared):
    images, labels = (
        np.frombuffer(
            gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes(), np.uint8
        )
        for file in sorted((shared / "mnist").glob("t10k-*"))
    )
    return images[16:].reshape(-1, 28, 28, 1), labels[8:]


@pytest.mark.parametrize(
    ("name", "accuracy", "loaders"),
    [
        ("mnist-keras3", 0.9705, LOADERS),
        ("mnist-tf2.4", 0.9242, ["serving", "session"]),
        ("mnist-tf1.0", 0.9092, ["serving", "session"]),
        ("mnist-frozen.pb", 0.8984, ["serving", "eager"]),
    ],
)
def test_public_classifiers_score_their_own_accuracy(tf, shared, mnist, tmp_path, name, accuracy, loaders):
    images, labels = mnist
    result = tfprep.export(tmp_path, model=shared / "models" / name, normalize="unit")
    assert tfprep.verify(result).ok
    for loader in loaders:
        run = LOADERS[loader](tf, result)
        predicted = [run("predict_raw", images=part)["class_ids"][:, 0] for part in np.split(images, 40)]
        assert np.mean(np.concatenate(predicted) == labels) == accuracy
        assert_signatures_agree(run, images[:20])


@every_loader
def test_half_plus_two(tf, shared, tmp_path, load):
    run = load(tf, tfprep.export(tmp_path, model=shared / "models/half-plus-two", features="x=float32:1"))
    for x in ([], [3.0], [1.0, 2.0, 5.0]):
        examples, column = [encode_example({"x": value}) for value in x], np.float32(x).reshape(-1, 1)
        for y in (
            run("regress", inputs=examples)["outputs"],
            run("predict_examples", examples=examples)["y"],
            run("predict_raw", x=column)["y"],
        ):
            np.testing.assert_array_equal(y, column / 2 + 2, strict=True)


@every_loader
def test_a_model_pinned_to_a_cluster_runs_on_one_machine(tf, shared, tmp_path, load):
    model = shared / "models/pinned-to-cluster"
    assert "pinned to /job:ps" in tfprep.verify(model).faults[0]
    result = tfprep.export(tmp_path, model=model, features="x=float32:8x8x3")
    assert any(device.startswith("/job:work") for device in result.cleared_devices)
    run = load(tf, result)
    with np.load(model.with_suffix(".npz")) as known:
        for count in (0, 1, None):
            logits = run("predict_raw", x=known["x"][:count])["logits"]
            np.testing.assert_allclose(logits, known["logits"][:count], atol=1e-5)


def test_variables_that_are_never_restored_are_refused(shared, tmp_path):
    with pytest.raises(DataError, match=r"4 variables that loading never restores .* model.export"):
        tfprep.export(tmp_path, model=shared / "models/mnist-keras3-untracked", normalize="unit")


@pytest.mark.parametrize("schema", ["image", "raw"])
def test_a_dataset_to_a_served_model(tf, tmp_path, schema):
    tfprep.convert(SAMPLES / "images", tmp_path / "data", schema=schema, channels=1, shuffle=False, workers=1)
    run = serving_loader(
        tf, tfprep.export(tmp_path / "base", model=SAMPLE_MODEL, data=tmp_path / "data", normalize="unit")
    )
    names = sorted((SAMPLES / "images/test").glob("*/*.png"))
    pixels = np.stack([opened(name.read_bytes(), "L") for name in names])
    [shard] = (tmp_path / "data").glob("test-*")
    answers = assert_signatures_agree(run, pixels, [record.payload for record in read_records(locate(shard))])
    [own] = serving_loader(tf, SAMPLE_MODEL)("serving_default", pixels=pixels / np.float32(255)).values()
    np.testing.assert_allclose(answers["probabilities"], own, atol=1e-6)
    assert np.mean([name.parent.name.encode() for name in names] == answers["classes"][:, 0]) > 0.8


@pytest.fixture(scope="module")
def zoo(tf, tmp_path_factory):
    """One tf.Module with a signature for each kind of model."""
    folder = tmp_path_factory.mktemp("zoo")
    (folder / "words.txt").write_text("ant\nbee\n")
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS)
    words = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(words, -1)

    def dense(x):
        return tf.reshape(tf.cast(x, tf.float32), [-1, 72]) @ module.weights

    def softmax_by_hand(x):
        return tf.exp(dense(x)) / tf.reduce_sum(tf.exp(dense(x)), 1, keepdims=True)

    image, spec = tf.TensorSpec([None, 4, 6, 3]), tf.TensorSpec
    functions = {
        "nhwc": (lambda x: dense(x), image),
        "nchw": (lambda x: dense(tf.transpose(x, [0, 2, 3, 1])), spec([None, 3, 4, 6])),
        "flat": (lambda x: dense(x), spec([None, 72])),
        "any_size": (lambda x: dense(x), spec([None, None, None, 3])),
        "uint8": (lambda x: dense(tf.cast(x, tf.float32) / 255), spec([None, 4, 6, 3], tf.uint8)),
        "by_hand": (softmax_by_hand, image),
        "halved": (lambda x: dense(x * 2) / 2, image),
        "one_unit": (lambda x: tf.sigmoid(dense(x)[:, :1]), image),
        "fixed": (lambda x: dense(x), spec([2, 4, 6, 3])),
        "mask": (lambda x: {"mask": x[..., 0] > 0, "same": x}, image),
        "extras": (lambda x, bias, gain: dense(x) * gain + bias, image, spec([None, 3]), spec([])),
        "words": (
            lambda words, ids, x: {"found": module.table.lookup(words), "sum": tf.reduce_sum(ids, 1), "x": x},
            *(spec([None], tf.string), spec([None, None], tf.int32), spec([None, 2])),
        ),
        "length": (
            lambda x, length, bias: dense(x) * tf.concat([length[:, None], bias], 1)[:, :1] + bias,
            *(image, spec([None]), spec([None, 3])),
        ),
        "halves": (
            lambda x, n: {"x": x * 2, "n": tf.identity(n)},
            *(spec([None, 2], tf.float16), spec([None], tf.uint16)),
        ),
        "python": (lambda x: tf.numpy_function(np.sin, [x], tf.float32), image),
    }
    signatures = {
        name: tf.function(f, autograph=False).get_concrete_function(*specs)
        for name, (f, *specs) in functions.items()
    }
    tf.saved_model.save(module, str(folder / "model"), signatures)
    (folder / "words.txt").unlink()
    return folder / "model"


WEIGHTS = np.random.default_rng(0).normal(0, 0.2, (72, 3)).astype(np.float32)
PIXELS = noise(5, 4, 6, 3)
LOGITS = PIXELS.reshape(5, 72) / 255 @ WEIGHTS
PROBABILITIES = np.exp(LOGITS) / np.exp(LOGITS).sum(1, keepdims=True)


@pytest.fixture
def serve(tf, zoo, tmp_path):
    def export_and_load(signature, load=serving_loader, **options):
        return load(tf, tfprep.export(tmp_path, model=zoo, from_signature=signature, **options))

    return export_and_load


@pytest.mark.parametrize("signature", ["nhwc", "nchw", "flat", "any_size", "uint8", "by_hand", "halved"])
def test_every_layout_and_ending_gives_the_same_probabilities(serve, signature):
    normalize = None if signature == "uint8" else "unit"
    activation = {"by_hand": "none", "halved": "softmax"}.get(signature, "auto")
    classes = {"classes": list("abc"), "first_label": 1, "top_k": 2}
    run = serve(signature, normalize=normalize, size="4x6", activation=activation, **classes)
    answers = run("predict_raw", images=PIXELS)
    ranked = np.argsort(-LOGITS)[:, :2]
    np.testing.assert_allclose(answers["probabilities"], PROBABILITIES, atol=1e-5)
    np.testing.assert_allclose(answers["scores"], np.take_along_axis(PROBABILITIES, ranked, 1), atol=1e-5)
    assert np.array_equal(answers["class_ids"], ranked + 1)
    assert np.array_equal(answers["classes"], np.array([b"a", b"b", b"c"], object)[ranked])


def test_one_unit_stands_for_two_classes(serve):
    run = serve("one_unit", normalize="unit", classes=["no", "yes"])
    yes = 1 / (1 + np.exp(-LOGITS[:, :1]))
    answers = assert_signatures_agree(run, PIXELS)
    np.testing.assert_allclose(answers["probabilities"], np.hstack([1 - yes, yes]), atol=1e-5)
    example = encode_example({"image_raw": PIXELS[0].tobytes()})
    np.testing.assert_allclose(run("regress", inputs=[example])["outputs"], yes[:1], atol=1e-5)


def test_a_model_that_is_no_classifier_keeps_its_outputs(serve):
    answers = assert_signatures_agree(serve("mask", normalize="imagenet"), PIXELS)
    wanted = (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(answers["same"], wanted, atol=1e-5)
    assert np.array_equal(answers["mask"], wanted[..., 0] > 0)


@pytest.mark.parametrize("loader", ["serving", "eager"])
def test_a_fixed_batch(tf, serve, loader):
    run = serve("fixed", LOADERS[loader], normalize="unit")
    files = [saved(image, "PNG") for image in PIXELS]
    np.testing.assert_allclose(run("predict_bytes", image_bytes=files[:2])["output_0"], LOGITS[:2], atol=1e-5)
    with pytest.raises((RequestError, tf.errors.InvalidArgumentError, TypeError), match=r"[Ss]hape"):
        run("predict_bytes", image_bytes=files[:3])


def test_other_inputs_are_features_or_constants(serve):
    run = serve("extras", normalize="unit", input="x", constants={"gain": "2"})
    file, bias = saved(PIXELS[0], "PNG"), [1.0, 2.0, 3.0]
    for answers in (
        run("predict_bytes", image_bytes=[file], bias=[bias]),
        run("predict_examples", examples=[encode_example({"image/encoded": file, "bias": bias})]),
    ):
        np.testing.assert_allclose(answers["output_0"], LOGITS[:1] * 2 + bias, atol=1e-5)


@pytest.mark.parametrize(("length", "bias"), [("2", "[1,2,3]"), ("[2]", "[[1,2,3]]")])
def test_a_constant_is_repeated_over_the_batch(serve, length, bias):
    run = serve("length", normalize="unit", constants={"length": length, "bias": bias})
    answers = assert_signatures_agree(run, PIXELS)
    np.testing.assert_allclose(answers["output_0"], LOGITS * 2 + [1, 2, 3], atol=1e-5)


def test_types_that_rest_cannot_carry_are_widened(serve):
    run = serve("halves", features=["x=float16:2", "n=uint16"])
    for answers in (
        run("predict_raw", x=[[0.5, 3]], n=[65535]),
        run("predict_examples", examples=[encode_example({"x": [0.5, 3.0], "n": 65535})]),
    ):
        np.testing.assert_array_equal(answers["x"], np.float32([[1, 6]]), strict=True)
        np.testing.assert_array_equal(answers["n"], np.int32([65535]), strict=True)


@every_loader
def test_tables_assets_defaults_and_variable_lengths(serve, load):
    features = ["words=bytes", "ids=int32:var", "x=uint8:2"]
    run = serve("words", load, features=features, feature_defaults={"words": "ant"}, normalize="unit")
    examples = [{"words": "bee", "ids": [1, 2, 3], "x": b"\x00\xff"}, {"x": b"\x33\x00"}]
    for answers in (
        run("predict_examples", examples=list(map(encode_example, examples))),
        run("predict_raw", words=[b"bee", b"ant"], ids=[[6], [0]], x=[[0, 255], [51, 0]]),
    ):
        assert (answers["found"].tolist(), answers["sum"].tolist()) == ([1, 0], [6, 0])
        np.testing.assert_allclose(answers["x"], [[0, 1], [0.2, 0]])
    assert run("predict_examples", examples=[])["x"].shape == (0, 2)


def test_python_ops_are_refused(serve):
    with pytest.raises(DataError, match=r"calls Python \(PyFunc\)"):
        serve("python", normalize="unit")


def test_the_building_blocks_make_a_working_export(tf, zoo, tmp_path):
    def by_hand(receiver, features, outputs):
        model = exporter.ServingModel(zoo, from_signature="nhwc")
        logits = model(features)["output_0"]
        signatures = exporter.build_all_signature_defs(receiver.receiver_tensors, outputs(logits))
        return serving_loader(tf, model.save(tmp_path, signatures))

    files = exporter.image_receiver("4x6")
    run = by_hand(
        files, files.features["images"].cast("float32") / 255, lambda y: {"p": exporter.PredictOutput(1 - y)}
    )
    answers = run("serving_default", image_bytes=[saved(image, "PNG") for image in PIXELS])
    np.testing.assert_allclose(answers["output"], 1 - LOGITS, atol=1e-5)

    raw = exporter.raw_receiver("x=float32:72", batch_size=5)
    run = by_hand(raw, raw.features, lambda y: {"p": exporter.PredictOutput({"y": y})})
    np.testing.assert_allclose(run("p", x=PIXELS.reshape(5, 72) / 255)["y"], LOGITS, atol=1e-5)

    parsing = exporter.parsing_receiver(FeatureSpec("x", "float32", (72,), default=1.0))
    run = by_hand(
        parsing,
        parsing.features,
        lambda y: {"r": exporter.RegressOutput(y[:, 0]), "c": exporter.ClassifyOutput(y)},
    )
    np.testing.assert_allclose(run("c", inputs=[b""])["scores"], [WEIGHTS.sum(0)], atol=1e-5)
    np.testing.assert_allclose(run("r", inputs=[b""])["outputs"], [WEIGHTS.sum(0)[0]], atol=1e-5)


@pytest.fixture(scope="module")
def tf1(tf, tmp_path_factory):
    """A TF1 model with ref variables, placements, a branch and dropout: saved, and frozen."""
    folder, v1 = tmp_path_factory.mktemp("tf1"), tf.compat.v1
    with tf.Graph().as_default() as graph:
        x, keep = v1.placeholder(tf.float32, [None, 72], "x"), v1.placeholder(tf.float32, None, "keep")
        weights = v1.Variable(WEIGHTS, use_resource=False)
        logits = tf.add(tf.matmul(tf.nn.dropout(x, 1 - keep), weights), [0.0] * 3, "logits")
        tf.argmax(tf.nn.softmax(logits, name="scores"), 1, name="best")
        with v1.Session() as session:
            session.run(weights.initializer)
            frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["best"])
            (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
            v1.saved_model.simple_save(session, str(folder / "saved"), {"x": x, "keep": keep}, {"y": logits})
    return folder


@every_loader
@pytest.mark.parametrize("name", ["saved", "frozen.pb"])
def test_tf1_models(tf, tf1, tmp_path, name, load):
    options = {"normalize": "unit", "size": "4x6", "classes": list("abc"), "constants": {"keep": 1}}
    run = load(tf, tfprep.export(tmp_path, model=tf1 / name, **options))
    answers = run("predict_bytes", image_bytes=[saved(image, "PNG") for image in PIXELS])
    np.testing.assert_allclose(answers["probabilities"], PROBABILITIES, atol=1e-5)


def test_any_tensor_of_a_frozen_graph_can_be_the_output(tf, tf1, tmp_path):
    options = {"model": tf1 / "frozen.pb", "normalize": "unit", "size": "4x6", "constants": {"keep": 1}}
    run = serving_loader(tf, tfprep.export(tmp_path, input="x:0", output=["logits:0", "best"], **options))
    answers = run("predict_raw", images=PIXELS)
    np.testing.assert_allclose(answers["logits"], LOGITS, atol=1e-5)
    assert np.array_equal(answers["best"], LOGITS.argmax(1))
    with pytest.raises(DataError, match=r"float32 \[\?, 3\], and --classes has 5"):
        tfprep.export(tmp_path, classes=list("abcde"), **options)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_keras_files(tf, tmp_path, suffix, capsys):
    layers = tf.keras.layers
    training_only = [layers.RandomRotation(0.4), layers.Dropout(0.5)]
    model = tf.keras.Sequential(
        [tf.keras.Input((4, 6, 3)), *training_only, layers.Flatten(), layers.Dense(3, "softmax")]
    )
    model.set_weights([WEIGHTS, np.zeros(3)])
    model.save(file := tmp_path / f"model{suffix}")
    result = tfprep.export(tmp_path / "base", model=file, normalize="unit")
    assert (capsys.readouterr().out, result.card.model, result.warnings) == ("", file.name, ())
    answers = serving_loader(tf, result)("predict_raw", images=PIXELS)
    np.testing.assert_allclose(answers["probabilities"], PROBABILITIES, atol=1e-5)
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(DataError, match="Keras cannot load"):
        tfprep.export(tmp_path / "base", model=file, normalize="unit")


def test_augmentation_left_on_is_refused_and_the_cure_works(tf, tmp_path):
    model = tf.keras.Sequential([tf.keras.Input((4, 6, 3)), tf.keras.layers.RandomFlip()])
    cured = tf.keras.Model(model.inputs[0], model(model.inputs[0], training=False))
    model.export(random := tmp_path / "random", verbose=False)
    with pytest.raises(DataError, match="--allow-random"):
        tfprep.export(tmp_path / "base", model=random, normalize="none")
    [fault] = tfprep.verify(random).faults
    assert "random numbers" in fault
    assert tfprep.verify(tfprep.export(tmp_path / "base", model=random, normalize="none", allow_random=True))
    cured.export(tmp_path / "cured", verbose=False)
    assert tfprep.verify(tfprep.export(tmp_path / "base", model=tmp_path / "cured", normalize="none"))


def test_a_full_size_architecture_matches_keras(tf, tmp_path):
    tf.keras.utils.set_random_seed(0)
    model = tf.keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    pixels = np.stack([scene(224, 224, seed) for seed in range(2)])
    model.export(tmp_path / "model", verbose=False)
    run = serving_loader(
        tf, tfprep.export(tmp_path / "base", model=tmp_path / "model", normalize="symmetric")
    )
    [served] = run("predict_bytes", image_bytes=[saved(image, "PNG") for image in pixels]).values()
    wanted = model(tf.keras.applications.mobilenet_v2.preprocess_input(pixels.astype(np.float32))).numpy()
    # Untrained, its logits are tiny, so the tolerance is relative to how far apart the two images' are.
    assert np.abs(served - wanted).max() < np.abs(wanted[0] - wanted[1]).max() / 1000
