"""A regressor's mean absolute error."""

import math
from statistics import fmean

import numpy as np

from tfprep.dataset.profile import Profile
from tfprep.models.card import Card
from tfprep.models.exports import Answer
from tfprep.scoring.matching import ClassMatch
from tfprep.scoring.metrics import MAE
from tfprep.scoring.scorer import Score, Scorer, Truth, Verdict


class TargetScorer(Scorer):
    """Scores a regressor. Each target is read from the feature of that name, whoever wrote the records."""

    def __init__(self, card: Card, profile: Profile, match: ClassMatch) -> None:
        super().__init__(card, profile, match)
        self._pairs: dict[str, list[tuple[float, float]]] = {name: [] for name in card.targets}

    def add(self, truth: Truth, answer: Answer) -> Verdict:
        given = {name: float(answer.outputs[name]) for name in self.card.targets}
        numbers = {name: truth.sample.number(name) for name in self.card.targets}
        stored = {name: number for name, number in numbers.items() if math.isfinite(number)}
        if not stored:
            return Verdict(None, given)
        self.labelled += 1
        for name, number in stored.items():
            self._pairs[name].append((number, given[name]))
        loss = fmean(abs(given[name] - number) for name, number in stored.items())
        return Verdict(stored, given, loss, loss != 0)

    def score(self) -> Score | None:
        columns = {name: np.array(pairs).T for name, pairs in self._pairs.items() if pairs}
        if not columns:
            return None
        errors = {name: float(np.abs(given - stored).mean()) for name, (stored, given) in columns.items()}
        per_target = {
            name: {"mae": error, "records": columns[name].shape[1]} for name, error in errors.items()
        }
        mean = fmean(errors.values())
        baseline = fmean(np.abs(stored - np.median(stored)).mean() for stored, _ in columns.values())
        is_chance = 0 < baseline <= mean
        unscored = [name for name in self._pairs if name not in columns]
        return Score({MAE: mean}, self.labelled, baseline, is_chance, per_target, unscored=unscored)
