"""An ONNX export behind the signatures of a SavedModel export, so that one piece of code can run both.

The file takes only pixels. Files and Examples are therefore read here, by convert's own code.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError
from tfprep.images.geometry import plan_geometry
from tfprep.images.picture import Pixels
from tfprep.images.recipe import Recipe, Size, parse_size
from tfprep.images.values import unscaled
from tfprep.models.card import Card
from tfprep.models.onnx.model import OnnxModel, onnx
from tfprep.models.onnx.names import FLOAT_PIXELS, GEOMETRY_NAMES, RECORDS_KEY
from tfprep.models.onnx.runtime import Runtime
from tfprep.models.onnx.triton_backend import answer_images
from tfprep.models.record_format import RecordFormat
from tfprep.models.requests import image_file, parsed_features, prepared_pixels
from tfprep.models.signature import (
    DEFAULT,
    EXAMPLES,
    IMAGE_BYTES,
    IMAGES,
    MASK_BYTES,
    PREDICT_BYTES,
    PREDICT_EXAMPLES,
    PREDICT_RAW,
    RunError,
    Signature,
    Tensors,
    TensorSpec,
)
from tfprep.parser.spec import parse_specs
from tfprep.runners.cores import usable_cores

_MOST_THREADS = 4
"""Each size of photo gets its own run, which is too small to fill the cores. But each run costs memory."""


def signatures_of(model: OnnxModel, card: Card) -> dict[str, Signature]:
    """Return the session's signatures. `serving_default` is the file's own, for pixels of any size."""
    in_file = model.signature
    strings = TensorSpec("text", "string", (in_file.batch_size,))
    outputs = {MASK_BYTES: strings} if card.task == "segment" else in_file.outputs
    features = {name: spec for name, spec in in_file.inputs.items() if name != IMAGES}
    inputs = {PREDICT_EXAMPLES: {EXAMPLES: strings}, PREDICT_RAW: dict(in_file.inputs)}
    if card.recipe:
        prepared = (in_file.batch_size, *(card.recipe.size or (None, None)), card.recipe.channels)
        inputs[PREDICT_RAW][IMAGES] = TensorSpec("prepared", "uint8", prepared)
        inputs[PREDICT_BYTES] = {IMAGE_BYTES: strings, **features}
    signatures = {name: Signature("predict", fed, outputs) for name, fed in inputs.items()}
    return {**signatures, DEFAULT: in_file}


@contextmanager
def open_session(model: OnnxModel, card: Card) -> Iterator["_OnnxSession"]:
    """Load the model. Raises `RunError` if onnxruntime refuses it."""
    with model.local_weights() as folder, ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as threads:
        yield _OnnxSession(model, card, folder, threads)


class _OnnxSession:
    def __init__(self, model: OnnxModel, card: Card, weights_folder: Path, threads: Executor) -> None:
        self.signatures: Mapping[str, Signature] = signatures_of(model, card)
        self._model = model
        self._card = card
        self._weights_folder = weights_folder
        self._threads = threads
        self._runtime = Runtime(model.proto, weights_folder)

    def run(self, name: str, inputs: Tensors) -> Tensors:
        try:
            return self._run(name, inputs)
        except (DataError, ValueError) as error:
            raise RunError(f"{name} fails: {error}") from error

    def run_floats(self, images: NDArray[Any], floats: NDArray[Any]) -> Tensors:
        if FLOAT_PIXELS not in self._float_runtime.inputs:
            raise RunError("The export does not turn its pixels into floats.")

        def run(rows: Sequence[int], batch: Pixels) -> Tensors:
            feeds = {IMAGES: self._as_input(batch), FLOAT_PIXELS: floats[list(rows)]}
            return _run_with_recipe(self._float_runtime, feeds, Recipe())

        return answer_images(run, list(images), images.shape[3], self._card.task)

    def _run(self, name: str, inputs: Tensors) -> Tensors:
        features: Tensors = {
            key: values for key, values in inputs.items() if key not in (IMAGES, IMAGE_BYTES)
        }
        if name == PREDICT_EXAMPLES:
            features = parsed_features(list(inputs[EXAMPLES]), parse_specs(self._card.features))
        recipe = self._card.recipe
        if name == DEFAULT or recipe is None:
            return self._runtime.run(features if name == PREDICT_EXAMPLES else inputs)
        if name == PREDICT_RAW:
            return self._answer(list(inputs[IMAGES]), features, recipe, lambda size: Recipe())
        decoding = replace(recipe.decoding, channels=recipe.channels)
        if name == PREDICT_BYTES:
            images = prepared_pixels(list(inputs[IMAGE_BYTES]), decoding, self._threads)
            return self._answer(images, features, recipe, lambda size: None)
        records = self._records
        files = [image_file(example, records, recipe) for example in inputs[EXAMPLES]]
        images = prepared_pixels(files, decoding, self._threads)
        return self._answer(images, features, recipe, self._record_recipe)

    def _record_recipe(self, size: Size) -> Recipe | None:
        """Return what is left of the recipe, if an image of this size is one that convert has cropped."""
        records = self._records
        return records.recipe if records.size in (None, size) else None

    def _answer(
        self,
        images: Sequence[Pixels],
        features: Tensors,
        recipe: Recipe,
        override_for: Callable[[Size], Recipe | None],
    ) -> Tensors:
        """`override_for` returns the recipe for images of a size, or None to keep the export's."""
        batch_size = self.signatures[DEFAULT].batch_size

        def run(rows: Sequence[int], batch: Pixels) -> Tensors:
            feeds = {key: values[list(rows)] for key, values in features.items()}
            feeds[IMAGES] = self._as_input(batch)
            if batch_size:
                feeds = {key: values[np.arange(batch_size) % len(rows)] for key, values in feeds.items()}
            override = override_for(batch.shape[1:3]) if rows else None
            if override:
                outputs = _run_with_recipe(self._geometry_runtime, feeds, override)
            else:
                outputs = self._runtime.run(feeds)
            if batch_size:
                return {key: values[: len(rows)] for key, values in outputs.items()}
            return outputs

        if batch_size and len(images) != batch_size:
            raise ValueError(
                f"the export takes exactly {batch_size} images at a time, and got {len(images)}."
            )
        return answer_images(run, images, recipe.channels, self._card.task, self._threads.map)

    def _as_input(self, pixels: Pixels) -> NDArray[Any]:
        """Undo the value range for a file that applies it, since decoding has applied it already."""
        recipe = self._card.recipe
        if recipe and recipe.value_range and self.signatures[DEFAULT].inputs[IMAGES].dtype != "uint8":
            return unscaled(pixels, recipe.value_range)
        return pixels

    @cached_property
    def _records(self) -> RecordFormat:
        stored = json.loads(self._model.metadata.get(RECORDS_KEY, "{}"))
        records = RecordFormat(**{**stored, "size": parse_size(stored.get("size"))})
        return replace(records, recipe=self._card.record_recipe)

    @cached_property
    def _geometry_runtime(self) -> Runtime:
        """The model with its geometry as inputs, so that the graph does not crop an image a second time."""
        return self._with_inputs({})

    @cached_property
    def _float_runtime(self) -> Runtime:
        return self._with_inputs({FLOAT_PIXELS: (onnx.TensorProto.FLOAT, [None] * 4)})

    def _with_inputs(self, others: dict[str, Any]) -> Runtime:
        """Load the model with its geometry and `others` as inputs. `others` has (type, shape) by name."""
        types = dict.fromkeys(GEOMETRY_NAMES, (onnx.TensorProto.INT64, [2])) | others
        proto = onnx.ModelProto()
        proto.CopyFrom(self._model.proto)
        for at, node in reversed(list(enumerate(proto.graph.node))):
            name = node.output[0]
            if name in types:
                proto.graph.input.append(onnx.helper.make_tensor_value_info(name, *types[name]))
                del proto.graph.node[at]
        return Runtime(proto, self._weights_folder)


def _run_with_recipe(runtime: Runtime, feeds: Tensors, recipe: Recipe) -> Tensors:
    """Run a model that takes its geometry as inputs, and feed it the geometry of this recipe."""
    geometry = plan_geometry(recipe, feeds[IMAGES].shape[1:3])
    crop, paste = geometry.crop, geometry.paste
    fields = np.array([geometry.source, crop[:2], crop[2:], paste[:2], paste[2:], geometry.canvas], np.int64)
    fed = {name: pair for name, pair in zip(GEOMETRY_NAMES, fields, strict=True) if name in runtime.inputs}
    return runtime.run({**feeds, **fed})
