"""Reading the formats that are always converted, through Pillow and pillow-heif.

Each format's reader is called by name, never through `Image.open`. So no file can reach a plugin that runs
another program, and the pixel limit is tfprep's, with Pillow's process-wide one left as the host set it.
"""

import ctypes
import io
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from PIL import Image

from tfprep.errors import MissingExtraError, import_extra
from tfprep.images.colour import is_transparent, on_white
from tfprep.images.orientation import UPRIGHT, read_orientation, turn_upright, turned_size
from tfprep.images.picture import (
    CORRUPT,
    FIRST_FRAME,
    FROM_CMYK,
    ON_WHITE,
    ROTATED,
    TOO_MANY_PIXELS,
    TRUNCATED,
    BadImageError,
    Numbers,
    Picture,
    depth_repairs,
)

_PLUGINS = {
    "AVIF": "Avif",
    "BMP": "Bmp",
    "GIF": "Gif",
    "JPEG 2000": "Jpeg2K",
    "Netpbm": "Ppm",
    "PSD": "Psd",
    "TIFF": "Tiff",
    "WebP": "WebP",
}
_WIDTH, _HEIGHT = 256, 257
_SAYS_TRUNCATED = re.compile("truncat|not enough|insufficient|end of file|unexpected end", re.IGNORECASE)
# Lossless AVIF and HEIF store RGB itself, which their colour box tells by a matrix of zero.
_IDENTITY_MATRIX = re.compile(rb"colrnclx....\0\0", re.DOTALL)


class OtherFile:
    def __init__(self, data: bytes, name: str, page: int = 0) -> None:
        self.format = name.lower()
        self._name = name
        self._data = data
        self._picture: Picture | None = None
        if name == "WebP":
            whole = 8 + int.from_bytes(data[4:8], "little")
            if whole > len(data):
                raise BadImageError(TRUNCATED, f"the WebP has {len(data):,} of its {whole:,} bytes")
        reader = _reader(name)
        with decoding(name):
            self._image: Any = reader(io.BytesIO(data))
            if page:
                self._image.seek(page)
        # TIFF and HEIF are turned by their readers.
        exif = self._image.info.get("exif") if name in ("AVIF", "WebP") else None
        self.orientation = read_orientation(exif or b"")
        self.size = turned_size((self._image.height, self._image.width), self.orientation)

    def can_keep(self, channels: int) -> bool:
        return False

    def picture(self) -> Picture:
        if self._picture is None:
            self._picture = self._decoded_picture()
        return self._picture

    def _decoded_picture(self) -> Picture:
        numbers = self.numbers()
        repairs = [f"converted from {self._name}", *depth_repairs(numbers)]
        if self._has_more_frames():
            repairs.append(FIRST_FRAME)
        if self._image.mode == "CMYK":
            repairs.append(FROM_CMYK)
        if is_transparent(numbers):
            repairs.append(ON_WHITE)
        if self.orientation != UPRIGHT:
            repairs.append(ROTATED)
        upright = turn_upright(on_white(numbers), self.orientation)
        return Picture(upright, self._is_lossless(), tuple(repairs))

    def numbers(self) -> Numbers:
        """Return [H, W, C]: one channel of more than 8 bits, or 8-bit grey or RGB with any alpha."""
        with decoding(self._name):
            return self._load()

    def _load(self) -> Numbers:
        image = self._image
        if self._name == "TIFF" and image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf):
            # The TIFF reader applies Pillow's limit as it allocates, unless it is given the memory.
            image.im = Image.new(image.mode, (image.tag_v2[_WIDTH], image.tag_v2[_HEIGHT])).im
        image.load_read = partial(_read_or_raise, weakref.proxy(image))  # No cycle: pixels are freed at once.
        image.load()
        if not image.mode.startswith(("I", "F")):
            is_grey = image.mode in ("1", "L", "LA", "La")
            mode = "L" if is_grey else "RGB"
            if image.has_transparency_data:
                mode += "A"
            if image.mode != mode:
                image = image.convert(mode)
        return np.atleast_3d(np.asarray(image))

    def _has_more_frames(self) -> bool:
        if self._name == "PSD":  # Its frames are layers, and the picture is all of them.
            return False
        try:
            with decoding(self._name):
                return bool(getattr(self._image, "is_animated", False))
        except BadImageError:  # The first frame is whole, and something else follows it.
            return True

    def _is_lossless(self) -> bool:
        if self._name == "WebP":
            return _webp_codec(self._data) == b"VP8L"
        if self._name in ("AVIF", "HEIF"):
            return _IDENTITY_MATRIX.search(self._data, 0, 1 << 16) is not None
        return True


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turn a format reader's exceptions into `BadImageError`. On a damaged file it may raise anything."""
    try:
        yield
    except (MemoryError, BadImageError, MissingExtraError):
        raise
    except Image.DecompressionBombError as error:
        raise BadImageError(TOO_MANY_PIXELS, f"the {name} reader says: {error}") from error
    except Exception as error:
        reason = TRUNCATED if _SAYS_TRUNCATED.search(str(error)) else CORRUPT
        raise BadImageError(reason, f"the {name} reader says: {str(error).strip()}") from error


def _reader(name: str) -> Any:
    if name == "TIFF":
        _silence_libtiff()
    if name == "HEIF":
        return import_extra("pillow_heif", "heif", "Reading a HEIF image").HeifImageFile
    plugin = _PLUGINS[name]
    return getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")


@cache
def _silence_libtiff() -> None:
    """Stop libtiff printing errors. Pillow turns off only its warnings, and raises each error anyway."""
    with suppress(OSError, AttributeError):  # A build may hide the library's functions.
        ctypes.CDLL(import_module("PIL._imaging").__file__).TIFFSetErrorHandler(None)


def _read_or_raise(image: Any, size: int) -> bytes:
    """Read for a decoder. Pillow's own read accepts a truncated file if the host program has allowed that."""
    data = image.fp.read(size)
    if not data:
        raise OSError("the file is truncated")
    return bytes(data)


def _webp_codec(data: bytes) -> bytes:
    """Return the name of the chunk that holds the first frame."""
    start = 12
    while (name := data[start : start + 4]) not in (b"VP8 ", b"VP8L", b""):
        size = int.from_bytes(data[start + 4 : start + 8], "little")
        start += 8 + (16 if name == b"ANMF" else size + size % 2)  # A frame holds chunks after its header.
    return name
