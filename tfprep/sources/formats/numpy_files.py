"""NumPy arrays, in one `.npz` file or as `.npy` files side by side.

x_train, y_train, x_test, y_test          as Keras names them
train_images, train_labels, val_images    as MedMNIST does
train-imgs.npz, train-labels.npz          an array in each file, as KMNIST has
images, masks                             semantic masks
x, y, train_idx, test_mask                splits as indices, or as a flag for each image
"""

import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tfprep.dataset.report import Note
from tfprep.dataset.splits import is_held_out, is_training, needs_labels, same_split, split_of_name
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import FormatWarning, SourceRemark, SplitWarning
from tfprep.errors import DataError, counted, some_of
from tfprep.records.identify import identify
from tfprep.sources.entries import Contents, Entries, EntryFault, Evidence
from tfprep.sources.formats.numpy_names import (
    IMAGE_WORDS,
    LABEL_WORDS,
    WORD,
    ArrayRoles,
    assign_roles,
    has_index_word,
    member_splits,
)
from tfprep.sources.formats.shared.arrays import (
    Array,
    ArrayPair,
    EmptyArrayError,
    array_contents,
    has_size_of,
    mask_rows,
    target_columns,
)
from tfprep.sources.model import NO_MASK, NO_TARGET, Indices
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import folder_of, name_of
from tfprep.sources.tables.split_column import SplitFields
from tfprep.sources.unread import ignoring, refuse_unread
from tfprep.storage.files import File
from tfprep.storage.zip import list_zip

_ENDING = r"\.np[yz]"
_HEADER_BYTES = 1 << 14
_FILE_OF_SPLITS = re.compile(r"(?:\w*splits?|indices|idx)\.npz", re.IGNORECASE)
_MOST_MASK_VALUES = 64
"""An array of the images' size with more different values than this may hold pictures."""


class _Selection(NamedTuple):
    """The rows of an array of images that another array puts in a split."""

    name: str
    split: str
    rows: Indices


def recognise(listing: Listing) -> Evidence | None:
    files = listing.shallow(_ENDING, 1)
    if listing.is_single_file:
        is_array = len(listing.ending(_ENDING)) or files[0].head(6) == npy.MAGIC_PREFIX
        return Evidence(files[0].path) if is_array else None
    # Arrays among photos are means or embeddings. A picture or two in the top folder only illustrates them.
    images = np.flatnonzero(listing.is_image)
    paths = listing.tree.files.paths.take(images)
    are_illustrations = len(images) <= 2 and all("/" not in path for path in paths)
    return Evidence(files[0].path) if files and are_illustrations else None


def read(listing: Listing) -> Contents:
    options = listing.options
    members = _members(listing)
    roles = assign_roles(listing, members)

    def array(name: str) -> Array:
        return _array(listing, name, members[name])

    masks = _mask_arrays(listing, roles, array)
    if masks:
        roles = roles._replace(labels={})
    is_guess = not (options.label_column or roles.targets)
    if is_guess and any(_are_fractions(array(name)) for name in roles.labels.values()):
        roles = roles.with_labels_as_target()
        warn(SourceRemark.FRACTIONS_AS_TARGET, where=listing, name=next(iter(roles.targets)))
    pairs = []
    for key, name in roles.images.items():
        images = array(name)
        labels = array(roles.labels[key]) if key in roles.labels else None
        pairs.append(ArrayPair(roles.splits[key], images, labels))
    contents = array_contents(pairs, listing.inputs.unpacker)
    contents = replace(contents, used=listing.shallow(_ENDING, 1))

    used = roles.names() | {mask.name for mask in masks.values()}
    unused = {name: file for name, file in members.items() if name not in used}
    others = list(_readable_arrays(listing, unused, pairs))
    selectors = _selectors(members, others)
    others = [other for other in others if other.name not in selectors]
    if len(pairs) == 1:
        [entries] = contents.entries
        stated = _stated_splits(listing, others, len(entries))
        contents = replace(contents, entries=[replace(entries, splits=stated)])
    if roles.targets:
        contents = _with_targets(listing, contents, roles, array)
    else:
        _refuse_unread_numbers(listing, contents, others)
    if masks:
        contents = _with_masks(listing, contents, pairs, [masks.get(key) for key in roles.images])
    elif not roles.targets:
        for key in roles.images.keys() - roles.labels.keys():
            warn(FormatWarning.ARRAY_WITHOUT_LABELS, where=listing, name=roles.images[key])
    contents = _with_selected_splits(listing, contents, pairs, selectors, others)
    return _without_unmasked(listing, contents) if masks else contents


