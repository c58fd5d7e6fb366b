"""A segmenter's mean IoU."""

from statistics import fmean

import numpy as np

from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import ScoreWarning
from tfprep.errors import DataError
from tfprep.models.exports import Answer
from tfprep.schema.annotations.masks import IGNORE
from tfprep.scoring.metrics import MIOU
from tfprep.scoring.scorer import Confusion, Score, Scorer, Truth, Verdict, is_near_baseline

_CROPPED = "(cropped away)"


class MaskScorer(Scorer):
    """Scores the mean IoU over the classes in the masks or the answers. Ignored pixels do not count."""

    def add(self, truth: Truth, answer: Answer) -> Verdict:
        mask = truth.mask
        if mask is None:
            return Verdict(None, None)
        given = answer.mask()
        if given.shape != mask.shape:
            raise DataError("its mask is {}x{}, and the answer is {}x{}".format(*mask.shape, *given.shape))
        codes = mask.astype(np.int64) * (IGNORE + 1) + given  # One number for each (stored, answered) pair.
        counts = np.bincount(codes[mask != IGNORE])
        pairs = Confusion()
        for code in np.flatnonzero(counts).tolist():
            stored, answered = divmod(code, IGNORE + 1)
            name = _CROPPED if answered == IGNORE else self.match.answer_name(answered)
            pairs[self._stored_name(stored), name] += int(counts[code])
        if not pairs:
            return Verdict(None, None)
        self.labelled += 1
        self._confusion += pairs
        labels, answers = pairs.totals()
        wrong = pairs.wrong()
        return Verdict(dict(labels), dict(answers), wrong / pairs.total(), wrong > 0)

    def score(self) -> Score | None:
        if not self.labelled:
            return None
        stored, given = self._confusion.totals()
        cropped = given.pop(_CROPPED, 0)
        if cropped:
            warn(ScoreWarning.PIXELS_CROPPED_AWAY, share=cropped / stored.total())
        ious = {}
        for name in self.match.in_order({*stored, *given}):
            shared = self._confusion[name, name]
            ious[name] = shared / (stored[name] + given[name] - shared)
        per_class = {name: {"iou": iou, "pixels": stored[name]} for name, iou in ious.items()}
        mean = fmean(ious.values())
        baseline = max(stored.values()) / stored.total() / len(stored)
        is_chance = is_near_baseline(mean, baseline)
        return Score({MIOU: mean}, self.labelled, baseline, is_chance, per_class, self._confusion)

    def _stored_name(self, number: int) -> str:
        if not self.profile.classes:
            return self.match.answer_name(number)
        [label] = self.profile.classes.labels([number])
        return self.match.label_name(label)
