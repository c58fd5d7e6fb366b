"""An export on real records: how it scores, whether its signatures agree, and its worst mistakes."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tfprep.dataset.profile import Profile, profile_of
from tfprep.dataset.resolve import Data
from tfprep.dataset.sample import Sample
from tfprep.dataset.splits import same_split
from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import PredictWarning, ScoreWarning
from tfprep.errors import DataError, counted, some_of
from tfprep.images.recipe import Recipe
from tfprep.iterables import batched
from tfprep.models.card import Card, Task
from tfprep.models.exports import Answer, BoxUnitsCheck, Export, Session, answers_of, batch_size_of, filled
from tfprep.models.signature import EXAMPLES, PREDICT_EXAMPLES, RunError, Tensors
from tfprep.progress import Progress
from tfprep.records.reader import read_records
from tfprep.reports.scan import listed_records
from tfprep.reports.verify.agreement import SignatureComparison
from tfprep.reports.verify.box_scores import BoxScorer
from tfprep.reports.verify.presets import Reservoir, warn_of_better_preset
from tfprep.reports.verify.scores import (
    ACCURACY,
    MAP,
    METRICS,
    ClassScorer,
    MaskScorer,
    NumberScorer,
    Score,
    Scorer,
    Truth,
)

_COMPARED_RECORDS = 512
_CONFUSIONS_SHOWN = 5
_MISTAKES_KEPT = 48
_HELD_OUT = ("val", "eval", "dev", "test")
_SCORERS: Mapping[Task, type[Scorer]] = {
    "classify": ClassScorer,
    "detect": BoxScorer,
    "segment": MaskScorer,
    "regress": NumberScorer,
}


class Mistake(NamedTuple):
    badness: float
    number: int
    """Of the record in its split."""
    truth: Truth
    answer: Answer


@dataclass
class Evaluation:
    profile: Profile
    records: int = 0
    score: Score | None = None
    """None where the export has no task, or the records nothing to judge it by."""
    not_finite: int = 0
    """How many answers hold NaN. A classifier's still name a class, so the score does not show them."""
    box_units: BoxUnitsCheck = field(default_factory=BoxUnitsCheck)
    mistakes: list[Mistake] = field(default_factory=list)
    """The worst first."""
    compared: int = 0
    """On how many records every signature was run."""
    differences: Mapping[str, float] = field(default_factory=dict)
    """For each signature, its furthest from `predict_examples`, as a share of the outputs' range."""
    disagreeing: Sequence[str] = ()

    @property
    def split(self) -> str:
        return self.profile.split

    @property
    def accuracy(self) -> float | None:
        return self.score.value if self.score and self.score.metric == ACCURACY else None

    @property
    def labelled(self) -> int:
        return self.score.labelled if self.score else 0

    @property
    def correct(self) -> int:
        return round((self.accuracy or 0) * self.labelled)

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
        sign, figure = -1 if self.score.metric.is_error else 1, self.score.metric.per_class
        ranked = sorted(self.score.per_class.items(), key=lambda item: sign * (item[1][figure] or 0))
        return {name: {key: _shown(value) for key, value in figures.items()} for name, figures in ranked}

    def faults(self, gates: Mapping[str, float]) -> Iterator[str]:
        if self.disagreeing:
            yield (
                f"{some_of(self.disagreeing)} and {PREDICT_EXAMPLES} disagree. "
                "Is the model random, as with dropout or augmentation left on?"
            )
        if self.box_units.fails:
            words = PredictWarning.BOXES_BEYOND_THE_IMAGE.value
            yield words.format(beyond=self.box_units.beyond, images=self.box_units.images)
        if self.not_finite or (self.score and not math.isfinite(self.score.value)):
            yield "The model answers with numbers that are not finite. Check its training for NaN."
            return
        for flag, gate in gates.items():
            metric = METRICS[flag]
            if self.score is None or self.score.metric != metric:
                yield f"{flag} has nothing to judge. It needs {metric.needs}."
            elif not metric.passes(self.score.value, gate):
                side, outputs = ("above", "targets") if metric.is_error else ("below", "classes")
                flags = "--box-format, --box-units, --normalize" if metric == MAP else "--normalize"
                yield (
                    f"The {metric.title} is {self.score.value:.4f}, {side} {gate:g}. "
                    f"If the model did better in training, check {flags} and the order of the {outputs}."
                )

    def to_json(self) -> dict[str, Any]:
        is_finite = self.score is not None and math.isfinite(self.score.value)
        return {
            "split": self.split,
            "records": self.records,
            "labelled": self.labelled,
            "correct": self.correct,
            **({self.score.metric.key: self.score.value if is_finite else None} if self.score else {}),
            "per_class": dict(self.score.per_class) if self.score and is_finite else {},
            "most_confused": [{"label": a, "predicted": b, "count": n} for a, b, n in self.confusions],
            "agree": not self.disagreeing,
            "compared": self.compared,
            "differences": dict(self.differences),
        }


