"""Reads a source's masks, and labels each sample with the classes in its mask."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.mask_rotation import are_drawn_as_stored
from tfprep.converter.plan.mask_summary import InexactMask, MaskSummary, summarize_mask
from tfprep.converter.plan.part_legends import choose_legends
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.selection import Selection
from tfprep.dataset.report import Note
from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import LegendRemark, LegendWarning
from tfprep.errors import DataError, counted, some_of
from tfprep.images.mask_files import FIRST_COLOUR, WHITE, MaskLegend, MaskReading, colour_of
from tfprep.images.prepare import Rejected
from tfprep.progress import Progress
from tfprep.runners.runner import Runner
from tfprep.schema.labels import BACKGROUND, is_background
from tfprep.sources.mask_names import parse_mask_names
from tfprep.sources.model import Labels, Part, Source
from tfprep.sources.objects import IGNORE_LABEL

SHARPENED = "inexact mask made black and white"
NO_CLASS = "mask has a colour of no class"
STRAY_VALUE = "mask has a value of no class"

_MASK_BYTES = 100_000
"""The cost of decoding a mask, expressed in bytes read. Its file is far smaller than its pixels."""


def label_masks(
    source: Source, options: ConvertOptions, runner: Runner, progress: Progress | None
) -> tuple[Source, ConvertOptions]:
    """Label each sample with the ids in its mask, and leave out those whose mask is unusable.

    A source of outlines stays as it is. `--classes` may be a label map, and comes back as plain names.
    """
    if not source.has_masks:
        return source, replace(options, classes=_drawn_classes(source, options.classes))
    masks = [part.masks for part in source.parts if part.masks is not None]
    if len(masks) < len(source.parts):
        raise DataError("Some sources have masks and some have none. Convert them apart.")
    given = None if options.classes is None else parse_mask_names(options.classes, "--classes")
    files = Selection.whole([Part(None, items, labels=Labels.absent(len(items))) for items in masks])
    summaries = _summaries(files, options.max_pixels, runner, progress)
    legends, classes, gained_background = choose_legends(source.parts, summaries, given)
    if given:
        lacks_background = gained_background and not any(map(is_background, given.names))
        options = replace(options, classes=(BACKGROUND, *given.names) if lacks_background else given.names)
    as_stored = are_drawn_as_stored(Selection.whole(source.parts), files, runner, progress)
    legends = [replace(legend, drawn_as_stored=as_stored) for legend in legends]
    labeller = _Labeller()
    parts = list(map(labeller.labelled, source.parts, summaries, legends))
    labeller.require_every_split(parts)
    labeller.warn_of_notes()
    labelled = replace(
        source,
        parts=[part for part in parts if len(part)],
        classes=classes,
        numbered=True,
        notes=[*source.notes, *labeller.notes],
    )
    return labelled, options


def _summaries(
    files: Selection, max_pixels: int, runner: Runner, progress: Progress | None
) -> list[list[MaskSummary]]:
    """Read the masks of each part."""
    survey = SampleSurvey(files, None, runner, progress)
    read = iter(survey.measure(files, "reading masks", partial(summarize_mask, max_pixels), _MASK_BYTES))
    return [list(islice(read, len(part))) for part in files.parts]


def _drawn_classes(source: Source, given: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Return `--classes` for outlines, without the first lines that stand for none of the source's labels."""
    if given and given[0] == IGNORE_LABEL:
        given = given[1:]
    # A numbered source's class 0 is an object, unless the source itself says otherwise.
    starts_with_object = source.numbered and not any(map(is_background, source.classes[:1]))
    if given and starts_with_object and is_background(given[0]):
        given = given[1:]
    return given or None


@dataclass
class _Labeller:
    notes: list[Note] = field(default_factory=list)

    def labelled(self, part: Part, summaries: Sequence[MaskSummary], legend: MaskLegend) -> Part:
        """Return the samples that have a usable mask, each with the ids in it as its labels."""
        assert part.masks is not None
        rows = []
        labels = []
        samples = zip(part.items.names(), part.masks.names(), summaries, strict=True)
        for row, (image, mask, summary) in enumerate(samples):
            values = _values(summary, legend)
            if isinstance(values, Rejected):
                detail = f"{mask}: {values.detail}"
                self.notes.append(Note(image, "rejected", values.reason, detail, split=part.split or ""))
                continue
            if isinstance(summary, InexactMask):
                self.notes.append(Note(image, "repaired", SHARPENED, f"{mask}: {summary.reason}"))
            ids = {legend.ids[value] for value in values}
            class_ids = sorted(number for number in ids if number is not None)
            rows.append(row)
            labels.append((tuple(map(str, class_ids)), mask))
        return replace(part.take(np.array(rows, np.int64)), labels=Labels.collect(labels), mask_legend=legend)

    def require_every_split(self, parts: Sequence[Part]) -> None:
        filled = {part.split for part in parts if len(part)}
        empty = {part.split for part in parts} - filled
        if empty:
            reasons = some_of((note.full_reason for note in self.notes if note.action == "rejected"), 2)
            name = min(split or DEFAULT_SPLIT for split in empty)
            raise DataError(
                f"The {name} split would be empty, since none of its masks can be used ({reasons}). "
                "Correct the masks."
            )

    def warn_of_notes(self) -> None:
        for reason in dict.fromkeys(note.reason for note in self.notes):
            files = [note.file for note in self.notes if note.reason == reason]
            count = counted(len(files), "image")
            examples = some_of(files, 3)
            if reason == SHARPENED:
                warn(LegendRemark.MASKS_SHARPENED, count=count, files=examples)
            else:
                warn(LegendWarning.MASKS_UNUSABLE, count=count, files=examples, reason=reason)


def _values(summary: MaskSummary, legend: MaskLegend) -> Sequence[int] | Rejected:
    """Return the values in a mask, or why the legend cannot read it."""
    if isinstance(summary, Rejected):
        return summary
    if isinstance(summary, InexactMask):
        if summary.two_tone and legend.reading is MaskReading.TWO_TONE:
            return 0, WHITE
        return Rejected(summary.reason, "its ids are lost; save it as PNG, and resize by nearest neighbour")
    values = summary.values(legend.reading)
    unknown = [value for value in values if value not in legend.ids]
    if unknown and max(unknown) < FIRST_COLOUR:
        cure = f"correct it, or give --classes a line for each value, such as `{unknown[0]}: road`"
        return Rejected(STRAY_VALUE, f"{some_of(unknown, 3)}; {cure}")
    if unknown:
        colours = some_of(("{},{},{}".format(*colour_of(value)) for value in unknown), 3)
        return Rejected(NO_CLASS, f"{colours}; correct it, or list every colour in a labelmap.txt")
    return values
