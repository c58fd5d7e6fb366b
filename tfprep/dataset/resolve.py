"""From DATA, as a user gives it, to the shards of each split."""

import json
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from tfprep.dataset import layout
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.splits import DEFAULT_SPLIT, split_of_folder, splits_of_files
from tfprep.dataset.tfds_info import TfdsInfo, read_tfds_info
from tfprep.diagnostics import warn
from tfprep.diagnostics.records import DatasetWarning
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.records.reader import holds_records
from tfprep.schema.labels import Classes
from tfprep.storage.locate import locate
from tfprep.storage.location import Location, PathArg

DataArg: TypeAlias = "PathArg | Location | Sequence[PathArg | Location]"

_SIDECAR = re.compile(r".*\.(crc|csv|dvc|idx|index|json|jsonl|md|md5|pbtxt|py|sha\d+|tfindex|tmp|txt|ya?ml)")
# Files with other endings are not opened: a directory may hold a million photos.
_WORTH_OPENING = re.compile(r"|\.(bin|dat|data|gz|gzip|rec|tf\w*|z|zlib|zz|\d+)")
_CHECKPOINT = re.compile(r".*\.data-\d{5}-of-\d{5}")  # TensorFlow numbers weights as it does shards.


@dataclass(frozen=True)
class ShardFile:
    location: Location
    records: int | None = None
    size: int | None = None
    """Like `records`, what a manifest says that the file holds. The file itself has not been opened."""
    index: Location | None = None
    """Where the manifest implies an index. It may have been removed since."""
    crc32c: str | None = None
    manifest: Manifest | None = field(default=None, compare=False, repr=False)
    """That of the dataset which lists the file."""
    classes: Classes = field(default_factory=Classes, compare=False, repr=False)
    """The class names that the file's own directory gives."""
    label: str | None = None
    """The feature that holds the ids of `classes`, where the directory says."""


def listed_records(shards: Iterable[ShardFile]) -> int | None:
    """Return how many records the shards hold, if that is known of them all without reading them."""
    counts = [shard.records for shard in shards]
    return None if None in counts else sum(filter(None, counts))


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
        """The name and shards of `split`, which defaults to `train` or the only one."""
        if split is None and len(self.splits) == 1:
            [split] = self.splits
        name = DEFAULT_SPLIT if split is None else split
        name = name if name in self.splits else name.lower()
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
    names: dict[str, int] = field(default_factory=dict)
    """Each with the number of the first argument that leads to it."""
    whole: bool = False
    splits: dict[str, str] = field(default_factory=dict)
    """The split that the names of files and folders give each file."""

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
        top = top_directory(place)
        for file, whole in () if place in indexes else _files(place):
            folder = folders.setdefault(file.parent.absolute(), _Folder(file.parent, top))
            if folder.names.setdefault(file.name, number) != number:
                repeated.append(file)
            folder.whole |= whole
    for top in {folder.top for folder in folders.values()}:
        _name_splits(top, [folder for folder in folders.values() if folder.top == top])
    merged = _merged(some_of(places, 3), [_describe(folder) for folder in folders.values()])
    return replace(merged, repeated=tuple(repeated))


def locate_all(data: DataArg) -> list[Location]:
    """The locations of one path or several."""
    places = [data] if isinstance(data, str | bytes) or not isinstance(data, Iterable) else list(data)
    if not places:
        raise UsageError("No data was given. Name a dataset directory or TFRecord files.")
    return [locate(place) for place in places]


def top_directory(place: Location) -> Location:
    """Return a directory itself, the one that holds a file, or the one in which a pattern starts."""
    while re.search(r"[*?[]", str(place)) and not place.exists():
        place = place.parent
    return place if place.is_dir() else place.parent


def relative_name(place: Location, top: Location) -> str:
    """Return the path of a file or folder within `top`."""
    names = []
    while place != top and place.name not in ("", ".."):
        names.append(place.name)
        place = place.parent
    return "/".join(reversed(names))


def _name_splits(top: Location, folders: Sequence[_Folder]) -> None:
    """Fill in the `splits` of the folders below one directory."""
    files: dict[str, tuple[_Folder, str]] = {}
    for folder in folders:
        above = relative_name(folder.location, top)
        for name in [*folder.names, *folder.gaps]:
            files[posixpath.join(above, name)] = folder, name
    splits = splits_of_files([path for path in files if posixpath.basename(path) != layout.MANIFEST])
    otherwise = split_of_folder(top.absolute().name) or DEFAULT_SPLIT
    for path, (folder, name) in files.items():
        folder.splits[name] = splits.get(path) or otherwise


def _files(place: Location) -> list[tuple[Location, bool]]:
    """Return the shards and manifests at a place, each with whether its whole directory was asked for."""
    if (entry := place.stat()) is None:
        return _matches(place)
    if not entry.is_dir:
        if place.local_path and not place.local_path.is_file():
            raise DataError(
                f"{place}: a pipe or a device, which cannot be read twice. Save it to a file first."
            )
        return [(place, place.name == layout.MANIFEST)]
    if not (files := _directory_files(place)):
        held = some_of(child.path for child in place.children())
        raise DataError(
            f"{place}: no TFRecord files are here ({f'it holds {held}' if held else 'it is empty'}). "
            "Give a directory of TFRecords, or make one with `tfprep convert`."
        )
    return files


