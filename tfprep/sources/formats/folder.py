"""Class folders. Folders inside a class belong to it.

photos/cat/1.jpg         photos/train/cat/1.jpg         photos/1.jpg  (unlabelled)
photos/dog/pups/2.jpg    photos/val/dog/2.jpg           photos/2.jpg
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from tfprep.dataset.report import Note
from tfprep.dataset.splits import needs_labels, split_of_path
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import FolderWarning
from tfprep.errors import DataError, MissingExtraError, counted, some_of
from tfprep.records.identify import identify
from tfprep.sources.entries import Contents, Entries, Evidence, Rank, Repeats
from tfprep.sources.formats.folder_labels import table_of_labels
from tfprep.sources.formats.folder_tree import ClassFolders
from tfprep.sources.items import ListedImages
from tfprep.sources.masks.find import find_masks
from tfprep.sources.masks.unpaired import refuse_unpaired_masks
from tfprep.sources.matching import plain_stem
from tfprep.sources.model import Labels
from tfprep.sources.opening.catalogue import AmbiguousImageError, NameContext
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import ARCHIVE_ENDING, TABLE_OR_LIST_ENDING, name_of
from tfprep.sources.opening.text import composed
from tfprep.sources.splits.card import DatasetCard
from tfprep.sources.splits.list_files import files_within
from tfprep.sources.splits.lists import ListFinder, SplitList
from tfprep.sources.tables.finding import candidates, open_tables, repeats_folders
from tfprep.sources.tables.sheet_files import is_list
from tfprep.storage.files import File

_WORD_AND_NUMBER = re.compile(r"(?:^|/)([^\W\d][^\d./]*)[._-]\d+\.\w+$")
_NAMES_SAMPLED = 200


def recognise(listing: Listing) -> Evidence:
    return Evidence("its class folders", Rank.FALLBACK)


def read(listing: Listing) -> Contents:
    reader = ClassFolders(listing)
    if not reader.has_images():
        raise _no_images(listing)
    if listing.options.label_pattern:
        return _every_image(listing)
    if not listing.options.states_task:
        refuse_unpaired_masks(listing)
    lists = _split_lists(listing)
    top = ""
    splits = _card_folders(listing, reader)
    if not splits:
        top = reader.find_top(_listed_paths(listing, lists))
        splits = reader.find_splits(top)
    batches = reader.read_classes(splits, is_listed=bool(lists))
    classes = sorted(reader.classes)
    tables = _label_by_tables(listing, batches, classes)
    list_files = [file for split_list in lists for file in split_list.files]
    _refuse_wrapper(listing, top, [*tables.values(), *list_files])
    if listing.options.format is None:
        _refuse_twins(listing)
    _warn_of_classes(listing, classes, list(batches.values()))
    rejected = [(listing.tree.files.take(images), reason) for images, reason in reader.rejected]
    notes = [Note(path, "rejected", reason, lost=0) for files, reason in rejected for path in files.paths]
    return Contents(
        list(batches.values()),
        used=list(tables.values()),
        ignored=[*(files for files, _ in rejected), *_redundant_tables(listing, reader.classes)],
        notes=notes,
        images=listing,
        noun="row",
        keeps_unannotated=_is_in_split,
        classes=classes,
        lacks_annotations=True,
        repeats=Repeats.MERGED if tables else Repeats.KEPT,
    )


def _is_in_split(folder: str, annotated: Collection[str]) -> bool:
    return split_of_path(folder) is not None


def _refuse_twins(listing: Listing) -> None:
    """Refuse to take folders as classes if their files are versions of one another."""
    for one, other in find_masks(listing).twins[:1]:
        if one and other:
            raise DataError(
                f"{listing}: {one} and {other} hold versions of the same pictures, so they are no classes. "
                f"Give one as the source, such as {listing.where(one)}, or --format folder if they are. "
                "Masks are read if each is named as its photo."
            )


def _redundant_tables(listing: Listing, classes: Collection[str]) -> Iterator[File]:
    """Yield the tables that only repeat the class folders, such as Imagenette's and `n01/n01_boxes.txt`."""
    for file in listing.ending(TABLE_OR_LIST_ENDING):
        folder = name_of(file.folder)
        if folder in classes and folder in file.name and not listing.catalogue.holds(plain_stem(file.name)):
            yield file
    if not classes:
        return
    for file in candidates(listing):
        with suppress(DataError, MissingExtraError):
            if not is_list(file) and all(map(repeats_folders, open_tables(listing, file, listing.catalogue))):
                yield file


def _every_image(listing: Listing) -> Contents:
    """Return every image, to be labelled by its path. Folders then give only splits."""
    images = np.flatnonzero(listing.is_image if listing.is_image.any() else listing.may_be_image)
    files = ListedImages(listing.tree.files.take(images))
    entries = Entries(images=files, labels=Labels.absent(len(images)), indices=images)
    return Contents([entries], images=listing, numbered=None, labelled_by_paths=True, lacks_annotations=True)


