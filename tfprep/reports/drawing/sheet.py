"""Sections as one PNG contact sheet."""

import io
import math
import textwrap
from collections.abc import Iterator, Sequence

from PIL import Image, ImageDraw

from tfprep.reports.drawing.document import Heading, Section, ShareBars, TextTable, TileGrid
from tfprep.reports.drawing.fonts import Fonts
from tfprep.reports.drawing.tile import WHITE, Colour, Tag, Tile
from tfprep.text import printable

_PAPER: Colour = (245, 246, 248)
_WELL: Colour = (230, 232, 237)
_INK: Colour = (28, 32, 40)
_MUTED: Colour = (102, 110, 124)
_AMBER: Colour = (160, 88, 0)

_MARGIN = 32
_GAP = 12
_WIDTH = 1332  # Inside the margins. It divides evenly into 4, 6, 8, 12 or 16 tiles and their gaps.
_INDENT = 44  # Room for the name of a bar or a legend.
_TEXT_SIZE = 13
_SMALL_SIZE = 11
_LINE_HEIGHT = 22
_LETTERS_IN_A_LINE = 175
_MOST_LINES = 4  # Of a legend, or of the facts beside a title.
_MOST_NOTES = 4
_FACT_SEPARATOR = "  ·  "


def draw_sheet(heading: Heading, sections: Sequence[Section], fonts: Fonts) -> bytes:
    """Return the PNG file."""
    strips = [_title(heading, fonts)]
    for section in sections:
        strips += _section(section, fonts)
    height = sum(strip.height for strip in strips)
    sheet = Image.new("RGB", (_WIDTH + 2 * _MARGIN, height + 2 * _MARGIN), _PAPER)
    top = _MARGIN
    for strip in strips:
        sheet.paste(strip.image, (_MARGIN, top))
        top += strip.height
    file = io.BytesIO()
    sheet.save(file, "PNG", compress_level=3)
    return file.getvalue()


class _Strip:
    """A part of the sheet, with a pen."""

    def __init__(self, height: int, fonts: Fonts, width: int = _WIDTH, fill: Colour = _PAPER) -> None:
        self.height = height
        self.image = Image.new("RGB", (width, height), fill)
        self.pen = ImageDraw.Draw(self.image)
        self.fonts = fonts

    def write(
        self,
        x: float,
        y: float,
        text: str,
        size: int = _TEXT_SIZE,
        colour: Colour = _INK,
        room: float | None = None,
    ) -> float:
        """Write text on the baseline `y`, shortened to `room` pixels. Return the x at which it ends."""
        room = self.image.width - x - 4 if room is None else room
        text = self.fonts.shortened(printable(text), size, room)
        return self.fonts.draw(self.pen, (x, y), text, size, colour)

    def dot(self, x: float, y: float, colour: Colour) -> float:
        """Draw a class's colour on the baseline `y`. Return the x at which its name starts."""
        self.pen.rounded_rectangle((x, y - 10, x + 9, y - 1), 2, colour)
        return x + 15


def _title(heading: Heading, fonts: Fonts) -> _Strip:
    lines = []
    for warning in heading.warnings:
        lines += textwrap.wrap(f"Warning: {warning}", _LETTERS_IN_A_LINE)
    strip = _Strip(56 + _LINE_HEIGHT * len(lines), fonts)
    strip.write(0, 22, fonts.shortened(printable(heading.title), 24, _WIDTH - 4, keep_end=True), 24)
    strip.write(0, 46, heading.details, colour=_MUTED)
    for number, line in enumerate(lines, 1):
        strip.write(0, 48 + _LINE_HEIGHT * number, line, colour=_AMBER)
    return strip


