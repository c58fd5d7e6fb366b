"""`predict --save`: the images with their answers, as files that a labelling tool and convert can read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.errors import DataError, UsageError
from tfprep.images.decode import probe
from tfprep.models.card import Card
from tfprep.models.exports import CONFIDENT_SCORE, Answer
from tfprep.models.signature import MASK_BYTES
from tfprep.parser.spec import object_column
from tfprep.reports.extract import ExtractFormat
from tfprep.reports.extract.samples import ExtractedSample, SampleDescription
from tfprep.reports.extract.writer import Extraction, write_samples
from tfprep.reports.predict.inputs import InputImage
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.masks import SemanticMask
from tfprep.schema.labels import Classes, Label
from tfprep.schema.objects import SCORE, Objects
from tfprep.storage.location import PathArg

_ANNOTATIONS_BY_TASK: dict[str | None, list[str]] = {"detect": [Boxes.key], "segment": [SemanticMask.key]}


@dataclass(frozen=True)
class AnswerSaver:
    card: Card
    out: PathArg
    format: ExtractFormat | None
    min_score: float | None
    """Boxes and classes that score less are left out. A single-label image is left out with its class."""

    def __post_init__(self) -> None:
        if self.card.task is None or self.card.recipe is None:
            raise UsageError(
                "--save needs an export that answers images with classes, boxes, masks or targets. "
                "Export the model with --task."
            )

    def write(self, answers: Iterable[tuple[InputImage, Answer]]) -> Extraction:
        """Write a new directory. A failure leaves no file behind."""
        description = self._description()
        saved = write_samples(self._samples(answers, description.classes), description, self.out, self.format)
        if SCORE not in description.object_fields:
            return saved
        return replace(saved, convert_command=f"{saved.convert_command} --min-score {self._least_score:g}")

    @property
    def _least_score(self) -> float:
        if self.min_score is not None:
            return self.min_score
        return CONFIDENT_SCORE if self.card.task == "detect" or self.card.multi_label else 0

    def _description(self) -> SampleDescription:
        card = self.card
        # Ultralytics cannot read a label file whose lines have a sixth number.
        has_scores = card.task == "detect" and self.format != "yolo"
        return SampleDescription(
            classes=_with_distinct_names(card.class_list),
            has_labels=card.task in ("classify", "detect"),
            multi_label=card.multi_label,
            annotations=frozenset(_ANNOTATIONS_BY_TASK.get(card.task, ())),
            object_fields=[SCORE] if has_scores else [],
            targets=card.targets,
            is_grey=card.recipe is not None and card.recipe.channels == 1,
        )

    def _samples(
        self, answers: Iterable[tuple[InputImage, Answer]], classes: Classes
    ) -> Iterator[tuple[str, ExtractedSample]]:
        is_empty = True
        for image, answer in answers:
            sample = self._sample(image, answer, classes)
            if sample is not None:
                is_empty = False
                yield DEFAULT_SPLIT, sample
        if is_empty:
            raise DataError(
                f"No image has a class that scores {self._least_score:g} or more, so none was saved. "
                "Lower --min-score."
            )

    def _sample(self, image: InputImage, answer: Answer, classes: Classes) -> ExtractedSample | None:
        """Return an image with its answer, or None if its one class scores too little."""
        info = probe(image.file)
        assert info is not None  # The export has just decoded it.
        sample = ExtractedSample(image.name, image.file, info.format, (info.height, info.width))
        if self.card.task == "segment":
            return sample._replace(mask=answer.outputs[MASK_BYTES])
        if self.card.task == "regress":
            columns = {name: [float(answer.outputs[name])] for name in self.card.targets}
            return sample._replace(columns=columns)
        if self.card.task == "detect":
            objects = self._objects(answer, classes)
            return sample._replace(labels=objects.labels.tolist(), objects=objects)
        if self.card.multi_label:
            return sample._replace(labels=_named(answer.confident_labels(self._least_score), classes))
        if answer.outputs["scores"][0] >= np.float32(self._least_score):
            return sample._replace(labels=_named(answer.labels()[:1], classes))
        return None

    def _objects(self, answer: Answer, classes: Classes) -> Objects:
        objects = answer.with_least_score(self._least_score).objects()
        # A box that lay in the padding has been clipped to a line.
        has_area = np.all(objects.boxes[:, 2:] > objects.boxes[:, :2], axis=1)
        objects = objects.take(np.flatnonzero(has_area))
        scores = objects.fields[SCORE].astype(str).astype(np.float64)  # So that 0.7 is not 0.699999988.
        return Objects(objects.boxes, object_column(_named(objects.labels, classes)), {SCORE: scores})


def _named(labels: Iterable[Label], classes: Classes) -> list[Label]:
    return classes.labels([label.id or 0 for label in labels])


def _with_distinct_names(classes: Classes) -> Classes:
    """Add its id to each name that repeats, as DETR's `N/A` does. A dataset needs distinct names."""
    names: dict[str, None] = {}
    for number, name in zip(classes.ids, classes.names, strict=True):
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return Classes(tuple(names), classes.first)
