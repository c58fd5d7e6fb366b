"""What every format is read into: columns of references and labels, with no pixels in them.

A plan holds millions of samples, so there is no Python object for each.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.report import Note
from tfprep.images.recipe import Recipe
from tfprep.schema.labels import Classes, Skeleton
from tfprep.schema.table import RecordSchema

if TYPE_CHECKING:  # Every worker process imports this module, and few need these.
    from tfprep.dataset.manifest import Manifest
    from tfprep.dataset.resolve import ShardFile
    from tfprep.images.mask_files import MaskLegend
    from tfprep.schema.objects import Objects
    from tfprep.sources.objects import ObjectLists
    from tfprep.sources.options import ExtraType
    from tfprep.storage.strings import Strings

Indices: TypeAlias = NDArray[np.int64]
_Column = TypeVar("_Column", bound="NDArray[Any] | Items | Labels | ObjectLists | Strings | None")

NO_MASK = "image without a mask"
NO_TARGET = "row without a target"


def take_rows(column: _Column, indices: Indices) -> _Column:
    """Return these rows of a column, or None if the column is absent."""
    if column is None:
        return cast(_Column, None)
    if isinstance(column, np.ndarray):
        return cast(_Column, column[indices])
    return cast(_Column, column.take(indices))


class Items(ABC):
    """Where the bytes of some samples are. Picklable, and readable from any process or working directory."""

    @property
    @abstractmethod
    def sizes(self) -> NDArray[np.int64]:
        """The number of bytes that `read` gives for each item."""

    def __len__(self) -> int:
        return len(self.sizes)

    @abstractmethod
    def take(self, indices: Indices) -> Self:
        """Return these items, in this order. The result's pickled size depends only on `indices`."""

    @abstractmethod
    def names(self) -> list[str]:
        """Return each item's path relative to the source, with `#row` if its file holds many."""

    @abstractmethod
    def identity(self) -> bytes:
        """Return bytes that change when an item's name or content does, without reading the items.

        They are the same in every run for an unchanged source, wherever it was unpacked.
        """

    @abstractmethod
    def read(self) -> Iterator[bytes | OSError]:
        """Yield each item's bytes, or the error for that one item. A storage failure is raised."""


class ImageFiles(Items):
    """Items that are encoded images, or at least claim to be."""


class PixelRows(Items):
    """Items that are rows of an array of images."""

    shape: tuple[int, int, int]
    """Height, width and channels (1 or 3) of each image."""

    @abstractmethod
    def read_block(self) -> NDArray[np.uint8]:
        """Return all the images as one contiguous [N, height, width, channels] array."""

    def read(self) -> Iterator[bytes | OSError]:
        return (row.tobytes() for row in self.read_block())


class Payloads(Items):
    """Items that are the payloads of existing records, which are copied rather than encoded."""


@dataclass(frozen=True)
class Labels:
    """Each sample's class names, as a code into the distinct sets of them. An unlabelled sample has `()`."""

    sets: Sequence[tuple[str, ...]]
    origins: Sequence[str]
    """For each set, where it first occurs, such as `labels.csv: row 12`."""
    codes: NDArray[np.int32]

    @classmethod
    def collect(cls, labelled: Iterable[tuple[tuple[str, ...], str]]) -> Self:
        """Build the labels from each sample's (class names, origin)."""
        seen: dict[tuple[str, ...], tuple[int, str]] = {}
        codes = np.fromiter(
            (seen.setdefault(names, (len(seen), origin))[0] for names, origin in labelled), np.int32
        )
        return cls(list(seen), [origin for _, origin in seen.values()], codes)

    @classmethod
    def absent(cls, count: int) -> Self:
        return cls([()], [""], np.zeros(count, np.int32))

    def names(self) -> set[str]:
        return {name for names in self.sets for name in names}

    def take(self, indices: Indices) -> Self:
        used, codes = np.unique(self.codes[indices], return_inverse=True)
        sets = [self.sets[code] for code in used]
        origins = [self.origins[code] for code in used]
        return type(self)(sets, origins, codes.astype(np.int32))


@dataclass(frozen=True)
class MaskNames:
    """The classes of semantic masks, from a class list or a label map."""

    names: tuple[str, ...]
    """In id order."""
    colours: Mapping[tuple[int, int, int], int]
    """The id of each colour, in a label map."""
    origin: str = field(compare=False)
    values: Mapping[int, int | None] = field(default_factory=dict)
    """The class id of each pixel value, or None for "ignore". Empty unless the list covers every value."""
    states_ids: bool = field(default=False, compare=False)
    """Whether its lines give their ids, so that it cannot count from 1 or lack the background unseen."""
    has_rivals: bool = field(default=False, compare=False)
    """Whether other masks follow another list. `--classes` cannot then replace this one."""

    @property
    def is_plain(self) -> bool:
        """Whether it has only names in id order, and no colours or values."""
        return not (self.colours or self.values)


