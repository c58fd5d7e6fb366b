"""The unit of work that every runner takes, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from tfprep.runners.pool import ProcessPool

_T = TypeVar("_T")


class TaskContext(NamedTuple):
    """What a task has to work with, on whichever machine it runs."""

    pool: ProcessPool
    advance: Callable[[int], None]
    """Reports this many more samples as done. It raises once the run is cancelled, which ends the task."""


Task: TypeAlias = Callable[[TaskContext], _T]
"""Picklable, with a small picklable result, and harmless to run twice, even at the same time."""


@dataclass(frozen=True)
class Done(Generic[_T]):
    result: _T
    worker: str
    """The device name of the worker that did the task."""


def tasks_at_once(processes: int) -> int:
    """Return how many tasks should share a pool of that size."""
    # Two keep the pool busy while one syncs its shard. One writer keeps up with about four decoders.
    return 1 if processes == 1 else max(2, processes // 4)
