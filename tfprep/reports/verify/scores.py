"""How often an export is right, measured as each task's field measures it. Boxes are in `box_scores`."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import ClassVar, NamedTuple, Self

import numpy as np

from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import ScoreWarning
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.images.geometry import Geometry
from tfprep.images.recipe import Size
from tfprep.models.card import Card
from tfprep.models.exports import Answer
from tfprep.schema.annotations.kind import Annotation
from tfprep.schema.annotations.masks import IGNORE
from tfprep.schema.annotations.moving import move_mask, objects_in_view
from tfprep.schema.labels import Label
from tfprep.schema.objects import Objects

_UNSEEN = "(cropped away)"


class Metric(NamedTuple):
    """The figure that a task is judged by, and its gate."""

    key: str
    """Its name in JSON."""
    title: str
    per_class: str
    """The figure of each class by which the classes are ranked."""
    flag: str
    needs: str
    """What it takes to measure it."""
    is_error: bool = False
    """Whether less is better. Any other metric runs from 0 to 1."""

    def check_gate(self, gate: float) -> None:
        if not (0 <= gate < math.inf if self.is_error else 0 <= gate <= 1):
            wanted = (
                "0 or more, in the targets' units" if self.is_error else "a share from 0 to 1, such as 0.95"
            )
            raise UsageError(f"{self.flag} is {gate}. Give {wanted}.")

    def passes(self, value: float, gate: float) -> bool:
        return value <= gate if self.is_error else value >= gate

    def clearly_beats(self, value: float, other: float) -> bool:
        return value < 0.75 * other if self.is_error else value > other + 0.1


ACCURACY = Metric("accuracy", "accuracy", "recall", "--min-accuracy", "a classifier and labelled records")
MAP = Metric("map", "mAP", "ap", "--min-map", "an export with --task detect, and records with boxes")
MIOU = Metric(
    "miou", "mean IoU", "iou", "--min-miou", "an export with --task segment, and records with masks"
)
MAE = Metric(
    "mae", "mean absolute error", "mae", "--max-mae", "an export with --task regress, and its targets", True
)
METRICS = {metric.flag: metric for metric in (ACCURACY, MAP, MIOU, MAE)}


class Truth(NamedTuple):
    """A record, with its boxes or its mask on the image that the export was given."""

    sample: Sample
    size: Size = (0, 0)
    objects: Objects | None = None
    mask: Annotation | None = None

    @classmethod
    def of(cls, sample: Sample, profile: Profile, geometry: Geometry | None = None) -> Self:
        """`geometry` is what was done to the record's image before it was sent. Raises `DataError`."""
        if not (profile.annotation_keys and sample.image_info()):
            return cls(sample)
        objects = sample.objects(fields=["is_crowd"]).only_boxes() if profile.objects else None
        mask = sample.mask()
        if geometry is None:
            return cls(sample, sample.size(), objects, mask)
        if objects is not None:
            objects = objects_in_view(objects, geometry)
        if mask is not None:
            mask = move_mask(mask, geometry)
        return cls(sample, geometry.canvas, objects, mask)


class Confusion(Counter[tuple[str, str]]):
    """How often each label got each answer: in records, boxes or pixels."""

    def totals(self) -> tuple[Counter[str], Counter[str]]:
        """Return how often each name was the label, and how often the answer."""
        labels, answers = Counter[str](), Counter[str]()
        for (label, answer), count in self.items():
            labels[label] += count
            answers[answer] += count
        return labels, answers

    def wrong(self) -> int:
        return sum(count for (label, answer), count in self.items() if label != answer)


