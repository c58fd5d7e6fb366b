"""Reading depth, transparency and EXIF orientation from the headers of a whole batch of image files.

Offsets are int64, and every read is clamped to its file, so a damaged header fails no request here.
"""

from collections.abc import Callable
from typing import NamedTuple

from tfprep.exporter.tensorflow import ops
from tfprep.exporter.tensorflow.graph import Tensor
from tfprep.images.orientation import EXIF_PREFIX, UPRIGHT

_MOST_PARTS = 1024  # Far more than real files have. It bounds the work that a request can cause.
_JPEG_FILL, _JPEG_SCAN = 0xFF, 0xDA
_PNG_DEPTH_AT, _PNG_COLOUR_TYPE_AT = 24, 25
_PNG_GREY_ALPHA = 4

_APP1 = 0xE1
_ORIENTATION_TAG = 0x0112
_SHORT, _LONG = 3, 4
_ENTRY_BYTES = 12
_MOST_ENTRIES = 128  # Entries are in order of tag, which puts the orientation among the first twenty.


class _HeaderPart(NamedTuple):
    """The JPEG segment or PNG chunk at each file's current offset."""

    is_wanted: Tensor
    is_header: Tensor
    size: Tensor


def may_be_transparent(files: Tensor, is_png: Tensor) -> Tensor:
    """Whether each file is a PNG with an alpha channel or a transparent colour."""
    colour_type = ops.leading_bytes(files, _PNG_COLOUR_TYPE_AT + 1)[:, _PNG_COLOUR_TYPE_AT].cast("int32")
    return (is_png & (colour_type >= _PNG_GREY_ALPHA)) | (_find_png_chunk(files, is_png, b"tRNS") > 0)


def has_16_bits(png: Tensor) -> Tensor:
    return ops.substring(png, _PNG_DEPTH_AT, 1).equals(bytes([16]))


def read_orientations(files: Tensor, is_jpeg: Tensor, is_png: Tensor) -> Tensor:
    """Return each file's orientation from 1 to 8, as `tfprep.images.orientation` reads it.

    TensorFlow's decoders ignore the tag, so a phone's photo would reach the model lying on its side. As in a
    viewer, a damaged tag means upright.
    """
    start = _find_jpeg_segment(files, is_jpeg, _APP1, EXIF_PREFIX) + _find_png_chunk(files, is_png, b"eXIf")
    header = _bytes_at(files, start, 8)
    little_endian = _equals_bytes(header[:, :2], b"II")
    has_exif = (start > 0) & (little_endian | _equals_bytes(header[:, :2], b"MM"))

    directory_start = start + _number(header[:, 4:], 4, little_endian)
    directory = _bytes_at(files, directory_start, 2 + _MOST_ENTRIES * _ENTRY_BYTES)
    count = _number(directory[:, :2], 2, little_endian)[:, None]
    entries = directory[:, 2:].reshape(-1, _MOST_ENTRIES, _ENTRY_BYTES)
    little_endian = little_endian[:, None]
    tag = _number(entries[..., 0:2], 2, little_endian)
    kind = _number(entries[..., 2:4], 2, little_endian)
    short = _number(entries[..., 8:10], 2, little_endian)
    long = _number(entries[..., 8:12], 4, little_endian)
    value = short.where(kind.equals(_SHORT), long.where(kind.equals(_LONG), 0))
    is_orientation = tag.equals(_ORIENTATION_TAG) & (count > list(range(_MOST_ENTRIES)))
    orientation = value.where(is_orientation, 0).reduce("Max", 1)
    is_valid = has_exif & (orientation >= 1) & (orientation <= 8)
    return orientation.where(is_valid, UPRIGHT).cast("int32")


def _number(digits: Tensor, size: int, is_little_endian: Tensor) -> Tensor:
    """Read the `size` bytes of the last axis as an unsigned number, in each file's byte order."""
    little_endian = (digits * [256**power for power in range(size)]).reduce("Sum", -1)
    return little_endian.where(is_little_endian, _big_endian(digits, size))


def _bytes_at(files: Tensor, offsets: Tensor, count: int) -> Tensor:
    """Return int64 [N, count]: the bytes of each file from its offset, and zeros past its end."""
    start = offsets.at_most(ops.byte_length(files).cast("int64")).cast("int32")
    return ops.leading_bytes(ops.substring(files, start, start * 0 + count), count).cast("int64")


def _big_endian(digits: Tensor, size: int) -> Tensor:
    """Read the `size` bytes of the last axis as an unsigned number."""
    return (digits * [256**power for power in reversed(range(size))]).reduce("Sum", -1)


def _find_jpeg_segment(files: Tensor, is_jpeg: Tensor, marker: int, prefix: bytes) -> Tensor:
    """Return the offset after `prefix` in the first `marker` segment that starts with it, or 0."""

    def read(head: Tensor) -> _HeaderPart:
        return _HeaderPart(
            is_wanted=head[:, 1].equals(marker) & _equals_bytes(head[:, 4:], prefix),
            is_header=head[:, 0].equals(0xFF) & ~head[:, 1].equals(_JPEG_SCAN),
            size=(2 + _big_endian(head[:, 2:4], 2)).where(~head[:, 1].equals(_JPEG_FILL), 1),
        )

    return _walk(files, is_jpeg, read, first=2, head_size=4 + len(prefix))


def _find_png_chunk(files: Tensor, is_png: Tensor, name: bytes) -> Tensor:
    """Return the offset of the named chunk's content, or 0 unless it comes before the pixels."""

    def read(head: Tensor) -> _HeaderPart:
        return _HeaderPart(
            is_wanted=_equals_bytes(head[:, 4:], name),
            is_header=(head[:, 4] > 0) & ~_equals_bytes(head[:, 4:], b"IDAT"),
            size=12 + _big_endian(head[:, :4], 4),
        )

    return _walk(files, is_png, read, first=8, head_size=8)


def _equals_bytes(values: Tensor, expected: bytes) -> Tensor:
    return ops.all_of(values.equals(list(expected)), 1)


def _walk(
    files: Tensor, chosen: Tensor, read: Callable[[Tensor], _HeaderPart], *, first: int, head_size: int
) -> Tensor:
    """Step through the parts of the `chosen` files. Return the offset after the wanted part's head, or 0."""

    def goes_on(steps: Tensor, offset: Tensor, result: Tensor, is_walking: Tensor) -> Tensor:
        return (steps < _MOST_PARTS) & ~ops.all_of(~is_walking, 0)

    def step(steps: Tensor, offset: Tensor, result: Tensor, is_walking: Tensor) -> list[Tensor]:
        part = read(_bytes_at(files, offset, head_size))
        result = (offset + head_size).where(is_walking & part.is_wanted, result)
        return [steps + 1, offset + part.size, result, is_walking & part.is_header & ~part.is_wanted]

    zeros = chosen.cast("int64") * 0
    start = [files.graph.constant(0, "int32"), zeros + first, zeros, chosen]
    _, _, result, _ = ops.loop(goes_on, step, start)
    return result
