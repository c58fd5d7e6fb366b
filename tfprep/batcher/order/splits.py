"""The records that a caller names: one split of some data, or several as one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tfprep.dataset.resolve import Data, DataArg, open_data
from tfprep.errors import UsageError, some_of

SplitArg: TypeAlias = str | Sequence[str]

SPLIT_SEPARATOR = "+"
"""Joins the names of splits that are read as one. A split's name cannot contain it."""


def open_split(data: DataArg, split: SplitArg | None) -> tuple[Data, str]:
    """Return the data and the name of the split to read. Several splits are merged into a new one."""
    opened = open_data(data)
    if opened.repeated:
        raise UsageError(
            f"The data names {opened.repeated[0]} twice, and each record comes once an epoch. Name it once. "
            "To draw rare classes more often, give --balance."
        )
    opened = in_stated_splits(opened)
    if split is None:
        return opened, opened.select(None)[0]
    given = split.split(",") if isinstance(split, str) else list(split)
    if not given or not all(isinstance(name, str) for name in given):
        raise UsageError(f'split is {split!r}. Give a name, or a list of names such as ["f0", "f2"].')
    names = [opened.select(name.strip())[0] for name in given]
    if len(set(names)) < len(names):
        raise UsageError(f"--split names {some_of(names)}. Name each split once.")
    return _joined(opened, names), SPLIT_SEPARATOR.join(names)


def in_stated_splits(data: Data) -> Data:
    """Divide other people's records by their feature of split names, if they have one."""
    if data.datasets:  # Convert has divided these, so their readers are spared the import.
        return data
    from tfprep.sources.splits.record_features import with_stated_splits

    return with_stated_splits(data)


def _joined(data: Data, names: Sequence[str]) -> Data:
    if len(names) == 1:
        return data
    joined = SPLIT_SEPARATOR.join(names)
    if data.members:
        members = np.any([data.members[name] for name in names], axis=0)
        return replace(data, splits={joined: data.splits[names[0]]}, members={joined: members})
    splits = {name: shards for name, shards in data.splits.items() if name not in names}
    splits[joined] = tuple(shard for name in names for shard in data.splits[name])
    missing = {file: joined if name in names else name for file, name in data.missing.items()}
    return replace(data, splits=splits, missing=missing)
