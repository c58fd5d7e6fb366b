"""From what a source gives, a file or pixels, to what a record stores.

The promise: TensorFlow decodes what is stored, with the recipe's channels, to the picture that a person sees.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tfprep.errors import DataError
from tfprep.images.colour import is_transparent
from tfprep.images.encode import StoredFormat, encode, tensorflow_reads
from tfprep.images.formats import open_image
from tfprep.images.geometry import Geometry, plan_geometry
from tfprep.images.orientation import UPRIGHT
from tfprep.images.picture import (
    BANDS_NOT_CHOSEN,
    BLANK,
    FROM_16_BITS,
    FROM_NUMBERS,
    ON_WHITE,
    TOO_LARGE_TO_STORE,
    TOO_MANY_PIXELS,
    BadImageError,
    ImageFile,
    Picture,
    Pixels,
)
from tfprep.images.png import PngPattern
from tfprep.images.png_chunks import read_header
from tfprep.images.recipe import DEFAULT_MAX_PIXELS, Bands, Recipe, Size
from tfprep.images.transform import apply_geometry
from tfprep.images.values import Extent, in_bytes, is_blank, why_blank
from tfprep.magic import JPEG_SIGNATURE, PNG_SIGNATURE

# A file of each format keeps its bytes under these encodings. `jpeg` is not one: it asks for `--quality`.
_KEPT_AS: dict[tuple[str, str], StoredFormat] = {
    ("jpeg", "auto"): "jpeg",
    ("jpeg", "keep-jpeg"): "jpeg",
    ("png", "auto"): "png",
    ("png", "png"): "png",
}


class Prepared(NamedTuple):
    data: bytes
    """The file to store, or row-major pixels if the format is `raw`."""
    format: StoredFormat
    height: int
    width: int
    channels: int
    """The recipe's: what to ask a decoder for. A file that keeps its bytes may hold fewer, or an alpha."""
    geometry: Geometry
    repairs: tuple[str, ...] = ()
    """Fixed phrases for what was wrong with the file. The recipe's own steps are not repairs."""
    orientation: int = UPRIGHT
    """The EXIF tag by which the source was turned upright."""


@dataclass(frozen=True)
class Rejected:
    reason: str
    """A fixed phrase that a summary can count by."""
    detail: str


def prepare_file(
    data: bytes, recipe: Recipe, *, raw: bool = False, max_pixels: int = DEFAULT_MAX_PIXELS
) -> Prepared | Rejected:
    """Judge a file by its content, and keep, repair or reject it. A bad file never raises."""
    try:
        image = open_image(data, recipe.bands)
    except BadImageError as error:
        return Rejected(error.reason, error.detail)
    return prepare_opened(image, data, recipe, raw=raw, max_pixels=max_pixels)


def prepare_opened(
    image: ImageFile, data: bytes, recipe: Recipe, *, raw: bool, max_pixels: int
) -> Prepared | Rejected:
    """Like `prepare_file`, for a file that is already open. Whatever `image` has decoded is reused."""
    try:
        _require_within(image.size, max_pixels)
        geometry = plan_geometry(recipe, image.size)
        _require_within(geometry.canvas, max(max_pixels, DEFAULT_MAX_PIXELS))
        if may_keep(image, recipe, raw=raw):
            kept_as = _KEPT_AS[image.format, recipe.encoding]
            _require_storable(kept_as, geometry.canvas, recipe.channels)
            if image.can_keep(recipe.channels):
                return Prepared(data, kept_as, *image.size, recipe.channels, geometry)
        picture = _as_8_bits(image.picture(), recipe)
        return _store(picture, recipe, raw)._replace(orientation=image.orientation)
    except BadImageError as error:
        return Rejected(error.reason, error.detail)


def _as_8_bits(picture: Picture, recipe: Recipe) -> Picture:
    """Return the picture in 8 bits. Raises `BadImageError` if that would lose a band or leave it blank."""
    if picture.unread:
        raise BadImageError(BANDS_NOT_CHOSEN, picture.unread)
    pixels = in_bytes(picture, recipe.value_range)
    if picture.is_deep and is_blank(picture.pixels, pixels):
        raise BadImageError(BLANK, why_blank(picture.pixels, recipe.value_range))
    return Picture(pixels, picture.lossless, picture.repairs)


