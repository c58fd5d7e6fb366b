"""What inspect found in records, laid out for a terminal or a pipe."""

from collections.abc import Iterable, Mapping

from rich.console import Console
from rich.text import Text

from tfprep.cli.recipe_view import recipe_text
from tfprep.cli.tables import result_console, show_table
from tfprep.errors import counted, some_of
from tfprep.parser.infer import FeatureSummary
from tfprep.reports.inspect.records import RecordInspection, TrainingStats
from tfprep.reports.inspect.totals import ImageSummary
from tfprep.reports.values import as_line
from tfprep.schema.labels import Skeleton
from tfprep.text import byte_size, printable

_MOST_CLASSES = 30
_BAR_WIDTH = 24


def show_records(found: RecordInspection) -> None:
    console = result_console()
    console.print(printable(found.name), style="bold", soft_wrap=True)
    show_table(console, ("", ""), _facts(found))
    _heading(console, "Splits")
    rows = [
        (name, f"{split.records:,}", f"{split.shards:,}", byte_size(split.bytes))
        for name, split in found.splits.items()
    ]
    show_table(console, ("split", "records", "shards", "size"), rows, numbers=(1, 2, 3))
    if found.features:
        _heading(console, "Features", _survey_remark(found.schema.records, found.records))
        features = [_feature_row(found, feature) for feature in found.features.values()]
        show_table(console, ("name", "type", "shape", "role", ""), features)
    if found.class_counts:
        _show_classes(console, found)
    if found.targets:
        _show_targets(console, found)
    if found.keypoints:
        _show_skeleton(console, found.keypoints)
    for sample in found.samples:
        _heading(console, f"Record {sample.record}", f"of {sample.file}")
        show_table(console, ("", ""), [(name, as_line(value)) for name, value in sample.features.items()])
    if found.stats:
        _show_stats(console, found.stats)


def _heading(console: Console, title: str, remark: str = "") -> None:
    line = Text.assemble("\n", (title, "bold"))
    if remark:
        line.append(f" {printable(remark)}", "dim")
    console.print(line, soft_wrap=True)


def _survey_remark(surveyed: int, records: int) -> str:
    return f"(from a survey of {surveyed:,} records)" if surveyed < records else ""


def _facts(found: RecordInspection) -> Iterable[tuple[Text, str]]:
    compression = ", ".join(found.compression).replace("none", "uncompressed")
    stored = [counted(found.shards, "shard"), byte_size(found.bytes), compression]
    facts = {"records": f"{found.records:,}", "stored": ", ".join(filter(None, stored))}
    if found.record_bytes:
        sizes = " to ".join(dict.fromkeys(map(byte_size, found.record_bytes)))
        facts["records"] += f" ({found.message}s of {sizes})" if found.message else f" (payloads of {sizes})"
    manifest = found.manifest
    if manifest:
        facts["schema"] = manifest.schema + (", shuffled" if manifest.shuffled else ", not shuffled")
        if manifest.recipe:
            facts["recipe"] = recipe_text(manifest.recipe)
    if found.images:
        facts |= {"formats": _shares(found.images.formats), "sizes": _image_sizes(found.images)}
    return ((Text(name, "dim"), fact) for name, fact in facts.items())


def _shares(counts: Mapping[str, int]) -> str:
    total = sum(counts.values())
    if len(counts) == 1:
        return next(iter(counts))
    return some_of((f"{name} ({100 * count / total:.3g}%)" for name, count in counts.items()), 3)


def _image_sizes(images: ImageSummary) -> str:
    commonest = _shares({f"{height}x{width}": count for (height, width), count in images.sizes.items()})
    if len(images.sizes) <= 3:
        return commonest
    return f"{commonest}; heights {_span(images.extent(0))}, widths {_span(images.extent(1))}"


