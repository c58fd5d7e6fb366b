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
from tfprep.models.exports import SURE_SCORE, Answer
from tfprep.reports.verify.scores import MAP, Confusion, Score, Scorer, Truth
from tfprep.schema.labels import NO_CLASS, Label
from tfprep.schema.objects import SCORE, Objects, object_column

_NO_BOX = "(no box)"
_LEAST_OVERLAP = 0.5


class _ScoredImage(NamedTuple):
    """Both sets of objects are in pixels, and their labels are the names that they are counted under."""

    id: int
    stored: Objects
    given: Objects


class BoxScorer(Scorer):
    """The mean over overlaps from 0.5 to 0.95, for up to 100 boxes an image and class."""

    metric = MAP

    def __init__(self, card: Card, profile: Profile) -> None:
        super().__init__(card, profile)
        self._rle = import_extra("pycocotools.mask", "coco", "Scoring a detector")
        self._images: list[_ScoredImage] = []

    def add(self, truth: Truth, answer: Answer) -> float:
        if truth.objects is None:
            return 0
        truth.sample.require_labels(truth.objects)
        crowds = truth.objects.fields.get("is_crowd", np.zeros(len(truth.objects)))
        stored = replace(truth.objects, fields={"is_crowd": crowds})
        stored = _in_pixels(stored, map(self._stored_name, stored.labels), truth.size)
        given = answer.objects()
        given = _in_pixels(given, (self.answer_name(label.id) for label in given.labels), truth.size)
        source_id = truth.sample.source_id
        number = int(source_id) if source_id.isdigit() and len(source_id) < 19 else 0
        self._images.append(_ScoredImage(number, stored, given))
        self.labelled += 1
        self._confusion += (own := self._matched(stored, given))
        return own.wrong()

    def score(self) -> Score | None:
        from pycocotools.cocoeval import COCOeval

        # Boxes of equal score rank by their image's id, so the source's order gives the source's figure.
        images = sorted(self._images, key=lambda image: image.id)
        counts = Counter(name for image in images for name in image.stored.labels)
        if not counts:
            return None
        names = self._in_order(set(counts))
        with redirect_stdout(io.StringIO()):
            stored = _as_coco([image.stored for image in images], names)
            given = _as_coco([image.given for image in images], names)
            evaluation = COCOeval(stored, given, "bbox")
            evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [100]
            evaluation.evaluate()
            evaluation.accumulate()
        # By overlap, recall and class. It is -1 for a class that has only crowds.
        precision = evaluation.eval["precision"][..., 0, 0].mean(axis=(0, 1))
        if not (precision >= 0).any():
            return None
        per_class = {
            name: {"ap": average if average >= 0 else None, "boxes": counts[name]}
            for name, average in zip(names, precision.tolist(), strict=True)
        }
        return Score(
            self.metric, float(precision[precision >= 0].mean()), self.labelled, 0, per_class, self._confusion
        )

    def _stored_name(self, label: Label) -> str:
        """Boxes without a class are all of the export's first."""
        return self.answer_name(self.card.first_label) if label == NO_CLASS else self.label_name(label)

    def _matched(self, stored: Objects, given: Objects) -> Confusion:
        """Pair each sure box with the free one that it overlaps most, whatever their classes."""
        pairs = Confusion()
        scores, is_crowd = given.fields[SCORE].tolist(), stored.fields["is_crowd"] != 0
        free = np.ones(len(stored), np.bool_)
        overlaps = self._rle.iou(_coco_boxes(given), _coco_boxes(stored), is_crowd.tolist())
        overlaps = np.reshape(overlaps, (len(given), len(stored)))
        for row in sorted(range(len(given)), key=lambda row: -scores[row]):
            if scores[row] < SURE_SCORE:
                break
            free_overlaps = overlaps[row] * free
            if free_overlaps.max(initial=0) < _LEAST_OVERLAP:
                pairs[_NO_BOX, given.labels[row]] += 1
                continue
            best = free_overlaps.argmax()
            if not is_crowd[best]:
                free[best] = False
                pairs[stored.labels[best], given.labels[row]] += 1
        pairs.update((name, _NO_BOX) for name in stored.labels[free & ~is_crowd])
        return pairs


def _in_pixels(objects: Objects, names: Iterable[str], size: Size) -> Objects:
    """Return the objects in pixels of an image of this size, and with these names for labels."""
    boxes = np.nan_to_num(objects.boxes).astype(np.float64) * (*size, *size)
    return replace(objects, boxes=boxes, labels=object_column(names), in_pixels=True)


def _coco_boxes(objects: Objects) -> NDArray[np.float64]:
    """Return [n, 4]: left, top, width and height."""
    top, left, bottom, right = objects.boxes.T
    return np.stack([left, top, right - left, bottom - top], axis=1)


def _as_coco(images: Sequence[Objects], names: Sequence[str]) -> Any:
    from pycocotools.coco import COCO

    ids = {name: number for number, name in enumerate(names)}
    boxes = []
    for number, objects in enumerate(images):
        for row, box in enumerate(_coco_boxes(objects).tolist()):
            if objects.labels[row] not in ids:
                continue
            fields = objects.stated_fields(row)
            boxes.append(
                {
                    "image_id": number,
                    "category_id": ids[objects.labels[row]],
                    "bbox": box,
                    "area": max(0, box[2] * box[3]),
                    "score": fields.get(SCORE, 0),
                    "iscrowd": int(bool(fields.get("is_crowd"))),
                }
            )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(len(images))],
        "categories": [{"id": number} for number in ids.values()],
        "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
    }
    coco.createIndex()
    return coco
