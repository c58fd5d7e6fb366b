"""Decides from a label column's values what it holds: classes, lists of flags, numbers or captions."""

import re
import shlex
from collections.abc import Collection
from enum import Enum, auto
from itertools import chain
from statistics import mean

from tfprep.errors import DataError
from tfprep.sources.tables.cells import (
    boolean_of,
    flag_items,
    is_missing,
    list_items,
    number_of,
    whole_number,
)
from tfprep.sources.tables.sheet import Table, is_number, plain

CAPTION_NAMES = re.compile("te?xt|captions?|prompts?|descriptions?|sentences?")

_CLASS_NAMES = re.compile(r"(?:class|categor|tag|code)\w*")
_MEASURE_NAMES = re.compile(
    r"(?:bone|real|apparent|steering)?(?:age|price|cost|weight|height|length|angle|count|score|mass|bmi|year"
    r"|temperature|distance|depth|area|speed|yield)s?(?:in)?(?:years|months|usd|eur|kg|g|cm|mm|m)?"
)
_AMOUNT = re.compile(r"[^\w\s\[]{0,2}\s?\d[\d.,'\s]*(?:[^\W\d]{1,3}|[^\w\s]\w?)?")
"""A number with any grouping, currency or unit, such as `$1,200.50` or `3.5 kg`."""
_FRACTION = re.compile(r"\d\.\d*[1-9]|\d,\d+\s?[^\d,\s]|\d[\s']\d{3},\d")
"""A comma is a decimal mark only before a unit or after grouped digits: `1,5` may be a list of ids."""
_UNKNOWN_FLAG = re.compile(r"-?inf(?:inity)?", re.IGNORECASE)
_MOST_NUMBERED_CLASSES = 15
"""More distinct numbers than this look like measurements, unless they start at 0 or 1."""
MANY_ROWS = 20


class Meaning(Enum):
    CLASSES = auto()
    TARGET = auto()
    CAPTIONS = auto()


def meaning_of(table: Table, column: int, *, is_guess: bool, is_kept: bool) -> Meaning:
    """Return what a label column holds, when no flag says. Raises `DataError` if its values are ambiguous.

    `is_guess` means that the column was taken only because no other was left. `is_kept` means that
    `--keep-column` names it.
    """
    name = plain(table.name(column))
    values = [value for value in table.values(column) if not is_missing(value)]
    if not values or _CLASS_NAMES.fullmatch(name):
        return Meaning.CLASSES
    # Between commas, a cell such as `1,5` is a list of ids.
    may_be_lists = table.sheet.delimiter == "," and any("," in value for value in values)
    if all(map(is_number, values)) and not may_be_lists:
        if not all(number_of(value).is_integer() for value in values):
            return Meaning.TARGET
        if _MEASURE_NAMES.fullmatch(name) or (is_guess and name and _look_like_amounts(values)):
            raise _ambiguity_error(table, column, "numbers to predict", "--target")
        return Meaning.CLASSES
    _refuse_malformed_numbers(table, column, values, is_measure=bool(_MEASURE_NAMES.fullmatch(name)))
    return _meaning_of_texts(table, column, values, is_guess=is_guess, is_kept=is_kept)


def _meaning_of_texts(
    table: Table, column: int, values: list[str], *, is_guess: bool, is_kept: bool
) -> Meaning:
    name = plain(table.name(column))
    distinct = set(values)
    are_lists = list_items(values[0]) is not None
    has_captions = not are_lists and are_captions(distinct, len(values))
    if is_guess and (has_captions or CAPTION_NAMES.fullmatch(name)):
        return Meaning.CAPTIONS
    if has_captions and is_kept:
        return Meaning.CAPTIONS
    may_be_texts = has_captions or (is_guess and not are_lists and _are_one_each(distinct, len(values)))
    if may_be_texts and len(values) >= MANY_ROWS and name:
        raise _ambiguity_error(table, column, "a text of its own for each image", "--keep-column")
    return Meaning.CLASSES


def are_captions(distinct: Collection[str], images: int) -> bool:
    """Return whether the distinct labels of some images are a sentence for nearly each image."""
    if images <= 3 or not _are_one_each(distinct, images):
        return False
    word_counts = [sum(not is_number(word) for word in text.split()) for text in distinct]
    return mean(word_counts) >= 4


def _are_one_each(distinct: Collection[str], images: int) -> bool:
    return len(distinct) > 0.9 * images


def flag_list_length(table: Table, column: int) -> int:
    """Return the length of a column's lists if they are one-hot or multi-hot, and otherwise 0."""
    lists = [_lenient_items(cell) for cell in table.values(column)]
    lengths = {len(items) for items in lists}
    if len(lengths) != 1 or min(lengths) < 2:
        return 0
    known = {item for item in chain.from_iterable(lists) if not _is_unknown_flag(item)}
    if not known or None in map(boolean_of, known):
        return 0
    may_be_ids = all(list(map(boolean_of, items)) == [False, True] for items in lists)
    return 0 if may_be_ids else min(lengths)


def _lenient_items(cell: str) -> list[str]:
    """Return the items of a list, even if `NaN` or `null` keeps it from parsing."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return flag_items(cell) or []
    return list_items(cell) or re.findall(r"""[^\s,"']+""", cell[1:-1])


def _is_unknown_flag(item: str) -> bool:
    return is_missing(item) or bool(_UNKNOWN_FLAG.fullmatch(item))


def _refuse_malformed_numbers(table: Table, column: int, values: list[str], *, is_measure: bool) -> None:
    """Raise `DataError` if units, grouping or a stray cell would turn numbers to predict into classes."""
    amounts = [value for value in values if _AMOUNT.fullmatch(value)]
    has_fractions = any(map(_FRACTION.search, amounts))
    if 2 * len(amounts) <= len(values) or not (is_measure or has_fractions):
        return
    malformed = [value for value in values if not is_number(value)]
    if not malformed:
        malformed = [value for value in values if "," in value]
    example = malformed[0][:40]
    name = shlex.quote(table.names[column] if table.names else str(column + 1))
    raise DataError(
        f"{table.sheet.where}: the column {name} holds numbers, but {example!r} is not a plain one. "
        f"To predict them, write each as in 1200.5. If they are classes, give --label-column {name}."
    )


def _look_like_amounts(values: list[str]) -> bool:
    """Return whether whole numbers look like measurements rather than class ids."""
    numbers = {int(number) for number in map(whole_number, values) if number}
    are_many = len(numbers) > _MOST_NUMBERED_CLASSES or len(numbers) == len(values) > 3
    return are_many and min(numbers) > 1


def _ambiguity_error(table: Table, column: int, alternative: str, flag: str) -> DataError:
    name = shlex.quote(table.names[column])
    example = table.values(column)[0][:40]
    return DataError(
        f"{table.sheet.where}: the column {name} may hold {alternative}, such as {example!r}. "
        f"If so, give {flag} {name}. If it holds classes, give --label-column {name}."
    )
