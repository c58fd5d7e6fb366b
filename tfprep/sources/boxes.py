"""What every source of boxes passes once it is read: checks of its units, shapes, class ids and image ids."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfprep.errors import DataError, counted, some_of
from tfprep.schema.labels import Skeleton
from tfprep.schema.objects import OBJECT_FIELDS
from tfprep.sources.model import Indices, Part, Source
from tfprep.sources.objects import ObjectLists, ObjectsBuilder
from tfprep.sources.options import SourceOptions
from tfprep.sources.stated_box import Box

MOST_FRACTION = 1.5
"""Boxes do pass the edge. A source in pixels whose boxes all end before this would be useless."""

RENUMBERED = (
    "The sources give some images the same image/source_id, so those of the later sources have moved up. "
    "They no longer match the ids in their annotation files."
)


def with_units(source: Source, where: str) -> Source:
    """Read a part's boxes as fractions if all are too small to be pixels, and warn of a mixture."""
    small = [part for part in source.parts if any(_in_pixels(part)) and all(map(_is_small, _in_pixels(part)))]
    if any(value % 1 for part in small for box in _in_pixels(part) for value in box[1:5]):
        parts = [_in_fractions(part) if any(part is it for it in small) else part for part in source.parts]
        warning = f"{where}: no corner is above 1, so boxes are taken as fractions of the image's size."
        source = replace(source, parts=parts, warnings=[*source.warnings, warning])
    return source.with_warnings(_mixed_unit_warnings(source, where))


def with_wanted_shapes(source: Source, options: SourceOptions, where: str) -> Source:
    """Return the source, or raise `DataError` for a flag that asks for shapes which no object has."""
    if options.keep_keypoints and not any(box.keypoints for box in all_boxes(source.parts)):
        raise DataError(
            f"{where}: --keep-keypoints needs keypoints, and no object here has any. Leave it out, or give "
            "the annotations that have them, such as COCO's person_keypoints files."
        )
    draws = options.keep_masks or (options.wants_masks and any(all_boxes(source.parts)))
    if draws and not any(box.outline for box in all_boxes(source.parts)):
        raise DataError(
            f"{where}: {'--keep-masks' if options.keep_masks else '--schema segmentation'} needs outlines, "
            "and no object here has one. Leave it out, or export the annotations with their outlines."
        )
    return source


def with_objects(source: Source) -> Source:
    """Return the source with its boxes as columns."""

    def columnar(part: Part) -> Part:
        if part.boxes is None:
            return part
        builder = ObjectsBuilder(in_pixels=not any(box.relative for box in all_boxes([part])))
        for box in all_boxes([part]):
            points = np.frombuffer(box.keypoints).reshape(-1, 3) if box.keypoints else None
            fields = {it.name: getattr(box, it.name) for it in OBJECT_FIELDS}
            builder.add(box.label, box[1:5], outline=box.outline, keypoints=points, **fields)
        counts = np.array([len(own) for own in part.boxes], np.int64)
        return replace(part, objects=ObjectLists.of_counts(builder.build(), counts))

    return replace(source, parts=list(map(columnar, source.parts)))


def distinct_ids(pairs: Iterable[tuple[str, int]]) -> Mapping[str, int]:
    """Map class names to numbers. A name with two numbers, or a number with two names, is left out."""
    distinct = dict.fromkeys(pairs)
    uses = Counter(each for pair in distinct for each in pair)
    return {name: number for name, number in distinct if uses[name] == uses[number] == 1}


def agreed_skeleton(skeletons: Mapping[str, Skeleton | None]) -> Skeleton | None:
    """Return the one skeleton of some files or sources. Raise `DataError` if their keypoints differ."""
    distinct = {(it.names, it.pairs): where for where, it in reversed(list(skeletons.items())) if it}
    if len(distinct) > 1:
        raise DataError(
            f"{some_of(sorted(distinct.values()))} have different keypoints. "
            "Give them the same names in the same order, or convert them apart."
        )
    return next(filter(None, skeletons.values()), None)


def all_boxes(parts: Sequence[Part]) -> Iterator[Box]:
    return (box for part in parts for own in part.boxes or () for box in own)


def _in_pixels(part: Part) -> Iterator[Box]:
    return (box for box in all_boxes([part]) if not box.relative)


def _is_small(box: Box) -> bool:
    return max(box[1:5]) < MOST_FRACTION


def _in_fractions(part: Part) -> Part:
    sizes = np.zeros((len(part), 2), np.int32) if part.drawn_sizes is None else part.drawn_sizes
    rows = zip(part.boxes or (), sizes.tolist(), strict=True)
    return replace(part, boxes=[tuple(_as_fraction(box, size) for box in own) for own, size in rows])


def _as_fraction(box: Box, size: Sequence[int]) -> Box:
    """Mark a box as fractions. Its area, outline and keypoints may still be in pixels, so each is judged."""
    area, outline, keypoints = box.area, box.outline, box.keypoints
    if area is not None and area < MOST_FRACTION:
        area = None
    if outline and outline.polygons and max(it.max() for it in outline.corners()) < MOST_FRACTION:
        outline = outline._replace(relative=True)
    if keypoints and all(size):
        points = np.frombuffer(keypoints).reshape(-1, 3)
        keypoints = (points / (*size, 1)).tobytes() if points[:, :2].max() >= MOST_FRACTION else keypoints
    return box._replace(relative=True, area=area, outline=outline, keypoints=keypoints)


def _mixed_unit_warnings(source: Source, where: str) -> Iterator[str]:
    def seems_fractions(box: Box) -> bool:
        return not box.relative and _is_small(box) and any(value % 1 for value in box[1:5])

    odd = [
        (part, row)
        for part in source.parts
        for row, own in enumerate(part.boxes or ())
        if own and all(map(seems_fractions, own))
    ]
    if odd:
        [name] = odd[0][0].items.take(np.array([odd[0][1]])).names()
        yield (
            f"{where}: boxes are taken as pixels, but those of {counted(len(odd), 'image')}, such as {name}, "
            "look like fractions of the image's size. Write all in one unit, or give each kind as a source."
        )


def image_id(values: Sequence[bytes]) -> int | None:
    """Return a stored `image/source_id` as a number, if it is one."""
    return int(values[0]) if values and re.fullmatch(rb"0|-?[1-9][0-9]{0,17}", values[0]) else None


def id_shifts(parts: Sequence[Part], owner: Callable[[Part], Hashable]) -> list[int]:
    """Return what to add to each part's ids so that no two owners share one. Earlier owners keep theirs."""
    owned: dict[Hashable, list[Indices]] = {}
    for part in parts:
        if part.ids is not None and len(part):
            owned.setdefault(owner(part), []).append(part.ids)
    groups = {name: np.concatenate(ids) for name, ids in owned.items()}
    highest = max((int(ids.max()) for ids in groups.values()), default=0)
    taken, shifts = np.empty(0, np.int64), {}
    for name, ids in groups.items():
        if len(taken) and np.isin(ids, taken).any():
            shifts[name] = highest + 1 - int(ids.min())
            highest = int(ids.max()) + shifts[name]
        else:
            taken = np.concatenate([taken, ids])
    return [shifts.get(owner(part), 0) for part in parts]


def shifted(part: Part, shift: int) -> Part:
    return replace(part, ids=part.ids + shift) if shift and part.ids is not None else part
