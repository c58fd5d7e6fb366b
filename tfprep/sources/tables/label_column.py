"""Tells from its values what a column of labels holds: classes, flags for them, numbers or captions."""

import re
import shlex
from enum import Enum, auto
from statistics import mean

from tfprep.errors import DataError
from tfprep.sources.tables.cells import is_missing, list_items, number_of, truth, whole_number
from tfprep.sources.tables.sheet import Table, is_number, plain

CAPTION_NAMES = re.compile("te?xt|captions?|prompts?|descriptions?|sentences?")

_OF_CLASSES = re.compile(r"(?:class|categor|tag|code)\w*")
_MEASURE = re.compile(
    r"(?:bone|real|apparent|steering)?(?:age|price|cost|weight|height|length|angle|count|score|mass|bmi|year"
    r"|temperature|distance|depth|area|speed|yield)s?(?:in)?(?:years|months|usd|eur|kg|g|cm|mm|m)?"
)
_AMOUNT = re.compile(r"[^\w\s\[]{0,2}\s?\d[\d.,'\s]*(?:[^\W\d]{1,3}|[^\w\s]\w?)?")
"""A number with any grouping, currency or unit, such as `$1,200.50` or `3.5 kg`."""
_FRACTION = re.compile(r"\d\.\d*[1-9]|\d,\d+\s?[^\d,\s]")
"""A comma is a decimal mark only before a unit: `1,5` may be a list of ids."""
_UNKNOWN_FLAG = re.compile(r"-?inf(?:inity)?", re.IGNORECASE)
_MOST_NUMBERED_CLASSES = 15
"""A column of no known name with more different numbers than this, not counting from 0 or 1, is a measure."""
_MANY_ROWS = 20


class Meaning(Enum):
    CLASSES = auto()
    TARGET = auto()
    CAPTIONS = auto()


def meaning_of(table: Table, column: int, *, is_guess: bool) -> Meaning:
    """Judge a column that no flag has named. Raises `DataError` where its values leave that open."""
    name = plain(table.names[column]) if table.names else ""
    values = [value for value in table.values(column) if not is_missing(value)]
    if not values or _OF_CLASSES.fullmatch(name):
        return Meaning.CLASSES
    # Between commas, a cell such as `1,5` is a list of ids.
    may_be_lists = table.sheet.delimiter == "," and any("," in value for value in values)
    if all(map(is_number, values)) and not may_be_lists:
        if not all(number_of(value).is_integer() for value in values):
            return Meaning.TARGET
        if _MEASURE.fullmatch(name) or (is_guess and name and _look_like_amounts(values)):
            raise _unclear(table, column, "numbers to predict", "--target")
        return Meaning.CLASSES
    _refuse_spoilt_numbers(table, column, values, is_measure=bool(_MEASURE.fullmatch(name)))
    are_distinct = len(set(values)) > 0.9 * len(values) and list_items(values[0]) is None
    are_sentences = are_distinct and len(values) > 3 and mean(len(value.split()) for value in values) >= 4
    if is_guess and (are_sentences or CAPTION_NAMES.fullmatch(name)):
        return Meaning.CAPTIONS
    if are_distinct and len(values) >= _MANY_ROWS and name and (is_guess or are_sentences):
        raise _unclear(table, column, "a text of its own for each image", "--keep-column")
    return Meaning.CLASSES


def flags_in(table: Table, column: int) -> int:
    """Return the length of a column's lists if they are one-hot or multi-hot, and otherwise 0."""
    lists = [_bare_items(cell) for cell in table.values(column)]
    lengths = {len(items) for items in lists}
    if len(lengths) != 1 or min(lengths) < 2:
        return 0
    known = {item for items in lists for item in items if not _is_unknown_flag(item)}
    if not known or any(truth(item) is None for item in known):
        return 0
    may_be_ids = all(list(map(truth, items)) == [False, True] for items in lists)
    return 0 if may_be_ids else min(lengths)


def _bare_items(cell: str) -> list[str]:
    """Return the items of a list, also of one that `NaN` or `null` spoils."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return []
    return list_items(cell) or re.findall(r"""[^\s,"']+""", cell[1:-1])


def _is_unknown_flag(item: str) -> bool:
    return is_missing(item) or bool(_UNKNOWN_FLAG.fullmatch(item))


def _refuse_spoilt_numbers(table: Table, column: int, values: list[str], *, is_measure: bool) -> None:
    """Stop where units, grouping or a stray cell would turn numbers to predict into classes."""
    amounts = [value for value in values if _AMOUNT.fullmatch(value)]
    has_fractions = any(map(_FRACTION.search, amounts))
    if 2 * len(amounts) <= len(values) or not (is_measure or has_fractions):
        return
    spoilt = next((value for value in values if not is_number(value)), None)
    spoilt = spoilt or next(value for value in values if "," in value)
    name = shlex.quote(table.names[column] if table.names else str(column + 1))
    raise DataError(
        f"{table.sheet.where}: the column {name} holds numbers, but {spoilt[:40]!r} is not a plain one. "
        f"To predict them, write each as in 1200.5. If they are classes, give --label-column {name}."
    )


def _look_like_amounts(values: list[str]) -> bool:
    numbers = {int(number) for value in values if (number := whole_number(value))}
    are_many = len(numbers) > _MOST_NUMBERED_CLASSES or len(numbers) == len(values) > 3
    return are_many and min(numbers) > 1


def _unclear(table: Table, column: int, other: str, flag: str) -> DataError:
    name = shlex.quote(table.names[column])
    return DataError(
        f"{table.sheet.where}: the column {name} may hold {other}, such as {table.values(column)[0][:40]!r}. "
        f"If so, give {flag} {name}. If it holds classes, give --label-column {name}."
    )
