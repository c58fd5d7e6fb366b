"""NumPy arrays, in one `.npz` file or as `.npy` files side by side.

x_train, y_train, x_test, y_test          as Keras names them
train_images, train_labels, val_images    as MedMNIST does
train-imgs.npz, train-labels.npz          an array in each file, as KMNIST has
images, masks                             semantic masks
x, y, train_idx, test_mask                splits as indices, or as a flag for each image
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib import format as npy

from tfprep.dataset.splits import same_split
from tfprep.diagnostics import warn
from tfprep.diagnostics.sources import FormatWarning, SourceRemark
from tfprep.errors import DataError
from tfprep.sources.entries import Contents, EntryFault, Evidence
from tfprep.sources.formats.numpy_masks import mask_arrays, with_masks, without_unmasked
from tfprep.sources.formats.numpy_members import list_arrays, open_array
from tfprep.sources.formats.numpy_names import ArrayRoles, assign_roles, member_splits
from tfprep.sources.formats.numpy_splits import find_selectors, stated_splits, with_selected_splits
from tfprep.sources.formats.shared.arrays import (
    Array,
    ArrayPair,
    EmptyArrayError,
    array_contents,
    array_labels,
    target_columns,
)
from tfprep.sources.model import NO_TARGET
from tfprep.sources.opening.listing import Listing
from tfprep.sources.opening.names import ARRAY_ENDING
from tfprep.sources.unread import ignoring, refuse_unread
from tfprep.storage.files import File


def recognise(listing: Listing) -> Evidence | None:
    files = listing.shallow(ARRAY_ENDING, 1)
    if listing.is_single_file:
        is_array = len(listing.ending(ARRAY_ENDING)) or files[0].head(6) == npy.MAGIC_PREFIX
        return Evidence(files[0].path) if is_array else None
    # Arrays among photos are means or embeddings. A picture or two in the top folder only illustrates them.
    images = np.flatnonzero(listing.is_image)
    paths = listing.tree.files.paths.take(images)
    are_illustrations = len(images) <= 2 and all("/" not in path for path in paths)
    return Evidence(files[0].path) if files and are_illustrations else None


def read(listing: Listing) -> Contents:
    options = listing.options
    members = list_arrays(listing)
    roles = assign_roles(listing, members)

    def array(name: str) -> Array:
        return open_array(listing, name, members[name])

    masks = mask_arrays(listing, roles, array)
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
    contents = replace(contents, used=listing.shallow(ARRAY_ENDING, 1))

    contents = _with_passed_labels(contents, roles, array)

    used = roles.names() | {mask.name for mask in masks.values()}
    unused = {name: file for name, file in members.items() if name not in used}
    others = list(_readable_arrays(listing, unused, pairs))
    selectors = find_selectors(members, others)
    others = [other for other in others if other.name not in selectors]
    if len(pairs) == 1:
        [entries] = contents.entries
        stated = stated_splits(listing, others, len(entries))
        contents = replace(contents, entries=[replace(entries, splits=stated)])
    if roles.targets:
        contents = _with_targets(listing, contents, roles, array)
    else:
        _refuse_unread_numbers(listing, contents, others)
    if masks:
        contents = with_masks(listing, contents, pairs, [masks.get(key) for key in roles.images])
    elif not roles.targets:
        for key in roles.images.keys() - roles.labels.keys():
            warn(FormatWarning.ARRAY_WITHOUT_LABELS, where=listing, name=roles.images[key])
    contents = with_selected_splits(listing, contents, pairs, selectors, others)
    return without_unmasked(listing, contents) if masks else contents


def _with_passed_labels(contents: Contents, roles: ArrayRoles, array: Callable[[str], Array]) -> Contents:
    """Give each split the labels that `--label-column` passed over, if they are labels at all."""
    entries = list(contents.entries)
    for index, key in enumerate(roles.images):
        if key not in roles.passed_labels:
            continue
        try:
            passed = array_labels(array(roles.passed_labels[key]))
        except DataError:
            continue
        if len(passed.codes) == len(entries[index]):
            entries[index] = replace(entries[index], passed_labels=passed)
    return replace(contents, entries=entries)


def _refuse_unread_numbers(listing: Listing, contents: Contents, others: Sequence[Array]) -> None:
    """Refuse arrays with numbers for each image, which may be labels, boxes or masks. Text is only names."""
    counts = set(map(len, contents.entries))
    unread = [array.name for array in others if array.dtype.kind not in "US" and len(array) in counts]
    advice = (
        "If it holds the labels or the masks, name it with --label-column, "
        "or with --target for numbers to predict."
    )
    refuse_unread(listing, str(listing), unread, advice)


def _are_fractions(labels: Array) -> bool:
    return labels.dtype.kind == "f" and any((block % 1 > 0).any() for block in labels.blocks())


def _readable_arrays(
    listing: Listing, files: Mapping[str, File], pairs: Sequence[ArrayPair]
) -> Iterator[Array]:
    """Yield the arrays that can be read. Raises `DataError` for another only if a split would be lost."""
    splits = member_splits(files)
    for name, file in files.items():
        try:
            yield open_array(listing, name, file)
        except EmptyArrayError:
            continue
        except DataError as error:
            if name in splits and not any(same_split(splits[name], pair.split) for pair in pairs):
                raise DataError(f"{error} To convert without it, give {ignoring([name])}.") from error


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
