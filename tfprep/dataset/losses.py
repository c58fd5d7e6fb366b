"""The budget for losses, which convert and predict share: a few bad files are ordinary, and many are not."""

from typing import Literal, TypeAlias

OnBad: TypeAlias = Literal["auto", "skip", "fail"]

ALWAYS_ALLOWED = 5
ALLOWED_SHARE = 0.05
SKIP_ADVICE = "Mend or remove them, or go on without them with --on-bad skip."


def is_over_budget(lost: int, total: float) -> bool:
    """Return whether too many samples or boxes were lost. `total` includes the lost ones."""
    return lost > max(ALWAYS_ALLOWED, ALLOWED_SHARE * total)
