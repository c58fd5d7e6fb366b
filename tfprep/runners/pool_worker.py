"""The program of a `ProcessPool` process: pickled calls on stdin, pickled replies on stdout."""

import gc
import os
import pickle
import queue
import threading
import traceback
import warnings
from importlib import import_module
from typing import BinaryIO, NoReturn


def serve(module: str) -> NoReturn:
    """Import `module`, and then answer calls until the parent goes."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a codec prints must not land among the replies.
    calls = os.fdopen(os.dup(0), "rb")
    # On Windows, loading a library such as NumPy's waits for any thread that is reading stdin.
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    warnings.filterwarnings("ignore", module="PIL")  # They name no file; the report does.
    gc.set_threshold(100_000)  # Imports and chunks make many objects, and hardly any cycles.
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(calls, requests), daemon=True).start()
    import_module(module)
    reply: object = True  # The greeting.
    while True:
        try:
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
        except BrokenPipeError:
            os._exit(0)
        reply = _answer(requests.get())


def _listen(stream: BinaryIO, requests: queue.SimpleQueue[bytes]) -> NoReturn:
    """Queue the parent's requests, and exit when it goes. On a thread, this ends even a running call."""
    while True:
        try:
            requests.put(pickle.load(stream))
        except (EOFError, pickle.UnpicklingError):
            os._exit(0)


def _answer(request: bytes) -> tuple[bool, object]:
    try:
        function, item = pickle.loads(request)
        return False, function(item)
    except Exception as error:
        return True, portable(error, "a worker process")


def portable(error: Exception, origin: str) -> Exception:
    """Return an exception that is sure to survive pickling, with its traceback kept as a note."""
    trace = f"In {origin}:\n{''.join(traceback.format_exception(error))}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:  # It must still arrive as an exception: a crash would be blamed on an image.
        error = RuntimeError(repr(error))
    error.add_note(trace)
    return error
