"""Warnings: each has a code, its words are in one catalogue, and all are collected in one way.

Code anywhere calls `warn`, and the public function that it runs under gathers them with `collecting`. The
modules beside this one are the catalogues, one for each part of the package.
"""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from typing import Self


class Code(Enum):
    """The base of every catalogue. A member's value is its words, with `str.format` fields."""


class Diagnostic(str):
    """The text of a warning, which also knows the name of its code."""

    code: str

    def __new__(cls, text: str, code: str) -> Self:
        diagnostic = super().__new__(cls, text)
        diagnostic.code = code
        return diagnostic

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (str(self), self.code)


_collected: ContextVar[list[Diagnostic] | None] = ContextVar("diagnostics", default=None)


def warn(code: Code, **fields: object) -> None:
    """Give a warning. `fields` fill in its words."""
    repeat([Diagnostic(code.value.format(**fields), code.name)])


def repeat(diagnostics: Iterable[Diagnostic]) -> None:
    """Give warnings that were collected elsewhere: in a trial, a thread, a process or an earlier run.

    Outside `collecting`, they become Python warnings.
    """
    collected = _collected.get()
    for diagnostic in diagnostics:
        if collected is None:
            warnings.warn(diagnostic, stacklevel=2)
        elif diagnostic not in collected:
            collected.append(diagnostic)


@contextmanager
def collecting() -> Iterator[list[Diagnostic]]:
    """Gather this thread's warnings in a list, each once. An enclosing block does not get them."""
    collected: list[Diagnostic] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
