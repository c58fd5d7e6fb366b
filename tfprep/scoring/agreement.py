"""Whether all the signatures of an export give the same answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.profile import Profile
from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import ScoreRemark
from tfprep.errors import DataError
from tfprep.models.card import Card
from tfprep.models.exports import Session
from tfprep.models.record_format import RecordFormat
from tfprep.models.requests import all_feeds, example_feeds, feeds_by_signature
from tfprep.models.signature import PREDICT_RAW, Tensors, is_float
from tfprep.parser.spec import parse_specs

# `predict_raw` gets convert's pixels, which may be a level from the graph's, so outputs are only close.
_MOST_MEAN_DIFFERENCE = 0.02


class SignatureComparison:
    """Sends the same records to every signature, each in the form that it takes."""

    def __init__(self, card: Card, profile: Profile) -> None:
        self.furthest: dict[str, float] = {}
        self._means: dict[str, list[float]] = {}
        self._form = parse_specs(card.features), card.recipe, RecordFormat.of(profile)
        self._only_examples = False
        # Boxes and masks lie on the image that was sent, so pixels that the recipe has moved get other ones.
        is_moved = not (card.recipe and profile.image_shape and profile.image_shape[:2] == card.recipe.size)
        self._skips_raw = card.task in ("detect", "segment") and is_moved
        if card.cropped_records:
            self._leave_out("its images are cropped already")

    def add(self, session: Session, examples: Sequence[bytes], answers: Tensors) -> None:
        signatures = session.signatures
        feeds = example_feeds(examples)
        if not self._only_examples:
            try:
                feeds = all_feeds(examples, *self._form)
            except DataError as error:
                self._leave_out(str(error))
        if self._skips_raw:
            feeds.pop(PREDICT_RAW, None)
        for name, inputs in feeds_by_signature(feeds, signatures).items():
            gaps = _gaps(signatures[name].method, session.run(name, inputs), answers)
            self.furthest[name] = max(self.furthest.get(name, 0), float(gaps.max(initial=0)))
            self._means.setdefault(name, []).append(float(gaps.sum()) / max(1, gaps.size))

    def disagreeing(self) -> list[str]:
        return [name for name, means in self._means.items() if np.mean(means) > _MOST_MEAN_DIFFERENCE]

    def _leave_out(self, reason: str) -> None:
        self._only_examples = True
        warn(ScoreRemark.SIGNATURES_UNTRIED, reason=reason)


def _gaps(method: str, outputs: Tensors, answers: Tensors) -> NDArray[Any]:
    """Return how far each row of each output is from that of `predict_examples`, from 0 to 1."""
    if method == "regress":
        value = answers["probabilities"][:, -1] if "class_ids" in answers else next(iter(answers.values()))
        pairs = [(outputs["outputs"].ravel(), value.ravel())]
    else:
        # Near ties may rank either way, so a ranking is judged by its scores.
        numbers = [name for name, values in outputs.items() if is_float(values.dtype.name)]
        pairs = [(outputs[name], answers[name]) for name in numbers or outputs]
    return np.concatenate([_row_gaps(np.atleast_1d(found), np.atleast_1d(wanted)) for found, wanted in pairs])


def _row_gaps(found: NDArray[Any], wanted: NDArray[Any]) -> NDArray[Any]:
    if found.shape != wanted.shape:
        return np.ones(1)
    if is_float(found.dtype.name) or found.dtype.kind in "iu":
        found, wanted = (
            np.nan_to_num(values.astype(np.float32)).astype(np.float64) for values in (found, wanted)
        )
        gaps = np.abs(found - wanted) / max(1.0, float(np.abs(wanted).max(initial=0)))
    else:
        gaps = (found != wanted).astype(np.float64)
    return np.asarray(gaps.max(axis=tuple(range(1, gaps.ndim)), initial=0).clip(max=1))
