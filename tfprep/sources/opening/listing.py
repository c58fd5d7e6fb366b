"""One SOURCE argument, opened: a folder, an archive or a single file, all seen as a tree."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import translate
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.splits import is_split_word, splits_of_siblings
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.magic import image_format
from tfprep.sources.opening.catalogue import Catalogue
from tfprep.sources.opening.inputs import Inputs, is_pattern
from tfprep.sources.opening.names import (
    ARCHIVE_ENDING,
    ASIDE,
    IMAGE_ENDING,
    NOT_IMAGE_ENDING,
    WORKBOOK_ENDING,
    name_of,
)
from tfprep.sources.opening.text import MAX_TEXT_BYTES, decoded_document, read_text, whole_file
from tfprep.sources.opening.unpack import plain_head
from tfprep.sources.options import SourceOptions
from tfprep.storage.files import Directory, File, Files, Span
from tfprep.storage.locate import locate
from tfprep.storage.location import Location
from tfprep.storage.strings import Strings
from tfprep.storage.tree import Tree, TreeBuilder

MAX_NESTING = 3
"""Archives within archives."""
_SNIFFED = 16
_LARGEST_SNIFFED = 64 * 10**6


@dataclass(frozen=True)
class Listing:
    """The files of one source, with the means to read them. Every format starts from this."""

    location: Location
    tree: Tree
    """What the folder or archive holds. For any other file, that file alone."""
    alone: bool
    """Whether a single file was given."""
    options: SourceOptions
    inputs: Inputs
    named: bool = True
    """Whether the user named it. The folder around a file may hold much besides the source."""
    only: bool = True
    """Whether it is the run's only source."""
    split: str | None = None
    """What `SPLIT=` says."""
    is_pattern: bool = False
    """Whether a quoted glob was given. The tree is then empty."""
    masks: NDArray[np.int64] | None = None
    """The files that are known to be masks, and so count as no images."""

    def __str__(self) -> str:
        return str(self.location)

    def where(self, path: str) -> str:
        """Return the name that a message uses for a path in the tree."""
        return self._prefix + path if path else str(self)

    @cached_property
    def _prefix(self) -> str:
        """Return what `where` puts before a path. Joining locations is too slow to do for each label file."""
        if self.tree.is_archive:
            return f"{self.location}: "
        return str((self.location.parent if self.alone else self.location) / "_").removesuffix("_")

    def find(self, path: str) -> File | None:
        """Return the file at a path in the tree, or beside the single file. The run then depends on it."""
        file = self.inputs.file(self.location.parent / path) if self.alone else self.tree.find(path)
        if file:
            self.inputs.use(file)
        return file

    def use_folders(self, folders: Iterable[str] | None = None) -> None:
        """Make the run depend on what is added to these folders or removed. None stands for all."""
        if not self.alone:
            self.inputs.use_paths(
                self.tree.files.store, list(self.tree.folders if folders is None else folders)
            )

    def span(self, file: File, *, remote: bool = False) -> Span:
        """Return a file's decompressed content, to read at random. If `remote`, it may stay in a bucket."""
        self.inputs.use(file)
        return self.inputs.unpacker.span(file, self.where(file.path), remote=remote)

    def read_text(self, file: File) -> str:
        """Return the text of a list or a class file. The run then depends on the file."""
        self.inputs.use(file)
        return read_text(file, self.where(file.path), self.options.text_encoding)

    def read_document(self, file: File, limit: int = MAX_TEXT_BYTES) -> str:
        """Like `read_text`, for JSON, YAML or XML."""
        self.inputs.use(file)
        where = self.where(file.path)
        return decoded_document(whole_file(file, where, limit), where, self.options.text_encoding)

    def head(self, file: File, size: int) -> bytes:
        """Return the start of a file's decompressed content. Empty for a broken link."""
        return plain_head(file, self.where(file.path), size) if file.size else b""

    @cached_property
    def is_image(self) -> NDArray[np.bool_]:
        """Return, for each file of the tree, whether it is named as an image."""
        is_image = np.zeros(len(self.tree), np.bool_)
        is_image[self.tree.files.paths.ending(IMAGE_ENDING)] = True
        return self._without_masks(is_image)

    @cached_property
    def may_be_image(self) -> NDArray[np.bool_]:
        """Return, for each file of the tree, whether its name leaves open that it is an image."""
        may_be_image = np.ones(len(self.tree), np.bool_)
        may_be_image[self.tree.indices(self.ending(NOT_IMAGE_ENDING))] = False
        return self._without_masks(may_be_image)

    def _without_masks(self, marks: NDArray[np.bool_]) -> NDArray[np.bool_]:
        if self.masks is not None:
            marks[self.masks] = False
        return marks

    def matching(self, patterns: Sequence[str]) -> NDArray[np.bool_]:
        """Return, for each file, whether a glob matches its name, its path or one of its folders."""
        matches = self._compiled(patterns).match
        return np.fromiter((bool(matches(path)) for path in self.tree.files.paths), np.bool_, len(self.tree))

    def ignores(self, path: str) -> bool:
        """Return whether `--ignore` passes over a path, or a name inside a container."""
        patterns = self.options.ignore
        return path in patterns or bool(patterns and self._compiled(patterns).match(path))

    def _compiled(self, patterns: Sequence[str]) -> re.Pattern[str]:
        """A path may start at the source, at any folder in it, or with the source as that was given."""
        top = f"{posixpath.normpath(str(self.location))}/"
        globs = [posixpath.normpath(pattern).removeprefix(top) for pattern in patterns]
        forms = map("".join, product(("", "*/"), globs, ("", "/*")))
        return re.compile("|".join(map(translate, forms)))

    def without_ignored(self) -> "Listing":
        """Return the listing less what `--ignore` passes over."""
        if self.alone or not self.options.ignore:
            return self
        is_ignored = self.matching(self.options.ignore)
        if is_ignored.any():
            warn(SourceRemark.IGNORED, where=self, count=counted(int(is_ignored.sum()), "file"))
        return replace(self, tree=self.tree.without(is_ignored))

    @cached_property
    def image_folders(self) -> list[str]:
        """Return the folders that have an image directly in them."""
        return [
            path for path, rows in self.tree.folders.items() if self.is_image[rows.start : rows.stop].any()
        ]

    @cached_property
    def class_folders(self) -> set[str]:
        """Return the folders of images that lie side by side, and are neither splits nor annotations."""
        found: set[str] = set()
        for folder in self.tree.folders:
            children = self.tree.children(folder)
            if len(children) < 2:
                continue
            splits = splits_of_siblings([name_of(child) for child in children])
            plain = [
                child
                for child in children
                if name_of(child) not in splits and not ASIDE.fullmatch(name_of(child))
            ]
            classes = list(filter(self._holds_images, plain))
            found.update(classes if len(classes) > 1 else ())
        return found

    def _holds_images(self, folder: str) -> bool:
        rows = self.tree.below(folder)
        return bool(self.is_image[rows.start : rows.stop].any())

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.tree.files.paths, self.tree.folders)

    @cached_property
    def images(self) -> "Listing":
        """Return where annotations find their images: `--images`, this tree, or this file's folder."""
        if self.options.images is None:
            return self.around(self._dataset_folder()) if self.alone else self
        return self.open_flag("--images", locate(self.options.images))

    def open_flag(self, flag: str, location: Location) -> "Listing":
        """List the folder or archive that a flag names."""
        other = open_listing(location, self.options, self.inputs)
        if other.alone:
            raise DataError(f"{other}: {flag} must be a folder or an archive, and this is another file.")
        return other

    def around(self, folder: Location) -> "Listing":
        """List a folder that the user did not name."""
        tree = self.inputs.directory(folder)
        return Listing(folder, tree, False, self.options, self.inputs, named=False).without_ignored()

    def near(self, file: File) -> str:
        """Return a file's folder if the images are in the same tree, since its own are probably near."""
        return file.folder if self.images is self else ""

    def ending(self, pattern: str) -> Files:
        """Return the files, other than images, whose path ends in `pattern`. Case is ignored."""
        indices, paths = self._not_images
        return self.tree.files.take(indices[paths.ending(pattern)])

    @cached_property
    def _not_images(self) -> tuple[NDArray[np.int64], Strings]:
        """Return the other files' indices and paths. With these in their own buffer, a search is quick."""
        is_other = ~self.is_image
        indices = np.flatnonzero(self._without_masks(is_other))
        return indices, Strings.of(self.tree.files.paths.take(indices))

    def shallow(self, ending: str, depth: int) -> list[File]:
        """Return the single file, or the files with this ending at most `depth` folders below wrappers."""
        return list(self.shallow_files(ending, depth))

    def shallow_files(self, ending: str, depth: int) -> Files:
        """Like `shallow`, as columns."""
        tree = self.tree
        if self.alone:
            return tree.files
        top = ""
        while not tree.folders[top] and len(children := tree.children(top)) == 1:
            top, depth = children[0], depth + 1
        files = self.ending(ending)
        depths = np.array([path.count("/") + bool(path) for path in tree.folders])
        return files.take(np.flatnonzero(depths[tree.folder_indices(tree.indices(files))] <= depth))

    def _dataset_folder(self) -> Location:
        folder = self.location.parent
        is_aside = ASIDE.fullmatch(folder.name) and not self.around(folder).is_image.any()
        return folder.parent if is_aside else folder

    def holdings(self, folder: str = "") -> str:
        """Describe what a folder holds, for a message."""
        own = self.tree.folders[folder]
        paths = [
            *(child + "/" for child in self.tree.children(folder)),
            *self.tree.files.paths.take(slice(own.start, own.stop)),
        ]
        return some_of(path.removeprefix(folder + "/") for path in paths) or "nothing"

    def lacks(self, finding: str, advice: str) -> DataError:
        """Return the error for a source without the files of its format."""
        return DataError(f"{self}: {finding} (it holds {self.holdings()}). {advice}")


