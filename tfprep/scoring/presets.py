"""Finding the normalization that a model was trained with, when it scores badly with the export's."""

import math
import random
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.diagnostics import collecting
from tfprep.errors import DataError
from tfprep.images.geometry import plan_geometry
from tfprep.images.normalize import Normalization, Normalize
from tfprep.images.picture import Pixels
from tfprep.images.recipe import Recipe
from tfprep.images.transform import apply_geometry
from tfprep.iterables import batched
from tfprep.models.exports import Session, answers_of, batch_size_of, filled
from tfprep.models.signature import PREDICT_RAW
from tfprep.progress import Progress
from tfprep.scoring.scorer import Score, Scorer, Truth

_Case: TypeAlias = tuple[Pixels, Truth]
"""A record's pixels after the recipe, and its annotations on those pixels."""

_RECORDS_TRIED = 128
_EXPORTED = "exported"  # The name that the export's normalization has among the presets.


class Reservoir:
    """Keeps a random few of the records that pass, to try the presets on."""

    def __init__(self) -> None:
        self.payloads: list[bytes] = []
        self._seen = 0
        self._random = random.Random(0)

    def add(self, payloads: Sequence[bytes]) -> None:
        for payload in payloads:
            self._seen += 1
            if len(self.payloads) < _RECORDS_TRIED:
                self.payloads.append(payload)
                continue
            slot = self._random.randrange(self._seen)
            if slot < _RECORDS_TRIED:
                self.payloads[slot] = payload


class BetterPreset(NamedTuple):
    flags: str
    score: Score
    exported: Score
    """What the export's own normalization gets on the same records."""

    def __str__(self) -> str:
        return (
            f"With {self.flags}, the {self.score.metric.title} on {self.score.labelled:,} of "
            f"these records is {self.score.value:.4f}, not {self.exported.value:.4f}. Export it with that."
        )


def find_better_preset(
    session: Session, scorer: Scorer, payloads: Sequence[bytes], progress: Progress | None
) -> BetterPreset | None:
    """Return the best preset on these records, if it is clearly better."""
    card = scorer.card
    recipe = card.record_recipe or card.recipe
    exported = card.normalization
    if recipe is None or exported is None or card.features:
        return None
    tried = {_EXPORTED: exported}
    for name in get_args(Normalize):
        preset = Normalization.from_options(name, None, None)
        if preset and preset != exported and len(preset.mean) <= recipe.channels:
            tried[name] = preset
    scores: dict[str, Score] = {}
    # This is advice, and the verdict stands without it. The trials' warnings would repeat the run's.
    with suppress(DataError), collecting():
        cases = [_prepared(Sample(payload, scorer.profile), recipe, scorer.profile) for payload in payloads]
        for done, (name, normalization) in enumerate(tried.items()):
            if progress:
                progress("trying other normalizations", done * len(cases), len(tried) * len(cases))
            score = _score_with(normalization, exported, session, scorer.fresh(), cases)
            if score and math.isfinite(score.value):
                scores[name] = score
    current = scores.pop(_EXPORTED, None)
    if current is None or not scores:
        return None
    sign = -1 if current.metric.is_error else 1
    name = max(scores, key=lambda name: sign * scores[name].value)
    if scores[name].is_chance or not current.metric.clearly_beats(scores[name].value, current.value):
        return None
    flags = f"--normalize {name}"
    if exported.bgr and not tried[name].bgr:
        flags += " --channel-order rgb"
    return BetterPreset(flags, scores[name], current)


def _prepared(sample: Sample, recipe: Recipe, profile: Profile) -> _Case:
    pixels = sample.pixels()
    geometry = plan_geometry(recipe, pixels.shape[:2])
    return apply_geometry(pixels, recipe, geometry), Truth.of(sample, profile, geometry)


def _score_with(
    wanted: Normalization, exported: Normalization, session: Session, scorer: Scorer, cases: Sequence[_Case]
) -> Score | None:
    """Return the score that the model would get if it had been exported with `wanted`."""
    card = scorer.card
    signature = session.signatures[PREDICT_RAW]
    for batch in batched(cases, batch_size_of(signature, card)):
        images = np.stack([pixels for pixels, _ in filled(batch, signature)])
        outputs = session.run_floats(images, _denormalized(exported, wanted.apply(images)))
        for (_, truth), answer in zip(batch, answers_of(outputs, card, len(batch)), strict=True):
            scorer.add(truth, answer)
    return scorer.score()


def _denormalized(normalization: Normalization, values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the floats that `normalization` turns into these values."""
    return np.asarray((values * normalization.std + normalization.mean) * normalization.divisor, np.float32)
