"""TensorFlow's device names, such as `/job:work/task:1/cpu:0`, and the workers that patterns choose."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple, Self

from tfprep.errors import TfprepError, UsageError, some_of

_NUMBER = r"\*|[0-9]{1,18}"
_FIELDS = [
    re.compile(r"job:(?P<job>\*|[A-Za-z0-9_][A-Za-z0-9_.-]*)"),
    re.compile(rf"replica:(?P<replica>{_NUMBER})"),
    re.compile(rf"task:(?P<task>{_NUMBER})"),
    re.compile(rf"device:(?P<device_type>\*|[A-Za-z][A-Za-z0-9_]*)(?::(?P<device_index>{_NUMBER}))?"),
    # The form from before `/device:`, which TensorFlow allows for these types only.
    re.compile(rf"(?P<device_type>(?i:cpu|gpu|tpu|epu|custom))(?::(?P<device_index>{_NUMBER}))?"),
]

_PROCESS_SUFFIX = re.compile(r"-\d+$")
"""What `dask worker --nworkers N` adds to the name."""


@dataclass(frozen=True)
class DeviceName:
    """A full name, or a pattern. A field that was left out or given as `*` is None."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    """In upper case, as types ignore case."""
    device_index: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a name or a pattern. The empty one matches everything. Raises `UsageError`."""
        fields: dict[str, Any] = {}
        for part in filter(None, text.split("/")):
            match = _match_field(part)
            if match is None:
                raise _refusal(text, f"{part!r} is not a field of one")
            if fields.keys() & match.groupdict().keys():
                raise _refusal(text, f"{part!r} repeats a field")
            fields |= {name: _value(name, value) for name, value in match.groupdict().items()}
        return cls(**fields)

    def matches(self, name: "DeviceName") -> bool:
        """Return whether `name` has every field that this pattern gives, with the same value."""
        pairs = zip(astuple(self), astuple(name), strict=True)
        return all(wanted is None or wanted == actual for wanted, actual in pairs)

    def __str__(self) -> str:
        """Return the spelling that TensorFlow prints."""
        fields = {"job": self.job, "replica": self.replica, "task": self.task}
        text = "".join(f"/{field}:{value}" for field, value in fields.items() if value is not None)
        if self.device_type is None and self.device_index is None:
            return text
        index = "*" if self.device_index is None else self.device_index
        return f"{text}/device:{self.device_type or '*'}:{index}"


def _match_field(part: str) -> re.Match[str] | None:
    for field in _FIELDS:
        match = field.fullmatch(part)
        if match:
            return match
    return None


def _value(field: str, text: str | None) -> str | int | None:
    if text is None or text == "*":
        return None
    if field == "job":
        return text
    return text.upper() if field == "device_type" else int(text)


def _refusal(text: str, reason: str) -> UsageError:
    return UsageError(
        f"{text!r} is not a device name: {reason}. Write /job:NAME/replica:N/task:N/device:TYPE:N; "
        "any field may be * or left out, as in /job:work."
    )


class Worker(NamedTuple):
    name: str
    address: str
    threads: int

    @property
    def device(self) -> DeviceName:
        """Its name, completed as TensorFlow would. Any other kind of name has no job and no task."""
        device = DeviceName()
        for spelling in (_PROCESS_SUFFIX.sub("", self.name), self.name):
            with suppress(UsageError):
                device = DeviceName.parse(spelling)
        device_type = device.device_type or "CPU"
        device_index = device.device_index or 0
        return replace(
            device, replica=device.replica or 0, device_type=device_type, device_index=device_index
        )


@dataclass(frozen=True)
class Placement:
    patterns: Sequence[str]
    """The devices to use. Without any pattern, every worker is used."""
    soft: bool

    def __post_init__(self) -> None:
        for pattern in self.patterns:
            DeviceName.parse(pattern)

    def choose(self, workers: Collection[Worker]) -> list[Worker]:
        """Return the workers that a pattern matches. If there are none, soft placement returns them all."""
        patterns = [DeviceName.parse(pattern) for pattern in self.patterns]
        chosen = []
        for worker in workers:
            if any(pattern.matches(worker.device) for pattern in patterns):
                chosen.append(worker)
        if not chosen and (self.soft or not patterns):
            return sorted(workers)
        return sorted(chosen)

    def require_matches(self, workers: Collection[Worker]) -> None:
        """Unless placement is soft, refuse a pattern that matches nobody: it is probably mistyped."""
        if self.soft:
            return
        for pattern in self.patterns:
            if not any(DeviceName.parse(pattern).matches(worker.device) for worker in workers):
                raise TfprepError(
                    f"--place {pattern} matches no worker. The workers are: {names_of(workers, 20)}. "
                    "Name them with dask worker --name /job:NAME/task:N, "
                    "or add --soft-placement to run elsewhere."
                )


def names_of(workers: Collection[Worker], most: int = 5) -> str:
    """Format the workers' names for a message."""
    return some_of(sorted(worker.name for worker in workers), most)
