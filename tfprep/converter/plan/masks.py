"""Gives a source of masks its labels, and fits a class map to what a mask can hold."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from tfprep.converter.encode.settings import EncodeSettings, MaskSettings
from tfprep.converter.options import ConvertOptions
from tfprep.converter.plan.classes import ClassMap
from tfprep.converter.plan.mask_legend import choose_legend
from tfprep.converter.plan.mask_rotation import are_drawn_as_stored
from tfprep.converter.plan.mask_summary import InexactMask, LegendChoice, MaskSummary, summarize_mask
from tfprep.converter.plan.survey import SampleSurvey
from tfprep.converter.selection import Selection
from tfprep.dataset.report import Note
from tfprep.diagnostics import warn
from tfprep.diagnostics.convert import LegendRemark, LegendWarning
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.images.mask_files import FIRST_COLOUR, WHITE, MaskLegend, Reading, colour_of
from tfprep.images.prepare import Rejected
from tfprep.progress import Progress
from tfprep.runners.runner import Runner
from tfprep.schema.annotations.masks import BACKGROUND, IGNORE, SemanticMask, is_background
from tfprep.schema.labels import Classes, Label
from tfprep.sources.class_names import parse_mask_names
from tfprep.sources.model import Labels, MaskNames, Part, Source
from tfprep.sources.objects import IGNORE_LABEL

SHARPENED = "inexact mask made black and white"
NO_CLASS = "mask has a colour of no class"
STRAY_VALUE = "mask has a value of no class"

_MASK_BYTES = 100_000
"""What decoding a mask costs, counted as bytes read. Its file is far smaller than its pixels."""


def label_masks(
    source: Source, options: ConvertOptions, runner: Runner, progress: Progress | None
) -> tuple[Source, ConvertOptions]:
    """Label each sample with the ids in its mask, and leave out those whose mask is unusable.

    A source of outlines stays as it is. `--classes` may be a label map, and comes back as plain names.
    """
    masks = [part.masks for part in source.parts if part.masks is not None]
    if not masks:
        return source, replace(options, classes=_drawn_classes(source, options.classes))
    if len(masks) < len(source.parts):
        raise DataError("Some sources have masks and some have none. Convert them apart.")
    given = None if options.classes is None else parse_mask_names(options.classes, "--classes")
    files = Selection.whole([Part(None, items, labels=Labels.absent(len(items))) for items in masks])
    summaries = _summaries(files, options.max_pixels, runner, progress)
    by_image: dict[str, MaskSummary] = {}
    for part, own in zip(source.parts, summaries, strict=True):
        by_image.update(zip(part.items.names(), own, strict=True))
    choice, names = _choose(by_image, source.mask_names, given)
    if given:
        gained_background = len(choice.names) > len(names.names) and not any(map(is_background, given.names))
        options = replace(options, classes=(BACKGROUND, *given.names) if gained_background else given.names)
    labeller = _Labeller(choice.legend)
    parts = [labeller.labelled(part, own) for part, own in zip(source.parts, summaries, strict=True)]
    labeller.require_every_split(parts)
    labeller.warn_of_notes()
    as_stored = are_drawn_as_stored(Selection.whole(source.parts), files, runner, progress)
    unnamed = range(len(choice.names), choice.legend.highest_id + 1)
    return replace(
        source,
        parts=[part for part in parts if len(part)],
        classes=[*choice.names, *map(str, unnamed)],
        numbered=True,
        mask_legend=replace(choice.legend, drawn_as_stored=as_stored),
        notes=[*source.notes, *labeller.notes],
    ), options


def _summaries(
    files: Selection, max_pixels: int, runner: Runner, progress: Progress | None
) -> list[list[MaskSummary]]:
    """Read the masks of each part."""
    survey = SampleSurvey(files, None, runner, progress)
    read = iter(survey.decoded(files, "reading masks", partial(summarize_mask, max_pixels), _MASK_BYTES))
    return [list(islice(read, len(part))) for part in files.parts]


def _choose(
    masks: Mapping[str, MaskSummary], found: MaskNames | None, given: MaskNames | None
) -> tuple[LegendChoice, MaskNames]:
    """Return the legend, with the names that it went by: the source's own, or those of `--classes`."""
    if given is None:
        names = found or MaskNames((), {}, "")
        return choose_legend(masks, names), names
    if found and _only_rearranges(given, found):
        with suppress(DataError):  # Then --classes is the cure.
            return choose_legend(masks, found), found
    return choose_legend(masks, given), given


def _only_rearranges(given: MaskNames, found: MaskNames) -> bool:
    """Tell whether `--classes` renames or reorders the source's classes, and says nothing of the masks."""
    if given.colours or given.values:
        return False
    if found.colours or found.values:
        return True
    continues = given.names[: len(found.names)] == found.names
    return not continues and not set(given.names).isdisjoint(found.names)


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
        filled = {part.split for part in parts if len(part)}
        empty = {part.split for part in parts} - filled
        if empty:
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
            if summary.two_tone and self.legend.reading is Reading.TWO_TONE:
                return 0, WHITE
            return Rejected(
                summary.reason, "its ids are lost; save it as PNG, and resize by nearest neighbour"
            )
        values = summary.values(self.legend.reading)
        unknown = [value for value in values if value not in self.legend.ids]
        if unknown and max(unknown) < FIRST_COLOUR:
            cure = f"correct it, or give --classes a line for each value, such as `{unknown[0]}: road`"
            return Rejected(STRAY_VALUE, f"{some_of(unknown, 3)}; {cure}")
        if unknown:
            colours = some_of(("{},{},{}".format(*colour_of(value)) for value in unknown), 3)
            return Rejected(NO_CLASS, f"{colours}; correct it, or list every colour in a labelmap.txt")
        return values


def fit_mask_ids(
    settings: EncodeSettings, classes: ClassMap, *, keep_ids: bool
) -> tuple[EncodeSettings, ClassMap]:
    """Keep 255 free for "ignore" and, where outlines are drawn, 0 for the background."""
    assert settings.mask
    background = None
    if not settings.mask.legend:
        classes = _with_background(classes, keep_ids)
        background = Label(0, classes.listed.names[0])
    used = map(str, settings.mask.legend.ids.values()) if settings.mask.legend else classes.by_label
    if any(classes.by_label[label].id == IGNORE for label in used if label in classes.by_label):
        classes = _without_id_255(classes)
        warn(LegendRemark.ID_255_SKIPPED)
    wide = SemanticMask.is_wide(classes.listed)
    return replace(settings, mask=MaskSettings(settings.mask.legend, wide, background)), classes


def _with_background(classes: ClassMap, keep_ids: bool) -> ClassMap:
    """Make class 0 the background. A class that is called so is that very one, and gives up its own id."""
    listed = classes.listed
    if listed.first == 0 and listed and not is_background(listed.names[0]):
        raise UsageError(
            f"The background of a mask is 0, and so would be {listed.names[0]!r}. Leave out --first-label 0 "
            "and --keep-ids, or start --classes with background."
        )
    names = [next(filter(is_background, listed.names), BACKGROUND), *map(str, range(1, listed.first))]
    moved: dict[int | None, Label] = {}
    for number, name in zip(listed.ids, listed.names, strict=True):
        if not is_background(name):
            moved[number] = Label(len(names), name)
            names.append(name)
        elif keep_ids and number:
            names.append(str(number))
    background = Label(0, names[0])
    by_label = {key: moved.get(label.id, background) for key, label in classes.by_label.items()}
    return replace(classes, listed=Classes(tuple(names)), by_label=by_label)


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
