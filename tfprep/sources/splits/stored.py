"""Divides other people's records where they lie, into the splits that convert would give them."""

from collections.abc import Sequence

from tfprep.dataset.resolve import Data, ShardFile
from tfprep.dataset.splits import DEFAULT_SPLIT, splits_of_files
from tfprep.diagnostics import collecting, divided, repeat
from tfprep.sources.splits.record_features import Clues
from tfprep.storage.location import for_each

_QUICKLY_READ_BYTES = 256_000_000


def in_stated_splits(data: Data) -> Data:
    """Return undivided records in the splits that their features, or lists beside them, state.

    That takes a pass over all the records, which is made only if a few of them suggest splits.
    Raises `DataError` where the statements contradict each other.
    """
    if not data.is_undivided or data.missing:
        return data
    shards = data.splits[DEFAULT_SPLIT]
    clues = Clues(shards)
    are_suggested = bool(clues.splits)
    if clues.splits == {DEFAULT_SPLIT} and _are_large_training_files(shards):
        are_suggested = False  # Their records only repeat what their names say.
    if not (are_suggested or clues.have_paths):
        return data
    from tfprep.sources.splits.in_place import InPlaceDivider  # Most records need no resolver.

    divider = InPlaceDivider(data)
    if not (are_suggested or divider.may_have_lists()):
        return data
    with collecting() as diagnostics:
        data = divider.divided()
    warnings, _ = divided(diagnostics)  # Remarks are for convert's summary.
    repeat(warnings)
    return data


def _are_large_training_files(shards: Sequence[ShardFile]) -> bool:
    if not all(splits_of_files([shard.location.name for shard in shards]).values()):
        return False
    entries = for_each(shards[0].location, shards, lambda shard: shard.location.stat())
    return sum(entry.size for entry in entries if entry) > _QUICKLY_READ_BYTES
