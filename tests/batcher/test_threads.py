"""The queue, the runner and the coordinator. Each test is named after a way in which such things hang."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.batching import running_threads
from tfprep import UsageError
from tfprep.batcher import Coordinator, Queue, QueueClosedError, QueueRunner
from tfprep.caching import cached_attribute


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    yield
    assert running_threads() == []


def test_ten_threads_feed_a_queue_of_100_and_the_consumer_takes_ten():
    queue = Queue(capacity=100)
    coordinator = Coordinator()
    QueueRunner(queue, lambda number: number * number, itertools.count(), threads=10).start(coordinator)
    assert len(running_threads()) == 10

    assert [queue.get() for _ in range(10)] == [0, 1, 4, 9, 16, 25, 36, 49, 64, 81]
    assert not coordinator.should_stop()
    coordinator.request_stop()
    coordinator.join()
    assert coordinator.should_stop()
    assert len(queue) <= 100


def test_a_queue_is_bounded_and_gives_what_it_holds_after_closing():
    queue = Queue(2)
    with pytest.raises(TimeoutError):
        queue.get(timeout=0)
    queue.put("a")
    queue.put(None)
    with pytest.raises(TimeoutError):
        queue.put("c", timeout=0.01)
    queue.close()
    with pytest.raises(QueueClosedError):
        queue.put("c")
    assert list(queue) == ["a", None]
    with pytest.raises(QueueClosedError):
        queue.get()


def test_closing_wakes_both_sides():
    empty, full = Queue(1), Queue(1)
    full.put(0)
    for queue, wait in (empty, empty.get), (full, lambda: full.put(1)):
        coordinator = Coordinator()
        coordinator.start_thread(wait)
        with pytest.raises(TimeoutError):
            coordinator.join(0.02)
        queue.close()
        with pytest.raises(QueueClosedError):
            coordinator.join()


def test_a_slow_task_keeps_its_place():
    second_done = threading.Event()

    def work(number):
        assert second_done.wait(30) if number == 0 else second_done.set() is None
        return number

    queue = Queue(1)
    with Coordinator() as coordinator:
        QueueRunner(queue, work, range(50), threads=4).start(coordinator)
        assert list(queue) == list(range(50))


def test_a_slow_task_does_not_keep_another_thread_idle_while_the_queue_has_room():
    third_began = threading.Event()

    def work(task):
        if task == 3:
            third_began.set()
        return task if task or third_began.wait(60) else "held up"

    queue = Queue(2)
    with Coordinator() as coordinator:
        QueueRunner(queue, work, range(6), threads=2).start(coordinator)
        assert list(queue) == list(range(6))


def test_more_threads_than_tasks_end_by_themselves():
    queue, coordinator = Queue(5), Coordinator()
    QueueRunner(queue, str, [1], threads=8).start(coordinator)
    coordinator.join()
    assert list(queue) == ["1"]


def test_threads_take_no_more_than_the_queue_and_their_hands_hold():
    tasks = itertools.count()
    with Coordinator() as coordinator:
        QueueRunner(Queue(3), str, tasks, threads=2).start(coordinator)
        coordinator.wait_for_stop(0.05)
    assert next(tasks) <= 5


@pytest.mark.parametrize("failing", ["function", "tasks"])
def test_an_error_arrives_in_its_turn_with_its_cause(failing):
    def checked(number):
        if number >= 7:
            raise ValueError(number) from KeyError("cause")
        return number

    queue, coordinator = Queue(2), Coordinator()
    function, tasks = (
        (checked, itertools.count()) if failing == "function" else (int, map(checked, itertools.count()))
    )
    QueueRunner(queue, function, tasks, threads=5).start(coordinator)
    assert [queue.get() for _ in range(7)] == list(range(7))
    for wait in (queue.get, lambda: list(queue), coordinator.join):
        with pytest.raises(ValueError, match="7") as raised:
            wait()
        assert isinstance(raised.value.__cause__, KeyError)


def test_an_error_in_one_stage_stops_the_others():
    first, second, coordinator = Queue(1), Queue(1), Coordinator()
    QueueRunner(first, int, itertools.count(), threads=2).start(coordinator)
    QueueRunner(second, lambda number: 1 / (3 - number), first, threads=2).start(coordinator)
    with pytest.raises(ZeroDivisionError):
        list(second)
    with pytest.raises(ZeroDivisionError):
        coordinator.join()


def test_closing_the_queue_ends_the_threads_and_closes_their_generator():
    closed = []

    def tasks():
        try:
            yield from itertools.count()
        finally:
            closed.append(True)

    queue, coordinator, generator = Queue(1), Coordinator(), tasks()
    QueueRunner(queue, int, generator, threads=3).start(coordinator)
    queue.get()
    queue.close()
    coordinator.join()
    assert closed == [True]


def test_a_runner_under_a_stopped_coordinator_closes_its_queue():
    queue, coordinator = Queue(1), Coordinator()
    coordinator.request_stop()
    runner = QueueRunner(queue, int, itertools.count())
    runner.start(coordinator)
    coordinator.join()
    assert list(queue) == []
    with pytest.raises(UsageError, match="started before"):
        runner.start(coordinator)


def test_leaving_a_coordinator_raises_an_error_that_nobody_saw():
    coordinator = Coordinator()
    coordinator.start_thread(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError), coordinator:
        coordinator.wait_for_stop()


@pytest.mark.parametrize("count", [0, "3", None])
def test_a_wrong_capacity_or_number_of_threads(count):
    with pytest.raises(UsageError, match="capacity"):
        Queue(count)
    with pytest.raises(UsageError, match="threads"):
        QueueRunner(Queue(1), int, [], threads=count)


def test_cached_attributes_of_two_objects_are_worked_out_at_once_and_only_once():
    both = threading.Barrier(2)

    class Slow:
        @cached_attribute
        def arrival(self):
            return both.wait(timeout=60)

    objects = [Slow(), Slow()]
    with ThreadPoolExecutor(2) as threads:
        arrivals = list(threads.map(lambda it: it.arrival, objects))
    assert sorted(arrivals) == [0, 1]
    assert [it.arrival for it in objects] == arrivals
