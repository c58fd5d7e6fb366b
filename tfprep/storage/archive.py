"""What zip and tar files have in common: their limits, and which members are listed."""

import errno
import re

from tfprep.errors import DataError
from tfprep.storage.tree import TreeBuilder, is_clutter
from tfprep.text import byte_size

MAX_RATIO = 200
"""How many times its size an input may unpack to. Pixel arrays and tables reach about 20."""
FREE_BYTES = 2 * 10**9
"""What may be unpacked at any ratio, as small or blank inputs need."""
MAX_MEMBER_BYTES = 256 * 10**6
"""The limit for a member that is read into memory, such as an image."""

_DRIVE = re.compile("[A-Za-z]:")


def check_expansion(where: str, packed: int, unpacked: int) -> None:
    """Refuse what unpacks to more than the limit."""
    if unpacked > max(FREE_BYTES, MAX_RATIO * packed):
        raise DataError(
            f"{where}: {byte_size(packed)} of it unpack to {byte_size(unpacked)}, past the limit of "
            f"{MAX_RATIO} times the size. If the data is real, unpack it yourself and convert the result."
        )


def oversized(size: int) -> OSError:
    """Return the error for a member larger than `MAX_MEMBER_BYTES`."""
    limit = byte_size(MAX_MEMBER_BYTES)
    return OSError(
        errno.EFBIG, f"it unpacks to {byte_size(size)}, and the limit for a file in an archive is {limit}"
    )


def member_path(name: str, builder: TreeBuilder) -> str | None:
    """Return the path to list a member under. None for clutter, or a name that leads out of the archive."""
    parts = [part for part in name.partition("\0")[0].split("/") if part not in ("", ".")]
    if ".." in parts:
        builder.leave_out(name, "path leads out of the archive")
        return None
    if parts and _DRIVE.fullmatch(parts[0]):
        del parts[0]
    return "/".join(parts) if parts and not any(map(is_clutter, parts)) else None
