"""The names that a dataset gives its classes and its keypoints."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple, Self

from tfprep.parser.keys import NO_LABEL

BACKGROUND = "background"
"""The name of class 0, where the source gives it none."""

_BACKGROUND_NAMES = (BACKGROUND, "bg")
_LONGEST_NAME = 256  # A longer value under a label's name is data, such as a mask.
_UNUSED_IDS = 25_000
"""How many ids may be unused, beyond ten for each used one. Any part of ImageNet-21k stays within it."""
_WORD_BREAK = re.compile(r"(?<=[^\W\d_])[_-]+(?=[^\W\d_])|\s+")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_LEFT = re.compile(r"left|(?<![a-z])l(?![a-z])", re.IGNORECASE)
_SIDE = re.compile(r"(?i:left|right|(?<![a-z])[lr](?![a-z]))|^[LRlr](?=[A-Z][a-z])|(?<=[a-z])[LR]$")


def is_background(name: str) -> bool:
    """Tell whether a class name means the background, such as `__background__` or `bg`."""
    return name.strip("_").lower() in _BACKGROUND_NAMES


def are_sparse(highest_id: int, used: int) -> bool:
    """Return whether too few of the ids up to the highest are used for each to get a name in a list."""
    return highest_id > _UNUSED_IDS + 10 * used


def plain_name(name: str) -> str:
    """Return a class's name without its case, spacing, Unicode form, quotes and final punctuation."""
    plain = _INVISIBLE.sub("", unicodedata.normalize("NFKC", name)).casefold()
    return _WORD_BREAK.sub(" ", plain).strip(" '\"").rstrip(" .,;:。") or name


def occurrences(names: Iterable[str]) -> list[tuple[str, int]]:
    """Number the occurrences of each name, since two classes may share one."""
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


class Label(NamedTuple):
    """One class of a record or a box. Records that store only names give no id."""

    id: int | None
    name: str

    def order(self) -> tuple[bool, int, str]:
        """Return a key that sorts by id, and then by name."""
        return self.id is None, self.id or 0, self.name


NO_CLASS = Label(None, "")
"""The label of a box whose record gives it none."""


@dataclass(frozen=True)
class Classes:
    """Class names in id order. It is false where the data has no list of classes."""

    names: tuple[str, ...] = ()
    first: int = 0
    """The id of the first name."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def ids(self) -> range:
        return range(self.first, self.first + len(self.names))

    @property
    def are_only_numbers(self) -> bool:
        """Whether no class has a name other than its id."""
        return self.names == tuple(map(str, self.ids))

    def name(self, number: int) -> str | None:
        return self.names[number - self.first] if number in self.ids else None

    def by_name(self) -> dict[str, Label]:
        return {name: Label(number, name) for number, name in zip(self.ids, self.names, strict=True)}

    def labels(self, ids: Sequence[int], texts: Sequence[bytes] = ()) -> list[Label]:
        """Name each id by this list, else by the record's own text, else by its digits."""
        if not ids:
            texts = [text for text in texts if len(text) <= _LONGEST_NAME]
        elif len(texts) == len(ids):  # Blank a long text, so that the others stay with their ids.
            texts = [text if len(text) <= _LONGEST_NAME else b"" for text in texts]
        else:
            texts = ()
        return [Label(number, self._name(number, text)) for number, text in zip_longest(ids, texts)]

    def record_labels(self, values: Sequence[int], texts: Sequence[bytes], *, hot: bool) -> list[Label]:
        """Return the classes of a whole record. With `hot`, `values` has a 0 or a 1 for each class."""
        ids = values
        if hot:
            ids = [number for number, value in enumerate(values, self.first) if value]
        if self.names:  # Without a list of classes, -1 may well be one.
            ids = [number for number in ids if number != NO_LABEL]
        return [label for label in self.labels(ids, texts) if label.name]

    @classmethod
    def agreed(cls, lists: Iterable[Self]) -> Self | None:
        """Return the longest list if it gives every id the same name as the others do, and else None."""
        named = list(filter(None, lists))
        longest = max(named, key=len, default=cls())
        for classes in named:
            if classes.first != longest.first or classes.names != longest.names[: len(classes)]:
                return None
        return longest

    def _name(self, number: int | None, text: bytes | None) -> str:
        name = None if number is None else self.name(number)
        if name is not None:
            return name
        if text:
            return text.decode(errors="backslashreplace")
        return "" if number is None else str(number)


