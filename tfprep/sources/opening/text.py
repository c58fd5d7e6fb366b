"""Turns bytes into text by one call of charset-normalizer, and tidies names and lines."""

import codecs
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import TextWarning
from tfprep.errors import DataError, counted
from tfprep.storage.files import File
from tfprep.text import byte_size

MAX_LINE_CHARACTERS = 16 * 10**6
MAX_TEXT_BYTES = 64 * 10**6
"""The limit for a text file that is read whole, unless its format has its own."""
UTF_8 = "utf_8"

_ADVICE = "name its encoding with --text-encoding (such as gbk or utf-16-le), or save it as UTF-8"
_LEGACY = "cp1252"
# By the place of the first zero byte. Offered unmarked UTF-16 for all text, the library takes short
# Windows-1252 for it.
_UNMARKED = {0: ["utf_16_be"], 1: ["utf_16_le"]}
_BLOCK_BYTES = 16 * 10**6
# What gets left at the ends of a value: spaces of all kinds, byte order marks, and DOS's end of file.
_PADDING = " \0\t\r\n\v\f\x1a\xa0\u2002\u2003\u2007\u2009\u200b\u202f\u3000\ufeff"
_LINE_END = re.compile(r"\r\n?|\n")


def trimmed(text: str) -> str:
    return text.strip(_PADDING)


def composed(name: str) -> str:
    """Return a name with its accents composed. macOS stores them as separate characters."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def tidied(value: str) -> str:
    return composed(trimmed(value))


def text_lines(text: str) -> list[str]:
    """Return the tidied lines, blank ones included."""
    return [line.strip(_PADDING) for line in _LINE_END.split(composed(text))]


def ascii_head(file: File, size: int = 4096) -> bytes:
    """Return a file's start, to search for ASCII. Its zero bytes are removed, so UTF-16 matches too."""
    return file.head(size).replace(b"\0", b"") if file.size else b""


class TextReader:
    """Decodes the text files of a source, and remembers those whose encoding was assumed.

    `encoding` is the value of `--text-encoding`. Every method raises `DataError` for bytes that are not text.
    """

    def __init__(self, encoding: str | None = None) -> None:
        self._named = encoding and codecs.lookup(encoding).name
        self._assumed: dict[str, None] = {}
        self._tables: dict[File, tuple[str, str]] = {}
        """The place and the encoding of each."""

    def read(self, file: File, where: str, limit: int = MAX_TEXT_BYTES, stated: str | None = None) -> str:
        """Return a file's whole text."""
        if file.size > limit:
            raise DataError(
                f"{where}: this file has {byte_size(file.size)}, and the limit for its kind is "
                f"{byte_size(limit)}. Check that it is the right file, or divide it."
            )
        return self.decode(file.head(file.size), where, stated)

    def decode(self, data: bytes, where: str, stated: str | None = None) -> str:
        """Return the text of a file's bytes.

        `stated` is the encoding that the file or its format gives. Where it fits, it outweighs
        `--text-encoding`, so that a class file in GBK can go with JSON in UTF-8.
        """
        if self._named and not stated:
            with _naming_bad_bytes(where, self._named):
                return data.decode(self._named)
        text, encoding = _decoded(data, where, self._named or _LEGACY, stated)
        if self._named:  # A short name in GBK can be valid UTF-8 by chance.
            is_sure = data.isascii() or data.startswith(codecs.BOM_UTF8) or self._named.startswith("utf-8")
            is_assumed = encoding == UTF_8 and not is_sure
        else:
            is_assumed = encoding == _LEGACY != stated
        if is_assumed:
            self._assumed[where] = None
        return text

    def table_encoding(self, file: File, where: str) -> str:
        """Return the encoding to stream a table in."""
        if self._named:
            return self._named
        if file not in self._tables:
            self._tables[file] = where, _decoded(_first_block_beyond_ascii(file), where, _LEGACY)[1]
        return self._tables[file][1]

    def warn(self, was_used: Callable[[File], bool]) -> None:
        """Warn if the encoding of some files was assumed. Tables are opened on trial, so only some count."""
        tables = [
            where
            for file, (where, encoding) in self._tables.items()
            if encoding == _LEGACY and was_used(file)
        ]
        if not (self._assumed or tables):
            return
        first, *others = dict.fromkeys([*self._assumed, *tables])
        files = f"{first} (like {counted(len(others), 'other file')})" if others else first
        if self._named:
            warn(TextWarning.READ_AS_UTF_8, files=files, encoding=_shown(self._named))
        else:
            warn(TextWarning.READ_AS_WINDOWS_1252, files=files)


def _decoded(data: bytes, where: str, legacy: str, stated: str | None = None) -> tuple[str, str]:
    """Return the text and its encoding: the first that fits of the stated one, Unicode's and `legacy`."""
    import charset_normalizer  # Late, since a source without text need not wait for it.

    unmarked = _UNMARKED.get(data[:2].find(0)) if any(data[:2]) else None
    match = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=0,  # With no chunk to score, odd-looking UTF-8 stays UTF-8.
        cp_isolation=unmarked or [stated or UTF_8, UTF_8, "utf_16", "utf_32", legacy],
        preemptive_behaviour=stated not in (None, UTF_8),
    ).best()
    if match is None:
        raise not_text(where)
    return str(match), match.encoding


def _first_block_beyond_ascii(file: File) -> bytes:
    """Return as much of a table as shows its encoding. The whole may not fit in memory."""
    with file.open() as stream:
        while block := stream.read(min(file.size, _BLOCK_BYTES)):
            if b"\0" in block:
                return block
            if not block.isascii():
                return block + stream.readline(_BLOCK_BYTES)
    return b""


def not_text(where: str) -> DataError:
    return DataError(
        f"{where}: this is not a text file in UTF-8, Windows-1252, or UTF-16 or UTF-32 with a byte order "
        f"mark. If it is text, {_ADVICE}."
    )


def stream_lines(file: File, encoding: str, where: str) -> Iterator[str]:
    """Yield the lines of a file of any size. Each ends in a plain newline."""
    with io.TextIOWrapper(file.open(), encoding) as text, _naming_bad_bytes(where, encoding):
        while line := text.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise DataError(
                    f"{where}: a line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                    "Check that it is the right file."
                )
            yield line.removeprefix("\ufeff")


@contextmanager
def _naming_bad_bytes(where: str, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        fault = f"this text is not valid {_shown(encoding)}"
        raise DataError(f"{where}: {fault}. To read it, {_ADVICE}.") from error


def _shown(encoding: str) -> str:
    return "Windows-1252" if encoding == _LEGACY else encoding.upper().replace("_", "-")
