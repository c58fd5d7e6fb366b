"""Finds the current samples among those of an earlier run."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfprep.converter.history.decisions import SampleKeys
from tfprep.converter.history.digests import UNKNOWN, find, no_keys
from tfprep.sources.model import Indices

if TYPE_CHECKING:
    from tfprep.converter.history.fingerprint_cache import FingerprintCache


class Recognition(NamedTuple):
    """The old row of each current sample, or `UNKNOWN`. A sample is recognised in one way at most."""

    by_bytes: Indices
    by_look: Indices
    """For a new file that shows the same picture as a file that is gone."""
    by_name: Indices
    """For a new picture with the name of a file that is gone. It may be an edit, or be unrelated."""


def recognise(old: SampleKeys, current: SampleKeys, fingerprints: "FingerprintCache | None") -> Recognition:
    """Match the current samples to the old ones.

    A name or a look counts only if the old bytes are gone, so that renumbered files are not confused.
    """
    same_name = find(current.names, old.names)
    old_digests = np.append(old.digests, no_keys(1))[same_name]
    # The row with the same name wins, because identical files may lie in different splits. It needs no
    # digest, because a line that someone added to a lock file has none.
    is_same = (same_name != UNKNOWN) & ((old_digests == current.digests) | (old_digests == 0))
    by_bytes = np.where(is_same, same_name, find(current.digests, old.digests))

    is_gone = find(old.digests, current.digests) == UNKNOWN
    by_name = find(current.names, np.where(is_gone, old.names, np.uint64(0)))
    by_name[by_bytes != UNKNOWN] = UNKNOWN

    by_look = np.full(len(by_bytes), UNKNOWN)
    gone = np.flatnonzero(is_gone)
    new = np.flatnonzero(by_bytes == UNKNOWN)
    if fingerprints is not None and len(gone) and len(new):
        named = np.where(by_name[new] == UNKNOWN, UNKNOWN, np.searchsorted(gone, by_name[new]))
        for old_row, new_row in fingerprints.match_pictures(old.digests[gone], current.digests[new], named):
            by_look[new[new_row]] = gone[old_row]
        by_name[by_look != UNKNOWN] = UNKNOWN
    return Recognition(by_bytes, by_look, by_name)
