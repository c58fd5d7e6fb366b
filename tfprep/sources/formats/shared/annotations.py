"""What an annotation says of an image in any format, and what the dataset leaves out of it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfprep.dataset.report import Note
from tfprep.errors import counted, some_of
from tfprep.images.recipe import Size
from tfprep.sources.model import REGION_LABELS, Indices, Items, Labels, Part
from tfprep.sources.options import SourceOptions
from tfprep.sources.stated_box import Box

BAD_ANNOTATION = "annotation cannot be read"
NO_IMAGE = "annotation without an image"
NO_SIZE = (0, 0)

_UNSET = ("", "0", "false", "no", "none", "__undefined__", "unspecified")
_LONGEST_SIDE = 2**31 - 1
_LARGEST_FLOAT32 = 3.4e38


class AnnotationError(ValueError):
    """An image's annotation is malformed. The image is rejected, or its objects would pass for background."""


class Annotated(NamedTuple):
    """What an annotation says of one image."""

    boxes: tuple[Box, ...] = ()
    size: Size = NO_SIZE
    """The height and width of the image that it was drawn on."""
    origin: str = ""
    """Where it is written, for a message."""
    tags: tuple[str, ...] = ()
    """The labels of the whole image."""


class Omissions:
    """Counts what the dataset leaves out of the annotations, and gives one warning for each kind."""

    def __init__(self, options: SourceOptions) -> None:
        self.keeps_outlines = options.keep_masks or bool(options.wants_masks)
        self.keeps_keypoints = options.keep_keypoints
        self._attributes: set[str] = set()
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, sentence: str, noun: str, count: int = 1) -> None:
        """Count a case of `sentence`, in which `{}` stands for the number of `noun`s."""
        self._counts[sentence, noun] += count

    def add_attribute(self, name: str, value: object) -> None:
        """Note an attribute that a box has no field for, unless it has a tool's default value."""
        if str(value).strip().lower() not in _UNSET:
            self._attributes.add(name)

    def wants_outline(self) -> bool:
        """Return whether to keep an outline that was found, and count it if not."""
        if not self.keeps_outlines:
            self.add("only the box is stored of {} with an outline. --keep-masks keeps the shape.", "object")
        return self.keeps_outlines

    def wants_keypoints(self) -> bool:
        """Return whether to keep an object's keypoints, and count it if not."""
        if not self.keeps_keypoints:
            self.add("the keypoints of {} are left out. --keep-keypoints keeps them.", "object")
        return self.keeps_keypoints

    def warnings(self, where: str) -> Iterator[str]:
        for (sentence, noun), count in self._counts.items():
            if count:
                yield f"{where}: {sentence.replace('{}', counted(count, noun))}"
        if self._attributes:
            yield f"{where}: these attributes of objects are not stored: {some_of(sorted(self._attributes))}."


def coordinate(value: object, name: str) -> float:
    """Return a number that can be stored, from a number or from text with a decimal point or comma."""
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) <= _LARGEST_FLOAT32:
        raise AnnotationError(
            f"{name} is {'missing' if value in (None, '') else repr(value)[:40]}, not a number"
        )
    return number


def is_set(value: object) -> bool:
    """Return whether a flag is on, however a tool spells that."""
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def stated_size(height: object, width: object) -> Size:
    """Return the size that an annotation gives its image. Tools that do not know it write 0 or nothing."""
    try:
        size = round(coordinate(height, "height")), round(coordinate(width, "width"))
    except AnnotationError:
        return NO_SIZE
    return size if all(0 < side <= _LONGEST_SIDE for side in size) else NO_SIZE


def annotated_part(
    split: str | None, items: Items, annotated: Sequence[Annotated], ids: Indices | None = None
) -> Part:
    """Build a part of images from the annotation of each."""

    def names(image: Annotated) -> tuple[str, ...]:
        return tuple(
            sorted({it.label for it in image.boxes if not (it.outline and it.label in REGION_LABELS)})
        )

    labels, sizes = Labels.collect((names(it), it.origin) for it in annotated), [it.size for it in annotated]
    drawn_sizes = np.array(sizes, np.int32) if any(map(any, sizes)) else None
    return Part(split, items, labels, [it.boxes for it in annotated], ids, drawn_sizes=drawn_sizes)


def background_warnings(where: str, count: int, lacking: str) -> list[str]:
    """Warn of images that are kept with no boxes. `lacking` is what they have none of."""
    kept = f"{where}: {counted(count, 'image')} without {lacking} kept, as showing no objects."
    return [kept] if count else []


def bad_annotation(image: str, file: str, error: Exception) -> Note:
    """Reject an image for what is wrong with its annotation in `file`."""
    return Note(image, "rejected", BAD_ANNOTATION, f"{file}: {error}")
