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

from tfprep.dataset.splits import splits_of_siblings
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.magic import image_format
from tfprep.sources.opening.archives import open_archive, unwrapped
from tfprep.sources.opening.catalogue import Catalogue
from tfprep.sources.opening.inputs import Inputs, is_pattern
from tfprep.sources.opening.names import (
    ARCHIVE_ENDING,
    IMAGE_ENDING,
    LABEL_FOLDER,
    NOT_IMAGE_ENDING,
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
"""How deep archives may be nested."""
_FILES_SNIFFED = 16
_LARGEST_SNIFFED = 64 * 10**6


@dataclass(frozen=True)
class Listing:
    """The files of one source, with the means to read them. Every format starts from this."""

    location: Location
    tree: Tree
    """What the folder or archive holds. For any other file, that file alone."""
    is_single_file: bool
    options: SourceOptions
    inputs: Inputs
    is_user_named: bool = True
    """False for the folder around a given file, which may hold much besides the source."""
    is_only_source: bool = True
    split: str | None = None
    """The split given as `SPLIT=SOURCE`."""
    is_pattern: bool = False
    """Whether a quoted glob was given. The tree is then empty."""
    masks: NDArray[np.int64] | None = None
    """The indices of the files that are known to be masks. They do not count as images."""

    def __str__(self) -> str:
        return str(self.location)

    def where(self, path: str) -> str:
        """Return the name that a message uses for a path in the tree."""
        return self._prefix + path if path else str(self)

    @cached_property
    def _prefix(self) -> str:
        """What `where` puts before a path. Joining locations is too slow to do for each label file."""
        if self.tree.is_archive:
            return f"{self.location}: "
        folder = self.location.parent if self.is_single_file else self.location
        return str(folder / "_").removesuffix("_")

    def find(self, path: str) -> File | None:
        """Return the file at a path in the tree, or beside the single file. The run then depends on it."""
        file = self.inputs.file(self.location.parent / path) if self.is_single_file else self.tree.find(path)
        if file:
            self.inputs.use(file)
        return file

    def use_folders(self, folders: Iterable[str] | None = None) -> None:
        """Make the run depend on what is added to these folders or removed. None stands for all."""
        if self.is_single_file:
            return
        if folders is None:
            folders = self.tree.folders
        self.inputs.use_paths(self.tree.files.store, list(folders))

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
        """For each file of the tree, whether it is named as an image."""
        is_image = np.zeros(len(self.tree), np.bool_)
        is_image[self.tree.files.paths.ending(IMAGE_ENDING)] = True
        return self._without_masks(is_image)

    @cached_property
    def may_be_image(self) -> NDArray[np.bool_]:
        """For each file of the tree, whether its name allows it to be an image."""
        may_be_image = np.ones(len(self.tree), np.bool_)
        may_be_image[self.tree.indices(self.ending(NOT_IMAGE_ENDING))] = False
        return self._without_masks(may_be_image)

    def _without_masks(self, marks: NDArray[np.bool_]) -> NDArray[np.bool_]:
        if self.masks is not None:
            marks[self.masks] = False
        return marks

    def matching(self, patterns: Sequence[str]) -> NDArray[np.bool_]:
        """Return, for each file, whether a glob matches its name, its path or one of its folders."""
        matches = self._ignore_regex(patterns).match
        return np.fromiter((bool(matches(path)) for path in self.tree.files.paths), np.bool_, len(self.tree))

    def ignores(self, path: str) -> bool:
        """Return whether `--ignore` passes over a path, or a name inside a container."""
        patterns = self.options.ignore
        return path in patterns or bool(patterns and self._ignore_regex(patterns).match(path))

    def _ignore_regex(self, patterns: Sequence[str]) -> re.Pattern[str]:
        """Compile globs. Each may start at the source, at any folder in it, or with the source's own path."""
        top = f"{posixpath.normpath(str(self.location))}/"
        globs = [posixpath.normpath(pattern).removeprefix(top) for pattern in patterns]
        forms = map("".join, product(("", "*/"), globs, ("", "/*")))
        return re.compile("|".join(map(translate, forms)))

    def without_ignored(self) -> "Listing":
        """Return the listing less what `--ignore` passes over."""
        if self.is_single_file or not self.options.ignore:
            return self
        is_ignored = self.matching(self.options.ignore)
        if is_ignored.any():
            warn(SourceRemark.IGNORED, where=self, count=counted(int(is_ignored.sum()), "file"))
        return replace(self, tree=self.tree.without(is_ignored))

    @cached_property
    def image_folders(self) -> list[str]:
        """The folders that have an image directly in them."""
        return [path for path, rows in self.tree.folders.items() if self._has_images(rows)]

    @cached_property
    def class_folders(self) -> set[str]:
        """The sibling folders of images that are named for neither splits nor annotations."""
        class_folders: set[str] = set()
        for folder in self.tree.folders:
            children = self.tree.children(folder)
            if len(children) < 2:
                continue
            names = list(map(name_of, children))
            splits = splits_of_siblings(names)
            classes = []
            for child, name in zip(children, names, strict=True):
                is_reserved = name in splits or LABEL_FOLDER.fullmatch(name)
                if not is_reserved and self._has_images(self.tree.below(child)):
                    classes.append(child)
            if len(classes) > 1:
                class_folders.update(classes)
        return class_folders

    def _has_images(self, rows: range) -> bool:
        return bool(self.is_image[rows.start : rows.stop].any())

    def folders_of(self, indices: NDArray[np.int64]) -> set[str]:
        """Return the folders that directly hold these files of the tree."""
        folders = list(self.tree.folders)
        return {folders[index] for index in np.unique(self.tree.folder_indices(indices))}

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.tree.files.paths, self.tree.folders)

    @cached_property
    def images(self) -> "Listing":
        """Where annotations find their images: `--images`, this tree, or this file's folder."""
        if self.options.images is None:
            return self.around(self._dataset_folder()) if self.is_single_file else self
        return self.open_flag("--images", locate(self.options.images))

    def open_flag(self, flag: str, location: Location) -> "Listing":
        """List the folder or archive that a flag names."""
        other = open_listing(location, self.options, self.inputs)
        if other.is_single_file:
            raise DataError(f"{other}: {flag} must be a folder or an archive, and this is another file.")
        return other

    def around(self, folder: Location) -> "Listing":
        """List a folder that the user did not name."""
        tree = self.inputs.directory(folder)
        return Listing(folder, tree, False, self.options, self.inputs, is_user_named=False).without_ignored()

    def near(self, file: File) -> str:
        """Return the folder to search first for a file's images: its own, if they are in the same tree."""
        return file.folder if self.images is self else ""

    def ending(self, pattern: str) -> Files:
        """Return the files, other than images, whose path ends in `pattern`. Case is ignored."""
        indices, paths = self._not_images
        return self.tree.files.take(indices[paths.ending(pattern)])

    @cached_property
    def _not_images(self) -> tuple[NDArray[np.int64], Strings]:
        """The other files' indices and paths. The paths get their own buffer, which is quick to search."""
        is_other = ~self.is_image
        indices = np.flatnonzero(self._without_masks(is_other))
        return indices, Strings.of(self.tree.files.paths.take(indices))

    def shallow(self, ending: str, depth: int) -> list[File]:
        """Return the single file, or the files with this ending at most `depth` folders deep.

        Folders that only wrap another do not count towards the depth.
        """
        return list(self.shallow_files(ending, depth))

    def shallow_files(self, ending: str, depth: int) -> Files:
        """Like `shallow`, as columns."""
        tree = self.tree
        if self.is_single_file:
            return tree.files
        top = ""
        while not tree.folders[top] and len(children := tree.children(top)) == 1:
            top = children[0]
            depth += 1
        files = self.ending(ending)
        folder_depths = np.array([path.count("/") + bool(path) for path in tree.folders])
        file_depths = folder_depths[tree.folder_indices(tree.indices(files))]
        return files.take(np.flatnonzero(file_depths <= depth))

    def _dataset_folder(self) -> Location:
        folder = self.location.parent
        is_aside = LABEL_FOLDER.fullmatch(folder.name) and not self.around(folder).is_image.any()
        return folder.parent if is_aside else folder

    def holdings(self, folder: str = "") -> str:
        """Describe what a folder holds, for a message."""
        rows = self.tree.folders[folder]
        paths = [child + "/" for child in self.tree.children(folder)]
        paths += self.tree.files.paths.take(slice(rows.start, rows.stop))
        return some_of(path.removeprefix(folder + "/") for path in paths) or "nothing"

    def lacks(self, finding: str, advice: str) -> DataError:
        """Return the error for a source without the files of its format."""
        return DataError(f"{self}: {finding} (it holds {self.holdings()}). {advice}")


