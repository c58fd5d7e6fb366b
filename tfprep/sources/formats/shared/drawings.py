"""Turns each image's drawn shapes into objects, or its tags into labels."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.diagnostics.sources import ShapeRemark
from tfprep.errors import DataError, UsageError
from tfprep.images.recipe import Size
from tfprep.schema.annotations.outlines import Outline
from tfprep.schema.labels import Skeleton
from tfprep.schema.objects import SCORE
from tfprep.sources.annotation_values import NO_SIZE, AnnotationError, SkipCounter, is_set, optional_score
from tfprep.sources.entries import Entries, EntriesBuilder, EntryFault, ImageNames, Sidecars
from tfprep.sources.figures import MAX_PAINTED_PIXELS, extent, outline_of_spans, require_mask_size, spans_of
from tfprep.sources.formats.shared.shapes import DrawnShape, Keypoint, box_around
from tfprep.sources.model import Items
from tfprep.sources.objects import (
    MAX_KEYPOINTS,
    REGION_LABELS,
    UNNAMED_CLASS,
    Corners,
    ObjectsBuilder,
    too_many_keypoints,
)
from tfprep.sources.opening.listing import Listing
from tfprep.sources.options import SourceOptions

_FLAGS = {"difficult": "difficult", "truncated": "truncated", "iscrowd": "is_crowd", "is_crowd": "is_crowd"}


class Drawing(NamedTuple):
    """What was drawn on one image."""

    origin: str
    objects: ObjectsBuilder | None = None
    size: Size = NO_SIZE
    tags: tuple[str, ...] = ()
    """The labels of the whole image."""
    split: str | None = None
    fault: EntryFault | None = None


class ObjectMaker:
    """Turns each image's shapes into objects, and collects the names of all the images' keypoints."""

    def __init__(self, options: SourceOptions) -> None:
        self.skipped = SkipCounter(options, is_for_shapes=True)
        self._draws_regions = bool(options.wants_masks)
        self._keypoint_indices: dict[str, int] = {}
        self.loose_points = 0
        """The number of shapes that were only points, and were left out."""

    def declare(self, names: Iterable[str]) -> None:
        """Add keypoints to the skeleton, in this order. Known names keep their index."""
        for name in names:
            self._keypoint_indices.setdefault(name, len(self._keypoint_indices))
        if len(self._keypoint_indices) > MAX_KEYPOINTS:
            raise too_many_keypoints(1, len(self._keypoint_indices))

    def objects(self, shapes: Sequence[DrawnShape], size: Size) -> ObjectsBuilder:
        """Return one image's objects. Shapes that share a label and a group make one object."""
        by_object: dict[object, list[DrawnShape]] = defaultdict(list)
        point_shapes = []
        groups = {shape.group for shape in shapes if not shape.keypoints} - {None}
        for index, shape in enumerate(shapes):
            if shape.label in REGION_LABELS and not self._draws_regions:
                self.skipped.add(ShapeRemark.REGIONS_SKIPPED, "region")
            elif shape.keypoints and (shape.group in groups or not shape.corners):
                point_shapes.append(shape)
            else:
                # A semantic mask has no objects, and its shapes must stay in the order of drawing.
                is_alone = shape.group is None or self._draws_regions
                key = index if is_alone else (shape.label, shape.group)
                by_object[key].append(shape)
        objects = list(by_object.values())
        if self.skipped.keeps_keypoints:
            self._attach(point_shapes, objects)
        else:
            self.loose_points += len(point_shapes)
            self.skipped.add(ShapeRemark.POINTS_SKIPPED, "shape", len(point_shapes))
        builder = ObjectsBuilder()
        for parts in objects:
            self._add_object(builder, parts, size)
        return builder

    def entries(
        self, images: Items | ImageNames | Sidecars, drawings: Iterable[Drawing], *, by_tags: bool
    ) -> Entries:
        """Return an entry for each drawing, labelled by its tags or with its objects."""
        builder = EntriesBuilder(has_objects=not by_tags)
        for origin, objects, size, tags, split, fault in drawings:
            if by_tags:
                builder.add(origin, tags, split=split, fault=fault)
            else:
                builder.add(origin, objects=objects, size=size, split=split, fault=fault)
        entries = builder.build(images, len(self._keypoint_indices))
        has_only_boxes = not (self.skipped.outlines or self.skipped.asks_for_outlines)
        if entries.objects and has_only_boxes:
            return replace(entries, objects=entries.objects.without_outlines())
        return entries

    def skeleton(self, links: Iterable[tuple[str, str]] = ()) -> Skeleton | None:
        """Return the skeleton of the kept keypoints, if there are any. `links` are pairs of their names."""
        indices = self._keypoint_indices
        if not (indices and self.skipped.keeps_keypoints):
            return None
        edges = [(indices[a], indices[b]) for a, b in links if a in indices and b in indices]
        return Skeleton.of_names(list(indices), dict.fromkeys(edges))

    def _attach(self, point_shapes: Sequence[DrawnShape], objects: list[list[DrawnShape]]) -> None:
        """Add points to the object of their group, or else to the one around them, or make them objects."""
        if not point_shapes:
            return
        by_group = defaultdict(list)
        for parts in objects:
            by_group[parts[0].group].append(parts)
        boxes = np.array(list(map(_box_of_parts, objects))).reshape(-1, 4)
        is_grouped = np.array([parts[0].group is not None for parts in objects], np.bool_)
        strays: dict[str | None, list[DrawnShape]] = defaultdict(list)
        for shape in point_shapes:
            owners = [] if shape.group is None else by_group[shape.group]
            if not owners:
                owners = [objects[index] for index in _surrounding(boxes, is_grouped, shape)]
            if len(owners) > 1:
                raise AnnotationError(
                    f"the point {shape.label!r} could belong to any of {len(owners)} objects; "
                    "put it in one group with its object alone"
                )
            owner = owners[0] if owners else strays[shape.group]
            owner.append(replace(shape, corners=None))
        for shapes in strays.values():
            new_objects = _objects_of_points(shapes)
            self.skipped.add(ShapeRemark.POINTS_BOXED, "object", len(new_objects))
            objects += new_objects

    def _add_object(self, objects: ObjectsBuilder, shapes: Sequence[DrawnShape], size: Size) -> None:
        areas = [shape for shape in shapes if shape.corners]
        points = [point for shape in shapes for point in shape.keypoints]
        corners = _box_of_parts(areas) if areas else box_around(points)
        areas = [shape for shape in areas if shape.polygons or shape.spans is not None]
        is_plain_box = len(areas) == 1 and areas[0].is_box
        outline = keypoints = None
        if areas:
            keeps_outline = self.skipped.keeps_outlines if is_plain_box else self.skipped.wants_outline()
            outline = _outline(areas, size) if keeps_outline else None
        if points and self.skipped.wants_keypoints():
            keypoints = self._keypoint_rows(points)
        fields = self._fields(shapes)
        objects.add(shapes[0].label, corners, derived=1, outline=outline, keypoints=keypoints, **fields)

    def _keypoint_rows(self, points: Sequence[Keypoint]) -> NDArray[np.float64]:
        """Return y, x and visibility for each keypoint that is known so far."""
        names = [point.name for point in points]
        if len(set(names)) < len(names):
            [(repeated, _)] = Counter(names).most_common(1)
            raise AnnotationError(f"an object has the keypoint {repeated!r} more than once")
        self.declare(names)
        rows = np.zeros((len(self._keypoint_indices), 3))
        for name, x, y, visibility in points:
            rows[self._keypoint_indices[name]] = (y, x, visibility) if visibility else 0
        return rows

    def _fields(self, shapes: Sequence[DrawnShape]) -> dict[str, Any]:
        """Return the attributes that objects have a field for, and note the others. The first shape's win."""
        fields: dict[str, Any] = {}
        for shape in reversed(shapes):
            for name, value in shape.attributes.items():
                if name.lower() in _FLAGS:
                    fields[_FLAGS[name.lower()]] = int(is_set(value))
                elif name == SCORE:
                    fields[SCORE] = optional_score(value)
                else:
                    self.skipped.add_attribute(name, value)
        return fields


