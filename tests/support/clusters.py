"""A real Dask scheduler and real worker processes on loopback, and tasks that they can import."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Both listen on every interface unless they are told otherwise.
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def is_running(pid):
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class DaskCluster:
    """A context manager. The processes get this one's environment, and work in a directory of their own."""

    def __init__(self, directory, python=sys.executable):
        self.directory = directory
        self.python = python
        self.workers = {}

    def __enter__(self):
        self.directory.mkdir(exist_ok=True)
        announcement = self.directory / "scheduler.json"
        self.scheduler = self._start("dask_scheduler", "--port", "0", "--scheduler-file", announcement)
        try:
            wait_until(lambda: announcement.exists() and announcement.read_text().endswith("}"))
        except BaseException:
            self.__exit__()
            raise
        self.address = json.loads(announcement.read_text())["address"]
        return self

    def __exit__(self, *exception):
        for process in (self.scheduler, *self.workers.values()):
            process.kill()
            process.wait()

    def start_workers(self, *names, threads=1, first_on_path=None):
        """Start those that are not running, and wait until the scheduler knows them."""
        for name in names:
            if name not in self.workers:
                self.launch_worker(name, threads, first_on_path)
        self._settle()

    def launch_worker(self, name, threads=1, first_on_path=None):
        options = ["--name", name, "--nthreads", threads, "--no-nanny", "--memory-limit", "0"]
        self.workers[name] = self._start("dask_worker", self.address, *options, path=first_on_path)

    def kill_workers(self, *names):
        for name in names:
            self.workers[name].kill()
        for name in names:
            self.workers.pop(name).wait()
        self._settle()

    def _settle(self):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == len(self.workers))

    def _start(self, module, *arguments, path=None):
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(str(entry) for entry in (path, ROOT) if entry),
            "DASK_TEMPORARY_DIRECTORY": str(self.directory),
            # Idle, these would cost more CPU time than the tests do.
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "false",
            "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
            "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "1h",
        }
        command = [self.python, "-m", f"distributed.cli.{module}", *map(str, arguments), *_LOOPBACK]
        with open(self.directory / "log.txt", "ab") as log:
            return subprocess.Popen(command, cwd=self.directory, env=environment, stdout=log, stderr=log)


def process_id(_):
    return os.getpid()


@dataclass(frozen=True)
class Sum:
    """Adds the numbers' absolute values, each taken in the pool and counted as a sample."""

    numbers: range

    def __call__(self, context):
        total = 0
        for _, value in context.pool.map(abs, self.numbers):
            context.advance(1)
            total += value
        return total


@dataclass(frozen=True)
class Fail:
    error: Exception
    after: Path | None = None

    def __call__(self, context):
        wait_until(lambda: self.after is None or self.after.exists())
        raise self.error


@dataclass(frozen=True)
class Hold:
    """Counts a sample, writes its and a pool process's id to `started`, and runs until `release` exists."""

    started: Path
    release: Path

    def __call__(self, context):
        context.advance(1)
        draft = self.started.with_suffix(f".{os.getpid()}")
        draft.write_text(f"{os.getpid()} {context.pool.submit(process_id, None).result()}")
        draft.replace(self.started)
        try:
            wait_until(lambda: context.advance(0) or self.release.exists())
        finally:
            self.started.with_suffix(".ended").touch()
        return context.pool.size

    def process_ids(self):
        wait_until(self.started.exists)
        return [int(word) for word in self.started.read_text().split()]
