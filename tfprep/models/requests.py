"""Turning records into the inputs of each of an export's signatures, for its warm-up and for verify."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np

from tfprep.errors import DataError
from tfprep.images.decode import raw_pixels
from tfprep.images.encode import encode
from tfprep.images.picture import Pixels
from tfprep.images.prepare import Rejected, prepare_file
from tfprep.images.recipe import Recipe
from tfprep.magic import JPEG_SIGNATURE, PNG_SIGNATURE
from tfprep.models.record_format import RecordFormat
from tfprep.models.signature import (
    CLASSIFY,
    EXAMPLES,
    IMAGE_BYTES,
    IMAGES,
    PREDICT_BYTES,
    PREDICT_EXAMPLES,
    PREDICT_RAW,
    REGRESS,
    Signature,
    Tensors,
)
from tfprep.parser import keys
from tfprep.parser.decode import decode_example
from tfprep.parser.spec import FeatureSpec


def all_feeds(
    examples: Sequence[bytes], specs: Sequence[FeatureSpec], recipe: Recipe | None, records: RecordFormat
) -> dict[str, Tensors]:
    """Return the same batch as each signature takes it. Raises `DataError` if a record does not fit.

    The pixels come from `convert`'s code, so they are independent of the graph.
    """
    features = parsed_features(examples, specs)
    feeds = {**example_feeds(examples), PREDICT_RAW: features}
    if recipe:
        files = [image_file(example, records, recipe) for example in examples]
        feeds[PREDICT_BYTES] = {IMAGE_BYTES: np.array(files, object), **features}
        feeds[PREDICT_RAW] = {IMAGES: np.stack(prepared_pixels(files, recipe)), **features}
    return feeds


def image_file(example: bytes, records: RecordFormat, recipe: Recipe) -> bytes:
    """Return an Example's image as a file. Raises `DataError` if the export's graph would find no image."""
    singles = {name: values[0] for name, values in decode_example(example).items() if len(values) == 1}
    stored = {spec.name: singles.get(spec.name, spec.default) for spec in records.specs(recipe)}
    data = stored[keys.ENCODED] or stored[records.key] or stored[keys.RAW_IMAGE]
    height, width = stored[records.height_key], stored[records.width_key]
    if isinstance(data, bytes) and all(isinstance(side, int | np.integer) for side in (height, width)):
        area = int(height) * int(width)
        if not stored[keys.ENCODED] and min(height, width) > 0 and len(data) in (area, 3 * area):
            if records.channels_first:
                data = np.frombuffer(data, np.uint8).reshape(-1, area).T.tobytes()
            return encode(raw_pixels(data, (int(height), int(width))), "png")
        if data.startswith((JPEG_SIGNATURE, PNG_SIGNATURE)):
            return data
    raise DataError("a record holds no JPEG, PNG or raw image")


def example_feeds(examples: Sequence[bytes]) -> dict[str, Tensors]:
    """Return a batch for each signature that takes Examples."""
    batch = np.array(examples, object)
    return {PREDICT_EXAMPLES: {EXAMPLES: batch}, CLASSIFY: {"inputs": batch}, REGRESS: {"inputs": batch}}


def feeds_by_signature(
    feeds: Mapping[str, Tensors], signatures: Mapping[str, Signature]
) -> dict[str, Tensors]:
    """Return the feeds for each of `signatures`. `serving_default` gets those of the one that it repeats."""
    matched = {}
    for name, signature in signatures.items():
        for fed_name, inputs in feeds.items():
            if signatures.get(fed_name) == signature:
                matched[name] = inputs
    return matched


def parsed_features(examples: Sequence[bytes], specs: Sequence[FeatureSpec]) -> Tensors:
    """Return a batch of each feature, padded as an export pads it."""
    if not specs:
        return {}
    from tfprep.parser.parse import parse_batch

    return {name: np.asarray(column) for name, column in parse_batch(examples, specs, pad=True).items()}


def prepared_pixels(files: Sequence[bytes], recipe: Recipe, threads: Executor | None = None) -> list[Pixels]:
    """Return the pixels that convert makes of each file. Raises `DataError` for a bad image."""
    images = []
    map_files = threads.map if threads else map
    for at, prepared in enumerate(map_files(partial(prepare_file, recipe=recipe, raw=True), files)):
        if isinstance(prepared, Rejected):
            raise DataError(f"image {at} is bad ({prepared.reason}: {prepared.detail}).")
        images.append(raw_pixels(prepared.data, (prepared.height, prepared.width)))
    return images
