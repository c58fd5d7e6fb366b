"""The page of `verify --data --out`: the figures, the confusion matrix and the worst mistakes."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from tfprep.dataset.profile import Profile
from tfprep.errors import counted
from tfprep.reports.drawing.document import Heading, Section, TextTable, TileGrid
from tfprep.reports.drawing.file import DrawingFile
from tfprep.reports.drawing.tile import Palette, Tile
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.kind import Mark
from tfprep.schema.annotations.masks import SemanticMask
from tfprep.scoring.evaluation import Evaluation, Mistake
from tfprep.scoring.scorer import Confusion, Score

_MOST_IN_THE_MATRIX = 20
_MOST_IN_THE_TABLE = 100
_RIGHT = (46, 158, 91)
_WRONG = (214, 64, 74)


def draw_evaluation(file: DrawingFile, path: str, evaluation: Evaluation, warnings: Sequence[str]) -> None:
    """Write the file, with these warnings at its head."""
    details = (
        f"{counted(evaluation.records, 'record')} of {evaluation.split} in {evaluation.profile.data.name}"
    )
    sections = []
    score = evaluation.score
    if score:
        details = f"{score.metric.title} {score.value:.4f} on {details}"
        if score.confusion:
            sections.append(_matrix_section(score))
        sections += [_classes_section(evaluation, score), _mistakes_section(evaluation)]
    file.write(Heading(path, details, tuple(warnings)), sections)


def _matrix_section(score: Score) -> Section:
    totals, _ = score.confusion.totals()
    mistakes = _mistakes_by_class(score.confusion)
    shown = {name for name, _ in mistakes.most_common(_MOST_IN_THE_MATRIX)}
    names = [name for name in dict.fromkeys((*score.per_class, *sorted(mistakes))) if name in shown]
    rows = []
    shades = {}
    for row, label in enumerate(names):
        cells = [label]
        for column, answer in enumerate(names, 1):
            count = score.confusion[label, answer]
            cells.append(f"{count:,}" if count else "")
            if count:
                shades[row, column] = (_RIGHT if label == answer else _WRONG, count / totals[label])
        rows.append(cells)
    facts = ["labels down, answers across"]
    if len(names) < len(mistakes):
        facts.append(f"the {len(names)} most confused")
    return Section("Confusion matrix", [TextTable(["", *names], rows, shades=shades)], facts)


def _mistakes_by_class(confusion: Confusion) -> Counter[str]:
    """Count the mistakes in which each class is the label or the answer. A class without any gets 0."""
    mistakes: Counter[str] = Counter()
    for (label, answer), count in confusion.items():
        wrong = 0 if label == answer else count
        mistakes[label] += wrong
        mistakes[answer] += wrong
    return mistakes


def _classes_section(evaluation: Evaluation, score: Score) -> Section:
    by_class = evaluation.shown_classes()
    noun = "target" if score.metric.is_error else "class"
    figure_names = next(iter(by_class.values())).keys()
    rows = [[name, *figures.values()] for name, figures in by_class.items()]
    table = TextTable([noun, *figure_names], rows[:_MOST_IN_THE_TABLE])
    return Section(f"Each {noun}", [table], ["the worst first"])


def _mistakes_section(evaluation: Evaluation) -> Section:
    profile = evaluation.profile
    grids = []
    if evaluation.mistakes and profile.has_image:
        palette = Palette(profile.classes.names)
        groups = [_tiles(mistake, profile, palette) for mistake in evaluation.mistakes]
        grids.append(TileGrid(list(chain.from_iterable(groups)), group=len(groups[0])))
    return Section("Worst mistakes", grids, [counted(len(evaluation.mistakes), "record")])


def _tiles(mistake: Mistake, profile: Profile, palette: Palette) -> list[Tile]:
    """Return one tile, or two for boxes and masks: the record's annotations, and the answer's."""
    _, number, truth, answer = mistake
    sample = truth.sample
    pixels = sample.pixels()
    name = sample.filename or f"record {number:,}"
    if answer.card.task in ("classify", "regress"):
        notes = []
        for target in answer.card.targets:
            notes += [f"{target} {value:.4g}" for value in sample.values(target, "float32")]
        notes += [f"taken for {note}" for note in answer.notes()]
        return [Tile.of(pixels, palette, labels=sample.labels(), notes=notes, filename=name)]
    marks: list[Mark] = []
    if truth.mask is not None:
        marks += SemanticMask.marks(truth.mask, profile.classes)
    if truth.objects is not None:
        marks += Boxes().marks(truth.objects)
    return [
        Tile.of(pixels, palette, marks=marks, notes=["labelled"], filename=name),
        Tile.of(pixels, palette, marks=answer.marks(), notes=["answered"], filename=name),
    ]
