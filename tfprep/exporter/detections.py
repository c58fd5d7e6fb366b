"""A detector's graph, written once for every target: choosing the boxes, and moving them to the request."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeAlias

from tfprep.box_formats import BoxFormat
from tfprep.exporter.graph_value import V
from tfprep.exporter.plan.box_heads import BoxHead
from tfprep.exporter.plan.detector import BoxOutputs, Detector
from tfprep.exporter.steps import GraphGeometry
from tfprep.parser.keys import NO_LABEL

Suppress: TypeAlias = Callable[[V, V, float, float], tuple[V, V]]
"""A target's non-maximum suppression, of corners [N, A, 4] and scores [N, A], by an overlap and a score.

It returns the scores that remain above that score, from the best, and their places. Both are [N, K], with at
most `MOST_BOXES` a row, and are filled up with scores of 0.
"""


@dataclass(frozen=True)
class ChosenBoxes(Generic[V]):
    """The first `count` rows of each image are its boxes."""

    corners: V
    """Float32 [N, K, 4]: ymin, xmin, ymax and xmax, in the model's own units."""
    scores: V
    ids: V
    """Int64 [N, K], or one for all."""
    count: V


def choose_boxes(head: Detector, own: Mapping[str, V], suppress: Suppress[V]) -> ChosenBoxes[V]:
    source = head.source
    if isinstance(source, BoxOutputs):
        return _as_given(head, source, own)
    boxes = own[source.boxes].cast("float32")
    if source.name == "yolo":
        corners, scores, ids = _yolo(boxes, head.box_format, source, suppress)
    elif source.name == "packed":
        given_ids = own[source.beside] if source.beside else boxes.take(5, 2)
        corners = _corners(boxes.take([0, 1, 2, 3], 2), head.box_format)
        corners, scores, ids = _from_the_best(corners, boxes.take(4, 2), given_ids.rounded("int64"))
    else:
        decode = _detr if source.name == "detr" else _rt_detr
        logits = own[source.reads[1]].cast("float32")
        corners, scores, ids = decode(_corners(boxes, head.box_format), logits)
    is_kept = (scores >= source.min_score) & (scores > 0)
    count = is_kept.cast(scores.length().dtype).reduce("Sum", 1)
    return ChosenBoxes(corners, scores, ids + source.first_id, count)


def _as_given(head: Detector, source: BoxOutputs, own: Mapping[str, V]) -> ChosenBoxes[V]:
    scores = own[source.scores].cast("float32")
    rows = scores.length(1).count_up()
    if source.count:
        count = own[source.count].rounded(rows.dtype).reshape(-1).at_most(scores.length(1)).at_least(0)
    else:
        # The padding gives a model without any rows a count of 0.
        count = ((scores > 0).cast(rows.dtype) * (rows + 1)).pad([0, 1], [0, 0]).reduce("Max", 1)
    if source.class_ids:
        ids = own[source.class_ids].rounded("int64")
    else:
        ids = rows.constant(head.classes.first, "int64")
    return ChosenBoxes(_corners(own[source.boxes].cast("float32"), head.box_format), scores, ids, count)


def _yolo(output: V, box_format: BoxFormat, head: BoxHead, suppress: Suppress[V]) -> tuple[V, V, V]:
    corners = _corners(output.take([0, 1, 2, 3], 1).transpose(0, 2, 1), box_format)
    class_scores = output.take((output.length(1) - 4).count_up() + 4, 1)
    ids = class_scores.place_of_largest(1)
    # Each class is moved to a region of its own, so that one suppression serves them all.
    span = corners.reduce("Max", 1, 2) - corners.reduce("Min", 1, 2) + 1
    apart = corners + (ids.cast("float32") * span.unsqueeze(1)).unsqueeze(2)
    just_below = head.min_score * 0.999
    scores, places = suppress(apart, class_scores.reduce("Max", 1), head.iou, just_below)
    return _boxes_at(corners, places), scores, _values_at(ids, places)


def _detr(corners: V, logits: V) -> tuple[V, V, V]:
    probabilities = logits.unary("Softmax").take((logits.length(2) - 1).count_up(), 2)
    return _from_the_best(corners, probabilities.reduce("Max", 2), probabilities.place_of_largest(2))


def _rt_detr(corners: V, logits: V) -> tuple[V, V, V]:
    queries, classes = logits.length(1), logits.length(2)
    scores, pairs = logits.unary("Sigmoid").reshape(logits.length(), queries * classes).top_k(queries)
    places = pairs // classes
    return _boxes_at(corners, places), scores, (pairs - places * classes).cast("int64")


def _from_the_best(corners: V, scores: V, ids: V) -> tuple[V, V, V]:
    ranked, places = scores.top_k(scores.length(1))
    return _boxes_at(corners, places), ranked, _values_at(ids, places)


def _boxes_at(corners: V, places: V) -> V:
    return corners.reshape(-1, 4).take(_flat_places(places, corners.length(1)))


def _values_at(values: V, places: V) -> V:
    return values.reshape(-1).take(_flat_places(places, values.length(1)))


def _flat_places(places: V, rows: V) -> V:
    """Count places [N, K] through the whole batch, in which each image has this many rows."""
    return places + (places.length().count_up() * rows).unsqueeze(1)


def _corners(boxes: V, box_format: BoxFormat) -> V:
    """Return boxes as ymin, xmin, ymax and xmax."""
    if box_format == "cxcywh":
        centre, half = boxes.take([1, 0], 2), boxes.take([3, 2], 2) / 2
        return (centre - half).concat(centre + half, axis=2)
    if box_format == "xywh":
        start = boxes.take([1, 0], 2)
        return start.concat(start + boxes.take([3, 2], 2), axis=2)
    return boxes.take([1, 0, 3, 2], 2) if box_format == "xyxy" else boxes


def detections(head: Detector, chosen: ChosenBoxes[V], geometry: GraphGeometry[V]) -> dict[str, V]:
    """Return the export's outputs."""
    batch, most = head.rows
    is_box = chosen.scores.length(1).count_up() < chosen.count.unsqueeze(1)
    ids = chosen.ids.where(is_box, NO_LABEL)
    boxes = _on_the_source(chosen.corners, head, geometry)
    return {
        "boxes": boxes.where(is_box.unsqueeze(2), 0).known_as((batch, most, 4)),
        "scores": chosen.scores.where(is_box, 0).known_as((batch, most)),
        "class_ids": ids.known_as((batch, most)),
        "classes": ids.class_names(head.classes).known_as((batch, most)),
        "count": chosen.count.cast("int64").known_as((batch,)),
    }


def _on_the_source(corners: V, head: Detector, geometry: GraphGeometry[V]) -> V:
    """Move corners from the canvas that the model got to fractions of the request's image."""
    source, crop_start, crop_size, paste_start, paste_size, canvas = (
        pair.concat(pair, axis=-1).cast("float32").reshape(-1, 1, 4) for pair in geometry
    )
    pixels = corners if head.box_units == "pixels" else corners * canvas
    fractions = ((pixels - paste_start) * crop_size / paste_size + crop_start) / source
    return fractions.at_least(0).at_most(1)