def _box_of_parts(shapes: Sequence[DrawnShape]) -> Corners:
    return extent(np.reshape(shape.corners, (2, 2)) for shape in shapes if shape.corners)


def _objects_of_points(shapes: list[DrawnShape]) -> list[list[DrawnShape]]:
    """Return the objects for points that lie in none. If no name repeats, they are all one object's."""
    names = [point.name for shape in shapes for point in shape.keypoints]
    if len(shapes) > 1 and len(set(names)) == len(names):
        return [[DrawnShape(UNNAMED_CLASS), *shapes]]
    return [[shape] for shape in shapes]


def _surrounding(boxes: NDArray[np.float64], is_grouped: NDArray[np.bool_], shape: DrawnShape) -> list[int]:
    """Return the objects whose box holds a shape's points. A grouped shape joins no other group."""
    labelled = [(point.x, point.y) for point in shape.keypoints if point.visibility]
    points = np.array(labelled).reshape(-1, 2)
    starts_before = boxes[:, :2] <= points.min(axis=0, initial=np.inf)
    ends_after = boxes[:, 2:] >= points.max(axis=0, initial=-np.inf)
    holds_points = (starts_before & ends_after).all(axis=1)
    is_free = ~is_grouped | (shape.group is None)
    return list(np.flatnonzero(holds_points & is_free).tolist())


def _outline(shapes: Sequence[DrawnShape], size: Size) -> Outline:
    outline = Outline.of_polygons(polygon for shape in shapes for polygon in shape.polygons)
    spans = [shape.spans for shape in shapes if shape.spans is not None]
    if not spans:
        return outline
    require_mask_size(size)
    if outline.polygons:
        require_mask_size(size, MAX_PAINTED_PIXELS)
        spans.append(spans_of(outline.mask(size) > 0, 0, 0))
    return outline_of_spans(np.concatenate(spans), size)


def labels_by_tags(listing: Listing, images: Collection[Drawing], maker: ObjectMaker) -> bool:
    """Return whether to label whole images by their tags: if that is asked for, or nothing is drawn."""
    asked = listing.options.label_column
    tagged = sum(bool(image.tags) for image in images)
    if asked is not None and asked not in ("tags", "flags"):
        raise UsageError(
            f"{listing}: --label-column is {asked!r}, and this format has no columns. Leave it out, or give "
            "`tags` for the labels of whole images."
        )
    if asked and not tagged:
        raise DataError(f"{listing}: no image has a tag or flag. Leave out --label-column {asked}.")
    if any(image.objects for image in images) and not asked:
        maker.skipped.add(ShapeRemark.TAGS_SKIPPED, "image", tagged)
        return False
    if maker.loose_points and not tagged:
        raise DataError(f"{listing}: its shapes are all points, which make no box. Leave out --schema.")
    return bool(tagged)
