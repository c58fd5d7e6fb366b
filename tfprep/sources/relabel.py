"""Merges the records of several datasets under one class list, one recipe and one set of features."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tfprep.dataset.combining import agreed_recipe, annotation_conflict, combined_manifest
from tfprep.dataset.manifest import Manifest
from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import RecordWarning, SourceRemark
from tfprep.errors import DataError, some_of
from tfprep.schema.annotations.masks import SemanticMask
from tfprep.schema.labels import Classes
from tfprep.schema.objects import OBJECT_FIELDS
from tfprep.schema.table import COPIED
from tfprep.sources.boxes.merging import id_shifts
from tfprep.sources.merge import require_one_kind
from tfprep.sources.model import Labels, Origin, Part, Source
from tfprep.sources.record_items import Rewrite, origin_of, records_of

APART = "Convert them apart, or convert their images together."


def masks_need_new_ids(source: Source) -> bool:
    """Return whether the records have masks that no one list of classes describes, so that copying fails."""
    origins = [part.origin for part in source.parts if part.origin]
    if not all(origin.schema and origin.schema.roles.mask for origin in origins):
        return False
    depths = {SemanticMask.is_wide(origin.classes) for origin in origins}
    return len(depths) > 1 or Classes.agreed(origin.classes for origin in origins) is None


def as_one_dataset(source: Source) -> Source:
    """Give copied records one manifest, and mark for rewriting those whose ids or features differ from it.

    Raises `DataError` if no one manifest can describe them all. A source of images is returned unchanged.
    """
    origins = list({part.origin.name: part.origin for part in source.parts if part.origin}.values())
    if not origins:
        return source
    manifests = [origin.manifest for origin in origins]
    shifts = id_shifts(source.parts, lambda part: origin_of(part).name)
    are_equal = all(manifest == manifests[0] for manifest in manifests)
    if manifests[0] and are_equal and not any(shifts):
        return replace(source, manifest=manifests[0])
    _refuse_different_kinds(origins)
    agreed = Classes.agreed(origin.classes for origin in origins)
    if origins[0].schema:
        manifest = _shared_manifest(origins)
    elif agreed is None or (agreed and any(manifests)):
        manifest = Manifest(COPIED, (), 0, None, {}, extra_features={_shared_label(origins): "int64"})
    else:  # Third-party records that agree are copied without a manifest.
        unlabelled = [replace(part, labels=Labels.absent(len(part))) for part in source.parts]
        return replace(source, parts=unlabelled)

    classes = _matched_by_name(origins) if agreed is None else agreed
    if classes:
        manifest = replace(manifest, classes=classes.names, first_label=classes.first)
        schema = manifest.record_schema
        if schema and not (manifest.multi_label or schema.has_boxes):
            _refuse_partly_labelled(source.parts)
    if any(shifts):
        warn(SourceRemark.IMAGE_IDS_MOVED)
    shift_of = {origin_of(part).name: shift for part, shift in zip(source.parts, shifts, strict=True)}
    rewrites = {origin.name: _rewrite(origin, manifest, shift_of[origin.name]) for origin in origins}
    parts = [_with_rewrite(part, rewrites[origin_of(part).name]) for part in source.parts]
    return replace(source, parts=parts, manifest=manifest)


def with_classes(source: Source, classes: Classes) -> Source:
    """Mark copied records for rewriting to the ids that their classes have in a longer or reordered list."""
    old = source.manifest
    assert old, "only records with a manifest have classes"
    manifest = replace(old, classes=classes.names, first_label=classes.first)
    has_masks = bool(old.record_schema and old.record_schema.roles.mask)
    moves_ids = Classes.agreed([old.class_list, classes]) is None
    if has_masks and (moves_ids or SemanticMask.is_wide(classes) != SemanticMask.is_wide(old.class_list)):
        raise DataError(
            "The masks in these records have other class ids than earlier runs gave. "
            "Add --schema segmentation, which stores them anew with the earlier ids."
        )
    repeats_names = len(set(old.classes)) < len(old.classes)
    parts = []
    for part in source.parts:
        origin = origin_of(part)
        earlier = records_of(part).rewrite
        rewrite = _rewrite(origin, manifest, earlier.id_shift if earlier else 0)
        if moves_ids and (origin.label is None or repeats_names):
            raise DataError(
                f"{origin.name} has other class ids than earlier runs gave, and names cannot match "
                "them. Convert it to another OUT."
            )
        parts.append(_with_rewrite(part, rewrite))
    return replace(source, parts=parts, manifest=manifest)


def _with_rewrite(part: Part, rewrite: Rewrite | None) -> Part:
    return replace(part, items=replace(records_of(part), rewrite=rewrite))


def _matched_by_name(origins: Sequence[Origin]) -> Classes:
    classes = union_of_classes({origin.name: origin.classes for origin in origins if origin.classes})
    moved = [origin.name for origin in origins if Classes.agreed([origin.classes, classes]) is None]
    warn(RecordWarning.CLASS_IDS_MOVED, names=some_of(moved))
    return classes


def _refuse_different_kinds(origins: Collection[Origin]) -> None:
    kinds = {}
    for origin in origins:
        if origin.schema:
            kinds[f"the {origin.schema.name} schema"] = origin.name
        elif origin.classes:
            kinds[f"records with class names for {origin.label or 'an unknown feature'}"] = origin.name
        else:
            kinds["records with no manifest or class names"] = origin.name
    require_one_kind(kinds, f"Their features or ids do not mean the same. {APART}")


def _shared_label(origins: Sequence[Origin]) -> str:
    if origins[0].label is None:
        raise DataError(f"{origins[0].name}: its manifest does not say which feature has the ids. {APART}")
    return origins[0].label


def _shared_manifest(origins: Collection[Origin]) -> Manifest:
    manifests = {origin.name: origin.manifest for origin in origins if origin.manifest}
    agreed_recipe(manifests)
    _refuse_different_annotations(manifests)
    shared = combined_manifest(manifests.values())
    assert shared, "the datasets have one schema"
    extras = dict(shared.extra_features)
    box_features = {field.feature for field in OBJECT_FIELDS}
    for name, manifest in manifests.items():
        for key, kind in manifest.extra_features.items():
            if key not in extras and key not in box_features:
                raise DataError(
                    f"{name} keeps the column {key!r} as {kind}, and another dataset does not. "
                    "Convert their images again with the same --keep-column."
                )
            extras[key] = kind
    return replace(shared, extra_features=extras)


def _refuse_different_annotations(manifests: Mapping[str, Manifest]) -> None:
    conflict = annotation_conflict(manifests)
    if conflict:
        raise DataError(conflict)


def union_of_classes(datasets: Mapping[str, Classes]) -> Classes:
    """Return the dataset's list that has every class, if there is one, and else the sorted union."""
    for dataset, classes in datasets.items():
        if len(set(classes.names)) < len(classes.names):
            raise DataError(f"{dataset} gives two classes one name, so names cannot match them. {APART}")
    lists = [classes.names for classes in datasets.values()]
    all_names = {name for names in lists for name in names}
    numbered = [name for name, classes in datasets.items() if classes.are_only_numbers]
    if numbered and not all(map(str.isdecimal, all_names)):
        raise DataError(
            f"{numbered[0]} numbers its classes, and another dataset names them. "
            "Convert its images again with --classes."
        )
    names = max(lists, key=len)
    if len(names) < len(all_names):
        shared = _common_start(lists)  # These keep their ids, since they may include a background class.
        rest = sorted(all_names.difference(shared), key=int if numbered else str)
        names = (*shared, *rest)
    return Classes(names, max(classes.first for classes in datasets.values()))


