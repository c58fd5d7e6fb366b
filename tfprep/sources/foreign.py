"""Names the files of formats that tfprep does not read, such as MATLAB's, with the route for each."""

from collections.abc import Iterator
from contextlib import contextmanager

from tfprep.errors import DataError
from tfprep.records.identify import FOREIGN_FORMATS, PYTORCH, ForeignFormat, foreign_format
from tfprep.sources.opening.listing import Listing
from tfprep.storage.files import File

_HEAD_BYTES = 1 << 14
_MOST_OPENED = 32

_Found = dict[ForeignFormat, list[str]]


@contextmanager
def naming_foreign_files(listing: Listing) -> Iterator[None]:
    """Refuse a source that is in a foreign format, and name any such file where reading fails."""
    if listing.tree.is_archive and listing.tree.find("data.pkl") and listing.tree.find("version"):
        raise foreign_refusal(listing, {PYTORCH: [""]})  # It is a zip file, and so has been opened.
    if listing.alone and (found := foreign_files(listing)):
        raise foreign_refusal(listing, {known: [""] for known in found})
    try:
        yield
    except DataError as error:
        has_images = listing.is_image.any()
        found = foreign_files(listing)
        causes = {known: paths for known, paths in found.items() if known.holds == "labels" or not has_images}
        if not causes:
            raise
        raise DataError(f"{error}\n{foreign_refusal(listing, causes)}") from error


def foreign_files(listing: Listing) -> _Found:
    """Return the paths of the files in each foreign format. Of many with one ending, a few are opened."""
    found: _Found = {}
    groups = [listing.tree.files] if listing.alone else [listing.ending(it.ending) for it in FOREIGN_FORMATS]
    for files in groups:
        for file in files.spread(_MOST_OPENED):
            if known := foreign_format_of(listing, file):
                found.setdefault(known, []).append(file.path)
    return found


def foreign_format_of(listing: Listing, file: File) -> ForeignFormat | None:
    try:
        return foreign_format(listing.head(file, _HEAD_BYTES))
    except (OSError, DataError):  # A reader that needs this file will say what is wrong.
        return None


def foreign_refusal(listing: Listing, found: _Found) -> DataError:
    known, paths = next(iter(found.items()))
    return DataError(
        f"{listing.where(paths[0])}: this is {known.kind}, which convert does not read. {known.route}"
    )
