"""Turns the shapes that people draw in LabelMe and CVAT into boxes, or their tags into labels."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tfprep.diagnostics.sources import ShapeRemark
from tfprep.errors import DataError, UsageError
from tfprep.images.recipe import Size
from tfprep.schema.annotations.outlines import Outline
from tfprep.schema.labels import Skeleton
from tfprep.schema.objects import SCORE
from tfprep.sources.annotation_values import NO_SIZE, AnnotationError, SkipCounter, is_set, optional_number
from tfprep.sources.entries import Entries, EntriesBuilder, EntryFault, ImageNames, Sidecars
from tfprep.sources.figures import (
    MAX_PAINTED_PIXELS,
    Points,
    Spans,
    extent,
    outline_of_spans,
    rectangle,
    require_mask_size,
    spans_of,
    stroke,
)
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


class Keypoint(NamedTuple):
    name: str
    x: float
    y: float
    visibility: int


@dataclass
class DrawnShape:
    """One thing that was drawn. It has an area, or keypoints, or both."""

    label: str
    corners: Corners | None = None
    polygons: Sequence[Points] = ()
    spans: Spans | None = None
    """What was painted."""
    is_box: bool = False
    """Whether it is an upright rectangle, whose outline says no more than its corners."""
    keypoints: Sequence[Keypoint] = ()
    group: str | None = None
    attributes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of_polygon(cls, label: str, polygon: Points, *, is_box: bool = False) -> Self:
        return cls(label, extent([polygon]), [polygon], is_box=is_box)

    @classmethod
    def of_line(cls, label: str, line: Points, skipped: SkipCounter) -> Self:
        """The box lies around the points, or around the stroke where those span no area."""
        skipped.add(ShapeRemark.LINES_WIDENED, "line")
        polygons, (xmin, ymin, xmax, ymax) = stroke(line), extent([line])
        is_flat = bool(polygons) and (xmin == xmax or ymin == ymax)
        return cls(label, extent(polygons) if is_flat else (xmin, ymin, xmax, ymax), polygons)

    @classmethod
    def of_patch(cls, label: str, pixels: NDArray[np.bool_], left: int, top: int) -> Self:
        spans = spans_of(pixels, left, top)
        if not len(spans):
            return cls(label, (left, top, left, top), spans=spans)
        (xmin, ymin, _), (last_column, _, ymax) = spans.min(axis=0).tolist(), spans.max(axis=0).tolist()
        return cls(label, (xmin, ymin, last_column + 1, ymax), spans=spans)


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
    """Turns each image's shapes into boxes. The keypoints' names are known only when all images are done."""

    def __init__(self, options: SourceOptions) -> None:
        self.skipped = SkipCounter(options, is_for_shapes=True)
        self._draws_regions = bool(options.wants_masks)
        self._names: dict[str, int] = {}
        self.loose_points = 0
        """The shapes that were only points, and were left out."""

    def declare(self, names: Iterable[str]) -> None:
        """Give keypoints their places, in this order."""
        for name in names:
            self._names.setdefault(name, len(self._names))
        if len(self._names) > MAX_KEYPOINTS:
            raise too_many_keypoints(1, len(self._names))

    def objects(self, shapes: Sequence[DrawnShape], size: Size) -> ObjectsBuilder:
        """Return an object for the shapes of each label and group."""
        objects: dict[object, list[DrawnShape]] = defaultdict(list)
        loose = []
        groups = {shape.group for shape in shapes if not shape.keypoints} - {None}
        for place, shape in enumerate(shapes):
            if shape.label in REGION_LABELS and not self._draws_regions:
                self.skipped.add(ShapeRemark.REGIONS_SKIPPED, "region")
            elif shape.keypoints and (shape.group in groups or not shape.corners):
                loose.append(shape)
            else:
                # A semantic mask has no objects, and its shapes must stay in the order of drawing.
                is_alone = shape.group is None or self._draws_regions
                objects[place if is_alone else (shape.label, shape.group)].append(shape)
        drawn = list(objects.values())
        if self.skipped.keeps_keypoints:
            self._attach(loose, drawn)
        else:
            self.loose_points += len(loose)
            self.skipped.add(ShapeRemark.POINTS_SKIPPED, "shape", len(loose))
        builder = ObjectsBuilder()
        for own in drawn:
            self._add_object(builder, own, size)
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
        entries = builder.build(images, len(self._names))
        has_only_boxes = not (self.skipped.outlines or self.skipped.asks_for_outlines)
        if entries.objects and has_only_boxes:
            return replace(entries, objects=entries.objects.without_outlines())
        return entries

    def skeleton(self, links: Iterable[tuple[str, str]] = ()) -> Skeleton | None:
        places = self._names
        edges = dict.fromkeys((places[a], places[b]) for a, b in links if a in places and b in places)
        return Skeleton.of_names(list(places), edges) if places and self.skipped.keeps_keypoints else None

    def _attach(self, loose: Sequence[DrawnShape], objects: list[list[DrawnShape]]) -> None:
        """Add points to the object of their group, or else to the one around them, or make them objects."""
        strays: dict[str | None, list[DrawnShape]] = defaultdict(list)
        if not loose:
            return
        by_group = defaultdict(list)
        for own in objects:
            by_group[own[0].group].append(own)
        boxes = np.array(
            [extent(rectangle(it.corners) for it in own if it.corners) for own in objects]
        ).reshape(-1, 4)
        is_grouped = np.array([own[0].group is not None for own in objects], np.bool_)
        for shape in loose:
            owners = [] if shape.group is None else by_group[shape.group]
            owners = owners or [objects[at] for at in _surrounding(boxes, is_grouped, shape)]
            if len(owners) > 1:
                raise AnnotationError(
                    f"the point {shape.label!r} could belong to any of {len(owners)} objects; "
                    "put it in one group with its object alone"
                )
            (owners[0] if owners else strays[shape.group]).append(replace(shape, corners=None))
        for shapes in strays.values():
            names = [point.name for shape in shapes for point in shape.keypoints]
            are_one = len(shapes) > 1 and len(set(names)) == len(names)
            made = [[DrawnShape(UNNAMED_CLASS), *shapes]] if are_one else [[shape] for shape in shapes]
            self.skipped.add(ShapeRemark.POINTS_BOXED, "object", len(made))
            objects += made

    def _add_object(self, objects: ObjectsBuilder, shapes: Sequence[DrawnShape], size: Size) -> None:
        areas = [shape for shape in shapes if shape.corners]
        points = [point for shape in shapes for point in shape.keypoints]
        corners = (
            extent(np.reshape(area.corners, (2, 2)) for area in areas if area.corners)
            if areas
            else around(points)
        )
        areas = [shape for shape in areas if shape.polygons or shape.spans is not None]
        is_plain = len(areas) == 1 and areas[0].is_box
        has_outline = bool(areas) and (
            self.skipped.keeps_outlines if is_plain else self.skipped.wants_outline()
        )
        objects.add(
            shapes[0].label,
            corners,
            derived=1,
            outline=_outline(areas, size) if has_outline else None,
            keypoints=self._placed(points) if points and self.skipped.wants_keypoints() else None,
            **dict(self._flags(shapes)),
        )

    def _placed(self, points: Sequence[Keypoint]) -> NDArray[np.float64]:
        names = [point.name for point in points]
        if len(set(names)) < len(names):
            raise AnnotationError(
                f"an object has the keypoint {Counter(names).most_common(1)[0][0]!r} more than once"
            )
        self.declare(names)
        placed = np.zeros((len(self._names), 3))
        for name, x, y, visibility in points:
            placed[self._names[name]] = (y, x, visibility) if visibility else 0
        return placed

    def _flags(self, shapes: Sequence[DrawnShape]) -> Iterator[tuple[str, Any]]:
        """Yield the attributes that objects have a field for, and note the others that are set."""
        for name, value in (item for shape in reversed(shapes) for item in shape.attributes.items()):
            if name.lower() in _FLAGS:
                yield _FLAGS[name.lower()], int(is_set(value))
            elif name.lower() in ("score", "confidence"):
                yield SCORE, optional_number(value)
            else:
                self.skipped.add_attribute(name, value)


def named_points(label: str, points: Points, visibility: int) -> list[Keypoint]:
    """Name one point by its label, and several by their label and their number."""
    names = [label] if len(points) == 1 else [f"{label}_{number}" for number in range(len(points))]
    return [Keypoint(name, x, y, visibility) for name, (x, y) in zip(names, points.tolist(), strict=True)]


def around(points: Sequence[Keypoint]) -> Corners:
    """Return the box around the labelled points. It is at least a pixel wide and high."""
    if not (labelled := [(point.x, point.y) for point in points if point.visibility]):
        return 0, 0, 0, 0
    xmin, ymin, xmax, ymax = extent([np.array(labelled)])
    across, down = (max(0, 1 - side) / 2 for side in (xmax - xmin, ymax - ymin))
    return xmin - across, ymin - down, xmax + across, ymax + down


def _surrounding(boxes: NDArray[np.float64], is_grouped: NDArray[np.bool_], loose: DrawnShape) -> list[int]:
    """Return the objects whose box holds these points, unless they belong to another group."""
    points = np.array(
        [(keypoint.x, keypoint.y) for keypoint in loose.keypoints if keypoint.visibility]
    ).reshape(-1, 2)
    holds = (boxes[:, :2] <= points.min(axis=0, initial=np.inf)) & (
        boxes[:, 2:] >= points.max(axis=0, initial=-np.inf)
    )
    is_free = ~is_grouped | (loose.group is None)
    return list(np.flatnonzero(holds.all(axis=1) & is_free).tolist())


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
    asked, tagged = listing.options.label_column, sum(bool(image.tags) for image in images)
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
