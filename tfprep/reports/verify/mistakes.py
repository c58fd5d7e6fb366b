"""The page of `verify --data --out`: the figures, the confusion matrix and the worst mistakes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tfprep.dataset.profile import Profile
from tfprep.errors import counted
from tfprep.reports.drawing.document import Heading, Section, TextTable, TileGrid
from tfprep.reports.drawing.file import DrawingFile
from tfprep.reports.drawing.tile import Palette, Tile
from tfprep.schema.annotations.boxes import Boxes
from tfprep.schema.annotations.kind import Mark
from tfprep.schema.annotations.masks import SemanticMask
from tfprep.scoring.evaluation import Evaluation, Mistake
from tfprep.scoring.scorer import Score

_MOST_IN_THE_MATRIX = 20
_MOST_IN_THE_TABLE = 100
_RIGHT, _WRONG = (46, 158, 91), (214, 64, 74)


def draw_evaluation(file: DrawingFile, path: str, run: Evaluation, warnings: Sequence[str]) -> None:
    """Write the file, with these warnings at its head."""
    details = f"{counted(run.records, 'record')} of {run.split} in {run.profile.data.name}"
    if run.score:
        details = f"{run.score.metric.title} {run.score.value:.4f} on {details}"
    file.write(Heading(path, details, tuple(warnings)), list(_sections(run, run.score)) if run.score else [])


def _sections(run: Evaluation, score: Score) -> Iterator[Section]:
    if score.confusion:
        yield _matrix(score)
    figures = run.shown_classes()
    noun = "target" if score.metric.is_error else "class"
    rows = [[name, *own.values()] for name, own in figures.items()][:_MOST_IN_THE_TABLE]
    yield Section(
        f"Each {noun}", [TextTable([noun, *next(iter(figures.values()))], rows)], ["the worst first"]
    )
    palette = Palette(run.profile.classes.names)
    groups = [_tiles(mistake, run.profile, palette) for mistake in run.mistakes if run.profile.has_image]
    grids = [TileGrid([tile for group in groups for tile in group], group=len(groups[0]))] if groups else []
    yield Section("Worst mistakes", grids, [counted(len(run.mistakes), "record")])


def _matrix(score: Score) -> Section:
    totals, _ = score.confusion.totals()
    wrong: Counter[str] = Counter()
    for (label, given), count in score.confusion.items():
        wrong.update(dict.fromkeys((label, given), count * (label != given)))
    shown = {name for name, _ in wrong.most_common(_MOST_IN_THE_MATRIX)}
    names = [name for name in dict.fromkeys((*score.per_class, *sorted(wrong))) if name in shown]
    rows = []
    for label in names:
        counts = [score.confusion[label, given] for given in names]
        rows.append([label, *(f"{count:,}" if count else "" for count in counts)])
    shades = {
        (row, column): (_RIGHT if label == given else _WRONG, count / totals[label])
        for row, label in enumerate(names)
        for column, given in enumerate(names, 1)
        if (count := score.confusion[label, given])
    }
    facts = ["labels down, answers across", *[f"the {len(names)} most confused"] * (len(names) < len(wrong))]
    return Section("Confusion matrix", [TextTable(["", *names], rows, shades=shades)], facts)


def _tiles(mistake: Mistake, profile: Profile, palette: Palette) -> list[Tile]:
    """Return one tile, or for boxes and masks the record's beside the answer's."""
    _, number, truth, answer = mistake
    sample = truth.sample
    pixels, name = sample.pixels(), sample.filename or f"record {number:,}"
    if answer.card.task in ("classify", "regress"):
        stored = [
            f"{target} {value:.4g}"
            for target in answer.card.targets
            for value in sample.values(target, "float32")
        ]
        notes = [*stored, *(f"taken for {note}" for note in answer.notes())]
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