def _refuse_unread_numbers(listing: Listing, contents: Contents, others: Sequence[Array]) -> None:
    """Refuse arrays with numbers for each image, which may be labels, boxes or masks. Text is only names."""
    counts = set(map(len, contents.entries))
    unread = [array.name for array in others if array.dtype.kind not in "US" and len(array) in counts]
    advice = (
        "If it holds the labels or the masks, name it with --label-column, "
        "or with --target for numbers to predict."
    )
    refuse_unread(listing, str(listing), unread, advice)


def _mask_arrays(listing: Listing, roles: ArrayRoles, array: Callable[[str], Array]) -> dict[str, Array]:
    """Return the masks by key: labels of the images' size, or else the arrays that are named as masks."""
    options = listing.options
    if options.wants_masks is False:
        return {}

    def with_size_of_images(names: Mapping[str, str]) -> dict[str, Array]:
        arrays = {key: array(name) for key, name in names.items() if key in roles.images}
        return {key: it for key, it in arrays.items() if has_size_of(it, array(roles.images[key]))}

    masks = with_size_of_images(roles.labels)
    is_asked = options.wants_masks or options.label_column
    for key, mask in masks.items():
        if not (is_asked or roles.masks.get(key) == mask.name or _has_few_values(mask)):
            raise DataError(
                f"{mask.where}: these values are not labels, and are so many that they may be pictures. "
                "If they are masks, give --schema segmentation. To convert without them, give "
                f"{ignoring(roles.labels.values())}."
            )
    has_other_task = bool(roles.labels or roles.targets)
    if masks or (has_other_task and not options.wants_masks):
        return masks
    return with_size_of_images(roles.masks)


def _has_few_values(array: Array) -> bool:
    return len(np.unique(next(array.blocks()))) <= _MOST_MASK_VALUES


def _with_masks(
    listing: Listing, contents: Contents, pairs: Sequence[ArrayPair], masks: Sequence[Array | None]
) -> Contents:
    from tfprep.sources.class_names import find_mask_names

    entries = []
    for batch, pair, array in zip(contents.entries, pairs, masks, strict=True):
        rows = None if array is None else mask_rows(array, pair.images, listing.inputs.unpacker)
        entries.append(replace(batch, masks=rows))
    contents = replace(contents, entries=entries)
    found = find_mask_names(listing)
    if found is None:
        return contents
    names, file = found
    return replace(contents, mask_names=names, used=[*contents.used, file])


def _without_unmasked(listing: Listing, contents: Contents) -> Contents:
    """Leave out a test split that has no masks. Raises `DataError` for any other split without them."""
    notes = list(contents.notes)
    for batch in contents.entries:
        if batch.masks is not None:
            continue
        names = batch.items.names()
        if batch.split is None or needs_labels(batch.split):
            images = names[0].rpartition("#")[0]
            raise DataError(f"{listing}: no masks go with {images}. Add them, or give {ignoring([images])}.")
        notes += [Note(name, "rejected", NO_MASK, lost=0) for name in names]
    entries = [batch for batch in contents.entries if batch.masks is not None]
    return replace(contents, entries=entries, notes=notes)


def _are_fractions(labels: Array) -> bool:
    return labels.dtype.kind == "f" and any((block % 1 > 0).any() for block in labels.blocks())


def _readable_arrays(
    listing: Listing, files: Mapping[str, File], pairs: Sequence[ArrayPair]
) -> Iterator[Array]:
    """Yield the arrays that can be read. Raises `DataError` for another only if a split would be lost."""
    splits = member_splits(files)
    for name, file in files.items():
        try:
            yield _array(listing, name, file)
        except EmptyArrayError:
            continue
        except DataError as error:
            if name in splits and not any(same_split(splits[name], pair.split) for pair in pairs):
                raise DataError(f"{error} To convert without it, give {ignoring([name])}.") from error


