"""The four heads in both targets, against plain loops over the same raw outputs."""

import numpy as np
import pytest

import tfprep
from tests.support.loaders import LOADERS
from tests.support.onnx_models import onnx_model, session_loader
from tfprep import DataError, UsageError

SIDE, NAMES = 40, ["cat", "dog", "fern"]
IMAGES = np.arange(3, dtype=np.uint8).reshape(3, 1, 1, 1) * np.ones((SIDE, SIDE, 3), np.uint8)
"""A model answers the image of grey n with row n of its arrays."""

every_target = pytest.mark.parametrize("runtime", ["serving", "onnx"])


def save_onnx(path, outputs):
    sizes = {name: ", ".join(map(str, values.shape[1:])) for name, values in outputs.items()}
    declared = ", ".join(f"float[N, {sizes[name]}] {name}" for name in outputs)
    nodes = " ".join(f"{name} = Gather(all_{name}, rows)" for name in outputs)
    text = f"""(float[N, {SIDE}, {SIDE}, 3] x) => ({declared}) {{
        grey = ReduceMax <keepdims = 0> (x, image)
        level = Cast <to = 7> (grey) rows = Mod(level, three) {nodes}
    }}"""
    return onnx_model(
        path, text, image=[1, 2, 3], three=3, **{f"all_{name}": it for name, it in outputs.items()}
    )


def save_tensorflow(tf, path, outputs):
    def answer(x):
        rows = tf.cast(tf.reduce_max(x, [1, 2, 3]), tf.int32)
        return {name: tf.gather(np.float32(values), rows) for name, values in outputs.items()}

    function = tf.function(answer, autograph=False).get_concrete_function(
        tf.TensorSpec([None, SIDE, SIDE, 3])
    )
    tf.saved_model.save(tf.Module(), str(path), function)
    return path


@pytest.fixture
def serve(request, runtime, tmp_path):
    """Export a model that gives these arrays, and return a function from images to answers."""

    def export_and_load(outputs, **options):
        options = {"normalize": "none", "classes": NAMES, **options}
        if runtime == "onnx":
            model = save_onnx(tmp_path / "m.onnx", outputs)
            run = session_loader(tfprep.export(tmp_path / "base", model=model, **options))
        else:
            tf = request.getfixturevalue("tf")
            model = save_tensorflow(tf, tmp_path / "model", outputs)
            run = LOADERS[runtime](tf, tfprep.export(tmp_path / "base", model=model, **options))
        return lambda images: run("predict_raw", images=images)

    return export_and_load


def corners(box):
    x, y, width, height = box
    return np.array([y - height / 2, x - width / 2, y + height / 2, x + width / 2])


def overlap(one, other):
    shared = (np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2])).clip(0).prod()
    return shared / ((one[2:] - one[:2]).prod() + (other[2:] - other[:2]).prod() - shared)


def best_first(rows):
    return sorted(rows, key=lambda row: -row[0])


def assert_answers(run, wanted, min_score):
    """`wanted` has each image's rows of a score, an id and a box."""
    answers = run(IMAGES)
    for at, rows in enumerate(wanted):
        rows = [row for row in best_first(rows) if row[0] >= min_score]
        count = answers["count"][at]
        assert answers["classes"][at, :count].tolist() == [NAMES[row[1]].encode() for row in rows]
        np.testing.assert_allclose(answers["scores"][at, :count], [row[0] for row in rows], atol=1e-5)
        boxes = np.reshape([row[2] for row in rows], (-1, 4)).clip(0, 1)
        np.testing.assert_allclose(answers["boxes"][at, :count], boxes, atol=1e-5)
        assert set(answers["class_ids"][at, count:]) <= {-1}
    assert answers["count"][0] > 1
    assert {len(values) for values in run(IMAGES[:0]).values()} == {0}


