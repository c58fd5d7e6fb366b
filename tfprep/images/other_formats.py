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
from numpy.typing import NDArray
from PIL import Image

from tfprep.errors import import_extra
from tfprep.images.colour import is_transparent, on_white
from tfprep.images.orientation import UPRIGHT, read_orientation, turn_upright, upright_size
from tfprep.images.picture import (
    CORRUPT,
    FIRST_FRAME,
    FROM_16_BITS,
    FROM_CMYK,
    FROM_NUMBERS,
    ON_WHITE,
    ROTATED,
    TOO_MANY_PIXELS,
    TRUNCATED,
    UNSUPPORTED,
    BadImageError,
    Picture,
    Pixels,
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
_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _ORIENTATION, _SAMPLE_FORMAT = 256, 257, 258, 262, 274, 339
_CODESTREAM = b"\xff\x4f\xff\x51"
_SAYS_TRUNCATED = re.compile("truncat|not enough|insufficient|end of file|unexpected end", re.IGNORECASE)
# Lossless AVIF and HEIF store RGB itself, which their colour box tells by a matrix of zero.
_IDENTITY_MATRIX = re.compile(rb"colrnclx....\0\0", re.DOTALL)


class OtherFile:
    def __init__(self, data: bytes, name: str) -> None:
        self.format = name.lower()
        self._name = name
        self._data = data
        self._picture: Picture | None = None
        if name == "WebP" and (whole := 8 + int.from_bytes(data[4:8], "little")) > len(data):
            raise BadImageError(TRUNCATED, f"the WebP has {len(data):,} of its {whole:,} bytes")
        reader = _reader(name)
        with self._decoding():
            self._image: Any = reader(io.BytesIO(data))
            self._tags = dict(self._image.tag_v2) if name == "TIFF" else {}
        # TIFF and HEIF are turned by their readers.
        exif = self._image.info.get("exif") if name in ("AVIF", "WebP") else None
        self._orientation = read_orientation(exif or b"")
        tagged = self._tags.get(_ORIENTATION, 0)
        self.orientation: int = tagged if tagged in range(2, 9) else self._orientation
        self.size = upright_size((self._image.height, self._image.width), self._orientation)

    def can_keep(self, channels: int) -> bool:
        return False

    def picture(self) -> Picture:
        if self._picture is None:
            self._picture = self._decoded_picture()
        return self._picture

    def _decoded_picture(self) -> Picture:
        with self._decoding():
            samples = self._load()
        if self._name == "JPEG 2000" and samples.dtype == np.uint8 and self._bits() > 8:
            samples = self._with_whites(samples)
        mode = self._image.mode
        bits = self._bits()
        pixels = samples if samples.dtype == np.uint8 else self._scaled(samples, bits)
        found = {
            f"converted from {self._name}": True,
            FIRST_FRAME: self._has_more_frames(),
            FROM_CMYK: mode == "CMYK",
            FROM_16_BITS: bits == 16,
            FROM_NUMBERS: samples.dtype != np.uint8 and bits != 16,
            ON_WHITE: is_transparent(pixels),
            ROTATED: self.orientation != UPRIGHT,
        }
        repairs = tuple(repair for repair in found if found[repair])
        return Picture(turn_upright(on_white(pixels), self._orientation), self._is_lossless(), repairs)

    def _load(self) -> NDArray[Any]:
        """Height x width x channels: one channel of wide numbers, or bytes of grey or RGB and any alpha."""
        image = self._image
        if self._tags and image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf):
            # The TIFF reader applies Pillow's limit as it allocates, unless it is given the memory.
            image.im = Image.new(image.mode, (self._tags[_WIDTH], self._tags[_HEIGHT])).im
        image.load_read = partial(_read_on, weakref.proxy(image))  # No cycle: pixels are freed at once.
        image.load()
        if not image.mode.startswith(("I", "F")):
            is_grey = image.mode in ("1", "L", "LA", "La")
            mode = ("L" if is_grey else "RGB") + ("A" if image.has_transparency_data else "")
            image = image if image.mode == mode else image.convert(mode)
        return np.atleast_3d(np.asarray(image))

    def _with_whites(self, samples: Pixels) -> Pixels:
        """Restore the brightest samples of a deep JPEG 2000, which Pillow rounds up to 256 and so to 0.

        Declared one bit deeper, a lossless file decodes to the middle half of the range, where none wraps.
        """
        if samples.all():
            return samples
        data = bytearray(self._data)
        for place in _depth_places(self._data):
            data[place] += 1
        deeper = OtherFile(bytes(data), self._name)
        with self._decoding():
            halved = deeper._load()
        if self._image.mode == "CMYK" or halved.min() < 32:
            found = f"lossy or CMYK JPEG 2000 of {self._bits()} bits, whose white cannot be told from black"
            raise BadImageError(UNSUPPORTED, f"{found}; save it as PNG or TIFF")
        return np.where((samples == 0) & (halved > 127), np.uint8(255), samples)

    def _bits(self) -> int:
        if self._name == "JPEG 2000" and not self._image.mode.startswith("I"):
            return max(((self._data[place] & 0x7F) + 1 for place in _depth_places(self._data)), default=8)
        if self._tags:
            return int(self._tags.get(_BITS, (1,))[0])
        return 16 if self._image.mode.startswith("I") else 32 if self._image.mode == "F" else 8

    def _scaled(self, samples: NDArray[Any], bits: int) -> Pixels:
        is_unsigned = samples.dtype.kind != "f" and self._tags.get(_SAMPLE_FORMAT, (1,))[0] == 1
        if is_unsigned and bits <= 16:
            pixels: Pixels = (samples >> (bits - 8)).astype(np.uint8)
        else:
            pixels = _fitted(samples.view(np.uint32) if is_unsigned else samples)
        white_is_zero = self._tags.get(_PHOTOMETRIC) == 0  # Pillow minds this only up to eight bits.
        return ~pixels if white_is_zero else pixels

    def _has_more_frames(self) -> bool:
        if self._name == "PSD":  # Its frames are layers, and the picture is all of them.
            return False
        try:
            with self._decoding():
                return bool(getattr(self._image, "is_animated", False))
        except BadImageError:  # The first frame is whole, and something else follows it.
            return True

    def _is_lossless(self) -> bool:
        if self._name == "WebP":
            return _webp_codec(self._data) == b"VP8L"
        if self._name in ("AVIF", "HEIF"):
            return _IDENTITY_MATRIX.search(self._data, 0, 1 << 16) is not None
        return self._image.info.get("compression") not in ("jpeg", "tiff_jpeg")

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """Around the calls into a reader, and no others: a damaged file makes them raise nearly anything."""
        try:
            yield
        except MemoryError:
            raise
        except Image.DecompressionBombError as error:
            raise BadImageError(TOO_MANY_PIXELS, f"the {self._name} reader says: {error}") from error
        except Exception as error:
            reason = TRUNCATED if _SAYS_TRUNCATED.search(str(error)) else CORRUPT
            raise BadImageError(reason, f"the {self._name} reader says: {str(error).strip()}") from error


