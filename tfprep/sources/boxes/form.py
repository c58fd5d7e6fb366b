"""Decides the form of a source's boxes, such as xyxy or xywh."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from tfprep.box_formats import BoxFormat, from_corners, to_corners
from tfprep.dataset.losses import ALWAYS_ALLOWED
from tfprep.errors import DataError
from tfprep.sources.boxes.evidence import BoxEvidence
from tfprep.sources.entries import BoxForm
from tfprep.sources.figures import fit_inside

_PREFERRED: tuple[BoxFormat, ...] = "xywh", "xyxy", "cxcywh", "yxyx"
_LEAST_RATIO = 10
"""The assumed form must fail this many times as often as a form that replaces it."""
_FEW = 3
_MANY = 10


class _Test(NamedTuple):
    """One kind of evidence: for each form, the boxes that contradict it."""

    failures: dict[BoxFormat, int]
    total: int
    is_exact: bool
    """Whether one box can decide the form. Sizes cannot: a box over its image's edge may just be sloppy."""


def decide_form(form: BoxForm, evidence: BoxEvidence, where: str) -> BoxFormat:
    """Return the form that the evidence shows, or else the source's convention.

    Raises `DataError` where the evidence contradicts the source, or where neither decides.
    """
    numbers = from_corners(evidence.boxes, form.assumed)
    readings = {name: to_corners(numbers, name) for name in get_args(BoxFormat)}
    by_size = _by_size(readings, evidence)
    for test in _by_outlines(form), _by_areas(readings, evidence), by_size:
        if test.total and test.is_exact and not test.failures[form.assumed]:
            return form.assumed
        better = [name for name in _PREFERRED if _fits_better(test, name, form)]
        if better:
            return _one_of(better, form, evidence, where)
    fitting = [name for name in _PREFERRED if by_size.failures[name] <= by_size.failures[form.assumed]]
    follows_convention = form.has_convention and evidence.in_pixels
    if form.is_unstated and not follows_convention and len(fitting) > 1:
        # If every box is ordered as corners are, they probably are corners.
        likeliest = "xyxy" if "xyxy" in fitting and not form.has_convention else form.assumed
        raise _undecided(where, f"its boxes could be {' or '.join(fitting)}", likeliest)
    _refuse_strays(readings[form.assumed], evidence, form, where)
    return form.assumed


def _one_of(better: Sequence[BoxFormat], form: BoxForm, evidence: BoxEvidence, where: str) -> BoxFormat:
    allowed = [name for name in better if name in form.rivals]
    if not allowed:
        finding = f"its boxes should be {form.assumed}, and fit far better as {better[0]}"
        raise _undecided(where, finding, better[0])
    # Corners in pixels have x first. In fractions, TensorFlow's order is as common.
    if len(allowed) > 1 and (not evidence.in_pixels or set(allowed) != {"xyxy", "yxyx"}):
        raise _undecided(where, f"its boxes could be {' or '.join(allowed)}", allowed[0])
    return allowed[0]


def _fits_better(test: _Test, name: BoxFormat, form: BoxForm) -> bool:
    """Return whether a form clearly fits where the assumed one does not."""
    failures = test.failures[form.assumed]
    if not failures or _LEAST_RATIO * test.failures[name] > failures:
        return False
    if test.is_exact:
        return 2 * failures > test.total
    all_fail = failures == test.total and (form.is_unstated or failures > 1)
    return all_fail or failures >= _MANY or (failures >= _FEW and 5 * failures >= test.total)


def _by_outlines(form: BoxForm) -> _Test:
    pairs = np.array(form.outlined, np.float64).reshape(-1, 2, 4)
    numbers = pairs[:, 0]
    extents = to_corners(pairs[:, 1], "xyxy")
    slack = 2 + 0.1 * np.tile(extents[:, 2:] - extents[:, :2], 2)
    misses = {name: (abs(to_corners(numbers, name) - extents) > slack).any(axis=1) for name in _PREFERRED}
    return _exact_test(misses)


def _by_areas(readings: dict[BoxFormat, NDArray[np.float64]], evidence: BoxEvidence) -> _Test:
    """Compare each stated area with its box's. A mask's area fits no form, and so favours none."""
    is_stated = evidence.areas > 0
    misses = {}
    for name, boxes in readings.items():
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        is_sound = np.isclose(areas, evidence.areas, rtol=0.01) & fit_inside(boxes, evidence.sizes)
        misses[name] = ~is_sound[is_stated]
    return _exact_test(misses)


def _exact_test(misses: dict[BoxFormat, NDArray[np.bool_]]) -> _Test:
    failures = {name: int(is_miss.sum()) for name, is_miss in misses.items()}
    return _Test(failures, len(misses["xyxy"]), is_exact=True)


def _by_size(readings: dict[BoxFormat, NDArray[np.float64]], evidence: BoxEvidence) -> _Test:
    failures = {name: int((~fit_inside(boxes, evidence.sizes)).sum()) for name, boxes in readings.items()}
    return _Test(failures, len(evidence.boxes), is_exact=False)


def _refuse_strays(boxes: NDArray[np.float64], evidence: BoxEvidence, form: BoxForm, where: str) -> None:
    """Refuse boxes that miss their images in every form, as when only the images were resized."""
    strays = int((~fit_inside(boxes, evidence.sizes, slack=0.25)).sum())
    if strays > ALWAYS_ALLOWED and 2 * strays > len(boxes):
        raise DataError(
            f"{where}: {strays:,} of {len(boxes):,} boxes are empty or lie far outside their images. "
            f"If those were resized, convert the originals. To clip them, give --box-format {form.assumed}."
        )


def _undecided(where: str, finding: str, example: BoxFormat) -> DataError:
    return DataError(f"{where}: {finding}. Say how they are written, as in --box-format {example}.")