def open_listing(
    location: Location, options: SourceOptions, inputs: Inputs, *, may_be_pattern: bool = False
) -> Listing:
    """Open a folder, archive or file. Raise `DataError` if it is missing, damaged or past a limit."""
    if location.is_dir():
        tree, alone = inputs.directory(location), False
        inputs.use_location(location)
    elif file := inputs.file(location):
        builder = TreeBuilder(file.store, str(location))
        builder.add_file(file.path, (file.size, file.stamp))
        tree, alone = builder.build(), True
    elif may_be_pattern and is_pattern(location):
        tree = TreeBuilder(Directory(location), str(location)).build()
        return Listing(location, tree, False, options, inputs, is_pattern=True)
    else:
        raise DataError(f"{location}: no such file or directory.{_near_misses(location)} Check the path.")
    for depth in range(MAX_NESTING + 1):
        if len(tree) != 1 or not (alone or len(tree.ending(ARCHIVE_ENDING))):
            break
        if (inner := _open_archive(tree.files[0], str(location), inputs)) is None:
            break
        if depth == MAX_NESTING:
            raise DataError(
                f"{location}: archives lie within archives more than {MAX_NESTING} deep, which is the limit. "
                "Unpack it, and convert the result."
            )
        tree, alone = _unwrapped(inner), False
    return Listing(location, tree, alone, options, inputs).without_ignored()


