"""Gives a source of masks its labels, and fits a class map to what a mask can hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from tfprep.converter.encode.settings import EncodeSettings, MaskSettings
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.classes import ClassMap
from tfprep.converter.plan.mask_legend import (
    ExactMask,
    InexactMask,
    MaskSummary,
    choose_legend,
    summarize_mask,
)
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.selection import Selection
from tfprep.dataset.report import Note
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import LegendRemark, LegendWarning
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.images.mask_files import WHITE, MaskLegend, Reading, colour_of
from tfprep.images.prepare import Rejected
from tfprep.progress import Progress
from tfprep.runners.runner import Runner
from tfprep.schema.annotations.masks import IGNORE, SemanticMask, is_background
from tfprep.schema.labels import Classes, Label
from tfprep.sources.class_names import parse_mask_names
from tfprep.sources.model import Labels, MaskNames, Part, Source
from tfprep.sources.objects import IGNORE_LABEL

SHARPENED = "inexact mask made black and white"
NO_CLASS = "mask has a colour of no class"

_MASK_BYTES = 100_000
"""What decoding a mask costs, counted as bytes read. Its file is far smaller than its pixels."""


def label_masks(
    source: Source, options: ConvertOptions, runner: Runner, progress: Progress | None
) -> tuple[Source, ConvertOptions]:
    """Label each sample with the ids in its mask, and leave out those whose mask is unusable.

    A source of outlines stays as it is. `--classes` may be a label map, and comes back as plain names.
    """
    if not (masks := [part.masks for part in source.parts if part.masks is not None]):
        return source, replace(options, classes=_drawn_classes(source, options.classes))
    if len(masks) < len(source.parts):
        raise DataError("Some sources have masks and some have none. Convert them apart.")
    names = source.mask_names or MaskNames((), {}, "")
    if options.classes is not None:
        given = parse_mask_names(options.classes, "--classes")
        options = replace(options, classes=given.names)
        if given.colours or not names.names:  # Otherwise the class map renames or reorders the source's.
            names = given
    files = Selection.whole([Part(None, items, labels=Labels.absent(len(items))) for items in masks])
    summarize = partial(summarize_mask, options.max_pixels)
    read = iter(
        SampleSurvey(files, None, runner, progress).decoded(files, "reading masks", summarize, _MASK_BYTES)
    )
    summaries = [list(islice(read, len(items))) for items in masks]
    found = {
        image: summary
        for part, own in zip(source.parts, summaries, strict=True)
        for image, summary in zip(part.items.names(), own, strict=True)
    }
    exact = {image: it for image, it in found.items() if isinstance(it, ExactMask)}
    two_tone = [it.two_tone for it in found.values() if isinstance(it, InexactMask)]
    sharpens = any(two_tone) and (bool(exact) or 2 * sum(two_tone) > len(two_tone))
    choice = choose_legend(exact, names, some_two_tone=sharpens)
    labeller = _Labeller(choice.legend, sharpens and choice.legend.reading is Reading.TWO_TONE)
    parts = [labeller.labelled(part, own) for part, own in zip(source.parts, summaries, strict=True)]
    labeller.require_every_split(parts)
    labeller.warn_of_notes()
    unnamed = range(len(choice.names), choice.legend.highest_id + 1) if options.classes is None else ()
    return replace(
        source,
        parts=[part for part in parts if len(part)],
        classes=[*choice.names, *map(str, unnamed)],
        numbered=True,
        mask_legend=choice.legend,
        notes=[*source.notes, *labeller.notes],
    ), options


def _drawn_classes(source: Source, given: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Return `--classes` for outlines, without the first lines that stand for none of the source's labels."""
    if given and given[0] == IGNORE_LABEL:
        given = given[1:]
    # A numbered source's class 0 is an object, unless the source itself says otherwise.
    if (
        given
        and source.numbered
        and is_background(given[0])
        and not any(map(is_background, source.classes[:1]))
    ):
        given = given[1:]
    return given or None


