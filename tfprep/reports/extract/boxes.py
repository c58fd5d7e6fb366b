"""What the layouts for boxes share."""

from collections.abc import Callable, Sequence

import numpy as np

from tfprep.errors import DataError
from tfprep.reports.extract.layout import AnnotationLayout
from tfprep.reports.extract.samples import ExtractedSample
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.keypoints import Keypoints
from tfprep.schema.annotations.masks import ObjectMasks
from tfprep.schema.labels import Label
from tfprep.sources.objects import UNNAMED_CLASS

_MOST_DECIMALS = 17


class BoxLayout(AnnotationLayout):
    kinds = (Boxes.key, ObjectMasks.key, Keypoints.key)
    first_label = 1

    def flags(self) -> Sequence[str]:
        flags = ["--format", self.format, "--schema", "detection"]
        if ObjectMasks.key in self.description.annotations:
            flags.append("--keep-masks")
        if Keypoints.key in self.description.annotations:
            flags.append("--keep-keypoints")
        return [*flags, *super().flags()]


def object_labels(sample: ExtractedSample) -> list[Label]:
    """Return the class of each object. Raises `DataError` if the sample has a class and no object."""
    if sample.labels and not len(sample.objects):
        raise DataError(
            f"{sample.name}: it has a class but no box, so its class would be lost. "
            "Read it with tfprep.batches."
        )
    return [label if label.name else Label(None, UNNAMED_CLASS) for label in sample.objects.labels]


def fewest_decimals(
    numbers: list[float], read: Callable[..., list[float]], stored: Sequence[float]
) -> list[float]:
    """Round numbers to the fewest decimals from which `read` gives the `stored` float32 values again.

    So a corner that was drawn at pixel 48 is written as 48, and converting it again changes no bit.
    """
    wanted = np.array(stored, np.float32).tolist()
    for decimals in range(_MOST_DECIMALS):
        rounded = [round(number, decimals) for number in numbers]
        if np.array(read(*rounded), np.float32).tolist() == wanted:
            return rounded
    return numbers