def _near_misses(location: Location) -> str:
    from difflib import get_close_matches

    try:
        names = [entry.path for entry in location.parent.children()]
    except OSError:
        return ""
    return "".join(f" Beside it is {name}." for name in get_close_matches(location.name, names, 1, 0.75))


def _open_archive(file: File, where: str, inputs: Inputs) -> Tree | None:
    """Return the members of a file, or None if it is no archive."""
    if not file.size or not (kind := _archive_kind(file, where)):
        return None
    inputs.use(file)
    span = inputs.unpacker.span(file, where, remote=True)
    if kind == "zip":
        from tfprep.storage.zip import list_zip

        return list_zip(span, where)
    from tfprep.storage.tar import list_tar

    return list_tar(span, where, file.stamp)


def _archive_kind(file: File, where: str) -> str | None:
    if re.search(rf"(?:\.npz|{WORKBOOK_ENDING})$", file.name.lower()):
        return None  # Zip files too, but of a format's own.
    try:
        head = plain_head(file, where, 512)
    except DataError:
        if re.search(ARCHIVE_ENDING + "$", file.name, re.IGNORECASE):
            raise
        return None  # Damaged records can still be salvaged.
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return "zip"
    return "tar" if head[257:262] == b"ustar" or file.name.lower().endswith(".tar") else None


def _unwrapped(tree: Tree) -> Tree:
    """Return the archive without its wrapping folders, so that it names files as a folder would."""
    top = ""
    while not tree.folders[top] and len(children := tree.children(top)) == 1:
        names = [path.rpartition("/")[2] for path in (children[0], *tree.children(children[0]))]
        if is_split_word(names[0]) and sum(map(is_split_word, names[1:])) < 2:
            break
        top = children[0]
    return tree.within(top) if top else tree


def some_start_as_images(files: Files) -> bool:
    """Return whether any of a few files, picked evenly, has an image's first bytes."""
    picked = files.take(np.flatnonzero(files.sizes <= _LARGEST_SNIFFED)).spread(_SNIFFED)
    return any(isinstance(data, bytes) and image_format(data) for data in picked.read())
