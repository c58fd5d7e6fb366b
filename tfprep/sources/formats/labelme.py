"""LabelMe: a JSON file for each image, which may hold the image itself.

photos/1.json    set/labels/1.json
photos/1.jpg     set/images/1.jpg
"""

import base64
import math
import posixpath
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.errors import DataError
from tfprep.images.decode import probe
from tfprep.images.id_maps import read_ids
from tfprep.schema.annotations.keypoints import IN_SIGHT
from tfprep.sources.annotation_values import AnnotationError, SkipCounter, is_set, stated_size
from tfprep.sources.boxes.fields import interpret_attributes, named_values
from tfprep.sources.entries import Contents, Entries, EntryFault, Evidence, among_annotated, never
from tfprep.sources.figures import (
    MAX_PAINTED_PIXELS,
    Points,
    as_points,
    ellipse,
    extent,
    rectangle,
    require_mask_size,
)
from tfprep.sources.formats.shared.documents import document_sidecars, evidence_in_heads, parse_json, texts_of
from tfprep.sources.formats.shared.drawings import Drawing, ObjectMaker, labels_by_tags
from tfprep.sources.formats.shared.shapes import DrawnShape, named_points
from tfprep.sources.items import ListedImages
from tfprep.sources.matching import SidecarFinder
from tfprep.sources.model import ImageFiles, Indices
from tfprep.sources.objects import IGNORE_LABEL
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import without_image_ending
from tfprep.sources.opening.text import decoded_document, tidied
from tfprep.sources.tables.split_column import SplitFields
from tfprep.storage.files import Files
from tfprep.storage.strings import Strings

MAX_JSON_BYTES = 256 * 10**6

_ENDING = r"\.json"
_SIGN = re.compile(
    rb'"imageData"\s*:|"imagePath"\s*:.*"shapes"\s*:|"shapes"\s*:\s*\[.*"(?:points|imagePath)"\s*:', re.DOTALL
)
_POLYGONS = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")


@dataclass(frozen=True, eq=False)
class EmbeddedImages(ImageFiles):
    """Images embedded in their JSON files. Each is named as its file, with the image's own extension."""

    files: Files
    lengths: NDArray[np.int64]
    endings: tuple[str, ...]
    text_encoding: str | None
    prefix: str = ""

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.lengths

    def take(self, indices: Indices) -> Self:
        endings = tuple(self.endings[index] for index in indices.tolist())
        return replace(self, files=self.files.take(indices), lengths=self.lengths[indices], endings=endings)

    def names(self) -> list[str]:
        names = []
        for path, ending in zip(self.files.paths, self.endings, strict=True):
            name = path.rpartition(".")[0] + ending if ending else path
            names.append(self.prefix + name)
        return names

    def identity(self) -> bytes:
        return ListedImages(self.files, self.prefix).identity()

    def read(self) -> Iterator[bytes | OSError]:
        for path, data in zip(self.files.paths, self.files.read(), strict=True):
            try:
                if isinstance(data, OSError):
                    yield data
                else:
                    yield _embedded(_parsed(decoded_document(data, path, self.text_encoding)))
            except AnnotationError as error:
                raise DataError(f"{path} changed while it was being read. Run convert again.") from error


class _Document(NamedTuple):
    """What one JSON file says."""

    position: int
    """Its index among the JSON files."""
    drawing: Drawing
    name: str = ""
    """The name that it gives its image."""
    image_bytes: int | None = None
    """The size of the embedded image, if that is stored for lack of an image file."""


def recognise(listing: Listing) -> Evidence | None:
    return evidence_in_heads(listing.ending(_ENDING), _SIGN)


def read(listing: Listing) -> Contents:
    return _LabelMeReader(listing).read()


