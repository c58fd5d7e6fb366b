"""Finds today's samples among those of an earlier run."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfprep.converter.history.decisions import SampleKeys
from tfprep.converter.history.digests import UNKNOWN, find, no_keys
from tfprep.sources.model import Indices

if TYPE_CHECKING:
    from tfprep.converter.history.fingerprint_cache import FingerprintCache


class Recognition(NamedTuple):
    """The old row of each of today's samples, or `UNKNOWN`. A sample is recognised in one way at most."""

    by_bytes: Indices
    by_look: Indices
    """For a new file that shows the picture of one that is gone."""
    by_name: Indices
    """For a new picture under the name of one that is gone. It may be an edit, or a stranger."""


def recognise(old: SampleKeys, today: SampleKeys, fingerprints: "FingerprintCache | None") -> Recognition:
    """A name or a look counts only once the old bytes are gone, so that files can be numbered anew."""
    namesakes = find(today.names, old.names)
    digests_then = np.append(old.digests, no_keys(1))[namesakes]
    # Copies may lie in different splits, and a line that someone wrote into a lock file has no digest.
    is_same = (namesakes != UNKNOWN) & ((digests_then == today.digests) | (digests_then == 0))
    by_bytes = np.where(is_same, namesakes, find(today.digests, old.digests))

    is_gone = find(old.digests, today.digests) == UNKNOWN
    by_name = find(today.names, np.where(is_gone, old.names, np.uint64(0)))
    by_name[by_bytes != UNKNOWN] = UNKNOWN

    by_look = np.full(len(by_bytes), UNKNOWN)
    gone, new = np.flatnonzero(is_gone), np.flatnonzero(by_bytes == UNKNOWN)
    if fingerprints is not None and len(gone) and len(new):
        named = np.where(by_name[new] == UNKNOWN, UNKNOWN, np.searchsorted(gone, by_name[new]))
        for before, now in fingerprints.successors(old.digests[gone], today.digests[new], named):
            by_look[new[now]] = gone[before]
        by_name[by_look != UNKNOWN] = UNKNOWN
    return Recognition(by_bytes, by_look, by_name)