@pytest.mark.parametrize("runtime", [*LOADERS, "onnx"])
def test_yolo_suppresses_within_each_image_and_class(serve):
    random = np.random.default_rng(0)
    output = np.concatenate([random.uniform(8, 36, (3, 4, 60)), random.uniform(0, 1, (3, 3, 60))], axis=1)
    output[1, 4:] = 0
    wanted = []
    for anchors in output:
        kept = []
        for score, number, box in best_first(
            (it[4:].max(), it[4:].argmax(), corners(it[:4]) / SIDE) for it in anchors.T
        ):
            if all(number != better[1] or overlap(box, better[2]) <= 0.4 for better in kept):
                kept.append((score, number, box))
        wanted.append(kept)
    assert len(wanted[0]) < 40
    assert_answers(serve({"output0": output}, head="yolo", iou=0.4, min_score=0.6), wanted, 0.6)


@every_target
def test_yolo_keeps_the_best_300(serve):
    places = np.indices((20, 20)).reshape(2, 400) * 2 + 1
    scores = np.linspace(0.1, 0.9, 400)
    output = np.tile(np.vstack([places, np.ones((2, 400)), scores]), (3, 1, 1))
    answers = serve({"output0": output}, head="yolo", classes=["cat"])(IMAGES)
    np.testing.assert_allclose(answers["scores"], np.tile(scores[:99:-1], (3, 1)), atol=1e-6)


@every_target
@pytest.mark.parametrize("has_ids_apart", [False, True])
def test_packed_rows_in_any_order(serve, has_ids_apart):
    random = np.random.default_rng(1)
    rows = random.uniform([0, 0, 20, 20, 0, 0], [20, 20, 44, 44, 1, 3], (3, 9, 6))
    rows[..., 5] //= 1
    outputs = {"dets": rows[..., :5], "labels": rows[..., 5]} if has_ids_apart else {"output0": rows}
    wanted = [[(row[4], int(row[5]), row[[1, 0, 3, 2]] / SIDE) for row in image] for image in rows]
    assert_answers(serve(outputs, head="packed", min_score=0.3), wanted, 0.3)


@every_target
def test_detr_leaves_out_the_last_class(serve):
    random = np.random.default_rng(2)
    logits, boxes = random.normal(0, 2, (3, 9, 4)), random.uniform(0, 1, (3, 9, 4))
    shares = (np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True))[..., :3]
    wanted = [
        [(scores.max(), scores.argmax(), corners(box)) for scores, box in zip(*image, strict=True)]
        for image in zip(shares, boxes, strict=True)
    ]
    assert_answers(serve({"logits": logits, "pred_boxes": boxes}, head="detr", min_score=0.4), wanted, 0.4)


@every_target
def test_rt_detr_may_give_a_box_several_classes(serve):
    random = np.random.default_rng(3)
    logits, boxes = random.normal(0, 2, (3, 9, 3)), random.uniform(0, 1, (3, 9, 4))
    wanted = []
    for scores, queries in zip(1 / (1 + np.exp(-logits)), boxes, strict=True):
        pairs = [(score, number, corners(queries[at])) for (at, number), score in np.ndenumerate(scores)]
        wanted.append(best_first(pairs)[:9])
    assert_answers(serve({"logits": logits, "pred_boxes": boxes}, head="rt-detr"), wanted, 0.001)


@pytest.mark.parametrize("runtime", ["onnx"])
@pytest.mark.parametrize(
    ("shape", "options", "error", "message"),
    [
        ((3, 9, 50), {"head": "yolo"}, DataError, "reads as 5 classes, and --classes has 3"),
        ((3, 300, 6), {"head": "yolo"}, DataError, r"needs one output of \[N, 4 \+ classes, anchors\]"),
        ((3, 7, 50), {"head": "packed"}, DataError, r"needs one output of \[N, K, 6\]"),
        ((3, 9, 4), {"head": "detr"}, DataError, "needs logits"),
        ((3, 9, 6), {"head": "packed", "iou": 0.5}, UsageError, "suppresses nothing"),
        ((3, 7, 50), {"head": "yolo", "min_score": 30}, UsageError, "a share from 0 to 1"),
        ((3, 7, 50), {"min_score": 0.3}, UsageError, "Add --head"),
    ],
)
def test_a_head_that_does_not_fit_is_refused(serve, shape, options, error, message):
    with pytest.raises(error, match=message):
        serve({"y": np.zeros(shape)}, **options)