@dataclass
class _Labeller:
    legend: MaskLegend
    sharpens: bool
    """Whether inexact masks of black and white are used."""
    notes: list[Note] = field(default_factory=list)

    def labelled(self, part: Part, summaries: Sequence[MaskSummary]) -> Part:
        """Return the samples that have a usable mask, each with the ids in it as its labels."""
        assert part.masks is not None
        rows, labels = [], []
        samples = zip(part.items.names(), part.masks.names(), summaries, strict=True)
        for row, (image, mask, summary) in enumerate(samples):
            if isinstance(values := self._values(summary), Rejected):
                detail = f"{mask}: {values.detail}"
                self.notes.append(Note(image, "rejected", values.reason, detail, split=part.split or ""))
                continue
            if isinstance(summary, InexactMask):
                self.notes.append(Note(image, "repaired", SHARPENED, f"{mask}: {summary.reason}"))
            ids = {number for value in values if (number := self.legend.ids[value]) is not None}
            rows.append(row)
            labels.append((tuple(map(str, sorted(ids))), mask))
        return replace(part.take(np.array(rows, np.int64)), labels=Labels.collect(labels))

    def require_every_split(self, parts: Sequence[Part]) -> None:
        if empty := {part.split for part in parts} - {part.split for part in parts if len(part)}:
            reasons = some_of((note.full_reason for note in self.notes if note.action == "rejected"), 2)
            raise DataError(
                f"The {min(split or 'train' for split in empty)} split would be empty, since none of its "
                f"masks can be used ({reasons}). Correct the masks."
            )

    def warn_of_notes(self) -> None:
        for reason in dict.fromkeys(note.reason for note in self.notes):
            files = [note.file for note in self.notes if note.reason == reason]
            count, examples = counted(len(files), "image"), some_of(files, 3)
            if reason == SHARPENED:
                warn(LegendRemark.MASKS_SHARPENED, count=count, files=examples)
            else:
                warn(LegendWarning.MASKS_UNUSABLE, count=count, files=examples, reason=reason)

    def _values(self, summary: MaskSummary) -> Sequence[int] | Rejected:
        if isinstance(summary, Rejected):
            return summary
        if isinstance(summary, InexactMask):
            if self.sharpens and summary.two_tone:
                return 0, WHITE
            return Rejected(
                summary.reason, "its ids are lost; save it as PNG, and resize by nearest neighbour"
            )
        values = summary.stored if self.legend.reading is Reading.STORED else summary.shown
        if unknown := [value for value in values if value not in self.legend.ids]:
            colours = some_of(("{},{},{}".format(*colour_of(value)) for value in unknown), 3)
            return Rejected(NO_CLASS, f"{colours}; correct it, or list every colour in a labelmap.txt")
        return values


def fit_mask_ids(settings: EncodeSettings, classes: ClassMap) -> tuple[EncodeSettings, ClassMap]:
    """Keep 255 free for "ignore" and, where outlines are drawn, 0 for the background."""
    assert settings.mask
    background = None
    if not settings.mask.legend:
        classes = replace(classes, listed=_with_background(classes))
        background = Label(0, classes.listed.names[0])
    used = map(str, settings.mask.legend.ids.values()) if settings.mask.legend else classes.by_label
    if any(classes.by_label[label].id == IGNORE for label in used if label in classes.by_label):
        classes = _without_id_255(classes)
        warn(LegendRemark.ID_255_SKIPPED)
    wide = SemanticMask.is_wide(classes.listed)
    return replace(settings, mask=MaskSettings(settings.mask.legend, wide, background)), classes


def _with_background(classes: ClassMap) -> Classes:
    names, first = classes.listed.names, classes.listed.first
    if first == 0:
        if names and not is_background(names[0]):
            raise UsageError(
                f"The background of a mask is 0, and so would be {names[0]!r}. Leave out --first-label 0 "
                "and --keep-ids, or start --classes with background."
            )
        return Classes(names or ("background",))
    name = next(it for it in ("background", "_background_", "unlabelled") if it not in names)
    return Classes((name, *map(str, range(1, first)), *names))


def _without_id_255(classes: ClassMap) -> ClassMap:
    names, place = classes.listed.names, IGNORE - classes.listed.first
    return replace(
        classes,
        listed=replace(classes.listed, names=(*names[:place], "ignore", *names[place:])),
        by_label={
            key: label._replace(id=label.id + 1) if label.id and label.id >= IGNORE else label
            for key, label in classes.by_label.items()
        },
    )
