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

# Outputs are only close, because `predict_raw` gets convert's pixels, which may be a level off the graph's.
_MOST_MEAN_DIFFERENCE = 0.02


class SignatureComparison:
    """Sends the same records to every signature, each in the form that it takes."""

    def __init__(self, card: Card, profile: Profile) -> None:
        self.largest_differences: dict[str, float] = {}
        self._means: dict[str, list[float]] = {}
        self._specs = parse_specs(card.features)
        self._recipe = card.recipe
        self._record_format = RecordFormat.of(profile)
        self._only_examples = False
        # Boxes and masks are relative to the image that was sent, so they differ once the recipe resizes it.
        is_moved = not (card.recipe and profile.image_shape and profile.image_shape[:2] == card.recipe.size)
        self._skips_raw = card.task in ("detect", "segment") and is_moved
        if card.cropped_records:
            self._send_only_examples("its images are cropped already")

    def add(self, session: Session, examples: Sequence[bytes], answers: Tensors) -> None:
        """Compare each signature's outputs with `answers`, which `predict_examples` gave."""
        signatures = session.signatures
        feeds = example_feeds(examples)
        if not self._only_examples:
            try:
                feeds = all_feeds(examples, self._specs, self._recipe, self._record_format)
            except DataError as error:
                self._send_only_examples(str(error))
        if self._skips_raw:
            feeds.pop(PREDICT_RAW, None)
        for name, inputs in feeds_by_signature(feeds, signatures).items():
            gaps = _gaps(signatures[name].method, session.run(name, inputs), answers)
            largest = float(gaps.max(initial=0))
            self.largest_differences[name] = max(self.largest_differences.get(name, 0), largest)
            self._means.setdefault(name, []).append(float(gaps.sum()) / max(1, gaps.size))

    def disagreeing(self) -> list[str]:
        return [name for name, means in self._means.items() if np.mean(means) > _MOST_MEAN_DIFFERENCE]

    def _send_only_examples(self, reason: str) -> None:
        self._only_examples = True
        warn(ScoreRemark.SIGNATURES_UNTRIED, reason=reason)


def _gaps(method: str, outputs: Tensors, answers: Tensors) -> NDArray[Any]:
    """Return how far each row of each output is from that of `predict_examples`, from 0 to 1."""
    if method == "regress":
        value = answers["probabilities"][:, -1] if "class_ids" in answers else next(iter(answers.values()))
        pairs = [(outputs["outputs"].ravel(), value.ravel())]
    else:
        # Near ties may rank either way, so a ranking is judged by its scores.
        floats = [name for name, values in outputs.items() if is_float(values.dtype.name)]
        pairs = [(outputs[name], answers[name]) for name in floats or outputs]
    return np.concatenate(
        [_row_gaps(np.atleast_1d(actual), np.atleast_1d(expected)) for actual, expected in pairs]
    )


def _row_gaps(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[Any]:
    if actual.shape != expected.shape:
        return np.ones(1)
    if is_float(actual.dtype.name) or actual.dtype.kind in "iu":
        actual, expected = _finite_floats(actual), _finite_floats(expected)
        gaps = np.abs(actual - expected) / max(1.0, float(np.abs(expected).max(initial=0)))
    else:
        gaps = (actual != expected).astype(np.float64)
    return np.asarray(gaps.max(axis=tuple(range(1, gaps.ndim)), initial=0).clip(max=1))


def _finite_floats(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return finite float32 values as float64, in which their differences cannot overflow."""
    return np.asarray(np.nan_to_num(values.astype(np.float32)), np.float64)
