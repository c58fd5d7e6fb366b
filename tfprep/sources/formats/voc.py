"""Pascal VOC: an XML file for each image, in the official layout or beside the image.

VOC2007/Annotations/1.xml           export/train/1.xml
VOC2007/JPEGImages/1.jpg            export/train/1.jpg
VOC2007/ImageSets/Main/train.txt
VOC2007/SegmentationObject/1.png
"""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import ShapeRemark, SourceRemark
from tfprep.errors import DataError, some_of
from tfprep.images.id_maps import read_ids
from tfprep.schema.annotations.masks import IGNORE
from tfprep.schema.annotations.outlines import Outline
from tfprep.sources.annotation_values import (
    AnnotationError,
    SkipCounter,
    coordinate,
    is_set,
    optional_angle,
    stated_size,
)
from tfprep.sources.boxes.fields import is_score_name, score_and_angle
from tfprep.sources.entries import (
    BAD_ANNOTATION,
    Contents,
    Entries,
    EntriesBuilder,
    EntryFault,
    Evidence,
    among_annotated,
    never,
)
from tfprep.sources.figures import Points, as_points, extent, outline_of_mask, rectangle
from tfprep.sources.formats.shared.documents import (
    document_sidecars,
    evidence_in_heads,
    parse_xml,
    tag_of,
    text_at,
    texts_of,
)
from tfprep.sources.matching import plain_stem
from tfprep.sources.objects import Corners, ObjectsBuilder
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import IMAGE_ENDING
from tfprep.sources.opening.text import tidied
from tfprep.sources.tables.split_column import SplitFields
from tfprep.storage.files import Files

_ENDING = r"\.xml"
_ROOT = re.compile(rb"<(?:\w+:)?annotation[\s>/]|<!DOCTYPE annotation")
_MASK_FILES = rf"Segmentation\w*/[^\0]*{IMAGE_ENDING}"
_CLASS_MASKS = "SegmentationClass"
_OBJECT_MASKS = "SegmentationObject"


def recognise(listing: Listing) -> Evidence | None:
    return evidence_in_heads(listing.ending(_ENDING), _ROOT)


def read(listing: Listing) -> Contents:
    _refuse_other_layouts(listing)
    files = listing.ending(_ENDING)
    entries = _entries(listing, files)
    used = [files]
    has_masks = listing.options.keep_masks and _has_folder(listing, _OBJECT_MASKS)
    if has_masks:
        masks = listing.tree.ending(rf"{_OBJECT_MASKS}/[^\0/]+\.png")
        used.append(masks)
        entries = _with_object_masks(entries, files, masks)
    elif _has_folder(listing, _OBJECT_MASKS):
        warn(SourceRemark.VOC_OBJECT_MASKS_UNREAD, where=listing)
    return Contents(
        [entries],
        used=used,
        ignored=[listing.images.tree.ending(_MASK_FILES)],
        images=listing.images,
        advice="Correct the files, or give --images the folder of their images.",
        keeps_unannotated=among_annotated if listing.options.keep_unannotated else never,
    )


def _has_folder(listing: Listing, name: str) -> bool:
    tree = listing.tree
    return any(rows and path.rpartition("/")[2] == name for path, rows in tree.folders.items())


def _refuse_other_layouts(listing: Listing) -> None:
    roots = [path for path in listing.tree.folders if path.endswith("ImageSets")]
    if len(roots) > 1:
        raise DataError(
            f"{listing}: it holds several datasets ({some_of(roots)}). "
            f"Give each as a source, such as {listing.where(roots[0].rpartition('/')[0])}."
        )
    if listing.options.wants_masks and _has_folder(listing, _CLASS_MASKS):
        raise DataError(
            f"{listing}: its semantic masks are in {_CLASS_MASKS}. To read them, leave out --format."
        )


def _entries(listing: Listing, files: Files) -> Entries:
    builder = EntriesBuilder(has_objects=True)
    fields = SplitFields()
    skipped = SkipCounter(listing.options)
    names = []
    for path, text in zip(files.paths, texts_of(listing, files), strict=True):
        try:
            root = parse_xml(text(), "annotation")
            size = stated_size(text_at(root, "size/height"), text_at(root, "size/width"))
            builder.add(listing.where(path), objects=_objects(root, skipped), size=size)
        except AnnotationError as error:
            root = Element("annotation")
            builder.add(listing.where(path), fault=EntryFault.of(error, path))
        names.append(text_at(root, "filename"))
        # LabelImg's <folder> is only where the image was when it was labelled, and is not a split.
        fields.add({tag_of(child): child.text for child in root if tag_of(child) != "folder"})
    skipped.warn(listing)
    entries = builder.build(document_sidecars(listing, files, names))
    return replace(entries, splits=fields.splits(str(listing)))


def _objects(root: Element, skipped: SkipCounter) -> ObjectsBuilder:
    objects = ObjectsBuilder()
    for element in root.iterfind(".//{*}object"):
        if not is_set(text_at(element, "deleted")):
            _add_boxes(element, objects, skipped)
    return objects


