"""A source's usual labels, where `--label-column` chose others. A class list may be meant for them."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

from tfprep.text import is_natural_number

LabelPair: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]
"""A sample's chosen labels, and those that were passed over."""


class PassedLabels(NamedTuple):
    """A column or an array that was passed over."""

    name: str
    pairs: Collection[LabelPair]
    """The distinct pairs among the samples."""


def is_list_of_passed(class_names: Sequence[str], passed: Iterable[PassedLabels]) -> bool:
    """Return whether a list suits the passed labels at least as well as the chosen ones."""
    pairs = {pair for labels in passed for pair in labels.pairs}
    chosen_sets = {chosen for chosen, _ in pairs}
    passed_sets = {other for _, other in pairs}
    are_same_classes = len(pairs) == len(chosen_sets) == len(passed_sets)
    if not pairs or are_same_classes:
        return False
    chosen_labels = set(chain.from_iterable(chosen_sets))
    passed_labels = set(chain.from_iterable(passed_sets))
    if len(passed_labels) < len(chosen_labels) == len(class_names):
        return False
    ids = [int(label) for label in passed_labels if is_natural_number(label)]
    if ids:
        return max(ids) <= len(class_names)  # They may count from 1.
    return not passed_labels.isdisjoint(class_names)
