"""What every source of boxes passes once it is read: checks of its units, shapes, class ids and image ids."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import ShapeWarning
from tfprep.errors import DataError, counted, some_of
from tfprep.schema.labels import Skeleton
from tfprep.schema.objects import Objects
from tfprep.sources.model import Indices, Part, Source
from tfprep.sources.objects import ObjectLists
from tfprep.sources.options import SourceOptions

MOST_FRACTION = 1.5
"""Boxes do pass the edge. A source in pixels whose boxes all end before this would be useless."""


def with_units(parts: Sequence[Part], where: str) -> list[Part]:
    """Read a part's boxes as fractions if all are too small to be pixels, and warn of a mixture."""
    in_pixels = {
        at: part.objects for at, part in enumerate(parts) if part.objects and part.objects.all.in_pixels
    }
    small = {at: objects for at, objects in in_pixels.items() if _are_small(objects.all).all()}
    settled = list(parts)
    if any(_seem_fractions(objects.all).any() for objects in small.values()):
        warn(ShapeWarning.BOXES_AS_FRACTIONS, where=where)
        for at, objects in small.items():
            settled[at] = replace(parts[at], objects=_as_fractions(objects, parts[at].drawn_sizes))
    _warn_of_mixed_units(settled, where)
    return settled


def require_wanted_shapes(source: Source, options: SourceOptions, where: str) -> None:
    """Raise `DataError` for a flag that asks for shapes which no object has."""
    every = [objects for objects in source.all_objects() if len(objects)]
    if options.keep_keypoints and all(objects.keypoints is None for objects in every):
        raise DataError(
            f"{where}: --keep-keypoints needs keypoints, and no object here has any. Leave it out, or give "
            "the annotations that have them, such as COCO's person_keypoints files."
        )
    draws = options.keep_masks or (options.wants_masks and every)
    if draws and not any(objects.has_masks for objects in every):
        raise DataError(
            f"{where}: {'--keep-masks' if options.keep_masks else '--schema segmentation'} needs outlines, "
            "and no object here has one. Leave it out, or export the annotations with their outlines."
        )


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


def _are_small(objects: Objects) -> NDArray[np.bool_]:
    return np.asarray(objects.boxes.max(axis=1) < MOST_FRACTION)


def _seem_fractions(objects: Objects) -> NDArray[np.bool_]:
    return np.asarray(_are_small(objects) & (objects.boxes % 1).any(axis=1))


def _as_fractions(lists: ObjectLists, sizes: NDArray[np.int32] | None) -> ObjectLists:
    """Mark boxes as fractions. Their areas, outlines and keypoints may still be in pixels."""
    objects = replace(lists.all, in_pixels=False)
    if "area" in objects.fields:
        areas = objects.fields["area"]
        objects = replace(
            objects, fields={**objects.fields, "area": np.where(areas < MOST_FRACTION, np.nan, areas)}
        )
    if objects.masks is not None:
        outlines = objects.masks.copy()
        for row, outline in enumerate(outlines):
            if outline and outline.polygons and max(it.max() for it in outline.corners()) < MOST_FRACTION:
                outlines[row] = outline._replace(relative=True)
        objects = replace(objects, masks=outlines)
    if objects.keypoints is not None and sizes is not None:
        keypoints, own_sizes = objects.keypoints.copy(), sizes[lists.owners]
        are_pixels = (keypoints[..., :2].max(axis=(1, 2)) >= MOST_FRACTION) & own_sizes.all(axis=1)
        keypoints[are_pixels, :, :2] /= own_sizes[are_pixels, np.newaxis]
        objects = replace(objects, keypoints=keypoints)
    return replace(lists, all=objects)


def _warn_of_mixed_units(parts: Sequence[Part], where: str) -> None:
    odd: list[str] = []
    for part in parts:
        if part.objects and part.objects.all.in_pixels:
            counts = part.objects.counts
            in_fractions = part.objects.where(_seem_fractions(part.objects.all)).counts
            odd += part.items.take(np.flatnonzero((counts > 0) & (in_fractions == counts))).names()
    if odd:
        warn(ShapeWarning.MIXED_UNITS, where=where, count=counted(len(odd), "image"), example=odd[0])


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
