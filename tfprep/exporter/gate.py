"""The accuracy gate: a version must reach the given scores before it is published."""

from typing import TYPE_CHECKING

from tfprep.errors import DataError, UsageError
from tfprep.models.card import Card
from tfprep.progress import Progress
from tfprep.scoring.metrics import NEEDS, ScoringOptions
from tfprep.storage.location import Location

if TYPE_CHECKING:
    from tfprep.dataset.resolve import Data
    from tfprep.scoring.evaluation import Evaluation


class Gate:
    """Scores a version as `verify --data` would. The constructor raises if there is nothing to score."""

    def __init__(self, card: Card, data: "Data", options: ScoringOptions, progress: Progress | None) -> None:
        from tfprep.scoring.run import ScoringRun

        for metric in options.gates:
            if metric.task != card.task:
                task = f"its task is {card.task}" if card.task else "it keeps the model's own outputs"
                raise UsageError(
                    f"{metric.flag} needs {NEEDS[metric.task]}, and {task}. Give another gate, or --task."
                )
        self._run = ScoringRun(card, data, options)
        self._progress = progress
        self.evaluation: Evaluation | None = None

    def check(self, version: Location) -> None:
        """Raises `DataError` unless the version passes."""
        from tfprep.models.exports import open_export

        self.evaluation = self._run.evaluate(open_export(version), self._progress)
        faults = list(self.evaluation.faults())
        if faults:
            raise DataError(" ".join(["The export failed its gate, and was not published.", *faults]))


def check_gate_options(options: ScoringOptions, *, has_data: bool) -> None:
    if options.gates and not has_data:
        raise UsageError(f"{options.given_flags()[0]} needs records to score the model on. Add --data.")
    if options.split is not None and not options.gates:
        raise UsageError("--split names the records that a gate scores. Add a gate, such as --min-accuracy.")
