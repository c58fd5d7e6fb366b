"""YOLO: a text file of boxes for each image, in `labels` beside `images`, or beside the image.

cones/data.yaml             cones/images/train/1.jpg    cones/classes.txt
cones/train/images/1.jpg    cones/labels/train/1.txt    cones/1.jpg
cones/train/labels/1.txt                                cones/1.txt
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import ShapeRemark, SourceRemark
from tfprep.errors import DataError
from tfprep.schema.labels import Skeleton
from tfprep.sources.annotation_values import AnnotationError, SkipCounter
from tfprep.sources.entries import (
    BoxForm,
    Contents,
    DeclaredSplit,
    Entries,
    EntriesBuilder,
    EntryFault,
    Evidence,
    ImageFolders,
    Sidecars,
)
from tfprep.sources.formats.shared.documents import texts_of
from tfprep.sources.formats.yolo_config import YoloConfig
from tfprep.sources.formats.yolo_dataset import YoloDataset, dataset_files
from tfprep.sources.formats.yolo_names import YoloNames
from tfprep.sources.formats.yolo_rows import RowParser, looks_like_boxes
from tfprep.sources.matching import SidecarFinder
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of, name_of, without_image_ending
from tfprep.storage.files import File, Files
from tfprep.storage.tree import child_path

_IMAGES_FOLDER = re.compile(r"(^|.*/)(?:images?|imgs?|JPEGImages)/", re.IGNORECASE)
_BY_PRODUCTS = r"\.npy|\.data|(?:^|(?<=[/\0]))notes\.json"
"""Ultralytics' cached images, Darknet's settings, and Label Studio's list of the classes."""
_SNIFFED = 32
_SAMPLED = 256


def recognise(listing: Listing) -> Evidence | None:
    if listing.is_single_file:
        return Evidence(listing.location.name) if dataset_files(listing) else None
    if not listing.is_image.any():
        return None
    configs = dataset_files(listing)
    if configs:
        return Evidence(configs[0].path) if len(listing.ending(r"\.txt")) else None
    for file in islice(_sampled_label_files(listing), _SNIFFED):
        if looks_like_boxes(file):
            return Evidence(file.path)
    return None


def read(listing: Listing) -> Contents:
    files = list(listing.tree.files) if listing.is_single_file else dataset_files(listing)
    dataset = YoloDataset.of(listing, files)
    root = dataset.root
    config = dataset.config
    if not root.is_image.any() and not config.splits:
        raise root.lacks("no images are here", "Check the path.")
    names = YoloNames(root, config)
    declared = dataset.declared_splits()
    contents = _YoloReader(root, config, names).read()
    return replace(
        contents,
        used=[*contents.used, *dataset.files, *names.files],
        declared_splits=declared,
        keeps_unannotated=partial(_holds_backgrounds, declared),
    )


def _holds_backgrounds(declared: Sequence[DeclaredSplit], folder: str, annotated: Collection[str]) -> bool:
    """Return whether a folder's images without a label file are backgrounds, and so part of the dataset."""
    if folder in annotated or _IMAGES_FOLDER.match(folder + "/"):
        return True
    for split in declared:
        for place in split.places:
            if isinstance(place, File) or f"{folder}/".startswith(f"{place}/".lstrip("/")):
                return True
    return False


def _label_folders(images: str) -> Iterator[str]:
    """Yield the folders that may hold the label files of a folder of images, the likeliest first."""
    mirrored = _IMAGES_FOLDER.match(images + "/")
    if mirrored:
        yield f"{mirrored[1]}labels/{images[mirrored.end() :]}".rstrip("/")
    yield images
    yield child_path(images, "labels")


def _sampled_label_files(listing: Listing) -> Iterator[File]:
    """Yield the text files that could be the label files of some images, picked evenly."""
    images = listing.tree.files.take(np.flatnonzero(listing.is_image))
    for image in images.spread(8 * _SNIFFED).paths:
        name = without_image_ending(name_of(image)) + ".txt"
        for folder in _label_folders(folder_of(image)):
            file = listing.tree.find(child_path(folder, name))
            if file:
                yield file


def _label_files(root: Listing) -> Sidecars:
    """Return the text files that have an image, and any others among them that hold boxes."""
    ranked: dict[str, list[tuple[int, ImageFolders]]] = defaultdict(list)
    for images in root.image_folders:
        filled = [folder for folder in _label_folders(images) if _has_texts(root, folder)]
        for rank, folder in enumerate(filled):
            ranked[folder].append((rank, (images,)))
    homes = {}
    for folder, choices in ranked.items():
        homes[folder] = [home for _, home in sorted(choices)]
    # If the labels have a folder of their own, a text beside an image is probably its caption.
    second_choices = {folder for folder, choices in ranked.items() if min(choices)[0] > 0}
    texts = Sidecars(root.ending(r"\.txt"), homes)
    finder = SidecarFinder(texts, root, root)
    has_image = np.array([bool(finder.find(path)) for path in texts.files.paths], np.bool_)
    folders = list(map(folder_of, texts.files.paths))
    used = {folder for folder, is_used in zip(folders, has_image, strict=True) if is_used}
    is_label = has_image & np.array([folder not in second_choices for folder in folders], np.bool_)
    for row in np.flatnonzero(~is_label).tolist():
        is_label[row] = folders[row] in used and looks_like_boxes(texts.files[row])
    return texts.take(np.flatnonzero(is_label))


