"""Fingerprints of image files, at little more than the cost of preparing them.

A thumbnail follows from the file alone, so that every recipe finds the same copies.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tfprep.images.fingerprints import Fingerprints, PictureThumbnail, fingerprints, fingerprints_of_block
from tfprep.images.formats import open_image
from tfprep.images.jpeg import JpegFile
from tfprep.images.orientation import UPRIGHT
from tfprep.images.picture import BadImageError, ImageFile
from tfprep.images.png import PngFile, PngPattern
from tfprep.images.png_block import decode_block
from tfprep.images.prepare import Prepared, Rejected, may_keep, prepare_opened
from tfprep.images.recipe import Recipe
from tfprep.images.values import stretched


class FingerprintedFiles(NamedTuple):
    fingerprints: Fingerprints
    prepared: Sequence[Prepared | Rejected | None]
    """Each prepared file, if making its thumbnail did most of that work, and otherwise None."""


def fingerprint_files(
    files: Sequence[bytes], recipe: Recipe | None, *, raw: bool, max_pixels: int
) -> FingerprintedFiles:
    """Fingerprint the files and, given a recipe, prepare some. A bad file just gets no fingerprint."""
    block = decode_block(files) if _is_plain_png(files[0], max_pixels) else None
    if block is not None:
        return FingerprintedFiles(fingerprints_of_block(block), [None] * len(files))
    thumbnails: list[PictureThumbnail | None] = [None] * len(files)
    prepared: list[Prepared | Rejected | None] = [None] * len(files)
    for row, data in enumerate(files):
        try:
            image = open_image(data)
            if image.size[0] * image.size[1] > max_pixels:
                continue
            thumbnails[row] = _thumbnail(image)
        except BadImageError:
            continue
        if recipe is None or recipe.bands:
            continue
        # A JPEG's thumbnail proves it sound, but is of no use in resizing it.
        if not isinstance(image, JpegFile) or may_keep(image, recipe, raw=raw):
            prepared[row] = prepare_opened(image, data, recipe, raw=raw, max_pixels=max_pixels)
    return FingerprintedFiles(fingerprints(thumbnails), prepared)


def _thumbnail(image: ImageFile) -> PictureThumbnail:
    reduced = image.reduced() if isinstance(image, JpegFile) else None
    return PictureThumbnail.of(stretched(image.picture()) if reduced is None else reduced, image.size)


def _is_plain_png(data: bytes, max_pixels: int) -> bool:
    """Return whether the stored pixels of a PNG, and of all like it, are the picture that a person sees."""
    try:
        image = open_image(data)
    except BadImageError:
        return False
    if not isinstance(image, PngFile) or image.size[0] * image.size[1] > max_pixels:
        return False
    pattern = PngPattern.of(data)
    return pattern is not None and not pattern.may_be_transparent and image.orientation == UPRIGHT
