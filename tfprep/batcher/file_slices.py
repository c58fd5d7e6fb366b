"""Refuses files that a DataLoader's workers have divided themselves, since each would read only a share.

A worker cannot see the others' files, so it compares its own with the shards that lie beside them.
"""

import os
import posixpath
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tfprep.batcher.workers import loader_worker
from tfprep.dataset.resolve import Data
from tfprep.dataset.splits import splits_of_files
from tfprep.errors import DataError, UsageError, some_of
from tfprep.storage.location import Location

_CHECKING_WORKER = 1
"""Only this worker checks, since one error stops the loader. Worker 0's slice looks like a usual subset."""

_FEWEST_EVIDENT_STRIDES = 3
_SHARD_NUMBER = re.compile(r"\d+(?=-of-\d+)")
_DIGITS = re.compile(r"(\d+)")


class _ProcessRank(NamedTuple):
    """This process's place in distributed training."""

    number: int = 0
    world_size: int = 1


def require_undivided_files(files: list[Location], opened: Data) -> None:
    """Raise `UsageError` if `files`, which `opened` was found at, are evidently this worker's own slice."""
    worker, workers = loader_worker() or (0, 1)
    if worker != _CHECKING_WORKER:
        return
    shards = {shard.location for split in opened.splits.values() for shard in split}
    if not shards.issuperset(files):  # A directory or a pattern was given.
        return
    rank = _rank()
    listings = [listing for listing in _listings(files) if len(listing) > len(files)]
    if any(_is_slice(files, listing, *rank) for listing in listings):  # A rank's workers share its files.
        return
    parts = _worker_parts(worker, workers, rank)
    if any(_is_slice(files, listing, *part) for listing in listings for part in parts):
        raise UsageError(
            f"Worker {worker} of a DataLoader's {workers} seems to have its own slice of the shards "
            f"({some_of(files, 3)}), but tfprep.batches divides the records among the workers itself, so "
            "some would never be read. Give every worker the same files. If they have the same already, "
            "say so with part=(worker.id, worker.num_workers), or with several ranks "
            "(rank * worker.num_workers + worker.id, world_size * worker.num_workers)."
        )


def _rank() -> _ProcessRank:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return _ProcessRank(distributed.get_rank(), distributed.get_world_size())
    try:  # A spawned worker has no process group, but it has the launcher's variables.
        number, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    except (KeyError, ValueError):
        return _ProcessRank()
    return _ProcessRank(number, world_size) if 0 <= number < world_size else _ProcessRank()


def _worker_parts(worker: int, workers: int, rank: _ProcessRank) -> set[tuple[int, int]]:
    """Return each (index, count) by which a worker may slice: within its loader, or among all the ranks."""
    everyone = workers * rank.world_size
    by_rank = rank.number * workers + worker
    by_worker = worker * rank.world_size + rank.number
    return {(worker, workers), (by_rank, everyone), (by_worker, everyone)}


def _is_slice(files: list[Location], listing: list[Location], index: int, count: int) -> bool:
    """Return whether `files` are slice `index` of `count`, in any of the usual ways to cut a list."""
    strided = listing[index::count]
    # The last shards may have been held out before the rest were sliced.
    if count > 1 and len(files) >= _FEWEST_EVIDENT_STRIDES and files == strided[: len(files)]:
        return True
    total = len(listing)
    short, left_over = divmod(total, count)
    long = short + bool(left_over)
    starts = (
        [number * long for number in range(count)],
        [number * short for number in range(count)],
        [number * short + min(number, left_over) for number in range(count)],
        [number * total // count for number in range(count)],
    )
    bounds = [[*cuts, total] for cuts in starts]
    runs = [listing[cuts[index] : cuts[index + 1]] for cuts in bounds]
    return files in (strided, listing[index * short : (index + 1) * short], *runs)


def _listings(files: Sequence[Location]) -> Iterator[list[Location]]:
    """Yield the shards that `files` may be taken from: sorted as text, by number, and in `glob`'s order."""
    folders: dict[Location, set[str]] = {}
    for file in files:
        folders.setdefault(file.parent, set()).add(file.name)
    shards = []
    for folder, given in folders.items():
        shards += [folder / name for name in _names_alike(_file_names(folder), given)]
    yield sorted(shards, key=str)
    yield sorted(shards, key=_by_numbers)
    yield shards


def _file_names(folder: Location) -> list[str]:
    """Return the names in a folder in the system's own order, or none if it cannot be listed."""
    try:
        if folder.local_path:
            return os.listdir(folder.local_path)
        return [entry.path for entry in folder.children()]
    except (DataError, OSError):
        return []


def _names_alike(names: Sequence[str], given: Collection[str]) -> list[str]:
    """Return the names that are in one numbered series with a given one, or share its split and ending."""
    endings = set(map(_ending, given))
    names = [name for name in names if _ending(name) in endings and not name.startswith(".")]
    series = {}
    for name, split in splits_of_files(names).items():
        series[name] = _SHARD_NUMBER.sub("", name) if _SHARD_NUMBER.search(name) else split
    wanted = {series[name] for name in given if name in series}
    return [name for name in names if series[name] in wanted]


def _ending(name: str) -> str:
    return _DIGITS.sub("", posixpath.splitext(name)[1])


def _by_numbers(file: Location) -> list[str]:
    return [piece.zfill(20) if piece.isdigit() else piece for piece in _DIGITS.split(str(file))]
