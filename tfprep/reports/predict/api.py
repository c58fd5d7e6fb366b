"""`tfprep.predict`."""

import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, groupby
from typing import Any, NamedTuple, TypeAlias, get_args

import numpy as np

from tfprep.arguments import checked_arguments
from tfprep.dataset.losses import SKIP_ADVICE, OnBad, is_over_budget
from tfprep.dataset.resolve import DataArg, locate_all
from tfprep.diagnostics import Diagnostic, collecting, repeat, warn
from tfprep.diagnostics.reports import PredictWarning
from tfprep.errors import DataError, UsageError, counted, require_choice, require_share, some_of
from tfprep.images.colour import on_white
from tfprep.images.decode import decode
from tfprep.images.prepare import Rejected, prepare_file
from tfprep.images.recipe import Recipe
from tfprep.iterables import batched
from tfprep.models.exports import (
    Answer,
    BoxUnitsCheck,
    Session,
    answers_of,
    batch_size_of,
    filled,
    open_export,
)
from tfprep.models.signature import (
    EXAMPLES,
    IMAGE_BYTES,
    PREDICT_BYTES,
    PREDICT_EXAMPLES,
    RunError,
    unbatched_outputs,
)
from tfprep.progress import Progress
from tfprep.reports.drawing.document import MOST_TILES, Heading, Section, TileGrid
from tfprep.reports.drawing.file import DrawingFile
from tfprep.reports.drawing.tile import Palette, Tile
from tfprep.reports.extract import ExtractFormat
from tfprep.reports.extract.writer import Extraction
from tfprep.reports.predict.inputs import InputImage, NamedItems, list_images, read_images
from tfprep.reports.predict.saving import AnswerSaver
from tfprep.runners.cores import usable_cores
from tfprep.sources.model import Payloads
from tfprep.sources.opening.inputs import Inputs
from tfprep.storage.locate import locate
from tfprep.storage.location import PathArg

PredictionRow: TypeAlias = dict[str, Any]
"""`file`, and the export's outputs as lists, numbers and text. For a bad image, `file` and `error`."""