def _section(section: Section, fonts: Fonts) -> Iterator[_Strip]:
    indent = fonts.width(printable(section.title), 18) + 16
    lines = _fact_lines(section.facts, _WIDTH - 4 - indent, fonts)
    strip = _Strip(38 + 18 * max(1, len(lines)), fonts)
    strip.pen.line((0, 12, _WIDTH, 12), _WELL)
    strip.write(0, 42, section.title, 18)
    for number, line in enumerate(lines):
        strip.write(min(indent, _WIDTH - 40), 42 + 18 * number, line, 12, _MUTED)
    yield strip
    for block in section.blocks:
        if isinstance(block, ShareBars):
            yield _bars(block, fonts)
            yield _legend("", [(share.tag, str(share)) for share in block.classes], fonts)
        elif isinstance(block, TextTable):
            yield _table(block, fonts)
        elif block.tiles:
            if block.tints:
                yield _legend("masks", [(tag, "") for tag in block.tints], fonts)
            yield _grid(block, fonts)


def _fact_lines(facts: Sequence[str], room: float, fonts: Fonts) -> list[str]:
    """Join facts into lines that fit `room` pixels. The last line allowed takes all the rest."""
    lines = list(facts[:1])
    for fact in facts[1:]:
        joined = lines[-1] + _FACT_SEPARATOR + fact
        if len(lines) == _MOST_LINES or fonts.width(joined, 12) < room:
            lines[-1] = joined
        else:
            lines.append(fact)
    return lines


def _bars(bars: ShareBars, fonts: Fonts) -> _Strip:
    rows = bars.bars()
    strip = _Strip(15 * len(rows), fonts)
    for row, (name, parts) in enumerate(rows.items()):
        top = 15 * row
        left = float(_INDENT)
        strip.write(0, top + 9, name, _SMALL_SIZE, _MUTED, _INDENT)
        strip.pen.rectangle((left, top, _WIDTH, top + 9), _WELL)
        for tag, share in parts:
            length = share * (_WIDTH - _INDENT)
            strip.pen.rectangle((left, top, left + length, top + 9), tag.colour)
            left += length
    return strip


def _legend(title: str, entries: Sequence[tuple[Tag, str]], fonts: Fonts) -> _Strip:
    strip = _Strip(_LINE_HEIGHT * _MOST_LINES + 8, fonts)
    x = float(_INDENT)
    line = 1
    strip.write(0, _LINE_HEIGHT - 7, title, _SMALL_SIZE, _MUTED)
    for shown, (tag, figures) in enumerate(entries):
        name = fonts.shortened(tag.name, 12, 200)
        if x + fonts.width(name + figures, 12) > _WIDTH - 110:
            if line == _MOST_LINES:
                strip.write(x, _LINE_HEIGHT * line - 7, f"and {len(entries) - shown:,} more", 12, _MUTED)
                break
            x = _INDENT
            line += 1
        y = _LINE_HEIGHT * line - 7
        x = strip.write(strip.dot(x, y, tag.colour), y, name, 12)
        x = strip.write(x + 6, y, figures, 12, _MUTED) + 14
    strip.height = _LINE_HEIGHT * line + 8
    strip.image = strip.image.crop((0, 0, _WIDTH, strip.height))
    return strip


def _grid(grid: TileGrid, fonts: Fonts) -> _Strip:
    tiles = grid.tiles
    group = grid.group
    named = any(tile.filename for tile in tiles)
    notes = min(_MOST_NOTES, max(len(tile.notes) for tile in tiles))
    if any(tile.annotated for tile in tiles):
        columns = 4 if len(tiles) <= 16 else 6
    elif all(tile.tiny for tile in tiles) and len(tiles) > 8:
        columns = 12 if named or notes or len(tiles) <= 12 else 16
    else:
        columns = 8
    side = (_WIDTH + _GAP) // columns - _GAP
    columns = max(group, columns - columns % group)
    tagged = any(tile.tags for tile in tiles)
    tag_height = 18 if tagged else 0
    text_lines = notes + 1 if named else notes
    height = side + 8 + tag_height + 16 * text_lines
    strip = _Strip(math.ceil(len(tiles) / columns) * (height + _GAP), fonts)
    card_mask = _rounded_mask(side, height)
    for number, tile in enumerate(tiles):
        row, column = divmod(number, columns)
        card = _Strip(height, fonts, side, WHITE)
        _picture(card, tile)
        _caption(card, tile, side + tag_height)
        left = column * (side + _GAP) - column % group * (_GAP - 2)  # A group's tiles lie 2 pixels apart.
        strip.image.paste(card.image, (left, row * (height + _GAP)), card_mask)
    return strip


