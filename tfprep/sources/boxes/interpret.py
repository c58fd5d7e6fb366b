"""Interprets boxes: which are predictions, their units, their form, and the image size that they refer to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tfprep.box_formats import MOST_FRACTION, BoxFormat, from_corners, to_corners
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import ShapeRemark
from tfprep.errors import DataError
from tfprep.schema.objects import SCORE, Objects
from tfprep.sources.boxes.evidence import BoxEvidence, are_written, gather_evidence
from tfprep.sources.boxes.fields import angle_error
from tfprep.sources.boxes.form import decide_form
from tfprep.sources.entries import Entries, EntryFault
from tfprep.sources.figures import fit_inside
from tfprep.sources.model import Labels
from tfprep.sources.objects import ANGLE, ObjectLists, in_fractions_of
from tfprep.sources.opening.listing import Listing
from tfprep.sources.scores import NO_SCORE, predictions_error, refuse_other_scale

OTHER_UNITS = "boxes in other units than the rest"

_ENOUGH_BOXES = 20
"""With this many boxes, it is not by chance that all lie in one corner of their images."""


def interpret_boxes(listing: Listing, batches: Sequence[Entries]) -> list[Entries]:
    """Return the entries with their boxes in the right form and units. Raises `DataError` if in doubt."""
    results = list(batches)
    written_alike: dict[object, list[int]] = defaultdict(list)
    for index, entries in enumerate(batches):
        if entries.objects is None or not len(entries.objects.all):
            continue
        _refuse_angles(listing, entries)
        results[index] = _with_units(listing, _without_low_scores(listing, entries))
        in_pixels = _objects(results[index]).all.in_pixels
        form = entries.box_form
        written_alike[form.assumed, form.rivals, form.has_convention, in_pixels].append(index)
    for indices in written_alike.values():
        group = _with_form_and_size(listing, [results[index] for index in indices])
        for index, entries in zip(indices, group, strict=True):
            results[index] = entries
    return results


def _objects(entries: Entries) -> ObjectLists:
    assert entries.objects is not None
    return entries.objects


def _with_objects(entries: Entries, objects: Objects) -> Entries:
    return replace(entries, objects=replace(_objects(entries), all=objects))


def _example(listing: Listing, entries: Entries, marks: NDArray[np.bool_]) -> str:
    """Return where the first marked object is written."""
    row = int(_objects(entries).owners[marks][0])
    paths = entries.annotation_paths
    return listing.where(paths[row] if paths else entries.place(row))


def _refuse_angles(listing: Listing, entries: Entries) -> None:
    angles = _objects(entries).all.fields.get(ANGLE)
    if angles is None or listing.options.box_format:
        return
    is_turned = np.nan_to_num(angles) != 0
    if is_turned.any():
        raise angle_error(_example(listing, entries, is_turned), entries.box_form.assumed)


def _without_low_scores(listing: Listing, entries: Entries) -> Entries:
    """Drop the objects whose score is 0 or below `--min-score`. Scores other than 0 and 1 need that flag."""
    lists = _objects(entries)
    min_score = listing.options.min_score
    if not entries.has_scored_boxes:
        return entries
    scores = np.nan_to_num(lists.all.fields[SCORE], nan=np.inf)
    scores[scores == NO_SCORE] = np.inf
    is_predicted = ~np.isin(scores, [0, 1, np.inf])
    highest = scores.max(where=np.isfinite(scores), initial=0)
    if min_score is None and is_predicted.any():
        raise predictions_error(_example(listing, entries, is_predicted), highest)
    refuse_other_scale(listing.where(entries.file), min_score, highest)
    kept = lists.where((scores != 0) & (scores >= (min_score or 0)))
    if len(kept.all) == len(lists.all):
        return entries
    return replace(entries, objects=kept, labels=Labels.collect(_labels_in_use(entries.labels, kept)))


def _labels_in_use(labels: Labels, objects: ObjectLists) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the labels of each sample that one of its objects still has, with their origin."""
    for row, code in enumerate(labels.codes):
        names = set(objects[row].labels).intersection(labels.sets[code])
        yield tuple(sorted(names)), labels.origins[code]


def _with_units(listing: Listing, entries: Entries) -> Entries:
    """Read boxes as fractions if most are too small to be pixels. An image in the other unit gets a fault."""
    lists = _objects(entries)
    asked = listing.options.box_units
    objects = lists.all
    if not objects.in_pixels or asked == "pixels":
        return entries
    is_small = abs(from_corners(objects.boxes, entries.box_form.assumed)).max(axis=1) < MOST_FRACTION
    has_fraction = (objects.boxes % 1).any(axis=1)
    in_pixels = np.bincount(lists.owners, ~is_small, len(lists)) > 0
    in_fractions = ~in_pixels & (np.bincount(lists.owners, has_fraction, len(lists)) > 0)
    are_fractions = asked == "fractions" or in_fractions.sum() > in_pixels.sum()
    odd_rows = np.flatnonzero(in_pixels if are_fractions else in_fractions).tolist()
    faults = {row: EntryFault(OTHER_UNITS, entries.place(row)) for row in odd_rows}
    entries = replace(entries, faults={**faults, **entries.faults})
    if not are_fractions:
        return entries
    warn(ShapeRemark.BOXES_AS_FRACTIONS, where=listing)
    return _with_objects(entries, _as_fractions(lists, entries.drawn_sizes))


