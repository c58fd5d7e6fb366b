"""From what a user typed to a `Location`."""

import os
import re
from pathlib import Path

from tfprep.errors import UsageError
from tfprep.storage.local import LocalLocation
from tfprep.storage.location import Location, PathArg

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def locate(place: "PathArg | Location") -> Location:
    """Return the location of a path or URL. Nothing is read."""
    if isinstance(place, Location):
        return place
    if not isinstance(place, str | os.PathLike):
        raise UsageError(f"{repr(place)[:80]} is not a path. Give text or a Path.")
    text = os.fspath(place)
    if not text:
        raise UsageError("A path is empty. Is a shell or Make variable unset? Use . for this directory.")
    if text.startswith("file://"):
        text = text.removeprefix("file://")
    elif _URL.match(text):
        from tfprep.storage.bucket import BucketLocation

        return BucketLocation.from_url(text)
    return LocalLocation(Path(os.path.expanduser(text)))
