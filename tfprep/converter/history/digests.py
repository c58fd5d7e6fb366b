"""The 64-bit digests by which a later run recognises a sample's bytes, its name and its group."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tfprep.sources.model import Indices
from tfprep.text import printable

Keys: TypeAlias = NDArray[np.uint64]
"""An array of 64-bit digests. 0 means that there is none."""

UNKNOWN = -1
"""A split's number or a row's index that is not known."""

digest: Callable[[Any], int] = xxh3_64_intdigest
"""Tells samples apart. Among 100 million, the odds of any two being confused are 1 in 3,700."""


class DigestCache(NamedTuple):
    """The digest of each version of a sample that a run has read."""

    versions: Keys
    digests: Keys


class Aliases(NamedTuple):
    """Other digests by which some images were known."""

    aliases: Keys
    digests: Keys

    def resolve(self, keys: Keys) -> Keys:
        """Return the keys, with each alias replaced by its image's digest."""
        places = find(keys, self.aliases)
        return np.where(places == UNKNOWN, keys, np.append(self.digests, no_keys(1))[places])


def text_key(text: str, seed: int = 0) -> int:
    """Return the key of a name, or 0 if it is empty. Escaping by a record or a lock file keeps the key."""
    if not text:
        return 0
    if not text.isprintable():
        text = printable(text)
    return xxh3_64_intdigest(text.encode(), seed)


def no_keys(count: int = 0) -> Keys:
    return np.zeros(count, np.uint64)


def find(wanted: Keys, keys: Keys) -> Indices:
    """Return the index of each wanted key's first occurrence in `keys`, or `UNKNOWN`. 0 is never found."""
    if not len(keys):
        return np.full(len(wanted), UNKNOWN)
    order = np.argsort(keys, kind="stable")
    places = order.take(np.searchsorted(keys[order], wanted), mode="clip")
    del order
    places[(keys[places] != wanted) | (wanted == 0)] = UNKNOWN
    return places
