"""Parses the text of one cell as a number, a boolean or labels."""

import ast
import json
import math
import re
from decimal import Decimal

from tfprep.errors import DataError
from tfprep.parser.spec import LARGEST_FLOAT32
from tfprep.sources.annotation_values import optional_score
from tfprep.sources.opening.text import trimmed
from tfprep.sources.scores import NO_SCORE
from tfprep.sources.tables.sheet import Row, Table, is_number

_BOOLEANS = dict.fromkeys(("1", "true", "yes"), True) | dict.fromkeys(("0", "-1", "false", "no", ""), False)
_WHOLE = re.compile(r"(?:0|-?[1-9][0-9]{0,17})(?:[.,]0+)?|-?[0-9](?:\.[0-9]+)?[eE]\+[01][0-9]")
_GROUPED = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_POINT_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_MISSING = re.compile(r"|#?n/?a|nan|null|none|unknown|[-?.]", re.IGNORECASE)
_LIST = re.compile(r"""\[\s*(?:["'\d].*|(?:true|false)\b.*)?\]""", re.DOTALL | re.IGNORECASE)
_PRINTED_ARRAY = re.compile(r"\[[\d.\s]+\]")
_FLAG_SEPARATOR = r"[\s,;|]+"
_BARE_FLAGS = re.compile(rf"[01](?:\.0)?(?:{_FLAG_SEPARATOR}[01](?:\.0)?)+")
_LONGEST_LIST = 100_000
_FAILED_FORMULA = re.compile(r"#(?:DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|ERROR!)")
_SEVERAL_IN_BRACKETS = re.compile(r"\[.*,.*\]", re.DOTALL)


def number_of(cell: str) -> float:
    """Return the number in a cell, with a decimal point or comma, or NaN."""
    return float(cell.replace(",", ".")) if is_number(cell) else math.nan


def scores_in(table: Table, column: int) -> list[float]:
    """Return the scores that a column has in the sample, or none if most of its cells are other text."""
    cells = [cell for cell in table.values(column) if not is_unscored(cell)]
    scores = [score for score in map(optional_score, cells) if score is not None]
    return scores if 2 * len(scores) > len(cells) else []


def score_of(table: Table, row: Row, column: int) -> float | None:
    """Return the score in a cell, or None if it is missing. Raises `DataError` for other text."""
    cell = row.cell(column)
    score = optional_score(cell)
    if score is None and not is_missing(cell):
        raise DataError(
            f"{table.at(row)}: its score is {cell[:40]!r}. Write a plain number, or leave the cell blank."
        )
    return None if score == NO_SCORE else score


def is_unscored(cell: str) -> bool:
    return is_missing(cell) or optional_score(cell) == NO_SCORE


def whole_number(cell: str) -> str | None:
    """Return `3` for `3`, pandas's `3.0` or NumPy's `3.0e+00`. Return None for a name such as `007`."""
    if not _WHOLE.fullmatch(cell):
        return None
    number = Decimal(cell.replace(",", "."))
    return str(int(number)) if number == int(number) else None


def boolean_of(cell: str) -> bool | None:
    """Return the boolean in a cell such as `1`, `0.0` or `Yes`, or None. A blank and `-1` are false."""
    if cell in _BOOLEANS:
        return _BOOLEANS[cell]
    return _BOOLEANS.get(whole_number(cell) or cell.lower())


def is_missing(cell: str) -> bool:
    """Return whether a cell marks a missing number, as a blank or `NA` does."""
    return bool(_MISSING.fullmatch(cell))


def target_of(table: Table, row: Row, name: str, column: int) -> float | None:
    """Return the number to predict in a cell, or None if it is missing. Raises `DataError` for other text."""
    cell = row.cell(column)
    if is_missing(cell):
        return None
    refuse_grouped(table, row, column)
    number = number_of(cell)
    if not abs(number) <= LARGEST_FLOAT32:  # NaN fails this too.
        raise DataError(
            f"{table.at(row)}: --target {name} is {cell[:40]!r}, not a number that float32 holds. "
            "Write a plain number such as 12.5, or leave the cell blank to leave the row out."
        )
    return number


def refuse_grouped(table: Table, row: Row, column: int) -> None:
    """Raise `DataError` for a number whose mark could be decimal or a thousands separator.

    That is `1,024`. Between semicolons it is `1.024`, unless other cells show that the point is decimal.
    """
    cell = row.cell(column)
    if table.sheet.delimiter != ";":
        is_unclear = bool(_GROUPED.fullmatch(cell))
    else:
        is_unclear = bool(_POINT_GROUPED.fullmatch(cell)) and not _has_decimal_points(table, column)
    if is_unclear:
        raise DataError(
            f"{table.at(row)}: {cell} could have a decimal mark or a thousands separator. "
            "Save the numbers with a decimal point and no grouping, and commas between the cells."
        )


def _has_decimal_points(table: Table, column: int) -> bool:
    return any("." in cell and not _POINT_GROUPED.fullmatch(cell) for cell in table.values(column))


def label_cell(table: Table, row: Row, column: int | None) -> str:
    """Return a row's cell of labels. Raises `DataError` for one that would become a class by mistake."""
    cell = row.cell(column)
    if _FAILED_FORMULA.fullmatch(cell):
        raise DataError(f"{table.at(row)}: its label is {cell}, which a failed formula leaves. Correct it.")
    if _SEVERAL_IN_BRACKETS.fullmatch(cell) and list_items(cell) is None:
        raise DataError(f'{table.at(row)}: its labels are {cell[:40]!r}. Write a list as ["cat", "dog"].')
    return cell


def labels_of(cell: str, separator: str | None) -> tuple[str, ...]:
    """Return the labels in a cell, sorted. A blank cell gives none."""
    pieces = list_items(cell)
    if pieces is None:
        if separator is None:
            return (cell,) if cell else ()
        pieces = cell.split(separator)
    return tuple(sorted(set(filter(None, map(trimmed, pieces)))))


def flag_items(cell: str) -> list[str] | None:
    """Like `list_items`, but also read zeros and ones without brackets, as in `1 0 1` or `1,0,1`."""
    if _BARE_FLAGS.fullmatch(cell):
        return re.split(_FLAG_SEPARATOR, cell)
    return list_items(cell)


def list_items(cell: str) -> list[str] | None:
    """Return the items of a list written by JSON, pandas or NumPy, or None for any other cell."""
    if cell[:1] != "[" or len(cell) > _LONGEST_LIST or not _LIST.fullmatch(cell):
        return None
    if _PRINTED_ARRAY.fullmatch(cell):
        return [item.removesuffix(".") for item in cell[1:-1].split()]
    for parse in (json.loads, ast.literal_eval):
        try:
            items = parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(items, list) and all(isinstance(item, str | int | float) for item in items):
            return list(map(str, items))
    return None
