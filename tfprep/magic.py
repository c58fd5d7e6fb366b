"""The one table of image signatures: what a file is by its first bytes, whatever its name says."""

import re

JPEG_SIGNATURE = b"\xff\xd8\xff"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_SIGNATURES = {
    "JPEG": JPEG_SIGNATURE,
    "PNG": PNG_SIGNATURE,
    "AVIF": rb"....ftyp(?:....){0,8}?avi[fs]",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a",
    "HEIF": rb"....ftyp(?:hei[cmsx]|hev[cmsx]|m[is]f1)",
    "JPEG 2000": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "Netpbm": rb"P[1-6f]\s+[#\d]",
    "PSD": rb"8BPS",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WebP": rb"RIFF....WEBP",
}
_NAMES = tuple(_SIGNATURES)
_ANY_SIGNATURE = re.compile(b"|".join(b"(%b)" % pattern for pattern in _SIGNATURES.values()), re.DOTALL)
_DECODED_BY_TENSORFLOW = ("JPEG", "PNG", "GIF", "BMP", "WebP")

# What a failed download leaves in place of a file starts with one of these.
WEB_PAGE = rb"(?i)\s*<(!doctype html|html|head|body)"
LFS_POINTER = rb"version https://git-lfs"


def image_format(head: bytes) -> str | None:
    """Name the format of the file that starts with `head`, if it is an image that convert reads."""
    match = _ANY_SIGNATURE.match(head, 0, 512)
    return _NAMES[match.lastindex - 1] if match and match.lastindex else None


def is_image_file(head: bytes) -> bool:
    """Return whether `head` starts an image in a format that TensorFlow decodes."""
    return image_format(head) in _DECODED_BY_TENSORFLOW
