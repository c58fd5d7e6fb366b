"""NumPy arrays, in one `.npz` file or as `.npy` files side by side.

x_train, y_train, x_test, y_test          as Keras names them
train_images, train_labels, val_images    as MedMNIST does
train-imgs.npz, train-labels.npz          an array in each file, as KMNIST has
"""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import FormatWarning, SourceRemark
from tfprep.errors import DataError
from tfprep.records.identify import identify
from tfprep.sources.entries import Contents, Evidence
from tfprep.sources.formats.numpy_names import IMAGE_WORDS, LABEL_WORDS, WORD, ArrayRoles, assign_roles
from tfprep.sources.formats.shared.arrays import Array, ArrayPair, array_contents, target_columns
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import name_of
from tfprep.sources.tables.split_column import SplitFields
from tfprep.sources.unread import refuse_unread
from tfprep.storage.files import File
from tfprep.storage.zip import list_zip

_ENDING = r"\.np[yz]"
_HEADER_BYTES = 1 << 14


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

    used = roles.names()
    unused = {name: file for name, file in members.items() if name not in used}
    others = list(_readable_arrays(listing, unused))
    if len(pairs) == 1:
        [entries] = contents.entries
        stated = _stated_splits(listing, others, len(entries))
        contents = replace(contents, entries=[replace(entries, splits=stated)])
    if roles.targets:
        return _with_targets(listing, contents, roles, array)
    _refuse_unread_numbers(listing, contents, others)
    for key in roles.images.keys() - roles.labels.keys():
        warn(FormatWarning.ARRAY_WITHOUT_LABELS, where=listing, name=roles.images[key])
    return contents


def _refuse_unread_numbers(listing: Listing, contents: Contents, others: Sequence[Array]) -> None:
    """Refuse arrays with numbers for each image, which may be labels, boxes or masks. Text is only names."""
    counts = set(map(len, contents.entries))
    unread = [array.name for array in others if array.dtype.kind not in "US" and len(array) in counts]
    advice = "If it holds the labels, name it with --label-column, or with --target for numbers to predict."
    refuse_unread(listing, str(listing), unread, advice)


def _are_fractions(labels: Array) -> bool:
    return labels.dtype.kind == "f" and any((block % 1 > 0).any() for block in labels.blocks())


def _readable_arrays(listing: Listing, files: Mapping[str, File]) -> Iterator[Array]:
    for name, file in files.items():
        with suppress(DataError):  # It is no part of the dataset, and may be anything.
            yield _array(listing, name, file)


def _stated_splits(listing: Listing, arrays: Sequence[Array], count: int) -> NDArray[np.object_] | None:
    """Return each image's split, if one of these arrays has a split's name for each."""
    texts = {}
    for array in arrays:
        with suppress(DataError, UnicodeError):
            if array.dtype.kind in "US" and array.shape == (count,):
                values = np.concatenate(list(array.blocks())).astype(str)
                texts[name_of(array.name).removesuffix(".npy")] = values.tolist()
    fields = SplitFields()
    for row in zip(*texts.values(), strict=True):
        fields.add(dict(zip(texts, row, strict=True)))
    return fields.splits(str(listing))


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
        entries.append(replace(batch, extras=extras, targets=tuple(extras)))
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
    return dict(sorted(members.items()))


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
