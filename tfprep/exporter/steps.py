"""The steps of an export's graph that are the same in every format, written once against `GraphValue`.

In order: the recipe's geometry, the model's inputs, and each head's answers, which the plan specifies.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple

from tfprep.exporter.graph_value import V
from tfprep.exporter.plan.classifier import Classifier
from tfprep.exporter.plan.image_input import ImageInput
from tfprep.exporter.plan.input_plan import InputPlan, needed_reshape
from tfprep.exporter.plan.regressor import Regressor
from tfprep.exporter.plan.segmenter import Segmenter
from tfprep.images.geometry import FRACTION_UNIT, STRIP_FACTOR
from tfprep.images.normalize import Normalization
from tfprep.images.recipe import FILTER_RADII, Filter, Recipe
from tfprep.models.signature import IMAGES, TensorSpec
from tfprep.schema.annotations.masks import IGNORE

TIE = 1 / 64
"""Within this distance of a half, float32 and Pillow's fixed point may round a pixel in opposite ways."""


class GraphGeometry(NamedTuple, Generic[V]):
    """A crop of the upright source is resized, and pasted on a canvas. It may overhang the canvas.

    Each field is int64 (y, x), since a product of two sizes overflows int32. Its shape is [2] if all images
    share it, and [N, 2] if each has its own.
    """

    source: V
    crop_start: V
    crop_size: V
    paste_start: V
    paste_size: V
    canvas: V

    def take(self, index: V | int) -> "GraphGeometry[V]":
        """Index each field, to get one image's geometry from a batch's, or one axis from an image's."""
        return GraphGeometry(*(field.take(index) for field in self))


