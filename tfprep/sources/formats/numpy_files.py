"""NumPy arrays, in one `.npz` file or as `.npy` files side by side.

x_train, y_train, x_test, y_test          as Keras names them
train_images, train_labels, val_images    as MedMNIST does
"""

import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tfprep.dataset.splits import is_split_word, split_of_file, with_other_names
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import FormatWarning, SourceRemark
from tfprep.errors import DataError, some_of
from tfprep.records.identify import identify
from tfprep.sources.entries import Contents, Evidence
from tfprep.sources.formats.shared.arrays import Array, ArrayPair, array_contents, target_columns
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import name_of
from tfprep.sources.tables.split_column import SplitFields
from tfprep.sources.unread import refuse_unread
from tfprep.storage.files import File
from tfprep.storage.tree import child_path
from tfprep.storage.zip import list_zip

_ENDING = r"\.np[yz]"
_IMAGE_WORDS = ("images", "image", "imgs", "img", "x", "data")
_LABEL_WORDS = ("labels", "label", "y", "targets", "target")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_HEADER_BYTES = 1 << 14


def recognise(listing: Listing) -> Evidence | None:
    files = listing.shallow(_ENDING, 1)
    if listing.alone:
        is_array = len(listing.ending(_ENDING)) or files[0].head(6) == npy.MAGIC_PREFIX
        return Evidence(files[0].path) if is_array else None
    # Among photos, arrays are means or embeddings. Only a picture or two at the top is an illustration.
    images = np.flatnonzero(listing.is_image)
    illustrated = len(images) <= 2 and all("/" not in path for path in listing.tree.files.paths.take(images))
    return Evidence(files[0].path) if files and illustrated else None


def read(listing: Listing) -> Contents:
    options = listing.options
    members = _members(listing)
    images = _by_role(listing, members, options.image_column, _IMAGE_WORDS, "--image-column")
    labels = _by_role(listing, members, options.label_column, _LABEL_WORDS, "--label-column")
    targets = {name: _by_role(listing, members, name, (), "--target") for name in options.targets}
    numbers = {name for found in targets.values() for name in found.values()}
    labels = {key: name for key, name in labels.items() if name not in numbers}
    images = {key: name for key, name in images.items() if name not in {*labels.values(), *numbers}}
    if not images and len(members) == 1 and not labels:
        images = {"": next(iter(members))}
    if len(images) == len(labels) == 1 and (options.image_column or options.label_column):
        labels = dict(zip(images, labels.values(), strict=True))
    splits = with_other_names({key: _split(name) for key, name in images.items()}, _other_name)
    if not images or labels.keys() - images.keys() or len(set(splits.values())) < len(splits):
        raise DataError(
            f"{listing}: it is not clear which of its arrays ({some_of(members, 8) or 'none'}) are "
            "images and which their labels. Name them as x_train and y_train are, or choose with "
            "--image-column and --label-column."
        )

    def array(name: str) -> Array:
        return _array(listing, name, members[name])

    is_guess = not (options.label_column or targets)
    if is_guess and any(_are_fractions(array(name)) for name in labels.values()):
        words = _WORD.findall(name_of(next(iter(labels.values()))))
        word = next(word for word in words if word.lower() in _LABEL_WORDS)
        warn(SourceRemark.FRACTIONS_AS_TARGET, where=listing, name=word)
        return read(replace(listing, options=replace(options, targets=(word,))))
    pairs = [
        ArrayPair(splits[key], array(name), array(labels[key]) if key in labels else None)
        for key, name in images.items()
    ]
    contents = array_contents(pairs, listing.inputs.unpacker)
    contents = replace(contents, used=listing.shallow(_ENDING, 1))
    used = {*images.values(), *labels.values(), *numbers}
    others = list(_sound_arrays(listing, {name: file for name, file in members.items() if name not in used}))
    if len(pairs) == 1:
        [entries] = contents.entries
        stated = _stated_splits(listing, others, len(entries))
        contents = replace(contents, entries=[replace(entries, splits=stated)])
    counts = set(map(len, contents.entries))
    # Names and ids are text. Numbers for each image may be its labels, boxes or mask.
    unread = [
        other.name
        for other in others
        if other.dtype.kind not in "US" and other.shape and other.shape[0] in counts
    ]
    route = "If it holds the labels, name it with --label-column, or with --target for numbers to predict."
    refuse_unread(listing, str(listing), [] if targets else unread, route)
    if targets:
        return _with_targets(listing, contents, images, targets, array)
    for key in images.keys() - labels.keys():
        warn(FormatWarning.ARRAY_WITHOUT_LABELS, where=listing, name=images[key])
    return contents


