"""A detector's COCO mAP, as pycocotools computes it."""

import io
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.profile import Profile
from tfprep.errors import import_extra
from tfprep.images.recipe import Size
from tfprep.models.card import Card
from tfprep.models.exports import CONFIDENT_SCORE, Answer
from tfprep.parser.spec import object_column
from tfprep.schema.labels import NO_CLASS, Label
from tfprep.schema.objects import SCORE, Objects
from tfprep.scoring.matching import ClassMatch
from tfprep.scoring.metrics import AP50, MAP
from tfprep.scoring.scorer import (
    IGNORING_FIELDS,
    Confusion,
    Score,
    Scorer,
    Truth,
    Verdict,
    is_near_baseline,
)
from tfprep.text import is_natural_number

_NO_BOX = "(no box)"
_LEAST_IOU = 0.5
_MOST_BOXES = 100


class _ScoredImage(NamedTuple):
    """Both sets of objects are in pixels, and their labels are the names that they are counted under."""

    id: int
    stored: Objects
    given: Objects


class BoxScorer(Scorer):
    """Scores the mean AP over IoUs from 0.5 to 0.95, for up to 100 boxes in each image and class."""

    def __init__(self, card: Card, profile: Profile, match: ClassMatch) -> None:
        super().__init__(card, profile, match)
        self._rle = import_extra("pycocotools.mask", "coco", "Scoring a detector")
        self._images: list[_ScoredImage] = []

    def add(self, truth: Truth, answer: Answer) -> Verdict:
        given = answer.objects()
        given = _in_pixels(given, (self.match.answer_name(label.id) for label in given.labels), truth.size)
        sure = given.take(given.fields[SCORE] >= CONFIDENT_SCORE)
        if truth.objects is None:
            return Verdict(None, sure.labels.tolist())
        truth.sample.require_labels(truth.objects)
        stored = _in_pixels(truth.objects, map(self._stored_name, truth.objects.labels), truth.size)
        source_id = truth.sample.source_id
        number = int(source_id) if is_natural_number(source_id) else 0
        self._images.append(_ScoredImage(number, stored, given))
        self.labelled += 1
        pairs = self._matched(stored, sure)
        self._confusion += pairs
        wrong = pairs.wrong()
        return Verdict(_counted_names(stored), sure.labels.tolist(), wrong, wrong > 0)

    def score(self) -> Score | None:
        # Boxes of equal score rank by their image's id, so the source's order gives the source's figure.
        images = sorted(self._images, key=lambda image: image.id)
        counts = Counter(name for image in images for name in _counted_names(image.stored))
        if not counts:
            return None
        names = self.match.in_order(set(counts))
        precision = _average_precision(images, names)
        per_class = {
            name: {"ap": float(of_class.mean()), "ap50": float(of_class[0]), "boxes": counts[name]}
            for name, of_class in zip(names, precision.T, strict=True)
        }
        figures = {MAP: float(precision.mean()), AP50: float(precision[0].mean())}
        is_chance = is_near_baseline(figures[MAP], 0)
        return Score(figures, self.labelled, 0, is_chance, per_class, self._confusion)

    def _stored_name(self, label: Label) -> str:
        """Return the name that a box is counted under. One without a class takes the export's first."""
        if label == NO_CLASS:
            return self.match.answer_name(self.card.first_label)
        return self.match.label_name(label)

    def _matched(self, stored: Objects, given: Objects) -> Confusion:
        """Pair each answer, from the surest, with the free box that it overlaps most, of any class."""
        pairs = Confusion()
        is_ignored = _is_ignored(stored)
        is_free = ~is_ignored
        overlaps = self._rle.iou(_coco_boxes(given), _coco_boxes(stored), _flags(stored, "is_crowd").tolist())
        overlaps = np.reshape(overlaps, (len(given), len(stored)))
        for row in np.argsort(-given.fields[SCORE], kind="stable"):
            free_overlaps = overlaps[row] * is_free
            if free_overlaps.max(initial=0) >= _LEAST_IOU:
                best = free_overlaps.argmax()
                is_free[best] = False
                pairs[stored.labels[best], given.labels[row]] += 1
            elif overlaps[row, is_ignored].max(initial=0) < _LEAST_IOU:
                pairs[_NO_BOX, given.labels[row]] += 1
        pairs.update((name, _NO_BOX) for name in stored.labels[is_free])
        return pairs


def _flags(objects: Objects, name: str) -> NDArray[np.bool_]:
    return np.asarray(objects.fields.get(name, np.zeros(len(objects))) > 0)


def _is_ignored(objects: Objects) -> NDArray[np.bool_]:
    return np.asarray(np.any([_flags(objects, name) for name in IGNORING_FIELDS], axis=0))


def _counted_names(objects: Objects) -> list[str]:
    """Return the class of each box that has to be found."""
    return list(objects.labels[~_is_ignored(objects)])


def _in_pixels(objects: Objects, names: Iterable[str], size: Size) -> Objects:
    """Return the objects in pixels of an image of this size, and with these names for labels."""
    boxes = np.nan_to_num(objects.boxes).astype(np.float64) * (*size, *size)
    return replace(objects, boxes=boxes, labels=object_column(names), in_pixels=True)


def _coco_boxes(objects: Objects) -> NDArray[np.float64]:
    """Return [n, 4]: left, top, width and height."""
    top, left, bottom, right = objects.boxes.T
    return np.stack([left, top, right - left, bottom - top], axis=1)


def _average_precision(images: Sequence[_ScoredImage], names: Sequence[str]) -> NDArray[np.float64]:
    """Return [IoU thresholds, classes], with the threshold of 0.5 first."""
    from pycocotools.cocoeval import COCOeval

    with redirect_stdout(io.StringIO()):
        stored = _as_coco([image.stored for image in images], names)
        given = _as_coco([image.given for image in images], names)
        evaluation = COCOeval(stored, given, "bbox")
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.params.maxDets = [_MOST_BOXES]
        evaluation.evaluate()
        evaluation.accumulate()
    return np.asarray(evaluation.eval["precision"][..., 0, 0].mean(axis=1))


def _as_coco(images: Sequence[Objects], names: Sequence[str]) -> Any:
    from pycocotools.coco import COCO

    ids = {name: number for number, name in enumerate(names)}
    boxes: list[dict[str, object]] = []
    for number, objects in enumerate(images):
        scores = objects.fields.get(SCORE, np.zeros(len(objects)))
        is_crowd = _flags(objects, "is_crowd")
        is_ignored = _is_ignored(objects)
        for row, box in enumerate(_coco_boxes(objects).tolist()):
            if objects.labels[row] not in ids:
                continue
            boxes.append(
                {
                    "id": len(boxes) + 1,
                    "image_id": number,
                    "category_id": ids[objects.labels[row]],
                    "bbox": box,
                    # Besides crowds, pycocotools ignores only the boxes whose area is out of its range.
                    "area": -1 if is_ignored[row] else max(0, box[2] * box[3]),
                    "score": float(scores[row]),
                    "iscrowd": int(is_crowd[row]),
                }
            )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(len(images))],
        "categories": [{"id": number} for number in ids.values()],
        "annotations": boxes,
    }
    coco.createIndex()
    return coco
