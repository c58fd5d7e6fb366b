"""Makes one dataset of the records of several: one class list, one recipe and one set of features."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from tfprep.dataset.manifest import Manifest, agreed_recipe, annotation_conflict, combined_manifest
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
from tfprep.sources.record_items import Rewrite, StoredRecords

APART = "Convert them apart, or convert their images together."


def as_one_dataset(source: Source) -> Source:
    """Give copied records one manifest, and have those rewritten whose ids or features differ from it.

    Raises `DataError` if no manifest can be true of them all. A source of images is returned as it is.
    """
    origins = list({part.origin.name: part.origin for part in source.parts if part.origin}.values())
    if not origins:
        return source
    manifests = [origin.manifest for origin in origins]
    shifts = id_shifts(source.parts, lambda part: part.origin and part.origin.name)
    if manifests[0] and all(manifest == manifests[0] for manifest in manifests) and not any(shifts):
        return replace(source, manifest=manifests[0])
    _refuse_different_kinds(origins)
    agreed = Classes.agreed(origin.classes for origin in origins)
    if origins[0].schema:
        manifest = _shared_manifest(origins)
    elif agreed is None or (agreed and any(manifests)):
        manifest = Manifest(COPIED, (), 0, None, {}, extra_features={_shared_label(origins): "int64"})
    else:  # Other people's records that agree are copied without being described.
        return replace(
            source, parts=[replace(part, labels=Labels.absent(len(part))) for part in source.parts]
        )

    classes = _matched_by_name(origins) if agreed is None else agreed
    if classes:
        manifest = replace(manifest, classes=classes.names, first_label=classes.first)
    if classes and (schema := manifest.record_schema) and not (manifest.multi_label or schema.has_boxes):
        _refuse_partly_labelled(source.parts)
    if any(shifts):
        warn(SourceRemark.IMAGE_IDS_MOVED)
    shift_of = {it.origin.name: shift for it, shift in zip(source.parts, shifts, strict=True) if it.origin}
    rewrites = {origin.name: _rewrite(origin, manifest, shift_of[origin.name]) for origin in origins}

    def rewritten(part: Part) -> Part:
        assert part.origin, "records never mix with images"
        assert isinstance(part.items, StoredRecords)
        return replace(part, items=replace(part.items, rewrite=rewrites[part.origin.name]))

    return replace(source, parts=list(map(rewritten, source.parts)), manifest=manifest)


def with_classes(source: Source, classes: Classes) -> Source:
    """Have copied records rewritten to the ids that their classes have in this longer or reordered list."""
    own = source.manifest
    assert own, "only records with a manifest have classes"
    manifest = replace(own, classes=classes.names, first_label=classes.first)
    has_masks = bool(own.record_schema and own.record_schema.roles.mask)
    moves_ids = Classes.agreed([own.class_list, classes]) is None
    if has_masks and (moves_ids or SemanticMask.is_wide(classes) != SemanticMask.is_wide(own.class_list)):
        raise DataError(
            "The masks in these records have other class ids than earlier runs gave. "
            "Add --schema segmentation, which stores them anew with the earlier ids."
        )
    parts = []
    for part in source.parts:
        assert part.origin, "records never mix with images"
        assert isinstance(part.items, StoredRecords)
        id_shift = part.items.rewrite.id_shift if part.items.rewrite else 0
        rewrite = _rewrite(part.origin, manifest, id_shift)
        if moves_ids and (part.origin.label is None or len(set(own.classes)) < len(own.classes)):
            raise DataError(
                f"{part.origin.name} has other class ids than earlier runs gave, and names cannot match "
                "them. Convert it to another OUT."
            )
        parts.append(replace(part, items=replace(part.items, rewrite=rewrite)))
    return replace(source, parts=parts, manifest=manifest)


def _matched_by_name(origins: Sequence[Origin]) -> Classes:
    schema = origins[0].schema
    if schema and schema.roles.mask:
        names = some_of(origin.name for origin in origins)
        raise DataError(f"{names}: the ids in their masks stand for different classes. {APART}")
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
    depths = {}
    for name, manifest in manifests.items():
        if manifest.record_schema and manifest.record_schema.roles.mask:
            depths[f"masks of {16 if SemanticMask.is_wide(manifest.class_list) else 8} bits"] = name
    require_one_kind(depths, "Add --schema segmentation, which stores them all anew.")


def union_of_classes(datasets: Mapping[str, Classes]) -> Classes:
    """Return a list that has every class, if there is one, and else all the names in order."""
    lists = [classes.names for classes in datasets.values()]
    for dataset, names in zip(datasets, lists, strict=True):
        if len(set(names)) < len(names):
            raise DataError(f"{dataset} gives two classes one name, so names cannot match them. {APART}")
    numbered = [name for name, it in datasets.items() if it.names == tuple(map(str, it.ids))]
    if numbered and not all(name.isdecimal() for names in lists for name in names):
        raise DataError(
            f"{numbered[0]} numbers its classes, and another dataset names them. "
            "Convert its images again with --classes."
        )
    every = {name for names in lists for name in names}
    names = max(lists, key=len)
    if len(names) < len(every):
        # A start that all share keeps its ids: it may be a background class.
        shared = [row[0] for row in takewhile(lambda row: len(set(row)) == 1, zip(*lists, strict=False))]
        names = (*shared, *sorted(every.difference(shared), key=int if numbered else str))
    return Classes(names, max(classes.first for classes in datasets.values()))


def _refuse_partly_labelled(parts: Sequence[Part]) -> None:
    splits: dict[str, dict[bool, str]] = defaultdict(dict)
    for part in parts:
        if part.origin:
            splits[part.split or "train"][any(part.labels.sets)] = part.origin.name
    for split, names in splits.items():
        if len(names) > 1:
            raise DataError(
                f"The {split} split has labels in {names[True]}, and none in {names[False]}. "
                "Give the unlabelled shards a split of their own, as in unlabelled=SOURCE."
            )


def _rewrite(origin: Origin, merged: Manifest, id_shift: int) -> Rewrite | None:
    """Return what makes a dataset's records fit the merged manifest, or None if they already do."""
    own, old = origin.manifest or merged, origin.classes
    keeps_ids = Classes.agreed([old, merged.class_list]) is not None
    new = dict(zip(merged.classes, merged.class_list.ids, strict=True))
    ids = dict(zip(old.ids, old.ids if keeps_ids else (new[name] for name in old.names), strict=True))
    absent = tuple(key for key in merged.extra_features if key not in own.extra_features)
    same_form = bool(origin.classes) == bool(merged.classes) and own.multi_label == merged.multi_label
    if (keeps_ids and same_form and not absent and not id_shift) or origin.label is None:
        return None
    return Rewrite(origin.label, ids, origin.schema, merged.multi_label, absent, id_shift)
