"""Says how to be rid of the leaks that `verify --leaks` found."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence

from tfprep.dataset.resolve import Data, ShardFile
from tfprep.dataset.splits import DEFAULT_SPLIT
from tfprep.reports.verify.copies import CopyPair

_REMOVE = "Remove one of each pair from the source."
_SHARD_NUMBER = re.compile(r"\d{5}(?=-of-\d{5}[^/]*$)")


def leak_advice(
    data: Data, leaks: Sequence[CopyPair], sizes: Mapping[str, int], labelled: Collection[str]
) -> str:
    """Return the cures. `sizes` counts the records of each split, and `labelled` are the splits with labels.

    Convert keeps a source's own splits and divides only train, so the command gives as train each split that
    leaks. There is none if it would mix labelled and unlabelled records.
    """
    leaking = {copy.place.split for pair in leaks for copy in pair}
    pooled = [split for split in sizes if split in leaking or split == DEFAULT_SPLIT]
    if len({split in labelled for split in pooled}) > 1:
        return _REMOVE
    sources = []
    for split in sizes:
        given_as = DEFAULT_SPLIT if split in pooled else split
        sources += [f"{given_as}={path}" for path in _paths(data.splits[split])]
    total = sum(sizes[split] for split in pooled)
    shares = ",".join(f"{split}={sizes[split] / total:.3g}" for split in pooled)
    command = shlex.join(["tfprep", "convert", *sources, "NEW", "--split", shares])
    return f"{_REMOVE} Or divide the records anew, which keeps copies together but no --group:\n  {command}"


def _paths(shards: Sequence[ShardFile]) -> list[str]:
    """Return the shards' paths, with one pattern for each numbered series."""
    paths = [str(shard.location) for shard in shards]
    if len(paths) == 1:
        return paths
    return list(dict.fromkeys(_SHARD_NUMBER.sub("?????", path) for path in paths))
