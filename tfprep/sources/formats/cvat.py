"""CVAT for images: one XML file that lists the images of a job, a task or a project.

task/annotations.xml    project/annotations.xml
task/images/1.jpg       project/images/Train/1.jpg
"""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from xml.etree.ElementTree import Element

import numpy as np

from tfprep.dataset.splits import checked_split, splits_of_files
from tfprep.errors import DataError
from tfprep.schema.annotations.keypoints import IN_SIGHT
from tfprep.sources.annotation_values import AnnotationError, SkipCounter, coordinate, is_set, stated_size
from tfprep.sources.boxes.fields import interpret_attributes, named_values
from tfprep.sources.entries import Contents, EntryFault, Evidence, ImageNames
from tfprep.sources.figures import (
    MAX_PAINTED_PIXELS,
    Points,
    as_points,
    ellipse,
    extent,
    rectangle,
    require_mask_size,
)
from tfprep.sources.formats.shared.documents import parse_xml, tag_of, text_at, text_of
from tfprep.sources.formats.shared.drawings import Drawing, ObjectMaker, labels_by_tags
from tfprep.sources.formats.shared.shapes import DrawnShape, Keypoint, box_around, named_points
from tfprep.sources.objects import REGION_LABELS
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import name_of
from tfprep.sources.opening.text import ascii_head, tidied
from tfprep.storage.files import File
from tfprep.storage.strings import Strings
from tfprep.text import byte_size

MAX_XML_BYTES = 256 * 10**6

_SNIFFED = 100
_SIGN = re.compile(rb"<annotations[\s>].*<(?:meta|image|track)[\s>/]", re.DOTALL)
_SVG_ELEMENT = re.compile(r"<(circle|line)\b([^>]*)>")
_SVG_ATTRIBUTE = re.compile(r"""data-([\w-]+)=["']([^"']*)""")
_CUBOID = [f"{axis}{corner}{face}" for face, corner, axis in product("12", ("tl", "bl", "tr", "br"), "xy")]


def recognise(listing: Listing) -> Evidence | None:
    file = next(_annotation_files(listing, _SNIFFED), None)
    return Evidence(file.path) if file else None


def read(listing: Listing) -> Contents:
    files = list(listing.tree.files) if listing.is_single_file else list(_annotation_files(listing))
    if not files:
        raise listing.lacks(
            "no CVAT annotation file is here",
            "Give the XML file as the source, and its images with --images.",
        )
    return _CvatReader(listing).read(files)


def _annotation_files(listing: Listing, most: int | None = None) -> Iterator[File]:
    files = sorted(listing.shallow(r"\.xml", 2), key=lambda file: file.path.count("/"))[:most]
    return (file for file in files if _SIGN.search(ascii_head(file)))