def _are_fractions(labels: Array) -> bool:
    return labels.dtype.kind == "f" and any((block % 1 > 0).any() for block in labels.blocks())


def _sound_arrays(listing: Listing, files: Mapping[str, File]) -> Iterator[Array]:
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


def _other_name(key: str) -> str:
    return name_of(key).removesuffix(".npz")


def _with_targets(
    listing: Listing,
    contents: Contents,
    images: dict[str, str],
    targets: dict[str, dict[str, str]],
    array: Callable[[str], Array],
) -> Contents:
    """Give each split the numbers in the arrays that share a key with its images."""
    extras: list[dict[str, list[float]]] = [{} for _ in images]
    for own, (key, name) in zip(extras, images.items(), strict=True):
        for target, found in targets.items():
            if key not in found and len(images) + len(found) > 2:
                raise DataError(f"{listing}: no array {target} goes with {name}. Add one, or remove {name}.")
            own |= target_columns(target, array(found.get(key) or next(iter(found.values()))), array(name))
    if len({tuple(extra) for extra in extras}) > 1:
        raise DataError(f"{listing}: the --target arrays differ in shape between splits. Save them alike.")
    entries = [
        replace(it, extras=own, targets=tuple(own)) for it, own in zip(contents.entries, extras, strict=True)
    ]
    return replace(contents, entries=entries)


def _members(listing: Listing) -> dict[str, File]:
    """Return each array by its name: `x.npy`, or `mnist.npz/x_train` for a member."""
    members = {}
    for file in listing.shallow(_ENDING, 1):
        if file.size and file.head(2) == b"PK":
            span = listing.span(file, remote=True)
            for member in list_zip(span, listing.where(file.path)).ending(r"\.npy"):
                members[f"{file.path}/{member.path.removesuffix('.npy')}"] = member
            continue
        members[file.path] = file
        if listing.alone and (partner := _partner(listing, file)):
            members[partner.path] = partner
    return dict(sorted(members.items()))


def _partner(listing: Listing, file: File) -> File | None:
    """Return the file of labels beside a file of images, or the reverse."""
    for own, others in ((_IMAGE_WORDS, _LABEL_WORDS), (_LABEL_WORDS, _IMAGE_WORDS)):
        for word in _WORD.finditer(file.name):
            if word[0].lower() in own:
                spellings = dict.fromkeys(each for other in others for each in (other, other.capitalize()))
                names = (file.name[: word.start()] + other + file.name[word.end() :] for other in spellings)
                return next(filter(None, map(listing.find, names)), None)
    return None


def _by_role(
    listing: Listing, members: dict[str, File], chosen: str | None, words: tuple[str, ...], flag: str
) -> dict[str, str]:
    """Return the arrays named `chosen` or with one of `words`, keyed by the rest of their name."""
    found = {}
    for name in members:
        folder, _, own = name.removesuffix(".npy").rpartition("/")
        parts = [word.lower() for word in _WORD.findall(own)]
        if chosen is None:
            role = [word for word in words if word in parts][:1]
        else:
            role = [word.lower() for word in _WORD.findall(chosen.removesuffix(".npy"))]
            telling = [word for word in parts if word in role or not is_split_word(word)]
            if own != chosen and telling != role:
                continue
        if role or own == chosen:
            rest = [word for word in parts if word not in role or is_split_word(word)]
            found[child_path(folder, " ".join(sorted(rest)))] = name
    if chosen is not None and not found:
        raise DataError(
            f"{listing}: {flag} is {chosen!r}, and no array has that name. Choose from {some_of(members, 8)}."
        )
    return found


def _split(name: str) -> str | None:
    folder = name.rpartition("/")[0]
    return split_of_file(name) or (split_of_file(folder) if folder.endswith(".npz") else None)


def _array(listing: Listing, name: str, file: File) -> Array:
    where = listing.where(name)
    listing.inputs.use(file)
    span = listing.inputs.unpacker.span(file, where)
    stream = io.BytesIO(head := span.read(0, _HEADER_BYTES))
    try:
        # Version 3 differs from 2 only in the encoding of field names, which images do not have.
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
        )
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