@dataclass(frozen=True)
class Score:
    metric: Metric
    value: float
    labelled: int
    """The records that count towards it."""
    baseline: float
    """The value that the best single answer would get, given for every record."""
    per_class: Mapping[str, Mapping[str, float | None]]
    """Figures for each class, or each target."""
    confusion: Confusion = field(default_factory=Confusion)

    @property
    def is_chance(self) -> bool:
        """Whether the value is no better than the baseline, give or take the luck of the sample."""
        if self.metric.is_error:
            return self.baseline > 0 and not self.value < self.baseline
        # Only an accuracy is a count of records that are right, whose deviation is known.
        luck = (self.baseline * (1 - self.baseline) / self.labelled) ** 0.5 if self.metric == ACCURACY else 0
        return self.value < min(1.0, self.baseline + max(0.01, luck))


class Scorer(ABC):
    """Compares answers with records. Classes are matched by name where the two share names, else by id."""

    metric: ClassVar[Metric]

    def __init__(self, card: Card, profile: Profile) -> None:
        self.card, self.profile = card, profile
        self.labelled = 0
        self._confusion = Confusion()
        stored = set(profile.classes.names or _sampled_names(profile))
        named = {label.name for label in card.class_list.by_name().values() if label.name != str(label.id)}
        self._by_name = bool(named & stored)
        strangers = sorted(name for name in stored - set(card.classes) if not name.isdecimal())
        if named and strangers:
            code = ScoreWarning.EXPORT_LACKS_CLASSES if self._by_name else ScoreWarning.CLASSES_COMPARED_BY_ID
            count = counted(len(strangers), "class", "classes")
            warn(code, count=count, data=profile.data.name, names=some_of(strangers, 3))

    def label_name(self, label: Label) -> str:
        """Return the name under which a record's label is counted."""
        return label.name if self._by_name or label.id is None else self._shared_name(label.id)

    def answer_name(self, number: int) -> str:
        """Return the name under which an id that the export gave is counted."""
        return (
            self.card.class_list.name(number) or str(number) if self._by_name else self._shared_name(number)
        )

    @abstractmethod
    def add(self, truth: Truth, answer: Answer) -> float:
        """Count one record, and return how bad its answer is. 0 is right, or nothing to judge by."""

    @abstractmethod
    def score(self) -> Score | None:
        """Return the result so far. None if no record had anything to judge by."""

    def _shared_name(self, number: int) -> str:
        return (self.profile.classes or self.card.class_list).name(number) or str(number)

    def _in_order(self, names: set[str]) -> list[str]:
        known = dict.fromkeys((*self.profile.classes.names, *self.card.classes))
        return [*(name for name in known if name in names), *sorted(names - known.keys())]


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _sampled_names(profile: Profile) -> Sequence[str]:
    """Return the class names that the first records spell out."""
    if not (profile.roles.label_text or profile.roles.box_texts):
        return ()
    return [label.name for payload in profile.payloads for label in Sample(payload, profile).labels()]


class ClassScorer(Scorer):
    """Where a record has several labels, any of them is right."""

    metric = ACCURACY

    def __init__(self, card: Card, profile: Profile) -> None:
        super().__init__(card, profile)
        self._labels: Counter[str] = Counter()

    def add(self, truth: Truth, answer: Answer) -> float:
        if not (names := self._names(truth)):
            return 0
        self.labelled += 1
        self._labels.update(names)
        given = self.answer_name(int(answer.outputs["class_ids"][0]))
        self._confusion[given if given in names else names[0], given] += 1
        return 0 if given in names else 1 + float(answer.outputs["scores"][0])

    def score(self) -> Score | None:
        if not self.labelled:
            return None
        own = self.card.class_list
        if own and (strangers := sorted(it for it in self._labels if it.isdecimal() and self._lacks(it))):
            warn(
                ScoreWarning.IDS_BEYOND_THE_EXPORT,
                labels=some_of(strangers, 3),
                first=own.ids[0],
                last=own.ids[-1],
            )
        _, answers = self._confusion.totals()
        per_class = {
            name: {
                "precision": _ratio(self._confusion[name, name], answers[name]),
                "recall": _ratio(self._confusion[name, name], self._labels[name]),
                "records": self._labels[name],
            }
            for name in self._in_order({*self._labels, *answers})
        }
        accuracy = sum(self._confusion[name, name] for name in answers) / self.labelled
        baseline = max(self._labels.values()) / self.labelled
        return Score(self.metric, accuracy, self.labelled, baseline, per_class, self._confusion)

    def _lacks(self, number: str) -> bool:
        return number not in self.card.classes and int(number) not in self.card.class_list.ids

    def _names(self, truth: Truth) -> list[str]:
        """Return the classes of the whole record, and not of its boxes. A negative id is no class."""
        labels = truth.sample.record_labels(fallback=self.card.class_list)
        return [self.label_name(label) for label in labels if (label.id or 0) >= 0]