def was_scaled(image: Prepared | Rejected) -> bool:
    """Return whether a value range decided what became of the image."""
    if isinstance(image, Rejected):
        return image.reason == BLANK
    return FROM_16_BITS in image.repairs or FROM_NUMBERS in image.repairs


def measure_file(data: bytes, bands: Bands | None, max_pixels: int) -> Extent | None:
    """Return the extent of a file's values. None if it has 8 bits, or will be rejected anyway."""
    if data.startswith(JPEG_SIGNATURE):
        return None
    try:
        if data.startswith(PNG_SIGNATURE) and read_header(data).depth < 16:
            return None
        image = open_image(data, bands)
        _require_within(image.size, max_pixels)
        picture = image.picture()
    except BadImageError:
        return None
    return Extent.of(picture.pixels) if picture.is_deep and not picture.unread else None


def may_keep(image: ImageFile, recipe: Recipe, *, raw: bool) -> bool:
    """Return whether the recipe leaves a sound file of this format and size as it is."""
    is_storable = not raw and (image.format, recipe.encoding) in _KEPT_AS
    return is_storable and plan_geometry(recipe, image.size).is_identity


class FilePreparer:
    """Like `prepare_file`, but faster for PNGs that differ from the first only in their pixels."""

    def __init__(self, recipe: Recipe, *, raw: bool, max_pixels: int) -> None:
        self._prepare = partial(prepare_file, recipe=recipe, raw=raw, max_pixels=max_pixels)
        self._first: Prepared | None = None
        """The first PNG that kept its bytes."""
        self._pattern: PngPattern | None = None

    def __call__(self, data: bytes) -> Prepared | Rejected:
        pattern = self._pattern
        if self._first and pattern and not pattern.may_be_transparent and pattern.matches(data):
            return Prepared(data, *self._first[1:])
        image = self._prepare(data)
        if not self._first and isinstance(image, Prepared) and image.format == "png" and image.data is data:
            self._first, self._pattern = image, PngPattern.of(data)
        return image


def prepare_pixels(pixels: Pixels, recipe: Recipe, *, raw: bool = False) -> Prepared:
    """Store an array of one to four channels, which counts as a lossless source."""
    repairs = (ON_WHITE,) if is_transparent(pixels) else ()
    try:
        return _store(Picture(pixels, True, repairs), recipe, raw)
    except BadImageError as error:
        raise DataError(f"An image is {error}.") from error


def _store(picture: Picture, recipe: Recipe, raw: bool) -> Prepared:
    format: StoredFormat
    if raw:
        format = "raw"
    elif recipe.encoding == "auto":
        format = "png" if picture.lossless else "jpeg"
    else:
        format = "png" if recipe.encoding == "png" else "jpeg"
    geometry = plan_geometry(recipe, (picture.pixels.shape[0], picture.pixels.shape[1]))
    _require_storable(format, geometry.canvas, recipe.channels)
    data = encode(apply_geometry(picture.pixels, recipe, geometry), format, recipe.quality)
    return Prepared(data, format, *geometry.canvas, recipe.channels, geometry, picture.repairs)


def _require_within(size: Size, max_pixels: int) -> None:
    if size[0] * size[1] > max_pixels:
        finding = f"{size[0]:,} x {size[1]:,} is more than {max_pixels:,} pixels"
        raise BadImageError(TOO_MANY_PIXELS, f"{finding}; raise --max-pixels to take it")


def _require_storable(format: StoredFormat, size: Size, channels: int) -> None:
    if not tensorflow_reads(format, size, channels):
        finding = f"it cannot read {size[0]:,} x {size[1]:,} pixels as {format}"
        raise BadImageError(TOO_LARGE_TO_STORE, f"{finding}; shrink it with --max-side or --size")
