"""What a format yields: entries, each of which holds or names an image, with its annotations.

Entries are columns, since a source may have millions. The pipeline finds their images and their splits.
"""

from array import array
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.box_formats import BoxFormat
from tfprep.dataset.report import Note
from tfprep.dataset.splits import split_of_path
from tfprep.errors import DataError
from tfprep.images.recipe import Size
from tfprep.schema.labels import Skeleton
from tfprep.schema.objects import SCORE
from tfprep.sources.annotation_values import NO_SIZE
from tfprep.sources.model import Indices, Items, Labels, MaskNames, Origin, SampleColumns, take_rows
from tfprep.sources.objects import Corners, ObjectLists, ObjectsBuilder
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of
from tfprep.storage.files import File, Files
from tfprep.storage.strings import Strings

BAD_ANNOTATION = "annotation cannot be read"

ImageFolders: TypeAlias = tuple[str, ...]
"""Some folders of images that are searched together."""


class Rank(IntEnum):
    """How strongly evidence shows a format. The strongest is followed, and a tie is an error."""

    FALLBACK = 0
    """The source has images, which is all that this format needs."""
    FLAGS = 1
    """Only the flags suggest it. Reading it will say what is missing."""
    SPLITS = 2
    """A table assigns only splits, which any other format can use too."""
    LIST = 3
    """A text file has a line for each image. It ranks below masks, but ties with `CONTENT`."""
    PAIRS = 4
    """Other images pair with the images by name."""
    MEMBERS = 5
    """Small files lie beside the images, as in a container."""
    CONTENT = 6
    """A file has the format's own content."""
    ASKED = 7
    """The options ask for what only this format gives."""


class Evidence(NamedTuple):
    """A file that shows a source to be of some format."""

    path: str
    rank: Rank = Rank.CONTENT


class EntryFault(NamedTuple):
    """Why an entry cannot be stored. It counts only if the entry's image is there."""

    reason: str
    detail: str = ""
    error: DataError | None = None
    """Set if the fault concerns the whole source. It then stops the run."""
    is_loss: bool = True
    """False if the entry is outside the task, such as an image that nobody drew a mask for."""

    @classmethod
    def of(cls, error: Exception, file: str) -> Self:
        """Return the fault for an error in reading an annotation in `file`."""
        return cls(BAD_ANNOTATION, f"{file}: {error}", error if isinstance(error, DataError) else None)


@dataclass(frozen=True)
class ImageNames:
    """Images as the rows of one file name them."""

    names: Strings
    near: str = ""
    """The folder in which to look first."""
    likely_split: str | None = None
    """The split in which to look first, for entries that state none."""

    def take(self, indices: Indices) -> Self:
        return replace(self, names=self.names.take(indices))


@dataclass(frozen=True)
class Sidecars:
    """Files that each describe one image, and share its name."""

    files: Files
    homes: Mapping[str, Sequence[ImageFolders]]
    """For each folder of these files, where the format keeps their images, the likeliest first."""
    names: Strings | None = None
    """The image name inside each file, in formats that have one. The image may then be in any folder."""
    has_affixes: bool = False
    """Whether the names may differ by a prefix or a suffix, as `a_mask.png` does from `a.jpg`."""
    suffixes: tuple[str, ...] = ()
    """Suffixes of the sidecars' names beyond the usual ones, in lower case."""

    def take(self, indices: Indices) -> Self:
        names = None if self.names is None else self.names.take(indices)
        return replace(self, files=self.files.take(indices), names=names)


class BoxForm(NamedTuple):
    """How a format has read the four numbers of its boxes, and how sure it is."""

    assumed: BoxFormat = "xyxy"
    rivals: tuple[BoxFormat, ...] = ()
    """The forms that evidence may choose instead. Evidence for any other form stops the run."""
    is_unstated: bool = False
    """Whether nothing in the source names the form."""
    outlined: Sequence[tuple[Corners, Corners]] = ()
    """For some objects, the four numbers as written and the box around their outline."""
    has_convention: bool = True
    """Whether the assumed form is the usual one. If not, only evidence or a flag can choose it."""


