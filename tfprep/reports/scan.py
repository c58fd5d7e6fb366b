"""One pass over every record of some data, with the work on each spread over threads."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from tfprep.dataset.profile import Profile
from tfprep.dataset.profiling import profile_of
from tfprep.dataset.resolve import Data, ShardFile, listed_records, open_data
from tfprep.dataset.sample import Sample
from tfprep.errors import DataError, counted, some_of
from tfprep.iterables import batched
from tfprep.progress import Progress
from tfprep.records.reader import Record, read_blocks
from tfprep.runners.cores import usable_cores
from tfprep.storage.location import Location

_T = TypeVar("_T")

_RECORDS_PER_TASK = 256


class RecordPlace(NamedTuple):
    split: str
    shard: ShardFile
    number: int

    def __str__(self) -> str:
        """Name a record that has no file name, as convert's report would."""
        return f"{self.shard.location.name}#{self.number}"


def profiles_by_dataset(data: Data, split: str) -> Iterator[Profile]:
    """Yield a profile for each dataset in a split, so that datasets that disagree can still be read."""
    has_class_names = bool(data.classes or data.class_conflict)
    datasets: dict[Location | None, list[ShardFile]] = {}
    for shard in data.splits[split]:
        # Files with no manifest and no class list count as one dataset, whatever their folders.
        dataset = shard.location.parent if shard.manifest or has_class_names else None
        datasets.setdefault(dataset, []).append(shard)
    for shards in datasets.values():
        classes = data.classes
        manifest = shards[0].manifest
        if manifest:
            classes = manifest.class_list
        elif has_class_names:
            classes = open_data(shards[0].location).classes
        yield profile_of(replace(data, splits={split: tuple(shards)}, classes=classes), split)


def scan_samples(
    data: Data,
    read: Callable[[Sample, Profile], _T],
    step: str,
    progress: Progress | None,
    splits: Sequence[str] | None = None,
) -> Iterator[tuple[RecordPlace, _T]]:
    """Yield each record's place and the result of `read`, in stored order. Each dataset has its own profile.

    Raises `DataError` for a missing or damaged shard. A `DataError` from `read` gets the record's place.
    """
    splits = list(data.splits) if splits is None else splits
    missing = [file.name for file, split in data.missing.items() if split in splits]
    if missing:
        raise DataError(
            f"{data.name} lacks {counted(len(missing), 'shard')}: {some_of(missing, 3)}. Fetch it again."
        )
    total = listed_records(shard for split in splits for shard in data.splits[split])
    done = 0
    threads = usable_cores()
    pool = ThreadPoolExecutor(threads)
    tasks = (pool.submit(partial(_read_all, read, *task)) for task in _tasks(data, splits))
    try:
        running: deque[Future[list[tuple[RecordPlace, _T]]]] = deque(islice(tasks, 2 * threads))
        while running:
            results = running.popleft().result()
            yield from results
            running += islice(tasks, 1)
            done += len(results)
            if progress:
                progress(step, done, total)
    finally:
        pool.shutdown(cancel_futures=True)


def _tasks(data: Data, splits: Sequence[str]) -> Iterator[tuple[Profile, ShardFile, list[Record]]]:
    for split in splits:
        for profile in profiles_by_dataset(data, split):
            for shard in profile.shards:
                for records in _record_batches(shard):
                    yield profile, shard, records


def _record_batches(shard: ShardFile) -> Iterator[list[Record]]:
    """Yield a shard's records of the split. Raises `DataError` if it is listed with another count."""
    count = 0
    for block in read_blocks(shard.location):
        count += len(block)
        yield from batched(shard.in_split(block.records()), _RECORDS_PER_TASK)
    if shard.records not in (None, count):
        raise DataError(
            f"{shard.location}: it holds {counted(count, 'record')}, and is listed with "
            f"{shard.records:,}. Check the dataset with `tfprep verify`."
        )


def _read_all(
    read: Callable[[Sample, Profile], _T], profile: Profile, shard: ShardFile, records: Sequence[Record]
) -> list[tuple[RecordPlace, _T]]:
    results = []
    for record in records:
        try:
            result = read(Sample(record.payload, profile), profile)
        except DataError as error:
            raise DataError(
                f"{shard.location}: record {record.number}: {str(error).removesuffix('.')}. "
                "`tfprep verify --images` lists all such records."
            ) from error
        results.append((RecordPlace(profile.split, shard, record.number), result))
    return results