def build_geometry(recipe: Recipe, source: V) -> GraphGeometry[V]:
    """Work out what `recipe` does to one upright image of this size.

    It repeats the arithmetic of `plan_geometry` step for step. If the recipe never changes a size, the
    fields before and after that step are the same object, so callers can leave the step out.
    """
    size = source.constant(recipe.size, "int64") if recipe.size else None
    kept = source
    if size is not None and recipe.fit == "crop" and not recipe.short_side:
        kept = _largest_within(size, source)
    if recipe.crop_fraction < 1:
        kept = _scaled(kept, round(recipe.crop_fraction * FRACTION_UNIT), FRACTION_UNIT)

    if recipe.short_side and recipe.squash:
        resized = source.constant([recipe.short_side] * 2, "int64")
    elif recipe.short_side:
        resized = _at_short_side(kept, recipe.short_side, recipe.max_side)
    elif size is not None:
        resized = _largest_within(kept, size) if recipe.fit == "pad" else size
    elif recipe.max_side:
        resized = kept.at_most(_largest_within(kept, source.constant([recipe.max_side] * 2, "int64")))
    else:
        resized = kept
    canvas = resized if size is None else size
    if not recipe.short_side:
        start = (canvas - resized) // 2
    elif recipe.cut_rounds_down:
        start = 0 - (resized - canvas) // 2
    else:
        start = 0 - _half_to_even(resized - canvas)
    return GraphGeometry(source, (source - kept) // 2, kept, start, resized, canvas)


def _at_short_side(shape: V, side: int, max_side: int | None) -> V:
    short = shape.reduce("Min", 0)
    unlimited = side * shape // short
    if max_side is None:
        return unlimited
    long = shape.reduce("Max", 0)
    exact = (max_side * short).cast("float64") / long.cast("float64")
    new_short = exact.unary("Round").cast("int64")
    new_long = (exact * long.cast("float64") / short.cast("float64")).cast("int64")
    limited = new_short.where(shape.equals(short), new_long).at_least(1)
    limited = shape.where(new_short.equals(short), limited)
    return unlimited.where(long * side <= max_side * short, limited)


def _half_to_even(length: V) -> V:
    """Return `round(length / 2)`, where a half goes to the even number."""
    return length // 2 + (length - length // 4 * 4).equals(3).cast("int64")


def _largest_within(shape: V, bounds: V) -> V:
    return bounds.at_most(_scaled(shape, bounds.take([1, 0]), shape.take([1, 0])))


def _scaled(size: V, numerator: V | int, denominator: V | int) -> V:
    return ((2 * size * numerator + denominator) // (2 * denominator)).at_least(1)


class Resampling(NamedTuple, Generic[V]):
    """The sizes for resizing one crop. Each field is int64 (y, x).

    Only part of a long, thin image lands on the canvas, and that part needs very few of the old pixels.
    """

    old_size: V
    new_size: V
    visible_start: V
    """The first new pixel that lands on the canvas."""
    visible_size: V
    margin: V
    """An upper bound on how many old pixels the filter reaches to either side."""

    @classmethod
    def of(cls, geometry: GraphGeometry[V], filter: Filter) -> "Resampling[V]":
        old_size, new_size = geometry.crop_size, geometry.paste_size
        visible_start = (0 - geometry.paste_start).at_least(0)
        margin = FILTER_RADII[filter] * old_size.at_least(new_size) // new_size + 2
        return cls(old_size, new_size, visible_start, new_size.at_most(geometry.canvas), margin)

    def take(self, axes: V | int | Sequence[int]) -> "Resampling[V]":
        return Resampling(*(field.take(axes) for field in self))

    def first_needed(self, new_pixel: V) -> V:
        """Return a lower bound on the old pixels that `new_pixel` and later ones need."""
        return (self._old_pixel(new_pixel) - self.margin).at_least(0)

    def needed(self) -> tuple[V, V]:
        """Return the start and the stop of the old pixels that the visible ones need."""
        stop = self._old_pixel(self.visible_start + self.visible_size) + self.margin
        return self.first_needed(self.visible_start), stop.at_most(self.old_size)

    def height_comes_first(self) -> V:
        """Whether to resize the height before the width, by the rule of `Geometry.height_comes_first`."""
        height, width = self.take(0), self.take(1)
        is_widened = width.new_size > STRIP_FACTOR * width.old_size
        is_shortened = height.old_size > STRIP_FACTOR * height.new_size
        return is_widened & is_shortened

    def _old_pixel(self, new_pixel: V) -> V:
        """Return the old pixel under a new one, to within one pixel."""
        # Counting from the centre keeps the product within OpenVINO's 32 bits.
        from_centre = (2 * new_pixel - self.new_size) * self.old_size // self.new_size
        return (from_centre + self.old_size) // 2


def model_inputs(
    input_plan: InputPlan, features: Mapping[str, V], mark_floats: Callable[[V], V] | None = None
) -> dict[str, V]:
    """Return each input of the model. Among `features`, `images` is uint8 [N, H, W, C] after the recipe.

    The pixels pass through `mark_floats` once they are floats, before any arithmetic.
    """

    def typed(name: str, value: V, mark: Callable[[V], V] | None = None) -> V:
        dtype = input_plan.inputs[name].dtype
        normalization = input_plan.normalized.get(name)
        return _normalize(value, normalization, dtype, mark) if normalization else value.cast(dtype)

    feeds = {}
    image = input_plan.image
    if image:
        feeds[image.name] = _arrange(typed(image.name, features[IMAGES], mark_floats), image)
    for name, spec in input_plan.features.items():
        value = typed(name, features[spec.name]).assume_shape((input_plan.batch_size, *spec.shape))
        feeds[name] = fit_shape(name, value, input_plan.inputs[name])
    any_feature = next(iter(features.values()))
    for name, constant in input_plan.constants.items():
        value = any_feature.constant(constant, input_plan.inputs[name].dtype)
        if name in input_plan.repeated:
            value = value.take(any_feature.length().arange() * 0)  # Row 0, once for each example.
        feeds[name] = value
    return feeds


def fit_shape(name: str, value: V, spec: TensorSpec) -> V:
    """Reshape a batch for an input, if it needs that."""
    sizes = needed_reshape(name, value.shape, spec)
    return value.reshape(*sizes) if sizes else value


def _normalize(pixels: V, normalization: Normalization, dtype: str, mark: Callable[[V], V] | None) -> V:
    """Scale pixels whose channels come last."""
    ordered = pixels.take([2, 1, 0], -1) if normalization.bgr else pixels
    values = ordered.cast("float64" if dtype == "float64" else "float32")
    if mark:
        values = mark(values)
    if normalization.divisor != 1:
        values /= normalization.divisor
    if any(normalization.mean):
        values -= normalization.mean
    if set(normalization.std) != {1}:
        values /= normalization.std
    return values.cast(dtype).assume_shape(pixels.shape)


def _arrange(images: V, image: ImageInput) -> V:
    """Put [N, H, W, C] images in the model's layout."""
    if image.layout == "NCHW":
        return images.transpose(0, 3, 1, 2)
    if image.layout == "NHW":
        return images.take(0, 3)
    if image.layout == "flat" and image.recipe.size:
        return images.reshape(-1, math.prod(image.recipe.size) * image.recipe.channels)
    return images


def ranked_classes(head: Classifier, output: V) -> dict[str, V]:
    """Return a classifier's outputs: all probabilities, and the ids, names and scores of the best classes."""
    batch = output.batch_size
    probabilities = _probabilities(head, output)
    if head.width < len(head.classes):  # One unit scores the second of two classes.
        probabilities = (1 - probabilities).concat(probabilities, axis=1)
    best, columns = probabilities.top_k(head.top_k)
    names = output.constant(head.classes.names, "string").take(columns)
    ranked = {"class_ids": columns.cast("int64") + head.classes.first, "classes": names, "scores": best}
    return {
        "probabilities": probabilities.assume_shape((batch, len(head.classes))),
        **{name: value.assume_shape((batch, head.top_k)) for name, value in ranked.items()},
    }


def _probabilities(head: Classifier, output: V) -> V:
    scores = _rows(output, head.width)
    if head.activation == "none":
        return scores
    return scores.unary("Softmax" if head.activation == "softmax" else "Sigmoid")


def _rows(output: V, width: int) -> V:
    """Return float32 [N, width]. The batch is stated, so that another width fails rather than shifts rows."""
    return output.cast("float32").reshape(output.length(), width)


def target_values(head: Regressor, model_outputs: Mapping[str, V]) -> dict[str, V]:
    values = {}
    for name, output_name, column, width in head.targets:
        output = model_outputs[output_name]
        values[name] = _rows(output, width).take(column, 1).assume_shape((output.batch_size,))
    return values


def id_maps(head: Segmenter, output: V, canvas: V, *, channel_axis: int) -> V:
    """Return uint8 [N, h + 1, w + 1] from a map of four axes, laid out as the target resizes images.

    The last row and column stand for every pixel that the model did not see.
    """
    if head.content == "ids":
        ids = output.take(0, channel_axis).rounded("int64")
    else:
        values = output.cast("float32").resize_bilinear(canvas)
        if head.content == "scores":
            ids = values.argmax(channel_axis) + head.first_id
        else:
            threshold = 0.5 if head.content == "probability" else 0.0
            ids = (values.take(0, channel_axis) > threshold).cast("int64")
    fits_a_byte = (ids >= 0) & (ids < IGNORE)
    return ids.where(fits_a_byte, IGNORE).cast("uint8").pad([0, 0, 0], [0, 1, 1], IGNORE)


def source_masks(maps: V, geometry: GraphGeometry[V]) -> V:
    """Move `id_maps` that share one geometry back to the request's image, sampling at each pixel's centre."""
    for axis in (1, 0):
        source, crop_start, crop_size, paste_start, paste_size, canvas = geometry.take(axis)
        border = maps.length(axis + 1).cast("int64") - 1
        in_crop = source.arange() - crop_start
        on_canvas = paste_start + (2 * in_crop + 1) * paste_size // (2 * crop_size)
        is_seen = (in_crop >= 0) & (in_crop < crop_size) & (on_canvas >= 0) & (on_canvas < canvas)
        on_map = (2 * on_canvas + 1) * border // (2 * canvas)
        maps = maps.take(on_map.where(is_seen, border), axis + 1)
    return maps
