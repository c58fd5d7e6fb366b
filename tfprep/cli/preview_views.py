"""Batches in a terminal or a pipe: features, labels, class mix, and thumbnails where there is colour."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.color import Color
from rich.style import Style
from rich.table import Table
from rich.text import Text

from tfprep.cli.tables import result_console, show_table
from tfprep.errors import counted, some_of
from tfprep.iterables import batched
from tfprep.reports.drawing.document import ClassShare, Heading, TileGrid, percent
from tfprep.reports.drawing.tile import Tile
from tfprep.reports.preview.view import BatchView
from tfprep.schema.annotations.kind import Dot
from tfprep.text import printable

_MOST_SHARES = 12
_MOST_ROWS = 32
_THUMBNAIL_ROWS = 2
_NARROWEST, _USUAL_WIDTH, _WIDEST = 14, 24, 36
_SMALL_IMAGE = 32
_BAR_WIDTH = 20


class BatchPrinter:
    def __init__(self) -> None:
        self._console = console = result_console()
        colours = console.color_system in ("256", "truecolor") and not console.no_color
        self._shows_colour = colours and not console.options.ascii_only

    def room(self) -> int:
        """The most records of a batch that are shown, as rows or as thumbnails."""
        return _MOST_ROWS

    def heading(self, heading: Heading) -> None:
        self._console.print(Text.assemble((heading.title, "bold"), f": {heading.details}"), soft_wrap=True)

    def batch(self, batch: BatchView) -> None:
        console = self._console
        console.print(
            Text.assemble((f"\nbatch {batch.number}", "bold"), f": {counted(batch.size, 'record')}")
        )
        if batch.tiles:
            show_table(console, ("", ""), [(name, str(column)) for name, column in batch.features.items()])
        else:
            self._rows(batch)
        if batch.labels is not None or batch.targets or (batch.filenames and batch.tiles):
            console.print()
        if batch.labels is not None:
            console.print(f"  labels: {' '.join(map(_label_text, batch.labels))}", soft_wrap=True)
        if batch.targets:
            console.print(f"  targets: {' '.join(map(_label_text, batch.targets))}", soft_wrap=True)
        if batch.filenames and batch.tiles:
            console.print(printable(f"  files: {some_of(batch.filenames, 4)}"), soft_wrap=True)
        if batch.mix:
            console.print()
            self._mix(batch.mix)
        if batch.tiles and self._shows_colour:
            self._thumbnails(batch)

    def _rows(self, batch: BatchView) -> None:
        names = list(batch.features)
        types = [Text(str(column), "dim") for column in batch.features.values()]
        widths = [max(map(len, column)) + 2 for column in zip(names, types, *batch.rows, strict=True)]
        if sum(widths) <= self._console.width:
            show_table(self._console, names, [types, *batch.rows])
            shown = len(batch.rows)
        else:  # Too wide for a column a feature, so each gets a line.
            shown = min(len(batch.rows), 3)
            header = ["feature", "type", *(f"record {row}" for row in range(shown))]
            show_table(self._console, header, zip(names, types, *batch.rows[:shown], strict=True))
        self._say_unshown(batch.size - shown)

    def _mix(self, mix: Sequence[ClassShare]) -> None:
        shown = mix[:_MOST_SHARES]
        largest = max(share.batch for share in shown) or 1
        rows = []
        for share in shown:
            bar = "▇" * round(_BAR_WIDTH * share.batch / largest) if self._shows_colour else ""
            in_split = "" if share.split is None else percent(share.split)
            tinted = Text(bar, Style(color=Color.from_rgb(*share.tag.colour)))
            rows.append((share.tag.name, percent(share.batch), in_split, tinted))
        show_table(self._console, ("class", "batch", "split", ""), rows, numbers=(1, 2))
        if len(mix) > len(shown):
            self._console.print(
                f"  and {counted(len(mix) - len(shown), 'more class', 'more classes')}", style="dim"
            )

    def _thumbnails(self, batch: BatchView) -> None:
        tints = TileGrid(batch.tiles).tints
        if tints:
            keys = (
                Text.assemble(("■ ", Style(color=Color.from_rgb(*tint.colour))), tint.name) for tint in tints
            )
            self._console.print(Text("\n  masks: ") + Text("  ").join(keys))
        room = self._console.width - 2
        side = max(2, min(_wanted_side(batch.tiles, room), room - 1))
        across = max(1, room // (side + 1))
        tiles = batch.tiles[: across * _THUMBNAIL_ROWS]
        for row in batched(tiles, across):
            grid = Table.grid(padding=(0, 1, 0, 0))
            grid.add_column(width=1)
            for _ in row:
                grid.add_column(width=side, no_wrap=True, vertical="bottom")
            grid.add_row("", *(Text("\n").join(_half_blocks(tile, side)) for tile in row))
            grid.add_row("", *(Text(tile.caption or tile.filename) for tile in row))
            self._console.print("", grid)
        self._say_unshown(batch.size - len(tiles))

    def _say_unshown(self, records: int) -> None:
        if records:
            self._console.print(f"  and {records:,} more, which --out FILE.html shows", style="dim")


def _wanted_side(tiles: Sequence[Tile], room: int) -> int:
    """Return the width in characters that shows what these thumbnails have."""
    if all(max(tile.height, tile.width) <= _SMALL_IMAGE for tile in tiles):
        side = _NARROWEST
    elif any(tile.annotated for tile in tiles):
        side = _WIDEST
    else:
        side = _USUAL_WIDTH
    has_keypoints = any(isinstance(mark.shape, Dot) for tile in tiles for mark in tile.marks)
    if has_keypoints:  # A skeleton needs more pixels than a box.
        return max(side, min(room // 2 - 1, 2 * _WIDEST))
    return side


def _label_text(label: Any) -> str:
    return f"[{' '.join(map(_label_text, label))}]" if isinstance(label, list) else printable(str(label))


def _half_blocks(tile: Tile, side: int) -> Iterator[Text]:
    """Each character is two pixels: its ink is the upper one, and its background the lower."""
    width, height = tile.fitted(side)
    height += height % 2
    pixels = tile.picture((width, height), coarse=True).tobytes()
    colours = [Color.from_rgb(*pixels[at : at + 3]) for at in range(0, len(pixels), 3)]
    for top in range(0, width * height, 2 * width):
        styles = (Style(color=colours[at], bgcolor=colours[at + width]) for at in range(top, top + width))
        yield Text.assemble(*(("▀", style) for style in styles))
