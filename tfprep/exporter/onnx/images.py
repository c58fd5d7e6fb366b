"""The recipe's interpreter for ONNX. It repeats `tfprep.images.transform` step for step.

Images are uint8 [N, C, H, W] here. A size or an offset is an int64 [height, width].
"""

import math

from tfprep.exporter.onnx.graph import Value
from tfprep.exporter.plan.image_input import ImageInput
from tfprep.exporter.steps import TIE, GraphGeometry, build_geometry
from tfprep.images.recipe import Filter
from tfprep.models.onnx.names import GEOMETRY_NAMES

_PLANE = (2, 3)
"""The axes of the height and the width."""

_LOBES = 3


def prepare_images(images: Value, image: ImageInput) -> tuple[Value, GraphGeometry[Value]]:
    """Crop, resize, and then pad or cut to the canvas. A step that the recipe never takes adds no nodes."""
    recipe, planned = image.recipe, build_geometry(image.recipe, images.sizes(2))
    at = GraphGeometry(*map(images.graph.named, planned, GEOMETRY_NAMES))
    if planned.crop_size is not planned.source or image.records.recipe:
        images = images.window(at.crop_start, at.crop_start + at.crop_size, _PLANE)
    if planned.paste_size is not planned.crop_size:
        overflows = bool(recipe.short_side and recipe.size)
        shown = (0 - at.paste_start, at.canvas) if overflows else None
        images = _resize(images, at.crop_size, at.paste_size, shown, recipe.filter)
    if recipe.size and recipe.fit == "pad":
        after = at.canvas - at.paste_size - at.paste_start
        images = images.pad([0, 0, at.paste_start], [0, 0, after], recipe.pad_value)
    return images, at


def _resize(
    images: Value, before: Value, after: Value, shown: tuple[Value, Value] | None, filter: Filter
) -> Value:
    """Resize the width and then the height, with rounding and clipping in between.

    `shown` is the offset and the size of the part to keep, if that is not all.
    """
    if filter == "lanczos":
        offset, size = shown or (after * 0, after)
        rows, columns = (
            _lanczos_weights(*(pair.take([axis]) for pair in (before, after, offset, size)))
            for axis in (0, 1)
        )
        narrowed = images.cast("float32").apply("MatMul", columns.transpose(1, 0))
        # A tie stays a half: the second pass would make two levels of one that was rounded the wrong way.
        narrowed = (_rounded(narrowed - TIE) + _rounded(narrowed + TIE)) / 2
        return _rounded(rows.apply("MatMul", narrowed)).cast("uint8")
    # With these attributes, Resize on uint8 is Pillow's algorithm.
    mode = "linear" if filter == "bilinear" else "cubic"
    images = images.resize(after, mode=mode, antialias=1, exclude_outside=1, cubic_coeff_a=-0.5)
    return images.window(shown[0], shown[0] + shown[1], _PLANE) if shown else images


def _lanczos_weights(before: Value, after: Value, first: Value, count: Value) -> Value:
    """Return float32 [count, before]: the share that each old pixel has in the new ones from `first` on."""
    old, new = 2 * before.count_up() + 1, 2 * (first + count.count_up()).unsqueeze(1) + 1
    # Integers keep the distance between two centres exact, however large the image.
    distance = (old * after - new * before).apply("Abs").cast("float32") / (2 * before.at_least(after)).cast(
        "float32"
    )
    angle = (math.pi * distance).at_least(1e-6)
    kernel = angle.apply("Sin") * (angle / _LOBES).apply("Sin") / (angle * angle)
    weights = kernel.where(distance < _LOBES, 0)
    return weights / weights.reduce("Sum", 1).unsqueeze(1)


def _rounded(values: Value) -> Value:
    return (values + 0.5).apply("Floor").apply("Clip", values.like(0), values.like(255))
