import os
from concurrent.futures import CancelledError
from functools import partial

import psutil
import pytest

from tfprep.runners.pool import Crashed, ProcessPool


@pytest.fixture
def pool():
    with ProcessPool(2) as pool:
        yield pool


def test_results_come_in_order_from_every_process(pool):
    assert [result for _, result in pool.map(abs, range(0, -50, -1))] == list(range(50))
    busy = ["__import__('time').sleep(0.05) or __import__('os').getpid()"] * 40
    assert len({pid for _, pid in pool.map(eval, busy)} - {os.getpid()}) == 2


def test_processes_that_start_early_import_their_module_and_take_the_work(pool):
    for _ in range(2):
        pool.start("colorsys", most=9)
    asked = ["__import__('os').getpid(), 'colorsys' in __import__('sys').modules"] * 10
    answers = {answer for _, answer in pool.map(eval, asked)}
    assert len(answers) <= 2
    assert all(has_module for _, has_module in answers)


def test_no_more_processes_start_early_than_were_asked_for(pool):
    children = set(psutil.Process().children())
    pool.start("colorsys", most=1)
    assert len(set(psutil.Process().children()) - children) == 1


def test_a_death_is_a_result_and_the_pool_goes_on(pool):
    assert pool.submit(os._exit, 3).result() == Crashed("exit code 3")
    assert pool.submit(abs, -1).result() == 1


def test_only_the_item_that_kills_every_time_is_blamed(pool, tmp_path):
    lives = tmp_path / "lives"
    lives.write_text("xx")
    unlucky = f"import os; file = {str(lives)!r}\n"
    unlucky += "if left := os.path.getsize(file): os.truncate(file, left - 1); os._exit(1)"
    fatal = "import os; os._exit(3)"
    chunks = {f"{unlucky}\n{fatal}": [unlucky, fatal], "pass\npass": ["pass", "pass"]}
    assert list(pool.map_chunks(exec, chunks, chunks.get)) == [
        (unlucky, None),
        (fatal, Crashed("exit code 3")),
        ("pass\npass", None),
    ]


def test_an_exception_is_never_taken_for_a_death(pool):
    with pytest.raises(ValueError, match="invalid literal"):
        pool.submit(int, "x").result()
    with pytest.raises(RuntimeError, match="lambda"):
        pool.submit(exec, "raise ValueError(lambda: 'does not pickle')").result()


def test_what_a_call_prints_spoils_no_reply(pool):
    assert pool.submit(eval, "__import__('os').write(1, b'noise')").result() == 5


def test_an_earlier_map_goes_before_work_that_has_waited_longer(tmp_path):
    log, gate = tmp_path / "log", tmp_path / "gate"
    later = []

    def write(word):
        return f"with open({str(log)!r}, 'a') as log: log.write({word!r})"

    def earlier():
        yield f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.01)"
        later.append(pool.submit(exec, write("later ")))
        yield write("earlier ")
        gate.touch()

    with ProcessPool(1) as pool:
        list(pool.map(exec, earlier()))
        later[0].result()
    assert log.read_text() == "earlier later "


def test_closing_cancels_running_waiting_and_new_work(pool):
    futures = [pool.submit(exec, "import time; time.sleep(600)") for _ in range(5)]
    pool.close()
    for future in futures:
        with pytest.raises(CancelledError):
            future.result(timeout=60)
    with pytest.raises(CancelledError):
        pool.submit(abs, 1)


def test_no_thread_of_a_worker_waits_on_its_stdin(pool):
    """On Windows, importing NumPy would wait for that thread for ever."""
    assert pool.submit(partial(os.read, 0), 1).result(timeout=30) == b""
