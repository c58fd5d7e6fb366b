"""Sections as one HTML page, which runs no script and loads nothing."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from importlib import resources

from tfprep.iterables import batched
from tfprep.reports.drawing.document import Heading, Section, SectionBlock, ShareBars, TextTable, TileGrid
from tfprep.reports.drawing.tile import Colour, Tag, Tile
from tfprep.schema.annotations.kind import Dot, Line, Rectangle
from tfprep.text import printable

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_IN_LEGEND = 48


def write_page(heading: Heading, sections: Sequence[Section]) -> bytes:
    """Return the HTML file."""
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return _lines(
        "<!DOCTYPE html>",
        '<html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_escaped(heading.title)}</title>",
        f"<style>\n{style}</style></head><body>",
        f"<header><h1>{_text(heading.title)}</h1><p>{_escaped(heading.details)}</p></header>",
        *(f'<p class="warning">{_escaped(warning)}</p>' for warning in heading.warnings),
        *map(_section, sections),
        "</body></html>\n",
    ).encode()


def _section(section: Section) -> str:
    return _lines(
        f"<section><h2>{_text(section.title)}</h2>",
        f'<ul class="facts">{_each("li", map(_text, section.facts))}</ul>',
        *map(_block, section.blocks),
        "</section>",
    )


def _block(block: SectionBlock) -> str:
    if isinstance(block, TileGrid):
        return _grid(block)
    return _table(block) if isinstance(block, TextTable) else _bars(block)


def _bars(bars: ShareBars) -> str:
    rows = (_bar(name, parts) for name, parts in bars.bars().items())
    legend = [f"{_tag(share.tag)} <small>{_escaped(str(share))}</small>" for share in bars.classes]
    return _lines('<div class="mix">', *rows, _legend(legend), "</div>")


def _bar(name: str, parts: Iterable[tuple[Tag, float]]) -> str:
    pieces = "".join(
        f'<i style="{_tint_css(tag.colour)};width:{share:.3%}" title="{_escaped(tag.name)} {share:.1%}"></i>'
        for tag, share in parts
    )
    return f'<small>{_text(name)}</small><div class="bar">{pieces}</div>'


def _legend(entries: Sequence[str]) -> str:
    shown = list(entries[:_MOST_IN_LEGEND])
    if len(entries) > len(shown):
        shown.append(f"<small>and {len(entries) - len(shown):,} more</small>")
    return f'<ul class="legend">{_each("li", shown)}</ul>'


def _grid(grid: TileGrid) -> str:
    tiles = grid.tiles
    group = grid.group
    if any(tile.annotated for tile in tiles):
        kind = "boxed"
    elif all(tile.tiny for tile in tiles):
        kind = "tiny"
    else:
        kind = "photos"
    figures = list(map(_figure, tiles))
    if group > 1:
        figures = [f'<div class="group">{"".join(some)}</div>' for some in batched(figures, group)]
    legend = _legend(list(map(_tag, grid.tints)))
    return _lines(
        f'<div class="mix"><small>masks</small>{legend}</div>' if grid.tints else "",
        f'<div class="grid {kind}" style="--group:{group}">',
        *figures,
        "</div>",
    )


def _figure(tile: Tile) -> str:
    width, height = tile.fitted(1000)
    sharp = ' class="sharp"' if tile.tiny else ""
    size = f"{tile.height}x{tile.width}"
    title = " ".join(filter(None, (tile.caption, tile.filename, size)))
    return (
        f'<figure title="{_escaped(title)}">'
        f'<div class="well"><div class="picture" style="width:{width / 10}%;height:{height / 10}%">'
        f'<img{sharp} alt="{_escaped(tile.caption)}" src="{_data_url(tile)}">{_marks(tile)}</div></div>'
        f"<figcaption><div>{' '.join(map(_tag, tile.tags))}</div>{_each('div', map(_text, tile.notes))}"
        f"<small>{_escaped(tile.filename)}</small><small>{size}</small></figcaption></figure>"
    )


def _marks(tile: Tile) -> str:
    boxes = [_box(shape, tag) for shape, tag in tile.marks if isinstance(shape, Rectangle)]
    strokes = [_stroke(shape, tag) for shape, tag in tile.marks if isinstance(shape, Line | Dot)]
    # Each name has a row as wide as the picture, so that it can move left where the edge would cut it.
    names = (
        f'<div class="name" style="{_tint_css(tag.colour)};--left:{box.left:.2%};--top:{box.top:.2%}">'
        f"{_text(tag.name)}</div>"
        for box, tag in tile.named_boxes()
    )
    return "".join((*boxes, f"<svg>{''.join(strokes)}</svg>" if strokes else "", *names))


def _box(box: Rectangle, tag: Tag) -> str:
    place = (
        f"left:{box.left:.2%};top:{box.top:.2%};"
        f"width:{box.right - box.left:.2%};height:{box.bottom - box.top:.2%}"
    )
    return f'<div class="box" style="{_tint_css(tag.colour)};{place}" title="{_escaped(tag.name)}"></div>'


def _stroke(shape: Line | Dot, tag: Tag) -> str:
    style = f'style="{_tint_css(tag.colour)}"'
    if isinstance(shape, Dot):
        hollow = ' class="hollow"' if shape.hollow else ""
        return f'<circle{hollow} {style} cx="{shape.x:.2%}" cy="{shape.y:.2%}" r="2.6"/>'
    ends = f'x1="{shape.start_x:.2%}" y1="{shape.start_y:.2%}" x2="{shape.end_x:.2%}" y2="{shape.end_y:.2%}"'
    return f'<line class="edge" {ends}/><line {style} {ends}/>'


def _table(table: TextTable) -> str:
    names = list(map(_text, table.header))
    for column, below in enumerate(table.subheader):
        names[column] += f"<small>{_text(below)}</small>"
    rows = []
    for row, texts in enumerate(table.rows):
        cells = [_cell(text, table.background(row, column)) for column, text in enumerate(texts)]
        rows.append("".join(cells))
    return _lines(
        f'<div class="table"><table><thead><tr>{_each("th", names)}</tr></thead>',
        f"<tbody>{_each('tr', rows)}</tbody></table></div>",
    )


def _cell(text: str, background: tuple[int, int, int, int] | None) -> str:
    style = f' style="background:#{bytes(background).hex()}"' if background else ""
    return f"<td{style}>{_text(text)}</td>"


def _data_url(tile: Tile) -> str:
    file = io.BytesIO()
    kind = "png" if tile.tiny else "jpeg"
    # JPEG's usual halving of colour would smear the rims of masks.
    tile.thumbnail.save(file, kind, quality=85, subsampling="4:4:4" if tile.tints else "4:2:0")
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _tag(tag: Tag) -> str:
    return f'<span class="tag" style="{_tint_css(tag.colour)}">{_text(tag.name)}</span>'


def _tint_css(colour: Colour) -> str:
    return f"--tint:#{bytes(colour).hex()}"


def _text(text: str) -> str:
    """Wrap a user's text, so that it can neither open a tag nor turn its neighbours right to left."""
    return f"<bdi>{_escaped(text)}</bdi>"


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _each(element: str, contents: Iterable[str]) -> str:
    return "".join(f"<{element}>{content}</{element}>" for content in contents)


def _lines(*lines: str) -> str:
    return "\n".join(lines)
