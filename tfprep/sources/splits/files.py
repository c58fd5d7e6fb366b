"""The splits of container files. A format needs them before it reads, since test files may lack labels."""

import glob
import posixpath
import shlex
from collections.abc import Mapping, Sequence

from tfprep.dataset.layout import gaps
from tfprep.dataset.splits import SPLIT_NAME, is_held_out, same_split, split_of_folder, splits_of_files
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SourceRemark
from tfprep.errors import DataError, counted, some_of
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of, name_of
from tfprep.sources.splits.card import DatasetCard
from tfprep.storage.files import File
from tfprep.storage.tree import child_path


def splits_of_containers(listing: Listing, card: DatasetCard, files: Sequence[File]) -> dict[str, str | None]:
    """Return the split of each file to read, by its path, with the training files first.

    A card's rules come before the files' names. A file that the source's own card leaves out is not read.
    """
    by_name = _by_names(listing, [file.path for file in files])
    by_card = _by_card(listing, card, by_name)
    splits = by_card if by_card and card.file else by_name | by_card
    unread = [path for path in by_name if path not in splits]
    if unread:
        warn(SourceRemark.FILES_OUTSIDE_THE_CARD, where=listing, paths=some_of(unread, 3))
    if not listing.is_single_file:
        _refuse_partial_splits(listing, card, splits)
    _check_outer_split(listing, splits)
    return dict(sorted(splits.items(), key=lambda item: is_held_out(item[1])))


def _by_card(listing: Listing, card: DatasetCard, by_name: Mapping[str, str | None]) -> dict[str, str | None]:
    """Return the split of each file that a rule of the card matches. Held-out splits win over train."""
    splits: dict[str, str | None] = {}
    for rule in card.data_files(listing):
        for path in filter(rule.matches, by_name):
            claims = [splits.get(path), rule.split or by_name[path]]
            if same_split(by_name[path], "test"):  # A loose pattern for train must not take in a test file.
                claims.append(by_name[path])
            splits[path] = max(filter(None, claims), key=is_held_out, default=None)
    return splits


def _check_outer_split(listing: Listing, splits: Mapping[str, str | None]) -> None:
    """Report a source whose folder and files are named for different splits. Refuse it among several."""
    outer = _outer_split(listing)
    if not outer or listing.split:
        return
    if any(same_split(outer, split) for split in splits.values()):
        return
    if not listing.is_only_source:
        raise DataError(
            f"{listing}: its folder is named for {outer}, and its files for another split. "
            f"Say which is right, as in {outer}={listing}."
        )
    warn(SourceRemark.FOLDER_OVERRULED, where=listing, split=outer)


def partial_split(listing: Listing, finding: str, example: str) -> DataError:
    """Return the error for a split that is only partly there. `example` is the path of one of its files."""
    suffix = posixpath.splitext(example)[1]
    name = "*" + suffix if suffix[1:].isalpha() else "*-of-*"
    pattern = posixpath.join(glob.escape(str(listing)), *["*"] * example.count("/"), name)
    if listing.tree.is_archive:
        advice = "unpack it, and give those as the sources"
    else:
        advice = f"give {shlex.quote(pattern)} as the source"
    return DataError(
        f"{listing}: {finding}. Fetch the rest. To convert only the files that are here, {advice}."
    )


def _refuse_partial_splits(listing: Listing, card: DatasetCard, splits: Mapping[str, str | None]) -> None:
    """Refuse a split that lacks files, by their own numbers or by the card's list."""
    present = set(splits.values())
    rules = card.data_files(listing) if card.file else []
    unmatched = [rule for rule in rules if rule.split in present and not any(map(rule.matches, splits))]
    missing = gaps(splits) or [rule.pattern for rule in unmatched if not glob.has_magic(rule.pattern)]
    missing = [path for path in missing if not listing.ignores(path)]
    if missing:
        finding = f"a split lacks {counted(len(missing), 'file')} ({some_of(missing, 3)})"
        raise partial_split(listing, finding, next(iter(splits)))


def _by_names(listing: Listing, paths: Sequence[str]) -> dict[str, str | None]:
    splits = splits_of_files(paths)
    for path in paths:
        folder = folder_of(path)
        # `save_to_disk` writes a folder for each split, of any name.
        is_saved = listing.tree.find(child_path(folder_of(folder), "dataset_dict.json"))
        if is_saved and SPLIT_NAME.fullmatch(name_of(folder)):
            splits[path] = name_of(folder).lower()
    return splits if any(splits.values()) else dict.fromkeys(splits, _outer_split(listing))


def _outer_split(listing: Listing) -> str | None:
    """Return the split that the source's own folder is named for, or the folder of a single file."""
    root = listing.location.absolute()
    return split_of_folder((root.parent if listing.is_single_file else root).name)
