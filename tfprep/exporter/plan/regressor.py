"""The regressor head: which of a model's numbers is which target."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from tfprep.errors import DataError, UsageError, counted, some_of
from tfprep.models.card import Card
from tfprep.models.signature import Signature, TensorSpec, listed, row_outputs, row_width


class TargetColumn(NamedTuple):
    """Where a model gives one target: in `column` of `output`, once that is reshaped to [N, width]."""

    name: str
    output: str
    column: int
    width: int


@dataclass(frozen=True)
class Regressor:
    """Answers with one float32 [N] for each target, by its name."""

    targets: tuple[TargetColumn, ...]

    @property
    def used_outputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(target.output for target in self.targets))

    def fill_card(self, card: Card) -> Card:
        return replace(card, task="regress", targets=tuple(target.name for target in self.targets))


def plan_regressor(signature: Signature, names: tuple[str, ...], *, in_order: bool) -> Regressor:
    """Match outputs to targets by name, or else by position. Without `names`, the outputs name the targets.

    `in_order` says that the user chose the order of the outputs, which otherwise means nothing.
    """
    rows = row_outputs(signature)
    finding = f"The model gives {listed(signature.outputs)}"
    if not rows:
        raise DataError(f"{finding}, with no float [N] or [N, targets] among them. Choose another --output.")
    single_columns = {output for output, spec in rows.items() if row_width(spec) in (None, 1)}
    matched = [name for name in names if name in single_columns]
    if matched and len(matched) in (len(names), len(rows)):
        return Regressor(tuple(TargetColumn(name, name, 0, 1) for name in matched))

    default_width = len(names) if names and len(rows) == 1 else 1
    columns = _all_columns(rows, default_width)
    if not names:
        return Regressor(tuple(columns))
    if len(columns) != len(names):
        raise DataError(
            f"{finding}, which is {counted(len(columns), 'number')} for {counted(len(names), 'target')} "
            f"({some_of(names)}). Name each number with --target, or add --own-outputs."
        )
    if len(rows) > 1 and not in_order:
        raise UsageError(f"{finding}. Give each as --output, in the order of the targets: {some_of(names)}.")
    return Regressor(tuple(column._replace(name=name) for name, column in zip(names, columns, strict=True)))


def _all_columns(outputs: Mapping[str, TensorSpec], default_width: int) -> list[TargetColumn]:
    """Return every column of the outputs, each named after its output."""
    columns = []
    for output, spec in outputs.items():
        width = row_width(spec) or default_width
        for column in range(width):
            name = output if width == 1 else f"{output}_{column}"
            columns.append(TargetColumn(name, output, column, width))
    return columns
