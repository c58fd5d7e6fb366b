"""Opening an export of any format, sending it batches, and cutting its outputs into answers."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError, UsageError
from tfprep.images.id_maps import read_ids
from tfprep.models.card import Card
from tfprep.models.find import find_onnx, is_model
from tfprep.models.signature import MASK_BYTES, PREDICT_EXAMPLES, Signature, Tensors
from tfprep.parser.spec import object_column
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.kind import Annotation, Mark
from tfprep.schema.annotations.masks import SemanticMask
from tfprep.schema.labels import Label
from tfprep.schema.objects import SCORE, Objects
from tfprep.storage.location import Location

_T = TypeVar("_T")

CONFIDENT_SCORE = 0.5
"""The lowest score at which a box, or one of several labels, counts as an answer."""

_BATCH_SIZE = 32
_LOWEST_RELIABLE_SCORE = 0.1
"""A box with a lower score may lie anywhere, even in the padding."""
_ASSUMED_PIXEL = 0.02
"""The size of a pixel as a fraction of the image, if the recipe has no size."""


class Session(Protocol):
    """A loaded model. `open_export` gives one for an export of any format."""

    @property
    def signatures(self) -> Mapping[str, Signature]: ...

    def run(self, name: str, inputs: Tensors) -> Tensors:
        """Send one batch to the signature of this name. Raises `RunError` if the request fails."""

    def run_floats(self, images: NDArray[Any], floats: NDArray[Any]) -> Tensors:
        """Run `predict_raw`, but feed `floats` at the point where the export casts its pixels to floats.

        Values outside 0 to 255 can thus imitate another normalization. Raises `RunError` without such a cast.
        """


@dataclass(frozen=True)
class Export:
    location: Location
    """The version's directory, or an ONNX file with a name of its own."""
    card: Card
    signatures: Mapping[str, Signature]
    """The session's signatures. Their names, inputs and outputs mean the same in every format."""
    load: Callable[[], AbstractContextManager[Session]]
    """Only this imports the runtime, which may take seconds. It raises `RunError` if loading fails."""


def open_export(location: Location) -> Export:
    """Read a base's newest version, a version, or an ONNX file.

    Raises `DataError` if there is no model or it is damaged, and `UsageError` if tfprep did not export it.
    """
    file = find_onnx(location)
    if file:
        from tfprep.models.onnx import session as onnx_session
        from tfprep.models.onnx.model import read_onnx

        onnx = read_onnx(file)
        card = onnx.read_card()
        if card is None:
            raise _not_an_export(onnx.location)
        signatures = onnx_session.signatures_of(onnx, card)
        return Export(onnx.location, card, signatures, partial(onnx_session.open_session, onnx, card))

    if location.exists() and not is_model(location):
        raise DataError(f"{location}: this is no export. Give the directory that tfprep export wrote.")
    from tfprep.models.savedmodel.model import read_model
    from tfprep.models.savedmodel.session import open_session

    model = read_model(location)
    card = model.read_card()
    if card is None or PREDICT_EXAMPLES not in model.signatures:
        raise _not_an_export(model.location)
    return Export(model.location, card, model.signatures, partial(open_session, model))


def _not_an_export(location: Location) -> UsageError:
    return UsageError(
        f"{location} does not say how records become its inputs. Run tfprep export on it, and use that."
    )


