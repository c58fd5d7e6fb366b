"""What a sheet or a page holds.

Any text may come from a user, so the writers escape it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tfprep.reports.drawing.tile import Colour, Tag, Tile

MOST_TILES = 1024
"""The most tiles in one file. It bounds the file's size, and the memory needed to draw it."""

_MOST_ALPHA = 180  # The text on the strongest shade must stay legible.


@dataclass(frozen=True)
class Heading:
    title: str
    details: str = ""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class TileGrid:
    tiles: Sequence[Tile]
    group: int = 1
    """How many consecutive tiles belong together and stay side by side: 2 for pairs."""
    legend: bool = True
    """Whether the colours of the masks are listed above the tiles."""

    @property
    def tints(self) -> list[Tag]:
        """The tags for the legend."""
        if not self.legend:
            return []
        return sorted({tag for tile in self.tiles for tag in tile.tints if tag.name})


@dataclass(frozen=True)
class TextTable:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    subheader: Sequence[str] = ()
    """A second, fainter line for each column."""
    shades: Mapping[tuple[int, int], tuple[Colour, float]] = field(default_factory=dict)
    """For a heat map: by row and column, a cell's colour and its strength from 0 to 1."""

    def background(self, row: int, column: int) -> tuple[int, int, int, int] | None:
        """Return a cell's shade as RGBA, or None if it has none."""
        if (row, column) not in self.shades:
            return None
        colour, strength = self.shades[row, column]
        return *colour, round(_MOST_ALPHA * strength)


class ClassShare(NamedTuple):
    """One class's share of a batch and of its split, as fractions."""

    tag: Tag
    batch: float
    split: float | None

    def __str__(self) -> str:
        return " / ".join(percent(share) for share in (self.batch, self.split) if share is not None)


@dataclass(frozen=True)
class ShareBars:
    """A stacked bar for a batch and one for its split, with one legend for both."""

    classes: Sequence[ClassShare]

    def bars(self) -> dict[str, list[tuple[Tag, float]]]:
        return {
            "batch": [(share.tag, share.batch) for share in self.classes if share.batch],
            "split": [(share.tag, share.split) for share in self.classes if share.split],
        }


SectionBlock: TypeAlias = TileGrid | TextTable | ShareBars


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[SectionBlock] = ()
    facts: Sequence[str] = ()
    """Short phrases that stand beside the title."""


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"
