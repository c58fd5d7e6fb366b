"""Reading TIFF: which of a file's pages and bands make the picture."""

import numpy as np

from tfprep.errors import counted
from tfprep.images.bands import alpha_bytes, bands_advice, is_constant, looks_like_alpha
from tfprep.images.orientation import UPRIGHT
from tfprep.images.picture import (
    FROM_CMYK,
    FROM_TIFF,
    NO_SUCH_BANDS,
    ON_WHITE,
    ROTATED,
    BadImageError,
    Numbers,
    Picture,
    Pixels,
    depth_repairs,
)
from tfprep.images.recipe import Bands
from tfprep.images.tiff_pages import TiffPage, read_pages

_HALF_OPAQUE = 128


class TiffImage:
    """`bands` are numbered across all pages. In a file of several colour pages, a band selects a page."""

    format = "tiff"

    def __init__(self, data: bytes, bands: Bands | None) -> None:
        self._pages = read_pages(data)
        self._is_colour_stack = len(self._pages) > 1 and not all(page.is_grey for page in self._pages)
        self._picture: Picture | None = None
        self._chosen: list[tuple[TiffPage, int]] = []
        if bands and self._is_colour_stack:
            if len(bands) > 1 or bands[0] >= len(self._pages):
                raise BadImageError(NO_SUCH_BANDS, self._advice())
            self._pages = [self._pages[bands[0]]]
            self._is_colour_stack = False
        elif bands:
            self._chosen = [self._find(band) for band in bands]
        self._first = self._chosen[0][0] if self._chosen else self._pages[0]
        self.size = self._first.size
        self.orientation = self._first.orientation

    def can_keep(self, channels: int) -> bool:
        return False

    def picture(self) -> Picture:
        if self._picture is None:
            self._picture = self._of_chosen_bands() if self._chosen else self._of_first_page()
        return self._picture

    def _find(self, band: int) -> tuple[TiffPage, int]:
        """Return a band's page, and its place there."""
        for page in self._pages:
            if band < page.band_count:
                return page, band
            band -= page.band_count
        raise BadImageError(NO_SUCH_BANDS, self._advice())

    def _advice(self) -> str:
        pages = len(self._pages)
        bands = sum(page.band_count for page in self._pages)
        if self._is_colour_stack:
            return f"the TIFF has {pages} pages; choose one of 0 to {pages - 1}, as in --bands 0"
        noun = "page" if bands == pages > 1 else "band"
        return f"the TIFF has {counted(bands, noun)}; {bands_advice(bands)}"

    def _of_chosen_bands(self) -> Picture:
        pages = dict(self._chosen)
        if len({(page.size, page.bits) for page in pages}) > 1:
            raise BadImageError(NO_SUCH_BANDS, "those pages of the TIFF differ in size or depth")
        decoded = {page: page.numbers() for page in pages}
        if any(band >= decoded[page].shape[2] for page, band in self._chosen):
            raise BadImageError(NO_SUCH_BANDS, "the TIFF holds fewer bands than it states")
        return self._as_picture(np.dstack([decoded[page][..., band] for page, band in self._chosen]))

    def _of_first_page(self) -> Picture:
        """Return the first page's grey or RGB, and note any other pages or bands that may matter."""
        page = self._first
        alpha = None
        numbers = page.numbers()
        count = 1 if numbers.shape[2] < 3 else 3
        colours, others = numbers[..., :count], numbers[..., count:]
        has_more = len(self._pages) > 1 or page.is_stack or others.shape[2] > 1
        if others.size and not has_more:
            if self._is_alpha(others):
                alpha = alpha_bytes(others)
            else:
                has_more = not is_constant([others])
        if alpha is not None and page.is_premultiplied:
            colours = _unpremultiplied(colours, alpha, page.bits)
        return self._as_picture(colours, alpha)._replace(unread=self._advice() if has_more else "")

    def _is_alpha(self, band: Numbers) -> bool:
        page = self._first
        if page.declares_alpha and band.dtype == np.uint8 and not page.holds_measurements:
            return bool(band.max() >= _HALF_OPAQUE) or is_constant([band])
        return (page.declares_alpha or page.band_count == 4) and looks_like_alpha([band])

    def _as_picture(self, numbers: Numbers, alpha: Pixels | None = None) -> Picture:
        page = self._first
        if alpha is not None and alpha.min() == 255:
            alpha = None
        repairs = [FROM_TIFF, *depth_repairs(numbers)]
        if page.is_cmyk:
            repairs.append(FROM_CMYK)
        if alpha is not None:
            repairs.append(ON_WHITE)
        if page.orientation != UPRIGHT:
            repairs.append(ROTATED)
        white = 2**page.bits - 1 if numbers.dtype == np.uint16 else None
        return Picture(numbers, not page.is_lossy, tuple(repairs), alpha, white, page.is_negative)


def _unpremultiplied(colours: Numbers, alpha: Pixels, bits: int) -> Numbers:
    divided = colours * (255 / np.maximum(alpha, 1))
    if colours.dtype.kind == "u":
        divided = divided.clip(0, 2**bits - 1)
    plain: Numbers = divided.astype(colours.dtype)
    return plain
