"""Decides whether a negative integer label is a class, or means that a sample has no label."""

from collections.abc import Sequence
from dataclasses import replace

from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import ClassRemark
from tfprep.errors import DataError
from tfprep.sources.model import Part, Source


def without_negative_ids(source: Source, pinned: Sequence[str] | None) -> Source:
    """Treat the integer label -1 as no label, unless `--classes` lists it or the only other label is 1.

    In those cases, and with any other negative label, the labels become names.
    """
    if not source.numbered:
        return source
    labels = {label for part in source.parts for label in part.labels.names()}
    negative = sorted(label for label in labels if label.startswith("-"))
    if not negative:
        return source
    if negative != ["-1"] or labels == {"-1", "1"} or "-1" in (pinned or ()):
        if not pinned:
            warn(ClassRemark.NEGATIVE_LABELS_AS_NAMES, label=negative[0])
        return replace(source, numbered=False)
    if labels == {"-1", "0", "1"} and not (pinned or source.classes):
        _refuse_ambiguous_minus_one(source)
    warn(ClassRemark.MINUS_ONE_AS_NO_LABEL)
    return replace(source, parts=[_without_minus_one(part) for part in source.parts])


def _without_minus_one(part: Part) -> Part:
    sets = [tuple(label for label in labels if label != "-1") for labels in part.labels.sets]
    objects = part.objects
    if objects:
        objects = objects.without({"-1"})
    return replace(part, labels=replace(part.labels, sets=sets), objects=objects)


def _refuse_ambiguous_minus_one(source: Source) -> None:
    """Refuse -1 beside 0 and 1, which may be three classes. A part with only -1 is an unlabelled one."""
    for part in source.parts:
        if part.labels.names() > {"-1"}:
            raise DataError(
                f"{part.labels.origins[0]}: the labels are -1, 0 and 1, so -1 may be a class or mean no "
                "label. Give --classes a file that lists the classes, with or without -1, one a line."
            )
