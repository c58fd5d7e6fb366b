"""WebDataset: tar files in which the members that share a key make one sample.

shards/train-000000.tar: 001.jpg, 001.cls, ...      img2dataset/00000.tar: 001.jpg, 001.txt, 001.json, ...
shards/val-000000.tar                               img2dataset/00000.parquet, 00000_stats.json
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from tfprep.dataset.report import Note
from tfprep.dataset.splits import split_of_path, splits_of_files
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.sources.annotation_values import AnnotationError
from tfprep.sources.detect import evidence_in
from tfprep.sources.entries import Contents, Evidence, Rank
from tfprep.sources.formats.shared.containers import ContainerReader, outweigh_images, warn_of_loose_images
from tfprep.sources.formats.shared.documents import parse_json
from tfprep.sources.formats.webdataset_samples import MemberSheet, sample_keys
from tfprep.sources.model import NO_MASK
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import is_image_name
from tfprep.sources.splits.card import DatasetCard
from tfprep.sources.splits.files import splits_of_containers
from tfprep.sources.tables.sheet import Table
from tfprep.sources.unread import refuse_unread
from tfprep.storage.files import File, Files
from tfprep.storage.strings import Strings
from tfprep.storage.tar import TarStore, list_tar
from tfprep.storage.tree import Tree

_TAR_ENDING = r"\.(?:tar|tgz|tbz2?|txz|tar\.(?:gz|bz2|xz))"

_CLASS_FIELDS = "cls", "cls2", "class", "label", "cls.txt", "label.txt"
_MASK_FIELDS = "mask.png", "seg.png"
_NUMBERED_TAR = re.compile(rf"(?:.*[-_])?\d{{4,}}{_TAR_ENDING}")

_UNREAD_ADVICE = "Of a sample, only its image, mask, class, text and JSON are read."


def recognise(listing: Listing) -> Evidence | None:
    path = _evidence_path(listing)
    return Evidence(path, Rank.MEMBERS) if path else None


def read(listing: Listing) -> Contents:
    stats = listing.ending(r"_stats\.json")
    _warn_of_failed_downloads(listing, stats)
    tars = _tars(listing)
    contents = _read_tars(listing, tars, stats) if tars else _read_single_tar(listing)
    return replace(contents, ignored=[listing.ending(r"\d\.parquet")])


def _read_tars(listing: Listing, tars: list[File], stats: Files) -> Contents:
    reader = ContainerReader(listing)
    by_path = {file.path: file for file in tars}
    splits = splits_of_containers(listing, DatasetCard.find(listing), tars)
    for path, split in splits.items():
        tree = _open_tar(listing, by_path[path])
        reader.notes += [Note(f"{path}/{name}", "rejected", reason) for name, reason in tree.left_out]
        _add_samples(reader, MemberSheet(listing, by_path[path], tree, path + "/"), split)
    warn_of_loose_images(listing)
    return reader.contents([*(by_path[path] for path in splits), stats])


def _read_single_tar(listing: Listing) -> Contents:
    """Read a listing whose files are the members themselves: an opened tar, or an unpacked one."""
    reader = ContainerReader(listing)
    if len(listing.tree):
        sheet = MemberSheet(listing, listing.tree.files[0], listing.tree, "")
        _add_samples(reader, sheet, _split_of_single_tar(listing))
    return reader.contents([_sample_files(listing)])


def _evidence_path(listing: Listing) -> str | None:
    """Return the path of a file that shows the source to be a WebDataset, if there is one."""
    if listing.is_single_file:
        return None
    tars = _tars(listing)
    if not tars:
        # Unless it is asked for tars, img2dataset writes numbered folders, which are no classes.
        stats = listing.ending(r"\d{5}_stats\.json").paths
        shards = (path for path in stats if path.removesuffix("_stats.json") in listing.tree.folders)
        return next(shards, None) or _sample_member(listing)
    for file in tars[:3]:  # img2dataset leaves a tar empty if all its downloads fail.
        try:
            tree = _open_tar(listing, file)
        except DataError:
            if listing.is_image.any() and len(tars) == 1:
                return None  # It is a stray file beside the images.
            raise
        inner = replace(listing, location=listing.location / file.path, tree=tree, masks=None)
        has_annotations = _sample_member(inner) or _beside_most(tree, _some_images(inner), _MASK_FIELDS)
        if has_annotations or (_NUMBERED_TAR.fullmatch(file.name) and _has_only_images(inner)):
            return file.path
    return None


def _sample_files(listing: Listing) -> Files:
    """Return the files of an opened tar that belong to samples, and not others such as split lists."""
    paths = listing.tree.files.paths
    keys = {key for path in filter(is_image_name, paths) for key in sample_keys(path)}
    in_sample = [not keys.isdisjoint(sample_keys(path)) for path in paths]
    return listing.tree.files.take(np.flatnonzero(in_sample))


def _tars(listing: Listing) -> list[File]:
    files = list(listing.ending(_TAR_ENDING))
    return files if listing.options.format == "webdataset" or outweigh_images(listing, files) else []


def _open_tar(listing: Listing, file: File) -> Tree:
    tree = list_tar(listing.span(file, remote=True), listing.where(file.path), file.stamp)
    return replace(listing, tree=tree, masks=None).without_ignored().tree


def _split_of_single_tar(listing: Listing) -> str | None:
    """Return the split that a single tar, or its folder, is named for."""
    place = listing.location.absolute()
    if listing.tree.is_archive and place.is_dir():  # It was opened as the folder's only file.
        place /= listing.inputs.directory(place).files.paths[0]
    return splits_of_files([place.name])[place.name] or split_of_path(place.parent.name)


def _sample_member(listing: Listing) -> str | None:
    """Return the path of a member that shows a tree to hold samples, if there is one.

    A class file beside most images is enough. Text or JSON counts only if no other format claims it.
    """
    tree = listing.tree
    has_flags = bool(listing.options.flags())
    may_be_described = has_flags or isinstance(tree.files.store, TarStore)
    class_files = listing.ending(r"\.cls")
    if not (may_be_described or len(class_files)):
        return None
    images = _some_images(listing)
    class_fields = {file.name.partition(".")[2] for file in class_files.spread(8)}
    class_member = _beside_most(tree, images, [*_CLASS_FIELDS, *sorted(class_fields)])
    if class_member or not may_be_described:
        return class_member
    text_member = _beside_most(tree, images, ["json", "txt"])
    if text_member and _has_only_images(listing, may_have_classes=has_flags):
        return text_member
    return None


def _some_images(listing: Listing) -> Strings:
    step = max(1, len(listing.tree) // 100)
    return listing.tree.files.paths.take(np.flatnonzero(listing.is_image)[::step])


def _beside_most(tree: Tree, images: Strings, fields: Sequence[str]) -> str | None:
    """Return the path of a member with one of these fields, if most of the images have one."""
    paths = []
    for image in images:
        for key, field in product(sample_keys(image), fields):
            file = tree.find(f"{key}.{field}")
            if file:
                paths.append(file.path)
                break
    return paths[0] if 2 * len(paths) > len(images) else None


def _has_only_images(listing: Listing, *, may_have_classes: bool = False) -> bool:
    """Return whether a tree has images, and nothing that another format would label them by."""
    if not listing.is_image.any() or (listing.class_folders and not may_have_classes):
        return False
    by_format = evidence_in(listing, of_containers=False)
    return not any(evidence.rank in (Rank.LIST, Rank.CONTENT) for evidence in by_format.values())


def _add_samples(reader: ContainerReader, sheet: MemberSheet, split: str | None) -> None:
    reader.notes += [Note(path, "rejected", "sample without an image") for path in sheet.imageless]
    if not sheet.samples:
        return
    options = sheet.listing.options
    table = Table.find(sheet, None, is_image_name)
    label = options.label_column or _class_field(sheet)
    columns = reader.columns(table, split, None if label == sheet.mask else label)
    masks = None
    if sheet.mask and reader.wants_masks(columns, is_named=options.label_column == sheet.mask):
        masks = sheet.items(sheet.mask)
        lacking = (row for row, members in enumerate(sheet.samples.values()) if sheet.mask not in members)
        sheet.faults |= dict.fromkeys(lacking, NO_MASK)
    if masks is None:
        reader.check_unlabelled(table, columns)
    read = {sheet.image, None if masks is None else sheet.mask, "json", *sheet.keys}
    unread = {field for members in sheet.samples.values() for field in members} - read
    advice = "To read the masks, give --schema segmentation." if sheet.mask in unread else _UNREAD_ADVICE
    refuse_unread(sheet.listing, sheet.where, [f"*.{field}" for field in sorted(unread)], advice)
    images = sheet.items(sheet.image)
    paths = images.files.paths.without_prefix(sheet.prefix)
    reader.add(table, columns, split, images, masks=masks, faults=sheet.faults, paths=paths)


def _class_field(sheet: MemberSheet) -> str | None:
    """Return the member or JSON field of the labels: a usual one, or else one such as `output.cls`."""
    for field in _CLASS_FIELDS:
        if field in sheet.keys:
            return field
    fields = [key for key in sheet.keys if key.endswith(".cls")]
    if len(fields) > 1:
        raise DataError(
            f"{sheet.where}: it has classes as {some_of(fields)}. Choose one with --label-column."
        )
    return fields[0] if fields else None


def _warn_of_failed_downloads(listing: Listing, files: Files) -> None:
    """Say how many of img2dataset's downloads failed, since the tars keep no trace of them."""
    failed = 0
    for file in files:
        with suppress(AnnotationError, KeyError, TypeError, ValueError):
            stats = parse_json(listing.read_document(file))
            failed += int(stats["count"]) - int(stats["successes"])
    if failed > 0:
        warn(SourceRemark.DOWNLOADS_FAILED, where=listing, count=counted(failed, "image"))
