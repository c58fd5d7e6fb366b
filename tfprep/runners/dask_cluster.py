"""A connection to a Dask scheduler, and the workers on it that can run tfprep's tasks."""

import logging
import pkgutil
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tfprep.errors import TfprepError, UsageError, import_extra
from tfprep.progress import Progress
from tfprep.runners import dask_worker
from tfprep.runners.devices import Placement, Worker, names_of
from tfprep.storage.location import Location
from tfprep.version import VERSION

ANSWER_SECONDS = 60
_CONNECT_SECONDS = 5
SECONDS_WITHOUT_WORKERS = 30.0
"""Long enough for a nanny, or a pod's controller, to start a worker."""
_SECONDS_FOR_A_MANAGER = 1800.0
"""A cluster manager, such as `SLURMCluster`, may have to queue for its workers."""
POLL_SECONDS = 0.5
_MOST_PLACEHOLDERS = 2048
_CLOSE_SECONDS = 8


class Cluster:
    def __init__(
        self,
        client: Any,
        address: str,
        placement: Placement,
        must_see: Sequence[Location],
        progress: Progress | None,
    ) -> None:
        self._progress = progress
        self._placeholders: list[Any] = []
        self.client = client
        self.address = address
        self._placement = placement
        self._must_see = [location.absolute() for location in must_see]
        self._present: dict[str, Worker] = {}
        self._checked: set[Worker] = set()

    def check(self) -> None:
        """Raise unless the run can start."""
        workers = self._wait_for(self._present_workers, "has no workers")
        self._placement.require_matches(workers)
        self.chosen_workers()

    def await_workers(self) -> list[Worker]:
        """Return the chosen workers once there is one. Raises if none comes."""
        return self._wait_for(self.chosen_workers, "has had no worker for this run")

    def ask_for(self, threads: int) -> None:
        """Show an adaptive cluster that there is work for this many more threads.

        Such a cluster grows with its waiting tasks. Real tasks are tied to checked workers, so placeholder
        tasks wait instead. No worker can run them. They share the real tasks' key prefix, so Dask expects
        them to take as long.
        """
        wanted = min(threads, _MOST_PLACEHOLDERS)
        with self.calling_scheduler():
            while len(self._placeholders) < wanted:
                placeholder = self.client.submit(int, key=new_key(), resources={"tfprep-none": 1})
                self._placeholders.append(placeholder)
            while len(self._placeholders) > wanted:
                self._placeholders.pop().release()

    def chosen_workers(self) -> list[Worker]:
        """Return the workers to give tasks to now. Each is checked when first chosen, even in mid-run."""
        chosen = self._placement.choose(self._present_workers())
        newcomers = [worker for worker in chosen if worker not in self._checked]
        if newcomers:
            answering = self._require_version(newcomers)
            self._checked.update(self._require_access(answering))
        return [worker for worker in chosen if worker in self._checked]

    def end_run(self, run_id: str) -> None:
        """Stop what the run still has going on the workers, as far as they can be reached."""
        with suppress(TfprepError):
            workers = [worker for worker in self._present_workers(_CLOSE_SECONDS) if worker in self._checked]
            self._ask(workers, dask_worker.end_run, run_id, seconds=_CLOSE_SECONDS)

    @contextmanager
    def calling_scheduler(self) -> Iterator[None]:
        """Wrap calls to the scheduler, so that a lost connection gives a clear error."""
        lost = TfprepError(
            f"Lost contact with the Dask cluster at {self.address}. "
            "Run the same command again when it is back: finished shards are kept."
        )
        if self.client.status != "running":
            raise lost
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) or self.client.status != "running":
                raise lost from None
            raise

    def _wait_for(self, find: Callable[[], list[Worker]], finding: str) -> list[Worker]:
        started = time.monotonic()
        while not (workers := find()):
            self.ask_for(max(1, len(self._placeholders)))
            with self.calling_scheduler():
                is_managed = self.client.get_metadata("cluster-manager-info", None) is not None
            patience = _SECONDS_FOR_A_MANAGER if is_managed else SECONDS_WITHOUT_WORKERS
            if time.monotonic() - started > patience:
                raise TfprepError(
                    f"The Dask cluster at {self.address} {finding}, after {patience:g} seconds. "
                    f"Start one with `dask worker {self.address}`, and run the same command again: "
                    "finished shards are kept."
                )
            if self._progress:
                self._progress("waiting for a Dask worker", 0, None)
            time.sleep(POLL_SECONDS)
        return workers

    def _present_workers(self, seconds: float = ANSWER_SECONDS) -> list[Worker]:
        with self.calling_scheduler():
            # The first call is light enough to repeat every second, however large the cluster.
            if self.client.nthreads(callback_timeout=seconds).keys() != self._present.keys():
                self._present = {
                    address: Worker(str(details["name"]), address, details["nthreads"])
                    for address, details in self.client.scheduler_info(n_workers=-1)["workers"].items()
                }
        return list(self._present.values())

    def _require_version(self, workers: list[Worker]) -> list[Worker]:
        """Return the workers that answer. Raises `TfprepError` if one lacks this version of tfprep."""
        # Asked through the standard library, since the worker may not have tfprep at all.
        versions = self._ask(workers, pkgutil.resolve_name, "tfprep.version:VERSION")
        others = {worker: version for worker, version in versions.items() if version != VERSION}
        if others:
            installed = " or ".join(sorted(set(map(_installed_version, others.values()))))
            raise TfprepError(
                f"This is tfprep {VERSION}, but there is {installed} on {names_of(others)}. "
                "Install the same version on each worker and restart it, or choose others with --place."
            )
        return list(versions)

    def _require_access(self, workers: list[Worker]) -> list[Worker]:
        """Return the workers that answer. Raises `TfprepError` if one cannot see the data."""
        answers = self._ask(workers, dask_worker.access_problem, self._must_see)
        problems = {worker: reason for worker, reason in answers.items() if reason is not None}
        if problems:
            raise TfprepError(
                f"{names_of(problems)} cannot see the data: {problems[min(problems)]} "
                "Workers read SOURCE and write OUT themselves, so each needs a mount at the same path, "
                "or the bucket's extra and credentials."
            )
        return list(answers)

    def _ask(
        self,
        workers: list[Worker],
        function: Callable[..., object],
        *args: object,
        seconds: float = ANSWER_SECONDS,
    ) -> dict[Worker, object]:
        """Call the function on each worker, and return its result or exception. Gone workers are left out."""
        if not workers:
            return {}
        by_address = {worker.address: worker for worker in workers}
        with self.calling_scheduler():
            answers = self.client.run(
                function, *args, workers=list(by_address), on_error="return", callback_timeout=seconds
            )
        return {by_address[at]: answer for at, answer in answers.items() if not isinstance(answer, OSError)}


