"""Serialized Examples to arrays.

NumPy reads those that share an `ExampleLayout`, and those whose features have one value each. Protobuf reads
the rest, and every error is reported from that path.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.arguments import checked_arguments
from tfprep.byte_ranges import ByteRanges
from tfprep.errors import DataError, UsageError
from tfprep.parser.columns import (
    Column,
    column_of_block,
    column_of_single_values,
    columns_of_messages,
    defaults,
)
from tfprep.parser.decode import NOT_AN_EXAMPLE, read_message
from tfprep.parser.layout import ExampleLayout
from tfprep.parser.mismatch import MismatchError, RowError
from tfprep.parser.padding import padded
from tfprep.parser.single_values import SingleValues, read_single_values
from tfprep.parser.spec import FeatureSpec, SpecsArg, parse_specs
from tfprep.parser.wire import row_bytes
from tfprep.protos.example import SequenceExample

SMALLEST_BLOCK = 16
"""With fewer records, NumPy's cost per call outweighs what it saves."""

# Learning a layout takes as long as parsing thirty records, so only a bounded number are learned.
_LAYOUTS_OF_A_LENGTH = 6
_MOST_LENGTHS = 256

_LEAST_VIEWED_BYTES = 16_000  # Shorter values are copied, so that they can be joined and hashed as bytes.


class _ParsedRows(NamedTuple):
    rows: NDArray[np.intp]
    columns: list[Column]


@checked_arguments
def parse_batch(payloads: Iterable[bytes], features: SpecsArg, *, pad: bool = False) -> dict[str, Column]:
    """Return an array for each feature, the first axis being the record.

    Variable-length features and feature lists give an array of arrays, or with `pad` a dense one. Raises
    `DataError` for a record that does not fit.
    """
    return _parse(list(payloads), parse_specs(features), pad)


def _parse(payloads: Sequence[bytes], specs: Sequence[FeatureSpec], pad: bool) -> dict[str, Column]:
    images = [spec.name for spec in specs if spec.type == "image"]
    if images:
        raise UsageError(f"The parser decodes no images. Use {images[0]}=bytes here, or tfprep.batches.")
    parser = Parser(specs)
    try:
        joined = ByteRanges.of(payloads)
    except TypeError:
        raise UsageError("A payload is not bytes. Give each record's bytes.") from None
    try:
        columns = parser.parse(joined)
    except _FeatureListError as error:
        return _parse(payloads, as_sequences(specs, error.names), pad)
    if not pad:
        return columns
    return {spec.name: padded(spec, columns[spec.name]) for spec in specs}


def parse_example(payload: bytes, features: SpecsArg) -> dict[str, Column]:
    """Parse one record as `parse_batch` does, without the first axis."""
    columns = _parse([payload], parse_specs(features), pad=False)
    return {
        name: column[0] if isinstance(column[0], np.ndarray) else column.reshape(())
        for name, column in columns.items()
    }


def as_sequences(specs: Iterable[FeatureSpec], names: Sequence[str]) -> tuple[FeatureSpec, ...]:
    """Return the specs, with those of these names marked as feature lists."""
    return tuple(replace(spec, sequence=True) if spec.name in names else spec for spec in specs)


def rows_alike(payloads: Sequence[bytes], ignored_feature: str) -> list[list[int]]:
    """Group the rows of payloads that differ only in one bytes feature, in order of their first rows.

    Only the groups that a layout shows cheaply are found. Any other row is a group by itself.
    """
    blocks, rest = _rows_by_length(np.fromiter(map(len, payloads), np.int64, len(payloads)))
    groups: dict[bytes | int, list[int]] = {row: [row] for row in rest.tolist()}
    for rows in blocks:
        keys: list[bytes | int] = rows.tolist()
        block = ByteRanges.of([payloads[row] for row in rows.tolist()]).block()
        layout = ExampleLayout.learn(block[0].tobytes())
        slot = layout.slots.get(ignored_feature) if layout else None
        if layout and slot and slot.kind == "bytes" and slot.count == 1:
            [(start, _, width)] = slot.runs
            others = row_bytes(np.concatenate([block[:, :start], block[:, start + width :]], axis=1))
            fitting = layout.matches(block).tolist()
            keys = [other if fits else row for row, other, fits in zip(keys, others, fitting, strict=True)]
        for row, key in zip(rows.tolist(), keys, strict=True):
            groups.setdefault(key, []).append(row)
    return sorted(groups.values())


def _rows_by_length(lengths: NDArray[np.int64]) -> tuple[list[NDArray[np.intp]], NDArray[np.intp]]:
    """Return the rows of each length that is common enough for a block, and all other rows."""
    if len(lengths) < SMALLEST_BLOCK:
        return [], np.arange(len(lengths))
    if lengths.min() == lengths.max():
        return [np.arange(len(lengths))], np.arange(0)
    _, length_ids, counts = np.unique(lengths, return_inverse=True, return_counts=True)
    common = counts >= SMALLEST_BLOCK
    blocks = [np.flatnonzero(length_ids == length_id) for length_id in np.flatnonzero(common)]
    return blocks, np.flatnonzero(~common[length_ids])


class _FeatureListError(MismatchError):
    """A spec names a feature list, but lacks `sequence=True`."""

    def __init__(self, row: int, names: Sequence[str]) -> None:
        finding = f"has {names[0]!r} as a feature list, where a plain feature was expected."
        super().__init__(row, finding, "Give a FeatureSpec with sequence=True.")
        self.names = names