def _split_lists(listing: Listing) -> list[SplitList]:
    """Return the split lists, which show where the images are, unless folders give every image a split."""
    if all(map(split_of_path, listing.image_folders)):
        return []
    return ListFinder(listing, lambda: listing.catalogue).open(files_within(listing))


def _listed_paths(listing: Listing, lists: Sequence[SplitList]) -> list[str]:
    """Return some of the images that each list names."""
    paths = []
    for split_list in lists:
        for _, name in islice(split_list.names(), _NAMES_SAMPLED):
            with suppress(AmbiguousImageError):
                match = listing.catalogue.find(name, NameContext())
                if match:
                    paths.append(listing.tree.files.paths[match.file])
    return paths


def _card_folders(listing: Listing, reader: ClassFolders) -> dict[str, str | None]:
    """Return the split of each folder, if a dataset card gives each split its own. Reject other images."""
    rules = [] if listing.is_single_file else DatasetCard.find(listing).data_files(listing)
    rules = [rule for rule in rules if rule.folder in listing.tree.folders]
    folders = {rule.folder: rule.split for rule in rules}
    shares_folders = any(folders[rule.folder] != rule.split for rule in rules)
    splits = set(folders.values())
    if shares_folders or "" in folders or None in splits or len(splits) < 2:
        return {}
    for folder, rows in listing.tree.folders.items():
        if not any(f"{folder}/".startswith(f"{top}/") for top in folders):
            reader.reject(rows, "outside the split folders")
    return folders


def _label_by_tables(
    listing: Listing, batches: dict[str, Entries], classes: Sequence[str]
) -> dict[str, File]:
    """Replace each unlabelled split that a table labels by that table's rows. Return the tables."""
    tables = {}
    for folder, entries in batches.items():
        is_unlabelled = classes and entries.split and not any(entries.labels.sets)
        found = table_of_labels(listing, entries.split, classes) if is_unlabelled else None
        if found:
            batches[folder], tables[folder] = found
    return tables


def _refuse_wrapper(listing: Listing, top: str, needed: Sequence[File]) -> None:
    """Refuse a source that only wraps the dataset in `top`, unless a `needed` file lies outside `top`."""
    if top and not listing.tree.is_archive and all(file.path.startswith(top + "/") for file in needed):
        raise DataError(
            f"{listing}: its only folder of images, {top}, holds folders itself "
            f"({listing.holdings(top)}), so this looks one level too high. "
            f"Try {listing.where(top)} as the source."
        )


def _warn_of_classes(listing: Listing, classes: Sequence[str], batches: Sequence[Entries]) -> None:
    """Warn if the folders may not be the classes, since the result would still look like a sound dataset."""
    unlabelled = [entries.split or "" for entries in batches if not any(entries.labels.sets)]
    # A test split, or a part such as `pred`, is often unlabelled.
    lacking = [split for split in unlabelled if needs_labels(split)]
    if len(classes) == 1 and listing.is_only_source:
        warn(FolderWarning.ONE_CLASS, where=listing, name=classes[0])
    elif classes and lacking:
        warn(FolderWarning.SPLIT_WITHOUT_CLASSES, where=listing, splits=some_of(lacking))
    if len(classes) > 1:
        return
    paths = listing.tree.files.spread(_NAMES_SAMPLED).paths
    matches = map(_WORD_AND_NUMBER.search, map(composed, paths))
    words = [match[1] for match in matches if match]
    if 1 < len(set(words)) <= len(words) / 2:
        names = some_of(sorted(set(words)), 3)
        warn(FolderWarning.CLASSES_IN_NAMES, where=listing, names=names, pattern=_WORD_AND_NUMBER.pattern)


def _no_images(listing: Listing) -> DataError:
    advice = "Give a folder or archive of images, a label table, annotations, arrays or TFRecords."
    if listing.is_single_file and len(listing.ending(r"\.(?:json|xml)")):
        return DataError(
            f"{listing}: this does not start as COCO, LabelMe, VOC or CVAT do. If it is one, give --format. "
            "Otherwise write a CSV with filename and label, and xmin, ymin, xmax and ymax for boxes."
        )
    if listing.is_single_file:
        file = listing.tree.files[0]
        kind, _ = identify(file.head(1024)) or ("of no known kind", "")
        return DataError(f"{listing}: this file is {kind if file.size else 'empty'}. {advice}")
    if not len(listing.tree):
        return DataError(f"{listing}: this source is empty, but for hidden files and empty folders. {advice}")
    archives = listing.ending(ARCHIVE_ENDING)
    if len(archives):
        return DataError(
            f"{listing}: it holds no images, but {counted(len(archives), 'archive')} "
            f"({some_of(archives.paths)}). Give each archive as a source, as in train=train.zip, or "
            "unpack them."
        )
    return listing.lacks("no images are here", advice)
