"""COCO detection JSON, in the official layout and in Roboflow's.

coco/annotations/instances_train2017.json    export/train/_annotations.coco.json
coco/train2017/000000005802.jpg              export/train/1.jpg
"""

import re
from collections.abc import Sequence

from tfprep.dataset.splits import split_of_folder, splits_of_files
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.sources.annotation_values import SkipCounter
from tfprep.sources.boxes.merging import agreed_skeleton, distinct_ids
from tfprep.sources.entries import Contents, Evidence, Repeats
from tfprep.sources.formats.coco_document import CocoDocument, is_number_id
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import ascii_head
from tfprep.storage.files import File

_MOST_FILES = 100
_HEAD_BYTES = 1 << 16
_SIGN = re.compile(rb'"(?:images|annotations|categories)"\s*:\s*\[\s*(?:\]|\{)')
_SAMPLES_KEY = re.compile(rb'"(?:images|annotations)"\s*:')
_FIELD = re.compile(rb'"(?:file_name|coco_url|category_id|supercategory|name)"')
_RESULTS = re.compile(rb'[^\[{"]*\[\s*\{(?=.*?"image_id")(?=.*?"category_id")', re.DOTALL)
_OTHER_TASK = re.compile(r"captions_|person_keypoints_|panoptic_|stuff_|image_info_|densepose_")
_MASKS_OF_OTHER_TASKS = r"(?:panoptic|stuff)[^\0]*\.png"
_KEYPOINTS = re.compile(r"key_?points", re.IGNORECASE)


def recognise(listing: Listing) -> Evidence | None:
    if listing.is_single_file and not listing.location.name.lower().endswith(".json"):
        return None
    files, results = _annotation_files(listing)
    if listing.is_single_file:
        files += results  # Reading will say why results cannot be converted.
    return Evidence(files[0].path) if files else None


def read(listing: Listing) -> Contents:
    files, unread = _chosen_files(listing)
    splits = splits_of_files([file.path for file in files])
    folder_split = split_of_folder(listing.location.parent.name) if listing.is_single_file else None
    skipped = SkipCounter(listing.options)
    documents = [CocoDocument(listing, file, skipped) for file in files]
    entries = [
        document.entries(splits[file.path] or folder_split)
        for document, file in zip(documents, files, strict=True)
    ]
    categories = [(name, key) for document in documents for key, name in document.classes.items()]
    classes = list(dict.fromkeys(name for name, _ in categories))
    skipped.warn(listing)
    _warn_of_unread(listing, unread)
    _warn_of_categories(listing, documents, classes)
    notes = [note for document in documents for note in document.unlisted_notes()]
    skeletons = {document.where: document.skeleton for document in documents}
    return Contents(
        entries,
        used=files,
        ignored=[*unread, listing.tree.ending(_MASKS_OF_OTHER_TASKS)],
        notes=notes,
        images=listing.images,
        advice="Give --images their folder, or give the other annotation files as the sources.",
        repeats=Repeats.KEPT,
        classes=classes,
        skeleton=agreed_skeleton(skeletons),
        source_ids=distinct_ids((name, int(key)) for name, key in categories if is_number_id(key)),
    )


def _annotation_files(listing: Listing) -> tuple[list[File], list[File]]:
    """Return the files that describe a dataset, and those that hold a model's results."""
    files = sorted(listing.shallow(r"\.json", 2), key=lambda file: file.path.count("/"))[:_MOST_FILES]
    datasets, results = [], []
    for file in files:
        head = ascii_head(file, _HEAD_BYTES)
        if _RESULTS.match(head):
            results.append(file)
        elif _starts_as_dataset(file, head):
            datasets.append(file)
    return datasets, results


def _starts_as_dataset(file: File, head: bytes) -> bool:
    """Return whether a file has COCO's lists. Categories alone are only a list of classes."""
    may_have_images = file.size > _HEAD_BYTES or _SAMPLES_KEY.search(head)
    return bool(may_have_images and _SIGN.search(head) and _FIELD.search(head))


def _chosen_files(listing: Listing) -> tuple[list[File], list[File]]:
    """Return one file for each split, and the COCO files that are passed over."""
    if listing.is_single_file:
        return list(listing.tree.files), []
    datasets, results = _annotation_files(listing)
    if not datasets:
        raise listing.lacks(
            "no COCO annotation file is here",
            "Give the JSON file as the source, and its images with --images.",
        )
    files = [file for file in datasets if not _OTHER_TASK.match(file.name)] or datasets
    if listing.options.keep_keypoints:
        files = [file for file in datasets if _KEYPOINTS.search(file.name)] or files
    splits = list(splits_of_files([file.path for file in files]).values())
    if len(set(splits)) < len(splits):
        first_files: dict[str, File] = {}
        for split, file in zip(splits, files, strict=True):
            if split:
                first_files.setdefault(split, file)
        example = " ".join(
            f"{split}={listing.where(first_files[split].path)}" for split in sorted(first_files)
        )
        raise DataError(
            f"{listing}: it has several annotation files ({some_of(file.path for file in files)}), and "
            "not one for each split. Give the right ones as sources, as in "
            f"{example or listing.where(files[0].path)}."
        )
    return files, [file for file in (*datasets, *results) if file not in files]


def _warn_of_unread(listing: Listing, unread: Sequence[File]) -> None:
    names = some_of(file.name for file in unread)
    if not listing.options.keep_keypoints and any(_KEYPOINTS.search(file.name) for file in unread):
        warn(SourceRemark.COCO_KEYPOINTS_UNREAD, where=listing, names=names)
    elif unread:
        warn(SourceRemark.COCO_FILES_UNREAD, where=listing, names=names)


def _warn_of_categories(listing: Listing, documents: Sequence[CocoDocument], classes: Sequence[str]) -> None:
    projects = sorted({name for document in documents for name in document.projects}.difference(classes))
    if projects:
        warn(SourceRemark.COCO_PARENT_SKIPPED, where=listing, names=some_of(map(repr, projects)))
    for document in documents:
        repeats = len(document.classes) - len(set(document.classes.values()))
        if repeats:
            warn(SourceRemark.COCO_IDS_MERGED, where=document.where, count=counted(repeats, "id"))