def _stated_splits(listing: Listing, arrays: Sequence[Array], count: int) -> NDArray[np.object_] | None:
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


def _selectors(members: Mapping[str, File], arrays: Sequence[Array]) -> dict[str, tuple[str, Array]]:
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


def _with_selected_splits(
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
    notes = list(contents.notes)
    for place, chosen in by_pair.items():
        if all(_is_record_of(pairs[place], split, array) for split, array in chosen):
            continue
        selections = _selections(listing, chosen, pairs[place].images, others)
        if len(pairs) == 1:
            selections += _rest_as_test(chosen)
        entries[place], left_out = _divided(listing, entries[place], selections)
        notes += left_out
    return replace(contents, entries=entries, notes=notes)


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
) -> list[_Selection]:
    """Return the rows that each array chooses. Raises `DataError` if they do not fit the images."""
    count = len(images)
    values = [array.values() for _, array in chosen]
    if _count_from_one(values, count):
        values = [indices - 1 for indices in values]
    selections: list[_Selection] = []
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
        selections.append(_Selection(array.name, split, rows))
    return selections


def _rest_as_test(chosen: Sequence[tuple[str, Array]]) -> list[_Selection]:
    """Return the images that lone flags for train lack. They are test, as in a table's `is_train` column."""
    split, array = chosen[0]
    flags = array.values()
    if len(chosen) > 1 or not (is_training(split) and _are_flags(flags)):
        return []
    return [_Selection(array.name, "test", np.flatnonzero(flags == 0))]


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
    return array.dtype.kind in "US" or bool({"id", "ids"}.intersection(_name_words(array)))


def _name_words(array: Array) -> list[str]:
    return [word.lower() for word in WORD.findall(name_of(array.name))]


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


def _divided(
    listing: Listing, entries: Entries, selections: Sequence[_Selection]
) -> tuple[Entries, list[Note]]:
    """Return the entries with their splits. If train's are listed, those in no split are left out."""
    from tfprep.sources.splits.claims import UNCLAIMED, Claims
    from tfprep.sources.splits.resolve import NOT_LISTED

    claims = Claims(len(entries))
    if entries.splits is not None:
        for split in filter(None, dict.fromkeys(entries.splits)):
            claims.fill(split, np.flatnonzero(entries.splits == split))
    contested = np.unique(np.concatenate([claims.claim(it.split, it.rows) for it in selections]))
    lists_train = any(is_training(selection.split) for selection in selections)
    splits = np.array([*claims.splits, None], object)[claims.codes]
    is_kept = (claims.codes != UNCLAIMED) | (not lists_train)
    left_out = entries.items.take(np.flatnonzero(~is_kept)).names()
    notes = [Note(name, "rejected", NOT_LISTED, lost=0) for name in left_out]
    rows = np.flatnonzero(is_kept)
    if listing.options.keep_leaks:
        for selection in selections:
            is_elsewhere = [not same_split(split, selection.split) for split in splits[selection.rows]]
            rows = np.concatenate([rows, selection.rows[np.array(is_elsewhere, np.bool_)]])
            splits = np.concatenate([splits, np.full(sum(is_elsewhere), selection.split, object)])
    elif len(contested):
        files = some_of(selection.name for selection in selections)
        if lists_train and not claims.is_training().any():
            raise DataError(
                f"{listing}: {files} hold out every image of train, so that split would be empty. "
                "Correct the arrays. --keep-leaks follows them all."
            )
        [example] = entries.items.take(contested[:1]).names()
        count = counted(len(contested), "image")
        warn(SplitWarning.LISTED_TWICE, where=listing, files=files, count=count, example=example)
    splits = np.delete(splits, np.flatnonzero(~is_kept))
    return replace(entries.take(rows), splits=splits), notes


