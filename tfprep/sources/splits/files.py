"""The splits of container files. A format needs them before it reads, since test files may lack labels."""

from collections.abc import Sequence

from tfprep.dataset.layout import gaps
from tfprep.dataset.splits import SPLIT_NAME, is_held_out, same_split, split_of_folder, splits_of_files
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import SplitWarning
from tfprep.errors import counted, some_of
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
    stated: dict[str, str | None] = {}
    for rule in card.data_files(listing):
        for path in filter(rule.matches, by_name):
            splits = [stated.get(path), rule.split or by_name[path]]
            if same_split(by_name[path], "test"):  # A loose pattern for train must not take in a test file.
                splits.append(by_name[path])
            stated[path] = max(filter(None, splits), key=is_held_out, default=None)
    splits_by_path = stated if stated and card.file else by_name | stated
    if unread := [path for path in by_name if path not in splits_by_path]:
        warn(SplitWarning.FILES_OUTSIDE_THE_CARD, where=listing, paths=some_of(unread, 3))
    if not listing.alone and (missing := gaps(splits_by_path)):
        count = counted(len(missing), "file")
        warn(SplitWarning.SERIES_INCOMPLETE, where=listing, count=count, paths=some_of(missing, 3))
    outer = _outer_split(listing)
    if outer and not listing.split and not any(same_split(outer, it) for it in splits_by_path.values()):
        warn(SplitWarning.FOLDER_OVERRULED, where=listing, split=outer)
    return dict(sorted(splits_by_path.items(), key=lambda item: is_held_out(item[1])))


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
    return split_of_folder((root.parent if listing.alone else root).name)
