"""What runs inside a Dask worker. It is called only on workers with the client's version of tfprep."""

import asyncio
import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, NamedTuple

from tfprep.errors import TfprepError
from tfprep.runners.pool import ProcessPool
from tfprep.runners.pool_worker import portable
from tfprep.runners.task import TaskContext
from tfprep.storage.location import Location

PROGRESS_TOPIC = "tfprep-progress"
"""Its events are (task key, samples so far). All runs share it, since a scheduler never drops a topic."""

_SECONDS_BETWEEN_EVENTS = 0.2
_IDLE_SECONDS = 20
"""A killed client cannot end its run, so a pool that gets no more tasks ends itself."""
_SECONDS_TO_STOP = 5


class TaskOutcome(NamedTuple):
    result: Any
    error: Exception | None
    samples: int
    worker: str


class _WorkerRun:
    """The state of one client's run on this worker."""

    def __init__(self, processes: int) -> None:
        self.pool = ProcessPool(processes)
        self.tasks = 0
        self.idle_since = 0.0
        self.ended = False


_runs: dict[tuple[str, str], _WorkerRun] = {}
"""By run and worker address: one process may hold several workers."""
_runs_changed = threading.Condition()


async def access_problem(locations: Sequence[Location]) -> str | None:
    """Return why this worker cannot use one of the locations, or None if it sees them all."""
    for location in locations:
        try:
            if not await asyncio.to_thread(location.exists):
                return f"{location} is not there."
        except (OSError, TfprepError) as error:
            return str(error)
    return None


def do_task(run_id: str, key: str, pickled_task: bytes) -> bytes:
    """Run a task and return its pickled `TaskOutcome`.

    An exception is returned, not raised, so that only the client has to unpickle it.
    """
    from distributed import get_worker

    worker = get_worker()
    samples = 0
    last_event = 0.0

    def advance(more: int) -> None:
        nonlocal samples, last_event
        # Dask cannot stop a thread. It only marks the task, as it does when the client is killed.
        if run.ended or getattr(worker.state.tasks.get(key), "state", None) == "cancelled":
            raise CancelledError
        samples += more
        now = time.monotonic()
        if now - last_event >= _SECONDS_BETWEEN_EVENTS:
            last_event = now
            worker.log_event(PROGRESS_TOPIC, (key, int(samples)))

    with _task_of_run((run_id, worker.address), worker.state.nthreads) as run:
        try:
            result = pickle.loads(pickled_task)(TaskContext(run.pool, advance))
            return pickle.dumps(TaskOutcome(result, None, samples, str(worker.name)))
        except Exception as error:
            failure = portable(error, f"Dask worker {worker.name}")
            return pickle.dumps(TaskOutcome(None, failure, samples, str(worker.name)))


async def end_run(run_id: str, dask_worker: Any) -> None:
    """Stop the run's tasks and processes on this worker."""
    await asyncio.to_thread(_end, (run_id, dask_worker.address))


@contextmanager
def _task_of_run(name: tuple[str, str], processes: int) -> Iterator[_WorkerRun]:
    """Count a task as running during the block. The first task of a run starts its pool."""
    with _runs_changed:
        if name not in _runs:
            _runs[name] = _WorkerRun(processes)
            threading.Thread(target=_end_when_idle, args=(name, _runs[name]), daemon=True).start()
        run = _runs[name]
        run.tasks += 1
    try:
        yield run
    finally:
        with _runs_changed:
            run.tasks -= 1
            run.idle_since = time.monotonic()
            _runs_changed.notify_all()


def _end_when_idle(name: tuple[str, str], run: _WorkerRun) -> None:
    with _runs_changed:
        while not _runs_changed.wait_for(lambda: run.ended, _IDLE_SECONDS / 2):
            if not run.tasks and time.monotonic() - run.idle_since > _IDLE_SECONDS:
                _end(name)


def _end(name: tuple[str, str]) -> None:
    with _runs_changed:
        run = _runs.pop(name, None)
        if run is not None:
            run.ended = True
            run.pool.close()
            _runs_changed.notify_all()
            _runs_changed.wait_for(lambda: not run.tasks, _SECONDS_TO_STOP)
