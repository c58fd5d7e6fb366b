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
"""A target's non-maximum suppression. It takes corners [N, A, 4], scores [N, A], an IoU and a minimum score.

It returns the scores that remain above the minimum, best first, and their indices. Both are [N, K], with K at
most `MOST_BOXES`. Short rows are padded with scores of 0.
"""


@dataclass(frozen=True)
class ChosenBoxes(Generic[V]):
    """The first `count` rows of each image are its boxes."""

    corners: V
    """Float32 [N, K, 4]: ymin, xmin, ymax and xmax, in the model's units."""
    scores: V
    ids: V
    """Int64 [N, K], or one id for all boxes."""
    count: V


def choose_boxes(head: Detector, model_outputs: Mapping[str, V], suppress: Suppress[V]) -> ChosenBoxes[V]:
    source = head.source
    if isinstance(source, BoxOutputs):
        return _final_boxes(head, source, model_outputs)
    boxes = model_outputs[source.boxes].cast("float32")
    if source.name == "yolo":
        corners, scores, ids = _yolo(boxes, head.box_format, source, suppress)
    elif source.name == "packed":
        given_ids = model_outputs[source.second_output] if source.second_output else boxes.take(5, 2)
        corners = _corners(boxes.take([0, 1, 2, 3], 2), head.box_format)
        corners, scores, ids = _best_first(corners, boxes.take(4, 2), given_ids.rounded("int64"))
    else:
        decode = _detr if source.name == "detr" else _rt_detr
        logits = model_outputs[source.used_outputs[1]].cast("float32")
        corners, scores, ids = decode(_corners(boxes, head.box_format), logits)
    is_kept = (scores >= source.min_score) & (scores > 0)
    count = is_kept.cast(scores.length().dtype).reduce("Sum", 1)
    return ChosenBoxes(corners, scores, ids + source.first_id, count)


def _final_boxes(head: Detector, source: BoxOutputs, model_outputs: Mapping[str, V]) -> ChosenBoxes[V]:
    scores = model_outputs[source.scores].cast("float32")
    rows = scores.length(1).arange()
    if source.count:
        count = (
            model_outputs[source.count].rounded(rows.dtype).reshape(-1).at_most(scores.length(1)).at_least(0)
        )
    else:
        row_numbers = (scores > 0).cast(rows.dtype) * (rows + 1)
        # The padding gives a model without any rows a count of 0.
        count = row_numbers.pad([0, 1], [0, 0]).reduce("Max", 1)
    if source.class_ids:
        ids = model_outputs[source.class_ids].rounded("int64")
    else:
        ids = rows.constant(head.classes.first, "int64")
    corners = _corners(model_outputs[source.boxes].cast("float32"), head.box_format)
    return ChosenBoxes(corners, scores, ids, count)


def _yolo(output: V, box_format: BoxFormat, head: BoxHead, suppress: Suppress[V]) -> tuple[V, V, V]:
    corners = _corners(output.take([0, 1, 2, 3], 1).transpose(0, 2, 1), box_format)
    class_rows = (output.length(1) - 4).arange() + 4
    class_scores = output.take(class_rows, 1)
    ids = class_scores.argmax(1)
    # Each class is moved to a region of its own, so that one suppression serves them all.
    span = corners.reduce("Max", 1, 2) - corners.reduce("Min", 1, 2) + 1
    apart = corners + (ids.cast("float32") * span.unsqueeze(1)).unsqueeze(2)
    just_below = head.min_score * 0.999  # Suppression keeps only scores above its limit.
    scores, indices = suppress(apart, class_scores.reduce("Max", 1), head.iou, just_below)
    return _boxes_at(corners, indices), scores, _values_at(ids, indices)


def _detr(corners: V, logits: V) -> tuple[V, V, V]:
    probabilities = logits.unary("Softmax")
    real_classes = (logits.length(2) - 1).arange()  # The last class means "no object".
    probabilities = probabilities.take(real_classes, 2)
    return _best_first(corners, probabilities.reduce("Max", 2), probabilities.argmax(2))


def _rt_detr(corners: V, logits: V) -> tuple[V, V, V]:
    queries = logits.length(1)
    classes = logits.length(2)
    pair_scores = logits.unary("Sigmoid").reshape(logits.length(), queries * classes)
    scores, pairs = pair_scores.top_k(queries)
    indices = pairs // classes
    return _boxes_at(corners, indices), scores, (pairs - indices * classes).cast("int64")


def _best_first(corners: V, scores: V, ids: V) -> tuple[V, V, V]:
    ranked, indices = scores.top_k(scores.length(1))
    return _boxes_at(corners, indices), ranked, _values_at(ids, indices)


def _boxes_at(corners: V, indices: V) -> V:
    return corners.reshape(-1, 4).take(_flat_indices(indices, corners.length(1)))


def _values_at(values: V, indices: V) -> V:
    return values.reshape(-1).take(_flat_indices(indices, values.length(1)))


def _flat_indices(indices: V, rows: V) -> V:
    """Turn indices [N, K] into indices of the flattened batch, in which each image has `rows` rows."""
    return indices + (indices.length().arange() * rows).unsqueeze(1)


def _corners(boxes: V, box_format: BoxFormat) -> V:
    """Return boxes as ymin, xmin, ymax and xmax."""
    if box_format == "cxcywh":
        centre = boxes.take([1, 0], 2)
        half = boxes.take([3, 2], 2) / 2
        return (centre - half).concat(centre + half, axis=2)
    if box_format == "xywh":
        start = boxes.take([1, 0], 2)
        return start.concat(start + boxes.take([3, 2], 2), axis=2)
    return boxes.take([1, 0, 3, 2], 2) if box_format == "xyxy" else boxes


def detections(head: Detector, chosen: ChosenBoxes[V], geometry: GraphGeometry[V]) -> dict[str, V]:
    """Return the export's outputs."""
    batch, most = head.rows
    is_box = chosen.scores.length(1).arange() < chosen.count.unsqueeze(1)
    ids = chosen.ids.where(is_box, NO_LABEL)
    boxes = _on_the_source(chosen.corners, head, geometry)
    return {
        "boxes": boxes.where(is_box.unsqueeze(2), 0).assume_shape((batch, most, 4)),
        "scores": chosen.scores.where(is_box, 0).assume_shape((batch, most)),
        "class_ids": ids.assume_shape((batch, most)),
        "classes": ids.class_names(head.classes).assume_shape((batch, most)),
        "count": chosen.count.cast("int64").assume_shape((batch,)),
    }


def _on_the_source(corners: V, head: Detector, geometry: GraphGeometry[V]) -> V:
    """Move corners from the canvas that the model got to fractions of the request's image."""
    source, crop_start, crop_size, paste_start, paste_size, canvas = (
        pair.concat(pair, axis=-1).cast("float32").reshape(-1, 1, 4) for pair in geometry
    )
    pixels = corners if head.box_units == "pixels" else corners * canvas
    fractions = ((pixels - paste_start) * crop_size / paste_size + crop_start) / source
    return fractions.at_least(0).at_most(1)