def _with_targets(
    listing: Listing, contents: Contents, roles: ArrayRoles, array: Callable[[str], Array]
) -> Contents:
    """Give each split the numbers in the arrays that share a key with its images."""
    entries = []
    for batch, (key, images) in zip(contents.entries, roles.images.items(), strict=True):
        extras: dict[str, list[float]] = {}
        for target, arrays in roles.targets.items():
            if key not in arrays:
                raise DataError(
                    f"{listing}: no array {target} goes with {images}. Add one, or remove {images}."
                )
            extras |= target_columns(target, array(arrays[key]), array(images))
        faults = {}
        for name, values in extras.items():
            for row in np.flatnonzero(np.isnan(values)).tolist():
                faults[row] = EntryFault(NO_TARGET, f"row {row} has no {name}")
        entries.append(replace(batch, extras=extras, targets=tuple(extras), faults=faults))
    if len({batch.targets for batch in entries}) > 1:
        raise DataError(f"{listing}: the --target arrays differ in shape between splits. Save them alike.")
    return replace(contents, entries=entries)


def _members(listing: Listing) -> dict[str, File]:
    """Return each array by its name: `x.npy`, or `mnist.npz/x_train` for a member."""
    members: dict[str, File] = {}
    for file in listing.shallow(_ENDING, 1):
        arrays = _arrays_in(listing, file)
        members |= arrays
        partner = _partner(listing, file) if listing.is_single_file and len(arrays) == 1 else None
        if partner:
            members |= _arrays_in(listing, partner)
    for file in _splits_beside(listing):
        members |= _arrays_in(listing, file)
    return {name: members[name] for name in sorted(members) if not listing.ignores(name)}


def _splits_beside(listing: Listing) -> list[File]:
    """Return the files such as test_idx.npy beside a single file that holds the whole dataset."""
    is_one_split = listing.split or split_of_name(listing.location.name)
    if is_one_split or not (listing.is_single_file and listing.is_only_source):
        return []
    names = []
    with suppress(OSError):  # The user did not name this folder, and may have no right to list it.
        names = [entry.path for entry in listing.location.parent.children()]
    arrays = [name for name in names if name.endswith(".npy") and has_index_word(name)]
    chosen = [*member_splits(arrays), *filter(_FILE_OF_SPLITS.fullmatch, names)]
    return list(filter(None, map(listing.find, chosen)))


def _arrays_in(listing: Listing, file: File) -> dict[str, File]:
    if not (file.size and file.head(2) == b"PK"):
        return {file.path: file}
    span = listing.span(file, remote=True)
    members = list_zip(span, listing.where(file.path)).ending(r"\.npy")
    return {f"{file.path}/{member.path.removesuffix('.npy')}": member for member in members}


def _partner(listing: Listing, file: File) -> File | None:
    """Return the file of labels beside a file of images, or the reverse."""
    for words, partner_words in (IMAGE_WORDS, LABEL_WORDS), (LABEL_WORDS, IMAGE_WORDS):
        for word in WORD.finditer(file.name):
            if word[0].lower() in words:
                return _find_between(
                    listing, file.name[: word.start()], partner_words, file.name[word.end() :]
                )
    return None


def _find_between(listing: Listing, start: str, words: Sequence[str], end: str) -> File | None:
    """Return the first file whose name has one of `words` between `start` and `end`."""
    for word in words:
        file = listing.find(start + word + end) or listing.find(start + word.capitalize() + end)
        if file:
            return file
    return None


def _array(listing: Listing, name: str, file: File) -> Array:
    where = listing.where(name)
    listing.inputs.use(file)
    span = listing.inputs.unpacker.span(file, where)
    head = span.read(0, _HEADER_BYTES)
    stream = io.BytesIO(head)
    try:
        version, _ = npy.read_magic(stream)
        # Version 3 differs from 2 only in the encoding of field names, which images do not have.
        read_header = npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError) as error:
        kind = None if head.startswith(npy.MAGIC_PREFIX) else identify(head)
        raise DataError(
            f"{where}: not a NumPy array. It seems to be {kind[0] if kind else 'damaged'}. "
            "Save or fetch it again."
        ) from error
    if dtype.hasobject:
        raise DataError(
            f"{where}: it holds pickled Python objects, which are never loaded. "
            "Save images as one uint8 array, and labels as numbers or as text (dtype=str)."
        )
    return Array(name, where, file.stamp, span.after(stream.tell()), dtype, shape, fortran)
