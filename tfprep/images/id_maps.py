"""Images whose values are ids rather than colours. Nothing here blends, scales or repairs a value."""

import io
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfprep.deflate import fast_zlib
from tfprep.errors import DataError
from tfprep.images.encode import png_file
from tfprep.images.geometry import Geometry
from tfprep.images.picture import BadImageError
from tfprep.images.png import uncompressed_stream, unfilter
from tfprep.images.png_chunks import GREY, read_chunks, read_header
from tfprep.magic import PNG_SIGNATURE

Ids: TypeAlias = NDArray[np.unsignedinteger[Any]]
"""[..., height, width], of uint8 or uint16."""

_NO_FILTER = 0
_LEVEL = 1  # Level 0 makes a mask four times as large, and level 3 takes fifteen times as long.
_PNG_DEPTH_AND_COLOUR = slice(24, 26)
_GREY_BYTES = bytes([8, GREY])
_MOST_QUICK_BYTES = 50_000_000  # Larger files are held to Pillow's limit on pixels.
# Pillow stretches grey PNGs of 2 and 4 bits to the range of a byte.
_STRETCH = {b"\x02\x00": 85, b"\x04\x00": 17}


def read_ids(data: bytes) -> NDArray[Any]:
    """Return a file's values as stored: [H, W] of grey levels or palette indexes, or [H, W, C] of colours.

    Raises `DataError` if it does not decode.
    """
    ids = _grey_png_ids(data)
    if ids is not None:
        return ids
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(data)) as image:
            values = np.asarray(image)
            is_png = image.format == "PNG"
    except UnidentifiedImageError as error:
        raise DataError("it is not an image") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"it does not decode ({error})") from error
    if values.dtype == np.bool_:
        return np.where(values, np.uint8(1), np.uint8(0))
    stretch = _STRETCH.get(data[_PNG_DEPTH_AND_COLOUR]) if is_png else None
    return values // stretch if stretch else values


def _grey_png_ids(data: bytes) -> NDArray[np.uint8] | None:
    """Read a sound 8-bit grey PNG, the usual mask, faster than Pillow. Return None for any other file."""
    if not data.startswith(PNG_SIGNATURE) or data[_PNG_DEPTH_AND_COLOUR] != _GREY_BYTES:
        return None
    try:
        header = read_header(data)
        size = header.height * (1 + header.width)
        if header.interlaced or size > _MOST_QUICK_BYTES:
            return None
        inflate = fast_zlib.decompressobj()
        lines = inflate.decompress(b"".join(read_chunks(data, header).stream), size + 1)
        if len(lines) != size or not inflate.eof:
            return None
        rows = np.frombuffer(lines, np.uint8).reshape(header.height, -1)
        is_filtered = rows[:, 0].any()
        return unfilter(uncompressed_stream(lines), header)[..., 0] if is_filtered else rows[:, 1:]
    except (BadImageError, fast_zlib.error):  # Pillow accepts some faults, and reports the others.
        return None


def encode_ids(ids: Ids) -> bytes:
    """Return a grey PNG of [H, W] ids, with 8 or 16 bits as their type has.

    A mask's rows repeat one another, so without a filter they are both smaller and quicker to deflate.
    """
    height, width = ids.shape
    rows = np.empty((height, 1 + width * ids.itemsize), np.uint8)
    rows[:, 0] = _NO_FILTER
    rows[:, 1:].view(ids.dtype.newbyteorder(">"))[:] = ids
    return png_file(fast_zlib.compress(rows.data, _LEVEL), (height, width), 8 * ids.itemsize, GREY)


def move_ids(ids: Ids, geometry: Geometry, filler: int) -> Ids:
    """Move ids as `geometry` moves an image. Each pixel takes the id under its centre, or `filler`."""
    if geometry.is_identity:
        return ids
    crop, paste, visible = geometry.crop, geometry.paste, geometry.visible
    rows = crop.top + _nearest(visible.top - paste.top, visible.height, crop.height, paste.height)
    columns = crop.left + _nearest(visible.left - paste.left, visible.width, crop.width, paste.width)
    canvas = np.full((*ids.shape[:-2], *geometry.canvas), filler, ids.dtype)
    flipped = np.flip(canvas, tuple(axis - 2 for axis in geometry.flipped_axes))
    target = flipped[..., *visible.slices]
    if filler == 0 and ids.ndim == 2:  # An object covers little of its mask, so only its rectangle is moved.
        down = _nonzero_span(ids[crop.slices].max(axis=1)[rows - crop.top])
        band = ids[rows[down]]
        across = _nonzero_span(band.max(axis=0, initial=0)[columns])
        target[down, across] = band.take(columns[across], axis=1)
    else:
        target[:] = ids.take(rows, axis=-2).take(columns, axis=-1)
    return canvas


def _nonzero_span(values: Ids) -> slice:
    """Return the shortest slice that holds all the nonzero values."""
    places = values.nonzero()[0]
    return slice(places[0], places[-1] + 1) if len(places) else slice(0)


def _nearest(first: int, count: int, source: int, resized: int) -> NDArray[np.int64]:
    """Return the source pixel under the centre of each of `count` resized pixels, starting at `first`."""
    return (2 * np.arange(first, first + count, dtype=np.int64) + 1) * source // (2 * resized)
