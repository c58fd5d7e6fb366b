"""Sends a batch of images to an export, so that a bad one fails alone."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby

import numpy as np

from tfprep.images.prepare import Rejected, prepare_file
from tfprep.images.recipe import Recipe
from tfprep.models.card import Card
from tfprep.models.exports import Answer, Session, answers_of, filled
from tfprep.models.signature import (
    EXAMPLES,
    IMAGE_BYTES,
    PREDICT_BYTES,
    PREDICT_EXAMPLES,
    RunError,
    unbatched_outputs,
)
from tfprep.reports.predict.inputs import InputImage


class Answerer:
    """Gets an export's answers, for files and for records."""

    def __init__(self, session: Session, card: Card, decoding: Recipe, threads: ThreadPoolExecutor) -> None:
        self._session = session
        self._card = card
        self._decoding = decoding
        self._threads = threads

    def answer(self, batch: Iterable[InputImage]) -> Iterator[tuple[InputImage, Answer | None]]:
        """Yield each image in order, with its answer, or with None and its `error` set."""
        prepared = self._threads.map(self._prepare, batch)
        for _, alike in groupby(prepared, self._is_sent_as_example):
            yield from self._answer_alike(list(alike))

    def _prepare(self, image: InputImage) -> InputImage:
        """Check a file by convert's rules. Anything but a plain JPEG or PNG becomes a PNG of its pixels."""
        if image.error:
            return image
        if image.example and not image.file:
            return image if self._card.features else image._replace(error="the record holds no image")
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
        # A record that the recipe has cropped already would be cropped again if it were sent as a file.
        return bool(image.example and (self._card.features or self._card.cropped_records))

    def _answer_alike(self, batch: list[InputImage]) -> Iterator[tuple[InputImage, Answer | None]]:
        """Answer images that are all sent as files, or all as Examples, in one request."""
        usable = [image for image in batch if not image.error]
        try:
            answers = iter(self._run(usable))
        except RunError as error:  # One image fails its whole request, so each is tried alone.
            for image in batch:
                if len(usable) > 1:
                    yield from self._answer_alike([image])
                else:
                    yield image._replace(error=image.error or str(error)), None
            return
        for image in batch:
            answer = None if image.error else next(answers)
            if answer and self._card.task == "classify" and np.isnan(answer.outputs["scores"]).any():
                yield image._replace(error="the model answers with NaN, so no class is likeliest"), None
            else:
                yield image, answer

    def _run(self, images: Sequence[InputImage]) -> list[Answer]:
        if not images:
            return []
        as_examples = self._is_sent_as_example(images[0])
        name, key = (PREDICT_EXAMPLES, EXAMPLES) if as_examples else (PREDICT_BYTES, IMAGE_BYTES)
        signature = self._session.signatures[name]
        values = [image.example if as_examples else image.file for image in filled(images, signature)]
        outputs = self._session.run(name, {key: np.array(values, object)})
        return answers_of(outputs, self._card, len(images), unbatched_outputs(signature))
