"""Serialized Examples to arrays.

NumPy reads those that share a `Layout`, and those whose features have one value each. Protobuf reads
the rest, and words every error.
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
    MismatchError,
    RowError,
    column_of_block,
    column_of_single_values,
    columns_of_messages,
    defaults,
    padded,
)
from tfprep.parser.decode import NOT_AN_EXAMPLE, read_message
from tfprep.parser.layout import Layout
from tfprep.parser.single_values import SingleValues, read_single_values
from tfprep.parser.spec import FeatureSpec, SpecsArg, parse_specs
from tfprep.parser.wire import row_bytes
from tfprep.protos.example import SequenceExample

SMALLEST_BLOCK = 16
"""With fewer records, NumPy's cost per call outweighs what it saves."""

# Records that all differ would each cost a layout, which takes as long to learn as thirty take to parse.
_LAYOUTS_OF_A_LENGTH = 6
_MOST_LENGTHS = 256

_LEAST_VIEWED_BYTES = 16_000  # Shorter values are copied, so that they can be joined and hashed as bytes.


class _Piece(NamedTuple):
    rows: NDArray[np.intp]
    columns: list[Column]


@checked_arguments
def parse_batch(payloads: Iterable[bytes], features: SpecsArg, *, pad: bool = False) -> dict[str, Column]:
    """An array for each feature, the first axis being the record.

    Variable-length features and feature lists give an array of arrays, or with `pad` a dense one. Raises
    `DataError` for a record that does not fit.
    """
    return _parse(list(payloads), parse_specs(features), pad)


def _parse(payloads: Sequence[bytes], specs: Sequence[FeatureSpec], pad: bool) -> dict[str, Column]:
    if images := [spec.name for spec in specs if spec.type == "image"]:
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
    return {spec.name: padded(spec, columns[spec.name]) for spec in specs} if pad else columns


def parse_example(payload: bytes, features: SpecsArg) -> dict[str, Column]:
    """`parse_batch` for one record, without the first axis."""
    columns = _parse([payload], parse_specs(features), pad=False)
    return {
        name: column[0] if isinstance(column[0], np.ndarray) else column.reshape(())
        for name, column in columns.items()
    }


def as_sequences(specs: Iterable[FeatureSpec], names: Sequence[str]) -> tuple[FeatureSpec, ...]:
    """The specs, with those of these names marked as feature lists."""
    return tuple(replace(spec, sequence=True) if spec.name in names else spec for spec in specs)


def rows_alike(payloads: Sequence[bytes], but_for: str) -> list[list[int]]:
    """Group the rows of payloads that are the same but for one bytes value, in order of their first rows.

    It finds the groups that a layout shows at little cost. Any other row is a group by itself.
    """
    blocks, rest = _rows_by_length(np.fromiter(map(len, payloads), np.int64, len(payloads)))
    groups: dict[bytes | int, list[int]] = {row: [row] for row in rest.tolist()}
    for rows in blocks:
        keys: list[bytes | int] = rows.tolist()
        block = ByteRanges.of([payloads[row] for row in rows.tolist()]).block()
        layout = Layout.learn(block[0].tobytes())
        if layout and (slot := layout.slots.get(but_for)) and slot.kind == "bytes" and slot.count == 1:
            [(start, _, width)] = slot.runs
            others = row_bytes(np.concatenate([block[:, :start], block[:, start + width :]], axis=1))
            fitting = layout.matches(block).tolist()
            keys = [other if fits else row for row, other, fits in zip(keys, others, fitting, strict=True)]
        for row, key in zip(rows.tolist(), keys, strict=True):
            groups.setdefault(key, []).append(row)
    return sorted(groups.values())


def _rows_by_length(lengths: NDArray[np.int64]) -> tuple[list[NDArray[np.intp]], NDArray[np.intp]]:
    """The rows of each length that is worth a block, and all other rows."""
    if len(lengths) < SMALLEST_BLOCK:
        return [], np.arange(len(lengths))
    if lengths.min() == lengths.max():
        return [np.arange(len(lengths))], np.arange(0)
    _, kinds, counts = np.unique(lengths, return_inverse=True, return_counts=True)
    common = counts >= SMALLEST_BLOCK
    return [np.flatnonzero(kinds == kind) for kind in np.flatnonzero(common)], np.flatnonzero(~common[kinds])


