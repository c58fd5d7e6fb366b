"""Reads the arrays that state splits: as names, or as indices, ids or flags such as `test_idx`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfprep.dataset.splits import is_held_out, is_training, same_split
from tfprep.errors import DataError, counted, some_of
from tfprep.sources.entries import Contents, RowList
from tfprep.sources.formats.numpy_names import member_splits
from tfprep.sources.formats.shared.arrays import Array, ArrayPair
from tfprep.sources.model import Indices
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of, name_of
from tfprep.sources.tables.split_column import SplitFields
from tfprep.sources.unread import ignoring
from tfprep.storage.files import File
from tfprep.text import words_in


def stated_splits(listing: Listing, arrays: Sequence[Array], count: int) -> NDArray[np.object_] | None:
    """Return each image's split, if one of these arrays has a split's name for each."""
    texts = {}
    for array in arrays:
        with suppress(DataError, UnicodeError):
            if array.dtype.kind in "US" and array.shape == (count,):
                texts[name_of(array.name).removesuffix(".npy")] = array.values().tolist()
    fields = SplitFields()
    for row in zip(*texts.values(), strict=True):
        fields.add(dict(zip(texts, row, strict=True)))
    return fields.splits(str(listing))


def find_selectors(members: Mapping[str, File], arrays: Sequence[Array]) -> dict[str, tuple[str, Array]]:
    """Return the arrays that choose the images of a split, each with that split, by name."""
    splits = member_splits(members)
    has_train = any(map(is_training, splits.values()))
    selectors = {}
    for array in arrays:
        split = splits.get(array.name)
        if split is None or len(array.shape) > 2:
            continue
        if split == "valid" and not has_train and _are_flags(array.values()) and array.values().mean() > 0.5:
            continue  # If most images have it, it says that they are sound.
        selectors[array.name] = split, array
    if any(same_split(split, "train") for split, _ in selectors.values()):  # `trainval` only repeats it.
        return {name: selector for name, selector in selectors.items() if selector[0] != "trainval"}
    return selectors


def with_selected_splits(
    listing: Listing,
    contents: Contents,
    pairs: Sequence[ArrayPair],
    selectors: Mapping[str, tuple[str, Array]],
    others: Sequence[Array],
) -> Contents:
    """Give the images the splits that arrays of indices, ids or flags choose them for."""
    by_pair: dict[int, list[tuple[str, Array]]] = {}
    for split, array in selectors.values():
        if is_held_out(split) and any(same_split(pair.split, split) for pair in pairs):
            # Beside x_test, a test_idx of its length only records where those images came from.
            if any(_is_record_of(pair, split, array) for pair in pairs):
                continue
            raise _unusable(listing, array, f"{split} has an array of images already")
        place = _divided_pair(listing, pairs, array)
        if place is not None:
            by_pair.setdefault(place, []).append((split, array))
    entries = list(contents.entries)
    for place, chosen in by_pair.items():
        if all(_is_record_of(pairs[place], split, array) for split, array in chosen):
            continue
        selections = _selections(listing, chosen, pairs[place].images, others)
        if len(pairs) == 1:
            selections += _rest_as_test(chosen)
        entries[place] = replace(entries[place], row_lists=selections)
    return replace(contents, entries=entries)


def _is_record_of(pair: ArrayPair, split: str, array: Array) -> bool:
    """Return whether an array chooses as many images as a pair of the same split has."""
    if not same_split(pair.split, split):
        return False
    values = array.values()
    count = np.count_nonzero(values) if _are_flags(values) else len(values)
    return count == len(pair.images)


def _divided_pair(listing: Listing, pairs: Sequence[ArrayPair], array: Array) -> int | None:
    """Return the place of the images that an array chooses from. None if they are held out already."""
    near = [at for at, pair in enumerate(pairs) if folder_of(pair.images.name) == folder_of(array.name)]
    places = [at for at in near or range(len(pairs)) if not is_held_out(pairs[at].split)]
    if len(places) > 1:
        images = some_of(pairs[at].images.name for at in places)
        raise _unusable(listing, array, f"it may choose from any of {images}")
    return places[0] if places else None


def _are_flags(values: NDArray[Any]) -> bool:
    """Return whether the values are yes or no. A lone 0 or 1, or one of each, are indices."""
    if values.dtype.kind in "iuf" and len(values) > 2:
        return bool(((values == 0) | (values == 1)).all())
    return values.dtype.kind == "b"


def _selections(
    listing: Listing, chosen: Sequence[tuple[str, Array]], images: Array, others: Sequence[Array]
) -> list[RowList]:
    """Return the rows that each array chooses. Raises `DataError` if they do not fit the images."""
    count = len(images)
    values = [array.values() for _, array in chosen]
    if _count_from_one(values, count):
        values = [indices - 1 for indices in values]
    selections: list[RowList] = []
    for (split, array), members in zip(chosen, values, strict=True):
        is_table = len(members) not in array.shape
        if is_table or any(same_split(split, other.split) for other in selections):
            raise _unusable(listing, array, f"there are several {split} splits, as folds have")
        if _are_flags(members):
            rows = np.flatnonzero(members) if len(members) == count else None
        else:
            rows = _rows_of_members(array, images, others) if _holds_ids(array) else None
            rows = _as_rows(members, count) if rows is None else rows
        if rows is None:
            finding = f"it holds neither indices nor flags of the {counted(count, 'image')} in {images.name}"
            raise _unusable(listing, array, finding)
        selections.append(RowList(array.name, split, rows))
    return selections


def _rest_as_test(chosen: Sequence[tuple[str, Array]]) -> list[RowList]:
    """Return the images that lone flags for train lack. They are test, as in a table's `is_train` column."""
    split, array = chosen[0]
    flags = array.values()
    if len(chosen) > 1 or not (is_training(split) and _are_flags(flags)):
        return []
    return [RowList(array.name, "test", np.flatnonzero(flags == 0))]


def _count_from_one(arrays: Sequence[NDArray[Any]], count: int) -> bool:
    """Return whether indices reach the number of images and lack 0, as MATLAB's and R's do."""
    if any(values.dtype.kind not in "iuf" or _are_flags(values) for values in arrays):
        return False
    indices = np.concatenate(arrays)
    return bool(indices.min() >= 1 and indices.max() == count)


def _as_rows(indices: NDArray[Any], count: int) -> Indices | None:
    """Return the distinct indices in order, or None if some value is no index of `count` rows."""
    if indices.dtype.kind not in "iuf" or not np.isin(indices, np.arange(count)).all():
        return None
    return np.unique(indices.astype(np.int64))


def _holds_ids(array: Array) -> bool:
    return array.dtype.kind in "US" or bool({"id", "ids"}.intersection(words_in(name_of(array.name))))


def _rows_of_members(array: Array, images: Array, others: Sequence[Array]) -> Indices | None:
    """Return the rows that have these ids or names, if another array gives one to each image."""
    members = array.values()
    for other in others:
        is_alike = (other.dtype.kind in "US") == (array.dtype.kind in "US")
        if other.shape == (len(images),) and is_alike and _holds_ids(other):
            ids = other.values()
            if np.isin(members, ids).all():
                return np.flatnonzero(np.isin(ids, members))
    return None


def _unusable(listing: Listing, array: Array, finding: str) -> DataError:
    return DataError(
        f"{listing}: {array.name} is named for a split, but {finding}. "
        f"Correct it, or give {ignoring([array.name])} to convert without it."
    )