def _reader(name: str) -> Any:
    if name == "TIFF":
        _silence_libtiff()
    if name != "HEIF":
        return getattr(import_module(f"PIL.{_PLUGINS[name]}ImagePlugin"), f"{_PLUGINS[name]}ImageFile")
    return import_extra("pillow_heif", "heif", "Reading a HEIF image").HeifImageFile


@cache
def _silence_libtiff() -> None:
    """Pillow turns off its libtiff's warnings, but lets it print each error, which Pillow raises as well."""
    with suppress(OSError, AttributeError):  # A build may hide the library's functions.
        ctypes.CDLL(import_module("PIL._imaging").__file__).TIFFSetErrorHandler(None)


def _read_on(image: Any, size: int) -> bytes:
    """Feeds a decoder. Pillow's own reading accepts half a file once the host has told it to."""
    if data := image.fp.read(size):
        return bytes(data)
    raise OSError("the file is truncated")


def _fitted(samples: NDArray[Any]) -> Pixels:
    """Numbers with no stated range: white is 1, 255 or 65535 if that holds them all, else the largest."""
    finite = samples[np.isfinite(samples)]
    low, high = (min(float(finite.min()), 0), float(finite.max())) if finite.size else (0, 1)
    if low == 0:
        high = next((white for white in (1, 255, 65535) if high <= white), high)
    values = np.nan_to_num(samples.astype(np.float64), copy=False, nan=low, neginf=low, posinf=high)
    pixels: Pixels = np.rint((values - low) * (255 / (high - low or 1))).astype(np.uint8)
    return pixels


def _depth_places(data: bytes) -> range:
    """Return the offset of each channel's depth in a JPEG 2000, where the SIZ segment gives three bytes."""
    start = data.find(_CODESTREAM, 0 if data.startswith(_CODESTREAM) else data.find(b"jp2c")) + 42
    return range(start, min(start + 3 * int.from_bytes(data[start - 2 : start]), len(data)), 3)


def _webp_codec(data: bytes) -> bytes:
    """The name of the chunk that holds the first frame."""
    start = 12
    while (name := data[start : start + 4]) not in (b"VP8 ", b"VP8L", b""):
        size = int.from_bytes(data[start + 4 : start + 8], "little")
        start += 8 + (16 if name == b"ANMF" else size + size % 2)  # A frame holds chunks after its header.
    return name
