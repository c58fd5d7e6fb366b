"""Running an export on a split: its score, whether its signatures agree, and its worst mistakes."""

import heapq
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfprep.dataset.profile import Profile
from tfprep.dataset.profiling import profile_of
from tfprep.dataset.resolve import Data, listed_records
from tfprep.dataset.sample import Sample
from tfprep.dataset.sampling import all_payloads
from tfprep.dataset.splits import same_split
from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import ScoreWarning
from tfprep.errors import DataError, some_of
from tfprep.images.recipe import Recipe
from tfprep.iterables import batched
from tfprep.models.card import Card, ModelTask
from tfprep.models.exports import BoxUnitsCheck, Export, Session, answers_of, batch_size_of, filled
from tfprep.models.signature import EXAMPLES, PREDICT_EXAMPLES, RunError, Tensors
from tfprep.progress import Progress
from tfprep.scoring.agreement import SignatureComparison
from tfprep.scoring.boxes import BoxScorer
from tfprep.scoring.classes import ClassScorer
from tfprep.scoring.evaluation import Evaluation, Mistake, RecordVerdict
from tfprep.scoring.masks import MaskScorer
from tfprep.scoring.matching import ClassMatch
from tfprep.scoring.metrics import NEEDS, ScoringOptions
from tfprep.scoring.presets import Reservoir, find_better_preset
from tfprep.scoring.scorer import Scorer, Truth
from tfprep.scoring.targets import TargetScorer
from tfprep.sources.splits.stored import in_stated_splits

_COMPARED_RECORDS = 32
_MISTAKES_KEPT = 48
_HELD_OUT = ("val", "eval", "dev", "test", "holdout")
_SCORERS: Mapping[ModelTask, type[Scorer]] = {
    "classify": ClassScorer,
    "detect": BoxScorer,
    "segment": MaskScorer,
    "regress": TargetScorer,
}


