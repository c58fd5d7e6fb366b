"""A classifier's accuracy and F1."""

import math
from collections import Counter
from statistics import fmean

from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import ScoreWarning
from tfprep.errors import some_of
from tfprep.models.card import Card
from tfprep.models.exports import Answer
from tfprep.scoring.matching import ClassMatch
from tfprep.scoring.metrics import ACCURACY, F1
from tfprep.scoring.scorer import Score, Scorer, Truth, Verdict, is_near_baseline

_LEAST_PROBABILITY = 1e-38
"""About the least that float32 holds. It keeps a loss finite."""
_CLEAR_INFORMEDNESS = 0.5


class ClassScorer(Scorer):
    """Scores a classifier.

    Where records have several labels, each class is judged at 0.5, and an answer is right only if all are.
    F1 is the mean over the classes that occur in the labels or the answers.
    """

    def __init__(self, card: Card, profile: Profile, match: ClassMatch) -> None:
        super().__init__(card, profile, match)
        self._multi_label = _has_several_labels(profile)
        self._columns: dict[str, list[int]] = {}
        """The export's columns for each name. Two of ImageNet's classes share one."""
        for column, number in enumerate(card.class_list.ids):
            self._columns.setdefault(match.answer_name(number), []).append(column)
        self._label_sets: Counter[frozenset[str]] = Counter()
        self._labels: Counter[str] = Counter()
        self._answers: Counter[str] = Counter()
        self._hits: Counter[str] = Counter()
        self._correct = 0

    def add(self, truth: Truth, answer: Answer) -> Verdict:
        labels = self._label_names(truth.sample)
        if self._multi_label or len(labels) > 1:
            return self._add_several(labels, answer)
        given = self.match.answer_name(int(answer.outputs["class_ids"][0]))
        if not labels:
            return Verdict(None, given)
        [label] = labels
        self._count({label}, {given})
        self._confusion[label, given] += 1
        probability = answer.outputs["probabilities"][self._columns.get(label, [])].sum()
        return Verdict(label, given, _cross_entropy(probability), given != label)

    def _add_several(self, labels: list[str], answer: Answer) -> Verdict:
        given = list(
            dict.fromkeys(self.match.answer_name(label.id or 0) for label in answer.confident_labels())
        )
        self._count(set(labels), set(given))
        probabilities = answer.outputs["probabilities"]
        of_truth = 1 - probabilities  # For each class, the probability given to the right yes or no.
        for label in labels:
            columns = self._columns.get(label, [])
            of_truth[columns] = probabilities[columns]
        lacking = [0.0 for label in labels if label not in self._columns]
        loss = fmean(map(_cross_entropy, [*of_truth.tolist(), *lacking]))
        return Verdict(labels, given, loss, set(labels) != set(given))

    def _count(self, labels: set[str], given: set[str]) -> None:
        self.labelled += 1
        self._correct += labels == given
        self._label_sets[frozenset(labels)] += 1
        self._labels.update(labels)
        self._answers.update(given)
        self._hits.update(labels & given)

    def score(self) -> Score | None:
        if not self._labels:  # In a split without labels, every record has an empty list of them.
            return None
        self._warn_of_unknown_ids()
        names = self.match.in_order({*self._labels, *self._answers})
        f1 = {name: 2 * self._hits[name] / (self._labels[name] + self._answers[name]) for name in names}
        per_class = {
            name: {
                "precision": _ratio(self._hits[name], self._answers[name]),
                "recall": _ratio(self._hits[name], self._labels[name]),
                "f1": f1[name],
                "records": self._labels[name],
            }
            for name in names
        }
        accuracy = self._correct / self.labelled
        baseline = max(self._label_sets.values()) / self.labelled
        standard_error = math.sqrt(baseline * (1 - baseline) / self.labelled)
        # A model that finds a rare class may be right less often than one that never names it.
        is_chance = (
            is_near_baseline(accuracy, baseline, standard_error)
            and self._informedness() <= _CLEAR_INFORMEDNESS
        )
        figures = {ACCURACY: accuracy, F1: fmean(f1.values())}
        return Score(figures, self.labelled, baseline, is_chance, per_class, self._confusion)

    def _informedness(self) -> float:
        """Return the mean of each class's recall less its rate of false alarms. Any guess gets 0."""
        gains = []
        for name, count in self._labels.items():
            false_alarms = self._answers[name] - self._hits[name]
            if count < self.labelled:
                gains.append(self._hits[name] / count - false_alarms / (self.labelled - count))
        return fmean(gains) if gains else 0

    def _warn_of_unknown_ids(self) -> None:
        ids = self.card.class_list.ids
        unknown = [name for name in self._labels if name.isdecimal() and name not in self._columns]
        beyond = sorted(name for name in unknown if int(name) not in ids)
        if beyond:
            warn(ScoreWarning.IDS_BEYOND_THE_EXPORT, labels=some_of(beyond, 3), first=ids[0], last=ids[-1])

    def _label_names(self, sample: Sample) -> list[str]:
        """Return the classes of the whole record, and not of its boxes. A negative id is no class."""
        labels = sample.record_labels(fallback=self.card.class_list)
        return list(dict.fromkeys(self.match.label_name(label) for label in labels if (label.id or 0) >= 0))


def _has_several_labels(profile: Profile) -> bool:
    if profile.manifest:
        return profile.multi_label
    return any(len(Sample(payload, profile).record_labels()) > 1 for payload in profile.payloads)


def _cross_entropy(probability: float) -> float:
    """Return the loss of an answer that gives the true class this probability."""
    return abs(math.log(min(max(float(probability), _LEAST_PROBABILITY), 1)))


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