def evaluate(
    export: Export, data: Data, split: str | None, gates: Mapping[str, float], progress: Progress | None
) -> Evaluation:
    """Run the whole split, and compare the signatures on its first records.

    The export is loaded only once the data has proved usable, since a runtime takes seconds to start.
    """
    data.require_same_classes()
    profile, card = profile_of(data, split), export.card
    profile.require_examples()
    _warn_of_data(card, profile, chose_split=split is not None)
    run = Evaluation(profile)
    scorer = _SCORERS[card.task](card, profile) if card.task else None
    comparison, drawn = SignatureComparison(card, profile), Reservoir()
    signature, total = export.signatures[PREDICT_EXAMPLES], listed_records(profile.shards)
    if progress:
        progress("loading the model", 0, None)
    with export.load() as session:
        records = chain.from_iterable(read_records(shard.location) for shard in profile.shards)
        for batch in batched((record.payload for record in records), batch_size_of(signature, card)):
            where = f"{data.name}, from record {run.records:,} of {profile.split}"
            outputs = _run(session, sent := filled(batch, signature), where)
            if run.records < _COMPARED_RECORDS:
                comparison.add(session, sent, outputs)
                run.compared += len(batch)
            if scorer:
                _mark(run, scorer, batch, outputs)
                drawn.add(batch)
            run.records += len(batch)
            if progress:
                progress("running", run.records, total)
        if scorer:
            run.score = score = scorer.score()
            gate = gates.get(scorer.metric.flag)
            if not score and not gates:
                warn(ScoreWarning.NOTHING_SCORED, needs=scorer.metric.needs)
            if score and score.is_chance and not run.not_finite:
                _warn_of_chance(score)
            if score and (
                score.is_chance or (gate is not None and not score.metric.passes(score.value, gate))
            ):
                warn_of_better_preset(session, scorer, drawn.payloads, progress)
    run.mistakes.sort(reverse=True)
    run.differences, run.disagreeing = comparison.furthest, comparison.disagreeing()
    return run


def _mark(run: Evaluation, scorer: Scorer, payloads: Sequence[bytes], outputs: Tensors) -> None:
    """Score the next batch of the run, and keep the worst answers in a heap."""
    answers = answers_of(outputs, scorer.card, len(payloads))
    for number, (payload, answer) in enumerate(zip(payloads, answers, strict=True), run.records):
        try:
            truth = Truth.of(Sample(payload, run.profile), run.profile)
            badness = scorer.add(truth, answer)
        except DataError as error:
            where = f"{run.profile.data.name}, record {number:,} of {run.split}"
            raise DataError(f"{where}: {error}. Check the records with `tfprep verify --images`.") from error
        run.not_finite += any(map(_has_nan, answer.outputs.values()))
        run.box_units.add(answer)
        if badness:
            keep = heapq.heappush if len(run.mistakes) < _MISTAKES_KEPT else heapq.heappushpop
            keep(run.mistakes, Mistake(badness, number, truth, answer))


def _run(session: Session, examples: Sequence[bytes], where: str) -> Tensors:
    try:
        return session.run(PREDICT_EXAMPLES, {EXAMPLES: np.array(examples, object)})
    except RunError as error:
        raise RunError(
            f"{where}: {str(error).removesuffix('.')}. An export reads the features of the records that it "
            "was made with. If these are the right records, export with them as --data."
        ) from error


def _has_nan(values: Any) -> bool:
    return np.asarray(values).dtype.kind == "f" and bool(np.isnan(values).any())


def _warn_of_chance(score: Score) -> None:
    is_better = not score.metric.passes(score.baseline, score.value)
    warn(
        ScoreWarning.DETECTS_AT_CHANCE if score.metric == MAP else ScoreWarning.SCORES_AT_CHANCE,
        little="hardly" if is_better else "no",
        metric=score.metric.title,
        count=counted(score.labelled, "record"),
        value=score.value,
        baseline=score.baseline,
    )


def _warn_of_data(card: Card, profile: Profile, *, chose_split: bool) -> None:
    held_out = [it for it in profile.data.splits if any(same_split(it, kind) for kind in _HELD_OUT)]
    if held_out and same_split(profile.split, "train") and not chose_split:
        warn(ScoreWarning.SCORED_ON_TRAIN, split=profile.split, held_out=held_out[0])
    if card.model and not card.task and (task := _task_of(profile)):
        warn(ScoreWarning.EXPORT_HAS_NO_TASK, task=task)
    stored, served = _fit_of(profile.manifest.recipe if profile.manifest else None), _fit_of(card.recipe)
    if card.task and stored and served and stored != served:
        warn(ScoreWarning.STORED_WITH_OTHER_FIT, stored=stored, served=served)


def _task_of(profile: Profile) -> Task | None:
    """Return the task that the records could score."""
    stored: dict[Task, object] = {
        "detect": profile.objects,
        "segment": profile.mask,
        "regress": profile.targets,
        "classify": profile.roles.label,
    }
    return next((task for task, features in stored.items() if features), None)


def _fit_of(recipe: Recipe | None) -> str | None:
    """Return how a recipe brings images of other shapes to its size, or None if it has no size."""
    if recipe is None or recipe.size is None:
        return None
    return "crop" if recipe.short_side else recipe.fit


def _shown(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
