"""Text on a picture, in any script that a font on this machine can draw."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from anyascii import anyascii
from PIL import ImageDraw, ImageFont

from tfprep.reports.drawing.tile import Colour

_FONT_DIRECTORIES = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "$WINDIR/Fonts",
)
_FAVOURITES = re.compile(r"(?i)(dejavusans|notosans-regular|segoeui|helvetica|arial|arial unicode)")
_STYLED = re.compile(r"(?i)bold|italic|oblique|light|thin|black|condensed|mono|serif")
_PLACEHOLDERS = re.compile(r"(?i)last ?resort|blank")  # These have a box, or nothing, for every character.
_IN_NO_FONT = "\U0010ffff"
_PROBE_SIZE = 16


class Fonts:
    """Draws each text in fonts that have its characters, and in Latin letters where none has."""

    def __init__(self, files: list[Path] | None = None) -> None:
        self.respelled: set[str] = set()
        """The characters that no font had."""
        self._files = system_fonts() if files is None else files
        self._fonts: list[Path | None] = [*self._files[:1], None]  # Those in use. None is Pillow's own.
        self._drawable: dict[str, bool] = {}

    def width(self, text: str, size: int) -> float:
        return sum(_font(file, size).getlength(run) for file, run in self._runs(text))

    def shortened(self, text: str, size: int, room: float, *, keep_end: bool = False) -> str:
        """Return `text`, or as much of its start or end as fits in `room` pixels with an ellipsis."""
        fits = 0
        too_long = min(len(text), int(room)) + 1
        if len(text) < too_long and self.width(text, size) <= room:
            return text

        def cut(length: int) -> str:
            return "…" + text[len(text) - length :] if keep_end else text[:length] + "…"

        while too_long - fits > 1:
            middle = (fits + too_long) // 2
            if self.width(cut(middle), size) <= room:
                fits = middle
            else:
                too_long = middle
        return cut(fits)

    def draw(
        self, canvas: ImageDraw.ImageDraw, at: tuple[float, float], text: str, size: int, colour: Colour
    ) -> float:
        """Draw from the left end of the baseline, and return the x at which the text ends."""
        x, baseline = at
        for file, run in self._runs(text):
            canvas.text((x, baseline), run, colour, _font(file, size), anchor="ls")
            x += _font(file, size).getlength(run)
        return x

    def _runs(self, text: str) -> Iterator[tuple[Path | None, str]]:
        """Yield the text in pieces, each with the font that draws it."""
        text = "".join(char if self._can_draw(char) else self._respell(char) for char in text)
        # One font for the whole text, if there is one, keeps joined and right-to-left scripts in shape.
        for file in self._fonts:
            if all(_has(file, char) for char in text):
                yield file, text
                return
        for file, run in itertools.groupby(text, self._font_for):
            yield file, "".join(run)

    def _font_for(self, char: str) -> Path | None:
        return next((file for file in self._fonts if _has(file, char)), None)

    def _can_draw(self, char: str) -> bool:
        if char not in self._drawable:
            self._drawable[char] = self._add_font_for(char)
        return self._drawable[char]

    def _add_font_for(self, char: str) -> bool:
        """Make sure that a font in use has the character. Return False if no font on the machine does."""
        for file in [*self._fonts, *self._files]:
            if _has(file, char):
                if file not in self._fonts:
                    self._fonts.append(file)
                return True
        return False

    def _respell(self, char: str) -> str:
        if not char.isascii() and char not in "…·":
            self.respelled.add(char)
        latin = anyascii(char)
        is_silent = unicodedata.category(char) in ("Mn", "Mc", "Cf")  # Marks and joiners.
        return latin if latin or is_silent else f"[U+{ord(char):04X}]"


def system_fonts() -> list[Path]:
    """Return this machine's font files, the plainest first."""
    files = []
    for directory in _FONT_DIRECTORIES:
        for folder, _, names in os.walk(os.path.expandvars(os.path.expanduser(directory))):
            files += [Path(folder, name) for name in names if _is_usable_font(name)]
    return sorted(files, key=_font_rank)


def _is_usable_font(name: str) -> bool:
    return name.lower().endswith((".ttf", ".otf", ".ttc")) and not _PLACEHOLDERS.search(name)


def _font_rank(file: Path) -> tuple[bool, bool, Path]:
    """Return a sort key that puts the favourites first, and styled fonts last."""
    return not _FAVOURITES.fullmatch(file.stem), bool(_STYLED.search(file.stem)), file


@functools.lru_cache(maxsize=64)
def _font(file: Path | None, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)


@functools.lru_cache(maxsize=1 << 16)
def _has(file: Path | None, char: str) -> bool:
    """Return whether a font draws `char` as anything but its sign for a missing glyph."""
    try:
        return char == " " or _glyph_pixels(file, char) != _glyph_pixels(file, _IN_NO_FONT)
    except OSError:  # Not a font after all, or one of fixed sizes, as colour emoji fonts are.
        return False


def _glyph_pixels(file: Path | None, char: str) -> bytes:
    return bytes(_probe_font(file).getmask(char))


@functools.lru_cache(maxsize=64)
def _probe_font(file: Path | None) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    # Without shaping, which would add a dotted circle to a lone vowel sign that the font does not have.
    if file is None:
        return _font(None, _PROBE_SIZE)
    return ImageFont.truetype(file, _PROBE_SIZE, layout_engine=ImageFont.Layout.BASIC)
