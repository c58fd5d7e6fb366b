"""The classes of a whole split: their shares, their colours, and whether they are stored in order."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from tfprep.batcher.order.splits import SPLIT_SEPARATOR
from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.dataset.sampling import SAMPLE, SURVEY, sample_payloads
from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import PreviewWarning
from tfprep.errors import DataError
from tfprep.reports.drawing.document import ClassShare
from tfprep.reports.drawing.tile import Palette
from tfprep.schema.labels import Label

_FEW_CLASSES = 12
_MOST_MASKS = 100
_SUSPICIOUS_RUN = 200  # A run of one class this long is not chance, unless there is no other class.


class SplitClasses:
    """A split's class counts: from the manifest, or else from the first records of some shards."""

    def __init__(self, profile: Profile, *, is_permuted: bool) -> None:
        """Warns if the records are stored in class order, unless `is_permuted` makes that harmless."""
        self._is_permuted = is_permuted
        self.estimated_from: int | None = None
        """How many records were counted, if the split may have more."""
        self._labels = profile.classes.by_name()
        self._counts: Counter[str] = Counter()
        manifest = profile.data.manifest if profile.data.datasets else None
        if manifest:
            for split in profile.split.split(SPLIT_SEPARATOR):
                self._counts.update(manifest.splits[split].class_counts)
        is_counted_and_shuffled = manifest and manifest.shuffled and self._counts
        if profile.has_labels and not is_counted_and_shuffled:
            self._sample_labels(profile)
        elif profile.counts_pixels and not self._counts:
            self._sample_masks(profile)
        labels = sorted(self._labels.values(), key=Label.order)
        self.palette = Palette([*profile.classes.names, *(label.name for label in labels)])

    def mix(self, labels: Mapping[Label, int]) -> tuple[ClassShare, ...]:
        """Compare a batch's classes with the split's. A few come in id order, and many commonest first."""
        counts: Counter[str] = Counter()
        for label, count in labels.items():
            if label.name:
                self._labels.setdefault(label.name, label)
                counts[label.name] += count
        names = sorted(counts | self._counts, key=lambda name: self._label(name).order())
        if len(names) > _FEW_CLASSES:
            names.sort(key=lambda name: -counts[name])
        batch_total = counts.total() or 1
        split_total = self._counts.total()
        shares = []
        for name in names:
            tag = self.palette.tag(self._label(name))
            split_share = self._counts[name] / split_total if split_total else None
            shares.append(ClassShare(tag, counts[name] / batch_total, split_share))
        return tuple(shares)

    def _label(self, name: str) -> Label:
        return self._labels.get(name, Label(None, name))

    def _sample_masks(self, profile: Profile) -> None:
        step = math.ceil(len(profile.payloads) / _MOST_MASKS)
        payloads = profile.payloads[::step]
        for payload in payloads:
            with suppress(DataError):
                for label, pixels in Sample(payload, profile).class_counts().items():
                    self._labels.setdefault(label.name, label)
                    self._counts[label.name] += pixels
        size = sum(map(len, profile.payloads))
        if step > 1 or not SAMPLE.covers(len(profile.shards), len(payloads), size):
            self.estimated_from = len(payloads)

    def _sample_labels(self, profile: Profile) -> None:
        stored = []
        size = 0
        for payload in sample_payloads(profile.shards, SURVEY):
            size += len(payload)
            with suppress(DataError):
                stored.append(Sample(payload, profile).labels())
        self._labels = {label.name: label for labels in stored for label in labels} | self._labels
        if not self._counts:
            self._counts.update(label.name for labels in stored for label in labels)
            if not SURVEY.covers(len(profile.shards), len(stored), size):
                self.estimated_from = len(stored)
        if not (profile.counts_boxes or self._is_permuted):
            names = [labels[0].name for labels in stored if len(labels) == 1]
            others = self.estimated_from is not None or len(self._counts) > 1
            _warn_of_class_order(profile.split, names, may_have_other_classes=others)


def _warn_of_class_order(split: str, names: Sequence[str], *, may_have_other_classes: bool) -> None:
    if in_class_order(names):
        warn(PreviewWarning.STORED_IN_CLASS_ORDER, split=split)
    elif may_have_other_classes and len(names) >= _SUSPICIOUS_RUN and len(set(names)) == 1:
        warn(PreviewWarning.STARTS_WITH_ONE_CLASS, count=len(names), split=split, name=names[0])


def in_class_order(names: Sequence[str]) -> bool:
    """Return whether each class is in one run, or the class changes far less often than after a shuffle."""
    counts = Counter(names)
    if not 2 <= len(counts) <= len(names) / 2:
        return False
    changes = sum(before != after for before, after in pairwise(names))
    if_shuffled = len(names) - sum(count * count for count in counts.values()) / len(names)
    return changes == len(counts) - 1 or changes < if_shuffled / 4
