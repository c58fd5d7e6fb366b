"""A bounded queue, a runner that feeds it from several threads, and a coordinator that stops them."""

import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from numbers import Real
from types import TracebackType
from typing import Any, Generic, Self, TypeVar

from tfprep.errors import TfprepError, UsageError, require_at_least

_Item = TypeVar("_Item")
_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

_NO_TASK: Any = object()

# How long `close` waits for stopped threads. Only a thread that is stuck in a call, such as a read from a
# dead network, takes this long. It ends when that call does, and does not delay the exit.
_GRACE_SECONDS = 2.0

_COORDINATORS: weakref.WeakSet["Coordinator"] = weakref.WeakSet()


class QueueClosedError(TfprepError):
    """The queue takes no more items, or has no more to give."""


class Queue(Generic[_Item]):
    """Holds up to `capacity` items for any number of threads.

    Iterating takes items until the queue is closed and empty. A call that waits longer than its `timeout`,
    in seconds, raises `TimeoutError`.
    """

    def __init__(self, capacity: int) -> None:
        _require_count("capacity", capacity)
        self._capacity = capacity
        self._items: deque[_Item] = deque()
        self._closed = False
        self._error: BaseException | None = None
        self._changed = threading.Condition()

    @property
    def closed(self) -> bool:
        return self._closed

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: _Item, *, timeout: float | None = None) -> None:
        """Add an item once there is room. Raises `QueueClosedError` if the queue is closed first."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._closed or len(self) < self._capacity, timeout):
                raise TimeoutError(f"The queue stayed full for {timeout} s.")
            if self._closed:
                raise QueueClosedError("The queue is closed.")
            self._items.append(item)
            self._changed.notify_all()

    def get(self, *, timeout: float | None = None) -> _Item:
        """Take the oldest item once there is one.

        A closed queue gives what it still holds. Then it raises the error that it was closed with, or else
        `QueueClosedError`.
        """
        with self._changed:
            if not self._changed.wait_for(lambda: self._closed or self._items, timeout):
                raise TimeoutError(f"The queue stayed empty for {timeout} s.")
            if not self._items:
                raise self._error or QueueClosedError("The queue is closed and empty.")
            item = self._items.popleft()
            self._changed.notify_all()
            return item

    def close(self, error: BaseException | None = None) -> None:
        """Refuse further items, and wake every thread that waits. Only the first call counts."""
        with self._changed:
            if not self._closed:
                self._closed = True
                self._error = error
                self._changed.notify_all()

    def __iter__(self) -> Iterator[_Item]:
        while True:
            try:
                item = self.get()
            except QueueClosedError as error:
                if error is self._error:
                    raise
                return
            yield item


class Coordinator:
    """Stops a group of threads together. Leaving its `with` block closes it and raises their first error."""

    def __init__(self) -> None:
        # Reentrant, because the garbage collector may stop an abandoned pipeline from within any thread.
        self._changed = threading.Condition(threading.RLock())
        self._stopped = False
        self._error: BaseException | None = None
        self._threads: list[threading.Thread] = []
        self._listeners: list[Callable[[BaseException | None], object]] = []
        self._process = os.getpid()
        _COORDINATORS.add(self)

    def start_thread(self, function: Callable[[], object], *, name: str = "tfprep") -> None:
        """Run `function` on a thread that `join` waits for. If it raises, every thread is asked to stop."""

        def run() -> None:
            try:
                function()
            except BaseException as error:
                self.request_stop(error)

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        self._threads.append(thread)

    def request_stop(self, error: BaseException | None = None) -> None:
        """Ask every thread to stop. Only the first call counts: later errors are effects of stopping."""
        with self._changed:
            if self._stopped:
                return
            self._stopped = True
            self._error = error
            listeners = self._listeners
            self._listeners = []
            self._changed.notify_all()
        for listener in listeners:
            listener(error)

    def should_stop(self) -> bool:
        return self._stopped

    def wait_for_stop(self, timeout: float | None = None) -> bool:
        """Return whether a stop was requested within `timeout` seconds."""
        with self._changed:
            return self._changed.wait_for(self.should_stop, timeout)

    def on_stop(self, listener: Callable[[BaseException | None], object]) -> None:
        """Call `listener` with the error, or None, when a stop is requested, or now if one has been."""
        with self._changed:
            if not self._stopped:
                self._listeners.append(listener)
                return
        listener(self._error)

    def join(self, timeout: float | None = None) -> None:
        """Wait for every thread to end, then raise the first error, or `TimeoutError` if time ran out."""
        ended = self._wait(timeout)
        if self._error is not None:
            raise self._error
        if not ended:
            raise TimeoutError(f"Threads are still running after {timeout} s.")

    def close(self) -> None:
        """Stop the threads and wait for them briefly. Raises nothing."""
        if os.getpid() == self._process:  # A fork has none of the threads, and may have their locks held.
            self.request_stop()
            self._wait(_GRACE_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()
        if error is None and self._error is not None:
            raise self._error

    def _wait(self, timeout: float | None) -> bool:
        """Return whether every thread ended within `timeout` seconds."""
        if threading.current_thread() in self._threads:  # The others may be waiting for this one.
            return False
        deadline = None if timeout is None else time.monotonic() + timeout
        for thread in self._threads:
            remaining = None if deadline is None else max(0.0, deadline - time.monotonic())
            thread.join(remaining)
        return not any(thread.is_alive() for thread in self._threads)


@atexit.register
def _close_all() -> None:
    """Stop all threads at exit, since one that is inside a codec then can abort the process."""
    for coordinator in list(_COORDINATORS):
        coordinator.close()


class QueueRunner(Generic[_Task, _Result]):
    """Puts `function(task)` on the queue for each of `tasks`, which may be endless.

    `function` runs on `threads` threads at once, while `tasks` is advanced by one at a time. Results arrive
    in the order of their tasks, and so does an error: after every result before it. The queue is closed when
    the tasks run out or the coordinator stops, and closing the queue ends the threads.
    """

    def __init__(
        self,
        queue: Queue[_Result],
        function: Callable[[_Task], _Result],
        tasks: Iterable[_Task],
        *,
        threads: int = 1,
    ) -> None:
        _require_count("threads", threads)
        self._queue = queue
        self._function = function
        self._tasks = iter(tasks)
        self._threads = threads
        self._started = False
        self._taking = threading.Lock()
        self._taken = 0
        self._turn_changed = threading.Condition()
        self._turn = 0
        """The number of the task whose result is queued next."""
        self._early: deque[_Result] = deque()
        """Results that finished early, in order. The thread whose turn it is queues them after its own."""
        self._ended = False

    def start(self, coordinator: Coordinator) -> None:
        """Start the threads, under the coordinator."""
        if self._started:
            raise UsageError("This runner has been started before. Make a new one.")
        self._started = True
        coordinator.on_stop(self._end)
        for number in range(self._threads):
            coordinator.start_thread(lambda: self._feed(coordinator), name=f"tfprep-runner-{number}")

    def _feed(self, coordinator: Coordinator) -> None:
        try:
            while not self._queue.closed and self._feed_one(coordinator):
                pass
        finally:
            with self._taking:
                if isinstance(self._tasks, Generator):  # It may hold a file open.
                    self._tasks.close()

    def _feed_one(self, coordinator: Coordinator) -> bool:
        """Do one task, and return whether there may be more."""
        try:
            with self._taking:
                turn = self._taken
                self._taken += 1
                task = _NO_TASK if self._queue.closed else next(self._tasks, _NO_TASK)
            if task is _NO_TASK:
                self._await_turn(turn)
                self._end()
                return False
            result = self._function(task)
        except BaseException as error:
            if self._await_turn(turn):
                coordinator.request_stop(error)
            self._end()
            return False

        return self._deliver(turn, result)

    def _deliver(self, turn: int, result: _Result) -> bool:
        """Queue a result in its turn, and return False if the queue has closed.

        An early result that the queue will have room for is set aside, so that its thread need not wait.
        """
        with self._turn_changed:
            follows_early_results = turn == self._turn + len(self._early) + 1
            if follows_early_results and len(self._queue) + len(self._early) < self._queue._capacity:
                self._early.append(result)
                return True
        self._await_turn(turn)
        while True:
            try:
                self._queue.put(result)
            except QueueClosedError:
                self._end()
                return False
            with self._turn_changed:
                self._turn += 1
                if not self._early:
                    self._turn_changed.notify_all()
                    return True
                result = self._early.popleft()

    def _await_turn(self, turn: int) -> bool:
        """Wait until the results before this one are queued. Return False if the run ended first."""
        with self._turn_changed:
            self._turn_changed.wait_for(lambda: self._ended or self._turn == turn)
            return not self._ended

    def _end(self, error: BaseException | None = None) -> None:
        self._queue.close(error)
        with self._turn_changed:
            self._ended = True
            self._turn_changed.notify_all()


def _require_count(name: str, value: float) -> None:
    if not isinstance(value, Real):
        raise UsageError(f"{name} is {value!r}. Give a whole number.")
    require_at_least(name, value, 1)
