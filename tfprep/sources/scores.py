"""Checks `--min-score` against the scores that mark annotations as a model's predictions."""

import re

from tfprep.errors import DataError

NO_SCORE = -1
"""What tools write for an annotation that no model scored."""

_CONFIDENCE = re.compile("conf|prob|certainty|likelihood", re.IGNORECASE)


def is_named_as_confidence(name: str) -> bool:
    """Return whether a score's name says how sure a model is. A plain `score` may rate the picture."""
    return bool(_CONFIDENCE.search(name))


def are_percentages(highest_score: float) -> bool:
    """Return whether scores are out of 100. Logits and ratings out of 5 or 10 stay lower."""
    return highest_score > 10


def predictions_error(where: str, highest_score: float) -> DataError:
    return DataError(
        f"{where}: its annotations have scores, so they are a model's predictions. "
        f"Say which to keep as the truth, as in --min-score {_halfway(highest_score)}."
    )


def refuse_other_scale(where: str, min_score: float | None, highest_score: float) -> None:
    """Raise `DataError` if `--min-score` is a percentage and the scores are fractions, or the reverse."""
    if not min_score:
        return
    keeps_none = 0 < highest_score <= 1 < min_score
    keeps_all = min_score < 1 and are_percentages(highest_score)
    if keeps_none or keeps_all:
        raise DataError(
            f"{where}: its scores go up to {highest_score:g}, so --min-score {min_score:g} is on another "
            f"scale. Give it as the scores are written, as in --min-score {_halfway(highest_score)}."
        )


def _halfway(highest_score: float) -> float:
    return 50 if are_percentages(highest_score) else 0.5
