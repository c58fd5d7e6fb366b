"""What the scorers of all tasks share: a record's truth, the verdict on its answer, and the final score."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from tfprep.dataset.profile import Profile
from tfprep.dataset.sample import Sample
from tfprep.images.geometry import Geometry
from tfprep.images.recipe import Size
from tfprep.models.card import Card
from tfprep.models.exports import Answer
from tfprep.schema.annotations.kind import Annotation
from tfprep.schema.annotations.moving import move_mask, objects_in_view
from tfprep.schema.objects import Objects
from tfprep.scoring.matching import ClassMatch
from tfprep.scoring.metrics import Metric

IGNORING_FIELDS = ("is_crowd", "difficult")
"""A box with one of these need not be found, and an answer that finds it is not counted."""

_LEAST_GAIN = 0.01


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
        objects = sample.objects(fields=IGNORING_FIELDS).only_boxes() if profile.objects else None
        mask = sample.mask()
        if geometry is None:
            return cls(sample, sample.size(), objects, mask)
        if objects is not None:
            objects = objects_in_view(objects, geometry)
        if mask is not None:
            mask = move_mask(mask, geometry)
        return cls(sample, geometry.canvas, objects, mask)


class Verdict(NamedTuple):
    """One record's label beside the export's answer, as values that JSON can hold."""

    label: object
    answer: object
    loss: float | None = None
    """Higher is worse. None where the record has nothing to judge by."""
    is_wrong: bool = False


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
    figures: Mapping[Metric, float]
    """The first is the task's main metric."""
    labelled: int
    """How many records count towards the figures."""
    baseline: float
    """The value that the best single answer would get, given for every record."""
    is_chance: bool
    """Whether the model does no better than that answer."""
    per_class: Mapping[str, Mapping[str, float | None]]
    """Figures for each class, or each target."""
    confusion: Confusion = field(default_factory=Confusion)
    unscored: Sequence[str] = ()
    """The export's targets that no record has."""

    @property
    def metric(self) -> Metric:
        return next(iter(self.figures))

    @property
    def value(self) -> float:
        return self.figures[self.metric]


def is_near_baseline(value: float, baseline: float, noise: float = 0) -> bool:
    """Return whether a figure from 0 to 1 gains less than `noise`, or less than 1% of the possible gain."""
    return value < min(1.0, baseline + max(_LEAST_GAIN * (1 - baseline), noise))


class Scorer(ABC):
    """Compares the answers of one task with records."""

    def __init__(self, card: Card, profile: Profile, match: ClassMatch) -> None:
        self.card = card
        self.profile = profile
        self.match = match
        self.labelled = 0
        self._confusion = Confusion()

    def fresh(self) -> Self:
        """Return a scorer of the same kind that has counted nothing."""
        return type(self)(self.card, self.profile, self.match)

    @abstractmethod
    def add(self, truth: Truth, answer: Answer) -> Verdict:
        """Count one record."""

    @abstractmethod
    def score(self) -> Score | None:
        """Return the result so far. None if no record had anything to judge by."""