def _directory_files(directory: Location) -> list[tuple[Location, bool]]:
    if _has_manifest(directory):
        return [(directory / layout.MANIFEST, True)]
    _refuse_unfinished(directory)
    return [(file, True) for file in _find_shards(directory)]


def _matches(pattern: Location) -> list[tuple[Location, bool]]:
    if not re.search(r"[*?[]", str(pattern)):
        raise DataError(f"{pattern}: no such file or directory. Check the path.")
    if not (matches := pattern.glob()):
        beside = some_of(child.path for child in pattern.parent.children())
        hint = f" Its directory holds {beside}." if beside else ""
        raise DataError(f"{pattern}: the pattern matches no file.{hint} Check the pattern.")
    files = []
    for match in matches:
        if match.is_dir():
            files += _directory_files(match)
        elif match.name == layout.MANIFEST and _has_manifest(match.parent):
            files.append((match, True))
        elif _is_shard(match):
            files.append((match, False))
    # With no shard among the matches, reading them will say what they are instead.
    files = files or [(match, False) for match in matches if match.is_file()]
    if not files:
        raise DataError(
            f"{pattern}: it matches {some_of(matches)}, with no TFRecord files. Check the pattern."
        )
    return files


def _has_manifest(directory: Location) -> bool:
    """Whether a manifest is here and is tfprep's, sound or not. Other tools use the same file name."""
    if not (file := directory / layout.MANIFEST).is_file():
        return False
    try:
        stored = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
        return True
    return (isinstance(stored, dict) and "format_version" in stored) or (
        directory / layout.STATE_DIR
    ).exists()


def _refuse_unfinished(directory: Location) -> None:
    if (directory / layout.STATE_DIR).exists():
        raise DataError(
            f"{directory}: an unfinished conversion, with no {layout.MANIFEST} yet. "
            "Run the same convert command again to finish it."
        )


def _describe(folder: _Folder) -> Data:
    if layout.MANIFEST in folder.names or (folder.whole and _has_manifest(folder.location)):
        return _from_manifest(folder, Manifest.read(folder.location / layout.MANIFEST))
    if folder.whole:
        _refuse_unfinished(folder.location)
        return _from_names(folder)
    try:
        manifest = Manifest.read(folder.location / layout.MANIFEST)
    except (DataError, OSError):  # Files that are named one by one can be read without it.
        return _from_names(folder)
    listed = {shard.file for shard in manifest.shards}
    return _from_manifest(folder, manifest) if listed >= folder.names.keys() else _from_names(folder)


def _from_manifest(folder: _Folder, manifest: Manifest) -> Data:
    root, schema = folder.location, manifest.record_schema
    # A merge of other people's records lists their label as the only extra feature.
    label = schema.label if schema else next(iter(manifest.extra_features), None)
    splits = {}
    for name, split in manifest.splits.items():
        shards = tuple(
            ShardFile(
                root / shard.file,
                shard.records,
                shard.bytes,
                root / layout.index_name(shard.file) if manifest.compression == "none" else None,
                shard.crc32c,
                manifest,
                manifest.class_list,
                label,
            )
            for shard in split.shards
            if folder.whole or shard.file in folder.names
        )
        if shards or folder.whole:
            splits[name] = shards
    datasets = (root,) if folder.whole else ()
    return Data(str(root), splits, manifest, manifest.class_list, datasets)


def _from_names(folder: _Folder) -> Data:
    root = folder.location
    info = read_tfds_info(root) or TfdsInfo({})
    classes = Classes(info.classes)
    split_of = folder.splits | {name: split for name, (split, _) in info.shards.items()}

    splits: dict[str, list[ShardFile]] = {}
    for name in folder.names:
        records = info.shards[name][1] if name in info.shards else None
        shard = ShardFile(root / name, records, classes=classes, label=info.label)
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
    for part in parts:
        for split, shards in part.splits.items():
            splits[split] = splits.get(split, ()) + shards
    conflict = None
    if (classes := Classes.agreed(part.classes for part in parts)) is None:
        named = {part.classes: part.name for part in parts if part.classes}
        found = "; ".join(f"{name} has {some_of(it.names)} from id {it.first}" for it, name in named.items())
        conflict = DatasetWarning.DATASET_CLASSES_DIFFER.value.format(found=found)
        warn(DatasetWarning.DATASET_CLASSES_DIFFER, found=found)
    return Data(
        name,
        splits,
        parts[0].manifest if len(parts) == 1 else None,
        classes or Classes(),
        tuple(root for part in parts for root in part.datasets),
        {file: split for part in parts for file, split in part.missing.items()},
        conflict,
    )


def _is_shard(file: Location) -> bool:
    """Whether a file that was found, not named, is to be read as records."""
    name = file.name.lower()
    if name.startswith((".", "events.out.")) or _SIDECAR.fullmatch(name):
        return False
    if _CHECKPOINT.fullmatch(name):
        return holds_records(file)
    if layout.looks_like_shard(name) or "tfrecord" in name:
        return True
    return bool(_WORTH_OPENING.fullmatch(posixpath.splitext(name)[1])) and holds_records(file)


def _find_shards(directory: Location) -> list[Location]:
    """The TFRecord files at any depth below `directory`, sorted. Hidden directories are left out."""
    entries = directory.walk(skip=lambda path: posixpath.basename(path).startswith((".", "__MACOSX")))
    files = (directory / entry.path for entry in sorted(entries) if not entry.is_dir)
    return [file for file in files if _is_shard(file)]