class _CvatReader:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._maker = ObjectMaker(listing.options)
        self._types: dict[str, str] = {}
        """The type of each label that <meta> declares."""
        self._links: list[tuple[str, str]] = []
        self._point_labels: set[str] = set()
        self._folders = set(map(name_of, listing.images.tree.folders))

    def read(self, files: Sequence[File]) -> Contents:
        listing = self._listing
        maker = self._maker
        documents = [self._read_file(file) for file in files]
        all_drawings = [drawing for _, drawings in documents for drawing in drawings]
        by_tags = labels_by_tags(listing, all_drawings, maker)
        splits = splits_of_files([file.path for file in files])
        entries = []
        for file, (names, drawings) in zip(files, documents, strict=True):
            batch = maker.entries(names, drawings, by_tags=by_tags)
            entries.append(replace(batch, file=file.path, split=splits[file.path]))
        if not by_tags:
            maker.skipped.warn(listing)
        return Contents(
            entries,
            used=files,
            images=listing.images,
            advice="Give --images their folder, or give the other annotation files as the sources.",
            classes=self._classes(all_drawings, by_tags=by_tags),
            skeleton=None if by_tags else maker.skeleton(self._links),
        )

    def _read_file(self, file: File) -> tuple[ImageNames, list[Drawing]]:
        where = self._listing.where(file.path)
        root = self._parse(file, where)
        self._declare(root)
        file_subset = text_at(root, "meta/task/subset") or text_at(root, "meta/job/subset")
        names, drawings = [], []
        for index, image in enumerate(root.iterfind("{*}image")):
            name = tidied(image.get("name", ""))
            subset = tidied(image.get("subset", file_subset))
            # A project keeps each subset's images in a folder of that name, and names them without it.
            names.append(f"{subset}/{name}" if subset and subset in self._folders else name)
            origin = f"{where}: image {image.get('id', index)}"
            try:
                drawing = self._drawing(image, origin)
            except AnnotationError as error:
                drawing = Drawing(origin, fault=EntryFault.of(error, file.path))
            drawings.append(drawing._replace(split=_split(subset, where)))
        return ImageNames(Strings.of(names), self._listing.near(file)), drawings

    def _parse(self, file: File, where: str) -> Element:
        if file.size > MAX_XML_BYTES:
            raise DataError(
                f"{where}: this file has {byte_size(file.size)}, and the limit is "
                f"{byte_size(MAX_XML_BYTES)}. Export each task by itself, or export the project as COCO."
            )
        try:
            root = parse_xml(text_of(self._listing, file.path, file.head(file.size)), "annotations")
        except AnnotationError as error:
            raise DataError(f"{where}: {error}. Export it again as `CVAT for images`.") from error
        if root.find("{*}track") is not None:
            raise DataError(
                f"{where}: this is `CVAT for video`, whose tracks are not read. Export the task again as "
                "`CVAT for images` with `Save images` on, which gives each frame its shapes."
            )
        return root

    def _declare(self, root: Element) -> None:
        """Record the labels, keypoints and skeleton links that <meta> declares."""
        for label in root.iterfind("{*}meta//{*}labels/{*}label"):
            name = text_at(label, "name")
            if text_at(label, "parent"):
                self._maker.declare([name])
            elif name:
                self._types.setdefault(name, text_at(label, "type") or "any")
                self._links += _links(text_at(label, "svg"))

    def _drawing(self, image: Element, origin: str) -> Drawing:
        size = stated_size(image.get("height"), image.get("width"))
        drawn = (child for child in image if tag_of(child) != "tag" and not is_set(child.get("outside")))
        layers = sorted(drawn, key=lambda element: coordinate(element.get("z_order", 0), "z_order"))
        shapes = [_shape(element, self._maker.skipped) for element in layers]
        interpret_attributes(shapes, self._listing.options, origin)
        self._point_labels.update(shape.label for shape in shapes if not shape.corners)
        tags = tuple(sorted(set(map(_label, image.iterfind("{*}tag")))))
        return Drawing(origin, self._maker.objects(shapes, size), size, tags)

    def _classes(self, images: Sequence[Drawing], *, by_tags: bool) -> list[str]:
        """Return the declared labels, except those whose type or use shows that they are not classes."""
        tags = {tag for image in images for tag in image.tags}
        objects = {label for image in images if image.objects for label in image.objects.labels}
        used, others = (tags, objects) if by_tags else (objects, tags)
        others = others | self._point_labels
        classes = []
        for name, kind in self._types.items():
            is_free = name not in others and _may_be_class(kind, by_tags=by_tags)
            if name not in REGION_LABELS and (name in used or is_free):
                classes.append(name)
        return classes


def _may_be_class(kind: str, *, by_tags: bool) -> bool:
    return kind in ("any", "tag") if by_tags else kind not in ("tag", "points")


def _split(subset: str, where: str) -> str | None:
    """Return a subset's split. CVAT writes `default` for none, and allows spaces in a name."""
    if subset.lower() in ("", "default"):
        return None
    return checked_split(re.sub(r"\s+", "_", subset), f"{where}: the subset")