class Parser:
    """Parses by fixed specs, and remembers the layouts that it meets. Threads may share one."""

    def __init__(self, specs: Sequence[FeatureSpec], viewed: Collection[str] = ()) -> None:
        """Large bytes values of the `viewed` features may come as memoryviews of the payloads."""
        self._specs = specs
        self._viewed = viewed
        self._plain = {spec.name for spec in specs if not spec.sequence}
        self._wants_single_values = not any(
            spec.shape or spec.sequence or spec.is_raw or spec.stored == "tensor" for spec in specs
        )
        self._layouts: dict[int, list[ExampleLayout | None]] = {}

    def parse(self, payloads: ByteRanges) -> dict[str, Column]:
        """Return a column for each spec. Images stay encoded. Raises `RowError`."""
        pieces: list[_ParsedRows] = []
        if payloads.rows is not None and len(payloads) >= SMALLEST_BLOCK:
            left = self._take_layouts(np.arange(len(payloads)), payloads.rows, pieces)
        else:
            left = self._take_single_values(payloads, pieces)
            left = self._take_common_lengths(left, payloads, pieces)
        if len(left) or not pieces:
            pieces.append(self._parse_singly(left, payloads[left].copies()))
        return {spec.name: _merged(pieces, place) for place, spec in enumerate(self._specs)}

    def _take_common_lengths(
        self, rows: NDArray[np.intp], payloads: ByteRanges, pieces: list[_ParsedRows]
    ) -> NDArray[np.intp]:
        """Add pieces for those of these rows that share a layout, and return the others in order."""
        blocks, rest = _rows_by_length(payloads.lengths[rows])
        left = [rows[rest]]
        for places in blocks:
            block_rows = rows[places]
            unparsed = self._take_layouts(block_rows, payloads[block_rows].block(), pieces)
            left.append(block_rows[unparsed])
        return np.sort(np.concatenate(left))

    def _take_single_values(self, payloads: ByteRanges, pieces: list[_ParsedRows]) -> NDArray[np.intp]:
        """Add a piece for the payloads that `read_single_values` can read, and return the other rows."""
        rows = np.arange(len(payloads))
        if not self._wants_single_values or len(rows) < SMALLEST_BLOCK or payloads.has_one_length:
            return rows
        singles = read_single_values(payloads)
        if singles is None:
            return rows
        columns = _all_or_none(self._single_column(spec, singles) for spec in self._specs)
        if columns is None:
            return rows
        pieces.append(_ParsedRows(singles.rows, columns))
        return np.delete(rows, singles.rows)

    def _single_column(self, spec: FeatureSpec, singles: SingleValues) -> Column | None:
        if spec.name not in singles.features:
            return defaults(spec, len(singles.rows))
        kind, values = singles.features[spec.name]
        if isinstance(values, ByteRanges):
            in_place = spec.name in self._viewed and values.lengths.mean() >= _LEAST_VIEWED_BYTES
            values = np.fromiter(values.views() if in_place else values.copies(), object, len(values))
        return column_of_single_values(spec, kind, values)

    def _take_layouts(
        self, rows: NDArray[np.intp], block: NDArray[np.uint8], pieces: list[_ParsedRows]
    ) -> NDArray[np.intp]:
        """Add a piece for each layout in the block, and return the places of the payloads left over."""
        left = np.arange(len(block))
        length = block.shape[1]
        if length not in self._layouts and len(self._layouts) >= _MOST_LENGTHS:
            return left
        known = self._layouts.setdefault(length, [])
        for attempt in range(_LAYOUTS_OF_A_LENGTH):
            if len(left) < SMALLEST_BLOCK:
                break
            if attempt == len(known):
                known.append(ExampleLayout.learn(block[left[attempt]].tobytes()))
            layout = known[attempt]
            if layout is None:
                continue
            fitting = layout.matches(block)[left]
            if not fitting.any():
                continue
            taken = left[fitting]
            chosen = block if len(taken) == len(block) else block[taken]
            columns = _all_or_none(
                column_of_block(spec, layout.slots.get(spec.name), chosen) for spec in self._specs
            )
            if columns is not None:
                pieces.append(_ParsedRows(rows[taken], columns))
                left = left[~fitting]
        return left

    def _parse_singly(self, rows: NDArray[np.intp], payloads: Sequence[bytes]) -> _ParsedRows:
        messages = list(map(self._message, rows.tolist(), payloads))
        try:
            return _ParsedRows(rows, columns_of_messages(self._specs, messages))
        except MismatchError as error:
            raise MismatchError(int(rows[error.row]), error.finding, error.advice) from None

    def _message(self, row: int, payload: bytes) -> SequenceExample:
        try:
            message = read_message(payload)
        except DataError as error:
            advice = "To see its bytes, use `tfprep inspect` or tfprep.batcher.read_records."
            raise RowError(row, f"{NOT_AN_EXAMPLE}. {advice}") from error.__cause__
        if message.HasField("feature_lists"):
            lists = message.feature_lists.feature_list
            context = message.context.feature
            names = sorted(name for name in self._plain if name in lists and name not in context)
            if names:
                raise _FeatureListError(row, names)
        return message


def _all_or_none(columns: Iterable[Column | None]) -> list[Column] | None:
    """Return the columns as a list, or None if any of them is None."""
    complete = []
    for column in columns:
        if column is None:
            return None
        complete.append(column)
    return complete


def _merged(pieces: Sequence[_ParsedRows], place: int) -> Column:
    first = pieces[0].columns[place]
    if len(pieces) == 1:
        return first
    column = np.empty((sum(len(piece.rows) for piece in pieces), *first.shape[1:]), first.dtype)
    for piece in pieces:
        column[piece.rows] = piece.columns[place]
    return column
