"""Running one program, for its time and the peak memory of all its processes together."""

import json
import os
import resource
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parent.parent
Command = list[str | Path | int]

# Quiet logs, and no library may report home or look for updates.
_ENVIRONMENT = {
    "PYTHONDONTWRITEBYTECODE": "",  # Or a library installed without bytecode would be compiled in every run.
    "PYTHONPATH": str(ROOT),  # This checkout is measured, whichever one is installed.
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "NO_GCE_CHECK": "true",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
}
_SAMPLE_SECONDS = 0.025
_SAMPLES_PER_SEARCH = 8  # Looking for child processes costs far more than reading their memory.


class BenchmarkError(Exception):
    """A program failed, gave a wrong result, or lacks its data."""


@dataclass(frozen=True)
class Run:
    seconds: float
    """Of the whole process, unless it timed itself."""
    peak_bytes: int
    """Resident memory, summed over the processes. Libraries that they share count once for each."""
    peak_heap_bytes: int
    """The same without mapped files, which the system can drop at any time."""
    stdout: str

    @property
    def result(self) -> dict[str, Any]:
        return _last_json(self.stdout)


def tfprep(*arguments: str | Path | int) -> Command:
    return [Path(sysconfig.get_path("scripts"), "tfprep"), *arguments]


def contender(module: str, *arguments: str | Path | int, python: str | Path = sys.executable) -> Command:
    return [python, "-m", f"benchmarks.contenders.{module}", *arguments]


def measure(command: Command, *, heap_cap: int | None = None) -> Run:
    """Run to the end. With `heap_cap`, each process fails if it allocates more bytes than that."""
    words = [str(word) for word in command]
    cap = None if heap_cap is None else lambda: resource.setrlimit(resource.RLIMIT_DATA, (heap_cap, heap_cap))
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+", errors="replace") as stderr:
        began = time.perf_counter()
        process = subprocess.Popen(
            words, stdout=stdout, stderr=stderr, cwd=ROOT, env=os.environ | _ENVIRONMENT, preexec_fn=cap
        )
        watcher = _MemoryWatcher(process.pid)
        watcher.start()
        try:
            process.wait()
            seconds = time.perf_counter() - began
        finally:
            watcher.finish()
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise BenchmarkError(
                f"{' '.join(words)} exited with {process.returncode}:\n{stderr.read()[-2000:]}"
            )
        printed = stdout.read()
    timed_itself = "benchmarks.contenders." in " ".join(words) and "seconds" in _last_json(printed)
    return Run(
        _last_json(printed)["seconds"] if timed_itself else seconds, watcher.peak, watcher.heap, printed
    )


def cpu_seconds(command: Command) -> tuple[float, Run]:
    """Run to the end, and also return the CPU time of the program and its workers."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run = measure(command)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, run


def _last_json(printed: str) -> dict[str, Any]:
    """The object that a program printed as its only output or its last line. Empty if there is none."""
    for text in (printed, printed.rstrip().rpartition("\n")[2]):
        with suppress(ValueError):
            return dict(json.loads(text))
    return {}


class _MemoryWatcher(threading.Thread):
    def __init__(self, pid: int) -> None:
        super().__init__()
        self.peak = self.heap = 0
        self._root = psutil.Process(pid)
        self._finished = threading.Event()

    def run(self) -> None:
        family, samples = [self._root], 0
        while not self._finished.wait(_SAMPLE_SECONDS):
            samples += 1
            if samples % _SAMPLES_PER_SEARCH == 0:
                with suppress(psutil.Error):
                    family = [self._root, *self._root.children(recursive=True)]
            resident = mapped = 0
            for process in family:
                with suppress(psutil.Error):
                    memory = process.memory_info()
                    resident += memory.rss
                    mapped += getattr(memory, "shared", 0)
            self.peak, self.heap = max(self.peak, resident), max(self.heap, resident - mapped)

    def finish(self) -> None:
        self._finished.set()
        self.join()
