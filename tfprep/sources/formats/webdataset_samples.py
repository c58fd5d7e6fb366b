"""Groups a tar's members into samples, and presents those as a sheet."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from tfprep.errors import DataError, some_of
from tfprep.sources.annotation_values import AnnotationError
from tfprep.sources.class_list_files import TEXT_LISTS
from tfprep.sources.formats.shared.containers import cell_text
from tfprep.sources.formats.shared.documents import parse_json
from tfprep.sources.items import ListedImages
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import is_image_name
from tfprep.sources.opening.text import decoded_document
from tfprep.sources.tables.sheet import Row, Sheet, cleaned
from tfprep.storage.files import File, Files
from tfprep.storage.strings import Strings
from tfprep.storage.tree import Tree

_TEXT_FIELD = re.compile(r"(?:.*\.)?(?:cls2?|class|label|te?xt|caption|id|index|inx|transcript)")
_MASK_FIELD = re.compile(r"(?:mask|seg\w*|label|annotation)\.png")
_METADATA_FILE = re.compile("|".join([*TEXT_LISTS, r"\d+_stats\.json", r"\d+\.parquet"]))
_NO_FIELD = "\0"
"""Matches no member, since no path has a NUL."""

_Members = dict[str, int]
"""The index in the tree of each of a sample's members, by its field, such as `jpg`."""


class MemberSheet(Sheet):
    """A row for each sample with an image. The columns are its text members and the fields of its JSON."""

    keys: list[str]

    def __init__(self, listing: Listing, file: File, tree: Tree, prefix: str) -> None:
        super().__init__(file, listing.where(file.path) if prefix else str(listing))
        self.listing = listing
        self.prefix = prefix
        self._files = tree.files
        samples = _samples_by_key(tree)
        self.fields = list(dict.fromkeys(field for members in samples.values() for field in members))
        self.image, self.mask = self._image_fields()
        self.samples = {key: members for key, members in samples.items() if self.image in members}
        imageless = [members for members in samples.values() if self.image not in members]
        firsts = [tree.files[min(members.values())] for members in imageless]
        self.imageless = [prefix + file.path for file in firsts if not _METADATA_FILE.fullmatch(file.name)]
        """The path of one member of each sample that has no image."""
        self.faults: dict[int, str] = {}
        self._cells: list[dict[str, str]] = [{"__key__": key} for key in self.samples]
        for field in self.fields:
            if field == "json" or _TEXT_FIELD.fullmatch(field):
                self._read_field(field)
        self.keys = sorted({name for cells in self._cells for name in cells})

    def rows(self) -> Iterator[Row]:
        for number, cells in enumerate(self._cells, 1):
            yield Row(number, cleaned([cells.get(name, "") for name in self.keys]))

    def items(self, field: str) -> ListedImages:
        """Return each sample's member of one field, or its image where it has none."""
        files = self._take([members.get(field, members[self.image]) for members in self.samples.values()])
        return ListedImages(replace(files, paths=Strings.of(self.prefix + path for path in files.paths)))

    def _take(self, indices: Sequence[int]) -> Files:
        return self._files.take(np.array(indices, np.int64))

    def _image_fields(self) -> tuple[str, str | None]:
        """Return the field of the images, and that of their masks if there is one."""
        options = self.listing.options
        fields = [field for field in self.fields if is_image_name("." + field)]
        if not fields:
            return _NO_FIELD, None
        if options.label_column in fields:
            masks = [options.label_column]
        else:
            masks = list(filter(_MASK_FIELD.fullmatch, fields))
        images = [field for field in fields if field not in masks and options.image_column in (None, field)]
        if len(images) != 1:
            raise DataError(
                f"{self.where}: its samples have images as {some_of(fields)}. Choose one with --image-column."
            )
        return images[0], masks[0] if masks else None

    def _read_field(self, field: str) -> None:
        indices = {
            row: members[field] for row, members in enumerate(self.samples.values()) if field in members
        }
        files = self._take(list(indices.values()))
        for row, path, data in zip(indices, files.paths, files.read(), strict=True):
            try:
                if isinstance(data, OSError):
                    raise AnnotationError(data.strerror)
                text = decoded_document(data, f"{self.where}: {path}", self.listing.options.text_encoding)
                if field == "json":
                    self._cells[row] |= self._json_cells(text, self._cells[row])
                else:
                    self._cells[row][field] = text
            except AnnotationError as error:
                self.faults[row] = f"its .{field} is unusable: {error}"

    def _json_cells(self, text: str, taken: Mapping[str, str]) -> dict[str, str]:
        """Return the top-level fields, and what the options ask for as `json`, `json.a` or `a.b`."""
        stored = parse_json(text)
        options = self.listing.options
        cells = dict(stored) if isinstance(stored, dict) else {}
        asked = [options.label_column, options.group, *options.keep_columns, *options.targets]
        for name in filter(None, asked):
            value = _json_value(stored, name)
            if value is not None:
                cells[name] = value
        return {name: cell_text(value) for name, value in cells.items() if name not in taken}


def _json_value(stored: object, name: str) -> object:
    """Return the value that a name such as `json`, `json.a` or `a.b` picks, or None."""
    if name == "json":
        return stored
    value = stored
    for key in name.removeprefix("json.").split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def sample_keys(path: str) -> tuple[str, str]:
    """Return a path up to the first dot of its name, which is WebDataset's key, and up to the last."""
    start = path.rfind("/") + 1
    return path[:start] + path[start:].partition(".")[0], path.rpartition(".")[0]


def _samples_by_key(tree: Tree) -> dict[str, _Members]:
    """Return the samples by key. `cat.1.jpg` and `cat.1.cls` are a sample too, and not fields of `cat`."""
    paths = list(tree.files.paths)
    described = {sample_keys(path)[1] for path in paths if path.endswith((".cls", ".json", ".txt"))}
    described &= {sample_keys(path)[1] for path in paths if is_image_name(path)}
    samples: dict[str, _Members] = {}
    for index, path in enumerate(paths):
        short, long = sample_keys(path)
        key = long if long in described else short
        samples.setdefault(key, {})[path[len(key) + 1 :].lower()] = index
    _unify_image_fields(samples.values())
    return samples


def _unify_image_fields(samples: Collection[_Members]) -> None:
    """Rename every image's field to `jpg`, if the formats differ and no sample has two images."""
    image_fields = [list(filter(_is_image_ending, members)) for members in samples]
    endings = set(chain.from_iterable(image_fields))
    if len(endings) < 2 or any(len(fields) > 1 for fields in image_fields):
        return
    for members, fields in zip(samples, image_fields, strict=True):
        if fields:
            members["jpg"] = members.pop(fields[0])


def _is_image_ending(field: str) -> bool:
    return "." not in field and is_image_name("." + field)
