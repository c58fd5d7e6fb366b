"""The figures that an export is judged by, and the gates that the user sets on them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tfprep.errors import UsageError, require_share
from tfprep.models.card import ModelTask


class Metric(NamedTuple):
    key: str
    """Its name in JSON."""
    title: str
    task: ModelTask
    per_class: str
    """The figure of each class by which the classes are ranked."""
    flag: str = ""
    """The flag that sets its gate, if it has one."""
    is_error: bool = False
    """Whether less is better. Any other metric runs from 0 to 1."""

    def check_gate(self, gate: float) -> None:
        if not self.is_error:
            require_share(self.flag, gate)
        elif not 0 <= gate < math.inf:
            raise UsageError(f"{self.flag} is {gate}. Give 0 or more, in the targets' units.")

    def passes(self, value: float, gate: float) -> bool:
        return value <= gate if self.is_error else value >= gate

    def clearly_beats(self, value: float, other: float) -> bool:
        return value < 0.75 * other if self.is_error else value > other + 0.1


ACCURACY = Metric("accuracy", "accuracy", "classify", "recall", "--min-accuracy")
F1 = Metric("f1", "F1", "classify", "f1", "--min-f1")
MAP = Metric("map", "mAP", "detect", "ap", "--min-map")
AP50 = Metric("ap50", "AP50", "detect", "ap50")
MIOU = Metric("miou", "mean IoU", "segment", "iou", "--min-miou")
MAE = Metric("mae", "mean absolute error", "regress", "mae", "--max-mae", is_error=True)

NEEDS: Mapping[ModelTask, str] = {
    "classify": "a classifier and labelled records",
    "detect": "a detector and records with boxes",
    "segment": "a segmenter and records with masks",
    "regress": "a regressor and records with its targets",
}
"""What it takes to measure the figures of each task."""


@dataclass(frozen=True)
class ScoringOptions:
    split: str | None = None
    gates: Mapping[Metric, float] = field(default_factory=dict)
    match_ids: bool = False
    """Whether classes are matched by id, although their names differ."""

    def __post_init__(self) -> None:
        for metric, gate in self.gates.items():
            metric.check_gate(gate)

    def given_flags(self) -> list[str]:
        flags = [metric.flag for metric in self.gates]
        if self.split is not None:
            flags.append("--split")
        if self.match_ids:
            flags.append("--match-ids")
        return flags


def gates_of(
    min_accuracy: float | None,
    min_f1: float | None,
    min_map: float | None,
    min_miou: float | None,
    max_mae: float | None,
) -> dict[Metric, float]:
    """Return the gates that were given."""
    gates = {ACCURACY: min_accuracy, F1: min_f1, MAP: min_map, MIOU: min_miou, MAE: max_mae}
    return {metric: gate for metric, gate in gates.items() if gate is not None}