def _feature_row(found: RecordInspection, feature: FeatureSummary) -> tuple[str, ...]:
    sides = [_span(feature.steps)] if feature.steps else []
    if feature.lengths != (1, 1) or (feature.spec.shape and feature.records == found.schema.records):
        sides.append(_span(feature.lengths))
    notes = ["feature list"] if feature.steps else []
    if feature.records < found.schema.records:
        notes.append(f"in {feature.records:,} of {found.schema.records:,}")
    if feature.array:
        notes.append(f"read as {str(feature.array).removeprefix(f'{feature.name}=')}")
    role = (found.role(feature.name) or "").replace("_", " ")
    return feature.name, " or ".join(feature.kinds), f"[{', '.join(sides)}]", role, ", ".join(notes)


def _span(extent: tuple[int, int]) -> str:
    return " to ".join(map(str, dict.fromkeys(extent)))


def _show_classes(console: Console, found: RecordInspection) -> None:
    counts = found.class_counts
    total = sum(counts.values())
    remark = f"{len(counts):,}"
    if found.counts_boxes:
        remark += f", in {counted(total, 'box', 'boxes')}"
    if found.counts_pixels:
        remark += f", in {counted(total, 'pixel')}"
    shown = list(counts)
    if len(shown) > _MOST_CLASSES:
        shown = sorted(shown, key=lambda name: -counts[name])[:_MOST_CLASSES]
        remark += f"; the {_MOST_CLASSES} commonest are here, and --json has all"
    _heading(console, "Classes", f"({remark})")
    block = "#" if console.options.ascii_only else "▇"
    most = max(counts.values())
    rows: list[list[str | Text]] = []
    for name in shown:
        by_split = [f"{split.class_counts.get(name, 0):,}" for split in found.splits.values()]
        bar = block * max(1, round(_BAR_WIDTH * counts[name] / most))
        rows.append([name, *by_split, f"{counts[name] / total:.1%}", Text(bar, "blue")])
    show_table(console, ("class", *found.splits, "share", ""), rows, numbers=range(1, len(found.splits) + 2))


def _show_targets(console: Console, found: RecordInspection) -> None:
    surveyed = max(target.count for target in found.targets.values())
    _heading(console, "Targets", _survey_remark(surveyed, found.records))
    rows = []
    for name, target in found.targets.items():
        figures = target.min, target.max, target.mean, target.std
        rows.append([name, *(f"{figure:.6g}" for figure in figures)])
    show_table(console, ("name", "min", "max", "mean", "std"), rows, numbers=(1, 2, 3, 4))


def _show_skeleton(console: Console, skeleton: Skeleton) -> None:
    names, mirrored = skeleton.names, skeleton.mirrored
    _heading(console, "Keypoints", f"({len(names):,} for each box)")
    rows = []
    for place, name in enumerate(names[:_MOST_CLASSES]):
        edges = [edge for edge in skeleton.edges if place in edge]
        joined = sorted(set().union(*edges) - {place})
        mirror = "" if mirrored[place] == place else names[mirrored[place]]
        rows.append((str(place), name, mirror, ", ".join(map(str, joined))))
    show_table(console, ("#", "name", "flips to", "joined to"), rows, numbers=(0,))
    if len(names) > len(rows):
        console.print(f"  and {len(names) - len(rows):,} more, which --json has", style="dim")


def _show_stats(console: Console, stats: TrainingStats) -> None:
    _heading(console, "Statistics", f"(of {counted(stats.images, 'image')} in {stats.split}, from 0 to 1)")
    mean = ",".join(f"{value:.4f}" for value in stats.mean)
    # Export refuses to divide by 0, and a channel that never varies needs no scaling.
    std = ",".join(f"{value:.4g}" if value > 1e-9 else "1" for value in stats.std)
    console.print(f"  --mean {mean} --std {std}", soft_wrap=True)
    weights = [(name, f"{weight:.4g}") for name, weight in stats.class_weights.items()]
    if weights:
        console.print()
        show_table(console, ("class", "weight"), weights[:_MOST_CLASSES], numbers=(1,))
    if len(weights) > _MOST_CLASSES:
        console.print(f"  and {len(weights) - _MOST_CLASSES:,} more, which --json has", style="dim")
