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
"""This near a half, float32 and Pillow's fixed point may round a resized pixel opposite ways."""


class GraphGeometry(NamedTuple, Generic[V]):
    """A crop of the upright source is resized and pasted on a canvas, beyond which it may reach.

    Each field is int64 (y, x), since a product of two sizes overflows int32. It is [2] where all images
    share it, and [N, 2] where each has its own.
    """

    source: V
    crop_start: V
    crop_size: V
    paste_start: V
    paste_size: V
    canvas: V

    def take(self, place: V | int) -> "GraphGeometry[V]":
        """Index each field: the geometry of one image from a batch's, or of one axis from an image's."""
        return GraphGeometry(*(field.take(place) for field in self))


def build_geometry(recipe: Recipe, source: V) -> GraphGeometry[V]:
    """Work out what `recipe` does to one upright image of this size.

    It repeats the arithmetic of `plan_geometry` step for step. A size that the recipe never changes
    is the very same value as the one before it.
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
    return length // 2 + (length - length // 4 * 4).equals(3).cast("int64")


def _largest_within(shape: V, bounds: V) -> V:
    return bounds.at_most(_scaled(shape, bounds.take([1, 0]), shape.take([1, 0])))


def _scaled(size: V, numerator: V | int, denominator: V | int) -> V:
    return ((2 * size * numerator + denominator) // (2 * denominator)).at_least(1)


class Resampling(NamedTuple, Generic[V]):
    """What resizing one crop has to compute. Each field is int64 (y, x).

    A long, thin image lands on the canvas only in part, which needs very few of its pixels.
    """

    before: V
    after: V
    first: V
    """The first of the `shown` new pixels, which are those that land on the canvas."""
    shown: V
    margin: V
    """More old pixels than the filter reaches to either side."""

    @classmethod
    def of(cls, geometry: GraphGeometry[V], filter: Filter) -> "Resampling[V]":
        before, after = geometry.crop_size, geometry.paste_size
        first = (0 - geometry.paste_start).at_least(0)
        margin = FILTER_RADII[filter] * before.at_least(after) // after + 2
        return cls(before, after, first, after.at_most(geometry.canvas), margin)

    def take(self, axes: V | int | Sequence[int]) -> "Resampling[V]":
        return Resampling(*(field.take(axes) for field in self))

    def first_needed(self, new: V) -> V:
        """Return an old pixel before which the new ones from `new` on need none."""
        return (self._old_pixel(new) - self.margin).at_least(0)

    def needed(self) -> tuple[V, V]:
        """Return where the old pixels that the shown ones need start and stop."""
        stop = self._old_pixel(self.first + self.shown) + self.margin
        return self.first_needed(self.first), stop.at_most(self.before)

    def height_comes_first(self) -> V:
        """Return `Geometry.height_comes_first`."""
        height, width = self.take(0), self.take(1)
        return (width.after > STRIP_FACTOR * width.before) & (height.before > STRIP_FACTOR * height.after)

    def _old_pixel(self, new: V) -> V:
        """Return it to within one. Counting from the centre keeps the product within OpenVINO's 32 bits."""
        return ((2 * new - self.after) * self.before // self.after + self.before) // 2


def model_inputs(
    input_plan: InputPlan, features: Mapping[str, V], mark_floats: Callable[[V], V] | None = None
) -> dict[str, V]:
    """Return each input of the model. Among `features`, `images` is uint8 [N, H, W, C] after the recipe.

    The pixels pass through `mark_floats` once they are floats, before any arithmetic.
    """

    def typed(name: str, value: V, mark: Callable[[V], V] | None = None) -> V:
        dtype, normalization = input_plan.inputs[name].dtype, input_plan.normalized.get(name)
        return _normalize(value, normalization, dtype, mark) if normalization else value.cast(dtype)

    feeds = {}
    if image := input_plan.image:
        feeds[image.name] = _arrange(typed(image.name, features[IMAGES], mark_floats), image)
    for name, spec in input_plan.features.items():
        value = typed(name, features[spec.name]).known_as((input_plan.batch_size, *spec.shape))
        feeds[name] = fit_shape(name, value, input_plan.inputs[name])
    first = next(iter(features.values()))
    for name, constant in input_plan.constants.items():
        held = first.constant(constant, input_plan.inputs[name].dtype)
        feeds[name] = held.take(first.length().count_up() * 0) if name in input_plan.repeated else held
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
    return values.cast(dtype).known_as(pixels.shape)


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
    batch, probabilities = (output.shape or (None,))[0], _probabilities(head, output)
    if head.width < len(head.classes):
        probabilities = (1 - probabilities).concat(probabilities, axis=1)
    best, columns = probabilities.top_k(head.top_k)
    names = output.constant(head.classes.names, "string").take(columns)
    ranked = {"class_ids": columns.cast("int64") + head.classes.first, "classes": names, "scores": best}
    return {
        "probabilities": probabilities.known_as((batch, len(head.classes))),
        **{name: value.known_as((batch, head.top_k)) for name, value in ranked.items()},
    }


def _probabilities(head: Classifier, output: V) -> V:
    scores = _rows(output, head.width)
    if head.activation == "none":
        return scores
    return scores.unary("Softmax" if head.activation == "softmax" else "Sigmoid")


def _rows(output: V, width: int) -> V:
    """Return float32 [N, width]. The batch is stated, so that another width fails rather than shifts rows."""
    return output.cast("float32").reshape(output.length(), width)


def target_values(head: Regressor, own: Mapping[str, V]) -> dict[str, V]:
    return {
        name: _rows(own[output], width).take(column, 1).known_as((own[output].shape or (None,))[:1])
        for name, output, column, width in head.targets
    }


def id_maps(head: Segmenter, output: V, canvas: V, *, channel_axis: int) -> V:
    """Return uint8 [N, h + 1, w + 1] from a map of four axes, laid out as the target resizes images.

    The last row and column stand for every pixel that the model did not see.
    """
    if head.reading == "ids":
        ids = output.take(0, channel_axis).rounded("int64")
    else:
        values = output.cast("float32").resize_bilinear(canvas)
        if head.reading == "scores":
            ids = values.place_of_largest(channel_axis) + head.first_id
        else:
            threshold = 0.5 if head.reading == "probability" else 0.0
            ids = (values.take(0, channel_axis) > threshold).cast("int64")
    return ids.where((ids >= 0) & (ids < IGNORE), IGNORE).cast("uint8").pad([0, 0, 0], [0, 1, 1], IGNORE)


def source_masks(maps: V, geometry: GraphGeometry[V]) -> V:
    """Give each pixel of the request's image the id under its centre, from `id_maps` of one geometry."""
    for axis in (1, 0):
        source, crop_start, crop_size, paste_start, paste_size, canvas = geometry.take(axis)
        border = maps.length(axis + 1).cast("int64") - 1
        in_crop = source.count_up() - crop_start
        on_canvas = paste_start + (2 * in_crop + 1) * paste_size // (2 * crop_size)
        is_seen = (in_crop >= 0) & (in_crop < crop_size) & (on_canvas >= 0) & (on_canvas < canvas)
        maps = maps.take(((2 * on_canvas + 1) * border // (2 * canvas)).where(is_seen, border), axis + 1)
    return maps
