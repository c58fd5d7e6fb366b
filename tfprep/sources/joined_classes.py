"""Joins class lists by name."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tfprep.schema.labels import BACKGROUND, is_background, occurrences, plain_name


class JoinedClasses:
    """One list with the classes of several. The first list keeps its ids and its spellings.

    Names that differ only in case or spacing are one class, and so are the names of the background. They
    stay apart if one list has both.
    """

    def __init__(self, lists: Iterable[Sequence[str]]) -> None:
        distinct_lists = list(dict.fromkeys(map(tuple, lists)))
        self._kept_apart: set[str] = set()
        for names in distinct_lists:
            spellings = Counter(map(_meaning, set(names)))
            self._kept_apart.update(meaning for meaning, count in spellings.items() if count > 1)
        self.names: list[str] = []
        self._ids: dict[tuple[str, int], int] = {}
        for names in distinct_lists:
            for key, name in zip(self._keys(names), names, strict=True):
                if key not in self._ids:
                    self._ids[key] = len(self.names)
                    self.names.append(name)

    def ids(self, names: Sequence[str]) -> list[int]:
        """Return the joined id of each class in one of the lists."""
        return [self._ids[key] for key in self._keys(names)]

    def new_labels(self, names: Sequence[str]) -> dict[str, str]:
        """Map each id in one of the lists to the joined id, both in decimal."""
        return {str(old): str(new) for old, new in enumerate(self.ids(names))}

    def _keys(self, names: Sequence[str]) -> list[tuple[str, int]]:
        pairs = zip(names, map(_meaning, names), strict=True)
        return occurrences(name if meaning in self._kept_apart else meaning for name, meaning in pairs)


def _meaning(name: str) -> str:
    if is_background(name):
        return BACKGROUND
    return plain_name(name) if len(name) > 1 else name  # The letters A and a are two classes.
