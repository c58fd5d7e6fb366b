"""Writes samples from any origin as files, and gives the `convert` command that reads them back."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from tfprep.dataset.layout import LABELS
from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import ExtractWarning
from tfprep.errors import UsageError, require_choice, some_of
from tfprep.reports.extract import ExtractFormat
from tfprep.reports.extract.coco import CocoLayout
from tfprep.reports.extract.files import FileTree, new_directory
from tfprep.reports.extract.folders import ClassFolderLayout, MaskFolderLayout
from tfprep.reports.extract.layout import FileLayout
from tfprep.reports.extract.samples import ExtractedSample, SampleDescription
from tfprep.reports.extract.table import TableLayout
from tfprep.reports.extract.yolo import YoloLayout
from tfprep.schema.labels import Classes, Label
from tfprep.storage.location import PathArg

_LAYOUTS: tuple[type[FileLayout], ...] = (
    ClassFolderLayout,
    MaskFolderLayout,
    TableLayout,
    CocoLayout,
    YoloLayout,
)
_MOST_UNNAMED_IDS = 100_000
"""More than convert numbers by itself, since labels.txt then gives it a line for each id."""


@dataclass(frozen=True)
class Extraction:
    """What was written. It can be used as the directory's path."""

    out: str
    format: ExtractFormat
    splits: Mapping[str, int]
    """The number of images in each split."""
    convert_command: str
    """The command that converts the files again, to the same samples, classes, ids and columns."""
    warnings: tuple[str, ...] = ()

    def __fspath__(self) -> str:
        return self.out

    def to_json(self) -> dict[str, Any]:
        return {
            "out": self.out,
            "format": self.format,
            "records": sum(self.splits.values()),
            "splits": dict(self.splits),
            "convert_command": self.convert_command,
            "warnings": list(map(str, self.warnings)),
        }


def write_samples(
    samples: Iterable[tuple[str, ExtractedSample]],
    description: SampleDescription,
    out: PathArg,
    format: ExtractFormat | None = None,
) -> Extraction:
    """Write each (split, sample) to the new directory `out`. A failure leaves no file behind.

    `format` is by default the simplest that holds everything in `description`. It and `out` are checked
    before the first sample is read. Warns of anything that the format loses.
    """
    if format is not None:
        require_choice("--format", format, get_args(ExtractFormat))
    counts: Counter[str] = Counter()
    seen: set[Label] = set()
    with new_directory(out) as files:
        layout = _choose_layout(format, files, description)
        for split, sample in samples:
            layout.add(split, sample)
            counts[split] += 1
            seen.update(sample.labels)
        classes = description.classes or _classes_of(seen)
        layout.finish(classes)
        if classes:
            files.write(LABELS, "".join(f"{name}\n" for name in classes.names).encode())
    lost = [name for name in description.extras if name not in layout.kept_extras()]
    if lost:
        warn(ExtractWarning.FEATURES_NOT_EXTRACTED, format=layout.format, names=some_of(lost))
    command = _convert_command(layout, Path(out), list(counts), classes)
    return Extraction(str(out), layout.format, dict(counts), command)


def _choose_layout(
    format: ExtractFormat | None, files: FileTree, description: SampleDescription
) -> FileLayout:
    """Return a layout of this format, or by default the first of those that lose the least."""
    layouts = [kind(files, description) for kind in _LAYOUTS]
    fitting = [layout for layout in layouts if not layout.refusal()]
    allowed = [layout for layout in fitting if format in (None, layout.format)]
    if allowed:
        return max(allowed, key=lambda layout: len(layout.kept_extras()))
    asked = format or "coco"
    refusal = next(layout.refusal() for layout in layouts if layout.format == asked)
    advice = f"Use --format {fitting[0].format}." if fitting else "Read them with tfprep.batches."
    raise UsageError(f"--format {asked} cannot hold these samples: {refusal}. {advice}")


def _classes_of(labels: set[Label]) -> Classes:
    """Return the classes of samples that came with no list of them."""
    names = {label.id: label.name for label in labels if label.id is not None}
    are_usable = all(0 <= number < _MOST_UNNAMED_IDS for number in names)
    are_one_to_one = len(set(names.values())) == len(labels)
    if not (names and are_usable and are_one_to_one):
        return Classes(tuple(sorted({label.name for label in labels})))
    first = min(1, *names)
    ids = range(first, max(names) + 1)
    return Classes(tuple(names.get(number, str(number)) for number in ids), first)


def _convert_command(layout: FileLayout, out: Path, splits: Sequence[str], classes: Classes) -> str:
    words = ["tfprep", "convert", *layout.sources(out, splits), "OUT", *layout.flags()]
    class_file = layout.class_file(classes)
    if class_file:
        words += ["--classes", str(out / class_file)]
    if classes and classes.first != layout.first_label:
        words += ["--first-label", str(classes.first)]
    if len(splits) > 1:
        words.append("--keep-leaks")
    if layout.description.is_grey:
        words += ["--channels", "1"]
    return shlex.join(words)
