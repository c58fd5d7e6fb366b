"""Gives the records of several datasets one list of classes, when they are converted anew."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import RecordWarning
from tfprep.errors import DataError, some_of
from tfprep.images.mask_files import MaskLegend, MaskReading
from tfprep.schema.annotations.masks import IGNORE
from tfprep.schema.labels import Classes, Label, are_sparse
from tfprep.sources.joined_classes import JoinedClasses
from tfprep.sources.record_rows import RecordRowReader
from tfprep.sources.relabel import union_of_classes


class MergedClasses(NamedTuple):
    """The classes of all the records, as a source states them."""

    classes: Classes
    numbered: bool
    labels: Mapping[Label, str]
    """Maps each label in the records to its label in the source."""

    def legend(self, labels: Iterable[Label]) -> MaskLegend:
        """Return the legend of the masks of one dataset, which have these labels."""
        ids = {label.id or 0: int(self.labels[label]) for label in labels}
        return MaskLegend(MaskReading.STORED, {**dict(sorted(ids.items())), IGNORE: None})


def merged_classes(readers: Sequence[RecordRowReader], used: Collection[Label]) -> MergedClasses:
    """Keep the records' ids if each means one class throughout, and else match the classes by name."""
    lists = {reader.profile.data.name: reader.profile.classes for reader in readers}
    listed: set[Label] = set()
    for classes in lists.values():
        listed.update(map(Label, classes.ids, classes.names))
    has_masks = bool(readers[0].profile.mask)
    is_named = bool(listed) or any(label.name != str(label.id) for label in used)
    if not (is_named or has_masks):
        return MergedClasses(Classes(), bool(used), {label: label.name for label in used})

    all_labels = {*listed, *used}
    names = {label.id: label.name for label in all_labels if label.id is not None}
    default_first = 0 if has_masks or 0 in names else 1
    first = min((classes.first for classes in lists.values() if classes), default=default_first)
    last = max(names, default=0)
    is_dense = has_masks or not are_sparse(last - first, len(names))
    ids_agree = len(names) == len(all_labels) and min(names, default=first) >= first
    if ids_agree and is_dense:
        classes = Classes(tuple(names.get(number, str(number)) for number in range(first, last + 1)), first)
        return MergedClasses(classes, True, {label: str((label.id or 0) - first) for label in used})

    if has_masks:
        return _joined_mask_classes(lists)
    if names:
        warn(RecordWarning.CLASS_IDS_MOVED, names=some_of(lists))
    if all(lists.values()):
        classes = union_of_classes(lists)
        positions = {name: str(position) for position, name in enumerate(classes.names)}
        return MergedClasses(classes, True, {label: positions[label.name] for label in used})
    classes = Classes(tuple(sorted({label.name for label in all_labels})))
    return MergedClasses(classes, False, {label: label.name for label in used})


def _joined_mask_classes(lists: Mapping[str, Classes]) -> MergedClasses:
    """Match the classes of masks by name. The first dataset keeps its ids."""
    numbered = [name for name, classes in lists.items() if classes.are_only_numbers]
    if numbered:
        raise DataError(
            f"{numbered[0]} has no names for the classes in its masks, so they cannot be matched to those of "
            "the others. Convert it again with --classes, and merge the result."
        )
    joined = JoinedClasses(classes.names for classes in lists.values())
    first = max(classes.first for classes in lists.values())
    labels: dict[Label, str] = {}
    moved = []
    for dataset, classes in lists.items():
        places = joined.ids(classes.names)
        labels |= dict(zip(map(Label, classes.ids, classes.names), map(str, places), strict=True))
        if [first + place for place in places] != list(classes.ids):
            moved.append(dataset)
    if moved:
        warn(RecordWarning.CLASS_IDS_MOVED, names=some_of(moved))
    return MergedClasses(Classes(tuple(joined.names), first), True, labels)
