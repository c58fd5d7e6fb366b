"""Decides whether a class list is meant for the usual labels, where `--label-column` chose others."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from tfprep.sources.entries import Entries
from tfprep.text import is_natural_number


def is_list_of_passed(class_names: Sequence[str], batches: Iterable[Entries]) -> bool:
    """Return whether a list suits the labels that were passed over at least as well as the chosen ones."""
    pairs = set(chain.from_iterable(map(_label_pairs, batches)))
    chosen_sets = {chosen for chosen, _ in pairs}
    passed_sets = {passed for _, passed in pairs}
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


def _label_pairs(entries: Entries) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    """Yield each distinct pair of a sample's chosen labels and those that were passed over."""
    chosen = entries.labels
    passed = entries.passed_labels
    if passed is None:
        return
    for chosen_code, passed_code in set(zip(chosen.codes.tolist(), passed.codes.tolist(), strict=True)):
        yield chosen.sets[chosen_code], passed.sets[passed_code]
