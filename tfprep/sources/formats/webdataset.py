"""WebDataset: tar files in which the members that share a key make one sample.

shards/train-000000.tar: 001.jpg, 001.cls, ...      img2dataset/00000.tar: 001.jpg, 001.txt, 001.json, ...
shards/val-000000.tar                               img2dataset/00000.parquet, 00000_stats.json
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from tfprep.dataset.report import Note
from tfprep.dataset.splits import split_of_path, splits_of_files
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.sources.annotation_values import AnnotationError
from tfprep.sources.class_names import parse_class_names
from tfprep.sources.detect import evidence_in
from tfprep.sources.entries import Contents, Evidence, Rank
from tfprep.sources.formats.shared.containers import (
    ContainerReader,
    cell_text,
    count_loose_images,
    outweigh_images,
    with_class_names,
)
from tfprep.sources.formats.shared.documents import parse_json
from tfprep.sources.items import ListedImages
from tfprep.sources.model import NO_MASK
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import is_image_name
from tfprep.sources.opening.text import decoded_document
from tfprep.sources.splits.card import DatasetCard
from tfprep.sources.splits.files import splits_of_containers
from tfprep.sources.tables.cells import whole_number
from tfprep.sources.tables.sheet import Row, Sheet, Table, cleaned
from tfprep.sources.unread import refuse_unread
from tfprep.storage.files import File, Files
from tfprep.storage.strings import Strings
from tfprep.storage.tar import TarStore, list_tar
from tfprep.storage.tree import Tree

_TAR_ENDING = r"\.(?:tar|tgz|tbz2?|txz|tar\.(?:gz|bz2|xz))"

_CLASS_FIELDS = "cls", "cls2", "class", "label", "cls.txt", "label.txt"
_NUMBERED_TAR = re.compile(rf"(?:.*[-_])?\d{{4,}}{_TAR_ENDING}")

_TEXT_FIELD = re.compile(r"(?:.*\.)?(?:cls2?|class|label|te?xt|caption|id|index|inx|transcript)")
_MASK_FIELD = re.compile(r"(?:mask|seg\w*|label|annotation)\.png")
_READ_MEMBERS = "Of a sample, only its image, mask, class, text and JSON are read."
_CLASS_LISTS = "classnames.txt", "classes.txt"
_NO_SAMPLE = re.compile("|".join([*_CLASS_LISTS, r"\d+_stats\.json", r"\d+\.parquet"]))

_Members = dict[str, int]
"""A sample's members: the place of each in the tree, by its field, such as `jpg`."""


def recognise(listing: Listing) -> Evidence | None:
    path = _telling_file(listing)
    return Evidence(path, Rank.MEMBERS) if path else None


def read(listing: Listing) -> Contents:
    reader = ContainerReader(listing)
    stats = listing.ending(r"_stats\.json")
    _warn_of_failed_downloads(listing, stats)
    tars = {file.path: file for file in _tars(listing)}
    splits = splits_of_containers(listing, DatasetCard.find(listing), list(tars.values())) if tars else {}
    for path, split in splits.items():
        tree = _members_of(listing, tars[path])
        reader.notes += [Note(f"{path}/{name}", "rejected", reason) for name, reason in tree.left_out]
        _add(reader, _MemberSheet(listing, tars[path], tree, path + "/"), split)
    if tars:
        count_loose_images(listing)
        contents = reader.contents([*(tars[path] for path in splits), stats])
    else:
        for file in listing.tree.files.take(slice(1)):
            _add(reader, _MemberSheet(listing, file, listing.tree, ""), _own_split(listing))
        contents = reader.contents([_members(listing)])
    return _with_class_names(listing, replace(contents, ignored=[listing.ending(r"\d\.parquet")]))


def _telling_file(listing: Listing) -> str | None:
    if listing.alone:
        return None
    if not (tars := _tars(listing)):
        # Unless it is asked for tars, img2dataset writes numbered folders, which are no classes.
        stats = listing.ending(r"\d{5}_stats\.json").paths
        shards = (path for path in stats if path.removesuffix("_stats.json") in listing.tree.folders)
        return next(shards, None) or _telling_member(listing)
    for file in tars[:3]:  # img2dataset leaves a tar empty if all its downloads fail.
        try:
            inner = replace(
                listing, location=listing.location / file.path, tree=_members_of(listing, file), masks=None
            )
        except DataError:
            if listing.is_image.any() and len(tars) == 1:
                return None  # It is a stray file beside the images.
            raise
        if _telling_member(inner) or (_NUMBERED_TAR.fullmatch(file.name) and _is_plain(inner)):
            return file.path
    return None


def _members(listing: Listing) -> Files:
    """Return the files of an opened tar that belong to samples, as lists of splits do not."""
    paths = listing.tree.files.paths
    keys = {key for path in paths if is_image_name(path) for key in _keys_of(path)}
    return listing.tree.files.take(np.flatnonzero([not keys.isdisjoint(_keys_of(path)) for path in paths]))