def _links(svg: str) -> Iterator[tuple[str, str]]:
    """Yield the names of the points that each line joins in the drawing of a skeleton."""
    elements = [(tag, dict(_SVG_ATTRIBUTE.findall(rest))) for tag, rest in _SVG_ELEMENT.findall(svg)]
    names = {
        attributes.get("node-id"): attributes.get("label-name", "")
        for tag, attributes in elements
        if tag == "circle"
    }
    for tag, line in elements:
        if tag == "line":
            yield names.get(line.get("node-from"), ""), names.get(line.get("node-to"), "")


def _label(element: Element) -> str:
    label = tidied(element.get("label", ""))
    if not label:
        raise AnnotationError(f"a <{tag_of(element)}> has no label")
    return sys.intern(label)


def _shape(element: Element, skipped: SkipCounter) -> DrawnShape:
    shape = _figure(element, _label(element), skipped)
    shape.group = None if element.get("group_id", "0") == "0" else element.get("group_id")
    children = element.iterfind("{*}attribute")
    shape.attributes = {"occluded": element.get("occluded", "")} if shape.corners else {}
    shape.attributes |= named_values(element.attrib)
    shape.attributes.pop("rotation", None)  # The figure is turned already.
    shape.attributes |= {child.get("name", ""): child.text or "" for child in children}
    return shape


def _figure(element: Element, label: str, skipped: SkipCounter) -> DrawnShape:
    degrees = coordinate(element.get("rotation", 0), "rotation")
    match tag_of(element):
        case "box":
            corners = extent([_numbers(element, "xtl", "ytl", "xbr", "ybr")])
            return DrawnShape.of_polygon(label, rectangle(corners, degrees), is_box=degrees % 90 == 0)
        case "cuboid":
            return DrawnShape.of_polygon(label, rectangle(extent([_numbers(element, *_CUBOID)])), is_box=True)
        case "ellipse":
            centre, radii = _numbers(element, "cx", "cy", "rx", "ry")
            return DrawnShape.of_polygon(label, ellipse(centre, radii, degrees))
        case "polygon":
            return DrawnShape.of_polygon(label, _points(element))
        case "polyline":
            return DrawnShape.of_line(label, _points(element), skipped)
        case "mask":
            return _painted(label, element)
        case "points":
            return DrawnShape(label, keypoints=_keypoints(element))
        case "skeleton":
            points = [point for child in element.iterfind("{*}points") for point in _keypoints(child)]
            return DrawnShape(label, box_around(points), keypoints=points)
    raise AnnotationError(f"<{tag_of(element)}> is no known shape")


def _numbers(element: Element, *names: str) -> Points:
    return as_points([coordinate(element.get(name), name) for name in names], f"a <{tag_of(element)}>")


def _points(element: Element) -> Points:
    pairs = [pair.split(",") for pair in element.get("points", "").strip("; ").split(";")]
    if any(len(pair) != 2 for pair in pairs):
        raise AnnotationError(f"the points of a <{tag_of(element)}> are not written as x,y;x,y")
    return as_points(pairs, f"a <{tag_of(element)}>")


def _keypoints(element: Element) -> list[Keypoint]:
    label = _label(element)
    points = _points(element)
    visibility = 0 if is_set(element.get("outside")) else IN_SIGHT - is_set(element.get("occluded"))
    return named_points(label, points, visibility)


def _painted(label: str, element: Element) -> DrawnShape:
    """Decode a painted mask. Its runs go row by row through its own box, and the first is of zeros."""
    (left, top), (width, height) = _numbers(element, "left", "top", "width", "height").astype(int).tolist()
    require_mask_size((height, width), MAX_PAINTED_PIXELS)
    runs = as_points(element.get("rle", "").split(","), "the rle of a <mask>", 1).astype(np.int64).ravel()
    if runs.min() < 0 or runs.sum() != height * width:
        raise AnnotationError(f"the rle of a <mask> does not cover its {width}x{height} pixels")
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return DrawnShape.of_patch(label, pixels, left, top)
