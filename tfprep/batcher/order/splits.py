"""The records that a caller names: one split of some data, or several as one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from tfprep.dataset.resolve import Data, DataArg, ShardFile, open_data
from tfprep.errors import UsageError, some_of
from tfprep.storage.location import Location

SplitArg: TypeAlias = str | Sequence[str]

SPLIT_SEPARATOR = "+"
"""Joins the names of splits that are read as one. A split's name cannot contain it."""


def open_split(data: DataArg, split: SplitArg | None) -> tuple[Data, str]:
    """Return the data and the name of the split to read. Several splits are merged into a new one."""
    opened = open_divided(data)
    if opened.repeated:
        raise UsageError(
            f"The data names {opened.repeated[0]} twice, and each record comes once an epoch. Name it once. "
            "To draw rare classes more often, give --balance."
        )
    if split is None:
        return opened, opened.select(None)[0]
    given = split.split(",") if isinstance(split, str) else list(split)
    if not given or not all(isinstance(name, str) for name in given):
        raise UsageError(f'split is {split!r}. Give a name, or a list of names such as ["f0", "f2"].')
    names = [opened.select(name.strip())[0] for name in given]
    if len(set(names)) < len(names):
        raise UsageError(f"--split names {some_of(names)}. Name each split once.")
    return _joined(opened, names), SPLIT_SEPARATOR.join(names)


def open_divided(data: DataArg) -> Data:
    """Open the data, with other people's records in the splits that they state."""
    opened = open_data(data)
    if not opened.is_undivided:  # Most readers are spared the import.
        return opened
    from tfprep.sources.splits.stored import in_stated_splits

    return in_stated_splits(opened)


def _joined(data: Data, names: Sequence[str]) -> Data:
    if len(names) == 1:
        return data
    joined = SPLIT_SEPARATOR.join(names)
    shards: dict[Location, ShardFile] = {}
    for name in names:
        for shard in data.splits[name]:
            shards[shard.location] = _united(shards.get(shard.location), shard)
    splits = {name: files for name, files in data.splits.items() if name not in names}
    splits[joined] = tuple(shards.values())
    missing = {file: joined if name in names else name for file, name in data.missing.items()}
    return replace(data, splits=splits, missing=missing)


def _united(earlier: ShardFile | None, shard: ShardFile) -> ShardFile:
    """Return a file that two splits share, with the records of both."""
    if earlier is None or earlier.members is None or shard.members is None:
        return shard
    return replace(shard, members=earlier.members | shard.members)