def _tars(listing: Listing) -> list[File]:
    files = list(listing.ending(_TAR_ENDING))
    return files if listing.options.format == "webdataset" or outweigh_images(listing, files) else []


def _members_of(listing: Listing, file: File) -> Tree:
    tree = list_tar(listing.span(file, remote=True), listing.where(file.path), file.stamp)
    return replace(listing, tree=tree, masks=None).without_ignored().tree


def _own_split(listing: Listing) -> str | None:
    """Return the split that a single tar, or its folder, is named for."""
    place = listing.location.absolute()
    if listing.tree.is_archive and place.is_dir():  # It was opened as the folder's only file.
        place /= listing.inputs.directory(place).files.paths[0]
    return splits_of_files([place.name])[place.name] or split_of_path(place.parent.name)


def _telling_member(listing: Listing) -> str | None:
    """Return a member that shows a tree to be samples. Text or JSON beside images may be other formats'."""
    tree, has_flags = listing.tree, bool(listing.options.flags())
    may_be_described = has_flags or isinstance(tree.files.store, TarStore)
    if not (may_be_described or len(listing.ending(r"\.cls"))):
        return None
    images = tree.files.paths.take(np.flatnonzero(listing.is_image)[:: max(1, len(tree) // 100)])

    def beside_most(fields: Sequence[str]) -> str | None:
        paths = []
        for image in images:
            names = (f"{key}.{field}" for key, field in product(_keys_of(image), fields))
            file = next(filter(None, map(tree.find, names)), None)
            if file:
                paths.append(file.path)
        return paths[0] if 2 * len(paths) > len(images) else None

    named = {file.name.partition(".")[2] for file in listing.ending(r"\.cls").spread(8)}
    if labelled := beside_most([*_CLASS_FIELDS, *sorted(named)]):
        return labelled
    described = beside_most(["json", "txt"]) if may_be_described else None
    return described if described and _is_plain(listing, may_have_classes=has_flags) else None


def _is_plain(listing: Listing, *, may_have_classes: bool = False) -> bool:
    """Return whether a tree has images, and nothing that another format would label them by."""
    if not listing.is_image.any() or (listing.class_folders and not may_have_classes):
        return False
    found = evidence_in(listing, of_containers=False)
    return not any(evidence.rank in (Rank.LIST, Rank.CONTENT) for evidence in found.values())


class _MemberSheet(Sheet):
    """A row for each sample with an image. The columns are its text members and the fields of its JSON."""

    keys: list[str]

    def __init__(self, listing: Listing, file: File, tree: Tree, prefix: str) -> None:
        super().__init__(file, listing.where(file.path) if prefix else str(listing))
        self.listing, self._files, self.prefix = listing, tree.files, prefix
        samples = _grouped(tree)
        self.fields = list(dict.fromkeys(field for members in samples.values() for field in members))
        self.image, self.mask = self._image_fields()
        self.samples = {key: members for key, members in samples.items() if self.image in members}
        self.imageless = [
            prefix + tree.files.paths[min(members.values())]
            for key, members in samples.items()
            if key not in self.samples and not _NO_SAMPLE.fullmatch(tree.files[min(members.values())].name)
        ]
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

    def _take(self, places: Sequence[int]) -> Files:
        return self._files.take(np.array(places, np.int64))

    def _image_fields(self) -> tuple[str, str | None]:
        """Choose the field of the images, and that of their masks."""
        options = self.listing.options
        found = [field for field in self.fields if is_image_name("." + field)]
        masks = [it for it in found if it == options.label_column] or [*filter(_MASK_FIELD.fullmatch, found)]
        images = [field for field in found if field not in masks and options.image_column in (None, field)]
        if found and len(images) != 1:
            raise DataError(
                f"{self.where}: its samples have images as {some_of(found)}. Choose one with --image-column."
            )
        return next(iter(images), "\0"), next(iter(masks), None)

    def _read_field(self, field: str) -> None:
        places = {at: members[field] for at, members in enumerate(self.samples.values()) if field in members}
        files = self._take(list(places.values()))
        for at, path, data in zip(places, files.paths, files.read(), strict=True):
            try:
                if isinstance(data, OSError):
                    raise AnnotationError(data.strerror)
                text = decoded_document(data, f"{self.where}: {path}", self.listing.options.text_encoding)
                self._cells[at] |= (
                    self._json_cells(text, self._cells[at]) if field == "json" else {field: text}
                )
            except AnnotationError as error:
                self.faults[at] = f"its .{field} is unusable: {error}"

    def _json_cells(self, text: str, taken: Mapping[str, str]) -> dict[str, str]:
        """Return the top-level fields, and what the options ask for as `json`, `json.a` or `a.b`."""
        stored, options = parse_json(text), self.listing.options
        cells = dict(stored) if isinstance(stored, dict) else {}
        for name in filter(
            None, [options.label_column, options.group, *options.keep_columns, *options.targets]
        ):
            value: Any = stored
            for step in name.removeprefix("json.").split(".") if name != "json" else ():
                value = value.get(step) if isinstance(value, dict) else None
            if value is not None:
                cells[name] = value
        return {name: cell_text(value) for name, value in cells.items() if name not in taken}


def _add(reader: ContainerReader, sheet: _MemberSheet, split: str | None) -> None:
    reader.notes += [Note(path, "rejected", "sample without an image") for path in sheet.imageless]
    if not sheet.samples:
        return
    options, table = sheet.listing.options, Table.find(sheet, None, is_image_name)
    label = options.label_column or _class_field(sheet)
    columns = reader.columns(table, split, None if label == sheet.mask else label)
    masks = None
    if sheet.mask and reader.wants_masks(columns, is_named=options.label_column == sheet.mask):
        masks = sheet.items(sheet.mask)
        lacking = (at for at, members in enumerate(sheet.samples.values()) if sheet.mask not in members)
        sheet.faults |= dict.fromkeys(lacking, NO_MASK)
    if masks is None:
        reader.check_unlabelled(table, columns)
    known = {sheet.image, None if masks is None else sheet.mask, "json", *sheet.keys}
    others = {field for members in sheet.samples.values() for field in members} - known
    route = "To read the masks, give --schema segmentation." if sheet.mask in others else _READ_MEMBERS
    refuse_unread(sheet.listing, sheet.where, [f"*.{field}" for field in sorted(others)], route)
    images = sheet.items(sheet.image)
    paths = images.files.paths.without_prefix(sheet.prefix)
    reader.add(table, columns, split, images, masks=masks, faults=sheet.faults, paths=paths)


def _class_field(sheet: _MemberSheet) -> str | None:
    """Return the member or field of the labels. It may have a name of its own, as `output.cls` has."""
    named = [key for key in sheet.keys if key.endswith(".cls")]
    found = [field for field in _CLASS_FIELDS if field in sheet.keys][:1] or named
    if len(found) > 1:
        raise DataError(f"{sheet.where}: it has classes as {some_of(found)}. Choose one with --label-column.")
    return next(iter(found), None)


def _with_class_names(listing: Listing, contents: Contents) -> Contents:
    """Name numbered classes by a list beside the tars, as CLIP's benchmarks have one."""
    files = [file for file in listing.shallow(r"\.txt", 0) if file.name in _CLASS_LISTS]
    labels = {label for entries in contents.entries for label in entries.labels.names()}
    if not (files and labels and all(map(whole_number, labels))):
        return contents
    where = listing.where(files[0].path)
    names = parse_class_names(listing.read_text(files[0]), where, may_repeat=True)
    return with_class_names(replace(contents, used=[*contents.used, files[0]]), names, where)


def _warn_of_failed_downloads(listing: Listing, files: Files) -> None:
    """Say how many of img2dataset's downloads failed, since the tars keep no trace of them."""
    failed = 0
    for file in files:
        with suppress(AnnotationError, KeyError, TypeError, ValueError):
            stats = parse_json(listing.read_document(file))
            failed += int(stats["count"]) - int(stats["successes"])
    if failed > 0:
        warn(SourceRemark.DOWNLOADS_FAILED, where=listing, count=counted(failed, "image"))


def _keys_of(path: str) -> tuple[str, str]:
    """Return a path up to the first dot of its name, which is WebDataset's key, and up to the last."""
    start = path.rfind("/") + 1
    return path[:start] + path[start:].partition(".")[0], path.rpartition(".")[0]


def _grouped(tree: Tree) -> dict[str, _Members]:
    """Return the samples by key. `cat.1.jpg` and `cat.1.cls` are a sample too, and not fields of `cat`."""
    paths = list(tree.files.paths)
    described = {_keys_of(path)[1] for path in paths if path.endswith((".cls", ".json", ".txt"))}
    described &= {_keys_of(path)[1] for path in paths if is_image_name(path)}
    samples: dict[str, _Members] = {}
    for at, path in enumerate(paths):
        short, long = _keys_of(path)
        key = long if long in described else short
        samples.setdefault(key, {})[path[len(key) + 1 :].lower()] = at
    bare = [list(filter(_is_image_ending, members)) for members in samples.values()]
    endings = {field for fields in bare for field in fields}
    if len(endings) > 1 and all(len(fields) < 2 for fields in bare):
        for members, fields in zip(samples.values(), bare, strict=True):
            if fields:
                members["jpg"] = members.pop(fields[0])  # It is one field, in several formats.
    return samples


def _is_image_ending(field: str) -> bool:
    return "." not in field and is_image_name("." + field)
