"""`tfprep.predict`: what an export answers for each image that some paths hold."""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from itertools import chain, groupby
from typing import Any, NamedTuple, TypeAlias, get_args

import numpy as np

from tfprep.arguments import checked_arguments
from tfprep.dataset.losses import GO_ON, OnBad, is_over_budget
from tfprep.dataset.profile import Profile
from tfprep.dataset.report import Note
from tfprep.dataset.resolve import Data, DataArg, locate_all
from tfprep.dataset.sample import Sample
from tfprep.diagnostics import Diagnostic, collecting, repeat, warn
from tfprep.diagnostics.reports import PredictWarning
from tfprep.errors import DataError, UsageError, counted, require_choice, some_of
from tfprep.images.colour import on_white
from tfprep.images.decode import decode
from tfprep.images.encode import encode
from tfprep.images.prepare import Rejected, prepare_file
from tfprep.images.recipe import Recipe
from tfprep.iterables import batched
from tfprep.magic import image_format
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
from tfprep.parser.infer import infer_schema
from tfprep.progress import Progress
from tfprep.reports.drawing.document import MOST_TILES, Heading, Section, TileGrid
from tfprep.reports.drawing.file import DrawingFile
from tfprep.reports.drawing.tile import Palette, Tile
from tfprep.runners.cores import usable_cores
from tfprep.sources.items import ListedImages
from tfprep.sources.model import Items, Payloads, PixelRows
from tfprep.sources.opening.inputs import Inputs, is_pattern
from tfprep.sources.opening.listing import open_listing
from tfprep.sources.options import SourceOptions
from tfprep.sources.read import read_source
from tfprep.storage.locate import locate
from tfprep.storage.location import Location, PathArg

Row: TypeAlias = dict[str, Any]
"""`file`, and the export's outputs as lists, numbers and text. For a bad image, `file` and `error`."""

_OWN_KEYS = ("file", "error")

_ITEMS_AT_ONCE = 64
_SIGNATURE_BYTES = 512


class _InputImage(NamedTuple):
    name: str
    file: bytes = b""
    """Empty for a record without an image."""
    example: bytes | None = None
    """The record that it came in."""
    error: str | None = None


@dataclass(frozen=True)
class _NamedItems:
    items: Items
    prefix: str = ""
    """What goes before each item's name, to make it a path as the user would type it."""
    lost: Sequence[Note] = ()
    """What the source should hold and does not, such as damaged records."""


@checked_arguments
def predict(
    export: PathArg,
    paths: DataArg,
    *,
    split: str | None = None,
    out: "PathArg | None" = None,
    on_bad: OnBad = "auto",
    progress: Progress | None = None,
) -> list[Row]:
    """Run an export on image files, folders, archives or records, and return a dict for each image.

    Each has `file` and the export's outputs, or for a bad image `file` and `error`. `split` chooses one of a
    dataset's, and `out` is an .html or .png file to draw the answers in. Unless `on_bad` is "skip", many
    bad images are a `DataError`. Warnings are Python warnings.
    """
    run = PredictRun(export, paths, split, out, on_bad)
    rows = list(run.rows(progress))
    repeat(run.warnings)
    return rows


