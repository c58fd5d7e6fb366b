"""The images that `predict` is given: files, folders, archives, records or arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfprep.dataset.profile import Profile
from tfprep.dataset.report import Note
from tfprep.dataset.resolve import Data
from tfprep.dataset.sample import Sample
from tfprep.diagnostics import collecting, warn
from tfprep.diagnostics.reports import PredictWarning
from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.images.encode import encode
from tfprep.images.recipe import Recipe
from tfprep.iterables import batched
from tfprep.magic import image_format
from tfprep.parser.infer import infer_schema
from tfprep.sources.array_pixels import with_array_pixels
from tfprep.sources.items import ListedImages
from tfprep.sources.model import Items, Payloads, PixelRows
from tfprep.sources.opening.inputs import Inputs, is_pattern
from tfprep.sources.opening.listing import open_listing
from tfprep.sources.options import SourceOptions
from tfprep.sources.read import read_source
from tfprep.storage.location import Location

_ITEMS_AT_ONCE = 64
_SIGNATURE_BYTES = 512


class InputImage(NamedTuple):
    name: str
    file: bytes = b""
    """Empty for a record without an image."""
    example: bytes | None = None
    """The Example, if the image came from a record."""
    error: str | None = None


@dataclass(frozen=True)
class NamedItems:
    items: Items
    prefix: str = ""
    """What goes before each item's name, to make it a path as the user would type it."""
    lost: Sequence[Note] = ()
    """Items that the source lists but cannot give, such as damaged records."""


def list_images(place: Location, split: str | None, inputs: Inputs, recipe: Recipe) -> list[NamedItems]:
    """List the image files in a file, folder or archive. Where there is none, read it as convert would."""
    is_glob = is_pattern(place) and not place.exists()
    if split is None and is_glob:
        matches = place.glob()
        if matches:
            return [listed for match in matches for listed in list_images(match, None, inputs, recipe)]
    elif split is None:
        images = _image_files(place, inputs)
        if images:
            return [images]
    return _read_as_source(place, split, inputs, recipe)


def _read_as_source(place: Location, split: str | None, inputs: Inputs, recipe: Recipe) -> list[NamedItems]:
    with collecting():  # The source's warnings are about its labels, which are not used.
        source = read_source([(None, place)], SourceOptions(wants_masks=False, checks_left_out=False), inputs)
    source = with_array_pixels(source, recipe.bands, recipe.value_range, is_stated=False).source
    parts = source.parts

    def is_chosen(name: str | None) -> bool:
        return split is None or (name or "train") == split.lower()

    chosen = [part for part in parts if is_chosen(part.split)]
    if not chosen:
        splits = dict.fromkeys(part.split or "train" for part in parts)
        raise UsageError(f"{place} has no split {split!r}. Choose one with --split: {some_of(splits)}.")
    lost = [note for note in source.notes if note.lost and is_chosen(note.split)]
    listed = [NamedItems(part.items) for part in chosen[:-1]]
    return [*listed, NamedItems(chosen[-1].items, lost=lost)]


def _image_files(place: Location, inputs: Inputs) -> NamedItems | None:
    """List the image files. Return None if there are none, or if the place is a dataset."""
    listing = open_listing(place, SourceOptions(), inputs)
    if listing.tree.find("manifest.json"):
        return None
    files = listing.tree.files
    is_image = listing.is_image.copy()
    unread = []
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
    prefix = str(place).removesuffix(place.name) if listing.is_single_file else f"{place}/"
    return NamedItems(ListedImages(files.take(np.flatnonzero(is_image))), prefix)


def read_images(listed: NamedItems) -> Iterator[InputImage]:
    """Yield each item's bytes, undecoded."""
    for rows in batched(range(len(listed.items)), _ITEMS_AT_ONCE):
        items = listed.items.take(np.array(rows))
        names = [listed.prefix + name for name in items.names()]
        contents = _contents(items)
        profile = _profile_of(names[0], contents) if isinstance(items, Payloads) else None
        for name, content in zip(names, contents, strict=True):
            if not isinstance(content, bytes):
                reason = getattr(content, "strerror", None) or content
                yield InputImage(name, error=f"cannot be read: {reason}")
            elif isinstance(items, PixelRows):
                yield InputImage(name, encode(np.frombuffer(content, np.uint8).reshape(items.shape), "png"))
            elif profile:
                yield _from_record(name, content, profile)
            else:
                yield InputImage(name, content)


def _contents(items: Items) -> Sequence[bytes | Exception]:
    """Return each item's bytes, or the error that reading it gave."""
    try:
        return list(items.read())
    except DataError as error:  # One file that is forbidden or gone must cost only its own row.
        cause = error.__cause__
        if not isinstance(cause, OSError):
            raise
        if len(items) == 1:
            return [cause]
        contents: list[bytes | Exception] = []
        for row in range(len(items)):
            contents += _contents(items.take(np.array([row])))
        return contents


def _profile_of(name: str, contents: Sequence[bytes | Exception]) -> Profile:
    payloads = [content for content in contents if isinstance(content, bytes)]
    return Profile(Data(name, {}), "", None, infer_schema(payloads), payloads)


def _from_record(name: str, payload: bytes, profile: Profile) -> InputImage:
    sample = Sample(payload, profile)
    image = InputImage(sample.filename or name, example=payload)
    try:
        return image if sample.image is None else image._replace(file=sample.image_file())
    except DataError as error:
        return image._replace(error=str(error))
