"""tfprep's library, with its defaults. Its commands are timed as they are."""

import os
import time
from pathlib import Path

import numpy as np

import tfprep
from benchmarks.contenders import BATCH_SIZE, MASK_SIDE, SHIFT, SIDE, run_named, timed_batches

_OPTIONS = {
    "photos": {"size": SIDE},
    "crops": {"size": SIDE, "augment": "crop,flip"},
    "raw-crops": {"size": SIDE, "augment": "crop,flip"},
    "shifted": {"augment": f"shift={SHIFT},flip"},
    "objects": {"size": MASK_SIDE, "augment": "crop,flip", "batch_size": 16, "seed": 0},
}


def batches(data: str, epochs: str, kind: str, threads: str = "") -> dict[str, float]:
    def start():
        with _opened(data, epochs, kind, threads=int(threads) if threads else None) as source:
            for batch in source:
                yield batch["image"], _labels(batch)

    return timed_batches(start)


def tf_dataset(data: str, epochs: str, kind: str) -> dict[str, float]:
    dataset = _opened(data, epochs, kind).to_tf_dataset()
    # `numpy()` would copy each batch, which a model does not do.
    return timed_batches(lambda: ((np.from_dlpack(images), labels.numpy()) for images, labels in dataset))


def keras(data: str, epochs: str, kind: str) -> dict[str, float]:
    """Take the batches as `fit` does on JAX."""
    os.environ["KERAS_BACKEND"] = "jax"
    dataset = _opened(data, epochs, kind).to_keras()

    def start():
        dataset.on_epoch_begin()
        return (dataset[index] for index in range(len(dataset)))

    return timed_batches(start)


def cpu_time(data: str, epochs: str, kind: str, out: str) -> None:
    """Write the CPU seconds of a loop on one thread to a file, since the profiler writes to stdout too."""
    source = _opened(data, epochs, kind, threads=1)
    began = time.process_time()
    for _ in source:
        pass
    Path(out).write_text(str(time.process_time() - began))


def _opened(data: str, epochs: str, kind: str, **options):
    options = {"batch_size": BATCH_SIZE, **_OPTIONS.get(kind, {}), **options}
    return tfprep.batches(data, epochs=int(epochs), **options)


def _labels(batch):
    return batch["label"] if "label" in batch else np.concatenate(batch["box_labels"])


if __name__ == "__main__":
    run_named(globals())
