"""From DATA, as a user gives it, to the shards of each split."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset import layout
from tfprep.dataset.discovery import discover_files, has_manifest, refuse_unfinished
from tfprep.dataset.manifest import Manifest, Shard
from tfprep.dataset.splits import DEFAULT_SPLIT, split_of_folder, splits_of_files
from tfprep.dataset.tfds_info import TfdsInfo, read_tfds_info
from tfprep.diagnostics import warn
from tfprep.diagnostics.records import DatasetWarning
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.records.reader import Damage, Record
from tfprep.schema.labels import Classes
from tfprep.storage.locate import locate
from tfprep.storage.location import WILDCARD, Location, PathArg

DataArg: TypeAlias = "PathArg | Location | Sequence[PathArg | Location]"
_Numbered = TypeVar("_Numbered", bound=Record | Damage)


@dataclass(frozen=True)
class ShardFile:
    location: Location
    records: int | None = None
    size: int | None = None
    """`records` and `size` are what the dataset's metadata states. The file itself has not been opened."""
    index: Location | None = None
    """Where the manifest implies an index. It may have been removed since."""
    crc32c: str | None = None
    manifest: Manifest | None = field(default=None, compare=False, repr=False)
    """The manifest that lists the file."""
    classes: Classes = field(default_factory=Classes, compare=False, repr=False)
    """The class names that the file's own directory gives."""
    label: str | None = None
    """The feature that holds the ids of `classes`, where the directory says."""
    found_by: Location | None = field(default=None, compare=False, repr=False)
    """For a file without a manifest, the path or pattern that led to it."""
    members: NDArray[np.bool_] | None = field(default=None, compare=False, repr=False)
    """Where several splits share the file, whether each of its records belongs to this one."""

    def in_split(self, records: Iterable[_Numbered]) -> Iterable[_Numbered]:
        """Return those of the file's records that belong to the split."""
        members = self.members
        if members is None:
            return records
        return (record for record in records if record.number < len(members) and members[record.number])


def listed_records(shards: Iterable[ShardFile]) -> int | None:
    """Return how many records of the split these shards are known to hold, or None if one does not say."""
    counts = [shard.records if shard.members is None else int(shard.members.sum()) for shard in shards]
    return None if None in counts else sum(filter(None, counts))


def members_of(shards: Sequence[ShardFile]) -> NDArray[np.bool_] | None:
    """Return whether each record of a split's shards belongs to it, or None if all do."""
    members = [shard.members for shard in shards if shard.members is not None]
    return np.concatenate(members) if members else None


@dataclass(frozen=True)
class Data:
    name: str
    """What the user gave, for messages."""
    splits: Mapping[str, tuple[ShardFile, ...]]
    manifest: Manifest | None = None
    """Present if all shards are of one tfprep dataset, even if they are only some of its shards."""
    classes: Classes = field(default_factory=Classes)
    """Empty where the data names none, or its directories disagree."""
    datasets: tuple[Location, ...] = ()
    """The directories of the tfprep datasets that are here as a whole."""
    missing: Mapping[Location, str] = field(default_factory=dict)
    """The files that a numbered series or a TFDS description lacks, each with its split."""
    class_conflict: str | None = None
    """How the directories disagree on what the ids mean, if they do."""
    repeated: tuple[Location, ...] = ()
    """The files that were given more than once. Each is listed once in `splits`."""

    @property
    def is_undivided(self) -> bool:
        """Whether these are other people's records, and the names of their files hold none out."""
        if set(self.splits) != {DEFAULT_SPLIT}:
            return False
        return not any(shard.manifest for shard in self.splits[DEFAULT_SPLIT])

    def manifests_of(self, shards: Iterable[ShardFile]) -> dict[str, Manifest | None]:
        """Return the manifest of each directory that these shards lie in, by the directory's name."""
        return {str(shard.location.parent): shard.manifest for shard in shards}

    def require_same_classes(self) -> None:
        """Raise `DataError` if an id means one class in some records, and another class in others."""
        if self.class_conflict:
            raise DataError(
                f"{self.class_conflict} Merge them with `tfprep convert`, which maps them by name."
            )

    def select(self, split: str | None) -> tuple[str, tuple[ShardFile, ...]]:
        """Return the name and shards of `split`, which defaults to `train` or the only one."""
        if split is None and len(self.splits) == 1:
            [split] = self.splits
        name = DEFAULT_SPLIT if split is None else split
        if name not in self.splits:
            name = name.lower()
        if name not in self.splits:
            choices = some_of(self.splits, 12)
            raise DataError(f"{self.name} has no split {name!r}. Choose one with --split: {choices}.")
        return name, self.splits[name]


