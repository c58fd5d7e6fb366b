"""The results of running an export on records, and the faults that they show."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfprep.dataset.profile import Profile
from tfprep.errors import counted, some_of
from tfprep.models.exports import Answer, BoxUnitsCheck
from tfprep.models.signature import PREDICT_EXAMPLES
from tfprep.scoring.metrics import ACCURACY, NEEDS, Metric
from tfprep.scoring.presets import BetterPreset
from tfprep.scoring.scorer import Score, Truth, Verdict

_CONFUSIONS_SHOWN = 5
_LIKELY_CAUSES = {
    "classify": "--normalize and the order of the classes",
    "detect": "--box-format, --box-units, --first-label and --normalize",
    "segment": "--normalize and the order of the classes",
    "regress": "--normalize and the order of the targets",
}


class Mistake(NamedTuple):
    loss: float
    number: int
    """The record's position in its split."""
    truth: Truth
    answer: Answer


class RecordVerdict(NamedTuple):
    number: int
    file: str
    verdict: Verdict


@dataclass
class Evaluation:
    profile: Profile
    gates: Mapping[Metric, float]
    box_units: BoxUnitsCheck
    records: int = 0
    score: Score | None = None
    """None if the export has no task, or if the records have nothing to score it against."""
    not_finite: int = 0
    """How many answers hold NaN. A classifier still names a class for them, so the score hides them."""
    mistakes: list[Mistake] = field(default_factory=list)
    """The worst few, from the worst."""
    verdicts: list[RecordVerdict] = field(default_factory=list)
    """One for each record, if they were asked for."""
    better_preset: BetterPreset | None = None
    compared: int = 0
    """How many records were sent to every signature."""
    differences: Mapping[str, float] = field(default_factory=dict)
    """Each signature's largest difference from `predict_examples`, as a share of the outputs' range."""
    disagreeing: Sequence[str] = ()

    @property
    def split(self) -> str:
        return self.profile.split

    @property
    def figures(self) -> Mapping[Metric, float]:
        return self.score.figures if self.score else {}

    @property
    def accuracy(self) -> float | None:
        return self.figures.get(ACCURACY)

    @property
    def labelled(self) -> int:
        return self.score.labelled if self.score else 0

    @property
    def correct(self) -> int:
        return round((self.accuracy or 0) * self.labelled)

    @property
    def is_finite(self) -> bool:
        return not self.not_finite and all(map(math.isfinite, self.figures.values()))

    @property
    def confusions(self) -> list[tuple[str, str, int]]:
        """The commonest few: the label, the class predicted instead, and how often."""
        counts = self.score.confusion.most_common() if self.score else ()
        wrong = [(label, given, count) for (label, given), count in counts if label != given]
        return wrong[:_CONFUSIONS_SHOWN]

    def shown_classes(self) -> dict[str, dict[str, str]]:
        """Return each class's figures as text, from the worst class."""
        if self.score is None:
            return {}
        sign = -1 if self.score.metric.is_error else 1
        figure = self.score.metric.per_class
        ranked = sorted(self.score.per_class.items(), key=lambda item: sign * (item[1][figure] or 0))
        return {name: _as_text(figures) for name, figures in ranked}

    def faults(self) -> Iterator[str]:
        if self.disagreeing:
            yield (
                f"{some_of(self.disagreeing)} and {PREDICT_EXAMPLES} disagree. "
                "Is the model random, as with dropout or augmentation left on?"
            )
        if self.box_units.fault:
            yield self.box_units.fault
        if not self.is_finite:
            yield "The model answers with numbers that are not finite. Check its training for NaN."
            return
        for metric in self.gates:
            if metric not in self.figures:
                yield f"{metric.flag} has nothing to judge in {self.split}. It needs {NEEDS[metric.task]}."
        if self.score is None:
            return
        if self.gates and self.score.unscored:
            names = some_of(self.score.unscored)
            yield f"The records of {self.split} have no {names}, so the gate cannot judge that. Give others."
        advice = f"If the model did better in training, check {_LIKELY_CAUSES[self.score.metric.task]}."
        for shortfall in self.shortfalls():
            yield f"{shortfall} {self.better_preset or advice}"

    def shortfalls(self) -> list[str]:
        """Return a sentence for each missed gate. Without gates, the score must beat one fixed answer."""
        score = self.score
        if score is None:
            return []
        if score.is_chance and not self.gates:
            return [self.comparison_with_chance(score)]
        missed = []
        for metric, gate in self.gates.items():
            value = score.figures.get(metric)
            if value is not None and not metric.passes(value, gate):
                side = "above" if metric.is_error else "below"
                missed.append(f"The {metric.title} on {self.split} is {value:.4f}, {side} {gate:g}.")
        return missed

    def comparison_with_chance(self, score: Score) -> str:
        degree = "no" if score.metric.passes(score.baseline, score.value) else "hardly"
        return (
            f"The model does {degree} better than always giving one answer: its {score.metric.title} on "
            f"{counted(score.labelled, 'record')} of {self.split} is {score.value:.4f}, "
            f"against {score.baseline:.4f}."
        )

    def to_json(self) -> dict[str, Any]:
        figures = {metric.key: value for metric, value in self.figures.items()}
        has_numbers = all(map(math.isfinite, figures.values()))
        per_class = self.score.per_class if self.score and has_numbers else {}
        most_confused = [
            {"label": label, "predicted": predicted, "count": count}
            for label, predicted, count in self.confusions
        ]
        return {
            "split": self.split,
            "records": self.records,
            "labelled": self.labelled,
            "correct": self.correct,
            **(figures if has_numbers else dict.fromkeys(figures)),
            "per_class": dict(per_class),
            "most_confused": most_confused,
            "agree": not self.disagreeing,
            "compared": self.compared,
            "differences": dict(self.differences),
        }


def _as_text(figures: Mapping[str, float | None]) -> dict[str, str]:
    return {key: _figure_text(value) for key, value in figures.items()}


def _figure_text(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
