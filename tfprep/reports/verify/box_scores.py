"""A detector's COCO mAP, as pycocotools computes it."""

import io
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.profile import Profile
from tfprep.errors import DataError, import_extra
from tfprep.models.card import Card
from tfprep.models.exports import SURE_SCORE, Answer
from tfprep.parser import keys
from tfprep.reports.verify.scores import MAP, Confusion, Score, Scorer, Truth
from tfprep.schema.annotations.boxes import Boxes

_NO_BOX = "(no box)"
_LEAST_OVERLAP = 0.5


class _ImageBoxes(NamedTuple):
    boxes: NDArray[np.float64]
    """[n, 4]: left, top, width and height in pixels."""
    names: Sequence[str]
    values: Sequence[float]
    """The score of each of an answer's boxes, or whether each of a record's is a crowd."""


class BoxScorer(Scorer):
    """The mean over overlaps from 0.5 to 0.95, for up to 100 boxes an image and class."""

    metric = MAP

    def __init__(self, card: Card, profile: Profile) -> None:
        super().__init__(card, profile)
        self._rle = import_extra("pycocotools.mask", "coco", "Scoring a detector")
        self._images: list[tuple[int, _ImageBoxes, _ImageBoxes]] = []

    def add(self, truth: Truth, answer: Answer) -> float:
        if Boxes.key not in truth.annotations:
            return 0
        sample, rows = truth.sample, truth.annotations["rows"].tolist()
        labels, crowds = sample.labels(), sample.values(keys.BOX_IS_CROWD, "int64")
        if self.profile.counts_boxes and len(labels) <= max(rows, default=-1):
            raise DataError("it has more boxes than labels")
        stored = _ImageBoxes(
            _in_pixels(truth.annotations[Boxes.key], truth),
            [
                self.label_name(labels[row]) if labels else self.answer_name(self.card.first_label)
                for row in rows
            ],
            [crowds[row] if row < len(crowds) else 0 for row in rows],
        )
        names = list(map(self.answer_name, answer.outputs["class_ids"].tolist()))
        given = _ImageBoxes(
            _in_pixels(answer.outputs["boxes"], truth), names, answer.outputs["scores"].tolist()
        )
        number = next(
            (int(it) for it in sample.values(keys.SOURCE_ID, "bytes") if it.isdigit() and len(it) < 19), 0
        )
        self._images.append((number, stored, given))
        self.labelled += 1
        self._confusion += (own := self._matched(stored, given))
        return own.wrong()

    def score(self) -> Score | None:
        from pycocotools.cocoeval import COCOeval

        # Boxes of equal score rank by their image's id, so the source's order gives the source's figure.
        images = sorted(self._images, key=lambda image: image[0])
        counts = Counter(name for _, stored, _ in images for name in stored.names)
        if not counts:
            return None
        names = self._in_order(set(counts))
        with redirect_stdout(io.StringIO()):
            stored = _as_coco([own for _, own, _ in images], names, are_answers=False)
            given = _as_coco([own for _, _, own in images], names, are_answers=True)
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

    def _matched(self, stored: _ImageBoxes, given: _ImageBoxes) -> Confusion:
        """Pair each sure box with the free one that it overlaps most, whatever their classes."""
        pairs = Confusion()
        free = np.ones(len(stored.names), np.bool_)
        overlaps = np.reshape(
            self._rle.iou(given.boxes, stored.boxes, stored.values), (len(given.names), len(free))
        )
        for row in sorted(range(len(given.names)), key=lambda row: -given.values[row]):
            if given.values[row] < SURE_SCORE:
                break
            if (overlaps[row] * free).max(initial=0) < _LEAST_OVERLAP:
                pairs[_NO_BOX, given.names[row]] += 1
            elif not stored.values[best := int((overlaps[row] * free).argmax())]:
                free[best] = False
                pairs[stored.names[best], given.names[row]] += 1
        pairs.update(
            (stored.names[row], _NO_BOX) for row in np.flatnonzero(free).tolist() if not stored.values[row]
        )
        return pairs


def _in_pixels(boxes: NDArray[np.float32], truth: Truth) -> NDArray[np.float64]:
    top, left, bottom, right = (np.nan_to_num(boxes).astype(np.float64) * (truth.size * 2)).T
    return np.stack([left, top, right - left, bottom - top], axis=1)


def _as_coco(images: Sequence[_ImageBoxes], names: Sequence[str], are_answers: bool) -> Any:
    from pycocotools.coco import COCO

    ids = {name: number for number, name in enumerate(names)}
    boxes = [
        {"image_id": number, "category_id": ids[name], "bbox": box, "area": max(0, box[2] * box[3])}
        | ({"score": value, "iscrowd": 0} if are_answers else {"iscrowd": value})
        for number, image in enumerate(images)
        for box, name, value in zip(image.boxes.tolist(), image.names, image.values, strict=True)
        if name in ids
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in range(len(images))],
        "categories": [{"id": number} for number in ids.values()],
        "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
    }
    coco.createIndex()
    return coco