def _common_start(lists: Sequence[Sequence[str]]) -> list[str]:
    start = []
    for names in zip(*lists, strict=False):
        if len(set(names)) > 1:
            break
        start.append(names[0])
    return start


def _refuse_partly_labelled(parts: Sequence[Part]) -> None:
    splits: dict[str, dict[bool, str]] = defaultdict(dict)
    for part in parts:
        has_labels = any(part.labels.sets)
        splits[part.split or DEFAULT_SPLIT][has_labels] = origin_of(part).name
    for split, names in splits.items():
        if len(names) > 1:
            raise DataError(
                f"The {split} split has labels in {names[True]}, and none in {names[False]}. "
                "Give the unlabelled shards a split of their own, as in unlabelled=SOURCE."
            )


def _rewrite(origin: Origin, merged: Manifest, id_shift: int) -> Rewrite | None:
    """Return the rewrite that fits a dataset's records to the merged manifest, or None if they fit."""
    manifest = origin.manifest or merged
    old = origin.classes
    keeps_ids = Classes.agreed([old, merged.class_list]) is not None
    if keeps_ids:
        ids = {number: number for number in old.ids}
    else:
        new_ids = dict(zip(merged.classes, merged.class_list.ids, strict=True))
        ids = {number: new_ids[name] for number, name in zip(old.ids, old.names, strict=True)}
    absent = tuple(key for key in merged.extra_features if key not in manifest.extra_features)
    same_form = bool(old) == bool(merged.classes) and manifest.multi_label == merged.multi_label
    fits = keeps_ids and same_form and not absent and not id_shift
    if fits or origin.label is None:
        return None
    return Rewrite(origin.label, ids, origin.schema, merged.multi_label, absent, id_shift)
