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
    if all(is_number(value) and not ("," in value and table.sheet.delimiter == ",") for value in values):
        if not all(number_of(value).is_integer() for value in values):
            return Meaning.TARGET
        if _MEASURE.fullmatch(name) or (is_guess and name and _look_like_amounts(values)):
            raise _unclear(table, column, "numbers to predict", "--target")
        return Meaning.CLASSES
    are_distinct = len(set(values)) > 0.9 * len(values) and list_items(values[0]) is None
    are_sentences = are_distinct and len(values) > 3 and mean(len(it.split()) for it in values) >= 4
    if is_guess and (are_sentences or CAPTION_NAMES.fullmatch(name)):
        return Meaning.CAPTIONS
    if are_distinct and len(values) >= _MANY_ROWS and name and (is_guess or are_sentences):
        raise _unclear(table, column, "a text of its own for each image", "--keep-column")
    return Meaning.CLASSES


def flags_in(table: Table, column: int) -> int:
    """Return the length of a column's lists if they are one-hot or multi-hot, and otherwise 0."""
    lists = [list_items(cell) or () for cell in table.values(column)]
    flags = {tuple(map(truth, items)) for items in lists}
    lengths = set(map(len, flags))
    are_flags = len(lengths) == 1 and min(lengths) > 1 and not any(None in own for own in flags)
    return min(lengths) if are_flags and flags != {(False, True)} else 0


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
