"""Fits the class ids to what a semantic mask can hold."""

from dataclasses import replace

from tfprep.converter.encode.settings import MaskSettings
from tfprep.converter.plan.class_map import ClassMap
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import LegendRemark
from tfprep.errors import UsageError
from tfprep.schema.annotations.masks import IGNORE, SemanticMask
from tfprep.schema.labels import BACKGROUND, Classes, Label, is_background
from tfprep.sources.model import Source


def fit_mask_ids(source: Source, classes: ClassMap, *, keep_ids: bool) -> tuple[MaskSettings, ClassMap]:
    """Keep 255 free for "ignore" and, where outlines are drawn, 0 for the background."""
    background = None
    if not source.has_masks:
        classes = _with_background(classes, keep_ids)
        background = Label(0, classes.listed.names[0])
    if any(label.id == IGNORE for label in classes.by_label.values()):
        classes = _without_id_255(classes)
        warn(LegendRemark.ID_255_SKIPPED)
    wide = SemanticMask.is_wide(classes.listed)
    return MaskSettings(wide, background), classes


def _with_background(classes: ClassMap, keep_ids: bool) -> ClassMap:
    """Make class 0 the background. A class that is named as the background moves to 0."""
    listed = classes.listed
    if listed.first == 0 and listed and not is_background(listed.names[0]):
        raise UsageError(
            f"The background of a mask is 0, and so would be {listed.names[0]!r}. Leave out --first-label 0 "
            "and --keep-ids, or start --classes with background."
        )
    background_name = next(filter(is_background, listed.names), BACKGROUND)
    names = [background_name, *map(str, range(1, listed.first))]
    moved: dict[int | None, Label] = {}
    for number, name in zip(listed.ids, listed.names, strict=True):
        if not is_background(name):
            moved[number] = Label(len(names), name)
            names.append(name)
        elif keep_ids and number:
            names.append(str(number))
    background = Label(0, background_name)
    by_label = {key: moved.get(label.id, background) for key, label in classes.by_label.items()}
    return replace(classes, listed=Classes(tuple(names)), by_label=by_label)


def _without_id_255(classes: ClassMap) -> ClassMap:
    """Insert "ignore" at 255, and move the classes from there on up by one."""
    names = list(classes.listed.names)
    names.insert(IGNORE - classes.listed.first, "ignore")
    by_label = dict(classes.by_label)
    for spelling, label in classes.by_label.items():
        if label.id is not None and label.id >= IGNORE:
            by_label[spelling] = Label(label.id + 1, label.name)
    return replace(classes, listed=replace(classes.listed, names=tuple(names)), by_label=by_label)