class ScoringRun:
    """One run of an export on one split.

    Making it checks the data against the card. It loads no runtime, which may take seconds.
    """

    def __init__(
        self, card: Card, data: Data, options: ScoringOptions, *, keeps_verdicts: bool = False
    ) -> None:
        data.require_same_classes()
        data = in_stated_splits(data)
        profile = profile_of(data, _held_out_split(data) if options.split is None else options.split)
        profile.require_examples()
        _warn_of_data(card, profile)
        self._card = card
        self._profile = profile
        self._keeps_verdicts = keeps_verdicts
        self._chose_split = options.split is None and len(data.splits) > 1
        self._scorer = None
        if card.task:
            match = ClassMatch(card.class_list, profile, by_id=options.match_ids)
            self._scorer = _SCORERS[card.task](card, profile, match)
        self._evaluation = Evaluation(profile, options.gates, BoxUnitsCheck(card))

    def evaluate(self, export: Export, progress: Progress | None) -> Evaluation:
        """Run the whole split, and compare the signatures on its first records."""
        evaluation = self._evaluation
        total = listed_records(self._profile.shards)
        comparison = SignatureComparison(self._card, self._profile)
        reservoir = Reservoir()
        signature = export.signatures[PREDICT_EXAMPLES]
        if progress:
            progress("loading the model", 0, None)
        with export.load() as session:
            for batch in batched(all_payloads(self._profile.shards), batch_size_of(signature, self._card)):
                sent = filled(batch, signature)
                outputs = self._answer(session, sent)
                if evaluation.records < _COMPARED_RECORDS:
                    comparison.add(session, sent, outputs)
                    evaluation.compared += len(batch)
                if self._scorer:
                    self._judge(self._scorer, batch, outputs)
                    reservoir.add(batch)
                evaluation.records += len(batch)
                if progress:
                    progress("running", evaluation.records, total)
            if self._scorer:
                self._finish(self._scorer)
                if evaluation.is_finite and evaluation.shortfalls():
                    evaluation.better_preset = find_better_preset(
                        session, self._scorer, reservoir.payloads, progress
                    )
        evaluation.differences = comparison.largest_differences
        evaluation.disagreeing = () if self._card.random else comparison.disagreeing()
        return evaluation

    def _answer(self, session: Session, examples: Sequence[bytes]) -> Tensors:
        try:
            return session.run(PREDICT_EXAMPLES, {EXAMPLES: np.array(examples, object)})
        except RunError as error:
            first = self._evaluation.records
            where = f"{self._profile.data.name}, from record {first:,} of {self._profile.split}"
            raise RunError(
                f"{where}: {str(error).removesuffix('.')}. An export reads the features of the records that "
                "it was made with. If these are the right records, export with them as --data."
            ) from error

    def _judge(self, scorer: Scorer, payloads: Sequence[bytes], outputs: Tensors) -> None:
        """Score the next batch of the run, and keep the worst answers in a heap."""
        evaluation = self._evaluation
        answers = answers_of(outputs, self._card, len(payloads))
        for number, (payload, answer) in enumerate(zip(payloads, answers, strict=True), evaluation.records):
            try:
                truth = Truth.of(Sample(payload, self._profile), self._profile)
                verdict = scorer.add(truth, answer)
            except DataError as error:
                where = f"{self._profile.data.name}, record {number:,} of {evaluation.split}"
                cure = "Check the records with `tfprep verify --images`."
                raise DataError(f"{where}: {error}. {cure}") from error
            evaluation.not_finite += any(map(_has_nan, answer.outputs.values()))
            evaluation.box_units.add(answer)
            if self._keeps_verdicts:
                evaluation.verdicts.append(RecordVerdict(number, truth.sample.filename, verdict))
            if verdict.is_wrong:
                mistake = Mistake(verdict.loss or 0, number, truth, answer)
                if len(evaluation.mistakes) < _MISTAKES_KEPT:
                    heapq.heappush(evaluation.mistakes, mistake)
                else:
                    heapq.heappushpop(evaluation.mistakes, mistake)

    def _finish(self, scorer: Scorer) -> None:
        evaluation = self._evaluation
        evaluation.score = score = scorer.score()
        evaluation.mistakes.sort(reverse=True)
        if score is None:
            if self._card.task and not evaluation.gates:
                self._report_nothing_scored(NEEDS[self._card.task])
        elif score.unscored and not evaluation.gates:
            warn(ScoreWarning.TARGETS_UNSCORED, names=some_of(score.unscored))
        elif score.is_chance and evaluation.gates and not any(evaluation.faults()):
            warn(ScoreWarning.GATE_PASSES_CHANCE, comparison=evaluation.comparison_with_chance(score))

    def _report_nothing_scored(self, needs: str) -> None:
        """Stop if the split was our own choice, since another may hold the labels that fail the model."""
        data = self._profile.data
        split = self._profile.split
        if self._chose_split:
            others = [name for name in data.splits if name != split]
            raise DataError(
                f"{data.name} has nothing to score in {split}. That needs {needs}. "
                f"Choose another split with --split: {some_of(others, 12)}."
            )
        warn(ScoreWarning.NOTHING_SCORED, split=split, needs=needs)


def _held_out_split(data: Data) -> str:
    """Return `val`, else `test`, else the only split."""
    for kind in _HELD_OUT:
        for split in data.splits:
            if same_split(split, kind):
                return split
    if len(data.splits) > 1:
        raise DataError(
            f"{data.name} has no val or test split to score. "
            f"Choose one with --split: {some_of(data.splits, 12)}."
        )
    return next(iter(data.splits))


def _has_nan(values: Any) -> bool:
    return np.asarray(values).dtype.kind == "f" and bool(np.isnan(values).any())


def _warn_of_data(card: Card, profile: Profile) -> None:
    task = _task_of(profile)
    if card.model and task and not card.task:
        warn(ScoreWarning.EXPORT_HAS_NO_TASK, task=task)
    stored = _fit_of(profile.manifest.recipe) if profile.manifest else None
    served = _fit_of(card.recipe)
    if card.task and stored and served and stored != served:
        warn(ScoreWarning.STORED_WITH_OTHER_FIT, stored=stored, served=served)


def _task_of(profile: Profile) -> ModelTask | None:
    """Return the task that the records could score."""
    if profile.objects:
        return "detect"
    if profile.mask:
        return "segment"
    if profile.targets:
        return "regress"
    return "classify" if profile.roles.label else None


def _fit_of(recipe: Recipe | None) -> str | None:
    """Return how a recipe brings images of other shapes to its size, or None if it has no size."""
    if recipe is None or recipe.size is None:
        return None
    return "crop" if recipe.short_side and not recipe.squash else recipe.fit