def _as_fractions(lists: ObjectLists, sizes: NDArray[np.int32] | None) -> Objects:
    """Mark boxes as fractions. Their areas, outlines and keypoints may still be in pixels."""
    objects = replace(lists.all, in_pixels=False)
    if "area" in objects.fields:
        areas = np.where(objects.fields["area"] < MOST_FRACTION, np.nan, objects.fields["area"])
        objects = replace(objects, fields={**objects.fields, "area": areas})
    if objects.masks is not None:
        outlines = objects.masks.copy()
        for row, outline in enumerate(outlines):
            if not (outline and outline.polygons):
                continue
            if max(corners.max() for corners in outline.corners()) < MOST_FRACTION:
                outlines[row] = outline._replace(relative=True)
        objects = replace(objects, masks=outlines)
    if objects.keypoints is not None and sizes is not None:
        keypoints = objects.keypoints.copy()
        image_sizes = sizes[lists.owners]
        in_pixels = (keypoints[..., :2].max(axis=(1, 2)) >= MOST_FRACTION) & image_sizes.all(axis=1)
        keypoints[in_pixels, :, :2] /= image_sizes[in_pixels, np.newaxis]
        objects = replace(objects, keypoints=keypoints)
    return objects


def _with_form_and_size(listing: Listing, batches: Sequence[Entries]) -> list[Entries]:
    """Decide the form and image sizes of batches that write their boxes alike, on their joint evidence."""
    form = batches[0].box_form
    asked = listing.options.box_format
    evidence = gather_evidence(batches, in_pixels=_objects(batches[0]).all.in_pixels)
    where = listing.where(batches[0].file)
    chosen = asked or decide_form(form, evidence.where(evidence.is_written), where)
    if form.is_unstated and not asked:
        warn(ShapeRemark.BOX_FORM, where=where, form=chosen)
    if chosen != form.assumed:
        batches = [_reread(entries, form.assumed, chosen) for entries in batches]
        evidence = gather_evidence(batches, in_pixels=evidence.in_pixels)
    if _fit_their_stated_sizes(evidence):
        warn(ShapeRemark.STATED_SIZES_FOLLOWED, where=listing)
        return list(map(_on_stated_sizes, batches))
    if not listing.options.box_units:
        _refuse_percentages(evidence.where(evidence.is_written), where)
    return list(batches)


def _reread(entries: Entries, assumed: BoxFormat, chosen: BoxFormat) -> Entries:
    """Read the written boxes again, in the chosen form. Those computed from shapes stay as they are."""
    objects = _objects(entries).all
    reread = to_corners(from_corners(objects.boxes, assumed), chosen)
    boxes = np.where(are_written(objects)[:, np.newaxis], reread, objects.boxes)
    return _with_objects(entries, replace(objects, boxes=boxes))


def _refuse_percentages(evidence: BoxEvidence, where: str) -> None:
    boxes = evidence.boxes
    if len(boxes) < _ENOUGH_BOXES or not evidence.in_pixels:
        return
    if 75 < boxes.max() <= 101 and np.median(evidence.real_sizes) > 250 and (boxes % 1).any():
        raise DataError(
            f"{where}: no box passes 100, so they look like percentages of the images' sizes. Divide them by "
            "100. If they are pixels, give --box-units pixels."
        )


def _fit_their_stated_sizes(evidence: BoxEvidence) -> bool:
    """Return whether the images were resized after they were annotated."""
    stated, real = evidence.stated_sizes, evidence.real_sizes
    differs = stated.all(axis=(1, 2)) & (stated != real).any(axis=2).all(axis=1)
    fit_stated = fit_inside(evidence.boxes, stated)[differs]
    fit_real = fit_inside(evidence.boxes, real)[differs]
    if (fit_stated != fit_real).any():
        return bool(fit_stated.sum() > fit_real.sum())
    were_enlarged = (stated < real[:, :1])[differs].all()
    return bool(were_enlarged and fit_stated.sum() >= _ENOUGH_BOXES)


def _on_stated_sizes(entries: Entries) -> Entries:
    lists = _objects(entries)
    sizes = None if entries.drawn_sizes is None else entries.drawn_sizes[lists.owners]
    if sizes is None or not sizes.all():  # Then each image is judged by itself, when it is encoded.
        return entries
    return _with_objects(entries, in_fractions_of(lists.all, sizes))