@dataclass(frozen=True)
class Skeleton:
    """The keypoints of an object. Edges and pairs hold places in `names`, counted from 0."""

    names: tuple[str, ...]
    edges: tuple[tuple[int, int], ...] = ()
    """The points to join when drawing."""
    pairs: tuple[tuple[int, int], ...] = ()
    """The left and right points, which a mirror image swaps. A point paired with itself has no side."""

    def __post_init__(self) -> None:
        places = [place for link in (*self.edges, *self.pairs) for place in link]
        if not self.names or not all(0 <= place < len(self.names) for place in places):
            raise ValueError(f"a skeleton of {len(self.names)} keypoints joins one that it does not have")

    @classmethod
    def of_names(cls, names: Sequence[str], edges: Iterable[tuple[int, int]] = ()) -> Self:
        """Pair the points by their names, such as `left_eye` and `right_eye`, or `l_hip` and `r_hip`."""
        places = {name.lower(): place for place, name in enumerate(names)}
        pairs = []
        for left, name in enumerate(names):
            right_name = _LEFT.sub(_as_right, name).lower()
            if right_name != name.lower() and right_name in places:
                pairs.append((left, places[right_name]))
        return cls(tuple(names), tuple(edges), tuple(pairs))

    @property
    def mirrored(self) -> list[int]:
        """For each point, the one that takes its place in a mirror image."""
        order = list(range(len(self.names)))
        for left, right in self.pairs:
            order[left], order[right] = right, left
        return order

    @property
    def unpaired(self) -> list[str]:
        """The unpaired points that may have a side: by their name, or because all are only numbered."""
        paired = {place for pair in self.pairs for place in pair}
        names = [name for place, name in enumerate(self.names) if place not in paired]
        stems = {name.rstrip("0123456789") for name in self.names}
        if len(stems) == 1 and len(self.names) > 1 and not self.pairs:
            return names
        # Names such as lhip and rhip differ in nothing but their side.
        sideless = {name: re.sub("[lr]", "?", name.lower()) for name in names}
        counts = Counter(sideless.values())
        return [name for name in names if _SIDE.search(name) or counts[sideless[name]] > 1]

    def to_json(self) -> dict[str, Any]:
        return {
            "names": list(self.names),
            "skeleton": list(map(list, self.edges)),
            "flip_pairs": list(map(list, self.pairs)),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Raises `ValueError` or `TypeError` for anything that `to_json` does not give."""
        edges = _links(stored.get("skeleton", ()))
        pairs = _links(stored.get("flip_pairs", ()))
        return cls(tuple(map(str, stored.get("names", ()))), edges, pairs)


def _as_right(left: re.Match[str]) -> str:
    return "right" if len(left[0]) > 1 else "r"


def _links(stored: Iterable[Sequence[Any]]) -> tuple[tuple[int, int], ...]:
    return tuple((int(one), int(other)) for one, other in stored)


_LIMBS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_CENTRE_EDGES = ((0, 1), (0, 2), (1, 2), (5, 6), (11, 12))
_LEFT_EDGES = ((1, 3), (3, 5), (5, 7), (7, 9), (5, 11), (11, 13), (13, 15))
_RIGHT_EDGES = ((2, 4), (4, 6), (6, 8), (8, 10), (6, 12), (12, 14), (14, 16))
PERSON = Skeleton.of_names(
    ["nose", *(f"{side}_{limb}" for limb in _LIMBS for side in ("left", "right"))],
    _CENTRE_EDGES + _LEFT_EDGES + _RIGHT_EDGES,
)
"""COCO's 17 keypoints, which many files use without naming or joining them."""
