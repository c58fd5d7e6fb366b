"""Pascal VOC: an XML file for each image, in the official layout or beside the image.

VOC2007/Annotations/1.xml           export/train/1.xml
VOC2007/JPEGImages/1.jpg            export/train/1.jpg
VOC2007/ImageSets/Main/train.txt
VOC2007/SegmentationObject/1.png
"""

import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from tfprep.errors import DataError, some_of
from tfprep.images.id_maps import read_ids
from tfprep.schema.annotations.masks import IGNORE
from tfprep.schema.annotations.outlines import Outline
from tfprep.sources.formats.shared.annotations import (
    Annotated,
    AnnotationError,
    Omissions,
    annotated_part,
    background_warnings,
    bad_annotation,
    coordinate,
    is_set,
    stated_size,
)
from tfprep.sources.formats.shared.documents import field, parse_xml, sniffed, tag_of, texts_of
from tfprep.sources.formats.shared.figures import (
    Corners,
    Points,
    as_points,
    extent,
    outline_of_mask,
    rectangle,
)
from tfprep.sources.formats.shared.matching import ImagePairs
from tfprep.sources.formats.shared.path_labels import by_folder_split
from tfprep.sources.formats.shared.split_lists import BOX_LISTS, MASK_LISTS, image_set_splits
from tfprep.sources.model import Source
from tfprep.sources.opening.listing import Listing, without_image_ending
from tfprep.sources.opening.text import tidied
from tfprep.sources.stated_box import Box

_ENDING = r"\.xml"
_ROOT = re.compile(rb"<(?:\w+:)?annotation[\s>/]|<!DOCTYPE annotation")
_MASKS = re.compile(r"(?:^|/)Segmentation\w*/")
_CLASS_MASKS, _OBJECT_MASKS = "SegmentationClass", "SegmentationObject"


def recognise(listing: Listing) -> str | None:
    """Leave a request for semantic masks to their own format, unless only the XML's polygons can meet it."""
    options = listing.options
    if options.masks is not None or (options.wants_masks and _has_folder(listing, _CLASS_MASKS)):
        return None
    wanted = b"polygon>" if options.wants_masks else b""
    heads = sniffed(listing.ending(_ENDING))
    return next((path for path, head in heads if _ROOT.search(head) and wanted in head), None)


def read(listing: Listing) -> Source:
    _refuse_other_layouts(listing)
    files, omissions = listing.ending(_ENDING), Omissions(listing.options)
    pairs = ImagePairs(listing, files)
    for path, text in zip(files.paths, texts_of(listing, files), strict=True):
        try:
            root = parse_xml(text(), "annotation")
            pairs.add(path, field(root, "filename"), _annotated(root, listing.where(path), omissions))
        except AnnotationError as error:
            pairs.add(path, "", error)
    samples = pairs.annotated()
    if has_masks := listing.options.keep_masks and _has_folder(listing, _OBJECT_MASKS):
        samples = dict(_with_object_masks(listing, pairs, samples))
    if not samples:
        raise pairs.unusable("VOC")
    background = pairs.unannotated(as_background=not (has_masks or listing.alone), besides=_MASKS)
    images = sorted([*samples, *background])
    lists = MASK_LISTS if has_masks else BOX_LISTS
    splits = image_set_splits(listing, pairs.paths, images, pairs.notes, lists) or by_folder_split(
        pairs.paths, images
    )
    parts = [
        annotated_part(split, pairs.catalogue.take(own), [samples.get(it, Annotated()) for it in own])
        for split, own in splits.items()
    ]
    kept = sum(image not in samples for own in splits.values() for image in own)
    warnings = [
        *background_warnings(str(listing), kept, "an XML file"),
        *omissions.warnings(str(listing)),
        *_mask_warnings(listing),
    ]
    return Source("voc", parts, notes=pairs.notes, warnings=warnings)


def _has_folder(listing: Listing, name: str) -> bool:
    tree = listing.tree
    return any(rows and path.rpartition("/")[2] == name for path, rows in tree.folders.items())


def _refuse_other_layouts(listing: Listing) -> None:
    if len(roots := [path for path in listing.tree.folders if path.endswith("ImageSets")]) > 1:
        raise DataError(
            f"{listing}: it holds several datasets ({some_of(roots)}). "
            f"Give each as a source, such as {listing.where(roots[0].rpartition('/')[0])}."
        )
    if listing.options.wants_masks and _has_folder(listing, _CLASS_MASKS):
        raise DataError(
            f"{listing}: its semantic masks are in {_CLASS_MASKS}. To read them, leave out --format."
        )


def _mask_warnings(listing: Listing) -> Iterator[str]:
    if _has_folder(listing, _CLASS_MASKS):
        yield f"{listing}: {_CLASS_MASKS} is not read. --schema segmentation reads it in place of the boxes."
    if _has_folder(listing, _OBJECT_MASKS) and not listing.options.keep_masks:
        yield f"{listing}: {_OBJECT_MASKS} is not read. --keep-masks keeps each object's mask."


def _annotated(root: Element, where: str, omissions: Omissions) -> Annotated:
    elements = (it for it in root.iterfind(".//{*}object") if not is_set(field(it, "deleted")))
    boxes = tuple(box for element in elements for box in _boxes(element, omissions))
    return Annotated(boxes, stated_size(field(root, "size/height"), field(root, "size/width")), where)


