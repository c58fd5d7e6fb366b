"""Opens the files that list classes: text with a class on each line, or a JSON map of ids and names."""

from typing import NamedTuple

from tfprep.errors import DataError
from tfprep.sources.annotation_values import AnnotationError
from tfprep.sources.formats.shared.documents import parse_json
from tfprep.sources.mask_names import parse_mask_names
from tfprep.sources.model import MaskNames
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.text import decoded_document, read_text, text_lines, tidied, whole_file
from tfprep.storage.files import File

TEXT_LISTS = "classes.txt", "classnames.txt", "class_names.txt"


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
    for name in (*TEXT_LISTS, "id2label.json"):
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
    return parse_mask_names(text_lines(text), found.where)


def read_json_map(listing: Listing, found: ListFile) -> dict[str, str]:
    """Return the name of each id in `{"0": "cat"}` or `{"cat": 0}`. Any other file gives none."""
    listing.inputs.use(found.file)
    try:
        data = whole_file(found.file, found.where)
        document = parse_json(decoded_document(data, found.where, listing.options.text_encoding))
    except (AnnotationError, DataError):  # It may be anything.
        return {}
    if not isinstance(document, dict):
        return {}
    if all(isinstance(value, int) for value in document.values()):
        return {str(number): tidied(name) for name, number in document.items()}
    if all(isinstance(value, str) for value in document.values()):
        return {number: tidied(name) for number, name in document.items()}
    return {}
