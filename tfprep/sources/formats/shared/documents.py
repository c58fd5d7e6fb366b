"""Reads annotation files: their first bytes, their text, and their JSON or XML in any namespace."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import ParseError, fromstring

from tfprep.errors import DataError
from tfprep.sources.annotation_values import AnnotationError
from tfprep.sources.entries import Evidence, Sidecars
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of
from tfprep.sources.opening.text import MAX_TEXT_BYTES, ascii_head, decoded_document, tidied, trimmed
from tfprep.storage.files import Files
from tfprep.storage.strings import Strings
from tfprep.text import BINARY

_SNIFFED = 32


def document_sidecars(listing: Listing, files: Files, names: Iterable[str]) -> Sidecars:
    """Return sidecars for documents that each name one image. It lies beside them, or in VOC's JPEGImages."""
    homes = {}
    for folder in set(map(folder_of, files.paths)):
        voc_folder = re.sub(r"(^|/)Annotations(?=/|$)", r"\1JPEGImages", folder)
        likely = dict.fromkeys([voc_folder, folder])
        homes[folder] = [(home,) for home in likely if home in listing.images.tree.folders]
    return Sidecars(files, homes, Strings.of(name.replace("\0", "") for name in names))


def evidence_in_heads(files: Files, sign: re.Pattern[bytes]) -> Evidence | None:
    """Return a file whose first bytes have a format's sign. Only a few files are tried, picked evenly."""
    for file in files.spread(_SNIFFED):
        if sign.search(ascii_head(file)):
            return Evidence(file.path)
    return None


def texts_of(listing: Listing, files: Files, limit: int = MAX_TEXT_BYTES) -> Iterator[Callable[[], str]]:
    """Yield a function for each file that calls `text_of`, so that the caller can catch its errors."""
    contents = files.take(np.flatnonzero(files.sizes <= limit)).read()
    for path, size in zip(files.paths, files.sizes.tolist(), strict=True):
        data = next(contents) if size <= limit else OSError("too large")
        yield partial(text_of, listing, path, data)


def text_of(listing: Listing, path: str, data: bytes | OSError) -> str:
    """Return a file's text. Raises `AnnotationError` if it is not text, `DataError` for a wrong encoding."""
    if isinstance(data, OSError):
        raise AnnotationError(data.strerror or str(data))
    try:
        return decoded_document(data, listing.where(path), listing.options.text_encoding)
    except DataError as error:
        if BINARY.search(data):
            raise AnnotationError("it is not text") from error
        raise


def parse_json(text: str, hook: Callable[[dict[str, Any]], object] | None = None) -> Any:
    """Return the parsed value. Raises `AnnotationError` if the text is not JSON."""
    try:
        return json.loads(trimmed(text), object_hook=hook)
    except (ValueError, RecursionError) as error:
        raise AnnotationError(f"not valid JSON ({error})") from error


def parse_xml(text: str, root: str) -> Element:
    """Return the outermost element. Raises `AnnotationError` unless it is valid and named `root`."""
    try:
        element: Element = fromstring(trimmed(text))
    except DefusedXmlException as error:
        raise AnnotationError("it declares XML entities, which are not expanded") from error
    except (ParseError, ValueError) as error:
        raise AnnotationError(f"not valid XML ({error})") from error
    if tag_of(element) != root:
        raise AnnotationError(f"its outermost element is not <{root}>")
    return element


def tag_of(element: Element) -> str:
    """Return an element's tag without its namespace."""
    return element.tag.rpartition("}")[2]


def text_at(element: Element, path: str) -> str:
    """Return the text at a path such as `size/width`, or an empty string."""
    return tidied(element.findtext("{*}" + path.replace("/", "/{*}")) or "")
