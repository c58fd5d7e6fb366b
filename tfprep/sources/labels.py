"""Settles labels for every format: those that paths give, and whether they are names or ids."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import LabelWarning
from tfprep.errors import DataError, counted, some_of
from tfprep.sources.entries import Contents, Entries
from tfprep.sources.model import Labels, Part, Source
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import NO_CLASS, folder_of, name_of
from tfprep.sources.opening.text import composed, tidied, trimmed
from tfprep.sources.tables.cells import whole_number


def label_by_paths(listing: Listing, contents: Contents, batches: list[Entries]) -> list[Entries]:
    """Label entries by `--label-pattern`, or by their class folders where the format asks for that."""
    images = contents.images or listing
    pattern = listing.options.label_pattern
    if not contents.labelled_by_paths:
        return batches
    labelled = []
    for entries in batches:
        paths = entries.items.names()
        if pattern:
            labels = [_pattern_label(pattern, path) for path in paths]
        else:
            labels = [_folder_label(path, images.class_folders) for path in paths]
        origins = map(images.where, paths)
        labelled.append(replace(entries, labels=Labels.collect(zip(labels, origins, strict=True))))
    if pattern:
        _check_pattern(listing, labelled)
    return labelled


def with_class_ids(source: Source, listing: Listing) -> Source:
    """Take the labels for ids if all are whole numbers, and spell each id in one way."""
    labels = dict.fromkeys(label for part in source.parts for names in part.labels.sets for label in names)
    ids = {label: number for label in labels if (number := whole_number(label))}
    words = [repr(label) for label in labels if label not in ids]
    if 0 < len(words) < len(labels) / 2:
        warn(LabelWarning.NUMBERS_AS_NAMES, where=listing, words=some_of(words, 3))
    if listing.options.label_separator is None and not listing.options.label_pattern:
        _warn_of_joined_labels(listing, labels)
    if words or not (ids or source.classes):
        return source

    def respelled(part: Part) -> Part:
        sets = [tuple(sorted({ids[label] for label in names})) for names in part.labels.sets]
        objects = None if part.objects is None else part.objects.renamed(ids)
        return replace(part, labels=replace(part.labels, sets=sets), objects=objects)

    return replace(source, parts=list(map(respelled, source.parts)), numbered=True)


def _pattern_label(pattern: str, path: str) -> tuple[str, ...]:
    """Return the first group of a search in the path, if it matches."""
    match = re.search(composed(pattern), composed(path))
    label = tidied(match[1] or "") if match else ""
    return (label,) if label else ()


def _folder_label(path: str, classes: Collection[str]) -> tuple[str, ...]:
    """Return the name of the innermost class folder that an image lies in, if there is one."""
    while path := folder_of(path):
        if path in classes and not NO_CLASS.fullmatch(name_of(path)):
            return (composed(name_of(path)),)
    return ()


def _check_pattern(listing: Listing, batches: Sequence[Entries]) -> None:
    missed: list[str] = []
    for entries in batches:
        is_blank = np.array([not names for names in entries.labels.sets], np.bool_)[entries.labels.codes]
        missed += entries.items.take(np.flatnonzero(is_blank)).names()
    if not missed:
        return
    count = counted(len(missed), "image")
    if listing.only and len(missed) == sum(map(len, batches)):
        raise DataError(
            f"{listing}: --label-pattern finds no label for {count}, such as {missed[0]}. "
            "It is searched for in that path: correct it."
        )
    warn(LabelWarning.PATTERN_MISSES, where=listing, count=count, example=missed[0])


def _warn_of_joined_labels(listing: Listing, labels: Collection[str]) -> None:
    """Warn of a label that looks like several others in one cell."""
    for separator in "|;, ":
        for label in labels:
            pieces = [trimmed(piece) for piece in label.split(separator)]
            are_known = [piece in labels or (separator == " " and piece.isdecimal()) for piece in pieces]
            if len(pieces) > 1 and (all(are_known) or (separator in "|;" and any(are_known))):
                warn(LabelWarning.JOINED_LABELS, where=listing, label=label, separator=separator)
                return
