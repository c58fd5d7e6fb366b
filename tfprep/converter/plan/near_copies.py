"""Groups the copies of a picture, and tells them from a crowd of pictures that merely look alike.

Scans of one form, or photos of one machine part, chain into a "crowd": a group too large for any split.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfprep.converter.history.digests import Keys, text_key
from tfprep.converter.plan.groups import equal_pairs
from tfprep.converter.selection import Selection
from tfprep.images.fingerprints import Fingerprints
from tfprep.images.similar import Pairs, connected, distances, similar_pairs
from tfprep.sources.items import ArrayRows
from tfprep.sources.model import Indices

_ROBOFLOW_NAME = re.compile(r"([^/]+?)_[A-Za-z]{3,4}\.rf\.[0-9A-Za-z]+[^/]*$")

_LEAST_CROWD_SHARE = 0.5
"""A group is a crowd if its share of a class exceeds both this and the largest split's share."""
_SHARE_IN_CROWD = 0.1
"""A crowd is taken apart until no piece holds more of a class than this."""
_FEW_COPIES = 5
"""A group of up to this many is never a crowd, however small its class is."""
_LEAST_DISTANCE = 1 / 256


class NearCopies(NamedTuple):
    leaders: Indices
    """For each sample, the position of the first in its group."""
    originals: Keys
    """For each sample, the key of the original that its name shows."""
    in_crowd: NDArray[np.bool_]


def find_near_copies(
    samples: Selection, fingerprints: Fingerprints, strata: Indices, joined: Pairs, largest_share: float
) -> NearCopies:
    """Group the near-copies, along with the pairs that are `joined` in any case.

    Within a crowd, the distance that counts as a copy is halved until the pieces are small enough.
    """
    count = len(samples)
    crowd_share = max(_LEAST_CROWD_SHARE, largest_share)
    originals = _roboflow_originals(samples)
    # A camera may have called every photo image.jpg.
    by_original = connected(count, equal_pairs(originals))
    originals[_is_too_large(by_original, strata, _LEAST_CROWD_SHARE)] = 0
    joined = np.concatenate([joined, equal_pairs(originals)])

    pairs = similar_pairs(fingerprints)
    ends = connected(count, joined)[pairs]
    pairs = pairs[ends[:, 0] != ends[:, 1]]
    pair_distances = distances(fingerprints, pairs)
    in_crowd = np.zeros(count, np.bool_)
    limit = 1.0
    while True:
        leaders = connected(count, np.concatenate([joined, pairs]))
        is_too_large = _is_too_large(leaders, strata, np.where(in_crowd, _SHARE_IN_CROWD, crowd_share))
        is_suspect = is_too_large[pairs[:, 0]]
        if not is_suspect.any():
            return NearCopies(leaders, originals, in_crowd)
        in_crowd |= np.isin(leaders, leaders[pairs[is_suspect, 0]])
        limit = limit / 2 if limit > _LEAST_DISTANCE else -np.inf
        stays = ~is_suspect | (pair_distances <= limit)
        pairs = pairs[stays]
        pair_distances = pair_distances[stays]


def _roboflow_originals(samples: Selection) -> Keys:
    """Return the key of each sample's original, or 0 if its name shows none.

    Roboflow names each augmented copy of NAME.jpg as NAME_jpg.rf.HASH.jpg.
    """
    keys = np.zeros(len(samples), np.uint64)
    if all(isinstance(part.items, ArrayRows) for part in samples.parts):
        return keys
    for row, name in enumerate(samples.each_name()):
        match = _ROBOFLOW_NAME.search(name) if ".rf." in name else None
        if match:
            keys[row] = text_key(f"{match[1]}.rf")
    return keys


def _is_too_large(leaders: Indices, strata: Indices, share: float | NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return, for each sample, whether its group is a crowd.

    A crowd holds over `share` of some classes, and has more than `_FEW_COPIES` members in those classes.
    """
    class_sizes = np.bincount(strata)
    grouped = np.flatnonzero(np.bincount(leaders)[leaders] > _FEW_COPIES)
    cells = leaders[grouped] * len(class_sizes) + strata[grouped]
    _, cell_of, cell_sizes = np.unique(cells, return_inverse=True, return_counts=True)
    most = (share * class_sizes[strata])[grouped]
    crowding = grouped[cell_sizes[cell_of] > most]
    return np.asarray(np.bincount(leaders[crowding], minlength=len(leaders))[leaders] > _FEW_COPIES)
