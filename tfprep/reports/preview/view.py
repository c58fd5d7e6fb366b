"""A preview's batches as plain values, and their layout in the file that `--out` names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, NamedTuple, Self

import numpy as np

from tfprep.diagnostics import collecting, repeat, warn
from tfprep.diagnostics.reports import DrawingWarning
from tfprep.errors import counted
from tfprep.parser.columns import Column
from tfprep.reports.drawing.document import (
    MOST_TILES,
    ClassShare,
    Heading,
    Section,
    SectionBlock,
    ShareBars,
    TextTable,
    TileGrid,
)
from tfprep.reports.drawing.file import DrawingFile
from tfprep.reports.drawing.tile import Tile
from tfprep.storage.location import Location

_MOST_BATCHES = 32
_MOST_IN_A_BATCH = 256


class ColumnType(NamedTuple):
    dtype: str
    shape: tuple[int | None, ...]
    """None along a ragged axis."""

    @classmethod
    def of(cls, column: Column) -> Self:
        if column.dtype != object:
            return cls(column.dtype.name, column.shape)
        first = column.flat[0] if column.size else b""
        if not isinstance(first, np.ndarray):
            return cls(type(first).__name__, column.shape)
        inner = [cls.of(item) for item in column.flat]
        # An empty list may hide its axes and type.
        inner = [item for item in inner if 0 not in item.shape[:1]] or inner
        axes = zip(*(item.shape[1:] for item in inner), strict=False)
        return cls(inner[0].dtype, (*column.shape, None, *map(_common_length, axes)))

    @classmethod
    def joined(cls, parts: Sequence[Self], *, padded: bool) -> Self:
        """Return the type of the column that has the rows of all these."""
        rows = sum(part.shape[0] or 0 for part in parts)
        axes = list(zip_longest(*(part.shape[1:] for part in parts), fillvalue=None))
        if padded:
            return cls(parts[0].dtype, (rows, *map(_longest, axes)))
        sides = list(map(_common_length, axes))
        if None in sides:  # Rows that differ along any axis are given as a ragged column.
            sides[0] = None
        return cls(parts[0].dtype, (rows, *sides))

    def __str__(self) -> str:
        sides = ["?" if side is None else str(side) for side in self.shape]
        return f"{self.dtype} [{', '.join(sides)}]"


@dataclass(frozen=True)
class BatchView:
    number: int
    size: int
    features: Mapping[str, ColumnType]
    """These names, `labels` and `filenames` are unescaped. Tags, tiles and rows hold printable text."""
    labels: list[Any] | None = None
    """An id for each record, or a list of ids."""
    filenames: list[str] | None = None
    targets: list[list[Any]] | None = None
    mix: tuple[ClassShare, ...] = ()
    tiles: tuple[Tile, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    """Each record's values, where there are no tiles. Rows and tiles may be fewer than `size`."""

    @property
    def unshown(self) -> int:
        return self.size - len(self.tiles or self.rows)

    def to_json(self) -> dict[str, Any]:
        features = {
            name: {"dtype": dtype, "shape": list(shape)} for name, (dtype, shape) in self.features.items()
        }
        optional = {"labels": self.labels, "filenames": self.filenames, "targets": self.targets}
        present = {key: value for key, value in optional.items() if value is not None}
        return {"batch": self.number, "features": features, **present}


def _longest(lengths: Sequence[int | None]) -> int:
    return max(length or 0 for length in lengths)


def _common_length(lengths: Sequence[int | None]) -> int | None:
    return lengths[0] if len(set(lengths)) == 1 else None


class PreviewFile:
    """A sheet or a page that is gathered batch by batch."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._file = DrawingFile(location)
        self._views: list[BatchView] = []
        self._left_out = 0

    def room(self) -> int:
        """Return how many records of the next batch the file can show."""
        shown = sum(view.size - view.unshown for view in self._views)
        return 0 if len(self._views) == _MOST_BATCHES else min(_MOST_IN_A_BATCH, MOST_TILES - shown)

    def add(self, view: BatchView) -> None:
        if self.room():
            self._views.append(view)
        else:
            self._left_out += 1

    def publish(self, heading: Heading) -> None:
        """Write the file all at once."""
        with collecting() as warnings:
            if self._left_out:
                warn(DrawingWarning.BATCHES_NOT_DRAWN, drawn=len(self._views), left_out=self._left_out)
        repeat(warnings)
        heading = replace(heading, warnings=(*heading.warnings, *warnings))
        self._file.write(heading, list(map(_section, self._views)))


def _section(batch: BatchView) -> Section:
    facts = [counted(batch.size, "record")]
    if batch.unshown:
        facts[0] += f", {batch.unshown:,} not shown"
    blocks: list[SectionBlock] = [ShareBars(batch.mix)] if batch.mix else []
    if batch.tiles:
        facts += [f"{name}: {column}" for name, column in batch.features.items()]
        in_mix = {share.tag for share in batch.mix}
        needs_legend = any(tag not in in_mix for tile in batch.tiles for tag in tile.tints)
        blocks.append(TileGrid(batch.tiles, legend=needs_legend))
    else:
        blocks.append(TextTable(list(batch.features), batch.rows, list(map(str, batch.features.values()))))
    return Section(f"Batch {batch.number}", blocks, facts)
