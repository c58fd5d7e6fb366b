"""Warnings and remarks: each has a code, its words are in one catalogue, and all are collected in one way.

Code anywhere calls `warn`, and the public function that it runs under gathers them with `collecting`. The
modules beside this one are the catalogues, one for each part of the package.
"""

import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from typing import Self


class Code(Enum):
    """The base of every catalogue. A member's value is its words, with `str.format` fields."""


class Remark(Code):
    """The base of a catalogue of what is merely good to know. A remark is a line of the summary."""


class Diagnostic(str):
    """The text of a warning or a remark, which also knows the name of its code."""

    code: str
    is_remark: bool

    def __new__(cls, text: str, code: str, is_remark: bool = False) -> Self:
        diagnostic = super().__new__(cls, text)
        diagnostic.code = code
        diagnostic.is_remark = is_remark
        return diagnostic

    def __reduce__(self) -> tuple[type[Self], tuple[str, str, bool]]:
        return type(self), (str(self), self.code, self.is_remark)


_collected: ContextVar[list[Diagnostic] | None] = ContextVar("diagnostics", default=None)


def warn(code: Code, **fields: object) -> None:
    """Give a warning, or a remark if the code is one. `fields` fill in its words."""
    repeat([Diagnostic(code.value.format(**fields), code.name, isinstance(code, Remark))])


def repeat(diagnostics: Iterable[Diagnostic]) -> None:
    """Give diagnostics that were collected elsewhere: in a trial, a thread, a process or an earlier run.

    Outside `collecting`, warnings become Python warnings, and remarks are dropped.
    """
    collected = _collected.get()
    for diagnostic in diagnostics:
        if collected is None:
            if not diagnostic.is_remark:
                warnings.warn(diagnostic, stacklevel=2)
        elif diagnostic not in collected:
            collected.append(diagnostic)


def divided(diagnostics: Collection[Diagnostic]) -> tuple[tuple[Diagnostic, ...], tuple[Diagnostic, ...]]:
    """Return the warnings, and the remarks."""
    remarks = tuple(diagnostic for diagnostic in diagnostics if diagnostic.is_remark)
    return tuple(diagnostic for diagnostic in diagnostics if not diagnostic.is_remark), remarks


@contextmanager
def collecting() -> Iterator[list[Diagnostic]]:
    """Gather this thread's diagnostics in a list, each once. An enclosing block does not get them."""
    collected: list[Diagnostic] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
