"""Turns bytes into text, and tidies names and lines.

Text is Unicode unless the user or an XML file says otherwise. No detector can tell short texts in other
encodings apart, so none is guessed.
"""

import io
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress

from tfprep.errors import DataError
from tfprep.storage.files import File
from tfprep.text import LINE_END, byte_size, with_utf8_decoded

MAX_LINE_CHARACTERS = 16 * 10**6
MAX_TEXT_BYTES = 64 * 10**6
"""The limit for a text file that is read whole, unless its format has its own."""
# Stray characters at the ends of a value: spaces of all kinds, byte order marks, and DOS's end of file.
_PADDING = " \0\t\r\n\v\f\x1a\xa0\u2002\u2003\u2007\u2009\u200b\u202f\u3000\ufeff"
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["'](?!utf)([\w.-]+)""", re.IGNORECASE)


def trimmed(text: str) -> str:
    return text.strip(_PADDING)


def composed(name: str) -> str:
    """Return a name with its accents composed. macOS stores them as separate characters."""
    return name if name.isascii() else unicodedata.normalize("NFC", with_utf8_decoded(name))


def tidied(value: str) -> str:
    return composed(trimmed(value))


def text_lines(text: str) -> list[str]:
    """Return the tidied lines, blank ones included."""
    return [line.strip(_PADDING) for line in LINE_END.split(composed(text))]


def ascii_head(file: File, size: int = 4096) -> bytes:
    """Return a file's start, to search for ASCII. Its zero bytes are removed, so UTF-16 matches too."""
    return file.head(size).replace(b"\0", b"") if file.size else b""


def read_text(file: File, where: str, encoding: str | None, limit: int = MAX_TEXT_BYTES) -> str:
    """Return a file's whole text, as `decoded` does."""
    return decoded(whole_file(file, where, limit), where, encoding)


def whole_file(file: File, where: str, limit: int = MAX_TEXT_BYTES) -> bytes:
    if file.size > limit:
        raise DataError(
            f"{where}: this file has {byte_size(file.size)}, and the limit for its kind is "
            f"{byte_size(limit)}. Check that it is the right file, or divide it."
        )
    return file.head(file.size)


def decoded(data: bytes, where: str, encoding: str | None) -> str:
    """Return the text of some bytes. `encoding` is that of `--text-encoding`. Raises `DataError`."""
    encoding = _encoding_of(data, encoding)
    try:
        return data.decode(encoding)
    except UnicodeError as error:
        raise _undecodable(where, encoding) from error


def decoded_document(data: bytes, where: str, encoding: str | None) -> str:
    """Like `decoded`, for JSON, YAML and XML. Unicode, or the encoding that XML declares, is tried first.

    `encoding` is only the fallback, so that a class file in GBK can go with annotations in UTF-8.
    """
    declaration = _XML_ENCODING.match(data)
    with suppress(UnicodeError, LookupError):
        return data.decode(declaration[1].decode() if declaration else _encoding_of(data, None))
    return decoded(data, where, encoding)


def stream_lines(file: File, where: str, encoding: str | None) -> Iterator[str]:
    """Yield the lines of a file of any size. Each ends in a plain newline."""
    encoding = _encoding_of(file.head(4), encoding)
    try:
        with io.TextIOWrapper(file.open(), encoding) as text:
            while line := text.readline(MAX_LINE_CHARACTERS):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise DataError(
                        f"{where}: a line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                        "Check that it is the right file."
                    )
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise _undecodable(where, encoding) from error


def not_text(where: str) -> DataError:
    return DataError(f"{where}: this is not a text file. Check that it is the right file.")


def _encoding_of(data: bytes, named: str | None) -> str:
    """Return the Unicode encoding that the first bytes show, and else the named encoding or UTF-8."""
    detected = json.detect_encoding(data)
    return named if named and detected == "utf-8" else detected


def _undecodable(where: str, encoding: str) -> DataError:
    return DataError(
        f"{where}: this text is not valid {encoding.upper().removesuffix('-SIG')}. Save it as UTF-8, or name "
        "its encoding: --text-encoding cp1252 for Excel's files in Western languages, or another such as gbk "
        "or shift_jis."
    )
