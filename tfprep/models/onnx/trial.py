"""Trying an ONNX model on a request that is made up."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.models.onnx.model import OnnxModel
from tfprep.models.onnx.runtime import Runtime
from tfprep.models.signature import IMAGES, RunError, Shape

TRIAL_SIZE = (224, 256)
"""The image size if nothing sets one. It suits any network's strides, and exposes one that needs a square."""
TRIAL_SAMPLES = 2
"""More than one, to expose a model that claims to take any batch and has its size built in."""


def noise(shape: Sequence[int]) -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def can_make_up(dtype: str, sample_shape: Shape) -> bool:
    """Whether zeros would be a fair sample of a feature. A model may well fail on made-up text or lengths."""
    return dtype not in ("string", "bfloat16") and sample_shape is not None and None not in sample_shape


def try_model(model: OnnxModel) -> None:
    """Load any model, and send an export a request. Raises `RunError` unless each sample gets an answer."""
    card = model.read_card()
    signature = model.signature
    count = signature.batch_size or TRIAL_SAMPLES
    with model.local_weights() as folder:
        runtime = Runtime(model.proto, folder)
        if card is None:
            return
        request: dict[str, NDArray[Any]] = {}
        for name, spec in signature.inputs.items():
            sample_shape = None if spec.shape is None else spec.shape[1:]
            if card.recipe and name == IMAGES:
                shape = count, *(card.recipe.size or TRIAL_SIZE), card.recipe.channels
                request[name] = noise(shape).astype(spec.dtype)
            elif can_make_up(spec.dtype, sample_shape):
                sizes = [size for size in sample_shape or () if size]
                request[name] = np.zeros((count, *sizes), spec.dtype)
            else:
                return
        outputs = runtime.run(request)
    for name, values in outputs.items():
        if card.task and len(values) != count:
            raise RunError(f"the model answers {count} samples with {len(values)} rows of {name}.")
