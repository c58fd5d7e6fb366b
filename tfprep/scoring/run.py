"""Running an export on a split: its score, whether its signatures agree, and its worst mistakes."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tfprep.dataset.profile import Profile, profile_of
from tfprep.dataset.resolve import Data, listed_records
from tfprep.dataset.sample import Sample
from tfprep.dataset.splits import same_split
from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import ScoreWarning
from tfprep.errors import DataError, some_of
from tfprep.images.recipe import Recipe
from tfprep.iterables import batched
from tfprep.models.card import Card, Task
from tfprep.models.exports import BoxUnitsCheck, Export, Session, answers_of, batch_size_of, filled
from tfprep.models.signature import EXAMPLES, PREDICT_EXAMPLES, RunError, Tensors
from tfprep.progress import Progress
from tfprep.records.reader import read_records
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

_COMPARED_RECORDS = 32
_MISTAKES_KEPT = 48
_HELD_OUT = ("val", "eval", "dev", "test", "holdout")
_SCORERS: Mapping[Task, type[Scorer]] = {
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
        profile = profile_of(data, _held_out_split(data) if options.split is None else options.split)
        profile.require_examples()
        _warn_of_data(card, profile)
        self._card, self._profile, self._keeps_verdicts = card, profile, keeps_verdicts
        self._scorer = None
        if card.task:
            match = ClassMatch(card.class_list, profile, by_id=options.match_ids)
            self._scorer = _SCORERS[card.task](card, profile, match)
        self._found = Evaluation(profile, options.gates, BoxUnitsCheck(card))

    def evaluate(self, export: Export, progress: Progress | None) -> Evaluation:
        """Run the whole split, and compare the signatures on its first records."""
        found, total = self._found, listed_records(self._profile.shards)
        comparison, drawn = SignatureComparison(self._card, self._profile), Reservoir()
        signature = export.signatures[PREDICT_EXAMPLES]
        if progress:
            progress("loading the model", 0, None)
        with export.load() as session:
            for batch in batched(self._payloads(), batch_size_of(signature, self._card)):
                sent = filled(batch, signature)
                outputs = self._answer(session, sent)
                if found.records < _COMPARED_RECORDS:
                    comparison.add(session, sent, outputs)
                    found.compared += len(batch)
                if self._scorer:
                    self._judge(self._scorer, batch, outputs)
                    drawn.add(batch)
                found.records += len(batch)
                if progress:
                    progress("running", found.records, total)
            if self._scorer:
                self._finish(self._scorer)
            if self._scorer and found.is_finite and found.shortfalls():
                found.better_preset = find_better_preset(session, self._scorer, drawn.payloads, progress)
        found.differences = comparison.furthest
        found.disagreeing = () if self._card.random else comparison.disagreeing()
        return found

    def _payloads(self) -> Iterator[bytes]:
        records = chain.from_iterable(read_records(shard.location) for shard in self._profile.shards)
        return (record.payload for record in records)

    def _answer(self, session: Session, examples: Sequence[bytes]) -> Tensors:
        try:
            return session.run(PREDICT_EXAMPLES, {EXAMPLES: np.array(examples, object)})
        except RunError as error:
            where = f"{self._profile.data.name}, from record {self._found.records:,} of {self._profile.split}"
            raise RunError(
                f"{where}: {str(error).removesuffix('.')}. An export reads the features of the records that "
                "it was made with. If these are the right records, export with them as --data."
            ) from error

    def _judge(self, scorer: Scorer, payloads: Sequence[bytes], outputs: Tensors) -> None:
        """Score the next batch of the run, and keep the worst answers in a heap."""
        found = self._found
        answers = answers_of(outputs, self._card, len(payloads))
        for number, (payload, answer) in enumerate(zip(payloads, answers, strict=True), found.records):
            try:
                truth = Truth.of(Sample(payload, self._profile), self._profile)
                verdict = scorer.add(truth, answer)
            except DataError as error:
                where = f"{self._profile.data.name}, record {number:,} of {found.split}"
                cure = "Check the records with `tfprep verify --images`."
                raise DataError(f"{where}: {error}. {cure}") from error
            found.not_finite += any(map(_has_nan, answer.outputs.values()))
            found.box_units.add(answer)
            if self._keeps_verdicts:
                found.verdicts.append(RecordVerdict(number, truth.sample.filename, verdict))
            if verdict.is_wrong:
                keep = heapq.heappush if len(found.mistakes) < _MISTAKES_KEPT else heapq.heappushpop
                keep(found.mistakes, Mistake(verdict.loss or 0, number, truth, answer))

    def _finish(self, scorer: Scorer) -> None:
        found = self._found
        found.score = score = scorer.score()
        found.mistakes.sort(reverse=True)
        if score is None:
            if self._card.task and not found.gates:
                warn(ScoreWarning.NOTHING_SCORED, split=found.split, needs=NEEDS[self._card.task])
        elif score.unscored and not found.gates:
            warn(ScoreWarning.TARGETS_UNSCORED, names=some_of(score.unscored))
        elif score.is_chance and found.gates and not any(found.faults()):
            warn(ScoreWarning.GATE_PASSES_CHANCE, comparison=found.comparison_with_chance(score))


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
    return "crop" if recipe.short_side and not recipe.squash else recipe.fit
