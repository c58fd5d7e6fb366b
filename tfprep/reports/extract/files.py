"""Writing a new directory all at once, with file names that cannot lead out of it."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfprep.errors import DataError, UsageError, some_of
from tfprep.reports.extract.samples import ExtractedSample
from tfprep.sources.opening.names import without_image_ending
from tfprep.sources.opening.text import composed
from tfprep.storage.locate import locate
from tfprep.storage.location import PathArg
from tfprep.storage.tree import is_clutter

_UNFINISHED = ".unfinished"
_ENDINGS = {"jpeg": (".jpg", ".jpeg"), "tiff": (".tif", ".tiff"), "jpeg 2000": (".jp2",), "netpbm": (".pnm",)}
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_LONGEST_NAME_BYTES = 200


def safe_name(text: str) -> str:
    """Return the text as a file name that every file system takes, and that convert does not skip."""
    encoded = _UNSAFE.sub("_", composed(text)).encode()
    name = encoded[:_LONGEST_NAME_BYTES].decode(errors="ignore").strip(" .")
    if not name or _DEVICE.match(name) or is_clutter(name):
        return f"_{name}"
    return name


class FileTree:
    """Writes new files below a directory, and never overwrites one."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: set[Path] = set()
        self._stem_uses: dict[str, int] = {}

    def write(self, path: str, content: bytes) -> None:
        place = self._root / path
        if place.parent not in self._folders:
            place.parent.mkdir(parents=True, exist_ok=True)
            self._folders.add(place.parent)
        with open(place, "xb") as file:
            file.write(content)

    def write_image(self, folder: str, sample: ExtractedSample) -> str:
        """Write an image under the last part of its name, and return the name that it got."""
        name = re.split(r"[/\\]", sample.name)[-1]
        stem = self._free_stem(folder, safe_name(without_image_ending(name)))
        endings = _ENDINGS.get(sample.format, (f".{sample.format}",))
        ending = name[name.rindex(".") :] if name.lower().endswith(endings) else endings[0]
        self.write(f"{folder}/{stem}{ending}", sample.image)
        return stem + ending

    def _free_stem(self, folder: str, wanted: str) -> str:
        """Return a stem that no image in the folder has, ignoring case. Masks and label files share it."""
        stem = wanted
        key = wanted_key = f"{folder}/{wanted}".casefold()
        while key in self._stem_uses:
            self._stem_uses[wanted_key] += 1
            stem = f"{wanted}-{self._stem_uses[wanted_key]}"
            key = f"{folder}/{stem}".casefold()
        self._stem_uses[key] = 1
        return stem


@contextmanager
def new_directory(out: PathArg) -> Iterator[FileTree]:
    """Write into a hidden folder, whose contents move up into `out` if the block succeeds."""
    root = locate(out).local_path
    if root is None:
        raise UsageError(f"{out}: these files are written to this machine only. Give a local directory.")
    if root.is_file():
        raise DataError(f"{root}: this is a file, and nothing is replaced. Name a new directory.")
    is_new = not root.exists()
    children = () if is_new else root.iterdir()
    held = sorted(child.name for child in children if child.name != _UNFINISHED)
    if held:
        raise DataError(
            f"{root}: it already holds {some_of(held, 3)}, and nothing is replaced. Name a new directory."
        )
    staging = root / _UNFINISHED
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        yield FileTree(staging)
        for child in list(staging.iterdir()):
            child.rename(root / child.name)
    except BaseException:
        shutil.rmtree(root if is_new else staging, ignore_errors=True)
        raise
    staging.rmdir()
