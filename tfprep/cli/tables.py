"""Tables on stdout, for a terminal or a pipe."""

import io
import sys
from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.segment import Segment, Segments
from rich.table import Column, Table
from rich.text import Text

from tfprep.text import printable

_PIPE_WIDTH = 4096
_INDENT = "  "


class _ResultConsole(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, which here means bad data.


def result_console() -> Console:
    """A console on stdout that reads no markup. Nothing that goes into a pipe is wrapped or cut."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names need not fit the terminal's encoding.
    console = _ResultConsole(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def show_table(
    console: Console,
    header: Sequence[str],
    rows: Iterable[Sequence[str | Text]],
    numbers: Collection[int] = (),
) -> None:
    """Print an indented table, with the columns in `numbers` to the right. Empty headings take no line."""
    columns = [
        Column(printable(name), justify="right" if number in numbers else "left", overflow="fold")
        for number, name in enumerate(header)
    ]
    table = Table(*columns, box=None, pad_edge=False, header_style="dim", show_header=any(header))
    for row in rows:
        table.add_row(*(printable(cell) if isinstance(cell, str) else cell for cell in row))
    options = console.options.update_width(console.width - len(_INDENT))
    segments = []
    for line in console.render_lines(table, options, pad=False):
        while line and not line[-1].text.strip():
            line.pop()
        if line:
            line[-1] = line[-1]._replace(text=line[-1].text.rstrip())
        segments += [Segment(_INDENT), *line, Segment.line()]
    console.print(Segments(segments))
