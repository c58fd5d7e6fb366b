"""A cached property that is safe with threads and forks."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class cached_attribute(Generic[_Value]):  # noqa: N801
    """`functools.cached_property` as Python 3.12 has it, with no lock.

    Python 3.11's has one lock for all instances of a class. Threads contend for it, and a process that is
    forked while the lock is held deadlocks.
    """

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
