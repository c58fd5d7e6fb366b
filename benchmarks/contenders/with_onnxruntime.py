"""Making small ONNX models, and running models and exports in stock onnxruntime."""

import os
import statistics
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.contenders import REQUEST_PHOTOS, SIDE, labelled_files, run_named

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

YOLO_SIDE, YOLO_CLASSES, YOLO_ANCHORS, YOLO_OBJECTS = 640, 80, 8400, 20
_MIN_SCORE, _IOU, _MOST_BOXES = 0.001, 0.7, 300
_REQUESTS = 30


def make_classifier(out: str) -> None:
    """Five convolutions of random weights. It is light, so that what surrounds a model shows."""
    random = np.random.default_rng(0)
    widths = [3, 16, 32, 64, 128, 256]
    weights = {"dense": random.normal(0, 1, (widths[-1], 10))}
    nodes = []
    for at in range(5):
        weights[f"w{at}"] = random.normal(0, (9 * widths[at] / 2) ** -0.5, (widths[at + 1], widths[at], 3, 3))
        nodes.append(f"c{at} = Conv <strides = [2, 2]> (x{at}, w{at}) x{at + 1} = Relu(c{at})")
    nodes.append("pooled = GlobalAveragePool(x5) flat = Flatten(pooled) y = Gemm(flat, dense)")
    _save(out, f"(float[N, 3, {SIDE}, {SIDE}] x0) => (float[N, 10] y) {{ {' '.join(nodes)} }}", weights)


def make_yolo(out: str) -> None:
    """A model that only gives raw outputs like YOLO's: 2,000 anchors around a few objects have a score."""
    random = np.random.default_rng(0)
    objects = random.integers(YOLO_OBJECTS, size=YOLO_ANCHORS)
    boxes = random.uniform([100, 100, 40, 40], [540, 540, 200, 200], (YOLO_OBJECTS, 4))[objects]
    boxes += random.normal(0, 8, boxes.shape)
    scores = np.zeros((YOLO_ANCHORS, YOLO_CLASSES))
    scores[np.arange(2000), objects[:2000]] = random.uniform(0.01, 1, 2000)
    shape = f"1, {4 + YOLO_CLASSES}, {YOLO_ANCHORS}"
    text = f"""(uint8[1, H, W, 3] x) => (float[{shape}] y) {{
        top = ReduceMax <keepdims = 0> (x) level = Cast <to = 1> (top)
        zero = Sub(level, level) y = Add(raw, zero)
    }}"""
    _save(out, text, {"raw": np.hstack([boxes, scores]).T[None]})


def score(model: str, photos: str) -> dict[str, float]:
    """The loop that people write: Pillow, and the trained model on batches."""
    session, files = onnxruntime.InferenceSession(model), labelled_files(photos)
    right = 0
    for start in range(0, len(files), REQUEST_PHOTOS):
        paths, labels = zip(*files[start : start + REQUEST_PHOTOS], strict=True)
        images = [
            Image.open(it).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR) for it in paths
        ]
        [logits] = session.run(None, {"x0": np.stack(images).transpose(0, 3, 1, 2) / np.float32(255)})
        right += int((logits.argmax(axis=1) == labels).sum())
    return {"records": len(files), "accuracy": right / len(files)}


def boxes_of_export(base: str) -> dict[str, float]:
    session = onnxruntime.InferenceSession(next(Path(base).glob("*/model.onnx")))
    return _timed(lambda image: session.run(["scores"], {"images": image})[0][0])


def boxes_with_numpy(model: str) -> dict[str, float]:
    """The same head as people write it after onnxruntime."""
    session = onnxruntime.InferenceSession(model)

    def kept_scores(image):
        [[rows]] = session.run(None, {"x": image})
        rows = rows[:, rows[4:].max(axis=0) >= _MIN_SCORE]
        scores, shift = rows[4:].max(axis=0), rows[4:].argmax(axis=0) * 2 * YOLO_SIDE
        starts, ends = rows[:2] - rows[2:4] / 2 + shift, rows[:2] + rows[2:4] / 2 + shift
        areas, order, kept = rows[2] * rows[3], np.argsort(-scores), []
        while len(order) and len(kept) < _MOST_BOXES:
            best, rest = order[:1], order[1:]
            kept.append(scores[best[0]])
            sides = np.minimum(ends[:, best], ends[:, rest]) - np.maximum(starts[:, best], starts[:, rest])
            shared = sides.clip(0).prod(axis=0)
            order = rest[shared <= _IOU * (areas[best] + areas[rest] - shared)]
        return np.array(kept)

    return _timed(kept_scores)


def _timed(kept_scores) -> dict[str, float]:
    image, times = np.zeros((1, YOLO_SIDE, YOLO_SIDE, 3), np.uint8), []
    scores = kept_scores(image)
    for _ in range(_REQUESTS):
        began = time.perf_counter()
        kept_scores(image)
        times.append(time.perf_counter() - began)
    return {
        "seconds": statistics.median(times),
        "boxes": int((scores > 0).sum()),
        "scores": float(scores.sum()),
    }


def _save(out: str, text: str, weights: dict[str, np.ndarray]) -> None:
    import onnx

    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> model {text}')
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    onnx.save(model, out)


if __name__ == "__main__":
    run_named(globals())
