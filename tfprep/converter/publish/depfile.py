"""Dependencies for Make, in the manner of a compiler's `-MD -MP`."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from tfprep.errors import UsageError
from tfprep.storage.location import Location

# Make has no escape for these characters, or a different one in each position. It does expand wildcards in a
# rule's names, and does not parse the matches again, so each such character is written as a wildcard.
_UNSPELLABLE = re.compile(r"[\x00-\x1f\x7f;=|*?\[\]\\]|^~| $")
_WILDCARD = "[!$-&]"  # Any character but $, % and &: a match with a % in it would make a pattern rule.
_ESCAPABLE = re.compile(r"[ #:]")
_OPENING = re.compile(rb"\Z|.*/manifest\.json: .+\n.+ :\n")


def write_depfile(depfile: Location, target: Path, prerequisites: Iterable[Path]) -> None:
    """Write a rule for each prerequisite, and an empty one, so that deleting it does not stop Make."""
    goal = _as_target(_spelled(target))
    with depfile.publish() as stream:
        for path in prerequisites:
            if path.name.endswith(")") and not path.is_dir():
                continue  # Make takes `a(b)` for a member of an archive. Its directory is still watched.
            name = _spelled(path)
            stream.write(os.fsencode(f"{goal}: {name}\n{_as_target(name)} :\n"))


def check_depfile(depfile: Location, out: Location) -> None:
    if not (out.local_path and depfile.local_path):
        raise UsageError("--depfile is for Make, which sees only local files. Use a local OUT and FILE.")
    if depfile.exists() and not _is_depfile(depfile):
        raise UsageError(
            f"--depfile would replace {depfile}, which tfprep did not write. "
            f"Name a new file, such as {out.name}.d."
        )


def _is_depfile(file: Location) -> bool:
    """Return whether a file is empty, or starts like one that `write_depfile` wrote."""
    if not file.is_file():
        return False
    with file.open() as stream:
        return bool(_OPENING.match(stream.read(1 << 16)))


def _spelled(path: Path) -> str:
    """Return a path as Make must see it in a list of prerequisites."""
    text = path.as_posix()
    if text.endswith(")"):
        text += "/."
    text = _UNSPELLABLE.sub(_WILDCARD, text)
    text = _ESCAPABLE.sub(r"\\\g<0>", text).replace("$", "$$")
    return text if "/" in text else f"./{text}"  # A file may be called `include` or `define`.


def _as_target(name: str) -> str:
    return name.replace("%", r"\%")
