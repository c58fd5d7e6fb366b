"""The classes of a whole split: their shares, their colours, and whether they are stored in order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from tfprep.batcher.order.splits import JOINER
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
_TELLING_RUN = 200  # So many records of one class are no chance, unless there is no other class.


class SplitClasses:
    """Counts come from the manifest, or else from the start of some of the shards."""

    def __init__(self, profile: Profile, *, is_permuted: bool) -> None:
        """The stored order is of no account to batches that are a true permutation."""
        self._is_permuted = is_permuted
        self.estimated_from: int | None = None
        """How many records were counted, if the split may have more."""
        self._labels = profile.classes.by_name()
        self._counts: Counter[str] = Counter()
        if manifest := profile.data.manifest if profile.data.datasets else None:
            for split in profile.split.split(JOINER):
                self._counts.update(manifest.splits[split].class_counts)
        if profile.has_labels and not (manifest and manifest.shuffled and self._counts):
            self._sample(profile)
        elif profile.counts_pixels and not self._counts:
            self._sample_masks(profile)
        found = sorted(self._labels.values(), key=Label.order)
        self.palette = Palette([*profile.classes.names, *(label.name for label in found)])

    def mix(self, labels: Mapping[Label, int]) -> tuple[ClassShare, ...]:
        """Compare a batch's classes with the split's. A few come in id order, and many commonest first."""
        counts: Counter[str] = Counter()
        for label in (label for label in labels if label.name):
            self._labels.setdefault(label.name, label)
            counts[label.name] += labels[label]
        names = sorted(counts | self._counts, key=lambda name: self._label(name).order())
        if len(names) > _FEW_CLASSES:
            names.sort(key=lambda name: -counts[name])
        in_batch, in_split = counts.total() or 1, self._counts.total()
        return tuple(
            ClassShare(
                self.palette.tag(self._label(name)),
                counts[name] / in_batch,
                self._counts[name] / in_split if in_split else None,
            )
            for name in names
        )

    def _label(self, name: str) -> Label:
        return self._labels.get(name, Label(None, name))

    def _sample_masks(self, profile: Profile) -> None:
        payloads = profile.payloads[:: -(-len(profile.payloads) // _MOST_MASKS)]
        for payload in payloads:
            with suppress(DataError):
                for label, pixels in Sample(payload, profile).class_counts().items():
                    self._labels.setdefault(label.name, label)
                    self._counts[label.name] += pixels
        if not SAMPLE.covers(len(profile.shards), len(payloads), sum(map(len, profile.payloads))) or (
            len(payloads) < len(profile.payloads)
        ):
            self.estimated_from = len(payloads)

    def _sample(self, profile: Profile) -> None:
        stored, size = [], 0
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
    elif may_have_other_classes and len(names) >= _TELLING_RUN and len(set(names)) == 1:
        warn(PreviewWarning.STARTS_WITH_ONE_CLASS, count=len(names), split=split, name=names[0])


def in_class_order(names: Sequence[str]) -> bool:
    """Whether each class is in one run, or the class changes far less often than in a shuffled order."""
    counts = Counter(names)
    if not 2 <= len(counts) <= len(names) / 2:
        return False
    changes = sum(before != after for before, after in pairwise(names))
    if_shuffled = len(names) - sum(count * count for count in counts.values()) / len(names)
    return changes == len(counts) - 1 or changes < if_shuffled / 4
