"""What convert did, as a summary on stderr."""

import shlex
from collections.abc import Iterator

from tfprep.cli import output
from tfprep.converter.result import Conversion
from tfprep.dataset import layout
from tfprep.dataset.manifest import Manifest, Split
from tfprep.errors import counted, some_of
from tfprep.parser import keys
from tfprep.text import byte_size

_HEADLINES = {"rejected": "rejected", "repaired": "repaired", "duplicate": "found twice"}


def show_conversion(conversion: Conversion, *, quiet: bool, log_placement: bool) -> None:
    findings = conversion.findings
    if log_placement:
        for shard, worker in sorted(conversion.placement.items()):
            output.note(f"{shard}: {worker}")
    if not quiet:
        lines = [
            *_splits(conversion),
            *_contents(conversion.manifest),
            *_changes(conversion),
            *conversion.remarks,
        ]
        output.note("\n".join([_headline(conversion), *(f"  {line}" for line in lines)]))
        if findings.files["repaired"]:
            output.note(_files_by_reason(conversion, "repaired"))
    output.warn(
        _files_by_reason(conversion, action) for action in ("rejected", "duplicate") if findings.files[action]
    )
    output.warn(conversion.warnings)
    if not (quiet or conversion.dry_run or conversion.up_to_date):
        splits = list(conversion.manifest.splits)
        flag = "" if "train" in splits or len(splits) == 1 else f" --split {splits[0]}"
        output.note(f"Next: tfprep batch-preview {shlex.quote(conversion.out)}{flag}")


def _headline(conversion: Conversion) -> str:
    manifest = conversion.manifest
    facts = [f"{conversion.findings.format} format", f"{manifest.schema} schema"]
    if manifest.image_shape:
        facts.append("x".join(map(str, manifest.image_shape)))
    shards = sum(len(split.shards) for split in manifest.splits.values())
    kept = shards - len(conversion.placement)
    if conversion.dry_run:
        opening = f"Dry run, with no image checked and nothing written. The plan for {conversion.out}"
    elif conversion.up_to_date:
        opening = f"{conversion.out} is up to date"
    elif kept:
        opening = f"Wrote {conversion.out}, reusing {kept:,} of {counted(shards, 'shard')}"
    else:
        opening = f"Wrote {conversion.out}"
    return f"{opening} ({', '.join(facts)})"


def _splits(conversion: Conversion) -> Iterator[str]:
    rows = []
    for name, split in conversion.manifest.splits.items():
        size = byte_size(sum(shard.bytes for shard in split.shards))
        if conversion.dry_run:
            size = f"about {size}"
        labels = _labels(conversion.manifest, split, conversion.dry_run)
        rows.append(
            (name, counted(split.records, "record"), *labels, counted(len(split.shards), "shard"), size)
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])


def _labels(manifest: Manifest, split: Split, estimated: bool) -> Iterator[str]:
    """Yield the cells that count a split's boxes or pixels, and its classes."""
    schema = manifest.record_schema
    total = sum(split.class_counts.values())
    if schema and schema.has_boxes:
        yield counted(total, "box", "boxes")
    elif schema and schema.roles.mask:
        if estimated:  # The pixels are counted as they are stored.
            return
        yield counted(total, "labelled pixel")
    if split.class_counts:
        yield counted(len(split.class_counts), "class", "classes")
    elif manifest.classes or (schema and not manifest.targets):  # Other people's labels are copied unread.
        yield "no labels"


def _contents(manifest: Manifest) -> Iterator[str]:
    if manifest.classes:
        yield f"classes, from id {manifest.first_label}: {some_of(manifest.classes, 10)}"
        if manifest.multi_label:
            yield "an image may have several labels"
        if all(name.isdigit() for name in manifest.classes):
            yield "--classes FILE gives them names, one a line"
    if keys.OBJECT_MASK in manifest.extra_features:
        yield "each box has its mask"
    skeleton = manifest.keypoints
    if skeleton:
        yield f"each box has {counted(len(skeleton.names), 'keypoint')}: {some_of(skeleton.names)}"
    if manifest.targets:
        yield f"numbers to predict: {some_of(manifest.targets, 10)}"


def _changes(conversion: Conversion) -> Iterator[str]:
    for reason, cause in ("class", "of other classes"), ("limit", "beyond --limit"):
        count = conversion.findings.left_out.get(reason)
        if count:
            yield f"left out {counted(count, 'sample')} {cause}"
    if conversion.up_to_date:
        return
    if conversion.reused and conversion.manifest.recipe:
        fresh = sum(split.records for split in conversion.manifest.splits.values()) - conversion.reused
        yield f"reused {counted(conversion.reused, 'stored image')}, and encoded {fresh:,}"
    kept = sum(conversion.kept.values())
    if kept:
        added = [f"{count:,} to {name}" for name, count in conversion.added.items() if count]
        yield f"kept the splits of {counted(kept, 'sample')}, and added {', '.join(added) or 'none'}"


def _files_by_reason(conversion: Conversion, action: str) -> str:
    findings = conversion.findings
    where = "" if conversion.dry_run else f", listed in {conversion.out.rstrip('/')}/{layout.REPORT}"
    lines = [f"{count:>8,}  {reason}" for reason, count in findings.reasons[action].items()]
    return "\n".join([f"{counted(findings.files[action], 'file')} {_HEADLINES[action]}{where}:", *lines])