def open_listing(
    location: Location, options: SourceOptions, inputs: Inputs, *, may_be_pattern: bool = False
) -> Listing:
    """Open a folder, archive or file. Raise `DataError` if it is missing, damaged or past a limit."""
    if location.is_dir():
        tree = inputs.directory(location)
        is_single_file = False
        inputs.use_location(location)
    elif file := inputs.file(location):
        builder = TreeBuilder(file.store, str(location))
        builder.add_file(file.path, (file.size, file.stamp))
        tree = builder.build()
        is_single_file = True
    elif may_be_pattern and is_pattern(location):
        tree = TreeBuilder(Directory(location), str(location)).build()
        return Listing(location, tree, False, options, inputs, is_pattern=True)
    else:
        raise DataError(f"{location}: no such file or directory.{_near_miss(location)} Check the path.")
    for depth in range(MAX_NESTING + 1):
        if len(tree) != 1 or not (is_single_file or len(tree.ending(ARCHIVE_ENDING))):
            break
        members = open_archive(tree.files[0], str(location), inputs)
        if members is None:
            break
        if depth == MAX_NESTING:
            raise DataError(
                f"{location}: archives lie within archives more than {MAX_NESTING} deep, which is the limit. "
                "Unpack it, and convert the result."
            )
        tree = unwrapped(members)
        is_single_file = False
    return Listing(location, tree, is_single_file, options, inputs).without_ignored()


def _near_miss(location: Location) -> str:
    from difflib import get_close_matches

    try:
        names = [entry.path for entry in location.parent.children()]
    except OSError:
        return ""
    similar = get_close_matches(location.name, names, n=1, cutoff=0.75)
    return f" Beside it is {similar[0]}." if similar else ""


def some_start_as_images(files: Files) -> bool:
    """Return whether any of a few files, picked evenly, has an image's first bytes."""
    picked = files.take(np.flatnonzero(files.sizes <= _LARGEST_SNIFFED)).spread(_FILES_SNIFFED)
    return any(isinstance(data, bytes) and image_format(data) for data in picked.read())