def _installed_version(answer: object) -> str:
    """Describe a worker's answer, which is its version or the exception from importing tfprep."""
    return f"tfprep {answer}" if isinstance(answer, str) else "no tfprep"


def new_key() -> str:
    return f"tfprep-{uuid.uuid4().hex}"


@contextmanager
def connect(
    address: str, placement: Placement, must_see: Sequence[Location], progress: Progress | None
) -> Iterator[Cluster]:
    """Connect to the cluster at `address`, and check that it can do the run."""
    if not address:  # Dask would start a cluster of its own.
        raise UsageError("--scheduler is empty. Give an address such as tcp://host:8786.")
    distributed = import_extra("distributed", "dask", "--scheduler")
    with ExitStack() as stack:
        stack.enter_context(_quiet_dask())
        try:
            client = _client(distributed, address)
        except (ValueError, TypeError) as error:
            raise UsageError(
                f"--scheduler {address} cannot be used ({error}). Write tcp://HOST:PORT."
            ) from None
        except Exception as error:  # Whatever listens there can make the handshake fail in any way.
            reason = error.__cause__ or error
            raise TfprepError(
                f"No Dask scheduler answers at {address} ({str(reason).rpartition(': ')[2] or 'timed out'}). "
                "Check the address that `dask scheduler` printed, or leave --scheduler out to run here."
            ) from None
        stack.callback(_close, client)
        cluster = Cluster(client, address, placement, must_see, progress)
        cluster.check()
        yield cluster


def _client(distributed: Any, address: str) -> Any:
    """Connect on a thread that can be abandoned, since Dask waits for ever on a silent port."""
    started: Future[Any] = Future()

    def start() -> None:
        # Made in two steps, so that a client that fails to connect can be closed here. The garbage collector
        # would close it at any moment, and deadlock if the next client were starting just then.
        client = distributed.Client.__new__(distributed.Client)
        try:
            client.__init__(address, timeout=_CONNECT_SECONDS, set_as_default=False, name="tfprep")
        except Exception as error:
            with suppress(AttributeError):  # It failed before it had anything to close.
                _close(client)
            started.set_exception(error)
        else:
            started.set_result(client)

    threading.Thread(target=start, name="tfprep-connect", daemon=True).start()
    return started.result(2 * _CONNECT_SECONDS)


def _close(client: Any) -> None:
    with suppress(OSError):
        client.close(timeout=_CLOSE_SECONDS)


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Keep Dask's log and warnings off stderr. Failures that matter are raised as errors instead."""
    logger = logging.getLogger("distributed")
    handlers = logger.handlers
    logger.handlers = [logging.NullHandler()]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="dask|distributed|tornado")
            yield
    finally:
        logger.handlers = handlers