@dataclass
class _Folder:
    """The files asked for in one directory, and what that directory says about them."""

    location: Location
    top: Location
    """The directory that was given, or the one in which a pattern starts."""
    names: dict[str, tuple[int, Location]] = field(default_factory=dict)
    """For each file name, the first argument that leads to it, with its number."""
    whole: bool = False
    """Whether the whole directory was asked for."""
    splits: dict[str, str] = field(default_factory=dict)
    """Each file's split, judged by its name and by the folders above it."""

    @property
    def gaps(self) -> list[str]:
        return layout.gaps(self.names) if self.whole else []


def open_data(data: DataArg) -> Data:
    """Find the shards of a dataset directory, its manifest, or any files, directories and patterns.

    Raises `DataError` if one of them leads to no records. A file that is given twice counts once.
    """
    places = locate_all(data)
    folders: dict[Location, _Folder] = {}
    repeated = []
    # A shell makes `DATASET/*` name the index directory too.
    indexes = {place.parent / layout.INDEX_DIR for place in places if place.name == layout.MANIFEST}
    for number, place in enumerate(places):
        if place in indexes:
            continue
        top = top_directory(place)
        for file, whole in discover_files(place):
            folder = folders.setdefault(file.parent.absolute(), _Folder(file.parent, top))
            if folder.names.setdefault(file.name, (number, place)) != (number, place):
                repeated.append(file)
            folder.whole |= whole
    for top in {folder.top for folder in folders.values()}:
        _assign_splits(top, [folder for folder in folders.values() if folder.top == top])
    merged = _merged(some_of(places, 3), [_describe(folder) for folder in folders.values()])
    return replace(merged, repeated=tuple(repeated))


def locate_all(data: DataArg) -> list[Location]:
    """Return the locations of one path or several."""
    places = [data] if isinstance(data, str | bytes) or not isinstance(data, Iterable) else list(data)
    if not places:
        raise UsageError("No data was given. Name a dataset directory or TFRecord files.")
    return [locate(place) for place in places]


def top_directory(place: Location) -> Location:
    """Return the place itself if it is a directory, a file's parent, or the directory a pattern starts in."""
    while WILDCARD.search(str(place)) and not place.exists():
        place = place.parent
    return place if place.is_dir() else place.parent


def relative_name(place: Location, top: Location) -> str:
    """Return the path of a file or folder within `top`."""
    names = []
    while place != top and place.name not in ("", ".."):
        names.append(place.name)
        place = place.parent
    return "/".join(reversed(names))


def _assign_splits(top: Location, folders: Sequence[_Folder]) -> None:
    """Fill in the `splits` of the folders below one directory."""
    files: dict[str, tuple[_Folder, str]] = {}
    for folder in folders:
        folder_path = relative_name(folder.location, top)
        for name in [*folder.names, *folder.gaps]:
            files[posixpath.join(folder_path, name)] = folder, name
    splits = splits_of_files([path for path in files if posixpath.basename(path) != layout.MANIFEST])
    fallback = split_of_folder(top.absolute().name) or DEFAULT_SPLIT
    for path, (folder, name) in files.items():
        folder.splits[name] = splits.get(path) or fallback


