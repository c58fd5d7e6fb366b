"""Warns of class names, ids and counts that may not be what the user meant."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from tfprep.dataset.manifest import Manifest
from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import ChangeRemark, ChangeWarning, ClassRemark, ClassWarning
from tfprep.errors import counted, some_of
from tfprep.schema.labels import Classes, plain_name
from tfprep.text import is_natural_number

_MOST_LOOK_ALIKES = 10


def warn_of_look_alikes(names: Iterable[str]) -> None:
    """Warn of distinct classes that have the same `plain_name`."""
    spellings = defaultdict(list)
    for name in dict.fromkeys(names):
        spellings[plain_name(name)].append(name)
    groups = [alike for alike in spellings.values() if len(alike) > 1]
    for alike in groups[:_MOST_LOOK_ALIKES]:
        listed = " and ".join(map(repr, alike))
        if len({name.strip().casefold() for name in alike}) == 1:
            warn(ClassWarning.CLASSES_DIFFER_BY_CASE, names=listed)
        else:
            warn(ClassWarning.CLASSES_LOOK_ALIKE, names=listed, count=len(alike))
    more = len(groups) - _MOST_LOOK_ALIKES
    if more > 0:
        warn(ClassWarning.MORE_CLASSES_LOOK_ALIKE, count=counted(more, "more set"))


def are_numbers(names: Iterable[str]) -> bool:
    """Return whether all the names are whole numbers that fit in 64 bits."""
    return all(map(is_natural_number, names))


def warn_of_text_order(names: Sequence[str]) -> None:
    """Warn if the names are numbers, but are not in numeric order."""
    if are_numbers(names) and list(names) != sorted(names, key=int):
        warn(ClassWarning.NUMBERS_SORTED_AS_TEXT, names=some_of(names))


def warn_of_changed_ids(old: Classes, new: Classes) -> None:
    """Warn where a model that was trained with the old ids would misread the new ones."""
    before = old.by_name()
    after = new.by_name()
    moved = []
    reused = []
    for name, label in after.items():
        if name in before and before[name].id != label.id:
            moved.append(f"{name} from {before[name].id} to {label.id}")
    for name, label in before.items():
        new_name = new.name(label.id or 0)
        if name not in after and new_name is not None and new_name not in before:
            reused.append(f"{label.id} from {name} to {new_name}")
    if moved:
        warn(ChangeWarning.CLASS_IDS_CHANGED, moves=some_of(moved))
    if reused:
        warn(ChangeRemark.CLASSES_RENAMED, renames=some_of(reused))


def warn_of_missing_classes(manifest: Manifest, vacant: Collection[str]) -> None:
    """Warn of classes that one split lacks, or that all lack. The `vacant` ones are expected to be empty."""
    used = {name for split in manifest.splits.values() for name in split.class_counts}
    if not used:
        return
    expected = [name for name in manifest.classes if name not in vacant]
    schema = manifest.record_schema
    # Rare objects often miss a split, and so do rare classes of pixels.
    is_of_whole_images = not (schema and (schema.has_boxes or schema.roles.mask))
    for split_name, split in manifest.splits.items():
        missing = [name for name in expected if name in used and name not in split.class_counts]
        if not missing:
            continue
        if split_name == DEFAULT_SPLIT and (is_of_whole_images or not split.class_counts):
            warn(ClassWarning.TRAIN_LACKS_CLASSES, classes=some_of(missing))
        elif split.class_counts:
            warn(ClassRemark.SPLIT_LACKS_CLASSES, split=split_name, classes=some_of(missing))
        else:
            warn(ClassRemark.SPLIT_HAS_NO_LABELS, split=split_name)
    unused = [name for name in expected if name not in used]
    if unused:
        warn(ClassRemark.CLASSES_UNUSED, classes=some_of(unused))
