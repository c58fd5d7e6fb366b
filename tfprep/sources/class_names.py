"""Files that name classes, one a line: `--classes`, and a format's own list."""

from tfprep.dataset import layout
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import TextWarning
from tfprep.errors import DataError
from tfprep.sources.opening.text import not_text, read_text, text_lines, tidied
from tfprep.storage.files import Directory, File
from tfprep.storage.location import Location


def read_class_names(
    location: Location, *, may_repeat: bool = False, encoding: str | None = None
) -> tuple[str, ...]:
    """Return the names in a file, one from each line.

    A dataset's own labels.txt is read verbatim, since its classes may be padded, blank-looking or
    repeated. Any other file is tidied.
    """
    entry = location.stat()
    if entry is None or entry.is_dir:
        problem = "no such file" if entry is None else "this is a directory"
        raise DataError(f"{location}: {problem}. Give --classes a text file with one class name a line.")
    file = File(Directory(location.parent), location.name, entry.size, entry.stamp)
    text = read_text(file, str(location), encoding)
    lines = tuple(text.removesuffix("\n").split("\n"))
    is_in_dataset = location.name == layout.LABELS and (location.parent / layout.MANIFEST).is_file()
    if _is_unedited(lines) and is_in_dataset:
        return lines
    if _is_unedited(lines) and _is_copy_of_labels(lines):
        warn(TextWarning.NAMES_WITH_SPACES, where=location)
        return lines
    return parse_class_names(text, str(location), may_repeat=may_repeat)


def _is_unedited(lines: tuple[str, ...]) -> bool:
    """Return whether no editor has added empty lines or carriage returns."""
    return all(line and "\r" not in line for line in lines)


def _is_copy_of_labels(lines: tuple[str, ...]) -> bool:
    """Return whether the lines are sorted as convert writes them, and tidying would lose one of them."""
    kept = set(filter(None, map(tidied, lines)))
    return lines == tuple(sorted(lines)) and 0 < len(kept) < len(set(lines))


def parse_class_names(text: str, where: str, *, may_repeat: bool = False) -> tuple[str, ...]:
    """Return the names in a text, in id order. A blank line names no class and takes no id."""
    names = []
    first_lines: dict[str, int] = {}
    for number, name in enumerate(text_lines(text), 1):
        if "\0" in name:
            raise not_text(where)
        if not name:
            continue
        if name in first_lines and not may_repeat:
            raise DataError(
                f"{where}: line {number} repeats {name!r} from line {first_lines[name]}. "
                "Give each class a name of its own."
            )
        first_lines.setdefault(name, number)
        names.append(name)
    if not names:
        raise DataError(f"{where}: this file names no classes. Write one name a line.")
    return tuple(names)