def _add_boxes(element: Element, objects: ObjectsBuilder, skipped: SkipCounter) -> None:
    """Add the boxes of an <object>. Some tools put all those of a class in one."""
    boxes = [_corners(box) for box in element.iterfind("{*}bndbox")]
    figures = [
        *map(_polygon, element.iterfind("{*}polygon")),
        *map(_turned_box, element.iterfind("{*}robndbox")),
    ]
    cvat_attributes = element.iterfind("{*}attributes/{*}attribute")
    attributes = {text_at(child, "name"): text_at(child, "value") for child in cvat_attributes}
    degrees = optional_angle(attributes.pop("rotation", None))
    if degrees and len(boxes) == 1 and not figures:
        figures = [rectangle(boxes.pop(), degrees)]
    score, angle = score_and_angle(attributes | _values(element))
    derived = None
    if figures and not boxes:
        derived = 1
        boxes = [extent(figures)]
    labels = [tidied(name.text or "") for name in element.iterfind("{*}name")]
    if not (labels and all(labels) and boxes):
        raise AnnotationError("an <object> lacks its <name> or <bndbox>")
    if len(set(labels)) > 1 and len(labels) != len(boxes):
        raise AnnotationError(f"an <object> has {len(labels)} of <name> and {len(boxes)} of <bndbox>")
    has_outline = len(boxes) == 1 and any(len(figure) > 2 for figure in figures)
    outline = Outline.of_polygons(figures) if has_outline and skipped.wants_outline() else None
    difficult = _flag(element, "difficult")
    truncated = _flag(element, "truncated")
    skipped.add(ShapeRemark.PARTS_SKIPPED, "part", len(element.findall("{*}part")))
    for name in "occluded", "pose":
        skipped.add_attribute(name, text_at(element, name))
    for name, value in attributes.items():
        if score is None or not is_score_name(name):
            skipped.add_attribute(name, value.removesuffix(".0"))
    for index, box in enumerate(boxes):
        label = sys.intern(labels[index % len(labels)])
        objects.add(
            label,
            box,
            derived=derived,
            difficult=difficult,
            truncated=truncated,
            score=score,
            angle=None if figures else angle,
            outline=outline,
        )


def _values(element: Element) -> dict[str, str | None]:
    """Return the XML attributes and the children's texts of an <object> and of its <bndbox>."""
    values: dict[str, str | None] = {}
    for parent in (*element.iterfind("{*}bndbox"), element):
        values.update(parent.attrib)
        for child in parent:
            values[child.tag] = child.text
    return values


def _numbers(element: Element, names: Sequence[str]) -> list[float]:
    return [coordinate(text_at(element, name), name) for name in names]


def _corners(element: Element) -> Corners:
    xmin, ymin, xmax, ymax = _numbers(element, ("xmin", "ymin", "xmax", "ymax"))
    return xmin, ymin, xmax, ymax


def _polygon(element: Element) -> Points:
    """Read the LabelMe website's <pt> elements, or Roboflow's <x1>, <y1>, <x2> and so on."""
    values = [value for point in element.iterfind("{*}pt") for value in _numbers(point, "xy")]
    if not values:
        numbered = [child for child in element if re.fullmatch(r"[xy]\d+", tag_of(child))]
        values = [coordinate(child.text, tag_of(child)) for child in numbered]
    if not values:
        raise AnnotationError("a <polygon> has no points")
    return as_points(values, "a <polygon>")


def _turned_box(element: Element) -> Points:
    """Read roLabelImg's <robndbox>, whose angle is in radians."""
    x, y, width, height, angle = _numbers(element, ("cx", "cy", "w", "h", "angle"))
    corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return rectangle(corners, math.degrees(angle % math.tau))


def _with_object_masks(entries: Entries, documents: Files, masks: Files) -> Entries:
    """Give each object its outline, from the mask that is named as its XML file is."""
    assert entries.objects is not None
    mask_indices = {plain_stem(path): index for index, path in enumerate(masks.paths)}
    outlines = np.full(len(entries.objects.all), None, object)
    faults = dict(entries.faults)
    masked = {}
    for row, path in enumerate(documents.paths):
        if plain_stem(path) not in mask_indices:
            faults.setdefault(row, EntryFault(f"image without a mask in {_OBJECT_MASKS}", is_loss=False))
        elif row not in faults:
            masked[row] = mask_indices[plain_stem(path)]
    files = masks.take(np.array(list(masked.values()), np.int64))
    for row, path, data in zip(masked, files.paths, files.read(), strict=True):
        try:
            start = entries.objects.bounds[row]
            for index, outline in enumerate(_outlines(entries.objects[row].boxes, data), start):
                outlines[index] = outline
        except DataError as error:
            faults[row] = EntryFault(BAD_ANNOTATION, f"{path}: {error}")
    objects = replace(entries.objects, all=replace(entries.objects.all, masks=outlines))
    return replace(entries, objects=objects, faults=faults)


def _outlines(boxes: NDArray[np.float64], data: bytes | OSError) -> list[Outline]:
    """Return each box's outline. The mask numbers the objects from 1, in the order of the XML."""
    if isinstance(data, OSError):
        raise data
    ids = read_ids(data)
    if ids.ndim != 2:
        raise DataError("it has colours, where a palette or grey image of object numbers is needed")
    highest = int(ids.max(initial=0, where=ids != IGNORE))
    if highest > len(boxes):
        raise DataError(f"it numbers {highest} objects, and the XML has {len(boxes)}")
    for number, (ymin, xmin, ymax, xmax) in enumerate(boxes, 1):
        rows, columns = np.nonzero(ids == number)
        inside = (columns + 1 >= xmin) & (columns <= xmax) & (rows + 1 >= ymin) & (rows <= ymax)
        if 2 * inside.sum() < len(inside):
            raise DataError(
                f"its object {number} lies outside box {number} of the XML, so their orders differ"
            )
    return [outline_of_mask(ids == number) for number in range(1, len(boxes) + 1)]


def _flag(element: Element, name: str) -> int | None:
    text = text_at(element, name)
    return int(is_set(text)) if text else None
