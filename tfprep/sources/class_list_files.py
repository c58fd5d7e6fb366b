"""Opens the files that list classes: text with a class on each line, or a JSON map of ids and names."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from tfprep.errors import DataError
from tfprep.sources.annotation_values import AnnotationError
from tfprep.sources.formats.shared.documents import parse_json
from tfprep.sources.mask_names import parse_mask_names
from tfprep.sources.model import MaskNames
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import decoded_document, read_text, text_lines, tidied, whole_file
from tfprep.storage.files import File
from tfprep.text import is_natural_number

TEXT_LISTS = "classes.txt", "classnames.txt", "class_names.txt"
_ID_MAP = "id2label.json"


class ListFile(NamedTuple):
    file: File
    where: str

    @property
    def is_json(self) -> bool:
        return self.file.name.lower().endswith(".json")


def list_inside(listing: Listing, file: File) -> ListFile:
    return ListFile(file, listing.where(file.path))


def list_beside(listing: Listing, *, also_for_archives: bool) -> ListFile | None:
    """Return the list beside a source that is one file. Most archives are whole datasets, and need none."""
    is_shard = also_for_archives and listing.tree.is_archive and listing.location.is_file()
    if not (listing.is_single_file or is_shard):
        return None
    for name in (*TEXT_LISTS, _ID_MAP):
        location = listing.location.parent / name
        if listing.ignores(name) or listing.ignores(str(location)):
            continue
        file = listing.inputs.file(location)
        if file:
            return ListFile(file, str(location))
    return None


def read_text_list(listing: Listing, found: ListFile) -> MaskNames:
    listing.inputs.use(found.file)
    text = read_text(found.file, found.where, listing.options.text_encoding)
    names = parse_mask_names(text_lines(text), found.where)
    if not names.names:
        raise DataError(f"{found.where}: this file names no classes. Write one a line, or remove the file.")
    return names


def read_json_map(listing: Listing, found: ListFile) -> dict[str, str]:
    """Return the name of each id in `{"0": "cat"}` or `{"cat": 0}`.

    Any other file gives none. An `id2label.json` can be nothing else, and so raises `DataError`.
    """
    listing.inputs.use(found.file)
    document = None
    with suppress(AnnotationError, DataError):
        data = whole_file(found.file, found.where)
        document = parse_json(decoded_document(data, found.where, listing.options.text_encoding))
    by_id = _names_by_id(document) if isinstance(document, dict) else {}
    if by_id and all(by_id.values()):
        return by_id
    if found.file.name.lower() == _ID_MAP:
        raise DataError(f'{found.where}: it is not JSON such as {{"0": "road"}}, in UTF-8. Correct the file.')
    return {}


def _names_by_id(document: Mapping[str, object]) -> dict[str, str]:
    if all(isinstance(value, int) for value in document.values()):
        return {str(number): tidied(name) for name, number in document.items()}
    by_id = {key: name for key, name in document.items() if is_natural_number(key)}  # Others are comments.
    return {number: tidied(name) if isinstance(name, str) else "" for number, name in by_id.items()}
