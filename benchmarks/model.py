"""What a job is: who runs what, what they must come up with, and how fast tfprep is meant to be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.facts import Facts
from benchmarks.measure import Command, Run

ONE_THREAD = "tfprep on one thread"
BARE_LOOP = "the bare loop"
TF_DATA = "`tf.data`"
ANTIALIASED = "`tf.data` antialiased"
DALI = "DALI"


@dataclass(frozen=True)
class Entry:
    name: str
    command: Command
    found: Callable[[Run], Facts] = lambda run: run.result
    """What the run came up with."""
    slack: float = 1
    """Widens the tolerance on pixels, for a peer that cannot resize as the others do."""
    once: bool = False
    """Whether one run is enough, for a peer that is far from the fastest."""


class Target(NamedTuple):
    ratio: float
    """The least wanted for another's time over tfprep's."""
    against: str | None = None
    """The name of an entry. None is the fastest peer."""


@dataclass(frozen=True)
class Job:
    title: str
    entries: list[Entry]
    """tfprep, its peers, and perhaps the bare loop."""
    expected: Facts | None
    """None where the entries must agree with one another."""
    targets: Sequence[Target] = ()
    codecs: Command | None = None
    as_rate: bool = False
    repeats: int = 1
    """How many times as many runs to take, for a job so short that noise would decide it."""
