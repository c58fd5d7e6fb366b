"""The programs that are timed, one module for each library so that none pays for another's import.

`python -m benchmarks.contenders.MODULE FUNCTION ARGUMENT...` runs one, and prints what it returns as JSON.
One that returns `seconds` has timed itself, leaving out its imports and warm-up.
"""

import gc
import json
import math
import os
import random
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

SIDE = 224
RAW_SIDE = 320
MASK_SIDE = 512
TINY_SIDE, SHIFT = 32, 4
QUALITY = 95
BATCH_SIZE = 256
SHUFFLE_BUFFER = 10_000
REQUEST_PHOTOS = 32
LEAST_AREA, ASPECTS, CROP_ATTEMPTS = 0.08, (3 / 4, 4 / 3), 10
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_named(functions: dict[str, Any]) -> None:
    print(json.dumps(functions[sys.argv[1]](*sys.argv[2:]) or {}))


def labelled_files(folder: str) -> list[tuple[Path, int]]:
    """The files of class folders, each with its class's place in sorted order."""
    classes = sorted(Path(folder).iterdir())
    return [(file, label) for label, path in enumerate(classes) for file in sorted(path.iterdir())]


def shards_in(folder: str | Path) -> list[str]:
    return sorted(map(str, Path(folder).glob("*.tfrecord*")))


def random_box(height: int, width: int) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of a crop with the distribution of `RandomResizedCrop`."""
    for _ in range(CROP_ATTEMPTS):
        area = height * width * random.uniform(LEAST_AREA, 1)
        aspect = math.exp(random.uniform(*map(math.log, ASPECTS)))
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            return left, top, left + columns, top + rows
    return 0, 0, width, height


def timed_batches(start: Callable[[], Iterable[tuple[Any, Any]]]) -> dict[str, Any]:
    """Time a pipeline of (images, labels) from its start to its end, after one batch of a trial start."""
    next(iter(start()))
    gc.collect()  # The first full collection after a large import takes as long as many batches.
    label_sum, middles = 0, []
    began = time.perf_counter()
    for images, labels in start():
        label_sum += int(labels.sum())
        # A few pixels of the middle row, the centre first, so that checking costs next to nothing.
        middles.append(images[:, images.shape[1] // 2, images.shape[2] // 2 :: 20].copy())
    seconds = time.perf_counter() - began
    records = sum(map(len, middles))
    return {
        "seconds": seconds,
        "records": records,
        "shape": images.shape[1:],
        "label_sum": label_sum,
        "centre": sum(float(batch[:, 0].sum()) for batch in middles) / records / images.shape[3],
        "distinct": 100 * len({row.tobytes() for batch in middles for row in batch}) / records,
    }
