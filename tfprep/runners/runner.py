"""The `Runner` protocol, the local runner, and the choice of a runner from the options."""

import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from typing import Protocol, Self, TypeVar

from tfprep.errors import UsageError, require_at_least
from tfprep.progress import Progress
from tfprep.runners.cores import usable_cores
from tfprep.runners.pool import ProcessPool
from tfprep.runners.task import Done, Task, TaskContext, tasks_at_once
from tfprep.storage.location import Location

_T = TypeVar("_T")

_LOCAL_NAME = "/job:localhost/task:0"


class Runner(Protocol):
    """A context manager: leaving it ends whatever it started."""

    def run(
        self, tasks: Iterable[Task[_T]], advance: Callable[[int], None], count: int = 0
    ) -> Generator[Done[_T], None, None]:
        """Do the tasks, and give their results as they finish.

        Tasks are drawn only as workers come free, as all of them together may not fit in memory. A task's
        exception is raised here. After that, or once the generator is closed, the other tasks are given up.
        `advance` may be called from any thread. `count` is the number of tasks, for an adaptive cluster.
        """

    def warm_up(self, module: str, most: int) -> None:
        """Prepare up to `most` processes for calls that need this module. It is only a hint."""

    def __enter__(self) -> "Runner": ...

    def __exit__(self, *exception: object) -> None: ...


class LocalRunner:
    """Runs a few tasks at a time on threads, which share one pool of `workers` processes."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._pool = ProcessPool(workers)
        self._at_once = tasks_at_once(workers)

    def run(
        self, tasks: Iterable[Task[_T]], advance: Callable[[int], None], count: int = 0
    ) -> Generator[Done[_T], None, None]:
        given_up = threading.Event()

        def advance_or_stop(samples: int) -> None:
            if given_up.is_set():
                raise CancelledError
            advance(samples)

        context = TaskContext(self._pool, advance_or_stop)
        waiting = iter(tasks)
        running: set[Future[_T]] = set()
        with ThreadPoolExecutor(self._at_once, thread_name_prefix="tfprep-task") as threads:
            try:
                while True:
                    for task in islice(waiting, self._at_once - len(running)):
                        running.add(threads.submit(task, context))
                    if not running:
                        return
                    finished, running = wait(running, return_when=FIRST_COMPLETED)
                    for future in finished:
                        yield Done(future.result(), _LOCAL_NAME)
            except BaseException:
                given_up.set()
                self._pool.close()
                self._pool = ProcessPool(self._workers)  # For a caller that can go on.
                raise

    def warm_up(self, module: str, most: int) -> None:
        self._pool.start(module, most)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.close()


@dataclass(frozen=True)
class RunnerOptions:
    workers: int | None = None
    scheduler: str | None = None
    place: tuple[str, ...] = ()
    soft_placement: bool = False

    def __post_init__(self) -> None:
        require_at_least("--workers", self.workers, 1)
        if self.scheduler is None and (self.place or self.soft_placement):
            raise UsageError(
                "--place and --soft-placement choose among a cluster's workers. Add --scheduler."
            )


def open_runner(
    options: RunnerOptions, must_see: Iterable[Location], progress: Progress | None = None
) -> Runner:
    """Return the runner. `must_see` yields what a cluster's workers must find, and is unused otherwise."""
    if options.scheduler is None:
        return LocalRunner(options.workers or usable_cores())
    from tfprep.runners.dask_runner import DaskRunner

    return DaskRunner(
        options.scheduler,
        place=options.place,
        soft_placement=options.soft_placement,
        must_see=list(must_see),
        progress=progress,
    )


def progress_counter(step: str, total: int, progress: Progress | None) -> Callable[[int], None]:
    """Announce a step, and return a function that adds finished samples to it from any thread."""
    lock = threading.Lock()
    done = 0

    def advance(samples: int) -> None:
        nonlocal done
        if progress:
            with lock:
                done += samples
                progress(step, done, total)

    advance(0)
    return advance