class RowList(NamedTuple):
    """The entries that a list of indices puts in a split."""

    name: str
    split: str
    rows: Indices


@dataclass(frozen=True, kw_only=True)
class Entries(SampleColumns):
    """The entries of one file, or of many small ones."""

    images: Items | ImageNames | Sidecars
    """The images themselves, or what names them. The join replaces names by images."""
    rows: Indices | None = None
    """Each entry's row in `file`."""
    split: str | None = None
    """The split that the entries' file or folder is named for."""
    splits: NDArray[np.object_] | None = None
    """The split that each entry states, or None for one that states none."""
    row_lists: Sequence[RowList] = ()
    """For images without names, what lists say of their splits. It holds only until entries are taken."""
    faults: Mapping[int, EntryFault] = field(default_factory=dict)
    targets: tuple[str, ...] = ()
    """The `extras` that are numbers to predict."""
    passed_labels: Labels | None = None
    """The usual labels, where `--label-column` chose others."""
    has_scored_labels: bool = False
    """Whether a model's scores came with the labels. Those of boxes are among the `objects`."""
    box_form: BoxForm = BoxForm()  # noqa: RUF009
    indices: Indices | None = None
    """Where the images are files of a listing, their indices in its tree."""
    paths: Strings | None = None
    """For images inside a container, their original paths. Split lists and folders are matched to these."""
    stored_labels: Labels | None = None
    """For records that are copied, the labels in them. They tell a folder of a class from one of a split."""
    annotation_paths: Strings | None = None
    """Once sidecars are joined, their paths."""
    is_unannotated: NDArray[np.bool_] | None = None
    """Marks the entries that the join added for images without an annotation."""
    origin: Origin | None = None
    """Set where the entries are existing records."""

    @property
    def items(self) -> Items:
        assert isinstance(self.images, Items), "the entries have been joined"
        return self.images

    @property
    def has_scored_boxes(self) -> bool:
        """Whether any object has a score. Where none is above 0, they are a tool's placeholders."""
        scores = None if self.objects is None else self.objects.all.fields.get(SCORE)
        return scores is not None and bool((scores > 0).any())

    def take(self, indices: Indices) -> Self:
        return replace(
            super().take(indices),
            images=self.images.take(indices),
            rows=take_rows(self.rows, indices),
            splits=take_rows(self.splits, indices),
            row_lists=(),
            faults=self._faults_at(indices),
            indices=take_rows(self.indices, indices),
            paths=take_rows(self.paths, indices),
            stored_labels=take_rows(self.stored_labels, indices),
            passed_labels=take_rows(self.passed_labels, indices),
            is_unannotated=take_rows(self.is_unannotated, indices),
            annotation_paths=take_rows(self.annotation_paths, indices),
        )

    def _faults_at(self, indices: Indices) -> dict[int, EntryFault]:
        """Return the faults of these entries, keyed by position in `indices`."""
        if not self.faults:
            return {}
        return {new: self.faults[old] for new, old in enumerate(indices.tolist()) if old in self.faults}

    def where(self, kept: NDArray[np.bool_]) -> Self:
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def rejection(self, index: int, file: str, fault: EntryFault) -> Note:
        """Return the report's line for an entry that is left out, under the name of `file`."""
        stated = None if self.splits is None else self.splits[index]
        split = stated or self.split or split_of_path(folder_of(file))
        labels = self.labels.sets[self.labels.codes[index]]
        lost = int(fault.is_loss)
        return Note(file, "rejected", fault.reason, fault.detail, lost, split=split or "", labels=labels)

    def place(self, index: int) -> str:
        """Return where an entry is written, for the report."""
        return self.file if self.rows is None else f"{self.file}: row {self.rows[index]}"


class Repeats(Enum):
    """How to treat several entries for one image in one file."""

    REFUSED = auto()
    KEPT = auto()
    """Each is a sample."""
    MERGED = auto()
    """They form one sample, with all their labels and objects."""


