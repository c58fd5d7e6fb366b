"""Divides other people's records where they lie, into the splits that convert would give them."""

from tfprep.dataset.resolve import Data
from tfprep.dataset.splits import DEFAULT_SPLIT, split_of_file
from tfprep.diagnostics import collecting, divided, repeat
from tfprep.sources.splits.record_features import Clues


def in_stated_splits(data: Data) -> Data:
    """Return undivided records in the splits that their features, or lists beside them, state.

    That takes a pass over all the records, which is made only if a few of them suggest splits.
    Raises `DataError` where the statements contradict each other.
    """
    if not data.is_undivided or data.missing:
        return data
    shards = data.splits[DEFAULT_SPLIT]
    clues = Clues(shards)
    suggested = clues.splits
    if all(split_of_file(shard.location.name) for shard in shards):
        suggested = suggested - {DEFAULT_SPLIT}  # Files that are named for train may repeat that throughout.
    if not (suggested or clues.filename):
        return data
    from tfprep.sources.splits.in_place import InPlaceDivider  # Most records need no resolver.

    divider = InPlaceDivider(data)
    if not (suggested or divider.may_have_lists()):
        return data
    with collecting() as diagnostics:
        data = divider.divided(clues.filename)
    warnings, _ = divided(diagnostics)  # Remarks are for convert's summary.
    repeat(warnings)
    return data
