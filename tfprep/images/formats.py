"""Opening an image by its content, or saying what the file is instead."""

import re

from tfprep.images.jpeg import JpegFile
from tfprep.images.picture import (
    CORRUPT,
    EMPTY,
    NOT_AN_IMAGE,
    UNSUPPORTED,
    ZERO_FILLED,
    BadImageError,
    ImageFile,
)
from tfprep.images.png import PngFile
from tfprep.images.recipe import Bands
from tfprep.magic import LFS_POINTER, WEB_PAGE, image_format

_UNSUPPORTED = {
    "DICOM": rb".{128}DICM",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "OpenEXR": rb"v/1\x01",
    "PDF": rb"%PDF",
    "PostScript": rb"%!PS|\xc5\xd0\xd3\xc6",
    "SVG": rb"(?!.*<html)\s*(<[?!].*)?<svg",
    "Windows icon": rb"\0\0\x01\0[^\0]\0",
}
_MISTAKEN = {
    "a web page, as a failed download leaves": WEB_PAGE,
    "a Git LFS pointer; run git lfs pull": LFS_POINTER,
}


def open_image(data: bytes, bands: Bands | None = None) -> ImageFile:
    """Read a file's header, and none of its pixels. `bands` are for a TIFF. Raises `BadImageError`."""
    name = image_format(data)
    if name == "JPEG":
        return JpegFile(data)
    if name == "PNG":
        return PngFile(data)
    if name == "TIFF":
        from tfprep.images.tiff import TiffImage

        return TiffImage(data, bands)
    if name in ("JPEG 2000", "Netpbm"):
        from tfprep.images.deep_formats import Jpeg2000File, NetpbmFile

        return NetpbmFile(data) if name == "Netpbm" else Jpeg2000File(data)
    if name:
        from tfprep.images.other_formats import OtherFile

        return OtherFile(data, name)
    raise _not_an_image_error(data)


def _not_an_image_error(data: bytes) -> BadImageError:
    if not data:
        return BadImageError(EMPTY, "the file has no bytes")
    if data.count(0) == len(data):
        return BadImageError(ZERO_FILLED, f"all {len(data):,} bytes are zero")
    if data[1:4] == b"PNG" or data[12:16] == b"IHDR":
        return BadImageError(CORRUPT, "the PNG signature is damaged, as by a transfer in text mode")
    name = _recognise(data, _UNSUPPORTED)
    if name:
        return BadImageError(UNSUPPORTED, f"{name}; save it as PNG or JPEG")
    return BadImageError(NOT_AN_IMAGE, _recognise(data, _MISTAKEN) or f"the file starts with {data[:12]!r}")


def _recognise(data: bytes, patterns: dict[str, bytes]) -> str | None:
    start = data[:512]
    for name, pattern in patterns.items():
        if re.match(pattern, start, re.DOTALL):
            return name
    return None
