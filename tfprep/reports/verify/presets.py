"""Finding the normalization that a model was trained with, when it scores badly with the export's."""

import random
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.sample import Sample
from tfprep.diagnostics import collecting, warn
from tfprep.diagnostics.reports import ScoreWarning
from tfprep.errors import DataError
from tfprep.images.geometry import plan_geometry
from tfprep.images.normalize import Normalization, Normalize
from tfprep.images.picture import Pixels
from tfprep.images.transform import apply_geometry
from tfprep.iterables import batched
from tfprep.models.exports import Session, answers_of, batch_size_of, filled
from tfprep.models.signature import PREDICT_RAW
from tfprep.progress import Progress
from tfprep.reports.verify.scores import Score, Scorer, Truth

_Case: TypeAlias = tuple[Pixels, Truth]

_RECORDS_TRIED = 128


class Reservoir:
    """Keeps a random few of the records that pass, to try the presets on."""

    def __init__(self) -> None:
        self.payloads: list[bytes] = []
        self._seen, self._random = 0, random.Random(0)

    def add(self, payloads: Sequence[bytes]) -> None:
        for payload in payloads:
            self._seen += 1
            if len(self.payloads) < _RECORDS_TRIED:
                self.payloads.append(payload)
            elif (slot := self._random.randrange(self._seen)) < _RECORDS_TRIED:
                self.payloads[slot] = payload


def warn_of_better_preset(
    session: Session, scorer: Scorer, payloads: Sequence[bytes], progress: Progress | None
) -> None:
    """Name the best preset on these records, if it is clearly better."""
    card, profile = scorer.card, scorer.profile
    recipe, own = card.record_recipe or card.recipe, card.normalization
    if recipe is None or own is None or card.features:
        return
    presets = {name: Normalization.from_options(name, None, None) for name in get_args(Normalize)}
    usable = {
        name: it for name, it in presets.items() if it and it != own and len(it.mean) <= recipe.channels
    }
    scores: dict[str, Score] = {}
    # This is advice, and the verdict stands without it. The trials' warnings would repeat the run's.
    with suppress(DataError), collecting():
        cases = []
        for sample in (Sample(payload, profile) for payload in payloads):
            pixels = sample.pixels()
            geometry = plan_geometry(recipe, pixels.shape[:2])
            cases.append((apply_geometry(pixels, recipe, geometry), Truth.of(sample, profile, geometry)))
        for done, (name, normalization) in enumerate({"": own, **usable}.items()):
            if progress:
                progress("trying other normalizations", done * len(cases), (1 + len(usable)) * len(cases))
            if score := _score_with(normalization, own, session, type(scorer)(card, profile), cases):
                scores[name] = score
    if (current := scores.pop("", None)) is None or not scores:
        return
    metric = current.metric
    sign = -1 if metric.is_error else 1
    name = max(scores, key=lambda name: np.nan_to_num(sign * scores[name].value, nan=-np.inf))
    if metric.clearly_beats(scores[name].value, current.value) and not scores[name].is_chance:
        warn(
            ScoreWarning.BETTER_NORMALIZATION,
            name=name,
            metric=metric.title,
            count=current.labelled,
            better=scores[name].value,
            value=current.value,
        )


def _score_with(
    wanted: Normalization, own: Normalization, session: Session, scorer: Scorer, cases: Sequence[_Case]
) -> Score | None:
    card, signature = scorer.card, session.signatures[PREDICT_RAW]
    for batch in batched(cases, batch_size_of(signature, card)):
        images = np.stack([pixels for pixels, _ in filled(batch, signature)])
        outputs = session.run_floats(images, _before(own, wanted.apply(images)))
        for (_, truth), answer in zip(batch, answers_of(outputs, card, len(batch)), strict=True):
            scorer.add(truth, answer)
    return scorer.score()


def _before(own: Normalization, values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the floats that the export's own arithmetic turns into these values."""
    return np.asarray((values * own.std + own.mean) * own.divisor, np.float32)
