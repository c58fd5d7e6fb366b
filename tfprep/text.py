"""Users' text and numbers, made fit to store or show."""

import base64
import math
import re

WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
LINE_END = re.compile(r"\r\n?|\n")
BINARY = re.compile(rb"[\0-\x08]")
"""Matches a byte that no text has."""

# Control characters, line separators, the marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNDECODED = re.compile("[\udc80-\udcff]+")
_FORMULA = re.compile(r"(?!-\d+(?:\.\d+)?\Z)'*\s*[-=+@]")  # A negative number is no formula.


def printable(text: str | bytes) -> str:
    """Return the text on one line, with terminal control characters escaped. All letters are kept."""
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    return _UNPRINTABLE.sub(_escape, text)


def storable(text: str) -> str:
    r"""Return text that encodes as UTF-8: the undecodable bytes of a file name become `\xe9`."""
    return text if text.isascii() else _SURROGATE.sub(_escape, with_utf8_decoded(text))


def with_utf8_decoded(name: str) -> str:
    """Decode the bytes of a file name that are UTF-8. In an ASCII locale, Python leaves them undecoded."""
    return _UNDECODED.sub(_as_utf8, name)


def words_in(name: str) -> tuple[str, ...]:
    """Return the words and numbers of a name such as `xTrain_2`, in lower case."""
    return tuple(word.lower() for word in WORD.findall(name))


def is_natural_number(text: str | bytes) -> bool:
    """Return whether the text is only digits, and few enough for an int64."""
    are_digits = text.isdigit() if isinstance(text, bytes) else text.isdecimal()
    return are_digits and len(text) < 19


def byte_size(size: float) -> str:
    """Format a size as `512 B` or `1.5 MB`, in the decimal units that `--shard-size` reads."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.95 or unit == "TB":
            break
        size /= 1000
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def spreadsheet_cell(text: str) -> str:
    """Return text that a spreadsheet shows rather than runs: what would be a formula gets a `'` in front."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_spreadsheet_cell(cell: str) -> str:
    """Undo `spreadsheet_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def for_json(value: object) -> object:
    """Return the value with bytes as base64, and NaN and infinity as None, since JSON has none of them."""
    if isinstance(value, dict):
        return {name: for_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(for_json, value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _as_utf8(match: re.Match[str]) -> str:
    return match[0].encode(errors="surrogateescape").decode(errors="surrogateescape")


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:  # How Python carries a byte that is not UTF-8.
        return f"\\x{code - 0xDC00:02x}"
    return match[0].encode("unicode_escape").decode()
