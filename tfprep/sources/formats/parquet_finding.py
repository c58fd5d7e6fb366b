"""Finds the Parquet and Arrow files that hold a source's samples."""

import re
from collections.abc import Sequence
from contextlib import suppress

from tfprep.dataset.splits import split_of_name
from tfprep.errors import DataError, MissingExtraError
from tfprep.sources.annotation_values import AnnotationError
from tfprep.sources.entries import Rank
from tfprep.sources.formats.parquet_files import ArrowSheet
from tfprep.sources.formats.shared.containers import outweigh_images
from tfprep.sources.formats.shared.documents import parse_json
from tfprep.sources.formats.table import read as tables
from tfprep.sources.opening.listing import Listing
from tfprep.sources.tables.finding import joining_columns
from tfprep.storage.files import File

PARQUET_ENDING = r"\.(?:parquet|pq|arrow|feather)"
METADATA_FILE = "metadata.parquet"
_CACHE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")  # What `Dataset.map` leaves beside the data.
_MOST_OPENED = 8


def evidence_path(listing: Listing) -> str | None:
    """Return the path of a file that shows the source to be Parquet or Arrow, if there is one."""
    files = data_files(listing)
    if listing.is_single_file:
        is_named = re.search(PARQUET_ENDING + "$", files[0].name, re.IGNORECASE)
        is_parquet = is_named or (files[0].size and files[0].head(4) == b"PAR1")
        return files[0].path if is_parquet else None
    metadata = [file for file in files if file.name == METADATA_FILE]
    if metadata and listing.is_image.any():
        return None if _has_label_table(listing) else metadata[0].path
    if files and len(files) + len(listing.ending(r"\.md")) == len(listing.tree):
        return files[0].path
    for file in sorted(files, key=lambda file: -file.size)[:_MOST_OPENED]:
        try:
            if _is_dataset(listing, ArrowSheet(listing, file), files):
                return file.path
        except (DataError, MissingExtraError):
            # Reading will say what is wrong, unless this is a stray file beside another dataset.
            is_most = 2 * sum(other.size for other in files) >= listing.tree.files.sizes.sum()
            is_named_as_shard = split_of_name(file.path) or "-of-" in file.name
            if (is_most or is_named_as_shard) and outweigh_images(listing, files):
                return file.path
    return None


def data_files(listing: Listing) -> list[File]:
    """Return the files that may hold samples."""
    if listing.is_single_file:
        return list(listing.tree.files)
    files = [file for file in listing.ending(PARQUET_ENDING) if not _CACHE.fullmatch(file.name)]
    files = [file for file in files if not _is_shard_index(listing, file)]
    return _without_stale(listing, files)


def _has_label_table(listing: Listing) -> bool:
    evidence = tables.recognise(listing)
    return evidence is not None and evidence.rank > Rank.FLAGS


def _is_shard_index(listing: Listing, file: File) -> bool:
    """Return whether a file is img2dataset's list of the samples in a tar or numbered folder beside it."""
    stem = file.path.rpartition(".")[0]
    if listing.tree.find(stem + ".tar"):
        return True
    return stem in listing.tree.folders and file.name[0].isdecimal()


def _without_stale(listing: Listing, files: Sequence[File]) -> list[File]:
    """Drop the files of an earlier `save_to_disk`, which the folder's `state.json` no longer lists."""
    current: dict[str, set[str]] = {}
    for state in listing.ending(r"(?:^|(?<=[/\0]))state\.json"):
        with suppress(AnnotationError, KeyError, TypeError):  # Then it is another program's.
            listed = parse_json(listing.read_document(state))["_data_files"]
            current[state.folder] = {item["filename"] for item in listed}
    return [file for file in files if file.name in current.get(file.folder, {file.name})]


def _is_dataset(listing: Listing, sheet: ArrowSheet, files: Sequence[File]) -> bool:
    """Return whether a file holds the source's images, or is all that labels them."""
    if sheet.image_columns:
        values = filter(None, sheet.images(sheet.image_columns[0]))
        has_paths_only = isinstance(next(values, None), str)
        return has_paths_only or outweigh_images(listing, files)
    if not listing.images.is_image.any() or (listing.class_folders and not listing.options.flags()):
        return False
    has_no_rival = not (_has_label_table(listing) or len(listing.ending(r"\.(?:json|xml|ya?ml)")))
    return has_no_rival and bool(joining_columns(sheet.table(), listing.images.catalogue))
