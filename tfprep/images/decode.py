"""Reading the images stored in records, as TensorFlow's accurate decoder reads them."""

from typing import NamedTuple

import numpy as np
import simplejpeg

from tfprep.errors import DataError
from tfprep.images.colour import with_channels
from tfprep.images.encode import tensorflow_reads
from tfprep.images.formats import open_image
from tfprep.images.jpeg import JpegFile
from tfprep.images.picture import TOO_LARGE_TO_STORE, BadImageError, Numbers, Pixels
from tfprep.images.png import PngFile
from tfprep.images.recipe import Size
from tfprep.images.values import in_bytes


class ImageInfo(NamedTuple):
    format: str
    """`jpeg`, `png`, `gif`, `bmp`, `webp` and so on."""
    height: int
    width: int


def probe(data: bytes) -> ImageInfo | None:
    """Return a file's format and the size that `decode` would give, or None if it has no image header."""
    try:
        image = open_image(data)
    except BadImageError:
        return None
    size = image.stored_size if isinstance(image, JpegFile | PngFile) else image.size
    return ImageInfo(image.format, *size)


def decode(data: bytes, channels: int | None = None) -> Pixels:
    """Return pixels with `channels` channels: by default one for a grey file and three for any other.

    Like TensorFlow, this ignores the EXIF orientation and the alpha of JPEG and PNG. The codecs run without
    the GIL, and the result may be read-only. Raises `DataError`; the caller adds which record it was.
    """
    try:
        image = open_image(data)
        components = image.components if isinstance(image, JpegFile) else 3
        if not tensorflow_reads(image.format, image.size, components):
            raise BadImageError(TOO_LARGE_TO_STORE, "{:,} x {:,} pixels".format(*image.size))
        if isinstance(image, JpegFile):
            pixels = image.stored_pixels(channels)
        elif isinstance(image, PngFile):
            pixels = image.stored_pixels()
        else:
            pixels = in_bytes(image.picture())
    except BadImageError as error:
        raise DataError(f"the image does not decode ({error})") from error
    return with_channels(pixels, channels or pixels.shape[2])


def decode_into(data: bytes | memoryview, pixels: Pixels) -> bool:
    """Do `pixels[:] = decode(data, channels)` without a copy, for a sound JPEG of exactly that size.

    `pixels` must be contiguous. Return False for any other file, after which `pixels` may hold anything.
    """
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if (height, width) != pixels.shape[:2] or colours not in ("Gray", "RGB", "YCbCr"):
            return False
        simplejpeg.decode_jpeg(data, "GRAY" if pixels.shape[2] == 1 else "RGB", buffer=pixels)
    except (ValueError, KeyError):
        return False
    return True


def raw_pixels(data: bytes, size: Size, channels: int | None = None, kind: str = "uint8") -> Numbers:
    """View little-endian values, row by row, as an image. Its channels by default follow from their count."""
    dtype = np.dtype(kind).newbyteorder("<")
    band_bytes = size[0] * size[1] * dtype.itemsize
    stored_channels, rest = divmod(len(data), band_bytes) if min(size) > 0 else (0, 0)
    allowed = (channels,) if channels else (1, 2, 3, 4)
    if rest or stored_channels not in allowed:
        shape = "x".join(map(str, (*size, channels) if channels else size))
        raise DataError(f"its {len(data):,} bytes of pixels are not a {kind} image of {shape}")
    return np.ndarray((*size, stored_channels), dtype, data)