def _describe(folder: _Folder) -> Data:
    """Describe a folder's files by its manifest, if that applies to them, and else by their names."""
    if layout.MANIFEST in folder.names or (folder.whole and has_manifest(folder.location)):
        return _from_manifest(folder, Manifest.read(folder.location / layout.MANIFEST))
    if folder.whole:
        refuse_unfinished(folder.location)
        return _from_names(folder)
    try:
        manifest = Manifest.read(folder.location / layout.MANIFEST)
    except (DataError, OSError):  # Files that are named one by one can be read without it.
        return _from_names(folder)
    listed = {shard.file for shard in manifest.shards}
    return _from_manifest(folder, manifest) if listed >= folder.names.keys() else _from_names(folder)


def _from_manifest(folder: _Folder, manifest: Manifest) -> Data:
    root = folder.location
    schema = manifest.record_schema
    # A merge of other people's records lists their label as the only extra feature.
    label = schema.label if schema else next(iter(manifest.extra_features), None)

    def shard_file(shard: Shard) -> ShardFile:
        return ShardFile(
            root / shard.file,
            records=shard.records,
            size=shard.bytes,
            index=root / layout.index_name(shard.file) if manifest.compression == "none" else None,
            crc32c=shard.crc32c,
            manifest=manifest,
            classes=manifest.class_list,
            label=label,
        )

    splits = {}
    for name, split in manifest.splits.items():
        shards = [shard for shard in split.shards if folder.whole or shard.file in folder.names]
        if shards or folder.whole:
            splits[name] = tuple(map(shard_file, shards))
    datasets = (root,) if folder.whole else ()
    return Data(str(root), splits, manifest, manifest.class_list, datasets)


def _from_names(folder: _Folder) -> Data:
    root = folder.location
    info = read_tfds_info(root) or TfdsInfo({})
    classes = Classes(info.classes)
    split_of = folder.splits | {name: split for name, (split, _) in info.shards.items()}

    splits: dict[str, list[ShardFile]] = {}
    for name, (_, place) in folder.names.items():
        records = info.shards[name][1] if name in info.shards else None
        shard = ShardFile(root / name, records, classes=classes, label=info.label, found_by=place)
        splits.setdefault(split_of[name], []).append(shard)

    absent = [name for name in info.shards if folder.whole and name not in folder.names]
    missing = sorted({*folder.gaps, *(name for name in absent if split_of[name] in splits)})
    if missing:
        count = counted(len(missing), "shard")
        warn(DatasetWarning.SHARDS_MISSING, root=root, count=count, names=some_of(missing, 3))
    for split in sorted({split_of[name] for name in absent} - splits.keys()):
        warn(DatasetWarning.SPLIT_WITHOUT_SHARDS, root=root, split=split)
    return Data(
        str(root),
        {split: tuple(shards) for split, shards in splits.items()},
        classes=classes,
        missing={root / name: split_of[name] for name in missing},
    )


def _merged(name: str, parts: Sequence[Data]) -> Data:
    splits: dict[str, tuple[ShardFile, ...]] = {}
    datasets: list[Location] = []
    missing: dict[Location, str] = {}
    for part in parts:
        for split, shards in part.splits.items():
            splits[split] = splits.get(split, ()) + shards
        datasets += part.datasets
        missing.update(part.missing)
    conflict = None
    classes = Classes.agreed(part.classes for part in parts)
    if classes is None:
        difference = _class_difference(parts)
        conflict = DatasetWarning.DATASET_CLASSES_DIFFER.value.format(found=difference)
        warn(DatasetWarning.DATASET_CLASSES_DIFFER, found=difference)
    manifest = parts[0].manifest if len(parts) == 1 else None
    return Data(name, splits, manifest, classes or Classes(), tuple(datasets), missing, conflict)


def _class_difference(parts: Sequence[Data]) -> str:
    """Name each distinct list of classes, with one directory that has it."""
    directory_of = {part.classes: part.name for part in parts if part.classes}
    return "; ".join(
        f"{directory} has {some_of(classes.names)} from id {classes.first}"
        for classes, directory in directory_of.items()
    )