def _boxes(element: Element, omissions: Omissions) -> Iterator[Box]:
    """Yield the boxes of an <object>. Some tools put all those of a class in one."""
    corners = [_corners(box) for box in element.iterfind("{*}bndbox")]
    figures = [
        *map(_polygon, element.iterfind("{*}polygon")),
        *map(_turned_box, element.iterfind("{*}robndbox")),
    ]
    if figures and not corners:
        corners = [extent(figures)]
    labels = [tidied(name.text or "") for name in element.iterfind("{*}name")]
    if not (labels and all(labels) and corners):
        raise AnnotationError("an <object> lacks its <name> or <bndbox>")
    if len(set(labels)) > 1 and len(labels) != len(corners):
        raise AnnotationError(f"an <object> has {len(labels)} of <name> and {len(corners)} of <bndbox>")
    is_outlined = len(corners) == 1 and any(len(it) > 2 for it in figures) and omissions.wants_outline()
    difficult, truncated = (
        int(is_set(text)) if (text := field(element, name)) else None for name in ("difficult", "truncated")
    )
    omissions.add(
        "<part> is not read, which leaves out {} of objects.", "part", len(element.findall("{*}part"))
    )
    for name in "occluded", "pose":
        omissions.add_attribute(name, field(element, name))
    for attribute in element.iterfind("{*}attributes/{*}attribute"):  # As CVAT exports them.
        omissions.add_attribute(field(attribute, "name"), field(attribute, "value").removesuffix(".0"))
    for at, own in enumerate(corners):
        outline = Outline.of_polygons(figures) if is_outlined else None
        label = sys.intern(labels[at % len(labels)])
        yield Box(label, *own, difficult=difficult, truncated=truncated, outline=outline)


def _numbers(element: Element, names: Sequence[str]) -> list[float]:
    return [coordinate(field(element, name), name) for name in names]


def _corners(element: Element) -> Corners:
    xmin, ymin, xmax, ymax = _numbers(element, ("xmin", "ymin", "xmax", "ymax"))
    return xmin, ymin, xmax, ymax


def _polygon(element: Element) -> Points:
    """Read the LabelMe website's <pt> elements, or Roboflow's <x1>, <y1>, <x2> and so on."""
    values = [value for point in element.iterfind("{*}pt") for value in _numbers(point, "xy")] or [
        coordinate(child.text, tag_of(child)) for child in element if re.fullmatch(r"[xy]\d+", tag_of(child))
    ]
    if not values:
        raise AnnotationError("a <polygon> has no points")
    return as_points(values, "a <polygon>")


def _turned_box(element: Element) -> Points:
    """Read roLabelImg's <robndbox>, whose angle is in radians."""
    x, y, width, height, angle = _numbers(element, ("cx", "cy", "w", "h", "angle"))
    corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return rectangle(corners, math.degrees(angle % math.tau))


def _with_object_masks(
    listing: Listing, pairs: ImagePairs, samples: Mapping[int, Annotated]
) -> Iterator[tuple[int, Annotated]]:
    """Yield the images that have a mask of objects, with each box's outline. Reject the others."""
    files = listing.tree.ending(rf"{_OBJECT_MASKS}/[^\0/]+\.png")
    places = {_stem(path): place for place, path in enumerate(files.paths)}
    masked = {image: places[stem] for image in samples if (stem := _stem(pairs.paths[image])) in places}
    lacking = [image for image in samples if image not in masked]
    pairs.notes += pairs.catalogue.rejections(lacking, f"image without a mask in {_OBJECT_MASKS}")
    files = files.take(np.array(list(masked.values()), np.int64))
    listing.inputs.use(files)
    for image, path, data in zip(masked, files.paths, files.read(), strict=True):
        try:
            yield image, samples[image]._replace(boxes=_outlined(samples[image].boxes, data))
        except DataError as error:
            pairs.notes.append(bad_annotation(pairs.paths[image], path, error))


def _stem(path: str) -> str:
    return without_image_ending(path.rpartition("/")[2])


def _outlined(boxes: Sequence[Box], data: bytes | OSError) -> tuple[Box, ...]:
    """Give each box its pixels. The mask numbers the objects from 1, in the order of the XML."""
    if isinstance(data, OSError):
        raise data
    if (ids := read_ids(data)).ndim != 2:
        raise DataError("it has colours, where a palette or grey image of object numbers is needed")
    if (highest := int(ids.max(initial=0, where=ids != IGNORE))) > len(boxes):
        raise DataError(f"it numbers {highest} objects, and the XML has {len(boxes)}")
    for at, box in enumerate(boxes, 1):
        rows, columns = np.nonzero(ids == at)
        inside = (
            (columns + 1 >= box.xmin) & (columns <= box.xmax) & (rows + 1 >= box.ymin) & (rows <= box.ymax)
        )
        if 2 * inside.sum() < len(inside):
            raise DataError(f"its object {at} lies outside box {at} of the XML, so their orders differ")
    return tuple(box._replace(outline=outline_of_mask(ids == at)) for at, box in enumerate(boxes, 1))
