"""`tfprep.predict`."""

import tempfile
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import NamedTuple, get_args

from tfprep.arguments import checked_arguments
from tfprep.dataset.losses import SKIP_ADVICE, OnBad, is_over_budget
from tfprep.dataset.resolve import DataArg, locate_all
from tfprep.diagnostics import Diagnostic, collecting, repeat, warn
from tfprep.diagnostics.reports import PredictWarning
from tfprep.errors import DataError, UsageError, counted, require_choice, require_share, some_of
from tfprep.images.colour import on_white
from tfprep.images.decode import decode
from tfprep.images.recipe import Recipe
from tfprep.iterables import batched
from tfprep.models.exports import Answer, BoxUnitsCheck, batch_size_of, open_export
from tfprep.models.signature import PREDICT_EXAMPLES
from tfprep.progress import Progress
from tfprep.reports.drawing.document import MOST_TILES, Heading, Section, TileGrid
from tfprep.reports.drawing.file import DrawingFile
from tfprep.reports.drawing.tile import Palette, Tile
from tfprep.reports.extract import ExtractFormat
from tfprep.reports.extract.writer import Extraction
from tfprep.reports.predict.answering import Answerer
from tfprep.reports.predict.inputs import InputImage, NamedItems, list_images, read_images
from tfprep.reports.predict.rows import PredictionRow, answer_row, error_row, row_key
from tfprep.reports.predict.saving import AnswerSaver
from tfprep.runners.cores import usable_cores
from tfprep.sources.model import Payloads
from tfprep.sources.opening.inputs import Inputs
from tfprep.storage.locate import locate
from tfprep.storage.location import Location, PathArg


@checked_arguments
def predict(
    export: PathArg,
    paths: DataArg,
    *,
    split: str | None = None,
    out: "PathArg | None" = None,
    on_bad: OnBad = "auto",
    save: "PathArg | None" = None,
    format: ExtractFormat | None = None,
    min_score: float | None = None,
    progress: Progress | None = None,
) -> list[PredictionRow]:
    """Run an export on image files, folders, archives or records, and return a dict for each image.

    Each has `file` and the export's outputs, or for a bad image `file` and `error`. `split` chooses one split
    of a dataset, and `out` is an .html or .png file to draw the answers in. `save` is a new directory for the
    images and their answers, in a `format` of `extract`. `min_score` leaves out boxes that score less, and in
    `save` classes too. Unless `on_bad` is "skip", many bad images are a `DataError`. Warnings are Python
    warnings.
    """
    rows: list[PredictionRow] = []
    options = PredictOptions(split, out, on_bad, save, format, min_score)
    result = PredictRun(export, paths, options).answer_all(rows.append, progress)
    repeat(result.warnings)
    return rows


@dataclass(frozen=True)
class PredictOptions:
    split: str | None
    out: "PathArg | None"
    on_bad: OnBad
    save: "PathArg | None"
    format: ExtractFormat | None
    min_score: float | None

    def __post_init__(self) -> None:
        require_choice("--on-bad", self.on_bad, get_args(OnBad))
        require_share("--min-score", self.min_score)
        if self.format is not None and self.save is None:
            raise UsageError("--format is the layout of --save. Add that, or drop it.")


class PredictResult(NamedTuple):
    warnings: Sequence[Diagnostic]
    saved: Extraction | None


