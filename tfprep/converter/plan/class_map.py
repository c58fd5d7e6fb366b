"""The dataset's classes, and the class that each of the source's labels stands for."""

from collections.abc import Mapping
from dataclasses import dataclass

from tfprep.schema.labels import Classes, Label


@dataclass(frozen=True)
class ClassMap:
    listed: Classes
    """Each name is one line of valid UTF-8."""
    by_label: Mapping[str, Label]
    """Keyed as the source spells its labels. A label that the options drop is absent."""
    vacant: frozenset[str] = frozenset()
    """The names that only hold an id's place, so that no sample of them is expected."""
