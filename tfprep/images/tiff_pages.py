"""The pages of a TIFF. tifffile finds them, and decodes those that Pillow would refuse or cut down."""

import io
import logging
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, PREDICTOR

from tfprep.errors import import_extra
from tfprep.images.orientation import UPRIGHT, turn_upright, turned_size
from tfprep.images.other_formats import OtherFile, decoding
from tfprep.images.picture import CORRUPT, TOO_MANY_PIXELS, TRUNCATED, UNSUPPORTED, BadImageError, Numbers

_ORIENTATION = 274
_MOST_PAGE_BYTES = 1 << 32
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_BUILT_IN_CODECS = (COMPRESSION.NONE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PACKBITS)
_PILLOW_CODECS = (*_BUILT_IN_CODECS, COMPRESSION.LZW, COMPRESSION.LZMA, COMPRESSION.ZSTD)
_PILLOW_TYPES = {"<": (np.uint16, np.int16, np.uint32, np.int32, np.float32), ">": (np.uint16,)}

# Without a handler, Python would print tifffile's log of a damaged file, which is reported anyway.
tifffile.logger().addHandler(logging.NullHandler())


def read_pages(data: bytes) -> list["TiffPage"]:
    """Return the pages, without those marked as thumbnails, smaller levels of a pyramid, or masks."""
    with decoding("TIFF"):
        file = tifffile.TiffFile(io.BytesIO(data))
        all_pages: list[Any] = list(file.pages)
        pages = [page for page in all_pages if not (page.is_reduced or page.is_mask)]
        if not all_pages:
            raise BadImageError(TRUNCATED, "the TIFF ends before its first page")
        if not pages:
            pages = all_pages[:1]
        first = pages[0]
        # ImageJ writes a large stack with the header of only its first page.
        may_be_stack = len(all_pages) == 1 and (first.is_imagej or first.is_shaped or first.is_stk)
        if may_be_stack and file.series[0].size > first.size:
            return [TiffPage(data, first, file.series[0])]
        return [TiffPage(data, page, page) for page in pages]


class TiffPage:
    def __init__(self, data: bytes, header: Any, content: Any) -> None:
        self._data = data
        self._header = header
        self._content = content
        stored_size = int(header.imagelength), int(header.imagewidth)
        if min(stored_size) < 1:
            raise BadImageError(CORRUPT, "a page of the TIFF has no pixels")
        tagged = header.tags.valueof(_ORIENTATION)
        self.orientation = int(tagged) if tagged in range(2, 9) else UPRIGHT
        self.size = turned_size(stored_size, self.orientation)
        self.bits = int(np.max(header.bitspersample))
        self.is_grey = header.photometric in _GREY
        self.is_cmyk = header.photometric == PHOTOMETRIC.SEPARATED
        self.is_lossy = header.compression in (COMPRESSION.OJPEG, COMPRESSION.JPEG)
        self.is_stack = content is not header or header.imagedepth > 1
        self.declares_alpha = any(extra != EXTRASAMPLE.UNSPECIFIED for extra in header.extrasamples)
        self.holds_measurements = bool(header.is_shaped or header.is_geotiff or header.is_gdal)
        """Whether a library for arrays or maps wrote it. Those declare any fourth band alpha."""
        self._is_grey_or_rgb = self.is_grey or header.photometric == PHOTOMETRIC.RGB
        self.band_count = content.size // (stored_size[0] * stored_size[1]) if self._is_grey_or_rgb else 3
        self._is_for_pillow = self._suits_pillow()
        # Pillow applies these two tags itself, but only up to eight bits.
        pillow_applies_tags = self._is_for_pillow and self.bits <= 8
        self.is_negative = header.photometric == PHOTOMETRIC.MINISWHITE and not pillow_applies_tags
        self.is_premultiplied = EXTRASAMPLE.ASSOCALPHA in header.extrasamples and not pillow_applies_tags

    def numbers(self) -> Numbers:
        """Return the upright bands. Palettes, inks and other colour spaces become RGB."""
        header = self._header
        with decoding("TIFF"):
            ends = map(sum, zip(header.dataoffsets, header.databytecounts, strict=False))
            if max(ends) > len(self._data):
                raise BadImageError(TRUNCATED, "the TIFF ends before its pixels do")
            numbers = self._by_pillow() if self._is_for_pillow else self._by_tifffile()
        if numbers.shape[:2] != self.size or not numbers.size:
            raise BadImageError(CORRUPT, "the TIFF's tags contradict one another")
        return numbers

    def _suits_pillow(self) -> bool:
        """Pillow reads all colour spaces and the usual codecs, but not deep colour or extra bands."""
        header = self._header
        if not self._is_grey_or_rgb:
            return True
        if self.is_stack:
            return False
        is_shallow = header.dtype in (np.bool_, np.uint8) and self.bits in (1, 2, 4, 8)
        if self.band_count == 1 and not is_shallow:
            has_type = header.dtype in _PILLOW_TYPES[header.parent.byteorder]
            return has_type and header.compression in _PILLOW_CODECS and self._needs_codec()
        if self.is_grey and self.band_count > 1 and header.planarconfig == PLANARCONFIG.SEPARATE:
            return False
        colour_bands = 1 if self.is_grey else 3
        return is_shallow and self.band_count == colour_bands + self.declares_alpha

    def _needs_codec(self) -> bool:
        """Return whether tifffile cannot decode the page without imagecodecs."""
        header = self._header
        has_plain_values = self.bits in (8, 16, 32, 64) and header.predictor <= PREDICTOR.HORIZONTAL
        return not (has_plain_values and header.compression in _BUILT_IN_CODECS)

    def _by_pillow(self) -> Numbers:
        numbers = OtherFile(self._data, "TIFF", self._header.index).numbers()
        return numbers if numbers.dtype == np.uint8 else numbers.astype(self._header.dtype)

    def _by_tifffile(self) -> Numbers:
        if self._content.nbytes > _MOST_PAGE_BYTES:
            raise BadImageError(TOO_MANY_PIXELS, f"the TIFF's bands take {self._content.nbytes:,} bytes")
        if self._needs_codec():
            import_extra("imagecodecs", "tiff", "Reading the bands of a compressed TIFF")
        height, width, interleaved = self._header.shaped[2:]
        planes = self._content.asarray(maxworkers=1).reshape(-1, height, width, interleaved)
        numbers = np.moveaxis(planes, 0, 2).reshape(height, width, -1)
        if numbers.dtype.kind == "c":
            raise BadImageError(UNSUPPORTED, "the TIFF holds complex numbers; save their magnitudes")
        if self.bits < 8:
            numbers = (numbers * (255 / (2**self.bits - 1))).round().astype(np.uint8)
        return turn_upright(numbers, self.orientation)