_RESERVED_KEYS = ("file", "error")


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
    run = PredictRun(export, paths, PredictOptions(split, out, on_bad, save, format, min_score))
    repeat(run.answer_all(rows.append, progress).warnings)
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
        self.outputs = list(map(_key_of, outputs))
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
            size = batch_size_of(session.signatures[PREDICT_EXAMPLES], self.card)
            for batch in batched(chain.from_iterable(map(read_images, listed)), size):
                for _, alike in groupby(threads.map(self._prepare, batch), self._is_sent_as_example):
                    for image, answer in self._answer_batch(session, list(alike)):
                        take_row(self._row(image, answer))
                        if answer is None:
                            bad.append(image.name)
                        else:
                            yield image, answer
                done += len(batch)
                if progress:
                    progress("predicting", done, total)
        for note in chain.from_iterable(source.lost for source in listed):
            take_row({"file": note.file, "error": note.full_reason})
            done += note.lost
            bad += [note.file] * note.lost
        self._finish(done, bad, warnings)

    def _list_inputs(self, stack: ExitStack, progress: Progress | None) -> list[NamedItems]:
        """List the images. Files that must be unpacked are kept until `stack` closes."""
        scratch = cache(lambda: locate(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfprep-"))))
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

    def _prepare(self, image: InputImage) -> InputImage:
        """Check a file by convert's rules. Anything but a plain JPEG or PNG becomes a PNG of its pixels."""
        if image.error:
            return image
        if image.example and not image.file:
            return image if self.card.features else image._replace(error="the record holds no image")
        prepared = prepare_file(image.file, self._decoding)
        is_new_jpeg = (
            not isinstance(prepared, Rejected)
            and prepared.format == "jpeg"
            and prepared.data is not image.file
        )
        if is_new_jpeg:  # Encoding as JPEG has changed the pixels.
            prepared = prepare_file(image.file, replace(self._decoding, encoding="png"))
        if isinstance(prepared, Rejected):
            return image._replace(error=f"{prepared.reason}: {prepared.detail}")
        return image._replace(file=prepared.data)

    def _is_sent_as_example(self, image: InputImage) -> bool:
        # Records that the recipe has cropped already must not be cropped again, as files are.
        return bool(image.example and (self.card.features or self.card.cropped_records))

    def _answer_batch(
        self, session: Session, batch: list[InputImage]
    ) -> Iterator[tuple[InputImage, Answer | None]]:
        """Yield each image with its answer, or with None and its `error` set."""
        usable = [image for image in batch if not image.error]
        try:
            answers = iter(self._run(session, usable) if usable else ())
        except RunError as error:  # One image fails its whole request, so each is tried alone.
            for image in batch:
                if len(usable) > 1:
                    yield from self._answer_batch(session, [image])
                else:
                    yield image._replace(error=image.error or str(error)), None
            return
        for image in batch:
            answer = None if image.error else next(answers)
            if answer and self.card.task == "classify" and np.isnan(answer.outputs["scores"]).any():
                yield image._replace(error="the model answers with NaN, so no class is likeliest"), None
            else:
                yield image, answer

    def _run(self, session: Session, images: Sequence[InputImage]) -> list[Answer]:
        as_examples = self._is_sent_as_example(images[0])
        name, key = (PREDICT_EXAMPLES, EXAMPLES) if as_examples else (PREDICT_BYTES, IMAGE_BYTES)
        signature = session.signatures[name]
        values = [image.example if as_examples else image.file for image in filled(images, signature)]
        outputs = session.run(name, {key: np.array(values, object)})
        return answers_of(outputs, self.card, len(images), unbatched_outputs(signature))

    def _row(self, image: InputImage, answer: Answer | None) -> PredictionRow:
        if answer is None and self._options.on_bad == "fail":
            raise DataError(f"{image.name}: {image.error}. Mend or remove it, or give --on-bad skip.")
        if answer is None:
            return {"file": image.name, "error": image.error}
        self._box_units.add(answer)
        if self.card.task == "detect" and self._options.min_score is not None:
            answer = answer.with_least_score(self._options.min_score)
        if self._drawing and image.file and len(self._tiles) < MOST_TILES:
            pixels = on_white(decode(image.file))
            tile = Tile.of(
                pixels, self._palette, marks=answer.marks(), notes=answer.notes(), filename=image.name
            )
            self._tiles.append(tile)
        row = {_key_of(name): _python_value(name, value) for name, value in answer.outputs.items()}
        if self.card.multi_label:
            labels = answer.confident_labels()
            row["labels"] = [label.name for label in labels]
            scores = np.array(list(map(answer.probability, labels)), np.float32)
            row["label_scores"] = _python_value("label_scores", scores)
        return {"file": image.name, **row}

    def _finish(self, done: int, bad: Sequence[str], warnings: Sequence[Diagnostic]) -> None:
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


def _key_of(output: str) -> str:
    """Return an output's key in a row. As in a batch, `_` is added to a name that is taken."""
    return f"{output}_" if output.rstrip("_") in _RESERVED_KEYS else output


def _python_value(name: str, value: Any) -> Any:
    """Return lists and numbers for arrays, and text for bytes unless the output's name ends in `_bytes`."""
    if isinstance(value, bytes):
        return value if name.endswith("_bytes") else value.decode(errors="backslashreplace")
    if isinstance(value, np.ndarray) and value.dtype == object:
        if value.ndim == 0:
            return _python_value(name, value.item())
        return [_python_value(name, item) for item in value]
    array = np.asarray(value)
    if array.dtype == np.float32:  # Through text, so that 0.9 is not 0.8999999761.
        array = array.astype(str).astype(np.float64)
    return array.tolist()
