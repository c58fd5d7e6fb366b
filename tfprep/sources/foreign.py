"""Recognises files in formats that tfprep does not read, such as MATLAB's, and says how to convert them."""

from collections.abc import Iterator
from contextlib import contextmanager

from tfprep.errors import DataError
from tfprep.records.identify import FOREIGN_FORMATS, PYTORCH, ForeignFormat, foreign_format
from tfprep.sources.opening.listing import Listing
from tfprep.storage.files import File

_HEAD_BYTES = 1 << 14
_MOST_OPENED = 32


@contextmanager
def naming_foreign_files(listing: Listing) -> Iterator[None]:
    """Refuse a source that is in a foreign format. If reading fails, add any such file to the error."""
    if listing.tree.is_archive and listing.tree.find("data.pkl") and listing.tree.find("version"):
        raise _refusal(str(listing), PYTORCH)  # It is a zip file, and so has been opened.
    if listing.is_single_file:
        for file in listing.tree.files:
            foreign = foreign_format_of(listing, file)
            if foreign:
                raise _refusal(str(listing), foreign)
    try:
        yield
    except DataError as error:
        has_images = listing.is_image.any()
        for file, foreign in _foreign_files(listing):
            if foreign.holds == "labels" or not has_images:
                raise DataError(f"{error}\n{_refusal(listing.where(file.path), foreign)}") from error
        raise


def foreign_format_of(listing: Listing, file: File) -> ForeignFormat | None:
    try:
        return foreign_format(listing.head(file, _HEAD_BYTES))
    except (OSError, DataError):  # A reader that needs this file will say what is wrong.
        return None


def _foreign_files(listing: Listing) -> Iterator[tuple[File, ForeignFormat]]:
    """Yield files that are in a foreign format. Only a few files of each extension are opened."""
    for candidate in FOREIGN_FORMATS:
        for file in listing.ending(candidate.ending).spread(_MOST_OPENED):
            foreign = foreign_format_of(listing, file)
            if foreign:
                yield file, foreign


def _refusal(where: str, foreign: ForeignFormat) -> DataError:
    return DataError(f"{where}: this is {foreign.kind}, which convert does not read. {foreign.route}")
