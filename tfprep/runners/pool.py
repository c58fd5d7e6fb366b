"""Worker processes that are safe to crash.

`concurrent.futures.ProcessPoolExecutor` does not fit: one dead worker breaks all of its work without saying
which, its workers outlive a killed parent, it needs `fork` or a `__main__` guard, and a Dask worker may not
start one. These are plain subprocesses, each driven by one thread, which exit when their input closes.
"""

import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeVar

from tfprep.errors import TfprepError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from tfprep.runners.pool_worker import serve; serve({!r})"
# One thread a process: the pool is the parallelism, and idle BLAS threads cost start-up time and memory.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
# Without these, glibc gives each chunk's memory back to the system, and the next chunk faults it in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(16 << 20), "MALLOC_TRIM_THRESHOLD_": str(32 << 20)}
_PIPE_BYTES = 1 << 20


@dataclass(frozen=True)
class Crashed:
    """The process died while it had this item."""

    cause: str
    was_killed: bool = False
    """Whether it was ended from outside, as the system ends a process when memory runs out."""


@dataclass(frozen=True, order=True)
class _Call:
    priority: tuple[int, int]
    """The ticket of the call's `map`, then the call's own. The lowest runs first."""
    run: Callable[[], Any] = field(compare=False)
    future: Future[Any] = field(compare=False, default_factory=Future)


class ProcessPool:
    """Up to `size` processes, started when first needed and replaced when they die. Thread-safe."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._threads = ThreadPoolExecutor(size, thread_name_prefix="tfprep-pool")
        self._tickets = itertools.count()
        self._waiting: queue.PriorityQueue[_Call] = queue.PriorityQueue()
        self._idle: queue.SimpleQueue[_Process] = queue.SimpleQueue()
        self._processes: set[_Process] = set()
        self._lock = threading.Lock()
        self._closed = False

    def start(self, module: str, most: int) -> None:
        """Start some processes ahead of their work, and have them import the module that will do it."""
        with self._lock:
            while len(self._processes) < min(most, self.size) and not self._closed:
                process = _Process(module)
                self._processes.add(process)
                self._idle.put(process)

    def submit(self, function: Callable[[_Item], _Result], item: _Item) -> Future[_Result | Crashed]:
        """Call `function(item)` in a worker process. Both must pickle."""
        return self._enqueue(next(self._tickets), function, item)

    def map(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item]
    ) -> Generator[tuple[_Item, _Result | Crashed], None, None]:
        """Yield each item with its result, in order, working only a little ahead of the consumer.

        An earlier `map` goes before a later one. With equal shares they would end together, and leave the
        processes idle while all their callers finish up.
        """
        ticket = next(self._tickets)
        pending: deque[tuple[_Item, Future[_Result | Crashed]]] = deque()
        try:
            for item in items:
                pending.append((item, self._enqueue(ticket, function, item)))
                if len(pending) > 2 * self.size:
                    oldest, future = pending.popleft()
                    yield oldest, future.result()
            while pending:
                oldest, future = pending.popleft()
                yield oldest, future.result()
        finally:
            for _, future in pending:
                future.cancel()

    def map_chunks(
        self,
        function: Callable[[_Item], _Result],
        chunks: Iterable[_Item],
        singles: Callable[[_Item], Iterable[_Item]],
    ) -> Generator[tuple[_Item, _Result | Crashed], None, None]:
        """Like `map`, but a chunk whose process died is done again as its `singles`, to find the cause.

        Only a single that kills two processes is `Crashed`: a process can also be killed from outside.
        """
        with closing(self.map(function, chunks)) as results:
            for chunk, result in results:
                if not isinstance(result, Crashed):
                    yield chunk, result
                    continue
                for single, outcome in self.map(function, singles(chunk)):
                    if isinstance(outcome, Crashed):
                        outcome = self.submit(function, single).result()
                    yield single, outcome

    def close(self) -> None:
        """End every process now. Unfinished work raises `CancelledError`."""
        with self._lock:
            self._closed = True
            for process in self._processes:
                process.kill()
        self._threads.shutdown()
        while self._processes:
            self._processes.pop().reap()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _enqueue(
        self, ticket: int, function: Callable[[_Item], _Result], item: _Item
    ) -> Future[_Result | Crashed]:
        call = _Call((ticket, next(self._tickets)), partial(self._call, function, item))
        with self._lock:
            if self._closed:
                raise CancelledError
            self._waiting.put(call)
            self._threads.submit(self._run_next_call)
        return call.future

    def _run_next_call(self) -> None:
        call = self._waiting.get_nowait()
        if call.future.set_running_or_notify_cancel():
            try:
                call.future.set_result(call.run())
            except BaseException as error:
                call.future.set_exception(error)

    def _call(self, function: Callable[[_Item], _Result], item: _Item) -> _Result | Crashed:
        request = pickle.dumps((function, item), pickle.HIGHEST_PROTOCOL)
        process = self._free_process()
        try:
            failed, value = process.exchange(request)
        except (EOFError, OSError, pickle.UnpicklingError):
            with self._lock:
                self._processes.discard(process)
            cause = process.reap()
            if self._closed:
                raise CancelledError from None
            if process.failed_to_start:
                raise TfprepError(f"A worker process could not start ({cause}). Reinstall tfprep.") from None
            return Crashed(cause, process.was_killed)
        self._idle.put(process)
        if failed:
            raise value
        result: _Result = value
        return result

    def _free_process(self) -> "_Process":
        with suppress(queue.Empty):
            return self._idle.get_nowait()
        with self._lock:
            if self._closed:
                raise CancelledError
            process = _Process()
            self._processes.add(process)
            return process


class _Process:
    def __init__(self, module: str = "sys") -> None:
        self._greeted = False
        self._popen = subprocess.Popen(
            [sys.executable, "-c", _BOOT.format(module), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**_KEEP_MEMORY, **os.environ, **_ONE_THREAD},
            # Ctrl-C is for the parent, which then ends the workers. `creationflags` does this on Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self._popen.stdin and self._popen.stdout  # noqa: PT018
        self._requests, self._replies = self._popen.stdin, self._popen.stdout
        _enlarge_pipe(self._replies.fileno())

    @property
    def failed_to_start(self) -> bool:
        """Whether the process exited with an error before any work, rather than being killed."""
        return not self._greeted and self._popen.returncode > 0

    def exchange(self, request: bytes) -> tuple[bool, Any]:
        """Send a call, and return whether it raised, with its exception or its result."""
        if not self._greeted:
            self._greeted = pickle.load(self._replies)
        # Pickled again, so that a request which fails to load leaves no half of itself in the pipe.
        pickle.dump(request, self._requests)
        self._requests.flush()
        reply: tuple[bool, Any] = pickle.load(self._replies)
        return reply

    def kill(self) -> None:
        self._popen.kill()

    @property
    def was_killed(self) -> bool:
        return sys.platform != "win32" and self._popen.returncode == -signal.SIGKILL

    def reap(self) -> str:
        """Wait for the process to end, and say how it did."""
        with suppress(OSError):
            self._requests.close()
        self._replies.close()
        code = self._popen.wait()
        if code >= 0:
            return f"exit code {code}"
        return signal.strsignal(-code) or f"signal {-code}"


def _enlarge_pipe(pipe: int) -> None:
    """Enlarge a pipe: a reply is megabytes, and each refill of the default 64 kB wakes both sides."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # Refused past a per-user limit.
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
