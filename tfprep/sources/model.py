"""What every format is read into: columns of references and labels, with no pixels in them.

Columns, not an object for each sample, because a plan holds millions of samples.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Self, TypeAlias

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

Indices: TypeAlias = NDArray[np.int64]
ExtraType: TypeAlias = Literal["bytes", "int64", "float32"]

NO_MASK = "image without a mask"
NO_TARGET = "row without a target"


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
        """These items, in this order. The result pickles to a size that follows `indices` alone."""

    @abstractmethod
    def names(self) -> list[str]:
        """Each item's path relative to the source, with `#row` in a file of many."""

    @abstractmethod
    def identity(self) -> bytes:
        """Bytes that differ when an item's name or content does, from the listing alone.

        The same from run to run for an unchanged source, wherever it was unpacked.
        """

    @abstractmethod
    def read(self) -> Iterator[bytes | OSError]:
        """Each item's bytes, or what is wrong with that one item. A failure of the storage is raised."""


class ImageFiles(Items):
    """Items that are encoded images, or at least claim to be."""


class PixelRows(Items):
    """Items that are rows of an array of images."""

    shape: tuple[int, int, int]
    """Height, width and channels (1 or 3) of each image."""

    @abstractmethod
    def read_block(self) -> NDArray[np.uint8]:
        """All the images, as one contiguous [N, height, width, channels] array."""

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
        """From each sample's (class names, origin)."""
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
        return type(self)(
            [self.sets[code] for code in used], [self.origins[code] for code in used], codes.astype(np.int32)
        )


@dataclass(frozen=True)
class MaskNames:
    """What a list of classes or a label map says of masks."""

    names: tuple[str, ...]
    """In id order."""
    colours: Mapping[tuple[int, int, int], int]
    """The id of each colour, in a label map."""
    origin: str = field(compare=False)
    values: Mapping[int, int | None] = field(default_factory=dict)
    """The id of each number in the masks, or None for "ignore". Empty unless the list settles them all."""


@dataclass(frozen=True)
class Origin:
    """The directory that some records are copied from, and what it says of them."""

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
class Recorded:
    """What records that are converted anew say of themselves, beyond their samples."""

    first_id: int
    """The id that the first of the source's classes has in them."""
    multi_label: bool
    is_grey: bool
    """Whether they all say that their images have one channel."""
    first_label: int = 0
    """The id that it gets, unless the user chooses another."""
    recipe: Recipe | None = None
    """What leads from the original images to the new records, where convert made the old ones."""


@dataclass(frozen=True, kw_only=True)
class SampleColumns:
    """What a source says of some samples, apart from their images."""

    labels: Labels
    """With objects: the distinct names of each sample's objects."""
    objects: ObjectLists | None = None
    drawn_sizes: NDArray[np.int32] | None = None
    """[N, 2]: the height and width that each annotation says its image has, or zeros where it says none."""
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
        return replace(
            self,
            labels=self.labels.take(indices),
            objects=None if self.objects is None else self.objects.take(indices),
            drawn_sizes=None if self.drawn_sizes is None else self.drawn_sizes[indices],
            masks=None if self.masks is None else self.masks.take(indices),
            ids=None if self.ids is None else self.ids[indices],
            extras={name: [values[index] for index in indices] for name, values in self.extras.items()},
            groups=None if self.groups is None else [self.groups[index] for index in indices],
        )


@dataclass(frozen=True)
class Part(SampleColumns):
    """Samples of one kind, in the source's order. A split is one or more parts."""

    split: str | None
    """In lower case. None where the source has no splits."""
    items: Items
    origin: Origin | None = None
    """Set for payloads. `take` leaves it out, since only merging needs it."""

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
    mask_names: MaskNames | None = None
    """The source's own list of the classes in its masks."""
    mask_legend: MaskLegend | None = None
    """Set once the masks have been read, and the samples labelled by them."""
    manifest: Manifest | None = None
    """What is known of copied records. Their labels are names from its classes."""
    recorded: Recorded | None = None
    """Set where the samples were read out of records."""
    notes: Sequence[Note] = ()
    """Files and rows that were left out or changed in reading the source."""

    def all_objects(self) -> list[Objects]:
        """Return the objects of each part that has them."""
        return [part.objects.all for part in self.parts if part.objects is not None]
