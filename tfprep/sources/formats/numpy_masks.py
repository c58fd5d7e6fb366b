"""Finds the arrays that are semantic masks of other arrays' images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfprep.dataset.report import Note
from tfprep.dataset.splits import needs_labels
from tfprep.errors import DataError
from tfprep.sources.entries import Contents
from tfprep.sources.formats.numpy_names import ArrayRoles
from tfprep.sources.formats.shared.arrays import Array, ArrayPair, has_size_of, mask_rows
from tfprep.sources.model import NO_MASK
from tfprep.sources.opening.listing import Listing
from tfprep.sources.unread import ignoring

_MOST_MASK_VALUES = 64
"""An array of the images' size with more different values than this may hold pictures."""


def mask_arrays(listing: Listing, roles: ArrayRoles, array: Callable[[str], Array]) -> dict[str, Array]:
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


def with_masks(
    listing: Listing, contents: Contents, pairs: Sequence[ArrayPair], masks: Sequence[Array | None]
) -> Contents:
    entries = []
    for batch, pair, array in zip(contents.entries, pairs, masks, strict=True):
        rows = None if array is None else mask_rows(array, pair.images, listing.inputs.unpacker)
        entries.append(replace(batch, masks=rows))
    return replace(contents, entries=entries)


def without_unmasked(listing: Listing, contents: Contents) -> Contents:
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
