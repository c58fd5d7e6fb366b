"""Stops the run where part of a container would be lost: a column, a kind of member or an array."""

import shlex
from collections.abc import Collection, Iterable

from tfprep.errors import DataError, some_of
from tfprep.sources.opening.listing import Listing


def ignoring(patterns: Iterable[str]) -> str:
    """Return the flags that pass over these patterns, as a user would type them."""
    return " ".join(f"--ignore {shlex.quote(pattern)}" for pattern in dict.fromkeys(patterns))


def refuse_unread(listing: Listing, where: str, names: Collection[str], route: str) -> None:
    """Raise `DataError` if any of the names is not ignored, unless the options choose what to read."""
    options = listing.options
    unread = [name for name in names if not listing.ignores(name)]
    chooses_columns = options.has_schema or options.image_column or options.label_column
    if unread and not chooses_columns:
        flags = ignoring(unread)
        raise DataError(
            f"{where}: {some_of(unread)} would not be read. {route} To convert without that, give {flags}."
        )