class PredictRun:
    """One run. Making it checks the arguments, and loads no runtime."""

    def __init__(self, export: PathArg, paths: DataArg, options: PredictOptions) -> None:
        self._export = open_export(locate(export))
        self._options = options
        self.card = card = self._export.card
        self._decoding = card.recipe.decoding if card.recipe else Recipe()
        self._places = locate_all(paths)
        self._drawing = None if options.out is None else DrawingFile(locate(options.out))
        input_paths = (place.absolute() for place in self._places)
        if self._drawing and self._drawing.location.absolute() in input_paths:
            raise UsageError(f"--out is {options.out}, which is one of the images. Give another name.")
        self._saver = None
        if options.save is not None:
            self._saver = AnswerSaver(card, options.save, options.format, options.min_score)
        has_scores = card.task == "detect" or (card.task == "classify" and self._saver is not None)
        if options.min_score is not None and not has_scores:
            raise UsageError("--min-score is for a detector, or for a classifier with --save. Drop it.")
        outputs = card.targets or self._export.signatures[PREDICT_EXAMPLES].outputs
        self.outputs = list(map(row_key, outputs))
        self._tiles: list[Tile] = []
        self._palette = Palette(card.classes)
        self._box_units = BoxUnitsCheck(card)

    def answer_all(
        self, take_row: Callable[[PredictionRow], object], progress: Progress | None
    ) -> PredictResult:
        """Call `take_row` for each image, in order. Raises `DataError` at the end if too many were bad."""
        saved = None
        with collecting() as warnings, closing(self._answers(take_row, warnings, progress)) as answers:
            if self._saver:
                saved = self._saver.write(answers)
            else:
                deque(answers, maxlen=0)  # Run the generator to its end.
        return PredictResult(warnings, saved)

    def _answers(
        self,
        take_row: Callable[[PredictionRow], object],
        warnings: Sequence[Diagnostic],
        progress: Progress | None,
    ) -> Generator[tuple[InputImage, Answer], None, None]:
        """Give every row to `take_row`, and yield the images that got an answer."""
        done = 0
        bad: list[str] = []
        with ExitStack() as stack:
            listed = self._list_inputs(stack, progress)
            total = sum(len(source.items) for source in listed)
            if progress:
                progress("loading the model", 0, None)
            session = stack.enter_context(self._export.load())
            threads = stack.enter_context(ThreadPoolExecutor(usable_cores()))
            answerer = Answerer(session, self.card, self._decoding, threads)
            size = batch_size_of(session.signatures[PREDICT_EXAMPLES], self.card)
            images = chain.from_iterable(map(read_images, listed))
            for batch in batched(images, size):
                for image, answer in answerer.answer(batch):
                    take_row(self._row(image, answer))
                    if answer is None:
                        bad.append(image.name)
                    else:
                        yield image, answer
                done += len(batch)
                if progress:
                    progress("predicting", done, total)
        for note in chain.from_iterable(source.lost for source in listed):
            take_row(error_row(note.file, note.full_reason))
            done += note.lost
            bad += [note.file] * note.lost
        self._finish(done, bad, warnings)

    def _list_inputs(self, stack: ExitStack, progress: Progress | None) -> list[NamedItems]:
        """List the images. Files that must be unpacked are kept until `stack` closes."""

        @cache
        def scratch() -> Location:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tfprep-"))
            return locate(folder)

        inputs = Inputs(scratch, [self._drawing.location] if self._drawing else [], progress)
        listed = []
        for place in self._places:
            listed += list_images(place, self._options.split, inputs, self._decoding)
        if self.card.features and not all(isinstance(source.items, Payloads) for source in listed):
            raise UsageError(
                f"{self._export.location} takes {some_of(self.card.features)}, which no image file holds. "
                "Give it records."
            )
        return listed

    def _row(self, image: InputImage, answer: Answer | None) -> PredictionRow:
        """Return an image's row, and keep its answer for the check of box units and for the drawing."""
        if answer is None and self._options.on_bad == "fail":
            raise DataError(f"{image.name}: {image.error}. Mend or remove it, or give --on-bad skip.")
        if answer is None:
            return error_row(image.name, image.error)
        self._box_units.add(answer)
        if self.card.task == "detect" and self._options.min_score is not None:
            answer = answer.with_least_score(self._options.min_score)
        if self._drawing and image.file and len(self._tiles) < MOST_TILES:
            self._add_tile(image, answer)
        return answer_row(image.name, answer, self.card)

    def _add_tile(self, image: InputImage, answer: Answer) -> None:
        pixels = on_white(decode(image.file))
        tile = Tile.of(pixels, self._palette, marks=answer.marks(), notes=answer.notes(), filename=image.name)
        self._tiles.append(tile)

    def _finish(self, done: int, bad: Sequence[str], warnings: Sequence[Diagnostic]) -> None:
        """Raise `DataError` if the run as a whole has failed. Otherwise warn of bad images, and draw."""
        if len(bad) == done:
            raise DataError(f"No image could be used: {some_of(bad, 3)}. Each row says why.")
        on_bad = self._options.on_bad
        is_refused = is_over_budget(len(bad), done) if on_bad == "auto" else on_bad == "fail"
        if bad and is_refused:
            names = some_of(dict.fromkeys(bad), 3)
            raise DataError(
                f"{len(bad):,} of {done:,} images got no answer: {names}. Each row says why. {SKIP_ADVICE}"
            )
        if self._box_units.fault:
            raise DataError(f"{self._export.location}: {self._box_units.fault}")
        if bad:
            warn(PredictWarning.IMAGES_UNANSWERED, count=counted(len(bad), "image"), names=some_of(bad, 3))
        if self._drawing:
            self._draw(self._drawing, done - len(bad), warnings)

    def _draw(self, file: DrawingFile, answered: int, warnings: Sequence[str]) -> None:
        heading = Heading(some_of(self._places, 3), f"answered by {self._export.location}", tuple(warnings))
        facts = [counted(answered, "image")]
        if len(self._tiles) < answered:
            facts.append(f"the first {len(self._tiles):,}")
        file.write(heading, [Section("Answers", [TileGrid(self._tiles)], facts)])
