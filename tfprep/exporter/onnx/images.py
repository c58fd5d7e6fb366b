"""The recipe's interpreter for ONNX. It repeats `tfprep.images.transform` step for step.

Images are uint8 [N, H, W, C]. A size or an offset is an int64 [height, width].
"""

from tfprep.exporter.onnx.graph import Value
from tfprep.exporter.onnx.resize import resize
from tfprep.exporter.plan.image_input import ImageInput
from tfprep.exporter.steps import GraphGeometry, Resampling, build_geometry
from tfprep.images.recipe import Recipe, ValueRange
from tfprep.models.onnx.names import GEOMETRY_NAMES

_PLANE = (1, 2)
"""The axes of the height and the width."""
_DECODERS_RANGES = (ValueRange(0, 1), ValueRange(0, 255), ValueRange(0, 0xFFFF))
"""Any decoder's own bytes follow these ranges."""


def range_to_apply(recipe: Recipe) -> ValueRange | None:
    """Return the value range if the graph must apply it, since a client's decoder would give other bytes."""
    return None if recipe.value_range in _DECODERS_RANGES else recipe.value_range


def scale_values(values: Value, value_range: ValueRange) -> Value:
    """Scale float32 to bytes, as `tfprep.images.values` scales integers. NaN is black."""
    low, high = value_range
    # Dividing last keeps float32 exact for 16 bits.
    levels = (values - low) * 256 / (high - low)
    return levels.at_most(255).where(levels >= 0, 0).apply("Floor").cast("uint8")


def prepare_images(images: Value, image: ImageInput) -> tuple[Value, GraphGeometry[Value]]:
    """Crop, resize what lands on the canvas, and pad. A step that the recipe never takes adds no nodes."""
    recipe = image.recipe
    planned = build_geometry(recipe, images.sizes(1, 3))
    geometry = GraphGeometry(*map(images.graph.named, planned, GEOMETRY_NAMES))
    # For records that convert has cropped, tfprep feeds another geometry, which may crop too.
    may_crop = planned.crop_size is not planned.source or image.records.recipe
    if planned.paste_size is not planned.crop_size:
        sizes = Resampling.of(geometry, recipe.filter)
        if may_crop or recipe.short_side:
            start, stop = sizes.needed()
            images = images.window(geometry.crop_start + start, geometry.crop_start + stop, _PLANE)
        images = resize(images, sizes, recipe.filter, may_stretch=recipe.stretches)
    elif may_crop:
        images = images.window(geometry.crop_start, geometry.crop_start + geometry.crop_size, _PLANE)
    if recipe.size and recipe.fit == "pad":
        after = geometry.canvas - geometry.paste_size - geometry.paste_start
        images = images.pad([0, geometry.paste_start, 0], [0, after, 0], recipe.pad_value)
    return images, geometry