class _FeatureListError(MismatchError):
    """Specs that are not marked as feature lists name some."""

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
        self._layouts: dict[int, list[Layout | None]] = {}

    def parse(self, payloads: ByteRanges) -> dict[str, Column]:
        """A column for each spec. Images stay encoded. Raises `RowError`."""
        pieces: list[_Piece] = []
        if payloads.rows is not None and len(payloads) >= SMALLEST_BLOCK:
            left = self._take_layouts(np.arange(len(payloads)), payloads.rows, pieces)
        else:
            left = self._take_common_lengths(self._take_single_values(payloads, pieces), payloads, pieces)
        if len(left) or not pieces:
            pieces.append(self._parse_singly(left, payloads[left].copies()))
        return {spec.name: _merged(pieces, place) for place, spec in enumerate(self._specs)}

    def _take_common_lengths(
        self, rows: NDArray[np.intp], payloads: ByteRanges, pieces: list[_Piece]
    ) -> NDArray[np.intp]:
        """Add pieces for those of these rows that share a layout, and return the others in order."""
        blocks, rest = _rows_by_length(payloads.lengths[rows])
        left = [rows[rest]]
        for own in (rows[places] for places in blocks):
            left.append(own[self._take_layouts(own, payloads[own].block(), pieces)])
        return np.sort(np.concatenate(left))

    def _take_single_values(self, payloads: ByteRanges, pieces: list[_Piece]) -> NDArray[np.intp]:
        """Add a piece for payloads of many lengths, if it can, and return the rows left over."""
        rows = np.arange(len(payloads))
        is_worth_it = self._wants_single_values and len(rows) >= SMALLEST_BLOCK
        if is_worth_it and not payloads.has_one_length and (found := read_single_values(payloads)):
            columns = [it for spec in self._specs if (it := self._single_column(spec, found)) is not None]
            if len(columns) == len(self._specs):
                pieces.append(_Piece(found.rows, columns))
                return np.delete(rows, found.rows)
        return rows

    def _single_column(self, spec: FeatureSpec, found: SingleValues) -> Column | None:
        if spec.name not in found.features:
            return defaults(spec, len(found.rows))
        kind, values = found.features[spec.name]
        if isinstance(values, ByteRanges):
            in_place = spec.name in self._viewed and values.lengths.mean() >= _LEAST_VIEWED_BYTES
            values = np.fromiter(values.views() if in_place else values.copies(), object, len(values))
        return column_of_single_values(spec, kind, values)

    def _take_layouts(
        self, rows: NDArray[np.intp], block: NDArray[np.uint8], pieces: list[_Piece]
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
                known.append(Layout.learn(block[left[attempt]].tobytes()))
            layout = known[attempt]
            if layout is None:
                continue
            fitting = layout.matches(block)[left]
            if not fitting.any():
                continue
            taken = left[fitting]
            chosen = block if len(taken) == len(block) else block[taken]
            found = (column_of_block(spec, layout.slots.get(spec.name), chosen) for spec in self._specs)
            if len(columns := [column for column in found if column is not None]) == len(self._specs):
                pieces.append(_Piece(rows[taken], columns))
                left = left[~fitting]
        return left

    def _parse_singly(self, rows: NDArray[np.intp], payloads: Sequence[bytes]) -> _Piece:
        messages = list(map(self._message, rows.tolist(), payloads))
        try:
            return _Piece(rows, columns_of_messages(self._specs, messages))
        except MismatchError as error:
            raise MismatchError(int(rows[error.row]), error.finding, error.advice) from None

    def _message(self, row: int, payload: bytes) -> SequenceExample:
        try:
            message = read_message(payload)
        except DataError as error:
            advice = "To see its bytes, use `tfprep inspect` or tfprep.batcher.read_records."
            raise RowError(row, f"{NOT_AN_EXAMPLE}. {advice}") from error.__cause__
        if message.HasField("feature_lists"):
            lists, context = message.feature_lists.feature_list, message.context.feature
            names = sorted(name for name in self._plain if name in lists and name not in context)
            if names:
                raise _FeatureListError(row, names)
        return message


def _merged(pieces: Sequence[_Piece], place: int) -> Column:
    first = pieces[0].columns[place]
    if len(pieces) == 1:
        return first
    column = np.empty((sum(len(piece.rows) for piece in pieces), *first.shape[1:]), first.dtype)
    for piece in pieces:
        column[piece.rows] = piece.columns[place]
    return column