class MaskScorer(Scorer):
    """Ignored pixels do not count. The mean is over the classes that occur in the masks or the answers."""

    metric = MIOU

    def add(self, truth: Truth, answer: Answer) -> float:
        mask = truth.mask
        if mask is None:
            return 0
        if (given := answer.mask()).shape != mask.shape:
            raise DataError("its mask is {}x{}, and the answer is {}x{}".format(*mask.shape, *given.shape))
        counts = np.bincount((mask.astype(np.int64) * (IGNORE + 1) + given)[mask != IGNORE])
        own = Confusion()
        for code in np.flatnonzero(counts).tolist():
            stored, answered = divmod(code, IGNORE + 1)
            [label] = self.profile.classes.labels([stored])
            name = _UNSEEN if answered == IGNORE else self.answer_name(answered)
            truth_name = self.label_name(label) if self.profile.classes else self.answer_name(stored)
            own[truth_name, name] += int(counts[code])
        self.labelled += bool(own)
        self._confusion += own
        return own.wrong() / max(1, own.total())

    def score(self) -> Score | None:
        if not self.labelled:
            return None
        stored, given = self._confusion.totals()
        if unseen := given.pop(_UNSEEN, 0):
            warn(ScoreWarning.PIXELS_CROPPED_AWAY, share=unseen / stored.total())
        ious = {
            name: (shared := self._confusion[name, name]) / (stored[name] + given[name] - shared)
            for name in self._in_order({*stored, *given})
        }
        per_class = {name: {"iou": iou, "pixels": stored[name]} for name, iou in ious.items()}
        baseline = max(stored.values()) / stored.total() / len(stored)
        return Score(self.metric, fmean(ious.values()), self.labelled, baseline, per_class, self._confusion)


class NumberScorer(Scorer):
    """Each target is read from the feature of its name, in anyone's records."""

    metric = MAE

    def __init__(self, card: Card, profile: Profile) -> None:
        super().__init__(card, profile)
        self._pairs: dict[str, list[tuple[float, float]]] = {name: [] for name in card.targets}

    def add(self, truth: Truth, answer: Answer) -> float:
        errors = []
        for name, pairs in self._pairs.items():
            stored = truth.sample.number(name)
            if math.isfinite(stored):
                pairs.append((stored, float(answer.outputs[name])))
                errors.append(np.nan_to_num(abs(pairs[-1][1] - stored), nan=np.inf))
        self.labelled += bool(errors)
        return float(max(errors, default=0))

    def score(self) -> Score | None:
        columns = {name: np.array(pairs).T for name, pairs in self._pairs.items() if pairs}
        if not columns:
            return None
        if absent := self._pairs.keys() - columns.keys():
            warn(ScoreWarning.TARGETS_UNSCORED, names=some_of(sorted(absent)))
        errors = {name: float(np.abs(given - stored).mean()) for name, (stored, given) in columns.items()}
        baseline = fmean(np.abs(stored - np.median(stored)).mean() for stored, _ in columns.values())
        per_target = {
            name: {"mae": error, "records": columns[name].shape[1]} for name, error in errors.items()
        }
        return Score(self.metric, fmean(errors.values()), self.labelled, baseline, per_target)
