"""Measure what an export's resize costs: the time of a 12-megapixel photo, and the memory of a thin strip."""

import io
import json
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.data import BUILD, DEFAULT_PHOTOS, fresh
from benchmarks.measure import measure
from benchmarks.table import duration, machine, markdown, megabytes

PHOTO = (3000, 4000)
MOST_STRIP_BYTES = 100_000_000
"""Beyond what a square image of the same export takes."""
CROP = {"size": 224, "short_side": 256}
PHOTO_JOBS = [{"size": 224}, {"size": 224, "filter": "lanczos"}, CROP, {"short_side": 800, "max_side": 1333}]
STRIP_JOBS = [((1, 8000), CROP), ((200_000, 1), CROP), ((200_000, 1), {"size": 224})]

_MODEL = """<ir_version: 9, opset_import: ["" : 18]>
g (uint8[N, H, W, 3] x) => (uint8[N, H, W, 3] y) { y = Identity(x) }"""


def export(target: str, options: dict) -> str:
    """Export the preprocessing alone."""
    import onnx

    import tfprep

    folder = fresh(BUILD / "exported-resize")
    (folder / "photos/a").mkdir(parents=True)
    if target == "ONNX":
        onnx.save(onnx.parser.parse_model(_MODEL), folder / "same.onnx")
        return tfprep.export(folder / "base", model=folder / "same.onnx", own_outputs=True, **options).path
    Image.new("RGB", (8, 8)).save(folder / "photos/a/0.png")
    return tfprep.export(
        folder / "base", data=tfprep.convert(folder / "photos", folder / "data"), **options
    ).path


def answer(version: str, height: int, width: int) -> float:
    """Return the least CPU time of some requests with an image of this size."""
    image = Image.open(min(DEFAULT_PHOTOS.rglob("*.jpg"))).convert("RGB").resize((width, height))
    if Path(version, "model.onnx").exists():
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(f"{version}/model.onnx", options)
        run, request = session.run, (None, {"images": np.asarray(image)[None]})
    else:
        import tensorflow as tf

        image.save(file := io.BytesIO(), "PNG")
        model = tf.saved_model.load(version)
        run, request = model.signatures["predict_bytes"], (tf.constant([file.getvalue()]),)
    times = []
    for _ in range(5):
        began = time.process_time()
        run(*request)
        times.append(time.process_time() - began)
    return min(times)


def cost(version: str, size: tuple[int, int]) -> tuple[float, int]:
    """Return the time, and the memory beyond that of a small image."""
    command = [sys.executable, "-m", "benchmarks.exported_resize", version]
    small, run = measure([*command, 300, 300]), measure([*command, *size])
    return run.result["cpu"], max(0, run.peak_bytes - small.peak_bytes)


def main() -> int:
    jobs = [("ONNX", PHOTO, options) for options in PHOTO_JOBS]
    jobs += [(target, *job) for target in ("ONNX", "SavedModel") for job in STRIP_JOBS]
    rows, failed = [], False
    for target, size, options in jobs:
        seconds, added = cost(export(target, options), size)
        flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
        rows.append([target, "{:,} x {:,}".format(*size), f"`{flags}`", duration(seconds), megabytes(added)])
        failed |= size != PHOTO and added > MOST_STRIP_BYTES
    print(markdown(["export", "image", "recipe", "CPU time", "added memory"], rows), machine(), sep="\n\n")
    return int(failed)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(main())
    print(json.dumps({"cpu": answer(sys.argv[1], *map(int, sys.argv[2:]))}))
