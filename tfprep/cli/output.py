"""The two streams: results on stdout, everything else on stderr."""

import os
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager

from tfprep.progress import Progress
from tfprep.text import printable

_NO_COUNT = "{desc}..."


def result(line: str) -> None:
    """Write one line on stdout, byte for byte, for `$(...)` and Make."""
    sys.stdout.flush()
    sys.stdout.buffer.write(os.fsencode(line) + b"\n")
    sys.stdout.buffer.flush()


def json_result(value: object) -> None:
    import json

    result(json.dumps(value, allow_nan=False))


def note(message: str) -> None:
    """Write lines on stderr. Control characters in them are shown, not obeyed."""
    sys.stderr.write("".join(printable(line) + "\n" for line in message.split("\n")))


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        note(f"warning: {message}")


def error(message: str) -> None:
    note(f"error: {message}")


@contextmanager
def progress(unit: str, *, quiet: bool, in_bytes: Container[str] = ()) -> Iterator[Progress]:
    """Give a callback that draws a bar for each step on a terminal. Steps count `unit`, or bytes."""
    if quiet or not sys.stderr.isatty():
        yield lambda step, done, total: None
        return
    from tqdm import tqdm

    # Left to choose `miniters`, tqdm learns it from a fast step and then never redraws a slow one.
    with tqdm(desc="starting", bar_format=_NO_COUNT, miniters=1, leave=False, dynamic_ncols=True) as bar:

        def show(step: str, done: int, total: int | None) -> None:
            bar.bar_format = None if done or total else _NO_COUNT
            if step != bar.desc or total != bar.total:
                bar.desc = step
                bar.total = total
                bar.unit_scale = step in in_bytes
                bar.unit = "B" if step in in_bytes else f" {unit}"
                bar.reset()
            bar.update(done - bar.n)

        yield show


@contextmanager
def until_the_pipe_closes() -> Iterator[None]:
    """Leave the block quietly once stdout's reader has all it wants (`| head`)."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit would fail too.