class DeclaredSplit(NamedTuple):
    """A split that a format's own description gives."""

    split: str
    places: Sequence[str | File]
    """The split's folders and lists that exist."""
    absent: Sequence[str]
    """The split's folders and lists that do not exist, as they are written."""
    written: str
    """How the description names them."""
    where: str


KeepsUnannotated: TypeAlias = Callable[[str, Collection[str]], bool]
"""Says whether a folder's unannotated images are samples. It is also given the annotated folders."""


def never(folder: str, annotated: Collection[str]) -> bool:
    return False


def among_annotated(folder: str, annotated: Collection[str]) -> bool:
    """Keep an image as a background if its folder has annotations. Other folders were never annotated."""
    return folder in annotated


@dataclass(frozen=True)
class Contents:
    """All that a format read from one source."""

    entries: Sequence[Entries]
    used: Sequence[File | Files] = ()
    """The files that were read, other than the images of the entries."""
    ignored: Sequence[File | Files] = ()
    """The files that the format knows to be no part of this task."""
    notes: Sequence[Note] = ()

    images: Listing | None = None
    """The listing in which to find the images that the entries name. None if they name none."""
    noun: str = "annotation"
    """What the report calls an entry."""
    advice: str = "Give --images the folder of the images."
    """What to do if no entry's image is found."""
    keeps_unannotated: KeepsUnannotated = never
    declared_splits: Sequence[DeclaredSplit] = ()

    classes: Sequence[str] = ()
    numbered: bool | None = False
    """As in `Source`. None means that the labels are ids if they are all whole numbers."""
    labelled_by_paths: bool = False
    """Whether the entries take their labels from `--label-pattern`, or else from class folders."""
    lacks_annotations: bool = False
    """Whether labels come from paths because no annotations were found. A leftover may hold the real ones."""
    repeats: Repeats = Repeats.REFUSED
    skeleton: Skeleton | None = None
    source_ids: Mapping[str, int] = field(default_factory=dict)
    mask_lists: Mapping[str, MaskNames] = field(default_factory=dict)
    """The lists of the classes in masks, by their folders, where the format has its own way to find them."""


class EntriesBuilder:
    """Collects entries one at a time, and keeps no Python object for each."""

    def __init__(self, *, has_objects: bool = False) -> None:
        self._objects = ObjectsBuilder() if has_objects else None
        self._object_counts = array("q")
        self._codes: dict[tuple[str, ...], int] = {}
        self._origins: list[str] = []
        self._label_codes = array("i")
        self._sizes = array("i")
        self._splits: list[str | None] = []
        self._faults: dict[int, EntryFault] = {}

    def __len__(self) -> int:
        return len(self._label_codes)

    def add(
        self,
        origin: str,
        labels: tuple[str, ...] = (),
        objects: ObjectsBuilder | None = None,
        size: Size = NO_SIZE,
        split: str | None = None,
        fault: EntryFault | None = None,
    ) -> None:
        """Add an entry. `origin` says where it is written. `labels` defaults to the objects' class names."""
        if fault:
            self._faults[len(self)] = fault
        if self._objects is not None:
            self._object_counts.append(len(objects) if objects else 0)
            if objects:
                self._objects.extend(objects)
                labels = labels or objects.class_names()
        if labels not in self._codes:
            self._codes[labels] = len(self._codes)
            self._origins.append(origin)
        self._label_codes.append(self._codes[labels])
        self._sizes.extend(size)
        self._splits.append(split)

    def build(self, images: Items | ImageNames | Sidecars, points: int = 0) -> Entries:
        """Return the entries, for these images. `points` is the number of keypoints that objects have."""
        objects = None
        if self._objects is not None:
            counts = np.array(self._object_counts, np.int64)
            objects = ObjectLists.of_counts(self._objects.build(points), counts)
        sizes = np.array(self._sizes, np.int32).reshape(-1, 2)
        return Entries(
            images=images,
            labels=Labels(list(self._codes), self._origins, np.array(self._label_codes, np.int32)),
            objects=objects,
            drawn_sizes=sizes if sizes.any() else None,
            splits=np.array(self._splits, object) if any(self._splits) else None,
            faults=self._faults,
        )