@dataclass(frozen=True)
class Answer:
    outputs: Mapping[str, Any]
    """The export's outputs for one image, without the batch axis. A detector's are cut to its `count`."""
    card: Card

    def labels(self) -> list[Label]:
        """Return a classifier's classes, likeliest first, or the class of each of a detector's boxes."""
        return self.card.class_list.labels(self.outputs["class_ids"].tolist(), list(self.outputs["classes"]))

    def confident_labels(self, least: float = CONFIDENT_SCORE) -> list[Label]:
        """Return every class whose probability reaches `least`, likeliest first."""
        probabilities = self.outputs["probabilities"]
        classes = self.card.class_list
        columns = np.flatnonzero(probabilities >= np.float32(least))
        ranked = columns[np.argsort(-probabilities[columns], kind="stable")]
        return classes.labels((ranked + classes.first).tolist())

    def probability(self, label: Label) -> float:
        return float(self.outputs["probabilities"][(label.id or 0) - self.card.first_label])

    def objects(self) -> Objects:
        """Return a detector's boxes, with the field `SCORE`."""
        return Objects(self.outputs["boxes"], object_column(self.labels()), {SCORE: self.outputs["scores"]})

    def with_least_score(self, least: float) -> "Answer":
        """Return a detector's answer without the boxes that score less."""
        is_kept = self.outputs["scores"] >= np.float32(least)
        rows = {name: values[is_kept] for name, values in self.outputs.items() if name != "count"}
        return Answer({**rows, "count": is_kept.sum()}, self.card)

    def mask(self) -> Annotation:
        return read_ids(self.outputs[MASK_BYTES])

    def marks(self) -> Iterator[Mark]:
        """Yield the marks that draw the answer on its image."""
        if self.card.task == "segment":
            yield from SemanticMask.marks(self.mask(), self.card.class_list)
        elif self.card.task == "detect":
            objects = self.objects()
            yield from Boxes().marks(objects.take(objects.fields[SCORE] >= CONFIDENT_SCORE))

    def notes(self) -> list[str]:
        """Return what marks cannot show, as lines of a caption."""
        if self.card.task == "classify":
            labels = self.confident_labels() if self.card.multi_label else self.labels()[:1]
            if not labels:
                return ["no class"]
            return [f"{label.name}, {self.probability(label):.0%}" for label in labels]
        return [f"{name} {float(self.outputs[name]):.4g}" for name in self.card.targets]


class BoxUnitsCheck:
    """Notices a detector that was exported with the wrong units, by the best box of each image.

    Pixels read as fractions land outside the image. Fractions read as pixels fit within one pixel.
    """

    def __init__(self, card: Card) -> None:
        self._card = card
        self._images = self._beyond = self._tiny = 0

    def add(self, answer: Answer) -> None:
        if self._card.task != "detect" or answer.outputs["scores"].max(initial=0) < _LOWEST_RELIABLE_SCORE:
            return
        start, end = answer.outputs["boxes"][answer.outputs["scores"].argmax()].reshape(2, 2)
        size = self._card.recipe.size if self._card.recipe else None
        self._images += 1
        if start.max() >= 1:
            self._beyond += 1
        elif size:
            self._tiny += bool((end - start).max() <= 1 / min(size))
        else:
            self._tiny += bool(end.max() <= _ASSUMED_PIXEL)

    @property
    def fault(self) -> str | None:
        if 2 * self._beyond > self._images:
            finding, count, units = "lies wholly outside the image", self._beyond, "pixels"
        elif 2 * self._tiny > self._images:
            finding, count, units = "is within one pixel", self._tiny, "fractions"
        else:
            return None
        return (
            f"The best box {finding} in {count:,} of the {self._images:,} images that have one. "
            f"If the model answers in {units}, export it again with --box-units {units}."
        )


def answers_of(outputs: Tensors, card: Card, count: int, unbatched: Collection[str] = ()) -> list[Answer]:
    """Cut a batch's outputs into an answer for each of its first `count` images.

    An output that does not follow the batch goes whole into each answer.
    """
    arrays = {name: np.asarray(values) for name, values in outputs.items()}

    def row(name: str, values: NDArray[Any], at: int) -> Any:
        if name in unbatched or values.ndim == 0 or len(values) < count:
            return values
        if card.task == "detect" and values.ndim > 1:
            return values[at, : outputs["count"][at]]
        return values[at]

    answers = []
    for at in range(count):
        rows = {name: row(name, values, at) for name, values in arrays.items()}
        answers.append(Answer(rows, card))
    return answers


def batch_size_of(signature: Signature, card: Card) -> int:
    """Return how many images to send at once. Without a size in the recipe, images may not stack."""
    if signature.batch_size:
        return signature.batch_size
    return 1 if card.recipe and not card.recipe.size else _BATCH_SIZE


def filled(batch: Sequence[_T], signature: Signature) -> list[_T]:
    """Repeat a short batch's items to fill the signature's fixed batch size, if it has one."""
    return list(islice(cycle(batch), signature.batch_size or len(batch)))
