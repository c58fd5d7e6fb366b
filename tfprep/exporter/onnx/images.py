"""The recipe's interpreter for ONNX. It repeats `tfprep.images.transform` step for step.

Images are uint8 [N, H, W, C]. A size or an offset is an int64 [height, width].
"""

from tfprep.exporter.onnx.graph import Value
from tfprep.exporter.onnx.resize import resize
from tfprep.exporter.plan.image_input import ImageInput
from tfprep.exporter.steps import GraphGeometry, Resampling, build_geometry
from tfprep.models.onnx.names import GEOMETRY_NAMES

_PLANE = (1, 2)
"""The axes of the height and the width."""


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
