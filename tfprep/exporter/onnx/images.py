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
    recipe, planned = image.recipe, build_geometry(image.recipe, images.sizes(1, 3))
    at = GraphGeometry(*map(images.graph.named, planned, GEOMETRY_NAMES))
    if planned.paste_size is not planned.crop_size:
        sizes = Resampling.of(at, recipe.filter)
        if planned.crop_size is not planned.source or recipe.short_side or image.records.recipe:
            start, stop = sizes.needed()
            images = images.window(at.crop_start + start, at.crop_start + stop, _PLANE)
        images = resize(images, sizes, recipe.filter, may_stretch=recipe.stretches)
    elif planned.crop_size is not planned.source or image.records.recipe:
        images = images.window(at.crop_start, at.crop_start + at.crop_size, _PLANE)
    if recipe.size and recipe.fit == "pad":
        after = at.canvas - at.paste_size - at.paste_start
        images = images.pad([0, at.paste_start, 0], [0, after, 0], recipe.pad_value)
    return images, at
