"""What the writers take: samples from any origin, and a description of them all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfprep.errors import DataError
from tfprep.images.recipe import Size
from tfprep.schema.labels import Classes, Label, Skeleton
from tfprep.schema.objects import Objects


class ExtractedSample(NamedTuple):
    name: str
    """The image's file name or path. Any text will do, since it is made safe and unique."""
    image: bytes
    """An image file."""
    format: str
    """The file's format: `jpeg`, `png` and so on."""
    size: Size
    labels: Sequence[Label] = ()
    """The classes of the whole image, or else those of its objects."""
    mask: bytes | None = None
    """The semantic mask, as `encode_ids` gives it."""
    objects: Objects = Objects.empty()
    """In fractions. Their masks are run lengths, as `with_outlines` gives them."""
    source_id: bytes = b""
    columns: Mapping[str, Sequence[Any]] = {}
    """The values of its targets and other columns."""


@dataclass(frozen=True)
class SampleDescription:
    """What all the samples have. It decides the layout, and the flags that read it back."""

    classes: Classes = field(default_factory=Classes)
    """If it is empty, the writer makes the list from the samples' labels."""
    likely_names: Sequence[str] = ()
    """Without `classes`, some of the names that the samples will have."""
    has_labels: bool = False
    multi_label: bool = False
    annotations: frozenset[str] = frozenset()
    """The keys of what is drawn on the images: `boxes`, `masks`, `keypoints` or `mask`."""
    skeleton: Skeleton | None = None
    object_fields: Sequence[str] = ()
    """The fields of the objects to write, such as `difficult` or `score`."""
    targets: Sequence[str] = ()
    columns: Sequence[str] = ()
    """The other columns that have one value for each sample."""
    unplaced: Sequence[str] = ()
    """The features that no layout holds, such as those with several values."""
    source_ids: Mapping[str, int] = field(default_factory=dict)
    """The number that the first source gave each class, such as COCO's."""
    is_raw: bool = False
    is_grey: bool = False

    @property
    def class_names(self) -> Sequence[str]:
        return self.classes.names or self.likely_names

    @property
    def extras(self) -> list[str]:
        """The names of the columns and fields that a layout may leave out."""
        return [*self.targets, *self.columns, *self.unplaced, *self.object_fields]


class ClassIds:
    """Finds the id of a label, which may have come with only a name."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._by_name = dict(zip(classes.names, classes.ids, strict=True))

    def of(self, label: Label) -> int:
        if label.id is not None and self._classes.name(label.id) == label.name:  # Two may have one name.
            return label.id
        return number_of_class(label.name, self._by_name)


def number_of_class(name: str, numbers: Mapping[str, int]) -> int:
    if name not in numbers:
        raise DataError(
            f"A sample has the class {name!r}, which the data does not list. See `tfprep verify --images`."
        )
    return numbers[name]
