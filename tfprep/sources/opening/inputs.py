"""Opens every file and folder that a source reads, and records what the run depends on."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import xxhash

from tfprep.errors import DataError
from tfprep.progress import Progress
from tfprep.sources.opening.names import (
    ARRAY_ENDING,
    LABEL_FOLDER,
    NAMED_FOR_SPLITS,
    TABLE_OR_LIST_ENDING,
    is_image_name,
)
from tfprep.sources.opening.unpack import Unpacker
from tfprep.storage.files import Directory, File, Files, Store
from tfprep.storage.location import Entry, Location
from tfprep.storage.strings import pack
from tfprep.storage.tree import Tree, TreeBuilder, is_clutter

_PROGRESS_EVERY = 2048
_NEARBY_LISTS = ".lists-of-splits"
"""Among the fingerprints, this name in a folder stands for the names of its lists."""
_MAY_LIST = re.compile(rf"(?:{TABLE_OR_LIST_ENDING}|{ARRAY_ENDING}|\.json)$", re.IGNORECASE)
_OF_SPLITS = re.compile(f"{NAMED_FOR_SPLITS}|indices|idx", re.IGNORECASE)


def is_pattern(location: Location) -> bool:
    """Return whether a location that does not exist is to be taken as a glob."""
    return bool(re.search(r"[*?[]", str(location)))


def _may_list_splits(entry: Entry) -> bool:
    if entry.is_dir:
        return bool(LABEL_FOLDER.fullmatch(entry.path)) or entry.path == "Eval"
    return bool(_MAY_LIST.search(entry.path))


def _salt(folder: Location) -> int:
    """Return a number to mix into stamps, since two datasets can share names, sizes and times."""
    return xxhash.xxh32_intdigest(pack(str(folder)))


class Inputs:
    """Lists, fingerprints and unpacks the inputs of one run.

    `scratch` gives a directory that every worker can read, and is called only if something must be unpacked.
    The locations in `exclude` are left out of every listing. `on_images` gets 1 at a listing's first image
    file, and then the count of its entries whenever progress is reported.
    """

    def __init__(
        self,
        scratch: Callable[[], Location],
        exclude: Sequence[Location],
        progress: Progress | None = None,
        on_images: Callable[[int], None] = lambda count: None,
    ) -> None:
        self.unpacker = Unpacker(scratch, progress)
        self._exclude = {str(location.absolute()) for location in exclude}
        self._excluded_names = {name for place in exclude for name in (place.name, place.absolute().name)}
        self._progress = progress
        self._on_images = on_images
        self._trees: dict[Location, Tree] = {}
        self._nearby_lists: dict[Location, list[Entry]] = {}
        self._fingerprints: dict[str, str] = {}
        self._typed_locations: dict[Store, Location] = {}
        """The location of each store as the user typed it."""
        self._used: list[tuple[Location, Iterable[str]]] = []

    def fingerprint(self, location: Location) -> str:
        """Digest a directory's listing, a file's size and stamp, a pattern's matches, or absence."""
        if location.name == _NEARBY_LISTS:
            self.nearby_lists(location.parent)
            return self._fingerprints[str(location)]
        entry = location.stat()
        if entry is not None and entry.is_dir:
            self._listing(location)
            return self._fingerprints[str(location.absolute())]
        return self._record_fingerprint(location, entry)

    def fingerprints(self) -> dict[str, str]:
        """Return the fingerprint of everything that was opened or looked for, by its absolute location."""
        return dict(self._fingerprints)

    def dependencies(self) -> Iterator[Path]:
        """Yield the local files that were used and the folders that could gain one, as they were typed."""
        seen: set[Path] = set()
        for root, paths in self._used:
            base = root.local_path
            if base is None:
                continue
            if isinstance(paths, list):
                fresh = [base / path for path in paths if base / path not in seen]
                seen.update(fresh)
                yield from fresh
            else:  # A column of a listing: too many to remember, and seldom used twice.
                yield from map(base.joinpath, paths)

    def directory(self, location: Location) -> Tree:
        """List a directory, without clutter and what is excluded."""
        tree = self._listing(location)
        self._typed_locations.setdefault(tree.files.store, location)
        return tree

    def file(self, location: Location) -> File | None:
        """Return the file at `location`, or None if there is none. The run then depends on it."""
        entry = location.stat()
        if entry is not None and entry.is_dir:
            return None
        self._record_fingerprint(location, entry)
        if entry is None:
            return None
        folder = location.parent.absolute()
        store = Directory(folder)
        self._typed_locations.setdefault(store, location.parent)
        self.use_location(location)
        return File(store, location.name, entry.size, entry.stamp ^ _salt(folder))

    def nearby_lists(self, folder: Location) -> list[Entry]:
        """Return a folder's tables, lists, arrays and folders of lists, if any of them is named for splits.

        The run then depends on which ones are, so that it notices a `test.txt` that comes later.
        """
        if folder not in self._nearby_lists:
            entries = []
            with suppress(OSError):  # The user did not name this folder, and may have no right to list it.
                entries = list(filter(_may_list_splits, folder.children()))
            telling = sorted(it.path for it in entries if it.is_dir or _OF_SPLITS.search(it.path))
            self._nearby_lists[folder] = entries if telling else []
            self._fingerprints[str(folder / _NEARBY_LISTS)] = "/".join(telling)
        return self._nearby_lists[folder]

    def excludes_below(self, folder: Location) -> bool:
        """Return whether something that is excluded lies inside a folder."""
        real = str(folder.absolute())
        return any(place.startswith((real + "/", real + "\\")) for place in self._exclude)

    def use_location(self, location: Location) -> None:
        """Make the run depend on one file or directory."""
        self._used.append((location, [""]))

    def use(self, files: Files | File) -> None:
        """Make the run depend on listed files."""
        self.use_paths(files.store, [files.path] if isinstance(files, File) else files.paths)

    def use_paths(self, store: Store, paths: Iterable[str]) -> None:
        """Make the run depend on these files or folders of a listing."""
        root = self._typed_locations.get(store)
        if root:
            self._used.append((root, paths))

    def _record_fingerprint(self, location: Location, entry: Entry | None) -> str:
        if entry is not None:
            fingerprint = f"{entry.size}:{entry.stamp}"
        elif is_pattern(location):
            matches = [match for match in location.glob() if str(match.absolute()) not in self._exclude]
            listed = (f"{match.absolute()}\0{self.fingerprint(match)}" for match in matches)
            fingerprint = xxhash.xxh3_128_hexdigest(pack("\0".join(listed)))
        else:
            fingerprint = "absent"
        # The name itself is not resolved, so that a link that is pointed elsewhere counts as a change.
        self._fingerprints[str(location.parent.absolute() / location.name)] = fingerprint
        return fingerprint

    def _listing(self, location: Location) -> Tree:
        root = location.absolute()
        if root not in self._trees:
            builder = TreeBuilder(Directory(root), str(location))
            try:
                self._walk(root, builder)
            except PermissionError as error:
                raise DataError(
                    f"{error.filename or location}: this folder may not be read. "
                    "Change its permissions, or move it out of the source."
                ) from error
            self._trees[root] = builder.build()
            self._fingerprints[str(root)] = self._trees[root].digest()
        return self._trees[root]

    def _walk(self, root: Location, builder: TreeBuilder) -> None:
        excluded_folders: set[str] = set()
        salt = _salt(root)

        def skip(path: str) -> bool:
            folder, _, name = path.rpartition("/")
            if name in self._excluded_names and str((root / path).absolute()) in self._exclude:
                return True
            return is_clutter(name) or folder in excluded_folders

        has_images = False
        for count, entry in enumerate(root.walk(skip), 1):
            if not has_images and is_image_name(entry.path):
                has_images = True
                self._on_images(1)
            if not entry.is_dir:
                builder.add_file(entry.path, (entry.size, entry.stamp ^ salt))
            elif str((root / entry.path).absolute()) in self._exclude:
                excluded_folders.add(entry.path)  # A link to an excluded folder.
            elif not self.excludes_below(root / entry.path):
                # A folder that was made only to hold OUT must not turn into a class on the second run.
                builder.add_folder(entry.path)
            if count % _PROGRESS_EVERY == 0:
                self._report_listing(count, has_images)

    def _report_listing(self, count: int, has_images: bool) -> None:
        if has_images:
            self._on_images(count)
        if self._progress:
            self._progress("listing", count, None)