class IdList(NamedTuple):
    """The names of class ids, from a file near the labels."""

    names: tuple[str, ...]
    origin: str
    is_from_0: bool
    """Whether its ids surely count from 0. Bare names may also be those of the ids from 1."""
    path: str = ""
    """What to give `--ignore` to pass over it."""
    may_be_unrelated: bool = False
    """Whether it only lies beside a file that was given, or beside arrays, as in a folder of downloads."""
    suits_other_labels: bool = False
    """Whether it suits the usual labels at least as well as those that `--label-column` chose."""


@dataclass(frozen=True)
class Origin:
    """The directory that some records are copied from, with its metadata."""

    name: str
    manifest: Manifest | None
    classes: Classes
    label: str | None
    """The feature that holds the ids of `classes`."""
    shard: ShardFile

    @property
    def schema(self) -> RecordSchema | None:
        return self.manifest.record_schema if self.manifest else None


@dataclass(frozen=True)
class RecordFacts:
    """Dataset-level facts about records that are converted again."""

    first_id: int
    """The id of the source's first class in the old records."""
    multi_label: bool
    is_grey: bool
    """Whether every record states that its image has one channel."""
    first_label: int = 0
    """The id of the first class in the new records, unless the user chooses another."""
    recipe: Recipe | None = None
    """The recipe from the original images to the new records, if convert made the old ones."""


@dataclass(frozen=True, kw_only=True)
class SampleColumns:
    """What a source says of some samples, apart from their images."""

    file: str = ""
    """The path of the file that describes the samples, if one does."""
    labels: Labels
    """With objects: the distinct names of each sample's objects."""
    objects: ObjectLists | None = None
    drawn_sizes: NDArray[np.int32] | None = None
    """[N, 2]: the image height and width that each annotation states, or zeros where it states none."""
    masks: Items | None = None
    """For each sample, the file of its semantic mask."""
    ids: Indices | None = None
    """The source's own image numbers, where it has them."""
    extras: Mapping[str, Sequence[str | int | float]] = field(default_factory=dict)
    groups: Sequence[str] | None = None
    """Each sample's value in the `--group` column."""

    def __len__(self) -> int:
        return len(self.labels.codes)

    def take(self, indices: Indices) -> Self:
        extras = {name: [values[index] for index in indices] for name, values in self.extras.items()}
        groups = None if self.groups is None else [self.groups[index] for index in indices]
        return replace(
            self,
            labels=self.labels.take(indices),
            objects=take_rows(self.objects, indices),
            drawn_sizes=take_rows(self.drawn_sizes, indices),
            masks=take_rows(self.masks, indices),
            ids=take_rows(self.ids, indices),
            extras=extras,
            groups=groups,
        )


@dataclass(frozen=True)
class Part(SampleColumns):
    """Samples of one kind, in the source's order. A split is one or more parts."""

    split: str | None
    """In lower case. None where the source has no splits."""
    items: Items
    origin: Origin | None = None
    """Set for payloads. `take` leaves it out, since only merging needs it."""
    id_list: IdList | None = None
    mask_lists: Sequence[MaskNames] = ()
    """The list of the classes in these masks, or all the source's lists if none is in their folders."""
    mask_legend: MaskLegend | None = None
    """Set once the masks have been read, and the samples labelled by them."""

    @property
    def folder(self) -> str:
        """The folder of the file that describes or holds the samples."""
        path = self.file or self.items.take(np.zeros(1, np.int64)).names()[0]
        return path.rpartition("/")[0]

    def take(self, indices: Indices) -> Self:
        return replace(super().take(indices), items=self.items.take(indices), origin=None)


@dataclass(frozen=True)
class Source:
    """All that convert was given, from one SOURCE argument or several."""

    format: str
    parts: Sequence[Part]
    classes: Sequence[str] = ()
    """Classes that the source declares, used or not. In id order if `numbered`."""
    numbered: bool = False
    """Whether the labels are the ids themselves, in decimal, rather than names."""
    extra_types: Mapping[str, ExtraType] = field(default_factory=dict)
    """The type of each of the parts' `extras`."""
    targets: Sequence[str] = ()
    """The `extras` that are numbers to predict. Each is a finite float32 in every sample."""
    skeleton: Skeleton | None = None
    """Present where the boxes keep their keypoints."""
    source_ids: Mapping[str, int] = field(default_factory=dict)
    """The source's own number for each of its `classes`, such as COCO's `category_id`."""
    manifest: Manifest | None = None
    """The manifest of copied records. Their labels are names from its classes."""
    recorded: RecordFacts | None = None
    """Set where the samples were read out of records."""
    notes: Sequence[Note] = ()
    """Files and rows that were left out or changed in reading the source."""

    @property
    def has_masks(self) -> bool:
        """Whether some samples come with a semantic mask."""
        return any(part.masks is not None for part in self.parts)

    @property
    def names_its_ids(self) -> bool:
        """Whether the labels are ids, and `classes` has more than their digits."""
        return self.numbered and not Classes(tuple(self.classes)).are_only_numbers

    def all_objects(self) -> list[Objects]:
        """Return the objects of each part that has them."""
        return [part.objects.all for part in self.parts if part.objects is not None]
