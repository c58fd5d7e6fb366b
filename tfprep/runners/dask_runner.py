"""The runner for a Dask cluster. Dask schedules, and redoes the tasks of a worker that dies."""

import pickle
import threading
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self, TypeVar

from tfprep.errors import TfprepError
from tfprep.progress import Progress
from tfprep.runners.dask_cluster import ANSWER_SECONDS, POLL_SECONDS, Cluster, connect, new_key
from tfprep.runners.dask_worker import PROGRESS_TOPIC, TaskOutcome, do_task
from tfprep.runners.devices import Placement, Worker
from tfprep.runners.task import Done, Task, tasks_at_once
from tfprep.storage.location import Location

_T = TypeVar("_T")


class DaskRunner:
    """Runs tasks on the workers that `place` chooses, each of which must find all of `must_see`.

    Entering connects, and raises `TfprepError` if the cluster cannot do the run. Workers that join later are
    checked and used too, so `must_see` has to exist for as long as tasks run.
    """

    def __init__(
        self,
        address: str,
        *,
        place: Sequence[str],
        soft_placement: bool,
        must_see: Sequence[Location],
        progress: Progress | None = None,
    ) -> None:
        self._connection = connect(address, Placement(tuple(place), soft_placement), must_see, progress)
        self._stack = ExitStack()
        self._id = uuid.uuid4().hex
        self._running: set[_RunningTasks] = set()

    def run(
        self, tasks: Iterable[Task[_T]], advance: Callable[[int], None], count: int = 0
    ) -> Generator[Done[_T], None, None]:
        running = _RunningTasks(self._cluster, self._id, advance)
        self._running.add(running)
        try:
            for outcome in running.outcomes(iter(tasks), count):
                if outcome.error is not None:
                    raise outcome.error
                yield Done(outcome.result, outcome.worker)
        finally:
            self._running.discard(running)
            running.give_up()

    def warm_up(self, module: str, most: int) -> None:
        """Do nothing: a worker starts its processes with its first task."""

    def __enter__(self) -> Self:
        self._cluster = self._stack.enter_context(self._connection)
        self._stack.callback(self._cluster.end_run, self._id)
        self._cluster.client.subscribe_topic(PROGRESS_TOPIC, self._on_progress)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._stack:
            while self._running:
                self._running.pop().give_up()

    def _on_progress(self, event: tuple[float, tuple[str, int]]) -> None:
        for running in list(self._running):
            running.report(*event[1])


@dataclass
class _Job:
    pickled_task: bytes
    future: Any = None
    allowed: frozenset[Worker] = frozenset()
    samples: int = 0


class _RunningTasks:
    """The tasks of one `run` that are on the cluster now, by their Dask keys."""

    def __init__(self, cluster: Cluster, run_id: str, advance: Callable[[int], None]) -> None:
        self._cluster = cluster
        self._run_id = run_id
        self._advance = advance
        self._jobs: dict[str, _Job] = {}
        self._counting = threading.Lock()
        self._job_finished = threading.Event()

    def outcomes(self, tasks: Iterator[Task[Any]], unsubmitted: int) -> Iterator[TaskOutcome]:
        while True:
            workers = self._cluster.await_workers()
            for key, job in list(self._jobs.items()):
                if job.allowed.isdisjoint(workers):  # Dask would keep it waiting for ever.
                    self._submit(self._jobs.pop(key), workers)
            room = sum(tasks_at_once(worker.threads) for worker in workers) - len(self._jobs)
            for task in islice(tasks, max(room, 0)):
                self._submit(_Job(pickle.dumps(task, pickle.HIGHEST_PROTOCOL)), workers)
                unsubmitted -= 1
            threads = workers[0].threads
            self._cluster.ask_for(max(unsubmitted, 0) * threads // tasks_at_once(threads))
            if not self._jobs:
                return
            self._job_finished.wait(POLL_SECONDS)
            self._job_finished.clear()
            for key, job in list(self._jobs.items()):
                outcome = self._outcome(job)
                if outcome is not None:
                    self.report(key, outcome.samples)
                    self._jobs.pop(key).future.release()
                    yield outcome

    def report(self, key: str, samples: int) -> None:
        """Report progress. A task that is redone starts from zero, so only progress past its best counts."""
        with self._counting:
            job = self._jobs.get(key)
            if job is not None and samples > job.samples:
                self._advance(samples - job.samples)
                job.samples = samples

    def give_up(self) -> None:
        """Stop the tasks that are left, and wait a little: the caller may go on to clear their files."""
        if self._jobs:
            while self._jobs:
                _, job = self._jobs.popitem()
                job.future.release()
            self._cluster.end_run(self._run_id)

    def _submit(self, job: _Job, workers: list[Worker]) -> None:
        if job.future is not None:
            job.future.release()
        key = new_key()
        call = pickle.dumps(_CallWhenLoaded(do_task, (self._run_id, key, job.pickled_task)))
        with self._cluster.calling_scheduler():
            addresses = [worker.address for worker in workers]
            job.future = self._cluster.client.submit(pickle.loads, call, key=key, workers=addresses)
        job.allowed = frozenset(workers)
        job.future.add_done_callback(lambda _: self._job_finished.set())
        self._jobs[key] = job

    def _outcome(self, job: _Job) -> TaskOutcome | None:
        from distributed import KilledWorker

        if not job.future.done():
            return None
        # A timeout means that the worker died holding the result, and the task is being redone.
        with self._cluster.calling_scheduler(), suppress(TimeoutError):
            try:
                outcome: TaskOutcome = pickle.loads(job.future.result(ANSWER_SECONDS / 4))
            except KilledWorker as error:
                raise TfprepError(
                    f"One task was on {error.allowed_failures + 1} workers when they died, last on "
                    f"{error.last_worker.name}. Look in that worker's log; if it ran out of memory, "
                    "give it more memory or fewer threads. Finished shards are kept for the next run."
                ) from None
            except CancelledError:
                raise ConnectionAbortedError from None  # The scheduler has gone, or was restarted.
            return outcome
        return None


@dataclass(frozen=True)
class _CallWhenLoaded:
    """Unpickles as the call's result.

    A scheduler loads the function of each task. Given `pickle.loads` and bytes, it needs no tfprep itself.
    """

    function: Callable[..., object]
    args: tuple[object, ...]

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self.function, self.args