def _has_texts(root: Listing, folder: str) -> bool:
    rows = root.tree.folders.get(folder, range(0))
    return not root.is_image[rows.start : rows.stop].all()


class _YoloReader:
    def __init__(self, root: Listing, config: YoloConfig, names: YoloNames) -> None:
        self._root = root
        self._config = config
        self._names = names
        self._labels = _label_files(root)
        self._skipped = SkipCounter(root.options, is_for_shapes=True)
        sampled = _sampled_texts(root, self._labels.files)
        in_pixels = root.options.box_units == "pixels"
        self._parser = RowParser(config, sampled, self._skipped, in_pixels=in_pixels)

    def read(self) -> Contents:
        root = self._root
        names = self._names
        self._refuse_other_units()
        entries = self._entries()
        skeleton = self._skeleton() if self._skipped.keeps_keypoints else None
        self._warn(skeleton)
        return Contents(
            [entries],
            used=[self._labels.files],
            images=root,
            noun="label file",
            advice="A file labels/NAME.txt belongs to each images/NAME.jpg.",
            ignored=[root.ending(_BY_PRODUCTS)],
            classes=names.classes(),
            numbered=not names or names.has_repeats,
            skeleton=skeleton,
            source_ids=names.source_ids(),
        )

    def _refuse_other_units(self) -> None:
        if self._parser.looks_like_pixels and not self._parser.in_pixels:
            raise DataError(
                f"{self._root}: its labels are too large for YOLO's fractions of the image's size. "
                "If they are pixels, give --box-units pixels."
            )

    def _entries(self) -> Entries:
        root = self._root
        files = self._labels.files
        builder = EntriesBuilder(has_objects=True)
        labels = {folder: self._names.labels_in(folder) for folder in set(map(folder_of, files.paths))}
        for path, text in zip(files.paths, texts_of(root, files), strict=True):
            where = root.where(path)
            try:
                objects = self._parser.objects(text(), labels[folder_of(path)], where)
                # An outline called `_background_` is a class too, except in a semantic mask.
                classes = () if root.options.wants_masks else tuple(sorted(set(objects.labels)))
                builder.add(where, classes, objects=objects)
            except (AnnotationError, DataError) as error:
                builder.add(where, fault=EntryFault.of(error, path))
        entries = replace(builder.build(self._labels), box_form=BoxForm("cxcywh"))
        if entries.objects is None or not len(entries.objects.all):
            raise self._no_boxes(list(entries.faults.values()))
        outlines = self._skipped.outlines
        # Tools leave a few outlines among the boxes that they export, and Ultralytics then reads only boxes.
        is_mostly_boxes = 2 * outlines < len(entries.objects.all) and not self._skipped.asks_for_outlines
        if is_mostly_boxes and entries.objects.all.has_masks:
            self._skipped.add(ShapeRemark.OUTLINES_SKIPPED, "object", outlines)
            return replace(entries, objects=entries.objects.without_outlines())
        return entries

    def _no_boxes(self, faults: list[EntryFault]) -> DataError:
        if faults and faults[0].error:
            return faults[0].error
        cause = faults[0].detail if faults else "a file labels/NAME.txt belongs to each images/NAME.jpg"
        return DataError(
            f"{self._root}: no image has a YOLO box ({cause}). "
            "Check the label files, or give another --format."
        )

    def _skeleton(self) -> Skeleton | None:
        if self._parser.outlines_may_be_poses and self._root.options.keep_keypoints:
            raise DataError(
                f"{self._root}: --keep-keypoints needs to know which values are keypoints. If the rows have "
                "them, add their number and 2 to data.yaml, as in `kpt_shape: [17, 2]`."
            )
        return self._config.skeleton(self._parser.pose.points) if self._parser.pose else None

    def _warn(self, skeleton: Skeleton | None) -> None:
        root = self._root
        if not self._names:
            warn(SourceRemark.YOLO_WITHOUT_NAMES, where=root)
        elif self._names.has_repeats:
            warn(SourceRemark.YOLO_NAMES_REPEAT, where=root)
        if self._parser.outlines_may_be_poses:
            warn(SourceRemark.YOLO_ROWS_AS_OUTLINES, where=root)
        if skeleton and not skeleton.pairs and not self._config.flip_order and len(skeleton.names) > 1:
            warn(SourceRemark.YOLO_WITHOUT_FLIPS, where=root)
        self._skipped.warn(root)


def _sampled_texts(root: Listing, files: Files) -> Iterator[str]:
    filled = np.flatnonzero(files.sizes > 0)
    step = len(filled) // _SAMPLED + 1
    for text in texts_of(root, files.take(filled[::step])):
        with suppress(AnnotationError, DataError):
            yield text()
