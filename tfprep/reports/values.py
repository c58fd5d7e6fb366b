"""Feature values, shortened for a person to read."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfprep.images.decode import probe
from tfprep.magic import is_image_file
from tfprep.text import byte_size, printable

_MOST_VALUES = 8
_LONGEST_TEXT = 80
_NOT_TEXT = re.compile("[\x01-\x08\x0e-\x1a\x1c-\x1f\ufffd]")  # Text may hold white space and escapes.


def brief(value: Any) -> Any:
    """Shorten a value for JSON. Text stays, other bytes are described, and a long list ends in a count."""
    if isinstance(value, str):
        return _brief_bytes(value.encode(errors="backslashreplace"))
    if isinstance(value, bytes):
        return _brief_bytes(value)
    if isinstance(value, Sequence) or (isinstance(value, np.ndarray) and value.ndim):
        rest = [f"<{len(value) - _MOST_VALUES:,} more>"] if len(value) > _MOST_VALUES else []
        return [brief(item) for item in value[:_MOST_VALUES]] + rest
    if isinstance(value, float | np.floating):
        # Through text, so that a float32 0.1 does not come out as 0.10000000149.
        return float(str(value)) if np.isfinite(value) else str(value)
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def as_line(value: Any) -> str:
    """Format a result of `brief` as one printable line."""
    if isinstance(value, list):
        return f"[{', '.join(map(as_line, value))}]"
    return printable(f"{value:.6g}" if isinstance(value, float) else str(value))


def _brief_bytes(data: bytes) -> str:
    image = probe(data) if is_image_file(data) else None
    if image:
        return f"<{image.format} {image.height}x{image.width}, {byte_size(len(data))}>"
    # One character more than is shown tells whether the text goes on. Each takes up to 4 bytes.
    text = data[: 4 * (_LONGEST_TEXT + 1)].decode(errors="replace")
    start = text[:_LONGEST_TEXT]
    if "\x00" in start or 10 * len(_NOT_TEXT.findall(start)) > len(start):
        return f"<{byte_size(len(data))} of binary data>"
    return start if text == start else f"{start}… <{byte_size(len(data))}>"