def _rounded_mask(width: int, height: int) -> Image.Image:
    """Return the mask of a card. It is drawn large and then reduced, which smooths its corners."""
    mask = Image.new("L", (width * 4, height * 4))
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, *mask.size), 24, 255)
    return mask.reduce(4)


def _picture(card: _Strip, tile: Tile) -> None:
    side = card.image.width
    width, height = tile.fitted(side)
    left, top = (side - width) // 2, (side - height) // 2
    card.pen.rectangle((0, 0, side, side - 1), _WELL)
    card.image.paste(tile.picture((width, height)), (left, top))
    for box, tag in tile.named_boxes():
        name = card.fonts.shortened(tag.name, _SMALL_SIZE, side - 8)
        length = card.fonts.width(name, _SMALL_SIZE) + 6
        x = max(0, min(left + box.left * (width - 1), left + width - 1 - length))
        y = max(0, top + box.top * (height - 1) - 14)
        card.pen.rectangle((x, y, x + length, y + 14), tag.colour)
        card.write(x + 3, y + 11, name, _SMALL_SIZE, WHITE, side)


def _caption(card: _Strip, tile: Tile, y: int) -> None:
    side = card.image.width
    x = 7.0
    for shown, tag in enumerate(tile.tags):
        rest = len(tile.tags) - shown
        room = side - x - 19
        if rest > 1:
            room -= 24  # For the count of the tags that may not fit.
        if shown and card.fonts.width(tag.name, _TEXT_SIZE) > room:
            card.write(x - 4, y, f"+{rest}", _SMALL_SIZE, _MUTED)
            break
        x = card.write(card.dot(x, y, tag.colour), y, tag.name, room=room) + 8
    notes = [*tile.notes[: _MOST_NOTES - 1], ", ".join(tile.notes[_MOST_NOTES - 1 :])]
    for line, note in enumerate(notes, 1):
        card.write(7, y + 16 * line, note, 12)
    filename = card.fonts.shortened(tile.filename, _SMALL_SIZE, side - 12, keep_end=True)
    card.write(7, card.height - 8, filename, _SMALL_SIZE, _MUTED)


def _table(table: TextTable, fonts: Fonts) -> _Strip:
    headers = [table.header, table.subheader] if table.subheader else [table.header]
    lines = [*headers, *table.rows]
    strip = _Strip(_LINE_HEIGHT * len(lines) + _GAP, fonts)
    widths = [_column_width(cells, fonts) for cells in zip(*lines, strict=True)]
    scale = max(0.5, _WIDTH / max(1, sum(widths)))
    blender = ImageDraw.Draw(strip.image, "RGBA")
    for row, line in enumerate(lines, -len(headers)):
        top = (row + len(headers)) * _LINE_HEIGHT
        stripe = _PAPER if row % 2 else WHITE
        strip.pen.rectangle((0, top, _WIDTH, top + _LINE_HEIGHT), _WELL if row < 0 else stripe)
        x = 0.0
        for column, (cell, width) in enumerate(zip(line, widths, strict=True)):
            background = table.background(row, column)
            if background:
                blender.rectangle((x, top, x + width * scale, top + _LINE_HEIGHT), background)
            if x < _WIDTH:
                colour = _MUTED if line is table.subheader else _INK
                strip.write(x + 8, top + 15, cell, 12, colour, width * scale - 10)
            x += width * scale
    return strip


def _column_width(cells: Sequence[str], fonts: Fonts) -> float:
    widest = max(fonts.width(printable(cell), 12) for cell in cells)
    return min(320, widest) + 24
