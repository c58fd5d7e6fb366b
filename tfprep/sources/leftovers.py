"""Judges the files that nothing has read: they may hold the source's labels or its splits."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tfprep.dataset.splits import is_held_out, same_split
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import LeftoverWarning
from tfprep.errors import DataError, MissingExtraError, some_of
from tfprep.sources.foreign import foreign_files, foreign_refusal
from tfprep.sources.ledger import Ledger
from tfprep.sources.model import Part
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import NAMED_FOR_SPLITS, OF_SPLITS
from tfprep.sources.tables.finding import candidates, is_bare_list, list_split, names_images, open_tables
from tfprep.sources.tables.sheet_files import is_list

_NAMES_LOOKED_AT = 200
_OF_LABELS = re.compile(r"label|anno|setid|split|list|meta|truth|\bgt|_gt|struct|class", re.IGNORECASE)
_ANY_LIST = r"\.(?:txt|lst|list|[ct]sv|json|mat|pkl|pickle)"
_LABEL_FILES = r"(?:\.(?:[ct]sv|jsonl?|xml|xlsx?|ods|parquet)|(?:annotations|labels)\.txt)"


def check_leftovers(
    listing: Listing, ledger: Ledger, parts: Sequence[Part], *, has_annotations: bool
) -> None:
    """Stop or warn where a file that was not read may hold labels or splits."""
    if listing.alone:
        return
    if listing.only and not listing.split:
        _warn_of_split_files(listing, ledger, parts)
    if has_annotations:
        return
    has_classes = len({label for part in parts for label in part.labels.names()}) > 1
    _check_foreign_files(listing, has_classes)
    is_labelled = has_classes and all(any(part.labels.sets) for part in parts)
    if not (is_labelled or listing.options.label_pattern):
        _warn_of_label_files(listing, ledger, has_classes)


def _warn_of_split_files(listing: Listing, ledger: Ledger, parts: Sequence[Part]) -> None:
    splits = {part.split for part in parts}
    unread = []
    for file in ledger.leftovers(NAMED_FOR_SPLITS + _ANY_LIST):
        split = list_split(file)
        if is_held_out(split):
            is_lost = not any(same_split(split, own) for own in splits)
        else:
            is_lost = bool(OF_SPLITS.search(file.name))
        # A file that is named as an image is that image's caption or annotation.
        if is_lost and not any(splits) and not listing.images.catalogue.holds(file.name.rpartition(".")[0]):
            unread.append(file.path)
    unread += [] if any(splits) else _bare_lists(listing, ledger)
    if unread:
        warn(LeftoverWarning.SPLIT_FILES_UNREAD, where=listing, paths=some_of(dict.fromkeys(unread), 3))


def _bare_lists(listing: Listing, ledger: Ledger) -> Iterator[str]:
    """Yield the unread files that list images, and say nothing else."""
    for file in candidates(listing):
        with suppress(DataError, MissingExtraError):
            for table in (
                open_tables(listing, file, listing.catalogue)
                if is_list(file) and not ledger.has(file)
                else ()
            ):
                has_classes = bool(listing.class_folders)
                if is_bare_list(table, listing) and names_images(
                    table, listing.catalogue, has_classes=has_classes
                ):
                    yield file.path


def _warn_of_label_files(listing: Listing, ledger: Ledger, has_classes: bool) -> None:
    paths = [path for path in ledger.leftovers(_LABEL_FILES).paths if "submission" not in path.lower()]
    if paths:
        warn(LeftoverWarning.LABEL_FILES_UNREAD, where=listing, paths=some_of(paths, 3))
        return
    for file in () if has_classes else listing.ending(r"\.txt").spread(_NAMES_LOOKED_AT):
        if listing.catalogue.holds(file.name[: -len(".txt")]):
            warn(LeftoverWarning.SIDECARS_UNREAD, where=listing, path=file.path)
            return


def _check_foreign_files(listing: Listing, has_classes: bool) -> None:
    """Refuse to go by folders that give no classes, where a foreign file has the labels."""
    is_chosen = listing.options.format or listing.options.label_pattern
    for known, paths in foreign_files(listing).items():
        named = [path for path in paths if known.holds == "labels" or _OF_LABELS.search(path)]
        if known.holds == "model" or (has_classes and not named):
            continue
        if named and not (has_classes or is_chosen):
            refusal = foreign_refusal(listing, {known: named})
            raise DataError(f"{refusal} To convert the images without it, give --format folder.")
        files = some_of(named or paths, 3)
        warn(
            LeftoverWarning.FOREIGN_FILES_UNREAD,
            where=listing,
            paths=files,
            kind=known.kind,
            route=known.route,
        )