class _LabelMeReader:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._files = listing.ending(_ENDING)
        self._finder = SidecarFinder(document_sidecars(listing, self._files, ()), listing, listing.images)
        self._maker = ObjectMaker(listing.options)
        self._fields = SplitFields()
        self._flags: dict[str, None] = {}

    def read(self) -> Contents:
        listing = self._listing
        maker = self._maker
        documents = list(self._documents())
        by_tags = labels_by_tags(listing, [document.drawing for document in documents], maker)
        with_files = [document for document in documents if document.image_bytes is None]
        embedded = [document for document in documents if document.image_bytes is not None]
        names = (document.name for document in with_files)
        sidecars = document_sidecars(listing, self._files_of(with_files), names)
        entries = [maker.entries(sidecars, (document.drawing for document in with_files), by_tags=by_tags)]
        if embedded:
            entries.append(self._embedded_entries(embedded, by_tags=by_tags))
        if not by_tags:
            maker.skipped.warn(listing)
        keeps_unannotated = among_annotated if listing.options.keep_unannotated else never
        return Contents(
            entries,
            used=[self._files_of(documents)],
            images=listing.images,
            advice="Correct the files, or give --images the folder of their images.",
            keeps_unannotated=keeps_unannotated,
            classes=list(self._flags) if by_tags else [],
            skeleton=None if by_tags else maker.skeleton(),
        )

    def _documents(self) -> Iterator[_Document]:
        documents = []
        texts = texts_of(self._listing, self._files, MAX_JSON_BYTES)
        for position, (path, read_text) in enumerate(zip(self._files.paths, texts, strict=True)):
            stored: dict[str, Any] = {}
            try:
                text = read_text()
                has_labelme_keys = '"shapes"' in text or '"imagePath"' in text
                if not has_labelme_keys and not self._finder.find(path, ""):
                    continue
                stored = _parsed(text)
                documents.append(self._document(position, stored))
            except AnnotationError as error:
                documents.append(_Document(position, Drawing(path, fault=EntryFault.of(error, path))))
            self._fields.add({name: value for name, value in stored.items() if name != "imageData"})
        splits = self._fields.splits(str(self._listing))
        for row, document in enumerate(documents):
            split = None if splits is None else splits[row]
            yield document._replace(drawing=document.drawing._replace(split=split))

    def _document(self, position: int, stored: Mapping[str, Any]) -> _Document:
        path = self._files.paths[position]
        name = tidied(str(stored.get("imagePath") or ""))
        size = stated_size(stored.get("imageHeight"), stored.get("imageWidth"))
        flags = {tidied(key): is_set(value) for key, value in _mapping(stored.get("flags")).items()}
        flags.pop("", None)
        shapes = [_shape(item, self._maker.skipped) for item in stored["shapes"] or ()]
        where = self._listing.where(path)
        interpret_attributes(shapes, self._listing.options, where)
        is_ignored = flags.pop(IGNORE_LABEL, False)
        self._flags |= dict.fromkeys(flags)
        if is_ignored:
            raise AnnotationError(f"its flag {IGNORE_LABEL} is set")
        tags = tuple(sorted(key for key, is_on in flags.items() if is_on))
        drawing = Drawing(where, self._maker.objects(shapes, size), size, tags)
        is_embedded = stored.get("imageData") and not self._has_file(path, name)
        return _Document(position, drawing, name, len(_embedded(stored)) if is_embedded else None)

    def _has_file(self, path: str, name: str) -> bool:
        """Return whether the image lies beside its JSON file or at the stated path, not just anywhere."""
        images = self._listing.images
        try:
            matches = self._finder.find(path, name)
        except DataError:  # Several images have this name.
            return False
        if not matches or images is not self._listing:
            return bool(matches)
        matched = images.tree.files.paths[matches[0].file]
        stated = posixpath.normpath(posixpath.join(posixpath.dirname(path), name.replace("\\", "/")))
        return matched == stated or without_image_ending(matched) == path.rpartition(".")[0]

    def _embedded_entries(self, documents: Sequence[_Document], *, by_tags: bool) -> Entries:
        images = EmbeddedImages(
            self._files_of(documents),
            np.array([document.image_bytes for document in documents], np.int64),
            tuple(document.name.removeprefix(without_image_ending(document.name)) for document in documents),
            self._listing.options.text_encoding,
        )
        entries = self._maker.entries(images, (document.drawing for document in documents), by_tags=by_tags)
        return replace(entries, paths=Strings.of(images.names()))

    def _files_of(self, documents: Sequence[_Document]) -> Files:
        return self._files.take(np.array([document.position for document in documents], np.int64))


def _parsed(text: str) -> dict[str, Any]:
    stored = parse_json(text)
    if not isinstance(stored, dict) or not isinstance(stored.get("shapes", 0), list | None):
        raise AnnotationError("it has no list of `shapes`")
    return stored


def _mapping(stored: object) -> Mapping[str, Any]:
    return stored if isinstance(stored, dict) else {}


def _embedded(stored: Mapping[str, Any], key: str = "imageData") -> bytes:
    try:
        return base64.b64decode(stored[key].rpartition("base64,")[2])
    except (KeyError, AttributeError, ValueError) as error:
        raise AnnotationError(f"`{key}` is not base64") from error


def _shape(item: object, skipped: SkipCounter) -> DrawnShape:
    stored = _mapping(item)
    written = stored.get("label")
    label = tidied(str(written)) if isinstance(written, str | int) else ""
    if not label:
        raise AnnotationError("a shape has no `label`")
    points = as_points(stored.get("points"), f"`points` of {label!r}")
    if not len(points):
        raise AnnotationError(f"{label!r} has no `points`")
    kind = tidied(str(stored.get("shape_type") or "polygon")).lower()
    shape = _figure(sys.intern(label), kind, points, stored, skipped)
    shape.group = None if stored.get("group_id") in (None, "") else str(stored["group_id"])
    shape.attributes = {**_mapping(stored.get("flags")), **_mapping(stored.get("attributes"))}
    # As X-AnyLabeling writes them.
    shape.attributes |= {name: value for name, value in named_values(stored).items() if value is not None}
    if stored.get("difficult"):
        shape.attributes["difficult"] = stored["difficult"]
    return shape


def _figure(
    label: str, kind: object, points: Points, stored: Mapping[str, Any], skipped: SkipCounter
) -> DrawnShape:
    if kind in _POLYGONS:
        return DrawnShape.of_polygon(label, points)
    if kind in ("rectangle", "cuboid"):  # The corners come in the order that they were dragged.
        return DrawnShape.of_polygon(label, rectangle(extent([points])), is_box=True)
    if kind == "circle" and len(points) == 2:
        return DrawnShape.of_polygon(label, ellipse(points[0], np.full(2, math.dist(*points))))
    if kind in ("line", "linestrip"):
        return DrawnShape.of_line(label, points, skipped)
    if kind in ("point", "points"):
        return DrawnShape(label, keypoints=named_points(label, points, IN_SIGHT))
    if kind == "mask":
        data = _embedded(stored, "mask")
        info = probe(data)
        if info:
            require_mask_size((info.height, info.width), MAX_PAINTED_PIXELS)
        try:
            pixels = np.atleast_3d(read_ids(data))[..., 0] > 0
        except DataError as error:
            raise AnnotationError(f"the `mask` of {label!r}: {error}") from error
        return DrawnShape.of_patch(label, pixels, *map(int, points.min(axis=0)))
    raise AnnotationError(
        f"{label!r} is a {str(kind)[:40]!r} of {len(points)} points, which is no known shape"
    )
