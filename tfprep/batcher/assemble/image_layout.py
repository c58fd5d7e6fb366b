"""Lays out a batch's decoded images as a model takes them: padded, normalized, and with axes in order."""

import numpy as np

from tfprep.batcher.buffers import BufferPool
from tfprep.errors import UsageError
from tfprep.images.colour import with_channels
from tfprep.images.geometry import Geometry, Window
from tfprep.images.normalize import Normalization
from tfprep.parser.columns import Column
from tfprep.parser.mismatch import RowError
from tfprep.parser.spec import object_column


def require_one_shape(pixels: Column) -> None:
    """Raise `RowError` for the first image whose shape differs from that of the batch's first."""
    if pixels.dtype != object:
        return
    first = pixels[0].shape
    row, shape = next((row, image.shape) for row, image in enumerate(pixels) if image.shape != first)
    advice = "Give channels=3." if shape[:2] == first[:2] else "Give size= to resize them, or pad=True."
    found = "x".join(map(str, shape))
    expected = "x".join(map(str, first))
    raise RowError(row, f"has a {found} image, in a batch that starts with a {expected} one. {advice}")


def padded_images(pixels: Column) -> tuple[Column, list[Geometry]]:
    """Put each image at the top left of a black canvas that holds the largest."""
    if pixels.dtype != object:
        return pixels, []
    height, width, channels = np.max([image.shape for image in pixels], axis=0).tolist()
    canvas = np.zeros((len(pixels), height, width, channels), pixels[0].dtype)
    geometries = []
    for row, image in enumerate(pixels):
        whole = Window(0, 0, *image.shape[:2])
        canvas[row, : whole.height, : whole.width] = with_channels(image, channels)
        geometries.append(Geometry((whole.height, whole.width), whole, whole, (height, width)))
    return canvas, geometries


def model_input(
    pixels: Column, normalization: Normalization | None, channels_first: bool, buffers: BufferPool
) -> Column:
    """Return images of [N, H, W, C] with the values and the order of axes that a model takes."""
    if pixels.dtype == object:
        return object_column(
            model_input(image[None], normalization, channels_first, buffers)[0] for image in pixels
        )
    ordered = np.moveaxis(pixels, 3, 1) if channels_first else pixels
    if normalization is None:
        return np.ascontiguousarray(ordered)
    if pixels.dtype != np.uint8:
        raise UsageError(
            f"normalize takes uint8 pixels, and transform returned {pixels.dtype}. "
            "Scale them in only one of the two."
        )
    normalization.check_channels(pixels.shape[3])
    buffer = buffers.take((4 * pixels.size,))  # The pool lends bytes, and a float32 takes four.
    values = buffer.view(np.float32).reshape(ordered.shape)
    normalization.apply_into(pixels, values, channels_first)
    return values