class PredictRun:
    """One run. Making it checks the arguments, and loads no runtime."""

    def __init__(
        self,
        export: PathArg,
        paths: DataArg,
        split: str | None,
        out: "PathArg | None",
        on_bad: OnBad = "auto",
    ) -> None:
        require_choice("--on-bad", on_bad, get_args(OnBad))
        self._on_bad = on_bad
        self._export = open_export(locate(export))
        self._places, self._split = locate_all(paths), split
        self._drawing = None if out is None else DrawingFile(locate(out))
        if self._drawing and self._drawing.location.absolute() in (it.absolute() for it in self._places):
            raise UsageError(f"--out is {out}, which is one of the images. Give another name.")
        self._tiles: list[Tile] = []
        self.card = self._export.card
        outputs = self.card.targets or self._export.signatures[PREDICT_EXAMPLES].outputs
        self.outputs = list(map(_key_of, outputs))
        self.warnings: list[Diagnostic] = []
        """Empty until `rows` has ended."""
        self._palette, self._box_units = Palette(self.card.classes), BoxUnitsCheck(self.card)

    def rows(self, progress: Progress | None) -> Iterator[Row]:
        """Yield a row for each image, in order. Raises `DataError` at the end if too many images were bad."""
        done, bad = 0, []
        with ExitStack() as stack:
            scratch = cache(
                lambda: locate(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfprep-")))
            )
            inputs = Inputs(scratch, [self._drawing.location] if self._drawing else [], progress)
            # A block that spanned a `yield` would collect the caller's warnings too.
            with collecting() as warnings:
                listed = [it for place in self._places for it in _list_images(place, self._split, inputs)]
            self._require_examples_where_needed(listed)
            total = sum(len(it.items) for it in listed)
            if progress:
                progress("loading the model", 0, None)
            session = stack.enter_context(self._export.load())
            threads = stack.enter_context(ThreadPoolExecutor(usable_cores()))
            size = batch_size_of(session.signatures[PREDICT_EXAMPLES], self.card)
            for batch in batched(chain.from_iterable(map(_read_images, listed)), size):
                for _, alike in groupby(threads.map(self._served_file, batch), self._goes_as_example):
                    for image, answer in self._answered(session, list(alike)):
                        bad += [image.name] * (answer is None)
                        if bad and self._on_bad == "fail":
                            raise DataError(
                                f"{image.name}: {image.error}. Mend or remove it, or give --on-bad skip."
                            )
                        yield self._row(image, answer)
                done += len(batch)
                if progress:
                    progress("predicting", done, total)
        for note in (note for it in listed for note in it.lost):
            yield {"file": note.file, "error": note.full_reason}
            done += note.lost
            bad += [note.file] * note.lost
        self._finish(done, bad, warnings)

    def _require_examples_where_needed(self, listed: Sequence[_NamedItems]) -> None:
        if self.card.features and not all(isinstance(it.items, Payloads) for it in listed):
            raise UsageError(
                f"{self._export.location} takes {some_of(self.card.features)}, which no image file holds. "
                "Give it records."
            )

    def _served_file(self, image: _InputImage) -> _InputImage:
        """Check a file by convert's rules. What is no plain JPEG or PNG becomes a PNG of the same pixels."""
        if image.error:
            return image
        if image.example and not image.file:
            return image if self.card.features else image._replace(error="the record holds no image")
        prepared = prepare_file(image.file, Recipe())
        if (
            not isinstance(prepared, Rejected)
            and prepared.format == "jpeg"
            and prepared.data is not image.file
        ):
            prepared = prepare_file(image.file, Recipe(encoding="png"))
        if isinstance(prepared, Rejected):
            return image._replace(error=f"{prepared.reason}: {prepared.detail}")
        return image._replace(file=prepared.data)

    def _goes_as_example(self, image: _InputImage) -> bool:
        # Records that the recipe has cropped already must not be cropped again, as files are.
        return bool(image.example and (self.card.features or self.card.cropped_records))

    def _answered(
        self, session: Session, batch: list[_InputImage]
    ) -> Iterator[tuple[_InputImage, Answer | None]]:
        usable = [image for image in batch if not image.error]
        try:
            answers = iter(self._run(session, usable) if usable else ())
        except RunError as error:  # One image fails its whole request, so each is tried alone.
            for image in batch:
                failed = image._replace(error=image.error or str(error))
                yield from self._answered(session, [image]) if len(usable) > 1 else [(failed, None)]
            return
        for image in batch:
            answer = None if image.error else next(answers)
            if answer and self.card.task == "classify" and np.isnan(answer.outputs["scores"]).any():
                yield image._replace(error="the model answers with NaN, so no class is likeliest"), None
            else:
                yield image, answer

    def _run(self, session: Session, images: Sequence[_InputImage]) -> list[Answer]:
        as_examples = self._goes_as_example(images[0])
        name, key = (PREDICT_EXAMPLES, EXAMPLES) if as_examples else (PREDICT_BYTES, IMAGE_BYTES)
        signature = session.signatures[name]
        values = [it.example if as_examples else it.file for it in filled(images, signature)]
        outputs = session.run(name, {key: np.array(values, object)})
        return answers_of(outputs, self.card, len(images), unbatched_outputs(signature))

    def _row(self, image: _InputImage, answer: Answer | None) -> Row:
        if answer is None:
            return {"file": image.name, "error": image.error}
        self._box_units.add(answer)
        if self._drawing and image.file and len(self._tiles) < MOST_TILES:
            pixels, marks, notes = on_white(decode(image.file)), answer.marks(), answer.notes()
            self._tiles.append(Tile.of(pixels, self._palette, marks=marks, notes=notes, filename=image.name))
        row = {_key_of(name): _plain(name, value) for name, value in answer.outputs.items()}
        if self.card.multi_label:
            labels = answer.sure_labels()
            row["labels"] = [label.name for label in labels]
            row["label_scores"] = _plain("", np.array(list(map(answer.probability, labels)), np.float32))
        return {"file": image.name, **row}

    def _finish(self, done: int, bad: Sequence[str], of_listing: Sequence[Diagnostic]) -> None:
        if len(bad) == done:
            raise DataError(f"No image could be used: {some_of(bad, 3)}. Each row says why.")
        is_refused = is_over_budget(len(bad), done) if self._on_bad == "auto" else self._on_bad == "fail"
        if bad and is_refused:
            names = some_of(dict.fromkeys(bad), 3)
            raise DataError(
                f"{len(bad):,} of {done:,} images got no answer: {names}. Each row says why. {GO_ON}"
            )
        if self._box_units.fault:
            raise DataError(f"{self._export.location}: {self._box_units.fault}")
        with collecting() as warnings:
            repeat(of_listing)
            if bad:
                warn(
                    PredictWarning.IMAGES_UNANSWERED, count=counted(len(bad), "image"), names=some_of(bad, 3)
                )
            if self._drawing:
                self._draw(self._drawing, done - len(bad), warnings)
        self.warnings = warnings

    def _draw(self, file: DrawingFile, answered: int, warnings: Sequence[str]) -> None:
        heading = Heading(some_of(self._places, 3), f"answered by {self._export.location}", tuple(warnings))
        facts = [counted(answered, "image")]
        if len(self._tiles) < answered:
            facts.append(f"the first {len(self._tiles):,}")
        file.write(heading, [Section("Answers", [TileGrid(self._tiles)], facts)])


def _key_of(output: str) -> str:
    """Return an output's key in a row. As in a batch, `_` is added to a name that is taken."""
    return f"{output}_" if output.rstrip("_") in _OWN_KEYS else output


def _plain(name: str, value: Any) -> Any:
    """Return lists and numbers for arrays, and text for bytes unless the output's name ends in `_bytes`."""
    if isinstance(value, bytes):
        return value if name.endswith("_bytes") else value.decode(errors="backslashreplace")
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [_plain(name, item) for item in value] if value.ndim else _plain(name, value.item())
    if (array := np.asarray(value)).dtype == np.float32:  # Through text, so that 0.9 is not 0.8999999761.
        array = array.astype(str).astype(np.float64)
    return array.tolist()


def _list_images(place: Location, split: str | None, inputs: Inputs) -> list[_NamedItems]:
    """List the image files in a file, folder or archive. Where there is none, read it as convert would."""
    is_glob = is_pattern(place) and not place.exists()
    if split is None and is_glob and (matches := place.glob()):
        return [listed for match in matches for listed in _list_images(match, None, inputs)]
    if split is None and not is_glob and (images := _image_files(place, inputs)):
        return [images]
    with collecting():  # The source's warnings are about its labels, which are not used.
        source = read_source([(None, place)], SourceOptions(wants_masks=False), inputs)
    parts = source.parts
    if not (chosen := [part for part in parts if split is None or (part.split or "train") == split.lower()]):
        splits = dict.fromkeys(part.split or "train" for part in parts)
        raise UsageError(f"{place} has no split {split!r}. Choose one with --split: {some_of(splits)}.")
    lost = [
        it for it in source.notes if it.lost and (split is None or (it.split or "train") == split.lower())
    ]
    return [_NamedItems(part.items, lost=lost if part is chosen[-1] else ()) for part in chosen]


def _image_files(place: Location, inputs: Inputs) -> _NamedItems | None:
    """Return None where there is no image file, or where the place is a dataset."""
    listing = open_listing(place, SourceOptions(), inputs)
    if listing.tree.find("manifest.json"):
        return None
    files, is_image, unread = listing.tree.files, listing.is_image.copy(), []
    for at in np.flatnonzero(~is_image).tolist():  # Convert too judges a file by its content.
        head = files[at].head(_SIGNATURE_BYTES) if files[at].size else b""
        is_image[at] = bool(image_format(head))
        if not is_image[at] and b"\0" in head:  # Records and archives may hold images, which text cannot.
            unread.append(files[at].path)
    if not is_image.any():
        return None
    if unread:
        count = counted(len(unread), "file")
        warn(PredictWarning.FILES_NOT_PREDICTED, place=place, count=count, names=some_of(unread, 3))
    prefix = str(place).removesuffix(place.name) if listing.alone else f"{place}/"
    return _NamedItems(ListedImages(files.take(np.flatnonzero(is_image))), prefix)


def _read_images(listed: _NamedItems) -> Iterator[_InputImage]:
    """Yield each item's bytes, undecoded."""
    for rows in batched(range(len(listed.items)), _ITEMS_AT_ONCE):
        items = listed.items.take(np.array(rows))
        names, contents = [listed.prefix + name for name in items.names()], _contents(items)
        profile = _profile_of(names[0], contents) if isinstance(items, Payloads) else None
        for name, content in zip(names, contents, strict=True):
            if not isinstance(content, bytes):
                yield _InputImage(
                    name, error=f"cannot be read: {getattr(content, 'strerror', None) or content}"
                )
            elif isinstance(items, PixelRows):
                yield _InputImage(name, encode(np.frombuffer(content, np.uint8).reshape(items.shape), "png"))
            else:
                yield _from_record(name, content, profile) if profile else _InputImage(name, content)


def _contents(items: Items) -> Sequence[bytes | Exception]:
    try:
        return list(items.read())
    except DataError as error:  # One file that is forbidden or gone must cost only its own row.
        if not isinstance(cause := error.__cause__, OSError):
            raise
        if len(items) == 1:
            return [cause]
        return [content for at in range(len(items)) for content in _contents(items.take(np.array([at])))]


def _profile_of(name: str, contents: Sequence[bytes | Exception]) -> Profile:
    payloads = [content for content in contents if isinstance(content, bytes)]
    return Profile(Data(name, {}), "", None, infer_schema(payloads), payloads)


def _from_record(name: str, payload: bytes, profile: Profile) -> _InputImage:
    sample = Sample(payload, profile)
    image = _InputImage(sample.filename or name, example=payload)
    try:
        return image if sample.image is None else image._replace(file=sample.image_file())
    except DataError as error:
        return image._replace(error=str(error))
